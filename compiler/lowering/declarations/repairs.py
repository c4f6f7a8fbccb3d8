"""Lowers `repair` declarations. Those of each tagset get a graph, and later a parser, of their own."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from kakari.compiler.frontend.override_resolver import DeclarationKey
from kakari.compiler.frontend.text_declarations import read_column_values, require_columns
from kakari.compiler.ir.graph import Graph
from kakari.compiler.ir.node import INT32_MAX, Node, PseudoOpcode, find_reachable
from kakari.compiler.lowering import patterns
from kakari.compiler.lowering.context import LoweringContext
from kakari.compiler.lowering.declarations.repair_patterns import (
    MATCH_LENGTH,
    OVERFLOW,
    CaptureEdge,
    MatchState,
    RepairPatternLowerer,
)
from kakari.compiler.lowering.diagnostic_collector import AlreadyReportedError
from kakari.compiler.lowering.lowerer import Lowerer
from kakari.compiler.lowering.symbol_table import SymbolTable
from kakari.compiler.lowering.value_types import LoweredExpression, Scope, TypedValue, ValueKind
from kakari.dsl import ast_nodes
from kakari.dsl.ast_traversal import flatten_operands, walk_ast
from kakari.dsl.diagnostics import format_suggestion, make_grammar_error
from kakari.runtime.data.grammar_config import Tagset
from kakari.runtime.data.word_encoding import MISSING_VALUE
from kakari.runtime.vm.bytecode import BUNSETSU_LEVEL, InputRegister, Opcode
from kakari.runtime.vm.compiled_parser import CompiledRepair, ReplacementToken

# One term of a column's new value, as stored: ["text", TEXT], ["capture", NAME] or ["value", ""].
type _ValueTerm = list[str]

_TAGSET_INDEPENDENT_DECLARATIONS = (
    ast_nodes.SetDeclaration,
    ast_nodes.TableDeclaration,
    ast_nodes.DefineDeclaration,
)


def compile_repairs(context: LoweringContext, tagsets: Sequence[Tagset]) -> dict[str, RepairCompiler]:
    """Lower the enabled repairs, grouped by tagset name. Errors are recorded in `context.diagnostics`."""
    tagset_by_name = {tagset.name: tagset for tagset in tagsets}
    compilers: dict[str, RepairCompiler] = {}
    for declaration in context.resolved.iterate_enabled(ast_nodes.RepairDeclaration):
        name = declaration.tagset or ast_nodes.Name(context.tagset.name)
        with context.collect_errors(declaration.span):
            if name.text not in tagset_by_name:
                message = f"there is no tagset {name.text}"
                raise context.diagnostics.make_unknown_name_error(name, message, tagset_by_name)
            if name.text not in compilers:
                require_columns(tagset_by_name[name.text], context.resolved)
                compilers[name.text] = RepairCompiler(context, tagset_by_name[name.text])
            compilers[name.text].add_repair(declaration)
    return compilers


class RepairCompiler:
    """The repairs that read `tagset`. If that is not the tagset of `context`, they convert tokens to it.

    Attributes:
        results: For each repair in turn: the match length, both edges of each capture that its effects use,
            and the values that they compute.
        match_sizes: By repair name, the match length at each token; 0 where it does not match.
    """

    def __init__(self, context: LoweringContext, tagset: Tagset) -> None:
        self._target_tagset = context.tagset
        self._is_conversion = tagset is not context.tagset
        resolved = context.resolved
        if self._is_conversion:
            visible_declarations: dict[DeclarationKey, ast_nodes.Declaration] = {
                key: declaration
                for key, declaration in resolved.declarations.items()
                if isinstance(declaration, _TAGSET_INDEPENDENT_DECLARATIONS)
            }
            resolved = replace(resolved, declarations=visible_declarations)
        graph = Graph()
        symbol_table = SymbolTable(resolved, tagset, context.symbol_table.used_keys)
        self.lowerer = Lowerer(
            graph, symbol_table, context.lexicon.copy_for_graph(graph), context.diagnostics
        )
        self.repairs: list[CompiledRepair] = []
        self.results: list[Node] = []
        self.match_sizes: dict[str, Node] = {}
        self.string_ids = graph.string_ids

    def add_repair(self, declaration: ast_nodes.RepairDeclaration) -> None:
        """Lower `declaration`, and append it to `repairs` and its nodes to `results`."""
        lowerer = self.lowerer
        lowerer.reset_budget()
        name = declaration.name
        lookbehind = _find_pattern(declaration, ast_nodes.BeforeClause)
        pattern = _find_pattern(declaration, ast_nodes.MatchClause)
        lookahead = _find_pattern(declaration, ast_nodes.AfterClause)
        effects = [
            clause
            for clause in declaration.clauses
            if isinstance(clause, ast_nodes.SetClause | ast_nodes.TokenClause)
        ]
        if pattern is None or not effects:
            if lowerer.diagnostics.is_malformed(name.text):
                raise AlreadyReportedError
            missing = "a `match` line" if pattern is None else "a `set` or a `token` line"
            raise make_grammar_error(name.span, f"a repair needs {missing}")

        pattern_lowerer = RepairPatternLowerer(lowerer)
        state = pattern_lowerer.lower_pattern(pattern, lookahead)
        captures = pattern_lowerer.lower_captures(state)
        scope = lowerer.make_token_scope().bind_variables(**captures)
        predicates = []
        for clause in declaration.get_clauses(ast_nodes.ConditionClause):
            predicates.append(lowerer.lower_predicate(clause.condition, scope))
            _check_bunsetsu_independent(predicates[-1], clause.span)
        if lookbehind:
            predicates.append(self._lower_lookbehind(lookbehind))
        match_size = _make_match_size(lowerer.graph, state, predicates)
        self.match_sizes[name.text] = match_size

        values: list[Node] = []
        assignments, tokens = self._lower_effects(effects, scope, captures, values)
        used_captures = [text for terms in assignments.values() for kind, text in terms if kind == "capture"]
        used_captures += [token.text for token in tokens if token.is_capture]
        used_captures = list(dict.fromkeys(used_captures))
        capture_edges = [
            state.remaining_lengths.get(CaptureEdge(capture, is_end), lowerer.graph.false)
            for capture in used_captures
            for is_end in (False, True)
        ]
        results = [match_size, *capture_edges, *values]
        self.repairs.append(CompiledRepair(name.text, len(results), used_captures, assignments, tokens))
        self.results += results

    def _lower_lookbehind(self, pattern: ast_nodes.Pattern) -> Node:
        """Test whether the `before` `pattern` ends just before each token."""
        for node in walk_ast(pattern):
            if isinstance(node, ast_nodes.Capture) or node in (
                patterns.BOUNDARY_ANCHOR,
                ast_nodes.Anchor("$"),
            ):
                hint = "it ends where the match starts, and a condition reaches it by prev"
                raise make_grammar_error(
                    node.span, "a `before` pattern cannot hold `/`, `$` or a capture", hint
                )
        boundary_pattern = ast_nodes.Concatenation((pattern, patterns.BOUNDARY_ANCHOR), span=pattern.span)
        return patterns.lower_boundary_pattern(self.lowerer, boundary_pattern)

    def _lower_effects(
        self,
        effects: Sequence[ast_nodes.SetClause | ast_nodes.TokenClause],
        scope: Scope,
        captures: Mapping[str, LoweredExpression],
        values: list[Node],
    ) -> tuple[dict[str, list[_ValueTerm]], list[ReplacementToken]]:
        """Return the column assignments and new tokens of `effects`. Computed terms go to `values`."""
        assignments: dict[str, list[_ValueTerm]] = {}
        tokens = []
        for clause in effects:
            if type(clause) is not type(effects[0]):
                hint = "state a token's columns in its brackets, as in [TAG lemma=WORD]"
                raise make_grammar_error(
                    clause.span, "a repair has `set` lines or `token` lines, not both", hint
                )
            if isinstance(clause, ast_nodes.TokenClause):
                tokens.append(self._read_replacement_token(clause, captures))
                continue
            column = clause.name.text
            self._check_column(clause.name)
            if column in assignments:
                raise make_grammar_error(clause.name.span, f"this repair already sets {column}")
            terms = flatten_operands(clause.value, "+")
            assignments[column] = [self._lower_term(term, column, scope, values) for term in terms]
            for value in values:
                _check_bunsetsu_independent(value, clause.span)
        return assignments, tokens

    def _check_column(self, column: ast_nodes.Name) -> None:
        """Raise GrammarError unless a repair can set `column`."""
        tagset = self._target_tagset
        columns = list(tagset.columns)
        if self._is_conversion:
            columns.append("surface")
        elif column.text == "surface":
            hint = "a `text` declaration can `replace` it in the look-up copy"
            raise make_grammar_error(column.span, "a repair cannot change the surface", hint)
        if column.text not in columns:
            hint = format_suggestion(column.text, columns, f"it has {', '.join(tagset.columns)}")
            raise make_grammar_error(
                column.span, f"the tagset {tagset.name} has no column {column.text}", hint
            )

    def _lower_term(
        self, term: ast_nodes.Expression, column: str, scope: Scope, values: list[Node]
    ) -> _ValueTerm:
        """Lower one `term` of the new value of `column`. A computed term is appended to `values`."""
        if isinstance(term, ast_nodes.Name):
            if term.text in scope.variables and term.text != "self":
                return ["capture", term.text]
            if term.text == "none":
                return ["text", MISSING_VALUE]
            tags = self._target_tagset.tags_by_column.get(column, ())
            if term.text in tags or self.lowerer.resolve_name(term, scope) is None:
                term = ast_nodes.Text(term.text, span=term.span)
        value = self.lowerer.lower_value(term, scope)
        self._check_column_value(value, column, term.span)
        if isinstance(term, ast_nodes.Text):
            return ["text", term.text]
        values.append(value.node)
        return ["value", ""]

    def _check_column_value(self, value: TypedValue, column: str, span: ast_nodes.SourceSpan) -> None:
        """Raise GrammarError at `span` unless `value` is a text that `column` can hold."""
        if value.kind not in (ValueKind.TEXT, ValueKind.NONE):
            raise make_grammar_error(span, f"a column holds a text, but this is {value.kind.value}")
        tags = self._target_tagset.tags_by_column.get(column)
        if not tags or value.column:  # a copied field can hold any tag of its tagset, used or not
            return
        for text in sorted(value.possible_texts or ()):
            if text not in tags and text != MISSING_VALUE:
                message = f"{text} is not a {column} of the tagset {self._target_tagset.name}"
                raise make_grammar_error(span, message, format_suggestion(text, tags))

    def _read_replacement_token(
        self, clause: ast_nodes.TokenClause, captures: Mapping[str, LoweredExpression]
    ) -> ReplacementToken:
        """Return the token of `clause`, whose surface is a literal or one of `captures`."""
        word = clause.word
        if self._is_conversion:
            hint = "users get their own tokens back; `set` makes one word of a match"
            raise make_grammar_error(clause.span, "a repair for another tagset cannot make tokens", hint)
        if len(word.text.split()) != 1:
            raise make_grammar_error(word.span, "a token cannot be empty or hold a space")
        is_capture = isinstance(word, ast_nodes.Name) and word.text in captures
        text = word.text if is_capture else self.lowerer.lexicon.normalize_words([word.text.strip()])[0]
        return ReplacementToken(text, is_capture, read_column_values(clause.test, self._target_tagset))


def _find_pattern(
    declaration: ast_nodes.RepairDeclaration, clause_type: type[ast_nodes.PatternClause]
) -> ast_nodes.Pattern | None:
    """Return the pattern of the clause of `clause_type`, of which `declaration` may have at most one."""
    clauses = declaration.get_clauses(clause_type)
    if len(clauses) > 1:
        message = f"a repair has one `{clause_type.keyword}` line"
        raise make_grammar_error(clauses[1].span, message, "join the choices with |")
    return clauses[0].pattern if clauses else None


def _make_match_size(graph: Graph, state: MatchState, predicates: Sequence[Node]) -> Node:
    """Return the match length of `state` where all `predicates` hold, else 0; INT32_MAX on overflow."""
    size = state.remaining_lengths[MATCH_LENGTH]
    if OVERFLOW in state.remaining_lengths:
        size = graph.apply_op(
            Opcode.SELECT, state.remaining_lengths[OVERFLOW], graph.make_constant(INT32_MAX), size
        )
    return graph.apply_op(Opcode.SELECT_OR_ZERO, graph.make_and([state.matches, *predicates]), size)


def _check_bunsetsu_independent(node: Node, span: ast_nodes.SourceSpan) -> None:
    """Raise GrammarError at `span` if `node` reads bunsetsu. Captures may depend on annotated boundaries."""
    if not node.needs_bunsetsu:
        return
    for dependency in find_reachable([node]):
        reads_bunsetsu_index = (
            dependency.op == PseudoOpcode.INPUT and dependency.immediate == InputRegister.TOKEN_BUNSETSU
        )
        if dependency.level == BUNSETSU_LEVEL or reads_bunsetsu_index:
            raise make_grammar_error(span, "a repair cannot look at bunsetsu, which are not known yet")
