"""`kakari parse`"""

import click

from kakari.commands import options
from kakari.commands.output_guard import guard_output
from kakari.reporting.progress import show_counter
from kakari.runtime.formats.registry import OUTPUT_FORMATS


@click.command("parse")
@options.files_argument
@options.grammar_option
@options.from_option
@options.to_option
@options.output_option
@options.nbest_option
@click.option(
    "--cut-conjuncts",
    is_flag=True,
    help="Split a bunsetsu where a conjunct ends inside it: 日本、/ 米国 / 市場.",
)
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(1, 256),
    default=1,
    metavar="N",
    help="Use N cores. The output is the same.",
)
@options.encoding_option
@options.tagset_option
@options.text_column_option
def command(
    files: tuple[str, ...],
    grammar: str | None,
    source_format: str | None,
    target_format: str,
    output: str | None,
    nbest: int,
    cut_conjuncts: bool,
    jobs: int,
    encoding: str,
    tagset: str | None,
    text_column: str | None,
) -> None:
    """Parse FILEs, or standard input. Files that end in .gz or .xz are decompressed."""
    files = files or ("-",)
    options.require_readable(files)
    target_format = options.resolve_output_format(output, "target_format", OUTPUT_FORMATS)
    guard_output(output, target_format, files)
    from kakari.loading import load_compiled_parser
    from kakari.runtime.engine import Engine
    from kakari.runtime.formats.writers.factory import open_document
    from kakari.runtime.parallel import ParseSettings, ParseWorker, generate_tasks, map_in_order

    options.announce_compiling()
    settings = ParseSettings(source_format, target_format, nbest, encoding, tagset, text_column)
    engine = Engine(load_compiled_parser(grammar), cut_conjuncts)
    with (
        options.open_guarded_output(output) as stream,
        open_document(target_format, stream) as write_output,
        show_counter("sentences", stream) as add_count,
    ):
        for rendered in map_in_order(
            lambda: ParseWorker(engine, settings).run_task, generate_tasks([*files], settings), jobs
        ):
            write_output(rendered.data)
            add_count(rendered.sentence_count)
