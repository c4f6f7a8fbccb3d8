"""Collocations as units of a bigram model, after Iwase, Morimoto and Shudo (2000).

The paper's estimate of each collocation is a prior, which counts from the training text then correct.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from kakari.runtime.data.batch_operations import accumulate_offsets
from kakari.runtime.jit.array_types import Float32Array, Float64Array, Int32Array, Int64Array
from kakari.runtime.lm.bigram import (
    BigramModel,
    compute_pair_keys,
    get_previous_words,
    to_logprobs,
    to_probabilities,
)
from kakari.runtime.lm.lattice import (
    CollocationMatches,
    CollocationTrie,
    Lattice,
    build_collocation_trie,
    compute_expected_counts,
    find_collocation_matches,
)
from kakari.runtime.mining.array_operations import pack_keys

MIN_COLLOCATION_WORDS = 3
MAX_TOTAL_SHARE = 0.9  # of a word's probability, over all collocations that start with it
MAX_PAIR_SHARE = 0.5  # of the first pair's probability, if the bigram comes from another text
PRIOR_WEIGHT = 5.0  # in occurrences
MIN_PRIOR = 0.05  # being listed is evidence too
EM_ITERATIONS = 2
MIN_MINED_LIST_SIZE = 1000
_MAX_SELECTION_BIAS = 2.0  # in occurrences
_MAX_PROBABILITY = 1 - 1e-9  # keeps log(1 - p) finite
_MIN_SHARE = 1e-30
_MIN_REMAINING_MASS = 1e-9


class CollocationCandidates(NamedTuple):
    """Distinct word sequences. The forms of one collocation are a family, and share their evidence."""

    word_ids: Int32Array
    offsets: Int32Array
    family_ids: Int64Array

    @classmethod
    def from_sequences(
        cls, sequences: Iterable[Sequence[int]], family_ids: Iterable[int]
    ) -> CollocationCandidates:
        """Flatten `sequences`, and renumber their `family_ids` from 0."""
        sequences = list(sequences)
        return cls(
            np.fromiter(chain.from_iterable(sequences), np.int32),
            accumulate_offsets(np.fromiter(map(len, sequences), np.int64)),
            np.unique(np.fromiter(family_ids, np.int64), return_inverse=True)[1],
        )

    def select(self, mask: np.ndarray) -> CollocationCandidates:
        """Return the candidates for which `mask` is true."""
        lengths = np.diff(self.offsets)
        family_ids = np.unique(self.family_ids[mask], return_inverse=True)[1]
        return CollocationCandidates(
            self.word_ids[np.repeat(mask, lengths)], accumulate_offsets(lengths[mask]), family_ids
        )

    def sum_by_family(self, values: np.ndarray) -> Float64Array:
        """Return, for each candidate, the sum of `values` over its family."""
        return np.bincount(self.family_ids, values)[self.family_ids].astype(np.float64)


@dataclass(frozen=True)
class Collocations:
    """The collocations of a model, with their estimated probabilities."""

    word_ids: Int32Array  # collocation c is word_ids[offsets[c]:offsets[c + 1]]
    offsets: Int32Array
    shares: Float64Array  # q: the probability of its later words, given its first
    bigram: BigramModel  # the base model, without the probability mass that the collocations account for

    def __len__(self) -> int:
        return len(self.shares)

    @property
    def first_words(self) -> Int32Array:
        return self.word_ids[self.offsets[:-1]]

    @property
    def last_words(self) -> Int32Array:
        return self.word_ids[self.offsets[1:] - 1]

    @cached_property
    def word_shares(self) -> Float64Array:
        """The share of each word's probability that no collocation takes."""
        return np.subtract(1, np.bincount(self.first_words, self.shares, len(self.bigram.words)), dtype=float)

    @cached_property
    def _trie(self) -> CollocationTrie:
        return build_collocation_trie(len(self.bigram.words), self.word_ids, self.offsets)

    @cached_property
    def _log_shares(self) -> tuple[Float64Array, Float64Array]:
        return np.log10(self.shares), np.log10(self.word_shares)

    def get_words(self, collocation_id: int) -> list[str]:
        word_ids = self.word_ids[self.offsets[collocation_id] : self.offsets[collocation_id + 1]]
        return [self.bigram.words[word_id] for word_id in word_ids]

    def find_matches(self, word_ids: Int32Array) -> CollocationMatches:
        """Return every occurrence of a collocation in the text `word_ids`."""
        return find_collocation_matches(self._trie, word_ids)

    def build_lattice(self, word_ids: Int32Array, matches: CollocationMatches | None = None) -> Lattice:
        """Return the lattice of the text `word_ids`. Pass `matches` if they are already known."""
        matches = self.find_matches(word_ids) if matches is None else matches
        return Lattice(word_ids, self.bigram.score_tokens(word_ids), matches, *self._log_shares)


class PriorEstimate(NamedTuple):
    """The paper's estimates, with one element per word sequence."""

    rates: Float64Array  # λ
    shares: Float64Array  # P(w2…wN | w1), if probabilities rise with position at that rate
    bigram_shares: Float64Array  # the same probability under the bigram


def estimate_priors(bigram: BigramModel, word_ids: Int32Array, offsets: Int32Array) -> PriorEstimate:
    """Apply the paper's formulas to each sequence word_ids[offsets[s]:offsets[s + 1]]."""
    lengths = np.diff(offsets)
    sequence_ids = np.repeat(np.arange(len(lengths)), lengths)
    positions = np.arange(len(word_ids)) - offsets[sequence_ids]
    is_follower = positions > 0
    sequence_ids = sequence_ids[is_follower]
    positions = positions[is_follower]
    logprobs = bigram.look_up_logprobs(get_previous_words(word_ids), word_ids)[is_follower]
    conditionals = np.minimum(to_probabilities(logprobs), _MAX_PROBABILITY)
    unigrams = np.minimum(to_probabilities(bigram.unigrams[word_ids[is_follower]]), _MAX_PROBABILITY)
    rates = np.bincount(sequence_ids, np.log1p(-unigrams) - np.log1p(-conditionals)) / (lengths - 1)
    predictions = unigrams - (1 - unigrams) * np.expm1(-np.maximum(rates, 0)[sequence_ids] * positions)
    return PriorEstimate(
        rates=rates,
        shares=np.exp(np.bincount(sequence_ids, np.log(predictions))),
        bigram_shares=np.exp(np.bincount(sequence_ids, np.log(conditionals))),
    )


def estimate_selection_bias(counts: np.ndarray) -> float:
    """Return how many of each entry's `counts` are explained by its having been selected for them.

    The result is 0 unless the list is long and nearly all of it recurs, as when it was mined from the text.
    """
    if len(counts) < MIN_MINED_LIST_SIZE:
        return 0.0
    first_decile = np.quantile(counts, 0.1)
    return 0.0 if first_decile < 2 else min(float(first_decile) - 0.5, _MAX_SELECTION_BIAS)


def _cap_shares(
    shares: Float64Array, group_ids: Int32Array | Int64Array, limits: Float64Array | float = MAX_TOTAL_SHARE
) -> Float64Array:
    """Scale down the `shares` of each group whose sum exceeds its element of `limits`."""
    totals = np.bincount(group_ids, shares)[group_ids]
    capped: Float64Array = np.maximum(shares * limits / np.maximum(totals, limits), _MIN_SHARE)
    return capped


def fit_collocations(
    bigram: BigramModel,
    candidates: CollocationCandidates,
    word_ids: Int32Array,
    threshold: float,
    is_bigram_from_corpus: bool,
) -> Collocations | None:
    """Estimate the `candidates` whose λ exceeds `threshold` and whose prior exceeds their bigram probability.

    Args:
        word_ids: The training text, which may be empty.
        is_bigram_from_corpus: Whether `bigram` was trained on `word_ids`, which then contains every word.

    Returns:
        None if no candidate qualifies.
    """
    if not len(candidates.family_ids):
        return None
    estimate = estimate_priors(bigram, candidates.word_ids, candidates.offsets)
    last_words = candidates.word_ids[candidates.offsets[1:] - 1]
    form_shares = to_probabilities(bigram.unigrams[last_words])
    form_shares /= candidates.sum_by_family(form_shares)
    rates = candidates.sum_by_family(form_shares * estimate.rates)
    priors = candidates.sum_by_family(form_shares * estimate.shares)
    keep_mask = (rates > threshold) & (priors > candidates.sum_by_family(estimate.bigram_shares))
    if not keep_mask.any():
        return None
    candidates = candidates.select(keep_mask)
    priors = priors[keep_mask]
    form_shares = form_shares[keep_mask]
    first_words = candidates.word_ids[candidates.offsets[:-1]]
    if is_bigram_from_corpus:
        priors = np.maximum(priors, MIN_PRIOR) * form_shares
    else:  # there may be no counts to correct a prior that exceeds the probability of its first pair
        second_words = candidates.word_ids[candidates.offsets[:-1] + 1]
        pair_ids = np.unique(pack_keys(first_words, second_words), return_inverse=True)[1]
        limits = MAX_PAIR_SHARE * to_probabilities(bigram.look_up_logprobs(first_words, second_words))
        priors = _cap_shares(priors * form_shares, pair_ids, limits)
    collocations = Collocations(
        candidates.word_ids, candidates.offsets, _cap_shares(priors, first_words), bigram
    )
    return (
        _reestimate_shares(collocations, candidates, form_shares, word_ids) if len(word_ids) else collocations
    )


def _reestimate_shares(
    prior: Collocations, candidates: CollocationCandidates, form_shares: Float64Array, word_ids: Int32Array
) -> Collocations:
    """Correct `prior` by expectation maximization on the text `word_ids`.

    Overlapping and nested collocations divide their occurrences. `form_shares` is the prior probability of
    each of `candidates` within its family.
    """
    matches = prior.find_matches(word_ids)
    counts = np.bincount(matches.collocation_ids, minlength=len(prior))
    bias = estimate_selection_bias(np.bincount(candidates.family_ids, counts))
    count_weights = np.maximum(1 - bias / np.maximum(candidates.sum_by_family(counts), 1), 0)
    base = prior.bigram

    def compute_shares(usage_counts: np.ndarray, start_probabilities: Float64Array | None) -> Float64Array:
        family_counts = candidates.sum_by_family(usage_counts)
        form_probabilities = (usage_counts + PRIOR_WEIGHT * form_shares) / (family_counts + PRIOR_WEIGHT)
        first_word_counts = np.bincount(word_ids, start_probabilities, len(base.words))[prior.first_words]
        evidence = (
            count_weights * family_counts + PRIOR_WEIGHT * candidates.sum_by_family(prior.shares)
        ) * form_probabilities
        return _cap_shares(evidence / (first_word_counts + PRIOR_WEIGHT), prior.first_words)

    pair_indices = _find_pair_indices(base, word_ids)
    collocations = dataclasses.replace(prior, shares=compute_shares(counts, None))
    for _ in range(EM_ITERATIONS):
        expected_counts = compute_expected_counts(collocations.build_lattice(word_ids, matches))
        discounted_bigram = _discount_covered_pairs(base, pair_indices, expected_counts.start_probabilities)
        collocations = dataclasses.replace(
            prior,
            shares=compute_shares(expected_counts.collocation_counts, expected_counts.start_probabilities),
            bigram=discounted_bigram,
        )
    return collocations


def _find_pair_indices(bigram: BigramModel, word_ids: Int32Array) -> Int64Array:
    """Return the index in `bigram` of the pair that ends at each token, or the pair count if it has none."""
    listed_keys = np.append(pack_keys(bigram.contexts, bigram.followers), np.iinfo(np.int64).max)
    keys = compute_pair_keys(word_ids)
    order = np.argsort(keys)  # searching in sorted order avoids cache misses
    pair_indices = np.empty(len(keys), np.int64)
    pair_indices[order] = np.searchsorted(listed_keys, keys[order])
    return np.where(listed_keys[pair_indices] == keys, pair_indices, len(listed_keys) - 1)


def _discount_covered_pairs(
    bigram: BigramModel, pair_indices: Int64Array, start_probabilities: Float64Array
) -> BigramModel:
    """Scale each pair of `bigram` by the share of its occurrences outside collocations, and renormalize.

    Otherwise a pair inside a collocation would count twice. `pair_indices` and `start_probabilities` have
    one element per token of the training text.
    """
    if bigram.trie:  # the back-off weights of longer contexts depend on these pairs
        return bigram
    pair_count = len(bigram.logprobs)
    uncovered_counts = np.bincount(pair_indices, start_probabilities, pair_count + 1)[:pair_count]
    total_counts = np.bincount(pair_indices, minlength=pair_count + 1)[:pair_count]
    uncovered_shares = (uncovered_counts + PRIOR_WEIGHT) / (total_counts + PRIOR_WEIGHT)
    removed_mass = to_probabilities(bigram.logprobs) * (1 - uncovered_shares)
    log_normalizers: Float32Array = to_logprobs(
        np.maximum(1.0 - np.bincount(bigram.contexts, removed_mass, len(bigram.words)), _MIN_REMAINING_MASS)
    )
    logprobs = np.minimum(
        bigram.logprobs + to_logprobs(uncovered_shares) - log_normalizers[bigram.contexts], 0
    )
    return dataclasses.replace(bigram, logprobs=logprobs, backoffs=bigram.backoffs - log_normalizers)
