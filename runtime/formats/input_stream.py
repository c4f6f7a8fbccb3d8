"""Reads files and streams as blocks of UTF-8 lines that end at record boundaries."""

import codecs
import gzip
import io
import lzma
import os
import reprlib
import select
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO, NamedTuple, TextIO, cast

import numpy as np

from kakari.runtime.errors import KakariError
from kakari.runtime.file_signatures import ZIP_MAGIC
from kakari.runtime.formats.encoding_checks import check_escapes, check_first_bytes, make_encoding_error
from kakari.runtime.jit.array_types import Int32Array, UInt8Array
from kakari.runtime.jit.byte_simd import SIMD_BYTES, count_bits, find_byte_mask
from kakari.runtime.jit.decorators import kernel

InputSource = str | os.PathLike[str] | BinaryIO | TextIO  # "-" is standard input

_LF = 0x0A
_LF_THEN_BOM = b"\n" + codecs.BOM_UTF8  # occurs where two files were concatenated
EOS_TERMINATOR = b"\nEOS\n"
BLOCK_BYTES = 1 << 18
MAX_RECORD_BYTES = 32 << 20  # of one line of text, or of one sentence's lines in a tagged file
DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".xz": lzma.open}


class LineBlock(NamedTuple):
    """Complete lines, each ending in LF. `data` has not been validated as UTF-8 yet."""

    file_name: str
    first_line_number: int  # 1-based
    data: bytearray

    def decode_text(self) -> str:
        """Return `data` as a string. Raises KakariError, naming the line, if it is not valid UTF-8."""
        try:
            return self.data.decode()
        except UnicodeDecodeError as error:
            raise make_encoding_error(
                self.file_name, self.first_line_number + self.data.count(b"\n", 0, error.start)
            ) from None

    def enumerate_lines(self) -> Iterator[tuple[int, str]]:
        """Return the line number and the text of each line, without its LF."""
        return enumerate(self.decode_text().split("\n")[:-1], self.first_line_number)


def get_source_name(source: InputSource) -> str:
    """Return the name of `source` for error messages. Raises TypeError unless it is a path or a stream."""
    if not isinstance(source, str | os.PathLike) and not hasattr(source, "read"):
        hint = "; wrap bytes in io.BytesIO" if isinstance(source, bytes | bytearray | memoryview) else ""
        raise TypeError(f"a file must be a path or an open stream, not {reprlib.repr(source)}{hint}")
    if source == "-":
        return "<stdin>"
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    return os.fspath(name) if isinstance(name, str | os.PathLike) else "<stream>"


def _make_decoder(encoding: str) -> codecs.IncrementalDecoder | None:
    """Return an incremental decoder for `encoding`, or None for UTF-8, which needs no conversion."""
    if not isinstance(encoding, str):
        raise TypeError(f"encoding must be a str, not {reprlib.repr(encoding)}")
    try:
        "".encode(encoding)  # also rejects binary codecs such as base64
    except LookupError, ValueError:
        raise KakariError(f"{encoding} is not an encoding; try utf-8, cp932, euc-jp or utf-16") from None
    return None if codecs.lookup(encoding).name == "utf-8" else codecs.getincrementaldecoder(encoding)()


class _StreamAdapter:
    """Implements `readinto` for a stream that has only `read`. Text is encoded as UTF-8."""

    def __init__(self, stream: Any) -> None:
        is_live = isinstance(stream, io.TextIOBase) and not stream.seekable()
        self._read = stream.readline if is_live else stream.read
        self._pending = memoryview(b"")

    def readinto(self, buffer: memoryview) -> int:
        if not self._pending:
            data = self._read(len(buffer))
            self._pending = memoryview(
                data.encode("utf-8", "surrogatepass") if isinstance(data, str) else data
            )
        byte_count = min(len(buffer), len(self._pending))
        buffer[:byte_count] = self._pending[:byte_count]
        self._pending = self._pending[byte_count:]
        return byte_count


def _is_text_stream(source: Any) -> bool:
    return not isinstance(source, str | os.PathLike) and isinstance(source.read(0), str)


@contextmanager
def _open_source(source: InputSource) -> Iterator[Callable[[memoryview], int]]:
    """Open `source` and yield its `readinto` function, which does not wait for a pipe to fill the buffer."""
    with ExitStack() as exit_stack:
        stream: Any = source
        if source == "-":
            stream = sys.stdin.buffer
        elif isinstance(source, str | os.PathLike):
            stream = exit_stack.enter_context(open(source, "rb", buffering=0))
            if open_compressed := DECOMPRESSORS.get(os.path.splitext(source)[1].lower()):
                yield exit_stack.enter_context(open_compressed(stream)).readinto
                return
        elif _is_text_stream(stream) or not hasattr(stream, "readinto"):
            yield _StreamAdapter(stream).readinto
            return
        if sys.__stdin__ and stream is sys.__stdin__.buffer:
            # A thread that waited inside the buffer would hold its lock when Python exits.
            stream = cast(io.BufferedReader, stream).raw
        yield getattr(stream, "readinto1", stream.readinto) if not stream.seekable() else stream.readinto


def _has_pending_input(source: InputSource) -> bool:
    """Return whether `source` is standard input and can be read without blocking.

    A pipe buffer is small and small blocks are slow, so the caller merges consecutive reads.
    """
    try:
        return source == "-" and bool(select.select([sys.stdin], [], [], 0)[0])
    except OSError, ValueError:  # on Windows, select accepts only sockets
        return False


@kernel
def _count_line_feeds(data: UInt8Array) -> int:
    """Return the number of LF bytes in `data`."""
    line_count = 0
    simd_end = len(data) - len(data) % SIMD_BYTES
    for offset in range(0, simd_end, SIMD_BYTES):
        line_count += count_bits(find_byte_mask(data, offset, _LF))
    for offset in range(simd_end, len(data)):
        line_count += data[offset] == _LF
    return line_count


def count_lines(data: bytearray) -> int:
    """Return the number of LF bytes in `data`."""
    return _count_line_feeds(np.frombuffer(data, np.uint8))


@kernel
def _count_line_feeds_before(data: UInt8Array, byte_offsets: Int32Array, line_counts: Int32Array) -> None:
    """Set line_counts[i] to the number of LF bytes in data[:byte_offsets[i]]."""
    line_count = 0
    previous_offset = 0
    for index, offset in enumerate(byte_offsets):
        line_count += _count_line_feeds(data[previous_offset:offset])
        line_counts[index] = line_count
        previous_offset = offset


def count_lines_before(data: bytearray, byte_offsets: Int32Array) -> Int32Array:
    """Return the number of lines of `data` that end before each of the ascending `byte_offsets`."""
    line_counts = np.empty_like(byte_offsets)
    _count_line_feeds_before(np.frombuffer(data, np.uint8), byte_offsets, line_counts)
    return line_counts


def _read_buffers(source: InputSource, block_bytes: int, remainder: bytearray) -> Iterator[bytearray]:
    """Yield buffers that hold a copy of `remainder` followed by new bytes from `source`.

    The caller updates `remainder` in place, with the bytes of each buffer that it has not consumed.
    """
    with _open_source(source) as read_into:
        is_at_end = False
        while not is_at_end:
            write_offset = len(remainder)
            # A constant size lets the allocator reuse freed buffers.
            data = bytearray(max(block_bytes, 2 * write_offset))
            data[:write_offset] = remainder
            with memoryview(data) as view:
                while not is_at_end and write_offset < len(data):
                    if write_offset > len(remainder) and not _has_pending_input(source):
                        break
                    byte_count = read_into(view[write_offset:])
                    write_offset += byte_count
                    is_at_end = byte_count == 0
            if write_offset > len(remainder):
                del data[write_offset:]
                yield data


def _make_block(file_name: str, first_line_number: int, data: bytearray, terminator: bytes) -> LineBlock:
    """Wrap `data` in a LineBlock without byte order marks. Raises KakariError for zip or ISO-2022-JP data."""
    if first_line_number == 1 and data.startswith(ZIP_MAGIC):
        raise KakariError(f"{file_name}: is a zip file, as Excel and Word write. Save it as text or CSV")
    # In a format with one token per line, a later line may start with U+FEFF as its token.
    has_token_lines = terminator == EOS_TERMINATOR
    if first_line_number == 1 or not has_token_lines:
        check_escapes(file_name, first_line_number, data)
        if data.startswith(codecs.BOM_UTF8):
            del data[: len(codecs.BOM_UTF8)]
    if not has_token_lines and _LF_THEN_BOM in data:
        data = data.replace(_LF_THEN_BOM, b"\n")
    return LineBlock(file_name, first_line_number, data)


def read_line_blocks(
    source: InputSource, encoding: str = "utf-8", terminator: bytes = b"\n", block_bytes: int = BLOCK_BYTES
) -> Iterator[LineBlock]:
    """Yield the lines of `source` as UTF-8 blocks. Byte order marks are dropped; CR and CRLF become LF.

    Raises:
        KakariError: `source` is unreadable or not in `encoding`, or a record exceeds MAX_RECORD_BYTES.

    Args:
        source: A path, a stream, or "-" for standard input.
        encoding: The encoding of `source`; ignored for a text stream.
        terminator: Every block except the last ends with these bytes.
        block_bytes: The size of the read buffer; it grows for longer records.
    """
    file_name = get_source_name(source)
    decoder = _make_decoder(encoding)
    remainder = bytearray()
    line_number = 1
    follows_cr = False

    if getattr(source, "closed", False):
        raise KakariError(f"{file_name}: cannot be read: the stream is closed")
    try:
        if _is_text_stream(source):  # already decoded
            decoder = None
            encoding = "utf-8"
        for buffer_index, data in enumerate(_read_buffers(source, block_bytes, remainder)):
            new_data_start = len(remainder)
            if buffer_index == 0 and not data.startswith(ZIP_MAGIC):
                check_first_bytes(file_name, data, encoding)
            if decoder:
                data[new_data_start:] = decoder.decode(data[new_data_start:]).encode()
            if len(data) > new_data_start:
                if follows_cr and data[new_data_start] == _LF:
                    del data[new_data_start]
                follows_cr = data.endswith(b"\r")
            if b"\r" in data:
                data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            terminator_start = data.rfind(terminator, max(new_data_start - len(terminator), 0))
            block_end = 0 if terminator_start < 0 else terminator_start + len(terminator)
            remainder[:] = data[block_end:]
            if block_end:
                del data[block_end:]
                block = _make_block(file_name, line_number, data, terminator)
                line_number += count_lines(data)
                yield block
            if len(remainder) > MAX_RECORD_BYTES:
                record_kind = "line" if terminator == b"\n" else "sentence"
                limit = f"the limit of {MAX_RECORD_BYTES >> 20} MB"
                raise KakariError(
                    f"{file_name}:{line_number}: this {record_kind} does not end within {limit}"
                )
        if decoder:
            remainder += decoder.decode(b"", final=True).encode()
    except UnicodeError as error:
        decoded_bytes = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
        raise make_encoding_error(
            file_name, line_number + count_lines(remainder) + decoded_bytes.count(b"\n"), encoding
        ) from None
    except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
        raise KakariError(
            f"{file_name}: is damaged, cut short, or not compressed as its name says"
        ) from error
    except OSError as error:
        raise KakariError(f"{file_name}: cannot be read: {error.strerror or error}") from error
    if remainder:
        yield _make_block(
            file_name, line_number, remainder if remainder.endswith(b"\n") else remainder + b"\n", terminator
        )
