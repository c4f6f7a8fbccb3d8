"""Tokenizes raw sentences by running MeCab on their normalized text.

`Tokenizer` preprocesses the text, arranges it as MeCab input (`tagger_input`), tags it, and interns a word
for each token (`word_interning`).
"""

from collections.abc import Sequence

import numpy as np

from kakari.runtime.data.batch import UNANNOTATED, Batch, DependencyTrees, SentenceOrigin, Vocabulary
from kakari.runtime.data.grammar_config import GrammarConfig
from kakari.runtime.data.word_encoding import (
    MAX_VOCABULARY_BYTES,
    MAX_VOCABULARY_WORDS,
    MISSING_VALUE,
    find_tagset,
    join_columns,
)
from kakari.runtime.errors import KakariError
from kakari.runtime.jit.array_types import Int32Array, UInt8Array
from kakari.runtime.jit.decorators import kernel
from kakari.runtime.structures.string_table import compute_part_offsets, pack_strings, unpack_strings
from kakari.runtime.structures.trie import build_trie
from kakari.runtime.tokenization.mecab import MecabTagger, TaggingBuffers, tag_spans
from kakari.runtime.tokenization.preprocessing import (
    Characters,
    TextPreprocessor,
    build_bracket_table,
    match_brackets,
)
from kakari.runtime.tokenization.tagger_input import (
    TaggerSpans,
    arrange_spans,
    constrain_user_words,
    encode_spans,
)
from kakari.runtime.tokenization.word_interning import MAX_FEATURE_BYTES, InterningState, intern_words

MAX_SENTENCE_BYTES = 1_000_000
_TOKEN_START, _TOKEN_END, _TOKEN_WORD_ID, _TOKEN_ANALYZED_WORD_ID, _TOKEN_ROW_COUNT = range(5)


@kernel
def _collect_tokens(
    characters: Characters, word_ids: Int32Array, token_offsets: Int32Array, tokens: Int32Array
) -> bool:
    """Convert `word_ids`, which is indexed by character, to tokens. Returns whether any token is hidden.

    Args:
        characters: One span for each sentence.
        word_ids: See InterningState.word_ids.
        token_offsets: Length sentence_count + 1; output.
        tokens: Shape (_TOKEN_ROW_COUNT, token_count); output.
    """
    token_count = 0
    token_offsets[0] = 0
    has_hidden_token = False
    for sentence in range(len(token_offsets) - 1):
        for index in range(characters.offsets[sentence], characters.offsets[sentence + 1]):
            if word_ids[index]:
                tokens[_TOKEN_START, token_count] = characters.byte_starts[index]
                tokens[_TOKEN_WORD_ID, token_count] = abs(word_ids[index])
                tokens[_TOKEN_ANALYZED_WORD_ID, token_count] = max(word_ids[index], 0)
                has_hidden_token |= word_ids[index] < 0
                token_count += 1
            tokens[_TOKEN_END, token_count - 1] = characters.byte_ends[index]
        token_offsets[sentence + 1] = token_count
    return has_hidden_token


def check_sentence_lengths(offsets: Int32Array, origin: SentenceOrigin) -> None:
    """Raise KakariError, located by `origin`, if a sentence in `offsets` exceeds MAX_SENTENCE_BYTES."""
    if offsets[-1] > MAX_SENTENCE_BYTES and np.diff(offsets).max() > MAX_SENTENCE_BYTES:
        line_number = origin.line_numbers[np.argmax(np.diff(offsets) > MAX_SENTENCE_BYTES)]
        raise KakariError(
            f"{origin.file_name}:{line_number}: this sentence is longer than the limit "
            f"of {MAX_SENTENCE_BYTES:,} bytes"
        )


def _make_default_origin(sentence_count: int) -> SentenceOrigin:
    """Return an origin that numbers `sentence_count` sentences as the lines of "<text>"."""
    return SentenceOrigin(
        "<text>", np.arange(1, sentence_count + 1, dtype=np.int32), np.zeros(sentence_count, np.int32)
    )


class Tokenizer:
    """Converts raw sentences to batches, which share a vocabulary until it is full. Not thread-safe."""

    def __init__(self, config: GrammarConfig, tagset: str | None = None) -> None:
        self.tagset = find_tagset(config, tagset)
        self.preprocessor = TextPreprocessor(config)
        self.vocabulary = Vocabulary(self.tagset.name)
        self._entry_cache = np.zeros((1 << 17, 2), np.int64)
        self._tagger = MecabTagger(self.tagset)
        self._parentheses = build_bracket_table(config.parenthesis_pairs)
        self._brackets = build_bracket_table(config.quotation_pairs + config.parenthesis_pairs)
        self._lemma_column = self.tagset.columns.index("lemma") if "lemma" in self.tagset.columns else -1

        # User words have the tags of the grammar's own tagset.
        user_words = config.user_words if self.tagset is config.tagsets[0] else []
        data, offsets = pack_strings("".join(word.surface.split()) for word in user_words)
        data, offsets = self.preprocessor.normalizer.normalize_spans(data, offsets[:-1], offsets[1:])
        self._user_trie = build_trie(unpack_strings(data, offsets))
        user_columns = ({"lemma": word.surface} | word.columns for word in user_words)
        self._user_features, offsets = pack_strings(
            join_columns(columns.get(name, MISSING_VALUE) for name in self.tagset.columns) + "\0"
            for columns in user_columns
        )
        self._user_feature_addresses = self._user_features.ctypes.data + offsets[:-1].astype(np.int64)

    def tokenize(self, texts: Sequence[str]) -> Batch:
        """Tokenize each of `texts` as one sentence. Raises KakariError if one is blank."""
        return self.tokenize_packed(*pack_strings(texts), _make_default_origin(len(texts)))

    def tokenize_packed(self, text: UInt8Array, offsets: Int32Array, origin: SentenceOrigin) -> Batch:
        """Tokenize the UTF-8 sentences text[offsets[i]:offsets[i + 1]], located by `origin`."""
        characters = self.preprocessor.preprocess_spans(text, offsets[:-1], offsets[1:])
        _check_not_blank(characters.offsets, origin, "sentence")
        return self.tokenize_preprocessed(text, offsets, origin, characters)

    def tokenize_chunked(
        self, sentences: Sequence[Sequence[str]], origin: SentenceOrigin | None = None
    ) -> Batch:
        """Tokenize `sentences`, each a list of bunsetsu texts. No token crosses a bunsetsu boundary.

        The batch has trees whose heads and labels are UNANNOTATED.
        """
        origin = origin or _make_default_origin(len(sentences))
        text, bunsetsu_offsets = pack_strings(bunsetsu for sentence in sentences for bunsetsu in sentence)
        tree_offsets = compute_part_offsets(sentences)
        _check_not_blank(tree_offsets, origin, "sentence")
        characters = self.preprocessor.preprocess_spans(text, bunsetsu_offsets[:-1], bunsetsu_offsets[1:])
        bunsetsu_line_numbers = origin.line_numbers.repeat(tree_offsets[1:] - tree_offsets[:-1])
        _check_not_blank(
            characters.offsets,
            SentenceOrigin(origin.file_name, bunsetsu_line_numbers, origin.column_offsets),
            "bunsetsu",
        )
        characters = characters._replace(offsets=characters.offsets[tree_offsets])
        batch = self.tokenize_preprocessed(text, bunsetsu_offsets[tree_offsets], origin, characters)
        first_tokens = batch.token_start.searchsorted(bunsetsu_offsets).astype(np.int32)
        unannotated = np.full(len(bunsetsu_offsets) - 1, UNANNOTATED, np.int32)
        batch.trees = DependencyTrees(
            tree_offsets, first_tokens[:-1], first_tokens[1:].copy(), unannotated, unannotated.copy()
        )
        return batch

    def tokenize_preprocessed(
        self, text: UInt8Array, offsets: Int32Array, origin: SentenceOrigin, characters: Characters
    ) -> Batch:
        """Like `tokenize_packed`, given the non-empty `characters` of each sentence from `preprocessor`."""
        check_sentence_lengths(offsets, origin)
        if (
            len(self.vocabulary.words) > MAX_VOCABULARY_WORDS
            or self.vocabulary.words.byte_count > MAX_VOCABULARY_BYTES
        ):
            self.vocabulary = Vocabulary(self.tagset.name)
            self._entry_cache[:] = 0
        spans, buffers = self._run_tagger(characters, origin)
        character_count = len(characters.code_points)
        table = self.vocabulary.words
        word_buffer = np.empty(4 * character_count + 2 * len(text) + 2 * MAX_FEATURE_BYTES, np.uint8)
        state = InterningState(
            text,
            word_buffer,
            self._entry_cache,
            len(self.tagset.columns),
            self._lemma_column,
            np.empty(character_count, np.int32),
        )
        position = 0
        while (
            position := intern_words(table.arrays, characters, spans, buffers, state, position)
        ) < character_count:
            table.reserve(1, min(len(word_buffer), len(table.arrays.data) + 1))  # even an empty table grows
        token_offsets = np.empty(len(offsets), np.int32)
        tokens = np.empty((_TOKEN_ROW_COUNT, np.count_nonzero(state.word_ids)), np.int32)
        has_hidden_token = _collect_tokens(characters, state.word_ids, token_offsets, tokens)
        batch = Batch(
            text,
            offsets,
            token_offsets,
            tokens[_TOKEN_START],
            tokens[_TOKEN_END],
            tokens[_TOKEN_WORD_ID],
            self.vocabulary,
            origin,
        )
        if has_hidden_token:
            batch.analyzed_word = tokens[_TOKEN_ANALYZED_WORD_ID]
            batch.analyzed_vocabulary = self.vocabulary
        return batch

    def _run_tagger(
        self, characters: Characters, origin: SentenceOrigin
    ) -> tuple[TaggerSpans, TaggingBuffers]:
        """Run MeCab on `characters`, and again on the spans that contain user words.

        `origin` locates errors.
        """
        character_count = len(characters.code_points)
        partners = np.empty(character_count, np.int32)
        character_indices = np.empty(character_count, np.int32)
        code_points = np.empty(character_count, np.int32)
        match_brackets(self._parentheses, characters, partners, character_indices)
        offsets = np.empty(character_count + len(characters.offsets), np.int32)
        byte_offsets = np.empty(character_count + 1, np.int32)
        spans = TaggerSpans(
            offsets,
            character_indices,
            code_points,
            byte_offsets,
            np.empty(character_count, np.uint8),
            np.empty(character_count, np.uint8),
        )
        offsets = offsets[: arrange_spans(characters, partners, self._brackets, spans) + 1]
        spans = TaggerSpans(offsets, *spans[1:])
        capacity = 4 * character_count + 1
        buffers = TaggingBuffers(
            np.empty(capacity, np.uint8),
            np.zeros(capacity + 4, np.uint8),
            np.empty(capacity, np.int32),
            np.empty(capacity, np.int64),
        )
        encode_spans(spans, buffers)
        span_byte_offsets = byte_offsets[offsets]
        succeeded = tag_spans(self._tagger.handles, buffers, span_byte_offsets[:-1], span_byte_offsets[1:])
        if succeeded and len(self._user_feature_addresses):
            forced_features = np.zeros(int(span_byte_offsets[-1]), np.int64)
            constrain_user_words(
                self._user_trie, self._user_feature_addresses, spans, buffers, forced_features
            )
            if len(starts := np.flatnonzero(forced_features)):
                retagged_spans = np.unique(np.searchsorted(span_byte_offsets, starts, "right") - 1)
                succeeded = tag_spans(
                    self._tagger.handles,
                    buffers,
                    span_byte_offsets[retagged_spans],
                    span_byte_offsets[retagged_spans + 1],
                )
                buffers.feature_addresses[starts] = forced_features[starts]
        if not succeeded:
            raise KakariError(
                f"{origin.file_name}:{origin.line_numbers[0]}: MeCab failed on a sentence from here on"
            )
        return spans, buffers


def _check_not_blank(offsets: Int32Array, origin: SentenceOrigin, span_kind: str) -> None:
    """Raise KakariError, located by `origin`, if a range in `offsets` is empty. `span_kind` names it."""
    is_blank = offsets[1:] == offsets[:-1]
    if np.count_nonzero(is_blank):
        raise KakariError(
            f"{origin.file_name}:{origin.line_numbers[is_blank.argmax()]}: a {span_kind} has no text"
        )
