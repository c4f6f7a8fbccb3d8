"""A beam search for conjunctions of conditions on which the grammar's scores are too high or too low.

A conjunction's score is the gain in log-likelihood that a second-order approximation predicts for its weight,
less a penalty for each condition. One sparse product gives the scores of all extensions of a conjunction.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kakari.runtime.jit.array_types import Float32Array
from kakari.suggestion.conditions import Condition, ConditionTable, Conjunction
from kakari.suggestion.decisions import Decisions

MAX_CONDITIONS = 4
CONDITION_PENALTY = 6.0  # in nats
_BROAD_BEAM_WIDTH = 20
_NARROW_BEAM_WIDTH = 150
_NARROW_MIN_WEIGHT = 1.5  # a broad rule of small weight often gains likelihood but no heads
_MAX_EXTENSIONS = 3  # of one conjunction
_MAX_BEAM_USES = 10  # of one condition at one depth, so that the beam covers many constructions
_MIN_RESIDUAL = 0.05  # an arc whose probability is nearer to its gold value is sampled
_SAMPLING_INTERVAL = 8
_CURVATURE_PRIOR = 2.0


class _Hypothesis(NamedTuple):
    score: float
    conjunction: Conjunction


_EMPTY_HYPOTHESIS = _Hypothesis(-np.inf, ())


def _select_beam(hypotheses: list[_Hypothesis], beam_width: int) -> list[_Hypothesis]:
    """Return the best of `hypotheses`, without equivalent ones and without overuse of any condition."""
    beam: list[_Hypothesis] = []
    use_counts: Counter[Condition] = Counter()
    for hypothesis in sorted(hypotheses, key=lambda item: (-item.score, item.conjunction)):
        is_equivalent = bool(beam) and hypothesis.score == beam[-1].score
        if not is_equivalent and all(use_counts[item] < _MAX_BEAM_USES for item in hypothesis.conjunction):
            beam.append(hypothesis)
            use_counts.update(hypothesis.conjunction)
    return beam[:beam_width]


class _Search:
    """Holds the derivatives of the log-likelihood, and the conditions, on the arcs that contribute most."""

    def __init__(self, table: ConditionTable, decisions: Decisions) -> None:
        probabilities = decisions.probabilities
        residuals = decisions.is_gold - probabilities
        is_large = np.abs(residuals) >= _MIN_RESIDUAL
        arcs = np.flatnonzero(is_large | (decisions.decision_indices % _SAMPLING_INTERVAL == 0))
        derivatives = np.column_stack([residuals, probabilities * (1 - probabilities)])
        derivatives[~is_large] *= _SAMPLING_INTERVAL
        self._derivatives: Float32Array = derivatives[arcs].astype(np.float32)
        self._squared_residuals = (derivatives[arcs, 0] * residuals[arcs]).astype(np.float32)
        self._table = ConditionTable(table.texts, table.firings[:, arcs])
        self._conditions_by_arc = self._table.firings.T.tocsr().astype(np.float32)

    def find_error_prone_conditions(self, max_count: int) -> list[_Hypothesis]:
        """Return the conditions under which there are more errors than the probabilities predict.

        A condition on the dependent alone has no gradient, so only this measure can start a rule with it.
        """
        observed = self._conditions_by_arc.T @ self._squared_residuals
        expected = self._conditions_by_arc.T @ self._derivatives[:, 1]
        excesses = (observed - expected) / np.sqrt(expected + _CURVATURE_PRIOR)
        hypotheses = [_Hypothesis(excess, (Condition(row),)) for row, excess in enumerate(excesses.tolist())]
        return [hypothesis._replace(score=-np.inf) for hypothesis in _select_beam(hypotheses, max_count)]

    def extend_hypothesis(
        self, parent: _Hypothesis, max_count: int, min_weight: float
    ) -> Iterator[_Hypothesis]:
        """Yield up to `max_count` best conjunctions that add a condition to `parent` and outscore it."""
        arcs = np.flatnonzero(self._table.find_arcs(parent.conjunction))
        derivatives = self._derivatives[arcs]
        sums = self._conditions_by_arc[arcs].T @ derivatives
        gradients, curvatures = np.abs(np.concatenate([sums, derivatives.sum(axis=0) - sums]).T)
        curvatures += _CURVATURE_PRIOR
        weights = np.maximum(gradients / curvatures, min_weight)
        scores = weights * (gradients - curvatures * weights / 2)
        scores -= CONDITION_PENALTY * (len(parent.conjunction) + 1)
        scores = scores.round(3)  # so that of equivalent conditions the first is taken
        for index in np.argsort(-scores, kind="stable")[:max_count].tolist():
            if scores[index] > parent.score:
                is_negated, row = divmod(index, len(sums))
                conjunction = tuple(sorted({*parent.conjunction, Condition(row, bool(is_negated))}))
                yield _Hypothesis(float(scores[index]), conjunction)

    def run_beam(self, beam: list[_Hypothesis], beam_width: int, min_weight: float) -> list[_Hypothesis]:
        """Return the single conditions `beam`, and the beam of each greater number of conditions."""
        hypotheses = list(beam)
        for _ in range(1, MAX_CONDITIONS):
            extensions = (self.extend_hypothesis(parent, _MAX_EXTENSIONS, min_weight) for parent in beam)
            beam = _select_beam([child for children in extensions for child in children], beam_width)
            hypotheses += beam
        return hypotheses


def search_conjunctions(table: ConditionTable, decisions: Decisions) -> list[Conjunction]:
    """Return promising conjunctions of up to MAX_CONDITIONS from `table`, whose arcs are `decisions`'."""
    search = _Search(table, decisions)
    roots = list(search.extend_hypothesis(_EMPTY_HYPOTHESIS, 2 * _NARROW_BEAM_WIDTH, 0))
    roots = _select_beam(roots, _NARROW_BEAM_WIDTH)
    narrow_roots = [root._replace(score=-np.inf) for root in roots]
    narrow_roots += search.find_error_prone_conditions(_NARROW_BEAM_WIDTH)
    hypotheses = [
        *roots,
        *search.run_beam(roots[:_BROAD_BEAM_WIDTH], _BROAD_BEAM_WIDTH, 0),
        *search.run_beam(narrow_roots, _NARROW_BEAM_WIDTH, _NARROW_MIN_WEIGHT),
    ]
    return list(dict.fromkeys(hypothesis.conjunction for hypothesis in hypotheses if hypothesis.score > 0))
