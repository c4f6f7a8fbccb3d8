"""Runs the suites of a project, accepts their results and adds sentences to them."""

import os
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from kakari.compiler.driver import Grammar
from kakari.regression.baseline_paths import get_baseline_path
from kakari.regression.case_insertion import insert_sentence
from kakari.regression.results import Report
from kakari.regression.session import Session
from kakari.regression.suite_state import get_file_signature
from kakari.runtime.errors import KakariError
from kakari.suites.annotation_merge import RESOLUTIONS
from kakari.suites.case_files import read_cases
from kakari.suites.loader import SUITE_FORMAT, SuiteFile, is_suite_file
from kakari.suites.paths import DEFAULT_SUITE_NAME, SUITE_DIRECTORY, find_suites, list_suites
from kakari.workbench.project_files import AccessDeniedError, Project

MAX_LISTED_SENTENCES = 60


class _BlameInterruptedError(Exception):
    """A later request made the running blame obsolete."""


def _list_suites_leniently(directory: Path) -> list[str]:
    try:
        return list_suites(directory)
    except KakariError:  # such as a dangling link: the page must still load, and the test run reports it
        return sorted(path.as_posix() for path in directory.rglob("*") if is_suite_file(path))


class SuiteService:
    """The suites of `project`, or the files and directories in `suite_paths` if any. Thread-safe."""

    def __init__(self, project: Project, suite_paths: Sequence[str]) -> None:
        self._project = project
        self._explicit_paths = [os.path.abspath(path) for path in suite_paths]
        if suite_paths:
            if project.directory is None:
                raise KakariError(
                    "--suite needs a project to keep its baseline; start one with `kakari new`, or use --data"
                )
            project.allow_reading(find_suites(suite_paths, Path()))
        self._session: Session | None = None
        if project.directory:
            self._session = Session(
                project.directory, self._explicit_paths, report_trials=self._check_interrupt
            )
        self._session_lock = threading.Lock()
        self._interrupt_event = threading.Event()

    def _list_paths(self) -> list[str]:
        """Return the paths of the suite files that exist."""
        if self._project.directory is None:
            return []
        paths = []
        for root in self._explicit_paths or [str(self._project.directory / SUITE_DIRECTORY)]:
            paths += _list_suites_leniently(Path(root)) if os.path.isdir(root) else [root]
        return [path for path in paths if os.path.isfile(path)]

    def list_names(self) -> list[str]:
        """Return the file names of the readable suites."""
        return [self._project.get_name(path) for path in self._list_paths() if self._project.can_read(path)]

    def list_writable_names(self) -> list[str]:
        """Return the suites that accept new sentences or, if there are none, the name for a first one."""
        names = [
            self._project.get_name(path)
            for path in self._list_paths()
            if SuiteFile(path).resolved_format == SUITE_FORMAT and self._project.can_write(Path(path))
        ]
        if names or self._explicit_paths:
            return names
        return [f"{SUITE_DIRECTORY}/{DEFAULT_SUITE_NAME}"]

    def compute_baseline_fingerprints(self) -> list[str]:
        """Return, for each suite, a string that changes when its baseline changes."""
        directory = self._project.directory
        if directory is None:
            return []
        baseline_paths = [get_baseline_path(SuiteFile(path), directory) for path in self._list_paths()]
        return [str(get_file_signature(path)) for path in baseline_paths]

    def _prepare_session(self, drafts: Mapping[str, str]) -> Session:
        """Return the session, set to test `drafts` instead of the saved suites.

        Raises:
            AccessDeniedError: A suite or a baseline is a link to a path outside the project.
        """
        if self._session is None:
            raise KakariError("a baseline belongs to a project; `kakari new` starts one")
        project = self._project
        for suite_path, baseline_path in self._session.find_baseline_paths().items():
            if not project.can_read(suite_path):
                raise AccessDeniedError(
                    f"{suite_path}: links to a file outside the project. Copy it here, or start the server "
                    "with --suite and the name of its directory"
                )
            if not project.contains_path(baseline_path):
                raise AccessDeniedError(f"{baseline_path}: links to a path outside the project")
        self._session.unsaved_suites = {
            os.path.realpath(project.resolve_path(file_name)): project.encode_text(file_name, text)
            for file_name, text in drafts.items()
        }
        return self._session

    def run_suites(self, grammar: Grammar, drafts: Mapping[str, str]) -> Report:
        """Test `grammar` without blame, which would recompile it for each set of reverted edits."""
        self.interrupt_blame()
        with self._session_lock:
            return self._prepare_session(drafts).run(grammar, MAX_LISTED_SENTENCES, blame="none")

    def run_blame(self, grammar: Grammar, drafts: Mapping[str, str]) -> Report | None:
        """Test `grammar` with blame. Returns None if `interrupt_blame` is called meanwhile."""
        with self._session_lock:
            self._interrupt_event.clear()
            try:
                return self._prepare_session(drafts).run(grammar, MAX_LISTED_SENTENCES, blame="all")
            except _BlameInterruptedError:
                return None

    def interrupt_blame(self) -> None:
        """Stop a running `run_blame` before its next trial."""
        self._interrupt_event.set()

    def _check_interrupt(self, _trial_count: int) -> None:
        if self._interrupt_event.is_set():
            raise _BlameInterruptedError

    def accept_results(
        self,
        grammar: Grammar,
        selectors: Sequence[str] | None,
        accept_broken: bool,
        expected_text: str | None,
    ) -> int:
        """Call `Session.accept`. Each of `selectors` is a status or FILE_NAME:LINE."""
        if selectors is not None:
            selectors = [self._resolve_selector(selector) for selector in selectors]
        self.interrupt_blame()
        with self._session_lock:
            return self._prepare_session({}).accept(grammar, selectors, accept_broken, expected_text)

    def _resolve_selector(self, selector: str) -> str:
        """Return `selector` with its file name, if it has one, replaced by a path."""
        file_name, _, line_number = selector.rpartition(":")
        return f"{self._project.resolve_path(file_name)}:{line_number}" if file_name else selector

    def add_sentence(
        self,
        suite_name: str,
        chunks: Sequence[str],
        heads: Sequence[int | None],
        labels: Sequence[str | None],
        resolution: str | None,
    ) -> int:
        """Apply `insert_sentence` to the suite `suite_name`, and return the line number of the sentence."""
        if suite_name not in self.list_writable_names():
            raise AccessDeniedError(f"{suite_name}: is not a typed suite of this project")
        if any("\0" in chunk for chunk in chunks):
            raise KakariError("a sentence in a suite cannot contain U+0000")
        if resolution not in (None, *RESOLUTIONS):
            raise KakariError(f"resolution must be one of {', '.join(RESOLUTIONS)}, not {resolution}")
        suite_text = self._project.update_file(
            suite_name, lambda text: insert_sentence(suite_name, text, chunks, heads, labels, resolution)
        )
        sentence_text = "".join(chunks).strip()
        for case in read_cases(suite_name, suite_text):
            if case.text.strip() == sentence_text:
                return case.line
        return 0
