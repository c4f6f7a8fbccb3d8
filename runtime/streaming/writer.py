"""Writes steps: as JSON Lines, or as one text tree after another."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

from kakari.runtime.data.batch import LABELS, ROOT_HEAD, ArcMark
from kakari.runtime.formats.escaping import escape_invisible, to_json_line
from kakari.runtime.formats.writers.ascii_tree import render_ascii_tree
from kakari.runtime.formats.writers.base import MARK_NAMES
from kakari.runtime.formats.writers.display_tree import DisplayTree
from kakari.runtime.formats.writers.factory import open_document
from kakari.runtime.streaming.incremental_parser import Step


def to_display_tree(step: Step) -> DisplayTree:
    """Return the tree of `step`. Pending heads follow the received bunsetsu, nearest first, with no arcs."""
    arcs = step.heads if step.newest is None else [*step.heads, step.newest]
    pending_names = [head for head in dict.fromkeys(reversed(arcs)) if isinstance(head, str)]
    texts = [*map(escape_invisible, step.bunsetsu), *(f"({name})" for name in pending_names)]
    heads = [
        len(step.bunsetsu) + pending_names.index(head) if isinstance(head, str) else head for head in arcs
    ]
    marks = [MARK_NAMES[ArcMark.FORBIDDEN] if index in step.forbidden else "" for index in range(len(texts))]
    labels = list((step.labels or "").ljust(len(texts), LABELS[0]))
    return DisplayTree(texts, heads + [ROOT_HEAD] * (len(texts) - len(heads)), labels, marks)


def render_step_tree(step: Step) -> str:
    return "\n".join(render_ascii_tree(to_display_tree(step)))


@contextmanager
def open_step_writer(format: str, output_stream: BinaryIO) -> Iterator[Callable[[Step], None]]:
    """Yield a function that writes one step to `output_stream` in `format`, which is json or tree."""
    with open_document(format, output_stream) as write_bytes:

        def write_step(step: Step) -> None:
            text = to_json_line(step.to_dict()) if format == "json" else render_step_tree(step) + "\n"
            write_bytes(memoryview(f"{text}\n".encode()))

        yield write_step
