"""The encoding of a Vocabulary entry: the surface, a tab, and the feature columns as one CSV row."""

import re
from collections.abc import Iterable

from kakari.runtime.data.grammar_config import GrammarConfig, Tagset
from kakari.runtime.errors import KakariError

MISSING_VALUE = "*"
MAX_VOCABULARY_WORDS = 150_000  # a reader starts a new vocabulary past this count, to bound memory
MAX_VOCABULARY_BYTES = 32 << 20  # or past this size
_CSV_CELL = re.compile(r',(?:"((?:[^"]|"")*)"(?=,|\Z)|([^,]*))')


def split_columns(row: str) -> list[str]:
    """Split the CSV `row` into cells. A stray quotation mark is text, as MeCab writes it."""
    if '"' not in row:
        return row.split(",")
    return [unquoted or quoted.replace('""', '"') for quoted, unquoted in _CSV_CELL.findall("," + row)]


def join_columns(columns: Iterable[str]) -> str:
    """Return `columns` as one CSV row, quoting the cells that need it."""
    return ",".join(
        '"' + cell.replace('"', '""') + '"' if "," in cell or '"' in cell else cell for cell in columns
    )


def parse_word_columns(word: str, tagset: Tagset) -> dict[str, str | None]:
    """Return the columns of the vocabulary entry `word` by their names in `tagset`; None if missing."""
    cells = split_columns(word.partition("\t")[2])
    cells += [MISSING_VALUE] * (len(tagset.columns) - len(cells))
    return {
        name: None if cell in ("", MISSING_VALUE) else cell
        for name, cell in zip(tagset.columns, cells, strict=False)
    }


def find_tagset(config: GrammarConfig, name: str | None) -> Tagset:
    """Return the tagset `name` of `config`, or its first for None. Raises KakariError if it is undeclared."""
    for tagset in config.tagsets:
        if name in (None, tagset.name):
            return tagset
    declared_names = ", ".join(tagset.name for tagset in config.tagsets)
    raise KakariError(f"the grammar declares no tagset {name}; it has: {declared_names}")


def get_xpos_columns(tagset: Tagset) -> list[str]:
    """Return the columns of `tagset` that form CoNLL-U's XPOS: those up to `pos` or the last closed one."""
    closed_indices = [
        index for index, name in enumerate(tagset.columns) if name in tagset.tags_by_column or name == "pos"
    ]
    return [
        name
        for name in tagset.columns[: max(closed_indices, default=0) + 1]
        if name not in ("lemma", "reading")
    ]
