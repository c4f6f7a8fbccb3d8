"""The `kakari check` command."""

import sys
from typing import TYPE_CHECKING

import click

from kakari.commands import options
from kakari.runtime.formats.escaping import encode_json

if TYPE_CHECKING:
    from kakari.checking import CheckResult


@click.command("check")
@click.argument("path", required=False, metavar="[G]")
@options.grammar_option
@click.option("--to", type=click.Choice(["text", "json"]), default="text", show_default=True)
@click.option("--strict", is_flag=True, help="Let a warning fail the check.")
def command(path: str | None, grammar: str | None, to: str, strict: bool) -> None:
    """Find errors in rule files, and run their examples.

    Exits 1 if an example does not hold, and 2 if the grammar does not compile.
    """
    from kakari.checking import check

    if path and grammar:
        raise click.UsageError("Name one grammar.")
    options.announce_compiling()
    result = check(path or grammar)
    report = encode_json(result.as_json(strict)) if to == "json" else _format_report(result)
    # A grammar that does not compile is unusable input, which every command reports on standard error.
    with options.ignore_closed_pipe():
        click.echo(report.encode(errors="replace"), err=bool(result.errors) and to == "text")
    if result.errors:
        sys.exit(2)
    if not result.passed(strict):
        sys.exit(1)


def _format_report(result: CheckResult) -> str:
    """Return the diagnostics of `result`, followed by a summary line."""
    from kakari.dsl.diagnostics import render_diagnostic
    from kakari.reporting.tables import format_count

    if result.errors:
        summary = format_count(len(result.errors), "error")
    else:
        passed_count = result.examples - len(result.failures) - result.overruled_count
        examples = format_count(result.examples, "example")
        overruled = f", {result.overruled_count} overruled by a model" if result.overruled_count else ""
        warnings = format_count(len(result.warnings), "warning")
        summary = f"{passed_count} of {examples} passed{overruled}, {warnings}"
    paragraphs = [render_diagnostic(diagnostic, result.sources) for diagnostic in result.diagnostics]
    return "\n\n".join([*paragraphs, summary])
