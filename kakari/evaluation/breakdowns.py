"""Accuracy by label, distance, class and sentence length, and the rank of the gold tree among the n best."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from kakari.evaluation.alignment import Alignment, SpanIndex
from kakari.evaluation.metrics import compute_f1, compute_percentage
from kakari.runtime.data.batch import LABELS, ArcMark, Batch
from kakari.runtime.data.batch_operations import select_sentences
from kakari.runtime.data.json_schema import declare_json_keys
from kakari.runtime.engine import Engine
from kakari.runtime.jit.array_types import BoolArray
from kakari.runtime.vm.bytecode import REGISTER_BITS

_DISTANCE_BIN_STARTS = (1, 2, 3, 4, 6, 10)
_LENGTH_BIN_STARTS = (1, 4, 7, 10, 15, 20)  # in bunsetsu
_MAX_TREES_PER_BATCH = 200_000


@declare_json_keys("name gold parsed right precision recall f1")
@dataclass(frozen=True)
class BreakdownRow:
    """The accuracy on one category of arcs."""

    name: str
    gold_count: int
    predicted_count: int
    correct_count: int
    precision: float
    recall: float
    f1: float


@declare_json_keys("length sentences first tied among alternatives")
@dataclass(frozen=True)
class RankingRow:
    """The rank of the gold tree in the sentences of one length bin. Each percentage includes the previous."""

    length_bin: str
    sentence_count: int
    first_percent: float  # the gold tree scores more than any other tree
    tied_percent: float  # no tree scores more than the gold tree
    nbest_percent: float  # the gold tree is among the n best
    mean_top_tree_count: float  # how many of the n best share the top score


class _Category(NamedTuple):
    name: str
    gold_mask: BoolArray
    predicted_mask: BoolArray


class _Bin(NamedTuple):
    name: str
    start: int
    end: float  # exclusive; infinite for the last bin

    def select_values(self, values: np.ndarray) -> BoolArray:
        return (self.start <= values) & (values < self.end)


def _make_bins(starts: Sequence[int]) -> list[_Bin]:
    bins = [
        _Bin(str(start) if end == start + 1 else f"{start}..{end - 1}", start, end)
        for start, end in pairwise(starts)
    ]
    return [*bins, _Bin(f"{starts[-1]}..", starts[-1], math.inf)]


def _compute_rows(
    alignment: Alignment, categories: Iterable[_Category], is_correct: BoolArray
) -> list[BreakdownRow]:
    """Return a row for each of `categories` that has an arc. `is_correct` is indexed by gold bunsetsu."""
    rows = []
    for category in categories:
        is_gold_arc = category.gold_mask & alignment.gold.has_arc
        gold_count = int(is_gold_arc.sum())
        predicted_count = int((category.predicted_mask & alignment.is_predicted_arc_scored).sum())
        correct_count = int((is_gold_arc & is_correct).sum())
        if gold_count or predicted_count:
            rows.append(
                BreakdownRow(
                    name=category.name,
                    gold_count=gold_count,
                    predicted_count=predicted_count,
                    correct_count=correct_count,
                    precision=compute_percentage(correct_count, predicted_count),
                    recall=compute_percentage(correct_count, gold_count),
                    f1=compute_f1(correct_count, gold_count, predicted_count),
                )
            )
    return rows


def _compute_binned_rows(
    alignment: Alignment, bin_starts: Sequence[int], gold_values: np.ndarray, predicted_values: np.ndarray
) -> list[BreakdownRow]:
    categories = (
        _Category(
            value_bin.name, value_bin.select_values(gold_values), value_bin.select_values(predicted_values)
        )
        for value_bin in _make_bins(bin_starts)
    )
    return _compute_rows(alignment, categories, alignment.has_correct_head)


def compute_label_breakdown(alignment: Alignment) -> list[BreakdownRow]:
    """Return the accuracy by label. An arc is correct only if its label is."""
    categories = (
        _Category(name, alignment.labels == label, alignment.predicted.labels == label)
        for label, name in enumerate(LABELS)
    )
    return _compute_rows(alignment, categories, alignment.has_correct_label)


def _compute_distances(spans: SpanIndex) -> np.ndarray:
    distances: np.ndarray = np.abs(spans.heads - np.arange(len(spans.heads)))
    return distances


def compute_distance_breakdown(alignment: Alignment) -> list[BreakdownRow]:
    """Return the accuracy by distance in bunsetsu. A correct predicted arc counts at its gold distance."""
    gold_distances = _compute_distances(alignment.gold)
    predicted_distances = _compute_distances(alignment.predicted)
    is_correct = alignment.has_correct_head
    predicted_distances[alignment.aligned_indices[is_correct]] = gold_distances[is_correct]
    return _compute_binned_rows(alignment, _DISTANCE_BIN_STARTS, gold_distances, predicted_distances)


def compute_length_breakdown(alignment: Alignment) -> list[BreakdownRow]:
    """Return the accuracy by the number of gold bunsetsu in the sentence."""
    lengths = alignment.gold.bunsetsu_counts
    gold_lengths = lengths[alignment.gold.sentence_indices]
    predicted_lengths = lengths[alignment.predicted.sentence_indices]
    return _compute_binned_rows(alignment, _LENGTH_BIN_STARTS, gold_lengths, predicted_lengths)


def get_class_mask_outputs(class_names: Sequence[str]) -> list[str]:
    """Return the names of the outputs whose bits hold the membership in `class_names`."""
    mask_count = math.ceil(len(class_names) / REGISTER_BITS)
    return [f"classes.{mask_index}" for mask_index in range(mask_count)]


def iterate_class_members(parsed: Batch, class_names: Sequence[str]) -> Iterator[tuple[str, BoolArray]]:
    """Yield each class name and a mask of its members. `parsed` must have `get_class_mask_outputs`."""
    bunsetsu_count = parsed.require_trees().trees.offsets[len(parsed)]
    output_names = get_class_mask_outputs(class_names)
    for class_index, name in enumerate(class_names):
        mask_index, bit_index = divmod(class_index, REGISTER_BITS)
        masks = parsed.outputs[output_names[mask_index]][:bunsetsu_count]
        yield name, (masks >> bit_index) & 1 == 1


def compute_class_breakdown(alignment: Alignment, class_names: Sequence[str]) -> list[BreakdownRow]:
    """Return the accuracy by the dependent's class, most errors first. Unaligned bunsetsu have no class."""
    categories = (
        _Category(name, is_member[alignment.aligned_indices] & alignment.is_aligned, is_member)
        for name, is_member in iterate_class_members(alignment.predicted.batch, class_names)
    )
    rows = _compute_rows(alignment, categories, alignment.has_correct_head)
    return sorted(rows, key=lambda row: row.correct_count - row.gold_count)


def _rank_gold_trees(engine: Engine, gold: Batch, parser_input: Batch, nbest: int) -> np.ndarray:
    """Return shape (4, sentence_count): is first, is first or tied, is among `nbest`, top tree count."""
    parsed = engine.parse(parser_input, nbest=nbest)
    assert parsed.ranks is not None
    best_tree_indices = np.flatnonzero(parsed.ranks == 1)
    sentence_indices = np.cumsum(parsed.ranks == 1) - 1
    alignment = Alignment(select_sentences(gold, sentence_indices), parsed)
    trees = alignment.predicted.trees
    assert trees.scores is not None and trees.marks is not None
    # A tree ties with the best one if it has the same score and as many forbidden arcs.
    is_top = np.ones(len(parsed), bool)
    for arc_values in (trees.scores, trees.marks == ArcMark.FORBIDDEN):
        totals = np.add.reduceat(arc_values.astype(np.int64), trees.offsets[:-1])
        is_top &= totals == totals[best_tree_indices][sentence_indices]

    def count_trees(tree_mask: BoolArray) -> np.ndarray:
        return np.bincount(sentence_indices[tree_mask], minlength=len(gold))

    is_gold = alignment.is_exact_match
    is_first = count_trees(~is_gold & is_top) == 0
    is_tied = count_trees(is_gold & is_top) > 0
    is_among_nbest = count_trees(is_gold) > 0
    return np.array([is_first, is_tied, is_among_nbest, count_trees(is_top)])


def compute_rankings(engine: Engine, gold: Batch, parser_input: Batch, nbest: int) -> list[RankingRow]:
    """Return Shirai et al.'s table: a row for each length bin, then one for all. `nbest` is at least 2."""
    batch_size = _MAX_TREES_PER_BATCH // nbest
    rank_blocks = []
    for start in range(0, len(gold), batch_size):
        selection = slice(start, start + batch_size)
        gold_block = select_sentences(gold, selection)
        rank_blocks.append(
            _rank_gold_trees(engine, gold_block, select_sentences(parser_input, selection), nbest)
        )
    ranks = np.hstack(rank_blocks)

    lengths = np.diff(gold.require_trees().trees.offsets[: len(gold) + 1])
    rows = []
    for length_bin in (*_make_bins(_LENGTH_BIN_STARTS), _Bin("all", 0, math.inf)):
        is_selected = length_bin.select_values(lengths)
        sentence_count = int(is_selected.sum())
        if sentence_count == 0:
            continue
        first_count, tied_count, nbest_count, top_tree_count = ranks[:, is_selected].sum(axis=1).tolist()
        rows.append(
            RankingRow(
                length_bin=length_bin.name,
                sentence_count=sentence_count,
                first_percent=compute_percentage(first_count, sentence_count),
                tied_percent=compute_percentage(tied_count, sentence_count),
                nbest_percent=compute_percentage(nbest_count, sentence_count),
                mean_top_tree_count=round(top_tree_count / sentence_count, 2),
            )
        )
    return rows
