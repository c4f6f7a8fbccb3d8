"""Reads and writes a baseline: the accepted parses of one suite, and the grammars that produced them."""

import os
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

import numpy as np

from kakari.dsl.encoding import decode_source
from kakari.regression.grammar_snapshot import GrammarSnapshot
from kakari.runtime.errors import KakariError
from kakari.runtime.storage.filesystem import write_atomically
from kakari.suites.span_arcs import ARC_COLUMN_COUNT, ROW_LABELS, PackedParse, iterate_arc_rows, pack_arc_rows

BASELINE_FORMAT_VERSION = 1
LATEST_GRAMMAR = 0  # the index of the most recently accepted grammar

_HEADER_PREFIX = "kakari baseline "
_HEADER = f"{_HEADER_PREFIX}{BASELINE_FORMAT_VERSION}"
_SUITE_PATH_PREFIX = "# suite: "
_PREAMBLE = """\
# Written by `kakari test --accept`. These are the accepted parses, not the right answers.
# 0-3>9-12P says: the characters 0 to 3 attach to the characters 9 to 12, with the label P."""
_SENTENCES_HEADING = "== sentences"
_END_HEADING = "== end"
_GRAMMAR_HEADING_PATTERN = re.compile(r"== grammar(?: (?P<index>\d{1,9}))?")

_ESCAPE_BY_CHARACTER = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r", "\0": "\\0", "=": "\\="}
_CHARACTER_BY_ESCAPE = {escape: character for character, escape in _ESCAPE_BY_CHARACTER.items()}
_ESCAPED_IN_GRAMMAR = re.compile(r"[\\\n\r\0]")
_ESCAPED_IN_SENTENCE = re.compile(r"[\\\t\n\r\0]|^=")

_ARC_REGEX = r"\d{1,9}-\d{1,9}(?:>\d{1,9}-\d{1,9}[PIA&]?)?"
_ENTRY_PATTERN = re.compile(
    rf"(?P<text>[^\t]+)\t(?P<arcs>{_ARC_REGEX}(?: {_ARC_REGEX})*)"
    r"(?:\twrong (?P<mismatch_count>\d{1,9}))?(?:\tgrammar (?P<grammar_index>\d{1,9}))?",
    re.ASCII,
)
_COPY_PATTERN = re.compile(r"@same\t(?P<start>\d{1,9})-(?P<end>\d{1,9})")

type SentenceKey = tuple[str, int]  # the text, and the number of earlier sentences with the same text


class BaselineEntry(NamedTuple):
    """The accepted parse of one sentence."""

    parse: PackedParse
    mismatch_count: int  # at the time of acceptance
    grammar_index: int = LATEST_GRAMMAR  # key of `Baseline.grammars`


@dataclass
class Baseline:
    """The content of a baseline file. An older grammar is retained while an entry refers to it."""

    entries: dict[SentenceKey, BaselineEntry] = field(default_factory=dict)
    grammars: dict[int, GrammarSnapshot] = field(default_factory=dict)
    suite_path: str | None = None  # relative to the project; recorded only for a suite outside it


def make_occurrence_keys[Item: Hashable](items: Iterable[Item]) -> list[tuple[Item, int]]:
    """Pair each of `items` with the number of equal items before it, which makes the pairs unique."""
    occurrence_counts: dict[Item, int] = {}
    keys = []
    for item in items:
        occurrence_index = occurrence_counts.get(item, 0)
        occurrence_counts[item] = occurrence_index + 1
        keys.append((item, occurrence_index))
    return keys


def write_baseline(path: Path, baseline: Baseline) -> None:
    """Write `baseline` to `path` atomically, creating the directory if necessary."""
    lines = [_HEADER]
    if baseline.suite_path is not None:
        lines.append(_SUITE_PATH_PREFIX + quote(os.fsencode(baseline.suite_path)))
    lines += [_PREAMBLE, _SENTENCES_HEADING]
    lines += (_format_entry(text, entry) for (text, _), entry in baseline.entries.items())
    latest_lines = baseline.grammars[LATEST_GRAMMAR].to_lines()
    for grammar_index, snapshot in sorted(baseline.grammars.items()):
        if grammar_index == LATEST_GRAMMAR:
            lines.append("== grammar")
            body = latest_lines
        else:
            lines.append(f"== grammar {grammar_index}")
            body = list(_encode_delta(latest_lines, snapshot.to_lines()))
        lines += (_escape_text(line, _ESCAPED_IN_GRAMMAR) for line in body)
    lines.append(_END_HEADING)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise KakariError(
            f"{path}: cannot be written: {error.strerror}. Choose a directory with --baselines"
        ) from None
    with write_atomically(path) as stream:
        stream.write(("\n".join(lines) + "\n").encode())


def _format_entry(text: str, entry: BaselineEntry) -> str:
    fields = [_escape_text(text, _ESCAPED_IN_SENTENCE), _format_arcs(entry.parse)]
    if entry.mismatch_count:
        fields.append(f"wrong {entry.mismatch_count}")
    if entry.grammar_index != LATEST_GRAMMAR:
        fields.append(f"grammar {entry.grammar_index}")
    return "\t".join(fields)


def _format_arcs(parse: PackedParse) -> str:
    """Format `parse` as in `0-3>9-12P 9-12`: a root has no head, and the label D is omitted."""
    arcs = []
    for start, end, head_start, head_end, label_index in iterate_arc_rows(parse):
        if head_start < 0:
            arcs.append(f"{start}-{end}")
        else:
            label = ROW_LABELS[label_index] if label_index else ""
            arcs.append(f"{start}-{end}>{head_start}-{head_end}{label}")
    return " ".join(arcs)


def _escape_text(text: str, pattern: re.Pattern[str]) -> str:
    return pattern.sub(lambda match: _ESCAPE_BY_CHARACTER[match[0]], text)


def _unescape_text(text: str) -> str:
    if "\\" not in text:
        return text
    return re.sub(r"\\.", lambda match: _CHARACTER_BY_ESCAPE.get(match[0], match[0]), text)


def _encode_delta(base_lines: list[str], lines: list[str]) -> Iterator[str]:
    """Yield `lines`, with an `@same` instruction for each range that is also in `base_lines`."""
    for tag, base_start, base_end, start, end in SequenceMatcher(None, base_lines, lines).get_opcodes():
        if tag == "equal":
            yield f"@same\t{base_start}-{base_end}"
        else:
            yield from lines[start:end]


def _decode_delta(base_lines: list[str], delta: list[str]) -> list[str]:
    """Invert `_encode_delta`.

    Raises:
        ValueError: the ranges in `delta` overlap, are out of order, or exceed `base_lines`.
    """
    lines: list[str] = []
    previous_end = 0
    for line in delta:
        if instruction := _COPY_PATTERN.fullmatch(line):
            start = int(instruction["start"])
            end = int(instruction["end"])
            if not previous_end <= start < end <= len(base_lines):
                raise ValueError(
                    f"expected a range within {previous_end}-{len(base_lines)}, got {start}-{end}"
                )
            lines += base_lines[start:end]
            previous_end = end
        else:
            lines.append(line)
    return lines


def read_suite_path(path: Path) -> str | None:
    """Return the `suite_path` of the baseline at `path`, reading only its first two lines."""
    with path.open(encoding="utf-8", errors="replace") as stream:
        stream.readline()
        line = stream.readline().rstrip()
    if not line.startswith(_SUITE_PATH_PREFIX):
        return None
    return os.fsdecode(unquote_to_bytes(line.removeprefix(_SUITE_PATH_PREFIX)))


def read_baseline(path: Path) -> Baseline | None:
    """Return the baseline at `path`, or None if there is no such file.

    Raises:
        KakariError: the file is malformed, or has another format version.
    """
    if not path.exists():
        return None
    lines = _read_lines(path)
    _check_structure(path, lines)
    baseline = Baseline(suite_path=read_suite_path(path))
    latest_lines: list[str] = []
    heading_indices = [index for index, line in enumerate(lines) if line.startswith("== ")]
    for start, end in pairwise(heading_indices):
        heading_line_number = start + 1
        body = lines[start + 1 : end]
        if lines[start] == _SENTENCES_HEADING:
            baseline.entries = _parse_entries(path, body, heading_line_number + 1)
            continue
        heading = _GRAMMAR_HEADING_PATTERN.fullmatch(lines[start])
        if heading is None:
            raise _make_format_error(path, heading_line_number, "unknown section heading")
        body = [_unescape_text(line) for line in body if line]
        try:
            if heading["index"] is None:
                latest_lines = body
                baseline.grammars[LATEST_GRAMMAR] = GrammarSnapshot.from_lines(body)
            else:
                grammar_lines = _decode_delta(latest_lines, body)
                baseline.grammars[int(heading["index"])] = GrammarSnapshot.from_lines(grammar_lines)
        except ValueError:
            cause = "the grammar that starts here is malformed"
            raise _make_format_error(path, heading_line_number, cause) from None
    required_grammars = {LATEST_GRAMMAR, *(entry.grammar_index for entry in baseline.entries.values())}
    if not required_grammars <= baseline.grammars.keys():
        raise _make_format_error(path, len(lines), "a grammar is missing from this baseline")
    return baseline


def _read_lines(path: Path) -> list[str]:
    text = decode_source(str(path), path.read_bytes())
    lines = text.replace("\r\n", "\n").replace("\r", "\n").rstrip().split("\n")
    # Rule text can end in a space, so only padding that the header line has too is removed.
    padding = lines[0].removeprefix(lines[0].rstrip())
    return [line.removesuffix(padding) for line in lines] if padding else lines


def _check_structure(path: Path, lines: Sequence[str]) -> None:
    """Raise KakariError if `lines` have a merge conflict marker, a wrong header or no end marker."""
    for line_number, line in enumerate(lines, 1):
        if line.startswith("<<<<<<< ") and "\t" not in line:
            raise _make_format_error(path, line_number, "a merge conflict is not resolved here")
    if not lines[0].startswith(_HEADER_PREFIX):
        raise _make_format_error(path, 1, "this is not a baseline")
    if lines[0] != _HEADER:
        raise KakariError(
            f"{path}:1: this Kakari reads baselines of version {BASELINE_FORMAT_VERSION} only; upgrade it"
        )
    if lines[-1] != _END_HEADING:
        raise _make_format_error(path, len(lines), "this baseline is truncated")


def _parse_entries(path: Path, lines: list[str], first_line_number: int) -> dict[SentenceKey, BaselineEntry]:
    """Parse `lines`, the sentence section that starts at `first_line_number` of `path`."""
    matches = []
    for line_number, line in enumerate(lines, first_line_number):
        if match := _ENTRY_PATTERN.fullmatch(line):
            matches.append(match)
        elif line.strip():
            raise _make_format_error(path, line_number, "this line is malformed")
    keys = make_occurrence_keys(_unescape_text(match["text"]) for match in matches)
    parses = _parse_arcs([match["arcs"] for match in matches])
    return {
        key: BaselineEntry(
            parse, int(match["mismatch_count"] or 0), int(match["grammar_index"] or LATEST_GRAMMAR)
        )
        for key, parse, match in zip(keys, parses, matches, strict=True)
    }


def _parse_arcs(arcs_by_sentence: list[str]) -> list[PackedParse]:
    """Invert `_format_arcs` for all of `arcs_by_sentence` at once.

    String replacements turn the arcs into one sequence of integers that NumPy converts in one call, which
    avoids a Python loop over the arcs.
    """
    text = f" {' '.join(arcs_by_sentence)} "
    # Give each root the head -1--1, with _ for the minus sign, since - separates two offsets.
    text = re.sub(r"(?<= )(\d+-\d+) ", r"\1>_1-_1 ", text)
    # Append the default label D to every arc, then replace each label with its index.
    text = text.replace(" ", "D ").removeprefix("D ")
    for label_index, label in enumerate(ROW_LABELS[1:], 1):
        text = text.replace(f"{label}D ", f" {label_index} ")
    text = text.replace("D ", " 0 ")
    text = text.translate(str.maketrans("->_", "  -"))
    rows = np.array(text.split(), np.int32).reshape(-1, ARC_COLUMN_COUNT)
    arc_counts = [arcs.count(" ") + 1 for arcs in arcs_by_sentence]
    return pack_arc_rows(rows, np.cumsum([0, *arc_counts]))


def _make_format_error(path: Path, line_number: int, cause: str) -> KakariError:
    return KakariError(
        f"{path}:{line_number}: {cause}. Restore the file, or delete it and run `kakari test --accept`"
    )
