"""Ikehara's method under filters: only a repeat that passes them suppresses the strings inside it."""

from collections.abc import Callable

import numpy as np

from kakari.runtime.jit.array_types import BoolArray, Int32Array
from kakari.runtime.jit.decorators import kernel
from kakari.runtime.mining.array_operations import (
    compute_range_starts,
    concatenate_arrays,
    concatenate_ranges,
)
from kakari.runtime.mining.repeats import (
    ROOT_NODE,
    Repeats,
    RepeatTree,
    check_occurrence_count,
)

_REJECTED = -1  # in `visited_lengths`


def prune_tree(tree: RepeatTree, max_length: int, min_count: int) -> RepeatTree:
    """Give each position its longest repeat of at most `max_length` symbols and `min_count` occurrences."""
    if min_count <= 2 and max_length >= tree.depths.max():
        return tree
    is_pruned = (tree.interval_sizes < min_count) | (tree.depths[tree.parents] >= max_length)
    is_pruned[ROOT_NODE] = False
    targets = np.where(is_pruned, tree.parents, np.arange(len(is_pruned), dtype=np.int32))
    pending = np.flatnonzero(is_pruned)
    while len(pending):  # pointer jumping
        pending = pending[is_pruned[targets[pending]]]
        targets[pending] = targets[targets[pending]]
    return tree._replace(
        depths=np.minimum(tree.depths, max_length), deepest_nodes=targets[tree.deepest_nodes]
    )


@kernel
def _mark_covered(positions: Int32Array, length: int, covered_ends: Int32Array) -> None:
    """Raise `covered_ends`, at each position inside an occurrence of `length` symbols, to that one's end."""
    for position in positions:
        for index in range(position, position + length):
            covered_ends[index] = max(covered_ends[index], position + length)


@kernel
def _advance_active(
    tree: RepeatTree,
    length: int,
    covered_ends: Int32Array,
    active: Int32Array,
    visited_lengths: Int32Array,
    nodes: Int32Array,
) -> tuple[int, int]:
    """Compact `active` to the positions that are not covered at `length`, and list their distinct strings.

    Args:
        tree: Its `deepest_nodes` are moved up to the node of `length`.
        covered_ends: By position: the largest end of a counted occurrence that contains it.
        visited_lengths: By node: the length at which it was last listed, or _REJECTED; updated.
        nodes: Output.

    Returns:
        The number of valid elements of `active` and of `nodes`.
    """
    active_count = node_count = 0
    for position in active:
        if covered_ends[position] >= position + length:
            continue
        active[active_count] = position
        active_count += 1
        node = tree.deepest_nodes[position]
        while tree.depths[tree.parents[node]] >= length:
            node = tree.deepest_nodes[position] = tree.parents[node]
        if visited_lengths[node] != length and visited_lengths[node] != _REJECTED:
            visited_lengths[node] = length
            nodes[node_count] = node
            node_count += 1
    return active_count, node_count


def find_uncontained(
    tree: RepeatTree,
    min_length: int,
    min_count: int,
    max_lengths: Int32Array | None,
    filter_occurrences: Callable[[Repeats], Repeats],
    is_typical: Callable[[Repeats], BoolArray] | None,
) -> Repeats:
    """Count the occurrences that pass the filters and lie inside no longer one that passes them.

    `max_lengths` bounds, by position, what `filter_occurrences` keeps. If `is_typical` rejects a string, it
    must reject each prefix that has the same frequency. Lengths are visited in descending order, so a string
    whose occurrences are all covered is never tested.
    """
    tree = tree._replace(deepest_nodes=tree.deepest_nodes.copy())
    longest_lengths = tree.depths[tree.deepest_nodes]
    if max_lengths is not None:
        longest_lengths = np.minimum(longest_lengths, max_lengths)
    queue = np.flatnonzero(longest_lengths >= min_length).astype(np.int32)
    queue = queue[np.argsort(-longest_lengths[queue], kind="stable")]
    queue_ends = np.cumsum(np.bincount(longest_lengths)[::-1])[::-1]  # by length
    covered_ends = np.zeros_like(longest_lengths)
    visited_lengths = np.zeros_like(tree.depths)
    node_buffer = np.empty_like(tree.depths)
    active = queue[:0]
    queue_start = occurrence_count = 0
    repeats_by_length: list[Repeats] = []
    for length in range(len(queue_ends) - 1, min_length - 1, -1):
        active = np.concatenate([active, queue[queue_start : queue_ends[length]]])
        queue_start = queue_ends[length]
        active_count, node_count = _advance_active(
            tree, length, covered_ends, active, visited_lengths, node_buffer
        )
        active = active[:active_count]
        if not node_count:
            continue
        nodes = np.sort(node_buffer[:node_count])
        lengths = np.full(node_count, length, np.int32)
        repeats = Repeats(
            tree.suffixes, tree.interval_starts[nodes], tree.interval_sizes[nodes], lengths, nodes
        )
        if is_typical:
            keep_mask = is_typical(repeats)
            visited_lengths[nodes[~keep_mask]] = _REJECTED
            repeats = repeats.select(keep_mask)
        occurrence_count += int(repeats.counts.sum())
        check_occurrence_count(occurrence_count)
        repeats = filter_occurrences(repeats)
        positions = repeats.occurrences[concatenate_ranges(repeats.occurrence_starts, repeats.counts)]
        is_counted = covered_ends[positions] < positions + length
        repeat_indices = np.repeat(np.arange(len(repeats.counts)), repeats.counts)[is_counted]
        positions = positions[is_counted]
        _mark_covered(positions, length, covered_ends)
        counts = np.bincount(repeat_indices, minlength=len(repeats.counts)).astype(np.int32)
        repeats_by_length.append(
            Repeats(positions, compute_range_starts(counts), counts, repeats.lengths, repeats.nodes)
        )
    repeats = _concatenate_repeats(repeats_by_length)
    return repeats.select(repeats.counts >= min_count)


def _concatenate_repeats(groups: list[Repeats]) -> Repeats:
    """Concatenate `groups`, each of which stores its occurrences contiguously and in order."""
    counts = concatenate_arrays([group.counts for group in groups])
    return Repeats(
        occurrences=concatenate_arrays([group.occurrences for group in groups]),
        occurrence_starts=compute_range_starts(counts),
        counts=counts,
        lengths=concatenate_arrays([group.lengths for group in groups]),
        nodes=concatenate_arrays([group.nodes for group in groups]),
    )
