"""Compiles the files on disk, overlaid with the unsaved text of the editor."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kakari.api import Parser
from kakari.compiler.driver import Grammar, compile_embedded_sources
from kakari.compiler.frontend.source_loader import SourceLoader, read_with_includes
from kakari.compiler.incremental import IncrementalCompiler
from kakari.dsl.ast_nodes import ModelDeclaration, SetDeclaration, SourceSpan, TableDeclaration
from kakari.dsl.diagnostics import Diagnostic, GrammarError, make_grammar_error
from kakari.explanation.streaming_explainer import StepExplainer
from kakari.runtime.storage.grammar_paths import BUILT_IN_GRAMMARS
from kakari.runtime.tokenization.tokenizer import Tokenizer
from kakari.workbench import completions
from kakari.workbench.project_files import Project, resolve_links

type Drafts = dict[str, str]  # unsaved text by file name


class RestrictedLoader(SourceLoader):
    """Loads only the files that `project` may read, because diagnostics quote source lines."""

    def __init__(self, project: Project, overlay: Mapping[str, bytes]) -> None:
        super().__init__(overlay)
        self._project = project

    def locate_file(self, reference: str, span: SourceSpan) -> str:
        """Return the path for `reference`. Raises GrammarError if the project may not read it."""
        if "\0" in reference:
            return super().locate_file(reference, span)  # reports the invalid character
        posix_reference = reference.replace("\\", "/")
        is_built_in = posix_reference.partition("/")[0] in BUILT_IN_GRAMMARS and ".." not in posix_reference
        candidate_path = os.path.normpath(os.path.join(os.path.dirname(span.file), posix_reference))
        if is_built_in or self._project.can_search(candidate_path):
            path = super().locate_file(reference, span)
            if self._project.can_read(path):
                return path
        hint = "copy it into the project directory, or save this file and start `kakari serve` again"
        raise make_grammar_error(
            span, f"the workbench does not read {reference}, which is outside the project", hint
        )


def allow_included_files(project: Project) -> None:
    """Let `project` read the files that its saved grammar refers to, even if that grammar has errors."""
    if project.embedded_sources:
        return
    loader = SourceLoader()
    project.allow_reading([project.grammar_path])
    with contextlib.suppress(GrammarError):
        for declaration in read_with_includes(project.grammar_path.as_posix(), loader).declarations:
            if (
                isinstance(declaration, SetDeclaration | TableDeclaration | ModelDeclaration)
                and declaration.source
            ):
                with contextlib.suppress(GrammarError):
                    project.allow_reading([loader.locate_data_file(declaration)])
    project.allow_reading(loader.loaded_files)


@dataclass
class CompiledGrammar:
    """A grammar without errors, and the objects that are lazily derived from it. Not thread-safe."""

    grammar: Grammar

    @cached_property
    def parser(self) -> Parser:
        return Parser(self.grammar.batch_parser)

    @cached_property
    def streaming_parser(self) -> Parser:
        return Parser(self.grammar.compiled_parser)

    @cached_property
    def step_explainer(self) -> StepExplainer:
        return StepExplainer(self.grammar)

    @cached_property
    def completion_names(self) -> list[dict[str, str]]:
        return completions.list_grammar_names(self.grammar)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.grammar.config)


class OverlayCompiler:
    """Compiles the grammar of `project` whenever a file or a draft has changed. Not thread-safe.

    Attributes:
        last_valid: The most recent grammar that had no errors.
        errors: The errors of the most recent compilation.
    """

    def __init__(self, project: Project) -> None:
        self._project = project
        self._incremental_compiler = IncrementalCompiler()
        self._last_loader: SourceLoader | None = None
        self.last_valid: CompiledGrammar | None = None
        self.errors: list[Diagnostic] = []

    def apply_drafts(self, drafts: Drafts) -> None:
        """Update `last_valid` and `errors` for `drafts` and the current files on disk."""
        project = self._project
        overlay = {
            project.resolve_writable_path(file_name): project.encode_text(file_name, text)
            for file_name, text in drafts.items()
        }
        if self._last_loader is not None and (
            project.embedded_sources or _is_up_to_date(self._last_loader, overlay)
        ):
            return
        self._last_loader = None
        loader = RestrictedLoader(project, {str(path): data for path, data in overlay.items()})
        try:
            grammar = self._compile_grammar(loader)
            _ = grammar.batch_parser  # building the parser can exceed further limits
            self.last_valid = CompiledGrammar(grammar)
            self.errors = []
        except GrammarError as error:
            self.errors = error.diagnostics
        if loader.loaded_files or project.embedded_sources:
            self._last_loader = loader

    def _compile_grammar(self, loader: SourceLoader) -> Grammar:
        if self._project.embedded_sources:
            return compile_embedded_sources(self._project.embedded_sources)
        root_path = self._project.grammar_path.as_posix()
        if not self._project.can_read(root_path):
            span = SourceSpan(root_path, 0, 0, 0)
            raise make_grammar_error(span, "the file has become a link to a path outside the project")
        return self._incremental_compiler.compile_files(root_path, loader)

    def compile_drafts(self, drafts: Drafts) -> CompiledGrammar:
        """Return the grammar with `drafts` applied. Raises GrammarError."""
        self.apply_drafts(drafts)
        if self.errors or self.last_valid is None:
            raise GrammarError(self.errors)
        return self.last_valid

    def compile_or_reuse_last_valid(self, drafts: Drafts) -> CompiledGrammar:
        """Return the grammar with `drafts` applied or, while it has errors, the last valid one."""
        self.apply_drafts(drafts)
        if self.last_valid is None:
            raise GrammarError(self.errors)
        return self.last_valid


def _is_up_to_date(loader: SourceLoader, overlay: Mapping[Path, bytes]) -> bool:
    """Return whether each file that `loader` read or failed to find is unchanged, given `overlay`."""

    def read_current_bytes(path: str) -> bytes | None:
        target = resolve_links(path)
        if target in overlay:
            return overlay[target]
        return target.read_bytes() if os.path.isfile(target) else None

    if any(read_current_bytes(path) != data for path, data in loader.loaded_files.items()):
        return False
    return not any(os.path.isfile(path) for path in loader.missing_paths)
