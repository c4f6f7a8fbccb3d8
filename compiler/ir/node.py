"""The nodes of the dataflow graph, and the properties that are inferred when one is created."""

from collections.abc import Container, Hashable, Iterable
from enum import IntEnum, auto
from operator import attrgetter

from kakari.runtime.vm.bytecode import BUNSETSU_LEVEL, REGISTER_BITS, InputRegister, Opcode
from kakari.runtime.vm.model_ops import MAX_MODEL_OUTPUTS

CONSTANT_LEVEL = -1
INT32_MIN = -(1 << 31)
INT32_MAX = (1 << 31) - 1
_ORDER_STRIDE = MAX_MODEL_OUTPUTS + 1  # reserves a position after each node for each output of a model


class PseudoOpcode(IntEnum):
    """Operations that have no single instruction. The backend expands or eliminates them."""

    CONSTANT = len(Opcode)  # the value `immediate`
    INPUT = auto()  # the register `immediate`, which the engine fills
    LOOP_MEMBER = auto()  # the current member of a loop's range
    OUTER_ROW = auto()  # the row of the enclosing level to which that range belongs
    LOOP = auto()  # operands (body, start, end[, parent, tree]); immediates (Reduction, Traversal)
    MATCH = auto()  # operands (token, restart flag, *position tests); `data` is the automaton
    ANY = auto()  # an OR reduction of a predicate, which can be packed with others over the same range


class Node:
    """One operation, evaluated for every row of `level`. Create nodes only through a `Graph`.

    Attributes:
        data: A constant table as bytes, an automaton, a model's arrays, or None.
        order: The sort key for scheduling; greater than that of every operand.
        needs_tree: Whether the value depends on arcs.
        needs_bunsetsu: Whether the value depends on bunsetsu boundaries.
        is_null_preserving: Whether the value is known to be 0 in row 0, which represents `none`.
    """

    __slots__ = (
        "aux_immediate",
        "data",
        "immediate",
        "is_null_preserving",
        "level",
        "needs_bunsetsu",
        "needs_tree",
        "op",
        "operands",
        "order",
    )

    def __init__(
        self,
        creation_index: int,
        op: int,
        level: int,
        operands: tuple[Node, ...],
        immediate: int,
        aux_immediate: int,
        data: Hashable,
    ) -> None:
        self.op = op
        self.level = level
        self.operands = operands
        self.immediate = immediate
        self.aux_immediate = aux_immediate
        self.data = data
        self.order: int = creation_index * _ORDER_STRIDE
        if op == Opcode.MODEL_OUTPUT:
            # All models write to one buffer, so outputs are read directly after their model has run.
            self.order = operands[0].order + 1 + immediate
        is_input = op == PseudoOpcode.INPUT
        reads_tree = is_input and immediate == InputRegister.TREE_OFFSET
        reads_bunsetsu = is_input and InputRegister.TOKEN_BUNSETSU <= immediate < len(InputRegister)
        self.needs_tree: bool = reads_tree or any(operand.needs_tree for operand in operands)
        self.needs_bunsetsu: bool = (
            reads_bunsetsu or level == BUNSETSU_LEVEL or any(operand.needs_bunsetsu for operand in operands)
        )
        self.is_null_preserving: bool = _is_null_preserving(op, operands, immediate, aux_immediate)


def _is_null_preserving(op: int, operands: tuple[Node, ...], immediate: int, aux_immediate: int) -> bool:
    """Return whether `op` on `operands` is known to yield 0 in the row of `none`."""
    if op in (PseudoOpcode.CONSTANT, Opcode.FILL):
        return immediate == 0
    if op in (PseudoOpcode.INPUT, Opcode.ROW_INDEX):
        return True
    if op in (Opcode.AND, Opcode.SELECT_OR_ZERO):
        return operands[0].is_null_preserving or operands[1].is_null_preserving
    if op in (Opcode.OR, Opcode.GATHER, Opcode.LOAD_WORD):
        return operands[0].is_null_preserving and operands[1].is_null_preserving
    if op == Opcode.SELECT:
        condition, if_true, if_false = operands
        return if_false.is_null_preserving and (condition.is_null_preserving or if_true.is_null_preserving)
    if op == Opcode.IN_RANGE:
        return operands[0].is_null_preserving and not immediate <= 0 <= aux_immediate
    if op in (Opcode.REDUCE, PseudoOpcode.ANY, PseudoOpcode.LOOP):
        return operands[2].is_null_preserving  # a range that ends at 0 is empty
    if op in (PseudoOpcode.MATCH, Opcode.HAS_BITS, Opcode.REGEX, Opcode.AFFIX, Opcode.SUBSTRING):
        return operands[0].is_null_preserving
    return False


def to_signed_int32(bits: int) -> int:
    """Return the low 32 bits of `bits` as a two's-complement integer, as a register holds them."""
    return (bits - INT32_MIN) % (1 << REGISTER_BITS) + INT32_MIN


def sort_topologically(nodes: Iterable[Node]) -> list[Node]:
    """Return `nodes` in scheduling order, in which each follows its operands."""
    return sorted(nodes, key=attrgetter("order"))


def find_reachable(roots: Iterable[Node], excluded: Container[Node] = ()) -> list[Node]:
    """Return `roots` and their transitive operands in topological order, stopping at `excluded` nodes."""
    reachable = {root for root in roots if root not in excluded}
    stack = list(reachable)
    while stack:
        for operand in stack.pop().operands:
            if operand not in reachable and operand not in excluded:
                reachable.add(operand)
                stack.append(operand)
    return sort_topologically(reachable)
