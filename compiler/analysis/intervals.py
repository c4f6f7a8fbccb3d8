"""Sets of 32-bit integers as sorted, disjoint, inclusive intervals."""

from collections.abc import Iterable

from kakari.compiler.ir.node import INT32_MAX, INT32_MIN

type Intervals = tuple[tuple[int, int], ...]

ZERO: Intervals = ((0, 0),)
NONZERO: Intervals = ((INT32_MIN, -1), (1, INT32_MAX))
POSITIVE: Intervals = ((1, INT32_MAX),)
NON_NEGATIVE: Intervals = ((0, INT32_MAX),)


def create_intervals(values: Iterable[int]) -> Intervals:
    """Return the set of `values`, with one interval for each."""
    return tuple((value, value) for value in sorted(set(values)))


def contains_value(intervals: Intervals, value: int) -> bool:
    """Whether `value` is in one of `intervals`."""
    return any(low <= value <= high for low, high in intervals)


def intersect_intervals(first: Intervals, second: Intervals) -> Intervals:
    """Return the values that are in both `first` and `second`."""
    intersection = []
    first_index = 0
    second_index = 0
    while first_index < len(first) and second_index < len(second):
        low = max(first[first_index][0], second[second_index][0])
        high = min(first[first_index][1], second[second_index][1])
        if low <= high:
            intersection.append((low, high))
        if first[first_index][1] == high:
            first_index += 1
        else:
            second_index += 1
    return tuple(intersection)


def complement_intervals(intervals: Intervals) -> Intervals:
    """Return the 32-bit integers that are not in `intervals`."""
    lows = [INT32_MIN, *(high + 1 for _, high in intervals)]
    highs = [*(low - 1 for low, _ in intervals), INT32_MAX]
    return tuple((low, high) for low, high in zip(lows, highs, strict=True) if low <= high)


def shift_intervals(intervals: Intervals, offset: int, negate: bool) -> Intervals:
    """Add `offset` to each value of `intervals`, and then negate it if `negate` is true."""
    if negate:
        return tuple((-high - offset, -low - offset) for low, high in reversed(intervals))
    return tuple((low + offset, high + offset) for low, high in intervals)
