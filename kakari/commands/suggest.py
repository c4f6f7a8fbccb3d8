"""`kakari suggest`: proposes attachment rules that correct a grammar's errors."""

from dataclasses import replace

import click

from kakari.commands import options
from kakari.commands.evaluation_options import gold_argument, gold_format_option
from kakari.locations import split_location
from kakari.reporting.progress import show_progress
from kakari.reporting.tables import encode_json_line

_FORMATS = ("kkr", "json")


@click.command("suggest")
@gold_argument
@options.grammar_option
@click.option(
    "--for",
    "sentence",
    metavar="SENTENCE",
    help="Give alternative rules that fix this sentence: FILE:LINE, or a line as a suite has it.",
)
@click.option(
    "--limit", type=click.IntRange(1), default=20, show_default=True, metavar="N", help="At most N rules."
)
@gold_format_option
@options.encoding_option
@options.tagset_option
@click.option(
    "--to",
    "report_format",
    type=click.Choice(_FORMATS),
    default="kkr",
    show_default=True,
    help="A rule file, or JSON.",
)
@options.output_option
def command(
    files: tuple[str, ...],
    grammar: str | None,
    sentence: str | None,
    limit: int,
    source_format: str | None,
    encoding: str,
    tagset: str | None,
    report_format: str,
    output: str | None,
) -> None:
    """Suggest rules that fix the errors in a treebank or suite.

    The rules are found on one half of GOLD, and verified on the other.

    \b
      kakari suggest train.knp -o suggested.kkr
      kakari suggest --for '弱火で => / 切った / 大根を / *煮る。' suites/main.txt
    """
    report_format = options.resolve_output_format(output, "report_format", _FORMATS)
    options.require_readable(files)
    location = split_location(sentence or "")
    inputs = [*files, location[0]] if location else files or ["-"]
    with options.open_output(output, inputs, report_format) as stream:
        from kakari.suggestion.entry_points import suggest, suggest_for
        from kakari.suggestion.results import SuggestionList

        options.announce_compiling()
        report: SuggestionList
        if sentence is not None:
            report = suggest_for(
                sentence, files, grammar, format=source_format, encoding=encoding, tagset=tagset
            )
            report = replace(report, suggestions=report.suggestions[:limit])
        else:
            with show_progress() as report_progress:
                report = suggest(
                    files,
                    grammar,
                    limit,
                    format=source_format,
                    encoding=encoding,
                    tagset=tagset,
                    report_progress=report_progress,
                )
        stream.write(
            encode_json_line(report) if report_format == "json" else report.format_rule_file().encode()
        )
    if output not in (None, "-"):
        click.echo(report.summary, err=True)
