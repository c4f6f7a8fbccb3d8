"""Defines which rule and model terms make up a score. `explain`, `explain --step` and `query` share it."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from kakari.compiler.driver import Grammar
from kakari.compiler.ir.node import Node
from kakari.compiler.lowering import rules
from kakari.compiler.lowering.rules import Rule
from kakari.compiler.models.declarations import make_rule_scope
from kakari.compiler.models.linker import LinkedModel, get_effective_rules
from kakari.probes.score_terms import HardRuleEffect, ScoreTerm
from kakari.runtime.data.batch import LABELS
from kakari.runtime.jit.array_types import Int64Array

_ANY_LABEL = -1


def compute_rule_scores(
    soft_rules: Sequence[Rule], firing_counts: ArrayLike, labels: ArrayLike
) -> Int64Array:
    """Return the score that each of `soft_rules` adds at each site, with shape (rule_count, site_count).

    Args:
        firing_counts: Shape (rule_count, site_count), or (rule_count, 1) for counts that all sites share.
        labels: Shape (site_count,); a rule with a label adds its weight only at sites with that label.
    """
    weights = np.array([rule.weight for rule in soft_rules], np.int64)[:, None]
    rule_labels = np.array([_ANY_LABEL if rule.label is None else rule.label for rule in soft_rules])[:, None]
    matches_label = (rule_labels == _ANY_LABEL) | (rule_labels == np.asarray(labels))
    scores: Int64Array = weights * np.asarray(firing_counts, np.int64) * matches_label
    return scores


def compute_label_scores(soft_rules: Sequence[Rule], firing_counts: Sequence[int]) -> list[int]:
    """Return the total score of `soft_rules` for each label, given their `firing_counts` at one site."""
    fired_rules = [rule for rule, count in zip(soft_rules, firing_counts, strict=True) if count]
    fired_counts = np.reshape([count for count in firing_counts if count], (-1, 1))
    totals: list[int] = (
        compute_rule_scores(fired_rules, fired_counts, range(len(LABELS))).sum(axis=0).tolist()
    )
    return totals


def make_rule_term(rule: Rule, firing_count: int) -> ScoreTerm:
    """Return the term that the soft `rule` adds to the score of its label, for `firing_count` firings."""
    assert rule.weight is not None
    span = rule.declaration.span
    label = None if rule.label is None else LABELS[rule.label]
    return ScoreTerm(
        "rule", rule.display_name, rule.weight * firing_count, firing_count, span.file, span.line, label
    )


class ScoreComposition:
    """The rules and models that decide `task`, which is "chunk", "attach" or "stream".

    Attributes:
        soft_rules: The rules whose effective weight is not 0, each with that weight. The effective weight
            excludes what `models` have replaced.
    """

    def __init__(self, grammar: Grammar, task: str) -> None:
        self._lowerer = grammar.lowerer
        self.scope = make_rule_scope(self._lowerer, task)
        self.models = grammar.models[task]
        self.effective_rules = get_effective_rules(grammar.lowerer, task, self.models)
        self.soft_rules = [rule for rule in self.effective_rules if rule.weight]
        self.hard_rules = [rule for rule in self.effective_rules if rule.weight is None]

    def lower_firing_counts(self) -> list[Node]:
        """Return the node of the firing count of each of `soft_rules`."""
        return [rules.lower_firing_count(self._lowerer, rule, self.scope) for rule in self.soft_rules]

    def compute_terms(
        self, firing_counts: Sequence[int], label: int, model_scores: Iterable[tuple[LinkedModel, int]]
    ) -> list[ScoreTerm]:
        """Return the terms of the score of one site: the models, then the rules by descending magnitude.

        Args:
            firing_counts: The firing count of each of `soft_rules`.
            label: The index in LABELS of the arc's label; 0 for a boundary.
            model_scores: The models that scored the site, each with the score that it added.
        """
        model_terms = []
        for model, score in model_scores:
            span = model.spec.declaration.span
            model_terms.append(ScoreTerm("model", model.spec.name, score, file=span.file, line=span.line))

        rule_terms = [
            make_rule_term(rule, count)
            for rule, count in zip(self.soft_rules, firing_counts, strict=True)
            if count and rule.label in (None, label)
        ]
        return model_terms + sorted(rule_terms, key=lambda term: -abs(term.score))


def make_hard_rule_effect(rule: Rule, effect: str) -> HardRuleEffect:
    """Return the record that `rule` has `effect`, with the location of its declaration."""
    span = rule.declaration.span
    return HardRuleEffect(rule.name, effect, span.file, span.line)
