"""Warns about declarations that compile but are probably mistakes."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from kakari.compiler.analysis.satisfiability import Solver
from kakari.compiler.driver import Grammar
from kakari.compiler.frontend.source_loader import EMBEDDED_BUILT_IN_PREFIX
from kakari.compiler.ir.node import Node
from kakari.compiler.lowering.table_lookups import ID_CELL, find_columns_read, find_repeated_rows
from kakari.compiler.lowering.value_types import TypedValue
from kakari.dsl import ast_nodes
from kakari.dsl.ast_nodes import Call, Declaration, Name, RepairDeclaration, RuleDeclaration
from kakari.dsl.ast_traversal import walk_ast
from kakari.dsl.diagnostics import Diagnostic, format_location, make_file_span, make_warning
from kakari.runtime.storage.grammar_paths import BUILT_IN_DIRECTORY
from kakari.validation.dictionary_tags import TagCompatibility
from kakari.validation.example_runner import lower_rule_firing_count
from kakari.validation.word_lints import WORD_COLUMNS, find_unmatchable_words

# These have no effect unless another declaration refers to them.
_TYPES_THAT_NEED_A_USE = (
    ast_nodes.SetDeclaration,
    ast_nodes.TableDeclaration,
    ast_nodes.ScaleDeclaration,
    ast_nodes.TokenDeclaration,
    ast_nodes.AttributeDeclaration,
    ast_nodes.DefineDeclaration,
    ast_nodes.FeaturesDeclaration,
)
_TOKEN_ATTRIBUTE_USED_BY_COMPILER = "trailing"


def is_built_in(path: str) -> bool:
    """Return whether `path` is a file of a built-in grammar, on disk or embedded in a compiled parser."""
    if path.startswith(EMBEDDED_BUILT_IN_PREFIX):
        return True
    return Path(os.path.abspath(path)).is_relative_to(BUILT_IN_DIRECTORY)


def lint_declarations(grammar: Grammar, declarations: Sequence[Declaration]) -> list[Diagnostic]:
    """Return the warnings about `declarations`, which belong to `grammar`."""
    paths = {declaration.span.file for declaration in declarations}
    return [
        *_find_unused_declarations(grammar, declarations),
        *_lint_sets(grammar, declarations),
        *_find_lookups_in_id_columns(grammar, declarations),
        *_find_repeated_keys(grammar, declarations),
        *_find_unsatisfiable_declarations(grammar, declarations),
        *_find_duplicate_rules(declarations),
        *find_unmatchable_words(grammar, paths, declarations),
    ]


def _must_be_used(declaration: Declaration) -> bool:
    """Return whether `declaration` deserves a warning if nothing refers to it."""
    is_token_attribute = isinstance(declaration, ast_nodes.TokenDeclaration)
    if is_token_attribute and declaration.name.text == _TOKEN_ATTRIBUTE_USED_BY_COMPILER:
        return False
    # A built-in grammar also declares names for the grammars that extend it.
    return isinstance(declaration, _TYPES_THAT_NEED_A_USE) and not is_built_in(declaration.span.file)


def _find_unused_declarations(grammar: Grammar, declarations: Sequence[Declaration]) -> Iterator[Diagnostic]:
    """Warn of those of `declarations` whose name occurs nowhere else in `grammar`."""
    candidates = list(filter(_must_be_used, declarations))
    if not candidates:
        return
    # The symbol table records uses too, but probes add to that record.
    used_names = {
        node.text
        for declaration in grammar.declarations
        for node in walk_ast(declaration)
        if isinstance(node, Name) and node is not declaration.name
    }
    for declaration in candidates:
        name = declaration.name
        if name.text not in used_names:
            yield make_warning(name.span, f"nothing uses the {declaration.kind} {name.text}")


def _lint_sets(grammar: Grammar, declarations: Sequence[Declaration]) -> Iterator[Diagnostic]:
    """Warn of empty sets and of repeated words in the sets among `declarations`."""
    for declaration in declarations:
        if not isinstance(declaration, ast_nodes.SetDeclaration):
            continue
        if not declaration.is_override and not grammar.lowerer.lexicon.expand_words(declaration.name):
            yield make_warning(declaration.name.span, f"the set {declaration.name.text} has no words")
        seen_words = set()
        for word in declaration.words:
            if word in seen_words:
                yield make_warning(word.span, f"{word.text} occurs twice in this set")
            seen_words.add(word)


def _iterate_calls(declarations: Iterable[Declaration]) -> Iterator[Call]:
    return (node for declaration in declarations for node in walk_ast(declaration) if isinstance(node, Call))


def _find_lookups_in_id_columns(
    grammar: Grammar, declarations: Sequence[Declaration]
) -> Iterator[Diagnostic]:
    """Warn of lookups in `declarations` that search for a word in a column of row numbers or IDs."""
    for call in _iterate_calls(declarations):
        table = None if call.base else grammar.lowerer.lexicon.load_table(call.function.text)
        if table is None:
            continue
        for column_index, argument in enumerate(call.arguments):
            value = argument.value
            key = value.name if isinstance(value, ast_nodes.AttributeAccess) else value
            if not isinstance(key, Name) or key.text not in WORD_COLUMNS:
                continue
            column = table.get_column(column_index)
            cell_texts = column.texts[1:]  # the first is the empty cell
            if column.numbers is not None or (cell_texts and all(map(ID_CELL.fullmatch, cell_texts))):
                message = f"this looks for a word in the column {column.name}, which holds numbers or IDs"
                yield make_warning(argument.span, message, "a table is searched by its first columns")


def _find_repeated_keys(grammar: Grammar, declarations: Sequence[Declaration]) -> Iterator[Diagnostic]:
    """Warn of table rows that no lookup reaches. Rows whose values conflict are compile errors instead."""
    table_names = [
        declaration.name.text
        for declaration in declarations
        if isinstance(declaration, ast_nodes.TableDeclaration)
    ]
    if not table_names:
        return
    calls = list(_iterate_calls(grammar.declarations))
    for name in table_names:
        table = grammar.lowerer.lexicon.load_table(name)
        assert table is not None
        key_count = max((len(call.arguments) for call in calls if call.function.text == name), default=0)
        if not 0 < key_count <= len(table.header):
            continue
        key_columns = [table.get_column(index).text_indices for index in range(key_count)]
        rows, first_rows = find_repeated_rows(key_columns)
        # A table that is only tested for membership may list several senses of a word.
        if len(rows) and (key_count == len(table.header) or find_columns_read(grammar.lowerer, name)):
            earliest = rows.argmin()
            yield make_warning(
                make_file_span(table.path, int(table.lines[rows[earliest]])),
                f"this row repeats the key of line {table.lines[first_rows[earliest]]}",
                f"a lookup reads only the first row of a key; rows that repeat a key: {len(rows):,}",
            )


def _find_unsatisfiable_declarations(
    grammar: Grammar, declarations: Sequence[Declaration]
) -> Iterator[Diagnostic]:
    """Warn of the rules, classes and repairs among `declarations` whose conditions hold in no sentence."""
    user_repairs = [
        repair
        for repair in grammar.resolved.iterate_enabled(RepairDeclaration)
        if not is_built_in(repair.span.file) and repair.tagset is None
    ]
    solver = Solver(TagCompatibility(grammar, user_repairs, grammar.graph.string_ids).are_compatible)
    repair_conditions = _collect_repair_conditions(grammar)
    for declaration in declarations:
        name = declaration.name
        is_satisfiable = True
        if isinstance(declaration, RuleDeclaration):
            is_satisfiable = solver.is_satisfiable(lower_rule_firing_count(grammar, declaration))
        elif isinstance(declaration, ast_nodes.ClassDeclaration):
            membership = grammar.lowerer.resolve_bunsetsu_attribute(name)
            is_satisfiable = not isinstance(membership, TypedValue) or solver.is_satisfiable(membership.node)
        elif isinstance(declaration, RepairDeclaration) and name.text in repair_conditions:
            repair_solver, match_size = repair_conditions[name.text]
            is_satisfiable = repair_solver.is_satisfiable(match_size)
        if not is_satisfiable:
            hint = (
                "its conditions exclude each other, or need tags that no token combines, a position that no "
                "pair has, an arc that is not chosen yet (such as dep.head), or something that is disabled"
            )
            yield make_warning(name.span, f"{name.text} can never fire", hint)


def _collect_repair_conditions(grammar: Grammar) -> dict[str, tuple[Solver, Node]]:
    """Return, by repair name, the solver for its tagset and the node that is non-zero where it matches."""
    conditions = {}
    for tagset_name, repair_set in grammar.repair_sets.items():
        if tagset_name == grammar.tagsets[0].name:
            solver = Solver(TagCompatibility(grammar, [], repair_set.string_ids).are_compatible)
        else:
            solver = Solver()
        for name, match_size in repair_set.match_sizes.items():
            conditions[name] = (solver, match_size)
    return conditions


def _find_duplicate_rules(declarations: Sequence[Declaration]) -> Iterator[Diagnostic]:
    """Warn of each rule among `declarations` that has the clauses of an earlier one, examples aside."""
    rules_by_body: dict[tuple[ast_nodes.Clause, ...], Declaration] = {}
    for rule in declarations:
        if not isinstance(rule, RuleDeclaration):
            continue
        body = tuple(clause for clause in rule.clauses if not isinstance(clause, ast_nodes.SentenceClause))
        original = rules_by_body.setdefault(body, rule)
        if original is not rule:
            location = format_location(original.span)
            message = f"{rule.name.text} says the same as {original.name.text}, at {location}"
            yield make_warning(rule.name.span, message)
