"""Writes mining results as a table, CSV, JSON Lines or a word set, one page at a time."""

import csv
import io
import json
from collections.abc import Callable, Iterator
from functools import partial
from json.encoder import encode_basestring
from typing import BinaryIO

from kakari.reporting.tables import escape_control_characters, escape_spreadsheet_cell
from kakari.runtime.errors import KakariError
from kakari.runtime.mining.options import MINING_OUTPUT_FORMATS
from kakari.runtime.mining.results import Findings

DEFAULT_SET_NAME = "mined"
_MIN_COLUMN_WIDTH = 8
_encode_json = json.JSONEncoder(ensure_ascii=False).encode


def escape_line_separators(json_lines: str) -> str:
    """Escape the characters that JSON allows in a string but some readers take for line ends."""
    for character in "\x85\u2028\u2029":
        json_lines = json_lines.replace(character, f"\\u{ord(character):04x}")
    return json_lines


def _format_json(findings: Findings) -> Iterator[str]:
    for page in findings.iterate_pages():
        columns = page.build_columns()
        template = "{" + ", ".join(f'"{name}": %s' for name in columns) + "}\n"
        cells = [
            column
            if name in page.numbers
            else map(encode_basestring if name == "string" else _encode_json, column)
            for name, column in columns.items()
        ]
        yield escape_line_separators("".join(map(template.__mod__, zip(*cells, strict=True))))


def _format_example(example: dict[str, str]) -> str:
    return "{file}:{line}: {before}【{match}】{after}".format_map(example)


def _format_table(findings: Findings) -> Iterator[str]:
    widths = {name: max(len(name), _MIN_COLUMN_WIDTH) for name in findings.numbers}
    yield "".join(f"{name:>{width}}  " for name, width in widths.items()) + "string\n"
    format_codes = {
        name: ".2f" if column.dtype.kind == "f" else "d" for name, column in findings.numbers.items()
    }
    template = "".join(f"%{width}{format_codes[name]}  " for name, width in widths.items()) + "%s\n"
    indent = " " * (sum(widths.values()) + 2 * len(widths) + 2)
    for page in findings.iterate_pages():
        columns = page.build_columns(include_units=False)
        columns["string"] = list(map(escape_control_characters, columns["string"]))
        rows = list(map(template.__mod__, zip(*(columns[name] for name in [*widths, "string"]), strict=True)))
        for row_index, examples in enumerate(columns.get("examples", ())):
            rows[row_index] += "".join(
                f"{indent}{escape_control_characters(_format_example(example))}\n" for example in examples
            )
        yield "".join(rows)


def _format_csv(findings: Findings) -> Iterator[str]:
    header = list(findings.select(slice(0)).build_columns())
    yield "\ufeff" + ",".join(header) + "\r\n"
    for page in findings.iterate_pages():
        columns = page.build_columns()
        if "units" in columns:
            columns["units"] = list(map(" ".join, columns["units"]))
        if "examples" in columns:
            columns["examples"] = [
                "\n".join(map(_format_example, examples)) for examples in columns["examples"]
            ]
        for name in columns.keys() - page.numbers.keys():
            columns[name] = list(map(escape_spreadsheet_cell, columns[name]))
        buffer = io.StringIO()
        csv.writer(buffer).writerows(zip(*columns.values(), strict=True))
        yield buffer.getvalue()


def write_results(findings: Findings, stream: BinaryIO, format: str, name: str = DEFAULT_SET_NAME) -> None:
    """Write `findings` to `stream` in `format`, one of MINING_OUTPUT_FORMATS. `name` names a word set."""
    if format not in MINING_OUTPUT_FORMATS:
        raise KakariError(f"{format} is not an output format; there are: {', '.join(MINING_OUTPUT_FORMATS)}")
    if findings.gap and format in ("list", "set"):
        raise KakariError("a word set cannot hold pairs with a gap; write them as a table, CSV or JSON")
    formatters: dict[str, Callable[[Findings], Iterator[str]]] = {
        "table": _format_table,
        "csv": _format_csv,
        "json": _format_json,
        "list": _format_list,
        "set": partial(_format_set, name),
    }
    for text in formatters[format](findings):
        stream.write(text.encode(errors="replace"))  # a file's name may not be Unicode


def _format_list(findings: Findings) -> Iterator[str]:
    for page in findings.iterate_pages():
        yield "".join([entry + "\n" for entry in page.entries()])


def _format_set(name: str, findings: Findings) -> Iterator[str]:
    """Yield a rule file that declares the set `name`. Raises KakariError if the compiler would reject it."""
    from kakari.dsl import ast_nodes, limits
    from kakari.dsl.parser.entry_points import parse_rule_file
    from kakari.dsl.quoting import quote_string

    header = f"set {name} ="
    rule_file, diagnostics = parse_rule_file("set.kkr", header + "\n")
    if diagnostics or rule_file.declarations != (ast_nodes.SetDeclaration(ast_nodes.Name(name)),):
        raise KakariError(f"{name} cannot be the name of a set: use letters, digits and _")
    lines = {header + "\n": None}
    character_count = len(header) + 1
    for page in findings.iterate_pages():
        new_lines = dict.fromkeys(f"  {quote_string(entry)}\n" for entry in page.entries())
        character_count += sum(map(len, new_lines))
        if character_count > limits.MAX_FILE_CHARACTERS:
            raise KakariError(
                f"{len(findings):,} strings are too many for a rule file. Keep fewer with --top, or write "
                f'them with --to list and declare `set {name} from "FILE"`'
            )
        lines |= new_lines
    yield "".join(lines)
