"""A trie over code points, for longest-match search."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kakari.runtime.jit.array_types import Int32Array, Int64Array, UInt8Array
from kakari.runtime.jit.decorators import inline_kernel

_CODE_POINT_BITS = 21
# Prefilter flags: a character is an entry by itself, or the first or second character of a longer one.
_IS_ENTRY = 1
_IS_FIRST = 2
_IS_SECOND = 4


class Trie(NamedTuple):
    """A trie as a sorted edge list. Node 0 is the root."""

    prefilter: UInt8Array  # flags, indexed by the low 16 bits of a code point
    edges: Int64Array  # sorted values of node << _CODE_POINT_BITS | code point; edge i leads to node i + 1
    entry_indices: Int32Array  # the entry that ends with each edge, or -1


def build_trie(entries: Sequence[str]) -> Trie:
    """Return the trie of `entries`. Of two equal entries, the later one matches."""
    prefilter = np.zeros(1 << 16, np.uint8)
    prefilter[[ord(entry) & 0xFFFF for entry in entries if len(entry) == 1]] = _IS_ENTRY
    for index, flag in enumerate((_IS_FIRST, _IS_SECOND)):
        prefilter[[ord(entry[index]) & 0xFFFF for entry in entries if len(entry) > 1]] |= flag
    entry_indices = {entry: entry_index for entry_index, entry in enumerate(entries)}
    prefixes = {entry[:length] for entry in entries for length in range(1, len(entry) + 1)}
    sorted_prefixes = sorted(prefixes, key=lambda prefix: (len(prefix), prefix))
    nodes = {prefix: node for node, prefix in enumerate(["", *sorted_prefixes])}
    return Trie(
        prefilter,
        np.array(
            [nodes[prefix[:-1]] << _CODE_POINT_BITS | ord(prefix[-1]) for prefix in sorted_prefixes], np.int64
        ),
        np.array([entry_indices.get(prefix, -1) for prefix in sorted_prefixes], np.int32),
    )


@inline_kernel
def find_longest_match(trie: Trie, code_points: Int32Array, start: int, end: int) -> tuple[int, int]:
    """Return the index and end of the longest entry that `code_points[start:end]` starts with.

    Without a match, the result is (-1, `start`).
    """
    entry_index = -1
    match_end = start
    flags = trie.prefilter[code_points[start] & 0xFFFF]
    next_flags = trie.prefilter[code_points[min(start + 1, end - 1)] & 0xFFFF]
    if flags & (_IS_ENTRY | (next_flags & _IS_SECOND) >> 1):  # the shift turns _IS_SECOND into _IS_FIRST
        node = 0
        for index in range(start, end):
            edge = node << _CODE_POINT_BITS | code_points[index]
            low = node
            high = len(trie.edges)
            while low < high:
                middle = (low + high) >> 1
                if trie.edges[middle] < edge:
                    low = middle + 1
                else:
                    high = middle
            if low == len(trie.edges) or trie.edges[low] != edge:
                break
            node = low + 1
            if trie.entry_indices[low] >= 0:
                entry_index = trie.entry_indices[low]
                match_end = index + 1
    return entry_index, match_end
