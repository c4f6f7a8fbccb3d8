"""The hash-consed dataflow graph, in which equal computations are one node.

Building a node hoists its work to the coarsest level that can do it: a function of one word is computed
once per word type, and a function of one bunsetsu once per bunsetsu instead of once per pair.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial, reduce
from itertools import batched

import numpy as np

from kakari.compiler.ir.node import (
    CONSTANT_LEVEL,
    INT32_MAX,
    INT32_MIN,
    Node,
    PseudoOpcode,
    to_signed_int32,
)
from kakari.compiler.ir.simplifier import Operation, simplify_operation
from kakari.runtime.jit.array_types import Int32Array
from kakari.runtime.structures.hash_table import SLOT_WIDTH, build_hash_table
from kakari.runtime.vm.bytecode import (
    BUNSETSU_LEVEL,
    FIRST_LOOP_LEVEL,
    PAIR_LEVEL,
    REGISTER_BITS,
    TOKEN_LEVEL,
    InputRegister,
    Opcode,
    Reduction,
    get_input_level,
)

# These become two reads of a prefix scan, so their cost per row is independent of the range's length.
_SCANNABLE_REDUCTIONS = (Reduction.SUM, Reduction.FIRST, Reduction.LAST)


class Graph:
    """The factory and owner of a grammar's nodes, loop levels and interned strings."""

    def __init__(self) -> None:
        self._nodes: dict[Hashable, Node] = {}
        self._pushed_down: dict[tuple[Node, Node], Node] = {}
        self._loop_levels: dict[Hashable, int] = {}
        self.outer_levels: dict[int, int] = {}  # loop level -> enclosing level
        self.string_ids: dict[str, int] = {"": 0}
        self.false = self.make_constant(0)
        self.true = self.make_constant(1)

    def copy(self) -> Graph:
        """Return a graph that shares the existing nodes and strings, and can be extended independently."""
        duplicate = Graph()
        duplicate._nodes = dict(self._nodes)
        duplicate._pushed_down = dict(self._pushed_down)
        duplicate._loop_levels = dict(self._loop_levels)
        duplicate.outer_levels = dict(self.outer_levels)
        duplicate.string_ids = dict(self.string_ids)
        duplicate.false = self.false
        duplicate.true = self.true
        return duplicate

    def make_node(
        self,
        op: int,
        level: int,
        *operands: Node,
        immediate: int = 0,
        aux_immediate: int = 0,
        data: Hashable = None,
    ) -> Node:
        """Return the unique node with exactly these fields, without simplification or hoisting."""
        key = (op, level, operands, immediate, aux_immediate, data)
        node = self._nodes.get(key)
        if node is None:
            node = Node(len(self._nodes), op, level, operands, immediate, aux_immediate, data)
            self._nodes[key] = node
        return node

    def make_node_like(self, node: Node, level: int, operands: Iterable[Node]) -> Node:
        """Return the node that applies the operation of `node` to `operands` at `level`."""
        return self.make_node(
            node.op,
            level,
            *operands,
            immediate=node.immediate,
            aux_immediate=node.aux_immediate,
            data=node.data,
        )

    def rewrite_nodes(self, nodes: Iterable[Node], rewrite_node: Callable[[Node], Node]) -> dict[Node, Node]:
        """Apply `rewrite_node` bottom-up to the topologically sorted `nodes`; return their replacements."""
        replacements: dict[Node, Node] = {}
        for node in nodes:
            operands = tuple([replacements[operand] for operand in node.operands])
            rebuilt = node if operands == node.operands else self.make_node_like(node, node.level, operands)
            replacements[node] = rewrite_node(rebuilt)
        return replacements

    def intern_string(self, text: str) -> int:
        """Return the string id of `text`, assigning the next one if it is new."""
        return self.string_ids.setdefault(text, len(self.string_ids))

    def make_constant(self, value: int) -> Node:
        """Return the constant `value`, wrapped to 32 bits."""
        return self.make_node(PseudoOpcode.CONSTANT, CONSTANT_LEVEL, immediate=to_signed_int32(value))

    def make_input(self, register: int) -> Node:
        """Return the value of `register`, which is an InputRegister or a word field after those."""
        return self.make_node(PseudoOpcode.INPUT, get_input_level(register), immediate=int(register))

    def make_row_index(self, level: int) -> Node:
        """Return the index of each row of `level`."""
        return self.make_node(Opcode.ROW_INDEX, level)

    def make_word_field(self, field_index: int) -> Node:
        """Return each token's field `field_index`: 0 is the surface, and the tagset's columns follow."""
        word_column = self.make_input(len(InputRegister) + field_index)
        return self._load_word_column(word_column, self.make_input(InputRegister.TOKEN_WORD))

    def allocate_loop_level(self, outer_level: int, *bounds: Node) -> int:
        """Return the level of the loop over `bounds` inside `outer_level`; equal loops share a level."""
        level = self._loop_levels.setdefault((outer_level, bounds), FIRST_LOOP_LEVEL + len(self._loop_levels))
        self.outer_levels[level] = outer_level
        return level

    # Moving values between levels

    def broadcast_to(self, node: Node, level: int) -> Node:
        """Return `node` at `level`. Unless `node` is constant, `level` is its own or a loop inside it."""
        if node.level == level:
            return node
        if node.level == CONSTANT_LEVEL:
            return self.make_node(Opcode.FILL, level, immediate=node.immediate)
        outer_value = self.broadcast_to(node, self.outer_levels[level])
        outer_row = self.make_node(PseudoOpcode.OUTER_ROW, level)
        return self.make_node(Opcode.GATHER, level, outer_value, outer_row)

    def gather(self, column: Node, row_index: Node) -> Node:
        """Return `column[row_index]`, where `column` is at the token or bunsetsu level."""
        is_identity = row_index.op == Opcode.ROW_INDEX and row_index.level == column.level
        if column.level == CONSTANT_LEVEL or is_identity:
            return column
        if row_index.level == CONSTANT_LEVEL:  # the only constant row is `none`
            return self.false
        if column.op == Opcode.ROW_INDEX:
            return row_index
        if row_index.op == Opcode.GATHER and _can_hoist_through(row_index):
            return self.gather(self.gather(column, row_index.operands[0]), row_index.operands[1])
        if (
            column.op == Opcode.LOAD_WORD
            and (column.level, row_index.level) != (TOKEN_LEVEL, TOKEN_LEVEL)
            and row_index.level < PAIR_LEVEL
        ):
            word_column, word_id = column.operands
            return self._load_word_column(word_column, self.gather(word_id, row_index))
        return self.make_node(Opcode.GATHER, row_index.level, column, row_index)

    def push_down(self, column: Node, row_index: Node) -> Node:
        """Return `column[row_index]`, computed for those rows alone. For few rows this beats `gather`."""
        key = (column, row_index)
        if key not in self._pushed_down:
            self._pushed_down[key] = self._build_pushed_down(column, row_index)
        return self._pushed_down[key]

    def _build_pushed_down(self, column: Node, row_index: Node) -> Node:
        op = column.op
        operands = list(column.operands)
        if column.level == CONSTANT_LEVEL:
            return column
        if op == Opcode.ROW_INDEX:
            return row_index
        if op == Opcode.GATHER and operands[0].level == column.level:
            return self.push_down(operands[0], self.push_down(operands[1], row_index))
        # Only per-row operands move; those that the operation reads as whole columns stay.
        if op == Opcode.LOAD_WORD or (op == Opcode.REDUCE and column.immediate in _SCANNABLE_REDUCTIONS):
            operands[1:] = [self.push_down(operand, row_index) for operand in operands[1:]]
            return self.make_node(op, row_index.level, *operands, immediate=column.immediate)
        if op == PseudoOpcode.MATCH:
            operands[0] = self.push_down(operands[0], row_index)
        elif op < Opcode.GATHER or op in (Opcode.TABLE_LOOKUP, Opcode.HASH_LOOKUP):  # elementwise
            operands = [self.push_down(operand, row_index) for operand in operands]
        else:
            return self.make_node(Opcode.GATHER, row_index.level, column, row_index)
        return self.make_node_like(column, row_index.level, operands)

    def _load_word_column(self, word_column: Node, word_id: Node) -> Node:
        if word_column.level == CONSTANT_LEVEL:
            return word_column
        return self.make_node(Opcode.LOAD_WORD, word_id.level, word_column, word_id)

    def gather_like(self, gather_node: Node, column: Node) -> Node:
        """Return `column` read at the rows at which `gather_node`, a GATHER or LOAD_WORD, reads its own."""
        row_index = gather_node.operands[1]
        if gather_node.op == Opcode.LOAD_WORD:
            return self._load_word_column(column, row_index)
        return self.gather(column, row_index)

    # Elementwise operations

    def apply_op(
        self, op: int, *operands: Node, immediate: int = 0, aux_immediate: int = 0, data: Hashable = None
    ) -> Node:
        """Return the elementwise `op` of `operands`, simplified, and hoisted through a common gather.

        All `operands` may be constants only if the simplifier can fold `op`.
        """
        level = max(operand.level for operand in operands)
        operands = tuple(
            operand if operand.level == CONSTANT_LEVEL else self.broadcast_to(operand, level)
            for operand in operands
        )
        simplified = simplify_operation(op, operands, immediate, aux_immediate)
        if simplified is not None:
            return self._build_simplified(simplified)
        variables = [operand for operand in operands if operand.level != CONSTANT_LEVEL]
        if _have_common_gather(variables):
            columns = (
                operand if operand.level == CONSTANT_LEVEL else operand.operands[0] for operand in operands
            )
            hoisted = self.apply_op(op, *columns, immediate=immediate, aux_immediate=aux_immediate, data=data)
            return self.gather_like(variables[0], hoisted)
        registers = [self.broadcast_to(operand, level) for operand in operands]
        return self.make_node(
            op, level, *registers, immediate=immediate, aux_immediate=aux_immediate, data=data
        )

    def _build_simplified(self, simplified: int | Node | Operation) -> Node:
        if isinstance(simplified, Operation):
            op, operands, immediate, aux_immediate = simplified
            return self.apply_op(op, *operands, immediate=immediate, aux_immediate=aux_immediate)
        return self.make_constant(simplified) if isinstance(simplified, int) else simplified

    def hoist_op(self, build: Callable[..., Node], operands: Sequence[Node]) -> Node:
        """Return `build(*operands)`, applied before the GATHER that all `operands` share, if any."""
        if operands[0].op == Opcode.GATHER and _have_common_gather(operands):
            columns = [operand.operands[0] for operand in operands]
            return self.gather_like(operands[0], self.hoist_op(build, columns))
        return build(*operands)

    # Predicates

    def make_range_test(self, node: Node, low: int, high: int) -> Node:
        """Return the predicate `low <= node <= high`."""
        return self.apply_op(
            Opcode.IN_RANGE, node, immediate=max(low, INT32_MIN), aux_immediate=min(high, INT32_MAX)
        )

    def make_not(self, node: Node) -> Node:
        """Return the predicate `node == 0`."""
        return self.make_range_test(node, 0, 0)

    def make_nonzero(self, node: Node) -> Node:
        """Return the predicate `node != 0`."""
        return self.apply_op(Opcode.HAS_BITS, node, immediate=-1)

    def make_and(self, predicates: Iterable[Node]) -> Node:
        """Return the conjunction of `predicates`; true if there are none."""
        return self._combine_predicates(Opcode.AND, predicates, identity=self.true, absorbing=self.false)

    def make_or(self, predicates: Iterable[Node]) -> Node:
        """Return the disjunction of `predicates`; false if there are none."""
        return self._combine_predicates(Opcode.OR, predicates, identity=self.false, absorbing=self.true)

    def _combine_predicates(
        self, op: Opcode, predicates: Iterable[Node], identity: Node, absorbing: Node
    ) -> Node:
        """Reduce `predicates` by `op`. Those that share a gather are combined before it."""
        terms = [predicate for predicate in dict.fromkeys(predicates) if predicate is not identity]
        if not terms:
            return identity
        if absorbing in terms:
            return absorbing
        combined_terms = []
        for gather_key, group in _group_by_gather(terms).items():
            if gather_key is None or len(group) == 1:
                combined_terms += group
            else:
                columns = [term.operands[0] for term in group]
                hoisted = self._combine_predicates(op, columns, identity, absorbing)
                combined_terms.append(self.gather_like(group[0], hoisted))
        return reduce(partial(self.apply_op, op), combined_terms)

    def pack_bits(self, predicates: Sequence[Node]) -> list[Node]:
        """Return masks in which predicate i of `predicates` is bit i % 32 of mask i // 32.

        Conjunctions are split by gather, so the pair rules become an AND of one mask from each bunsetsu.
        """
        masks = []
        for group in batched(predicates, REGISTER_BITS, strict=False):
            bits_by_predicate: dict[Node, int] = {}
            for bit_index, predicate in enumerate(group):
                bits_by_predicate[predicate] = bits_by_predicate.get(predicate, 0) | (1 << bit_index)
            masks.append(self._clear_false_bits((1 << len(group)) - 1, bits_by_predicate))
        return masks

    def _clear_false_bits(self, initial_mask: int, bits_by_predicate: Mapping[Node, int]) -> Node:
        """Return `initial_mask` without the bits of each predicate in `bits_by_predicate` that is false."""
        bits_by_conjunct: dict[Node, int] = {}
        worklist = list(bits_by_predicate.items())
        for predicate, bits in worklist:
            if predicate.op == Opcode.AND:
                worklist += [(operand, bits) for operand in predicate.operands]
            elif predicate.level != CONSTANT_LEVEL:
                bits_by_conjunct[predicate] = bits_by_conjunct.get(predicate, 0) | bits
            elif not predicate.immediate:
                initial_mask &= ~bits
        groups = _group_by_gather(bits_by_conjunct)
        local_conjuncts = groups.pop(None, [])
        mask = self.make_constant(initial_mask)
        for group in groups.values():
            is_constant = mask.level == CONSTANT_LEVEL
            bits_by_column = {conjunct.operands[0]: bits_by_conjunct[conjunct] for conjunct in group}
            hoisted = self._clear_false_bits(mask.immediate if is_constant else -1, bits_by_column)
            group_mask = self.gather_like(group[0], hoisted)
            mask = group_mask if is_constant else self.apply_op(Opcode.AND, mask, group_mask)
        for conjunct in local_conjuncts:
            bits = to_signed_int32(bits_by_conjunct[conjunct])
            mask = self.apply_op(Opcode.CLEAR_BITS_UNLESS, mask, conjunct, immediate=bits)
        return mask

    def mark_null_preserving(self, node: Node) -> Node:
        """Record that `node` is 0 for `none`, and return it."""
        if node.level != CONSTANT_LEVEL:
            node.is_null_preserving = True
        return node

    # Lookup tables

    def make_lookup(self, keys: Sequence[Node], entries: Int32Array, values: Int32Array) -> Node:
        """Return the element of `values` for the first row of `entries` that equals `keys`, or else 0."""
        entries = entries.reshape(len(values), len(keys))
        for key_index in reversed(range(len(keys))):
            if keys[key_index].level == CONSTANT_LEVEL:
                is_match = entries[:, key_index] == keys[key_index].immediate
                other_keys = [*keys[:key_index], *keys[key_index + 1 :]]
                other_columns = np.delete(entries[is_match], key_index, axis=1)
                return self.make_lookup(other_keys, other_columns, values[is_match])
        if not keys or not len(values):
            return self.make_constant(int(values[0]) if len(values) else 0)
        if len(keys) > 1:
            merged_key, merged_column, merged_count = self._merge_keys_as_digits(keys, entries)
            if merged_count < 2 < len(keys):  # a hash table has at most two keys
                merged_count = 2
                merged_key, merged_column = self._number_distinct_rows(keys[:2], entries[:, :2])
            if merged_count > 1:
                merged_entries = np.column_stack([merged_column, entries[:, merged_count:]])
                return self.make_lookup([merged_key, *keys[merged_count:]], merged_entries, values)
        elif entries.min() >= 0 and entries.max() < _compute_max_dense_size(len(values)):
            table = np.zeros(entries.max() + 2, np.int32)
            table[entries[::-1, 0]] = values[::-1]  # reversed, so that the first duplicate wins
            return self.apply_op(
                Opcode.TABLE_LOOKUP, keys[0], aux_immediate=len(table) - 1, data=table.tobytes()
            )
        table = build_hash_table(np.column_stack([entries[:, 0], entries[:, -1], values]))
        slot_count = len(table) // SLOT_WIDTH
        return self.apply_op(
            Opcode.HASH_LOOKUP, keys[0], keys[-1], aux_immediate=slot_count, data=table.tobytes()
        )

    def _number_distinct_rows(self, keys: Sequence[Node], entries: Int32Array) -> tuple[Node, Int32Array]:
        """Give the distinct rows of `entries` ids from 1; return the id of `keys` and that of each entry."""
        # One or two columns fit an int64, which sorts many times faster than rows do.
        packed_rows = (entries[:, 0].astype(np.int64) << 32) + entries[:, -1]
        _, first_indices, row_indices = np.unique(packed_rows, return_index=True, return_inverse=True)
        row_ids = np.arange(1, len(first_indices) + 1, dtype=np.int32)
        return self.make_lookup(keys, entries[first_indices], row_ids), row_ids[row_indices]

    def _merge_keys_as_digits(
        self, keys: Sequence[Node], entries: Int32Array
    ) -> tuple[Node, Int32Array, int]:
        """Merge the leading `keys` into one small mixed-radix integer, which is cheaper than hashing them.

        Returns:
            The merged key, its value for each row of `entries`, and the number of keys merged.
        """
        merged_key = self.false
        merged_column = np.zeros(len(entries), np.int32)
        table_size = 1
        merged_count = 0
        for key, column in zip(keys, entries.T, strict=True):
            minimum = int(column.min())
            value_count = int(column.max()) - minimum + 1
            distinct_count = len(np.unique(column))
            is_sparse = value_count > 2 * distinct_count + 8
            if is_sparse:
                value_count = distinct_count
            radix = value_count + 1  # the extra digit represents all other values
            if table_size * radix >= _compute_max_dense_size(len(entries)):
                break
            if is_sparse:
                key, column = self._number_distinct_rows([key], column[:, None])
                minimum = 1
            merged_key = self.apply_op(
                Opcode.APPEND_DIGIT, merged_key, key, immediate=minimum, aux_immediate=value_count
            )
            merged_column = merged_column * radix + (column - minimum)
            table_size *= radix
            merged_count += 1
        return merged_key, merged_column, merged_count

    def make_membership_test(self, node: Node, values: Iterable[int]) -> Node:
        """Return the predicate `node in values`."""
        members = sorted(set(values))
        if len(members) <= 2:
            return self.make_or(self.make_range_test(node, value, value) for value in members)
        is_member = self.make_lookup([node], np.array(members, np.int32), np.ones(len(members), np.int32))
        if node.is_null_preserving and 0 not in members:
            self.mark_null_preserving(is_member)
        return is_member


def _compute_max_dense_size(entry_count: int) -> int:
    """Return the size up to which a directly indexed table is preferred to hashing `entry_count` keys."""
    return 160 * min(entry_count, 1024) + 8 * entry_count + 4096


def _can_hoist_through(gather_node: Node) -> bool:
    """Return whether work may move before `gather_node`. From bunsetsu to tokens it would add rows."""
    return (gather_node.operands[0].level, gather_node.level) != (TOKEN_LEVEL, BUNSETSU_LEVEL)


def _get_gather_key(node: Node) -> Hashable:
    """Return a key that is equal for reads of one level at the same rows; None if `node` is no such read."""
    if node.op == Opcode.LOAD_WORD or (node.op == Opcode.GATHER and _can_hoist_through(node)):
        return node.op, node.operands[0].level, node.operands[1]
    return None


def _have_common_gather(nodes: Sequence[Node]) -> bool:
    gather_key = _get_gather_key(nodes[0])
    return gather_key is not None and all(_get_gather_key(node) == gather_key for node in nodes)


def _group_by_gather(nodes: Iterable[Node]) -> dict[Hashable, list[Node]]:
    groups: dict[Hashable, list[Node]] = {}
    for node in nodes:
        groups.setdefault(_get_gather_key(node), []).append(node)
    return groups
