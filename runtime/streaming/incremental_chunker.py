"""Finds bunsetsu and sentence ends in raw text as it arrives.

Every decision is made at a character that the text itself determines, from the characters up to that one.
So the result does not depend on how the text was split into fragments.
"""

import re
from collections.abc import Iterator

import numpy as np

from kakari.runtime.data.batch import Batch
from kakari.runtime.streaming.incremental_parser import Step
from kakari.runtime.streaming.limits import MAX_BUNSETSU_CHARACTERS
from kakari.runtime.streaming.prefix_batches import apply_boundaries
from kakari.runtime.streaming.sentence_tracker import SentenceTracker
from kakari.runtime.structures.string_table import pack_strings
from kakari.runtime.tokenization.sentence_splitter import SentenceSplitter
from kakari.runtime.tokenization.tokenizer import Tokenizer
from kakari.runtime.vm.minibatch import iterate_minibatches
from kakari.runtime.vm.segments import SegmentLayout

_FULL_STOP = "。"  # the only terminator that ends a sentence whatever follows
_LINE_ENDS = "\r\n"
_BYTE_ORDER_MARK = "\ufeff"
_TERMINATOR_LOOKAHEAD = 2  # characters within which the splitter decides whether a sentence has ended


class IncrementalChunker:
    """Fixes a boundary once `lookahead` characters follow it, and yields its step through `tracker`."""

    def __init__(
        self, tracker: SentenceTracker, tokenizer: Tokenizer, lookahead: int, sentence_limit: int
    ) -> None:
        self._tracker = tracker
        self._tokenizer = tokenizer
        self._engine = tracker.incremental_parser.engine
        self._lookahead = lookahead
        self._sentence_limit = sentence_limit
        config = self._engine.config
        self._splitter = SentenceSplitter(config, tokenizer.preprocessor)
        self._replacements = config.replacements
        self._terminators = set(config.sentence_terminators)
        self._parentheses = {pair[0]: pair[1] for pair in config.parenthesis_pairs}
        self._brackets = {pair[0]: pair[1] for pair in config.quotation_pairs} | self._parentheses
        bracket_characters = {*self._brackets, *self._brackets.values()}
        original_brackets = bracket_characters | {
            original
            for original, replacement in self._replacements.items()
            if replacement in bracket_characters and len(original) == 1
        }
        self._bracket_regex = re.compile("|".join(map(re.escape, sorted(original_brackets))) or "(?!)")
        self._closed_bunsetsu: list[str] = []
        self._pending_text = ""  # the characters after the last fixed boundary
        self._next_analysis_length = lookahead + 1  # of `_pending_text`
        self._remaining_split_checks = 0

    @property
    def is_idle(self) -> bool:
        """Whether no text of an unfinished bunsetsu is buffered."""
        return not self._pending_text

    def feed_text(self, text: str, one_sentence_per_line: bool = False) -> Iterator[Step]:
        """Consume the fragment `text`, and yield the steps that it completes.

        A line break always ends a sentence. With `one_sentence_per_line`, nothing else does.
        """
        for character in text:
            if character in _LINE_ENDS:
                yield from self.end_sentence()
            elif character.isspace():
                if 0 < len(self._pending_text) < MAX_BUNSETSU_CHARACTERS:
                    self._pending_text += character
            elif character != _BYTE_ORDER_MARK:
                if len(self._pending_text) >= MAX_BUNSETSU_CHARACTERS:
                    self._closed_bunsetsu.append(self._pending_text)
                    self._pending_text = ""
                    self._next_analysis_length = 0
                self._pending_text += character
                normalized = self._replacements.get(character, character)
                if not one_sentence_per_line and (
                    self._remaining_split_checks or normalized in self._terminators
                ):
                    yield from self._end_if_split(normalized)
                if len(self._pending_text) >= self._next_analysis_length:
                    yield from self._fix_boundaries(is_sentence_end=False)

    def end_sentence(self) -> Iterator[Step]:
        """Yield the remaining steps of the open sentence, and reset the buffers."""
        if self._pending_text:
            yield from self._fix_boundaries(is_sentence_end=True)
        self._closed_bunsetsu = []
        self._pending_text = ""
        self._next_analysis_length = self._lookahead + 1
        self._remaining_split_checks = 0

    def _find_closing_brackets(self, text: str, brackets: dict[str, str]) -> str:
        """Return the characters that would close those `brackets` that are open at the end of `text`."""
        stack: list[str] = []
        for character in self._bracket_regex.findall(text):
            normalized = self._replacements.get(character, character)
            if normalized in stack:
                while stack.pop() != normalized:
                    pass
            elif normalized in brackets:
                stack.append(brackets[normalized])
        return "".join(reversed(stack))

    def _end_if_split(self, normalized: str) -> Iterator[Step]:
        """End the sentence if the splitter would, with brackets closed. `normalized`: the last character."""
        self._remaining_split_checks = (
            _TERMINATOR_LOOKAHEAD if normalized in self._terminators else self._remaining_split_checks - 1
        )
        closed_text = "".join(self._closed_bunsetsu)
        closing_brackets = self._find_closing_brackets(closed_text + self._pending_text, self._brackets)
        if normalized == _FULL_STOP and normalized in self._terminators and not closing_brackets:
            yield from self.end_sentence()
            return
        data, _ = pack_strings([f"{closed_text}{self._pending_text}{closing_brackets}\n"])
        columns = [column for block in self._splitter.split(data) for column in block.column_offsets.tolist()]
        for column in columns:
            start = column - len(closed_text)
            if 0 < start < len(self._pending_text):
                next_text = self._pending_text[start:]
                self._pending_text = self._pending_text[:start]
                yield from self.end_sentence()
                yield from self.feed_text(next_text)
                return

    def _fix_boundaries(self, is_sentence_end: bool) -> Iterator[Step]:
        """Fix the boundaries with enough lookahead, or all if `is_sentence_end`; yield their steps."""
        pending_text = self._pending_text
        closing_brackets = (
            "" if is_sentence_end else self._find_closing_brackets(self._pending_text, self._parentheses)
        )
        batch = self._engine.apply_repairs(
            self._tokenizer.tokenize_chunked([[*self._closed_bunsetsu, pending_text + closing_brackets]])
        )
        first_tokens = batch.require_trees().trees.first_token.tolist()
        data = pending_text.encode()
        pending_start = len(batch.text) - len(data) - len(closing_brackets.encode())
        consumed_length = 0
        self._next_analysis_length = len(pending_text) + max(self._lookahead - 1, 1)
        for token in self._predict_boundaries(batch):
            if token > first_tokens[-1]:
                boundary = len(data[: batch.token_start.item(token) - pending_start].decode())
                if not is_sentence_end and boundary + self._lookahead > len(pending_text):
                    self._next_analysis_length = boundary + self._lookahead
                    break
                first_tokens.append(token)
                self._closed_bunsetsu.append(pending_text[consumed_length:boundary])
                consumed_length = boundary
        self._pending_text = pending_text[consumed_length:]
        self._next_analysis_length -= consumed_length
        if is_sentence_end or len(self._closed_bunsetsu) > self._tracker.emitted_step_count:
            batch = apply_boundaries(batch, np.array(first_tokens, np.int32))
            closed_count = None if is_sentence_end else len(self._closed_bunsetsu)
            yield from self._tracker.generate_steps(batch, self._sentence_limit, closed_count)
            del self._closed_bunsetsu[: len(self._closed_bunsetsu) - self._tracker.emitted_step_count]

    def _predict_boundaries(self, batch: Batch) -> list[int]:
        """Return the indices of the tokens of `batch` at which the grammar would start a bunsetsu."""
        tokens, segments = self._engine.segment_batch(batch.without_trees())
        _, minibatch = next(iterate_minibatches(self._engine.context, SegmentLayout(tokens, segments[:1])))
        first_tokens: list[int] = minibatch.token_extents[0].tolist()
        return first_tokens
