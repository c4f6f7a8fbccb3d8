"""Opcodes over ranges of tokens or bunsetsu: reductions, prefix scans, loops and automata."""

from kakari.runtime.jit.decorators import inline_kernel
from kakari.runtime.jit.intrinsics import count_trailing_zeros, select_branchless, to_int64
from kakari.runtime.jit.pointers import Pointer
from kakari.runtime.jit.simd import select_lanes, select_max, select_min, shift_lanes, store_vector
from kakari.runtime.vm.arcs import get_arc_head
from kakari.runtime.vm.arithmetic_ops import broadcast_int32, load_lanes, make_index_vector
from kakari.runtime.vm.bytecode import (
    BLOCK_ROWS,
    LOOP_LAST_OUTER_ROW,
    LOOP_NEXT_MEMBER,
    LOOP_NEXT_OUTER_ROW,
    LOOP_OUTER_ROW_COUNT,
    SIMD_LANES,
    Reduction,
    Traversal,
)

MAX_LIST_LENGTH = 32  # how many values of a list `shares` and `aligned` compare
SCRATCH_SIZE = 3 * MAX_LIST_LENGTH + 1
_BEYOND_ALL_ROWS = 1 << 30  # a row index beyond every range

# An automaton's constants: bit masks over its positions, then the follow set of each position.
(
    AUTOMATON_STARTS,
    AUTOMATON_ANCHORED_STARTS,
    AUTOMATON_SHIFTS,
    AUTOMATON_SELF_LOOPS,
    AUTOMATON_JUMPS,
    AUTOMATON_STICKY,
    AUTOMATON_IS_BACKWARD,
    AUTOMATON_FOLLOW_SETS,
) = range(8)


@inline_kernel
def _reduce_member(reduction: int, total: int, value: int, member: int, is_first: bool) -> int:
    """Return `total` updated by `reduction` with the `value` of the row `member`."""
    if reduction == Reduction.OR:
        return total | value
    if reduction == Reduction.SUM:
        return total + value
    if reduction == Reduction.LAST:
        return select_branchless(value != 0, member, total)
    if reduction == Reduction.FIRST:
        return select_branchless((value != 0) & (total == 0), member, total)
    if is_first:
        return value
    return max(total, value) if reduction == Reduction.MAXIMUM else min(total, value)


@inline_kernel
def _get_next_ancestor(arcs: Pointer, tree_offset: int, member: int) -> int:
    """Return the head of `member` in the tree at `tree_offset`, or _BEYOND_ALL_ROWS if none follows it."""
    head = get_arc_head(arcs[tree_offset + member])
    return head if head > member else _BEYOND_ALL_ROWS


@inline_kernel
def _count_repeats(row_count: int, bounds: Pointer) -> int:
    """Return how many of the `row_count` elements of `bounds` equal their predecessor."""
    repeat_count = 0
    for row in range(1, row_count):
        repeat_count += bounds[row] == bounds[row - 1]
    return repeat_count


@inline_kernel
def _reduce_backward(
    row_count: int, out: Pointer, reduction: int, values: Pointer, starts: Pointer, ends: Pointer
) -> None:
    """Reduce `values` over each row's range from its end, so that ranges with one end share work."""
    reduction = to_int64(reduction)
    if reduction >= Reduction.FIRST:  # going backward, FIRST and LAST exchange roles
        reduction = Reduction.FIRST.value + Reduction.LAST.value - reduction
    end = -1
    total = 0
    member = 0
    is_first = True
    for row in range(row_count - 1, -1, -1):
        if ends[row] != end or starts[row] > member:
            end = member = to_int64(ends[row])
            total = 0
            is_first = True
        while member > starts[row]:
            member -= 1
            total = _reduce_member(reduction, total, to_int64(values[member]), member, is_first)
            is_first = False
        out[row] = total


@inline_kernel
def _reduce_head_chains(
    row_count: int,
    out: Pointer,
    reduction: int,
    values: Pointer,
    starts: Pointer,
    ends: Pointer,
    tree_offsets: Pointer,
    arcs: Pointer,
) -> None:
    """Reduce `values` over each row's head chain, from `starts[row]` up to but excluding `ends[row]`.

    In the decoder, a chain is either empty or the previous row's chain plus one member. Those cases take
    constant time and no unpredictable branch.
    """
    # The previous row's chain. `start` is -1 unless that chain reached `end`.
    start = -1
    end = 0
    tree_offset = 0
    total = 0
    for row in range(row_count):
        # XOR gives 0 for equal values, so one branch can test all four conditions.
        start_mismatch = starts[row] ^ start
        tree_mismatch = tree_offsets[row] ^ tree_offset
        end_mismatch = get_arc_head(arcs[tree_offset + end]) ^ ends[row]
        mismatch = start_mismatch | tree_mismatch | end_mismatch | (ends[row] <= end)
        # Assume that the chain is the previous one plus the member `end`, or is empty.
        total = _reduce_member(reduction, total, to_int64(values[end]), end, start == end)
        length = ends[row] - starts[row]
        start = to_int64(starts[row])
        total = select_branchless(length != 0, total, 0)
        if mismatch * length:  # it is neither, so traverse it
            member = start
            total = 0
            while member < ends[row]:
                total = _reduce_member(reduction, total, to_int64(values[member]), member, member == start)
                member = _get_next_ancestor(arcs, tree_offsets[row], member)
            start = start if member == ends[row] else -1
        end = ends[row] * (start >= 0)
        tree_offset = to_int64(tree_offsets[row])
        out[row] = total


@inline_kernel
def reduce_ranges(
    row_count: int,
    out: Pointer,
    reduction: int,
    values: Pointer,
    starts: Pointer,
    ends: Pointer,
    traversal: int,
    parents: Pointer,
    tree_offsets: Pointer,
    arcs: Pointer,
) -> None:
    """Set `out[row]` to the `reduction` of `values` over the members of `starts[row]:ends[row]`.

    A row whose range extends that of the previous row continues from its total, so the work is linear.

    Args:
        traversal: The Traversal that selects the members.
        parents: For Traversal.CHILDREN, the head that each row's members must have.
        tree_offsets: The offset of each row's tree in `arcs`.
    """
    if traversal == Traversal.ALL and _count_repeats(row_count, ends) > _count_repeats(row_count, starts):
        _reduce_backward(row_count, out, reduction, values, starts, ends)
        return
    if traversal == Traversal.HEAD_CHAIN:
        _reduce_head_chains(row_count, out, reduction, values, starts, ends, tree_offsets, arcs)
        return
    start = -1
    end = 0
    total = 0
    member = 0
    is_first = True
    for row in range(row_count):
        if starts[row] != start or ends[row] < end or traversal == Traversal.CHILDREN:
            start = member = to_int64(starts[row])
            total = 0
            is_first = True
        end = to_int64(ends[row])
        while member < end:
            if traversal == Traversal.ALL or get_arc_head(arcs[tree_offsets[row] + member]) == parents[row]:
                total = _reduce_member(reduction, total, to_int64(values[member]), member, is_first)
                is_first = False
            member += 1
        out[row] = total


@inline_kernel
def run_prefix_scan(
    row_count: int, out: Pointer, reduction: int, values: Pointer, restarts: Pointer, backward: bool
) -> None:
    """Write a prefix scan of `values` to `out`, from which two reads give the `reduction` of any range.

    `out` gets `row_count` + 1 rows. Only Reduction.OR uses `restarts` and `backward`. Where FIRST finds no
    member, it gives _BEYOND_ALL_ROWS.
    """
    total = out[0] = 0
    zero = broadcast_int32(0)
    beyond_all_rows = broadcast_int32(_BEYOND_ALL_ROWS)
    if reduction == Reduction.SUM:
        for row in range(row_count):
            total = out[row + 1] = total + values[row]
    elif reduction == Reduction.LAST:
        for start in range(0, row_count, SIMD_LANES):
            nearest = select_lanes(load_lanes(values, start) == zero, zero, make_index_vector(start))
            nearest = select_max(nearest, shift_lanes(nearest, zero, 1))
            nearest = select_max(nearest, shift_lanes(nearest, zero, 2))
            nearest = select_max(nearest, shift_lanes(nearest, zero, 4))
            nearest = select_max(nearest, shift_lanes(nearest, zero, 8))
            store_vector(out, start + 1, select_max(nearest, broadcast_int32(out[start])))
    elif reduction == Reduction.FIRST:
        out[row_count // SIMD_LANES * SIMD_LANES + SIMD_LANES] = _BEYOND_ALL_ROWS
        for start in range(row_count // SIMD_LANES * SIMD_LANES, -1, -SIMD_LANES):
            row_indices = make_index_vector(start)
            is_skipped = (load_lanes(values, start) == zero) | (broadcast_int32(row_count - 1) < row_indices)
            nearest = select_lanes(is_skipped, beyond_all_rows, row_indices)
            nearest = select_min(nearest, shift_lanes(nearest, beyond_all_rows, -1))
            nearest = select_min(nearest, shift_lanes(nearest, beyond_all_rows, -2))
            nearest = select_min(nearest, shift_lanes(nearest, beyond_all_rows, -4))
            nearest = select_min(nearest, shift_lanes(nearest, beyond_all_rows, -8))
            store_vector(out, start, select_min(nearest, broadcast_int32(out[start + SIMD_LANES])))
    elif backward:
        for row in range(row_count - 1, -1, -1):
            total = out[row] = total & (restarts[row] - 1) | values[row]
    else:
        for row in range(row_count):
            total = out[row + 1] = total & (restarts[row] - 1) | values[row]


@inline_kernel
def fill_loop_block(
    state: Pointer,
    members: Pointer,
    outer_rows: Pointer,
    starts: Pointer,
    ends: Pointer,
    traversal: int,
    parents: Pointer,
    tree_offsets: Pointer,
    arcs: Pointer,
) -> int:
    """Write the next block of loop members to `members` and `outer_rows`, and return its row count.

    `state` is the loop's row of VmMemory.loop_states. The other parameters are as in `reduce_ranges`.
    """
    member_count = 0
    outer_row = state[LOOP_NEXT_OUTER_ROW]
    member = state[LOOP_NEXT_MEMBER]
    while outer_row < state[LOOP_OUTER_ROW_COUNT] and member_count < BLOCK_ROWS:
        member = max(member, starts[outer_row])
        while member < ends[outer_row] and member_count < BLOCK_ROWS:
            members[member_count] = member
            outer_rows[member_count] = outer_row
            if (
                traversal != Traversal.CHILDREN
                or get_arc_head(arcs[tree_offsets[outer_row] + member]) == parents[outer_row]
            ):
                member_count += 1
            if traversal == Traversal.HEAD_CHAIN:
                member = _get_next_ancestor(arcs, tree_offsets[outer_row], member)
            else:
                member += 1
        if member >= ends[outer_row]:
            outer_row = outer_row + 1
            member = 0
    state[LOOP_NEXT_OUTER_ROW] = outer_row
    state[LOOP_NEXT_MEMBER] = member
    return member_count


@inline_kernel
def reduce_loop_block(
    row_count: int,
    state: Pointer,
    out: Pointer,
    reduction: int,
    values: Pointer,
    outer_rows: Pointer,
    members: Pointer,
) -> None:
    """Reduce a block's `values` into `out[outer_rows]`, continuing from the previous block in `state`."""
    previous_outer_row = state[LOOP_LAST_OUTER_ROW]
    for row in range(row_count):
        outer_row = outer_rows[row]
        out[outer_row] = _reduce_member(
            reduction, out[outer_row], values[row], members[row], outer_row != previous_outer_row
        )
        previous_outer_row = outer_row
    state[LOOP_LAST_OUTER_ROW] = previous_outer_row


@inline_kernel
def run_automata(
    row_count: int, out: Pointer, test_masks: Pointer, restarts: Pointer, automaton: Pointer
) -> None:
    """Run Glushkov automata with up to 32 positions in total, and write their state sets to `out`.

    `test_masks` has the positions whose test each token passes. A sticky position stays set until a row where
    `restarts` is 1.
    """
    starts = automaton[AUTOMATON_STARTS]
    anchored_starts = automaton[AUTOMATON_ANCHORED_STARTS]
    shifts = automaton[AUTOMATON_SHIFTS]
    self_loops = automaton[AUTOMATON_SELF_LOOPS]
    jumps = automaton[AUTOMATON_JUMPS] & 0xFFFFFFFF
    sticky = automaton[AUTOMATON_STICKY]
    direction = -1 if automaton[AUTOMATON_IS_BACKWARD] else 1
    row = row_count - 1 if direction < 0 else 1
    state = reached = out[0] = 0
    for _ in range(row_count - 1):
        continue_mask = restarts[row] - 1  # all ones, or 0
        state &= continue_mask
        reachable = (state << 1) & shifts | state & self_loops | starts | anchored_starts & ~continue_mask
        jump_sources = state & jumps
        while jump_sources:
            reachable |= automaton[AUTOMATON_FOLLOW_SETS + count_trailing_zeros(jump_sources)]
            jump_sources &= jump_sources - 1
        state = reachable & test_masks[row]
        reached = state | reached & sticky & continue_mask
        out[row] = reached
        row += direction


@inline_kernel
def _copy_list_tail(scratch: Pointer, write_index: int, values: Pointer, start: int, end: int) -> int:
    """Copy the last nonzero `values[start:end]`, in reverse, to `scratch[write_index:]`; return the end."""
    limit = write_index + MAX_LIST_LENGTH
    while end > start and write_index < limit:
        end -= 1
        scratch[write_index] = values[end]
        write_index += values[end] != 0
    return write_index


@inline_kernel
def compare_lists(
    row_count: int,
    out: Pointer,
    is_ordered: bool,
    left: tuple[Pointer, Pointer, Pointer],
    right: tuple[Pointer, Pointer, Pointer],
    scratch: Pointer,
) -> None:
    """Set `out` to the number of values that two lists share, or to their LCS length if `is_ordered`.

    `left` and `right` each hold the registers of values, range starts and range ends.
    """
    for row in range(row_count):
        left_end = _copy_list_tail(scratch, 0, left[0], left[1][row], left[2][row])
        right_end = _copy_list_tail(scratch, left_end, right[0], right[1][row], right[2][row])
        shared_mask = 0
        unmatched = -1  # Hyyrö's bit-parallel LCS: a 0 for each match
        for right_index in range(left_end, right_end):
            equal_mask = 0
            for left_index in range(left_end):
                equal_mask |= (scratch[left_index] == scratch[right_index]) << left_index
            shared_mask |= equal_mask
            matched = unmatched & equal_mask
            unmatched = (unmatched + matched) | (unmatched - matched)
        matches = ~unmatched & ((1 << left_end) - 1) if is_ordered else shared_mask
        out[row] = 0
        while matches:
            out[row] += 1
            matches &= matches - 1
