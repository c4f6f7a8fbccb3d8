"""Stream models learn a toy language in which every step has one right structure."""

import random

import numpy as np
import pytest

from kakari.compiler.training.trainer import fit_models
from kakari.compiler.training.training_corpus import TrainingCorpus, WeightedSentences
from kakari.runtime.engine import Engine
from kakari.runtime.streaming.incremental_parser import IncrementalParser, make_pending_head_name
from kakari.runtime.streaming.limits import DEFAULT_CHUNKED_LIMIT
from kakari.runtime.streaming.sentence_tracker import SentenceTracker
from kakari.tools.training import embed_models
from tests.toy import (
    Bunsetsu,
    Token,
    build_toy_batch,
    compile_toy_grammar,
    link_toy_sentence,
    make_toy_sentence,
)

FEATURES = """
attribute tag = last_token.pos
features pair
  dep.tag * head.tag * any(between: it.tag = V)
pipeline toy
  stream flow
"""
MODELS = [
    "network(features: pair, width: 32, dropout: 0)",
    "linear(features: pair, every_pair: 1, beam: 3, dropout: 0)",
]


def make_random_sentence(rng):
    """Clauses R* N* V, then X. An N goes to its clause's V, and all else to the X."""
    clauses = ("R" * rng.randrange(2) + "N" * rng.randrange(3) + "V" for _ in range(rng.randint(1, 3)))
    tags = "".join(clauses) + "X"
    heads = [tags.index("V" if tag == "N" else "X", index) for index, tag in enumerate(tags[:-1])]
    return link_toy_sentence(
        [Bunsetsu([Token("w", tag)], head) for tag, head in zip(tags, [*heads, -1], strict=True)]
    )


def iterate_expected_steps(sentence):
    for received_count in range(1, len(sentence)):
        heads = [bunsetsu.head for bunsetsu in sentence[:received_count]]
        pending_heads = list(dict.fromkeys(head for head in heads if head >= received_count))
        yield [
            make_pending_head_name(pending_heads.index(head)) if head >= received_count else head
            for head in heads
        ]


def train_engine(model, extra_rules=""):
    rng = random.Random(0)
    sentence_count = 300
    batch = build_toy_batch([make_random_sentence(rng) for _ in range(sentence_count)])
    weighted_sentences = WeightedSentences(
        batch,
        np.ones(sentence_count, np.float32),
        np.zeros(sentence_count, bool),
        np.arange(sentence_count, dtype=np.int32),
    )
    rules = f"{FEATURES}model flow = {model}\n"
    return Engine(
        embed_models(
            compile_toy_grammar(rules + extra_rules),
            fit_models(
                compile_toy_grammar(rules), TrainingCorpus(weighted_sentences, weighted_sentences, [])
            ),
        ).compiled_parser
    )


def collect_prefix_steps(engine, sentences):
    steps = SentenceTracker(IncrementalParser(engine)).generate_steps(
        build_toy_batch(sentences), DEFAULT_CHUNKED_LIMIT
    )
    return [step for step in steps if not step.final]


@pytest.mark.parametrize("model", MODELS)
def test_stream_model_learns_which_bunsetsu_share_a_pending_head(model):
    rng = random.Random(1)
    test_sentences = [make_random_sentence(rng) for _ in range(30)]
    actual = [
        [*step.heads, step.newest] for step in collect_prefix_steps(train_engine(model), test_sentences)
    ]
    assert actual == [arcs for sentence in test_sentences for arcs in iterate_expected_steps(sentence)]
    assert ["A", "B", "B"] in actual


@pytest.mark.parametrize("model", MODELS)
def test_hard_rule_overrides_stream_model_without_retraining(model):
    sentences = [make_toy_sentence("a / b:V / c:X")]
    forbidding = "attach not_there\n  forbid when head.tag = V\n"
    assert [
        collect_prefix_steps(train_engine(model, extra_rules), sentences)[-1].heads
        for extra_rules in ("", forbidding)
    ] == [
        [1],
        ["A"],
    ]


def test_stream_confidence_is_high_for_unambiguous_arcs():
    step = collect_prefix_steps(train_engine(MODELS[0]), [make_toy_sentence("a:R / b / c:V / d:X")])[-1]
    assert step.confidence == pytest.approx([1, 1], abs=0.05)
