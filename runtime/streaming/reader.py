"""Reads files and pipes for a stream, yielding each block as soon as it has arrived."""

import codecs
import re
from collections.abc import Iterator

from kakari.runtime.errors import KakariError
from kakari.runtime.formats.encoding_checks import make_encoding_error
from kakari.runtime.formats.input_stream import (
    MAX_RECORD_BYTES,
    InputSource,
    LineBlock,
    count_lines,
    get_source_name,
    read_line_blocks,
)
from kakari.runtime.formats.readers.batch_reader import BatchReader
from kakari.runtime.formats.readers.format_detection import check_blocks
from kakari.runtime.streaming.incremental_parser import Step
from kakari.runtime.streaming.sentence_tracker import SentenceTracker

_FRAGMENT_BYTES = 1 << 12
_TOKEN_LINE_BLOCK_BYTES = 1 << 15  # small, because each read clears a buffer of this size
_EOS_LINE = b"EOS\n"
_BUNSETSU_LINE = re.compile(rb"^\* (?:\d+ )?-?\d+[A-Z]+(?:[ @].*)?\n", re.MULTILINE)


def read_text_fragments(source: InputSource, encoding: str, is_inferred: bool = False) -> Iterator[str]:
    """Yield the text of `source` without waiting for line ends. If `is_inferred`, reject other formats."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    line_number = 1
    blocks = read_line_blocks(source, encoding, terminator=b"", block_bytes=_FRAGMENT_BYTES)
    try:
        for block in check_blocks(blocks) if is_inferred else blocks:
            line_number = block.first_line_number
            yield decoder.decode(block.data)
            line_number += count_lines(block.data)
        yield decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        raise make_encoding_error(
            get_source_name(source), line_number + error.object.count(b"\n", 0, error.start)
        ) from None


def parse_token_line_stream(
    source: InputSource, encoding: str, reader: BatchReader, tracker: SentenceTracker, sentence_limit: int
) -> Iterator[Step]:
    """Yield the steps of KNP or CaboCha input. A bunsetsu closes when the next one's header line arrives."""
    pending = LineBlock(get_source_name(source), 1, bytearray())  # the lines of the open sentence
    for block in read_line_blocks(source, encoding, block_bytes=_TOKEN_LINE_BLOCK_BYTES):
        data = pending.data + block.data
        last_eos = (b"\n" + data).rfind(b"\n" + _EOS_LINE)
        pending = pending._replace(data=data)
        if last_eos >= 0:
            sentences_end = last_eos + len(_EOS_LINE)
            yield from parse_sentence_block(
                pending._replace(data=data[:sentences_end]), reader, tracker, sentence_limit
            )
            pending = _drop_prefix(pending, sentences_end)
        header_starts = [match.start() for match in _BUNSETSU_LINE.finditer(pending.data)]
        closed_count = len(header_starts) - 1
        if closed_count > tracker.emitted_step_count:
            closed_lines = pending._replace(data=pending.data[: header_starts[-1]] + _EOS_LINE)
            for batch in reader.parse_block(closed_lines):
                trees = batch.require_trees().trees
                yield from tracker.generate_steps(
                    batch, sentence_limit, len(trees.heads) - int(trees.offsets[-2])
                )
            if closed_count > tracker.emitted_step_count:  # the tracker forced a sentence end
                pending = _drop_prefix(pending, header_starts[closed_count - tracker.emitted_step_count])
        if len(pending.data) > MAX_RECORD_BYTES:
            raise KakariError(
                f"{pending.file_name}:{pending.first_line_number}: "
                f"this sentence does not end within the limit of {MAX_RECORD_BYTES >> 20} MB"
            )
    if pending.data:
        yield from parse_sentence_block(pending, reader, tracker, sentence_limit)


def _drop_prefix(block: LineBlock, byte_count: int) -> LineBlock:
    first_line_number = block.first_line_number + block.data.count(b"\n", 0, byte_count)
    return LineBlock(block.file_name, first_line_number, block.data[byte_count:])


def parse_sentence_block(
    block: LineBlock, reader: BatchReader, tracker: SentenceTracker, sentence_limit: int
) -> Iterator[Step]:
    """Yield the steps of the complete, tokenized sentences in `block`, chunking them first if necessary."""
    for batch in reader.parse_block(block):
        yield from tracker.generate_steps(
            batch if batch.trees else tracker.incremental_parser.engine.parse(batch), sentence_limit
        )
