"""Fits the weights of soft rules by regularized maximum likelihood of the gold boundaries and trees."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import optimize, sparse, special

from kakari.compiler.backend.partitioning import ProgramRequest
from kakari.compiler.driver import Grammar
from kakari.compiler.ir.node import Node
from kakari.compiler.lowering import rules
from kakari.compiler.lowering.rules import Rule
from kakari.compiler.lowering.value_types import Scope
from kakari.compiler.models.linker import get_effective_rules, get_learned_weights
from kakari.compiler.training.training_corpus import (
    TrainingCorpus,
    WeightedSentences,
    get_global_heads,
    map_bunsetsu_to_sentences,
    unpack_mask_bits,
)
from kakari.runtime.data.batch import LABELS, SCORE_SCALE, Batch
from kakari.runtime.data.batch_operations import select_sentences
from kakari.runtime.engine import Engine
from kakari.runtime.jit.array_types import Float64Array, Int32Array
from kakari.runtime.progress import ProgressCallback
from kakari.runtime.vm.bytecode import PAIR_LEVEL, REGISTER_BITS, TOKEN_LEVEL

type LossFunction = Callable[[Float64Array], tuple[float, Float64Array]]  # weights -> (loss, gradient)

# The columns of an arc's row: its forbidden labels, its score from other sources, and the rules' firings.
_FORBIDDEN_MASK, _FIXED_SCORE, _FIRST_FIRING = range(3)
_MATRIX_BLOCK_ROWS = 50_000
_ROUND_COUNT = 3
_NBEST_SIZE = 6
_REGULARIZATION = 0.5  # the L2 penalty on the distance from the written weight, relative to the summed loss
_MAX_ITERATIONS = 100
_PROBE_PROGRAM = "firings"


class _RuleFirings:
    """The soft rules for `task` whose weights can be fitted, and the nodes that count their firings."""

    def __init__(self, grammar: Grammar, task: str, scope: Scope) -> None:
        learned_weights = get_learned_weights(grammar.lowerer, task, grammar.models[task])
        self.effective_rules = get_effective_rules(grammar.lowerer, task, grammar.models[task])
        soft_rules = [
            rule
            for rule in self.effective_rules
            if rule.weight is not None and rule.name not in learned_weights
        ]
        self.rules = sorted(soft_rules, key=lambda rule: rule.multiplier is not None)
        self._binary_count = sum(rule.multiplier is None for rule in soft_rules)
        nodes = [rules.lower_firing_count(grammar.lowerer, rule, scope) for rule in self.rules]
        self.nodes: list[Node] = [
            *grammar.graph.pack_bits(nodes[: self._binary_count]),
            *nodes[self._binary_count :],
        ]
        self.initial_weights = np.array([rule.weight for rule in self.rules], np.float64) / SCORE_SCALE

    def build_matrix(self, values: Int32Array) -> sparse.csr_array:
        """Return a sparse matrix with one column per rule; `values` has one column for each of `nodes`."""
        mask_count = math.ceil(self._binary_count / REGISTER_BITS)
        blocks = [sparse.csr_array((0, len(self.rules)))]
        for start in range(0, len(values), _MATRIX_BLOCK_ROWS):
            block = values[start : start + _MATRIX_BLOCK_ROWS]
            bits = np.ascontiguousarray(block[:, :mask_count], "<i4").view(np.uint8)
            firing_matrix = sparse.csr_array(
                np.unpackbits(bits, axis=1, count=self._binary_count, bitorder="little")
            )
            blocks.append(
                sparse.hstack(
                    [firing_matrix, sparse.csr_array(block[:, mask_count:])], format="csr", dtype=np.float64
                )
            )
        return sparse.vstack(blocks, format="csr")

    def apply_weights(self, weights: Float64Array) -> list[Rule]:
        """Return the effective rules, with `weights` in place of the written ones."""
        weight_by_name = dict(
            zip((rule.name for rule in self.rules), np.rint(weights * SCORE_SCALE).tolist(), strict=True)
        )
        return [
            replace(rule, weight=int(weight_by_name[rule.name])) if rule.name in weight_by_name else rule
            for rule in self.effective_rules
        ]

    def minimize_loss(
        self,
        compute_loss: LossFunction,
        start_weights: Float64Array,
        squared_firings: Float64Array,
    ) -> Float64Array:
        """Minimize the regularized `compute_loss` by L-BFGS from `start_weights`, and return the weights.

        `squared_firings` estimates each rule's curvature, and preconditions frequent and rare rules alike.
        """
        scale = 1 / np.sqrt(0.1 * squared_firings + 2 * _REGULARIZATION)

        def compute_regularized_loss(scaled_weights: Float64Array) -> tuple[float, Float64Array]:
            value, gradient = compute_loss(scaled_weights * scale)
            deviation = scaled_weights * scale - self.initial_weights
            return value + _REGULARIZATION * float(deviation @ deviation), (
                gradient + 2 * _REGULARIZATION * deviation
            ) * scale

        result = optimize.minimize(
            compute_regularized_loss,
            start_weights / scale,
            jac=True,
            method="L-BFGS-B",
            options={"maxiter": _MAX_ITERATIONS},
        )
        return np.asarray(result.x * scale)


def _deduplicate_rows(rows: Int32Array) -> tuple[Int32Array, Int32Array]:
    """Return the distinct `rows`, and the index of each row among them."""
    keys = np.ascontiguousarray(rows).view(f"V{rows.itemsize * rows.shape[1]}").ravel()
    _, first_indices, row_indices = np.unique(keys, return_index=True, return_inverse=True)
    return rows[first_indices], row_indices.astype(np.int32)


def _fit_boundary_weights(grammar: Grammar, sentences: WeightedSentences) -> dict[str, float]:
    """Return the weights of the soft chunk rules by name, fitted on `sentences` by logistic regression."""
    lowerer = grammar.lowerer
    firings = _RuleFirings(grammar, "chunk", lowerer.make_boundary_scope())
    if not firings.rules:
        return {}
    probe_nodes = [
        rules.lower_free_boundary_test(lowerer),
        grammar.lower_chunk_score(grammar.models["chunk"]),
        *firings.nodes,
    ]
    batch = sentences.batch.require_trees()
    values = grammar.build_engine(
        {_PROBE_PROGRAM: ProgramRequest(TOKEN_LEVEL, probe_nodes)}
    ).evaluate_program(batch, _PROBE_PROGRAM)
    boundaries = np.flatnonzero(values[0])
    # The columns are: whether the boundary is gold, its total score, and the rules' firings.
    rows, row_indices = _deduplicate_rows(
        np.column_stack([np.isin(boundaries, batch.trees.first_token), values[1:, boundaries].T]).astype(
            np.int32
        )
    )
    counts = np.bincount(row_indices, np.repeat(sentences.weights, np.diff(batch.token_offsets))[boundaries])
    signs = 2.0 * rows[:, 0] - 1
    firing_matrix = firings.build_matrix(rows[:, 2:])
    fixed_scores = rows[:, 1] / SCORE_SCALE - firing_matrix @ firings.initial_weights

    def compute_loss(weights: Float64Array) -> tuple[float, Float64Array]:
        margins = signs * (firing_matrix @ weights + fixed_scores)
        gradient = -(counts * signs * special.expit(-margins)) @ firing_matrix
        return float(-counts @ special.log_expit(margins)), gradient

    weights = firings.minimize_loss(compute_loss, firings.initial_weights, counts @ firing_matrix.power(2))
    return {rule.name: weight for rule, weight in zip(firings.rules, weights.tolist(), strict=True)}


class _TreeCollection:
    """Accumulates trees as rows of arcs, in the layout of `_evaluate_arcs`."""

    def __init__(self) -> None:
        self.arcs: list[Int32Array] = []
        self.tree_indices: list[Int32Array] = []
        self.sentence_indices: list[Int32Array] = []
        self.error_counts: list[Float64Array] = []
        self.tree_count = 0

    def add_trees(
        self,
        arcs: Int32Array,
        tree_indices: Int32Array,
        sentence_indices: Int32Array,
        error_counts: Float64Array,
    ) -> None:
        """Append one tree for each of `sentence_indices`; `tree_indices` assigns `arcs` to them."""
        self.arcs.append(arcs)
        self.tree_indices.append(tree_indices + self.tree_count)
        self.sentence_indices.append(sentence_indices)
        self.error_counts.append(error_counts)
        self.tree_count += len(sentence_indices)


def _evaluate_arcs(
    engine: Engine, batch: Batch, firings: _RuleFirings, weights: Float64Array
) -> tuple[Int32Array, Int32Array]:
    """Return the dependent of each arc of `batch`, and its row: forbidden mask, fixed score and firings."""
    trees = batch.require_trees().trees
    assert trees.scores is not None
    heads = get_global_heads(batch)
    dependents = np.flatnonzero(heads >= 0).astype(np.int32)
    values = engine.evaluate_pairs(batch, _PROBE_PROGRAM, dependents, heads[dependents]).T
    fixed_scores = np.zeros(len(dependents), np.int32)
    if engine.compiled_parser.decoder_config.temperature:
        rule_scores = firings.build_matrix(values[:, 1:]) @ (_build_label_masks(firings) * weights[:, None])
        label_scores = rule_scores[np.arange(len(rule_scores)), trees.labels[dependents]]
        fixed_scores = trees.scores[dependents] - np.rint(label_scores * SCORE_SCALE).astype(np.int32)
    return dependents, np.column_stack([values[:, 0], fixed_scores, values[:, 1:]])


def _build_label_masks(firings: _RuleFirings) -> Float64Array:
    """Return by rule of `firings` and by label whether the rule adds to that label's score."""
    return np.array(
        [[rule.label in (None, label) for label in range(len(LABELS))] for rule in firings.rules], np.float64
    )


def _fit_arc_weights(
    grammar: Grammar, sentences: WeightedSentences, report_progress: ProgressCallback
) -> dict[str, float]:
    """Return the weights of the soft arc rules by name, fitted on `sentences` against n-best lists.

    Each round decodes with the current weights, and adds the new trees to the competitors.
    """
    firings = _RuleFirings(grammar, "attach", grammar.lowerer.make_pair_scope())
    if not firings.rules:
        return {}
    probes = {
        _PROBE_PROGRAM: ProgramRequest(
            PAIR_LEVEL, [rules.lower_forbidden_mask(grammar.lowerer, firings.effective_rules), *firings.nodes]
        )
    }
    weights = firings.initial_weights
    gold_trees = _TreeCollection()
    competitors = _TreeCollection()
    seen_trees: set[tuple[int, bytes]] = set()
    for round_index in range(_ROUND_COUNT):
        engine = Engine(grammar.build_parser(probes, arc_rules=firings.apply_weights(weights)))
        block_start = 0
        for block in sentences.iterate_blocks():
            _collect_trees(
                engine,
                block.batch,
                block_start,
                firings,
                weights,
                gold_trees if round_index == 0 else None,
                competitors,
                seen_trees,
            )
            block_start += len(block)
            report_progress(
                "fitting rule weights", (round_index + block_start / len(sentences)) / _ROUND_COUNT
            )
        compute_loss, squared_firings = _make_tree_loss(
            firings, gold_trees, competitors, sentences.weights.astype(np.float64)
        )
        weights = firings.minimize_loss(compute_loss, weights, squared_firings)
    return {rule.name: weight for rule, weight in zip(firings.rules, weights.tolist(), strict=True)}


def _collect_trees(
    engine: Engine,
    gold: Batch,
    block_start: int,
    firings: _RuleFirings,
    weights: Float64Array,
    gold_trees: _TreeCollection | None,
    competitors: _TreeCollection,
    seen_trees: set[tuple[int, bytes]],
) -> None:
    """Add the n-best parses of `gold` that are not in `seen_trees` to `competitors`.

    Unless `gold_trees` is None, the best parse that keeps the annotated arcs is added to both collections.
    `block_start` is the index of the first sentence of `gold` in the corpus.
    """
    annotation = gold.require_trees().trees
    parses: list[tuple[Batch, _TreeCollection | None]] = [(engine.parse(gold, nbest=_NBEST_SIZE), None)]
    if gold_trees is not None:
        parses.insert(0, (engine.parse(gold, keep_arcs=True), gold_trees))
    for parsed, gold_collection in parses:
        batch = parsed.require_trees()
        sentence_indices = np.arange(len(batch)) if batch.ranks is None else np.cumsum(batch.ranks == 1) - 1
        bounds = batch.trees.offsets.tolist()
        heads = batch.trees.heads
        keys = [
            (block_start + sentence_index, heads[bounds[tree_index] : bounds[tree_index + 1]].tobytes())
            for tree_index, sentence_index in enumerate(sentence_indices.tolist())
        ]
        is_new = np.array([key not in seen_trees for key in keys])
        seen_trees.update(keys)
        batch = select_sentences(batch, is_new).require_trees()
        sentence_indices = sentence_indices[is_new].astype(np.int32)
        dependents, arcs = _evaluate_arcs(engine, batch, firings, weights)
        tree_indices = map_bunsetsu_to_sentences(batch)[dependents]
        gold_dependents = (
            dependents
            - batch.trees.offsets[tree_indices]
            + annotation.offsets[sentence_indices[tree_indices]]
        )
        is_error = (annotation.heads[gold_dependents] >= 0) & (
            annotation.heads[gold_dependents] != batch.trees.heads[dependents]
        )
        error_counts = np.bincount(tree_indices, is_error, len(batch)).astype(np.float64)
        competitors.add_trees(arcs, tree_indices, sentence_indices + block_start, error_counts)
        if gold_collection is not None:
            labels = annotation.labels[gold_dependents]
            labeled_arcs = arcs.copy()
            other_labels_mask = rules.ALL_LABELS_MASK ^ (1 << np.maximum(labels, 0))
            labeled_arcs[:, _FORBIDDEN_MASK] = np.where(
                (labels >= 0) & (arcs[:, _FORBIDDEN_MASK] | other_labels_mask != rules.ALL_LABELS_MASK),
                other_labels_mask,
                arcs[:, _FORBIDDEN_MASK],
            )
            gold_collection.add_trees(
                labeled_arcs, tree_indices, sentence_indices + block_start, error_counts
            )


def _make_tree_loss(
    firings: _RuleFirings,
    gold_trees: _TreeCollection,
    competitors: _TreeCollection,
    sentence_weights: Float64Array,
) -> tuple[LossFunction, Float64Array]:
    """Return the softmax-margin loss over each sentence's trees, and each rule's squared firings.

    Each of `competitors` gains a margin of 1 for each incorrect head.
    """
    arcs, row_indices = _deduplicate_rows(np.concatenate([*gold_trees.arcs, *competitors.arcs]))
    firing_matrix = firings.build_matrix(arcs[:, _FIRST_FIRING:])
    label_masks = _build_label_masks(firings)
    forbidden_masks = np.where(arcs[:, _FORBIDDEN_MASK] == rules.ALL_LABELS_MASK, 0, arcs[:, _FORBIDDEN_MASK])
    fixed_scores = (
        np.where(unpack_mask_bits(forbidden_masks, len(LABELS)), -1e4, 0)
        + arcs[:, [_FIXED_SCORE]] / SCORE_SCALE
    )
    tree_indices = np.concatenate(
        [*gold_trees.tree_indices, *(trees + gold_trees.tree_count for trees in competitors.tree_indices)]
    )
    incidence = sparse.csr_array(
        (np.ones(len(row_indices)), (tree_indices, row_indices)),
        (gold_trees.tree_count + competitors.tree_count, len(arcs)),
    )
    sentence_indices = np.concatenate(competitors.sentence_indices)
    order = np.argsort(sentence_indices, kind="stable")
    gold_incidence = incidence[: gold_trees.tree_count]
    competitor_incidence = incidence[gold_trees.tree_count :][order]
    sentence_indices = sentence_indices[order]
    error_counts = np.concatenate(competitors.error_counts)[order]
    starts = np.searchsorted(sentence_indices, np.arange(gold_trees.tree_count))
    gold_arc_counts = sentence_weights @ gold_incidence

    def compute_loss(weights: Float64Array) -> tuple[float, Float64Array]:
        label_scores = firing_matrix @ (label_masks * weights[:, None]) + fixed_scores
        max_scores = label_scores.max(1)
        label_masses = np.exp(label_scores - max_scores[:, None])
        arc_masses = label_masses.sum(1)
        arc_scores = max_scores + np.log(arc_masses)
        scores = competitor_incidence @ arc_scores + error_counts
        best_scores = np.maximum.reduceat(scores, starts)
        masses = np.exp(scores - best_scores[sentence_indices])
        totals = np.add.reduceat(masses, starts)
        arc_gradients = (
            masses * (sentence_weights / totals)[sentence_indices]
        ) @ competitor_incidence - gold_arc_counts
        gradient = (
            (firing_matrix.T @ (label_masses * (arc_gradients / arc_masses)[:, None])) * label_masks
        ).sum(1)
        return sentence_weights @ (best_scores + np.log(totals)) - gold_arc_counts @ arc_scores, gradient

    return compute_loss, gold_arc_counts @ firing_matrix.power(2)


def fit_rule_weights(
    grammar: Grammar, corpus: TrainingCorpus, seed: int, report_progress: ProgressCallback
) -> dict[str, float]:
    """Return by name the fitted weight, in rule file units, of each soft rule that no model replaces."""
    sentences = corpus.arc_sentences.sample_versions(np.random.default_rng(seed))
    weights = {
        **_fit_boundary_weights(grammar, corpus.boundary_sentences.select_retokenized()),
        **_fit_arc_weights(grammar, sentences, report_progress),
    }
    return {
        rule.name: round(weights[rule.name] * rule.sign, 2) + 0.0  # adding 0.0 turns -0.0 into 0.0
        for rule in grammar.rules
        if rule.name in weights
    }
