"""Expands a model with collocations to an ordinary bigram, in which each collocation is a word."""

from typing import NamedTuple

import numpy as np

from kakari.runtime.data.batch_operations import accumulate_offsets
from kakari.runtime.jit.array_types import Float64Array, Int32Array, Int64Array
from kakari.runtime.jit.decorators import kernel
from kakari.runtime.lm.bigram import (
    BOS_ID,
    BOS_LOGPROB,
    BigramModel,
    to_logprobs,
    to_probabilities,
)
from kakari.runtime.lm.collocation_estimation import Collocations
from kakari.runtime.mining.array_operations import unpack_keys

COLLOCATION_SEPARATOR = "_"
MAX_ADDED_PAIRS = 5_000_000
_FIRST_PRUNING_THRESHOLD = 1e-13
_OVERFLOW = -1


class _SparseRows(NamedTuple):
    """The row of word w is offsets[w]:offsets[w + 1] in both columns, by descending share."""

    offsets: Int32Array
    word_ids: Int32Array
    shares: Float64Array


class _Expansion(NamedTuple):
    """The input of `_list_pairs`. Collocations have the ids that follow those of the words."""

    followers: _SparseRows  # with their probabilities
    collocations: _SparseRows  # by first word
    word_shares: Float64Array
    last_words: Int32Array  # of each word or collocation, which has the followers of its last word
    unigrams: Float64Array


def _build_sparse_rows(
    row_count: int, row_indices: Int32Array, word_ids: Int32Array, shares: Float64Array
) -> _SparseRows:
    order = np.lexsort((-shares, row_indices))
    return _SparseRows(
        accumulate_offsets(np.bincount(row_indices, minlength=row_count)), word_ids[order], shares[order]
    )


@kernel
def _list_pairs(
    model: _Expansion,
    min_probability: float,
    keys: Int64Array,
    probabilities: Float64Array,
    is_pruned: Int32Array,
) -> int:
    """List the bigram's pairs, and the new pairs whose joint probability is `min_probability` or more.

    Args:
        keys, probabilities: Shape (capacity,); output: each packed pair and its conditional probability.
        is_pruned: Output; for each context, whether a pair was omitted.

    Returns:
        The number of pairs, or _OVERFLOW if they exceed the capacity.
    """
    followers = model.followers
    collocations = model.collocations
    pair_count = 0
    for context in range(len(model.last_words)):
        last_word = model.last_words[context]
        context_probability = 1.0 if context == BOS_ID else model.unigrams[context]
        is_pruned[context] = False
        for entry_index in range(followers.offsets[last_word], followers.offsets[last_word + 1]):
            word = followers.word_ids[entry_index]
            probability = followers.shares[entry_index]
            if context != last_word and context_probability * probability < min_probability:
                is_pruned[context] = True
                break
            if pair_count + collocations.offsets[word + 1] - collocations.offsets[word] >= len(keys):
                return _OVERFLOW
            keys[pair_count] = context << 32 | word
            probabilities[pair_count] = probability * model.word_shares[word]
            pair_count += 1
            for collocation_index in range(collocations.offsets[word], collocations.offsets[word + 1]):
                if (
                    context_probability * probability * collocations.shares[collocation_index]
                    < min_probability
                ):
                    is_pruned[context] = True
                    break
                keys[pair_count] = context << 32 | collocations.word_ids[collocation_index]
                probabilities[pair_count] = probability * collocations.shares[collocation_index]
                pair_count += 1
    return pair_count


def _build_vocabulary(collocations: Collocations) -> list[str]:
    """Return the words, followed by a unique name for each of `collocations`."""
    names = list(collocations.bigram.words)
    used_names = set(names)
    for collocation_id in range(len(collocations)):
        name = COLLOCATION_SEPARATOR.join(collocations.get_words(collocation_id))
        while name in used_names:
            name += COLLOCATION_SEPARATOR
        used_names.add(name)
        names.append(name)
    return names


def _list_probable_pairs(model: _Expansion, capacity: int) -> tuple[Int64Array, Float64Array, Int32Array]:
    """Raise the threshold of `_list_pairs` until `capacity` suffices, and return its outputs sorted."""
    keys = np.empty(capacity, np.int64)
    probabilities = np.empty(capacity)
    is_pruned = np.empty(len(model.unigrams), np.int32)
    min_probability = 0.0
    while (pair_count := _list_pairs(model, min_probability, keys, probabilities, is_pruned)) == _OVERFLOW:
        min_probability = max(2 * min_probability, _FIRST_PRUNING_THRESHOLD)
    order = np.argsort(keys[:pair_count])
    return keys[order], probabilities[order], is_pruned


def expand_to_bigram(
    collocations: Collocations, max_added_pairs: int = MAX_ADDED_PAIRS
) -> tuple[BigramModel, bool]:
    """Return the bigram that is equivalent to `collocations`, and whether it is exact.

    If it needs more than `max_added_pairs` new pairs, the least probable ones back off instead.
    """
    bigram = collocations.bigram
    word_count = len(bigram.words)
    first_words = collocations.first_words
    base_unigrams = to_probabilities(bigram.unigrams)
    base_probabilities = to_probabilities(bigram.logprobs)
    unigrams = np.append(
        base_unigrams * collocations.word_shares, base_unigrams[first_words] * collocations.shares
    )
    new_word_ids = np.arange(word_count, len(unigrams), dtype=np.int32)
    last_words = np.append(np.arange(word_count, dtype=np.int32), collocations.last_words)
    model = _Expansion(
        followers=_build_sparse_rows(word_count, bigram.contexts, bigram.followers, base_probabilities),
        collocations=_build_sparse_rows(word_count, first_words, new_word_ids, collocations.shares),
        word_shares=collocations.word_shares,
        last_words=last_words,
        unigrams=unigrams,
    )
    capacity = len(bigram.logprobs) + len(collocations) + max_added_pairs + 1
    keys, probabilities, is_pruned = _list_probable_pairs(model, capacity)
    contexts, followers = unpack_keys(keys)

    def sum_pruned_mass(base_values: Float64Array, listed_values: Float64Array) -> Float64Array:
        totals = np.bincount(bigram.contexts, base_values, word_count)[last_words]
        pruned_mass: Float64Array = np.maximum(
            totals - np.bincount(contexts, listed_values, len(unigrams)), 0
        )
        return pruned_mass

    # Renormalize pruned contexts. Computing 1 minus the listed mass instead would lose precision.
    backoffs = to_probabilities(bigram.backoffs)[last_words]
    follower_unigrams = base_unigrams[bigram.followers]
    seen_mass = np.bincount(bigram.contexts, follower_unigrams, word_count)
    unseen_mass = np.maximum(base_unigrams.sum() - seen_mass, 0)[last_words]
    backoff_mass = backoffs * unseen_mass + sum_pruned_mass(base_probabilities, probabilities)
    unigram_mass = unseen_mass + sum_pruned_mass(follower_unigrams, unigrams[followers])
    needs_update = (is_pruned > 0) & (unigram_mass > 0) & (backoff_mass > 0)
    np.divide(backoff_mass, unigram_mass, out=backoffs, where=needs_update)
    expanded = BigramModel(
        words=_build_vocabulary(collocations),
        unigrams=to_logprobs(np.maximum(unigrams, 10 ** (BOS_LOGPROB - 1))),
        backoffs=to_logprobs(backoffs),
        contexts=contexts,
        followers=followers,
        logprobs=to_logprobs(probabilities),
    )
    return expanded, not is_pruned.any()
