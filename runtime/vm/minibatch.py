"""A run of segments whose tokens and bunsetsu are loaded into the VM's registers."""

from bisect import bisect_right
from collections.abc import Iterator

import numpy as np

from kakari.runtime.jit.array_types import Int32Array
from kakari.runtime.jit.decorators import kernel
from kakari.runtime.jit.indirect_calls import call_indirect
from kakari.runtime.vm.arcs import pack_arcs
from kakari.runtime.vm.bytecode import BLOCK_ROWS, PAIR_LEVEL, Bytecode, InputRegister, VmMemory
from kakari.runtime.vm.compiled_parser import BUNSETSU_PROGRAM, CHUNK_PROGRAM, TOKENS_PROGRAM
from kakari.runtime.vm.execution_context import MINIBATCH_TOKENS, ExecutionContext
from kakari.runtime.vm.segments import (
    SEGMENT_END_ROW,
    SEGMENT_FIRST_ROW,
    TOKEN_BATCH_INDEX,
    SegmentLayout,
    load_bunsetsu_inputs,
    load_token_inputs,
)

_INPUT_PROGRAMS = (TOKENS_PROGRAM, CHUNK_PROGRAM, BUNSETSU_PROGRAM)


@kernel
def _load_inputs(
    bytecode: Bytecode,
    memory: VmMemory,
    instruction_ranges: tuple[tuple[int, int], ...],
    boundary_register: int,
    tokens: Int32Array,
    segments: Int32Array,
    segment_offsets: Int32Array,
    token_extents: Int32Array,
    decode_ranges: Int32Array,
) -> int:
    """Fill the token registers, chunk, and fill the bunsetsu registers. Return the decode range count.

    `instruction_ranges` has the (start, end) of each of _INPUT_PROGRAMS. See `load_bunsetsu_inputs` for the
    other parameters.
    """
    has_undecided_boundary = load_token_inputs(memory, tokens, segments)
    call_indirect(
        memory.interpreter_address, (bytecode, memory, instruction_ranges[0][0], instruction_ranges[0][1])
    )
    if has_undecided_boundary:
        call_indirect(
            memory.interpreter_address, (bytecode, memory, instruction_ranges[1][0], instruction_ranges[1][1])
        )
    range_count = load_bunsetsu_inputs(
        memory, tokens, segments, boundary_register, segment_offsets, token_extents, decode_ranges
    )
    call_indirect(
        memory.interpreter_address, (bytecode, memory, instruction_ranges[2][0], instruction_ranges[2][1])
    )
    return range_count


class Minibatch:
    """Loaded segments; bunsetsu i is in row i + 1. It is valid until `context` loads another minibatch."""

    def __init__(self, context: ExecutionContext, tokens: Int32Array, segments: Int32Array) -> None:
        self.context = context
        self._finished_dependencies: set[str] = set()
        programs = context.compiled_parser.programs
        self.token_indices = tokens[
            segments.item(0, SEGMENT_FIRST_ROW) : segments.item(-1, SEGMENT_END_ROW), TOKEN_BATCH_INDEX
        ]
        token_count = len(self.token_indices)
        context.reserve_registers(token_count)
        self.segment_offsets = np.empty(len(segments) + 1, np.int32)
        token_extents = np.empty((2, token_count), np.int32)
        decode_ranges = np.empty((token_count, 2), np.int32)
        instruction_ranges = tuple(
            (programs[name].start, programs[name].pair_start) for name in _INPUT_PROGRAMS
        )
        boundary_register = programs[CHUNK_PROGRAM].result_registers[0]
        bytecode = context.compiled_parser.bytecode
        range_count = _load_inputs(
            bytecode,
            context.memory,
            instruction_ranges,
            boundary_register,
            tokens,
            segments,
            self.segment_offsets,
            token_extents,
            decode_ranges,
        )
        context.raise_bounds_error()
        self.bunsetsu_count = self.segment_offsets.item(-1)
        self.token_extents = token_extents[:, : self.bunsetsu_count]
        self.decode_ranges = decode_ranges[:range_count]

    def run_program(self, program_name: str) -> None:
        """Run the dependencies of `program_name`, and its own instructions below the pair level."""
        program = self.context.compiled_parser.programs[program_name]
        for dependency in program.dependencies:
            if dependency not in self._finished_dependencies:
                self._finished_dependencies.add(dependency)
                self.run_program(dependency)
        self.context.execute_range(program.start, program.pair_start)

    def evaluate_column(self, program_name: str) -> Int32Array:
        """Return a view of the first result of `program_name`, a program over tokens or bunsetsu."""
        self.run_program(program_name)
        register = self.context.compiled_parser.programs[program_name].result_registers[0]
        values = self.context.get_column(register)[1:]
        self._check_results(program_name, values[None])
        return values

    def evaluate_columns(self, program_name: str) -> Int32Array:
        """Return the results of `program_name` over tokens or bunsetsu, with a row for each result."""
        self.run_program(program_name)
        result_registers = self.context.compiled_parser.programs[program_name].result_registers
        values = np.array([self.context.get_column(register)[1:] for register in result_registers])
        self._check_results(program_name, values)
        return values

    def _check_results(
        self, program_name: str, values: Int32Array, dependents: Int32Array | None = None
    ) -> None:
        if self.context.bounds_checker:
            self.context.bounds_checker.check_results(self.context, program_name, values, dependents)

    def evaluate_pairs(
        self,
        program_name: str,
        dependents: Int32Array,
        heads: Int32Array,
        horizons: Int32Array,
        arcs: Int32Array,
    ) -> Int32Array:
        """Return the results of `program_name`, with a row for each result and a column for each pair.

        Args:
            dependents: The bunsetsu row of each pair's dependent.
            heads: The bunsetsu row of each pair's head.
            horizons: For each pair, the last bunsetsu row whose arc is hidden from the program.
            arcs: The packed tree that all pairs share.
        """
        context = self.context
        program = context.compiled_parser.programs[program_name]
        context.reserve_arcs(len(arcs))
        context.memory.arcs[: len(arcs)] = arcs
        self.run_program(program_name)
        values = np.empty((len(program.result_registers), len(dependents)), np.int32)
        # windows[offset] is the BLOCK_ROWS elements at `offset`, so one assignment sets many registers.
        register_data = context.memory.register_data
        register_offsets = context.memory.register_offsets
        windows = np.ndarray(
            (len(register_data) - BLOCK_ROWS, BLOCK_ROWS),
            np.int32,
            register_data,
            strides=register_data.strides * 2,
        )
        input_offsets = register_offsets[[InputRegister.DEPENDENT, InputRegister.HEAD, InputRegister.HORIZON]]
        result_offsets = register_offsets[program.result_registers]
        windows[register_offsets[InputRegister.TREE_OFFSET]] = 0
        for start in range(0, len(dependents), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            row_count = context.memory.row_counts[PAIR_LEVEL] = len(dependents[block])
            windows[input_offsets, :row_count] = [dependents[block], heads[block], horizons[block]]
            context.execute_range(program.pair_start, program.end)
            values[:, block] = windows[result_offsets, :row_count]
        self._check_results(program_name, values, dependents)
        return values

    def to_head_rows(self, heads: Int32Array) -> Int32Array:
        """Convert `heads`, which index their own segments, to bunsetsu rows; 0 for one out of range."""
        segment_sizes = np.diff(self.segment_offsets)
        has_head = (heads >= 0) & (heads < np.repeat(segment_sizes, segment_sizes))
        return np.where(has_head, heads + np.repeat(self.segment_offsets[:-1], segment_sizes) + 1, 0).astype(
            np.int32
        )

    def pack_arcs(self, heads: Int32Array, labels: Int32Array) -> Int32Array:
        """Return the tree of `heads` (indices within segments) and `labels` as packed arcs, by row."""
        arcs = np.zeros(self.bunsetsu_count + 1, np.int32)
        arcs[1:] = pack_arcs(self.to_head_rows(heads), np.maximum(labels, 0))
        return arcs


def iterate_minibatches(
    context: ExecutionContext, layout: SegmentLayout, max_tokens: int = MINIBATCH_TOKENS
) -> Iterator[tuple[int, Minibatch]]:
    """Yield the index of the first segment, and the minibatch, for each run of about `max_tokens` tokens."""
    segment_ends = layout.segments[:, SEGMENT_END_ROW].tolist()
    start = 0
    while start < len(segment_ends):
        end = max(
            bisect_right(segment_ends, layout.segments.item(start, SEGMENT_FIRST_ROW) + max_tokens), start + 1
        )
        yield start, Minibatch(context, layout.tokens, layout.segments[start:end])
        start = end
