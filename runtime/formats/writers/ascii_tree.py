"""Draws trees for the terminal as CaboCha does.

Only ASCII is used, because box-drawing characters are full-width in some terminals.
"""

from typing import NamedTuple

import numpy as np

from kakari.runtime.data.batch import LABELS, Batch
from kakari.runtime.data.parenthesis_index import ParenthesisIndex, build_parenthesis_index
from kakari.runtime.display_width import measure_display_width
from kakari.runtime.formats.escaping import escape_invisible
from kakari.runtime.formats.writers.base import MARK_NAMES, BatchWriter, has_sentence_metadata, pack_headers
from kakari.runtime.formats.writers.byte_buffer import (
    BUFFER_PADDING,
    PaddedStrings,
    pack_padded_strings,
    put_integer,
    put_literal,
    put_string,
)
from kakari.runtime.formats.writers.display_tree import DisplayTree, make_captions
from kakari.runtime.jit.array_types import Int32Array, UInt8Array
from kakari.runtime.jit.decorators import inline_kernel, kernel
from kakari.runtime.jit.intrinsics import copy_bytes, to_int64
from kakari.runtime.structures.string_table import pack_strings
from kakari.runtime.structures.utf8 import decode_code_point

# The drawing of a tree grows with the square of its size, so a larger one is listed instead.
MAX_DRAWN_BUNSETSU = 100
MAX_DRAWN_WIDTH = 400
_MAX_LINE_BYTES = MAX_DRAWN_WIDTH + 2 * MAX_DRAWN_BUNSETSU + 64  # excluding its text, label and note
_SPACE, _DASH, _BAR = b" -|"
_UNMEASURED = -1
_PARENTHESIS_INDENT = 4


class _Drawing(NamedTuple):
    """The columns needed to draw each bunsetsu. `labels` and `notes` are indices into `strings`."""

    text: UInt8Array
    starts: Int32Array
    ends: Int32Array
    widths: Int32Array
    heads: Int32Array
    labels: Int32Array
    notes: Int32Array
    strings: PaddedStrings
    column_bars: UInt8Array  # scratch; _BAR for each bunsetsu that is the head of an earlier line


def _format_note(mark: str) -> str:
    return f"  ! {mark}" if mark else ""


_LABELS_AND_NOTES = pack_padded_strings([*LABELS, "", *map(_format_note, MARK_NAMES[1:])])


@kernel
def _measure_common_texts(text: UInt8Array, starts: Int32Array, ends: Int32Array, widths: Int32Array) -> None:
    """Set widths[i] to the display width of text[starts[i]:ends[i]].

    The width is _UNMEASURED unless all characters are printable ASCII, kana, common kanji or full-width
    forms.
    """
    for index in range(len(starts)):
        offset = to_int64(starts[index])
        width = 0
        is_common = True
        while offset < ends[index]:
            code_point, offset = decode_code_point(text, offset)
            is_wide = (
                (0x3001 <= code_point <= 0x3029)
                | (0x3041 <= code_point <= 0x3096)
                | (0x309B <= code_point <= 0x30FF)
            )
            is_wide |= (0x4E00 <= code_point <= 0x9FFF) | (0xFF01 <= code_point <= 0xFF60)
            is_common &= is_wide | (0x20 <= code_point < 0x7F)
            width += 1 + is_wide
        widths[index] = width if is_common else _UNMEASURED


@inline_kernel
def _put_repeated(out: UInt8Array, offset: int, byte: int, count: int) -> int:
    """Write `count` copies of `byte`."""
    out[offset : offset + count] = byte
    return offset + count


@kernel
def _put_tree(out: UInt8Array, offset: int, drawing: _Drawing, first: int, end: int, indent: int) -> int:
    """Write the tree of the bunsetsu first:end of `drawing`, with each line indented by `indent` spaces.

    A tree that is too large, or has a backward or out-of-range head, is listed instead of drawn.
    """
    bunsetsu_count = end - first
    margin = 0
    is_listed = False
    for index in range(bunsetsu_count):
        margin = max(margin, drawing.widths[first + index] - 2 * index)
        head = drawing.heads[first + index]
        is_listed |= 0 <= head <= index or head >= bunsetsu_count
    is_listed |= bunsetsu_count > MAX_DRAWN_BUNSETSU or margin > MAX_DRAWN_WIDTH
    drawing.column_bars[:] = _SPACE
    max_head = 0
    for index in range(bunsetsu_count):
        bunsetsu = first + index
        head = to_int64(drawing.heads[first + index])
        offset = _put_repeated(
            out, offset, _SPACE, indent + (0 if is_listed else margin + 2 * index - drawing.widths[bunsetsu])
        )
        if is_listed:
            offset = put_integer(out, offset, index)
            offset = put_literal(out, offset, " ")
        copy_bytes(
            out,
            offset,
            drawing.text,
            drawing.starts[bunsetsu],
            drawing.ends[bunsetsu] - drawing.starts[bunsetsu],
        )
        offset += drawing.ends[bunsetsu] - drawing.starts[bunsetsu]
        if is_listed:
            offset = put_literal(out, offset, " -> ")
            offset = put_integer(out, offset, head)
        elif head > index:
            offset = _put_repeated(out, offset, _DASH, 2 * (head - index) - 1)
            drawing.column_bars[head] = _BAR
        if is_listed or head > index:
            offset = put_string(out, offset, drawing.strings, to_int64(drawing.labels[bunsetsu]))
        if not is_listed:
            for column in range(max(head, index) + 1, max_head + 1):
                out[offset] = _SPACE
                out[offset + 1] = drawing.column_bars[column]
                offset += 2
        max_head = max(max_head, head)
        offset = put_string(out, offset, drawing.strings, to_int64(drawing.notes[bunsetsu]))
        offset = put_literal(out, offset, "\n")
    return offset


@kernel
def _write_trees(
    drawing: _Drawing,
    tree_offsets: Int32Array,
    parentheses: ParenthesisIndex,
    headers: PaddedStrings,
    out: UInt8Array,
) -> int:
    """Write each sentence's header, tree and `parentheses` to `out`, and return the byte count."""
    offset = to_int64(0)
    for sentence in range(len(parentheses.offsets) - 1):
        if len(headers.offsets) > 1:
            offset = put_string(out, offset, headers, sentence)
        for parenthesis_number in range(
            parentheses.offsets[sentence + 1] - parentheses.offsets[sentence] + 1
        ):
            tree = sentence
            indent = 0
            if parenthesis_number:
                tree = to_int64(
                    parentheses.tree_indices[parentheses.offsets[sentence] + parenthesis_number - 1]
                )
                indent = _PARENTHESIS_INDENT
                offset = put_literal(out, offset, "  parenthesis ")
                offset = put_integer(out, offset, parenthesis_number)
                offset = put_literal(out, offset, ":\n")
            offset = _put_tree(
                out, offset, drawing, to_int64(tree_offsets[tree]), to_int64(tree_offsets[tree + 1]), indent
            )
        offset = put_literal(out, offset, "EOS\n")
    return offset


def _build_drawing(
    text: UInt8Array,
    starts: Int32Array,
    ends: Int32Array,
    heads: Int32Array,
    labels: Int32Array,
    notes: Int32Array,
    strings: PaddedStrings,
) -> tuple[_Drawing, int]:
    """Measure and escape each text[starts[i]:ends[i]].

    Returns the drawing and the buffer capacity it needs.
    """
    widths = np.empty(len(starts), np.int32)
    _measure_common_texts(text, starts, ends, widths)
    unmeasured = np.flatnonzero(widths == _UNMEASURED)
    data = text.tobytes()
    if len(unmeasured):
        spans = zip(starts[unmeasured].tolist(), ends[unmeasured].tolist(), strict=True)
        escaped_texts = [escape_invisible(data[start:end].decode()) for start, end in spans]
        escaped_data, offsets = pack_strings(escaped_texts)
        widths[unmeasured] = [measure_display_width(escaped_text) for escaped_text in escaped_texts]
        starts = starts.copy()
        ends = ends.copy()
        starts[unmeasured] = offsets[:-1] + len(text)
        ends[unmeasured] = offsets[1:] + len(text)
        text = np.concatenate([text, escaped_data])
    max_string_bytes = int(np.diff(strings.offsets).max())
    capacity = (
        int((ends - starts).sum()) + len(starts) * (_MAX_LINE_BYTES + 2 * max_string_bytes) + BUFFER_PADDING
    )
    column_bars = np.empty(MAX_DRAWN_BUNSETSU, np.uint8)
    return _Drawing(text, starts, ends, widths, heads, labels, notes, strings, column_bars), capacity


def render_ascii_tree(tree: DisplayTree) -> list[str]:
    """Return the lines of the drawing of `tree`."""
    text, offsets = pack_strings(tree.texts)
    indices = np.arange(len(tree.texts), dtype=np.int32)
    heads = np.array(tree.heads, np.int32)
    strings = pack_padded_strings([*tree.labels, *map(_format_note, tree.marks)])
    drawing, capacity = _build_drawing(
        text, offsets[:-1], offsets[1:], heads, indices, indices + len(indices), strings
    )
    out = np.empty(capacity, np.uint8)
    return out[: _put_tree(out, 0, drawing, 0, len(indices), 0)].tobytes().decode().split("\n")[:-1]


class AsciiTreeWriter(BatchWriter):
    """Writes an ASCII drawing of each sentence, followed by EOS."""

    def render(self, batch: Batch) -> memoryview:
        trees = batch.require_trees().trees
        parentheses = build_parenthesis_index(batch)

        starts = batch.token_start[trees.first_token]
        ends = batch.token_end[trees.end_token - 1]
        notes = len(LABELS) + (np.zeros_like(starts) if trees.marks is None else trees.marks)
        heads = np.ascontiguousarray(trees.heads)
        labels = np.maximum(trees.labels, 0)
        drawing, capacity = _build_drawing(batch.text, starts, ends, heads, labels, notes, _LABELS_AND_NOTES)
        lines = [caption and f"# {caption}\n" for caption in make_captions(batch, self.id_prefix)]
        headers = pack_headers(lines if has_sentence_metadata(batch) else None)
        return self.write_to_buffer(
            capacity + len(headers.data), _write_trees, drawing, trees.offsets, parentheses, headers
        )
