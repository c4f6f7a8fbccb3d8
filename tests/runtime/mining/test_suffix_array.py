from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kakari.runtime.mining import suffix_array


def sort_suffixes_naively(text):
    def get_line_suffix(position):
        return text[position : text.index(0, position)]

    order = sorted(range(len(text)), key=get_line_suffix)
    lcp = [0]
    for left, right in pairwise(order):
        common_length = 0
        while text[left + common_length] == text[right + common_length] != 0:
            common_length += 1
        lcp.append(common_length)
    return order, [*lcp, 0]


# Short motifs, repeated, make runs, periods and groups of both sizes.
runs = st.lists(
    st.tuples(st.lists(st.sampled_from([0, 1, 1, 2, 2, 3]), max_size=4), st.integers(1, 90)), max_size=8
)


@pytest.mark.parametrize("budget", [0, 9, 40, 10**6])  # from doubling alone to none
@settings(max_examples=80)
@given(runs, st.sampled_from([1, 1 << 12, 1 << 17]), st.integers(1, 2))
def test_build_suffix_array_matches_brute_force(budget, runs, symbol_scale, copy_count):
    text = [symbol * symbol_scale for motif, times in runs for symbol in motif * times] * copy_count + [0]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(suffix_array, "BUDGET_PER_SYMBOL", budget)
        result = suffix_array.build_suffix_array(np.array(text, np.int32))
    assert (result.positions.tolist(), result.lcp.tolist()) == sort_suffixes_naively(text)


def test_build_suffix_array_sorts_fibonacci_word():
    shorter = [1]
    text = [1, 2]
    while len(text) < 1500:
        longer = text + shorter
        shorter = text
        text = longer
    result = suffix_array.build_suffix_array(np.array([*text, 0], np.int32))
    assert (result.positions.tolist(), result.lcp.tolist()) == sort_suffixes_naively([*text, 0])


def test_build_suffix_array_sorts_long_run():
    size = 300_000
    result = suffix_array.build_suffix_array(np.append(np.ones(size, np.int32), np.int32(0)))
    assert np.array_equal(result.positions, np.arange(size, -1, -1))
    assert np.array_equal(result.lcp[1:-1], np.arange(size))
