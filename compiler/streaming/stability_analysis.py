"""Derives, for any node, a predicate that says whether further input can still change its value.

The received bunsetsu are followed by a pending one that represents the remainder. Its words are unknown, and
its position and the end of the sentence are only lower bounds. Instability propagates from there as in
Kleene's three-valued logic: `false and X` is stable whatever X is.
"""

from typing import NamedTuple

import numpy as np

from kakari.compiler.ir.graph import Graph
from kakari.compiler.ir.node import INT32_MAX, Node, PseudoOpcode, find_reachable
from kakari.compiler.lowering import builtin_attributes
from kakari.runtime.structures.hash_table import SLOT_WIDTH
from kakari.runtime.vm.bytecode import (
    BUNSETSU_LEVEL,
    PAIR_LEVEL,
    TOKEN_LEVEL,
    WORD_LEVEL,
    InputRegister,
    Opcode,
    Reduction,
    Traversal,
)
from kakari.runtime.vm.string_ops import TRIE_ENTRY_END


class Instability(NamedTuple):
    """Two predicates about the future of a value."""

    may_change: Node
    may_decrease: Node  # implies `may_change`; false if the value can only increase


class StabilityAnalysis:
    """Builds and caches the instability predicates of the nodes of `graph`."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._instabilities: dict[Node, Instability] = {}
        self._stable = Instability(graph.false, graph.false)
        self._is_pending = {
            TOKEN_LEVEL: builtin_attributes.make_pending_token_test(graph),
            BUNSETSU_LEVEL: builtin_attributes.make_pending_bunsetsu_test(graph),
        }

    def make_instability_test(self, node: Node) -> Node:
        """Return whether the value of `node` may change with further input."""
        for reachable_node in find_reachable([node], self._instabilities):
            self._instabilities[reachable_node] = self._analyze_node(reachable_node)
        return self._instabilities[node].may_change

    def mask_unstable(self, node: Node) -> Node:
        """Return the value of `node` where it is stable, and 0 elsewhere."""
        return self._graph.apply_op(
            Opcode.SELECT_OR_ZERO, self._graph.make_not(self.make_instability_test(node)), node
        )

    def _analyze_node(self, node: Node) -> Instability:
        """Return the instability of `node`, given that of its operands."""
        graph = self._graph
        op = node.op
        if node.level <= WORD_LEVEL or op in (
            Opcode.FILL,
            Opcode.ROW_INDEX,
            PseudoOpcode.LOOP_MEMBER,
            PseudoOpcode.OUTER_ROW,
        ):
            return self._stable
        if op == PseudoOpcode.INPUT:
            return self._analyze_input(node)
        if op == Opcode.LOAD_ARC:  # a stream has no labels
            return _make_nonmonotonic(graph.true)
        if op == Opcode.EXTRACT_BITS and node.operands[0].op == Opcode.LOAD_ARC and node.immediate:
            dependent = node.operands[0].operands[0]
            is_dependent_unstable = graph.make_or(
                [
                    self._instabilities[dependent].may_change,
                    graph.gather(self._is_pending[BUNSETSU_LEVEL], dependent),
                ]
            )
            return Instability(
                graph.make_or([is_dependent_unstable, graph.gather(self._is_pending[BUNSETSU_LEVEL], node)]),
                is_dependent_unstable,
            )
        if op == Opcode.TRIE_MATCH:
            remaining_count = graph.apply_op(
                Opcode.SUBTRACT,
                graph.make_input(InputRegister.SEGMENT_TOKEN_END),
                graph.make_row_index(TOKEN_LEVEL),
            )
            return _make_nonmonotonic(
                graph.make_range_test(remaining_count, 1, _compute_max_entry_length(node))
            )
        if op == Opcode.HAS_BITS and node.operands[0].op == Opcode.TRIE_MATCH:  # a match is never retracted
            return self._exclude_stable_cases(self._instabilities[node.operands[0]].may_change, node)
        instabilities = [self._instabilities[operand] for operand in node.operands]
        if all(instability == self._stable for instability in instabilities):
            return self._stable
        if op == Opcode.GATHER:
            column, index = instabilities
            return Instability(
                graph.make_or([index.may_change, graph.gather(column.may_change, node.operands[1])]),
                graph.make_or([index.may_change, graph.gather(column.may_decrease, node.operands[1])]),
            )
        if op in (Opcode.REDUCE, PseudoOpcode.ANY, PseudoOpcode.LOOP):
            return self._analyze_reduction(node, instabilities)
        if op == PseudoOpcode.MATCH and node.level == BUNSETSU_LEVEL:
            token_bounds = (
                graph.make_input(InputRegister.FIRST_TOKEN),
                graph.make_input(InputRegister.END_TOKEN),
            )
            tests = graph.make_or(instability.may_change for instability in instabilities[2:])
            return _make_nonmonotonic(
                graph.make_or(
                    [instabilities[0].may_change, self._make_any_test(tests, TOKEN_LEVEL, *token_bounds)]
                )
            )
        if op in (Opcode.COUNT_SHARED, Opcode.LCS_LENGTH):  # operands: two (column, start, end) triples
            list_changes = (
                self._make_any_test(
                    instabilities[operand_index].may_change,
                    node.operands[operand_index].level,
                    *node.operands[operand_index + 1 : operand_index + 3],
                )
                for operand_index in (0, 3)
            )
            return _make_nonmonotonic(
                graph.make_or(
                    [
                        *list_changes,
                        *(instabilities[operand_index].may_change for operand_index in (1, 2, 4, 5)),
                    ]
                )
            )
        if op == PseudoOpcode.MATCH:
            return _make_nonmonotonic(graph.true)
        return self._analyze_elementwise(node, instabilities)

    def _analyze_input(self, node: Node) -> Instability:
        """Return the instability of the input register `node`."""
        graph = self._graph
        if node.immediate in (InputRegister.SENTENCE_END, InputRegister.SEGMENT_TOKEN_END):
            return Instability(graph.make_nonzero(node), graph.false)
        if node.immediate == InputRegister.HEAD:
            return Instability(graph.gather(self._is_pending[BUNSETSU_LEVEL], node), graph.false)
        if node.level == PAIR_LEVEL or node.immediate in (
            InputRegister.SENTENCE_START,
            InputRegister.SEGMENT_TOKEN_START,
        ):
            return self._stable
        return _make_nonmonotonic(self._is_pending[node.level])

    def _analyze_elementwise(self, node: Node, instabilities: list[Instability]) -> Instability:
        """Return the instability of the elementwise `node`, given the `instabilities` of its operands."""
        graph = self._graph
        op = node.op
        operands = node.operands
        may_change = graph.make_or(instability.may_change for instability in instabilities)
        may_decrease = graph.make_or(instability.may_decrease for instability in instabilities)
        if op == Opcode.AND:
            return self._exclude_stable_cases(may_change, *map(self._make_stable_zero_test, operands))
        if op == Opcode.OR:
            return self._exclude_stable_cases(may_change, *map(self._make_stable_nonzero_test, operands))
        if op in (Opcode.SELECT_OR_ZERO, Opcode.SELECT):
            stays_true = self._make_stable_nonzero_test(operands[0])
            stays_false = self._make_stable_zero_test(operands[0])
            if_false = instabilities[2] if op == Opcode.SELECT else self._stable
            stays_zero = (
                self._make_stable_zero_test(operands[1]) if op == Opcode.SELECT_OR_ZERO else graph.false
            )
            undecided = graph.make_not(graph.make_or([stays_true, stays_false, stays_zero]))
            return Instability(
                *(
                    graph.make_or(
                        [
                            undecided,
                            graph.make_and([stays_true, true_part]),
                            graph.make_and([stays_false, false_part]),
                        ]
                    )
                    for true_part, false_part in zip(instabilities[1], if_false, strict=True)
                )
            )
        if op in (Opcode.ADD, Opcode.MAXIMUM) or (
            op in (Opcode.MULTIPLY_ADD, Opcode.DIVIDE) and node.immediate > 0
        ):
            return Instability(may_change, may_decrease)
        if op == Opcode.SUBTRACT:
            return Instability(may_change, graph.make_or([may_decrease, instabilities[1].may_change]))
        if op == Opcode.IN_RANGE:
            is_decided = graph.make_range_test(
                operands[0],
                node.immediate if node.aux_immediate == INT32_MAX else node.aux_immediate + 1,
                INT32_MAX,
            )
            return self._exclude_stable_cases(
                may_change, graph.make_and([graph.make_not(may_decrease), is_decided])
            )
        if op == Opcode.HAS_BITS and node.immediate == -1:
            return self._exclude_stable_cases(may_change, self._make_stable_nonzero_test(operands[0]))
        if op in (Opcode.LESS, Opcode.EQUAL):
            return self._exclude_stable_cases(
                may_change,
                self._make_stable_less_test(*operands),
                self._make_stable_less_test(*reversed(operands)),
            )
        return _make_nonmonotonic(may_change)

    def _analyze_reduction(self, node: Node, instabilities: list[Instability]) -> Instability:
        """Return the instability of the reduction `node`, given the `instabilities` of its operands."""
        graph = self._graph
        body = node.operands[0]
        bounds = node.operands[1:]

        def reduce_range(reduction: Reduction, predicate: Node) -> Node:
            if predicate is graph.false:
                return predicate
            op = PseudoOpcode.LOOP if node.op == PseudoOpcode.LOOP else Opcode.REDUCE
            return graph.make_node(
                op,
                node.level,
                graph.broadcast_to(predicate, body.level),
                *bounds,
                immediate=reduction,
                aux_immediate=node.aux_immediate,
            )

        # A range that can only grow at its end keeps the members that it has.
        parent_may_change = (
            instabilities[3].may_change if node.aux_immediate == Traversal.CHILDREN else graph.false
        )
        range_may_shift = graph.make_or(
            [instabilities[1].may_change, instabilities[2].may_decrease, parent_may_change]
        )
        member_may_change = reduce_range(Reduction.OR, instabilities[0].may_change)
        may_change = graph.make_or([range_may_shift, instabilities[2].may_change, member_may_change])
        if node.immediate not in (Reduction.OR, Reduction.FIRST):
            return _make_nonmonotonic(may_change)
        first_stable = reduce_range(Reduction.FIRST, self._make_stable_nonzero_test(body))
        stability_conditions = [graph.make_not(range_may_shift), graph.make_nonzero(first_stable)]
        if node.immediate == Reduction.FIRST:
            first_possible = reduce_range(Reduction.FIRST, graph.make_not(self._make_stable_zero_test(body)))
            stability_conditions.append(graph.apply_op(Opcode.EQUAL, first_stable, first_possible))
        return self._exclude_stable_cases(may_change, graph.make_and(stability_conditions))

    def _make_any_test(self, predicate: Node, level: int, start: Node, end: Node) -> Node:
        """Return whether `predicate` holds for any row of `level` in the range from `start` to `end`."""
        if predicate is self._graph.false:
            return predicate
        return self._graph.make_node(
            Opcode.REDUCE, start.level, self._graph.broadcast_to(predicate, level), start, end
        )

    def _exclude_stable_cases(self, may_change: Node, *stable_cases: Node) -> Instability:
        """Return an instability that is `may_change`, except where one of `stable_cases` holds."""
        graph = self._graph
        return _make_nonmonotonic(graph.make_and([may_change, graph.make_not(graph.make_or(stable_cases))]))

    def _make_stable_zero_test(self, node: Node) -> Node:
        """Return whether `node` is 0 and will remain so."""
        graph = self._graph
        return graph.make_and([graph.make_not(self._instabilities[node].may_change), graph.make_not(node)])

    def _make_stable_nonzero_test(self, node: Node) -> Node:
        """Return whether `node` is nonzero and will remain so."""
        graph = self._graph
        instability = self._instabilities[node]
        if instability.may_change is instability.may_decrease:
            return graph.make_and([graph.make_not(instability.may_change), graph.make_nonzero(node)])
        stays_positive = graph.make_and(
            [graph.make_not(instability.may_decrease), graph.make_range_test(node, 1, INT32_MAX)]
        )
        return graph.make_or(
            [
                graph.make_and([graph.make_not(instability.may_change), graph.make_nonzero(node)]),
                stays_positive,
            ]
        )

    def _make_stable_less_test(self, low: Node, high: Node) -> Node:
        """Return whether `low < high` holds and will continue to hold."""
        graph = self._graph
        is_order_stable = graph.make_not(
            graph.make_or([self._instabilities[low].may_change, self._instabilities[high].may_decrease])
        )
        return graph.make_and([is_order_stable, graph.apply_op(Opcode.LESS, low, high)])


def _make_nonmonotonic(may_change: Node) -> Instability:
    """Return the instability of a value that can move in either direction wherever `may_change` holds."""
    return Instability(may_change, may_change)


def _compute_max_entry_length(trie_match: Node) -> int:
    """Return the character count of the longest entry of `trie_match`, which bounds its token count."""
    assert isinstance(trie_match.data, bytes)
    slots = np.frombuffer(trie_match.data, np.int32).reshape(-1, SLOT_WIDTH)
    lengths = {1: 0}  # by state; the root is 1, and a child is numbered after its parent
    for state, byte, next_state in sorted(slots.tolist(), key=lambda slot: slot[-1]):
        if next_state != 0 and byte != TRIE_ENTRY_END:
            starts_character = (byte & 0xC0) != 0x80
            lengths[next_state] = lengths[state] + starts_character
    return max(lengths.values())
