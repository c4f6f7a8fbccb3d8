"""The kernels that train a network with Adagrad, on a softmax loss over each group of candidates.

The first layer is a sum of embeddings. Those that all candidates of a group have in common are summed and
updated once, in the shared row of the buffers, which follows the rows of the candidates.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kakari.runtime.jit.array_types import CACHE_LINE_BYTES, Float32Array, Int32Array
from kakari.runtime.jit.decorators import float_kernel, inline_kernel
from kakari.runtime.jit.intrinsics import count_trailing_zeros, prefetch, to_int64
from kakari.runtime.jit.pointers import Pointer, get_row
from kakari.runtime.jit.simd import (
    Vector,
    broadcast,
    load_vector,
    select_lanes,
    select_max,
    store_vector,
    sum_lanes,
)
from kakari.runtime.vm.bytecode import REGISTER_BITS
from kakari.runtime.vm.model_ops import LAYER_ALIGNMENT

_MIN_GRADIENT = 0.004  # a candidate whose gradient is smaller skips the backward pass
_DENSE_RATE_FACTOR = 0.2  # the dense layers' learning rate, relative to that of the embeddings
_LCG_MULTIPLIER = np.uint64(6364136223846793005)
_LCG_INCREMENT = np.uint64(1442695040888963407)
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
DROPOUT_SCALE = 1 << 16  # a dropout threshold is a probability times this
_PREFETCH_DISTANCE = 2  # in groups
# The rows of TrainingBuffers.gradients: the gradients of one candidate's embedding sum and hidden units,
# that of the group's shared sum, and the step size of each active embedding.
_SUM_GRADIENT, _HIDDEN_GRADIENT, _GROUP_GRADIENT, _STEP_SIZES, GRADIENT_ROWS = range(5)


class NetworkParameters(NamedTuple):
    """The last row of `embeddings` is the bias. A dense layer has one row per unit, with its bias last."""

    embeddings: Float32Array
    hidden: Float32Array
    outputs: Float32Array


class TrainingArrays(NamedTuple):
    """The fields of TrainingExamples, and the layout of the embedding table."""

    categorical_ids: NDArray[np.uint16]
    binary_masks: NDArray[np.uint32]
    group_offsets: Int32Array
    base_scores: Float32Array
    gold_masks: NDArray[np.uint8]
    weights: Float32Array
    label_confidence: Float32Array
    embedding_offsets: Int32Array  # the first row of each categorical feature, then of the binary ones
    teacher_probabilities: Float32Array
    teacher_weights: Float32Array


class TrainingBuffers(NamedTuple):
    """Scratch space for one group. The first five arrays have one row per candidate, then the shared row."""

    active_rows: Int32Array  # indices into NetworkParameters.embeddings
    active_counts: Int32Array
    embedding_sums: Float32Array
    hidden_units: Float32Array
    scores: Float32Array
    gradients: Float32Array
    rng_state: NDArray[np.uint64]


@inline_kernel
def _broadcast_float(value: float) -> Vector:
    """Return a float32 vector with `value` in every lane."""
    return broadcast(np.float32(value), LAYER_ALIGNMENT)


@inline_kernel
def _compute_dot_product(left: Pointer, right: Pointer, width: int) -> float:
    """Return the dot product of the first `width` elements of `left` and `right`."""
    sums = _broadcast_float(0.0)
    for offset in range(0, width, LAYER_ALIGNMENT):
        sums += load_vector(left, offset, LAYER_ALIGNMENT) * load_vector(right, offset, LAYER_ALIGNMENT)
    return sum_lanes(sums)


@inline_kernel
def _add_scaled(target: Pointer, factor: float, source: Pointer, width: int) -> None:
    """Add `factor * source` to the first `width` elements of `target`."""
    for offset in range(0, width, LAYER_ALIGNMENT):
        previous = load_vector(target, offset, LAYER_ALIGNMENT)
        increment = _broadcast_float(factor) * load_vector(source, offset, LAYER_ALIGNMENT)
        store_vector(target, offset, previous + increment)


@inline_kernel
def _survives_dropout(random_bits: np.uint64, dropout_threshold: int) -> bool:
    """Return whether the top 16 of `random_bits` are at least `dropout_threshold`."""
    return bool(random_bits >> np.uint64(48) >= np.uint64(dropout_threshold))


@inline_kernel
def _select_active_rows(
    data: TrainingArrays,
    buffers: TrainingBuffers,
    start: int,
    candidate_count: int,
    dropout_threshold: int,
    bias_row: int,
) -> None:
    """Fill `buffers.active_rows` and `active_counts` for the `candidate_count` candidates from `start`.

    Dropout removes the same features from every candidate, as an unknown word would. `bias_row` and the
    embeddings that are equal for all candidates go to the shared row.
    """
    random_bits = buffers.rng_state[0]
    shared_rows = get_row(buffers.active_rows, candidate_count)
    shared_count = 0
    distinct_count = 0
    for feature in range(data.categorical_ids.shape[1]):
        random_bits = random_bits * _LCG_MULTIPLIER + _LCG_INCREMENT
        is_present = _survives_dropout(random_bits, dropout_threshold)
        differences = 0
        for candidate in range(candidate_count):
            value_id = get_row(data.categorical_ids, start + candidate)[feature] * is_present
            get_row(buffers.active_rows, candidate)[distinct_count] = (
                data.embedding_offsets[feature] + value_id
            )
            differences |= (
                get_row(buffers.active_rows, candidate)[distinct_count]
                ^ get_row(buffers.active_rows, 0)[distinct_count]
            )
        # Both lists are written and one is advanced, which avoids an unpredictable branch.
        shared_rows[shared_count] = get_row(buffers.active_rows, 0)[distinct_count]
        shared_count = shared_count + (differences == 0)
        distinct_count = distinct_count + (differences != 0)
    shared_rows[shared_count] = bias_row
    buffers.active_counts[candidate_count] = shared_count + 1
    for candidate in range(candidate_count):
        active_count = distinct_count
        for mask_index in range(data.binary_masks.shape[1]):
            mask = np.int64(data.binary_masks[start + candidate, mask_index])
            while mask:
                binary_feature = mask_index * REGISTER_BITS + count_trailing_zeros(mask)  # type: ignore[arg-type]
                get_row(buffers.active_rows, candidate)[active_count] = (
                    data.embedding_offsets[-1] + binary_feature
                )
                active_count += _survives_dropout(
                    (random_bits >> np.uint64(7)) * np.uint64(2 * binary_feature + 1) * _LCG_MULTIPLIER,
                    dropout_threshold,
                )
                mask &= mask - 1
        buffers.active_counts[candidate] = active_count


@inline_kernel
def _sum_embeddings(
    parameters: NetworkParameters, buffers: TrainingBuffers, candidate: int, shared_row: int, minimum: float
) -> None:
    """Set the embedding sum of `candidate` to that of `shared_row` plus its own, clamped to `minimum`."""
    active_rows = get_row(buffers.active_rows, candidate)
    for offset in range(0, parameters.embeddings.shape[1], LAYER_ALIGNMENT):
        sums = (
            _broadcast_float(0.0)
            if candidate == shared_row
            else load_vector(get_row(buffers.embedding_sums, shared_row), offset, LAYER_ALIGNMENT)
        )
        for active_index in range(buffers.active_counts[candidate]):
            sums += load_vector(
                get_row(parameters.embeddings, active_rows[active_index]), offset, LAYER_ALIGNMENT
            )
        store_vector(
            get_row(buffers.embedding_sums, candidate), offset, select_max(sums, _broadcast_float(minimum))
        )


@inline_kernel
def _forward_layer(layer: Float32Array, inputs: Pointer, outputs: Pointer, minimum: float) -> None:
    """Write the activations of the dense `layer` for `inputs` to `outputs`, clamped to `minimum`."""
    width = layer.shape[1] - 1
    for unit in range(len(layer)):
        outputs[unit] = max(
            layer[unit, width] + _compute_dot_product(get_row(layer, unit), inputs, width), minimum
        )


@inline_kernel
def _backward_layer(
    layer: Float32Array,
    squared_gradients: Float32Array,
    inputs: Pointer,
    output_gradient: Pointer,
    input_gradient: Pointer,
    learning_rate: float,
) -> None:
    """Update the dense `layer`, and propagate the gradient through it and the ReLU before it.

    Args:
        layer: Shape (unit_count, width + 1); updated in place.
        squared_gradients: Shape (1, unit_count); Adagrad's accumulators, updated in place.
        inputs: The `width` inputs of the forward pass.
        output_gradient: The gradient of the loss for each unit.
        input_gradient: Receives the gradient of the loss for each input.
        learning_rate: 0 for a linear model, which has a fixed layer and no ReLU.
    """
    width = layer.shape[1] - 1
    for offset in range(0, width, LAYER_ALIGNMENT):
        store_vector(input_gradient, offset, _broadcast_float(0.0))
    mean_square = (_compute_dot_product(inputs, inputs, width) + 1) / (width + 1)
    for unit in range(len(layer)):
        if output_gradient[unit] != 0:
            _add_scaled(input_gradient, output_gradient[unit], get_row(layer, unit), width)
            squared_gradients[0, unit] += output_gradient[unit] * output_gradient[unit] * mean_square
            step = -learning_rate * output_gradient[unit] / math.sqrt(squared_gradients[0, unit])
            _add_scaled(get_row(layer, unit), step, inputs, width)
            layer[unit, width] += step
    if learning_rate != 0:
        zeros = _broadcast_float(0.0)
        for offset in range(0, width, LAYER_ALIGNMENT):
            is_active = zeros < load_vector(inputs, offset, LAYER_ALIGNMENT)
            gradient = load_vector(input_gradient, offset, LAYER_ALIGNMENT)
            store_vector(input_gradient, offset, select_lanes(is_active, gradient, zeros))


@inline_kernel
def _update_embeddings(
    parameters: NetworkParameters,
    squared_gradients: Float32Array,
    buffers: TrainingBuffers,
    candidate: int,
    gradient: Pointer,
    learning_rate: float,
    used_width: int,
) -> None:
    """Take an Adagrad step along `gradient` for each active embedding of `candidate`.

    Each embedding has one accumulator in `squared_gradients`: the mean square over its `used_width` weights.
    """
    active_rows = get_row(buffers.active_rows, candidate)
    step_sizes = get_row(buffers.gradients, _STEP_SIZES)
    width = parameters.embeddings.shape[1]
    mean_square = _compute_dot_product(gradient, gradient, width) / np.float32(used_width)
    for active_index in range(buffers.active_counts[candidate]):
        accumulated = get_row(squared_gradients, 0)[active_rows[active_index]] + mean_square
        get_row(squared_gradients, 0)[active_rows[active_index]] = accumulated
        step_sizes[active_index] = accumulated
    for active_index in range(buffers.active_counts[candidate]):
        step_sizes[active_index] = -np.float32(learning_rate) / np.sqrt(step_sizes[active_index])
    for active_index in range(buffers.active_counts[candidate]):
        _add_scaled(
            get_row(parameters.embeddings, active_rows[active_index]),
            step_sizes[active_index],
            gradient,
            width,
        )


@inline_kernel
def _backward_group(
    parameters: NetworkParameters,
    squared_gradients: NetworkParameters,
    data: TrainingArrays,
    buffers: TrainingBuffers,
    group: int,
    is_linear: bool,
    learning_rate: float,
) -> None:
    """Update `parameters` from the score gradients of `group`, which are in `buffers.scores`."""
    candidate_count = data.group_offsets[group + 1] - data.group_offsets[group]
    width = parameters.embeddings.shape[1]
    sum_gradient = get_row(buffers.gradients, _SUM_GRADIENT)
    hidden_gradient = get_row(buffers.gradients, _HIDDEN_GRADIENT)
    group_gradient = get_row(buffers.gradients, _GROUP_GRADIENT)
    dense_rate = 0.0 if is_linear else learning_rate * _DENSE_RATE_FACTOR
    used_width = len(parameters.outputs) if is_linear else width
    is_updated = False
    for offset in range(0, width, LAYER_ALIGNMENT):
        store_vector(group_gradient, offset, _broadcast_float(0.0))
    for candidate in range(candidate_count):
        score_gradient = get_row(buffers.scores, candidate)
        gradient_norm = 0.0
        for output in range(buffers.scores.shape[1]):
            gradient_norm += abs(score_gradient[output])
        if gradient_norm <= _MIN_GRADIENT * data.weights[group]:
            continue
        if len(parameters.hidden):
            _backward_layer(
                parameters.outputs,
                squared_gradients.outputs,
                get_row(buffers.hidden_units, candidate),
                score_gradient,
                hidden_gradient,
                dense_rate,
            )
            _backward_layer(
                parameters.hidden,
                squared_gradients.hidden,
                get_row(buffers.embedding_sums, candidate),
                hidden_gradient,
                sum_gradient,
                dense_rate,
            )
        else:
            _backward_layer(
                parameters.outputs,
                squared_gradients.outputs,
                get_row(buffers.embedding_sums, candidate),
                score_gradient,
                sum_gradient,
                dense_rate,
            )
        _update_embeddings(
            parameters,
            squared_gradients.embeddings,
            buffers,
            candidate,
            sum_gradient,
            learning_rate,
            used_width,
        )
        _add_scaled(group_gradient, 1.0, sum_gradient, width)
        is_updated = True
    if is_updated:
        _update_embeddings(
            parameters,
            squared_gradients.embeddings,
            buffers,
            candidate_count,
            group_gradient,
            learning_rate,
            used_width,
        )


@inline_kernel
def _compute_score_gradients(data: TrainingArrays, scores: Float32Array, group: int) -> None:
    """Replace `scores`, of shape (candidate_count, output_count), by the gradient of the loss of `group`.

    A single output competes with an implicit score of 0. The gold outputs get the label's confidence as their
    target; the remainder goes to the other candidates, in proportion to their predicted probability.
    """
    start = data.group_offsets[group]
    output_count = scores.shape[1]
    candidate_count = data.group_offsets[group + 1] - start
    max_score = 0.0 if output_count == 1 else -np.inf
    for candidate in range(candidate_count):
        for output in range(output_count):
            scores[candidate, output] += data.base_scores[start + candidate, output]
            max_score = max(max_score, scores[candidate, output])
    total_mass = math.exp(-max_score) if output_count == 1 else 0.0
    gold_mass = total_mass if data.gold_masks[start] == 0 else 0.0
    other_mass = 0.0
    for candidate in range(candidate_count):
        for output in range(output_count):
            scores[candidate, output] = np.exp(np.float32(max(scores[candidate, output] - max_score, -60.0)))
            total_mass += scores[candidate, output]
            gold_mass += scores[candidate, output] * ((data.gold_masks[start + candidate] >> output) & 1)
            other_mass += scores[candidate, output] * (data.gold_masks[start + candidate] == 0)
    uncertainty = 1 - data.label_confidence[group] if other_mass > 1e-20 else 0.0
    gold_factor = (1 - uncertainty) / max(gold_mass, 1e-30)
    other_factor = uncertainty / max(other_mass, 1e-20)
    for candidate in range(candidate_count):
        for output in range(output_count):
            target = gold_factor * ((data.gold_masks[start + candidate] >> output) & 1)
            target = (target + other_factor * (data.gold_masks[start + candidate] == 0)) * scores[
                candidate, output
            ]
            if len(data.teacher_probabilities):
                target += data.teacher_weights[group] * (
                    data.teacher_probabilities[start + candidate, output] - target
                )
            scores[candidate, output] = data.weights[group] * (
                scores[candidate, output] / total_mass - target
            )


@inline_kernel
def _prefetch_groups(data: TrainingArrays, far_group: int, near_group: int) -> None:
    """Prefetch the offsets and weights of `far_group`, and the candidates of `near_group`.

    Groups are visited in random order, and a group's offset must be cached to locate its candidates.
    """
    prefetch(data.group_offsets, far_group)
    prefetch(data.weights, far_group)
    prefetch(data.label_confidence, far_group)
    prefetch(data.teacher_weights, far_group)
    start = to_int64(data.group_offsets[near_group])
    end = data.group_offsets[near_group + 1]
    feature_count = data.categorical_ids.shape[1]
    prefetch(data.gold_masks, start)
    prefetch(data.base_scores, start * data.base_scores.shape[1])
    prefetch(data.teacher_probabilities, start * data.base_scores.shape[1])
    prefetch(data.binary_masks, start * data.binary_masks.shape[1])
    for offset in range(
        start * feature_count, end * feature_count + CACHE_LINE_BYTES // 2, CACHE_LINE_BYTES // 2
    ):
        prefetch(data.categorical_ids, offset)


@float_kernel
def run_adagrad(
    parameters: NetworkParameters,
    squared_gradients: NetworkParameters,
    data: TrainingArrays,
    buffers: TrainingBuffers,
    group_order: Int32Array,
    is_linear: bool,
    learning_rate: float,
    dropout_threshold: int,
) -> None:
    """Take one Adagrad step for each group in `group_order`.

    Args:
        parameters: The network; updated in place.
        squared_gradients: For each array of `parameters`, shape (1, row_count); updated in place.
        data: The training examples.
        buffers: Scratch space for the largest group.
        group_order: Shape (step_count,); indices of groups in `data`.
        is_linear: Whether the embedding sums are the scores, with no ReLU and no trainable dense layer.
        learning_rate: The base step size for the embeddings.
        dropout_threshold: The probability of dropping a feature, times DROPOUT_SCALE.
    """
    for step, group in enumerate(group_order):
        _prefetch_groups(
            data,
            group_order[min(step + 2 * _PREFETCH_DISTANCE, len(group_order) - 1)],
            group_order[min(step + _PREFETCH_DISTANCE, len(group_order) - 1)],
        )
        start = to_int64(data.group_offsets[group])
        candidate_count = data.group_offsets[group + 1] - data.group_offsets[group]
        buffers.rng_state[0] = buffers.rng_state[0] * _GOLDEN_RATIO + np.uint64(group + 1)
        _select_active_rows(
            data, buffers, start, candidate_count, dropout_threshold, len(parameters.embeddings) - 1
        )
        _sum_embeddings(parameters, buffers, candidate_count, candidate_count, -np.inf)
        for candidate in range(candidate_count):
            embedding_sum = get_row(buffers.embedding_sums, candidate)
            hidden_units = get_row(buffers.hidden_units, candidate)
            _sum_embeddings(parameters, buffers, candidate, candidate_count, -np.inf if is_linear else 0.0)
            _forward_layer(parameters.hidden, embedding_sum, hidden_units, 0.0)
            _forward_layer(
                parameters.outputs,
                hidden_units if len(parameters.hidden) else embedding_sum,
                get_row(buffers.scores, candidate),
                -np.inf,
            )
        _compute_score_gradients(data, buffers.scores, group)
        _backward_group(parameters, squared_gradients, data, buffers, group, is_linear, learning_rate)
