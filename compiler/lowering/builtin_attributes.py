"""The attributes that every token, bunsetsu and pair has. Each table maps a name to its lowering."""

from collections.abc import Callable

from kakari.compiler.ir.graph import Graph
from kakari.compiler.ir.node import Node
from kakari.compiler.lowering.value_types import (
    LABEL_SCALE,
    LEVEL_BY_KIND,
    LoweredExpression,
    TypedRange,
    TypedValue,
    ValueKind,
    mask_none,
)
from kakari.runtime.vm.bytecode import (
    BUNSETSU_LEVEL,
    PAIR_LEVEL,
    TOKEN_LEVEL,
    InputRegister,
    Opcode,
    Reduction,
    Traversal,
)

type ColumnBuilder = Callable[[Graph], LoweredExpression]

# An arc is stored as head << _LABEL_BITS | label.
_LABEL_BITS = 2
_LABEL_MASK = (1 << _LABEL_BITS) - 1
_HEAD_MASK = (1 << 30) - 1


def add_constant(graph: Graph, node: Node, amount: int) -> Node:
    """Return a node that computes `node + amount`."""
    return graph.apply_op(Opcode.ADD, node, graph.make_constant(amount))


# Streams


def make_pending_token_test(graph: Graph) -> Node:
    """Test for the placeholder of a stream's pending input: a last token that has no word."""
    has_previous = graph.make_nonzero(graph.make_input(InputRegister.TOKEN_PREVIOUS))
    has_no_word = graph.make_not(graph.make_input(InputRegister.TOKEN_WORD))
    is_last = graph.make_not(graph.make_input(InputRegister.TOKEN_NEXT))
    return graph.mark_null_preserving(graph.make_and([has_previous, has_no_word, is_last]))


def make_pending_bunsetsu_test(graph: Graph) -> Node:
    """Test for the bunsetsu that holds the placeholder of a stream's pending input."""
    return graph.gather(make_pending_token_test(graph), graph.make_input(InputRegister.FIRST_TOKEN))


def make_received_range(graph: Graph) -> TypedRange:
    """Return the range of a stream's bunsetsu after the dependent, without the placeholder."""
    dependent = graph.make_input(InputRegister.DEPENDENT)
    end = graph.gather(graph.make_input(InputRegister.SENTENCE_END), dependent)
    return TypedRange(ValueKind.BUNSETSU, add_constant(graph, dependent, 1), add_constant(graph, end, -1))


# Tokens and bunsetsu


def _define_input(register: InputRegister, kind: ValueKind) -> ColumnBuilder:
    """Define an attribute of type `kind` whose value is the input `register`."""
    return lambda graph: TypedValue(graph.make_input(register), kind)


def _define_missing_neighbor_test(register: InputRegister) -> ColumnBuilder:
    """Define a token attribute that is true where the neighbor in `register` is `none`."""

    def build_column(graph: Graph) -> LoweredExpression:
        is_missing = graph.make_not(graph.make_input(register))
        return TypedValue(mask_none(graph, is_missing, TOKEN_LEVEL, ValueKind.BOOLEAN), ValueKind.BOOLEAN)

    return build_column


def _define_range_before(kind: ValueKind, start: InputRegister) -> ColumnBuilder:
    """Define the range of `kind` from the row in `start` up to the current row."""
    return lambda graph: TypedRange(kind, graph.make_input(start), graph.make_row_index(LEVEL_BY_KIND[kind]))


def _define_range_after(kind: ValueKind, end: InputRegister) -> ColumnBuilder:
    """Define the range of `kind` from the next row up to the row in `end`."""

    def build_column(graph: Graph) -> LoweredExpression:
        next_row = add_constant(graph, graph.make_row_index(LEVEL_BY_KIND[kind]), 1)
        return TypedRange(kind, next_row, graph.make_input(end))

    return build_column


def _define_computed(kind: ValueKind, make_value: Callable[[Graph, Node], Node]) -> ColumnBuilder:
    """Define a bunsetsu attribute of type `kind`, which `make_value` computes from the row index."""

    def build_column(graph: Graph) -> LoweredExpression:
        node = make_value(graph, graph.make_row_index(BUNSETSU_LEVEL))
        return TypedValue(mask_none(graph, node, BUNSETSU_LEVEL, kind), kind)

    return build_column


def _count_preceding(graph: Graph, row: Node) -> Node:
    return graph.apply_op(Opcode.SUBTRACT, row, graph.make_input(InputRegister.SENTENCE_START))


def _count_remaining(graph: Graph, row: Node) -> Node:
    end = graph.make_input(InputRegister.SENTENCE_END)
    return graph.apply_op(Opcode.SUBTRACT, end, add_constant(graph, row, 1))


def _make_previous(graph: Graph, row: Node) -> Node:
    return graph.apply_op(Opcode.SELECT_OR_ZERO, _count_preceding(graph, row), add_constant(graph, row, -1))


def _make_next(graph: Graph, row: Node) -> Node:
    return graph.apply_op(Opcode.SELECT_OR_ZERO, _count_remaining(graph, row), add_constant(graph, row, 1))


def _make_first_test(graph: Graph, row: Node) -> Node:
    return graph.make_not(_count_preceding(graph, row))


def _make_last_test(graph: Graph, row: Node) -> Node:
    return graph.mark_null_preserving(graph.make_not(_count_remaining(graph, row)))


def _make_position(graph: Graph, row: Node) -> Node:
    return add_constant(graph, _count_preceding(graph, row), 1)


def _make_last_token(graph: Graph, row: Node) -> Node:
    last_token = add_constant(graph, graph.make_input(InputRegister.END_TOKEN), -1)
    return graph.mark_null_preserving(graph.apply_op(Opcode.SELECT_OR_ZERO, row, last_token))


def _make_quote_depth(graph: Graph, row: Node) -> Node:
    return graph.gather(graph.make_input(InputRegister.QUOTE_DEPTH), _make_last_token(graph, row))


def _make_token_range(graph: Graph) -> TypedRange:
    start = graph.make_input(InputRegister.FIRST_TOKEN)
    return TypedRange(ValueKind.TOKEN, start, graph.make_input(InputRegister.END_TOKEN))


TOKEN_ATTRIBUTES: dict[str, ColumnBuilder] = {
    "prev": _define_input(InputRegister.TOKEN_PREVIOUS, ValueKind.TOKEN),
    "next": _define_input(InputRegister.TOKEN_NEXT, ValueKind.TOKEN),
    "first": _define_missing_neighbor_test(InputRegister.TOKEN_PREVIOUS),
    "last": _define_missing_neighbor_test(InputRegister.TOKEN_NEXT),
    "bunsetsu": _define_input(InputRegister.TOKEN_BUNSETSU, ValueKind.BUNSETSU),
    "quote_depth": _define_input(InputRegister.QUOTE_DEPTH, ValueKind.NUMBER),
    "before": _define_range_before(ValueKind.TOKEN, InputRegister.SEGMENT_TOKEN_START),
    "after": _define_range_after(ValueKind.TOKEN, InputRegister.SEGMENT_TOKEN_END),
}

BUNSETSU_ATTRIBUTES: dict[str, ColumnBuilder] = {
    "prev": _define_computed(ValueKind.BUNSETSU, _make_previous),
    "next": _define_computed(ValueKind.BUNSETSU, _make_next),
    "first": _define_computed(ValueKind.BOOLEAN, _make_first_test),
    "last": _define_computed(ValueKind.BOOLEAN, _make_last_test),
    "position": _define_computed(ValueKind.NUMBER, _make_position),
    "remaining": _define_computed(ValueKind.NUMBER, _count_remaining),
    "unheard": lambda graph: TypedValue(make_pending_bunsetsu_test(graph), ValueKind.BOOLEAN),
    "first_token": _define_input(InputRegister.FIRST_TOKEN, ValueKind.TOKEN),
    "last_token": _define_computed(ValueKind.TOKEN, _make_last_token),
    "quote_depth": _define_computed(ValueKind.NUMBER, _make_quote_depth),
    "tokens": _make_token_range,
    "before": _define_range_before(ValueKind.BUNSETSU, InputRegister.SENTENCE_START),
    "after": _define_range_after(ValueKind.BUNSETSU, InputRegister.SENTENCE_END),
}


# The partial tree


def _load_arc(graph: Graph, bunsetsu: Node) -> Node:
    """Load the packed head and label of `bunsetsu`; 0 if the decoder has not attached it yet."""
    level = max(bunsetsu.level, PAIR_LEVEL)
    operands = [
        bunsetsu,
        graph.make_input(InputRegister.TREE_OFFSET),
        graph.make_input(InputRegister.HORIZON),
    ]
    return graph.make_node(Opcode.LOAD_ARC, level, *[graph.broadcast_to(node, level) for node in operands])


def lower_head(graph: Graph, bunsetsu: Node) -> TypedValue:
    """Return the head of `bunsetsu` in the partial tree."""
    arc = _load_arc(graph, bunsetsu)
    head = graph.apply_op(Opcode.EXTRACT_BITS, arc, immediate=_LABEL_BITS, aux_immediate=_HEAD_MASK)
    return TypedValue(head, ValueKind.BUNSETSU)


def lower_label(graph: Graph, bunsetsu: Node) -> TypedValue:
    """Return the label of the arc from `bunsetsu`, as an ordinal of LABEL_SCALE."""
    arc = _load_arc(graph, bunsetsu)
    label_index = graph.apply_op(Opcode.EXTRACT_BITS, arc, immediate=0, aux_immediate=_LABEL_MASK)
    ordinal = add_constant(graph, label_index, 1)
    label = graph.apply_op(Opcode.SELECT_OR_ZERO, lower_head(graph, bunsetsu).node, ordinal)
    return TypedValue(label, ValueKind.ORDINAL, LABEL_SCALE)


def _lower_children(graph: Graph, bunsetsu: Node) -> TypedRange:
    first_attached = add_constant(graph, graph.make_input(InputRegister.HORIZON), 1)
    sentence_start = graph.gather(graph.make_input(InputRegister.SENTENCE_START), bunsetsu)
    start = graph.apply_op(Opcode.MAXIMUM, first_attached, sentence_start)
    return TypedRange(ValueKind.BUNSETSU, start, bunsetsu, Traversal.CHILDREN, parent=bunsetsu)


def _lower_ancestors(graph: Graph, bunsetsu: Node) -> TypedRange:
    head = lower_head(graph, bunsetsu).node
    sentence_end = graph.gather(graph.make_input(InputRegister.SENTENCE_END), head)
    return TypedRange(ValueKind.BUNSETSU, head, sentence_end, Traversal.HEAD_CHAIN)


TREE_ATTRIBUTES: dict[str, Callable[[Graph, Node], LoweredExpression]] = {
    "head": lower_head,
    "label": lower_label,
    "children": _lower_children,
    "ancestors": _lower_ancestors,
}


# Pairs


def _lower_distance(graph: Graph, dependent: Node, head: Node) -> TypedValue:
    distance = graph.apply_op(Opcode.SUBTRACT, head, dependent)
    return TypedValue(graph.apply_op(Opcode.SELECT_OR_ZERO, head, distance), ValueKind.NUMBER)


def _lower_rank(graph: Graph, dependent: Node, head: Node) -> TypedValue:
    """Return the 1-based position of `head` among the candidate heads of `dependent`, nearest first."""
    level = max(dependent.level, head.level, PAIR_LEVEL)
    range_operands = [
        add_constant(graph, dependent, 1),
        head,
        head,
        graph.make_input(InputRegister.TREE_OFFSET),
    ]
    nearer_count = graph.make_node(
        Opcode.REDUCE,
        level,
        graph.broadcast_to(graph.true, BUNSETSU_LEVEL),
        *[graph.broadcast_to(node, level) for node in range_operands],
        immediate=Reduction.SUM,
        aux_immediate=Traversal.HEAD_CHAIN,
    )
    return TypedValue(add_constant(graph, nearer_count, 1), ValueKind.NUMBER)


def _lower_between(graph: Graph, dependent: Node, head: Node) -> TypedRange:
    return TypedRange(ValueKind.BUNSETSU, add_constant(graph, dependent, 1), head)


def _lower_nearer(graph: Graph, dependent: Node, head: Node) -> TypedRange:
    return TypedRange(ValueKind.BUNSETSU, add_constant(graph, dependent, 1), head, Traversal.HEAD_CHAIN)


PAIR_ATTRIBUTES: dict[str, Callable[[Graph, Node, Node], LoweredExpression]] = {
    "distance": _lower_distance,
    "rank": _lower_rank,
    "between": _lower_between,
    "nearer": _lower_nearer,
    "farther": lambda graph, _dependent, head: _lower_ancestors(graph, head),
}
