"""Kernels that convert MeCab's tokens to vocabulary word ids."""

from typing import NamedTuple

from kakari.runtime.jit.array_types import Int32Array, Int64Array, UInt8Array
from kakari.runtime.jit.decorators import inline_kernel, kernel
from kakari.runtime.jit.intrinsics import copy_bytes, to_int64
from kakari.runtime.structures.string_table import TABLE_FULL, StringArrays, intern_string
from kakari.runtime.tokenization.mecab import TaggingBuffers, load_byte
from kakari.runtime.tokenization.preprocessing import Characters
from kakari.runtime.tokenization.tagger_input import TaggerSpans

MAX_FEATURE_BYTES = 1 << 14  # of the columns of one dictionary entry
_TAB, _QUOTE, _STAR, _COMMA = b'\t"*,'
# Columns of the entry cache. The second packs the token's byte length (high 32 bits) and its word id.
_ENTRY_ADDRESS, _ENTRY_LENGTH_AND_WORD = range(2)


class InterningState(NamedTuple):
    """The inputs, scratch buffers and output of `intern_words`."""

    text: UInt8Array  # the original text
    word_buffer: UInt8Array  # scratch for one vocabulary word
    entry_cache: Int64Array  # shape (power of two, 2); direct-mapped by a dictionary entry's address
    column_count: int
    lemma_column: int
    # By character: the word that starts there, negated where it resumes after a parenthesis; otherwise 0.
    word_ids: Int32Array


@inline_kernel
def _put_lemma(
    state: InterningState, offset: int, characters: Characters, character_indices: Int32Array
) -> int:
    """Write the original text of `character_indices` as a CSV cell at `offset` of state.word_buffer.

    Returns the offset after the cell.
    """
    needs_quotes = False
    for index in character_indices:
        first_byte = characters.original_bytes[index]
        needs_quotes |= (first_byte == _COMMA) | (first_byte == _QUOTE)
    state.word_buffer[offset] = _QUOTE  # overwritten unless needs_quotes
    offset += needs_quotes
    for index in character_indices:
        for byte_offset in range(characters.byte_starts[index], characters.byte_ends[index]):
            # The second copy is kept only to double a quote.
            state.word_buffer[offset] = state.word_buffer[offset + 1] = state.text[byte_offset]
            offset += 1 + (needs_quotes and state.text[byte_offset] == _QUOTE)
    state.word_buffer[offset] = _QUOTE
    return offset + needs_quotes


@inline_kernel
def _build_word(
    state: InterningState,
    buffers: TaggingBuffers,
    start: int,
    characters: Characters,
    character_indices: Int32Array,
) -> int:
    """Write the word of the token at byte `start` of `buffers` to state.word_buffer; return its length.

    An unknown word is padded to state.column_count columns, and its original text becomes its lemma.
    """
    word_buffer = state.word_buffer
    offset = buffers.token_lengths[start] + 1
    feature_address = abs(buffers.feature_addresses[start])
    copy_bytes(word_buffer, 0, buffers.data, start, offset - 1)
    word_buffer[offset - 1] = _TAB
    if buffers.feature_addresses[start] > 0:
        length = 0
        while length < MAX_FEATURE_BYTES and load_byte(feature_address + length):
            word_buffer[offset + length] = load_byte(feature_address + length)
            length += 1
        return to_int64(offset + length)
    for column in range(state.column_count):
        cell_start = offset
        while load_byte(feature_address) and load_byte(feature_address) != _COMMA:
            word_buffer[offset] = load_byte(feature_address)
            if offset - cell_start < MAX_FEATURE_BYTES // state.column_count:  # truncate a longer cell
                offset += 1
            feature_address += 1
        if load_byte(feature_address) == _COMMA:
            feature_address += 1
        if column == state.lemma_column:
            offset = _put_lemma(state, cell_start, characters, character_indices)
            if offset == cell_start + 1 and word_buffer[cell_start] == _STAR:  # which would read as no lemma
                copy_bytes(word_buffer, cell_start, buffers.data, start, buffers.token_lengths[start])
                offset = cell_start + buffers.token_lengths[start]
        elif offset == cell_start:
            word_buffer[offset] = _STAR
            offset += 1
        word_buffer[offset] = _COMMA
        if column + 1 < state.column_count:
            offset += 1
    return to_int64(offset)


@kernel
def intern_words(
    vocabulary: StringArrays,
    characters: Characters,
    spans: TaggerSpans,
    buffers: TaggingBuffers,
    state: InterningState,
    position: int,
) -> int:
    """Intern the word of each token in `vocabulary`, and store its id in state.word_ids.

    Returns the first unprocessed position, which is before the end of `spans` if `vocabulary` is full.

    Args:
        vocabulary: The table of words; modified in place.
        characters: The preprocessed text.
        spans: The characters in the order that MeCab read them.
        buffers: MeCab's output.
        state: Scratch buffers and output.
        position: The position in `spans` at which to start or resume.
    """
    while position < len(spans.code_points):
        start = to_int64(spans.byte_offsets[position])
        byte_count = to_int64(buffers.token_lengths[start])
        feature_address = buffers.feature_addresses[start]
        token_end = position + 1
        while spans.byte_offsets[token_end] < start + byte_count:
            token_end += 1
        slot = (feature_address >> 4) & (len(state.entry_cache) - 1)
        word_id = state.entry_cache[slot, _ENTRY_LENGTH_AND_WORD] & 0xFFFFFFFF
        if (
            state.entry_cache[slot, _ENTRY_ADDRESS] != feature_address
            or state.entry_cache[slot, _ENTRY_LENGTH_AND_WORD] >> 32 != byte_count
        ):
            word_length = _build_word(
                state, buffers, start, characters, spans.character_indices[position:token_end]
            )
            word_id = intern_string(vocabulary, state.word_buffer, to_int64(0), word_length)
            if word_id == TABLE_FULL:
                break
            if feature_address > 0:
                state.entry_cache[slot, _ENTRY_ADDRESS] = feature_address
                state.entry_cache[slot, _ENTRY_LENGTH_AND_WORD] = byte_count << 32 | word_id
        state.word_ids[spans.character_indices[position]] = word_id
        for inner_position in range(position + 1, token_end):
            character_index = spans.character_indices[inner_position]
            is_contiguous = character_index == spans.character_indices[inner_position - 1] + 1
            state.word_ids[character_index] = 0 if is_contiguous else -word_id
        position = token_end
    return position
