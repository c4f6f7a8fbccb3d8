"""Sentences, bunsetsu and tokens as Python objects: light views of a Batch, made on demand."""

from collections.abc import Callable, Collection
from functools import cached_property
from typing import Any

import numpy as np

from kakari.argument_checks import require_text
from kakari.runtime.data import coordination
from kakari.runtime.data.batch import LABELS, SCORE_SCALE, ParsedBatch
from kakari.runtime.data.batch_operations import compact_vocabularies, select_sentences
from kakari.runtime.data.character_spans import compute_token_spans
from kakari.runtime.data.grammar_config import GrammarConfig
from kakari.runtime.data.parenthesis_index import ParenthesisIndex, build_parenthesis_index
from kakari.runtime.data.word_encoding import find_tagset, parse_word_columns
from kakari.runtime.formats.writers.base import MARK_NAMES, compute_sentence_scores
from kakari.runtime.formats.writers.factory import make_writer
from kakari.runtime.vm.bytecode import REGISTER_BITS
from kakari.runtime.vm.output_names import get_class_output_names, get_user_output_names


class BatchView:
    """A parsed batch with the caches that its views share. `reparse` repeats the parse with more outputs."""

    def __init__(
        self,
        batch: ParsedBatch,
        config: GrammarConfig,
        reparse: Callable[[Collection[str]], ParsedBatch] | None = None,
    ) -> None:
        self.batch = batch
        self.trees = batch.trees
        self.config = config
        self._reparse = reparse
        self._batch_by_outputs: dict[tuple[str, ...], ParsedBatch] = {}
        self._columns_by_word: dict[int, dict[str, str | None]] = {}

    def get_sentences(self) -> list[Sentence]:
        return [Sentence(self, index) for index in range(len(self.batch))]

    def with_outputs(self, output_names: Collection[str]) -> ParsedBatch:
        if self._reparse is None or all(name in self.batch.outputs for name in output_names):
            return self.batch
        if (key := tuple(output_names)) not in self._batch_by_outputs:
            self._batch_by_outputs[key] = self._reparse(output_names)
        return self._batch_by_outputs[key]

    def render_sentence(self, sentence_index: int, format: str) -> str:
        writer = make_writer(format, self.config)
        batch = select_sentences(
            self.with_outputs(writer.output_names), [sentence_index], self.config.outputs
        )
        return str(writer.render(compact_vocabularies(batch)), "utf-8")

    def get_word(self, token: int) -> str:
        return self.batch.vocabulary.words[self.batch.token_word.item(token)]

    def get_columns(self, token: int) -> dict[str, str | None]:
        word = self.batch.token_word.item(token)
        if word not in self._columns_by_word:
            tagset = find_tagset(self.config, self.batch.vocabulary.tagset)
            self._columns_by_word[word] = parse_word_columns(self.get_word(token), tagset)
        return self._columns_by_word[word]

    def get_text(self, first_token: int, end_token: int) -> str:
        if first_token == end_token:
            return ""
        start = self.batch.token_start.item(first_token)
        end = self.batch.token_end.item(end_token - 1)
        return self.text_bytes[start:end].decode()

    @cached_property
    def text_bytes(self) -> bytes:
        return self.batch.text.tobytes()

    @cached_property
    def token_spans(self) -> tuple[list[int], list[int]]:
        """Each token's start and end in its sentence, in code points."""
        starts, ends = compute_token_spans(self.batch)
        return starts.tolist(), ends.tolist()

    @cached_property
    def scores(self) -> list[int]:
        return compute_sentence_scores(self.batch)

    @cached_property
    def parenthesis_trees(self) -> ParenthesisIndex:
        return build_parenthesis_index(self.batch)

    @cached_property
    def batch_with_outputs(self) -> ParsedBatch:
        """The batch with the outputs that views expose: conjunct spans, classes and user outputs."""
        spans = [name for name in coordination.COORDINATION_OUTPUTS if name in self.config.outputs]
        return self.with_outputs(
            [*spans, *get_class_output_names(self.config), *get_user_output_names(self.config)]
        )

    @cached_property
    def coordinations(self) -> coordination.CoordinationArrays:
        return coordination.find_coordinations(self.batch_with_outputs)


class _View:
    """An index into the columns of a batch. Views of the same element are equal."""

    __slots__ = ("_batch_view", "_index", "_sentence_index")

    def __init__(self, batch_view: BatchView, sentence_index: int, index: int) -> None:
        self._batch_view = batch_view
        self._sentence_index = sentence_index
        self._index = index

    @property
    def text(self) -> str:
        raise NotImplementedError

    @property
    def sentence(self) -> Sentence:
        return Sentence(self._batch_view, self._sentence_index)

    def _get_identity(self) -> tuple[object, ...]:
        return type(self), self._batch_view, self._index

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _View) and self._get_identity() == other._get_identity()

    def __hash__(self) -> int:
        return hash(self._get_identity())

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.text!r})"


class Token(_View):
    """A morpheme with its tags."""

    __slots__ = ()

    @property
    def surface(self) -> str:
        """The original text of the token."""
        return self._batch_view.get_text(self._index, self._index + 1)

    @property
    def text(self) -> str:
        return self.surface

    @property
    def index(self) -> int:
        """The index in `sentence.tokens`."""
        return self._index - int(self._batch_view.batch.token_offsets.item(self._sentence_index))

    @property
    def start(self) -> int:
        """The surface is `sentence.text[start:end]`."""
        return self._batch_view.token_spans[0][self._index]

    @property
    def end(self) -> int:
        return self._batch_view.token_spans[1][self._index]

    @property
    def lemma(self) -> str:
        return (
            self._batch_view.get_columns(self._index).get("lemma")
            or self._batch_view.get_word(self._index).partition("\t")[0]
        )

    @property
    def pos(self) -> str | None:
        return self._batch_view.get_columns(self._index).get("pos")

    @property
    def columns(self) -> dict[str, str | None]:
        """All of the tagset's columns by name; None where the token has no value."""
        return dict(self._batch_view.get_columns(self._index))

    @property
    def bunsetsu(self) -> Bunsetsu:
        """The containing bunsetsu of the sentence's top-level tree, also for a token in a parenthesis."""
        trees = self._batch_view.trees
        first, end = trees.offsets[self._sentence_index : self._sentence_index + 2].tolist()
        index = first + int(trees.end_token[first:end].searchsorted(self._index, "right"))
        return Bunsetsu(self._batch_view, self._sentence_index, index, self._sentence_index)


class _TokenRange(_View):
    """A view that covers consecutive tokens."""

    __slots__ = ()

    def _get_token_range(self) -> tuple[int, int]:
        raise NotImplementedError

    @property
    def text(self) -> str:
        return self._batch_view.get_text(*self._get_token_range())

    @property
    def tokens(self) -> list[Token]:
        return [
            Token(self._batch_view, self._sentence_index, index) for index in range(*self._get_token_range())
        ]


class Span(_TokenRange):
    """A range of tokens, such as a conjunct. It may be empty."""

    __slots__ = ("_end",)

    def __init__(self, batch_view: BatchView, sentence_index: int, first: int, end: int) -> None:
        self._batch_view = batch_view
        self._sentence_index = sentence_index
        self._index = first
        self._end = end

    def _get_token_range(self) -> tuple[int, int]:
        return self._index, self._end

    def _get_identity(self) -> tuple[object, ...]:
        return *super()._get_identity(), self._end


class Bunsetsu(_TokenRange):
    """A bunsetsu with its arc."""

    __slots__ = ("_tree_index",)

    def __init__(self, batch_view: BatchView, sentence_index: int, index: int, tree_index: int) -> None:
        self._batch_view = batch_view
        self._sentence_index = sentence_index
        self._index = index
        self._tree_index = tree_index

    def _get_token_range(self) -> tuple[int, int]:
        trees = self._batch_view.trees
        return trees.first_token.item(self._index), trees.end_token.item(self._index)

    @property
    def index(self) -> int:
        """The index in its tree's `bunsetsu`."""
        return self._index - int(self._batch_view.trees.offsets.item(self._tree_index))

    @property
    def head(self) -> Bunsetsu | None:
        """The bunsetsu that this one depends on, or None for the root."""
        trees = self._batch_view.trees
        first = trees.offsets.item(self._tree_index)
        head = trees.heads.item(self._index)
        if not 0 <= head < trees.offsets.item(self._tree_index + 1) - first:
            return None
        return Bunsetsu(self._batch_view, self._sentence_index, first + head, self._tree_index)

    @property
    def children(self) -> list[Bunsetsu]:
        trees = self._batch_view.trees
        first, end = trees.offsets[self._tree_index : self._tree_index + 2].tolist()
        child_indices = first + np.flatnonzero(trees.heads[first:end] == self._index - first)
        return [
            Bunsetsu(self._batch_view, self._sentence_index, index, self._tree_index)
            for index in child_indices.tolist()
        ]

    @property
    def label(self) -> str:
        """D, P (coordination), I (incomplete coordination) or A (apposition)."""
        return LABELS[max(int(self._batch_view.trees.labels.item(self._index)), 0)]

    @property
    def score(self) -> float:
        scores = self._batch_view.trees.scores
        return 0.0 if scores is None else int(scores.item(self._index)) / SCORE_SCALE

    @property
    def confidence(self) -> float | None:
        """The probability of its arc, if the grammar has a model."""
        confidence = self._batch_view.trees.confidence
        return None if confidence is None else float(confidence.item(self._index))

    @property
    def mark(self) -> str | None:
        """Why the arc departs from the grammar, if it does: "forbidden" or "too_long"."""
        marks = self._batch_view.trees.marks
        return MARK_NAMES[marks[self._index]] if marks is not None and marks[self._index] else None

    @property
    def classes(self) -> list[str]:
        outputs = self._batch_view.batch_with_outputs.outputs
        config = self._batch_view.config
        masks = [
            outputs[name].item(self._index) if name in outputs else 0
            for name in get_class_output_names(config)
        ]
        return [
            name
            for bit, name in enumerate(config.class_names)
            if masks[bit // REGISTER_BITS] >> bit % REGISTER_BITS & 1
        ]

    @property
    def outputs(self) -> dict[str, str | int | bool | Token | None]:
        """The values of the grammar's user-defined `output` declarations."""
        batch = self._batch_view.batch_with_outputs
        config = self._batch_view.config
        values: dict[str, str | int | bool | Token | None] = {}
        for name in get_user_output_names(config):
            if name in batch.outputs:
                kind = config.outputs[name].kind
                value = batch.outputs[name].item(self._index)
                if kind == "text":
                    values[name] = batch.string_table[value] if batch.string_table and value > 0 else None
                elif kind == "token":
                    values[name] = (
                        Token(self._batch_view, self._sentence_index, value) if value >= 0 else None
                    )
                else:
                    values[name] = value > 0 if kind == "truth" else value
        return values


class Coordination(_TokenRange):
    """A coordinate structure: its conjuncts and the markers between them."""

    __slots__ = ("_tree_index",)

    def __init__(self, batch_view: BatchView, sentence_index: int, index: int, tree_index: int) -> None:
        self._batch_view = batch_view
        self._sentence_index = sentence_index
        self._index = index
        self._tree_index = tree_index

    def _get_conjunct_range(self) -> range:
        return range(*self._batch_view.coordinations.conjunct_offsets[self._index : self._index + 2].tolist())

    def _get_token_range(self) -> tuple[int, int]:
        coordinations = self._batch_view.coordinations
        rows = self._get_conjunct_range()
        return coordinations.conjunct_starts.item(rows[0]), coordinations.conjunct_ends.item(rows[-1])

    @property
    def label(self) -> str:
        return LABELS[self._batch_view.coordinations.labels[self._index]]

    @property
    def conjuncts(self) -> list[Span]:
        coordinations = self._batch_view.coordinations
        return [
            Span(
                self._batch_view,
                self._sentence_index,
                coordinations.conjunct_starts.item(conjunct_index),
                coordinations.conjunct_ends.item(conjunct_index),
            )
            for conjunct_index in self._get_conjunct_range()
        ]

    @property
    def markers(self) -> list[Span]:
        """The tokens between each pair of adjacent conjuncts."""
        coordinations = self._batch_view.coordinations
        rows = self._get_conjunct_range()[:-1]
        return [
            Span(
                self._batch_view,
                self._sentence_index,
                coordinations.conjunct_ends.item(conjunct_index),
                coordinations.marker_ends.item(conjunct_index),
            )
            for conjunct_index in rows
        ]

    @property
    def parent(self) -> Coordination | None:
        parent = self._batch_view.coordinations.parents.item(self._index)
        return (
            None
            if parent < 0
            else Coordination(self._batch_view, self._sentence_index, parent, self._tree_index)
        )

    @property
    def children(self) -> list[Coordination]:
        coordinations = self._batch_view.coordinations
        earlier_indices = range(coordinations.offsets.item(self._tree_index), self._index)
        return [
            Coordination(self._batch_view, self._sentence_index, index, self._tree_index)
            for index in earlier_indices
            if coordinations.parents[index] == self._index
        ]


class Tree(_TokenRange):
    """The dependency tree of a parenthesis or of a sentence."""

    __slots__ = ()

    def _get_token_range(self) -> tuple[int, int]:
        trees = self._batch_view.trees
        first = trees.offsets.item(self._index)
        end = trees.offsets.item(self._index + 1)
        return trees.first_token.item(first), trees.end_token.item(end - 1)

    @property
    def bunsetsu(self) -> list[Bunsetsu]:
        batch_view = self._batch_view
        offsets = self._batch_view.trees.offsets
        indices = range(offsets.item(self._index), offsets.item(self._index + 1))
        return [Bunsetsu(batch_view, self._sentence_index, index, self._index) for index in indices]

    @property
    def root(self) -> Bunsetsu:
        last = self._batch_view.trees.offsets.item(self._index + 1) - 1
        return Bunsetsu(self._batch_view, self._sentence_index, last, self._index)

    @property
    def coordinations(self) -> list[Coordination]:
        """The tree's coordinations, each after those nested in it."""
        indices = range(*self._batch_view.coordinations.offsets[self._index : self._index + 2].tolist())
        return [Coordination(self._batch_view, self._sentence_index, index, self._index) for index in indices]


class Sentence(Tree):
    """A parsed sentence with its location in the input."""

    __slots__ = ()

    def __init__(self, batch_view: BatchView, index: int) -> None:
        self._batch_view = batch_view
        self._sentence_index = self._index = index

    @property
    def text(self) -> str:
        """The original text of the sentence."""
        offsets = self._batch_view.batch.text_offsets
        return self._batch_view.text_bytes[offsets.item(self._index) : offsets.item(self._index + 1)].decode()

    @property
    def parentheses(self) -> list[Tree]:
        """The trees of all parentheses, nested ones too, in the order of their opening brackets."""
        offsets, trees = self._batch_view.parenthesis_trees
        indices = trees[offsets[self._index] : offsets[self._index + 1]].tolist()
        return [Tree(self._batch_view, self._index, index) for index in indices]

    @property
    def line(self) -> int:
        """The input line on which the sentence starts, from 1."""
        return int(self._batch_view.batch.origin.line_numbers.item(self._index))

    @property
    def column(self) -> int:
        """The number of code points before the sentence in its line or cell."""
        return int(self._batch_view.batch.origin.column_offsets.item(self._index))

    @property
    def id(self) -> str | None:
        ids = self._batch_view.batch.origin.ids
        return ids[self._index] or None if ids else None

    @property
    def record(self) -> dict[str, Any] | None:
        """The other columns of the table that it came from."""
        records = self._batch_view.batch.origin.records
        return records[self._index] if records else None

    @property
    def rank(self) -> int:
        ranks = self._batch_view.batch.ranks
        return 1 if ranks is None else int(ranks.item(self._index))

    @property
    def score(self) -> float:
        return self._batch_view.scores[self._index] / SCORE_SCALE

    def to(self, format: str) -> str:
        """Return the sentence as `parse --to FORMAT` writes it."""
        return self._batch_view.render_sentence(self._index, require_text(format, "format"))

    def _repr_svg_(self) -> str:
        return self.to("svg")
