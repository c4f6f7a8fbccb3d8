"""Exports scikit-learn's trees to the VM's forest layout. Only this module reads their private nodes."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kakari.compiler.models.serialization import TrainedModel
from kakari.runtime.jit.array_types import BoolArray
from kakari.runtime.vm import model_ops
from kakari.runtime.vm.bytecode import REGISTER_BITS

LEAF = -1


@dataclass(frozen=True)
class DecisionTree:
    """A tree as arrays by node, with the root at 0. Binary features are numbered after categorical ones."""

    split_features: np.ndarray  # the feature that each node tests, or LEAF
    left: np.ndarray
    right: np.ndarray
    goes_left: Callable[[int, np.ndarray], BoolArray]  # takes a node and encoded feature values
    values: np.ndarray  # by node
    output_mask: int  # a bit for each output that it adds to


def make_constant_tree(value: float, output_mask: int) -> DecisionTree:
    """Return a single leaf that adds `value` to the outputs in `output_mask`."""
    leaf = np.array([LEAF])
    return DecisionTree(
        leaf, leaf, leaf, lambda node, encoded_values: encoded_values < 0, np.array([value]), output_mask
    )


def extract_trees(estimator: Any, output_mask: int) -> list[DecisionTree]:
    """Return the trees of the histogram booster `estimator`, without its baseline, for `output_mask`.

    Its categorical columns must come first, each numbered consecutively from 0. Unseen categories are
    negative.
    """
    return [_convert_predictor(predictor, output_mask) for [predictor] in estimator._predictors]


def _convert_predictor(predictor: Any, output_mask: int) -> DecisionTree:
    """Return the tree of scikit-learn's `predictor`, which adds to the outputs in `output_mask`."""
    nodes = predictor.nodes

    def goes_left(node_index: int, encoded_values: np.ndarray) -> BoolArray:
        node = nodes[node_index]
        if not node["is_categorical"]:
            return np.asarray(encoded_values <= node["num_threshold"])
        categories = np.maximum(encoded_values, 0).astype(np.int64)
        bits = (predictor.raw_left_cat_bitsets[node["bitset_idx"]][categories // 32] >> (categories % 32)) & 1
        return np.asarray(np.where(encoded_values < 0, node["missing_go_to_left"], bits), bool)

    split_features = np.where(nodes["is_leaf"], LEAF, nodes["feature_idx"].astype(np.int64))
    return DecisionTree(split_features, nodes["left"], nodes["right"], goes_left, nodes["value"], output_mask)


def predict_leaf_indices(estimator: Any, feature_matrix: np.ndarray) -> np.ndarray:
    """Return the leaf of the single tree of `estimator` that each row of `feature_matrix` reaches."""
    index_estimator = copy.deepcopy(estimator)
    [[predictor]] = index_estimator._predictors
    predictor.nodes["value"] = np.arange(len(predictor.nodes))
    index_estimator._baseline_prediction[:] = 0
    return np.asarray(index_estimator.predict(feature_matrix), np.int64)


class _ForestBuilder:
    """Accumulates the constants and leaf values of a forest of `tree_count` trees."""

    def __init__(
        self, model: TrainedModel, feature_encodings: Sequence[np.ndarray], tree_count: int, apply_log: bool
    ) -> None:
        self._categorical_count = len(model.categorical_features)
        self._feature_encodings = feature_encodings
        self.constants = [0] * (model_ops.FOREST_TREES + 2 * tree_count)
        self.constants[model_ops.FOREST_TREE_COUNT] = tree_count
        self.constants[model_ops.FOREST_APPLIES_LOG] = apply_log
        self.leaves: list[float] = []
        self._bitset_offsets: dict[bytes, int] = {}

    def _encode_split(self, feature: int, goes_left: BoolArray) -> tuple[int, int, int, bool]:
        """Return the operand, test and bitset size of a split, and whether its true child is the left one."""
        if feature >= self._categorical_count:
            mask_index, bit = divmod(feature - self._categorical_count, REGISTER_BITS)
            return self._categorical_count + mask_index, bit, 0, bool(goes_left[1])
        # Values are sorted by frequency, so the bitset is shortest if it excludes the rarest one's branch.
        is_member = goes_left != goes_left[-1]
        bitset_size = int(np.flatnonzero(is_member).max(initial=0)) + 1
        bitset = np.packbits(is_member[:bitset_size], bitorder="little").tobytes()
        bitset += bytes(-len(bitset) % 4)
        if bitset not in self._bitset_offsets:
            self._bitset_offsets[bitset] = len(self.constants)
            self.constants += np.frombuffer(bitset, "<i4").tolist()
        return feature, self._bitset_offsets[bitset], bitset_size, not goes_left[-1]

    def add_tree(self, tree_index: int, tree: DecisionTree) -> None:
        """Append the nodes and leaves of `tree`, and fill in entry `tree_index` of the header."""
        is_leaf = tree.split_features == LEAF
        split_nodes = np.flatnonzero(~is_leaf).tolist()
        leaf_indices = len(self.leaves) + np.cumsum(is_leaf) - 1
        node_offsets = len(self.constants) + model_ops.NODE_FIELD_COUNT * (np.cumsum(~is_leaf) - 1)
        references = np.where(is_leaf, ~leaf_indices, node_offsets).tolist()  # negative for a leaf
        self.leaves += tree.values[is_leaf].tolist()
        self.constants += [0] * (model_ops.NODE_FIELD_COUNT * len(split_nodes))
        header_offset = model_ops.FOREST_TREES + 2 * tree_index
        self.constants[header_offset : header_offset + 2] = [references[0], tree.output_mask]
        for node in split_nodes:
            feature = int(tree.split_features[node])
            goes_left = tree.goes_left(node, self._feature_encodings[feature])
            operand, test, bitset_size, is_true_left = self._encode_split(feature, goes_left)
            true_children = tree.left if is_true_left else tree.right
            false_children = tree.right if is_true_left else tree.left
            offset = references[node]
            self.constants[offset + model_ops.NODE_OPERAND] = operand
            self.constants[offset + model_ops.NODE_TEST] = test
            self.constants[offset + model_ops.NODE_BITSET_SIZE] = bitset_size
            self.constants[offset + model_ops.NODE_FALSE_CHILD] = references[false_children[node]]
            self.constants[offset + model_ops.NODE_TRUE_CHILD] = references[true_children[node]]


def export_forest(
    model: TrainedModel,
    trees: Sequence[DecisionTree],
    feature_encodings: Sequence[np.ndarray],
    apply_log: bool,
) -> TrainedModel:
    """Return `model` with `trees` as its forest; with `apply_log`, it outputs the logarithm of their sum.

    `feature_encodings` maps each feature's value ids to the values on which the trees were fitted.
    """
    builder = _ForestBuilder(model, feature_encodings, len(trees), apply_log)
    for tree_index, tree in enumerate(trees):
        builder.add_tree(tree_index, tree)
    constants = np.array(builder.constants, np.int32)
    leaves = np.array(builder.leaves, np.float32)
    return replace(model, architecture="forest", constants=constants, weights=leaves)
