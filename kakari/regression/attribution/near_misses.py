"""Finds the arc or boundary that an edit favours and that loses by the smallest margin."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kakari.compiler.lowering.rules import ALL_LABELS_MASK
from kakari.regression.attribution.firing_changes import CHANGED_FIRINGS, RELEASED_MASK, SCORE_CHANGES
from kakari.regression.results import ArcResult, NearMiss
from kakari.runtime.data.batch import LABELS, UNANNOTATED, ArcMark, ParsedBatch
from kakari.runtime.data.batch_operations import select_sentences
from kakari.runtime.data.character_spans import compute_token_spans
from kakari.runtime.engine import Engine, ScoredCandidates
from kakari.runtime.jit.array_types import Int32Array, Int64Array
from kakari.suites.case_files import SuiteCase

_MAX_REPARSED_RIVALS = 50  # by block and edit


class ParsedBlock(NamedTuple):
    """Parsed sentences of the suite `file`, or parentheses of its sentences."""

    file: str
    cases: Sequence[SuiteCase]  # by sentence of `batch`
    batch: ParsedBatch
    has_given_boundaries: bool  # the suite's bunsetsu are preserved, so chunk rules do not apply


class _Rivals(NamedTuple):
    """Arcs that are not in the parse. Bunsetsu are indexed across the batch."""

    dependents: Int32Array
    heads: Int32Array
    labels: Int64Array
    margins: Int64Array  # by how much the dependent's selected arc scores higher


def find_nearest_arc(
    engine: Engine, block: ParsedBlock, candidates: ScoredCandidates, probe_values: Int32Array
) -> NearMiss | None:
    """Return the allowed arc that an edit favours over the selected one, and that loses by the least.

    Args:
        engine: The engine that parsed `block`, and scored its `candidates`.
        probe_values: The results of the edit's arc probe, with a column for each of `candidates`.
    """
    rivals = _find_favoured_rivals(block.batch, candidates, probe_values)
    if len(rivals.margins) == 0:
        return None
    if engine.compiled_parser.decoder_config.beam_width > 1:
        rivals = _compute_tree_margins(engine, block.batch, rivals)
        if len(rivals.margins) == 0:
            return None
    index = int(rivals.margins.argmin())
    dependent = int(rivals.dependents[index])
    trees = block.batch.trees
    sentence_index = int(np.searchsorted(trees.offsets, dependent, side="right")) - 1
    case = block.cases[sentence_index]
    token_starts, token_ends = compute_token_spans(block.batch)

    def get_span(bunsetsu: int) -> tuple[int, int]:
        return int(token_starts[trees.first_token[bunsetsu]]), int(token_ends[trees.end_token[bunsetsu] - 1])

    def describe_arc(head: int, label: int) -> ArcResult:
        start, end = get_span(dependent)
        head_start, head_end = get_span(head)
        head_text = case.text[head_start:head_end]
        return ArcResult(case.text[start:end], start, end, head_text, head_start, head_end, LABELS[label])

    selected_head = trees.offsets[sentence_index] + trees.heads[dependent]
    return NearMiss(
        file=block.file,
        line=case.line,
        text=case.text,
        margin=max(int(rivals.margins[index]), 0),  # a beam search can miss the best tree
        selected=describe_arc(selected_head, trees.labels[dependent]),
        rival=describe_arc(rivals.heads[index], rivals.labels[index]),
    )


def _find_favoured_rivals(
    batch: ParsedBatch, candidates: ScoredCandidates, probe_values: Int32Array
) -> _Rivals:
    """Return the allowed arcs that gain on their dependent's selected arc, or are no longer forbidden."""
    trees = batch.trees
    heads = trees.heads + np.repeat(trees.offsets[:-1], np.diff(trees.offsets))
    rows_in_tree = np.flatnonzero(candidates.heads == heads[candidates.dependents])
    selected_row_by_dependent = np.full(len(heads), -1)
    selected_row_by_dependent[candidates.dependents[rows_in_tree]] = rows_in_tree
    is_affected = np.zeros(len(heads), bool)
    is_affected[candidates.dependents[probe_values[CHANGED_FIRINGS] > 0]] = True
    rows = np.flatnonzero((is_affected & (selected_row_by_dependent >= 0))[candidates.dependents])
    selected_rows = selected_row_by_dependent[candidates.dependents[rows]]
    selected_labels = trees.labels[candidates.dependents[rows]]

    labels = np.arange(len(LABELS))
    score_changes = probe_values[SCORE_CHANGES:].T
    has_gained = score_changes[rows] > score_changes[selected_rows, selected_labels][:, None]
    is_released = (probe_values[RELEASED_MASK, rows, None] >> labels & 1).astype(bool)
    is_allowed = ((ALL_LABELS_MASK ^ candidates.forbidden_masks[rows, None]) >> labels & 1).astype(bool)
    is_selected = (rows == selected_rows)[:, None] & (labels == selected_labels[:, None])
    indices, rival_labels = np.nonzero((has_gained | is_released) & is_allowed & ~is_selected)
    totals = candidates.label_totals
    selected_totals = totals[selected_rows[indices], selected_labels[indices]].astype(np.int64)
    rival_rows = rows[indices]
    margins = selected_totals - totals[rival_rows, rival_labels]
    return _Rivals(candidates.dependents[rival_rows], candidates.heads[rival_rows], rival_labels, margins)


def _compute_tree_margins(engine: Engine, batch: ParsedBatch, rivals: _Rivals) -> _Rivals:
    """Return the nearest of `rivals`, each with the margin of the best tree that contains it.

    A beam search compares trees, so each sentence is parsed again with the rival arc required.
    """
    nearest = np.argsort(rivals.margins, kind="stable")[:_MAX_REPARSED_RIVALS]
    dependents = rivals.dependents[nearest]
    sentence_indices = np.searchsorted(batch.trees.offsets, dependents, side="right") - 1
    sentence_starts = batch.trees.offsets[sentence_indices]
    constrained = select_sentences(batch, sentence_indices).require_trees()
    scores, violation_counts = _sum_by_sentence(constrained)
    trees = constrained.trees
    required = trees.offsets[: len(nearest)] + dependents - sentence_starts
    trees.heads[:] = UNANNOTATED
    trees.labels[:] = UNANNOTATED
    trees.heads[required] = rivals.heads[nearest] - sentence_starts
    trees.labels[required] = rivals.labels[nearest]
    rival_scores, rival_violation_counts = _sum_by_sentence(engine.parse(constrained, keep_arcs=True))
    is_allowed = rival_violation_counts <= violation_counts
    kept = nearest[is_allowed]
    margins = (scores - rival_scores)[is_allowed]
    return _Rivals(rivals.dependents[kept], rivals.heads[kept], rivals.labels[kept], margins)


def _sum_by_sentence(batch: ParsedBatch) -> tuple[Int64Array, Int64Array]:
    """Return the score of each sentence's tree in `batch`, and its number of forbidden arcs."""
    trees = batch.trees
    assert trees.scores is not None and trees.marks is not None
    columns = np.array([trees.scores, trees.marks == ArcMark.FORBIDDEN], np.int64)
    sums = np.add.reduceat(columns[:, : trees.offsets[len(batch)]], trees.offsets[: len(batch)], axis=1)
    return sums[0], sums[1]


def find_nearest_boundary(
    block: ParsedBlock, scores: Int32Array, is_free: Int32Array, probe_values: Int32Array
) -> NearMiss | None:
    """Return the boundary decision that an edit weakens and that is nearest to being reversed.

    Args:
        scores: The score of the boundary before each token of `block`; positive for a split.
        is_free: Whether no hard rule decides that boundary.
        probe_values: The results of the edit's boundary probe, with a column for each token.
    """
    score_changes = probe_values[SCORE_CHANGES]
    is_weakened = np.where(scores > 0, score_changes < 0, score_changes > 0)
    is_released = probe_values[RELEASED_MASK] != 0
    tokens = np.flatnonzero((is_weakened | is_released) & (is_free != 0))
    if len(tokens) == 0:
        return None
    token = tokens[np.abs(scores[tokens]).argmin()]
    case = block.cases[int(np.searchsorted(block.batch.token_offsets, token, side="right")) - 1]
    token_starts, _ = compute_token_spans(block.batch)
    return NearMiss(
        file=block.file,
        line=case.line,
        text=case.text,
        margin=abs(int(scores[token])),
        boundary=int(token_starts[token]),
        is_split=bool(scores[token] > 0),
    )
