"""The on-disk cache of compiled kernels. This module holds all uses of numba's private cache API."""

import contextlib
import io
import zlib
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numba
from numba.core import caching
from numba.core.runtime import rtsys

import kakari.runtime
from kakari.runtime.jit.fingerprint import SourceTree
from kakari.runtime.storage.filesystem import get_cache_directory

_CHECKSUM_SIZE = 4

# Called before any kernel is compiled, so that a command can report the one-time delay.
on_compile: list[Callable[[], None]] = []

# numba inlines callees and constants, so a kernel depends on every runtime module that its module imports.
_RUNTIME_SOURCES = SourceTree("kakari.runtime", Path(kakari.runtime.__path__[0]), excluded_modules=[__name__])


@cache
def _compute_source_fingerprint(module_name: str, file_name: str) -> str:
    """Return the cache key of the kernels in `module_name`: the numba version and a digest of the sources."""
    return f"{numba.__version__}-{_RUNTIME_SOURCES.compute_fingerprint(module_name, Path(file_name))}"


class _Locator(caching._CacheLocator):  # type: ignore[misc]
    """Finds a kernel by its source text, not its path, so that one cache serves any install."""

    def __init__(self, function: Callable[..., Any], file_name: str) -> None:
        self._py_file = file_name
        self._module_name = function.__module__
        self._lineno = function.__code__.co_firstlineno

    @classmethod
    def from_function(cls, function: Callable[..., Any], file_name: str) -> _Locator:
        return cls(function, file_name)

    def get_cache_path(self) -> str:
        return str(get_cache_directory() / "kernels" / self.get_source_stamp())

    def get_source_stamp(self) -> str:
        return _compute_source_fingerprint(self._module_name, self._py_file)

    def get_disambiguator(self) -> str:
        return str(self._lineno)


class _Storage(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


def _compute_checksum(path: str, content: bytes) -> bytes:
    """The file name is included, so that neither zeros nor another kernel's file has a valid checksum."""
    return zlib.crc32(content, zlib.crc32(Path(path).name.encode())).to_bytes(_CHECKSUM_SIZE)


def _is_intact(path: str) -> bool:
    """Return whether the file at `path` is readable and ends with its checksum."""
    with contextlib.suppress(OSError):
        data = Path(path).read_bytes()
        return data[-_CHECKSUM_SIZE:] == _compute_checksum(path, data[:-_CHECKSUM_SIZE])
    return False


class _ChecksummedFiles(caching.IndexDataCacheFile):  # type: ignore[misc]
    """Appends a checksum to each file, where pickle ignores it, and treats a damaged file as missing."""

    @contextlib.contextmanager
    def _open_for_write(self, path: str) -> Iterator[BinaryIO]:
        buffer = io.BytesIO()
        yield buffer
        with super()._open_for_write(path) as stream:
            stream.write(buffer.getvalue() + _compute_checksum(path, buffer.getvalue()))

    def _load_index(self) -> Any:
        return super()._load_index() if _is_intact(self._index_path) else {}

    def _load_data(self, name: str) -> Any:
        return super()._load_data(name) if _is_intact(self._data_path(name)) else None


class KernelCache(caching.FunctionCache):  # type: ignore[misc]
    """numba's function cache, with install-independent keys and checksums. I/O errors count as misses."""

    _impl_class = _Storage

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        fingerprint = self._impl.locator.get_source_stamp()
        self._cache_file = _ChecksummedFiles(self.cache_path, self._impl.filename_base, fingerprint)

    def load_overload(self, signature: Any, context: Any) -> Any:
        compiled = None
        with contextlib.suppress(OSError):
            # numba's own method first imports all that compiling needs, which takes a second.
            rtsys.initialize(context)
            compiled = self._load_overload(signature, context)
        if compiled is None:
            for notify in on_compile:
                notify()
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # without a writable cache, kernels compile on every run
            super().save_overload(signature, compiled)
