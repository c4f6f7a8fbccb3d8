"""Copies sentence prefixes into batches of their own, so that no rule can read past a prefix."""

import numpy as np

from kakari.runtime.data.batch import UNANNOTATED, Batch, DependencyTrees, ParsedBatch, SentenceOrigin
from kakari.runtime.jit.array_types import Int32Array, UInt8Array
from kakari.runtime.jit.decorators import allocating_kernel
from kakari.runtime.jit.intrinsics import copy_bytes

# Rows of the token, offset and bunsetsu matrices of `_copy_ranges`.
_START, _END, _WORD, _ANALYZED_WORD, _TOKEN_ROW_COUNT = range(5)
_TEXT, _TOKENS, _BUNSETSU, _OFFSET_ROW_COUNT = range(4)
_FIRST_TOKEN, _END_TOKEN, _HEADS, _LABELS, _BUNSETSU_ROW_COUNT = range(5)


@allocating_kernel
def _copy_ranges(
    text: UInt8Array,
    tokens: tuple[Int32Array, Int32Array, Int32Array, Int32Array],
    first_token: Int32Array,
    end_token: Int32Array,
    starts: Int32Array,
    ends: Int32Array,
    pending_count: int,
) -> tuple[UInt8Array, Int32Array, Int32Array, Int32Array]:
    """Copy each range starts:ends of bunsetsu, and return the text, offsets, tokens and bunsetsu.

    Args:
        tokens: The columns _START, _END, _WORD and _ANALYZED_WORD of the source batch.
        first_token, end_token: The token range of each source bunsetsu.
        pending_count: 1 to append a bunsetsu of one empty token to each range, otherwise 0.
    """
    offsets = np.zeros((_OFFSET_ROW_COUNT, len(starts) + 1), np.int32)
    for range_index in range(len(starts)):
        token_start = first_token[starts[range_index]]
        token_end = end_token[ends[range_index] - 1]
        offsets[_TEXT, range_index + 1] = (
            offsets[_TEXT, range_index] + tokens[_END][token_end - 1] - tokens[_START][token_start]
        )
        offsets[_TOKENS, range_index + 1] = (
            offsets[_TOKENS, range_index] + token_end - token_start + pending_count
        )
        offsets[_BUNSETSU, range_index + 1] = (
            offsets[_BUNSETSU, range_index] + ends[range_index] - starts[range_index] + pending_count
        )
    new_text = np.empty(offsets[_TEXT, -1], np.uint8)
    new_tokens = np.zeros((_TOKEN_ROW_COUNT, offsets[_TOKENS, -1]), np.int32)
    bunsetsu = np.full((_BUNSETSU_ROW_COUNT, offsets[_BUNSETSU, -1]), UNANNOTATED, np.int32)
    for range_index in range(len(starts)):
        token_start = first_token[starts[range_index]]
        token_end = end_token[ends[range_index] - 1]
        byte_start = tokens[_START][token_start]
        byte_count = offsets[_TEXT, range_index + 1] - offsets[_TEXT, range_index]
        copy_bytes(new_text, offsets[_TEXT, range_index], text, byte_start, byte_count)
        token_shift = offsets[_TOKENS, range_index] - token_start
        byte_shift = offsets[_TEXT, range_index] - byte_start
        for token in range(token_start, token_end):
            new_tokens[_START, token + token_shift] = tokens[_START][token] + byte_shift
            new_tokens[_END, token + token_shift] = tokens[_END][token] + byte_shift
            new_tokens[_WORD, token + token_shift] = tokens[_WORD][token]
            new_tokens[_ANALYZED_WORD, token + token_shift] = tokens[_ANALYZED_WORD][token]
        for source_index in range(starts[range_index], ends[range_index]):
            target_index = offsets[_BUNSETSU, range_index] + source_index - starts[range_index]
            bunsetsu[_FIRST_TOKEN, target_index] = first_token[source_index] + token_shift
            bunsetsu[_END_TOKEN, target_index] = end_token[source_index] + token_shift
        if pending_count:
            token = token_end + token_shift
            target_index = offsets[_BUNSETSU, range_index + 1] - 1
            new_tokens[_START, token] = new_tokens[_END, token] = offsets[_TEXT, range_index + 1]
            bunsetsu[_FIRST_TOKEN, target_index] = token
            bunsetsu[_END_TOKEN, target_index] = token + 1
    return new_text, offsets, new_tokens, bunsetsu


def extract_bunsetsu_ranges(
    batch: Batch, starts: Int32Array, ends: Int32Array, add_pending: bool = False
) -> ParsedBatch:
    """Return each range starts:ends of bunsetsu, indexed across `batch`, as a sentence with no arcs.

    With `add_pending`, each ends in one more bunsetsu that has no words and represents all future input.
    """
    trees = batch.require_trees().trees
    analyzed_word = batch.token_word if batch.analyzed_word is None else batch.analyzed_word
    token_columns = (batch.token_start, batch.token_end, batch.token_word, analyzed_word)
    text, offsets, tokens, bunsetsu = _copy_ranges(
        batch.text,
        tuple(map(np.ascontiguousarray, token_columns)),  # type: ignore[arg-type]
        np.ascontiguousarray(trees.first_token),
        np.ascontiguousarray(trees.end_token),
        starts,
        ends,
        int(add_pending),
    )
    no_locations = np.zeros(len(starts), np.int32)
    return ParsedBatch(
        text=text,
        text_offsets=offsets[_TEXT],
        token_offsets=offsets[_TOKENS],
        token_start=tokens[_START],
        token_end=tokens[_END],
        token_word=tokens[_WORD],
        vocabulary=batch.vocabulary,
        origin=SentenceOrigin(batch.origin.file_name, no_locations, no_locations),
        analyzed_word=None if batch.analyzed_word is None else tokens[_ANALYZED_WORD],
        analyzed_vocabulary=batch.analyzed_vocabulary,
        is_repaired=batch.is_repaired,
        trees=DependencyTrees(
            offsets[_BUNSETSU],
            bunsetsu[_FIRST_TOKEN],
            bunsetsu[_END_TOKEN],
            bunsetsu[_HEADS],
            bunsetsu[_LABELS],
        ),
    )


def apply_boundaries(batch: Batch, first_tokens: Int32Array) -> ParsedBatch:
    """Return the one-sentence `batch` with bunsetsu that start at `first_tokens` and have no arcs."""
    bunsetsu_count = len(first_tokens)
    ends = np.empty(bunsetsu_count, np.int32)
    unannotated = np.full(bunsetsu_count, UNANNOTATED, np.int32)
    ends[:-1] = first_tokens[1:]
    ends[-1] = len(batch.token_word)
    offsets = np.array([0, bunsetsu_count], np.int32)
    return batch.with_trees(DependencyTrees(offsets, first_tokens, ends, unannotated, unannotated))
