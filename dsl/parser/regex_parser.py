"""Parses a regular expression into an AST of character classes, for the compiler's automata."""

import re
import sys
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken, v_args
from lark.exceptions import VisitError

from kakari.dsl import limits
from kakari.dsl.ast_nodes import Alternation, Anchor, AstNode, Concatenation, Repeat, SourceSpan, Text
from kakari.dsl.diagnostics import GrammarError, make_grammar_error
from kakari.dsl.parser.ast_builder import parse_quantifier
from kakari.dsl.parser.line_parser import read_lark_grammars

type CodePointRanges = tuple[tuple[int, int], ...]  # sorted, disjoint and inclusive

_CONTROL_ESCAPES = {"t": "\t", "n": "\n", "r": "\r", "f": "\f", "v": "\v"}
_CLASS_ITEM = re.compile(r"\\(?:[pP]\{[^}]*\}|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)|.", re.S)
_MAX_GROUP_DEPTH = 20  # each group adds up to three levels to the AST
_MESSAGES_BY_UNEXPECTED_CHARACTER = {
    "": "a `(` in this regular expression is never closed",
    "[": "this `[` is never closed",
    ")": "this `)` closes a group that was never opened",
    "{": "this repetition count is malformed",
    "\\": "nothing follows this backslash",
}


@dataclass(frozen=True)
class CharacterClass(AstNode):
    """Matches one character whose code point is in `ranges`."""

    ranges: CodePointRanges


def parse_regex(literal: Text) -> AstNode:
    """Return the AST of `literal`: CharacterClass and Anchor under Concatenation, Alternation and Repeat.

    An empty Concatenation matches the empty string.

    Raises:
        GrammarError: `literal` is malformed, too large, or uses an unsupported construct.
    """
    if len(literal.text) > limits.MAX_REGEX_CHARACTERS:
        raise make_grammar_error(
            literal.span,
            f"a regular expression can be at most {limits.MAX_REGEX_CHARACTERS:,} characters long",
        )
    builder = RegexBuilder(literal)
    try:
        _check_group_depth(literal)
        node: AstNode = builder.transform(load_regex_parser().parse(literal.text))
    except UnexpectedInput as error:
        is_at_end = isinstance(error, UnexpectedToken) and error.token.type == "$END"
        offset = len(literal.text) if is_at_end else error.pos_in_stream or 0
        raise _make_syntax_error(literal, offset) from None
    except VisitError as error:
        raise error.orig_exc from None
    return node


@cache
def load_regex_parser() -> Lark:
    """Return the Lark parser for regex.lark."""
    return Lark(read_lark_grammars("regex"), parser="lalr", start="alternation")


def _check_group_depth(literal: Text) -> None:
    """Reject groups nested beyond _MAX_GROUP_DEPTH, before the recursive transformation sees them."""
    depth = 0
    for token in load_regex_parser().parse_interactive(literal.text).iter_parse():
        if token.type == "_OPEN":
            depth += 1
        elif token == ")":
            depth -= 1
        if depth > _MAX_GROUP_DEPTH:
            span = _get_span(literal, token.start_pos or 0)
            raise make_grammar_error(span, f"groups can be nested at most {_MAX_GROUP_DEPTH} deep")


def _get_span(literal: Text, offset: int, length: int = 1) -> SourceSpan:
    """Return the span of `length` characters at `offset` in the value of `literal`."""
    span = literal.span
    if span.length != len(literal.text) + len('""'):  # string escapes have shifted the columns
        return span
    return SourceSpan(span.file, span.line, span.column + 1 + offset, length)


def _make_syntax_error(literal: Text, offset: int) -> GrammarError:
    """Return the error for the unexpected character, or the end, at `offset` in `literal`."""
    character = literal.text[offset : offset + 1]
    if character == "?" and literal.text[offset - 1 : offset] == "(":
        return make_grammar_error(
            _get_span(literal, offset - 1, 2),
            "look-around, flags and named groups are not supported in a regular expression",
            "to exclude a match, use `not` or `!` outside it",
        )
    return make_grammar_error(
        _get_span(literal, offset),
        _MESSAGES_BY_UNEXPECTED_CHARACTER.get(character, f"this `{character}` has nothing to repeat"),
        f"for the character itself, write \\{character or '('}",
    )


@v_args(inline=True)
class RegexBuilder(Transformer[Token, Any]):
    """Converts the parse tree of `literal`. regex.lark names each `build_` method after a `->`."""

    def __init__(self, literal: Text) -> None:
        super().__init__()
        self._literal = literal

    def build_alternation(self, *alternatives: Any) -> AstNode:
        return Alternation(alternatives, span=self._literal.span)

    def build_concatenation(self, *items: Any) -> AstNode:
        node: AstNode = items[0] if len(items) == 1 else Concatenation(items, span=self._literal.span)
        return node

    def build_repeat(self, item: Any, quantifier: Token) -> AstNode:
        # Whether a match exists does not depend on laziness, so a trailing `?` is dropped.
        greedy_quantifier = quantifier[0] + quantifier[1:].removesuffix("?")
        span = _get_span(self._literal, quantifier.start_pos or 0, len(quantifier))
        min_count, max_count = parse_quantifier(greedy_quantifier, span)
        return Repeat(item, min_count, max_count, span=self._literal.span)

    def build_anchor(self, anchor: Token) -> AstNode:
        return Anchor(anchor.value, span=self._literal.span)

    def build_wildcard(self, _dot: Token) -> AstNode:
        return CharacterClass(((0, sys.maxunicode),), span=self._literal.span)

    def build_character(self, token: Token) -> AstNode:
        return CharacterClass(self._read_item(token.value, token.start_pos or 0), span=self._literal.span)

    def build_character_class(self, token: Token) -> AstNode:
        """Return the class for `token`, which has the form `[...]` or `[^...]`."""
        is_negated = token[1] == "^"
        offset = token.start_pos or 0
        items = deque(_CLASS_ITEM.finditer(token, len("[^" if is_negated else "["), len(token) - 1))
        ranges: list[tuple[int, int]] = []
        while items:
            item = items.popleft()
            item_offset = offset + item.start()
            if token.startswith(("[:", "&&"), item.start()):
                raise make_grammar_error(
                    _get_span(self._literal, item_offset, 2),
                    "classes inside a class are not supported",
                    "use \\d, \\w or \\p{Han}",
                )
            item_ranges = self._read_item(item[0], item_offset)
            if len(items) > 1 and items[0][0] == "-":
                items.popleft()
                last_item = items.popleft()
                bounds = item_ranges + self._read_item(last_item[0], offset + last_item.start())
                span = _get_span(self._literal, item_offset, last_item.end() - item.start())
                ranges.append(_make_range(bounds, span))
            else:
                ranges += item_ranges
        merged = _merge_ranges(ranges)
        return CharacterClass(_complement_ranges(merged) if is_negated else merged, span=self._literal.span)

    def _read_item(self, item: str, offset: int) -> CodePointRanges:
        """Return the code points matched by `item`, a character or an escape found at `offset`."""
        character = item[0] if len(item) == 1 else item[1]
        argument = item[2:]
        span = _get_span(self._literal, offset, len(item))
        if len(item) == 1 or not (character.isascii() and character.isalnum()):
            code_point = ord(character)
        elif character in _CONTROL_ESCAPES:
            code_point = ord(_CONTROL_ESCAPES[character])
        elif character in "xuU" and argument and int(argument, 16) <= sys.maxunicode:
            code_point = int(argument, 16)
        elif character in "dwsDWS" or (character in "pP" and argument):
            ranges = _find_named_class_ranges(f"\\{character.lower()}{argument}")
            if not ranges:
                hint = "examples: \\p{Han}, \\p{Hiragana}, \\p{Katakana}, \\p{Latin}, \\p{P}"
                raise make_grammar_error(span, f"`{item}` is not a Unicode script or category", hint)
            return _complement_ranges(ranges) if character.isupper() else ranges
        else:
            hint = "supported: \\d \\w \\s \\p{…}, their capitals, \\t, \\uXXXX, and \\ before punctuation"
            raise make_grammar_error(span, f"the escape `{item}` is not supported", hint)
        return ((code_point, code_point),)


def _make_range(bounds: CodePointRanges, span: SourceSpan) -> tuple[int, int]:
    """Return the range `a-z` at `span`, whose `bounds` must be two single characters in order."""
    if len(bounds) != 2 or any(low != high for low, high in bounds) or bounds[0] > bounds[1]:
        raise make_grammar_error(span, "a character range must run from an earlier character to a later one")
    return bounds[0][0], bounds[1][0]


@lru_cache(maxsize=256)
def _find_named_class_ranges(escape: str) -> CodePointRanges:
    """Return the code points that `escape` matches in the `regex` library; none if it is unknown."""
    import regex

    if not re.fullmatch(r"\\[dws]|\\p\{[\w =:^&-]+\}", escape):
        return ()
    try:
        matches = regex.finditer(f"{escape}+", _build_string_of_all_characters())
        return tuple((match.start(), match.end() - 1) for match in matches)
    except regex.error, ValueError, OverflowError:
        return ()


@cache
def _build_string_of_all_characters() -> str:
    """Return the string in which each character's index is its code point."""
    import numpy as np

    return np.arange(sys.maxunicode + 1, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")


def _merge_ranges(ranges: Iterable[tuple[int, int]]) -> CodePointRanges:
    """Sort the inclusive `ranges`, and merge those that overlap or touch."""
    merged: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        else:
            merged.append((low, high))
    return tuple(merged)


def _complement_ranges(ranges: CodePointRanges) -> CodePointRanges:
    """Return the code points outside `ranges`."""
    lows = [0, *(high + 1 for _, high in ranges)]
    highs = [*(low - 1 for low, _ in ranges), sys.maxunicode]
    return tuple((low, high) for low, high in zip(lows, highs, strict=True) if low <= high)
