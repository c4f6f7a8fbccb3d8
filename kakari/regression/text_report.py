"""Formats a test report as terminal text and as a table."""

from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest

import click

from kakari.explanation.text_report import format_display_location
from kakari.regression.parse_diff import ROOT_INDEX
from kakari.regression.results import (
    ArcResult,
    BunsetsuResult,
    Edit,
    EditStatistics,
    MovedArc,
    Report,
    SentenceResult,
)
from kakari.reporting.tables import Cell, Table, escape_control_characters, format_count, format_table
from kakari.runtime.data.batch import SCORE_SCALE
from kakari.runtime.display_width import measure_display_width
from kakari.runtime.formats.writers.ascii_tree import render_ascii_tree
from kakari.runtime.formats.writers.display_tree import DisplayTree
from kakari.suites.span_arcs import CONJUNCT_LABEL

DEFAULT_WIDTH = 100
MAX_LISTED_EDITS = 20
_MAX_LISTED_LINE_NUMBERS = 20
_MAX_LISTED_CAUSES = 6
_MAX_LISTED_WORDS = 8
_BOUNDARY_CONTEXT = 5  # characters on each side
_INDENT = "  "
_VERDICT_WIDTH = 7
_TREE_GUTTER_WIDTH = 4
_COLOR_BY_STATUS = {"broken": "red", "failing": "red", "fixed": "green", "changed": "yellow", "new": "cyan"}
_SUMMARY_LABELS = {"failing": "still wrong", "known": "known to fail", "draft": "unreviewed"}
_NON_GRAMMAR_EDIT_DESCRIPTIONS = {
    "tokenizer": "the tokenizer changed",
    "kakari": "Kakari's version changed",
    "input": "the file's own tokens or bunsetsu changed, or Kakari itself",
}

type Colorizer = Callable[[str, str], str]  # receives a text and a status


def _apply_color(text: str, status: str) -> str:
    return click.style(text, fg=_COLOR_BY_STATUS[status]) if status in _COLOR_BY_STATUS else text


def _skip_color(text: str, status: str) -> str:
    return text


def format_report(
    report: Report, width: int = DEFAULT_WIDTH, use_color: bool = False, has_blame: bool = True
) -> str:
    """Format `report` for a terminal of `width` columns. `has_blame` means that its run included blame."""
    colorize = _apply_color if use_color else _skip_color
    sections = [format_sentence_lines(sentence, width, colorize) for sentence in report.sentences]
    if report.omitted:
        sections.append([f"… and {format_count(report.omitted, 'more sentence')}; --show all lists them."])
    if report.edits:
        sections.append(format_edit_section(report, has_blame))
    verdict = colorize("Passed.", "fixed") if report.passed else colorize("Failed.", "broken")
    sections.append([*_iterate_hints(report), f"{format_summary(report, colorize)} {verdict}"])
    return "\n\n".join("\n".join(section) for section in sections) + "\n"


def format_summary(report: Report, colorize: Colorizer = _skip_color) -> str:
    """Return one line with the number of sentences of `report` for each status."""
    status_counts = [
        colorize(f"{count:,} {_SUMMARY_LABELS.get(status, status)}", status)
        for status, count in report.counts.items()
        if count
    ]
    return f"{format_count(sum(report.counts.values()), 'sentence')}: {', '.join(status_counts)}."


def format_sentence_lines(
    sentence: SentenceResult, width: int = DEFAULT_WIDTH, colorize: Colorizer = _skip_color
) -> list[str]:
    """Return the heading, trees, moved arcs and mismatches of `sentence`, for `width` columns."""
    status = colorize(sentence.status.upper(), sentence.status)
    location = format_display_location(sentence.file, sentence.line)
    heading = f"{status}  {escape_control_characters(f'{location}  {sentence.text}')}"

    def format_detail(label: str, text: str) -> str:
        return f"{colorize(label.ljust(_VERDICT_WIDTH), label)}  {escape_control_characters(text)}"

    body = _render_trees(sentence, width - len(_INDENT))
    for arc, next_arc in zip_longest(sentence.arcs, sentence.arcs[1:]):
        body.append(format_detail(arc.verdict, _format_move(arc)))
        if next_arc is None or next_arc.blame != arc.blame:  # adjacent arcs with equal blame share its lines
            body += (format_detail("", line) for line in _iterate_blame_lines(arc))
    body += (format_detail("wrong", message) for message in sentence.faults)
    return [heading, *(_INDENT + line for line in body)]


def format_edit(edit: Edit) -> str:
    """Describe `edit` in one line, with its location."""
    if description := _NON_GRAMMAR_EDIT_DESCRIPTIONS.get(edit.kind):
        return f"{description} ({edit.before} -> {edit.after})" if edit.after else description
    location = format_display_location(edit.file, edit.line)
    if edit.kind == "row":
        rows = " -> ".join(row for row in (edit.before, edit.after) if row)
        return f"row of {edit.name} {edit.change}: {rows} ({location})"
    subject = f"the file of {edit.name}" if edit.kind == "file" else f"{edit.kind} {edit.name}"
    if (edit.after or edit.before).startswith("override "):
        subject = f"override {subject}"
    detail = _format_word_changes(edit) if edit.kind == "set" and edit.change == "changed" else ""
    if edit.change == "removed":
        location = f"was at {location}"
    return f"{subject} {edit.change}{detail} ({location})"


def _format_word_changes(edit: Edit) -> str:
    """Return the words that `edit` adds to and removes from a set, as in `: +弱火 -強火`."""
    old_words = dict.fromkeys(edit.before.split())
    new_words = dict.fromkeys(edit.after.split())
    changes = [f"+{word}" for word in new_words if word not in old_words]
    changes += [f"-{word}" for word in old_words if word not in new_words]
    if len(changes) > _MAX_LISTED_WORDS:
        changes[_MAX_LISTED_WORDS:] = ["…"]
    return f": {' '.join(changes)}" if changes else ""


def format_arc(arc: ArcResult) -> str:
    """Format `arc` as an arrow, a root or a pair of conjuncts."""
    if arc.label == CONJUNCT_LABEL:
        return f"{{{arc.dependent}}} with {{{arc.head}}}"
    if not arc.head:
        return f"{arc.dependent} (root)"
    return f"{arc.dependent} ={arc.label.strip('D')}> {arc.head}"


def _format_move(arc: MovedArc) -> str:
    successors = ", ".join(map(format_arc, arc.after)) or "nothing"
    return f"{format_arc(arc.before)}  became  {successors}" if arc.before else f"new: {successors}"


def _iterate_blame_lines(arc: MovedArc) -> Iterator[str]:
    preposition = "by" if arc.minimal else "by some of"
    for edit in arc.blame[:_MAX_LISTED_CAUSES]:
        yield f"{preposition} {format_edit(edit)}"
        preposition = "with"
    if len(arc.blame) > _MAX_LISTED_CAUSES:
        yield f"and {len(arc.blame) - _MAX_LISTED_CAUSES} more"


def _render_tree(title: str, bunsetsu: Sequence[BunsetsuResult]) -> list[str]:
    texts = [escape_control_characters(item.text) for item in bunsetsu]
    heads = [item.head or ROOT_INDEX for item in bunsetsu]
    labels = [item.label or "D" for item in bunsetsu]
    marks = [""] * len(bunsetsu)
    return [title, *render_ascii_tree(DisplayTree(texts, heads, labels, marks))]


def _render_trees(sentence: SentenceResult, width: int) -> list[str]:
    """Render the baseline and current trees of `sentence`, side by side if they fit into `width` columns."""
    if not sentence.before or sentence.before == sentence.after:
        return _render_tree("parse", sentence.after)
    left_lines = _render_tree("before", sentence.before)
    right_lines = _render_tree("after", sentence.after)
    left_width = max(map(measure_display_width, left_lines)) + _TREE_GUTTER_WIDTH
    if left_width + max(map(measure_display_width, right_lines)) > width:
        return left_lines + right_lines
    lines = []
    for left, right in zip_longest(left_lines, right_lines, fillvalue=""):
        padding = " " * (left_width - measure_display_width(left))
        lines.append(f"{left}{padding}{right}".rstrip())
    return lines


def format_edit_section(report: Report, has_blame: bool = True) -> list[str]:
    """Return a table of the effects of each edit of `report`, or only a list unless it `has_blame`."""
    edit_count = len(report.edits)
    listed_edits = report.edits[:MAX_LISTED_EDITS]
    heading = f"{format_count(edit_count, 'edit')} since the baseline"
    if has_blame:
        rows = [
            (item.firings, item.fixed, item.broken, item.changed, format_edit(item.edit))
            for item in listed_edits
        ]
        columns = ["firings", "fixed", "broken", "changed", "edit"]
        lines = format_table(Table(f"{heading}: changed firings and moved arcs", columns, rows)).splitlines()
    else:
        descriptions = (escape_control_characters(format_edit(item.edit)) for item in listed_edits)
        lines = [f"{heading}:", *(_INDENT + description for description in descriptions)]
    if len(listed_edits) < edit_count:
        lines.append(
            f"and {format_count(edit_count - len(listed_edits), 'more edit')}; --to json lists them."
        )
    ineffective_edits = [
        item for item in listed_edits if item.firings is not None and not item.moved_arc_count
    ]
    if ineffective_edits:
        lines += ["", "Edits that moved no arc"]
    for item in ineffective_edits:
        lines.append(_INDENT + escape_control_characters(format_edit(item.edit)))
        lines += (2 * _INDENT + escape_control_characters(line) for line in _explain_missing_effect(item))
    return lines


def _explain_missing_effect(statistics: EditStatistics) -> list[str]:
    """Return the lines that say how close the edit of `statistics` came to moving an arc."""
    if not statistics.firings:
        return ["changed no firing in these suites"]
    summary = f"changed {format_count(statistics.firings, 'firing')}"
    nearest = statistics.nearest
    if nearest is None:
        return [f"{summary}, but favours no alternative that the hard rules allow"]
    if nearest.rival and nearest.selected:
        decision = f"{format_arc(nearest.rival)} loses to {format_arc(nearest.selected)}"
    else:
        offset = nearest.boundary or 0
        context = (
            f"{nearest.text[:offset][-_BOUNDARY_CONTEXT:]} / {nearest.text[offset:][:_BOUNDARY_CONTEXT]}"
        )
        decision = f"{context} stays {'split' if nearest.is_split else 'joined'}"
    return [
        f"{summary}; nearest: {decision} by {nearest.margin / SCORE_SCALE:.3f}",
        f"{format_display_location(nearest.file, nearest.line)}  {nearest.text}",
    ]


def _iterate_hints(report: Report) -> Iterator[str]:
    """Yield the next steps that `report` suggests to the user."""
    for suite in report.suites:
        name = escape_control_characters(format_display_location(suite.file))
        if not suite.has_baseline:
            yield f"{name} has no baseline yet; `kakari test --accept` records one."
        if suite.outdated_marks:
            line_numbers = _format_line_numbers(suite.outdated_marks)
            yield f"{name}: marked `known:` but now right, on line {line_numbers}."
        if suite.draft_lines:
            line_numbers = _format_line_numbers(suite.draft_lines)
            yield f"{name}: unreviewed draft on line {line_numbers}. Correct it, then delete its draft mark."
    has_acceptable_parses = any(report.counts[status] for status in ("fixed", "changed", "new"))
    if has_acceptable_parses and all(suite.has_baseline for suite in report.suites):
        exception = ", except the broken ones" if report.counts["broken"] else ""
        yield f"`kakari test --accept` makes these parses the baseline{exception}."


def _format_line_numbers(line_numbers: Sequence[int]) -> str:
    return ", ".join(map(str, line_numbers[:_MAX_LISTED_LINE_NUMBERS]))


def build_report_table(report: Report) -> Table:
    """Return a table with a row for each moved arc of `report`, and one for each sentence that has none."""
    rows: list[Sequence[Cell]] = []
    for sentence in report.sentences:
        sentence_cells = (sentence.file, sentence.line, sentence.status, sentence.fails, sentence.text)
        mismatch_cell = "; ".join(sentence.faults)
        arc_rows = [_make_arc_cells(arc) for arc in sentence.arcs] or [(None, None, None, None)]
        rows += ((*sentence_cells, *arc_cells, mismatch_cell) for arc_cells in arc_rows)
    columns = ["file", "line", "status", "fails", "sentence", "arc", "before", "after", "blame", "wrong"]
    return Table("Sentences", columns, rows)


def _make_arc_cells(arc: MovedArc) -> Sequence[Cell]:
    before = format_arc(arc.before) if arc.before else None
    return arc.verdict, before, ", ".join(map(format_arc, arc.after)), "; ".join(map(format_edit, arc.blame))
