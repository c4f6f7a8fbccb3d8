"""`kakari eval`: measures accuracy on gold sentences."""

import click

from kakari.commands import options
from kakari.commands.evaluation_options import (
    examples_option,
    gold_argument,
    gold_format_option,
    open_report,
    raw_option,
)
from kakari.commands.options import REPORT_FORMATS, report_option
from kakari.reporting.tables import render_report


@click.command("eval")
@gold_argument
@options.grammar_option
@raw_option
@click.option(
    "--by",
    "group_expressions",
    multiple=True,
    metavar="EXPR",
    help="Group errors by this expression over dep and head. May be repeated. "
    "Default: the dependent's ending and the head's part of speech.",
)
@click.option(
    "--groups",
    "max_group_count",
    type=click.IntRange(0),
    default=15,
    show_default=True,
    metavar="N",
    help="How many groups of errors to show.",
)
@examples_option
@click.option(
    "--nbest",
    type=click.IntRange(1, 1000),
    default=1,
    metavar="N",
    help="Also count how often the right tree is first, tied for first, or among the N best.",
)
@click.option("--against", "other_grammar", metavar="G", help="Compare with another grammar, arc by arc.")
@gold_format_option
@options.encoding_option
@options.tagset_option
@report_option
@options.output_option
def command(
    files: tuple[str, ...],
    grammar: str | None,
    raw: bool,
    group_expressions: tuple[str, ...],
    max_group_count: int,
    max_example_count: int,
    nbest: int,
    other_grammar: str | None,
    source_format: str | None,
    encoding: str,
    tagset: str | None,
    report_format: str,
    output: str | None,
) -> None:
    """Measure accuracy on treebanks or suites, and group the errors by pattern."""
    from kakari.evaluation.evaluator import evaluate_grammar
    from kakari.evaluation.gold_corpus import read_gold_corpus
    from kakari.evaluation.report import build_evaluation_tables, format_evaluation
    from kakari.loading import load_compiled_parser, load_grammar
    from kakari.runtime.engine import Engine

    report_format = options.resolve_output_format(output, "report_format", REPORT_FORMATS)
    with open_report(output, report_format, files) as stream:
        group_by = None
        if group_expressions:
            from kakari.evaluation.expression_columns import ExpressionColumns

            group_by = ExpressionColumns(load_grammar(grammar), "--by", group_expressions)
        engine = group_by.engine if group_by else Engine(load_compiled_parser(grammar))
        other_engine = None if other_grammar is None else Engine(load_compiled_parser(other_grammar))
        gold = read_gold_corpus(files, engine.config, source_format, encoding, tagset)
        report = evaluate_grammar(
            engine, gold, raw, max_group_count, max_example_count, group_by, nbest, other_engine
        )
        stream.write(
            render_report(
                report_format,
                report,
                lambda: build_evaluation_tables(report),
                lambda: format_evaluation(report),
            )
        )
