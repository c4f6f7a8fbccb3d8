"""`kakari mine`: the repeated strings of a corpus."""

from collections.abc import Callable
from typing import Any

import click

from kakari.commands.options import (
    announce_compiling,
    encoding_option,
    files_argument,
    grammar_option,
    open_guarded_output,
    output_option,
    resolve_output_format,
    text_column_option,
)
from kakari.commands.output_guard import guard_output
from kakari.runtime.mining.options import CORPUS_FORMATS, MINING_OUTPUT_FORMATS, OPTION_CHOICES, OPTION_RANGES

corpus_format_option = click.option(
    "--from",
    "format",
    type=click.Choice(CORPUS_FORMATS),
    help="The input's format; tokens are words between spaces. Default: by the suffix, or else lines.",
)


def select_explicit_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Return those `settings` that are on the command line. They override the settings of a declared job."""
    get_source = click.get_current_context().get_parameter_source
    return {
        name: value
        for name, value in settings.items()
        if get_source(name) != click.core.ParameterSource.DEFAULT
    }


def _make_choice_option(name: str, help: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option(f"--{name}", type=click.Choice(OPTION_CHOICES[name]), help=help)


def _make_integer_option(name: str, help: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option(
        f"--{name.replace('_', '-')}", type=click.IntRange(*OPTION_RANGES[name]), metavar="N", help=help
    )


@click.command("mine")
@files_argument
@_make_choice_option(
    "method", "ikehara, the default, counts no occurrence inside a longer repeat; nagao counts all."
)
@_make_choice_option("unit", "What strings are made of. Default: character, or token with --from tokens.")
@_make_integer_option("min_length", "In units. Default: 1.")
@_make_integer_option("max_length", "In units.")
@_make_integer_option("min_count", "Default: 2.")
@_make_choice_option("boundary", "Count only occurrences that start and end at such a boundary.")
@click.option("--pattern", metavar="P", help="Count only occurrences that match, such as '[名詞] を [動詞]'.")
@click.option("--reference", multiple=True, metavar="FILE", help="Keep what is rarer there. May be repeated.")
@_make_integer_option("gap", "Find pairs such as たとえ…ても, with up to N units between their parts.")
@click.option("--second-pattern", metavar="P", help="With --gap, the pattern of the second part.")
@_make_choice_option("rank", "Default: length; keyness with --reference; association with --gap.")
@_make_integer_option("top", "Keep the first N.")
@_make_integer_option("examples", "Show N occurrences of each in context.")
@click.option(
    "--to", "target_format", type=click.Choice(MINING_OUTPUT_FORMATS), default="table", show_default=True
)
@click.option("--name", "set_name", metavar="NAME", help="With --to set, the set's name. Default: mined.")
@click.option("--job", metavar="NAME", help="Run the grammar's `mine NAME = …`. Other options override it.")
@corpus_format_option
@text_column_option
@encoding_option
@grammar_option
@output_option
def command(
    files: tuple[str, ...],
    target_format: str,
    set_name: str | None,
    job: str | None,
    grammar: str | None,
    output: str | None,
    **settings: Any,
) -> None:
    """Find the strings that recur in a corpus, longest first."""
    from kakari.corpus_reader import LazyGrammar
    from kakari.mining import resolve_job_settings, run_mining_job
    from kakari.reporting.mining_results import DEFAULT_SET_NAME, write_results

    announce_compiling()
    target_format = resolve_output_format(output, "target_format", MINING_OUTPUT_FORMATS)
    lazy_grammar = LazyGrammar(grammar)
    settings = resolve_job_settings(
        lazy_grammar, "mine", job, {"corpus": files or None, **select_explicit_settings(settings)}
    )
    settings.setdefault("corpus", ["-"])
    set_name = set_name or DEFAULT_SET_NAME
    guard_output(
        output, target_format, [*settings["corpus"], *settings.get("reference", ())], set_name=set_name
    )
    with open_guarded_output(output) as stream:
        write_results(run_mining_job(lazy_grammar, **settings), stream, target_format, set_name)
