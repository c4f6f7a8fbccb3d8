"""The entry point of lowering: dispatches on the type of an expression, and resolves names in scopes."""

from dataclasses import replace
from typing import override

from kakari.compiler.frontend.override_resolver import ResolvedDeclarations
from kakari.compiler.frontend.source_loader import SourceLoader
from kakari.compiler.ir.graph import Graph
from kakari.compiler.ir.node import Node
from kakari.compiler.lowering import (
    attributes,
    builtin_attributes,
    builtin_functions,
    comparisons,
    patterns,
    rules,
)
from kakari.compiler.lowering.context import LoweringContext, MemoTable, RuleGate
from kakari.compiler.lowering.diagnostic_collector import DiagnosticCollector
from kakari.compiler.lowering.lexicon import Lexicon
from kakari.compiler.lowering.symbol_table import SymbolTable
from kakari.compiler.lowering.value_types import (
    LEVEL_BY_KIND,
    LoweredExpression,
    Scope,
    TypedValue,
    ValueKind,
    mask_none,
    parse_integer_literal,
)
from kakari.dsl import ast_nodes
from kakari.dsl.ast_traversal import flatten_operands, iterate_children
from kakari.dsl.diagnostics import GrammarError, make_grammar_error
from kakari.runtime.vm.bytecode import TOKEN_LEVEL, Opcode

MAX_EXPANDED_NODES = 200_000  # AST nodes of one declaration, after each `define` is expanded
_OPCODE_BY_OPERATOR = {"+": Opcode.ADD, "-": Opcode.SUBTRACT, "*": Opcode.MULTIPLY}


class Lowerer(LoweringContext):
    """Type-checks expressions and lowers them to graph nodes. See LoweringContext for the shared state."""

    def __init__(
        self,
        graph: Graph,
        symbol_table: SymbolTable,
        lexicon: Lexicon,
        diagnostics: DiagnosticCollector,
        gate: RuleGate | None = None,
        memo: MemoTable | None = None,
    ) -> None:
        super().__init__(graph, symbol_table, lexicon, diagnostics, gate, memo)
        self._remaining_node_count = MAX_EXPANDED_NODES
        self._define_references: list[ast_nodes.Name] = []  # the defines being expanded, outermost first
        self._node_count_by_define: dict[str, int] = {}

    def copy_for_extension(
        self, resolved: ResolvedDeclarations, loader: SourceLoader, diagnostics: DiagnosticCollector
    ) -> Lowerer:
        """Return a lowerer for `resolved`, a superset of these declarations, on a copy of the graph.

        It reuses all that is lowered already, so nothing lowered may depend on the added declarations.
        """
        graph = self.graph.copy()
        symbol_table = self.symbol_table.copy_for_extension(resolved)
        lexicon = self.lexicon.copy_for_extension(graph, resolved, loader)
        return Lowerer(graph, symbol_table, lexicon, diagnostics, self.gate, self.memo.copy())

    def copy_for_graph(self, graph: Graph) -> Lowerer:
        """Return a lowerer of the same declarations for `graph`, which is a copy of this one's graph."""
        symbol_table = self.symbol_table.copy_for_extension(self.resolved)
        lexicon = self.lexicon.copy_for_graph(graph)
        return Lowerer(graph, symbol_table, lexicon, self.diagnostics, self.gate, self.memo.copy())

    def has_diagnostics(self) -> bool:
        """Whether any error or warning is pending."""
        return bool(self.diagnostics.pending)

    def read_scale_assignment(self, declaration: ast_nodes.Declaration) -> tuple[str, int] | None:
        """Return the scale that the class `declaration` sets and the 1-based value, or None."""
        return attributes.read_scale_assignment(self, declaration)

    @override
    def reset_budget(self) -> None:
        self._remaining_node_count = MAX_EXPANDED_NODES

    # Expressions

    @override
    def lower_expression(self, expression: ast_nodes.Expression, scope: Scope) -> LoweredExpression:
        self._remaining_node_count -= 1
        if self._remaining_node_count < 0:
            raise self._make_size_error(expression.span)
        graph = self.graph
        match expression:
            case ast_nodes.Name():
                lowered = self.resolve_name(expression, scope)
                if lowered is None:
                    raise self._make_unresolved_name_error(expression, scope)
                return lowered
            case ast_nodes.Text(text):
                node = graph.make_constant(graph.intern_string(text))
                return TypedValue(node, ValueKind.TEXT, possible_texts=frozenset([text]))
            case ast_nodes.Number():
                return TypedValue(graph.make_constant(parse_integer_literal(expression)), ValueKind.NUMBER)
            case ast_nodes.AttributeAccess(ast_nodes.Call(None, table) as call, column) if (
                self.symbol_table.find_declaration(table.text, ast_nodes.TableDeclaration)
            ):
                return builtin_functions.lower_table_lookup(self, call, column, scope)
            case ast_nodes.AttributeAccess(base, name):
                return self._lower_attribute_access(self.lower_value(base, scope), name, scope)
            case ast_nodes.Call():
                return builtin_functions.lower_call(self, expression, scope)
            case ast_nodes.PatternTest():
                return TypedValue(self._lower_pattern_test(expression, scope), ValueKind.BOOLEAN)
            case ast_nodes.TokenTest():
                pattern_test = ast_nodes.PatternTest(None, "is", expression, span=expression.span)
                return self.lower_expression(pattern_test, scope)
            case ast_nodes.Unary("not", operand):
                return TypedValue(graph.make_not(self.lower_predicate(operand, scope)), ValueKind.BOOLEAN)
            case ast_nodes.Unary(_, operand):
                negation = graph.apply_op(Opcode.SUBTRACT, graph.false, self.lower_number(operand, scope))
                return TypedValue(negation, ValueKind.NUMBER)
            case ast_nodes.Binary(operator, left, right) if operator in _OPCODE_BY_OPERATOR:
                operands = (self.lower_number(left, scope), self.lower_number(right, scope))
                return TypedValue(graph.apply_op(_OPCODE_BY_OPERATOR[operator], *operands), ValueKind.NUMBER)
            case ast_nodes.Binary("and" | "or" as operator):
                predicates = [
                    self.lower_predicate(term, scope) for term in flatten_operands(expression, operator)
                ]
                node = graph.make_and(predicates) if operator == "and" else graph.make_or(predicates)
                return TypedValue(node, ValueKind.BOOLEAN)
            case ast_nodes.Binary():
                return TypedValue(comparisons.lower_comparison(self, expression, scope), ValueKind.BOOLEAN)
            case ast_nodes.Conditional(condition, if_true, if_false):
                predicate = self.lower_predicate(condition, scope)
                return comparisons.lower_conditional(
                    self, predicate, if_true, if_false or ast_nodes.Name("none"), scope
                )
        raise make_grammar_error(expression.span, "a list or a range of numbers can stand only after `in`")

    def _lower_pattern_test(self, test: ast_nodes.PatternTest, scope: Scope) -> Node:
        """Lower `has`, `starts`, `ends` or `is`. Only `is` also applies to a token."""
        kinds = (ValueKind.TOKEN, ValueKind.BUNSETSU) if test.function == "is" else (ValueKind.BUNSETSU,)
        receiver = self.lower_receiver(test.base, test.span, scope, *kinds)
        if receiver.kind == ValueKind.BUNSETSU:
            column = patterns.lower_bunsetsu_pattern(
                self,
                test.pattern,
                anchor_start=test.function in ("starts", "is"),
                anchor_end=test.function in ("ends", "is"),
            )
        else:
            token_test = patterns.lower_token_test(self, test.pattern)
            if token_test is None:
                raise make_grammar_error(test.pattern.span, "a token matches only a pattern of one token")
            column = mask_none(self.graph, token_test, TOKEN_LEVEL, ValueKind.BOOLEAN)
        return self.graph.gather(column, receiver.node)

    # Names

    @override
    def resolve_name(self, name: ast_nodes.Name, scope: Scope) -> LoweredExpression | None:
        """Look `name` up as a variable, a literal, an attribute, a `define` and a rule, in that order."""
        text = name.text
        if text in scope.variables:
            return scope.variables[text]
        if text in ("none", "true", "false"):
            kind = ValueKind.NONE if text == "none" else ValueKind.BOOLEAN
            return TypedValue(self.graph.make_constant(text == "true"), kind)
        for receiver in scope.implicit_receivers:
            if (attribute := self._find_attribute(receiver, name, scope)) is not None:
                return attribute
        if scope.pair and text in builtin_attributes.PAIR_ATTRIBUTES:
            dependent, head = scope.pair
            return builtin_attributes.PAIR_ATTRIBUTES[text](self.graph, dependent.node, head.node)
        define = self.symbol_table.find_declaration(text, ast_nodes.DefineDeclaration)
        if define and not define.parameters:
            return self.expand_define(define, name, scope)
        return rules.resolve_rule_reference(self, name, scope)

    def _make_unresolved_name_error(self, name: ast_nodes.Name, scope: Scope) -> Exception:
        """Return the most specific error for a `name` that has no value in `scope`."""
        symbol_table = self.symbol_table
        text = name.text
        qualified_names = [
            f"{variable_name}.{text}"
            for variable_name, variable in scope.variables.items()
            if isinstance(variable, TypedValue)
            and variable.kind in LEVEL_BY_KIND
            and text in symbol_table.list_attribute_names(variable.kind)
        ]
        if qualified_names:
            return make_grammar_error(name.span, f"whose {text}?", f"write {' or '.join(qualified_names)}")
        if symbol_table.is_tag(name):
            hint = f"test for it with has([{text}]) or is([{text}])"
            return make_grammar_error(name.span, f"{text} is a tag, not a value", hint)
        if declaration := self.resolved.find(text):
            return make_grammar_error(name.span, f"the {declaration.kind} {text} cannot stand alone here")
        candidates = list(scope.variables)
        if scope.pair:
            candidates += builtin_attributes.PAIR_ATTRIBUTES
        candidates += symbol_table.list_enabled_names(ast_nodes.DefineDeclaration)
        for receiver in scope.implicit_receivers:
            candidates += symbol_table.list_attribute_names(receiver.kind)
        hint = f'if it is a word, write "{text}"'
        return self.diagnostics.make_unknown_name_error(
            name, f"nothing is named {text} here", candidates, hint
        )

    # Attributes

    @override
    def resolve_attribute(self, kind: ValueKind, name: ast_nodes.Name) -> LoweredExpression | None:
        return attributes.resolve_attribute(self, kind, name)

    def _find_attribute(
        self, receiver: TypedValue, name: ast_nodes.Name, scope: Scope
    ) -> LoweredExpression | None:
        """Return the attribute `name` of the token or bunsetsu `receiver`, or None if there is none."""
        graph = self.graph
        if receiver.kind == ValueKind.BUNSETSU and name.text in builtin_attributes.TREE_ATTRIBUTES:
            if scope.pair is None:
                hint = (
                    "attributes and classes come before the tree; use it in an attachment rule or a `define`"
                )
                raise make_grammar_error(name.span, f"`{name.text}` is not known yet here", hint)
            return builtin_attributes.TREE_ATTRIBUTES[name.text](graph, receiver.node)
        column = attributes.resolve_attribute(self, receiver.kind, name)
        if column is None:
            return None
        if isinstance(column, TypedValue):
            return column.replace_node(graph.gather(column.node, receiver.node))
        start = graph.gather(column.start, receiver.node)
        end = graph.gather(column.end, receiver.node)
        return replace(column, start=start, end=end)

    def _lower_attribute_access(
        self, receiver: TypedValue, name: ast_nodes.Name, scope: Scope
    ) -> LoweredExpression:
        """Lower `receiver.name`, or raise an error that says why there is no such attribute."""
        if receiver.kind not in LEVEL_BY_KIND:
            raise make_grammar_error(name.span, f"{receiver.kind.value} has no attributes, so no {name.text}")
        if (attribute := self._find_attribute(receiver, name, scope)) is not None:
            return attribute
        symbol_table = self.symbol_table
        if receiver.kind == ValueKind.BUNSETSU and name.text in symbol_table.list_attribute_names(
            ValueKind.TOKEN
        ):
            hint = f"ask one of its tokens: last_token.{name.text}, or any(….tokens: {name.text})"
            raise make_grammar_error(name.span, f"{name.text} belongs to a token, not a bunsetsu", hint)
        if symbol_table.find_declaration(name.text, ast_nodes.DefineDeclaration):
            raise make_grammar_error(
                name.span, f"{name.text} is a `define`, not an attribute", f"write {name.text}(…)"
            )
        candidates = symbol_table.list_attribute_names(receiver.kind)
        raise self.diagnostics.make_unknown_name_error(
            name, f"{receiver.kind.value} has no {name.text}", candidates
        )

    # Defines

    @override
    def expand_define(
        self, define: ast_nodes.DefineDeclaration, reference: ast_nodes.Name, scope: Scope
    ) -> LoweredExpression:
        if reference in self._define_references:
            raise make_grammar_error(reference.span, f"{reference.text} depends on itself")
        if self._estimate_expansion_size(define) > MAX_EXPANDED_NODES:
            raise self._make_size_error(reference.span)
        self._define_references.append(reference)
        try:
            return self.lower_expression(define.value, scope)
        finally:
            self._define_references.pop()

    def _estimate_expansion_size(self, define: ast_nodes.DefineDeclaration) -> int:
        """Estimate the number of AST nodes in the expansion of `define`, without expanding it."""
        name = define.name.text
        if name not in self._node_count_by_define:
            self._node_count_by_define[name] = 0  # ends a cycle, which `expand_define` reports
            node_count = 0
            stack: list[ast_nodes.AstNode] = [define.value]
            while stack:
                node = stack.pop()
                if isinstance(node, ast_nodes.Name) and node not in define.parameters:
                    if nested_define := self.resolved.find(node.text, ast_nodes.DefineDeclaration):
                        node_count += self._estimate_expansion_size(nested_define)
                elif not isinstance(node, ast_nodes.Argument):
                    node_count += 1
                stack += iterate_children(node)
            self._node_count_by_define[name] = node_count
        return self._node_count_by_define[name]

    def _make_size_error(self, span: ast_nodes.SourceSpan) -> GrammarError:
        """Return the error for too large an expansion: at the outermost `define` in use, or at `span`."""
        if self._define_references:
            span = self._define_references[0].span
        declaration = self.symbol_table.describe_declaration(span)
        return make_grammar_error(
            span,
            f"written out in full, {declaration} has more than {MAX_EXPANDED_NODES:,} parts",
            "a `define` is expanded at each use, but an `attribute` is computed once",
        )
