"""Reads MeCab, CaboCha and KNP files, which have one token per line.

Kernels process every line; Python parses only the distinct new lines that need conversion.
"""

import json
import re

import numpy as np
from numpy.typing import NDArray

from kakari.runtime.data.batch import Batch, SentenceOrigin
from kakari.runtime.data.word_encoding import (
    MAX_VOCABULARY_BYTES,
    MAX_VOCABULARY_WORDS,
    MISSING_VALUE,
    split_columns,
)
from kakari.runtime.errors import KakariError
from kakari.runtime.formats.encoding_checks import make_encoding_error
from kakari.runtime.formats.escaping import unescape_field
from kakari.runtime.formats.input_stream import LineBlock, count_lines
from kakari.runtime.formats.readers.token_line_kernels import (
    BUNSETSU_ROW_COUNT,
    CABOCHA_DIALECT,
    CHECKED_TAGS_END,
    COPY_PADDING,
    EOS_LINE,
    FIELD_END_ROW_COUNT,
    FIRST_LINE_INDEX,
    INVALID_UTF8,
    KNP_DIALECT,
    LINE_CACHE_BITS,
    LINE_COLUMN_COUNT,
    LINE_SURFACE_LENGTH,
    LINE_SURFACE_START,
    LINE_WORD_ID,
    MECAB_DIALECT,
    NEEDS_CONVERSION,
    PREFETCH_GROUP_SIZE,
    SENTENCE_ROW_COUNT,
    SURFACE_END,
    SURFACE_IN_LINE,
    TOKEN_ROW_COUNT,
    BatchBuffers,
    LineIndex,
    assemble_sentences,
    classify_lines,
    find_field_ends,
    find_line_starts,
)
from kakari.runtime.formats.readers.tree_validation import build_validated_trees
from kakari.runtime.formats.readers.truncation import create_truncation_error
from kakari.runtime.jit.array_types import Int32Array, Int64Array, UInt8Array, ensure_capacity
from kakari.runtime.jit.byte_simd import SIMD_BYTES
from kakari.runtime.structures.string_table import StringTable
from kakari.runtime.tokenization.tagset_resolver import MalformedLineError, TagsetResolver, TagValues
from kakari.runtime.tokenization.tokenizer import check_sentence_lengths

TOKEN_LINE_DIALECTS = {"mecab": MECAB_DIALECT, "cabocha": CABOCHA_DIALECT, "knp": KNP_DIALECT}
KNP_COLUMNS = ("reading", "lemma", "pos", "subpos", "conjtype", "conjform", "semantics")
# GiNZA writes UniDic's tags, followed by IPADIC's lemma and reading columns.
_GINZA_COLUMNS = ("pos", "pos2", "pos3", "pos4", "cType", "cForm", "lemma", "pron", "")

_KNP_FIELD = r"(\\ |[^ ]+| )"
_KNP_MORPHEME = re.compile(
    rf'{_KNP_FIELD} {_KNP_FIELD} {_KNP_FIELD}{" ([^ ]+) [0-9]+" * 4}(?: (?:NIL|"(.*)"))?(?: <.*)?[ \t]*',
    re.DOTALL,
)
_KNP_SPACES = ("\\ ", "\\␣")
_SENTENCE_ID_COMMENT = re.compile(
    r"# S-ID: ?(\S*)(?: PARSER:\S+)?(?: RANK:\S+ SCORE:\S+)?(?: RECORD:(\{.*\})$)?"
)
_SPLIT_CHARACTER = re.compile(rb"([\xc2-\xf4][\x80-\xbf]{0,2})(\t[^\n]*)\n(?=[\x80-\xbf])")
_CONCATENATION_MESSAGE = (
    "this line starts with a byte order mark, as where files were joined. Give them one by one"
)
_SAMPLE_BYTES = 1 << 14
_PADDED_EOS = -2  # the word id of an EOS line with surrounding whitespace
_MAX_CONTINUATION_BYTES = 3


def _rejoin_split_characters(block: LineBlock, lines: LineIndex, is_invalid: NDArray[np.bool_]) -> LineBlock:
    """Return `block` with the characters rejoined that are split across the `lines` marked in `is_invalid`.

    Some entries of the JUMAN dictionary end inside a UTF-8 sequence, and so do `mecab`'s tokens for them.
    """
    data = bytearray()
    copied_end = 0
    run_bounds = np.flatnonzero(np.diff(is_invalid, prepend=False, append=False)).reshape(-1, 2)
    for start, end in run_bounds.tolist():
        run = bytes(block.data[lines.starts[start] : lines.starts[end]])
        for _ in range(_MAX_CONTINUATION_BYTES):
            run = _SPLIT_CHARACTER.sub(
                lambda match: match[2].decode("utf-8", "ignore").encode() + b"\n" + match[1], run
            )
        run = re.sub(rb"(?m)^\t.*", b"", run)  # a line left without a surface held only part of a character
        # Raises KakariError if the lines are still not valid UTF-8.
        LineBlock(block.file_name, block.first_line_number + start, bytearray(run)).decode_text()
        data += block.data[copied_end : lines.starts[start]] + run
        copied_end = lines.starts[end]
    return block._replace(data=data + block.data[copied_end:])


class TokenLineReader:
    """Converts blocks of MeCab, CaboCha or KNP lines to batches. Not thread-safe."""

    def __init__(self, tagset_resolver: TagsetResolver, format: str) -> None:
        self._tagset_resolver = tagset_resolver
        self._dialect = TOKEN_LINE_DIALECTS[format]
        self._scratch = np.empty((2, PREFETCH_GROUP_SIZE), np.int32)
        self._reset_caches()

    def _reset_caches(self) -> None:
        """Discard everything that is cached about token lines."""
        self._vocabulary = self._tagset_resolver.vocabulary
        self._line_table = StringTable()  # the distinct token lines, verbatim
        self._converted_surfaces = StringTable()
        self._checked_tags = StringTable()  # the combinations of closed columns that were checked
        self._line_details = np.zeros((256, LINE_COLUMN_COUNT), np.int32)
        self._line_cache = np.zeros(1 << LINE_CACHE_BITS, np.int64)
        self._resolved_line_count = 1
        self._has_padded_eos = False

    def read_block(self, block: LineBlock) -> Batch | None:
        """Return the sentences of `block`, or None if it has none."""
        resolver = self._tagset_resolver
        resolver.reset_vocabulary_if_full()
        if not resolver.is_resolved:
            self._detect_tagset(block)
        table = self._line_table
        is_full = len(table) > 2 * MAX_VOCABULARY_WORDS or table.byte_count > MAX_VOCABULARY_BYTES
        if is_full or self._vocabulary is not resolver.vocabulary:
            self._reset_caches()
        lines = self._index_lines(block)
        if len(self._line_table) > self._resolved_line_count:
            try:
                self._resolve_new_lines(block, lines)
            except KakariError:
                self._reset_caches()
                raise
        if self._has_padded_eos:
            lines.kinds[self._get_word_ids(lines.kinds) == _PADDED_EOS] = EOS_LINE

        capacity = len(lines.kinds) + 1
        buffers = BatchBuffers(
            text=np.empty(len(block.data) + COPY_PADDING, np.uint8),
            sentences=np.empty((SENTENCE_ROW_COUNT, capacity), np.int32),
            tokens=np.empty((TOKEN_ROW_COUNT, capacity), np.int32),
            bunsetsu=np.empty((BUNSETSU_ROW_COUNT, capacity), np.int32),
        )
        sentence_count = assemble_sentences(
            lines, self._line_details, self._converted_surfaces.arrays.data, buffers
        )
        if sentence_count < 0:
            is_invalid = self._get_word_ids(lines.kinds) == INVALID_UTF8
            return self.read_block(_rejoin_split_characters(block, lines, is_invalid))
        return self._build_batch(block, lines, buffers, sentence_count) if sentence_count else None

    def _detect_tagset(self, block: LineBlock) -> None:
        """Select the tagset from the first token lines of `block`."""
        first_lines = block.data[:_SAMPLE_BYTES].decode("utf-8", "replace").split("\n")[:-1]
        samples = [
            line for line in first_lines if line.strip() and not line.startswith(("* ", "+ ", "#", "EOS"))
        ]
        self._tagset_resolver.detect_tagset(samples, lambda line: self._parse_token_line(line)[1])

    def _index_lines(self, block: LineBlock) -> LineIndex:
        """Find and classify the lines of `block`, adding its new token lines to the line table."""
        line_count = count_lines(block.data)
        lines = LineIndex(
            data=np.frombuffer(block.data, np.uint8),
            starts=np.empty(line_count + 3, np.int32),
            kinds=np.empty(line_count, np.int32),
        )
        find_line_starts(lines.data, lines.starts)
        table = self._line_table
        line_index = 0
        while True:
            line_index = classify_lines(
                table.arrays, self._line_cache, self._dialect, lines, self._scratch, line_index
            )
            if line_index == line_count:
                return lines
            line_length = int(lines.starts[line_index + 1] - lines.starts[line_index])
            table.reserve(len(table), line_length + table.byte_count)

    def _get_word_ids(self, line_kinds: Int32Array) -> Int32Array:
        """Return the word id for each of `line_kinds`; NO_WORD for lines that are not token lines."""
        word_ids: Int32Array = self._line_details[np.maximum(line_kinds, 0), LINE_WORD_ID]
        return word_ids

    def _build_batch(
        self, block: LineBlock, lines: LineIndex, buffers: BatchBuffers, sentence_count: int
    ) -> Batch:
        """Build a batch from the `sentence_count` sentences of `block` in `buffers`."""
        text_offsets, token_offsets, tree_offsets = buffers.sentences[
            :FIRST_LINE_INDEX, : sentence_count + 1
        ].copy()
        first_lines, comment_lines = buffers.sentences[FIRST_LINE_INDEX:, :sentence_count]
        origin = SentenceOrigin(
            block.file_name,
            first_lines + np.int32(block.first_line_number),
            np.zeros(sentence_count, np.int32),
        )
        if comment_lines.max() >= 0:
            _parse_sentence_comments(block, lines, comment_lines, origin)
            for sentence_index in np.flatnonzero(comment_lines > first_lines).tolist():
                kinds = lines.kinds[first_lines[sentence_index] : comment_lines[sentence_index]]
                is_id_comment = block.data.startswith(b"# S-ID", lines.starts[comment_lines[sentence_index]])
                if is_id_comment and self._get_word_ids(kinds).max() > 0:
                    comment_line_number = block.first_line_number + comment_lines[sentence_index]
                    evidence = f"line {comment_line_number} starts another before its EOS line"
                    raise create_truncation_error(
                        block.file_name, int(origin.line_numbers[sentence_index]), evidence
                    )
        check_sentence_lengths(text_offsets, origin)
        starts, ends, word_ids = buffers.tokens[:, : token_offsets[-1]]
        text = buffers.text[: text_offsets[-1]].copy()
        batch = Batch(
            text,
            text_offsets,
            token_offsets,
            starts,
            ends,
            word_ids,
            self._tagset_resolver.vocabulary,
            origin,
        )
        if tree_offsets[-1]:
            first_token, heads, labels = buffers.bunsetsu[:, : tree_offsets[-1]]
            batch.trees = build_validated_trees(batch, tree_offsets, first_token, heads, labels)
        return batch

    def _resolve_new_lines(self, block: LineBlock, lines: LineIndex) -> None:
        """Store the word id and surface of each token line that is new in the `lines` of `block`."""
        first_line_id = self._resolved_line_count
        end_line_id = len(self._line_table)
        resolver = self._tagset_resolver
        self._line_table.reserve(0, SIMD_BYTES)
        data = self._line_table.arrays.data
        offsets = self._line_table.arrays.offsets[first_line_id : end_line_id + 1]
        self._line_details = ensure_capacity(self._line_details, first_line_id, end_line_id - first_line_id)
        details = self._line_details[first_line_id:end_line_id]
        field_ends = np.full((FIELD_END_ROW_COUNT, end_line_id - first_line_id), NEEDS_CONVERSION, np.int32)
        invalid_indices = _find_invalid_utf8(data, offsets)
        if self._dialect != KNP_DIALECT:
            find_field_ends(
                self._line_table.arrays,
                first_line_id,
                resolver.checked_column_count,
                resolver.required_column_count,
                field_ends,
            )
            field_ends[SURFACE_END, invalid_indices] = NEEDS_CONVERSION
        needs_conversion = field_ends[SURFACE_END] == NEEDS_CONVERSION
        verbatim_indices = (~needs_conversion).nonzero()[0]
        checked_count = len(self._checked_tags)
        starts = offsets[verbatim_indices]
        tab_offsets = field_ends[SURFACE_END, verbatim_indices]
        combination_ids = self._checked_tags.add_spans(
            data, tab_offsets + 1, field_ends[CHECKED_TAGS_END, verbatim_indices]
        )
        details[verbatim_indices, LINE_WORD_ID] = resolver.vocabulary.words.add_spans(
            data, starts, offsets[verbatim_indices + 1]
        )
        details[verbatim_indices, LINE_SURFACE_LENGTH] = tab_offsets - starts
        details[:, LINE_SURFACE_START] = SURFACE_IN_LINE
        if (
            len(self._checked_tags) > checked_count
        ):  # convert one line of each new combination, which validates it
            unique_ids, first_indices = np.unique(combination_ids, return_index=True)
            needs_conversion[verbatim_indices[first_indices[unique_ids >= checked_count]]] = True
        if invalid_indices:
            details[invalid_indices, LINE_WORD_ID] = INVALID_UTF8
            needs_conversion[invalid_indices] = False
        if needs_conversion.any():
            self._convert_lines(block, lines, first_line_id + needs_conversion.nonzero()[0])
        self._resolved_line_count = end_line_id

    def _convert_lines(self, block: LineBlock, lines: LineIndex, line_ids: Int64Array) -> None:
        """Parse the token lines `line_ids` in Python and store their details.

        `block` and `lines` locate errors.
        """
        surfaces = []
        words = []
        padded_eos_ids = []
        for line_id in line_ids.tolist():
            line = self._line_table[line_id]
            try:
                surface, tags = self._parse_token_line(line)
                if tags and surface.strip():
                    words.append(self._tagset_resolver.encode_word(surface, tags))
                else:
                    words.append("")
            except MalformedLineError as error:
                line_index = int(np.argmax(lines.kinds == line_id))
                if self._get_word_ids(lines.kinds[:line_index]).min(initial=0) == INVALID_UTF8:
                    block.decode_text()  # a wrong encoding is the likelier cause
                cause = _CONCATENATION_MESSAGE if line.startswith("\ufeff") else error
                raise KakariError(
                    f"{block.file_name}:{block.first_line_number + line_index}: {cause}"
                ) from None
            surfaces.append(surface)
            if not words[-1] and line.strip() == "EOS":
                padded_eos_ids.append(line_id)
        surface_ids = self._converted_surfaces.add_strings(surfaces)
        surface_offsets = self._converted_surfaces.arrays.offsets
        self._line_details[line_ids, LINE_WORD_ID] = self._tagset_resolver.vocabulary.words.add_strings(words)
        self._line_details[line_ids, LINE_SURFACE_LENGTH] = (
            surface_offsets[surface_ids + 1] - surface_offsets[surface_ids]
        )
        self._line_details[line_ids, LINE_SURFACE_START] = surface_offsets[surface_ids]
        self._line_details[padded_eos_ids, LINE_WORD_ID] = _PADDED_EOS
        self._has_padded_eos |= bool(padded_eos_ids)

    def _parse_token_line(self, line: str) -> tuple[str, TagValues | None]:
        """Return the surface and tags of `line`; the tags are None if it is not a token."""
        if line.strip() in ("", "EOS"):
            return "", None
        if self._dialect == KNP_DIALECT:
            return self._parse_knp_morpheme_line(line)
        surface, tab, tag_text = line.partition("\t")
        if line.startswith("# ") or (line.startswith("#") and not tab):
            return "", None
        if self._dialect == MECAB_DIALECT and not surface and "," in tag_text:
            return "", None  # MeCab's token for a byte order mark
        if not tab or not surface:
            raise MalformedLineError("expected a token (its surface, a tab, and its tags) or EOS")
        tags = split_columns(tag_text.partition("\t")[0])
        if self._dialect == MECAB_DIALECT:
            return surface, tags
        columns = self._tagset_resolver.tagset.columns
        if (
            "lForm" in columns
            and len(tags) == len(_GINZA_COLUMNS)
            and tags[-1] == MISSING_VALUE
            and "\t" in tag_text
        ):
            value_by_column = dict(zip(_GINZA_COLUMNS, tags, strict=True))
            return surface, [value_by_column.get(name) for name in columns]
        return unescape_field(surface), [unescape_field(cell) for cell in tags]

    def _parse_knp_morpheme_line(self, line: str) -> tuple[str, TagValues | None]:
        """Return the surface and tags of a KNP morpheme `line`; comments and homographs have no tags."""
        match = _KNP_MORPHEME.fullmatch(line)
        if not match:
            if line.startswith(("#", ";;", "@ ")):
                return "", None
            raise MalformedLineError(
                "expected a KNP morpheme (surface, reading, lemma, and four tags with their numbers), "
                "a * or + line, or EOS"
            )
        surface, *fields = map(_unescape_knp_field, match.groups())
        value_by_column = dict(zip(KNP_COLUMNS, fields, strict=True))
        return surface, [value_by_column.get(name) for name in self._tagset_resolver.tagset.columns]


def _unescape_knp_field(field: str) -> str:
    """Return the value of a `field` of a KNP morpheme line; an absent field stays absent."""
    if field in _KNP_SPACES:
        return " "
    return field and unescape_field(field)


def _find_invalid_utf8(data: UInt8Array, offsets: Int32Array) -> list[int]:
    """Return the indices of the strings data[offsets[i]:offsets[i + 1]] that are not valid UTF-8."""
    invalid_indices: list[int] = (data[offsets[:-1]] & 0xC0 == 0x80).nonzero()[0].tolist()
    start = int(offsets[0])
    while start < offsets[-1]:
        try:
            str(data[start : offsets[-1]].data, "utf-8")
            break
        except UnicodeDecodeError as error:
            invalid_indices.append(int(np.searchsorted(offsets, start + error.start, "right")) - 1)
            start = int(offsets[invalid_indices[-1] + 1])
    return invalid_indices


def _parse_sentence_comments(
    block: LineBlock, lines: LineIndex, comment_lines: Int32Array, origin: SentenceOrigin
) -> None:
    """Store in `origin` the ids and records from the `comment_lines` of `block` (-1 for none)."""
    origin.ids = [""] * len(comment_lines)
    bounds = zip(
        comment_lines.tolist(),
        lines.starts[comment_lines].tolist(),
        lines.starts[comment_lines + 1].tolist(),
        strict=True,
    )
    for sentence_index, (line_index, start, end) in enumerate(bounds):
        try:
            match = (
                _SENTENCE_ID_COMMENT.match(block.data[start : end - 1].decode()) if line_index >= 0 else None
            )
            if match:
                origin.ids[sentence_index] = unescape_field(match[1])
            if match and match[2]:
                origin.records = origin.records or [{} for _ in comment_lines]
                origin.records[sentence_index] = json.loads(match[2])
        except UnicodeDecodeError:
            raise make_encoding_error(block.file_name, block.first_line_number + line_index) from None
        except ValueError, RecursionError:
            raise KakariError(
                f"{block.file_name}:{block.first_line_number + line_index}: what follows RECORD: is not JSON"
            ) from None
