"""A compiled grammar whose rules and classes can be disabled at run time, without recompiling.

The predicate of each rule is ANDed with a toggle: a FILL instruction whose immediate is 1. Its auxiliary
immediate, which the VM ignores, holds the toggle id, so that the toggles stay distinct nodes and can be
found in the bytecode. Disabling a rule sets the immediate to 0.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import numpy as np

from kakari.compiler.driver import compile_parsed_sources
from kakari.compiler.frontend.parsed_sources import ParsedSources
from kakari.compiler.frontend.source_loader import SourceLoader
from kakari.compiler.ir.graph import Graph
from kakari.compiler.ir.node import Node
from kakari.runtime.engine import Engine
from kakari.runtime.vm.bytecode import AUX_IMMEDIATE_COLUMN, IMMEDIATE_COLUMN, OPCODE_COLUMN, Opcode


class RuleToggles:
    """Compiles `parsed_sources`, which `loader` read from `root_path`, with toggles. Not thread-safe.

    Args:
        with_models: If false, the parser uses the rules alone.
        only: The names of the rules and classes that get a toggle. If None, all do, and models may be
            untrained.
    """

    def __init__(
        self,
        root_path: str,
        parsed_sources: ParsedSources,
        loader: SourceLoader,
        with_models: bool = True,
        only: Collection[str] | None = None,
    ) -> None:
        self._selected_names = only
        self._toggle_id_by_name: dict[str, int] = {}  # from 1; an ordinary FILL has 0
        grammar = compile_parsed_sources(
            root_path, parsed_sources, loader, allow_untrained=only is None, gate=self._add_toggle
        )
        models = None if with_models else dict.fromkeys(grammar.models, ())
        self.engine = Engine(grammar.build_parser(models=models))
        self._instructions = self.engine.compiled_parser.bytecode.instructions
        self._fill_indices = np.flatnonzero(self._instructions[:, OPCODE_COLUMN] == Opcode.FILL)

    def _add_toggle(self, graph: Graph, name: str, predicate: Node, level: int) -> Node:
        if self._selected_names is not None and name not in self._selected_names:
            return predicate
        toggle_id = self._toggle_id_by_name.setdefault(name, len(self._toggle_id_by_name) + 1)
        toggle = graph.make_node(Opcode.FILL, level, immediate=1, aux_immediate=toggle_id)
        return graph.make_and([predicate, toggle])

    @contextmanager
    def disable_rules(self, *names: str) -> Iterator[Engine]:
        """Yield `engine`, which behaves as if the grammar had `disable NAME` for each of `names`."""
        toggle_ids = [self._toggle_id_by_name[name] for name in names]
        is_selected = np.isin(self._instructions[self._fill_indices, AUX_IMMEDIATE_COLUMN], toggle_ids)
        toggle_indices = self._fill_indices[is_selected]
        self._instructions[toggle_indices, IMMEDIATE_COLUMN] = 0
        try:
            yield self.engine
        finally:
            self._instructions[toggle_indices, IMMEDIATE_COLUMN] = 1
