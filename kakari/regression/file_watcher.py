"""Waits until a file of a grammar, one of its suites or one of their baselines changes."""

import contextlib
import time
from collections.abc import Hashable

from kakari.compiler.driver import Grammar
from kakari.compiler.frontend.source_loader import SourceLoader
from kakari.compiler.incremental import IncrementalCompiler
from kakari.loading import is_compiled_parser, load_grammar
from kakari.regression.session import Session
from kakari.regression.suite_state import get_file_signature
from kakari.runtime.errors import KakariError
from kakari.runtime.storage.grammar_paths import locate_grammar

POLL_INTERVAL_SECONDS = 0.04


class FileWatcher:
    """Watches the files of the grammar `grammar_name` and of `session`.

    It polls, because that works on every file system and with editors that save by renaming.
    """

    def __init__(self, grammar_name: str | None, session: Session) -> None:
        self._root_path = locate_grammar(grammar_name)
        self._session = session
        self._grammar_paths = {self._root_path.as_posix()}
        self._compiler = IncrementalCompiler()
        self._signatures_at_compile: dict[str, Hashable] = {}

    def compile_grammar(self) -> Grammar:
        """Compile the grammar and watch its files, even if it has errors. Any later save is a change."""
        self._signatures_at_compile = self._read_signatures()
        if is_compiled_parser(self._root_path):
            return load_grammar(self._root_path)
        loader = SourceLoader()
        try:
            return self._compiler.compile_files(self._root_path.as_posix(), loader)
        finally:
            self._grammar_paths.update(loader.loaded_files, loader.missing_paths)
            # The earlier signatures take precedence, so that a save during compilation is detected.
            self._signatures_at_compile = self._read_signatures() | self._signatures_at_compile

    def wait_for_change(self) -> None:
        """Block until a file has changed since `compile_grammar` and is then stable for one poll interval."""
        previous_signatures = self._signatures_at_compile
        while True:
            signatures = self._read_signatures()
            if signatures != self._signatures_at_compile and signatures == previous_signatures:
                return
            previous_signatures = signatures
            time.sleep(POLL_INTERVAL_SECONDS)

    def _read_signatures(self) -> dict[str, Hashable]:
        paths = list(self._grammar_paths)
        with contextlib.suppress(KakariError):  # the next run reports it
            paths += self._session.list_input_paths()
        return {path: get_file_signature(path) for path in paths}
