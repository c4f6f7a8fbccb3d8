"""Splits a bunsetsu where a conjunct ends inside it: 日本、/ 米国市場 becomes 日本、/ 米国 / 市場."""

from dataclasses import replace

import numpy as np

from kakari.runtime.data.batch import LABELS, Batch, DependencyTrees
from kakari.runtime.jit.array_types import Int32Array

CONJUNCT_SPLIT_OUTPUTS = ("conjunct_end", "head_token")
_DEPENDENCY_LABEL = LABELS.index("D")
_PARALLEL_LABEL = LABELS.index("P")


def _find_split_tokens(
    batch: Batch, trees: DependencyTrees, heads: Int32Array, dependents: Int32Array
) -> Int32Array:
    """Return for each of `dependents` the token before which its head is split, or 0 if it is not split."""
    split_tokens = batch.outputs["conjunct_end"][dependents] + 1
    if trees.parentheses is not None and len(
        trees.parentheses
    ):  # a parenthesis stays with the token before it
        skip_targets = np.arange(len(batch.token_word) + 1, dtype=np.int32)
        skip_targets[trees.parentheses[:, 1]] = trees.parentheses[:, 2]
        while (skip_targets[split_tokens] != split_tokens).any():
            split_tokens = skip_targets[split_tokens]
    head_indices = heads[dependents]
    is_inside = (trees.first_token[head_indices] < split_tokens) & (
        split_tokens <= batch.outputs["head_token"][head_indices]
    )
    return split_tokens * (is_inside & (split_tokens < trees.end_token[head_indices]))


def split_conjuncts(batch: Batch) -> tuple[DependencyTrees, Int32Array] | None:
    """Return the split trees of `batch` and each new arc's original bunsetsu, or None if nothing is split.

    A bunsetsu is split if its head token is beyond the end of the conjunct. An arc between two parts has the
    original bunsetsu -1. `batch` must have CONJUNCT_SPLIT_OUTPUTS.
    """
    trees = batch.require_trees().trees
    offsets = trees.offsets[: len(batch) + 1]
    bunsetsu_count = int(offsets[-1])
    heads = trees.heads[:bunsetsu_count] + np.repeat(offsets[:-1], np.diff(offsets))
    attached = np.flatnonzero(trees.heads[:bunsetsu_count] >= 0)
    conjuncts = attached[trees.labels[attached] == _PARALLEL_LABEL].astype(np.int32)
    split_tokens = _find_split_tokens(batch, trees, heads, conjuncts)
    if not split_tokens.any():
        return None

    # The end of the part that each arc attaches to. To avoid crossings, it cannot exceed a farther sibling's.
    ends = trees.end_token[heads[attached]].astype(np.int64)
    ends[np.searchsorted(attached, conjuncts[split_tokens > 0])] = split_tokens[split_tokens > 0]
    order = np.argsort(heads[attached], kind="stable")
    group_keys = heads[attached][order].astype(np.int64) << 32  # restarts the minimum at each head
    ends[order] = np.minimum.accumulate(ends[order] - group_keys) + group_keys

    end_token = np.union1d(trees.end_token[:bunsetsu_count], ends).astype(np.int32)
    last_parts = np.searchsorted(end_token, trees.end_token[:bunsetsu_count])
    source_indices = np.full(len(end_token), -1, np.int32)
    source_indices[last_parts] = np.arange(bunsetsu_count)
    new_offsets = np.searchsorted(end_token, batch.token_offsets, "right").astype(np.int32)
    new_heads = np.arange(1, len(end_token) + 1, dtype=np.int32)
    new_heads[last_parts[attached]] = np.searchsorted(end_token, ends)
    new_heads -= np.repeat(new_offsets[:-1], np.diff(new_offsets))
    roots = np.flatnonzero(trees.heads[:bunsetsu_count] < 0)
    new_heads[last_parts[roots]] = trees.heads[roots]
    labels = np.where(source_indices < 0, _DEPENDENCY_LABEL, trees.labels[source_indices]).astype(np.int32)
    first_token = np.append(np.int32(0), end_token[:-1])
    return DependencyTrees(new_offsets, first_token, end_token, new_heads, labels), source_indices


def restore_arc_scores(split_batch: Batch, original_batch: Batch, source_indices: Int32Array) -> Batch:
    """Return `split_batch` with the scores, marks and confidences of `original_batch` at `source_indices`."""
    split_trees = split_batch.require_trees().trees
    original_trees = original_batch.require_trees().trees
    columns = {}
    for name, default in (("scores", 0), ("marks", 0), ("confidence", 1)):
        if (original_values := getattr(original_trees, name)) is not None:
            columns[name] = getattr(split_trees, name).copy()
            columns[name][: len(source_indices)] = np.where(
                source_indices < 0, default, original_values[source_indices]
            )
    return replace(split_batch, trees=replace(split_trees, **columns))
