"""An index from each sentence to the trees of its parentheses."""

from typing import NamedTuple

import numpy as np

from kakari.runtime.data.batch import Batch
from kakari.runtime.jit.array_types import Int32Array

# Each tree repeats the text of those inside it, so deeper ones are shown as text alone.
MAX_PARENTHESIS_DEPTH = 100


class ParenthesisIndex(NamedTuple):
    """Sentence s has the trees `tree_indices[offsets[s]:offsets[s + 1]]`, in order of opening."""

    offsets: Int32Array
    tree_indices: Int32Array


def build_parenthesis_index(batch: Batch) -> ParenthesisIndex:
    """Index the non-empty parenthesis trees of `batch` that nest less than MAX_PARENTHESIS_DEPTH deep."""
    trees = batch.trees
    if trees is None or len(trees.offsets) == len(batch) + 1:
        return ParenthesisIndex(np.zeros(len(batch) + 1, np.int32), np.empty(0, np.int32))
    tree_indices = len(batch) + np.flatnonzero(np.diff(trees.offsets[len(batch) :]))
    starts = trees.first_token[trees.offsets[tree_indices]]
    ends = trees.end_token[trees.offsets[tree_indices + 1] - 1]
    order = np.argsort(starts, kind="stable")
    depths = np.arange(len(order)) - np.searchsorted(np.sort(ends), starts[order], "right")
    order = order[depths < MAX_PARENTHESIS_DEPTH]
    offsets = np.searchsorted(starts[order], batch.token_offsets)
    return ParenthesisIndex(offsets.astype(np.int32), tree_indices[order].astype(np.int32))
