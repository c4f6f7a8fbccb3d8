"""Searches and comparisons of SIMD_BYTES bytes at once, for readers and writers. None checks bounds."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from kakari.runtime.jit.array_types import UInt8Array
from kakari.runtime.jit.intrinsics import emit_element_pointer, make_intrinsic

SIMD_BYTES = 64
_INT8 = ir.IntType(8)
_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)
_BYTE_VECTOR = ir.VectorType(_INT8, SIMD_BYTES)


def _emit_vector_load(context: Any, builder: Any, array_type: Any, data: Any, index: Any) -> Any:
    return builder.load(
        emit_element_pointer(context, builder, array_type, data, index, _BYTE_VECTOR), align=1
    )


def _define_find_byte_mask(_: Any, data: Any, index: Any, byte: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        actual = _emit_vector_load(context, builder, signature.args[0], args[0], args[1])
        first_lane = builder.insert_element(_BYTE_VECTOR(ir.Undefined), args[2], _INT32(0))
        expected = builder.shuffle_vector(first_lane, first_lane, ir.VectorType(_INT32, SIMD_BYTES)(None))
        return builder.bitcast(builder.icmp_unsigned("==", actual, expected), _INT64)

    return types.int64(data, types.int64, types.uint8), emit


def _define_find_mismatch_mask(_: Any, left: Any, left_offset: Any, right: Any, right_offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left_bytes = _emit_vector_load(context, builder, signature.args[0], args[0], args[1])
        right_bytes = _emit_vector_load(context, builder, signature.args[2], args[2], args[3])
        return builder.bitcast(builder.icmp_unsigned("!=", left_bytes, right_bytes), _INT64)

    return types.int64(left, types.int64, right, types.int64), emit


def _define_count_bits(_: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.ctpop(args[0])


# find_byte_mask(data, index, byte): bit i is set if data[index + i] == byte.
find_byte_mask: Callable[[UInt8Array, int, int], int] = make_intrinsic(_define_find_byte_mask)
# find_mismatch_mask(left, left_offset, right, right_offset): bit i is set if the bytes at i differ.
find_mismatch_mask: Callable[[UInt8Array, int, UInt8Array, int], int] = make_intrinsic(
    _define_find_mismatch_mask
)
count_bits: Callable[[int], int] = make_intrinsic(_define_count_bits)
