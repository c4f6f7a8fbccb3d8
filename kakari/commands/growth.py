"""`kakari growth`: reports how the number of needed rules grows with the corpus."""

from contextlib import nullcontext
from pathlib import Path

import click

from kakari.commands import options
from kakari.commands.evaluation_options import gold_argument, gold_format_option, open_report
from kakari.commands.options import REPORT_FORMATS, report_option
from kakari.commands.output_guard import require_distinct_outputs
from kakari.reporting.progress import show_progress
from kakari.reporting.tables import render_report

_PLOT_FORMATS = ("svg", "png", "pdf")


@click.command("growth")
@gold_argument
@options.grammar_option
@click.option(
    "--plot", "plot_path", metavar="FILE", help="Also draw the curves, into an .svg, .png or .pdf file."
)
@click.option(
    "--group",
    type=click.Choice(("file", "kind")),
    default="file",
    show_default=True,
    help="Count rules by the file that holds them, or by kind.",
)
@click.option(
    "--shuffle", "seed", type=click.IntRange(0), metavar="SEED", help="Meet the sentences in a random order."
)
@gold_format_option
@options.encoding_option
@options.tagset_option
@report_option
@options.output_option
def command(
    files: tuple[str, ...],
    grammar: str | None,
    plot_path: str | None,
    group: str,
    seed: int | None,
    source_format: str | None,
    encoding: str,
    tagset: str | None,
    report_format: str,
    output: str | None,
) -> None:
    """Show how many rules the first sentences need, and how well those rules parse the rest."""
    from kakari.analysis.rule_growth import measure_growth
    from kakari.analysis.rule_growth_report import build_growth_tables, render_plot
    from kakari.evaluation.gold_corpus import read_gold_corpus
    from kakari.loading import load_grammar

    plot_format = Path(plot_path or "").suffix[1:].lower()
    if plot_path is not None and plot_format not in _PLOT_FORMATS:
        raise click.UsageError(f"--plot {plot_path}: the file name must end in .svg, .png or .pdf")
    require_distinct_outputs({"--plot": plot_path, "-o": output})
    report_format = options.resolve_output_format(output, "report_format", REPORT_FORMATS)
    with (
        open_report(output, report_format, files) as stream,
        open_report(plot_path, plot_format, files) if plot_path else nullcontext() as plot_stream,
    ):
        loaded_grammar = load_grammar(grammar)
        gold = read_gold_corpus(files, loaded_grammar.config, source_format, encoding, tagset)
        with show_progress() as report_progress:
            report = measure_growth(loaded_grammar, gold, group == "kind", seed, report_progress)
        if plot_stream:
            plot_stream.write(render_plot(report, plot_format))
        stream.write(render_report(report_format, report, lambda: build_growth_tables(report)))
