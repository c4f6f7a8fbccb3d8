"""Loads the grammar or parser that `-g` names. A compiled parser is cached until one of its files changes."""

import contextlib
import hashlib
import json
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import kakari.compiler
import kakari.dsl
import kakari.grammars
import kakari.runtime
from kakari.runtime.errors import KakariError
from kakari.runtime.file_signatures import ZIP_MAGIC
from kakari.runtime.parser_file import OutdatedParserError, read_embedded_sources, read_parser, write_parser
from kakari.runtime.storage.filesystem import get_cache_directory, write_atomically
from kakari.runtime.storage.grammar_paths import BUILT_IN_DIRECTORY, locate_grammar
from kakari.runtime.vm.compiled_parser import CompiledParser

if TYPE_CHECKING:
    from kakari.compiler.driver import Grammar

GrammarName = str | os.PathLike[str] | None
_MAX_CACHED_GRAMMARS = 12


def is_compiled_parser(path: Path) -> bool:
    """Return whether `path` is a `.kkp` file, by its suffix or its first bytes."""
    if path.suffix.lower() == ".kkp":
        return True
    with contextlib.suppress(OSError), path.open("rb") as stream:
        return stream.read(len(ZIP_MAGIC)) == ZIP_MAGIC
    return False


def load_grammar(grammar: GrammarName, allow_untrained: bool = False) -> Grammar:
    """Compile `grammar` with its declarations, for tools that refer to rules. The cache is not used."""
    from kakari.compiler.driver import compile_embedded_sources, compile_grammar

    path = locate_grammar(grammar)
    if is_compiled_parser(path):
        return compile_embedded_sources(read_embedded_sources(path), allow_untrained)
    return compile_grammar(path, allow_untrained=allow_untrained)


def load_compiled_parser(grammar: GrammarName) -> CompiledParser:
    """Return the parser for `grammar`, from the cache if possible.

    A cached parser has no embedded sources. To save one, use `load_grammar(grammar).compiled_parser`.
    """
    path = locate_grammar(grammar)
    if is_compiled_parser(path):
        with contextlib.suppress(OutdatedParserError):  # an older format is recompiled from its sources
            return read_parser(path)
    entry_path = get_cache_directory() / "grammars" / _compute_cache_key(path)
    with contextlib.suppress(OSError, ValueError, KakariError):  # a damaged entry is a cache miss
        dependencies = json.loads(entry_path.with_suffix(".json").read_bytes())
        if isinstance(dependencies, dict) and all(
            _describe_path(file) == dependencies[file] for file in dependencies
        ):
            return read_parser(_get_cached_parser_path(entry_path, dependencies), trusted=True)
    compiled = load_grammar(path)
    if compiled.warnings:  # not cached, so that the warnings are printed on every run
        from kakari.dsl.diagnostics import render_diagnostic

        print("\n\n".join(render_diagnostic(warning) for warning in compiled.warnings), file=sys.stderr)
    else:
        with contextlib.suppress(OSError, KakariError):
            _store_in_cache(entry_path, _describe_dependencies(path, compiled), compiled.compiled_parser)
    return compiled.compiled_parser


def _compute_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


def _describe_path(path: str, content: bytes | None = None) -> str:
    """Return all that compiling can observe of `path`. `content` is what it read, if that is at hand.

    The real path is part of it, because a file that is included through two symbolic links counts once.
    """
    if os.path.isfile(path):
        content = Path(path).read_bytes() if content is None else content
        return f"file {_compute_digest(content)} {_compute_digest(os.fsencode(os.path.realpath(path)))}"
    return "directory" if os.path.isdir(path) else "missing"


def _compute_cache_key(path: Path) -> str:
    """Return the cache key of the grammar at `path`.

    Symbolic links are not resolved, since a rule file's relative paths start from the link.
    """
    parts = (str(path.absolute()), str(BUILT_IN_DIRECTORY), sys.version)
    return _compute_digest(b"\0".join([*map(os.fsencode, parts), _read_compiler_sources()]))


def _read_compiler_sources() -> bytes:
    """Return the source of every module that can affect a compiled parser."""
    directories = (
        Path(package.__path__[0])
        for package in (kakari.compiler, kakari.dsl, kakari.grammars, kakari.runtime)
    )
    files = (
        file
        for directory in directories
        for file in sorted(directory.rglob("*"))
        if file.suffix in (".py", ".lark")
    )
    return b"".join(file.read_bytes() for file in files)


def _get_cached_parser_path(entry_path: Path, dependencies: dict[str, str]) -> Path:
    """Return a path that includes a digest of `dependencies`, so that concurrent writers agree."""
    return entry_path.with_name(f"{entry_path.name}-{_compute_digest(json.dumps(dependencies).encode())}.kkp")


def _describe_dependencies(path: Path, compiled: Grammar) -> dict[str, str]:
    """Describe each path that the compilation of `path` depended on, including those that did not exist."""
    if is_compiled_parser(path):
        return {str(path.absolute()): _describe_path(str(path))}
    from kakari.dsl.ast_nodes import TagsetDeclaration

    dictionaries = (
        os.path.join(os.path.dirname(declaration.span.file), tagset.dictionary)
        for declaration, tagset in zip(
            compiled.resolved.iterate_enabled(TagsetDeclaration), compiled.tagsets, strict=True
        )
        if tagset.dictionary
    )
    loader = compiled.loader
    return {
        str(Path(file).absolute()): _describe_path(file, compiled.sources.get(file))
        for file in (*loader.missing_paths, *sorted(loader.located_paths), *compiled.sources, *dictionaries)
    }


def _store_in_cache(entry_path: Path, dependencies: dict[str, str], compiled_parser: CompiledParser) -> None:
    """Replace the cache entry at `entry_path`, and evict the oldest entries beyond the limit."""
    entry_path.parent.mkdir(parents=True, exist_ok=True)
    for stale_path in entry_path.parent.glob(f"{entry_path.name}-*.kkp"):
        stale_path.unlink()
    write_parser(replace(compiled_parser, sources={}), _get_cached_parser_path(entry_path, dependencies))
    with write_atomically(entry_path.with_suffix(".json")) as stream:
        stream.write(json.dumps(dependencies).encode())
    for stale_path in sorted(entry_path.parent.glob("*.kkp"), key=os.path.getmtime)[:-_MAX_CACHED_GRAMMARS]:
        stale_path.unlink()
        stale_path.with_name(stale_path.name.partition("-")[0] + ".json").unlink(missing_ok=True)
