import errno
import json
import os
import signal
import threading
import time

import pytest

from kakari.loading import load_compiled_parser
from kakari.locking import LOCK_FILE_NAME, lock_directory
from kakari.runtime.errors import KakariError
from kakari.runtime.parallel import ParseSettings
from kakari.tools import dask_runner
from kakari.tools.dask_runner import STATE_DIRECTORY, share_parser, start_local_cluster

RULES = ("-g", "ja-rules", "--to", "cabocha")


@pytest.fixture(scope="module")
def dask():
    with start_local_cluster(1) as local, local.get_client() as client:
        yield client


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")


def test_cluster_rerun_parses_only_pending_files(cli, dask, tmp_path):
    texts = tmp_path / "文 書"
    out = tmp_path / "out"
    write(texts / "a" / "1.txt", "雨だ。")
    write(texts / "b" / "1.txt", "寒い。")
    (texts / "bad.txt").write_bytes(b"\xff")

    def run(*more):
        result = cli("cluster", texts, "-o", out, "--scheduler", dask.scheduler.address, *RULES, *more)
        return result.returncode, result.stderr.splitlines()[-1]

    assert run() == (2, "2 parsed, 0 already done, 1 failed")
    assert not (out / "bad.txt.cabocha").exists()
    write(texts / "bad.txt", "直した。")
    write(texts / "a" / "1.txt", "雪が降る。")
    assert run() == (0, "2 parsed, 1 already done")
    assert (out / "a" / "1.txt.cabocha").read_text("utf-8") == cli("parse", *RULES, input="雪が降る。").stdout
    assert run() == (0, "0 parsed, 3 already done")
    assert run("--nbest", 2) == (0, "3 parsed, 0 already done")


def test_cluster_parser_digest_ignores_cache_state(tmp_path):
    write(tmp_path / "grammar.kkr", 'include "ja-rules/tagset.kkr"\n')
    fresh = load_compiled_parser(tmp_path)
    cached = load_compiled_parser(tmp_path)
    assert fresh.sources and not cached.sources
    with share_parser(fresh, tmp_path / "a") as one, share_parser(cached, tmp_path / "b") as other:
        assert one.name == other.name


def test_cluster_survives_worker_killed_during_write(cli, dask, tmp_path):
    write(tmp_path / "a.txt", "".join(f"{index}匹の猫が庭で遊ぶ。\n" for index in range(15_000)))
    out = tmp_path / "out"
    seen = []
    (victim,) = dask.run(os.getpid).values()

    def kill_once_started():
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline and not list((out / STATE_DIRECTORY).glob("drafts/.*.tmp")):
            time.sleep(0.002)
        os.kill(victim, getattr(signal, "SIGKILL", signal.SIGTERM))
        seen.extend(os.listdir(out))

    killer = threading.Thread(target=kill_once_started)
    killer.start()
    result = cli("cluster", tmp_path / "a.txt", "-o", out, "--scheduler", dask.scheduler.address, *RULES)
    killer.join()
    assert (result.returncode, sorted(seen)) == (0, [STATE_DIRECTORY, LOCK_FILE_NAME])
    assert victim not in dask.run(os.getpid).values()
    assert (out / "a.txt.cabocha").read_text("utf-8") == cli("parse", tmp_path / "a.txt", *RULES).stdout
    assert os.listdir(out / STATE_DIRECTORY) == ["done"]


def test_cluster_starts_local_cluster(spawn, tmp_path):
    write(tmp_path / "a.txt", "雨だ。")
    process = spawn("cluster", tmp_path, "-o", tmp_path / "out", "--workers", 1, *RULES)
    assert process.communicate()[1].splitlines()[-1] == b"1 parsed, 0 already done"
    assert (tmp_path / "out" / "a.txt.cabocha").read_text("utf-8").endswith("EOS\n")


def test_outputs_that_would_clash_are_refused(cli, tmp_path):
    for name in ("a/1.txt", "b/1.txt", "a/1.txt.cabocha"):
        write(tmp_path / name, "雨だ。")
    first = tmp_path / "a" / "1.txt"
    assert "would both" in cli("cluster", first, tmp_path / "b" / "1.txt", "-o", tmp_path, *RULES).stderr
    assert "also an input" in cli("cluster", first, f"{first}.cabocha", "-o", first.parent, *RULES).stderr


@pytest.fixture
def job_arguments(tmp_path):
    write(tmp_path / "a.txt", "雨だ。")
    [job] = dask_runner.plan_jobs([tmp_path / "a.txt"], tmp_path / "out", "cabocha")
    with share_parser(load_compiled_parser("ja-rules"), tmp_path / "out") as parser:
        yield job, parser, ParseSettings(None, "cabocha", 1, "utf-8", None, None)


def test_linked_directories_are_inputs_but_the_output_directory_is_not(tmp_path):
    for name in ("corpus/a.txt", "elsewhere/b.txt", "out/a.txt.json"):
        write(tmp_path / name, "雨だ。")
    for name, target in (("linked", "elsewhere"), ("cycle", "corpus"), ("results", "out")):
        (tmp_path / "corpus" / name).symlink_to(tmp_path / target)
    jobs = dask_runner.plan_jobs([tmp_path / "corpus"], tmp_path / "out", "json")
    assert {job.target for job in jobs} == {tmp_path / "out/a.txt.json", tmp_path / "out/linked/b.txt.json"}


def test_cluster_redoes_modified_output_or_marker(job_arguments):
    job = job_arguments[0]
    assert dask_runner.parse_file(*job_arguments) is None
    for path in (job.target, job.completion_marker):
        original = path.read_bytes()
        for modified in (b"", b"[]", original[:-4], original.swapcase()):
            path.write_bytes(modified)
            assert not dask_runner.is_done(*job_arguments)
        path.write_bytes(original)
        assert dask_runner.is_done(*job_arguments)


def test_cluster_reads_version_1_marker(job_arguments):
    job, parser, _ = job_arguments
    write(job.target, "EOS\n")
    source = job.source.stat()
    receipt = {"version": 1, "size": source.st_size, "modified": source.st_mtime_ns, "parser": parser.stem}
    receipt |= {"source_format": None, "target_format": "cabocha", "nbest": 1, "encoding": "utf-8"}
    receipt |= {"tagset": None, "text_column": None}
    write(job.completion_marker, json.dumps(receipt))
    assert dask_runner.is_done(*job_arguments)
    receipt_time = job.completion_marker.stat().st_mtime_ns
    for text, modified_time in (("edited", receipt_time + 10**9), ("", receipt_time)):
        write(job.target, text)
        os.utime(job.target, ns=(modified_time, modified_time))
        assert not dask_runner.is_done(*job_arguments)


@pytest.mark.parametrize(
    ("error_number", "failure_count", "expected_attempts", "succeeds"),
    [(errno.EIO, 2, 3, True), (errno.ESTALE, 9, 4, False), (errno.EACCES, 1, 1, False)],
)
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_cluster_retries_only_transient_errors(
    job_arguments, monkeypatch, error_number, failure_count, expected_attempts, succeeds, is_wrapped
):
    read_tasks = dask_runner.generate_tasks
    attempts = []

    def read_tasks_with_failures(*arguments):
        attempts.append(arguments)
        if len(attempts) > failure_count:
            return read_tasks(*arguments)
        error = OSError(error_number, "injected")
        if is_wrapped:
            raise KakariError("injected") from error
        raise error

    monkeypatch.setattr(dask_runner, "generate_tasks", read_tasks_with_failures)
    monkeypatch.setattr(dask_runner, "_RETRY_DELAYS_SECONDS", (0, 0, 0))
    message = dask_runner.parse_file(*job_arguments)
    assert message is None if succeeds else "injected" in message
    assert (len(attempts), dask_runner.is_done(*job_arguments)) == (expected_attempts, succeeds)


def test_cluster_rejects_locked_directory_and_keeps_its_temporary_files(cli, tmp_path):
    write(tmp_path / "a.txt", "雨だ。")
    write(draft := tmp_path / "out" / STATE_DIRECTORY / "drafts" / "draft", "in progress")
    with lock_directory(tmp_path / "out"):
        result = cli("cluster", tmp_path / "a.txt", "-o", tmp_path / "out", *RULES)
    assert result.returncode == 2 and "another Kakari process" in result.stderr
    assert draft.exists()


def test_cluster_reports_scheduler_without_workers(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(dask_runner, "_POLL_SECONDS", 0.05)
    write(tmp_path / "a.txt", "雨だ。")
    with start_local_cluster(0) as empty:
        scheduler = ("--scheduler", empty.scheduler_address, "--worker-timeout", 1)
        result = cli("cluster", tmp_path / "a.txt", "-o", tmp_path / "out", *scheduler, *RULES)
    assert result.returncode == 2
    assert "has no workers; waiting" in result.stderr and "had no workers for 1 s" in result.stderr
