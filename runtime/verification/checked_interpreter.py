"""An interpreter that checks the indices in registers, and delegates the instructions themselves.

It must have the signature of `run_instructions`, so its state is appended to `VmMemory.scratch`.
"""

import numpy as np

from kakari.runtime.jit.decorators import inline_kernel, kernel
from kakari.runtime.jit.indirect_calls import call_indirect
from kakari.runtime.jit.intrinsics import to_int64
from kakari.runtime.jit.pointers import Pointer, get_pointer, get_row
from kakari.runtime.vm.bytecode import (
    AUX_IMMEDIATE_COLUMN,
    BLOCK_ROWS,
    FIRST_OPERAND_COLUMN,
    IMMEDIATE_COLUMN,
    LEVEL_COLUMN,
    LOOP_NEXT_OUTER_ROW,
    LOOP_OUTER_ROW_COUNT,
    LOOP_STATE_WIDTH,
    OPCODE_COLUMN,
    SIMD_LANES,
    TARGET_COLUMN,
    TOKEN_LEVEL,
    Bytecode,
    Opcode,
    VmMemory,
)
from kakari.runtime.vm.interpreter import get_register
from kakari.runtime.vm.range_ops import SCRATCH_SIZE, reduce_loop_block

# Offsets in VmMemory.scratch. FAILED_POSITION is -1 until a check fails. From FIRST_CHECKS on, there is for
# each instruction the offset of the first check at or after it; the checks follow, in order of position.
ADDRESS_LOW, ADDRESS_HIGH, FAILED_POSITION, FIRST_CHECKS = range(SCRATCH_SIZE, SCRATCH_SIZE + 4)
# The fields of a check, which runs before the instruction at CHECK_POSITION.
CHECK_POSITION, CHECK_REGISTER, CHECK_LEVEL, CHECK_LIMIT, CHECK_WIDTH = range(5)
# The kinds of limit.
ROW_LIMIT, BLOCK_LIMIT, WORD_LIMIT, STRING_LIMIT, TREE_LIMIT = range(5)


@inline_kernel
def _get_limit(memory: VmMemory, kind: int) -> int:
    """Return the exclusive upper bound in `memory` of an index whose limit is of `kind`."""
    if kind == ROW_LIMIT:  # a range may end past the last row; registers have more padding than this
        return int(memory.row_counts[TOKEN_LEVEL] + SIMD_LANES)
    if kind == BLOCK_LIMIT:
        return BLOCK_ROWS
    if kind == WORD_LIMIT:
        return len(memory.word_table)
    if kind == STRING_LIMIT:
        return int(memory.strings.string_count[0])
    token_capacity = memory.register_offsets[1] - memory.register_offsets[0]
    return int(len(memory.arcs) - token_capacity + 1)


@inline_kernel
def _is_below(indices: Pointer, row_count: int, limit: int) -> bool:
    """Return whether the first `row_count` `indices` are all from 0 to `limit` - 1."""
    max_index = np.uint32(0)
    for row in range(row_count):
        max_index = max(max_index, np.uint32(indices[row]))
    return bool(max_index < limit)


@kernel
def run_checked(bytecode: Bytecode, memory: VmMemory, position: int, end: int) -> None:
    """Run the instructions from `position` to `end`.

    A register that fails its check is set to 0, which is a valid index, so that the caller can finish.
    """
    state = get_pointer(memory.scratch, 0)
    unchecked_address = np.int64(state[ADDRESS_HIGH]) << 32 | np.int64(state[ADDRESS_LOW]) & 0xFFFFFFFF
    while position < end:
        check = to_int64(state[FIRST_CHECKS + position])
        while state[check + CHECK_POSITION] == position:
            indices = get_register(memory, state[check + CHECK_REGISTER])
            row_count = memory.row_counts[state[check + CHECK_LEVEL]]
            if not _is_below(indices, row_count, _get_limit(memory, state[check + CHECK_LIMIT])):
                state[FAILED_POSITION] = position
                for row in range(row_count):
                    indices[row] = 0
            check += CHECK_WIDTH
        instruction = get_row(bytecode.instructions, position)
        if instruction[OPCODE_COLUMN] == Opcode.LOOP_CLOSE:
            # run_instructions would jump back past the loop's checks.
            loop_state = get_pointer(memory.loop_states, LOOP_STATE_WIDTH * instruction[LEVEL_COLUMN])
            reduce_loop_block(
                memory.row_counts[instruction[LEVEL_COLUMN]],
                loop_state,
                get_register(memory, instruction[TARGET_COLUMN]),
                instruction[IMMEDIATE_COLUMN],
                get_register(memory, instruction[FIRST_OPERAND_COLUMN]),
                get_register(memory, instruction[FIRST_OPERAND_COLUMN + 1]),
                get_register(memory, instruction[FIRST_OPERAND_COLUMN + 2]),
            )
            if loop_state[LOOP_NEXT_OUTER_ROW] < loop_state[LOOP_OUTER_ROW_COUNT]:
                position = to_int64(instruction[AUX_IMMEDIATE_COLUMN])
            else:
                position += 1
        else:
            next_position = min(to_int64(state[check + CHECK_POSITION]), end)
            call_indirect(int(unchecked_address), (bytecode, memory, position, next_position))
            position = next_position
