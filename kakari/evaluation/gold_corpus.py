"""Reads gold sentences from treebanks and suites, and turns them into parser input."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from kakari.evaluation.gold_formats import GOLD_FORMATS
from kakari.runtime.data.batch import Batch, DependencyTrees
from kakari.runtime.data.batch_operations import concatenate_batches, select_sentences
from kakari.runtime.data.grammar_config import GrammarConfig
from kakari.runtime.errors import KakariError
from kakari.runtime.formats.input_stream import get_source_name
from kakari.runtime.tokenization.tokenizer import Tokenizer
from kakari.suites.case_files import SuiteCase
from kakari.suites.loader import GoldBlock, SuiteFile, read_gold_blocks


@dataclass(frozen=True)
class GoldCorpus:
    """Annotated sentences. `batch` has the first annotation of each."""

    batch: Batch
    file_names: list[str]  # by sentence
    # By sentence index, the cases that allow more than one annotation, head or label.
    ambiguous_cases: Mapping[int, SuiteCase] = field(default_factory=dict)

    def select_sentences(self, sentence_indices: np.ndarray) -> GoldCorpus:
        """Return the sentences at `sentence_indices`, in that order."""
        old_indices: list[int] = sentence_indices.tolist()
        ambiguous_cases = {
            new_index: self.ambiguous_cases[old_index]
            for new_index, old_index in enumerate(old_indices)
            if old_index in self.ambiguous_cases
        }
        file_names = [self.file_names[index] for index in old_indices]
        return GoldCorpus(select_sentences(self.batch, sentence_indices), file_names, ambiguous_cases)


def slice_trees(trees: DependencyTrees, start: int, end: int) -> DependencyTrees:
    """Return the trees start:end of `trees`, without `parentheses`. Token indices are unchanged."""
    rows = slice(trees.offsets[start], trees.offsets[end])
    return DependencyTrees(
        offsets=trees.offsets[start : end + 1] - trees.offsets[start],
        first_token=trees.first_token[rows],
        end_token=trees.end_token[rows],
        heads=trees.heads[rows],
        labels=trees.labels[rows],
        scores=None if trees.scores is None else trees.scores[rows],
        confidence=None if trees.confidence is None else trees.confidence[rows],
        marks=None if trees.marks is None else trees.marks[rows],
    )


def get_sentence_trees(batch: Batch) -> DependencyTrees:
    """Return the trees of the sentences of `batch`, without those of their parentheses."""
    return slice_trees(batch.require_trees().trees, 0, len(batch))


def expand_group_indices(offsets: np.ndarray) -> np.ndarray:
    """Return the group index of each element, for the groups that `offsets` delimits."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def _read_annotated_blocks(file: SuiteFile, config: GrammarConfig) -> Iterator[GoldBlock]:
    """Yield the blocks of `file` that have trees. A suite may have raw sentences, but a treebank may not."""
    for block in read_gold_blocks(file, config):
        if any(case.text.strip() == "EOS" for case in block.cases):
            raise KakariError(f"{file.path}: looks like a treebank, not a suite. Give its format with --from")
        if block.batch.trees is not None:
            yield block
        elif not block.cases:
            origin = block.batch.origin
            raise KakariError(f"{origin.file_name}:{origin.line_numbers[0]}: this sentence has no bunsetsu")


def read_gold_corpus(
    paths: Sequence[str | os.PathLike[str]],
    config: GrammarConfig,
    format: str | None = None,
    encoding: str = "utf-8",
    tagset: str | None = None,
) -> GoldCorpus:
    """Read the treebanks and suites at `paths`, or standard input if there are none.

    Without `format`, the suffix of each path decides, and a suffix that names no format means a suite.

    Raises:
        KakariError: A file is not in one of GOLD_FORMATS, or has no annotated sentence.
    """
    batches = []
    file_names: list[str] = []
    ambiguous_cases = {}
    for path in [os.fspath(path) for path in paths] or ["-"]:
        file = SuiteFile(path, format, encoding, tagset)
        source_name = get_source_name(path)
        if file.resolved_format not in GOLD_FORMATS or (path == "-" and not format):
            raise KakariError(f"{source_name}: give its format with --from, one of {', '.join(GOLD_FORMATS)}")
        blocks = list(_read_annotated_blocks(file, config))
        if not blocks:
            raise KakariError(
                f"{source_name}: holds no sentence whose bunsetsu are marked. "
                "A draft counts once you review it and delete its draft mark"
            )
        for batch, cases in blocks:
            for sentence_index, case in enumerate(cases, len(file_names)):
                if case.has_alternatives:
                    ambiguous_cases[sentence_index] = case
            batches.append(batch)
            file_names += [batch.origin.file_name] * len(batch)
    return GoldCorpus(concatenate_batches(batches), file_names, ambiguous_cases)


def make_parser_input(gold: Batch, config: GrammarConfig, raw: bool) -> Batch:
    """Return the tokens and bunsetsu of `gold` or, if `raw`, its text tokenized with `config`."""
    if raw:
        return Tokenizer(config).tokenize_packed(gold.text, gold.text_offsets, gold.origin)
    return gold


def make_chunker_input(gold: Batch, config: GrammarConfig) -> Batch:
    """Return `gold` without bunsetsu: tokenized again or, if `config` has no dictionary, with its tokens."""
    if config.tagsets[0].dictionary:
        return make_parser_input(gold, config, raw=True)
    return gold.without_trees()
