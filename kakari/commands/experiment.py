"""`kakari experiment`: trains and evaluates variants of a model."""

import os

import click

from kakari.commands import options
from kakari.commands.evaluation_options import gold_format_option, open_report
from kakari.commands.options import REPORT_FORMATS, report_option
from kakari.reporting.progress import show_progress
from kakari.reporting.tables import render_report

_OPTIONS_BY_KIND = {
    "curve": ("--at",),
    "rounds": ("--at",),
    "features": ("--feature",),
    "lexical": ("--at", "--feature", "--instead"),
}


@click.command("experiment")
@click.argument("kind", type=click.Choice(list(_OPTIONS_BY_KIND)))
@click.argument("files", nargs=-1, required=True, metavar="GOLD...")
@options.grammar_option
@click.option(
    "--model",
    "model_name",
    metavar="NAME",
    help="The model to vary. Default: the pipeline's last for attach.",
)
@click.option(
    "--test",
    "test_files",
    multiple=True,
    metavar="GOLD",
    help="Measure on this file. Default: on a tenth that is held out.",
)
@click.option(
    "--sentences",
    "max_sentence_count",
    type=click.IntRange(1),
    metavar="N",
    help="Fit on a sample of N sentences.",
)
@click.option(
    "--at",
    "sizes",
    multiple=True,
    type=click.IntRange(1),
    metavar="N",
    help="A number of sentences, rounds or words to try. May be repeated.",
)
@click.option(
    "--feature",
    "feature_names",
    multiple=True,
    metavar="NAME",
    help="A feature or feature set to leave out, or to take as the words. May be repeated.",
)
@click.option(
    "--instead",
    "replacement_set_names",
    multiple=True,
    metavar="SET",
    help="A feature set to try in place of the words.",
)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@gold_format_option
@options.encoding_option
@options.tagset_option
@report_option
@options.output_option
def command(
    kind: str,
    files: tuple[str, ...],
    grammar: str | None,
    model_name: str | None,
    test_files: tuple[str, ...],
    max_sentence_count: int | None,
    sizes: tuple[int, ...],
    feature_names: tuple[str, ...],
    replacement_set_names: tuple[str, ...],
    seed: int,
    source_format: str | None,
    encoding: str,
    tagset: str | None,
    report_format: str,
    output: str | None,
) -> None:
    """Fit variants of a model, and measure each.

    \b
    curve     on more and more sentences
    rounds    with more and more rounds or epochs
    features  with one feature left out at a time
    lexical   with no words as features, with the commonest, and with all
    """
    from kakari.analysis.model_experiments import (
        ExperimentRunner,
        build_experiment_tables,
        get_pipeline_prefix,
        split_held_out,
    )
    from kakari.evaluation.gold_corpus import read_gold_corpus
    from kakari.loading import load_grammar
    from kakari.tools.training import read_corpus

    values_by_option = {"--at": sizes, "--feature": feature_names, "--instead": replacement_set_names}
    for option, values in values_by_option.items():
        if values and option not in _OPTIONS_BY_KIND[kind]:
            raise click.UsageError(f"{option} does not apply to the experiment {kind}")
    training_paths = {os.path.realpath(file) for file in files}
    for test_file in test_files:
        if os.path.realpath(test_file) in training_paths:
            raise click.UsageError(f"{test_file} is a training file, so it cannot be the test file")
    report_format = options.resolve_output_format(output, "report_format", REPORT_FORMATS)
    with open_report(output, report_format, [*files, *test_files]) as stream:
        loaded_grammar = load_grammar(grammar, allow_untrained=True)
        specs = get_pipeline_prefix(loaded_grammar, model_name)
        test_corpus = None
        if test_files:
            test_corpus = read_gold_corpus(test_files, loaded_grammar.config, source_format, encoding, tagset)
        corpus = read_corpus(loaded_grammar, files, format=source_format, encoding=encoding, tagset=tagset)
        if test_corpus is None:
            corpus, test_corpus = split_held_out(corpus, seed)
        with show_progress() as report_progress:
            runner = ExperimentRunner(
                loaded_grammar, specs, corpus, test_corpus, max_sentence_count, seed, report_progress
            )
            if kind == "curve":
                experiment = runner.run_learning_curve(sizes)
            elif kind == "rounds":
                experiment = runner.run_round_sweep(sizes)
            elif kind == "features":
                experiment = runner.run_feature_ablation(feature_names)
            else:
                experiment = runner.run_lexical_ablation(feature_names, sizes, replacement_set_names)
        stream.write(render_report(report_format, experiment, lambda: build_experiment_tables(experiment)))
