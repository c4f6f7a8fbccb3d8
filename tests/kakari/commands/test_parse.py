import gzip
import json
import os
import signal
import subprocess
import sys

import pytest

PARSE_WITH_RULES = ("parse", "-g", "ja-rules")
LARGE_INPUT = "".join(f"{index}匹の猫が庭（家の裏）で遊ぶ。\n" for index in range(7000))


def read_texts(output):
    return [json.loads(line)["text"] for line in output.splitlines()]


def test_files_and_standard_input_come_in_order(cli, tmp_path):
    (tmp_path / "文 1.txt.gz").write_bytes(gzip.compress("雨だ。寒い。".encode("cp932")))
    result = cli(
        *PARSE_WITH_RULES,
        tmp_path / "文 1.txt.gz",
        "-",
        "--encoding",
        "cp932",
        "--to",
        "json",
        input="髙い".encode("cp932"),
    )
    assert (result.returncode, read_texts(result.stdout)) == (0, ["雨だ。", "寒い。", "髙い"])


def test_ids_differ_between_files(cli, tmp_path):
    (tmp_path / "a").write_text("雨だ。寒い。", "utf-8")
    lines = cli(*PARSE_WITH_RULES, tmp_path / "a", tmp_path / "a", "--to", "knp").stdout.splitlines()
    assert [line[7:].split()[0] for line in lines if line[0] == "#"] == [
        "f1-1-0",
        "f1-1-3",
        "f2-1-0",
        "f2-1-3",
    ]


def test_jobs_give_the_same_output(cli):
    one = cli(*PARSE_WITH_RULES, "--to", "knp", input=LARGE_INPUT).stdout
    assert one.count("EOS") == 7000
    assert cli(*PARSE_WITH_RULES, "--to", "knp", "--jobs", "3", input=LARGE_INPUT).stdout == one


@pytest.mark.parametrize("jobs", [1, 2])
def test_parse_failure_keeps_old_output(cli, tmp_path, jobs):
    (output := tmp_path / "out").write_text("old")
    result = cli(*PARSE_WITH_RULES, "-o", output, "--jobs", jobs, input=LARGE_INPUT.encode() + b"\xff\n")
    assert (result.returncode, result.stderr[:14]) == (2, "<stdin>:7001: ")
    assert (output.read_text(), os.listdir(tmp_path)) == ("old", ["out"])


def test_parse_never_overwrites_input(cli, tmp_path):
    (file := tmp_path / "a.txt").write_text("雨だ。", "utf-8")
    result = cli(*PARSE_WITH_RULES, file, "-o", tmp_path / "." / "a.txt")
    assert (result.returncode, file.read_text("utf-8")) == (2, "雨だ。")
    assert "is also an input" in result.stderr


def test_compile_does_not_overwrite_a_rule_file(cli, tmp_path):
    (file := tmp_path / "grammar.kkr").write_text('include "ja-rules"\n')
    assert cli("compile", "-g", tmp_path, "-o", file).returncode == 2
    assert file.read_text() == 'include "ja-rules"\n'


def test_parse_compresses_output_by_suffix(cli, tmp_path):
    cli(*PARSE_WITH_RULES, "--to", "json", "-o", tmp_path / "a.json.gz", input="雨だ。")
    assert read_texts(gzip.decompress((tmp_path / "a.json.gz").read_bytes())) == ["雨だ。"]


def test_parse_infers_format_from_suffix_and_rejects_conflict(cli, tmp_path):
    cli(*PARSE_WITH_RULES, "-o", output := tmp_path / "a.JSONL", input="雨だ。")
    assert read_texts(output.read_bytes()) == ["雨だ。"]
    result = cli(*PARSE_WITH_RULES, "-o", output, "--to", "tree", input="雪だ。")
    assert result.returncode == 2 and "Give --to json, or end the name in .tree" in result.stderr
    assert read_texts(output.read_bytes()) == ["雨だ。"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.txt"], "missing.txt: no such file"),
        (["雨が降る。"], "on standard input"),
        (["--encoding", "x"], "x is not an encoding"),
    ],
)
def test_bad_arguments(cli, arguments, message):
    result = cli(*PARSE_WITH_RULES, *arguments)
    assert result.returncode == 2
    assert message in result.stderr


def test_running_out_of_memory_is_a_message(cli, monkeypatch):
    monkeypatch.setattr("kakari.runtime.parallel.ParseWorker.run_task", lambda *_: bytes(1 << 62))
    result = cli(*PARSE_WITH_RULES, input="雨だ。")
    assert (result.returncode, "not enough memory" in result.stderr) == (2, True)


def test_parse_ranks_nbest_trees(cli):
    result = cli(*PARSE_WITH_RULES, "--nbest", "2", "--to", "json", input="黒い目の猫が鳴いた。\n雨")
    assert [json.loads(line)["rank"] for line in result.stdout.splitlines()] == [1, 2, 1]


def test_many_trees_of_a_huge_sentence_are_refused(cli):
    result = cli(*PARSE_WITH_RULES, "--nbest", "1000", input="雨\n" + "石と" * 1000)
    assert result.returncode == 2
    assert "<stdin>:2: this sentence has 2,000 tokens, so the limit is its 500 best" in result.stderr


def test_parse_gives_tree_to_overlong_sentence(cli):
    text = "丸い石と長い棒と" * 3000
    bunsetsu = json.loads(cli(*PARSE_WITH_RULES, "--to", "json", input=text).stdout)["bunsetsu"]
    assert "".join(item["text"] for item in bunsetsu) == text
    assert all(item["head"] > index for index, item in enumerate(bunsetsu[:-1]))
    assert {item.get("mark") for item in bunsetsu} >= {"too_long"}
    assert len(cli(*PARSE_WITH_RULES, input=text).stdout) < 20 * len(text)


@pytest.mark.parametrize("jobs", [1, 2])
def test_parse_answers_pipe_by_line_until_closed(spawn, jobs):
    process = spawn(*PARSE_WITH_RULES, "--to", "json", "--jobs", jobs, env={"PYTHONIOENCODING": "cp932"})
    for text in ("雨だ。", "👍寒い。"):
        process.stdin.write(f"{text}\n".encode())
        process.stdin.flush()
        assert read_texts(process.stdout.readline()) == [text]
    process.stdout.close()
    process.stdin.write("晴れた。\n".encode())
    process.stdin.flush()
    assert process.wait(60) == 0
    assert [line for line in process.stderr if b"compiling" not in line] == []


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot send Ctrl-C to one process")
@pytest.mark.parametrize("jobs", [1, 2])
def test_ctrl_c_is_quiet(spawn, jobs):
    process = spawn(
        *PARSE_WITH_RULES, "--jobs", jobs, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    process.stdin.write("雨だ。\n".encode())
    process.stdin.flush()
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    assert [line for line in process.stderr if b"compiling" not in line] == []


WARMUP_SCRIPT = """
import sys
from kakari.cli import kakari
from kakari.runtime.jit.cache import KernelCache

kakari(["warmup", "-g", "ja-rules"], standalone_mode=False)
KernelCache.load_overload = lambda cache, *_: sys.exit(f"warmup left out {cache}")
for arguments in sys.argv[1:]:
    kakari(["parse", *arguments.split()], standalone_mode=False)
"""


def test_after_warmup_nothing_is_left_to_compile(tmp_path):
    (tmp_path / "a.csv").write_text("text\n" + LARGE_INPUT[:3000], "utf-8")
    rules = 'include "ja-rules"\nword 匹の猫 = [名詞]\nattach 無理\n  forbid when dep.first\n'
    (tmp_path / "grammar.kkr").write_text(rules, "utf-8")
    uses = ["a.csv --to conllu --nbest 2 --jobs 2", "a.csv --tagset ipadic --to knp --cut-conjuncts"]
    result = subprocess.run([sys.executable, "-c", WARMUP_SCRIPT, *uses], cwd=tmp_path, capture_output=True)
    assert result.returncode == 0, result.stderr
