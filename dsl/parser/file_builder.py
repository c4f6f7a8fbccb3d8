"""Parses the logical lines that a front end produces, and collects one file's declarations and errors."""

import re
from collections.abc import Iterable
from dataclasses import replace

from kakari.dsl import limits
from kakari.dsl.ast_nodes import Clause, Declaration, RuleFile, Statement
from kakari.dsl.diagnostics import Diagnostic, GrammarError, make_file_span
from kakari.dsl.keywords import CLAUSES_BY_KIND
from kakari.dsl.parser.line_parser import get_keyword, parse_clause, parse_header
from kakari.dsl.parser.logical_lines import LogicalLine
from kakari.dsl.parser.source_map import join_fragments

_DECLARED_NAME = re.compile(r'\s*(?:override\s+)?\w+\s+"?([^\s=＝(（"]+)')


class RuleFileBuilder:
    """Accumulates the declarations and diagnostics of the file at `path`."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.declarations: list[Declaration] = []
        self.diagnostics: list[Diagnostic] = []
        self.malformed_names: set[str] = set()

    @property
    def has_too_many_errors(self) -> bool:
        return len(self.diagnostics) > limits.MAX_ERRORS

    def add_declaration(self, header: LogicalLine, clause_lines: Iterable[LogicalLine] = ()) -> None:
        """Parse and add the declaration `header`, omitting those of `clause_lines` that have errors."""
        if self.has_too_many_errors:
            return
        initial_error_count = len(self.diagnostics)
        header_text = join_fragments(header.fragments)
        kind = get_keyword(header_text)
        try:
            declaration = _attach_comments(parse_header(self.path, tuple(header.fragments)), header)
        except GrammarError as error:
            self.diagnostics += error.diagnostics
            if kind in CLAUSES_BY_KIND:
                self._parse_clauses(kind, clause_lines)  # to report their errors too
        else:
            clauses = self._parse_clauses(kind, clause_lines)
            self.declarations.append(replace(declaration, clauses=clauses) if clauses else declaration)
        if len(self.diagnostics) > initial_error_count and (match := _DECLARED_NAME.match(header_text)):
            self.malformed_names.add(match[1])

    def _parse_clauses(self, kind: str, lines: Iterable[LogicalLine]) -> tuple[Clause, ...]:
        """Return the valid clauses among `lines` of a declaration of `kind`, recording the errors."""
        clauses = []
        for line in lines:
            try:
                clauses.append(_attach_comments(parse_clause(kind, self.path, tuple(line.fragments)), line))
            except GrammarError as error:
                self.diagnostics += error.diagnostics
                if self.has_too_many_errors:
                    break
        return tuple(clauses)

    def build_rule_file(self, closing_comments: Iterable[str] = ()) -> tuple[RuleFile, list[Diagnostic]]:
        """Return the file, which ends with `closing_comments`, and its diagnostics in source order."""
        diagnostics = sorted(self.diagnostics, key=lambda error: (error.span.line, error.span.column))
        if self.has_too_many_errors:
            message = f"reading stopped after {limits.MAX_ERRORS} errors"
            del diagnostics[limits.MAX_ERRORS :]
            diagnostics.append(Diagnostic(make_file_span(self.path), message, "is this a rule file?"))
        comments = _collapse_blank_lines(closing_comments)
        if comments and not comments[-1]:
            comments = comments[:-1]
        rule_file = RuleFile(self.path, tuple(self.declarations), comments, frozenset(self.malformed_names))
        return rule_file, diagnostics


def _attach_comments[T: Statement](statement: T, line: LogicalLine) -> T:
    """Return `statement` with the comments and line breaks of `line`."""
    if not (line.comments or line.trailing_comment or line.line_breaks):
        return statement
    return replace(
        statement,
        comments=_collapse_blank_lines(line.comments),
        trailing_comment=line.trailing_comment,
        line_breaks=tuple(line.line_breaks),
    )


def _collapse_blank_lines(comments: Iterable[str]) -> tuple[str, ...]:
    """Return `comments` with consecutive blank lines reduced to one."""
    collapsed: list[str] = []
    for comment in comments:
        if comment or not collapsed or collapsed[-1]:
            collapsed.append(comment)
    return tuple(collapsed)
