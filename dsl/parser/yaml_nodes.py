"""Reads YAML as strings, lists and mappings with source positions: no numbers, booleans or aliases."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import yaml

from kakari.dsl.ast_nodes import SourceSpan
from kakari.dsl.diagnostics import (
    Diagnostic,
    GrammarError,
    describe_character,
    make_grammar_error,
    split_lines,
)
from kakari.dsl.parser.logical_lines import normalize_comment
from kakari.dsl.parser.source_map import SourceFragment
from kakari.dsl.parser.syntax_errors import diagnose_invisible_character

QUOTE_VALUE_HINT = "put the whole value in 'single quotes'"
QUOTED_STYLES = ("'", '"')
BLOCK_STYLES = ("|", ">")

_LOADER = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
_MAX_DEPTH = 6  # a rule file needs five levels
# The characters that YAML forbids, and the line ends that it recognizes but editors do not.
_FORBIDDEN_CHARACTER = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")
_INVALID_INDENTATION = re.compile(r"^ *([^\S ])")
_WIDE_SPACE_AFTER_INDICATOR = re.compile(r"""^( *-|[^:'"#\[]*:)[\u3000\xa0]""")
_WIDE_SPACE_BEFORE_COMMENT = re.compile(r"""^((?:[^'"#]|'[^']*'|"[^"]*")*)\u3000#""")
_KEY_WITH_INVALID_COLON = re.compile(r"""[^:：#'"\[]+(：|:(?=\S))""")
_INDICATOR_AT_VALUE_START = re.compile(r"[:-] +([*&!|>%@`\[\"])")
_ESCAPE = re.compile(r"\\(?:x..|u....|U........|.)")


class Position(NamedTuple):
    """A 1-based position in a file."""

    line: int
    column: int


@dataclass
class YamlNode:
    """A YAML value, from `start` up to but excluding `end`."""

    kind: Literal["string", "list", "mapping"]
    start: Position
    end: Position
    style: str = ""  # a string's quote or block indicator; "[" for a flow collection
    text: str = ""
    items: list[YamlNode] = field(default_factory=list)  # for a mapping, keys and values alternate

    @property
    def is_blank(self) -> bool:
        return self.kind == "string" and not self.text.strip()


def _to_position(mark: Any, line_offset: int) -> Position:
    """Convert PyYAML's 0-based `mark`, in text that starts after `line_offset` lines of the file."""
    return Position(mark.line + line_offset + 1, mark.column + 1)


class YamlDocument:
    """The YAML `text` of the file at `path`.

    Attributes:
        lines: The normalized lines of `text`.
        roots: The top-level mapping or, after a syntax error, one for each declaration that is valid.
        diagnostics: The syntax errors.
    """

    def __init__(self, path: str, text: str) -> None:
        self.path = path
        self.diagnostics: list[Diagnostic] = []
        self.lines = [self._normalize_line(line, number) for number, line in enumerate(split_lines(text), 1)]
        self.roots: list[YamlNode] = []
        if not self.diagnostics:
            self._compose_roots()

    def get_span(self, node: YamlNode) -> SourceSpan:
        """Return the span of `node`, truncated to its first line."""
        line_number, column = node.start
        end_column = node.end.column if node.end.line == line_number else len(self.get_line(line_number)) + 1
        return SourceSpan(self.path, line_number, column, max(end_column - column, 1))

    def get_line(self, line_number: int) -> str:
        """Return the line with the 1-based `line_number`, or "" past the end."""
        return self.lines[line_number - 1] if line_number <= len(self.lines) else ""

    def _normalize_line(self, line: str, line_number: int) -> str:
        """Replace the full-width spaces and ＃ of YAML syntax in `line`, keeping its columns.

        Records a diagnostic for a forbidden character or invalid indentation.
        """
        line = line.rstrip()
        content = line.lstrip()
        if content.startswith(("#", "＃")):
            line = " " * (len(line) - len(content)) + "#" + content[1:]
        if match := _FORBIDDEN_CHARACTER.search(line):
            span = SourceSpan(self.path, line_number, match.end(), 1)
            self.diagnostics.append(diagnose_invisible_character(match[0], span))
        elif match := _INVALID_INDENTATION.match(line):
            span = SourceSpan(self.path, line_number, match.end(), 1)
            message = f"this line is indented with {describe_character(match[1])}"
            self.diagnostics.append(Diagnostic(span, message, "indent YAML with half-width spaces only"))
        line = _WIDE_SPACE_AFTER_INDICATOR.sub(r"\1 ", line)
        return _WIDE_SPACE_BEFORE_COMMENT.sub(r"\1 #", line)

    def _compose_roots(self) -> None:
        try:
            self.roots = self._compose_lines(0, len(self.lines))
        except GrammarError as file_error:
            # PyYAML stops at its first error, so each declaration is parsed separately to find the others.
            starts = [index for index, line in enumerate(self.lines) if index and line[:1] not in " #-]}"]
            for start, end in pairwise([0, *starts, len(self.lines)]):
                try:
                    self.roots += self._compose_lines(start, end)
                except GrammarError as error:
                    self.diagnostics += error.diagnostics
            self.diagnostics = self.diagnostics or file_error.diagnostics

    def _compose_lines(self, start: int, end: int) -> list[YamlNode]:
        """Return the top-level mappings in lines[start:end]. Raises GrammarError."""
        container = YamlNode("list", Position(1, 1), Position(1, 1))
        stack = [container]
        try:
            for event in yaml.parse("\n".join(self.lines[start:end]) + "\n", _LOADER):
                if isinstance(event, yaml.CollectionEndEvent):
                    stack.pop().end = _to_position(event.end_mark, start)
                elif isinstance(event, yaml.NodeEvent):
                    node = self._make_node(event, start)
                    stack[-1].items.append(node)
                    if node.kind != "string":
                        stack.append(node)
                    if len(stack) > _MAX_DEPTH:
                        raise make_grammar_error(
                            self.get_span(node), "this is nested more deeply than any rule", QUOTE_VALUE_HINT
                        )
        except yaml.MarkedYAMLError as error:
            raise GrammarError([self._diagnose_yaml_error(error, start, end)]) from None
        roots = [node for node in container.items if not node.is_blank]
        for root in roots:
            if root.kind != "mapping":
                raise self.make_structure_error(
                    root, "a YAML rule file is a mapping of declarations", "attach NAME:"
                )
        return roots

    def _make_node(self, event: yaml.NodeEvent, line_offset: int) -> YamlNode:
        """Return the node that `event` starts, rejecting anchors, aliases and tags."""
        start = _to_position(event.start_mark, line_offset)
        end = _to_position(event.end_mark, line_offset)
        if event.anchor or getattr(event, "tag", None):
            raise GrammarError([self._diagnose_indicator(start)])
        if isinstance(event, yaml.ScalarEvent):
            return YamlNode("string", start, end, style=event.style or "", text=event.value)
        style = "[" if getattr(event, "flow_style", False) else ""
        return YamlNode("mapping" if isinstance(event, yaml.MappingStartEvent) else "list", start, end, style)

    def _diagnose_indicator(self, position: Position) -> Diagnostic:
        """Return the diagnostic for a value that starts, at `position`, with a YAML indicator character."""
        indicator = self.get_line(position.line)[position.column - 1 : position.column]
        message = f"YAML gives `{indicator}` at the start of a value a special meaning"
        return Diagnostic(SourceSpan(self.path, *position, 1), message, QUOTE_VALUE_HINT)

    def _diagnose_yaml_error(self, error: yaml.MarkedYAMLError, start: int, end: int) -> Diagnostic:
        """Return the likely cause of PyYAML's `error` in lines[start:end]."""
        problem = error.problem or ""
        context = error.context or ""
        is_unterminated = "expected ':'" in problem or "stream" in problem or "quoted scalar" in context
        mark = (error.context_mark if is_unterminated else None) or error.problem_mark
        if mark is None or (_to_position(mark, start).line > end and error.context_mark):
            mark = error.context_mark
        line_number, column = _to_position(mark, start) if mark else Position(start + 1, 1)

        # A key with a bad colon is read as a string, so the error may surface on the next line.
        previous_line_number = self._find_previous_code_line(line_number, start)
        if diagnostic := self._diagnose_colon(line_number) or self._diagnose_colon(previous_line_number):
            return diagnostic
        span = SourceSpan(self.path, line_number, column, 1)
        line = self.get_line(line_number)
        character = line[column - 1 : column]
        if not character.isascii() and not character.isalnum() and "flow" not in context:
            message = f"YAML cannot read {describe_character(character)} here"
            return Diagnostic(span, message, QUOTE_VALUE_HINT)
        if "escape" in problem:
            return Diagnostic(span, 'between "double quotes", YAML reads \\ as an escape', QUOTE_VALUE_HINT)
        if character == ":" and ": " in line[: column - 1]:
            return Diagnostic(span, "YAML reads this `:` as the end of a key", QUOTE_VALUE_HINT)
        indicator = _INDICATOR_AT_VALUE_START.search(line)
        if indicator and not is_unterminated and (indicator[1] != "[" or "]" in line):
            return self._diagnose_indicator(Position(line_number, indicator.end()))
        hint = "check the indentation, and that each bracket and quote is closed"
        return Diagnostic(span, f"this is not valid YAML: {problem}", hint)

    def _find_previous_code_line(self, line_number: int, start: int) -> int:
        """Return the last line after `start` and before `line_number` that has code, else `line_number`."""
        for candidate in range(line_number - 1, start, -1):
            content = self.get_line(candidate).lstrip()
            if content and not content.startswith("#"):
                return candidate
        return line_number

    def _diagnose_colon(self, line_number: int) -> Diagnostic | None:
        """Return a diagnostic if the key on `line_number` has a full-width colon, or no space after it."""
        match = _KEY_WITH_INVALID_COLON.match(self.get_line(line_number))
        if not match:
            return None
        if match[1] == "：":
            message = f"{describe_character(match[1])} does not end a key"
        else:
            message = "a space is missing after `:`"
        span = SourceSpan(self.path, line_number, match.end(), 1)
        return Diagnostic(span, message, "write a half-width : and a space")

    def make_structure_error(self, node: YamlNode, message: str, sample: str) -> GrammarError:
        """Return the error `message` for a `node` of the wrong kind, unless a key's colon is the cause.

        `sample` is valid YAML for the hint.
        """
        if node.kind == "string" and (diagnostic := self._diagnose_colon(node.start.line)):
            return GrammarError([diagnostic])
        return make_grammar_error(self.get_span(node), message, f"write it like `{sample}`")

    def collect_comments(self) -> dict[int, str]:
        """Return the comments, and "" for each blank line, by line number."""
        string_ends = self._find_string_ends()
        comments = {}
        for line_number, line in enumerate(self.lines, 1):
            offset = line.find("#", string_ends.get(line_number, 0))
            if not line or (offset >= 0 and not line[:offset].strip()):
                comments[line_number] = normalize_comment(line)
            elif offset >= 0:
                comments[line_number] = line[offset:]
        return comments

    def _find_string_ends(self) -> dict[int, int]:
        """Return, by line number, the offset at which the last string on that line ends."""
        string_ends: dict[int, int] = {}
        stack = list(self.roots)
        while stack:
            node = stack.pop()
            stack += node.items
            if node.kind != "string":
                continue
            first_line_number = node.start.line + 1 if node.style in BLOCK_STYLES else node.start.line
            for line_number in range(first_line_number, node.end.line + 1):
                end = node.end.column - 1 if line_number == node.end.line else len(self.get_line(line_number))
                string_ends[line_number] = max(string_ends.get(line_number, 0), end)
        return string_ends

    def split_fragments(self, node: YamlNode) -> Iterator[SourceFragment]:
        """Yield the text of the string `node`, split wherever folding or an escape shifts its position."""
        line_number = node.start.line
        offset = node.start.column if node.style in QUOTED_STYLES else node.start.column - 1
        if node.style in BLOCK_STYLES:
            line_number += 1
            offset = 0
        elif self.get_line(line_number).startswith(node.text, offset):
            yield SourceFragment(node.text, line_number, offset + 1)
            return
        fragment_start = 0
        fragment_position = Position(line_number, offset + 1)
        for index, character in enumerate(node.text):
            if character.isspace():
                continue
            line_number, offset = self._skip_whitespace(node, line_number, offset)
            position = Position(line_number, offset + 1)
            if position != (fragment_position.line, fragment_position.column + index - fragment_start):
                if index:
                    yield SourceFragment(node.text[fragment_start:index], *fragment_position)
                fragment_start = index
                fragment_position = position
            if node.style == '"' and (escape := _ESCAPE.match(self.get_line(line_number), offset)):
                offset = escape.end()
            elif character == node.style == "'":
                offset += len("''")
            else:
                offset += 1
        yield SourceFragment(node.text[fragment_start:], *fragment_position)

    def _skip_whitespace(self, node: YamlNode, line_number: int, offset: int) -> tuple[int, int]:
        """Advance `line_number` and `offset` in the string `node` past literal and escaped whitespace."""
        while line_number <= node.end.line:
            lookahead = self.get_line(line_number)[offset : offset + 2]
            is_escaped_whitespace = node.style == '"' and lookahead in ("\\", "\\n", "\\t", "\\ ")
            if not lookahead:
                line_number += 1
                offset = 0
            elif lookahead[0].isspace() or is_escaped_whitespace:
                offset += 1
            else:
                break
        return line_number, offset
