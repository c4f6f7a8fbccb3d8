"""Builds the words that replace a repair match. It runs once per distinct match, not per occurrence."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from kakari.runtime.data.grammar_config import GrammarConfig
from kakari.runtime.data.word_encoding import MISSING_VALUE, parse_word_columns
from kakari.runtime.errors import KakariError
from kakari.runtime.structures.normalizer import Normalizer
from kakari.runtime.tokenization.tagset_resolver import MalformedLineError, TagsetResolver
from kakari.runtime.vm.compiled_parser import CompiledRepair, ReplacementToken

type ColumnValues = dict[str, str | None]  # None marks a column that has no value yet


class RepairMatch(NamedTuple):
    """One match of a repair's pattern."""

    repair: CompiledRepair
    token_count: int
    captures: dict[str, slice]  # token ranges, relative to the start of the match
    values: list[str]  # of the expressions in the repair's `set` clauses


class WordFragment(NamedTuple):
    """The part of the new `word` that starts at `character_offset` of the match's token `token_index`."""

    token_index: int
    character_offset: int
    word: str
    is_word_start: bool


class RepairTokenBuilder:
    """Builds words of the grammar's first tagset. Not thread-safe."""

    def __init__(self, config: GrammarConfig, normalizer: Normalizer) -> None:
        self._tagset = config.tagsets[0]
        self._normalizer = normalizer
        self._tagset_resolver = TagsetResolver(config, self._tagset.name)

    def build_mapped_word(
        self, words: Sequence[str], repair_matches: Sequence[RepairMatch]
    ) -> list[WordFragment]:
        """Map `words` to one word. Each column comes from the last of `repair_matches` that assigns it."""
        surfaces = [word.partition("\t")[0] for word in words]
        columns: ColumnValues = {"surface": "".join(surfaces)}
        for repair_match in repair_matches:
            columns.update(_evaluate_assignments(repair_match, surfaces))
        columns.setdefault("lemma", columns["surface"])
        word = self._encode_word(columns, repair_matches)
        return [WordFragment(token_index, 0, word, token_index == 0) for token_index in range(len(words))]

    def build_replacement_words(self, words: Sequence[str], repair_match: RepairMatch) -> list[WordFragment]:
        """Return the fragments that replace `words`; [] if `repair_match` cannot segment them."""
        surfaces = [word.partition("\t")[0] for word in words]
        if not repair_match.repair.replacement_tokens:
            columns = self._inherit_columns(words, surfaces, 0, len("".join(surfaces)))
            word = self._encode_word(
                self._apply_changes(columns, _evaluate_assignments(repair_match, surfaces)), [repair_match]
            )
            return [WordFragment(token_index, 0, word, token_index == 0) for token_index in range(len(words))]
        surfaces = [self._normalizer.normalize_text(surface) for surface in surfaces]
        token_offsets = list(accumulate(map(len, surfaces), initial=0))
        capture_ranges = {
            name: (token_offsets[token_slice.start], token_offsets[token_slice.stop])
            for name, token_slice in repair_match.captures.items()
        }
        ends = next(
            _iterate_segmentations(
                repair_match.repair.replacement_tokens, "".join(surfaces), 0, capture_ranges
            ),
            None,
        )
        if ends is None or not all(surfaces):
            return []
        fragments = []
        for replacement, start, end in zip(
            repair_match.repair.replacement_tokens, [0, *ends], ends, strict=False
        ):
            if start < end:
                columns = self._apply_changes(
                    self._inherit_columns(words, surfaces, start, end), dict(replacement.columns)
                )
                word = self._encode_word(columns, [repair_match])
                fragments += [
                    WordFragment(
                        token_index,
                        max(start - token_offsets[token_index], 0),
                        word,
                        token_offsets[token_index] <= start,
                    )
                    for token_index in range(len(words))
                    if token_offsets[token_index] < end and start < token_offsets[token_index + 1]
                ]
        return fragments

    def _inherit_columns(
        self, words: Sequence[str], surfaces: Sequence[str], start: int, end: int
    ) -> ColumnValues:
        """Return the columns of a new token that covers the characters start:end of the joined `surfaces`.

        They are those of the last of `words` that it overlaps, with the lemma and reading adjusted.
        """
        token_offsets = list(accumulate(map(len, surfaces), initial=0))
        overlapping_indices = [
            index
            for index in range(len(words))
            if token_offsets[index] < end and start < token_offsets[index + 1]
        ]
        overlapping_columns = [
            parse_word_columns(words[index], self._tagset) for index in overlapping_indices
        ]
        text = "".join(surfaces)
        last_index = overlapping_indices[-1]
        columns: ColumnValues = {**overlapping_columns[-1], "surface": text[start:end]}
        is_aligned = start == token_offsets[overlapping_indices[0]] and end == token_offsets[last_index + 1]
        if is_aligned and len(overlapping_indices) == 1:
            return {name: MISSING_VALUE if value is None else value for name, value in columns.items()}
        lemma = text[: token_offsets[last_index]] + (columns["lemma"] or surfaces[last_index])
        if is_aligned:  # an unknown word's lemma is its original text, not its normalized text
            leading_lemmas = []
            for old_columns, surface in zip(
                overlapping_columns, surfaces[overlapping_indices[0] : last_index], strict=False
            ):
                old_lemma = old_columns["lemma"]
                if old_lemma and self._normalizer.normalize_text(old_lemma) == surface:
                    leading_lemmas.append(old_lemma)
                else:
                    leading_lemmas.append(surface)
            lemma = text[:start] + "".join(leading_lemmas) + (columns["lemma"] or surfaces[last_index])
        keeps_inflection = (
            end == token_offsets[last_index + 1] and lemma.startswith(text[:start]) and lemma[start:]
        )
        columns["lemma"] = lemma[start:] if keeps_inflection else text[start:end]
        readings = [old_columns.get("reading") for old_columns in overlapping_columns]
        columns["reading"] = "".join(filter(None, readings)) if is_aligned and all(readings) else None
        return columns | dict.fromkeys(self._tagset.lookup_columns)

    def _apply_changes(self, columns: ColumnValues, changes: ColumnValues) -> ColumnValues:
        """Return `columns` with `changes`.

        A new pos clears the other tags; a new lemma, the lookup columns.
        """
        if changes.get("pos", columns["pos"]) != columns["pos"]:
            columns = {name: columns.get(name) for name in ("surface", "lemma", "reading")}
        if changes.get("lemma", columns["lemma"]) != columns["lemma"]:
            columns = columns | dict.fromkeys(self._tagset.lookup_columns)
        return columns | changes

    def _encode_word(self, columns: ColumnValues, repair_matches: Sequence[RepairMatch]) -> str:
        """Return the vocabulary word for `columns`.

        An invalid tag raises KakariError naming `repair_matches`.
        """
        surface = columns["surface"] or ""
        tags = [columns.get(name) for name in self._tagset.columns]
        try:
            return self._tagset_resolver.encode_word(surface, tags)
        except MalformedLineError as error:
            repair_names = " or ".join(repair_match.repair.name for repair_match in reversed(repair_matches))
            cause = str(error).partition(";")[0]
            raise KakariError(f"the repair {repair_names} fails on {surface}: {cause}") from None


def _evaluate_assignments(repair_match: RepairMatch, surfaces: Sequence[str]) -> ColumnValues:
    """Return the non-empty columns that the `set` clauses of `repair_match` assign, given its `surfaces`."""
    values = iter(repair_match.values)
    columns: ColumnValues = {}
    for column, parts in repair_match.repair.assignments.items():
        text = ""
        for kind, operand in parts:
            if kind == "value":
                text += next(values)
            elif kind == "text":
                text += operand
            else:
                text += "".join(surfaces[repair_match.captures[operand]])
        if text:
            columns[column] = text
    return columns


def _iterate_segmentations(
    tokens: Sequence[ReplacementToken], text: str, offset: int, capture_ranges: dict[str, tuple[int, int]]
) -> Iterator[list[int]]:
    """Yield each way to split text[offset:] into `tokens`, as a list of end offsets.

    A capture is greedy, and stays within its character range in `capture_ranges`.
    """
    if not tokens:
        if offset == len(text):
            yield []
        return
    token = tokens[0]
    ends: Sequence[int] = []
    if token.is_capture:
        capture_start, capture_end = capture_ranges[token.text]
        if capture_start == capture_end:
            ends = [offset]
        elif capture_start <= offset:
            ends = range(capture_end, offset, -1)
    elif text.startswith(token.text, offset):
        ends = [offset + len(token.text)]
    for end in ends:
        for later_ends in _iterate_segmentations(tokens[1:], text, end, capture_ranges):
            yield [end, *later_ends]
