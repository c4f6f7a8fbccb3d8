"""Splits a batch into segments: sentences and parentheses, each without the parentheses nested in it."""

from typing import NamedTuple

import numpy as np

from kakari.runtime.data.batch import Batch
from kakari.runtime.jit.array_types import Int32Array
from kakari.runtime.jit.decorators import inline_kernel, kernel
from kakari.runtime.jit.intrinsics import prefetch, to_int64
from kakari.runtime.vm.bytecode import BUNSETSU_LEVEL, TOKEN_LEVEL, InputRegister, VmMemory
from kakari.runtime.vm.interpreter import get_register

MAX_DECODED_BUNSETSU = 512  # a longer segment is decoded in several ranges
_PREFETCH_DISTANCE = 32  # in tokens

# Column 0 of a word: 0, or +k if it opens a bracket of kind k and -k if it closes one.
BRACKET_COLUMN = 0
QUOTATION_KIND = 1  # each pair of parentheses is a kind above this

# The columns of SegmentLayout.tokens. A bunsetsu that starts at a token also includes the batch's tokens from
# TOKEN_EXTENT_START on. TOKEN_BOUNDARY is 1 or 0 if the input annotates whether a bunsetsu starts there.
(
    TOKEN_BATCH_INDEX,
    TOKEN_EXTENT_START,
    TOKEN_WORD_ID,
    TOKEN_QUOTE_DEPTH,
    TOKEN_BOUNDARY,
    TOKEN_COLUMN_COUNT,
) = range(6)
UNDECIDED_BOUNDARY = -1
_STACK_LINK = -3  # subtracting a token index, or -1, from this gives a value below -1
# The columns of SegmentLayout.segments: the batch's sentence and tokens, and the rows in `tokens`.
(
    SEGMENT_SENTENCE,
    SEGMENT_FIRST_TOKEN,
    SEGMENT_END_TOKEN,
    SEGMENT_FIRST_ROW,
    SEGMENT_END_ROW,
    SEGMENT_COLUMN_COUNT,
) = range(6)


class SegmentLayout(NamedTuple):
    """The visible tokens of a batch, grouped by segment."""

    tokens: Int32Array
    segments: Int32Array  # the sentences, then the parentheses


@inline_kernel
def _match_parentheses(
    word_ids: Int32Array,
    word_table: Int32Array,
    starts_bunsetsu: Int32Array,
    start: int,
    end: int,
    closing_tokens: Int32Array,
) -> None:
    """Set `closing_tokens` for the tokens `start:end`: the match of an opening parenthesis, else negative.

    Parentheses do not match across a token that `starts_bunsetsu` flags.
    """
    top = -1  # the stack of open parentheses is a linked list in `partners`, as _STACK_LINK - next
    for token in range(start, end):
        bracket_kind = word_table[word_ids[token], BRACKET_COLUMN]
        prefetch(
            word_table, word_ids[min(token + _PREFETCH_DISTANCE, len(word_ids) - 1)] * word_table.shape[1]
        )
        closing_tokens[token] = -1
        if starts_bunsetsu[token]:
            top = -1
        if bracket_kind > QUOTATION_KIND:
            closing_tokens[token] = _STACK_LINK - top
            top = token
        elif top >= 0 and bracket_kind == -word_table[word_ids[top], BRACKET_COLUMN]:
            next_top = _STACK_LINK - closing_tokens[top]
            closing_tokens[top] = token
            top = next_top


@inline_kernel
def _has_outer_token(word_ids: Int32Array, closing_tokens: Int32Array, token: int, end: int) -> bool:
    """Return whether `token:end` has a visible token outside all matched parentheses."""
    while token < end and (closing_tokens[token] >= 0 or word_ids[token] == 0):
        token = max(token, closing_tokens[token]) + 1
    return token < end


@kernel
def _fill_layout(
    token_offsets: Int32Array,
    word_ids: Int32Array,
    word_table: Int32Array,
    starts_bunsetsu: Int32Array,
    has_annotated_bunsetsu: bool,
    closing_tokens: Int32Array,
    layout: SegmentLayout,
) -> tuple[int, int]:
    """Fill `layout`, and return its row count and segment count.

    The segment table is a queue: each parenthesis is appended when it is found, and is laid out later.

    Args:
        token_offsets: Shape (sentence_count + 1,).
        word_ids: Shape (token_count,); 0 for a hidden token.
        word_table: A row for each word id.
        starts_bunsetsu: Shape (token_count,); 1 where an annotated bunsetsu starts.
        closing_tokens: Scratch buffer of length token_count.
    """
    sentence_count = len(token_offsets) - 1
    segment_count = sentence_count
    for sentence in range(sentence_count):
        _match_parentheses(
            word_ids,
            word_table,
            starts_bunsetsu,
            token_offsets[sentence],
            token_offsets[sentence + 1],
            closing_tokens,
        )
        segment = layout.segments[sentence]
        segment[SEGMENT_SENTENCE] = sentence
        segment[SEGMENT_FIRST_TOKEN] = token_offsets[sentence]
        segment[SEGMENT_END_TOKEN] = token_offsets[sentence + 1]
    row_count = 0
    segment_index = 0
    while segment_index < segment_count:
        segment = layout.segments[segment_index]
        token = to_int64(segment[SEGMENT_FIRST_TOKEN])
        end = segment[SEGMENT_END_TOKEN]
        quote_depth = 0
        segment[SEGMENT_FIRST_ROW] = row_count
        while token < end:
            # A host is an annotated bunsetsu, or else the entire segment. It must retain a token.
            host_start = token
            host_end = token + 1
            while host_end < end and not starts_bunsetsu[host_end]:
                host_end = max(host_end, closing_tokens[host_end]) + 1
            splits_parentheses = _has_outer_token(word_ids, closing_tokens, token, host_end)
            boundary = 1
            while token < host_end:
                if splits_parentheses and closing_tokens[token] >= 0:
                    if closing_tokens[token] > token + 1:
                        nested_segment = layout.segments[segment_count]
                        nested_segment[SEGMENT_SENTENCE] = segment[SEGMENT_SENTENCE]
                        nested_segment[SEGMENT_FIRST_TOKEN] = token + 1
                        nested_segment[SEGMENT_END_TOKEN] = closing_tokens[token]
                        segment_count += 1
                    token = to_int64(closing_tokens[token])
                elif word_ids[token] != 0 or (boundary == 1 and not splits_parentheses):
                    bracket_kind = word_table[word_ids[token], BRACKET_COLUMN]
                    quote_depth = max(quote_depth + (bracket_kind > 0) - (bracket_kind < 0), 0)
                    row = layout.tokens[row_count]
                    row[TOKEN_BATCH_INDEX] = token
                    row[TOKEN_EXTENT_START] = host_start if boundary == 1 else token
                    row[TOKEN_WORD_ID] = word_ids[token]
                    row[TOKEN_QUOTE_DEPTH] = quote_depth
                    row[TOKEN_BOUNDARY] = boundary
                    boundary = (
                        0 if has_annotated_bunsetsu and segment_index < sentence_count else UNDECIDED_BOUNDARY
                    )
                    row_count += 1
                token += 1
        segment[SEGMENT_END_ROW] = row_count
        segment_index += 1
    return row_count, segment_count


def build_segment_layout(batch: Batch, word_ids: Int32Array, word_table: Int32Array) -> SegmentLayout:
    """Return the layout of `batch`, whose tokens have `word_ids`. Annotated bunsetsu are preserved."""
    starts_bunsetsu = np.zeros(len(word_ids), np.int32)
    closing_tokens = np.zeros(len(word_ids), np.int32)
    if batch.trees is not None:
        starts_bunsetsu[batch.trees.first_token[: batch.trees.offsets[len(batch)]]] = 1
    layout = SegmentLayout(
        np.empty((len(word_ids), TOKEN_COLUMN_COUNT), np.int32),
        np.empty((len(batch) + len(word_ids) // 2, SEGMENT_COLUMN_COUNT), np.int32),
    )
    row_count, segment_count = _fill_layout(
        batch.token_offsets,
        word_ids,
        word_table,
        starts_bunsetsu,
        batch.trees is not None,
        closing_tokens,
        layout,
    )
    return SegmentLayout(layout.tokens[:row_count], layout.segments[:segment_count])


def build_single_token_layout(token_indices: Int32Array, word_ids: Int32Array) -> SegmentLayout:
    """Return a layout in which each of `token_indices` is a segment by itself."""
    rows = np.arange(len(token_indices))
    zeros = np.zeros_like(token_indices)
    tokens = np.column_stack([token_indices, token_indices, word_ids[token_indices], zeros, zeros + 1])
    segments = np.column_stack([zeros, token_indices, token_indices + 1, rows, rows + 1])
    return SegmentLayout(tokens.astype(np.int32), segments.astype(np.int32))


@inline_kernel
def load_token_inputs(memory: VmMemory, tokens: Int32Array, segments: Int32Array) -> bool:
    """Fill the token input registers for `segments`. Return whether any bunsetsu boundary is undecided."""
    row_offset = segments[0, SEGMENT_FIRST_ROW] - 1
    memory.row_counts[TOKEN_LEVEL] = segments[-1, SEGMENT_END_ROW] - row_offset
    for register_index in range(InputRegister.TOKEN_WORD.value, InputRegister.FIRST_TOKEN.value):
        get_register(memory, register_index)[0] = 0
    word_ids = get_register(memory, InputRegister.TOKEN_WORD.value)
    quote_depths = get_register(memory, InputRegister.QUOTE_DEPTH.value)
    previous_rows = get_register(memory, InputRegister.TOKEN_PREVIOUS.value)
    next_rows = get_register(memory, InputRegister.TOKEN_NEXT.value)
    segment_starts = get_register(memory, InputRegister.SEGMENT_TOKEN_START.value)
    segment_ends = get_register(memory, InputRegister.SEGMENT_TOKEN_END.value)
    has_undecided_boundary = False
    for segment_index in range(len(segments)):
        start = segments[segment_index, SEGMENT_FIRST_ROW] - row_offset
        end = segments[segment_index, SEGMENT_END_ROW] - row_offset
        for row in range(start, end):
            word_ids[row] = tokens[row_offset + row, TOKEN_WORD_ID]
            quote_depths[row] = tokens[row_offset + row, TOKEN_QUOTE_DEPTH]
            previous_rows[row] = row - 1
            next_rows[row] = row + 1
            segment_starts[row] = start
            segment_ends[row] = end
            has_undecided_boundary |= tokens[row_offset + row, TOKEN_BOUNDARY] == UNDECIDED_BOUNDARY
        previous_rows[start] = next_rows[end - 1] = 0
    return has_undecided_boundary


@inline_kernel
def load_bunsetsu_inputs(
    memory: VmMemory,
    tokens: Int32Array,
    segments: Int32Array,
    boundary_register: int,
    segment_offsets: Int32Array,
    token_extents: Int32Array,
    decode_ranges: Int32Array,
) -> int:
    """Fill the bunsetsu input registers for `segments`, and return the number of decode ranges.

    Args:
        tokens: SegmentLayout.tokens.
        boundary_register: The register that decides each boundary that the input does not annotate.
        segment_offsets: Output of shape (segment_count + 1,); each segment's first bunsetsu, from 0.
        token_extents: Output of shape (2, token_count); each bunsetsu's first and end token in the batch.
        decode_ranges: Output of shape (token_count, 2); half-open ranges of bunsetsu rows.
    """
    row_offset = segments[0, SEGMENT_FIRST_ROW] - 1
    for register_index in range(InputRegister.FIRST_TOKEN.value, InputRegister.DEPENDENT.value):
        get_register(memory, register_index)[0] = 0
    token_bunsetsu = get_register(memory, InputRegister.TOKEN_BUNSETSU.value)
    starts_bunsetsu = get_register(memory, InputRegister.STARTS_BUNSETSU.value)
    first_tokens = get_register(memory, InputRegister.FIRST_TOKEN.value)
    end_tokens = get_register(memory, InputRegister.END_TOKEN.value)
    range_starts = get_register(memory, InputRegister.SENTENCE_START.value)
    range_ends = get_register(memory, InputRegister.SENTENCE_END.value)
    predicted_boundaries = get_register(memory, boundary_register)
    bunsetsu_count = 0
    range_count = 0
    for segment_index in range(len(segments)):
        segment_offsets[segment_index] = bunsetsu_count
        for row in range(
            segments[segment_index, SEGMENT_FIRST_ROW] - row_offset,
            segments[segment_index, SEGMENT_END_ROW] - row_offset,
        ):
            boundary = tokens[row_offset + row, TOKEN_BOUNDARY]
            starts_bunsetsu[row] = (
                predicted_boundaries[row] != 0 if boundary == UNDECIDED_BOUNDARY else boundary
            )
            first_tokens[bunsetsu_count + 1] = row
            bunsetsu_count += starts_bunsetsu[row]
            token_bunsetsu[row] = bunsetsu_count
            end_tokens[bunsetsu_count] = row + 1
        extent_end = segments[segment_index, SEGMENT_END_TOKEN]
        for row in range(bunsetsu_count, segment_offsets[segment_index], -1):
            token_extents[1, row - 1] = extent_end
            token_extents[0, row - 1] = extent_end = tokens[
                row_offset + first_tokens[row], TOKEN_EXTENT_START
            ]
        for start in range(segment_offsets[segment_index] + 1, bunsetsu_count + 1, MAX_DECODED_BUNSETSU):
            end = min(start + MAX_DECODED_BUNSETSU, bunsetsu_count + 1)
            decode_ranges[range_count, 0] = start
            decode_ranges[range_count, 1] = end
            range_count += 1
            for row in range(start, end):
                range_starts[row] = start
                range_ends[row] = end
    segment_offsets[len(segments)] = bunsetsu_count
    memory.row_counts[BUNSETSU_LEVEL] = bunsetsu_count + 1
    return range_count
