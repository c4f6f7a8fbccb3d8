"""The private scikit-learn APIs that tree_trainer.py and sklearn_export.py use."""

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from kakari.compiler.training.sklearn_export import LEAF, extract_trees, predict_leaf_indices
from kakari.compiler.training.tree_trainer import _CustomLoss

NODE_FIELDS = {
    *("value", "feature_idx", "num_threshold", "missing_go_to_left"),
    *("left", "right", "is_leaf", "is_categorical", "bitset_idx"),
}


@pytest.fixture(scope="module")
def feature_matrix():
    """A categorical column with more than one bitset word, and a boolean column."""
    rng = np.random.default_rng(0)
    return np.column_stack([rng.integers(40, size=800), rng.integers(2, size=800)]).astype(np.float64)


@pytest.fixture(scope="module")
def regressor(feature_matrix):
    targets = feature_matrix[:, 0] % 3 + 5 * feature_matrix[:, 1]
    return HistGradientBoostingRegressor(max_iter=1, categorical_features=[0]).fit(feature_matrix, targets)


def find_leaf(tree, row):
    node = 0
    while tree.split_features[node] != LEAF:
        node = (tree.left if tree.goes_left(node, row[tree.split_features[node]]) else tree.right)[node]
    return node


def test_predictors_have_the_expected_layout(regressor):
    [[predictor]] = regressor._predictors
    assert set(predictor.nodes.dtype.names) >= NODE_FIELDS
    assert predictor.raw_left_cat_bitsets.dtype == np.uint32
    assert regressor._baseline_prediction.shape == (1, 1)


def test_extract_trees_reproduces_public_predictions(regressor, feature_matrix):
    [tree] = extract_trees(regressor, 1)
    assert set(tree.split_features.tolist()) == {LEAF, 0, 1}
    rows = np.vstack([feature_matrix, [[-1, 0], [-1, 1]]])  # a negative category is a missing value
    leaves = [find_leaf(tree, row) for row in rows]
    assert predict_leaf_indices(regressor, rows).tolist() == leaves
    predictions = tree.values[leaves] + regressor._baseline_prediction.item()
    np.testing.assert_allclose(predictions, regressor.predict(rows))


def test_boosting_takes_its_gradients_and_intercept_from_a_loss_subclass(feature_matrix):
    targets = 3 * feature_matrix[:, 1] + 1
    raw_predictions = []

    def compute_squared_error_derivatives(raw_prediction):
        raw_predictions.append(raw_prediction.copy())
        return 2 * (raw_prediction - targets), np.full(len(targets), 2.0)

    loss = _CustomLoss(compute_squared_error_derivatives)
    classifier = HistGradientBoostingClassifier(loss, learning_rate=0.5, max_iter=2, early_stopping=False)
    classifier.fit(feature_matrix, np.arange(len(feature_matrix)) % 5 == 0)
    # Each Newton step at this learning rate halves the residual, starting from an intercept of 0.
    np.testing.assert_allclose(raw_predictions, [0 * targets, 0.5 * targets], rtol=1e-6)
    np.testing.assert_allclose(classifier.decision_function(feature_matrix), 0.75 * targets, rtol=1e-6)
