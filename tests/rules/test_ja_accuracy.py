"""Minimum accuracy of the shipped `ja` models on a small model-labelled suite."""

from pathlib import Path

import pytest

import kakari
from kakari.compiler.driver import compile_grammar
from kakari.evaluation.gold_corpus import make_parser_input, read_gold_corpus
from kakari.evaluation.metrics import score_parses

GRAMMAR_PATH = Path(__file__).parents[2] / "rules" / "ja" / "grammar.kkr"
SUITE_PATH = Path(__file__).with_name("ja_accuracy_suite.txt")

# Each threshold allows about two more errors than `ja` makes. The comments give its score.
MIN_RAW_CHUNK_F1 = 97.8  # 98.39
MIN_RAW_DEP_F1 = 92.4  # 93.15
MIN_GOLD_BUNSETSU_DEP_F1 = 95.7  # 96.27


@pytest.fixture(scope="module")
def ja_engine():
    return kakari.load("ja").engine


@pytest.fixture(scope="module")
def gold(ja_engine):
    return read_gold_corpus([SUITE_PATH], ja_engine.config).batch


def test_ja_meets_accuracy_thresholds_on_raw_text(ja_engine, gold):
    scores = score_parses(gold, ja_engine.parse(make_parser_input(gold, ja_engine.config, raw=True)))
    assert scores.chunk_f1 >= MIN_RAW_CHUNK_F1
    assert scores.dep_f1 >= MIN_RAW_DEP_F1


def test_ja_meets_accuracy_threshold_on_gold_bunsetsu(ja_engine, gold):
    assert score_parses(gold, ja_engine.parse(gold)).dep_f1 >= MIN_GOLD_BUNSETSU_DEP_F1


def test_ja_pipeline_links_both_passes_of_each_task():
    # The suite is too small to reveal a missing second pass, and the rules alone chunk it well.
    models = compile_grammar(GRAMMAR_PATH).models
    assert [model.spec.name for model in models["chunk"]] == ["下切り", "区切り"]
    assert [model.spec.name for model in models["attach"]] == ["見当", "吟味"]
