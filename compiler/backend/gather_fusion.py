"""Fuses the gathers of a model's operands into the model, which saves copying each feature per pair."""

from collections.abc import Sequence

from kakari.compiler.ir.graph import Graph
from kakari.compiler.ir.node import Node, find_reachable
from kakari.runtime.vm.bytecode import Opcode


def fuse_gathers(graph: Graph, roots: Sequence[Node]) -> dict[Node, Node]:
    """Map each node reachable from `roots` to an equal one whose models take (column, row index) pairs."""

    def rewrite_model(node: Node) -> Node:
        if node.op not in (Opcode.NETWORK, Opcode.FOREST):
            return node
        operands: list[Node] = []
        for operand in node.operands:
            operands += _split_gather(graph, operand)
        return graph.make_node_like(node, node.level, operands)

    return graph.rewrite_nodes(find_reachable(roots), rewrite_model)


def _split_gather(graph: Graph, operand: Node) -> tuple[Node, Node]:
    """Return a column that is no GATHER, and the row indices at which it equals `operand`."""
    if operand.op != Opcode.GATHER:
        return operand, graph.make_row_index(operand.level)
    column, row_index = operand.operands
    while column.op == Opcode.GATHER:
        row_index = graph.make_node(Opcode.GATHER, operand.level, column.operands[1], row_index)
        column = column.operands[0]
    return column, row_index
