"""The guard on output paths, checked on every option that names an output."""

import io
import os
import subprocess
import sys
import zipfile
from functools import cache
from pathlib import Path

import click
import pytest

from kakari import loading
from kakari.cli import kakari
from kakari.commands.output_guard import guard_output
from kakari.runtime.errors import KakariError
from kakari.runtime.storage.filesystem import write_atomically
from kakari.runtime.storage.grammar_paths import BUILT_IN_DIRECTORY

SUITE = "猫が => 鳴く。\n赤い => 花が => 咲いた。\n"
PROJECT = {
    "grammar.kkr": 'include "ja-rules"\ninclude "more.rules"\n',
    "more.rules": 'set 動物 from "words.txt"\ntable 分類表 from "data/table.tsv"\n',
    "words.txt": "猫\n犬\n",
    "data/table.tsv": "word\tkind\n猫\t動物\n",
    "other.kkr": "set 色 = 赤 青\n",
    "other.yaml": "set 色: [赤, 青]\n",
    "suites/main.txt": SUITE,
    "suites/raw.txt": "雨だ。\n",
    "gold.txt": SUITE,
    "second.txt": "# Another suite\n" + SUITE,
    "third.txt": "suite: 1\n雨だ。\n",
    "tracked.txt": "雨だ。\n",
    "baselines/_project/tracked.txt.baseline": "kakari baseline 1\n",
    "baselines/old.txt.baseline": "kakari baseline 1\n",
    "text.txt": "猫が鳴く。\n猫が鳴く。\n",
}
PROTECTED_FILES = [name for name in PROJECT if name not in ("text.txt", "gold.txt")]
# For each output option: the other arguments, and a suffix that the output may have.
OUTPUT_OPTIONS = {
    "compile --output": ([], ".kkp"),
    "fmt --output": (["-"], ".kkr"),
    "parse --output": (["text.txt"], ".txt"),
    "explain --output": (["gold.txt:1"], ".txt"),
    "eval --output": (["gold.txt"], ".txt"),
    "test --output": (["gold.txt"], ".txt"),
    "test --junit": (["gold.txt"], ".xml"),
    "rules --output": (["gold.txt"], ".txt"),
    "suggest --output": (["gold.txt"], ".kkr"),
    "growth --output": (["gold.txt"], ".txt"),
    "growth --plot": (["gold.txt"], ".svg"),
    "query --output": (["true", "text.txt"], ".txt"),
    "train --output": (["gold.txt"], ".kkp"),
    "experiment --output": (["curve", "gold.txt"], ".txt"),
    "doubt --output": (["text.txt"], ".txt"),
    "stream --output": (["text.txt"], ".json"),
    "frames --output": (["text.txt"], ".tsv"),
    "mine --output": (["text.txt"], ".txt"),
    "lm train --output": (["text.txt"], ".kkl"),
    "lm eval --output": (["text.txt", "text.txt"], ".txt"),
    "lm score --output": (["text.txt", "text.txt"], ".txt"),
    "lm export --output": (["text.txt"], ".arpa"),
}
needs_posix = pytest.mark.skipif(os.name == "nt", reason="needs symbolic links and /dev/fd")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in PROJECT.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text.encode())


load_grammar_once = cache(loading.load_grammar)


def read_files():
    return {path.as_posix(): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def assert_refused(cli, monkeypatch):
    def check(option, target, cause):
        *command, flag = option.split()
        if command == ["train"]:  # which compiles the grammar to find its outputs
            monkeypatch.setattr(loading, "load_grammar", load_grammar_once)
        expected_files = read_files()
        result = cli(*command, *OUTPUT_OPTIONS[option][0], flag, target)
        assert result.returncode == 2 and f"{target}: " in result.stderr and cause in result.stderr
        assert read_files() == expected_files

    return check


def list_output_options(command, prefix=""):
    context = click.Context(command)
    for parameter in command.params:
        if {"-o", "--output", "--junit", "--plot"} & set(parameter.opts):
            yield prefix + max(parameter.opts, key=len)
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from list_output_options(command.get_command(context, name), f"{prefix}{name} ")


def test_guard_cases_cover_every_output_option():
    assert set(list_output_options(kakari)) == {*OUTPUT_OPTIONS, "cluster --output"}  # which is a directory


@needs_posix
@pytest.mark.parametrize("option", OUTPUT_OPTIONS)
def test_guard_rejects_protected_file(assert_refused, option):
    arguments, suffix = OUTPUT_OPTIONS[option]
    inputs = [name for name in ("text.txt", "gold.txt") if name in " ".join(arguments)]
    for index, name in enumerate([*PROTECTED_FILES, *inputs]):
        if option != "growth --plot":  # which refuses these suffixes first
            assert_refused(option, name, "would be overwritten")
        os.symlink(name, f"link{index}{suffix}")
        assert_refused(option, f"link{index}{suffix}", "would be overwritten")
    for index, name in enumerate(["grammar.kkr", "words.txt", "suites/raw.txt", *inputs]):
        os.link(name, f"hard{index}{suffix}")
        assert_refused(option, f"hard{index}{suffix}", "would be overwritten")


@needs_posix
@pytest.mark.parametrize("option", OUTPUT_OPTIONS)
def test_guard_rejects_unwritable_output(assert_refused, option):
    suffix = OUTPUT_OPTIONS[option][1]
    Path(f"locked{suffix}").touch(0o444)
    Path("locked").mkdir(0o555)
    Path(f"directory{suffix}").mkdir()
    assert_refused(option, f"locked{suffix}", "read-only")
    assert_refused(option, f"locked/out{suffix}", "read-only")
    assert_refused(option, f"directory{suffix}", "is a directory")
    assert_refused(option, f"missing/out{suffix}", "no such directory")


@pytest.mark.parametrize("option", OUTPUT_OPTIONS)
def test_guard_rejects_output_in_built_in_grammar(assert_refused, monkeypatch, option):
    monkeypatch.setattr("kakari.commands.output_guard._is_built_in", lambda path: "shipped" in str(path))
    Path("shipped").mkdir()
    assert_refused(option, f"shipped/out{OUTPUT_OPTIONS[option][1]}", "built-in grammar")


def test_guard_allows_built_in_file_only_for_grammar_named_by_path():
    weights = BUILT_IN_DIRECTORY / "ja-rules" / "weights.kkr"
    with click.Context(kakari) as context:
        context.params["grammar"] = "ja-rules"
        with pytest.raises(KakariError, match="built-in grammar"):
            guard_output(weights, "weights")
        context.params["grammar"] = str(weights.parent)
        with pytest.raises(KakariError, match="rule file"):
            guard_output(weights.with_name("case.kkr"), "weights")
        if os.access(weights, os.W_OK):
            guard_output(weights, "weights")


@pytest.mark.parametrize("option", OUTPUT_OPTIONS)
def test_guard_rejects_suffix_of_another_format(assert_refused, option):
    for suffix in (".tex", ".html", ".XLSX", ".kkm", ".zip", ".docx.gz"):
        assert_refused(
            option, f"out{suffix}", " end in ." if option == "growth --plot" else "End the name in ."
        )


@pytest.mark.parametrize(
    ("option", "target", "remedy"),
    [
        ("parse --output", "t.pdf", "dot -Tpdf"),
        ("parse --output", "t.png", ".svg"),
        ("parse --output", "t.csv", "kakari query"),
        ("lm train --output", "z.arpa", "kakari lm export"),
        ("compile --output", "p.kkp.gz", "cannot be compressed"),
        ("compile --output", "p.txt", ".kkp"),
        ("eval --output", "r.tsv", ".csv"),
        ("frames --output", "f.csv", ".tsv"),
    ],
)
def test_guard_names_remedy_for_rejected_suffix(assert_refused, option, target, remedy):
    assert_refused(option, target, remedy)


@pytest.mark.parametrize(
    ("arguments", "target", "expected_start"),
    [
        (["eval", "gold.txt"], "r.json", "{"),
        (["eval", "gold.txt"], "r.csv", "\ufeff"),
        (["explain", "gold.txt:1"], "r.json", "{"),
        (["explain", "gold.txt:1"], "r.txt", ""),
        (["test", "gold.txt"], "r.json", "{"),
        (["parse", "text.txt"], "t.gv", "digraph"),
        (["stream", "text.txt"], "s.tree", "猫が"),
        (["frames", "text.txt"], "f.tsv", "case\t"),
        (["mine", "text.txt"], "mined.kkr", "set mined =\n"),
    ],
)
def test_output_suffix_selects_format_and_rerun_succeeds(cli, arguments, target, expected_start):
    for _ in range(2):
        assert cli(*arguments, "-g", "ja-rules", "-o", target).returncode == 0
        assert Path(target).read_text("utf-8").lstrip(" ").startswith(expected_start)


@pytest.mark.parametrize(
    ("format", "name", "declaration", "original_text", "edited_text"),
    [
        ("set", "x.kkr", "include", 'set mined =\n  "猫"\n', 'set mined =\n  "猫"  # checked\n'),
        ("set", "x.kkr", "include", "set mined =\n", 'set 動詞 =\n  "走る"\n'),
        ("weights", "x.kkr", "include", "weight 甲 = 1\n", "weight 甲 = 1\ndisable 乙\n"),
        ("frames", "x.tsv", "table t from", "case\tnoun\tpredicate\tcount\n", "word\tkind\n"),
    ],
)
def test_guard_allows_grammar_file_only_if_earlier_output(
    format, name, declaration, original_text, edited_text
):
    Path("grammar.kkr").write_text(f'{declaration} "{name}"\n', "utf-8")
    Path(name).write_text(original_text, "utf-8")
    guard_output(name, format, set_name="mined")
    Path(name).write_text(edited_text, "utf-8")
    with pytest.raises(KakariError, match="would be overwritten"):
        guard_output(name, format, set_name="mined")


def test_guard_protects_files_of_invalid_grammar_in_another_directory(tmp_path, monkeypatch):
    Path("grammar.kkr").write_text('include "missing.kkr"\n)(\ninclude "more.rules"\n', "utf-8")
    monkeypatch.chdir(tmp_path.parent)
    with pytest.raises(KakariError, match="an input of the grammar"):
        guard_output(tmp_path / "words.txt", "tree")


def test_fmt_may_name_its_input_or_repeat_a_conversion(cli):
    Path("other.kkr").write_text("set 色=赤   青\n", "utf-8")
    for target in ("other.kkr", "new.yaml", "new.yaml"):
        assert cli("fmt", "other.kkr", "-o", target).returncode == 0
    assert Path("other.kkr").read_text("utf-8") == "set 色 = 赤 青\n"


def test_fmt_changes_nothing_if_one_file_is_read_only(cli):
    for name in ("a.kkr", "b.kkr"):
        Path(name).write_text("set 色=赤\n", "utf-8")
    Path("b.kkr").chmod(0o444)
    expected_files = read_files()
    assert "b.kkr: cannot be written" in cli("fmt", "a.kkr", "b.kkr").stderr
    assert read_files() == expected_files


@needs_posix
@pytest.mark.parametrize(
    ("arguments", "target"),
    [
        (["text.txt"], "text.txt"),
        ([], "text.txt"),
        (["text.txt", "-o", "/dev/stdout"], "text.txt"),
        (["text.txt"], "grammar.kkr"),
    ],
)
def test_standard_output_is_not_appended_to_an_input(spawn, arguments, target):
    with open("text.txt", "rb") as stdin, open(target, "ab") as stdout:
        process = spawn("parse", *arguments, stdin=stdin, stdout=stdout)
    assert process.wait(60) == 2 and b"is also an input" in process.stderr.read()
    assert Path(target).read_text("utf-8") == PROJECT[target]


@needs_posix
@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_output_to_standard_stream_path_appends(stream):
    Path("log").write_text("old\n")
    with open("log", "ab") as log:
        command = [sys.executable, "-m", "kakari", "fmt", "other.kkr", "-o", f"/dev/{stream}"]
        subprocess.run(command, check=True, **{stream: log})
    assert Path("log").read_text("utf-8") == "old\n" + PROJECT["other.kkr"]


@needs_posix
@pytest.mark.parametrize("directory", ["/dev/fd", "/proc/self/fd"])
def test_output_to_descriptor_path_appends_archive(directory):
    if not os.path.isdir(directory):
        pytest.skip(f"there is no {directory}")
    Path("log").write_text("old\n")
    with open("log", "ab") as log:
        os.symlink(f"{directory}/{log.fileno()}", "link")
        with write_atomically("link") as stream, zipfile.ZipFile(stream, "w") as archive:
            archive.writestr("name", "content")
    data = Path("log").read_bytes()
    assert data.startswith(b"old\n") and zipfile.ZipFile(io.BytesIO(data[4:])).read("name") == b"content"
