"""The n-grams of a back-off model whose order is above 2."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kakari.runtime.jit.array_types import Float32Array, Int32Array, Int64Array
from kakari.runtime.jit.decorators import kernel
from kakari.runtime.jit.intrinsics import prefetch
from kakari.runtime.mining.array_operations import pack_keys
from kakari.runtime.structures.int64_hash_table import (
    EMPTY_SLOT,
    build_int64_table,
    get_initial_slot,
    look_up_key,
    pack_key,
)

MAX_ORDER = 100
_PREFETCH_DISTANCE = 16


class Ngrams(NamedTuple):
    """The n-grams of one order, as an ARPA section lists them."""

    word_ids: Int32Array  # one row of word ids per n-gram
    logprobs: Float32Array
    backoffs: Float32Array


class _TrieLevel(NamedTuple):
    """The trie nodes of one order."""

    table: Int64Array  # (node of the previous level, word id) -> node
    logprobs: Float32Array  # NaN for a node that is only the prefix of a longer n-gram
    backoffs: Float32Array


@kernel
def _score_level(
    level: _TrieLevel,
    context_backoffs: Float32Array,
    contexts: Int32Array,
    word_ids: Int32Array,
    nodes: Int32Array,
    logprobs: Float32Array,
) -> None:
    """Extend the scores of a text by one order.

    Args:
        level: The nodes of that order.
        context_backoffs: The back-off weight of each node of the previous order.
        contexts: Shape (token_count,); the node of the previous order before each token, or EMPTY_SLOT.
        word_ids: Shape (token_count,); the text.
        nodes: Shape (token_count,); output: the node that ends at each token, or EMPTY_SLOT.
        logprobs: Shape (token_count,); updated in place.
    """
    for index in range(len(word_ids)):
        prefetch_index = min(index + _PREFETCH_DISTANCE, len(word_ids) - 1)
        prefetch(
            level.table,
            get_initial_slot(level.table, pack_key(contexts[prefetch_index], word_ids[prefetch_index])),
        )
        context = contexts[index]
        node = (
            EMPTY_SLOT
            if context == EMPTY_SLOT
            else look_up_key(level.table, pack_key(context, word_ids[index]))
        )
        nodes[index] = node
        if node != EMPTY_SLOT and not np.isnan(level.logprobs[node]):
            logprobs[index] = level.logprobs[node]
        elif context != EMPTY_SLOT:
            logprobs[index] += context_backoffs[context]


@dataclass(frozen=True)
class NgramTrie:
    """The n-grams of every order from 2, indexed on first use."""

    sections: tuple[Ngrams, ...]  # of the orders 2, 3 and so on

    @cached_property
    def _levels(self) -> list[_TrieLevel]:
        levels = []
        nodes = [section.word_ids[:, 0].astype(np.int64) for section in self.sections]
        for index, section in enumerate(self.sections):
            # Prefixes of longer n-grams get nodes too, because pruning may have removed their own entries.
            keys = [
                pack_keys(prefix_nodes, longer.word_ids[:, index + 1])
                for prefix_nodes, longer in zip(nodes[index:], self.sections[index:], strict=True)
            ]
            unique_keys, inverse = np.unique(np.concatenate(keys), return_inverse=True)
            nodes[index:] = np.split(inverse, np.cumsum(list(map(len, keys[:-1])), dtype=np.int64))
            logprobs = np.full(len(unique_keys), np.nan, np.float32)
            backoffs = np.zeros(len(unique_keys), np.float32)
            logprobs[nodes[index]] = section.logprobs
            backoffs[nodes[index]] = section.backoffs
            table = build_int64_table(unique_keys, np.arange(len(unique_keys)))
            levels.append(_TrieLevel(table, logprobs, backoffs))
        return levels

    def score_tokens(
        self,
        word_ids: Int32Array,
        contexts: Int32Array,
        sentence_starts: Int64Array,
        unigrams: Float32Array,
        backoffs: Float32Array,
    ) -> Float32Array:
        """Return log10 P(token | history). `contexts` holds the id of the word before each token."""
        logprobs = unigrams[word_ids]
        nodes = np.empty(len(word_ids), np.int32)
        for level in self._levels:
            _score_level(level, backoffs, contexts, word_ids, nodes, logprobs)
            contexts = np.roll(nodes, 1)
            contexts[sentence_starts] = EMPTY_SLOT
            backoffs = level.backoffs
        return logprobs


def find_duplicate_row(word_ids: Int32Array) -> int | None:
    """Return the index of the first row of `word_ids` that repeats an earlier row."""
    order = np.lexsort(word_ids.T)
    rows = word_ids[order]
    duplicates = order[1:][(rows[1:] == rows[:-1]).all(axis=1)]
    return int(duplicates.min()) if len(duplicates) else None
