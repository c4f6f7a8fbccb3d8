"""Explains one sentence: its tokens, boundaries, classes and candidates, and a question about them."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from kakari.compiler.driver import Grammar
from kakari.compiler.lowering import rules
from kakari.compiler.lowering.value_types import TypedValue, ValueKind
from kakari.compiler.models.definitions import get_assigned_scale
from kakari.dsl.ast_nodes import (
    AttributeDeclaration,
    ChunkDeclaration,
    ClassDeclaration,
    Declaration,
    RepairDeclaration,
    ScaleDeclaration,
)
from kakari.explanation.results import (
    ExplainedBoundary,
    ExplainedBunsetsu,
    ExplainedToken,
    Explanation,
    PreferredArc,
    Question,
)
from kakari.explanation.weight_search import WeightSearch, lower_trial_weight_pass
from kakari.explanation.why_not import QuestionAnswerer, SentenceAnalysis
from kakari.probes.score_breakdown import PROBABILITY_DIGITS, ScoreBreakdown, ScoringSite, explain_candidates
from kakari.probes.score_composition import make_hard_rule_effect
from kakari.probes.score_terms import ExplainedCandidate, HardRuleEffect
from kakari.probes.sentence_probes import ProbedSentence, ProbeSet
from kakari.runtime.data.batch import LABELS, SCORE_SCALE, ArcMark, Batch, ParsedBatch
from kakari.runtime.data.character_spans import compute_token_spans
from kakari.runtime.data.word_encoding import parse_word_columns
from kakari.runtime.errors import KakariError
from kakari.runtime.tokenization.tokenizer import Tokenizer
from kakari.runtime.vm.bytecode import BUNSETSU_LEVEL, TOKEN_LEVEL
from kakari.suites.annotation_syntax import Annotation, parse_annotated_line
from kakari.suites.case_files import SuiteCase
from kakari.suites.loader import make_annotated_batch
from kakari.suites.span_arcs import pack_parses, to_annotation

MAX_TOKENS = 2000
MAX_SEARCHED_BUNSETSU = 30  # in a longer sentence, only the dependent of the question gets a threshold


def explain(grammar: Grammar, text: str, question: Question | None = None) -> Explanation:
    """Explain how `grammar` parses the sentence `text`, and answer `question`.

    If `text` is annotated as in a suite, its bunsetsu are kept, and the result states why the parse lacks
    any of its arcs.

    Raises:
        KakariError: `text` is empty or has more than MAX_TOKENS tokens, or `question` does not apply to it.
    """
    sentence = ""
    annotation = None
    if text.strip():
        sentence, annotation, _, _ = parse_annotated_line(text)
    if not sentence:
        raise KakariError("there is no sentence to explain")
    has_annotated_arcs = bool(annotation and annotation.arcs)
    explainer = Explainer(grammar, question or Question(), has_annotated_arcs)
    return explainer.explain_case(SuiteCase(sentence, 1, (annotation,) if annotation else ()))


class Explainer:
    """Compiles the probes of `grammar` for one `question`, which it can then answer for many sentences.

    `has_annotated_arcs` must be true if any sentence will come with an annotation that has arcs. Without
    `with_features`, the lists of feature weights are empty. An instance is not thread-safe.
    """

    def __init__(
        self,
        grammar: Grammar,
        question: Question,
        has_annotated_arcs: bool = False,
        with_features: bool = True,
    ) -> None:
        lowerer = grammar.lowerer
        probes = ProbeSet(grammar)
        self._grammar = grammar
        self._probes = probes
        self._boundary_breakdown = ScoreBreakdown(probes, "chunk", with_features)
        self._arc_breakdown = ScoreBreakdown(probes, "attach", with_features)
        self._boundary_score = probes.add_node(
            TOKEN_LEVEL, grammar.lower_chunk_score(grammar.models["chunk"])
        )
        chunk_rules = rules.get_enabled_rules(lowerer, ChunkDeclaration)
        self._is_split = probes.add_node(
            TOKEN_LEVEL, rules.lower_boundary_decision(lowerer, chunk_rules, self._boundary_score)
        )
        # The row index is 0 for a token that rules do not see.
        self._token_row = probes.add_node(TOKEN_LEVEL, grammar.graph.make_row_index(TOKEN_LEVEL))
        self._properties: list[tuple[Declaration, TypedValue]] = []
        property_types: list[type[Declaration]] = [ClassDeclaration, ScaleDeclaration, AttributeDeclaration]
        for declaration in grammar.resolved.iterate_enabled(*property_types):
            value = lowerer.resolve_bunsetsu_attribute(declaration.name)
            if isinstance(value, TypedValue):
                self._properties.append((declaration, probes.add_value(BUNSETSU_LEVEL, value)))
        # The bunsetsu program must exist even if the grammar declares no property.
        probes.add_node(BUNSETSU_LEVEL, grammar.graph.make_row_index(BUNSETSU_LEVEL))
        self._answerer = QuestionAnswerer(probes, self._arc_breakdown, question, has_annotated_arcs)
        self._engine = probes.build_engine(lower_trial_weight_pass(grammar))

    def explain_case(self, case: SuiteCase) -> Explanation:
        """Explain the text of `case`, with the bunsetsu and arcs of its first annotation if it has one."""
        tokenizer = Tokenizer(self._grammar.config)
        batch = tokenizer.tokenize([case.text])
        _check_token_count(batch)
        annotation = case.annotations[0] if case.annotations else None
        if annotation:
            [parse] = pack_parses(self._engine.parse(batch))
            if to_annotation(parse).spans != annotation.spans:
                batch = make_annotated_batch(tokenizer, "<text>", [case])
        return self.explain_sentence(batch, annotation)

    def explain_sentence(self, batch: Batch, annotation: Annotation | None = None) -> Explanation:
        """Explain the one sentence of `batch`, and why the parse lacks any arcs of `annotation`."""
        _check_token_count(batch)
        fired_repairs: list[tuple[int, str]] = []
        parsed = self._engine.parse(self._engine.apply_repairs(batch, fired_repairs))
        analysis = self._analyze_sentence(parsed)
        repairs = [self._describe_repair(name) for name in dict.fromkeys(name for _, name in fired_repairs)]
        explanation = replace(self._build_explanation(analysis), repairs=repairs)
        explanation = self._answerer.answer_question(explanation, analysis, annotation)
        explanation = _add_thresholds(explanation, analysis.sentence)

        assert parsed.trees.parentheses is not None
        parentheses = []
        for _, first_token, end_token in parsed.trees.parentheses.tolist():
            content = _extract_tokens(parsed, first_token + 1, end_token - 1)  # without the brackets
            content_analysis = self._analyze_sentence(self._engine.parse(content))
            parentheses.append(
                _add_thresholds(self._build_explanation(content_analysis), content_analysis.sentence)
            )
        return replace(explanation, parentheses=parentheses)

    def _describe_repair(self, name: str) -> HardRuleEffect:
        declaration = self._grammar.resolved.find(name, RepairDeclaration)
        assert declaration is not None
        return HardRuleEffect(name, "repair", declaration.span.file, declaration.span.line)

    def _analyze_sentence(self, parsed: ParsedBatch) -> SentenceAnalysis:
        sentence = ProbedSentence(self._probes, self._engine, parsed)
        return SentenceAnalysis(
            sentence=sentence,
            candidates=explain_candidates(self._arc_breakdown, sentence),
            token_sites=sentence.evaluate_level(TOKEN_LEVEL),
            bunsetsu_sites=sentence.evaluate_level(BUNSETSU_LEVEL),
        )

    def _build_explanation(self, analysis: SentenceAnalysis) -> Explanation:
        """Return the explanation of `analysis` without repairs, answers or parentheses."""
        bunsetsu = [self._explain_bunsetsu(analysis, index) for index in range(len(analysis.bunsetsu_sites))]
        return Explanation(
            text=analysis.sentence.batch.text.tobytes().decode(),
            score=sum(item.score for item in bunsetsu),
            tokens=self._explain_tokens(analysis.sentence),
            repairs=[],
            gaps=list(self._explain_boundaries(analysis)),
            bunsetsu=bunsetsu,
            focus=None,
            contests=[],
            checks=[],
            parentheses=[],
        )

    def _explain_tokens(self, sentence: ProbedSentence) -> list[ExplainedToken]:
        batch = sentence.batch
        vocabulary = batch.analyzed_vocabulary or batch.vocabulary
        word_ids = batch.token_word if batch.analyzed_word is None else batch.analyzed_word
        starts, ends = compute_token_spans(batch)
        return [
            ExplainedToken(
                surface=sentence.get_surface(token_index),
                start=int(starts[token_index]),
                end=int(ends[token_index]),
                columns=parse_word_columns(vocabulary.words[word_id], self._grammar.tagsets[0]),
                joined=word_id == 0,
            )
            for token_index, word_id in enumerate(word_ids.tolist())
        ]

    def _explain_boundaries(self, analysis: SentenceAnalysis) -> Iterator[ExplainedBoundary]:
        """Yield the decision between each two consecutive tokens that rules see."""
        breakdown = self._boundary_breakdown
        sentence = analysis.sentence
        end_tokens = set(sentence.trees.end_token[: len(sentence.bunsetsu_texts)].tolist())
        visible_tokens = [index for index, site in enumerate(analysis.token_sites) if site[self._token_row]]
        for previous_token, token in pairwise(visible_tokens):
            site = analysis.token_sites[token]
            score = site[self._boundary_score]
            hard_effects = [
                make_hard_rule_effect(rule, rule.effect.keyword)
                for rule in breakdown.get_fired_hard_rules(site)
            ]
            terms = breakdown.compute_terms(ScoringSite(site))
            summary = breakdown.summarizer.summarize_rules(site)
            model_agrees = None
            if breakdown.composition.models and not hard_effects:
                model_score = sum(term.score for term in terms if term.kind == "model")
                model_agrees = (model_score > 0) == (summary.score > 0)
            yield ExplainedBoundary(
                token=token,
                previous=previous_token,
                cut=bool(site[self._is_split]),
                boundary=not end_tokens.isdisjoint(range(previous_token + 1, token + 1)),
                score=score,
                parts=terms,
                rulings=hard_effects,
                confidence=None if hard_effects else self._compute_boundary_confidence(score),
                features=[] if hard_effects else breakdown.compute_feature_weights(ScoringSite(site)),
                grammar=summary,
                model_agrees=model_agrees,
            )

    def _compute_boundary_confidence(self, score: int) -> float | None:
        """Return the probability that the sign of `score` is correct, or None without a chunk model."""
        models = self._grammar.models["chunk"]
        if not models:
            return None
        logit = abs(score) / (SCORE_SCALE * models[-1].model.temperature)
        return round(1 / (1 + math.exp(-logit)), PROBABILITY_DIGITS)

    def _explain_bunsetsu(self, analysis: SentenceAnalysis, index: int) -> ExplainedBunsetsu:
        site = analysis.bunsetsu_sites[index]
        classes = []
        classes_by_scale: dict[str, list[str]] = {}
        scales = {}
        attributes: dict[str, str | bool] = {}
        for declaration, value in self._properties:
            if not site[value.node]:
                continue
            name = declaration.name.text
            if isinstance(declaration, ClassDeclaration):
                classes.append(name)
                if scale_name := get_assigned_scale(declaration):
                    classes_by_scale.setdefault(scale_name, []).append(name)
            elif isinstance(declaration, ScaleDeclaration):
                scales[name] = site.format_value(value)
            else:
                attributes[name] = True if value.kind == ValueKind.BOOLEAN else site.format_value(value)

        arcs = analysis.candidates[index]
        selected = next((arc for arc in arcs if arc.candidate.chosen), None)
        alternatives = (arc for arc in arcs if arc is not selected and not arc.candidate.forbidden)
        runner_up = max(alternatives, key=lambda arc: arc.candidate.score, default=None)
        features = []
        if selected and runner_up:
            features = self._arc_breakdown.compute_feature_weights(
                selected.scoring_site, runner_up.scoring_site
            )

        permitted = [arc.candidate for arc in arcs if not arc.candidate.forbidden]
        trees = analysis.sentence.trees
        assert trees.scores is not None and trees.marks is not None
        mark = ArcMark(trees.marks[index])
        confidence = None
        if trees.confidence is not None:
            confidence = round(float(trees.confidence[index]), PROBABILITY_DIGITS)
        return ExplainedBunsetsu(
            text=analysis.sentence.bunsetsu_texts[index],
            first_token=int(trees.first_token[index]),
            end_token=int(trees.end_token[index]),
            classes=classes,
            scales=scales,
            attributes=attributes,
            head=int(trees.heads[index]),
            label=LABELS[trees.labels[index]],
            score=int(trees.scores[index]),
            confidence=confidence,
            mark=mark.name.lower() if mark else None,
            candidates=[arc.candidate for arc in arcs],
            rival=runner_up.candidate.head if runner_up else None,
            features=features,
            overridden_classes=[name for names in classes_by_scale.values() for name in names[:-1]],
            rules_choice=_find_rules_choice(permitted),
            model_choice=_find_model_choice(permitted),
        )


def _find_rules_choice(candidates: list[ExplainedCandidate]) -> PreferredArc | None:
    """Return the nearest of `candidates` with the highest score from rules at their declared weights."""
    best = max(candidates, key=lambda candidate: candidate.grammar.score, default=None)
    return PreferredArc(best.head, best.grammar.label) if best else None


def _find_model_choice(candidates: list[ExplainedCandidate]) -> PreferredArc | None:
    """Return the nearest of `candidates` with the highest score from models, or None without a model."""
    best = max(candidates, key=lambda candidate: candidate.model_score or 0, default=None)
    return PreferredArc(best.head, best.model_label) if best and best.model_label else None


def _add_thresholds(explanation: Explanation, sentence: ProbedSentence) -> Explanation:
    """Return `explanation` with the weight threshold of its focus or, without one, of each dependent."""
    bunsetsu = list(explanation.bunsetsu)
    if explanation.focus is not None:
        dependents = [explanation.focus]
    elif len(bunsetsu) <= MAX_SEARCHED_BUNSETSU:
        dependents = list(range(len(bunsetsu) - 1))
    else:
        dependents = []
    search = WeightSearch(sentence)
    for dependent in dependents:
        item = bunsetsu[dependent]
        deficits = {candidate.head: item.score - candidate.score for candidate in item.candidates}
        threshold = search.find_threshold(dependent, deficits)
        bunsetsu[dependent] = replace(item, threshold=threshold, threshold_searched=True)
    return replace(explanation, bunsetsu=bunsetsu)


def _check_token_count(batch: Batch) -> None:
    token_count = len(batch.token_word)
    if token_count > MAX_TOKENS:
        raise KakariError(
            f"a sentence of at most {MAX_TOKENS:,} tokens can be explained, got {token_count:,}"
        )


def _extract_tokens(batch: Batch, first_token: int, end_token: int) -> Batch:
    """Return the tokens first_token:end_token of a one-sentence `batch`, as a sentence without a tree."""
    tokens = slice(first_token, end_token)
    start_offset = batch.token_start[first_token]
    end_offset = batch.token_end[end_token - 1]
    return replace(
        batch.without_trees(),
        text=batch.text[start_offset:end_offset],
        text_offsets=np.array([0, end_offset - start_offset], np.int32),
        token_offsets=np.array([0, end_token - first_token], np.int32),
        token_start=batch.token_start[tokens] - start_offset,
        token_end=batch.token_end[tokens] - start_offset,
        token_word=batch.token_word[tokens],
        analyzed_word=None if batch.analyzed_word is None else batch.analyzed_word[tokens],
    )
