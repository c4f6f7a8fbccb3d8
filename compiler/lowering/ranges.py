"""Lowers reductions over ranges: `any`, `all`, `count`, `sum`, `max`, `min`, `first`, `last` and `each`."""

from collections.abc import Callable
from dataclasses import replace

from kakari.compiler.ir.graph import Graph
from kakari.compiler.ir.node import CONSTANT_LEVEL, Node, PseudoOpcode
from kakari.compiler.lowering.context import LoweringContext
from kakari.compiler.lowering.value_types import (
    LEVEL_BY_KIND,
    LoweredExpression,
    Scope,
    TypedList,
    TypedRange,
    TypedValue,
    ValueKind,
    describe_type,
)
from kakari.dsl import ast_nodes
from kakari.dsl.diagnostics import make_grammar_error
from kakari.runtime.vm.bytecode import (
    FIRST_LOOP_LEVEL,
    PAIR_LEVEL,
    InputRegister,
    Opcode,
    Reduction,
    Traversal,
)

MAX_NESTED_RANGES = 4
# Each loop multiplies the cost by the sentence length, and the number of pairs is already quadratic.
MAX_LOOP_DEPTH = 3
MAX_PAIR_LOOP_DEPTH = 2

_REDUCTION_BY_FUNCTION = {
    "any": Reduction.OR,
    "all": Reduction.OR,  # lowered as `not any(not …)`
    "count": Reduction.SUM,
    "sum": Reduction.SUM,
    "max": Reduction.MAXIMUM,
    "min": Reduction.MINIMUM,
    "first": Reduction.FIRST,
    "last": Reduction.LAST,
}
RANGE_FUNCTIONS = (*_REDUCTION_BY_FUNCTION, "each")
_NUMERIC_FUNCTIONS = ("sum", "max", "min")

# Operand indices of a LOOP node.
_LOOP_START = 1
_LOOP_PARENT = 3


def _make_loop(graph: Graph, member_range: TypedRange, outer_level: int) -> tuple[Node, list[Node]]:
    """Return the loop member and the range operands of a loop over `member_range` in `outer_level`."""
    bounds = [member_range.start, member_range.end]
    if member_range.traversal != Traversal.ALL:
        bounds += [member_range.parent or member_range.end, graph.make_input(InputRegister.TREE_OFFSET)]
    level = graph.allocate_loop_level(outer_level, *bounds, graph.make_constant(member_range.traversal))
    return graph.make_node(PseudoOpcode.LOOP_MEMBER, level), bounds


def make_loop_member(graph: Graph, member_range: TypedRange) -> Node:
    """Return the loop member that `lower_reduction` passes to its body for `member_range` in a pair scope."""
    member, _ = _make_loop(graph, member_range, PAIR_LEVEL)
    return member


def _find_body_column(graph: Graph, body: Node, member: Node, kind: ValueKind) -> Node | None:
    """Return the column over `kind` of which `body` is row `member`, or None if `body` reads more."""
    if body is member:
        return graph.make_row_index(LEVEL_BY_KIND[kind])
    if body.level == CONSTANT_LEVEL:
        return graph.broadcast_to(body, LEVEL_BY_KIND[kind])
    if body.op == Opcode.GATHER and body.operands[1] is member:
        return body.operands[0]
    return None


def lower_reduction(
    graph: Graph,
    reduction: Reduction,
    member_range: TypedRange,
    scope: Scope,
    lower_body: Callable[[Node], Node],
) -> Node:
    """Apply `reduction` to `lower_body(member)` for each member of `member_range`, in `scope`.

    A body that depends only on the member is computed once as a column; any other needs a loop.
    """
    member, bounds = _make_loop(graph, member_range, scope.level)
    body = lower_body(member)
    column = _find_body_column(graph, body, member, member_range.kind)
    level = max(bound.level for bound in bounds)
    if level == CONSTANT_LEVEL or body is graph.false:
        return graph.false
    if column is None:
        return graph.make_node(
            PseudoOpcode.LOOP,
            scope.level,
            graph.broadcast_to(body, member.level),
            *[graph.broadcast_to(bound, scope.level) for bound in bounds],
            immediate=reduction,
            aux_immediate=member_range.traversal,
        )

    def reduce_column(*hoisted_bounds: Node) -> Node:
        return graph.make_node(
            PseudoOpcode.ANY if reduction == Reduction.OR else Opcode.REDUCE,
            hoisted_bounds[0].level,
            column,
            *hoisted_bounds,
            immediate=reduction,
            aux_immediate=member_range.traversal,
        )

    return graph.hoist_op(reduce_column, [graph.broadcast_to(bound, level) for bound in bounds])


def lower_range_function(
    context: LoweringContext, function: str, argument: ast_nodes.Argument, scope: Scope
) -> LoweredExpression:
    """Lower `function(argument)`, where `argument` is `RANGE`, `RANGE: BODY` or `NAME in RANGE: BODY`."""
    graph = context.graph
    range_expression = argument.key or argument.value
    member_range = context.lower_expression(range_expression, scope)
    lacks_body = argument.key is None and function in ("each", *_NUMERIC_FUNCTIONS)
    if not isinstance(member_range, TypedRange) or lacks_body:
        raise make_grammar_error(
            range_expression.span,
            f"{function} goes over a range, but this is {describe_type(member_range)}",
            f"write {function}(RANGE: …), with a range such as tokens, between or head.children",
        )
    if scope.loop_depth >= MAX_NESTED_RANGES:
        raise make_grammar_error(argument.span, f"ranges can be nested {MAX_NESTED_RANGES} deep at most")
    if function == "each":
        return _lower_list(context, member_range, argument, scope)
    body = argument.value if argument.key else ast_nodes.Name("true")

    def lower_body(member: Node) -> Node:
        body_scope = _make_body_scope(scope, TypedValue(member, member_range.kind), argument.variable)
        if function in _NUMERIC_FUNCTIONS:
            return context.lower_number(body, body_scope)
        predicate = context.lower_predicate(body, body_scope)
        return graph.make_not(predicate) if function == "all" else predicate

    node = lower_reduction(graph, _REDUCTION_BY_FUNCTION[function], member_range, scope, lower_body)
    if node.op == PseudoOpcode.LOOP and scope.level <= PAIR_LEVEL and context.lexicon.validates:
        _check_loop_depth(context, node, scope, argument.span)
    if function in ("any", "all"):
        return TypedValue(node if function == "any" else graph.make_not(node), ValueKind.BOOLEAN)
    return TypedValue(node, member_range.kind if function in ("first", "last") else ValueKind.NUMBER)


def _make_body_scope(scope: Scope, member: TypedValue, variable: ast_nodes.Name | None) -> Scope:
    """Return `scope` with `member` bound to `variable`, or to `it`; an unnamed token is also implicit."""
    receivers = scope.implicit_receivers
    if member.kind == ValueKind.TOKEN and variable is None:
        receivers = (member, *receivers)
    body_scope = replace(
        scope, level=member.node.level, implicit_receivers=receivers, loop_depth=scope.loop_depth + 1
    )
    return body_scope.bind_variables(**{variable.text if variable else "it": member})


def _lower_list(
    context: LoweringContext, member_range: TypedRange, argument: ast_nodes.Argument, scope: Scope
) -> TypedList:
    """Lower `each(argument)`, whose range is `member_range`."""
    member, _ = _make_loop(context.graph, member_range, scope.level)
    body_scope = _make_body_scope(scope, TypedValue(member, member_range.kind), argument.variable)
    values = context.lower_value(argument.value, body_scope)
    column = _find_body_column(context.graph, values.node, member, member_range.kind)
    if column is None or member_range.traversal != Traversal.ALL:
        raise make_grammar_error(
            argument.span,
            "a list is made from a contiguous range, and its values may mention only the member",
            "use `count` or `any` for other comparisons",
        )
    return TypedList(values.replace_node(column), member_range.start, member_range.end)


def _check_loop_depth(context: LoweringContext, loop: Node, scope: Scope, span: ast_nodes.SourceSpan) -> None:
    """Raise GrammarError at `span` if the outermost `loop` nests more loops than `scope` allows."""
    max_depth = MAX_PAIR_LOOP_DEPTH if scope.level == PAIR_LEVEL else MAX_LOOP_DEPTH
    depth = _measure_loop_depth(loop, {})
    if depth > max_depth:
        raise make_grammar_error(
            span,
            f"{context.symbol_table.describe_declaration(span)} nests {depth} ranges that depend on each "
            f"other, so its cost explodes on a long sentence; the limit here is {max_depth}",
            "compute the inner ranges once, in an `attribute` of a bunsetsu",
        )


def _measure_loop_depth(node: Node, depth_by_node: dict[Node, int]) -> int:
    """Count the nested loops in `node` whose length grows with the sentence. `depth_by_node` is a memo."""
    if node not in depth_by_node:
        depth = 0
        for operand in node.operands:
            if operand.level >= FIRST_LOOP_LEVEL:
                depth = max(depth, _measure_loop_depth(operand, depth_by_node))
        if node.op == PseudoOpcode.LOOP and not _is_short_loop(node):
            depth += 1
        depth_by_node[node] = depth
    return depth_by_node[node]


def _is_short_loop(loop: Node) -> bool:
    """Whether `loop` is over the tokens of a bunsetsu, or over the children of an outer loop's member."""
    if loop.aux_immediate == Traversal.CHILDREN:
        return loop.operands[_LOOP_PARENT].op == PseudoOpcode.LOOP_MEMBER
    start = loop.operands[_LOOP_START]
    while start.op == Opcode.GATHER:
        start = start.operands[0]
    return start.op == PseudoOpcode.INPUT and start.immediate == InputRegister.FIRST_TOKEN
