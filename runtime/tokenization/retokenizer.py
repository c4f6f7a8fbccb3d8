"""Applies `repair` rules: the VM finds the matches, and each distinct match is converted to words once."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from kakari.runtime.data.batch import Batch, DependencyTrees, Vocabulary
from kakari.runtime.data.batch_operations import accumulate_offsets
from kakari.runtime.data.grammar_config import GrammarConfig
from kakari.runtime.data.word_encoding import MAX_VOCABULARY_BYTES, MAX_VOCABULARY_WORDS
from kakari.runtime.errors import KakariError
from kakari.runtime.jit.array_types import Int32Array
from kakari.runtime.jit.decorators import kernel
from kakari.runtime.structures.normalizer import DELETED_CODE_POINT, Normalizer
from kakari.runtime.structures.string_table import StringTable
from kakari.runtime.tokenization.repair_token_builder import RepairMatch, RepairTokenBuilder, WordFragment
from kakari.runtime.vm.compiled_parser import REPAIR_PROGRAM, CompiledParser
from kakari.runtime.vm.execution_context import ExecutionContext
from kakari.runtime.vm.minibatch import iterate_minibatches
from kakari.runtime.vm.segments import (
    TOKEN_BATCH_INDEX,
    TOKEN_WORD_ID,
    SegmentLayout,
    build_segment_layout,
    build_single_token_layout,
)

# Columns of _MatchCache.fragments, in the order of the fields of WordFragment.
_FRAGMENT_TOKEN, _FRAGMENT_CHARACTER, _FRAGMENT_WORD_ID, _FRAGMENT_IS_START = range(4)
_FRAGMENT_COLUMN_COUNT = 4
_MATCH_TOKEN, _MATCH_KEY_END = range(2)  # rows of `matches`
_KEY_ITEM_BYTES = 4


@kernel
def _select_matches(
    results: Int32Array,
    result_offsets: Int32Array,
    word_ids: Int32Array,
    is_mapping: bool,
    keys: Int32Array,
    matches: Int32Array,
) -> int:
    """Select the leftmost longest non-overlapping matches, and return their count.

    A match length past the last token signals that a repetition exceeded its limit; the return value is then
    -1 - token.

    Args:
        results: Shape (result_count, token_count); the output of the repair program.
        result_offsets: Repair r has the rows result_offsets[r]:result_offsets[r + 1] of `results`, the first
            of which is its match length.
        word_ids: The word of each token.
        is_mapping: Whether every visible token must be matched, by itself if necessary.
        keys: Output; for each match, its length, its word ids, and the index and results of each repair that
            matches there.
        matches: Shape (2, token_count); output. See _MATCH_TOKEN and _MATCH_KEY_END.
    """
    match_count = write_index = token = 0
    while token < len(word_ids):
        match_length = 0
        for repair in range(len(result_offsets) - 1):
            match_length = max(match_length, results[result_offsets[repair], token])
        if match_length > len(word_ids) - token:
            return -1 - token
        if match_length == 0 and not (is_mapping and word_ids[token]):
            token += 1
            continue
        match_length = max(match_length, 1)
        keys[write_index] = match_length
        for index in range(match_length):
            keys[write_index + 1 + index] = word_ids[token + index]
        write_index += 1 + match_length
        for repair in range(len(result_offsets) - 1):
            if results[result_offsets[repair], token] > 0:
                keys[write_index] = repair
                for row in range(result_offsets[repair], result_offsets[repair + 1]):
                    write_index += 1
                    keys[write_index] = results[row, token]
                write_index += 1
        matches[_MATCH_TOKEN, match_count] = token
        matches[_MATCH_KEY_END, match_count] = write_index
        match_count += 1
        token += match_length
    return match_count


class _RepetitionOverflowError(KakariError):
    """A repetition exceeded its limit. `args` are the repair's name and the match's first token index."""


class _MatchCache:
    """The distinct matches in one vocabulary, by match id.

    Match i has fragments[offsets[i]:offsets[i + 1]].
    """

    def __init__(self, mapped_vocabulary: Vocabulary | None) -> None:
        self.mapped_vocabulary = mapped_vocabulary  # receives the new words of a mapping between tagsets
        self.keys = StringTable()
        self.offsets = np.zeros(2, np.int32)
        self.fragments = np.zeros((0, _FRAGMENT_COLUMN_COUNT), np.int32)
        self.repair_names: list[tuple[str, ...]] = [()]


class _Edits(NamedTuple):
    """Columns with one entry for each fragment of each match in a batch."""

    match_indices: Int32Array
    tokens: Int32Array
    byte_offsets: Int32Array  # where the fragment starts in the batch's text
    splits_token: np.ndarray  # whether the fragment starts inside its token
    word_ids: Int32Array
    is_word_start: Int32Array
    is_adjacent: np.ndarray  # whether it touches the token before it in its sentence or parenthesis


class Retokenizer:
    """Applies the repairs that read one tagset. Not thread-safe."""

    def __init__(
        self, compiled_parser: CompiledParser, config: GrammarConfig, normalizer: Normalizer
    ) -> None:
        string_table = StringTable()
        string_table.add_spans(
            compiled_parser.string_data,
            compiled_parser.string_offsets[:-1],
            compiled_parser.string_offsets[1:],
        )
        self._context = ExecutionContext(compiled_parser, string_table, normalizer)
        self._normalizer = normalizer
        self._repairs = compiled_parser.repairs
        self._target_tagset = config.tagsets[0].name
        self._is_mapping = compiled_parser.config.tagsets[0].name != self._target_tagset
        self._result_offsets = accumulate_offsets([repair.result_count for repair in compiled_parser.repairs])
        self._token_builder = RepairTokenBuilder(config, normalizer)
        self._cache_by_vocabulary: WeakKeyDictionary[Vocabulary, _MatchCache] = WeakKeyDictionary()

    def apply_repairs(self, batch: Batch, fired_repairs: list[tuple[int, str]] | None = None) -> Batch:
        """Return `batch` with the repairs applied.

        Tokens change only if `batch` is in the grammar's first tagset; otherwise only the analyzed words do.
        The sentence index and repair name of each application are appended to `fired_repairs`.
        """
        vocabulary = batch.analyzed_vocabulary or batch.vocabulary
        word_ids = batch.token_word if batch.analyzed_word is None else batch.analyzed_word
        cache = self._load_vocabulary(vocabulary, word_ids)
        layout = build_segment_layout(batch, word_ids, self._context.memory.word_table)
        token_indices = layout.tokens[:, TOKEN_BATCH_INDEX]
        try:
            rows, match_ids = self._find_matches(layout, vocabulary, cache)
        except _RepetitionOverflowError as error:
            name, token = error.args
            line_number = batch.origin.line_numbers[np.searchsorted(batch.token_offsets, token, "right") - 1]
            raise KakariError(
                f"{batch.origin.file_name}:{line_number}: a group in the repair {name} repeats "
                "more often here than `+` and `*` allow; "
                "state the most repetitions in its pattern, as in (…){1,50}"
            ) from None
        if self._is_mapping and len(token_indices) < len(word_ids):  # brackets belong to no segment
            bracket_indices = np.setdiff1d(np.flatnonzero(word_ids), token_indices, assume_unique=True)
            bracket_indices = bracket_indices.astype(np.int32)
            bracket_layout = build_single_token_layout(bracket_indices, word_ids)
            extra_rows, extra_match_ids = self._find_matches(bracket_layout, vocabulary, cache)
            rows = np.append(rows, extra_rows + len(token_indices))
            match_ids = np.append(match_ids, extra_match_ids)
            token_indices = np.append(token_indices, bracket_indices)
        if not self._is_mapping and not len(match_ids):
            return batch
        changes_tokens = batch.vocabulary.tagset == self._target_tagset
        edits = self._build_edits(batch, cache, token_indices, rows, match_ids, changes_tokens)
        if fired_repairs is not None:
            match_indices = np.unique(edits.match_indices)
            first_tokens = token_indices[rows[match_indices]]
            sentence_indices = np.searchsorted(batch.token_offsets, first_tokens, "right") - 1
            for sentence_index, match_id in zip(
                sentence_indices.tolist(), match_ids[match_indices], strict=True
            ):
                fired_repairs += [(sentence_index, name) for name in cache.repair_names[match_id]]
        analyzed_words = word_ids.copy()
        is_token_start = ~edits.splits_token
        analyzed_words[edits.tokens[is_token_start]] = (edits.word_ids * edits.is_word_start)[is_token_start]
        if changes_tokens:
            return _apply_edits(batch, edits, analyzed_words)
        return replace(
            batch, analyzed_word=analyzed_words, analyzed_vocabulary=cache.mapped_vocabulary or vocabulary
        )

    def map_single_tokens(self, batch: Batch, token_indices: Int32Array) -> Int32Array:
        """Map each of `token_indices` in isolation; return its id in batch.analyzed_vocabulary."""
        assert batch.analyzed_vocabulary is not None
        unique_word_ids, inverse_indices = np.unique(batch.token_word[token_indices], return_inverse=True)
        cache = self._load_vocabulary(batch.vocabulary, unique_word_ids)
        assert cache.mapped_vocabulary is not None
        layout = build_single_token_layout(np.arange(len(unique_word_ids), dtype=np.int32), unique_word_ids)
        _, match_ids = self._find_matches(layout, batch.vocabulary, cache)
        word_ids = cache.fragments[cache.offsets[match_ids], _FRAGMENT_WORD_ID]
        data, offsets, _, _ = cache.mapped_vocabulary.words.arrays
        analyzed_ids = batch.analyzed_vocabulary.words.add_spans(
            data, offsets[word_ids], offsets[word_ids + 1]
        )
        return analyzed_ids[inverse_indices]

    def _load_vocabulary(self, vocabulary: Vocabulary, word_ids: Int32Array) -> _MatchCache:
        """Load `vocabulary`, up to the largest of `word_ids`, into the VM and return its match cache."""
        self._context.load_vocabulary(vocabulary, int(word_ids.max(initial=0)) + 1)
        cache = self._cache_by_vocabulary.get(vocabulary)
        if (
            cache is None
            or len(cache.keys) > MAX_VOCABULARY_WORDS
            or cache.keys.byte_count > MAX_VOCABULARY_BYTES
        ):
            cache = _MatchCache(Vocabulary(self._target_tagset) if self._is_mapping else None)
            self._cache_by_vocabulary[vocabulary] = cache
        return cache

    def _find_matches(
        self, layout: SegmentLayout, vocabulary: Vocabulary, cache: _MatchCache
    ) -> tuple[Int32Array, Int32Array]:
        """Return the first row in `layout` and the id of each match, adding new ones to `cache`."""
        rows = [np.zeros(0, np.int32)]
        match_ids = [np.zeros(0, np.int32)]
        first_row = 0
        for _, minibatch in iterate_minibatches(self._context, layout):
            token_count = len(minibatch.token_indices)
            results = minibatch.evaluate_columns(REPAIR_PROGRAM)
            keys = np.empty(token_count * (2 + len(results) + len(self._repairs)), np.int32)
            matches = np.empty((2, token_count), np.int32)
            word_ids = layout.tokens[first_row : first_row + token_count, TOKEN_WORD_ID].copy()
            match_count = _select_matches(
                results, self._result_offsets, word_ids, self._is_mapping, keys, matches
            )
            if match_count < 0:
                token = -1 - match_count
                repair = self._repairs[int(results[self._result_offsets[:-1], token].argmax())]
                batch_token = int(layout.tokens[first_row + token, TOKEN_BATCH_INDEX])
                raise _RepetitionOverflowError(repair.name, batch_token)
            key_offsets = np.zeros(match_count + 1, np.int32)
            key_offsets[1:] = matches[_MATCH_KEY_END, :match_count] * _KEY_ITEM_BYTES
            match_ids.append(cache.keys.add_spans(keys.view(np.uint8), key_offsets[:-1], key_offsets[1:]))
            rows.append(matches[_MATCH_TOKEN, :match_count] + first_row)
            first_row += token_count
        if len(cache.keys) > len(cache.repair_names):
            self._build_new_fragments(vocabulary, cache)
        return np.concatenate(rows), np.concatenate(match_ids)

    def _build_new_fragments(self, vocabulary: Vocabulary, cache: _MatchCache) -> None:
        """Build the fragments of the matches in `cache` that have none yet.

        Their words are in `vocabulary`.
        """
        data, offsets, _, _ = cache.keys.arrays
        key_items = data.view(np.int32)
        key_offsets = (offsets[len(cache.repair_names) : len(cache.keys) + 1] // _KEY_ITEM_BYTES).tolist()
        fragments_by_match: list[list[WordFragment]] = []
        repair_names = []
        for start, end in pairwise(key_offsets):
            token_count, *key = key_items[start:end].tolist()
            words = [vocabulary.words[word_id] for word_id in key[:token_count]]
            repair_matches = self._decode_repair_matches(key[token_count:])
            if self._is_mapping:
                fragments_by_match.append(self._token_builder.build_mapped_word(words, repair_matches))
            else:
                repair_matches = repair_matches[-1:]
                fragments_by_match.append(
                    self._token_builder.build_replacement_words(words, repair_matches[0])
                )
            repair_names.append(tuple(repair_match.repair.name for repair_match in repair_matches))
        fragments = [fragment for match_fragments in fragments_by_match for fragment in match_fragments]
        word_ids = (cache.mapped_vocabulary or vocabulary).words.add_strings(
            fragment.word for fragment in fragments
        )
        rows = np.array(
            [
                (fragment.token_index, fragment.character_offset, 0, fragment.is_word_start)
                for fragment in fragments
            ],
            np.int32,
        )
        rows = rows.reshape(-1, _FRAGMENT_COLUMN_COUNT)
        rows[:, _FRAGMENT_WORD_ID] = word_ids
        fragment_ends = accumulate_offsets([*map(len, fragments_by_match)])[1:]
        cache.offsets = np.append(cache.offsets, len(cache.fragments) + fragment_ends)
        cache.fragments = np.concatenate([cache.fragments, rows])
        cache.repair_names += repair_names

    def _decode_repair_matches(self, key: list[int]) -> list[RepairMatch]:
        """Decode the repair results in `key`, sorted by match length and then by declaration order."""
        repair_matches = []
        offset = 0
        string_table = self._context.string_table
        while offset < len(key):
            repair = self._repairs[key[offset]]
            token_count, *results = key[offset + 1 : offset + 1 + repair.result_count]
            # A capture's bounds are stored as distances from the end of the match.
            captures = {
                name: slice(token_count - results[2 * index], token_count - results[2 * index + 1])
                for index, name in enumerate(repair.capture_names)
            }
            values = [string_table[value] if value else "" for value in results[2 * len(captures) :]]
            repair_matches.append(RepairMatch(repair, token_count, captures, values))
            offset += 1 + repair.result_count
        return sorted(repair_matches, key=lambda repair_match: repair_match.token_count)

    def _build_edits(
        self,
        batch: Batch,
        cache: _MatchCache,
        token_indices: Int32Array,
        rows: Int32Array,
        match_ids: Int32Array,
        can_split: bool,
    ) -> _Edits:
        """Expand the matches `match_ids`, which start at token_indices[rows], into their fragments.

        A match is dropped if it splits a token and either `can_split` is false or the original text has no
        character boundary there.
        """
        fragment_counts = cache.offsets[match_ids + 1] - cache.offsets[match_ids]
        match_indices = np.repeat(np.arange(len(match_ids), dtype=np.int32), fragment_counts)
        first_fragment_shifts = cache.offsets[match_ids] - accumulate_offsets(fragment_counts)[:-1]
        fragments = cache.fragments[first_fragment_shifts[match_indices] + np.arange(len(match_indices))]
        rows = rows[match_indices] + fragments[:, _FRAGMENT_TOKEN]
        tokens = token_indices[rows]
        byte_offsets = batch.token_start[tokens]
        splits_token = fragments[:, _FRAGMENT_CHARACTER] > 0
        is_adjacent = (token_indices[rows - 1] == tokens - 1) & (batch.token_end[tokens - 1] == byte_offsets)
        edits = _Edits(
            match_indices=match_indices,
            tokens=tokens,
            byte_offsets=byte_offsets,
            splits_token=splits_token,
            word_ids=fragments[:, _FRAGMENT_WORD_ID],
            is_word_start=fragments[:, _FRAGMENT_IS_START],
            is_adjacent=is_adjacent,
        )
        if not splits_token.any():
            return edits
        byte_offsets[splits_token] = (
            self._find_byte_offsets(batch, tokens[splits_token], fragments[splits_token, _FRAGMENT_CHARACTER])
            if can_split
            else -1
        )
        keep_mask = ~np.isin(match_indices, match_indices[byte_offsets < 0])
        return _Edits(*(column[keep_mask] for column in edits))

    def _find_byte_offsets(
        self, batch: Batch, tokens: Int32Array, character_offsets: Int32Array
    ) -> Int32Array:
        """Return the original byte offset of a normalized character of each of `tokens`; negative if none."""
        normalized = self._normalizer.normalize_with_offsets(
            batch.text, batch.token_start[tokens], batch.token_end[tokens]
        )
        retained_indices = np.flatnonzero(
            normalized.code_points[: normalized.offsets[-1]] != DELETED_CODE_POINT
        )
        token_offsets = np.searchsorted(retained_indices, normalized.offsets)
        requested_indices = token_offsets[:-1] + character_offsets
        source_offsets = np.append(normalized.source_offsets[retained_indices], -1)
        return source_offsets[np.where(requested_indices < token_offsets[1:], requested_indices, -1)]


def _apply_edits(batch: Batch, edits: _Edits, analyzed_words: Int32Array) -> Batch:
    """Return `batch` with its tokens merged and split according to `edits`, and with `analyzed_words`.

    A word interrupted by whitespace or a parenthesis remains several tokens, all but the first hidden.
    """
    splits_token = edits.splits_token
    word_ids = batch.token_word.copy()
    word_ids[edits.tokens[~splits_token]] = edits.word_ids[~splits_token]
    keep_mask = np.ones(len(word_ids), bool)
    keep_mask[edits.tokens[edits.is_adjacent & (edits.is_word_start == 0)]] = False
    order = np.argsort(edits.byte_offsets[splits_token])
    split_offsets = edits.byte_offsets[splits_token][order]
    new_words = edits.word_ids[splits_token][order]
    starts = batch.token_start[keep_mask]
    ends = batch.token_end[np.roll(keep_mask, -1)]
    insert_indices = np.searchsorted(starts, split_offsets)
    starts = np.insert(starts, insert_indices, split_offsets)
    ends = np.insert(ends, insert_indices - 1, split_offsets)
    analyzed_words = np.insert(analyzed_words[keep_mask], insert_indices, new_words)
    new_token_indices = np.searchsorted(starts, np.append(batch.token_start, len(batch.text))).astype(
        np.int32
    )
    has_hidden_tokens = not analyzed_words.all()
    trees = batch.trees
    if trees is not None:
        main_tree_slice = slice(trees.offsets[len(batch)])
        trees = DependencyTrees(
            offsets=trees.offsets[: len(batch) + 1],
            first_token=new_token_indices[trees.first_token[main_tree_slice]],
            end_token=new_token_indices[trees.end_token[main_tree_slice]],
            heads=trees.heads[main_tree_slice],
            labels=trees.labels[main_tree_slice],
        )
    return replace(
        batch,
        token_offsets=new_token_indices[batch.token_offsets],
        token_start=starts,
        token_end=ends,
        token_word=np.insert(word_ids[keep_mask], insert_indices, new_words),
        analyzed_word=analyzed_words if has_hidden_tokens else None,
        analyzed_vocabulary=batch.vocabulary if has_hidden_tokens else None,
        trees=trees,
        outputs={},
    )
