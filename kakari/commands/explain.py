"""`kakari explain`: shows the scores and conditions behind a parse."""

import io
from typing import TYPE_CHECKING

import click

from kakari.commands import options
from kakari.commands.options import REPORT_FORMATS, report_option
from kakari.commands.output_guard import guard_output
from kakari.locations import split_location
from kakari.reporting.tables import encode_csv, encode_json_line, render_report
from kakari.runtime.errors import KakariError

if TYPE_CHECKING:
    from kakari.compiler.driver import Grammar
    from kakari.explanation.results import Explanation
    from kakari.runtime.data.batch import Batch
    from kakari.suites.case_files import SuiteCase

MAX_SENTENCES = 100


@click.command("explain")
@click.argument("text", default="-")
@options.grammar_option
@click.option("--dep", "dependent", metavar="B", help="A dependent: its number, or how it starts.")
@click.option("--head", metavar="B", help="Why did the dependent not get this head?")
@click.option("--label", type=click.Choice(list("DPIA")), help="Why did it not get this label?")
@click.option("--rule", metavar="NAME", help="Where does this rule or class apply, and why not?")
@click.option(
    "--step", type=click.IntRange(1), metavar="N", help="Explain what `stream` gives after N bunsetsu."
)
@click.option(
    "--model-scores",
    "show_model_scores",
    is_flag=True,
    help="Show the terms that the parser adds up, raw model scores included, and the features.",
)
@click.option("--all", "show_all", is_flag=True, help="Show every attribute, candidate and feature.")
@click.option("--raw", is_flag=True, help="For a treebank's sentence: start from its text, not its tokens.")
@options.encoding_option
@report_option
@options.output_option
def command(
    text: str,
    grammar: str | None,
    dependent: str | None,
    head: str | None,
    label: str | None,
    rule: str | None,
    step: int | None,
    show_model_scores: bool,
    show_all: bool,
    raw: bool,
    encoding: str,
    report_format: str,
    output: str | None,
) -> None:
    """Show why each bunsetsu got its head.

    TEXT is a sentence, a line as a suite has it, or FILE:LINE of a suite or treebank. Without it, standard
    input is read. A line with arcs asks why the parse lacks them:

    \b
      kakari explain '弱火で => / 切った / 大根を / *煮る。'
      kakari explain 弱火で切った大根を煮る。 --dep 弱火で --head 煮る
    """
    if step and (dependent or head or label or rule):
        raise click.UsageError(
            "--step shows every choice; it does not go with --dep, --head, --label or --rule"
        )
    location = split_location(text)
    input_path = None
    if location:
        input_path = location[0]
    elif text == "-":
        input_path = text
    report_format = options.resolve_output_format(output, "report_format", REPORT_FORMATS)
    guard_output(output, report_format, [input_path])
    from kakari.explanation.explainer import Explainer
    from kakari.explanation.results import Question
    from kakari.loading import load_grammar

    options.announce_compiling()
    loaded_grammar = load_grammar(grammar)
    batch = None
    if location:
        case, batch = _read_suite_sentence(loaded_grammar, *location, raw, encoding)
        cases = [case]
    else:
        cases = _read_text_sentences(loaded_grammar, text, encoding)
    if len(cases) > 1 and (dependent or step):
        option = "--step" if step else "--dep"
        raise KakariError(f"{option} needs one sentence, and this text has {len(cases)}")

    show_model_scores = show_model_scores or show_all
    report = None
    if step:
        report = _render_step(loaded_grammar, cases[0], batch, step, report_format, show_model_scores)
    if report is None:
        annotations = [annotation for case in cases for annotation in case.annotations]
        has_annotated_arcs = location is not None or any(annotation.arcs for annotation in annotations)
        explainer = Explainer(
            loaded_grammar,
            Question(dependent, head, label, rule),
            has_annotated_arcs,
            with_features=show_model_scores or report_format != "text",
        )
        if batch:
            explanations = [explainer.explain_sentence(batch, annotations[0] if annotations else None)]
        else:
            explanations = [explainer.explain_case(case) for case in cases]
        report = _render_explanations(explanations, report_format, show_all, show_model_scores)
    with options.open_guarded_output(output) as stream:
        stream.write(report)


def _render_explanations(
    explanations: list[Explanation], report_format: str, show_all: bool, show_model_scores: bool
) -> bytes:
    from kakari.explanation.table_report import build_explanation_tables
    from kakari.explanation.text_report import format_explanation

    if report_format == "json":
        return b"".join(map(encode_json_line, explanations))
    if report_format == "csv":
        return encode_csv(build_explanation_tables(explanations))
    return "\n".join(
        format_explanation(explanation, show_all, show_model_scores) for explanation in explanations
    ).encode()


def _render_step(
    grammar: Grammar,
    case: SuiteCase,
    batch: Batch | None,
    step_number: int,
    report_format: str,
    show_model_scores: bool,
) -> bytes | None:
    """Return the report on step `step_number` of `batch`, or else of `case`; None if it ends the sentence."""
    from kakari.explanation.streaming_explainer import StepExplainer
    from kakari.explanation.streaming_report import build_step_tables, format_step_explanation

    explainer = StepExplainer(grammar)
    report = (
        explainer.explain_sentence(batch, step_number) if batch else explainer.explain_case(case, step_number)
    )
    if report is None:
        click.echo(f"Step {step_number} ends the sentence, so the batch parser takes it.", err=True)
        return None
    return render_report(
        report_format,
        report,
        lambda: build_step_tables(report),
        lambda: format_step_explanation(report, show_model_scores),
    )


def _read_suite_sentence(
    grammar: Grammar, file_name: str, line_number: int, raw: bool, encoding: str
) -> tuple[SuiteCase, Batch | None]:
    """Return the sentence at `line_number`, with its batch if the file has tokens and `raw` is false."""
    from kakari.suites.loader import Suite, SuiteFile

    suite = Suite(SuiteFile(file_name, encoding=encoding, raw=raw), grammar.config)
    case_indices = suite.find_cases_on_line(line_number)
    if not case_indices:
        raise KakariError(f"{file_name}:{line_number}: there is no sentence on this line")
    case_index = case_indices[0]
    batch = suite.get_batch(grammar.config, [case_index]) if suite.keeps_tokens else None
    return suite.cases[case_index], batch


def _read_text_sentences(grammar: Grammar, text: str, encoding: str) -> list[SuiteCase]:
    """Return the sentences of `text` or, if it is "-", of standard input in `encoding`."""
    from kakari.regression.case_insertion import read_text_cases

    if text == "-":
        cases = read_text_cases(text, grammar.config, encoding)
    else:
        cases = read_text_cases(io.BytesIO(text.encode("utf-8", "surrogateescape")), grammar.config, "utf-8")
    if not cases:
        raise KakariError("there is no sentence to explain")
    if len(cases) > MAX_SENTENCES:
        raise KakariError(f"at most {MAX_SENTENCES} sentences can be explained at once, got {len(cases)}")
    return cases
