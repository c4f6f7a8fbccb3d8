"""The decoder's candidate log as named columns, for tools that explain a parse."""

from dataclasses import dataclass

import numpy as np

from kakari.runtime.decoding import candidate_scoring as scoring
from kakari.runtime.jit.array_types import Int32Array


@dataclass(frozen=True)
class ScoredCandidates:
    """The candidate heads that the decoder scored, nearest first. Bunsetsu are indexed across the batch."""

    dependents: Int32Array
    heads: Int32Array
    labels: Int32Array  # the label that the arc would take
    scores: Int32Array  # what the arc adds to the tree's score with that label
    forbidden_masks: Int32Array  # a bit for each label that a hard rule forbids
    pass_counts: Int32Array  # how many passes scored the candidate
    # By label: the sum over the passes, plus the offset with which rescoring preserves the best score.
    label_totals: Int32Array
    scores_by_pass: Int32Array  # by pass, then label


def build_scored_candidates(candidate_log: Int32Array, pass_count: int) -> ScoredCandidates:
    """Return the columns of `candidate_log`, which has a row for each candidate, for `pass_count` passes."""
    pass_counts = candidate_log[:, scoring.SCORED_PASS_COUNT]
    shape = (len(candidate_log), scoring.MAX_PASSES, scoring.LABEL_COUNT)
    scores_by_pass = candidate_log[:, scoring.SCORES_BY_PASS :].reshape(shape)[:, :pass_count]
    was_scored = np.arange(pass_count) < pass_counts[:, None]  # the other scores are uninitialized
    return ScoredCandidates(
        dependents=candidate_log[:, scoring.CANDIDATE_DEPENDENT],
        heads=candidate_log[:, scoring.CANDIDATE_HEAD],
        labels=candidate_log[:, scoring.BEST_LABEL],
        scores=candidate_log[:, scoring.BEST_SCORE],
        forbidden_masks=candidate_log[:, scoring.FORBIDDEN_MASK],
        pass_counts=pass_counts,
        label_totals=candidate_log[:, scoring.LABEL_TOTALS : scoring.CARRIED_SCORES],
        scores_by_pass=scores_by_pass * was_scored[..., None],
    )
