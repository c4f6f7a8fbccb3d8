"""Extracts the decisions that a model learns from: token boundaries, and sets of candidate heads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from kakari.compiler.backend.partitioning import ProgramRequest
from kakari.compiler.driver import Grammar
from kakari.compiler.ir.node import Node
from kakari.compiler.lowering import rules
from kakari.compiler.models.declarations import ModelSpec
from kakari.compiler.models.linker import LinkedModel, add_model_scores, get_effective_rules
from kakari.compiler.training.training_corpus import (
    WeightedSentences,
    compute_group_offsets,
    get_global_heads,
    map_bunsetsu_to_sentences,
    reduce_within_groups,
    unpack_mask_bits,
)
from kakari.runtime.data.batch import LABELS, SCORE_SCALE, UNANNOTATED, Batch
from kakari.runtime.engine import Engine
from kakari.runtime.jit.array_types import BoolArray, Float32Array, Int32Array
from kakari.runtime.structures.string_table import StringTable
from kakari.runtime.vm.bytecode import PAIR_LEVEL, TOKEN_LEVEL, Opcode
from kakari.runtime.vm.compiled_parser import CompiledParser

_TRAINING_MARGIN_FACTOR = 1.5
_MIN_TRAINING_MARGIN = 5 * SCORE_SCALE


@dataclass(frozen=True)
class Instances:
    """Groups of candidates, each with one gold candidate. A candidate has a score for each model output.

    With a single output, each candidate is its own group and competes with a score of 0.
    """

    group_offsets: Int32Array  # the bounds of each group's candidates
    sentence_indices: Int32Array  # by group: its sentence within the block
    base_scores: Float32Array  # by candidate and output: the score without this model; -inf if forbidden
    gold_masks: NDArray[np.uint8]  # by candidate: one bit for each gold output
    # Takes a selection of candidates, and returns one row of their values for each probe node.
    evaluate_probes: Callable[[BoolArray | slice], Int32Array]
    string_table: StringTable  # resolves the string ids among those values
    label_confidence: Float32Array | None = None  # by group: the confidence of a silver annotation


class InstanceExtractorFactory(Protocol):
    """Compiles the extraction of instances for one task."""

    def __call__(
        self,
        grammar: Grammar,
        model_spec: ModelSpec,
        preceding_models: Sequence[LinkedModel],
        probe_nodes: Sequence[Node],
    ) -> Callable[[WeightedSentences], Instances]:
        """Return a function that extracts from a block the instances for `model_spec`, with `probe_nodes`."""


def _compute_training_margin(model_spec: ModelSpec) -> int:
    """Return a wider margin than that of `model_spec`, within which there are too few instances."""
    return max(round(_TRAINING_MARGIN_FACTOR * model_spec.margin), _MIN_TRAINING_MARGIN)


def make_greedy_engine(compiled_parser: CompiledParser) -> Engine:
    """Return an engine that runs `compiled_parser` with a beam width of 1."""
    decoder_config = replace(compiled_parser.decoder_config, beam_width=1)
    return Engine(replace(compiled_parser, decoder_config=decoder_config))


def flag_informative_candidates(
    dependents: Int32Array, is_allowed: BoolArray, is_gold: BoolArray
) -> BoolArray:
    """Flag the allowed candidates of those `dependents` that have a gold output and an alternative to it.

    `is_allowed` and `is_gold` have the shape (candidate_count, output_count).
    """
    has_gold = np.bincount(dependents, is_gold.any(1)) > 0
    has_choice = np.bincount(dependents, is_allowed.sum(1)) > 1
    is_informative: BoolArray = (has_gold & has_choice)[dependents] & is_allowed.any(1)
    return is_informative


def get_remaining_rules(
    grammar: Grammar, model_spec: ModelSpec, preceding_models: Sequence[LinkedModel]
) -> list[rules.Rule]:
    """Return the rules whose scores `model_spec` is fitted on top of: those that count once it is trained."""
    if model_spec.base_rules is not None:
        return list(model_spec.base_rules)
    preceding_names = {linked_model.spec.name for linked_model in preceding_models}
    later_specs = (
        other for other in grammar.pipeline.model_specs[model_spec.task] if other.name not in preceding_names
    )
    replaced_names = {name for other in later_specs for name in other.replaced_rules}
    return [
        rule
        for rule in get_effective_rules(grammar.lowerer, model_spec.task, preceding_models)
        if rule.name not in replaced_names
    ]


def lower_teacher_scores(
    grammar: Grammar,
    model_spec: ModelSpec,
    preceding_models: Sequence[LinkedModel],
    teachers: Sequence[LinkedModel],
) -> list[Node]:
    """Return for each output the mean score of `teachers` plus that of the remaining rules."""
    lowerer = grammar.lowerer
    graph = grammar.graph
    remaining_rules = get_remaining_rules(grammar, model_spec, preceding_models)
    if model_spec.task == "chunk":
        rule_scores = [
            rules.add_rule_weights(lowerer, remaining_rules, lowerer.make_boundary_scope(), graph.false)
        ]
    else:
        rule_scores = rules.lower_label_scores(lowerer, remaining_rules)
    sums = add_model_scores(graph, [graph.false] * len(rule_scores), teachers)
    means = (graph.apply_op(Opcode.DIVIDE, total, immediate=len(teachers)) for total in sums)
    return [graph.apply_op(Opcode.ADD, *terms) for terms in zip(rule_scores, means, strict=True)]


def make_boundary_extractor(
    grammar: Grammar,
    model_spec: ModelSpec,
    preceding_models: Sequence[LinkedModel],
    probe_nodes: Sequence[Node],
) -> Callable[[WeightedSentences], Instances]:
    """The InstanceExtractorFactory for `chunk`: one instance for each boundary that no hard rule decides."""
    lowerer = grammar.lowerer
    graph = grammar.graph
    remaining_rules = get_remaining_rules(grammar, model_spec, preceding_models)
    rule_score = rules.add_rule_weights(lowerer, remaining_rules, lowerer.make_boundary_scope(), graph.false)
    # An interpolated model is trained on its own; any other fits the residual of the preceding ones.
    base_models = () if model_spec.interpolation_percent else preceding_models
    [base_score] = add_model_scores(graph, [rule_score], base_models)
    is_candidate = rules.lower_free_boundary_test(lowerer)
    if model_spec.margin:
        margin = _compute_training_margin(model_spec)
        [preceding_score] = add_model_scores(graph, [graph.false], preceding_models)
        is_candidate = graph.make_and([is_candidate, graph.make_range_test(preceding_score, -margin, margin)])
    probes = {"probe": ProgramRequest(TOKEN_LEVEL, [is_candidate, base_score, *probe_nodes])}
    engine = Engine(grammar.build_parser(probes, models={"chunk": [], "attach": []}, arc_rules=[]))

    def extract_instances(block: WeightedSentences) -> Instances:
        batch = block.batch.require_trees()
        values = engine.evaluate_program(batch, "probe")
        candidate_flags, base_scores = values[:2]
        probe_values = values[2:]
        boundaries = np.flatnonzero(candidate_flags)
        return Instances(
            group_offsets=np.arange(len(boundaries) + 1, dtype=np.int32),
            sentence_indices=(np.searchsorted(batch.token_offsets, boundaries, "right") - 1).astype(np.int32),
            base_scores=(base_scores[boundaries, None] / SCORE_SCALE).astype(np.float32),
            gold_masks=np.isin(boundaries, batch.trees.first_token).astype(np.uint8),
            evaluate_probes=lambda selection: probe_values[:, boundaries[selection]],
            string_table=engine.context.string_table,
        )

    return extract_instances


def make_arc_extractor(
    grammar: Grammar,
    model_spec: ModelSpec,
    preceding_models: Sequence[LinkedModel],
    probe_nodes: Sequence[Node],
) -> Callable[[WeightedSentences], Instances]:
    """The InstanceExtractorFactory for `attach`: one group for each dependent that has a choice."""
    remaining_rules = get_remaining_rules(grammar, model_spec, preceding_models)
    probes = {
        "probe": ProgramRequest(PAIR_LEVEL, probe_nodes),
        "rules": ProgramRequest(PAIR_LEVEL, rules.lower_label_scores(grammar.lowerer, remaining_rules)),
    }
    engine = make_greedy_engine(
        grammar.build_parser(probes, {"chunk": [], "attach": preceding_models}, remaining_rules)
    )
    labels = np.arange(len(LABELS))

    def extract_instances(block: WeightedSentences) -> Instances:
        gold_trees = block.batch.require_trees().trees
        gold_heads = get_global_heads(block.batch)
        parsed: Batch = block.batch
        if preceding_models or UNANNOTATED in gold_heads:
            # A later model is trained on the trees of the earlier ones, errors included, as at run time.
            parsed = engine.parse(block.batch, keep_arcs=not preceding_models)
        candidates = engine.collect_candidates(parsed)
        is_allowed = ~unpack_mask_bits(candidates.forbidden_masks, len(LABELS))
        base_scores = np.where(is_allowed, candidates.label_totals / SCORE_SCALE, -np.inf).astype(np.float32)
        gold_labels = gold_trees.labels[candidates.dependents, None]
        is_gold = is_allowed & (candidates.heads == gold_heads[candidates.dependents])[:, None]
        is_gold &= (gold_labels == labels) | (gold_labels < 0)
        if model_spec.margin and len(base_scores):
            candidate_offsets = compute_group_offsets(candidates.dependents)
            best_scores = reduce_within_groups(np.maximum, base_scores.max(1), candidate_offsets)
            is_allowed &= (
                base_scores >= best_scores[:, None] - _compute_training_margin(model_spec) / SCORE_SCALE
            )
        is_gold &= is_allowed.any(1, keepdims=True)

        rows = np.flatnonzero(
            flag_informative_candidates(candidates.dependents, is_allowed | is_gold, is_gold)
        )
        dependents = candidates.dependents[rows]
        heads = candidates.heads[rows]
        base_scores = base_scores[rows]
        if model_spec.interpolation_percent:
            rule_scores = engine.evaluate_pairs(parsed, "rules", dependents, heads).T / np.float32(
                SCORE_SCALE
            )
            base_scores = np.where(np.isinf(base_scores), base_scores, rule_scores).astype(np.float32)
        group_offsets = compute_group_offsets(dependents)
        group_dependents = dependents[group_offsets[:-1]]
        return Instances(
            group_offsets=group_offsets,
            sentence_indices=map_bunsetsu_to_sentences(block.batch)[group_dependents],
            base_scores=base_scores,
            gold_masks=(is_gold[rows] @ (1 << labels)).astype(np.uint8),
            evaluate_probes=lambda selection: engine.evaluate_pairs(
                parsed, "probe", dependents[selection], heads[selection]
            ),
            string_table=engine.context.string_table,
            label_confidence=None
            if gold_trees.confidence is None
            else gold_trees.confidence[group_dependents],
        )

    return extract_instances
