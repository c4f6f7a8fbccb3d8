"""Graph nodes as symbolic terms, with each read of a column pushed down to the inputs.

The graph hoists work to the coarsest level, so two tests of one value may be far apart in it. As terms they
share that value.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from kakari.compiler.ir.node import INT32_MAX, INT32_MIN, Node, PseudoOpcode
from kakari.runtime.vm.bytecode import BUNSETSU_LEVEL, TOKEN_LEVEL, InputRegister, Opcode, Reduction

SUM = -1  # the op of a linear combination, whose `data` has the coefficients
WITNESS = -2  # the op of a member for which the body of a reduction is nonzero
REDUCTION_OPS = (Opcode.REDUCE, PseudoOpcode.ANY, PseudoOpcode.LOOP)
_BOOLEAN_OPS = (
    Opcode.AND,
    Opcode.OR,
    Opcode.EQUAL,
    Opcode.LESS,
    Opcode.IN_RANGE,
    Opcode.HAS_BITS,
    Opcode.REGEX,
    PseudoOpcode.ANY,
    PseudoOpcode.MATCH,
)


@dataclass(eq=False)
class Term:
    """The value of an operation at one row. Terms are interned, so equal terms are identical."""

    index: int  # in order of creation, so greater than those of its operands
    op: int
    operands: tuple[Term, ...]
    immediate: int
    aux_immediate: int
    data: Hashable  # for an operation that is not elementwise, its node
    row: Term | None  # where such an operation or an input is read; None for the scope's own row
    bounds: tuple[int, int]  # the minimum and maximum value


def _compute_bounds(op: int, operands: tuple[Term, ...], immediate: int, data: Hashable) -> tuple[int, int]:
    """Return the minimum and maximum value of a term with these fields."""
    if op == PseudoOpcode.CONSTANT:
        return immediate, immediate
    if op in _BOOLEAN_OPS or (op in REDUCTION_OPS and immediate == Reduction.OR):
        return 0, 1
    if op in (Opcode.SELECT, Opcode.SELECT_OR_ZERO):
        else_bounds = operands[2].bounds if op == Opcode.SELECT else (0, 0)
        return min(*operands[1].bounds, *else_bounds), max(*operands[1].bounds, *else_bounds)
    if op in (Opcode.LENGTH, Opcode.COUNT_SHARED, Opcode.LCS_LENGTH) or is_count(op, immediate, data):
        return 0, INT32_MAX
    return INT32_MIN, INT32_MAX


def is_count(op: int, immediate: int, data: Hashable) -> bool:
    """Whether a term with these fields sums a predicate over a range."""
    if op not in REDUCTION_OPS or immediate != Reduction.SUM or not isinstance(data, Node):
        return False
    body = data.operands[0]
    while body.op in (Opcode.GATHER, Opcode.LOAD_WORD):
        body = body.operands[0]
    return body.op in _BOOLEAN_OPS or (body.op == Opcode.FILL and body.immediate == 1)


class TermBuilder:
    """Creates and interns terms. Its attributes are the terms that the solver has axioms for."""

    def __init__(self) -> None:
        self._terms: dict[Hashable, Term] = {}
        self._converted: dict[tuple[Node, Term | None], Term] = {}
        self.zero = self.create_term(PseudoOpcode.CONSTANT)
        self.dependent = self.create_term(PseudoOpcode.INPUT, immediate=InputRegister.DEPENDENT)
        self.head = self.create_term(PseudoOpcode.INPUT, immediate=InputRegister.HEAD)
        self.sentence_start = self.create_term(PseudoOpcode.INPUT, immediate=InputRegister.SENTENCE_START)
        self.sentence_end = self.create_term(PseudoOpcode.INPUT, immediate=InputRegister.SENTENCE_END)
        self.bunsetsu = self.create_term(Opcode.ROW_INDEX, immediate=BUNSETSU_LEVEL)
        self.token = self.create_term(Opcode.ROW_INDEX, immediate=TOKEN_LEVEL)

    def create_term(
        self,
        op: int,
        *operands: Term,
        immediate: int = 0,
        aux_immediate: int = 0,
        data: Hashable = None,
        row: Term | None = None,
    ) -> Term:
        """Return the unique term with these fields."""
        key = (op, operands, immediate, aux_immediate, data, row)
        if key not in self._terms:
            self._terms[key] = Term(len(self._terms), *key, _compute_bounds(op, operands, immediate, data))
        return self._terms[key]

    def convert_node(self, node: Node, row: Term | None = None) -> Term:
        """Return the term for the value of `node` at `row`."""
        if (node, row) not in self._converted:
            self._converted[node, row] = self._build_term(node, row)
        return self._converted[node, row]

    def _is_present(self, row: Term) -> bool:
        """Whether `row` is certainly not `none`."""
        return row.op == WITNESS or row in (self.dependent, self.head, self.bunsetsu, self.token)

    def _build_term(self, node: Node, row: Term | None) -> Term:
        op = node.op
        if op in (PseudoOpcode.CONSTANT, Opcode.FILL):
            return self.create_term(PseudoOpcode.CONSTANT, immediate=node.immediate)
        if op == Opcode.ROW_INDEX:
            return row or self.create_term(op, immediate=node.level)
        if op in (Opcode.GATHER, Opcode.LOAD_WORD):
            column, index = node.operands
            if index.op == PseudoOpcode.OUTER_ROW:
                return self.convert_node(column)
            source_row = self.convert_node(index, row)
            value = self.convert_node(column, source_row)
            needs_guard = column.is_null_preserving and not self._is_present(source_row)
            return self.create_term(Opcode.SELECT_OR_ZERO, source_row, value) if needs_guard else value
        if op == PseudoOpcode.INPUT:
            if node.immediate == InputRegister.HORIZON:
                return self.dependent
            is_sentence_bound = node.immediate in (InputRegister.SENTENCE_START, InputRegister.SENTENCE_END)
            if is_sentence_bound and row and self._is_present(row):
                row = None  # the same for all rows of the sentence
            return self.create_term(op, immediate=node.immediate, row=row)
        is_elementwise = op < Opcode.GATHER or op in (Opcode.TABLE_LOOKUP, Opcode.HASH_LOOKUP)
        if is_elementwise:
            operands = [self.convert_node(operand, row) for operand in node.operands]
            return self.create_term(
                op, *operands, immediate=node.immediate, aux_immediate=node.aux_immediate, data=node.data
            )
        return self.create_term(op, immediate=node.immediate, data=node, row=row)

    def linearize_sum(self, weights: Mapping[Term, int]) -> tuple[dict[Term, int], int]:
        """Flatten the sum of `weights` to coefficients of terms that are not sums, and a constant."""
        coefficients: dict[Term, int] = {}
        constant = 0
        worklist = dict(weights)
        while worklist:
            term = max(worklist, key=lambda term: term.index)  # before its operands, so each is visited once
            weight = worklist.pop(term)
            if term.op == PseudoOpcode.CONSTANT:
                constant += weight * term.immediate
            elif factors := _get_factors(term):
                constant += weight * term.aux_immediate
                for operand, factor in zip(term.operands, factors, strict=True):
                    worklist[operand] = worklist.get(operand, 0) + weight * factor
            elif weight:
                coefficients[term] = weight
        return coefficients, constant


def _get_factors(term: Term) -> tuple[int, ...]:
    """Return the coefficients of the operands of `term` if it is linear in them, or else ()."""
    factors: dict[int, tuple[int, ...]] = {
        Opcode.ADD: (1, 1),
        Opcode.SUBTRACT: (1, -1),
        Opcode.MULTIPLY_ADD: (term.immediate,),
    }
    return factors.get(term.op, ())
