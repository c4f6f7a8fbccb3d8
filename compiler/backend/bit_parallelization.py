"""Packs automata, and `any` tests over one range, into 32-bit masks, so that one pass evaluates many."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import batched

from kakari.compiler.ir.automata import Automaton, pack_automata
from kakari.compiler.ir.graph import Graph
from kakari.compiler.ir.node import Node, PseudoOpcode, find_reachable
from kakari.runtime.vm.bytecode import REGISTER_BITS, TOKEN_LEVEL, Opcode, Reduction

_FIRST_TEST_OPERAND = 2  # of a MATCH node; the token and the restart flag precede it
_BIN_SEARCH_WINDOW = 64  # searching only the most recent bins keeps bin packing linear


def parallelize_bits(graph: Graph, roots: Sequence[Node]) -> dict[Node, Node]:
    """Map each node reachable from `roots` to an equal one without MATCH and ANY nodes."""
    replacements: dict[Node, Node] = {}
    for layer in _split_into_layers(find_reachable(roots)):
        for group in _group_compatible_nodes(layer):
            if group[0].op == PseudoOpcode.MATCH:
                _pack_matches(graph, group, replacements)
            else:
                _pack_any_tests(graph, group, replacements)
        for node in layer:
            if node not in replacements:
                operands = [replacements[operand] for operand in node.operands]
                replacements[node] = graph.make_node_like(node, node.level, operands)
    return replacements


def _split_into_layers(nodes: Sequence[Node]) -> list[list[Node]]:
    """Group `nodes` by their nesting depth in MATCH and ANY; those of one depth are independent."""
    depths: dict[Node, int] = {}
    layers: dict[int, list[Node]] = defaultdict(list)
    for node in nodes:
        depth = max((depths[operand] for operand in node.operands), default=0)
        if node.op in (PseudoOpcode.MATCH, PseudoOpcode.ANY):
            depth += 1
        depths[node] = depth
        layers[depth].append(node)
    return [layers[depth] for depth in sorted(layers)]


def _group_compatible_nodes(layer: Sequence[Node]) -> list[list[Node]]:
    """Group the MATCH and ANY nodes of `layer` that traverse the same rows in the same program."""
    groups: dict[Hashable, list[Node]] = defaultdict(list)
    for node in layer:
        if node.op == PseudoOpcode.MATCH:
            traversal = node.operands[:_FIRST_TEST_OPERAND]
            groups[node.op, traversal, node.aux_immediate, node.needs_bunsetsu].append(node)
        elif node.op == PseudoOpcode.ANY:
            groups[node.op, node.operands[1:], node.operands[0].level, node.needs_bunsetsu].append(node)
    return list(groups.values())


def _pack_any_tests(graph: Graph, group: list[Node], replacements: dict[Node, Node]) -> None:
    """Add to `replacements` each ANY node of `group` as one bit of a shared OR reduction."""
    first = group[0]
    bounds = [replacements[operand] for operand in first.operands[1:]]
    masks = graph.pack_bits([replacements[node.operands[0]] for node in group])
    for mask, nodes in zip(masks, batched(group, REGISTER_BITS, strict=False), strict=True):
        column = graph.broadcast_to(mask, first.operands[0].level)
        reduced = graph.make_node(
            Opcode.REDUCE,
            first.level,
            column,
            *bounds,
            immediate=Reduction.OR,
            aux_immediate=first.aux_immediate,
        )
        for bit_index, node in enumerate(nodes):
            replacements[node] = graph.make_node(
                Opcode.EXTRACT_BITS, first.level, reduced, immediate=bit_index, aux_immediate=1
            )


def _pack_matches(graph: Graph, group: list[Node], replacements: dict[Node, Node]) -> None:
    """Add to `replacements` each MATCH node of `group` as a test on the state of a shared automaton."""
    token = replacements[group[0].operands[0]]
    restart = replacements[group[0].operands[1]]
    is_backward = bool(group[0].aux_immediate)
    for nodes in _assign_bins(group):
        automata = [node.data for node in nodes if isinstance(node.data, Automaton)]
        table, accepting_masks = pack_automata(automata, is_backward)
        tests = [replacements[test] for node in nodes for test in node.operands[_FIRST_TEST_OPERAND:]]
        [test_mask] = graph.pack_bits(tests)
        states = graph.make_node(
            Opcode.RUN_AUTOMATON, TOKEN_LEVEL, graph.broadcast_to(test_mask, TOKEN_LEVEL), restart, data=table
        )
        for node, accepting_mask in zip(nodes, accepting_masks, strict=True):
            replacements[node] = graph.make_node(
                Opcode.HAS_BITS, node.level, graph.gather(states, token), immediate=accepting_mask
            )


def _assign_bins(matches: Sequence[Node]) -> list[list[Node]]:
    """Distribute `matches` over bins of REGISTER_BITS automaton positions, by first-fit decreasing."""
    bins: list[list[Node]] = []
    free_bits: list[int] = []
    for node in sorted(matches, key=lambda node: -len(node.operands)):
        position_count = len(node.operands) - _FIRST_TEST_OPERAND
        recent_bins = range(max(len(bins) - _BIN_SEARCH_WINDOW, 0), len(bins))
        bin_index = next((index for index in recent_bins if free_bits[index] >= position_count), len(bins))
        if bin_index == len(bins):
            bins.append([])
            free_bits.append(REGISTER_BITS)
        bins[bin_index].append(node)
        free_bits[bin_index] -= position_count
    return bins
