"""Maps offsets in a logical line, which is joined from fragments of a file, back to source spans."""

from bisect import bisect_right
from collections.abc import Iterable
from typing import NamedTuple

from kakari.dsl.ast_nodes import SourceSpan


class SourceFragment(NamedTuple):
    """Text from one physical line, and the 1-based position of its first character."""

    text: str
    line: int
    column: int


def join_fragments(fragments: Iterable[SourceFragment]) -> str:
    """Return the concatenated text of `fragments`."""
    return "".join(fragment.text for fragment in fragments)


class SourceMap:
    """The concatenated `text` of `fragments`, which come from the file `file_name`."""

    def __init__(self, file_name: str, fragments: tuple[SourceFragment, ...]) -> None:
        self.file_name = file_name
        self.fragments = fragments
        self.text = join_fragments(fragments)
        self._fragment_offsets = [0]
        for fragment in fragments[:-1]:
            self._fragment_offsets.append(self._fragment_offsets[-1] + len(fragment.text))

    def get_span(self, start: int, end: int) -> SourceSpan:
        """Return the span of text[start:end], truncated to the fragment that contains `start`."""
        fragment_index = bisect_right(self._fragment_offsets, start) - 1
        fragment = self.fragments[fragment_index]
        offset = start - self._fragment_offsets[fragment_index]
        length = min(end - start, len(fragment.text) - offset)
        return SourceSpan(self.file_name, fragment.line, fragment.column + offset, max(length, 1))

    def get_full_span(self) -> SourceSpan:
        """Return the span of `text` without its surrounding whitespace."""
        return self.get_span(len(self.text) - len(self.text.lstrip()), len(self.text.rstrip()))


def merge_spans(first: SourceSpan, last: SourceSpan) -> SourceSpan:
    """Return the span from `first` to the end of `last`, or `first` if they are on different lines."""
    if first.line != last.line:
        return first
    return SourceSpan(first.file, first.line, first.column, max(last.column + last.length - first.column, 1))
