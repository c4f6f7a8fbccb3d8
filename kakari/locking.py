"""Mutual exclusion between the processes and threads that modify files in one directory."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kakari.runtime.errors import KakariError

LOCK_FILE_NAME = ".kakari.lock"
DEFAULT_TIMEOUT_SECONDS = 300.0


@contextmanager
def lock_directory(
    directory: str | os.PathLike[str], timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS
) -> Iterator[None]:
    """Create `directory` if it is missing, and hold an exclusive lock on it. The lock is not reentrant."""
    from filelock import FileLock, Timeout

    lock_path = Path(os.path.realpath(directory), LOCK_FILE_NAME)
    lock = FileLock(lock_path)
    try:
        lock_path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=timeout_seconds)
    except Timeout:
        raise KakariError(
            f"{directory}: another Kakari process is writing to this directory; retry when it has finished"
        ) from None
    except OSError as error:
        raise KakariError(f"{directory}: cannot be written: {error.strerror}") from None
    try:
        yield
    finally:
        # Unlinking before the release is safe: filelock retries if the inode that it locked has no link.
        # Windows refuses to unlink an open file, and there filelock removes it on release.
        with suppress(OSError):
            lock_path.unlink()
        lock.release()
