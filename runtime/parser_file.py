"""The `.kkp` file format. Every stored key and array name is listed in this module."""

import os
from dataclasses import dataclass
from functools import partial

import numpy as np

from kakari.runtime.data.grammar_config import GrammarConfig, OutputSpec, Tagset, UserWord
from kakari.runtime.errors import KakariError
from kakari.runtime.storage.archive import (
    NamedArrays,
    get_array,
    read_archive,
    report_damage,
    require,
    write_archive,
)
from kakari.runtime.storage.manifest_schema import ManifestSchema
from kakari.runtime.vm.bytecode import IMMEDIATE_COLUMN, OPCODE_COLUMN, REGISTER_BITS, Bytecode, Opcode
from kakari.runtime.vm.compiled_parser import (
    BoundsCheckerFactory,
    CompiledParser,
    CompiledRepair,
    DecoderConfig,
    Program,
    ReplacementToken,
)

PARSER_FILE_KIND = "compiled parser"
PARSER_FORMAT_VERSION = 2  # increases whenever instructions or their constants change meaning


class OutdatedParserError(KakariError):
    """A parser whose instructions this release cannot run. Its sources can be recompiled."""


@dataclass(frozen=True)
class _SourceManifest:
    """The part of the manifest that all versions share."""

    source_names: list[str]


@dataclass(frozen=True)
class _ParserManifest:
    """A CompiledParser without its arrays."""

    streaming_parser: _ParserManifest | None
    config: GrammarConfig
    decoder_config: DecoderConfig
    programs: dict[str, Program]
    word_fields: list[int]
    word_column_count: int
    source_names: list[str]
    repairs: list[CompiledRepair]
    repair_parsers: list[_ParserManifest]


_SCHEMA = ManifestSchema(
    {
        _SourceManifest: ["sources"],
        _ParserManifest: [
            "stream", "conventions", "decoding", "programs", "word_fields", "word_width", "sources",
            "repairs", "repair_images",
        ],
        GrammarConfig: [
            "tagsets", "enders", "quotations", "parentheses", "replacements", "user_words", "outputs",
            "classes",
        ],
        Tagset: ["name", "columns", "values", "dictionary", "lookup"],
        UserWord: ["surface", "columns"],
        OutputSpec: ["per", "kind"],
        DecoderConfig: ["beam", "margins", "temperature", "hard_rules_read_tree"],
        Program: ["level", "start", "body", "end", "results", "needs", "needs_all_words"],
        CompiledRepair: ["name", "result_count", "captures", "settings", "tokens"],
        ReplacementToken: ["text", "is_capture", "columns"],
    }
)  # fmt: skip

# The name, dtype and dimension count of each array: the fields of Bytecode, then of CompiledParser.
_ARRAY_TYPES = [
    ("instructions", np.int32, 2),
    ("constants", np.int32, 1),
    ("embeddings", np.int8, 1),
    ("weights", np.float32, 1),
    ("register_levels", np.int32, 1),
    ("symbol_data", np.uint8, 1),
    ("symbol_offsets", np.int32, 1),
]
_SOURCE_ARRAY = "source{}"
_REPAIR_PREFIX = "repairs{}/"
_STREAM_PREFIX = "stream/"


def write_parser(parser: CompiledParser, path: str | os.PathLike[str]) -> None:
    """Write `parser` to `path` atomically."""
    arrays: NamedArrays = {}
    manifest = _encode_parser(parser, arrays, "")
    write_archive(path, PARSER_FILE_KIND, PARSER_FORMAT_VERSION, _SCHEMA.encode(manifest), arrays)


def read_parser(path: str | os.PathLike[str], trusted: bool = False) -> CompiledParser:
    """Read the parser at `path` and verify it, unless it is `trusted`: one that Kakari itself has cached."""
    manifest, arrays = read_archive(path, PARSER_FILE_KIND, PARSER_FORMAT_VERSION)
    if manifest["version"] < PARSER_FORMAT_VERSION:
        raise OutdatedParserError(f"{path}: was compiled by an earlier Kakari")
    with report_damage(path):
        parser_manifest = _SCHEMA.decode(manifest, _ParserManifest)
        if trusted:
            return _decode_parser(parser_manifest, arrays, "", None)
        # Imported here, so that loading a cached parser does not pay for them.
        from kakari.runtime.verification.bounds_checks import BoundsChecker
        from kakari.runtime.verification.parser_verifier import verify_parser

        parser = _decode_parser(parser_manifest, arrays, "", partial(BoundsChecker, os.fspath(path)))
        verify_parser(parser)
        return parser


def read_embedded_sources(path: str | os.PathLike[str]) -> dict[str, bytes]:
    """Return the source files, by name, of the parser at `path`, which may be of any version."""
    manifest, arrays = read_archive(path, PARSER_FILE_KIND, PARSER_FORMAT_VERSION)
    with report_damage(path):
        sources = _decode_sources(_SCHEMA.decode(manifest, _SourceManifest).source_names, arrays, "")
    if not sources:
        raise KakariError(f"{path}: does not carry its rule files; compile those again")
    return sources


def _encode_parser(parser: CompiledParser, arrays: NamedArrays, prefix: str) -> _ParserManifest:
    """Add the arrays of `parser` to `arrays`, with `prefix` before their names, and return its manifest."""
    parser_arrays = [*parser.bytecode, parser.register_levels, parser.string_data, parser.string_offsets]
    for (name, _, _), array in zip(_ARRAY_TYPES, parser_arrays, strict=True):
        arrays[prefix + name] = np.asarray(array)
    for index, data in enumerate(parser.sources.values()):
        arrays[prefix + _SOURCE_ARRAY.format(index)] = np.frombuffer(data, np.uint8)
    streaming_manifest = None
    if parser.streaming_parser:
        streaming_manifest = _encode_parser(parser.streaming_parser, arrays, _STREAM_PREFIX)
    return _ParserManifest(
        streaming_parser=streaming_manifest,
        config=parser.config,
        decoder_config=parser.decoder_config,
        programs=parser.programs,
        word_fields=parser.word_fields,
        word_column_count=parser.word_column_count,
        source_names=list(parser.sources),
        repairs=parser.repairs,
        repair_parsers=[
            _encode_parser(repair_parser, arrays, _REPAIR_PREFIX.format(index))
            for index, repair_parser in enumerate(parser.repair_parsers)
        ],
    )


def _decode_parser(
    manifest: _ParserManifest,
    arrays: NamedArrays,
    prefix: str,
    make_bounds_checker: BoundsCheckerFactory | None,
) -> CompiledParser:
    """Return the parser that `manifest` describes, from the `arrays` whose names start with `prefix`."""
    require(
        not prefix or not (manifest.streaming_parser or manifest.repair_parsers),
        f"the nested parser {prefix} has nested parsers of its own",
    )
    *bytecode_arrays, register_levels, string_data, string_offsets = [
        get_array(arrays, prefix + name, dtype, dimension_count)
        for name, dtype, dimension_count in _ARRAY_TYPES
    ]
    sources = _decode_sources(manifest.source_names, arrays, prefix)
    repair_parsers = [
        _decode_parser(repair_manifest, arrays, _REPAIR_PREFIX.format(index), make_bounds_checker)
        for index, repair_manifest in enumerate(manifest.repair_parsers)
    ]
    streaming_parser = None
    if manifest.streaming_parser:
        streaming_parser = _decode_parser(
            manifest.streaming_parser, arrays, _STREAM_PREFIX, make_bounds_checker
        )
    return CompiledParser(
        config=manifest.config,
        decoder_config=manifest.decoder_config,
        programs=manifest.programs,
        bytecode=_pad_constants(Bytecode(*bytecode_arrays)),
        register_levels=register_levels,
        word_fields=manifest.word_fields,
        word_column_count=manifest.word_column_count,
        string_data=string_data,
        string_offsets=string_offsets,
        sources=sources,
        repair_parsers=repair_parsers,
        repairs=manifest.repairs,
        streaming_parser=streaming_parser,
        make_bounds_checker=make_bounds_checker,
    )


def _pad_constants(bytecode: Bytecode) -> Bytecode:
    """Return `bytecode` with REGISTER_BITS zeros allocated after its constants, if ADD_WEIGHTS needs them."""
    instructions = bytecode.instructions
    if instructions.shape[1] > IMMEDIATE_COLUMN and np.any(
        instructions[instructions[:, OPCODE_COLUMN] == Opcode.ADD_WEIGHTS, IMMEDIATE_COLUMN]
        > len(bytecode.constants) - REGISTER_BITS
    ):
        return bytecode._replace(constants=np.pad(bytecode.constants, (0, REGISTER_BITS))[:-REGISTER_BITS])
    return bytecode


def _decode_sources(names: list[str], arrays: NamedArrays, prefix: str) -> dict[str, bytes]:
    """Return the content of the source files `names`, from the `arrays` under `prefix`."""
    require(all(name and "\0" not in name for name in names), "a source name is empty or holds a NUL")
    return {
        name: get_array(arrays, prefix + _SOURCE_ARRAY.format(index), np.uint8).tobytes()
        for index, name in enumerate(names)
    }
