"""SIMD vectors as values in kernels. They stay in CPU registers; no operation checks bounds.

Arithmetic operators take two vectors of one type and work lane by lane. A comparison gives a mask for
`select_lanes`. Each `_define_*` function returns the signature and the IR emitter of one intrinsic.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.typing import templates
from numba.extending import intrinsic, lower_builtin, models, register_model

Vector = Any
_LANE_INDEX_TYPE = ir.IntType(32)


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype = dtype
        self.count = count
        self.is_float = isinstance(dtype, types.Float)
        super().__init__(f"{dtype}x{count}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector_type: _VectorType) -> None:
        super().__init__(
            manager,
            vector_type,
            ir.VectorType(manager[vector_type.dtype].get_value_type(), vector_type.count),
        )


def _make_vector_intrinsic(typer: Callable[..., Any]) -> Any:
    """Return an intrinsic whose `typer` sees constant arguments, such as lane counts, as literals."""
    return intrinsic(prefer_literal=True)(typer)


def _register_operator(
    function: Any, get_result_type: Callable[[_VectorType], _VectorType], emit: Callable[..., Any]
) -> None:
    """Define the binary operator `function` on two vectors of the same type."""

    class Typing(templates.AbstractTemplate):  # type: ignore[misc]
        def generic(self, args: Any, _: Any) -> Any:
            return (
                get_result_type(args[0])(*args)
                if isinstance(args[0], _VectorType) and args[0] == args[-1]
                else None
            )

    templates.infer_global(function)(Typing)
    lower_builtin(function, _VectorType, _VectorType)(emit)


def _register_arithmetic(name: str, integer_instruction: str, float_instruction: str = "") -> None:
    """Define the operator `name` and its in-place form by the names of LLVM builder methods."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if signature.return_type.is_float:
            return getattr(builder, float_instruction)(*args, flags=["contract"])
        is_unsigned_shift = name == "rshift" and not signature.return_type.dtype.signed
        return getattr(builder, "lshr" if is_unsigned_shift else integer_instruction)(*args)

    for function in (f"__{name}__", f"__i{name}__"):
        _register_operator(getattr(operator, function), lambda vector_type: vector_type, emit)


def _emit_comparison(builder: Any, vector_type: _VectorType, predicate: str, args: Any) -> Any:
    if vector_type.is_float:
        return builder.fcmp_ordered(predicate, *args)
    return (builder.icmp_signed if vector_type.dtype.signed else builder.icmp_unsigned)(predicate, *args)


def _register_comparison(function: Any, predicate: str) -> None:
    _register_operator(
        function,
        lambda vector_type: _VectorType(types.boolean, vector_type.count),
        lambda context, builder, signature, args: _emit_comparison(
            builder, signature.args[0], predicate, args
        ),
    )


_register_arithmetic("add", "add", "fadd")
_register_arithmetic("sub", "sub", "fsub")
_register_arithmetic("mul", "mul", "fmul")
_register_arithmetic("and", "and_")
_register_arithmetic("or", "or_")
_register_arithmetic("lshift", "shl")
_register_arithmetic("rshift", "ashr")
_register_comparison(operator.eq, "==")
_register_comparison(operator.lt, "<")


def _emit_shuffle(builder: Any, left: Any, right: Any, lanes: Any) -> Any:
    """Emit a vector of the `lanes` of `left` and `right` concatenated."""
    return builder.shuffle_vector(left, right, ir.VectorType(_LANE_INDEX_TYPE, len(lanes))(list(lanes)))


def _define_load(_: Any, pointer: Any, index: Any, count: Any) -> Any:
    vector_type = _VectorType(pointer.dtype, count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(
            builder.gep(args[0], [args[1]]), context.get_value_type(vector_type).as_pointer()
        )
        return builder.load(address, align=1)

    return vector_type(pointer, types.int64, count), emit


def _define_store(_: Any, pointer: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(builder.gep(args[0], [args[1]]), args[2].type.as_pointer())
        builder.store(args[2], address, align=1)

    return types.void(pointer, types.int64, vector), emit


def _define_broadcast(_: Any, value: Any, count: Any) -> Any:
    vector_type = _VectorType(value, count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first_lane = builder.insert_element(
            context.get_value_type(vector_type)(None), args[0], _LANE_INDEX_TYPE(0)
        )
        return _emit_shuffle(builder, first_lane, first_lane, [0] * vector_type.count)

    return vector_type(value, count), emit


def _define_convert(_: Any, vector: Any, dtype: Any) -> Any:
    vector_type = _VectorType(dtype.instance_type, vector.count)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result_type = context.get_value_type(vector_type)
        if vector_type.is_float:
            return builder.sitofp(args[0], result_type)
        if vector.is_float:
            return builder.fptosi(args[0], result_type)
        return builder.sext(args[0], result_type)

    return vector_type(vector, dtype), emit


def _define_bitcast(_: Any, vector: Any, dtype: Any) -> Any:
    vector_type = _VectorType(
        dtype.instance_type, vector.count * vector.dtype.bitwidth // dtype.instance_type.bitwidth
    )

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(vector_type))

    return vector_type(vector, dtype), emit


def _make_extremum_intrinsic(predicate: str) -> Any:
    """Return an intrinsic that selects `left` in the lanes where `predicate` holds, else `right`."""

    def typer(_: Any, left: Any, right: Any) -> Any:
        return left(left, left), lambda context, builder, _, args: builder.select(
            _emit_comparison(builder, left, predicate, args), *args
        )

    return _make_vector_intrinsic(typer)


def _define_select(_: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    return if_true(mask, if_true, if_true), lambda context, builder, _, args: builder.select(*args)


def _define_add_adjacent(_: Any, left: Any, right: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        even_lanes = _emit_shuffle(builder, args[0], args[1], range(0, 2 * left.count, 2))
        odd_lanes = _emit_shuffle(builder, args[0], args[1], range(1, 2 * left.count, 2))
        return builder.add(even_lanes, odd_lanes)

    return left(left, left), emit


def _define_slice(_: Any, vector: Any, start: Any, count: Any) -> Any:
    lanes = range(start.literal_value, start.literal_value + count.literal_value)
    vector_type = _VectorType(vector.dtype, len(lanes))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_shuffle(builder, args[0], args[0], lanes)

    return vector_type(vector, start, count), emit


def _define_shift(_: Any, vector: Any, fill: Any, distance: Any) -> Any:
    count = vector.count
    sources = [lane - distance.literal_value for lane in range(count)]
    lanes = [source if 0 <= source < count else count + lane for lane, source in enumerate(sources)]

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_shuffle(builder, args[0], args[1], lanes)

    return vector(vector, vector, distance), emit


def _define_sum(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums = args[0]
        half = vector.count // 2
        while half:
            low_half = _emit_shuffle(builder, sums, sums, range(half))
            high_half = _emit_shuffle(builder, sums, sums, range(half, 2 * half))
            sums = builder.fadd(low_half, high_half)
            half //= 2
        return builder.extract_element(sums, _LANE_INDEX_TYPE(0))

    return vector.dtype(vector), emit


# load_vector(pointer, index, count); `count` must be a constant.
load_vector: Callable[[Any, int, int], Vector] = _make_vector_intrinsic(_define_load)
store_vector: Callable[[Any, int, Vector], None] = _make_vector_intrinsic(_define_store)
# broadcast(np.float32(1), count)
broadcast: Callable[[Any, int], Vector] = _make_vector_intrinsic(_define_broadcast)
# convert_lanes(vector, np.int32) widens signed integers, or converts between integers and floats.
convert_lanes: Callable[[Vector, Any], Vector] = _make_vector_intrinsic(_define_convert)
# bitcast_vector(vector, np.uint32) reinterprets the bits.
bitcast_vector: Callable[[Vector, Any], Vector] = _make_vector_intrinsic(_define_bitcast)
select_max: Callable[[Vector, Vector], Vector] = _make_extremum_intrinsic(">")
select_min: Callable[[Vector, Vector], Vector] = _make_extremum_intrinsic("<")
select_lanes: Callable[[Vector, Vector, Vector], Vector] = _make_vector_intrinsic(_define_select)
# add_adjacent_lanes(left, right) sums pairs of integer lanes: those of `left`, then those of `right`.
add_adjacent_lanes: Callable[[Vector, Vector], Vector] = _make_vector_intrinsic(_define_add_adjacent)
# slice_vector(vector, start, count); `start` and `count` must be constants.
slice_vector: Callable[[Vector, int, int], Vector] = _make_vector_intrinsic(_define_slice)
# shift_lanes(vector, fill, distance) moves lanes up by a signed constant; `fill` supplies the vacated ones.
shift_lanes: Callable[[Vector, Vector, int], Vector] = _make_vector_intrinsic(_define_shift)
# The sum of a vector of floats.
sum_lanes: Callable[[Vector], float] = _make_vector_intrinsic(_define_sum)
