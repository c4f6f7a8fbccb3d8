"""Each output format, checked by round trips and against independent parsers."""

import io
import json
import re
from xml.etree import ElementTree

import conllu
import numpy as np
import pytest
import rhoknp
from hypothesis import example, given
from hypothesis import strategies as st
from wcwidth import wcswidth

from kakari.runtime.data.batch import ArcMark
from kakari.runtime.formats.escaping import unescape_field
from kakari.runtime.formats.registry import OUTPUT_FORMATS
from kakari.runtime.formats.writers.factory import make_writer, open_document
from kakari.runtime.tokenization.tokenizer import Tokenizer
from kakari.views import BatchView

TEXT_FRAGMENTS = [
    *'猫が走る、。#*+@;<>"|=,_\\& \t()（）\0\x1a\x7f\x85\x9f\u2028\ufeff\uffff\u200d',
    *("EOS", "* 0 1D", "+ 2D", "# S-ID:1", "#!", "\\u0041", "\\t", "\\␣", "NIL", "-1D"),
]
texts = (
    st.lists(
        st.sampled_from(TEXT_FRAGMENTS) | st.characters(codec="utf-8", exclude_characters="\r\n"), max_size=12
    )
    .map("".join)
    .filter(lambda text: text.strip() and not text.startswith("\ufeff"))
)
PARENTHESIS_SENTENCE = "姉は古都(寺の多い町)と港に住む。"


def get_tokens_and_bunsetsu(sentence):
    tokens = [(token.surface, token.lemma, token.pos) for token in sentence.tokens]
    return tokens, ["".join(bunsetsu.text.split()) for bunsetsu in sentence.bunsetsu]


@pytest.mark.parametrize("format", ["cabocha", "knp", "conllu", "json"])
@given(text=texts)
def test_writers_round_trip_any_text(parser, format, text):
    (sentence,) = parser.parse(text, "lines")
    output = sentence.to(format)
    assert output.splitlines() == output.split("\n")[:-1]
    (reparsed,) = parser.parse(output, format)
    assert get_tokens_and_bunsetsu(reparsed) == get_tokens_and_bunsetsu(sentence)


@given(st.lists(texts | st.sampled_from(["\n", "\r\n", "。", "「", "」"]), max_size=5).map("".join))
def test_writers_round_trip_through_all_formats(parser, text):
    sentences = parser.parse(text)
    assert "".join(token.surface for sentence in sentences for token in sentence.tokens) == "".join(
        text.split()
    )
    for sentence in sentences:
        *dependents, root = sentence.bunsetsu
        assert root.head is None
        assert all(bunsetsu.head.index > bunsetsu.index for bunsetsu in dependents)
    reparsed = sentences
    for format in ("knp", "conllu", "cabocha", "json"):
        reparsed = parser.parse("".join(sentence.to(format) for sentence in reparsed), format)
    assert [get_tokens_and_bunsetsu(sentence) for sentence in reparsed] == [
        get_tokens_and_bunsetsu(sentence) for sentence in sentences
    ]


@given(texts)
@example(PARENTHESIS_SENTENCE)
def test_knp_writer_output_is_read_by_rhoknp(parser, text):
    (sentence,) = parser.parse(text, "lines")
    parsed = rhoknp.Sentence.from_knp(sentence.to("knp"))
    assert [unescape_field(morpheme.text) for morpheme in parsed.morphemes] == [
        token.surface for token in sentence.tokens
    ]
    assert [(phrase.parent_index, phrase.dep_type.value) for phrase in parsed.phrases] == [
        (bunsetsu.head.index if bunsetsu.head else -1, bunsetsu.label) for bunsetsu in sentence.bunsetsu
    ]


@given(texts)
@example(PARENTHESIS_SENTENCE)
@example("((猫))が(犬(鳥)と)(魚)")
def test_conllu_writer_emits_one_tree_over_all_tokens(parser, text):
    (sentence,) = parser.parse(text, "lines")
    (parsed,) = conllu.parse(sentence.to("conllu"))
    assert [unescape_field(word["form"]) for word in parsed] == [token.surface for token in sentence.tokens]
    assert [word["deprel"] for word in parsed if word["head"] == 0] == ["root"]

    def count_nodes(tree):
        return 1 + sum(map(count_nodes, tree.children))

    assert count_nodes(parsed.to_tree()) == len(parsed)


@given(texts)
@example(PARENTHESIS_SENTENCE)
def test_json_writer_matches_views(parser, text):
    (sentence,) = parser.parse(text, "lines")
    parsed = json.loads(sentence.to("json"))
    assert parsed["text"] == text
    assert [text[token["start"] : token["end"]] for token in parsed["tokens"]] == [*map(str, sentence.tokens)]
    assert [(token["start"], token["lemma"], token["pos"]) for token in parsed["tokens"]] == [
        (token.start, token.lemma, token.pos) for token in sentence.tokens
    ]
    for tree_object, tree in zip(
        [parsed, *parsed["parentheses"]], [sentence, *sentence.parentheses], strict=True
    ):
        for item, bunsetsu in zip(tree_object["bunsetsu"], tree.bunsetsu, strict=True):
            assert item == {
                "text": bunsetsu.text,
                "head": bunsetsu.head.index if bunsetsu.head else -1,
                "label": bunsetsu.label,
                "tokens": [bunsetsu.tokens[0].index, bunsetsu.tokens[-1].index + 1],
                "score": bunsetsu.score,
                "classes": bunsetsu.classes,
                **bunsetsu.outputs,
            }


@given(texts)
def test_svg_dot_and_tree_writers_escape_text(parser, text):
    (sentence,) = parser.parse(text, "lines")
    svg_texts = [
        "".join(node.itertext()) for node in ElementTree.fromstring(sentence.to("svg")).findall(".//{*}text")
    ]
    labels = re.findall(r'(?m)^  b\d+ \[label="((?:[^"\\]|\\["\\])*)"\];$', sentence.to("dot"))
    assert len(labels) == len(sentence.bunsetsu)
    for bunsetsu, label in zip(sentence.bunsetsu, labels, strict=True):
        assert (label_text := re.sub(r"\\(.)", r"\1", label).replace("&amp;", "&")) in svg_texts
        assert unescape_field(label_text) == unescape_field(bunsetsu.text)
    assert not re.search("[\0-\x09\x0b-\x1f\x7f-\x9f]", sentence.to("tree"))


@pytest.fixture
def make_tree_batch(config):
    def make(texts, heads):
        batch = Tokenizer(config).tokenize_chunked([texts])
        batch.trees.heads[:] = heads
        batch.trees.labels[:] = 0
        return batch

    return make


def test_ascii_tree_aligns_wide_characters(make_tree_batch, config):
    batch = make_tree_batch(["私は", "newｶﾒﾗで", "👩‍🔬の", "顔を", "撮る"], [4, 4, 3, 4, -1])
    lines = BatchView(batch, config).get_sentences()[0].to("tree").splitlines()
    assert lines[:2] == ["  私は-------D", "newｶﾒﾗで-----D"]
    assert lines[2].endswith("の-D |")
    assert len({wcswidth(line) for line in lines[:-1]}) == 1


def test_writers_include_marks_and_confidence(make_tree_batch, config):
    batch = make_tree_batch(["猫が", "鳴く"], [1, -1])
    batch.trees.marks = np.array([ArcMark.FORBIDDEN, 0], np.int32)
    batch.trees.confidence = np.array([0.25, 1], np.float32)
    batch.trees.scores = np.array([-123_456, 0], np.int32)
    (sentence,) = BatchView(batch, config).get_sentences()
    assert all(sentence.to(format).count("forbidden") for format in OUTPUT_FORMATS if format != "cabocha")
    first = json.loads(sentence.to("json"))["bunsetsu"][0]
    assert (first["mark"], first["confidence"], first["score"]) == ("forbidden", 0.25, -123.456)


def test_cabocha_writer_emits_head_and_function_tokens(parser):
    lines = parser.parse("新聞記事には虹")[0].to("cabocha").splitlines()
    assert [line.split()[1:4] for line in lines if line[0] == "*"] == [
        ["0", "1D", "1/3"],
        ["1", "-1D", "0/0"],
    ]


def test_conllu_writer_emits_parenthesis_as_subtree(parser):
    (parsed,) = conllu.parse(parser.parse(PARENTHESIS_SENTENCE)[0].to("conllu"))
    heads = {word["form"]: parsed[word["head"] - 1]["form"] for word in parsed}
    assert [heads[form] for form in ("寺", "多い", "町", "(", ")")] == ["多い", "町", "古都", "町", "町"]


def test_writers_keep_tokens_of_deeply_nested_parentheses(parser):
    (sentence,) = parser.parse("猫(" * 3000 + "犬" + ")" * 3000)
    assert len(sentence.parentheses) == 100
    assert (
        len(json.loads(sentence.to("json"))["tokens"]) == len(conllu.parse(sentence.to("conllu"))[0]) == 9001
    )


@pytest.mark.parametrize("format", OUTPUT_FORMATS)
def test_writers_include_ids_and_records(parser, format):
    first, second = parser.parse("id,text,著者\nr 1,雨だ。寒い。,甲\u2028乙\n", "csv")
    assert "甲\\" in first.to(format)
    if format in ("cabocha", "knp", "conllu", "json"):
        reparsed = [parser.parse(sentence.to(format), format)[0] for sentence in (first, second)]
        assert [sentence.record for sentence in reparsed] == [{"id": "r 1", "著者": "甲\u2028乙"}] * 2
        assert [sentence.id for sentence in reparsed] == ["r 1", "r 1" if format == "json" else "r 1-3"]


def test_open_document_stacks_svg_images(engine, config):
    stream = io.BytesIO()
    batch = engine.parse(Tokenizer(config).tokenize(["雨だ。", PARENTHESIS_SENTENCE]))
    with open_document("svg", stream) as write_rendered:
        for _ in range(2):
            write_rendered(make_writer("svg", config).render(batch))
    root = ElementTree.fromstring(stream.getvalue())
    assert len(root) == 4
    assert int(root[-1].get("y")) + int(root[-1].get("height")) == int(root.get("height"))
