"""Converts Lark's exceptions into diagnostics that name the likely cause in a linguist's terms."""

import re
import unicodedata

from lark import UnexpectedInput, UnexpectedToken

from kakari.dsl.ast_nodes import SourceSpan
from kakari.dsl.diagnostics import Diagnostic, describe_character, find_closest_match
from kakari.dsl.parser.source_map import SourceMap
from kakari.dsl.quoting import quote_string

MAX_QUOTED_WORD_LENGTH = 40  # of source text in a message
STRING_LITERAL_REGEX = r'"(?:\\.|[^"\\\n])*"|[“”＂](?!\s)[^“”＂"\n]*[“”＂"]'
# An unclosed quote consumes the rest of its line; otherwise a search would restart at each later quote.
SKIPPED_STRING_REGEX = rf'{STRING_LITERAL_REGEX}|".*'
_BRACKET = re.compile(rf"{SKIPPED_STRING_REGEX}|([][(){{}}（）［］｛｝])")
_CLOSING_BRACKETS = {"(": ")", "[": "]", "{": "}"}

_HINTS_BY_CHARACTER = {
    **dict.fromkeys("。｡", "a dot is written `.`"),
    **dict.fromkeys("「」【】｢｣『』", 'tags go in [square brackets] and words in "double quotes"'),
    **dict.fromkeys("'‘’＇`", 'words are quoted with "double quotes"'),
    **dict.fromkeys("&＆", "join conditions with `and`"),
    **dict.fromkeys(";；", "each clause has a line of its own"),
    "＃": "a comment begins with a half-width #",
    "#": "a comment needs a space before its #",
}
_HINTS_IN_EXPRESSION = {
    "|": "join conditions with `or`, or list words like `lemma in (が, を)`",
    "!": "negate a condition with `not`",
    "/": "there is no division; a comment begins with #",
}
# A keyword where an operand belongs. The lexer reads it as a name, so Lark fails only after it.
_KEYWORD_AS_OPERAND = re.compile(
    r"(?:\b(?:and|or|not|when|if|then|else)\s|[=<>(,])\s*(and|or|when|then|else)\s+\Z"
)
_KEYWORD_SEARCH_LENGTH = 80
_MAX_LAST_WORD_LENGTH = 20
_INFIX_KEYWORDS = ("when", "then", "else", "and", "or", "in", "per", "as", "from", "sets", "for")
_TERMINAL_DESCRIPTIONS = {
    "NUMBER": "a number",
    "STRING": 'a file name in "quotes"',
    "EQUALS": "`=`",
    "LESS": "`<`",
    **{f"_{word.upper()}": f"`{word}`" for word in ("then", "when", "from", "sets", "for", "and", "or")},
    "IN": "`in`",
    "_COMMA": "a comma",
    "CLOSE": "`)`",
    "$END": "the end of the line",
}
_COMPARISON_TERMINALS = {"EQUALS", "LESS", "IN"}


def diagnose_syntax_error(error: UnexpectedInput, source_map: SourceMap, sample: str) -> Diagnostic:
    """Return the diagnostic for Lark's `error` in `source_map.text`. `sample` is a valid line, or ""."""
    text = source_map.text
    sample_hint = f"write it like `{sample}`" if sample else ""
    if isinstance(error, UnexpectedToken):
        expected = set(error.accepts or error.expected)
        offset = len(text) if error.token.type == "$END" else error.token.start_pos or 0
    else:
        expected = set(getattr(error, "allowed", None) or ())
        offset = error.pos_in_stream or 0

    if offset == len(text):
        return _diagnose_unexpected_end(source_map, expected, sample_hint)
    if keyword := _KEYWORD_AS_OPERAND.search(text, max(offset - _KEYWORD_SEARCH_LENGTH, 0), offset):
        message = f"a name or a value is missing before `{keyword[1]}`"
        return Diagnostic(source_map.get_span(*keyword.span(1)), message, sample_hint)
    return (
        _diagnose_delimiter(source_map, offset, expected)
        or _diagnose_operator(source_map, offset, expected)
        or _diagnose_unexpected_token(source_map, offset, expected, sample_hint)
    )


def _diagnose_unexpected_end(source_map: SourceMap, expected: set[str], hint: str) -> Diagnostic:
    """Return the diagnostic for a line that ends where one of the terminals `expected` must follow."""
    text = source_map.text
    if open_offsets := _find_open_brackets(text):
        return _diagnose_unclosed_bracket(source_map, open_offsets[-1])
    end = len(text.rstrip())
    message = f"{_describe_terminals(expected)} is missing"
    if end:
        message += f" after `{text.split()[-1][-_MAX_LAST_WORD_LENGTH:]}`"
    return Diagnostic(source_map.get_span(max(end - 1, 0), end), message, hint)


def _diagnose_delimiter(source_map: SourceMap, offset: int, expected: set[str]) -> Diagnostic | None:
    """Return a diagnostic if the character at `offset` is an unbalanced quote or a misplaced bracket."""
    text = source_map.text
    character = text[offset]
    normalized = unicodedata.normalize("NFKC", character)
    span = source_map.get_span(offset, offset + 1)
    if character in '"“”＂' and not re.compile(STRING_LITERAL_REGEX).match(text, offset):
        hint = 'end the word with "'
        if curly_quote := re.compile("[“”＂]").search(text, offset):
            hint = f'{describe_character(curly_quote[0])} is not the plain quote "'
        return Diagnostic(span, "this quotation mark is never closed", hint)
    if normalized in _CLOSING_BRACKETS.values():
        open_offsets = _find_open_brackets(text[:offset])
        description = describe_character(character)
        if not open_offsets:
            return Diagnostic(span, f"{description} closes a bracket that was never opened")
        if _get_closing_bracket(text[open_offsets[-1]]) != normalized:
            return _diagnose_unclosed_bracket(source_map, open_offsets[-1])
        return Diagnostic(span, f"{_describe_terminals(expected)} is missing before {description}")
    if normalized == "{" and "TIMES" in expected:
        return Diagnostic(span, "this repetition count is malformed", "write it like {2}, {2,4} or {2,}")
    return None


def _diagnose_operator(source_map: SourceMap, offset: int, expected: set[str]) -> Diagnostic | None:
    """Return a diagnostic if the character at `offset` is an operator used as in another language."""
    text = source_map.text
    normalized = unicodedata.normalize("NFKC", text[offset])
    span = source_map.get_span(offset, offset + 1)
    if normalized == "=" and text[offset - 1 : offset] in ("=", "＝"):
        span = source_map.get_span(offset - 1, offset + 1)
        return Diagnostic(span, "`==` is not a comparison", "write a single =")
    if normalized in ("<", ">", "=") and "_AND" in expected:
        hint = "write `a < b and b < c`; the operators are = != < <= > >="
        return Diagnostic(span, "comparisons cannot follow one another", hint)
    if normalized in _HINTS_IN_EXPRESSION and expected & {"_AND", "NOT"}:
        message = f"{describe_character(text[offset])} is not allowed in a condition"
        return Diagnostic(span, message, _HINTS_IN_EXPRESSION[normalized])
    return None


def _diagnose_unexpected_token(
    source_map: SourceMap, offset: int, expected: set[str], hint: str
) -> Diagnostic:
    """Return the diagnostic for the token at `offset`, with `hint` unless a more specific one applies."""
    character = source_map.text[offset]
    expectation = f"expected {_describe_terminals(expected)}"
    match = re.compile(rf"{STRING_LITERAL_REGEX}|\w+").match(source_map.text, offset)
    if not match:
        if "NAME" in expected or character in _HINTS_BY_CHARACTER or not character.isprintable():
            return diagnose_unexpected_character(source_map, offset)
        message = f"{describe_character(character)} is not allowed here: {expectation}"
        return Diagnostic(source_map.get_span(offset, offset + 1), message, hint)
    word = match[0][:MAX_QUOTED_WORD_LENGTH]
    keywords = [keyword for keyword in _INFIX_KEYWORDS if expected & {keyword.upper(), f"_{keyword.upper()}"}]
    if closest := find_closest_match(word, keywords):
        hint = f"did you mean `{closest}`?"
    elif character == "ー":
        hint = f"{describe_character(character)} is not the minus sign -"
    elif "_AND" in expected and "CLOSE" in expected:
        hint = "put a comma between values, and `and` or `or` between conditions"
    message = f"`{word}` is not allowed here: {expectation}"
    return Diagnostic(source_map.get_span(offset, match.end()), message, hint)


def diagnose_unexpected_character(source_map: SourceMap, offset: int) -> Diagnostic:
    """Return the diagnostic for the character at `offset` in `source_map.text`, which starts no token."""
    character = source_map.text[offset]
    span = source_map.get_span(offset, offset + 1)
    if not character.isprintable():
        return diagnose_invisible_character(character, span)
    hint = f"if you mean the word, write {quote_string(character)} in quotes"
    if character in _HINTS_BY_CHARACTER:
        hint = f"{_HINTS_BY_CHARACTER[character]}; {hint}"
    return Diagnostic(span, f"{describe_character(character)} is not allowed here", hint)


def diagnose_invisible_character(character: str, span: SourceSpan) -> Diagnostic:
    """Return the diagnostic for the non-printing `character` at `span`."""
    message = f"there is an invisible character here, {describe_character(character)}"
    return Diagnostic(span, message, "delete it")


def _find_open_brackets(text: str) -> list[int]:
    """Return the offsets of the brackets that are still open at the end of `text`, outermost first."""
    open_offsets = []
    for match in _BRACKET.finditer(text):
        bracket = match[1]
        if bracket and bracket in "([{（［｛":
            open_offsets.append(match.start())
        elif bracket and open_offsets:
            open_offsets.pop()
    return open_offsets


def _get_closing_bracket(opening_bracket: str) -> str:
    return _CLOSING_BRACKETS[unicodedata.normalize("NFKC", opening_bracket)]


def _diagnose_unclosed_bracket(source_map: SourceMap, offset: int) -> Diagnostic:
    bracket = source_map.text[offset]
    span = source_map.get_span(offset, offset + 1)
    return Diagnostic(span, f"this `{bracket}` is never closed", f"add a `{_get_closing_bracket(bracket)}`")


def _describe_terminals(expected: set[str]) -> str:
    """Return a short phrase for the Lark terminals `expected`."""
    if "WORD" in expected:
        return "a word"
    if "MATCHER" in expected:
        return "a condition or a value" if "NUMBER" in expected else "a name"
    if "ANCHOR" in expected:
        return "a word or a [tag]"
    if "NAME" in expected:
        return "a tag or a word" if expected & {"CLOSE_TEST", "BANG"} else "a name"
    if "_AND" in expected:  # after a complete condition, listing every operator would not help
        expected = expected - _COMPARISON_TERMINALS
    descriptions = [text for terminal, text in _TERMINAL_DESCRIPTIONS.items() if terminal in expected]
    *others, last = descriptions or ["something"]
    return f"{', '.join(others)} or {last}" if others else last
