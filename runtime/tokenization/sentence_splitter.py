"""Splits lines of raw text into sentences."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kakari.runtime.data.grammar_config import GrammarConfig
from kakari.runtime.jit.array_types import Int32Array, UInt8Array
from kakari.runtime.jit.decorators import inline_kernel, kernel
from kakari.runtime.jit.intrinsics import copy_bytes, to_int64
from kakari.runtime.structures.utf8 import is_continuation_byte
from kakari.runtime.tokenization.mecab import FORCED_BOUNDARY, NO_BOUNDARY
from kakari.runtime.tokenization.preprocessing import (
    Characters,
    TextPreprocessor,
    build_bracket_table,
    find_url_end,
    is_digit,
    look_up_code_point,
    match_brackets,
    to_half_width,
)

_DOT, _COMMA, _IDEOGRAPHIC_FULL_STOP, _IDEOGRAPHIC_COMMA = map(ord, ".,。、")


class SplitSentences(NamedTuple):
    """Packed sentences with their preprocessed characters, as the tokenizer takes them."""

    text: UInt8Array
    offsets: Int32Array
    characters: Characters
    line_indices: Int32Array  # from 0
    column_offsets: Int32Array  # code points before each in its line


# Rows of the sentence table, which has a column for each sentence.
_FIRST_CHARACTER, _LINE_INDEX, _COLUMN_OFFSET, _BYTE_START, _BYTE_END, _ROW_COUNT = range(6)
_MAX_BATCH_CHARACTERS = 1 << 17  # longer input is yielded in several batches


@inline_kernel
def _is_latin(code_point: int) -> bool:
    """Return whether `code_point` is an ASCII or full-width Latin alphabetic character."""
    return 0x61 <= to_half_width(code_point) | 0x20 <= 0x7A


@inline_kernel
def _is_inner_period(characters: Characters, start: int, index: int, end: int) -> bool:
    """Return whether the character at `index` of the sentence start:end is a period that does not end it.

    Such a period belongs to a number, a list item's number, a Latin name or an ellipsis.
    """
    if to_half_width(characters.code_points[index]) != _DOT:
        return False
    previous = following = 0  # unless the neighbor is adjacent
    if index > start and characters.boundary_constraints[index] != FORCED_BOUNDARY:
        previous = to_int64(characters.code_points[index - 1])
    if index + 1 < end and characters.boundary_constraints[index + 1] != FORCED_BOUNDARY:
        following = to_int64(characters.code_points[index + 1])
    if to_half_width(previous) == _DOT or to_half_width(following) == _DOT:
        return True
    if (is_digit(previous) or _is_latin(previous)) and (is_digit(following) or _is_latin(following)):
        return True
    if characters.original_bytes[index] == _DOT and (
        _is_latin(previous) or (index == start and following != 0)
    ):
        return True
    digits_start = index
    while digits_start > start and is_digit(characters.code_points[digits_start - 1]):
        digits_start -= 1
    return digits_start == start and digits_start < index


@inline_kernel
def _is_final_quotation(
    terminators: Int32Array, characters: Characters, partners: Int32Array, start: int, index: int
) -> bool:
    """Return whether a sentence that consists of one quotation, from `start` to `index`, ends there."""
    last_quoted = characters.code_points[index - 1]
    following = characters.code_points[index + 1]
    if (
        not look_up_code_point(terminators, last_quoted)
        or look_up_code_point(terminators, following)
        or characters.boundary_constraints[index + 1] == NO_BOUNDARY
    ):
        return False
    if 0x3041 <= following <= 0x309F or following == _IDEOGRAPHIC_COMMA or to_half_width(following) == _COMMA:
        return False  # hiragana may be a quotative particle
    if partners[index + 1] > index + 1 and look_up_code_point(
        terminators, characters.code_points[partners[index + 1] - 1]
    ):
        return True
    follows_quotation = (
        start > 1
        and characters.boundary_constraints[start] != FORCED_BOUNDARY
        and 0 <= partners[start - 1] < start
    )
    return (
        follows_quotation or last_quoted == _IDEOGRAPHIC_FULL_STOP or to_half_width(last_quoted) == _DOT
    )  # titles end in ！ and ？ too


@inline_kernel
def _find_sentence_end(
    terminators: Int32Array,
    closing_kinds: Int32Array,
    characters: Characters,
    partners: Int32Array,
    start: int,
    end: int,
) -> int:
    """Return the end index of the sentence that begins at `start`, in a line that ends at `end`.

    Terminators inside URLs and matched brackets are skipped.
    """
    index = start
    while index < end:
        next_index = max(
            index + 1, find_url_end(characters.original_bytes, characters.boundary_constraints, index, end)
        )
        if partners[index] > index:
            next_index = to_int64(partners[index] + 1)
            if (
                index == start
                and next_index < end
                and _is_final_quotation(terminators, characters, partners, start, next_index - 1)
            ):
                return next_index
        elif look_up_code_point(terminators, characters.code_points[index]) and not _is_inner_period(
            characters, start, index, end
        ):
            while next_index < end:
                code_point = characters.code_points[next_index]
                is_unmatched_closer = (
                    look_up_code_point(closing_kinds, code_point) != 0 and partners[next_index] < 0
                )
                if not (
                    is_unmatched_closer
                    or look_up_code_point(terminators, code_point)
                    or characters.boundary_constraints[next_index] == NO_BOUNDARY
                ):
                    break
                next_index += 1
            return next_index
        index = next_index
    return end


@kernel
def _split_lines(
    terminators: Int32Array,
    closing_kinds: Int32Array,
    text: UInt8Array,
    line_ends: Int32Array,
    characters: Characters,
    partners: Int32Array,
    table: Int32Array,
) -> int:
    """Fill `table` with the sentences of each line, and return the sentence count.

    Args:
        terminators: By code point, whether it ends a sentence.
        closing_kinds: By code point, the kind of bracket that it closes.
        text: The original UTF-8 text.
        line_ends: The offset in `text` of each LF.
        characters: One span for each line.
        partners: The output of `match_brackets`; empty to make each line one sentence.
        table: Shape (_ROW_COUNT, max_sentence_count + 1); output.
    """
    sentence_count = 0
    for line_index in range(len(line_ends)):
        start = to_int64(characters.offsets[line_index])
        end = to_int64(characters.offsets[line_index + 1])
        byte_offset = line_ends[line_index - 1] + 1 if line_index else 0
        column_offset = 0
        while start < end:
            sentence_end = (
                _find_sentence_end(terminators, closing_kinds, characters, partners, start, end)
                if len(partners)
                else end
            )
            table[_FIRST_CHARACTER, sentence_count] = start
            table[_LINE_INDEX, sentence_count] = line_index
            table[_COLUMN_OFFSET, sentence_count] = column_offset
            # Leading and trailing whitespace belongs to the first and last sentence of the line.
            table[_BYTE_START, sentence_count] = byte_offset
            table[_BYTE_END, sentence_count] = (
                characters.byte_ends[sentence_end - 1] if sentence_end < end else line_ends[line_index]
            )
            while sentence_end < end and byte_offset < characters.byte_starts[sentence_end]:
                column_offset += not is_continuation_byte(text[byte_offset])
                byte_offset += 1
            sentence_count += 1
            start = sentence_end
    table[_FIRST_CHARACTER, sentence_count] = len(characters.code_points)
    return sentence_count


@kernel
def _pack_sentences(text: UInt8Array, table: Int32Array, first_sentence: int, out: SplitSentences) -> None:
    """Copy the sentences of `table` from `first_sentence` on to `out`, and rebase their offsets."""
    out.offsets[0] = out.characters.offsets[0] = 0
    for sentence in range(len(out.line_indices)):
        start = table[_BYTE_START, first_sentence + sentence]
        byte_count = (
            table[_BYTE_END, first_sentence + sentence] - table[_BYTE_START, first_sentence + sentence]
        )
        copy_bytes(out.text, out.offsets[sentence], text, start, byte_count)
        out.offsets[sentence + 1] = out.offsets[sentence] + byte_count
        out.characters.offsets[sentence + 1] = (
            table[_FIRST_CHARACTER, first_sentence + sentence + 1] - table[_FIRST_CHARACTER, first_sentence]
        )
        for index in range(out.characters.offsets[sentence], out.characters.offsets[sentence + 1]):
            out.characters.byte_starts[index] += out.offsets[sentence] - start
            out.characters.byte_ends[index] += out.offsets[sentence] - start


class SentenceSplitter:
    """Splits text at the grammar's sentence terminators. Not thread-safe."""

    def __init__(self, config: GrammarConfig, preprocessor: TextPreprocessor) -> None:
        self._preprocessor = preprocessor
        self._brackets = build_bracket_table(config.quotation_pairs + config.parenthesis_pairs)
        code_points = [ord(terminator) for terminator in config.sentence_terminators]
        self._terminators = np.zeros(max(code_points, default=0) + 2, np.int32)
        self._terminators[code_points] = 1

    def split(self, text: UInt8Array, one_sentence_per_line: bool = False) -> Iterator[SplitSentences]:
        """Yield the sentences of `text`, which is valid UTF-8 with an LF at the end of every line."""
        line_ends = (text == 0x0A).nonzero()[0].astype(np.int32)
        line_starts = np.zeros(len(line_ends), np.int32)
        line_starts[1:] = line_ends[:-1] + 1
        characters = self._preprocessor.preprocess_spans(text, line_starts, line_ends)
        max_sentence_count = len(line_ends if one_sentence_per_line else characters.code_points)
        table = np.empty((_ROW_COUNT, max_sentence_count + 1), np.int32)
        partners = np.empty(0 if one_sentence_per_line else len(characters.code_points), np.int32)
        if not one_sentence_per_line:
            match_brackets(self._brackets, characters, partners, table[0])
        sentence_count = _split_lines(
            self._terminators, self._brackets.closing_kinds, text, line_ends, characters, partners, table
        )
        start = 0
        while start < sentence_count:
            end = sentence_count
            if len(characters.code_points) > _MAX_BATCH_CHARACTERS:
                character_limit = table[_FIRST_CHARACTER, start] + _MAX_BATCH_CHARACTERS
                end = int(table[_FIRST_CHARACTER, :sentence_count].searchsorted(character_limit))
            character_slice = slice(table.item(_FIRST_CHARACTER, start), table.item(_FIRST_CHARACTER, end))
            batch_characters = Characters(
                np.empty(end - start + 1, np.int32),
                characters.code_points[character_slice],
                characters.byte_starts[character_slice],
                characters.byte_ends[character_slice],
                characters.boundary_constraints[character_slice],
                characters.original_bytes[character_slice],
            )
            packed_text = np.empty(table.item(_BYTE_END, end - 1) - table.item(_BYTE_START, start), np.uint8)
            offsets = np.empty(end - start + 1, np.int32)
            line_indices = table[_LINE_INDEX, start:end].copy()
            column_offsets = table[_COLUMN_OFFSET, start:end].copy()
            _pack_sentences(
                text,
                table,
                start,
                SplitSentences(packed_text, offsets, batch_characters, line_indices, column_offsets),
            )
            yield SplitSentences(
                packed_text[: offsets[-1]], offsets, batch_characters, line_indices, column_offsets
            )
            start = end
