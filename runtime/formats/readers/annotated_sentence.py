"""The sentence representation of the CoNLL-U and JSON readers, and its conversion to a batch."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from kakari.runtime.data.batch import Batch, SentenceOrigin
from kakari.runtime.data.batch_operations import accumulate_offsets
from kakari.runtime.data.word_encoding import MISSING_VALUE, get_xpos_columns
from kakari.runtime.errors import KakariError
from kakari.runtime.formats.readers.tree_validation import build_validated_trees
from kakari.runtime.jit.array_types import Float32Array, Int32Array
from kakari.runtime.structures.string_table import pack_strings
from kakari.runtime.tokenization.tagset_resolver import MalformedLineError, TagsetResolver, TagValues
from kakari.runtime.tokenization.tokenizer import check_sentence_lengths

_MAX_SPACE_CODE_POINT = 0x3000
_UTF8_SPACES = re.compile(
    b"|".join(
        re.escape(character.encode())
        for character in map(chr, range(_MAX_SPACE_CODE_POINT + 1))
        if character.isspace()
    )
)

# A token's surface, and the name and value of each column. The column "xpos" holds several tags.
type AnnotatedToken = tuple[str, tuple[tuple[str, str], ...]]


@dataclass
class AnnotatedSentence:
    """One sentence as annotated in a CoNLL-U or JSON file."""

    line_number: int
    text: str = ""
    id: str = ""
    record: dict[str, Any] | None = None
    tokens: list[AnnotatedToken] = field(default_factory=list)
    token_line_numbers: list[int] = field(default_factory=list)
    bunsetsu_texts: list[str] = field(default_factory=list)  # used if there are no tokens
    first_tokens: list[int] = field(default_factory=list)
    heads: list[int] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)
    confidence: list[float | None] = field(default_factory=list)


def remove_whitespace(text: str) -> str:
    """Return `text` without any whitespace characters."""
    return "".join(text.split())


def collect_confidences(sentences: Sequence[AnnotatedSentence]) -> Float32Array | None:
    """Return the confidence of each arc of `sentences` (1 where absent), or None if no arc has one."""
    confidences = [value for sentence in sentences for value in sentence.confidence]
    if all(value is None for value in confidences):
        return None
    return np.array([1 if value is None else value for value in confidences], np.float32)


def build_origin(file_name: str, sentences: Sequence[AnnotatedSentence]) -> SentenceOrigin:
    """Return the line numbers, ids and records of `sentences`, which were read from `file_name`."""
    has_ids = any(sentence.id for sentence in sentences)
    has_records = any(sentence.record is not None for sentence in sentences)
    return SentenceOrigin(
        file_name,
        line_numbers=np.array([sentence.line_number for sentence in sentences], np.int32),
        column_offsets=np.zeros(len(sentences), np.int32),
        ids=[sentence.id for sentence in sentences] if has_ids else None,
        records=[sentence.record or {} for sentence in sentences] if has_records else None,
    )


class AnnotatedBatchBuilder:
    """Builds batches from annotated sentences that have tokens. Not thread-safe."""

    def __init__(self, tagset_resolver: TagsetResolver) -> None:
        self._tagset_resolver = tagset_resolver
        self._vocabulary = tagset_resolver.vocabulary
        self._word_id_by_token: dict[AnnotatedToken, int] = {}

    def build_batch(self, file_name: str, sentences: Sequence[AnnotatedSentence]) -> Batch:
        """Build a batch from the `sentences` of `file_name`, dropping tokens that are only whitespace."""
        word_ids = self._intern_tokens(file_name, sentences)
        origin = build_origin(file_name, sentences)
        text, text_offsets = pack_strings(sentence.text for sentence in sentences)
        check_sentence_lengths(text_offsets, origin)
        # The surfaces equal the text except for whitespace, so counting non-space bytes locates each token.
        _, surface_offsets = pack_strings(
            remove_whitespace(surface) for sentence in sentences for surface, _ in sentence.tokens
        )
        is_non_space = np.ones(len(text), bool)
        for space in _UTF8_SPACES.finditer(text.data):
            is_non_space[space.start() : space.end()] = False
        non_space_offsets = np.flatnonzero(is_non_space).astype(np.int32)
        keep_mask = word_ids != 0
        token_starts = non_space_offsets[surface_offsets[:-1][keep_mask]]
        token_ends = non_space_offsets[surface_offsets[1:][keep_mask] - 1] + 1
        word_ids = word_ids[keep_mask]
        new_token_indices = accumulate_offsets(keep_mask)
        annotated_token_offsets = accumulate_offsets([len(sentence.tokens) for sentence in sentences])
        first_tokens = [
            sentence_start + token_index
            for sentence_start, sentence in zip(annotated_token_offsets.tolist(), sentences, strict=False)
            for token_index in sentence.first_tokens
        ]
        token_offsets = new_token_indices[annotated_token_offsets]
        batch = Batch(
            text,
            text_offsets,
            token_offsets,
            token_starts,
            token_ends,
            word_ids,
            self._tagset_resolver.vocabulary,
            origin,
        )
        if first_tokens:
            batch.trees = build_validated_trees(
                batch,
                accumulate_offsets([len(sentence.heads) for sentence in sentences]),
                new_token_indices[first_tokens],
                np.array([head for sentence in sentences for head in sentence.heads], np.int32),
                np.array([label for sentence in sentences for label in sentence.labels], np.int32),
                collect_confidences(sentences),
            )
        return batch

    def _intern_tokens(self, file_name: str, sentences: Sequence[AnnotatedSentence]) -> Int32Array:
        """Return the word id of each token of `sentences`; 0 for whitespace. `file_name` prefixes errors."""
        resolver = self._tagset_resolver
        tokens = [token for sentence in sentences for token in sentence.tokens]
        resolver.reset_vocabulary_if_full()
        resolver.detect_tagset(tokens, self._resolve_tags)
        if self._vocabulary is not resolver.vocabulary:
            self._vocabulary = resolver.vocabulary
            self._word_id_by_token = {}
        cached_ids = list(map(self._word_id_by_token.get, tokens))
        new_words = {token: "" for token, word_id in zip(tokens, cached_ids, strict=True) if word_id is None}
        for token in new_words:
            surface, _ = token
            if not surface.strip():
                continue
            try:
                new_words[token] = resolver.encode_word(surface, self._resolve_tags(token))
            except MalformedLineError as error:
                line_numbers = list(
                    chain.from_iterable(sentence.token_line_numbers for sentence in sentences)
                )
                raise KakariError(f"{file_name}:{line_numbers[tokens.index(token)]}: {error}") from None
        new_ids = resolver.vocabulary.words.add_strings(new_words.values()).tolist()
        self._word_id_by_token.update(zip(new_words, new_ids, strict=True))
        word_ids = [
            self._word_id_by_token[token] if word_id is None else word_id
            for token, word_id in zip(tokens, cached_ids, strict=True)
        ]
        return np.array(word_ids, np.int32)

    def _resolve_tags(self, token: AnnotatedToken) -> TagValues:
        """Return the tags of `token` in the order of the tagset's columns.

        Each tag of an XPOS such as 動詞-一般-五段-カ行 is assigned to the first column that allows it.
        """
        tagset = self._tagset_resolver.tagset
        value_by_column = dict(token[1])
        xpos_parts = value_by_column["xpos"].split("-") if "xpos" in value_by_column else []
        for column in get_xpos_columns(tagset):
            allowed_tags = tagset.tags_by_column.get(column)
            # A declared tag may itself contain hyphens, so the longest match wins.
            max_part_count = min(len(xpos_parts), 1) if allowed_tags is None else len(xpos_parts)
            for part_count in range(max_part_count, 0, -1):
                if allowed_tags is None or "-".join(xpos_parts[:part_count]) in allowed_tags:
                    value_by_column[column] = "-".join(xpos_parts[:part_count])
                    xpos_parts = xpos_parts[part_count:]
                    break
            else:
                if xpos_parts and MISSING_VALUE in (allowed_tags or ()):
                    value_by_column[column] = "-".join(xpos_parts)
                    xpos_parts = []
        if xpos_parts or (
            "xpos" in value_by_column and "pos" in tagset.columns and "pos" not in value_by_column
        ):
            raise self._tagset_resolver.make_tag_error(value_by_column["xpos"], "series of tags")
        return [value_by_column.get(column) for column in tagset.columns]
