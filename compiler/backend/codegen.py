"""The backend's entry point: optimizes the graph, then partitions, schedules, allocates and assembles."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kakari.compiler.backend.assembler import Assembler
from kakari.compiler.backend.bit_packing import order_word_columns, pack_word_columns
from kakari.compiler.backend.bit_parallelization import parallelize_bits
from kakari.compiler.backend.gather_fusion import fuse_gathers
from kakari.compiler.backend.partitioning import ProgramPartition, ProgramRequest, partition_programs
from kakari.compiler.backend.prefix_scans import rewrite_to_prefix_scans
from kakari.compiler.backend.provenance import EmissionTrace, get_active_traces
from kakari.compiler.backend.register_allocation import RegisterAllocator
from kakari.compiler.backend.scheduling import Instruction, Scheduler, get_runtime_level
from kakari.compiler.ir.graph import Graph
from kakari.compiler.ir.node import Node, PseudoOpcode, find_reachable
from kakari.runtime.jit.array_types import Int32Array
from kakari.runtime.vm.bytecode import PAIR_LEVEL, WORD_LEVEL, Bytecode, InputRegister, Opcode
from kakari.runtime.vm.compiled_parser import MINIMAL_WORDS_PROGRAM, WORDS_PROGRAM, Program

# Maps each node reachable from the given roots to a node with the same value.
type RewritePass = Callable[[Graph, Sequence[Node]], dict[Node, Node]]

_EXPENSIVE_WORD_OPS = (Opcode.TRIE_PREFIX, Opcode.REGEX, Opcode.AFFIX, Opcode.SUBSTRING)


@dataclass
class EmittedCode:
    """The parts of a CompiledParser that the backend produces."""

    bytecode: Bytecode
    programs: dict[str, Program]
    register_levels: Int32Array
    word_fields: list[int]  # the fields of a word that the code reads; 0 is the surface
    word_column_count: int


class _Optimizer:
    """Holds the requested values, and replaces them as each pass runs."""

    def __init__(self, graph: Graph, requests: Mapping[str, ProgramRequest], bracket_node: Node) -> None:
        self._graph = graph
        self.requests = {
            name: replace(
                request, results=[graph.broadcast_to(node, request.level) for node in request.results]
            )
            for name, request in requests.items()
        }
        self.bracket_node = graph.broadcast_to(bracket_node, WORD_LEVEL)
        self.pass_replacements: list[dict[Node, Node]] = []

    @property
    def roots(self) -> list[Node]:
        return [self.bracket_node, *(node for request in self.requests.values() for node in request.results)]

    def run_pass(self, rewrite: RewritePass) -> None:
        """Apply `rewrite` to the bracket node and to the results of all requests."""
        replacements = rewrite(self._graph, self.roots)
        self.pass_replacements.append(replacements)
        self.bracket_node = replacements[self.bracket_node]
        self.requests = {
            name: replace(request, results=[replacements[node] for node in request.results])
            for name, request in self.requests.items()
        }

    def find_optional_word_nodes(self) -> dict[str, set[Node]]:
        """Return by program the expensive word operations that only `shares_subexpressions` programs need."""
        required_roots = [self.bracket_node]
        for request in self.requests.values():
            if not request.shares_subexpressions:
                required_roots += request.results
        required_nodes = set(find_reachable(required_roots))
        return {
            name: {
                node
                for node in find_reachable(request.results, required_nodes)
                if node.level == WORD_LEVEL and node.op in _EXPENSIVE_WORD_OPS
            }
            for name, request in self.requests.items()
        }


class _ProgramEmitter:
    """Appends programs to the bytecode of one parser."""

    def __init__(self, graph: Graph, scheduler: Scheduler, allocator: RegisterAllocator) -> None:
        self._graph = graph
        self._scheduler = scheduler
        self._allocator = allocator
        self.assembler = Assembler()
        self.instructions: list[Instruction] = []

    def emit_program(self, partition: ProgramPartition, needs_all_word_columns: bool) -> Program:
        """Emit `partition` as a prologue for words, tokens and bunsetsu, followed by a body for pairs."""
        prologue = self._scheduler.schedule_nodes(
            (node for node in partition.nodes if node.level < PAIR_LEVEL), partition.zeroed_nodes
        )
        body = self._scheduler.schedule_nodes(node for node in partition.nodes if node.level == PAIR_LEVEL)
        # The body runs once per block of pairs, so the prologue's values that it reads must outlive it.
        body_inputs = [
            node for instruction in body for node in instruction.operands if node.level < PAIR_LEVEL
        ]
        instructions = prologue + body
        assignments, result_registers = self._allocator.allocate_program(
            instructions, partition.results, partition.live_out, live_until_end=body_inputs
        )
        start = self.assembler.instruction_count
        self.instructions += instructions
        for instruction, registers in zip(instructions, assignments, strict=True):
            level = get_runtime_level(self._graph, instruction.level)
            self.assembler.add_instruction(instruction, level, registers)

        return Program(
            level=partition.level,
            start=start,
            pair_start=start + len(prologue),
            end=self.assembler.instruction_count,
            result_registers=result_registers,
            dependencies=list(partition.dependencies),
            needs_all_word_columns=needs_all_word_columns,
        )


def emit_programs(
    graph: Graph, requests: Mapping[str, ProgramRequest], bracket_node: Node, field_count: int
) -> EmittedCode:
    """Compile `requests` to bytecode.

    Args:
        graph: The graph that owns the requested nodes.
        requests: The programs to emit, by name.
        bracket_node: The bracket kind of each word; it becomes column 0 of the word table.
        field_count: The number of fields of a word, including the surface.
    """
    optimizer = _Optimizer(graph, requests, bracket_node)
    optimizer.run_pass(parallelize_bits)
    optimizer.run_pass(rewrite_to_prefix_scans)
    # This precedes bit packing, after which a program appears to need every field of a packed column.
    optional_nodes = optimizer.find_optional_word_nodes()
    optimizer.run_pass(pack_word_columns)
    optimizer.run_pass(fuse_gathers)

    nodes = find_reachable(optimizer.roots)
    word_nodes = [node for node in nodes if node.level == WORD_LEVEL]
    stored_nodes = dict.fromkeys([optimizer.bracket_node, *order_word_columns(nodes)])
    word_columns = {node: column_index for column_index, node in enumerate(stored_nodes)}
    partitioning = partition_programs(optimizer.requests, word_nodes, set().union(*optional_nodes.values()))

    allocator = RegisterAllocator(graph, field_count, partitioning.dedicated_nodes)
    emitter = _ProgramEmitter(graph, Scheduler(graph, word_columns), allocator)
    programs = {}
    for name, partition in partitioning.programs.items():
        programs[name] = emitter.emit_program(partition, bool(optional_nodes.get(name)))
        if name == WORDS_PROGRAM:  # an alias, unless there is a partition of this name too
            programs[MINIMAL_WORDS_PROGRAM] = programs[name]
    bytecode = emitter.assembler.build_bytecode()

    traces = get_active_traces()
    if traces is not None:
        trace = EmissionTrace(
            instructions=bytecode.instructions,
            results_by_program={name: request.results for name, request in requests.items()},
            pass_replacements=optimizer.pass_replacements,
            instruction_nodes=[
                instruction.target or instruction.operands[0] for instruction in emitter.instructions
            ],
            operand_counts=[len(instruction.operands) for instruction in emitter.instructions],
        )
        traces.append(trace)
    word_inputs = [node for node in word_nodes if node.op == PseudoOpcode.INPUT]
    return EmittedCode(
        bytecode=bytecode,
        programs=programs,
        register_levels=np.array(allocator.register_levels, np.int32),
        word_fields=[node.immediate - len(InputRegister) for node in word_inputs],
        word_column_count=len(word_columns),
    )
