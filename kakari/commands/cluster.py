"""`kakari cluster`"""

import os
from functools import partial
from pathlib import Path

import click

from kakari.commands import options
from kakari.commands.output_guard import guard_output
from kakari.reporting.progress import show_counter
from kakari.runtime.errors import KakariError


@click.command("cluster")
@click.argument("files", nargs=-1, required=True, metavar="FILE_OR_DIRECTORY...")
@click.option("-o", "--output", required=True, metavar="DIRECTORY", help="The output directory.")
@click.option(
    "--scheduler", metavar="ADDRESS", help="A running Dask scheduler. Default: start a local cluster."
)
@click.option(
    "--workers",
    type=click.IntRange(1),
    metavar="N",
    help="The local cluster's processes. Default: one a core.",
)
@click.option(
    "--worker-timeout",
    "worker_timeout_seconds",
    type=click.IntRange(1),
    default=30,
    show_default=True,
    metavar="SECONDS",
    help="Fail if the scheduler has no workers for this long.",
)
@options.grammar_option
@options.from_option
@options.to_option
@options.nbest_option
@options.encoding_option
@options.tagset_option
@options.text_column_option
def command(
    files: tuple[str, ...],
    output: str,
    scheduler: str | None,
    workers: int | None,
    worker_timeout_seconds: int,
    grammar: str | None,
    source_format: str | None,
    target_format: str,
    nbest: int,
    encoding: str,
    tagset: str | None,
    text_column: str | None,
) -> None:
    """Parse many files on Dask, each to a separate file, such as a.txt to DIRECTORY/a.txt.json.

    Each output is written atomically. A second run parses only what is missing or has changed.
    """
    if scheduler and workers:
        raise click.UsageError("--workers is for a local cluster, and cannot be used with --scheduler")
    from kakari.loading import load_compiled_parser
    from kakari.locking import lock_directory
    from kakari.runtime.parallel import ParseSettings
    from kakari.tools import dask_runner

    options.announce_compiling()
    settings = ParseSettings(source_format, target_format, nbest, encoding, tagset, text_column)
    output_directory = Path(output).resolve()
    jobs = dask_runner.plan_jobs(files, output_directory, target_format)
    compiled_parser = load_compiled_parser(grammar)
    errors = []
    with (
        lock_directory(output, timeout_seconds=0),
        dask_runner.share_parser(compiled_parser, output_directory) as parser_path,
        show_counter("files") as add_count,
    ):
        pending_jobs = [job for job in jobs if not dask_runner.is_done(job, parser_path, settings)]
        # The guard reads the project, so it runs for the directory and for the files of unknown origin only.
        guard_output(parser_path.with_name("output"), None)
        for job in pending_jobs:
            if job.target.exists() and not job.completion_marker.exists():
                guard_output(job.target, target_format)
        worker_count = workers or os.process_cpu_count() or 1
        notify = partial(click.echo, err=True)
        results = dask_runner.run_jobs(
            pending_jobs, parser_path, settings, scheduler, worker_count, worker_timeout_seconds, notify
        )
        for error in results if pending_jobs else ():
            if error:
                errors.append(error)
            add_count(1)
    summary = f"{len(pending_jobs) - len(errors)} parsed, {len(jobs) - len(pending_jobs)} already done"
    if errors:
        raise KakariError("\n".join([*sorted(errors), f"{summary}, {len(errors)} failed"]))
    click.echo(summary, err=True)
