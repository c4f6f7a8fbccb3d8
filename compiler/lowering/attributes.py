"""Lowers attributes, classes and scales to columns with one row for each token or bunsetsu."""

from kakari.compiler.ir.node import Node
from kakari.compiler.lowering import builtin_attributes, patterns
from kakari.compiler.lowering.context import LoweringContext
from kakari.compiler.lowering.diagnostic_collector import AlreadyReportedError
from kakari.compiler.lowering.symbol_table import BUNSETSU_DECLARATIONS
from kakari.compiler.lowering.value_types import (
    LoweredExpression,
    TypedList,
    TypedRange,
    TypedValue,
    ValueKind,
    mask_none,
)
from kakari.dsl import ast_nodes
from kakari.dsl.diagnostics import format_suggestion, make_grammar_error
from kakari.runtime.vm.bytecode import BUNSETSU_LEVEL, Opcode


def resolve_attribute(
    context: LoweringContext, kind: ValueKind, name: ast_nodes.Name
) -> LoweredExpression | None:
    """Return the attribute `name` of `kind`, lowering it on first use, or None if there is none."""
    declaration: ast_nodes.Declaration | None
    if kind == ValueKind.TOKEN:
        if name.text == "surface" or name.text in context.tagset.columns:
            return context.lower_token_field(name.text)
        declaration = context.symbol_table.find_declaration(name.text, ast_nodes.TokenDeclaration)
        build_builtin = builtin_attributes.TOKEN_ATTRIBUTES.get(name.text)
    else:
        declaration = context.symbol_table.find_declaration(name.text, *BUNSETSU_DECLARATIONS)
        build_builtin = builtin_attributes.BUNSETSU_ATTRIBUTES.get(name.text)
    if build_builtin:
        return context.memo.compute_once((kind, name.text), name, lambda: build_builtin(context.graph))
    if declaration:
        return context.memo.compute_once(
            (kind, name.text), name, lambda: _lower_declaration(context, declaration)
        )
    return None


def _lower_declaration(context: LoweringContext, declaration: ast_nodes.Declaration) -> LoweredExpression:
    """Lower a `token`, `attribute`, `class` or `scale` declaration."""
    if isinstance(declaration, ast_nodes.ClassDeclaration):
        return TypedValue(_lower_class(context, declaration), ValueKind.BOOLEAN)
    if isinstance(declaration, ast_nodes.ScaleDeclaration):
        return _lower_scale(context, declaration)
    assert isinstance(declaration, ast_nodes.ValueDeclaration)
    is_token = isinstance(declaration, ast_nodes.TokenDeclaration)
    scope = context.make_token_scope() if is_token else context.make_bunsetsu_scope()
    lowered = context.lower_expression(declaration.value, scope)
    if isinstance(lowered, TypedValue):
        return lowered.replace_node(mask_none(context.graph, lowered.node, scope.level, lowered.kind))
    end = mask_none(context.graph, lowered.end, scope.level, ValueKind.NUMBER)  # the range of `none` is empty
    if isinstance(lowered, TypedList):
        return TypedList(lowered.values, lowered.start, end)
    return TypedRange(lowered.kind, lowered.start, end)


def _lower_class(context: LoweringContext, declaration: ast_nodes.ClassDeclaration) -> Node:
    """Test whether each bunsetsu matches some pattern and all conditions of `declaration`."""
    graph = context.graph
    name = declaration.name
    scope = context.make_bunsetsu_scope()
    matches = [
        patterns.lower_class_pattern(context, clause.pattern)
        for clause in declaration.get_clauses(ast_nodes.PatternClause)
    ]
    conditions = [
        context.lower_predicate(clause.condition, scope)
        for clause in declaration.get_clauses(ast_nodes.ConditionClause)
    ]
    if not matches and not conditions and not context.diagnostics.is_malformed(name.text):
        raise make_grammar_error(name.span, "a class needs a `match` or a `when` line")
    if context.resolved.is_disabled(declaration):
        return graph.false
    is_member = graph.make_and([*conditions, graph.make_or(matches) if matches else graph.true])
    is_member = context.apply_gate(name.text, is_member, BUNSETSU_LEVEL)
    return mask_none(graph, is_member, BUNSETSU_LEVEL, ValueKind.BOOLEAN)


def read_scale_assignment(
    context: LoweringContext, declaration: ast_nodes.Declaration
) -> tuple[str, int] | None:
    """Return the name of the scale that the class `declaration` sets and the 1-based value, or None.

    Raises:
        GrammarError: The scale does not exist, or lacks the value.
    """
    if not isinstance(declaration, ast_nodes.ClassDeclaration) or declaration.assignment is None:
        return None
    name = declaration.assignment.scale
    value = declaration.assignment.value
    scale = context.symbol_table.find_declaration(name.text, ast_nodes.ScaleDeclaration)
    if scale is None:
        scale_names = context.symbol_table.list_enabled_names(ast_nodes.ScaleDeclaration)
        hint = "declare it with `scale NAME = A < B`"
        raise context.diagnostics.make_unknown_name_error(
            name, f"{name.text} is not a scale", scale_names, hint
        )
    scale_values = [word.text for word in scale.words]
    if value.text not in scale_values:
        hint = format_suggestion(value.text, scale_values, f"its steps are {', '.join(scale_values)}")
        raise make_grammar_error(value.span, f"this is not a step of the scale {name.text}", hint)
    return name.text, scale_values.index(value.text) + 1


def _lower_scale(context: LoweringContext, scale: ast_nodes.ScaleDeclaration) -> TypedValue:
    """Return the value of `scale` for each bunsetsu: that of the last class that matches and sets it."""
    graph = context.graph
    scale_values = tuple(word.text for word in scale.words)
    for index, word in enumerate(scale.words):
        if word.text in scale_values[:index]:
            context.diagnostics.report_error(word.span, f"{word.text} stands twice in this scale")
    node = graph.false
    for declaration in context.resolved.iterate_enabled(ast_nodes.ClassDeclaration):
        if declaration.assignment is None or declaration.assignment.scale != scale.name:
            continue
        with context.collect_errors(declaration.span):
            assignment = read_scale_assignment(context, declaration)
            is_member = context.resolve_bunsetsu_attribute(declaration.name)
            if not assignment or not isinstance(is_member, TypedValue):  # the class has a built-in's name
                raise AlreadyReportedError
            _, ordinal = assignment
            node = graph.apply_op(Opcode.SELECT, is_member.node, graph.make_constant(ordinal), node)
    return TypedValue(node, ValueKind.ORDINAL, scale_values)
