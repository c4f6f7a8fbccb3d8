"""The `kakari fmt` command."""

import os
import sys
from pathlib import Path

import click

from kakari.commands import options
from kakari.commands.output_guard import guard_output, reject_built_in
from kakari.runtime.storage.filesystem import find_descriptor, require_writable, write_atomically
from kakari.runtime.storage.grammar_paths import BUILT_IN_DIRECTORY, BUILT_IN_GRAMMARS, find_project_grammar

_SYNTAX_CHOICE = click.Choice(["kkr", "yaml"])
_RULE_FILE_SUFFIXES = (".kkr", ".yaml", ".yml")


@click.command("fmt")
@click.argument("paths", nargs=-1, type=click.Path(exists=True, allow_dash=True))
@click.option("-g", "--grammar", metavar="G", help="A PATH, or a built-in grammar to convert.")
@click.option(
    "--to", type=_SYNTAX_CHOICE, help="Write this syntax to standard output or -o; PATH stays as it is."
)
@click.option(
    "--from", "stdin_syntax", type=_SYNTAX_CHOICE, default="kkr", help="The syntax of standard input."
)
@click.option(
    "-o", "--output", type=click.Path(allow_dash=True), help="A file, or for a directory a new directory."
)
@click.option("--check", is_flag=True, help="Change nothing; list the files that would change, and exit 1.")
def command(
    paths: tuple[str, ...],
    grammar: str | None,
    to: str | None,
    stdin_syntax: str,
    output: str | None,
    check: bool,
) -> None:
    """Format rule files in place, or convert them.

    A PATH is a rule file, a directory (its grammar and the files in it that this includes), or - for
    standard input. With no PATH: standard input, or on a terminal the project around the working directory.
    """
    if grammar in BUILT_IN_GRAMMARS and not (to or check):
        raise click.UsageError("A built-in grammar is not formatted in place; give --to and -o for a copy.")
    if grammar:
        paths += (str(BUILT_IN_DIRECTORY / grammar) if grammar in BUILT_IN_GRAMMARS else grammar,)
    if not paths:
        project = find_project_grammar() if sys.stdin.isatty() else None
        paths = (str(project.parent) if project else "-",)
    if check and (to or output):
        raise click.UsageError("--check writes nothing, so it takes neither --to nor -o.")
    if not (to or output or "-" in paths):
        _format_in_place(paths, check=check)
    elif len(paths) > 1:
        raise click.UsageError("Convert one file or one directory at a time.")
    elif Path(paths[0]).is_dir():
        from kakari.tools.format_files import convert_directory

        if not to or output in (None, "-"):
            raise click.UsageError("To convert a directory, give --to, and a new directory with -o.")
        reject_built_in(str(output))
        convert_directory(Path(paths[0]), Path(str(output)), to)
    else:
        _convert_file(paths[0], stdin_syntax, to, None if output == "-" else output, check=check)


def _format_in_place(paths: tuple[str, ...], *, check: bool) -> None:
    """Rewrite the files and directories `paths`, or with `check` list them; after an error, write nothing."""
    from kakari.dsl.diagnostics import Diagnostic, GrammarError
    from kakari.tools.format_files import find_unformatted_files, read_grammar_directory, read_valid_rule_file

    changed_files: dict[str, bytes] = {}
    errors: list[Diagnostic] = []
    for path in paths:
        try:
            if Path(path).is_dir():
                rule_files = read_grammar_directory(Path(path))
            else:
                rule_files = [read_valid_rule_file(path)]
            changed_files.update(find_unformatted_files(rule_files))
        except GrammarError as error:
            errors += error.diagnostics
    if errors:
        raise GrammarError(errors)
    if check:
        with options.ignore_closed_pipe():
            for path in changed_files:
                click.echo(f"{path} is not formatted")
        sys.exit(1 if changed_files else 0)
    for path in changed_files:
        require_writable(path)
    for path, data in changed_files.items():
        with write_atomically(path) as stream:
            stream.write(data)
        click.echo(f"formatted {path}", err=True)


def _convert_file(path: str, stdin_syntax: str, to: str | None, output: str | None, *, check: bool) -> None:
    """Format `path`, or standard input if it is "-", to `output` or standard output.

    The result is in the syntax `to`, by default that of `output` or of the input. With `check`, only
    the exit status says whether standard input is formatted.
    """
    from kakari.dsl.encoding import decode_source
    from kakari.dsl.formatter.file_formatter import format_rule_file
    from kakari.dsl.parser.entry_points import detect_syntax
    from kakari.tools.format_files import read_valid_rule_file, relocate_rule_file

    if path == "-":
        stdin_data = sys.stdin.buffer.read()
        input_syntax = stdin_syntax
        rule_file = read_valid_rule_file("<stdin>", decode_source("<stdin>", stdin_data), stdin_syntax)
    else:
        stdin_data = b""
        input_syntax = detect_syntax(path)
        rule_file = read_valid_rule_file(path)
    if output and Path(output).suffix.lower() in _RULE_FILE_SUFFIXES:
        if to and to != detect_syntax(output):
            raise click.UsageError(f"{output} would be read as {detect_syntax(output)}, but --to is {to}.")
        to = detect_syntax(output)
    if output and path != "-":
        rule_file = relocate_rule_file(rule_file, Path(output))
    syntax = to or input_syntax
    data = format_rule_file(rule_file, syntax).encode()
    if check:
        sys.exit(0 if data == stdin_data else 1)
    if output and os.path.isfile(output) and find_descriptor(output) is None:
        require_writable(output)
        if Path(output).read_bytes() == data:  # a second run of the same conversion
            return
        if path != "-" and os.path.realpath(path) == os.path.realpath(output) and syntax == input_syntax:
            _format_in_place((path,), check=False)
            return
    guard_output(output, syntax, [path])
    if output:
        with write_atomically(output) as stream:
            stream.write(data)
    else:
        click.echo(data, nl=False)
