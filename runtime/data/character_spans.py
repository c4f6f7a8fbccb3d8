"""Converts the UTF-8 byte offsets of a batch to character (code point) offsets."""

import numpy as np

from kakari.runtime.data.batch import Batch
from kakari.runtime.jit.array_types import Int64Array, UInt8Array

_CONTINUATION_MASK = 0xC0
_CONTINUATION_PREFIX = 0x80
_MAX_WHITESPACE_CODE_POINT = 0x3000


def count_characters_before(text: UInt8Array, skip_whitespace: bool = False) -> Int64Array:
    """Return the number of characters before each byte offset of `text`, including offset len(text).

    With `skip_whitespace`, whitespace characters are not counted.
    """
    is_counted = (text & _CONTINUATION_MASK) != _CONTINUATION_PREFIX
    if skip_whitespace:
        code_points = np.frombuffer(text.tobytes().decode().encode("utf-32-le"), np.uint32)
        whitespace = [value for value in range(_MAX_WHITESPACE_CODE_POINT + 1) if chr(value).isspace()]
        is_counted[is_counted.copy()] = ~np.isin(code_points, whitespace)
    character_counts = np.zeros(len(text) + 1, np.int64)
    np.cumsum(is_counted, out=character_counts[1:])
    return character_counts


def compute_token_spans(batch: Batch) -> tuple[Int64Array, Int64Array]:
    """Return the start and end of each token of `batch`, in characters from the start of its sentence."""
    character_counts = count_characters_before(batch.text)
    sentence_starts = np.repeat(character_counts[batch.text_offsets[:-1]], np.diff(batch.token_offsets))
    token_starts = character_counts[batch.token_start] - sentence_starts
    token_ends = character_counts[batch.token_end] - sentence_starts
    return token_starts, token_ends
