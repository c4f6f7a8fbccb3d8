"""The baseline file format."""

import os
from pathlib import Path

import pytest

from kakari.regression.baseline_file import read_baseline, write_baseline
from tests.kakari.small_grammar import (
    BASELINE_PATH,
    FAR_CASE,
    HEAT_RULE,
    NEAR_CASE,
    SIMPLE_CASE,
)


def test_write_baseline_changes_only_affected_lines(project):
    project.write_suite(FAR_CASE, NEAR_CASE, SIMPLE_CASE)
    project.accept_parses()
    before = BASELINE_PATH.read_text("utf-8").splitlines()
    assert "弱火で切った大根を煮る。\t0-3>3-6 3-6>6-9 6-9>9-12 9-12\twrong 1" in before
    project.write_rules(HEAT_RULE)
    project.accept_parses()
    assert set(before) ^ set(BASELINE_PATH.read_text("utf-8").splitlines()) == {
        "弱火で切った大根を煮る。\t0-3>3-6 3-6>6-9 6-9>9-12 9-12\twrong 1",
        "弱火で切った大根を煮る。\t0-3>9-12 3-6>6-9 6-9>9-12 9-12",
        "@file\tgrammar.kkr\t2",
        *HEAT_RULE.splitlines(),
    }
    assert str(Path.cwd()) not in BASELINE_PATH.read_text("utf-8")


def test_baseline_round_trips_special_characters_crlf_and_relocation(project, monkeypatch):
    texts = ["== end", "a\tb\\n\x00猫", "<<<<<<< 猫が\u2028鳴く", "猫と犬（赤い猫）が", "猫と犬（赤い猫）が"]
    project.write_file("a/suites/odd.txt", "\n".join(texts))
    project.write_file("a/t.tsv", "語\t値\r\n@猫\t1\r\n== 犬\t2\r\n")
    project.write_file(
        "a/grammar.kkr",
        'include "../base.kkr"\ntable 表 from "t.tsv"\ncoordinate と並列\n  score 3 when dep.has(と)',
    )
    project.accept_parses("-g", "a", "--from", "lines")
    path = Path("a/baselines/odd.txt.baseline")
    written = path.read_bytes()
    write_baseline(path, read_baseline(path))
    assert path.read_bytes() == written
    path.write_bytes(written.replace(b"\n", b"\r\n"))
    os.rename("a", "b")
    monkeypatch.chdir("b/suites")
    report = project.run_tests("--from", "lines")
    assert (report["counts"]["passed"], report["edits"]) == (5, [])


@pytest.mark.parametrize("line_ending", [b"\r", b" \n", b" \r\n"])
def test_read_baseline_accepts_other_line_endings(project, line_ending):
    project.write_suite(FAR_CASE, SIMPLE_CASE)
    project.accept_parses()
    expected = read_baseline(BASELINE_PATH)
    BASELINE_PATH.write_bytes(BASELINE_PATH.read_bytes().replace(b"\n", line_ending))
    assert read_baseline(BASELINE_PATH) == expected


@pytest.mark.parametrize(
    ("corrupt_text", "message"),
    [
        (lambda text: text[: len(text) // 2], "truncated"),
        (lambda text: "", "not a baseline"),
        (lambda text: text.replace("baseline 1", "baseline 2"), "version 1 only"),
        (lambda text: text.replace("0-2>", "0-x>"), ":5: this line is malformed"),
        (lambda text: text.replace("猫が", "<<<<<<< HEAD\n猫が"), ":5: a merge conflict"),
        (lambda text: text.replace("@tool", "@what"), "grammar that starts here"),
    ],
)
def test_read_baseline_rejects_malformed_file(project, corrupt_text, message):
    project.write_suite(SIMPLE_CASE)
    project.accept_parses()
    project.write_file(BASELINE_PATH, corrupt_text(BASELINE_PATH.read_text("utf-8")))
    result = project.cli("test")
    assert result.returncode == 2 and message in result.stderr


def test_write_baseline_keeps_old_file_on_failure(project, monkeypatch):
    project.write_suite(FAR_CASE)
    project.accept_parses()
    before = BASELINE_PATH.read_bytes()
    project.write_rules(HEAT_RULE)

    def fail_replace(*_):
        assert BASELINE_PATH.read_bytes() == before
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "replace", fail_replace)
    assert project.cli("test", "--accept").returncode == 2
    assert [path.read_bytes() for path in BASELINE_PATH.parent.iterdir()] == [before]
