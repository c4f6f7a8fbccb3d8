"""Computes the report of `kakari query`: the bunsetsu that satisfy a condition, in any trees."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from kakari.compiler.backend.partitioning import ProgramRequest
from kakari.compiler.driver import Grammar
from kakari.evaluation.alignment import NO_INDEX, SpanIndex
from kakari.evaluation.example_selection import get_label_name
from kakari.evaluation.expression_columns import ExpressionColumns
from kakari.query.arc_attribution import ArcAttributor
from kakari.query.parsed_corpus import CorpusFile, ParsedSegments, iterate_parsed_segments, read_inputs
from kakari.query.query_compiler import CompiledQuery, compile_query
from kakari.reporting.tables import Cell
from kakari.runtime.data.batch import SentenceOrigin
from kakari.runtime.data.bunsetsu_texts import get_bunsetsu_texts
from kakari.runtime.data.json_schema import declare_json_keys
from kakari.runtime.jit.array_types import BoolArray, Int32Array
from kakari.runtime.progress import ProgressCallback, ignore_progress
from kakari.runtime.vm.bytecode import PAIR_LEVEL

_QUERY_PROGRAM = "query"
_PARENTHESIS_CELL = "(parenthesis)"  # replaces a value that depends on whether a parenthesis ends a sentence
_ORIGIN_COLUMNS = ("file", "id")


@declare_json_keys("file line id bunsetsu dependent head label arc decided_by columns")
@dataclass(frozen=True)
class QueryHit:
    """A bunsetsu that satisfies the query. `dependent` and `head` index `bunsetsu`."""

    file_name: str
    line_number: int
    id: str
    bunsetsu: list[str]  # of the sentence, or of the parenthesis that contains the hit
    dependent: int
    head: int | None
    label: str | None
    arc_source: str  # "gold" or "predicted"
    decided_by: str | None  # for an arc that this grammar predicted
    columns: dict[str, Cell]


@declare_json_keys("values hits gold predicted")
@dataclass(frozen=True)
class QueryCount:
    """The number of hits that have `values` in the `--count-by` columns."""

    values: dict[str, Cell]
    hit_count: int
    gold_count: int
    predicted_count: int


@declare_json_keys("read_as sentences total gold predicted hits counts")
@dataclass(frozen=True)
class QueryResult:
    """The result of a query. The counts include the hits that `hits` omits."""

    read_as: str  # "condition" or "token pattern"
    sentence_count: int
    hit_count: int
    gold_count: int
    predicted_count: int
    hits: list[QueryHit]  # all hits, the first ones, or a sample
    counts: list[QueryCount] | None


@dataclass(frozen=True)
class _Matches:
    """The bunsetsu of `segments` that satisfy the query."""

    segments: ParsedSegments
    spans: SpanIndex
    dependents: Int32Array
    embedded_spans: SpanIndex | None = None  # of `segments.embedded`

    @property
    def sentence_indices(self) -> np.ndarray:
        """The sentence of each match, in the batch that was read."""
        indices: np.ndarray = self.segments.sentence_indices[self.spans.sentence_indices[self.dependents]]
        return indices


def _to_embedded_indices(spans: SpanIndex, dependents: Int32Array) -> Int32Array:
    """Map `dependents` to ParsedSegments.embedded, where each tree has one more bunsetsu."""
    return np.asarray(dependents + spans.sentence_indices[dependents], np.int32)


def _get_input_cells(origin: SentenceOrigin, column_name: str, sentence_indices: list[int]) -> list[Cell]:
    """Return the input's column `column_name`, or its file name or id, for each of `sentence_indices`."""
    if origin.records and any(column_name in record for record in origin.records):
        values = (origin.records[index].get(column_name) for index in sentence_indices)
        return [
            json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value
            for value in values
        ]
    if column_name == "id" and origin.ids:
        return [origin.ids[index] for index in sentence_indices]
    return [origin.file_name if column_name == "file" else None] * len(sentence_indices)


class _Searcher:
    """Evaluates `query`, and the column `expressions` on its matches."""

    def __init__(self, grammar: Grammar, query: CompiledQuery, expressions: Sequence[str]) -> None:
        self._expressions = expressions
        self._attributor = ArcAttributor(grammar)
        programs = {
            _QUERY_PROGRAM: ProgramRequest(PAIR_LEVEL, [query.predicate]),
            **self._attributor.programs,
        }
        self._columns = ExpressionColumns(grammar, "<column>", expressions, programs)
        self.engine = self._columns.engine

    def find_matches(self, segments: ParsedSegments) -> _Matches:
        """Return the bunsetsu of `segments` that satisfy the query with their heads."""
        spans = SpanIndex(segments.batch)
        all_bunsetsu = np.arange(len(spans.heads), dtype=np.int32)
        dependents = all_bunsetsu[self._evaluate_query(spans, all_bunsetsu)]
        if segments.embedded is None:
            return _Matches(segments, spans, dependents)
        # A parenthesis is parsed as a sentence but does not end one, so a match must hold either way.
        embedded_spans = SpanIndex(segments.embedded)
        is_confirmed = self._evaluate_query(embedded_spans, _to_embedded_indices(spans, dependents))
        return _Matches(segments, spans, dependents[is_confirmed], embedded_spans)

    def _evaluate_query(self, spans: SpanIndex, dependents: Int32Array) -> BoolArray:
        heads = spans.heads[dependents]
        [values] = self.engine.evaluate_pairs(
            spans.batch, _QUERY_PROGRAM, dependents, heads, use_full_tree=True
        )
        return np.asarray(values, bool)

    def _evaluate_expressions(self, spans: SpanIndex, dependents: Int32Array) -> list[list[Cell]]:
        return self._columns.evaluate_arcs(spans, dependents, spans.heads[dependents], use_full_tree=True)

    def compute_columns(
        self, matches: _Matches, dependents: Int32Array, column_names: Sequence[str]
    ) -> list[list[Cell]]:
        """Return a column for each of `column_names`, with a cell for each of `dependents`."""
        if not column_names:
            return []
        spans = matches.spans
        columns = self._evaluate_expressions(spans, dependents)
        if matches.embedded_spans:
            embedded_indices = _to_embedded_indices(spans, dependents)
            embedded_columns = self._evaluate_expressions(matches.embedded_spans, embedded_indices)
            for column, embedded_column in zip(columns, embedded_columns, strict=True):
                for row, embedded_cell in enumerate(embedded_column):
                    if column[row] != embedded_cell:
                        column[row] = _PARENTHESIS_CELL
        columns_by_name = dict(zip(self._expressions, columns, strict=True))
        sentence_indices = spans.sentence_indices[dependents].tolist()
        for name in column_names:
            if name not in columns_by_name:
                columns_by_name[name] = _get_input_cells(spans.batch.origin, name, sentence_indices)
        return [columns_by_name[name] for name in column_names]

    def make_hits(
        self, matches: _Matches, keep_mask: BoolArray, column_names: Sequence[str]
    ) -> Iterator[QueryHit]:
        """Yield a hit with the columns `column_names` for each of `matches` that `keep_mask` selects."""
        dependents = matches.dependents[keep_mask]
        if len(dependents) == 0:
            return
        spans = matches.spans
        origin = spans.batch.origin
        predicted_dependents = dependents[matches.segments.is_predicted[dependents]]
        cause_by_dependent = {}
        if len(predicted_dependents) > 0:
            causes = self._attributor.attribute_arcs(self.engine, spans, predicted_dependents)
            cause_by_dependent = dict(zip(predicted_dependents.tolist(), causes, strict=True))
        columns = self.compute_columns(matches, dependents, column_names)
        for row, dependent in enumerate(dependents.tolist()):
            sentence_index = int(spans.sentence_indices[dependent])
            has_arc = spans.heads[dependent] != NO_INDEX
            yield QueryHit(
                file_name=origin.file_name,
                line_number=int(origin.line_numbers[sentence_index]),
                id=origin.ids[sentence_index] if origin.ids else "",
                bunsetsu=get_bunsetsu_texts(spans.batch, sentence_index, keep_whitespace=True),
                dependent=dependent - int(spans.trees.offsets[sentence_index]),
                head=int(spans.trees.heads[dependent]) if has_arc else None,
                label=get_label_name(spans.labels[dependent]) if has_arc else None,
                arc_source="gold" if matches.segments.is_gold[dependent] else "predicted",
                decided_by=cause_by_dependent.get(dependent),
                columns={name: column[row] for name, column in zip(column_names, columns, strict=True)},
            )


class _HitReservoir:
    """Retains the `capacity` hits with the lowest keys, or all hits if `capacity` is None.

    A key is the index of the hit in the corpus or, with a `seed`, a random number.
    """

    def __init__(self, capacity: int | None, seed: int | None) -> None:
        self._capacity = capacity
        self._rng = None if seed is None else np.random.default_rng(seed)
        self._retained_keys = np.zeros(0)
        self._hits_by_key: dict[float, tuple[int, QueryHit]] = {}  # each after its index in the corpus
        self.hit_count = 0

    def add_matches(
        self, searcher: _Searcher, match_groups: Sequence[_Matches], column_names: Sequence[str]
    ) -> None:
        """Add the `match_groups` of one batch. Only the retained matches are converted to hits."""
        # Hits are ordered by sentence, and those in a parenthesis follow the others of their sentence.
        sentence_indices = np.concatenate([matches.sentence_indices for matches in match_groups])
        ranks = np.argsort(np.argsort(sentence_indices, kind="stable"))
        hit_indices = self.hit_count + ranks
        self.hit_count += len(ranks)
        keys = self._rng.random(len(ranks))[ranks] if self._rng else hit_indices.astype(float)
        keep_mask = self._admit_keys(keys)

        group_ends = np.cumsum([len(matches.dependents) for matches in match_groups])
        hits: list[QueryHit] = []
        for matches, group_mask in zip(match_groups, np.split(keep_mask, group_ends[:-1]), strict=True):
            hits += searcher.make_hits(matches, group_mask, column_names)
        for key, hit_index, hit in zip(
            keys[keep_mask].tolist(), hit_indices[keep_mask].tolist(), hits, strict=True
        ):
            self._hits_by_key[key] = (hit_index, hit)

    def _admit_keys(self, keys: np.ndarray) -> BoolArray:
        """Evict the hits that `keys` displace, and return which of `keys` are retained."""
        if self._capacity is None:
            return np.ones(len(keys), bool)
        previous_keys = self._retained_keys
        self._retained_keys = np.sort(np.concatenate([previous_keys, keys]))[: self._capacity]
        for key in np.setdiff1d(previous_keys, self._retained_keys).tolist():
            del self._hits_by_key[key]
        return np.isin(keys, self._retained_keys)

    def get_hits(self) -> list[QueryHit]:
        """Return the retained hits in corpus order."""
        return [hit for _, hit in sorted(self._hits_by_key.values(), key=lambda entry: entry[0])]


def _summarize_counts(column_names: Sequence[str], tally: Counter[tuple[Cell, ...]]) -> list[QueryCount]:
    """Return the counts in descending order. A key of `tally` is the cells, then whether the arc is gold."""
    counts = []
    for cells in dict.fromkeys(key[:-1] for key in tally):
        gold_count = tally[*cells, True]
        predicted_count = tally[*cells, False]
        values = dict(zip(column_names, cells, strict=True))
        counts.append(QueryCount(values, gold_count + predicted_count, gold_count, predicted_count))
    return sorted(counts, key=lambda count: -count.hit_count)


def search_corpus(
    grammar: Grammar,
    pattern: str,
    inputs: Sequence[CorpusFile],
    show: Sequence[str] = (),
    count_by: Sequence[str] = (),
    limit: int | None = None,
    seed: int | None = None,
    reparse: bool = False,
    report_progress: ProgressCallback = ignore_progress,
) -> QueryResult:
    """Find the bunsetsu of `inputs` that satisfy `pattern`, a condition or token pattern in `grammar`.

    Args:
        show: The columns to add to each hit. A name is a column of the input if the first batch has one so
            named, and otherwise an expression.
        count_by: The columns by whose values all hits are counted.
        limit: The maximum number of hits to list; None lists all.
        seed: List a random sample instead of the first hits.
        reparse: Search predicted trees even in a treebank.
    """
    query = compile_query(grammar, pattern)  # first, so that an error appears before input is awaited
    batches = read_inputs(inputs, grammar.config, report_progress)
    first_batches = list(islice(batches, 1))
    input_columns = set(_ORIGIN_COLUMNS)
    for _, batch in first_batches:
        input_columns.update(*batch.origin.records or ())
    expressions = [name for name in dict.fromkeys([*show, *count_by]) if name not in input_columns]
    searcher = _Searcher(grammar, query, expressions)

    reservoir = _HitReservoir(limit, seed)
    sentence_count = 0
    gold_count = 0
    tally: Counter[tuple[Cell, ...]] = Counter()
    for segment_groups in iterate_parsed_segments(searcher.engine, chain(first_batches, batches), reparse):
        sentence_count += len(segment_groups[0].batch)
        match_groups = [searcher.find_matches(segments) for segments in segment_groups]
        reservoir.add_matches(searcher, match_groups, show)
        for matches in match_groups:
            is_gold = matches.segments.is_gold[matches.dependents].tolist()
            gold_count += sum(is_gold)
            if count_by:
                columns = searcher.compute_columns(matches, matches.dependents, count_by)
                tally.update(zip(*columns, is_gold, strict=True))
    return QueryResult(
        read_as=query.read_as,
        sentence_count=sentence_count,
        hit_count=reservoir.hit_count,
        gold_count=gold_count,
        predicted_count=reservoir.hit_count - gold_count,
        hits=reservoir.get_hits(),
        counts=_summarize_counts(count_by, tally) if count_by else None,
    )
