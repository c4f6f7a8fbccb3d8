"""Trees and captions as Python strings, for the formats that people view: ASCII trees, DOT and SVG."""

from collections.abc import Iterator
from typing import NamedTuple

from kakari.runtime.data.batch import LABELS, SCORE_SCALE, Batch
from kakari.runtime.data.parenthesis_index import build_parenthesis_index
from kakari.runtime.formats.escaping import escape_invisible, to_json_line
from kakari.runtime.formats.writers.base import (
    MARK_NAMES,
    compute_sentence_scores,
    has_sentence_metadata,
    make_sentence_ids,
)


class DisplayTree(NamedTuple):
    """The text, head index, label and mark name of each bunsetsu of one tree."""

    texts: list[str]
    heads: list[int]
    labels: list[str]
    marks: list[str]


def iterate_display_trees(batch: Batch, id_prefix: str) -> Iterator[tuple[str, list[DisplayTree]]]:
    """Yield, for each sentence of `batch`, its caption and its trees: the main one, then its parentheses."""
    trees = batch.require_trees().trees
    data = batch.text.tobytes()
    offsets = trees.offsets.tolist()
    starts = batch.token_start[trees.first_token].tolist()
    ends = batch.token_end[trees.end_token - 1].tolist()
    heads = trees.heads.tolist()
    labels = [LABELS[max(label, 0)] for label in trees.labels.tolist()]
    marks = (
        [""] * len(heads)
        if trees.marks is None
        else [MARK_NAMES[mark] if mark else "" for mark in trees.marks.tolist()]
    )
    parentheses = build_parenthesis_index(batch)
    parenthesis_offsets = parentheses.offsets.tolist()
    parenthesis_trees = parentheses.tree_indices.tolist()
    batch_text = data.decode()
    needs_escaping = escape_invisible(batch_text) != batch_text

    def make_tree(tree_index: int) -> DisplayTree:
        tree_slice = slice(offsets[tree_index], offsets[tree_index + 1])
        texts = [
            data[start:end].decode() for start, end in zip(starts[tree_slice], ends[tree_slice], strict=True)
        ]
        if needs_escaping:
            texts = [escape_invisible(text) for text in texts]
        return DisplayTree(texts, heads[tree_slice], labels[tree_slice], marks[tree_slice])

    for sentence, caption in enumerate(make_captions(batch, id_prefix)):
        tree_indices = [
            sentence,
            *parenthesis_trees[parenthesis_offsets[sentence] : parenthesis_offsets[sentence + 1]],
        ]
        yield caption, [make_tree(tree_index) for tree_index in tree_indices]


def make_captions(batch: Batch, id_prefix: str) -> list[str]:
    """Return the id, rank and record of each sentence of `batch` as text; empty if it has no metadata."""
    if not has_sentence_metadata(batch):
        return [""] * len(batch)
    captions = make_sentence_ids(batch, id_prefix)
    if batch.ranks is not None:
        ranked = zip(captions, batch.ranks.tolist(), compute_sentence_scores(batch), strict=True)
        captions = [
            f"{caption}  rank {rank}, score {score / SCORE_SCALE:.3f}" for caption, rank, score in ranked
        ]
    if records := batch.origin.records:
        captions = [
            f"{caption}  {to_json_line(record)}" if record else caption
            for caption, record in zip(captions, records, strict=True)
        ]
    return list(map(escape_invisible, captions))
