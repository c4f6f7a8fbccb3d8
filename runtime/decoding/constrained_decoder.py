"""Runs the beam search on a minibatch, and decodes again where hard rules led it to a dead end."""

from typing import NamedTuple

import numpy as np

from kakari.runtime.data.batch import ROOT_HEAD, ArcMark
from kakari.runtime.decoding.beam_search import (
    ARC_COLUMN_COUNT,
    ARC_CONFIDENCE,
    ARC_IS_FORBIDDEN,
    ARC_SCORE,
    CONSTRAINT_COLUMN_COUNT,
    END_ROW,
    MAX_CANDIDATES,
    MAX_HEAD,
    REQUIRED_HEAD,
    REQUIRED_LABEL,
    START_ROW,
    UNCONSTRAINED,
    BeamState,
    get_tree_offset,
    run_beam_search,
)
from kakari.runtime.decoding.candidate_scoring import (
    CANDIDATE_FIELD_COUNT,
    LABEL_COUNT,
    PASS_COLUMN_COUNT,
    VIOLATION_PENALTY,
    ScoringState,
)
from kakari.runtime.decoding.projective_dp import find_minimum_cost_tree
from kakari.runtime.jit.array_types import Int32Array
from kakari.runtime.jit.decorators import kernel
from kakari.runtime.vm.arcs import get_arc_head, get_arc_label
from kakari.runtime.vm.bytecode import BLOCK_ROWS, SIMD_LANES, Bytecode, VmMemory
from kakari.runtime.vm.compiled_parser import TREE_INDEPENDENT_PROGRAM, CompiledParser, get_pass_program_name
from kakari.runtime.vm.minibatch import Minibatch

# The rows of a solution, which has a column for each bunsetsu. A head is a row until `localize_heads`.
SOLUTION_HEAD, SOLUTION_LABEL, SOLUTION_SCORE, SOLUTION_CONFIDENCE, SOLUTION_MARK, SOLUTION_FIELD_COUNT = (
    range(6)
)
NO_TREE = -3  # the head where a sentence has fewer trees than were requested

_NO_CONSTRAINTS = np.array([[UNCONSTRAINED, -1, 1 << 30]], np.int32)
_MAX_RECOVERY_ITERATIONS = 4
_WIDE_BEAM_WIDTH = 512  # holds every tree of up to 8 bunsetsu
_WIDE_BEAM_MAX_LENGTH = 40  # in bunsetsu


class ArcConstraints(NamedTuple):
    """The required arcs, by bunsetsu row: a head row or UNCONSTRAINED, and a label or a negative value."""

    heads: Int32Array
    labels: Int32Array


def build_pass_table(compiled_parser: CompiledParser) -> Int32Array:
    """Return the ScoringState.pass_table of `compiled_parser`."""
    margins = compiled_parser.decoder_config.margins
    pass_table = np.zeros((len(margins), PASS_COLUMN_COUNT), np.int32)
    for pass_index, margin in enumerate(margins):
        program = compiled_parser.programs[get_pass_program_name(pass_index)]
        values = [program.pair_start, program.end, margin, *program.result_registers]
        pass_table[pass_index, : len(values)] = values
    return pass_table


@kernel
def _compute_max_heads(constraints: Int32Array, sentence_bounds: Int32Array, head_stack: Int32Array) -> None:
    """Set constraints[:, MAX_HEAD] so that no arc can cross a required arc.

    A required arc that crosses an earlier one is reset to UNCONSTRAINED.

    Args:
        constraints: Shape (bunsetsu_count + 1, CONSTRAINT_COLUMN_COUNT); modified in place.
        sentence_bounds: Shape (sentence_count, 2); half-open ranges of bunsetsu rows.
        head_stack: Scratch buffer of length bunsetsu_count + 1.
    """
    for sentence in range(len(sentence_bounds)):
        root = sentence_bounds[sentence, END_ROW] - 1
        stack_top = 0
        head_stack[0] = root
        for dependent in range(sentence_bounds[sentence, START_ROW], root):
            while head_stack[stack_top] <= dependent:
                stack_top -= 1
            max_head = head_stack[stack_top]
            constraints[dependent, MAX_HEAD] = max_head
            required_head = constraints[dependent, REQUIRED_HEAD]
            if dependent < required_head <= max_head:
                stack_top += 1
                head_stack[stack_top] = required_head
            else:
                constraints[dependent, REQUIRED_HEAD] = UNCONSTRAINED


@kernel
def _find_best_trees(
    bytecode: Bytecode,
    memory: VmMemory,
    beam_state: BeamState,
    scoring_state: ScoringState,
    solutions: Int32Array,
    violation_counts: Int32Array,
) -> None:
    """Run the beam search, and copy each sentence's best trees to `solutions`.

    A tree that violates more hard rules than the best one is replaced by NO_TREE.

    Args:
        solutions: Output of shape (nbest, SOLUTION_FIELD_COUNT, bunsetsu_count).
        violation_counts: Output; the number of forbidden arcs in each sentence's best tree.
    """
    run_beam_search(bytecode, memory, beam_state, scoring_state)
    arcs = memory.arcs
    for sentence in range(len(beam_state.sentence_bounds)):
        start = beam_state.sentence_bounds[sentence, START_ROW]
        end = beam_state.sentence_bounds[sentence, END_ROW]
        best_score = beam_state.hypothesis_scores[sentence, 0]
        violation_counts[sentence] = (VIOLATION_PENALTY // 2 - best_score) // VIOLATION_PENALTY
        for rank in range(len(solutions)):
            has_tree = (
                rank < beam_state.hypothesis_counts[sentence]
                and best_score - beam_state.hypothesis_scores[sentence, rank] < VIOLATION_PENALTY // 2
            )
            tree_offset = get_tree_offset(memory, beam_state, end - start - 1, rank)
            for row in range(start, end):
                details = beam_state.arc_details[tree_offset + row]
                column = solutions[rank, :, row - 1]
                column[SOLUTION_HEAD] = get_arc_head(arcs[tree_offset + row]) if has_tree else NO_TREE
                column[SOLUTION_LABEL] = get_arc_label(arcs[tree_offset + row])
                column[SOLUTION_SCORE] = details[ARC_SCORE]
                column[SOLUTION_CONFIDENCE] = details[ARC_CONFIDENCE]
                column[SOLUTION_MARK] = (
                    ArcMark.FORBIDDEN.value if details[ARC_IS_FORBIDDEN] else ArcMark.NONE.value
                )


@kernel
def localize_heads(solutions: Int32Array, segment_offsets: Int32Array) -> None:
    """Convert the heads in `solutions` from rows to indices within the segments of `segment_offsets`.

    In a segment that was decoded in several ranges, each range's root is attached to the next range's root.
    """
    for rank in range(len(solutions)):
        for segment in range(len(segment_offsets) - 1):
            start = segment_offsets[segment]
            next_root = ROOT_HEAD
            for bunsetsu in range(segment_offsets[segment + 1] - 1, start - 1, -1):
                head = solutions[rank, SOLUTION_HEAD, bunsetsu]
                if head > 0:
                    solutions[rank, SOLUTION_HEAD, bunsetsu] = head - 1 - start
                elif head == 0:
                    solutions[rank, SOLUTION_HEAD, bunsetsu] = next_root
                    if next_root != ROOT_HEAD:
                        solutions[rank, SOLUTION_MARK, bunsetsu] = ArcMark.TOO_LONG.value
                        solutions[rank, SOLUTION_CONFIDENCE, bunsetsu] = 0
                    next_root = bunsetsu - start


def _allocate_scoring_state(pass_table: Int32Array, temperature: float, beam_width: int) -> ScoringState:
    """Return buffers for one block of candidates, plus those of one more sentence at `beam_width`."""
    max_candidates = BLOCK_ROWS + beam_width * (MAX_CANDIDATES + 2)
    capacity = max_candidates // SIMD_LANES * SIMD_LANES + 3 * SIMD_LANES
    tables = np.empty((2, CANDIDATE_FIELD_COUNT, capacity), np.int32)
    rows = np.empty((4, capacity), np.int32)
    return ScoringState(
        pass_table=pass_table,
        temperature=float(temperature),
        candidates=tables[0],
        rescored=tables[1],
        rescored_indices=rows[0],
        best_scores=np.empty(capacity, np.int64),
        scratch=rows[1],
        probability_masses=rows[2:],
    )


class ConstrainedDecoder:
    """Finds the `nbest` best trees for each decode range of `minibatch`."""

    def __init__(self, minibatch: Minibatch, pass_table: Int32Array, beam_width: int, nbest: int = 1) -> None:
        self.minibatch = minibatch
        self._pass_table = pass_table
        self._beam_width = beam_width
        self._config = minibatch.context.compiled_parser.decoder_config
        self.solutions = np.empty((nbest, SOLUTION_FIELD_COUNT, minibatch.bunsetsu_count), np.int32)

    def decode(self, constraints: ArcConstraints | None = None) -> Int32Array:
        """Return the best trees that satisfy `constraints`, as a solution for each rank."""
        decode_ranges = self._sort_ranges_longest_first()
        violation_counts, _ = self._run_search(decode_ranges, self._beam_width, constraints, self.solutions)
        for index in violation_counts.nonzero()[0].tolist():
            self._reduce_violations(
                decode_ranges[index : index + 1], int(violation_counts[index]), constraints
            )
        return self.solutions

    def collect_candidates(self, constraints: ArcConstraints | None) -> Int32Array:
        """Return a row for each candidate that a beam of width 1 scores under `constraints`."""
        lengths = np.diff(self.minibatch.decode_ranges)
        log_capacity = int((lengths * np.minimum(lengths // 2 + 1, MAX_CANDIDATES + 2)).sum())
        return self._run_search(
            self._sort_ranges_longest_first(), 1, constraints, self.solutions, log_capacity
        )[1]

    def _sort_ranges_longest_first(self) -> Int32Array:
        decode_ranges = self.minibatch.decode_ranges
        return (
            decode_ranges
            if len(decode_ranges) == 1
            else decode_ranges[
                np.argsort(decode_ranges[:, START_ROW] - decode_ranges[:, END_ROW], kind="stable")
            ]
        )

    def _run_search(
        self,
        decode_ranges: Int32Array,
        beam_width: int,
        constraints: ArcConstraints | None,
        solutions: Int32Array,
        log_capacity: int = 0,
    ) -> tuple[Int32Array, Int32Array]:
        """Decode `decode_ranges` into `solutions`.

        Return each range's violation count, and the candidate log.
        """
        context = self.minibatch.context
        row_count = self.minibatch.bunsetsu_count + 1
        context.reserve_arcs(2 * beam_width * row_count)
        scoring_state = _allocate_scoring_state(self._pass_table, self._config.temperature, beam_width)
        beam_state = BeamState(
            sentence_bounds=decode_ranges,
            constraints=_NO_CONSTRAINTS
            if constraints is None
            else np.zeros((row_count, CONSTRAINT_COLUMN_COUNT), np.int32),
            hypothesis_counts=np.empty(len(decode_ranges), np.int32),
            hypothesis_scores=np.empty((len(decode_ranges), beam_width), np.int64),
            arc_details=np.empty((2 * beam_width * row_count, ARC_COLUMN_COUNT), np.int32),
            group_offsets=np.empty(len(scoring_state.best_scores), np.int32),
            top_extensions=np.empty((2, beam_width + 1), np.int64),
            candidate_log=np.empty((log_capacity, CANDIDATE_FIELD_COUNT), np.int32),
            logged_count=np.zeros(1, np.int64),
        )
        if constraints is not None:
            beam_state.constraints[:, REQUIRED_HEAD] = constraints.heads
            beam_state.constraints[:, REQUIRED_LABEL] = constraints.labels
            _compute_max_heads(beam_state.constraints, decode_ranges, np.empty(row_count, np.int32))
        violation_counts = np.empty(len(decode_ranges), np.int32)
        _find_best_trees(
            context.compiled_parser.bytecode,
            context.memory,
            beam_state,
            scoring_state,
            solutions,
            violation_counts,
        )
        context.raise_bounds_error()
        return violation_counts, beam_state.candidate_log[: beam_state.logged_count[0]]

    def _reduce_violations(
        self, decode_range: Int32Array, violation_count: int, input_constraints: ArcConstraints | None
    ) -> None:
        """Decode `decode_range` again until its `violation_count` is minimal, and update `self.solutions`.

        Each iteration constrains the forbidden arcs to those of a reference tree, and the last one constrains
        all arcs. If hard rules depend on the tree, a wide beam is the last resort.
        """
        start, end = decode_range[0].tolist()
        bunsetsu_slice = np.s_[start - 1 : end - 1]
        zeros = np.zeros(self.minibatch.bunsetsu_count + 1, np.int32)
        input_constraints = input_constraints or ArcConstraints(zeros, zeros - 1)
        if input_constraints.heads[start : end - 1].all():
            return
        reference_tree, min_violation_count = self._find_reference_tree(
            start, end, input_constraints.heads[start:end]
        )
        constraints = ArcConstraints(input_constraints.heads.copy(), input_constraints.labels)
        trial_solutions = self.solutions.copy()

        def retry_search(beam_width: int, constraints: ArcConstraints) -> None:
            nonlocal violation_count
            trial_violation_count = int(
                self._run_search(decode_range, beam_width, constraints, trial_solutions)[0][0]
            )
            if trial_violation_count < violation_count:
                violation_count = trial_violation_count
                self.solutions[..., bunsetsu_slice] = trial_solutions[..., bunsetsu_slice]

        for iteration in range(_MAX_RECOVERY_ITERATIONS + 1):
            if violation_count <= min_violation_count:
                return
            constrain_mask = (trial_solutions[0, SOLUTION_MARK, bunsetsu_slice] != ArcMark.NONE) | (
                iteration == _MAX_RECOVERY_ITERATIONS
            )
            constraints.heads[start:end][constrain_mask] = reference_tree[constrain_mask]
            retry_search(self._beam_width, constraints)
        if (
            violation_count > min_violation_count
            and self._config.has_tree_dependent_hard_rules
            and end - start <= _WIDE_BEAM_MAX_LENGTH
        ):
            retry_search(max(_WIDE_BEAM_WIDTH, self._beam_width), input_constraints)

    def _find_reference_tree(
        self, start: int, end: int, required_heads: Int32Array
    ) -> tuple[Int32Array, int]:
        """Return the head rows of a reference tree for the rows `start:end`, and its violation count.

        The tree has `required_heads`, violates the fewest tree-independent hard rules, and is otherwise as
        close as possible to the current solution.
        """
        bunsetsu_count = end - start
        dependents, heads = np.array(np.triu_indices(bunsetsu_count, 1), np.int32)
        no_tree = np.zeros(1, np.int32)
        forbidden_masks = self.minibatch.evaluate_pairs(
            TREE_INDEPENDENT_PROGRAM, dependents + start, heads + start, dependents, no_tree
        )[0]
        is_forbidden = np.zeros((bunsetsu_count, bunsetsu_count), bool)
        is_forbidden[dependents, heads] = forbidden_masks == (1 << LABEL_COUNT) - 1
        rows = np.arange(start, end)
        changes_head = rows != self.solutions[0, SOLUTION_HEAD, start - 1 : end - 1, None]
        breaks_constraint = (required_heads[:, None] > 0) & (required_heads[:, None] != rows)
        # The weights order the three criteria lexicographically.
        arc_costs = (
            changes_head + bunsetsu_count * is_forbidden + bunsetsu_count * bunsetsu_count * breaks_constraint
        )
        tree = find_minimum_cost_tree(arc_costs.astype(np.int32))
        return tree + start, int(is_forbidden[np.arange(bunsetsu_count - 1), tree[:-1]].sum())
