"""`kakari query`: searches gold or predicted trees."""

import click

from kakari.commands import options
from kakari.commands.evaluation_options import corpus_format_option, open_report
from kakari.commands.options import REPORT_FORMATS, report_option
from kakari.reporting.progress import show_progress
from kakari.reporting.tables import render_report


@click.command("query")
@click.argument("pattern")
@options.files_argument
@options.grammar_option
@click.option(
    "--show",
    multiple=True,
    metavar="COLUMN",
    help="Add a column: an expression, a column of the input, file or id. May be repeated.",
)
@click.option(
    "--count-by", multiple=True, metavar="COLUMN", help="Count the hits by such a column. May be repeated."
)
@click.option("--limit", type=click.IntRange(0), metavar="N", help="List only the first N hits.")
@click.option(
    "--sample", "sample_size", type=click.IntRange(1), metavar="N", help="List N hits sample_seed at random."
)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="The seed of the sample.")
@click.option("--parse", "reparse", is_flag=True, help="Search the grammar's trees, even in a treebank.")
@click.option(
    "--arcs",
    "arc_source",
    type=click.Choice(["gold", "predicted"]),
    help="What the arcs in the files are. Default: predicted if a parser wrote them, otherwise gold.",
)
@corpus_format_option
@options.encoding_option
@options.tagset_option
@options.text_column_option
@report_option
@options.output_option
def command(
    pattern: str,
    files: tuple[str, ...],
    grammar: str | None,
    show: tuple[str, ...],
    count_by: tuple[str, ...],
    limit: int | None,
    sample_size: int | None,
    seed: int,
    reparse: bool,
    arc_source: str | None,
    source_format: str | None,
    encoding: str,
    tagset: str | None,
    text_column: str | None,
    report_format: str,
    output: str | None,
) -> None:
    """Search a treebank's own trees, or text as it is parsed.

    PATTERN is a condition on a bunsetsu `dep` and its `head`, as in a rule, or a token pattern.
    """
    from kakari.loading import load_grammar
    from kakari.query.concordance import build_query_tables, format_query_result
    from kakari.query.parsed_corpus import CorpusFile
    from kakari.query.query_compiler import find_query_warnings
    from kakari.query.treebank_search import search_corpus

    if sample_size is not None and limit is not None:
        raise click.UsageError("give --limit or --sample, not both")
    if count_by and (show or sample_size is not None or limit is not None):
        raise click.UsageError("--count-by lists no hits, so it takes no --show, --limit or --sample")
    inputs = [
        CorpusFile(file, source_format, encoding, tagset, text_column, arc_source) for file in files or ["-"]
    ]
    max_hit_count = 0 if count_by else sample_size or limit
    sample_seed = seed if sample_size else None
    report_format = options.resolve_output_format(output, "report_format", REPORT_FORMATS)
    with open_report(output, report_format, files) as stream:
        loaded_grammar = load_grammar(grammar)
        with show_progress() as report_progress:
            result = search_corpus(
                loaded_grammar,
                pattern,
                inputs,
                show,
                count_by,
                max_hit_count,
                sample_seed,
                reparse,
                report_progress,
            )
        for warning in find_query_warnings(loaded_grammar, pattern):
            click.echo(warning + "\n", err=True)
        stream.write(
            render_report(
                report_format, result, lambda: build_query_tables(result), lambda: format_query_result(result)
            )
        )
