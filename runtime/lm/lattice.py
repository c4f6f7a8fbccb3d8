"""The lattice of a text's segmentations into words and collocations: forward-backward and Viterbi.

A collocation W that starts with the word w takes the share q(W) of w's probability in any context, and leaves
the same context as its last word. So the probability of a path is the bigram's times a few ratios. A gain is
log10 of such a ratio.
"""

import math
from typing import NamedTuple

import numpy as np

from kakari.runtime.jit.array_types import Float32Array, Float64Array, Int32Array, Int64Array
from kakari.runtime.jit.decorators import inline_kernel, kernel
from kakari.runtime.lm.bigram import EOS_ID
from kakari.runtime.mining.array_operations import pack_keys
from kakari.runtime.structures.int64_hash_table import EMPTY_SLOT, build_int64_table, look_up_key, pack_key

NO_COLLOCATION = -1  # a collocation id or match index that denotes a single word
_LN10 = math.log(10)


class CollocationTrie(NamedTuple):
    """A trie of collocations. The child of the root for a word is the node with that word's id."""

    edges: Int64Array  # (node, word) -> node
    collocation_ids: Int32Array  # the collocation that ends at each node, or NO_COLLOCATION


class CollocationMatches(NamedTuple):
    """Occurrences of collocations as half-open token ranges, sorted by start."""

    starts: Int32Array
    ends: Int32Array
    collocation_ids: Int32Array


class Lattice(NamedTuple):
    """A text with the scores of its word arcs and collocation arcs."""

    word_ids: Int32Array
    logprobs: Float32Array  # of each token under the bigram
    matches: CollocationMatches
    collocation_log_shares: Float64Array  # log10 q(W)
    word_log_shares: Float64Array  # log10 of the share that a word keeps for itself


def build_collocation_trie(
    vocabulary_size: int, word_ids: Int32Array, offsets: Int32Array
) -> CollocationTrie:
    """Build a trie of the distinct sequences word_ids[offsets[c]:offsets[c + 1]], one level at a time."""
    lengths = np.diff(offsets)
    nodes = word_ids[offsets[:-1]].astype(np.int64)
    keys_by_level = [np.empty(0, np.int64)]
    node_count = vocabulary_size
    for depth in range(1, lengths.max(initial=0)):
        unfinished = np.flatnonzero(lengths > depth)
        keys, children = np.unique(
            pack_keys(nodes[unfinished], word_ids[offsets[unfinished] + depth]), return_inverse=True
        )
        nodes[unfinished] = node_count + children
        node_count += len(keys)
        keys_by_level.append(keys)
    collocation_ids = np.full(node_count, NO_COLLOCATION, np.int32)
    collocation_ids[nodes] = np.arange(len(nodes))
    return CollocationTrie(
        build_int64_table(np.concatenate(keys_by_level), np.arange(vocabulary_size, node_count)),
        collocation_ids,
    )


@kernel
def _store_matches(trie: CollocationTrie, word_ids: Int32Array, matches: CollocationMatches) -> int:
    """Store occurrences in `matches` up to its capacity, and return the number of all occurrences."""
    match_count = 0
    for start in range(len(word_ids)):
        node = word_ids[start]
        end = start + 1
        while node != EOS_ID and node != EMPTY_SLOT:
            node = look_up_key(trie.edges, pack_key(node, word_ids[end]))
            end += 1
            if node != EMPTY_SLOT and trie.collocation_ids[node] != NO_COLLOCATION:
                if match_count < len(matches.collocation_ids):
                    matches.starts[match_count] = start
                    matches.ends[match_count] = end
                    matches.collocation_ids[match_count] = trie.collocation_ids[node]
                match_count += 1
    return match_count


def find_collocation_matches(trie: CollocationTrie, word_ids: Int32Array) -> CollocationMatches:
    """Return every occurrence of a sequence of `trie` in `word_ids`, which ends with EOS_ID."""
    capacity = 2 * len(word_ids)
    while True:
        matches = CollocationMatches(*np.empty((3, capacity), np.int32))
        match_count = _store_matches(trie, word_ids, matches)
        if match_count <= capacity:
            return CollocationMatches(*(column[:match_count] for column in matches))
        capacity = match_count


@inline_kernel
def _add_logprobs(left: float, right: float) -> float:
    """Return log10(10**left + 10**right) without underflow."""
    high = max(left, right)
    low = min(left, right)
    return high if low == -math.inf else high + math.log1p(math.exp((low - high) * _LN10)) / _LN10


@inline_kernel
def _compute_match_gain(lattice: Lattice, match_index: int) -> float:
    """Return the gain of the later words of the match `match_index` over their bigram probability."""
    gain: float = lattice.collocation_log_shares[lattice.matches.collocation_ids[match_index]]
    for token_index in range(lattice.matches.starts[match_index] + 1, lattice.matches.ends[match_index]):
        gain -= lattice.logprobs[token_index]
    return gain


@kernel
def _run_forward_pass(lattice: Lattice, gains: Float64Array, backpointers: Int32Array) -> None:
    """Compute the gain of each prefix of the text, summed over all paths or of the best path.

    Args:
        gains: Shape (token_count + 1,); updated in place from 0 followed by -inf.
        backpointers: Empty to sum over all paths. Otherwise of shape (token_count + 1,); output: the match
            that ends the best path to each boundary, or NO_COLLOCATION.
    """
    starts, ends, _ = lattice.matches
    match_index = 0
    for token_index in range(len(lattice.word_ids)):
        word_gain = gains[token_index] + lattice.word_log_shares[lattice.word_ids[token_index]]
        if len(backpointers) == 0:
            gains[token_index + 1] = _add_logprobs(gains[token_index + 1], word_gain)
        elif word_gain > gains[token_index + 1]:
            gains[token_index + 1] = word_gain
            backpointers[token_index + 1] = NO_COLLOCATION
        while match_index < len(starts) and starts[match_index] == token_index:
            gain = gains[token_index] + _compute_match_gain(lattice, match_index)
            end = ends[match_index]
            if len(backpointers) == 0:
                gains[end] = _add_logprobs(gains[end], gain)
            elif gain > gains[end]:
                gains[end] = gain
                backpointers[end] = match_index
            match_index += 1


def _compute_prefix_gains(lattice: Lattice, backpointers: Int32Array) -> Float64Array:
    """Allocate and return the `gains` of `_run_forward_pass`."""
    gains = np.full(len(lattice.word_ids) + 1, -np.inf)
    gains[0] = 0
    _run_forward_pass(lattice, gains, backpointers)
    return gains


def compute_forward_scores(lattice: Lattice) -> Float64Array:
    """Return the gain of each prefix over all paths. A sentence's gain is the difference at its two ends."""
    return _compute_prefix_gains(lattice, np.empty(0, np.int32))


@kernel
def _mark_best_path(matches: CollocationMatches, backpointers: Int32Array, is_on_path: Int32Array) -> None:
    """Follow `backpointers` from the end of the text, and set `is_on_path` for each match that is used."""
    token_index = len(backpointers) - 1
    while token_index > 0:
        if backpointers[token_index] == NO_COLLOCATION:
            token_index -= 1
        else:
            is_on_path[backpointers[token_index]] = 1
            token_index = matches.starts[backpointers[token_index]]


def find_best_path(lattice: Lattice) -> CollocationMatches:
    """Return the matches on the most probable path through `lattice`."""
    backpointers = np.full(len(lattice.word_ids) + 1, NO_COLLOCATION, np.int32)
    _compute_prefix_gains(lattice, backpointers)
    is_on_path = np.zeros(len(lattice.matches.collocation_ids), np.int32)
    _mark_best_path(lattice.matches, backpointers, is_on_path)
    return CollocationMatches(*(column[is_on_path > 0] for column in lattice.matches))


class ExpectedCounts(NamedTuple):
    """Expectations over all paths."""

    start_probabilities: Float64Array  # by token: that it is a single word or starts a collocation
    collocation_counts: Float64Array  # by collocation


@kernel
def _run_backward_pass(
    lattice: Lattice, prefix_gains: Float64Array, suffix_gains: Float64Array, expected_counts: ExpectedCounts
) -> None:
    """Compute `suffix_gains`, and accumulate `expected_counts` from them and `prefix_gains`.

    Both gain arrays have shape (token_count + 1,). The two outputs must be zero on entry.
    """
    starts, ends, collocation_ids = lattice.matches
    match_index = len(starts) - 1
    for token_index in range(len(lattice.word_ids) - 1, -1, -1):
        normalized_prefix_gain = prefix_gains[token_index] - prefix_gains[-1]
        suffix_gains[token_index] = (
            lattice.word_log_shares[lattice.word_ids[token_index]] + suffix_gains[token_index + 1]
        )
        while match_index >= 0 and starts[match_index] == token_index:
            path_gain = _compute_match_gain(lattice, match_index) + suffix_gains[ends[match_index]]
            expected_counts.collocation_counts[collocation_ids[match_index]] += math.exp(
                (normalized_prefix_gain + path_gain) * _LN10
            )
            suffix_gains[token_index] = _add_logprobs(suffix_gains[token_index], path_gain)
            match_index -= 1
        expected_counts.start_probabilities[token_index] = math.exp(
            (normalized_prefix_gain + suffix_gains[token_index]) * _LN10
        )


def compute_expected_counts(lattice: Lattice) -> ExpectedCounts:
    """Run the forward-backward algorithm on `lattice`."""
    token_count = len(lattice.word_ids)
    expected_counts = ExpectedCounts(np.zeros(token_count), np.zeros(len(lattice.collocation_log_shares)))
    _run_backward_pass(lattice, compute_forward_scores(lattice), np.zeros(token_count + 1), expected_counts)
    return expected_counts
