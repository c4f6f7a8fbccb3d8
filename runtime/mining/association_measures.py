"""Scores of repeated strings: association within a corpus, and keyness against a reference corpus."""

import math
from collections.abc import Callable

import numpy as np

from kakari.runtime.jit.array_types import Float64Array, Int32Array, Int64Array
from kakari.runtime.jit.decorators import inline_kernel, kernel
from kakari.runtime.mining.corpus import MiningCorpus
from kakari.runtime.mining.repeats import Repeats, RepeatTree
from kakari.runtime.mining.suffix_array import build_suffix_array

MIN_KEYNESS_RATIO = 2  # a typical string is at least this many times as frequent as in the reference


@kernel
def _link_ancestors(
    parents: Int32Array, top_down_order: Int64Array, levels: Int32Array, jumps: Int32Array
) -> None:
    """Compute Myers's jump pointers, by which any ancestor is a logarithmic number of steps away.

    Args:
        top_down_order: All nodes, each after its parent.
        levels, jumps: Shape (node_count,); output, zero on entry.
    """
    for node in top_down_order[1:]:
        parent = parents[node]
        jump = jumps[parent]
        levels[node] = levels[parent] + 1
        are_jumps_equal = levels[parent] - levels[jump] == levels[jump] - levels[jumps[jump]]
        jumps[node] = jumps[jump] if are_jumps_equal else parent


@inline_kernel
def _find_frequency(tree: RepeatTree, jumps: Int32Array, position: int, length: int) -> float:
    """Return the total frequency of the repeated string of `length` symbols at `position`."""
    node = tree.deepest_nodes[position]
    while tree.depths[tree.parents[node]] >= length:
        node = jumps[node] if tree.depths[jumps[node]] >= length else tree.parents[node]
    return float(tree.interval_sizes[node])


@kernel
def _store_associations(
    tree: RepeatTree, jumps: Int32Array, repeats: Repeats, corpus_size: int, scores: Float64Array
) -> None:
    """Store in `scores` the association of each of `repeats`; 0 for a single symbol."""
    for repeat_index in range(len(scores)):
        position = repeats.occurrences[repeats.occurrence_starts[repeat_index]]
        length = repeats.lengths[repeat_index]
        expected_frequency = 0.0
        for split in range(1, length):
            left_frequency = _find_frequency(tree, jumps, position, split)
            expected_frequency = max(
                expected_frequency,
                left_frequency * _find_frequency(tree, jumps, position + split, length - split) / corpus_size,
            )
        frequency = tree.interval_sizes[repeats.nodes[repeat_index]]
        scores[repeat_index] = (
            math.log2(frequency / expected_frequency) * math.log2(frequency) if length > 1 else 0.0
        )


def compute_association(corpus: MiningCorpus, tree: RepeatTree, repeats: Repeats) -> Float64Array:
    """Score each of `repeats`: the lowest mutual information of any split, times log2 of its frequency."""
    levels = np.zeros_like(tree.depths)
    jumps = np.zeros_like(tree.depths)
    _link_ancestors(tree.parents, np.argsort(tree.depths), levels, jumps)
    scores = np.empty(len(repeats.counts))
    _store_associations(tree, jumps, repeats, int(np.count_nonzero(corpus.symbols)), scores)
    return scores


@inline_kernel
def _bisect_suffixes(
    symbols: Int32Array, suffixes: Int32Array, string: Int32Array, is_upper_bound: bool
) -> int:
    """Return the lower or upper bound of the range of `suffixes` of `symbols` that start with `string`."""
    low = 0
    high = len(suffixes)
    while low < high:
        middle = (low + high) >> 1
        suffix = symbols[suffixes[middle] :]
        offset = 0
        while offset < len(string) and suffix[offset] == string[offset]:
            offset += 1
        if is_upper_bound if offset == len(string) else suffix[offset] < string[offset]:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _count_in_reference(
    symbols: Int32Array,
    repeats: Repeats,
    order: Int64Array,
    reference_symbols: Int32Array,
    suffixes: Int32Array,
    counts: Int64Array,
) -> None:
    """Store in `counts` the frequency of each of `repeats` in the reference corpus.

    Args:
        symbols: The mined corpus, encoded with the reference's symbols.
        order: The order in which to visit `repeats`; similar strings in a row reduce cache misses.
        suffixes: The suffix array of `reference_symbols`.
    """
    for repeat_index in order:
        position = repeats.occurrences[repeats.occurrence_starts[repeat_index]]
        string = symbols[position : position + repeats.lengths[repeat_index]]
        counts[repeat_index] = _bisect_suffixes(reference_symbols, suffixes, string, True) - _bisect_suffixes(
            reference_symbols, suffixes, string, False
        )


def build_reference_counter(corpus: MiningCorpus, reference: MiningCorpus) -> Callable[[Repeats], Int64Array]:
    """Return a function that counts strings of `corpus` in `reference`."""
    reference_ids = {string: symbol for symbol, string in enumerate(reference.symbol_strings)}
    absent_id = len(reference_ids)
    translation = np.array(
        [reference_ids.get(string, absent_id) for string in corpus.symbol_strings], np.int32
    )
    symbols = translation[corpus.symbols]
    suffixes = build_suffix_array(reference.symbols).positions

    def count_strings(repeats: Repeats) -> Int64Array:
        counts = np.empty(len(repeats.counts), np.int64)
        _count_in_reference(symbols, repeats, np.argsort(repeats.nodes), reference.symbols, suffixes, counts)
        return counts

    return count_strings


def compute_keyness(
    frequencies: Int32Array, corpus_size: int, reference_frequencies: Int64Array, reference_size: int
) -> Float64Array:
    """Return the log-likelihood ratio G², or 0 where the relative frequencies are below MIN_KEYNESS_RATIO."""
    pooled_rate = (frequencies + reference_frequencies) / (corpus_size + reference_size)
    corpus_terms = frequencies * np.log(frequencies / (pooled_rate * corpus_size))
    reference_ratios = np.maximum(reference_frequencies, 1) / (pooled_rate * reference_size)
    reference_terms = reference_frequencies * np.log(reference_ratios)
    is_typical = frequencies / corpus_size >= MIN_KEYNESS_RATIO * reference_frequencies / reference_size
    return np.where(is_typical, 2 * (corpus_terms + reference_terms), 0.0)
