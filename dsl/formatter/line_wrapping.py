"""Places the line breaks and comments of a formatted file, in either syntax."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, takewhile
from typing import NamedTuple

from kakari.dsl import ast_nodes
from kakari.dsl.ast_nodes import Clause, Declaration, LineBreak, Statement
from kakari.dsl.diagnostics import measure_printed_width
from kakari.dsl.keywords import CLAUSE_SAMPLES
from kakari.dsl.parser.logical_lines import count_significant_characters

INDENT_WIDTH = 2

_STRING_LITERAL = r'"(?:\\.|[^"\\])*"'
# A line that began with one of these keywords would be read as a new clause.
_NOT_BEFORE_KEYWORD = rf"(?!(?:override|{'|'.join(sorted(CLAUSE_SAMPLES.keys() - {'when'}))})\b)"
# Each matches the text up to the next point where a line may break.
_CODE_PART = re.compile(rf"(?:{_STRING_LITERAL}|.)*?(?:[ |(\[]{_NOT_BEFORE_KEYWORD}(?=[^ )\]])|\Z)", re.S)
_WORD_LIST_PART = re.compile(rf"(?:{_STRING_LITERAL}|.)*?(?: {_NOT_BEFORE_KEYWORD}|\Z)", re.S)
_SENTENCE_PART = re.compile(rf".*?(?:(?<=\S) {_NOT_BEFORE_KEYWORD}(?!when\b)(?=\S)|\Z)", re.S)
_MAX_ALIGNED_WIDTH = 60  # of a line whose trailing comment is aligned with those of its neighbors

# The statements that have a list of `words`.
_WordListStatement = (
    ast_nodes.WordListClause | ast_nodes.ValuesClause | ast_nodes.SetDeclaration | ast_nodes.ScaleDeclaration
)


class OutputLine(NamedTuple):
    """A physical line of formatted text. Its `trailing_comment` is aligned last."""

    text: str
    trailing_comment: str = ""

    @property
    def is_comment(self) -> bool:
        return self.text.startswith("#")


def split_at_break_points(text: str, statement: Statement) -> list[str]:
    """Split `text`, which formats `statement`, at each point where a line may break."""
    if not statement.line_breaks:
        return [text]
    if isinstance(statement, ast_nodes.SentenceClause):
        pattern = _SENTENCE_PART
    elif isinstance(statement, _WordListStatement) and statement.words:
        pattern = _WORD_LIST_PART
    else:
        pattern = _CODE_PART
    return [part for part in pattern.findall(text) if part]


def wrap_line(
    parts: Sequence[str],
    statement: Statement,
    significant_lengths: Sequence[int] = (),
    start_position: int = 0,
) -> list[OutputLine]:
    """Join `parts` into lines, breaking where the source of `statement` did and keeping its comments.

    Args:
        parts: The unbreakable parts of the formatted text.
        statement: The header or clause that `parts` formats.
        significant_lengths: The significant characters in each part; by default counted from `parts`.
        start_position: The significant characters of `statement` that precede `parts`.
    """
    lengths = significant_lengths or [count_significant_characters(part) for part in parts]
    pending_breaks = deque(statement.line_breaks)
    position = start_position
    lines: list[OutputLine] = []
    current_parts: list[str] = []
    for part, length in zip(parts, lengths, strict=True):
        reached_breaks = []
        while current_parts and pending_breaks and pending_breaks[0].position <= position:
            reached_breaks.append(pending_breaks.popleft())
        if reached_breaks:
            first_break, *merged_breaks = reached_breaks
            lines.append(OutputLine("".join(current_parts).rstrip(" "), first_break.trailing_comment))
            lines += map(OutputLine, first_break.comments)
            lines += _format_break_comments(merged_breaks)
            current_parts = []
        current_parts.append(part)
        position += length
    lines += _format_break_comments(pending_breaks)
    lines.append(OutputLine("".join(current_parts), statement.trailing_comment))
    return lines


def _format_break_comments(line_breaks: Iterable[LineBreak]) -> list[OutputLine]:
    """Return the comments of `line_breaks`, which are being dropped, on lines of their own."""
    return [
        OutputLine(comment)
        for line_break in line_breaks
        for comment in (line_break.trailing_comment, *line_break.comments)
        if comment
    ]


def find_first_code_line(lines: Sequence[OutputLine]) -> int:
    """Return the index of the first of `lines` that is not a comment."""
    return next(index for index, line in enumerate(lines) if not line.is_comment)


def indent_lines(lines: Iterable[OutputLine], indent_width: int = INDENT_WIDTH) -> list[OutputLine]:
    """Return `lines`, each indented by `indent_width` spaces unless it is blank."""
    indentation = " " * indent_width
    return [line._replace(text=indentation + line.text) if line.text else line for line in lines]


def indent_continuation_lines(lines: list[OutputLine], indent_width: int) -> list[OutputLine]:
    """Return `lines` with those after the first line of code indented by `indent_width` spaces."""
    start = find_first_code_line(lines) + 1
    return lines[:start] + indent_lines(lines[start:], indent_width)


def format_clause_comments(clause: Clause, *, is_first: bool) -> list[OutputLine]:
    """Return the comments above `clause`, without a leading blank line if it `is_first` in its block."""
    comments = clause.comments[1:] if is_first and clause.comments[:1] == ("",) else clause.comments
    return [OutputLine(comment.strip()) for comment in comments]


def format_separator(
    previous: Declaration | None, comments: Sequence[str], next_declaration: Declaration | None
) -> list[OutputLine]:
    """Return the `comments` and blank lines between `previous` and `next_declaration`.

    Either is None at an end of the file. A declaration with clauses is set off by a blank line, and
    indented comments directly below its clauses stay with them.
    """
    follows_clauses = previous is not None and bool(previous.clauses)
    indented = list(takewhile(lambda comment: comment.startswith(" "), comments)) if follows_clauses else []
    unindented = [comment.strip() for comment in comments[len(indented) :]]
    if previous is None:
        if unindented[:1] == [""]:
            del unindented[0]
    elif next_declaration and (follows_clauses or next_declaration.clauses) and "" not in unindented:
        unindented.insert(0, "")
    return [OutputLine(comment) for comment in (*indented, *unindented)]


def join_lines(lines: Iterable[OutputLine]) -> str:
    """Return the text of the file that consists of `lines`."""
    return "".join(f"{text}\n" for text in _align_trailing_comments(lines))


def _align_trailing_comments(lines: Iterable[OutputLine]) -> Iterator[str]:
    """Yield the text of `lines`, with the trailing comments of consecutive lines in one column."""
    for has_comments, group in groupby(lines, lambda line: bool(line.trailing_comment)):
        group_lines = list(group)
        if not has_comments:
            yield from (line.text for line in group_lines)
            continue
        widths = [measure_printed_width(line.text) for line in group_lines]
        column = max((width for width in widths if width <= _MAX_ALIGNED_WIDTH), default=0)
        for line, width in zip(group_lines, widths, strict=True):
            padding = " " * (column - width)
            yield f"{line.text}{padding}  {line.trailing_comment}"
