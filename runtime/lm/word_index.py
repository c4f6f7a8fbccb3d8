"""Encodes lines of space-separated words as word ids, without creating a Python object per word."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from kakari.runtime.jit.array_types import Int32Array, Int64Array, UInt8Array
from kakari.runtime.jit.decorators import kernel
from kakari.runtime.jit.intrinsics import prefetch
from kakari.runtime.lm.bigram import EOS_ID, SPECIAL_TOKENS, UNKNOWN_ID
from kakari.runtime.mining.array_operations import to_code_points
from kakari.runtime.structures.int64_hash_table import (
    EMPTY_SLOT,
    HASH_MULTIPLIER,
    build_int64_table,
    get_initial_slot,
    look_up_key,
)

_MAX_WHITESPACE = 0x3000
_EOS_HASH = 0
_PREFETCH_DISTANCE = 16


def map_words_to_ids(words: Sequence[str]) -> dict[str, int]:
    """Return the id of each word of the vocabulary `words`, except for the special tokens."""
    return {word: word_id for word_id, word in enumerate(words) if word_id >= len(SPECIAL_TOKENS)}


@cache
def _build_word_character_table() -> UInt8Array:
    """Return 1 for each code point that is not whitespace. The last element represents all higher ones."""
    return np.array([not chr(code).isspace() for code in range(_MAX_WHITESPACE + 2)], np.uint8)


@kernel
def _hash_words(
    code_points: NDArray[np.uint32],
    line_lengths: Int64Array,
    is_word_character: UInt8Array,
    hashes: Int64Array,
) -> int:
    """Hash each word, with _EOS_HASH after each line, and return the hash count. No branch reads the text.

    Args:
        code_points: The lines, each followed by one space.
        line_lengths: Shape (line_count,); without that space.
        is_word_character: See `_build_word_character_table`.
        hashes: Output, with capacity for one hash more than the result.
    """
    hash_count = np.uint64(0)
    offset = np.uint64(0)
    for length in line_lengths:
        state = np.uint64(0)
        was_in_word = np.uint64(0)
        for _ in range(length + 1):
            code_point = code_points[offset]
            is_in_word = np.uint64(is_word_character[min(code_point, np.uint32(_MAX_WHITESPACE + 1))])
            hashes[hash_count] = state >> np.uint64(1)
            hash_count += was_in_word & ~is_in_word
            rotated = state >> np.uint64(32) | state << np.uint64(32)
            mixed = (rotated ^ (code_point + np.uint64(1))) * HASH_MULTIPLIER
            state = mixed & (np.uint64(0) - is_in_word)  # whitespace resets the state
            was_in_word = is_in_word
            offset += np.uint64(1)
        hashes[hash_count] = _EOS_HASH
        hash_count += np.uint64(1)
    return int(hash_count)


def _hash_lines(lines: Sequence[str]) -> Int64Array:
    """Return the hash of each word of `lines`, with _EOS_HASH after each line."""
    line_lengths = np.fromiter(map(len, lines), np.int64, len(lines))
    code_points = to_code_points(" ".join([*lines, ""]))
    hashes = np.empty(len(code_points) // 2 + 2 * len(lines) + 1, np.int64)
    return hashes[: _hash_words(code_points, line_lengths, _build_word_character_table(), hashes)]


@kernel
def _look_up_word_ids(table: Int64Array, hashes: Int64Array, word_ids: Int32Array) -> None:
    """Store in `word_ids` the value of each of `hashes` in `table`, or UNKNOWN_ID."""
    for index in range(len(hashes)):
        prefetch(
            table,
            get_initial_slot(table, hashes[np.uint64(min(index + _PREFETCH_DISTANCE, len(hashes) - 1))]),
        )
        word_id = look_up_key(table, hashes[index])
        word_ids[index] = UNKNOWN_ID if word_id == EMPTY_SLOT else word_id


class WordIndex:
    """Identifies words by a 63-bit hash, as KenLM does by a 64-bit one."""

    def __init__(self, words: Sequence[str]) -> None:
        word_ids = [
            index
            for index in range(len(SPECIAL_TOKENS), len(words))
            if words[index].split() == [words[index]]
        ]
        hashes = _hash_lines([" ".join([words[word_id] for word_id in word_ids])])
        self._table = build_int64_table(np.roll(hashes, 1), np.array([EOS_ID, *word_ids]))

    def encode_lines(self, lines: Sequence[str]) -> Int32Array:
        """Return the id of each word of `lines`, with EOS_ID after each line."""
        hashes = _hash_lines(lines)
        word_ids = np.empty(len(hashes), np.int32)
        _look_up_word_ids(self._table, hashes, word_ids)
        return word_ids
