"""Opens output files, with optional compression."""

import gzip
import lzma
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

from kakari.runtime.storage.filesystem import write_atomically


@contextmanager
def open_output_file(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open `path` for an atomic write, compressing the data if the suffix is .gz or .xz."""
    suffix = os.path.splitext(path)[1].lower()
    with write_atomically(path) as stream:
        if suffix == ".gz":
            with gzip.GzipFile("", "wb", compresslevel=3, fileobj=stream, mtime=0) as gzip_stream:
                yield cast(BinaryIO, gzip_stream)
        elif suffix == ".xz":
            with lzma.open(stream, "wb", preset=1) as xz_stream:
                yield cast(BinaryIO, xz_stream)
        else:
            yield stream
