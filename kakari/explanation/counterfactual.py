"""Explains why a head lost: parses again with that arc required, and compares the two trees term by term."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kakari.compiler.lowering.rules import Rule
from kakari.explanation.condition_trace import ConditionTracer
from kakari.explanation.results import ArcChange, Counterfactual, RequestedArc, RuleTrace
from kakari.probes.score_breakdown import ScoreBreakdown, ScoredCandidate, explain_candidates
from kakari.probes.score_terms import ExplainedCandidate, ScoreTerm
from kakari.probes.sentence_probes import ProbedSentence
from kakari.runtime.data.batch import LABELS, UNANNOTATED

MAX_NEAR_MISSES = 3


class TracedRule(NamedTuple):
    """A rule with its declared weight, and the probes of its conditions."""

    rule: Rule
    tracer: ConditionTracer


def parse_with_forced_arc(sentence: ProbedSentence, arc: RequestedArc) -> ProbedSentence:
    """Return `sentence` with the best tree that has `arc`."""
    heads = np.full(len(sentence.trees.heads), UNANNOTATED, np.int32)
    labels = heads.copy()
    heads[arc.dependent] = arc.head
    if arc.label:
        labels[arc.dependent] = LABELS.index(arc.label)
    constrained = sentence.batch.with_trees(replace(sentence.trees, heads=heads, labels=labels))
    return sentence.with_tree(sentence.engine.parse(constrained, keep_arcs=True))


def compare_counterfactual(
    breakdown: ScoreBreakdown,
    traced_rules: Mapping[str, TracedRule],
    candidates: list[list[ScoredCandidate]],
    forced_sentence: ProbedSentence,
    arc: RequestedArc,
) -> Counterfactual:
    """Compare the parse with the best tree that has `arc`.

    Args:
        breakdown: The score terms of the "attach" task.
        traced_rules: The attachment and coordination rules, by name.
        candidates: The candidates of the parse, by dependent.
        forced_sentence: The result of `parse_with_forced_arc` for `arc`.
    """
    dependent, head, _ = arc
    old_arcs = _get_selected_arcs(candidates)
    new_arcs = _get_selected_arcs(explain_candidates(breakdown, forced_sentence))
    if dependent not in new_arcs or new_arcs[dependent].candidate.head != head:
        return Counterfactual(dependent, head, label="", outcome="unreachable")
    requested = new_arcs[dependent]
    current = old_arcs[dependent]
    if _is_same_arc(requested.candidate, current.candidate):
        return Counterfactual(dependent, head, requested.candidate.label, outcome="chosen")

    changes = []
    obstacles = []
    crossed_dependents = []
    for index, (old, _) in old_arcs.items():
        new = new_arcs[index].candidate
        if not _is_same_arc(old, new) or old.score != new.score:
            changes.append(ArcChange(index, old.head, old.label, old.score, new.head, new.label, new.score))
        if new.forbidden and not (old.forbidden and _is_same_arc(old, new)):
            for effect in new.rulings:
                obstacles.append(
                    _trace_obstacle(traced_rules[effect.name].tracer, forced_sentence, index, new.head)
                )
        if dependent < index < head < old.head or index < dependent < old.head < head:
            crossed_dependents.append(index)
    margin = sum(change.old_score - change.score for change in changes)

    def subtract_terms(get_terms: Callable[[ExplainedCandidate], list[ScoreTerm]]) -> list[ScoreTerm]:
        return _subtract_terms(new_arcs.values(), old_arcs.values(), get_terms)

    return Counterfactual(
        dependent=dependent,
        head=head,
        label=requested.candidate.label,
        outcome="forbidden" if obstacles else _classify_margin(margin),
        margin=margin,
        crosses=crossed_dependents,
        changes=changes,
        parts=subtract_terms(lambda candidate: candidate.parts),
        rules=subtract_terms(lambda candidate: candidate.grammar.terms),
        edits=subtract_terms(lambda candidate: candidate.grammar.edits),
        features=breakdown.compute_feature_weights(requested.scoring_site, current.scoring_site),
        obstacles=obstacles,
        near_misses=[]
        if obstacles
        else _find_near_misses(traced_rules.values(), requested, current, dependent),
    )


def _get_selected_arcs(candidates: list[list[ScoredCandidate]]) -> dict[int, ScoredCandidate]:
    """Return the candidate that the tree contains, by dependent."""
    return {
        dependent: arc for dependent, arcs in enumerate(candidates) for arc in arcs if arc.candidate.chosen
    }


def _is_same_arc(first: ExplainedCandidate, second: ExplainedCandidate) -> bool:
    return first.head == second.head and first.label == second.label


def _classify_margin(margin: int) -> str:
    """Return the outcome for a permitted tree that scores `margin` less than the parse."""
    if margin == 0:
        return "tie"
    return "margin" if margin > 0 else "beam"


def _trace_obstacle(
    tracer: ConditionTracer, sentence: ProbedSentence, dependent: int, head: int
) -> RuleTrace:
    """Trace the hard rule that removes the arc to `head`, on the first head where it fires.

    That can be another head, because a `require` rule removes the arcs on which it does not fire.
    """
    heads = [head, *range(dependent + 1, len(sentence.bunsetsu_texts))]
    sites = sentence.evaluate_pairs([(dependent, other_head) for other_head in heads])
    index = next((index for index, site in enumerate(sites) if site[tracer.firing]), 0)
    return tracer.trace_conditions(sites[index], dependent=dependent, head=heads[index])


def _subtract_terms(
    new_arcs: Iterable[ScoredCandidate],
    old_arcs: Iterable[ScoredCandidate],
    get_terms: Callable[[ExplainedCandidate], list[ScoreTerm]],
) -> list[ScoreTerm]:
    """Return the nonzero differences between the terms of `new_arcs` and `old_arcs`, in ascending order.

    Of the terms that `get_terms` returns for an arc, those for another label are omitted.
    """
    scores: Counter[ScoreTerm] = Counter()
    firing_counts: Counter[ScoreTerm] = Counter()
    for sign, arcs in ((-1, old_arcs), (1, new_arcs)):
        for arc in arcs:
            for term in get_terms(arc.candidate):
                if term.label not in (None, arc.candidate.label):
                    continue
                key = replace(term, score=0, times=0)
                scores[key] += sign * term.score
                firing_counts[key] += sign * term.times
    differences = (
        replace(key, score=score, times=firing_counts[key]) for key, score in scores.items() if score
    )
    return sorted(differences, key=lambda term: term.score)


def _find_near_misses(
    traced_rules: Iterable[TracedRule], requested: ScoredCandidate, current: ScoredCandidate, dependent: int
) -> list[RuleTrace]:
    """Trace the soft rules that would favor `requested` over `current` if one more condition held.

    A rule states its most selective condition first, so a rule whose first condition fails is omitted, and
    one that fails later ranks higher.
    """
    near_misses = []
    for rule, tracer in traced_rules:
        if not rule.weight:
            continue
        arc = requested if rule.weight > 0 else current
        failed_indices = tracer.find_failed_conditions(arc.scoring_site.site)
        if (
            rule.label in (None, arc.scoring_site.label)
            and len(failed_indices) == 1
            and failed_indices[0] > 0
        ):
            sort_key = (-failed_indices[0], -abs(rule.weight))
            near_misses.append((sort_key, tracer, arc))
    near_misses.sort(key=lambda near_miss: near_miss[0])
    return [
        tracer.trace_conditions(arc.scoring_site.site, dependent=dependent, head=arc.candidate.head)
        for _, tracer, arc in near_misses[:MAX_NEAR_MISSES]
    ]
