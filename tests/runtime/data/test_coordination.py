import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kakari.runtime.data.batch import LABELS
from kakari.runtime.tokenization.tokenizer import Tokenizer
from kakari.views import BatchView


@pytest.fixture(scope="module")
def make_sentence(config):
    tokenizer = Tokenizer(config)

    def build_sentence(*arcs, levels=0):
        """Return a sentence of `arcs` such as "猫と 1P". The last token of each bunsetsu is its marker."""
        texts, annotations = zip(*(arc.split() for arc in arcs), strict=True)
        batch = tokenizer.tokenize_chunked([texts])
        batch.trees.heads[:] = [int(arc[:-1]) for arc in annotations]
        batch.trees.labels[:] = [LABELS.index(arc[-1]) for arc in annotations]
        last = batch.trees.end_token - np.int32(1)
        batch.outputs = {"conjunct_marker": last, "conjunct_end": last[batch.trees.heads] - 1}
        batch.outputs["conjunct_level"] = np.zeros_like(last) + np.int32(levels)
        return BatchView(batch, config).get_sentences()[0]

    return build_sentence


def describe_coordination(coordination):
    return coordination.label, [*map(str, coordination.conjuncts)], [*map(str, coordination.markers)]


def test_coordinations_merge_chain(make_sentence):
    (coordination,) = make_sentence("猫と 2P", "白い 2D", "犬や 3P", "鳥が 4D", "いる -1D").coordinations
    assert describe_coordination(coordination) == ("P", ["猫", "白い犬", "鳥"], ["と", "や"])


def test_coordinations_with_same_head_nest(make_sentence):
    sentence = make_sentence("猫と 2P", "犬や 2P", "鳥が 3D", "いる -1D")
    inner, outer = sentence.coordinations
    assert describe_coordination(outer) == ("P", ["猫", "犬や鳥"], ["と"])
    assert describe_coordination(inner) == ("P", ["犬", "鳥"], ["や"])
    assert (inner.parent, outer.parent, outer.children) == (outer, None, [inner])
    assert json.loads(sentence.to("json"))["coordinations"] == [
        {"label": "P", "conjuncts": [[2, 3], [4, 5]], "markers": [[3, 4]], "parent": 1},
        {"label": "P", "conjuncts": [[0, 1], [2, 5]], "markers": [[1, 2]], "parent": None},
    ]


def test_coordinations_nest_at_level_change(make_sentence):
    inner, outer = make_sentence(
        "猫と 1P", "犬や 2P", "鳥が 3D", "いる -1D", levels=[1, 2, 0, 0]
    ).coordinations
    assert describe_coordination(inner) == ("P", ["猫", "犬"], ["と"])
    assert describe_coordination(outer) == ("P", ["猫と犬", "鳥"], ["や"])
    assert inner.parent == outer


def test_coordinations_nest_in_following_apposition(make_sentence):
    _, outer = make_sentence("猫や 1P", "犬など 2A", "動物が 3D", "いる -1D").coordinations
    assert describe_coordination(outer) == ("A", ["猫や犬", "動物"], ["など"])


def test_coordinations_are_widened_by_incomplete_arcs(make_sentence):
    (coordination,) = make_sentence("本を 1I", "兄に、 3P", "絵を 3I", "弟に 4D", "貸す -1D").coordinations
    assert describe_coordination(coordination) == ("I", ["本を兄に", "絵を弟"], ["、"])


@given(st.lists(st.tuples(st.integers(0, 9), st.sampled_from("DPPIA")), max_size=9), st.randoms())
def test_coordinations_are_ordered_and_nested(make_sentence, choices, random):
    reachable = [len(choices)]
    arcs = ["猫が -1D"]
    for dependent, (choice, label) in zip(reversed(range(len(choices))), choices, strict=True):
        reachable = reachable[choice % len(reachable) :]
        arcs.insert(0, f"猫と {reachable[0]}{label}")
        reachable.insert(0, dependent)
    coordinations = make_sentence(*arcs, levels=random.choices([0, 0, 1], k=len(arcs))).coordinations
    marker_count = sum(len(coordination.markers) for coordination in coordinations)
    assert sum(arc[-1] in "PA" for arc in arcs) <= marker_count <= sum(arc[-1] != "D" for arc in arcs)
    for coordination in coordinations:
        assert all(conjunct.tokens for conjunct in coordination.conjuncts)
        parts = zip(coordination.conjuncts, [*coordination.markers, None], strict=True)
        assert [
            token for pair in parts for span in pair if span for token in span.tokens
        ] == coordination.tokens
        if coordination.parent:
            assert set(coordination.tokens) <= set(coordination.parent.tokens)
    outermost = [
        token for coordination in coordinations if not coordination.parent for token in coordination.tokens
    ]
    assert len(outermost) == len(set(outermost))
