"""The accuracy metrics of a parse, as percentages rounded to two decimal places."""

from dataclasses import dataclass

import numpy as np

from kakari.evaluation.alignment import NO_INDEX, Alignment
from kakari.runtime.data.batch import LABELS, Batch
from kakari.runtime.data.json_schema import declare_json_keys
from kakari.runtime.jit.array_types import BoolArray

type Count = int | np.integer

_COORDINATION_LABELS = [LABELS.index("P"), LABELS.index("I")]


@declare_json_keys("chunk_f1 dep_f1 labelled_f1 coord_f1 lenient sentence sentences arcs")
@dataclass(frozen=True)
class Scores:
    """Percentages, then counts. An arc is correct if the spans of its dependent and its head both are."""

    chunk_f1: float
    dep_f1: float
    labelled_f1: float
    coord_f1: float  # labelled_f1 over the labels P and I
    lenient: float  # gold arcs whose dependent ends in, or attaches to, a bunsetsu that overlaps the head
    sentence: float  # sentences in which every span and head is correct
    sentences: int
    arcs: int


def compute_percentage(count: Count, total_count: Count) -> float:
    """Return `count` as a percentage of `total_count`, or 0 if both are 0."""
    return round(100 * float(count) / max(float(total_count), 1), 2)


def compute_f1(correct_count: Count, gold_count: Count, predicted_count: Count) -> float:
    """Return the harmonic mean of correct_count / gold_count and correct_count / predicted_count."""
    return compute_percentage(2 * correct_count, gold_count + predicted_count)


def compute_dependency_f1(alignment: Alignment, min_bunsetsu_count: int = 0) -> float:
    """Return the unlabeled arc F1 over the sentences with at least `min_bunsetsu_count` gold bunsetsu."""
    gold = alignment.gold
    is_selected = gold.bunsetsu_counts >= min_bunsetsu_count
    return compute_f1(
        alignment.correct_head_counts[is_selected].sum(),
        gold.count_per_sentence(gold.has_arc)[is_selected].sum(),
        alignment.predicted.count_per_sentence(alignment.is_predicted_arc_scored)[is_selected].sum(),
    )


def _find_lenient_matches(alignment: Alignment) -> BoolArray:
    """Return, by gold bunsetsu, whether its arc counts as correct in Scores.lenient."""
    gold = alignment.gold
    predicted = alignment.predicted
    containing = alignment.containing_indices

    def has_gold_head_overlap(predicted_indices: np.ndarray) -> BoolArray:
        starts_before_end = predicted.starts[predicted_indices] < gold.ends[gold.heads]
        ends_after_start = predicted.ends[predicted_indices] > gold.starts[gold.heads]
        has_overlap: BoolArray = (predicted_indices != NO_INDEX) & starts_before_end & ends_after_start
        return has_overlap

    is_in_same_sentence = predicted.sentence_indices[containing] == gold.sentence_indices
    reaches_head = has_gold_head_overlap(containing) | has_gold_head_overlap(predicted.heads[containing])
    is_match: BoolArray = gold.has_arc & is_in_same_sentence & reaches_head
    return is_match


def compute_scores(alignment: Alignment) -> Scores:
    """Return all metrics of `alignment`."""
    gold = alignment.gold
    predicted = alignment.predicted
    is_scored = alignment.is_predicted_arc_scored
    gold_arc_count = int(gold.has_arc.sum())
    is_gold_coordination = gold.has_arc & np.isin(alignment.labels, _COORDINATION_LABELS)
    is_predicted_coordination = is_scored & np.isin(predicted.labels, _COORDINATION_LABELS)
    is_correct_coordination = alignment.has_correct_label & is_gold_coordination
    return Scores(
        chunk_f1=compute_f1(alignment.is_aligned.sum(), len(gold.ends), len(predicted.ends)),
        dep_f1=compute_dependency_f1(alignment),
        labelled_f1=compute_f1(alignment.has_correct_label.sum(), gold_arc_count, is_scored.sum()),
        coord_f1=compute_f1(
            is_correct_coordination.sum(), is_gold_coordination.sum(), is_predicted_coordination.sum()
        ),
        lenient=compute_percentage(_find_lenient_matches(alignment).sum(), gold_arc_count),
        sentence=compute_percentage(alignment.is_exact_match.sum(), len(gold.batch)),
        sentences=len(gold.batch),
        arcs=gold_arc_count,
    )


def score_parses(gold: Batch, parsed: Batch) -> Scores:
    """Return the accuracy of `parsed` against `gold`, which has the same sentences."""
    return compute_scores(Alignment(gold, parsed))
