"""Builds coordination structures from the arcs that are not labeled D."""

from typing import NamedTuple

import numpy as np

from kakari.runtime.data.batch import LABELS, Batch
from kakari.runtime.jit.array_types import Int32Array
from kakari.runtime.jit.decorators import kernel
from kakari.runtime.jit.intrinsics import to_int64

COORDINATION_OUTPUTS = ("conjunct_start", "conjunct_end", "conjunct_marker", "conjunct_level")
_PARALLEL_LABEL = LABELS.index("P")
_INCOMPLETE_LABEL = LABELS.index("I")


class CoordinationArrays(NamedTuple):
    """Tree t has the coordinations `offsets[t]:offsets[t + 1]`, each after those nested in it.

    A chain of arcs with one label and level is one coordination. An I arc to a conjunct widens that
    conjunct, and makes the coordination incomplete.
    """

    offsets: Int32Array
    labels: Int32Array
    parents: Int32Array  # the coordination that this one lies in, or -1
    conjunct_offsets: Int32Array
    # A conjunct has the tokens conjunct_starts:conjunct_ends, and its marker conjunct_ends:marker_ends.
    conjunct_starts: Int32Array
    conjunct_ends: Int32Array
    marker_ends: Int32Array
    head_bunsetsu: Int32Array  # the index in the tree of the bunsetsu that heads the conjunct


class _Arcs(NamedTuple):
    """The arrays of DependencyTrees, followed by the values of COORDINATION_OUTPUTS."""

    offsets: Int32Array
    first_token: Int32Array
    end_token: Int32Array
    heads: Int32Array
    labels: Int32Array
    conjunct_start: Int32Array  # these three are tokens, or -1
    conjunct_end: Int32Array
    conjunct_marker: Int32Array
    conjunct_level: Int32Array


@kernel
def _fill_coordinations(arcs: _Arcs, scratch: Int32Array, out: CoordinationArrays) -> None:
    """Write the coordinations of every tree in `arcs` to `out`.

    A first pass over a tree links each conjunct to its predecessor. A second pass writes each chain of
    conjuncts from right to left, and adopts the earlier coordinations that it covers.

    Args:
        arcs: Trees with bunsetsu_count arcs in total.
        scratch: Shape (6, bunsetsu_count).
        out: Arrays of length 2 * bunsetsu_count + 1, except for `offsets`.
    """
    nearest_dependents = scratch[0]  # the nearest dependent whose label is not D
    siblings = scratch[1]  # the next such dependent of the same head, leftward
    predecessors = scratch[2]  # the dependent that precedes this bunsetsu in its chain of conjuncts
    subtree_starts = scratch[3]  # the first token of the subtree
    incomplete_starts = scratch[4]  # the first token of the leftmost subtree attached by an I arc
    stack = scratch[5]  # the coordinations that have no parent yet
    coordination_count = 0
    conjunct_count = 0
    out.offsets[0] = 0
    out.conjunct_offsets[0] = 0
    for tree in range(len(arcs.offsets) - 1):
        tree_start = to_int64(arcs.offsets[tree])
        tree_end = to_int64(arcs.offsets[tree + 1])
        for dependent in range(tree_start, tree_end):
            nearest_dependents[dependent] = predecessors[dependent] = incomplete_starts[dependent] = -1
            subtree_starts[dependent] = arcs.first_token[dependent]
        for dependent in range(tree_start, tree_end):
            head = tree_start + arcs.heads[dependent]
            if dependent < head < tree_end:
                subtree_starts[head] = min(subtree_starts[head], subtree_starts[dependent])
                if arcs.labels[dependent] > 0:
                    siblings[dependent] = nearest_dependents[head]
                    nearest_dependents[head] = dependent
                    continues = (
                        head < tree_start + arcs.heads[head] < tree_end
                        and arcs.labels[head] == arcs.labels[dependent]
                    )
                    continues &= arcs.conjunct_level[head] == arcs.conjunct_level[dependent]
                    if continues and predecessors[head] < 0:
                        predecessors[head] = dependent
                    if arcs.labels[dependent] == _INCOMPLETE_LABEL and incomplete_starts[head] < 0:
                        incomplete_starts[head] = subtree_starts[dependent]
        stack_size = 0
        for head in range(tree_start, tree_end):
            is_conjunct = arcs.labels[head] == _PARALLEL_LABEL
            chain_end = to_int64(nearest_dependents[head])
            while chain_end >= 0:
                is_conjunct |= arcs.labels[chain_end] == _PARALLEL_LABEL
                chain_end = to_int64(siblings[chain_end])
            next_dependent = to_int64(nearest_dependents[head])
            while next_dependent >= 0:
                chain_end = next_dependent
                next_dependent = to_int64(siblings[next_dependent])
                label = to_int64(arcs.labels[chain_end])
                if predecessors[head] == chain_end or (label == _INCOMPLETE_LABEL and is_conjunct):
                    continue
                chain_length = 1
                member = chain_end
                while member >= 0:
                    chain_length = chain_length + 1
                    member = to_int64(predecessors[member])
                row = conjunct_count + chain_length - 1
                end_token = arcs.conjunct_end[chain_end] + 1
                if not arcs.end_token[chain_end] < end_token <= arcs.end_token[head]:
                    end_token = to_int64(arcs.end_token[head])
                out.conjunct_ends[row] = out.marker_ends[row] = end_token
                out.head_bunsetsu[row] = head - tree_start
                member = chain_end
                start_token = 0
                is_incomplete = incomplete_starts[head] >= 0
                while member >= 0:
                    out.conjunct_starts[row] = out.marker_ends[row - 1] = arcs.end_token[member]
                    row -= 1
                    marker = arcs.conjunct_marker[member]
                    has_marker = arcs.first_token[member] < marker < arcs.end_token[member]
                    out.conjunct_ends[row] = marker if has_marker else arcs.end_token[member]
                    out.head_bunsetsu[row] = member - tree_start
                    start_token = to_int64(arcs.conjunct_start[member])
                    if not arcs.first_token[tree_start] <= start_token < out.conjunct_ends[row]:
                        start_token = to_int64(arcs.first_token[member])
                    if label == _PARALLEL_LABEL and incomplete_starts[member] >= 0:
                        start_token = min(start_token, incomplete_starts[member])
                        is_incomplete = True
                    member = to_int64(predecessors[member])
                while (
                    stack_size > 0
                    and out.conjunct_ends[out.conjunct_offsets[stack[stack_size - 1] + 1] - 1] > start_token
                ):
                    stack_size -= 1
                    nested = stack[stack_size]
                    out.parents[nested] = coordination_count
                    start_token = min(start_token, out.conjunct_starts[out.conjunct_offsets[nested]])
                    end_token = max(end_token, out.conjunct_ends[out.conjunct_offsets[nested + 1] - 1])
                conjunct_count += chain_length
                out.conjunct_starts[row] = start_token
                out.conjunct_ends[conjunct_count - 1] = out.marker_ends[conjunct_count - 1] = end_token
                out.labels[coordination_count] = (
                    _INCOMPLETE_LABEL if label == _PARALLEL_LABEL and is_incomplete else label
                )
                out.parents[coordination_count] = -1
                stack[stack_size] = coordination_count
                stack_size += 1
                coordination_count += 1
                out.conjunct_offsets[coordination_count] = conjunct_count
        out.offsets[tree + 1] = coordination_count


def find_coordinations(batch: Batch) -> CoordinationArrays:
    """Return the coordinations in the trees of `batch`.

    If `batch` lacks COORDINATION_OUTPUTS, conjuncts are entire bunsetsu and have no markers.
    """
    trees = batch.require_trees().trees
    bunsetsu_count = len(trees.heads)
    missing_output = np.full(bunsetsu_count, -1, np.int32)
    outputs = (batch.outputs.get(name, missing_output) for name in COORDINATION_OUTPUTS)
    arcs = _Arcs(trees.offsets, trees.first_token, trees.end_token, trees.heads, trees.labels, *outputs)
    coordinations = CoordinationArrays(
        np.empty_like(trees.offsets), *np.empty((7, 2 * bunsetsu_count + 1), np.int32)
    )
    _fill_coordinations(arcs, np.empty((6, bunsetsu_count), np.int32), coordinations)
    return coordinations
