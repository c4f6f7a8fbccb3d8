"""Filters occurrences by token boundaries, bunsetsu boundaries and token patterns."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kakari.runtime.data.batch import UNANNOTATED, Batch, DependencyTrees, SentenceOrigin
from kakari.runtime.data.batch_operations import accumulate_offsets, gather_spans
from kakari.runtime.jit.array_types import BoolArray, Int32Array
from kakari.runtime.mining.array_operations import concatenate_arrays, concatenate_ranges, pack_keys
from kakari.runtime.mining.corpus import CorpusTokens, MiningCorpus
from kakari.runtime.mining.repeats import OccurrenceFilter
from kakari.runtime.structures.string_table import pack_strings

_TOKENS_PER_BATCH = 1 << 18
_NO_TOKEN = -1


class SpanMatcher(NamedTuple):
    """A token pattern, bound to one corpus. A span is a half-open range of token indices."""

    match_spans: Callable[[Int32Array, Int32Array], BoolArray]
    max_ends: Int32Array  # for each token, an upper bound on the end of a match that starts there


def compute_max_lengths(
    corpus: MiningCorpus, require_bunsetsu_boundaries: bool, matcher: SpanMatcher | None
) -> Int32Array:
    """For each position, return an upper bound on the length of an occurrence that passes the filter."""
    tokens = corpus.tokens
    assert tokens
    token_indices = np.arange(len(tokens.starts), dtype=np.int32)
    max_ends = matcher.max_ends if matcher else np.full_like(token_indices, len(token_indices))
    can_start = (max_ends > token_indices) & (tokens.ends > tokens.starts)
    if require_bunsetsu_boundaries:
        assert tokens.is_bunsetsu_start is not None
        can_start &= tokens.is_bunsetsu_start
    starts = token_indices[can_start]
    max_lengths = np.zeros(len(corpus.symbols), np.int32)
    if corpus.unit == "character":
        max_lengths[tokens.starts[starts]] = tokens.ends[max_ends[starts] - 1] - tokens.starts[starts]
    else:
        max_lengths[starts] = max_ends[starts] - starts
    return max_lengths


def make_token_filter(
    corpus: MiningCorpus, require_bunsetsu_boundaries: bool, matcher: SpanMatcher | None
) -> OccurrenceFilter:
    """Return a filter that requires token boundaries and, optionally, bunsetsu boundaries and a match."""
    tokens = corpus.tokens
    assert tokens
    token_indices = np.flatnonzero(tokens.ends > tokens.starts).astype(np.int32)
    start_by_position, end_by_position = np.full((2, len(corpus.symbols) + 1), _NO_TOKEN, np.int32)
    by_character = corpus.unit == "character"
    start_by_position[tokens.starts[token_indices] if by_character else token_indices] = token_indices
    end_by_position[tokens.ends[token_indices] if by_character else token_indices + 1] = token_indices + 1

    def accept_occurrences(positions: Int32Array, lengths: Int32Array) -> BoolArray:
        starts = start_by_position[positions]
        ends = end_by_position[positions + lengths]
        keep_mask: BoolArray = (starts != _NO_TOKEN) & (ends != _NO_TOKEN)
        if require_bunsetsu_boundaries:
            assert tokens.is_bunsetsu_start is not None
            keep_mask &= tokens.is_bunsetsu_start[starts] & tokens.is_bunsetsu_start[ends]
        if matcher:
            keep_mask[keep_mask] = matcher.match_spans(starts[keep_mask], ends[keep_mask])
        return keep_mask

    return accept_occurrences


def _make_span_batch_builder(tokens: CorpusTokens) -> Callable[[Int32Array, Int32Array], Batch]:
    """Return a function from the starts and lengths of spans to a batch of one-bunsetsu sentences."""
    vocabulary = tokens.vocabulary
    assert vocabulary
    surface_data, surface_offsets = pack_strings(tokens.surface_strings)

    def build_span_batch(starts: Int32Array, lengths: Int32Array) -> Batch:
        token_indices = concatenate_ranges(starts, lengths)
        token_offsets = accumulate_offsets(lengths)
        surface_ids = tokens.surface_ids[token_indices]
        text, byte_offsets = gather_spans(
            surface_data, surface_offsets[surface_ids], surface_offsets[surface_ids + 1]
        )
        bunsetsu_offsets = np.arange(len(token_offsets), dtype=np.int32)
        heads, labels = np.full((2, len(lengths)), UNANNOTATED, np.int32)
        return Batch(
            text=text,
            text_offsets=byte_offsets[token_offsets],
            token_offsets=token_offsets,
            token_start=byte_offsets[:-1],
            token_end=byte_offsets[1:],
            token_word=tokens.word_ids[token_indices],
            vocabulary=vocabulary,
            origin=SentenceOrigin("<pattern>", bunsetsu_offsets[1:], np.zeros_like(lengths)),
            trees=DependencyTrees(bunsetsu_offsets, token_offsets[:-1], token_offsets[1:], heads, labels),
        )

    return build_span_batch


def build_matcher(
    corpus: MiningCorpus,
    evaluate_spans: Callable[[Batch], Int32Array],
    evaluate_tokens: Callable[[Batch], Int32Array],
    max_tokens: float,
) -> SpanMatcher:
    """Bind a compiled pattern to `corpus`. Each span is evaluated as a sentence of one bunsetsu.

    Args:
        evaluate_spans: Returns one row: whether each sentence matches.
        evaluate_tokens: Returns three rows: whether a token can be first in a match, last, and anywhere.
        max_tokens: The length of the longest match, or infinity.
    """
    tokens = corpus.tokens
    assert tokens
    build_span_batch = _make_span_batch_builder(tokens)
    token_count = len(tokens.word_ids)
    token_indices = np.arange(token_count, dtype=np.int32)
    is_token = tokens.ends > tokens.starts
    keys = pack_keys(tokens.word_ids[is_token], tokens.surface_ids[is_token])
    _, first_indices, word_types = np.unique(keys, return_index=True, return_inverse=True)
    token_flags = np.zeros((3, token_count), np.bool_)
    if len(first_indices):
        type_batch = build_span_batch(
            token_indices[is_token][first_indices], np.ones(len(first_indices), np.int32)
        )
        token_flags[:, is_token] = evaluate_tokens(type_batch).astype(np.bool_)[:, word_types]
    can_start, can_end, can_occur = token_flags
    run_ends = np.minimum.accumulate(np.where(can_occur, token_count, token_indices)[::-1])[::-1]
    max_span_length = int(min(max_tokens, token_count))
    max_ends = np.where(can_start, np.minimum(run_ends, token_indices + max_span_length), token_indices)

    def match_spans(starts: Int32Array, ends: Int32Array) -> BoolArray:
        is_match: BoolArray = (ends <= max_ends[starts]) & can_end[ends - 1]
        lengths = (ends - starts)[is_match]
        batch_starts = np.flatnonzero(np.diff(np.cumsum(lengths) // _TOKENS_PER_BATCH)) + 1
        groups = zip(np.split(starts[is_match], batch_starts), np.split(lengths, batch_starts), strict=True)
        results = [
            evaluate_spans(build_span_batch(group_starts, group_lengths))[0]
            for group_starts, group_lengths in groups
            if len(group_starts)
        ]
        is_match[is_match] = concatenate_arrays(results, np.bool_)
        return is_match

    return SpanMatcher(match_spans, max_ends)
