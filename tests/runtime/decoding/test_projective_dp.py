"""The minimum-cost tree search, compared with exhaustive search."""

from itertools import combinations, product

import numpy as np
import pytest

from kakari.runtime.decoding.projective_dp import find_minimum_cost_tree


def is_projective(heads):
    return not any(right < heads[left] < heads[right] for left, right in combinations(range(len(heads)), 2))


@pytest.mark.parametrize("bunsetsu_count", range(1, 8))
def test_find_minimum_cost_tree_matches_exhaustive_search(bunsetsu_count):
    rng = np.random.default_rng(bunsetsu_count)
    possible_heads = [range(dependent + 1, bunsetsu_count) for dependent in range(bunsetsu_count - 1)]
    trees = list(filter(is_projective, product(*possible_heads)))
    for _ in range(10):
        arc_costs = rng.integers(0, 20, (bunsetsu_count, bunsetsu_count), np.int32)
        cost_by_tree = {heads: sum(arc_costs[arc] for arc in enumerate(heads)) for heads in trees}
        actual_heads = tuple(find_minimum_cost_tree(arc_costs)[:-1].tolist())
        assert cost_by_tree[actual_heads] == min(cost_by_tree.values())
