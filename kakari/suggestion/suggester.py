"""Searches for rules on one part of a treebank, and keeps those that improve the parse of the other."""

import math
import zlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from kakari.compiler.driver import Grammar
from kakari.evaluation.gold_corpus import GoldCorpus
from kakari.evaluation.reference_selection import select_nearest_references
from kakari.runtime.data.batch import Batch
from kakari.runtime.data.batch_operations import select_sentences
from kakari.runtime.jit.array_types import BoolArray
from kakari.runtime.progress import ProgressCallback, ignore_progress
from kakari.suggestion.alpha_investing import AlphaInvestor
from kakari.suggestion.conditions import Condition, Conjunction, build_condition_table
from kakari.suggestion.conjunction_search import CONDITION_PENALTY, search_conjunctions
from kakari.suggestion.decisions import Decisions, RuleEstimate
from kakari.suggestion.examples import (
    CandidateLines,
    add_passing_examples,
    count_example_failures,
    format_shortest_arcs,
)
from kakari.suggestion.results import Suggestion, SuggestionReport, make_rule_name
from kakari.suggestion.trials import GrammarExtender, TrialCorpus

MIN_ERROR_COUNT = 10  # in each part
MAX_SEARCH_SENTENCES = 20_000  # bounds the memory of the condition table; the others are held out
_MIN_SEARCH_GAIN = 4  # in heads
_MAX_SEARCH_P_VALUE = 0.05
_MIN_Z_SCORE = 2.0
_MIN_SIMPLIFIED_SHARE = 0.9  # of the priority
_MAX_OVERLAP = 0.5
_TRIALS_PER_SEARCH = 30
_MAX_CONSECUTIVE_FAILURES = 12


class _Candidate(NamedTuple):
    conjunction: Conjunction
    fires: BoolArray  # by arc of the decisions
    estimate: RuleEstimate

    @property
    def priority(self) -> float:
        """Higher for a more certain gain, stronger evidence and fewer conditions."""
        evidence = self.estimate.likelihood_gain - CONDITION_PENALTY * len(self.conjunction)
        return math.sqrt(max(evidence, 0)) * self.estimate.z_score

    def is_similar(self, other: _Candidate) -> bool:
        """Return whether `other` fires on mostly the same arcs, or fixed most of the heads that this does."""
        fixed_decisions = self.estimate.fixed_decisions
        if np.isin(fixed_decisions, other.estimate.fixed_decisions).mean() > _MAX_OVERLAP:
            return True
        shared_count = np.count_nonzero(self.fires & other.fires)
        return bool(shared_count > _MAX_OVERLAP * np.count_nonzero(self.fires | other.fires))


def _iterate_simplifications(conjunction: Conjunction) -> Iterator[Conjunction]:
    """Yield `conjunction` without each of its conditions, and without each of its negations."""
    for index, condition in enumerate(conjunction):
        others = conjunction[:index] + conjunction[index + 1 :]
        if others:
            yield others
        if condition.is_negated:  # `avoid when A and not B` is often `prefer when A and B`
            yield tuple(sorted({*others, Condition(condition.row)}))


def split_sentences(gold: Batch) -> tuple[Batch, Batch]:
    """Return the sentences to search and those to hold out. A repeated sentence is kept once.

    A checksum of the text decides, so that a sentence stays in its part as the data grows.
    """
    data = gold.text.tobytes()
    index_by_text = {data[start:end]: index for index, (start, end) in enumerate(pairwise(gold.text_offsets))}
    indices = np.array(list(index_by_text.values()), np.int64)
    is_searched = np.array([zlib.crc32(text) % 2 == 0 for text in index_by_text], bool)
    is_searched &= np.cumsum(is_searched) <= MAX_SEARCH_SENTENCES
    return select_sentences(gold, indices[is_searched]), select_sentences(gold, indices[~is_searched])


class _Suggester:
    """Adds rules to `grammar` one at a time, each tested with the accepted ones in effect."""

    def __init__(
        self, grammar: Grammar, decisions: Decisions, searched: TrialCorpus, held_out: TrialCorpus
    ) -> None:
        self.accepted: list[Suggestion] = []
        self.investor = AlphaInvestor()
        self._grammar = grammar
        self._extender = GrammarExtender(grammar)
        self._decisions = decisions
        self._searched = searched
        self._held_out = held_out
        self._table = build_condition_table(
            grammar, decisions.spans.batch, decisions.dependents, decisions.heads, _MIN_SEARCH_GAIN
        )
        self._example_failure_count = count_example_failures(grammar)
        self._tried: list[_Candidate] = []
        self._candidate_lines: list[CandidateLines] = []  # parallel to `accepted`

    def _estimate_candidate(self, conjunction: Conjunction) -> _Candidate:
        fires = self._table.find_arcs(conjunction)
        return _Candidate(conjunction, fires, self._decisions.estimate_rule(fires))

    def _simplify_candidate(self, candidate: _Candidate) -> _Candidate:
        """Return `candidate` without the conditions and negations that add little to its priority."""
        simpler = map(self._estimate_candidate, _iterate_simplifications(candidate.conjunction))
        best = max(simpler, key=attrgetter("priority"), default=None)
        if best and best.priority > _MIN_SIMPLIFIED_SHARE * candidate.priority > 0:
            return self._simplify_candidate(best)
        return candidate

    def _is_promising(self, candidate: _Candidate) -> bool:
        has_gain = candidate.estimate.gain >= _MIN_SEARCH_GAIN and candidate.estimate.z_score >= _MIN_Z_SCORE
        return has_gain and candidate.priority > 0 and not any(map(candidate.is_similar, self._tried))

    def iterate_candidates(self) -> Iterator[_Candidate]:
        """Yield the best untried rule, given the rules accepted so far, until there is none."""
        while True:
            first_trial_index = len(self._tried)
            candidates = map(self._estimate_candidate, search_conjunctions(self._table, self._decisions))
            queue = sorted(filter(self._is_promising, candidates), key=attrgetter("priority"))
            while queue and len(self._tried) < first_trial_index + _TRIALS_PER_SEARCH:
                # A rule that was accepted since the search may have taken the gain.
                candidate = self._simplify_candidate(self._estimate_candidate(queue.pop().conjunction))
                if not self._is_promising(candidate):
                    continue
                if queue and candidate.priority < queue[-1].priority:
                    queue = sorted([*queue, candidate], key=attrgetter("priority"))
                    continue
                self._tried.append(candidate)
                yield candidate
            if len(self._tried) == first_trial_index:
                return

    def verify_candidate(self, candidate: _Candidate) -> None:
        """Parse the held-out sentences with `candidate`, and accept it if its gain is significant."""
        conditions = self._table.format_conditions(candidate.conjunction)
        name = make_rule_name(conditions, self._grammar, self.accepted)
        suggestion = Suggestion(name, candidate.estimate.weight, conditions)
        extended = self._extender.compile_suggestions([*self.accepted, suggestion])
        engine = extended.build_engine()
        # The estimate is approximate, and each test on the held-out sentences makes the later ones stricter.
        search_trial = self._searched.run_trial(engine)
        if search_trial.gain < _MIN_SEARCH_GAIN or search_trial.p_value > _MAX_SEARCH_P_VALUE:
            return
        if count_example_failures(extended) > self._example_failure_count:
            return
        trial = self._held_out.run_trial(engine)
        if not self.investor.test_p_value(trial.p_value):
            return
        self.accepted.append(
            replace(
                suggestion,
                fixed_count=len(trial.fixed_dependents),
                broken_count=len(trial.broken_dependents),
                p_value=trial.p_value,
            )
        )
        spans = self._held_out.spans
        examples = format_shortest_arcs(spans, trial.fixed_dependents, spans.heads[trial.fixed_dependents])
        self._candidate_lines.append(CandidateLines(examples, self._find_counters(candidate)))
        self._searched.alignment = search_trial.alignment
        self._held_out.alignment = trial.alignment
        self._decisions.add_weight(candidate.fires, suggestion.weight)

    def _find_counters(self, candidate: _Candidate) -> list[str]:
        """Return arcs on which `candidate` would break a head if it lacked one of its conditions."""
        decisions = self._decisions
        weight = candidate.estimate.weight
        is_correct = decisions.is_correct & decisions.find_correct_decisions(candidate.fires, weight)
        is_counter = np.zeros(len(candidate.fires), bool)
        for omitted in candidate.conjunction:
            fires = self._table.find_arcs([item for item in candidate.conjunction if item != omitted])
            is_broken = is_correct & ~decisions.find_correct_decisions(fires, weight)
            is_counter |= fires & is_broken[decisions.decision_indices]
        is_counter &= ~candidate.fires & (decisions.is_gold == (weight < 0))
        return format_shortest_arcs(
            decisions.spans, decisions.dependents[is_counter], decisions.heads[is_counter]
        )

    def finish_suggestions(self) -> list[Suggestion]:
        """Return the accepted rules with their examples."""
        extended = self._extender.compile_suggestions(self.accepted)
        return add_passing_examples(extended, self.accepted, self._candidate_lines)


def _summarize_report(report: SuggestionReport) -> str:
    method = (
        f"Searched {report.search_sentence_count:,} sentences, and tested {report.tested_count} rules "
        f"on {report.held_out_sentence_count:,} others with {report.held_out_arc_count:,} heads."
    )
    if not report.suggestions:
        return f"No suggestion: no rule has a significant gain.\n{method}"
    gain = sum(rule.fixed_count - rule.broken_count for rule in report.suggestions)
    return (
        f"{method}\nKept {len(report.suggestions)}, with a net gain of {gain:,} of those heads. "
        "Each is counted with the rules above it in effect."
    )


def suggest_rules(
    grammar: Grammar, gold: GoldCorpus, limit: int, report_progress: ProgressCallback = ignore_progress
) -> SuggestionReport:
    """Return up to `limit` new `attach` rules that correct heads of `gold`, given its bunsetsu."""
    report_progress("Parsing", 0)
    engine = grammar.build_engine()
    search_batch, held_out_batch = split_sentences(select_nearest_references(gold, engine).batch)
    report = SuggestionReport("", [], len(search_batch), len(held_out_batch))
    error_counts = [0]
    if len(search_batch) and len(held_out_batch):
        decisions = Decisions(engine, search_batch)
        held_out = TrialCorpus(engine, held_out_batch)
        has_arc = held_out.spans.has_arc
        report = replace(report, held_out_arc_count=int(has_arc.sum()))
        error_counts = [
            int(is_error.sum())
            for is_error in (~decisions.is_correct, has_arc & ~held_out.alignment.has_correct_head)
        ]
    if min(error_counts) < MIN_ERROR_COUNT:
        summary = (
            "No suggestion: too little data. Each half of the sentences needs "
            f"at least {MIN_ERROR_COUNT} incorrect heads, and one has {min(error_counts)}."
        )
        return replace(report, summary=summary)

    report_progress("Evaluating conditions", 0)
    suggester = _Suggester(grammar, decisions, TrialCorpus(engine, search_batch), held_out)
    report_progress("Testing rules", 0)
    for candidate in suggester.iterate_candidates():
        suggester.verify_candidate(candidate)
        report_progress("Testing rules", len(suggester.accepted) / limit)
        is_exhausted = suggester.investor.consecutive_failure_count >= _MAX_CONSECUTIVE_FAILURES
        if is_exhausted or len(suggester.accepted) >= limit:
            break
    report = replace(
        report, suggestions=suggester.finish_suggestions(), tested_count=suggester.investor.test_count
    )
    return replace(report, summary=_summarize_report(report))
