"""Options and helpers that several commands share."""

import functools
import os
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

import click

from kakari.commands.output_guard import guard_output
from kakari.commands.output_suffixes import infer_output_format
from kakari.commands.termination import discard_standard_output
from kakari.runtime.errors import KakariError
from kakari.runtime.formats.registry import INPUT_FORMATS, OUTPUT_FORMATS
from kakari.runtime.limits import MAX_NBEST

REPORT_FORMATS = ("table", "json", "csv")

# Each of these decorates a command; the comment names the parameter that it fills.
files_argument = click.argument("files", nargs=-1, metavar="[FILE]...")  # files: tuple[str, ...]
grammar_option = click.option(  # grammar: str | None
    "-g",
    "--grammar",
    metavar="G",
    help="A rule file, a directory, a compiled parser, ja or ja-rules. "
    "Default: the project around the working directory, or else ja.",
)
report_option = click.option(  # report_format: str
    "--to",
    "report_format",
    type=click.Choice(REPORT_FORMATS),
    default="table",
    show_default=True,
    help="The report's format.",
)
from_option = click.option(  # source_format: str | None
    "--from",
    "source_format",
    type=click.Choice(INPUT_FORMATS),
    help="The input's format. Default: what the file's suffix names, or else text.",
)
to_option = click.option(  # target_format: str
    "--to",
    "target_format",
    type=click.Choice(OUTPUT_FORMATS),
    default="tree",
    show_default=True,
    help="The output's format.",
)
encoding_option = click.option(  # encoding: str
    "--encoding",
    default="utf-8",
    show_default=True,
    metavar="E",
    help="The input's encoding, such as cp932 or utf-16. Output is always UTF-8.",
)
tagset_option = click.option(  # tagset: str | None
    "--tagset",
    metavar="NAME",
    help="The tagset of tagged input, or whose dictionary tokenizes raw text. "
    "Default: recognised from the tags, or the grammar's first.",
)
text_column_option = click.option(  # text_column: str | None
    "--text-column", metavar="NAME", help="The column of csv or jsonl input to parse. Default: text."
)
nbest_option = click.option(  # nbest: int
    "--nbest",
    type=click.IntRange(1, MAX_NBEST),
    default=1,
    metavar="N",
    help="Give up to N trees a sentence.",
)
output_option = click.option(  # output: str | None
    "-o", "--output", metavar="FILE", help="Write atomically to this file, not to standard output."
)


def resolve_output_format(output: str | None, parameter: str, formats: Collection[str]) -> str:
    """Return the option `parameter` if it was given, or else the format that `output`'s suffix names."""
    context = click.get_current_context()
    if context.get_parameter_source(parameter) == click.core.ParameterSource.DEFAULT:
        return infer_output_format(output, formats) or str(context.params[parameter])
    return str(context.params[parameter])


@contextmanager
def open_output(
    output: str | None, inputs: Iterable[str | os.PathLike[str] | None] = (), format: str | None = None
) -> Iterator[BinaryIO]:
    """Check `output` against `inputs` and `format` with `guard_output`, and open it."""
    guard_output(output, format, inputs)
    with open_guarded_output(output) as stream:
        yield stream


@contextmanager
def open_guarded_output(output: str | None) -> Iterator[BinaryIO]:
    """Open standard output, or the file `output` for an atomic write. A .gz or .xz file is compressed."""
    if output is None or output == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    from kakari.runtime.formats.output_stream import open_output_file

    with open_output_file(output) as stream:
        yield stream


def require_readable(files: Iterable[str]) -> None:
    """Raise KakariError for the first of `files` that is missing or a directory, before work starts."""
    for file in files:
        if os.path.isdir(file) and file != "-":
            raise KakariError(f"{file}: is a directory, not a file")
        if not os.path.exists(file) and file != "-":
            is_prose = not file.isascii() and not os.path.splitext(file)[1]
            hint = ". Text goes in a file or on standard input, as in: echo TEXT | kakari …"
            raise KakariError(f"{file}: no such file{hint if is_prose else ''}")


@contextmanager
def ignore_closed_pipe() -> Iterator[None]:
    """End the block on a closed pipe, but not the command, whose exit status reports a result."""
    try:
        yield
    except BrokenPipeError:
        discard_standard_output()


def announce_compiling() -> None:
    """Arrange for one message on standard error if kernels have to be compiled."""
    from kakari.runtime.jit.cache import on_compile

    @functools.cache
    def print_message_once() -> None:
        click.echo("kakari: compiling kernels. This happens once, and takes up to a minute.", err=True)

    on_compile[:] = [print_message_once]
