"""The Python API for parsing: `load` and `Parser`."""

import io
import os
import reprlib
import threading
from codecs import BOM_UTF8
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from kakari.argument_checks import (
    encode_text,
    iterate_texts,
    require_integer,
    require_optional_strings,
    require_text,
)
from kakari.loading import load_compiled_parser
from kakari.runtime.data.batch import Batch, ParsedBatch
from kakari.runtime.data.batch_operations import split_for_nbest
from kakari.runtime.engine import Engine
from kakari.runtime.formats.encoding_checks import check_escapes
from kakari.runtime.formats.input_stream import (
    EOS_TERMINATOR,
    InputSource,
    LineBlock,
    count_lines_before,
    get_source_name,
)
from kakari.runtime.formats.readers.batch_reader import BatchReader, InputBlock, read_input_blocks
from kakari.runtime.formats.readers.format_detection import check_format
from kakari.runtime.formats.readers.token_lines import TOKEN_LINE_DIALECTS
from kakari.runtime.formats.readers.truncation import is_bare_sentence
from kakari.runtime.formats.registry import infer_format
from kakari.runtime.jit.array_types import Int32Array
from kakari.runtime.limits import MAX_NBEST
from kakari.runtime.streaming.limits import DEFAULT_LOOKAHEAD
from kakari.runtime.structures.string_table import compute_part_offsets
from kakari.runtime.vm.compiled_parser import CompiledParser
from kakari.views import BatchView, Sentence

if TYPE_CHECKING:
    from kakari.streaming import Stream

_CARRIAGE_RETURN = ord("\r")
_RAW_FORMATS = ("text", "lines")
# Texts in these formats can be joined by the terminator and parsed as one block.
_TERMINATOR_BY_FORMAT = {
    **dict.fromkeys(_RAW_FORMATS, b"\n"),
    **dict.fromkeys(TOKEN_LINE_DIALECTS, EOS_TERMINATOR),
    "conllu": b"\n\n",
}
# The characters that `parse_many` joins into one block. Tagged text has more of them for each sentence.
_RAW_GROUP_LENGTH = 1 << 16
_GROUP_LENGTH_BY_FORMAT: dict[str | None, int] = {
    **dict.fromkeys((None, *_RAW_FORMATS), _RAW_GROUP_LENGTH),
    **dict.fromkeys(TOKEN_LINE_DIALECTS, 24 * _RAW_GROUP_LENGTH),
}
_DEFAULT_GROUP_LENGTH = 4 * _RAW_GROUP_LENGTH


def load(grammar: str | os.PathLike[str] | None = None, *, cut_conjuncts: bool = False) -> Parser:
    """Return a parser for `grammar`: a rule file, a directory, a compiled parser or a built-in name.

    With `cut_conjuncts`, the parser splits a bunsetsu where a conjunct ends inside it: 日本、/ 米国 / 市場.
    """
    if not isinstance(grammar, str | os.PathLike | None):
        raise TypeError(f"grammar must be a name or a path, not {reprlib.repr(grammar)}")
    return Parser(load_compiled_parser(grammar), cut_conjuncts)


def _encode_as_file(text: str, format: str) -> bytes:
    """Return `text` as the file reader would deliver it: UTF-8 with LF line ends and no BOM."""
    data = encode_text(text)
    if _CARRIAGE_RETURN in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if format not in TOKEN_LINE_DIALECTS:
        data = data.replace(b"\n" + BOM_UTF8, b"\n")
    return data.removeprefix(BOM_UTF8)


def _check_options(nbest: int, **string_options: str | None) -> int:
    """Check the types of `string_options` and the range of `nbest`, and return `nbest` as an int."""
    require_optional_strings(**string_options)
    return require_integer(nbest, "nbest", 1, MAX_NBEST)


class _ParseContext:
    """An engine with readers and their vocabularies, which one caller uses at a time."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine.copy_single_threaded()
        self._readers: dict[tuple[str, str | None, str | None], BatchReader] = {}
        self._lock = threading.Lock()  # a view may request more outputs later, from any thread

    def get_reader(self, format: str, tagset: str | None, text_column: str | None) -> BatchReader:
        """Return the cached reader for these options, reset for a new input."""
        key = (format, tagset, text_column)
        if key not in self._readers:
            self._readers[key] = BatchReader(self._engine.config, *key)
        self._readers[key].start_next_input()
        return self._readers[key]

    def read_batches(self, reader: BatchReader, block: InputBlock, nbest: int) -> list[Batch]:
        with self._lock:
            return [part for batch in reader.parse_block(block) for part in split_for_nbest(batch, nbest)]

    def check_complete(self, reader: BatchReader, block: LineBlock) -> None:
        with self._lock:
            reader.check_complete(block)

    def parse_batch(self, batch: Batch, nbest: int) -> BatchView:
        parse_with_outputs = partial(self._run_engine, batch, nbest)
        return BatchView(parse_with_outputs(()), self._engine.config, parse_with_outputs)

    def _run_engine(self, batch: Batch, nbest: int, output_names: Collection[str]) -> ParsedBatch:
        with self._lock:
            return self._engine.parse(batch, output_names, nbest)


class Parser:
    """A compiled grammar, ready to parse. Threads may share one, and then run in parallel."""

    def __init__(self, compiled_parser: CompiledParser, cut_conjuncts: bool = False) -> None:
        if not isinstance(compiled_parser, CompiledParser):
            raise TypeError(
                f"Parser takes a CompiledParser, not {reprlib.repr(compiled_parser)}; use kakari.load"
            )
        self.engine = Engine(compiled_parser, cut_conjuncts)
        # Pooled, not thread-local, so that a server with a thread for each request reuses them.
        self._idle_contexts: list[_ParseContext] = []

    def parse(
        self, text: str, format: str | None = None, *, nbest: int = 1, tagset: str | None = None
    ) -> list[Sentence]:
        """Return the sentences of `text`, which is in the input format `format`.

        With `nbest` above 1, each sentence is returned once for each of its best trees.
        """
        require_text(text)
        nbest = _check_options(nbest, format=format, tagset=tagset)
        if format is None or format in _TERMINATOR_BY_FORMAT:
            return self._parse_group([text], format, nbest, tagset)[0]
        file = io.BytesIO(text.encode("utf-8", "surrogatepass"))
        return list(self.parse_file(file, format, nbest=nbest, tagset=tagset))

    def parse_many(
        self, texts: Iterable[str], format: str | None = None, *, nbest: int = 1, tagset: str | None = None
    ) -> Iterator[list[Sentence]]:
        """Yield the result of `parse` for each of `texts`, which are read lazily and parsed in batches."""
        if isinstance(texts, str):
            raise TypeError("parse_many takes several texts; for one, use parse")
        nbest = _check_options(nbest, format=format, tagset=tagset)
        return self._parse_in_groups(iterate_texts(texts), format, nbest, tagset)

    def parse_file(
        self,
        file: InputSource,
        format: str | None = None,
        *,
        nbest: int = 1,
        tagset: str | None = None,
        encoding: str = "utf-8",
        text_column: str | None = None,
    ) -> Iterator[Sentence]:
        """Yield the sentences of the path or stream `file` lazily, as the `parse` command reads it."""
        nbest = _check_options(
            nbest, format=format, tagset=tagset, encoding=encoding, text_column=text_column
        )
        inferred_format = infer_format(get_source_name(file))
        blocks = read_input_blocks(file, format or inferred_format, encoding, text_column, not format)
        return self._parse_blocks(blocks, format or inferred_format, nbest, tagset, text_column)

    def stream(
        self, *, lookahead: int = DEFAULT_LOOKAHEAD, limit: int | None = None, tagset: str | None = None
    ) -> Stream:
        """Return an incremental parser, for sentences that arrive in fragments."""
        from kakari.streaming import Stream

        return Stream(self.engine, lookahead, limit, tagset)

    def _acquire_context(self) -> _ParseContext:
        try:
            return self._idle_contexts.pop()
        except IndexError:
            return _ParseContext(self.engine)

    def _parse_in_groups(
        self, texts: Iterable[str], format: str | None, nbest: int, tagset: str | None
    ) -> Iterator[list[Sentence]]:
        max_group_length = _GROUP_LENGTH_BY_FORMAT.get(format, _DEFAULT_GROUP_LENGTH)
        max_text_count = 1  # groups start small, so that the first results are not delayed
        group: list[str] = []
        group_length = 0
        for text in texts:
            group.append(text)
            group_length += len(text) + 1
            if len(group) == max_text_count or group_length >= max_group_length:
                yield from self._parse_group(group, format, nbest, tagset)
                group = []
                group_length = 0
                max_text_count = min(4 * max_text_count, max_group_length)
        if group:
            yield from self._parse_group(group, format, nbest, tagset)

    def _parse_group(
        self, texts: list[str], format: str | None, nbest: int, tagset: str | None
    ) -> list[list[Sentence]]:
        """Return the sentences of each of `texts`, which are parsed as one block if `format` allows."""
        is_format_inferred = format is None
        format = "text" if format is None else format
        if format not in _TERMINATOR_BY_FORMAT:
            return [self.parse(text, format, nbest=nbest, tagset=tagset) for text in texts]
        encoded_texts = [_encode_as_file(text, format) for text in texts]
        terminator = _TERMINATOR_BY_FORMAT[format]
        block = LineBlock("<text>", 1, bytearray(terminator).join([*encoded_texts, b""]))
        check_escapes(block.file_name, 1, block.data)
        context = self._acquire_context()
        try:
            reader = context.get_reader(format, tagset, None)
            if format not in _RAW_FORMATS:
                for data in encoded_texts:
                    if not is_bare_sentence(data, format):
                        context.check_complete(reader, LineBlock(block.file_name, 1, bytearray(data)))
            elif is_format_inferred:
                for text, data in zip(texts, encoded_texts, strict=True):
                    if "\n" in text or text.startswith("{"):  # a tagged sentence has several lines
                        check_format(block.file_name, data)
            batches = context.read_batches(reader, block, nbest)
            if len(texts) == 1:
                views = (context.parse_batch(batch, nbest) for batch in batches)
                return [[sentence for view in views for sentence in view.get_sentences()]]
            terminator_bytes = len(terminator) * np.arange(len(texts) + 1, dtype=np.int32)
            line_offsets = count_lines_before(
                block.data, compute_part_offsets(encoded_texts) + terminator_bytes
            )
            return _parse_by_text(context, batches, line_offsets, nbest)
        finally:
            self._idle_contexts.append(context)

    def _parse_blocks(
        self,
        blocks: Iterator[InputBlock],
        format: str,
        nbest: int,
        tagset: str | None,
        text_column: str | None,
    ) -> Iterator[Sentence]:
        context = self._acquire_context()
        try:
            reader = context.get_reader(format, tagset, text_column)
            for block in blocks:
                for batch in context.read_batches(reader, block, nbest):
                    yield from context.parse_batch(batch, nbest).get_sentences()
        finally:
            self._idle_contexts.append(context)


def _parse_by_text(
    context: _ParseContext, batches: list[Batch], line_offsets: Int32Array, nbest: int
) -> list[list[Sentence]]:
    """Parse `batches`, and group the sentences by the text that they came from.

    Text i has the lines after line_offsets[i], up to line_offsets[i + 1]. Line numbers become relative to it.
    """
    sentences_by_text: list[list[Sentence]] = [[] for _ in range(len(line_offsets) - 1)]
    for batch in batches:
        text_indices = line_offsets.searchsorted(batch.origin.line_numbers) - 1
        batch.origin.line_numbers = batch.origin.line_numbers - line_offsets[text_indices]
        view = context.parse_batch(batch, nbest)
        if view.batch.ranks is not None:
            text_indices = text_indices[np.cumsum(view.batch.ranks == 1) - 1]
        for sentence_index, text_index in enumerate(text_indices.tolist()):
            sentences_by_text[text_index].append(Sentence(view, sentence_index))
    return sentences_by_text
