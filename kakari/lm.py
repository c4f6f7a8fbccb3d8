"""A bigram language model with collocations as units. docs/collocations.md describes it."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from kakari.argument_checks import iterate_texts
from kakari.corpus_reader import CorpusReader, LazyGrammar, Sources, to_source_list
from kakari.dsl.ast_nodes import Name, SetDeclaration
from kakari.mining import resolve_job_settings, run_mining_job
from kakari.runtime.data.batch import Batch
from kakari.runtime.data.batch_operations import gather_spans
from kakari.runtime.errors import KakariError
from kakari.runtime.file_signatures import ZIP_MAGIC
from kakari.runtime.formats.input_stream import InputSource, get_source_name
from kakari.runtime.jit.array_types import Float64Array, Int32Array
from kakari.runtime.lm.bigram import EOS_ID, SPECIAL_TOKENS, UNKNOWN_ID, train_bigram
from kakari.runtime.lm.collocation_candidates import find_collocation_candidates
from kakari.runtime.lm.collocation_estimation import fit_collocations
from kakari.runtime.lm.model import LanguageModel, Reading
from kakari.runtime.lm.tokenization_check import (
    MAX_PROBE_ERROR_RATE,
    SAMPLE_TOKENS,
    SegmentationChecker,
    describe_tokenizer,
)
from kakari.runtime.lm.word_index import map_words_to_ids
from kakari.runtime.mining.array_operations import pack_keys, unpack_keys
from kakari.runtime.mining.corpus import CorpusText, CorpusTokens, make_mining_corpus, read_tagged_corpus
from kakari.runtime.mining.miner import mine_corpus
from kakari.runtime.mining.options import MiningOptions
from kakari.runtime.structures.string_table import unpack_strings

if TYPE_CHECKING:
    from kakari.compiler.driver import Grammar
    from kakari.loading import GrammarName

__all__ = ["Model", "Reading", "load", "train"]

DEFAULT_MINING_OPTIONS = MiningOptions(method="nagao", unit="token", min_length=3, max_length=6, min_count=3)
_SAMPLE_CHARACTERS = 2_000_000  # of tokenized text, tagged to learn which words are forms of one lemma
_MAX_SAMPLE_LINE_LENGTH = 1000
_TEXTS_PER_BATCH = 2048


class Model:
    """A language model with the grammar that tokenizes its input.

    Where a method takes `tokenized`, true means that each sentence is whitespace-separated words.
    """

    def __init__(self, core: LanguageModel, grammar: LazyGrammar, ignore_tokenization: bool = False) -> None:
        self.core = core
        self._grammar = grammar
        self._ignore_tokenization = ignore_tokenization
        self._checker = SegmentationChecker(core.bigram)

    @cached_property
    def _tokenizer_label(self) -> str:
        return describe_tokenizer(self._grammar.config)

    @cached_property
    def _probe_error_rate(self) -> float:
        return self._checker.measure_error_rate(partial(_tokenize_to_lines, self._grammar))

    def check_tokenization(self, source_name: str, lines: Sequence[str], is_raw: bool) -> None:
        """Raise KakariError if `lines`, tokenized by the grammar if `is_raw`, do not match the model."""
        if self._ignore_tokenization:
            return
        remedy = "train the model again, or pass --ignore-tokenization"
        if is_raw and self.core.tokenizer:
            if self.core.tokenizer != self._tokenizer_label:
                raise KakariError(
                    f"{source_name}: the model was trained with another tokenization ({self.core.tokenizer}) "
                    f"than this grammar's ({self._tokenizer_label}). "
                    f"Name the model's grammar with -g, {remedy}"
                )
            return
        conflicts, is_significant = self._checker.find_conflicts(lines)
        if conflicts and (self._probe_error_rate > MAX_PROBE_ERROR_RATE if is_raw else is_significant):
            input_tokens = " ".join(conflicts[0].input_tokens)
            model_tokens = " ".join(conflicts[0].model_tokens)
            raise KakariError(
                f"{source_name}: its tokenization differs from the model's: it has 「{input_tokens}」 "
                f"where the model has 「{model_tokens}」. Give raw text with the model's grammar as -g, "
                f"give text tokenized like the model's with --from tokens, {remedy}"
            )

    def _prepare_lines(self, sentences: Iterable[str], tokenized: bool) -> Sequence[str]:
        """Return `sentences` as lines of space-separated words."""
        # A list of tokenized lines is not copied or scanned: `str.join` rejects other item types.
        if tokenized and isinstance(sentences, list):
            return sentences
        lines = list(iterate_texts(sentences, "sentences"))
        if not tokenized:
            lines = _tokenize_to_lines(self._grammar, lines)
            self.check_tokenization("the text", lines, is_raw=True)
        return lines

    def score(self, sentences: Iterable[str], tokenized: bool = False) -> Float64Array:
        """Return the log10 probability of each of `sentences`, including its </s>."""
        return self.core.score_sentences(self._prepare_lines(sentences, tokenized))

    def read(self, sentences: Iterable[str], tokenized: bool = False) -> list[Reading]:
        """Return the score and the most probable segmentation of each of `sentences`."""
        return self.core.analyze_sentences(self._prepare_lines(sentences, tokenized))

    def iterate_sentences(self, corpus: Sources, **settings: Any) -> Iterator[tuple[list[str], list[str]]]:
        """Yield the sentences of `corpus` in batches: the original texts, and the tokenized lines."""
        reader = CorpusReader(self._grammar, **settings)
        for source in to_source_list(corpus):
            sample: list[str] = []
            token_count = 0
            for texts, lines in _read_sentences(reader, source):
                if token_count < SAMPLE_TOKENS:
                    sample += lines[:SAMPLE_TOKENS]
                    token_count += sum(len(line.split()) for line in lines[:SAMPLE_TOKENS])
                    self.check_tokenization(get_source_name(source), sample, reader.is_raw(source))
                yield texts, lines

    def evaluate(self, corpus: Sources, **settings: Any) -> dict[str, Any]:
        """Return what `lm eval --to json` writes for `corpus`. `settings`: format, encoding, text_column."""
        sources = to_source_list(corpus)
        result = self.core.evaluate_perplexity(
            lines for _, lines in self.iterate_sentences(sources, **settings)
        )
        if not result.overall.sentence_count:
            raise _make_empty_corpus_error(sources)
        return result.to_dict()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to `path` as a .kkl file."""
        self.core.save(path)

    def write_arpa(self, stream: BinaryIO, collocations: bool = True) -> bool:
        """Write an ARPA file in which each collocation is one word. Return False if pairs were pruned."""
        return self.core.write_arpa(stream, collocations)


def _read_sentences(reader: CorpusReader, source: InputSource) -> Iterator[tuple[list[str], list[str]]]:
    """Yield batches of the sentences of `source`: the original texts, and the tokenized lines."""
    if reader.format == "tokens":
        for block in reader.read_blocks([source]):
            lines = [line for line in block.decode_text().split("\n") if line.strip()]
            yield lines, lines
    else:
        for batch in reader.read_batches([source]):
            yield unpack_strings(batch.text, batch.text_offsets), format_token_lines(batch)


def load(
    path: str | os.PathLike[str],
    grammar: GrammarName | Grammar = None,
    encoding: str = "utf-8",
    ignore_tokenization: bool = False,
) -> Model:
    """Open a file that `Model.save` wrote, or an ARPA file in `encoding`."""
    return Model(_read_model_file(path, encoding), LazyGrammar(grammar), ignore_tokenization)


def _read_model_file(path: str | os.PathLike[str], encoding: str) -> LanguageModel:
    """Read `path` as a .kkl file if it is a zip archive, and otherwise as an ARPA file in `encoding`."""
    if os.path.isfile(path):
        with open(path, "rb") as stream:
            if stream.read(len(ZIP_MAGIC)) == ZIP_MAGIC:
                return LanguageModel.load(path)
    try:
        return LanguageModel.read_arpa(path, encoding)
    except KakariError as error:
        # The shared advice names --encoding, which would also change how the text is read.
        advice = ". Name the model's encoding with --model-encoding, such as utf-8, euc-jp or cp932"
        raise KakariError(re.sub(r"\. [^.]* --encoding.*", advice, str(error))) from None


def train(
    corpus: Sources | None = None,
    *,
    grammar: GrammarName | Grammar = None,
    job: str | None = None,
    **settings: Any,
) -> Model:
    """Train a model with the settings of the declared `job`, the `settings` of `fit_model`, or both."""
    lazy_grammar = LazyGrammar(grammar)
    return fit_model(lazy_grammar, **resolve_lm_settings(lazy_grammar, job, {"corpus": corpus, **settings}))


def resolve_lm_settings(grammar: LazyGrammar, job: str | None, overrides: dict[str, Any]) -> dict[str, Any]:
    """Like `resolve_job_settings`, but replace the name of a set or a mining job by its entries."""
    settings = resolve_job_settings(grammar, "lm", job, overrides)
    name = settings.get("collocations")
    if not isinstance(name, Name):
        return settings
    lexicon = grammar.compiled.lowerer.lexicon
    if lexicon.is_set(name):
        return settings | {"collocations": lexicon.expand_words(name)}
    return settings | {"collocations": _mine_job_entries(grammar, name.text, settings)}


def _mine_job_entries(grammar: LazyGrammar, job: str, lm_settings: dict[str, Any]) -> list[str]:
    """Run the mining job `job`, on the corpus of `lm_settings` if it declares none."""
    settings = resolve_job_settings(grammar, "mine", job, {})
    if "corpus" not in settings:
        sources = to_source_list(lm_settings.get("corpus"))
        are_files = all(
            isinstance(source, str | os.PathLike) and os.path.isfile(source) for source in sources
        )
        if not sources or not are_files:  # a pipe cannot be read twice
            raise KakariError(f"the mining job {job} has no corpus, so name the files to train on")
        shared_keys = lm_settings.keys() & {"corpus", "format", "encoding", "text_column"}
        settings = {key: lm_settings[key] for key in shared_keys} | settings
    if settings.get("gap"):
        raise KakariError(f"the mining job {job} finds pairs with a gap, which cannot be units")
    return run_mining_job(grammar, **settings).entries()


def fit_model(
    grammar: LazyGrammar,
    corpus: Sources | None = None,
    collocations: str | os.PathLike[str] | Iterable[str] = (),
    mine: bool = False,
    base: str | os.PathLike[str] | None = None,
    threshold: float = 0.0,
    prefixes: bool = False,
    format: str | None = None,
    encoding: str = "utf-8",
    text_column: str | None = None,
    model_encoding: str | None = None,
    ignore_tokenization: bool = False,
) -> Model:
    """Train a bigram on `corpus`, or read one from `base`, and estimate collocations for it.

    Args:
        collocations: The path of a collocation list, or its entries.
        mine: Whether to add the recurring sequences of `corpus` to the list.
        base: The path of a .kkl or ARPA file in `model_encoding`, which defaults to `encoding`.
        threshold: The λ that a collocation must exceed.
        prefixes: Whether to add the prefixes of each collocation.
        format, encoding, text_column: How to read `corpus`.
        ignore_tokenization: Whether to accept text that is tokenized unlike `base`.
    """
    reader = CorpusReader(grammar, format, encoding, text_column)
    sources = to_source_list(corpus)
    if math.isnan(threshold):
        raise KakariError("threshold must be a number, got nan")
    if not sources and (base is None or mine):
        raise KakariError("there is nothing to train on: name a corpus")
    entries = (
        _read_collocation_list(collocations)
        if isinstance(collocations, str | os.PathLike)
        else list(collocations)
    )
    base_model = None if base is None else _read_model_file(base, model_encoding or encoding)
    text, tokens = reader.read_tokens(sources) if sources else (CorpusText(), None)
    if tokens and not len(tokens.surface_ids):
        raise _make_empty_corpus_error(sources)
    is_raw = all(map(reader.is_raw, sources))

    if base_model:
        bigram = base_model.bigram
        tokenizer_label = base_model.tokenizer
        word_ids = np.empty(0, np.int32)
        if tokens:
            model = Model(base_model, grammar, ignore_tokenization)
            model.check_tokenization(get_source_name(sources[0]), _format_sample_lines(tokens), is_raw)
            word_ids = _encode_tokens(tokens, bigram.words)
    else:
        assert tokens
        tokenizer_label = describe_tokenizer(grammar.config) if is_raw else None
        surfaces = tokens.surface_strings[1:]  # the first is the empty surface of a line end
        words = SPECIAL_TOKENS + [word for word in surfaces if word != SPECIAL_TOKENS[UNKNOWN_ID]]
        word_ids = _encode_tokens(tokens, words)
        bigram = train_bigram(words, word_ids)

    if mine:
        mining_corpus = make_mining_corpus("token", text, tokens)
        entries += mine_corpus(mining_corpus, DEFAULT_MINING_OPTIONS, reference=None, matchers={}).entries()
    fitted_collocations = None
    if entries:
        inflections = _find_inflections(grammar, text, tokens, bigram.words)
        candidates = find_collocation_candidates(
            entries, bigram.words, word_ids, partial(_tokenize_to_lines, grammar), inflections, prefixes
        )
        fitted_collocations = fit_collocations(
            bigram, candidates, word_ids, threshold, is_bigram_from_corpus=base is None
        )
    return Model(LanguageModel(bigram, fitted_collocations, tokenizer_label), grammar, ignore_tokenization)


def _format_sample_lines(tokens: CorpusTokens) -> list[str]:
    """Return the first SAMPLE_TOKENS of `tokens` as lines of space-separated words."""
    surfaces = [
        tokens.surface_strings[surface_id] or "\n" for surface_id in tokens.surface_ids[:SAMPLE_TOKENS]
    ]
    return " ".join(surfaces).split("\n")


def _make_empty_corpus_error(sources: list[InputSource]) -> KakariError:
    return KakariError(f"{', '.join(map(get_source_name, sources))}: there is no sentence")


def _read_collocation_list(path: str | os.PathLike[str]) -> list[str]:
    """Read the entries at `path`: one per line, or the sets of a rule file such as `mine --to set` writes."""
    from kakari.dsl.diagnostics import GrammarError
    from kakari.dsl.parser.entry_points import parse_rule_file
    from kakari.dsl.table_reader import read_word_list

    path = os.fspath(path)
    if Path(path).suffix.lower() in (".kkr", ".yaml"):
        rule_file, diagnostics = parse_rule_file(path)
        if diagnostics:
            raise GrammarError(diagnostics)
        return [
            word.text
            for declaration in rule_file.declarations
            if isinstance(declaration, SetDeclaration)
            for word in declaration.words
        ]
    try:
        return [entry for _, entry in read_word_list(path, Path(path).read_bytes())]
    except OSError as error:
        raise KakariError(f"{path}: cannot be read: {error.strerror}") from error


def _encode_tokens(tokens: CorpusTokens, words: list[str]) -> Int32Array:
    """Return the id of each of `tokens` in the vocabulary `words`, with EOS_ID after each line."""
    id_by_word = map_words_to_ids(words) | {"": EOS_ID}
    id_by_surface = np.array(
        [id_by_word.get(surface, UNKNOWN_ID) for surface in tokens.surface_strings], np.int32
    )
    return id_by_surface[tokens.surface_ids]


def format_token_lines(batch: Batch) -> list[str]:
    """Return each sentence of `batch` as its tokens, each followed by a space."""
    data, offsets = gather_spans(batch.text, batch.token_start, batch.token_end)
    return unpack_strings(
        np.insert(data, offsets[1:], ord(" ")), offsets[batch.token_offsets] + batch.token_offsets
    )


def _tokenize_in_batches(grammar: LazyGrammar, texts: Sequence[str]) -> Iterator[Batch]:
    for start in range(0, len(texts), _TEXTS_PER_BATCH):
        yield grammar.tokenize(texts[start : start + _TEXTS_PER_BATCH])


def _tokenize_to_lines(grammar: LazyGrammar, texts: Sequence[str]) -> list[str]:
    """Return each of `texts` as space-separated words."""
    batches = _tokenize_in_batches(grammar, [text for text in texts if text.strip()])
    lines = (line for batch in batches for line in format_token_lines(batch))
    return [next(lines) if text.strip() else "" for text in texts]


def _find_inflections(
    grammar: LazyGrammar, text: CorpusText, tokens: CorpusTokens | None, words: list[str]
) -> dict[str, list[str]]:
    """Return the inflected forms of each lemma of `tokens`.

    If `tokens` have no tags, tag the vocabulary `words` and a sample of `text` instead.
    """
    if tokens is None or tokens.vocabulary is None:
        sample = text.content[:_SAMPLE_CHARACTERS].replace(" ", "").split("\n")
        lines = [line[:_MAX_SAMPLE_LINE_LENGTH] for line in (*sample, *words[len(SPECIAL_TOKENS) :])]
        texts = [line for line in lines if line.strip()]
        tokens = read_tagged_corpus(_tokenize_in_batches(grammar, texts), grammar.config)[1]
    forms: dict[str, list[str]] = {}
    word_ids, surface_ids = unpack_keys(np.unique(pack_keys(tokens.word_ids, tokens.surface_ids)))
    for word_id, surface_id in zip(word_ids.tolist(), surface_ids.tolist(), strict=True):
        lemma = tokens.lemma_strings[word_id]
        surface = tokens.surface_strings[surface_id]
        if surface != lemma:
            forms.setdefault(lemma, []).append(surface)
    return forms
