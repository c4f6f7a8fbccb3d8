"""Evaluates nodes of a grammar's graph, called probes, on one parsed sentence with the parser's engine."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from kakari.compiler.backend.partitioning import ProgramRequest
from kakari.compiler.driver import Grammar
from kakari.compiler.ir.node import Node
from kakari.compiler.lowering.value_types import TypedValue, ValueKind
from kakari.probes.values import decode_value, format_literal, lower_printable_value
from kakari.runtime.data.batch import ParsedBatch
from kakari.runtime.data.bunsetsu_texts import get_bunsetsu_texts
from kakari.runtime.engine import Engine
from kakari.runtime.jit.array_types import Int32Array
from kakari.runtime.vm.bytecode import BUNSETSU_LEVEL, PAIR_LEVEL, TOKEN_LEVEL


def _get_program_name(level: int) -> str:
    return f"explain {level}"


class ProbeSet:
    """Collects the nodes of `grammar` to evaluate, as one program for each level."""

    def __init__(self, grammar: Grammar) -> None:
        self.grammar = grammar
        # By level, the index of each node among the results of that level's program.
        self.result_indices: dict[int, dict[Node, int]] = {
            TOKEN_LEVEL: {},
            BUNSETSU_LEVEL: {},
            PAIR_LEVEL: {},
        }

    def add_node(self, level: int, node: Node) -> Node:
        """Add `node` to the program of `level`, and return it."""
        indices = self.result_indices[level]
        indices.setdefault(node, len(indices))
        return node

    def add_nodes(self, level: int, nodes: Iterable[Node]) -> list[Node]:
        """Add `nodes` to the program of `level`, and return them."""
        return [self.add_node(level, node) for node in nodes]

    def add_value(self, level: int, value: TypedValue) -> TypedValue:
        """Add `value` to the program of `level`, and return the value to pass to ProbeSite.format_value."""
        printable_value = lower_printable_value(self.grammar.lowerer, value)
        self.add_node(level, printable_value.node)
        return printable_value

    def make_requests(self) -> dict[str, ProgramRequest]:
        """Return the programs that the engine of a ProbedSentence must have, by name."""
        return {
            _get_program_name(level): ProgramRequest(level, list(indices))
            for level, indices in self.result_indices.items()
            if indices
        }

    def build_engine(self, other_programs: Mapping[str, ProgramRequest] | None = None) -> Engine:
        """Compile the batch parser together with the probes added so far and `other_programs`."""
        return self.grammar.build_engine({**self.make_requests(), **(other_programs or {})})


class ProbeSite:
    """The values of the probes at one token, bunsetsu or pair."""

    def __init__(self, sentence: ProbedSentence, result_indices: dict[Node, int], values: list[int]) -> None:
        self._sentence = sentence
        self._result_indices = result_indices
        self._values = values

    def __getitem__(self, node: Node) -> int:
        return self._values[self._result_indices[node]]

    def get_values(self, nodes: Iterable[Node]) -> list[int]:
        """Return the value of each of `nodes`."""
        return [self._values[self._result_indices[node]] for node in nodes]

    def format_value(self, value: TypedValue) -> str:
        """Return `value` as text. A bunsetsu is written as its 1-based position, a colon and its text."""
        raw_value = self[value.node]
        if value.kind == ValueKind.BUNSETSU and raw_value:
            return f"{raw_value}:{self._sentence.bunsetsu_texts[raw_value - 1]}"
        return format_literal(decode_value(value, raw_value, self._sentence.engine.context.string_table))


class ProbedSentence:
    """A `batch` of one sentence with one tree, and an `engine` that can evaluate `probes` on it."""

    def __init__(self, probes: ProbeSet, engine: Engine, batch: ParsedBatch) -> None:
        self._probes = probes
        self.engine = engine
        self.batch = batch
        self.trees = batch.trees
        self.bunsetsu_texts = get_bunsetsu_texts(batch)

    def with_tree(self, batch: ParsedBatch) -> ProbedSentence:
        """Return the same sentence with the tree of `batch`."""
        return ProbedSentence(self._probes, self.engine, batch)

    def get_surface(self, token_index: int) -> str:
        """Return the original text of the token at `token_index`."""
        batch = self.batch
        return batch.text[batch.token_start[token_index] : batch.token_end[token_index]].tobytes().decode()

    def evaluate_level(self, level: int) -> list[ProbeSite]:
        """Return a site for every token or every bunsetsu; `level` is TOKEN_LEVEL or BUNSETSU_LEVEL."""
        return self._make_sites(level, self.engine.evaluate_program(self.batch, _get_program_name(level)))

    def evaluate_pairs(self, pairs: Sequence[tuple[int, int]]) -> list[ProbeSite]:
        """Return a site for each (dependent, head) of `pairs`, which must be sorted by dependent."""
        dependents, heads = np.array(pairs, np.int32).reshape(-1, 2).T.copy()
        results = self.engine.evaluate_pairs(self.batch, _get_program_name(PAIR_LEVEL), dependents, heads)
        return self._make_sites(PAIR_LEVEL, results)

    def _make_sites(self, level: int, results: Int32Array) -> list[ProbeSite]:
        return [ProbeSite(self, self._probes.result_indices[level], values) for values in results.T.tolist()]
