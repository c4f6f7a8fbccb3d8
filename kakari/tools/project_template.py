"""Creates a project from the templates, for `kakari new`."""

import contextlib
import os
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from kakari.compiler.driver import compile_grammar
from kakari.regression.baseline_paths import get_baseline_path
from kakari.regression.session import Session
from kakari.runtime.errors import KakariError
from kakari.runtime.storage.grammar_paths import BUILT_IN_GRAMMARS, GRAMMAR_FILE_NAMES
from kakari.suites.loader import SuiteFile
from kakari.suites.paths import DEFAULT_SUITE_NAME, SUITE_DIRECTORY


class ProjectPaths(NamedTuple):
    """The files of a new project."""

    grammar: Path
    suite: Path
    baseline: Path


def create_project(directory: str | os.PathLike[str], extends: str = BUILT_IN_GRAMMARS[0]) -> ProjectPaths:
    """Write a grammar that includes `extends`, a suite and its baseline into `directory`, all or none.

    Raises:
        KakariError: one of the files, or a grammar in another syntax, already exists.
    """
    root = Path(directory)
    suite_path = root / SUITE_DIRECTORY / DEFAULT_SUITE_NAME
    baseline_path = get_baseline_path(SuiteFile(str(suite_path)), root)
    paths = ProjectPaths(root / GRAMMAR_FILE_NAMES[0], suite_path, baseline_path)
    for path in (*paths, *(root / file_name for file_name in GRAMMAR_FILE_NAMES)):
        if os.path.lexists(path):
            raise KakariError(f"{path}: already exists, and `kakari new` never overwrites")
    missing_directories = sorted({parent for path in paths for parent in path.parents if not parent.is_dir()})
    with contextlib.ExitStack() as rollback:
        for path in missing_directories:
            if path.is_dir():  # a path with `..` can exist once its parent does
                continue
            if os.path.lexists(path):
                raise KakariError(f"{path}: expected a directory, got a file")
            path.mkdir()
            rollback.callback(path.rmdir)
        for path, template_name in ((paths.grammar, "grammar.kkr"), (paths.suite, "suite.txt")):
            template = files("kakari").joinpath("templates", template_name).read_text("utf-8")
            with path.open("xb") as stream:
                rollback.callback(path.unlink)
                stream.write(template.replace('include "ja"', f'include "{extends}"').encode())
        Session(root, [str(paths.suite)]).accept(compile_grammar(paths.grammar))
        rollback.pop_all()
    return paths
