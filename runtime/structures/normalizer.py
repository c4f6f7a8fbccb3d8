"""Text normalization: composes dakuten, then applies the grammar's replacements."""

import math
import re
import unicodedata
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from kakari.runtime.jit.array_types import Int32Array, UInt8Array
from kakari.runtime.jit.decorators import allocating_kernel, inline_kernel
from kakari.runtime.jit.intrinsics import to_int64
from kakari.runtime.structures.string_table import pack_strings
from kakari.runtime.structures.trie import Trie, build_trie, find_longest_match
from kakari.runtime.structures.utf8 import decode_code_point, encode_code_point

DELETED_CODE_POINT = -1  # stands for text that was replaced by the empty string
INSIDE_REPLACEMENT = -1  # the source of a character that aligns with no character of the original
_FIRST_KANA = 0x3040
_KANA_COUNT = 0xC0
_DAKUTEN = 0x3099
_DECOMPOSED_KANA = re.compile("[\u3040-\u30ff][\u3099\u309a]")


class ReplacementTable(NamedTuple):
    """A grammar's replacements, as arrays for kernels."""

    trie: Trie
    max_characters_per_byte: int  # bounds the length of the normalized text
    composed_kana: Int32Array  # by kana and then by dakuten or handakuten; 0 if they do not compose
    offsets: Int32Array  # replacement i writes code_points[offsets[i]:offsets[i + 1]]
    code_points: Int32Array
    source_indices: Int32Array  # for each code point, its index in the match, or INSIDE_REPLACEMENT


class NormalizedText(NamedTuple):
    """Normalized spans. Span i is `code_points[offsets[i]:offsets[i + 1]]`."""

    code_points: Int32Array
    source_offsets: Int32Array  # each character's byte offset in the original, or INSIDE_REPLACEMENT
    offsets: Int32Array


@allocating_kernel
def _build_normalized_text(
    table: ReplacementTable, data: UInt8Array, starts: Int32Array, ends: Int32Array
) -> NormalizedText:
    """Return the normalized text of each span `data[starts[i]:ends[i]]` of valid UTF-8."""
    byte_count = 0
    max_span_length = 0
    for span in range(len(starts)):
        byte_count = byte_count + ends[span] - starts[span]
        max_span_length = max(max_span_length, ends[span] - starts[span])
    capacity = byte_count * table.max_characters_per_byte
    normalized = NormalizedText(
        np.empty(capacity, np.int32), np.empty(capacity, np.int32), np.empty(len(starts) + 1, np.int32)
    )
    _fill_normalized_text(table, data, starts, ends, np.empty((2, max_span_length), np.int32), normalized)
    return normalized


@inline_kernel
def _fill_normalized_text(
    table: ReplacementTable,
    data: UInt8Array,
    starts: Int32Array,
    ends: Int32Array,
    scratch: Int32Array,
    normalized: NormalizedText,
) -> None:
    """Write the normalized spans of `data` to `normalized`.

    `scratch` has two rows, each at least as long as the longest span.
    """
    characters = scratch[0]
    byte_offsets = scratch[1]
    trie = table.trie
    write_index = 0
    normalized.offsets[0] = 0
    for span in range(len(starts)):
        offset = to_int64(starts[span])
        character_count = 0
        while offset < ends[span]:
            byte_offsets[character_count] = offset
            code_point, offset = decode_code_point(data, offset)
            if (
                0 <= code_point - _DAKUTEN < 2
                and character_count > 0
                and 0 <= characters[character_count - 1] - _FIRST_KANA < _KANA_COUNT
            ):
                composed = table.composed_kana[
                    2 * (characters[character_count - 1] - _FIRST_KANA) + code_point - _DAKUTEN
                ]
                if composed:
                    characters[character_count - 1] = composed
                    continue
            characters[character_count] = code_point
            character_count += 1
        index = 0
        while index < character_count:
            entry, match_end = find_longest_match(
                trie, characters, to_int64(index), to_int64(character_count)
            )
            if entry < 0:
                normalized.code_points[write_index] = characters[index]
                normalized.source_offsets[write_index] = byte_offsets[index]
                write_index += 1
                index += 1
                continue
            for target_index in range(table.offsets[entry], table.offsets[entry + 1]):
                normalized.code_points[write_index] = table.code_points[target_index]
                source_index = table.source_indices[target_index]
                if source_index == INSIDE_REPLACEMENT:
                    normalized.source_offsets[write_index] = INSIDE_REPLACEMENT
                else:
                    normalized.source_offsets[write_index] = byte_offsets[index + source_index]
                write_index += 1
            index = match_end
        normalized.offsets[span + 1] = write_index


@inline_kernel
def _encode_spans(code_points: Int32Array, offsets: Int32Array, data: UInt8Array) -> None:
    """Encode `code_points` as UTF-8 into `data`, and convert `offsets` to byte offsets in place."""
    write_offset = 0
    start = 0
    for span in range(1, len(offsets)):
        for index in range(start, offsets[span]):
            if code_points[index] != DELETED_CODE_POINT:
                write_offset = encode_code_point(data, to_int64(write_offset), to_int64(code_points[index]))
        start = offsets[span]
        offsets[span] = write_offset


@allocating_kernel
def normalize_byte_spans(
    table: ReplacementTable, data: UInt8Array, starts: Int32Array, ends: Int32Array
) -> tuple[UInt8Array, Int32Array]:
    """Return the normalized spans `data[starts[i]:ends[i]]` as concatenated UTF-8, with their offsets."""
    code_points, _, offsets = _build_normalized_text(table, data, starts, ends)
    encoded = np.empty(4 * offsets[-1], np.uint8)
    _encode_spans(code_points, offsets, encoded)
    return encoded[: offsets[-1]], offsets


def _compose_dakuten(text: str) -> str:
    """Return `text` with each kana and following combining dakuten or handakuten composed."""
    return _DECOMPOSED_KANA.sub(lambda pair: unicodedata.normalize("NFC", pair[0]), text)


def _align_characters(source: str, target: str) -> list[int]:
    """Return the index in `source` of each character of `target`; INSIDE_REPLACEMENT if ambiguous."""
    if len(source) == len(target):
        return list(range(len(source)))
    aligned_count = 1
    while (
        aligned_count < min(len(source), len(target))
        and source[aligned_count - 1] == target[aligned_count - 1]
    ):
        aligned_count += 1
    return [*range(aligned_count), *[INSIDE_REPLACEMENT] * (len(target) - aligned_count)]


class Normalizer:
    """Applies replacements, longest match first; their output is not replaced again. It is thread-safe."""

    def __init__(self, replacements: Mapping[str, str]) -> None:
        pairs = [
            (_compose_dakuten(source), _compose_dakuten(target))
            for source, target in replacements.items()
            if source
        ]
        compositions = [
            _compose_dakuten(chr(kana) + chr(mark))
            for kana in range(_FIRST_KANA, _FIRST_KANA + _KANA_COUNT)
            for mark in (_DAKUTEN, _DAKUTEN + 1)
        ]
        targets = [list(map(ord, target)) or [DELETED_CODE_POINT] for _, target in pairs]
        expansions = [math.ceil(len(target) / len(source.encode())) for source, target in pairs]
        self.replacement_table = ReplacementTable(
            trie=build_trie([source for source, _ in pairs]),
            max_characters_per_byte=max([1, *expansions]),
            composed_kana=np.array([ord(text) if len(text) == 1 else 0 for text in compositions], np.int32),
            offsets=np.cumsum([0, *map(len, targets)], dtype=np.int32),
            code_points=np.array([code_point for target in targets for code_point in target], np.int32),
            source_indices=np.array(
                [index for pair in pairs for index in _align_characters(*pair)], np.int32
            ),
        )

    def normalize_with_offsets(
        self, data: UInt8Array, starts: Int32Array, ends: Int32Array
    ) -> NormalizedText:
        """Return the normalized spans `data[starts[i]:ends[i]]`, with each character's offset in `data`."""
        return _build_normalized_text(self.replacement_table, data, starts, ends)

    def normalize_spans(
        self, data: UInt8Array, starts: Int32Array, ends: Int32Array
    ) -> tuple[UInt8Array, Int32Array]:
        """Return the normalized spans `data[starts[i]:ends[i]]` as concatenated UTF-8, with their offsets."""
        return normalize_byte_spans(self.replacement_table, data, starts, ends)

    def normalize_text(self, text: str) -> str:
        """Return the normalized form of `text`."""
        data, offsets = pack_strings([text])
        return self.normalize_spans(data, offsets[:-1], offsets[1:])[0].tobytes().decode()
