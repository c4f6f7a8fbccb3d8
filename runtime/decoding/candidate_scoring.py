"""Scores the candidate heads of many bunsetsu at once, in a cascade of passes.

The candidates of one bunsetsu in one hypothesis form a group. Groups are short and vary in length, so the
loops here run over all candidates without data-dependent branches.
"""

import math
from typing import NamedTuple

import numpy as np

from kakari.runtime.data.batch import LABELS, SCORE_SCALE
from kakari.runtime.jit.array_types import Int32Array, Int64Array
from kakari.runtime.jit.decorators import inline_kernel
from kakari.runtime.jit.indirect_calls import call_indirect
from kakari.runtime.jit.intrinsics import select_branchless, to_int64
from kakari.runtime.jit.pointers import Pointer, get_pointer, get_row
from kakari.runtime.jit.simd import (
    Vector,
    bitcast_vector,
    broadcast,
    convert_lanes,
    select_lanes,
    select_max,
    select_min,
    store_vector,
)
from kakari.runtime.vm.arithmetic_ops import broadcast_int32, load_lanes
from kakari.runtime.vm.bytecode import BLOCK_ROWS, PAIR_LEVEL, SIMD_LANES, Bytecode, InputRegister, VmMemory
from kakari.runtime.vm.interpreter import get_register

LABEL_COUNT = len(LABELS)
MAX_PASSES = 4
VIOLATION_PENALTY = 1 << 44  # the cost of violating a hard rule; it exceeds any sum of scores
PROBABILITY_SCALE = 1_000_000
_ALL_LABELS = (1 << LABEL_COUNT) - 1
_MIN_INT32 = -(1 << 31)
_MAX_INT32 = (1 << 31) - 1
_FLOAT32_MANTISSA_BITS = 23
_CANDIDATE_MASSES, _GROUP_MASSES = range(2)  # the rows of ScoringState.probability_masses

# The columns of ScoringState.pass_table. A pass adds a register to each label's score. The first pass scores
# every candidate and computes the forbidden mask; a later one rescores those within PASS_MARGIN of the best.
# The carry registers, which the last pass lacks, are the next pass's InputRegister.CARRIED_SCORE_*.
PASS_START, PASS_END, PASS_MARGIN, PASS_FORBIDDEN_REGISTER, PASS_SCORE_REGISTERS = range(5)
PASS_CARRY_REGISTERS = PASS_SCORE_REGISTERS + LABEL_COUNT
PASS_COLUMN_COUNT = PASS_CARRY_REGISTERS + LABEL_COUNT

# The rows of a candidate table, which has a column for each candidate. BEST_SCORE and RUNNER_UP_SCORE are
# those of the two best labels. LABEL_TOTALS and CARRIED_SCORES start a row for each label, and SCORES_BY_PASS
# one for each pass and label. The first three rows are in the order of the pair-level InputRegisters.
(
    CANDIDATE_DEPENDENT,
    CANDIDATE_HEAD,
    CANDIDATE_TREE,
    CANDIDATE_GROUP,
    FORBIDDEN_MASK,
    SCORED_PASS_COUNT,
    BEST_LABEL,
    BEST_SCORE,
    RUNNER_UP_SCORE,
    LABEL_TOTALS,
) = range(10)
CARRIED_SCORES = LABEL_TOTALS + LABEL_COUNT
SCORES_BY_PASS = CARRIED_SCORES + LABEL_COUNT
CANDIDATE_FIELD_COUNT = SCORES_BY_PASS + MAX_PASSES * LABEL_COUNT


class ScoringState(NamedTuple):
    """The tables and scratch buffers for scoring. Those by candidate or group have SIMD_LANES of padding."""

    pass_table: Int32Array
    temperature: float  # 0 if scores are plain sums, not log probabilities
    candidates: Int32Array
    rescored: Int32Array  # a table of the candidates that a later pass scores
    rescored_indices: Int32Array  # their indices in `candidates`
    best_scores: Int64Array  # by group: the best score, minus its violation penalty
    scratch: Int32Array  # by group
    probability_masses: Int32Array  # unnormalized probabilities, in units of 1 / PROBABILITY_SCALE


@inline_kernel
def get_violation_penalty(forbidden_mask: int) -> int:
    """Return VIOLATION_PENALTY if `forbidden_mask` forbids every label, else 0."""
    return select_branchless(forbidden_mask == _ALL_LABELS, VIOLATION_PENALTY, 0)


@inline_kernel
def _copy_rows(
    target: Pointer, target_start: int, source: Pointer, source_start: int, row_count: int
) -> None:
    """Copy `row_count` elements from `source` to `target`, rounded up to a multiple of SIMD_LANES."""
    for row in range(0, row_count, SIMD_LANES):
        store_vector(target, target_start + row, load_lanes(source, source_start + row))


@inline_kernel
def _load_allowed_totals(table: Int32Array, label: int, start: int) -> Vector:
    """Return a vector of the totals of `label` in `table` from `start` on; _MIN_INT32 where it is forbidden.

    If all labels are forbidden, the totals are returned unchanged, and the arc gets the violation penalty.
    """
    forbidden_masks = load_lanes(get_row(table, FORBIDDEN_MASK), start)
    totals = load_lanes(get_row(table, LABEL_TOTALS + label), start)
    is_allowed = forbidden_masks & broadcast_int32(1 << label) == broadcast_int32(0)
    return select_lanes(
        is_allowed | (forbidden_masks == broadcast_int32(_ALL_LABELS)), totals, broadcast_int32(_MIN_INT32)
    )


@inline_kernel
def _select_labels(table: Int32Array, candidate_count: int) -> None:
    """Set BEST_LABEL, BEST_SCORE and RUNNER_UP_SCORE for `candidate_count` candidates of `table`."""
    for start in range(0, candidate_count, SIMD_LANES):
        best_label = broadcast_int32(0)
        best_score = broadcast_int32(_MIN_INT32)
        runner_up_score = broadcast_int32(_MIN_INT32)
        for label in range(LABEL_COUNT):
            total = _load_allowed_totals(table, label, start)
            best_label = select_lanes(best_score < total, broadcast_int32(label), best_label)
            runner_up_score = select_max(runner_up_score, select_min(best_score, total))
            best_score = select_max(best_score, total)
        store_vector(get_row(table, BEST_LABEL), start, best_label)
        store_vector(get_row(table, BEST_SCORE), start, best_score)
        store_vector(get_row(table, RUNNER_UP_SCORE), start, runner_up_score)


@inline_kernel
def _run_pass(
    bytecode: Bytecode,
    memory: VmMemory,
    pass_row: Pointer,
    table: Int32Array,
    pass_index: int,
    candidate_count: int,
) -> None:
    """Run the pass `pass_index` on the first `candidate_count` candidates of `table`, and add its scores.

    `pass_row` is its row of the pass table.
    """
    for start in range(0, candidate_count, BLOCK_ROWS):
        row_count = min(BLOCK_ROWS, candidate_count - start)
        memory.row_counts[PAIR_LEVEL] = row_count
        for field in range(CANDIDATE_TREE + 1):
            register = get_register(memory, InputRegister.DEPENDENT.value + field)
            _copy_rows(register, 0, get_row(table, field), start, row_count)
        register = get_register(memory, InputRegister.HORIZON.value)
        _copy_rows(register, 0, get_row(table, CANDIDATE_DEPENDENT), start, row_count)
        if pass_index > 0:
            for label in range(LABEL_COUNT):
                register = get_register(memory, InputRegister.CARRIED_SCORE_D.value + label)
                _copy_rows(register, 0, get_row(table, CARRIED_SCORES + label), start, row_count)

        program_start = to_int64(pass_row[PASS_START])
        program_end = to_int64(pass_row[PASS_END])
        call_indirect(memory.interpreter_address, (bytecode, memory, program_start, program_end))

        if pass_index == 0:
            register = get_register(memory, to_int64(pass_row[PASS_FORBIDDEN_REGISTER]))
            _copy_rows(get_row(table, FORBIDDEN_MASK), start, register, 0, row_count)
        for label in range(LABEL_COUNT):
            register = get_register(memory, to_int64(pass_row[PASS_CARRY_REGISTERS + label]))
            _copy_rows(get_row(table, CARRIED_SCORES + label), start, register, 0, row_count)
            scores = get_register(memory, to_int64(pass_row[PASS_SCORE_REGISTERS + label]))
            totals = get_row(table, LABEL_TOTALS + label)
            pass_scores = get_row(table, SCORES_BY_PASS + pass_index * LABEL_COUNT + label)
            for row in range(0, row_count, SIMD_LANES):
                previous_total = load_lanes(totals, start + row) if pass_index else broadcast_int32(0)
                store_vector(totals, start + row, previous_total + load_lanes(scores, row))
                store_vector(pass_scores, start + row, load_lanes(scores, row))
    for start in range(0, candidate_count, SIMD_LANES):
        store_vector(get_row(table, SCORED_PASS_COUNT), start, broadcast_int32(pass_index + 1))
    _select_labels(table, candidate_count)


@inline_kernel
def _compute_best_scores(scoring_state: ScoringState, candidate_count: int) -> None:
    """Set `scoring_state.best_scores` after the first pass. Later passes preserve these values."""
    groups = get_row(scoring_state.candidates, CANDIDATE_GROUP)
    scores = get_row(scoring_state.candidates, BEST_SCORE)
    forbidden_masks = get_row(scoring_state.candidates, FORBIDDEN_MASK)
    best_scores = get_pointer(scoring_state.best_scores, 0)
    previous_group = -1
    best = 0
    for index in range(candidate_count):
        score = scores[index] - get_violation_penalty(forbidden_masks[index])
        best = select_branchless((groups[index] != previous_group) | (score > best), score, best)
        best_scores[groups[index]] = best
        previous_group = to_int64(groups[index])


@inline_kernel
def _select_for_rescoring(scoring_state: ScoringState, pass_index: int, candidate_count: int) -> int:
    """Write the candidates that the pass `pass_index` rescores to `rescored_indices`; return their count.

    They are those within the pass's margin of their group's best, if that leaves a choice of head or label.
    """
    table = scoring_state.candidates
    selection = get_pointer(scoring_state.rescored_indices, 0)
    best_scores = get_pointer(scoring_state.best_scores, 0)
    groups = get_row(table, CANDIDATE_GROUP)
    margin = scoring_state.pass_table[pass_index, PASS_MARGIN]
    option_counts = get_pointer(scoring_state.scratch, 0)
    within_margin_count = 0
    option_count = 0
    previous_group = -1
    for index in range(candidate_count):
        min_score = (
            best_scores[groups[index]] + get_violation_penalty(get_row(table, FORBIDDEN_MASK)[index]) - margin
        )
        is_within_margin = (get_row(table, SCORED_PASS_COUNT)[index] == pass_index) & (
            get_row(table, BEST_SCORE)[index] >= min_score
        )
        has_second_label = is_within_margin & (get_row(table, RUNNER_UP_SCORE)[index] >= min_score)
        option_count = (
            select_branchless(groups[index] == previous_group, option_count, 0)
            + is_within_margin
            + has_second_label
        )
        selection[within_margin_count] = index
        option_counts[groups[index]] = option_count
        previous_group = to_int64(groups[index])
        within_margin_count += is_within_margin
    selected_count = 0
    for index in range(within_margin_count):
        selection[selected_count] = selection[index]
        selected_count += option_counts[groups[selection[index]]] > 1
    return selected_count


@inline_kernel
def _offset_rescored_scores(scoring_state: ScoringState, candidate_count: int) -> None:
    """Offset the `candidate_count` rescored candidates, so that each group's best score is unchanged."""
    rescored = scoring_state.rescored
    new_best_scores = get_pointer(scoring_state.scratch, 0)
    groups = get_row(rescored, CANDIDATE_GROUP)
    scores = get_row(rescored, BEST_SCORE)
    previous_group = -1
    best = 0
    for index in range(candidate_count):
        best = select_branchless(
            (groups[index] != previous_group) | (scores[index] > best), scores[index], best
        )
        new_best_scores[groups[index]] = best
        previous_group = to_int64(groups[index])
    for index in range(candidate_count):
        penalty = get_violation_penalty(get_row(rescored, FORBIDDEN_MASK)[index])
        offset = (
            get_pointer(scoring_state.best_scores, 0)[groups[index]]
            + penalty
            - new_best_scores[groups[index]]
        )
        for label in range(LABEL_COUNT):
            get_row(rescored, LABEL_TOTALS + label)[index] += offset
    _select_labels(rescored, candidate_count)


@inline_kernel
def _compute_exp2(exponent: Vector) -> Vector:
    """Return 2 ** `exponent` to five digits, for exponents from -126 to 0."""
    integer_part = convert_lanes(exponent - broadcast(np.float32(0.5), SIMD_LANES), np.int32)
    fraction = exponent - convert_lanes(integer_part, np.float32)
    power = broadcast(np.float32(0.00133336), SIMD_LANES)
    # The Taylor series of 2 ** x, by Horner's method.
    for coefficient in (0.00961813, 0.05550411, 0.24022651, 0.69314718, 1.0):
        power = power * fraction + broadcast(np.float32(coefficient), SIMD_LANES)
    return bitcast_vector(
        bitcast_vector(power, np.int32) + (integer_part << broadcast_int32(_FLOAT32_MANTISSA_BITS)),
        np.float32,
    )


@inline_kernel
def _compute_probability_masses(scoring_state: ScoringState, candidate_count: int) -> None:
    """Set `scoring_state.probability_masses` to the softmax numerators, summed over labels, and by group."""
    table = scoring_state.candidates
    masses = get_row(scoring_state.probability_masses, _CANDIDATE_MASSES)
    group_masses = get_row(scoring_state.probability_masses, _GROUP_MASSES)
    groups = get_row(table, CANDIDATE_GROUP)
    max_scores = get_pointer(scoring_state.rescored_indices, 0)
    for index in range(candidate_count):
        penalty = get_violation_penalty(get_row(table, FORBIDDEN_MASK)[index])
        best = get_pointer(scoring_state.best_scores, 0)[groups[index]] + penalty
        max_scores[index] = select_branchless(best < _MAX_INT32, best, _MAX_INT32)
    scale = broadcast(np.float32(math.log2(math.e) / (SCORE_SCALE * scoring_state.temperature)), SIMD_LANES)
    min_exponent = broadcast(np.float32(-40), SIMD_LANES)
    for start in range(0, candidate_count, SIMD_LANES):
        max_score = convert_lanes(load_lanes(max_scores, start), np.float32)
        mass = broadcast(np.float32(0), SIMD_LANES)
        for label in range(LABEL_COUNT):
            difference = convert_lanes(_load_allowed_totals(table, label, start), np.float32) - max_score
            mass += _compute_exp2(select_max(difference * scale, min_exponent))
        scaled_mass = mass * broadcast(np.float32(PROBABILITY_SCALE), SIMD_LANES)
        store_vector(masses, start, convert_lanes(scaled_mass, np.int32))
    previous_group = -1
    total = 0
    for index in range(candidate_count):
        total = select_branchless(groups[index] == previous_group, total, 0) + masses[index]
        group_masses[groups[index]] = total
        previous_group = to_int64(groups[index])


@inline_kernel
def score_candidates(
    bytecode: Bytecode, memory: VmMemory, scoring_state: ScoringState, candidate_count: int
) -> None:
    """Run all passes on the first `candidate_count` candidates of `scoring_state.candidates`.

    The caller has filled the rows up to CANDIDATE_GROUP.
    """
    candidates = scoring_state.candidates
    rescored = scoring_state.rescored
    selection = get_pointer(scoring_state.rescored_indices, 0)
    for pass_index in range(len(scoring_state.pass_table)):
        # One call site for all passes, because each call would inline another copy of _run_pass.
        table = candidates
        scored_count = candidate_count
        if pass_index > 0:
            table = rescored
            scored_count = _select_for_rescoring(scoring_state, pass_index, candidate_count)
            for field in range(SCORES_BY_PASS):
                if field <= FORBIDDEN_MASK or field >= LABEL_TOTALS:  # the pass recomputes the others
                    for index in range(scored_count):
                        get_row(rescored, field)[index] = get_row(candidates, field)[selection[index]]
        _run_pass(
            bytecode, memory, get_row(scoring_state.pass_table, pass_index), table, pass_index, scored_count
        )
        if pass_index == 0:
            _compute_best_scores(scoring_state, candidate_count)
            continue
        _offset_rescored_scores(scoring_state, scored_count)
        # Scatter the results back. Of the SCORES_BY_PASS rows, only this pass's have changed.
        for base_field in range(SCORED_PASS_COUNT, SCORES_BY_PASS + LABEL_COUNT):
            field = base_field if base_field < SCORES_BY_PASS else base_field + pass_index * LABEL_COUNT
            for index in range(scored_count):
                get_row(candidates, field)[selection[index]] = get_row(rescored, field)[index]
    if scoring_state.temperature > 0:
        _compute_probability_masses(scoring_state, candidate_count)


@inline_kernel
def compute_log_normalizer(scoring_state: ScoringState, group: int) -> int:
    """Return the value to subtract from the scores of `group` to make them log probabilities."""
    if scoring_state.temperature == 0:
        return 0
    best = get_pointer(scoring_state.best_scores, 0)[group]
    mass = np.float32(
        get_row(scoring_state.probability_masses, _GROUP_MASSES)[group] * (1 / PROBABILITY_SCALE)
    )
    penalty = VIOLATION_PENALTY if best < -VIOLATION_PENALTY // 2 else 0
    return int(best + penalty + int(np.log(mass) * (SCORE_SCALE * scoring_state.temperature)))


@inline_kernel
def compute_confidence(scoring_state: ScoringState, candidate: int) -> int:
    """Return the probability of `candidate` in its group times PROBABILITY_SCALE; 0 without a temperature."""
    if scoring_state.temperature == 0:
        return 0
    group = get_row(scoring_state.candidates, CANDIDATE_GROUP)[candidate]
    group_mass = get_row(scoring_state.probability_masses, _GROUP_MASSES)[group]
    return int(
        get_row(scoring_state.probability_masses, _CANDIDATE_MASSES)[candidate]
        * PROBABILITY_SCALE
        / group_mass
    )
