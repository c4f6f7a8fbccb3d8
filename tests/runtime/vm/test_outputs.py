"""Outputs share subexpressions and defer some word columns. Neither may affect their values."""

import random

import pytest

from kakari.runtime.engine import Engine
from tests.toy import build_toy_batch, compile_toy_grammar, make_random_sentence

ATTRIBUTES = """
attribute verbal = has([V]) and not next.has([R] [N])
attribute marked = any(tokens: surface ~ "[ab]") or prev.verbal
attach near
  prefer 1 when head.has([N])
"""
OUTPUTS = {
    "plain": "count(tokens)",
    "one": "verbal or last",
    "two": "verbal and marked",
    "three": "count(before: it.marked)",
    "letter": "if verbal then prefix(last_token.surface, 1)",
    "conjunct_level": "dep.marked + 2 * head.verbal",
}


def evaluate_outputs(engine, batch, names):
    parsed = engine.parse(batch, names)
    decoders = {"letter": lambda column: [parsed.string_table[value] for value in column]}
    return {key: decoders.get(key, list)(column.tolist()) for key, column in parsed.outputs.items()}


@pytest.mark.parametrize("seed", range(6))
def test_outputs_are_independent_of_earlier_requests(seed):
    rng = random.Random(seed)
    batch = build_toy_batch([make_random_sentence(rng) for _ in range(40)])
    expected = {}
    for name, value in OUTPUTS.items():
        source = f"{ATTRIBUTES}output {name} = {value}\n"
        expected |= evaluate_outputs(Engine(compile_toy_grammar(source).compiled_parser), batch, [name])
    assert all(len(set(column)) > 1 for column in expected.values())
    engine = compile_toy_grammar(
        ATTRIBUTES + "".join(f"output {name} = {value}\n" for name, value in OUTPUTS.items())
    ).build_engine()
    for names in (["plain"], *(rng.sample(list(OUTPUTS), count) for count in (1, 3, 6))):
        assert evaluate_outputs(engine, batch, names) == {name: expected[name] for name in names}
