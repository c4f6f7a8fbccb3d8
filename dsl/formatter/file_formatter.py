"""Formats a rule file in either syntax, preserving its comments and line breaks."""

from itertools import zip_longest

from kakari.dsl.ast_nodes import Clause, Declaration, RuleFile, SourceSpan
from kakari.dsl.diagnostics import make_file_span, make_grammar_error
from kakari.dsl.formatter.kkr_printer import format_header, format_header_parts, format_node
from kakari.dsl.formatter.line_wrapping import (
    INDENT_WIDTH,
    OutputLine,
    format_clause_comments,
    format_separator,
    indent_continuation_lines,
    indent_lines,
    join_lines,
    split_at_break_points,
    wrap_line,
)
from kakari.dsl.parser.entry_points import parse_rule_file


def format_rule_file(rule_file: RuleFile, syntax: str) -> str:
    """Return the text of `rule_file` in `syntax`, "kkr" or "yaml".

    Raises:
        GrammarError: The text would not parse to the same declarations.
    """
    if syntax == "yaml":
        from kakari.dsl.formatter.yaml_printer import format_yaml_lines

        text = join_lines(format_yaml_lines(rule_file))
    else:
        text = join_lines(_format_kkr_lines(rule_file))
    reparsed, errors = parse_rule_file(rule_file.path, text, syntax)
    if errors or reparsed.declarations != rule_file.declarations:
        hint = f"there, {errors[0].message}" if errors else "there, it would mean something else"
        span = _find_first_difference(rule_file, reparsed)
        raise make_grammar_error(span, f"this cannot be written in the {syntax} syntax", hint)
    return text


def _find_first_difference(original: RuleFile, reparsed: RuleFile) -> SourceSpan:
    """Return the span of the first declaration of `original` that differs in `reparsed`."""
    for expected, actual in zip_longest(original.declarations, reparsed.declarations):
        if expected and expected != actual:
            return expected.span
    return make_file_span(original.path)


def _format_kkr_lines(rule_file: RuleFile) -> list[OutputLine]:
    lines: list[OutputLine] = []
    previous = None
    for declaration in rule_file.declarations:
        lines += format_separator(previous, declaration.comments, declaration)
        lines += _wrap_statement(format_header(declaration), declaration)
        for index, clause in enumerate(declaration.clauses):
            clause_lines = format_clause_comments(clause, is_first=index == 0)
            clause_lines += _wrap_statement(format_node(clause), clause)
            lines += indent_lines(clause_lines)
        previous = declaration
    return lines + format_separator(previous, rule_file.closing_comments, None)


def _wrap_statement(text: str, statement: Clause | Declaration) -> list[OutputLine]:
    """Return `text`, the header or clause `statement`, with its original line breaks."""
    # Below a header without a value, an indented line would be read as a clause.
    can_break = isinstance(statement, Clause) or format_header_parts(statement)[1] is not None
    parts = split_at_break_points(text, statement) if can_break else [text]
    return indent_continuation_lines(wrap_line(parts, statement), INDENT_WIDTH)
