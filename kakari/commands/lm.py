"""`kakari lm`: train, evaluate, use and export a collocation language model."""

from typing import Any

import click

from kakari.commands.mine import corpus_format_option, select_explicit_settings
from kakari.commands.options import (
    announce_compiling,
    encoding_option,
    files_argument,
    grammar_option,
    open_output,
    output_option,
    resolve_output_format,
    text_column_option,
)
from kakari.commands.output_guard import guard_output

_OUTPUT_FORMATS = ("table", "json")
_model_argument = click.argument("model", metavar="MODEL")
_to_option = click.option(
    "--to", "target_format", type=click.Choice(_OUTPUT_FORMATS), default="table", show_default=True
)
_model_encoding_option = click.option(
    "--model-encoding", metavar="E", help="The encoding of an ARPA file. Default: --encoding."
)


def _add_input_options(function: Any) -> Any:
    function = click.option(
        "--ignore-tokenization",
        is_flag=True,
        help="Accept text that is tokenized differently from the model.",
    )(function)
    return corpus_format_option(
        text_column_option(encoding_option(_model_encoding_option(grammar_option(function))))
    )


@click.group("lm")
def command() -> None:
    """Train and use a bigram model that has collocations as units. A MODEL may also be an ARPA file."""


@command.command("train")
@files_argument
@click.option("-o", "--output", required=True, metavar="MODEL", help="The file to write.")
@click.option("--collocations", metavar="LIST", help="A file of one collocation a line.")
@click.option("--mine", is_flag=True, help="Also mine collocations from the training text.")
@click.option("--threshold", type=float, default=0.0, show_default=True, help="The λ that a unit must pass.")
@click.option("--prefixes", is_flag=True, help="Add each collocation's prefixes of three words or more.")
@click.option("--base", metavar="ARPA", help="Use this n-gram model. Any text then only corrects the units.")
@click.option("--job", metavar="NAME", help="Run the grammar's `lm NAME = …`. Other options override it.")
@_add_input_options
def train_model(
    files: tuple[str, ...], output: str, job: str | None, grammar: str | None, **settings: Any
) -> None:
    """Fit a Kneser–Ney bigram, and collocations as its units."""
    from kakari.corpus_reader import LazyGrammar
    from kakari.lm import fit_model, resolve_lm_settings
    from kakari.runtime.lm.bigram import SPECIAL_TOKENS

    announce_compiling()
    lazy_grammar = LazyGrammar(grammar)
    settings = resolve_lm_settings(
        lazy_grammar, job, {"corpus": files or None, **select_explicit_settings(settings)}
    )
    settings.setdefault("corpus", [] if "base" in settings else ["-"])
    other_inputs = [
        name for name in (settings.get("base"), settings.get("collocations")) if isinstance(name, str)
    ]
    guard_output(output, "kkl", [*settings["corpus"], *other_inputs])
    model = fit_model(lazy_grammar, **settings)
    model.save(output)
    bigram = model.core.bigram
    collocations = model.core.collocations
    summary = f"{output}: {len(bigram.words) - len(SPECIAL_TOKENS):,} words, {len(bigram.logprobs):,} pairs"
    if collocations:
        summary += f", {len(collocations):,} units"
    elif "collocations" in settings or "mine" in settings:
        summary += ", and no unit: no collocation has three or more known words and passes the threshold"
    click.echo(summary, err=True)


@command.command("eval")
@_model_argument
@files_argument
@_to_option
@_add_input_options
@output_option
def evaluate_model(
    model: str,
    files: tuple[str, ...],
    target_format: str,
    grammar: str | None,
    output: str | None,
    ignore_tokenization: bool,
    **settings: Any,
) -> None:
    """Measure perplexity, apart for sentences with and without a collocation."""
    from kakari.lm import load
    from kakari.reporting.tables import encode_json_line

    announce_compiling()
    target_format = resolve_output_format(output, "target_format", _OUTPUT_FORMATS)
    with open_output(output, [model, *(files or "-")], target_format) as stream:
        loaded_model = load(
            model, grammar, settings.pop("model_encoding") or settings["encoding"], ignore_tokenization
        )
        result = loaded_model.evaluate(files or "-", **settings)
        stream.write(
            encode_json_line(result) if target_format == "json" else _format_evaluation_table(result).encode()
        )


def _format_evaluation_table(result: dict[str, Any]) -> str:
    """Format `result`, the return value of `Model.evaluate`, as a text table."""
    base_name = "bigram" if result["order"] == 2 else f"{result['order']}-gram"
    lines = [f"{'':22}{'sentences':>10}{'tokens':>12}{'perplexity':>12}{base_name:>12}{'change':>9}"]
    groups = {
        "all": result,
        "with a collocation": result["with_collocation"],
        "without a collocation": result["without_collocation"],
    }
    for name, group in groups.items():
        lines.append(f"{name:22}{group['sentences']:>10,}{group['tokens']:>12,}")
        if group["tokens"]:
            perplexity = group["perplexity"]
            bigram_perplexity = group["bigram_perplexity"]
            lines[-1] += (
                f" {_format_perplexity(perplexity):>11} {_format_perplexity(bigram_perplexity):>11}"
                f" {perplexity / bigram_perplexity - 1:>+8.2%}"
            )
    unknown_count = result["unknown_tokens"]
    lines.append(
        f"\nunknown words: {unknown_count:,} ({unknown_count / result['tokens']:.2%} of the tokens); "
        f"perplexity without them: {_format_perplexity(result['known_perplexity'])}\n"
    )
    if result["excluded_tokens"]:
        lines[-1] += "the model has no <unk>, so every perplexity above excludes the unknown words\n"
    return "\n".join(lines)


def _format_perplexity(perplexity: float) -> str:
    return f"{perplexity:.2f}" if perplexity < 1e8 else f"{perplexity:.3e}"


@command.command("score")
@_model_argument
@files_argument
@click.option("--keep-order", is_flag=True, help="Write the sentences as they come, not the likeliest first.")
@_to_option
@_add_input_options
@output_option
def score_sentences(
    model: str,
    files: tuple[str, ...],
    keep_order: bool,
    target_format: str,
    grammar: str | None,
    output: str | None,
    ignore_tokenization: bool,
    **settings: Any,
) -> None:
    """Rank candidate sentences, one a line, and show the units that each is read as."""
    from kakari.lm import Reading, load
    from kakari.reporting.mining_results import escape_line_separators
    from kakari.reporting.tables import escape_control_characters
    from kakari.runtime.formats.escaping import encode_json

    def format_row(sentence_index: int, text: str, reading: Reading) -> str:
        if target_format == "json":
            row = {"sentence": sentence_index, "text": text, **reading.to_dict()}
            return escape_line_separators(encode_json(row)) + "\n"
        units = " ".join(unit[0] if len(unit) == 1 else f"[{' '.join(unit)}]" for unit in reading.units)
        return f"{reading.logprob:>9.3f}  {reading.perplexity:>10.1f}  {escape_control_characters(units)}\n"

    announce_compiling()
    target_format = resolve_output_format(output, "target_format", _OUTPUT_FORMATS)
    with open_output(output, [model, *(files or "-")], target_format) as stream:
        loaded_model = load(
            model, grammar, settings.pop("model_encoding") or settings["encoding"], ignore_tokenization
        )
        rows = []
        sentence_count = 0
        has_unknown_word = False
        if target_format == "table":
            stream.write(f"{'logprob':>9}  {'perplexity':>10}  units\n".encode())
        for texts, lines in loaded_model.iterate_sentences(files or "-", **settings):
            readings = loaded_model.read(lines, tokenized=True)
            has_unknown_word |= any(reading.unknown for reading in readings)
            for index, (text, reading) in enumerate(zip(texts, readings, strict=True), sentence_count):
                rows.append((-reading.logprob, index, format_row(index, text, reading).encode()))
            sentence_count += len(texts)
            if keep_order:
                stream.writelines(line for _, _, line in rows)
                stream.flush()
                rows.clear()
        stream.writelines(line for _, _, line in sorted(rows))
    if has_unknown_word and not loaded_model.core.bigram.has_unknown:
        click.echo(
            f"kakari: {model} has no <unk>, so a sentence with an unknown word ranks last, "
            "and its perplexity excludes that word",
            err=True,
        )


@command.command("export")
@_model_argument
@click.option("--words-only", is_flag=True, help="Write the model without its collocations.")
@click.option(
    "--model-encoding",
    "--encoding",
    "encoding",
    default="utf-8",
    metavar="E",
    help="The encoding of an ARPA MODEL.",
)
@output_option
def export_model(model: str, words_only: bool, encoding: str, output: str | None) -> None:
    """Write an ARPA file, in which each unit is one word, such as 腹_を_立てる."""
    from kakari.lm import load

    announce_compiling()
    with open_output(output, [model], "arpa") as stream:
        if not load(model, encoding=encoding).write_arpa(stream, collocations=not words_only):
            click.echo(
                "kakari: the units have too many pairs to list, so the least likely back off", err=True
            )
