"""Runs `parse` as independent tasks, from input blocks to rendered output, on one or more threads."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from kakari.runtime.data.batch_operations import split_for_nbest
from kakari.runtime.engine import Engine
from kakari.runtime.formats.input_stream import InputSource, get_source_name
from kakari.runtime.formats.readers.batch_reader import BatchReader, InputBlock, read_input_blocks
from kakari.runtime.formats.registry import infer_format
from kakari.runtime.formats.writers.factory import make_writer

type _ResultQueue[Result] = queue.Queue[Result | Exception | None]  # None ends the results of an item
_MAX_PENDING_RESULTS = 4


@dataclass(frozen=True)
class ParseSettings:
    """The input and output options of one `parse` run."""

    source_format: str | None = None
    target_format: str = "tree"
    nbest: int = 1
    encoding: str = "utf-8"
    tagset: str | None = None
    text_column: str | None = None


class ParseTask(NamedTuple):
    """One input block, with what a worker needs to parse it independently of the others."""

    input_index: int  # of the source that `block` was read from
    id_prefix: str
    input_format: str
    block: InputBlock


class RenderedOutput(NamedTuple):
    """The serialized parses of `sentence_count` sentences."""

    data: memoryview
    sentence_count: int


def generate_tasks(sources: list[InputSource], settings: ParseSettings) -> Iterator[ParseTask]:
    """Yield a task for each block of `sources`, read with the format and encoding in `settings`."""
    for input_index, source in enumerate(sources):
        format = settings.source_format or infer_format(get_source_name(source))
        id_prefix = f"f{input_index + 1}-" if len(sources) > 1 else ""
        blocks = read_input_blocks(
            source, format, settings.encoding, settings.text_column, is_inferred=not settings.source_format
        )
        for block in blocks:
            yield ParseTask(input_index, id_prefix, format, block)


class ParseWorker:
    """Tokenizes, parses and renders input blocks. Not thread-safe."""

    def __init__(self, engine: Engine, settings: ParseSettings) -> None:
        self._engine = engine
        self._settings = settings
        self._writer = make_writer(settings.target_format, engine.config)
        self._readers: dict[str, BatchReader] = {}
        self._input_index = 0

    def run_task(self, task: ParseTask) -> Iterator[RenderedOutput]:
        """Yield the rendered parses of the sentences in `task`, in input order."""
        settings = self._settings
        if task.input_format not in self._readers:
            self._readers[task.input_format] = BatchReader(
                self._engine.config, task.input_format, settings.tagset, settings.text_column
            )
        reader = self._readers[task.input_format]
        if task.input_index != self._input_index:
            reader.start_next_input()
        self._input_index = task.input_index
        self._writer.id_prefix = task.id_prefix
        for batch in reader.parse_block(task.block):
            for sub_batch in split_for_nbest(batch, settings.nbest):
                parsed = self._engine.parse(sub_batch, self._writer.output_names, settings.nbest)
                yield RenderedOutput(self._writer.render(parsed), len(sub_batch))


def map_in_order[Item, Result](
    make_worker: Callable[[], Callable[[Item], Iterable[Result]]], items: Iterable[Item], thread_count: int
) -> Iterator[Result]:
    """Apply a worker to each of `items` and yield the results in input order, as soon as they are ready.

    Each of `thread_count` threads gets its own worker from `make_worker`. Kernels release the GIL, so the
    threads run in parallel.
    """
    if thread_count == 1:
        worker = make_worker()
        for item in items:
            yield from worker(item)
        return
    # Executor.map(buffersize=) does not fit: it reads `items` on the consuming thread, so finished results
    # would wait for more input from a pipe, and it joins its threads at exit. These threads are daemons,
    # because a blocked read cannot be interrupted after Ctrl-C or when the output is closed.
    job_queue: queue.SimpleQueue[tuple[Item, _ResultQueue[Result]] | None] = queue.SimpleQueue()
    result_queues: queue.Queue[_ResultQueue[Result] | None] = queue.Queue(2 * thread_count)

    def submit_items() -> None:
        try:
            for item in items:
                result_queue: _ResultQueue[Result] = queue.Queue(_MAX_PENDING_RESULTS)
                result_queues.put(result_queue)
                job_queue.put((item, result_queue))
        except Exception as error:
            result_queue = queue.Queue(_MAX_PENDING_RESULTS)
            result_queue.put(error)
            result_queues.put(result_queue)
        result_queues.put(None)

    def run_jobs(worker: Callable[[Item], Iterable[Result]]) -> None:
        while job := job_queue.get():
            item, result_queue = job
            try:
                for result in worker(item):
                    result_queue.put(result)
                result_queue.put(None)
            except Exception as error:
                result_queue.put(error)

    for _ in range(thread_count):
        threading.Thread(target=run_jobs, args=(make_worker(),), daemon=True).start()
    threading.Thread(target=submit_items, daemon=True).start()
    try:
        while result_queue := result_queues.get():
            while (result := result_queue.get()) is not None:
                if isinstance(result, Exception):
                    raise result
                yield result
    finally:
        for _ in range(thread_count):
            job_queue.put(None)
