"""Computes and formats the report of `kakari doubt`: the sentences whose parse is least certain."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kakari.evaluation.alignment import SpanIndex
from kakari.evaluation.example_selection import ExampleSelector, ExampleSentence
from kakari.query.parsed_corpus import CorpusFile, read_inputs
from kakari.reporting.tables import Cell, Table, format_count, format_sections
from kakari.runtime.data.json_schema import declare_json_keys
from kakari.runtime.engine import Engine
from kakari.runtime.errors import KakariError
from kakari.runtime.progress import ProgressCallback, ignore_progress

_PROBABILITY_DIGITS = 4


@declare_json_keys("confidence expected_errors text weakest")
@dataclass(frozen=True)
class UncertainSentence:
    """A sentence and its least confident arc."""

    confidence: float  # of `weakest_arc`
    expected_error_count: float  # the sum of the error probabilities of all arcs
    text: str
    weakest_arc: ExampleSentence


@declare_json_keys("sentences expected_accuracy doubts")
@dataclass(frozen=True)
class UncertaintyReport:
    """The least certain sentences of a corpus, the least certain first."""

    sentence_count: int
    expected_accuracy: float | None  # the mean confidence of all arcs, in percent; None without arcs
    uncertain_sentences: list[UncertainSentence]


class _RankedSentence(NamedTuple):
    uncertainty: float
    sentence: UncertainSentence


class _UncertaintyRanking:
    """Retains the `limit` most uncertain distinct sentences of the batches added so far."""

    def __init__(self, limit: int, rank_by_errors: bool) -> None:
        self._limit = limit
        self._rank_by_errors = rank_by_errors
        self.ranked_by_text: dict[str, _RankedSentence] = {}  # in descending order of uncertainty

    def add_batch(self, spans: SpanIndex, error_probabilities: np.ndarray) -> None:
        """Add the sentences of `spans`. `error_probabilities` is indexed by bunsetsu."""
        offsets = spans.trees.offsets
        max_probabilities = np.maximum.reduceat(error_probabilities, offsets[:-1])
        expected_error_counts = np.bincount(spans.sentence_indices, error_probabilities)
        uncertainties = expected_error_counts if self._rank_by_errors else max_probabilities
        selector = ExampleSelector(spans, [spans.batch.origin.file_name] * len(spans.batch), max_count=1)
        threshold = 0.0
        if len(self.ranked_by_text) == self._limit:
            threshold = min(ranked.uncertainty for ranked in self.ranked_by_text.values())
        added_count = 0
        for index in np.argsort(-uncertainties, kind="stable").tolist():
            if added_count == self._limit or uncertainties[index] <= threshold:
                break
            dependent = offsets[index] + error_probabilities[offsets[index] : offsets[index + 1]].argmax()
            weakest_arc = selector.make_arc_example(
                dependent, head=spans.heads[dependent], label=spans.labels[dependent]
            )
            text = "".join(weakest_arc.bunsetsu)
            if text in self.ranked_by_text:
                continue
            sentence = UncertainSentence(
                confidence=round(1 - float(max_probabilities[index]), _PROBABILITY_DIGITS),
                expected_error_count=round(float(expected_error_counts[index]), _PROBABILITY_DIGITS),
                text=text,
                weakest_arc=weakest_arc,
            )
            self.ranked_by_text[text] = _RankedSentence(uncertainties[index], sentence)
            added_count += 1
        entries = sorted(self.ranked_by_text.items(), key=lambda entry: -entry[1].uncertainty)
        self.ranked_by_text = dict(entries[: self._limit])


def find_least_certain(
    engine: Engine,
    inputs: Sequence[CorpusFile],
    limit: int = 20,
    rank_by_errors: bool = False,
    report_progress: ProgressCallback = ignore_progress,
) -> UncertaintyReport:
    """Parse `inputs` with `engine`, and return up to `limit` distinct sentences that are least certain.

    A sentence is ranked by its least confident arc or, if `rank_by_errors`, by its expected error count.

    Raises:
        KakariError: `engine` has no model that gives confidence values.
    """
    if not engine.compiled_parser.decoder_config.temperature:
        raise KakariError("this grammar has no trained model, so its arcs have no confidence. Try -g ja")
    ranking = _UncertaintyRanking(limit, rank_by_errors)
    sentence_count = 0
    arc_count = 0
    expected_error_count = 0.0
    for _, batch in read_inputs(inputs, engine.config, report_progress):
        spans = SpanIndex(engine.parse(batch))
        assert spans.trees.confidence is not None
        error_probabilities = np.where(spans.has_arc, 1 - spans.trees.confidence.astype(float), 0)
        ranking.add_batch(spans, error_probabilities)
        sentence_count += len(batch)
        arc_count += int(spans.has_arc.sum())
        expected_error_count += float(error_probabilities.sum())
    accuracy = round(100 * (1 - expected_error_count / arc_count), 2) if arc_count else None
    return UncertaintyReport(
        sentence_count, accuracy, [ranked.sentence for ranked in ranking.ranked_by_text.values()]
    )


def _build_table(report: UncertaintyReport, include_text: bool) -> Table:
    columns = ["confidence", "expected errors", "place", "weakest arc"]
    if include_text:
        columns.append("sentence")
    rows = []
    for sentence in report.uncertain_sentences:
        arc = sentence.weakest_arc
        row: list[Cell] = [sentence.confidence, sentence.expected_error_count, arc.location, str(arc)]
        if include_text:
            row.append(sentence.text)
        rows.append(row)
    return Table("", columns, rows)


def build_uncertainty_tables(report: UncertaintyReport) -> list[Table]:
    """Return `report` as one spreadsheet table."""
    return [_build_table(report, include_text=True)]


def format_uncertainty_report(report: UncertaintyReport) -> str:
    """Return `report` as terminal text."""
    summary = f"{len(report.uncertain_sentences)} of {format_count(report.sentence_count, 'sentence')}."
    if report.expected_accuracy is None:
        return format_sections([summary])
    summary += f" The arcs' mean confidence is {report.expected_accuracy:.1f}%."
    summary += " => follows the dependent, and ! marks its head."
    return format_sections([_build_table(report, include_text=False), summary])
