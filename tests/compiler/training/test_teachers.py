"""Models that learn from other models."""

import numpy as np
import pytest

from kakari.compiler.training.feature_extraction import extract_examples
from kakari.compiler.training.trainer import fit_model, fit_models
from kakari.compiler.training.training_corpus import TrainingCorpus, WeightedSentences
from kakari.dsl.diagnostics import GrammarError
from kakari.runtime.engine import Engine
from kakari.runtime.progress import ignore_progress
from tests.compiler.training.test_trainer import (
    FEATURES,
    compute_head_accuracy,
    generate_sentences,
    make_corpus,
)
from tests.toy import build_toy_batch, compile_toy_grammar, make_toy_sentence, split_column_by_tree

TEACHERS = """
features words
  right.surface
model wise_cuts = linear(features: gap, rate: 0.3)
model word_cuts = linear(features: words, rate: 0.5, teachers: wise_cuts)
model wise = network(features: pair, width: 32)
model also_wise = linear(features: pair, rate: 0.3)
model heads = network(features: pair, width: 32, teachers: (wise, also_wise), trust: 1)
pipeline toy
  chunk word_cuts
  attach heads
  beam 1
"""


@pytest.fixture(scope="module")
def grammar():
    return compile_toy_grammar(FEATURES + TEACHERS)


def test_fit_models_distills_student_and_discards_teachers(grammar):
    models = fit_models(grammar, make_corpus(generate_sentences(600, 1)))
    assert [linked_model.spec.name for linked_model in models["attach"]] == ["heads"]
    assert (
        compute_head_accuracy(Engine(grammar.build_parser(models=models)), generate_sentences(100, 2)) > 0.97
    )


def test_extract_examples_uses_softmax_of_mean_teacher_score(grammar):
    corpus = make_corpus(generate_sentences(200, 1, noise=0.3))
    [model_spec] = grammar.pipeline.model_specs["attach"]
    teachers = [fit_model(grammar, teacher, [], corpus) for teacher in model_spec.teachers]
    examples = extract_examples(
        grammar, model_spec, [], teachers[0].model, corpus.arc_sentences, ignore_progress, teachers
    )
    engines = (Engine(grammar.build_parser(models={"attach": [teacher]})) for teacher in teachers)
    masses = np.exp(
        np.mean(
            [engine.collect_candidates(corpus.arc_sentences.batch).label_totals for engine in engines], axis=0
        )
        / 1100
    )
    group_masses = np.repeat(
        np.add.reduceat(masses.sum(1), examples.group_offsets[:-1]), np.diff(examples.group_offsets)
    )
    np.testing.assert_allclose(examples.teacher_probabilities, masses / group_masses[:, None], atol=0.002)


def test_fit_models_takes_silver_boundaries_from_teachers(grammar):
    gold = make_corpus(generate_sentences(300, 1)).arc_sentences
    silver_sentences = (
        generate_sentences(300, 2, first_surface="rare") + [make_toy_sentence("a rare:X a / a")] * 900
    )
    is_silver = np.arange(len(gold) + len(silver_sentences)) >= len(gold)
    all_sentences = WeightedSentences(
        build_toy_batch(generate_sentences(300, 1) + silver_sentences),
        np.ones(len(is_silver), np.float32),
        is_silver,
        np.arange(len(is_silver)),
    )
    text = build_toy_batch([make_toy_sentence("w1:X a rare:X a")], chunked=False)

    def predict_boundaries(corpus):
        return split_column_by_tree(
            Engine(grammar.build_parser(models=fit_models(grammar, corpus))).parse(text), "first_token"
        )

    assert predict_boundaries(TrainingCorpus(all_sentences, gold, [])) == [[0, 2]]
    assert predict_boundaries(TrainingCorpus(gold, gold, [])) == [[0]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("(wise, also_wise)", "(wise, also_wize)", "there is no model also_wize"),
        ("(wise, also_wise)", "heads", "heads is a teacher, so it cannot have `teachers`"),
        ("width: 32)", "margin: 2)", "wise is a teacher, so it cannot have `margin`"),
        ("attach heads", "stream heads", "a model for `stream` cannot have teachers"),
        ("network(features: pair, width: 32, t", "decision_tree(features: pair, t", "has no such setting"),
    ],
)
def test_read_model_spec_reports_invalid_teachers(old, new, message):
    with pytest.raises(GrammarError, match=message):
        compile_toy_grammar(FEATURES + TEACHERS.replace(old, new))
