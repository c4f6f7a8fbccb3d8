"""Formats an Evaluation as spreadsheet tables and as terminal text."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, fields

from kakari.evaluation.error_analysis import ErrorGroup
from kakari.evaluation.evaluator import Evaluation, GrammarComparison
from kakari.evaluation.example_selection import LEGEND, format_example_cell, format_examples
from kakari.evaluation.metrics import Scores
from kakari.reporting.tables import Cell, Table, format_sections, format_table, make_p_value_cell

_METRIC_NAMES = [field.name for field in fields(Scores)]
_BREAKDOWN_COLUMNS = ["gold", "parsed", "right", "precision", "recall", "f1"]
_RANKING_COLUMNS = ["length", "sentences", "first", "first or tied", "among n best", "trees tied"]
_ERROR_COLUMNS = ["count", "share", "error", "pattern"]


def format_table_with_details(table: Table, details: Iterable[str]) -> str:
    """Return `table`, which must have a title, with each of `details` below the corresponding row."""
    title, header, *rows = format_table(table).splitlines(keepends=True)
    return title + header + "".join(row + detail for row, detail in zip(rows, details, strict=True))


def _build_accuracy_table(evaluation: Evaluation) -> Table:
    values: list[Cell] = [getattr(evaluation, name) for name in _METRIC_NAMES]
    if evaluation.comparison is None:
        return Table("Accuracy", _METRIC_NAMES, [values])
    other_values = astuple(evaluation.comparison.other_scores)
    gains = [
        round(value - other_value, 2) if isinstance(value, float) else None
        for value, other_value in zip(values, other_values, strict=True)
    ]
    rows: list[list[Cell]] = [["this", *values], ["other", *other_values], ["gain", *gains]]
    return Table("Accuracy", ["grammar", *_METRIC_NAMES], rows)


def _build_comparison_table(comparison: GrammarComparison) -> Table:
    row: list[Cell] = [comparison.fixed_count, comparison.broken_count, make_p_value_cell(comparison.p_value)]
    return Table("Arcs against the other grammar", ["fixed", "broken", "p"], [row])


def _iterate_breakdown_tables(evaluation: Evaluation) -> Iterator[Table]:
    rows_by_category = {
        "label": evaluation.by_label,
        "distance": evaluation.by_distance,
        "length": evaluation.by_length,
        "class": evaluation.by_class,
    }
    for category, rows in rows_by_category.items():
        if rows:
            yield Table(f"Arcs by {category}", [category, *_BREAKDOWN_COLUMNS], list(map(astuple, rows)))
    if evaluation.rankings:
        yield Table("Where the right tree ranks", _RANKING_COLUMNS, list(map(astuple, evaluation.rankings)))


def _iterate_error_tables(evaluation: Evaluation) -> Iterator[tuple[Table, Sequence[ErrorGroup]]]:
    """Yield each nonempty table of errors, without examples, and the group of each of its rows."""

    def make_row(group: ErrorGroup) -> list[Cell]:
        return [group.count, group.percent, group.kind, group.pattern]

    if groups := evaluation.arc_errors:
        rows = [[*make_row(group), group.gold, group.predicted] for group in groups]
        yield Table("Errors in arcs, by pattern", [*_ERROR_COLUMNS, "right", "chosen"], rows), groups
    if groups := evaluation.boundary_errors:
        yield Table("Errors in boundaries, by pattern", _ERROR_COLUMNS, list(map(make_row, groups))), groups


def build_evaluation_tables(evaluation: Evaluation) -> list[Table]:
    """Return the tables of `evaluation` for a spreadsheet, with examples in a column."""
    tables = [_build_accuracy_table(evaluation)]
    if evaluation.comparison:
        tables.append(_build_comparison_table(evaluation.comparison))
    tables += _iterate_breakdown_tables(evaluation)
    for table, groups in _iterate_error_tables(evaluation):
        rows = [
            [*row, format_example_cell(group.examples)] for row, group in zip(table.rows, groups, strict=True)
        ]
        tables.append(Table(table.title, [*table.columns, "examples"], rows))
    return tables


def format_evaluation(evaluation: Evaluation) -> str:
    """Return `evaluation` as terminal text, with examples below their rows."""
    sections: list[Table | str] = [_build_accuracy_table(evaluation)]
    if comparison := evaluation.comparison:
        sections.append(
            format_table(_build_comparison_table(comparison))
            + format_examples(comparison.fixed_examples, "fixed   ")
            + format_examples(comparison.broken_examples, "broken  ")
        )
    sections += _iterate_breakdown_tables(evaluation)
    for table, groups in _iterate_error_tables(evaluation):
        sections.append(
            format_table_with_details(table, (format_examples(group.examples) for group in groups))
        )
    if any(group.examples for group in (*evaluation.arc_errors, *evaluation.boundary_errors)):
        sections.append(LEGEND + (" ^ is the gap in question." if evaluation.boundary_errors else ""))
    return format_sections(sections)
