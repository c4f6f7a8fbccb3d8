"""Streams of Japanese, through the Python API."""

import gc
import io
import json
import sys
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kakari
from kakari.runtime.streaming.limits import DEFAULT_LOOKAHEAD, MAX_BUNSETSU_CHARACTERS

BUNSETSU = [
    "昨日",
    "友人が",
    "東京の",
    "書店で",
    "買った",
    "本を、",
    "「猫と",
    "犬」と",
    "寺（京都）へ",
    "読んだ",
    "３個",
]
FRAGMENTS = [
    *BUNSETSU,
    *"。。！？.．「」（）() \n\r\t\x00\ufeffｶﾞが😀",
    "3.14",
    "e.g.",
    "\u3099",
    "http://a.example/?b",
]
SPEECH = (
    "今日は朝から雨が降っていましたそれで私は駅まで歩いて行きました電車はとても混んでいて座れませんでした"
)

texts = st.lists(st.sampled_from(FRAGMENTS), max_size=14).map("".join)
sentences = st.lists(st.sampled_from(BUNSETSU), min_size=1, max_size=7)


@pytest.fixture(scope="module", params=["ja-rules", "ja"])
def each_parser(request):
    """A parser with and without models, for properties that hold whatever the models have learned."""
    return kakari.load(request.param)


def feed_fragments(stream, fragments):
    return [*(step for fragment in fragments for step in stream.feed(fragment)), *stream.end()]


def push_sentence(stream, sentence):
    return [stream.push(text, count == len(sentence)) for count, text in enumerate(sentence, 1)]


def get_finished_sentences(steps):
    return ["".join(step.bunsetsu) for step in steps if step.final]


@settings(max_examples=40)
@given(
    texts, st.sets(st.integers(0, 50)), st.sampled_from([1, DEFAULT_LOOKAHEAD, 9]), st.sampled_from([3, None])
)
def test_feed_is_independent_of_fragmentation_and_loses_no_text(
    each_parser, text, split_offsets, lookahead, limit
):
    fragments = [text[start:end] for start, end in pairwise([0, *sorted(split_offsets), None])]
    unsplit_steps = feed_fragments(each_parser.stream(lookahead=lookahead, limit=limit), [text])
    split_steps = feed_fragments(each_parser.stream(lookahead=lookahead, limit=limit), fragments)
    assert split_steps == unsplit_steps
    assert "".join("".join(get_finished_sentences(unsplit_steps)).split()) == "".join(
        text.replace("\ufeff", "").split()
    )
    for previous, current in pairwise(unsplit_steps):
        assert current.bunsetsu[:-1] == ([] if previous.final else previous.bunsetsu)
        assert current.sentence == previous.sentence + previous.final


@settings(max_examples=15)
@given(sentences, sentences, sentences)
def test_read_steps_do_not_depend_on_later_bunsetsu(each_parser, prefix, suffix, other_suffix):
    def read_steps(sentence):
        bunsetsu = [{"text": text} for text in sentence]
        line = json.dumps({"text": "".join(sentence), "bunsetsu": bunsetsu})
        return list(each_parser.stream().read(io.BytesIO(line.encode()), "json"))

    assert read_steps(prefix + suffix)[: len(prefix)] == read_steps(prefix + other_suffix)[: len(prefix)]
    assert read_steps(prefix + suffix) == push_sentence(each_parser.stream(), prefix + suffix)


@pytest.mark.parametrize("format", ["knp", "cabocha", "conllu", "json"])
def test_read_final_step_equals_batch_parse(each_parser, format):
    file_text = "".join(
        sentence.to(format) for sentence in each_parser.parse(SPEECH + "。猫と犬が寺（京都）へ行く。はい。")
    )
    steps = list(each_parser.stream().read(io.BytesIO(file_text.encode()), format))
    parses = [sentence.bunsetsu for sentence in each_parser.parse(file_text, format)]
    assert len(steps) == sum(map(len, parses))
    assert [(step.bunsetsu, step.heads, step.labels) for step in steps if step.final] == [
        (
            [bunsetsu.text for bunsetsu in parse],
            [bunsetsu.head.index for bunsetsu in parse[:-1]],
            "".join(bunsetsu.label for bunsetsu in parse[:-1]),
        )
        for parse in parses
    ]


class SingleByteStream(io.RawIOBase):
    """Returns one byte per read, like a slow pipe."""

    def __init__(self, text):
        self.data = io.BytesIO(text.encode())

    def readinto(self, buffer):
        return self.data.readinto(buffer[:1])


@pytest.mark.parametrize("format", ["text", "knp", "cabocha"])
@pytest.mark.parametrize("limit", [None, 3])
def test_read_yields_same_steps_early_from_slow_source(parser, format, limit):
    text = SPEECH + "。\n猫が鳴く。\n"
    file_text = text if format == "text" else "".join(sentence.to(format) for sentence in parser.parse(text))
    source = SingleByteStream(file_text)
    steps_with_offsets = [
        (step, source.data.tell()) for step in parser.stream(limit=limit).read(source, format)
    ]
    expected = list(parser.stream(limit=limit).read(io.BytesIO(file_text.encode()), format))
    assert [step for step, _ in steps_with_offsets] == expected
    assert steps_with_offsets[0][1] < len(file_text.encode()) / 5


@pytest.mark.parametrize("blank_token", ["", "\u3000\t特殊,空白,*,*,\u3000,\u3000,*\n"])
def test_read_ends_sentence_whose_last_bunsetsu_is_blank(parser, blank_token):
    sentence = f"* 0 1D\n猫\t名詞,普通名詞,*,*,猫,ねこ,*\n* 1 -1D\n{blank_token}EOS\n"
    steps = list(parser.stream().read(SingleByteStream(sentence * 2), "cabocha"))
    assert [(step.sentence, step.bunsetsu) for step in steps if step.final] == [(0, ["猫"]), (1, ["猫"])]


@pytest.mark.parametrize("lookahead", [2, 4, 6])
def test_feed_fixes_boundary_after_lookahead(parser, lookahead):
    stream = parser.stream(lookahead=lookahead)
    text = "友人が東京の書店で雑誌を三冊注文した"
    count_by_bunsetsu = {
        step.bunsetsu[-1]: count for count, character in enumerate(text, 1) for step in stream.feed(character)
    }
    assert [count_by_bunsetsu["友人が"], count_by_bunsetsu["東京の"], count_by_bunsetsu["書店で"]] == [
        3 + lookahead,
        6 + lookahead,
        9 + lookahead,
    ]


@pytest.mark.parametrize(
    "text",
    [
        "猫が鳴く。犬も鳴く。",
        "本当？はい！行こう。",
        "彼は「行く。待て。」と言った。次だ。",
        "円周率は3.14だ。",
        "雨だ\n晴れだ",
    ],
)
def test_feed_ends_sentences_where_parse_does(parser, text):
    assert get_finished_sentences(feed_fragments(parser.stream(), text)) == [
        sentence.text for sentence in parser.parse(text)
    ]


def test_feed_ends_sentence_at_full_stop(parser):
    assert parser.stream().feed("猫が鳴く。")[-1].final


def test_end_closes_pushed_sentence(parser):
    stream = parser.stream()
    assert [stream.push("猫が").final, stream.push("鳴く").final] == [False, False]
    assert stream.end() == push_sentence(parser.stream(), ["猫が", "鳴く"])[-1:]
    assert stream.end() == []
    assert stream.push("犬も").sentence == 1


def test_feed_splits_endless_speech_after_predicates_in_bounded_memory(parser):
    stream = parser.stream(limit=10)
    finals = [step for step in stream.feed(SPEECH * 10) if step.final]
    assert all(step.cut and 10 <= len(step.bunsetsu) <= 20 for step in finals)
    assert {step.bunsetsu[-1][-2:] for step in finals} == {"した"}

    def count_blocks_after(rounds):
        stream.feed(SPEECH * rounds)
        gc.collect()
        return sys.getallocatedblocks()

    before = count_blocks_after(10)
    assert count_blocks_after(60) - before < 500  # after some 800 steps; free lists take a few hundred


@pytest.mark.parametrize("text", ["ア" * 700, "（" + "猫が鳴く" * 200, "「" + "雨だ。" * 200, "！" * 700])
def test_feed_splits_text_without_boundary_or_closing_bracket(parser, text):
    steps = parser.stream(limit=2).feed(text)
    assert len("".join(get_finished_sentences(steps))) > len(text) / 2
    assert max(len(step.bunsetsu[-1]) for step in steps) <= MAX_BUNSETSU_CHARACTERS


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda parser: parser.stream(lookahead=0), "lookahead must be from 1"),
        (lambda parser: parser.stream(limit=1000), "limit must be from 2 to 250"),
        (lambda parser: parser.stream().push(" "), "a bunsetsu has no text"),
        (lambda parser: parser.stream().feed("\ud800"), "surrogate"),
        (lambda parser: [(stream := parser.stream()).push("猫が"), stream.feed("鳴く")], "call end first"),
        (lambda parser: [(stream := parser.stream()).feed("猫が"), stream.push("鳴く")], "call end first"),
        (lambda parser: list(parser.stream().read(io.BytesIO(), "csv")), "cannot read csv"),
    ],
)
def test_stream_reports_misuse(parser, misuse, message):
    with pytest.raises(kakari.KakariError, match=message):
        misuse(parser)


def test_push_leaves_state_unchanged_on_error(parser):
    stream = parser.stream()
    first = stream.push("猫が")
    with pytest.raises(kakari.KakariError):
        stream.push("")
    assert [first, stream.push("鳴く", last=True)] == push_sentence(parser.stream(), ["猫が", "鳴く"])
