"""Breaks down the score of a boundary or an arc, by probing the same nodes that the parser sums."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kakari.compiler.ir.node import Node
from kakari.compiler.lowering import rules
from kakari.compiler.lowering.rules import ALL_LABELS_MASK, Rule
from kakari.compiler.lowering.value_types import TypedValue
from kakari.compiler.models.linker import LinkedModel, group_into_passes
from kakari.dsl.ast_nodes import LabelClause
from kakari.probes.rule_summary import RuleSummarizer, select_best_label
from kakari.probes.score_composition import ScoreComposition, compute_label_scores, make_hard_rule_effect
from kakari.probes.score_terms import ExplainedCandidate, FeatureWeight, HardRuleEffect, ScoreTerm
from kakari.probes.sentence_probes import ProbedSentence, ProbeSet, ProbeSite
from kakari.runtime.data.batch import LABELS, SCORE_SCALE

MAX_LISTED_FEATURES = 5
PROBABILITY_DIGITS = 6


class _ProbedModel(NamedTuple):
    """The probes of one model. Each list has a node for each label."""

    model: LinkedModel
    pass_number: int  # 1-based; the model scores only candidates that reach this pass
    is_within_margin: Node  # whether the model rescores a boundary; always true for an arc
    scores: list[Node]  # what the model adds to the score
    outputs: list[Node]  # before the interpolation weight is applied
    outputs_without_feature: dict[str, list[Node]]  # by the name of the feature that is made unknown


class ScoringSite(NamedTuple):
    """A candidate arc or a boundary, with the decoder state that its score depends on."""

    site: ProbeSite
    label: int = 0
    pass_count: int = 1


class ScoredCandidate(NamedTuple):
    """An explained candidate, with the probe values that explain it."""

    candidate: ExplainedCandidate
    scoring_site: ScoringSite


class ScoreBreakdown:
    """Adds to `probes` the rules and models of `task`, "chunk" or "attach", and interprets their values.

    Without `with_features`, `compute_feature_weights` returns nothing, and the probes compile faster.
    """

    def __init__(self, probes: ProbeSet, task: str, with_features: bool = True) -> None:
        lowerer = probes.grammar.lowerer
        self.composition = ScoreComposition(probes.grammar, task)
        self.summarizer = RuleSummarizer(probes, task)
        scope = self.composition.scope
        hard_rules = self.composition.hard_rules
        self._firing_counts = probes.add_nodes(scope.level, self.composition.lower_firing_counts())
        self._hard_firings = probes.add_nodes(
            scope.level, (rules.lower_firing(lowerer, rule, scope) for rule in hard_rules)
        )
        self._forbidden_masks: list[Node] = []
        if task == "attach":
            self._forbidden_masks = probes.add_nodes(
                scope.level, (rules.lower_rule_forbidden_mask(lowerer, rule) for rule in hard_rules)
            )
        self._models = [
            _probe_model(probes, scope.level, model, pass_number, with_features)
            for pass_number, pass_models in enumerate(group_into_passes(self.composition.models), 1)
            for model in pass_models
        ]
        self._factors_by_feature = {
            name: [probes.add_value(scope.level, factor) for factor in feature.factors]
            for model in self.composition.models
            if with_features
            for name, feature in model.spec.features.items()
        }

    def _select_active_models(self, scoring_site: ScoringSite) -> list[_ProbedModel]:
        """Return the models that contribute to the score at `scoring_site`."""
        return [
            probed
            for probed in self._models
            if probed.pass_number <= scoring_site.pass_count and scoring_site.site[probed.is_within_margin]
        ]

    def compute_terms(self, scoring_site: ScoringSite) -> list[ScoreTerm]:
        """Return the model and rule terms of the score at `scoring_site`."""
        site = scoring_site.site
        model_scores = [
            (probed.model, site[probed.scores[scoring_site.label]])
            for probed in self._select_active_models(scoring_site)
        ]
        firing_counts = site.get_values(self._firing_counts)
        return self.composition.compute_terms(firing_counts, scoring_site.label, model_scores)

    def compute_rule_totals(self, site: ProbeSite) -> list[int]:
        """Return, for each label, what rules and edits add to the score at `site`."""
        return compute_label_scores(self.composition.soft_rules, site.get_values(self._firing_counts))

    def get_fired_hard_rules(self, site: ProbeSite) -> list[Rule]:
        """Return the hard rules that fire at `site`, in declaration order."""
        firings = zip(self.composition.hard_rules, self._hard_firings, strict=True)
        return [rule for rule, firing in firings if site[firing]]

    def find_removing_rules(self, site: ProbeSite, label_mask: int) -> list[HardRuleEffect]:
        """Return the hard rules that remove the arc at `site`, or else a label in `label_mask`."""
        label_rules = [
            rule for rule in self.get_fired_hard_rules(site) if isinstance(rule.effect, LabelClause)
        ]
        overridden_rules = label_rules[:-1]  # the last `label` rule wins
        removals = [
            (rule, mask)
            for rule, mask in zip(
                self.composition.hard_rules, site.get_values(self._forbidden_masks), strict=True
            )
            if mask & label_mask and rule not in overridden_rules
        ]
        arc_removals = [(rule, mask) for rule, mask in removals if mask == ALL_LABELS_MASK]
        return [
            make_hard_rule_effect(rule, _format_label_mask(mask)) for rule, mask in arc_removals or removals
        ]

    def compute_feature_weights(
        self, scoring_site: ScoringSite, runner_up: ScoringSite | None = None
    ) -> list[FeatureWeight]:
        """Return the features that contribute most to the score, or to the margin over `runner_up`.

        A feature's contribution is the change when it is made unknown to all models.
        """
        compared_sites = [scoring_site, runner_up] if runner_up else [scoring_site]
        shared_models = min(map(self._select_active_models, compared_sites), key=len)
        contributions: dict[str, dict[str, float]] = defaultdict(dict)  # by feature name, then model name
        remaining_weight = 1.0  # the interpolation weight that later models leave to earlier ones
        for probed in reversed(shared_models):
            interpolation_weight = probed.model.spec.interpolation_percent / 100
            model_weight = remaining_weight * (interpolation_weight or 1)
            remaining_weight *= 1 - interpolation_weight
            for feature_name in probed.outputs_without_feature:
                change = _compute_output_change(probed, feature_name, scoring_site)
                if runner_up:
                    change -= _compute_output_change(probed, feature_name, runner_up)
                if model_weight * change:
                    contributions[feature_name][probed.model.spec.name] = model_weight * change

        totals = {name: round(sum(by_model.values())) for name, by_model in contributions.items()}
        sites = [compared.site for compared in compared_sites]
        return [
            FeatureWeight(
                model=" + ".join(reversed(contributions[name])),
                feature=name,
                value=format_feature_values(self._factors_by_feature[name], sites),
                score=totals[name],
            )
            for name in select_top_features(totals)
        ]


def _probe_model(
    probes: ProbeSet, level: int, model: LinkedModel, pass_number: int, with_features: bool
) -> _ProbedModel:
    """Add the scores and outputs of `model` to `probes` at `level`."""
    graph = probes.grammar.graph
    margin_test = model.lower_margin_test(graph) if model.spec.task == "chunk" else graph.true
    trained_features = [feature.name for feature in model.model.categorical_features]
    trained_features += model.model.binary_features
    return _ProbedModel(
        model=model,
        pass_number=pass_number,
        is_within_margin=probes.add_node(level, margin_test),
        scores=probes.add_nodes(level, model.lower_scores(graph)),
        outputs=probes.add_nodes(level, model.lower_outputs(graph)),
        outputs_without_feature={
            name: probes.add_nodes(level, model.lower_outputs(graph, name))
            for name in trained_features
            if with_features and name in model.spec.features
        },
    )


def _compute_output_change(probed: _ProbedModel, feature_name: str, scoring_site: ScoringSite) -> int:
    """Return the output of `probed` at `scoring_site`, minus its output without `feature_name`."""
    site, label, _ = scoring_site
    return site[probed.outputs[label]] - site[probed.outputs_without_feature[feature_name][label]]


def _format_label_mask(label_mask: int) -> str:
    return "".join(name for label, name in enumerate(LABELS) if label_mask >> label & 1)


def select_top_features[Key](scores: dict[Key, int]) -> list[Key]:
    """Return up to MAX_LISTED_FEATURES keys of nonzero `scores`, by descending magnitude."""
    nonzero_keys = [key for key, score in scores.items() if score]
    return sorted(nonzero_keys, key=lambda key: -abs(scores[key]))[:MAX_LISTED_FEATURES]


def format_feature_values(factors: Sequence[TypedValue], sites: Iterable[ProbeSite]) -> str:
    """Return the distinct values that the feature with `factors` has at `sites`."""
    values = (" * ".join(map(site.format_value, factors)) for site in sites)
    return " against ".join(dict.fromkeys(values))


def _get_contested_labels(label: int, label_totals: Sequence[int], forbidden_mask: int) -> int:
    """Return the mask of the labels whose removal explains why a candidate has `label` or is forbidden."""
    if forbidden_mask == ALL_LABELS_MASK:
        return ALL_LABELS_MASK
    if forbidden_mask >> label & 1:
        return 1 << label
    # In a tie the decoder takes the label with the lower index.
    return sum(
        1 << other_label
        for other_label, total in enumerate(label_totals)
        if (total, -other_label) >= (label_totals[label], -label)
    )


def _compute_probability(log_probabilities: Sequence[int], forbidden_mask: int, temperature: float) -> float:
    """Return the total probability of the labels that `forbidden_mask` permits."""
    probability = sum(
        math.exp(min(score, 0) / (SCORE_SCALE * temperature))
        for label, score in enumerate(log_probabilities)
        if not forbidden_mask >> label & 1
    )
    return round(min(probability, 1.0), PROBABILITY_DIGITS)


def explain_candidates(breakdown: ScoreBreakdown, sentence: ProbedSentence) -> list[list[ScoredCandidate]]:
    """Return, for each bunsetsu of `sentence`, the candidates that the decoder scored to build its tree."""
    table = sentence.engine.collect_candidates(sentence.batch)
    pairs = list(zip(table.dependents.tolist(), table.heads.tolist(), strict=True))
    sites = sentence.evaluate_pairs(pairs)
    temperature = sentence.engine.compiled_parser.decoder_config.temperature
    has_models = bool(breakdown.composition.models)
    candidates_by_dependent: list[list[ScoredCandidate]] = [[] for _ in sentence.bunsetsu_texts]
    for row, (dependent, head) in enumerate(pairs):
        label = int(table.labels[row])
        score = int(table.scores[row])
        forbidden_mask = int(table.forbidden_masks[row])
        label_totals = table.label_totals[row].tolist()
        scoring_site = ScoringSite(sites[row], label, int(table.pass_counts[row]))
        decoder_offsets = {
            "levelling": label_totals[label] - int(table.scores_by_pass[row, :, label].sum()),
            "normalising": score - label_totals[label],
        }
        terms = breakdown.compute_terms(scoring_site)
        terms += [ScoreTerm(kind, kind, offset) for kind, offset in decoder_offsets.items() if offset]
        contested_labels = _get_contested_labels(label, label_totals, forbidden_mask)
        probability = None
        if temperature and forbidden_mask != ALL_LABELS_MASK:
            log_probabilities = [total + decoder_offsets["normalising"] for total in label_totals]
            probability = _compute_probability(log_probabilities, forbidden_mask, temperature)
        rule_totals = breakdown.compute_rule_totals(sites[row])
        model_totals = [
            total - rule_total for total, rule_total in zip(label_totals, rule_totals, strict=True)
        ]
        model_label = select_best_label(model_totals, forbidden_mask)
        candidate = ExplainedCandidate(
            head=head,
            label=LABELS[label],
            score=score,
            chosen=head == int(sentence.trees.heads[dependent]),
            forbidden=bool(forbidden_mask >> label & 1),
            parts=terms,
            rulings=breakdown.find_removing_rules(sites[row], contested_labels),
            grammar=breakdown.summarizer.summarize_rules(sites[row], label, forbidden_mask),
            probability=probability,
            model_score=model_totals[model_label] if has_models else None,
            model_label=LABELS[model_label] if has_models else None,
        )
        candidates_by_dependent[dependent].append(ScoredCandidate(candidate, scoring_site))
    return candidates_by_dependent
