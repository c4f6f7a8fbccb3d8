"""The `kakari serve` command, which starts the workbench."""

import click

from kakari.commands import options


@click.command("serve")
@options.grammar_option
@click.option(
    "--suite",
    "suite_paths",
    multiple=True,
    type=click.Path(exists=True),
    help="Test this file or directory after each edit, in place of the project's suites. May be repeated.",
)
@click.option(
    "--data",
    "data_paths",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False),
    help="Let the page read this treebank or text, which lies outside the project. May be repeated.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    help="Default: 8640, or any free port if that is taken.",
)
@click.option(
    "--browser/--no-browser", "open_browser", default=True, help="Open the page in a browser. Default: yes."
)
def command(
    grammar: str | None,
    suite_paths: tuple[str, ...],
    data_paths: tuple[str, ...],
    port: int | None,
    open_browser: bool,
) -> None:
    """Open the workbench: edit rules, look at trees and test each edit, on one local page."""
    import secrets
    import threading
    import webbrowser

    from kakari.runtime.storage.grammar_paths import locate_grammar
    from kakari.workbench.server import bind_server, create_app, get_origin
    from kakari.workbench.workspace import Workspace

    options.announce_compiling()
    workspace = Workspace(locate_grammar(grammar), suite_paths, data_paths)
    access_key = secrets.token_urlsafe(18)
    server = bind_server(create_app(workspace, access_key), port)
    url = f"{get_origin(server)}/#key={access_key}"
    click.echo(url)
    click.echo("The workbench is at that address. Ctrl+C stops it.", err=True)
    if open_browser:
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
    server.run()
