"""A whole corpus in memory: its original text, its tokens, and either of them as integer symbols."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from kakari.runtime.data.batch import Batch, Vocabulary
from kakari.runtime.data.batch_operations import accumulate_offsets
from kakari.runtime.data.grammar_config import GrammarConfig
from kakari.runtime.data.word_encoding import find_tagset, parse_word_columns
from kakari.runtime.errors import KakariError
from kakari.runtime.formats.input_stream import LineBlock
from kakari.runtime.jit.array_types import BoolArray, Int32Array
from kakari.runtime.mining.array_operations import concatenate_arrays, to_code_points
from kakari.runtime.mining.suffix_array import LINE_END_SYMBOL
from kakari.runtime.structures.string_table import StringTable, unpack_strings

MAX_CHARACTERS = 1_000_000_000
_CHARACTERS_PER_SLICE = 1 << 20  # characters converted at a time, so that the copies stay small


@dataclass
class CorpusText:
    """The original lines, each followed by LF, with their source locations."""

    blocks: list[str] = field(default_factory=list)
    file_names: list[str] = field(default_factory=list)
    line_numbers: list[Sequence[int]] = field(default_factory=list)  # of each block's lines in its file
    character_count: int = 0

    def add_text(self, text: str, file_name: str, line_numbers: Sequence[int]) -> None:
        """Append `text`, whose lines are `line_numbers` of `file_name`, up to MAX_CHARACTERS in all."""
        self.character_count += len(text)
        if self.character_count > MAX_CHARACTERS:
            raise KakariError(
                f"{file_name}: takes the corpus past the limit of {MAX_CHARACTERS:,} characters"
            )
        self.blocks.append(text)
        self.file_names.append(file_name)
        self.line_numbers.append(line_numbers)

    def add_block(self, block: LineBlock) -> str:
        """Append the lines of `block`, and return them decoded."""
        text = block.decode_text()
        line_numbers = range(block.first_line_number, block.first_line_number + text.count("\n"))
        self.add_text(text, block.file_name, line_numbers)
        return text

    @cached_property
    def content(self) -> str:
        """The concatenated text. Releases `blocks`, so no text may be added afterwards."""
        content = "".join(self.blocks)
        self.blocks = []
        return content

    @cached_property
    def line_starts(self) -> Int32Array:
        return np.append(0, np.flatnonzero(to_code_points(self.content) == ord("\n")) + 1).astype(np.int32)

    @cached_property
    def _block_line_offsets(self) -> Int32Array:
        return accumulate_offsets([len(line_numbers) for line_numbers in self.line_numbers])

    def locate_line(self, line_index: int) -> tuple[str, int]:
        """Return the file name and line number of the corpus line `line_index`."""
        block_index = int(self._block_line_offsets.searchsorted(np.int32(line_index), "right")) - 1
        index_in_block = line_index - self._block_line_offsets[block_index]
        return self.file_names[block_index], int(self.line_numbers[block_index][index_in_block])


@dataclass
class CorpusTokens:
    """Token columns. Each line ends with an empty token whose surface id is LINE_END_SYMBOL."""

    starts: Int32Array  # in the text's characters
    ends: Int32Array
    surface_ids: Int32Array
    surface_strings: list[str]
    word_ids: Int32Array  # in the vocabulary, if the tokens have tags
    vocabulary: Vocabulary | None = None
    lemma_strings: list[str] = field(default_factory=list)  # of each word
    is_bunsetsu_start: BoolArray | None = None


@dataclass
class MiningCorpus:
    """The symbols to mine, numbered in the order of their strings. LINE_END_SYMBOL is the empty string."""

    unit: str
    text: CorpusText
    symbols: Int32Array
    symbol_strings: list[str]
    tokens: CorpusTokens | None

    def get_character_spans(
        self, positions: Int32Array, lengths: Int32Array
    ) -> tuple[Int32Array, Int32Array]:
        """Return the start and end character offsets of `lengths` symbols from each of `positions`."""
        if self.unit == "character":
            return positions, positions + lengths
        assert self.tokens
        return self.tokens.starts[positions], self.tokens.ends[positions + lengths - 1]

    def get_symbol_strings(self, position: int, length: int) -> list[str]:
        return [self.symbol_strings[symbol] for symbol in self.symbols[position : position + length].tolist()]


def read_raw_corpus(blocks: Iterable[LineBlock]) -> CorpusText:
    text = CorpusText()
    for block in blocks:
        text.add_block(block)
    return text


def read_tokenized_corpus(blocks: Iterable[LineBlock]) -> tuple[CorpusText, CorpusTokens]:
    """Read whitespace-separated tokens from `blocks`. A blank line is not a sentence."""
    text = CorpusText()
    surfaces = StringTable()
    start_blocks = []
    end_blocks = []
    surface_id_blocks = []
    for block in blocks:
        block_start = text.character_count
        code_points = to_code_points(text.add_block(block))
        token_edges = np.flatnonzero(np.diff(np.strings.isspace(code_points.view("U1")), prepend=True))
        starts = token_edges[0::2]
        ends = token_edges[1::2]
        # Insert an empty token at the first line break after each non-blank line.
        line_breaks = np.flatnonzero(code_points == ord("\n"))
        line_ends, first_break_indices = np.unique(np.searchsorted(starts, line_breaks), return_index=True)
        line_breaks = line_breaks[first_break_indices[line_ends > 0]]
        line_ends = line_ends[line_ends > 0]
        starts = np.insert(starts, line_ends, line_breaks)
        ends = np.insert(ends, line_ends, line_breaks)
        data = np.frombuffer(block.data, np.uint8)
        byte_offsets = np.flatnonzero(_is_character_start(data)).astype(np.int32)
        surface_id_blocks.append(surfaces.add_spans(data, byte_offsets[starts], byte_offsets[ends]))
        start_blocks.append((starts + block_start).astype(np.int32))
        end_blocks.append((ends + block_start).astype(np.int32))
    return text, CorpusTokens(
        starts=concatenate_arrays(start_blocks),
        ends=concatenate_arrays(end_blocks),
        surface_ids=concatenate_arrays(surface_id_blocks),
        surface_strings=_unpack_table(surfaces),
        word_ids=np.empty(0, np.int32),
    )


def _is_character_start(utf8_bytes: NDArray[np.uint8]) -> BoolArray:
    is_start: BoolArray = utf8_bytes & 0xC0 != 0x80
    return is_start


def _unpack_table(table: StringTable) -> list[str]:
    return unpack_strings(table.arrays.data, table.arrays.offsets[: len(table) + 1])


def read_tagged_corpus(batches: Iterable[Batch], config: GrammarConfig) -> tuple[CorpusText, CorpusTokens]:
    """Merge `batches` into one corpus with one vocabulary. Each sentence becomes a line."""
    text = CorpusText()
    surfaces = StringTable()
    vocabulary = Vocabulary(config.tagsets[0].name)
    start_blocks = []
    end_blocks = []
    surface_id_blocks = []
    word_id_blocks = []
    bunsetsu_start_blocks = []
    source_vocabulary = None
    merged_word_ids = np.empty(0, np.int32)  # by word id of `source_vocabulary`
    for batch in batches:
        if batch.vocabulary is not source_vocabulary:
            source_vocabulary = batch.vocabulary
            merged_word_ids = np.empty(0, np.int32)
            vocabulary.tagset = batch.vocabulary.tagset
        words = batch.vocabulary.words
        new_offsets = words.arrays.offsets[len(merged_word_ids) : len(words) + 1]
        new_word_ids = vocabulary.words.add_spans(words.arrays.data, new_offsets[:-1], new_offsets[1:])
        merged_word_ids = np.append(merged_word_ids, new_word_ids)

        character_offsets = accumulate_offsets(_is_character_start(batch.text))  # by byte offset
        sentence_shifts = text.character_count + np.arange(len(batch), dtype=np.int32)  # one LF per sentence
        token_shifts = np.repeat(sentence_shifts, np.diff(batch.token_offsets))
        line_breaks = character_offsets[batch.text_offsets[1:]] + sentence_shifts
        surface_ids = surfaces.add_spans(batch.text, batch.token_start, batch.token_end)
        is_bunsetsu_start = np.zeros(len(token_shifts), np.bool_)
        if batch.trees:
            is_bunsetsu_start[batch.trees.first_token] = True

        line_ends = batch.token_offsets[1:]
        start_blocks.append(
            np.insert(character_offsets[batch.token_start] + token_shifts, line_ends, line_breaks)
        )
        end_blocks.append(
            np.insert(character_offsets[batch.token_end] + token_shifts, line_ends, line_breaks)
        )
        surface_id_blocks.append(np.insert(surface_ids, line_ends, LINE_END_SYMBOL))
        word_id_blocks.append(np.insert(merged_word_ids[batch.token_word], line_ends, LINE_END_SYMBOL))
        bunsetsu_start_blocks.append(np.insert(is_bunsetsu_start, line_ends, True))
        text.add_text(_format_lines(batch), batch.origin.file_name, batch.origin.line_numbers.tolist())

    tagset = find_tagset(config, vocabulary.tagset)
    lemmas = [
        parse_word_columns(word, tagset).get("lemma") or word.partition("\t")[0]
        for word in _unpack_table(vocabulary.words)
    ]
    return text, CorpusTokens(
        starts=concatenate_arrays(start_blocks),
        ends=concatenate_arrays(end_blocks),
        surface_ids=concatenate_arrays(surface_id_blocks),
        surface_strings=_unpack_table(surfaces),
        word_ids=concatenate_arrays(word_id_blocks),
        vocabulary=vocabulary,
        lemma_strings=lemmas,
        is_bunsetsu_start=concatenate_arrays(bunsetsu_start_blocks, np.bool_),
    )


def _format_lines(batch: Batch) -> str:
    """Return each sentence of `batch` followed by LF. An LF inside a sentence becomes a space."""
    data = np.where(batch.text == ord("\n"), np.uint8(ord(" ")), batch.text)
    return np.insert(data, batch.text_offsets[1:], ord("\n")).tobytes().decode()


def _encode_characters(text: str) -> tuple[Int32Array, list[str]]:
    """Return the symbol of each character of `text`, and the string of each symbol."""
    symbols = np.empty(len(text), np.int32)
    is_present = np.zeros(sys.maxunicode + 1, np.bool_)
    slices = [
        slice(start, start + _CHARACTERS_PER_SLICE) for start in range(0, len(text), _CHARACTERS_PER_SLICE)
    ]
    for text_slice in slices:
        symbols[text_slice] = to_code_points(text[text_slice])
        is_present[symbols[text_slice]] = True
    is_present[ord("\n")] = False
    symbol_by_code_point = np.cumsum(is_present, dtype=np.int32)
    symbol_by_code_point[ord("\n")] = LINE_END_SYMBOL
    for text_slice in slices:
        symbols[text_slice] = symbol_by_code_point.take(symbols[text_slice])
    return symbols, ["", *map(chr, np.flatnonzero(is_present).tolist())]


def make_mining_corpus(unit: str, text: CorpusText, tokens: CorpusTokens | None) -> MiningCorpus:
    """Encode a corpus with one symbol per `unit`. Only the unit `character` works without `tokens`."""
    if unit == "character":
        symbols, symbol_strings = _encode_characters(text.content)
    else:
        assert tokens
        string_ids = tokens.surface_ids if unit == "token" else tokens.word_ids
        strings = tokens.surface_strings if unit == "token" else tokens.lemma_strings
        symbol_strings = sorted(set(strings))
        symbol_by_string = {string: symbol for symbol, string in enumerate(symbol_strings)}
        symbols = np.array([symbol_by_string[string] for string in strings], np.int32)[string_ids]
    if not len(symbols):
        symbols = np.array([LINE_END_SYMBOL], np.int32)
    return MiningCorpus(unit, text, symbols, symbol_strings, tokens)
