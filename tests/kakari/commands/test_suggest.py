"""`kakari suggest`, on a small grammar with a real dictionary."""

import json
from itertools import product
from pathlib import Path

import pytest

import kakari
from kakari.checking import check

GRAMMAR = """include "ja-rules/tagset.kkr"
chunk 助詞の後
  split [助詞] /
attribute 語尾 = last_token.surface
attach 近くへ
  avoid 0.5 per distance
"""
NOUNS = ("猫", "犬", "鳥", "兄", "姉", "母", "父", "客")
LINES = [
    line
    for first, second in product(NOUNS, repeat=2)
    for line in (f"{first}が => / {second}を / *見る", f"{first}の => {second}を / 見る")
]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("grammar.kkr").write_text(GRAMMAR, "utf-8")
    Path("gold.txt").write_text("\n".join([*LINES, "雨だ。\n"]), "utf-8")


def test_output_can_be_included_and_passes_check(cli):
    result = cli("suggest", "gold.txt", "-o", "suggested.kkr")
    assert result.returncode == 0 and "Kept 1" in result.stderr
    Path("grammar.kkr").write_text(GRAMMAR + 'include "suggested.kkr"\n', "utf-8")
    checked = check("grammar.kkr")
    assert (checked.examples, checked.diagnostics) == (2, [])
    assert json.loads(cli("eval", "gold.txt", "--to", "json").stdout)["dep_f1"] == 100


def test_json_has_the_rules_of_the_python_function(cli):
    [actual] = json.loads(cli("suggest", "gold.txt", "--to", "json").stdout)["suggestions"]
    [expected] = kakari.suggest("gold.txt").suggestions
    assert actual["conditions"] == expected.conditions
    assert (actual["fixed"], actual["broken"]) == (expected.fixed_count, 0)


def test_rule_that_fails_an_existing_example_is_not_suggested():
    Path("grammar.kkr").write_text(GRAMMAR + "  example 馬が => 草を / 見る\n", "utf-8")
    assert kakari.suggest("gold.txt").suggestions == []


@pytest.mark.parametrize("arguments", [["gold.txt:1"], [LINES[0], "gold.txt"]])
def test_for_gives_rules_with_the_sentence_as_example(cli, arguments):
    fixes = json.loads(cli("suggest", "--to", "json", "--for", *arguments).stdout)["suggestions"]
    assert {fix["example"] for fix in fixes} == {LINES[0]}
    assert max(fix["fixed"] - fix["broken"] for fix in fixes) == len(NOUNS) ** 2 - 1


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--for", "雨だ。", "gold.txt"], "expected one sentence with a correct arc"),
        (["--for", f"gold.txt:{len(LINES) + 1}"], "expected one sentence with a correct arc"),
        (["--for", "gold.txt:999"], "gold.txt:999: expected one sentence"),
        (["--for", LINES[0]], "name a suite or treebank"),
        (["--for", "gold.txt:1", "-o", "gold.txt"], "would be overwritten"),
        (["missing.knp"], "no such file"),
    ],
)
def test_unusable_arguments_are_refused(cli, arguments, expected):
    result = cli("suggest", *arguments)
    assert result.returncode == 2 and expected in result.stderr
