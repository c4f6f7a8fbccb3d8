"""Reads lexicon tables and word lists, as editors and spreadsheets save them."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from kakari.dsl import limits
from kakari.dsl.ast_nodes import SourceSpan
from kakari.dsl.diagnostics import describe_character, make_file_span, make_grammar_error
from kakari.dsl.encoding import decode_source

_SEPARATORS = "\t,;|，、；"
_SEPARATOR_DIRECTIVE = re.compile(r'"?sep=(.)"?(?=[\r\n])')  # an Excel convention
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")+)"')
_MISTYPED_SEPARATOR = re.compile(rf"(?<=\S)(?:[^\S\r\n]|[{_SEPARATORS}])(?=.)")
_DECOMPOSED_KANA = re.compile("[ぁ-ヿ][\u3099\u309a]")  # as macOS stores them
_MAX_TITLE_ROWS = 10
# The start of a file from which its separator is detected.
_SAMPLE_CHARACTERS = 100_000
_SAMPLE_LINES = 50
_QUOTING_HINT = 'a cell that holds a quote or the separator goes in "quotes", with each quote in it doubled'

type Row = tuple[int, tuple[str, ...]]  # its line number, and one cell for each column


class DelimitedTable(NamedTuple):
    """The column names and the data rows of a table."""

    header: tuple[str, ...]
    rows: list[Row]


def read_table(path: str, data: bytes) -> DelimitedTable:
    """Read the table `data` of the file `path`, as iterate_table does without `validate`."""
    header, _, rows = iterate_table(path, data, validate=False)
    return DelimitedTable(header, list(rows))


def iterate_table(path: str, data: bytes, validate: bool) -> tuple[tuple[str, ...], int, Iterator[Row]]:
    """Return the header of the table `data` of the file `path`, its line number, and the rows below it.

    `validate` enforces the size limits and rejects rows with a mistyped separator. It is off for the
    sources of a stored parser, which cannot be edited.

    Raises:
        GrammarError: The table is malformed. An error in a row is raised when the iterator reaches it.
    """
    if validate:
        _check_size(path, data)
    text = _decode_text(path, data)
    if directive := _SEPARATOR_DIRECTIVE.match(text):
        separator = directive[1]
        text = text[directive.end() :]
    else:
        separator = _detect_separator(path, text)
    rows = _skip_title(_iterate_csv_rows(path, text, separator))
    header_line, header_cells = next(rows, (0, ()))
    if not header_cells:
        raise make_grammar_error(
            make_file_span(path), "the table is empty", "its first row names the columns"
        )
    # A column without a name is a spreadsheet's margin, and must be empty.
    column_indices = [index for index, name in enumerate(header_cells) if name]
    header = tuple(header_cells[index] for index in column_indices)
    if len(set(header)) < len(header):
        [(duplicate, _)] = Counter(header).most_common(1)
        message = f"two columns are both named `{duplicate}`"
        raise make_grammar_error(make_file_span(path, header_line), message)
    if validate:
        _check_size(path, data, len(header))

    def iterate_rows() -> Iterator[Row]:
        has_unnamed_columns = len(header) < len(header_cells)
        for line_number, raw_cells in rows:
            cells = raw_cells
            if has_unnamed_columns or len(cells) != len(header):
                cells = tuple(raw_cells[index] if index < len(raw_cells) else "" for index in column_indices)
                if _count_filled_cells(cells) < _count_filled_cells(raw_cells):
                    raise make_grammar_error(
                        make_file_span(path, line_number),
                        f"this row has a cell in a column that the header, on line {header_line}, "
                        "does not name",
                        f"the header has no title above it, or else an empty line between; {_QUOTING_HINT}",
                    )
            if validate and not cells[-1]:
                is_short = len(raw_cells) <= column_indices[-1]
                # A spreadsheet pads a row that was typed into its first cell.
                if is_short or not any(cells[1:]):
                    _check_separators(make_file_span(path, line_number), cells, separator)
            if cells != header:  # the header recurs where two tables were concatenated
                yield line_number, cells

    return header, header_line, iterate_rows()


def _count_filled_cells(cells: tuple[str, ...]) -> int:
    return len(cells) - cells.count("")


def _skip_title(rows: Iterator[Row]) -> Iterator[Row]:
    """Drop the first `rows`, above an empty line, if all are narrower than the two rows below it."""
    leading_rows = list(islice(rows, _MAX_TITLE_ROWS + 2))
    line_numbers = [line_number for line_number, _ in leading_rows]
    widths = [_count_filled_cells(cells) for _, cells in leading_rows]
    for index in range(1, len(leading_rows) - 1):
        follows_empty_line = line_numbers[index] > line_numbers[index - 1] + 1
        if follows_empty_line and max(widths[:index]) < min(widths[index : index + 2]):
            return chain(leading_rows[index:], rows)
    return chain(leading_rows, rows)


def _check_separators(span: SourceSpan, cells: tuple[str, ...], separator: str) -> None:
    """Reject the incomplete row `cells` at `span` if a cell looks like two that lack their `separator`."""
    for cell in cells:
        if match := _MISTYPED_SEPARATOR.search(cell):
            expected = "a tab" if separator == "\t" else describe_character(separator)
            raise make_grammar_error(
                span,
                f"this row lacks a cell, and `{cell}` has {describe_character(match[0])} "
                f"where {expected} may be meant",
                f"separate the cells with {expected}; if it is one cell, fill in the rest of the row",
            )


def _check_size(path: str, data: bytes, column_count: int = 1) -> None:
    """Reject `data` if it exceeds a limit. Rows are counted by line breaks, so that nothing is parsed."""
    row_count = max(data.count(b"\n"), data.count(b"\r")) - 1
    for actual, limit, unit in (
        (len(data), limits.MAX_TABLE_BYTES, "bytes"),
        (row_count, limits.MAX_TABLE_ROWS, "rows"),
        (row_count * column_count, limits.MAX_TABLE_CELLS, "cells"),
    ):
        if actual > limit:
            raise make_grammar_error(
                make_file_span(path),
                f"a table or word list can have at most {limit:,} {unit}",
                "remove the rows and columns that the grammar does not need",
            )


def read_word_list(path: str, data: bytes, validate: bool = True) -> list[tuple[int, str]]:
    """Return the line number and text of each entry in the word list `data` of the file `path`.

    Raises:
        GrammarError: A line has several columns or, with `validate`, `data` exceeds a size limit.
    """
    if validate:
        _check_size(path, data)
    text = _decode_text(path, data)
    if _has_csv_suffix(path):
        rows = _iterate_csv_rows(path, text, _detect_separator(path, text))
    else:
        lines = enumerate(re.split("\r\n|\r|\n", text), 1)
        rows = ((line_number, tuple(map(_unquote_cell, line.split("\t")))) for line_number, line in lines)
    entries = []
    for line_number, cells in rows:
        words = [cell for cell in cells if cell]
        if len(words) > 1:
            raise make_grammar_error(
                make_file_span(path, line_number),
                f"this line has {len(words)} columns",
                "a word list has one entry a line; columns need a `table`",
            )
        if words:
            entries.append((line_number, words[0]))
    return entries


def _has_csv_suffix(path: str) -> bool:
    return Path(path).suffix.lower() == ".csv"


def _unquote_cell(cell: str) -> str:
    """Return `cell` without surrounding whitespace and, if it is entirely quoted, its quotes."""
    cell = cell.strip()
    match = _QUOTED_CELL.fullmatch(cell) if cell.startswith('"') else None
    return match[1].replace('""', '"').strip() if match else cell


def _decode_text(path: str, data: bytes) -> str:
    """Decode `data`, dropping the BOMs of concatenated files and a DOS end-of-file mark."""
    text = decode_source(path, data).replace("\n\ufeff", "\n").removesuffix("\x1a")
    # NFC of the entire text would also replace compatibility ideographs.
    return _DECOMPOSED_KANA.sub(lambda match: unicodedata.normalize("NFC", match[0]), text)


def _detect_separator(path: str, text: str) -> str:
    """Return the separator in the first line of `text` or, if that is a title, in the lines below."""
    matches = re.finditer(r"[^\r\n]+", text[:_SAMPLE_CHARACTERS])
    lines = (_QUOTED_CELL.sub("_", match[0]) for match in matches)
    header, *body = list(islice(filter(str.strip, lines), _SAMPLE_LINES)) or [""]

    def count_consistent_lines(separator: str) -> int:
        return sum(line.count(separator) == header.count(separator) for line in body)

    if "\t" in header:
        return "\t"
    if candidates := [separator for separator in _SEPARATORS if separator in header]:
        return max(candidates, key=count_consistent_lines)
    for separator in "\t,;":
        if body and all(separator in line for line in body[-3:]):
            return separator
    return "," if _has_csv_suffix(path) else "\t"


def _iterate_csv_rows(path: str, text: str, separator: str) -> Iterator[Row]:
    """Yield the non-empty rows of `text`, split at `separator`, with their cells stripped."""
    # StringIO would copy the text at four bytes a character.
    stream = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="")
    del text
    reader = csv.reader(stream, delimiter=separator, strict=True, skipinitialspace=True)
    line_number = 1
    try:
        for raw_cells in reader:
            cells = tuple(map(str.strip, raw_cells))
            if reader.line_num > line_number and any("\t" in cell and "\n" in cell for cell in raw_cells):
                raise csv.Error("a quote in it is closed only in a later row")
            if any(cells):
                yield line_number, cells
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise make_grammar_error(
            make_file_span(path, line_number), f"this row cannot be read: {error}", _QUOTING_HINT
        ) from None
