"""Right-to-left beam search for projective, head-final trees, over many sentences in lockstep.

The candidate heads of a bunsetsu are the next bunsetsu and its ancestors. Each iteration scores those of all
sentences and hypotheses together, so that the interpreter always has long columns.
"""

from typing import NamedTuple

from kakari.runtime.decoding.candidate_scoring import (
    BEST_LABEL,
    BEST_SCORE,
    CANDIDATE_DEPENDENT,
    CANDIDATE_FIELD_COUNT,
    CANDIDATE_GROUP,
    CANDIDATE_HEAD,
    CANDIDATE_TREE,
    FORBIDDEN_MASK,
    LABEL_TOTALS,
    PROBABILITY_SCALE,
    ScoringState,
    compute_confidence,
    compute_log_normalizer,
    get_violation_penalty,
    score_candidates,
)
from kakari.runtime.jit.array_types import Int32Array, Int64Array
from kakari.runtime.jit.decorators import inline_kernel
from kakari.runtime.jit.intrinsics import to_int64
from kakari.runtime.jit.pointers import Pointer, get_pointer, get_row
from kakari.runtime.vm.arcs import get_arc_head, pack_arc
from kakari.runtime.vm.bytecode import BLOCK_ROWS, BUNSETSU_LEVEL, Bytecode, VmMemory

MAX_CANDIDATES = 32  # the nearest ones; the root and a required head are always candidates too

# The columns of BeamState.arc_details.
ARC_SCORE, ARC_CONFIDENCE, ARC_IS_FORBIDDEN, ARC_COLUMN_COUNT = range(4)
# The columns of BeamState.constraints. REQUIRED_LABEL is negative if the label is free.
REQUIRED_HEAD, REQUIRED_LABEL, MAX_HEAD, CONSTRAINT_COLUMN_COUNT = range(4)
UNCONSTRAINED = 0  # as REQUIRED_HEAD
# The columns of BeamState.sentence_bounds: a half-open range of bunsetsu rows.
START_ROW, END_ROW = range(2)
# The rows of BeamState.top_extensions.
_EXTENSION_SCORES, _EXTENSION_CANDIDATES = range(2)


class BeamState(NamedTuple):
    """The input, hypotheses and scratch buffers of a beam search."""

    sentence_bounds: Int32Array  # a row for each sentence, longest first
    constraints: Int32Array  # a row for each bunsetsu row, or one row for all
    hypothesis_counts: Int32Array  # by sentence
    hypothesis_scores: Int64Array  # by sentence and hypothesis, best first
    arc_details: Int32Array  # parallel to VmMemory.arcs
    group_offsets: Int32Array  # where the candidates of each hypothesis start
    top_extensions: Int64Array  # shape (2, beam_width + 1); one sentence's next hypotheses, best first
    candidate_log: Int32Array  # each scored candidate is copied to a row, until it is full
    logged_count: Int64Array  # one element


@inline_kernel
def get_tree_offset(memory: VmMemory, beam_state: BeamState, iteration: int, hypothesis: int) -> int:
    """Return the offset in `memory.arcs` of the tree of `hypothesis` after `iteration`.

    Iterations alternate between two sets of trees. With a beam width of 1, the tree is extended in place.
    """
    beam_width = beam_state.hypothesis_scores.shape[1]
    return int(((iteration & (beam_width > 1)) * beam_width + hypothesis) * memory.row_counts[BUNSETSU_LEVEL])


@inline_kernel
def _get_constraint(beam_state: BeamState, dependent: int) -> Pointer:
    """Return the row of `beam_state.constraints` for `dependent`; a single row applies to all."""
    return get_row(beam_state.constraints, min(dependent, len(beam_state.constraints) - 1))


@inline_kernel
def _append_candidates(
    memory: VmMemory,
    beam_state: BeamState,
    candidates: Int32Array,
    dependent: int,
    tree_offset: int,
    end: int,
    group: int,
) -> None:
    """Append the possible heads of `dependent` in the tree at `tree_offset` to `candidates`, as `group`.

    `end` is the end row of the sentence.
    """
    arcs = get_pointer(memory.arcs, tree_offset)
    group_offsets = get_pointer(beam_state.group_offsets, 0)
    required_head = _get_constraint(beam_state, dependent)[REQUIRED_HEAD]
    head = dependent + 1
    rank = 0
    candidate_count = to_int64(group_offsets[group])
    while head != 0:
        get_row(candidates, CANDIDATE_DEPENDENT)[candidate_count] = dependent
        get_row(candidates, CANDIDATE_HEAD)[candidate_count] = head
        get_row(candidates, CANDIDATE_TREE)[candidate_count] = tree_offset
        get_row(candidates, CANDIDATE_GROUP)[candidate_count] = group
        # The entry is overwritten unless it is counted, which avoids a branch.
        candidate_count += (rank < MAX_CANDIDATES) | (head == end - 1) | (head == required_head)
        head = get_arc_head(arcs[head])
        rank = rank + 1
    group_offsets[group + 1] = candidate_count


@inline_kernel
def _select_extensions(
    beam_state: BeamState, scoring_state: ScoringState, sentence: int, dependent: int, first_group: int
) -> int:
    """Write the best arcs of `dependent` that satisfy its constraint to `beam_state.top_extensions`.

    The hypotheses of `sentence` have the groups from `first_group` on; their scores are normalized in place.
    Ties go to the earlier hypothesis, then to the nearer head. Returns the number of extensions.
    """
    beam_width = beam_state.hypothesis_scores.shape[1]
    hypothesis_scores = get_row(beam_state.hypothesis_scores, sentence)
    group_offsets = get_pointer(beam_state.group_offsets, 0)
    top_scores = get_row(beam_state.top_extensions, _EXTENSION_SCORES)
    top_candidates = get_row(beam_state.top_extensions, _EXTENSION_CANDIDATES)
    candidates = scoring_state.candidates
    heads = get_row(candidates, CANDIDATE_HEAD)
    labels = get_row(candidates, BEST_LABEL)
    scores = get_row(candidates, BEST_SCORE)
    forbidden_masks = get_row(candidates, FORBIDDEN_MASK)
    constraint = _get_constraint(beam_state, dependent)
    required_head = constraint[REQUIRED_HEAD]
    required_label = constraint[REQUIRED_LABEL]
    max_head = constraint[MAX_HEAD]
    extension_count = 0
    for hypothesis in range(get_pointer(beam_state.hypothesis_counts, 0)[sentence]):
        group = first_group + hypothesis
        log_normalizer = compute_log_normalizer(scoring_state, group)
        for candidate in range(group_offsets[group], group_offsets[group + 1]):
            head = heads[candidate]
            if head == required_head and required_label >= 0:
                labels[candidate] = required_label
                scores[candidate] = get_row(candidates, LABEL_TOTALS + required_label)[candidate]
            scores[candidate] -= log_normalizer
            if head > max_head or (required_head != UNCONSTRAINED and head != required_head):
                continue
            penalty = get_violation_penalty(forbidden_masks[candidate])
            total = hypothesis_scores[hypothesis] + scores[candidate] - penalty
            # Insertion sort; the element at index beam_width absorbs the extension that drops out.
            rank = extension_count
            while rank > 0 and top_scores[rank - 1] < total:
                top_scores[rank] = top_scores[rank - 1]
                top_candidates[rank] = top_candidates[rank - 1]
                rank -= 1
            top_scores[rank] = total
            top_candidates[rank] = candidate
            extension_count = min(extension_count + 1, beam_width)
    return extension_count


@inline_kernel
def _extend_trees(
    memory: VmMemory, beam_state: BeamState, scoring_state: ScoringState, sentence: int, iteration: int
) -> None:
    """Build the hypotheses of `sentence` for `iteration` from `beam_state.top_extensions`.

    Each is a copy of the tree that its candidate was listed from, plus the candidate's arc.
    """
    candidates = scoring_state.candidates
    arcs = get_pointer(memory.arcs, 0)
    end = get_row(beam_state.sentence_bounds, sentence)[END_ROW]
    dependent = end - 1 - iteration
    for hypothesis in range(get_pointer(beam_state.hypothesis_counts, 0)[sentence]):
        candidate = get_row(beam_state.top_extensions, _EXTENSION_CANDIDATES)[hypothesis]
        tree_offset = get_tree_offset(memory, beam_state, iteration, hypothesis)
        source_offset = get_row(candidates, CANDIDATE_TREE)[candidate]
        if source_offset != tree_offset:
            for bunsetsu in range(dependent + 1, end):
                arcs[tree_offset + bunsetsu] = arcs[source_offset + bunsetsu]
                source_details = get_row(beam_state.arc_details, source_offset + bunsetsu)
                copied_details = get_row(beam_state.arc_details, tree_offset + bunsetsu)
                for column in range(ARC_COLUMN_COUNT):
                    copied_details[column] = source_details[column]
        label = get_row(candidates, BEST_LABEL)[candidate]
        arcs[tree_offset + dependent] = pack_arc(get_row(candidates, CANDIDATE_HEAD)[candidate], label)
        details = get_row(beam_state.arc_details, tree_offset + dependent)
        details[ARC_SCORE] = get_row(candidates, BEST_SCORE)[candidate]
        details[ARC_CONFIDENCE] = compute_confidence(scoring_state, candidate)
        details[ARC_IS_FORBIDDEN] = get_row(candidates, FORBIDDEN_MASK)[candidate] >> label & 1
        total = get_row(beam_state.top_extensions, _EXTENSION_SCORES)[hypothesis]
        get_row(beam_state.hypothesis_scores, sentence)[hypothesis] = total


@inline_kernel
def run_beam_search(
    bytecode: Bytecode, memory: VmMemory, beam_state: BeamState, scoring_state: ScoringState
) -> None:
    """Search all sentences of `beam_state`, leaving their trees in `memory.arcs`.

    Iteration i attaches the bunsetsu at distance i from the root, so n bunsetsu take n - 1 iterations.
    """
    bounds = beam_state.sentence_bounds
    candidates = scoring_state.candidates
    hypothesis_counts = get_pointer(beam_state.hypothesis_counts, 0)
    group_offsets = get_pointer(beam_state.group_offsets, 0)
    active_count = len(bounds)
    for sentence in range(active_count):
        root = bounds[sentence, END_ROW] - 1
        hypothesis_counts[sentence] = 1
        beam_state.hypothesis_scores[sentence, 0] = 0
        memory.arcs[root] = 0
        root_details = get_row(beam_state.arc_details, root)
        root_details[ARC_SCORE] = 0
        root_details[ARC_IS_FORBIDDEN] = 0
        root_details[ARC_CONFIDENCE] = PROBABILITY_SCALE
    group_offsets[0] = 0
    for iteration in range(1, bounds[0, END_ROW] - bounds[0, START_ROW]):
        while bounds[active_count - 1, END_ROW] - bounds[active_count - 1, START_ROW] <= iteration:
            active_count -= 1
        block_start = 0
        while block_start < active_count:
            # List the candidates of as many sentences as fill about one block of rows.
            block_end = block_start
            group_count = to_int64(0)
            while block_end < active_count and group_offsets[group_count] < BLOCK_ROWS - MAX_CANDIDATES:
                end = to_int64(get_row(bounds, block_end)[END_ROW])
                dependent = end - 1 - iteration
                for hypothesis in range(hypothesis_counts[block_end]):
                    tree_offset = get_tree_offset(memory, beam_state, iteration - 1, hypothesis)
                    _append_candidates(
                        memory, beam_state, candidates, dependent, tree_offset, end, group_count
                    )
                    group_count += 1
                block_end += 1
            candidate_count = to_int64(group_offsets[group_count])
            score_candidates(bytecode, memory, scoring_state, candidate_count)

            group = to_int64(0)
            for sentence in range(block_start, block_end):
                dependent = get_row(bounds, sentence)[END_ROW] - 1 - iteration
                extension_count = _select_extensions(beam_state, scoring_state, sentence, dependent, group)
                group += hypothesis_counts[sentence]
                hypothesis_counts[sentence] = extension_count
                _extend_trees(memory, beam_state, scoring_state, sentence, iteration)

            log_capacity = len(beam_state.candidate_log) - beam_state.logged_count[0]
            for candidate in range(min(candidate_count, log_capacity)):
                log_row = get_row(beam_state.candidate_log, beam_state.logged_count[0])
                for field in range(CANDIDATE_FIELD_COUNT):
                    log_row[field] = get_row(candidates, field)[candidate]
                beam_state.logged_count[0] += 1
            block_start = block_end
