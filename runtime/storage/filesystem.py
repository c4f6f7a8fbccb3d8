"""The cache directory, and atomic file replacement."""

import errno
import io
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from platformdirs import user_cache_path

from kakari.runtime.errors import KakariError

_MAX_SYMLINK_DEPTH = 40
_WRITE_BITS = 0o222


def get_cache_directory() -> Path:
    """Return the directory for compiled kernels and grammars. It need not exist or be writable."""
    return Path(os.environ.get("KAKARI_CACHE") or user_cache_path("kakari", appauthor=False))


def find_descriptor(path: str | os.PathLike[str]) -> int | None:
    """Return the file descriptor that `path` names, such as 1 for /dev/stdout, or None for any other path."""
    directories = {os.path.realpath(name) for name in ("/dev/fd", "/proc/self/fd", "/proc/thread-self/fd")}
    for _ in range(_MAX_SYMLINK_DEPTH):
        directory, name = os.path.split(path)
        if name.isdecimal() and len(name) < 10 and os.path.realpath(directory) in directories:
            return int(name)
        if not os.path.islink(path):
            break
        path = os.path.join(directory, os.readlink(path))
    return None


def require_writable(path: str | os.PathLike[str]) -> None:
    """Raise KakariError unless `write_atomically(path)` can write.

    The mode bits are checked too, because root passes `os.access`.
    """
    try:
        if (descriptor := find_descriptor(path)) is not None:
            os.write(descriptor, b"")
            return
        if os.path.isdir(path) or os.fspath(path).endswith(("/", os.sep)):
            raise OSError(errno.EISDIR, "it is a directory. Name a file")
        try:
            if not (os.stat(path).st_mode & _WRITE_BITS and os.access(path, os.W_OK)):
                raise OSError(errno.EACCES, "the file is read-only")
            if not os.path.isfile(path):
                return
        except FileNotFoundError:
            pass
        directory = os.path.dirname(os.path.realpath(path))
        if not os.path.isdir(directory):
            raise OSError(errno.ENOENT, "there is no such directory")
        is_read_only = os.name != "nt" and not os.stat(directory).st_mode & _WRITE_BITS
        if is_read_only or not os.access(directory, os.W_OK | os.X_OK):
            raise OSError(errno.EACCES, "its directory is read-only")
    except OSError as error:
        raise KakariError(f"{path}: cannot be written: {error.strerror}") from error


class _SequentialFile(io.FileIO):
    """In append mode a seek has no effect on writes, so a writer such as zipfile must not rely on one."""

    def seekable(self) -> bool:
        return False


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a stream whose content replaces `path` only if the block raises no exception."""
    require_writable(path)
    if (descriptor := find_descriptor(path)) is not None:  # to reopen it would truncate a redirected file
        with io.BufferedWriter(_SequentialFile(descriptor, "wb", closefd=False)) as inherited:
            yield inherited
        return
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as device:  # such as /dev/null or a named pipe, which must stay what it is
            yield device
        return
    target = Path(os.path.realpath(path))
    temporary_path = target.with_name(f".kakari-{uuid.uuid4().hex[:12]}.tmp")
    try:
        try:
            temporary_path.touch(exist_ok=False)
        except OSError as error:
            raise KakariError(f"{path}: cannot be written: {error.strerror}") from error
        with temporary_path.open("wb") as stream:
            if target.exists():
                shutil.copymode(target, temporary_path)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(temporary_path, target)
    finally:
        if os.path.lexists(temporary_path):
            temporary_path.unlink()
