"""Parses one logical line, from either front end, with the Lark grammars."""

import re
import threading
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files

from lark import Lark, UnexpectedInput

from kakari.dsl import limits
from kakari.dsl.ast_nodes import (
    AstNode,
    Clause,
    CounterClause,
    Declaration,
    ExampleClause,
    FeaturesDeclaration,
)
from kakari.dsl.ast_traversal import check_nesting, shift_spans
from kakari.dsl.diagnostics import GrammarError, find_closest_match, make_grammar_error
from kakari.dsl.keywords import CLAUSE_SAMPLES, CLAUSES_BY_KIND, DECLARATION_SAMPLES, EXAMPLE_KEYWORDS
from kakari.dsl.parser.ast_builder import AstBuilder
from kakari.dsl.parser.source_map import SourceFragment, SourceMap, join_fragments
from kakari.dsl.parser.syntax_errors import (
    MAX_QUOTED_WORD_LENGTH,
    diagnose_syntax_error,
    diagnose_unexpected_character,
)

_START_SYMBOLS = ["declaration", "clause", "feature", "query", "pattern_query"]
_KEYWORD = re.compile(r"\s*(?:override\s+(?=\S))?(\w*)")
_FIRST_WORD = re.compile(r"\s*(\w*)")
_builder = AstBuilder()
_builder_lock = threading.Lock()  # the builder holds the source map of the current parse


def read_lark_grammars(*names: str) -> str:
    """Return the concatenated text of the files `names` in grammars/."""
    return "\n".join(files("kakari.grammars").joinpath(f"{name}.lark").read_text("utf-8") for name in names)


@cache
def load_line_parser() -> Lark:
    """Return the Lark parser for declaration headers, clauses, expressions and patterns."""
    grammar = read_lark_grammars("words", "expressions", "rules")
    return Lark(grammar, parser="lalr", start=_START_SYMBOLS, transformer=_builder)


@cache
def get_terminal_pattern(name: str) -> re.Pattern[str]:
    """Return the regular expression of the Lark terminal `name`."""
    return re.compile(load_line_parser().get_terminal(name).pattern.to_regexp())


@dataclass(slots=True)
class _CacheEntry:
    """The node of a logical line, and the line number at which it was last seen, as one atomic value."""

    located_node: tuple[AstNode, int] | None = None


@lru_cache(maxsize=50_000)
def _get_cache_entry(
    start_symbol: str, file_name: str, relative_fragments: tuple[tuple[str, int, int], ...]
) -> _CacheEntry:
    """Return the mutable cache entry of a logical line. The key omits its absolute line number."""
    return _CacheEntry()


def parse_fragments(
    start_symbol: str, file_name: str, fragments: tuple[SourceFragment, ...], sample: str = ""
) -> AstNode:
    """Parse `fragments` of `file_name` as `start_symbol`. `sample` is a valid line, for hints.

    Results are cached, since an edit leaves most lines unchanged or only moves them.

    Raises:
        GrammarError: The text has a syntax error or is nested too deeply.
    """
    line_number = fragments[0].line
    relative_fragments = tuple((text, line - line_number, column) for text, line, column in fragments)
    entry = _get_cache_entry(start_symbol, file_name, relative_fragments)
    if entry.located_node is None:
        node = _run_parser(start_symbol, SourceMap(file_name, fragments), sample)
    else:
        node, cached_line_number = entry.located_node
        if cached_line_number != line_number:
            node = shift_spans(node, line_number - cached_line_number)
    entry.located_node = (node, line_number)
    return node


def _run_parser(start_symbol: str, source_map: SourceMap, sample: str) -> AstNode:
    with _builder_lock:
        _builder.source_map = source_map
        try:
            node = load_line_parser().parse(source_map.text, start_symbol)
        except UnexpectedInput as error:
            raise GrammarError([diagnose_syntax_error(error, source_map, sample)]) from None
    assert isinstance(node, AstNode)
    if len(source_map.text) >= limits.MAX_NESTING_DEPTH:  # each level takes at least one character
        check_nesting(node)
    return node


def get_keyword(line: str) -> str:
    """Return the first word of `line`, skipping `override`."""
    match = _KEYWORD.match(line)
    return match[1] if match else ""


def parse_header(file_name: str, fragments: tuple[SourceFragment, ...]) -> Declaration:
    """Parse `fragments` of `file_name` as a declaration without clauses. Raises GrammarError."""
    kind = get_keyword(join_fragments(fragments))
    if kind not in DECLARATION_SAMPLES:
        raise _make_unknown_keyword_error(SourceMap(file_name, fragments), None)
    header = parse_fragments("declaration", file_name, fragments, DECLARATION_SAMPLES[kind])
    assert isinstance(header, Declaration)
    return header


def parse_clause(kind: str, file_name: str, fragments: tuple[SourceFragment, ...]) -> Clause:
    """Parse `fragments` of `file_name` as a clause of a declaration of `kind`. Raises GrammarError."""
    text = join_fragments(fragments).lstrip()
    keyword = get_keyword(text)
    if kind == FeaturesDeclaration.kind:
        clause = parse_fragments("feature", file_name, fragments, "VALUE, VALUE * VALUE")
    elif keyword not in CLAUSES_BY_KIND.get(kind, ()) or not text.startswith(keyword):
        raise _make_unknown_keyword_error(SourceMap(file_name, fragments), kind)
    elif keyword in EXAMPLE_KEYWORDS:
        clause = _parse_sentence_clause(keyword, SourceMap(file_name, fragments))
    else:
        clause = parse_fragments("clause", file_name, fragments, CLAUSE_SAMPLES[keyword])
    assert isinstance(clause, Clause)
    return clause


def _parse_sentence_clause(keyword: str, source_map: SourceMap) -> Clause:
    """Return an `example` or `counter` clause. Its sentence is free text, which Lark does not see."""
    lines = source_map.text.lstrip().removeprefix(keyword).split("\n")
    sentence = " ".join(line.strip() for line in lines).strip()
    span = source_map.get_full_span()
    if not sentence:
        raise make_grammar_error(span, f"the sentence is missing after `{keyword}`")
    clause_type = ExampleClause if keyword == ExampleClause.keyword else CounterClause
    return clause_type(sentence, span=span)


def _make_unknown_keyword_error(source_map: SourceMap, parent_kind: str | None) -> GrammarError:
    """Return the error for a bad first word in a clause of `parent_kind`, or in a header if that is None."""
    is_header = parent_kind is None
    match = (_KEYWORD if is_header else _FIRST_WORD).match(source_map.text)
    assert match
    word = match[1]
    if not word and match.start(1) < len(source_map.text):
        return GrammarError([diagnose_unexpected_character(source_map, match.start(1))])
    span = source_map.get_span(*match.span(1))
    if not word:
        return make_grammar_error(span, "a keyword is missing here")
    if is_header and word == "override":
        return make_grammar_error(
            span, "a declaration is missing after `override`", "write it like `override attach NAME`"
        )
    if is_header and word in CLAUSE_SAMPLES:
        return make_grammar_error(
            span, f"`{word}` belongs inside a declaration", "indent this line under its rule"
        )
    if not is_header and word in DECLARATION_SAMPLES and word not in CLAUSE_SAMPLES:
        return make_grammar_error(
            span, f"`{word}` begins a declaration, so it cannot be indented", "start it at the margin"
        )
    construct = "a declaration" if is_header else f"a line of `{parent_kind}`"
    message = f"{construct} cannot begin with `{word[:MAX_QUOTED_WORD_LENGTH]}`"
    return make_grammar_error(span, message, _suggest_keyword(word, parent_kind))


def _suggest_keyword(word: str, parent_kind: str | None) -> str:
    """Return a hint for the unknown `word` in a clause of `parent_kind`, or in a header if that is None."""
    keywords = tuple(DECLARATION_SAMPLES) if parent_kind is None else CLAUSES_BY_KIND.get(parent_kind, ())
    for keyword in keywords:
        if re.match(f"{keyword}[^a-z]", word):
            return f"put a space after `{keyword}`"
    if closest := find_closest_match(word, (*keywords, "override") if parent_kind is None else keywords):
        return f"did you mean `{closest}`?"
    if word in ("and", "or"):
        return "to continue the line above, indent this one further"
    return f"it can begin with {', '.join(keywords)}" if keywords else ""
