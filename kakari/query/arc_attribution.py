"""Names what decided an arc: the rule or model that contributes most to its margin over the runner-up."""

from collections.abc import Sequence

import numpy as np

from kakari.compiler.backend.partitioning import ProgramRequest
from kakari.compiler.driver import Grammar
from kakari.compiler.lowering import rules
from kakari.compiler.lowering.rules import ALL_LABELS_MASK, Rule
from kakari.dsl.ast_nodes import ArcRuleDeclaration
from kakari.evaluation.alignment import NO_INDEX, SpanIndex
from kakari.probes.score_composition import ScoreComposition, compute_rule_scores
from kakari.runtime.data.batch import ArcMark, Batch
from kakari.runtime.engine import Engine, ScoredCandidates
from kakari.runtime.jit.array_types import Int32Array, Int64Array
from kakari.runtime.vm.bytecode import PAIR_LEVEL

ONLY_CANDIDATE = "(no other candidate)"
TIE = "(a tie)"
REST_OF_TREE = "(the rest of the tree)"
_CAUSE_BY_MARK = {
    ArcMark.FORBIDDEN: "(no tree obeys the hard rules)",
    ArcMark.TOO_LONG: "(the sentence is too long)",
}
_FIRING_COUNTS_PROGRAM = "attribution firings"
_REMOVED_LABELS_PROGRAM = "attribution removals"


def _find_runner_up_rows(candidates: ScoredCandidates, selected_rows: Int64Array) -> Int64Array:
    """Return, by bunsetsu, the best row of `candidates` other than `selected_rows`, or NO_INDEX.

    A forbidden candidate counts only if it scores no less than the selected one, or is the only other.
    """
    rows = np.setdiff1d(np.arange(len(candidates.heads)), selected_rows)
    dependents = candidates.dependents[rows]
    scores = candidates.scores[rows]
    is_forbidden = candidates.forbidden_masks[rows] == ALL_LABELS_MASK
    is_irrelevant = is_forbidden & (scores < candidates.scores[selected_rows[dependents]])
    ranked_rows = rows[np.lexsort((-scores, is_irrelevant, dependents))]
    distinct_dependents, first_indices = np.unique(candidates.dependents[ranked_rows], return_index=True)
    runner_up_rows = np.full(len(selected_rows), NO_INDEX)
    runner_up_rows[distinct_dependents] = ranked_rows[first_indices]
    return runner_up_rows


def _find_strongest_rule(soft_rules: Sequence[Rule], contributions: Int64Array) -> tuple[str | None, int]:
    """Return the name of the first rule with the largest positive contribution, and that contribution."""
    contribution = int(contributions.max(initial=0))
    return soft_rules[int(contributions.argmax())].display_name if contribution > 0 else None, contribution


class ArcAttributor:
    """Attributes arcs that `grammar` predicts.

    Attributes:
        programs: The programs that the engine passed to `attribute_arcs` must have.
    """

    def __init__(self, grammar: Grammar) -> None:
        lowerer = grammar.lowerer
        composition = ScoreComposition(grammar, "attach")
        self._hard_rules = composition.hard_rules
        self._model_names = " + ".join(model.spec.name for model in composition.models)
        self._effective_rules = composition.soft_rules
        # An edited rule and its compensation share a name. They count as one, under the index of the first.
        first_indices: dict[str, int] = {}
        self._first_rule_indices = np.array(
            [first_indices.setdefault(rule.name, index) for index, rule in enumerate(self._effective_rules)],
            np.intp,
        )
        # The declared weights show which rule agrees with a model that has replaced them.
        self._declared_rules = [
            rule for rule in rules.get_enabled_rules(lowerer, ArcRuleDeclaration) if rule.weight
        ]
        firing_counts = [
            rules.lower_firing_count(lowerer, rule, composition.scope)
            for rule in (*self._effective_rules, *self._declared_rules)
        ]
        removed_labels = [rules.lower_rule_forbidden_mask(lowerer, rule) for rule in self._hard_rules]
        self.programs = {
            _FIRING_COUNTS_PROGRAM: ProgramRequest(PAIR_LEVEL, firing_counts),
            _REMOVED_LABELS_PROGRAM: ProgramRequest(PAIR_LEVEL, removed_labels),
        }

    def attribute_arcs(self, engine: Engine, spans: SpanIndex, dependents: Int32Array) -> list[str | None]:
        """Return the cause of the arc of each of `dependents`, or None for a root.

        `dependents` must be sorted, and `engine` must have parsed the batch of `spans`.
        """
        candidates = engine.collect_candidates(spans.batch)
        rows_in_tree = np.flatnonzero(candidates.heads == spans.heads[candidates.dependents])
        selected_rows = np.full(len(spans.heads), NO_INDEX)
        selected_rows[candidates.dependents[rows_in_tree]] = rows_in_tree
        runner_up_rows = _find_runner_up_rows(candidates, selected_rows)
        is_contested = (selected_rows != NO_INDEX) & (runner_up_rows != NO_INDEX)
        contested = dependents[is_contested[dependents]]
        causes = self._compare_candidates(
            engine, spans.batch, candidates, selected_rows[contested], runner_up_rows[contested]
        )
        cause_by_dependent = dict(zip(contested.tolist(), causes, strict=True))

        marks = spans.trees.marks
        assert marks is not None
        results: list[str | None] = []
        for dependent in dependents.tolist():
            cause = _CAUSE_BY_MARK.get(marks[dependent]) or cause_by_dependent.get(dependent, ONLY_CANDIDATE)
            results.append(cause if spans.has_arc[dependent] else None)
        return results

    def _compare_candidates(
        self,
        engine: Engine,
        batch: Batch,
        candidates: ScoredCandidates,
        selected_rows: Int64Array,
        runner_up_rows: Int64Array,
    ) -> list[str | None]:
        """Return why each of `selected_rows` of `candidates` beat its counterpart in `runner_up_rows`."""

        def evaluate_rows(program_name: str, rows: Int64Array) -> Int32Array:
            return engine.evaluate_pairs(
                batch, program_name, candidates.dependents[rows], candidates.heads[rows]
            )

        def compute_scores(rows: Int64Array) -> Int64Array:
            firing_counts = evaluate_rows(_FIRING_COUNTS_PROGRAM, rows)
            soft_rules = self._effective_rules + self._declared_rules
            return compute_rule_scores(soft_rules, firing_counts, candidates.labels[rows])

        contributions = compute_scores(selected_rows) - compute_scores(runner_up_rows)
        effective_contributions, declared_contributions = np.split(
            contributions, [len(self._effective_rules)]
        )
        net_contributions = np.zeros_like(effective_contributions)
        np.add.at(net_contributions, self._first_rule_indices, effective_contributions)
        removed_label_counts = np.bitwise_count(evaluate_rows(_REMOVED_LABELS_PROGRAM, runner_up_rows))
        margins = candidates.scores[selected_rows] - candidates.scores[runner_up_rows]
        causes: list[str | None] = []
        for index, margin in enumerate(margins.tolist()):
            if candidates.forbidden_masks[runner_up_rows[index]] == ALL_LABELS_MASK:
                causes.append(self._hard_rules[removed_label_counts[:, index].argmax()].name)
            else:
                causes.append(
                    self._attribute_margin(
                        margin, net_contributions[:, index], declared_contributions[:, index]
                    )
                )
        return causes

    def _attribute_margin(
        self, margin: int, effective_contributions: Int64Array, declared_contributions: Int64Array
    ) -> str | None:
        """Return the cause of `margin`, given the contribution of each effective and each declared rule."""
        if margin <= 0:
            return TIE if margin == 0 else REST_OF_TREE
        rule_name, rule_contribution = _find_strongest_rule(self._effective_rules, effective_contributions)
        model_contribution = margin - effective_contributions.sum()
        if not self._model_names or model_contribution <= rule_contribution:
            return rule_name
        agreeing_rule_name, _ = _find_strongest_rule(self._declared_rules, declared_contributions)
        return f"{self._model_names}, with {agreeing_rule_name}" if agreeing_rule_name else self._model_names
