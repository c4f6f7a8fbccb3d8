"""Parses and formats the one-line annotation syntax, as in `弱火で => / 切った / 大根を / *煮る。`"""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from kakari.runtime.errors import KakariError

type CharacterSpan = tuple[int, int]  # half-open range of code point offsets into a sentence

MAX_BUNSETSU = 2000
MAX_NUMBER_DIGITS = 9
_MAX_LISTED_BUNSETSU = 20
_LABELS = "DPIA"
_TOKEN_PATTERN = re.compile(
    r"""\\(?P<escaped>[^\w])
    | (?P<arrow>(?:[=＝](?P<labels>[A-Za-zＡ-Ｚａ-ｚ|｜]{0,7})[>＞]|⇒)
        (?:[\[［](?P<heads>(?:\\.|[^\]］\\])*)(?P<closing_bracket>[\]］])?)?)
    | (?P<literal_slashes>(?<=[0-9A-Za-z:.])/+(?=[0-9A-Za-z~?]))
    | (?P<boundary>[/／])
    | (?P<star>[*＊])
    | (?P<opening_brace>[{｛]) | (?P<closing_brace>[}｝])
    | (?P<comment>(?<=\s)[#＃].*)
    | (?P<space>\s+)
    | .""",
    re.VERBOSE | re.DOTALL,
)
_METACHARACTER_PATTERN = re.compile(
    r"[\\/／{}｛｝⇒]|^[*＊#＃\[［]|(?<=\s)[#＃]|[=＝](?=[A-Za-zＡ-Ｚａ-ｚ|｜]{0,7}[>＞])|^\s|\s$"
)
_HEAD_REFERENCE_PATTERN = re.compile(r"(?:\\.|[^|｜\\])+")


class NotationError(KakariError):
    """A syntax error at the zero-based `column` of an annotated line."""

    def __init__(self, column: int, message: str, hint: str = "") -> None:
        super().__init__(f"{message}; {hint}" if hint else message)
        self.column = column
        self.message = message
        self.hint = hint


class ExpectedArc(NamedTuple):
    """The correct heads and labels of one dependent."""

    heads: tuple[int, ...]  # alternative bunsetsu indices
    labels: str = ""  # alternative labels; empty if the label is not annotated


@dataclass(frozen=True)
class Annotation:
    """A correct analysis of a sentence. Arcs and conjuncts may be annotated partially."""

    spans: tuple[CharacterSpan, ...]  # one per bunsetsu
    arcs: Mapping[int, ExpectedArc] = field(default_factory=dict)  # by the index of the dependent
    conjuncts: tuple[CharacterSpan, ...] = ()


class AnnotatedLine(NamedTuple):
    """A parsed line of the annotation syntax."""

    text: str
    annotation: Annotation | None  # None for a raw sentence, which has no marks
    starred: tuple[int, ...] = ()  # indices of the bunsetsu marked with *
    comment: str = ""


@dataclass
class _ScannedBunsetsu:
    start: int
    end: int
    is_starred: bool = False
    arrow: re.Match[str] | None = None


class _OpenConjunct(NamedTuple):
    start: int  # offset in the sentence
    brace_column: int  # offset in the line


class _LineScanner:
    """Separates the sentence of an annotated line from its marks."""

    def __init__(self) -> None:
        self.characters: list[str] = []
        self.bunsetsu = [_ScannedBunsetsu(0, 0)]
        self.conjuncts: list[CharacterSpan] = []
        self.comment = ""
        self._open_conjuncts: list[_OpenConjunct] = []
        self._pending_space = ""  # becomes text only if more text follows in the same bunsetsu
        self._pending_separator: re.Match[str] | None = None  # an arrow or slash with no text after it yet

    def scan_line(self, line: str) -> None:
        """Consume every token of `line`, and check that no conjunct or separator is left open."""
        for token in _TOKEN_PATTERN.finditer(line):
            match token.lastgroup:
                case "space":
                    self._pending_space = "" if self._is_at_bunsetsu_start() else token[0]
                case "comment":
                    self.comment = token[0]
                case "arrow" | "boundary":
                    self._scan_separator(token)
                case "closing_brace":
                    self._close_conjunct(token)
                case _:
                    self._scan_content(token)
        if self._open_conjuncts:
            column = self._open_conjuncts[-1].brace_column
            raise NotationError(column, "this { has no }", "for the character, write \\{")
        if separator := self._pending_separator:
            raise NotationError(separator.start(), f"there is no bunsetsu after this {separator[0]}")

    def _is_at_bunsetsu_start(self) -> bool:
        current = self.bunsetsu[-1]
        return self._pending_separator is not None or current.start == current.end

    def _scan_separator(self, token: re.Match[str]) -> None:
        if token["heads"] is not None and not token["closing_bracket"]:
            raise NotationError(token.start("heads") - 1, "this [ has no ]")
        previous = self._pending_separator
        is_slash_after_arrow = previous is not None and previous["arrow"] and token["boundary"]
        if self._is_at_bunsetsu_start() and not is_slash_after_arrow:
            hint = "if it belongs to the sentence, put \\ before it"
            raise NotationError(token.start(), f"there is no bunsetsu before this {token[0]}", hint)
        if token["arrow"]:
            self.bunsetsu[-1].arrow = token
        self._pending_separator = token
        self._pending_space = ""

    def _close_conjunct(self, token: re.Match[str]) -> None:
        end = len(self.characters)
        if not self._open_conjuncts or self._open_conjuncts[-1].start >= end:
            raise NotationError(token.start(), "this } ends no conjunct", "for the character, write \\}")
        self.conjuncts.append((self._open_conjuncts.pop().start, end))

    def _scan_content(self, token: re.Match[str]) -> None:
        """Consume `token`, which is an opening brace, a star or text of the sentence."""
        is_leading_star = token.lastgroup == "star" and self._is_at_bunsetsu_start()
        if self._pending_separator:
            self.bunsetsu.append(_ScannedBunsetsu(len(self.characters), len(self.characters)))
            self._pending_separator = None
        self.characters += self._pending_space
        self._pending_space = ""
        current = self.bunsetsu[-1]
        if token.lastgroup == "opening_brace":
            self._open_conjuncts.append(_OpenConjunct(len(self.characters), token.start()))
        elif is_leading_star and not current.is_starred:
            current.is_starred = True
        else:
            self.characters += token["escaped"] or token[0]
            current.end = len(self.characters)


def parse_annotated_line(line: str) -> AnnotatedLine:
    """Split `line` into its sentence and its annotation.

    Raises:
        NotationError: `line` has a syntax error, or more than MAX_BUNSETSU bunsetsu or conjuncts.
    """
    scanner = _LineScanner()
    scanner.scan_line(line)
    if max(len(scanner.bunsetsu), len(scanner.conjuncts)) > MAX_BUNSETSU:
        raise NotationError(0, f"a line can have at most {MAX_BUNSETSU:,} bunsetsu")
    text = "".join(scanner.characters)
    spans = tuple(trim_span(text, bunsetsu.start, bunsetsu.end) for bunsetsu in scanner.bunsetsu)
    if any(start == end for start, end in spans):
        raise NotationError(max(len(line.rstrip()) - 1, 0), "a bunsetsu has no text")
    starred = tuple(index for index, bunsetsu in enumerate(scanner.bunsetsu) if bunsetsu.is_starred)
    if len(spans) == 1 and not starred and not scanner.conjuncts:
        return AnnotatedLine(text, None, (), scanner.comment)
    bunsetsu_texts = [text[start:end] for start, end in spans]
    arcs = {
        dependent: _parse_arrow(bunsetsu.arrow, dependent, bunsetsu_texts, starred)
        for dependent, bunsetsu in enumerate(scanner.bunsetsu)
        if bunsetsu.arrow
    }
    annotation = Annotation(spans, arcs, tuple(sorted(scanner.conjuncts)))
    return AnnotatedLine(text, annotation, starred, scanner.comment)


def trim_span(text: str, start: int, end: int) -> CharacterSpan:
    """Return the span of text[start:end] without its leading and trailing whitespace."""
    substring = text[start:end]
    trimmed_start = end - len(substring.lstrip())
    return trimmed_start, trimmed_start + len(substring.strip())


def _parse_arrow(
    arrow: re.Match[str], dependent: int, bunsetsu_texts: Sequence[str], starred: Sequence[int]
) -> ExpectedArc:
    """Return the arc that `arrow` denotes. The default head is the next starred bunsetsu, or the next one."""
    labels = unicodedata.normalize("NFKC", arrow["labels"] or "").upper().replace("|", "")
    if not set(labels) <= set(_LABELS):
        raise NotationError(arrow.start(), f"{labels} is not a label", f"they are {', '.join(_LABELS)}")
    if arrow["heads"] is None:
        default_head = next((index for index in starred if index > dependent), dependent + 1)
        return ExpectedArc((default_head,), labels)
    heads = []
    for escaped_reference in _HEAD_REFERENCE_PATTERN.findall(arrow["heads"]) or [""]:
        reference = re.sub(r"\\(\W)", r"\1", escaped_reference.strip())
        try:
            heads.append(find_bunsetsu(reference, bunsetsu_texts, dependent))
        except NotationError as error:
            raise NotationError(arrow.start("heads"), error.message, error.hint) from None
    return ExpectedArc(tuple(dict.fromkeys(heads)), labels)


def find_bunsetsu(reference: str, bunsetsu_texts: Sequence[str], after: int = -1) -> int:
    """Return the index greater than `after` of the bunsetsu that `reference` denotes.

    `reference` is a one-based position in `bunsetsu_texts`, or a prefix of one of them.

    Raises:
        NotationError: `reference` matches no bunsetsu, or more than one.
    """
    candidates = range(after + 1, len(bunsetsu_texts))
    listed_indices = candidates[:_MAX_LISTED_BUNSETSU]
    scope = f" after {bunsetsu_texts[after]}" if after >= 0 else ""
    if reference.isdecimal() and len(reference) <= MAX_NUMBER_DIGITS:
        if int(reference) - 1 in candidates:
            return int(reference) - 1
        listing = " ".join(f"{index + 1}:{bunsetsu_texts[index]}" for index in listed_indices)
        hint = f"there are {listing}" if listing else ""
        raise NotationError(0, f"there is no bunsetsu number {reference}{scope}", hint)
    prefix = unicodedata.normalize("NFC", reference)
    normalized_texts = {index: unicodedata.normalize("NFC", bunsetsu_texts[index]) for index in candidates}
    matches = (
        [index for index in candidates if bunsetsu_texts[index] == reference]
        or [index for index in candidates if normalized_texts[index] == prefix]
        or [index for index in candidates if prefix and normalized_texts[index].startswith(prefix)]
    )
    if not matches:
        listing = " / ".join(bunsetsu_texts[index] for index in listed_indices)
        hint = f"there are {listing}" if listing else ""
        raise NotationError(0, f"no bunsetsu{scope} starts with `{reference}`", hint)
    if len(matches) > 1:
        positions = " or ".join(str(index + 1) for index in matches[:_MAX_LISTED_BUNSETSU])
        hint = f"give its number: {positions}"
        raise NotationError(0, f"more than one bunsetsu starts with {reference}", hint)
    return matches[0]


def escape_marks(text: str) -> str:
    """Escape `text` so that `parse_annotated_line` reads all of it literally."""
    return _METACHARACTER_PATTERN.sub(r"\\\g<0>", text)


def format_annotated_line(text: str, annotation: Annotation | None) -> str:
    """Return the line that parses to `text`, stripped of outer whitespace, and `annotation`."""
    if annotation is None:
        return escape_marks(text.strip())
    spans = annotation.spans
    if len(spans) > MAX_BUNSETSU:
        raise KakariError(
            f"a line of a suite can have at most {MAX_BUNSETSU:,} bunsetsu, got {len(spans):,}; add it as raw"
        )
    bunsetsu_texts = [text[start:end] for start, end in spans]
    fragments = []
    for index, (start, end) in enumerate(spans):
        is_last = index == len(spans) - 1
        next_start = end if is_last else spans[index + 1][0]
        fragments.append(_format_text_with_braces(text, start, next_start, annotation.conjuncts))
        if arc := annotation.arcs.get(index):
            fragments.append(_format_arrow(arc, index, bunsetsu_texts))
        elif not is_last:
            fragments.append("/")
    line = " ".join(fragments)
    # A single bunsetsu has no boundary that would distinguish it from a raw sentence.
    return f"*{line}" if len(spans) == 1 else line


def _format_text_with_braces(text: str, start: int, end: int, conjuncts: Sequence[CharacterSpan]) -> str:
    """Escape text[start:end], and insert a brace at each start and end of `conjuncts` in that range."""
    conjunct_starts = [conjunct_start for conjunct_start, _ in conjuncts]
    conjunct_ends = [conjunct_end for _, conjunct_end in conjuncts]
    inner_offsets = {offset for offset in conjunct_starts + conjunct_ends if start < offset < end}
    fragments = []
    for fragment_start, fragment_end in pairwise(sorted({start, end, *inner_offsets})):
        fragments.append("{" * conjunct_starts.count(fragment_start))
        fragments.append(escape_marks(text[fragment_start:fragment_end]))
        fragments.append("}" * conjunct_ends.count(fragment_end))
    return "".join(fragments)


def _format_arrow(arc: ExpectedArc, dependent: int, bunsetsu_texts: Sequence[str]) -> str:
    arrow = f"={'|'.join(arc.labels)}>"
    if arc.heads == (dependent + 1,):
        return arrow
    references = (_format_head_reference(head, dependent, bunsetsu_texts) for head in arc.heads)
    return f"{arrow}[{'|'.join(references)}] /"


def _format_head_reference(head: int, dependent: int, bunsetsu_texts: Sequence[str]) -> str:
    """Return the text of `head` if it is unambiguous right of `dependent`, otherwise its position."""
    head_text = bunsetsu_texts[head]
    is_literal = not head_text.isdecimal() and not re.search(r"[\\|｜\]］]", head_text)
    is_unique = bunsetsu_texts[dependent + 1 :].count(head_text) == 1
    return head_text if is_literal and is_unique else str(head + 1)


def make_annotation(
    bunsetsu_texts: Sequence[str], heads: Sequence[int | None], labels: Sequence[str | None] = ()
) -> tuple[str, Annotation]:
    """Return the concatenation of `bunsetsu_texts`, and its annotation with `heads` and `labels`.

    Heads are zero-based. A head that is None, negative or missing leaves its arc unannotated, and a
    label that is None or missing leaves the label unannotated.
    """
    if not bunsetsu_texts:
        raise KakariError("a sentence has no text")
    text = "".join(bunsetsu_texts)
    spans = []
    arcs = {}
    start = 0
    for index, bunsetsu_text in enumerate(bunsetsu_texts):
        head = heads[index] if index < len(heads) else None
        label = labels[index] if index < len(labels) else None
        if not bunsetsu_text.strip():
            raise KakariError("a bunsetsu has no text")
        if label and label not in tuple(_LABELS):
            raise KakariError(f"{label} is not a label; they are {', '.join(_LABELS)}")
        if head is not None and head >= 0:
            if not index < head < len(bunsetsu_texts):
                raise KakariError(f"the head of {bunsetsu_text} must be a bunsetsu to its right")
            arcs[index] = ExpectedArc((head,), label or "")
        end = start + len(bunsetsu_text)
        spans.append(trim_span(text, start, end))
        start = end
    return text, Annotation(tuple(spans), arcs)
