"""The edits between two grammars, as `kakari test` reports them."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kakari.regression.grammar_diff import align_sequences
from tests.kakari.regression.subsets import list_subsets
from tests.kakari.small_grammar import (
    FAR_CASE,
    HEAT_RULE,
)

SET_RULE = "set 火 = {}\nattach 火加減\n  prefer 5 when dep.has(火) and head.last\n"
CLASSES = ["class 甲 sets 段 = 低\n  match 弱火\n", "class 乙 sets 段 = 高\n  match で\n"]
SCALE_RULE = "scale 段 = 低 < 高\nattach 段で\n  prefer 5 when dep.段 = 高 and head.last\n"
TABLE_RULE = 'table 相性 from "t.csv"\nattach 相性で\n  prefer 1 per 相性(dep.lemma, head.lemma).点\n'
WORD_LIST_RULE = 'set 火 from "t.txt"\nattach 火加減\n  prefer 5 when dep.has(火) and head.last\n'


@given(st.lists(st.integers(0, 7), unique=True), st.lists(st.integers(0, 7), unique=True))
def test_align_sequences_pairs_longest_common_subsequence(old, new):
    pairs = list(align_sequences(old, new))
    assert [old_index for old_index, _ in pairs if old_index is not None] == list(range(len(old)))
    assert [new_index for _, new_index in pairs if new_index is not None] == list(range(len(new)))
    paired_items = [
        old[old_index]
        for old_index, new_index in pairs
        if old_index is not None and new_index is not None and old[old_index] == new[new_index]
    ]
    common_subsets = (
        subset
        for subset in list_subsets(old)
        if [item for item in old if item in subset] == [item for item in new if item in subset]
    )
    assert len(paired_items) == max(map(len, common_subsets))


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (SET_RULE.format("強火"), SET_RULE.format("強火 弱火"), [("set", "火", "changed", 2)]),
        ("", SET_RULE.format("弱火"), [("attach", "火加減", "added", 3)]),
        (HEAT_RULE, HEAT_RULE + "disable 火加減", [("disable", "火加減", "added", 4)]),
        (HEAT_RULE, HEAT_RULE + "weight 火加減 = 0.01", [("weight", "火加減", "added", 4)]),
        ("", "override attribute 動詞句 = last", [("attribute", "動詞句", "added", 2)]),
        (SCALE_RULE + CLASSES[0], SCALE_RULE + "".join(CLASSES), [("class", "乙", "added", 7)]),
        (SCALE_RULE + "".join(CLASSES), SCALE_RULE + "".join(CLASSES[::-1]), [("class", "乙", "moved", 5)]),
        ("", "word 弱火で切った = [名詞 普通名詞]", [("word", "弱火で切った", "added", 2)]),
        ("", "repair 直す\n  match 切った\n  set pos = 形容詞", [("repair", "直す", "added", 2)]),
        (
            "",
            HEAT_RULE + HEAT_RULE.replace("火加減", "同じ"),
            [("attach", "火加減", "added", 2), ("attach", "同じ", "added", 4)],
        ),
    ],
)
def test_grammar_diff_locates_each_kind_of_edit(project, before, after, expected):
    project.write_suite(FAR_CASE)
    project.write_rules(before)
    project.accept_parses()
    project.write_rules(after)
    assert project.get_blamed_edits() == {tuple((*edit[:3], "grammar.kkr", edit[3]) for edit in expected)}


def test_grammar_diff_ignores_comments_examples_and_syntax(project):
    project.write_suite(FAR_CASE)
    project.write_rules(HEAT_RULE)
    project.accept_parses()
    project.write_rules(f"\n# heat\n{HEAT_RULE}  example 弱火で => 煮る\n")
    assert project.run_tests()["edits"] == []
    converted = project.cli("fmt", "--to", "yaml", "-", input=Path("grammar.kkr").read_bytes())
    project.write_file("grammar.yaml", converted.stdout)
    Path("grammar.kkr").unlink()
    assert project.run_tests()["edits"] == []


@pytest.mark.parametrize(
    ("rules", "before", "after", "expected"),
    [
        (
            TABLE_RULE,
            "語,先,点\n猫,鳴く,1\n弱火,煮る,0\n",
            "語,先,点\n犬,見る,1\n猫,鳴く,1\n弱火,煮る,5\n",
            ("row", "相性", "changed", "t.csv", 4),
        ),
        (
            TABLE_RULE,
            "語,先,点\n猫,鳴く,1\n弱火,煮る,5\n",
            "語,先,点\r\n猫,鳴く,2\r\n",
            ("row", "相性", "removed", "t.csv", 3),
        ),
        (
            TABLE_RULE,
            "語,先,点\n猫,鳴く,1\n",
            "語,先,点,注\n弱火,煮る,5,\n",
            ("file", "相性", "changed", "t.csv", 0),
        ),
        (WORD_LIST_RULE, "強火\n", '"中"火\n強火\n\n弱火\nとろ火\n', ("row", "火", "added", "t.txt", 4)),
    ],
)
def test_grammar_diff_locates_changed_lexicon_row(project, rules, before, after, expected):
    project.write_suite(FAR_CASE)
    project.write_rules(rules)
    project.write_file(expected[3], before)
    project.accept_parses()
    project.write_file(expected[3], after)
    assert project.get_blamed_edits() == {(expected,)}


def test_grammar_diff_restores_removed_table_from_baseline(project):
    project.write_suite(FAR_CASE)
    project.write_rules(TABLE_RULE)
    project.write_file("t.csv", "語,先,点\n弱火,煮る,5\n")
    project.accept_parses()
    project.write_rules("")
    Path("t.csv").unlink()
    assert project.get_blamed_edits() == {
        (("table", "相性", "removed", "grammar.kkr", 2), ("attach", "相性で", "removed", "grammar.kkr", 3))
    }
