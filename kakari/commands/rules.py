"""`kakari rules`: reports the precision and the contribution of each rule."""

import click

from kakari.commands import options
from kakari.commands.evaluation_options import (
    DEFAULT_EXAMPLE_COUNT,
    gold_argument,
    gold_format_option,
    open_report,
)
from kakari.commands.options import REPORT_FORMATS, report_option
from kakari.reporting.progress import show_progress
from kakari.reporting.tables import render_report


@click.command("rules")
@gold_argument
@options.grammar_option
@click.option(
    "--rule",
    "rule_names",
    multiple=True,
    metavar="NAME",
    help="Only this rule or class, with examples. May be repeated.",
)
@click.option(
    "--ablate/--no-ablate",
    default=True,
    show_default=True,
    help="Parse again without each rule, and report what it gains.",
)
@click.option(
    "--sort",
    "sort_key",
    type=click.Choice(("file", "wrong", "precision", "gain")),
    default="file",
    show_default=True,
    help="Put the worst rules first, by this column.",
)
@click.option(
    "--examples",
    "max_example_count",
    type=click.IntRange(0),
    metavar="N",
    help="Show N sentences of each kind for each rule.",
)
@gold_format_option
@options.encoding_option
@options.tagset_option
@report_option
@options.output_option
def command(
    files: tuple[str, ...],
    grammar: str | None,
    rule_names: tuple[str, ...],
    ablate: bool,
    sort_key: str,
    max_example_count: int | None,
    source_format: str | None,
    encoding: str,
    tagset: str | None,
    report_format: str,
    output: str | None,
) -> None:
    """Show how often each rule fires on a treebank, how often rightly, and what it gains."""
    from kakari.analysis.rule_statistics import compute_rule_statistics
    from kakari.analysis.rule_statistics_report import build_rule_tables, format_rule_statistics, sort_rules
    from kakari.evaluation.gold_corpus import read_gold_corpus
    from kakari.loading import load_grammar

    if sort_key == "gain" and not ablate:
        raise click.UsageError("--sort gain needs --ablate")
    show_examples = bool(rule_names or max_example_count)
    if max_example_count is None:
        max_example_count = DEFAULT_EXAMPLE_COUNT
    report_format = options.resolve_output_format(output, "report_format", REPORT_FORMATS)
    with open_report(output, report_format, files) as stream:
        loaded_grammar = load_grammar(grammar)
        gold = read_gold_corpus(files, loaded_grammar.config, source_format, encoding, tagset)
        with show_progress() as report_progress:
            report = compute_rule_statistics(
                loaded_grammar, gold, ablate, max_example_count, rule_names, report_progress
            )
        report = sort_rules(report, sort_key)
        stream.write(
            render_report(
                report_format,
                report,
                lambda: build_rule_tables(report),
                lambda: format_rule_statistics(report, show_examples),
            )
        )
