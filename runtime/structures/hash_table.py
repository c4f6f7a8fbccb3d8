"""Open-addressing hash tables from a pair of int32 keys to a nonzero int32 value.

These tables are stored among a program's int32 constants, so their layout and hash function are part of the
`.kkp` format. int64_hash_table.py has the in-memory table for 64-bit values, zero included.
"""

import numpy as np

from kakari.runtime.jit.array_types import Int32Array
from kakari.runtime.jit.decorators import inline_kernel, kernel
from kakari.runtime.jit.intrinsics import prefetch
from kakari.runtime.jit.pointers import Pointer, get_pointer

_FIRST_KEY, _SECOND_KEY, _VALUE, SLOT_WIDTH = range(4)  # the fields of a slot; it is empty if _VALUE is 0


@inline_kernel
def _hash_pair(slot_count: int, first_key: int, second_key: int) -> int:
    """Return the slot at which probing for the key starts. `slot_count` must be a power of two."""
    return ((first_key * 0x1E3779B97F4A7C15 + second_key * 0x42B2AE3D27D4EB4F) >> 32) & (slot_count - 1)


@inline_kernel
def prefetch_slot(table: Pointer, slot_count: int, first_key: int, second_key: int) -> None:
    """Prefetch the first slot of `table` that `look_up_pair` reads for the key."""
    prefetch(table, SLOT_WIDTH * _hash_pair(slot_count, first_key, second_key))


@inline_kernel
def _find_slot_offset(table: Pointer, slot_count: int, first_key: int, second_key: int) -> int:
    """Return the offset in `table` of the slot with the key, or of the empty slot where it belongs."""
    slot = _hash_pair(slot_count, first_key, second_key)
    while True:
        offset = SLOT_WIDTH * slot
        if (table[offset + _VALUE] == 0) | (
            (table[offset + _FIRST_KEY] == first_key) & (table[offset + _SECOND_KEY] == second_key)
        ):
            return offset
        slot = (slot + 1) & (slot_count - 1)


@inline_kernel
def look_up_pair(table: Pointer, slot_count: int, first_key: int, second_key: int) -> int:
    """Return the value of (`first_key`, `second_key`) in `table`, or 0 if the key is absent."""
    value: int = table[_find_slot_offset(table, slot_count, first_key, second_key) + _VALUE]
    return value


@kernel
def _insert_entries(table: Int32Array, entries: Int32Array) -> None:
    """Insert the rows of `entries` into `table`, except those whose key is already present."""
    for entry_index in range(len(entries)):
        offset = _find_slot_offset(
            get_pointer(table, 0),
            len(table) // SLOT_WIDTH,
            entries[entry_index, _FIRST_KEY],
            entries[entry_index, _SECOND_KEY],
        )
        if table[offset + _VALUE] == 0:
            for column in range(SLOT_WIDTH):
                table[offset + column] = entries[entry_index, column]


def build_hash_table(entries: Int32Array) -> Int32Array:
    """Return a table of `entries`, rows of (first key, second key, value). The first row with a key wins."""
    table = np.zeros(SLOT_WIDTH << (3 * len(entries)).bit_length(), np.int32)
    _insert_entries(table, np.ascontiguousarray(entries, np.int32))
    return table
