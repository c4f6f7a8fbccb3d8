"""Edits to the built-in rules change the scores of `ja` only where they change firings."""

import random
import re

import numpy as np
import pytest

import kakari
from kakari.compiler.backend.codegen import ProgramRequest
from kakari.compiler.driver import compile_grammar
from kakari.compiler.models.linker import get_effective_rules
from kakari.dsl import ast_nodes
from kakari.dsl.formatter.kkr_printer import format_node
from kakari.runtime.data.batch import SCORE_SCALE
from kakari.runtime.engine import Engine
from kakari.runtime.vm.bytecode import TOKEN_LEVEL

# Conditions that always hold, but that the compiler cannot remove.
ARC_TAUTOLOGIES = ("distance > 0", "dep.lemma != ☃", "dep.position < head.position")
BOUNDARY_TAUTOLOGIES = ("left.surface != ☃", "length(right.surface) < 99")


def compile_edited(edit, base_grammar="ja"):
    return compile_grammar("edited.kkr", {"edited.kkr": f'include "{base_grammar}"\n{edit}\n'.encode()})


@pytest.fixture(scope="module")
def grammar():
    return compile_edited("")


@pytest.fixture(scope="module")
def batch(grammar):
    """The parsed example sentences of all rules, so that every rule fires somewhere."""
    examples = (
        clause for rule in grammar.rules for clause in rule.declaration.get_clauses(ast_nodes.ExampleClause)
    )
    text = "".join(re.sub(r"[ -~→]", "", example.text) + "\n" for example in examples)
    return kakari.Parser(grammar.batch_parser).parse(text, "lines")[0]._batch_view.batch


def compute_scores(grammar, batch):
    chunk_score = grammar.lower_chunk_score(grammar.models["chunk"])
    engine = grammar.build_engine({"score": ProgramRequest(TOKEN_LEVEL, [chunk_score])})
    return [
        engine.evaluate_program(batch, "score"),
        engine.collect_candidates(batch).label_totals,
        Engine(grammar.compiled_parser.streaming_parser).collect_candidates(batch).label_totals,
    ]


def format_override(rule, condition):
    weight = rule.weight * rule.sign / SCORE_SCALE
    return f"override {format_node(rule.declaration)}\n  when {condition}\nweight {rule.name} = {weight}\n"


def test_override_that_changes_no_firing_changes_no_score(grammar, batch):
    rng = random.Random(0)
    soft_rules = [rule for rule in grammar.rules if rule.weight is not None]
    edits = []
    for rule in soft_rules:
        is_chunk_rule = isinstance(rule.declaration, ast_nodes.ChunkDeclaration)
        edits.append(
            format_override(rule, rng.choice(BOUNDARY_TAUTOLOGIES if is_chunk_rule else ARC_TAUTOLOGIES))
        )
    edited = compile_edited("".join(edits).replace("☃", '"☃"'))
    compensations = [
        rule
        for task in ("chunk", "attach")
        for rule in get_effective_rules(edited.lowerer, task, edited.models[task])
        if rule.is_compensation
    ]
    assert len(compensations) > 400
    for scores, expected in zip(compute_scores(edited, batch), compute_scores(grammar, batch), strict=True):
        assert np.array_equal(scores, expected)


def test_edit_changes_only_the_pairs_on_which_firings_change(grammar, batch):
    soft_rules = [
        rule
        for rule in grammar.rules
        if rule.weight and isinstance(rule.declaration, ast_nodes.ArcRuleDeclaration)
    ]
    rules_only = compile_edited("", "ja-rules")
    shared_names = {rule.name for rule in rules_only.rules}
    selected_rules = random.Random(1).sample([rule for rule in soft_rules if rule.name in shared_names], 20)
    edit = "disable B類\n" + "".join(format_override(rule, "distance != 2") for rule in selected_rules)
    before, after, rules_before, rules_after = (
        compiled.build_engine().collect_candidates(batch)
        for compiled in (grammar, compile_edited(edit), rules_only, compile_edited(edit, "ja-rules"))
    )
    expected_change = rules_after.label_totals - rules_before.label_totals
    assert np.array_equal(after.scores_by_pass[:, 0] - before.scores_by_pass[:, 0], expected_change)
    is_affected = np.isin(before.dependents, before.dependents[expected_change.any(axis=1)])
    assert 0 < is_affected.mean() < 1
    assert np.array_equal(after.label_totals[~is_affected], before.label_totals[~is_affected])
