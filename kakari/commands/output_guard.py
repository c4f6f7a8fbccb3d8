"""The check that every command runs on each of its output paths before it starts work."""

import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import click

from kakari.commands.output_suffixes import check_suffix
from kakari.commands.termination import record_file_output
from kakari.runtime.errors import KakariError
from kakari.runtime.file_signatures import ZIP_MAGIC

type PathName = str | os.PathLike[str]

_HEAD_BYTES = 1 << 16
_RULE_SUFFIXES = (".kkr", ".yaml", ".yml")
_APPENDABLE_FORMATS = ("kkr", "yaml", "set", "weights", "list")  # as in `mine --to set >>grammar.kkr`
_SUITE_START = re.compile(r"suite: \d+\s*(#|$)")
_RULE_FILE_START = re.compile(r'kakari:? \d+\s*(#|$)|include "')


def guard_output(
    path: PathName | None,
    format: str | None,
    inputs: Iterable[PathName | None] = (),
    *,
    set_name: str | None = None,
) -> None:
    """Raise KakariError unless `format` can be written to `path` without loss of the user's work.

    `path` None or "-" is standard output, and "-" in `inputs` is standard input. `format` is a value of --to,
    or one of kkp, kkm, kkl, arpa, frames, weights, png and pdf. With the format set, `set_name` is the name
    of the set. The grammars to protect come from the running command's -g and --against.
    """
    from kakari.runtime.storage.filesystem import find_descriptor, require_writable

    name = "-" if path is None else os.fspath(path)
    if not name:
        raise KakariError("the output's file name is empty")
    is_redirected = name == "-" or find_descriptor(name) is not None
    status = _get_file_status(name, sys.stdout)
    label = "standard output" if name == "-" else name
    if status and _contains_file(inputs, status):
        raise KakariError(f"{label}: is also an input, and would be overwritten. Choose another output")
    if not is_redirected:
        reject_built_in(name)
    if status and status.st_size and not (is_redirected and format in _APPENDABLE_FORMATS):
        target = Path(os.path.realpath("/dev/stdout" if name == "-" else name))
        description = _describe_protected_file(target, status)
        if description and not _is_earlier_output(target, format, set_name):
            raise KakariError(f"{label}: is {description}, and would be overwritten. Choose another output")
    if name != "-":
        if format:
            check_suffix(name, format)
        require_writable(name)
    if not is_redirected and (status or not os.path.exists(name)):
        record_file_output()


def require_distinct_outputs(paths_by_option: dict[str, str | None]) -> None:
    """Raise if two options name one file. None is an option that was not given."""
    options_by_path: dict[str, str] = {}
    for option, path in paths_by_option.items():
        if path and path != os.devnull:
            other_option = options_by_path.setdefault(
                os.path.realpath("/dev/stdout" if path == "-" else path), option
            )
            if other_option != option:
                raise click.UsageError(f"{other_option} and {option} name the same file")


def _get_file_status(path: PathName, standard_stream: object) -> os.stat_result | None:
    """The status of a regular file, where "-" is `standard_stream`; None for anything else."""
    with suppress(OSError, ValueError, AttributeError):
        status = os.fstat(standard_stream.fileno()) if path == "-" else os.stat(path)  # type: ignore[attr-defined]
        if stat.S_ISREG(status.st_mode):
            return status
    return None


def _contains_file(paths: Iterable[PathName | None], status: os.stat_result) -> bool:
    statuses = (_get_file_status(path, sys.stdin) for path in paths if path)
    return any(other and os.path.samestat(other, status) for other in statuses)


def _get_grammar_names() -> list[str]:
    context = click.get_current_context(silent=True)
    parameters = context.params if context else {}
    return [parameters[name] for name in ("grammar", "against") if parameters.get(name)]


def _is_built_in(path: PathName) -> bool:
    from kakari.runtime.storage.grammar_paths import BUILT_IN_DIRECTORY

    return Path(os.path.realpath(path)).is_relative_to(BUILT_IN_DIRECTORY.resolve())


def reject_built_in(path: str) -> None:
    """A maintainer regenerates a built-in grammar's weights, tables and models with its path as -g."""
    from kakari.runtime.storage.grammar_paths import BUILT_IN_GRAMMARS

    grammar_paths = (name for name in _get_grammar_names() if name not in BUILT_IN_GRAMMARS)
    if _is_built_in(path) and not any(map(_is_built_in, grammar_paths)):
        raise KakariError(f"{path}: belongs to a built-in grammar. Choose an output in your own project")


def _describe_protected_file(target: Path, status: os.stat_result) -> str | None:
    """What the existing file `target` is, if an output must not replace it."""
    lines = _read_first_lines(target)
    if target.suffix == ".baseline" or (lines and lines[0].startswith("kakari baseline ")):
        return "a baseline"
    roots = _find_grammar_roots(target)
    if _contains_file(roots, status):
        return "also an input (the grammar)"
    for root in roots:
        if _is_in_directory(root.parent / "suites", target, status) or _has_baseline(root.parent, target):
            return "a suite"
    if target.suffix.lower() == ".kkr" or (lines and _RULE_FILE_START.match(lines[0])):
        return "a rule file"
    for root in roots:
        if _contains_file(_list_grammar_files(root), status):
            return f"an input of the grammar {root}"
    if target.suffix.lower() in _RULE_SUFFIXES:
        return "a rule file or a suite"
    if target.suffix.lower() == ".suite" or _is_typed_suite(lines):
        return "a suite"
    return "a part of a built-in grammar" if _is_built_in(target) else None


def _read_first_lines(path: Path) -> list[str]:
    """The first lines of a file, without comments and blank lines."""
    try:
        with path.open("rb") as stream:
            text = stream.read(_HEAD_BYTES).decode("utf-8-sig", "replace")
    except OSError:
        return []
    return [line for line in text.splitlines() if line.strip() and not line.lstrip().startswith("#")]


def _is_typed_suite(lines: list[str]) -> bool:
    """Reports and JSON quote suite notation too, but not on most of their unindented lines."""
    sentences = [line for line in lines if not line[0].isspace()]
    annotated = [line for line in sentences if re.match(r'[^{<",\t]*?([=＝][DPIA|]*[>＞]|⇒| / )', line)]
    return 2 * len(annotated) > len(sentences) or any(map(_SUITE_START.match, lines[:1]))


def _find_grammar_roots(target: Path) -> list[Path]:
    """The grammars that the command names, and those of the projects around it and around `target`."""
    from kakari.runtime.storage.grammar_paths import GRAMMAR_FILE_NAMES, locate_grammar

    roots = []
    for name in _get_grammar_names():
        with suppress(KakariError):  # the command reports it when it loads the grammar
            roots.append(locate_grammar(name))
    for directory in (Path.cwd(), *Path.cwd().parents, *target.parents):
        roots += (directory / name for name in GRAMMAR_FILE_NAMES if os.path.isfile(directory / name))
    return list({os.path.abspath(root): root for root in reversed(roots)}.values())


def _is_in_directory(directory: Path, target: Path, status: os.stat_result) -> bool:
    """Whether `target` is below `directory`, or a link to it is."""
    from kakari.directories import walk_files

    with suppress(KakariError):  # `directory` is missing, or holds a dangling link
        return target.is_relative_to(os.path.realpath(directory)) or _contains_file(
            walk_files(directory), status
        )
    return False


def _has_baseline(project: Path, target: Path) -> bool:
    """Whether `kakari test` tracks `target`, a treebank or text in `project` but outside its suites."""
    if not target.is_relative_to(project.resolve()):
        return False
    stem = project / "baselines" / "_project" / target.relative_to(project.resolve())
    return any(os.path.isfile(f"{stem}{suffix}") for suffix in (".baseline", ".raw.baseline"))


def _can_name_user_files(path: str) -> bool:
    """A quick test that spares most projects the import of the rule parser, which takes 0.3 s."""
    from kakari.runtime.storage.grammar_paths import BUILT_IN_GRAMMARS

    data = re.sub(rb"(?m)^ *#[^\r\n]*", b"", Path(path).read_bytes())
    for name in BUILT_IN_GRAMMARS:
        if not os.path.lexists(Path(path).with_name(name)):
            data = data.replace(f'include "{name}"'.encode(), b"")
    return not data.startswith(ZIP_MAGIC) and re.search(rb"include|from|\0", data) is not None


def _list_grammar_files(root: Path) -> Iterator[str]:
    """The files that a grammar reads, even one that does not compile. Built-in rule files are not parsed."""
    if _is_built_in(root) or not os.access(root, os.R_OK) or not _can_name_user_files(str(root)):
        return
    from kakari.compiler.frontend.source_loader import SourceLoader
    from kakari.dsl import ast_nodes
    from kakari.dsl.parser.entry_points import parse_rule_file

    data_declarations = (ast_nodes.SetDeclaration, ast_nodes.TableDeclaration, ast_nodes.ModelDeclaration)
    loader = SourceLoader()
    pending = [str(root)]
    visited = set()
    while pending:
        path = pending.pop()
        identity = (os.path.realpath(path), os.path.realpath(os.path.dirname(path)))
        if identity in visited or _is_built_in(path):
            continue
        visited.add(identity)
        with suppress(KakariError):
            for declaration in parse_rule_file(path)[0].declarations:
                with suppress(KakariError):
                    if isinstance(declaration, ast_nodes.IncludeDeclaration):
                        pending.append(loader.locate_file(declaration.name.text, declaration.name.span))
                        yield pending[-1]
                    elif isinstance(declaration, data_declarations) and declaration.source:
                        yield loader.locate_data_file(declaration)


def _is_earlier_output(target: Path, format: str | None, set_name: str | None) -> bool:
    """Whether `target` is an earlier output in `format`, which a second run may replace."""
    if format == "kkm":
        return target.suffix == ".kkm"
    if format == "frames":
        return _read_first_lines(target)[:1] == ["case\tnoun\tpredicate\tcount"]
    if format not in ("set", "weights"):
        return False
    from kakari.dsl import ast_nodes
    from kakari.dsl.parser.entry_points import parse_rule_file

    rules, errors = parse_rule_file(str(target))
    if errors or not rules.declarations:
        return False
    if format == "weights":
        return all(isinstance(declaration, ast_nodes.WeightDeclaration) for declaration in rules.declarations)
    from kakari.dsl.quoting import quote_string

    declaration = rules.declarations[0]
    if not isinstance(declaration, ast_nodes.SetDeclaration):
        return False
    lines = [
        f"set {set_name or declaration.name.text} =",
        *(f"  {quote_string(word.text)}" for word in declaration.words),
    ]
    return target.read_bytes().splitlines() == [line.encode() for line in lines]
