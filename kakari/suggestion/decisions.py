"""Estimates the effect of a rule without parsing, from each choice of a head.

A decision is one dependent with its candidate heads. Their scores, under a softmax, are a distribution.
"""

import math
from typing import NamedTuple

import numpy as np

from kakari.analysis.rule_precision import iterate_batch_slices
from kakari.compiler.lowering.rules import ALL_LABELS_MASK
from kakari.evaluation.alignment import SpanIndex
from kakari.evaluation.gold_corpus import expand_group_indices, get_sentence_trees
from kakari.runtime.data.batch import SCORE_SCALE, Batch
from kakari.runtime.engine import Engine
from kakari.runtime.jit.array_types import BoolArray, Float64Array, Int32Array, Int64Array

_NBEST = 12
_DISTANCE_BITS = 32
_WEIGHT_MAGNITUDES = np.array([0.3, 0.5, 0.7, 1, 1.3, 1.6, 2, 2.5, 3, 4, 5, 6, 8])
_WEIGHT_PENALTY = 0.25  # times the squared weight, in nats


class RuleEstimate(NamedTuple):
    """The effect of adding `weight` to some arcs."""

    weight: float
    likelihood_gain: float  # in nats
    fixed_decisions: Int64Array
    broken_count: int

    @property
    def gain(self) -> int:
        return len(self.fixed_decisions) - self.broken_count

    @property
    def z_score(self) -> float:
        """The statistic of a sign test on the changed decisions."""
        return self.gain / math.sqrt(max(len(self.fixed_decisions) + self.broken_count, 1))


def _compute_max_marginals(
    engine: Engine, batch: Batch, dependents: Int32Array, distances: Int32Array
) -> tuple[Float64Array, Float64Array]:
    """Return, for each arc of `batch`, the scores of the best n-best tree with it and of the worst of all.

    Both are relative to the best tree of the sentence. The first is -inf if no n-best tree has the arc.
    """
    parsed = engine.parse(batch, nbest=_NBEST)
    trees = get_sentence_trees(parsed)
    assert parsed.ranks is not None and trees.scores is not None
    best_trees = np.flatnonzero(parsed.ranks == 1)
    sentence_by_tree = np.cumsum(parsed.ranks == 1) - 1
    tree_indices = expand_group_indices(trees.offsets)
    tree_scores = np.bincount(tree_indices, trees.scores * (trees.heads >= 0)) / SCORE_SCALE
    tree_scores -= tree_scores[best_trees][sentence_by_tree]

    offsets = get_sentence_trees(batch).offsets
    positions = np.arange(len(tree_indices)) - trees.offsets[tree_indices]
    nbest_dependents = offsets[sentence_by_tree[tree_indices]] + positions
    # An arc's key is its dependent above its distance. Those of `dependents` and `distances` ascend.
    keys = (dependents.astype(np.int64) << _DISTANCE_BITS) + distances
    nbest_keys = (nbest_dependents << _DISTANCE_BITS) + np.maximum(trees.heads - positions, 0)
    is_listed = np.isin(nbest_keys, keys)
    max_marginals = np.full(len(keys), -np.inf)
    arcs = np.searchsorted(keys, nbest_keys[is_listed])
    np.maximum.at(max_marginals, arcs, tree_scores[tree_indices[is_listed]])
    floors = np.minimum.reduceat(tree_scores, best_trees)
    return max_marginals, floors[expand_group_indices(offsets)[dependents]]


class Decisions:
    """The decisions of `engine` on the bunsetsu of `gold` whose gold head is one of several candidates.

    The candidates follow from the parser's own tree or, with `keep_arcs`, from the gold tree. Conditions that
    read the gold tree leak the gold head, and so overstate a rule's gain.

    Attributes:
        spans: The parse of `gold`.
        dependents, heads, is_gold, decision_indices, scores, probabilities: By candidate arc.
        is_correct: By decision, whether the gold arc has the best score. The nearest head wins a tie.
    """

    def __init__(self, engine: Engine, gold: Batch, keep_arcs: bool = False) -> None:
        gold_spans = SpanIndex(gold)
        self.spans = SpanIndex(engine.parse(gold, keep_arcs=keep_arcs), gold_spans.character_counts)
        candidates = engine.collect_candidates(self.spans.batch)
        is_allowed = candidates.forbidden_masks != ALL_LABELS_MASK
        is_gold = is_allowed & (candidates.heads == gold_spans.heads[candidates.dependents])
        has_gold = np.isin(candidates.dependents, candidates.dependents[is_gold])
        has_rival = np.isin(candidates.dependents, candidates.dependents[is_allowed & ~is_gold])
        is_usable = is_allowed & has_gold & has_rival

        self.dependents = candidates.dependents[is_usable]
        self.heads = candidates.heads[is_usable]
        self.is_gold: BoolArray = is_gold[is_usable]
        self.scores: Float64Array = candidates.scores[is_usable] / SCORE_SCALE
        self._starts = np.unique(self.dependents, return_index=True)[1]
        self.decision_indices = expand_group_indices(np.append(self._starts, len(self.dependents)))
        self._gold_arcs = np.flatnonzero(self.is_gold)
        if engine.compiled_parser.decoder_config.beam_width > 1:
            self._replace_with_max_marginals(engine)
        # Less than one unit of a score, so that it only breaks ties.
        ranks = np.arange(len(self.heads)) - self._starts[self.decision_indices]
        self.scores -= ranks / (SCORE_SCALE * (ranks.max(initial=0) + 1))
        self._update_distributions()

    def _replace_with_max_marginals(self, engine: Engine) -> None:
        """Score each arc by the best tree that has it, since a beam can prefer a locally worse arc.

        An arc that none of the _NBEST best trees has keeps its local deficit, but ranks below them all.
        """
        margins = self.scores - np.maximum.reduceat(self.scores, self._starts)[self.decision_indices]
        for start, block in iterate_batch_slices(self.spans.batch):
            offsets = self.spans.trees.offsets[start : start + len(block) + 1]
            arcs = slice(*np.searchsorted(self.dependents, offsets[[0, -1]]))
            dependents = self.dependents[arcs]
            max_marginals, floors = _compute_max_marginals(
                engine, block, dependents - offsets[0], self.heads[arcs] - dependents
            )
            margins[arcs] = np.where(
                np.isfinite(max_marginals), max_marginals, np.minimum(margins[arcs], floors)
            )
        self.scores = margins

    def add_weight(self, fires: BoolArray, weight: float) -> None:
        """Add `weight` to the score of the arcs that `fires` selects."""
        self.scores += weight * fires
        self._update_distributions()

    def _update_distributions(self) -> None:
        best_scores = np.maximum.reduceat(self.scores, self._starts)
        self.is_correct: BoolArray = self.scores[self._gold_arcs] == best_scores
        odds = np.exp(self.scores - best_scores[self.decision_indices])
        self.probabilities: Float64Array = odds / np.add.reduceat(odds, self._starts)[self.decision_indices]

    def estimate_rule(self, fires: BoolArray) -> RuleEstimate:
        """Fit the weight of a rule that fires on the arcs `fires`, by penalized maximum likelihood."""
        arcs = np.flatnonzero(fires)
        _, first_arcs = np.unique(self.decision_indices[arcs], return_index=True)
        masses = np.add.reduceat(self.probabilities[arcs], first_arcs)  # by decision in which it fires
        gold_count = self.is_gold[arcs].sum()
        weights = _WEIGHT_MAGNITUDES if gold_count > masses.sum() else -_WEIGHT_MAGNITUDES
        log_normalizers = np.log1p(np.outer(np.expm1(weights), masses)).sum(axis=1)
        likelihood_gains = weights * gold_count - log_normalizers - _WEIGHT_PENALTY * weights**2
        weight = float(weights[likelihood_gains.argmax()])
        is_correct = self.find_correct_decisions(fires, weight)
        return RuleEstimate(
            weight=weight,
            likelihood_gain=float(likelihood_gains.max()),
            fixed_decisions=np.flatnonzero(is_correct & ~self.is_correct),
            broken_count=int((self.is_correct & ~is_correct).sum()),
        )

    def estimate_arc_gains(self, weight: float) -> Float64Array:
        """Return, by arc, the heads gained (1, 0 or -1) if `weight` is added to that arc alone."""
        gold_scores = self.scores[self._gold_arcs][self.decision_indices]
        rival_scores = np.where(self.is_gold, -np.inf, self.scores)
        best_rival_scores = np.maximum.reduceat(rival_scores, self._starts)[self.decision_indices]
        was_correct = self.is_correct[self.decision_indices]
        # Lowering a rival matters only if it is the best; the second best is ignored.
        is_decisive = was_correct | (self.scores == best_rival_scores)
        beats_rival = np.where(is_decisive, gold_scores > self.scores + weight, False)
        is_correct = np.where(self.is_gold, gold_scores + weight > best_rival_scores, beats_rival)
        gains: Float64Array = is_correct.astype(float) - was_correct
        return gains

    def find_correct_decisions(self, fires: BoolArray, weight: float) -> BoolArray:
        """Return `is_correct` as it would be with `weight` added to the arcs that `fires` selects."""
        scores = self.scores + weight * fires
        is_correct: BoolArray = scores[self._gold_arcs] == np.maximum.reduceat(scores, self._starts)
        return is_correct
