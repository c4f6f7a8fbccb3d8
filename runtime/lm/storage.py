"""The .kkl format. Kernels check no bounds, so every index in a file is verified when it is loaded."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kakari.runtime.errors import KakariError
from kakari.runtime.jit.array_types import Int32Array
from kakari.runtime.lm.bigram import BOS_ID, SPECIAL_TOKENS, BigramModel
from kakari.runtime.lm.collocation_candidates import MAX_ENTRY_CHARACTERS
from kakari.runtime.lm.collocation_estimation import MIN_COLLOCATION_WORDS, Collocations
from kakari.runtime.lm.ngrams import MAX_ORDER, Ngrams, NgramTrie, find_duplicate_row
from kakari.runtime.mining.array_operations import pack_keys
from kakari.runtime.storage.archive import NamedArrays, read_archive, write_archive
from kakari.runtime.structures.string_table import pack_strings, unpack_strings

LM_FILE_KIND = "language model"
LM_FORMAT_VERSION = 2  # version 1 has no tokenizer in its manifest, and no order above 2
MAX_LOG_MAGNITUDE = 1000  # keeps every sum of log probabilities finite


def write_model(
    path: str | os.PathLike[str],
    bigram: BigramModel,
    collocations: Collocations | None,
    tokenizer: str | None,
) -> None:
    """Write a .kkl file. The array names and manifest keys are part of the format."""
    word_data, word_offsets = pack_strings(bigram.words)
    arrays: NamedArrays = {
        "unigrams": bigram.unigrams,
        "backoffs": bigram.backoffs,
        "contexts": bigram.contexts,
        "followers": bigram.followers,
        "logprobs": bigram.logprobs,
        "words": word_data,
        "word_offsets": word_offsets,
    }
    if bigram.trie:
        for order, section in enumerate(bigram.trie.sections, 2):
            arrays[f"{order}gram_words"] = section.word_ids.ravel()
            arrays[f"{order}gram_logprobs"] = section.logprobs
            arrays[f"{order}gram_backoffs"] = section.backoffs
    if collocations:
        arrays["unit_words"] = collocations.word_ids
        arrays["unit_offsets"] = collocations.offsets
        arrays["unit_shares"] = collocations.shares
        arrays["outside_logprobs"] = collocations.bigram.logprobs
        arrays["outside_backoffs"] = collocations.bigram.backoffs
    manifest = {"order": bigram.order, "tokenizer": tokenizer}
    write_archive(path, LM_FILE_KIND, LM_FORMAT_VERSION, manifest, arrays)


def read_model(path: str | os.PathLike[str]) -> tuple[BigramModel, Collocations | None, str | None]:
    """Return the bigram, collocations and tokenizer label at `path`. Raises KakariError if malformed."""
    manifest, arrays = read_archive(path, LM_FILE_KIND, LM_FORMAT_VERSION)
    order = manifest.get("order", 2)
    tokenizer = manifest.get("tokenizer")
    try:
        _require_valid(isinstance(order, int) and 2 <= order <= MAX_ORDER, "order")
        _require_valid(isinstance(tokenizer, str | None), "tokenizer")
        bigram = _read_bigram(arrays, order)
        has_collocations = any(name.startswith(("unit_", "outside_")) for name in arrays)
        return bigram, _read_collocations(arrays, bigram) if has_collocations else None, tokenizer
    except ValueError as error:
        raise KakariError(f"{path}: is damaged, or not a Kakari {LM_FILE_KIND}: {error}") from error


def _require_valid(condition: object, name: str) -> None:
    if not condition:
        raise ValueError(f"invalid {name}")


def _get_column(arrays: NamedArrays, name: str, dtype: type) -> NDArray[Any]:
    """Return arrays[name]. Raises ValueError unless it is a vector of `dtype` with bounded float values."""
    _require_valid(name in arrays and arrays[name].dtype == dtype and arrays[name].ndim == 1, name)
    column = arrays[name]
    if column.dtype.kind == "f":
        _require_valid((np.abs(column) <= MAX_LOG_MAGNITUDE).all(), name)
    return column


def _is_in_range(values: Int32Array, start: int, end: int) -> bool:
    return bool(((values >= start) & (values < end)).all())


def _are_valid_offsets(offsets: Int32Array, total: int, min_length: int, max_length: int) -> bool:
    """Return whether `offsets` partition range(total) into lengths of `min_length` to `max_length`."""
    return (
        len(offsets) > 1
        and (offsets[0], offsets[-1]) == (0, total)
        and _is_in_range(offsets, 0, total + 1)
        and _is_in_range(np.diff(offsets), min_length, max_length + 1)
    )


def _read_bigram(arrays: NamedArrays, order: int) -> BigramModel:
    data = _get_column(arrays, "words", np.uint8)
    offsets = _get_column(arrays, "word_offsets", np.int32)
    _require_valid(_are_valid_offsets(offsets, len(data), 0, len(data)), "word_offsets")
    words = unpack_strings(data, offsets)
    trie = None
    if order > 2:
        trie = NgramTrie(tuple(_read_ngrams(arrays, length, len(words)) for length in range(2, order + 1)))
    bigram = BigramModel(
        words=words,
        unigrams=_get_column(arrays, "unigrams", np.float32),
        backoffs=_get_column(arrays, "backoffs", np.float32),
        contexts=_get_column(arrays, "contexts", np.int32),
        followers=_get_column(arrays, "followers", np.int32),
        logprobs=_get_column(arrays, "logprobs", np.float32),
        trie=trie,
    )
    _verify_bigram(bigram)
    return bigram


def _read_ngrams(arrays: NamedArrays, order: int, word_count: int) -> Ngrams:
    word_ids = _get_column(arrays, f"{order}gram_words", np.int32)
    logprobs = _get_column(arrays, f"{order}gram_logprobs", np.float32)
    backoffs = _get_column(arrays, f"{order}gram_backoffs", np.float32)
    _require_valid(len(word_ids) == order * len(logprobs) == order * len(backoffs), f"{order}-gram count")
    word_ids = word_ids.reshape(-1, order)
    _require_valid(
        _is_in_range(word_ids, 0, word_count) and find_duplicate_row(word_ids) is None, f"{order}gram_words"
    )
    _require_valid((logprobs <= 0).all(), f"{order}gram_logprobs")
    return Ngrams(word_ids, logprobs, backoffs)


def _verify_bigram(bigram: BigramModel) -> None:
    """Raise ValueError unless the arrays of `bigram` have consistent lengths, valid ids and sorted pairs."""
    word_count = len(bigram.words)
    _require_valid(bigram.words[: len(SPECIAL_TOKENS)] == SPECIAL_TOKENS, "words")
    _require_valid(len(bigram.unigrams) == len(bigram.backoffs) == word_count, "1-gram count")
    _require_valid(len(bigram.contexts) == len(bigram.followers) == len(bigram.logprobs), "2-gram count")
    _require_valid(_is_in_range(bigram.contexts, BOS_ID, word_count), "contexts")
    _require_valid(_is_in_range(bigram.followers, 0, word_count), "followers")
    _require_valid((np.diff(pack_keys(bigram.contexts, bigram.followers)) > 0).all(), "2-gram order")
    _require_valid((bigram.unigrams <= 0).all() and (bigram.logprobs <= 0).all(), "log probability")


def _read_collocations(arrays: NamedArrays, bigram: BigramModel) -> Collocations:
    discounted_bigram = replace(
        bigram,
        logprobs=_get_column(arrays, "outside_logprobs", np.float32),
        backoffs=_get_column(arrays, "outside_backoffs", np.float32),
    )
    _verify_bigram(discounted_bigram)
    word_ids = _get_column(arrays, "unit_words", np.int32)
    offsets = _get_column(arrays, "unit_offsets", np.int32)
    collocations = Collocations(
        word_ids, offsets, _get_column(arrays, "unit_shares", np.float64), discounted_bigram
    )
    verify_collocations(collocations)
    return collocations


def verify_collocations(collocations: Collocations) -> None:
    """Raise ValueError unless the indices and shares of `collocations` are in range."""
    _require_valid(len(collocations.offsets) == len(collocations.shares) + 1, "unit count")
    _require_valid(
        _are_valid_offsets(
            collocations.offsets, len(collocations.word_ids), MIN_COLLOCATION_WORDS, MAX_ENTRY_CHARACTERS
        ),
        "unit length",
    )
    _require_valid(
        _is_in_range(collocations.word_ids, len(SPECIAL_TOKENS), len(collocations.bigram.words)), "unit word"
    )
    _require_valid((collocations.shares > 0).all() and (collocations.word_shares > 0).all(), "unit share")
