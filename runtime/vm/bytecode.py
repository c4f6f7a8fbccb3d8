"""The bytecode: instructions over registers, where a register is a column of int32 rows.

An instruction processes every row of one level at once: all new words, all tokens, all bunsetsu, a block of
candidate pairs, or a block of loop members. A token or bunsetsu is represented by its row index, with row 0
as `none`; a string by its string id; a boolean by 0 or 1.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kakari.runtime.jit.array_types import Float32Array, Int32Array, Int64Array
from kakari.runtime.structures.string_table import StringArrays

# Levels. A loop at nesting depth d has the level FIRST_LOOP_LEVEL + d.
WORD_LEVEL, TOKEN_LEVEL, BUNSETSU_LEVEL, PAIR_LEVEL, FIRST_LOOP_LEVEL = range(5)
BLOCK_ROWS = 512  # the maximum row count at the pair level and the loop levels
REGISTER_BITS = 32
SIMD_LANES = 16  # rows that arithmetic processes at once; registers are padded for the overrun

# The columns of an instruction. It has six register operands, a to f, and two immediates, K and J.
OPCODE_COLUMN, LEVEL_COLUMN, TARGET_COLUMN, FIRST_OPERAND_COLUMN = range(4)
IMMEDIATE_COLUMN, AUX_IMMEDIATE_COLUMN, INSTRUCTION_WIDTH = range(
    FIRST_OPERAND_COLUMN + 6, FIRST_OPERAND_COLUMN + 9
)


class Opcode(IntEnum):
    """An instruction's operation. The comments give the value of the target register.

    The numbers are stored in `.kkp` files: changing one requires a new PARSER_FORMAT_VERSION. Their order
    matters too, because the interpreter dispatches on these contiguous groups: FILL to APPEND_DIGIT
    (arithmetic), TABLE_LOOKUP to LOAD_ARC (lookups), COUNT_SHARED to LCS_LENGTH (lists), and REGEX to
    SUBSTRING (strings).
    """

    FILL = 0  # K
    ROW_INDEX = 1  # the row index
    AND = 2
    OR = 3
    ADD = 4
    SUBTRACT = 5
    MULTIPLY = 6
    MINIMUM = 7
    MAXIMUM = 8
    EQUAL = 9
    LESS = 10
    IN_RANGE = 11  # K <= a <= J
    MULTIPLY_ADD = 12  # a * K + J
    DIVIDE = 13  # a / K, rounded down
    EXTRACT_BITS = 14  # (a >> K) & J
    SELECT = 15  # b if a else c
    SELECT_OR_ZERO = 16  # b if a else 0
    HAS_BITS = 17  # a & K != 0
    CLEAR_BITS_UNLESS = 18  # a if b else a & ~K
    APPEND_DIGIT = 19  # a * (J + 1) + b - K, with J for b - K if that is not from 0 to J
    GATHER = 20  # row b of register a, which may be of another level
    LOAD_WORD = 21  # column K of word a
    STORE_WORD = 22  # column K of each new word becomes a
    TABLE_LOOKUP = 23  # constants[K + a], or 0 outside the J entries
    HASH_LOOKUP = 24  # the value of the key (a, b) in the hash table of J slots at K
    ADD_WEIGHTS = 25  # a plus constants[K + i] for each set bit i of b
    LOAD_ARC = 26  # the packed arc (see arcs.py) of bunsetsu a in the tree at b, or 0 unless a > c
    REDUCE = 27  # Reduction K of register a over rows b:c, by Traversal J (parent d, tree at e)
    PREFIX_SCAN = 28  # Reduction K of a over the earlier rows, or from this row on if J; b restarts it
    LOOP_OPEN = 29  # starts the loop of level K
    LOOP_FILL = 30  # the next members of a:b, by Traversal J (parent c, tree d); e gets their outer rows
    LOOP_CLOSE = 31  # Reduction K of a into the outer rows b, with members c; jumps to J until done
    RUN_AUTOMATON = 32  # the automaton at K over tokens whose tests are the bits of a; b restarts it
    TRIE_PREFIX = 33  # whether a word (surface a, lemma b) is or begins an entry of the trie at K, J
    TRIE_MATCH = (
        34  # which tokens (surface a, lemma b, next c) match a trie entry that starts where d is true
    )
    COUNT_SHARED = 35  # how many values the lists a[b:c] and d[e:f] share
    LCS_LENGTH = 36  # the length of their longest common subsequence
    REGEX = 37  # whether the automaton at K finds a match in string a
    LENGTH = 38  # of string a, in characters
    AFFIX = 39  # the first K characters of a, or the last -K
    SUBSTRING = 40  # of a, after the marker b and before any character of c
    NETWORK = 41  # the model described at K, over the operands listed at J
    FOREST = 42
    MODEL_OUTPUT = 43  # output K of the model that ran last


class Reduction(IntEnum):
    """How a range of values is combined. The numbers are stored; FIRST and LAST must be the highest."""

    OR = 0
    SUM = 1
    MAXIMUM = 2
    MINIMUM = 3
    FIRST = 4  # the first member whose value is not 0
    LAST = 5


class Traversal(IntEnum):
    """Which rows of a range are its members. The numbers are stored."""

    ALL = 0
    CHILDREN = 1  # those whose head is a given bunsetsu
    HEAD_CHAIN = 2  # the first and its ancestors


class InputRegister(IntEnum):
    """The registers that the engine fills; a word's surface and columns follow them.

    The numbers are stored, and are ordered by level: tokens, bunsetsu from FIRST_TOKEN, pairs from DEPENDENT.
    """

    TOKEN_WORD = 0
    TOKEN_PREVIOUS = 1
    TOKEN_NEXT = 2
    SEGMENT_TOKEN_START = 3  # the tokens of the same sentence or parenthesis
    SEGMENT_TOKEN_END = 4
    QUOTE_DEPTH = 5
    TOKEN_BUNSETSU = 6
    STARTS_BUNSETSU = 7
    FIRST_TOKEN = 8
    END_TOKEN = 9
    SENTENCE_START = 10
    SENTENCE_END = 11
    DEPENDENT = 12
    HEAD = 13
    TREE_OFFSET = 14  # where the row's tree starts in VmMemory.arcs
    HORIZON = 15  # arcs of bunsetsu up to this one are not known yet
    CARRIED_SCORE_D = 16  # in the decoder: each label's score from the models of earlier passes
    CARRIED_SCORE_P = 17
    CARRIED_SCORE_I = 18
    CARRIED_SCORE_A = 19


def get_input_level(register: int) -> int:
    """Return the level of the input register with the index `register`."""
    if register >= len(InputRegister):
        return WORD_LEVEL
    if register >= InputRegister.DEPENDENT:
        return PAIR_LEVEL
    if register >= InputRegister.FIRST_TOKEN:
        return BUNSETSU_LEVEL
    return TOKEN_LEVEL


class Bytecode(NamedTuple):
    """The instructions of all programs of a parser, with their constants and model parameters."""

    instructions: Int32Array
    constants: Int32Array
    embeddings: NDArray[np.int8]
    weights: Float32Array


# The columns of VmMemory.loop_states.
LOOP_NEXT_OUTER_ROW, LOOP_NEXT_MEMBER, LOOP_LAST_OUTER_ROW, LOOP_OUTER_ROW_COUNT, LOOP_STATE_WIDTH = range(5)


class VmMemory(NamedTuple):
    """The state that a running program reads and writes."""

    register_data: Int32Array
    register_offsets: Int64Array  # where each register starts in `register_data`
    row_counts: Int64Array  # by level: the current row count
    loop_states: Int64Array  # by level: the progress of its loop
    word_table: Int32Array  # a row for each word
    first_new_word: Int64Array  # one element: the id of the word in row 0 of the word level
    strings: StringArrays
    arcs: Int32Array  # trees, each with an entry for every bunsetsu row
    scratch: Int32Array
    # A column for each row of a network's tile: its active features' offsets and, last, their count.
    embedding_offsets: Int32Array
    hidden_units: NDArray[np.int16]  # a network's first layer
    activations: Float32Array
    model_outputs: Int32Array  # shape (row capacity, MAX_MODEL_OUTPUTS); written by NETWORK and FOREST
    interpreter_address: int = 0  # the address of run_instructions, for call_indirect
