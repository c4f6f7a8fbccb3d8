"""Runs a compiled grammar on batches."""

import threading
from collections.abc import Collection, Iterator
from copy import copy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from kakari.runtime.data.batch import Batch, DependencyTrees, ParsedBatch
from kakari.runtime.decoding.candidate_scoring import (
    CANDIDATE_DEPENDENT,
    CANDIDATE_FIELD_COUNT,
    CANDIDATE_HEAD,
    PROBABILITY_SCALE,
)
from kakari.runtime.decoding.conjunct_splitting import (
    CONJUNCT_SPLIT_OUTPUTS,
    restore_arc_scores,
    split_conjuncts,
)
from kakari.runtime.decoding.constrained_decoder import (
    SOLUTION_CONFIDENCE,
    SOLUTION_FIELD_COUNT,
    SOLUTION_HEAD,
    SOLUTION_LABEL,
    SOLUTION_MARK,
    SOLUTION_SCORE,
    ArcConstraints,
    ConstrainedDecoder,
    build_pass_table,
    localize_heads,
)
from kakari.runtime.decoding.nbest import check_nbest, expand_ranks
from kakari.runtime.decoding.output_evaluation import WORD_END_OUTPUTS, fill_outputs, find_word_ends
from kakari.runtime.decoding.scored_candidates import ScoredCandidates, build_scored_candidates
from kakari.runtime.errors import KakariError
from kakari.runtime.jit.array_types import Int32Array
from kakari.runtime.structures.normalizer import Normalizer
from kakari.runtime.structures.string_table import StringTable
from kakari.runtime.tokenization.retokenizer import Retokenizer
from kakari.runtime.vm.bytecode import TOKEN_LEVEL
from kakari.runtime.vm.compiled_parser import CompiledParser, get_output_program_name
from kakari.runtime.vm.execution_context import MINIBATCH_TOKENS, ExecutionContext
from kakari.runtime.vm.minibatch import Minibatch, iterate_minibatches
from kakari.runtime.vm.segments import (
    SEGMENT_END_TOKEN,
    TOKEN_BATCH_INDEX,
    SegmentLayout,
    build_segment_layout,
    build_single_token_layout,
)

__all__ = ["Engine", "ScoredCandidates"]

_MAX_FULL_MINIBATCH_BEAM = 4  # with a wider beam, minibatches shrink so that their trees take no more memory


class Engine:
    """Runs `compiled_parser`. It is thread-safe.

    With `cut_conjuncts`, `parse` splits a bunsetsu in which a conjunct ends.
    """

    def __init__(self, compiled_parser: CompiledParser, cut_conjuncts: bool = False) -> None:
        self.compiled_parser = compiled_parser
        self.config = compiled_parser.config
        self._splits_conjuncts = cut_conjuncts
        for name in CONJUNCT_SPLIT_OUTPUTS:
            if cut_conjuncts and name not in self.config.outputs:
                raise KakariError(f"conjuncts cannot be cut, since the grammar declares no `output {name}`")
        self._grammar_strings = StringTable()
        self._grammar_strings.add_spans(
            compiled_parser.string_data,
            compiled_parser.string_offsets[:-1],
            compiled_parser.string_offsets[1:],
        )
        self._normalizer = Normalizer(compiled_parser.config.replacements)
        self._pass_table = build_pass_table(compiled_parser)
        self._thread_state: threading.local | SimpleNamespace = threading.local()
        self._repair_parsers = {
            repair_parser.config.tagsets[0].name: repair_parser
            for repair_parser in compiled_parser.repair_parsers
        }

    @property
    def context(self) -> ExecutionContext:
        """The calling thread's context. Its string table is that of the thread's most recent batch."""
        if not hasattr(self._thread_state, "context"):
            self._thread_state.context = ExecutionContext(
                self.compiled_parser, self._grammar_strings, self._normalizer
            )
        context: ExecutionContext = self._thread_state.context
        return context

    def copy_single_threaded(self) -> Engine:
        """Return a copy for use by one thread at a time, whose word cache persists across threads."""
        engine = copy(self)
        engine._thread_state = SimpleNamespace()
        return engine

    def apply_repairs(self, batch: Batch, fired_repairs: list[tuple[int, str]] | None = None) -> Batch:
        """Return `batch` mapped to the grammar's first tagset, with that tagset's repairs applied.

        A batch that is already repaired is returned unchanged. `fired_repairs` receives the sentence index
        and the repair name of each match.
        """
        grammar_tagset = self.config.tagsets[0].name
        input_tagset = batch.vocabulary.tagset
        if (
            batch.is_repaired
            or len(batch) == 0
            or (input_tagset == grammar_tagset and grammar_tagset not in self._repair_parsers)
        ):
            return batch
        if input_tagset != grammar_tagset:
            batch = self._get_retokenizer(input_tagset).apply_repairs(batch, fired_repairs)
        if grammar_tagset in self._repair_parsers:
            batch = self._get_retokenizer(grammar_tagset).apply_repairs(batch, fired_repairs)
        return replace(batch, is_repaired=True)

    def _get_retokenizer(self, tagset: str) -> Retokenizer:
        """Return the calling thread's retokenizer for `tagset`. Raises KakariError if it has no repairs."""
        if tagset not in self._repair_parsers:
            raise KakariError(
                f"the input has the tags of {tagset}, and the grammar has no `repair NAME for {tagset}` "
                f"that maps them to {self.config.tagsets[0].name}"
            )
        retokenizers: dict[str, Retokenizer] = vars(self._thread_state).setdefault("retokenizers", {})
        if tagset not in retokenizers:
            retokenizers[tagset] = Retokenizer(self._repair_parsers[tagset], self.config, self._normalizer)
        return retokenizers[tagset]

    def parse(
        self, batch: Batch, output_names: Collection[str] = (), nbest: int = 1, keep_arcs: bool = False
    ) -> ParsedBatch:
        """Return `batch` with a tree for each sentence and the outputs `output_names`.

        Annotated bunsetsu are preserved. With `keep_arcs`, so are annotated heads and labels, except for arcs
        that point backward or cross an earlier one. With `nbest`, each sentence is repeated for each of its
        best trees.
        """
        check_nbest(batch, nbest)
        if not self._splits_conjuncts:
            return self._parse_ranked(batch, output_names, nbest, keep_arcs)
        unsplit = self._parse_ranked(batch, {*output_names, *CONJUNCT_SPLIT_OUTPUTS}, nbest, keep_arcs)
        if (split_result := split_conjuncts(unsplit)) is None:
            return replace(unsplit, outputs={name: unsplit.outputs[name] for name in output_names})
        trees, source_indices = split_result
        split_batch, _ = self._decode_batch(replace(unsplit, trees=trees), output_names, 1, keep_arcs=True)
        return restore_arc_scores(split_batch, unsplit, source_indices).require_trees()

    def _parse_ranked(
        self, batch: Batch, output_names: Collection[str], nbest: int, keep_arcs: bool
    ) -> ParsedBatch:
        """Repair and parse `batch`. With `nbest`, a second parse computes each tree's scores and outputs."""
        parsed, solutions = self._decode_batch(
            self.apply_repairs(batch), output_names if nbest == 1 else (), nbest, keep_arcs
        )
        if nbest == 1 or len(batch) == 0:
            return parsed
        return self._decode_batch(expand_ranks(parsed, solutions), output_names, 1, keep_arcs=True)[0]

    def collect_candidates(self, batch: Batch) -> ScoredCandidates:
        """Return the candidates that the decoder scores when it is constrained to the trees of `batch`."""
        tables = [np.zeros((0, CANDIDATE_FIELD_COUNT), np.int32)]
        batch = self.apply_repairs(batch)
        for first_bunsetsu, minibatch in self._iterate_sentence_minibatches(batch):
            table = ConstrainedDecoder(minibatch, self._pass_table, 1).collect_candidates(
                _build_constraints(batch, first_bunsetsu, minibatch)
            )
            table[:, [CANDIDATE_DEPENDENT, CANDIDATE_HEAD]] += first_bunsetsu - 1
            tables.append(table[np.argsort(table[:, CANDIDATE_DEPENDENT], kind="stable")])
        return build_scored_candidates(np.concatenate(tables), len(self._pass_table))

    def evaluate_program(self, batch: Batch, program_name: str) -> Int32Array:
        """Return a row for each result of `program_name`, over the tokens or bunsetsu of the chunked `batch`.

        The value is 0 for a token in a separately parsed parenthesis, or one that a repair joins to another.
        """
        repaired = self.apply_repairs(batch).require_trees()
        program = self.compiled_parser.programs[program_name]
        is_token_level = program.level == TOKEN_LEVEL
        row_count = len(repaired.token_word) if is_token_level else repaired.trees.offsets[len(repaired)]
        values = np.zeros((len(program.result_registers), row_count), np.int32)
        for first_bunsetsu, minibatch in self._iterate_sentence_minibatches(repaired):
            if program.result_registers:
                rows = (
                    minibatch.token_indices
                    if is_token_level
                    else slice(first_bunsetsu, first_bunsetsu + minibatch.bunsetsu_count)
                )
                values[:, rows] = minibatch.evaluate_columns(program_name)
        if is_token_level and repaired.token_start is not batch.token_start:
            repaired_indices = np.minimum(
                np.searchsorted(repaired.token_start, batch.token_start), row_count - 1
            )
            starts_repaired_token = repaired.token_start[repaired_indices] == batch.token_start
            values = values[:, repaired_indices] * starts_repaired_token
        return values

    def evaluate_pairs(
        self,
        batch: Batch,
        program_name: str,
        dependents: Int32Array,
        heads: Int32Array,
        use_full_tree: bool = False,
    ) -> Int32Array:
        """Return a row for each result of `program_name`, over pairs of bunsetsu indices in `batch`.

        `dependents` must be sorted; a negative value in `heads` is `none`. The program sees the arcs to the
        right of the dependent, as in parsing, or all arcs with `use_full_tree`.
        """
        trees = batch.require_trees().trees
        result_count = len(self.compiled_parser.programs[program_name].result_registers)
        values = np.zeros((result_count, len(dependents)), np.int32)
        for first_bunsetsu, minibatch in self._iterate_sentence_minibatches(self.apply_repairs(batch)):
            bunsetsu_slice = slice(first_bunsetsu, first_bunsetsu + minibatch.bunsetsu_count)
            pair_slice = slice(*np.searchsorted(dependents, (bunsetsu_slice.start, bunsetsu_slice.stop)))
            dependent_rows = dependents[pair_slice] - first_bunsetsu + 1
            head_rows = np.where(heads[pair_slice] < 0, 0, heads[pair_slice] - first_bunsetsu + 1)
            horizons = np.zeros_like(dependent_rows) if use_full_tree else dependent_rows
            arcs = minibatch.pack_arcs(trees.heads[bunsetsu_slice], trees.labels[bunsetsu_slice])
            values[:, pair_slice] = minibatch.evaluate_pairs(
                program_name, dependent_rows, head_rows, horizons, arcs
            )
        return values

    def segment_batch(self, batch: Batch, all_word_columns: bool = True) -> SegmentLayout:
        """Load the words of the repaired `batch` into this thread's context, and return its segments."""
        word_ids = _get_analyzed_words(batch)
        max_word_id = word_ids.item(word_ids.argmax()) if len(word_ids) else 0
        self.context.load_vocabulary(
            batch.analyzed_vocabulary or batch.vocabulary, max_word_id + 1, all_word_columns
        )
        return build_segment_layout(batch, word_ids, self.context.memory.word_table)

    def _iterate_sentence_minibatches(self, batch: Batch) -> Iterator[tuple[int, Minibatch]]:
        """Yield the first bunsetsu index and the minibatch for each run of sentences in `batch`."""
        tree_offsets = batch.require_trees().trees.offsets
        tokens, segments = self.segment_batch(batch)
        for first_segment, minibatch in iterate_minibatches(
            self.context, SegmentLayout(tokens, segments[: len(batch)])
        ):
            yield int(tree_offsets[first_segment]), minibatch

    def _decode_batch(
        self, batch: Batch, output_names: Collection[str], nbest: int, keep_arcs: bool
    ) -> tuple[ParsedBatch, Int32Array]:
        """Return the repaired `batch` with its best trees and outputs, and all `nbest` solutions."""
        programs = self.compiled_parser.programs
        layout = self.segment_batch(
            batch,
            any(programs[get_output_program_name(name)].needs_all_word_columns for name in output_names),
        )
        beam_width = self.compiled_parser.decoder_config.beam_width
        if nbest > 1:
            beam_width = max(beam_width, 2 * nbest)
        max_tokens = MINIBATCH_TOKENS * _MAX_FULL_MINIBATCH_BEAM // max(beam_width, _MAX_FULL_MINIBATCH_BEAM)
        row_count = len(layout.tokens)
        tree_offsets = np.zeros(len(layout.segments) + 1, np.int32)
        token_extents = np.empty((2, row_count), np.int32)
        solutions = [np.empty((nbest, SOLUTION_FIELD_COUNT, 0), np.int32)]
        outputs = {name: np.zeros(len(batch.token_word), np.int32) for name in output_names}
        bunsetsu_count = 0
        for first_segment, minibatch in iterate_minibatches(self.context, layout, max_tokens):
            bunsetsu_slice = slice(bunsetsu_count, bunsetsu_count + minibatch.bunsetsu_count)
            constraints = _build_constraints(batch, bunsetsu_count, minibatch) if keep_arcs else None
            solutions.append(
                ConstrainedDecoder(minibatch, self._pass_table, beam_width, nbest).decode(constraints)
            )
            localize_heads(solutions[-1], minibatch.segment_offsets)
            tree_offsets[first_segment : first_segment + len(minibatch.segment_offsets)] = (
                minibatch.segment_offsets + bunsetsu_count if bunsetsu_count else minibatch.segment_offsets
            )
            token_extents[:, bunsetsu_slice] = minibatch.token_extents
            fill_outputs(minibatch, solutions[-1][0], bunsetsu_slice, outputs)
            bunsetsu_count = bunsetsu_slice.stop
        if row_count < len(batch.token_word):
            self._fill_hidden_tokens(batch, layout, outputs)
        for name in output_names:
            if self.config.outputs[name].scope == "bunsetsu":
                outputs[name] = outputs[name][:bunsetsu_count]
            if name in WORD_END_OUTPUTS and batch.analyzed_word is not None:
                outputs[name] = find_word_ends(batch.analyzed_word, outputs[name])
        merged_solutions = solutions[1] if len(solutions) == 2 else np.concatenate(solutions, axis=2)
        trees = DependencyTrees(
            offsets=tree_offsets,
            first_token=token_extents[0, :bunsetsu_count],
            end_token=token_extents[1, :bunsetsu_count],
            heads=merged_solutions[0, SOLUTION_HEAD],
            labels=merged_solutions[0, SOLUTION_LABEL],
            scores=merged_solutions[0, SOLUTION_SCORE],
            marks=merged_solutions[0, SOLUTION_MARK],
        )
        if self.compiled_parser.decoder_config.temperature:
            trees.confidence = np.divide(
                merged_solutions[0, SOLUTION_CONFIDENCE], PROBABILITY_SCALE, dtype=np.float32
            )
        trees.parentheses = layout.segments[len(batch) :, : SEGMENT_END_TOKEN + 1]
        if len(trees.parentheses):  # widen each token range to include its brackets
            trees.parentheses = trees.parentheses + np.array([0, -1, 1], np.int32)
        parsed = batch.with_trees(trees)
        parsed.outputs = outputs
        parsed.string_table = self.context.string_table
        return parsed, merged_solutions

    def _fill_hidden_tokens(
        self, batch: Batch, layout: SegmentLayout, outputs: dict[str, Int32Array]
    ) -> None:
        """Compute the token `outputs` of the tokens that `layout` omits.

        A token that a repair joined to another is evaluated as a word in its sentence. A bracket of a
        parenthesis is evaluated alone.
        """
        output_names = [name for name in outputs if self.config.outputs[name].scope == "token"]
        if not output_names:
            return
        word_ids = _get_analyzed_words(batch).copy()
        hidden_tokens = _find_omitted_tokens(batch, layout)
        layouts = []
        joined_tokens = np.flatnonzero(word_ids == 0).astype(np.int32)
        if len(joined_tokens):
            tagset = batch.vocabulary.tagset
            if tagset != self.config.tagsets[0].name:
                word_ids[joined_tokens] = self._get_retokenizer(tagset).map_single_tokens(
                    batch, joined_tokens
                )
            else:
                data, offsets, _, _ = batch.vocabulary.words.arrays
                original_ids = batch.token_word[joined_tokens]
                vocabulary = batch.analyzed_vocabulary or batch.vocabulary
                word_ids[joined_tokens] = vocabulary.words.add_spans(
                    data, offsets[original_ids], offsets[original_ids + 1]
                )
            layout = self.segment_batch(replace(batch, analyzed_word=word_ids))
            layouts.append(layout)
        hidden_outputs = {name: np.zeros(len(word_ids), np.int32) for name in output_names}
        layouts.append(build_single_token_layout(_find_omitted_tokens(batch, layout), word_ids))
        for hidden_layout in layouts:
            for _, minibatch in iterate_minibatches(self.context, hidden_layout):
                fill_outputs(minibatch, np.zeros(0, np.int32), slice(0), hidden_outputs)
        for name in output_names:
            outputs[name][hidden_tokens] = hidden_outputs[name][hidden_tokens]


def _find_omitted_tokens(batch: Batch, layout: SegmentLayout) -> Int32Array:
    """Return the tokens of `batch` that are in no segment of `layout`."""
    is_omitted = np.ones(len(batch.token_word), bool)
    is_omitted[layout.tokens[:, TOKEN_BATCH_INDEX]] = False
    return np.flatnonzero(is_omitted).astype(np.int32)


def _get_analyzed_words(batch: Batch) -> Int32Array:
    """Return the word id that rules see for each token of `batch`."""
    return batch.token_word if batch.analyzed_word is None else batch.analyzed_word


def _build_constraints(batch: Batch, first_bunsetsu: int, minibatch: Minibatch) -> ArcConstraints | None:
    """Return the annotated arcs of `batch`, from `first_bunsetsu` on, as constraints for `minibatch`."""
    if batch.trees is None:
        return None
    annotated_slice = slice(
        first_bunsetsu, min(first_bunsetsu + minibatch.bunsetsu_count, batch.trees.offsets[len(batch)])
    )
    heads = np.full(minibatch.bunsetsu_count + 1, -1, np.int32)
    labels = heads.copy()
    annotated_count = len(batch.trees.heads[annotated_slice])
    heads[1 : annotated_count + 1] = batch.trees.heads[annotated_slice]
    labels[1 : annotated_count + 1] = batch.trees.labels[annotated_slice]
    heads[1:] = minibatch.to_head_rows(heads[1:])
    heads[0] = 0
    return ArcConstraints(heads, labels)
