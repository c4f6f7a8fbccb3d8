"""`kakari compile`"""

from contextlib import ExitStack

import click

from kakari.commands import options
from kakari.commands.output_guard import guard_output


@click.command("compile")
@options.grammar_option
@click.option("-o", "--output", metavar="P.kkp", help="The parser file to write.")
@click.option("--dump", is_flag=True, help="Print the bytecode, with the source of each instruction.")
def command(grammar: str | None, output: str | None, dump: bool) -> None:
    """Write a grammar, with its tables and models, as one parser file for -g."""
    if output is None and not dump:
        raise click.UsageError("Missing option '-o' / '--output'. Give -o P.kkp, --dump, or both.")
    if output == "-" and dump:
        raise click.UsageError("--dump prints to standard output, so -o needs a file name")
    if output is not None:
        guard_output(output, "kkp")
    if dump:
        guard_output(None, None)
    from kakari.compiler.backend.provenance import record_emissions
    from kakari.dsl.diagnostics import render_diagnostic
    from kakari.loading import load_grammar
    from kakari.runtime.parser_file import write_parser

    options.announce_compiling()
    with ExitStack() as stack:
        traces = stack.enter_context(record_emissions()) if dump else []
        compiled_grammar = load_grammar(grammar)
        for warning in compiled_grammar.warnings:
            click.echo(render_diagnostic(warning) + "\n", err=True)
        compiled_parser = compiled_grammar.compiled_parser
    if output is not None:
        write_parser(compiled_parser, output)
    if dump:
        from kakari.tools.bytecode_dump import dump_bytecode

        click.echo("\n".join(dump_bytecode(compiled_grammar, traces)))
