"""Logical lines: a header or a clause, which may span several physical lines, with its comments."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from kakari.dsl.ast_nodes import LineBreak
from kakari.dsl.keywords import EXAMPLE_KEYWORDS, WORD_LIST_CLAUSES
from kakari.dsl.parser.source_map import SourceFragment, join_fragments
from kakari.dsl.parser.syntax_errors import SKIPPED_STRING_REGEX

# What counts as a bracket or the start of a comment, in each kind of logical line.
CODE_DELIMITERS = re.compile(
    rf"{SKIPPED_STRING_REGEX}|(?P<open>[(\[（［])|(?P<close>[)\]）］])|(?P<comment>[#＃])"
)
WORD_LIST_DELIMITERS = re.compile(rf'{SKIPPED_STRING_REGEX}|(?P<comment>(?<![^\s"])#)')
EXAMPLE_DELIMITERS = re.compile(r"(?P<comment>(?<=\s)[#＃])")
_INSIGNIFICANT_CHARACTERS = re.compile(r'[][\s()（）［］,，、､|｜"“”＂\\]+')


@dataclass
class LogicalLine:
    """A header or a clause that a front end is assembling."""

    fragments: list[SourceFragment] = field(default_factory=list)
    comments: list[str] = field(default_factory=list)  # the lines above; "" is a blank line
    trailing_comment: str = ""
    line_breaks: list[LineBreak] = field(default_factory=list)
    _fragment_count_at_last_break: int = 0

    def add_line_break(self, comments: Iterable[str]) -> None:
        """Record that the next fragment starts a new physical line, below `comments`."""
        position = self.line_breaks[-1].position if self.line_breaks else 0
        new_fragments = self.fragments[self._fragment_count_at_last_break :]
        position += count_significant_characters(join_fragments(new_fragments))
        stripped_comments = tuple(comment.strip() for comment in comments if comment)
        self.line_breaks.append(LineBreak(position, self.trailing_comment, stripped_comments))
        self._fragment_count_at_last_break = len(self.fragments)
        self.trailing_comment = ""


class ScannedLine(NamedTuple):
    """A physical line, split at its comment."""

    code: str
    comment: str
    depth_change: int  # brackets opened minus brackets closed


def count_significant_characters(text: str) -> int:
    """Return the length of `text` without spaces, brackets, separators and quotes; formatting keeps it."""
    return len(_INSIGNIFICANT_CHARACTERS.sub("", text))


def get_delimiter_pattern(kind: str, clause_keyword: str | None) -> re.Pattern[str]:
    """Return the delimiters of a clause of a `kind`, or without `clause_keyword` its header."""
    if clause_keyword in EXAMPLE_KEYWORDS and kind != "features":
        return EXAMPLE_DELIMITERS
    if kind == "set" or (clause_keyword in WORD_LIST_CLAUSES and kind in ("text", "tagset")):
        return WORD_LIST_DELIMITERS
    return CODE_DELIMITERS


def scan_line(line: str, delimiters: re.Pattern[str]) -> ScannedLine:
    """Split `line` at its comment and count its brackets, as `delimiters` defines them."""
    depth_change = 0
    for match in delimiters.finditer(line):
        if match.lastgroup == "comment":
            code = line[: match.start()].rstrip()
            return ScannedLine(code, normalize_comment(line[match.start() :]), depth_change)
        if match.lastgroup == "open":
            depth_change += 1
        elif match.lastgroup == "close":
            depth_change -= 1
    return ScannedLine(line.rstrip(), "", depth_change)


def normalize_comment(line: str) -> str:
    """Return the blank or comment `line` with a half-width #, and any indentation as two spaces."""
    content = line.strip()
    if not content:
        return ""
    indentation = "  " if line[0].isspace() else ""
    return f"{indentation}#{content[1:]}"
