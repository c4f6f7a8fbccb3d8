"""Maps each suite to the path of its baseline, and each baseline back to its suite."""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

from kakari.directories import walk_files
from kakari.regression.baseline_file import read_suite_path
from kakari.runtime.errors import KakariError
from kakari.suites.loader import SuiteFile
from kakari.suites.paths import SUITE_DIRECTORY

BASELINE_DIRECTORY = "baselines"
BASELINE_SUFFIX = ".baseline"
_RAW_SUFFIX = ".raw"
_PROJECT_SUBDIRECTORY = "_project"  # for suites in the project, but outside SUITE_DIRECTORY
_EXTERNAL_SUBDIRECTORY = "_outside"  # for suites outside the project
_DIGEST_LENGTH = 8


def get_external_path(suite_path: str, project_directory: Path) -> str | None:
    """Return `suite_path` relative to `project_directory`, or None if the suite is inside the project."""
    if Path(os.path.abspath(suite_path)).is_relative_to(os.path.abspath(project_directory)):
        return None
    real_path = Path(os.path.realpath(suite_path))
    real_project_directory = Path(os.path.realpath(project_directory))
    if real_path.anchor != real_project_directory.anchor:  # another Windows drive
        return real_path.as_posix()
    return real_path.relative_to(real_project_directory, walk_up=True).as_posix()


def get_baseline_path(
    file: SuiteFile, project_directory: Path, baseline_directory: Path | None = None
) -> Path:
    """Return the path of the baseline of `file` in `baseline_directory` (default: the project's).

    Baselines mirror the suite directory, and are never written beside an external treebank.
    """
    suite_path = Path(os.path.abspath(file.path))
    project_root = Path(os.path.abspath(project_directory))
    if (external_path := get_external_path(file.path, project_directory)) is not None:
        digest = hashlib.sha256(os.fsencode(external_path)).hexdigest()[:_DIGEST_LENGTH]
        stem = Path(_EXTERNAL_SUBDIRECTORY, suite_path.parent.name, f"{suite_path.name}.{digest}")
    elif suite_path.is_relative_to(project_root / SUITE_DIRECTORY):
        stem = suite_path.relative_to(project_root / SUITE_DIRECTORY)
    else:
        stem = _PROJECT_SUBDIRECTORY / suite_path.relative_to(project_root)
    directory = baseline_directory or project_directory / BASELINE_DIRECTORY
    return directory / f"{stem}{_get_baseline_suffix(file)}"


def _get_baseline_suffix(file: SuiteFile) -> str:
    return _RAW_SUFFIX + BASELINE_SUFFIX if file.raw else BASELINE_SUFFIX


def find_fallback_baselines(file: SuiteFile, project_directory: Path, baseline_path: Path) -> list[Path]:
    """Return the baselines that may belong to the external suite `file`, which has none at `baseline_path`.

    Releases up to 0.2.0 wrote no digest and no suite path, and moving a project changes the digest.
    """
    if get_external_path(file.path, project_directory) is None or not baseline_path.parent.is_dir():
        return []
    optional_digest = rf"(\.[0-9a-f]{{{_DIGEST_LENGTH}}})?"
    name_pattern = re.escape(Path(file.path).name) + optional_digest + re.escape(_get_baseline_suffix(file))
    fallback_paths = []
    for path in sorted(baseline_path.parent.iterdir()):
        if re.fullmatch(name_pattern, path.name):
            suite_path = read_suite_path(path)
            if suite_path is None or not (project_directory / suite_path).exists():
                fallback_paths.append(path)
    return fallback_paths


def require_baseline_suites(paths: Iterable[str], project_directory: Path, baseline_directory: Path) -> None:
    """Raise KakariError if a directory among `paths` (default: suites/) lacks a suite that has a baseline."""
    search_paths = list(paths) or [str(project_directory / SUITE_DIRECTORY)]
    directories = [path for path in search_paths if os.path.isdir(path)]
    if not directories or not baseline_directory.is_dir():
        return
    roots = [*map(os.path.abspath, directories), *map(os.path.realpath, directories)]
    messages = []
    for baseline_path in walk_files(baseline_directory):
        if baseline_path.suffix != BASELINE_SUFFIX:
            continue
        suite_path = _find_suite_of_baseline(baseline_path, project_directory, baseline_directory)
        if suite_path is None or suite_path.exists():
            continue
        if any(Path(os.path.abspath(suite_path)).is_relative_to(root) for root in roots):
            messages.append(
                f"{suite_path.as_posix()}: this suite is missing, but its baseline "
                f"{baseline_path.as_posix()} exists. Restore the suite, or rename or delete the baseline too"
            )
    if messages:
        raise KakariError("\n".join(messages))


def _find_suite_of_baseline(
    baseline_path: Path, project_directory: Path, baseline_directory: Path
) -> Path | None:
    """Invert `get_baseline_path`. Return None for an external baseline that records no suite path."""
    relative_path = baseline_path.relative_to(baseline_directory).as_posix()
    stem = relative_path.removesuffix(BASELINE_SUFFIX).removesuffix(_RAW_SUFFIX)
    subdirectory, _, remainder = stem.partition("/")
    if subdirectory == _EXTERNAL_SUBDIRECTORY:
        suite_path = read_suite_path(baseline_path)
        return Path(os.path.realpath(project_directory / suite_path)) if suite_path else None
    if subdirectory == _PROJECT_SUBDIRECTORY:
        return project_directory / remainder
    return project_directory / SUITE_DIRECTORY / stem
