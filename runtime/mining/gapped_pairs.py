"""Discontinuous collocations: pairs of strings that recur in one line with a gap, such as たとえ…ても."""

import math
from typing import NamedTuple

import numpy as np

from kakari.runtime.jit.array_types import Float64Array, Int32Array, Int64Array
from kakari.runtime.jit.decorators import inline_kernel, kernel
from kakari.runtime.mining.array_operations import compute_range_starts, concatenate_arrays, pack_keys
from kakari.runtime.mining.repeats import Repeats, iterate_occurrences
from kakari.runtime.mining.suffix_array import LINE_END_SYMBOL

# Columns of the tally of one second part. Each VOTE column holds a neighbor's candidate symbol in a
# majority vote, and the column at the offset VOTE_LEAD from it holds that symbol's lead.
TALLY_COUNT, TALLY_LAST_FIRST, TALLY_LAST_SECOND, TALLY_FREQUENCY = range(4)
VOTE_BEFORE, VOTE_GAP_START, VOTE_GAP_END, VOTE_AFTER, TALLY_COLUMN_COUNT = range(4, 13, 2)
VOTE_LEAD = 1
# In a Boyer-Moore vote, a symbol with 85% of the votes always has this lead, and one under 70% never does.
MAJORITY_THRESHOLD = 0.7
FIRST_POSITION, SECOND_POSITION = range(2)  # columns of a pair's occurrences
_MIN_EXTRA_CAPACITY = 1 << 16  # in pairs


class GappedPairs(NamedTuple):
    """Columns with one element per pair."""

    first_indices: Int32Array  # into the first parts
    second_indices: Int32Array
    counts: Int32Array
    scores: Float64Array


class _PairSearch(NamedTuple):
    """The inputs and scratch buffers of the pair kernels."""

    symbols: Int32Array
    first_parts: Repeats
    second_lengths: Int32Array
    offsets: Int64Array  # by position, into `parts_by_position`
    parts_by_position: Int32Array  # the second parts that start at each position
    tallies: Int32Array  # shape (second_part_count, TALLY_COLUMN_COUNT)
    touched_parts: Int32Array  # the second parts whose TALLY_COUNT is not 0
    max_gap: int
    min_count: int
    max_part_length: int  # a part shorter than this can be extended to another part


@inline_kernel
def _record_occurrence(search: _PairSearch, second_index: int, start: int, end: int, position: int) -> None:
    """Count a pair whose first part is start:end and whose second part starts at `position`."""
    tally = search.tallies[second_index]
    symbols = search.symbols
    neighbors = (
        symbols[start - 1],
        symbols[end],
        symbols[position - 1],
        symbols[position + search.second_lengths[second_index]],
    )
    for neighbor_index in range(4):
        vote_column = VOTE_BEFORE + 2 * neighbor_index
        lead = tally[vote_column + VOTE_LEAD] if tally[TALLY_COUNT] else 0
        tally[vote_column] = tally[vote_column] if lead else neighbors[neighbor_index]
        tally[vote_column + VOTE_LEAD] = (
            lead + 1 if tally[vote_column] == neighbors[neighbor_index] else lead - 1
        )
    tally[TALLY_COUNT] += 1
    tally[TALLY_LAST_FIRST] = start
    tally[TALLY_LAST_SECOND] = position


@inline_kernel
def _tally_second_parts(search: _PairSearch, first_index: int) -> tuple[int, int]:
    """Tally the second parts that follow the part `first_index`, using no occurrence twice.

    Returns:
        The number of `touched_parts`, and the number of positions examined.
    """
    first_parts = search.first_parts
    touched_count = position_count = 0
    offset = first_parts.occurrence_starts[first_index]
    for start in first_parts.occurrences[offset : offset + first_parts.counts[first_index]]:
        end = start + first_parts.lengths[first_index]
        for position in range(end + 1, end + search.max_gap + 1):
            if search.symbols[position - 1] == LINE_END_SYMBOL:
                break
            position_count += 1
            for second_index in search.parts_by_position[
                search.offsets[position] : search.offsets[position + 1]
            ]:
                tally = search.tallies[second_index]
                if tally[TALLY_COUNT] == 0:
                    search.touched_parts[touched_count] = second_index
                    touched_count += 1
                elif tally[TALLY_LAST_FIRST] == start or tally[TALLY_LAST_SECOND] >= position:
                    continue
                _record_occurrence(search, second_index, start, end, position)
    return touched_count, position_count


@inline_kernel
def _has_majority(tally: Int32Array, vote_column: int) -> bool:
    """Return whether one symbol, other than the line end, dominates the vote at `vote_column`."""
    return bool(
        tally[vote_column] != LINE_END_SYMBOL
        and tally[vote_column + VOTE_LEAD] >= MAJORITY_THRESHOLD * tally[TALLY_COUNT]
    )


@inline_kernel
def _is_fragment(search: _PairSearch, first_index: int, second_index: int) -> bool:
    """Return whether both ends of the gap are predictable, or a longer part gives nearly the same pair."""
    tally = search.tallies[second_index]
    is_fixed_before = _has_majority(tally, VOTE_BEFORE)
    is_fixed_after = _has_majority(tally, VOTE_AFTER)
    is_gap_start_fixed = _has_majority(tally, VOTE_GAP_START)
    is_gap_end_fixed = _has_majority(tally, VOTE_GAP_END)
    can_extend_first = (is_fixed_before or is_gap_start_fixed) and search.first_parts.lengths[
        first_index
    ] < search.max_part_length
    can_extend_second = (is_fixed_after or is_gap_end_fixed) and search.second_lengths[
        second_index
    ] < search.max_part_length
    return bool((is_gap_start_fixed and is_gap_end_fixed) or can_extend_first or can_extend_second)


@kernel
def _collect_pairs(
    search: _PairSearch, first_index: int, pairs: GappedPairs, pair_count: int, min_score: float
) -> tuple[int, int]:
    """Append the pairs that score above `min_score` to `pairs`, from the part `first_index` on.

    Stops when the capacity of `pairs` may not suffice for another first part.

    Returns:
        The next `first_index` and the new `pair_count`.
    """
    while first_index < len(search.first_parts.counts) and pair_count + len(search.touched_parts) <= len(
        pairs.counts
    ):
        touched_count, position_count = _tally_second_parts(search, first_index)
        for second_index in search.touched_parts[:touched_count]:
            observed = search.tallies[second_index, TALLY_COUNT]
            if observed >= search.min_count and not _is_fragment(search, first_index, second_index):
                expected = (
                    position_count * search.tallies[second_index, TALLY_FREQUENCY] / len(search.symbols)
                )
                score = 2 * (observed * math.log(observed / expected) - observed + expected)
                score = score if observed > expected else -score
                if score > min_score:
                    pairs.first_indices[pair_count] = first_index
                    pairs.second_indices[pair_count] = second_index
                    pairs.counts[pair_count] = observed
                    pairs.scores[pair_count] = score
                    pair_count += 1
            search.tallies[second_index, TALLY_COUNT] = 0
        first_index += 1
    return first_index, pair_count


def sort_occurrences(repeats: Repeats) -> Repeats:
    """Return `repeats` with each string's occurrences sorted and stored in a range of their own."""
    blocks = [
        np.sort(pack_keys(repeat_indices, positions)).astype(np.int32)
        for repeat_indices, positions in iterate_occurrences(repeats)
    ]
    return repeats._replace(
        occurrences=concatenate_arrays(blocks), occurrence_starts=compute_range_starts(repeats.counts)
    )


def find_gapped_pairs(
    symbols: Int32Array,
    first_parts: Repeats,
    second_parts: Repeats,
    max_gap: int,
    min_count: int,
    max_part_length: int,
    top: int,
) -> GappedPairs:
    """Return the `top` pairs by log-likelihood ratio G², best first.

    Args:
        first_parts, second_parts: Results of `sort_occurrences`.
        max_gap: The most symbols between the two parts.
        max_part_length: A shorter part that a predictable neighbor extends makes its pair a fragment.
    """
    part_count = len(second_parts.counts)
    keys = pack_keys(
        second_parts.occurrences, np.repeat(np.arange(part_count, dtype=np.int32), second_parts.counts)
    )
    keys.sort()
    tallies = np.zeros((part_count, TALLY_COLUMN_COUNT), np.int32)
    tallies[:, TALLY_FREQUENCY] = second_parts.counts
    search = _PairSearch(
        symbols=symbols,
        first_parts=first_parts,
        second_lengths=second_parts.lengths,
        offsets=np.append(0, np.cumsum(np.bincount(second_parts.occurrences, minlength=len(symbols)))),
        parts_by_position=keys.astype(np.int32),
        tallies=tallies,
        touched_parts=np.empty(part_count, np.int32),
        max_gap=max_gap,
        min_count=min_count,
        max_part_length=max_part_length,
    )
    no_values = np.empty(0, np.int32)
    best = GappedPairs(no_values, no_values, no_values, scores=np.empty(0))
    first_index = 0
    while first_index < len(first_parts.counts):
        best_count = len(best.counts)
        extra_capacity = part_count + max(best_count, _MIN_EXTRA_CAPACITY)
        pairs = GappedPairs._make(
            np.append(column, np.empty(extra_capacity, column.dtype)) for column in best
        )
        min_score = best.scores[-1] if best_count == top else -math.inf
        first_index, pair_count = _collect_pairs(search, first_index, pairs, best_count, min_score)
        order = np.argsort(-pairs.scores[:pair_count], kind="stable")[:top]
        best = GappedPairs._make(column[order] for column in pairs)
    return best


@kernel
def _store_pair_occurrences(
    symbols: Int32Array,
    first_positions: Int32Array,
    first_length: int,
    second_positions: Int32Array,
    max_gap: int,
    occurrences: Int32Array,
) -> int:
    """Match each of `first_positions` with the nearest unused of `second_positions`; both are sorted.

    Fills `occurrences`, of shape (capacity, 2), and returns the number of rows that it filled.
    """
    occurrence_count = second_index = 0
    for start in first_positions:
        end = start + first_length
        while second_index < len(second_positions) and second_positions[second_index] <= end:
            second_index += 1
        if second_index == len(second_positions) or occurrence_count == len(occurrences):
            break
        gap_end = end
        while (
            gap_end < min(second_positions[second_index], end + max_gap)
            and symbols[gap_end] != LINE_END_SYMBOL
        ):
            gap_end += 1
        if gap_end == second_positions[second_index]:
            occurrences[occurrence_count, FIRST_POSITION] = start
            occurrences[occurrence_count, SECOND_POSITION] = second_positions[second_index]
            occurrence_count += 1
            second_index += 1
    return occurrence_count


def find_pair_occurrences(
    symbols: Int32Array,
    first_positions: Int32Array,
    first_length: int,
    second_positions: Int32Array,
    max_gap: int,
    limit: int,
) -> Int32Array:
    """Return the first `limit` occurrences of a pair, with columns FIRST_POSITION and SECOND_POSITION."""
    occurrences = np.empty((limit, 2), np.int32)
    return occurrences[
        : _store_pair_occurrences(
            symbols, first_positions, first_length, second_positions, max_gap, occurrences
        )
    ]
