"""Recompiles a grammar as its files are edited, reusing what the edit cannot affect.

Most edits change only a project's own arc rules and sets, on which nothing else depends: the leaves. All
other declarations, with their tables and models, are the core, which is compiled once and then extended.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kakari.compiler.driver import Grammar, compile_parsed_sources
from kakari.compiler.frontend.parsed_sources import ParsedSources
from kakari.compiler.frontend.source_loader import SourceLoader, read_with_includes
from kakari.dsl import ast_nodes
from kakari.dsl.ast_nodes import Declaration
from kakari.dsl.ast_traversal import walk_ast
from kakari.dsl.diagnostics import GrammarError
from kakari.runtime.storage.grammar_paths import BUILT_IN_DIRECTORY

type _DataDeclaration = ast_nodes.SetDeclaration | ast_nodes.TableDeclaration | ast_nodes.ModelDeclaration


class _Core(NamedTuple):
    grammar: Grammar
    data_files: list[tuple[_DataDeclaration, bytes]]  # the contents of each `from` file


class _References(NamedTuple):
    declaration: Declaration  # kept alive, so that its id() is not reused
    words: set[str]  # every name and quoted word in it


class IncrementalCompiler:
    """Not thread-safe. Its grammars cannot be trained, because their model specs omit the leaves."""

    def __init__(self) -> None:
        self._core: _Core | None = None
        self._references_by_id: dict[int, _References] = {}  # by id(), since hashing an AST is slow

    def compile_files(self, root_path: str, loader: SourceLoader) -> Grammar:
        """Read the grammar at `root_path` through `loader`, and compile it with `compile_parsed`."""
        return self.compile_parsed(root_path, read_with_includes(root_path, loader), loader)

    def compile_parsed(self, root_path: str, parsed_sources: ParsedSources, loader: SourceLoader) -> Grammar:
        """Return the same grammar, or raise the same GrammarError, as `compile_parsed_sources`."""
        leaves = self._find_leaves(parsed_sources.declarations)
        leaf_names = {leaf.name.text for leaf in leaves}
        if parsed_sources.malformed_names <= leaf_names:
            core_declarations = [
                declaration
                for declaration in parsed_sources.declarations
                if declaration.name.text not in leaf_names
            ]
            core = self._compile_core(root_path, core_declarations, loader)
            if core and not _is_known_to_model(core, leaf_names):
                return core.copy_with_declarations(parsed_sources, loader, leaves)
        return compile_parsed_sources(root_path, parsed_sources, loader)

    def _find_leaves(self, declarations: Sequence[Declaration]) -> list[Declaration]:
        """Return the largest set of candidate leaves that no other of `declarations` refers to."""
        self._references_by_id = {
            id(declaration): self._references_by_id.get(id(declaration)) or _collect_references(declaration)
            for declaration in declarations
        }
        leaves = [declaration for declaration in declarations if _can_be_leaf(declaration)]
        while True:
            leaf_ids = {id(leaf) for leaf in leaves}
            core_words: set[str] = set()
            for declaration_id, references in self._references_by_id.items():
                if declaration_id not in leaf_ids:
                    core_words |= references.words
            unreferenced = [leaf for leaf in leaves if core_words.isdisjoint(_list_referring_names(leaf))]
            if len(unreferenced) == len(leaves):
                return leaves
            leaves = unreferenced

    def _compile_core(
        self, root_path: str, declarations: list[Declaration], loader: SourceLoader
    ) -> Grammar | None:
        """Return the grammar of `declarations`, cached if unchanged; None if it has errors.

        The errors are left to a full compilation, whose messages take the leaves into account.
        """
        try:
            if self._core is None or not _is_up_to_date(self._core, declarations, loader):
                grammar = compile_parsed_sources(root_path, ParsedSources(declarations), loader)
                self._core = _Core(grammar, _read_data_files(grammar))
        except GrammarError:
            return None
        return self._core.grammar


def _can_be_leaf(declaration: Declaration) -> bool:
    return (
        isinstance(declaration, ast_nodes.ArcRuleDeclaration | ast_nodes.SetDeclaration)
        and not declaration.is_override
        and not Path(declaration.span.file).is_relative_to(BUILT_IN_DIRECTORY)
    )


def _list_referring_names(leaf: Declaration) -> list[str]:
    """Return the names whose value depends on `leaf`: its own and, for a rule, the sum that includes it."""
    if isinstance(leaf, ast_nodes.SetDeclaration):
        return [leaf.name.text]
    has_label = any(
        isinstance(clause, ast_nodes.ScoreClause) or clause.label
        for clause in leaf.clauses
        if isinstance(clause, ast_nodes.WeightedClause | ast_nodes.HardClause)
    )
    return [leaf.name.text, "coordination_score" if has_label else "rule_score"]


def _collect_references(declaration: Declaration) -> _References:
    words = {node.text for node in walk_ast(declaration) if isinstance(node, ast_nodes.Name | ast_nodes.Text)}
    return _References(declaration, words)


def _is_known_to_model(grammar: Grammar, names: set[str]) -> bool:
    """Whether a model of `grammar` has one of `names` as a binary feature or in its reference definitions."""
    for task_models in grammar.models.values():
        for linked_model in task_models:
            known_names = set(linked_model.model.binary_features)
            if stored := linked_model.model.definitions:
                known_names |= stored.mentioned_names | {definition.name for definition in stored.definitions}
            if not names.isdisjoint(known_names):
                return True
    return False


def _read_data_file(loader: SourceLoader, declaration: _DataDeclaration) -> bytes:
    return loader.read_file(loader.locate_data_file(declaration))


def _read_data_files(grammar: Grammar) -> list[tuple[_DataDeclaration, bytes]]:
    """Return each set, table and pipeline model of `grammar` that has a `from` file, with its contents."""
    declarations: list[_DataDeclaration] = [
        *grammar.resolved.iterate_enabled(ast_nodes.SetDeclaration),
        *grammar.resolved.iterate_enabled(ast_nodes.TableDeclaration),
    ]
    for model_specs in grammar.pipeline.model_specs.values():
        declarations += [spec.declaration for spec in model_specs]
    return [
        (declaration, _read_data_file(grammar.loader, declaration))
        for declaration in declarations
        if declaration.source
    ]


def _is_up_to_date(core: _Core, declarations: Sequence[Declaration], loader: SourceLoader) -> bool:
    """Whether `core` was compiled from `declarations` and from the data files that `loader` reads now."""
    cached_declarations = core.grammar.parsed_sources.declarations
    return (
        len(cached_declarations) == len(declarations)
        and all(map(_is_identical, cached_declarations, declarations, strict=True))
        and all(_read_data_file(loader, declaration) == contents for declaration, contents in core.data_files)
    )


def _is_identical(old: Declaration, new: Declaration) -> bool:
    """Whether `old` and `new` are equal including their spans, which diagnostics and explanations show."""
    if old is new:
        return True
    return old == new and all(
        old_node.span == new_node.span
        for old_node, new_node in zip(walk_ast(old), walk_ast(new), strict=True)
    )
