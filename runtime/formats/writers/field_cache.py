"""Serializes the columns of each vocabulary word once, so that writers only copy bytes for each token."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kakari.runtime.data.batch import Vocabulary
from kakari.runtime.formats.writers.byte_buffer import (
    BUFFER_PADDING,
    MAX_ESCAPE_BYTES,
    PaddedStrings,
    pack_padded_strings,
    put_escaped,
    put_string,
)
from kakari.runtime.jit.array_types import Int32Array, UInt8Array, ensure_capacity
from kakari.runtime.jit.decorators import inline_kernel, kernel
from kakari.runtime.jit.intrinsics import to_int64
from kakari.runtime.structures.string_table import StringArrays

ALL_COLUMNS = -1
NO_COLUMN = -2

_TAB, _QUOTE, _COMMA, _STAR = b'\t",*'
_FIELD_COLUMN, _FIELD_STYLE, _FIELD_USES_SURFACE, _FIELD_IS_PART_END = range(4)  # columns of `fields`
_PREFIX, _SUFFIX, _PLACEHOLDER, _AFFIX_COUNT = range(4)  # the strings of one field in `affixes`


class FieldFormat(NamedTuple):
    """How an output format writes one column of a word: `prefix`, the value escaped in `style`, `suffix`."""

    column: int
    style: int
    prefix: str = ""
    suffix: str = ""
    placeholder: str | None = ""  # replaces all three if there is no value; None uses the surface as value
    is_part_end: bool = False  # the writer inserts token-specific text after this field


class FieldCache:
    """The serialized words of a growing vocabulary. Part p of word w is string `w * part_count + p`."""

    def __init__(self, vocabulary: Vocabulary, field_formats: Sequence[FieldFormat]) -> None:
        fields = [*field_formats[:-1], field_formats[-1]._replace(is_part_end=True)]
        self.vocabulary = vocabulary
        self._part_count = sum(field.is_part_end for field in fields)
        self._fields = np.array(
            [(field.column, field.style, field.placeholder is None, field.is_part_end) for field in fields],
            np.int32,
        )
        self._affixes = pack_padded_strings(
            [text for field in fields for text in (field.prefix, field.suffix, field.placeholder or "")]
        )
        self._cell_bounds = np.empty(max(0, *(field.column for field in fields)) + 2, np.int32)
        self._max_copy_count = 1 + sum(field.placeholder is None for field in fields)  # of each input byte
        self._parts = PaddedStrings(np.empty(BUFFER_PADDING, np.uint8), np.zeros(1, np.int32))
        self._serialized_count = 0

    def serialize_new_words(self) -> PaddedStrings:
        """Serialize the words added since the last call, and return the parts of all words."""
        words = self.vocabulary.words
        first_word_id = self._serialized_count
        new_word_count = len(words) - first_word_id
        if new_word_count > 0:
            data, offsets = self._parts
            part_index = first_word_id * self._part_count
            new_byte_count = words.byte_count - int(words.arrays.offsets[first_word_id])
            capacity = self._max_copy_count * MAX_ESCAPE_BYTES * new_byte_count
            capacity += new_word_count * len(self._affixes.data) + BUFFER_PADDING
            self._parts = PaddedStrings(
                ensure_capacity(data, int(offsets[part_index]), capacity),
                ensure_capacity(offsets, part_index + 1, new_word_count * self._part_count),
            )
            cells = np.empty(new_byte_count + 1, np.uint8)
            _serialize_words(
                words.arrays,
                first_word_id,
                self._fields,
                self._affixes,
                cells,
                self._cell_bounds,
                self._parts,
                part_index,
            )
            self._serialized_count = len(words)
        return self._parts

    def count_bytes(self, word_ids: Int32Array) -> int:
        """Return the total serialized length of `word_ids`."""
        return _sum_word_lengths(self._parts, self._part_count, word_ids)


@inline_kernel
def _split_cells(data: UInt8Array, offset: int, end: int, cells: UInt8Array, bounds: Int32Array) -> int:
    """Unquote the CSV row data[offset:end] as `split_columns` does, and return the cell count.

    Cell i is written to cells[bounds[i]:bounds[i + 1]]. At most len(bounds) - 1 cells are read.
    """
    cell_count = write_offset = 0
    bounds[0] = 0
    while offset <= end and cell_count + 1 < len(bounds):
        closing_quote = offset + 1
        if offset < end and data[offset] == _QUOTE:
            while closing_quote < end and (
                data[closing_quote] != _QUOTE
                or (closing_quote + 1 < end and data[closing_quote + 1] == _QUOTE)
            ):
                closing_quote += 1 + (data[closing_quote] == _QUOTE)
        is_quoted = (
            closing_quote < end
            and data[offset] == _QUOTE
            and (closing_quote + 1 == end or data[closing_quote + 1] == _COMMA)
        )
        offset += is_quoted
        while (offset < closing_quote) if is_quoted else (offset < end and data[offset] != _COMMA):
            cells[write_offset] = data[offset]
            write_offset += 1
            offset += 1 + (is_quoted and data[offset] == _QUOTE)
        offset += 1 + is_quoted
        cell_count += 1
        bounds[cell_count] = write_offset
    return cell_count


@kernel
def _serialize_words(
    words: StringArrays,
    first_word_id: int,
    fields: Int32Array,
    affixes: PaddedStrings,
    cells: UInt8Array,
    bounds: Int32Array,
    out: PaddedStrings,
    part_index: int,
) -> None:
    """Append the serialized parts of each word, from `first_word_id` on, to `out`.

    Args:
        words: The vocabulary.
        first_word_id: The first word that is not yet in `out`.
        fields: Shape (field_count, 4); see the _FIELD_ columns.
        affixes: _AFFIX_COUNT strings for each field.
        cells: Scratch buffer for the unquoted columns of one word.
        bounds: Scratch buffer for the offsets in `cells`.
        out: The serialized parts; modified in place.
        part_index: The number of parts that are already in `out`.
    """
    offset = to_int64(out.offsets[part_index])
    for word_id in range(first_word_id, words.string_count[0]):
        start = to_int64(words.offsets[word_id])
        end = to_int64(words.offsets[word_id + 1])
        tab_offset = start
        while tab_offset < end and words.data[tab_offset] != _TAB:
            tab_offset += 1
        cell_count = (
            0
            if fields[0, _FIELD_COLUMN] == ALL_COLUMNS
            else _split_cells(words.data, tab_offset + 1, end, cells, bounds)
        )
        for field_index in range(len(fields)):
            column = fields[field_index, _FIELD_COLUMN]
            source = cells
            value_start = 0
            value_end = 0
            if column == ALL_COLUMNS:
                source = words.data
                value_start = min(tab_offset + 1, end)
                value_end = end
            elif 0 <= column < cell_count:
                value_start = to_int64(bounds[column])
                value_end = to_int64(bounds[column + 1])
                value_end -= value_end == value_start + 1 and cells[value_start] == _STAR  # `*` is no value
            if value_start == value_end and fields[field_index, _FIELD_USES_SURFACE]:
                source = words.data
                value_start = start
                value_end = tab_offset
            offset = put_string(
                out.data,
                offset,
                affixes,
                _AFFIX_COUNT * field_index + (_PLACEHOLDER if value_start == value_end else _PREFIX),
            )
            if value_start < value_end:
                offset = put_escaped(
                    out.data,
                    offset,
                    source,
                    value_start,
                    value_end,
                    to_int64(fields[field_index, _FIELD_STYLE]),
                )
                offset = put_string(out.data, offset, affixes, _AFFIX_COUNT * field_index + _SUFFIX)
            if fields[field_index, _FIELD_IS_PART_END]:
                part_index += 1
                out.offsets[part_index] = offset


@kernel
def _sum_word_lengths(parts: PaddedStrings, part_count: int, word_ids: Int32Array) -> int:
    """Return the total length of the `part_count` `parts` of each of `word_ids`."""
    byte_count = 0
    for word_id in word_ids:
        byte_count += parts.offsets[(word_id + 1) * part_count] - parts.offsets[word_id * part_count]
    return byte_count
