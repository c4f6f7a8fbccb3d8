"""Kernels that build MeCab's input: the order of the characters, their bytes and boundary constraints."""

from typing import NamedTuple

from kakari.runtime.jit.array_types import Int32Array, Int64Array, UInt8Array
from kakari.runtime.jit.decorators import inline_kernel, kernel
from kakari.runtime.jit.intrinsics import to_int64
from kakari.runtime.structures.trie import Trie, find_longest_match
from kakari.runtime.structures.utf8 import encode_code_point
from kakari.runtime.tokenization.mecab import FORCED_BOUNDARY, NO_BOUNDARY, TaggingBuffers
from kakari.runtime.tokenization.preprocessing import (
    BracketTable,
    Characters,
    find_url_end,
    is_digit,
    is_standalone_character,
    look_up_code_point,
    to_half_width,
)

_COMMA, _DOT = b",."
_DIGIT_GROUP_LENGTH = 3  # after a thousands separator


class TaggerSpans(NamedTuple):
    """The characters in MeCab's input order: a sentence without its parentheses, then each of them."""

    offsets: Int32Array  # span i has the positions offsets[i]:offsets[i + 1]
    character_indices: Int32Array  # into Characters, for each position
    code_points: Int32Array
    byte_offsets: Int32Array  # into TaggingBuffers.data
    boundary_constraints: UInt8Array
    original_bytes: UInt8Array


@kernel
def arrange_spans(
    characters: Characters, partners: Int32Array, brackets: BracketTable, spans: TaggerSpans
) -> int:
    """Fill `spans` from `characters`, moving each parenthesis to a separate span. Returns the span count.

    `partners` holds the matching parentheses. A boundary is forced on both sides of each of `brackets`.
    """
    span_count = position = 0
    spans.offsets[0] = 0
    for sentence in range(len(characters.offsets) - 1):
        sentence_start = to_int64(characters.offsets[sentence])
        sentence_end = to_int64(characters.offsets[sentence + 1])
        # The first iteration is the sentence itself; the others are its opening parentheses.
        for opener in range(sentence_start - 1, sentence_end):
            if opener >= sentence_start and partners[opener] < opener:
                continue
            index = max(opener, sentence_start)
            end = sentence_end if opener < sentence_start else partners[opener] + 1
            needs_boundary = True
            while index < end:
                if index != opener and partners[index] > index:
                    needs_boundary |= characters.boundary_constraints[index] == FORCED_BOUNDARY
                    index = partners[index] + 1
                    continue
                code_point = characters.code_points[index]
                bracket_kind = look_up_code_point(brackets.opening_kinds, code_point)
                bracket_kind |= look_up_code_point(brackets.closing_kinds, code_point)
                is_bracket = bracket_kind != 0 and is_standalone_character(characters, index, sentence_end)
                spans.character_indices[position] = index
                spans.code_points[position] = code_point
                if needs_boundary or is_bracket:
                    spans.boundary_constraints[position] = FORCED_BOUNDARY
                else:
                    spans.boundary_constraints[position] = characters.boundary_constraints[index]
                spans.original_bytes[position] = characters.original_bytes[index]
                needs_boundary = is_bracket
                position += 1
                index += 1
            span_count += 1
            spans.offsets[span_count] = position
    return span_count


@inline_kernel
def _find_number_end(spans: TaggerSpans, start: int, end: int) -> int:
    """Return the end (at most `end`) of a number such as 1,200 or 3.14 that begins at position `start`.

    Returns `start` for digits alone, which MeCab tokenizes correctly.
    """
    number_end = position = start
    while position < end:
        digits_start = position
        while (
            position < end
            and is_digit(spans.code_points[position])
            and (position == start or spans.boundary_constraints[position] != FORCED_BOUNDARY)
        ):
            position += 1
        if position == digits_start:
            break
        if (
            digits_start > start
            and to_half_width(spans.code_points[digits_start - 1]) == _COMMA
            and position - digits_start != _DIGIT_GROUP_LENGTH
        ):
            break
        number_end = position if digits_start > start else start
        if position == end or spans.boundary_constraints[position] == FORCED_BOUNDARY:
            break
        separator = to_half_width(spans.code_points[position])
        if separator != _COMMA and separator != _DOT:
            break
        position += 1
    return number_end


@kernel
def encode_spans(spans: TaggerSpans, buffers: TaggingBuffers) -> None:
    """Write `spans` to `buffers` as UTF-8, forbidding boundaries inside characters, numbers and URLs."""
    byte_offset = 0
    for span_index in range(len(spans.offsets) - 1):
        end = to_int64(spans.offsets[span_index + 1])
        unbreakable_end = 0
        follows_digit = False
        for position in range(to_int64(spans.offsets[span_index]), end):
            constraint = spans.boundary_constraints[position]
            if position < unbreakable_end:
                constraint = NO_BOUNDARY
            elif not is_digit(spans.code_points[position]):
                unbreakable_end = find_url_end(
                    spans.original_bytes, spans.boundary_constraints, position, end
                )
            elif not follows_digit or constraint == FORCED_BOUNDARY:
                unbreakable_end = _find_number_end(spans, position, end)
            follows_digit = is_digit(spans.code_points[position])
            spans.byte_offsets[position] = byte_offset
            next_offset = encode_code_point(
                buffers.data, to_int64(byte_offset), to_int64(spans.code_points[position])
            )
            buffers.boundary_constraints[byte_offset] = constraint
            for continuation_offset in range(byte_offset + 1, next_offset):
                buffers.boundary_constraints[continuation_offset] = NO_BOUNDARY
            byte_offset = next_offset
    spans.byte_offsets[len(spans.code_points)] = byte_offset
    buffers.boundary_constraints[byte_offset] = FORCED_BOUNDARY


@kernel
def constrain_user_words(
    trie: Trie,
    user_features: Int64Array,
    spans: TaggerSpans,
    buffers: TaggingBuffers,
    forced_features: Int64Array,
) -> None:
    """Constrain each user word to be one token, unless it lies inside a longer dictionary word.

    Args:
        trie: The normalized surfaces of the user words.
        user_features: The address of each user word's columns.
        spans: The tagged text.
        buffers: The result of a first tagging; its boundary constraints are modified.
        forced_features: Zeros, by byte offset; receives the address of the columns of each match.
    """
    for span_index in range(len(spans.offsets) - 1):
        position = to_int64(spans.offsets[span_index])
        end = to_int64(spans.offsets[span_index + 1])
        token_start = token_end = to_int64(spans.byte_offsets[position])
        while position < end:
            byte_start = spans.byte_offsets[position]
            while token_end <= byte_start:
                token_start = token_end
                token_end += buffers.token_lengths[token_start]
            word_index, match_end = find_longest_match(trie, spans.code_points, position, end)
            byte_end = spans.byte_offsets[match_end]
            is_inside_token = byte_end <= token_end and byte_end - byte_start < token_end - token_start
            is_usable = (
                word_index >= 0
                and not (is_inside_token and buffers.feature_addresses[token_start] > 0)
                and buffers.boundary_constraints[byte_start] != NO_BOUNDARY
                and buffers.boundary_constraints[byte_end] != NO_BOUNDARY
            )
            if not is_usable:
                position += 1
                continue
            for offset in range(byte_start + 1, byte_end):
                buffers.boundary_constraints[offset] = NO_BOUNDARY
            buffers.boundary_constraints[byte_start] = FORCED_BOUNDARY
            buffers.boundary_constraints[byte_end] = FORCED_BOUNDARY
            forced_features[byte_start] = user_features[word_index]
            position = match_end
