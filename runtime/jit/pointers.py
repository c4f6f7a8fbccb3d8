"""Raw pointers into arrays. Unlike slices, they cost nothing to create or pass between kernels."""

from collections.abc import Callable
from typing import Any, Protocol, SupportsIndex

from numba import types

from kakari.runtime.jit.decorators import inline_kernel
from kakari.runtime.jit.intrinsics import emit_element_pointer, make_intrinsic


class Pointer(Protocol):
    """The address of an array element. It has no length, no bounds checks and no negative indices."""

    def __getitem__(self, index: SupportsIndex, /) -> Any: ...

    def __setitem__(self, index: SupportsIndex, value: Any, /) -> None: ...


def _define_get_pointer(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element_type = context.get_data_type(array.dtype)
        return emit_element_pointer(context, builder, signature.args[0], args[0], args[1], element_type)

    return types.CPointer(array.dtype)(array, types.int64), emit


# get_pointer(array, index) points to element `index` of the flattened array.
get_pointer: Callable[[Any, Any], Pointer] = make_intrinsic(_define_get_pointer)


@inline_kernel
def get_row(table: Any, row_index: int) -> Pointer:
    """Return a pointer to row `row_index` of the two-dimensional, C-ordered `table`."""
    return get_pointer(table, row_index * table.shape[1])
