"""The search for minimal edit sets."""

import random

from hypothesis import given
from hypothesis import strategies as st

from kakari.regression.attribution.delta_debugging import MAX_EXHAUSTIVE_SIZE, find_causes
from tests.kakari.regression.subsets import list_subsets


@given(st.integers(1, 9), st.integers(0, 10**6))
def test_find_causes_returns_minimal_sets_for_any_predicate(edit_count, seed):
    all_edits = frozenset(range(edit_count))
    rng = random.Random(seed)
    restoring_sets = [
        {all_edits, *(subset for subset in list_subsets(all_edits)[1:] if rng.random() < probability)}
        for probability in (0.02, 0.4)
    ]
    results = find_causes(
        [0, 1], edit_count, lambda reverted, arcs: {arc: reverted in restoring_sets[arc] for arc in arcs}
    )
    for arc, (edits, is_minimal) in results.items():
        proper_subsets = (
            list_subsets(edits)[:-1]
            if len(edits) <= MAX_EXHAUSTIVE_SIZE
            else [edits - {edit} for edit in edits]
        )
        assert (
            is_minimal
            and edits in restoring_sets[arc]
            and not restoring_sets[arc].intersection(proper_subsets)
        )


def test_find_causes_shares_trials_and_stops_with_sufficient_sets():
    trials = []

    def run_trial(reverted, arcs):
        trials.append(reverted)
        return {arc: arc % 3 * 100 in reverted for arc in arcs}

    assert {result.edits for result in find_causes(range(900), 256, run_trial).values()} == {
        frozenset([edit]) for edit in (0, 100, 200)
    }
    assert len(trials) < 45
    for arc, (edits, is_minimal) in find_causes(range(3), 256, run_trial, max_trials=4).items():
        assert arc * 100 in edits and not is_minimal
