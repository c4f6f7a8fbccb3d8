"""Turns the decoder's n best solutions into a batch with one sentence for each tree."""

from dataclasses import replace

import numpy as np

from kakari.runtime.data.batch import Batch, ParsedBatch
from kakari.runtime.data.batch_operations import select_sentences
from kakari.runtime.decoding.constrained_decoder import NO_TREE, SOLUTION_HEAD, SOLUTION_LABEL
from kakari.runtime.errors import KakariError
from kakari.runtime.jit.array_types import Int32Array
from kakari.runtime.limits import MAX_NBEST

MAX_NBEST_TOKENS = 1_000_000  # bounds a sentence's token count times nbest


def check_nbest(batch: Batch, nbest: int) -> None:
    """Raise KakariError if `nbest` is out of range, or too large for a sentence of `batch`."""
    if not 1 <= nbest <= MAX_NBEST:
        raise KakariError(f"the number of best trees must be from 1 to {MAX_NBEST}, not {nbest}")
    if nbest == 1:
        return
    token_counts = np.diff(batch.token_offsets)
    long_sentences = np.flatnonzero(token_counts > MAX_NBEST_TOKENS // nbest)
    if len(long_sentences):
        line_number = batch.origin.line_numbers[long_sentences[0]]
        token_count = token_counts[long_sentences[0]]
        raise KakariError(
            f"{batch.origin.file_name}:{line_number}: this sentence has {token_count:,} tokens, "
            f"so the limit is its {max(MAX_NBEST_TOKENS // token_count, 1)} best trees"
        )


def expand_ranks(batch: ParsedBatch, solutions: Int32Array) -> ParsedBatch:
    """Repeat each sentence of `batch` for each of its trees in `solutions`, with that tree's arcs and rank.

    `solutions` has the shape (nbest, SOLUTION_FIELD_COUNT, bunsetsu_count).
    """
    offsets = batch.trees.offsets[: len(batch) + 1]
    has_tree = np.minimum.reduceat(solutions[:, SOLUTION_HEAD, : offsets[-1]], offsets[:-1], axis=1) > NO_TREE
    sentence_indices, ranks = np.nonzero(has_tree.T)
    repeated = select_sentences(batch, sentence_indices.astype(np.int32)).require_trees()
    new_offsets = repeated.trees.offsets[: len(sentence_indices) + 1]
    tree_sizes = np.diff(new_offsets)
    shifts = np.repeat(offsets[sentence_indices] - new_offsets[:-1], tree_sizes)
    arcs = solutions[np.repeat(ranks, tree_sizes), :, np.arange(new_offsets[-1]) + shifts]
    trees = replace(repeated.trees, heads=arcs[:, SOLUTION_HEAD], labels=arcs[:, SOLUTION_LABEL])
    return replace(repeated, trees=trees, ranks=(ranks + 1).astype(np.int32))
