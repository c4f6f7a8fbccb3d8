"""`kakari add`: merging, drafts, target files and concurrency."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from kakari.commands.add import command as add_command
from kakari.evaluation import gold_corpus
from kakari.regression.session import Session
from kakari.suites.case_files import read_cases
from kakari.suites.loader import read_gold_batches
from tests.kakari.small_grammar import (
    FAR_CASE,
    FINAL_HEAD_RULE,
    HEAT_RULE,
    NEAR_CASE,
    SIMPLE_CASE,
    generate_sentences,
)

SUITE_PATH = Path("suites/main.txt")


def read_suite_lines():
    return SUITE_PATH.read_text("utf-8").splitlines()[1:]


@pytest.mark.parametrize(
    ("existing", "added", "expected"),
    [
        (["known: 甲 =>[丁] / 乙 / 丙 / 丁"], "甲 / 乙 => 丙 / 丁", ["known: 甲 =>[丁] / 乙 => 丙 / 丁"]),
        (["{甲} =P> {乙} / 丙"], "甲 => 乙 => 丙", ["{甲} =P> {乙} => 丙"]),
        (["甲 =>[乙|丙] / 乙 / 丙"], "甲 =A> 乙 / 丙", ["甲 =A>[乙|丙] / 乙 / 丙"]),
        (["甲 => 乙丙", "or: 甲 => 乙 / 丙"], "甲 / 乙 => 丙", ["甲 => 乙丙", "or: 甲 => 乙 => 丙"]),
        (["甲 => 乙 / 丙"], "甲 / 乙 => 丙\nor: 甲乙 => 丙", ["甲 => 乙 => 丙", "or: 甲乙 => 丙"]),
        (["draft: 甲 => 乙 => 丙"], "甲 =>[丙] / 乙 / 丙", ["甲 =>[丙] / 乙 / 丙"]),
        ([], "甲 => 乙 / 丙\n甲 / 乙 => 丙", ["甲 => 乙 => 丙"]),
    ],
)
def test_add_merges_compatible_annotations(project, existing, added, expected):
    project.write_suite("suite: 1", *existing)
    assert project.cli("add", added).returncode == 0
    assert read_suite_lines() == expected


@pytest.mark.parametrize(
    ("existing", "added", "cause", "replaced"),
    [
        ("甲 => 乙 => 丙", "甲 =>[丙] / 乙 / 丙", "the head of 甲", "甲 =>[丙] / 乙 => 丙"),
        ("甲 =P> 乙 => 丙", "甲 =A> 乙 / 丙", "the label of 甲", "甲 =A> 乙 => 丙"),
        ("甲 / 乙 / 丙 => 丁", "甲乙 => 丙 / 丁", "boundaries", "甲乙 => 丙 => 丁"),
        ("甲 =>[丙] / 乙 / 丙 / 丁", "甲 / 乙 =>[丁] / 丙 / 丁", "crosses", "甲 / 乙 =>[丁] / 丙 / 丁"),
        ("{甲 / 乙} => 丙", "甲 / {乙 / 丙}", "the conjunct 甲乙", "甲 / {乙 => 丙}"),
    ],
)
def test_add_requires_resolution_for_conflict(project, existing, added, cause, replaced):
    project.write_suite("suite: 1", f"known: {existing}")
    result = project.cli("add", "猫が => 鳴く。", added)
    assert result.returncode == 2 and "main.txt:2" in result.stderr and cause in result.stderr
    assert read_suite_lines() == [f"known: {existing}"]
    project.cli("add", "--on-conflict", "or", added)
    assert read_suite_lines() == [f"known: {existing}", f"or: {added}"]
    project.write_suite("suite: 1", f"known: {existing}")
    project.cli("add", "--on-conflict", "replace", added)
    assert read_suite_lines() == [f"known: {replaced}"]


def test_add_prompts_terminal_user_on_conflict(project, monkeypatch):
    project.write_suite("suite: 1", "甲 =P> 乙")
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("click.termui.visible_prompt_func", lambda prompt: "or")
    add_command.main(["甲 =A> 乙"], standalone_mode=False)
    assert read_suite_lines() == ["甲 =P> 乙", "or: 甲 =A> 乙"]


def test_add_keeps_multiline_yaml_note(project):
    note = "    note: |\n      first # line\n\n      second\n"
    project.write_file("suites/a.yaml", f"sentences:\n  - sentence: 甲 => 乙 / 丙\n{note}  - 雨だ。\n")
    assert project.cli("add", "--suite", "suites/a.yaml", "甲 / 乙 => 丙").returncode == 0
    lines = [line.rstrip() for line in Path("suites/a.yaml").read_text("utf-8").splitlines()]
    assert lines == f"sentences:\n  - sentence: 甲 => 乙 => 丙\n{note}  - 雨だ。".splitlines()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("README.md", "# Title\n\nSome text.\n"),
        ("suites/README.md", "Some text.\n"),
        ("notes.txt", "Input / output.\n"),
        ("Makefile", "all:\n"),
        ("config.yaml", "# nothing yet\n"),
        ("suites/words.txt", "猫\n犬\n"),
        ("new.md", None),
    ],
)
def test_add_rejects_file_that_is_not_suite(project, name, text):
    project.write_file("suites/words.txt", "猫\n犬\n")
    project.write_rules('set 動物 from "suites/words.txt"')
    if text:
        project.write_file(name, text)
    result = project.cli("add", "--suite", name, "猫が => 鳴く。")
    assert result.returncode == 2 and "not a suite" in result.stderr
    if text:
        assert Path(name).read_text("utf-8") == text
    else:
        assert not Path(name).exists()


def test_add_and_accept_lose_nothing_when_concurrent(project):
    project.write_suite("suite: 1")
    texts = list(dict.fromkeys("".join(bunsetsu) for bunsetsu in generate_sentences(6)))
    grammar = project.compile_grammar()
    with ThreadPoolExecutor(len(texts)) as executor:
        list(executor.map(lambda text: add_command.main([text], standalone_mode=False), texts))
        cases = read_cases("main.txt", SUITE_PATH.read_text("utf-8"))
        assert sorted(case.text for case in cases) == sorted(texts)
        project.write_suite(*texts)
        list(executor.map(lambda text: Session(".").accept(grammar, [text]), texts))
    assert Session(".").run(grammar).counts["passed"] == len(texts)
    assert not list(Path().rglob(".kakari*"))


def test_add_writes_draft_that_is_not_gold_until_unmarked(project):
    project.write_suite("猫が => 鳴く。")
    project.accept_parses()
    project.cli("add", "弱火で切った大根を煮る。")
    assert project.get_statuses() == (True, {"draft": 1, "passed": 1})
    assert "unreviewed draft on line 3" in project.cli("test").stdout
    config = project.compile_grammar().config
    assert [batch.trees is None for batch in read_gold_batches(SUITE_PATH, config)] == [False, True]
    assert len(gold_corpus.read_gold_corpus([SUITE_PATH], config).batch) == 1
    project.write_rules(HEAT_RULE)
    assert project.get_statuses() == (False, {"changed": 1, "passed": 1})
    assert project.get_blamed_edits() == {(("attach", "火加減", "added", "grammar.kkr", 2),)}
    project.write_file(SUITE_PATH, SUITE_PATH.read_text("utf-8").replace("draft: ", ""))
    assert project.get_statuses() == (False, {"broken": 1, "passed": 1})


def test_add_migrates_released_draft_block(project):
    comment = "# Drafts: the parser's own answers. Correct them, then delete this line."
    project.write_suite(
        "suite: 1", comment, "猫が => 鳴く。", "犬が => 走る。", FAR_CASE, "", "鳥が => 飛ぶ。"
    )
    cases = read_cases("main.txt", SUITE_PATH.read_text("utf-8"))
    assert [bool(case.annotations) for case in cases] == [False, False, True, True]
    project.cli("add", "犬が => 走る。")
    assert read_suite_lines() == ["draft: 猫が => 鳴く。", "犬が => 走る。", FAR_CASE, "", "鳥が => 飛ぶ。"]


@pytest.mark.parametrize("suite", ["suites/main.txt", "suites/more/new.yaml"])
def test_add_writes_drafts_and_merges_corrections(project, suite):
    project.write_suite(SIMPLE_CASE)
    result = project.cli("add", "--suite", suite, input="大根を弱火で煮る。弱火で切った大根を煮る。\n")
    assert [line.partition("  ")[2] for line in result.stdout.splitlines()] == [
        "draft: 大根を =>[煮る。] / 弱火で => 煮る。",
        "draft: 弱火で => 切った => 大根を => 煮る。",
    ]
    assert project.get_statuses() == (True, {"new": 1, "draft": 2})
    project.cli("add", "--suite", suite, FAR_CASE)
    before = Path(suite).read_bytes()
    assert "had 1 of these already" in project.cli("add", "--suite", suite, "弱火で切った大根を煮る。").stderr
    assert Path(suite).read_bytes() == before
    assert project.get_statuses() == (False, {"failing": 1, "new": 1, "draft": 1})
    project.cli("add", "--suite", suite, "--known", FAR_CASE)
    assert project.get_statuses() == (True, {"known": 1, "new": 1, "draft": 1})


def test_add_raw_accepts_only_added_sentences(project):
    project.write_suite(NEAR_CASE)
    project.accept_parses()
    project.write_rules(FINAL_HEAD_RULE)
    assert project.cli("add", "--raw", "猫が鳴く。").returncode == 0
    assert project.get_statuses() == (False, {"broken": 1, "passed": 1})


def test_add_leaves_malformed_suite_unchanged(project):
    project.write_suite("猫が / / 鳴く")
    result = project.cli("add", "犬が走る。")
    assert result.returncode == 2 and "main.txt:1" in result.stderr
    assert Path("suites/main.txt").read_text("utf-8") == "猫が / / 鳴く\n"
