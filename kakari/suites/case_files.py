"""Reads the test cases of a typed suite, in plain text or YAML."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from kakari.dsl import limits
from kakari.dsl.diagnostics import Diagnostic, GrammarError, split_lines
from kakari.dsl.parser.entry_points import detect_syntax
from kakari.suites.annotation_syntax import AnnotatedLine, Annotation, NotationError, parse_annotated_line
from kakari.suites.text_entries import (
    DEFINITE_MARK_PATTERN,
    EntryRole,
    SuiteEntry,
    get_content_lines,
    is_blank,
    is_version_line,
    iterate_text_entries,
)

SUITE_FORMAT_VERSION = 1
MAX_ANNOTATIONS = 100
# Releases up to 0.2.0 marked a block of drafts with this comment only.
DRAFT_BLOCK_COMMENT = "# Drafts: the parser's own answers. Correct them, then delete this line."


@dataclass(frozen=True)
class SuiteCase:
    """One sentence of a suite."""

    text: str
    line: int  # one-based; 0 for a case that is not in a file
    annotations: tuple[Annotation, ...] = ()  # alternatives; a raw sentence has none
    is_known_failure: bool = False
    last_line: int = 0
    draft: Annotation | None = None  # unreviewed parser output, which is never among `annotations`

    @property
    def has_alternatives(self) -> bool:
        """Whether more than one annotation, head or label is correct."""
        arcs = [arc for annotation in self.annotations for arc in annotation.arcs.values()]
        return len(self.annotations) > 1 or any(len(arc.heads) > 1 or len(arc.labels) > 1 for arc in arcs)


def read_cases(path: str, text: str) -> list[SuiteCase]:
    """Return the test cases in `text`. The suffix of `path` selects plain text or YAML.

    Raises:
        GrammarError: `text` has errors; up to MAX_ERRORS are reported together.
    """
    cases: list[SuiteCase] = []
    diagnostics: list[Diagnostic] = []
    try:
        for entry in _iterate_entries(path, text):
            try:
                _add_entry(cases, entry, follows_error=bool(diagnostics))
            except NotationError as error:
                span = replace(entry.span, column=entry.span.column + error.column, length=1)
                diagnostics.append(Diagnostic(span, error.message, error.hint))
            if len(diagnostics) >= limits.MAX_ERRORS:
                break
    except GrammarError as error:
        diagnostics += error.diagnostics
    if diagnostics:
        raise GrammarError(diagnostics, {path: text})
    return _mark_draft_blocks(cases, text) if DRAFT_BLOCK_COMMENT in text else cases


def has_suite_syntax(path: str, text: str) -> bool:
    """Return whether `text` starts with a version line, or at least half of its lines are annotated.

    If `path` is a YAML file, a `suite` or `sentences` key is required instead.
    """
    lines = list(get_content_lines(text).values())
    if not lines:
        return is_blank(text)
    if detect_syntax(path) == "yaml":
        return any(re.match(r"(suite|sentences)\s*:", line) for line in lines)
    if is_version_line(lines[0]):
        return True
    annotated_count = sum(1 for line in lines if DEFINITE_MARK_PATTERN.search(line))
    return 2 * annotated_count >= len(lines)


def _iterate_entries(path: str, text: str) -> Iterator[SuiteEntry]:
    if detect_syntax(path) != "yaml":
        return iterate_text_entries(path, text)
    from kakari.suites.yaml_entries import iterate_yaml_entries  # imports PyYAML

    return iterate_yaml_entries(path, text)


def _add_entry(cases: list[SuiteCase], entry: SuiteEntry, follows_error: bool) -> None:
    """Apply `entry` to `cases`. `follows_error` means that an earlier entry may be missing from `cases`."""
    if entry.role is EntryRole.VERSION:
        if entry.notation.split()[:1] != [str(SUITE_FORMAT_VERSION)]:
            raise NotationError(0, f"this Kakari reads version {SUITE_FORMAT_VERSION} of the suite format")
    elif entry.role is EntryRole.PROSE:
        cases.append(SuiteCase(entry.notation.strip(), entry.first_line, last_line=entry.last_line))
    elif not entry.notation.strip():
        raise NotationError(0, "expected a sentence")
    elif entry.role is EntryRole.ALTERNATIVE:
        _add_alternative(cases, entry, follows_error)
    else:
        cases.append(_make_case(entry))


def _make_case(entry: SuiteEntry) -> SuiteCase:
    """Return the test case of `entry`, which is a sentence, a known failure or a draft."""
    line = parse_annotated_line(entry.notation)
    _check_stars(entry.notation, line)
    if entry.role is EntryRole.DRAFT:
        return SuiteCase(line.text, entry.first_line, last_line=entry.last_line, draft=line.annotation)
    is_known_failure = entry.role is EntryRole.KNOWN_FAILURE
    if is_known_failure and not line.annotation:
        raise NotationError(0, "a known failure must have an annotation", "mark its bunsetsu with /")
    annotations = (line.annotation,) if line.annotation else ()
    return SuiteCase(line.text, entry.first_line, annotations, is_known_failure, last_line=entry.last_line)


def _add_alternative(cases: list[SuiteCase], entry: SuiteEntry, follows_error: bool) -> None:
    """Append the annotation of the `or` line `entry` to the last of `cases`."""
    previous = cases[-1] if cases else None
    line = parse_annotated_line(entry.notation)
    if previous and line.text != previous.text:
        # Text that was pasted on macOS can be in NFD; the annotations of a sentence must share offsets.
        form: Literal["NFC", "NFD"] = "NFC" if unicodedata.is_normalized("NFC", previous.text) else "NFD"
        line = parse_annotated_line(unicodedata.normalize(form, entry.notation))
    _check_stars(entry.notation, line)
    if previous and previous.annotations and previous.text == line.text and line.annotation:
        if len(previous.annotations) >= MAX_ANNOTATIONS:
            raise NotationError(0, f"a sentence can have at most {MAX_ANNOTATIONS} answers")
        annotations = (*previous.annotations, line.annotation)
        cases[-1] = replace(previous, annotations=annotations, last_line=entry.last_line)
    elif not follows_error:
        hint = "both must have the same characters, and their bunsetsu marked"
        if previous and previous.draft:
            hint = "that sentence is a draft; review it and delete its `draft:`"
        raise NotationError(0, "`or` gives another answer for the sentence above it", hint)


def _check_stars(notation: str, line: AnnotatedLine) -> None:
    """Raise NotationError if `line`, parsed from `notation`, stars a bunsetsu that is not a head."""
    if not line.starred or line.annotation is None or len(line.annotation.spans) == 1:
        return
    heads = {head for arc in line.annotation.arcs.values() for head in arc.heads}
    if not heads.issuperset(line.starred):
        hint = "write => after its dependent, or \\* for the character"
        raise NotationError(max(notation.find("*"), 0), "no arrow leads to the bunsetsu with a *", hint)


def _mark_draft_blocks(cases: list[SuiteCase], text: str) -> list[SuiteCase]:
    """Turn the fully annotated `cases` between DRAFT_BLOCK_COMMENT and the next blank line into drafts."""
    block_lines = set()
    is_in_block = False
    for line_number, line in enumerate(split_lines(text), 1):
        if line.strip() == DRAFT_BLOCK_COMMENT:
            is_in_block = True
        elif not line.strip():
            is_in_block = False
        if is_in_block:
            block_lines.add(line_number)
    return [
        replace(case, annotations=(), draft=case.annotations[0])
        if case.line in block_lines and _is_like_parser_output(case)
        else case
        for case in cases
    ]


def _is_like_parser_output(case: SuiteCase) -> bool:
    """Return whether `case` has one annotation, with exactly one head for every dependent."""
    if case.is_known_failure or len(case.annotations) != 1:
        return False
    annotation = case.annotations[0]
    single_head_count = sum(len(arc.heads) == 1 for arc in annotation.arcs.values())
    return single_head_count == len(annotation.spans) - 1
