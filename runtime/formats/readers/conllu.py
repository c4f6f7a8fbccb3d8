"""Reads CoNLL-U, including the bunsetsu annotation of UD Japanese."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from kakari.runtime.data.batch import LABELS, ROOT_HEAD, UNANNOTATED
from kakari.runtime.data.word_encoding import split_columns
from kakari.runtime.errors import KakariError
from kakari.runtime.formats.escaping import unescape_field
from kakari.runtime.formats.input_stream import LineBlock
from kakari.runtime.formats.readers.annotated_sentence import (
    AnnotatedSentence,
    AnnotatedToken,
    remove_whitespace,
)
from kakari.runtime.formats.readers.truncation import create_truncation_error

_FIELD_COUNT = 10
_LABEL_BY_RELATION = {"conj": "P", "appos": "A"}
_UNIDIC_INFO_COLUMNS = ("lForm", "", "orth", "orthBase", "pron")  # the second is the lemma again
_PUNCTUATION_PRIORITY, _WORD_PRIORITY, _ROOT_PRIORITY = range(1, 4)  # of the arcs that leave a bunsetsu


class _WordFields(NamedTuple):
    """The fields of a CoNLL-U word line that do not depend on its position in the tree."""

    token: AnnotatedToken
    spaced_surface: str  # with the space after it, if any
    bi_label: str | None  # BunsetuBILabel in MISC
    label: str | None  # BunsetuLabel in MISC


type _WordLine = tuple[str, str, _WordFields]  # HEAD, DEPREL and the other fields


@lru_cache(maxsize=1 << 15)
def _parse_word_fields(form: str, lemma: str, xpos: str, misc_field: str) -> _WordFields:
    """Parse the FORM, LEMMA, XPOS and MISC fields of a word line."""
    misc = {key: value for key, _, value in (item.partition("=") for item in misc_field.rstrip().split("|"))}
    columns = {"xpos": xpos, "lemma": lemma, "reading": misc.get("Reading", "_")}
    columns.update(zip(_UNIDIC_INFO_COLUMNS, split_columns(misc.get("UnidicInfo", "_")), strict=False))
    if "Inf" in misc:  # GiNZA stores the inflection here
        columns.update(zip(("cType", "cForm"), misc["Inf"].split(","), strict=False))
    surface = unescape_field(form)
    tags = tuple((name, unescape_field(value)) for name, value in columns.items() if value != "_")
    return _WordFields(
        token=(surface, tags),
        spaced_surface=surface if misc.get("SpaceAfter") == "No" else surface + " ",
        bi_label=misc.get("BunsetuBILabel"),
        label=misc.get("BunsetuLabel"),
    )


def read_conllu(block: LineBlock) -> Iterator[AnnotatedSentence]:
    """Yield the sentences of the CoNLL-U `block`. Raises KakariError for a malformed line."""
    sentence: AnnotatedSentence | None = None
    word_lines: list[_WordLine] = []
    for line_number, line in [*block.enumerate_lines(), (0, "")]:  # a blank line ends the last sentence
        if not line or line.isspace():
            if sentence and word_lines:
                sentence.tokens = [word.token for _, _, word in word_lines]
                token_text = "".join([word.spaced_surface for _, _, word in word_lines])
                if remove_whitespace(sentence.text) != remove_whitespace(token_text):
                    _check_heads(block.file_name, sentence, word_lines)
                    sentence.text = token_text.rstrip(" ")
                _derive_bunsetsu_arcs(sentence, word_lines)
                yield sentence
            sentence = None
            word_lines = []
            continue
        sentence = sentence or AnnotatedSentence(line_number)
        if line[0] == "#":
            _parse_comment(sentence, line, f"{block.file_name}:{line_number}")
            continue
        fields = line.rstrip().split("\t")
        if len(fields) != _FIELD_COUNT:
            raise KakariError(
                f"{block.file_name}:{line_number}: "
                f"a CoNLL-U word has {_FIELD_COUNT} fields between tabs, not {len(fields)}"
            )
        word_id, form, lemma, _, xpos, _, head, relation, _, misc_field = fields
        if word_id == str(len(word_lines) + 1) and form:
            sentence.token_line_numbers.append(line_number)
            word_lines.append((head, relation, _parse_word_fields(form, lemma, xpos, misc_field)))
        elif not re.fullmatch(r"\d+[-.]\d+", word_id):  # a multiword token or an empty node
            raise KakariError(
                f"{block.file_name}:{line_number}: expected word number {len(word_lines) + 1} and its form"
            )


def _check_heads(file_name: str, sentence: AnnotatedSentence, word_lines: Sequence[_WordLine]) -> None:
    """Raise KakariError if a HEAD in `word_lines` refers to a word that `sentence` does not have."""
    word_ids = set(map(str, range(len(word_lines) + 1)))
    if missing_heads := [head for head, _, _ in word_lines if head.isdecimal() and head not in word_ids]:
        raise create_truncation_error(
            file_name, sentence.line_number, f"HEAD {missing_heads[0]} is past its last word"
        )


def _parse_comment(sentence: AnnotatedSentence, line: str, location: str) -> None:
    """Store the id, text or record of the comment `line` in `sentence`. `location` prefixes errors."""
    key, _, value = line[1:].partition("=")
    key = key.strip(" \t")
    value = value.strip(" \t")
    if key == "sent_id":
        sentence.id = unescape_field(value)
    elif key == "text":
        sentence.text = unescape_field(value)
    elif key == "record":
        try:
            sentence.record = dict(json.loads(value))
        except ValueError, TypeError, RecursionError:
            raise KakariError(f"{location}: the record is not a JSON object") from None


def _derive_bunsetsu_arcs(sentence: AnnotatedSentence, word_lines: Sequence[_WordLine]) -> None:
    """Set the bunsetsu, heads and labels of `sentence` from the word-level arcs in `word_lines`.

    The arc of a bunsetsu is the last word arc of the highest priority that leaves it.
    """
    if not any(word.bi_label for _, _, word in word_lines):
        return
    bunsetsu_by_word_id = {"0": ROOT_HEAD}
    for token_index, (_, _, word) in enumerate(word_lines):
        if token_index == 0 or word.bi_label == "B":
            sentence.first_tokens.append(token_index)
        bunsetsu_by_word_id[str(token_index + 1)] = len(sentence.first_tokens) - 1
    sentence.heads = [UNANNOTATED] * len(sentence.first_tokens)
    sentence.labels = [UNANNOTATED] * len(sentence.first_tokens)
    best_priorities = [0] * len(sentence.first_tokens)
    bunsetsu_indices = islice(bunsetsu_by_word_id.values(), 1, None)
    for dependent, (head, relation, word) in zip(bunsetsu_indices, word_lines, strict=True):
        head_bunsetsu = bunsetsu_by_word_id.get(head, dependent)
        if head_bunsetsu == dependent:
            continue
        if head_bunsetsu == ROOT_HEAD:
            priority = _ROOT_PRIORITY
        else:
            priority = _PUNCTUATION_PRIORITY if relation == "punct" else _WORD_PRIORITY
        if priority >= best_priorities[dependent]:
            best_priorities[dependent] = priority
            sentence.heads[dependent] = head_bunsetsu
            label = word.label or _LABEL_BY_RELATION.get(relation, "D")
            sentence.labels[dependent] = max(LABELS.find(label), 0)
