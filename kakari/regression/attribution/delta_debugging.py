"""Finds, for each changed arc, a minimal set of edits whose reversion restores it.

Each arc has its own search, which asks whether reverting some set of edits restores it. Such a trial costs a
compilation and a parse, so the searches are interleaved and all that ask about the same set share one trial.
"""

from collections import defaultdict
from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from itertools import combinations, pairwise
from typing import NamedTuple

type EditSet = frozenset[int]
# Yields a set to revert, receives whether that restores the arc, and returns the minimal set.
type _Search = Generator[EditSet, bool, EditSet | None]

MAX_EXHAUSTIVE_SIZE = 4  # every subset of a set of at most this size is tried
MAX_TRIALS = 300


class SearchResult(NamedTuple):
    """The edits that changed one arc."""

    edits: EditSet | None  # None if reverting every edit does not restore the arc
    is_minimal: bool


def _search_minimal_set(edit_count: int) -> _Search:
    """Run delta debugging over range(edit_count), preferring earlier edits among equivalent sets.

    A partition depends only on the current set, so that searches mostly request the same trials.
    """
    suspects = list(range(edit_count))
    if not (yield frozenset(suspects)):
        return None
    granularity = 2
    while len(suspects) > MAX_EXHAUSTIVE_SIZE:
        boundaries = [len(suspects) * index // granularity for index in range(granularity + 1)]
        complements = [suspects[:start] + suspects[end:] for start, end in pairwise(boundaries)]
        for complement in reversed(complements):
            if (yield frozenset(complement)):
                suspects = complement
                granularity = min(max(granularity - 1, 2), len(suspects))
                break
        else:
            if granularity == len(suspects):
                return frozenset(suspects)
            granularity = min(2 * granularity, len(suspects))
    for subset_size in range(1, len(suspects)):
        for subset in combinations(suspects, subset_size):
            if (yield frozenset(subset)):
                return frozenset(subset)
    return frozenset(suspects)


def find_causes[Arc: Hashable](
    arcs: Sequence[Arc],
    edit_count: int,
    run_trial: Callable[[EditSet, list[Arc]], Mapping[Arc, bool]],
    max_trials: int = MAX_TRIALS,
) -> dict[Arc, SearchResult]:
    """Return a minimal set of edits for each of `arcs`.

    Args:
        arcs: Keys of the changed arcs.
        edit_count: The edits are the integers in range(edit_count).
        run_trial: Reverts a set of edits, and returns for each arc of a list whether it is restored.
        max_trials: After this many calls of `run_trial`, an unfinished search returns the smallest set
            that is known to restore its arc.
    """
    if edit_count == 0:
        return dict.fromkeys(arcs, SearchResult(None, is_minimal=True))
    searches = {arc: _search_minimal_set(edit_count) for arc in arcs}
    outcomes_by_arc: dict[Arc, dict[EditSet, bool]] = {arc: {} for arc in arcs}
    pending_arcs: dict[EditSet, list[Arc]] = defaultdict(list)  # by the trial that they request
    results: dict[Arc, SearchResult] = {}
    for arc, search in searches.items():
        pending_arcs[next(search)].append(arc)
    for _ in range(max_trials):
        if not pending_arcs:
            break
        reverted = max(pending_arcs, key=lambda edits: len(pending_arcs[edits]))
        for arc, is_restored in run_trial(reverted, pending_arcs.pop(reverted)).items():
            outcomes = outcomes_by_arc[arc]
            outcomes[reverted] = is_restored
            requested = reverted
            try:
                while requested in outcomes:
                    requested = searches[arc].send(outcomes[requested])
                pending_arcs[requested].append(arc)
            except StopIteration as completion:
                results[arc] = SearchResult(completion.value, is_minimal=True)
    for unfinished_arcs in pending_arcs.values():
        for arc in unfinished_arcs:
            sufficient_sets = [edits for edits, is_restored in outcomes_by_arc[arc].items() if is_restored]
            results[arc] = SearchResult(min(sufficient_sets, key=len, default=None), is_minimal=False)
    return results
