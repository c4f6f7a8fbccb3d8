"""The word sets and tables of a grammar, and the string ids of their words."""

from array import array
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from itertools import batched

import numpy as np

from kakari.compiler.frontend.override_resolver import ResolvedDeclarations
from kakari.compiler.frontend.source_loader import SourceLoader
from kakari.compiler.ir.graph import Graph
from kakari.compiler.lowering.table_columns import LexiconTable, TableColumn, load_table
from kakari.dsl.ast_nodes import Name, SetDeclaration, TableDeclaration, Text
from kakari.dsl.diagnostics import GrammarError, make_grammar_error
from kakari.dsl.table_reader import read_word_list
from kakari.runtime.jit.array_types import Int32Array
from kakari.runtime.structures.hash_table import build_hash_table
from kakari.runtime.structures.normalizer import Normalizer
from kakari.runtime.structures.string_table import pack_strings, unpack_strings
from kakari.runtime.vm.string_ops import TRIE_ENTRY_END

_WORDS_PER_BATCH = 50_000  # the normalizer's buffers are many times the size of its input
_TRIE_ROOT = 1


class Lexicon:
    """Loads the sets and tables of `resolved` through `loader`, and interns words in `graph`.

    Args:
        replacements: The `replace` lines of the grammar, which define how text is normalized.
    """

    def __init__(
        self, graph: Graph, resolved: ResolvedDeclarations, loader: SourceLoader, replacements: dict[str, str]
    ) -> None:
        self._graph = graph
        self._resolved = resolved
        self._loader = loader
        self._normalizer = Normalizer(replacements)
        self._members_by_set: dict[str, list[str] | None] = {}  # None while the set is being expanded
        self._normalized_by_word: dict[str, str] = {}
        self._ids_by_key_column: dict[TableColumn, tuple[Int32Array, Int32Array]] = {}
        self._table_by_name: dict[str, LexiconTable | GrammarError] = {}
        self.normalized_code_points: Mapping[int, int] = {
            ord(original): ord(normalized)
            for original, normalized in replacements.items()
            if len(original) == len(normalized) == 1
        }
        # The sources embedded in a parser cannot be edited, so newer checks must not reject them.
        self.validates = not loader.embedded_only

    def copy_for_graph(self, graph: Graph) -> Lexicon:
        """Return a lexicon that shares the loaded sets and tables, but interns words in `graph`."""
        lexicon = copy(self)
        lexicon._graph = graph
        lexicon._ids_by_key_column = {}
        return lexicon

    def copy_for_extension(
        self, graph: Graph, resolved: ResolvedDeclarations, loader: SourceLoader
    ) -> Lexicon:
        """Return an independent lexicon for `resolved`, a superset of these declarations, in `graph`."""
        lexicon = self.copy_for_graph(graph)
        lexicon._resolved = resolved
        lexicon._loader = loader
        lexicon._members_by_set = dict(self._members_by_set)
        lexicon._normalized_by_word = dict(self._normalized_by_word)
        lexicon._table_by_name = {}
        lexicon.validates = not loader.embedded_only
        return lexicon

    # Words

    def normalize_words(self, words: Sequence[str]) -> list[str]:
        """Return the normalized text of each of `words`."""
        if len(words) > _WORDS_PER_BATCH:  # too many to cache
            return self._run_normalizer(words)
        cache = self._normalized_by_word
        if new_words := [word for word in dict.fromkeys(words) if word not in cache]:
            cache.update(zip(new_words, self._run_normalizer(new_words), strict=True))
        return [cache[word] for word in words]

    def _run_normalizer(self, words: Sequence[str]) -> list[str]:
        results: list[str] = []
        for batch in batched(words, _WORDS_PER_BATCH, strict=False):
            data, offsets = pack_strings(batch)
            normalized_words = unpack_strings(
                *self._normalizer.normalize_spans(data, offsets[:-1], offsets[1:])
            )
            for word, normalized in zip(batch, normalized_words, strict=True):
                results.append(word if word == normalized else normalized)  # shares the string object
        return results

    def intern_strings(self, words: Iterable[str]) -> Int32Array:
        """Return the string id of each of `words`."""
        string_ids = self._graph.string_ids
        return np.array([string_ids.get(word) or self._graph.intern_string(word) for word in words], np.int32)

    def intern_variants(self, words: Sequence[str]) -> list[int]:
        """Return the string ids that `words` can have in a token: as written, and normalized."""
        return [self._graph.intern_string(word) for word in (*words, *self.normalize_words(words)) if word]

    def build_entry_trie(self, words: Sequence[str]) -> Int32Array:
        """Return the byte trie of `words`, without spaces, as the hash table that TRIE_MATCH reads."""
        normalized_words = self.normalize_words(["".join(word.split()) for word in words])
        transitions = array("i")  # rows of (state, byte, next state)
        path = [_TRIE_ROOT]  # the state after each prefix of `previous_entry`
        previous_entry = b""
        last_state = _TRIE_ROOT
        for entry in sorted({word.encode() for word in normalized_words}):
            while not entry.startswith(previous_entry[: len(path) - 1]):
                path.pop()
            for byte in entry[len(path) - 1 :]:
                last_state += 1
                transitions.extend((path[-1], byte, last_state))
                path.append(last_state)
            transitions.extend((path[-1], TRIE_ENTRY_END, 1))
            previous_entry = entry
        return build_hash_table(np.array(transitions, np.int32).reshape(-1, 3))

    # Sets

    def is_set(self, word: Name | Text) -> bool:
        """Whether `word` is the unquoted name of a set."""
        return self._find_set(word) is not None

    def _find_set(self, word: Name | Text) -> SetDeclaration | None:
        return self._resolved.find(word.text, SetDeclaration) if isinstance(word, Name) else None

    def expand_words(self, word: Name | Text) -> list[str]:
        """Return the members of the set that `word` names, or else `word` itself.

        Raises:
            GrammarError: The set contains itself, or its file cannot be read. Later calls return no members.
        """
        declaration = self._find_set(word)
        if declaration is None:
            return [word.text]
        if word.text not in self._members_by_set:
            self._members_by_set[word.text] = None
            loaded_members: list[str] = []
            try:
                loaded_members = self._load_members(declaration)
            finally:
                self._members_by_set[word.text] = loaded_members
        members = self._members_by_set[word.text]
        if members is None:
            hint = "put a word of that spelling in quotes"
            raise make_grammar_error(word.span, f"the set {word.text} contains itself", hint)
        return members

    def _load_members(self, declaration: SetDeclaration) -> list[str]:
        """Return the words of `declaration`, with nested sets expanded. Its own name is a literal word."""
        if declaration.source:
            path = self._loader.locate_data_file(declaration)
            return [word for _, word in read_word_list(path, self._loader.read_file(path), self.validates)]
        members = []
        for word in declaration.words:
            members += [word.text] if word.text == declaration.name.text else self.expand_words(word)
        return list(dict.fromkeys(members))

    # Tables

    def load_table(self, name: str) -> LexiconTable | None:
        """Return the table `name`, or None if none is declared. Raises GrammarError for a malformed file."""
        declaration = self._resolved.find(name, TableDeclaration)
        if declaration is None:
            return None
        if name not in self._table_by_name:
            path = self._loader.locate_data_file(declaration)
            try:
                self._table_by_name[name] = load_table(path, self._loader.read_file(path), self.validates)
            except GrammarError as error:  # cached, so that each lookup does not parse the file again
                self._table_by_name[name] = error
        table = self._table_by_name[name]
        if isinstance(table, GrammarError):
            raise table
        return table

    def intern_key_column(self, column: TableColumn) -> tuple[Int32Array, Int32Array]:
        """Return the string ids of `column.texts`: as written, and normalized."""
        if column not in self._ids_by_key_column:
            original_ids = self.intern_strings(column.texts)
            normalized_ids = self.intern_strings(self.normalize_words(column.texts))
            self._ids_by_key_column[column] = (original_ids, normalized_ids)
        return self._ids_by_key_column[column]
