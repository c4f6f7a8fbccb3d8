"""Errors and warnings about rule files as plain data, their renderer, and spelling suggestions."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from kakari.dsl.ast_nodes import SourceSpan
from kakari.runtime.display_width import measure_display_width
from kakari.runtime.errors import KakariError

_CONTEXT_LENGTH = 60  # characters shown on each side of the span, in a long line
_NON_PRINTING_CHARACTER = re.compile(
    "[\x00-\x1f\x7f-\x9f\xad\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ud800-\udfff\ufeff]"
)
_MAX_COMPARED_LENGTH = 100  # of a misspelled word
_MIN_SIMILARITY = 0.65
_MIN_SIMILARITY_OF_TWO_CHARACTERS = 0.5  # one wrong character in a two-character Japanese word


@dataclass(frozen=True)
class Diagnostic:
    """An error or a warning about the source text at `span`."""

    span: SourceSpan
    message: str
    hint: str = ""
    severity: str = "error"  # or "warning"

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON form, in which the fields of `span` are inlined."""
        return {"severity": self.severity, **vars(self.span), "message": self.message, "hint": self.hint}


class GrammarError(KakariError):
    """One or more `diagnostics`. `sources` has the text, by path, of files that differ from the disk."""

    def __init__(self, diagnostics: Iterable[Diagnostic], sources: Mapping[str, str] | None = None) -> None:
        self.diagnostics = list(diagnostics)
        self.sources = sources or {}
        super().__init__(self.diagnostics, self.sources)

    def __str__(self) -> str:
        return "\n\n".join(render_diagnostic(diagnostic, self.sources) for diagnostic in self.diagnostics)


def make_grammar_error(span: SourceSpan, message: str, hint: str = "") -> GrammarError:
    """Return an exception with the single error `message` at `span`."""
    return GrammarError([Diagnostic(span, message, hint)])


def make_warning(span: SourceSpan, message: str, hint: str = "") -> Diagnostic:
    """Return the warning `message` at `span`."""
    return Diagnostic(span, message, hint, severity="warning")


def make_file_span(path: str, line_number: int = 0) -> SourceSpan:
    """Return the span of the entire line `line_number` of `path` or, by default, of the entire file."""
    return SourceSpan(path, line_number, column=0, length=0)


def format_location(span: SourceSpan) -> str:
    """Return `span` as FILE:LINE."""
    return f"{span.file}:{span.line}"


@lru_cache(maxsize=8)
def split_lines(text: str) -> tuple[str, ...]:
    """Split `text` at CRLF, CR and LF, dropping a BOM. Spans refer to these lines."""
    return tuple(re.split("\r\n|\r|\n", text.removeprefix("\ufeff")))


def render_diagnostic(diagnostic: Diagnostic, sources: Mapping[str, str] | None = None) -> str:
    """Return the location, message, source line and hint of `diagnostic`.

    The source line is taken from `sources`, by path, or else from the disk.
    """
    span = diagnostic.span
    location_parts = (span.file, span.line, span.column if span.line else 0)
    location = ":".join(str(part) for part in location_parts if part)
    summary = f"{diagnostic.severity}: {_replace_non_printing(diagnostic.message)}"
    output_lines = [f"{location}: {summary}" if location else summary]
    source_lines = split_lines(_read_source(span.file, sources or {})) if span.line else ()
    if 0 < span.line <= len(source_lines) and source_lines[span.line - 1].strip():
        output_lines += _render_excerpt(source_lines[span.line - 1], span)
    if diagnostic.hint:
        output_lines.append(f"  hint: {_replace_non_printing(diagnostic.hint)}")
    return "\n".join(output_lines)


def _render_excerpt(line: str, span: SourceSpan) -> list[str]:
    """Return the part of `line` around `span`, and a line of carets under `span`."""
    start = max(span.column - 1, 0)
    end = start + min(span.length, 2 * _CONTEXT_LENGTH)
    prefix = _replace_non_printing(line[max(start - _CONTEXT_LENGTH, 0) : start])
    if start > _CONTEXT_LENGTH:
        prefix = "…" + prefix
    highlighted = _replace_non_printing(line[start:end])
    suffix = _replace_non_printing(line[end : end + _CONTEXT_LENGTH])
    if len(line) > end + _CONTEXT_LENGTH:
        suffix += "…"
    gutter = " " * len(str(span.line))
    padding = " " * measure_printed_width(prefix)
    carets = "^" * max(measure_printed_width(highlighted), 1)
    return [f"  {span.line} | {prefix}{highlighted}{suffix}".rstrip(" "), f"  {gutter} | {padding}{carets}"]


def _read_source(path: str, sources: Mapping[str, str]) -> str:
    """Return the text of `path` from `sources` or the disk; "" if it cannot be read."""
    if path in sources:
        return sources[path]
    try:
        return Path(path).read_bytes().decode("utf-8", "replace") if Path(path).is_file() else ""
    except OSError, ValueError:
        return ""


def _replace_non_printing(text: str) -> str:
    """Return `text` without the characters that would control a terminal or shift the carets."""
    return _NON_PRINTING_CHARACTER.sub("\ufffd", text.replace("\t", " ").replace("\n", " "))


def measure_printed_width(text: str) -> int:
    """Return the display width of `text`, counting each non-printing character as one column."""
    return measure_display_width(_replace_non_printing(text))


def describe_character(character: str) -> str:
    """Return `character` for a message, with its code point and Unicode name unless it is visible ASCII."""
    if "!" <= character <= "~":
        return f"`{character}`"
    label = f"U+{ord(character):04X} {unicodedata.name(character, '')}".strip()
    return f"`{character}` ({label})" if character.isprintable() and character != " " else label


def find_closest_match(word: str, candidates: Iterable[str]) -> str | None:
    """Return the one of `candidates` that `word` is most likely a misspelling of, if any is close."""
    candidates_by_key = {_fold_text(name): name for name in sorted(candidates) if name != word}
    key = _fold_text(word)
    if key in candidates_by_key:
        return candidates_by_key[key]
    cutoff = _MIN_SIMILARITY_OF_TWO_CHARACTERS if len(key) == 2 and not key.isascii() else _MIN_SIMILARITY
    matches = difflib.get_close_matches(key[:_MAX_COMPARED_LENGTH], candidates_by_key, n=1, cutoff=cutoff)
    return candidates_by_key[matches[0]] if matches else None


def format_suggestion(word: str, candidates: Iterable[str], default: str = "") -> str:
    """Return a hint that names the one of `candidates` closest to `word`, or `default` if none is close."""
    closest = find_closest_match(word, candidates)
    return f"did you mean {closest}?" if closest else default


def _fold_text(text: str) -> str:
    """Return `text` without distinctions of case and character width."""
    return unicodedata.normalize("NFKC", text).casefold()
