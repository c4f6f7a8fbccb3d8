"""A storable record of all that determines a parse: declarations, data files and tool versions."""

import contextlib
import hashlib
import os
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from importlib.metadata import version
from itertools import groupby, pairwise
from pathlib import Path

from kakari.compiler.driver import Grammar
from kakari.compiler.frontend.source_loader import EMBEDDED_BUILT_IN_PREFIX
from kakari.dsl.ast_nodes import (
    Declaration,
    JobDeclaration,
    ModelDeclaration,
    SentenceClause,
    SetDeclaration,
    TableDeclaration,
)
from kakari.dsl.formatter.kkr_printer import format_node
from kakari.runtime.errors import KakariError
from kakari.runtime.storage.filesystem import get_cache_directory, write_atomically
from kakari.runtime.storage.grammar_paths import BUILT_IN_DIRECTORY
from kakari.runtime.tokenization.mecab import find_dictionary_directory

MAX_EMBEDDED_BYTES = 1_000_000  # size limit of a table or word list that is embedded in a baseline
_MAX_CACHE_BYTES = 1 << 30
_DICTIONARY_SAMPLE_BYTES = 1 << 20
_DATA_DIGEST_LENGTH = 32
_DICTIONARY_DIGEST_LENGTH = 12
_DATA_DECLARATION_TYPES = (SetDeclaration, TableDeclaration, ModelDeclaration)

type DataKey = tuple[str, str]  # the name of a declaration, and the path after its `from`


@dataclass(frozen=True)
class DeclarationSnapshot:
    """One declaration and its location."""

    text: str  # canonical, without comments and examples
    file: str  # see `to_portable_name`
    line: int
    node: Declaration | None = field(default=None, compare=False)  # None until `text` is parsed


@dataclass(frozen=True)
class DataFileSnapshot:
    """The file of a set, table or model."""

    kind: str  # the keyword of the declaration
    file: str
    digest: str
    content: bytes | None = field(default=None, compare=False, repr=False)

    @property
    def is_model(self) -> bool:
        return self.kind == ModelDeclaration.kind

    @property
    def is_embedded(self) -> bool:
        """Whether a baseline contains the content. Models and large files go to the cache instead of git."""
        if self.is_model or self.file.startswith(EMBEDDED_BUILT_IN_PREFIX):
            return False
        return self.content is not None and len(self.content) <= MAX_EMBEDDED_BYTES

    def read_content(self) -> bytes | None:
        """Return `content`, or else an intact copy from the cache, or else None."""
        if self.content is not None:
            return self.content
        try:
            content = (_get_data_cache_directory() / self.digest).read_bytes()
        except OSError:
            return None
        return content if _compute_digest(content) == self.digest else None


@dataclass
class GrammarSnapshot:
    """A grammar as a baseline stores it."""

    declarations: list[DeclarationSnapshot] = field(default_factory=list)
    data_files: dict[DataKey, DataFileSnapshot] = field(default_factory=dict)
    tool_versions: dict[str, str] = field(default_factory=dict)  # of the tokenizer and of Kakari

    def compute_fingerprint(self) -> Hashable:
        """Return a value that is equal for equal grammars, regardless of file names and line numbers."""
        used_keys = {get_data_key(declaration.node) for declaration in self.declarations if declaration.node}
        digests = frozenset((key, data.digest) for key, data in self.data_files.items() if key in used_keys)
        return tuple(declaration.text for declaration in self.declarations), digests

    def to_lines(self) -> list[str]:
        """Serialize the snapshot as `@tool`, `@file` and `@data` records, each followed by its body."""
        lines = [f"@tool\t{name}\t{tool_version}" for name, tool_version in self.tool_versions.items()]
        for file_name, group in groupby(self.declarations, lambda declaration: declaration.file):
            declarations = list(group)
            # The line numbers are in one record, so that inserting a line in a rule file changes one line.
            line_numbers = " ".join(str(declaration.line) for declaration in declarations)
            lines.append(f"@file\t{file_name}\t{line_numbers}")
            for declaration in declarations:
                lines += declaration.text.split("\n")
        for (name, source), data in self.data_files.items():
            lines.append("\t".join(("@data", data.kind, name, source, data.file, data.digest)))
            if data.is_embedded and data.content is not None:
                lines += ("|" + line for line in data.content.decode().split("\n"))
        return lines

    @staticmethod
    def from_lines(lines: list[str]) -> GrammarSnapshot:
        """Invert `to_lines`.

        Raises:
            ValueError: `lines` contain a malformed record.
        """
        snapshot = GrammarSnapshot()
        record_starts = [index for index, line in enumerate(lines) if line.startswith("@")]
        if not record_starts:
            raise ValueError("expected at least one record")
        for start, end in pairwise([*record_starts, len(lines)]):
            body = lines[start + 1 : end]
            match lines[start].split("\t"):
                case ["@tool", name, tool_version]:
                    snapshot.tool_versions[name] = tool_version
                case ["@file", file_name, line_numbers]:
                    texts = _split_declarations(body)
                    for text, line_number in zip(texts, line_numbers.split(), strict=True):
                        snapshot.declarations.append(DeclarationSnapshot(text, file_name, int(line_number)))
                case ["@data", kind, name, source, file_name, digest] if digest.isalnum():
                    content = "\n".join(line[1:] for line in body).encode() if body else None
                    snapshot.data_files[name, source] = DataFileSnapshot(kind, file_name, digest, content)
                case _:
                    raise ValueError(f"expected a @tool, @file or @data record, got {lines[start]!r}")
        return snapshot

    def cache_data_files(self) -> None:
        """Copy the data files that a baseline does not embed to the cache, so that edits can be reverted."""
        directory = _get_data_cache_directory()
        with contextlib.suppress(OSError, KakariError):
            for data in self.data_files.values():
                if data.content is None or data.is_embedded:
                    continue
                directory.mkdir(parents=True, exist_ok=True)
                cache_path = directory / data.digest
                if not cache_path.exists():
                    with write_atomically(cache_path) as stream:
                        stream.write(data.content)
                os.utime(cache_path)
            _prune_cache(directory)


def _split_declarations(lines: list[str]) -> list[str]:
    """Group `lines` into declarations: an indented line continues the preceding declaration."""
    line_groups: list[list[str]] = []
    for line in lines:
        if line_groups and line.startswith(" "):
            line_groups[-1].append(line)
        else:
            line_groups.append([line])
    return ["\n".join(group) for group in line_groups]


def _get_data_cache_directory() -> Path:
    return get_cache_directory() / "baseline-files"


def _prune_cache(directory: Path) -> None:
    """Delete the least recently used files of `directory` that exceed _MAX_CACHE_BYTES in total."""
    byte_count = 0
    for path in sorted(directory.iterdir(), key=os.path.getmtime, reverse=True):
        byte_count += path.stat().st_size
        if byte_count > _MAX_CACHE_BYTES:
            path.unlink()


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_DATA_DIGEST_LENGTH]


def to_portable_name(path: str, root_path: str) -> str:
    """Return a machine-independent name of `path`: relative to `root_path` or to the built-in grammars."""
    if path.startswith("<"):  # not a file on disk
        return path
    absolute_path = Path(os.path.abspath(path))
    if absolute_path.is_relative_to(BUILT_IN_DIRECTORY):
        return f"{EMBEDDED_BUILT_IN_PREFIX}/{absolute_path.relative_to(BUILT_IN_DIRECTORY).as_posix()}"
    try:
        return Path(os.path.relpath(absolute_path, os.path.dirname(root_path) or ".")).as_posix()
    except ValueError:  # another Windows drive
        return absolute_path.as_posix()


def to_local_path(portable_name: str, root_path: str) -> str:
    """Invert `to_portable_name` for the grammar at `root_path`."""
    if portable_name.startswith(f"{EMBEDDED_BUILT_IN_PREFIX}/"):
        return (BUILT_IN_DIRECTORY / portable_name.partition("/")[2]).as_posix()
    return Path(os.path.normpath(os.path.join(os.path.dirname(root_path), portable_name))).as_posix()


@lru_cache(maxsize=8192)
def format_canonical(declaration: Declaration) -> str:
    """Format `declaration` without its comments and examples, which cannot affect a parse."""
    clauses = tuple(clause for clause in declaration.clauses if not isinstance(clause, SentenceClause))
    return format_node(replace(declaration, clauses=clauses))


def get_data_key(declaration: Declaration) -> DataKey:
    """Return the key of the data file of `declaration` in `GrammarSnapshot.data_files`."""
    source = declaration.source if isinstance(declaration, _DATA_DECLARATION_TYPES) else None
    return declaration.name.text, source.text if source else ""


def take_snapshot(grammar: Grammar) -> GrammarSnapshot:
    """Return the snapshot of `grammar`. `mine` and `lm` declarations are omitted: they do not parse."""

    @cache
    def get_portable_name(path: str) -> str:
        return to_portable_name(path, grammar.root_path)

    snapshot = GrammarSnapshot()
    for node in grammar.parsed_sources.declarations:
        if not isinstance(node, JobDeclaration):
            file_name = get_portable_name(node.span.file)
            snapshot.declarations.append(
                DeclarationSnapshot(format_canonical(node), file_name, node.span.line, node)
            )
    for node in grammar.declarations:
        path = _find_data_file(grammar, node)
        if path is None or (content := grammar.sources.get(path)) is None:
            continue
        if not isinstance(node, ModelDeclaration):
            content = content.replace(b"\r\n", b"\n")
        data = DataFileSnapshot(node.kind, get_portable_name(path), _compute_digest(content), content)
        snapshot.data_files[get_data_key(node)] = data
    snapshot.tool_versions = {"tokenizer": _describe_tokenizer(grammar), "kakari": _get_version("kakari")}
    return snapshot


def _find_data_file(grammar: Grammar, declaration: Declaration) -> str | None:
    """Return the path from which `grammar` loaded the data of `declaration`, if there is one."""
    if not isinstance(declaration, _DATA_DECLARATION_TYPES):
        return None
    if isinstance(declaration, ModelDeclaration):
        trained_path = grammar.loader.find_trained_model(declaration.name.text)
        if trained_path is not None:
            return trained_path
    if declaration.source is None:
        return None
    try:
        return grammar.loader.locate_data_file(declaration)
    except KakariError:  # a model outside the pipeline needs no file
        return None


@cache
def _get_version(package: str) -> str:
    return version(package)


def _describe_tokenizer(grammar: Grammar) -> str:
    """Return the version of fugashi and a digest of the sizes and first bytes of the dictionary files."""
    tagset = grammar.tagsets[0]
    try:
        directory = find_dictionary_directory(tagset)
    except KakariError:
        return "no dictionary"
    hasher = hashlib.sha256()
    for path in sorted((*directory.glob("*.dic"), *directory.glob("*.bin"))):
        hasher.update(f"{path.name} {path.stat().st_size}".encode())
        with path.open("rb") as stream:
            hasher.update(stream.read(_DICTIONARY_SAMPLE_BYTES))
    digest = hasher.hexdigest()[:_DICTIONARY_DIGEST_LENGTH]
    return f"fugashi {_get_version('fugashi')}, {Path(tagset.dictionary).name} {digest}"
