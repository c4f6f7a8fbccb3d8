"""Writes test cases into the text of a typed suite, preserving its other lines, comments and notes."""

import re
from collections.abc import Sequence

from kakari.dsl.diagnostics import GrammarError, split_lines
from kakari.dsl.parser.entry_points import detect_syntax
from kakari.runtime.errors import KakariError
from kakari.suites.annotation_syntax import escape_marks, format_annotated_line
from kakari.suites.case_files import DRAFT_BLOCK_COMMENT, SUITE_FORMAT_VERSION, SuiteCase, read_cases
from kakari.suites.text_entries import (
    BYTE_ORDER_MARK,
    ROLE_PREFIX_PATTERN,
    find_prose_lines,
    get_content_lines,
    is_blank,
    is_version_line,
)

_VERSION_LINE = f"suite: {SUITE_FORMAT_VERSION}"
_DEFAULT_YAML_INDENT = "  "
_UNLIMITED_LINE_WIDTH = 1 << 30
_COMMENT_PATTERN = re.compile(r"(?:^|\s)[#＃].*")


def index_cases_by_sentence(cases: Sequence[SuiteCase]) -> dict[str, SuiteCase]:
    """Return the first of `cases` for each sentence, keyed by its text without outer whitespace."""
    return {case.text.strip(): case for case in reversed(cases)}


def insert_cases(path: str, text: str, cases: Sequence[SuiteCase]) -> str:
    """Return `text`, the suite at `path`, with each of `cases` replacing the same sentence or appended.

    A block of drafts from release 0.2.0 or earlier gets `draft:` marks.

    Raises:
        KakariError: the suite has errors, or a layout that cannot be edited line by line.
    """
    old_cases = read_cases(path, text)
    old_case_by_sentence = index_cases_by_sentence(old_cases)
    appended_cases = []
    replacements = {}
    if DRAFT_BLOCK_COMMENT in text:
        replacements = {case.line: (case, case) for case in old_cases if case.draft}
    for sentence, case in {case.text.strip(): case for case in cases}.items():
        if old_case := old_case_by_sentence.get(sentence):
            replacements[old_case.line] = (old_case, case)
        else:
            appended_cases.append(case)

    # Edits go from the end of the file to its start, so that the old line numbers stay valid.
    editor = _YamlEditor(text) if detect_syntax(path) == "yaml" else _TextEditor(text)
    editor.append_cases(appended_cases, old_cases[-1] if old_cases else None)
    for line_number in sorted(replacements, reverse=True):
        editor.replace_case(*replacements[line_number])
    new_text = _join_lines(editor.finish_lines(), text)

    if _count_cases(path, new_text) != len(old_cases) + len(appended_cases):
        raise KakariError(f"{path}: cannot insert a sentence into this layout; put each on a separate line")
    return new_text


class _TextEditor:
    """Edits the lines of a plain-text suite."""

    def __init__(self, text: str) -> None:
        self._lines = _split_suite_lines(text)
        # The file is about to get a version line, after which every unescaped mark is syntax.
        for line_number in find_prose_lines(get_content_lines(text)):
            self._lines[line_number - 1] = escape_marks(self._lines[line_number - 1].strip())

    def append_cases(self, cases: Sequence[SuiteCase], last_case: SuiteCase | None) -> None:
        """Append `cases` to the file, whose end is always after `last_case`."""
        for case in cases:
            self._lines += self._format_case(case)

    def replace_case(self, old_case: SuiteCase, new_case: SuiteCase) -> None:
        """Replace the lines of `old_case` with their comments, followed by `new_case`."""
        line_range = slice(old_case.line - 1, old_case.last_line)
        self._lines[line_range] = _extract_comments(self._lines[line_range]) + self._format_case(new_case)

    def finish_lines(self) -> list[str]:
        """Return the edited lines, with a version line."""
        if any(is_version_line(line) for line in self._lines):
            return self._lines
        return [_VERSION_LINE, *self._lines]

    def _format_case(self, case: SuiteCase) -> list[str]:
        first, *alternatives = _format_annotations(case)
        return [_get_role_prefix(case) + first, *(f"or: {alternative}" for alternative in alternatives)]


class _YamlEditor:
    """Edits the lines of a YAML suite."""

    def __init__(self, text: str) -> None:
        self._lines = _split_suite_lines(text) or [_VERSION_LINE]
        if not any(re.match(r"sentences\s*:", line) for line in self._lines):
            self._lines.append("sentences:")
        item_starts = (re.match(r"( *)-\s", line) for line in self._lines)
        self._indent = next((match[1] for match in item_starts if match), _DEFAULT_YAML_INDENT)

    def append_cases(self, cases: Sequence[SuiteCase], last_case: SuiteCase | None) -> None:
        """Insert `cases` before the first top-level key after `last_case`, or at the end of the file."""
        end = last_case.last_line if last_case else len(self._lines)
        while end < len(self._lines) and not re.match(r"\w", self._lines[end]):
            end += 1
        self._lines[end:end] = [line for case in cases for line in self._format_case(case)]

    def replace_case(self, old_case: SuiteCase, new_case: SuiteCase) -> None:
        """Replace the list item of `old_case` with `new_case`, keeping its comments and its note."""
        line_range = slice(old_case.line - 1, old_case.last_line)
        old_lines = self._lines[line_range]
        note_range = _find_note(old_lines)
        note_lines = []
        if note_range:
            key_column = old_lines[note_range.start].index("note")
            note_lines = [f"{self._indent}  {old_lines[index][key_column:]}" for index in note_range]
        comments = _extract_comments(old_lines[: note_range.start] + old_lines[note_range.stop :])
        comment_lines = [self._indent + comment for comment in comments]
        case_lines = self._format_case(new_case, has_note=bool(note_lines))
        self._lines[line_range] = comment_lines + case_lines + note_lines

    def finish_lines(self) -> list[str]:
        """Return the edited lines."""
        return self._lines

    def _format_case(self, case: SuiteCase, has_note: bool = False) -> list[str]:
        first, *alternatives = map(_quote_yaml_string, _format_annotations(case))
        key = _get_role_prefix(case)
        if not key and (alternatives or has_note):  # further keys need a mapping
            key = "sentence: "
        lines = [f"- {key}{first}"]
        if alternatives:
            lines.append("  or:")
            lines += (f"    - {alternative}" for alternative in alternatives)
        return [self._indent + line for line in lines]


def _split_suite_lines(text: str) -> list[str]:
    return [] if is_blank(text) else list(split_lines(text.rstrip()))


def _join_lines(lines: Sequence[str], old_text: str) -> str:
    """Join `lines`, other than DRAFT_BLOCK_COMMENT, with the line ending and the BOM of `old_text`."""
    newline = "\r\n" if "\r\n" in old_text else "\n"
    text = "".join(line + newline for line in lines if line.strip() != DRAFT_BLOCK_COMMENT)
    return BYTE_ORDER_MARK + text if old_text.startswith(BYTE_ORDER_MARK) else text


def _count_cases(path: str, text: str) -> int | None:
    """Return the number of cases in the suite `text`, or None if it has errors."""
    try:
        return len(read_cases(path, text))
    except GrammarError:
        return None


def _extract_comments(lines: Sequence[str]) -> list[str]:
    return [match[0].strip() for line in lines if (match := _COMMENT_PATTERN.search(line))]


def _find_note(item_lines: Sequence[str]) -> range:
    """Return the indices into `item_lines` of the `note:` key and its continuation lines."""
    for start, line in enumerate(item_lines):
        if key := re.match(r"(\s*(?:- +)?)note\s*:", line):
            key_column = key.end(1)
            end = start + 1
            while end < len(item_lines) and not item_lines[end][: key_column + 1].strip():
                end += 1
            return range(start, end)
    return range(0)


def _get_role_prefix(case: SuiteCase) -> str:
    if case.draft:
        return "draft: "
    return "known: " if case.is_known_failure else ""


def _format_annotations(case: SuiteCase) -> list[str]:
    """Return a line of annotation syntax for each annotation of `case`, or for its draft or raw text."""
    sentence = case.text.strip()
    if "\n" in sentence or "\r" in sentence:
        raise KakariError("a sentence in a suite cannot contain a line break")
    annotations = case.annotations or (case.draft,)
    lines = (format_annotated_line(case.text, annotation) for annotation in annotations)
    return [ROLE_PREFIX_PATTERN.sub(_escape_colon, line) for line in lines]


def _escape_colon(prefix: re.Match[str]) -> str:
    """Keep sentence text such as "known:" from being read as a role prefix."""
    return re.sub("[:：]", r"\\\g<0>", prefix[0])


def _quote_yaml_string(text: str) -> str:
    import yaml

    list_item = yaml.safe_dump([text], allow_unicode=True, width=_UNLIMITED_LINE_WIDTH)
    return list_item.removeprefix("- ").rstrip("\n")
