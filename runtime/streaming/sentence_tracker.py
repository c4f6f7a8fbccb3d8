"""Tracks the position of a stream, and forces the end of a sentence that grows too long."""

from collections.abc import Iterator
from enum import Enum, auto
from itertools import batched, pairwise
from typing import NamedTuple

import numpy as np

from kakari.runtime.data.batch import Batch
from kakari.runtime.data.bunsetsu_texts import get_bunsetsu_texts
from kakari.runtime.jit.array_types import Int32Array
from kakari.runtime.streaming.incremental_parser import IncrementalParser, Step, StepArcs
from kakari.runtime.streaming.prefix_batches import extract_bunsetsu_ranges

_PREFIXES_PER_BATCH = 1024


class _Ending(Enum):
    """Whether a prefix ends its sentence, and why."""

    NONE = auto()
    ANNOTATED = auto()
    FORCED = auto()


class _Prefix(NamedTuple):
    """The bunsetsu start:end of one step, indexed across a batch."""

    start: int
    end: int
    ending: _Ending


def should_end_sentence(closure_scores: list[int], sentence_limit: int) -> bool:
    """Return whether a sentence of `sentence_limit` or more bunsetsu should end after its last one.

    The last of `closure_scores` must reach the best of the first `sentence_limit`. That threshold then falls
    through their ranks, quadratically, so no step is delayed or retracted.
    """
    rank = (len(closure_scores) - sentence_limit) ** 2 // sentence_limit
    return (
        rank >= sentence_limit
        or closure_scores[-1] >= sorted(closure_scores[:sentence_limit], reverse=True)[rank]
    )


def _get_bounds(prefixes: list[_Prefix]) -> tuple[Int32Array, Int32Array]:
    return np.array([prefix.start for prefix in prefixes], np.int32), np.array(
        [prefix.end for prefix in prefixes], np.int32
    )


class SentenceTracker:
    """Emits each step once. The caller buffers the open sentence, and passes it again whenever it grows."""

    def __init__(self, incremental_parser: IncrementalParser) -> None:
        self.incremental_parser = incremental_parser
        self.sentence_index = 0
        self.emitted_step_count = 0  # how many bunsetsu of the open sentence have had their step

    def generate_steps(
        self, batch: Batch, sentence_limit: int, closed_count: int | None = None
    ) -> Iterator[Step]:
        """Yield the new steps of the chunked sentences of `batch`. The first continues the open sentence.

        If `closed_count` is set, the last sentence is unfinished and has that many complete bunsetsu. The
        caller then keeps only the last `emitted_step_count` of them: a forced sentence end precedes those.
        """
        texts = get_bunsetsu_texts(batch)
        prefixes = self._find_new_prefixes(batch, sentence_limit, closed_count)
        for group in batched(prefixes, _PREFIXES_PER_BATCH, strict=False):
            unfinished = [prefix for prefix in group if prefix.ending == _Ending.NONE]
            finished = [prefix for prefix in group if prefix.ending != _Ending.NONE]
            unfinished_arcs = self.incremental_parser.parse_prefixes(batch, *_get_bounds(unfinished))
            finished_arcs: Iterator[StepArcs] = iter(())
            if finished:
                sentences = extract_bunsetsu_ranges(batch, *_get_bounds(finished))
                finished_arcs = self.incremental_parser.parse_sentences(sentences)
            for start, end, ending in group:
                arcs = next(unfinished_arcs if ending == _Ending.NONE else finished_arcs)
                yield Step(self.sentence_index, texts[start:end], *arcs, ending == _Ending.FORCED)
                if ending != _Ending.NONE:
                    self.sentence_index += 1

    def _find_new_prefixes(
        self, batch: Batch, sentence_limit: int, closed_count: int | None
    ) -> list[_Prefix]:
        """Return the prefixes of `batch` that have had no step, and update `emitted_step_count`."""
        offsets = batch.require_trees().trees.offsets[: len(batch) + 1].tolist()
        prefixes = []
        for start, sentence_end in pairwise(offsets):
            is_unfinished = closed_count is not None and sentence_end == offsets[-1]
            closed_end = start + (closed_count or 0) if is_unfinished else sentence_end
            first_end = start + self.emitted_step_count + 1
            if not is_unfinished:
                # If the reader dropped a blank last bunsetsu, the one before it gets a second, final step.
                first_end = min(first_end, sentence_end)
            for end in range(first_end, closed_end + 1):
                ending = _Ending.NONE
                if end == sentence_end and not is_unfinished:
                    ending = _Ending.ANNOTATED
                elif end - start >= sentence_limit:
                    # Only raw text has bunsetsu after the closed ones, which serve as lookahead.
                    visible_end = min(end + 1, sentence_end) if closed_end < sentence_end else end
                    scores = self.incremental_parser.compute_closure_scores(batch, start, visible_end)
                    if should_end_sentence(scores[: end - start], sentence_limit):
                        ending = _Ending.FORCED
                prefixes.append(_Prefix(start, end, ending))
                if ending != _Ending.NONE:
                    start = end
            self.emitted_step_count = closed_end - start
        return prefixes
