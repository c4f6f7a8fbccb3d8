"""The types of lowered expressions, conversions between them, and the scopes that bind names to them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum

from kakari.compiler.ir.graph import Graph
from kakari.compiler.ir.node import CONSTANT_LEVEL, Node
from kakari.compiler.lowering.table_columns import TableColumn
from kakari.dsl import ast_nodes
from kakari.dsl.diagnostics import make_grammar_error
from kakari.runtime.data.batch import LABELS
from kakari.runtime.vm.bytecode import (
    BUNSETSU_LEVEL,
    PAIR_LEVEL,
    TOKEN_LEVEL,
    InputRegister,
    Opcode,
    Traversal,
)

MAX_INTEGER_LITERAL = 999_999_999


class ValueKind(Enum):
    """The type of a single value. Each member's value is its name in error messages."""

    BOOLEAN = "a condition"
    NUMBER = "a number"
    TEXT = "a text"
    ORDINAL = "a step of a scale"
    TOKEN = "a token"
    BUNSETSU = "a bunsetsu"
    NONE = "none"


LEVEL_BY_KIND = {ValueKind.TOKEN: TOKEN_LEVEL, ValueKind.BUNSETSU: BUNSETSU_LEVEL}
NUMERIC_KINDS = frozenset([ValueKind.NUMBER, ValueKind.BOOLEAN])  # for these, 0 is a value and not `none`
LABEL_SCALE = tuple(LABELS)


@dataclass(frozen=True)
class TypedValue:
    """A graph node with its type, and what is known about its value at compile time."""

    node: Node
    kind: ValueKind
    scale_values: tuple[str, ...] = ()  # of an ordinal; scale_values[i] is encoded as i + 1
    possible_texts: frozenset[str] | None = None  # None if the set of texts is open
    column: str = ""  # the token field that the value is read from
    table_columns: tuple[TableColumn, ...] = field(default=(), compare=False)  # the sources of a text

    def replace_node(self, node: Node) -> TypedValue:
        """Return a value of the same type that is computed by `node`."""
        return TypedValue(
            node, self.kind, self.scale_values, self.possible_texts, self.column, self.table_columns
        )

    @property
    def is_code(self) -> bool:
        """Whether the value is a zero-padded table cell such as 001, which also converts to a number."""
        return bool(self.table_columns) and all(column.has_codes for column in self.table_columns)

    def explain_text_type(self) -> str:
        """Return a hint on why this table cell is not numeric, or "" if it is not a table cell."""
        for column in self.table_columns:
            if not column.has_codes:
                return column.explain_text_type()
        return ""


@dataclass(frozen=True)
class TypedRange:
    """The tokens or bunsetsu in the rows [start, end) that `traversal` visits."""

    kind: ValueKind
    start: Node
    end: Node
    traversal: Traversal = Traversal.ALL
    parent: Node | None = None  # for Traversal.CHILDREN


@dataclass(frozen=True)
class TypedList:
    """The rows [start, end) of the column `values`."""

    values: TypedValue
    start: Node
    end: Node


LoweredExpression = TypedValue | TypedRange | TypedList


def describe_type(lowered: LoweredExpression) -> str:
    """Return the name of the type of `lowered` for an error message."""
    if isinstance(lowered, TypedValue):
        return lowered.kind.value
    return "a range" if isinstance(lowered, TypedRange) else "a list"


# Conversions


def parse_integer_literal(expression: ast_nodes.Expression) -> int:
    """Return the value of the integer literal `expression`.

    Raises:
        GrammarError: `expression` is not an integer literal, or its magnitude exceeds MAX_INTEGER_LITERAL.
    """
    if not isinstance(expression, ast_nodes.Number):
        raise make_grammar_error(expression.span, "expected an integer literal")
    if not abs(expression.value) <= MAX_INTEGER_LITERAL or expression.value != int(expression.value):
        raise make_grammar_error(
            expression.span,
            f"expected an integer of at most 9 digits, got {expression.value}",
            "only rule weights can be fractional",
        )
    return int(expression.value)


def convert_to_predicate(graph: Graph, lowered: LoweredExpression, span: ast_nodes.SourceSpan) -> Node:
    """Return a boolean node that is false where `lowered` is `none`, 0, or a table cell such as "no".

    Raises:
        GrammarError: `lowered`, written at `span`, is a range or a list.
    """
    if not isinstance(lowered, TypedValue):
        is_range = isinstance(lowered, TypedRange)
        hint = "use `any(RANGE: CONDITION)`" if is_range else "compare lists with `shares`"
        raise make_grammar_error(span, f"expected a condition, got {describe_type(lowered)}", hint)
    if lowered.kind == ValueKind.BOOLEAN:
        return lowered.node
    false_ids = [graph.intern_string(text) for column in lowered.table_columns for text in column.false_texts]
    is_present = graph.make_nonzero(lowered.node)
    if not false_ids:
        return is_present
    return graph.make_and([is_present, graph.make_not(graph.make_membership_test(lowered.node, false_ids))])


def require_non_constant(text: TypedValue, span: ast_nodes.SourceSpan) -> Node:
    """Return the node of `text`, or raise GrammarError at `span` if it is a constant."""
    if text.node.level == CONSTANT_LEVEL:
        raise make_grammar_error(span, "this text is a constant", "name a field, such as surface or lemma")
    return text.node


def mask_none(graph: Graph, node: Node, level: int, kind: ValueKind) -> Node:
    """Return the column `node` with 0 in row 0, so that each attribute of `none` is `none`.

    Args:
        level: TOKEN_LEVEL or BUNSETSU_LEVEL.
        kind: The type of the values in `node`.
    """
    if node.is_null_preserving:
        return node
    presence = graph.make_word_field(0) if level == TOKEN_LEVEL else graph.make_row_index(BUNSETSU_LEVEL)
    if kind == ValueKind.BOOLEAN:
        return graph.mark_null_preserving(graph.make_and([graph.make_nonzero(presence), node]))
    return graph.mark_null_preserving(graph.apply_op(Opcode.SELECT_OR_ZERO, presence, node))


# Scopes


@dataclass(frozen=True)
class Scope:
    """The variables visible to an expression, and the level at which it is evaluated."""

    level: int
    variables: Mapping[str, LoweredExpression] = field(default_factory=dict)
    implicit_receivers: tuple[TypedValue, ...] = ()  # their attributes need no prefix; innermost first
    pair: tuple[TypedValue, TypedValue] | None = None  # the dependent and the head
    is_boundary: bool = False
    loop_depth: int = 0

    def bind_variables(self, /, **variables: LoweredExpression) -> Scope:
        """Return this scope with `variables` added; they shadow those of the same name."""
        return replace(self, variables={**self.variables, **variables})


class ScopeFactory:
    """Creates the four top-level scopes of the rule language in `graph`."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def make_token_scope(self) -> Scope:
        """Return the scope in which `self` is each token."""
        token = TypedValue(self.graph.make_row_index(TOKEN_LEVEL), ValueKind.TOKEN)
        return Scope(TOKEN_LEVEL, {"self": token}, implicit_receivers=(token,))

    def make_bunsetsu_scope(self) -> Scope:
        """Return the scope in which `self` is each bunsetsu."""
        bunsetsu = TypedValue(self.graph.make_row_index(BUNSETSU_LEVEL), ValueKind.BUNSETSU)
        return Scope(BUNSETSU_LEVEL, {"self": bunsetsu}, implicit_receivers=(bunsetsu,))

    def make_boundary_scope(self) -> Scope:
        """Return the scope in which `left` and `right` are the tokens around each boundary."""
        left = TypedValue(self.graph.make_input(InputRegister.TOKEN_PREVIOUS), ValueKind.TOKEN)
        right = TypedValue(self.graph.make_row_index(TOKEN_LEVEL), ValueKind.TOKEN)
        return Scope(TOKEN_LEVEL, {"left": left, "right": right}, is_boundary=True)

    def make_pair_scope(self, dependent: Node | None = None, head: Node | None = None) -> Scope:
        """Return the scope that binds `dep` to `dependent` and `head` to `head`.

        Each defaults to that end of the candidate arc being scored.
        """
        dependent = dependent or self.graph.make_input(InputRegister.DEPENDENT)
        head = head or self.graph.make_input(InputRegister.HEAD)
        pair = (TypedValue(dependent, ValueKind.BUNSETSU), TypedValue(head, ValueKind.BUNSETSU))
        return Scope(max(PAIR_LEVEL, head.level), {"dep": pair[0], "head": pair[1]}, pair=pair)
