"""Extracts the decisions that a stream model learns from, in prefixes of the training sentences."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kakari.compiler.backend.partitioning import ProgramRequest
from kakari.compiler.driver import Grammar
from kakari.compiler.ir.node import Node
from kakari.compiler.models.declarations import ModelSpec
from kakari.compiler.models.linker import LinkedModel
from kakari.compiler.streaming.parser_builder import (
    UNSPOKEN_ATTRIBUTE,
    build_streaming_parser,
    lower_reserved_attribute,
)
from kakari.compiler.training.instances import (
    Instances,
    flag_informative_candidates,
    get_remaining_rules,
    make_greedy_engine,
)
from kakari.compiler.training.training_corpus import (
    WeightedSentences,
    compute_group_offsets,
    get_global_heads,
    map_bunsetsu_to_sentences,
    unpack_mask_bits,
)
from kakari.runtime.data.batch import ROOT_HEAD, SCORE_SCALE, UNANNOTATED, Batch
from kakari.runtime.decoding.beam_search import MAX_CANDIDATES
from kakari.runtime.engine import Engine
from kakari.runtime.jit.array_types import BoolArray, Float32Array, Int32Array, Int64Array
from kakari.runtime.streaming.prefix_batches import extract_bunsetsu_ranges
from kakari.runtime.streaming.relations import DIFFERENT_HEAD_LABEL, SAME_HEAD_LABEL, HeadRelation
from kakari.runtime.vm.bytecode import PAIR_LEVEL, TOKEN_LEVEL

_SILVER_SAMPLE_RATE = 0.15  # of a silver sentence's prefixes, which repeat most of each other's decisions
_SPOKEN_RATE = 0.25  # the fraction of prefixes whose `unspoken` tokens are hidden
_MAX_PREFIX_LENGTH = MAX_CANDIDATES  # in bunsetsu; the decoder then lists every candidate


class _Prefixes(NamedTuple):
    """Sentence prefixes with their gold arcs. The last three fields include the pending bunsetsu."""

    batch: Batch
    sentence_indices: Int32Array  # by prefix
    final_heads: Int32Array  # by bunsetsu: its head in the full sentence, indexed as if the prefix continued
    is_annotated: BoolArray  # by bunsetsu
    label_confidence: Float32Array | None  # by bunsetsu


class _CandidateRows(NamedTuple):
    """Pairs of bunsetsu in prefixes. The last three fields are as in Instances."""

    dependents: Int32Array
    heads: Int32Array
    group_offsets: Int32Array
    base_scores: Float32Array
    gold_masks: NDArray[np.uint8]


def _sample_prefixes(block: WeightedSentences, parsed: Batch, rng: np.random.Generator) -> _Prefixes:
    """Return prefixes of `block`: all for gold sentences, a sample for silver. `parsed` has full trees."""
    full_trees = parsed.require_trees().trees
    sentence_indices = map_bunsetsu_to_sentences(parsed)
    starts = full_trees.offsets[sentence_indices]
    newest = np.arange(len(sentence_indices), dtype=np.int32)
    is_selected = (newest > starts) & (newest < starts + _MAX_PREFIX_LENGTH)
    is_selected &= full_trees.heads[newest] != ROOT_HEAD
    is_selected &= rng.random(len(newest)) < np.where(
        block.is_silver[sentence_indices], _SILVER_SAMPLE_RATE, 1
    )
    batch = extract_bunsetsu_ranges(parsed, starts[is_selected], newest[is_selected] + 1, add_pending=True)

    trees = batch.require_trees().trees
    prefix_indices = map_bunsetsu_to_sentences(batch)
    prefix_starts = trees.offsets[prefix_indices]
    pending = trees.offsets[prefix_indices + 1] - 1
    bunsetsu = np.arange(len(prefix_indices))
    source_indices = bunsetsu - prefix_starts + starts[is_selected][prefix_indices]
    is_pending = bunsetsu == pending
    final_heads = np.where(is_pending, ROOT_HEAD, full_trees.heads[source_indices] + prefix_starts).astype(
        np.int32
    )
    trees.heads[:] = np.where(is_pending, ROOT_HEAD, np.minimum(final_heads, pending) - prefix_starts)

    # The label of an arc to the pending bunsetsu says whether the next such arc has the same final head.
    unresolved = np.flatnonzero(final_heads >= pending)
    shares_head = final_heads[unresolved[:-1]] == final_heads[unresolved[1:]]
    shares_head &= prefix_indices[unresolved[:-1]] == prefix_indices[unresolved[1:]]
    trees.labels[:] = SAME_HEAD_LABEL
    trees.labels[unresolved] = DIFFERENT_HEAD_LABEL
    trees.labels[unresolved[:-1][shares_head]] = SAME_HEAD_LABEL

    gold_trees = block.batch.require_trees().trees
    return _Prefixes(
        batch=batch,
        sentence_indices=sentence_indices[is_selected],
        final_heads=final_heads,
        is_annotated=gold_trees.heads[source_indices] >= 0,
        label_confidence=None if gold_trees.confidence is None else gold_trees.confidence[source_indices],
    )


def _complete_trees(engine: Engine, batch: Batch) -> Batch:
    """Return `batch` after repairs, with the heads that `engine` predicts where none is annotated."""
    batch = engine.apply_repairs(batch)
    if batch.trees is not None and UNANNOTATED in batch.trees.heads:
        return engine.parse(batch, keep_arcs=True)
    return batch


def _hide_unspoken_tokens(batch: Batch, engine: Engine, rng: np.random.Generator) -> Batch:
    """Return `batch` with the `unspoken` tokens hidden in a random _SPOKEN_RATE of its prefixes."""
    is_spoken = np.repeat(rng.random(len(batch)) < _SPOKEN_RATE, np.diff(batch.token_offsets))
    word_ids = batch.token_word if batch.analyzed_word is None else batch.analyzed_word

    is_hidden = is_spoken & (engine.evaluate_program(batch, UNSPOKEN_ATTRIBUTE)[0] != 0)
    is_hidden[batch.require_trees().trees.first_token] = False
    return replace(batch, analyzed_word=np.where(is_hidden, 0, word_ids).astype(np.int32))


def _collect_candidate_rows(prefixes: _Prefixes, engine: Engine) -> _CandidateRows:
    """Return a group for each dependent. The pending head's outputs belong to the candidate before it."""
    trees = prefixes.batch.require_trees().trees
    candidates = engine.collect_candidates(prefixes.batch)

    is_pending = trees.heads[candidates.heads] == ROOT_HEAD
    scores = np.where(
        unpack_mask_bits(candidates.forbidden_masks, candidates.label_totals.shape[1]),
        -np.inf,
        candidates.label_totals,
    )
    base_scores = np.full((len(scores), len(HeadRelation)), -np.inf, np.float32)
    base_scores[:, HeadRelation.ATTACHES] = scores[:, SAME_HEAD_LABEL] / SCORE_SCALE
    gold_masks = (
        candidates.heads == prefixes.final_heads[candidates.dependents]
    ) << HeadRelation.ATTACHES.value
    pending_rows = np.flatnonzero(is_pending & (candidates.heads > candidates.dependents + 1))
    is_unresolved = (
        prefixes.final_heads[candidates.dependents[pending_rows]] >= candidates.heads[pending_rows]
    )
    labels = trees.labels[candidates.dependents[pending_rows]]
    for relation, label in (
        (HeadRelation.SAME_HEAD, SAME_HEAD_LABEL),
        (HeadRelation.DIFFERENT_HEAD, DIFFERENT_HEAD_LABEL),
    ):
        base_scores[pending_rows - 1, relation] = scores[pending_rows, label] / SCORE_SCALE
        gold_masks[pending_rows - 1] |= (is_unresolved & (labels == label)) << relation.value
    is_allowed = np.isfinite(base_scores) & ~is_pending[:, None]
    gold_masks &= is_allowed @ (1 << np.arange(len(HeadRelation)))
    is_informative = flag_informative_candidates(
        candidates.dependents, is_allowed, unpack_mask_bits(gold_masks, len(HeadRelation))
    )
    rows = np.flatnonzero(is_informative & prefixes.is_annotated[candidates.dependents])
    dependents = candidates.dependents[rows]
    return _CandidateRows(
        dependents,
        candidates.heads[rows],
        compute_group_offsets(dependents),
        base_scores[rows],
        gold_masks[rows].astype(np.uint8),
    )


def _collect_pair_rows(prefixes: _Prefixes) -> _CandidateRows:
    """Return the instances for `every_pair`: each pair of received bunsetsu, with its HeadRelation."""

    bunsetsu = np.arange(len(prefixes.final_heads), dtype=np.int32)
    pending = prefixes.batch.require_trees().trees.offsets[map_bunsetsu_to_sentences(prefixes.batch) + 1] - 1
    later_counts = np.maximum(pending - bunsetsu - 1, 0) * prefixes.is_annotated
    dependents = np.repeat(bunsetsu, later_counts)
    later_bunsetsu = (
        dependents
        + 1
        + np.arange(len(dependents))
        - np.repeat(np.cumsum(later_counts) - later_counts, later_counts)
    ).astype(np.int32)
    heads = prefixes.final_heads[dependents]
    relations = np.select(
        [later_bunsetsu > heads, later_bunsetsu == heads, prefixes.final_heads[later_bunsetsu] == heads],
        [HeadRelation.BEYOND_HEAD, HeadRelation.ATTACHES, HeadRelation.SAME_HEAD],
        HeadRelation.DIFFERENT_HEAD,
    )
    group_offsets = np.arange(len(later_bunsetsu) + 1, dtype=np.int32)
    base_scores = np.zeros((len(later_bunsetsu), len(HeadRelation)), np.float32)
    return _CandidateRows(
        dependents, later_bunsetsu, group_offsets, base_scores, (1 << relations).astype(np.uint8)
    )


def make_stream_extractor(
    grammar: Grammar,
    model_spec: ModelSpec,
    preceding_models: Sequence[LinkedModel],
    probe_nodes: Sequence[Node],
) -> Callable[[WeightedSentences], Instances]:
    """The InstanceExtractorFactory for `stream`: the decisions in a sample of each sentence's prefixes."""
    probes = {
        "probe": ProgramRequest(PAIR_LEVEL, probe_nodes),
        UNSPOKEN_ATTRIBUTE: ProgramRequest(
            TOKEN_LEVEL, [lower_reserved_attribute(grammar.lowerer, UNSPOKEN_ATTRIBUTE)]
        ),
    }
    compiled_parser = build_streaming_parser(
        grammar, probes, preceding_models, get_remaining_rules(grammar, model_spec, preceding_models)
    )
    engine = make_greedy_engine(compiled_parser)
    sentence_engine = Engine(grammar.build_parser(models={"chunk": []}))

    def extract_instances(block: WeightedSentences) -> Instances:
        rng = np.random.default_rng(block.sentence_ids[0])
        prefixes = _sample_prefixes(block, _complete_trees(sentence_engine, block.batch), rng)
        batch = _hide_unspoken_tokens(prefixes.batch, engine, rng)
        rows = (
            _collect_pair_rows(prefixes)
            if model_spec.settings["every_pair"]
            else _collect_candidate_rows(prefixes._replace(batch=batch), engine)
        )
        group_dependents = rows.dependents[rows.group_offsets[:-1]]
        return Instances(
            rows.group_offsets,
            prefixes.sentence_indices[map_bunsetsu_to_sentences(batch)[group_dependents]],
            rows.base_scores,
            rows.gold_masks,
            lambda selection: engine.evaluate_pairs(
                batch, "probe", rows.dependents[selection], rows.heads[selection]
            ),
            engine.context.string_table,
            None if prefixes.label_confidence is None else prefixes.label_confidence[group_dependents],
        )

    return extract_instances


def count_stream_arcs(
    grammar: Grammar, models: Sequence[LinkedModel], sentences: WeightedSentences
) -> tuple[Int64Array, Int64Array]:
    """Return, for each of `sentences`, the numbers of correct and of annotated arcs in all its prefixes.

    An arc whose head is not in the prefix is correct if `models` attach it to the pending bunsetsu.
    """
    parsed = _complete_trees(Engine(grammar.build_parser(models={"chunk": []})), sentences.batch)
    prefixes = _sample_prefixes(sentences, parsed, np.random.default_rng(0))
    expected = get_global_heads(prefixes.batch)
    actual = get_global_heads(Engine(build_streaming_parser(grammar, models=models)).parse(prefixes.batch))
    is_scored = prefixes.is_annotated & (expected >= 0)
    is_scored[:-1] &= expected[1:] >= 0  # the newest bunsetsu can only wait
    sentence_indices = prefixes.sentence_indices[map_bunsetsu_to_sentences(prefixes.batch)]
    return (
        np.bincount(sentence_indices[is_scored & (actual == expected)], minlength=len(sentences)),
        np.bincount(sentence_indices[is_scored], minlength=len(sentences)),
    )
