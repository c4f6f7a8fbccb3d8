"""Validates the bunsetsu and arcs that were read from a treebank."""

import numpy as np

from kakari.runtime.data.batch import Batch, DependencyTrees
from kakari.runtime.data.batch_operations import accumulate_offsets
from kakari.runtime.errors import KakariError
from kakari.runtime.jit.array_types import Float32Array, Int32Array


def build_validated_trees(
    batch: Batch,
    offsets: Int32Array,
    first_token: Int32Array,
    heads: Int32Array,
    labels: Int32Array,
    confidence: Float32Array | None = None,
) -> DependencyTrees:
    """Build the trees of `batch` from the columns of DependencyTrees. Invalid `heads` are kept unchanged.

    Raises:
        KakariError: A sentence has a token before its first bunsetsu.
    """
    first_bunsetsu_starts = first_token[np.minimum(offsets[:-1], len(first_token) - 1)]
    has_uncovered_token = (offsets[:-1] == offsets[1:]) | (first_bunsetsu_starts != batch.token_offsets[:-1])
    if has_uncovered_token.any():
        line_number = batch.origin.line_numbers[has_uncovered_token.argmax()]
        raise KakariError(
            f"{batch.origin.file_name}:{line_number}: this sentence has a token before its first bunsetsu"
        )
    end_token = np.append(first_token[1:], batch.token_offsets[-1])
    trees = DependencyTrees(offsets, first_token, end_token, heads, labels, confidence=confidence)
    return _remove_empty_bunsetsu(trees) if (first_token == end_token).any() else trees


def _remove_empty_bunsetsu(trees: DependencyTrees) -> DependencyTrees:
    """Return `trees` without whitespace-only bunsetsu, whose dependents are reattached to their heads."""
    keep_mask = trees.first_token < trees.end_token
    bunsetsu_counts = np.diff(trees.offsets)
    heads = trees.heads.copy()
    for tree_index in np.unique(
        np.searchsorted(trees.offsets, np.flatnonzero(~keep_mask), "right") - 1
    ).tolist():
        tree_slice = slice(trees.offsets[tree_index], trees.offsets[tree_index + 1])
        tree_keep_mask = keep_mask[tree_slice]
        tree_heads = heads[tree_slice]
        for dependent in reversed(range(len(tree_heads))):
            if (
                dependent < tree_heads[dependent] < len(tree_heads)
                and not tree_keep_mask[tree_heads[dependent]]
            ):
                tree_heads[dependent] = tree_heads[tree_heads[dependent]]
        new_indices: Int32Array = np.cumsum(tree_keep_mask, dtype=np.int32) - tree_keep_mask
        is_in_range = (tree_heads >= 0) & (tree_heads < len(tree_heads))
        heads[tree_slice] = np.where(
            is_in_range, new_indices[np.clip(tree_heads, 0, len(tree_heads) - 1)], tree_heads
        )
        bunsetsu_counts[tree_index] = tree_keep_mask.sum()
    return DependencyTrees(
        accumulate_offsets(bunsetsu_counts),
        trees.first_token[keep_mask],
        trees.end_token[keep_mask],
        heads[keep_mask],
        trees.labels[keep_mask],
        confidence=None if trees.confidence is None else trees.confidence[keep_mask],
    )
