"""Array type aliases, and aligned and growable allocation."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

UInt8Array = NDArray[np.uint8]
Int32Array = NDArray[np.int32]
Int64Array = NDArray[np.int64]
Float32Array = NDArray[np.float32]
Float64Array = NDArray[np.float64]
BoolArray = NDArray[np.bool_]

CACHE_LINE_BYTES = 64
_LARGE_ARRAY_BYTES = 2 << 20
_MMAP_THRESHOLD_BYTES = 40 << 20


def allocate_aligned_zeros(size: int, dtype: DTypeLike) -> NDArray[Any]:
    """Return `size` zeros of `dtype` that start at a cache line boundary."""
    buffer = np.zeros(size + CACHE_LINE_BYTES, dtype)
    start = -buffer.ctypes.data % CACHE_LINE_BYTES // buffer.itemsize
    return buffer[start : start + size]


def ensure_capacity(array: NDArray[Any], used_count: int, extra_count: int) -> NDArray[Any]:
    """Return `array`, or a longer copy of its first `used_count` rows, with `extra_count` free rows.

    A large array grows at once to a size that allocators map directly: its pages cost nothing until they are
    written, and are all released when it is freed. Doubling would fragment the heap.
    """
    if used_count + extra_count <= len(array):
        return array
    length = 2 * (used_count + extra_count)
    row_bytes = array.strides[0]
    if length * row_bytes > _LARGE_ARRAY_BYTES:
        length = max(length, _MMAP_THRESHOLD_BYTES // row_bytes)
    grown = np.zeros((length, *array.shape[1:]), array.dtype)
    grown[:used_count] = array[:used_count]
    return grown
