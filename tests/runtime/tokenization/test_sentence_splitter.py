"""Sentence boundaries in raw text."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kakari.runtime.tokenization import sentence_splitter


@pytest.mark.parametrize(
    "marked",
    [
        "雨だ。|傘を差す。",
        "雨だ．|傘を差す.|帰る｡|寝る",
        "来たの！？|嘘だ。。|ふう",
        "兄は「行く。待て。」と叫んだ。|皆が止まった。",
        "「行く。」と兄は言った。",
        "「暑いな。」|「そうだね。」|犬が寝ている。",
        "「行くの？」|「行く！」|兄は答えた。",
        "「東」「西」の札がある。",
        "『走れ！』第二部が出た。",
        "鳥（飛ぶ。鳴く。）を見た。|次だ。",
        "「閉じない。|次の文。",
        "開かない。」|次の文。",
        "「外（内」だ。|次だ。）",
        "3.5キロ歩いた。|２．５倍だ。",
        "1. はじめに",
        "U.S.A.から来たJr.だ。|example.comを見た。",
        "ええと...そうだ。",
        "http://example.org/?a=1!b.を見る。|次だ。",
        "よし！\ufe0f|次だ。",
    ],
)
def test_split_finds_marked_boundaries(parser, marked):
    assert [sentence.text for sentence in parser.parse(marked.replace("|", ""))] == marked.split("|")


def test_split_ends_sentence_at_line_end(parser):
    assert [sentence.text for sentence in parser.parse("「一つ\n二つ」\r\n\r\n三つ\r四つ")] == [
        "「一つ",
        "二つ」",
        "三つ",
        "四つ",
    ]


def test_split_keeps_one_sentence_per_line(parser):
    assert [sentence.text for sentence in parser.parse("はい。いいえ。\n \n そう。", "lines")] == [
        "はい。いいえ。",
        " そう。",
    ]


@given(st.text("猫だ。．.1！「」（） \n𠮷\u200d", max_size=40))
def test_split_reports_origins_and_preserves_text(parser, text):
    sentences = parser.parse(text)
    lines = text.split("\n")
    assert all(lines[sentence.line - 1].startswith(sentence.text, sentence.column) for sentence in sentences)
    assert "".join(token.surface for sentence in sentences for token in sentence.tokens) == "".join(
        text.split()
    )


def test_split_is_independent_of_batch_size(parser, monkeypatch):
    text = "猫が鳴く。 犬（白）が走る。" * 20
    expected = [sentence.to("json") for sentence in parser.parse(text)]
    monkeypatch.setattr(sentence_splitter, "_MAX_BATCH_CHARACTERS", 17)
    assert [sentence.to("json") for sentence in parser.parse(text)] == expected
