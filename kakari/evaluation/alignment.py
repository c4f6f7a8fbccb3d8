"""Aligns predicted bunsetsu with gold bunsetsu by character span, so that their tokens may differ.

A position is an int64 that holds a sentence index above SENTENCE_SHIFT bits and, below them, the number of
non-whitespace characters that precede it in that sentence. Positions therefore ascend through a batch.
"""

from functools import cached_property

import numpy as np

from kakari.evaluation.gold_corpus import expand_group_indices, get_sentence_trees
from kakari.runtime.data.batch import UNANNOTATED, Batch
from kakari.runtime.data.character_spans import count_characters_before
from kakari.runtime.errors import KakariError
from kakari.runtime.jit.array_types import BoolArray, Int64Array

NO_INDEX = -1
SENTENCE_SHIFT = 32
_CHARACTER_MASK = (1 << SENTENCE_SHIFT) - 1


class SpanIndex:
    """The spans and arcs of the bunsetsu of `batch`, without those of its parentheses.

    Bunsetsu indices count through the batch. `character_counts` may come from a SpanIndex of the same text.

    Attributes:
        bunsetsu_counts: By sentence.
        sentence_indices, starts, ends, labels: By bunsetsu; `starts` and `ends` are positions.
        has_arc, heads: By bunsetsu; the head is NO_INDEX if it is unannotated or out of range, or for a root.
    """

    def __init__(self, batch: Batch, character_counts: Int64Array | None = None) -> None:
        if character_counts is None:
            character_counts = count_characters_before(batch.text, skip_whitespace=True)
        self.batch = batch
        self.character_counts = character_counts
        self.trees = get_sentence_trees(batch)
        offsets = self.trees.offsets
        self.sentence_indices = expand_group_indices(offsets)
        self.bunsetsu_counts = np.diff(offsets)
        self.ends = self.compute_positions(batch.token_end[self.trees.end_token - 1], self.sentence_indices)
        previous_ends = np.append(0, self.ends)[:-1]
        self.starts = np.maximum(previous_ends, self.sentence_indices << SENTENCE_SHIFT)
        local_heads = self.trees.heads
        self.has_arc: BoolArray = (local_heads >= 0) & (
            local_heads < self.bunsetsu_counts[self.sentence_indices]
        )
        global_heads = local_heads + offsets[self.sentence_indices]
        self.heads = np.where(self.has_arc, global_heads, NO_INDEX).astype(np.int32)
        self.labels = self.trees.labels

    def compute_positions(self, byte_offsets: np.ndarray, sentence_indices: np.ndarray) -> Int64Array:
        """Return the position of each of `byte_offsets`, which lie in the sentences `sentence_indices`."""
        sentence_starts = self.character_counts[self.batch.text_offsets[sentence_indices]]
        character_offsets = self.character_counts[byte_offsets] - sentence_starts
        positions: Int64Array = character_offsets + (sentence_indices << SENTENCE_SHIFT)
        return positions

    def compute_byte_offsets(self, positions: Int64Array) -> Int64Array:
        """Return the offset in `batch.text` of the non-whitespace character at each of `positions`."""
        sentence_starts = self.character_counts[self.batch.text_offsets[positions >> SENTENCE_SHIFT]]
        preceding_counts = sentence_starts + (positions & _CHARACTER_MASK)
        byte_offsets: Int64Array = np.searchsorted(self.character_counts, preceding_counts + 1) - 1
        return byte_offsets

    def find_containing_bunsetsu(self, end_positions: Int64Array) -> Int64Array:
        """Return the index of the bunsetsu that contains the character before each of `end_positions`."""
        return np.minimum(np.searchsorted(self.ends, end_positions), len(self.ends) - 1)

    def count_per_sentence(self, bunsetsu_mask: np.ndarray) -> Int64Array:
        """Return the number of bunsetsu that `bunsetsu_mask` selects in each sentence."""
        return np.bincount(self.sentence_indices[bunsetsu_mask], minlength=len(self.batch))


class Alignment:
    """The correspondence between `gold` and `parsed`, two analyses of the same sentences.

    Attributes, each with an element for each gold bunsetsu:
        containing_indices: The predicted bunsetsu that contains its last character.
        aligned_indices: The predicted bunsetsu with the same span, or NO_INDEX.
        is_comparable: Whether both ends of its arc are aligned, so that the parser could predict the arc.
        labels: Its gold label or, if that is unannotated, the predicted label.
        has_correct_head, has_correct_label: A label is correct only if the head is too.

    Raises:
        KakariError: `gold` and `parsed` have different numbers of sentences.
    """

    def __init__(self, gold: Batch | SpanIndex, parsed: Batch) -> None:
        if not isinstance(gold, SpanIndex):
            gold = SpanIndex(gold)
        if len(gold.batch) != len(parsed):
            raise KakariError(
                f"expected {len(gold.batch)} parsed sentences, as in the gold, got {len(parsed)}"
            )
        has_same_text = np.array_equal(gold.batch.text, parsed.text)
        predicted = SpanIndex(parsed, gold.character_counts if has_same_text else None)
        self.gold = gold
        self.predicted = predicted

        containing = predicted.find_containing_bunsetsu(gold.ends)
        is_aligned = (predicted.starts[containing] == gold.starts) & (predicted.ends[containing] == gold.ends)
        aligned = np.where(is_aligned, containing, NO_INDEX).astype(np.int32)
        self.containing_indices = containing
        self.aligned_indices = aligned
        self.is_aligned: BoolArray = is_aligned
        self.is_comparable: BoolArray = gold.has_arc & is_aligned & is_aligned[gold.heads]
        self.has_correct_head: BoolArray = self.is_comparable & (
            predicted.heads[aligned] == aligned[gold.heads]
        )
        self.labels = np.where(gold.labels == UNANNOTATED, predicted.labels[containing], gold.labels)
        self.has_correct_label: BoolArray = self.has_correct_head & (self.labels == predicted.labels[aligned])

    @cached_property
    def is_predicted_arc_scored(self) -> BoolArray:
        """By predicted bunsetsu, whether it has an arc and ends in a gold bunsetsu with an annotated head."""
        containing = self.gold.find_containing_bunsetsu(self.predicted.ends)
        is_scored: BoolArray = self.predicted.has_arc & (self.gold.trees.heads[containing] != UNANNOTATED)
        return is_scored

    @cached_property
    def correct_head_counts(self) -> Int64Array:
        """By sentence, the number of gold arcs whose head is predicted correctly."""
        return self.gold.count_per_sentence(self.has_correct_head)

    @cached_property
    def is_exact_match(self) -> BoolArray:
        """By sentence, whether every span and every annotated head is correct."""
        gold = self.gold
        predicted = self.predicted
        is_fully_aligned = gold.count_per_sentence(self.is_aligned) == gold.bunsetsu_counts
        has_same_spans = is_fully_aligned & (gold.bunsetsu_counts == predicted.bunsetsu_counts)
        gold_arc_counts = gold.count_per_sentence(gold.has_arc)
        predicted_arc_counts = predicted.count_per_sentence(self.is_predicted_arc_scored)
        has_same_arcs = 2 * self.correct_head_counts == gold_arc_counts + predicted_arc_counts
        is_match: BoolArray = has_same_spans & has_same_arcs
        return is_match
