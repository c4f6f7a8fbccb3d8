"""Locates a project and its suites."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from kakari.directories import walk_files
from kakari.runtime.errors import KakariError
from kakari.runtime.storage.grammar_paths import BUILT_IN_DIRECTORY, locate_grammar
from kakari.suites.loader import is_suite_file

SUITE_DIRECTORY = "suites"
DEFAULT_SUITE_NAME = "main.txt"


def get_project_directory(grammar: str | os.PathLike[str] | None) -> Path:
    """Return the directory of `grammar`, or the working directory for a built-in or compiled one."""
    grammar_path = locate_grammar(grammar)
    is_built_in = Path(os.path.abspath(grammar_path)).is_relative_to(BUILT_IN_DIRECTORY)
    if is_built_in or grammar_path.suffix.lower() == ".kkp":
        return Path()
    return grammar_path.parent


def list_suites(directory: Path) -> list[str]:
    """Return the sorted paths of the suites in `directory` and its subdirectories."""
    return sorted(path.as_posix() for path in walk_files(directory) if is_suite_file(path))


def find_suites(
    paths: Iterable[str], project_directory: Path, has_baseline: Callable[[str], bool] = lambda path: False
) -> list[str]:
    """Expand the files and directories in `paths` to suite files.

    Without `paths`, the suite directory of `project_directory` is used. Of several paths to one file,
    the one for which `has_baseline` is true is returned.

    Raises:
        KakariError: a directory is missing or contains no suite.
    """
    search_paths = list(paths)
    if not search_paths:
        suite_directory = project_directory / SUITE_DIRECTORY
        if not suite_directory.is_dir():
            raise KakariError(
                f"{suite_directory}: there is no such directory. "
                "Name a suite, or start a project with `kakari new`"
            )
        search_paths = [str(suite_directory)]
    suite_by_real_path: dict[str, str] = {}
    for search_path in search_paths:
        suite_paths = list_suites(Path(search_path)) if os.path.isdir(search_path) else [search_path]
        if not suite_paths:
            raise KakariError(f"{search_path}: this directory has no suite; `kakari add` starts one")
        for suite_path in suite_paths:
            real_path = os.path.realpath(suite_path)
            if real_path not in suite_by_real_path or has_baseline(suite_path):
                suite_by_real_path[real_path] = suite_path
    return list(suite_by_real_path.values())
