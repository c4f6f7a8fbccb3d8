"""Orders a program's nodes as instructions over virtual registers, and expands loops."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from kakari.compiler.ir.graph import Graph
from kakari.compiler.ir.node import Node, PseudoOpcode, sort_topologically
from kakari.runtime.vm.bytecode import FIRST_LOOP_LEVEL, PAIR_LEVEL, WORD_LEVEL, Opcode


@dataclass
class Instruction:
    """An instruction whose registers are still nodes. `level` is a level of the graph."""

    op: int
    level: int
    target: Node | None
    operands: Sequence[Node] = ()
    immediate: int = 0
    aux_immediate: int = 0  # of LOOP_CLOSE: the distance back to LOOP_FILL
    data: Hashable = None
    definitions: Sequence[Node] = ()  # the values that are allocated a register here
    implicit_uses: Sequence[Node] = ()  # values besides the operands that must be live until here


def get_runtime_level(graph: Graph, level: int) -> int:
    """Return the VM's level for `level`. Loops run in sequence, so those of equal depth share one."""
    if level < FIRST_LOOP_LEVEL:
        return level
    return max(get_runtime_level(graph, graph.outer_levels[level]), PAIR_LEVEL) + 1


def find_register_operands(node: Node) -> Sequence[Node]:
    """Return the values that `node` reads from registers; for a loop, also its body's free values."""
    if node.op == Opcode.LOAD_WORD:
        return node.operands[1:]  # the column is read from the word table
    if node.op != PseudoOpcode.LOOP:
        return node.operands
    body_value, *operands = node.operands
    for body_node in _find_loop_body(node):
        body_operands = find_register_operands(body_node)
        operands += [operand for operand in body_operands if operand.level != body_value.level]
    return operands


def _find_loop_body(loop: Node) -> list[Node]:
    """Return the nodes that `loop` evaluates at its own level, in topological order."""
    body_value = loop.operands[0]
    body = {body_value}
    stack = [body_value]
    while stack:
        for operand in find_register_operands(stack.pop()):
            if operand.level == body_value.level and operand not in body:
                body.add(operand)
                stack.append(operand)
    return sort_topologically(body)


class Scheduler:
    """Selects instructions for the nodes of `graph`; `word_columns` gives their word table columns."""

    def __init__(self, graph: Graph, word_columns: Mapping[Node, int]) -> None:
        self._graph = graph
        self._word_columns = word_columns

    def schedule_nodes(self, nodes: Iterable[Node], zeroed_nodes: Collection[Node] = ()) -> list[Instruction]:
        """Return the instructions for the topologically sorted `nodes`, with 0 for `zeroed_nodes`."""
        instructions = []
        for node in nodes:
            if node in zeroed_nodes:
                instructions.append(Instruction(Opcode.FILL, node.level, node, definitions=[node]))
            else:
                instructions += self._select_instructions(node)
            if node in self._word_columns:
                column_index = self._word_columns[node]
                instructions.append(
                    Instruction(Opcode.STORE_WORD, WORD_LEVEL, None, [node], immediate=column_index)
                )
        return instructions

    def _select_instructions(self, node: Node) -> list[Instruction]:
        if node.op in (PseudoOpcode.INPUT, PseudoOpcode.LOOP_MEMBER, PseudoOpcode.OUTER_ROW):
            return []  # the engine or LOOP_FILL writes these
        if node.op == PseudoOpcode.LOOP:
            return self._expand_loop(node)
        immediate = self._word_columns[node.operands[0]] if node.op == Opcode.LOAD_WORD else node.immediate
        instruction = Instruction(
            node.op,
            node.level,
            target=node,
            operands=find_register_operands(node),
            immediate=immediate,
            aux_immediate=node.aux_immediate,
            data=node.data,
            definitions=[node],
        )
        return [instruction]

    def _expand_loop(self, loop: Node) -> list[Instruction]:
        body_value, *bounds = loop.operands
        level = body_value.level
        member = self._graph.make_node(PseudoOpcode.LOOP_MEMBER, level)
        outer_row = self._graph.make_node(PseudoOpcode.OUTER_ROW, level)
        body = self.schedule_nodes(_find_loop_body(loop))
        runtime_level = get_runtime_level(self._graph, level)
        opening = Instruction(Opcode.LOOP_OPEN, loop.level, loop, immediate=runtime_level, definitions=[loop])
        # LOOP_FILL takes a start, end, parent and tree. The bounds are repeated in place of unused ones.
        range_operands = [*bounds, *bounds][:4]
        filling = Instruction(
            Opcode.LOOP_FILL,
            level,
            target=member,
            operands=[*range_operands, outer_row],
            aux_immediate=loop.aux_immediate,
            definitions=[member, outer_row],
        )
        closing = Instruction(
            Opcode.LOOP_CLOSE,
            level,
            target=loop,
            operands=[body_value, outer_row, member],
            immediate=loop.immediate,
            aux_immediate=len(body) + 1,
            implicit_uses=find_register_operands(loop),
        )
        return [opening, filling, *body, closing]
