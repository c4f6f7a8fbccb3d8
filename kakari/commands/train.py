"""`kakari train`"""

from textwrap import indent
from typing import TYPE_CHECKING

import click

from kakari.commands import options
from kakari.commands.output_guard import guard_output, require_distinct_outputs
from kakari.reporting.progress import show_progress
from kakari.runtime.errors import KakariError

if TYPE_CHECKING:
    from kakari.compiler.driver import Grammar
    from kakari.compiler.training.training_corpus import TrainingCorpus
    from kakari.tools.training_output import TrainingTargets
    from kakari.tools.training_validation import TrainingResult

_MAX_FILE_WEIGHT = 1000


def _parse_file_weights(
    _context: click.Context, _parameter: click.Parameter, items: tuple[str, ...]
) -> dict[str, float]:
    """Return the `items` of --weight, each FILE=WEIGHT, as weights by file name."""
    weights = {}
    for item in items:
        file_name, _, weight_text = item.rpartition("=")
        weights[file_name] = click.FLOAT(weight_text)
        if not file_name or not 0 < weights[file_name] <= _MAX_FILE_WEIGHT:
            raise click.BadParameter(
                f"{item}: write FILE=WEIGHT, with a weight above 0 and up to {_MAX_FILE_WEIGHT}"
            )
    return weights


@click.command()
@click.argument("gold", nargs=-1, required=True)
@options.grammar_option
@click.option("-o", "--output", metavar="P.kkp", help="The parser to write; with --weights, or a .kkr file.")
@click.option("--save", is_flag=True, help="Write each model to the file after its `from`.")
@click.option(
    "--silver", multiple=True, metavar="FILE", help="Automatic parses. Their boundaries are not used."
)
@click.option(
    "--weight",
    "file_weights",
    multiple=True,
    metavar="FILE=W",
    callback=_parse_file_weights,
    help="Count a file W times.",
)
@click.option("--only", multiple=True, metavar="MODEL", help="Fit this model, and keep the others.")
@click.option(
    "--continue", "fine_tune", is_flag=True, help="Fine-tune the trained models on a few sentences."
)
@click.option("--weights", is_flag=True, help="Fit the weights of soft rules. The default without models.")
@click.option("--force", is_flag=True, help="Write the result without comparing it with the current parser.")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@options.from_option
@options.encoding_option
@options.tagset_option
def command(
    gold: tuple[str, ...],
    grammar: str | None,
    output: str | None,
    save: bool,
    silver: tuple[str, ...],
    file_weights: dict[str, float],
    only: tuple[str, ...],
    fine_tune: bool,
    weights: bool,
    force: bool,
    seed: int,
    source_format: str | None,
    encoding: str,
    tagset: str | None,
) -> None:
    """Fit a grammar's models, or the weights of its rules, on treebanks or suites.

    A result that is clearly worse than the current parser is not written, and the exit status is 1.
    """
    if not (output or save):
        raise click.UsageError("say where the result goes: -o P.kkp, or --save")
    if weights + fine_tune + bool(only) > 1:
        raise click.UsageError("--weights, --continue and --only do not go together")
    options.announce_compiling()
    from kakari.compiler.training.trainer import has_trained_network
    from kakari.loading import load_grammar
    from kakari.tools.training import make_trainer, read_corpus
    from kakari.tools.training_output import load_baselines, write_targets
    from kakari.tools.training_validation import TrainingResult, train_and_validate

    compiled_grammar = load_grammar(grammar, allow_untrained=not (weights or fine_tune))
    has_models = any(compiled_grammar.pipeline.model_specs.values())
    fits_weights = weights or not (fine_tune or only or has_models)
    from_scratch = not (fits_weights or fine_tune)
    targets = _resolve_targets(compiled_grammar, output, save, fits_weights, only)
    _guard_targets(targets, [*gold, *silver])
    train_parser = make_trainer(
        compiled_grammar, seed, fits_weights=fits_weights, fine_tune=fine_tune, model_names=only
    )
    with show_progress(log_stages=True) as report_progress:
        report_progress("reading", 0)
        corpus = read_corpus(compiled_grammar, gold, silver, file_weights, source_format, encoding, tagset)
        _report_corpus(corpus)
        if force:
            result = TrainingResult(train_parser(corpus, report_progress))
        else:
            baselines = load_baselines(compiled_grammar, targets.parser_path)
            result = train_and_validate(train_parser, corpus, baselines, from_scratch, seed, report_progress)
    _report_validation(result, suggest_continue=from_scratch and has_trained_network(compiled_grammar))
    for status_line in write_targets(result.parser, targets):
        click.echo(status_line, err=True)


def _resolve_targets(
    grammar: Grammar, output: str | None, save: bool, fits_weights: bool, model_names: tuple[str, ...]
) -> TrainingTargets:
    """Return the files that -o (`output`), --save and --only (`model_names`) ask to be written."""
    from kakari.tools.training_output import TrainingTargets, find_model_paths, plan_weight_targets

    if save and fits_weights:
        raise click.UsageError("--save is for models; give -o weights.kkr for the weights of rules")
    if output == "-":
        raise click.UsageError("-o needs a file name; `train` does not write to standard output")
    if output and fits_weights:
        return plan_weight_targets(output)
    return TrainingTargets(output, model_paths=find_model_paths(grammar, model_names) if save else None)


def _guard_targets(targets: TrainingTargets, inputs: list[str]) -> None:
    """Raise KakariError before training if one of `targets` is unwritable, protected, or in `inputs`."""
    if targets.parser_path:
        guard_output(targets.parser_path, "kkp", inputs)
    if targets.weights_path:
        guard_output(targets.weights_path, "weights", inputs)
    model_paths = targets.model_paths or {}
    for name, path in model_paths.items():
        try:
            guard_output(path, "kkm", inputs)
        except KakariError as error:
            raise KakariError(f"--save cannot write the model {name}, but -o can: {error}") from error
    require_distinct_outputs({f"the model {name}": str(path) for name, path in model_paths.items()})


def _report_validation(result: TrainingResult, suggest_continue: bool) -> None:
    """Print the accuracies in `result`, and exit with status 1 if it has a regression."""
    for line in result.report_lines:
        click.echo(line)
    if not result.regressions:
        return
    click.echo("Nothing was written, because the result would replace a better parser:", err=True)
    click.echo(indent("\n".join(result.regressions), "  "), err=True)
    remedy = (
        "Use --continue to add these sentences to the trained models"
        if suggest_continue
        else "Check the annotation or add sentences"
    )
    click.echo(f"{remedy}, or use --force to write the result anyway.", err=True)
    click.get_current_context().exit(1)


def _report_corpus(corpus: TrainingCorpus) -> None:
    """Print the skipped sentences of `corpus`, and its size."""
    for skipped in corpus.skipped:
        location = f"{skipped.file_name}:{skipped.line_number}"
        name = f" {skipped.sentence_id}" if skipped.sentence_id else ""
        click.echo(
            f"{location}: not used: the sentence{name} has {skipped.problem}",
            err=True,
        )
    gold_count = len(corpus.get_gold_ids())
    silver_count = int(corpus.arc_sentences.is_silver.sum())
    click.echo(
        f"Learning from {gold_count:,} gold and {silver_count:,} silver sentences; "
        f"{len(corpus.skipped):,} not used.",
        err=True,
    )
