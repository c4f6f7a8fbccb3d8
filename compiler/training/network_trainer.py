"""Fits the `network` and `linear` learners."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np

from kakari.compiler.models.network_layout import DenseLayers, pack_layers, unpack_layers
from kakari.compiler.models.serialization import TrainedModel
from kakari.compiler.training.adagrad import (
    DROPOUT_SCALE,
    GRADIENT_ROWS,
    NetworkParameters,
    TrainingArrays,
    TrainingBuffers,
    run_adagrad,
)
from kakari.compiler.training.feature_extraction import TrainingExamples
from kakari.runtime.data.batch_operations import accumulate_offsets
from kakari.runtime.jit.array_types import Float32Array, Int32Array, allocate_aligned_zeros
from kakari.runtime.progress import ProgressCallback
from kakari.runtime.vm import model_ops
from kakari.runtime.vm.bytecode import REGISTER_BITS
from kakari.runtime.vm.model_ops import LAYER_ALIGNMENT

_RATE_STEPS_PER_EPOCH = 20
_PRETRAINED_DAMPING = 3000  # divided by a value's frequency rank, so that frequent values change least
_RANDOM_ROW_COUNT = 100  # per feature; rarer values start at 0, so that they add no noise
_INT8_MAX = 127


def _compute_embedding_offsets(model: TrainedModel) -> Int32Array:
    """Return the first embedding row of each categorical feature of `model`, then of its binary ones."""
    return accumulate_offsets([len(feature.values) + 1 for feature in model.categorical_features])


def _count_embedding_rows(model: TrainedModel) -> int:
    """Return the number of embeddings of `model`, with its binary features padded to entire masks."""
    return (
        int(_compute_embedding_offsets(model)[-1])
        + math.ceil(len(model.binary_features) / REGISTER_BITS) * REGISTER_BITS
    )


def _compute_frequency_ranks(model: TrainedModel, extended_model: TrainedModel) -> Float32Array:
    """Return the frequency rank in `model` of each embedding of `extended_model`; infinite if it is new."""
    offsets = _compute_embedding_offsets(extended_model)
    ranks = np.ones(_count_embedding_rows(extended_model) + 1, np.float32)
    ranks[: offsets[-1]] = np.inf
    for offset, feature in zip(offsets, model.categorical_features, strict=False):
        ranks[offset:][: len(feature.values) + 1] = np.maximum(np.arange(len(feature.values) + 1), 1)
    return ranks


def _align_layer_width(width: float) -> int:
    """Round `width` up to a multiple of LAYER_ALIGNMENT."""
    return math.ceil(width / LAYER_ALIGNMENT) * LAYER_ALIGNMENT


def initialize_parameters(
    model: TrainedModel, settings: Mapping[str, float], output_count: int, rng: np.random.Generator
) -> NetworkParameters:
    """Return random parameters for `model`. If `settings` has no `width`, the model is linear."""
    width = _align_layer_width(settings.get("width", 1))
    hidden_width = _align_layer_width(settings.get("hidden", 0))

    def initialize_layer(unit_count: int, input_count: int, gain: float) -> Float32Array:
        weights = rng.standard_normal((unit_count, input_count + 1), np.float32) * np.float32(
            gain / math.sqrt(input_count)
        )
        weights[:, -1] = 0
        return weights

    embeddings = allocate_aligned_zeros((_count_embedding_rows(model) + 1) * width, np.float32).reshape(
        -1, width
    )
    if "width" not in settings:
        return NetworkParameters(
            embeddings, initialize_layer(0, width, 0), np.eye(output_count, width + 1, dtype=np.float32)
        )
    for start, end in pairwise([*_compute_embedding_offsets(model), len(embeddings)]):
        frequent_rows = embeddings[start : min(end, start + _RANDOM_ROW_COUNT)]
        frequent_rows[:] = (
            rng.standard_normal(frequent_rows.shape, np.float32)
            * 0.3
            / math.sqrt(len(model.categorical_features) + 1)
        )
    return NetworkParameters(
        embeddings,
        initialize_layer(hidden_width, width, 1.4),
        initialize_layer(output_count, hidden_width or width, 0.7),
    )


def fit_network(
    model: TrainedModel,
    parameters: NetworkParameters,
    examples: TrainingExamples,
    settings: Mapping[str, float],
    rng: np.random.Generator,
    report_progress: ProgressCallback,
    pretrained_model: TrainedModel | None = None,
) -> TrainedModel:
    """Train `parameters` in place on `examples`, and return `model` with them.

    Each epoch visits every group once, in a new order. The learning rate decays to 0 over the second half. If
    `parameters` were loaded from `pretrained_model`, the dense layers are frozen.
    """
    is_linear = "width" not in settings
    width = parameters.embeddings.shape[1]
    squared_gradients = NetworkParameters(
        *(np.full((1, len(array)), settings["damping"], np.float32) for array in parameters)
    )
    if pretrained_model:
        squared_gradients.embeddings[0] += _PRETRAINED_DAMPING / _compute_frequency_ranks(
            pretrained_model, model
        )
        squared_gradients.hidden[:] = np.inf  # an infinite accumulator freezes a layer
        squared_gradients.outputs[:] = np.inf
    data = TrainingArrays(**vars(examples), embedding_offsets=_compute_embedding_offsets(model))
    buffer_rows = int(np.diff(examples.group_offsets).max()) + 1
    max_active_count = len(model.categorical_features) + len(model.binary_features) + 2
    buffers = TrainingBuffers(
        active_rows=np.zeros((buffer_rows, max_active_count), np.int32),
        active_counts=np.zeros(buffer_rows, np.int32),
        embedding_sums=np.zeros((buffer_rows, width), np.float32),
        hidden_units=np.zeros((buffer_rows, len(parameters.hidden)), np.float32),
        scores=np.zeros((buffer_rows, len(parameters.outputs)), np.float32),
        gradients=np.zeros((GRADIENT_ROWS, max(model_ops.MAX_LAYER_WIDTH, max_active_count)), np.float32),
        rng_state=rng.integers(1 << 62, size=1, dtype=np.uint64),
    )
    epoch_count = int(settings["epochs"])
    dropout_threshold = round(settings["dropout"] * DROPOUT_SCALE)
    for epoch in range(epoch_count):
        order = rng.permutation(len(examples.weights)).astype(np.int32)
        for step, groups in enumerate(np.array_split(order, _RATE_STEPS_PER_EPOCH)):
            fraction = (epoch * _RATE_STEPS_PER_EPOCH + step) / (epoch_count * _RATE_STEPS_PER_EPOCH)
            run_adagrad(
                parameters,
                squared_gradients,
                data,
                buffers,
                groups,
                is_linear,
                settings["rate"] * min(1.0, 2 * (1 - fraction)),
                dropout_threshold,
            )
            report_progress("fitting", fraction + 1 / (epoch_count * _RATE_STEPS_PER_EPOCH))
    return export_network(model, parameters, is_linear)


def export_network(model: TrainedModel, parameters: NetworkParameters, is_linear: bool) -> TrainedModel:
    """Return `model` with `parameters`. Embeddings are scaled to int8, and the second layer inverts that."""
    embeddings = parameters.embeddings[:-1]
    bias = parameters.embeddings[-1]
    scale = np.float32(_INT8_MAX / max(float(np.abs(embeddings).max(initial=0)), 1e-6))
    hidden = parameters.hidden.copy()
    outputs = parameters.outputs.copy()
    second_layer = hidden if len(hidden) else outputs
    second_layer[:, :-1] /= scale
    embedding_offsets = _compute_embedding_offsets(model)
    binary_offsets = np.arange(embedding_offsets[-1], len(embeddings), REGISTER_BITS)
    header = np.zeros(model_ops.NETWORK_FIRST_ROWS, np.int32)
    header[model_ops.NETWORK_CATEGORICAL_OPERANDS] = len(model.categorical_features)
    header[model_ops.NETWORK_BINARY_OPERANDS] = len(binary_offsets)
    header[model_ops.NETWORK_WIDTH] = embeddings.shape[1]
    header[model_ops.NETWORK_HIDDEN_WIDTH] = len(hidden)
    header[model_ops.NETWORK_OUTPUT_COUNT] = len(outputs)
    header[model_ops.NETWORK_HAS_RELU] = not is_linear
    return replace(
        model,
        architecture="network",
        constants=np.concatenate([header, embedding_offsets[:-1], binary_offsets]).astype(np.int32),
        embeddings=np.rint(embeddings * scale).astype(np.int8).ravel(),
        weights=pack_layers(DenseLayers(np.rint(bias * scale), hidden, outputs)),
        metadata={**model.metadata, "scale": float(scale)},
    )


def load_parameters(model: TrainedModel, extended_model: TrainedModel) -> NetworkParameters:
    """Invert `export_network` for `model`, in the layout of `extended_model`, which appends values to it."""
    bias, hidden, outputs = unpack_layers(model)
    width = len(bias)
    scale = np.float32(model.metadata["scale"])
    second_layer = hidden if len(hidden) else outputs
    second_layer[:, :-1] *= scale
    old_embeddings = model.embeddings.reshape(-1, width) / scale
    embeddings = np.zeros((_count_embedding_rows(extended_model) + 1, width), np.float32)
    source_offsets = _compute_embedding_offsets(model)
    target_offsets = _compute_embedding_offsets(extended_model)
    for source, source_end, target, target_end in zip(
        source_offsets, source_offsets[1:], target_offsets, target_offsets[1:], strict=False
    ):
        embeddings[target:target_end] = old_embeddings[
            source
        ]  # new values start from the embedding of "unknown"
        embeddings[target : target + source_end - source] = old_embeddings[source:source_end]
    embeddings[target_offsets[-1] : target_offsets[-1] + len(model.binary_features)] = old_embeddings[
        source_offsets[-1] : source_offsets[-1] + len(model.binary_features)
    ]
    embeddings[-1] = bias / scale
    return NetworkParameters(embeddings, np.ascontiguousarray(hidden), np.ascontiguousarray(outputs))
