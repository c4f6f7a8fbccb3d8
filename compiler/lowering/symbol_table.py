"""Resolves names to declarations, and records which declarations and words a grammar refers to."""

from dataclasses import dataclass

from kakari.compiler.frontend.override_resolver import (
    DeclarationKey,
    ResolvedDeclarations,
    get_declaration_key,
    make_declaration_key,
)
from kakari.compiler.lowering import builtin_attributes
from kakari.compiler.lowering.value_types import ValueKind
from kakari.dsl import ast_nodes
from kakari.dsl.ast_nodes import Declaration
from kakari.runtime.data.grammar_config import Tagset

BUNSETSU_DECLARATIONS = (
    ast_nodes.AttributeDeclaration,
    ast_nodes.ClassDeclaration,
    ast_nodes.ScaleDeclaration,
)


@dataclass(frozen=True)
class WordReference:
    """A word that a rule expects in the token field `column`; "" means the surface or the lemma."""

    word: str
    column: str
    span: ast_nodes.SourceSpan


class SymbolTable:
    """The names in `resolved` and the tags of `tagset`.

    Args:
        used_keys: The set to which the keys of referenced declarations are added; it may be shared.
    """

    def __init__(
        self, resolved: ResolvedDeclarations, tagset: Tagset, used_keys: set[DeclarationKey] | None = None
    ) -> None:
        self.resolved = resolved
        self.tagset = tagset
        self.column_by_tag = {tag: column for column, tags in tagset.tags_by_column.items() for tag in tags}
        self.used_keys = set() if used_keys is None else used_keys
        self.word_references: dict[WordReference, None] = {}  # an ordered set

    def copy_for_extension(self, resolved: ResolvedDeclarations) -> SymbolTable:
        """Return a table for `resolved`, a superset of these declarations, with the references so far."""
        extension = SymbolTable(resolved, self.tagset, set(self.used_keys))
        extension.word_references.update(self.word_references)
        return extension

    def find_declaration[T: Declaration](self, name: str, *declaration_types: type[T]) -> T | None:
        """Return the declaration `name` if it has one of `declaration_types`, and mark it as used."""
        for declaration_type in declaration_types:
            if declaration := self.resolved.find(name, declaration_type):
                self.used_keys.add(get_declaration_key(declaration))
                return declaration
        return None

    def mark_used(self, name: str) -> None:
        """Record a reference to `name` in the shared namespace."""
        self.used_keys.add(make_declaration_key(name))

    def is_used(self, declaration: Declaration) -> bool:
        """Whether a reference to `declaration` has been recorded."""
        return get_declaration_key(declaration) in self.used_keys

    def record_word_reference(self, word: ast_nodes.Name | ast_nodes.Text, column: str = "") -> None:
        """Record that a rule expects `word` in the token field `column`, for the dictionary lint."""
        self.word_references[WordReference(word.text, column, word.span)] = None

    def is_tag(self, word: ast_nodes.Name | ast_nodes.Text) -> bool:
        """Whether `word` is an unquoted tag of the tagset."""
        return isinstance(word, ast_nodes.Name) and word.text in self.column_by_tag

    def list_enabled_names(self, *declaration_types: type[Declaration]) -> list[str]:
        """Return the names of the enabled declarations of `declaration_types`, in order."""
        return [declaration.name.text for declaration in self.resolved.iterate_enabled(*declaration_types)]

    def list_builtin_names(self, kind: ValueKind) -> list[str]:
        """Return the names of the built-in attributes of `kind`, which is TOKEN or BUNSETSU."""
        if kind == ValueKind.TOKEN:
            return ["surface", *self.tagset.columns, *builtin_attributes.TOKEN_ATTRIBUTES]
        return [*builtin_attributes.BUNSETSU_ATTRIBUTES, *builtin_attributes.TREE_ATTRIBUTES]

    def list_attribute_names(self, kind: ValueKind) -> list[str]:
        """Return the names of the built-in and declared attributes of `kind`."""
        declaration_types = (
            (ast_nodes.TokenDeclaration,) if kind == ValueKind.TOKEN else BUNSETSU_DECLARATIONS
        )
        return self.list_builtin_names(kind) + self.list_enabled_names(*declaration_types)

    def describe_declaration(self, span: ast_nodes.SourceSpan) -> str:
        """Return the keyword and name of the declaration that contains `span`, for an error message."""
        preceding = [
            declaration
            for declaration in self.resolved.declarations.values()
            if declaration.span.file == span.file and declaration.span.line <= span.line
        ]
        if not preceding:
            return "this expression"
        enclosing = max(preceding, key=lambda declaration: declaration.span.line)
        return f"`{enclosing.kind} {enclosing.name.text}`"
