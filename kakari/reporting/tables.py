"""Renders a report as aligned tables, as JSON, or as CSV that a spreadsheet opens unchanged."""

import csv
import dataclasses
import io
import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from wcwidth import wcswidth

from kakari.runtime.data.json_schema import declare_json_keys, to_json_object
from kakari.runtime.formats.escaping import encode_json

Cell = str | int | float | bool | None

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
_LITERAL = re.compile(r"true|false|#n/a|#getting_data|#[a-z][a-z0-9/_]*[!?]|#スピル!|err:\d+", re.IGNORECASE)
# A spreadsheet drops the zeros of 007, rounds a long id, and reads 1-2, Jan-5 or 令和5年 as a date.
# This matches any sequence of the parts of numbers, dates and times, after NFKC normalization.
_NUMBER_OR_DATE = re.compile(
    r"""(?: [\d\s,.:/%()+\-−¥\\$€£年月日時分秒元] | 午[前後] | 令和? | 平成? | 昭和? | 大正? | 明治?
    | [火水木金土](?=[)曜]) | 曜 | [mtshr](?=\d+[./\-年])
    | jan(?:uary)? | feb(?:ruary)? | mar(?:ch)? | apr(?:il)? | may | june? | july? | aug(?:ust)?
    | sep(?:t(?:ember)?)? | oct(?:ober)? | nov(?:ember)? | dec(?:ember)?
    | (?<=[\d.])[etz] | (?<=[\d\s])[ap]m? )++""",
    re.IGNORECASE | re.VERBOSE,
)
_DIGIT = re.compile(r"\d|元年")
_PLAIN_INTEGER = re.compile("0|[1-9][0-9]{0,10}")


@declare_json_keys("title columns rows flush_right")
@dataclasses.dataclass(frozen=True)
class Table:
    """Rows of cells under column headings."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    right_aligned_columns: Sequence[str] = ()  # columns of text to align as numbers are


class PValue(float):
    """A p-value, which text tables round to three decimals and CSV keeps as a number."""


def make_p_value_cell(p: float | None) -> Cell:
    return None if p is None else PValue(p)


def escape_control_characters(text: str) -> str:
    """Return `text` with control characters as escapes, so that a terminal does not interpret them."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, in the plural unless `count` is 1."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def _format_cell(cell: Cell) -> str:
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    if isinstance(cell, PValue):
        return "<0.001" if cell < 0.001 else f"{cell:.3f}"
    if isinstance(cell, float):
        return f"{cell:.2f}"
    return "" if cell is None else escape_control_characters(str(cell))


def format_table(table: Table) -> str:
    """Return `table` for a terminal, aligned by display width, with a line end after each row."""
    rows = [[_format_cell(cell) for cell in row] for row in (table.columns, *table.rows)]
    for column_index, name in enumerate(table.columns):
        is_numeric = any(type(row[column_index]) in (int, float, PValue) for row in table.rows)
        is_right_aligned = is_numeric or name in table.right_aligned_columns
        if column_index == len(table.columns) - 1 and not is_right_aligned:
            break
        widths = [wcswidth(row[column_index]) for row in rows]
        max_width = max(widths)
        for row, width in zip(rows, widths, strict=True):
            padding = " " * (max_width - width)
            cell = row[column_index]
            row[column_index] = padding + cell if is_right_aligned else cell + padding
    lines = ["  ".join(row).rstrip(" ") for row in rows]
    if table.title:
        lines.insert(0, escape_control_characters(table.title))
    return "".join(line + "\n" for line in lines)


def escape_spreadsheet_cell(cell: Cell) -> Cell:
    """Return `cell`, prefixed with an apostrophe if a spreadsheet would evaluate or convert it."""
    if isinstance(cell, float) and not math.isfinite(cell):
        return f"'{cell}"
    if not isinstance(cell, str) or _PLAIN_INTEGER.fullmatch(cell):
        return cell
    text = unicodedata.normalize("NFKC", cell).strip()
    is_value = _LITERAL.fullmatch(text) or (_DIGIT.search(text) and _NUMBER_OR_DATE.fullmatch(text))
    return "'" + cell if is_value or _FORMULA.match(cell) else cell


def encode_csv(tables: Iterable[Table]) -> bytes:
    """Return `tables` as UTF-8 CSV with a BOM. Several tables are stacked, each under its title."""
    tables = list(tables)
    stream = io.StringIO()
    writer = csv.writer(stream)
    for table_index, table in enumerate(tables):
        if table_index > 0:
            writer.writerow([])
        if len(tables) > 1:
            writer.writerow([escape_spreadsheet_cell(table.title)])
        writer.writerows(map(escape_spreadsheet_cell, row) for row in (table.columns, *table.rows))
    return stream.getvalue().encode("utf-8-sig", "backslashreplace")


def encode_json_line(value: Any) -> bytes:
    """Return `value` as one line of JSON. Dataclasses use their declared keys; NaN and infinity are null."""
    text = encode_json(value, json.JSONEncoder(ensure_ascii=False, default=to_json_object))
    return (text + "\n").encode("utf-8", "backslashreplace")


def format_sections(sections: Iterable[Table | str]) -> str:
    """Return the tables and paragraphs in `sections`, separated by blank lines."""
    return "\n".join(
        format_table(section) if isinstance(section, Table) else section.rstrip("\n") + "\n"
        for section in sections
    )


def render_report(
    report_format: str,
    report: Any,
    build_tables: Callable[[], Iterable[Table]],
    format_text: Callable[[], str] | None = None,
) -> bytes:
    """Return `report` in `report_format`. Without `format_text`, the text format shows the CSV's tables."""
    if report_format == "json":
        return encode_json_line(report)
    if report_format == "csv":
        return encode_csv(build_tables())
    text = format_text() if format_text else format_sections(build_tables())
    return text.encode("utf-8", "backslashreplace")
