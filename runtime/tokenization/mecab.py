"""Bindings to MeCab's C API, loaded from the library that fugashi ships.

Kernels call the API directly. Unlike fugashi's classes, this needs no Python objects or GIL, accepts any
bytes, and supports boundary constraints.
"""

import ctypes
import importlib.util
import weakref
from collections.abc import Callable, Iterator
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_ubyte, c_uint, c_ushort, c_void_p
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types

from kakari.runtime.data.grammar_config import Tagset
from kakari.runtime.errors import KakariError, MissingDictionaryError
from kakari.runtime.jit.array_types import Int32Array, Int64Array, UInt8Array
from kakari.runtime.jit.decorators import inline_kernel, kernel
from kakari.runtime.jit.intrinsics import emit_element_pointer, make_intrinsic, to_int64
from kakari.runtime.structures.utf8 import is_continuation_byte

# The boundary constraint before a byte; the values are those of MeCab's API.
ANY_BOUNDARY = 0
FORCED_BOUNDARY = 1
NO_BOUNDARY = 2
# MeCab's time under constraints is quadratic and its lengths have 16 bits, so it gets long texts in
# windows. Both ends of a window are only context for the tokens between them.
_WINDOW_BYTES = 1500
_OVERLAP_BYTES = 150
# Values of a node's `stat` field.
_UNKNOWN_WORD = 1
_SENTENCE_END = 3
_EXTRA_BY_DICTIONARY = {"ipadic": "ipadic", "unidic_lite": "unidic"}


class _Node(ctypes.Structure):
    """The leading fields of `mecab_node_t`."""

    _fields_ = (
        *((name, c_void_p) for name in ("prev", "next", "enext", "bnext", "rpath", "lpath", "surface")),
        ("feature", c_char_p),
        ("id", c_uint),
        *((name, c_ushort) for name in ("length", "rlength", "rcAttr", "lcAttr", "posid")),
        *((name, c_ubyte) for name in ("char_type", "stat", "isbest")),
    )


class _DictionaryInfo(ctypes.Structure):
    """The leading fields of `mecab_dictionary_info_t`."""

    _fields_ = (("filename", c_char_p), ("charset", c_char_p))


_NEXT_OFFSET = _Node.next.offset
_FEATURE_OFFSET = _Node.feature.offset
_STAT_OFFSET = _Node.stat.offset
_RLENGTH_OFFSET = _Node.rlength.offset  # the length including leading whitespace

_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "mecab_model_new": (c_void_p, c_int, POINTER(c_char_p)),
    "mecab_model_dictionary_info": (POINTER(_DictionaryInfo), c_void_p),
    "mecab_model_new_tagger": (c_void_p, c_void_p),
    "mecab_model_new_lattice": (c_void_p, c_void_p),
    "mecab_model_lookup": (c_void_p, c_void_p, c_void_p, c_void_p, c_void_p),
    "mecab_lattice_clear": (None, c_void_p),
    "mecab_lattice_destroy": (None, c_void_p),
    "mecab_lattice_set_sentence2": (None, c_void_p, c_char_p, c_size_t),
    "mecab_destroy": (None, c_void_p),
}


class MecabHandles(NamedTuple):
    """The addresses of a tagger, its lattice, and the functions that kernels call."""

    tagger: int
    lattice: int
    set_sentence: int
    set_constraint: int
    parse: int
    get_bos_node: int


@cache
def _load_library() -> ctypes.CDLL:
    """Load libmecab and declare the signatures of the functions that Python calls."""
    spec = importlib.util.find_spec("fugashi")
    assert spec and spec.origin
    directory = Path(spec.origin).parent
    # Windows resolves a symbol only in the DLL that defines it; elsewhere the extension module links to it.
    library_paths = [*directory.parent.glob("fugashi*/libmecab*.dll"), *directory.glob("fugashi*.so")]
    library = ctypes.CDLL(str(library_paths[0]))
    for name, (result_type, *argument_types) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype = result_type
        function.argtypes = argument_types
    return library


def find_dictionary_directory(tagset: Tagset) -> Path:
    """Return the directory of the dictionary of `tagset`, given as a package name or a path.

    A package is located but never imported, so that a grammar cannot run code by naming one.

    Raises:
        MissingDictionaryError: `tagset` declares no dictionary, or it is not installed.
    """
    name = tagset.dictionary
    if not name:
        raise MissingDictionaryError(
            f"the tagset {tagset.name} declares no dictionary, so it cannot read raw text"
        )
    spec = importlib.util.find_spec(name) if name.isidentifier() and name != "__main__" else None
    packages = (spec.submodule_search_locations or []) if spec else []
    for directory in [*(Path(package, "dicdir") for package in packages), Path(name)]:
        if (directory / "sys.dic").is_file():
            return directory
    hint = (
        f". Install it with: pip install 'kakari[{_EXTRA_BY_DICTIONARY[name]}]'"
        if name in _EXTRA_BY_DICTIONARY
        else ""
    )
    raise MissingDictionaryError(
        f"the tagset {tagset.name} needs the MeCab dictionary {name}, which is neither an installed "
        f"package nor a directory with a sys.dic{hint}"
    )


@cache
def _load_model(directory: Path) -> int:
    """Return the address of the shared MeCab model for the UTF-8 dictionary in `directory`."""
    arguments = [b"kakari", b"-r", bytes(directory / "dicrc"), b"-d", bytes(directory)]
    model: int = _load_library().mecab_model_new(len(arguments), (c_char_p * len(arguments))(*arguments))
    if not model:
        raise KakariError(f"{directory}: MeCab cannot open this dictionary")
    charset = _load_library().mecab_model_dictionary_info(model).contents.charset.decode("ascii", "replace")
    if charset.lower().replace("-", "").replace("_", "") != "utf8":
        raise KakariError(f"{directory}: this dictionary is in {charset}; Kakari needs one built for UTF-8")
    return model


class MecabTagger:
    """A MeCab tagger and lattice for the dictionary of a tagset. Not thread-safe."""

    def __init__(self, tagset: Tagset) -> None:
        library = _load_library()
        self._model = _load_model(find_dictionary_directory(tagset))
        functions = (
            library.mecab_lattice_set_sentence2,
            library.mecab_lattice_set_boundary_constraint,
            library.mecab_parse_lattice,
            library.mecab_lattice_get_bos_node,
        )
        self.handles = MecabHandles(
            library.mecab_model_new_tagger(self._model),
            library.mecab_model_new_lattice(self._model),
            *(ctypes.cast(function, c_void_p).value or 0 for function in functions),
        )
        # At exit another thread may still be inside MeCab.
        weakref.finalize(self, library.mecab_lattice_destroy, self.handles.lattice).atexit = False
        weakref.finalize(self, library.mecab_destroy, self.handles.tagger).atexit = False

    def look_up_entries(self, surface: str) -> Iterator[str]:
        """Yield the columns, as a CSV row, of each dictionary entry for exactly `surface`."""
        library = _load_library()
        key = surface.encode()
        library.mecab_lattice_clear(self.handles.lattice)
        start = ctypes.cast(c_char_p(key), c_void_p).value or 0
        node_address = library.mecab_model_lookup(self._model, start, start + len(key), self.handles.lattice)
        while node_address:
            node = _Node.from_address(node_address)
            if node.length == len(key) and node.stat != _UNKNOWN_WORD:
                yield node.feature.decode("utf-8", "replace")
            node_address = node.bnext


def _make_call_intrinsic(result_type: ir.Type, *parameter_types: ir.Type) -> Any:
    """Return an intrinsic f(address, arguments) that calls a C function with a tuple of integers."""

    def type_intrinsic(_: Any, function: Any, arguments: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            target = builder.inttoptr(args[0], ir.FunctionType(result_type, parameter_types).as_pointer())
            values = [
                builder.trunc(builder.extract_value(args[1], index), parameter_type)
                for index, parameter_type in enumerate(parameter_types)
            ]
            return_value = builder.call(target, values)
            return _LONG(0) if result_type == _VOID else builder.zext(return_value, _LONG)

        return types.int64(types.int64, types.UniTuple(types.int64, len(parameter_types))), emit

    return make_intrinsic(type_intrinsic)


def _make_load_intrinsic(bit_count: int) -> Any:
    """Return an intrinsic that loads the unsigned integer of `bit_count` bits at an address."""

    def type_intrinsic(_: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            value = builder.load(builder.inttoptr(args[0], ir.IntType(bit_count).as_pointer()))
            return builder.zext(value, _LONG)

        return types.int64(types.int64), emit

    return make_intrinsic(type_intrinsic)


def _type_get_address(_: Any, data: Any, index: Any) -> Any:
    """Type and emit the intrinsic that returns the address of data[index]."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(
            emit_element_pointer(context, builder, signature.args[0], args[0], args[1], ir.IntType(8)), _LONG
        )

    return types.int64(data, types.int64), emit


_VOID = ir.VoidType()
_INT = ir.IntType(32)
_LONG = ir.IntType(64)
_set_sentence = _make_call_intrinsic(_VOID, _LONG, _LONG, _LONG)
_set_constraint = _make_call_intrinsic(_VOID, _LONG, _LONG, _INT)
_parse = _make_call_intrinsic(_INT, _LONG, _LONG)
_get_bos_node = _make_call_intrinsic(_LONG, _LONG)
_get_address = make_intrinsic(_type_get_address)
_load_uint16 = _make_load_intrinsic(16)
_load_uint64 = _make_load_intrinsic(64)
load_byte: Callable[[int], int] = _make_load_intrinsic(8)


class TaggingBuffers(NamedTuple):
    """The input and output of MeCab, indexed by byte offset."""

    data: UInt8Array
    boundary_constraints: UInt8Array  # the constraint before each byte, and after the last
    token_lengths: Int32Array  # of the token that starts here
    feature_addresses: Int64Array  # the address of its columns, a C string; negated for an unknown word


@inline_kernel
def _read_best_path(
    handles: MecabHandles, buffers: TaggingBuffers, start: int, output_start: int, output_end: int
) -> tuple[int, bool]:
    """Store in `buffers` the tokens of the best path that start in output_start:output_end.

    The path starts at byte `start`. Returns the end of the last token read, and whether all tokens satisfy
    the boundary constraints.
    """
    node = _load_uint64(_get_bos_node(handles.get_bos_node, (handles.lattice,)) + _NEXT_OFFSET)
    satisfies_constraints = True
    while start < output_end and load_byte(node + _STAT_OFFSET) != _SENTENCE_END:
        end = min(start + _load_uint16(node + _RLENGTH_OFFSET), len(buffers.data))
        for offset in range(start + 1, end):
            satisfies_constraints &= buffers.boundary_constraints[offset] != FORCED_BOUNDARY
        while buffers.boundary_constraints[end] == NO_BOUNDARY:
            satisfies_constraints = False
            end += 1
        if start >= output_start:
            feature = _load_uint64(node + _FEATURE_OFFSET)
            buffers.token_lengths[start] = end - start
            buffers.feature_addresses[start] = (
                -feature if load_byte(node + _STAT_OFFSET) == _UNKNOWN_WORD else feature
            )
        start = end
        node = _load_uint64(node + _NEXT_OFFSET)
    return start, satisfies_constraints


@kernel
def tag_spans(handles: MecabHandles, buffers: TaggingBuffers, starts: Int32Array, ends: Int32Array) -> bool:
    """Tokenize each span starts[i]:ends[i] of buffers.data with `handles`. Returns False if MeCab fails.

    The tokens are stored in buffers.token_lengths and buffers.feature_addresses.
    """
    for span_index in range(len(starts)):
        tagged_end = to_int64(starts[span_index])
        while tagged_end < ends[span_index]:
            window_start = max(tagged_end - _OVERLAP_BYTES, starts[span_index])
            while is_continuation_byte(buffers.data[window_start]):
                window_start += 1
            buffers.boundary_constraints[tagged_end] = FORCED_BOUNDARY
            window_end = output_end = to_int64(ends[span_index])
            if window_end - window_start > _WINDOW_BYTES:
                window_end = window_start + _WINDOW_BYTES
                output_end = window_start + _WINDOW_BYTES - _OVERLAP_BYTES
                while is_continuation_byte(buffers.data[window_end]):
                    window_end -= 1
            # Constraints slow MeCab down, so they are set only if the unconstrained path violates one.
            is_constrained = False
            while True:
                window_address = _get_address(buffers.data, window_start)
                _set_sentence(
                    handles.set_sentence, (handles.lattice, window_address, window_end - window_start)
                )
                if is_constrained:
                    for offset in range(window_start + 1, window_end):
                        constraint = to_int64(buffers.boundary_constraints[offset])
                        _set_constraint(
                            handles.set_constraint, (handles.lattice, offset - window_start, constraint)
                        )
                if not _parse(handles.parse, (handles.tagger, handles.lattice)):
                    return False
                path_end, satisfies_constraints = _read_best_path(
                    handles, buffers, window_start, tagged_end, output_end
                )
                if satisfies_constraints or is_constrained:
                    break
                is_constrained = True
            if path_end <= tagged_end or path_end > ends[span_index]:
                return False
            tagged_end = path_end
    return True
