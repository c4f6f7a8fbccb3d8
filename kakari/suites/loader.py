"""Loads typed suites, treebanks and raw text as test cases and as batches for the engine."""

import io
import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched, groupby, pairwise
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kakari.runtime.data.batch import LABELS, ROOT_HEAD, UNANNOTATED, Batch, SentenceOrigin
from kakari.runtime.data.batch_operations import concatenate_batches, select_sentences
from kakari.runtime.data.character_spans import compute_token_spans
from kakari.runtime.data.grammar_config import GrammarConfig
from kakari.runtime.engine import Engine
from kakari.runtime.errors import KakariError
from kakari.runtime.formats.input_stream import InputSource, get_source_name, read_line_blocks
from kakari.runtime.formats.readers.batch_reader import read_batches
from kakari.runtime.formats.readers.format_detection import check_blocks
from kakari.runtime.formats.registry import infer_format
from kakari.runtime.structures.string_table import pack_strings, unpack_strings
from kakari.runtime.tokenization.tokenizer import Tokenizer
from kakari.suites.annotation_syntax import Annotation, ExpectedArc
from kakari.suites.case_files import SuiteCase, read_cases
from kakari.suites.span_arcs import (
    PackedParse,
    ParsedShard,
    parse_in_threads,
    parse_shards,
    split_for_threads,
)

SUITE_FORMAT = "suite"  # the `--from` value of typed suites
MAX_SENTENCES = 2_000_000
_TOKENIZED_FORMATS = ("mecab", "knp", "cabocha", "conllu", "json")
_TYPED_SUITE_SUFFIXES = (".txt", ".yaml", ".yml", ".suite")
_IGNORED_NAME_PREFIXES = (".", "~$", "#")  # hidden files, and the lock and autosave files of editors
_TOKENIZER_BATCH_SIZE = 5000


@dataclass(frozen=True)
class SuiteFile:
    """The path of a suite and the options for reading it."""

    path: str
    format: str | None = None  # SUITE_FORMAT or an input format; None infers it from the suffix
    encoding: str = "utf-8"
    tagset: str | None = None
    text_column: str | None = None
    raw: bool = False  # parse the text of a treebank, ignoring its tokens and bunsetsu
    unsaved_data: bytes | None = None  # an editor buffer that overrides the content of the file

    @property
    def resolved_format(self) -> str:
        """`format`, or else the format that the suffix implies; plain text is a typed suite."""
        if self.format:
            return self.format
        inferred_format = infer_format(self.path)
        return SUITE_FORMAT if inferred_format == "text" else inferred_format

    def read_cases(self) -> list[SuiteCase]:
        """Read the file as a typed suite."""
        blocks = read_line_blocks(self._open_source(), self.encoding)
        checked_blocks = blocks if self.format else check_blocks(blocks, SUITE_FORMAT)
        text = "".join(block.decode_text() for block in checked_blocks)
        return read_cases(get_source_name(self.path), text)

    def read_batches(self, config: GrammarConfig) -> Iterator[Batch]:
        """Read the file in one of the parser's input formats, with the tagsets of `config`."""
        source = self._open_source()
        return read_batches(source, self.format, config, self.encoding, self.tagset, self.text_column)

    def _open_source(self) -> InputSource:
        if self.unsaved_data is None:
            return self.path
        stream = io.BytesIO(self.unsaved_data)
        stream.name = self.path
        return stream


class GoldBlock(NamedTuple):
    """Consecutive sentences of a treebank or typed suite."""

    batch: Batch  # has no trees if the sentences are raw
    cases: Sequence[SuiteCase]  # one per sentence of a typed suite; empty for a treebank


def read_gold_blocks(file: SuiteFile, config: GrammarConfig) -> Iterator[GoldBlock]:
    """Read the treebank or typed suite `file` with the tokenizer and tagsets of `config`.

    A batch has the first annotation of each sentence, with UNANNOTATED for omitted heads and labels.
    """
    if file.resolved_format != SUITE_FORMAT:
        for batch in file.read_batches(config):
            yield GoldBlock(batch, ())
        return
    tokenizer = Tokenizer(config, file.tagset)
    file_name = get_source_name(file.path)
    for is_annotated, group in groupby(file.read_cases(), lambda case: bool(case.annotations)):
        make_batch = make_annotated_batch if is_annotated else _make_raw_batch
        for cases in batched(group, _TOKENIZER_BATCH_SIZE, strict=False):
            yield GoldBlock(make_batch(tokenizer, file_name, cases), cases)


def read_gold_batches(file: SuiteFile | str | os.PathLike[str], config: GrammarConfig) -> Iterator[Batch]:
    """Yield the batches of `read_gold_blocks`. A path as `file` is read with the default options."""
    suite_file = file if isinstance(file, SuiteFile) else SuiteFile(os.fspath(file))
    for block in read_gold_blocks(suite_file, config):
        yield block.batch


def make_annotated_batch(tokenizer: Tokenizer, file_name: str, cases: Sequence[SuiteCase]) -> Batch:
    """Tokenize `cases`, and give each the bunsetsu and first-choice arcs of its first annotation."""
    bunsetsu_by_sentence = []
    heads = []
    labels = []
    for case in cases:
        annotation = case.annotations[0]
        boundaries = [0, *(start for start, _ in annotation.spans[1:]), len(case.text)]
        bunsetsu_by_sentence.append([case.text[start:end] for start, end in pairwise(boundaries)])
        for dependent in range(len(annotation.spans) - 1):
            arc = annotation.arcs.get(dependent)
            heads.append(arc.heads[0] if arc else UNANNOTATED)
            labels.append(LABELS.index(arc.labels[0]) if arc and arc.labels else UNANNOTATED)
        heads.append(ROOT_HEAD)
        labels.append(LABELS.index("D"))
    batch = tokenizer.tokenize_chunked(bunsetsu_by_sentence, _make_origin(file_name, cases))
    trees = batch.require_trees().trees
    trees.heads[:] = heads
    trees.labels[:] = labels
    return batch


def _make_raw_batch(tokenizer: Tokenizer, file_name: str, cases: Sequence[SuiteCase]) -> Batch:
    text, text_offsets = pack_strings(case.text for case in cases)
    return tokenizer.tokenize_packed(text, text_offsets, _make_origin(file_name, cases))


def _make_origin(file_name: str, cases: Sequence[SuiteCase]) -> SentenceOrigin:
    line_numbers = np.array([case.line for case in cases], np.int32)
    return SentenceOrigin(file_name, line_numbers, np.zeros(len(cases), np.int32))


def _extract_cases(batch: Batch) -> list[SuiteCase]:
    """Return a test case per sentence of `batch`, annotated with its tree if the batch has trees."""
    texts = unpack_strings(batch.text, batch.text_offsets)
    line_numbers = batch.origin.line_numbers.tolist()
    trees = batch.trees
    if trees is None:
        return [SuiteCase(text, line_number) for text, line_number in zip(texts, line_numbers, strict=True)]
    token_starts, token_ends = compute_token_spans(batch)
    starts = token_starts[trees.first_token].tolist()
    ends = token_ends[trees.end_token - 1].tolist()
    spans = list(zip(starts, ends, strict=True))
    arcs = list(zip(trees.heads.tolist(), trees.labels.tolist(), strict=True))
    # Equal arcs share one object, which saves memory on a large treebank.
    interned_arcs = {
        (head, label): ExpectedArc((head,), LABELS[label] if label >= 0 else "") for head, label in set(arcs)
    }
    sentence_bounds = pairwise(trees.offsets[: len(batch) + 1].tolist())
    cases = []
    for text, line_number, (start, end) in zip(texts, line_numbers, sentence_bounds, strict=True):
        # An arc that no parse can have, such as a backward arc, is left unannotated.
        expected_arcs = {
            dependent: interned_arcs[head, label]
            for dependent, (head, label) in enumerate(arcs[start:end])
            if dependent < head < end - start
        }
        cases.append(SuiteCase(text, line_number, (Annotation(tuple(spans[start:end]), expected_arcs),)))
    return cases


def _to_tokenizer_config(config: GrammarConfig) -> GrammarConfig:
    """Return `config` without the fields that cannot affect tokenization."""
    return replace(config, outputs={}, class_names=[])


class _TokenCache:
    """The tokenized sentences of a suite, and the configuration that produced them."""

    def __init__(self, config: GrammarConfig, batch: Batch) -> None:
        self.config = _to_tokenizer_config(config)
        self.batch = batch

    @cached_property
    def shards(self) -> list[Batch]:
        return split_for_threads(self.batch)


class Suite:
    """A suite in memory. It is tokenized again only for a grammar that tokenizes differently."""

    def __init__(self, file: SuiteFile, config: GrammarConfig) -> None:
        self.file = file
        self.name = get_source_name(file.path)
        if file.path != "-" and not os.path.exists(file.path):
            raise KakariError(f"{file.path}: there is no such suite")
        if file.resolved_format == SUITE_FORMAT:
            batches = []
            self.cases = file.read_cases()
        else:
            batches = self._read_batches(config)
            self.cases = [case for batch in batches for case in _extract_cases(batch)]
        if not self.cases:
            raise KakariError(f"{self.name}: this suite has no sentences; `kakari add` adds some")
        if len(self.cases) > MAX_SENTENCES:
            raise KakariError(f"{self.name}: a suite can have at most {MAX_SENTENCES:,} sentences")
        self._has_input_tokens = file.resolved_format in _TOKENIZED_FORMATS
        self.keeps_tokens = self._has_input_tokens and not file.raw
        if not batches or (self._has_input_tokens and file.raw):
            batch = self._tokenize_cases(config, self.cases)
        else:
            batch = concatenate_batches(batches)
        self._token_cache = _TokenCache(config, batch)
        self._parsing_engine: Engine | None = None  # produced `_parsed_shards`
        self._parsed_shards: list[ParsedShard] = []

    def find_cases_on_line(self, line_number: int) -> range:
        """Return the indices of the cases whose text in the file includes `line_number`."""
        end = bisect_right(self.cases, line_number, key=attrgetter("line"))
        if end == 0:
            return range(0)
        case = self.cases[end - 1]
        # A treebank sentence has no `last_line`; it extends to the next sentence.
        if not self._has_input_tokens and line_number > max(case.line, case.last_line):
            return range(0)
        return range(bisect_left(self.cases, case.line, key=attrgetter("line")), end)

    def get_batch(self, config: GrammarConfig, case_indices: Sequence[int]) -> Batch:
        """Return the sentences at `case_indices` as parser input for a grammar with `config`."""
        if self._is_cache_valid(config):
            return select_sentences(self._token_cache.batch, case_indices)
        if self.keeps_tokens:
            return select_sentences(concatenate_batches(self._read_batches(config)), case_indices)
        return self._tokenize_cases(config, [self.cases[index] for index in case_indices])

    def parse(self, engine: Engine, case_indices: Sequence[int] | None = None) -> list[PackedParse]:
        """Parse the sentences at `case_indices`, or all sentences, with `engine`."""
        if case_indices is not None:
            return parse_in_threads(engine, split_for_threads(self.get_batch(engine.config, case_indices)))
        self._parsing_engine = None  # an engine with rule toggles can have changed since the last call
        return [parse for shard in self.parse_all(engine) for parse in shard.parses]

    def parse_all(self, engine: Engine) -> list[ParsedShard]:
        """Parse all sentences with `engine`, as consecutive shards. The latest result is cached."""
        if engine is not self._parsing_engine:
            if not self._is_cache_valid(engine.config):
                batch = self.get_batch(engine.config, range(len(self.cases)))
                self._token_cache = _TokenCache(engine.config, batch)
            self._parsed_shards = parse_shards(engine, self._token_cache.shards)
            self._parsing_engine = engine
        return self._parsed_shards

    @property
    def has_given_boundaries(self) -> bool:
        """Whether the parser preserves the bunsetsu of the file, so that chunk rules do not apply."""
        return self._token_cache.batch.trees is not None

    def _read_batches(self, config: GrammarConfig) -> list[Batch]:
        """Read the file, stopping as soon as it exceeds MAX_SENTENCES."""
        batches = []
        sentence_count = 0
        for batch in self.file.read_batches(config):
            batches.append(batch)
            sentence_count += len(batch)
            if sentence_count > MAX_SENTENCES:
                break
        return batches

    def _tokenize_cases(self, config: GrammarConfig, cases: Sequence[SuiteCase]) -> Batch:
        # For a treebank, `tagset` describes the tokens in the file and does not select a dictionary.
        tokenizer = Tokenizer(config, None if self._has_input_tokens else self.file.tagset)
        groups = batched(cases, _TOKENIZER_BATCH_SIZE, strict=False)
        return concatenate_batches([_make_raw_batch(tokenizer, self.name, group) for group in groups])

    def _is_cache_valid(self, config: GrammarConfig) -> bool:
        if self.keeps_tokens:
            return config.tagsets == self._token_cache.config.tagsets
        return _to_tokenizer_config(config) == self._token_cache.config


def is_suite_file(path: str | os.PathLike[str]) -> bool:
    """Return whether the name of `path` denotes a typed suite, treebank or table that is not hidden."""
    file_name = Path(path).name.lower().removesuffix(".gz").removesuffix(".xz")
    has_suite_suffix = file_name.endswith(_TYPED_SUITE_SUFFIXES) or infer_format(file_name) != "text"
    return has_suite_suffix and not file_name.startswith(_IGNORED_NAME_PREFIXES)
