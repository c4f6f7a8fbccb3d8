"""`kakari add`: adds sentences to a suite."""

import io
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from kakari.commands import options
from kakari.runtime.errors import KakariError

if TYPE_CHECKING:
    from kakari.compiler.driver import Grammar
    from kakari.suites.case_files import SuiteCase


@click.command("add")
@click.argument("sentences", nargs=-1, metavar="[SENTENCE]...")
@options.grammar_option
@click.option("--suite", metavar="FILE", help="A text or YAML suite. Default: the project's suites/main.txt.")
@click.option("--raw", is_flag=True, help="State no answer, so that any later change is shown.")
@click.option("--known", is_flag=True, help="Mark sentences that state their arcs as known failures.")
@click.option(
    "--on-conflict",
    type=click.Choice(("replace", "or")),
    help="Where a sentence contradicts the suite: replace the conflicting parts, or add an `or:` answer. "
    "Default: ask on a terminal, otherwise refuse.",
)
@options.encoding_option
def command(
    sentences: tuple[str, ...],
    grammar: str | None,
    suite: str | None,
    raw: bool,
    known: bool,
    on_conflict: str | None,
    encoding: str,
) -> None:
    """Add sentences to a suite, each with today's parse as a draft to correct.

    Without a SENTENCE, standard input is read. A sentence that the suite has is left as it is, unless you
    give it with its bunsetsu and arcs, which are then merged with the old ones:

    \b
      kakari add 古い寺の写真を整理する。
      kakari add '古い =>[写真を] / 寺の / 写真を / 整理する。'
    """
    from kakari.loading import load_grammar
    from kakari.regression.case_insertion import make_drafts
    from kakari.suites.paths import get_project_directory

    options.announce_compiling()
    compiled_grammar = load_grammar(grammar)
    project_directory = get_project_directory(grammar)
    suite_path = _resolve_suite_path(suite, project_directory, compiled_grammar)
    input_cases = _read_input_cases(sentences, compiled_grammar, encoding)
    annotated_cases = [case for case in input_cases if case.annotations]
    unannotated_cases = [case for case in input_cases if not case.annotations]
    if known:
        if unannotated_cases:
            raise KakariError("a known failure must have an annotation: mark its bunsetsu and arcs")
        annotated_cases = [replace(case, is_known_failure=True) for case in annotated_cases]
    if not raw:
        unannotated_cases = make_drafts(compiled_grammar, unannotated_cases)
    cases = annotated_cases + unannotated_cases
    written_cases = _write_cases(suite_path, cases, on_conflict, project_directory, compiled_grammar)
    _print_cases(suite_path, written_cases)
    unchanged_sentences = {case.text.strip() for case in cases} - {
        case.text.strip() for case in written_cases
    }
    if unchanged_sentences:
        click.echo(f"{suite_path} had {len(unchanged_sentences)} of these already.", err=True)


def _resolve_suite_path(suite_option: str | None, project_directory: Path, grammar: Grammar) -> str:
    """Return `suite_option` or the project's default suite, after checking that it can be edited."""
    from kakari.regression.baseline_paths import get_baseline_path
    from kakari.regression.case_insertion import require_suite
    from kakari.runtime.storage.filesystem import require_writable
    from kakari.suites.loader import SuiteFile
    from kakari.suites.paths import DEFAULT_SUITE_NAME, SUITE_DIRECTORY

    suite_directory = project_directory / SUITE_DIRECTORY
    if suite_option is None and not suite_directory.is_dir():
        raise KakariError("there is no project here: name a suite with --suite, or run `kakari new`")
    path = suite_option or (suite_directory / DEFAULT_SUITE_NAME).as_posix()
    is_in_suite_directory = Path(os.path.abspath(path)).is_relative_to(os.path.abspath(suite_directory))
    is_tested = is_in_suite_directory or get_baseline_path(SuiteFile(path), project_directory).exists()
    require_suite(path, is_tested)
    if os.path.exists(path):
        require_writable(path)
        if os.path.realpath(path) in map(os.path.realpath, grammar.sources):
            raise KakariError(f"{path}: is an input of the grammar, not a suite")
    return path


def _read_input_cases(sentences: tuple[str, ...], grammar: Grammar, encoding: str) -> list[SuiteCase]:
    """Return the cases in the arguments `sentences`, or else those on standard input, in `encoding`."""
    from kakari.regression.case_insertion import read_text_cases

    if sentences in ((), ("-",)):
        cases = read_text_cases("-", grammar.config, encoding)
    else:
        stream = io.BytesIO("\n".join(sentences).encode("utf-8", "surrogateescape"))
        cases = read_text_cases(stream, grammar.config)
    if not cases:
        raise KakariError("there is no sentence to add")
    return cases


def _write_cases(
    suite_path: str,
    cases: list[SuiteCase],
    on_conflict: str | None,
    project_directory: Path,
    grammar: Grammar,
) -> list[SuiteCase]:
    """Merge `cases` into `suite_path`, accept the raw ones, and return the cases that changed the suite."""
    from kakari.locking import lock_directory
    from kakari.regression.case_insertion import add_cases
    from kakari.regression.session import Session
    from kakari.suites.annotation_merge import MergeConflictError

    resolutions = {case.text.strip(): on_conflict for case in cases}
    while True:
        try:
            with lock_directory(Path(os.path.realpath(suite_path)).parent):
                written_cases = add_cases(suite_path, cases, resolutions)
                raw_cases = [case for case in written_cases if not case.annotations and not case.draft]
                if raw_cases:
                    selectors = [f"{suite_path}:{case.line}" for case in raw_cases]
                    Session(project_directory, [suite_path]).accept(grammar, selectors)
            return written_cases
        except MergeConflictError as conflict:  # the lock is not held while the user decides
            resolutions[conflict.sentence] = _prompt_for_resolution(str(conflict))


def _print_cases(suite_path: str, cases: list[SuiteCase]) -> None:
    """Print the location and the first annotation or draft of each of `cases`."""
    from kakari.reporting.tables import escape_control_characters
    from kakari.suites.annotation_syntax import format_annotated_line

    with options.open_guarded_output(None) as stream:
        for case in cases:
            prefix = "draft: " if case.draft else ""
            annotation = case.annotations[0] if case.annotations else case.draft
            line = f"{suite_path}:{case.line}  {prefix}{format_annotated_line(case.text, annotation)}"
            stream.write(f"{escape_control_characters(line)}\n".encode("utf-8", "backslashreplace"))


def _prompt_for_resolution(conflict_message: str) -> str:
    """Ask a terminal user how to resolve `conflict_message`. Without a resolution, raise KakariError."""
    from kakari.suites.annotation_merge import RESOLUTIONS

    if sys.stdin.isatty():
        click.echo(conflict_message, err=True)
        choices = click.Choice((*RESOLUTIONS, "cancel"))
        question = "Replace the conflicting parts, or add an `or:` answer?"
        resolution: str = click.prompt(question, type=choices, default="cancel", err=True)
        if resolution != "cancel":
            return resolution
    raise KakariError(
        f"{conflict_message}\nNothing was added. `--on-conflict replace` replaces the conflicting parts; "
        "`--on-conflict or` keeps both answers"
    )
