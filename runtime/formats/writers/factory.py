"""Creates the writer for an output format, and combines rendered batches into one document."""

import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from shutil import copyfileobj
from typing import BinaryIO

from kakari.runtime.data.grammar_config import GrammarConfig
from kakari.runtime.errors import KakariError
from kakari.runtime.formats.writers.ascii_tree import AsciiTreeWriter
from kakari.runtime.formats.writers.base import BatchWriter
from kakari.runtime.formats.writers.cabocha import CabochaWriter
from kakari.runtime.formats.writers.conllu import ConlluWriter
from kakari.runtime.formats.writers.dot import DotWriter
from kakari.runtime.formats.writers.json_lines import JsonWriter
from kakari.runtime.formats.writers.knp import KnpWriter
from kakari.runtime.formats.writers.svg import SvgWriter, format_svg_start_tag

_WRITERS: dict[str, type[BatchWriter]] = {
    "tree": AsciiTreeWriter,
    "cabocha": CabochaWriter,
    "knp": KnpWriter,
    "conllu": ConlluWriter,
    "json": JsonWriter,
    "dot": DotWriter,
    "svg": SvgWriter,
}
_SVG_SIZE = re.compile(rb'<svg width="(\d+)" height="(\d+)"')


def make_writer(format: str, config: GrammarConfig) -> BatchWriter:
    """Return a writer for `format`. Request its `output_names` from the engine before calling `render`."""
    if format not in _WRITERS:
        raise KakariError(f"{format} is not an output format; there are: {', '.join(_WRITERS)}")
    return _WRITERS[format](config)


@contextmanager
def open_document(format: str, stream: BinaryIO) -> Iterator[Callable[[memoryview], None]]:
    """Yield a function that writes rendered batches in `format` to `stream`.

    SVG is spooled until the context exits, because the document starts with its total size.
    """

    def write_rendered(rendered: memoryview) -> None:
        while len(rendered):  # an unbuffered stream may accept only part of the data
            rendered = rendered[stream.write(rendered) :]
        stream.flush()

    if format != "svg":
        yield write_rendered
        return
    width = height = 0

    def append_images(rendered: memoryview) -> None:
        nonlocal width, height
        for svg_line in bytes(rendered).splitlines(keepends=True):
            size_match = _SVG_SIZE.match(svg_line)
            assert size_match
            spool.write(b'<svg y="%d"' % height + svg_line.removeprefix(b"<svg"))
            width = max(width, int(size_match[1]))
            height += int(size_match[2])

    with tempfile.SpooledTemporaryFile(1 << 24) as spool:
        yield append_images
        spool.seek(0)
        stream.write(f"{format_svg_start_tag(width, height)}\n".encode())
        copyfileobj(spool, stream)
        stream.write(b"</svg>\n")
