"""Enumerates the conditions that a grammar's declarations can express, and evaluates them on arcs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from kakari.compiler.backend.partitioning import ProgramRequest
from kakari.compiler.driver import Grammar
from kakari.compiler.ir.node import CONSTANT_LEVEL, Node
from kakari.compiler.lowering.value_types import TypedValue, ValueKind
from kakari.dsl import ast_nodes
from kakari.dsl.ast_traversal import walk_ast
from kakari.dsl.diagnostics import GrammarError
from kakari.dsl.parser.entry_points import parse_expression
from kakari.dsl.quoting import quote_string
from kakari.probes.values import decode_value
from kakari.runtime.data.batch import Batch
from kakari.runtime.data.batch_operations import accumulate_offsets
from kakari.runtime.jit.array_types import BoolArray, Int32Array, Int64Array
from kakari.runtime.structures.string_table import StringTable
from kakari.runtime.vm.bytecode import PAIR_LEVEL, REGISTER_BITS

_PREDICATES_PROGRAM = "predicates"
_CATEGORIES_PROGRAM = "categories"
_MAX_VALUES_PER_CATEGORY = 200  # the most frequent ones

# Of two expressions that hold on the same arcs the search takes the earlier, so simple ones come first.
_BUILT_IN_EXPRESSIONS = (
    "distance = 1",
    "distance <= 2",
    "distance <= 5",
    "rank = 1",
    "rank <= 2",
    "dep.first",
    "head.last",
    "head.next.last",
    "head.head.last",
    "head.head = head.next",
    "head.label",
    "dep.quote_depth = head.prev.quote_depth",
)
_PREDICATE_TEMPLATES = (
    "dep.{0}",
    "head.{0}",
    "any(between: it.{0})",
    "any(nearer: it.{0})",
    "any(farther: it.{0})",
    "dep.prev.{0}",
    "head.head.{0}",
)
_CATEGORY_TEMPLATES = ("dep.{0}", "head.{0}", "dep.{0} = head.{0}", "head.head.{0}")
_TEMPLATES_BY_KIND = {
    ValueKind.BOOLEAN: _PREDICATE_TEMPLATES,
    ValueKind.TEXT: _CATEGORY_TEMPLATES,
    ValueKind.ORDINAL: _CATEGORY_TEMPLATES,
    ValueKind.TOKEN: ("dep.{0}.lemma", "head.{0}.lemma", "dep.{0}.lemma = head.{0}.lemma"),
}
_TOKEN_TEMPLATES = ("dep.has({0})", "head.has({0})")
_EDGE_TOKEN_EXPRESSIONS = tuple(
    f"{bunsetsu}.{token}.{column}"
    for bunsetsu in ("dep", "head")
    for token in ("first_token", "last_token")
    for column in ("pos", "lemma")
)


class Condition(NamedTuple):
    """A row of a ConditionTable, or its negation."""

    row: int
    is_negated: bool = False


type Conjunction = tuple[Condition, ...]  # sorted


class ConditionTable(NamedTuple):
    """Conditions in the rule language, and the arcs on which each holds."""

    texts: list[str]
    firings: csr_array  # boolean, of shape (condition_count, arc_count)

    def find_arcs(self, conditions: Sequence[Condition]) -> BoolArray:
        """Return, by arc, whether all `conditions` hold."""
        offsets = self.firings.indptr
        is_match = np.ones(self.firings.shape[1], bool)
        for row, is_negated in conditions:
            holds = np.full(len(is_match), is_negated)
            holds[self.firings.indices[offsets[row] : offsets[row + 1]]] = not is_negated
            is_match &= holds
        return is_match

    def format_conditions(self, conditions: Sequence[Condition]) -> list[str]:
        """Return the text of each of `conditions`, with those on the dependent first."""
        ordered = sorted(conditions, key=lambda item: (not self.texts[item.row].startswith("dep."), item))
        return [("not " if is_negated else "") + self.texts[row] for row, is_negated in ordered]


def _try_lowering(grammar: Grammar, text: str) -> TypedValue | None:
    """Return the value of the expression `text` on an arc; None if it is a list or has no meaning there."""
    lowerer = grammar.lowerer
    lowerer.reset_budget()
    try:
        value = lowerer.lower_expression(parse_expression(text), lowerer.make_pair_scope())
    except GrammarError:
        return None
    return value if isinstance(value, TypedValue) else None


def _reads_total_score(grammar: Grammar, define: ast_nodes.DefineDeclaration, visited: set[str]) -> bool:
    """Return whether `define` reads a sum of rule weights, so that a rule that uses it would be circular."""
    names = {node.text for node in walk_ast(define.value) if isinstance(node, ast_nodes.Name)} - visited
    visited |= names
    nested_defines = (grammar.resolved.find(name, ast_nodes.DefineDeclaration) for name in names)
    return not names.isdisjoint(("rule_score", "coordination_score")) or any(
        _reads_total_score(grammar, nested, visited) for nested in nested_defines if nested
    )


def _iterate_expressions(grammar: Grammar) -> Iterator[str]:
    """Yield expressions over `dep` and `head` that use the names that `grammar` declares."""
    iterate_enabled = grammar.resolved.iterate_enabled
    yield from _BUILT_IN_EXPRESSIONS
    for define in iterate_enabled(ast_nodes.DefineDeclaration):
        if not define.parameters and not _reads_total_score(grammar, define, set()):
            yield define.name.text
    for declaration in (
        *iterate_enabled(ast_nodes.AttributeDeclaration),
        *iterate_enabled(ast_nodes.ClassDeclaration),
        *iterate_enabled(ast_nodes.ScaleDeclaration),
    ):
        name = declaration.name.text
        if value := _try_lowering(grammar, f"dep.{name}"):
            yield from (template.format(name) for template in _TEMPLATES_BY_KIND.get(value.kind, ()))
    for word_set in iterate_enabled(ast_nodes.SetDeclaration):
        yield from (template.format(word_set.name.text) for template in _TOKEN_TEMPLATES)
    yield from _EDGE_TOKEN_EXPRESSIONS


def _lower_expressions(grammar: Grammar) -> tuple[dict[str, Node], dict[str, TypedValue]]:
    """Return the distinct boolean expressions, and those with text or ordinal values, each by its text."""
    predicates = {}
    categories = {}
    seen_nodes = set()
    for text in _iterate_expressions(grammar):
        value = _try_lowering(grammar, text)
        if value is None or value.node.level == CONSTANT_LEVEL or value.node in seen_nodes:
            continue
        seen_nodes.add(value.node)
        if value.kind == ValueKind.BOOLEAN:
            predicates[text] = value.node
        elif value.kind in (ValueKind.TEXT, ValueKind.ORDINAL):
            categories[text] = value
    return predicates, categories


def _iterate_equalities(
    text: str, value: TypedValue, raw_values: Int32Array, string_table: StringTable
) -> Iterator[tuple[str, Int64Array]]:
    """Yield `text = VALUE` with its arcs, for the most frequent of `raw_values`, the results of `value`."""
    arcs = np.argsort(raw_values, kind="stable")
    distinct_values, starts, counts = np.unique(raw_values[arcs], return_index=True, return_counts=True)
    for index in np.argsort(-counts, kind="stable")[:_MAX_VALUES_PER_CATEGORY]:
        word = decode_value(value, int(distinct_values[index]), string_table)
        is_writable = isinstance(word, str) and word.isprintable()
        # A treebank may have a tag that the tagset does not declare.
        if is_writable and (value.possible_texts is None or word in value.possible_texts):
            yield f"{text} = {quote_string(str(word))}", arcs[starts[index] : starts[index] + counts[index]]


def build_condition_table(
    grammar: Grammar, batch: Batch, dependents: Int32Array, heads: Int32Array, min_arc_count: int
) -> ConditionTable:
    """Evaluate the conditions of `grammar` on the arcs from `dependents`, which are sorted, to `heads`.

    A condition that holds on fewer than `min_arc_count` arcs of the parsed `batch` is omitted.
    """
    # Expressions that fail to lower must leave no diagnostics in `grammar`.
    grammar = grammar.copy_with_declarations(grammar.parsed_sources, grammar.loader, [])
    predicates, categories = _lower_expressions(grammar)
    probes = {
        _PREDICATES_PROGRAM: ProgramRequest(PAIR_LEVEL, grammar.graph.pack_bits(list(predicates.values()))),
        _CATEGORIES_PROGRAM: ProgramRequest(PAIR_LEVEL, [value.node for value in categories.values()]),
    }
    engine = grammar.build_engine(probes)

    arcs_by_text = {}
    masks = engine.evaluate_pairs(batch, _PREDICATES_PROGRAM, dependents, heads)
    for predicate_index, text in enumerate(predicates):
        mask_index, bit_index = divmod(predicate_index, REGISTER_BITS)
        arcs_by_text[text] = np.flatnonzero((masks[mask_index] >> bit_index) & 1 != 0).astype(np.int32)
    results = engine.evaluate_pairs(batch, _CATEGORIES_PROGRAM, dependents, heads)
    for (text, value), raw_values in zip(categories.items(), results, strict=True):
        for equality, arcs in _iterate_equalities(text, value, raw_values, engine.context.string_table):
            arcs_by_text[equality] = arcs.astype(np.int32)

    texts = [text for text, arcs in arcs_by_text.items() if len(arcs) >= min_arc_count]
    indices = np.concatenate([np.zeros(0, np.int32), *(arcs_by_text[text] for text in texts)])
    offsets = accumulate_offsets(np.array([len(arcs_by_text[text]) for text in texts], np.int32))
    firings = csr_array((np.ones(len(indices), bool), indices, offsets), (len(texts), len(dependents)))
    return ConditionTable(texts, firings)
