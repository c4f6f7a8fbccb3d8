"""Reads `features`, `model` and `pipeline` declarations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from kakari.compiler.lowering import builtin_attributes, ranges, rules
from kakari.compiler.lowering.lowerer import Lowerer
from kakari.compiler.lowering.value_types import (
    Scope,
    TypedRange,
    TypedValue,
    ValueKind,
    parse_integer_literal,
)
from kakari.dsl import ast_nodes
from kakari.dsl.ast_traversal import flatten_operands
from kakari.dsl.diagnostics import format_suggestion, make_grammar_error
from kakari.dsl.formatter.kkr_printer import format_node
from kakari.runtime.data.batch import SCORE_SCALE
from kakari.runtime.decoding.candidate_scoring import MAX_PASSES
from kakari.runtime.vm.bytecode import InputRegister, Opcode, Reduction
from kakari.runtime.vm.compiled_parser import MAX_BEAM_WIDTH
from kakari.runtime.vm.model_ops import MAX_LAYER_WIDTH

DEFAULT_BEAM_WIDTH = 4
TASKS = ("chunk", "attach", "stream")
ALL_RULES = ast_nodes.Name("rules")


@dataclass(frozen=True)
class Hyperparameter:
    """The default and the inclusive range of one setting of a `model` declaration."""

    default: float
    minimum: float
    maximum: float
    is_integer: bool = True


_STREAM_HYPERPARAMETERS = {
    "beam": Hyperparameter(1, 1, MAX_BEAM_WIDTH),
    "every_pair": Hyperparameter(0, 0, 1),
}
# `bias` is added to the model's score for every boundary.
_CHUNK_HYPERPARAMETERS = {"bias": Hyperparameter(0, -1000, 1000, is_integer=False)}
_HYPERPARAMETERS_BY_TASK = {"stream": _STREAM_HYPERPARAMETERS, "chunk": _CHUNK_HYPERPARAMETERS}
_COMMON_HYPERPARAMETERS = {
    **_STREAM_HYPERPARAMETERS,
    **_CHUNK_HYPERPARAMETERS,
    "margin": Hyperparameter(0, 0.001, 1000, is_integer=False),  # 0: the model scores every candidate
    # 0: the model fits the residual of the preceding ones. Otherwise its interpolation weight against them.
    "share": Hyperparameter(0, 0.01, 1, is_integer=False),
    "min_count": Hyperparameter(3, 1, 10**6),  # a rarer value of a feature counts as unknown
    "max_values": Hyperparameter(30_000, 1, 65_535),  # only this many of the most frequent are known
}
_ADAGRAD_HYPERPARAMETERS = {
    "epochs": Hyperparameter(4, 1, 1000),
    "rate": Hyperparameter(0.08, 1e-6, 10, is_integer=False),
    "dropout": Hyperparameter(0.1, 0, 0.9, is_integer=False),
    # Adagrad's initial sum of squared gradients; a larger one slows the updates of rare values.
    "damping": Hyperparameter(0.01, 1e-6, 1000, is_integer=False),
    "trust": Hyperparameter(0.5, 0, 1, is_integer=False),  # the weight of the teachers in the target
}
_TREE_HYPERPARAMETERS = {"leaves": Hyperparameter(2000, 2, 10**5), "min_leaf": Hyperparameter(10, 1, 10**6)}
HYPERPARAMETERS_BY_LEARNER: dict[str, dict[str, Hyperparameter]] = {
    "linear": _ADAGRAD_HYPERPARAMETERS,
    "network": {
        **_ADAGRAD_HYPERPARAMETERS,
        "width": Hyperparameter(64, 1, MAX_LAYER_WIDTH),
        "hidden": Hyperparameter(0, 0, MAX_LAYER_WIDTH),
    },
    "decision_tree": _TREE_HYPERPARAMETERS,
    "boosted_trees": {**_TREE_HYPERPARAMETERS, "rounds": Hyperparameter(5, 1, 1000)},
    "gradient_trees": {
        "rounds": Hyperparameter(200, 1, 5000),
        "leaves": Hyperparameter(31, 2, 10**4),
        "min_leaf": Hyperparameter(20, 1, 10**6),
        "rate": Hyperparameter(0.1, 1e-6, 10, is_integer=False),
    },
}


@dataclass(frozen=True)
class Feature:
    """A feature of a model: one value, or the conjunction `A * B` of several factors."""

    name: str  # the formatted expression, by which a stored model refers to it
    factors: tuple[TypedValue, ...]
    expression: ast_nodes.Expression | None = None  # None for a rule's firing that `rules` stands for

    @property
    def is_binary(self) -> bool:
        return len(self.factors) == 1 and self.factors[0].kind == ValueKind.BOOLEAN


@dataclass(frozen=True)
class ModelSpec:
    """A checked `model` declaration, with its features lowered for `task`."""

    declaration: ast_nodes.ModelDeclaration
    task: str
    learner: str
    settings: Mapping[str, float]
    features: Mapping[str, Feature]
    replaced_rules: tuple[str, ...]  # soft rules whose weights it takes over once it is trained
    teachers: tuple[ModelSpec, ...] = ()  # fitted first for distillation, then discarded
    base_rules: Sequence[rules.Rule] | None = None  # in fine-tuning, the effective rules of the pipeline

    @property
    def name(self) -> str:
        return self.declaration.name.text

    @property
    def interpolation_percent(self) -> int:
        return round(self.settings["share"] * 100)

    @property
    def bias(self) -> int:
        return round(self.settings["bias"] * SCORE_SCALE) if self.task == "chunk" else 0

    @property
    def margin(self) -> int:
        return round(self.settings["margin"] * SCORE_SCALE)


@dataclass
class Pipeline:
    """The beam width, and for each task its models in the order in which they run."""

    beam_width: int = DEFAULT_BEAM_WIDTH
    model_specs: dict[str, list[ModelSpec]] = field(default_factory=lambda: {task: [] for task in TASKS})


def make_task_scope(lowerer: Lowerer, task: str) -> Scope:
    """Return the scope in which the features for `task` are lowered.

    Besides TASKS, `task` can be `relations`, where `head` loops over the received bunsetsu for one arc.
    """
    graph = lowerer.graph
    pair_scope = lowerer.make_pair_scope()
    if task == "chunk":
        return lowerer.make_boundary_scope()
    if task == "relations":
        member = ranges.make_loop_member(graph, builtin_attributes.make_received_range(graph))
        return replace(lowerer.make_pair_scope(head=member), loop_depth=1)
    if task == "stream":
        # A pending head has no features, so the nearest bunsetsu that waits for it is used instead.
        head = graph.make_input(InputRegister.HEAD)
        dependent = graph.make_input(InputRegister.DEPENDENT)
        nearer = builtin_attributes.PAIR_ATTRIBUTES["nearer"](graph, dependent, head)
        assert isinstance(nearer, TypedRange)
        proxy = ranges.lower_reduction(graph, Reduction.LAST, nearer, pair_scope, lambda _: graph.true)
        is_pending = graph.gather(builtin_attributes.make_pending_bunsetsu_test(graph), head)
        return lowerer.make_pair_scope(head=graph.apply_op(Opcode.SELECT, is_pending, proxy, head))
    return pair_scope


def make_rule_scope(lowerer: Lowerer, task: str) -> Scope:
    """Return the scope in which the rules for `task` are scored."""
    return lowerer.make_boundary_scope() if task == "chunk" else lowerer.make_pair_scope()


def get_rule_type(task: str) -> type[ast_nodes.RuleDeclaration]:
    """Return the class of the rules that score the same decisions as a model for `task`."""
    return ast_nodes.ChunkDeclaration if task == "chunk" else ast_nodes.ArcRuleDeclaration


def get_soft_rules(lowerer: Lowerer, task: str) -> list[rules.Rule]:
    """Return the weighted rules for `task`, including disabled ones."""
    declarations = lowerer.resolved.iterate_all(get_rule_type(task))
    task_rules = [rules.get_rule(lowerer, declaration) for declaration in declarations]
    return [rule for rule in task_rules if rule.weight is not None]


def lower_feature_set(lowerer: Lowerer, declaration: ast_nodes.Declaration, task: str) -> dict[str, Feature]:
    """Return the features of `declaration` by name, lowered for `task`."""

    def lower_features() -> dict[str, Feature]:
        features: dict[str, Feature] = {}
        clauses = declaration.get_clauses(ast_nodes.FeatureClause)
        for expression in (value for clause in clauses for value in clause.values):
            with lowerer.collect_errors(expression.span):
                features.update(_lower_feature_expression(lowerer, expression, task))
        return features

    return lowerer.memo.compute_once(
        ("features", declaration.name.text, task), declaration.name, lower_features
    )


def _lower_feature_expression(
    lowerer: Lowerer, expression: ast_nodes.Expression, task: str
) -> dict[str, Feature]:
    """Lower `expression`: one feature, the name of a feature set, or `rules` for all soft rules' firings."""
    if expression == ALL_RULES:
        return {rule.name: lower_rule_feature(lowerer, rule, task) for rule in get_soft_rules(lowerer, task)}
    if isinstance(expression, ast_nodes.Name) and (
        feature_set := lowerer.symbol_table.find_declaration(expression.text, ast_nodes.FeaturesDeclaration)
    ):
        return lower_feature_set(lowerer, feature_set, task)
    feature = lower_feature(lowerer, expression, task)
    return {feature.name: feature}


def lower_rule_feature(lowerer: Lowerer, rule: rules.Rule, task: str) -> Feature:
    """Return the feature that is true where `rule` fires."""
    firing = rules.lower_firing(lowerer, rule, make_task_scope(lowerer, task))
    return Feature(rule.name, (TypedValue(firing, ValueKind.BOOLEAN),))


def lower_feature(lowerer: Lowerer, expression: ast_nodes.Expression, task: str) -> Feature:
    """Lower `expression`, a single feature, for `task`."""
    scope = make_task_scope(lowerer, task)
    factors = []
    for factor in flatten_operands(expression, "*"):
        value = lowerer.lower_value(factor, scope)
        if value.kind in (ValueKind.TOKEN, ValueKind.BUNSETSU):
            raise make_grammar_error(
                factor.span, f"{value.kind.value} is not a feature", "name an attribute of it"
            )
        if scope.is_boundary and value.node.needs_bunsetsu:
            raise make_grammar_error(
                factor.span, "a chunk model cannot look at bunsetsu, which are not known yet"
            )
        factors.append(value)
    return Feature(format_node(expression), tuple(factors), expression)


def read_model_spec(
    lowerer: Lowerer, declaration: ast_nodes.Declaration, task: str, is_teacher: bool = False
) -> ModelSpec:
    """Check the `model` declaration `declaration`, and lower its features for `task`.

    Raises:
        GrammarError: The learner or a setting is unknown, out of range, or not allowed with `is_teacher`.
    """
    assert isinstance(declaration, ast_nodes.ModelDeclaration)
    call = _get_learner_call(declaration)
    learner = call.function.text
    hyperparameters = _COMMON_HYPERPARAMETERS | HYPERPARAMETERS_BY_LEARNER[learner]
    accepts_teachers = "trust" in hyperparameters
    settings = {name: hyperparameter.default for name, hyperparameter in hyperparameters.items()}
    features: dict[str, Feature] = {}
    soft_rules = get_soft_rules(lowerer, task)
    replaces_all_rules = False
    teachers: list[ModelSpec] = []
    for argument in call.arguments:
        key = argument.key.text if isinstance(argument.key, ast_nodes.Name) else ""
        value = argument.value
        items = value.items if isinstance(value, ast_nodes.ItemList) else (value,)
        if is_teacher and key in ("teachers", "margin", "share"):
            raise make_grammar_error(
                argument.span, f"{declaration.name.text} is a teacher, so it cannot have `{key}`"
            )
        if key == "teachers" and accepts_teachers:
            if task not in ("chunk", "attach"):
                raise make_grammar_error(argument.span, "a model for `stream` cannot have teachers")
            for item in items:
                teachers.append(
                    read_model_spec(lowerer, _resolve_model(lowerer, item), task, is_teacher=True)
                )
        elif key == "features":
            features |= _lower_features_argument(lowerer, items, task)
        elif key == "replaces":
            if value != ALL_RULES:
                raise make_grammar_error(value.span, "a model can replace only `rules`, the soft rules")
            replaces_all_rules = True
        elif key in hyperparameters:
            settings[key] = _parse_setting(key, hyperparameters[key], value)
        else:
            keys = ["features", "replaces", *hyperparameters]
            if accepts_teachers:
                keys.append("teachers")
            hint = format_suggestion(key, keys, f"write SETTING: VALUE, with one of {', '.join(keys)}")
            raise make_grammar_error(argument.span, f"{learner} has no such setting", hint)
    if not features and not lowerer.has_diagnostics():
        raise make_grammar_error(call.span, "this model has no features", "add `features: NAME`")
    replaced_rules = tuple(rule.name for rule in soft_rules if replaces_all_rules or rule.name in features)
    return ModelSpec(declaration, task, learner, settings, features, replaced_rules, tuple(teachers))


def _get_learner_call(declaration: ast_nodes.ModelDeclaration) -> ast_nodes.Call:
    """Return the value of `declaration`, which must be a call of a known learner."""
    call = declaration.value
    if isinstance(call, ast_nodes.Call) and call.function.text in HYPERPARAMETERS_BY_LEARNER:
        return call
    name = call.function if isinstance(call, ast_nodes.Call) else declaration.name
    learners = ", ".join(HYPERPARAMETERS_BY_LEARNER)
    hint = format_suggestion(name.text, HYPERPARAMETERS_BY_LEARNER, f"the learners are {learners}")
    raise make_grammar_error(
        name.span, "a model is a learner and its settings, as in network(features: NAME)", hint
    )


def _lower_features_argument(
    lowerer: Lowerer, items: Sequence[ast_nodes.Expression], task: str
) -> dict[str, Feature]:
    """Lower the `items` after `features:`. A bare name there must be `rules` or a feature set."""
    features: dict[str, Feature] = {}
    for item in items:
        if (
            isinstance(item, ast_nodes.Name)
            and item != ALL_RULES
            and not lowerer.symbol_table.find_declaration(item.text, ast_nodes.FeaturesDeclaration)
        ):
            feature_sets = lowerer.resolved.iterate_enabled(ast_nodes.FeaturesDeclaration)
            known_names = [feature_set.name.text for feature_set in feature_sets]
            raise lowerer.diagnostics.make_unknown_name_error(
                item, f"there is no feature set {item.text}", known_names
            )
        features |= _lower_feature_expression(lowerer, item, task)
    return features


def _parse_setting(name: str, hyperparameter: Hyperparameter, value: ast_nodes.Expression) -> float:
    """Return the number `value` of the setting `name`, which must be in the range of `hyperparameter`."""
    if (
        not isinstance(value, ast_nodes.Number)
        or not hyperparameter.minimum <= value.value <= hyperparameter.maximum
    ):
        raise make_grammar_error(
            value.span,
            f"{name} must be a number from {hyperparameter.minimum:g} to {hyperparameter.maximum:g}",
        )
    return parse_integer_literal(value) if hyperparameter.is_integer else value.value


def read_pipeline(lowerer: Lowerer) -> Pipeline:
    """Return the last enabled `pipeline`, or an empty one if the grammar declares none."""
    pipeline = Pipeline()
    declarations = list(lowerer.resolved.iterate_enabled(ast_nodes.PipelineDeclaration))
    if not declarations:
        return pipeline
    beam_range = Hyperparameter(DEFAULT_BEAM_WIDTH, 1, MAX_BEAM_WIDTH)
    for clause in declarations[-1].get_clauses(ast_nodes.PipelineClause):
        for value in clause.values:
            with lowerer.collect_errors(value.span):
                if isinstance(clause, ast_nodes.BeamClause):
                    pipeline.beam_width = int(_parse_setting("the beam", beam_range, value))
                else:
                    _add_model(lowerer, pipeline.model_specs[clause.keyword], value, clause.keyword)
    return pipeline


def _resolve_model(lowerer: Lowerer, name: ast_nodes.Expression) -> ast_nodes.Declaration:
    """Return the `model` declaration to which `name` refers."""
    if not isinstance(name, ast_nodes.Name):
        raise make_grammar_error(name.span, f"expected the name of a model, got `{format_node(name)}`")
    if (declaration := lowerer.symbol_table.find_declaration(name.text, ast_nodes.ModelDeclaration)) is None:
        known_names = (
            model.name.text for model in lowerer.resolved.iterate_enabled(ast_nodes.ModelDeclaration)
        )
        raise lowerer.diagnostics.make_unknown_name_error(name, f"there is no model {name.text}", known_names)
    return declaration


def _add_model(lowerer: Lowerer, model_specs: list[ModelSpec], name: ast_nodes.Expression, task: str) -> None:
    """Append the model `name` to `model_specs`, the pipeline's models for `task`, and check that it fits."""
    model_spec = read_model_spec(lowerer, _resolve_model(lowerer, name), task)
    if model_spec.margin and task == "stream":
        raise make_grammar_error(
            name.span, f"{model_spec.name} has a margin, which a model for `stream` cannot have"
        )
    for required_task, hyperparameters in _HYPERPARAMETERS_BY_TASK.items():
        for key, hyperparameter in hyperparameters.items():
            if task != required_task and model_spec.settings[key] != hyperparameter.default:
                raise make_grammar_error(
                    name.span,
                    f"{model_spec.name} has `{key}`, which only a model for `{required_task}` can have",
                )
    if any(earlier.name == model_spec.name for earlier in model_specs):
        raise make_grammar_error(name.span, f"{model_spec.name} stands twice in this pipeline")
    model_specs.append(model_spec)
    if sum(bool(other.margin) for other in model_specs) >= MAX_PASSES:
        raise make_grammar_error(
            name.span, f"at most {MAX_PASSES - 1} models of a pipeline can have a margin"
        )
