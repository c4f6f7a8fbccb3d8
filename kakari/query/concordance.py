"""Formats a QueryResult as a concordance or as a table of counts."""

from collections.abc import Sequence

from kakari.evaluation.metrics import compute_percentage
from kakari.probes.values import format_literal
from kakari.query.treebank_search import QueryCount, QueryHit, QueryResult
from kakari.reporting.tables import Cell, Table, format_count, format_sections

_CONTEXT_LENGTH = 12  # the characters before and after a hit in terminal text
_HIT_COLUMNS = ["before", "hit", "after", "head", "label", "arc", "decided by"]


def _build_count_table(counts: Sequence[QueryCount], total_count: int) -> Table:
    value_columns = list(counts[0].values) if counts else []
    rows: list[list[Cell]] = [
        [
            *map(format_literal, count.values.values()),
            count.hit_count,
            compute_percentage(count.hit_count, total_count),
            count.gold_count,
            count.predicted_count,
        ]
        for count in counts
    ]
    return Table("", [*value_columns, "hits", "share", "gold", "predicted"], rows)


def _make_hit_row(hit: QueryHit, is_spreadsheet: bool) -> list[Cell]:
    """Return the cells of `hit`. Unless `is_spreadsheet`, its context is truncated."""
    before = "".join(hit.bunsetsu[: hit.dependent])
    after = "".join(hit.bunsetsu[hit.dependent + 1 :])
    location: list[Cell] = [hit.file_name, hit.line_number, hit.id]
    if not is_spreadsheet:
        # An ellipsis takes one character, so it replaces at least two.
        if len(before) > _CONTEXT_LENGTH + 1:
            before = "…" + before[-_CONTEXT_LENGTH:]
        if len(after) > _CONTEXT_LENGTH + 1:
            after = after[:_CONTEXT_LENGTH] + "…"
        location = [f"{hit.file_name}:{hit.line_number}"]
    head = None if hit.head is None else hit.bunsetsu[hit.head]
    arc_cells = [head, hit.label, hit.arc_source, hit.decided_by]
    return [before, hit.bunsetsu[hit.dependent], after, *arc_cells, *hit.columns.values(), *location]


def _build_concordance(hits: Sequence[QueryHit], is_spreadsheet: bool) -> Table:
    extra_columns = list(hits[0].columns) if hits else []
    location_columns = ["file", "line", "id"] if is_spreadsheet else ["place"]
    rows = [_make_hit_row(hit, is_spreadsheet) for hit in hits]
    return Table("", _HIT_COLUMNS + extra_columns + location_columns, rows, right_aligned_columns=["before"])


def build_query_tables(result: QueryResult) -> list[Table]:
    """Return the counts of `result` as a spreadsheet table or, if it has none, its hits."""
    if result.counts is None:
        return [_build_concordance(result.hits, is_spreadsheet=True)]
    return [_build_count_table(result.counts, result.hit_count)]


def format_query_result(result: QueryResult) -> str:
    """Return the hits and counts of `result` as terminal text, followed by a summary."""
    summary = (
        f"{format_count(result.hit_count, 'hit')} of this {result.read_as} "
        f"in {format_count(result.sentence_count, 'sentence')}: "
        f"{result.gold_count} on gold arcs, {result.predicted_count} on predicted ones."
    )
    tables = [_build_concordance(result.hits, is_spreadsheet=False)] if result.hits else []
    if result.counts:
        tables.append(_build_count_table(result.counts, result.hit_count))
    elif len(result.hits) < result.hit_count:
        summary += f" Shown: {len(result.hits)}."
    elif result.hit_count == 0 and result.read_as != "condition":
        summary += " A pattern stays in one bunsetsu unless it has a /, as in: に / ついて"
    return format_sections([*tables, summary])
