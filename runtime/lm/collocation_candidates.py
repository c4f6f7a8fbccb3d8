"""Converts the entries of a collocation list to sequences of word ids."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kakari.runtime.data.batch_operations import accumulate_offsets
from kakari.runtime.jit.array_types import Int32Array, Int64Array
from kakari.runtime.lm.bigram import SPECIAL_TOKENS
from kakari.runtime.lm.collocation_estimation import (
    MIN_COLLOCATION_WORDS,
    CollocationCandidates,
    estimate_selection_bias,
)
from kakari.runtime.lm.lattice import build_collocation_trie, find_collocation_matches
from kakari.runtime.lm.word_index import map_words_to_ids
from kakari.runtime.mining.array_operations import concatenate_ranges, to_code_points

MAX_ENTRY_CHARACTERS = 100

_NO_ID = -1

type WordIds = tuple[int, ...]
type TokenizeFunction = Callable[[list[str]], list[str]]  # inserts spaces between the words of each text


class _Segmentation(NamedTuple):
    """One way to split an entry into words."""

    entry_index: int
    word_ids: WordIds  # _NO_ID for an unknown word
    last_word: str


def _find_attested_sequences(
    entries: list[str], words: list[str], word_ids: Int32Array
) -> tuple[list[list[WordIds]], Int64Array]:
    """Return, for each of `entries`, the sequences of the text `word_ids` that equal it, and its count."""
    sequences_by_entry: list[list[WordIds]] = [[] for _ in entries]
    if not len(word_ids) or not entries:
        return sequences_by_entry, np.zeros(len(entries), np.int64)
    # A character is its code point plus one. Special tokens are the character 0, which ends a match.
    surfaces = ["\0"] * len(SPECIAL_TOKENS) + words[len(SPECIAL_TOKENS) :]
    word_offsets = accumulate_offsets([len(surface) for surface in surfaces])
    word_characters = to_code_points("".join(surfaces)).astype(np.int32) + 1
    word_characters[: len(SPECIAL_TOKENS)] = 0
    token_lengths = np.diff(word_offsets)[word_ids]
    token_offsets = accumulate_offsets(token_lengths)
    characters = word_characters[concatenate_ranges(word_offsets[word_ids], token_lengths)]

    entry_characters = to_code_points("".join(entries)).astype(np.int32) + 1
    entry_offsets = accumulate_offsets([len(entry) for entry in entries])
    trie = build_collocation_trie(sys.maxunicode + 2, entry_characters, entry_offsets)
    matches = find_collocation_matches(trie, characters)
    token_by_offset = np.full(len(characters) + 1, _NO_ID, np.int32)
    token_by_offset[token_offsets] = np.arange(len(token_offsets))
    starts = token_by_offset[matches.starts]
    ends = token_by_offset[matches.ends]
    is_aligned = (starts != _NO_ID) & (ends > starts)
    starts = starts[is_aligned]
    ends = ends[is_aligned]
    entry_indices = matches.collocation_ids[is_aligned]

    # The sum of a random hash per word distinguishes the segmentations of an entry.
    word_hashes = np.random.default_rng(0).integers(1 << 62, size=len(words))
    prefix_hashes = np.append(0, np.cumsum(word_hashes[word_ids]))
    _, distinct = np.unique(prefix_hashes[ends] - prefix_hashes[starts] + entry_indices, return_index=True)
    for entry_index, start, end in np.column_stack([entry_indices, starts, ends])[distinct].tolist():
        sequences_by_entry[entry_index].append(tuple(word_ids[start:end].tolist()))
    return sequences_by_entry, np.bincount(entry_indices, minlength=len(entries))


def find_collocation_candidates(
    entries: Sequence[str],
    words: list[str],
    word_ids: Int32Array,
    tokenize: TokenizeFunction,
    inflections: Mapping[str, Sequence[str]],
    include_prefixes: bool,
) -> CollocationCandidates:
    """Segment each entry as the text does, or else at its spaces, or else with `tokenize`.

    Sequences that are too short or contain an unknown word are omitted.

    Args:
        entries: The collocation list.
        words: The vocabulary.
        word_ids: The training text.
        inflections: The inflected forms of each lemma; applied to the last word of an entry.
        include_prefixes: Whether prefixes of MIN_COLLOCATION_WORDS or more words are candidates too.
    """
    parts_by_string = {"".join(parts): parts for parts in map(str.split, entries)}
    strings = [
        string for string in parts_by_string if MIN_COLLOCATION_WORDS <= len(string) <= MAX_ENTRY_CHARACTERS
    ]
    sequences_by_entry, counts = _find_attested_sequences(strings, words, word_ids)
    id_by_word = map_words_to_ids(words)
    segmentations = [
        _Segmentation(entry_index, sequence, words[sequence[-1]])
        for entry_index, sequences in enumerate(sequences_by_entry)
        for sequence in sequences
    ]
    unattested = [entry_index for entry_index, sequences in enumerate(sequences_by_entry) if not sequences]
    tokenized_lines = tokenize(
        [" ".join(parts_by_string[strings[entry_index]]) for entry_index in unattested]
    )
    for entry_index, line in zip(unattested, tokenized_lines, strict=True):
        tokens = parts_by_string[strings[entry_index]]
        if len(tokens) < MIN_COLLOCATION_WORDS or any(token not in id_by_word for token in tokens[:-1]):
            tokens = line.split()
        sequence = tuple(id_by_word.get(token, _NO_ID) for token in tokens)
        segmentations.append(_Segmentation(entry_index, sequence, tokens[-1]))
    segmentations = [item for item in segmentations if len(item.word_ids) >= MIN_COLLOCATION_WORDS]

    family_ids = {sequence: entry_index for entry_index, sequence, _ in segmentations}
    # A list that was mined from this text already has each form that recurs.
    if not estimate_selection_bias(counts):
        for entry_index, sequence, last_word in segmentations:
            for form in inflections.get(last_word, ()):
                family_ids.setdefault((*sequence[:-1], id_by_word.get(form, _NO_ID)), entry_index)
    if include_prefixes:
        for _, sequence, _ in segmentations:
            for length in range(MIN_COLLOCATION_WORDS, len(sequence)):
                family_ids.setdefault(sequence[:length], len(strings) + len(family_ids))
    family_ids = {sequence: family_id for sequence, family_id in family_ids.items() if _NO_ID not in sequence}
    return CollocationCandidates.from_sequences(family_ids.keys(), family_ids.values())
