"""Lists the files below a directory."""

import os
from collections.abc import Iterable
from pathlib import Path

from kakari.runtime.errors import KakariError


def walk_files(directory: Path, exclude: Iterable[Path] = ()) -> list[Path]:
    """Return the regular files below `directory`, sorted, without hidden files and directories.

    Symbolic links are followed; a dangling link or an unreadable directory raises KakariError. Each
    directory is listed once, under its path without links if it has one. A link to an ancestor of
    `directory` is a cycle, and is skipped, as are the subdirectories in `exclude`.
    """
    visited = {path.resolve() for path in exclude} - {directory.resolve()} | {*directory.resolve().parents}
    files: list[Path] = []
    roots = [directory]
    for root in roots:  # linked directories are appended, so real paths are visited first
        pending = [root]
        while pending:
            current = pending.pop()
            if (resolved := current.resolve()) in visited:
                continue
            visited.add(resolved)
            for path in _list_visible_entries(current):
                if path.is_dir():
                    (roots if path.is_symlink() else pending).append(path)
                elif path.is_file():
                    files.append(path)
                elif path.is_symlink() and not path.exists():
                    raise KakariError(f"{path}: is a symbolic link to {os.readlink(path)}, which is missing")
    return sorted(files)


def _list_visible_entries(directory: Path) -> list[Path]:
    try:
        return sorted(path for path in directory.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise KakariError(f"{directory}: cannot be read: {error.strerror}") from error
