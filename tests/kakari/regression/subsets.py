"""Subset enumeration for brute-force checks."""

from itertools import combinations


def list_subsets(items):
    """Return every subset of `items`, by increasing size."""
    return [frozenset(subset) for size in range(len(items) + 1) for subset in combinations(items, size)]
