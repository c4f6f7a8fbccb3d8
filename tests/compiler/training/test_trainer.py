"""The networks against plain numpy, and what fitted models do in a pipeline."""

import random

import numpy as np
import pytest

from kakari.compiler.driver import compile_embedded_sources
from kakari.compiler.frontend.source_loader import get_trained_model_path
from kakari.compiler.models.serialization import read_model
from kakari.compiler.rule_toggles import RuleToggles
from kakari.compiler.training import network_trainer
from kakari.compiler.training.feature_extraction import extract_examples
from kakari.compiler.training.trainer import fine_tune_models, fit_models
from kakari.compiler.training.training_corpus import TrainingCorpus, WeightedSentences, get_global_heads
from kakari.runtime.data.batch import SCORE_SCALE, UNANNOTATED
from kakari.runtime.engine import Engine
from kakari.runtime.errors import KakariError
from kakari.runtime.progress import ignore_progress
from tests.toy import (
    Token,
    build_toy_batch,
    compile_toy_grammar,
    list_candidate_heads,
    make_random_sentence,
    make_toy_sentence,
    split_column_by_tree,
)

FEATURES = """
attribute word = first_token.surface
attribute tag = last_token.pos
attach far
  prefer 1 when dep.tag = R and head.last
features pair
  dep.word, dep.tag * head.last, dep.tag * min(distance, 2), head.tag, rules
features gap
  left.pos, right.pos, right.surface
model cuts = linear(features: gap, rate: 0.3)
"""
ONE_PASS = """
model heads = network(features: pair, width: 32, hidden: 32)
pipeline toy
  chunk cuts
  attach heads
  beam 1
"""
TWO_PASSES = """
features few
  min(distance, 2)
model guess = linear(features: few)
model heads = network(features: pair, margin: 8, share: 0.9)
model doubtful = network(features: gap, margin: 20, share: 0.5)
pipeline toy
  chunk cuts, doubtful
  attach guess, heads
  beam 1
"""


def generate_sentences(sentence_count, seed, noise=0.0, first_surface=None):
    """Each bunsetsu starts with an X. One that ends in R goes to the last; one in V joins the next as P."""
    rng = random.Random(seed)
    sentences = []
    for _ in range(sentence_count):
        sentence = make_random_sentence(rng)
        for bunsetsu in reversed(sentence):
            other_tokens = [token for token in bunsetsu.tokens if token.pos != "X"]
            bunsetsu.tokens = [
                Token(first_surface or f"w{rng.randrange(20)}", "X"),
                *(other_tokens or [Token("a")]),
            ]
            if bunsetsu is not sentence[-1]:
                tag = bunsetsu.tokens[-1].pos
                heads = list_candidate_heads([other.head for other in sentence], bunsetsu.index)
                attaches_far = tag == "R" or bunsetsu.tokens[0].surface == "new"
                bunsetsu.head = (
                    rng.choice(heads) if rng.random() < noise else heads[-1 if attaches_far else 0]
                )
                bunsetsu.label = int(tag == "V")
        sentences.append(sentence)
    return sentences


def make_corpus(sentences):
    sentence_count = len(sentences)
    weighted_sentences = WeightedSentences(
        build_toy_batch(sentences),
        np.ones(sentence_count, np.float32),
        np.zeros(sentence_count, bool),
        np.arange(sentence_count, dtype=np.int32),
    )
    return TrainingCorpus(weighted_sentences, weighted_sentences, [])


def train_model_files(rules, noise=0.0, sentence_count=600, seed=0):
    """Return the content of the `.kkm` file of each model in `rules`, by model name."""
    models = fit_models(
        compile_toy_grammar(rules), make_corpus(generate_sentences(sentence_count, 1, noise)), seed
    )
    return {
        linked_model.spec.name: linked_model.model.to_bytes()
        for task_models in models.values()
        for linked_model in task_models
    }


def compile_with_models(rules, model_files):
    sources = compile_toy_grammar(rules).loader.export_embedded_sources()
    return compile_embedded_sources(
        {**sources, **{get_trained_model_path(name): data for name, data in model_files.items()}}
    )


def compute_head_accuracy(engine, sentences):
    gold = build_toy_batch(sentences)
    gold_heads = get_global_heads(gold)
    return np.mean((get_global_heads(engine.parse(gold)) == gold_heads)[gold_heads >= 0])


@pytest.fixture(scope="module")
def model_files():
    return train_model_files(FEATURES + ONE_PASS)


@pytest.mark.parametrize("pipeline", [ONE_PASS, TWO_PASSES])
def test_models_learn_bunsetsu_heads_and_labels(pipeline):
    engine = compile_with_models(FEATURES + pipeline, train_model_files(FEATURES + pipeline)).build_engine()
    sentences = generate_sentences(100, 2)
    gold = build_toy_batch(sentences)
    parsed = engine.parse(build_toy_batch(sentences, chunked=False))
    for column in ("first_token", "heads"):
        assert split_column_by_tree(parsed, column) == split_column_by_tree(gold, column)
    arcs = gold.trees.heads >= 0
    assert np.array_equal(parsed.trees.labels[arcs], gold.trees.labels[arcs])


def test_fit_models_is_deterministic_for_a_seed(model_files):
    assert train_model_files(FEATURES + ONE_PASS) == model_files
    assert train_model_files(FEATURES + ONE_PASS, seed=1)["heads"] != model_files["heads"]


@pytest.mark.parametrize(
    "learner", ["linear(", "network(width: 64, ", "network(width: 160, ", "network(width: 32, hidden: 64, "]
)
def test_network_kernel_matches_numpy(learner):
    rules = f"{FEATURES}model heads = {learner}features: pair)\npipeline toy\n  attach heads\n"
    grammar = compile_with_models(rules, train_model_files(rules, noise=0.2, sentence_count=200))
    [linked] = grammar.models["attach"]
    weighted_sentences = make_corpus(generate_sentences(30, 3)).arc_sentences
    model = linked.model
    examples = extract_examples(grammar, linked.spec, [], linked.model, weighted_sentences, ignore_progress)
    parameters = network_trainer.load_parameters(model, model)
    embedding_offsets = np.cumsum([0, *(len(feature.values) + 1 for feature in model.categorical_features)])
    binary_values = examples.binary_masks >> np.arange(len(model.binary_features), dtype=np.uint32) & 1
    units = (
        parameters.embeddings[examples.categorical_ids + embedding_offsets[:-1]].sum(1)
        + parameters.embeddings[-1]
    )
    units += (
        binary_values
        @ parameters.embeddings[embedding_offsets[-1] : embedding_offsets[-1] + len(model.binary_features)]
    )
    if learner != "linear(":
        units = np.maximum(units, 0)
    if len(parameters.hidden):
        units = np.maximum(units @ parameters.hidden[:, :-1].T + parameters.hidden[:, -1], 0)
    expected = units @ parameters.outputs[:, :-1].T + parameters.outputs[:, -1]
    actual = (
        grammar.build_engine().collect_candidates(weighted_sentences.batch).scores_by_pass[:, 0] / SCORE_SCALE
    )
    assert actual.shape == expected.shape and np.abs(expected).max() > 1
    np.testing.assert_allclose(actual, expected, atol=0.002)


def test_hard_rule_overrides_model_without_retraining(model_files):
    sentence = build_toy_batch([make_toy_sentence("w1:X d:R / w1:X a / w1:X a")])
    assert split_column_by_tree(
        compile_with_models(FEATURES + ONE_PASS, model_files).build_engine().parse(sentence), "heads"
    ) == [[2, 2, -1]]
    constrained = compile_with_models(
        FEATURES + ONE_PASS + "attach near\n  require when distance = 1\n", model_files
    )
    assert split_column_by_tree(constrained.build_engine().parse(sentence), "heads") == [[1, 2, -1]]


def test_new_soft_rule_and_changed_weight_add_to_model_score(model_files):
    sentence = build_toy_batch([make_toy_sentence("w1:X d:R / w1:X a / w1:X a")])

    def compute_scores(extra_rules):
        return (
            compile_with_models(FEATURES + ONE_PASS + extra_rules, model_files)
            .build_engine()
            .collect_candidates(sentence)
            .label_totals[:2, 0]
        )

    baseline = compute_scores("")
    assert (compute_scores("attach near\n  prefer 2 when distance = 1\n") - baseline).tolist() == [
        2 * SCORE_SCALE,
        0,
    ]
    assert (compute_scores("weight far = 4\n") - baseline).tolist() == [0, 3 * SCORE_SCALE]


def test_link_model_treats_disabled_rule_as_never_firing(model_files):
    batch = build_toy_batch(generate_sentences(30, 4))
    never = "override attach far\n  prefer 1 when distance = 0\n"
    baseline, disabled, never_firing = (
        compile_with_models(FEATURES + ONE_PASS + extra_rules, model_files)
        .build_engine()
        .collect_candidates(batch)
        .label_totals
        for extra_rules in ("", "disable far\n", never)
    )
    assert np.array_equal(disabled, never_firing) and not np.array_equal(disabled, baseline)


def test_link_model_binds_features_by_name(model_files):
    batch = build_toy_batch(generate_sentences(30, 4))
    reordered_rules = "set early = w7 w3 zz\nattribute is_early = word in early\n" + FEATURES.replace(
        "dep.word, dep.tag * head.last", "dep.is_early, dep.tag * head.last, dep.word"
    )
    original, other = (
        compile_with_models(rules + ONE_PASS, model_files).build_engine().collect_candidates(batch)
        for rules in (FEATURES, reordered_rules)
    )
    assert np.array_equal(original.label_totals, other.label_totals)


def test_arc_confidence_matches_accuracy():
    rules = FEATURES + ONE_PASS
    engine = compile_with_models(
        rules, train_model_files(rules, noise=0.3, sentence_count=4000)
    ).build_engine()
    gold = build_toy_batch(generate_sentences(2000, 5, noise=0.3))
    parsed = engine.parse(gold)
    gold_heads = get_global_heads(gold)
    is_correct = (get_global_heads(parsed) == gold_heads)[gold_heads >= 0]
    assert is_correct.mean() < 0.95
    assert parsed.trees.confidence[gold_heads >= 0].mean() == pytest.approx(is_correct.mean(), abs=0.04)


def test_fine_tune_models_learns_new_word_without_forgetting(model_files):
    grammar = compile_with_models(FEATURES + ONE_PASS, model_files)
    models = fine_tune_models(
        grammar, make_corpus(generate_sentences(200, 6, first_surface="new") + generate_sentences(50, 7))
    )
    before = grammar.build_engine()
    after = Engine(grammar.build_parser(models=models))
    unseen = generate_sentences(100, 8, first_surface="new")
    assert compute_head_accuracy(after, unseen) > compute_head_accuracy(before, unseen) + 0.1
    assert compute_head_accuracy(after, generate_sentences(100, 9)) > 0.97


def test_fit_models_uses_only_annotated_arcs():
    sentences = generate_sentences(600, 1)
    for sentence in sentences:
        for bunsetsu in sentence[:-1]:
            if bunsetsu.index % 2:
                bunsetsu.head = bunsetsu.label = UNANNOTATED
    grammar = compile_toy_grammar(FEATURES + ONE_PASS)
    models = fit_models(grammar, make_corpus(sentences))
    annotated_count = sum(bunsetsu.head >= 0 for sentence in sentences for bunsetsu in sentence)
    assert models["attach"][0].model.metadata["decisions"] == annotated_count
    assert (
        compute_head_accuracy(Engine(grammar.build_parser(models=models)), generate_sentences(100, 2)) > 0.97
    )


def test_read_model_round_trips_and_rejects_truncated_file(model_files):
    model = read_model("m.kkm", model_files["heads"])
    assert model.to_bytes() == model_files["heads"]
    with pytest.raises(KakariError, match=r"m\.kkm"):
        read_model("m.kkm", model_files["heads"][:-40])


UNOBSERVED_RULE_GRAMMAR = FEATURES.replace(", rules", "") + ONE_PASS.replace("hidden: 32", "replaces: rules")


@pytest.mark.parametrize(
    ("edit", "change"),
    [
        ("disable far", [0, -1]),
        ("weight far = 0", [0, -1]),
        ("weight far = 3\ndisable far", [0, -1]),
        ("override attach far\n  prefer 3 when dep.tag = R   and head.last # heavier", [0, 2]),
        ("override attach far\n  prefer 1 when distance = 1", [1, -1]),
    ],
)
def test_effective_rules_apply_edits_to_unobserved_replaced_rule(edit, change):
    model_files = train_model_files(UNOBSERVED_RULE_GRAMMAR, sentence_count=50)
    sentence = build_toy_batch([make_toy_sentence("w1:X d:R / w1:X a / w1:X a")])
    baseline, edited = (
        compile_with_models(UNOBSERVED_RULE_GRAMMAR + extra_rules, model_files)
        .build_engine()
        .collect_candidates(sentence)
        for extra_rules in ("", edit)
    )
    assert ((edited.label_totals - baseline.label_totals)[:2, 0] / SCORE_SCALE).tolist() == change


def test_rule_toggles_match_disable_for_replaced_rule():
    model_files = train_model_files(UNOBSERVED_RULE_GRAMMAR, sentence_count=50)
    batch = build_toy_batch(generate_sentences(30, 4))
    grammar = compile_with_models(UNOBSERVED_RULE_GRAMMAR, model_files)
    toggles = RuleToggles(grammar.root_path, grammar.parsed_sources, grammar.loader)
    assert np.array_equal(
        toggles.engine.collect_candidates(batch).label_totals,
        grammar.build_engine().collect_candidates(batch).label_totals,
    )
    with toggles.disable_rules("far") as engine:
        disabled = compile_with_models(UNOBSERVED_RULE_GRAMMAR + "disable far\n", model_files).build_engine()
        assert np.array_equal(
            engine.collect_candidates(batch).label_totals, disabled.collect_candidates(batch).label_totals
        )


def test_features_that_read_one_attribute_share_their_values():
    rules = FEATURES.replace("dep.word,", "dep.word, head.word, dep.prev.word,") + ONE_PASS
    dependent, head, before = read_model(
        "m", train_model_files(rules, sentence_count=50)["heads"]
    ).categorical_features[:3]
    assert dependent.values.tolist() == head.values.tolist() == before.values.tolist() != []


def test_scores_and_confidence_are_the_softmax_of_the_totals():
    rules = (
        FEATURES
        + TWO_PASSES
        + "attach no\n  forbid as P when distance = 2\nattach never\n  forbid when rank = 3\n"
    )
    engine = compile_with_models(rules, train_model_files(rules, noise=0.3)).build_engine()
    parsed = engine.parse(build_toy_batch(generate_sentences(200, 5)))
    collected = engine.collect_candidates(parsed)
    unit = SCORE_SCALE * engine.compiled_parser.decoder_config.temperature
    masses = np.exp(collected.label_totals / unit) * (
        collected.forbidden_masks[:, None] >> np.arange(4) & 1 == 0
    )
    group_masses = np.bincount(collected.dependents, masses.sum(1))[collected.dependents]
    is_selected = collected.heads == get_global_heads(parsed)[collected.dependents]
    arcs = collected.dependents[is_selected]
    np.testing.assert_allclose(
        parsed.trees.confidence[arcs], (masses.sum(1) / group_masses)[is_selected], atol=1e-4
    )
    np.testing.assert_allclose(
        parsed.trees.scores[arcs], unit * np.log((masses.max(1) / group_masses)[is_selected]), atol=2
    )


def test_chunk_bias_shifts_every_boundary_without_retraining(model_files):
    def predict_boundaries(bias):
        rules = FEATURES.replace("rate: 0.3", f"rate: 0.3, bias: {bias}") + ONE_PASS
        parsed = (
            compile_with_models(rules, model_files)
            .build_engine()
            .parse(build_toy_batch([make_toy_sentence("w1:X a w1:X a")], chunked=False))
        )
        return split_column_by_tree(parsed, "first_token")

    assert [predict_boundaries(bias) for bias in (-99, 0, 99)] == [[[0]], [[0, 2]], [[0, 1, 2, 3]]]
    with pytest.raises(KakariError, match="`bias`, which only a model for `chunk` can have"):
        compile_toy_grammar(FEATURES + ONE_PASS.replace("width: 32", "bias: 1"))
