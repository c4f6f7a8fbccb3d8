"""The .kkr front end: splits a file into headers and clauses by indentation."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from kakari.dsl.ast_nodes import SourceSpan
from kakari.dsl.diagnostics import Diagnostic, split_lines
from kakari.dsl.keywords import (
    CLAUSES_BY_KIND,
    DECLARATION_SAMPLES,
    EXAMPLE_KEYWORDS,
    KINDS_WITH_VALUE_AND_EXAMPLES,
)
from kakari.dsl.parser.file_builder import RuleFileBuilder
from kakari.dsl.parser.line_parser import get_keyword
from kakari.dsl.parser.logical_lines import (
    CODE_DELIMITERS,
    LogicalLine,
    get_delimiter_pattern,
    normalize_comment,
    scan_line,
)
from kakari.dsl.parser.source_map import SourceFragment

_KEYWORDS_ALSO_USED_AS_NAMES = ("before", "after", "label", "score", "set", "token")
_KEYWORDS_WITH_INLINE_WHEN = ("split", "join", "prefer", "avoid", "score", "forbid", "require", "label")
_TAB_WIDTH = 4


class _PhysicalLine(NamedTuple):
    """A line of the file that is neither blank nor a comment."""

    line_number: int
    text: str
    indent_width: int
    keyword: str
    comments: list[str]  # the blank and comment lines above


def read_kkr(text: str, file_builder: RuleFileBuilder) -> list[str]:
    """Add the declarations in `text` to `file_builder`, and return the comments after the last."""
    blocks, closing_comments = _split_blocks(text)
    for lines in _merge_blocks_in_brackets(blocks):
        if file_builder.has_too_many_errors:
            break
        first_line = lines[0]
        if first_line.indent_width:
            indent_length = len(first_line.text) - len(first_line.text.lstrip())
            span = SourceSpan(file_builder.path, first_line.line_number, 1, indent_length)
            message = "this line is indented, but there is no declaration above it"
            file_builder.diagnostics.append(Diagnostic(span, message, "start a declaration at the margin"))
        else:
            logical_lines = _iterate_logical_lines(lines)
            header = next(logical_lines)
            file_builder.add_declaration(header, logical_lines)
    return closing_comments


def _split_blocks(text: str) -> tuple[list[list[_PhysicalLine]], list[str]]:
    """Return the blocks of `text`, each starting at an unindented line, and the comments after the last."""
    blocks: list[list[_PhysicalLine]] = []
    comments: list[str] = []
    for line_number, line_text in enumerate(split_lines(text), 1):
        content = line_text.lstrip()
        if not content or content[0] in "#＃":
            comments.append(normalize_comment(line_text))
            continue
        indentation = line_text[: len(line_text) - len(content)]
        # A full-width space is as wide as two spaces.
        indent_width = len(indentation.replace("\u3000", "  ").expandtabs(_TAB_WIDTH))
        line = _PhysicalLine(line_number, line_text, indent_width, get_keyword(content), comments)
        comments = []
        if blocks and (indent_width or content[0] in ")]）］"):
            blocks[-1].append(line)
        else:
            blocks.append([line])
    return blocks, comments


def _merge_blocks_in_brackets(blocks: list[list[_PhysicalLine]]) -> Iterator[list[_PhysicalLine]]:
    """Yield the lines of each declaration. A block inside a bracket continues it, unless it is a header."""
    lines: list[_PhysicalLine] = []
    depth = 0
    for block in blocks:
        if lines and (depth <= 0 or block[0].keyword in DECLARATION_SAMPLES):
            yield lines
            lines = []
            depth = 0
        lines += block
        for line in block:
            delimiters = get_delimiter_pattern(lines[0].keyword, line.keyword)
            depth += scan_line(line.text, delimiters).depth_change
    if lines:
        yield lines


def _iterate_logical_lines(lines: list[_PhysicalLine]) -> Iterator[LogicalLine]:
    """Yield the header and then the clauses of the declaration that consists of `lines`."""
    kind = lines[0].keyword
    start = 0
    while start < len(lines):
        delimiters = get_delimiter_pattern(kind, lines[start].keyword if start else None)
        end = _find_logical_line_end(lines, start, delimiters)
        logical_line = LogicalLine(comments=lines[start].comments)
        for line in lines[start:end]:
            if logical_line.fragments:
                logical_line.add_line_break(line.comments)
            scanned = scan_line(line.text, delimiters)
            logical_line.trailing_comment = scanned.comment
            logical_line.fragments.append(SourceFragment(scanned.code + "\n", line.line_number, 1))
        yield logical_line
        start = end


def _find_logical_line_end(lines: list[_PhysicalLine], start: int, delimiters: re.Pattern[str]) -> int:
    """Return the index after the last of a declaration's `lines` that continues lines[start]."""
    kind = lines[0].keyword
    first_line = lines[start]
    accepts_when = first_line.keyword in _KEYWORDS_WITH_INLINE_WHEN

    def is_continuation(line: _PhysicalLine) -> bool:
        if start == 0:
            if kind in KINDS_WITH_VALUE_AND_EXAMPLES:
                return line.keyword not in EXAMPLE_KEYWORDS
            return kind not in CLAUSES_BY_KIND
        if line.indent_width <= first_line.indent_width:
            return False
        # A line that starts with a clause keyword is a new clause, even if it is indented too far.
        if line.keyword not in CLAUSES_BY_KIND.get(kind, ()) or (line.keyword == "when" and accepts_when):
            return True
        return line.keyword in _KEYWORDS_ALSO_USED_AS_NAMES and delimiters is CODE_DELIMITERS

    end = start
    depth = 0
    # Where the line ends if its bracket is never closed, so that the clauses after it are still parsed.
    fallback_end = None
    while True:
        scanned = scan_line(lines[end].text, delimiters)
        if accepts_when and re.search(r"\bwhen\b", scanned.code):
            accepts_when = False
        depth += scanned.depth_change
        end += 1
        if depth <= 0:
            fallback_end = None
        if end < len(lines) and is_continuation(lines[end]):
            continue
        if depth <= 0:
            return end
        if fallback_end is None:
            fallback_end = end
        if end == len(lines):
            return fallback_end
