"""Finds where each rule fires on a treebank, and whether each firing agrees with the gold annotation."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from kakari.compiler.backend.partitioning import ProgramRequest
from kakari.compiler.driver import Grammar
from kakari.compiler.lowering import rules
from kakari.compiler.lowering.rules import ALL_LABELS_MASK, Rule
from kakari.dsl.ast_nodes import ArcRuleDeclaration, ChunkDeclaration, LabelClause, RequireClause
from kakari.evaluation.alignment import NO_INDEX, SpanIndex
from kakari.evaluation.example_selection import ExampleSelector, ExampleSentence
from kakari.evaluation.gold_corpus import GoldCorpus, expand_group_indices, make_chunker_input
from kakari.runtime.data.batch import UNANNOTATED, Batch
from kakari.runtime.data.batch_operations import select_sentences
from kakari.runtime.engine import Engine
from kakari.runtime.jit.array_types import BoolArray, Int32Array, Int64Array
from kakari.runtime.vm.bytecode import PAIR_LEVEL, TOKEN_LEVEL, InputRegister

_ARC_FIRINGS_PROGRAM = "arc firings"
_REMOVED_LABELS_PROGRAM = "removals"
_BOUNDARY_FIRINGS_PROGRAM = "boundary firings"
_BATCH_SIZE = 1000  # in sentences; bounds the dense result, which has a value for each rule and site


@dataclass(frozen=True)
class RuleFirings:
    """The sites at which one rule fires. A site is the index of a candidate arc, a token or a bunsetsu."""

    sites: Int64Array
    is_correct: BoolArray  # parallel to `sites`
    sentence_indices: Int64Array  # parallel to `sites`
    make_example: Callable[[int], ExampleSentence]  # takes a site
    shadowed_by: list[str] = field(
        default_factory=list
    )  # rules that decide all `sites` regardless of this one


class _SparseRow(NamedTuple):
    """The nonzero values of one probe."""

    sites: Int64Array
    values: Int32Array


def get_arc_rules(grammar: Grammar) -> list[Rule]:
    """Return the enabled attachment and coordination rules, with their declared weights."""
    return rules.get_enabled_rules(grammar.lowerer, ArcRuleDeclaration)


def get_chunk_rules(grammar: Grammar) -> list[Rule]:
    """Return the enabled chunk rules, with their declared weights."""
    return rules.get_enabled_rules(grammar.lowerer, ChunkDeclaration)


def build_firing_probes(grammar: Grammar) -> dict[str, ProgramRequest]:
    """Return the programs that ArcFirings and `find_chunk_rule_firings` need in their engine."""
    lowerer = grammar.lowerer
    arc_rules = get_arc_rules(grammar)
    boundary_firings = [
        rules.lower_firing_count(lowerer, rule, lowerer.make_boundary_scope())
        for rule in get_chunk_rules(grammar)
    ]
    arc_firings = [rules.lower_firing_count(lowerer, rule, lowerer.make_pair_scope()) for rule in arc_rules]
    removed_labels = [
        rules.lower_rule_forbidden_mask(lowerer, rule) for rule in arc_rules if rule.weight is None
    ]
    previous_token = grammar.graph.make_input(InputRegister.TOKEN_PREVIOUS)
    return {
        _ARC_FIRINGS_PROGRAM: ProgramRequest(PAIR_LEVEL, arc_firings),
        _REMOVED_LABELS_PROGRAM: ProgramRequest(PAIR_LEVEL, removed_labels),
        _BOUNDARY_FIRINGS_PROGRAM: ProgramRequest(TOKEN_LEVEL, [previous_token, *boundary_firings]),
    }


def iterate_batch_slices(batch: Batch) -> Iterator[tuple[int, Batch]]:
    """Yield consecutive slices of `batch`, each after the index of its first sentence."""
    for start in range(0, len(batch), _BATCH_SIZE):
        yield start, select_sentences(batch, slice(start, start + _BATCH_SIZE))


def _to_sparse_rows(blocks: Iterable[tuple[int, Int32Array]]) -> list[_SparseRow]:
    """Concatenate `blocks`, each a first site index and an array of shape (probe_count, site_count)."""
    rows_by_block = []
    for first_site, block in blocks:
        rows = []
        for dense_row in block:
            sites = np.flatnonzero(dense_row)
            rows.append(_SparseRow(first_site + sites, dense_row[sites]))
        rows_by_block.append(rows)
    return [
        _SparseRow(np.concatenate([row.sites for row in rows]), np.concatenate([row.values for row in rows]))
        for rows in zip(*rows_by_block, strict=True)
    ]


def _get_direction(rule: Rule) -> int:
    """Return 1 if a firing of `rule` favors the arc or boundary, and -1 if it opposes it."""
    return int(np.sign(rule.weight)) if rule.weight else rule.sign


class ArcFirings:
    """The firings of the arc rules of `grammar` on `gold`. `engine` must have `build_firing_probes`.

    The sites are the candidates that the decoder scores when the tree to the right is the gold one.
    """

    def __init__(self, grammar: Grammar, engine: Engine, gold: GoldCorpus, max_example_count: int) -> None:
        gold_spans = SpanIndex(gold.batch)
        self._spans = SpanIndex(engine.parse(gold.batch, keep_arcs=True), gold_spans.character_counts)
        self.example_selector = ExampleSelector(self._spans, gold.file_names, max_example_count)
        candidates = engine.collect_candidates(self._spans.batch)
        # A gold arc that points backward or crosses another is not among the candidates.
        is_reachable = gold_spans.has_arc & (gold_spans.heads == self._spans.heads)
        is_usable = is_reachable[candidates.dependents]
        # The arrays below are indexed by site.
        self._dependents = candidates.dependents[is_usable]
        self._heads = candidates.heads[is_usable]
        self._forbidden_masks = candidates.forbidden_masks[is_usable]
        self._is_gold = self._heads == gold_spans.heads[self._dependents]
        self._gold_labels = gold_spans.labels[self._dependents]

        self._rules = {rule.name: rule for rule in get_arc_rules(grammar)}
        hard_rule_names = [name for name, rule in self._rules.items() if rule.weight is None]
        self._label_rule_names = [
            name for name, rule in self._rules.items() if isinstance(rule.effect, LabelClause)
        ]
        firing_counts = _to_sparse_rows(self._evaluate_sites(engine, _ARC_FIRINGS_PROGRAM))
        removed_masks = _to_sparse_rows(self._evaluate_sites(engine, _REMOVED_LABELS_PROGRAM))
        self._firing_counts = dict(zip(self._rules, firing_counts, strict=True))
        self._removed_masks = dict(zip(hard_rule_names, removed_masks, strict=True))

    def find_firings(self, rule_name: str) -> RuleFirings:
        """Return the firings of the rule `rule_name` that the gold annotation can confirm or refute."""
        rule = self._rules[rule_name]
        sites, firing_counts = self._firing_counts[rule_name]
        is_gold = self._is_gold[sites]
        if isinstance(rule.effect, RequireClause | LabelClause):
            # These select a head or label, so each dependent counts once, at its gold arc.
            deciding_sites = sites if isinstance(rule.effect, RequireClause) else sites[is_gold]
            sites = np.flatnonzero(
                self._is_gold & np.isin(self._dependents, self._dependents[deciding_sites])
            )
            is_correct = ~np.isin(sites, self._select_removed_gold_arcs(*self._removed_masks[rule_name]))
        else:
            is_favored = np.zeros(len(sites), bool)
            if rule.weight is not None:
                is_favored = firing_counts * _get_direction(rule) > 0
            if rule.label is None:
                is_correct = is_favored == is_gold
            else:
                gold_labels = self._gold_labels[sites]
                is_decidable = ~(is_gold & (gold_labels == UNANNOTATED))
                is_correct = (is_favored == (is_gold & (gold_labels == rule.label)))[is_decidable]
                sites = sites[is_decidable]
        return self._make_firings(sites, is_correct, self._find_shadowing_rules(rule))

    def find_forbidden_gold_arcs(self, rule_name: str) -> RuleFirings:
        """Return the gold arcs that the hard rule `rule_name` removes and no later rule restores."""
        sites, removed_masks = self._removed_masks[rule_name]
        sites = self._select_removed_gold_arcs(sites, removed_masks & self._forbidden_masks[sites])
        return self._make_firings(sites, np.zeros(len(sites), bool), [])

    def _evaluate_sites(self, engine: Engine, program_name: str) -> Iterator[tuple[int, Int32Array]]:
        """Yield the results of `program_name` in blocks, each after the index of its first site."""
        for start, block in iterate_batch_slices(self._spans.batch):
            first_bunsetsu, end_bunsetsu = self._spans.trees.offsets[[start, start + len(block)]]
            sites = slice(*np.searchsorted(self._dependents, (first_bunsetsu, end_bunsetsu)))
            dependents = self._dependents[sites] - first_bunsetsu
            heads = self._heads[sites] - first_bunsetsu
            yield sites.start, engine.evaluate_pairs(block, program_name, dependents, heads)

    def _make_firings(self, sites: Int64Array, is_correct: BoolArray, shadowed_by: list[str]) -> RuleFirings:
        sentence_indices = self._spans.sentence_indices[self._dependents[sites]]
        return RuleFirings(sites, is_correct, sentence_indices, self._make_example, shadowed_by)

    def _make_example(self, site: int) -> ExampleSentence:
        dependent = self._dependents[site]
        return self.example_selector.make_arc_example(
            dependent, self._spans.heads[dependent], self._gold_labels[site], self._heads[site]
        )

    def _select_removed_gold_arcs(self, sites: Int64Array, removed_masks: Int32Array) -> Int64Array:
        """Return the `sites` of gold arcs whose label is in `removed_masks`; all labels, if it has none."""
        labels = self._gold_labels[sites]
        gold_masks = np.where(labels == UNANNOTATED, ALL_LABELS_MASK, 1 << np.maximum(labels, 0))
        removed_sites: Int64Array = sites[self._is_gold[sites] & (removed_masks & gold_masks == gold_masks)]
        return removed_sites

    def _find_shadowing_rules(self, rule: Rule) -> list[str]:
        """Return the hard rules that together decide every label that `rule` affects, if there are any."""
        if rule.weight is None:
            sites, removed_masks = self._removed_masks[rule.name]
            undecided_masks = removed_masks.copy()
        else:
            sites = self._firing_counts[rule.name].sites
            label_mask = ALL_LABELS_MASK if rule.label is None else 1 << rule.label
            undecided_masks = np.full(len(sites), label_mask, np.int32)
            if np.any(undecided_masks & ~self._forbidden_masks[sites]):
                return []
        label_rule_names = self._label_rule_names
        shadowing_names = []
        for other_name, other in self._removed_masks.items():
            if other_name == rule.name or not undecided_masks.any():
                continue
            shared_sites, rows, other_rows = np.intersect1d(
                sites, other.sites, assume_unique=True, return_indices=True
            )
            decided_masks = other.values[other_rows] & self._forbidden_masks[shared_sites]
            if other_name in label_rule_names and rule.name in label_rule_names:
                # Of two `label` rules, the later one overrides the earlier one entirely.
                is_later = label_rule_names.index(other_name) > label_rule_names.index(rule.name)
                decided_masks = np.full(len(rows), ALL_LABELS_MASK if is_later else 0, np.int32)
            if np.any(undecided_masks[rows] & decided_masks):
                undecided_masks[rows] &= ~decided_masks
                shadowing_names.append(other_name)
        return [] if undecided_masks.any() else shadowing_names


def find_chunk_rule_firings(
    grammar: Grammar, engine: Engine, gold: GoldCorpus, max_example_count: int
) -> dict[str, RuleFirings]:
    """Return the firings of each chunk rule, by name. A site is the token after a potential boundary.

    The tokens are those of `make_chunker_input`. `engine` must have `build_firing_probes`.
    """
    gold_spans = SpanIndex(gold.batch)
    parsed = engine.parse(make_chunker_input(gold.batch, engine.config))
    selector = ExampleSelector(gold_spans, gold.file_names, max_example_count)
    sentence_indices = expand_group_indices(parsed.token_offsets)
    parsed_spans = SpanIndex(parsed, gold_spans.character_counts)
    is_gold_boundary = np.isin(
        parsed_spans.compute_positions(parsed.token_start, sentence_indices), gold_spans.ends
    )
    previous_tokens, *firing_rows = _to_sparse_rows(
        (int(parsed.token_offsets[start]), engine.evaluate_program(block, _BOUNDARY_FIRINGS_PROGRAM))
        for start, block in iterate_batch_slices(parsed)
    )
    has_previous_token = np.zeros(len(sentence_indices), bool)
    has_previous_token[previous_tokens.sites] = True

    chunk_rules = get_chunk_rules(grammar)
    deciding_rules = np.full(len(sentence_indices), NO_INDEX)  # by token: the last hard rule that fires
    for rule_index, rule in enumerate(chunk_rules):
        if rule.weight is None:
            deciding_rules[firing_rows[rule_index].sites] = rule_index

    def make_example(token_index: int) -> ExampleSentence:
        return selector.make_boundary_example(sentence_indices[token_index], parsed.token_start[token_index])

    firings_by_rule = {}
    for rule_index, (rule, row) in enumerate(zip(chunk_rules, firing_rows, strict=True)):
        keep_mask = has_previous_token[row.sites]
        sites = row.sites[keep_mask]
        is_split_favored = row.values[keep_mask] * _get_direction(rule) > 0
        deciding_indices = np.unique(deciding_rules[sites]).tolist()
        is_shadowed = NO_INDEX not in deciding_indices and rule_index not in deciding_indices
        firings_by_rule[rule.name] = RuleFirings(
            sites=sites,
            is_correct=is_split_favored == is_gold_boundary[sites],
            sentence_indices=sentence_indices[sites],
            make_example=make_example,
            shadowed_by=[chunk_rules[index].name for index in deciding_indices] if is_shadowed else [],
        )
    return firings_by_rule
