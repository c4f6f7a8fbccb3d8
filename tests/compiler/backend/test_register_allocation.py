"""Register allocation, checked by symbolic execution: each register holds the node last written to it."""

import random

import pytest

from kakari.compiler.backend.register_allocation import RegisterAllocator
from kakari.compiler.backend.scheduling import Scheduler
from kakari.compiler.ir.graph import Graph
from kakari.compiler.ir.node import find_reachable
from kakari.runtime.vm.bytecode import BUNSETSU_LEVEL, TOKEN_LEVEL, InputRegister, Opcode


def allocate_nodes(graph, allocator, results, live_out=()):
    instructions = Scheduler(graph, {}).schedule_nodes(find_reachable(results))
    return instructions, *allocator.allocate_program(instructions, results, live_out)


@pytest.mark.parametrize("seed", range(20))
def test_allocate_program_never_overwrites_a_live_value(seed):
    rng = random.Random(seed)
    graph = Graph()
    levels = (TOKEN_LEVEL, BUNSETSU_LEVEL)
    nodes = [graph.make_row_index(level) for level in levels]
    for _ in range(60):
        nodes.append(graph.make_node(Opcode.GATHER, rng.choice(levels), *rng.choices(nodes, k=2)))
    results = rng.sample(nodes, 8)
    allocator = RegisterAllocator(graph, field_count=0)
    instructions, assignments, result_registers = allocate_nodes(graph, allocator, results)

    contents = {}
    for instruction, registers in zip(instructions, assignments, strict=True):
        assert [contents[register] for register in registers.operands] == list(instruction.operands)
        assert registers.target not in registers.operands
        assert allocator.register_levels[registers.target] == instruction.level
        contents[registers.target] = instruction.target
    assert [contents[register] for register in result_registers] == results


def test_allocate_program_needs_two_registers_for_a_chain():
    graph = Graph()
    node = graph.make_row_index(TOKEN_LEVEL)
    for _ in range(50):
        node = graph.make_not(node)
    allocator = RegisterAllocator(graph, field_count=0)
    allocate_nodes(graph, allocator, [node])
    assert len(allocator.register_levels) == len(InputRegister) + 2


@pytest.mark.parametrize(
    ("is_live_out", "is_dedicated", "is_reused"),
    [(False, False, True), (True, False, False), (False, True, False)],
)
def test_allocate_program_reuses_register_unless_live_out_or_dedicated(is_live_out, is_dedicated, is_reused):
    graph = Graph()
    first = graph.make_node(Opcode.FILL, TOKEN_LEVEL, immediate=1)
    second = graph.make_node(Opcode.FILL, TOKEN_LEVEL, immediate=2)
    allocator = RegisterAllocator(graph, field_count=0, dedicated_nodes=[second] if is_dedicated else [])
    *_, first_registers = allocate_nodes(graph, allocator, [first], live_out=[first] if is_live_out else [])
    *_, second_registers = allocate_nodes(graph, allocator, [second])
    assert (first_registers == second_registers) == is_reused
