"""An n-gram model with its collocations: scoring, evaluation, and its file."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kakari.runtime.errors import KakariError
from kakari.runtime.formats.input_stream import InputSource, get_source_name
from kakari.runtime.jit.array_types import BoolArray, Float32Array, Float64Array, Int32Array
from kakari.runtime.jit.decorators import kernel
from kakari.runtime.lm.arpa import read_arpa, write_arpa
from kakari.runtime.lm.arpa_collocations import annotate_collocations, restore_collocations
from kakari.runtime.lm.bigram import EOS_ID, UNKNOWN_ID, BigramModel
from kakari.runtime.lm.bigram_expansion import expand_to_bigram
from kakari.runtime.lm.collocation_estimation import Collocations
from kakari.runtime.lm.lattice import compute_forward_scores, find_best_path
from kakari.runtime.lm.storage import read_model, write_model
from kakari.runtime.lm.word_index import WordIndex
from kakari.runtime.mining.array_operations import concatenate_arrays

_LINES_PER_BLOCK = 1024  # small enough that the arrays of one block stay in the CPU cache
_MAX_LOG_PERPLEXITY = 300  # keeps a perplexity finite


class Reading(NamedTuple):
    """The score of one sentence and its most probable segmentation into words and collocations."""

    logprob: float  # log10, including </s>, summed over all segmentations
    perplexity: float
    units: list[list[str]]  # the words of each segment
    collocations: list[list[str]]  # the segments of more than one word
    unknown: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Return the fields under the keys of `lm score --to json`."""
        return {
            "logprob": self.logprob,
            "perplexity": self.perplexity,
            "units": self.units,
            "collocations": self.collocations,
            "unknown": self.unknown,
        }


class _SentenceScores(NamedTuple):
    """Columns with one element per sentence."""

    token_counts: NDArray[np.integer]
    excluded_token_counts: NDArray[np.integer]
    logprobs: Float64Array
    bigram_logprobs: Float64Array


@dataclass
class PerplexityTotals:
    """Sums over some sentences. A sentence's end counts as a token."""

    sentence_count: int = 0
    token_count: int = 0
    excluded_token_count: int = 0  # unknown words, if the model has no <unk>
    logprob: float = 0.0
    bigram_logprob: float = 0.0

    def add_sentences(self, scores: _SentenceScores, selection: BoolArray | slice) -> None:
        """Add the rows `selection` of `scores`."""
        token_counts = scores.token_counts[selection]
        self.sentence_count += len(token_counts)
        self.token_count += int(token_counts.sum())
        self.excluded_token_count += int(scores.excluded_token_counts[selection].sum())
        self.logprob += float(scores.logprobs[selection].sum())
        self.bigram_logprob += float(scores.bigram_logprobs[selection].sum())

    def to_dict(self) -> dict[str, Any]:
        """Return the totals under the keys of `lm eval --to json`."""
        scored_token_count = self.token_count - self.excluded_token_count
        return {
            "perplexity": _compute_perplexity(self.logprob, scored_token_count),
            "tokens": self.token_count,
            "excluded_tokens": self.excluded_token_count,
            "sentences": self.sentence_count,
            "logprob": self.logprob,
            "bigram_perplexity": _compute_perplexity(self.bigram_logprob, scored_token_count),
        }


@dataclass
class PerplexityResult:
    """The totals of an evaluation, overall and by whether a sentence contains a collocation."""

    order: int
    overall: PerplexityTotals = field(default_factory=PerplexityTotals)
    with_collocation: PerplexityTotals = field(default_factory=PerplexityTotals)
    without_collocation: PerplexityTotals = field(default_factory=PerplexityTotals)
    unknown_token_count: int = 0
    unknown_logprob: float = 0.0

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `lm eval --to json` writes."""
        known_logprob = self.overall.logprob - self.unknown_logprob
        known_token_count = self.overall.token_count - self.unknown_token_count
        return {
            **self.overall.to_dict(),
            "order": self.order,
            "unknown_tokens": self.unknown_token_count,
            "known_perplexity": _compute_perplexity(known_logprob, known_token_count),
            "with_collocation": self.with_collocation.to_dict(),
            "without_collocation": self.without_collocation.to_dict(),
        }


def _compute_perplexity(logprob: float, token_count: int) -> float | None:
    return float(10 ** min(-logprob / token_count, _MAX_LOG_PERPLEXITY)) if token_count else None


@kernel
def _store_sentence_sums(word_ids: Int32Array, logprobs: Float32Array, sums: Float64Array) -> int:
    """Store in `sums` the sum of `logprobs` over each sentence of `word_ids`; return the sentence count."""
    sentence_count = 0
    total = 0.0
    for index in range(len(word_ids)):
        total += logprobs[index]
        sums[np.uint64(sentence_count)] = total
        sentence_count += word_ids[index] == EOS_ID
        total = 0.0 if word_ids[index] == EOS_ID else total
    return sentence_count


def _sum_by_sentence(word_ids: Int32Array, logprobs: Float32Array, exclude_unknown: bool) -> Float64Array:
    """Return the sum of `logprobs` over each sentence, without unknown words if `exclude_unknown`."""
    if exclude_unknown:
        logprobs = np.where(word_ids == UNKNOWN_ID, np.float32(0), logprobs)
    sums = np.empty(len(word_ids))
    return sums[: _store_sentence_sums(word_ids, logprobs, sums)].copy()


def _find_sentence_ends(word_ids: Int32Array) -> Int32Array:
    """Return the index after each EOS_ID of `word_ids`."""
    return (np.flatnonzero(word_ids == EOS_ID) + 1).astype(np.int32)


@dataclass(frozen=True)
class LanguageModel:
    """Scores sentences that are given as whitespace-separated words. Thread-safe."""

    bigram: BigramModel
    collocations: Collocations | None = None
    tokenizer: str | None = None  # `describe_tokenizer` for the training text, if Kakari tokenized it

    @cached_property
    def word_index(self) -> WordIndex:
        return WordIndex(self.bigram.words)

    def _encode_blocks(self, lines: Sequence[str]) -> Iterator[Int32Array]:
        for start in range(0, len(lines), _LINES_PER_BLOCK):
            yield self.word_index.encode_lines(lines[start : start + _LINES_PER_BLOCK])

    def _score_text(self, word_ids: Int32Array, exclude_unknown: bool = False) -> Float64Array:
        """Return the log10 probability of each sentence of `word_ids`, summed over its segmentations."""
        if self.collocations is None:
            return _sum_by_sentence(word_ids, self.bigram.score_tokens(word_ids), exclude_unknown)
        lattice = self.collocations.build_lattice(word_ids)
        gains = np.diff(compute_forward_scores(lattice)[_find_sentence_ends(word_ids)], prepend=0)
        return _sum_by_sentence(word_ids, lattice.logprobs, exclude_unknown) + gains

    def score_sentences(self, lines: Sequence[str]) -> Float64Array:
        """Return the log10 probability of each of `lines`, including its </s>."""
        return concatenate_arrays(
            [self._score_text(word_ids) for word_ids in self._encode_blocks(lines)], np.float64
        )

    def analyze_sentences(self, lines: Sequence[str]) -> list[Reading]:
        """Return the score and the most probable segmentation of each of `lines`."""
        word_ids = self.word_index.encode_lines(lines)
        end_by_start: dict[int, int] = {}
        if self.collocations:
            best_path = find_best_path(self.collocations.build_lattice(word_ids))
            end_by_start = dict(zip(best_path.starts.tolist(), best_path.ends.tolist(), strict=True))
        is_unknown = (word_ids == UNKNOWN_ID).tolist()
        exclude_unknown = not self.bigram.has_unknown
        logprobs = self._score_text(word_ids).tolist()
        included_logprobs = logprobs
        if exclude_unknown:
            included_logprobs = self._score_text(word_ids, exclude_unknown=True).tolist()

        readings = []
        line_start = 0
        for line, logprob, included_logprob in zip(lines, logprobs, included_logprobs, strict=True):
            words = line.split()
            units = []
            start = 0
            while start < len(words):
                end = end_by_start.get(line_start + start, line_start + start + 1) - line_start
                units.append(words[start:end])
                start = end
            unknown_words = [word for index, word in enumerate(words, line_start) if is_unknown[index]]
            token_count = len(words) + 1 - (len(unknown_words) if exclude_unknown else 0)
            perplexity = _compute_perplexity(included_logprob, token_count) or 1.0
            collocations = [unit for unit in units if len(unit) > 1]
            readings.append(Reading(logprob, perplexity, units, collocations, unknown_words))
            line_start += len(words) + 1
        return readings

    def evaluate_perplexity(self, line_batches: Iterable[Sequence[str]]) -> PerplexityResult:
        """Return the totals over all lines of `line_batches`."""
        result = PerplexityResult(self.bigram.order)
        for lines in line_batches:
            for word_ids in self._encode_blocks(lines):
                self._evaluate_block(word_ids, result)
        return result

    def _evaluate_block(self, word_ids: Int32Array, result: PerplexityResult) -> None:
        """Add the sentences of the text `word_ids` to `result`."""
        exclude_unknown = not self.bigram.has_unknown
        ends = _find_sentence_ends(word_ids)
        is_unknown = word_ids == UNKNOWN_ID
        logprobs = self.bigram.score_tokens(word_ids)
        excluded_token_counts = np.zeros_like(ends)
        if exclude_unknown:
            excluded_token_counts = np.diff(np.cumsum(is_unknown)[ends - 1], prepend=0)
        scores = _SentenceScores(
            token_counts=np.diff(ends, prepend=0),
            excluded_token_counts=excluded_token_counts,
            logprobs=self._score_text(word_ids, exclude_unknown),
            bigram_logprobs=_sum_by_sentence(word_ids, logprobs, exclude_unknown),
        )
        has_collocation = np.zeros(len(ends), np.bool_)
        if self.collocations:
            has_collocation[ends.searchsorted(self.collocations.find_matches(word_ids).starts, "right")] = (
                True
            )
            logprobs = self.collocations.bigram.score_tokens(word_ids)
        result.overall.add_sentences(scores, slice(None))
        result.with_collocation.add_sentences(scores, has_collocation)
        result.without_collocation.add_sentences(scores, ~has_collocation)
        result.unknown_token_count += int(np.count_nonzero(is_unknown))
        if not exclude_unknown:
            result.unknown_logprob += float(logprobs[is_unknown].sum(dtype=np.float64))

    def write_arpa(self, stream: BinaryIO, include_collocations: bool = True) -> bool:
        """Write an ARPA file in which each collocation is one word. Return False if pairs were pruned."""
        if not (self.collocations and include_collocations):
            write_arpa(self.bigram, stream)
            return True
        if self.bigram.trie:
            raise KakariError(
                f"collocations can be exported only from a bigram model, and this one has order "
                f"{self.bigram.order}. Keep it as a .kkl file, or export it with --words-only"
            )
        bigram, is_exact = expand_to_bigram(self.collocations)
        write_arpa(bigram, stream, annotate_collocations(self.collocations, bigram))
        return is_exact

    @staticmethod
    def read_arpa(source: InputSource, encoding: str = "utf-8") -> LanguageModel:
        """Read an ARPA file, restoring the collocations that `write_arpa` annotated."""
        bigram, annotations = read_arpa(source, encoding)
        if not annotations:
            return LanguageModel(bigram)
        try:
            collocations = restore_collocations(bigram, annotations)
        except ValueError as error:
            raise KakariError(
                f"{get_source_name(source)}: the #kakari comments do not match the n-grams: {error}. "
                "Export the model again, or delete them to read each collocation as one word"
            ) from None
        return LanguageModel(collocations.bigram, collocations)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to `path` as a .kkl file."""
        write_model(path, self.bigram, self.collocations, self.tokenizer)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> LanguageModel:
        """Read the .kkl file at `path`."""
        return LanguageModel(*read_model(path))
