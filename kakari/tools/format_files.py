"""Formats and converts rule files on disk: one file, or a grammar's directory with its data files."""

import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from kakari.compiler.frontend.source_loader import SourceLoader
from kakari.dsl import ast_nodes
from kakari.dsl.ast_nodes import Declaration, IncludeDeclaration, Name, RuleFile, Text
from kakari.dsl.diagnostics import Diagnostic, GrammarError
from kakari.dsl.formatter.file_formatter import format_rule_file
from kakari.dsl.parser.entry_points import detect_syntax, parse_rule_file
from kakari.runtime.errors import KakariError
from kakari.runtime.storage.grammar_paths import BUILT_IN_DIRECTORY, locate_grammar

type FileReference = Name | Text  # the path after `include` or `from`

_DeclarationWithSource = ast_nodes.SetDeclaration | ast_nodes.TableDeclaration | ast_nodes.ModelDeclaration


def read_valid_rule_file(path: str, text: str | None = None, syntax: str | None = None) -> RuleFile:
    """Parse `path`, with `text` and `syntax` as for parse_rule_file.

    Raises:
        GrammarError: The file has a syntax error; formatting it would drop that line.
    """
    rule_file, errors = parse_rule_file(path, text, syntax)
    if errors:
        raise GrammarError(errors, {} if text is None else {path: text})
    return rule_file


def read_grammar_directory(directory: Path) -> list[RuleFile]:
    """Return the grammar of `directory` and the files inside it that it includes. Raises GrammarError.

    Files are not selected by suffix, since suites may be YAML too.
    """
    stack = [locate_grammar(directory)]
    rule_files: dict[Path, RuleFile] = {}
    errors: list[Diagnostic] = []
    while stack:
        path = stack.pop()
        if path.resolve() in rule_files:
            continue
        rule_file, diagnostics = parse_rule_file(path.as_posix())
        rule_files[path.resolve()] = rule_file
        errors += diagnostics
        for declaration in reversed(rule_file.declarations):
            if isinstance(declaration, IncludeDeclaration):
                included_path = _locate_reference(declaration.name)
                if included_path and _is_inside(included_path, directory):
                    stack.append(included_path)
    if errors:
        raise GrammarError(errors)
    return list(rule_files.values())


def find_unformatted_files(rule_files: list[RuleFile]) -> dict[str, bytes]:
    """Return the formatted content, by path, of those of `rule_files` that formatting changes."""
    changed_files = {}
    for rule_file in rule_files:
        data = format_rule_file(rule_file, detect_syntax(rule_file.path)).encode()
        if data != Path(rule_file.path).read_bytes():
            changed_files[rule_file.path] = data
    return changed_files


def relocate_rule_file(rule_file: RuleFile, target_path: Path) -> RuleFile:
    """Return `rule_file` with the file references that would not resolve from `target_path` rewritten."""

    def rewrite_reference(reference: FileReference) -> str:
        source_path = _locate_reference(reference)
        moved_reference = replace(reference, span=replace(reference.span, file=str(target_path)))
        if source_path and not _locate_reference(moved_reference):
            return _to_relative_path(source_path, target_path.parent)
        return reference.text

    return _rewrite_references(rule_file, rewrite_reference)


def convert_directory(directory: Path, target_directory: Path, syntax: str) -> None:
    """Create `target_directory` with the grammar of `directory` in `syntax`, and its tables and models.

    Nothing is created if an error is raised.
    """
    if target_directory.exists():
        raise KakariError(f"{target_directory}: already exists; name a new directory")
    parent_directory = target_directory.absolute().parent
    if not parent_directory.is_dir():
        raise KakariError(f"{target_directory.parent}: there is no such directory")
    rule_files = read_grammar_directory(directory)
    rule_paths = {_to_relative_path(Path(rule_file.path), directory) for rule_file in rule_files}
    if len({Path(path).with_suffix("") for path in rule_paths}) < len(rule_paths):
        raise KakariError(f"{directory}: two rule files differ only in their suffix; rename one")
    suffix = f".{syntax}"
    data_paths: list[Path] = []

    def rewrite_reference(reference: FileReference) -> str:
        """Return the new text of `reference`, adding the file to `data_paths` if it must be copied."""
        source_path = _locate_reference(reference)
        referring_directory = Path(reference.span.file).parent
        if source_path is None:
            return reference.text
        if not _is_inside(source_path, directory):
            if os.path.isabs(reference.text) or _is_inside(source_path, BUILT_IN_DIRECTORY):
                return reference.text
            moved_directory = target_directory / _to_relative_path(referring_directory, directory)
            return _to_relative_path(source_path, moved_directory)
        if _to_relative_path(source_path, directory) in rule_paths:
            return _to_relative_path(source_path.with_suffix(suffix), referring_directory)
        data_paths.append(source_path)
        return _to_relative_path(source_path, referring_directory)

    with tempfile.TemporaryDirectory(dir=parent_directory, prefix=".kakari-") as temporary_directory:
        staging_directory = Path(temporary_directory, "grammar")

        def prepare_staging_path(path: Path) -> Path:
            staging_path = staging_directory / _to_relative_path(path, directory)
            staging_path.parent.mkdir(parents=True, exist_ok=True)
            return staging_path

        for rule_file in rule_files:
            text = format_rule_file(_rewrite_references(rule_file, rewrite_reference), syntax)
            prepare_staging_path(Path(rule_file.path)).with_suffix(suffix).write_bytes(text.encode())
        for data_path in data_paths:
            shutil.copyfile(data_path, prepare_staging_path(data_path))
        staging_directory.rename(target_directory)


def _rewrite_references(rule_file: RuleFile, rewrite_reference: Callable[[FileReference], str]) -> RuleFile:
    """Return `rule_file` with the text of each file reference replaced by `rewrite_reference`."""

    def rewrite_declaration(declaration: Declaration) -> Declaration:
        if isinstance(declaration, IncludeDeclaration):
            name = replace(declaration.name, text=rewrite_reference(declaration.name))
            return replace(declaration, name=name)
        if isinstance(declaration, _DeclarationWithSource) and declaration.source:
            source = replace(declaration.source, text=rewrite_reference(declaration.source))
            return replace(declaration, source=source)
        return declaration

    return replace(rule_file, declarations=tuple(map(rewrite_declaration, rule_file.declarations)))


def _locate_reference(reference: FileReference) -> Path | None:
    """Return the file that the compiler would read for `reference`, if it exists."""
    try:
        return Path(SourceLoader().locate_file(reference.text, reference.span))
    except GrammarError:
        return None


def _is_inside(path: Path, directory: Path) -> bool:
    return Path(os.path.abspath(path)).is_relative_to(os.path.abspath(directory))


def _to_relative_path(path: Path, directory: Path) -> str:
    """Return `path` relative to `directory`, with forward slashes; absolute if it is on another drive."""
    try:
        return Path(os.path.relpath(path, directory)).as_posix()
    except ValueError:
        return path.absolute().as_posix()
