"""Packs a word's predicates and small integers into bit fields, so that one load serves several."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kakari.compiler.ir.graph import Graph
from kakari.compiler.ir.node import Node, find_reachable, to_signed_int32
from kakari.runtime.vm.bytecode import REGISTER_BITS, WORD_LEVEL, Opcode

_PREDICATE_OPS = (
    Opcode.EQUAL,
    Opcode.LESS,
    Opcode.IN_RANGE,
    Opcode.HAS_BITS,
    Opcode.REGEX,
    Opcode.TRIE_PREFIX,
)
_MAX_FIELD_WIDTH = REGISTER_BITS // 2


class _BitField(NamedTuple):
    packed_index: int
    shift: int
    width: int


def order_word_columns(nodes: Sequence[Node]) -> list[Node]:
    """Return the word-level columns that `nodes` load, ordered for cache locality.

    Columns loaded for the same word ids are adjacent, and those loaded at the token level come first.
    """
    loads = sorted((node for node in nodes if node.op == Opcode.LOAD_WORD), key=lambda node: node.level)
    rank_by_word_id: dict[Node, int] = {}
    rank_by_column: dict[Node, int] = {}
    for load in loads:
        column, word_id = load.operands
        rank = rank_by_word_id.setdefault(word_id, len(rank_by_word_id))
        rank_by_column.setdefault(column, rank)
    return sorted(rank_by_column, key=rank_by_column.__getitem__)


def pack_word_columns(graph: Graph, roots: Sequence[Node]) -> dict[Node, Node]:
    """Map each node reachable from `roots` to an equal one that loads narrow columns as bit fields."""
    nodes = find_reachable(roots)
    widths = _infer_bit_widths([node for node in nodes if node.level == WORD_LEVEL])
    narrow_columns = {column: widths[column] for column in order_word_columns(nodes) if column in widths}
    packed_columns, fields = _allocate_bit_fields(graph, narrow_columns)

    def rewrite_load(node: Node) -> Node:
        if node.op != Opcode.LOAD_WORD or node.operands[0] not in fields:
            return node
        column, word_id = node.operands
        packed_index, shift, width = fields[column]
        load = graph.make_node(Opcode.LOAD_WORD, node.level, packed_columns[packed_index], word_id)
        mask = (1 << width) - 1
        return graph.make_node(Opcode.EXTRACT_BITS, node.level, load, immediate=shift, aux_immediate=mask)

    return graph.rewrite_nodes(nodes, rewrite_load)


def _allocate_bit_fields(graph: Graph, widths: dict[Node, int]) -> tuple[list[Node], dict[Node, _BitField]]:
    """Pack the columns in `widths`, predicates first; return the packed columns and each one's field."""
    predicates = [column for column, width in widths.items() if width == 1]
    packed_columns = [graph.broadcast_to(mask, WORD_LEVEL) for mask in graph.pack_bits(predicates)]
    fields = {
        column: _BitField(index // REGISTER_BITS, index % REGISTER_BITS, 1)
        for index, column in enumerate(predicates)
    }
    shift = REGISTER_BITS
    for column, width in widths.items():
        if width == 1:
            continue
        if shift + width > REGISTER_BITS:
            packed_columns.append(column)
            shift = 0
        else:
            multiplier = to_signed_int32(1 << shift)
            shifted = graph.make_node(Opcode.MULTIPLY_ADD, WORD_LEVEL, column, immediate=multiplier)
            packed_columns[-1] = graph.make_node(Opcode.OR, WORD_LEVEL, packed_columns[-1], shifted)
        fields[column] = _BitField(len(packed_columns) - 1, shift, width)
        shift += width
    return packed_columns, fields


def _infer_bit_widths(nodes: Sequence[Node]) -> dict[Node, int]:
    """Return the bit width of each of the topologically sorted `nodes` that fits _MAX_FIELD_WIDTH."""
    widths: dict[Node, int] = {}
    for node in nodes:
        if node.op in _PREDICATE_OPS:
            widths[node] = 1
        elif node.op in (Opcode.AND, Opcode.OR):
            if all(widths.get(operand) == 1 for operand in node.operands):
                widths[node] = 1
        elif node.op == Opcode.TABLE_LOOKUP and isinstance(node.data, bytes):
            width = int(np.frombuffer(node.data, np.uint32).max()).bit_length()
            if width <= _MAX_FIELD_WIDTH:
                widths[node] = max(width, 1)
    return widths
