"""Plans and reports the run-time checks of an untrusted parser: those of indices held in registers."""

import numpy as np

from kakari.runtime.errors import KakariError
from kakari.runtime.jit.array_types import Int32Array
from kakari.runtime.jit.indirect_calls import get_kernel_address
from kakari.runtime.verification import checked_interpreter as checked
from kakari.runtime.verification.constant_tables import get_model_operands, is_in_range
from kakari.runtime.verification.operands import Role, get_operand_roles, get_reading_positions
from kakari.runtime.vm.bytecode import (
    AUX_IMMEDIATE_COLUMN,
    FIRST_OPERAND_COLUMN,
    IMMEDIATE_COLUMN,
    LEVEL_COLUMN,
    OPCODE_COLUMN,
    PAIR_LEVEL,
    TARGET_COLUMN,
    TOKEN_LEVEL,
    InputRegister,
    Opcode,
    VmMemory,
)
from kakari.runtime.vm.compiled_parser import REPAIR_PROGRAM, CompiledParser, get_output_program_name
from kakari.runtime.vm.execution_context import ExecutionContext
from kakari.runtime.vm.output_names import get_class_output_names

_LIMITS_BY_ROLE = {
    Role.ROW_INDEX: checked.ROW_LIMIT,
    Role.WORD_INDEX: checked.WORD_LIMIT,
    Role.STRING_INDEX: checked.STRING_LIMIT,
    Role.TREE_OFFSET: checked.TREE_LIMIT,
}
_OVERFLOW_SIZE = (1 << 31) - 1  # marks a repetition past its limit, which retokenizer.py reports
# The engine fills these with row indices, and the verifier lets no instruction write them.
_ROW_INDEX_INPUTS = [
    InputRegister.TOKEN_PREVIOUS,
    InputRegister.TOKEN_NEXT,
    InputRegister.FIRST_TOKEN,
    InputRegister.END_TOKEN,
    InputRegister.DEPENDENT,
    InputRegister.HEAD,
]


def _list_index_reads(parser: CompiledParser) -> Int32Array:
    """Return a row (position, register, limit kind) for each operand that is used as an index."""
    instructions = parser.bytecode.instructions
    operands = instructions[:, FIRST_OPERAND_COLUMN:IMMEDIATE_COLUMN]
    roles = get_operand_roles(instructions)
    reading_positions = get_reading_positions(instructions)
    column_limits = np.where(parser.register_levels < PAIR_LEVEL, checked.ROW_LIMIT, checked.BLOCK_LIMIT)
    limits = np.full(roles.shape, -1)
    for role, limit in _LIMITS_BY_ROLE.items():
        limits[roles == role.value] = limit
    for role, columns in (
        (Role.COLUMN_INDEX, operands[:, 0]),
        (Role.OUTER_ROW_INDEX, instructions[:, TARGET_COLUMN]),
    ):
        limits = np.where(roles == role.value, column_limits[columns, None], limits)
    is_index = limits >= 0
    reads = [
        np.column_stack([reading_positions[is_index.nonzero()[0]], operands[is_index], limits[is_index]])
    ]
    for position in np.flatnonzero(np.isin(instructions[:, OPCODE_COLUMN], (Opcode.NETWORK, Opcode.FOREST))):
        columns, indices = get_model_operands(
            parser.bytecode,
            *instructions[position, [OPCODE_COLUMN, IMMEDIATE_COLUMN, AUX_IMMEDIATE_COLUMN]].tolist(),
        ).T
        reads.append(np.column_stack([np.full(len(indices), position), indices, column_limits[columns]]))
    return np.concatenate(reads).astype(np.int32)


def plan_checks(parser: CompiledParser) -> Int32Array:
    """Return the checks of a verified `parser` in order of position, without those that repeat another."""
    instructions = parser.bytecode.instructions
    opcodes = instructions[:, OPCODE_COLUMN]
    reads = _list_index_reads(parser)
    positions, registers, limits = reads[np.argsort(reads[:, 0], kind="stable")].astype(np.int64).T
    # A check holds until its register is written, a loop takes new rows, or another program starts.
    stride = len(instructions) + 1
    writes = np.sort(instructions[:, TARGET_COLUMN].astype(np.int64) * stride + np.arange(len(instructions)))
    versions = np.searchsorted(writes, registers * stride + positions)
    block_starts = np.flatnonzero(opcodes == Opcode.LOOP_FILL).tolist()
    for program in parser.programs.values():
        block_starts += [program.start, program.pair_start]
    blocks = np.searchsorted(sorted(block_starts), positions, "right")
    keys = np.stack([limits, blocks, versions, registers])
    order = np.lexsort(keys)
    is_needed = np.ones(len(order), bool)
    is_needed[order[1:]] = np.diff(keys[:, order]).any(axis=0)
    is_needed &= ~((limits == checked.ROW_LIMIT) & np.isin(registers, _ROW_INDEX_INPUTS))
    is_needed &= ~((limits == checked.TREE_LIMIT) & (registers == InputRegister.TREE_OFFSET))
    is_needed |= opcodes[positions] == Opcode.LOOP_CLOSE  # run_checked must stop at each of these
    checks = np.column_stack([positions, registers, instructions[positions, LEVEL_COLUMN], limits])
    return checks[is_needed].astype(np.int32)


class BoundsChecker:
    """Runs `parser` with bounds checks for one ExecutionContext. Errors name the file `path`."""

    def __init__(self, path: str, parser: CompiledParser) -> None:
        self._path = path
        self._parser = parser
        self._state = np.zeros(0, np.int32)
        config = parser.config
        self._output_kinds = {
            get_output_program_name(name): output.kind for name, output in config.outputs.items()
        }
        self._class_counts = {
            get_output_program_name(name): len(config.class_names) - 32 * index
            for index, name in enumerate(get_class_output_names(config))
        }
        # For each result of REPAIR_PROGRAM: the row of its repair's match size, and whether it is a string.
        size_rows: list[int] = []
        is_string: list[bool] = []
        for repair in parser.repairs:
            size_rows += [len(size_rows)] * repair.result_count
            is_string += [index > 2 * len(repair.capture_names) for index in range(repair.result_count)]
        self._size_rows = np.array(size_rows, np.intp)
        self._distinct_size_rows = sorted(set(size_rows))
        self._is_string = np.array(is_string, bool)[:, None]

    def install(self, memory: VmMemory) -> VmMemory:
        """Return `memory` with the checked interpreter in place of its own."""
        bytecode = self._parser.bytecode
        checks = plan_checks(self._parser)
        instruction_count = len(bytecode.instructions)
        first_checks = np.searchsorted(checks[:, checked.CHECK_POSITION], np.arange(instruction_count))
        checks_offset = checked.FIRST_CHECKS + instruction_count
        self._state = np.concatenate(
            [
                memory.scratch,
                np.array([memory.interpreter_address & 0xFFFFFFFF, memory.interpreter_address >> 32]),
                [-1],
                checks_offset + checked.CHECK_WIDTH * first_checks,
                checks.ravel(),
                [instruction_count],  # a last position, at which every program has ended
            ]
        ).astype(np.int32)
        checked_address = get_kernel_address(checked.run_checked, bytecode, memory, 0, 0)
        return memory._replace(scratch=self._state, interpreter_address=checked_address)

    def run_instructions(self, memory: VmMemory, start: int, end: int) -> None:
        """Run the instructions from `start` to `end` on `memory`. Raises KakariError if a check fails."""
        if start < end:
            checked.run_checked(self._parser.bytecode, memory, start, end)
            self.raise_error()

    def raise_error(self) -> None:
        """Raise KakariError if a check has failed."""
        if (position := self._state.item(checked.FAILED_POSITION)) >= 0:
            raise self._make_error(f"instruction {position} reads an index out of bounds")

    def check_results(
        self, context: ExecutionContext, program_name: str, values: Int32Array, dependents: Int32Array | None
    ) -> None:
        """Check `values`, the results of `program_name`. `dependents` has the rows of a pair program."""
        kind = self._output_kinds.get(program_name)
        if program_name == REPAIR_PROGRAM:
            is_valid = self._are_matches_valid(context, values)
        elif kind == "token":
            is_valid = self._are_tokens_valid(context, values[0], dependents)
        elif kind == "text":
            is_valid = is_in_range(values, 0, len(context.string_table))
        elif program_name in self._class_counts:
            is_valid = is_in_range(values.view(np.uint32), 0, 1 << self._class_counts[program_name])
        else:
            is_valid = kind != "truth" or is_in_range(values, 0, 2)
        if not is_valid:
            raise self._make_error(f"the program {program_name!r} gives a result out of bounds")

    def _make_error(self, cause: str) -> KakariError:
        return KakariError(f"{self._path}: is damaged: {cause}")

    def _are_tokens_valid(
        self, context: ExecutionContext, tokens: Int32Array, dependents: Int32Array | None
    ) -> bool:
        """Return whether each token is `none` or in the same segment as its bunsetsu."""
        segment_starts = context.get_column(InputRegister.SEGMENT_TOKEN_START)
        if not is_in_range(tokens, 0, context.memory.row_counts.item(TOKEN_LEVEL)):
            return False
        first_tokens = context.get_column(InputRegister.FIRST_TOKEN)[
            slice(1, None) if dependents is None else dependents
        ]
        return bool(((tokens == 0) | (segment_starts[tokens] == segment_starts[first_tokens])).all())

    def _are_matches_valid(self, context: ExecutionContext, results: Int32Array) -> bool:
        """Return whether each match ends within its segment, holds its captures, and has valid string ids."""
        max_sizes = results[self._distinct_size_rows].max(axis=0)
        tokens = np.flatnonzero((max_sizes > 0) & (max_sizes < _OVERFLOW_SIZE))
        if not len(tokens):
            return True
        matches = results[:, tokens]
        sizes = matches[self._size_rows]
        maxima = np.where(self._is_string, len(context.string_table) - 1, sizes)
        remaining = context.get_column(InputRegister.SEGMENT_TOKEN_END)[tokens + 1] - (tokens + 1)
        return bool(
            (max_sizes[tokens] <= remaining).all()
            and ((sizes <= 0) | ((matches >= 0) & (matches <= maxima))).all()
        )
