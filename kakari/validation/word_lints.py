"""Warns about words in rules that no token can match."""

import contextlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import pairwise

from kakari.compiler.driver import Grammar
from kakari.compiler.lowering.symbol_table import WordReference
from kakari.dsl import ast_nodes
from kakari.dsl.ast_nodes import AstNode, Declaration, Name, SetDeclaration, Text
from kakari.dsl.ast_traversal import walk_ast
from kakari.dsl.diagnostics import Diagnostic, make_file_span, make_warning
from kakari.dsl.quoting import quote_string
from kakari.dsl.table_reader import read_word_list
from kakari.runtime.data.word_encoding import parse_word_columns
from kakari.runtime.tokenization.mecab import MecabTagger
from kakari.runtime.tokenization.tokenizer import Tokenizer
from kakari.suites.annotation_syntax import NotationError, parse_annotated_line
from kakari.validation.dictionary_tags import count_entries, find_assigned_values, swap_kana
from kakari.validation.example_cases import MAX_EXAMPLE_LENGTH

WORD_COLUMNS = ("surface", "lemma")
_ANY_WORD_COLUMN = ""  # a bare word in a pattern matches the surface or the lemma
_WORD_REFERENCE_COLUMNS = (_ANY_WORD_COLUMN, *WORD_COLUMNS)
_MAX_WORD_LENGTH = 200
_MAX_REPORTED_ENTRIES = 5  # for each word list
_MAX_REPORTED_LEMMAS = 4
_MAX_STRAY_ENTRIES = 2  # a dictionary has a few entries in the other kana script, such as acronyms


def find_unmatchable_words(
    grammar: Grammar, paths: Collection[str], declarations: Sequence[Declaration] = ()
) -> Iterator[Diagnostic]:
    """Warn of words that the tokenizer of `grammar` splits, or that are compared with the wrong column.

    The words are those that the files `paths` mention, and the members of the sets among `declarations`.
    """
    if not grammar.tagsets[0].dictionary:
        return
    all_references = grammar.lowerer.symbol_table.word_references
    references = [reference for reference in all_references if reference.span.file in paths]
    references += _iterate_set_members(grammar, declarations)
    assigned_values = find_assigned_values(grammar)
    word_references = []
    for reference in dict.fromkeys(references):
        if reference.word in assigned_values or len(reference.word) > _MAX_WORD_LENGTH:
            continue
        if reference.column in _WORD_REFERENCE_COLUMNS:
            word_references.append(reference)
        elif warning := _check_column_value(grammar, reference):
            yield warning
    if word_references:
        checker = _WordChecker(grammar, [reference.word for reference in word_references])
        yield from _limit_word_list_warnings(filter(None, map(checker.check_reference, word_references)))


def _limit_word_list_warnings(warnings: Iterable[Diagnostic]) -> Iterator[Diagnostic]:
    """Yield `warnings`, replacing those past _MAX_REPORTED_ENTRIES in one word list by their number."""
    entry_counts: Counter[str] = Counter()
    for warning in warnings:
        if not warning.span.column:  # only an entry of a word list has no column
            entry_counts[warning.span.file] += 1
        if entry_counts[warning.span.file] <= _MAX_REPORTED_ENTRIES:
            yield warning
    for path, count in entry_counts.items():
        if count > _MAX_REPORTED_ENTRIES:
            message = f"{count - _MAX_REPORTED_ENTRIES} more entries cannot match a token"
            yield make_warning(make_file_span(path), message)


def _check_column_value(grammar: Grammar, reference: WordReference) -> Diagnostic | None:
    """Warn if the dictionary lacks `reference`, a value of a free-text column such as the reading."""
    column = reference.column
    entry_count = count_entries(grammar, column, reference.word)
    swapped = swap_kana(reference.word)
    may_be_wrong_script = entry_count <= _MAX_STRAY_ENTRIES and swapped != reference.word
    if may_be_wrong_script and count_entries(grammar, column, swapped) > 2 * entry_count:
        message = f"the dictionary spells the {column} {reference.word} as {swapped}"
        return make_warning(reference.span, message, f"compare with {swapped}")
    if entry_count == 0:
        message = f"no word in the dictionary has the {column} {reference.word}"
        return make_warning(reference.span, message, "`kakari parse --to json` shows each token's columns")
    return None


def _iterate_set_members(grammar: Grammar, declarations: Sequence[Declaration]) -> Iterator[WordReference]:
    """Yield the words of the sets among `declarations` that `grammar` compares with single tokens."""
    set_names = {
        declaration.name.text for declaration in declarations if isinstance(declaration, SetDeclaration)
    }
    if not set_names:
        return
    lexicon = grammar.lowerer.lexicon
    worklist = list(dict.fromkeys(_iterate_tested_names(grammar.declarations)))
    visited = set(worklist)
    while worklist:
        name, column = worklist.pop()
        declaration = grammar.resolved.find(name.text, SetDeclaration)
        if declaration is None or not lexicon.is_set(name):
            continue
        nested_sets = {(word, column) for word in declaration.words if lexicon.is_set(word)} - visited
        visited |= nested_sets
        worklist += nested_sets
        if name.text not in set_names:
            continue
        for word in declaration.words:
            if not lexicon.is_set(word):
                yield WordReference(word.text, column, word.span)
        if declaration.source:
            path = grammar.loader.locate_data_file(declaration)
            for line_number, entry in read_word_list(path, grammar.loader.read_file(path), lexicon.validates):
                yield WordReference(entry, column, make_file_span(path, line_number))


def _iterate_tested_names(declarations: Iterable[Declaration]) -> Iterator[tuple[Name | Text, str]]:
    """Yield each name in `declarations` that is compared with one token's word, and the column compared."""
    for declaration in declarations:
        for node in walk_ast(declaration):
            operands, column = _get_tested_operands(node)
            if column in _WORD_REFERENCE_COLUMNS:
                yield from ((operand, column) for operand in operands if isinstance(operand, Name))


def _get_tested_operands(node: AstNode) -> tuple[Sequence[AstNode | None], str]:
    """Return the children of `node` that are compared with a token, and the column that is compared."""
    match node:
        case (
            ast_nodes.PatternClause(pattern=item)
            | ast_nodes.BoundaryClause(pattern=item)
            | ast_nodes.PatternTest(pattern=item)
            | ast_nodes.Repeat(item)
            | ast_nodes.Negation(item)
        ):
            return (item,), _ANY_WORD_COLUMN
        case (
            ast_nodes.Concatenation(items) | ast_nodes.Alternation(items) | ast_nodes.Constraint(None, items)
        ):
            return items, _ANY_WORD_COLUMN
        case ast_nodes.Constraint(Name(column), values, is_regex=False):
            return values, column
        case ast_nodes.Binary(
            "=" | "!=" | "in" | "not in", Name(column) | ast_nodes.AttributeAccess(_, Name(column)), right
        ):
            return right.items if isinstance(right, ast_nodes.ItemList) else (right,), column
    return (), _ANY_WORD_COLUMN


def _collect_example_texts(grammar: Grammar) -> list[str]:
    """Return the plain text of each well-formed example in `grammar`."""
    texts = []
    for declaration in grammar.declarations:
        for clause in declaration.get_clauses(ast_nodes.SentenceClause):
            if len(clause.text) <= MAX_EXAMPLE_LENGTH:
                with contextlib.suppress(NotationError):
                    texts.append(parse_annotated_line(clause.text).text)
    return texts


class _WordChecker:
    """Checks `words` against the dictionary and the tokenizer of `grammar`."""

    def __init__(self, grammar: Grammar, words: Sequence[str]) -> None:
        self._tagset = grammar.tagsets[0]
        self._tagger = MecabTagger(self._tagset)
        self._tokenizer = Tokenizer(grammar.config)
        words = [word for word in dict.fromkeys(words) if word.strip()]
        self._normalized = dict(zip(words, grammar.lowerer.lexicon.normalize_words(words), strict=True))
        self._tokens_by_split_word = self._find_split_words(grammar, words)

    def _find_split_words(self, grammar: Grammar, words: Sequence[str]) -> dict[str, list[str]]:
        """Return those of `words` that are never one token, with the surfaces that they are split into.

        The tokenizer may split a word only for lack of context, so a dictionary lemma is accepted. An
        inflected form is accepted only if an example of `grammar` has it as one token: について is
        listed, as a form of a rare verb.
        """
        non_lemmas = [word for word in words if self._normalized[word] not in self._look_up_lemmas(word)]
        tokenized = zip(non_lemmas, self._tokenize_texts(non_lemmas), strict=True)
        split_words = {word: surfaces for word, surfaces in tokenized if len(surfaces) > 1}
        if not split_words:
            return {}
        examples = self._tokenize_texts(_collect_example_texts(grammar))
        attested = {surface for surfaces in examples for surface in surfaces}
        return {
            word: surfaces for word, surfaces in split_words.items() if self._normalized[word] not in attested
        }

    def _tokenize_texts(self, texts: Sequence[str]) -> list[list[str]]:
        """Return the token surfaces of each of `texts`."""
        if not texts:
            return []
        batch = self._tokenizer.tokenize(texts)
        surfaces = [
            batch.vocabulary.words[word_id].partition("\t")[0] for word_id in batch.token_word.tolist()
        ]
        return [surfaces[start:end] for start, end in pairwise(batch.token_offsets)]

    def _look_up_lemmas(self, word: str) -> list[str]:
        """Return the distinct lemmas of the dictionary entries whose surface is `word`."""
        surface = self._normalized[word]
        entries = (
            parse_word_columns(f"\t{row}", self._tagset) for row in self._tagger.look_up_entries(surface)
        )
        return list(dict.fromkeys(entry["lemma"] or surface for entry in entries))

    def check_reference(self, reference: WordReference) -> Diagnostic | None:
        """Return a warning if no token can match `reference`."""
        word = reference.word
        if not word.strip():
            message = f"no token is {quote_string(word)}"
            return make_warning(reference.span, message, "white space is never a token")
        if surfaces := self._tokens_by_split_word.get(word):
            pattern = " ".join(surfaces)
            message = f"{word} is not one token: the tokenizer splits it as {pattern}"
            hint = f"write the pattern `{pattern}`, test a set with `within`, or declare `word {word}`"
            return make_warning(reference.span, message, hint)
        lemmas = self._look_up_lemmas(word) if reference.column == "lemma" else []
        if lemmas and word not in lemmas and self._normalized[word] not in lemmas:
            message = f"{word} is not a lemma: it has the lemma {' or '.join(lemmas[:_MAX_REPORTED_LEMMAS])}"
            return make_warning(reference.span, message, f"compare with {lemmas[0]}, or test the surface")
        return None
