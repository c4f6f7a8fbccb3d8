"""Reads the declarations about text and tags: `tagset`, `text` and `word`."""

import os
import unicodedata

from kakari.compiler.frontend.override_resolver import ResolvedDeclarations
from kakari.dsl import ast_nodes
from kakari.dsl.ast_nodes import Name, SourceSpan, TagsetDeclaration, Text, TokenTest, WordListClause
from kakari.dsl.diagnostics import Diagnostic, GrammarError, format_suggestion, make_grammar_error
from kakari.runtime.data.grammar_config import Tagset, UserWord

_REQUIRED_COLUMNS = ("pos", "lemma")


def read_tagsets(
    resolved: ResolvedDeclarations, root_path: str, diagnostics: list[Diagnostic]
) -> list[Tagset]:
    """Return the tagsets of `resolved`, the main one first, appending errors to `diagnostics`.

    Raises:
        GrammarError: The grammar at `root_path` has no tagset, or its main one lacks a required column.
    """
    declarations = resolved.iterate_enabled(TagsetDeclaration)
    tagsets = [_read_tagset(declaration, diagnostics) for declaration in declarations]
    if not tagsets:
        hint = 'begin with `include "ja"` or `include "ja-rules"`, or declare a `tagset`'
        raise make_grammar_error(SourceSpan(root_path, 1, 1, 0), "this grammar has no tagset", hint)
    require_columns(tagsets[0], resolved)
    return tagsets


def require_columns(tagset: Tagset, resolved: ResolvedDeclarations) -> None:
    """Raise GrammarError if `tagset`, declared in `resolved`, lacks a column that rules and repairs need."""
    for column in _REQUIRED_COLUMNS:
        if column not in tagset.columns:
            declaration = resolved.find(tagset.name, TagsetDeclaration)
            assert declaration is not None
            raise make_grammar_error(declaration.name.span, f"this tagset needs a column named {column}")


def _collect_words(declaration: TagsetDeclaration, clause_type: type[WordListClause]) -> list[Name | Text]:
    """Return the words of all clauses of `clause_type` in `declaration`."""
    return [word for clause in declaration.get_clauses(clause_type) for word in clause.words]


def _read_tagset(declaration: TagsetDeclaration, diagnostics: list[Diagnostic]) -> Tagset:
    """Return the tagset that `declaration` describes, appending errors to `diagnostics`."""
    columns: list[str] = []
    for word in _collect_words(declaration, ast_nodes.ColumnsClause):
        if word.text in (*columns, "surface"):
            diagnostics.append(Diagnostic(word.span, f"a token already has a {word.text}"))
        columns.append(word.text)

    values_clauses = declaration.get_clauses(ast_nodes.ValuesClause)
    tags_by_column: dict[str, list[str]] = {}
    for clause in values_clauses:
        if clause.name.text in columns:
            tags_by_column.setdefault(clause.name.text, []).extend(word.text for word in clause.words)

    lookup_columns = _collect_words(declaration, ast_nodes.LookupClause)
    for column in [*lookup_columns, *(clause.name for clause in values_clauses)]:
        if column.text not in columns:
            hint = format_suggestion(column.text, columns)
            diagnostics.append(Diagnostic(column.span, f"this tagset has no column {column.text}", hint))
    dictionary = _resolve_dictionary(declaration)
    lookup = [column.text for column in lookup_columns]
    return Tagset(declaration.name.text, columns, tags_by_column, dictionary, lookup)


def _resolve_dictionary(declaration: TagsetDeclaration) -> str:
    """Return the dictionary of `declaration`, as an absolute path if it is a directory beside its file."""
    words = _collect_words(declaration, ast_nodes.DictionaryClause)
    dictionary = words[-1].text if words else ""
    directory = os.path.join(os.path.dirname(declaration.span.file), dictionary)
    return os.path.abspath(directory) if dictionary and os.path.isdir(directory) else dictionary


class TextDeclarations:
    """The `text` declarations of `resolved`, merged. Errors are appended to `diagnostics`.

    Characters are in NFC, but `replacements` is not applied to them.
    """

    def __init__(self, resolved: ResolvedDeclarations, diagnostics: list[Diagnostic]) -> None:
        self.sentence_terminators: list[str] = []
        self.bracket_pairs: dict[str, list[list[str]]] = {"quotation": [], "parenthesis": []}
        self.replacements: dict[str, str] = {}
        for declaration in resolved.iterate_enabled(ast_nodes.TextDeclaration):
            for clause in declaration.get_clauses(WordListClause):
                try:
                    self._add_clause(clause)
                except GrammarError as error:
                    diagnostics += error.diagnostics

    def _add_clause(self, clause: WordListClause) -> None:
        words = [unicodedata.normalize("NFC", word.text) for word in clause.words]
        if isinstance(clause, ast_nodes.EndersClause):
            _require_single_characters(clause, words)
            self.sentence_terminators += words
            return
        if len(words) != 2 or not all(words):
            raise make_grammar_error(clause.span, f"`{clause.keyword}` takes two words")
        first, second = words
        if isinstance(clause, ast_nodes.ReplaceClause):
            self.replacements[first] = second
        elif isinstance(clause, ast_nodes.LettersClause):
            if len(first) != len(second):
                message = f"the first word has {len(first)} characters, the second {len(second)}"
                raise make_grammar_error(clause.span, message)
            self.replacements.update(zip(first, second, strict=True))
        else:
            self._add_bracket_pair(clause, words)

    def _add_bracket_pair(self, clause: WordListClause, brackets: list[str]) -> None:
        """Add the opening and closing `brackets` of `clause`, removing earlier pairs that have either."""
        _require_single_characters(clause, brackets)
        if brackets[0] == brackets[1]:
            message = "a bracket must open and close with different characters"
            raise make_grammar_error(clause.span, message)
        for pairs in self.bracket_pairs.values():
            pairs[:] = [pair for pair in pairs if set(pair).isdisjoint(brackets)]
        self.bracket_pairs[clause.keyword].append(brackets)


def _require_single_characters(clause: WordListClause, normalized_words: list[str]) -> None:
    """Raise GrammarError unless each of `normalized_words`, the words of `clause`, is one character."""
    for word, text in zip(clause.words, normalized_words, strict=True):
        if len(text) != 1:
            message = f"`{clause.keyword}` takes single characters, with spaces between"
            raise make_grammar_error(word.span, message)


def read_column_values(test: TokenTest, tagset: Tagset) -> dict[str, str]:
    """Return the values, by column of `tagset`, that `test` gives to a new word.

    Raises:
        GrammarError: A constraint is not a single valid tag, or a column gets two values.
    """
    values_by_column: dict[str, str] = {}
    for constraint in test.constraints:
        if constraint.is_negated or constraint.is_regex or len(constraint.values) != 1:
            raise make_grammar_error(
                constraint.span, "a new word takes plain tags", "write a tag, or COLUMN=VALUE"
            )
        value = constraint.values[0]
        columns = _find_candidate_columns(constraint.field, value, tagset)
        free_columns = [column for column in columns if column not in values_by_column]
        if not free_columns:
            message = f"the word's {columns[0]} is already {values_by_column[columns[0]]}"
            raise make_grammar_error(value.span, message)
        values_by_column[free_columns[0]] = value.text
    return values_by_column


def _find_candidate_columns(field: Name | None, value: Name | Text, tagset: Tagset) -> list[str]:
    """Return the columns of `tagset` that can hold `value`, limited to `field` if it is given.

    Raises:
        GrammarError: There is no such column.
    """
    if field and field.text not in tagset.columns:
        hint = format_suggestion(field.text, tagset.columns)
        raise make_grammar_error(field.span, f"the tagset has no column {field.text}", hint)
    columns = [column for column, tags in tagset.tags_by_column.items() if value.text in tags]
    if field:
        is_free_text = field.text not in tagset.tags_by_column
        columns = [field.text] if is_free_text or field.text in columns else []
    if not columns:
        all_tags = [tag for tags in tagset.tags_by_column.values() for tag in tags]
        hint = format_suggestion(value.text, all_tags)
        raise make_grammar_error(value.span, f"{value.text} is not a tag", hint)
    return columns


def read_user_word(declaration: ast_nodes.Declaration, tagset: Tagset) -> UserWord:
    """Return the word that the `word` line `declaration` adds, with tags of `tagset`. Raises GrammarError."""
    assert isinstance(declaration, ast_nodes.WordDeclaration)
    if not isinstance(declaration.value, TokenTest):
        raise make_grammar_error(declaration.span, "a word needs its tags", "write `word WORD = [TAG TAG]`")
    values_by_column = read_column_values(declaration.value, tagset)
    if "pos" not in values_by_column:
        hint = f"add one of: {' '.join(tagset.tags_by_column.get('pos', ['pos=…']))}"
        raise make_grammar_error(declaration.value.span, "a word needs a part of speech", hint)
    if len(declaration.name.text.split()) != 1:
        raise make_grammar_error(declaration.name.span, "a word cannot be empty or hold a space")
    return UserWord(declaration.name.text, values_by_column)
