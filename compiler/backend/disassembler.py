"""Formats a compiled parser's bytecode as text."""

from collections.abc import Iterator, Sequence

from kakari.compiler.backend.provenance import EmissionTrace
from kakari.runtime.vm.bytecode import (
    AUX_IMMEDIATE_COLUMN,
    FIRST_LOOP_LEVEL,
    FIRST_OPERAND_COLUMN,
    IMMEDIATE_COLUMN,
    LEVEL_COLUMN,
    OPCODE_COLUMN,
    TARGET_COLUMN,
    InputRegister,
    Opcode,
    Reduction,
    Traversal,
)
from kakari.runtime.vm.compiled_parser import CompiledParser, Program

_LEVEL_NAMES = ("word", "token", "bunsetsu", "pair")
_COMMENT_COLUMN = 84
# The meanings of the immediate and the auxiliary immediate. An opcode with one name ignores the second.
_IMMEDIATE_NAMES = {
    Opcode.FILL: ("value",),
    Opcode.IN_RANGE: ("min", "max"),
    Opcode.MULTIPLY_ADD: ("scale", "offset"),
    Opcode.DIVIDE: ("divisor",),
    Opcode.EXTRACT_BITS: ("shift", "mask"),
    Opcode.HAS_BITS: ("mask",),
    Opcode.CLEAR_BITS_UNLESS: ("mask",),
    Opcode.APPEND_DIGIT: ("min", "count"),
    Opcode.LOAD_WORD: ("column",),
    Opcode.STORE_WORD: ("column",),
    Opcode.TABLE_LOOKUP: ("table", "size"),
    Opcode.HASH_LOOKUP: ("table", "size"),
    Opcode.ADD_WEIGHTS: ("table",),
    Opcode.REDUCE: ("reduction", "traversal"),
    Opcode.PREFIX_SCAN: ("reduction", "backward"),
    Opcode.LOOP_OPEN: ("level",),
    Opcode.LOOP_FILL: ("", "traversal"),
    Opcode.LOOP_CLOSE: ("reduction", "jump"),
    Opcode.RUN_AUTOMATON: ("table",),
    Opcode.TRIE_PREFIX: ("table", "size"),
    Opcode.TRIE_MATCH: ("table", "size"),
    Opcode.REGEX: ("table",),
    Opcode.AFFIX: ("length",),
    Opcode.NETWORK: ("table",),
    Opcode.FOREST: ("table",),
    Opcode.MODEL_OUTPUT: ("output",),
}


def disassemble_parser(
    parser: CompiledParser, trace: EmissionTrace, comments: Sequence[str]
) -> Iterator[str]:
    """Yield the lines of each program of `parser`, whose `trace` this is; `comments` are by instruction."""
    rows = parser.bytecode.instructions.tolist()
    names_by_program: dict[int, list[str]] = {}  # one Program object can have several names
    for name, program in parser.programs.items():
        names_by_program.setdefault(id(program), []).append(name)
    for names in names_by_program.values():
        program = parser.programs[names[0]]
        yield ""
        yield from _format_program_header(parser, names, program)
        for index in range(program.start, program.end):
            if index == program.pair_start:
                yield "  for each block of pairs:"
            line = f"{index:>7}  {_format_instruction(parser, rows[index], trace.operand_counts[index])}"
            yield f"{line:<{_COMMENT_COLUMN}}  ; {comments[index]}" if comments[index] else line


def _format_program_header(parser: CompiledParser, names: Sequence[str], program: Program) -> Iterator[str]:
    yield f"program {', '.join(map(repr, names))}"
    if program.dependencies:
        yield f"  runs after: {', '.join(map(repr, program.dependencies))}"
    if program.result_registers:
        yield f"  results: {_format_registers(parser, program.result_registers)}"


def _format_instruction(parser: CompiledParser, row: Sequence[int], operand_count: int) -> str:
    """Return `row` as `TARGET = OPCODE OPERANDS IMMEDIATES`; it has `operand_count` register operands."""
    op = Opcode(row[OPCODE_COLUMN])
    immediates = (row[IMMEDIATE_COLUMN], row[AUX_IMMEDIATE_COLUMN])
    operands = row[FIRST_OPERAND_COLUMN:][:operand_count]
    if op in (Opcode.NETWORK, Opcode.FOREST):
        operands = parser.bytecode.constants[row[AUX_IMMEDIATE_COLUMN] :][:operand_count].tolist()
    fields = [op.name]
    if operands:
        fields.append(_format_registers(parser, operands))
    for name, value in zip(_IMMEDIATE_NAMES.get(op, ()), immediates, strict=False):
        if name:
            fields.append(f"{name}={_format_immediate(name, value)}")
    if op == Opcode.STORE_WORD:
        return f"{_format_level(row[LEVEL_COLUMN]) + ' table':<14} = {' '.join(fields)}"
    return f"{_format_registers(parser, [row[TARGET_COLUMN]]):<14} = {' '.join(fields)}"


def _format_immediate(name: str, value: int) -> str:
    match name:
        case "mask":
            return hex(value & 0xFFFFFFFF)
        case "table":
            return f"@{value}"  # an offset into the constants
        case "reduction":
            return Reduction(value).name
        case "traversal":
            return Traversal(value).name
        case "level":
            return _format_level(value)
    return str(value)


def _format_registers(parser: CompiledParser, registers: Sequence[int]) -> str:
    """Return `registers` as `NAME:LEVEL`, where an input register has its name and any other `rNUMBER`."""
    field_names = ["surface", *parser.config.tagsets[0].columns]
    input_names = [register.name.lower() for register in InputRegister] + field_names
    texts = []
    for register in registers:
        name = input_names[register] if register < len(input_names) else f"r{register}"
        texts.append(f"{name}:{_format_level(int(parser.register_levels[register]))}")
    return ", ".join(texts)


def _format_level(level: int) -> str:
    return _LEVEL_NAMES[level] if level < FIRST_LOOP_LEVEL else f"loop{level - FIRST_LOOP_LEVEL + 1}"
