"""Writes the KNP format."""

from collections.abc import Sequence

import numpy as np

from kakari.runtime.data.batch import Batch
from kakari.runtime.data.batch_operations import to_analyzed_tokens
from kakari.runtime.data.grammar_config import Tagset
from kakari.runtime.formats.writers.base import (
    PACKED_MARK_NAMES,
    BatchWriter,
    FlatBatch,
    flatten_batch,
    get_column_index,
    get_output_or_default,
    is_sentence_escape_free,
    put_header,
    put_label,
    put_surface,
    put_word,
)
from kakari.runtime.formats.writers.byte_buffer import (
    BUFFER_PADDING,
    KNP_FIELD_STYLE,
    KNP_SEMANTICS_STYLE,
    MAX_ESCAPE_BYTES,
    MAX_INTEGER_BYTES,
    PaddedStrings,
    pack_padded_strings,
    put_integer,
    put_literal,
    put_string,
)
from kakari.runtime.formats.writers.cabocha import MAX_BUNSETSU_LINE_BYTES, format_sentence_comments
from kakari.runtime.formats.writers.field_cache import FieldFormat
from kakari.runtime.jit.array_types import Int32Array, UInt8Array
from kakari.runtime.jit.decorators import kernel
from kakari.runtime.jit.intrinsics import to_int64

_TAG_COLUMNS = ("pos", "subpos", "conjtype", "conjform")
_WORD_PART_COUNT = len(_TAG_COLUMNS) + 1


@kernel
def _write_knp(
    flat_batch: FlatBatch,
    words: PaddedStrings,
    headers: PaddedStrings,
    id_prefix: PaddedStrings,
    mark_names: PaddedStrings,
    tag_ids: Int32Array,
    out: UInt8Array,
) -> int:
    """Write the sentences of `flat_batch` to `out`, and return the byte count.

    Args:
        flat_batch: The parsed sentences.
        words: _WORD_PART_COUNT serialized parts for each word; a tag id follows each but the last.
        headers: The comment line of each sentence, or an empty table.
        id_prefix: The start of the comment line, used if `headers` is empty.
        mark_names: The name of each ArcMark.
        tag_ids: Shape (len(_TAG_COLUMNS), token_count); JUMAN's numeric tag ids.
        out: The output buffer.
    """
    offset = to_int64(0)
    for sentence in range(len(flat_batch.line_numbers)):
        offset = put_header(out, offset, flat_batch, headers, id_prefix, sentence)
        if len(headers.offsets) <= 1:
            offset = put_literal(out, offset - 1, " PARSER:Kakari\n")  # overwrites the header's LF
        escape_free = is_sentence_escape_free(flat_batch, sentence, KNP_FIELD_STYLE)
        first_bunsetsu = to_int64(flat_batch.tree_offsets[sentence])
        for bunsetsu in range(first_bunsetsu, flat_batch.tree_offsets[sentence + 1]):
            for is_phrase_line in range(2):  # each bunsetsu is written as one basic phrase
                offset = put_literal(out, offset, "+ ") if is_phrase_line else put_literal(out, offset, "* ")
                offset = put_integer(out, offset, to_int64(flat_batch.heads[bunsetsu]))
                offset = put_label(out, offset, flat_batch.labels[bunsetsu])
                if flat_batch.marks[bunsetsu]:
                    offset = put_literal(out, offset, " <mark:")
                    offset = put_string(out, offset, mark_names, to_int64(flat_batch.marks[bunsetsu]))
                    offset = put_literal(out, offset, ">")
                offset = put_literal(out, offset, "\n")
            for token in range(to_int64(flat_batch.first_token[bunsetsu]), flat_batch.end_token[bunsetsu]):
                offset = put_surface(out, offset, flat_batch, token, KNP_FIELD_STYLE, escape_free)
                for part_index in range(_WORD_PART_COUNT):
                    offset = put_word(out, offset, flat_batch, words, token, part_index, _WORD_PART_COUNT)
                    if part_index < len(tag_ids):
                        offset = put_integer(out, offset, max(to_int64(tag_ids[part_index, token]), 0))
        offset = put_literal(out, offset, "EOS\n")
    return offset


class KnpWriter(BatchWriter):
    """Writes KNP's tab format (`knp -tab`)."""

    optional_outputs = tuple(f"knp_{name}" for name in _TAG_COLUMNS)

    def get_field_formats(self, tagset: Tagset) -> Sequence[FieldFormat]:
        text_fields = [
            FieldFormat(get_column_index(tagset, name), KNP_FIELD_STYLE, prefix=" ", placeholder=None)
            for name in ("reading", "lemma")
        ]
        tag_fields = [
            FieldFormat(
                get_column_index(tagset, name),
                KNP_FIELD_STYLE,
                prefix=" ",
                suffix=" ",
                placeholder=" * ",
                is_part_end=True,
            )
            for name in _TAG_COLUMNS
        ]
        semantics_field = FieldFormat(
            get_column_index(tagset, "semantics"),
            KNP_SEMANTICS_STYLE,
            prefix=' "',
            suffix='"\n',
            placeholder=" NIL\n",
        )
        return [*text_fields, *tag_fields, semantics_field]

    def render(self, batch: Batch) -> memoryview:
        if (batch.analyzed_vocabulary or batch.vocabulary).tagset != batch.vocabulary.tagset:
            # The tag ids belong to the analyzed tagset, so the tags must come from it too.
            batch = to_analyzed_tokens(batch, self.optional_outputs)
        vocabulary = batch.vocabulary
        word_ids = batch.token_word
        flat_batch = flatten_batch(batch)
        headers = format_sentence_comments(batch, self.id_prefix, " PARSER:Kakari")
        words, capacity = self.serialize_words(vocabulary, word_ids)
        id_prefix = pack_padded_strings([f"# S-ID:{self.id_prefix}"])
        capacity += MAX_ESCAPE_BYTES * len(flat_batch.text) + len(headers.data) + BUFFER_PADDING
        capacity += MAX_BUNSETSU_LINE_BYTES * len(flat_batch.heads)
        capacity += len(_TAG_COLUMNS) * MAX_INTEGER_BYTES * len(word_ids)
        capacity += (MAX_BUNSETSU_LINE_BYTES + len(id_prefix.data)) * len(batch)
        tag_ids = np.stack(
            [get_output_or_default(batch, name, len(word_ids), 0) for name in self.optional_outputs]
        )
        return self.write_to_buffer(
            capacity, _write_knp, flat_batch, words, headers, id_prefix, PACKED_MARK_NAMES, tag_ids
        )
