"""The state and the recursive entry points that the lowering modules share.

Expressions, attributes, patterns and rules refer to each other. Each of their modules calls the others
through the abstract methods of LoweringContext, which `lowerer.Lowerer` implements.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from kakari.compiler.ir.graph import Graph
from kakari.compiler.ir.node import Node
from kakari.compiler.lowering.diagnostic_collector import AlreadyReportedError, DiagnosticCollector
from kakari.compiler.lowering.lexicon import Lexicon
from kakari.compiler.lowering.symbol_table import SymbolTable
from kakari.compiler.lowering.value_types import (
    NUMERIC_KINDS,
    LoweredExpression,
    Scope,
    ScopeFactory,
    TypedValue,
    ValueKind,
    convert_to_predicate,
    describe_type,
)
from kakari.dsl import ast_nodes
from kakari.dsl.diagnostics import make_grammar_error

# Called with (graph, name, predicate, level) for each rule and class; returns the predicate to use.
type RuleGate = Callable[[Graph, str, Node, int], Node]

_IN_PROGRESS = object()
_FAILED = object()


class MemoTable:
    """Results of lowering by key, so that each declaration is lowered once, on first use."""

    def __init__(self, results: dict[Hashable, Any] | None = None) -> None:
        self._results = results or {}

    def copy(self) -> MemoTable:
        return MemoTable(dict(self._results))

    def compute_once[Result](
        self, key: Hashable, reference: ast_nodes.Name, compute_result: Callable[[], Result]
    ) -> Result:
        """Return the result stored under `key`, calling `compute_result` if there is none.

        Raises:
            GrammarError: `key` is being computed, so `reference` closes a dependency cycle.
            AlreadyReportedError: An earlier computation of `key` failed.
        """
        state = self._results.get(key)
        if state is _IN_PROGRESS:
            raise make_grammar_error(reference.span, f"{reference.text} depends on itself")
        if state is _FAILED:
            raise AlreadyReportedError
        if state is None:
            self._results[key] = _IN_PROGRESS
            try:
                self._results[key] = compute_result()
            finally:
                if self._results[key] is _IN_PROGRESS:
                    self._results[key] = _FAILED
        result: Result = self._results[key]
        return result

    def is_in_progress(self, key: Hashable) -> bool:
        return self._results.get(key) is _IN_PROGRESS


class LoweringContext(ScopeFactory, ABC):
    """One set of declarations, and the graph that it is lowered into.

    Args:
        graph: May be shared with other contexts, whose equal subexpressions then get the same nodes.
        lexicon: The word sets and tables of `symbol_table`, interned in `graph`.
        gate: Wraps the predicate of each rule and class; see `compiler.rule_toggles`.
        memo: Earlier results, whose nodes must belong to `graph`.
    """

    def __init__(
        self,
        graph: Graph,
        symbol_table: SymbolTable,
        lexicon: Lexicon,
        diagnostics: DiagnosticCollector,
        gate: RuleGate | None = None,
        memo: MemoTable | None = None,
    ) -> None:
        super().__init__(graph)
        self.symbol_table = symbol_table
        self.resolved = symbol_table.resolved
        self.tagset = symbol_table.tagset
        self.lexicon = lexicon
        self.diagnostics = diagnostics
        self.gate = gate
        self.memo = memo or MemoTable()
        lexicon.intern_strings(symbol_table.column_by_tag)  # small string ids keep tables by tag small

    @abstractmethod
    def lower_expression(self, expression: ast_nodes.Expression, scope: Scope) -> LoweredExpression:
        """Type-check `expression` in `scope` and add its nodes to the graph."""

    @abstractmethod
    def resolve_name(self, name: ast_nodes.Name, scope: Scope) -> LoweredExpression | None:
        """Return the value of `name` in `scope`, or None if it has none."""

    @abstractmethod
    def resolve_attribute(self, kind: ValueKind, name: ast_nodes.Name) -> LoweredExpression | None:
        """Return the attribute `name` as a column over all rows of `kind`, or None if there is none."""

    @abstractmethod
    def expand_define(
        self, define: ast_nodes.DefineDeclaration, reference: ast_nodes.Name, scope: Scope
    ) -> LoweredExpression:
        """Lower the body of `define`, used at `reference`, in a `scope` that binds its parameters."""

    @abstractmethod
    def reset_budget(self) -> None:
        """Restart the count of expanded AST nodes; called before each top-level expression."""

    def collect_errors(self, span: ast_nodes.SourceSpan) -> AbstractContextManager[None]:
        """Start a top-level item at `span`. The errors of the `with` block are recorded and suppressed."""
        self.reset_budget()
        return self.diagnostics.collect_errors(span)

    def apply_gate(self, name: str, predicate: Node, level: int) -> Node:
        """Pass `predicate`, of the rule or class `name`, through the gate if there is one."""
        return self.gate(self.graph, name, predicate, level) if self.gate else predicate

    # Expressions of a required type. Each raises GrammarError for any other type.

    def lower_value(self, expression: ast_nodes.Expression, scope: Scope) -> TypedValue:
        """Lower `expression`, which must not be a range or a list."""
        lowered = self.lower_expression(expression, scope)
        if not isinstance(lowered, TypedValue):
            raise make_grammar_error(
                expression.span, f"expected a single value, got {describe_type(lowered)}"
            )
        return lowered

    def lower_predicate(self, expression: ast_nodes.Expression, scope: Scope) -> Node:
        """Lower `expression` as a condition."""
        return convert_to_predicate(self.graph, self.lower_expression(expression, scope), expression.span)

    def lower_number(self, expression: ast_nodes.Expression, scope: Scope) -> Node:
        """Lower `expression` as an integer."""
        value = self.convert_code(self.lower_value(expression, scope))
        if value.kind not in (*NUMERIC_KINDS, ValueKind.ORDINAL, ValueKind.NONE):
            message = f"expected a number, got {value.kind.value}"
            raise make_grammar_error(expression.span, message, value.explain_text_type())
        return value.node

    def lower_receiver(
        self, base: ast_nodes.Expression | None, span: ast_nodes.SourceSpan, scope: Scope, *kinds: ValueKind
    ) -> TypedValue:
        """Lower the receiver, of one of `kinds`, of the test at `span`: `base`, or else an implicit one."""
        expected = " or ".join(kind.value for kind in kinds)
        if base is not None:
            value = self.lower_value(base, scope)
            if value.kind not in kinds:
                raise make_grammar_error(base.span, f"expected {expected}, got {value.kind.value}")
            return value
        for receiver in scope.implicit_receivers:
            if receiver.kind in kinds:
                return receiver
        candidates = [
            name
            for name, variable in scope.variables.items()
            if isinstance(variable, TypedValue) and variable.kind in kinds
        ]
        hint = f"put {' or '.join(candidates)} and a dot before it" if candidates else ""
        raise make_grammar_error(span, f"this is a test of {expected}, but does not say of which", hint)

    def convert_code(self, value: TypedValue) -> TypedValue:
        """Convert `value` to a number if it is a code such as 001; otherwise return it unchanged."""
        if not value.is_code:
            return value
        columns = value.table_columns
        string_ids = np.concatenate([self.lexicon.intern_strings(column.texts) for column in columns])
        numbers = np.concatenate([column.numbers for column in columns if column.numbers is not None])
        is_nonzero = numbers != 0  # a hash table cannot store 0, which is the default anyway
        node = self.graph.make_lookup([value.node], string_ids[is_nonzero], numbers[is_nonzero])
        return TypedValue(node, ValueKind.NUMBER)

    # Attributes and words

    def lower_token_field(self, column: str) -> TypedValue:
        """Return the token field `column`: "surface" or a column of the tagset."""
        tags = self.tagset.tags_by_column.get(column)
        node = self.graph.make_word_field(["surface", *self.tagset.columns].index(column))
        possible_texts = None if tags is None else frozenset(tags)
        return TypedValue(node, ValueKind.TEXT, possible_texts=possible_texts, column=column)

    def resolve_token_attribute(self, name: ast_nodes.Name) -> TypedValue:
        """Return the single-valued token attribute `name`, or raise an error that suggests another."""
        attribute = self.resolve_attribute(ValueKind.TOKEN, name)
        if not isinstance(attribute, TypedValue):
            candidates = self.symbol_table.list_attribute_names(ValueKind.TOKEN)
            raise self.diagnostics.make_unknown_name_error(
                name, f"a token has no value {name.text}", candidates
            )
        return attribute

    def resolve_bunsetsu_attribute(self, name: ast_nodes.Name) -> LoweredExpression | None:
        """Return the bunsetsu attribute, class or scale `name`, or None if there is none."""
        return self.resolve_attribute(ValueKind.BUNSETSU, name)

    def expand_words(self, word: ast_nodes.Name | ast_nodes.Text) -> list[str]:
        """Return the members of the set that `word` names, marking it as used, or else `word` itself."""
        if self.lexicon.is_set(word):
            self.symbol_table.mark_used(word.text)
        return self.lexicon.expand_words(word)
