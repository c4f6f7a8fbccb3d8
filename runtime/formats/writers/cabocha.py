"""Writes the CaboCha format."""

from collections.abc import Sequence

from kakari.runtime.data.batch import SCORE_SCALE, Batch
from kakari.runtime.data.grammar_config import Tagset
from kakari.runtime.formats.escaping import escape_field, to_json_line
from kakari.runtime.formats.writers.base import (
    BatchWriter,
    FlatBatch,
    compute_sentence_scores,
    flatten_batch,
    get_output_or_default,
    get_token_in_bunsetsu,
    has_sentence_metadata,
    is_sentence_escape_free,
    make_sentence_ids,
    pack_headers,
    put_label,
    put_surface,
    put_word,
)
from kakari.runtime.formats.writers.byte_buffer import (
    BUFFER_PADDING,
    MAX_ESCAPE_BYTES,
    MAX_INTEGER_BYTES,
    PLAIN_STYLE,
    PaddedStrings,
    put_fixed_point,
    put_integer,
    put_literal,
    put_string,
)
from kakari.runtime.formats.writers.field_cache import ALL_COLUMNS, FieldFormat
from kakari.runtime.jit.array_types import Int32Array, UInt8Array
from kakari.runtime.jit.decorators import kernel
from kakari.runtime.jit.intrinsics import to_int64

MAX_BUNSETSU_LINE_BYTES = 8 * MAX_INTEGER_BYTES  # also bounds a sentence's generated id and EOS


def format_sentence_comments(batch: Batch, id_prefix: str, parser_field: str = "") -> PaddedStrings:
    """Return the `# S-ID` line of each sentence of `batch`, or an empty table if it has no metadata.

    `id_prefix` starts generated ids, and `parser_field` follows each id.
    """
    if not has_sentence_metadata(batch):
        return pack_headers(None)
    lines = [
        f"# S-ID:{escape_field(sentence_id)}{parser_field}"
        for sentence_id in make_sentence_ids(batch, id_prefix)
    ]
    if batch.ranks is not None:
        ranked = zip(lines, batch.ranks.tolist(), compute_sentence_scores(batch), strict=True)
        lines = [f"{line} RANK:{rank} SCORE:{score / SCORE_SCALE:.3f}" for line, rank, score in ranked]
    if records := batch.origin.records:
        lines = [f"{line} RECORD:{to_json_line(record)}" for line, record in zip(lines, records, strict=True)]
    return pack_headers([line + "\n" for line in lines])


@kernel
def _write_cabocha(
    flat_batch: FlatBatch,
    words: PaddedStrings,
    headers: PaddedStrings,
    head_tokens: Int32Array,
    function_tokens: Int32Array,
    out: UInt8Array,
) -> int:
    """Write the sentences of `flat_batch` to `out`, and return the byte count.

    Args:
        flat_batch: The parsed sentences.
        words: The serialized tags of each word.
        headers: The comment line of each sentence, or an empty table.
        head_tokens: The head token index of each bunsetsu, or -1.
        function_tokens: The function token index of each bunsetsu, or -1.
        out: The output buffer.
    """
    offset = to_int64(0)
    for sentence in range(len(flat_batch.line_numbers)):
        if len(headers.offsets) > 1:
            offset = put_string(out, offset, headers, sentence)
        first_bunsetsu = flat_batch.tree_offsets[sentence]
        escape_free = is_sentence_escape_free(flat_batch, sentence, PLAIN_STYLE)
        for bunsetsu in range(to_int64(first_bunsetsu), flat_batch.tree_offsets[sentence + 1]):
            first_token = to_int64(flat_batch.first_token[bunsetsu])
            offset = put_literal(out, offset, "* ")
            offset = put_integer(out, offset, bunsetsu - first_bunsetsu)
            offset = put_literal(out, offset, " ")
            offset = put_integer(out, offset, to_int64(flat_batch.heads[bunsetsu]))
            offset = put_label(out, offset, flat_batch.labels[bunsetsu])
            head_token = get_token_in_bunsetsu(flat_batch, bunsetsu, head_tokens[bunsetsu], first_token)
            offset = put_literal(out, offset, " ")
            offset = put_integer(out, offset, head_token - first_token)
            offset = put_literal(out, offset, "/")
            function_token = get_token_in_bunsetsu(
                flat_batch, bunsetsu, function_tokens[bunsetsu], head_token
            )
            offset = put_integer(out, offset, function_token - first_token)
            offset = put_literal(out, offset, " ")
            offset = put_fixed_point(out, offset, to_int64(flat_batch.scores[bunsetsu]))
            offset = put_literal(out, offset, "\n")
            for token in range(first_token, flat_batch.end_token[bunsetsu]):
                offset = put_surface(out, offset, flat_batch, token, PLAIN_STYLE, escape_free)
                offset = put_word(out, offset, flat_batch, words, token, 0, 1)
        offset = put_literal(out, offset, "EOS\n")
    return offset


class CabochaWriter(BatchWriter):
    """Writes CaboCha's lattice format (`cabocha -f1`)."""

    optional_outputs = ("head_token", "function_token")

    def get_field_formats(self, tagset: Tagset) -> Sequence[FieldFormat]:
        return [FieldFormat(ALL_COLUMNS, PLAIN_STYLE, prefix="\t", suffix="\n", placeholder="\t*\n")]

    def render(self, batch: Batch) -> memoryview:
        flat_batch = flatten_batch(batch)
        headers = format_sentence_comments(batch, self.id_prefix)
        words, capacity = self.serialize_words(batch.vocabulary, batch.token_word)
        capacity += MAX_ESCAPE_BYTES * len(flat_batch.text) + len(headers.data) + BUFFER_PADDING
        capacity += MAX_BUNSETSU_LINE_BYTES * len(flat_batch.heads)
        head_tokens = get_output_or_default(batch, "head_token", len(flat_batch.heads), -1)
        function_tokens = get_output_or_default(batch, "function_token", len(flat_batch.heads), -1)
        return self.write_to_buffer(
            capacity, _write_cabocha, flat_batch, words, headers, head_tokens, function_tokens
        )
