"""LLVM operations that numba does not expose. Only kernels can call them; none checks bounds."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kakari.runtime.jit.array_types import UInt8Array

to_int64 = cast(Callable[[Any], int], np.int64)
"""Widen an integer to int64.

numba compiles a function again for each integer width and each literal that it is passed. Widening the
arguments, and the variables that hold array elements, leaves one specialization to compile.
"""


def make_intrinsic(typer: Callable[..., Any]) -> Any:
    """Return a numba intrinsic. `typer` maps the argument types to a signature and an IR emitter."""
    return intrinsic(typer)


def emit_element_pointer(
    context: Any, builder: Any, array_type: Any, array: Any, index: Any, element_type: Any
) -> Any:
    """Emit the address of `array[index]`, cast to a pointer to `element_type`."""
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), element_type.as_pointer())


def _define_load_uint64(_: Any, data: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(
            emit_element_pointer(context, builder, signature.args[0], args[0], args[1], ir.IntType(64)),
            align=1,
        )

    return types.uint64(data, types.int64), emit


def _define_copy_bytes(
    _: Any, target: Any, target_offset: Any, source: Any, source_offset: Any, length: Any
) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target_pointer = emit_element_pointer(
            context, builder, signature.args[0], args[0], args[1], ir.IntType(8)
        )
        source_pointer = emit_element_pointer(
            context, builder, signature.args[2], args[2], args[3], ir.IntType(8)
        )
        cgutils.raw_memcpy(builder, target_pointer, source_pointer, args[4], 1)

    return types.void(target, types.int64, source, types.int64, types.int64), emit


def _define_count_trailing_zeros(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.Constant(ir.IntType(1), 0))

    return types.int64(types.int64), emit


def _define_select_branchless(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        selection = builder.select(*args)
        selection.set_metadata("unpredictable", builder.module.add_metadata([]))
        return selection

    return types.int64(types.boolean, types.int64, types.int64), emit


# select_branchless(condition, if_true, if_false), for a condition that the CPU would often mispredict.
select_branchless: Callable[[bool, int, int], int] = make_intrinsic(_define_select_branchless)
# load_uint64(data, index) reads data[index : index + 8] as one unsigned integer.
load_uint64: Callable[[UInt8Array, int], Any] = make_intrinsic(_define_load_uint64)
# copy_bytes(target, target_offset, source, source_offset, length)
copy_bytes: Callable[[UInt8Array, int, UInt8Array, int, int], None] = make_intrinsic(_define_copy_bytes)
# The index of the lowest set bit; 64 for the value 0.
count_trailing_zeros: Callable[[int], int] = make_intrinsic(_define_count_trailing_zeros)


def _define_prefetch(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        if isinstance(array, types.CPointer):
            pointer = builder.bitcast(builder.gep(args[0], [args[1]]), cgutils.voidptr_t)
        else:
            pointer = emit_element_pointer(context, builder, array, args[0], args[1], ir.IntType(8))
        flag_type = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, flag_type, flag_type, flag_type])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(
            function, [pointer, flag_type(0), flag_type(3), flag_type(1)]
        )  # for reading, all levels, data

    return types.void(array, types.int64), emit


# prefetch(array or pointer, index) starts loading that element into the cache. Any index is safe.
prefetch: Callable[[Any, int], None] = make_intrinsic(_define_prefetch)
