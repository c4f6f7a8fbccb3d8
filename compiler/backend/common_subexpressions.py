"""Finds the token and bunsetsu computations that several programs share, so that each is done once."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from kakari.compiler.ir.node import Node
from kakari.runtime.vm.bytecode import PAIR_LEVEL


class CommonSubexpressions(NamedTuple):
    """Shared nodes, grouped by the programs that use them."""

    nodes_by_group: dict[tuple[str, ...], list[Node]]  # key: program names; topological order
    live_out: set[Node]  # nodes read outside their group


def find_common_subexpressions(
    nodes_by_program: Mapping[str, Sequence[Node]],
    result_nodes: Iterable[Node],
    get_operands: Callable[[Node], Sequence[Node]],
) -> CommonSubexpressions:
    """Group the nodes below PAIR_LEVEL by the set of programs that use them.

    Nodes used by only one program in `nodes_by_program` are omitted. A grouped node is live-out if it is
    in `result_nodes` or if, according to `get_operands`, a node outside its group reads it.
    """
    programs_by_node: dict[Node, list[str]] = defaultdict(list)
    for program_name, nodes in nodes_by_program.items():
        for node in nodes:
            programs_by_node[node].append(program_name)

    group_by_node = {
        node: tuple(program_names)
        for node, program_names in programs_by_node.items()
        if len(program_names) > 1 and node.level < PAIR_LEVEL
    }
    # An operand is used by at least as many programs as its consumer, so larger groups go first.
    nodes_by_group: dict[tuple[str, ...], list[Node]] = defaultdict(list)
    for node in sorted(group_by_node, key=lambda node: (-len(group_by_node[node]), node.order)):
        nodes_by_group[group_by_node[node]].append(node)

    external_uses = set(result_nodes)
    for node in programs_by_node:
        for operand in get_operands(node):
            if group_by_node.get(operand) != group_by_node.get(node):
                external_uses.add(operand)
    return CommonSubexpressions(dict(nodes_by_group), external_uses & group_by_node.keys())
