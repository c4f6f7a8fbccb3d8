"""Exact minimum-cost search for a projective, head-final tree, by dynamic programming in cubic time."""

import numpy as np

from kakari.runtime.jit.array_types import Int32Array
from kakari.runtime.jit.decorators import kernel

_INFINITE_COST = 1 << 30


@kernel
def _fill_heads(
    arc_costs: Int32Array, span_costs: Int32Array, first_children: Int32Array, heads: Int32Array
) -> None:
    """Write the minimum-cost tree to `heads`.

    Args:
        arc_costs: Shape (n, n), indexed by dependent and head.
        span_costs: Scratch of shape (n, n); the minimum cost of start..head as one subtree under head.
        first_children: Scratch of shape (n, n); the leftmost child of head in that subtree.
        heads: Output of shape (n,); the last element is not written.
    """
    bunsetsu_count = len(heads)
    for head in range(bunsetsu_count):
        span_costs[head, head] = 0
        for start in range(head - 1, -1, -1):
            span_costs[start, head] = _INFINITE_COST
            for child in range(start, head):
                cost = span_costs[start, child] + arc_costs[child, head] + span_costs[child + 1, head]
                if cost < span_costs[start, head]:
                    span_costs[start, head] = cost
                    first_children[start, head] = child
    subtree_starts = span_costs[0]  # reuses the costs, which backtracking does not need
    subtree_starts[bunsetsu_count - 1] = 0
    for head in range(bunsetsu_count - 1, 0, -1):
        start = subtree_starts[head]
        while start < head:
            child = first_children[start, head]
            heads[child] = head
            subtree_starts[child] = start
            start = child + 1


def find_minimum_cost_tree(arc_costs: Int32Array) -> Int32Array:
    """Return the heads of the tree that minimizes the sum of `arc_costs[dependent, head]`; 0 for the root."""
    heads = np.zeros(len(arc_costs), np.int32)
    _fill_heads(arc_costs, np.zeros_like(arc_costs), np.zeros_like(arc_costs), heads)
    return heads
