"""Rewrites a reduction over a contiguous range as one prefix scan and reads at the range's ends.

The cost per row is then independent of the length of the range.
"""

from collections.abc import Sequence

from kakari.compiler.ir.graph import Graph
from kakari.compiler.ir.node import Node, find_reachable
from kakari.runtime.vm.bytecode import (
    BUNSETSU_LEVEL,
    TOKEN_LEVEL,
    InputRegister,
    Opcode,
    Reduction,
    Traversal,
)

_SEGMENT_BOUNDS = {
    TOKEN_LEVEL: (InputRegister.SEGMENT_TOKEN_START, InputRegister.SEGMENT_TOKEN_END),
    BUNSETSU_LEVEL: (InputRegister.SENTENCE_START, InputRegister.SENTENCE_END),
}


def rewrite_to_prefix_scans(graph: Graph, roots: Sequence[Node]) -> dict[Node, Node]:
    """Map each node reachable from `roots` to an equal one that uses prefix scans where it can."""

    def rewrite_node(node: Node) -> Node:
        if node.op == Opcode.REDUCE and node.aux_immediate == Traversal.ALL:
            return _ScanRewriter(graph, node).rewrite_reduction()
        return node

    return graph.rewrite_nodes(find_reachable(roots), rewrite_node)


class _ScanRewriter:
    """Rewrites one REDUCE node."""

    def __init__(self, graph: Graph, node: Node) -> None:
        self._graph = graph
        self._node = node
        self._reduction = node.immediate
        self._column, self._start, self._end = node.operands

    def rewrite_reduction(self) -> Node:
        """Return the equivalent of the node, or the node itself if no scan computes it."""
        start = self._start
        end = self._end
        if self._reduction == Reduction.SUM:
            clamped_end = self._make_node(Opcode.MAXIMUM, start, end)
            return self._make_node(Opcode.SUBTRACT, self._read_scan(clamped_end), self._read_scan(start))
        if self._reduction == Reduction.FIRST:
            first = self._read_scan(start)
            return self._make_node(Opcode.SELECT_OR_ZERO, self._make_node(Opcode.LESS, first, end), first)
        if self._reduction == Reduction.LAST:
            last = self._read_scan(end)
            is_outside = self._make_node(Opcode.LESS, last, start)
            return self._make_node(Opcode.SELECT, is_outside, self._make_node(Opcode.FILL), last)
        if self._reduction == Reduction.OR:
            return self._rewrite_or()
        return self._node

    def _rewrite_or(self) -> Node:
        """OR has no inverse, so the range must be a bunsetsu, or a prefix or suffix of the segment."""
        graph = self._graph
        bounds = (self._start, self._end)
        if bounds == (graph.make_input(InputRegister.FIRST_TOKEN), graph.make_input(InputRegister.END_TOKEN)):
            return self._read_scan(self._end, restart=graph.make_input(InputRegister.STARTS_BUNSETSU))
        row = graph.make_row_index(self._column.level)
        segment_start, segment_end = map(graph.make_input, _SEGMENT_BOUNDS[self._column.level])
        next_row = graph.apply_op(Opcode.MULTIPLY_ADD, row, immediate=1, aux_immediate=1)
        is_suffix = bounds == (next_row, segment_end)
        if not is_suffix and bounds != (segment_start, row):
            return self._node
        is_nonempty = self._make_node(Opcode.LESS, *bounds)
        restart = self._make_node(Opcode.EQUAL, *bounds)
        scanned = self._read_scan(self._start if is_suffix else self._end, restart, is_backward=is_suffix)
        return self._make_node(Opcode.SELECT_OR_ZERO, is_nonempty, scanned)

    def _read_scan(self, row_index: Node, restart: Node | None = None, is_backward: bool = False) -> Node:
        """Return the scan of the column at `row_index`. Only an OR scan uses `restart` and `is_backward`."""
        column = self._column
        is_all_ones = column.op == Opcode.FILL and column.immediate == 1
        if is_all_ones and self._reduction == Reduction.LAST:
            return self._graph.make_node(
                Opcode.MULTIPLY_ADD, self._node.level, row_index, immediate=1, aux_immediate=-1
            )
        if is_all_ones and self._reduction != Reduction.OR:
            return row_index
        scan = self._graph.make_node(
            Opcode.PREFIX_SCAN,
            column.level,
            column,
            restart or column,
            immediate=self._reduction,
            aux_immediate=is_backward,
        )
        return self._make_node(Opcode.GATHER, scan, row_index)

    def _make_node(self, op: Opcode, *operands: Node) -> Node:
        return self._graph.make_node(op, self._node.level, *operands)
