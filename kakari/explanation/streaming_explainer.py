"""Explains one step of a stream: the choices of each bunsetsu received so far, and their scores."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kakari.compiler.driver import Grammar
from kakari.compiler.ir.node import Node
from kakari.compiler.lowering.rules import ALL_LABELS_MASK, Rule, lower_firing_count
from kakari.compiler.lowering.value_types import TypedValue
from kakari.compiler.streaming.parser_builder import (
    build_streaming_parser,
    get_label_context_rules,
    is_pairwise_model,
    lower_arc_forbidden_test,
    lower_stream_model_scores,
    select_arc_forbidding_rules,
)
from kakari.compiler.streaming.stability_analysis import StabilityAnalysis
from kakari.probes.rule_summary import RuleSummarizer
from kakari.probes.score_breakdown import PROBABILITY_DIGITS, format_feature_values, select_top_features
from kakari.probes.score_composition import ScoreComposition, compute_label_scores, make_hard_rule_effect
from kakari.probes.score_terms import FeatureWeight, HardRuleEffect, RuleSummary, ScoreTerm
from kakari.probes.sentence_probes import ProbedSentence, ProbeSet, ProbeSite
from kakari.runtime.data.batch import SCORE_SCALE, Batch
from kakari.runtime.data.bunsetsu_texts import get_bunsetsu_texts
from kakari.runtime.data.json_schema import declare_json_keys
from kakari.runtime.engine import Engine
from kakari.runtime.errors import KakariError
from kakari.runtime.jit.array_types import Int32Array
from kakari.runtime.streaming import limits
from kakari.runtime.streaming.incremental_chunker import IncrementalChunker
from kakari.runtime.streaming.incremental_parser import IncrementalParser, Step, StepArcs
from kakari.runtime.streaming.relations import DIFFERENT_HEAD_LABEL, SAME_HEAD_LABEL
from kakari.runtime.streaming.sentence_tracker import SentenceTracker
from kakari.runtime.tokenization.tokenizer import Tokenizer
from kakari.runtime.vm.bytecode import PAIR_LEVEL
from kakari.suites.case_files import SuiteCase

_MAX_STEP_NUMBER = 2 * limits.MAX_SENTENCE_LIMIT
_OUTPUT_LABELS = (SAME_HEAD_LABEL, DIFFERENT_HEAD_LABEL)  # the decoder label of each stream model output


@declare_json_keys("head score chosen forbidden parts rulings grammar probability")
@dataclass(frozen=True)
class StepChoice:
    """One possible attachment of a bunsetsu. `terms` sum to `score`, in units of 1 / SCORE_SCALE."""

    head: (
        int | str | None
    )  # the index of a received bunsetsu, the name of a pending head, or None for a new one
    score: int
    is_selected: bool
    is_forbidden: bool
    terms: list[ScoreTerm]
    hard_effects: list[HardRuleEffect]  # the hard rules that remove it, and those that need more input
    grammar: RuleSummary
    probability: float | None = None  # among the permitted choices; None unless the model gives probabilities


@declare_json_keys("choices features")
@dataclass(frozen=True)
class StepDecision:
    """The choices of one bunsetsu."""

    choices: list[StepChoice]
    features: list[FeatureWeight]  # that contribute most to the margin of the selected choice


@declare_json_keys("step decisions")
@dataclass(frozen=True)
class StepExplanation:
    """A step, with a decision for each of its heads."""

    step: Step
    decisions: list[StepDecision]


class _ProbedChoice(NamedTuple):
    choice: StepChoice
    site: ProbeSite
    output_index: int  # into _OUTPUT_LABELS


class _ProbedHardRule(NamedTuple):
    rule: Rule
    is_arc_removed: Node
    is_unstable: Node  # later input could change `is_arc_removed`


class _ProbedFeature(NamedTuple):
    model_name: str
    name: str
    factors: list[TypedValue]
    scores: list[Node]  # of the model, by output index
    scores_without_feature: list[Node]

    def compute_contribution(self, probed: _ProbedChoice) -> int:
        """Return the model's score for `probed`, minus its score with this feature unknown."""
        index = probed.output_index
        return probed.site[self.scores[index]] - probed.site[self.scores_without_feature[index]]


class _RecordingParser(IncrementalParser):
    """An incremental parser that records the batch of each prefix that it parses."""

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self.prefix_batches: list[Batch] = []

    def parse_prefixes(self, batch: Batch, starts: Int32Array, ends: Int32Array) -> Iterator[StepArcs]:
        for index in range(len(starts)):
            row = slice(index, index + 1)
            self.prefix_batches.append(self.build_prefix_batch(batch, starts[row], ends[row]))
        return super().parse_prefixes(batch, starts, ends)


class StepExplainer:
    """Compiles the streaming parser of `grammar` with probes, and explains steps of any sentence."""

    def __init__(self, grammar: Grammar) -> None:
        lowerer = grammar.lowerer
        probes = ProbeSet(grammar)
        self._grammar = grammar
        self._probes = probes
        self._composition = ScoreComposition(grammar, "stream")
        self._firing_counts = probes.add_nodes(PAIR_LEVEL, self._composition.lower_firing_counts())
        self._context_rules = get_label_context_rules(
            lowerer, self._composition.effective_rules, self._composition.models
        )
        self._context_counts = probes.add_nodes(
            PAIR_LEVEL,
            (lower_firing_count(lowerer, rule, self._composition.scope) for rule in self._context_rules),
        )
        self._summarizer = RuleSummarizer(probes, "stream")

        stability = StabilityAnalysis(grammar.graph)
        self._hard_rules = []
        for rule in select_arc_forbidding_rules(self._composition.effective_rules):
            is_arc_removed = probes.add_node(PAIR_LEVEL, lower_arc_forbidden_test(lowerer, rule))
            is_unstable = probes.add_node(PAIR_LEVEL, stability.make_instability_test(is_arc_removed))
            self._hard_rules.append(_ProbedHardRule(rule, is_arc_removed, is_unstable))

        self._model_scores = [
            (model, probes.add_nodes(PAIR_LEVEL, lower_stream_model_scores(lowerer, model)))
            for model in self._composition.models
        ]
        self._features = [
            _ProbedFeature(
                model_name=model.spec.name,
                name=name,
                factors=[probes.add_value(PAIR_LEVEL, factor) for factor in feature.factors],
                scores=scores,
                scores_without_feature=probes.add_nodes(
                    PAIR_LEVEL, lower_stream_model_scores(lowerer, model, name)
                ),
            )
            for model, scores in self._model_scores
            if not is_pairwise_model(model)
            for name, feature in model.spec.features.items()
        ]
        probes.add_node(PAIR_LEVEL, grammar.graph.false)  # the program must exist even without rules
        self._engine = Engine(build_streaming_parser(grammar, probes.make_requests()))

    def explain_case(self, case: SuiteCase, step_number: int) -> StepExplanation | None:
        """Explain the 1-based step `step_number` of `case`, or return None if it ends a sentence.

        The bunsetsu are those of the first annotation or, without one, those of the incremental chunker.
        """
        tokenizer = Tokenizer(self._grammar.config)
        if case.annotations:
            texts = [case.text[start:end] for start, end in case.annotations[0].spans]
            prefix = tokenizer.tokenize_chunked([texts[:step_number]])
            return self.explain_sentence(prefix, step_number, len(texts))
        parser = _RecordingParser(Engine(self._grammar.compiled_parser))
        chunker = IncrementalChunker(
            SentenceTracker(parser), tokenizer, limits.DEFAULT_LOOKAHEAD, limits.DEFAULT_TEXT_LIMIT
        )
        steps = list(chunker.feed_text(case.text + "\n"))
        _check_step_number(step_number, len(steps))
        *earlier_steps, step = steps[:step_number]
        if step.final:
            return None
        prefix_index = sum(not earlier.final for earlier in earlier_steps)
        return self._explain_step(step, parser.prefix_batches[prefix_index])

    def explain_sentence(
        self, batch: Batch, step_number: int, bunsetsu_count: int | None = None
    ) -> StepExplanation | None:
        """Explain the 1-based step `step_number` of the sentence in `batch`, or return None for its last.

        `bunsetsu_count` is the length of the entire sentence, if `batch` has only a prefix of it.
        """
        parser = _RecordingParser(Engine(self._grammar.compiled_parser))
        if batch.trees is None:
            batch = parser.engine.parse(batch)
        texts = get_bunsetsu_texts(batch)
        step_count = bunsetsu_count or len(texts)
        _check_step_number(step_number, step_count)
        if step_number == step_count:
            return None
        [arcs] = parser.parse_prefixes(batch, np.array([0], np.int32), np.array([step_number], np.int32))
        return self._explain_step(Step(0, texts[:step_number], *arcs), parser.prefix_batches[0])

    def _explain_step(self, step: Step, prefix_batch: Batch) -> StepExplanation:
        """Explain `step` by parsing `prefix_batch`, whose last bunsetsu stands for the pending input."""
        parsed = self._engine.parse(replace(prefix_batch, is_repaired=True))
        candidates = self._engine.collect_candidates(parsed)
        pairs = list(zip(candidates.dependents.tolist(), candidates.heads.tolist(), strict=True))
        sites = ProbedSentence(self._probes, self._engine, parsed).evaluate_pairs(pairs)
        step_heads = [*step.heads, step.newest]
        choices_by_dependent: list[list[_ProbedChoice]] = [[] for _ in step_heads]
        for row, (dependent, head) in enumerate(pairs):
            site = sites[row]
            is_in_tree = bool(head == parsed.trees.heads[dependent])
            is_forbidden = bool(candidates.forbidden_masks[row] == ALL_LABELS_MASK)
            targets: list[tuple[int | str | None, bool]] = [
                (head, is_in_tree)
            ]  # each with whether it is selected
            if head >= len(step.bunsetsu):
                # The bunsetsu shares the pending head of the next waiting bunsetsu, or waits for a later one.
                next_pending = next(
                    (name for name in step_heads[dependent + 1 :] if isinstance(name, str)), None
                )
                is_shared = step_heads[dependent] == next_pending
                targets = [(next_pending, is_in_tree and is_shared), (None, is_in_tree and not is_shared)]
            for output_index, (target, is_selected) in enumerate(targets):
                choice = StepChoice(
                    head=target,
                    score=int(candidates.label_totals[row, _OUTPUT_LABELS[output_index]]),
                    is_selected=is_selected,
                    is_forbidden=is_forbidden,
                    terms=self._compute_terms(site, output_index),
                    hard_effects=self._find_hard_effects(site, is_forbidden),
                    grammar=self._summarizer.summarize_rules(site),
                )
                choices_by_dependent[dependent].append(_ProbedChoice(choice, site, output_index))
        decisions = [
            StepDecision(
                self._add_probabilities([probed.choice for probed in choices]),
                self._compute_feature_weights(choices),
            )
            for choices in choices_by_dependent[:-1]
        ]
        return StepExplanation(step, decisions)

    def _add_probabilities(self, choices: list[StepChoice]) -> list[StepChoice]:
        """Return `choices` with the softmax of the permitted scores, if the decoder has a temperature."""
        temperature = self._engine.compiled_parser.decoder_config.temperature
        scale = SCORE_SCALE * temperature
        scores = [choice.score for choice in choices if not choice.is_forbidden]
        if not temperature or not scores:
            return choices
        log_normalizer = np.logaddexp.reduce(np.divide(scores, scale))
        return [
            choice
            if choice.is_forbidden
            else replace(
                choice, probability=round(math.exp(choice.score / scale - log_normalizer), PROBABILITY_DIGITS)
            )
            for choice in choices
        ]

    def _compute_terms(self, site: ProbeSite, output_index: int) -> list[ScoreTerm]:
        """Return the terms of a choice. A stream scores an arc with the label that its rules favor."""
        firing_counts = site.get_values(self._firing_counts)
        trained_scores = compute_label_scores(self._context_rules, site.get_values(self._context_counts))
        score_changes = compute_label_scores(self._composition.soft_rules, firing_counts)
        label = int(np.add(trained_scores, score_changes).argmax())
        model_scores = [(model, site[scores[output_index]]) for model, scores in self._model_scores]
        terms = self._composition.compute_terms(firing_counts, label, model_scores)
        # The model stands for the score of the label that the rules favored in training.
        if offset := trained_scores[label] - max(trained_scores):
            terms.append(ScoreTerm("relabelling", "relabelling", offset))
        return terms

    def _find_hard_effects(self, site: ProbeSite, is_forbidden: bool) -> list[HardRuleEffect]:
        return [
            make_hard_rule_effect(rule, "waits" if site[is_unstable] else "removes")
            for rule, is_arc_removed, is_unstable in self._hard_rules
            if site[is_unstable] or (is_forbidden and site[is_arc_removed])
        ]

    def _compute_feature_weights(self, choices: list[_ProbedChoice]) -> list[FeatureWeight]:
        """Return the features that contribute most to the margin of the selected one of `choices`."""
        selected = next((probed for probed in choices if probed.choice.is_selected), None)
        alternatives = [
            probed for probed in choices if not (probed.choice.is_selected or probed.choice.is_forbidden)
        ]
        if selected is None or not alternatives:
            return []
        runner_up = max(alternatives, key=lambda probed: probed.choice.score)
        scores = {
            index: feature.compute_contribution(selected) - feature.compute_contribution(runner_up)
            for index, feature in enumerate(self._features)
        }
        weights = []
        for index in select_top_features(scores):
            feature = self._features[index]
            values = format_feature_values(feature.factors, [selected.site, runner_up.site])
            weights.append(FeatureWeight(feature.model_name, feature.name, values, scores[index]))
        return weights


def _check_step_number(step_number: int, step_count: int) -> None:
    if step_number > step_count:
        raise KakariError(f"there is no step {step_number}: the sentence has {step_count} bunsetsu")
    if step_number > _MAX_STEP_NUMBER:
        raise KakariError(f"a stream's sentence has at most {_MAX_STEP_NUMBER} steps, got {step_number}")
