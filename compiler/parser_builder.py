"""Lowers the programs of a checked grammar, and emits them as a CompiledParser."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from kakari.compiler.backend.codegen import emit_programs
from kakari.compiler.backend.partitioning import ProgramRequest
from kakari.compiler.checker import CheckedGrammar
from kakari.compiler.ir.node import Node
from kakari.compiler.lowering import rules
from kakari.compiler.lowering.declarations.repairs import RepairCompiler
from kakari.compiler.lowering.lowerer import Lowerer
from kakari.compiler.lowering.rules import Rule
from kakari.compiler.models.linker import (
    LinkedModel,
    add_model_scores,
    get_effective_rules,
    group_into_passes,
    lower_pass_scores,
)
from kakari.dsl import ast_nodes
from kakari.runtime.data.batch import LABELS
from kakari.runtime.data.grammar_config import GrammarConfig
from kakari.runtime.structures.string_table import pack_strings
from kakari.runtime.vm.bytecode import PAIR_LEVEL, TOKEN_LEVEL, InputRegister
from kakari.runtime.vm.compiled_parser import (
    CHUNK_PROGRAM,
    REPAIR_PROGRAM,
    TREE_INDEPENDENT_PROGRAM,
    CompiledParser,
    DecoderConfig,
    get_output_program_name,
    get_pass_program_name,
)
from kakari.runtime.vm.segments import QUOTATION_KIND

_SURFACE_INPUT = len(InputRegister)  # the word fields follow the fixed input registers


def build_config(checked: CheckedGrammar) -> GrammarConfig:
    """Return the settings of `checked` that the readers, the tokenizer and the writers need."""
    normalize_words = checked.lowerer.lexicon.normalize_words
    text = checked.text_declarations
    return GrammarConfig(
        checked.tagsets,
        list(dict.fromkeys(normalize_words(text.sentence_terminators))),
        [normalize_words(pair) for pair in text.bracket_pairs["quotation"]],
        [normalize_words(pair) for pair in text.bracket_pairs["parenthesis"]],
        text.replacements,
        checked.user_words,
        checked.outputs.specs,
        checked.outputs.class_names,
    )


def lower_chunk_score(lowerer: Lowerer, models: Sequence[LinkedModel]) -> Node:
    """Return the score of the boundary before each token, from the soft chunk rules and `models`."""
    chunk_rules = get_effective_rules(lowerer, "chunk", models)
    rule_score = rules.add_rule_weights(
        lowerer, chunk_rules, lowerer.make_boundary_scope(), lowerer.graph.false
    )
    [score] = add_model_scores(lowerer.graph, [rule_score], models)
    return score


def lower_batch_programs(
    checked: CheckedGrammar, models: Mapping[str, Sequence[LinkedModel]], arc_rules: Sequence[Rule] | None
) -> tuple[dict[str, ProgramRequest], DecoderConfig]:
    """Return the programs that parse complete sentences, by name, and the decoder settings for them.

    Args:
        models: The models to use, by task.
        arc_rules: The attach and coordinate rules to use; None for the effective rules of `checked`.
    """
    lowerer = checked.lowerer
    arc_models = models["attach"]
    chunk_rules = rules.get_enabled_rules(lowerer, ast_nodes.ChunkDeclaration)
    is_boundary = rules.lower_boundary_decision(
        lowerer, chunk_rules, lower_chunk_score(lowerer, models["chunk"])
    )
    requests = {CHUNK_PROGRAM: ProgramRequest(TOKEN_LEVEL, [is_boundary])}

    if arc_rules is None:
        arc_rules = get_effective_rules(lowerer, "attach", arc_models)
    hard_rules = [rule for rule in arc_rules if rule.weight is None]
    tree_independent_rules = rules.select_tree_independent(lowerer, hard_rules)
    tree_independent_mask = rules.lower_forbidden_mask(lowerer, tree_independent_rules)
    requests[TREE_INDEPENDENT_PROGRAM] = ProgramRequest(PAIR_LEVEL, [tree_independent_mask])

    passes = group_into_passes(arc_models)
    requests.update(_lower_passes(lowerer, passes, hard_rules, arc_rules))
    for name, request in checked.outputs.requests.items():
        requests[get_output_program_name(name)] = request

    margins = [0, *(pass_models[0].spec.margin for pass_models in passes[1:])]
    temperature = arc_models[-1].model.temperature if arc_models else 0.0
    has_tree_dependent_rules = len(tree_independent_rules) < len(hard_rules)
    return requests, DecoderConfig(
        checked.pipeline.beam_width, margins, temperature, has_tree_dependent_rules
    )


def _lower_passes(
    lowerer: Lowerer,
    passes: Sequence[Sequence[LinkedModel]],
    hard_rules: Sequence[Rule],
    arc_rules: Sequence[Rule],
) -> dict[str, ProgramRequest]:
    """Return the program of each of the scoring `passes`. The rules apply in the first.

    Each program returns the forbidden mask, one score for each label, and the values carried to the next.
    """
    graph = lowerer.graph
    requests = {}
    for pass_index, pass_models in enumerate(passes):
        is_first_pass = pass_index == 0
        if is_first_pass:
            forbidden_mask = rules.lower_forbidden_mask(lowerer, hard_rules)
            base_scores = rules.lower_label_scores(lowerer, arc_rules)
        else:
            forbidden_mask = graph.false
            base_scores = [graph.false] * len(LABELS)
        scores, carried_values = lower_pass_scores(
            graph, base_scores, pass_models, is_first_pass=is_first_pass
        )
        results = [forbidden_mask, *scores]
        if pass_index + 1 < len(passes):
            results += carried_values
        requests[get_pass_program_name(pass_index)] = ProgramRequest(PAIR_LEVEL, results, is_eager=True)
    return requests


def emit_parser(
    lowerer: Lowerer,
    config: GrammarConfig,
    requests: Mapping[str, ProgramRequest],
    decoder_config: DecoderConfig,
) -> CompiledParser:
    """Emit the bytecode of `requests`, whose nodes are in the graph of `lowerer`, as a parser."""
    field_count = 1 + len(lowerer.tagset.columns)  # the surface and the columns
    emitted = emit_programs(lowerer.graph, requests, _lower_bracket_kinds(lowerer, config), field_count)
    return CompiledParser(
        config,
        decoder_config,
        emitted.programs,
        emitted.bytecode,
        emitted.register_levels,
        emitted.word_fields,
        emitted.word_column_count,
        *pack_strings(lowerer.graph.string_ids),
    )


def build_repair_parser(repair_set: RepairCompiler, config: GrammarConfig) -> CompiledParser:
    """Emit the parser that matches `repair_set` in a grammar whose settings are `config`."""
    lowerer = repair_set.lowerer
    requests = {
        CHUNK_PROGRAM: ProgramRequest(TOKEN_LEVEL, [lowerer.graph.false]),
        REPAIR_PROGRAM: ProgramRequest(TOKEN_LEVEL, repair_set.results),
    }
    parser = emit_parser(lowerer, config, requests, DecoderConfig(1, [], 0.0, False))
    tagset_only_config = GrammarConfig([lowerer.tagset], [], [], [], {}, [], {}, [])
    return replace(parser, config=tagset_only_config, repairs=repair_set.repairs)


def _lower_bracket_kinds(lowerer: Lowerer, config: GrammarConfig) -> Node:
    """Return the bracket kind of each word: positive if it opens, negative if it closes, otherwise 0."""
    brackets: list[str] = []
    signed_kinds = []
    for pair in config.quotation_pairs:
        brackets += pair
        signed_kinds += [QUOTATION_KIND, -QUOTATION_KIND]
    for kind, pair in enumerate(config.parenthesis_pairs, QUOTATION_KIND + 1):
        brackets += pair
        signed_kinds += [kind, -kind]
    string_ids = lowerer.lexicon.intern_strings(brackets)
    surface = lowerer.graph.make_input(_SURFACE_INPUT)
    return lowerer.graph.make_lookup([surface], string_ids, np.array(signed_kinds, np.int32))
