"""The interpreter. It runs rule conditions, features, models and queries, one column at a time."""

import numpy as np

from kakari.runtime.jit.decorators import inline_kernel, kernel
from kakari.runtime.jit.intrinsics import count_trailing_zeros
from kakari.runtime.jit.pointers import Pointer, get_pointer
from kakari.runtime.structures.hash_table import look_up_pair, prefetch_slot
from kakari.runtime.vm.arithmetic_ops import run_arithmetic_op
from kakari.runtime.vm.bytecode import (
    AUX_IMMEDIATE_COLUMN,
    FIRST_OPERAND_COLUMN,
    IMMEDIATE_COLUMN,
    LEVEL_COLUMN,
    LOOP_LAST_OUTER_ROW,
    LOOP_NEXT_MEMBER,
    LOOP_NEXT_OUTER_ROW,
    LOOP_OUTER_ROW_COUNT,
    LOOP_STATE_WIDTH,
    OPCODE_COLUMN,
    TARGET_COLUMN,
    Bytecode,
    Opcode,
    VmMemory,
)
from kakari.runtime.vm.model_ops import MAX_MODEL_OUTPUTS, run_forest, run_network
from kakari.runtime.vm.range_ops import (
    compare_lists,
    fill_loop_block,
    reduce_loop_block,
    reduce_ranges,
    run_automata,
    run_prefix_scan,
)
from kakari.runtime.vm.string_ops import match_trie_entries, match_trie_prefixes, run_string_op


@inline_kernel
def get_register(memory: VmMemory, register_index: int) -> Pointer:
    """Return a pointer to row 0 of the register `register_index` in `memory`."""
    return get_pointer(memory.register_data, get_pointer(memory.register_offsets, 0)[register_index])


@inline_kernel
def _run_lookup_op(
    op: int,
    row_count: int,
    out: Pointer,
    a: Pointer,
    b: Pointer,
    c: Pointer,
    table: Pointer,
    table_size: int,
    arcs: Pointer,
) -> None:
    """Run `op`, an opcode that reads the constants `table` or the trees `arcs`, on `row_count` rows."""
    if op == Opcode.TABLE_LOOKUP:
        for row in range(row_count):
            out[row] = table[min(np.uint32(a[row]), np.uint32(table_size))]  # the entries are followed by a 0
    elif op == Opcode.HASH_LOOKUP:
        for row in range(row_count):
            prefetch_slot(table, table_size, a[row], b[row])
        for row in range(row_count):
            out[row] = look_up_pair(table, table_size, a[row], b[row])
    elif op == Opcode.ADD_WEIGHTS:
        for row in range(row_count):
            total = a[row]
            remaining_bits = b[row] & 0xFFFFFFFF
            while remaining_bits:
                total += table[count_trailing_zeros(remaining_bits)]
                remaining_bits &= remaining_bits - 1
            out[row] = total
    else:  # Opcode.LOAD_ARC; the mask is all ones or 0
        for row in range(row_count):
            out[row] = arcs[b[row] + a[row]] & -np.int32(a[row] > c[row])


@kernel
def run_instructions(bytecode: Bytecode, memory: VmMemory, program_counter: int, end: int) -> None:
    """Run the instructions of `bytecode` from `program_counter` to `end` on `memory`.

    The operands `a` to `e` are named as in Opcode, which also lists the groups that `<=` selects here.
    """
    arcs = get_pointer(memory.arcs, 0)
    row_counts = get_pointer(memory.row_counts, 0)
    word_table = get_pointer(memory.word_table, 0)
    word_column_count = memory.word_table.shape[1]
    while program_counter < end:
        instruction = get_pointer(bytecode.instructions, program_counter * bytecode.instructions.shape[1])
        program_counter += 1
        op = instruction[OPCODE_COLUMN]
        level = instruction[LEVEL_COLUMN]
        immediate = instruction[IMMEDIATE_COLUMN]
        aux_immediate = instruction[AUX_IMMEDIATE_COLUMN]
        row_count = row_counts[level]
        out = get_register(memory, instruction[TARGET_COLUMN])
        a = get_register(memory, instruction[FIRST_OPERAND_COLUMN])
        b = get_register(memory, instruction[FIRST_OPERAND_COLUMN + 1])
        c = get_register(memory, instruction[FIRST_OPERAND_COLUMN + 2])
        if op <= Opcode.APPEND_DIGIT:
            run_arithmetic_op(op, row_count, out, a, b, c, immediate, aux_immediate)
            continue
        d = get_register(memory, instruction[FIRST_OPERAND_COLUMN + 3])
        e = get_register(memory, instruction[FIRST_OPERAND_COLUMN + 4])
        table = get_pointer(bytecode.constants, immediate)
        loop_state = get_pointer(
            memory.loop_states, LOOP_STATE_WIDTH * (immediate if op == Opcode.LOOP_OPEN else level)
        )
        if op == Opcode.GATHER:
            for row in range(row_count):
                out[row] = a[b[row]]
        elif op == Opcode.LOAD_WORD:
            for row in range(row_count):
                out[row] = word_table[a[row] * word_column_count + immediate]
        elif op == Opcode.STORE_WORD:
            for row in range(row_count):
                word_table[(memory.first_new_word[0] + row) * word_column_count + immediate] = a[row]
        elif op <= Opcode.LOAD_ARC:
            _run_lookup_op(op, row_count, out, a, b, c, table, aux_immediate, arcs)
        elif op == Opcode.REDUCE:
            reduce_ranges(row_count, out, immediate, a, b, c, aux_immediate, d, e, arcs)
        elif op == Opcode.PREFIX_SCAN:
            run_prefix_scan(row_count, out, immediate, a, b, aux_immediate != 0)
        elif op == Opcode.LOOP_OPEN:
            for row in range(row_count):
                out[row] = 0
            loop_state[LOOP_NEXT_OUTER_ROW] = 0
            loop_state[LOOP_NEXT_MEMBER] = 0
            loop_state[LOOP_LAST_OUTER_ROW] = -1
            loop_state[LOOP_OUTER_ROW_COUNT] = row_count
        elif op == Opcode.LOOP_FILL:
            row_counts[level] = fill_loop_block(loop_state, out, e, a, b, aux_immediate, c, d, arcs)
        elif op == Opcode.LOOP_CLOSE:
            reduce_loop_block(row_count, loop_state, out, immediate, a, b, c)
            if loop_state[LOOP_NEXT_OUTER_ROW] < loop_state[LOOP_OUTER_ROW_COUNT]:
                program_counter = aux_immediate
        elif op == Opcode.RUN_AUTOMATON:
            run_automata(row_count, out, a, b, table)
        elif op == Opcode.TRIE_PREFIX:
            match_trie_prefixes(row_count, out, a, b, table, aux_immediate, memory.strings)
        elif op == Opcode.TRIE_MATCH:
            match_trie_entries(row_count, out, (a, b, c, d), table, aux_immediate, memory.strings)
        elif op <= Opcode.LCS_LENGTH:
            right_list = (d, e, get_register(memory, instruction[FIRST_OPERAND_COLUMN + 5]))
            compare_lists(
                row_count, out, op == Opcode.LCS_LENGTH, (a, b, c), right_list, get_pointer(memory.scratch, 0)
            )
        elif op <= Opcode.SUBSTRING:
            run_string_op(op, row_count, out, (a, b, c), immediate, table, memory.strings)
        elif op == Opcode.NETWORK:
            run_network(bytecode, memory, row_count, table, get_pointer(bytecode.constants, aux_immediate))
        elif op == Opcode.FOREST:
            run_forest(bytecode, memory, row_count, table, get_pointer(bytecode.constants, aux_immediate))
        else:  # Opcode.MODEL_OUTPUT
            model_outputs = get_pointer(memory.model_outputs, immediate)
            for row in range(row_count):
                out[row] = model_outputs[row * MAX_MODEL_OUTPUTS]
