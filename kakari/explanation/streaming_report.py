"""Formats the explanation of a stream step as tables and as terminal text, with 1-based positions."""

from collections.abc import Iterator

from kakari.explanation.streaming_explainer import StepChoice, StepDecision, StepExplanation
from kakari.explanation.text_report import format_display_location, format_term_name, format_term_source
from kakari.reporting.tables import Cell, Table, escape_control_characters, format_sections
from kakari.runtime.data.batch import SCORE_SCALE
from kakari.runtime.streaming.incremental_parser import Step
from kakari.runtime.streaming.writer import render_step_tree


def _format_action(step: Step, choice: StepChoice) -> str:
    if isinstance(choice.head, int):
        return f"attaches to {choice.head + 1}:{step.bunsetsu[choice.head]}"
    return f"waits for {choice.head or 'a later head'}"


def _format_status(choice: StepChoice) -> str:
    if choice.is_selected:
        return "chosen"
    return "forbidden" if choice.is_forbidden else ""


def _iterate_rows(step: Step, decision: StepDecision, show_model_scores: bool) -> Iterator[list[Cell]]:
    for choice in decision.choices:
        note = ""
        if choice.probability is not None and not show_model_scores:
            note = f"probability {choice.probability:.1%}"
        total = choice.score if show_model_scores else choice.grammar.score
        yield [_format_action(step, choice), _format_status(choice), total / SCORE_SCALE, note]
        for term in choice.terms if show_model_scores else choice.grammar.terms + choice.grammar.edits:
            prefix = "rule " if term.kind == "rule" else ""
            yield [
                f"  {prefix}{format_term_name(term)}",
                "",
                term.score / SCORE_SCALE,
                format_term_source(term),
            ]
        for effect in choice.hard_effects:
            location = format_display_location(effect.file, effect.line)
            yield [f"  hard rule {effect.name}", effect.effect, None, location]
    for weight in decision.features if show_model_scores else []:
        yield ["feature", "", weight.score / SCORE_SCALE, f"{weight.feature}: {weight.value}"]


def build_step_tables(explanation: StepExplanation, show_model_scores: bool = True) -> list[Table]:
    """Return a table of choices for each bunsetsu of `explanation` except the newest.

    With `show_model_scores`, the rows are the terms of the parser's score; otherwise they are the rules,
    their total and the edits.
    """
    step = explanation.step
    columns = ["choice", "", "score" if show_model_scores else "rules", "from"]
    return [
        Table(
            f"{index + 1}:{step.bunsetsu[index]}",
            columns,
            list(_iterate_rows(step, decision, show_model_scores)),
        )
        for index, decision in enumerate(explanation.decisions)
    ]


def format_step_explanation(explanation: StepExplanation, show_model_scores: bool = False) -> str:
    """Return the tree of the step of `explanation`, followed by its tables for `show_model_scores`."""
    step = explanation.step
    heading = f"Step {len(step.bunsetsu)}, after {escape_control_characters(step.bunsetsu[-1])}"
    return format_sections(
        [heading, render_step_tree(step), *build_step_tables(explanation, show_model_scores)]
    )
