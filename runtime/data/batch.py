"""Sentences in columnar form: readers produce a Batch, the engine adds trees, and writers consume it."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from kakari.runtime.jit.array_types import Float32Array, Int32Array, UInt8Array
from kakari.runtime.structures.string_table import StringTable

LABELS = "DPIA"
ROOT_HEAD = -1  # the head of a tree's last bunsetsu
UNANNOTATED = -2  # a head or label that the input does not annotate
SCORE_SCALE = 1000  # scores are integer thousandths, so that their terms add up exactly


class ArcMark(IntEnum):
    """The reason why an arc departs from the grammar."""

    NONE = 0
    FORBIDDEN = 1  # no tree satisfies the hard rules, and this arc breaks one
    TOO_LONG = 2  # the sentence was decoded in several ranges, and this arc joins two of them


@dataclass(eq=False)
class Vocabulary:
    """Word types of one tagset. A word is a MeCab line: surface, tab, columns as one CSV row."""

    tagset: str
    words: StringTable = field(default_factory=StringTable)


@dataclass
class DependencyTrees:
    """Bunsetsu and arcs. Tree s belongs to sentence s; the trees of parentheses follow those."""

    offsets: Int32Array  # tree t has the bunsetsu offsets[t]:offsets[t + 1]
    first_token: Int32Array  # a bunsetsu has the tokens first_token:end_token, its parentheses included
    end_token: Int32Array
    heads: Int32Array  # an index in the tree, ROOT_HEAD or UNANNOTATED; unchecked in a treebank
    labels: Int32Array  # indices into LABELS, or UNANNOTATED
    scores: Int32Array | None = None  # of each arc
    confidence: Float32Array | None = None  # of each arc, if a model gave one
    marks: Int32Array | None = None  # an ArcMark for each arc
    parentheses: Int32Array | None = None  # a row for each further tree: sentence, first token, end token


@dataclass
class SentenceOrigin:
    """The source location of each sentence."""

    file_name: str
    line_numbers: Int32Array  # from 1
    column_offsets: Int32Array  # code points before the sentence in its line or cell
    ids: list[str] | None = None  # as annotated in the input
    records: list[dict[str, Any]] | None = None  # a table's other columns


@dataclass
class Batch:
    """Sentences and their tokens, as parallel arrays."""

    text: UInt8Array  # the sentences in their original form, as concatenated UTF-8
    text_offsets: Int32Array  # sentence s is text[text_offsets[s]:text_offsets[s + 1]]
    token_offsets: Int32Array  # and has the tokens token_offsets[s]:token_offsets[s + 1], at least one
    token_start: Int32Array  # a token's surface is text[token_start:token_end]
    token_end: Int32Array
    token_word: Int32Array  # its id in the vocabulary; for raw text, that of the normalized word
    vocabulary: Vocabulary
    origin: SentenceOrigin
    # The word that rules see, if not token_word. 0 hides a token, which stays with the one before it.
    analyzed_word: Int32Array | None = None
    analyzed_vocabulary: Vocabulary | None = None
    is_repaired: bool = False  # whether repairs and mappings have been applied; they must not be again
    trees: DependencyTrees | None = None  # from a reader: the file's own. From the engine: the parse
    ranks: Int32Array | None = None  # under n-best a sentence is repeated, with ranks 1, 2, ...
    # The grammar's `output` values that were requested, by token or by bunsetsu.
    outputs: dict[str, Int32Array] = field(default_factory=dict)
    string_table: StringTable | None = None  # resolves the string ids in text outputs

    def __len__(self) -> int:
        return len(self.text_offsets) - 1

    def without_trees(self) -> Batch:
        """Return a batch that shares this one's tokens and has no bunsetsu or arcs."""
        batch = Batch(**vars(self))
        batch.trees = None
        return batch

    def with_trees(self, trees: DependencyTrees) -> ParsedBatch:
        """Return a batch that shares this one's tokens and has `trees`."""
        batch = ParsedBatch(**vars(self))
        batch.trees = trees
        return batch

    def require_trees(self) -> ParsedBatch:
        """Return this batch as a ParsedBatch that shares its arrays. Raises ValueError if `trees` is None."""
        if self.trees is None:
            raise ValueError(f"the batch of {self.origin.file_name} has no trees")
        return self if isinstance(self, ParsedBatch) else self.with_trees(self.trees)


class ParsedBatch(Batch):
    """A batch whose sentences have bunsetsu and arcs, from a treebank or from the parser."""

    trees: DependencyTrees
