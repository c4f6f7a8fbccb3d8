"""The training sentences, each in up to two versions: the treebank's tokens and the tokenizer's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from kakari.runtime.data.batch import ROOT_HEAD, UNANNOTATED, Batch, DependencyTrees
from kakari.runtime.data.batch_operations import accumulate_offsets, concatenate_batches, select_sentences
from kakari.runtime.data.grammar_config import GrammarConfig
from kakari.runtime.errors import KakariError
from kakari.runtime.jit.array_types import BoolArray, Float32Array, Int32Array, Int64Array
from kakari.runtime.jit.decorators import kernel
from kakari.runtime.tokenization.tokenizer import Tokenizer

BLOCK_SENTENCES = 4000
_VALID, _HEAD_OUT_OF_RANGE, _HEAD_TO_THE_LEFT, _SECOND_ROOT, _CROSSING_ARCS = range(5)  # index TREE_PROBLEMS
_MAX_LISTED_SENTENCES = 10
TREE_PROBLEMS = ("", "a head out of range", "a head to the left", "a second root", "crossing arcs")


@dataclass(frozen=True)
class TrainingSource:
    """A batch of annotated sentences, each of which counts `weight` times."""

    batch: Batch
    weight: float = 1.0
    is_silver: bool = False  # annotated by a model; its arcs are used, but not its boundaries


@dataclass(frozen=True)
class WeightedSentences:
    """A batch with trees, and for each sentence its weight and the id that all its versions share."""

    batch: Batch
    weights: Float32Array
    is_silver: BoolArray
    sentence_ids: Int32Array

    def __len__(self) -> int:
        return len(self.batch)

    def select(self, selection: BoolArray | Int32Array | slice) -> WeightedSentences:
        """Return the sentences that `selection` indexes."""
        return WeightedSentences(
            select_sentences(self.batch, selection),
            self.weights[selection],
            self.is_silver[selection],
            self.sentence_ids[selection],
        )

    def sample_versions(self, rng: np.random.Generator) -> WeightedSentences:
        """Return one version of each sentence, drawn with `rng`."""
        return self._select_first_versions(rng.permutation(len(self)))

    def select_retokenized(self) -> WeightedSentences:
        """Return the last version of each sentence, which has the tokenizer's tokens."""
        return self._select_first_versions(np.arange(len(self))[::-1])

    def _select_first_versions(self, order: Int64Array) -> WeightedSentences:
        """Return the version of each sentence that comes first in the permutation `order`."""
        first_indices = np.unique(self.sentence_ids[order], return_index=True)[1]
        return self.select(np.sort(order[first_indices]).astype(np.int32))

    def iterate_blocks(self, block_size: int = BLOCK_SENTENCES) -> Iterator[WeightedSentences]:
        """Yield consecutive blocks of at most `block_size` sentences."""
        return (self.select(slice(start, start + block_size)) for start in range(0, len(self), block_size))


@dataclass(frozen=True)
class SkippedSentence:
    """A sentence that is excluded from training; `problem` is one of TREE_PROBLEMS."""

    file_name: str
    line_number: int
    sentence_id: str
    problem: str


@dataclass(frozen=True)
class TrainingCorpus:
    """The sentences for arc models and for boundary models."""

    arc_sentences: WeightedSentences  # tokens are split at every annotated boundary
    boundary_sentences: WeightedSentences  # tokenized freely, so a boundary inside a token is lost
    skipped: list[SkippedSentence]

    def get_gold_ids(self) -> Int32Array:
        """Return the sorted ids of the sentences that are not silver."""
        return np.unique(self.arc_sentences.sentence_ids[~self.arc_sentences.is_silver])

    def get_distillation_sentences(self) -> WeightedSentences:
        """Return the boundary sentences plus the silver ones, whose boundaries teacher models supply."""
        is_silver = self.arc_sentences.is_silver
        if not is_silver.any():
            return self.boundary_sentences
        return _concatenate_sentences([self.boundary_sentences, self.arc_sentences.select(is_silver)])

    def select(self, sentence_ids: Int32Array, invert: bool = False) -> TrainingCorpus:
        """Return the sentences with `sentence_ids` or, with `invert`, all others."""

        def select_from(sentences: WeightedSentences) -> WeightedSentences:
            return sentences.select(np.isin(sentences.sentence_ids, sentence_ids, invert=invert))

        return TrainingCorpus(select_from(self.arc_sentences), select_from(self.boundary_sentences), [])


@kernel
def _find_tree_problems(
    offsets: Int32Array, heads: Int32Array, head_stack: Int32Array, problems: Int32Array
) -> None:
    """Record the first reason why each tree is not head-final and projective.

    Args:
        offsets: Shape (tree_count + 1,); the bounds of each tree in `heads`.
        heads: Shape (bunsetsu_count,); indices within the tree, ROOT_HEAD or UNANNOTATED.
        head_stack: Scratch buffer, longer than any tree.
        problems: Shape (tree_count,); initially _VALID, and receives indices into TREE_PROBLEMS.
    """
    for tree_index in range(len(problems)):
        bunsetsu_count = offsets[tree_index + 1] - offsets[tree_index]
        stack_top = 0
        head_stack[0] = bunsetsu_count - 1
        for dependent in range(bunsetsu_count):
            head = heads[offsets[tree_index] + dependent]
            while stack_top > 0 and head_stack[stack_top] <= dependent:
                stack_top -= 1
            if head == UNANNOTATED or (head == ROOT_HEAD and dependent == bunsetsu_count - 1):
                continue
            if dependent < head <= head_stack[stack_top]:
                stack_top += 1
                head_stack[stack_top] = head
            elif problems[tree_index] == _VALID:
                if head == ROOT_HEAD:
                    problems[tree_index] = _SECOND_ROOT
                elif not 0 <= head < bunsetsu_count:
                    problems[tree_index] = _HEAD_OUT_OF_RANGE
                elif head <= dependent:
                    problems[tree_index] = _HEAD_TO_THE_LEFT
                else:
                    problems[tree_index] = _CROSSING_ARCS


def _select_valid_trees(batch: Batch, skipped: list[SkippedSentence]) -> Batch:
    """Return the sentences of `batch` whose trees are valid, and append the others to `skipped`."""
    trees = batch.trees
    origin = batch.origin
    if trees is None:
        raise KakariError(
            f"{origin.file_name}: has no bunsetsu or heads to learn from; give a treebank or a suite. "
            "A draft counts once you review it and delete its draft mark"
        )
    problems = np.zeros(len(batch), np.int32)
    _find_tree_problems(trees.offsets, trees.heads, np.empty(len(trees.heads) + 2, np.int32), problems)
    for sentence_index in np.flatnonzero(problems):
        skipped.append(
            SkippedSentence(
                origin.file_name,
                int(origin.line_numbers[sentence_index]),
                origin.ids[sentence_index] if origin.ids else "",
                TREE_PROBLEMS[problems[sentence_index]],
            )
        )
    return select_sentences(batch, problems == _VALID)


def _retokenize_batch(batch: Batch, tokenizer: Tokenizer) -> tuple[Batch, Batch]:
    """Tokenize `batch` twice: split at its annotated boundaries, and as raw text without its arcs."""
    trees = batch.require_trees().trees
    bunsetsu_starts = batch.token_start[trees.first_token]
    bunsetsu_offsets = np.append(bunsetsu_starts, len(batch.text))
    bunsetsu_offsets[trees.offsets] = batch.text_offsets
    text = batch.text.tobytes()
    bunsetsu_texts = [text[start:end].decode() for start, end in pairwise(bunsetsu_offsets.tolist())]
    constrained = tokenizer.tokenize_chunked(
        [bunsetsu_texts[start:end] for start, end in pairwise(trees.offsets.tolist())], batch.origin
    )
    constrained.trees = replace(constrained.require_trees().trees, heads=trees.heads, labels=trees.labels)

    unconstrained = tokenizer.tokenize_packed(batch.text, batch.text_offsets, batch.origin)
    first_tokens = np.union1d(
        np.flatnonzero(np.isin(unconstrained.token_start, bunsetsu_starts)), unconstrained.token_offsets[:-1]
    ).astype(np.int32)
    unannotated = np.full(len(first_tokens), UNANNOTATED, np.int32)
    offsets = np.searchsorted(first_tokens, unconstrained.token_offsets).astype(np.int32)
    unconstrained.trees = DependencyTrees(
        offsets,
        first_tokens,
        np.append(first_tokens[1:], len(unconstrained.token_word)).astype(np.int32),
        unannotated,
        unannotated,
    )
    return constrained, unconstrained


def _have_same_tokens(batch: Batch, other: Batch) -> bool:
    """Return whether `batch` and `other` have the same token offsets and the same words."""
    if not np.array_equal(batch.token_start, other.token_start):
        return False
    pairs = np.unique(np.column_stack([batch.token_word, other.token_word]), axis=0)
    return all(
        batch.vocabulary.words[word_id] == other.vocabulary.words[other_word_id]
        for word_id, other_word_id in pairs.tolist()
    )


def prepare_corpus(sources: Sequence[TrainingSource], config: GrammarConfig) -> TrainingCorpus:
    """Retokenize `sources` under `config`, and skip the sentences that are not head-final trees.

    Raises:
        KakariError: A source has no trees, or no gold sentence remains.
    """
    tokenizer = Tokenizer(config)
    skipped: list[SkippedSentence] = []
    arc_parts: list[WeightedSentences] = []
    boundary_parts: list[WeightedSentences] = []
    next_id = 0
    for source in sources:
        batch = _select_valid_trees(source.batch, skipped)
        sentence_count = len(batch)
        sentence_ids = np.arange(next_id, next_id + sentence_count, dtype=np.int32)
        next_id += sentence_count
        original = WeightedSentences(
            batch,
            np.full(sentence_count, source.weight, np.float32),
            np.full(sentence_count, source.is_silver),
            sentence_ids,
        )
        if source.is_silver:
            arc_parts.append(original)
        elif sentence_count:
            constrained, unconstrained = _retokenize_batch(batch, tokenizer)
            is_distinct_version = batch.vocabulary.tagset == tokenizer.tagset.name and not _have_same_tokens(
                batch, constrained
            )
            if is_distinct_version:
                arc_parts.append(original)
                boundary_parts.append(original)
            arc_parts.append(replace(original, batch=constrained))
            boundary_parts.append(replace(original, batch=unconstrained))
    if not boundary_parts:
        raise KakariError(
            "there is no gold sentence to learn from"
            + "".join(
                f"\n{sentence.file_name}:{sentence.line_number}: {sentence.problem}"
                for sentence in skipped[:_MAX_LISTED_SENTENCES]
            )
        )
    return TrainingCorpus(_concatenate_sentences(arc_parts), _concatenate_sentences(boundary_parts), skipped)


def _concatenate_sentences(parts: Sequence[WeightedSentences]) -> WeightedSentences:
    return WeightedSentences(
        concatenate_batches([part.batch for part in parts]),
        np.concatenate([part.weights for part in parts]),
        np.concatenate([part.is_silver for part in parts]),
        np.concatenate([part.sentence_ids for part in parts]),
    )


def map_bunsetsu_to_sentences(batch: Batch) -> Int32Array:
    """Return the sentence index of each bunsetsu of `batch`, excluding those in parentheses."""
    bunsetsu_counts = np.diff(batch.require_trees().trees.offsets[: len(batch) + 1])
    return np.repeat(np.arange(len(batch), dtype=np.int32), bunsetsu_counts)


def get_global_heads(batch: Batch) -> Int32Array:
    """Return each bunsetsu's head as an index into all of `batch`; ROOT_HEAD and UNANNOTATED are kept."""
    trees = batch.require_trees().trees
    sentence_indices = map_bunsetsu_to_sentences(batch)
    heads = trees.heads[: len(sentence_indices)]
    return np.where(heads < 0, heads, heads + trees.offsets[sentence_indices]).astype(np.int32)


def compute_group_offsets(keys: Int32Array) -> Int32Array:
    """Return the bounds of the runs of equal values in the sorted `keys`."""
    return accumulate_offsets(np.unique(keys, return_counts=True)[1])


def reduce_within_groups(operation: np.ufunc, values: np.ndarray, group_offsets: Int32Array) -> np.ndarray:
    """Return for each of `values` the reduction by `operation` of its group in `group_offsets`."""
    return np.repeat(operation.reduceat(values, group_offsets[:-1]), np.diff(group_offsets))


def unpack_mask_bits(masks: np.ndarray, bit_count: int) -> BoolArray:
    """Return the low `bit_count` bits of each of `masks`, with the shape (len(masks), bit_count)."""
    return np.asarray((masks[:, None] >> np.arange(bit_count)) & 1, bool)
