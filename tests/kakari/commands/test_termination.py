"""Signals and closed pipes."""

import errno
import io
import json
import os
import signal
import time

import click
import pytest

from kakari import cli as cli_module
from kakari.commands import termination
from kakari.commands.options import ignore_closed_pipe, open_output

pytestmark = pytest.mark.skipif(os.name == "nt", reason="Windows cannot send a signal to one process")
SIGNAL_NAMES = ["SIGINT", "SIGTERM", "SIGHUP"]


@pytest.fixture(autouse=True)
def default_signal_handlers(tmp_path, monkeypatch):
    """A background job inherits SIG_IGN, which Kakari leaves in force."""
    monkeypatch.chdir(tmp_path)
    numbers = [getattr(signal, name) for name in SIGNAL_NAMES]
    handlers = {index: signal.signal(index, signal.default_int_handler) for index in numbers}
    yield
    for index, handler in handlers.items():
        signal.signal(index, handler)


@pytest.fixture
def run_callback(cli, monkeypatch):
    """Run a function as a command, through the real entry point."""

    def run(callback):
        command = click.Command("parse", callback=callback)
        monkeypatch.setattr(type(cli_module.kakari), "get_command", lambda *_: command)
        return cli("parse")

    return run


def wait_until(condition, timeout=300):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("name", cli_module.COMMANDS)
def test_ctrl_c_during_the_import_of_any_command_exits_130(cli, monkeypatch, name):
    monkeypatch.setattr(cli_module.importlib, "import_module", lambda _: signal.raise_signal(signal.SIGINT))
    result = cli(name)
    assert (result.returncode, result.stderr) == (130, "")


@pytest.mark.parametrize("name", SIGNAL_NAMES)
def test_signal_keeps_old_output_and_leaves_no_temporary_file(run_callback, tmp_path, name):
    def write_output():
        with open_output("out.txt") as stream:
            stream.write(b"new")
            signal.raise_signal(getattr(signal, name))

    (tmp_path / "out.txt").write_text("old")
    result = run_callback(write_output)
    assert (result.returncode, result.stderr) == (128 + getattr(signal, name), "")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out.txt": "old"}


@pytest.mark.parametrize("replacement", [ImportError, SystemError, click.Abort, None])
def test_interrupt_caught_by_library_exits_130(run_callback, replacement):
    def convert_interrupt():
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            if replacement:
                raise replacement from None

    result = run_callback(convert_interrupt)
    assert (result.returncode, result.stderr) == (130, "")


def test_interrupt_in_finalizer_is_raised_again(run_callback):
    class Resource:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    def sleep_after_finalizer():
        Resource()
        time.sleep(30)
        click.echo("not interrupted")

    result = run_callback(sleep_after_finalizer)
    assert (result.returncode, result.stdout, result.stderr) == (130, "", "")


def test_ignored_signal_stays_ignored(run_callback):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    assert run_callback(lambda: signal.raise_signal(signal.SIGHUP)).returncode == 0


def raise_error(index):
    raise OSError(index, os.strerror(index))


def test_closed_pipe_is_quiet_and_hides_no_failure(run_callback):
    def fail_check():
        with ignore_closed_pipe():
            raise_error(errno.EPIPE)
        raise SystemExit(1)

    def abandon_file():
        with open_output("out.txt"):
            raise_error(errno.EPIPE)

    for callback, expected in ((lambda: raise_error(errno.EPIPE), 0), (fail_check, 1), (abandon_file, 141)):
        result = run_callback(callback)
        assert (result.returncode, result.stderr) == (expected, "")


def test_einval_is_an_error(run_callback):
    result = run_callback(lambda: raise_error(errno.EINVAL))
    assert (result.returncode, result.stderr) == (2, f"kakari: {os.strerror(errno.EINVAL)}\n")


def test_einval_means_a_closed_pipe_only_in_a_write_to_a_pipe():
    class FailingFile(io.FileIO):
        def write(self, data):
            raise_error(errno.EINVAL)

    class Writer(termination.PipeWriter, FailingFile):
        pass

    read_end, write_end = os.pipe()
    os.close(read_end)
    for file, expected in ((write_end, errno.EPIPE), ("regular.txt", errno.EINVAL)):
        with Writer(file, "wb") as writer, pytest.raises(OSError) as raised:
            writer.write(b"x")
        assert raised.value.errno == expected


@pytest.mark.parametrize("arguments", [["--help"], ["lm", "--help"]])
def test_help_into_a_closed_pipe_is_quiet(spawn, arguments):
    read_end, write_end = os.pipe()
    os.close(read_end)
    process = spawn(*arguments, stdout=write_end)
    os.close(write_end)
    assert (process.wait(120), process.stderr.read()) == (0, b"")


@pytest.mark.parametrize(("name", "file"), [("SIGINT", "-"), ("SIGTERM", "input.fifo")])
def test_interrupted_stream_keeps_recording(spawn, tmp_path, name, file):
    os.mkfifo("input.fifo")
    process = spawn("stream", "-g", "ja-rules", file, "-o", "steps.jsonl")
    with process.stdin if file == "-" else open(file, "wb") as pipe:
        pipe.write("猫が魚を食べた。\n犬が庭で走る".encode())
        pipe.flush()
        wait_until(lambda: any(path.stat().st_size for path in tmp_path.glob(".kakari-*")))
        process.send_signal(getattr(signal, name))
        assert process.wait(300) == 128 + getattr(signal, name)
    steps = [json.loads(line) for line in (tmp_path / "steps.jsonl").read_bytes().splitlines()]
    assert [step["bunsetsu"] for step in steps if step["final"]] == [
        ["猫が", "魚を", "食べた。"],
        ["犬が", "庭で", "走る"],
    ]
    assert sorted(os.listdir()) == ["input.fifo", "steps.jsonl"]
    assert [line for line in process.stderr if b"compiling" not in line] == []
