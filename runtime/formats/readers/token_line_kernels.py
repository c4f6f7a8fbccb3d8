"""Kernels that read the formats with one token per line: MeCab, CaboCha and KNP.

Each distinct token line is interned once, as a line id. `token_lines` converts new lines to words.
"""

from typing import NamedTuple

import numpy as np

from kakari.runtime.data.batch import LABELS, UNANNOTATED
from kakari.runtime.jit.array_types import Int32Array, Int64Array, UInt8Array
from kakari.runtime.jit.byte_simd import SIMD_BYTES, count_bits, find_byte_mask, find_mismatch_mask
from kakari.runtime.jit.decorators import inline_kernel, kernel
from kakari.runtime.jit.intrinsics import copy_bytes, count_trailing_zeros, load_uint64, prefetch, to_int64
from kakari.runtime.structures.string_table import TABLE_FULL, StringArrays, intern_string
from kakari.runtime.structures.utf8 import decode_code_point, is_space

MECAB_DIALECT, CABOCHA_DIALECT, KNP_DIALECT = range(3)
# Line kinds. The kind of a token line is positive: _TOKEN_LINE at first, then its line id.
_TOKEN_LINE = 1
SKIPPED_LINE = 0
EOS_LINE = -1
BUNSETSU_LINE = -2
COMMENT_LINE = -3
# Word ids of token lines that produce no token.
NO_WORD = 0
INVALID_UTF8 = -1

_LF, _TAB, _SPACE, _STAR, _PLUS, _HASH, _BANG, _MINUS, _QUOTE, _COMMA, _LESS, _BACKSLASH = b'\n\t *+#!-",<\\'
_E, _O, _S = b"EOS"
_DIGIT_ZERO, _DIGIT_NINE, _CAPITAL_A, _CAPITAL_Z = b"09AZ"
_MAX_HEAD_DIGITS = 9
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
LINE_CACHE_BITS = 18
_MAX_CACHED_LINE_BYTES = 3 * SIMD_BYTES
# A line cache entry packs the line's offset in the line table (32 bits), its id (24) and its length (8).
_ENTRY_OFFSET_SHIFT = 32
_ENTRY_ID_SHIFT = 8
_ENTRY_ID_MASK = 0xFFFFFF
_ENTRY_LENGTH_MASK = 0xFF
PREFETCH_GROUP_SIZE = 64
_PREFETCH_DISTANCE = 16  # lines
_LABEL_INDEX_BY_BYTE = np.array([max(LABELS.find(chr(byte)), 0) for byte in range(256)], np.int32)
_NOT_AN_ARC = -3
_KNP_FIELD_COUNT = 11  # before a morpheme's semantics


class LineIndex(NamedTuple):
    """The bytes of a block, with the start offset and the kind of each line."""

    data: UInt8Array
    starts: Int32Array  # length line_count + 1, plus padding
    kinds: Int32Array


# Columns of `line_details`, which has a row for each line id. The surface is at the start of the line,
# unless LINE_SURFACE_START is its offset among the converted surfaces.
LINE_WORD_ID, LINE_SURFACE_LENGTH, LINE_SURFACE_START, LINE_COLUMN_COUNT = range(4)
SURFACE_IN_LINE = -1
COPY_PADDING = 32  # a short surface is copied with this fixed length

# Rows of `field_ends`.
SURFACE_END, CHECKED_TAGS_END, FIELD_END_ROW_COUNT = range(3)
NEEDS_CONVERSION = -1

# Rows of the arrays in BatchBuffers.
TEXT_OFFSET, TOKEN_OFFSET, BUNSETSU_OFFSET, FIRST_LINE_INDEX, COMMENT_LINE_INDEX, SENTENCE_ROW_COUNT = range(
    6
)
TOKEN_START, TOKEN_END, TOKEN_WORD_ID, TOKEN_ROW_COUNT = range(4)
BUNSETSU_FIRST_TOKEN, BUNSETSU_HEAD, BUNSETSU_LABEL, BUNSETSU_ROW_COUNT = range(4)


class BatchBuffers(NamedTuple):
    """The arrays of a Batch, each with capacity for the worst case."""

    text: UInt8Array
    sentences: Int32Array  # shape (SENTENCE_ROW_COUNT, line_count + 1); COMMENT_LINE_INDEX is -1 if absent
    tokens: Int32Array  # shape (TOKEN_ROW_COUNT, line_count + 1)
    bunsetsu: Int32Array  # shape (BUNSETSU_ROW_COUNT, line_count + 1)


@kernel
def find_line_starts(data: UInt8Array, starts: Int32Array) -> None:
    """Fill `starts`, of length line_count + 3, with the offset of each line of `data` and the end offset."""
    write_index = 1
    simd_end = len(data) - len(data) % SIMD_BYTES
    starts[0] = 0
    for offset in range(0, simd_end, SIMD_BYTES):
        line_feed_mask = find_byte_mask(data, offset, _LF)
        next_write_index = write_index + count_bits(line_feed_mask)
        # Storing two starts unconditionally avoids an unpredictable branch; surplus ones are overwritten.
        while True:
            starts[write_index] = offset + 1 + count_trailing_zeros(line_feed_mask)
            line_feed_mask &= line_feed_mask - 1
            starts[write_index + 1] = offset + 1 + count_trailing_zeros(line_feed_mask)
            line_feed_mask &= line_feed_mask - 1
            write_index += 2
            if line_feed_mask == 0:
                break
        write_index = next_write_index
    for offset in range(simd_end, len(data)):
        starts[write_index] = offset + 1
        write_index += data[offset] == _LF


@inline_kernel
def _parse_bunsetsu_line(data: UInt8Array, offset: int) -> tuple[int, int]:
    """Return the head and label of a line such as `* 2D` or `* 0 2D` that starts at data[offset].

    The label is _NOT_AN_ARC if the line has another form.
    """
    offset += 1
    if data[offset] == _LF or (data[offset] == _SPACE and data[offset + 1] == _LESS):
        return UNANNOTATED, UNANNOTATED
    for _ in range(2):  # the head may follow the index of the bunsetsu
        if data[offset] != _SPACE:
            break
        is_negative = data[offset + 1] == _MINUS
        offset = digits_start = offset + 1 + is_negative
        head = 0
        while _DIGIT_ZERO <= data[offset] <= _DIGIT_NINE and offset < digits_start + _MAX_HEAD_DIGITS:
            head = 10 * head + data[offset] - _DIGIT_ZERO
            offset += 1
        if offset > digits_start and _CAPITAL_A <= data[offset] <= _CAPITAL_Z:
            return -head if is_negative else head, to_int64(_LABEL_INDEX_BY_BYTE[data[offset]])
        if offset == digits_start:
            break
    return UNANNOTATED, _NOT_AN_ARC


@inline_kernel
def _find_knp_morpheme_end(data: UInt8Array, start: int, end: int) -> int:
    """Return the offset at which the <features> of the KNP line data[start:end] begin, or `end`.

    Features are unused, and they differ between occurrences of a word, which would defeat interning.
    """
    space_count = 0
    is_quoted = False
    if start + 2 * SIMD_BYTES <= len(data) and end - start <= 2 * SIMD_BYTES:
        first_bracket = count_trailing_zeros(find_byte_mask(data, start, _LESS))
        second_bracket = count_trailing_zeros(find_byte_mask(data, start + SIMD_BYTES, _LESS))
        if (
            first_bracket + (first_bracket == SIMD_BYTES) * second_bracket >= end - start
        ):  # the line has no `<`
            return end
    for offset in range(start, end):
        space_count += data[offset] == _SPACE
        if space_count >= _KNP_FIELD_COUNT:
            is_quoted ^= data[offset] == _QUOTE
            if data[offset] == _LESS and data[offset - 1] == _SPACE and not is_quoted:
                return offset
    return end


@inline_kernel
def _classify_line(data: UInt8Array, start: int, end: int, dialect: int) -> int:
    """Return the kind of the line data[start:end] in `dialect`."""
    first_byte = data[start]
    if first_byte > _E:
        return _TOKEN_LINE
    if first_byte == _LF:
        return SKIPPED_LINE
    if first_byte == _E and end - start == 3 and data[start + 1] == _O and data[start + 2] == _S:
        return EOS_LINE
    if first_byte == _STAR or (first_byte == _PLUS and dialect == KNP_DIALECT):
        _, label = _parse_bunsetsu_line(data, start)
        if label != _NOT_AN_ARC:
            return BUNSETSU_LINE if first_byte == _STAR and dialect != MECAB_DIALECT else SKIPPED_LINE
    if (
        first_byte == _HASH
        and data[start + 1] == _BANG
        and data[start + 2] == _SPACE
        and dialect != KNP_DIALECT
    ):
        return SKIPPED_LINE
    if first_byte == _HASH and data[start + 1] == _SPACE and data[start + 2] == _S:
        return COMMENT_LINE
    return _TOKEN_LINE


@inline_kernel
def _compute_cache_slot(data: UInt8Array, start: int, length: int) -> int:
    """Return the cache slot of the `length` >= 8 bytes at data[start], hashing four 8-byte samples."""
    state = np.uint64(length)
    for offset in (0, min(length - 8, 8), (length - 8) >> 1, length - 8):
        state = (state ^ load_uint64(data, start + offset)) * _HASH_MULTIPLIER
        state ^= state >> np.uint64(29)
    return to_int64(state >> np.uint64(64 - LINE_CACHE_BITS))


@inline_kernel
def _matches_cache_entry(
    line_table: StringArrays, entry: int, data: UInt8Array, start: int, length: int
) -> bool:
    """Return whether the line of `line_table` that `entry` refers to equals data[start:start + length]."""
    table_offset = entry >> _ENTRY_OFFSET_SHIFT
    if (
        entry & _ENTRY_LENGTH_MASK != length
        or start + _MAX_CACHED_LINE_BYTES > len(data)
        or table_offset + _MAX_CACHED_LINE_BYTES > len(line_table.data)
    ):
        return False
    # Three overlapping vectors cover the line without loading bytes far beyond its end.
    last_vector_offset = max(length - SIMD_BYTES, 0)
    mismatch_mask = 0
    for vector_offset in (0, last_vector_offset >> 1, last_vector_offset):
        mismatch_mask |= find_mismatch_mask(
            line_table.data, table_offset + vector_offset, data, start + vector_offset
        )
    return count_trailing_zeros(mismatch_mask) >= min(length, SIMD_BYTES)


@kernel
def classify_lines(
    line_table: StringArrays,
    line_cache: Int64Array,
    dialect: int,
    lines: LineIndex,
    scratch: Int32Array,
    first_line: int,
) -> int:
    """Fill lines.kinds from index `first_line` on, interning the token lines in `line_table`.

    Returns the index of the first unprocessed line, which is less than the line count if `line_table` is
    full. Memory latency dominates, so each stage runs on a group of lines and prefetches for the next stage.

    Args:
        line_table: The distinct token lines, by line id.
        line_cache: Length 2 ** LINE_CACHE_BITS; a direct-mapped cache of `line_table`.
        dialect: MECAB_DIALECT, CABOCHA_DIALECT or KNP_DIALECT.
        lines: The block to classify.
        scratch: Shape (2, PREFETCH_GROUP_SIZE).
        first_line: The index of the line at which to start or resume.
    """
    data = lines.data
    lengths = scratch[0]
    slots = scratch[1]
    for group_start in range(first_line, len(lines.kinds), PREFETCH_GROUP_SIZE):
        group_size = min(PREFETCH_GROUP_SIZE, len(lines.kinds) - group_start)
        for index in range(group_size):
            start = to_int64(lines.starts[group_start + index])
            end = lines.starts[group_start + index + 1] - 1
            kind = _classify_line(data, start, end, dialect)
            lines.kinds[group_start + index] = kind
            if dialect == KNP_DIALECT and kind > 0:
                end = _find_knp_morpheme_end(data, start, end)
            lengths[index] = end - start
            slots[index] = (
                _compute_cache_slot(data, start, to_int64(lengths[index])) if lengths[index] >= 8 else 0
            )
            prefetch(line_cache, slots[index])
        for index in range(group_size):
            table_offset = line_cache[slots[index]] >> _ENTRY_OFFSET_SHIFT
            for byte_offset in (0, SIMD_BYTES - 1, lengths[index] - 1):
                prefetch(line_table.data, table_offset + byte_offset)
        for index in range(group_size):
            if lines.kinds[group_start + index] > 0:
                start = to_int64(lines.starts[group_start + index])
                length = to_int64(lengths[index])
                entry = line_cache[slots[index]]
                if _matches_cache_entry(line_table, entry, data, start, length):
                    lines.kinds[group_start + index] = entry >> _ENTRY_ID_SHIFT & _ENTRY_ID_MASK
                    continue
                line_id = intern_string(line_table, data, start, start + length)
                lines.kinds[group_start + index] = line_id
                if line_id == TABLE_FULL:
                    return group_start + index
                if length <= _MAX_CACHED_LINE_BYTES:
                    line_cache[slots[index]] = (
                        to_int64(line_table.offsets[line_id]) << _ENTRY_OFFSET_SHIFT
                        | line_id << _ENTRY_ID_SHIFT
                        | length
                    )
    return len(lines.kinds)


@kernel
def find_field_ends(
    line_table: StringArrays,
    first_line_id: int,
    checked_column_count: int,
    required_column_count: int,
    field_ends: Int32Array,
) -> None:
    """Find the field boundaries of the MeCab lines in `line_table`, starting at `first_line_id`.

    Args:
        line_table: The distinct token lines; its data needs SIMD_BYTES of padding.
        first_line_id: The id of the line for field_ends[:, 0].
        checked_column_count: The number of leading tag columns that end at CHECKED_TAGS_END.
        required_column_count: The minimum number of tag columns of a word.
        field_ends: Shape (FIELD_END_ROW_COUNT, line_count); output. SURFACE_END is NEEDS_CONVERSION unless
            the line can be used verbatim as a word.
    """
    data = line_table.data
    for index in range(field_ends.shape[1]):
        offset = start = to_int64(line_table.offsets[first_line_id + index])
        end = line_table.offsets[first_line_id + index + 1]
        is_verbatim = True
        while offset < end and data[offset] != _TAB:
            code_point, offset = decode_code_point(data, to_int64(offset))
            is_verbatim &= not is_space(code_point) and code_point != _BACKSLASH
        field_ends[SURFACE_END, index] = offset
        field_ends[CHECKED_TAGS_END, index] = end if checked_column_count else offset + 1
        is_verbatim &= start < offset < end
        column_count = 1
        offset += 1
        while offset < end and column_count <= max(checked_column_count, required_column_count - 1):
            is_verbatim &= data[offset] != _QUOTE
            if data[offset] == _COMMA:
                if column_count == checked_column_count:
                    field_ends[CHECKED_TAGS_END, index] = offset
                column_count += 1
            offset += 1
        for offset in range(field_ends[SURFACE_END, index] + 1, end, SIMD_BYTES):
            special_byte_mask = find_byte_mask(data, offset, _TAB) | find_byte_mask(data, offset, _BACKSLASH)
            is_verbatim &= count_trailing_zeros(special_byte_mask) >= min(end - offset, SIMD_BYTES)
        if not is_verbatim or column_count < required_column_count:
            field_ends[SURFACE_END, index] = NEEDS_CONVERSION


@kernel
def assemble_sentences(
    lines: LineIndex, line_details: Int32Array, surfaces: UInt8Array, out: BatchBuffers
) -> int:
    """Fill `out` from the classified `lines`.

    Returns the sentence count, or -1 if a line is invalid UTF-8.

    Args:
        lines: The block, with its kinds filled in.
        line_details: Shape (line_id_count, LINE_COLUMN_COUNT).
        surfaces: The converted surfaces that LINE_SURFACE_START refers to.
        out: The output arrays.
    """
    sentence_count = text_length = token_count = bunsetsu_count = 0
    first_line = comment_line = -1
    out.sentences[TEXT_OFFSET, 0] = out.sentences[TOKEN_OFFSET, 0] = out.sentences[BUNSETSU_OFFSET, 0] = 0
    for line_index in range(len(lines.kinds) + 1):
        kind = lines.kinds[line_index] if line_index < len(lines.kinds) else np.int32(EOS_LINE)
        prefetch(
            line_details,
            LINE_COLUMN_COUNT * lines.kinds[min(line_index + _PREFETCH_DISTANCE, len(lines.kinds) - 1)],
        )
        if first_line < 0 and kind != SKIPPED_LINE:
            first_line = line_index
        if kind > 0:
            word_id = line_details[kind, LINE_WORD_ID]
            length = line_details[kind, LINE_SURFACE_LENGTH]
            start = lines.starts[line_index]
            if word_id == INVALID_UTF8:
                return -1
            if line_details[kind, LINE_SURFACE_START] != SURFACE_IN_LINE:
                copy_bytes(out.text, text_length, surfaces, line_details[kind, LINE_SURFACE_START], length)
            elif length <= COPY_PADDING and start + COPY_PADDING <= len(lines.data):
                copy_bytes(out.text, text_length, lines.data, start, COPY_PADDING)
            else:
                copy_bytes(out.text, text_length, lines.data, start, length)
            out.tokens[TOKEN_START, token_count] = text_length
            out.tokens[TOKEN_END, token_count] = text_length + length
            out.tokens[TOKEN_WORD_ID, token_count] = word_id
            token_count += word_id != NO_WORD
            text_length += length
        elif kind == BUNSETSU_LINE:
            out.bunsetsu[BUNSETSU_FIRST_TOKEN, bunsetsu_count] = token_count
            head, label = _parse_bunsetsu_line(lines.data, to_int64(lines.starts[line_index]))
            out.bunsetsu[BUNSETSU_HEAD, bunsetsu_count] = head
            out.bunsetsu[BUNSETSU_LABEL, bunsetsu_count] = label
            bunsetsu_count += 1
        elif kind == COMMENT_LINE:
            comment_line = line_index
        elif kind == EOS_LINE:
            if token_count > out.sentences[TOKEN_OFFSET, sentence_count]:
                out.sentences[FIRST_LINE_INDEX, sentence_count] = first_line
                out.sentences[COMMENT_LINE_INDEX, sentence_count] = comment_line
                sentence_count += 1
                out.sentences[TEXT_OFFSET, sentence_count] = text_length
                out.sentences[TOKEN_OFFSET, sentence_count] = token_count
                out.sentences[BUNSETSU_OFFSET, sentence_count] = bunsetsu_count
            # Discard the text and bunsetsu of a sentence without tokens.
            text_length = to_int64(out.sentences[TEXT_OFFSET, sentence_count])
            bunsetsu_count = to_int64(out.sentences[BUNSETSU_OFFSET, sentence_count])
            first_line = comment_line = -1
    return sentence_count
