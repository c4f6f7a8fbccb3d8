"""Decides which program computes each node, and which values must outlive their program."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from kakari.compiler.backend.common_subexpressions import find_common_subexpressions
from kakari.compiler.backend.scheduling import find_register_operands
from kakari.compiler.ir.node import Node, find_reachable
from kakari.runtime.vm.bytecode import PAIR_LEVEL, WORD_LEVEL
from kakari.runtime.vm.compiled_parser import (
    BUNSETSU_PROGRAM,
    CHUNK_PROGRAM,
    MINIMAL_WORDS_PROGRAM,
    TOKENS_PROGRAM,
    WORDS_PROGRAM,
)


@dataclass(frozen=True)
class ProgramRequest:
    """A program to emit, which computes `results` for each row of `level`.

    Attributes:
        is_eager: Its token and bunsetsu computations run for every minibatch, ahead of the program.
        shares_subexpressions: What it has in common with other such programs is computed only once, when
            the first of them runs.
    """

    level: int
    results: Sequence[Node]
    is_eager: bool = False
    shares_subexpressions: bool = False


@dataclass(frozen=True)
class ProgramPartition:
    """The nodes of one program, in topological order."""

    nodes: Sequence[Node]
    level: int = WORD_LEVEL
    results: Sequence[Node] = ()
    live_out: Collection[Node] = ()  # values whose registers later programs read
    zeroed_nodes: Collection[Node] = ()  # set to 0 instead of being computed
    dependencies: Sequence[str] = ()  # the programs that must run first


class Partitioning(NamedTuple):
    """The programs of one parser."""

    programs: dict[str, ProgramPartition]  # in the order of emission
    dedicated_nodes: set[Node]  # values that must survive programs which can run before or after them


def partition_programs(
    requests: Mapping[str, ProgramRequest], word_nodes: Sequence[Node], optional_word_nodes: Collection[Node]
) -> Partitioning:
    """Distribute the nodes of `requests` over those programs and the ones that the engine runs implicitly.

    Args:
        requests: The requested programs, by name.
        word_nodes: All nodes at WORD_LEVEL, in topological order.
        optional_word_nodes: Those that MINIMAL_WORDS_PROGRAM skips. If there are none, it is omitted.
    """
    programs = {WORDS_PROGRAM: ProgramPartition(word_nodes)}
    if optional_word_nodes:
        programs[MINIMAL_WORDS_PROGRAM] = ProgramPartition(word_nodes, zeroed_nodes=optional_word_nodes)

    eager_results = _collect_results(request for request in requests.values() if request.is_eager)
    eager_nodes = [node for node in find_reachable(eager_results) if WORD_LEVEL < node.level < PAIR_LEVEL]
    precomputed = {*word_nodes, *eager_nodes}
    local_nodes = {name: find_reachable(request.results, precomputed) for name, request in requests.items()}
    used_values = set(_collect_results(requests.values()))
    for nodes in local_nodes.values():
        used_values |= _collect_operands(nodes)
    live_out = precomputed & used_values

    # The eager nodes are split in two, because the chunk program has to run before bunsetsu exist.
    before_chunking = [node for node in eager_nodes if not node.needs_bunsetsu]
    after_chunking = [node for node in eager_nodes if node.needs_bunsetsu]
    live_across_chunking = live_out | _collect_operands(after_chunking).intersection(before_chunking)
    programs[TOKENS_PROGRAM] = ProgramPartition(before_chunking, live_out=live_across_chunking)
    requested = {
        name: ProgramPartition(local_nodes[name], request.level, request.results, live_out)
        for name, request in requests.items()
    }
    if CHUNK_PROGRAM in requested:
        chunk_live_out = live_out | _collect_operands(after_chunking)
        programs[CHUNK_PROGRAM] = replace(requested.pop(CHUNK_PROGRAM), live_out=chunk_live_out)
        programs[BUNSETSU_PROGRAM] = ProgramPartition(after_chunking, live_out=live_out)

    sharing = {name: program for name, program in requested.items() if requests[name].shares_subexpressions}
    programs |= {name: program for name, program in requested.items() if name not in sharing}
    shared_programs, dedicated_nodes = _extract_common_programs(sharing, live_out)
    return Partitioning(programs | shared_programs, dedicated_nodes)


def _extract_common_programs(programs: Mapping[str, ProgramPartition], live_out: set[Node]) -> Partitioning:
    """Move the nodes that each subset of `programs` has in common to a new program, on which they depend."""
    nodes_by_program = {name: program.nodes for name, program in programs.items()}
    common = find_common_subexpressions(
        nodes_by_program, _collect_results(programs.values()), find_register_operands
    )
    live_out = live_out | common.live_out
    name_by_group = {group: f"shared {index}" for index, group in enumerate(common.nodes_by_group)}
    partitions = {
        name_by_group[group]: ProgramPartition(nodes, live_out=live_out)
        for group, nodes in common.nodes_by_group.items()
    }
    common_nodes = {node for nodes in common.nodes_by_group.values() for node in nodes}
    for name, program in programs.items():
        partitions[name] = replace(
            program,
            nodes=[node for node in program.nodes if node not in common_nodes],
            live_out=live_out,
            dependencies=[shared_name for group, shared_name in name_by_group.items() if name in group],
        )
    return Partitioning(partitions, common.live_out)


def _collect_results(programs: Iterable[ProgramRequest | ProgramPartition]) -> list[Node]:
    return [node for program in programs for node in program.results]


def _collect_operands(nodes: Iterable[Node]) -> set[Node]:
    return {operand for node in nodes for operand in find_register_operands(node)}
