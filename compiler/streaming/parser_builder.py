"""Compiles the parser for sentence prefixes, which runs on the ordinary decoder.

Its input is the received bunsetsu and one pending bunsetsu that represents the remainder. The label of an arc
to the pending bunsetsu says whether the next such arc will have the same head.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Protocol

from kakari.compiler.backend.partitioning import ProgramRequest
from kakari.compiler.ir.graph import Graph
from kakari.compiler.ir.node import Node
from kakari.compiler.lowering import builtin_attributes, ranges, rules
from kakari.compiler.lowering.lowerer import Lowerer
from kakari.compiler.lowering.rules import ALL_LABELS_MASK, Rule
from kakari.compiler.lowering.value_types import TypedValue, ValueKind
from kakari.compiler.models.declarations import read_model_spec
from kakari.compiler.models.linker import (
    LinkedModel,
    get_effective_rules,
    get_replaced_rules,
    link_model,
    lower_reference_features,
)
from kakari.compiler.streaming.stability_analysis import StabilityAnalysis
from kakari.dsl import ast_nodes
from kakari.dsl.diagnostics import make_grammar_error
from kakari.runtime.data.batch import LABELS
from kakari.runtime.streaming.relations import (
    DIFFERENT_HEAD_LABEL,
    SAME_HEAD_LABEL,
    HeadRelation,
)
from kakari.runtime.vm.bytecode import (
    BUNSETSU_LEVEL,
    PAIR_LEVEL,
    TOKEN_LEVEL,
    InputRegister,
    Opcode,
    Reduction,
)
from kakari.runtime.vm.compiled_parser import (
    CHUNK_PROGRAM,
    CLOSURE_PROGRAM,
    TREE_INDEPENDENT_PROGRAM,
    CompiledParser,
    DecoderConfig,
    get_pass_program_name,
)

CLOSURE_ATTRIBUTE = "closure"  # how plausibly a sentence ends after a bunsetsu
UNSPOKEN_ATTRIBUTE = "unspoken"  # marks the tokens that a speech recognizer may omit
CASE_FRAME_ATTRIBUTES = ("frame_case", "frame_noun", "frame_predicate")
# By name: the kind of declaration, and the types that its value may have.
_RESERVED_ATTRIBUTES: dict[str, tuple[type[ast_nodes.Declaration], tuple[ValueKind, ...]]] = {
    CLOSURE_ATTRIBUTE: (ast_nodes.AttributeDeclaration, (ValueKind.NUMBER, ValueKind.BOOLEAN)),
    UNSPOKEN_ATTRIBUTE: (ast_nodes.TokenDeclaration, (ValueKind.BOOLEAN,)),
    **dict.fromkeys(CASE_FRAME_ATTRIBUTES, (ast_nodes.AttributeDeclaration, (ValueKind.TEXT,))),
}


class StreamingGrammar(Protocol):
    """The members of the driver's `Grammar` that `build_streaming_parser` uses."""

    @property
    def lowerer(self) -> Lowerer: ...

    @property
    def models(self) -> Mapping[str, Sequence[LinkedModel]]: ...

    def emit_parser(
        self, requests: Mapping[str, ProgramRequest], decoder_config: DecoderConfig
    ) -> CompiledParser: ...


def is_pairwise_model(linked_model: LinkedModel) -> bool:
    """Return whether `linked_model` was trained with `every_pair`, on the relation of each pair."""
    return bool(linked_model.model.metadata.get("settings", {}).get("every_pair"))


def _make_pending_head_test(graph: Graph) -> Node:
    """Return whether the candidate head is the pending bunsetsu."""
    return graph.gather(
        builtin_attributes.make_pending_bunsetsu_test(graph), graph.make_input(InputRegister.HEAD)
    )


def select_arc_forbidding_rules(arc_rules: Sequence[Rule]) -> list[Rule]:
    """Return the hard rules in `arc_rules` that can forbid an entire arc; a prefix has no labels yet."""
    hard_rules = (rule for rule in arc_rules if rule.weight is None)
    return [
        rule for rule in hard_rules if rule.label is None or isinstance(rule.effect, ast_nodes.RequireClause)
    ]


def lower_arc_forbidden_test(lowerer: Lowerer, rule: Rule) -> Node:
    """Return whether `rule` forbids every label of an arc."""
    return lowerer.graph.make_range_test(
        rules.lower_rule_forbidden_mask(lowerer, rule), ALL_LABELS_MASK, ALL_LABELS_MASK
    )


def _lower_forbidden_mask(stability: StabilityAnalysis, lowerer: Lowerer, hard_rules: Sequence[Rule]) -> Node:
    """Return the mask of the labels that the decoder may not choose.

    An arc to a received head has one label, and so has the arc of the newest bunsetsu. Each of `hard_rules`
    applies only once further input cannot change its result.
    """
    graph = lowerer.graph
    head = graph.make_input(InputRegister.HEAD)
    next_bunsetsu = builtin_attributes.add_constant(graph, graph.make_input(InputRegister.DEPENDENT), 1)
    is_adjacent = graph.apply_op(Opcode.EQUAL, next_bunsetsu, head)

    def allow_labels(*labels: int) -> Node:
        return graph.make_constant(ALL_LABELS_MASK ^ sum(1 << label for label in labels))

    is_pending = _make_pending_head_test(graph)
    pending_mask = graph.apply_op(
        Opcode.SELECT,
        is_adjacent,
        allow_labels(DIFFERENT_HEAD_LABEL),
        allow_labels(SAME_HEAD_LABEL, DIFFERENT_HEAD_LABEL),
    )
    label_mask = graph.apply_op(Opcode.SELECT, is_pending, pending_mask, allow_labels(SAME_HEAD_LABEL))
    is_forbidden = graph.make_or(
        stability.mask_unstable(lower_arc_forbidden_test(lowerer, rule)) for rule in hard_rules
    )
    return graph.apply_op(Opcode.SELECT, is_forbidden, graph.make_constant(ALL_LABELS_MASK), label_mask)


def lower_stream_model_scores(
    lowerer: Lowerer, linked_model: LinkedModel, masked_feature: str = ""
) -> tuple[Node, Node]:
    """Return two scores of `linked_model` for an arc; `masked_feature` is treated as unknown.

    The first applies to a received head or the same pending head, the second to a different pending head.
    """
    graph = lowerer.graph
    if is_pairwise_model(linked_model):
        return _lower_pairwise_scores(lowerer, linked_model, masked_feature)
    outputs = linked_model.lower_scores(graph, masked_feature)
    same_head_score = graph.apply_op(
        Opcode.SELECT,
        _make_pending_head_test(graph),
        outputs[HeadRelation.SAME_HEAD],
        outputs[HeadRelation.ATTACHES],
    )
    return same_head_score, outputs[HeadRelation.DIFFERENT_HEAD]


def _lower_pairwise_scores(
    lowerer: Lowerer, linked_model: LinkedModel, masked_feature: str
) -> tuple[Node, Node]:
    """Return the scores of `lower_stream_model_scores` for a pairwise model.

    Each is the sum of the scores of the relations that the arc implies between the dependent and each later
    bunsetsu.
    """
    graph = lowerer.graph
    scope = lowerer.make_pair_scope()
    later_bunsetsu = builtin_attributes.make_received_range(lowerer.graph)
    model_spec = linked_model.spec
    if linked_model.reference:
        features = lower_reference_features(
            lowerer, model_spec, linked_model.model, linked_model.reference, "relations"
        )
    else:
        features = dict(read_model_spec(lowerer, model_spec.declaration, "relations").features)
    model_spec = replace(model_spec, features=features)
    loop_model = replace(
        link_model(lowerer, model_spec, linked_model.model),
        level=ranges.make_loop_member(graph, later_bunsetsu).level,
    )
    outputs = loop_model.lower_scores(graph, masked_feature)
    head = graph.make_input(InputRegister.HEAD)
    is_pending = _make_pending_head_test(graph)

    def make_group_end_test(member: Node) -> Node:
        return graph.make_range_test(
            builtin_attributes.lower_label(graph, member).node,
            DIFFERENT_HEAD_LABEL + 1,
            DIFFERENT_HEAD_LABEL + 1,
        )

    last_in_group = ranges.lower_reduction(graph, Reduction.FIRST, later_bunsetsu, scope, make_group_end_test)

    def lower_total(last_sibling: Node) -> Node:
        def lower_relation_score(member: Node) -> Node:
            has_same_head = graph.apply_op(
                Opcode.EQUAL, builtin_attributes.lower_head(graph, member).node, head
            )
            is_sibling = graph.make_and(
                [has_same_head, graph.make_not(graph.apply_op(Opcode.LESS, last_sibling, member))]
            )
            score_before_head = graph.apply_op(
                Opcode.SELECT,
                is_sibling,
                outputs[HeadRelation.SAME_HEAD],
                outputs[HeadRelation.DIFFERENT_HEAD],
            )
            is_head = graph.apply_op(Opcode.EQUAL, member, head)
            score_from_head = graph.apply_op(
                Opcode.SELECT, is_head, outputs[HeadRelation.ATTACHES], outputs[HeadRelation.BEYOND_HEAD]
            )
            return graph.apply_op(
                Opcode.SELECT, graph.apply_op(Opcode.LESS, member, head), score_before_head, score_from_head
            )

        return ranges.lower_reduction(graph, Reduction.SUM, later_bunsetsu, scope, lower_relation_score)

    return lower_total(graph.apply_op(Opcode.SELECT, is_pending, last_in_group, head)), lower_total(
        graph.false
    )


def lower_best_label_score(lowerer: Lowerer, effective_rules: Sequence[Rule]) -> Node:
    """Return the maximum over labels of the score that `effective_rules` give an arc."""
    return _lower_maximum(lowerer.graph, rules.lower_label_scores(lowerer, effective_rules))


def _lower_maximum(graph: Graph, nodes: Iterable[Node]) -> Node:
    return reduce(partial(graph.apply_op, Opcode.MAXIMUM), dict.fromkeys(nodes))


def get_label_context_rules(
    lowerer: Lowerer, effective_rules: Sequence[Rule], models: Sequence[LinkedModel]
) -> list[Rule]:
    """Return the labeled rules that `models` stand for, if `effective_rules` can change the best label.

    A prefix has no labels, so the rules' score is that of the best label. The change that an edit makes to
    this maximum depends on the unedited rules too.
    """
    references = [linked_model.reference for linked_model in models if linked_model.reference]
    if not references or not any(rule.weight and rule.label is not None for rule in effective_rules):
        return []
    replaced_rules = get_replaced_rules(lowerer, "stream", models)
    labeled_names = [name for name, rule in references[-1].get_soft_rules().items() if rule.label is not None]
    if not replaced_rules.keys() >= set(labeled_names):  # the model was fitted on top of the remaining ones
        return []
    return [replaced_rules[name] for name in labeled_names]


def lower_stream_rule_score(
    lowerer: Lowerer, effective_rules: Sequence[Rule], models: Sequence[LinkedModel]
) -> Node:
    """Return what `effective_rules` add to the score that `models` give an arc of a prefix."""
    context_rules = get_label_context_rules(lowerer, effective_rules, models)
    if not context_rules:
        return lower_best_label_score(lowerer, effective_rules)
    graph = lowerer.graph
    trained_scores = rules.lower_label_scores(lowerer, context_rules)
    changes = rules.lower_label_scores(lowerer, effective_rules)
    edited_scores = map(partial(graph.apply_op, Opcode.ADD), trained_scores, changes, strict=True)
    return graph.apply_op(
        Opcode.SUBTRACT, _lower_maximum(graph, edited_scores), _lower_maximum(graph, trained_scores)
    )


def lower_reserved_attribute(lowerer: Lowerer, name: str) -> Node:
    """Return the value of the reserved attribute `name`, or 0 if the grammar does not declare it.

    Raises:
        GrammarError: The attribute has the wrong type.
    """
    declaration_type, value_kinds = _RESERVED_ATTRIBUTES[name]
    declaration = lowerer.resolved.find(name, declaration_type)
    if declaration is None:
        return lowerer.graph.false
    is_token_attribute = isinstance(declaration, ast_nodes.TokenDeclaration)
    value = lowerer.resolve_attribute(
        ValueKind.TOKEN if is_token_attribute else ValueKind.BUNSETSU, declaration.name
    )
    if not isinstance(value, TypedValue) or value.kind not in value_kinds:
        raise make_grammar_error(
            declaration.name.span, f"{name} must be {value_kinds[0].value}", "docs/streaming.md says why"
        )
    return value.node


def check_stream_attributes(lowerer: Lowerer) -> None:
    """Report to `lowerer` each reserved attribute that has the wrong type."""
    for declaration in lowerer.resolved.iterate_enabled(
        ast_nodes.TokenDeclaration, ast_nodes.AttributeDeclaration
    ):
        if declaration.name.text in _RESERVED_ATTRIBUTES:
            with lowerer.collect_errors(declaration.span):
                lower_reserved_attribute(lowerer, declaration.name.text)


def build_streaming_parser(
    grammar: StreamingGrammar,
    probes: Mapping[str, ProgramRequest] | None = None,
    models: Sequence[LinkedModel] | None = None,
    arc_rules: Sequence[Rule] | None = None,
) -> CompiledParser:
    """Return the prefix parser of `grammar` with `probes`; `models` and `arc_rules` replace its own."""
    lowerer = grammar.lowerer
    graph = lowerer.graph
    models = grammar.models["stream"] if models is None else models
    if arc_rules is None:
        arc_rules = get_effective_rules(lowerer, "stream", models)
    hard_rules = select_arc_forbidding_rules(arc_rules)
    tree_independent_rules = rules.select_tree_independent(lowerer, hard_rules)
    rule_score = lower_stream_rule_score(lowerer, arc_rules, models)
    model_scores = [lower_stream_model_scores(lowerer, linked_model) for linked_model in models]
    add_nodes = partial(graph.apply_op, Opcode.ADD)
    same_head_score = reduce(add_nodes, [score for score, _ in model_scores], rule_score)
    different_head_score = reduce(add_nodes, [score for _, score in model_scores], rule_score)
    scores = [same_head_score] * len(LABELS)
    scores[DIFFERENT_HEAD_LABEL] = different_head_score
    stability = StabilityAnalysis(graph)
    requests = {
        CHUNK_PROGRAM: ProgramRequest(TOKEN_LEVEL, [graph.false]),
        TREE_INDEPENDENT_PROGRAM: ProgramRequest(
            PAIR_LEVEL, [_lower_forbidden_mask(stability, lowerer, tree_independent_rules)]
        ),
        get_pass_program_name(0): ProgramRequest(
            PAIR_LEVEL, [_lower_forbidden_mask(stability, lowerer, hard_rules), *scores], is_eager=True
        ),
        CLOSURE_PROGRAM: ProgramRequest(
            BUNSETSU_LEVEL, [lower_reserved_attribute(lowerer, CLOSURE_ATTRIBUTE)]
        ),
        **(probes or {}),
    }
    beam_width = max((int(linked_model.spec.settings["beam"]) for linked_model in models), default=1)
    uses_softmax = bool(models) and not any(map(is_pairwise_model, models))
    return grammar.emit_parser(
        requests,
        DecoderConfig(
            beam_width=beam_width,
            margins=[0],
            temperature=1.0 if uses_softmax else 0.0,
            has_tree_dependent_hard_rules=len(tree_independent_rules) < len(hard_rules),
        ),
    )
