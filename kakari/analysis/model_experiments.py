"""Runs Haruno et al.'s experiments on any model: each trains several variants and evaluates them alike."""

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kakari.compiler.driver import Grammar
from kakari.compiler.ir.node import Node
from kakari.compiler.lowering.value_types import TypedValue, ValueKind
from kakari.compiler.models.declarations import (
    ALL_RULES,
    Feature,
    ModelSpec,
    get_soft_rules,
    lower_feature_set,
    read_model_spec,
)
from kakari.compiler.models.linker import link_model
from kakari.compiler.training.feature_extraction import build_untrained_model
from kakari.compiler.training.trainer import ModelsByTask, fit_models
from kakari.compiler.training.training_corpus import TrainingCorpus
from kakari.dsl.ast_nodes import FeaturesDeclaration, ModelDeclaration
from kakari.dsl.diagnostics import format_suggestion
from kakari.evaluation.gold_corpus import GoldCorpus
from kakari.evaluation.metrics import Scores, compute_scores
from kakari.evaluation.permutation_test import compute_paired_p_value
from kakari.evaluation.reference_selection import align_with_nearest_references
from kakari.reporting.tables import Cell, Table, format_count, make_p_value_cell
from kakari.runtime.data.json_schema import declare_json_keys
from kakari.runtime.engine import Engine
from kakari.runtime.errors import KakariError
from kakari.runtime.progress import ProgressCallback, ignore_progress
from kakari.runtime.vm.bytecode import Opcode

_LEARNING_CURVE_POINT_COUNT = 5
_DEFAULT_VOCABULARY_SIZES = (100, 200)
_HELD_OUT_DIVISOR = 10
_ROUND_DIVISORS = (8, 4, 2, 1)


@dataclass(frozen=True)
class ModelVariant:
    """A model to train on the first `sentence_count` sentences of the shuffled corpus."""

    name: str
    spec: ModelSpec
    sentence_count: int


@declare_json_keys("variant sentences scores change p")
@dataclass(frozen=True)
class TrialResult:
    """The accuracy of one variant. The first variant is the baseline, and has no `change` or `p_value`."""

    variant_name: str
    sentence_count: int  # of the training set
    scores: Scores
    change: float | None = None  # in the experiment's metric
    p_value: float | None = None


@declare_json_keys("name model measure trials")
@dataclass(frozen=True)
class Experiment:
    """The results of all variants of one model."""

    name: str
    model_name: str
    metric: str  # "dep_f1" from gold bunsetsu or, for a chunk model, "chunk_f1" from raw text
    trials: list[TrialResult]


def get_pipeline_prefix(grammar: Grammar, model_name: str | None) -> list[ModelSpec]:
    """Return the model `model_name`, after the models that precede it in the pipeline of `grammar`.

    The default is the last model for attach, or else for chunk.

    Raises:
        KakariError: There is no such model, or its task is neither attach nor chunk.
    """
    specs_by_task = grammar.pipeline.model_specs
    for task in ("attach", "chunk"):
        specs = specs_by_task[task]
        if model_name is None and specs:
            return list(specs)
        for index, spec in enumerate(specs):
            if spec.name == model_name:
                return specs[: index + 1]
    if model_name is None:
        raise KakariError(
            f"{grammar.root_path}: its pipeline has no model for attach or chunk; name one with --model"
        )
    declarations = {model.name.text: model for model in grammar.resolved.iterate_enabled(ModelDeclaration)}
    if model_name not in declarations:
        hint = format_suggestion(model_name, declarations, f"it has {', '.join(declarations) or 'none'}")
        raise KakariError(f"the grammar has no model {model_name}; {hint}")
    for task, specs in specs_by_task.items():
        if any(spec.name == model_name for spec in specs):
            raise KakariError(f"expected a model for attach or chunk, but {model_name} is for {task}")
    declaration = declarations[model_name]
    return [read_model_spec(grammar.lowerer, declaration, grammar.infer_task(declaration))]


def split_held_out(corpus: TrainingCorpus, seed: int) -> tuple[TrainingCorpus, GoldCorpus]:
    """Split the gold sentences of `corpus` at random into nine tenths for training and one for testing."""
    rng = np.random.default_rng(seed)
    sentence_ids = rng.permutation(corpus.get_gold_ids())
    if len(sentence_ids) < _HELD_OUT_DIVISOR:
        raise KakariError(
            f"a held-out set needs at least {_HELD_OUT_DIVISOR} sentences, got {len(sentence_ids)}; "
            "give --test"
        )
    test_ids = sentence_ids[: len(sentence_ids) // _HELD_OUT_DIVISOR]
    test_batch = corpus.select(test_ids).arc_sentences.sample_versions(rng).batch
    test_corpus = GoldCorpus(test_batch, [test_batch.origin.file_name] * len(test_batch))
    return corpus.select(test_ids, invert=True), test_corpus


class ExperimentRunner:
    """Trains variants of the last of `specs` on `corpus`, and evaluates them on `test_corpus`.

    The preceding `specs` are trained again on the same sentences, and later models of the pipeline are
    omitted. `max_sentence_count` limits the training set to a random sample.
    """

    def __init__(
        self,
        grammar: Grammar,
        specs: Sequence[ModelSpec],
        corpus: TrainingCorpus,
        test_corpus: GoldCorpus,
        max_sentence_count: int | None = None,
        seed: int = 0,
        report_progress: ProgressCallback = ignore_progress,
    ) -> None:
        specs = [replace(spec, teachers=()) for spec in specs]
        self._preceding_specs = specs[:-1]
        self._spec = specs[-1]
        self._grammar = grammar
        self._corpus = corpus
        self._test_corpus = test_corpus
        self._seed = seed
        self._report_progress = report_progress
        self._sentence_ids = np.random.default_rng(seed).permutation(corpus.get_gold_ids())[
            :max_sentence_count
        ]
        self._sentence_count = len(self._sentence_ids)
        # The models of the latest variant, by its sentence count. Its preceding models can be reused.
        self._model_cache: dict[int, ModelsByTask] = {}

    def run_learning_curve(self, sentence_counts: Sequence[int] = ()) -> Experiment:
        """Train on nested samples of each of `sentence_counts`; by default, the corpus and its halvings."""
        if not sentence_counts:
            halves = (self._sentence_count >> shift for shift in range(_LEARNING_CURVE_POINT_COUNT))
            sentence_counts = sorted({max(count, 1) for count in halves})
        elif max(sentence_counts) > self._sentence_count:
            raise KakariError(
                f"there are only {self._sentence_count} sentences to fit on, not {max(sentence_counts)}"
            )
        variants = [
            ModelVariant(format_count(count, "sentence"), self._spec, count) for count in sentence_counts
        ]
        return self._run_variants("learning curve", variants)

    def run_round_sweep(self, round_counts: Sequence[int] = ()) -> Experiment:
        """Train with each of `round_counts` as the number of boosting rounds or epochs."""
        spec = self._spec
        setting = next((name for name in ("rounds", "epochs") if name in spec.settings), None)
        if setting is None:
            raise KakariError(f"{spec.name} is a {spec.learner}, which has no rounds")
        if not round_counts:
            declared_count = int(spec.settings[setting])
            if declared_count < max(_ROUND_DIVISORS):
                round_counts = range(1, declared_count + 2)
            else:
                round_counts = [declared_count // divisor for divisor in _ROUND_DIVISORS]
        variants = []
        for count in round_counts:
            variant_spec = replace(spec, settings={**spec.settings, setting: count})
            variants.append(ModelVariant(f"{setting}: {count}", variant_spec, self._sentence_count))
        return self._run_variants(setting, variants)

    def run_feature_ablation(self, feature_names: Sequence[str] = ()) -> Experiment:
        """Omit each of `feature_names` in turn; by default each feature, with all rule firings as one."""
        if not feature_names:
            feature_names = list(self._exclude_features(self._get_rule_feature_names()))
            if len(feature_names) < len(self._spec.features):
                feature_names.append(ALL_RULES.text)
        variants = [self._make_variant("all", self._spec.features)]
        for name in feature_names:
            features = self._exclude_features(self._resolve_feature_name(name))
            variants.append(self._make_variant(f"without {name}", features))
        return self._run_variants("one feature left out", variants)

    def run_lexical_ablation(
        self,
        feature_names: Sequence[str] = (),
        vocabulary_sizes: Sequence[int] = (),
        replacement_set_names: Sequence[str] = (),
    ) -> Experiment:
        """Train without lexical features, with only their most frequent values, and with all values.

        Args:
            feature_names: The lexical features; by default, those that read a lemma or a surface.
            vocabulary_sizes: The numbers of most frequent values to try.
            replacement_set_names: Feature sets to try instead of the lexical features.
        """
        lexical_names = self._find_lexical_features(feature_names)
        for set_name in replacement_set_names:
            if not self._lower_feature_set(set_name):
                raise KakariError(f"the grammar has no feature set {set_name}")
        other_features = self._exclude_features(lexical_names)
        graph = self._grammar.graph
        frequency_ranks = self._lower_frequency_ranks(lexical_names)
        variants = [self._make_variant("no words", other_features)]
        for size in vocabulary_sizes or _DEFAULT_VOCABULARY_SIZES:
            features = dict(other_features)
            for name, rank in zip(lexical_names, frequency_ranks, strict=True):
                capped_rank = graph.apply_op(
                    Opcode.SELECT_OR_ZERO, graph.make_range_test(rank, 1, size), rank
                )
                features[name] = Feature(name, (TypedValue(capped_rank, ValueKind.NUMBER),))
            variants.append(self._make_variant(f"the {size} commonest words", features))
        variants.append(self._make_variant("all words", self._spec.features))
        for set_name in replacement_set_names:
            variants.append(self._make_variant(set_name, other_features | self._lower_feature_set(set_name)))
        return self._run_variants("lexical features", variants)

    def _train_variant(self, variant: ModelVariant) -> Engine:
        """Train and calibrate as `kakari train` does. A `variant` without features has no model."""
        specs = list(self._preceding_specs)
        if variant.spec.features:
            specs.append(variant.spec)
        grammar = copy.copy(self._grammar)
        empty_tasks: dict[str, list[Any]] = {task: [] for task in grammar.models}
        grammar.pipeline = replace(grammar.pipeline, model_specs={**empty_tasks, self._spec.task: specs})
        grammar.models = empty_tasks
        if specs:
            corpus = self._corpus.select(self._sentence_ids[: variant.sentence_count])
            model_names = []
            if variant.spec.features:
                grammar.models = self._model_cache.get(variant.sentence_count, empty_tasks)
                model_names = [self._spec.name]
            grammar.models = fit_models(grammar, corpus, self._seed, model_names=model_names)
            self._model_cache = {variant.sentence_count: grammar.models}
        return Engine(grammar.build_parser())

    def _run_variants(self, experiment_name: str, variants: Sequence[ModelVariant]) -> Experiment:
        """Train and evaluate each of `variants`, and compare it with the first."""
        is_chunk_model = self._spec.task == "chunk"
        metric = "chunk_f1" if is_chunk_model else "dep_f1"
        trials: list[TrialResult] = []
        for variant_index, variant in enumerate(variants):
            self._report_progress(f"{self._spec.name}: {variant.name}", variant_index / len(variants))
            engine = self._train_variant(variant)
            alignment = align_with_nearest_references(self._test_corpus, engine, raw=is_chunk_model)
            is_correct = alignment.is_aligned if is_chunk_model else alignment.has_correct_head
            correct_counts = alignment.gold.count_per_sentence(is_correct)
            trial = TrialResult(variant.name, variant.sentence_count, compute_scores(alignment))
            if variant_index == 0:
                baseline_counts = correct_counts
            else:
                change = round(getattr(trial.scores, metric) - getattr(trials[0].scores, metric), 2)
                trial = replace(
                    trial, change=change, p_value=compute_paired_p_value(correct_counts - baseline_counts)
                )
            trials.append(trial)
        return Experiment(experiment_name, self._spec.name, metric, trials)

    def _make_variant(self, name: str, features: Mapping[str, Feature]) -> ModelVariant:
        return ModelVariant(name, replace(self._spec, features=features), self._sentence_count)

    def _exclude_features(self, feature_names: Collection[str]) -> dict[str, Feature]:
        return {name: feature for name, feature in self._spec.features.items() if name not in feature_names}

    def _lower_feature_set(self, set_name: str) -> dict[str, Feature]:
        """Return the features of the set `set_name` by name, or none if the grammar has no such set."""
        lowerer = self._grammar.lowerer
        declaration = lowerer.symbol_table.find_declaration(set_name, FeaturesDeclaration)
        features = lower_feature_set(lowerer, declaration, self._spec.task) if declaration else {}
        self._grammar.raise_errors()
        return features

    def _get_rule_feature_names(self) -> list[str]:
        return [rule.name for rule in get_soft_rules(self._grammar.lowerer, self._spec.task)]

    def _resolve_feature_name(self, name: str) -> list[str]:
        """Return the features of the model that `name` denotes: one feature, a feature set, or `rules`."""
        candidates = (
            self._get_rule_feature_names()
            if name == ALL_RULES.text
            else [name, *self._lower_feature_set(name)]
        )
        feature_names = [candidate for candidate in candidates if candidate in self._spec.features]
        if not feature_names:
            hint = format_suggestion(
                name, self._spec.features, "write it as `kakari fmt` does, or name a feature set"
            )
            raise KakariError(f"the model {self._spec.name} has no feature {name}; {hint}")
        return feature_names

    def _find_lexical_features(self, feature_names: Sequence[str]) -> list[str]:
        """Return the categorical features among `feature_names`, or else those on a lemma or a surface."""
        features = self._spec.features
        if feature_names:
            candidates = [member for name in feature_names for member in self._resolve_feature_name(name)]
        else:
            candidates = [
                name
                for name, feature in features.items()
                if any(factor.column in ("lemma", "surface") for factor in feature.factors)
            ]
        lexical_names = [name for name in candidates if not features[name].is_binary]
        if not lexical_names:
            raise KakariError(
                f"no feature of {self._spec.name} is a lemma or a surface; name some with --feature"
            )
        return lexical_names

    def _lower_frequency_ranks(self, feature_names: Sequence[str]) -> Sequence[Node]:
        """Return, for each of `feature_names`, the node of its value's 1-based rank in training frequency.

        A model numbers the values of a feature in that order, so an untrained model provides the nodes.
        """
        corpus = self._corpus.select(self._sentence_ids)
        features = {name: self._spec.features[name] for name in feature_names}
        spec = replace(self._spec, features=features, settings={**self._spec.settings, "margin": 0})
        sentences = corpus.boundary_sentences if spec.task == "chunk" else corpus.arc_sentences
        rng = np.random.default_rng(self._seed)
        untrained_model = build_untrained_model(self._grammar, spec, [], sentences, rng, ignore_progress)
        return link_model(self._grammar.lowerer, spec, untrained_model).categorical_nodes


def build_experiment_tables(experiment: Experiment) -> list[Table]:
    """Return `experiment` as one table, with a row for each variant."""
    metrics = ["chunk_f1"] if experiment.metric == "chunk_f1" else ["dep_f1", "labelled_f1", "sentence"]
    rows: list[list[Cell]] = []
    for trial in experiment.trials:
        scores = [getattr(trial.scores, metric) for metric in metrics]
        rows.append(
            [
                trial.variant_name,
                trial.sentence_count,
                *scores,
                trial.change,
                make_p_value_cell(trial.p_value),
            ]
        )
    columns = ["variant", "fitted on", *metrics, "change", "p"]
    return [Table(f"{experiment.model_name}: {experiment.name}", columns, rows)]
