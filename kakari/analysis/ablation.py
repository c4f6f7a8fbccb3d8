"""Measures the contribution of a rule or class, by comparing the parses with and without it.

The grammar is compiled once with a toggle for each rule, and only the sentences that a rule can affect are
parsed again.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from kakari.analysis.rule_precision import build_firing_probes, get_arc_rules, iterate_batch_slices
from kakari.compiler.backend.partitioning import ProgramRequest
from kakari.compiler.driver import Grammar
from kakari.compiler.ir.node import Node
from kakari.compiler.lowering import rules
from kakari.compiler.rule_toggles import RuleToggles
from kakari.evaluation.alignment import SENTENCE_SHIFT, Alignment, SpanIndex
from kakari.evaluation.evaluator import compare_alignments
from kakari.evaluation.example_selection import ExampleSelector, ExampleSentence
from kakari.evaluation.gold_corpus import (
    GoldCorpus,
    expand_group_indices,
    get_sentence_trees,
    make_chunker_input,
)
from kakari.evaluation.permutation_test import compute_paired_p_value
from kakari.runtime.data.batch import Batch
from kakari.runtime.data.batch_operations import accumulate_offsets, select_sentences
from kakari.runtime.data.json_schema import declare_json_keys
from kakari.runtime.engine import Engine
from kakari.runtime.jit.array_types import Int32Array, Int64Array
from kakari.runtime.vm.bytecode import PAIR_LEVEL, REGISTER_BITS, Opcode

_MAY_FIRE_PROGRAM = "may fire"
_MAX_SCREENED_BUNSETSU = 60  # a longer sentence has too many pairs to test, so it is always parsed again
_ALL_BITS = -1


@declare_json_keys("fixed broken gain p labelled_gain labelled_p fixed_examples broken_examples")
@dataclass(frozen=True)
class Ablation:
    """The contribution of a rule, in heads or, for a chunk rule, in boundaries."""

    fixed_count: int = 0  # correct with the rule and incorrect without it
    broken_count: int = 0
    gain: int = 0  # fixed_count - broken_count
    p_value: float = 1.0
    labeled_gain: int | None = None  # counts an arc only if its label is correct; None for a chunk rule
    labeled_p_value: float | None = None
    fixed_examples: list[ExampleSentence] = field(default_factory=list)  # with the head without the rule
    broken_examples: list[ExampleSentence] = field(default_factory=list)  # with the head with the rule


def _iterate_tree_independent_conjuncts(predicate: Node) -> Iterator[Node]:
    """Yield the conjuncts of `predicate` that do not read the tree. Each is necessary for it to hold."""
    if not predicate.needs_tree:
        yield predicate
    elif predicate.op == Opcode.AND:
        for operand in predicate.operands:
            yield from _iterate_tree_independent_conjuncts(operand)


def build_analysis_engine(grammar: Grammar) -> Engine:
    """Compile `grammar` with the probes of `rule_precision` and of `find_affected_sentences`."""
    lowerer = grammar.lowerer
    graph = grammar.graph
    programs = build_firing_probes(grammar)
    necessary_conditions = []
    for rule in get_arc_rules(grammar):
        firing = rules.lower_firing(lowerer, rule, lowerer.make_pair_scope())
        necessary_conditions.append(graph.make_and(_iterate_tree_independent_conjuncts(firing)))
    programs[_MAY_FIRE_PROGRAM] = ProgramRequest(PAIR_LEVEL, graph.pack_bits(necessary_conditions))
    return grammar.build_engine(programs)


def _enumerate_pairs(tree_offsets: Int32Array) -> tuple[Int32Array, Int32Array]:
    """Return the dependents and heads of all forward pairs in trees of up to _MAX_SCREENED_BUNSETSU."""
    bunsetsu_counts = np.diff(tree_offsets)
    screened_ends = np.where(bunsetsu_counts <= _MAX_SCREENED_BUNSETSU, tree_offsets[1:], 0)
    head_counts = np.repeat(screened_ends, bunsetsu_counts) - np.arange(tree_offsets[-1]) - 1
    pair_offsets = accumulate_offsets(np.maximum(head_counts, 0))
    dependents = expand_group_indices(pair_offsets)
    distances = 1 + np.arange(len(dependents)) - pair_offsets[dependents]
    return dependents.astype(np.int32), (dependents + distances).astype(np.int32)


def find_affected_sentences(grammar: Grammar, engine: Engine, gold: SpanIndex) -> dict[str, Int64Array]:
    """Return, by arc rule name, the sentences of `gold` in which the rule could fire under some tree.

    `engine` must come from `build_analysis_engine`.
    """
    arc_rules = get_arc_rules(grammar)
    rule_masks = np.zeros((len(gold.batch), math.ceil(len(arc_rules) / REGISTER_BITS)), np.int32)
    rule_masks[gold.bunsetsu_counts > _MAX_SCREENED_BUNSETSU] = _ALL_BITS
    for start, block in iterate_batch_slices(gold.batch):
        tree_offsets = get_sentence_trees(block).offsets
        dependents, heads = _enumerate_pairs(tree_offsets)
        sentence_indices, first_pairs = np.unique(
            expand_group_indices(tree_offsets)[dependents], return_index=True
        )
        pair_masks = engine.evaluate_pairs(block, _MAY_FIRE_PROGRAM, dependents, heads)
        rule_masks[start + sentence_indices] = np.bitwise_or.reduceat(pair_masks, first_pairs, axis=1).T
    sentences_by_rule = {}
    for rule_index, rule in enumerate(arc_rules):
        mask_index, bit_index = divmod(rule_index, REGISTER_BITS)
        sentences_by_rule[rule.name] = np.flatnonzero((rule_masks[:, mask_index] >> bit_index) & 1)
    return sentences_by_rule


class _AlignmentPair(NamedTuple):
    with_rule: Alignment
    without_rule: Alignment
    selector: ExampleSelector


class Ablator:
    """Ablates rules of `grammar` on `gold`, with up to `max_example_count` examples of each kind."""

    def __init__(self, grammar: Grammar, gold: GoldCorpus, max_example_count: int) -> None:
        self._toggles = RuleToggles(grammar.root_path, grammar.parsed_sources, grammar.loader)
        self._gold = gold
        self._max_example_count = max_example_count
        self._baselines: dict[bool, tuple[Batch, Batch]] = {}  # by `raw`: the parser input and its parse

    def _parse_with_and_without(
        self, rule_name: str, sentence_indices: Int64Array, raw: bool
    ) -> _AlignmentPair:
        """Align both parses of the sentences at `sentence_indices`. `raw` discards the gold bunsetsu."""
        engine = self._toggles.engine
        if raw not in self._baselines:
            parser_input = make_chunker_input(self._gold.batch, engine.config) if raw else self._gold.batch
            parser_input = engine.apply_repairs(parser_input)
            self._baselines[raw] = (parser_input, engine.parse(parser_input))
        parser_input, baseline = self._baselines[raw]
        with self._toggles.disable_rules(rule_name):
            ablated = engine.parse(select_sentences(parser_input, sentence_indices))
        gold = self._gold.select_sentences(sentence_indices)
        gold_spans = SpanIndex(gold.batch)
        return _AlignmentPair(
            with_rule=Alignment(gold_spans, select_sentences(baseline, sentence_indices)),
            without_rule=Alignment(gold_spans, ablated),
            selector=ExampleSelector(gold_spans, gold.file_names, self._max_example_count),
        )

    def ablate_arc_rule(self, rule_name: str, sentence_indices: Int64Array) -> Ablation:
        """Ablate an arc rule or class that can affect only the sentences at `sentence_indices`."""
        if len(sentence_indices) == 0:
            return Ablation(labeled_gain=0, labeled_p_value=1.0)
        with_rule, without_rule, selector = self._parse_with_and_without(
            rule_name, sentence_indices, raw=False
        )
        changes = compare_alignments(with_rule, without_rule, selector)
        count_per_sentence = with_rule.gold.count_per_sentence
        labeled_gains = count_per_sentence(with_rule.has_correct_label) - count_per_sentence(
            without_rule.has_correct_label
        )
        return Ablation(
            fixed_count=changes.fixed_count,
            broken_count=changes.broken_count,
            gain=changes.fixed_count - changes.broken_count,
            p_value=changes.p_value,
            labeled_gain=int(labeled_gains.sum()),
            labeled_p_value=compute_paired_p_value(labeled_gains),
            fixed_examples=changes.fixed_examples,
            broken_examples=changes.broken_examples,
        )

    def ablate_chunk_rule(self, rule_name: str, sentence_indices: Int64Array) -> Ablation:
        """Ablate a chunk rule that can affect only the sentences at `sentence_indices`."""
        if len(sentence_indices) == 0:
            return Ablation()
        with_rule, without_rule, selector = self._parse_with_and_without(
            rule_name, sentence_indices, raw=True
        )
        changed_positions = np.setxor1d(with_rule.predicted.ends, without_rule.predicted.ends)
        is_fixed = np.isin(changed_positions, with_rule.predicted.ends) == np.isin(
            changed_positions, with_rule.gold.ends
        )
        gains = np.bincount(changed_positions >> SENTENCE_SHIFT, np.where(is_fixed, 1, -1))
        fixed_positions = changed_positions[is_fixed]
        broken_positions = changed_positions[~is_fixed]
        return Ablation(
            fixed_count=len(fixed_positions),
            broken_count=len(broken_positions),
            gain=len(fixed_positions) - len(broken_positions),
            p_value=compute_paired_p_value(gains),
            fixed_examples=selector.make_boundary_examples(fixed_positions),
            broken_examples=selector.make_boundary_examples(broken_positions),
        )
