"""Mining results as columns. Strings and examples are decoded on demand."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kakari.runtime.mining.corpus import MiningCorpus
from kakari.runtime.mining.gapped_pairs import FIRST_POSITION, SECOND_POSITION, find_pair_occurrences
from kakari.runtime.mining.repeats import Repeats

CONTEXT_CHARACTERS = 20  # characters on each side of an example
GAP_MARK = "…"
_ROWS_PER_PAGE = 1 << 15
_SYMBOLS_PER_PAGE = 1 << 22


class ConcordanceLine(NamedTuple):
    """One occurrence in its context."""

    file_name: str
    line_number: int
    left_context: str
    match: str
    right_context: str

    def to_dict(self) -> dict[str, Any]:
        """Return the fields under the keys of `mine --to json`."""
        return {
            "file": self.file_name,
            "line": self.line_number,
            "before": self.left_context,
            "match": self.match,
            "after": self.right_context,
        }


@dataclass(frozen=True)
class Findings:
    """Ranked strings or pairs. Iterating gives one dictionary each, as `mine --to json` writes it."""

    corpus: MiningCorpus
    parts: tuple[Repeats, ...]  # the strings, or the first and second parts of the pairs
    numbers: dict[str, NDArray[Any]] = field(default_factory=dict)  # count, length and scores, by JSON key
    examples: int = 0
    gap: int = 0

    def __len__(self) -> int:
        return len(self.numbers["count"])

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for page in self.iterate_pages():
            columns = page.build_columns()
            for row in zip(*columns.values(), strict=True):
                yield dict(zip(columns, row, strict=True))

    def select(self, selection: NDArray[Any] | slice) -> Findings:
        """Return the rows at `selection`."""
        parts = tuple(part.select(selection) for part in self.parts)
        numbers = {name: column[selection] for name, column in self.numbers.items()}
        return Findings(self.corpus, parts, numbers, self.examples, self.gap)

    def iterate_pages(self) -> Iterator[Findings]:
        """Yield consecutive ranges of rows that are small enough to decode at once."""
        cumulative_lengths = np.cumsum(self.numbers["length"])
        start = 0
        while start < len(self):
            end = min(
                int(np.searchsorted(cumulative_lengths, cumulative_lengths[start] + _SYMBOLS_PER_PAGE)),
                start + _ROWS_PER_PAGE,
            )
            yield self.select(slice(start, end))
            start = end

    def decode_strings(self) -> list[str]:
        """Return the string of each row. GAP_MARK separates the parts of a pair."""
        strings = [self._decode_repeats(part) for part in self.parts]
        return [GAP_MARK.join(pair) for pair in zip(*strings, strict=True)] if self.gap else strings[0]

    def entries(self) -> list[str]:
        """Return the distinct strings as entries of a word set. Of lemmas, only the last is uninflected."""
        strings = self._decode_with_last_lemma() if self.corpus.unit == "lemma" else self.decode_strings()
        return [entry for entry in dict.fromkeys(map(str.strip, strings)) if entry and "\0" not in entry]

    def _decode_with_last_lemma(self) -> list[str]:
        """Return one occurrence of each row, with its last token replaced by that token's lemma."""
        repeats = self.parts[0]
        corpus = self.corpus
        assert corpus.tokens
        last_positions = repeats.first_positions + repeats.lengths - 1
        columns = (
            corpus.tokens.starts[repeats.first_positions],
            corpus.tokens.starts[last_positions],
            corpus.symbols[last_positions],
        )
        rows = zip(*(column.tolist() for column in columns), strict=True)
        return [
            corpus.text.content[start:end] + corpus.symbol_strings[last_symbol]
            for start, end, last_symbol in rows
        ]

    def build_columns(self, include_units: bool = True) -> dict[str, list[Any]]:
        """Return the columns by JSON key. `include_units` adds the tokens or lemmas of each string."""
        columns: dict[str, list[Any]] = {"string": self.decode_strings()}
        for name, column in self.numbers.items():
            columns[name] = (column.round(3) if column.dtype.kind == "f" else column).tolist()
        if self.gap:
            columns["first"], columns["second"] = map(self._decode_repeats, self.parts)
        elif include_units and self.corpus.unit != "character":
            columns["units"] = self._list_symbol_strings(self.parts[0])
        if self.examples:
            columns["examples"] = [
                [line.to_dict() for line in self._iterate_examples(row_index)]
                for row_index in range(len(self))
            ]
        return columns

    def _list_symbol_strings(self, repeats: Repeats) -> list[list[str]]:
        positions = repeats.first_positions.tolist()
        return list(map(self.corpus.get_symbol_strings, positions, repeats.lengths.tolist(), strict=True))

    def _decode_repeats(self, repeats: Repeats) -> list[str]:
        if self.corpus.unit == "lemma":
            return list(map("".join, self._list_symbol_strings(repeats)))
        starts, ends = self.corpus.get_character_spans(repeats.first_positions, repeats.lengths)
        text = self.corpus.text.content
        return [text[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]

    def _iterate_examples(self, row_index: int) -> Iterator[ConcordanceLine]:
        """Yield the first `examples` counted occurrences of the row `row_index`."""
        positions_by_part = [
            part.occurrences[part.occurrence_starts[row_index] :][: part.counts[row_index]]
            for part in self.parts
        ]
        length = self.parts[0].lengths[row_index]
        if self.gap:
            occurrences = find_pair_occurrences(
                self.corpus.symbols,
                positions_by_part[0],
                length,
                positions_by_part[1],
                self.gap,
                self.examples,
            )
            positions = occurrences[:, FIRST_POSITION]
            lengths = occurrences[:, SECOND_POSITION] + self.parts[1].lengths[row_index] - positions
        else:
            positions = np.sort(positions_by_part[0])[: self.examples]
            lengths = length
        starts, ends = self.corpus.get_character_spans(positions, lengths)
        text = self.corpus.text
        line_indices = text.line_starts.searchsorted(starts, "right") - 1
        for line_index, start, end in zip(line_indices.tolist(), starts.tolist(), ends.tolist(), strict=True):
            left_context = text.content[max(start - CONTEXT_CHARACTERS, 0) : start].rpartition("\n")[2]
            right_context = text.content[end : end + CONTEXT_CHARACTERS].partition("\n")[0]
            yield ConcordanceLine(
                *text.locate_line(line_index), left_context, text.content[start:end], right_context
            )
