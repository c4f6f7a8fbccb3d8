"""Reads whole corpora for mining and for language models, loading a grammar only if that is needed."""

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from kakari.runtime.errors import KakariError
from kakari.runtime.formats.input_stream import InputSource, LineBlock, get_source_name, read_line_blocks
from kakari.runtime.formats.readers.format_detection import read_prose_blocks
from kakari.runtime.formats.registry import infer_format
from kakari.runtime.mining.corpus import (
    CorpusText,
    CorpusTokens,
    read_raw_corpus,
    read_tagged_corpus,
    read_tokenized_corpus,
)
from kakari.runtime.mining.options import CORPUS_FORMATS

if TYPE_CHECKING:
    from kakari.compiler.driver import Grammar
    from kakari.loading import GrammarName
    from kakari.runtime.data.batch import Batch
    from kakari.runtime.data.grammar_config import GrammarConfig
    from kakari.runtime.engine import Engine
    from kakari.runtime.vm.compiled_parser import CompiledParser

type Sources = InputSource | Iterable[InputSource]


def to_source_list(sources: Sources | None) -> list[InputSource]:
    """Return `sources`, which may be one source or None, as a list."""
    if isinstance(sources, str | os.PathLike) or hasattr(sources, "read"):
        return [sources]  # type: ignore[list-item]
    return list(sources or ())


class LazyGrammar:
    """A grammar name or a compiled grammar. Each derived object is loaded on first use."""

    def __init__(self, grammar: GrammarName | Grammar) -> None:
        self._source = grammar
        self._thread_state = threading.local()

    @cached_property
    def compiled(self) -> Grammar:
        from kakari.loading import load_grammar

        source = self._source
        return load_grammar(source) if isinstance(source, str | os.PathLike | None) else source

    @cached_property
    def _compiled_parser(self) -> CompiledParser:
        from kakari.loading import load_compiled_parser

        if "compiled" not in vars(self) and isinstance(self._source, str | os.PathLike | None):
            return load_compiled_parser(self._source)  # may come from the cache, without compiling
        return self.compiled.compiled_parser

    @property
    def config(self) -> GrammarConfig:
        return self._compiled_parser.config

    @cached_property
    def engine(self) -> Engine:
        from kakari.runtime.engine import Engine

        return Engine(self._compiled_parser)

    def tokenize(self, texts: Sequence[str]) -> Batch:
        """Tokenize `texts`, one sentence each, with the calling thread's tokenizer."""
        from kakari.runtime.tokenization.tokenizer import Tokenizer

        if not hasattr(self._thread_state, "tokenizer"):
            self._thread_state.tokenizer = Tokenizer(self.config)
        batch: Batch = self._thread_state.tokenizer.tokenize(texts)
        return batch


@dataclass(frozen=True)
class CorpusReader:
    """Reads sources with one format, encoding and text column."""

    grammar: LazyGrammar
    format: str | None = None  # by default what a file's suffix names, or else lines
    encoding: str = "utf-8"
    text_column: str | None = None

    def __post_init__(self) -> None:
        if self.format not in (None, *CORPUS_FORMATS):
            raise KakariError(f"{self.format} is not an input format; there are: {', '.join(CORPUS_FORMATS)}")

    def _resolve_format(self, source: InputSource) -> str:
        suffix_format = infer_format(get_source_name(source))
        return self.format or ("lines" if suffix_format == "text" else suffix_format)

    def is_raw(self, source: InputSource) -> bool:
        """Return whether the grammar's tokenizer segments `source`."""
        return self._resolve_format(source) in ("text", "lines", "csv", "jsonl")

    def read_blocks(self, sources: list[InputSource]) -> Iterator[LineBlock]:
        """Yield the lines of `sources`. Without an explicit format, reject input that is not prose."""
        for source in sources:
            if self.format:
                yield from read_line_blocks(source, self.encoding)
            else:
                yield from read_prose_blocks(source, self.encoding, "lines")

    def read_batches(self, sources: list[InputSource]) -> Iterator[Batch]:
        """Yield the tokenized sentences of `sources`."""
        from kakari.runtime.formats.readers.batch_reader import read_batches

        config = self.grammar.config
        for source in sources:
            yield from read_batches(
                source,
                self.format,
                config,
                self.encoding,
                text_column=self.text_column,
                prose_format="lines",
            )

    def read_tokens(
        self, sources: list[InputSource], needs_bunsetsu: bool = False
    ) -> tuple[CorpusText, CorpusTokens]:
        """Return the text and tokens of `sources`. With `needs_bunsetsu`, parse input that has no trees."""
        if self.format == "tokens":
            return read_tokenized_corpus(self.read_blocks(sources))
        batches = self.read_batches(sources)
        if needs_bunsetsu:
            batches = (
                batch if batch.trees else replace(batch, trees=self.grammar.engine.parse(batch).trees)
                for batch in batches
            )
        return read_tagged_corpus(batches, self.grammar.config)

    def read_text(self, sources: list[InputSource]) -> CorpusText:
        """Return the text of `sources`, without tokenizing it if their format is plain lines."""
        if all(self._resolve_format(source) in ("lines", "tokens") for source in sources):
            return read_raw_corpus(self.read_blocks(sources))
        return self.read_tokens(sources)[0]
