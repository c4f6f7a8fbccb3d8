"""Writes CoNLL-U, with the bunsetsu annotation of UD Japanese in the MISC field."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kakari.runtime.data.batch import SCORE_SCALE, Batch
from kakari.runtime.data.grammar_config import Tagset
from kakari.runtime.data.parenthesis_index import ParenthesisIndex, build_parenthesis_index
from kakari.runtime.data.word_encoding import get_xpos_columns
from kakari.runtime.formats.escaping import escape_field, to_json_line
from kakari.runtime.formats.writers.base import (
    PACKED_MARK_NAMES,
    BatchWriter,
    FlatBatch,
    compute_sentence_scores,
    flatten_batch,
    get_column_index,
    get_output_or_default,
    get_output_strings,
    get_token_in_bunsetsu,
    has_sentence_metadata,
    is_sentence_escape_free,
    make_sentence_ids,
    pack_headers,
    put_header,
    put_label,
    put_surface,
    put_word,
)
from kakari.runtime.formats.writers.byte_buffer import (
    BUFFER_PADDING,
    CONLLU_MISC_STYLE,
    MAX_ESCAPE_BYTES,
    PLAIN_STYLE,
    PaddedStrings,
    pack_padded_strings,
    put_escaped,
    put_integer,
    put_literal,
    put_string,
)
from kakari.runtime.formats.writers.field_cache import FieldFormat
from kakari.runtime.jit.array_types import Int32Array, UInt8Array
from kakari.runtime.jit.decorators import inline_kernel, kernel
from kakari.runtime.jit.intrinsics import to_int64

_LEMMA_PART, _XPOS_PART, _MISC_PART, _WORD_PART_COUNT = range(4)  # of a serialized word
# Relations that are not string ids of the grammar's outputs.
_ROOT_RELATION = -1
_PARENTHESIS_RELATION = -2
_MAX_LINE_BYTES = 192  # excluding the word and the output strings


class _WordSyntax(NamedTuple):
    """The grammar outputs that determine the word-level tree, and that tree."""

    head_token: Int32Array  # by bunsetsu
    function_token: Int32Array
    deprel: Int32Array
    upos: Int32Array  # by token
    token_deprel: Int32Array
    heads: Int32Array  # by token, filled in by _attach_tokens; -1 for the root
    relations: Int32Array


@kernel
def _attach_tokens(
    flat_batch: FlatBatch,
    parentheses: ParenthesisIndex,
    syntax: _WordSyntax,
    parenthesis_ends: Int32Array,
    parenthesis_roots: Int32Array,
) -> None:
    """Convert the bunsetsu arcs of `flat_batch` to word arcs in syntax.heads and syntax.relations.

    Each token depends on the head token of its bunsetsu, as does the root of a parenthesis in that bunsetsu.

    Args:
        flat_batch: The parsed sentences.
        parentheses: The parenthesis trees of each sentence.
        syntax: Modified in place; head_token is corrected to lie in its bunsetsu.
        parenthesis_ends: Zeros, length token_count + 1; scratch for the end token of the parenthesis that
            starts at each token.
        parenthesis_roots: All -1, length token_count + 1; scratch for the root token of a parenthesis,
            stored at its first token and its brackets.
    """
    for iteration in range(len(parentheses.tree_indices) + len(flat_batch.line_numbers)):
        is_parenthesis = iteration < len(parentheses.tree_indices)
        if is_parenthesis:  # innermost first
            tree = to_int64(parentheses.tree_indices[len(parentheses.tree_indices) - 1 - iteration])
        else:
            tree = iteration - len(parentheses.tree_indices)
        first_bunsetsu = to_int64(flat_batch.tree_offsets[tree])
        end_bunsetsu = to_int64(flat_batch.tree_offsets[tree + 1])
        root = -1
        for bunsetsu in range(end_bunsetsu - 1, first_bunsetsu - 1, -1):
            first_token = to_int64(flat_batch.first_token[bunsetsu])
            end_token = to_int64(flat_batch.end_token[bunsetsu])
            requested_head = syntax.head_token[bunsetsu]
            head = first_token
            token = first_token
            while token < end_token:
                if token == requested_head:
                    head = token
                token = max(token + 1, parenthesis_ends[token])
            syntax.head_token[bunsetsu] = head
            token = first_token
            while token < end_token:
                if parenthesis_ends[token]:
                    syntax.heads[parenthesis_roots[token]] = head
                    syntax.relations[parenthesis_roots[token]] = _PARENTHESIS_RELATION
                else:
                    is_bracket = parenthesis_roots[token] >= 0
                    syntax.heads[token] = parenthesis_roots[token] if is_bracket and token != head else head
                    syntax.relations[token] = syntax.token_deprel[token]
                token = max(token + 1, parenthesis_ends[token])
            if root < 0:
                root = head
        for bunsetsu in range(first_bunsetsu, end_bunsetsu):
            head = to_int64(syntax.head_token[bunsetsu])
            head_bunsetsu = first_bunsetsu + flat_batch.heads[bunsetsu]
            has_head = first_bunsetsu <= head_bunsetsu < end_bunsetsu
            syntax.heads[head] = syntax.head_token[head_bunsetsu] if has_head else -1
            syntax.relations[head] = syntax.deprel[bunsetsu] if has_head else _ROOT_RELATION
        if is_parenthesis:
            first_token = to_int64(flat_batch.first_token[first_bunsetsu])
            end_token = to_int64(flat_batch.end_token[end_bunsetsu - 1])
            parenthesis_ends[first_token] = end_token
            parenthesis_roots[first_token - 1] = parenthesis_roots[first_token] = parenthesis_roots[
                end_token
            ] = root


@inline_kernel
def _put_output_string(out: UInt8Array, offset: int, strings: PaddedStrings, string_id: int) -> int:
    """Write the string `string_id` of `strings`, escaped."""
    start = to_int64(strings.offsets[string_id])
    end = to_int64(strings.offsets[string_id + 1])
    return put_escaped(out, offset, strings.data, start, end, PLAIN_STYLE)


@kernel
def _write_conllu(
    flat_batch: FlatBatch,
    words: PaddedStrings,
    headers: PaddedStrings,
    id_prefix: PaddedStrings,
    mark_names: PaddedStrings,
    output_strings: PaddedStrings,
    syntax: _WordSyntax,
    out: UInt8Array,
) -> int:
    """Write the sentences of `flat_batch` to `out`, and return the byte count.

    Args:
        flat_batch: The parsed sentences.
        words: _WORD_PART_COUNT serialized parts for each word.
        headers: The comment lines of each sentence, or an empty table.
        id_prefix: The start of the sent_id line, used if `headers` is empty.
        mark_names: The name of each ArcMark.
        output_strings: The strings that syntax.upos and syntax.relations refer to.
        syntax: The word-level trees.
        out: The output buffer.
    """
    offset = to_int64(0)
    for sentence in range(len(flat_batch.line_numbers)):
        first_token = to_int64(flat_batch.token_offsets[sentence])
        end_token = to_int64(flat_batch.token_offsets[sentence + 1])
        escape_free = is_sentence_escape_free(flat_batch, sentence, PLAIN_STYLE)
        offset = put_header(out, offset, flat_batch, headers, id_prefix, sentence)
        offset = put_literal(out, offset, "# parser = Kakari\n")
        offset = put_literal(out, offset, "# text = ")
        text_start = to_int64(flat_batch.token_start[first_token])
        text_end = to_int64(flat_batch.token_end[end_token - 1])
        offset = put_escaped(out, offset, flat_batch.text, text_start, text_end, PLAIN_STYLE)
        offset = put_literal(out, offset, "\n")
        first_bunsetsu = to_int64(flat_batch.tree_offsets[sentence])
        for bunsetsu in range(first_bunsetsu, flat_batch.tree_offsets[sentence + 1]):
            head_token = to_int64(syntax.head_token[bunsetsu])
            function_token = get_token_in_bunsetsu(
                flat_batch, bunsetsu, syntax.function_token[bunsetsu], head_token
            )
            for token in range(to_int64(flat_batch.first_token[bunsetsu]), flat_batch.end_token[bunsetsu]):
                relation = to_int64(syntax.relations[token])
                offset = put_integer(out, offset, token - first_token + 1)
                offset = put_literal(out, offset, "\t")
                offset = put_surface(out, offset, flat_batch, token, PLAIN_STYLE, escape_free)
                offset = put_word(out, offset, flat_batch, words, token, _LEMMA_PART, _WORD_PART_COUNT)
                upos = to_int64(syntax.upos[token])
                if upos > 0:
                    offset = _put_output_string(out, offset, output_strings, upos)
                else:
                    offset = put_literal(out, offset, "X")
                offset = put_word(out, offset, flat_batch, words, token, _XPOS_PART, _WORD_PART_COUNT)
                offset = put_integer(out, offset, max(syntax.heads[token] - first_token + 1, 0))
                offset = put_literal(out, offset, "\t")
                if relation > 0:
                    offset = _put_output_string(out, offset, output_strings, relation)
                elif relation == _ROOT_RELATION:
                    offset = put_literal(out, offset, "root")
                elif relation == _PARENTHESIS_RELATION:
                    offset = put_literal(out, offset, "parataxis")
                else:
                    offset = put_literal(out, offset, "dep")
                offset = put_literal(out, offset, "\t_\tBunsetuBILabel=")
                if token == flat_batch.first_token[bunsetsu]:
                    offset = put_literal(out, offset, "B")
                else:
                    offset = put_literal(out, offset, "I")
                if token == head_token and flat_batch.labels[bunsetsu] > 0:
                    offset = put_literal(out, offset, "|BunsetuLabel=")
                    offset = put_label(out, offset, flat_batch.labels[bunsetsu])
                if token == head_token and flat_batch.marks[bunsetsu]:
                    offset = put_literal(out, offset, "|BunsetuMark=")
                    offset = put_string(out, offset, mark_names, to_int64(flat_batch.marks[bunsetsu]))
                offset = put_literal(out, offset, "|BunsetuPositionType=")
                if token == head_token:
                    if relation == _ROOT_RELATION:
                        offset = put_literal(out, offset, "ROOT")
                    else:
                        offset = put_literal(out, offset, "SEM_HEAD")
                elif token == function_token:
                    offset = put_literal(out, offset, "SYN_HEAD")
                elif head_token < token < function_token:
                    offset = put_literal(out, offset, "FUNC")
                else:
                    offset = put_literal(out, offset, "CONT")
                offset = put_word(out, offset, flat_batch, words, token, _MISC_PART, _WORD_PART_COUNT)
                if token + 1 == end_token or flat_batch.token_start[token + 1] == flat_batch.token_end[token]:
                    offset = put_literal(out, offset, "|SpaceAfter=No")
                offset = put_literal(out, offset, "\n")
        offset = put_literal(out, offset, "\n")
    return offset


class ConlluWriter(BatchWriter):
    """Writes one CoNLL-U word line for each token."""

    optional_outputs = ("head_token", "function_token", "deprel", "upos", "token_deprel")

    def get_field_formats(self, tagset: Tagset) -> Sequence[FieldFormat]:
        xpos_columns = [get_column_index(tagset, name) for name in get_xpos_columns(tagset)]
        return [
            FieldFormat(
                get_column_index(tagset, "lemma"),
                PLAIN_STYLE,
                prefix="\t",
                suffix="\t",
                placeholder=None,
                is_part_end=True,
            ),
            FieldFormat(xpos_columns[0], PLAIN_STYLE, prefix="\t", placeholder="\t_"),
            *(FieldFormat(column, PLAIN_STYLE, prefix="-") for column in xpos_columns[1:]),
            FieldFormat(get_column_index(tagset, ""), PLAIN_STYLE, placeholder="\t_\t", is_part_end=True),
            FieldFormat(get_column_index(tagset, "reading"), CONLLU_MISC_STYLE, prefix="|Reading="),
        ]

    def _format_comments(self, batch: Batch) -> list[str] | None:
        """Return the comment lines of each sentence of `batch`, or None if it has no metadata."""
        if not has_sentence_metadata(batch):
            return None
        lines = [
            f"# sent_id = {escape_field(sentence_id)}"
            for sentence_id in make_sentence_ids(batch, self.id_prefix)
        ]
        if batch.ranks is not None:
            for index, (rank, score) in enumerate(
                zip(batch.ranks.tolist(), compute_sentence_scores(batch), strict=True)
            ):
                id_suffix = f"-rank{rank}" if rank > 1 else ""
                lines[index] += f"{id_suffix}\n# rank = {rank}\n# score = {score / SCORE_SCALE:.3f}"
        if records := batch.origin.records:
            lines = [
                f"{line}\n# record = {to_json_line(record)}"
                for line, record in zip(lines, records, strict=True)
            ]
        return [line + "\n" for line in lines]

    def render(self, batch: Batch) -> memoryview:
        flat_batch = flatten_batch(batch)
        headers = pack_headers(self._format_comments(batch))
        bunsetsu_count = len(flat_batch.heads)
        token_count = len(flat_batch.token_word)
        syntax = _WordSyntax(
            head_token=get_output_or_default(batch, "head_token", bunsetsu_count, -1).copy(),
            function_token=get_output_or_default(batch, "function_token", bunsetsu_count, -1),
            deprel=get_output_or_default(batch, "deprel", bunsetsu_count, 0),
            upos=get_output_or_default(batch, "upos", token_count, 0),
            token_deprel=get_output_or_default(batch, "token_deprel", token_count, 0),
            heads=np.empty(token_count, np.int32),
            relations=np.empty(token_count, np.int32),
        )
        parenthesis_ends = np.zeros(token_count + 1, np.int32)
        parenthesis_roots = np.full(token_count + 1, -1, np.int32)
        _attach_tokens(
            flat_batch, build_parenthesis_index(batch), syntax, parenthesis_ends, parenthesis_roots
        )
        words, capacity = self.serialize_words(batch.vocabulary, batch.token_word)
        output_strings, string_capacity = get_output_strings(batch, [syntax.upos, syntax.relations])
        id_prefix = pack_padded_strings([f"# sent_id = {self.id_prefix}"])
        capacity += string_capacity + 2 * MAX_ESCAPE_BYTES * len(flat_batch.text)
        capacity += _MAX_LINE_BYTES * token_count + BUFFER_PADDING
        capacity += len(headers.data) + (_MAX_LINE_BYTES + len(id_prefix.data)) * len(batch)
        return self.write_to_buffer(
            capacity,
            _write_conllu,
            flat_batch,
            words,
            headers,
            id_prefix,
            PACKED_MARK_NAMES,
            output_strings,
            syntax,
        )
