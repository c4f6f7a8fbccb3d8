"""Reading typed suites."""

import pytest

from kakari.dsl.diagnostics import GrammarError
from kakari.regression.case_insertion import insert_sentence
from kakari.suites.case_files import read_cases

TEXT_SUITE = "# cats\n猫が => 鳴く。\n\nknown: 犬と =P> 猫\nor: 犬と猫 / が\n"
YAML_SUITE = """\
sentences:
  - 猫が => 鳴く。
  - known: 犬と =P> 猫が
    note: not yet
    or:
      - 犬と猫 / が
  - 雨だ。
"""


def test_read_cases_gives_same_cases_for_text_and_yaml():
    text = "猫が => 鳴く。\nknown: 犬と =P> 猫が\nor: 犬と猫 / が\n雨だ。"

    def read_contents(path, suite_text):
        return [(case.text, case.annotations, case.is_known_failure) for case in read_cases(path, suite_text)]

    contents = read_contents("a.txt", text)
    assert contents == read_contents("a.yml", YAML_SUITE)
    summaries = [(len(annotations), is_known_failure) for _, annotations, is_known_failure in contents]
    assert summaries == [(1, False), (2, True), (0, False)]


def test_read_cases_accepts_bom_crlf_and_full_width_marks():
    clean = "猫が => 鳴く。\n\nknown: 犬と =P> 猫\n"
    typed = "\ufeff猫が　＝＞　鳴く。　\r\n　\r\nKnown：犬と　＝Ｐ＞　猫\r\n"
    assert read_cases("a.txt", typed) == read_cases("a.txt", clean)


@pytest.mark.parametrize(("first", "second"), [("が", "か\u3099"), ("か\u3099", "が")])
def test_read_cases_matches_composed_and_decomposed_kana(first, second):
    text = f"黒い =>[猫{second}] / 目の / 猫{first} / いる\nor: 黒い目の => 猫{second} / いる"
    (case,) = read_cases("a.txt", text)
    assert case.text == f"黒い目の猫{first}いる"
    assert case.annotations[0].arcs[0].heads == (2,)
    assert case.annotations[0].spans[-1] == case.annotations[1].spans[-1]


def test_read_cases_keeps_marks_in_prose_literal():
    prose = ["入力／出力を見る。", "＊印は {必須} です。", "雨だ。", "晴れだ。", "曇りだ。"]
    text = "\n".join([*prose, "猫が / 鳴く。"])
    original_cases = read_cases("a.txt", text)
    assert [(case.text, bool(case.annotations)) for case in original_cases] == [
        *((line, False) for line in prose),
        ("猫が鳴く。", True),
    ]
    extended_cases = read_cases("a.txt", insert_sentence("a.txt", text, ["犬が", "走る"], [1]))
    assert [(case.text, case.annotations) for case in extended_cases[:-1]] == [
        (case.text, case.annotations) for case in original_cases
    ]


def test_read_cases_keeps_prose_that_starts_with_draft():
    assert [case.text for case in read_cases("a.txt", "Draft: 第一稿")] == ["Draft: 第一稿"]


@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        ("a.txt", "猫が / / 鳴く\n犬が =Q> 走る", ["a.txt:1:6", "a.txt:2:4"]),
        ("a.txt", TEXT_SUITE, ["a.txt:5:5", "same characters"]),
        ("a.txt", "known: 猫が鳴く", ["must have an annotation"]),
        ("a.txt", "猫が / *鳴く", ["no arrow leads"]),
        ("a.txt", "suite: 2", ["version 1"]),
        ("a.yaml", "sentences:\n  - 猫が =Q> 鳴く", ["a.yaml:2:8"]),
        ("a.yaml", "sentences:\n  - knwon: 猫が => 鳴く", ["did you mean known"]),
        ("a.yaml", "sentences:\n  - known：猫が => 鳴く", ["a.yaml:2", "half-width"]),
        ("a.yaml", "sentences:\n　- 猫が => 鳴く", ["a.yaml:2", "indented with"]),
        ("a.yaml", "sentences:\n  - a / b\nsentences:\n  - c / d", ["duplicate key"]),
        ("a.yaml", "- 猫が => 鳴く", ["a list under `sentences:`"]),
    ],
)
def test_read_cases_reports_location_and_cause(path, text, expected):
    with pytest.raises(GrammarError) as error_info:
        read_cases(path, text)
    assert all(fragment in str(error_info.value) for fragment in expected), error_info.value
