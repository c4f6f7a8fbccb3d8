"""Compiles a grammar with suggested rules, and measures them by parsing again."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kakari.compiler.driver import Grammar
from kakari.compiler.incremental import IncrementalCompiler
from kakari.dsl.ast_nodes import Declaration
from kakari.dsl.diagnostics import GrammarError
from kakari.dsl.parser.entry_points import parse_rule_file
from kakari.evaluation.alignment import Alignment, SpanIndex
from kakari.evaluation.permutation_test import compute_paired_p_value
from kakari.runtime.data.batch import Batch
from kakari.runtime.engine import Engine
from kakari.runtime.jit.array_types import Int64Array
from kakari.suggestion.results import Suggestion

_FILE_NAME = "<suggestions>"


def parse_suggestions(suggestions: Iterable[Suggestion]) -> Sequence[Declaration]:
    """Return the declarations of `suggestions`, parsed from the text that the user gets."""
    text = "".join(suggestion.format_declaration() for suggestion in suggestions)
    rule_file, diagnostics = parse_rule_file(_FILE_NAME, text)
    if diagnostics:
        raise GrammarError(diagnostics, {_FILE_NAME: text})
    return rule_file.declarations


class GrammarExtender:
    """Compiles `grammar` followed by suggestions."""

    def __init__(self, grammar: Grammar) -> None:
        self._grammar = grammar
        self._compiler = IncrementalCompiler()

    def compile_suggestions(self, suggestions: Iterable[Suggestion]) -> Grammar:
        """Return the grammar as it is when it includes `suggestions` last."""
        sources = self._grammar.parsed_sources
        extended = replace(sources, declarations=[*sources.declarations, *parse_suggestions(suggestions)])
        return self._compiler.compile_parsed(self._grammar.root_path, extended, self._grammar.loader)


class Trial(NamedTuple):
    """A parse of gold sentences, compared with the one before it."""

    alignment: Alignment
    fixed_dependents: Int64Array  # bunsetsu indices
    broken_dependents: Int64Array
    p_value: float  # one-sided, that the new parse is no better

    @property
    def gain(self) -> int:
        return len(self.fixed_dependents) - len(self.broken_dependents)


class TrialCorpus:
    """The sentences of `gold` with their current parse, which at first is that of `engine`."""

    def __init__(self, engine: Engine, gold: Batch) -> None:
        self.spans = SpanIndex(gold)
        self._parser_input = engine.apply_repairs(gold)
        self.alignment = Alignment(self.spans, engine.parse(self._parser_input))

    def run_trial(self, engine: Engine) -> Trial:
        """Parse with `engine`, and compare the heads with those of `alignment`."""
        before = self.alignment
        after = Alignment(self.spans, engine.parse(self._parser_input))
        gains = after.correct_head_counts - before.correct_head_counts
        return Trial(
            alignment=after,
            fixed_dependents=np.flatnonzero(after.has_correct_head & ~before.has_correct_head),
            broken_dependents=np.flatnonzero(before.has_correct_head & ~after.has_correct_head),
            # The null distribution is symmetric.
            p_value=compute_paired_p_value(gains) / 2 if gains.sum() > 0 else 1.0,
        )
