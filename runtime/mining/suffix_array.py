"""Builds the suffix array and LCP array of a text in which no common prefix crosses a line end.

Suffixes with a common prefix of `depth` symbols form a group. A group is sorted on 64-bit keys that hold the
next few symbols above the position, which also yields the LCP values. Ordinary text needs a few rounds. If
repeats are so long that this would take more than linear time, prefix doubling sorts the remaining groups.
"""

from typing import NamedTuple

import numpy as np

from kakari.runtime.jit.array_types import Int32Array, Int64Array
from kakari.runtime.jit.decorators import inline_kernel, kernel
from kakari.runtime.jit.intrinsics import prefetch

LINE_END_SYMBOL = 0  # the symbol after each line. It matches nothing, not even itself
MAX_SMALL_GROUP = 48  # larger groups go to NumPy's vectorized sort
GROUP_START, GROUP_END, GROUP_DEPTH, GROUP_COLUMN_COUNT = range(4)  # columns of a list of groups
LARGE_GROUP_COUNT, DEFERRED_GROUP_COUNT, WORK_BUDGET = range(3)  # elements of `counters`
COMPARE_STRIDE = 64  # symbols compared between two checks of the budget
BUDGET_PER_SYMBOL = 128  # the work allowed before doubling takes over, in about nanoseconds
SMALL_SORT_COST = 8
LARGE_SORT_COST = 32  # both per suffix
UNKNOWN_LCP = -1
MAX_SYMBOLS_PER_KEY = 8


class SuffixArray(NamedTuple):
    positions: Int32Array  # in the order of their suffixes; ties up to the line end are in text order
    lcp: Int32Array  # lcp[k] symbols are common to suffixes k - 1 and k. It starts and ends with an extra 0


class _SortState(NamedTuple):
    """The text, the keys in their current order, and the work lists of one sort."""

    symbols: Int32Array
    keys: Int64Array
    lcp: Int32Array
    position_bits: int
    symbol_bits: int
    symbols_per_key: int
    large_groups: Int32Array  # groups for the next round
    deferred_groups: Int32Array  # groups for prefix doubling
    counters: Int64Array
    stack: Int32Array  # small groups
    scratch: Int64Array


@inline_kernel
def _make_key(state: _SortState, position: int, depth: int) -> int:
    """Return the key of the suffix at `position`: its symbols from `depth` on, then `position`."""
    key = 0
    offset = position + depth
    for _ in range(state.symbols_per_key):
        symbol = state.symbols[np.uint64(offset)]
        key = key << state.symbol_bits | symbol
        offset += symbol != LINE_END_SYMBOL
    return key << state.position_bits | position


@inline_kernel
def _get_position(state: _SortState, index: int) -> int:
    """Return the text position in the key at `index`."""
    position: int = state.keys[np.uint64(index)] & ((1 << state.position_bits) - 1)
    return position


@inline_kernel
def _append_group(groups: Int32Array, row: int, start: int, end: int, depth: int) -> int:
    """Store a group at `row` of `groups`, and return the next row."""
    groups[row, GROUP_START] = start
    groups[row, GROUP_END] = end
    groups[row, GROUP_DEPTH] = depth
    return row + 1


@inline_kernel
def _count_common_symbols(state: _SortState, left: int, right: int) -> int:
    """Return the number of leading symbols, before any line end, that the keys `left` and `right` share."""
    common_length = 0
    for symbol_index in range(state.symbols_per_key):
        shift = state.position_bits + symbol_index * state.symbol_bits
        common_length += (left >> shift == right >> shift) & (
            (left >> shift) & ((1 << state.symbol_bits) - 1) != LINE_END_SYMBOL
        )
    return common_length


@inline_kernel
def _measure_group_prefix(state: _SortState, start: int, end: int, depth: int) -> int:
    """Return how many symbols from `depth` on, up to COMPARE_STRIDE, all suffixes of a group share."""
    first = state.symbols[_get_position(state, start) + depth :]
    other = state.symbols[_get_position(state, end - 1) + depth :]
    length = 0
    while length < COMPARE_STRIDE and first[length] == other[length] != LINE_END_SYMBOL:
        length += 1
    for index in range(start + 1, end - 1):
        if length == 0:
            break
        other = state.symbols[_get_position(state, index) + depth :]
        difference = 0
        for offset in range(length):  # in bounds: the last suffix is the shortest, and has this length
            difference |= first[offset] ^ other[offset]
        if difference:
            length = 0
            while first[length] == other[length]:
                length += 1
    return length


@inline_kernel
def _fill_keys(state: _SortState, start: int, end: int, depth: int, cost: int) -> int:
    """Skip the common prefix of the group start:end, and fill its keys with the symbols that follow.

    Charges `cost` per suffix to the work budget. Returns the depth of the keys, or UNKNOWN_LCP if the
    budget is exhausted and the group is deferred to prefix doubling.
    """
    budget = state.counters[WORK_BUDGET] - cost * (end - start)
    skipped_count = COMPARE_STRIDE
    while skipped_count == COMPARE_STRIDE and budget > 0:
        skipped_count = _measure_group_prefix(state, start, end, depth)
        depth += skipped_count
        budget -= skipped_count * (end - start) // 4
    state.counters[WORK_BUDGET] = budget
    if budget <= 0:
        row = state.counters[DEFERRED_GROUP_COUNT]
        state.counters[DEFERRED_GROUP_COUNT] = _append_group(state.deferred_groups, row, start, end, depth)
        return UNKNOWN_LCP
    for index in range(start, end):
        state.keys[np.uint64(index)] = _make_key(state, _get_position(state, index), depth)
    return depth


@inline_kernel
def _sort_small_range(keys: Int64Array, start: int, end: int, scratch: Int64Array) -> None:
    """Sort keys[start:end] by counting smaller keys: quadratic, but with no branch to mispredict."""
    key_count = end - start
    for index in range(key_count):
        scratch[index] = keys[np.uint64(start + index)]
    for index in range(key_count):
        write_index = start
        for other_index in range(key_count):
            write_index += scratch[other_index] < scratch[index]
        keys[np.uint64(write_index)] = scratch[index]


@inline_kernel
def _find_run_end(state: _SortState, start: int, end: int, depth: int) -> int:
    """Return the end of the run of sorted keys that tie with the one at `start`, and store the LCP there."""
    for index in range(start + 1, end):
        common_length = _count_common_symbols(
            state, state.keys[np.uint64(index - 1)], state.keys[np.uint64(index)]
        )
        if common_length < state.symbols_per_key:
            state.lcp[np.uint64(index)] = depth + common_length
            return index
    return end


@kernel
def _finish_small_group(state: _SortState, start: int, end: int, depth: int) -> None:
    """Sort the group start:end completely, while its text is in the CPU cache."""
    stack_size = _append_group(state.stack, 0, start, end, depth)
    while stack_size:
        stack_size -= 1
        start = state.stack[stack_size, GROUP_START]
        end = state.stack[stack_size, GROUP_END]
        depth = _fill_keys(state, start, end, state.stack[stack_size, GROUP_DEPTH], SMALL_SORT_COST)
        if depth == UNKNOWN_LCP:
            continue
        _sort_small_range(state.keys, start, end, state.scratch)
        while start < end:
            run_end = _find_run_end(state, start, end, depth)
            if run_end - start > 1:
                stack_size = _append_group(
                    state.stack, stack_size, start, run_end, depth + state.symbols_per_key
                )
            start = run_end


@kernel
def _bucket_by_first_symbol(state: _SortState, write_indices: Int64Array) -> None:
    """Group suffixes by first symbol, keyed on the next ones. `write_indices` are the bucket starts."""
    for position in range(len(state.symbols)):
        symbol = state.symbols[position]
        write_index = write_indices[np.uint64(symbol)]
        state.keys[np.uint64(write_index)] = (
            position if symbol == LINE_END_SYMBOL else _make_key(state, position, 1)
        )
        write_indices[np.uint64(symbol)] = write_index + 1


@kernel
def _split_groups(state: _SortState, groups: Int32Array) -> None:
    """Split sorted `groups` where keys differ. Finish the small subgroups, and queue the large ones."""
    for row in range(len(groups)):
        start = groups[row, GROUP_START]
        end = groups[row, GROUP_END]
        depth = groups[row, GROUP_DEPTH]
        prefetch_index = start
        while start < end:
            run_end = _find_run_end(state, start, end, depth)
            while prefetch_index < min(end, start + 2 * MAX_SMALL_GROUP):
                prefetch(state.symbols, _get_position(state, prefetch_index) + depth + state.symbols_per_key)
                prefetch_index += 1
            if run_end - start > MAX_SMALL_GROUP:
                key_depth = _fill_keys(state, start, run_end, depth + state.symbols_per_key, LARGE_SORT_COST)
                if key_depth != UNKNOWN_LCP:
                    group_count = state.counters[LARGE_GROUP_COUNT]
                    state.counters[LARGE_GROUP_COUNT] = _append_group(
                        state.large_groups, group_count, start, run_end, key_depth
                    )
            elif run_end - start > 1:
                _finish_small_group(state, start, run_end, depth + state.symbols_per_key)
            start = run_end
            prefetch_index = max(prefetch_index, run_end)


@kernel
def _sort_small_groups(keys: Int64Array, groups: Int32Array, scratch: Int64Array) -> None:
    """Sort the `keys` of those `groups` that have at most MAX_SMALL_GROUP suffixes."""
    for row in range(len(groups)):
        if groups[row, GROUP_END] - groups[row, GROUP_START] <= MAX_SMALL_GROUP:
            _sort_small_range(keys, groups[row, GROUP_START], groups[row, GROUP_END], scratch)


def _sort_groups(state: _SortState, groups: Int32Array) -> None:
    """Sort the keys of each of `groups`."""
    _sort_small_groups(state.keys, groups, state.scratch)
    for start, end, _ in groups[groups[:, GROUP_END] - groups[:, GROUP_START] > MAX_SMALL_GROUP].tolist():
        state.keys[start:end].sort()


@kernel
def _initialize_ranks(state: _SortState, groups: Int32Array, ranks: Int32Array) -> None:
    """Set `ranks` to each suffix's index, or within one of `groups` to that group's last index."""
    for index in range(len(ranks)):
        ranks[_get_position(state, index)] = index
    for row in range(len(groups)):
        state.lcp[groups[row, GROUP_START] + 1 : groups[row, GROUP_END]] = UNKNOWN_LCP
        for index in range(groups[row, GROUP_START], groups[row, GROUP_END]):
            ranks[_get_position(state, index)] = groups[row, GROUP_END] - 1


@kernel
def _fill_rank_keys(state: _SortState, groups: Int32Array, ranks: Int32Array, depth: int) -> None:
    """Key each suffix of `groups` by the rank of the suffix that starts `depth` symbols later."""
    for row in range(len(groups)):
        for index in range(groups[row, GROUP_START], groups[row, GROUP_END]):
            position = _get_position(state, index)
            state.keys[np.uint64(index)] = (
                ranks[np.uint64(position + depth)] << state.position_bits | position
            )


@kernel
def _fill_period_keys(state: _SortState, groups: Int32Array, ranks: Int32Array, depth: int) -> None:
    """Key suffixes in periodic runs, such as あいあい, by their distance to the run's end, to save rounds.

    A suffix that starts one period before another sorts next to it, toward the middle of the group.
    """
    for row in range(len(groups)):
        start = groups[row, GROUP_START]
        end = groups[row, GROUP_END]
        period = depth
        for index in range(start + 1, end):
            period = min(period, _get_position(state, index) - _get_position(state, index - 1))
        successor_index = end - 1
        last_rising = start - 1
        for index in range(end - 1, start - 1, -1):
            position = _get_position(state, index)
            rank = ranks[position + period]
            if start <= rank < end:
                while _get_position(state, successor_index) > position + period:
                    successor_index -= 1
                rank = state.keys[successor_index] >> state.position_bits
                if rank <= last_rising:
                    rank = max(rank + 1, start)
                    last_rising = max(last_rising, rank)
                else:
                    rank = min(rank - 1, end - 1)
            state.keys[index] = rank << state.position_bits | position


@kernel
def _split_by_rank(state: _SortState, groups: Int32Array, ranks: Int32Array, tied_groups: Int32Array) -> int:
    """Update `ranks` from the sorted `groups`, store ties in `tied_groups`, and return their count."""
    group_count = 0
    for row in range(len(groups)):
        end = groups[row, GROUP_END]
        for index in range(end - 1, groups[row, GROUP_START] - 1, -1):
            ranks[np.uint64(_get_position(state, index))] = end - 1
            if (
                index == groups[row, GROUP_START]
                or (state.keys[index] ^ state.keys[index - 1]) >> state.position_bits
            ):
                if end - index > 1:
                    group_count = _append_group(tied_groups, group_count, index, end, 0)
                end = index
    return group_count


@kernel
def _fill_unknown_lcp(state: _SortState, ranks: Int32Array) -> None:
    """Compute the LCP values that prefix doubling left as UNKNOWN_LCP, by Kasai's algorithm."""
    common_length = 0
    for position in range(len(ranks)):
        rank = ranks[position]
        if state.lcp[rank] == UNKNOWN_LCP:
            previous_position = _get_position(state, rank - 1)
            while (
                state.symbols[position + common_length]
                == state.symbols[previous_position + common_length]
                != LINE_END_SYMBOL
            ):
                common_length += 1
            state.lcp[rank] = common_length
        common_length = max(state.lcp[rank] - 1, 0)


def _double_prefixes(state: _SortState) -> None:
    """Sort the deferred groups by prefix doubling."""
    groups = state.deferred_groups[: state.counters[DEFERRED_GROUP_COUNT]].copy()
    ranks = np.empty(len(state.symbols), np.int32)
    _initialize_ranks(state, groups, ranks)
    depth = int(groups[:, GROUP_DEPTH].min())
    _fill_period_keys(state, groups, ranks, depth)
    while len(groups):
        _sort_groups(state, groups)
        groups = state.deferred_groups[: _split_by_rank(state, groups, ranks, state.deferred_groups)].copy()
        _fill_rank_keys(state, groups, ranks, depth)
        depth *= 2
    _fill_unknown_lcp(state, ranks)


@kernel
def _count_symbols(symbols: Int32Array, counts: Int64Array) -> None:
    """Add the frequency of each of `symbols` to `counts`."""
    for symbol in symbols:
        counts[np.uint64(symbol)] += 1


def build_suffix_array(symbols: Int32Array) -> SuffixArray:
    """Sort the suffixes of `symbols`: small positive integers, with LINE_END_SYMBOL after each line."""
    symbol_count = len(symbols)
    if symbol_count == 0 or symbols[-1] != LINE_END_SYMBOL:
        raise ValueError("symbols must end with LINE_END_SYMBOL")
    counts = np.zeros(int(symbols.max()) + 1, np.int64)
    _count_symbols(symbols, counts)
    position_bits = symbol_count.bit_length()
    symbol_bits = len(counts).bit_length()
    state = _SortState(
        symbols,
        keys=np.empty(symbol_count, np.int64),
        lcp=np.zeros(symbol_count + 1, np.int32),
        position_bits=position_bits,
        symbol_bits=symbol_bits,
        symbols_per_key=min((63 - position_bits) // symbol_bits, MAX_SYMBOLS_PER_KEY),
        large_groups=np.empty((symbol_count // MAX_SMALL_GROUP + 1, GROUP_COLUMN_COUNT), np.int32),
        deferred_groups=np.empty((symbol_count // 2 + 1, GROUP_COLUMN_COUNT), np.int32),
        counters=np.array([0, 0, BUDGET_PER_SYMBOL * symbol_count], np.int64),
        stack=np.empty((MAX_SMALL_GROUP, GROUP_COLUMN_COUNT), np.int32),
        scratch=np.empty(MAX_SMALL_GROUP, np.int64),
    )
    bucket_ends = np.cumsum(counts)
    _bucket_by_first_symbol(state, bucket_ends - counts)
    groups = np.column_stack([bucket_ends - counts, bucket_ends, np.ones_like(bucket_ends)])[1:].astype(
        np.int32
    )
    while len(groups):
        _sort_groups(state, groups)
        state.counters[LARGE_GROUP_COUNT] = 0
        _split_groups(state, groups)
        groups = state.large_groups[: state.counters[LARGE_GROUP_COUNT]].copy()
    if state.counters[DEFERRED_GROUP_COUNT]:
        _double_prefixes(state)
    positions = np.empty(symbol_count, np.int32)
    np.bitwise_and(state.keys, (1 << position_bits) - 1, out=positions, casting="unsafe")
    return SuffixArray(positions, state.lcp)
