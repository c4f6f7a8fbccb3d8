"""Options that the evaluation commands share. The imports are lightweight, so that --help is fast."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO

import click

from kakari.commands import options
from kakari.evaluation.gold_formats import GOLD_FORMATS
from kakari.runtime.formats.registry import INPUT_FORMATS

DEFAULT_EXAMPLE_COUNT = 3

gold_argument = click.argument("files", nargs=-1, metavar="GOLD...")
gold_format_option = click.option(
    "--from",
    "source_format",
    type=click.Choice(GOLD_FORMATS),
    help="The format. Default: what the file's suffix names, or else a typed suite.",
)
corpus_format_option = click.option(
    "--from",
    "source_format",
    type=click.Choice((*INPUT_FORMATS, "suite")),
    help="The input's format. Default: what the file's suffix names, or else text.",
)
raw_option = click.option(
    "--raw", is_flag=True, help="Parse from the text alone, not from the gold tokens and bunsetsu."
)
examples_option = click.option(
    "--examples",
    "max_example_count",
    type=click.IntRange(0),
    default=DEFAULT_EXAMPLE_COUNT,
    show_default=True,
    metavar="N",
    help="How many sentences to show for each finding.",
)


@contextmanager
def open_report(output: str | None, report_format: str, files: Sequence[str]) -> Iterator[BinaryIO]:
    """Check the input `files` and guard `output`, then open it."""
    options.require_readable(files)
    options.announce_compiling()
    with options.open_output(output, files or ["-"], report_format) as stream:
        yield stream
