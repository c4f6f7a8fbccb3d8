"""Elementwise opcodes: each result row depends only on the same row of the operands."""

import numpy as np

from kakari.runtime.jit.decorators import inline_kernel
from kakari.runtime.jit.pointers import Pointer, get_pointer
from kakari.runtime.jit.simd import (
    Vector,
    bitcast_vector,
    broadcast,
    load_vector,
    select_lanes,
    select_max,
    select_min,
    store_vector,
)
from kakari.runtime.vm.bytecode import SIMD_LANES, Opcode

_LANE_INDICES = np.arange(SIMD_LANES, dtype=np.int32)


@inline_kernel
def broadcast_int32(value: int) -> Vector:
    """Return a vector with `value` in all SIMD_LANES lanes."""
    return broadcast(np.int32(value), SIMD_LANES)


@inline_kernel
def load_lanes(register: Pointer, start: int) -> Vector:
    """Return the SIMD_LANES elements of `register` from `start` on."""
    return load_vector(register, start, SIMD_LANES)


@inline_kernel
def make_index_vector(start: int) -> Vector:
    """Return the vector `start`, `start` + 1, and so on."""
    return load_lanes(get_pointer(_LANE_INDICES, 0), 0) + broadcast_int32(start)


@inline_kernel
def run_arithmetic_op(
    op: int,
    row_count: int,
    out: Pointer,
    a: Pointer,
    b: Pointer,
    c: Pointer,
    immediate: int,
    aux_immediate: int,
) -> None:
    """Run the arithmetic opcode `op` on `row_count` rows of the registers `a`, `b` and `c`, into `out`.

    The operands are named as in Opcode. Up to SIMD_LANES - 1 rows past `row_count` are overwritten.
    """
    zero = broadcast_int32(0)
    one = broadcast_int32(1)
    immediates = broadcast_int32(immediate)
    aux_immediates = broadcast_int32(aux_immediate)
    vector_starts = range(0, row_count, SIMD_LANES)
    if op == Opcode.FILL:
        for row in vector_starts:
            store_vector(out, row, immediates)
    elif op == Opcode.ROW_INDEX:
        for row in vector_starts:
            store_vector(out, row, make_index_vector(row))
    elif op == Opcode.AND:
        for row in vector_starts:
            store_vector(out, row, load_lanes(a, row) & load_lanes(b, row))
    elif op == Opcode.OR:
        for row in vector_starts:
            store_vector(out, row, load_lanes(a, row) | load_lanes(b, row))
    elif op == Opcode.ADD:
        for row in vector_starts:
            store_vector(out, row, load_lanes(a, row) + load_lanes(b, row))
    elif op == Opcode.SUBTRACT:
        for row in vector_starts:
            store_vector(out, row, load_lanes(a, row) - load_lanes(b, row))
    elif op == Opcode.MULTIPLY:
        for row in vector_starts:
            store_vector(out, row, load_lanes(a, row) * load_lanes(b, row))
    elif op == Opcode.MINIMUM:
        for row in vector_starts:
            store_vector(out, row, select_min(load_lanes(a, row), load_lanes(b, row)))
    elif op == Opcode.MAXIMUM:
        for row in vector_starts:
            store_vector(out, row, select_max(load_lanes(a, row), load_lanes(b, row)))
    elif op == Opcode.EQUAL:
        for row in vector_starts:
            store_vector(out, row, select_lanes(load_lanes(a, row) == load_lanes(b, row), one, zero))
    elif op == Opcode.LESS:
        for row in vector_starts:
            store_vector(out, row, select_lanes(load_lanes(a, row) < load_lanes(b, row), one, zero))
    elif op == Opcode.IN_RANGE:
        for row in vector_starts:
            values = load_lanes(a, row)
            store_vector(out, row, select_lanes((values < immediates) | (aux_immediates < values), zero, one))
    elif op == Opcode.MULTIPLY_ADD:
        for row in vector_starts:
            store_vector(out, row, load_lanes(a, row) * immediates + aux_immediates)
    elif op == Opcode.DIVIDE:
        for row in range(row_count):
            out[row] = a[row] // immediate
    elif op == Opcode.EXTRACT_BITS:
        for row in vector_starts:
            shifted = bitcast_vector(load_lanes(a, row), np.uint32) >> bitcast_vector(immediates, np.uint32)
            store_vector(out, row, bitcast_vector(shifted, np.int32) & aux_immediates)
    elif op == Opcode.SELECT:
        for row in vector_starts:
            store_vector(
                out, row, select_lanes(load_lanes(a, row) == zero, load_lanes(c, row), load_lanes(b, row))
            )
    elif op == Opcode.SELECT_OR_ZERO:
        for row in vector_starts:
            store_vector(out, row, select_lanes(load_lanes(a, row) == zero, zero, load_lanes(b, row)))
    elif op == Opcode.HAS_BITS:
        for row in vector_starts:
            store_vector(out, row, select_lanes(load_lanes(a, row) & immediates == zero, zero, one))
    elif op == Opcode.CLEAR_BITS_UNLESS:
        keep_mask = broadcast_int32(~immediate)
        for row in vector_starts:
            store_vector(out, row, load_lanes(a, row) & (keep_mask | zero - load_lanes(b, row)))
    else:  # Opcode.APPEND_DIGIT
        for row in vector_starts:
            digit = select_min(
                bitcast_vector(load_lanes(b, row) - immediates, np.uint32),
                bitcast_vector(aux_immediates, np.uint32),
            )
            store_vector(
                out, row, load_lanes(a, row) * (aux_immediates + one) + bitcast_vector(digit, np.int32)
            )
