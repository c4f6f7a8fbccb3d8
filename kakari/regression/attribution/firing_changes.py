"""Compiles probes that compare the rules of the current grammar with those after one edit is reverted."""

from collections.abc import Collection, Container, Mapping
from functools import partial, reduce
from typing import NamedTuple

from kakari.compiler import parser_builder
from kakari.compiler.backend.partitioning import ProgramRequest
from kakari.compiler.checker import create_lowerer
from kakari.compiler.frontend.parsed_sources import ParsedSources
from kakari.compiler.frontend.source_loader import SourceLoader
from kakari.compiler.ir.graph import Graph
from kakari.compiler.ir.node import Node
from kakari.compiler.lowering import rules
from kakari.compiler.lowering.lowerer import Lowerer
from kakari.compiler.lowering.rules import Rule
from kakari.compiler.models.definitions import DEFINITION_TYPES, DependencyGraph
from kakari.dsl.ast_nodes import ArcRuleDeclaration, ChunkDeclaration, RuleDeclaration
from kakari.runtime.data.batch import LABELS
from kakari.runtime.data.grammar_config import GrammarConfig
from kakari.runtime.engine import Engine
from kakari.runtime.vm.bytecode import PAIR_LEVEL, TOKEN_LEVEL, InputRegister, Opcode
from kakari.runtime.vm.compiled_parser import (
    CHUNK_PROGRAM,
    TREE_INDEPENDENT_PROGRAM,
    DecoderConfig,
    get_pass_program_name,
)

# The results of a probe program, at one boundary or candidate arc:
# - CHANGED_FIRINGS: the number of rules whose firing or effect differs.
# - RELEASED_MASK: for an arc, the labels that the edit no longer forbids; for a boundary, whether a changed
#   hard rule fired without the edit.
# - SCORE_CHANGES: the first of the score differences; an arc has one for each label.
CHANGED_FIRINGS, RELEASED_MASK, SCORE_CHANGES = range(3)

type GrammarSources = tuple[str, ParsedSources, SourceLoader]


class ProbeNames(NamedTuple):
    """The probe programs of one edit. A name is None if the edit changes no rule of that level."""

    arcs: str | None
    boundaries: str | None


class _LoweredRule(NamedTuple):
    rule: Rule
    firing_count: Node

    @property
    def effect_key(self) -> tuple[type | None, int | None, int | None]:
        """A value that is equal for two rules whose firings have the same effect."""
        rule = self.rule
        return (type(rule.effect) if rule.weight is None else None), rule.weight, rule.label


def _lower_rules(
    lowerer: Lowerer, rule_type: type[RuleDeclaration], names: Container[str]
) -> dict[str, _LoweredRule]:
    """Lower the enabled rules of `rule_type` that have one of `names`. Errors are left in `lowerer`."""
    scope = lowerer.make_boundary_scope() if rule_type is ChunkDeclaration else lowerer.make_pair_scope()
    lowered_rules = {}
    for declaration in lowerer.resolved.iterate_enabled(rule_type):
        if declaration.name.text in names:
            with lowerer.collect_errors(declaration.span):
                rule = rules.get_rule(lowerer, declaration)
                lowered_rules[rule.name] = _LoweredRule(rule, rules.lower_firing_count(lowerer, rule, scope))
    return lowered_rules


class _RuleChanges(NamedTuple):
    """The rules of one level that differ between two grammars."""

    old_rules: list[Rule]
    new_rules: list[Rule]
    changed_firings: Node


def _compare_rules(
    graph: Graph, old_rules: Mapping[str, _LoweredRule], new_rules: Mapping[str, _LoweredRule]
) -> _RuleChanges | None:
    """Return the differences between `old_rules` and `new_rules`, or None if their nodes are the same."""
    change_by_name = {}
    for name in {**old_rules, **new_rules}:
        old = old_rules.get(name)
        new = new_rules.get(name)
        old_count = old.firing_count if old else graph.false
        new_count = new.firing_count if new else graph.false
        if old and new and old.effect_key != new.effect_key:
            change_by_name[name] = graph.make_nonzero(graph.apply_op(Opcode.OR, old_count, new_count))
        elif old_count is not new_count:
            change_by_name[name] = graph.make_not(graph.apply_op(Opcode.EQUAL, old_count, new_count))
    if not change_by_name:
        return None
    return _RuleChanges(
        old_rules=[lowered.rule for name, lowered in old_rules.items() if name in change_by_name],
        new_rules=[lowered.rule for name, lowered in new_rules.items() if name in change_by_name],
        changed_firings=reduce(partial(graph.apply_op, Opcode.ADD), change_by_name.values()),
    )


def _select_hard_rules(selected_rules: list[Rule]) -> list[Rule]:
    return [rule for rule in selected_rules if rule.weight is None]


class FiringProbes:
    """Collects probe programs that compare variants of the grammar `sources` with it.

    All variants are lowered in one graph, so a rule that an edit does not change has the same node and is
    not evaluated. That graph is not the compiled grammar's, which another thread may be extending.
    """

    def __init__(self, sources: GrammarSources) -> None:
        self._graph = Graph()
        self._lowerer, _, _ = create_lowerer(self._graph, *sources)
        self._dependencies = DependencyGraph(self._lowerer.resolved.iterate_all(*DEFINITION_TYPES))
        self._requests: dict[str, ProgramRequest] = {}

    def add_variant(self, sources: GrammarSources, edited_names: Collection[str]) -> ProbeNames:
        """Add the probes for the changes from the grammar `sources` to the current one.

        Args:
            edited_names: The names of all declarations that differ between the two.

        Raises:
            GrammarError: `sources` are invalid in a rule that the edits reach.
        """
        _, _, loader = sources
        old_lowerer, _, _ = create_lowerer(self._graph, *sources)
        # Only an edited declaration can have a dependent, its scale or `rule_score`, that the current
        # grammar does not record.
        old_declarations = filter(None, map(old_lowerer.resolved.find, edited_names))
        names = DependencyGraph(old_declarations).find_dependents(edited_names)
        names = self._dependencies.find_dependents(names)
        arc_changes, boundary_changes = (
            _compare_rules(
                self._graph,
                _lower_rules(old_lowerer, rule_type, names),
                _lower_rules(self._lowerer, rule_type, names),
            )
            for rule_type in (ArcRuleDeclaration, ChunkDeclaration)
        )
        old_lowerer.diagnostics.raise_errors(loader)
        arc_program = None
        boundary_program = None
        if arc_changes:
            arc_program = self._add_program(PAIR_LEVEL, self._lower_arc_results(old_lowerer, arc_changes))
        if boundary_changes:
            results = self._lower_boundary_results(old_lowerer, boundary_changes)
            boundary_program = self._add_program(TOKEN_LEVEL, results)
        return ProbeNames(arc_program, boundary_program)

    def build_engine(self, config: GrammarConfig) -> Engine:
        """Return an engine that evaluates the probes on parsed batches, and gives every arc the score 0."""
        zero = self._graph.false
        requests = {
            CHUNK_PROGRAM: ProgramRequest(TOKEN_LEVEL, [zero]),
            TREE_INDEPENDENT_PROGRAM: ProgramRequest(PAIR_LEVEL, [zero]),
            get_pass_program_name(0): ProgramRequest(PAIR_LEVEL, [zero] * (1 + len(LABELS)), is_eager=True),
            **self._requests,
        }
        decoder_config = DecoderConfig(1, [0], 0.0, False)
        return Engine(parser_builder.emit_parser(self._lowerer, config, requests, decoder_config))

    def _add_program(self, level: int, results: list[Node]) -> str:
        name = f"firing changes {len(self._requests)}"
        self._requests[name] = ProgramRequest(level, results)
        return name

    def _lower_arc_results(self, old_lowerer: Lowerer, changes: _RuleChanges) -> list[Node]:
        graph = self._graph
        new_lowerer = self._lowerer
        old_mask = rules.lower_forbidden_mask(old_lowerer, _select_hard_rules(changes.old_rules))
        new_mask = rules.lower_forbidden_mask(new_lowerer, _select_hard_rules(changes.new_rules))
        released_mask = graph.apply_op(
            Opcode.SUBTRACT, old_mask, graph.apply_op(Opcode.AND, old_mask, new_mask)
        )
        score_changes = map(
            partial(graph.apply_op, Opcode.SUBTRACT),
            rules.lower_label_scores(new_lowerer, changes.new_rules),
            rules.lower_label_scores(old_lowerer, changes.old_rules),
            strict=True,
        )
        return [changes.changed_firings, released_mask, *score_changes]

    def _lower_boundary_results(self, old_lowerer: Lowerer, changes: _RuleChanges) -> list[Node]:
        graph = self._graph
        scope = old_lowerer.make_boundary_scope()
        was_decided = graph.make_or(
            rules.lower_firing(old_lowerer, rule, scope) for rule in _select_hard_rules(changes.old_rules)
        )
        score_change = graph.apply_op(
            Opcode.SUBTRACT,
            rules.add_rule_weights(self._lowerer, changes.new_rules, scope, graph.false),
            rules.add_rule_weights(old_lowerer, changes.old_rules, scope, graph.false),
        )
        previous_token = graph.make_input(InputRegister.TOKEN_PREVIOUS)  # a first token has no boundary
        return [
            graph.apply_op(Opcode.SELECT_OR_ZERO, previous_token, result)
            for result in (changes.changed_firings, was_decided, score_change)
        ]
