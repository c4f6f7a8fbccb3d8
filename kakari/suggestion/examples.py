"""Writes arcs of the user's data as `example` and `counter` lines, and keeps those that pass `check`."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from kakari.compiler.driver import Grammar
from kakari.dsl import ast_nodes
from kakari.evaluation.alignment import SpanIndex
from kakari.runtime.data.bunsetsu_texts import get_bunsetsu_texts
from kakari.suggestion.results import Suggestion
from kakari.suggestion.trials import parse_suggestions
from kakari.suites.annotation_syntax import escape_marks
from kakari.validation.example_cases import MAX_EXAMPLE_LENGTH
from kakari.validation.example_runner import run_examples
from kakari.validation.lints import is_built_in

_MAX_CANDIDATE_LINES = 8


class CandidateLines(NamedTuple):
    """The possible examples and counter-examples of one rule, best first."""

    examples: list[str]
    counters: list[str]


def _format_arc(spans: SpanIndex, dependent: int, head: int) -> str:
    """Return the sentence of the arc from `dependent` to `head`, in the notation of examples."""
    sentence_index = int(spans.sentence_indices[dependent])
    first_bunsetsu = spans.trees.offsets[sentence_index]
    texts = get_bunsetsu_texts(spans.batch, sentence_index, keep_whitespace=True)
    fragments = [escape_marks(text.strip()) for text in texts]
    fragments[dependent - first_bunsetsu] += " =>"
    fragments[head - first_bunsetsu] = "*" + fragments[head - first_bunsetsu]
    return " / ".join(fragments)


def format_shortest_arcs(spans: SpanIndex, dependents: np.ndarray, heads: np.ndarray) -> list[str]:
    """Return a line for those arcs from `dependents` to `heads` that are in the shortest sentences."""
    byte_counts = np.diff(spans.batch.text_offsets)[spans.sentence_indices[dependents]]
    indices = np.argsort(byte_counts, kind="stable")[:_MAX_CANDIDATE_LINES]
    lines = (_format_arc(spans, dependents[index], heads[index]) for index in indices)
    return [line for line in lines if len(line) <= MAX_EXAMPLE_LENGTH and len(line.splitlines()) == 1]


def count_example_failures(grammar: Grammar) -> int:
    """Return how many examples of the user's own arc rules fail in `grammar`."""
    arc_rules = grammar.resolved.iterate_enabled(ast_nodes.ArcRuleDeclaration)
    user_rules = [rule for rule in arc_rules if not is_built_in(rule.span.file)]
    _, diagnostics = run_examples(grammar, user_rules, overruling_models={})
    return sum(diagnostic.severity == "error" for diagnostic in diagnostics)


def add_passing_examples(
    grammar: Grammar, suggestions: Sequence[Suggestion], candidates: Sequence[CandidateLines]
) -> list[Suggestion]:
    """Give each of `suggestions` the first of its `candidates` that pass in `grammar`, which has them all.

    `check` tokenizes an example again, so one from a treebank can fail, and without a dictionary all do.
    """
    if not grammar.config.tagsets[0].dictionary:
        return list(suggestions)
    variants = [
        replace(suggestion, example=example, counter=counter)
        for suggestion, lines in zip(suggestions, candidates, strict=True)
        for example, counter in zip_longest(*lines)
    ]
    declarations = parse_suggestions(variants)
    _, diagnostics = run_examples(grammar, declarations, overruling_models={})
    failed_lines = {diagnostic.span.line for diagnostic in diagnostics}

    def find_passing_line(name: str, clause_type: type[ast_nodes.SentenceClause]) -> str | None:
        for declaration in declarations:
            for clause in declaration.get_clauses(clause_type):
                if declaration.name.text == name and clause.span.line not in failed_lines:
                    return clause.text
        return None

    return [
        replace(
            suggestion,
            example=find_passing_line(suggestion.name, ast_nodes.ExampleClause),
            counter=find_passing_line(suggestion.name, ast_nodes.CounterClause),
        )
        for suggestion in suggestions
    ]
