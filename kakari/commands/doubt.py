"""`kakari doubt`: lists the sentences whose parse is least certain."""

import click

from kakari.commands import options
from kakari.commands.evaluation_options import corpus_format_option, open_report
from kakari.commands.options import REPORT_FORMATS, report_option
from kakari.reporting.progress import show_progress
from kakari.reporting.tables import render_report


@click.command("doubt")
@options.files_argument
@options.grammar_option
@click.option(
    "--limit",
    type=click.IntRange(1),
    default=20,
    show_default=True,
    metavar="N",
    help="How many sentences to list.",
)
@click.option(
    "--by",
    "ranking",
    type=click.Choice(("weakest", "errors")),
    default="weakest",
    show_default=True,
    help="Rank a sentence by its weakest arc, or by how many of its arcs are likely to be wrong.",
)
@click.option(
    "--plain", is_flag=True, help="Print the sentences alone, one a line, as `kakari add` reads them."
)
@corpus_format_option
@options.encoding_option
@options.tagset_option
@options.text_column_option
@report_option
@options.output_option
def command(
    files: tuple[str, ...],
    grammar: str | None,
    limit: int,
    ranking: str,
    plain: bool,
    source_format: str | None,
    encoding: str,
    tagset: str | None,
    text_column: str | None,
    report_format: str,
    output: str | None,
) -> None:
    """List the sentences whose parse is least certain, to correct them first."""
    from kakari.loading import load_compiled_parser
    from kakari.query.parsed_corpus import CorpusFile
    from kakari.query.uncertainty_sampling import (
        build_uncertainty_tables,
        find_least_certain,
        format_uncertainty_report,
    )
    from kakari.runtime.engine import Engine

    if plain and report_format != "table":
        raise click.UsageError("give --plain or --to, not both")
    inputs = [CorpusFile(file, source_format, encoding, tagset, text_column) for file in files or ["-"]]
    report_format = (
        "list" if plain else options.resolve_output_format(output, "report_format", REPORT_FORMATS)
    )
    with open_report(output, report_format, files) as stream:
        engine = Engine(load_compiled_parser(grammar))
        with show_progress() as report_progress:
            report = find_least_certain(engine, inputs, limit, ranking == "errors", report_progress)
        if plain:
            stream.write("".join(f"{sentence.text}\n" for sentence in report.uncertain_sentences).encode())
        else:
            stream.write(
                render_report(
                    report_format,
                    report,
                    lambda: build_uncertainty_tables(report),
                    lambda: format_uncertainty_report(report),
                )
            )
