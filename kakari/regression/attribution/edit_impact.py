"""Counts the rule firings that each edit changes in the suites, and finds its nearest miss."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from kakari.compiler.backend.partitioning import ProgramRequest
from kakari.compiler.driver import compile_parsed_sources
from kakari.compiler.lowering import rules
from kakari.dsl.diagnostics import GrammarError
from kakari.regression.attribution.delta_debugging import EditSet
from kakari.regression.attribution.firing_changes import (
    CHANGED_FIRINGS,
    FiringProbes,
    GrammarSources,
    ProbeNames,
)
from kakari.regression.attribution.near_misses import ParsedBlock, find_nearest_arc, find_nearest_boundary
from kakari.regression.grammar_diff import GrammarDiff
from kakari.regression.results import EditStatistics, NearMiss
from kakari.runtime.data.batch import DependencyTrees, ParsedBatch
from kakari.runtime.data.batch_operations import accumulate_offsets, select_sentences
from kakari.runtime.engine import Engine
from kakari.runtime.vm.bytecode import TOKEN_LEVEL
from kakari.suites.loader import Suite

MAX_MEASURED_EDITS = 50  # each costs a lowering of the rules, and an evaluation over all suites
# The values of `Edit.kind` that reach a parse through the conditions and weights of rules.
_RULE_KINDS = ("attach", "coordinate", "chunk", "weight", "disable")
_MEASURED_KINDS = (
    *_RULE_KINDS,
    "class",
    "attribute",
    "token",
    "scale",
    "define",
    "set",
    "table",
    "row",
    "file",
)
_BLOCK_SENTENCES = 2000
_BOUNDARY_SCORE_PROGRAM = "boundary scores"


class MeasuredEdit(NamedTuple):
    """An edit, and the variant of the current grammar that lacks it."""

    statistics: EditStatistics
    diff: GrammarDiff
    reverted: EditSet  # the edit, with its dependents if it cannot be reverted alone
    probe_names: ProbeNames


def measure_edits(
    engine: Engine,
    suites: Iterable[Suite],
    diffs: Iterable[GrammarDiff],
    edit_statistics: Sequence[EditStatistics],
    report_progress: Callable[[int], None],
) -> list[MeasuredEdit]:
    """Set `firings` in the first MAX_MEASURED_EDITS of `edit_statistics`, and `nearest` if no arc moved.

    Args:
        engine: The parser of the current grammar.
        diffs: The diffs that contain the edits. All have the current grammar as their new one.
        report_progress: Called with 1 before each edit is lowered, and with 0 before each block is parsed.

    Returns:
        The edits that changed a firing.
    """
    source_by_edit = {edit: (diff, index) for diff in diffs for index, edit in enumerate(diff.edits)}
    selected = [
        statistics
        for statistics in edit_statistics
        if statistics.edit in source_by_edit and statistics.edit.kind in _MEASURED_KINDS
    ][:MAX_MEASURED_EDITS]
    if not selected:
        return []
    first_diff, _ = source_by_edit[selected[0].edit]
    current_sources = first_diff.get_reverted_sources(())
    probes = FiringProbes(current_sources)
    measured_edits = []
    for statistics in selected:
        report_progress(1)
        if measured := _add_reverted_variant(probes, statistics, *source_by_edit[statistics.edit]):
            statistics.firings = 0
            if any(measured.probe_names):
                measured_edits.append(measured)
    if not measured_edits:
        return []
    counter = _FiringCounter(engine, probes.build_engine(engine.config), current_sources, measured_edits)
    for suite in suites:
        for block in _iterate_blocks(engine, suite):
            report_progress(0)
            counter.count_arc_firings(block)
            if not block.has_given_boundaries:
                counter.count_boundary_firings(block)
    return [measured for measured in measured_edits if measured.statistics.firings]


def _add_reverted_variant(
    probes: FiringProbes, statistics: EditStatistics, diff: GrammarDiff, edit_index: int
) -> MeasuredEdit | None:
    """Add the grammar without the edit at `edit_index` to `probes`; None if that grammar is invalid.

    If the edit cannot be reverted alone, as a new class that a new rule uses, its dependents are too.
    """
    for reverted in dict.fromkeys([frozenset([edit_index]), diff.find_dependent_edits(edit_index)]):
        try:
            probe_names = probes.add_variant(
                diff.get_reverted_sources(reverted), [diff.edits[index].name for index in reverted]
            )
        except GrammarError:
            continue
        return MeasuredEdit(statistics, diff, reverted, probe_names)
    return None


class _FiringCounter:
    """Accumulates the statistics of `measured_edits`, whose probes `probe_engine` evaluates."""

    def __init__(
        self,
        engine: Engine,
        probe_engine: Engine,
        sources: GrammarSources,
        measured_edits: list[MeasuredEdit],
    ) -> None:
        self._engine = engine
        self._probe_engine = probe_engine
        self._sources = sources
        self._arc_programs = [(item, names.arcs) for item, _, _, names in measured_edits if names.arcs]
        self._boundary_programs = [
            (item, names.boundaries) for item, _, _, names in measured_edits if names.boundaries
        ]

    @cached_property
    def _boundary_score_engine(self) -> Engine:
        grammar = compile_parsed_sources(*self._sources, allow_untrained=True)
        results = [
            grammar.lower_chunk_score(grammar.models["chunk"]),
            rules.lower_free_boundary_test(grammar.lowerer),
        ]
        return grammar.build_engine({_BOUNDARY_SCORE_PROGRAM: ProgramRequest(TOKEN_LEVEL, results)})

    def count_arc_firings(self, block: ParsedBlock) -> None:
        """Count the changed firings on the candidates that the decoder scored for the trees of `block`."""
        if not self._arc_programs:
            return
        # The candidates depend only on the trees, and their scores matter only for a near miss.
        needs_scores = any(not statistics.moved_arc_count for statistics, _ in self._arc_programs)
        candidates = (self._engine if needs_scores else self._probe_engine).collect_candidates(block.batch)
        for statistics, program_name in self._arc_programs:
            values = self._probe_engine.evaluate_pairs(
                block.batch, program_name, candidates.dependents, candidates.heads
            )
            if _add_firings(statistics, int(values[CHANGED_FIRINGS].sum())):
                _keep_nearest(statistics, find_nearest_arc(self._engine, block, candidates, values))

    def count_boundary_firings(self, block: ParsedBlock) -> None:
        """Count the changed firings between the tokens of `block`."""
        for statistics, program_name in self._boundary_programs:
            values = self._probe_engine.evaluate_program(block.batch, program_name)
            if _add_firings(statistics, int(values[CHANGED_FIRINGS].sum())):
                scores, is_free = self._boundary_score_engine.evaluate_program(
                    block.batch, _BOUNDARY_SCORE_PROGRAM
                )
                _keep_nearest(statistics, find_nearest_boundary(block, scores, is_free, values))


def _add_firings(statistics: EditStatistics, firing_count: int) -> bool:
    """Add `firing_count` to `statistics`, and return whether to search those firings for a near miss."""
    statistics.firings = (statistics.firings or 0) + firing_count
    return firing_count > 0 and statistics.moved_arc_count == 0


def _keep_nearest(statistics: EditStatistics, near_miss: NearMiss | None) -> None:
    if near_miss and (statistics.nearest is None or near_miss.margin < statistics.nearest.margin):
        statistics.nearest = near_miss


def _iterate_blocks(engine: Engine, suite: Suite) -> Iterator[ParsedBlock]:
    """Yield the sentences of `suite` and their parentheses, as `engine` parses them."""
    case_iterator = iter(suite.cases)
    for shard in suite.parse_all(engine):
        for start in range(0, len(shard.batch), _BLOCK_SENTENCES):
            batch = select_sentences(shard.batch, slice(start, start + _BLOCK_SENTENCES)).require_trees()
            cases = list(islice(case_iterator, len(batch)))
            block = ParsedBlock(suite.name, cases, batch, suite.has_given_boundaries)
            yield block
            parentheses = batch.trees.parentheses
            if parentheses is not None and len(parentheses):
                outer_cases = [cases[index] for index in parentheses[:, 0].tolist()]
                yield block._replace(cases=outer_cases, batch=_extract_parentheses(batch))


def _extract_parentheses(batch: ParsedBatch) -> ParsedBatch:
    """Return a batch with a sentence for each parenthesis of `batch`, since probes see only sentences.

    Each has the text of the enclosing sentence, and the tokens and the tree between the brackets.
    """
    trees = batch.trees
    assert trees.parentheses is not None and trees.scores is not None and trees.marks is not None
    sentence_indices, openings, ends = trees.parentheses.T
    copies = select_sentences(batch.without_trees(), sentence_indices)
    token_counts = ends - openings - 2
    token_offsets = accumulate_offsets(token_counts)
    token_shifts = token_offsets[:-1] - (openings + 1)
    copy_shifts = copies.token_offsets[:-1] - batch.token_offsets[sentence_indices]
    tokens = np.arange(token_offsets[-1]) + np.repeat(copy_shifts - token_shifts, token_counts)
    offsets = trees.offsets[len(batch) :]
    rows = slice(offsets[0], offsets[-1])
    bunsetsu_shifts = np.repeat(token_shifts, np.diff(offsets))
    extracted = replace(
        copies,
        token_offsets=token_offsets,
        token_start=copies.token_start[tokens],
        token_end=copies.token_end[tokens],
        token_word=copies.token_word[tokens],
        analyzed_word=None if copies.analyzed_word is None else copies.analyzed_word[tokens],
    )
    return extracted.with_trees(
        DependencyTrees(
            offsets=offsets - offsets[0],
            first_token=trees.first_token[rows] + bunsetsu_shifts,
            end_token=trees.end_token[rows] + bunsetsu_shifts,
            heads=trees.heads[rows],
            labels=trees.labels[rows],
            scores=trees.scores[rows],
            marks=trees.marks[rows],
        )
    )
