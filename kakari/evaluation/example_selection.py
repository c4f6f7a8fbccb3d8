"""Selects and formats the example sentences that accompany a count in a report."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kakari.evaluation.alignment import NO_INDEX, SENTENCE_SHIFT, SpanIndex
from kakari.reporting.tables import escape_control_characters
from kakari.runtime.data.batch import LABELS
from kakari.runtime.data.bunsetsu_texts import get_bunsetsu_texts
from kakari.runtime.data.json_schema import declare_json_keys
from kakari.runtime.jit.array_types import Int64Array

LEGEND = "In examples, => follows the bunsetsu in question, * marks the right head and ! the parser's."
DEFAULT_LABEL = LABELS[0]


@declare_json_keys("file line id bunsetsu dependent gold_head gold_label head label gap")
@dataclass(frozen=True)
class ExampleSentence:
    """A sentence with one arc or boundary marked. `dependent`, `gold_head` and `head` index `bunsetsu`."""

    file_name: str
    line_number: int
    id: str
    bunsetsu: list[str]
    dependent: int | None = None
    gold_head: int | None = None
    gold_label: str | None = None
    head: int | None = None  # the predicted head, or the candidate on which a rule fired
    label: str | None = None
    boundary_offset: int | None = None  # in characters from the start of the sentence

    @property
    def location(self) -> str:
        return f"{self.file_name}:{self.line_number}"

    def __str__(self) -> str:
        """Return the sentence in the notation that LEGEND describes, with ^ at the boundary."""
        texts = list(self.bunsetsu)
        if self.boundary_offset is not None:
            local_offset = self.boundary_offset
            for index, text in enumerate(self.bunsetsu):
                if 0 < local_offset <= len(text):
                    texts[index] = f"{text[:local_offset]}^{text[local_offset:]}"
                local_offset -= len(text)
        if self.head is not None and self.head != self.gold_head:
            texts[self.head] = "!" + texts[self.head]
        if self.gold_head is not None:
            texts[self.gold_head] = "*" + texts[self.gold_head]
        if self.dependent is not None:
            label = "" if self.gold_label in (None, DEFAULT_LABEL) else self.gold_label
            texts[self.dependent] += f" ={label}>"
        return escape_control_characters(" / ".join(texts))


def format_examples(examples: Sequence[ExampleSentence], prefix: str = "") -> str:
    """Return an indented line for each of `examples`, starting with `prefix`."""
    return "".join(
        f"        {prefix}{example}  ({escape_control_characters(example.location)})\n"
        for example in examples
    )


def format_example_cell(examples: Sequence[ExampleSentence]) -> str:
    """Return `examples` as one spreadsheet cell, with a line for each."""
    return "\n".join(map(str, examples))


def get_label_name(label: int) -> str | None:
    """Return the name of the label index `label`, or None if it is negative."""
    return LABELS[label] if label >= 0 else None


class ExampleSelector:
    """Makes up to `max_count` examples at a time from `spans`. `file_names` is indexed by sentence."""

    def __init__(self, spans: SpanIndex, file_names: Sequence[str], max_count: int) -> None:
        self.spans = spans
        self._file_names = file_names
        self._max_count = max_count
        self._byte_counts = np.diff(spans.batch.text_offsets)

    def with_spans(self, spans: SpanIndex) -> ExampleSelector:
        """Return a selector for `spans`, another analysis of the same sentences."""
        return ExampleSelector(spans, self._file_names, self._max_count)

    def select_shortest(self, sentence_indices: np.ndarray) -> list[int]:
        """Return the indices into `sentence_indices` of the shortest distinct sentences."""
        distinct_sentences, first_occurrences = np.unique(sentence_indices, return_index=True)
        order = np.argsort(self._byte_counts[distinct_sentences], kind="stable")
        selection: list[int] = first_occurrences[order[: self._max_count]].tolist()
        return selection

    def _make_unmarked_example(self, sentence_index: int) -> ExampleSentence:
        origin = self.spans.batch.origin
        return ExampleSentence(
            file_name=self._file_names[sentence_index],
            line_number=int(origin.line_numbers[sentence_index]),
            id=origin.ids[sentence_index] if origin.ids else "",
            bunsetsu=get_bunsetsu_texts(self.spans.batch, sentence_index, keep_whitespace=True),
        )

    def make_arc_example(
        self,
        dependent: int,
        gold_head: int = NO_INDEX,
        gold_label: int = NO_INDEX,
        head: int = NO_INDEX,
        label: int = NO_INDEX,
    ) -> ExampleSentence:
        """Return the sentence of `dependent`. Bunsetsu indices count through the batch."""
        sentence_index = int(self.spans.sentence_indices[dependent])
        first_bunsetsu = int(self.spans.trees.offsets[sentence_index])

        def to_local_index(bunsetsu_index: int) -> int | None:
            return None if bunsetsu_index == NO_INDEX else int(bunsetsu_index) - first_bunsetsu

        return replace(
            self._make_unmarked_example(sentence_index),
            dependent=to_local_index(dependent),
            gold_head=to_local_index(gold_head),
            gold_label=get_label_name(gold_label),
            head=to_local_index(head),
            label=get_label_name(label),
        )

    def make_boundary_example(self, sentence_index: int, byte_offset: int) -> ExampleSentence:
        """Return the sentence `sentence_index`, marked at `byte_offset` in the text of the batch."""
        batch = self.spans.batch
        preceding_text = batch.text[batch.text_offsets[sentence_index] : byte_offset].tobytes().decode()
        return replace(self._make_unmarked_example(sentence_index), boundary_offset=len(preceding_text))

    def make_boundary_examples(self, positions: Int64Array) -> list[ExampleSentence]:
        """Return examples for those of `positions` that lie in the shortest sentences."""
        selected = positions[self.select_shortest(positions >> SENTENCE_SHIFT)]
        byte_offsets = self.spans.compute_byte_offsets(selected)
        return list(map(self.make_boundary_example, selected >> SENTENCE_SHIFT, byte_offsets, strict=True))
