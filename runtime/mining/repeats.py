"""Repeated strings from a suffix array, by Ikehara et al.'s method and by Nagao and Mori's."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kakari.runtime.errors import KakariError
from kakari.runtime.jit.array_types import BoolArray, Int32Array
from kakari.runtime.jit.decorators import kernel
from kakari.runtime.jit.intrinsics import prefetch
from kakari.runtime.mining.array_operations import (
    compute_range_starts,
    concatenate_arrays,
    concatenate_ranges,
)
from kakari.runtime.mining.suffix_array import SuffixArray

ROOT_NODE = 0
MAX_STRINGS = 100_000_000
MAX_OCCURRENCES = 1_000_000_000
_OCCURRENCES_PER_BLOCK = 1 << 21
_PREFETCH_DISTANCE = 32

# Maps the positions and lengths of occurrences to a mask of those that count.
type OccurrenceFilter = Callable[[Int32Array, Int32Array], BoolArray]


class RepeatTree(NamedTuple):
    """The LCP interval tree. A node is a repeat that has several continuations or ends a line."""

    depths: Int32Array  # its length
    parents: Int32Array
    interval_starts: Int32Array  # its occurrences are suffixes[start:start + size]
    interval_sizes: Int32Array
    deepest_nodes: Int32Array  # for each position of the text, the longest repeat that starts there
    suffixes: Int32Array


class Repeats(NamedTuple):
    """Repeated strings. String i has lengths[i] symbols and is a prefix of the tree node nodes[i].

    Its counted positions are the counts[i] elements of `occurrences` from occurrence_starts[i].
    """

    occurrences: Int32Array
    occurrence_starts: Int32Array
    counts: Int32Array
    lengths: Int32Array
    nodes: Int32Array

    @property
    def first_positions(self) -> Int32Array:
        """The position of one occurrence of each string."""
        return self.occurrences[self.occurrence_starts]

    def select(self, selection: NDArray[Any] | slice) -> Repeats:
        """Return the strings at `selection`, sharing `occurrences`."""
        return Repeats(self.occurrences, *(column[selection] for column in self[1:]))


@kernel
def _build_intervals(lcp: Int32Array, tree: RepeatTree) -> int:
    """Fill `tree` in one pass over `lcp`, and return the node count. Nodes of equal depth are sorted."""
    node_count = 1
    node = ROOT_NODE
    tree.depths[ROOT_NODE] = tree.parents[ROOT_NODE] = tree.interval_starts[ROOT_NODE] = 0
    tree.interval_sizes[ROOT_NODE] = len(tree.suffixes)
    for rank in range(len(tree.suffixes)):
        prefetch(
            tree.deepest_nodes,
            tree.suffixes[np.uint64(min(rank + _PREFETCH_DISTANCE, len(tree.suffixes) - 1))],
        )
        depth = lcp[rank + 1]
        interval_start = rank
        closed_node = ROOT_NODE
        tree.deepest_nodes[np.uint64(tree.suffixes[rank])] = node_count if depth > lcp[rank] else node
        while tree.depths[node] > depth:
            interval_start = tree.interval_starts[node]
            closed_node = node
            tree.interval_sizes[node] = rank + 1 - interval_start
            node = tree.parents[node]
        if tree.depths[node] < depth:
            tree.depths[node_count] = depth
            tree.parents[node_count] = node
            tree.interval_starts[node_count] = interval_start
            if closed_node != ROOT_NODE:
                tree.parents[closed_node] = node_count
            node = node_count
            node_count += 1
    return node_count


def build_repeat_tree(suffix_array: SuffixArray) -> RepeatTree:
    """Build the LCP interval tree of `suffix_array`."""
    suffixes = suffix_array.positions
    tree = RepeatTree(
        depths=np.empty_like(suffixes),
        parents=np.empty_like(suffixes),
        interval_starts=np.empty_like(suffixes),
        interval_sizes=np.empty_like(suffixes),
        deepest_nodes=np.empty_like(suffixes),
        suffixes=suffixes,
    )
    node_count = _build_intervals(suffix_array.lcp, tree)
    return tree._replace(
        depths=tree.depths[:node_count],
        parents=tree.parents[:node_count],
        interval_starts=tree.interval_starts[:node_count],
        interval_sizes=tree.interval_sizes[:node_count],
    )


@kernel
def _mark_uncontained(tree: RepeatTree, is_counted: BoolArray, counts: Int32Array) -> None:
    """Mark the positions whose longest repeat is not inside that of the previous position.

    Args:
        is_counted: Shape (position_count,); output.
        counts: Shape (node_count,); incremented for each marked position.
    """
    previous_depth = 0
    for position in range(len(is_counted)):
        prefetch_node = tree.deepest_nodes[np.uint64(min(position + _PREFETCH_DISTANCE, len(is_counted) - 1))]
        prefetch(tree.depths, prefetch_node)
        prefetch(counts, prefetch_node)
        node = np.uint64(tree.deepest_nodes[position])
        is_counted[position] = tree.depths[node] >= previous_depth
        counts[node] += is_counted[position]
        previous_depth = tree.depths[node]


@kernel
def _group_occurrences(
    deepest_nodes: Int32Array,
    is_counted: BoolArray,
    write_indices: Int32Array,
    occurrences: Int32Array,
) -> None:
    """Store each counted position in `occurrences` at its node's write index, unless that is negative."""
    for position in range(len(is_counted)):
        prefetch(
            write_indices, deepest_nodes[np.uint64(min(position + _PREFETCH_DISTANCE, len(is_counted) - 1))]
        )
        node = np.uint64(deepest_nodes[position])
        if is_counted[position] and write_indices[node] >= 0:
            occurrences[write_indices[node]] = position
            write_indices[node] += 1


def find_ikehara_repeats(tree: RepeatTree, min_length: int, min_count: int) -> Repeats:
    """Return the repeats of `tree`, counting only occurrences that lie inside no longer repeat."""
    is_counted = np.empty(len(tree.deepest_nodes), np.bool_)
    counts = np.zeros(len(tree.depths), np.int32)
    _mark_uncontained(tree, is_counted, counts)
    is_selected = (counts >= min_count) & (tree.depths >= min_length)
    nodes = np.flatnonzero(is_selected).astype(np.int32)
    counts = counts[nodes]
    occurrence_starts = compute_range_starts(counts)
    write_indices = np.full(len(tree.depths), -1, np.int32)
    occurrences = np.empty(counts.sum(), np.int32)
    write_indices[nodes] = occurrence_starts
    _group_occurrences(tree.deepest_nodes, is_counted, write_indices, occurrences)
    return Repeats(occurrences, occurrence_starts, counts, tree.depths[nodes], nodes)


def find_nagao_repeats(tree: RepeatTree, min_length: int, max_length: int, min_count: int) -> Repeats:
    """Return every repeat of `min_length` to `max_length` symbols, counting all of its occurrences."""
    min_lengths = np.maximum(tree.depths[tree.parents] + 1, min_length)
    string_counts = np.maximum(np.minimum(tree.depths, max_length) - min_lengths + 1, 0)  # by node
    string_counts *= tree.interval_sizes >= min_count
    if string_counts.sum() > MAX_STRINGS:
        raise KakariError(
            f"the text has {string_counts.sum():,} repeated strings, past the limit of {MAX_STRINGS:,}. "
            "Set --max-length, or raise --min-count"
        )
    nodes = np.repeat(np.arange(len(string_counts), dtype=np.int32), string_counts)
    lengths = concatenate_ranges(min_lengths, string_counts).astype(np.int32)
    return Repeats(tree.suffixes, tree.interval_starts[nodes], tree.interval_sizes[nodes], lengths, nodes)


def check_occurrence_count(count: int) -> None:
    """Raise KakariError if `count` exceeds MAX_OCCURRENCES."""
    if count > MAX_OCCURRENCES:
        raise KakariError(
            f"there are {count:,} occurrences to test, past the limit of {MAX_OCCURRENCES:,}. "
            "Set --max-length, or raise --min-length"
        )


def iterate_occurrences(repeats: Repeats) -> Iterator[tuple[Int32Array, Int32Array]]:
    """Yield the counted occurrences of `repeats` in blocks, as string indices and positions."""
    cumulative_counts = np.cumsum(repeats.counts)
    check_occurrence_count(int(repeats.counts.sum()))
    start = 0
    while start < len(cumulative_counts):
        end = int(np.searchsorted(cumulative_counts, cumulative_counts[start] + _OCCURRENCES_PER_BLOCK))
        counts = repeats.counts[start:end]
        repeat_indices = np.repeat(np.arange(start, end, dtype=np.int32), counts)
        yield (
            repeat_indices,
            repeats.occurrences[concatenate_ranges(repeats.occurrence_starts[start:end], counts)],
        )
        start = end


def filter_occurrences(repeats: Repeats, occurrence_filter: OccurrenceFilter, min_count: int) -> Repeats:
    """Keep the occurrences that pass `occurrence_filter`, and the strings that still reach `min_count`."""
    occurrences = []
    counts = np.zeros(len(repeats.counts), np.int32)
    for repeat_indices, positions in iterate_occurrences(repeats):
        keep_mask = occurrence_filter(positions, repeats.lengths[repeat_indices])
        occurrences.append(positions[keep_mask])
        counts[repeat_indices[0] : repeat_indices[-1] + 1] = np.bincount(
            repeat_indices - repeat_indices[0], keep_mask
        )
    occurrence_starts = compute_range_starts(counts)
    filtered = Repeats(
        concatenate_arrays(occurrences), occurrence_starts, counts, repeats.lengths, repeats.nodes
    )
    return filtered.select(counts >= min_count)
