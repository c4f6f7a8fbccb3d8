"""Constant folding and algebraic identities for elementwise operations."""

from collections.abc import Callable
from typing import NamedTuple

from kakari.compiler.ir.node import CONSTANT_LEVEL, Node, to_signed_int32
from kakari.runtime.vm.bytecode import Opcode


class Operation(NamedTuple):
    """An elementwise operation for which the graph has yet to build a node."""

    op: Opcode
    operands: tuple[Node, ...]
    immediate: int = 0
    aux_immediate: int = 0


_IDENTITY_ELEMENTS: dict[int, int] = {Opcode.AND: -1, Opcode.OR: 0, Opcode.ADD: 0, Opcode.MULTIPLY: 1}
_BINARY_EVALUATORS: dict[int, Callable[[int, int], int]] = {
    Opcode.AND: lambda left, right: left & right,
    Opcode.OR: lambda left, right: left | right,
    Opcode.ADD: lambda left, right: left + right,
    Opcode.SUBTRACT: lambda left, right: left - right,
    Opcode.MULTIPLY: lambda left, right: left * right,
    Opcode.MINIMUM: min,
    Opcode.MAXIMUM: max,
    Opcode.EQUAL: lambda left, right: left == right,
    Opcode.LESS: lambda left, right: left < right,
}
# These take the operand's value, `immediate` and `aux_immediate`.
_UNARY_EVALUATORS: dict[int, Callable[[int, int, int], int]] = {
    Opcode.IN_RANGE: lambda value, low, high: low <= value <= high,
    Opcode.MULTIPLY_ADD: lambda value, scale, offset: value * scale + offset,
    Opcode.DIVIDE: lambda value, divisor, _: value // divisor,
    Opcode.EXTRACT_BITS: lambda value, shift, mask: (value >> shift) & mask,
    Opcode.HAS_BITS: lambda value, mask, _: (value & mask) != 0,
}


def simplify_operation(
    op: int, operands: tuple[Node, ...], immediate: int, aux_immediate: int
) -> int | Node | Operation | None:
    """Return a constant, an operand or a cheaper operation equal to `op` on `operands`, or else None."""
    constants = [operand.immediate if operand.level == CONSTANT_LEVEL else None for operand in operands]
    if None not in constants:
        if op in _BINARY_EVALUATORS:
            return int(_BINARY_EVALUATORS[op](operands[0].immediate, operands[1].immediate))
        if op in _UNARY_EVALUATORS:
            return int(_UNARY_EVALUATORS[op](operands[0].immediate, immediate, aux_immediate))
    if op == Opcode.SELECT and (constants[0] is not None or operands[1] is operands[2]):
        return operands[1] if constants[0] else operands[2]
    if op == Opcode.SELECT and constants[2] == 0:
        return Operation(Opcode.SELECT_OR_ZERO, operands[:2])
    if op == Opcode.SELECT_OR_ZERO and (constants[0] is not None or constants[1] == 0):
        return 0 if constants[0] == 0 else operands[1]
    if op in (Opcode.AND, Opcode.MULTIPLY) and 0 in constants:
        return 0
    if op in _IDENTITY_ELEMENTS and _IDENTITY_ELEMENTS[op] in constants:
        return operands[1 - constants.index(_IDENTITY_ELEMENTS[op])]
    if op in (Opcode.ADD, Opcode.SUBTRACT, Opcode.MULTIPLY) and constants != [None, None]:
        return _make_multiply_add(op, operands, variable_index=constants.index(None))
    if op == Opcode.ADD_WEIGHTS and constants[1] == 0:
        return operands[0]
    return None


def _make_multiply_add(op: int, operands: tuple[Node, ...], variable_index: int) -> Operation:
    """Move the constant one of two `operands` into the immediates, so that it needs no register."""
    variable = (operands[variable_index],)
    constant = operands[1 - variable_index].immediate
    if op == Opcode.MULTIPLY:
        return Operation(Opcode.MULTIPLY_ADD, variable, constant, 0)
    if op == Opcode.ADD:
        return Operation(Opcode.MULTIPLY_ADD, variable, 1, constant)
    if variable_index == 0:
        return Operation(Opcode.MULTIPLY_ADD, variable, 1, to_signed_int32(-constant))
    return Operation(Opcode.MULTIPLY_ADD, variable, -1, constant)
