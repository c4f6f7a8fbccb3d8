"""Parses as arcs between character spans, which stay comparable when tokens or bunsetsu change."""

import os
import struct
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kakari.runtime.data import coordination
from kakari.runtime.data.batch import LABELS, Batch, ParsedBatch
from kakari.runtime.data.batch_operations import compact_vocabularies, select_sentences
from kakari.runtime.data.character_spans import compute_token_spans
from kakari.runtime.engine import Engine
from kakari.suites.annotation_syntax import Annotation, CharacterSpan, ExpectedArc

CONJUNCT_LABEL = "&"  # labels the link from a conjunct to the next conjunct of its coordination
ROW_LABELS = LABELS + CONJUNCT_LABEL
NO_OFFSET = -1
NO_HEAD = (NO_OFFSET, NO_OFFSET)

# The arcs of one sentence as sorted int32 rows: start, end, head start, head end, index into ROW_LABELS.
# Equal parses are equal bytes, so a suite is compared with its baseline without creating objects.
type PackedParse = bytes
type _Integers = NDArray[np.integer]
ARC_COLUMN_COUNT = 5
_ARC_ROW = struct.Struct(f"={ARC_COLUMN_COUNT}i")
_MIN_SENTENCES_PER_THREAD = 1500
_MAX_THREADS = 8


class SpanArc(NamedTuple):
    """A dependency arc or a link between two conjuncts."""

    dependent: CharacterSpan
    head: CharacterSpan  # NO_HEAD for a root
    label: str


def iterate_arc_rows(parse: PackedParse) -> Iterator[tuple[int, ...]]:
    """Yield the rows of `parse` as tuples of ARC_COLUMN_COUNT integers."""
    return _ARC_ROW.iter_unpack(parse)


def unpack_arcs(parse: PackedParse) -> list[SpanArc]:
    """Return the arcs and conjunct links of `parse`, sorted by span."""
    return [
        SpanArc((start, end), (head_start, head_end), ROW_LABELS[label_index])
        for start, end, head_start, head_end, label_index in iterate_arc_rows(parse)
    ]


def pack_arc_rows(rows: _Integers, sentence_offsets: _Integers) -> list[PackedParse]:
    """Split `rows`, of shape (arc_count, ARC_COLUMN_COUNT), into a parse per range of `sentence_offsets`."""
    data = rows.astype(np.int32).tobytes()
    byte_offsets = (sentence_offsets * _ARC_ROW.size).tolist()
    return [data[start:end] for start, end in pairwise(byte_offsets)]


def get_outer_arcs(arcs: Iterable[SpanArc]) -> list[SpanArc]:
    """Return one of the sorted `arcs` per bunsetsu, omitting conjunct links and arcs inside parentheses."""
    outer_arcs: list[SpanArc] = []
    for arc in arcs:
        is_nested = bool(outer_arcs) and arc.dependent[0] < outer_arcs[-1].dependent[1]
        if arc.label != CONJUNCT_LABEL and not is_nested:
            outer_arcs.append(arc)
    return outer_arcs


def to_annotation(parse: PackedParse) -> Annotation:
    """Convert `parse` to an annotation with every arc, and every label other than the default D."""
    arcs = get_outer_arcs(unpack_arcs(parse))
    index_by_span = {arc.dependent: index for index, arc in enumerate(arcs)}
    expected_arcs = {
        dependent: ExpectedArc((index_by_span[arc.head],), arc.label.strip("D"))
        for dependent, arc in enumerate(arcs)
        if arc.head != NO_HEAD
    }
    return Annotation(tuple(index_by_span), expected_arcs)


def pack_parses(batch: Batch) -> list[PackedParse]:
    """Return the parse of each sentence of the parsed `batch`, including parentheses and conjunct links."""
    trees = batch.require_trees().trees
    token_starts, token_ends = compute_token_spans(batch)
    sentence_by_tree = np.arange(len(batch))
    if trees.parentheses is not None:
        sentence_by_tree = np.concatenate([sentence_by_tree, trees.parentheses[:, 0]])
    rows = np.concatenate(
        [
            _build_arc_rows(batch, sentence_by_tree, token_starts, token_ends),
            _build_conjunct_rows(batch, sentence_by_tree, token_starts, token_ends),
        ]
    )
    rows = rows[np.lexsort(rows.T[::-1])]  # the last key of lexsort is the primary one
    sentence_offsets = np.searchsorted(rows[:, 0], np.arange(len(batch) + 1))
    return pack_arc_rows(rows[:, 1:], sentence_offsets)


def _build_arc_rows(
    batch: Batch, sentence_by_tree: _Integers, token_starts: _Integers, token_ends: _Integers
) -> _Integers:
    """Return a row per bunsetsu of `batch`: its sentence index, then the columns of a PackedParse."""
    trees = batch.require_trees().trees
    bunsetsu_counts = np.diff(trees.offsets)
    spans = np.column_stack([token_starts[trees.first_token], token_ends[trees.end_token - 1]])
    has_head = trees.heads >= 0
    head_indices = np.repeat(trees.offsets[:-1], bunsetsu_counts) + np.maximum(trees.heads, 0)
    head_spans = np.where(has_head[:, None], spans[head_indices], NO_OFFSET)
    labels = np.where(has_head, trees.labels, 0)
    return np.column_stack([np.repeat(sentence_by_tree, bunsetsu_counts), spans, head_spans, labels])


def _build_conjunct_rows(
    batch: Batch, sentence_by_tree: _Integers, token_starts: _Integers, token_ends: _Integers
) -> _Integers:
    """Return a row per pair of adjacent conjuncts of `batch`, in the layout of `_build_arc_rows`."""
    coordinations = coordination.find_coordinations(batch)
    conjunct_offsets = coordinations.conjunct_offsets[: coordinations.offsets[-1] + 1]
    conjunct_count = conjunct_offsets[-1]
    sentence_by_coordination = np.repeat(sentence_by_tree, np.diff(coordinations.offsets))
    sentence_by_conjunct = np.repeat(sentence_by_coordination, np.diff(conjunct_offsets))
    starts = token_starts[coordinations.conjunct_starts[:conjunct_count]]
    ends = token_ends[coordinations.conjunct_ends[:conjunct_count] - 1]
    spans = np.column_stack([starts, ends])
    non_final = np.delete(np.arange(conjunct_count), conjunct_offsets[1:] - 1)
    labels = np.full(len(non_final), ROW_LABELS.index(CONJUNCT_LABEL))
    return np.column_stack([sentence_by_conjunct[non_final], spans[non_final], spans[non_final + 1], labels])


def split_for_threads(batch: Batch) -> list[Batch]:
    """Split `batch` into one shard per thread, with similar token counts and separate vocabularies."""
    thread_count = min(len(batch) // _MIN_SENTENCES_PER_THREAD, os.process_cpu_count() or 1, _MAX_THREADS)
    if thread_count < 2:
        return [compact_vocabularies(batch)]
    token_boundaries = np.linspace(0, batch.token_offsets[-1], thread_count + 1)
    sentence_boundaries = np.searchsorted(batch.token_offsets, token_boundaries)
    return [
        compact_vocabularies(select_sentences(batch, slice(start, end)))
        for start, end in pairwise(sentence_boundaries)
        if start < end
    ]


class ParsedShard(NamedTuple):
    """A parsed batch, and the parse of each of its sentences."""

    batch: ParsedBatch
    parses: list[PackedParse]


def parse_shards(engine: Engine, shards: Sequence[Batch]) -> list[ParsedShard]:
    """Parse each of `shards` in its own thread."""
    output_names = [name for name in coordination.COORDINATION_OUTPUTS if name in engine.config.outputs]

    def parse_shard(shard: Batch) -> ParsedShard:
        batch = engine.parse(shard, output_names)
        return ParsedShard(batch, pack_parses(batch))

    if len(shards) == 1:
        return [parse_shard(shards[0])]
    with ThreadPoolExecutor(len(shards)) as executor:
        return list(executor.map(parse_shard, shards))


def parse_in_threads(engine: Engine, shards: Sequence[Batch]) -> list[PackedParse]:
    """Return the parses of all sentences of `shards` in order, with a thread for each shard."""
    return [parse for shard in parse_shards(engine, shards) for parse in shard.parses]
