"""Compares the accuracy of two parsers on the same sentences, for each task that a model can have."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from kakari.compiler.driver import Grammar
from kakari.compiler.training.streaming_instances import count_stream_arcs
from kakari.compiler.training.trainer import ModelsByTask
from kakari.compiler.training.training_corpus import TrainingCorpus
from kakari.evaluation.alignment import NO_INDEX, Alignment
from kakari.evaluation.permutation_test import compute_paired_p_value
from kakari.runtime.engine import Engine
from kakari.runtime.jit.array_types import Int64Array

_UNIT_NAMES = {"chunk": "bunsetsu", "attach": "stated arcs", "stream": "arcs of unfinished sentences"}
_SIGNIFICANCE_LEVEL = 0.05
# A few sentences cannot reach significance, so a loss this large is a regression without the test.
_LARGE_LOSS = 0.15
_MIN_LARGE_LOSS_COUNT = 4


@dataclass(frozen=True)
class ParserVariant:
    """A grammar with the given models; `rule_weights` are the fitted weights that it contains."""

    grammar: Grammar
    models: ModelsByTask
    rule_weights: Mapping[str, float] = field(default_factory=dict)

    @cached_property
    def _engine(self) -> Engine:
        return Engine(self.grammar.build_parser(models=self.models))

    def count_correct(self, task: str, corpus: TrainingCorpus) -> tuple[Int64Array, Int64Array]:
        """Return, by sentence, the correct and the total count of the units of `task`."""
        if task == "stream":
            return count_stream_arcs(
                self.grammar, self.models[task], corpus.arc_sentences.select_retokenized()
            )
        if task == "chunk":
            expected = corpus.boundary_sentences.select_retokenized().batch
            alignment = Alignment(expected, self._engine.parse(replace(expected, trees=None)))
            correct_counts = alignment.gold.count_per_sentence(alignment.aligned_indices != NO_INDEX)
            return correct_counts, alignment.gold.bunsetsu_counts.astype(np.int64)
        expected = corpus.arc_sentences.select_retokenized().batch
        alignment = Alignment(expected, self._engine.parse(expected))
        return alignment.correct_head_counts, alignment.gold.count_per_sentence(alignment.gold.has_arc)


@dataclass
class Comparison:
    """The counts of one task, accumulated over sets of sentences."""

    task: str
    total_count: int = 0
    correct_before: int = 0
    differences: list[int] = field(default_factory=list)  # by sentence: correct after minus correct before

    def add_sentences(self, before: ParserVariant, after: ParserVariant, corpus: TrainingCorpus) -> None:
        """Add the results of the parsers `before` and `after` on `corpus`."""
        correct_before, totals = before.count_correct(self.task, corpus)
        correct_after, _ = after.count_correct(self.task, corpus)
        self.total_count += int(totals.sum())
        self.correct_before += int(correct_before.sum())
        self.differences += (correct_after - correct_before).tolist()

    def is_regression(self, tolerance: float) -> bool:
        """Whether accuracy fell by more than `tolerance`, a proportion, and by more than chance."""
        lost_count = -sum(self.differences)
        if lost_count <= tolerance * self.total_count:
            return False
        is_large = lost_count >= max(_LARGE_LOSS * self.total_count, _MIN_LARGE_LOSS_COUNT)
        return is_large or compute_paired_p_value(self.differences) < _SIGNIFICANCE_LEVEL

    def format_accuracies(self) -> str:
        """Return the number of units and both accuracies, as a phrase for the report."""
        before = self.correct_before / self.total_count
        after = before + sum(self.differences) / self.total_count
        return f"{self.total_count:,} {_UNIT_NAMES[self.task]}: {before:.1%} right before, {after:.1%} after"


def compare_parsers(
    before: ParserVariant, after: ParserVariant, corpus: TrainingCorpus, tasks: Collection[str]
) -> list[Comparison]:
    """Return one comparison of `before` and `after` on `corpus` for each of `tasks`."""
    comparisons = [Comparison(task) for task in tasks]
    for comparison in comparisons:
        comparison.add_sentences(before, after, corpus)
    return comparisons
