"""Verifies everything about instructions that does not depend on the values in registers."""

import numpy as np
from numpy.typing import NDArray

from kakari.runtime.jit.array_types import Int32Array
from kakari.runtime.storage.archive import VerificationError, require
from kakari.runtime.verification import constant_tables
from kakari.runtime.verification.constant_tables import is_in_range
from kakari.runtime.verification.operands import Role, get_operand_roles, get_reading_positions
from kakari.runtime.vm import range_ops
from kakari.runtime.vm.bytecode import (
    AUX_IMMEDIATE_COLUMN,
    BUNSETSU_LEVEL,
    FIRST_LOOP_LEVEL,
    FIRST_OPERAND_COLUMN,
    IMMEDIATE_COLUMN,
    INSTRUCTION_WIDTH,
    LEVEL_COLUMN,
    OPCODE_COLUMN,
    PAIR_LEVEL,
    REGISTER_BITS,
    TARGET_COLUMN,
    TOKEN_LEVEL,
    WORD_LEVEL,
    InputRegister,
    Opcode,
    Reduction,
    Traversal,
    get_input_level,
)
from kakari.runtime.vm.compiled_parser import MINIMAL_WORDS_PROGRAM, WORDS_PROGRAM, CompiledParser
from kakari.runtime.vm.model_ops import MAX_MODEL_OUTPUTS

MAX_LEVELS = 128
_LOOP_OUTER_ROWS = FIRST_OPERAND_COLUMN + 4  # the operand that LOOP_FILL writes


def verify_bytecode(parser: CompiledParser) -> None:
    """Verify the instructions of `parser`, whose program ranges must be valid. Raises VerificationError."""
    input_count = len(InputRegister) + 1 + len(parser.config.tagsets[0].columns)
    _verify_encoding(parser, input_count)
    _verify_operands(parser, input_count)
    _verify_loops(parser)
    _verify_immediates(parser)
    _verify_tables(parser)


def _require_each(is_valid: NDArray[np.bool_], message: str) -> None:
    """`is_valid` has an element or a row for each instruction."""
    if not is_valid.all():
        raise VerificationError(f"instruction {np.argwhere(~is_valid)[0, 0]} {message}")


def _verify_encoding(parser: CompiledParser, input_count: int) -> None:
    instructions = parser.bytecode.instructions
    levels = parser.register_levels
    require(
        instructions.shape[1] == INSTRUCTION_WIDTH,
        f"instructions have {instructions.shape[1]} fields, not {INSTRUCTION_WIDTH}",
    )
    require(
        levels[:input_count].tolist() == [get_input_level(register) for register in range(input_count)],
        "an input register is missing or has the wrong level",
    )
    require(
        len(levels) <= input_count + 2 * len(instructions),
        f"there are {len(levels)} registers, more than the instructions can write",
    )
    require(is_in_range(levels, 0, MAX_LEVELS), f"a register's level is outside 0 to {MAX_LEVELS - 1}")
    for columns, limit, name in (
        (instructions[:, OPCODE_COLUMN], len(Opcode), "an opcode"),
        (instructions[:, LEVEL_COLUMN], int(levels.max()) + 1, "a level"),
        (instructions[:, TARGET_COLUMN:IMMEDIATE_COLUMN], len(levels), "a register"),
    ):
        _require_each((columns >= 0) & (columns < limit), f"has {name} outside 0 to {limit - 1}")


def _verify_operands(parser: CompiledParser, input_count: int) -> None:
    """Verify the operands' levels: a register has capacity only for the rows of its own level."""
    instructions = parser.bytecode.instructions
    opcodes = instructions[:, OPCODE_COLUMN]
    targets = instructions[:, TARGET_COLUMN]
    levels = instructions[:, LEVEL_COLUMN]
    operands = instructions[:, FIRST_OPERAND_COLUMN:IMMEDIATE_COLUMN]
    operand_levels = parser.register_levels[operands]
    roles = get_operand_roles(instructions)
    reading_positions = get_reading_positions(instructions)
    writes_target = opcodes != Opcode.STORE_WORD
    _require_each(~writes_target | (targets >= input_count), "writes an input register")
    _require_each(
        ~writes_target | (opcodes == Opcode.LOOP_CLOSE) | (parser.register_levels[targets] == levels),
        "writes a register of another level",
    )
    # An index that is overwritten while the instruction runs would escape its bounds check.
    _require_each(
        (roles == Role.UNUSED) | ~writes_target[:, None] | (operands != targets[reading_positions, None]),
        "writes one of its own operands",
    )
    _require_each(
        (roles < Role.VALUE) | (operand_levels == levels[reading_positions, None]),
        "reads a register of another level",
    )
    _require_each((roles != Role.COLUMN) | (operand_levels != WORD_LEVEL), "indexes a register of words")
    _require_each(
        (roles != Role.SEQUENCE) | (operand_levels == TOKEN_LEVEL) | (operand_levels == BUNSETSU_LEVEL),
        "reads a range of neither tokens nor bunsetsu",
    )
    _require_each(
        (opcodes != Opcode.TRIE_MATCH) | (operands[:, 2] == InputRegister.TOKEN_NEXT),
        "does not advance by the next token",
    )
    _require_each(writes_target | (levels == WORD_LEVEL), "stores a word column from another level")
    for name, program in parser.programs.items():
        require(
            name in (WORDS_PROGRAM, MINIMAL_WORDS_PROGRAM)
            or writes_target[program.start : program.end].all(),
            f"the program {name!r} stores a word column",
        )


def _verify_loops(parser: CompiledParser) -> None:
    """Loops are the only jumps. They must nest, with one level for each depth, and lie within a program."""
    instructions = parser.bytecode.instructions
    opcodes = instructions[:, OPCODE_COLUMN]
    levels = instructions[:, LEVEL_COLUMN]
    is_open = opcodes == Opcode.LOOP_OPEN
    is_fill = opcodes == Opcode.LOOP_FILL
    is_close = opcodes == Opcode.LOOP_CLOSE
    _require_each(is_open == np.append(is_fill[1:], False), "is not a LOOP_OPEN followed by a LOOP_FILL")
    depths = np.cumsum(is_fill) - np.cumsum(is_close) + is_close
    _require_each(
        np.where(depths == 0, levels < FIRST_LOOP_LEVEL, levels == PAIR_LEVEL + depths),
        "has a level that does not match its loop depth",
    )
    fill_positions = []
    for position in np.flatnonzero(is_fill | is_close).tolist():
        row = instructions[position].tolist()
        if row[OPCODE_COLUMN] == Opcode.LOOP_FILL:
            opening = instructions[max(position - 1, 0)].tolist()
            require(
                position > 0
                and opening[IMMEDIATE_COLUMN] == row[LEVEL_COLUMN]
                and opening[LEVEL_COLUMN] != WORD_LEVEL,
                f"instruction {position} fills a loop that was not opened at its level",
            )
            require(
                parser.register_levels[row[_LOOP_OUTER_ROWS]] == row[LEVEL_COLUMN],
                f"instruction {position} writes its owners to a register of another level",
            )
            fill_positions.append(position)
        else:
            require(
                fill_positions and row[AUX_IMMEDIATE_COLUMN] == fill_positions.pop(),
                f"instruction {position} does not jump to the start of its loop",
            )
            require(
                row[TARGET_COLUMN] == instructions[row[AUX_IMMEDIATE_COLUMN] - 1, TARGET_COLUMN],
                f"instruction {position} writes another register than its LOOP_OPEN",
            )
    require(not fill_positions, "a loop is not closed")
    for name, program in parser.programs.items():
        boundaries = (program.start, program.pair_start, program.end)
        require(
            not any(depths[position] for position in boundaries if position < len(depths)),
            f"the program {name!r} starts or ends inside a loop",
        )


def _verify_immediates(parser: CompiledParser) -> None:
    instructions = parser.bytecode.instructions
    opcodes = instructions[:, OPCODE_COLUMN]
    constant_count = len(parser.bytecode.constants)
    require(
        0 < parser.word_column_count <= np.count_nonzero(opcodes == Opcode.STORE_WORD),
        f"word_width {parser.word_column_count} does not match the stored word columns",
    )
    for selected_opcodes, field, start, stop, description in (
        ([Opcode.DIVIDE], IMMEDIATE_COLUMN, 1, 1 << 31, "a divisor"),
        ([Opcode.EXTRACT_BITS], IMMEDIATE_COLUMN, 0, REGISTER_BITS, "a shift"),
        (
            [Opcode.LOAD_WORD, Opcode.STORE_WORD],
            IMMEDIATE_COLUMN,
            0,
            parser.word_column_count,
            "a word column",
        ),
        (
            [Opcode.REDUCE, Opcode.PREFIX_SCAN, Opcode.LOOP_CLOSE],
            IMMEDIATE_COLUMN,
            0,
            len(Reduction),
            "a fold kind",
        ),
        ([Opcode.REDUCE, Opcode.LOOP_FILL], AUX_IMMEDIATE_COLUMN, 0, len(Traversal), "a walk kind"),
        ([Opcode.MODEL_OUTPUT], IMMEDIATE_COLUMN, 0, MAX_MODEL_OUTPUTS, "a model output"),
        # WEIGH may read WORD_BITS constants from its offset; parser_file.py pads the array for that.
        ([Opcode.ADD_WEIGHTS], IMMEDIATE_COLUMN, 0, constant_count, "a weight table offset"),
        (
            [Opcode.RUN_AUTOMATON],
            IMMEDIATE_COLUMN,
            0,
            constant_count - range_ops.AUTOMATON_FOLLOW_SETS - REGISTER_BITS + 1,
            "an automaton offset",
        ),
    ):
        values = instructions[:, field]
        is_selected = np.logical_or.reduce([opcodes == opcode.value for opcode in selected_opcodes])
        _require_each(
            ~is_selected | ((values >= start) & (values <= stop - 1)),
            f"has {description} outside {start} to {stop - 1}",
        )
    offsets = instructions[:, IMMEDIATE_COLUMN].astype(np.int64)
    lengths = instructions[:, AUX_IMMEDIATE_COLUMN]
    _require_each(
        (opcodes != Opcode.TABLE_LOOKUP)
        | ((offsets >= 0) & (lengths >= 0) & (offsets + lengths < constant_count)),
        "has a look-up table outside the constants",
    )


def _select_instructions(instructions: Int32Array, *opcodes: Opcode) -> set[tuple[int, ...]]:
    """Return each distinct (opcode, level, K, J) among the instructions with one of `opcodes`."""
    selected = instructions[np.isin(instructions[:, OPCODE_COLUMN], opcodes)]
    return set(
        map(
            tuple, selected[:, [OPCODE_COLUMN, LEVEL_COLUMN, IMMEDIATE_COLUMN, AUX_IMMEDIATE_COLUMN]].tolist()
        )
    )


def _verify_tables(parser: CompiledParser) -> None:
    bytecode = parser.bytecode
    levels = parser.register_levels
    for _, _, offset, slot_count in _select_instructions(
        bytecode.instructions, Opcode.HASH_LOOKUP, Opcode.TRIE_PREFIX, Opcode.TRIE_MATCH
    ):
        constant_tables.verify_hash_table(bytecode.constants, offset, slot_count)
    for _, _, offset, _ in _select_instructions(bytecode.instructions, Opcode.REGEX):
        constant_tables.verify_regex(bytecode.constants, offset)
    for opcode, level, *offsets in _select_instructions(bytecode.instructions, Opcode.NETWORK, Opcode.FOREST):
        operands = constant_tables.get_model_operands(bytecode, opcode, *offsets)
        require(is_in_range(operands, 0, len(levels)), "a model reads a register that does not exist")
        require(
            np.all(levels[operands[:, 0]] != WORD_LEVEL) and np.all(levels[operands[:, 1]] == level),
            "a model reads a register of the wrong level",
        )
