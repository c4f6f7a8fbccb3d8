"""The rows of a table with a text column, and the reader of JSON Lines that hold raw text."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from kakari.runtime.errors import KakariError
from kakari.runtime.formats.input_stream import LineBlock
from kakari.runtime.formats.readers.csv_header import find_text_columns, select_text_column

_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


class TextRows(NamedTuple):
    """Raw texts to be split and tokenized, each with its line number and the other columns of its row."""

    file_name: str
    line_numbers: list[int]
    texts: list[str]
    records: list[dict[str, Any]] | None = None


def get_record_id(record: dict[str, Any]) -> str:
    """Return the value of the id column of `record` as a string, or "" if there is none."""
    record_id = next((value for name, value in record.items() if name in ("id", "ID", "Id")), None)
    return "" if record_id is None else str(record_id)


def read_json_objects(block: LineBlock) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the line number and the object of each non-blank line of `block`.

    Raises:
        KakariError: A line is not exactly one JSON object.
    """
    for line_number, line in block.enumerate_lines():
        if not line.strip():
            continue
        if line.lstrip().startswith("[") or line.strip() == "{":
            raise KakariError(
                f"{block.file_name}:{line_number}: this is one JSON document, but Kakari reads JSON Lines: "
                "one whole object on each line, with no [ ] around them"
            )
        try:
            json_object = json.loads(line, strict=False, parse_constant=lambda _: None)
            if _SURROGATE_ESCAPE.search(line):
                json.dumps(json_object, ensure_ascii=False).encode()
        except UnicodeEncodeError:
            raise KakariError(
                f"{block.file_name}:{line_number}: an escape here is half of a surrogate pair"
            ) from None
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "it is too deep or too long")
            raise KakariError(
                f"{block.file_name}:{line_number}: each line must be one JSON object: {cause}"
            ) from None
        if not isinstance(json_object, dict):
            raise KakariError(
                f"{block.file_name}:{line_number}: each line must be one JSON object, in braces"
            )
        yield line_number, json_object


def _select_text_key(location: str, record: dict[str, Any], text_column: str | None) -> str:
    """Return the key of `record` that matches `text_column`, preferring keys whose values are strings."""
    string_keys = [key for key, value in record.items() if isinstance(value, str)]
    keys = find_text_columns(string_keys, text_column)
    return keys[0] if len(keys) == 1 else select_text_column(location, list(record), text_column)


def read_jsonl(block: LineBlock, text_column: str | None) -> TextRows:
    """Split each object in `block` into the text under the key `text_column` and the remaining record."""
    line_numbers = []
    texts = []
    records = []
    text_key = ""
    key_count = 0
    for line_number, record in read_json_objects(block):
        if text_key not in record or len(record) != key_count:
            if not record:
                continue
            key_count = len(record)
            text_key = _select_text_key(f"{block.file_name}:{line_number}", record, text_column)
        text = record.pop(text_key)
        if not isinstance(text, str | None):
            raise KakariError(f"{block.file_name}:{line_number}: {text_key} must be a string")
        line_numbers.append(line_number)
        texts.append(text or "")
        records.append(record)
    return TextRows(block.file_name, line_numbers, texts, records)
