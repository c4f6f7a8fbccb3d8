"""Versioned files of arrays and a JSON manifest. Nothing in them is ever run or unpickled."""

import io
import json
import math
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kakari.runtime.errors import KakariError
from kakari.runtime.jit.array_types import allocate_aligned_zeros
from kakari.runtime.storage.filesystem import write_atomically

MAX_UNCOMPRESSED_BYTES = 4 << 30
_CHUNK_BYTES = 1 << 18
NamedArrays = dict[str, NDArray[Any]]


class VerificationError(Exception):
    """An archive's content is inconsistent. `report_damage` adds the path to the message."""


def require(condition: object, message: str) -> None:
    """Raise VerificationError with `message` unless `condition` is true."""
    if not condition:
        raise VerificationError(message)


@contextmanager
def report_damage(path: str | os.PathLike[str]) -> Iterator[None]:
    """Convert a VerificationError to a KakariError that names `path`."""
    try:
        yield
    except VerificationError as error:
        raise KakariError(f"{path}: is damaged: {error}") from error


def get_array(arrays: NamedArrays, name: str, dtype: DTypeLike, dimension_count: int = 1) -> NDArray[Any]:
    """Return `arrays[name]`, which must have `dtype` and `dimension_count` dimensions in C order."""
    require(name in arrays, f"the array {name} is missing")
    array = arrays[name]
    require(array.dtype == dtype, f"the array {name} has dtype {array.dtype}, not {np.dtype(dtype)}")
    require(array.ndim == dimension_count, f"the array {name} has {array.ndim} axes, not {dimension_count}")
    require(array.flags.c_contiguous, f"the array {name} is not in C order")
    return array


def write_archive(
    path: str | os.PathLike[str] | io.BytesIO,
    kind: str,
    version: int,
    manifest: Mapping[str, Any],
    arrays: Mapping[str, NDArray[Any]],
    compress: bool = False,
) -> None:
    """Write `manifest` and `arrays` to `path` as a zip file. Equal content gives equal bytes."""
    method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED

    def make_member_info(name: str) -> zipfile.ZipInfo:
        info = zipfile.ZipInfo(name)
        info.compress_type = method
        return info

    stream_context = nullcontext(path) if isinstance(path, io.BytesIO) else write_atomically(path)
    with stream_context as stream, zipfile.ZipFile(stream, "w") as archive:
        header = {"kind": kind, "version": version, **manifest}
        archive.writestr(make_member_info("manifest.json"), json.dumps(header, ensure_ascii=False))
        for name, array in arrays.items():
            with archive.open(make_member_info(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _read_array(member: IO[bytes], member_size: int) -> NDArray[Any]:
    """Read a `.npy` member straight into aligned memory, which saves copying a parser's embeddings."""
    np.lib.format.read_magic(member)
    shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(member)
    byte_count = member_size - member.tell()
    if dtype.hasobject or math.prod(shape) * dtype.itemsize != byte_count:
        raise ValueError("the array's header does not describe its data")
    data = allocate_aligned_zeros(byte_count, np.uint8)
    for start in range(0, byte_count, _CHUNK_BYTES):  # zipfile compares the checksum at the last chunk
        data.data[start : start + _CHUNK_BYTES] = member.read(_CHUNK_BYTES)
    return data.view(dtype).reshape(shape, order="F" if is_fortran_order else "C")


def read_archive(
    path: str | os.PathLike[str], kind: str, version: int, data: bytes | None = None
) -> tuple[dict[str, Any], NamedArrays]:
    """Return the manifest and arrays of the archive at `path`, or of its content `data` if that is passed.

    Raises:
        KakariError: The file is unreadable, damaged, not of `kind`, or newer than `version`.
    """
    try:
        with zipfile.ZipFile(path if data is None else io.BytesIO(data)) as archive:
            if sum(info.file_size for info in archive.infolist()) > MAX_UNCOMPRESSED_BYTES:
                raise KakariError(f"{path}: unpacks to more than {MAX_UNCOMPRESSED_BYTES >> 30} GB")
            manifest = json.loads(archive.read("manifest.json"))
            if manifest["kind"] != kind:
                raise KakariError(f"{path}: is a {manifest['kind']}, where a {kind} is needed")
            if manifest["version"] > version:
                raise KakariError(
                    f"{path}: was written by a newer Kakari (format {manifest['version']}; "
                    f"this one reads up to {version}). Upgrade Kakari to open it."
                )
            arrays = {}
            for name in archive.namelist():
                if name.endswith(".npy"):
                    with archive.open(name) as member:
                        arrays[name.removesuffix(".npy")] = _read_array(
                            member, archive.getinfo(name).file_size
                        )
            return manifest, arrays
    except OSError as error:
        raise KakariError(f"{path}: cannot be read: {error.strerror or error}") from error
    except KakariError:
        raise
    except Exception as error:  # zipfile, its decompressors and numpy's header parser raise many types
        raise KakariError(f"{path}: is damaged, cut short, or not a Kakari {kind}") from error
