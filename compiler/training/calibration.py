"""Temperature scaling: fits the divisors of scores that calibrate the confidence of arcs and boundaries."""

from collections.abc import Sequence

import numpy as np

from kakari.compiler.backend.partitioning import ProgramRequest
from kakari.compiler.driver import Grammar
from kakari.compiler.lowering import rules
from kakari.compiler.models.linker import LinkedModel
from kakari.compiler.training.training_corpus import (
    compute_group_offsets,
    get_global_heads,
    reduce_within_groups,
    unpack_mask_bits,
)
from kakari.runtime.data.batch import LABELS, SCORE_SCALE, Batch
from kakari.runtime.engine import Engine
from kakari.runtime.vm.bytecode import TOKEN_LEVEL
from kakari.runtime.vm.compiled_parser import CompiledParser

_TEMPERATURES = np.geomspace(0.4, 5, 80)


def fit_boundary_temperature(grammar: Grammar, models: Sequence[LinkedModel], gold: Batch) -> float:
    """Return the temperature of `models` with the lowest Brier score on the free boundaries of `gold`."""

    probe = ProgramRequest(
        TOKEN_LEVEL, [rules.lower_free_boundary_test(grammar.lowerer), grammar.lower_chunk_score(models)]
    )
    engine = Engine(grammar.build_parser({"probe": probe}, {"chunk": [], "attach": []}, []))
    is_free, scores = engine.evaluate_program(gold, "probe")
    boundaries = np.flatnonzero(is_free)
    signs = np.where(np.isin(boundaries, gold.require_trees().trees.first_token), 1, -1)

    def compute_brier_score(temperature: float) -> float:
        return float(np.square(np.tanh(scores[boundaries] / (2 * SCORE_SCALE * temperature)) - signs).sum())

    return round(float(min(_TEMPERATURES, key=compute_brier_score)), 3) if len(boundaries) else 1.0


def fit_arc_temperature(compiled_parser: CompiledParser, gold: Batch) -> float:
    """Return the temperature with the lowest Brier score on the arcs of `gold`.

    The candidates are those of the trees of `compiled_parser`, where an error can exclude the gold head.
    """
    engine = Engine(compiled_parser)
    parsed = engine.parse(gold)
    candidates = engine.collect_candidates(parsed)
    gold_heads = get_global_heads(gold)
    predicted_heads = get_global_heads(parsed)
    group_offsets = compute_group_offsets(candidates.dependents)
    is_scored = (
        (candidates.heads == predicted_heads[candidates.dependents])
        & (gold_heads[candidates.dependents] >= 0)
        & (candidates.forbidden_masks < rules.ALL_LABELS_MASK)
    )
    if not is_scored.any():
        return 1.0
    scores = np.where(
        unpack_mask_bits(candidates.forbidden_masks, len(LABELS)), -1e6, candidates.label_totals / SCORE_SCALE
    )
    scores -= reduce_within_groups(np.maximum, scores.max(1), group_offsets)[:, None]
    is_correct = (candidates.heads == gold_heads[candidates.dependents])[is_scored]

    def compute_brier_score(temperature: float) -> float:
        masses = np.exp(scores / temperature).sum(1)
        confidence = (masses / reduce_within_groups(np.add, masses, group_offsets))[is_scored]
        return float(np.square(confidence - is_correct).sum())

    return round(float(min(_TEMPERATURES, key=compute_brier_score)), 3)
