"""Links a trained model to a grammar by the names of its features, and adds up each pass's scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial, reduce

import numpy as np

from kakari.compiler.backend.assembler import ModelData
from kakari.compiler.ir.graph import Graph
from kakari.compiler.ir.node import Node, PseudoOpcode
from kakari.compiler.lowering import rules
from kakari.compiler.lowering.diagnostic_collector import AlreadyReportedError
from kakari.compiler.lowering.lowerer import Lowerer
from kakari.compiler.lowering.value_types import Scope, ValueKind
from kakari.compiler.models.declarations import (
    Feature,
    ModelSpec,
    get_rule_type,
    get_soft_rules,
    lower_feature,
    lower_rule_feature,
    make_rule_scope,
    make_task_scope,
)
from kakari.compiler.models.feature_recovery import recover_feature
from kakari.compiler.models.network_layout import quantize_network
from kakari.compiler.models.reference_grammar import Edit, ReferenceGrammar
from kakari.compiler.models.serialization import CategoricalFeature, TrainedModel
from kakari.compiler.models.version1_migration import derive_replaced_rules
from kakari.dsl.diagnostics import GrammarError
from kakari.runtime.data.batch import LABELS
from kakari.runtime.jit.array_types import Int32Array
from kakari.runtime.vm import model_ops
from kakari.runtime.vm.bytecode import REGISTER_BITS, InputRegister, Opcode, Reduction

OUTPUT_COUNT_BY_TASK = {"chunk": 1, "attach": len(LABELS), "stream": model_ops.MAX_MODEL_OUTPUTS}


def flag_string_factors(feature: Feature) -> list[bool]:
    """Return, for each factor of `feature`, whether a model stores its values as strings."""
    return [factor.kind in (ValueKind.TEXT, ValueKind.ORDINAL) for factor in feature.factors]


@lru_cache(maxsize=16)
def _build_model_data(model: TrainedModel) -> ModelData:
    """Return the arrays of `model` in the VM's layout."""
    if model.architecture == "network":
        return quantize_network(model)
    return ModelData(model.constants, model.embeddings, None, model.weights, model_ops.FOREST_LEAF_OFFSET)


@dataclass(frozen=True, eq=False)
class LinkedModel:
    """A trained model whose features are bound to nodes of a grammar's graph."""

    spec: ModelSpec
    model: TrainedModel
    level: int
    categorical_nodes: list[Node]  # the value id of each categorical feature
    binary_nodes: list[Node]
    binary_masks: list[Node]  # `binary_nodes`, packed 32 to a node
    preceding_models: tuple[LinkedModel, ...]
    reference: ReferenceGrammar | None = None  # None for a model without reference definitions

    def _lower_operands(self, graph: Graph, masked_feature: str) -> list[Node]:
        """Return the model's operands, with `masked_feature` set to unknown or false."""
        features = zip(self.model.categorical_features, self.categorical_nodes, strict=True)
        value_ids = [graph.false if feature.name == masked_feature else node for feature, node in features]
        masks = list(self.binary_masks)
        if masked_feature in self.model.binary_features:
            mask_index, bit_index = divmod(self.model.binary_features.index(masked_feature), REGISTER_BITS)
            masks[mask_index] = graph.apply_op(
                Opcode.AND, masks[mask_index], graph.make_constant(~(1 << bit_index))
            )
        return [*value_ids, *masks]

    def lower_outputs(self, graph: Graph, masked_feature: str = "") -> list[Node]:
        """Return the raw outputs, ignoring `share` and `margin`; `masked_feature` is treated as unknown."""
        return self._lower_inference(graph, self.level, self._lower_operands(graph, masked_feature))

    def lower_margin_test(self, graph: Graph) -> Node:
        """Return whether this chunk model runs on a boundary: the preceding score is within its margin."""
        if not self.spec.margin:
            return graph.true
        [preceding_score] = add_model_scores(graph, [graph.false], self.preceding_models)
        return graph.make_range_test(preceding_score, -self.spec.margin, self.spec.margin)

    def lower_scores(
        self, graph: Graph, masked_feature: str = "", preceding_scores: list[Node] | None = None
    ) -> list[Node]:
        """Return what the model adds to each output's score; `masked_feature` is treated as unknown.

        `preceding_scores` is the sum of the preceding models' scores, and is computed if it is None.
        """
        operands = self._lower_operands(graph, masked_feature)
        if preceding_scores is None:
            dependencies = (
                self.preceding_models if self.spec.interpolation_percent or self.spec.margin else ()
            )
            preceding_scores = add_model_scores(
                graph, [graph.false] * OUTPUT_COUNT_BY_TASK[self.spec.task], dependencies
            )
        if self.spec.task != "chunk" or not self.spec.margin:
            return self._lower_increments(graph, self.level, operands, preceding_scores)
        # A loop of zero or one iteration runs the model only on the boundaries within its margin.
        start = graph.make_row_index(self.level)
        end = graph.apply_op(Opcode.ADD, start, self.lower_margin_test(graph))
        boundary = graph.make_node(
            PseudoOpcode.LOOP_MEMBER, graph.allocate_loop_level(self.level, start, end)
        )
        loop_operands = [graph.push_down(operand, boundary) for operand in operands]
        [score] = self._lower_increments(
            graph, boundary.level, loop_operands, [graph.gather(preceding_scores[0], boundary)]
        )
        return [graph.make_node(PseudoOpcode.LOOP, self.level, score, start, end, immediate=Reduction.SUM)]

    def _lower_inference(self, graph: Graph, level: int, operands: list[Node]) -> list[Node]:
        """Return the model's outputs for `operands` at `level`, with its bias added."""
        op = Opcode.NETWORK if self.model.architecture == "network" else Opcode.FOREST
        inference = graph.make_node(
            op,
            level,
            *(graph.broadcast_to(node, level) for node in operands),
            data=_build_model_data(self.model),
        )
        outputs = (
            graph.make_node(Opcode.MODEL_OUTPUT, level, inference, immediate=output_index)
            for output_index in range(OUTPUT_COUNT_BY_TASK[self.spec.task])
        )
        return [graph.apply_op(Opcode.ADD, output, graph.make_constant(self.spec.bias)) for output in outputs]

    def _lower_increments(
        self, graph: Graph, level: int, operands: list[Node], preceding_scores: list[Node]
    ) -> list[Node]:
        """Return the outputs or, with `share`, the steps from `preceding_scores` to the interpolated ones."""
        outputs = self._lower_inference(graph, level, operands)
        percent = self.spec.interpolation_percent
        if not percent:
            return outputs
        increments = []
        for output, preceding_score in zip(outputs, preceding_scores, strict=True):
            difference = graph.apply_op(Opcode.SUBTRACT, output, preceding_score)
            scaled = graph.apply_op(Opcode.MULTIPLY_ADD, difference, immediate=percent)
            increments.append(graph.apply_op(Opcode.DIVIDE, scaled, immediate=100))
        return increments


def link_model(
    lowerer: Lowerer,
    model_spec: ModelSpec,
    model: TrainedModel,
    preceding_models: Sequence[LinkedModel] = (),
    reference: ReferenceGrammar | None = None,
) -> LinkedModel:
    """Bind the features of `model` by name to those of `model_spec`; a missing one is unknown or false."""
    graph = lowerer.graph
    string_ids = lowerer.lexicon.intern_strings(model.strings)
    categorical_nodes = [
        _lower_value_id(graph, model_spec, feature, model.strings, string_ids)
        for feature in model.categorical_features
    ]
    declared_features = (model_spec.features.get(name) for name in model.binary_features)
    binary_nodes = [
        feature.factors[0].node if feature and feature.is_binary else graph.false
        for feature in declared_features
    ]
    level = make_task_scope(lowerer, model_spec.task).level
    return LinkedModel(
        model_spec,
        model,
        level,
        categorical_nodes,
        binary_nodes,
        graph.pack_bits(binary_nodes),
        tuple(preceding_models),
        reference,
    )


def lower_reference_features(
    lowerer: Lowerer, model_spec: ModelSpec, model: TrainedModel, reference: ReferenceGrammar, task: str
) -> dict[str, Feature]:
    """Return the features of `model_spec` for `task` as `reference` defines them.

    An edit of a name that the soft rules read changes the score through them, so the model must not see it.

    Raises:
        GrammarError: A feature of `model` cannot be lowered with the stored definitions.
    """
    trained_names = {*model.binary_features, *(feature.name for feature in model.categorical_features)}
    stored_rules = reference.get_soft_rules()
    current_rule_names = {rule.name for rule in get_soft_rules(lowerer, model_spec.task)}
    features = {}
    # The trained features come first, since only the first use of an invalid definition raises its error.
    for name, feature in sorted(model_spec.features.items(), key=lambda item: item[0] not in trained_names):
        if name in stored_rules:
            features[name] = lower_rule_feature(lowerer, stored_rules[name], task)
        elif name in current_rule_names:
            continue  # a new rule adds its own weight
        elif feature.expression is None or (reference.lowerer is lowerer and task == model_spec.task):
            features[name] = feature
        else:
            reference.lowerer.reset_budget()
            try:
                features[name] = lower_feature(reference.lowerer, feature.expression, task)
            except GrammarError, AlreadyReportedError:
                if name in trained_names:
                    raise
    for name, rule in stored_rules.items():
        if name in trained_names and name not in current_rule_names:  # deleted, or now a hard rule
            features[name] = lower_rule_feature(lowerer, rule, task)
    for name in sorted(trained_names - features.keys()):
        if recovered_feature := recover_feature(reference, name, features, task):
            features[name] = recovered_feature
    return features


def _lower_value_id(
    graph: Graph,
    model_spec: ModelSpec,
    stored: CategoricalFeature,
    strings: list[str],
    string_ids: Int32Array,
) -> Node:
    """Return the value id of the feature `stored`; `string_ids` are the graph's ids of `strings`."""
    feature = model_spec.features.get(stored.name)
    if feature is None or flag_string_factors(feature) != stored.is_string_factor:
        return graph.false
    keys = stored.values.copy()
    for column, factor in enumerate(feature.factors):
        if factor.kind == ValueKind.TEXT:
            keys[:, column] = string_ids[keys[:, column]]
        elif factor.kind == ValueKind.ORDINAL:
            ordinals = {"": 0, **{value: ordinal for ordinal, value in enumerate(factor.scale_values, 1)}}
            keys[:, column] = [ordinals.get(strings[string_index], -1) for string_index in keys[:, column]]
    value_ids = np.arange(1, len(keys) + 1, dtype=np.int32)
    return graph.make_lookup([factor.node for factor in feature.factors], keys, value_ids)


def get_replaced_rules(lowerer: Lowerer, task: str, models: Sequence[LinkedModel]) -> dict[str, rules.Rule]:
    """Return by name the rules that `models` stand for, as they were trained. The last model wins."""
    version1_models = [linked_model.model for linked_model in models if linked_model.reference is None]
    version1_rules = derive_replaced_rules(lowerer, task, version1_models)
    replaced_rules: dict[str, rules.Rule] = {}
    for linked_model in models:
        stored_rules = linked_model.reference.get_soft_rules() if linked_model.reference else version1_rules
        replaced_rules |= {
            name: rule for name, rule in stored_rules.items() if name in linked_model.model.rule_weights
        }
    return replaced_rules


def get_effective_rules(lowerer: Lowerer, task: str, models: Sequence[LinkedModel]) -> list[rules.Rule]:
    """Return the enabled rules for `task`, minus the rules that `models` stand for.

    A rule that fires as it did in training keeps only the difference of the two weights. Any other keeps its
    weight, and a compensation at the end of the list subtracts the trained rule.
    """
    scope = make_rule_scope(lowerer, task)
    enabled_rules = {rule.name: rule for rule in rules.get_enabled_rules(lowerer, get_rule_type(task))}
    compensations = []
    for name, trained in get_replaced_rules(lowerer, task, models).items():
        assert trained.weight is not None
        current = enabled_rules.get(name)
        if current and current.weight is not None and _has_same_firings(lowerer, current, trained, scope):
            enabled_rules[name] = replace(current, weight=current.weight - trained.weight)
        elif rules.lower_firing(lowerer, trained, scope) is not lowerer.graph.false:
            display_name = f"{name} (as trained)" if current else f"disable {name}"
            compensations.append(replace(trained, weight=-trained.weight, compensation_name=display_name))
    return [*enabled_rules.values(), *compensations]


def _has_same_firings(lowerer: Lowerer, first: rules.Rule, second: rules.Rule, scope: Scope) -> bool:
    """Whether `first` and `second` have the same label, and firing counts that lower to one node."""
    if first.label != second.label:
        return False
    if first.lowerer is second.lowerer and first.declaration is second.declaration:  # skips lowering `per`
        return rules.lower_firing(lowerer, first, scope) is rules.lower_firing(lowerer, second, scope)
    return rules.lower_firing_count(lowerer, first, scope) is rules.lower_firing_count(lowerer, second, scope)


def find_rule_edits(models: Sequence[LinkedModel], rule_name: str) -> list[Edit]:
    """Return the edits since `models` were trained that can change the rule `rule_name`."""
    references = dict.fromkeys(linked_model.reference for linked_model in models)
    edits = (edit for reference in references if reference for edit in reference.find_edits(rule_name))
    return list(dict.fromkeys(edits))


def get_learned_weights(lowerer: Lowerer, task: str, models: Sequence[LinkedModel]) -> dict[str, int]:
    """Return by name the weights of the rules that `models` stand for."""
    return {name: rule.weight or 0 for name, rule in get_replaced_rules(lowerer, task, models).items()}


def get_replaced_rule_names(lowerer: Lowerer, models: Mapping[str, Sequence[LinkedModel]]) -> set[str]:
    """Return the names of the rules whose weights `models` replace when entire sentences are parsed."""
    return {name for task in ("chunk", "attach") for name in get_learned_weights(lowerer, task, models[task])}


def group_into_passes(models: Sequence[LinkedModel]) -> list[list[LinkedModel]]:
    """Split `models` into decoder passes. Each attach model with a margin starts one."""
    passes: list[list[LinkedModel]] = [[]]
    for linked_model in models:
        if linked_model.spec.margin and linked_model.spec.task == "attach":
            passes.append([])
        passes[-1].append(linked_model)
    return passes


def lower_pass_scores(
    graph: Graph, initial_scores: Sequence[Node], models: Sequence[LinkedModel], is_first_pass: bool
) -> tuple[list[Node], list[Node]]:
    """Return `initial_scores` plus the scores of `models`, and the model totals carried to the next pass."""
    scores = list(initial_scores)
    carried_scores = [
        graph.false if is_first_pass else graph.make_input(InputRegister.CARRIED_SCORE_D + label)
        for label in range(len(LABELS))
    ]
    add_nodes = partial(graph.apply_op, Opcode.ADD)
    for linked_model in models:
        increments = linked_model.lower_scores(graph, preceding_scores=carried_scores)
        scores = list(map(add_nodes, scores, increments, strict=True))
        carried_scores = list(map(add_nodes, carried_scores, increments, strict=True))
    return scores, carried_scores


def add_model_scores(
    graph: Graph, initial_scores: Sequence[Node], models: Sequence[LinkedModel]
) -> list[Node]:
    """Return `initial_scores` plus the scores of all `models`, output by output."""
    columns = zip(initial_scores, *(linked_model.lower_scores(graph) for linked_model in models), strict=True)
    return [reduce(partial(graph.apply_op, Opcode.ADD), column) for column in columns]
