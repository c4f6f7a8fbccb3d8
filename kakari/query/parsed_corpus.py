"""Reads text or treebanks of any size one batch at a time, and gives every sentence a tree."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kakari.evaluation.gold_corpus import expand_group_indices, get_sentence_trees, slice_trees
from kakari.runtime.data.batch import (
    ROOT_HEAD,
    UNANNOTATED,
    Batch,
    DependencyTrees,
    ParsedBatch,
    SentenceOrigin,
)
from kakari.runtime.data.batch_operations import accumulate_offsets, gather_spans, select_sentences
from kakari.runtime.data.grammar_config import GrammarConfig
from kakari.runtime.engine import Engine
from kakari.runtime.formats.input_stream import LineBlock
from kakari.runtime.formats.readers.batch_reader import BatchReader, read_input_blocks
from kakari.runtime.formats.readers.format_detection import read_prose_blocks
from kakari.runtime.formats.readers.provenance import find_predicted_sentences
from kakari.runtime.formats.registry import infer_format
from kakari.runtime.jit.array_types import BoolArray
from kakari.runtime.progress import ProgressCallback
from kakari.suites.case_files import has_suite_syntax
from kakari.suites.loader import SUITE_FORMAT, SuiteFile, read_gold_batches


@dataclass(kw_only=True)
class _TreebankOrigin(SentenceOrigin):
    is_predicted: BoolArray  # by sentence: the file marks its arcs as the output of a parser


@dataclass(frozen=True)
class CorpusFile:
    """The path of a text, treebank or suite, and the options for reading it."""

    path: str
    format: str | None = None
    encoding: str = "utf-8"
    tagset: str | None = None
    text_column: str | None = None
    arc_source: str | None = None  # "gold" or "predicted"; None infers it for each sentence

    def _is_suite(self) -> bool:
        """Return whether the suffix or, for a .txt file, the first block indicates a suite."""
        lowercase_path = self.path.lower()
        if lowercase_path.endswith((".yaml", ".yml", ".suite")):
            return True
        if not lowercase_path.endswith(".txt") or not os.path.isfile(
            self.path
        ):  # a pipe can be read only once
            return False
        block = next(read_prose_blocks(self.path, self.encoding), None)
        return block is not None and has_suite_syntax(self.path, block.decode_text())

    def read_batches(self, config: GrammarConfig) -> Iterator[Batch]:
        """Read the file with the tokenizer and tagsets of `config`."""
        format = self.format or (SUITE_FORMAT if self._is_suite() else infer_format(self.path))
        if format == SUITE_FORMAT:
            yield from read_gold_batches(SuiteFile(self.path, format, self.encoding, self.tagset), config)
            return
        reader = BatchReader(config, format, self.tagset, self.text_column)
        is_format_inferred = not self.format
        for block in read_input_blocks(
            self.path, format, self.encoding, self.text_column, is_format_inferred
        ):
            for batch in reader.parse_block(block):
                if batch.trees is not None and isinstance(block, LineBlock):
                    is_predicted = find_predicted_sentences(block, format, batch.origin.line_numbers)
                    batch.origin = _TreebankOrigin(**vars(batch.origin), is_predicted=is_predicted)
                yield batch

    def find_gold_sentences(self, batch: Batch) -> BoolArray:
        """Return, by sentence of `batch`, which this file yielded, whether its arcs are gold."""
        if self.arc_source is None and isinstance(batch.origin, _TreebankOrigin):
            return ~batch.origin.is_predicted
        return np.full(len(batch), self.arc_source != "predicted")


def read_inputs(
    inputs: Sequence[CorpusFile], config: GrammarConfig, report_progress: ProgressCallback
) -> Iterator[tuple[CorpusFile, Batch]]:
    """Yield each batch of each of `inputs`, after its file."""
    sentence_count = 0
    for file_index, file in enumerate(inputs):
        for batch in file.read_batches(config):
            report_progress(f"{sentence_count:,} sentences", file_index / len(inputs))
            sentence_count += len(batch)
            yield file, batch


@dataclass(frozen=True)
class ParsedSegments:
    """The sentences of a batch, or the contents of their parentheses, with a tree for each."""

    batch: ParsedBatch
    is_gold: BoolArray  # by bunsetsu: its head is a gold annotation
    is_predicted: BoolArray  # by bunsetsu: this engine predicted its head
    sentence_indices: np.ndarray  # by segment: its sentence in the batch that was read
    # For parentheses: the same trees, each with its root attached to one more bunsetsu, the closing bracket.
    embedded: ParsedBatch | None = None


def _complete_annotated_trees(engine: Engine, batch: Batch, is_gold_sentence: BoolArray) -> ParsedSegments:
    """Keep the arcs of `batch`, and predict its unannotated heads. An invalid arc is dropped."""
    batch = engine.apply_repairs(batch)
    trees = get_sentence_trees(batch)
    sentence_indices = expand_group_indices(trees.offsets)
    local_indices = np.arange(len(sentence_indices)) - trees.offsets[sentence_indices]
    is_forward = (trees.heads > local_indices) & (trees.heads < np.diff(trees.offsets)[sentence_indices])
    is_unannotated = trees.heads == UNANNOTATED
    heads = np.where(is_forward, trees.heads, ROOT_HEAD).astype(np.int32)
    if is_unannotated.any():
        batch = engine.parse(batch, keep_arcs=True)
        trees = get_sentence_trees(batch)
        heads = np.where(is_unannotated, trees.heads, heads)
    return ParsedSegments(
        batch=batch.with_trees(replace(trees, heads=heads)),
        is_gold=~is_unannotated & is_gold_sentence[sentence_indices],
        is_predicted=is_unannotated,
        sentence_indices=np.arange(len(batch)),
    )


def _make_predicted_segments(parsed: ParsedBatch, sentence_indices: np.ndarray) -> ParsedSegments:
    is_predicted = np.ones(parsed.trees.offsets[len(parsed)], bool)
    return ParsedSegments(parsed, ~is_predicted, is_predicted, sentence_indices)


def _extract_parentheses(
    parsed: ParsedBatch, sentence_indices: np.ndarray, include_bracket: bool
) -> ParsedBatch:
    """Return the content of each parenthesis of `parsed` as a sentence, with its tree.

    Args:
        sentence_indices: The sentence that contains each parenthesis.
        include_bracket: Also copy the token of the closing bracket, which belongs to no bunsetsu.
    """
    trees = slice_trees(parsed.trees, len(parsed), len(parsed.trees.offsets) - 1)
    first_tokens = trees.first_token[trees.offsets[:-1]]
    end_tokens = trees.end_token[trees.offsets[1:] - 1]
    if include_bracket:
        end_tokens = end_tokens + 1
    token_offsets = accumulate_offsets(end_tokens - first_tokens)
    segment_by_token = expand_group_indices(token_offsets)
    token_shifts = token_offsets[:-1] - first_tokens  # by segment: new token index minus old
    source_tokens = np.arange(token_offsets[-1]) - token_shifts[segment_by_token]
    start_offsets = parsed.token_start[first_tokens]
    text, text_offsets = gather_spans(parsed.text, start_offsets, parsed.token_end[end_tokens - 1])
    byte_shifts = (text_offsets[:-1] - start_offsets)[segment_by_token]
    bunsetsu_shifts = token_shifts[expand_group_indices(trees.offsets)]
    return ParsedBatch(
        text=text,
        text_offsets=text_offsets,
        token_offsets=token_offsets,
        token_start=parsed.token_start[source_tokens] + byte_shifts,
        token_end=parsed.token_end[source_tokens] + byte_shifts,
        token_word=parsed.token_word[source_tokens],
        vocabulary=parsed.vocabulary,
        origin=select_sentences(parsed.without_trees(), sentence_indices).origin,
        analyzed_word=None if parsed.analyzed_word is None else parsed.analyzed_word[source_tokens],
        analyzed_vocabulary=parsed.analyzed_vocabulary,
        is_repaired=parsed.is_repaired,
        trees=replace(
            trees,
            first_token=trees.first_token + bunsetsu_shifts,
            end_token=trees.end_token + bunsetsu_shifts,
        ),
    )


def _attach_roots_to_brackets(batch: ParsedBatch) -> ParsedBatch:
    """Return `batch` with the last token of each sentence as a new bunsetsu, the head of the former root."""
    trees = batch.trees
    bunsetsu_counts = np.diff(trees.offsets)
    tree_ends = trees.offsets[1:]
    end_tokens = batch.token_offsets[1:]
    heads = trees.heads.copy()
    heads[tree_ends - 1] = bunsetsu_counts
    extended_trees = DependencyTrees(
        offsets=accumulate_offsets(bunsetsu_counts + 1),
        first_token=np.insert(trees.first_token, tree_ends, end_tokens - 1),
        end_token=np.insert(trees.end_token, tree_ends, end_tokens),
        heads=np.insert(heads, tree_ends, ROOT_HEAD),
        labels=np.insert(trees.labels, tree_ends, 0),
    )
    return batch.with_trees(extended_trees)


def iterate_parsed_segments(
    engine: Engine, batches: Iterable[tuple[CorpusFile, Batch]], reparse: bool
) -> Iterator[list[ParsedSegments]]:
    """Yield, for each of `batches`, its sentences and then any parentheses that `engine` parsed separately.

    The trees of a treebank are kept unless `reparse`.
    """
    for file, batch in batches:
        if batch.trees is not None and not reparse:
            yield [_complete_annotated_trees(engine, batch, file.find_gold_sentences(batch))]
            continue
        parsed = engine.parse(batch)
        segment_groups = [_make_predicted_segments(parsed, np.arange(len(parsed)))]
        parentheses = parsed.trees.parentheses
        if parentheses is not None and len(parentheses) > 0:
            sentence_indices = parentheses[:, 0]
            contents = _extract_parentheses(parsed, sentence_indices, include_bracket=False)
            embedded = _attach_roots_to_brackets(
                _extract_parentheses(parsed, sentence_indices, include_bracket=True)
            )
            segment_groups.append(
                replace(_make_predicted_segments(contents, sentence_indices), embedded=embedded)
            )
        yield segment_groups
