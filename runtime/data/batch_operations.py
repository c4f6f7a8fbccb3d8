"""Selects, splits and concatenates batches."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kakari.runtime.data.batch import Batch, DependencyTrees, ParsedBatch, SentenceOrigin, Vocabulary
from kakari.runtime.data.grammar_config import OutputSpec
from kakari.runtime.errors import KakariError
from kakari.runtime.jit.array_types import Int32Array, Int64Array, UInt8Array
from kakari.runtime.jit.decorators import kernel
from kakari.runtime.jit.intrinsics import copy_bytes

_MAX_RANKED_SENTENCES = 2048


@kernel
def _copy_spans(
    data: UInt8Array, starts: Int32Array, ends: Int32Array, packed: UInt8Array, offsets: Int32Array
) -> None:
    """Concatenate the spans `data[starts[i]:ends[i]]` into `packed`, and write their `offsets`."""
    offsets[0] = 0
    for span in range(len(starts)):
        copy_bytes(packed, offsets[span], data, starts[span], ends[span] - starts[span])
        offsets[span + 1] = offsets[span] + ends[span] - starts[span]


def gather_spans(data: UInt8Array, starts: Int32Array, ends: Int32Array) -> tuple[UInt8Array, Int32Array]:
    """Return the concatenation of the spans `data[starts[i]:ends[i]]`, and their offsets in it."""
    packed = np.empty(int((ends - starts).sum()), np.uint8)
    offsets = np.empty(len(starts) + 1, np.int32)
    _copy_spans(data, starts, ends, packed, offsets)
    return packed, offsets


def accumulate_offsets(lengths: ArrayLike) -> Int32Array:
    """Return 0 followed by the cumulative sums of `lengths`."""
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)


def _find_group_members(offsets: Int32Array, groups: NDArray[Any]) -> tuple[Int64Array, Int32Array]:
    """Return the member indices of `groups`, which `offsets` delimits, and the groups' new offsets."""
    lengths = offsets[groups + 1] - offsets[groups]
    new_offsets = accumulate_offsets(lengths)
    return np.repeat(offsets[groups] - new_offsets[:-1], lengths) + np.arange(new_offsets[-1]), new_offsets


def _select_optional(values: Any, indices: NDArray[Any]) -> Any:
    """Return the elements at `indices` of the array or list `values`, or None if `values` is None."""
    if isinstance(values, list):
        return [values[index] for index in indices.tolist()]
    return None if values is None else values[indices]


def _select_trees(
    trees: DependencyTrees, sentence_count: int, selection: Int64Array, token_shifts: Int32Array
) -> tuple[DependencyTrees, Int64Array, Int32Array]:
    """Select the trees of the sentences `selection` and of their parentheses.

    `token_shifts` has the change of the token indices in each selected sentence. Returns the trees and, for
    each of their bunsetsu, its index in `trees` and its token shift.
    """
    tree_indices = selection
    tree_shifts = token_shifts
    parentheses = None
    if trees.parentheses is not None:
        sentence_indices = trees.parentheses[:, 0]
        sentence_offsets = accumulate_offsets(np.bincount(sentence_indices, minlength=sentence_count))
        sorted_indices, new_offsets = _find_group_members(sentence_offsets, selection)
        parenthesis_indices = np.argsort(sentence_indices, kind="stable")[sorted_indices]
        new_sentence_indices = np.repeat(np.arange(len(selection)), np.diff(new_offsets))
        parentheses = trees.parentheses[parenthesis_indices] + token_shifts[new_sentence_indices, None]
        parentheses[:, 0] = new_sentence_indices
        tree_indices = np.concatenate([selection, sentence_count + parenthesis_indices])
        tree_shifts = np.concatenate([token_shifts, token_shifts[new_sentence_indices]])
    bunsetsu_indices, offsets = _find_group_members(trees.offsets, tree_indices)
    bunsetsu_shifts = np.repeat(tree_shifts, np.diff(offsets))
    selected_trees = DependencyTrees(
        offsets=offsets,
        first_token=trees.first_token[bunsetsu_indices] + bunsetsu_shifts,
        end_token=trees.end_token[bunsetsu_indices] + bunsetsu_shifts,
        heads=trees.heads[bunsetsu_indices],
        labels=trees.labels[bunsetsu_indices],
        scores=_select_optional(trees.scores, bunsetsu_indices),
        confidence=_select_optional(trees.confidence, bunsetsu_indices),
        marks=_select_optional(trees.marks, bunsetsu_indices),
        parentheses=parentheses,
    )
    return selected_trees, bunsetsu_indices, bunsetsu_shifts


def select_sentences(
    batch: Batch, sentence_indices: ArrayLike | slice, output_specs: Mapping[str, OutputSpec] | None = None
) -> Batch:
    """Return the sentences of `batch` at `sentence_indices`: an index array, a slice or a mask.

    Output values are retained only if `output_specs`, the grammar's declarations, gives their scopes.
    """
    selection = np.arange(len(batch))[sentence_indices]  # type: ignore[index]
    text_starts = batch.text_offsets[selection]
    text, text_offsets = gather_spans(batch.text, text_starts, batch.text_offsets[selection + 1])
    token_indices, token_offsets = _find_group_members(batch.token_offsets, selection)
    token_counts = np.diff(token_offsets)
    byte_shifts = np.repeat(text_offsets[:-1] - text_starts, token_counts)
    token_shifts = token_offsets[:-1] - batch.token_offsets[selection]
    origin = batch.origin
    selected = Batch(
        text=text,
        text_offsets=text_offsets,
        token_offsets=token_offsets,
        token_start=batch.token_start[token_indices] + byte_shifts,
        token_end=batch.token_end[token_indices] + byte_shifts,
        token_word=batch.token_word[token_indices],
        vocabulary=batch.vocabulary,
        origin=SentenceOrigin(
            file_name=origin.file_name,
            line_numbers=origin.line_numbers[selection],
            column_offsets=origin.column_offsets[selection],
            ids=_select_optional(origin.ids, selection),
            records=_select_optional(origin.records, selection),
        ),
        analyzed_word=_select_optional(batch.analyzed_word, token_indices),
        analyzed_vocabulary=batch.analyzed_vocabulary,
        is_repaired=batch.is_repaired,
        ranks=_select_optional(batch.ranks, selection),
        string_table=batch.string_table,
    )
    rows_by_scope = {"token": (token_indices, np.repeat(token_shifts, token_counts))}
    if batch.trees:
        selected.trees, bunsetsu_indices, bunsetsu_shifts = _select_trees(
            batch.trees, len(batch), selection, token_shifts
        )
        rows_by_scope["bunsetsu"] = (bunsetsu_indices, bunsetsu_shifts)
    if output_specs is not None:
        for name, column in batch.outputs.items():
            output_spec = output_specs.get(name, OutputSpec("bunsetsu", "number"))
            row_indices, shifts = rows_by_scope[output_spec.scope]
            values = column[row_indices]
            if output_spec.kind == "token":
                values = np.where(values < 0, values, values + shifts)
            selected.outputs[name] = values
    return selected


def split_for_nbest(batch: Batch, nbest: int) -> Iterator[Batch]:
    """Split `batch` into parts that stay of the usual size when each sentence is repeated `nbest` times."""
    sentence_count = max(_MAX_RANKED_SENTENCES // nbest, 1)
    if nbest == 1 or len(batch) <= sentence_count:
        yield batch
    else:
        for start in range(0, len(batch), sentence_count):
            yield select_sentences(batch, slice(start, start + sentence_count))


def compact_vocabularies(batch: Batch) -> Batch:
    """Return a copy of `batch` whose vocabularies contain only the words that it uses."""

    def extract_words(vocabulary: Vocabulary, word_ids: Int32Array) -> tuple[Vocabulary, Int32Array]:
        data, offsets, _, _ = vocabulary.words.arrays
        compact = Vocabulary(vocabulary.tagset)
        return compact, compact.words.add_spans(data, offsets[word_ids], offsets[word_ids + 1])

    compacted = copy(batch)
    compacted.vocabulary, compacted.token_word = extract_words(batch.vocabulary, batch.token_word)
    if batch.analyzed_word is not None:
        vocabulary_for_rules = batch.analyzed_vocabulary or batch.vocabulary
        compacted.analyzed_vocabulary, compacted.analyzed_word = extract_words(
            vocabulary_for_rules, batch.analyzed_word
        )
    return compacted


def to_analyzed_tokens(batch: Batch, token_outputs: Iterable[str]) -> Batch:
    """Return the parsed `batch` with its analyzed words as tokens, and only the outputs `token_outputs`.

    A word that whitespace or a parenthesis interrupts is repeated.
    """
    word_ids = batch.analyzed_word
    vocabulary = batch.analyzed_vocabulary
    trees = batch.require_trees().trees
    assert word_ids is not None and vocabulary
    # For each token, the nearest token at or before it that is not hidden.
    word_tokens = np.maximum.accumulate(np.where(word_ids > 0, np.arange(len(word_ids)), 0))
    keep_mask = (word_ids > 0) | (batch.token_start != np.roll(batch.token_end, 1))
    parentheses = np.zeros((0, 3), np.int32) if trees.parentheses is None else trees.parentheses
    parentheses = parentheses[np.append(word_ids, 1)[parentheses[:, 2]] == 0]
    for _, first, end in parentheses[np.argsort(parentheses[:, 2])].tolist():
        word_tokens[end] = word_tokens[first - 1]
        keep_mask[end] = True
    new_indices = accumulate_offsets(keep_mask)
    first_token = new_indices[trees.first_token]
    end_token = new_indices[trees.end_token]
    return replace(
        batch,
        token_offsets=new_indices[batch.token_offsets],
        token_start=batch.token_start[keep_mask],
        token_end=batch.token_end[np.roll(keep_mask, -1)],
        token_word=word_ids[word_tokens[keep_mask]],
        vocabulary=vocabulary,
        analyzed_word=None,
        analyzed_vocabulary=None,
        trees=replace(trees, first_token=first_token, end_token=end_token, parentheses=None),
        outputs={
            name: batch.outputs[name][word_tokens[keep_mask]]
            for name in token_outputs
            if name in batch.outputs
        },
    )


def _merge_vocabularies(
    vocabularies: Sequence[Vocabulary], word_ids: Sequence[Int32Array]
) -> tuple[Vocabulary, Int32Array]:
    """Return the union of `vocabularies`, and their `word_ids` concatenated and mapped to it."""
    first = vocabularies[0]
    if all(vocabulary is first for vocabulary in vocabularies):
        return first, np.concatenate(word_ids)
    merged = Vocabulary(first.tagset)
    id_maps: dict[int, Int32Array] = {}
    for vocabulary in vocabularies:
        if vocabulary.tagset != first.tagset:
            raise KakariError(f"the input mixes the tagsets {first.tagset} and {vocabulary.tagset}")
        if id(vocabulary) not in id_maps:
            data, offsets, _, _ = vocabulary.words.arrays
            word_count = len(vocabulary.words)
            id_maps[id(vocabulary)] = merged.words.add_spans(
                data, offsets[:word_count], offsets[1 : word_count + 1]
            )
    merged_ids = [
        id_maps[id(vocabulary)][ids] for vocabulary, ids in zip(vocabularies, word_ids, strict=True)
    ]
    return merged, np.concatenate(merged_ids)


def _concatenate_shifted(arrays: Sequence[Int32Array], shifts: Int32Array) -> Int32Array:
    """Concatenate `arrays` after adding `shifts[i]` to array i."""
    return np.concatenate([array + shift for array, shift in zip(arrays, shifts, strict=False)])


def _concatenate_optional_lists(
    lists: Sequence[list[Any] | None], batches: Sequence[Batch], default: Any
) -> list[Any] | None:
    """Concatenate `lists`, one for each of `batches`, with `default` for the sentences of a missing list."""
    if all(items is None for items in lists):
        return None
    return [
        item for items, batch in zip(lists, batches, strict=True) for item in items or [default] * len(batch)
    ]


def _concatenate_trees(batches: Sequence[ParsedBatch], token_shifts: Int32Array) -> DependencyTrees:
    """Concatenate the sentence trees of `batches`, adding `token_shifts[i]` to the tokens of batch i."""
    tree_sizes = [np.diff(batch.trees.offsets[: len(batch) + 1]) for batch in batches]
    parts = [(batch.trees, batch.trees.offsets[len(batch)]) for batch in batches]
    confidence = None
    if any(trees.confidence is not None for trees, _ in parts):
        confidence = np.concatenate(
            [
                np.ones(count, np.float32) if trees.confidence is None else trees.confidence[:count]
                for trees, count in parts
            ]
        )
    return DependencyTrees(
        offsets=accumulate_offsets(np.concatenate(tree_sizes)),
        first_token=_concatenate_shifted([trees.first_token[:count] for trees, count in parts], token_shifts),
        end_token=_concatenate_shifted([trees.end_token[:count] for trees, count in parts], token_shifts),
        heads=np.concatenate([trees.heads[:count] for trees, count in parts]),
        labels=np.concatenate([trees.labels[:count] for trees, count in parts]),
        confidence=confidence,
    )


def concatenate_batches(batches: Sequence[Batch]) -> Batch:
    """Concatenate one or more `batches` from readers. The result has the file name of the first.

    Trees are retained if every batch has them, with a confidence of 1 where it is missing. Scores and
    outputs are dropped.
    """
    byte_shifts = accumulate_offsets([len(batch.text) for batch in batches])
    token_shifts = accumulate_offsets([len(batch.token_word) for batch in batches])
    text_starts = _concatenate_shifted([batch.text_offsets[:-1] for batch in batches], byte_shifts)
    first_tokens = _concatenate_shifted([batch.token_offsets[:-1] for batch in batches], token_shifts)
    vocabulary, word_ids = _merge_vocabularies(
        [batch.vocabulary for batch in batches], [batch.token_word for batch in batches]
    )
    origins = [batch.origin for batch in batches]
    concatenated = Batch(
        text=np.concatenate([batch.text for batch in batches]),
        text_offsets=np.append(text_starts, byte_shifts[-1]),
        token_offsets=np.append(first_tokens, token_shifts[-1]),
        token_start=_concatenate_shifted([batch.token_start for batch in batches], byte_shifts),
        token_end=_concatenate_shifted([batch.token_end for batch in batches], byte_shifts),
        token_word=word_ids,
        vocabulary=vocabulary,
        origin=SentenceOrigin(
            file_name=origins[0].file_name,
            line_numbers=np.concatenate([origin.line_numbers for origin in origins]),
            column_offsets=np.concatenate([origin.column_offsets for origin in origins]),
            ids=_concatenate_optional_lists([origin.ids for origin in origins], batches, ""),
            records=_concatenate_optional_lists([origin.records for origin in origins], batches, {}),
        ),
        is_repaired=all(batch.is_repaired for batch in batches),
    )
    if any(batch.analyzed_word is not None for batch in batches):
        concatenated.analyzed_vocabulary, concatenated.analyzed_word = _merge_vocabularies(
            [batch.analyzed_vocabulary or batch.vocabulary for batch in batches],
            [batch.token_word if batch.analyzed_word is None else batch.analyzed_word for batch in batches],
        )
    if all(batch.trees for batch in batches):
        concatenated.trees = _concatenate_trees([batch.require_trees() for batch in batches], token_shifts)
    return concatenated
