"""Tests whether the difference between two parsers is statistically significant."""

import numpy as np
from numpy.typing import ArrayLike


def compute_paired_p_value(differences: ArrayLike) -> float:
    """Return the exact two-sided p-value of a paired permutation test.

    `differences` has one integer for each sentence, because the arcs of a sentence are not independent.
    """
    signed_differences = np.asarray(differences, np.int64)
    magnitudes, counts = np.unique(np.abs(signed_differences[signed_differences != 0]), return_counts=True)
    total = int(magnitudes @ counts)
    # Under random signs, the sum of the positive differences has this characteristic function.
    positive_sums = np.arange(total + 1)
    roots_of_unity = np.exp(-2j * np.pi * positive_sums / (total + 1))
    spectrum = np.ones(total + 1, complex)
    for magnitude, count in zip(magnitudes, counts, strict=True):
        spectrum *= ((1 + roots_of_unity**magnitude) / 2) ** count
    probabilities = np.fft.ifft(spectrum).real
    is_as_extreme = np.abs(2 * positive_sums - total) >= abs(signed_differences.sum())
    return round(float(np.clip(probabilities[is_as_extreme].sum(), 0, 1)), 9)
