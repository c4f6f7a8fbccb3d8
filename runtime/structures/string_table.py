"""String interning for kernels: each distinct byte string gets a dense integer id."""

from collections.abc import Iterable, Sequence, Sized
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from kakari.runtime.jit.array_types import Int32Array, Int64Array, UInt8Array, ensure_capacity
from kakari.runtime.jit.decorators import inline_kernel, kernel
from kakari.runtime.jit.intrinsics import copy_bytes, load_uint64, prefetch, to_int64

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
TABLE_FULL = -1
_PREFETCH_DISTANCE = 8  # in spans


class StringArrays(NamedTuple):
    """The arrays of a string table. String i is `data[offsets[i]:offsets[i + 1]]`; string 0 is empty."""

    data: UInt8Array
    offsets: Int32Array
    slots: Int64Array  # open addressing: hash << 32 | string id; 0 if empty
    string_count: Int64Array  # one element, so that kernels can update it


@inline_kernel
def _hash_bytes(source: UInt8Array, start: int, end: int) -> int:
    """Return a 31-bit hash of `source[start:end]`."""
    state = np.uint64(end - start)
    if end - start < 8:
        for offset in range(start, end):
            state = (state << np.uint64(8)) | np.uint64(source[offset])
    else:
        for offset in range(start, end - 8, 8):
            state = (state ^ load_uint64(source, offset)) * _HASH_MULTIPLIER
            state ^= state >> np.uint64(32)
        state ^= load_uint64(source, end - 8)
    state *= _HASH_MULTIPLIER
    state = (state ^ (state >> np.uint64(32))) * _HASH_MULTIPLIER
    return to_int64(state >> np.uint64(33))


@inline_kernel
def _is_equal(data: UInt8Array, offset: int, source: UInt8Array, start: int, length: int) -> bool:
    """Return whether the `length` bytes at `data[offset]` equal those at `source[start]`."""
    difference = np.uint64(0)
    if length < 8:
        for index in range(length):
            difference |= np.uint64(data[offset + index] ^ source[start + index])
    else:
        for index in range(0, length - 8, 8):
            difference |= load_uint64(data, offset + index) ^ load_uint64(source, start + index)
        difference |= load_uint64(data, offset + length - 8) ^ load_uint64(source, start + length - 8)
    return bool(difference == 0)


@inline_kernel
def intern_string(strings: StringArrays, source: UInt8Array, start: int, end: int) -> int:
    """Return the id of `source[start:end]`, which is added if new, or TABLE_FULL if it does not fit."""
    length = end - start
    if length == 0:
        return 0
    string_hash = _hash_bytes(source, start, end)
    mask = len(strings.slots) - 1
    slot = string_hash & mask
    while strings.slots[slot] != 0:
        if strings.slots[slot] >> 32 == string_hash:
            string_id: int = strings.slots[slot] & 0xFFFFFFFF
            offset = strings.offsets[string_id]
            if strings.offsets[string_id + 1] - offset == length and _is_equal(
                strings.data, offset, source, start, length
            ):
                return string_id
        slot = (slot + 1) & mask
    new_id: int = strings.string_count[0]
    offset = strings.offsets[new_id]
    if new_id + 1 >= len(strings.offsets) or offset + length > len(strings.data):
        return TABLE_FULL
    copy_bytes(strings.data, offset, source, start, length)
    strings.offsets[new_id + 1] = offset + length
    strings.slots[slot] = string_hash << 32 | new_id
    strings.string_count[0] = new_id + 1
    return new_id


@kernel
def intern_spans(
    strings: StringArrays,
    source: UInt8Array,
    starts: Int32Array,
    ends: Int32Array,
    string_ids: Int32Array,
    first_span: int,
) -> int:
    """Set `string_ids[i]` to the id of `source[starts[i]:ends[i]]`, for each i from `first_span` on.

    Returns the index of the first span that did not fit into `strings`, or the span count.
    """
    for span in range(first_span, len(starts)):
        prefetched_span = min(span + _PREFETCH_DISTANCE, len(starts) - 1)
        prefetch(
            strings.slots,
            _hash_bytes(source, to_int64(starts[prefetched_span]), to_int64(ends[prefetched_span]))
            & (len(strings.slots) - 1),
        )
        string_ids[span] = intern_string(strings, source, to_int64(starts[span]), to_int64(ends[span]))
        if string_ids[span] == TABLE_FULL:
            return span
    return len(starts)


@kernel
def _rehash_slots(old_slots: Int64Array, new_slots: Int64Array) -> None:
    """Insert the entries of `old_slots` into the empty `new_slots`."""
    mask = len(new_slots) - 1
    for entry in old_slots:
        if entry != 0:
            slot = (entry >> 32) & mask
            while new_slots[slot] != 0:
                slot = (slot + 1) & mask
            new_slots[slot] = entry


class StringTable:
    """Owns and grows a StringArrays. Ids never change, so those in earlier batches stay valid."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self.arrays = StringArrays(
            np.zeros(1 << 12, np.uint8),
            np.zeros(256, np.int32),
            np.zeros(512, np.int64),
            np.ones(1, np.int64),
        )
        self.add_strings(texts)

    def __len__(self) -> int:
        count: int = self.arrays.string_count.item(0)
        return count

    def __getitem__(self, string_id: int) -> str:
        data, offsets, _, _ = self.arrays
        return data[offsets[string_id] : offsets[string_id + 1]].tobytes().decode("utf-8", "replace")

    @property
    def byte_count(self) -> int:
        """The total length of the strings, in bytes."""
        byte_count: int = self.arrays.offsets.item(self.arrays.string_count.item(0))
        return byte_count

    def reserve(self, string_count: int, byte_count: int) -> None:
        """Ensure capacity for `string_count` more strings with `byte_count` bytes in total."""
        data, offsets, slots, count_cell = self.arrays
        data = ensure_capacity(data, self.byte_count, byte_count)
        if len(self) + string_count >= len(offsets):
            offsets = np.pad(offsets, (0, (1 << (len(self) + string_count).bit_length()) - len(offsets)))
            slots = np.zeros(2 * len(offsets), np.int64)
            _rehash_slots(self.arrays.slots, slots)
        if data is not self.arrays.data or offsets is not self.arrays.offsets:
            self.arrays = StringArrays(data, offsets, slots, count_cell)

    def add_spans(self, source: UInt8Array, starts: Int32Array, ends: Int32Array) -> Int32Array:
        """Intern the byte strings `source[starts[i]:ends[i]]` and return their ids."""
        string_ids = np.empty(len(starts), np.int32)
        processed_count = 0
        while processed_count < len(starts):
            processed_count = intern_spans(self.arrays, source, starts, ends, string_ids, processed_count)
            if processed_count < len(starts):
                self.reserve(1, int(ends[processed_count] - starts[processed_count]))
        return string_ids

    def add_strings(self, texts: Iterable[str]) -> Int32Array:
        """Intern `texts` and return their ids."""
        source, offsets = pack_strings(texts)
        return self.add_spans(source, offsets[:-1], offsets[1:])

    def copy(self) -> StringTable:
        """Return an independent table with the same ids."""
        duplicate = StringTable()
        data, offsets, slots, count_cell = self.arrays
        duplicate.arrays = StringArrays(
            data[: self.byte_count + 1].copy(), offsets.copy(), slots.copy(), count_cell.copy()
        )
        return duplicate


def pack_strings(texts: Iterable[str]) -> tuple[UInt8Array, Int32Array]:
    """Return `texts` as concatenated UTF-8, with their offsets."""
    encoded = [text.encode() for text in texts]
    return np.frombuffer(bytearray().join(encoded), np.uint8), compute_part_offsets(encoded)


def compute_part_offsets(parts: Sequence[Sized]) -> Int32Array:
    """Return the offsets of `parts` in their concatenation, followed by the total length."""
    return np.fromiter(accumulate(map(len, parts), initial=0), np.int32, len(parts) + 1)


def unpack_strings(data: UInt8Array, offsets: Int32Array) -> list[str]:
    """Return the strings that `pack_strings` packed into `data` and `offsets`."""
    encoded = data.tobytes()
    bounds = offsets.tolist()
    return [encoded[start:end].decode() for start, end in pairwise(bounds)]
