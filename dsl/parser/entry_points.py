"""Parses a rule file, an expression or a pattern into its AST."""

from functools import lru_cache
from pathlib import Path
from typing import cast

from kakari.dsl import limits
from kakari.dsl.ast_nodes import AstNode, Expression, Pattern, RuleFile
from kakari.dsl.diagnostics import Diagnostic, GrammarError, make_file_span, split_lines
from kakari.dsl.encoding import decode_source, read_file_prefix
from kakari.dsl.parser.file_builder import RuleFileBuilder
from kakari.dsl.parser.kkr_frontend import read_kkr
from kakari.dsl.parser.line_parser import parse_fragments
from kakari.dsl.parser.regex_parser import parse_regex
from kakari.dsl.parser.source_map import SourceFragment

__all__ = ["detect_syntax", "parse_expression", "parse_pattern", "parse_regex", "parse_rule_file"]

_MAX_RULE_FILE_BYTES = 4 * limits.MAX_FILE_CHARACTERS  # UTF-8 takes up to four bytes a character


def detect_syntax(path: str) -> str:
    """Return "yaml" or "kkr", according to the suffix of `path`."""
    return "yaml" if Path(path).suffix.lower() in (".yaml", ".yml") else "kkr"


def parse_rule_file(
    path: str, text: str | None = None, syntax: str | None = None
) -> tuple[RuleFile, list[Diagnostic]]:
    """Return the valid declarations of a rule file, and an error for each line that does not parse.

    Args:
        path: The file's name in spans.
        text: The file's content; by default it is read from `path`.
        syntax: "kkr" or "yaml"; by default it is detected from `path`.
    """
    if text is None:
        try:
            text = _read_rule_file_text(path)
        except GrammarError as error:
            return RuleFile(path, ()), error.diagnostics
    if len(text) > limits.MAX_FILE_CHARACTERS:
        return RuleFile(path, ()), [_make_file_size_diagnostic(path)]
    rule_file, diagnostics = _parse_text(path, text, syntax or detect_syntax(path))
    return rule_file, list(diagnostics)  # a copy, since the result is cached


def _read_rule_file_text(path: str) -> str:
    data = read_file_prefix(path, _MAX_RULE_FILE_BYTES + 1)
    if len(data) > _MAX_RULE_FILE_BYTES:
        raise GrammarError([_make_file_size_diagnostic(path)])
    return decode_source(path, data)


def _make_file_size_diagnostic(path: str) -> Diagnostic:
    return Diagnostic(
        make_file_span(path),
        f"a rule file can hold at most {limits.MAX_FILE_CHARACTERS:,} characters",
        'keep long lists of words in files of their own, with `set NAME from "FILE"`',
    )


@lru_cache(maxsize=64)
def _parse_text(path: str, text: str, syntax: str) -> tuple[RuleFile, list[Diagnostic]]:
    file_builder = RuleFileBuilder(path)
    if syntax == "yaml":
        from kakari.dsl.parser.yaml_frontend import read_yaml  # most grammars never need PyYAML

        closing_comments = read_yaml(text, file_builder)
    else:
        closing_comments = read_kkr(text, file_builder)
    return file_builder.build_rule_file(closing_comments)


def parse_expression(text: str, file_name: str = "<query>") -> Expression:
    """Parse `text` as an expression whose spans refer to `file_name`. Raises GrammarError."""
    return cast(Expression, _parse_query("query", text, file_name))


def parse_pattern(text: str, file_name: str = "<query>") -> Pattern:
    """Parse `text` as a token pattern whose spans refer to `file_name`. Raises GrammarError."""
    return cast(Pattern, _parse_query("pattern_query", text, file_name))


def _parse_query(start_symbol: str, text: str, file_name: str) -> AstNode:
    """Parse `text`, which is in no file; an error carries it, so that it can be shown."""
    fragments = tuple(
        SourceFragment(line + "\n", line_number, 1) for line_number, line in enumerate(split_lines(text), 1)
    )
    try:
        return parse_fragments(start_symbol, file_name, fragments)
    except GrammarError as error:
        raise GrammarError(error.diagnostics, {file_name: text}) from None
