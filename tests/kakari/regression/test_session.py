"""The status of each test case, and the acceptance of parses."""

from pathlib import Path

import pytest

from kakari.regression.baseline_file import read_baseline
from kakari.regression.session import Session
from tests.kakari.small_grammar import (
    BASELINE_PATH,
    FAR_CASE,
    FINAL_HEAD_RULE,
    HEAT_RULE,
    NEAR_CASE,
    SIMPLE_CASE,
    generate_sentences,
)


def test_run_fails_wrong_sentence_until_marked_or_accepted(project):
    project.write_suite(FAR_CASE)
    assert project.get_statuses() == (False, {"failing": 1})
    project.write_suite(f"known: {FAR_CASE}")
    assert project.get_statuses() == (True, {"known": 1})
    project.write_suite(FAR_CASE)
    project.accept_parses()
    assert project.get_statuses() == (True, {"known": 1})


def test_run_fails_accepted_parse_after_annotation_changes(project):
    project.write_suite("弱火で => 切った / 大根を / 煮る。")
    project.accept_parses()
    project.write_suite(FAR_CASE)
    assert project.get_statuses() == (False, {"failing": 1})


def test_run_compares_added_sentence_with_baseline_grammar(project):
    project.write_suite(SIMPLE_CASE)
    project.accept_parses()
    project.write_suite(SIMPLE_CASE, FAR_CASE, "犬が => 走る。")
    project.write_rules(HEAT_RULE)
    assert project.get_statuses() == (True, {"fixed": 1, "new": 1, "passed": 1})
    assert project.get_blamed_edits() == {(("attach", "火加減", "added", "grammar.kkr", 2),)}


@pytest.mark.parametrize(
    "lines",
    [
        ["弱火で =>[切った|煮る] / 切った / 大根を / 煮る。"],
        [FAR_CASE, "or: 弱火で => 切った / 大根を / 煮る。"],
    ],
)
def test_run_allows_move_between_alternatives(project, lines):
    project.write_suite(*lines)
    project.accept_parses()
    project.write_rules(HEAT_RULE)
    assert project.get_statuses() == (True, {"changed": 1})
    project.write_rules("attach 大根へ\n  prefer 9 when head.has(大根)")
    assert project.get_statuses() == (False, {"broken": 1})


def test_run_checks_labels_bunsetsu_and_conjuncts(project):
    project.write_suite("猫と =P> 犬が / 鳴く。", "猫 / が鳴く。", "赤い / {猫と} / {犬が} / 鳴く。")
    mismatch_messages = [sentence["faults"] for sentence in project.run_tests()["sentences"]]
    assert mismatch_messages == [
        ["猫と should attach to 犬が as P"],
        ["猫 should be one bunsetsu", "が鳴く。 should be one bunsetsu"],
        ["猫と should be one conjunct", "犬が should be one conjunct"],
    ]
    project.write_rules("coordinate 並べる\n  score 3 when dep.has(と) and distance = 1")
    assert project.get_statuses() == (False, {"failing": 1, "new": 2})
    project.accept_parses()
    project.write_file(
        "grammar.kkr", Path("grammar.kkr").read_text("utf-8") + "\noutput conjunct_marker = dep.last_token"
    )
    assert project.get_statuses() == (False, {"broken": 1, "changed": 1, "known": 1})
    assert project.get_blamed_edits() == {(("output", "conjunct_marker", "added", "grammar.kkr", 4),)}


def test_run_fails_raw_sentence_on_change_inside_parenthesis(project):
    project.write_suite("料理（弱火で切った大根を煮る）が残る。", "猫が鳴く。")
    assert project.get_statuses() == (False, {"new": 2})
    project.accept_parses()
    assert project.get_statuses() == (True, {"passed": 2})
    project.write_rules(HEAT_RULE)
    (sentence,) = project.run_tests()["sentences"]
    assert (sentence["status"], sentence["fails"]) == ("changed", True)
    assert sentence["arcs"][0]["after"][0]["head"] == "煮る"
    output = project.cli("test").stdout
    assert "弱火で => 切った  became  弱火で => 煮る" in output


def test_run_keeps_treebank_bunsetsu_unless_raw(project):
    project.write_rules(HEAT_RULE)
    project.write_file(
        "gold.cabocha", project.cli("parse", "--to", "cabocha", input="弱火で切った大根を煮る。").stdout
    )
    project.accept_parses("gold.cabocha")
    project.accept_parses("gold.cabocha", "--raw")
    project.write_rules(HEAT_RULE + "chunk つなぐ\n  join 切った / 大根")
    assert project.get_statuses("gold.cabocha") == (True, {"passed": 1})
    assert project.get_statuses("gold.cabocha", "--raw") == (False, {"broken": 1})
    project.write_rules("")
    assert project.get_blamed_edits("gold.cabocha") == {(("attach", "火加減", "removed", "grammar.kkr", 2),)}


def test_run_compares_draft_with_its_arcs_without_baseline(project):
    project.write_suite("draft: 弱火で => 切った => 大根を => 煮る。")
    assert project.get_statuses() == (True, {"draft": 1})
    project.write_rules(HEAT_RULE)
    assert project.get_statuses() == (False, {"changed": 1})


def test_run_gives_same_report_in_reused_and_new_session(project):
    project.write_suite(
        *("".join(bunsetsu) for bunsetsu in generate_sentences(3100)), FAR_CASE
    )  # enough to be parsed in threads
    session = Session(".")
    session.accept(project.compile_grammar())
    for rules in (HEAT_RULE, HEAT_RULE + "word 弱火で = [名詞 普通名詞]", FINAL_HEAD_RULE, ""):
        project.write_rules(rules)
        assert session.run(project.compile_grammar(), 30) == Session(".").run(project.compile_grammar(), 30)
    project.write_suite(SIMPLE_CASE)
    assert session.run(project.compile_grammar()).counts["new"] == 1


@pytest.mark.parametrize("selector", ["suites/main.txt:1", "1", "fixed", "弱火で切った大根を煮る。"])
def test_accept_keeps_old_grammar_for_unselected_sentences(project, selector):
    project.write_suite(FAR_CASE, NEAR_CASE, SIMPLE_CASE)
    project.accept_parses()
    project.write_rules(HEAT_RULE + FINAL_HEAD_RULE)
    assert "Accepted 1 sentence." in project.accept_parses("--only", selector).stdout
    assert project.get_statuses() == (False, {"broken": 1, "passed": 2})
    assert project.get_blamed_edits() == {(("attach", "文末へ", "added", "grammar.kkr", 4),)}
    project.write_rules(FINAL_HEAD_RULE)
    assert (("attach", "火加減", "removed", "grammar.kkr", 2),) in project.get_blamed_edits()
    project.accept_parses("--accept-broken")
    assert list(read_baseline(BASELINE_PATH).grammars) == [0]


def test_accept_writes_nothing_if_selector_matches_nothing(project):
    project.write_suite(SIMPLE_CASE)
    result = project.cli("test", "--accept", "--only", "1", "--only", "7")
    assert (result.returncode, BASELINE_PATH.exists()) == (2, False)


@pytest.mark.parametrize("options", [["--accept-broken"], ["--only", "broken"], ["--only", "2"]])
def test_accept_skips_broken_sentences_unless_selected(project, options):
    project.write_suite(FAR_CASE, NEAR_CASE)
    project.accept_parses()
    project.write_rules(HEAT_RULE + FINAL_HEAD_RULE)
    result = project.cli("test", "--accept")
    assert result.returncode == 1 and "Not accepted: 1 broken sentence" in result.stderr
    assert project.get_statuses() == (False, {"broken": 1, "passed": 1})
    project.accept_parses(*options)
    assert project.get_statuses() == (True, {"known": 1, "passed": 1})
