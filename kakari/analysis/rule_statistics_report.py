"""Formats a RuleStatisticsReport as a spreadsheet table and as terminal text."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath

from kakari.analysis.rule_statistics import RuleStatistics, RuleStatisticsReport
from kakari.evaluation.example_selection import LEGEND, format_example_cell, format_examples
from kakari.evaluation.report import format_table_with_details
from kakari.reporting.tables import (
    Cell,
    Table,
    escape_control_characters,
    format_count,
    format_sections,
    make_p_value_cell,
)

SIGNIFICANCE_LEVEL = 0.05
_SORT_KEYS: dict[str, Callable[[RuleStatistics], float]] = {
    "file": lambda rule: 0,
    "wrong": lambda rule: -rule.incorrect_count,
    "precision": lambda rule: math.inf if rule.precision is None else rule.precision,
    "gain": lambda rule: rule.ablation.gain if rule.ablation else 0,
}
_KINDS_BY_TITLE = {
    "Chunk rules, on gaps between tokens": ("chunk",),
    "Classes, by the heads of their members": ("class",),
    "Attachment and coordination rules, on candidate arcs": ("attach", "coordinate"),
}


def sort_rules(report: RuleStatisticsReport, sort_key: str) -> RuleStatisticsReport:
    """Return `report` with the worst rules first by the column `sort_key`; "file" keeps their order."""
    return replace(report, rules=sorted(report.rules, key=_SORT_KEYS[sort_key]))


def _is_harmful(rule: RuleStatistics) -> bool:
    """Return whether `rule` loses significantly many heads, and gains no labeled arcs."""
    ablation = rule.ablation
    if ablation is None:
        return False
    return ablation.gain < 0 and ablation.p_value < SIGNIFICANCE_LEVEL and (ablation.labeled_gain or 0) <= 0


def format_remark(rule: RuleStatistics) -> str:
    """Return the most serious problem of `rule`, or an empty string."""
    if _is_harmful(rule):
        return "harmful"
    if rule.shadowed_by:
        return f"shadowed by {', '.join(rule.shadowed_by)}"
    if rule.forbidden_gold_count:
        return f"forbids {format_count(rule.forbidden_gold_count, 'gold arc')}"
    return "" if rule.firing_count else "never fires"


def _make_row(rule: RuleStatistics, is_spreadsheet: bool) -> dict[str, Cell]:
    """Return the cells of `rule` by column name."""
    row: dict[str, Cell] = {"rule": rule.name}
    if is_spreadsheet:
        row["kind"] = rule.kind
    row["effect"] = f"[{rule.effect}]" if rule.is_replaced else rule.effect
    row["fired"] = rule.firing_count
    row["right"] = rule.correct_count
    row["wrong"] = rule.incorrect_count
    row["precision"] = rule.precision
    if ablation := rule.ablation:
        row["fixed"] = ablation.fixed_count
        row["broken"] = ablation.broken_count
        row["gain"] = ablation.gain
        row["p"] = make_p_value_cell(ablation.p_value)
        if is_spreadsheet or ablation.labeled_gain is not None:
            row["labelled gain"] = ablation.labeled_gain
            row["its p"] = make_p_value_cell(ablation.labeled_p_value)
    file_name = rule.file_name if is_spreadsheet else PurePath(rule.file_name).name
    row["place"] = f"{file_name}:{rule.line_number}"
    row["remark"] = format_remark(rule)
    if is_spreadsheet:
        row["right examples"] = format_example_cell(rule.correct_examples)
        row["wrong examples"] = format_example_cell(rule.incorrect_examples)
    return row


def _build_table(title: str, rules: Sequence[RuleStatistics], is_spreadsheet: bool) -> Table:
    rows = [_make_row(rule, is_spreadsheet) for rule in rules]
    columns = list(rows[0]) if rows else ["rule"]
    return Table(title, columns, [list(row.values()) for row in rows])


def build_rule_tables(report: RuleStatisticsReport) -> list[Table]:
    """Return `report` as one spreadsheet table."""
    return [_build_table("Rules", report.rules, is_spreadsheet=True)]


def _format_rule_examples(rule: RuleStatistics) -> str:
    examples_by_kind = {"right": rule.correct_examples, "wrong": rule.incorrect_examples}
    if rule.ablation:
        examples_by_kind["fixed"] = rule.ablation.fixed_examples
        examples_by_kind["broken"] = rule.ablation.broken_examples
    return "".join(format_examples(examples, f"{kind:8}") for kind, examples in examples_by_kind.items())


def _format_forbidden_arcs(rules: Sequence[RuleStatistics]) -> str:
    text = "Gold arcs that a hard rule forbids\n"
    for rule in sorted(rules, key=lambda rule: -rule.forbidden_gold_count):
        text += f"{escape_control_characters(rule.name)}: {rule.forbidden_gold_count}\n"
        text += format_examples(rule.forbidden_examples or [])
    return text


def _iterate_problem_summaries(rules: Sequence[RuleStatistics]) -> Iterator[str]:
    names_by_problem = {
        "Never fire": [rule.name for rule in rules if not rule.firing_count],
        "Shadowed": [rule.name for rule in rules if rule.shadowed_by],
        "Harmful": [rule.name for rule in rules if _is_harmful(rule)],
    }
    for problem, names in names_by_problem.items():
        if names:
            yield escape_control_characters(f"{problem} ({len(names)}): {', '.join(names)}")


def format_rule_statistics(report: RuleStatisticsReport, show_examples: bool) -> str:
    """Return `report` as terminal text. Forbidden gold arcs appear even without `show_examples`."""
    sections = [f"{format_count(report.sentence_count, 'sentence')}, {format_count(report.arc_count, 'arc')}"]
    if any(rule.is_replaced for rule in report.rules):
        sections.append(
            "A model has learned each rule in brackets; editing or disabling it still changes the score."
        )
    for title, kinds in _KINDS_BY_TITLE.items():
        if rules := [rule for rule in report.rules if rule.kind in kinds]:
            details = [_format_rule_examples(rule) if show_examples else "" for rule in rules]
            sections.append(
                format_table_with_details(_build_table(title, rules, is_spreadsheet=False), details)
            )
    forbidding_rules = [rule for rule in report.rules if rule.forbidden_gold_count]
    if forbidding_rules:
        sections.append(_format_forbidden_arcs(forbidding_rules))
    sections += _iterate_problem_summaries(report.rules)
    sections.append(
        LEGEND if show_examples or forbidding_rules else "For a rule's examples, add --rule NAME."
    )
    return format_sections(sections)
