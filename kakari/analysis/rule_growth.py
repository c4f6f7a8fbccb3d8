"""Computes the report of `kakari growth`, by simulating the writing of a grammar sentence by sentence.

The simulation starts with no rule. At each sentence where the rules so far make an error that the full
grammar does not, it adds a minimal set of rules that corrects it.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePath

import numpy as np

from kakari.analysis.ablation import build_analysis_engine, find_affected_sentences
from kakari.analysis.rule_precision import find_chunk_rule_firings
from kakari.compiler.driver import Grammar
from kakari.compiler.rule_toggles import RuleToggles
from kakari.dsl.ast_nodes import ClassDeclaration, RuleDeclaration
from kakari.evaluation.alignment import SENTENCE_SHIFT, Alignment, SpanIndex
from kakari.evaluation.breakdowns import get_class_mask_outputs, iterate_class_members
from kakari.evaluation.gold_corpus import GoldCorpus, make_chunker_input
from kakari.evaluation.metrics import Scores, compute_scores
from kakari.evaluation.reference_selection import select_nearest_references
from kakari.runtime.data.batch import Batch
from kakari.runtime.data.batch_operations import select_sentences
from kakari.runtime.data.json_schema import declare_json_keys
from kakari.runtime.jit.array_types import Int64Array
from kakari.runtime.progress import ProgressCallback, ignore_progress

_INITIAL_WINDOW_SIZE = 8  # the sentences parsed at once after a rule is added; doubles while none is needed


@declare_json_keys("seen rules groups unseen chunk_f1 dep_f1 whole_chunk_f1 whole_dep_f1")
@dataclass(frozen=True)
class GrowthCheckpoint:
    """The rules needed after `seen_count` sentences, and their accuracy on the rest, if there are any."""

    seen_count: int
    rule_count: int
    rule_counts_by_group: dict[str, int]
    unseen_count: int
    chunk_f1: float | None = None  # from raw text
    dep_f1: float | None = None  # from gold bunsetsu
    full_chunk_f1: float | None = None  # with all rules of the grammar
    full_dep_f1: float | None = None


@declare_json_keys("rule group seen file line")
@dataclass(frozen=True)
class NeededRule:
    """A rule, and the first sentence that needs it."""

    name: str
    group: str
    sentence_number: int  # 1-based
    file_name: str
    line_number: int


@declare_json_keys("stages needs never_needed")
@dataclass(frozen=True)
class GrowthReport:
    """The result of the simulation. `needed_rules` is in the order in which they were added."""

    checkpoints: list[GrowthCheckpoint]
    needed_rules: list[NeededRule]
    unneeded_rule_names: list[str]


def _find_minimal_subset(candidates: list[str], is_sufficient: Callable[[set[str]], bool]) -> list[str]:
    """Return a sufficient subset of `candidates` from which no element can be removed.

    Removal is tried by bisection, later candidates first.
    """
    retained = set(candidates)

    def try_removing(block: list[str]) -> None:
        if is_sufficient(retained.difference(block)):
            retained.difference_update(block)
        elif len(block) > 1:
            middle = len(block) // 2
            try_removing(block[middle:])
            try_removing(block[:middle])

    # Removing a rule can make another unnecessary, if that one only compensated for its errors.
    previous_count = None
    while len(retained) != previous_count:
        previous_count = len(retained)
        try_removing([name for name in candidates if name in retained])
    return [name for name in candidates if name in retained]


class _GrowthSimulation:
    """Simulates the chunk rules if `raw`, and otherwise the arc rules and classes on gold bunsetsu.

    `sentences_by_rule` has the rules to simulate, each with the indices of the sentences that it can affect.
    """

    def __init__(
        self, toggles: RuleToggles, gold: Batch, sentences_by_rule: Mapping[str, Int64Array], raw: bool
    ) -> None:
        engine = toggles.engine
        self._toggles = toggles
        self._gold = gold
        self._raw = raw
        self._parser_input = engine.apply_repairs(make_chunker_input(gold, engine.config) if raw else gold)
        self._sentence_masks = {
            name: np.isin(np.arange(len(gold)), indices) for name, indices in sentences_by_rule.items()
        }
        self._full_parse = engine.parse(self._parser_input)
        self._full_grammar_errors = self._find_error_positions(Alignment(gold, self._full_parse))

    def _find_error_positions(self, alignment: Alignment) -> Int64Array:
        """Return the sorted positions of the incorrect boundaries, or of the dependents of incorrect arcs."""
        gold = alignment.gold
        if self._raw:
            return np.setxor1d(gold.ends, alignment.predicted.ends, assume_unique=True)
        return gold.ends[gold.has_arc & ~alignment.has_correct_label]

    def _parse_with_rules(self, parser_input: Batch, rule_names: set[str]) -> Batch:
        with self._toggles.disable_rules(*(self._sentence_masks.keys() - rule_names)) as engine:
            return engine.parse(parser_input)

    def _make_failure_finder(self, start: int, end: int) -> Callable[[set[str]], Int64Array]:
        """Return a function from rule names to the sentences in start:end that have avoidable errors."""
        gold_spans = SpanIndex(select_sentences(self._gold, slice(start, end)))
        parser_input = select_sentences(self._parser_input, slice(start, end))
        start_position = start << SENTENCE_SHIFT
        error_bounds = np.searchsorted(self._full_grammar_errors, (start_position, end << SENTENCE_SHIFT))
        allowed_errors = self._full_grammar_errors[slice(*error_bounds)]

        def find_failing_sentences(rule_names: set[str]) -> Int64Array:
            alignment = Alignment(gold_spans, self._parse_with_rules(parser_input, rule_names))
            errors = start_position + self._find_error_positions(alignment)
            return np.setdiff1d(errors, allowed_errors, assume_unique=True) >> SENTENCE_SHIFT

        return find_failing_sentences

    def _find_additions(self, sentence_index: int, rule_names: set[str]) -> list[str]:
        """Return a minimal set of rules that, with `rule_names`, corrects sentence `sentence_index`."""
        find_failures = self._make_failure_finder(sentence_index, sentence_index + 1)
        candidates = [
            name
            for name, mask in self._sentence_masks.items()
            if mask[sentence_index] and name not in rule_names
        ]
        return _find_minimal_subset(
            candidates, lambda additions: len(find_failures(rule_names | additions)) == 0
        )

    def find_needed_rules(self, report_progress: Callable[[float], None]) -> dict[str, int]:
        """Return, by the name of each needed rule, the index of the first sentence that needs it."""
        first_sentences: dict[str, int] = {}
        start = 0
        window_size = _INITIAL_WINDOW_SIZE
        while start < len(self._gold):
            report_progress(start / len(self._gold))
            rule_names = set(first_sentences)
            failing_sentences = self._make_failure_finder(start, start + window_size)(rule_names)
            if len(failing_sentences) > 0:
                sentence_index = int(failing_sentences[0])
                first_sentences |= dict.fromkeys(
                    self._find_additions(sentence_index, rule_names), sentence_index
                )
                start = sentence_index + 1
                window_size = _INITIAL_WINDOW_SIZE
            else:
                start += window_size
                window_size *= 2
        return first_sentences

    def score_unseen(self, seen_count: int, rule_names: set[str]) -> tuple[Scores, Scores]:
        """Return the scores after the first `seen_count` sentences, with `rule_names` and with all rules."""
        unseen = slice(seen_count, None)
        gold_spans = SpanIndex(select_sentences(self._gold, unseen))
        partial_parse = self._parse_with_rules(select_sentences(self._parser_input, unseen), rule_names)
        full_parse = select_sentences(self._full_parse, unseen)
        return compute_scores(Alignment(gold_spans, partial_parse)), compute_scores(
            Alignment(gold_spans, full_parse)
        )


def _select_checkpoint_sizes(sentence_count: int) -> list[int]:
    """Return 0, the series 10, 20, 50, 100, ... and `sentence_count`. Below 100, the series starts at 1."""
    min_exponent = 1 if sentence_count >= 100 else 0
    series = (factor * 10**exponent for exponent in range(min_exponent, 10) for factor in (1, 2, 5))
    return [0, *(size for size in series if size < sentence_count), sentence_count]


def _build_simulations(grammar: Grammar, gold: GoldCorpus) -> tuple[_GrowthSimulation, _GrowthSimulation]:
    """Return the simulation of the chunk rules, and that of the arc rules and classes."""
    engine = build_analysis_engine(grammar)
    gold = select_nearest_references(gold, engine)
    class_names = grammar.config.class_names
    spans = SpanIndex(engine.parse(gold.batch, get_class_mask_outputs(class_names)))
    sentences_by_arc_rule = {
        name: spans.sentence_indices[is_member]
        for name, is_member in iterate_class_members(spans.batch, class_names)
    }
    sentences_by_arc_rule |= find_affected_sentences(grammar, engine, spans)
    chunk_firings = find_chunk_rule_firings(grammar, engine, gold, max_example_count=0)
    sentences_by_chunk_rule = {name: firings.sentence_indices for name, firings in chunk_firings.items()}
    toggles = RuleToggles(grammar.root_path, grammar.parsed_sources, grammar.loader, with_models=False)
    return (
        _GrowthSimulation(toggles, gold.batch, sentences_by_chunk_rule, raw=True),
        _GrowthSimulation(toggles, gold.batch, sentences_by_arc_rule, raw=False),
    )


def _assign_groups(grammar: Grammar, group_by_kind: bool) -> dict[str, str]:
    """Return the group of each rule and class, by name: its kind, or the stem of its file name."""
    return {
        declaration.name.text: declaration.kind if group_by_kind else PurePath(declaration.span.file).stem
        for declaration in grammar.resolved.iterate_enabled(RuleDeclaration, ClassDeclaration)
    }


def measure_growth(
    grammar: Grammar,
    gold: GoldCorpus,
    group_by_kind: bool = False,
    seed: int | None = None,
    report_progress: ProgressCallback = ignore_progress,
) -> GrowthReport:
    """Simulate the writing of the rules of `grammar`, without its models, on the sentences of `gold`.

    Rules are grouped by file unless `group_by_kind`. With a `seed`, the sentences are shuffled first.
    """
    sentence_count = len(gold.batch)
    if seed is not None:
        gold = gold.select_sentences(np.random.default_rng(seed).permutation(sentence_count))
    chunk_simulation, arc_simulation = _build_simulations(grammar, gold)
    first_sentences = chunk_simulation.find_needed_rules(partial(report_progress, "replaying chunk rules"))
    first_sentences |= arc_simulation.find_needed_rules(
        partial(report_progress, "replaying attachment rules")
    )

    group_by_rule = _assign_groups(grammar, group_by_kind)
    checkpoint_sizes = _select_checkpoint_sizes(sentence_count)
    checkpoints = []
    for checkpoint_index, seen_count in enumerate(checkpoint_sizes):
        report_progress("measuring", checkpoint_index / len(checkpoint_sizes))
        rule_names = {name for name, sentence_index in first_sentences.items() if sentence_index < seen_count}
        group_sizes = Counter(group_by_rule[name] for name in rule_names)
        checkpoint = GrowthCheckpoint(
            seen_count=seen_count,
            rule_count=len(rule_names),
            rule_counts_by_group={group: group_sizes[group] for group in group_by_rule.values()},
            unseen_count=sentence_count - seen_count,
        )
        if checkpoint.unseen_count > 0:
            chunk_scores, full_chunk_scores = chunk_simulation.score_unseen(seen_count, rule_names)
            arc_scores, full_arc_scores = arc_simulation.score_unseen(seen_count, rule_names)
            checkpoint = replace(
                checkpoint,
                chunk_f1=chunk_scores.chunk_f1,
                dep_f1=arc_scores.dep_f1,
                full_chunk_f1=full_chunk_scores.chunk_f1,
                full_dep_f1=full_arc_scores.dep_f1,
            )
        checkpoints.append(checkpoint)

    needed_rules = [
        NeededRule(
            name=name,
            group=group_by_rule[name],
            sentence_number=sentence_index + 1,
            file_name=gold.file_names[sentence_index],
            line_number=int(gold.batch.origin.line_numbers[sentence_index]),
        )
        for name, sentence_index in sorted(first_sentences.items(), key=lambda item: item[1])
    ]
    return GrowthReport(
        checkpoints, needed_rules, [name for name in group_by_rule if name not in first_sentences]
    )
