"""The tree learners: Haruno et al.'s decision tree and its AdaBoost, and gradient-boosted trees."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn._loss.loss import HalfBinomialLoss
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from kakari.compiler.models.declarations import ModelSpec
from kakari.compiler.models.serialization import TrainedModel
from kakari.compiler.training.feature_extraction import TrainingExamples
from kakari.compiler.training.sklearn_export import (
    DecisionTree,
    export_forest,
    extract_trees,
    make_constant_tree,
    predict_leaf_indices,
)
from kakari.compiler.training.training_corpus import reduce_within_groups, unpack_mask_bits
from kakari.runtime.data.batch_operations import accumulate_offsets
from kakari.runtime.progress import ProgressCallback
from kakari.runtime.vm.bytecode import REGISTER_BITS

# Returns the loss's gradient and Hessian diagonal by candidate, given an increment to each one's scores.
type DerivativeFunction = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

MAX_MATRIX_CELLS = 80_000_000  # candidates times features; scikit-learn holds several float copies
_MAX_CATEGORIES = 255  # scikit-learn's limit for one feature
_L2_REGULARIZATION = 3.0
_INTERCEPT_STEPS = 12


def iterate_feature_columns(
    model: TrainedModel, examples: TrainingExamples
) -> Iterator[tuple[np.ndarray, int]]:
    """Yield for each categorical and then each binary feature its value ids, and the number of ids."""
    for index, feature in enumerate(model.categorical_features):
        yield examples.categorical_ids[:, index], len(feature.values) + 1
    for index in range(len(model.binary_features)):
        mask_index, bit_index = divmod(index, REGISTER_BITS)
        yield (examples.binary_masks[:, mask_index] >> bit_index) & 1, 2


def encode_categories(model: TrainedModel, examples: TrainingExamples) -> list[np.ndarray]:
    """Map each feature's value ids to consecutive categories; rare values merge, and unseen ones are -1."""
    feature_encodings = []
    for value_ids, id_count in list(iterate_feature_columns(model, examples))[
        : len(model.categorical_features)
    ]:
        merged_ids = np.where(np.arange(id_count) < _MAX_CATEGORIES, np.arange(id_count), 0)
        occurs = np.bincount(merged_ids[value_ids], minlength=id_count) > 0
        feature_encodings.append(np.where(occurs, np.cumsum(occurs) - 1, -1)[merged_ids].astype(np.float32))
    return [*feature_encodings, *[np.arange(2, dtype=np.float32)] * len(model.binary_features)]


def build_feature_matrix(
    model: TrainedModel, examples: TrainingExamples, feature_encodings: Sequence[np.ndarray]
) -> np.ndarray:
    """Return the features of `examples` under `feature_encodings`, with one row for each candidate."""
    feature_matrix = np.empty((len(examples.gold_masks), len(feature_encodings)), np.float32, order="F")
    for feature_index, (value_ids, _) in enumerate(iterate_feature_columns(model, examples)):
        feature_matrix[:, feature_index] = feature_encodings[feature_index][value_ids]
    return feature_matrix


def _subsample_examples(
    model: TrainedModel, examples: TrainingExamples, rng: np.random.Generator
) -> TrainingExamples:
    """Return a sample of entire groups of `examples` that fits MAX_MATRIX_CELLS; all of them if they fit."""
    sample_rate = MAX_MATRIX_CELLS / (
        len(examples.gold_masks) * (len(model.categorical_features) + len(model.binary_features))
    )
    if sample_rate >= 1:
        return examples
    is_sampled = rng.random(len(examples.weights)) < sample_rate
    group_sizes = np.diff(examples.group_offsets)
    rows = np.repeat(is_sampled, group_sizes)
    return replace(
        examples,
        categorical_ids=examples.categorical_ids[rows],
        binary_masks=examples.binary_masks[rows],
        group_offsets=accumulate_offsets(group_sizes[is_sampled]),
        base_scores=examples.base_scores[rows],
        gold_masks=examples.gold_masks[rows],
        weights=examples.weights[is_sampled],
        label_confidence=examples.label_confidence[is_sampled],
    )


def _compute_candidate_weights(examples: TrainingExamples) -> np.ndarray:
    return np.repeat(
        examples.weights.astype(float) * examples.label_confidence, np.diff(examples.group_offsets)
    )


def _flag_gold_outputs(examples: TrainingExamples) -> np.ndarray:
    return unpack_mask_bits(examples.gold_masks, examples.base_scores.shape[1])


def make_estimator_settings(
    model: TrainedModel, model_spec: ModelSpec, rng: np.random.Generator
) -> dict[str, Any]:
    """Return the arguments of a histogram booster for the settings of `model_spec`."""
    return {
        "max_leaf_nodes": int(model_spec.settings["leaves"]),
        "min_samples_leaf": int(model_spec.settings["min_leaf"]),
        "categorical_features": list(range(len(model.categorical_features))) or None,
        "early_stopping": False,
        "random_state": int(rng.integers(1 << 31)),
    }


# Haruno et al.


class EnsembleMember(NamedTuple):
    """One tree of an ensemble."""

    estimator: Any
    leaf_indices: np.ndarray  # the leaf that each example reaches
    leaf_probabilities: np.ndarray  # by node: the Laplace estimate (positive + 1) / (total + 2)
    vote_weight: float


def fit_adaboost(
    feature_matrix: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    rounds: int,
    settings: dict[str, Any],
) -> Iterator[EnsembleMember]:
    """Yield up to `rounds` trees, fitted with `settings` by AdaBoost, until one has an error of 0.5.

    This is Freund and Schapire's variant for probabilistic hypotheses, whose loss is the absolute error
    against `targets`. With 0-1 loss, later trees would oppose every marginal decision of earlier ones.
    """
    total_weight = weights.sum()
    for round_index in range(rounds):
        # One round of squared-error boosting is a Gini tree, whose nodes can test sets of values.
        estimator = HistGradientBoostingRegressor(max_iter=1, learning_rate=1, **settings).fit(
            feature_matrix, targets, weights
        )
        leaf_indices = predict_leaf_indices(estimator, feature_matrix)
        probabilities = (np.bincount(leaf_indices, weights * targets) + 1) / (
            np.bincount(leaf_indices, weights) + 2
        )
        losses = np.abs(probabilities[leaf_indices] - targets)
        error = max(np.average(losses, weights=weights), 1e-9)
        if error >= 0.5:
            if round_index == 0:  # an ensemble needs one member, however weak
                yield EnsembleMember(estimator, leaf_indices, probabilities, vote_weight=1)
            return
        beta = error / (1 - error)
        yield EnsembleMember(estimator, leaf_indices, probabilities, -np.log(beta))
        weights = weights * beta ** (1 - losses)
        weights *= total_weight / weights.sum()


def _compute_label_factors(leaf_indices: np.ndarray, is_gold: np.ndarray, node_count: int) -> np.ndarray:
    """Return by label and node the label's smoothed count among gold candidates, divided by the largest."""
    has_label = is_gold.sum(axis=1) == 1
    counts = np.array(
        [np.bincount(leaf_indices[has_label], label, node_count) for label in is_gold[has_label].T]
    )
    label_totals = counts.sum(axis=1, keepdims=True) + 1
    counts = counts + label_totals / label_totals.sum()
    factors: np.ndarray = counts / counts.max(axis=0)
    return factors


def fit_boosted_trees(
    model: TrainedModel,
    examples: TrainingExamples,
    model_spec: ModelSpec,
    rng: np.random.Generator,
    report_progress: ProgressCallback,
) -> TrainedModel:
    """The Learner for `boosted_trees`, and for `decision_tree`, which is one round of it.

    An arc scores the logarithm of the trees' mean probability, and a boundary their mean log odds. The base
    scores of `examples` are ignored.
    """
    examples = _subsample_examples(model, examples, rng)
    feature_encodings = encode_categories(model, examples)
    is_gold = _flag_gold_outputs(examples)
    rounds = int(model_spec.settings.get("rounds", 1))
    settings = make_estimator_settings(model, model_spec, rng)
    trees = []
    votes = []
    is_boundary = is_gold.shape[1] == 1
    feature_matrix = build_feature_matrix(model, examples, feature_encodings)
    weights = _compute_candidate_weights(examples)
    for member in fit_adaboost(feature_matrix, examples.gold_masks != 0, weights, rounds, settings):
        votes.append(member.vote_weight)
        report_progress("growing trees", len(votes) / rounds)
        [tree] = extract_trees(member.estimator, 0)
        probabilities = member.leaf_probabilities
        if is_boundary:
            leaf_values = np.log(probabilities / (1 - probabilities))[None]
        else:
            leaf_values = probabilities * _compute_label_factors(
                member.leaf_indices, is_gold, len(probabilities)
            )
        trees += [
            replace(tree, values=member.vote_weight * values, output_mask=1 << output)
            for output, values in enumerate(leaf_values)
        ]
    trees = [replace(tree, values=tree.values / sum(votes)) for tree in trees]
    return export_forest(model, trees, feature_encodings, apply_log=not is_boundary)


# Gradient boosting


class SoftmaxObjective:
    """The decoder's softmax loss over each group of `examples`. Boosting adds to `scores` in place."""

    def __init__(self, examples: TrainingExamples) -> None:
        self.scores = examples.base_scores.astype(float)
        self.is_gold = _flag_gold_outputs(examples)
        self.weights = _compute_candidate_weights(examples)
        self._group_offsets = examples.group_offsets
        self.group_sizes = np.diff(examples.group_offsets)

    def _sum_within_groups(self, values: np.ndarray) -> np.ndarray:
        return reduce_within_groups(np.add, values, self._group_offsets)

    def make_derivative_function(self, output_indices: Sequence[int]) -> DerivativeFunction:
        """Return the loss's derivatives as a function of an increment to the scores of `output_indices`."""
        if self.scores.shape[1] == 1:
            return self._compute_logistic_derivatives
        best_scores = reduce_within_groups(np.maximum, self.scores.max(axis=1), self._group_offsets)
        masses = np.where(
            np.isinf(self.scores), 0, np.exp(np.maximum(self.scores - best_scores[:, None], -60))
        )
        is_boosted = np.isin(np.arange(masses.shape[1]), output_indices)

        def make_probability_function(output_masses: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
            boosted_mass = output_masses @ is_boosted
            fixed_mass = self._sum_within_groups(output_masses @ ~is_boosted)

            def compute_probabilities(factors: np.ndarray) -> np.ndarray:
                scaled_mass = boosted_mass * factors
                return np.asarray(scaled_mass / (self._sum_within_groups(scaled_mass) + fixed_mass))

            return compute_probabilities

        compute_predicted = make_probability_function(masses)
        compute_expected = make_probability_function(masses * self.is_gold)

        def compute_softmax_derivatives(increments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            factors = np.exp(np.clip(increments, -60, 60))
            return self._compute_derivatives(compute_predicted(factors), compute_expected(factors))

        return compute_softmax_derivatives

    def _compute_logistic_derivatives(self, increments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        predicted = (1 + np.tanh((self.scores[:, 0] + increments) / 2)) / 2
        return self._compute_derivatives(predicted, self.is_gold[:, 0])

    def _compute_derivatives(
        self, predicted: np.ndarray, expected: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.weights * (predicted - expected), self.weights * predicted * (1 - predicted)


class _CustomLoss(HalfBinomialLoss):  # type: ignore[misc]
    """Makes scikit-learn's boosting use `compute_derivatives`, and start from an intercept of 0."""

    def __init__(self, compute_derivatives: DerivativeFunction) -> None:
        super().__init__()
        self._compute_derivatives = compute_derivatives

    def fit_intercept_only(self, y_true: np.ndarray, sample_weight: Any = None) -> np.float64:
        return np.float64(0)

    def gradient_hessian(
        self,
        raw_prediction: np.ndarray,
        gradient_out: np.ndarray,
        hessian_out: np.ndarray,
        **unused_arguments: Any,
    ) -> tuple[np.ndarray, np.ndarray]:
        gradient_out[:], hessian_out[:] = self._compute_derivatives(raw_prediction.ravel())
        return gradient_out, hessian_out


def _fit_intercepts(objective: SoftmaxObjective, outputs: Sequence[int]) -> list[DecisionTree]:
    """Fit a constant tree for each of `outputs` by Newton's method, and add it to `objective.scores`."""
    intercepts = np.zeros(objective.scores.shape[1])
    zeros = np.zeros(len(objective.scores))
    for output in list(outputs) * _INTERCEPT_STEPS:
        gradient, hessian = objective.make_derivative_function([output])(zeros)
        step = np.clip(-(gradient.sum() + 0.1 * intercepts[output]) / (hessian.sum() + 0.1), -1, 1)
        intercepts[output] += step
        objective.scores[:, output] += step
    return [make_constant_tree(intercepts[output], 1 << output) for output in outputs]


def _plan_stages(objective: SoftmaxObjective, rounds: int) -> tuple[list[int], list[tuple[list[int], int]]]:
    """Return the outputs that get an intercept, and for each boosting stage its outputs and tree count.

    The first stage ranks the candidates with `rounds` trees. One follows for each label except the most
    frequent, with fewer trees for rarer labels.
    """
    all_outputs = list(range(objective.is_gold.shape[1]))
    if len(all_outputs) == 1:
        return all_outputs, [(all_outputs, rounds)]
    counts = objective.is_gold[objective.is_gold.sum(axis=1) == 1].sum(axis=0)
    rare_outputs = np.argsort(-counts, kind="stable")[1:].tolist()
    tree_counts = np.rint(rounds * np.sqrt(counts / max(counts.max(), 1))).astype(int).tolist()
    has_multiple_candidates = len(objective.scores) > len(objective.group_sizes)
    stages = [(all_outputs, rounds)] if has_multiple_candidates else []
    stages += [([output], tree_counts[output]) for output in rare_outputs if tree_counts[output]]
    return rare_outputs, stages


def fit_gradient_trees(
    model: TrainedModel,
    examples: TrainingExamples,
    model_spec: ModelSpec,
    rng: np.random.Generator,
    report_progress: ProgressCallback,
) -> TrainedModel:
    """The Learner for `gradient_trees`: boosts trees that correct the base scores of `examples`."""
    examples = _subsample_examples(model, examples, rng)
    feature_encodings = encode_categories(model, examples)
    feature_matrix = build_feature_matrix(model, examples, feature_encodings)
    objective = SoftmaxObjective(examples)
    intercept_outputs, stages = _plan_stages(objective, int(model_spec.settings["rounds"]))
    trees = _fit_intercepts(objective, intercept_outputs)
    total_count = sum(tree_count for _, tree_count in stages)
    fitted_count = 0
    for outputs, tree_count in stages:
        compute_derivatives = objective.make_derivative_function(outputs)

        def compute_with_progress(
            increments: np.ndarray, compute_derivatives: Any = compute_derivatives
        ) -> Any:
            nonlocal fitted_count
            fitted_count += 1
            report_progress("growing trees", fitted_count / total_count)
            return compute_derivatives(increments)

        estimator = HistGradientBoostingClassifier(
            _CustomLoss(compute_with_progress),
            learning_rate=model_spec.settings["rate"],
            max_iter=tree_count,
            l2_regularization=_L2_REGULARIZATION,
            **make_estimator_settings(model, model_spec, rng),
        ).fit(
            feature_matrix, np.arange(len(feature_matrix)) % 2
        )  # placeholder targets: the loss ignores them
        objective.scores[:, outputs] += estimator.decision_function(feature_matrix)[:, None]
        trees += extract_trees(estimator, sum(1 << output for output in outputs))
    return export_forest(model, trees, feature_encodings, apply_log=False)
