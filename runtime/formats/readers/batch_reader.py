"""Reads any input format as batches.

`read_input_blocks` does only the sequential I/O, so that threads can run `BatchReader.parse_block` in
parallel.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import groupby

import numpy as np

from kakari.runtime.data.batch import Batch, SentenceOrigin
from kakari.runtime.data.grammar_config import GrammarConfig
from kakari.runtime.errors import KakariError
from kakari.runtime.formats.input_stream import (
    BLOCK_BYTES,
    EOS_TERMINATOR,
    InputSource,
    LineBlock,
    get_source_name,
    read_line_blocks,
)
from kakari.runtime.formats.readers.annotated_sentence import (
    AnnotatedBatchBuilder,
    build_origin,
    collect_confidences,
)
from kakari.runtime.formats.readers.conllu import read_conllu
from kakari.runtime.formats.readers.csv_rows import read_csv
from kakari.runtime.formats.readers.format_detection import check_blocks
from kakari.runtime.formats.readers.json_lines import read_json_sentences
from kakari.runtime.formats.readers.tabular import TextRows, get_record_id, read_jsonl
from kakari.runtime.formats.readers.token_lines import TOKEN_LINE_DIALECTS, TokenLineReader
from kakari.runtime.formats.readers.truncation import find_truncation
from kakari.runtime.formats.registry import INPUT_FORMATS, infer_format
from kakari.runtime.jit.array_types import Int32Array, UInt8Array
from kakari.runtime.structures.string_table import pack_strings
from kakari.runtime.tokenization.sentence_splitter import SentenceSplitter
from kakari.runtime.tokenization.tagset_resolver import TagsetResolver
from kakari.runtime.tokenization.tokenizer import Tokenizer

type InputBlock = LineBlock | TextRows
_TAGGED_BLOCK_BYTES = 1 << 22
_TEXT_BLOCK_BYTES = 1 << 17


def read_input_blocks(
    source: InputSource,
    format: str,
    encoding: str = "utf-8",
    text_column: str | None = None,
    is_inferred: bool = False,
) -> Iterator[InputBlock]:
    """Return the blocks of `source`, each of which can be parsed independently.

    Args:
        source: A path, a stream, or "-" for standard input.
        format: One of INPUT_FORMATS.
        encoding: The encoding of `source`.
        text_column: The name of the CSV column that holds the text; None selects a default name.
        is_inferred: Whether `format` comes from a suffix or a default. If so, input that looks like another
            format raises KakariError.
    """
    if format in TOKEN_LINE_DIALECTS:
        blocks = read_line_blocks(source, encoding, EOS_TERMINATOR, _TAGGED_BLOCK_BYTES)
    elif format == "conllu":
        blocks = read_line_blocks(source, encoding, b"\n\n")
    else:
        blocks = read_line_blocks(
            source, encoding, block_bytes=BLOCK_BYTES if format == "json" else _TEXT_BLOCK_BYTES
        )
    if is_inferred:
        blocks = check_blocks(blocks, format)
    return read_csv(blocks, text_column) if format == "csv" else blocks


class BatchReader:
    """Converts the input blocks of one format to batches. Not thread-safe."""

    def __init__(
        self, config: GrammarConfig, format: str, tagset: str | None = None, text_column: str | None = None
    ) -> None:
        if format not in INPUT_FORMATS:
            raise KakariError(f"{format} is not an input format; there are: {', '.join(INPUT_FORMATS)}")
        self._config = config
        self._format = format
        self._tagset = tagset
        self._text_column = text_column
        self.tagset_resolver = TagsetResolver(config, tagset)

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(self._config, self._tagset)

    @cached_property
    def _splitter(self) -> SentenceSplitter:
        return SentenceSplitter(self._config, self._tokenizer.preprocessor)

    @cached_property
    def _token_line_reader(self) -> TokenLineReader:
        return TokenLineReader(self.tagset_resolver, self._format)

    @cached_property
    def _annotated_batch_builder(self) -> AnnotatedBatchBuilder:
        return AnnotatedBatchBuilder(self.tagset_resolver)

    def start_next_input(self) -> None:
        """Prepare for the next file, which may use another tagset."""
        self.tagset_resolver.reset_detection()

    def parse_block(self, block: InputBlock) -> Iterator[Batch]:
        """Yield the sentences of `block` as non-empty batches."""
        if isinstance(block, TextRows):
            yield from self._parse_rows(block)
        elif self._format in TOKEN_LINE_DIALECTS or self._format == "conllu":
            self.check_complete(block)
            yield from self._parse_tagged_block(block)
        elif self._format == "jsonl":
            yield from self._parse_rows(read_jsonl(block, self._text_column))
        elif self._format == "json":
            yield from self._parse_annotated_block(block)
        else:
            block.decode_text()  # validates the UTF-8
            text = np.frombuffer(block.data, np.uint8)
            for batch, _ in self._parse_raw_lines(block.file_name, text, block.first_line_number, None):
                yield batch

    def check_complete(self, block: LineBlock) -> None:
        """Raise KakariError if `block`, in a format with a line for each token, ends in mid-sentence."""
        if truncation := find_truncation(block, self._format):
            error, is_tagged = truncation
            if not is_tagged:
                list(self._parse_tagged_block(block))  # raises if the format or the encoding is wrong
            raise error

    def _parse_tagged_block(self, block: LineBlock) -> Iterator[Batch]:
        """Yield the batches of a MeCab, CaboCha, KNP or CoNLL-U `block`."""
        if self._format == "conllu":
            yield from self._parse_annotated_block(block)
        elif (batch := self._token_line_reader.read_block(block)) is not None:
            yield batch

    def _parse_annotated_block(self, block: LineBlock) -> Iterator[Batch]:
        """Yield the batches of a CoNLL-U or JSON `block`, tokenizing the sentences that have no tokens."""
        read_sentences = read_conllu if self._format == "conllu" else read_json_sentences
        non_blank = (sentence for sentence in read_sentences(block) if sentence.text.strip())
        # Within a batch, either all sentences have tokens (or trees) or none has.
        groups = groupby(non_blank, lambda sentence: (bool(sentence.tokens), bool(sentence.heads)))
        for (has_tokens, _), group in groups:
            sentences = list(group)
            if has_tokens:
                yield self._annotated_batch_builder.build_batch(block.file_name, sentences)
                continue
            bunsetsu_texts = [sentence.bunsetsu_texts for sentence in sentences]
            batch = self._tokenizer.tokenize_chunked(bunsetsu_texts, build_origin(block.file_name, sentences))
            trees = batch.require_trees().trees
            trees.heads[:] = [head for sentence in sentences for head in sentence.heads]
            trees.labels[:] = [label for sentence in sentences for label in sentence.labels]
            trees.confidence = collect_confidences(sentences)
            yield batch

    def _parse_rows(self, rows: TextRows) -> Iterator[Batch]:
        """Yield the batches of the texts in `rows`.

        A text may have several lines; a sentence's column offset is relative to the start of the entire
        text.
        """
        joined_text = "\n".join([*rows.texts, ""]).replace("\r", "\n")
        line_numbers = np.array(rows.line_numbers, np.int32)
        row_index_by_line = column_shifts = None
        if joined_text.count("\n") > len(rows.texts):
            line_ends = np.cumsum([len(line) + 1 for line in joined_text.split("\n")[:-1]])
            row_starts = np.cumsum([0, *(len(text) + 1 for text in rows.texts)])
            row_index_by_line = np.searchsorted(row_starts, line_ends) - 1
            column_shifts = (np.append(0, line_ends[:-1]) - row_starts[row_index_by_line]).astype(np.int32)
            line_numbers = line_numbers[row_index_by_line]
        try:
            text = pack_strings([joined_text])[0]
        except UnicodeEncodeError as error:
            line_number = line_numbers[joined_text.count("\n", 0, error.start)]
            raise KakariError(
                f"{rows.file_name}:{line_number}: this text holds half of a surrogate pair"
            ) from None
        for batch, line_indices in self._parse_raw_lines(rows.file_name, text, 0, line_numbers):
            if column_shifts is not None:
                batch.origin.column_offsets += column_shifts[line_indices]
            if rows.records is not None:
                row_indices = line_indices if row_index_by_line is None else row_index_by_line[line_indices]
                records = [rows.records[row_index] for row_index in row_indices.tolist()]
                ids = [get_record_id(record) for record in records]
                batch.origin.records = records
                batch.origin.ids = ids if any(ids) else None
            yield batch

    def _parse_raw_lines(
        self, file_name: str, text: UInt8Array, first_line_number: int, line_numbers: Int32Array | None
    ) -> Iterator[tuple[Batch, Int32Array]]:
        """Split and tokenize `text`. Yield each batch with the line index in `text` of each sentence.

        The lines have the given `line_numbers` or, if that is None, count up from `first_line_number`.
        """
        for sentences in self._splitter.split(text, self._format == "lines"):
            if line_numbers is None:
                sentence_line_numbers = sentences.line_indices + np.int32(first_line_number)
            else:
                sentence_line_numbers = line_numbers[sentences.line_indices]
            origin = SentenceOrigin(file_name, sentence_line_numbers, sentences.column_offsets)
            batch = self._tokenizer.tokenize_preprocessed(
                sentences.text, sentences.offsets, origin, sentences.characters
            )
            yield batch, sentences.line_indices


def read_batches(
    source: InputSource,
    format: str | None,
    config: GrammarConfig,
    encoding: str = "utf-8",
    tagset: str | None = None,
    text_column: str | None = None,
    prose_format: str = "text",
) -> Iterator[Batch]:
    """Yield the sentences of `source` as non-empty batches, with their trees if the input has any.

    If `format` is None, the file suffix selects it, with `prose_format` as the default. `tagset` names a
    tagset of `config`; None detects it. See `read_input_blocks` for the other parameters.
    """
    is_inferred = not format
    format = format or infer_format(get_source_name(source))
    if is_inferred and format == "text":
        format = prose_format
    reader = BatchReader(config, format, tagset, text_column)
    for block in read_input_blocks(source, format, encoding, text_column, is_inferred):
        yield from reader.parse_block(block)
