"""Prepares raw text for the sentence splitter and the tokenizer.

The text is normalized and its whitespace is removed. Each remaining character keeps its original byte range
and gets a boundary constraint.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kakari.runtime.data.grammar_config import GrammarConfig
from kakari.runtime.jit.array_types import Int32Array, UInt8Array
from kakari.runtime.jit.decorators import inline_kernel, kernel
from kakari.runtime.jit.intrinsics import to_int64
from kakari.runtime.structures.normalizer import DELETED_CODE_POINT, INSIDE_REPLACEMENT, Normalizer
from kakari.runtime.structures.utf8 import is_space
from kakari.runtime.tokenization.mecab import ANY_BOUNDARY, FORCED_BOUNDARY, NO_BOUNDARY

_REPLACEMENT_CHARACTER = 0xFFFD
_VARIATION_SELECTORS = [*range(0xFE00, 0xFE10), *range(0xE0100, 0xE01F0)]
# In a text without these, each code point is a grapheme cluster of its own.
_MAY_COMBINE = re.compile(
    "[^\u3030-\u3098\u309b-\u9fff\0-\u02ff\u0370-\u0482\u2010-\u20cf\u2100-\u2bff\u3000-\u3029"
    "\uf900-\ufaff\uff00-\uff9d\uffe0-\uffef\U00020000-\U0003ffff]"
)


class Characters(NamedTuple):
    """Normalized non-whitespace characters. Span i has the characters offsets[i]:offsets[i + 1]."""

    offsets: Int32Array
    code_points: Int32Array
    byte_starts: Int32Array  # the byte range in the original text
    byte_ends: Int32Array
    # Before each character: FORCED_BOUNDARY after whitespace, NO_BOUNDARY inside a grapheme or replacement.
    boundary_constraints: UInt8Array
    original_bytes: UInt8Array  # the first original byte, which distinguishes ASCII from full-width forms


class BracketTable(NamedTuple):
    """The kind of bracket pair (from 1) that each code point opens or closes; 0 if none and at the end."""

    opening_kinds: Int32Array
    closing_kinds: Int32Array
    open_counts: Int32Array  # scratch; the number of unclosed brackets of each kind


def build_bracket_table(pairs: Sequence[Sequence[str]]) -> BracketTable:
    """Build the table for the (opener, closer) `pairs`. Pairs that share a bracket get the same kind."""
    table_length = max((ord(character) for pair in pairs for character in pair), default=0) + 2
    table = BracketTable(
        np.zeros(table_length, np.int32), np.zeros(table_length, np.int32), np.zeros(len(pairs) + 1, np.int32)
    )
    for pair_number, (opener, closer) in enumerate(pairs, 1):
        kind = table.opening_kinds[ord(opener)] or table.closing_kinds[ord(closer)] or pair_number
        table.opening_kinds[ord(opener)] = table.closing_kinds[ord(closer)] = kind
    return table


@inline_kernel
def look_up_code_point(table: Int32Array, code_point: int) -> int:
    """Return table[code_point]; the last element of `table` applies to all larger code points."""
    value: int = table[min(code_point, len(table) - 1)]
    return value


@inline_kernel
def is_standalone_character(characters: Characters, index: int, end: int) -> bool:
    """Return whether a token boundary is allowed on both sides of `index`, in a span that ends at `end`."""
    return bool(
        characters.boundary_constraints[index] != NO_BOUNDARY
        and (index + 1 == end or characters.boundary_constraints[index + 1] != NO_BOUNDARY)
    )


@kernel
def match_brackets(
    brackets: BracketTable, characters: Characters, partners: Int32Array, stack: Int32Array
) -> None:
    """Set partners[i] to the index of the bracket that matches character i, or -1 if there is none.

    Args:
        brackets: The bracket pairs.
        characters: The spans; brackets match only within one span.
        partners: Length character_count; output.
        stack: Scratch buffer of length character_count.
    """
    for span_index in range(len(characters.offsets) - 1):
        depth = 0
        end = characters.offsets[span_index + 1]
        for index in range(characters.offsets[span_index], end):
            partners[index] = -1
            kind = look_up_code_point(brackets.closing_kinds, characters.code_points[index])
            if kind and brackets.open_counts[kind] and is_standalone_character(characters, index, end):
                while partners[index] < 0:
                    depth -= 1
                    open_kind = look_up_code_point(
                        brackets.opening_kinds, characters.code_points[stack[depth]]
                    )
                    brackets.open_counts[open_kind] -= 1
                    if open_kind == kind:
                        partners[index] = stack[depth]
                        partners[stack[depth]] = index
                continue
            kind = look_up_code_point(brackets.opening_kinds, characters.code_points[index])
            if kind and is_standalone_character(characters, index, end):
                stack[depth] = index
                depth += 1
                brackets.open_counts[kind] += 1
        for kind in range(len(brackets.open_counts)):
            brackets.open_counts[kind] = 0


@inline_kernel
def to_half_width(code_point: int) -> int:
    """Return the ASCII equivalent of a full-width `code_point`; any other is returned unchanged."""
    return code_point - 0xFEE0 if 0xFF01 <= code_point <= 0xFF5E else to_int64(code_point)


@inline_kernel
def is_digit(code_point: int) -> bool:
    """Return whether `code_point` is an ASCII or full-width digit."""
    return 0x30 <= to_half_width(code_point) <= 0x39


_URL_PREFIXES = np.frombuffer(b"http:// https:// ftp:// www. ", np.uint8)
_PREFIX_TERMINATOR = ord(" ")
_NOT_IN_URL = np.array([byte <= 0x20 or byte >= 0x7F or byte in b'"<>' for byte in range(256)])
_NOT_LAST_IN_URL = np.array([byte in b".,;:!?" for byte in range(256)])


@inline_kernel
def find_url_end(original_bytes: UInt8Array, boundary_constraints: UInt8Array, start: int, end: int) -> int:
    """Return the end index (at most `end`) of the URL that begins at `start`, or `start` if there is none."""
    if original_bytes[start] > 0x7F:
        return start
    index = start
    is_match = True
    for byte in _URL_PREFIXES:
        if byte != _PREFIX_TERMINATOR:
            is_match = (
                is_match
                and index < end
                and original_bytes[index] == byte
                and (index == start or boundary_constraints[index] != FORCED_BOUNDARY)
            )
            index += 1
        elif is_match:
            while (
                index < end
                and not _NOT_IN_URL[original_bytes[index]]
                and boundary_constraints[index] != FORCED_BOUNDARY
            ):
                index += 1
            while _NOT_LAST_IN_URL[original_bytes[index - 1]]:
                index -= 1
            return index
        else:
            index = start
            is_match = True
    return start


@kernel
def _remove_whitespace(text: UInt8Array, span_ends: Int32Array, characters: Characters) -> None:
    """Remove whitespace from `characters` in place, and fill in its remaining arrays.

    Args:
        text: The original UTF-8 text.
        span_ends: The end offset in `text` of each span.
        characters: On entry, offsets, code_points and byte_starts hold the normalizer's output.
    """
    write_index = 0
    span_start = 0
    for span_index in range(len(span_ends)):
        follows_space = True
        for read_index in range(span_start, characters.offsets[span_index + 1]):
            code_point = characters.code_points[read_index]
            source_offset = characters.byte_starts[read_index]
            if not follows_space and source_offset != INSIDE_REPLACEMENT:
                characters.byte_ends[write_index - 1] = source_offset
            if code_point != DELETED_CODE_POINT and is_space(code_point):
                follows_space = True
            elif code_point != DELETED_CODE_POINT or follows_space:
                # A deleted character is merged into the preceding one, unless whitespace precedes it.
                if follows_space:
                    characters.boundary_constraints[write_index] = FORCED_BOUNDARY
                elif source_offset == INSIDE_REPLACEMENT:
                    characters.boundary_constraints[write_index] = NO_BOUNDARY
                else:
                    characters.boundary_constraints[write_index] = ANY_BOUNDARY
                if source_offset == INSIDE_REPLACEMENT:
                    source_offset = characters.byte_starts[write_index - 1]
                characters.code_points[write_index] = (
                    _REPLACEMENT_CHARACTER if code_point == DELETED_CODE_POINT else code_point
                )
                characters.byte_starts[write_index] = characters.byte_ends[write_index] = source_offset
                characters.original_bytes[write_index] = text[source_offset]
                write_index += 1
                follows_space = False
        if not follows_space:
            characters.byte_ends[write_index - 1] = span_ends[span_index]
        span_start = characters.offsets[span_index + 1]
        characters.offsets[span_index + 1] = write_index


def _join_graphemes(text: UInt8Array, starts: Int32Array, ends: Int32Array, characters: Characters) -> None:
    """Forbid boundaries between `characters` inside each grapheme cluster of `text`."""
    region_start = int(starts[0])
    region = text[region_start : ends[-1]]
    decoded = str(region.data, "utf-8")
    combining_indices = [match.start() for match in _MAY_COMBINE.finditer(decoded)]
    if not combining_indices or not len(characters.byte_starts):
        return
    import regex  # slow to import, and seldom needed

    byte_offsets = region_start + np.flatnonzero(region & 0xC0 != 0x80)
    span_indices = np.unique(np.searchsorted(starts, byte_offsets[combining_indices], "right") - 1)
    span_starts = np.searchsorted(byte_offsets, starts[span_indices])
    span_ends = np.searchsorted(byte_offsets, ends[span_indices])
    inside_indices = [
        index
        for span_start, span_end in zip(span_starts.tolist(), span_ends.tolist(), strict=True)
        for cluster in regex.finditer(r"\X", decoded[span_start:span_end])
        for index in range(span_start + cluster.start() + 1, span_start + cluster.end())
    ]
    inside_offsets = byte_offsets[inside_indices]
    indices = np.searchsorted(characters.byte_starts, inside_offsets)
    indices = np.minimum(indices, len(characters.byte_starts) - 1)
    is_character_start = characters.byte_starts[indices] == inside_offsets
    is_unconstrained = characters.boundary_constraints[indices] == ANY_BOUNDARY
    characters.boundary_constraints[indices[is_character_start & is_unconstrained]] = NO_BOUNDARY


class TextPreprocessor:
    """Converts raw text to Characters, using the replacements that the grammar declares."""

    def __init__(self, config: GrammarConfig) -> None:
        replacements = dict.fromkeys(map(chr, _VARIATION_SELECTORS), "") | {"Ð": "Ð"}
        for source, target in config.replacements.items():
            if source.split() == [source]:  # replacements neither consume nor produce whitespace
                replacements[source] = "".join(target.split())
        # A typo in the char.def of MeCab's dictionaries classifies Ð as whitespace.
        self.normalizer = Normalizer({old: new.replace("Ð", "Đ") for old, new in replacements.items()})

    def preprocess_spans(self, text: UInt8Array, starts: Int32Array, ends: Int32Array) -> Characters:
        """Return the characters of the sorted, disjoint UTF-8 spans text[starts[i]:ends[i]]."""
        code_points, byte_starts, offsets = self.normalizer.normalize_with_offsets(text, starts, ends)
        capacity = int(offsets[-1])
        constraints = np.empty(capacity, np.uint8)
        original_bytes = np.empty(capacity, np.uint8)
        characters = Characters(
            offsets, code_points, byte_starts, np.empty(capacity, np.int32), constraints, original_bytes
        )
        _remove_whitespace(text, ends, characters)
        character_count = int(offsets[-1])
        characters = Characters(
            offsets,
            code_points[:character_count],
            byte_starts[:character_count],
            characters.byte_ends[:character_count],
            constraints[:character_count],
            original_bytes[:character_count],
        )
        if character_count:
            _join_graphemes(text, starts, ends, characters)
        return characters
