"""Finds which tags and column values a grammar's tokens can have, from its MeCab dictionary."""

import mmap
import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import combinations, product
from pathlib import Path

from kakari.compiler.analysis.intervals import Intervals, contains_value
from kakari.compiler.driver import Grammar
from kakari.dsl.ast_nodes import AstNode, Name, RepairDeclaration, SetClause, Text, TokenClause
from kakari.dsl.ast_traversal import walk_ast
from kakari.runtime.data.word_encoding import parse_word_columns
from kakari.runtime.tokenization.mecab import find_dictionary_directory

_FEATURE_SIZE_OFFSET = 32  # in the header of a MeCab dictionary; the features end the file
_MAX_ENTRY_COUNT = 100
_OTHER_STRING_ID = 0  # stands for no declared tag
_SWAPPED_KANA = {
    source: target
    for pair in zip(range(ord("ぁ"), ord("ゖ") + 1), range(ord("ァ"), ord("ヶ") + 1), strict=True)
    for source, target in (pair, pair[::-1])
}

type Tag = tuple[int, str]  # a column's index, and a value


@contextmanager
def _map_features(path: Path) -> Iterator[tuple[mmap.mmap, int]]:
    """Map the dictionary file `path`, and yield it with the offset of its NUL-terminated feature rows."""
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        yield data, len(data) - struct.unpack_from("<I", data, _FEATURE_SIZE_OFFSET)[0]


def _list_dictionary_files(directory: Path) -> list[Path]:
    return [path for name in ("unk.dic", "sys.dic") if (path := directory / name).is_file()]


@cache
def _read_tag_pairs(directory: Path, column_count: int) -> set[tuple[Tag, Tag]]:
    """Return the pairs of tags that share an entry in `directory`, among its first `column_count` columns."""
    pattern = re.compile(rb"([^,\0]*+(?:,[^,\0]*+){0,%d})[^\0]*+\0" % (column_count - 1))
    rows: set[bytes] = set()
    for path in _list_dictionary_files(directory):
        with _map_features(path) as (data, start):
            rows.update(pattern.findall(data, start))
    return {
        pair for row in rows for pair in combinations(enumerate(row.decode(errors="replace").split(",")), 2)
    }


@cache
def _read_tags(directory: Path, column_count: int) -> set[Tag]:
    """Return the tags in the first `column_count` columns of the dictionary in `directory`."""
    return {tag for pair in _read_tag_pairs(directory, column_count) for tag in pair}


def swap_kana(text: str) -> str:
    """Return `text` with hiragana and katakana exchanged."""
    return text.translate(_SWAPPED_KANA)


def count_entries(grammar: Grammar, column: str, value: str) -> int:
    """Count the dictionary entries of `grammar` with `value` in `column`, up to _MAX_ENTRY_COUNT."""
    count = 0
    tagset = grammar.tagsets[0]
    pattern = re.compile(re.escape(value.encode()) + rb'[,"\0]')
    for path in _list_dictionary_files(find_dictionary_directory(tagset)):
        with _map_features(path) as (data, start):
            while count < _MAX_ENTRY_COUNT and (match := pattern.search(data, start)):
                row_start = max(data.rfind(b"\0", start, match.start()) + 1, start)
                start = data.find(b"\0", match.start()) + 1 or len(data)
                row = data[row_start : start - 1].decode(errors="replace")
                count += parse_word_columns(f"\t{row}", tagset)[column] == value
    return count


def _collect_repair_values(repairs: Iterable[RepairDeclaration]) -> set[str]:
    """Return the words and tags in the `set` and `token` clauses of `repairs`."""
    roots: list[AstNode] = []
    for repair in repairs:
        roots += (clause.value for clause in repair.get_clauses(SetClause))
        roots += repair.get_clauses(TokenClause)
    return {node.text for root in roots for node in walk_ast(root) if isinstance(node, Name | Text)}


def find_assigned_values(grammar: Grammar) -> set[str]:
    """Return the words and tags that the repairs and user words of `grammar` give to tokens."""
    values = {text for word in grammar.user_words for text in (word.surface, *word.columns.values())}
    return values | _collect_repair_values(grammar.resolved.iterate_enabled(RepairDeclaration))


class TagCompatibility:
    """Decides whether a token can have two tags. The dictionary is read only when that is asked.

    Args:
        grammar: Provides the main tagset and the user words.
        repairs: The repairs that may combine tags in ways that the dictionary does not.
        string_ids: The interned strings of the graph whose conditions are tested.
    """

    def __init__(
        self, grammar: Grammar, repairs: list[RepairDeclaration], string_ids: dict[str, int]
    ) -> None:
        self._tagset = grammar.tagsets[0]
        self._string_ids = string_ids
        self._tags_by_column_index = {
            self._tagset.columns.index(column): tags for column, tags in self._tagset.tags_by_column.items()
        }
        self._exempt_tags = {tag for word in grammar.user_words for tag in word.columns.values()}
        self._exempt_tags |= _collect_repair_values(repairs)

    def are_compatible(self, *fields: tuple[int, Intervals]) -> bool:
        """Return whether a token can satisfy both `fields`.

        Each is a field index (0 for the surface, then the columns) and the string IDs allowed in it.
        """
        if not self._tagset.dictionary:
            return True
        tags_by_field = []
        for field_index, allowed_ids in sorted(fields):
            column_index = field_index - 1
            if column_index not in self._tags_by_column_index or contains_value(
                allowed_ids, _OTHER_STRING_ID
            ):
                return True
            tags_by_field.append(self._select_tags(column_index, allowed_ids))
        first_tags, second_tags = tags_by_field
        directory = find_dictionary_directory(self._tagset)
        column_count = max(self._tags_by_column_index) + 1
        for column_index, value in first_tags + second_tags:
            # A tag that the dictionary lacks comes from treebanks, where its combinations are unknown.
            if value in self._exempt_tags or (column_index, value) not in _read_tags(directory, column_count):
                return True
        return not _read_tag_pairs(directory, column_count).isdisjoint(product(first_tags, second_tags))

    def _select_tags(self, column_index: int, allowed_ids: Intervals) -> list[Tag]:
        """Return the tags of the column `column_index` whose string IDs are in `allowed_ids`."""
        values = self._tags_by_column_index[column_index]
        return [
            (column_index, value) for value in values if contains_value(allowed_ids, self._string_ids[value])
        ]
