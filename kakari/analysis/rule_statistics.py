"""Computes the report of `kakari rules`: statistics for each rule and class."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kakari.analysis.ablation import Ablation, Ablator, build_analysis_engine, find_affected_sentences
from kakari.analysis.rule_precision import (
    ArcFirings,
    RuleFirings,
    find_chunk_rule_firings,
    get_arc_rules,
    get_chunk_rules,
)
from kakari.compiler.driver import Grammar
from kakari.compiler.lowering.rules import Rule
from kakari.compiler.models.linker import get_replaced_rule_names
from kakari.dsl import ast_nodes
from kakari.dsl.diagnostics import format_suggestion
from kakari.evaluation.alignment import NO_INDEX, Alignment
from kakari.evaluation.breakdowns import get_class_mask_outputs, iterate_class_members
from kakari.evaluation.example_selection import ExampleSelector, ExampleSentence
from kakari.evaluation.gold_corpus import GoldCorpus
from kakari.evaluation.metrics import compute_percentage
from kakari.evaluation.reference_selection import select_nearest_references
from kakari.runtime.data.batch import LABELS, SCORE_SCALE
from kakari.runtime.data.json_schema import declare_json_keys
from kakari.runtime.errors import KakariError
from kakari.runtime.jit.array_types import BoolArray, Int64Array
from kakari.runtime.progress import ProgressCallback, ignore_progress


@declare_json_keys(
    "name kind effect file line fired right wrong precision shadowed_by right_examples wrong_examples "
    "taken_over forbidden_gold forbidden_examples ablation"
)
@dataclass(frozen=True)
class RuleStatistics:
    """The statistics of a rule or class. A class fires on its members, correctly if their heads are."""

    name: str
    kind: str  # chunk, attach, coordinate or class
    effect: str
    file_name: str
    line_number: int
    firing_count: int
    correct_count: int
    incorrect_count: int
    precision: float | None
    shadowed_by: list[str]
    correct_examples: list[ExampleSentence]
    incorrect_examples: list[ExampleSentence]
    is_replaced: bool = False  # a model replaces the weight of this rule
    forbidden_gold_count: int = 0  # the gold arcs that this hard rule removes
    forbidden_examples: list[ExampleSentence] | None = None
    ablation: Ablation | None = None


@declare_json_keys("sentences arcs rules")
@dataclass(frozen=True)
class RuleStatisticsReport:
    """The size of the gold corpus, and the statistics of each rule and class on it."""

    sentence_count: int
    arc_count: int
    rules: list[RuleStatistics]


class _MeasuredRule(NamedTuple):
    statistics: RuleStatistics
    affected_sentences: Int64Array  # the sentences that an ablation must parse again


def _format_effect(rule: Rule) -> str:
    """Return the effect of `rule` with any overridden weight, and without its conditions."""
    effect = rule.effect
    words = [effect.keyword]
    if rule.weight is not None:
        words.append(f"{rule.weight * rule.sign / SCORE_SCALE:g}")
    if rule.multiplier:
        words.append("each")
    if rule.label is not None and not isinstance(effect, ast_nodes.BoundaryClause) and effect.label:
        label = LABELS[rule.label]
        words.append(label if isinstance(effect, ast_nodes.LabelClause) else f"as {label}")
    return " ".join(words)


def _select_examples(
    firings: RuleFirings, site_mask: BoolArray, selector: ExampleSelector
) -> list[ExampleSentence]:
    selection = selector.select_shortest(firings.sentence_indices[site_mask])
    return [firings.make_example(site) for site in firings.sites[site_mask][selection]]


def _summarize_firings(
    declaration: ast_nodes.Declaration, effect: str, firings: RuleFirings, selector: ExampleSelector
) -> RuleStatistics:
    firing_count = len(firings.sites)
    correct_count = int(firings.is_correct.sum())
    return RuleStatistics(
        name=declaration.name.text,
        kind=declaration.kind,
        effect=effect,
        file_name=declaration.span.file,
        line_number=declaration.span.line,
        firing_count=firing_count,
        correct_count=correct_count,
        incorrect_count=firing_count - correct_count,
        precision=compute_percentage(correct_count, firing_count) if firing_count else None,
        shadowed_by=firings.shadowed_by,
        correct_examples=_select_examples(firings, firings.is_correct, selector),
        incorrect_examples=_select_examples(firings, ~firings.is_correct, selector),
    )


def _summarize_arc_rule(rule: Rule, arc_firings: ArcFirings) -> RuleStatistics:
    selector = arc_firings.example_selector
    firings = arc_firings.find_firings(rule.name)
    statistics = _summarize_firings(rule.declaration, _format_effect(rule), firings, selector)
    if rule.weight is not None:
        return statistics
    forbidden = arc_firings.find_forbidden_gold_arcs(rule.name)
    return replace(
        statistics,
        forbidden_gold_count=len(forbidden.sites),
        forbidden_examples=_select_examples(forbidden, ~forbidden.is_correct, selector),
    )


def _measure_classes(
    grammar: Grammar, alignment: Alignment, selector: ExampleSelector
) -> Iterator[_MeasuredRule]:
    """Yield the statistics of each class. `alignment` must have the gold bunsetsu on both sides."""
    gold = alignment.gold
    predicted = alignment.predicted
    members_by_class = dict(iterate_class_members(predicted.batch, grammar.config.class_names))
    declarations = list(grammar.resolved.iterate_enabled(ast_nodes.ClassDeclaration))
    # By scale name and bunsetsu: the index of the last class that sets the scale, which overrides the others.
    setters_by_scale: dict[str, np.ndarray] = {}
    for class_index, declaration in enumerate(declarations):
        if declaration.assignment:
            unset = np.full(len(predicted.ends), NO_INDEX)
            setters = setters_by_scale.setdefault(declaration.assignment.scale.text, unset)
            setters[members_by_class[declaration.name.text]] = class_index

    def make_example(index: int) -> ExampleSentence:
        return selector.make_arc_example(
            index, gold.heads[index], gold.labels[index], predicted.heads[index], predicted.labels[index]
        )

    for class_index, declaration in enumerate(declarations):
        is_member = members_by_class[declaration.name.text]
        effect = ""
        shadowed_by = []
        if declaration.assignment:
            scale_name = declaration.assignment.scale.text
            effect = f"sets {scale_name}"
            setter_indices = np.unique(setters_by_scale[scale_name][is_member]).tolist()
            if class_index not in setter_indices:
                shadowed_by = [declarations[index].name.text for index in setter_indices]
        sites = np.flatnonzero(is_member & gold.has_arc)
        firings = RuleFirings(
            sites, alignment.has_correct_head[sites], gold.sentence_indices[sites], make_example, shadowed_by
        )
        statistics = _summarize_firings(declaration, effect, firings, selector)
        # A member without a gold arc counts as a firing that is neither correct nor incorrect.
        statistics = replace(statistics, firing_count=int(is_member.sum()))
        yield _MeasuredRule(statistics, np.unique(predicted.sentence_indices[is_member]))


def _resolve_rule_names(grammar: Grammar, rule_names: Collection[str]) -> set[str]:
    """Return `rule_names`, or all rules and classes if it is empty. Raises KakariError if one is unknown."""
    enabled_names = [*(rule.name for rule in grammar.rules), *grammar.config.class_names]
    for name in rule_names:
        if name not in enabled_names:
            hint = format_suggestion(name, enabled_names, "")
            raise KakariError(f"the grammar has no rule or class {name} that is enabled. {hint}".strip())
    return set(rule_names or enabled_names)


def _add_ablations(
    ablator: Ablator, measured_rules: Sequence[_MeasuredRule], report_progress: ProgressCallback
) -> Iterator[RuleStatistics]:
    """Yield the statistics of each of `measured_rules` with its ablation."""
    total_cost = sum(len(measured.affected_sentences) + 1 for measured in measured_rules)
    completed_cost = 0
    for statistics, affected_sentences in measured_rules:
        report_progress("switching rules off", completed_cost / total_cost)
        ablate_rule = ablator.ablate_chunk_rule if statistics.kind == "chunk" else ablator.ablate_arc_rule
        yield replace(statistics, ablation=ablate_rule(statistics.name, affected_sentences))
        completed_cost += len(affected_sentences) + 1


def compute_rule_statistics(
    grammar: Grammar,
    gold: GoldCorpus,
    ablate: bool = False,
    max_example_count: int = 3,
    rule_names: Collection[str] = (),
    report_progress: ProgressCallback = ignore_progress,
) -> RuleStatisticsReport:
    """Return the statistics of the rules and classes of `grammar` on `gold`, in declaration order.

    Args:
        ablate: Also parse without each rule, and report the difference.
        max_example_count: The limit on the examples of each kind for each rule.
        rule_names: The rules and classes to report; all if empty.
    """
    selected_names = _resolve_rule_names(grammar, rule_names)
    engine = build_analysis_engine(grammar)
    gold = select_nearest_references(gold, engine)
    alignment = Alignment(
        gold.batch, engine.parse(gold.batch, get_class_mask_outputs(grammar.config.class_names))
    )
    selector = ExampleSelector(alignment.gold, gold.file_names, max_example_count)

    measured_rules = [
        measured
        for measured in _measure_classes(grammar, alignment, selector)
        if measured.statistics.name in selected_names
    ]
    if chunk_rules := [rule for rule in get_chunk_rules(grammar) if rule.name in selected_names]:
        firings_by_rule = find_chunk_rule_firings(grammar, engine, gold, max_example_count)
        for rule in chunk_rules:
            firings = firings_by_rule[rule.name]
            statistics = _summarize_firings(rule.declaration, _format_effect(rule), firings, selector)
            measured_rules.append(_MeasuredRule(statistics, np.unique(firings.sentence_indices)))
    if arc_rules := [rule for rule in get_arc_rules(grammar) if rule.name in selected_names]:
        arc_firings = ArcFirings(grammar, engine, gold, max_example_count)
        sentences_by_rule = find_affected_sentences(grammar, engine, alignment.gold) if ablate else {}
        for rule in arc_rules:
            affected_sentences = sentences_by_rule.get(rule.name, np.zeros(0, np.int64))
            measured_rules.append(_MeasuredRule(_summarize_arc_rule(rule, arc_firings), affected_sentences))

    if ablate:
        results = list(
            _add_ablations(Ablator(grammar, gold, max_example_count), measured_rules, report_progress)
        )
    else:
        results = [measured.statistics for measured in measured_rules]
    replaced_names = get_replaced_rule_names(grammar.lowerer, grammar.models)
    results_by_name = {
        result.name: replace(result, is_replaced=result.name in replaced_names) for result in results
    }
    declarations = grammar.resolved.iterate_enabled(ast_nodes.RuleDeclaration, ast_nodes.ClassDeclaration)
    declared_names = [declaration.name.text for declaration in declarations]
    return RuleStatisticsReport(
        sentence_count=len(gold.batch),
        arc_count=int(alignment.gold.has_arc.sum()),
        rules=[results_by_name[name] for name in declared_names if name in results_by_name],
    )
