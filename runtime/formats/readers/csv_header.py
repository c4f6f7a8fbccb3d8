"""Finds the separator, the header row and the text column of a table."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from kakari.runtime.errors import KakariError

SEPARATORS = ",\t;|"
MAX_HEADER_ROW = 20  # not counting empty rows; titles may precede the header
_TEXT_NAMES = ("text", "本文", "テキスト", "sentence", "文")
_NUMBER_OR_DATE = re.compile(r"[-+]?\d[\d.,/:\- 年月日]*")
_MAX_LISTED_NAMES = 40
_MAX_NAME_LENGTH = 200
_MAX_KEY_LENGTH = 2000


class Row(NamedTuple):
    """A non-empty row of a table, as parsed with `separator`."""

    line_index: int
    separator: str
    cells: list[str]
    follows_empty_row: bool

    @property
    def values(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]

    @property
    def has_sentence(self) -> bool:
        return any(value.endswith("。") for value in self.values)

    @property
    def has_number(self) -> bool:
        return any(map(_NUMBER_OR_DATE.fullmatch, self.values))


@lru_cache(maxsize=256)
def _normalize_name(name: str) -> str:
    return "".join(unicodedata.normalize("NFKC", name).casefold().split())


def find_text_columns(names: Iterable[str], text_column: str | None) -> list[str]:
    """Return the `names` that match `text_column` or, if it is None, a default name. Exact matches win."""
    keys = (_normalize_name(text_column[:_MAX_KEY_LENGTH]),) if text_column else _TEXT_NAMES
    matches = [name for name in names if _normalize_name(name[:_MAX_KEY_LENGTH]) in keys]
    return [name for name in matches if name == text_column] or matches


def _format_names(names: Iterable[str]) -> str:
    return ", ".join(" ".join(name.split())[:_MAX_NAME_LENGTH] for name in islice(names, _MAX_LISTED_NAMES))


def _create_missing_column_error(location: str, names: Iterable[str], text_column: str | None) -> KakariError:
    name_list = _format_names(names)
    return KakariError(
        f"{location}: there is no column named {text_column or 'text'} among: {name_list}. "
        + ("Read parses with --from json" if "bunsetsu" in name_list else "Name it with --text-column")
    )


def select_text_column(location: str, names: Sequence[str], text_column: str | None) -> str:
    """Return the only one of `names` that matches `text_column`, or raise KakariError at `location`."""
    matches = list(dict.fromkeys(find_text_columns(names, text_column)))
    if not matches:
        raise _create_missing_column_error(location, names, text_column)
    if len(matches) > 1:
        raise KakariError(
            f"{location}: several columns may hold the text: {_format_names(matches)}. "
            "Name one with --text-column"
        )
    return matches[0]


def _split_rows(lines: Sequence[str], separator: str) -> list[Row]:
    """Parse `lines` with `separator` and return the first MAX_HEADER_ROW + 1 non-empty rows."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows: list[Row] = []
    line_index = 0
    follows_empty_row = False
    for cells in reader:
        is_empty = not "".join(cells).strip().strip(SEPARATORS)
        if not is_empty:
            rows.append(Row(line_index, separator, cells, follows_empty_row))
        if len(rows) > MAX_HEADER_ROW:
            break
        follows_empty_row = is_empty
        line_index = reader.line_num
    return rows


def _is_data_row(row: Row, rows_above: Sequence[Row], text_column: str | None) -> bool:
    """Return whether `row`, although a cell matches `text_column`, is data of a table in `rows_above`."""
    value_count = len(row.values)
    if row.has_number or row.has_sentence:
        return any(len(above.values) > 1 and len(above.cells) >= value_count for above in rows_above)
    if text_column:
        return False
    adjacent_rows: list[Row] = []
    for above, below in zip(reversed(rows_above), [row, *reversed(rows_above)], strict=False):
        if below.follows_empty_row:
            break
        adjacent_rows.append(above)
    if value_count == 1 and any(above.has_sentence for above in adjacent_rows[:-1]):
        return True
    return any(len(above.values) >= max(value_count, 2) and not above.has_number for above in adjacent_rows)


def _is_title(row: Row, rows_below: Sequence[Row], text_column: str | None) -> bool:
    """Return whether `row` is a title: a wider header follows in `rows_below`, before any data."""
    matching_names = find_text_columns(row.values, text_column)
    for below in rows_below:
        if len(below.values) <= len(row.values):
            continue
        if below.has_number or below.has_sentence:
            return False
        if len(row.values) == 1 and row.cells[0].strip() and len(row.cells) > 1:
            return True  # as a spreadsheet pads a title
        return bool(
            find_text_columns(below.values, matching_names[0] if len(row.values) > 1 else text_column)
        )
    return False


def find_header(
    file_name: str, lines: Sequence[str], text_column: str | None, is_complete: bool
) -> Row | None:
    """Find the header row among the first `lines` of `file_name`, trying each of SEPARATORS.

    Returns None if the lines are blank, or if they are too few and `is_complete` is false.

    Raises:
        KakariError: No header row has a column that matches `text_column`.
    """
    tables = [_split_rows(lines, separator) for separator in SEPARATORS]
    headers: list[Row] = []
    data_rows: list[Row] = []
    title_indices: set[int] = set()
    for rows in tables:
        for index, row in enumerate(rows[:MAX_HEADER_ROW]):
            if not find_text_columns(row.values, text_column):
                continue
            if _is_data_row(row, rows[:index], text_column):
                data_rows.append(row)
            elif _is_title(row, rows[index + 1 :], text_column):
                title_indices.add(row.line_index)
            elif is_complete or index + 1 < len(rows):
                headers.append(row)
                break
    excluded_indices = title_indices | {row.line_index for row in data_rows}
    if headers := [row for row in headers if row.line_index not in excluded_indices]:
        return min(headers, key=lambda row: (row.line_index, -len(row.cells)))
    if not any(tables) or not (is_complete or len(tables[0]) > MAX_HEADER_ROW):
        return None
    candidates = [row for rows in tables for row in rows]
    widest = max(candidates, key=lambda row: (not row.has_sentence, len(row.values), -row.line_index))
    error = _create_missing_column_error(f"{file_name}:{widest.line_index + 1}", widest.values, text_column)
    if data_rows:
        raise KakariError(
            f"{error}. If line {data_rows[0].line_index + 1} is the header, delete the rows above it"
        )
    if title_indices:
        raise KakariError(f"{error}. If line {min(title_indices) + 1} is the header, name all its columns")
    raise error
