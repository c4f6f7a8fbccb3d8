"""The solver against the VM: a refuted condition never holds."""

import random

import numpy as np
import pytest

from kakari.compiler.analysis.satisfiability import Solver
from tests.toy import build_toy_batch, compile_toy_grammar, make_probe_request, make_random_sentence

RULES = """
attribute lemma = first_token.lemma
attribute verb = last(tokens: is([V]))
scale grade = low < high
class short sets grade = low
  match a
class long sets grade = high
  match c
set many = a b c d
"""
UNSATISFIABLE = [
    "dep.lemma = a and dep.lemma = b",
    "dep.lemma in many and dep.lemma = x",
    "dep.lemma in (a, b) and dep.lemma not in many",
    "(dep.lemma = a or distance < 1) and dep.lemma = c",
    "dep.has(a) and not dep.has(a)",
    "dep.has([N V])",
    "dep.ends(a [s1 s2] b)",
    "dep.verb.pos = N and dep.verb.pos = V",
    "dep.grade > high",
    "dep.grade = low and dep.grade = high",
    "distance = 0",
    "distance > 3 and distance < 2",
    "distance in 1..2 and distance != 1 and distance != 2",
    "distance = 1 and any(between: it.short)",
    "distance = 1 and count(between) > 0",
    "count(between: it.short) < 0",
    "rank = 0",
    "dep.last",
    "dep.remaining = 0",
    "dep.next = none",
    "dep = head",
    "head.first",
    "head.position = 1",
    "dep.position > head.position",
    "head.last and head.next.short",
    "head.last and head.head.short",
    "dep.first and dep.prev.lemma = a",
    "dep.head.lemma = a",
    "dep.prev.head.short",
    "dep.label = P",
    "any(dep.children: it.short)",
    "any(dep.ancestors: it.short)",
    "any(between: it.last)",
    "any(between: it.lemma = a and it.lemma = b)",
    "any(between: it.lemma = dep.lemma and distance = 0)",
]
ATOMS = [
    "X.first",
    "X.last",
    "X.short",
    "X.lemma = a",
    "X.lemma in many",
    "X.has([V])",
    "X.ends(a [R]?)",
    "X.grade > low",
    "X.verb.sub = s1",
    "X.position < 3",
    "X.remaining = 1",
    "X.position > Y.position",
    "X = Y",
    "X = none",
    "X.label = P",
    "X.lemma = Y.lemma",
    "X.position - Y.position = 1",
    "min(distance, 3) = 3",
    "distance = 1",
    "distance > 2",
    "rank = 1",
    "rank = distance",
    "any(X.children: it.last)",
    "any(X.after: it.short)",
    "all(X.before: it.first)",
    "count(between: it.short) = 1",
    "first(X.after: it.short) = Y",
    "any(between: it.lemma = X.lemma)",
    "max(X.remaining, Y.position) < 2",
    "any(X.ancestors: it = Y)",
    "any(X.tokens: it.last)",
    "X.first_token.prev.first",
]
RECEIVERS = ["dep", "head"] * 3 + ["dep.next", "dep.prev", "head.next", "head.prev", "head.head", "dep.head"]


@pytest.fixture(scope="module")
def grammar():
    return compile_toy_grammar(RULES)


@pytest.mark.parametrize("condition", UNSATISFIABLE)
def test_solver_refutes_contradiction(grammar, condition):
    [node] = make_probe_request(grammar, grammar.lowerer.make_pair_scope(), [condition]).results
    assert not Solver().is_satisfiable(node)


def create_condition(rng, depth):
    if depth == 0:
        atom = rng.choice(ATOMS).replace("X", rng.choice(RECEIVERS)).replace("Y", rng.choice(RECEIVERS))
        return rng.choice(["({})", "({})", "(not {})"]).format(atom)
    operator = rng.choice([" and ", " and ", " and ", " or "])
    return f"({operator.join(create_condition(rng, rng.randrange(depth)) for _ in range(2))})"


@pytest.mark.parametrize("seed", range(3))
def test_solver_refutes_only_conditions_that_hold_for_no_pair(seed):
    rng = random.Random(seed)
    grammar = compile_toy_grammar(RULES)
    scope = grammar.lowerer.make_pair_scope()
    solver = Solver()
    conditions = [create_condition(rng, 2) for _ in range(300)]
    nodes = make_probe_request(grammar, scope, conditions).results
    refuted = [text for text, node in zip(conditions, nodes, strict=True) if not solver.is_satisfiable(node)]
    assert 20 < len(refuted) < 250
    engine = grammar.build_engine({"p": make_probe_request(grammar, scope, refuted)})
    for _ in range(150):
        sentence = make_random_sentence(rng, rng.randint(2, 7))
        pairs = np.array(np.triu_indices(len(sentence), 1), np.int32)
        holds = engine.evaluate_pairs(build_toy_batch([sentence]), "p", *pairs).any(axis=1)
        assert [text for text, value in zip(refuted, holds, strict=True) if value] == []
