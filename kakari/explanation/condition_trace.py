"""Decomposes the conditions of a rule into probes, so that a report can quote the one that failed."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from kakari.compiler.ir.node import CONSTANT_LEVEL, Node
from kakari.compiler.lowering import patterns, rules
from kakari.compiler.lowering.value_types import LEVEL_BY_KIND, Scope, TypedValue, ValueKind
from kakari.dsl import ast_nodes
from kakari.dsl.ast_nodes import (
    AttributeDeclaration,
    ClassDeclaration,
    Declaration,
    DefineDeclaration,
    Expression,
    RuleDeclaration,
    TokenDeclaration,
)
from kakari.dsl.ast_traversal import flatten_operands
from kakari.dsl.formatter.kkr_printer import format_header, format_node
from kakari.explanation.results import ConditionTrace, RuleTrace
from kakari.probes.sentence_probes import ProbeSet, ProbeSite
from kakari.runtime.data.batch import SCORE_SCALE

DEFAULT_TRACE_DEPTH = 3
_BOUNDARY_ANCHOR = ast_nodes.Anchor("/")
_ARITHMETIC_OPERATORS = ("+", "-", "*")
_CONDITION_CLAUSES = ast_nodes.ConditionClause | ast_nodes.EffectClause


class _DecidingMember(NamedTuple):
    """The first member of a range that satisfies a condition."""

    template: str  # a format string with one field, for the member
    value: TypedValue


@dataclass
class _Condition:
    """A probed condition, with what explains its value."""

    text: str
    span: ast_nodes.SourceSpan
    node: Node
    children: list[_Condition] = field(default_factory=list)
    is_negation: bool = False
    operands: list[tuple[str, TypedValue]] = field(default_factory=list)  # each with its source text
    member: _DecidingMember | None = None

    def trace(self, site: ProbeSite) -> ConditionTrace:
        """Return the value at `site`, with the children that determine it."""
        is_true = bool(site[self.node])
        details = [f"{text} is {site.format_value(value)}" for text, value in self.operands]
        if self.member and site[self.member.value.node]:
            details.append(self.member.template.format(site.format_value(self.member.value)))
        deciding_value = is_true != self.is_negation
        causes = [child.trace(site) for child in self.children if bool(site[child.node]) == deciding_value]
        if self.is_negation and causes:
            # The causes of `not x` are those of x, so x needs no line of its own.
            details = [causes[0].detail]
            causes = causes[0].causes
        return ConditionTrace(self.text, is_true, self.span.file, self.span.line, ", ".join(details), causes)


class ConditionTracer:
    """Adds to `probes` the conditions of `declaration`, a rule, class or attribute.

    A name in a condition is expanded to the conditions of its own declaration, up to `depth` times.

    Attributes:
        level: The level of the sites at which `declaration` is evaluated.
        firing: The node that is true where the rule fires, or where the class or attribute holds.
    """

    def __init__(self, probes: ProbeSet, declaration: Declaration, depth: int = DEFAULT_TRACE_DEPTH) -> None:
        self._lowerer = probes.grammar.lowerer
        self._probes = probes
        self._declaration = declaration
        self._is_enabled = not probes.grammar.resolved.is_disabled(declaration)
        if isinstance(declaration, ast_nodes.ChunkDeclaration):
            scope = self._lowerer.make_boundary_scope()
        elif isinstance(declaration, RuleDeclaration):
            scope = self._lowerer.make_pair_scope()
        else:
            scope = self._lowerer.make_bunsetsu_scope()
        self.level = scope.level

        if isinstance(declaration, RuleDeclaration):
            rule = rules.get_rule(self._lowerer, declaration)
            self._effect = _format_effect_clause(rule)
            self.firing = probes.add_node(self.level, rules.lower_firing(self._lowerer, rule, scope))
            self._conditions = self._decompose_rule(rule, scope, depth)
            return
        self.firing = self._probe_predicate(declaration.name, scope)
        self._conditions = self._decompose_declaration(declaration, scope, scope.implicit_receivers[0], depth)
        if isinstance(declaration, ClassDeclaration):
            self._effect = format_header(replace(declaration, is_override=False))
        else:
            self._effect = ""
            self._conditions = self._conditions or [self._decompose_expression(declaration.name, scope, 0)]

    def find_failed_conditions(self, site: ProbeSite) -> list[int]:
        """Return the indices of the top-level conditions that are false at `site`."""
        return [index for index, condition in enumerate(self._conditions) if not site[condition.node]]

    def trace_conditions(
        self,
        site: ProbeSite,
        dependent: int | None = None,
        head: int | None = None,
        token_index: int | None = None,
    ) -> RuleTrace:
        """Return the trace at `site`. The other arguments identify that site in the result."""
        has_fired = bool(site[self.firing])
        traces = [condition.trace(site) for condition in self._conditions]
        if not has_fired:
            # Only the false conditions explain why a rule does not fire.
            traces = [replace(trace, causes=[]) if trace.holds else trace for trace in traces]
        declaration = self._declaration
        return RuleTrace(
            name=declaration.name.text,
            kind=declaration.kind,
            effect=self._effect,
            file=declaration.span.file,
            line=declaration.span.line,
            enabled=self._is_enabled,
            fired=has_fired,
            conditions=traces,
            dependent=dependent,
            head=head,
            gap=token_index,
        )

    def _probe_predicate(self, expression: Expression, scope: Scope) -> Node:
        self._lowerer.reset_budget()
        return self._probes.add_node(self.level, self._lowerer.lower_predicate(expression, scope))

    def _probe_first_member(self, template: str, any_call: ast_nodes.Call, scope: Scope) -> _DecidingMember:
        """Probe `first(...)` with the arguments of `any_call`."""
        member = self._lowerer.lower_value(replace(any_call, function=ast_nodes.Name("first")), scope)
        return _DecidingMember(template, self._probes.add_value(self.level, member))

    def _probe_operands(self, expressions: list[Expression], scope: Scope) -> list[tuple[str, TypedValue]]:
        """Probe those of `expressions` whose values are informative: neither boolean nor constant."""
        operands = []
        for expression in expressions:
            value = self._lowerer.lower_expression(expression, scope)
            if (
                isinstance(value, TypedValue)
                and value.kind != ValueKind.BOOLEAN
                and value.node.level != CONSTANT_LEVEL
            ):
                operands.append((format_node(expression), self._probes.add_value(self.level, value)))
        return operands

    def _decompose_rule(self, rule: rules.Rule, scope: Scope, depth: int) -> list[_Condition]:
        """Return the conditions of `rule` in source order."""
        conditions = []
        if rule.pattern:
            conditions += self._decompose_boundary_pattern(rule.pattern)
        clauses = [
            clause
            for clause in rule.declaration.clauses
            if isinstance(clause, _CONDITION_CLAUSES) and clause.condition
        ]
        for clause, expression in zip(clauses, rule.get_conditions(), strict=True):
            if isinstance(clause, ast_nodes.BarrierClause):
                # The expression of a barrier is `not any(between: ...)`.
                assert isinstance(expression, ast_nodes.Unary) and isinstance(
                    expression.operand, ast_nodes.Call
                )
                member = self._probe_first_member("{} stands between", expression.operand, scope)
                node = self._probe_predicate(expression, scope)
                conditions.append(_Condition(format_node(clause), clause.span, node, member=member))
            else:
                conditions += self._decompose_operands(expression, "and", scope, depth)
        return conditions

    def _decompose_boundary_pattern(self, pattern: ast_nodes.Pattern) -> list[_Condition]:
        """Return a condition for each nonempty subpattern before and after the `/` of `pattern`."""
        items = pattern.items if isinstance(pattern, ast_nodes.Concatenation) else (pattern,)
        anchor_index = items.index(_BOUNDARY_ANCHOR)
        conditions = []
        for subpattern_items in (items[: anchor_index + 1], items[anchor_index:]):
            if len(subpattern_items) > 1:
                subpattern = ast_nodes.Concatenation(subpattern_items, span=pattern.span)
                node = self._probes.add_node(
                    self.level, patterns.lower_boundary_pattern(self._lowerer, subpattern)
                )
                conditions.append(_Condition(format_node(subpattern), pattern.span, node))
        return conditions

    def _decompose_operands(
        self, expression: Expression, operator: str, scope: Scope, depth: int
    ) -> list[_Condition]:
        """Return a condition for each operand of a chain of `operator`, or one for any other `expression`."""
        operands = flatten_operands(expression, operator)
        return [self._decompose_expression(operand, scope, depth) for operand in operands]

    def _decompose_expression(self, expression: Expression, scope: Scope, depth: int) -> _Condition:
        """Return the condition tree of the boolean `expression`."""
        condition = _Condition(
            format_node(expression), expression.span, self._probe_predicate(expression, scope)
        )
        match expression:
            case ast_nodes.Binary("and" | "or" as operator):
                condition.children = self._decompose_operands(expression, operator, scope, depth)
            case ast_nodes.Unary("not", operand):
                condition.children = [self._decompose_expression(operand, scope, depth)]
                condition.is_negation = True
            case ast_nodes.Binary(operator, left, right) if operator not in _ARITHMETIC_OPERATORS:
                is_right_variable = isinstance(
                    right, ast_nodes.AttributeAccess | ast_nodes.Call | ast_nodes.Binary
                )
                condition.operands = self._probe_operands(
                    [left, right] if is_right_variable else [left], scope
                )
            case ast_nodes.Call(None, ast_nodes.Name("any"), (_,)):
                condition.member = self._probe_first_member("it holds for {}", expression, scope)
            case ast_nodes.Name() | ast_nodes.AttributeAccess() | ast_nodes.Call():
                condition.operands = self._probe_operands([expression], scope)
                if depth > 0 and not condition.operands:
                    condition.children = self._expand_reference(expression, scope, depth - 1)
        return condition

    def _expand_reference(
        self,
        expression: ast_nodes.Name | ast_nodes.AttributeAccess | ast_nodes.Call,
        scope: Scope,
        depth: int,
    ) -> list[_Condition]:
        """Return the conditions of the define, class or attribute that `expression` refers to, if any."""
        find_declaration = self._lowerer.symbol_table.find_declaration
        if isinstance(expression, ast_nodes.Call):
            return self._expand_call(expression, scope, depth)
        if isinstance(expression, ast_nodes.AttributeAccess):
            base = expression.base
            if isinstance(base, ast_nodes.Call) and find_declaration(
                base.function.text, ast_nodes.TableDeclaration
            ):
                return []
            return self._expand_attribute(
                self._lowerer.lower_value(base, scope), expression.name.text, scope, depth
            )
        if expression.text in scope.variables:
            return []
        if define := find_declaration(expression.text, DefineDeclaration):
            return self._decompose_operands(define.value, "and", scope, depth)
        if scope.implicit_receivers:
            return self._expand_attribute(scope.implicit_receivers[0], expression.text, scope, depth)
        return []

    def _expand_call(self, call: ast_nodes.Call, scope: Scope, depth: int) -> list[_Condition]:
        """Return the conditions of the define that `call` calls, or none for a built-in function."""
        define = self._lowerer.symbol_table.find_declaration(call.function.text, DefineDeclaration)
        if define is None or len(define.parameters) != len(call.arguments):
            return []
        arguments = {
            parameter.text: self._lowerer.lower_expression(argument.value, scope)
            for parameter, argument in zip(define.parameters, call.arguments, strict=True)
        }
        return self._decompose_operands(define.value, "and", scope.bind_variables(**arguments), depth)

    def _expand_attribute(
        self, receiver: TypedValue, name: str, scope: Scope, depth: int
    ) -> list[_Condition]:
        """Return the conditions of the class or attribute `name` of `receiver`, or none if it is built in."""
        resolved = self._lowerer.resolved
        declaration = (
            resolved.find(name, TokenDeclaration) if receiver.kind == ValueKind.TOKEN else resolved.find(name)
        )
        is_declared = isinstance(declaration, ClassDeclaration | AttributeDeclaration | TokenDeclaration)
        if declaration is None or not is_declared or receiver.kind not in LEVEL_BY_KIND:
            return []
        receiver_scope = replace(
            scope, variables={"self": receiver}, implicit_receivers=(receiver,), pair=None, is_boundary=False
        )
        return self._decompose_declaration(declaration, receiver_scope, receiver, depth)

    def _decompose_declaration(
        self, declaration: Declaration, scope: Scope, receiver: TypedValue, depth: int
    ) -> list[_Condition]:
        """Return the conditions of a class or boolean attribute on `receiver`."""
        if isinstance(declaration, ClassDeclaration):
            return self._decompose_class(declaration, scope, receiver, depth)
        assert isinstance(declaration, ast_nodes.ValueDeclaration)
        expression = declaration.value
        value = self._lowerer.lower_expression(expression, scope)
        if not isinstance(value, TypedValue) or value.kind != ValueKind.BOOLEAN:
            return []
        # The top-level conditions of a trace must all hold, so a disjunction there stays one condition.
        is_top_level = declaration is self._declaration and scope.level == self.level
        is_disjunction = len(flatten_operands(expression, "or")) > 1
        return self._decompose_operands(
            expression, "or" if is_disjunction and not is_top_level else "and", scope, depth
        )

    def _decompose_class(
        self, declaration: ClassDeclaration, scope: Scope, receiver: TypedValue, depth: int
    ) -> list[_Condition]:
        """Return one condition for all patterns of the class, then those of its `when` clauses."""
        graph = self._lowerer.graph
        conditions = []
        for clause in declaration.get_clauses(ast_nodes.PatternClause):
            node = graph.gather(patterns.lower_class_pattern(self._lowerer, clause.pattern), receiver.node)
            conditions.append(
                _Condition(format_node(clause), clause.span, self._probes.add_node(self.level, node))
            )
        if len(conditions) > 1:
            any_match = self._probes.add_node(
                self.level, graph.make_or([pattern.node for pattern in conditions])
            )
            conditions = [_Condition("any of its patterns", declaration.span, any_match, children=conditions)]
        for when_clause in declaration.get_clauses(ast_nodes.ConditionClause):
            conditions += self._decompose_operands(when_clause.condition, "and", scope, depth)
        return conditions


def _format_effect_clause(rule: rules.Rule) -> str:
    """Return the effect clause of `rule` without its condition, and with any overridden weight."""
    effect = replace(rule.effect, condition=None)
    if rule.weight is not None and not isinstance(effect, ast_nodes.HardClause):
        effect = replace(effect, weight=rule.weight * rule.sign / SCORE_SCALE)
    return format_node(effect)
