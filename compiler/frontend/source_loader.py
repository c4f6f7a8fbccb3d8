"""Locates and reads the files of a grammar, and follows its includes."""

import os
import posixpath
from collections.abc import Mapping
from pathlib import Path

from kakari.compiler.frontend.parsed_sources import ANY_NAME, ParsedSources
from kakari.dsl import limits
from kakari.dsl.ast_nodes import (
    Declaration,
    IncludeDeclaration,
    ModelDeclaration,
    SetDeclaration,
    SourceSpan,
    TableDeclaration,
    VersionDeclaration,
)
from kakari.dsl.diagnostics import GrammarError, format_suggestion, make_grammar_error
from kakari.dsl.encoding import decode_source, read_file_prefix
from kakari.dsl.parser.entry_points import parse_rule_file
from kakari.runtime.storage.grammar_paths import BUILT_IN_DIRECTORY, BUILT_IN_GRAMMARS, GRAMMAR_FILE_NAMES

LANGUAGE_VERSION = 1
MAX_INCLUDE_DEPTH = 50
MAX_FILES = 2000
EMBEDDED_BUILT_IN_PREFIX = "<built-in>"


def get_trained_model_path(model_name: str) -> str:
    """Return the overlay path of the model `model_name`, when it is embedded in a compiled parser."""
    return f"<trained> {model_name}.kkm"


class SourceLoader:
    """Reads and caches files, from `overlay` (content by path) before the disk.

    With `embedded_only`, `overlay` holds the sources embedded in a compiled parser, and the disk is not
    used. Each file also gets an embedded name: its path relative to the root file or, for a built-in
    grammar, to EMBEDDED_BUILT_IN_PREFIX.
    """

    def __init__(self, overlay: Mapping[str, bytes] | None = None, embedded_only: bool = False) -> None:
        self.embedded_only = embedded_only
        self._overlay = {self.canonicalize_path(path): data for path, data in (overlay or {}).items()}
        self.loaded_files: dict[str, bytes] = {}
        self.missing_paths: list[str] = []  # paths that `locate` would have returned if they existed
        self.located_paths: set[str] = set()  # every path that `locate` returned, read or not
        self._embedded_name_by_path: dict[str, str] = {}
        self._path_by_embedded_name: dict[str, str] = {}

    def canonicalize_path(self, path: str) -> str:
        """Return the form of `path` that is equal for all paths of the same file."""
        return posixpath.normpath(path) if self.embedded_only else os.path.realpath(path)

    def _is_in_overlay(self, path: str) -> bool:
        return self.canonicalize_path(path) in self._overlay

    def _get_embedded_name(self, path: str) -> str:
        """Return the embedded name of `path`. A file that `locate` has not returned is a root file."""
        return self._embedded_name_by_path.setdefault(path, os.path.basename(path))

    def locate_file(self, reference: str, span: SourceSpan) -> str:
        """Return the path of the file, or of the directory's grammar, that `reference` at `span` names.

        Raises:
            GrammarError: There is no such file beside `span.file` or among the built-in grammars.
        """
        reference = reference.replace("\\", "/")
        if "\0" in reference:
            raise make_grammar_error(span, "a file name cannot contain a NUL character")
        search_directories = [
            (os.path.dirname(span.file), posixpath.dirname(self._get_embedded_name(span.file)))
        ]
        if reference.partition("/")[0] in BUILT_IN_GRAMMARS:
            built_in_directory = EMBEDDED_BUILT_IN_PREFIX if self.embedded_only else str(BUILT_IN_DIRECTORY)
            search_directories.append((built_in_directory, EMBEDDED_BUILT_IN_PREFIX))
        for directory, embedded_directory in search_directories:
            for file_name in ("", *GRAMMAR_FILE_NAMES):
                path = Path(os.path.normpath(os.path.join(directory, reference, file_name))).as_posix()
                if self._is_in_overlay(path) or (not self.embedded_only and os.path.isfile(path)):
                    embedded_name = posixpath.normpath(
                        posixpath.join(embedded_directory, reference, file_name)
                    )
                    self._embedded_name_by_path.setdefault(path, embedded_name)
                    self._path_by_embedded_name[embedded_name] = path
                    self.located_paths.add(path)
                    return path
                self.missing_paths.append(path)
        raise self._make_missing_file_error(reference, span)

    def _make_missing_file_error(self, reference: str, span: SourceSpan) -> GrammarError:
        directory = Path(span.file).parent / posixpath.dirname(reference)
        file_names = os.listdir(directory) if not self.embedded_only and os.path.isdir(directory) else []
        hint = format_suggestion(
            posixpath.basename(reference),
            [*file_names, *BUILT_IN_GRAMMARS],
            default="a path is relative to the directory of the file that names it",
        )
        return make_grammar_error(span, f"there is no file {reference}", hint)

    def read_file(self, path: str) -> bytes:
        """Return the content of `path`, truncated one byte past the size limit. Raises GrammarError."""
        if path not in self.loaded_files:
            self._path_by_embedded_name.setdefault(self._get_embedded_name(path), path)
            data = self._overlay.get(self.canonicalize_path(path))
            self.loaded_files[path] = (
                read_file_prefix(path, limits.MAX_FILE_BYTES + 1) if data is None else data
            )
        return self.loaded_files[path]

    def locate_data_file(self, declaration: Declaration) -> str:
        """Return the path of the file after the `from` of `declaration`. Raises GrammarError."""
        assert isinstance(declaration, SetDeclaration | TableDeclaration | ModelDeclaration)
        assert declaration.source is not None
        return self.locate_file(declaration.source.text, declaration.source.span)

    def find_trained_model(self, model_name: str) -> str | None:
        """Return the path of the model `model_name` if it was trained for this grammar and is embedded."""
        path = get_trained_model_path(model_name)
        return path if self._is_in_overlay(path) else None

    def export_embedded_sources(self) -> dict[str, bytes]:
        """Return the loaded files by embedded name, which reveals no local path; the root file is first."""
        return {
            embedded_name: self.loaded_files[path]
            for embedded_name, path in self._path_by_embedded_name.items()
            if path in self.loaded_files
        }

    def get_overlay_texts(self) -> dict[str, str]:
        """Return the text, by path, of the loaded files that come from the overlay, for diagnostics."""
        return {
            path: data.decode("utf-8", "replace")
            for path, data in self.loaded_files.items()
            if self._is_in_overlay(path)
        }


def read_with_includes(root_path: str, loader: SourceLoader) -> ParsedSources:
    """Parse `root_path` and the files that it includes, each once, reading them through `loader`."""
    parsed_sources = ParsedSources()
    visited_paths = set()

    def read_file(path: str, ancestor_paths: tuple[str, ...]) -> None:
        canonical_path = loader.canonicalize_path(path)
        visited_paths.add(canonical_path)
        rule_file, diagnostics = parse_rule_file(path, decode_source(path, loader.read_file(path)))
        parsed_sources.diagnostics += diagnostics
        parsed_sources.malformed_names.update(rule_file.malformed_names)
        for declaration in rule_file.declarations:
            try:
                if isinstance(declaration, IncludeDeclaration):
                    follow_include(declaration, (*ancestor_paths, canonical_path))
                elif isinstance(declaration, VersionDeclaration):
                    _check_version(declaration)
                else:
                    parsed_sources.declarations.append(declaration)
            except GrammarError as error:
                parsed_sources.diagnostics += error.diagnostics
                parsed_sources.malformed_names.add(ANY_NAME)

    def follow_include(include: IncludeDeclaration, ancestor_paths: tuple[str, ...]) -> None:
        span = include.name.span
        path = loader.locate_file(include.name.text, span)
        canonical_path = loader.canonicalize_path(path)
        if canonical_path in ancestor_paths:
            message = f"{include.name.text} includes itself, directly or through other files"
            raise make_grammar_error(span, message)
        if len(ancestor_paths) > MAX_INCLUDE_DEPTH or len(visited_paths) >= MAX_FILES:
            message = f"includes can be {MAX_INCLUDE_DEPTH} deep and reach {MAX_FILES} files at most"
            raise make_grammar_error(span, message)
        if canonical_path not in visited_paths:
            read_file(path, ancestor_paths)

    read_file(root_path, ())
    return parsed_sources


def _check_version(declaration: VersionDeclaration) -> None:
    """Raise GrammarError if `declaration` names a version later than LANGUAGE_VERSION."""
    version = declaration.value.value
    if version > LANGUAGE_VERSION:
        raise make_grammar_error(
            declaration.span,
            f"this file is in version {version} of the language",
            f"this Kakari reads version {LANGUAGE_VERSION}; upgrade it",
        )
