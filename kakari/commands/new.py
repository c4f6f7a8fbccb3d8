"""`kakari new`: creates a project."""

import click

from kakari.commands import options
from kakari.runtime.storage.grammar_paths import BUILT_IN_GRAMMARS


@click.command("new")
@click.argument("directory", metavar="DIR")
@click.option(
    "--extends",
    type=click.Choice(BUILT_IN_GRAMMARS),
    default=BUILT_IN_GRAMMARS[0],
    show_default=True,
    help="The built-in grammar to build on.",
)
def command(directory: str, extends: str) -> None:
    """Start a project that extends the built-in grammar: a sample rule, a suite and its baseline.

    Inside DIR, commands need no -g. No file is ever overwritten.
    """
    from kakari.tools.project_template import create_project

    options.announce_compiling()
    paths = create_project(directory, extends)
    descriptions = {
        paths.grammar: "your rules",
        paths.suite: "your sentences",
        paths.baseline: "their accepted parses",
    }
    for path, description in descriptions.items():
        click.echo(f"{path.as_posix()}: {description}".encode("utf-8", "backslashreplace"))
    click.echo("In that directory, try `kakari test` or `kakari serve`.")
