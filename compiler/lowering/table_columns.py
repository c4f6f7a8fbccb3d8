"""Columns of lexicon tables, and how their cells read as numbers and as conditions."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from functools import cached_property, lru_cache
from itertools import batched

import numpy as np

from kakari.compiler.ir.node import INT32_MAX
from kakari.dsl.table_reader import iterate_table
from kakari.runtime.jit.array_types import Int32Array

# Includes the forms that Excel writes: 1,000 and 1.0.
_INTEGER = re.compile(r"([+-]?(?:\d{1,10}|[1-9]\d{0,2}(?:[, ]\d{3}){1,3}))(?:\.0+)?")
_EXPONENT = re.compile(r"[+-]?\d(?:\.\d{1,15})?E[+-]\d\d", re.IGNORECASE)
_ZERO_PADDED = re.compile(r"[0０]\d+")
_FALSE = re.compile(
    r"false|no|off|ng|none|null|nil|nan|#?n/a|[+-]?0+(?:\.0+)?|[-‐‑‒–—―−ー─]+|[×✕✖✗✘❌☐□]\ufe0f?"
    r"|偽|否|無|無し|なし|ナシ|不可|無効|いいえ"
)
_TRUE = re.compile(r"true|yes|on|ok|[1+yto○◯〇◎●⭕✓✔✅☑■]\ufe0f?|真|有|有り|あり|アリ|可|有効|はい")
# These are also codes (N for a noun) and words, so they are false only in a column of flags.
_FALSE_AMONG_FLAGS = frozenset(["f", "n", "x", "na", "ない"])
_MAX_FLAG_LENGTH = 8
_CELLS_PER_BATCH = 50_000
_MIN_ROWS_PER_BATCH = 100


def parse_integer(cell: str) -> int | None:
    """Return the value of `cell`, or None if it is not a 32-bit integer."""
    cell = unicodedata.normalize("NFKC", cell).replace("−", "-")
    if _EXPONENT.fullmatch(cell):
        cell = f"{Decimal(cell):f}"
    match = _INTEGER.fullmatch(cell)
    if match is None:
        return None
    number = int(re.sub("[, ]", "", match[1]))
    return number if abs(number) <= INT32_MAX else None


def fold_cell(cell: str) -> str:
    """Return `cell` without distinctions of width and case."""
    return unicodedata.normalize("NFKC", cell).casefold()


class TableColumn:
    """The dictionary-encoded `cells` of the column `name` of the table at `path`.

    Row i holds `texts[text_indices[i]]` and is on line `lines[i]`. `texts[0]` is the empty cell.
    """

    def __init__(self, path: str, name: str, lines: Int32Array, cells: Iterable[str]) -> None:
        self.path = path
        self.name = name
        self.lines = lines
        indices = {"": 0}
        self.text_indices = np.fromiter((indices.setdefault(cell, len(indices)) for cell in cells), np.int32)
        self.texts = list(indices)

    def get_cell(self, row: int) -> str:
        return self.texts[int(self.text_indices[row])]

    def find_line(self, text: str) -> int:
        """Return the number of the first line whose cell is `text`."""
        return int(self.lines[np.argmax(self.text_indices == self.texts.index(text))])

    @cached_property
    def _leading_numbers(self) -> Int32Array:
        """The value of each of `texts`, up to the first that is not an integer."""
        numbers = [0]
        for text in self.texts[1:]:
            if (number := parse_integer(text)) is None:
                break
            numbers.append(number)
        return np.array(numbers, np.int32)

    @property
    def numbers(self) -> Int32Array | None:
        """The value of each of `texts`, if some cell is filled and all filled cells are integers."""
        return self._leading_numbers if 1 < len(self._leading_numbers) == len(self.texts) else None

    @property
    def first_non_number(self) -> str | None:
        """The first of `texts` that is not an integer, if there is one."""
        index = len(self._leading_numbers)
        return self.texts[index] if index < len(self.texts) else None

    @cached_property
    def has_codes(self) -> bool:
        """Whether it holds integers with leading zeros, such as 001, whose spelling must be kept."""
        return self.numbers is not None and any(map(_ZERO_PADDED.fullmatch, self.texts))

    @cached_property
    def false_texts(self) -> list[str]:
        """The filled cells that are false as a condition."""
        folded_by_text = {text: fold_cell(text) for text in self.texts[1:] if len(text) <= _MAX_FLAG_LENGTH}
        false_texts = [text for text, folded in folded_by_text.items() if _FALSE.fullmatch(folded)]
        ambiguous = [text for text, folded in folded_by_text.items() if folded in _FALSE_AMONG_FLAGS]
        true_count = sum(
            folded == "ある" or bool(_TRUE.fullmatch(folded)) for folded in folded_by_text.values()
        )
        holds_only_flags = len(false_texts) + len(ambiguous) + true_count == len(self.texts) - 1
        return false_texts + ambiguous if holds_only_flags else false_texts

    def explain_text_type(self) -> str:
        """Return a hint on why the column is not numeric."""
        if (text := self.first_non_number) is None:
            return f"the column {self.name} of {self.path} is empty"
        return f"{text}, at {self.path}:{self.find_line(text)}, is not an integer"


class LexiconTable:
    """The table in `data`, read from `path`; see `iterate_table` for `validate`.

    Each column stays joined text until it is requested, so an unused cell costs only its characters.
    """

    def __init__(self, path: str, data: bytes, validate: bool) -> None:
        self.path = path
        self.header, self.header_line, rows = iterate_table(path, data, validate)
        self._chunks: list[list[str]] = [[] for _ in self.header]
        self._columns: dict[int, TableColumn] = {}
        lines = [np.zeros(0, np.int32)]
        rows_per_batch = max(_CELLS_PER_BATCH // len(self.header), _MIN_ROWS_PER_BATCH)
        for batch in batched(rows, rows_per_batch, strict=False):
            lines.append(np.array([line for line, _ in batch], np.int32))
            for chunks, cells in zip(self._chunks, zip(*(row for _, row in batch), strict=True), strict=True):
                chunks.append("\0".join(cells))  # the table reader rejects NUL
        self.lines = np.concatenate(lines)

    def get_column(self, index: int) -> TableColumn:
        if index not in self._columns:
            cells = (cell for chunk in self._chunks[index] for cell in chunk.split("\0"))
            self._columns[index] = TableColumn(self.path, self.header[index], self.lines, cells)
        return self._columns[index]


_MAX_SMALL_TABLE_BYTES = 1_000_000
_load_small_table = lru_cache(maxsize=64)(LexiconTable)
_load_large_table = lru_cache(maxsize=4)(LexiconTable)


def load_table(path: str, data: bytes, validate: bool) -> LexiconTable:
    """Return the table in `data`. It is cached, since the workbench compiles after every edit."""
    load = _load_small_table if len(data) <= _MAX_SMALL_TABLE_BYTES else _load_large_table
    return load(path, data, validate)
