"""Writes parses as JSON Lines, one object for each sentence."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kakari.runtime.data import coordination
from kakari.runtime.data.batch import SCORE_SCALE, Batch
from kakari.runtime.data.coordination import CoordinationArrays, find_coordinations
from kakari.runtime.data.grammar_config import GrammarConfig, Tagset
from kakari.runtime.data.parenthesis_index import (
    MAX_PARENTHESIS_DEPTH,
    ParenthesisIndex,
    build_parenthesis_index,
)
from kakari.runtime.formats.escaping import to_json_line
from kakari.runtime.formats.writers.base import (
    PACKED_MARK_NAMES,
    BatchWriter,
    FlatBatch,
    compute_sentence_scores,
    flatten_batch,
    get_output_strings,
    has_sentence_metadata,
    is_sentence_escape_free,
    pack_headers,
    put_label,
    put_span,
    put_surface,
    put_word,
)
from kakari.runtime.formats.writers.byte_buffer import (
    BUFFER_PADDING,
    JSON_STYLE,
    MAX_ESCAPE_BYTES,
    PaddedStrings,
    pack_padded_strings,
    put_escaped,
    put_fixed_point,
    put_integer,
    put_literal,
    put_string,
)
from kakari.runtime.formats.writers.field_cache import FieldFormat
from kakari.runtime.jit.array_types import Int32Array, UInt8Array
from kakari.runtime.jit.decorators import inline_kernel, kernel
from kakari.runtime.jit.intrinsics import count_trailing_zeros, to_int64
from kakari.runtime.structures.utf8 import is_continuation_byte
from kakari.runtime.vm.output_names import get_class_output_names, get_user_output_names

_OUTPUT_KINDS = ("text", "number", "truth", "token")
_TEXT_KIND, _NUMBER_KIND, _BOOLEAN_KIND, _TOKEN_KIND = range(4)
_RESERVED_TOKEN_KEYS = ("surface", "start", "end")
_COMMA = ord(",")
_CLASSES_PER_ROW = 32
# Upper bounds on the length of fixed keys and numbers.
_MAX_TOKEN_BYTES = 64
_MAX_BUNSETSU_BYTES = 512
_MAX_VALUE_BYTES = 16


class _BunsetsuDetails(NamedTuple):
    """The attributes of each bunsetsu other than its arc, and the strings needed to write them."""

    confidence: Int32Array  # thousandths; empty if there is none
    classes: Int32Array  # bitsets, one row for each _CLASSES_PER_ROW classes
    values: Int32Array  # one row for each user output
    kinds: Int32Array  # of each user output; an index into _OUTPUT_KINDS
    mark_names: PaddedStrings
    class_names: PaddedStrings
    value_keys: PaddedStrings
    output_strings: PaddedStrings


@inline_kernel
def _put_range(out: UInt8Array, offset: int, start: int, end: int) -> int:
    """Write `[start,end],` including the trailing comma."""
    offset = put_literal(out, offset, "[")
    offset = put_integer(out, offset, start)
    offset = put_literal(out, offset, ",")
    offset = put_integer(out, offset, end)
    return put_literal(out, offset, "],")


@inline_kernel
def _put_list_end(out: UInt8Array, offset: int) -> int:
    """Write `]`, overwriting the trailing comma of the last list item if there is one."""
    return put_literal(out, offset - (out[offset - 1] == _COMMA), "]")


@inline_kernel
def _put_bunsetsu_list(
    out: UInt8Array,
    offset: int,
    flat_batch: FlatBatch,
    details: _BunsetsuDetails,
    tree: int,
    token_base: int,
    escape_free: bool,
) -> int:
    """Write the "bunsetsu" member of `tree`, with token indices relative to `token_base`."""
    offset = put_literal(out, offset, '"bunsetsu":[')
    for bunsetsu in range(to_int64(flat_batch.tree_offsets[tree]), flat_batch.tree_offsets[tree + 1]):
        first_token = flat_batch.first_token[bunsetsu]
        end_token = flat_batch.end_token[bunsetsu]
        offset = put_literal(out, offset, '{"text":"')
        offset = put_span(
            out,
            offset,
            flat_batch,
            to_int64(flat_batch.token_start[first_token]),
            to_int64(flat_batch.token_end[end_token - 1]),
            JSON_STYLE,
            escape_free,
        )
        offset = put_literal(out, offset, '","head":')
        offset = put_integer(out, offset, to_int64(flat_batch.heads[bunsetsu]))
        offset = put_literal(out, offset, ',"label":"')
        offset = put_label(out, offset, flat_batch.labels[bunsetsu])
        offset = put_literal(out, offset, '","tokens":')
        offset = _put_range(out, offset, first_token - token_base, end_token - token_base)
        offset = put_literal(out, offset, '"score":')
        offset = put_fixed_point(out, offset, to_int64(flat_batch.scores[bunsetsu]))
        if len(details.confidence):
            offset = put_literal(out, offset, ',"confidence":')
            offset = put_fixed_point(out, offset, to_int64(details.confidence[bunsetsu]))
        if flat_batch.marks[bunsetsu]:
            offset = put_literal(out, offset, ',"mark":"')
            offset = put_string(out, offset, details.mark_names, to_int64(flat_batch.marks[bunsetsu]))
            offset = put_literal(out, offset, '"')
        offset = put_literal(out, offset, ',"classes":[')
        for row in range(len(details.classes)):
            class_mask = details.classes[row, bunsetsu] & 0xFFFFFFFF
            while class_mask:
                offset = put_string(
                    out,
                    offset,
                    details.class_names,
                    _CLASSES_PER_ROW * row + count_trailing_zeros(class_mask),
                )
                class_mask &= class_mask - 1
        offset = _put_list_end(out, offset)
        for row in range(len(details.kinds)):
            offset = put_string(out, offset, details.value_keys, row)
            kind = details.kinds[row]
            value = to_int64(details.values[row, bunsetsu])
            if kind == _BOOLEAN_KIND:
                offset = put_literal(out, offset, "true") if value > 0 else put_literal(out, offset, "false")
            elif (kind == _TEXT_KIND and value <= 0) or (kind == _TOKEN_KIND and value < 0):
                offset = put_literal(out, offset, "null")
            elif kind == _TEXT_KIND:
                data, offsets = details.output_strings
                offset = put_literal(out, offset, '"')
                offset = put_escaped(
                    out, offset, data, to_int64(offsets[value]), to_int64(offsets[value + 1]), JSON_STYLE
                )
                offset = put_literal(out, offset, '"')
            else:
                offset = put_integer(out, offset, value - token_base if kind == _TOKEN_KIND else value)
        offset = put_literal(out, offset, "},")
    return _put_list_end(out, offset)


@inline_kernel
def _put_coordinations(
    out: UInt8Array, offset: int, coordinations: CoordinationArrays, tree: int, token_base: int
) -> int:
    """Write the "coordinations" member of `tree`, with token indices relative to `token_base`."""
    offset = put_literal(out, offset, ',"coordinations":[')
    for index in range(coordinations.offsets[tree], coordinations.offsets[tree + 1]):
        first_conjunct = coordinations.conjunct_offsets[index]
        end_conjunct = coordinations.conjunct_offsets[index + 1]
        offset = put_literal(out, offset, '{"label":"')
        offset = put_label(out, offset, coordinations.labels[index])
        offset = put_literal(out, offset, '","conjuncts":[')
        for conjunct in range(first_conjunct, end_conjunct):
            offset = _put_range(
                out,
                offset,
                coordinations.conjunct_starts[conjunct] - token_base,
                coordinations.conjunct_ends[conjunct] - token_base,
            )
        offset = _put_list_end(out, offset)
        offset = put_literal(out, offset, ',"markers":[')
        for conjunct in range(to_int64(first_conjunct), end_conjunct - 1):
            offset = _put_range(
                out,
                offset,
                coordinations.conjunct_ends[conjunct] - token_base,
                coordinations.marker_ends[conjunct] - token_base,
            )
        offset = _put_list_end(out, offset)
        offset = put_literal(out, offset, ',"parent":')
        parent = coordinations.parents[index] - coordinations.offsets[tree]
        offset = put_literal(out, offset, "null") if parent < 0 else put_integer(out, offset, parent)
        offset = put_literal(out, offset, "},")
    return _put_list_end(out, offset)


@inline_kernel
def _put_tokens(
    out: UInt8Array,
    offset: int,
    flat_batch: FlatBatch,
    words: PaddedStrings,
    character_offsets: Int32Array,
    sentence: int,
    escape_free: bool,
) -> int:
    """Open the object of `sentence`, and write its "text" and "tokens" members."""
    start = to_int64(flat_batch.text_offsets[sentence])
    end = to_int64(flat_batch.text_offsets[sentence + 1])
    offset = put_literal(out, offset, '{"text":"')
    offset = put_span(out, offset, flat_batch, start, end, JSON_STYLE, escape_free)
    offset = put_literal(out, offset, '","tokens":[')
    for token in range(to_int64(flat_batch.token_offsets[sentence]), flat_batch.token_offsets[sentence + 1]):
        offset = put_literal(out, offset, '{"surface":"')
        offset = put_surface(out, offset, flat_batch, token, JSON_STYLE, escape_free)
        offset = put_literal(out, offset, '","start":')
        offset = put_integer(
            out, offset, character_offsets[flat_batch.token_start[token]] - character_offsets[start]
        )
        offset = put_literal(out, offset, ',"end":')
        offset = put_integer(
            out, offset, character_offsets[flat_batch.token_end[token]] - character_offsets[start]
        )
        offset = put_word(out, offset, flat_batch, words, token, 0, 1)
        offset = put_literal(out, offset, "},")
    offset = _put_list_end(out, offset)
    return put_literal(out, offset, ",")


@kernel
def _write_json(
    flat_batch: FlatBatch,
    words: PaddedStrings,
    file_field: PaddedStrings,
    headers: PaddedStrings,
    details: _BunsetsuDetails,
    parentheses: ParenthesisIndex,
    coordinations: CoordinationArrays,
    character_offsets: Int32Array,
    out: UInt8Array,
) -> int:
    """Write the sentences of `flat_batch` to `out`, and return the byte count.

    Args:
        flat_batch: The parsed sentences.
        words: The serialized members of each word.
        file_field: One string: the "file" member and the "line" key.
        headers: The metadata members of each sentence, or an empty table.
        details: The attributes of each bunsetsu.
        parentheses: The parenthesis trees of each sentence.
        coordinations: The coordinations of each tree.
        character_offsets: Scratch buffer of length len(flat_batch.text) + 1, for the number of characters
            before each byte.
        out: The output buffer.
    """
    offset = to_int64(0)
    character_count = to_int64(0)
    character_offsets[0] = 0
    for byte_offset in range(len(flat_batch.text)):
        character_count += not is_continuation_byte(flat_batch.text[byte_offset])
        character_offsets[byte_offset + 1] = character_count
    for sentence in range(len(flat_batch.line_numbers)):
        token_base = to_int64(flat_batch.token_offsets[sentence])
        escape_free = is_sentence_escape_free(flat_batch, sentence, JSON_STYLE)
        offset = _put_tokens(out, offset, flat_batch, words, character_offsets, sentence, escape_free)
        # The first iteration writes the sentence's tree; the others write its parentheses.
        for index in range(parentheses.offsets[sentence] - 1, parentheses.offsets[sentence + 1]):
            is_main_tree = index < parentheses.offsets[sentence]
            tree = sentence if is_main_tree else to_int64(parentheses.tree_indices[index])
            if not is_main_tree:
                first_bunsetsu = flat_batch.tree_offsets[tree]
                last_bunsetsu = flat_batch.tree_offsets[tree + 1] - 1
                offset = put_literal(out, offset, '{"tokens":')
                offset = _put_range(
                    out,
                    offset,
                    flat_batch.first_token[first_bunsetsu] - token_base,
                    flat_batch.end_token[last_bunsetsu] - token_base,
                )
            offset = _put_bunsetsu_list(out, offset, flat_batch, details, tree, token_base, escape_free)
            offset = _put_coordinations(out, offset, coordinations, tree, token_base)
            if is_main_tree:
                offset = put_literal(out, offset, ',"parentheses":[')
            else:
                offset = put_literal(out, offset, "},")
        offset = _put_list_end(out, offset)
        offset = put_string(out, offset, file_field, to_int64(0))
        offset = put_integer(out, offset, to_int64(flat_batch.line_numbers[sentence]))
        offset = put_literal(out, offset, ',"column":')
        offset = put_integer(out, offset, to_int64(flat_batch.column_offsets[sentence]))
        if len(headers.offsets) > 1:
            offset = put_string(out, offset, headers, sentence)
        offset = put_literal(out, offset, "}\n")
    return offset


def _format_key(name: str) -> str:
    """Return `,"name":`, the start of a member that is not the first of its object."""
    return f",{to_json_line(name)}:"


def _format_metadata(batch: Batch) -> list[str] | None:
    """Return the id, rank, score and record members of each sentence of `batch`, or None if it has none."""
    if not has_sentence_metadata(batch):
        return None
    headers = [
        f',"id":{to_json_line(sentence_id)}' if sentence_id else ""
        for sentence_id in batch.origin.ids or [""] * len(batch)
    ]
    if batch.ranks is not None:
        ranked = zip(headers, batch.ranks.tolist(), compute_sentence_scores(batch), strict=True)
        headers = [
            f'{header},"rank":{rank},"score":{score / SCORE_SCALE:.3f}' for header, rank, score in ranked
        ]
    if records := batch.origin.records:
        headers = [
            f'{header},"record":{to_json_line(record)}'
            for header, record in zip(headers, records, strict=True)
        ]
    return headers


def _stack_outputs(batch: Batch, names: Sequence[str], bunsetsu_count: int) -> Int32Array:
    """Return the outputs `names` of `batch` as an array of shape (len(names), bunsetsu_count)."""
    return np.array([batch.outputs[name] for name in names], np.int32).reshape(len(names), bunsetsu_count)


class JsonWriter(BatchWriter):
    """Writes tokens, bunsetsu, coordinations, parentheses and the grammar's outputs as JSON."""

    optional_outputs = coordination.COORDINATION_OUTPUTS

    def __init__(self, config: GrammarConfig, id_prefix: str = "") -> None:
        super().__init__(config, id_prefix)
        self._class_output_names = get_class_output_names(config)
        self._user_output_names = get_user_output_names(config)
        self.output_names += self._class_output_names + self._user_output_names
        self._class_names = pack_padded_strings([to_json_line(name) + "," for name in config.class_names])
        self._max_class_name_bytes = int(np.diff(self._class_names.offsets).max(initial=0))

    def get_field_formats(self, tagset: Tagset) -> Sequence[FieldFormat]:
        field_formats = []
        for column, name in enumerate(tagset.columns):
            key = _format_key(f"{name}_" if name in _RESERVED_TOKEN_KEYS else name)
            placeholder = None if name == "lemma" else key + "null"
            field_formats.append(
                FieldFormat(column, JSON_STYLE, prefix=key + '"', suffix='"', placeholder=placeholder)
            )
        return field_formats

    def render(self, batch: Batch) -> memoryview:

        flat_batch = flatten_batch(batch)
        headers = pack_headers(_format_metadata(batch))
        bunsetsu_count = len(flat_batch.heads)
        parentheses = build_parenthesis_index(batch)
        confidence = batch.require_trees().trees.confidence
        user_outputs = [name for name in self._user_output_names if name in batch.outputs]
        kinds = [self.config.outputs[name].kind for name in user_outputs]
        string_id_arrays = [
            batch.outputs[name] for name, kind in zip(user_outputs, kinds, strict=True) if kind == "text"
        ]
        output_strings, capacity = get_output_strings(batch, string_id_arrays)
        if confidence is None:
            thousandths = np.empty(0, np.int32)
        else:
            thousandths = np.rint(confidence * 1000).astype(np.int32)
        class_outputs = [name for name in self._class_output_names if name in batch.outputs]
        details = _BunsetsuDetails(
            confidence=thousandths,
            classes=_stack_outputs(batch, class_outputs, bunsetsu_count),
            values=_stack_outputs(batch, user_outputs, bunsetsu_count),
            kinds=np.array([_OUTPUT_KINDS.index(kind) for kind in kinds], np.int32),
            mark_names=PACKED_MARK_NAMES,
            class_names=self._class_names,
            value_keys=pack_padded_strings([_format_key(name) for name in user_outputs]),
            output_strings=output_strings,
        )
        file_field = pack_padded_strings([f',"file":{to_json_line(batch.origin.file_name)},"line":'])
        words, word_capacity = self.serialize_words(batch.vocabulary, batch.token_word)
        # The text is repeated in the sentence, its tokens, its bunsetsu, and each enclosing parenthesis.
        text_copy_count = 3 + int(np.diff(parentheses.offsets).max(initial=0).clip(0, MAX_PARENTHESIS_DEPTH))
        capacity += word_capacity + text_copy_count * MAX_ESCAPE_BYTES * len(flat_batch.text)
        capacity += _MAX_TOKEN_BYTES * len(flat_batch.token_word)
        capacity += bunsetsu_count * (
            _MAX_BUNSETSU_BYTES + len(details.value_keys.data) + _MAX_VALUE_BYTES * len(user_outputs)
        )
        capacity += int(np.bitwise_count(details.classes.view(np.uint32)).sum()) * self._max_class_name_bytes
        capacity += len(headers.data) + len(file_field.data) * len(batch) + BUFFER_PADDING
        coordinations = find_coordinations(batch)
        character_offsets = np.empty(len(flat_batch.text) + 1, np.int32)
        return self.write_to_buffer(
            capacity,
            _write_json,
            flat_batch,
            words,
            file_field,
            headers,
            details,
            parentheses,
            coordinations,
            character_offsets,
        )
