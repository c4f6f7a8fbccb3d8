"""Traces emitted instructions back to the source constructs whose values they help to compute."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from kakari.compiler.ir.node import Node, find_reachable
from kakari.runtime.jit.array_types import Int32Array
from kakari.runtime.vm.bytecode import Opcode


@dataclass(frozen=True, eq=False)
class EmissionTrace:
    """How one call of `emit_programs` turned nodes into instructions."""

    instructions: Int32Array
    results_by_program: dict[str, Sequence[Node]]  # as requested, before optimization
    pass_replacements: list[dict[Node, Node]]  # for each pass: each input node and its replacement
    instruction_nodes: list[Node]  # for each instruction: the optimized node that it computes or stores
    operand_counts: list[int]  # for each instruction: the number of its register operands


_active_traces: ContextVar[list[EmissionTrace] | None] = ContextVar("active_traces", default=None)


@contextmanager
def record_emissions() -> Iterator[list[EmissionTrace]]:
    """Yield a list that receives a trace for each parser emitted inside the `with` block."""
    traces: list[EmissionTrace] = []
    token = _active_traces.set(traces)
    try:
        yield traces
    finally:
        _active_traces.reset(token)


def get_active_traces() -> list[EmissionTrace] | None:
    """Return the list of the enclosing `record_emissions` block, or None outside one."""
    return _active_traces.get()


def find_instruction_origins[Origin](
    trace: EmissionTrace, roots_by_origin: Mapping[Origin, Sequence[Node]]
) -> list[list[Origin]]:
    """Return, for each instruction of `trace`, the origins in `roots_by_origin` that it serves.

    An origin claims the nodes reachable from its unoptimized roots, and their replacements. A node that
    none claims, such as a packed mask or a sum of weights, serves the origins of its operands. Each list
    starts with the most specific origin, which is the one with the fewest nodes.
    """
    reachable = {origin: find_reachable(roots) for origin, roots in roots_by_origin.items()}
    origins = sorted(reachable, key=lambda origin: len(reachable[origin]))
    ranks_by_node: dict[Node, set[int]] = defaultdict(set)
    for rank, origin in enumerate(origins):
        nodes = reachable[origin]
        for replacements in trace.pass_replacements:
            nodes = [replacements[node] for node in nodes if node in replacements]
        for node in nodes:
            ranks_by_node[node].add(rank)
    unclaimed_nodes = [node for node in find_reachable(trace.instruction_nodes) if not ranks_by_node[node]]
    for node in unclaimed_nodes:
        for operand in node.operands:
            if operand.operands:  # inputs and constants are shared by unrelated origins
                ranks_by_node[node] |= ranks_by_node[operand]
    for node in unclaimed_nodes:
        if node.op == Opcode.CLEAR_BITS_UNLESS:  # adds one condition to a mask, and only copies the others
            ranks_by_node[node] = ranks_by_node[node.operands[1]]
    return [[origins[rank] for rank in sorted(ranks_by_node[node])] for node in trace.instruction_nodes]
