"""The base class of the writers, and the helpers that their kernels share.

The `put_` functions follow the convention of `byte_buffer`.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from kakari.runtime.data.batch import LABELS, ArcMark, Batch, Vocabulary
from kakari.runtime.data.grammar_config import GrammarConfig, Tagset
from kakari.runtime.data.word_encoding import find_tagset
from kakari.runtime.formats.writers.byte_buffer import (
    BUFFER_PADDING,
    MAX_ESCAPE_BYTES,
    PaddedStrings,
    is_escape_free,
    pack_padded_strings,
    put_escaped,
    put_integer,
    put_literal,
    put_string,
)
from kakari.runtime.formats.writers.field_cache import NO_COLUMN, FieldCache, FieldFormat
from kakari.runtime.jit.array_types import CACHE_LINE_BYTES, Int32Array, UInt8Array
from kakari.runtime.jit.decorators import inline_kernel
from kakari.runtime.jit.intrinsics import copy_bytes, prefetch, to_int64
from kakari.runtime.jit.pointers import get_pointer

MARK_NAMES = [mark.name.lower() for mark in ArcMark]
PACKED_MARK_NAMES = pack_padded_strings(MARK_NAMES)
_LABEL_BYTES = np.frombuffer(LABELS.encode(), np.uint8)
_FIXED_COPY_BYTES = 32  # a span up to this length is copied with a constant length
_PREFETCH_DISTANCE = 24  # tokens
_NO_STRINGS = pack_padded_strings([])


class FlatBatch(NamedTuple):
    """The arrays of a parsed Batch as one tuple with no optional fields, for kernels."""

    text: UInt8Array
    text_offsets: Int32Array
    token_offsets: Int32Array
    token_start: Int32Array
    token_end: Int32Array
    token_word: Int32Array
    line_numbers: Int32Array
    column_offsets: Int32Array
    tree_offsets: Int32Array
    first_token: Int32Array
    end_token: Int32Array
    heads: Int32Array
    labels: Int32Array
    scores: Int32Array
    marks: Int32Array


def flatten_batch(batch: Batch) -> FlatBatch:
    """Return the arrays of `batch`, which must have trees. Absent scores and marks become zeros."""
    trees = batch.require_trees().trees
    return FlatBatch(
        text=batch.text,
        text_offsets=batch.text_offsets,
        token_offsets=batch.token_offsets,
        token_start=batch.token_start,
        token_end=batch.token_end,
        token_word=batch.token_word,
        line_numbers=batch.origin.line_numbers,
        column_offsets=batch.origin.column_offsets,
        tree_offsets=trees.offsets,
        first_token=trees.first_token,
        end_token=trees.end_token,
        heads=trees.heads,
        labels=trees.labels,
        scores=np.zeros_like(trees.heads) if trees.scores is None else trees.scores,
        marks=np.zeros_like(trees.heads) if trees.marks is None else trees.marks,
    )


def get_output_or_default(batch: Batch, name: str, length: int, default: int) -> Int32Array:
    """Return the grammar output `name` of `batch`, or `length` copies of `default` if it is absent."""
    values = batch.outputs.get(name)
    return np.full(length, default, np.int32) if values is None else values


def get_output_strings(batch: Batch, string_id_arrays: Sequence[Int32Array]) -> tuple[PaddedStrings, int]:
    """Return the output strings of `batch`, and the maximum escaped length of `string_id_arrays`."""
    if batch.string_table is None:
        return _NO_STRINGS, 0
    data, offsets, _, _ = batch.string_table.arrays
    byte_count = 0
    for values in string_id_arrays:
        string_ids = np.maximum(values, 0)
        byte_count += int((offsets[1:].take(string_ids) - offsets.take(string_ids)).sum())
    return PaddedStrings(data, offsets), MAX_ESCAPE_BYTES * byte_count


def compute_sentence_scores(batch: Batch) -> list[int]:
    """Return the sum of the arc scores of each sentence of `batch`, excluding arcs inside parentheses."""
    trees = batch.trees
    if trees is None or trees.scores is None:
        return [0] * len(batch)
    prefix_sums = np.concatenate([[0], np.cumsum(trees.scores, dtype=np.int64)])
    scores: list[int] = np.diff(prefix_sums[trees.offsets[: len(batch) + 1]]).tolist()
    return scores


def make_sentence_ids(batch: Batch, prefix: str) -> list[str]:
    """Return an id for each sentence of `batch`.

    An id from the input is kept, with the column offset appended unless that is 0. Any other sentence gets
    `prefix`, its line number and its column offset.
    """
    origin = batch.origin
    input_ids = origin.ids or [""] * len(batch)
    locations = zip(input_ids, origin.line_numbers.tolist(), origin.column_offsets.tolist(), strict=True)
    sentence_ids = []
    for input_id, line_number, column_offset in locations:
        if not input_id:
            sentence_ids.append(f"{prefix}{line_number}-{column_offset}")
        elif column_offset:
            sentence_ids.append(f"{input_id}-{column_offset}")
        else:
            sentence_ids.append(input_id)
    return sentence_ids


def has_sentence_metadata(batch: Batch) -> bool:
    """Return whether `batch` has ids, records or n-best ranks, which need a header for each sentence."""
    return bool(batch.origin.ids or batch.origin.records) or batch.ranks is not None


def pack_headers(headers: Sequence[str] | None) -> PaddedStrings:
    """Pack `headers`, one for each sentence, for a kernel. None gives an empty table."""
    return _NO_STRINGS if headers is None else pack_padded_strings(headers)


@inline_kernel
def put_header(
    out: UInt8Array,
    offset: int,
    flat_batch: FlatBatch,
    headers: PaddedStrings,
    id_prefix: PaddedStrings,
    sentence: int,
) -> int:
    """Write headers[sentence] or, if `headers` is empty, `id_prefix` with the line and column as an id."""
    if len(headers.offsets) > 1:
        return put_string(out, offset, headers, sentence)
    if id_prefix.offsets[1] == 0:
        return offset
    offset = put_string(out, offset, id_prefix, to_int64(0))
    offset = put_integer(out, offset, to_int64(flat_batch.line_numbers[sentence]))
    offset = put_literal(out, offset, "-")
    offset = put_integer(out, offset, to_int64(flat_batch.column_offsets[sentence]))
    return put_literal(out, offset, "\n")


@inline_kernel
def put_label(out: UInt8Array, offset: int, label: int) -> int:
    """Write the character of `label`, an index into LABELS. An unannotated label is written as D."""
    out[offset] = _LABEL_BYTES[max(label, 0)]
    return offset + 1


@inline_kernel
def is_sentence_escape_free(flat_batch: FlatBatch, sentence: int, style: int) -> bool:
    """Return whether the text of `sentence` in `flat_batch` needs no escaping in `style`."""
    return is_escape_free(
        flat_batch.text,
        to_int64(flat_batch.text_offsets[sentence]),
        to_int64(flat_batch.text_offsets[sentence + 1]),
        style,
    )


@inline_kernel
def put_span(
    out: UInt8Array, offset: int, flat_batch: FlatBatch, start: int, end: int, style: int, escape_free: bool
) -> int:
    """Write flat_batch.text[start:end], escaped in `style` unless `escape_free` is true."""
    if escape_free and end - start <= _FIXED_COPY_BYTES and start + _FIXED_COPY_BYTES <= len(flat_batch.text):
        copy_bytes(out, offset, flat_batch.text, start, _FIXED_COPY_BYTES)
        return offset + end - start
    if escape_free:
        copy_bytes(out, offset, flat_batch.text, start, end - start)
        return offset + end - start
    return put_escaped(out, offset, flat_batch.text, start, end, style)


@inline_kernel
def put_surface(
    out: UInt8Array, offset: int, flat_batch: FlatBatch, token: int, style: int, escape_free: bool
) -> int:
    """Write the surface of `token`, escaped in `style` unless `escape_free` is true."""
    return put_span(
        out,
        offset,
        flat_batch,
        to_int64(flat_batch.token_start[token]),
        to_int64(flat_batch.token_end[token]),
        style,
        escape_free,
    )


@inline_kernel
def put_word(
    out: UInt8Array,
    offset: int,
    flat_batch: FlatBatch,
    words: PaddedStrings,
    token: int,
    part_index: int,
    part_count: int,
) -> int:
    """Write part `part_index` of the `part_count` parts that `words` has for the word of `token`."""
    word_ids = get_pointer(flat_batch.token_word, 0)
    offsets = get_pointer(words.offsets, 0)
    if part_index == 0:
        # Most words are rare, so their serialized form is not in the CPU cache.
        later_token = min(token + _PREFETCH_DISTANCE, len(flat_batch.token_word) - 1)
        later_offset = offsets[part_count * word_ids[later_token]]
        for cache_line_offset in range(0, BUFFER_PADDING + 1, CACHE_LINE_BYTES):
            prefetch(words.data, later_offset + cache_line_offset)
    return put_string(out, offset, words, part_count * word_ids[token] + part_index)


@inline_kernel
def get_token_in_bunsetsu(flat_batch: FlatBatch, bunsetsu: int, token: int, default: int) -> int:
    """Return `token` if it lies in `bunsetsu`, otherwise `default`."""
    return (
        to_int64(token)
        if flat_batch.first_token[bunsetsu] <= token < flat_batch.end_token[bunsetsu]
        else to_int64(default)
    )


def get_column_index(tagset: Tagset, name: str) -> int:
    """Return the index of the column `name` in `tagset`, or NO_COLUMN."""
    return tagset.columns.index(name) if name in tagset.columns else NO_COLUMN


class BatchWriter:
    """Serializes parsed batches in one format. Not thread-safe."""

    optional_outputs: Sequence[str] = ()  # grammar outputs that are used if declared

    def __init__(self, config: GrammarConfig, id_prefix: str = "") -> None:
        self.config = config
        self.id_prefix = id_prefix  # makes generated ids unique across input files
        # The outputs to request from the engine.
        self.output_names = [name for name in self.optional_outputs if name in config.outputs]
        self._field_cache: FieldCache | None = None
        self._free_buffers: list[UInt8Array] = []

    def render(self, batch: Batch) -> memoryview:
        """Return `batch`, which must have trees, as UTF-8 with LF line endings."""
        raise NotImplementedError

    def write_to_buffer(
        self, capacity: int, write_kernel: Callable[..., int], *arguments: object
    ) -> memoryview:
        """Call write_kernel(*arguments, buffer) with at least `capacity` bytes, and return what it wrote.

        The buffer is reused once the returned view has been garbage-collected.
        """
        buffer = self._free_buffers.pop() if self._free_buffers else None
        if buffer is None or len(buffer) < capacity:
            buffer = np.empty(capacity + capacity // 4, np.uint8)
        output = buffer[: write_kernel(*arguments, buffer)]
        weakref.finalize(output, self._free_buffers.append, buffer).atexit = False
        return output.data

    def get_field_formats(self, tagset: Tagset) -> Sequence[FieldFormat]:
        """Return the fields that this format writes for a word of `tagset`."""
        raise NotImplementedError

    def serialize_words(self, vocabulary: Vocabulary, word_ids: Int32Array) -> tuple[PaddedStrings, int]:
        """Return the words of `vocabulary` in this format, and the total length of `word_ids` in bytes."""
        if self._field_cache is None or self._field_cache.vocabulary is not vocabulary:
            self._field_cache = FieldCache(
                vocabulary, self.get_field_formats(find_tagset(self.config, vocabulary.tagset))
            )
        return self._field_cache.serialize_new_words(), self._field_cache.count_bytes(word_ids)
