"""The file access policy of the workbench, and the mapping between paths and the page's file names."""

import codecs
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePath

from kakari.compiler.frontend.source_loader import EMBEDDED_BUILT_IN_PREFIX
from kakari.dsl.encoding import decode_source
from kakari.loading import is_compiled_parser
from kakari.locking import lock_directory
from kakari.regression.suite_state import get_file_signature
from kakari.runtime.data.json_schema import declare_json_keys
from kakari.runtime.errors import KakariError
from kakari.runtime.formats.registry import INPUT_FORMATS, infer_format
from kakari.runtime.parser_file import read_embedded_sources
from kakari.runtime.storage.filesystem import write_atomically
from kakari.runtime.storage.grammar_paths import BUILT_IN_DIRECTORY

MAX_EDITABLE_BYTES = 4_000_000
MAX_LISTED_FILES = 2000
_MAX_VISITED_ENTRIES = 20_000  # the page lists the project directory every few seconds

RULE_SUFFIXES = (".kkr", ".yaml", ".yml")
EDITABLE_SUFFIXES = (*RULE_SUFFIXES, ".suite", ".txt", ".tsv", ".csv")
_READABLE_SUFFIXES = (*EDITABLE_SUFFIXES, *(f".{name}" for name in INPUT_FORMATS), ".gz", ".xz")
_KIND_BY_FORMAT = {"csv": "table", "jsonl": "text", "lines": "text", "mecab": "text"}  # else a treebank
_BUILT_IN_ROOT = BUILT_IN_DIRECTORY.resolve()


class AccessDeniedError(KakariError):
    """The page requested a file that it may not read or write."""


class VersionConflictError(KakariError):
    """The file on disk is not the version that the page edited."""


@declare_json_keys("text version writable")
@dataclass(frozen=True)
class Document:
    """A file as the editor receives it."""

    text: str  # with LF line endings and no BOM
    version: str  # a digest of the bytes on disk
    is_writable: bool


def resolve_links(path: str | os.PathLike[str]) -> Path:
    """Return the absolute form of `path` with symbolic links resolved."""
    return Path(os.path.realpath(path))


def classify_file(file_name: str, suite_names: Sequence[str]) -> str:
    """Return the kind of `file_name`: "rules", "suite", "table", "treebank" or "text"."""
    file_format = infer_format(file_name)
    if file_format != "text":
        return _KIND_BY_FORMAT.get(file_format, "treebank")
    if file_name in suite_names:
        return "suite"
    return "rules" if file_name.lower().endswith(RULE_SUFFIXES) else "text"


class Project:
    """The directory of a grammar. Other files are readable only if built in or explicitly allowed.

    Attributes:
        grammar_path: The root rule file, or a compiled parser.
        embedded_sources: The rule files of a compiled parser by name; otherwise empty.
        directory: The writable directory, or None for a built-in grammar or a compiled parser.
    """

    def __init__(self, grammar_path: Path) -> None:
        self.embedded_sources = (
            read_embedded_sources(grammar_path) if is_compiled_parser(grammar_path) else {}
        )
        self.grammar_path = resolve_links(grammar_path.parent) / grammar_path.name
        is_read_only = bool(self.embedded_sources) or self.grammar_path.is_relative_to(_BUILT_IN_ROOT)
        self.directory = None if is_read_only else self.grammar_path.parent
        self._external_paths: dict[str, Path] = {}  # by file name

    def allow_reading(self, paths: Iterable[str | os.PathLike[str]]) -> None:
        """Grant read access to `paths`, which may be outside the project."""
        for path in paths:
            if not self.can_read(path):
                target = resolve_links(path)
                self._external_paths[target.as_posix()] = target

    def contains_path(self, path: str | os.PathLike[str]) -> bool:
        """Return whether `path` resolves into the project directory and has no hidden component."""
        target = resolve_links(path)
        if self.directory is None or target.is_relative_to(_BUILT_IN_ROOT):
            return False
        if not target.is_relative_to(self.directory):
            return False
        return not any(part.startswith(".") for part in target.relative_to(self.directory).parts)

    def can_read(self, path: str | os.PathLike[str]) -> bool:
        """Return whether the page may read `path`."""
        target = resolve_links(path)
        return (
            self.contains_path(target)
            or target.is_relative_to(_BUILT_IN_ROOT)
            or target.as_posix() in self._external_paths
        )

    def can_search(self, path: str) -> bool:
        """Return whether `path` is readable, or is the directory of a readable external file."""
        if self.can_read(path):
            return True
        target = resolve_links(path)
        return any(target == external_path.parent for external_path in self._external_paths.values())

    def can_write(self, path: Path) -> bool:
        """Return whether the page may create or replace `path`."""
        has_permission = not os.path.lexists(path) or (path.is_file() and os.access(path, os.W_OK))
        return self.contains_path(path) and path.suffix.lower() in EDITABLE_SUFFIXES and has_permission

    def get_name(self, path: str | os.PathLike[str]) -> str:
        """Return the file name by which the page refers to `path`."""
        if str(path) in self.embedded_sources:
            return str(path)
        target = resolve_links(path)
        if target.is_relative_to(_BUILT_IN_ROOT):
            return f"{EMBEDDED_BUILT_IN_PREFIX}/{target.relative_to(_BUILT_IN_ROOT).as_posix()}"
        if self.directory and target.is_relative_to(self.directory):
            return target.relative_to(self.directory).as_posix()
        return target.as_posix()

    def get_location(self, file_name: str) -> str:
        """Return where `file_name` is: "built-in", "elsewhere" or "project"."""
        if file_name in self.embedded_sources or file_name.startswith(EMBEDDED_BUILT_IN_PREFIX):
            return "built-in"
        return "elsewhere" if file_name in self._external_paths else "project"

    def shorten_paths(self, message: str) -> str:
        """Return `message` with its paths made relative to the project directory."""
        if self.directory is None:
            return message
        return message.replace(f"{self.directory}{os.sep}", "").replace(f"{self.directory.as_posix()}/", "")

    def resolve_path(self, file_name: str) -> Path:
        """Return the readable path for `file_name`.

        Raises:
            AccessDeniedError: The file is not readable, or `file_name` is not its canonical name.
        """
        if file_name in self._external_paths:
            return self._external_paths[file_name]
        root_directory = self.directory
        relative_name = file_name
        prefix, _, remainder = file_name.partition("/")
        if prefix == EMBEDDED_BUILT_IN_PREFIX:
            root_directory = _BUILT_IN_ROOT
            relative_name = remainder
        if root_directory and _is_portable_relative_name(relative_name):
            path = root_directory / relative_name
            is_readable = path.suffix.lower() in _READABLE_SUFFIXES and self.can_read(path)
            if is_readable and self.get_name(path) == file_name:
                return path
        raise AccessDeniedError(
            f"{file_name}: is not one of this project's rule files, suites, tables or corpora"
        )

    def resolve_existing_path(self, file_name: str) -> Path:
        """Return the readable path for `file_name`. Raises KakariError if there is no such file."""
        path = self.resolve_path(file_name)
        if not path.is_file():
            raise KakariError(f"{file_name}: there is no such file")
        return path

    def resolve_writable_path(self, file_name: str) -> Path:
        """Return the writable path for `file_name`. Raises AccessDeniedError."""
        path = self.resolve_path(file_name)
        if not self.can_write(path):
            raise AccessDeniedError(f"{file_name}: is read-only")
        return path

    def compute_fingerprints(self) -> dict[str, str]:
        """Return, by name of each readable file, a string that changes when the file changes."""
        paths: list[Path] = []
        if self.directory:
            paths += islice(_iterate_files(self.directory), MAX_LISTED_FILES)
        paths += self._external_paths.values()
        if not self.embedded_sources:
            paths += _iterate_files(_BUILT_IN_ROOT)
        fingerprints = dict.fromkeys(self.embedded_sources, "")
        for path in paths:
            if self.can_read(path) and os.path.isfile(path):
                fingerprints[self.get_name(path)] = str(get_file_signature(path))
        return fingerprints

    def read_document(self, file_name: str) -> Document:
        """Return the contents of `file_name`, decoded for the editor."""
        if file_name in self.embedded_sources:
            data = self.embedded_sources[file_name]
            is_writable = False
        else:
            path = self.resolve_existing_path(file_name)
            data = _read_limited_bytes(path) or b""
            is_writable = self.can_write(path)
        _check_size(file_name, data)
        text = decode_source(file_name, data).replace("\r\n", "\n").replace("\r", "\n")
        return Document(text, _compute_version(data), is_writable)

    def encode_text(self, file_name: str, text: str) -> bytes:
        """Return `text` encoded with the BOM and line endings that `file_name` has on disk."""
        saved_data = _read_limited_bytes(self.resolve_writable_path(file_name)) or b""
        if b"\r\n" in saved_data:
            text = text.replace("\n", "\r\n")
        data = text.encode("utf-8-sig" if saved_data.startswith(codecs.BOM_UTF8) else "utf-8")
        _check_size(file_name, data)
        return data

    def save_file(self, file_name: str, text: str, expected_version: str | None) -> str:
        """Write `text` to `file_name` and return the new version.

        Raises:
            VersionConflictError: The file exists and its version is not `expected_version`.
        """
        with lock_directory(resolve_links(self.resolve_writable_path(file_name)).parent):
            return self._write_file(file_name, text, expected_version)

    def update_file(self, file_name: str, transform: Callable[[str], str]) -> str:
        """Apply `transform` to the text of `file_name` under one lock, and return the new text."""
        path = self.resolve_writable_path(file_name)
        with lock_directory(resolve_links(path).parent):
            document = self.read_document(file_name) if path.exists() else None
            text = transform(document.text if document else "")
            self._write_file(file_name, text, document.version if document else None)
        return text

    def _write_file(self, file_name: str, text: str, expected_version: str | None) -> str:
        """Implement `save_file` for a caller that holds the directory lock."""
        path = self.resolve_writable_path(file_name)
        data = self.encode_text(file_name, text)
        decode_source(file_name, data)  # rejects data that could not be opened again
        with write_atomically(path) as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())  # slow, so it precedes the version check to keep the race window short
            saved_data = _read_limited_bytes(path)
            if saved_data is not None and expected_version is None:
                raise VersionConflictError(f"{file_name}: exists already")
            if saved_data is not None and _compute_version(saved_data) != expected_version:
                raise VersionConflictError(
                    f"{file_name}: changed on the disk since it was opened, and was not overwritten"
                )
        return _compute_version(data)


def _is_portable_relative_name(name: str) -> bool:
    """Return whether `name` is relative and has no control character, colon or backslash."""
    is_printable = name.replace("\N{IDEOGRAPHIC SPACE}", "").isprintable()
    return is_printable and not PurePath(name).anchor and ":" not in name and "\\" not in name


def _iterate_files(directory: Path) -> Iterator[Path]:
    """Yield the files of readable types under `directory`, skipping hidden directories and virtualenvs."""
    visited_count = 0
    for parent, subdirectories, file_names in os.walk(directory):
        if visited_count > _MAX_VISITED_ENTRIES:
            return
        if visited_count and "pyvenv.cfg" in file_names:
            subdirectories.clear()
            continue
        visited_count += 1 + len(file_names)
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        for file_name in sorted(file_names):
            if file_name.lower().endswith(_READABLE_SUFFIXES):
                yield Path(parent, file_name)


def _read_limited_bytes(path: Path) -> bytes | None:
    """Return at most MAX_EDITABLE_BYTES + 1 bytes of `path`, or None if it is not a file."""
    if not path.is_file():
        return None
    with path.open("rb") as stream:
        return stream.read(MAX_EDITABLE_BYTES + 1)


def _check_size(file_name: str, data: bytes) -> None:
    if len(data) > MAX_EDITABLE_BYTES:
        raise KakariError(f"{file_name}: the editor takes files of up to {MAX_EDITABLE_BYTES // 10**6} MB")


def _compute_version(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
