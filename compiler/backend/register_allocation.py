"""Linear-scan register allocation. Each level has its own registers, and there is no spilling."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from kakari.compiler.backend.scheduling import Instruction, get_runtime_level
from kakari.compiler.ir.graph import Graph
from kakari.compiler.ir.node import Node, PseudoOpcode, sort_topologically
from kakari.runtime.vm.bytecode import InputRegister, get_input_level


class InstructionRegisters(NamedTuple):
    """The physical registers of one instruction."""

    target: int  # 0 if the instruction has no target
    operands: list[int]


class RegisterAllocator:
    """Assigns registers to the programs of one parser, in the order in which they are emitted."""

    def __init__(self, graph: Graph, field_count: int, dedicated_nodes: Collection[Node] = ()) -> None:
        """Reserve the input registers and `field_count` word fields.

        `dedicated_nodes` get a register that no earlier instruction uses, because they must survive
        programs that can run either before or after them.
        """
        self._graph = graph
        self._dedicated_nodes = dedicated_nodes
        self._free_registers: dict[int, list[int]] = defaultdict(list)  # by runtime level
        self._register_by_node: dict[Node, int] = {}
        input_count = len(InputRegister) + field_count
        self.register_levels = [get_input_level(register) for register in range(input_count)]

    def allocate_program(
        self,
        instructions: Sequence[Instruction],
        results: Sequence[Node],
        live_out: Collection[Node] = (),
        live_until_end: Iterable[Node] = (),
    ) -> tuple[list[InstructionRegisters], list[int]]:
        """Return the registers of each of `instructions`, and those of `results`.

        Args:
            instructions: One program, in execution order.
            results: The values that the caller reads after the program.
            live_out: Values that later programs read; their registers are not released.
            live_until_end: Further values whose registers are released only after the last instruction.
        """
        final_values = {*results, *live_until_end}
        last_uses = _find_last_uses(instructions, final_values)
        assignments = []
        for instruction, dead_values in zip(instructions, last_uses, strict=True):
            for node in instruction.definitions:
                self._allocate_register(node)
            target = self._get_register(instruction.target) if instruction.target else 0
            operands = [self._get_register(operand) for operand in instruction.operands]
            assignments.append(InstructionRegisters(target, operands))
            self._release_registers(dead_values, live_out)
        result_registers = [self._get_register(node) for node in results]
        self._release_registers(sort_topologically(final_values), live_out)
        return assignments, result_registers

    def _get_register(self, node: Node) -> int:
        return node.immediate if node.op == PseudoOpcode.INPUT else self._register_by_node[node]

    def _allocate_register(self, node: Node) -> None:
        level = get_runtime_level(self._graph, node.level)
        free_registers = self._free_registers[level]
        if free_registers and node not in self._dedicated_nodes:
            self._register_by_node[node] = free_registers.pop()
        else:
            self._register_by_node[node] = len(self.register_levels)
            self.register_levels.append(level)

    def _release_registers(self, nodes: Iterable[Node], live_out: Collection[Node]) -> None:
        for node in nodes:
            if node not in live_out and node in self._register_by_node:
                register = self._register_by_node.pop(node)
                self._free_registers[self.register_levels[register]].append(register)


def _find_last_uses(instructions: Sequence[Instruction], final_values: set[Node]) -> list[list[Node]]:
    """Return the values that are dead after each of `instructions`; `final_values` are live at the end."""
    live_values = set(final_values)
    last_uses = []
    for instruction in reversed(instructions):
        used_values = [*instruction.operands, *instruction.implicit_uses]
        if instruction.target:
            used_values.append(instruction.target)
        last_uses.append([node for node in dict.fromkeys(used_values) if node not in live_values])
        live_values.update(used_values)
        live_values.difference_update(instruction.definitions)
    last_uses.reverse()
    return last_uses
