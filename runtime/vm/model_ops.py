"""Inference opcodes for networks and forests.

A model's operands are categorical value ids, followed by bitsets of 32 binary features. To avoid a gather,
each operand is listed as two registers: its values, and the row to read for each model row.
"""

import math

import numpy as np

from kakari.runtime.data.batch import SCORE_SCALE
from kakari.runtime.jit.decorators import inline_kernel
from kakari.runtime.jit.intrinsics import count_trailing_zeros, prefetch, to_int64
from kakari.runtime.jit.pointers import Pointer, get_pointer, get_row
from kakari.runtime.jit.simd import (
    Vector,
    add_adjacent_lanes,
    bitcast_vector,
    broadcast,
    convert_lanes,
    load_vector,
    select_max,
    select_min,
    slice_vector,
    store_vector,
)
from kakari.runtime.vm.arithmetic_ops import broadcast_int32, load_lanes
from kakari.runtime.vm.bytecode import (
    IMMEDIATE_COLUMN,
    OPCODE_COLUMN,
    REGISTER_BITS,
    SIMD_LANES,
    Bytecode,
    Opcode,
    VmMemory,
)

LAYER_ALIGNMENT = 32  # a layer's width is a multiple of this
TILE_ROWS = 5 * SIMD_LANES  # the rows whose embedding offsets are computed together
MAX_LAYER_WIDTH = 512
MAX_MODEL_OUTPUTS = 4
_PREFETCH_DISTANCE = 3  # in rows
_INT16_LANES = LAYER_ALIGNMENT // 2
_INT32_LANES = LAYER_ALIGNMENT // 4

# A network's constants. From NETWORK_FIRST_ROWS on, they give each operand's first embedding row.
(
    NETWORK_CATEGORICAL_OPERANDS,
    NETWORK_BINARY_OPERANDS,
    NETWORK_WIDTH,
    NETWORK_HIDDEN_WIDTH,
    NETWORK_OUTPUT_COUNT,
    NETWORK_HAS_RELU,
    NETWORK_EMBEDDING_OFFSET,
    NETWORK_WEIGHT_OFFSET,
    NETWORK_FIRST_ROWS,
) = range(9)

# A forest's constants. Each tree is a root and a mask of the outputs that it adds to.
FOREST_TREE_COUNT, FOREST_APPLIES_LOG, FOREST_LEAF_OFFSET, FOREST_TREES = range(4)
# A node takes NODE_TRUE_CHILD if its operand has the bit NODE_TEST or, if NODE_BITSET_SIZE is not 0, if the
# operand's value is in the bitset at NODE_TEST. Offsets are relative to the forest; leaf i is ~i.
NODE_OPERAND, NODE_TEST, NODE_BITSET_SIZE, NODE_FALSE_CHILD, NODE_TRUE_CHILD, NODE_FIELD_COUNT = range(6)


@inline_kernel
def _get_operand(memory: VmMemory, operands: Pointer, operand_index: int) -> tuple[Pointer, Pointer]:
    """Return the registers of the operand `operand_index`. Its value in row i is `values[row_indices[i]]`."""
    register_offsets = get_pointer(memory.register_offsets, 0)
    values = get_pointer(memory.register_data, register_offsets[operands[2 * operand_index]])
    row_indices = get_pointer(memory.register_data, register_offsets[operands[2 * operand_index + 1]])
    return values, row_indices


@inline_kernel
def _get_table_offset(network: Pointer) -> int:
    """Return the offset of the network's embedding rows in `Bytecode.embeddings`."""
    offset: int = network[NETWORK_EMBEDDING_OFFSET] + 2 * network[NETWORK_WIDTH] * (
        1 + max(network[NETWORK_HIDDEN_WIDTH], MAX_MODEL_OUTPUTS)
    )
    return offset


@inline_kernel
def _compute_embedding_offsets(
    bytecode: Bytecode, memory: VmMemory, network: Pointer, operands: Pointer, tile_start: int, row_count: int
) -> None:
    """Fill `memory.embedding_offsets` for the `row_count` rows from `tile_start` on.

    Embedding rows are clamped to `bytecode.embeddings`, since the verifier cannot bound register values.
    """
    width = network[NETWORK_WIDTH]
    categorical_count = network[NETWORK_CATEGORICAL_OPERANDS]
    last_row = (len(bytecode.embeddings) - _get_table_offset(network)) // width - 1
    last_rows = bitcast_vector(broadcast_int32(last_row), np.uint32)
    feature_counts = get_row(memory.embedding_offsets, len(memory.embedding_offsets) - 1)
    for operand in range(categorical_count):
        values, row_indices = _get_operand(memory, operands, operand)
        embedding_offsets = get_pointer(memory.embedding_offsets, operand * TILE_ROWS)
        for row in range(row_count):
            embedding_offsets[row] = values[row_indices[tile_start + row]]
    embedding_offsets = get_pointer(memory.embedding_offsets, 0)
    for operand in range(categorical_count):
        first_rows = broadcast_int32(network[NETWORK_FIRST_ROWS + operand])
        for offset in range(operand * TILE_ROWS, operand * TILE_ROWS + row_count, SIMD_LANES):
            indices = select_min(
                bitcast_vector(load_lanes(embedding_offsets, offset) + first_rows, np.uint32), last_rows
            )
            store_vector(
                embedding_offsets, offset, bitcast_vector(indices, np.int32) * broadcast_int32(width)
            )
    for row in range(0, TILE_ROWS, SIMD_LANES):
        store_vector(feature_counts, row, broadcast_int32(categorical_count))
    for operand in range(categorical_count, categorical_count + network[NETWORK_BINARY_OPERANDS]):
        values, row_indices = _get_operand(memory, operands, operand)
        for row in range(row_count):
            feature_bits = values[row_indices[tile_start + row]] & 0xFFFFFFFF
            feature_count = to_int64(feature_counts[row])
            while feature_bits:
                embedding_row = network[NETWORK_FIRST_ROWS + operand] + count_trailing_zeros(feature_bits)
                embedding_offsets[feature_count * TILE_ROWS + row] = min(embedding_row, last_row) * width
                feature_bits &= feature_bits - 1
                feature_count += 1
            feature_counts[row] = feature_count


@inline_kernel
def _load_int16_lanes(table: Pointer, offset: int) -> Vector:
    """Return the LAYER_ALIGNMENT bytes at `table[offset]` as a vector of int16."""
    return bitcast_vector(load_vector(table, offset, LAYER_ALIGNMENT), np.int16)


@inline_kernel
def _store_hidden_units(
    hidden_units: Pointer,
    offset: int,
    pair_sums: Vector,
    odd_sums: Vector,
    feature_count: int,
    biases: Pointer,
    floor: Vector,
) -> None:
    """Add `biases` to the sums of one strip, clamp them at `floor`, and store them in `hidden_units`.

    `pair_sums` adds pairs of int8 weights as int16 values, in which the even weight is offset by 128.
    `odd_sums` adds the odd weights alone, so that the even sums follow by subtraction.
    """
    even_sums = (
        pair_sums
        - (odd_sums << broadcast(np.int16(8), _INT16_LANES))
        - broadcast(np.int16(128 * feature_count), _INT16_LANES)
    )
    store_vector(hidden_units, offset, select_max(even_sums + _load_int16_lanes(biases, 2 * offset), floor))
    store_vector(
        hidden_units,
        offset + _INT16_LANES,
        select_max(odd_sums + _load_int16_lanes(biases, 2 * offset + LAYER_ALIGNMENT), floor),
    )


@inline_kernel
def _run_embedding_layer(bytecode: Bytecode, memory: VmMemory, network: Pointer, row_count: int) -> None:
    """Sum the embeddings of each row's active features into `memory.hidden_units`, for one tile.

    A strip is LAYER_ALIGNMENT columns. Two strips, one cache line of an embedding, are summed at a time.
    """
    width = to_int64(network[NETWORK_WIDTH])
    feature_counts = get_row(memory.embedding_offsets, len(memory.embedding_offsets) - 1)
    floor = broadcast(np.int16(0 if network[NETWORK_HAS_RELU] else -(1 << 15)), _INT16_LANES)
    zero = broadcast(np.int16(0), _INT16_LANES)
    byte_shift = broadcast(np.int16(8), _INT16_LANES)
    biases = get_pointer(bytecode.embeddings, network[NETWORK_EMBEDDING_OFFSET])
    table_offset = _get_table_offset(network)
    for offset in range(0, width - LAYER_ALIGNMENT, 2 * LAYER_ALIGNMENT):
        table = get_pointer(bytecode.embeddings, table_offset + offset)
        for feature in range(network[NETWORK_CATEGORICAL_OPERANDS]):
            for row in range(_PREFETCH_DISTANCE):
                prefetch(table, get_row(memory.embedding_offsets, feature)[row])
        for row in range(row_count):
            embedding_offsets = get_pointer(memory.embedding_offsets, row)
            hidden_units = get_pointer(memory.hidden_units, row * width)
            feature_count = to_int64(feature_counts[row])
            pair_sums = odd_sums = next_pair_sums = next_odd_sums = zero
            for feature in range(feature_count):
                strip = _load_int16_lanes(table, embedding_offsets[feature * TILE_ROWS])
                next_strip = _load_int16_lanes(
                    table, embedding_offsets[feature * TILE_ROWS] + LAYER_ALIGNMENT
                )
                prefetch(table, embedding_offsets[feature * TILE_ROWS + _PREFETCH_DISTANCE])
                pair_sums = pair_sums + strip
                odd_sums = odd_sums + (strip >> byte_shift)
                next_pair_sums = next_pair_sums + next_strip
                next_odd_sums = next_odd_sums + (next_strip >> byte_shift)
            _store_hidden_units(hidden_units, offset, pair_sums, odd_sums, feature_count, biases, floor)
            _store_hidden_units(
                hidden_units,
                offset + LAYER_ALIGNMENT,
                next_pair_sums,
                next_odd_sums,
                feature_count,
                biases,
                floor,
            )
    if not width & LAYER_ALIGNMENT:
        return
    # The strip count is odd, so the last strip is summed alone.
    table = get_pointer(bytecode.embeddings, table_offset + width - LAYER_ALIGNMENT)
    for row in range(row_count):
        embedding_offsets = get_pointer(memory.embedding_offsets, row)
        feature_count = to_int64(feature_counts[row])
        pair_sums = zero
        odd_sums = zero
        for feature in range(feature_count):
            strip = _load_int16_lanes(table, embedding_offsets[feature * TILE_ROWS])
            prefetch(table, embedding_offsets[feature * TILE_ROWS + _PREFETCH_DISTANCE])
            pair_sums = pair_sums + strip
            odd_sums = odd_sums + (strip >> byte_shift)
        hidden_units = get_pointer(memory.hidden_units, row * width)
        _store_hidden_units(
            hidden_units, width - LAYER_ALIGNMENT, pair_sums, odd_sums, feature_count, biases, floor
        )


@inline_kernel
def _multiply_pairs(hidden_units: Vector, weights: Pointer, offset: int) -> Vector:
    """Multiply `hidden_units` by the int16 weights at `weights[offset]`, and add adjacent products."""
    products = convert_lanes(hidden_units, np.int32) * convert_lanes(
        _load_int16_lanes(weights, offset), np.int32
    )
    return add_adjacent_lanes(
        slice_vector(products, 0, _INT32_LANES), slice_vector(products, _INT32_LANES, _INT32_LANES)
    )


@inline_kernel
def _compute_four_dot_products(hidden_units: Pointer, width: int, weights: Pointer) -> Vector:
    """Return the dot products of `width` `hidden_units` with four interleaved columns of `weights`."""
    first = second = third = fourth = broadcast(np.int32(0), _INT32_LANES)
    for strip in range(0, width, LAYER_ALIGNMENT):
        for half in (0, _INT16_LANES):
            inputs = load_vector(hidden_units, strip + half, _INT16_LANES)
            offset = 2 * MAX_MODEL_OUTPUTS * (strip + half)
            first += _multiply_pairs(inputs, weights, offset)
            second += _multiply_pairs(inputs, weights, offset + LAYER_ALIGNMENT)
            third += _multiply_pairs(inputs, weights, offset + 2 * LAYER_ALIGNMENT)
            fourth += _multiply_pairs(inputs, weights, offset + 3 * LAYER_ALIGNMENT)
    halves = add_adjacent_lanes(add_adjacent_lanes(first, second), add_adjacent_lanes(third, fourth))
    return convert_lanes(slice_vector(add_adjacent_lanes(halves, halves), 0, MAX_MODEL_OUTPUTS), np.float32)


@inline_kernel
def _run_dense_layers(
    bytecode: Bytecode, memory: VmMemory, network: Pointer, tile_start: int, row_count: int
) -> None:
    """Run the layers after the embedding layer on one tile, into `memory.model_outputs[tile_start:]`."""
    width = to_int64(network[NETWORK_WIDTH])
    hidden_width = to_int64(network[NETWORK_HIDDEN_WIDTH])
    layer_width = max(hidden_width, MAX_MODEL_OUTPUTS)
    parameters = get_pointer(bytecode.weights, network[NETWORK_WEIGHT_OFFSET])
    activations = get_pointer(memory.activations, 0)
    outputs = get_row(memory.model_outputs, tile_start)
    for offset in range(0, layer_width, MAX_MODEL_OUTPUTS):
        weights = get_pointer(
            bytecode.embeddings, network[NETWORK_EMBEDDING_OFFSET] + 2 * width * (1 + offset)
        )
        scales = load_vector(parameters, offset, MAX_MODEL_OUTPUTS)
        biases = load_vector(parameters, layer_width + offset, MAX_MODEL_OUTPUTS)
        for row in range(row_count):
            sums = _compute_four_dot_products(get_pointer(memory.hidden_units, row * width), width, weights)
            store_vector(activations, row * layer_width + offset, sums * scales + biases)
    for row in range(row_count):
        if hidden_width:
            scores = load_vector(parameters, 2 * hidden_width, MAX_MODEL_OUTPUTS)
        else:
            scores = load_vector(activations, row * layer_width, MAX_MODEL_OUTPUTS)
        for hidden_unit in range(hidden_width):
            output_weights = load_vector(
                parameters, 2 * hidden_width + (hidden_unit + 1) * MAX_MODEL_OUTPUTS, MAX_MODEL_OUTPUTS
            )
            scores += (
                broadcast(max(activations[row * layer_width + hidden_unit], np.float32(0)), MAX_MODEL_OUTPUTS)
                * output_weights
            )
        store_vector(outputs, row * MAX_MODEL_OUTPUTS, convert_lanes(scores, np.int32))


@inline_kernel
def run_network(
    bytecode: Bytecode, memory: VmMemory, row_count: int, network: Pointer, operands: Pointer
) -> None:
    """Run `network` on `row_count` rows of `operands`, into `memory.model_outputs`.

    It sums the embeddings of the active features, applies ReLU and the hidden layer if it has them, and
    projects to the outputs. compiler/models/network_layout.py defines the parameter layout.
    """
    for tile_start in range(0, row_count, TILE_ROWS):
        tile_rows = min(TILE_ROWS, row_count - tile_start)
        _compute_embedding_offsets(bytecode, memory, network, operands, tile_start, tile_rows)
        _run_embedding_layer(bytecode, memory, network, tile_rows)
        _run_dense_layers(bytecode, memory, network, tile_start, tile_rows)


def count_max_active_features(bytecode: Bytecode) -> int:
    """Return the maximum number of features that can be active in one row of a network in `bytecode`."""
    is_network = bytecode.instructions[:, OPCODE_COLUMN] == Opcode.NETWORK
    networks = bytecode.instructions[is_network, IMMEDIATE_COLUMN]
    feature_counts = (
        bytecode.constants[networks + NETWORK_CATEGORICAL_OPERANDS]
        + REGISTER_BITS * bytecode.constants[networks + NETWORK_BINARY_OPERANDS]
    )
    return int(feature_counts.max(initial=0))


@inline_kernel
def run_forest(
    bytecode: Bytecode, memory: VmMemory, row_count: int, forest: Pointer, operands: Pointer
) -> None:
    """Run `forest` on `row_count` rows of `operands`, into `memory.model_outputs`.

    A score is the sum of the leaves that the row reaches, or its logarithm if they are probabilities.
    """
    leaves = get_pointer(bytecode.weights, forest[FOREST_LEAF_OFFSET])
    totals = get_pointer(memory.activations, 0)
    for row in range(row_count):
        for output in range(MAX_MODEL_OUTPUTS):
            totals[output] = 0
        for tree in range(forest[FOREST_TREE_COUNT]):
            node = forest[FOREST_TREES + 2 * tree]
            while node >= 0:
                values, row_indices = _get_operand(memory, operands, to_int64(forest[node + NODE_OPERAND]))
                value = values[row_indices[row]]
                test = forest[node + NODE_TEST]
                bitset_size = forest[node + NODE_BITSET_SIZE]
                if bitset_size == 0:
                    outcome = value >> test & 1
                elif np.uint32(value) < np.uint32(bitset_size):
                    outcome = forest[test + value // REGISTER_BITS] >> value % REGISTER_BITS & 1
                else:
                    outcome = 0
                node = forest[node + NODE_FALSE_CHILD + outcome]
            for output in range(MAX_MODEL_OUTPUTS):
                if forest[FOREST_TREES + 2 * tree + 1] >> output & 1:
                    totals[output] += leaves[~node]
        for output in range(MAX_MODEL_OUTPUTS):
            score = math.log(max(totals[output], 1e-12)) if forest[FOREST_APPLIES_LOG] else totals[output]
            memory.model_outputs[row, output] = np.rint(score * SCORE_SCALE)
