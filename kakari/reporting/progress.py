"""Progress displays on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

import click

from kakari.runtime.progress import ProgressCallback

_COUNTER_DELAY_SECONDS = 1.0


@contextmanager
def show_progress(log_stages: bool = False) -> Iterator[ProgressCallback]:
    """Yield a callback that draws a bar on a terminal. Elsewhere, `log_stages` prints each stage."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    current_stage = ""
    with Progress(
        console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty(), redirect_stdout=False
    ) as display:
        task_id = display.add_task("", total=1)

        def report_progress(stage: str, completed_fraction: float) -> None:
            nonlocal current_stage
            if stage != current_stage:
                current_stage = stage
                display.reset(task_id, description=escape(stage))
                if display.disable and log_stages:
                    click.echo(stage, err=True)
            display.update(task_id, completed=completed_fraction)

        yield report_progress


@contextmanager
def show_counter(item_name: str, output_stream: BinaryIO | None = None) -> Iterator[Callable[[int], None]]:
    """Yield a callback that adds to a count of `item_name`.

    The count appears on a terminal after a delay, so that a short run does not import rich. It is hidden if
    `output_stream` is a terminal too.
    """
    is_visible = sys.stderr.isatty() and not (output_stream and output_stream.isatty())
    start_time = time.monotonic()
    total_count = 0
    display = None

    def add_count(count: int) -> None:
        nonlocal total_count, display
        total_count += count
        elapsed_seconds = time.monotonic() - start_time
        if is_visible and elapsed_seconds >= _COUNTER_DELAY_SECONDS:
            from rich.console import Console
            from rich.live import Live

            if display is None:
                display = Live(console=Console(stderr=True), transient=True, redirect_stdout=False)
                exit_stack.enter_context(display)
            display.update(f"{total_count:,} {item_name} in {elapsed_seconds:.0f} s")

    with ExitStack() as exit_stack:
        yield add_count
