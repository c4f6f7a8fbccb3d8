"""Compiles the expressions of `--by`, `--show` and `--count-by`, and evaluates them on arcs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from kakari.compiler.backend.partitioning import ProgramRequest
from kakari.compiler.driver import Grammar
from kakari.compiler.ir.node import PseudoOpcode, find_reachable
from kakari.compiler.lowering.value_types import Scope, TypedValue, ValueKind
from kakari.dsl import ast_nodes
from kakari.dsl.diagnostics import GrammarError
from kakari.dsl.parser.entry_points import parse_expression
from kakari.evaluation.alignment import SpanIndex
from kakari.probes.values import decode_value, format_literal, lower_printable_value
from kakari.reporting.tables import Cell
from kakari.runtime.data.bunsetsu_texts import get_bunsetsu_texts
from kakari.runtime.jit.array_types import Int32Array
from kakari.runtime.vm.bytecode import PAIR_LEVEL, InputRegister

_COLUMNS_PROGRAM = "columns"


def lower_user_text[Result](
    grammar: Grammar, source_name: str, text: str, lower: Callable[[], Result]
) -> Result:
    """Return the result of `lower`, a lowering step on `text` from the command line.

    Raises:
        GrammarError: `lower` reported errors. Their excerpts show `text` as the file `source_name`.
    """
    with grammar.lowerer.collect_errors(ast_nodes.SourceSpan(source_name, 1, 1, 1)):
        result = lower()
    try:
        grammar.raise_errors()
    except GrammarError as error:
        source_texts = {**grammar.loader.get_overlay_texts(), source_name: text}
        raise GrammarError(error.diagnostics, source_texts) from None
    return result


def make_arc_scope(grammar: Grammar) -> Scope:
    """Return the scope of an attachment rule, with the dependent as the only implicit receiver."""
    scope = grammar.lowerer.make_pair_scope()
    assert scope.pair is not None
    return replace(scope, implicit_receivers=scope.pair[:1])


def _compile_arc_expression(grammar: Grammar, source_name: str, text: str) -> TypedValue:
    """Lower `text`, so that a token evaluates to its surface and a bunsetsu to its 1-based position."""
    lowerer = grammar.lowerer
    scope = make_arc_scope(grammar)
    expression = parse_expression(text, source_name)
    value = lower_user_text(grammar, source_name, text, lambda: lowerer.lower_value(expression, scope))
    if value.kind == ValueKind.BUNSETSU:
        position = lowerer.lower_value(parse_expression("position"), lowerer.make_bunsetsu_scope())
        return value.replace_node(lowerer.graph.gather(position.node, value.node))
    return lower_printable_value(lowerer, value)


def _is_head_dependent(value: TypedValue) -> bool:
    """Return whether `value` reads the head of the arc."""
    return any(
        node.op == PseudoOpcode.INPUT and node.immediate == InputRegister.HEAD
        for node in find_reachable([value.node])
    )


class ExpressionColumns:
    """`expressions` over `dep` and `head`, and an engine that has their program and `extra_programs`.

    `source_name` stands for the file name in diagnostics.
    """

    def __init__(
        self,
        grammar: Grammar,
        source_name: str,
        expressions: Sequence[str],
        extra_programs: Mapping[str, ProgramRequest] | None = None,
    ) -> None:
        self._values = [_compile_arc_expression(grammar, source_name, text) for text in expressions]
        request = ProgramRequest(PAIR_LEVEL, [value.node for value in self._values])
        self.engine = grammar.build_engine({_COLUMNS_PROGRAM: request, **(extra_programs or {})})

    def evaluate_arcs(
        self, spans: SpanIndex, dependents: Int32Array, heads: Int32Array, use_full_tree: bool = False
    ) -> list[list[Cell]]:
        """Return a column for each expression, with a cell for each arc. `dependents` must be sorted."""
        if not self._values:
            return []
        results = self.engine.evaluate_pairs(spans.batch, _COLUMNS_PROGRAM, dependents, heads, use_full_tree)
        sentence_indices = spans.sentence_indices[dependents].tolist()
        return [
            self._decode_column(value, raw_values, spans, sentence_indices)
            for value, raw_values in zip(self._values, results.tolist(), strict=True)
        ]

    def _decode_column(
        self, value: TypedValue, raw_values: list[int], spans: SpanIndex, sentence_indices: list[int]
    ) -> list[Cell]:
        """Return the cell for each of `raw_values`. The cell of a bunsetsu is its text."""
        if value.kind == ValueKind.BUNSETSU:
            return [
                get_bunsetsu_texts(spans.batch, sentence_index, keep_whitespace=True)[position - 1]
                if position
                else None
                for sentence_index, position in zip(sentence_indices, raw_values, strict=True)
            ]
        string_table = self.engine.context.string_table
        cells = {raw_value: decode_value(value, raw_value, string_table) for raw_value in set(raw_values)}
        return [cells[raw_value] for raw_value in raw_values]

    def describe_arcs(
        self, spans: SpanIndex, dependents: Int32Array, heads: Int32Array
    ) -> tuple[list[str], list[str]]:
        """Return, for each arc, the values that do not read its head, and separately those that do."""
        dependent_columns = []
        head_columns = []
        for value, column in zip(self._values, self.evaluate_arcs(spans, dependents, heads), strict=True):
            if _is_head_dependent(value):
                head_columns.append(column)
            else:
                dependent_columns.append(column)

        def join_columns(columns: list[list[Cell]]) -> list[str]:
            return [" ".join(format_literal(column[row]) for column in columns) for row in range(len(heads))]

        return join_columns(dependent_columns), join_columns(head_columns)
