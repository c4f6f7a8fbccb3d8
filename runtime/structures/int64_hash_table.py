"""An in-memory open-addressing hash table from an int64 key to an int64 value, for language models.

It is separate from hash_table.py, whose int32 layout is a stored format and cannot hold a zero or a 64-bit
value.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kakari.runtime.jit.array_types import Int64Array
from kakari.runtime.jit.decorators import inline_kernel, kernel

# A slot is two adjacent elements, key and value, so that a lookup touches one cache line.
EMPTY_SLOT = -1
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@inline_kernel
def pack_key(first: int, second: int) -> int:
    """Return the 32-bit ids `first` and `second` as one key."""
    return first << 32 | second


@inline_kernel
def get_initial_slot(table: Int64Array, key: int) -> Any:
    """Return the offset in `table` at which probing for `key` starts."""
    return (np.uint64(key) * HASH_MULTIPLIER >> np.uint64(33)) & np.uint64(len(table) - 2)


@inline_kernel
def find_slot(table: Int64Array, key: int) -> Any:
    """Return the offset in `table` of the slot with `key`, or of the empty slot where it belongs."""
    slot = get_initial_slot(table, key)
    while (table[slot] != key) & (table[slot] != EMPTY_SLOT):
        slot = (slot + np.uint64(2)) & np.uint64(len(table) - 2)
    return slot


@inline_kernel
def look_up_key(table: Int64Array, key: int) -> int:
    """Return the value of `key` in `table`, or EMPTY_SLOT if it is absent."""
    value: int = table[find_slot(table, key) + np.uint64(1)]
    return value


@kernel
def _insert_entries(table: Int64Array, keys: Int64Array, values: Int64Array) -> None:
    """Insert `keys` with their `values` into `table`; a repeated key keeps its last value."""
    for index in range(len(keys)):
        slot = find_slot(table, keys[index])
        table[slot] = keys[index]
        table[slot + np.uint64(1)] = values[index]


def build_int64_table(keys: Int64Array, values: NDArray[np.integer]) -> Int64Array:
    """Return a table that maps `keys` to `values`. Earlier keys need fewer probes."""
    table = np.full(2 << (2 * len(keys)).bit_length(), EMPTY_SLOT, np.int64)
    _insert_entries(table, keys, values.astype(np.int64))
    return table
