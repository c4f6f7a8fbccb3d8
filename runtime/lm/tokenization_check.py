"""Detects text that is tokenized differently from a model's training text."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from kakari.runtime.data.grammar_config import GrammarConfig
from kakari.runtime.jit.array_types import Float64Array
from kakari.runtime.lm.bigram import (
    BOS_ID,
    UNKNOWN_ID,
    BigramModel,
    to_probabilities,
)
from kakari.runtime.lm.word_index import map_words_to_ids

SAMPLE_TOKENS = 5000  # of the input, searched for conflicts
# Text from the model's own tokenizer has under 0.005 conflicting boundaries per token.
MAX_CONFLICT_RATE = 0.015
CONFLICT_ALLOWANCE = 2
MAX_PROBE_ERROR_RATE = 0.04  # per token
_MAX_WORD_LENGTH = 16
_MAX_TOKEN_LENGTH = 200
_MIN_SENTENCE_LENGTH = 8  # from which a line of one unknown token counts as untokenized text
_MAX_JOINED_TOKENS = 8
_PROBE_COUNT = 200
_MAX_PROBE_TOKENS = 30


def describe_tokenizer(config: GrammarConfig) -> str:
    """Return a label that differs between grammars whose tokenizers differ."""
    tagset = config.tagsets[0]
    user_words = sorted(word.surface for word in config.user_words)
    settings = json.dumps([user_words, config.replacements], sort_keys=True)
    digest = hashlib.sha256(settings.encode()).hexdigest()[:8]
    return f"dictionary {PurePath(tagset.dictionary).name}, {len(user_words)} user words, checksum {digest}"


class Conflict(NamedTuple):
    """One string, as the input and as the model segment it."""

    input_tokens: Sequence[str]
    model_tokens: Sequence[str]


class SegmentationChecker:
    """Compares segmentations with the vocabulary and the bigrams, which every model file has."""

    def __init__(self, bigram: BigramModel) -> None:
        self._bigram = bigram
        self._cumulative_weights: dict[int, Float64Array] = {}  # by context

    @cached_property
    def _word_ids(self) -> dict[str, int]:
        return map_words_to_ids(self._bigram.words)

    @cached_property
    def _row_offsets(self) -> list[int]:
        word_ids = np.arange(len(self._bigram.words) + 1, dtype=np.int32)
        offsets: list[int] = self._bigram.contexts.searchsorted(word_ids).tolist()
        return offsets

    def _get_row(self, word_id: int) -> slice:
        return slice(self._row_offsets[word_id], self._row_offsets[word_id + 1])

    def _has_bigram(self, first: str, second: str) -> bool:
        if first not in self._word_ids or second not in self._word_ids:
            return False
        followers = self._bigram.followers[self._get_row(self._word_ids[first])]
        index = followers.searchsorted(np.int32(self._word_ids[second]))
        return bool(index < len(followers) and followers[index] == self._word_ids[second])

    def _split_token(self, token: str, allow_unseen_bigrams: bool) -> list[str] | None:
        """Return words that concatenate to `token` and, unless `allow_unseen_bigrams`, form known bigrams."""
        paths: list[list[list[str]]] = [[[]]]
        for end in range(1, len(token) + 1):
            paths.append([])
            for start in range(max(end - _MAX_WORD_LENGTH, 0), end):
                if (word := token[start:end]) in self._word_ids:
                    prefixes = [
                        path
                        for path in paths[start]
                        if not path or allow_unseen_bigrams or self._has_bigram(path[-1], word)
                    ]
                    if prefixes:
                        paths[end].append([*min(prefixes, key=len), word])
        return min(paths[-1], key=len, default=None)

    def _find_line_conflicts(self, tokens: list[str]) -> Iterator[Conflict]:
        """Yield the `tokens` that the model would split, and the runs of them that it would join."""
        for start, token in enumerate(tokens):
            if token.isascii():  # spaces delimit such words, so all tokenizers agree on them
                continue
            is_splittable = token not in self._word_ids and len(token) <= _MAX_TOKEN_LENGTH
            is_sentence = len(tokens) == 1 and len(token) >= _MIN_SENTENCE_LENGTH
            if is_splittable and (words := self._split_token(token, is_sentence)):
                yield Conflict([token], words)
                continue
            for count, word in enumerate(accumulate(tokens[start : start + _MAX_JOINED_TOKENS]), 1):
                if count > 1 and word in self._word_ids:
                    parts = tokens[start : start + count]
                    if not all(self._has_bigram(*pair) for pair in pairwise(parts)):
                        yield Conflict(parts, [word])
                        break

    def find_conflicts(self, lines: Sequence[str]) -> tuple[list[Conflict], bool]:
        """Return the conflicts in the first SAMPLE_TOKENS tokens, and whether chance cannot explain them."""
        conflicts: list[Conflict] = []
        token_count = 0
        for line in lines:
            tokens = line.split()[:SAMPLE_TOKENS]
            conflicts += self._find_line_conflicts(tokens)
            token_count += len(tokens)
            if token_count >= SAMPLE_TOKENS:
                break
        boundary_count = sum(
            len(conflict.input_tokens) + len(conflict.model_tokens) - 2 for conflict in conflicts
        )
        return conflicts, boundary_count > CONFLICT_ALLOWANCE + MAX_CONFLICT_RATE * token_count

    def _generate_sentence(self, generator: np.random.Generator) -> list[str]:
        """Sample up to _MAX_PROBE_TOKENS words from the model's listed pairs."""
        words: list[str] = []
        word_id = BOS_ID
        while len(words) < _MAX_PROBE_TOKENS:
            row = self._get_row(word_id)
            weights = self._cumulative_weights.get(word_id)
            if weights is None:
                weights = to_probabilities(self._bigram.logprobs[row]).cumsum()
                self._cumulative_weights[word_id] = weights
            if not len(weights):
                break
            follower_index = weights.searchsorted(generator.random() * weights.item(-1))
            word_id = self._bigram.followers.item(row.start + follower_index)
            if word_id <= UNKNOWN_ID:
                break
            words += self._bigram.words[word_id].split()
        return words

    def measure_error_rate(self, tokenize: Callable[[list[str]], list[str]]) -> float:
        """Return the boundaries per token that `tokenize` gets wrong in sentences sampled from the model."""
        generator = np.random.default_rng(0)
        sentences = [self._generate_sentence(generator) for _ in range(_PROBE_COUNT)]
        lines = tokenize(["".join(words) for words in sentences])
        error_count = sum(
            len(set(accumulate(map(len, words))) ^ set(accumulate(map(len, line.split()))))
            for words, line in zip(sentences, lines, strict=True)
        )
        return error_count / max(sum(map(len, sentences)), 1)
