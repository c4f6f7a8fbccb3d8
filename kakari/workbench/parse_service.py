"""Parses one sentence for the page: its trees, its incremental parse and the explanation of a step."""

import json
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from kakari.explanation.streaming_explainer import StepExplanation
from kakari.runtime.data.batch import LABELS, UNANNOTATED, Batch
from kakari.runtime.errors import KakariError
from kakari.runtime.formats.writers.factory import make_writer
from kakari.runtime.streaming.incremental_parser import Step
from kakari.runtime.streaming.writer import to_display_tree
from kakari.suites.case_files import SuiteCase
from kakari.workbench.overlay_compiler import CompiledGrammar

MAX_TEXT_LENGTH = 5000
NBEST_TREE_COUNT = 10


def _check_length(text: str) -> None:
    if len(text) > MAX_TEXT_LENGTH:
        raise KakariError(
            f"the text has {len(text):,} characters, and the page takes up to {MAX_TEXT_LENGTH:,}; "
            "use `kakari parse` for more"
        )


def tokenize_chunks(compiled: CompiledGrammar, chunks: Sequence[str]) -> Batch:
    """Return a batch of one sentence whose bunsetsu are `chunks`."""
    _check_length("".join(chunks))
    return compiled.tokenizer.tokenize_chunked([chunks])


def select_sentence(
    compiled: CompiledGrammar, text: str, sentence_index: int, chunks: Sequence[str] | None
) -> tuple[Batch, int]:
    """Return sentence `sentence_index` of `text` as a batch, and the sentence count of `text`.

    `sentence_index` is clamped. If `chunks` is not None, it replaces `text` as the only sentence.
    """
    if chunks is not None:
        return tokenize_chunks(compiled, chunks), 1
    _check_length(text)
    sentences = compiled.parser.parse(text)
    if not sentences:
        raise KakariError("there is only white space to parse")
    sentence = sentences[min(max(sentence_index, 0), len(sentences) - 1)]
    return compiled.tokenizer.tokenize([sentence.text]), len(sentences)


def annotate_arcs(batch: Batch, heads: Sequence[int | None], labels: Sequence[str | None]) -> None:
    """Write `heads` and `labels` into `batch`, one chunked sentence. None leaves a value to the parser."""
    trees = batch.require_trees().trees
    bunsetsu_count = len(trees.heads)
    if not len(heads) == len(labels) == bunsetsu_count or not set(labels) <= {None, *LABELS}:
        raise KakariError(f"each bunsetsu needs a head and one of the labels {LABELS}, or none")
    for dependent, (head, label) in enumerate(zip(heads, labels, strict=True)):
        if head is not None and dependent < head < bunsetsu_count:
            trees.heads[dependent] = head
            trees.labels[dependent] = LABELS.index(label) if label else UNANNOTATED


def parse_batch(
    compiled: CompiledGrammar, batch: Batch, nbest: int = 1, keep_arcs: bool = False
) -> list[dict[str, Any]]:
    """Return the `nbest` trees of `batch` as the objects that `kakari parse --to json` writes."""
    writer = make_writer("json", compiled.grammar.config)
    parsed_batch = compiled.parser.engine.parse(batch, writer.output_names, nbest, keep_arcs)
    return [json.loads(line) for line in bytes(writer.render(parsed_batch)).splitlines()]


def parse_incrementally(
    compiled: CompiledGrammar, text: str, chunks: Sequence[str] | None
) -> list[dict[str, Any]]:
    """Return the steps of `kakari stream` for the bunsetsu `chunks`, or for `text` if `chunks` is None."""
    stream = compiled.streaming_parser.stream()
    if chunks is None:
        return [_serialize_step(step) for step in (*stream.feed(text), *stream.end())]
    last_index = len(chunks) - 1
    return [_serialize_step(stream.push(chunk, index == last_index)) for index, chunk in enumerate(chunks)]


def explain_step(
    compiled: CompiledGrammar, text: str, chunks: Sequence[str] | None, step_number: int
) -> StepExplanation:
    """Return the explanation of the one-based step `step_number` of `parse_incrementally`."""
    _check_length(text)
    if step_number < 1:
        raise KakariError(f"step must be at least 1, not {step_number}")
    if chunks is None:
        explanation = compiled.step_explainer.explain_case(SuiteCase(text, 1, ()), step_number)
    else:
        prefix_batch = tokenize_chunks(compiled, chunks[:step_number])
        explanation = compiled.step_explainer.explain_sentence(prefix_batch, step_number, len(chunks))
    if explanation is None:
        raise KakariError("the sentence ends at this step, so its arcs are those of the whole tree")
    return explanation


def _serialize_step(step: Step) -> dict[str, Any]:
    """Return `step` as a tree whose nodes are the received bunsetsu, followed by the pending heads."""
    keys = ("text", "head", "label", "mark", "confidence")
    nodes = [
        dict(zip(keys, values, strict=True))
        for values in zip_longest(*to_display_tree(step), step.confidence or ())
    ]
    return {"bunsetsu": nodes, "heard": len(step.bunsetsu), "final": step.final, "cut": step.cut}
