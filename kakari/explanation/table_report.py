"""Formats explanations as spreadsheet tables, with 1-based bunsetsu positions."""

from collections.abc import Iterable, Iterator, Sequence

from kakari.explanation.results import ExplainedBoundary, Explanation
from kakari.explanation.text_report import format_display_location, format_term_source
from kakari.probes.score_terms import ExplainedCandidate, FeatureWeight
from kakari.reporting.tables import Cell, Table
from kakari.runtime.data.batch import SCORE_SCALE

type Row = Sequence[Cell]

_TERM_COLUMNS = ["confidence", "score", "kind", "name", "part", "place"]
_ARC_COLUMNS = ["dependent", "dependent_text", "head", "head_text", "label", "chosen", "forbidden"]
_BOUNDARY_COLUMNS = ["left", "right", "cut"]
_RULE_COLUMNS = ["of", "left", "right", "kind", "name", "label", "part", "source"]
_FEATURE_COLUMNS = ["of", "left", "right", "model", "feature", "value", "weight"]


def _make_term_rows(decision: ExplainedCandidate | ExplainedBoundary, confidence: float | None) -> list[Row]:
    """Return _TERM_COLUMNS for each hard rule and term of `decision`, or one row if it has neither."""
    rows: list[Row] = [
        ("hard rule", effect.name, None, format_display_location(effect.file, effect.line))
        for effect in decision.rulings
    ]
    for term in decision.parts:
        rows.append(
            (term.kind, term.name, term.score / SCORE_SCALE, format_display_location(term.file, term.line))
        )
    if not rows:
        rows.append((None, None, None, None))
    return [(confidence, decision.score / SCORE_SCALE, *row) for row in rows]


def _get_adjacent_surfaces(explanation: Explanation, boundary: ExplainedBoundary) -> tuple[str, str]:
    return explanation.tokens[boundary.previous].surface, explanation.tokens[boundary.token].surface


def _iterate_candidate_rows(explanation: Explanation) -> Iterator[Row]:
    for position, bunsetsu in enumerate(explanation.bunsetsu, 1):
        for candidate in bunsetsu.candidates:
            head_text = explanation.bunsetsu[candidate.head].text
            arc_cells = (position, bunsetsu.text, candidate.head + 1, head_text, candidate.label)
            for term_cells in _make_term_rows(candidate, bunsetsu.confidence if candidate.chosen else None):
                yield (*arc_cells, candidate.chosen, candidate.forbidden, *term_cells)


def _iterate_boundary_rows(explanation: Explanation) -> Iterator[Row]:
    for boundary in explanation.gaps:
        for term_cells in _make_term_rows(boundary, boundary.confidence):
            yield (*_get_adjacent_surfaces(explanation, boundary), boundary.cut, *term_cells)


def _iterate_rule_rows(explanation: Explanation) -> Iterator[Row]:
    """Yield the rules and edits of each site that a model scores; elsewhere they are the score's terms."""
    summaries = [
        (("arc", bunsetsu.text, explanation.bunsetsu[candidate.head].text), candidate.grammar)
        for bunsetsu in explanation.bunsetsu
        for candidate in bunsetsu.candidates
        if candidate.model_score is not None
    ]
    summaries += [
        (("gap", *_get_adjacent_surfaces(explanation, boundary)), boundary.grammar)
        for boundary in explanation.gaps
        if any(term.kind == "model" for term in boundary.parts)
    ]
    for site_cells, summary in summaries:
        for term in summary.terms + summary.edits:
            yield (
                *site_cells,
                term.kind,
                term.name,
                term.label,
                term.score / SCORE_SCALE,
                format_term_source(term),
            )


def _iterate_feature_rows(explanation: Explanation) -> Iterator[Row]:
    def make_cells(weight: FeatureWeight) -> Row:
        return weight.model, weight.feature, weight.value, weight.score / SCORE_SCALE

    for bunsetsu in explanation.bunsetsu:
        for weight in bunsetsu.features:
            yield ("arc", bunsetsu.text, explanation.bunsetsu[bunsetsu.head].text, *make_cells(weight))
    for boundary in explanation.gaps:
        for weight in boundary.features:
            yield ("gap", *_get_adjacent_surfaces(explanation, boundary), *make_cells(weight))


def build_explanation_tables(explanations: Iterable[Explanation]) -> list[Table]:
    """Return the nonempty tables of candidates, boundaries, features and rules, or else the first."""
    segments = [segment for sentence in explanations for segment in (sentence, *sentence.parentheses)]
    tables = []
    for title, columns, iterate_rows in (
        ("Candidates", _ARC_COLUMNS + _TERM_COLUMNS, _iterate_candidate_rows),
        ("Gaps", _BOUNDARY_COLUMNS + _TERM_COLUMNS, _iterate_boundary_rows),
        ("Features", _FEATURE_COLUMNS, _iterate_feature_rows),
        ("Rules", _RULE_COLUMNS, _iterate_rule_rows),
    ):
        rows = [(segment.text, *row) for segment in segments for row in iterate_rows(segment)]
        tables.append(Table(title, ["sentence", *columns], rows))
    return [table for table in tables if table.rows] or tables[:1]
