"""`kakari test`: runs suites against their baselines."""

import gc
import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NoReturn

import click

from kakari.commands import options
from kakari.commands.output_guard import guard_output, require_distinct_outputs
from kakari.runtime.errors import KakariError
from kakari.runtime.formats.registry import INPUT_FORMATS

if TYPE_CHECKING:
    from kakari.compiler.driver import Grammar
    from kakari.regression.results import Report
    from kakari.regression.session import Session

DEFAULT_SENTENCE_LIMIT = 20
REPORT_FORMATS = ("table", "json", "csv", "junit")
_MAX_LIMIT_DIGITS = 9
_PROGRESS_DELAY_SECONDS = 2


@click.command("test")
@click.argument("suites", nargs=-1, metavar="[SUITE]...")
@options.grammar_option
@click.option("--accept", is_flag=True, help="Make today's parses the baseline, except for broken sentences.")
@click.option("--accept-broken", is_flag=True, help="As --accept, and make broken sentences known failures.")
@click.option(
    "--only",
    multiple=True,
    metavar="WHICH",
    help="With --accept: only FILE:LINE, this sentence, or a status such as fixed or broken. Repeatable.",
)
@click.option("--watch", is_flag=True, help="Run again whenever a rule file or suite is saved.")
@click.option(
    "--show", metavar="N", help=f"List N sentences, or all. Default: {DEFAULT_SENTENCE_LIMIT} in a table."
)
@click.option("--no-blame", is_flag=True, help="Do not trace moved arcs to edits.")
@click.option("--junit", metavar="FILE", help="Also write JUnit XML to this file.")
@click.option(
    "--baselines", metavar="DIR", help="Where the baselines are. Default: the project's baselines/."
)
@click.option("--raw", is_flag=True, help="Parse a treebank's text, not its tokens and bunsetsu.")
@click.option(
    "--from",
    "source_format",
    type=click.Choice(("suite", *INPUT_FORMATS)),
    help="The suites' format. Default: what a file's suffix names, or else suite.",
)
@options.encoding_option
@options.tagset_option
@options.text_column_option
@click.option(
    "--to",
    "report_format",
    type=click.Choice(REPORT_FORMATS),
    default="table",
    show_default=True,
    help="The report's format.",
)
@options.output_option
def command(
    suites: tuple[str, ...],
    grammar: str | None,
    accept: bool,
    accept_broken: bool,
    only: tuple[str, ...],
    watch: bool,
    show: str | None,
    no_blame: bool,
    junit: str | None,
    baselines: str | None,
    raw: bool,
    source_format: str | None,
    encoding: str,
    tagset: str | None,
    text_column: str | None,
    report_format: str,
    output: str | None,
) -> None:
    """Show which sentences are fixed, broken or changed since the baseline, and by which edit.

    A SUITE is a typed suite, a treebank, raw sentences, or a directory of those. Default: the project's
    suites/. Exits with 1 if a sentence is broken or wrong, or a raw one has changed.
    """
    accept = accept or accept_broken
    if only and not accept:
        raise click.UsageError("--only chooses what --accept accepts, so give that too")
    if accept and watch:
        raise click.UsageError("--accept with --watch would accept every save; run it in another terminal")
    if show not in (None, "all") and not (show and show.isdecimal() and len(show) <= _MAX_LIMIT_DIGITS):
        raise click.BadParameter(f"expected a number or all, got {show!r}", param_hint="--show")
    from kakari.loading import load_grammar
    from kakari.regression.session import Session
    from kakari.suites.loader import SuiteFile
    from kakari.suites.paths import get_project_directory

    options.announce_compiling()
    report_format = options.resolve_output_format(output, "report_format", REPORT_FORMATS)
    require_distinct_outputs({"-o": output, "--junit": junit})
    read_options = SuiteFile(
        path="", format=source_format, encoding=encoding, tagset=tagset, text_column=text_column, raw=raw
    )
    progress = _TrialProgress()
    junit_paths = [junit] if junit else []
    if output and report_format == "junit":
        junit_paths.append(output)
    with _record_errors_in_junit(junit_paths):
        session = Session(
            get_project_directory(grammar), suites, baselines, read_options, progress.add_trials
        )
        input_paths = session.list_input_paths()
        guard_output(output, report_format, input_paths)
        if junit:
            guard_output(junit, "junit", input_paths)
        runner = _SuiteRunner(
            session=session,
            progress=progress,
            sentence_limit=_get_sentence_limit(show, report_format),
            is_blame_enabled=not no_blame,
            report_format=report_format,
            output_path=output,
            junit_path=junit,
        )
        if watch:
            runner.watch_files(grammar, junit_paths)
        compiled_grammar = load_grammar(grammar)
        report = runner.run_suites(compiled_grammar, is_accepting=accept)
        accept_broken = accept_broken or bool(only)  # naming a broken sentence is an explicit choice too
        with options.ignore_closed_pipe():
            if accept:
                runner.accept_parses(compiled_grammar, report, only or None, accept_broken)
            else:
                runner.write_report(report)
    succeeded = (accept_broken or not report.counts["broken"]) if accept else report.passed
    sys.exit(0 if succeeded else 1)


def _get_sentence_limit(show: str | None, report_format: str) -> int | None:
    """Return the number of sentences to list for the `--show` value `show`, or None for all."""
    if show is None:
        return DEFAULT_SENTENCE_LIMIT if report_format == "table" else None
    return None if show == "all" else int(show)


@contextmanager
def _record_errors_in_junit(junit_paths: list[str]) -> Iterator[None]:
    """Keep the results of an earlier run in `junit_paths` from surviving a run that fails or is killed."""
    from kakari.regression.junit import build_error_report, is_junit_report

    def write_error_reports(message: str) -> None:
        # The inputs are unknown before the grammar compiles, so only an earlier report is replaced.
        for path in filter(is_junit_report, junit_paths):
            _write_output(path, build_error_report(message))

    write_error_reports("the run did not finish")
    try:
        yield
    except KakariError as error:
        write_error_reports(str(error))
        raise


def _write_output(path: str | None, data: bytes) -> None:
    with options.open_guarded_output(path) as stream:
        stream.write(data)


class _TrialProgress:
    """Shows the number of blame trials on a terminal, once they have taken _PROGRESS_DELAY_SECONDS."""

    def __init__(self) -> None:
        self._trial_count = 0
        self._start_time = 0.0
        self._status_line = ""

    def add_trials(self, trial_count: int) -> None:
        if self._trial_count == 0:
            self._start_time = time.monotonic()
        self._trial_count += trial_count
        if sys.stderr.isatty() and time.monotonic() - self._start_time > _PROGRESS_DELAY_SECONDS:
            self._status_line = f"undoing edits: trial {self._trial_count} (--no-blame skips this)"
            click.echo(f"\r{self._status_line}", err=True, nl=False)

    def clear_status(self) -> None:
        if self._status_line:
            click.echo(f"\r{' ' * len(self._status_line)}\r", err=True, nl=False)
        self._trial_count = 0
        self._status_line = ""


@dataclass(frozen=True, kw_only=True)
class _SuiteRunner:
    """Runs `session` and writes its reports as the command-line options specify."""

    session: Session
    progress: _TrialProgress
    sentence_limit: int | None
    is_blame_enabled: bool
    report_format: str
    output_path: str | None  # None for standard output
    junit_path: str | None

    @property
    def _is_table_on_stdout(self) -> bool:
        return self.report_format == "table" and self.output_path is None

    def run_suites(self, grammar: Grammar, is_accepting: bool = False) -> Report:
        """Print the warnings of `grammar`, and test it in as much detail as the outputs need."""
        from kakari.dsl.diagnostics import render_diagnostic

        for warning in grammar.warnings:
            click.echo(render_diagnostic(warning) + "\n", err=True)
        limit = self.sentence_limit
        needs_blame = self.is_blame_enabled
        if self.junit_path or self.report_format == "junit":
            limit = None
        elif is_accepting and self.report_format == "table":  # only the summary is printed
            limit = 0
            needs_blame = False
        try:
            return self.session.run(grammar, limit, "all" if needs_blame else "none")
        finally:
            self.progress.clear_status()

    def write_report(self, report: Report) -> None:
        """Write `report` to the output and to the JUnit file."""
        self._write_outputs(self._render_report(report), self._render_junit(report))

    def accept_parses(
        self, grammar: Grammar, report: Report, selectors: tuple[str, ...] | None, accept_broken: bool
    ) -> None:
        """Accept the parses by `grammar`, then write a summary, or `report` in a machine-readable format."""
        from kakari.regression.text_report import format_summary
        from kakari.reporting.tables import format_count

        # Accepting resets the outcomes in the session, which rendering reads.
        output_data = self._render_report(report)
        junit_data = self._render_junit(report)
        accepted_count = self.session.accept(grammar, selectors, accept_broken)
        summary = f"{format_summary(report)}\nAccepted {format_count(accepted_count, 'sentence')}.\n"
        broken_count = report.counts["broken"]
        if selectors is None and (report.counts["failing"] or (accept_broken and broken_count)):
            summary += "The accepted parses that are wrong now count as known failures.\n"
        if broken_count and not accept_broken:
            click.echo(
                f"Not accepted: {format_count(broken_count, 'broken sentence')}, which `kakari test` lists. "
                "Fix the rules, or record known failures with --accept-broken.",
                err=True,
            )
        self._write_outputs(summary.encode() if self.report_format == "table" else output_data, junit_data)

    def watch_files(self, grammar_name: str | None, junit_paths: list[str]) -> NoReturn:
        """Test the grammar `grammar_name` again after each save, until the process is interrupted."""
        from kakari.regression.file_watcher import FileWatcher

        watcher = FileWatcher(grammar_name, self.session)
        is_first_run = True
        while True:
            start_time = time.monotonic()
            grammar = None
            # A run allocates many objects and few cycles, so garbage is collected only between runs.
            gc.disable()
            try:
                with _record_errors_in_junit(junit_paths):
                    grammar = watcher.compile_grammar()
                    self._show_preview(grammar)
                    report = self.run_suites(grammar)
                    self._clear_screen()
                    self.write_report(report)
            except KakariError as error:
                if is_first_run and grammar is not None:
                    raise  # a suite is missing or unreadable
                self._clear_screen()
                click.echo(str(error), err=True)
            finally:
                gc.enable()
            duration = time.monotonic() - start_time
            click.echo(
                f"{time.strftime('%H:%M:%S')}, {duration:.1f} s. Waiting for a save; Ctrl-C stops.", err=True
            )
            is_first_run = False
            gc.collect()
            watcher.wait_for_change()

    def _show_preview(self, grammar: Grammar) -> None:
        """Show a terminal the report of `grammar` before blame and the firing counts are computed."""
        if self.is_blame_enabled and self._is_table_on_stdout and sys.stdout.isatty():
            report = self.session.run(grammar, self.sentence_limit, "none")
            if report.edits:
                self._clear_screen()
                replace(self, is_blame_enabled=False, junit_path=None).write_report(report)

    def _clear_screen(self) -> None:
        if self._is_table_on_stdout:
            click.clear()

    def _render_report(self, report: Report) -> bytes:
        from kakari.regression.junit import format_junit_xml
        from kakari.regression.session import truncate_report
        from kakari.regression.text_report import DEFAULT_WIDTH, build_report_table, format_report
        from kakari.reporting.tables import render_report

        if self.report_format == "junit":
            return format_junit_xml(report, self.session.states.values(), self.is_blame_enabled)
        truncated_report = truncate_report(report, self.sentence_limit)
        use_color = self.output_path is None and sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        width = shutil.get_terminal_size(fallback=(DEFAULT_WIDTH, 24)).columns
        return render_report(
            self.report_format,
            truncated_report,
            lambda: [build_report_table(truncated_report)],
            lambda: format_report(truncated_report, width, use_color, self.is_blame_enabled),
        )

    def _render_junit(self, report: Report) -> bytes | None:
        from kakari.regression.junit import format_junit_xml

        return (
            format_junit_xml(report, self.session.states.values(), self.is_blame_enabled)
            if self.junit_path
            else None
        )

    def _write_outputs(self, output_data: bytes, junit_data: bytes | None) -> None:
        if junit_data is not None:
            _write_output(self.junit_path, junit_data)
        _write_output(self.output_path, output_data)
