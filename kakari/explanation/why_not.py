"""Answers a Question about a sentence: why a head was not selected, and why a rule did not fire."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from kakari.compiler.driver import Grammar
from kakari.compiler.lowering.rules import get_enabled_rules
from kakari.compiler.lowering.value_types import TypedValue
from kakari.compiler.models.linker import get_replaced_rule_names
from kakari.dsl.ast_nodes import (
    ArcRuleDeclaration,
    AttributeDeclaration,
    ClassDeclaration,
    Declaration,
    RepairDeclaration,
    RuleDeclaration,
)
from kakari.dsl.diagnostics import find_closest_match
from kakari.explanation.condition_trace import ConditionTracer
from kakari.explanation.counterfactual import (
    TracedRule,
    compare_counterfactual,
    parse_with_forced_arc,
)
from kakari.explanation.results import Counterfactual, Explanation, Question, RequestedArc, RuleTrace
from kakari.explanation.weight_search import WeightSearch
from kakari.probes.score_breakdown import ScoreBreakdown, ScoredCandidate
from kakari.probes.sentence_probes import ProbedSentence, ProbeSet, ProbeSite
from kakari.runtime.data.batch import LABELS
from kakari.runtime.errors import KakariError
from kakari.runtime.vm.bytecode import BUNSETSU_LEVEL, TOKEN_LEVEL
from kakari.suites.annotation_syntax import Annotation, find_bunsetsu

MAX_NEAREST_SITES = 3  # the number of traces of a rule that fires nowhere
_TRACEABLE_TYPES: tuple[type[Declaration], ...] = (
    RuleDeclaration,
    ClassDeclaration,
    AttributeDeclaration,
    RepairDeclaration,
)


class SentenceAnalysis(NamedTuple):
    """The probe values from which an Explanation is built."""

    sentence: ProbedSentence
    token_sites: list[ProbeSite]
    bunsetsu_sites: list[ProbeSite]
    candidates: list[list[ScoredCandidate]]  # by dependent


class _TraceLocation(NamedTuple):
    """The arguments of ConditionTracer.trace_conditions."""

    site: ProbeSite
    dependent: int | None = None
    head: int | None = None
    token_index: int | None = None


class QuestionAnswerer:
    """Adds to `probes` what `question` needs, and answers it for any sentence.

    Raises:
        KakariError: `question` has an unknown label or rule, or a head or label without a dependent.
    """

    def __init__(
        self, probes: ProbeSet, breakdown: ScoreBreakdown, question: Question, has_annotated_arcs: bool
    ) -> None:
        grammar = probes.grammar
        self._grammar = grammar
        self._breakdown = breakdown
        self._question = question
        if question.label not in (None, *LABELS):
            raise KakariError(f"{question.label} is not a label; they are {', '.join(LABELS)}")
        self._is_arc_question = question.head is not None or question.label is not None
        if self._is_arc_question and question.dependent is None:
            raise KakariError("a question about a head or label needs a dependent; give it with --dep")
        self._replaced_rule_names = get_replaced_rule_names(grammar.lowerer, grammar.models)

        self._traced_rules: dict[str, TracedRule] = {}
        if has_annotated_arcs or self._is_arc_question:
            for rule in get_enabled_rules(grammar.lowerer, ArcRuleDeclaration):
                if rule.weight != 0:
                    tracer = ConditionTracer(probes, rule.declaration, depth=1 if rule.weight is None else 0)
                    self._traced_rules[rule.name] = TracedRule(rule, tracer)

        self._declaration = _find_traceable_declaration(grammar, question.rule) if question.rule else None
        self._tracer = None
        if self._declaration and not isinstance(self._declaration, RepairDeclaration):
            self._tracer = ConditionTracer(probes, self._declaration)

    def answer_question(
        self, explanation: Explanation, analysis: SentenceAnalysis, annotation: Annotation | None
    ) -> Explanation:
        """Return `explanation` with its focus, counterfactuals and rule traces.

        Unless the question names an arc, the counterfactuals are for the missing arcs of `annotation`.
        """
        focus = _resolve_bunsetsu(
            self._question.dependent, analysis.sentence.bunsetsu_texts, preceding_index=-1
        )
        explanation = replace(explanation, focus=focus)
        forced_sentences = {
            arc: parse_with_forced_arc(analysis.sentence, arc)
            for arc in self._select_arcs(explanation, annotation)
        }
        counterfactuals = [
            self._compare_arc(analysis, arc, sentence) for arc, sentence in forced_sentences.items()
        ]
        traces = [
            replace(trace, taken_over=trace.name in self._replaced_rule_names)
            for trace in self._trace_declaration(explanation, analysis, forced_sentences)
        ]
        return replace(explanation, contests=counterfactuals, checks=traces)

    def _compare_arc(
        self, analysis: SentenceAnalysis, arc: RequestedArc, forced_sentence: ProbedSentence
    ) -> Counterfactual:
        """Compare the parse with `forced_sentence`, the best tree with `arc`, and add its weight."""
        counterfactual = compare_counterfactual(
            self._breakdown, self._traced_rules, analysis.candidates, forced_sentence, arc
        )
        if counterfactual.outcome in ("chosen", "unreachable"):
            return counterfactual
        weight = WeightSearch(analysis.sentence).find_min_weight(arc, estimate=counterfactual.margin)
        return replace(counterfactual, weight=weight)

    def _select_arcs(self, explanation: Explanation, annotation: Annotation | None) -> list[RequestedArc]:
        """Return the arc that the question names, or else the arcs of `annotation` that the parse lacks."""
        focus = explanation.focus
        bunsetsu = explanation.bunsetsu
        if focus is not None and self._is_arc_question:
            if focus == len(bunsetsu) - 1:
                raise KakariError(f"{bunsetsu[focus].text} is the last bunsetsu, which has no head")
            head = _resolve_bunsetsu(self._question.head, [item.text for item in bunsetsu], focus)
            return [RequestedArc(focus, bunsetsu[focus].head if head is None else head, self._question.label)]
        if annotation is None:
            return []
        expected_arcs = {
            dependent: arc for dependent, arc in annotation.arcs.items() if focus in (None, dependent)
        }
        missing_arcs = [
            RequestedArc(dependent, heads[0], labels[:1] or None)
            for dependent, (heads, labels) in expected_arcs.items()
            if bunsetsu[dependent].head not in heads or bunsetsu[dependent].label not in (labels or LABELS)
        ]
        if not missing_arcs and len(expected_arcs) == 1:
            # A single annotated arc is a question even if the parse has it.
            [dependent] = expected_arcs
            return [RequestedArc(dependent, bunsetsu[dependent].head, None)]
        return missing_arcs

    def _trace_declaration(
        self,
        explanation: Explanation,
        analysis: SentenceAnalysis,
        forced_sentences: dict[RequestedArc, ProbedSentence],
    ) -> list[RuleTrace]:
        """Trace the declaration that the question names, at the sites that the question selects."""
        if self._declaration is None:
            return []
        tracer = self._tracer
        if tracer is None:
            return [self._trace_repair(self._declaration, explanation)]

        focus = explanation.focus
        dependents = range(len(explanation.bunsetsu)) if focus is None else [focus]
        has_selection = focus is not None
        if tracer.level == TOKEN_LEVEL:
            tokens = self._select_boundary_tokens(explanation)
            has_selection = bool(tokens)
            locations = [
                _TraceLocation(analysis.token_sites[token], token_index=token)
                for token in tokens or [boundary.token for boundary in explanation.gaps]
            ]
        elif tracer.level == BUNSETSU_LEVEL:
            locations = [_TraceLocation(analysis.bunsetsu_sites[index], index) for index in dependents]
        elif forced_sentences:
            has_selection = True
            locations = [
                _TraceLocation(sentence.evaluate_pairs([(dependent, head)])[0], dependent, head)
                for (dependent, head, _), sentence in forced_sentences.items()
            ]
        else:
            locations = [
                _TraceLocation(arc.scoring_site.site, dependent, arc.candidate.head)
                for dependent in dependents
                for arc in analysis.candidates[dependent]
            ]
        if not has_selection:
            locations = _select_relevant_locations(tracer, locations)
        return [tracer.trace_conditions(*location) for location in locations]

    def _trace_repair(self, declaration: Declaration, explanation: Explanation) -> RuleTrace:
        name = declaration.name.text
        return RuleTrace(
            name=name,
            kind=declaration.kind,
            effect="",
            file=declaration.span.file,
            line=declaration.span.line,
            enabled=not self._grammar.resolved.is_disabled(declaration),
            fired=any(repair.name == name for repair in explanation.repairs),
            conditions=[],
        )

    def _select_boundary_tokens(self, explanation: Explanation) -> list[int]:
        """Return the token after each boundary that the question selects.

        Those are the named boundary, else the boundaries in and around the named bunsetsu, else the ones at
        which the grammar disagrees with the input.
        """
        boundaries = explanation.gaps
        if self._question.gap is not None:
            return [boundary.token for boundary in boundaries if boundary.token == self._question.gap]
        if explanation.focus is not None:
            bunsetsu = explanation.bunsetsu[explanation.focus]
            tokens = range(bunsetsu.first_token, bunsetsu.end_token + 1)
            return [boundary.token for boundary in boundaries if boundary.token in tokens]
        return [boundary.token for boundary in boundaries if boundary.cut != boundary.boundary]


def _find_traceable_declaration(grammar: Grammar, name: str) -> Declaration:
    """Return the rule, class, attribute or repair called `name`. Raises KakariError if there is none."""
    declaration = grammar.resolved.find(name)
    if declaration is None:
        known_names = (known.name.text for known in grammar.resolved.iterate_all(*_TRACEABLE_TYPES))
        closest_name = find_closest_match(name, known_names)
        hint = f"; did you mean {closest_name}?" if closest_name else ""
        raise KakariError(f"the grammar has no rule or class {name}{hint}")
    is_list = isinstance(declaration, AttributeDeclaration) and not isinstance(
        grammar.lowerer.resolve_bunsetsu_attribute(declaration.name), TypedValue
    )
    if is_list or not isinstance(declaration, _TRACEABLE_TYPES):
        kind = "list" if is_list else declaration.kind
        raise KakariError(f"{name} is a {kind}; ask about a rule, class or attribute that uses it")
    return declaration


def _select_relevant_locations(
    tracer: ConditionTracer, locations: list[_TraceLocation]
) -> list[_TraceLocation]:
    """Return the `locations` where the rule fires or, if there are none, where it comes nearest to firing."""

    def compute_distance_from_firing(location: _TraceLocation) -> tuple[int, list[int]]:
        failed_indices = tracer.find_failed_conditions(location.site)
        return len(failed_indices), [-index for index in failed_indices]

    firing_locations = [location for location in locations if location.site[tracer.firing]]
    return firing_locations or sorted(locations, key=compute_distance_from_firing)[:MAX_NEAREST_SITES]


def _resolve_bunsetsu(reference: int | str | None, texts: Sequence[str], preceding_index: int) -> int | None:
    """Return the index in `texts`, after `preceding_index`, of `reference`, a field of a Question."""
    if reference is None:
        return None
    prefix_or_position = str(reference + 1) if isinstance(reference, int) else reference.strip()
    return find_bunsetsu(prefix_or_position, texts, preceding_index)
