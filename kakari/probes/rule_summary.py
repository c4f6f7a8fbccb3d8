"""Summarizes the soft rules at a site with their declared weights, even where a model replaces them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from kakari.compiler.frontend.source_loader import EMBEDDED_BUILT_IN_PREFIX
from kakari.compiler.ir.node import Node
from kakari.compiler.lowering import rules
from kakari.compiler.lowering.rules import ALL_LABELS_MASK, Rule
from kakari.compiler.models.declarations import get_rule_type, make_rule_scope
from kakari.compiler.models.linker import find_rule_edits, get_replaced_rules
from kakari.probes.score_composition import compute_label_scores, make_rule_term
from kakari.probes.score_terms import GrammarEdit, RuleSummary, ScoreTerm
from kakari.probes.sentence_probes import ProbeSet, ProbeSite
from kakari.runtime.data.batch import LABELS
from kakari.runtime.storage.grammar_paths import BUILT_IN_DIRECTORY


def select_best_label(label_scores: Sequence[int], forbidden_mask: int) -> int:
    """Return the first label with the highest score among those that `forbidden_mask` permits, if any."""
    labels = (
        label
        for label in range(len(LABELS))
        if forbidden_mask == ALL_LABELS_MASK or not forbidden_mask >> label & 1
    )
    return max(labels, key=lambda label: label_scores[label])


def is_built_in_edit(edit: GrammarEdit) -> bool:
    """Return whether `edit` is a change to a built-in grammar since its models were trained."""
    return edit.file.startswith((f"{BUILT_IN_DIRECTORY.as_posix()}/", f"{EMBEDDED_BUILT_IN_PREFIX}/"))


class RuleSummarizer:
    """Adds to `probes` the firing counts of the soft rules of `task`, as declared and as trained."""

    def __init__(self, probes: ProbeSet, task: str) -> None:
        lowerer = probes.grammar.lowerer
        scope = make_rule_scope(lowerer, task)

        def probe_rules(soft_rules: Iterable[Rule]) -> list[tuple[Rule, Node]]:
            return [
                (rule, probes.add_node(scope.level, rules.lower_firing_count(lowerer, rule, scope)))
                for rule in soft_rules
                if rule.weight
            ]

        self._models = probes.grammar.models[task]
        trained_rules: dict[str, Rule] = {}
        for model in self._models:
            trained_rules |= model.reference.get_soft_rules() if model.reference else {}
        trained_rules |= get_replaced_rules(lowerer, task, self._models)
        self._trained_names = set(trained_rules)
        self._has_reference = any(model.reference for model in self._models)
        self._declared_rules = probe_rules(rules.get_enabled_rules(lowerer, get_rule_type(task)))
        self._trained_rules = probe_rules(trained_rules.values())
        self._causes_by_rule: dict[str, tuple[GrammarEdit, ...]] = {}

    def summarize_rules(
        self, site: ProbeSite, parser_label: int | None = None, forbidden_mask: int = 0
    ) -> RuleSummary:
        """Return the rules and edits at `site`.

        Args:
            parser_label: The label that the parser gives the arc. Its rules are listed too.
            forbidden_mask: The labels that hard rules forbid.
        """
        firings = _select_firings(self._declared_rules, site)
        label_scores = compute_label_scores([rule for rule, _ in firings], [count for _, count in firings])
        best_label = select_best_label(label_scores, forbidden_mask)
        terms = [
            make_rule_term(rule, count)
            for rule, count in firings
            if rule.label in (None, best_label, parser_label)
        ]
        edit_terms = self._compute_edit_terms(firings, _select_firings(self._trained_rules, site))
        return RuleSummary(
            score=label_scores[best_label],
            label=LABELS[best_label],
            terms=sorted(terms, key=lambda term: -term.score),
            edits=sorted(edit_terms, key=lambda term: -term.score),
        )

    def _compute_edit_terms(
        self, firings: list[tuple[Rule, int]], trained_firings: list[tuple[Rule, int]]
    ) -> Iterator[ScoreTerm]:
        """Yield, by rule and label, the score of `firings` minus that of `trained_firings`."""
        scores: Counter[tuple[str, str | None]] = Counter()
        terms = {}
        for sign, signed_firings in ((-1, trained_firings), (1, firings)):
            for rule, count in signed_firings:
                term = make_rule_term(rule, count)
                scores[rule.name, term.label] += sign * term.score
                terms[rule.name, term.label] = term
        for (name, label), score in scores.items():
            # Without stored definitions, a new rule looks like one that was there in training.
            if not score or not (self._has_reference or name in self._trained_names):
                continue
            causes = self._find_causes(name)
            if not causes or not all(map(is_built_in_edit, causes)):
                yield replace(terms[name, label], kind="edit", name=name, score=score, times=1, causes=causes)

    def _find_causes(self, rule_name: str) -> tuple[GrammarEdit, ...]:
        if rule_name not in self._causes_by_rule:
            self._causes_by_rule[rule_name] = tuple(
                GrammarEdit(edit.kind, edit.name, edit.change, edit.span.file, edit.span.line)
                for edit in find_rule_edits(self._models, rule_name)
            )
        return self._causes_by_rule[rule_name]


def _select_firings(probed_rules: Iterable[tuple[Rule, Node]], site: ProbeSite) -> list[tuple[Rule, int]]:
    """Return those of `probed_rules` that fire at `site`, each with its firing count."""
    return [(rule, count) for rule, node in probed_rules if (count := site[node])]
