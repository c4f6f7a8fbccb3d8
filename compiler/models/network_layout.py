"""Converts a network's dense layers between the layout of `.kkm` files and that of the VM."""

from typing import NamedTuple

import numpy as np

from kakari.compiler.backend.assembler import ModelData
from kakari.compiler.models.serialization import TrainedModel
from kakari.runtime.data.batch import SCORE_SCALE
from kakari.runtime.jit.array_types import Float32Array
from kakari.runtime.vm import model_ops
from kakari.runtime.vm.model_ops import LAYER_ALIGNMENT, MAX_MODEL_OUTPUTS

_INT16_MAX = np.iinfo(np.int16).max
_MAX_EMBEDDING_MAGNITUDE = 128
_MAX_DOT_PRODUCT = 2e9  # slightly below the int32 maximum, to allow for rounding


class DenseLayers(NamedTuple):
    """The layers after the embeddings, with one row per unit and its bias last. `hidden` may be empty."""

    bias: Float32Array  # of the first layer
    hidden: Float32Array
    outputs: Float32Array


def pack_layers(layers: DenseLayers) -> Float32Array:
    """Flatten `layers` to the `weights` array of a `.kkm` file.

    The order is: the first layer's biases; each block of LAYER_ALIGNMENT hidden units, transposed, with its
    biases first; each output unit, with its bias first.
    """
    hidden = layers.hidden
    blocks = np.roll(hidden, 1, axis=1).reshape(-1, LAYER_ALIGNMENT, hidden.shape[1]).transpose(0, 2, 1)
    parts = [layers.bias, blocks.ravel(), np.roll(layers.outputs, 1, axis=1).ravel()]
    return np.concatenate(parts).astype(np.float32)


def unpack_layers(model: TrainedModel) -> DenseLayers:
    """Return the dense layers of `model`; the inverse of `pack_layers`."""
    width, hidden_width, output_count = model.constants[
        [model_ops.NETWORK_WIDTH, model_ops.NETWORK_HIDDEN_WIDTH, model_ops.NETWORK_OUTPUT_COUNT]
    ]
    bias, blocks, outputs = np.split(model.weights, [width, width + hidden_width * (width + 1)])
    hidden = (
        blocks.reshape(-1, width + 1, LAYER_ALIGNMENT).transpose(0, 2, 1).reshape(hidden_width, width + 1)
    )
    return DenseLayers(
        bias, np.roll(hidden, -1, axis=1), np.roll(outputs.reshape(output_count, -1), -1, axis=1)
    )


def quantize_network(model: TrainedModel) -> ModelData:
    """Return `model` in the VM's layout, with its first two layers quantized to integers.

    In each block of the first layer, the even units precede the odd ones. The bytes hold the first biases and
    the second layer as int16, with four units interleaved, and then the embeddings. The floats hold the
    second layer's scales and biases and, if that layer is hidden, the output layer.
    """
    bias, hidden, outputs = unpack_layers(model)
    width = len(bias)
    outputs = np.pad(outputs * np.float32(SCORE_SCALE), ((0, MAX_MODEL_OUTPUTS - len(outputs)), (0, 0)))
    second_layer = hidden if len(hidden) else outputs
    unit_order = np.arange(width).reshape(-1, LAYER_ALIGNMENT // 2, 2).transpose(0, 2, 1).ravel()
    # Each unit gets the finest scale at which its weights fit int16 and its dot product fits int32.
    max_activation = min(
        _MAX_EMBEDDING_MAGNITUDE * (len(model.categorical_features) + len(model.binary_features))
        + np.abs(bias).max()
        + 1,
        _INT16_MAX,
    )
    magnitudes = np.abs(second_layer[:, :-1])
    scales = np.maximum(
        magnitudes.max(1) / _INT16_MAX, magnitudes.sum(1) * (max_activation / _MAX_DOT_PRODUCT)
    ).clip(1e-20)
    quantized = np.rint(second_layer[:, unit_order] / scales[:, None])
    interleaved = quantized.reshape(
        -1, MAX_MODEL_OUTPUTS, width // (LAYER_ALIGNMENT // 2), LAYER_ALIGNMENT // 2
    ).transpose(0, 2, 1, 3)
    int16_weights = np.concatenate([np.rint(bias[unit_order]), interleaved.ravel()]).astype(np.int16)
    embeddings = model.embeddings.view(np.int16) ^ np.int16(0x80)  # makes the even bytes unsigned
    output_weights = np.roll(outputs, 1, axis=1).T.ravel() if len(hidden) else ()
    float_weights = np.concatenate([scales, second_layer[:, -1], output_weights]).astype(np.float32)
    packed_bytes = np.concatenate([int16_weights, embeddings]).view(np.int8)
    return ModelData(
        model.constants,
        packed_bytes,
        model_ops.NETWORK_EMBEDDING_OFFSET,
        float_weights,
        model_ops.NETWORK_WEIGHT_OFFSET,
    )
