"""NumPy operations that mining and language models share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kakari.runtime.jit.array_types import Int32Array, Int64Array


def to_code_points(text: str) -> NDArray[np.uint32]:
    """Return the code points of `text`, including lone surrogates, as a read-only array."""
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)


def concatenate_arrays(arrays: Sequence[NDArray[Any]], dtype: type = np.int32) -> NDArray[Any]:
    """Concatenate zero or more `arrays` into one array of `dtype`."""
    return np.concatenate([np.empty(0, dtype), *arrays]).astype(dtype, copy=False)


def concatenate_ranges(starts: NDArray[Any], lengths: NDArray[Any]) -> Int64Array:
    """Return the concatenation of range(start, start + length) for each of `starts` and `lengths`."""
    indices = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    indices += np.arange(len(indices))
    return indices


def compute_range_starts(lengths: Int32Array) -> Int32Array:
    """Return the exclusive prefix sum of `lengths`."""
    return np.cumsum(lengths, dtype=np.int32) - lengths


def pack_keys(high: NDArray[Any], low: NDArray[Any]) -> Int64Array:
    """Pack non-negative 32-bit integers into keys that sort by `high`, then `low`, as `pack_key` does."""
    keys: Int64Array = high.astype(np.int64) << 32 | low
    return keys


def unpack_keys(keys: Int64Array) -> tuple[Int32Array, Int32Array]:
    """Invert `pack_keys`."""
    return (keys >> 32).astype(np.int32), keys.astype(np.int32)
