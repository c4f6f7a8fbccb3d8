"""Parses many files on Dask. Workers read and write the files themselves, so all must see the same paths."""

import errno
import hashlib
import json
import logging
import os
import queue
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import astuple, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from kakari.directories import walk_files
from kakari.runtime.engine import Engine
from kakari.runtime.errors import KakariError
from kakari.runtime.formats.writers.factory import open_document
from kakari.runtime.parallel import ParseSettings, ParseWorker, generate_tasks
from kakari.runtime.parser_file import read_parser, write_parser
from kakari.runtime.storage.filesystem import require_writable, write_atomically
from kakari.runtime.vm.compiled_parser import CompiledParser

STATE_DIRECTORY = ".kakari"
_MARKER_VERSION = 2  # version 1 has no output_sha256
_SETTING_KEYS = ("source_format", "target_format", "nbest", "encoding", "tagset", "text_column")
_CONNECT_TIMEOUT_SECONDS = 15
_POLL_SECONDS = 1.0
_RETRY_DELAYS_SECONDS = (0.5, 2.0, 5.0)
_TRANSIENT_ERRNOS = {
    errno.EAGAIN,
    errno.EBUSY,
    errno.ECONNABORTED,
    errno.ECONNRESET,
    errno.EHOSTDOWN,
    errno.EHOSTUNREACH,
    errno.EINTR,
    errno.EIO,
    errno.EMFILE,
    errno.ENETDOWN,
    errno.ENETRESET,
    errno.ENETUNREACH,
    errno.ENFILE,
    errno.ENOTCONN,
    errno.ESTALE,
    errno.ETIMEDOUT,
}


class FileJob(NamedTuple):
    """One input file and the paths of its results."""

    source: Path
    target: Path
    completion_marker: Path  # written after the target; it records the input and settings


def _iterate_inputs(path: Path, output_directory: Path) -> Iterator[tuple[Path, Path]]:
    """Yield `path`, or each visible file below it, with its relative name in `output_directory`."""
    if not path.is_dir():
        if not path.is_file():
            raise KakariError(f"{path}: no such file or directory")
        yield path, Path(path.name)
        return
    if path.resolve() == output_directory:
        raise KakariError(f"{path}: is both an input and the output directory. Choose another output")
    contains_output = output_directory.is_relative_to(path.resolve())
    for file in walk_files(path, exclude=[output_directory]):
        if not (contains_output and file.resolve().is_relative_to(output_directory)):
            yield file, file.relative_to(path)


def plan_jobs(paths: Iterable[str], output_directory: Path, format: str) -> list[FileJob]:
    """Return a job for each file in `paths`, largest first. `output_directory` is a resolved path."""
    jobs: dict[str, FileJob] = {}
    for source, name in (entry for path in paths for entry in _iterate_inputs(Path(path), output_directory)):
        target = output_directory / f"{name}.{format}"
        marker = output_directory / STATE_DIRECTORY / "done" / f"{name}.{format}"
        job = FileJob(source.absolute(), target, marker)
        other = jobs.setdefault(str(target).casefold(), job)
        if other.source.resolve() != source.resolve():
            raise KakariError(
                f"{other.source} and {source} would both be written to {target}. "
                "Name the directory that holds both"
            )
    sources = {job.source.resolve() for job in jobs.values()}
    for job in jobs.values():
        if job.target.resolve() in sources:
            raise KakariError(
                f"{job.target}: is also an input, and would be overwritten. Choose another output"
            )
    return sorted(jobs.values(), key=lambda job: -job.source.stat().st_size)


def _describe_inputs(job: FileJob, parser_path: Path, settings: ParseSettings) -> dict[str, Any]:
    """Return what the output of `job` depends on, under the keys that a completion marker stores."""
    source = job.source.stat()
    return {
        "size": source.st_size,
        "modified": source.st_mtime_ns,
        "parser": parser_path.stem,
        **dict(zip(_SETTING_KEYS, astuple(settings), strict=True)),
    }


def _hash_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def is_done(job: FileJob, parser_path: Path, settings: ParseSettings) -> bool:
    """Return whether the completion marker of `job` matches its input, parser, settings and output."""
    try:
        marker = json.loads(job.completion_marker.read_bytes())
        inputs = _describe_inputs(job, parser_path, settings)
        if not job.target.is_file() or any(marker.get(key) != value for key, value in inputs.items()):
            return False
        if marker["version"] == 1:  # a marker is written after its output, so a newer output was modified
            target = job.target.stat()
            return target.st_size > 0 and target.st_mtime_ns <= job.completion_marker.stat().st_mtime_ns
        return bool(
            marker["version"] == _MARKER_VERSION and marker["output_sha256"] == _hash_file(job.target)
        )
    except OSError, ValueError, KeyError, AttributeError:  # the marker is missing or corrupt
        return False


@contextmanager
def share_parser(compiled_parser: CompiledParser, output_directory: Path) -> Iterator[Path]:
    """Yield the path of `compiled_parser`, named by its digest, in a directory that workers can read."""
    temporary_directory = output_directory / STATE_DIRECTORY / "drafts"
    shutil.rmtree(temporary_directory, ignore_errors=True)
    temporary_directory.mkdir(parents=True, exist_ok=True)
    try:
        # A cached grammar has no sources, and must get the digest that it had when freshly compiled.
        write_parser(replace(compiled_parser, sources={}), parser_path := temporary_directory / "parser.kkp")
        yield parser_path.replace(
            parser_path.with_stem(hashlib.sha256(parser_path.read_bytes()).hexdigest()[:24])
        )
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


@lru_cache(maxsize=1)
def _load_engine(parser_path: Path) -> Engine:
    return Engine(read_parser(parser_path))


def _write_output(job: FileJob, parser_path: Path, settings: ParseSettings) -> None:
    if job.target.exists():
        require_writable(job.target)
    inputs = _describe_inputs(job, parser_path, settings)
    worker = ParseWorker(_load_engine(parser_path), settings)
    temporary_path = parser_path.with_name(uuid.uuid4().hex)
    with (
        write_atomically(temporary_path) as stream,
        open_document(settings.target_format, stream) as write_output,
    ):
        for task in generate_tasks([job.source], settings):
            for rendered in worker.run_task(task):
                write_output(rendered.data)
    marker = {"version": _MARKER_VERSION, **inputs, "output_sha256": _hash_file(temporary_path)}
    job.completion_marker.unlink(missing_ok=True)
    for path in (job.target, job.completion_marker):
        path.parent.mkdir(parents=True, exist_ok=True)
    os.replace(temporary_path, job.target)
    with write_atomically(job.completion_marker) as stream:
        stream.write(json.dumps(marker).encode())


def _is_transient(error: BaseException | None) -> bool:
    """Return whether `error`, or an OSError that it wraps, may succeed on a retry."""
    if isinstance(error, OSError):
        return error.errno in _TRANSIENT_ERRNOS
    return error is not None and _is_transient(error.__cause__ or error.__context__)


def parse_file(job: FileJob, parser_path: Path, settings: ParseSettings) -> str | None:
    """Run `job` on a worker, which may die at any point. Return the error message, or None on success."""
    delays = iter(_RETRY_DELAYS_SECONDS)
    while True:
        try:
            _write_output(job, parser_path, settings)
            return None
        except (KakariError, OSError) as error:
            if _is_transient(error) and (delay := next(delays, None)) is not None:
                time.sleep(delay)
            elif isinstance(error, OSError):
                return f"{error.filename or job.source}: {error.strerror or error}"
            else:
                return str(error)


def _import_distributed() -> Any:
    try:
        import distributed
    except ImportError:
        raise KakariError("cluster needs Dask. Install it with: pip install 'kakari[cluster]'") from None
    return distributed


def start_local_cluster(workers: int) -> Any:
    """Start `workers` processes on this machine, which listen on loopback only."""
    return _import_distributed().LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.ERROR,
    )


def _wait_for_future(
    finished: queue.SimpleQueue[Any], client: Any, timeout_seconds: float, notify: Callable[[str], None]
) -> Any:
    """Return the next finished future. Raises KakariError after `timeout_seconds` without any worker."""
    address = client.scheduler.address if client.scheduler else "the scheduler"
    deadline = None
    while True:
        with suppress(queue.Empty):
            return finished.get(timeout=_POLL_SECONDS)
        if _has_workers(client):
            deadline = None
        elif deadline is None:
            deadline = time.monotonic() + timeout_seconds
            notify(f"{address}: the scheduler has no workers; waiting up to {timeout_seconds:g} s for one")
        elif time.monotonic() >= deadline:
            raise KakariError(
                f"{address}: the scheduler had no workers for {timeout_seconds:g} s. Start one with "
                f"`dask worker {address}`, or raise --worker-timeout. Finished outputs are kept"
            )


def _has_workers(client: Any) -> bool:
    try:
        return client.status == "running" and bool(client.nthreads())
    except OSError:  # the connection to the scheduler was lost
        return False


def run_jobs(
    jobs: list[FileJob],
    parser_path: Path,
    settings: ParseSettings,
    scheduler: str | None,
    workers: int,
    worker_timeout_seconds: float,
    notify: Callable[[str], None],
) -> Iterator[str | None]:
    """Yield the error message of each job as it ends, or None. Dask reassigns a lost worker's job."""
    distributed = _import_distributed()
    with ExitStack() as stack:
        address = scheduler or stack.enter_context(start_local_cluster(min(workers, len(jobs))))
        try:
            client = stack.enter_context(
                distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
            )
        except (OSError, ValueError) as error:
            raise KakariError(f"{scheduler}: no Dask scheduler answers there: {error}") from error
        futures = {
            client.submit(partial(parse_file, job, parser_path, settings), pure=False): job for job in jobs
        }
        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for future in futures:
            future.add_done_callback(finished.put)
        for _ in jobs:
            future = _wait_for_future(finished, client, worker_timeout_seconds, notify)
            try:
                yield future.result()
            except Exception as error:
                yield f"{futures[future].source}: was not parsed: {type(error).__name__}: {error}"
