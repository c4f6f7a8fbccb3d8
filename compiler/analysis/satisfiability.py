"""Proves that a condition holds in no sentence, by a bounded backtracking search over its terms.

The search is sound but incomplete: a condition that it cannot refute counts as satisfiable.
"""

from collections.abc import Callable, Iterator, Mapping
from itertools import combinations

import numpy as np

from kakari.compiler.analysis.intervals import (
    NON_NEGATIVE,
    NONZERO,
    POSITIVE,
    ZERO,
    Intervals,
    complement_intervals,
    contains_value,
    create_intervals,
    intersect_intervals,
    shift_intervals,
)
from kakari.compiler.analysis.symbolic_terms import REDUCTION_OPS, SUM, WITNESS, Term, TermBuilder, is_count
from kakari.compiler.ir.automata import Automaton, iterate_set_bits
from kakari.compiler.ir.node import INT32_MAX, Node, PseudoOpcode
from kakari.runtime.structures.hash_table import SLOT_WIDTH
from kakari.runtime.vm.bytecode import PAIR_LEVEL, InputRegister, Opcode, Reduction

MAX_STEPS = 3000  # for one condition
_MAX_INVERTED_ENTRIES = 5000
# The values of `operand`, or of `second_operand - first_operand`, for which a comparison is true.
_TRUE_VALUES_BY_OPCODE: dict[int, Intervals] = {
    Opcode.EQUAL: ZERO,
    Opcode.LESS: POSITIVE,
    Opcode.HAS_BITS: NONZERO,
}

type Constraint = tuple[Term, Intervals]  # the term's value is in the intervals
type Disjunction = list[list[Constraint]]  # all constraints of some alternative hold
type Domains = dict[Term, Intervals]
# Whether one word can have values in both sets of string ids, each given with its field's index.
type FieldCheck = Callable[[tuple[int, Intervals], tuple[int, Intervals]], bool]


class _StepLimitError(Exception):
    """The search has propagated MAX_STEPS constraints for one condition."""


class Solver:
    """Checks the nodes of one graph. `are_fields_compatible` says which tags a word can combine."""

    def __init__(self, are_fields_compatible: FieldCheck = lambda first, second: True) -> None:
        self._are_fields_compatible = are_fields_compatible
        terms = TermBuilder()
        self._terms = terms
        self._results: dict[Node, bool] = {}
        self._expansions: dict[Constraint, Disjunction] = {}
        self._remaining_steps = 0
        self._pair_axioms = [
            (terms.token, POSITIVE),
            (terms.sentence_start, POSITIVE),
            self._constrain_difference(terms.dependent, terms.sentence_start, NON_NEGATIVE),
            self._constrain_difference(terms.head, terms.dependent, POSITIVE),
            self._constrain_difference(terms.sentence_end, terms.head, POSITIVE),
        ]
        self._bunsetsu_axioms = [
            (terms.token, POSITIVE),
            (terms.sentence_start, POSITIVE),
            self._constrain_difference(terms.bunsetsu, terms.sentence_start, NON_NEGATIVE),
            self._constrain_difference(terms.sentence_end, terms.bunsetsu, POSITIVE),
        ]

    def is_satisfiable(self, node: Node) -> bool:
        """Return False only if `node` is 0 for every token, bunsetsu or candidate pair."""
        if node not in self._results:
            saved_steps = self._remaining_steps
            self._remaining_steps = MAX_STEPS
            try:
                axioms = self._pair_axioms if node.level >= PAIR_LEVEL else self._bunsetsu_axioms
                self._results[node] = self._solve([(self._terms.convert_node(node), NONZERO), *axioms])
            except _StepLimitError, RecursionError:
                self._results[node] = True
            self._remaining_steps = saved_steps
        return self._results[node]

    # Search

    def _solve(self, constraints: list[Constraint]) -> bool:
        """Whether the search finds no conflict among `constraints`."""
        domains: Domains = {}
        if (disjunctions := self._propagate(constraints, domains)) is None:
            return False
        # Try each alone first, so that no steps are spent on choices that are unrelated to a conflict.
        if not all(self._search([disjunction], domains) for disjunction in disjunctions):
            return False
        return self._search(disjunctions, domains)

    def _search(self, disjunctions: list[Disjunction], domains: Domains) -> bool:
        """Whether one alternative of each of `disjunctions` can be added to `domains` without a conflict."""
        if not disjunctions:
            return True
        for alternative in disjunctions[0]:
            narrowed = dict(domains)
            added = self._propagate(alternative, narrowed)
            if added is not None and self._search([*added, *disjunctions[1:]], narrowed):
                return True
        return False

    def _propagate(self, constraints: list[Constraint], domains: Domains) -> list[Disjunction] | None:
        """Narrow `domains` by `constraints`. Return the open disjunctions, or None on a conflict."""
        stack = list(constraints)
        disjunctions = []
        has_new_order = False
        word_rows = set()
        while stack:
            self._remaining_steps -= 1
            if self._remaining_steps < 0:
                raise _StepLimitError
            term, allowed = stack.pop()
            previous_domain = _get_domain(domains, term)
            domain = intersect_intervals(previous_domain, allowed)
            if not domain:
                return None
            if domain == previous_domain:
                continue
            domains[term] = domain
            if _is_word_field(term):
                word_rows.add(term.row)
            elif term.op not in (Opcode.AND, Opcode.OR, Opcode.IN_RANGE, Opcode.HAS_BITS, PseudoOpcode.MATCH):
                has_new_order = True
            if (term, domain) not in self._expansions:
                self._expansions[term, domain] = self._expand_term(term, domain)
            alternatives = [
                alternative
                for alternative in self._expansions[term, domain]
                if all(
                    intersect_intervals(_get_domain(domains, other), values) for other, values in alternative
                )
            ]
            if not alternatives:
                return None
            if len(alternatives) == 1:
                stack += alternatives[0]
            else:
                disjunctions.append(alternatives)
        if has_new_order and not _are_differences_consistent(domains, self._terms.zero):
            return None
        return disjunctions if all(self._is_word_possible(row, domains) for row in word_rows) else None

    def _is_word_possible(self, row: Term | None, domains: Domains) -> bool:
        """Whether the `domains` of the fields of the token at `row` are pairwise compatible."""
        fields = [
            (term.immediate - len(InputRegister), domain)
            for term, domain in domains.items()
            if term.row is row and _is_word_field(term)
        ]
        return all(self._are_fields_compatible(*pair) for pair in combinations(fields, 2))

    # What a term's domain implies for its operands

    def _expand_term(self, term: Term, domain: Intervals) -> Disjunction:
        """Return what follows from `term` being in `domain`: [[]] if nothing, and [] on a conflict."""
        op = term.op
        operands = term.operands
        is_nonzero = not contains_value(domain, 0)
        if op in (Opcode.AND, Opcode.OR):
            constraints = [(operand, NONZERO if is_nonzero else ZERO) for operand in operands]
            must_all_hold = is_nonzero == (op == Opcode.AND)
            return [constraints] if must_all_hold else [[constraint] for constraint in constraints]
        if op in (Opcode.IN_RANGE, Opcode.EQUAL, Opcode.LESS) or (
            op == Opcode.HAS_BITS and term.immediate == -1
        ):
            return [[self._constrain_comparison(term, is_nonzero)]]
        if op in (Opcode.ADD, Opcode.SUBTRACT, Opcode.MULTIPLY_ADD):
            return [[self._constrain_sum({term: 1}, domain)]]
        if op == SUM:
            return self._expand_sum(term, domain)
        if cases := self._split_cases(term):
            return [[condition, (value, domain)] for condition, value in cases]
        if op == Opcode.TABLE_LOOKUP or (op == Opcode.HASH_LOOKUP and operands[0] is operands[1]):
            return [list(_invert_table(term, domain))]
        if is_nonzero and op == Opcode.EXTRACT_BITS and operands[0].op == Opcode.LOAD_ARC and term.immediate:
            return [list(self._constrain_head(term))]
        if is_nonzero and isinstance(term.data, Node):
            if op in REDUCTION_OPS:
                return self._expand_reduction(term, term.data)
            if op == PseudoOpcode.MATCH and not self._can_match(term.data):
                return []
        return [[]]

    def _constrain_comparison(self, term: Term, is_true: bool) -> Constraint:
        """Constrain the operand of the comparison `term`, or the difference of its two operands."""
        if term.op == Opcode.IN_RANGE:
            true_values: Intervals = (
                ((term.immediate, term.aux_immediate),) if term.immediate <= term.aux_immediate else ()
            )
        else:
            true_values = _TRUE_VALUES_BY_OPCODE[term.op]
        values = true_values if is_true else complement_intervals(true_values)
        if len(term.operands) == 1:
            return term.operands[0], values
        return self._constrain_difference(term.operands[1], term.operands[0], values)

    def _split_cases(self, term: Term) -> list[tuple[Constraint, Term]]:
        """If `term` selects one of its operands, return each condition with the operand that it selects."""
        operands = term.operands
        if term.op in (Opcode.SELECT, Opcode.SELECT_OR_ZERO):
            otherwise = operands[2] if term.op == Opcode.SELECT else self._terms.zero
            return [((operands[0], NONZERO), operands[1]), ((operands[0], ZERO), otherwise)]
        if term.op in (Opcode.MINIMUM, Opcode.MAXIMUM):
            return [
                (
                    self._constrain_difference(high, low, NON_NEGATIVE),
                    low if term.op == Opcode.MINIMUM else high,
                )
                for low, high in (operands, operands[::-1])
            ]
        return []

    def _constrain_difference(self, first: Term, second: Term, domain: Intervals) -> Constraint:
        """Constrain `first - second` to `domain`."""
        return self._constrain_sum({} if first is second else {first: 1, second: -1}, domain)

    def _constrain_sum(self, weights: Mapping[Term, int], domain: Intervals) -> Constraint:
        """Constrain the sum of `weights` to `domain`, so that `a - b` and `b + 1 - a` share one term."""
        coefficients, constant = self._terms.linearize_sum(weights)
        sign = -1 if next(iter(coefficients.values()), 1) < 0 else 1
        domain = shift_intervals(domain, -constant, negate=sign < 0)
        factors = tuple(sign * factor for factor in coefficients.values())
        if factors in ((), (1,)):
            return next(iter(coefficients), self._terms.zero), domain
        return self._terms.create_term(SUM, *coefficients, data=factors), domain

    def _expand_sum(self, term: Term, domain: Intervals) -> Disjunction:
        """Split the sum `term`, which is in `domain`, into the cases of its first selecting operand."""
        assert isinstance(term.data, tuple)
        weights = dict(zip(term.operands, term.data, strict=True))
        for operand in term.operands:
            if cases := self._split_cases(operand):
                weight = weights.pop(operand)
                return [
                    [
                        condition,
                        self._constrain_sum({**weights, value: weights.get(value, 0) + weight}, domain),
                    ]
                    for condition, value in cases
                ]
        return [[]]

    def _constrain_head(self, head: Term) -> Iterator[Constraint]:
        """Yield what follows if `head` exists: dependent < its child < `head` < the end of the sentence."""
        arc = head.operands[0]
        assert isinstance(arc.data, Node)
        bunsetsu = self._terms.convert_node(arc.data.operands[0], arc.row)
        yield self._constrain_difference(bunsetsu, self._terms.dependent, POSITIVE)
        yield self._constrain_difference(head, bunsetsu, POSITIVE)
        yield self._constrain_difference(self._terms.sentence_end, head, POSITIVE)

    def _expand_reduction(self, term: Term, node: Node) -> Disjunction:
        """Expand the nonzero reduction `term` of `node`: some member of its range has a nonzero body."""
        terms = self._terms
        start = terms.convert_node(node.operands[1], term.row)
        end = terms.convert_node(node.operands[2], term.row)
        returns_member = node.op != PseudoOpcode.ANY and node.immediate in (Reduction.FIRST, Reduction.LAST)
        member = terms.create_term(WITNESS, term)
        constraints = [
            self._constrain_difference(member, start, NON_NEGATIVE),
            self._constrain_difference(end, member, POSITIVE),
        ]
        if returns_member:
            constraints.append(self._constrain_difference(member, term, ZERO))
        if is_count(term.op, term.immediate, node):
            weights = {end: 1, term: -1}
            constraints.append(
                self._constrain_sum({**weights, start: weights.get(start, 0) - 1}, NON_NEGATIVE)
            )
        if node.op == PseudoOpcode.LOOP:
            return [constraints] if self.is_satisfiable(node.operands[0]) else []
        return [[*constraints, (terms.convert_node(node.operands[0], member), NONZERO)]]

    def _can_match(self, node: Node) -> bool:
        """Whether the automaton of the MATCH `node` has an accepting path of satisfiable token tests."""
        automaton = node.data
        assert isinstance(automaton, Automaton)
        satisfiable_mask = sum(
            self.is_satisfiable(test) << index for index, test in enumerate(node.operands[2:])
        )
        reached_mask = 0
        frontier = automaton.starts | automaton.anchored_starts
        while frontier := frontier & satisfiable_mask & ~reached_mask:
            reached_mask |= frontier
            for position in iterate_set_bits(frontier):
                frontier |= automaton.follow_sets[position]
        return bool(
            automaton.empty_matches or reached_mask & (automaton.accepts | automaton.anchored_accepts)
        )


def _get_domain(domains: Domains, term: Term) -> Intervals:
    return domains.get(term, (term.bounds,))


def _is_word_field(term: Term) -> bool:
    return term.op == PseudoOpcode.INPUT and term.immediate >= len(InputRegister)


def _invert_table(term: Term, domain: Intervals) -> Iterator[Constraint]:
    """Constrain the key of the lookup `term` to those with a value in `domain`, if the table is small."""
    assert isinstance(term.data, bytes)
    values = np.frombuffer(term.data, np.int32)
    keys = np.arange(len(values), dtype=np.int32)
    if term.op == Opcode.HASH_LOOKUP:
        keys = values[::SLOT_WIDTH]
        values = values[SLOT_WIDTH - 1 :: SLOT_WIDTH]
    if np.count_nonzero(values) <= _MAX_INVERTED_ENTRIES:
        allows_missing = contains_value(domain, 0)
        entries = zip(keys[values != 0].tolist(), values[values != 0].tolist(), strict=True)
        exceptions = create_intervals(
            key for key, value in entries if contains_value(domain, value) != allows_missing
        )
        yield term.operands[0], complement_intervals(exceptions) if allows_missing else exceptions


def _are_differences_consistent(domains: Domains, zero: Term) -> bool:
    """Whether the `domains` of all differences `a - b` are consistent, by Floyd-Warshall."""
    differences = {
        term.operands: domain for term, domain in domains.items() if term.op == SUM and term.data == (1, -1)
    }
    terms = {zero}.union(*differences)
    indices = {term: index for index, term in enumerate(terms)}
    differences.update({(term, zero): _get_domain(domains, term) for term in indices})
    upper = np.full((len(indices), len(indices)), 4 * INT32_MAX)  # upper[a, b] bounds a - b
    for (first, second), domain in differences.items():
        upper[indices[first], indices[second]] = domain[-1][1]
        upper[indices[second], indices[first]] = -domain[0][0]
    for middle in range(len(indices)):
        np.minimum(upper, upper[:, middle, None] + upper[middle], out=upper)
        if upper.diagonal().min() < 0:
            return False
    bounds = upper.tolist()
    for (first, second), domain in differences.items():
        minimum = -bounds[indices[second]][indices[first]]
        maximum = bounds[indices[first]][indices[second]]
        if not intersect_intervals(domain, ((minimum, maximum),)):
            return False
    return True
