"""Prints a rule file as canonical YAML."""

import json
import re
from collections.abc import Sequence
from itertools import groupby

from kakari.dsl import ast_nodes
from kakari.dsl.ast_nodes import Clause, Declaration, Name, RuleFile, Text
from kakari.dsl.formatter.kkr_printer import (
    format_clause_key,
    format_clause_value,
    format_declaration_key,
    format_header,
    format_header_parts,
    format_node,
)
from kakari.dsl.formatter.line_wrapping import (
    INDENT_WIDTH,
    OutputLine,
    find_first_code_line,
    format_clause_comments,
    format_separator,
    indent_continuation_lines,
    indent_lines,
    split_at_break_points,
    wrap_line,
)
from kakari.dsl.keywords import KEYWORD_ONLY_KINDS
from kakari.dsl.parser.logical_lines import count_significant_characters

# Plain scalars that would be misread, by Kakari or by a YAML library that reads `no` as false.
_NEEDS_QUOTES = re.compile(
    r"""\A[][{}\s?:,#&*!|>'"%@`“”＂‘’]|\A-(?!\d)|:(?:\s|\Z)|\s#|\s\Z|\t|\A\Z|\A\.\.\."""
    r"|\A(?i:y|n|yes|no|on|off|true|false|null|~|=|<<|0\d+|\d+(?::\d+)+)\Z"
)
_NEEDS_QUOTES_IN_LIST = re.compile(r"[][{},:?]")
_NEEDS_ESCAPE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def format_yaml_lines(rule_file: RuleFile) -> list[OutputLine]:
    """Return the lines of `rule_file` in YAML syntax."""
    lines: list[OutputLine] = []
    previous = None
    used_keywords = set()
    for keyword, group in groupby(rule_file.declarations, _get_keyword_only_key):
        declarations = list(group)
        # A key can occur only once, so later groups are written as `KEYWORD NAME:`.
        if keyword and keyword not in used_keywords:
            used_keywords.add(keyword)
            lines += format_separator(previous, declarations[0].comments, declarations[0])
            lines += _format_keyword_only_entry(keyword, declarations)
            previous = declarations[-1]
            continue
        for declaration in declarations:
            lines += format_separator(previous, declaration.comments, declaration)
            lines += _format_declaration(declaration)
            previous = declaration
    return lines + format_separator(previous, rule_file.closing_comments, None)


def _get_keyword_only_key(declaration: Declaration) -> str:
    """Return the keyword of `declaration` if it can be a key alone, as in `include: FILE`; else ""."""
    return declaration.kind if declaration.kind in KEYWORD_ONLY_KINDS and not declaration.is_override else ""


def _format_keyword_only_entry(keyword: str, declarations: Sequence[Declaration]) -> list[OutputLine]:
    """Return `keyword: VALUE`, or a list of values if there are several `declarations`."""
    is_list = len(declarations) > 1
    prefix = "  -" if is_list else f"{keyword}:"
    lines = [OutputLine(f"{keyword}:")] if is_list else []
    for index, declaration in enumerate(declarations):
        if index > 0:
            lines += indent_lines(OutputLine(comment.strip()) for comment in declaration.comments)
        if isinstance(declaration, ast_nodes.VersionDeclaration):
            value = format_node(declaration.value)
        else:
            value = declaration.name.text
        lines += wrap_line([f"{prefix} {_format_scalar(value)}"], declaration)
    return lines


def _format_scalar(text: str) -> str:
    """Return `text` as a plain YAML scalar, or single-quoted if it would be misread."""
    return "'" + text.replace("'", "''") + "'" if _NEEDS_QUOTES.search(text) else text


def _format_declaration(declaration: Declaration) -> list[OutputLine]:
    key = _format_scalar(format_declaration_key(declaration)) + ":"
    if isinstance(declaration, ast_nodes.SetDeclaration | ast_nodes.TableDeclaration) and declaration.source:
        source_line = OutputLine(f"  from: {_format_scalar(declaration.source.text)}")
        return [*wrap_line([key], declaration), source_line]
    _, value = format_header_parts(declaration)
    clauses = declaration.clauses
    if value is None:
        return wrap_line([key], declaration) + indent_lines(_format_clauses(clauses))
    if not clauses:
        return _format_value(key, value, declaration)
    value_lines = _format_value("value:", value, declaration)
    if _has_repeated_keys(clauses):
        value_lines = _format_list_item(value_lines)
    return [OutputLine(key), *indent_lines(value_lines + _format_clauses(clauses))]


def _has_repeated_keys(clauses: Sequence[Clause]) -> bool:
    """Return whether a key recurs in `clauses` after another, so that a mapping would reorder them."""
    keys = [key for key, _ in groupby(clauses, format_clause_key)]
    return len(keys) != len(set(keys))


def _format_clauses(clauses: Sequence[Clause]) -> list[OutputLine]:
    """Return `clauses` as a mapping, or as a list of one-key mappings if only that keeps their order."""
    lines: list[OutputLine] = []
    is_list = _has_repeated_keys(clauses)
    for key_text, group in groupby(clauses, format_clause_key):
        key = _format_scalar(key_text) + ":"
        group_clauses = list(group)
        for index, clause in enumerate(group_clauses):
            value = format_clause_value(clause)
            comments = format_clause_comments(clause, is_first=not lines)
            if isinstance(clause, ast_nodes.FeatureClause):
                lines += comments + _format_value("-", value, clause)
            elif is_list:
                lines += comments + _format_list_item(_format_value(key, value, clause))
            elif len(group_clauses) == 1:
                lines += comments + _format_value(key, value, clause)
            else:
                lines += [*comments, OutputLine(key)] if index == 0 else indent_lines(comments)
                lines += indent_lines(_format_value("-", value, clause))
    return lines


def _format_list_item(lines: list[OutputLine]) -> list[OutputLine]:
    """Return the mapping entry `lines` as an item of a block list."""
    item_lines = indent_continuation_lines(lines, INDENT_WIDTH)
    index = find_first_code_line(item_lines)
    item_lines[index] = item_lines[index]._replace(text=f"- {item_lines[index].text}")
    return item_lines


def _format_value(prefix: str, value: str, statement: Clause | Declaration) -> list[OutputLine]:
    """Return `prefix`, a key or a dash, followed by `value`, the end of the .kkr text of `statement`."""
    kkr_text = format_node(statement) if isinstance(statement, Clause) else format_header(statement)
    start_position = count_significant_characters(kkr_text) - count_significant_characters(value)
    if isinstance(statement, ast_nodes.WordListClause | ast_nodes.ValuesClause | ast_nodes.SetDeclaration):
        parts = [f"{_format_word(word)}, " for word in statement.words] or [""]
        parts[0] = f"{prefix} [{parts[0]}"
        parts[-1] = parts[-1].removesuffix(", ") + "]"
        lengths = [count_significant_characters(word.text) for word in statement.words]
        return indent_continuation_lines(
            wrap_line(parts, statement, lengths, start_position), 2 * INDENT_WIDTH
        )
    parts = split_at_break_points(value, statement) or [""]
    lines = wrap_line(parts, statement, start_position=start_position)
    *leading_lines, last_line = lines
    if any(not line.is_comment for line in leading_lines):
        return [OutputLine(f"{prefix} |-"), *indent_lines(lines)]
    text = f"{prefix} {_format_scalar(value)}" if value else prefix
    return [*leading_lines, last_line._replace(text=text)]


def _format_word(word: Name | Text) -> str:
    """Return `word` as an item of a flow list. Double quotes mark a literal, as in .kkr."""
    if isinstance(word, Text):
        double_quoted = json.dumps(word.text, ensure_ascii=False)
        return _NEEDS_ESCAPE.sub(lambda match: f"\\u{ord(match[0]):04x}", double_quoted)
    scalar = _format_scalar(word.text)
    if scalar == word.text and _NEEDS_QUOTES_IN_LIST.search(word.text):
        return f"'{word.text}'"
    return scalar
