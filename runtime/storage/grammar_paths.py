"""Resolves a grammar argument to a file: built in, in a directory, or in the enclosing project."""

import os
from pathlib import Path

import kakari.rules
from kakari.runtime.errors import KakariError

BUILT_IN_DIRECTORY = Path(kakari.rules.__file__).parent
BUILT_IN_GRAMMARS = ("ja", "ja-rules")
GRAMMAR_FILE_NAMES = ("grammar.kkr", "grammar.yaml")


def find_grammar_file(directory: Path) -> Path | None:
    """Return the grammar file in `directory`, or None. Raises KakariError if there are two."""
    paths = [directory / name for name in GRAMMAR_FILE_NAMES if (directory / name).is_file()]
    if len(paths) > 1:
        raise KakariError(
            f"{directory}: has both {' and '.join(GRAMMAR_FILE_NAMES)}; name one with -g, or remove one"
        )
    return paths[0] if paths else None


def find_project_grammar() -> Path | None:
    """Return the grammar file of the working directory or of its nearest ancestor that has one."""
    for directory in (Path.cwd(), *Path.cwd().parents):
        if path := find_grammar_file(directory):
            return Path(os.path.relpath(path))
    return None


def locate_grammar(grammar: str | os.PathLike[str] | None) -> Path:
    """Return the rule file or compiled parser that `grammar`, the value of `-g`, names."""
    if grammar is None:
        return find_project_grammar() or locate_grammar(BUILT_IN_GRAMMARS[0])
    path = BUILT_IN_DIRECTORY / grammar if grammar in BUILT_IN_GRAMMARS else Path(grammar)
    if os.path.isdir(path):
        if grammar_file := find_grammar_file(path):
            return grammar_file
        raise KakariError(f"{path}: this directory has no {' or '.join(GRAMMAR_FILE_NAMES)}")
    if not os.path.exists(path):
        built_in_names = ", ".join(BUILT_IN_GRAMMARS)
        raise KakariError(
            f"{path}: there is no such file or directory. The built-in grammars are {built_in_names}."
        )
    return path
