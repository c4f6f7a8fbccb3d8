"""Compiles the pattern of `kakari query`, which is a condition on `dep` and `head` or a token pattern."""

from typing import NamedTuple

from kakari.compiler.driver import Grammar
from kakari.compiler.ir.node import Node
from kakari.compiler.lowering import patterns
from kakari.dsl import ast_nodes
from kakari.dsl.diagnostics import GrammarError, render_diagnostic
from kakari.dsl.parser.entry_points import parse_expression, parse_pattern
from kakari.evaluation.expression_columns import lower_user_text, make_arc_scope
from kakari.validation.word_lints import find_unmatchable_words

_SOURCE_NAME = "<query>"


class CompiledQuery(NamedTuple):
    """The predicate of a query on a bunsetsu and its head."""

    predicate: Node
    read_as: str  # "condition" or "token pattern"


def compile_query(grammar: Grammar, text: str) -> CompiledQuery:
    """Lower the query `text` with the names of `grammar`. Raises GrammarError if it is invalid."""
    lowerer = grammar.lowerer
    scope = make_arc_scope(grammar)
    try:
        expression = parse_expression(text, _SOURCE_NAME)
    except GrammarError as expression_error:
        pattern = _parse_fallback_pattern(text, expression_error)
    else:
        is_pattern = isinstance(expression, ast_nodes.TokenTest | ast_nodes.Text)
        if isinstance(expression, ast_nodes.Name):
            # A name that the grammar does not declare is a word.
            name = expression
            is_pattern = (
                lower_user_text(grammar, _SOURCE_NAME, text, lambda: lowerer.resolve_name(name, scope))
                is None
            )
        if not is_pattern:
            predicate = lower_user_text(
                grammar, _SOURCE_NAME, text, lambda: lowerer.lower_predicate(expression, scope)
            )
            return CompiledQuery(predicate, "condition")
        pattern = parse_pattern(text, _SOURCE_NAME)
    is_match = lower_user_text(
        grammar, _SOURCE_NAME, text, lambda: patterns.lower_class_pattern(lowerer, pattern)
    )
    dependent = scope.implicit_receivers[0]
    return CompiledQuery(grammar.graph.gather(is_match, dependent.node), "token pattern")


def find_query_warnings(grammar: Grammar, text: str) -> list[str]:
    """Return a warning for each word of the compiled query `text` that no single token can match."""
    diagnostics = find_unmatchable_words(grammar, [_SOURCE_NAME])
    return [render_diagnostic(diagnostic, {_SOURCE_NAME: text}) for diagnostic in diagnostics]


def _parse_fallback_pattern(text: str, expression_error: GrammarError) -> ast_nodes.Pattern:
    """Parse `text` as a pattern. If that fails too, raise the error that is further into `text`."""
    try:
        return parse_pattern(text, _SOURCE_NAME)
    except GrammarError as pattern_error:
        raise max(
            expression_error, pattern_error, key=lambda error: error.diagnostics[0].span.column
        ) from None
