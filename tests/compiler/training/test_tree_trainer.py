"""Exported forests against scikit-learn's own predictions, and the learners against their definitions."""

import random
from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

from kakari.compiler.backend.partitioning import ProgramRequest
from kakari.compiler.models.linker import link_model
from kakari.compiler.training import tree_trainer
from kakari.compiler.training.feature_extraction import build_untrained_model, extract_examples
from kakari.compiler.training.sklearn_export import export_forest, extract_trees
from kakari.compiler.training.trainer import _load_learner, fit_models
from kakari.compiler.training.training_corpus import TrainingCorpus, WeightedSentences
from kakari.runtime.data.batch import SCORE_SCALE
from kakari.runtime.engine import Engine
from kakari.runtime.progress import ignore_progress
from kakari.runtime.vm.bytecode import TOKEN_LEVEL
from tests.toy import (
    Token,
    build_toy_batch,
    compile_toy_grammar,
    list_candidate_heads,
    list_tokens,
    make_random_sentence,
)

BINARY_FEATURES = ", ".join(
    f"dep.position + distance > {index}" for index in range(-30, 6)
)  # more than one mask
GRAMMAR = f"""
attribute word = first_token.surface
attribute tag = last_token.pos
features pair
  dep.word, head.word, dep.tag, head.tag, distance, head.last, {BINARY_FEATURES}
features gap
  left.pos, right.pos, right.surface
model heads = LEARNER(features: pair, min_count: 2, min_leaf: 5)
model cuts = LEARNER(features: gap, min_leaf: 5)
pipeline toy
  chunk cuts
  attach heads
  beam 1
"""


def generate_sentences(count, seed, noise=0.1):
    """A bunsetsu that ends in R goes to the last; one that ends in V is coordinated with the next."""
    rng = random.Random(seed)
    sentences = []
    for _ in range(count):
        sentence = make_random_sentence(rng)
        for bunsetsu in reversed(sentence):
            bunsetsu.tokens.insert(0, Token(f"w{rng.randrange(400)}", "X"))
            tag = bunsetsu.tokens[-1].pos
            heads = [other.head for other in sentence]
            if bunsetsu is not sentence[-1] and rng.random() >= noise:
                bunsetsu.head = list_candidate_heads(heads, bunsetsu.index)[-1 if tag == "R" else 0]
                bunsetsu.label = int(tag == "V")
            elif bunsetsu is not sentence[-1]:
                bunsetsu.head = rng.choice(list_candidate_heads(heads, bunsetsu.index))
        sentences.append(sentence)
    return sentences


class TrainingSetup:
    def __init__(self, learner, task="attach", **settings):
        self.grammar = compile_toy_grammar(GRAMMAR.replace("LEARNER", learner))
        [model_spec] = self.grammar.pipeline.model_specs[task]
        self.model_spec = replace(model_spec, settings={**model_spec.settings, **settings})
        self.rng = np.random.default_rng(0)
        self.batch = build_toy_batch(generate_sentences(500, 0))
        weighted_sentences = WeightedSentences(
            self.batch, np.ones(500, np.float32), np.zeros(500, bool), np.arange(500)
        )
        self.untrained_model = build_untrained_model(
            self.grammar, self.model_spec, [], weighted_sentences, self.rng, ignore_progress
        )
        self.examples = extract_examples(
            self.grammar, self.model_spec, [], self.untrained_model, weighted_sentences, ignore_progress
        )
        self.feature_encodings = tree_trainer.encode_categories(self.untrained_model, self.examples)
        self.feature_matrix = tree_trainer.build_feature_matrix(
            self.untrained_model, self.examples, self.feature_encodings
        )

    def fit_model(self):
        return _load_learner(self.model_spec.learner)(
            self.untrained_model, self.examples, self.model_spec, self.rng, ignore_progress
        )

    def build_engine(self, model):
        linked_model = link_model(self.grammar.lowerer, self.model_spec, model)
        return Engine(self.grammar.build_parser(models={self.model_spec.task: [linked_model]}))

    def compute_scores(self, model):
        """Return the decoder's score under `model` for each candidate and label."""
        return self.build_engine(model).collect_candidates(self.batch).label_totals / SCORE_SCALE


def test_export_forest_reproduces_scikit_learn_scores():
    setup = TrainingSetup("gradient_trees")
    categorical_count = len(setup.untrained_model.categorical_features)
    assert len(setup.untrained_model.categorical_features[0].values) > 255
    estimator = HistGradientBoostingClassifier(
        max_iter=15, categorical_features=list(range(categorical_count))
    )
    position = (
        setup.feature_matrix[:, -2] * setup.feature_matrix[:, 0] % 2 == 1
    )  # so that late binary features and words matter
    estimator.fit(setup.feature_matrix, (setup.examples.gold_masks != 0) ^ position)
    exported = extract_trees(estimator, 0b0101)
    tested = {column for tree in exported for column in tree.split_features.tolist()}
    assert 0 in tested and max(tested) >= categorical_count + 32
    scores = setup.compute_scores(
        export_forest(setup.untrained_model, exported, setup.feature_encodings, apply_log=False)
    )
    expected = estimator.decision_function(setup.feature_matrix) - estimator._baseline_prediction.item()
    # Scores are whole thousandths.
    np.testing.assert_allclose(scores, np.outer(expected, [1, 0, 1, 0]), atol=6e-4)


def test_decision_tree_leaves_are_laplace_estimates():
    setup = TrainingSetup("decision_tree", leaves=12)
    is_gold = setup.examples.gold_masks != 0
    settings = tree_trainer.make_estimator_settings(setup.untrained_model, setup.model_spec, setup.rng)
    [member] = tree_trainer.fit_adaboost(setup.feature_matrix, is_gold, np.ones(len(is_gold)), 1, settings)
    leaves = np.unique(member.leaf_indices, return_inverse=True)[1]
    counts = np.bincount(leaves)[leaves]
    assert leaves.max() == 11
    expected = (member.estimator.predict(setup.feature_matrix) * counts + 1) / (counts + 2)
    scores = setup.compute_scores(setup.fit_model())
    np.testing.assert_allclose(scores.max(axis=1), np.log(expected), atol=1e-3)
    labels = np.array([np.bincount(leaves, setup.examples.gold_masks >> index & 1) for index in range(4)]).T[
        leaves
    ]
    assert np.array_equal(labels[np.arange(len(labels)), scores.argmax(axis=1)], labels.max(axis=1))


def test_decision_tree_scores_boundary_with_log_odds_of_leaf():
    setup = TrainingSetup("decision_tree", "chunk", leaves=6)
    is_gold = setup.examples.gold_masks != 0
    settings = tree_trainer.make_estimator_settings(setup.untrained_model, setup.model_spec, setup.rng)
    [member] = tree_trainer.fit_adaboost(setup.feature_matrix, is_gold, np.ones(len(is_gold)), 1, settings)
    counts = np.bincount(member.leaf_indices)[member.leaf_indices]
    boundaries = member.estimator.predict(setup.feature_matrix) * counts
    score = setup.grammar.lower_chunk_score(
        [link_model(setup.grammar.lowerer, setup.model_spec, setup.fit_model())]
    )
    [scores] = setup.grammar.build_engine({"score": ProgramRequest(TOKEN_LEVEL, [score])}).evaluate_program(
        setup.batch, "score"
    )
    boundary_scores = np.delete(scores, setup.batch.token_offsets[:-1])
    np.testing.assert_allclose(
        boundary_scores / SCORE_SCALE, np.log((boundaries + 1) / (counts - boundaries + 1)), atol=2e-3
    )


def test_adaboost_reweights_and_averages_by_its_votes():
    setup = TrainingSetup("boosted_trees", leaves=12, rounds=3)
    is_gold = setup.examples.gold_masks != 0
    weights = np.ones(len(setup.feature_matrix))
    settings = tree_trainer.make_estimator_settings(setup.untrained_model, setup.model_spec, setup.rng)
    members = list(tree_trainer.fit_adaboost(setup.feature_matrix, is_gold, weights, 3, settings))
    assert len(members) == 3
    for member in members:
        for node in np.unique(member.leaf_indices):
            selection = member.leaf_indices == node
            assert member.leaf_probabilities[node] == pytest.approx(
                (weights[selection & is_gold].sum() + 1) / (weights[selection].sum() + 2)
            )
        losses = np.abs(member.leaf_probabilities[member.leaf_indices] - is_gold)
        error = weights @ losses / weights.sum()
        assert member.vote_weight == pytest.approx(np.log((1 - error) / error))
        weights = weights * np.exp(member.vote_weight * losses)
        weights /= weights.mean()
    mean = np.average(
        [member.leaf_probabilities[member.leaf_indices] for member in members],
        axis=0,
        weights=[member.vote_weight for member in members],
    )
    scores = setup.compute_scores(setup.fit_model()).max(axis=1)
    # The trees can disagree on the label, and then no one label has the whole probability.
    assert np.all(scores <= np.log(mean) + 1e-3) and np.mean(np.abs(scores - np.log(mean)) < 1e-3) > 0.4


def test_adaboost_stops_at_an_error_of_a_half():
    feature_matrix = np.zeros((40, 1))
    is_gold = np.arange(40) % 2 == 0
    assert len(list(tree_trainer.fit_adaboost(feature_matrix, is_gold, np.ones(40), 5, {}))) == 1


@pytest.mark.parametrize(("task", "outputs"), [("attach", [0, 1, 2, 3]), ("attach", [1]), ("chunk", [0])])
def test_softmax_objective_gradient_matches_finite_differences(task, outputs):
    examples = TrainingSetup("gradient_trees", task).examples
    rng = np.random.default_rng(0)
    examples = replace(examples, base_scores=rng.normal(size=examples.base_scores.shape))
    objective = tree_trainer.SoftmaxObjective(examples)
    increments = rng.normal(size=len(examples.gold_masks))

    def compute_loss(increments, group):
        selection = slice(*examples.group_offsets[group : group + 2])
        scores = objective.scores[selection].copy()
        scores[:, outputs] += increments[selection, None]
        is_gold = np.exp(scores)[objective.is_gold[selection]].sum()
        return np.log(np.exp(scores).sum() + (task == "chunk")) - np.log(is_gold or 1)

    gradient, _ = objective.make_derivative_function(outputs)(increments)
    for row in range(40):
        group = np.searchsorted(examples.group_offsets, row, "right") - 1
        perturbed = increments.copy()
        perturbed[row] += 1e-6
        assert gradient[row] == pytest.approx(
            (compute_loss(perturbed, group) - compute_loss(increments, group)) / 1e-6, abs=1e-4
        )


@pytest.mark.parametrize(
    ("learner", "settings"),
    [
        ("decision_tree", {"leaves": 12}),
        ("boosted_trees", {"leaves": 12}),
        ("gradient_trees", {"rounds": 20, "leaves": 6}),
    ],
)
def test_tree_learners_predict_heads_labels_and_boundaries(learner, settings):
    unseen = generate_sentences(200, 1, noise=0)
    gold = build_toy_batch(unseen)
    setup = TrainingSetup(learner, **settings)
    parsed = setup.build_engine(setup.fit_model()).parse(gold).trees
    assert np.mean(parsed.heads == gold.trees.heads) > 0.95
    if learner == "gradient_trees":
        assert np.mean(parsed.labels == gold.trees.labels) > 0.95
    setup = TrainingSetup(learner, "chunk", **settings)
    boundaries = setup.build_engine(setup.fit_model()).parse(replace(gold, trees=None)).trees.first_token
    assert len(np.setxor1d(boundaries, gold.trees.first_token)) < 0.01 * sum(
        len(list_tokens(sentence)) for sentence in unseen
    )


@pytest.mark.parametrize(
    "second_model",
    [
        "decision_tree(leaves: 12, share: 0.8",
        "boosted_trees(leaves: 12, share: 0.8",
        "gradient_trees(rounds: 20",
    ],
)
def test_tree_model_with_margin_rescores_only_decisions_within_it(second_model):
    grammar = compile_toy_grammar(
        GRAMMAR.partition("model heads")[0]
        + "model first = linear(features: (distance = 1, head.last), epochs: 30, rate: 0.3, dropout: 0)\n"
        + f"model second = {second_model}, features: pair, margin: 2)\n"
        + "pipeline toy\n  attach first, second\n  beam 1\n"
    )
    weighted_sentences = WeightedSentences(
        build_toy_batch(generate_sentences(500, 0)),
        np.ones(500, np.float32),
        np.zeros(500, bool),
        np.arange(500),
    )
    models = fit_models(grammar, TrainingCorpus(weighted_sentences, weighted_sentences, []))["attach"]
    gold = build_toy_batch(generate_sentences(200, 1, noise=0))
    alone, both = (Engine(grammar.build_parser(models={"attach": models[:count]})) for count in (1, 2))
    before, after = (np.mean(engine.parse(gold).trees.heads == gold.trees.heads) for engine in (alone, both))
    assert before < 0.93 and after > 0.97
    assert set(both.collect_candidates(gold).pass_counts.tolist()) == {1, 2}


def test_gradient_trees_add_only_what_the_scores_so_far_lack():
    setup = TrainingSetup("gradient_trees", rounds=10, leaves=6)
    is_gold = tree_trainer.SoftmaxObjective(setup.examples).is_gold
    setup.examples = replace(setup.examples, base_scores=np.where(is_gold, 12, 0).astype(np.float32))
    assert np.abs(setup.compute_scores(setup.fit_model())).max() < 0.5


def test_subsample_examples_keeps_entire_groups(monkeypatch):
    setup = TrainingSetup("decision_tree")
    monkeypatch.setattr(tree_trainer, "MAX_MATRIX_CELLS", setup.feature_matrix.size // 4)
    sample = tree_trainer._subsample_examples(setup.untrained_model, setup.examples, setup.rng)
    assert (
        len(sample.gold_masks)
        == sample.group_offsets[-1]
        == pytest.approx(len(setup.feature_matrix) / 4, rel=0.2)
    )
    assert np.all(np.add.reduceat((sample.gold_masks != 0).astype(int), sample.group_offsets[:-1]) == 1)
