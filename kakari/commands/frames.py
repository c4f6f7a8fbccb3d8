"""`kakari frames`"""

import click

from kakari.commands import options
from kakari.commands.output_guard import guard_output


@click.command("frames")
@options.files_argument
@options.grammar_option
@options.from_option
@options.output_option
@click.option(
    "--min-count",
    type=click.IntRange(1),
    default=3,
    show_default=True,
    metavar="N",
    help="Leave out what was seen fewer than N times.",
)
@click.option("--max-rows", type=click.IntRange(1), metavar="N", help="Keep only the N commonest rows.")
@options.encoding_option
@options.tagset_option
@options.text_column_option
def command(
    files: tuple[str, ...],
    grammar: str | None,
    source_format: str | None,
    output: str | None,
    min_count: int,
    max_rows: int | None,
    encoding: str,
    tagset: str | None,
    text_column: str | None,
) -> None:
    """Induce a table of case frames from treebanks, or from text, which is parsed first."""
    files = files or ("-",)
    options.require_readable(files)
    guard_output(output, "frames", files)
    from kakari.loading import load_grammar
    from kakari.runtime.formats.readers.batch_reader import read_batches
    from kakari.tools.case_frames import count_slots, format_frame_table

    options.announce_compiling()
    compiled = load_grammar(grammar)
    with options.open_guarded_output(output) as stream:
        batches = (
            batch
            for file in files
            for batch in read_batches(file, source_format, compiled.config, encoding, tagset, text_column)
        )
        counts = count_slots(compiled, batches)
        if counts and max(counts.values()) < min_count:
            click.echo(f"Nothing was seen {min_count} times; try a lower --min-count.", err=True)
        stream.write(format_frame_table(counts, min_count, max_rows).encode())
