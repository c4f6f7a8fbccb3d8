"""Splits a plain-text suite into entries. YAML suites are split into the same entries."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from kakari.dsl.ast_nodes import SourceSpan
from kakari.dsl.diagnostics import split_lines

BYTE_ORDER_MARK = "\ufeff"
_DOS_END_OF_FILE = "\x1a"
ROLE_PREFIX_PATTERN = re.compile(r"\s*((?a:known|draft|or|suite))\s*[:：]\s*", re.IGNORECASE)
# The first pattern also matches prose that contains a slash; the second matches only annotation syntax.
_POSSIBLE_MARK_PATTERN = re.compile(r"[/／⇒\\]|[=＝]\w?[>＞]")
DEFINITE_MARK_PATTERN = re.compile(r"=[A-Z|]*>|\s(?:＝\w?＞|⇒)[\s\[［]|[ぁ-ん、]\s+[/／]\s")


class EntryRole(StrEnum):
    """What an entry contributes to its suite. A value other than `prose` is the key in the file."""

    SENTENCE = "sentence"
    KNOWN_FAILURE = "known"
    DRAFT = "draft"
    ALTERNATIVE = "or"  # another annotation of the preceding sentence
    PROSE = "prose"  # a raw sentence whose marks are literal characters
    VERSION = "suite"


@dataclass(frozen=True)
class SuiteEntry:
    """One unparsed line of annotation syntax, with its role and location."""

    role: EntryRole
    notation: str
    span: SourceSpan  # the start of `notation`
    first_line: int  # in YAML, the first and last lines of the enclosing list item
    last_line: int


def is_blank(text: str) -> bool:
    """Return whether `text` has only spaces, line breaks and byte order marks."""
    return not text.strip(f"{BYTE_ORDER_MARK} \r\n")


def is_version_line(line: str) -> bool:
    """Return whether `line` starts with `suite:`."""
    prefix = ROLE_PREFIX_PATTERN.match(line)
    return prefix is not None and prefix[1].lower() == EntryRole.VERSION


def get_content_lines(text: str) -> dict[int, str]:
    """Return the lines of `text` that are neither blank nor comments, by one-based line number."""
    # Concatenated files have a byte order mark at the start of each part.
    text = text.replace(f"\n{BYTE_ORDER_MARK}", "\n").removesuffix(_DOS_END_OF_FILE)
    return {
        line_number: line
        for line_number, line in enumerate(split_lines(text), 1)
        if line.lstrip()[:1] not in ("", "#", "＃")
    }


def find_prose_lines(content_lines: dict[int, str]) -> set[int]:
    """Return the line numbers among `content_lines` whose slashes and stars are literal characters.

    There are such lines only in a file that has no version line and is mostly unannotated text.
    """
    lines = content_lines.values()
    if any(is_version_line(line) for line in lines):
        return set()
    marked_count = sum(1 for line in lines if _POSSIBLE_MARK_PATTERN.search(line))
    if 2 * marked_count >= len(lines):
        return set()
    return {
        line_number
        for line_number, line in content_lines.items()
        if not ROLE_PREFIX_PATTERN.match(line) and not DEFINITE_MARK_PATTERN.search(line)
    }


def iterate_text_entries(path: str, text: str) -> Iterator[SuiteEntry]:
    """Yield an entry for each content line of `text`, the plain-text suite at `path`."""
    content_lines = get_content_lines(text)
    prose_lines = find_prose_lines(content_lines)
    for line_number, line in content_lines.items():
        role = EntryRole.PROSE if line_number in prose_lines else EntryRole.SENTENCE
        start = 0
        if prefix := ROLE_PREFIX_PATTERN.match(line):
            role = EntryRole(prefix[1].lower())
            start = prefix.end()
            has_marks = _POSSIBLE_MARK_PATTERN.search(line) or line.startswith(("*", "＊"), start)
            if role is EntryRole.DRAFT and not has_marks:  # ordinary text that starts with "Draft:"
                role = EntryRole.PROSE
                start = 0
        span = SourceSpan(path, line_number, start + 1, 1)
        yield SuiteEntry(role, line[start:], span, line_number, line_number)
