"""Detects tagged files and tables from their first lines, so that they are not parsed as prose."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from kakari.runtime.errors import KakariError
from kakari.runtime.formats.input_stream import InputSource, LineBlock, read_line_blocks
from kakari.runtime.formats.readers.csv_header import SEPARATORS, find_text_columns

SAMPLE_BYTES = 1 << 15
_SAMPLE_LINES = 64
_MIN_TOKEN_LINES = 3  # to detect a tagged file below a preamble
_REQUIRED_BYTES = re.compile(rb"[\t,;|{]| \d+ ")  # every format has one, and most prose has none
_BUNSETSU_LINE = re.compile(r"[*+] (?:\d+ )?-?\d+[A-Z]+(?:@[\d.]+| +\d+/\d+.*| +<.*|\s*)")
_TOKEN_LINE_PATTERNS = {
    "conllu": re.compile(r"\d+(?:[-.]\d+)?(?:\t[^\t]+){5}\t(?:\d+|_)(?:\t[^\t]+){3}\s*"),
    "knp": re.compile(r"(?:(?:\\ |[^ ])++ ){3,4}(?:[^ \d]+ \d+ ){3}[^ \d]+ \d+(?: .*)?"),
    "mecab": re.compile(r"[^\t]+\t(?=(?:[^\t,]*,){3})[^\t,\d]+(?:,[^\t,]*)*?,\*?(?:[,\t].*)?"),
    # A line longer than the sample has no closing brace.
    "jsonl": re.compile(r'\s*\[?\{\s*"[^"]+"\s*:(?:.*\}[\],]?\s*|.{1000,})'),
}
_DESCRIPTIONS = {
    "conllu": "CoNLL-U",
    "knp": "KNP or Juman++ output",
    "cabocha": "CaboCha output",
    "mecab": "MeCab output",
    "json": "parses in JSON",
    "jsonl": "JSON Lines",
    "csv": "a CSV or TSV table",
}
_INTERCHANGEABLE_FORMATS = ({"mecab", "cabocha"}, {"json", "jsonl"})


def _match_token_line(line: str) -> str | None:
    """Return the format in which `line` is a token line or record, or None."""
    return next((format for format, pattern in _TOKEN_LINE_PATTERNS.items() if pattern.fullmatch(line)), None)


def _is_table(lines: list[str]) -> bool:
    """Return whether `lines` start with a header that has a default text column, followed by a row."""
    return len(lines) > 1 and any(
        0 < lines[0].count(separator) <= lines[1].count(separator)
        and find_text_columns([cell.strip('"') for cell in lines[0].split(separator)], None)
        for separator in SEPARATORS
    )


def detect_format(sample: bytes | bytearray) -> str | None:
    """Return the input format of a file that starts with `sample`, or None for prose."""
    sample = sample[:SAMPLE_BYTES]
    if not _REQUIRED_BYTES.search(sample):
        return None
    text = sample.decode("utf-8", "replace")
    lines = [line for line in text.split("\n") if line.strip() and not line.startswith(("#", ";;"))]
    lines = lines[:_SAMPLE_LINES]
    content_lines = [line for line in lines if line.strip() != "EOS" and not _BUNSETSU_LINE.fullmatch(line)]
    if not content_lines:
        return None
    format = _match_token_line(content_lines[0])
    if format is None and _is_table(lines):
        return "csv"
    if (
        format is None
        and "EOS" in lines[1:]
        and all("\t" in line for line in content_lines[:-1] or content_lines)
    ):
        format = "mecab"  # another of its output formats, such as ChaSen's
    if format is None and len(content_lines) > _MIN_TOKEN_LINES:
        [(format, line_count)] = Counter(map(_match_token_line, content_lines)).most_common(1)
        if line_count < 0.75 * len(content_lines):
            return None
    if format == "mecab" and any(map(_BUNSETSU_LINE.fullmatch, lines)):
        return "cabocha"
    if format == "jsonl" and re.search(r'"(?:bunsetsu|tokens)"\s*:\s*\[\s*\{', text):
        return "json"
    return format


def check_format(file_name: str, sample: bytes | bytearray, assumed_format: str = "text") -> None:
    """Raise KakariError if a file that starts with `sample` is not in `assumed_format`."""
    format = detect_format(sample)
    if format is None or format == assumed_format or {format, assumed_format} in _INTERCHANGEABLE_FORMATS:
        return
    raise KakariError(
        f"{file_name}: looks like {_DESCRIPTIONS[format]}. Read it with --from {format}, "
        f"or with --from {assumed_format} if that is its format"
    )


def check_blocks(blocks: Iterable[LineBlock], assumed_format: str = "text") -> Iterator[LineBlock]:
    """Yield `blocks`, checking that they are in `assumed_format`. Never reads ahead, so pipes stay live."""
    sample = bytearray()
    for block in blocks:
        if len(sample) < SAMPLE_BYTES and sample.count(b"\n") < _SAMPLE_LINES:
            sample += block.data[:SAMPLE_BYTES]
            if b"\n" in block.data or len(block.data) > _SAMPLE_LINES:  # not after each typed character
                check_format(block.file_name, sample, assumed_format)
        yield block


def read_prose_blocks(
    source: InputSource, encoding: str = "utf-8", assumed_format: str = "text"
) -> Iterator[LineBlock]:
    """Read `source` as `assumed_format`, which the user did not specify; reject tagged files and tables."""
    return check_blocks(read_line_blocks(source, encoding), assumed_format)
