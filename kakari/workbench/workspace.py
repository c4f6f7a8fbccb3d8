"""The state that the requests to one workbench server share."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from kakari.compiler.driver import Grammar
from kakari.workbench.overlay_compiler import Drafts, OverlayCompiler, allow_included_files
from kakari.workbench.project_files import Project, classify_file
from kakari.workbench.suite_service import SuiteService


class Workspace:
    """A project with its suites and compilers. Thread-safe.

    Reports have a separate compiler, so that a long report does not block editing.

    Args:
        grammar_path: The root rule file, or a compiled parser.
        suite_paths: Files or directories to test instead of the suites of the project.
        data_paths: Files outside the project that the page may read.
    """

    def __init__(
        self, grammar_path: Path, suite_paths: Sequence[str] = (), data_paths: Sequence[str] = ()
    ) -> None:
        self.project = Project(grammar_path)
        allow_included_files(self.project)
        self.project.allow_reading(data_paths)
        self.suites = SuiteService(self.project, suite_paths)
        self._editor_compiler = OverlayCompiler(self.project)
        self._editor_lock = threading.Lock()
        self._report_compiler = OverlayCompiler(self.project)
        self._report_lock = threading.Lock()

    @contextmanager
    def lock_editor_compiler(self) -> Iterator[OverlayCompiler]:
        """Yield the compiler for interactive requests, for exclusive use."""
        with self._editor_lock:
            yield self._editor_compiler

    @contextmanager
    def lock_report_compiler(self) -> Iterator[OverlayCompiler]:
        """Yield the compiler for reports, for exclusive use."""
        with self._report_lock:
            yield self._report_compiler

    def compile_grammar(self, drafts: Drafts) -> Grammar:
        """Return the grammar with `drafts` applied. Raises GrammarError."""
        with self.lock_editor_compiler() as compiler:
            return compiler.compile_drafts(drafts).grammar

    def get_file_kind(self, file_name: str) -> str:
        """Return the kind of `file_name`; see `classify_file`."""
        return classify_file(file_name, self.suites.list_names())
