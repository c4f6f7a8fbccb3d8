"""Finds alternative rules, from narrow to general, that correct one head of one sentence."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kakari.compiler.driver import Grammar
from kakari.evaluation.gold_corpus import GoldCorpus
from kakari.evaluation.reference_selection import select_nearest_references
from kakari.runtime.data.batch_operations import concatenate_batches, select_sentences
from kakari.runtime.data.bunsetsu_texts import get_bunsetsu_texts
from kakari.runtime.engine import Engine
from kakari.runtime.jit.array_types import Int64Array
from kakari.runtime.structures.string_table import unpack_strings
from kakari.suggestion.conditions import Condition, ConditionTable, Conjunction, build_condition_table
from kakari.suggestion.decisions import Decisions
from kakari.suggestion.examples import CandidateLines, add_passing_examples, format_shortest_arcs
from kakari.suggestion.results import Suggestion, SuggestionList, make_rule_name
from kakari.suggestion.trials import GrammarExtender, TrialCorpus

MAX_RANKING_SENTENCES = 3000  # bounds the time of the search; the counts are of all sentences
_COVERAGE_EDGES = (1, 8, 64)  # a coverage band is a range of the number of other arcs on which a rule fires
_BEAM_WIDTH = 4  # for each coverage band
_WEIGHT_FACTORS = (1, 1.5, 2.5, 4)  # tried in turn on the estimated weight
_WEIGHT_SURPLUS = 0.1
_MAX_LOCATIONS = 5
# In heads. Together they are less than one, so they only choose the most readable of equally good rules.
_CONDITION_COST = 0.05
_NEGATION_COST = 0.05
_INDIRECTION_COST = 0.15
_INDIRECT_PREFIXES = ("any(", "dep.prev.", "head.head.", "head.next.")


class _Hypothesis(NamedTuple):
    score: float
    band: int
    weight: float
    conjunction: Conjunction


def _select_by_band(hypotheses: list[_Hypothesis], max_count: int) -> list[_Hypothesis]:
    """Return up to `max_count` best of `hypotheses` in each coverage band, the narrowest band first."""
    ranked = sorted(set(hypotheses), key=lambda item: (-item.score, item.conjunction))
    selected = []
    for band in range(len(_COVERAGE_EDGES) + 1):
        selected += [hypothesis for hypothesis in ranked if hypothesis.band == band][:max_count]
    return selected


class _FixSearch:
    """Searches for rules of `weight` that fire on all `required_arcs` and on no `excluded_arcs`.

    These are arcs of the first sentence of `decisions`. The other sentences rank the rules.
    """

    def __init__(
        self,
        table: ConditionTable,
        decisions: Decisions,
        weight: float,
        required_arcs: Int64Array,
        excluded_arcs: Int64Array,
    ) -> None:
        self._table = table
        self._weight = weight
        is_other = decisions.spans.sentence_indices[decisions.dependents] > 0
        self._statistics = np.column_stack([decisions.estimate_arc_gains(weight) * is_other, is_other])
        required_counts = table.firings[:, required_arcs].sum(axis=1)
        excluded_counts = table.firings[:, excluded_arcs].sum(axis=1)
        holds = required_counts == len(required_arcs)
        self._shared = [Condition(row) for row in np.flatnonzero(holds).tolist()]
        self._contrasts = [item for item in self._shared if excluded_counts[item.row] == 0]
        holds_if_excluded = (required_counts == 0) & (excluded_counts == len(excluded_arcs))
        self._contrasts += [Condition(row, True) for row in np.flatnonzero(holds_if_excluded).tolist()]

    def _compute_cost(self, condition: Condition) -> float:
        is_indirect = self._table.texts[condition.row].startswith(_INDIRECT_PREFIXES)
        return _CONDITION_COST + _NEGATION_COST * condition.is_negated + _INDIRECTION_COST * is_indirect

    def _extend_beam(self, parents: list[Conjunction], conditions: list[Condition]) -> Iterator[_Hypothesis]:
        """Yield each of `parents` with each of `conditions`."""
        firings = self._table.firings[np.array([item.row for item in conditions], np.int64)].astype(float)
        for parent in parents:
            statistics = self._statistics * self._table.find_arcs(parent)[:, None]
            totals = statistics.sum(axis=0)
            for condition, sums in zip(conditions, firings @ statistics, strict=True):
                gain, arc_count = totals - sums if condition.is_negated else sums
                conjunction = tuple(sorted({*parent, condition}))
                score = gain - sum(map(self._compute_cost, conjunction))
                band = sum(int(arc_count) >= edge for edge in _COVERAGE_EDGES)
                yield _Hypothesis(round(float(score), 2), band, self._weight, conjunction)

    def search_rules(self) -> list[_Hypothesis]:
        """Return rules with a contrast between the arcs, a condition on `dep`, and perhaps a third."""
        on_dependent = [item for item in self._shared if self._table.texts[item.row].startswith("dep.")]
        parents: list[Conjunction] = [()]
        beams = []
        for conditions in (self._contrasts, on_dependent, self._shared):
            beams.append(_select_by_band(list(self._extend_beam(parents, conditions)), _BEAM_WIDTH))
            parents = [hypothesis.conjunction for hypothesis in beams[-1]]
        return beams[1] + beams[2]


def _search_fixes(table: ConditionTable, decisions: Decisions, dependent: int) -> list[_Hypothesis]:
    """Return, for each coverage band, the best rule that favors the gold head of `dependent` enough."""
    arcs = np.flatnonzero(decisions.dependents == dependent)
    gold_arcs = arcs[decisions.is_gold[arcs]]
    rival_arcs = arcs[~decisions.is_gold[arcs]]
    deficits = decisions.scores[rival_arcs] - decisions.scores[gold_arcs]
    better_arcs = rival_arcs[deficits >= min(deficits.max(), 0)]
    weight = math.ceil(10 * (max(deficits.max(), 0) + _WEIGHT_SURPLUS)) / 10
    preferring = _FixSearch(table, decisions, weight, gold_arcs, better_arcs)
    avoiding = _FixSearch(table, decisions, -weight, better_arcs, gold_arcs)
    return _select_by_band(preferring.search_rules() + avoiding.search_rules(), 1)


class _FixVerifier:
    """Parses `target`, one sentence, and the sentences `others` with each rule."""

    def __init__(
        self, grammar: Grammar, engine: Engine, target: TrialCorpus, others: GoldCorpus, dependent: int
    ) -> None:
        self._extender = GrammarExtender(grammar)
        self._target = target
        self._others = others
        self._other_corpus = TrialCorpus(engine, others.batch) if len(others.batch) else None
        self._dependent = dependent

    def verify_rule(self, suggestion: Suggestion) -> Suggestion | None:
        """Return `suggestion` with its effects and a weight that corrects the head; None if none does."""
        for factor in _WEIGHT_FACTORS:
            weighted = replace(suggestion, weight=round(suggestion.weight * factor, 1))
            extended = self._extender.compile_suggestions([weighted])
            engine = extended.build_engine()
            if self._dependent in self._target.run_trial(engine).fixed_dependents:
                spans = self._target.spans
                dependents = np.array([self._dependent])
                lines = CandidateLines(format_shortest_arcs(spans, dependents, spans.heads[dependents]), [])
                return add_passing_examples(extended, [self._add_effects(weighted, engine)], [lines])[0]
        return None

    def _add_effects(self, suggestion: Suggestion, engine: Engine) -> Suggestion:
        if self._other_corpus is None:
            return suggestion
        trial = self._other_corpus.run_trial(engine)
        sentence_indices = np.unique(self._other_corpus.spans.sentence_indices[trial.broken_dependents])
        line_numbers = self._others.batch.origin.line_numbers
        return replace(
            suggestion,
            fixed_count=len(trial.fixed_dependents),
            broken_count=len(trial.broken_dependents),
            broken_locations=[
                f"{self._others.file_names[index]}:{line_numbers[index]}"
                for index in sentence_indices[:_MAX_LOCATIONS]
            ],
        )


def suggest_sentence_fixes(grammar: Grammar, sentence: GoldCorpus, gold: GoldCorpus) -> SuggestionList:
    """Return rules that each correct the last incorrect head of `sentence`, with their effects on `gold`.

    The decoder works from the right, so that error may be the cause of the others.
    """
    engine = grammar.build_engine()
    target = TrialCorpus(engine, select_nearest_references(sentence, engine).batch)
    incorrect_dependents = np.flatnonzero(target.spans.has_arc & ~target.alignment.has_correct_head)
    if len(incorrect_dependents) == 0:
        return SuggestionList("No suggestion: the parse already has every head that the sentence states.", [])
    dependent = int(incorrect_dependents[-1])
    texts = get_bunsetsu_texts(target.spans.batch)
    arc_text = f"{texts[dependent]} => {texts[target.spans.heads[dependent]]}"

    gold = select_nearest_references(gold, engine)
    [target_text] = unpack_strings(sentence.batch.text, sentence.batch.text_offsets)
    gold_texts = unpack_strings(gold.batch.text, gold.batch.text_offsets)
    others = gold.select_sentences(np.flatnonzero([text != target_text for text in gold_texts]))
    ranking_batch = select_sentences(others.batch, slice(0, MAX_RANKING_SENTENCES))
    decisions = Decisions(engine, concatenate_batches([target.spans.batch, ranking_batch]), keep_arcs=True)
    if dependent not in decisions.dependents:
        summary = (
            f"No suggestion: no weight can give {arc_text}, because a hard rule or the tree excludes it.\n"
            "`kakari explain` shows the cause."
        )
        return SuggestionList(summary, [])

    table = build_condition_table(grammar, decisions.spans.batch, decisions.dependents, decisions.heads, 1)
    verifier = _FixVerifier(grammar, engine, target, others, dependent)
    fixes: list[Suggestion] = []
    for hypothesis in _search_fixes(table, decisions, dependent):
        conditions = table.format_conditions(hypothesis.conjunction)
        name = make_rule_name(conditions, grammar, fixes)
        if fix := verifier.verify_rule(Suggestion(name, hypothesis.weight, conditions)):
            fixes.append(fix)
    if not fixes:
        return SuggestionList(f"No suggestion: found no rule that gives {arc_text}.", [])
    summary = (
        f"Each rule gives {arc_text}; keep one. The narrowest is first.\n"
        f"The counts are of heads in {len(others.batch):,} other sentences, which also chose the rules."
    )
    return SuggestionList(summary, fixes)
