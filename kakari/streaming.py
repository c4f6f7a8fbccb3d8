"""Parsing a sentence while it is still arriving."""

from collections.abc import Iterator
from functools import cached_property

from kakari.argument_checks import encode_text, require_integer, require_optional_strings
from kakari.runtime.engine import Engine
from kakari.runtime.errors import KakariError
from kakari.runtime.formats.input_stream import InputSource, LineBlock, get_source_name, read_line_blocks
from kakari.runtime.formats.readers.batch_reader import BatchReader, read_input_blocks
from kakari.runtime.formats.readers.json_lines import read_json_sentences
from kakari.runtime.formats.registry import infer_format
from kakari.runtime.streaming import limits
from kakari.runtime.streaming.incremental_chunker import IncrementalChunker
from kakari.runtime.streaming.incremental_parser import IncrementalParser, Step
from kakari.runtime.streaming.reader import parse_sentence_block, parse_token_line_stream, read_text_fragments
from kakari.runtime.streaming.sentence_tracker import SentenceTracker
from kakari.runtime.tokenization.tokenizer import Tokenizer

__all__ = ["Step", "Stream"]


class Stream:
    """One speaker's sentences, for one thread at a time. `Parser.stream` makes one.

    `lookahead` is how many characters of raw text must follow a boundary before it is fixed. From `limit`
    bunsetsu on, a sentence ends at the next good point.
    """

    def __init__(
        self,
        engine: Engine,
        lookahead: int = limits.DEFAULT_LOOKAHEAD,
        limit: int | None = None,
        tagset: str | None = None,
    ) -> None:
        lookahead = require_integer(lookahead, "lookahead", 1, limits.MAX_LOOKAHEAD)
        if limit is not None:
            limit = require_integer(limit, "limit", limits.MIN_SENTENCE_LIMIT, limits.MAX_SENTENCE_LIMIT)
        require_optional_strings(tagset=tagset)
        self._config = engine.config
        self._lookahead = lookahead
        self._tagset = tagset
        self._text_limit = limit or limits.DEFAULT_TEXT_LIMIT
        self._chunked_limit = limit or limits.DEFAULT_CHUNKED_LIMIT
        self._tracker = SentenceTracker(IncrementalParser(engine))
        self._pushed_bunsetsu: list[str] = []
        self._has_fed_text = False

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(self._config, self._tagset)

    @cached_property
    def _chunker(self) -> IncrementalChunker:
        return IncrementalChunker(self._tracker, self._tokenizer, self._lookahead, self._text_limit)

    def feed(self, text: str) -> list[Step]:
        """Consume `text`, any fragment of raw text, and return a step for each bunsetsu that it closes."""
        self._reject_mixed_input(bool(self._pushed_bunsetsu))
        encode_text(text)  # raises for a non-string or a lone surrogate
        self._has_fed_text = True
        return list(self._chunker.feed_text(text))

    def push(self, bunsetsu: str, last: bool = False) -> Step:
        """Consume one complete `bunsetsu` and return its step. With `last`, it ends the sentence."""
        self._reject_mixed_input(self._has_fed_text and not self._chunker.is_idle)
        encode_text(bunsetsu)
        received = [*self._pushed_bunsetsu, bunsetsu]
        batch = self._tokenizer.tokenize_chunked([received])
        [step] = self._tracker.generate_steps(batch, self._chunked_limit, None if last else len(received))
        self._pushed_bunsetsu = [] if step.final else received
        return step

    def end(self) -> list[Step]:
        """End the sentence, as at a pause. After `push`, its last bunsetsu gets a second, final step."""
        if self._pushed_bunsetsu:
            self._tracker.emitted_step_count -= 1
            return [self.push(self._pushed_bunsetsu.pop(), last=True)]
        return list(self._chunker.end_sentence()) if self._has_fed_text else []

    def read(
        self, file: InputSource, format: str | None = None, *, encoding: str = "utf-8"
    ) -> Iterator[Step]:
        """Yield the steps of `file`, a path or binary stream, as it arrives. An open sentence ends first."""
        require_optional_strings(format=format)
        is_inferred = not format
        format = format or infer_format(get_source_name(file))
        if format not in limits.STREAM_FORMATS:
            raise KakariError(f"a stream cannot read {format}; it reads: {', '.join(limits.STREAM_FORMATS)}")
        yield from self.end()
        if format in ("text", "lines"):
            self._has_fed_text = True
            for fragment in read_text_fragments(file, encoding, is_inferred):
                yield from self._chunker.feed_text(fragment, one_sentence_per_line=format == "lines")
            yield from self.end()
            return
        reader = BatchReader(self._config, format, self._tagset)
        if format in ("knp", "cabocha"):
            yield from parse_token_line_stream(file, encoding, reader, self._tracker, self._chunked_limit)
        elif format == "json":
            for block in read_line_blocks(file, encoding):
                for line_number, line in block.enumerate_lines():
                    yield from self._parse_json_line(
                        LineBlock(block.file_name, line_number, bytearray(f"{line}\n", "utf-8")), reader
                    )
        else:
            for input_block in read_input_blocks(file, format, encoding, is_inferred=is_inferred):
                assert isinstance(input_block, LineBlock)
                yield from parse_sentence_block(input_block, reader, self._tracker, self._chunked_limit)

    def _parse_json_line(self, line: LineBlock, reader: BatchReader) -> Iterator[Step]:
        """Yield the steps of `line`. Untokenized bunsetsu are pushed singly, to prevent lookahead."""
        for sentence in read_json_sentences(line):
            texts = sentence.bunsetsu_texts
            if sentence.tokens or not all(text.strip() for text in texts):
                yield from parse_sentence_block(line, reader, self._tracker, self._chunked_limit)
            else:
                yield from (self.push(text, count == len(texts)) for count, text in enumerate(texts, 1))

    @staticmethod
    def _reject_mixed_input(is_other_input_open: bool) -> None:
        if is_other_input_open:
            raise KakariError("a sentence comes by feed or by push, not by both; call end first")
