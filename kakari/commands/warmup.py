"""`kakari warmup`"""

import io
from pathlib import Path

import click

from kakari.commands import options
from kakari.runtime.errors import KakariError

# Input that reaches every kernel: two sentences, a parenthesis, a coordination, a number.
_SAMPLE_TEXT = "猫と犬が庭（家の裏）で1,200歩歩いた。「寒い。」と言う。\n"
_RARE_KERNELS_GRAMMAR = Path(__file__).parents[1] / "templates" / "warmup.kkr"


@click.command("warmup")
@options.grammar_option
def command(grammar: str | None) -> None:
    """Compile the kernels that parsing needs, and the grammar, into the cache.

    The cache is the directory that KAKARI_CACHE names, or else the user's. It may then be made read-only.
    """
    import tempfile

    from kakari.api import Parser
    from kakari.loading import load_compiled_parser, load_grammar
    from kakari.runtime.engine import Engine
    from kakari.runtime.formats.registry import OUTPUT_FORMATS
    from kakari.runtime.parallel import ParseSettings, ParseWorker, generate_tasks
    from kakari.runtime.storage.filesystem import get_cache_directory

    try:
        get_cache_directory().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=get_cache_directory()).close()
    except OSError as error:
        raise KakariError(
            f"{get_cache_directory()}: cannot be written: {error.strerror}. "
            "Set KAKARI_CACHE to another directory"
        ) from error
    options.announce_compiling()
    engine = Engine(load_compiled_parser(grammar))

    def run_parser(data: bytes, settings: ParseSettings, engine: Engine = engine) -> bytes:
        worker = ParseWorker(engine, settings)
        return b"".join(
            part.data
            for task in generate_tasks([io.BytesIO(data)], settings)
            for part in worker.run_task(task)
        )

    # Many words, so that the tables have to grow.
    sample = _SAMPLE_TEXT + "".join(f"{index}番。\n" for index in range(1000))
    for format in OUTPUT_FORMATS:
        output_data = run_parser(sample.encode(), ParseSettings("text", format))
        if format in ("cabocha", "knp", "conllu", "json"):
            run_parser(output_data, ParseSettings(format, format, nbest=2))
    list(Parser(engine.compiled_parser).parse_many([_SAMPLE_TEXT] * 3))
    run_parser(
        _SAMPLE_TEXT.encode(), ParseSettings(), Engine(load_grammar(_RARE_KERNELS_GRAMMAR).compiled_parser)
    )
    click.echo(f"The kernels are in {get_cache_directory()}", err=True)
