"""Lowers comparisons and conditionals, where the type of one operand decides how the other is read.

For example, a bare name is a word when compared with a text, and a scale value next to an ordinal.
"""

from kakari.compiler.ir.graph import Graph
from kakari.compiler.ir.node import CONSTANT_LEVEL, INT32_MAX, INT32_MIN, Node
from kakari.compiler.lowering import patterns, ranges
from kakari.compiler.lowering.context import LoweringContext
from kakari.compiler.lowering.value_types import (
    LEVEL_BY_KIND,
    NUMERIC_KINDS,
    LoweredExpression,
    Scope,
    TypedList,
    TypedRange,
    TypedValue,
    ValueKind,
    convert_to_predicate,
    describe_type,
    parse_integer_literal,
)
from kakari.dsl import ast_nodes
from kakari.dsl.diagnostics import make_grammar_error
from kakari.runtime.vm.bytecode import TOKEN_LEVEL, Opcode, Reduction

_TRUE = ast_nodes.Name("true")
_FALSE = ast_nodes.Name("false")
_VALUE_DECLARATIONS = (
    ast_nodes.AttributeDeclaration,
    ast_nodes.ScaleDeclaration,
    ast_nodes.DefineDeclaration,
)


def lower_comparison(context: LoweringContext, comparison: ast_nodes.Binary, scope: Scope) -> Node:
    """Lower a `comparison` whose operator is one of `= != < <= > >= ~ in`, or `not in`."""
    operator = comparison.operator
    is_membership = operator in ("in", "not in") and _may_be_collection(context, comparison.right, scope)
    left = context.lower_value(comparison.left, scope)
    if operator == "~":
        return patterns.lower_regex_test(context, left, comparison.right)
    if operator in ("<", "<=", ">", ">="):
        return _lower_ordering(context, context.convert_code(left), comparison, scope)
    if is_membership:
        test = _lower_membership(context, left, comparison.right, scope)
    else:
        test = _lower_item_tests(context, left, comparison, scope)
    return test if operator in ("=", "in") else context.graph.make_not(test)


def _lower_item_tests(
    context: LoweringContext, left: TypedValue, comparison: ast_nodes.Binary, scope: Scope
) -> Node:
    """Test whether `left` equals the right operand of `comparison`, or any item of it if it is a list."""
    graph = context.graph
    right = comparison.right
    words = []
    tests = []
    for item in right.items if isinstance(right, ast_nodes.ItemList) else (right,):
        if isinstance(item, ast_nodes.Range):
            tests.append(lower_range_test(graph, context.lower_number(comparison.left, scope), item))
        elif left.table_columns and item in (_TRUE, _FALSE):
            predicate = convert_to_predicate(graph, left, item.span)
            tests.append(predicate if item == _TRUE else graph.make_not(predicate))
        else:
            operand = _read_right_operand(context, left, item, scope)
            if isinstance(operand, TypedValue):
                tests.append(lower_equality(context, left, operand, item.span))
            else:
                words.append(operand)
    if words:
        tests.append(patterns.lower_word_membership(context, left, words))
    return graph.make_or(tests)


def lower_range_test(graph: Graph, number: Node, expression: ast_nodes.Expression) -> Node:
    """Test whether `number` is in `expression`, an integer literal or an inclusive range such as `2..5`."""
    if not isinstance(expression, ast_nodes.Range):
        literal = parse_integer_literal(expression)
        return graph.make_range_test(number, literal, literal)

    def parse_bound(bound: int | None, default: int) -> int:
        return (
            default if bound is None else parse_integer_literal(ast_nodes.Number(bound, span=expression.span))
        )

    low = parse_bound(expression.low, INT32_MIN)
    high = parse_bound(expression.high, INT32_MAX)
    if low > high:
        raise make_grammar_error(expression.span, "this range is empty", "the smaller number comes first")
    return graph.make_range_test(number, low, high)


def _may_be_collection(context: LoweringContext, operand: ast_nodes.Expression, scope: Scope) -> bool:
    """Whether `operand`, on the right of `in`, is computed and so may be a range or a list."""
    if isinstance(operand, ast_nodes.Name):
        return isinstance(_resolve_bare_word(context, operand, scope), TypedRange | TypedList)
    return isinstance(operand, ast_nodes.AttributeAccess | ast_nodes.Call)


def _lower_membership(
    context: LoweringContext, value: TypedValue, expression: ast_nodes.Expression, scope: Scope
) -> Node:
    """Test whether `value` is in `expression`: a range, a list or a single value."""
    graph = context.graph
    collection = context.lower_expression(expression, scope)
    if isinstance(collection, TypedValue):
        return lower_equality(context, value, collection, expression.span)
    if isinstance(collection, TypedRange):
        member_range = collection
        column = TypedValue(graph.make_row_index(LEVEL_BY_KIND[collection.kind]), collection.kind)
    else:
        column = collection.values
        kind = ValueKind.TOKEN if column.node.level == TOKEN_LEVEL else ValueKind.BUNSETSU
        member_range = TypedRange(kind, collection.start, collection.end)

    def compare_member(member: Node) -> Node:
        element = column.replace_node(graph.gather(column.node, member))
        return lower_equality(context, value, element, expression.span)

    return ranges.lower_reduction(graph, Reduction.OR, member_range, scope, compare_member)


def _resolve_bare_word(
    context: LoweringContext, name: ast_nodes.Name, scope: Scope
) -> LoweredExpression | None:
    """Return the variable, attribute, scale or define that `name` refers to on the right of a comparison."""
    if name.text in scope.variables:
        return scope.variables[name.text]
    declaration = context.resolved.find(name.text)
    if declaration and not isinstance(declaration, _VALUE_DECLARATIONS):
        return None
    # In its own definition, the name of an attribute is a word.
    if any(context.memo.is_in_progress((kind, name.text)) for kind in LEVEL_BY_KIND):
        return None
    return context.resolve_name(name, scope)


def _read_right_operand(
    context: LoweringContext, left: TypedValue, right: ast_nodes.Expression, scope: Scope
) -> TypedValue | ast_nodes.Name | ast_nodes.Text:
    """Return `right` lowered, or as an AST node if next to `left` it is a literal word or a set name."""
    if left.kind not in (ValueKind.TEXT, ValueKind.ORDINAL):
        return context.lower_value(right, scope)
    if isinstance(right, ast_nodes.Number):
        text = right.zero_padded or str(right.value)
        # `code = 1` matches 01, unless the column also has the code 1.
        if (
            left.is_code
            and not right.zero_padded
            and all(text not in column.texts for column in left.table_columns)
        ):
            return context.lower_value(right, scope)
        return ast_nodes.Text(text, span=right.span)
    if isinstance(right, ast_nodes.Text):
        return right
    if not isinstance(right, ast_nodes.Name):
        return context.lower_value(right, scope)
    is_known_word = right.text in left.scale_values or right.text in (left.possible_texts or ())
    if is_known_word or context.lexicon.is_set(right):
        return right
    lowered = _resolve_bare_word(context, right, scope)
    if lowered is None:
        return right
    if not isinstance(lowered, TypedValue):
        hint = f'use `in`, or for the word write "{right.text}"'
        raise make_grammar_error(right.span, f"expected a single value, got {describe_type(lowered)}", hint)
    if lowered.kind in (left.kind, ValueKind.NONE) or (left.is_code and lowered.kind == ValueKind.NUMBER):
        return lowered
    return right


def _unify_codes(
    context: LoweringContext, left: TypedValue, right: TypedValue
) -> tuple[TypedValue, TypedValue]:
    """Convert `left` or `right` from a code to a number if the other is numeric."""
    if NUMERIC_KINDS.isdisjoint((left.kind, right.kind)):
        return left, right
    return context.convert_code(left), context.convert_code(right)


def _check_comparable(left: TypedValue, right: TypedValue, span: ast_nodes.SourceSpan) -> None:
    if NUMERIC_KINDS.issuperset((left.kind, right.kind)):
        return
    if left.kind != right.kind:
        raise make_grammar_error(span, f"this is {right.kind.value}, but the left side is {left.kind.value}")
    if left.scale_values != right.scale_values:
        raise make_grammar_error(span, "the two sides are steps of different scales")


def lower_equality(
    context: LoweringContext, left: TypedValue, right: TypedValue, span: ast_nodes.SourceSpan
) -> Node:
    """Test `left = right`. Two missing values are unequal, but either equals the literal `none`.

    Raises:
        GrammarError: The types are not comparable; it is reported at `span`.
    """
    graph = context.graph
    if ValueKind.NONE in (left.kind, right.kind):
        return graph.make_not(right.node if left.kind == ValueKind.NONE else left.node)
    left, right = _unify_codes(context, left, right)
    _check_comparable(left, right, span)
    if left.node.level == CONSTANT_LEVEL:
        left, right = right, left
    if right.node.level != CONSTANT_LEVEL:
        is_equal = graph.apply_op(Opcode.EQUAL, left.node, right.node)
    elif right.kind == ValueKind.TEXT and right.possible_texts and len(right.possible_texts) == 1:
        return graph.make_membership_test(
            left.node, context.lexicon.intern_variants(list(right.possible_texts))
        )
    else:
        is_equal = graph.make_range_test(left.node, right.node.immediate, right.node.immediate)
    if left.kind in NUMERIC_KINDS:
        return is_equal
    return graph.make_and([is_equal, graph.make_nonzero(left.node)])


def _make_ordinal(graph: Graph, scale: TypedValue, text: str) -> TypedValue:
    """Return the value `text` of the scale of `scale` as a constant; `none` if the scale lacks it."""
    ordinal = scale.scale_values.index(text) + 1 if text in scale.scale_values else 0
    return scale.replace_node(graph.make_constant(ordinal))


def _lower_ordering(
    context: LoweringContext, left: TypedValue, comparison: ast_nodes.Binary, scope: Scope
) -> Node:
    """Lower a `comparison` by `<`, `<=`, `>` or `>=`, whose left operand is `left`."""
    graph = context.graph
    if left.kind in (ValueKind.TEXT, ValueKind.NONE):
        hint = left.explain_text_type() or "declare a `scale` for ranks"
        raise make_grammar_error(comparison.left.span, f"{left.kind.value} has no order", hint)
    right = _read_right_operand(context, left, comparison.right, scope)
    if not isinstance(right, TypedValue):
        # Called for its diagnostic: it reports a word that is not in the scale.
        patterns.lower_word_membership(context, left, [ast_nodes.Text(right.text, span=right.span)])
        right = _make_ordinal(graph, left, right.text)
    right = context.convert_code(right)
    _check_comparable(left, right, comparison.right.span)

    is_ascending = comparison.operator in ("<", "<=")
    low = left.node if is_ascending else right.node
    high = right.node if is_ascending else left.node
    min_difference = 1 if comparison.operator in ("<", ">") else 0
    if high.level == CONSTANT_LEVEL:
        is_ordered = graph.make_range_test(low, INT32_MIN, high.immediate - min_difference)
    elif low.level == CONSTANT_LEVEL:
        is_ordered = graph.make_range_test(high, low.immediate + min_difference, INT32_MAX)
    elif min_difference:
        is_ordered = graph.apply_op(Opcode.LESS, low, high)
    else:
        is_ordered = graph.make_not(graph.apply_op(Opcode.LESS, high, low))
    if left.kind in NUMERIC_KINDS:
        return is_ordered
    return graph.make_and([is_ordered, graph.make_nonzero(low)])


def lower_conditional(
    context: LoweringContext,
    condition: Node,
    if_true: ast_nodes.Expression | TypedValue,
    if_false: ast_nodes.Expression,
    scope: Scope,
) -> TypedValue:
    """Select `if_true` where `condition` is nonzero, and `if_false` elsewhere.

    Raises:
        GrammarError: The branches have incompatible types.
    """
    first = if_true if isinstance(if_true, TypedValue) else _lower_branch(context, if_true, scope)
    second = _lower_branch(context, if_false, scope, other_branch=first)
    if isinstance(if_true, ast_nodes.Name | ast_nodes.Text) and second.kind == ValueKind.ORDINAL:
        first = _lower_branch(context, if_true, scope, other_branch=second)
    first, second = _unify_codes(context, first, second)
    node = context.graph.apply_op(Opcode.SELECT, condition, first.node, second.node)
    if first.kind == ValueKind.NONE:
        return second.replace_node(node)
    if second.kind == ValueKind.NONE:
        return first.replace_node(node)
    if {first.kind, second.kind} == NUMERIC_KINDS:
        return TypedValue(node, ValueKind.NUMBER)
    if first.kind != second.kind or first.scale_values != second.scale_values:
        raise make_grammar_error(
            if_false.span, f"this is {second.kind.value}, but the other branch is {first.kind.value}"
        )
    possible_texts = None
    if first.possible_texts is not None and second.possible_texts is not None:
        possible_texts = first.possible_texts | second.possible_texts
    return TypedValue(
        node,
        first.kind,
        scale_values=first.scale_values,
        possible_texts=possible_texts,
        column=first.column if first.column == second.column else "",
        table_columns=tuple(dict.fromkeys(first.table_columns + second.table_columns)),
    )


def _lower_branch(
    context: LoweringContext,
    expression: ast_nodes.Expression,
    scope: Scope,
    other_branch: TypedValue | None = None,
) -> TypedValue:
    """Lower a branch of a conditional. A word may be a tag, or a value of the scale of `other_branch`."""
    if (
        isinstance(expression, ast_nodes.Name | ast_nodes.Text)
        and other_branch
        and expression.text in other_branch.scale_values
    ):
        return _make_ordinal(context.graph, other_branch, expression.text)
    if isinstance(expression, ast_nodes.Name) and context.symbol_table.is_tag(expression):
        lowered = context.resolve_name(expression, scope)
        if isinstance(lowered, TypedValue):
            return lowered
        return context.lower_value(ast_nodes.Text(expression.text), scope)
    return context.lower_value(expression, scope)
