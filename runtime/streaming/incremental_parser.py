"""Parses each prefix of a sentence whose bunsetsu are known."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from string import ascii_uppercase
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from kakari.runtime.data.batch import LABELS, ArcMark, Batch
from kakari.runtime.data.json_schema import declare_json_keys
from kakari.runtime.decoding.candidate_scoring import PROBABILITY_SCALE
from kakari.runtime.decoding.constrained_decoder import (
    SOLUTION_CONFIDENCE,
    SOLUTION_HEAD,
    SOLUTION_LABEL,
    SOLUTION_MARK,
    ConstrainedDecoder,
    build_pass_table,
)
from kakari.runtime.engine import Engine
from kakari.runtime.errors import KakariError
from kakari.runtime.jit.array_types import Int32Array
from kakari.runtime.streaming.prefix_batches import extract_bunsetsu_ranges
from kakari.runtime.streaming.relations import SAME_HEAD_LABEL
from kakari.runtime.vm.compiled_parser import CLOSURE_PROGRAM
from kakari.runtime.vm.minibatch import iterate_minibatches
from kakari.runtime.vm.segments import SegmentLayout

_CONFIDENCE_DIGITS = 3
_CONFIDENCE_SCALE = 10**_CONFIDENCE_DIGITS
_stream_engines: WeakKeyDictionary[Engine, Engine] = WeakKeyDictionary()


@declare_json_keys("sentence bunsetsu heads newest labels confidence forbidden cut")
@dataclass(frozen=True, slots=True)
class Step:
    """The structure of a sentence when one more bunsetsu has closed."""

    sentence: int  # from 0
    bunsetsu: list[str]  # all that have been received; the last is the new one
    heads: list[int | str]  # of the others: an index, or a name for a head that is still to come
    newest: str | None  # the name of the head that the new one waits for; None if it ends the sentence
    labels: str | None  # one character for each of `heads`, once the sentence has ended
    confidence: list[float] | None  # of each of `heads`, if a model gave one
    forbidden: list[int]  # the bunsetsu whose arc breaks a hard rule, since no structure satisfies them all
    cut: bool = False  # the sentence was ended here because it had grown too long

    @property
    def final(self) -> bool:
        return self.newest is None

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `stream --to json` writes."""
        fields: dict[str, Any] = {"sentence": self.sentence, "heads": self.heads, "newest": self.newest}
        fields["final"] = self.final
        fields["bunsetsu"] = self.bunsetsu
        if self.labels is not None:
            fields["labels"] = list(self.labels)
        if self.confidence is not None:
            fields["confidence"] = self.confidence
        if self.forbidden:
            fields["forbidden"] = self.forbidden
        if self.cut:
            fields["cut"] = True
        return fields


def make_pending_head_name(index: int) -> str:
    """Return the name of the pending head `index`: A to Z, then AA."""
    prefix_index, letter_index = divmod(index, len(ascii_uppercase))
    return (make_pending_head_name(prefix_index - 1) if prefix_index else "") + ascii_uppercase[letter_index]


def name_pending_heads(heads: list[int], labels: list[int]) -> list[int | str]:
    """Return `heads` with a name in place of each pending head. `labels` tell which names are equal."""
    named_heads: list[int | str] = list(heads)
    name_index = 0
    name = "A"
    for index, head in enumerate(heads):
        if head == len(heads):
            named_heads[index] = name
            if labels[index] != SAME_HEAD_LABEL:
                name_index += 1
                name = make_pending_head_name(name_index)
    return named_heads


def _find_forbidden_indices(marks: list[int]) -> list[int]:
    return [index for index, mark in enumerate(marks) if mark == ArcMark.FORBIDDEN] if any(marks) else []


class StepArcs(NamedTuple):
    """The fields of a Step that parsing gives."""

    heads: list[int | str]
    newest: str | None
    labels: str | None
    confidence: list[float] | None
    forbidden: list[int]


class IncrementalParser:
    """Parses ranges starts:ends of bunsetsu, indexed across a batch. Not thread-safe."""

    def __init__(self, engine: Engine) -> None:
        if engine.compiled_parser.streaming_parser is None:
            raise KakariError("this parser was built without streaming support")
        if engine not in _stream_engines:
            _stream_engines[engine] = Engine(engine.compiled_parser.streaming_parser)
        self.engine = engine.copy_single_threaded()
        self._prefix_engine = _stream_engines[engine].copy_single_threaded()
        self._passes = build_pass_table(self._prefix_engine.compiled_parser)
        tagset = engine.config.tagsets[0].name
        repaired_tagsets = (
            repair_parser.config.tagsets[0].name for repair_parser in engine.compiled_parser.repair_parsers
        )
        self._unrepaired_tagset = None if tagset in repaired_tagsets else tagset

    def build_prefix_batch(self, batch: Batch, starts: Int32Array, ends: Int32Array) -> Batch:
        """Return each range as a sentence that ends in a pending bunsetsu. Repairs see only the range."""
        has_no_repairs = batch.vocabulary.tagset == self._unrepaired_tagset
        if not (batch.is_repaired or has_no_repairs):
            batch = self.engine.apply_repairs(extract_bunsetsu_ranges(batch, starts, ends))
            offsets = batch.require_trees().trees.offsets
            starts = offsets[:-1]
            ends = offsets[1:]
        return extract_bunsetsu_ranges(batch, starts, ends, add_pending=True)

    def parse_prefixes(self, batch: Batch, starts: Int32Array, ends: Int32Array) -> Iterator[StepArcs]:
        """Yield the arcs of each range, as the prefix of a longer sentence."""
        if not len(starts):
            return
        decoder_config = self._prefix_engine.compiled_parser.decoder_config
        tokens, segments = self._prefix_engine.segment_batch(self.build_prefix_batch(batch, starts, ends))
        for _, minibatch in iterate_minibatches(
            self._prefix_engine.context, SegmentLayout(tokens, segments[: len(starts)])
        ):
            [rows] = ConstrainedDecoder(minibatch, self._passes, decoder_config.beam_width).decode().tolist()
            offsets = minibatch.segment_offsets.tolist()
            confidences = [
                probability // (PROBABILITY_SCALE // _CONFIDENCE_SCALE) / _CONFIDENCE_SCALE
                for probability in rows[SOLUTION_CONFIDENCE]
            ]
            for start, end in pairwise(offsets):
                received = slice(start, end - 1)
                heads = name_pending_heads(
                    [head_row - 1 - start for head_row in rows[SOLUTION_HEAD][received]],
                    rows[SOLUTION_LABEL][received],
                )
                newest = str(heads.pop())
                confidence = confidences[start : end - 2] if decoder_config.temperature else None
                yield StepArcs(
                    heads, newest, None, confidence, _find_forbidden_indices(rows[SOLUTION_MARK][received])
                )

    def parse_sentences(self, batch: Batch) -> Iterator[StepArcs]:
        """Yield the arcs of each complete sentence of `batch`, from the batch parser."""
        trees = self.engine.parse(batch).require_trees().trees
        assert trees.marks is not None
        heads = trees.heads.tolist()
        marks = trees.marks.tolist()
        offsets = trees.offsets[: len(batch) + 1].tolist()
        labels = "".join([LABELS[label] for label in trees.labels.tolist()])
        confidences = (
            None
            if trees.confidence is None
            else trees.confidence.astype(float).round(_CONFIDENCE_DIGITS).tolist()
        )
        for start, end in pairwise(offsets):
            dependents = slice(start, end - 1)
            yield StepArcs(
                heads[dependents],
                None,
                labels[dependents],
                None if confidences is None else confidences[dependents],
                _find_forbidden_indices(marks[dependents]),
            )

    def compute_closure_scores(self, batch: Batch, start: int, end: int) -> list[int]:
        """Return, for each bunsetsu of the prefix start:end, the score of ending the sentence after it."""
        prefix_batch = self.build_prefix_batch(batch, np.array([start], np.int32), np.array([end], np.int32))
        closure_scores: list[int] = self._prefix_engine.evaluate_program(prefix_batch, CLOSURE_PROGRAM)[
            0, :-1
        ].tolist()
        return closure_scores
