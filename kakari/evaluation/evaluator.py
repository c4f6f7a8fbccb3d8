"""Computes the report of `kakari eval`."""

from dataclasses import asdict, dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from kakari.evaluation import breakdowns
from kakari.evaluation.alignment import NO_INDEX, Alignment
from kakari.evaluation.breakdowns import BreakdownRow, RankingRow
from kakari.evaluation.error_analysis import (
    PATTERN_OUTPUTS,
    ArcDescriber,
    ErrorGroup,
    PatternDescriber,
    group_arc_errors,
    group_boundary_errors,
)
from kakari.evaluation.example_selection import ExampleSelector, ExampleSentence
from kakari.evaluation.gold_corpus import GoldCorpus, make_parser_input
from kakari.evaluation.metrics import Scores, compute_scores
from kakari.evaluation.permutation_test import compute_paired_p_value
from kakari.evaluation.reference_selection import align_with_nearest_references, select_nearest_references
from kakari.runtime.data.json_schema import declare_json_keys
from kakari.runtime.engine import Engine

if TYPE_CHECKING:  # it imports the compiler, which the evaluation of a compiled parser does not need
    from kakari.evaluation.expression_columns import ExpressionColumns


@declare_json_keys("other fixed broken p fixed_examples broken_examples")
@dataclass(frozen=True)
class GrammarComparison:
    """The differences from another grammar on the same sentences."""

    other_scores: Scores
    fixed_count: int  # gold arcs that only this grammar predicts
    broken_count: int  # gold arcs that only the other grammar predicts
    p_value: float
    fixed_examples: list[ExampleSentence]  # with the other grammar's head
    broken_examples: list[ExampleSentence]  # with this grammar's head


@declare_json_keys(
    "chunk_f1 dep_f1 labelled_f1 coord_f1 lenient sentence sentences arcs by_label by_distance by_length "
    "by_class errors boundary_errors rankings comparison"
)
@dataclass(frozen=True)
class Evaluation(Scores):
    """The overall scores, with their breakdowns and error groups."""

    by_label: list[BreakdownRow]
    by_distance: list[BreakdownRow]
    by_length: list[BreakdownRow]
    by_class: list[BreakdownRow]
    arc_errors: list[ErrorGroup]
    boundary_errors: list[ErrorGroup]
    rankings: list[RankingRow] | None
    comparison: GrammarComparison | None


def _find_lost_arcs(
    before: Alignment, after: Alignment, selector: ExampleSelector
) -> tuple[int, list[ExampleSentence]]:
    """Count the gold arcs that are correct in `before` only, and give examples with the heads of `after`."""
    gold = before.gold
    predicted = after.predicted
    incorrect_ends = after.gold.ends[after.gold.has_arc & ~after.has_correct_head]
    dependents = np.flatnonzero(before.has_correct_head & np.isin(gold.ends, incorrect_ends))
    examples = []
    for dependent in dependents[selector.select_shortest(gold.sentence_indices[dependents])]:
        predicted_dependent = np.searchsorted(predicted.ends, gold.ends[dependent])
        predicted_head = predicted.heads[predicted_dependent]
        head = NO_INDEX
        if predicted_head != NO_INDEX:
            head = int(np.searchsorted(gold.ends, predicted.ends[predicted_head]))
        label = predicted.labels[predicted_dependent]
        examples.append(
            selector.make_arc_example(dependent, gold.heads[dependent], gold.labels[dependent], head, label)
        )
    return len(dependents), examples


def compare_alignments(
    alignment: Alignment, other: Alignment, selector: ExampleSelector
) -> GrammarComparison:
    """Compare the heads of `alignment` with those of `other`. `selector` indexes `alignment.gold`."""
    fixed_count, fixed_examples = _find_lost_arcs(alignment, other, selector)
    broken_count, broken_examples = _find_lost_arcs(other, alignment, selector.with_spans(other.gold))
    return GrammarComparison(
        other_scores=compute_scores(other),
        fixed_count=fixed_count,
        broken_count=broken_count,
        p_value=compute_paired_p_value(alignment.correct_head_counts - other.correct_head_counts),
        fixed_examples=fixed_examples,
        broken_examples=broken_examples,
    )


def evaluate_grammar(
    engine: Engine,
    gold: GoldCorpus,
    raw: bool = False,
    max_group_count: int = 20,
    max_example_count: int = 3,
    group_by: ExpressionColumns | None = None,
    nbest: int = 1,
    other_engine: Engine | None = None,
) -> Evaluation:
    """Parse the sentences of `gold` with `engine`, and compare the result with their annotation.

    Args:
        raw: Parse the text, instead of the gold tokens and bunsetsu.
        max_group_count: The limit on groups of arc errors, and on groups of boundary errors.
        max_example_count: The limit on the examples of each group.
        group_by: The expressions that describe an arc error; by default PatternDescriber does.
        nbest: If greater than 1, also rank the gold tree among this many trees.
        other_engine: A second parser to compare with.
    """
    config = engine.config
    output_names = [name for name in PATTERN_OUTPUTS if name in config.outputs]
    output_names += breakdowns.get_class_mask_outputs(config.class_names)
    references = select_nearest_references(gold, engine, raw)
    parser_input = make_parser_input(references.batch, config, raw)
    alignment = Alignment(references.batch, engine.parse(parser_input, output_names))

    gold_selector = ExampleSelector(alignment.gold, references.file_names, max_example_count)
    predicted_selector = gold_selector.with_spans(alignment.predicted)
    describer = PatternDescriber(alignment.predicted, config)
    describe_arcs: ArcDescriber = describer.describe_arcs
    if group_by:
        describe_arcs = partial(group_by.describe_arcs, alignment.predicted)
    rankings = None
    if nbest > 1:
        rankings = breakdowns.compute_rankings(engine, references.batch, parser_input, nbest)
    comparison = None
    if other_engine:
        other_alignment = align_with_nearest_references(gold, other_engine, raw)
        comparison = compare_alignments(alignment, other_alignment, gold_selector)
    return Evaluation(
        **asdict(compute_scores(alignment)),
        by_label=breakdowns.compute_label_breakdown(alignment),
        by_distance=breakdowns.compute_distance_breakdown(alignment),
        by_length=breakdowns.compute_length_breakdown(alignment),
        by_class=breakdowns.compute_class_breakdown(alignment, config.class_names),
        arc_errors=group_arc_errors(alignment, describe_arcs, predicted_selector, max_group_count),
        boundary_errors=group_boundary_errors(alignment, describer, gold_selector, max_group_count),
        rankings=rankings,
        comparison=comparison,
    )
