"""Lowers chunk, attach and coordinate rules: when each fires, and the scores and constraints they add."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import batched

import numpy as np

from kakari.compiler.ir.node import CONSTANT_LEVEL, Node
from kakari.compiler.lowering import patterns, ranges
from kakari.compiler.lowering.context import LoweringContext
from kakari.compiler.lowering.diagnostic_collector import AlreadyReportedError
from kakari.compiler.lowering.value_types import Scope, TypedRange, TypedValue, ValueKind
from kakari.dsl import ast_nodes
from kakari.dsl.diagnostics import make_grammar_error
from kakari.dsl.formatter.kkr_printer import format_node
from kakari.runtime.data.batch import LABELS, SCORE_SCALE
from kakari.runtime.vm.bytecode import (
    PAIR_LEVEL,
    REGISTER_BITS,
    TOKEN_LEVEL,
    InputRegister,
    Opcode,
    Reduction,
)

MAX_WEIGHT = 10_000
ALL_LABELS_MASK = (1 << len(LABELS)) - 1
_COORDINATION_LABEL = LABELS.index("P")
_LABEL_BY_SCORE_NAME = {"rule_score": None, "coordination_score": _COORDINATION_LABEL}
_CANDIDATE_HEADS = ast_nodes.AttributeAccess(ast_nodes.Name("dep"), ast_nodes.Name("after"))


@dataclass(frozen=True)
class Rule:
    """A checked rule, with any `weight` override applied."""

    declaration: ast_nodes.Declaration
    effect: ast_nodes.EffectClause
    weight: int | None  # added to the score on firing, in units of 1 / SCORE_SCALE; None for a hard rule
    label: int | None  # index in LABELS; None if the rule applies to all labels
    is_enabled: bool
    ignores_disable: bool = False  # fires wherever its conditions hold, even if it is disabled or gated
    # Lowers the rule as a model was trained beside it; None for a rule of the current grammar.
    lowerer: LoweringContext | None = field(default=None, compare=False, repr=False)
    compensation_name: str = ""  # set if the term subtracts a weight that a model stands for

    @property
    def is_compensation(self) -> bool:
        return bool(self.compensation_name)

    @property
    def name(self) -> str:
        return self.declaration.name.text

    @property
    def display_name(self) -> str:
        """The name shown for this term of a score."""
        return self.compensation_name or self.name

    @property
    def sign(self) -> int:
        """-1 if the weight as written is subtracted from the score, otherwise 1."""
        return _get_sign(self.effect)

    @property
    def pattern(self) -> ast_nodes.Pattern | None:
        """The pattern of a chunk rule, if it has one."""
        return self.effect.pattern if isinstance(self.effect, ast_nodes.BoundaryClause) else None

    @property
    def multiplier(self) -> ast_nodes.Expression | None:
        """The expression after `per`, if there is one."""
        return self.effect.multiplier if isinstance(self.effect, ast_nodes.WeightedClause) else None

    @cached_property
    def digest(self) -> int:
        """A checksum of all but the weight, examples and layout of the rule. Version-1 models store it."""
        parts = [*self.get_conditions(), self.pattern, self.multiplier]
        formatted_parts = [format_node(part) for part in parts if part is not None]
        return zlib.crc32(repr((self.sign, self.label, formatted_parts)).encode())

    def get_conditions(self) -> list[ast_nodes.Expression]:
        """Return the conditions for firing, without `pattern`. `barrier C` becomes `not any(between: C)`."""
        conditions: list[ast_nodes.Expression] = []
        for clause in self.declaration.clauses:
            if isinstance(clause, ast_nodes.BarrierClause):
                span = clause.span
                argument = ast_nodes.Argument(
                    clause.condition, ast_nodes.Name("between", span=span), span=span
                )
                has_barrier = ast_nodes.Call(None, ast_nodes.Name("any"), (argument,), span=span)
                conditions.append(ast_nodes.Unary("not", has_barrier, span=span))
            elif isinstance(clause, ast_nodes.WhenClause | ast_nodes.EffectClause) and clause.condition:
                conditions.append(clause.condition)
        return conditions


# Reading declarations


def get_rule(context: LoweringContext, declaration: ast_nodes.Declaration) -> Rule:
    """Return the rule of `declaration`, checking it on first use."""
    name = declaration.name
    return context.memo.compute_once(("rule", name.text), name, lambda: _read_rule(context, declaration))


def get_enabled_rules(context: LoweringContext, *rule_types: type[ast_nodes.RuleDeclaration]) -> list[Rule]:
    """Return the enabled rules of `rule_types`, in declaration order."""
    return [get_rule(context, declaration) for declaration in context.resolved.iterate_enabled(*rule_types)]


def _read_rule(context: LoweringContext, declaration: ast_nodes.Declaration) -> Rule:
    effect = _read_effect(context, declaration)
    label = _read_label(effect)
    weight = _read_weight(context, declaration, effect)
    return Rule(declaration, effect, weight, label, is_enabled=not context.resolved.is_disabled(declaration))


def _read_effect(context: LoweringContext, declaration: ast_nodes.Declaration) -> ast_nodes.EffectClause:
    """Return the effect clause of `declaration`, which must have exactly one."""
    name = declaration.name
    effects = [clause for clause in declaration.clauses if isinstance(clause, ast_nodes.EffectClause)]
    if len(effects) > 1:
        hint = "make this line a rule with a name of its own"
        raise make_grammar_error(effects[1].span, "a rule has one effect", hint)
    if effects:
        return effects[0]
    if context.diagnostics.is_malformed(name.text):
        raise AlreadyReportedError
    match declaration:
        case ast_nodes.ChunkDeclaration():
            keywords = "split or join"
        case ast_nodes.CoordinateDeclaration():
            keywords = "score"
        case _:
            keywords = "prefer, avoid or forbid"
    raise make_grammar_error(
        name.span, f"the rule {name.text} does nothing", f"give it a line such as {keywords}"
    )


def _read_label(effect: ast_nodes.EffectClause) -> int | None:
    """Return the index in LABELS of the label that `effect` applies to, or None for all labels."""
    if isinstance(effect, ast_nodes.BoundaryClause):
        return None
    if effect.label is None:
        return _COORDINATION_LABEL if isinstance(effect, ast_nodes.ScoreClause) else None
    if effect.label.text not in tuple(LABELS):
        hint = f"they are {', '.join(LABELS)}"
        raise make_grammar_error(effect.label.span, f"{effect.label.text} is not a label", hint)
    return LABELS.index(effect.label.text)


def _read_weight(
    context: LoweringContext, declaration: ast_nodes.Declaration, effect: ast_nodes.EffectClause
) -> int | None:
    """Return the signed and scaled weight of `effect` or of its override; None for a hard rule."""
    name = declaration.name.text
    weight = None if isinstance(effect, ast_nodes.HardClause) else effect.weight
    span = effect.span
    if weight_override := context.resolved.weight_overrides.get(name):
        span = weight_override.span
        hint = f"to change what it does, write `override {declaration.kind} {name}`"
        if weight is None:
            raise make_grammar_error(span, f"{name} is a hard rule, with no weight", hint)
        if not isinstance(weight_override.value, ast_nodes.Number):
            raise make_grammar_error(span, "a weight is a plain number", hint)
        weight = weight_override.value.value
    if weight is None:
        return None
    if not abs(weight) <= MAX_WEIGHT:
        hint = "for a rule that always wins, use a hard one"
        raise make_grammar_error(span, f"a weight can be at most {MAX_WEIGHT}, got {weight}", hint)
    return round(weight * SCORE_SCALE) * _get_sign(effect)


def _get_sign(effect: ast_nodes.EffectClause) -> int:
    return -1 if isinstance(effect, ast_nodes.AvoidClause | ast_nodes.JoinClause) else 1


# Firing


def _make_rule_scope(context: LoweringContext, scope: Scope) -> Scope:
    """Return `scope` without the local variables of the expression that refers to a rule."""
    if scope.pair is None:
        return context.make_boundary_scope()
    dependent, head = scope.pair
    return replace(context.make_pair_scope(dependent.node, head.node), loop_depth=scope.loop_depth)


def lower_firing(context: LoweringContext, rule: Rule, scope: Scope) -> Node:
    """Test whether `rule` fires on the boundary or pair of `scope`. A disabled rule never does."""
    context = rule.lowerer or context
    graph = context.graph

    def lower_conditions() -> tuple[Node, Node]:
        """Return whether the conditions hold, and whether the rule is also enabled."""
        predicates = [
            context.lower_predicate(condition, _make_rule_scope(context, scope))
            for condition in rule.get_conditions()
        ]
        if rule.pattern:
            predicates.append(patterns.lower_boundary_pattern(context, rule.pattern))
        matches = graph.make_and(predicates)
        if scope.is_boundary and matches.needs_bunsetsu:
            message = "a chunk rule cannot look at bunsetsu, which are not known yet"
            raise make_grammar_error(rule.effect.span, message)
        gated = context.apply_gate(rule.name, matches, TOKEN_LEVEL if scope.is_boundary else PAIR_LEVEL)
        return matches, gated if rule.is_enabled else graph.false

    key = ("firing", rule.name, scope.pair)
    matches, fires = context.memo.compute_once(key, rule.declaration.name, lower_conditions)
    return matches if rule.ignores_disable else fires


def lower_firing_count(context: LoweringContext, rule: Rule, scope: Scope) -> Node:
    """Return how many times the weight of `rule` counts: its `per` value or 1 where it fires, else 0."""
    fires = lower_firing(context, rule, scope)
    if rule.multiplier is None:
        return fires
    context = rule.lowerer or context
    multiplier = context.lower_number(rule.multiplier, _make_rule_scope(context, scope))
    return context.graph.apply_op(Opcode.SELECT_OR_ZERO, fires, multiplier)


def resolve_rule_reference(context: LoweringContext, name: ast_nodes.Name, scope: Scope) -> TypedValue | None:
    """Lower `name` if it is a rule, `rule_score` or `coordination_score` in `scope`; else return None."""
    if not scope.is_boundary and scope.pair is None:
        return None
    rule_type = ast_nodes.ChunkDeclaration if scope.is_boundary else ast_nodes.ArcRuleDeclaration
    if declaration := context.symbol_table.find_declaration(name.text, rule_type):
        return TypedValue(lower_firing(context, get_rule(context, declaration), scope), ValueKind.BOOLEAN)
    if name.text not in _LABEL_BY_SCORE_NAME:
        return None
    context.symbol_table.mark_used(name.text)

    def lower_score() -> Node:
        label = _LABEL_BY_SCORE_NAME[name.text]
        rules = [rule for rule in get_enabled_rules(context, rule_type) if rule.label == label]
        total = add_rule_weights(context, rules, scope, context.graph.false)
        return context.graph.apply_op(Opcode.DIVIDE, total, immediate=SCORE_SCALE)

    return TypedValue(context.memo.compute_once((name.text, scope.pair), name, lower_score), ValueKind.NUMBER)


# Soft rules


def add_rule_weights(context: LoweringContext, rules: Iterable[Rule], scope: Scope, total: Node) -> Node:
    """Return `total` plus the weights of the soft `rules` that fire in `scope`."""
    graph = context.graph
    packed_rules = []  # their firings are packed into bit masks, which one instruction sums
    for rule in rules:
        if not rule.weight:
            continue
        if rule.multiplier or lower_firing(context, rule, scope).level == CONSTANT_LEVEL:
            firing_count = lower_firing_count(context, rule, scope)
            term = graph.apply_op(Opcode.MULTIPLY, firing_count, graph.make_constant(rule.weight))
            total = graph.apply_op(Opcode.ADD, total, term)
        else:
            packed_rules.append(rule)
    masks = graph.pack_bits([lower_firing(context, rule, scope) for rule in packed_rules])
    for mask, group in zip(masks, batched(packed_rules, REGISTER_BITS, strict=False), strict=True):
        weights = np.array([rule.weight for rule in group], np.int32)
        total = graph.apply_op(Opcode.ADD_WEIGHTS, total, mask, data=weights.tobytes())
    return total


def lower_label_scores(context: LoweringContext, rules: Sequence[Rule]) -> list[Node]:
    """Return the score that the soft `rules` give a candidate arc, for each label in LABELS."""
    scope = context.make_pair_scope()
    unlabeled_rules = [rule for rule in rules if rule.label is None]
    common_score = add_rule_weights(context, unlabeled_rules, scope, context.graph.false)
    return [
        add_rule_weights(context, [rule for rule in rules if rule.label == label], scope, common_score)
        for label in range(len(LABELS))
    ]


# Hard rules


def lower_rule_forbidden_mask(context: LoweringContext, rule: Rule) -> Node:
    """Return a mask with one bit for each label that the hard `rule` forbids on a candidate arc."""
    graph = context.graph
    scope = context.make_pair_scope()
    fires = lower_firing(context, rule, scope)
    label_mask = ALL_LABELS_MASK if rule.label is None else 1 << rule.label
    if isinstance(rule.effect, ast_nodes.ForbidClause):
        return graph.apply_op(Opcode.SELECT_OR_ZERO, fires, graph.make_constant(label_mask))
    other_labels = graph.make_constant(ALL_LABELS_MASK ^ label_mask)
    if isinstance(rule.effect, ast_nodes.LabelClause):
        return graph.apply_op(Opcode.SELECT_OR_ZERO, fires, other_labels)

    # `require` forbids each head on which it does not fire, provided that it fires on some head.
    assert scope.pair is not None
    dependent, _ = scope.pair
    heads = context.lower_expression(_CANDIDATE_HEADS, scope)
    assert isinstance(heads, TypedRange)

    def lower_firing_on(head: Node) -> Node:
        return lower_firing(
            context, rule, replace(context.make_pair_scope(dependent.node, head), loop_depth=1)
        )

    fires_on_any_head = ranges.lower_reduction(graph, Reduction.OR, heads, scope, lower_firing_on)
    mask_if_unfired = graph.apply_op(
        Opcode.SELECT_OR_ZERO, fires_on_any_head, graph.make_constant(ALL_LABELS_MASK)
    )
    return graph.apply_op(Opcode.SELECT, fires, other_labels, mask_if_unfired)


def lower_forbidden_mask(context: LoweringContext, rules: Iterable[Rule]) -> Node:
    """Return the mask of labels that the hard `rules` forbid together. The last `label` rule to fire wins."""
    graph = context.graph
    scope = context.make_pair_scope()
    forbidden_mask = graph.false
    label_rule_mask = graph.false
    arc_forbidding_firings: list[Node] = []
    for rule in rules:
        if isinstance(rule.effect, ast_nodes.LabelClause):
            fires = lower_firing(context, rule, scope)
            rule_mask = lower_rule_forbidden_mask(context, rule)
            label_rule_mask = graph.apply_op(Opcode.SELECT, fires, rule_mask, label_rule_mask)
        elif isinstance(rule.effect, ast_nodes.ForbidClause) and rule.label is None:
            arc_forbidding_firings.append(lower_firing(context, rule, scope))
        elif rule.weight is None:
            forbidden_mask = graph.apply_op(
                Opcode.OR, forbidden_mask, lower_rule_forbidden_mask(context, rule)
            )
    for firings in graph.pack_bits(arc_forbidding_firings):
        forbidden_mask = graph.apply_op(
            Opcode.SELECT, firings, graph.make_constant(ALL_LABELS_MASK), forbidden_mask
        )
    return graph.apply_op(Opcode.OR, forbidden_mask, label_rule_mask)


def select_tree_independent(context: LoweringContext, hard_rules: Sequence[Rule]) -> list[Rule]:
    """Return the `hard_rules` whose effect on an arc does not depend on the partial tree."""
    independent_rules = []
    has_dependent_label_rule = False
    for rule in hard_rules:
        if not lower_firing(context, rule, context.make_pair_scope()).needs_tree:
            independent_rules.append(rule)
        elif isinstance(rule.effect, ast_nodes.LabelClause):
            has_dependent_label_rule = True
    if has_dependent_label_rule:  # it may override any other `label` rule
        return [rule for rule in independent_rules if not isinstance(rule.effect, ast_nodes.LabelClause)]
    return independent_rules


def lower_boundary_decision(context: LoweringContext, rules: Iterable[Rule], score: Node) -> Node:
    """Test whether a bunsetsu starts at each token: by the last hard rule to fire, or else `score > 0`."""
    graph = context.graph
    is_boundary = graph.make_range_test(score, 1, 1 << 31)
    for rule in rules:
        if rule.weight is None:
            fires = lower_firing(context, rule, context.make_boundary_scope())
            is_boundary = graph.apply_op(
                Opcode.SELECT, fires, graph.make_constant(rule.sign > 0), is_boundary
            )
    return is_boundary


def lower_free_boundary_test(context: LoweringContext) -> Node:
    """Test whether the score decides the boundary before each token, because no hard rule fires."""
    graph = context.graph
    chunk_rules = get_enabled_rules(context, ast_nodes.ChunkDeclaration)
    splits_if_positive = lower_boundary_decision(context, chunk_rules, graph.true)
    splits_if_zero = lower_boundary_decision(context, chunk_rules, graph.false)
    joins_if_zero = graph.make_not(splits_if_zero)
    has_previous = graph.make_nonzero(graph.make_input(InputRegister.TOKEN_PREVIOUS))
    return graph.make_and([splits_if_positive, joins_if_zero, has_previous])
