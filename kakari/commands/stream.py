"""`kakari stream`: the structure of a sentence after each of its bunsetsu."""

import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import click

from kakari.commands import options
from kakari.commands.output_guard import guard_output
from kakari.commands.output_suffixes import infer_output_format
from kakari.commands.termination import end_input_on_signal, is_interrupted
from kakari.runtime.errors import KakariError
from kakari.runtime.streaming import limits

if TYPE_CHECKING:
    from kakari.runtime.formats.input_stream import InputSource
    from kakari.runtime.streaming.incremental_parser import Step

_TARGET_FORMATS = ("json", "tree")


@click.command("stream")
@click.argument("file", default="-")
@options.grammar_option
@click.option(
    "--from",
    "source_format",
    type=click.Choice(limits.STREAM_FORMATS),
    help="The input's format. Default: what the file's suffix names, or else text.",
)
@click.option(
    "--to",
    "target_format",
    type=click.Choice(_TARGET_FORMATS),
    help="The output's format. Default: tree on a terminal, or else json.",
)
@click.option(
    "--lookahead",
    type=click.IntRange(1, limits.MAX_LOOKAHEAD),
    default=limits.DEFAULT_LOOKAHEAD,
    show_default=True,
    metavar="N",
    help="Fix a boundary in raw text once N more characters have arrived.",
)
@click.option(
    "--limit",
    type=click.IntRange(limits.MIN_SENTENCE_LIMIT, limits.MAX_SENTENCE_LIMIT),
    metavar="N",
    help="From N bunsetsu on, end a sentence at the next good point. "
    f"Default: {limits.DEFAULT_TEXT_LIMIT} for raw text, {limits.DEFAULT_CHUNKED_LIMIT} for other input.",
)
@options.output_option
@options.encoding_option
@options.tagset_option
def command(
    file: str,
    grammar: str | None,
    source_format: str | None,
    target_format: str | None,
    lookahead: int,
    limit: int | None,
    output: str | None,
    encoding: str,
    tagset: str | None,
) -> None:
    """Give the structure of a sentence after each of its bunsetsu, as FILE or standard input arrives.

    A head that is still to come has a name, such as A. Bunsetsu with one name wait for the same head.
    Ctrl-C ends live input, and -o keeps the steps up to then.
    """
    options.require_readable([file])
    is_terminal = output in (None, "-") and sys.stdout.isatty()
    target_format = (
        target_format or infer_output_format(output, _TARGET_FORMATS) or ("tree" if is_terminal else "json")
    )
    guard_output(output, target_format, [file])
    from kakari.loading import load_compiled_parser
    from kakari.runtime.engine import Engine
    from kakari.runtime.streaming.writer import open_step_writer
    from kakari.streaming import Stream

    options.announce_compiling()
    stream = Stream(Engine(load_compiled_parser(grammar)), lookahead, limit, tagset)
    with (
        _open_input(file) as (source, live_descriptor),
        end_input_on_signal(None if output in (None, "-") else live_descriptor),
        options.open_guarded_output(output) as output_stream,
        open_live_tree()
        if is_terminal and target_format == "tree"
        else open_step_writer(target_format, output_stream) as write_step,
    ):
        step_count = 0
        try:
            for step in stream.read(source, source_format, encoding=encoding):
                write_step(step)
                step_count += 1
        except KeyboardInterrupt, KakariError:  # a signal may end the input in mid-record
            if live_descriptor is None or not is_interrupted():
                raise
        if is_interrupted() and not step_count:
            raise KeyboardInterrupt  # an empty recording must not replace an earlier one


@contextmanager
def open_live_tree() -> Iterator[Callable[[Step], None]]:
    """Yield a function that redraws a step's tree on the terminal. Finished sentences stay on the screen."""
    from rich.live import Live
    from rich.text import Text

    from kakari.runtime.streaming.writer import render_step_tree

    with Live(auto_refresh=False, redirect_stdout=False, redirect_stderr=False) as live:

        def draw_step(step: Step) -> None:
            tree = Text(render_step_tree(step), no_wrap=True)
            if step.final:
                live.update("", refresh=True)
                live.console.print(tree, "", sep="\n", soft_wrap=True)
            else:
                visible_lines = tree.split()[1 - live.console.height :]
                live.update(Text("\n").join(visible_lines), refresh=True)

        yield draw_step


@contextmanager
def _open_input(file: str) -> Iterator[tuple[InputSource, int | None]]:
    """Yield the source for `file`, and its descriptor if it is a pipe or device, which cannot be reread."""
    from kakari.runtime.formats.input_stream import DECOMPRESSORS

    if file == "-":
        descriptor = None
        with suppress(OSError):  # a replaced sys.stdin may have no descriptor
            if not stat.S_ISREG(os.fstat(sys.stdin.fileno()).st_mode):
                descriptor = sys.stdin.fileno()
        yield file, descriptor
    elif os.path.isfile(file) or os.path.splitext(file)[1].lower() in DECOMPRESSORS:
        yield file, None
    else:
        with open(file, "rb", buffering=0) as source:
            yield source, source.fileno()
