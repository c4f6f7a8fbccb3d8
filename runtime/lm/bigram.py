"""A back-off bigram model, and its estimation by interpolated, modified Kneser-Ney smoothing."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kakari.runtime.jit.array_types import Float32Array, Float64Array, Int32Array, Int64Array
from kakari.runtime.jit.decorators import kernel
from kakari.runtime.jit.intrinsics import prefetch
from kakari.runtime.lm.ngrams import NgramTrie
from kakari.runtime.mining.array_operations import pack_keys, unpack_keys
from kakari.runtime.structures.int64_hash_table import (
    EMPTY_SLOT,
    build_int64_table,
    get_initial_slot,
    look_up_key,
    pack_key,
)

# A text is one array of word ids, with EOS_ID after each sentence. BOS_ID occurs only as a context.
EOS_ID, BOS_ID, UNKNOWN_ID = range(3)
SPECIAL_TOKENS = ["</s>", "<s>", "<unk>"]
BOS_LOGPROB = -99.0  # the log probability that ARPA files give to <s>
FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)  # for a text too small to estimate them from
_PREFETCH_DISTANCE = 24  # in tokens


@dataclass(frozen=True)
class BigramModel:
    """A back-off model with log10 probabilities. Pairs are sorted by context, then by follower."""

    words: list[str]  # SPECIAL_TOKENS come first; a later word with the same string is an ordinary word
    unigrams: Float32Array
    backoffs: Float32Array
    contexts: Int32Array
    followers: Int32Array
    logprobs: Float32Array
    trie: NgramTrie | None = None  # every order from 2, if an ARPA file has orders above 2

    @property
    def order(self) -> int:
        return len(self.trie.sections) + 1 if self.trie else 2

    @property
    def has_unknown(self) -> bool:
        """False for a closed vocabulary, in which <unk> is missing or has only a placeholder probability."""
        return bool(self.unigrams[UNKNOWN_ID] > BOS_LOGPROB)

    @cached_property
    def _table(self) -> Int64Array:
        """Maps a pair to the bits of its log probability. Frequent pairs are inserted first."""
        order = np.argsort(-(self.unigrams[self.contexts] + self.logprobs))
        keys = pack_keys(self.contexts, self.followers)
        return build_int64_table(keys[order], self.logprobs.view(np.uint32)[order])

    def look_up_logprobs(self, contexts: Int32Array, followers: Int32Array) -> Float32Array:
        """Return log10 P(follower | context) for each pair. EOS_ID in `contexts` is read as BOS_ID."""
        logprobs = np.empty(len(followers), np.float32)
        _look_up_pairs(self._table, self.unigrams, self.backoffs, contexts, followers, logprobs)
        return logprobs

    def score_tokens(self, word_ids: Int32Array) -> Float32Array:
        """Return the log10 probability of each token of the text `word_ids`, given its history."""
        contexts = get_previous_words(word_ids)
        if self.trie is None:
            return self.look_up_logprobs(contexts, word_ids)
        sentence_starts = np.flatnonzero(contexts == EOS_ID)
        contexts[sentence_starts] = BOS_ID
        return self.trie.score_tokens(word_ids, contexts, sentence_starts, self.unigrams, self.backoffs)


def get_previous_words(word_ids: Int32Array) -> Int32Array:
    """Return the id of the word before each token; EOS_ID for the first token of a sentence."""
    return np.roll(word_ids, 1)


@kernel
def _look_up_pairs(
    table: Int64Array,
    unigrams: Float32Array,
    backoffs: Float32Array,
    contexts: Int32Array,
    followers: Int32Array,
    logprobs: Float32Array,
) -> None:
    """Store the log probability of each (context, follower) pair, backing off if `table` lacks it.

    Args:
        table: See `BigramModel._table`.
        unigrams, backoffs: Shape (word_count,).
        contexts, followers: Shape (pair_count,).
        logprobs: Shape (pair_count,); output.
    """
    for index in range(len(followers)):
        prefetch_index = np.uint64(min(index + _PREFETCH_DISTANCE, len(followers) - 1))
        prefetch(
            table,
            get_initial_slot(
                table, pack_key(max(contexts[prefetch_index], BOS_ID), followers[prefetch_index])
            ),
        )
        context = max(contexts[index], BOS_ID)
        follower = followers[index]
        bits = look_up_key(table, pack_key(context, follower))
        backoff_logprob = backoffs[np.uint64(context)] + unigrams[np.uint64(follower)]
        logprobs[index] = backoff_logprob if bits == EMPTY_SLOT else np.uint32(bits).view(np.float32)


def _estimate_discounts(counts: NDArray[Any]) -> Float64Array:
    """Return the discount of each of `counts`: Chen and Goodman's D1, D2 or D3+."""
    count_of_counts = np.bincount(np.minimum(counts, 5), minlength=6)[1:5]  # n1 to n4
    discounts = np.array(FALLBACK_DISCOUNTS)
    if count_of_counts.all():
        levels = np.arange(1, 4)
        singleton_ratio = count_of_counts[0] / (count_of_counts[0] + 2 * count_of_counts[1])  # Y
        estimates = levels - (levels + 1) * singleton_ratio * count_of_counts[1:] / count_of_counts[:3]
        if (estimates > 0).all():
            discounts = estimates
    count_discounts: Float64Array = np.append(0.0, discounts)[np.minimum(counts, 3)]
    return count_discounts


def compute_pair_keys(word_ids: Int32Array) -> Int64Array:
    """Return the packed (context, follower) pair that ends at each token of the text `word_ids`."""
    return pack_keys(np.maximum(get_previous_words(word_ids), BOS_ID), word_ids)


def train_bigram(words: list[str], word_ids: Int32Array) -> BigramModel:
    """Estimate a model over the vocabulary `words` from the text `word_ids`."""
    keys, counts = np.unique(compute_pair_keys(word_ids), return_counts=True)
    contexts, followers = unpack_keys(keys)

    continuation_counts = np.bincount(followers, minlength=len(words))
    discounts = _estimate_discounts(continuation_counts)
    unigrams = (
        continuation_counts - discounts + discounts.sum() / (len(words) - 1)
    ) / continuation_counts.sum()

    discounts = _estimate_discounts(counts)
    context_totals = np.bincount(contexts, counts, len(words))
    backoffs = np.divide(
        np.bincount(contexts, discounts, len(words)),
        context_totals,
        out=np.ones(len(words)),
        where=context_totals > 0,
    )
    probabilities = (counts - discounts) / context_totals[contexts] + backoffs[contexts] * unigrams[followers]
    unigrams[BOS_ID] = 10**BOS_LOGPROB
    return BigramModel(
        words, to_logprobs(unigrams), to_logprobs(backoffs), contexts, followers, to_logprobs(probabilities)
    )


def to_logprobs(probabilities: NDArray[np.floating]) -> Float32Array:
    """Return log10 of `probabilities`. The result is finite, even for 0."""
    return np.asarray(np.log10(np.maximum(probabilities, np.finfo(np.float64).tiny)), np.float32)


def to_probabilities(logprobs: NDArray[np.floating]) -> Float64Array:
    return 10 ** logprobs.astype(np.float64)
