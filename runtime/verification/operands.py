"""How each opcode uses its register operands."""

from enum import IntEnum, auto

import numpy as np

from kakari.runtime.jit.array_types import Int32Array
from kakari.runtime.vm.bytecode import (
    AUX_IMMEDIATE_COLUMN,
    FIRST_OPERAND_COLUMN,
    IMMEDIATE_COLUMN,
    OPCODE_COLUMN,
    Opcode,
    Traversal,
)


class Role(IntEnum):
    """An operand with a role from VALUE on is read once for each row of the instruction."""

    UNUSED = 0
    COLUMN = auto()  # a register of any level but words, read at the indices in the next operand
    SEQUENCE = auto()  # a register of tokens or bunsetsu, read over a range
    VALUE = auto()  # any number is safe
    COLUMN_INDEX = auto()  # a row of the previous operand
    ROW_INDEX = auto()  # a token or a bunsetsu
    WORD_INDEX = auto()
    STRING_INDEX = auto()
    TREE_OFFSET = auto()  # where a tree starts in VmMemory.arcs
    OUTER_ROW_INDEX = auto()  # a row of the target


_RANGE = [Role.ROW_INDEX, Role.ROW_INDEX]
_TREE_TRAVERSAL = [Role.VALUE, Role.TREE_OFFSET]
# The opcodes whose operands are all plain values, by operand count.
_NULLARY_OPCODES = (
    Opcode.FILL, Opcode.ROW_INDEX, Opcode.LOOP_OPEN, Opcode.NETWORK, Opcode.FOREST, Opcode.MODEL_OUTPUT,
)  # fmt: skip
_UNARY_OPCODES = (
    Opcode.IN_RANGE, Opcode.MULTIPLY_ADD, Opcode.DIVIDE, Opcode.EXTRACT_BITS, Opcode.HAS_BITS,
    Opcode.STORE_WORD, Opcode.TABLE_LOOKUP,
)  # fmt: skip
_BINARY_OPCODES = (
    Opcode.AND, Opcode.OR, Opcode.ADD, Opcode.SUBTRACT, Opcode.MULTIPLY, Opcode.MINIMUM, Opcode.MAXIMUM,
    Opcode.EQUAL, Opcode.LESS, Opcode.SELECT_OR_ZERO, Opcode.CLEAR_BITS_UNLESS, Opcode.APPEND_DIGIT,
    Opcode.HASH_LOOKUP, Opcode.ADD_WEIGHTS, Opcode.PREFIX_SCAN, Opcode.RUN_AUTOMATON,
)  # fmt: skip
_ROLES_BY_OPCODE: dict[Opcode, list[Role]] = {
    **{opcode: [] for opcode in _NULLARY_OPCODES},
    **{opcode: [Role.VALUE] for opcode in _UNARY_OPCODES},
    **{opcode: [Role.VALUE] * 2 for opcode in _BINARY_OPCODES},
    Opcode.SELECT: [Role.VALUE] * 3,
    Opcode.GATHER: [Role.COLUMN, Role.COLUMN_INDEX],
    Opcode.LOAD_WORD: [Role.WORD_INDEX],
    Opcode.LOAD_ARC: [Role.ROW_INDEX, Role.TREE_OFFSET, Role.VALUE],
    Opcode.REDUCE: [Role.SEQUENCE, *_RANGE, *_TREE_TRAVERSAL],
    Opcode.LOOP_FILL: [*_RANGE, *_TREE_TRAVERSAL],  # these are read for each row of the enclosing level
    Opcode.LOOP_CLOSE: [Role.VALUE, Role.OUTER_ROW_INDEX, Role.VALUE],
    Opcode.TRIE_PREFIX: [Role.STRING_INDEX] * 2,
    Opcode.TRIE_MATCH: [Role.STRING_INDEX, Role.STRING_INDEX, Role.VALUE, Role.VALUE],
    **{opcode: [Role.SEQUENCE, *_RANGE] * 2 for opcode in (Opcode.COUNT_SHARED, Opcode.LCS_LENGTH)},
    **{opcode: [Role.STRING_INDEX] for opcode in (Opcode.REGEX, Opcode.LENGTH, Opcode.AFFIX)},
    Opcode.SUBSTRING: [Role.STRING_INDEX] * 3,
}
_ROLE_TABLE = np.array(
    [
        (_ROLES_BY_OPCODE[opcode] + [Role.UNUSED] * IMMEDIATE_COLUMN)[
            : IMMEDIATE_COLUMN - FIRST_OPERAND_COLUMN
        ]
        for opcode in Opcode
    ],
    np.int32,
)


def get_operand_roles(instructions: Int32Array) -> Int32Array:
    """Return the Role of each operand, with a row for each instruction. The opcodes must be valid."""
    opcodes = instructions[:, OPCODE_COLUMN]
    roles = _ROLE_TABLE[opcodes]
    for opcode, parent_operand in ((Opcode.REDUCE, 3), (Opcode.LOOP_FILL, 2)):
        roles[
            (opcodes == opcode) & (instructions[:, AUX_IMMEDIATE_COLUMN] == Traversal.ALL), parent_operand:
        ] = Role.UNUSED
    return roles


def get_reading_positions(instructions: Int32Array) -> Int32Array:
    """Return for each instruction the position of the one whose rows its operands have.

    That is its own position, except that a LOOP_FILL reads the rows of the LOOP_OPEN before it.
    """
    positions = np.arange(len(instructions), dtype=np.int32)
    positions[instructions[:, OPCODE_COLUMN] == Opcode.LOOP_FILL] -= 1
    return positions
