"""Splits new vocabulary entries into fields, and loads the fields' string ids into registers."""

import numpy as np

from kakari.runtime.jit.array_types import Int32Array, UInt8Array
from kakari.runtime.jit.byte_simd import SIMD_BYTES, find_byte_mask
from kakari.runtime.jit.decorators import allocating_kernel, inline_kernel
from kakari.runtime.jit.intrinsics import copy_bytes, count_trailing_zeros, to_int64
from kakari.runtime.structures.normalizer import ReplacementTable, normalize_byte_spans
from kakari.runtime.structures.string_table import StringArrays, intern_spans
from kakari.runtime.vm.bytecode import InputRegister, VmMemory

_SURFACE_REGISTER = len(InputRegister)  # the register of a word's surface
_TAB, _COMMA, _QUOTE, _STAR = b'\t,"*'


@inline_kernel
def _unquote_field(text: UInt8Array, start: int, end: int) -> tuple[int, int]:
    """Remove the CSV quoting from the field at `text[start]` in place. Return its new and old end."""
    write_offset = start
    is_quoted = False
    for offset in range(start, end):
        if text[offset] == _COMMA and not is_quoted:
            return write_offset, offset
        is_quoted ^= text[offset] == _QUOTE
        if text[offset] != _QUOTE or (is_quoted and write_offset > start):
            text[write_offset] = text[offset]
            write_offset += 1
    return write_offset, end


@inline_kernel
def _split_fields(
    text: UInt8Array, offset: int, end: int, lemma_field: int, starts: Int32Array, ends: Int32Array
) -> None:
    """Write the bounds of each field of the entry `text[offset:end]` to `starts` and `ends`.

    A field `*` is empty, and an empty lemma is replaced by the surface.
    """
    for field in range(len(starts)):
        start = offset = min(offset, end)
        if field > 0 and offset < end and text[offset] == _QUOTE:
            field_end, offset = _unquote_field(text, start, end)
        else:
            distance = to_int64(SIMD_BYTES)
            while distance == SIMD_BYTES and offset < end:
                distance = count_trailing_zeros(find_byte_mask(text, offset, _COMMA if field else _TAB))
                offset += distance
            field_end = offset = min(offset, end)
        starts[field] = start
        ends[field] = field_end - ((field > 0) & (field_end == start + 1) & (text[start] == _STAR))
        offset += 1
    if starts[lemma_field] == ends[lemma_field]:
        starts[lemma_field] = starts[0]
        ends[lemma_field] = ends[0]


@allocating_kernel
def load_word_fields(
    memory: VmMemory,
    words: StringArrays,
    start: int,
    end: int,
    fields: Int32Array,
    lemma_field: int,
    replacement_table: ReplacementTable,
) -> None:
    """Load the ascending `fields` of the entries `start:end` of `words` into the word-level registers.

    Surfaces and `lemma_field` are normalized by `replacement_table`. The caller must have reserved capacity
    in `memory.strings`.
    """
    word_count = end - start
    base_offset = words.offsets[start]
    text = np.empty(words.offsets[end] - base_offset + SIMD_BYTES, np.uint8)
    copy_bytes(text, 0, words.data, base_offset, len(text) - SIMD_BYTES)
    shape = max(lemma_field, fields[-1]) + 1, word_count
    starts = np.empty(shape, np.int32)
    ends = np.empty(shape, np.int32)
    for row in range(word_count):
        offset = words.offsets[start + row] - base_offset
        entry_end = words.offsets[start + row + 1] - base_offset
        _split_fields(text, offset, entry_end, lemma_field, starts[:, row], ends[:, row])
    for field in fields:
        data = text
        field_starts = starts[field]
        field_ends = ends[field]
        if field in (0, lemma_field):
            data, offsets = normalize_byte_spans(replacement_table, text, field_starts, field_ends)
            field_starts = offsets[:-1]
            field_ends = offsets[1:]
        intern_spans(
            memory.strings,
            data,
            field_starts,
            field_ends,
            memory.register_data[memory.register_offsets[_SURFACE_REGISTER + field] :],
            0,
        )
