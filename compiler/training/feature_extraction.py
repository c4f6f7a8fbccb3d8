"""Builds a model's feature vocabulary and its training arrays, with the same bytecode that parsing runs."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import NDArray

from kakari.compiler.driver import Grammar
from kakari.compiler.ir.node import Node
from kakari.compiler.lowering.value_types import ValueKind
from kakari.compiler.models.declarations import Feature, ModelSpec
from kakari.compiler.models.linker import LinkedModel, flag_string_factors, link_model
from kakari.compiler.models.serialization import CategoricalFeature, TrainedModel
from kakari.compiler.training.instances import (
    InstanceExtractorFactory,
    Instances,
    lower_teacher_scores,
    make_arc_extractor,
    make_boundary_extractor,
)
from kakari.compiler.training.streaming_instances import make_stream_extractor
from kakari.compiler.training.training_corpus import WeightedSentences, reduce_within_groups
from kakari.runtime.data.batch import SCORE_SCALE
from kakari.runtime.data.batch_operations import accumulate_offsets
from kakari.runtime.errors import KakariError
from kakari.runtime.jit.array_types import Float32Array, Int32Array, Int64Array
from kakari.runtime.progress import ProgressCallback
from kakari.runtime.structures.string_table import StringTable
from kakari.runtime.vm.bytecode import Opcode

EXTRACTOR_FACTORIES: dict[str, InstanceExtractorFactory] = {
    "chunk": make_boundary_extractor,
    "attach": make_arc_extractor,
    "stream": make_stream_extractor,
}
_TEACHER_TEMPERATURE = 1.1  # models are overconfident on their own training sentences


class NoTrainingInstancesError(KakariError):
    """The sentences contain no decision for a model to learn from."""


@dataclass(frozen=True)
class TrainingExamples:
    """The arrays that a learner fits. Fields that Instances also has mean the same as there."""

    categorical_ids: NDArray[np.uint16]  # by candidate and categorical feature: the value id, or 0
    binary_masks: NDArray[np.uint32]  # by candidate: binary feature i is bit i % 32 of column i // 32
    group_offsets: Int32Array
    base_scores: Float32Array
    gold_masks: NDArray[np.uint8]
    weights: Float32Array  # by group
    label_confidence: Float32Array
    teacher_probabilities: Float32Array  # by candidate and output; empty without teachers
    teacher_weights: Float32Array  # by group: the teachers' weight in the target; empty without teachers


class _ValueCounter:
    """Counts the values of the features that read the same attributes from different tokens or bunsetsu.

    These features share one numbering, so that the parser needs one lookup per bunsetsu for all of them.
    """

    def __init__(self, factor_count: int) -> None:
        self._table = StringTable()
        self._factor_count = factor_count
        self._counts: dict[str, Int64Array] = {}

    def add_values(self, feature_name: str, columns: Int32Array) -> None:
        """Count the values in `columns`, of shape (factor_count, value_count), for `feature_name`."""
        keys = np.ascontiguousarray(columns.T).view(np.uint8).ravel()
        bounds = np.arange(0, len(keys) + 1, columns.itemsize * self._factor_count, dtype=np.int32)
        counts = np.bincount(self._table.add_spans(keys, bounds[:-1], bounds[1:]), minlength=len(self._table))
        if (previous_counts := self._counts.get(feature_name)) is not None:
            counts[: len(previous_counts)] += previous_counts
        self._counts[feature_name] = counts

    def select_most_frequent(self, min_count: int, max_values: int) -> Int32Array:
        """Return up to `max_values` values that some feature has `min_count` times, most frequent first."""
        keys = (
            self._table.arrays.data[: self._table.byte_count].view(np.int32).reshape(-1, self._factor_count)
        )
        counts = np.zeros(len(keys), np.int64)
        for feature_counts in self._counts.values():
            counts[: len(feature_counts) - 1] = np.maximum(
                counts[: len(feature_counts) - 1], feature_counts[1:]
            )
        order = np.argsort(-counts, kind="stable")[:max_values]
        return keys[order[counts[order] >= min_count]]


def _find_source_columns(feature: Feature) -> tuple[Node, ...]:
    """Return the column that each factor of `feature` reads, regardless of the row at which it reads."""
    columns = []
    for factor in feature.factors:
        node = factor.node
        while node.op in (Opcode.GATHER, Opcode.LOAD_WORD):
            node = node.operands[0]
        columns.append(node)
    return tuple(columns)


def build_untrained_model(
    grammar: Grammar,
    model_spec: ModelSpec,
    preceding_models: Sequence[LinkedModel],
    sentences: WeightedSentences,
    rng: np.random.Generator,
    report_progress: ProgressCallback,
) -> TrainedModel:
    """Return a model for `model_spec` with the frequent feature values in `sentences`, and no weights.

    It reuses the value ids of `preceding_models` where it can, so that one lookup serves several models.
    """
    features = [feature for feature in model_spec.features.values() if not feature.is_binary]
    probe_nodes = [factor.node for feature in features for factor in feature.factors]
    factor_offsets = accumulate_offsets([len(feature.factors) for feature in features])
    extract_instances = EXTRACTOR_FACTORIES[model_spec.task](
        grammar, model_spec, preceding_models, probe_nodes
    )
    counters_by_source = {
        _find_source_columns(feature): _ValueCounter(len(feature.factors)) for feature in features
    }
    counters = [counters_by_source[_find_source_columns(feature)] for feature in features]
    # Only the gold candidate and one random one count, so that a word in a single sentence stays rare.
    sampled_sentences = sentences.sample_versions(rng)
    processed_count = 0
    string_table = StringTable()
    for block in sampled_sentences.iterate_blocks():
        instances = extract_instances(block)
        is_counted = instances.gold_masks != 0
        is_counted[rng.integers(instances.group_offsets[:-1], instances.group_offsets[1:])] = True
        columns = instances.evaluate_probes(is_counted)
        string_table = instances.string_table
        for feature_index, counter in enumerate(counters):
            counter.add_values(
                features[feature_index].name,
                columns[factor_offsets[feature_index] : factor_offsets[feature_index + 1]],
            )
        processed_count += len(block)
        report_progress(f"{model_spec.name}: counting values", processed_count / len(sampled_sentences))
    reusable_features = _find_reusable_features(model_spec, preceding_models)
    string_ids = {"": 0}
    categorical_features = []
    for feature, counter in zip(features, counters, strict=True):
        reusable = reusable_features.get(_find_source_columns(feature))
        if reusable:
            categorical_features.append(replace(_reindex_strings(*reusable, string_ids), name=feature.name))
        else:
            values = counter.select_most_frequent(*_get_value_limits(model_spec))
            categorical_features.append(_make_stored_feature(feature, values, string_table, string_ids))
    binary_features = [name for name, feature in model_spec.features.items() if feature.is_binary]
    return TrainedModel(
        architecture="network",
        task=model_spec.task,
        categorical_features=categorical_features,
        binary_features=binary_features,
        strings=list(string_ids),
        constants=np.zeros(0, np.int32),
        embeddings=np.zeros(0, np.int8),
        weights=np.zeros(0, np.float32),
    )


def _find_reusable_features(
    model_spec: ModelSpec, preceding_models: Sequence[LinkedModel]
) -> dict[tuple[Node, ...], tuple[CategoricalFeature, list[str]]]:
    """Map source columns to a feature, and its strings, from a preceding model with equal value limits."""
    reusable_features = {}
    for linked_model in preceding_models:
        if _get_value_limits(linked_model.spec) != _get_value_limits(model_spec):
            continue
        for stored in linked_model.model.categorical_features:
            feature = linked_model.spec.features.get(stored.name)
            if feature and stored.is_string_factor == flag_string_factors(feature):
                reusable_features[_find_source_columns(feature)] = (stored, linked_model.model.strings)
    return reusable_features


def _get_value_limits(model_spec: ModelSpec) -> tuple[int, int]:
    """Return the settings `min_count` and `max_values` of `model_spec`."""
    return int(model_spec.settings["min_count"]), int(model_spec.settings["max_values"])


def _reindex_strings(
    feature: CategoricalFeature, old_strings: list[str], string_ids: dict[str, int]
) -> CategoricalFeature:
    """Return `feature` with its indices into `old_strings` replaced by ids in `string_ids`, which grows."""
    values = feature.values.copy()
    old_ids = values[:, feature.is_string_factor]
    new_ids = [
        string_ids.setdefault(old_strings[old_id], len(string_ids)) for old_id in old_ids.ravel().tolist()
    ]
    values[:, feature.is_string_factor] = np.reshape(new_ids, old_ids.shape)
    return replace(feature, values=values)


def _make_stored_feature(
    feature: Feature, values: Int32Array, string_table: StringTable, string_ids: dict[str, int]
) -> CategoricalFeature:
    """Return `feature` with its run-time `values`, their strings and scale values added to `string_ids`."""
    for column, factor in enumerate(feature.factors):
        if factor.kind in (ValueKind.TEXT, ValueKind.ORDINAL):
            strings = string_table if factor.kind == ValueKind.TEXT else ("", *factor.scale_values)
            distinct_values, inverse = np.unique(values[:, column], return_inverse=True)
            new_ids = [
                string_ids.setdefault(strings[value], len(string_ids)) for value in distinct_values.tolist()
            ]
            values[:, column] = np.array(new_ids, np.int32)[inverse]
    return CategoricalFeature(feature.name, flag_string_factors(feature), values)


def merge_feature_values(model: TrainedModel, other: TrainedModel, max_values: int) -> TrainedModel:
    """Return `model` extended by the features and values of `other`, up to `max_values` per feature."""
    string_ids = {text: string_id for string_id, text in enumerate(model.strings)}
    features = {feature.name: feature for feature in model.categorical_features}
    for feature in other.categorical_features:
        values = _reindex_strings(feature, other.strings, string_ids).values
        existing = features.setdefault(feature.name, replace(feature, values=values[:0]))
        if existing.is_string_factor == feature.is_string_factor:
            all_values = np.concatenate([existing.values, values])
            features[feature.name] = replace(
                existing,
                values=all_values[np.sort(np.unique(all_values, axis=0, return_index=True)[1])][:max_values],
            )
    binary_features = list(dict.fromkeys([*model.binary_features, *other.binary_features]))
    return replace(
        model,
        categorical_features=list(features.values()),
        binary_features=binary_features,
        strings=list(string_ids),
    )


def _compute_teacher_probabilities(scores: Int32Array, instances: Instances) -> Float32Array:
    """Return the softmax over each group of `instances`; `scores` has one row for each output."""
    logits = np.where(
        np.isinf(instances.base_scores), -np.inf, scores.T / (SCORE_SCALE * _TEACHER_TEMPERATURE)
    )
    if len(scores) == 1:
        log_normalizers = np.logaddexp(logits[:, 0], 0)
    else:
        log_normalizers = reduce_within_groups(
            np.logaddexp, np.logaddexp.reduce(logits, axis=1), instances.group_offsets
        )
    return np.asarray(np.exp(logits - np.maximum(log_normalizers, -1e30)[:, None]), np.float32)


def extract_examples(
    grammar: Grammar,
    model_spec: ModelSpec,
    preceding_models: Sequence[LinkedModel],
    model: TrainedModel,
    sentences: WeightedSentences,
    report_progress: ProgressCallback,
    teachers: Sequence[LinkedModel] = (),
) -> TrainingExamples:
    """Return the decisions in `sentences`, encoded by the features of `model`, with targets from `teachers`.

    Raises:
        NoTrainingInstancesError: The rules and `preceding_models` leave no decision to `model_spec`.
    """
    linked_model = link_model(grammar.lowerer, model_spec, model)
    operands = [*linked_model.categorical_nodes, *linked_model.binary_masks]
    score_nodes = lower_teacher_scores(grammar, model_spec, preceding_models, teachers) if teachers else []
    make_extractor = EXTRACTOR_FACTORIES[model_spec.task]
    extract_instances = make_extractor(grammar, model_spec, preceding_models, [*operands, *score_nodes])
    parts = []
    processed_count = 0
    for block in sentences.iterate_blocks():
        instances = extract_instances(block)
        categorical_ids, binary_masks, teacher_scores = np.split(
            instances.evaluate_probes(slice(None)), [len(linked_model.categorical_nodes), len(operands)]
        )
        weights = block.weights[instances.sentence_indices]
        teacher_probabilities = instances.base_scores[:0]
        teacher_weights = weights[:0]
        if teachers and len(weights):
            is_unlabeled = block.is_silver[instances.sentence_indices] & (model_spec.task == "chunk")
            teacher_probabilities = _compute_teacher_probabilities(teacher_scores, instances)
            teacher_weights = np.where(is_unlabeled, 1, model_spec.settings["trust"]).astype(np.float32)
        confidence = instances.label_confidence
        parts.append(
            TrainingExamples(
                categorical_ids=np.ascontiguousarray(categorical_ids.astype(np.uint16).T),
                binary_masks=np.ascontiguousarray(binary_masks.T).view(np.uint32),
                group_offsets=instances.group_offsets,
                base_scores=instances.base_scores,
                gold_masks=instances.gold_masks,
                weights=weights,
                label_confidence=np.ones_like(weights) if confidence is None else confidence,
                teacher_probabilities=teacher_probabilities,
                teacher_weights=teacher_weights,
            )
        )
        processed_count += len(block)
        report_progress(f"{model_spec.name}: gathering examples", processed_count / len(sentences))
    if not any(len(part.weights) for part in parts):
        raise NoTrainingInstancesError(
            f"the model {model_spec.name} has nothing to learn from: "
            "no decision in these sentences is left to it"
        )
    return _concatenate_examples(parts)


def _concatenate_examples(parts: Sequence[TrainingExamples]) -> TrainingExamples:
    arrays = {
        field.name: np.concatenate([getattr(part, field.name) for part in parts])
        for field in fields(TrainingExamples)
    }
    arrays["group_offsets"] = accumulate_offsets(
        np.concatenate([np.diff(part.group_offsets) for part in parts])
    )
    return TrainingExamples(**arrays)
