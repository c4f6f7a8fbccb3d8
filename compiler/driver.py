"""The compiler's entry points, and the compiled grammar that tools work with.

The passes are: read the sources (`frontend`), check and lower them (`checker`), emit (`parser_builder`).
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from kakari.compiler import parser_builder
from kakari.compiler.backend.partitioning import ProgramRequest
from kakari.compiler.checker import CheckedGrammar, check_extension, check_grammar, infer_task
from kakari.compiler.frontend.parsed_sources import ParsedSources
from kakari.compiler.frontend.source_loader import SourceLoader, read_with_includes
from kakari.compiler.ir.node import Node
from kakari.compiler.lowering.context import RuleGate
from kakari.compiler.lowering.declarations import jobs
from kakari.compiler.lowering.rules import Rule, get_enabled_rules
from kakari.compiler.models.linker import LinkedModel
from kakari.compiler.streaming.parser_builder import build_streaming_parser
from kakari.dsl import ast_nodes
from kakari.dsl.diagnostics import Diagnostic
from kakari.runtime.data.grammar_config import GrammarConfig
from kakari.runtime.engine import Engine
from kakari.runtime.vm.compiled_parser import CompiledParser, DecoderConfig


def compile_grammar(
    path: str | os.PathLike[str], overlay: Mapping[str, bytes] | None = None, allow_untrained: bool = False
) -> Grammar:
    """Compile the rule file at `path` and the files that it includes.

    Args:
        overlay: File contents by path, which take precedence over the disk.
        allow_untrained: A missing model file is a warning, not an error.

    Raises:
        GrammarError: With all errors, in source order.
    """
    root_path = Path(path).as_posix()
    loader = SourceLoader(overlay)
    return compile_parsed_sources(root_path, read_with_includes(root_path, loader), loader, allow_untrained)


def compile_embedded_sources(sources: Mapping[str, bytes], allow_untrained: bool = False) -> Grammar:
    """Compile the `sources` embedded in a compiled parser, the first of which is the root file."""
    root_path = next(iter(sources))
    loader = SourceLoader(sources, embedded_only=True)
    return compile_parsed_sources(root_path, read_with_includes(root_path, loader), loader, allow_untrained)


def compile_parsed_sources(
    root_path: str,
    parsed_sources: ParsedSources,
    loader: SourceLoader,
    allow_untrained: bool = False,
    gate: RuleGate | None = None,
) -> Grammar:
    """Compile `parsed_sources`. See `checker.check_grammar` for the arguments."""
    checked = check_grammar(root_path, parsed_sources, loader, allow_untrained, gate)
    return Grammar(root_path, parsed_sources, loader, checked)


class Grammar:
    """A grammar without errors, as the `compile_` functions return it. Bytecode is emitted on demand.

    To run it, use `compiled_parser` or `build_engine`. To evaluate further expressions, lower them with
    `lowerer`, call `raise_errors`, and pass the nodes to `build_engine` as probes.

    Attributes:
        root_path, parsed_sources, loader: The input, from which a tool can compile a variant.
        resolved: The declarations after `override`, `disable` and `weight`.
        lowerer: Lowers expressions into `graph`, with the names of this grammar in scope.
        tagsets, user_words, repair_sets, pipeline, models, warnings: See `checker.CheckedGrammar`.
    """

    def __init__(
        self,
        root_path: str,
        parsed_sources: ParsedSources,
        loader: SourceLoader,
        checked: CheckedGrammar,
        base: Grammar | None = None,
    ) -> None:
        self.root_path = root_path
        self.parsed_sources = parsed_sources
        self.loader = loader
        self.lowerer = checked.lowerer
        self.graph = checked.lowerer.graph
        self.resolved = checked.lowerer.resolved
        self.tagsets = checked.tagsets
        self.user_words = checked.user_words
        self.repair_sets = checked.repair_sets
        self.pipeline = checked.pipeline
        self.models = checked.models
        self.warnings = checked.warnings
        self._checked = checked
        self._base = base  # the grammar that this one extends, whose repair parsers it shares

    def copy_with_declarations(
        self,
        parsed_sources: ParsedSources,
        loader: SourceLoader,
        added_declarations: Sequence[ast_nodes.Declaration],
    ) -> Grammar:
        """Compile `parsed_sources`: this grammar, plus `added_declarations` on which none of it depends."""
        checked = check_extension(self._checked, parsed_sources, loader, added_declarations)
        return Grammar(self.root_path, parsed_sources, loader, checked, base=self)

    # Inspection

    @property
    def declarations(self) -> list[ast_nodes.Declaration]:
        """The effective declarations in order, including the disabled ones."""
        return list(self.resolved.declarations.values())

    @property
    def rules(self) -> list[Rule]:
        """The enabled chunk, attach and coordinate rules."""
        return get_enabled_rules(self.lowerer, ast_nodes.RuleDeclaration)

    @property
    def sources(self) -> dict[str, bytes]:
        """The contents of every file that was read, by path."""
        return self.loader.loaded_files

    @cached_property
    def config(self) -> GrammarConfig:
        return parser_builder.build_config(self._checked)

    def read_job_settings(self, kind: str, name: str) -> dict[str, Any]:
        """Return the job `name`, of `kind` "mine" or "lm", as arguments of `mining.mine` or `lm.train`."""
        settings = jobs.read_job(self.lowerer, jobs.find_job(self.lowerer, self.root_path, kind, name))
        self.raise_errors()
        return settings

    def infer_task(self, declaration: ast_nodes.Declaration) -> str:
        """Return "chunk" or "attach" for the model or feature set `declaration` outside the pipeline."""
        return infer_task(self.lowerer, declaration)

    # Probes

    def raise_errors(self) -> list[Diagnostic]:
        """Raise the errors that `lowerer` has recorded since the last call, or else return the warnings."""
        return self.lowerer.diagnostics.raise_errors(self.loader)

    def lower_chunk_score(self, models: Sequence[LinkedModel]) -> Node:
        """Return the score of the boundary before each token, from the soft chunk rules and `models`."""
        return parser_builder.lower_chunk_score(self.lowerer, models)

    # Parsers

    def build_parser(
        self,
        probes: Mapping[str, ProgramRequest] | None = None,
        models: Mapping[str, Sequence[LinkedModel]] | None = None,
        arc_rules: Sequence[Rule] | None = None,
    ) -> CompiledParser:
        """Build a parser for complete sentences.

        Args:
            probes: Additional programs, by name.
            models: Replaces the grammar's models for each task that it has as a key.
            arc_rules: Replaces the grammar's attach and coordinate rules.
        """
        selected_models = {**self.models, **(models or {})}
        requests, decoder_config = parser_builder.lower_batch_programs(
            self._checked, selected_models, arc_rules
        )
        parser = self.emit_parser({**requests, **(probes or {})}, decoder_config)
        return replace(
            parser, sources=self.loader.export_embedded_sources(), repair_parsers=self._repair_parsers
        )

    def lower_batch_programs(self) -> dict[str, ProgramRequest]:
        """Return the programs of `batch_parser`, by name. A probe of the same name replaces one."""
        requests, _ = parser_builder.lower_batch_programs(self._checked, self.models, None)
        return requests

    def emit_parser(
        self, requests: Mapping[str, ProgramRequest], decoder_config: DecoderConfig
    ) -> CompiledParser:
        """Emit a parser that has only the programs in `requests`, without repairs or embedded sources."""
        return parser_builder.emit_parser(self.lowerer, self.config, requests, decoder_config)

    @cached_property
    def _repair_parsers(self) -> list[CompiledParser]:
        if self._base:
            return self._base._repair_parsers
        return [
            parser_builder.build_repair_parser(repair_set, self.config)
            for repair_set in self.repair_sets.values()
        ]

    @cached_property
    def batch_parser(self) -> CompiledParser:
        """The parser without its streaming part, which is quicker to build after an edit."""
        return self.build_parser()

    @cached_property
    def compiled_parser(self) -> CompiledParser:
        """The complete parser, as a `.kkp` file stores it."""
        return replace(self.batch_parser, streaming_parser=build_streaming_parser(self))

    def build_engine(self, probes: Mapping[str, ProgramRequest] | None = None) -> Engine:
        """Build an engine that can also evaluate `probes` by name.

        It cannot stream; `Engine(grammar.compiled_parser)` can.
        """
        return Engine(self.build_parser(probes) if probes else self.batch_parser)
