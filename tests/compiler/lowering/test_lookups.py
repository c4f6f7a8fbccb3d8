"""Multi-key lookups against a dict, and reductions over long ranges against a Python loop."""

import random

import numpy as np
import pytest

from kakari.compiler.backend.partitioning import ProgramRequest
from kakari.runtime.vm.bytecode import TOKEN_LEVEL, Opcode
from tests.toy import (
    Token,
    build_toy_batch,
    compile_toy_grammar,
    list_tokens,
    make_probe_request,
    make_random_sentence,
)


@pytest.mark.parametrize("seed", range(12))
def test_make_lookup_returns_first_matching_row(seed):
    rng = np.random.default_rng(seed)
    grammar = compile_toy_grammar("")
    graph = grammar.graph
    key_count = 2 + seed % 5
    # Keys of every spread: a boolean, a few small numbers, and many that lie far apart or below 0.
    spreads = zip(rng.choice([2, 7, 900], key_count), rng.choice([1, 1, 1009], key_count), strict=True)
    columns = [(rng.integers(size, size=3000) - 1) * step for size, step in spreads]
    tables = [np.append(column, 0).astype(np.int32).tobytes() for column in columns]
    keys = [
        graph.apply_op(Opcode.TABLE_LOOKUP, graph.make_row_index(TOKEN_LEVEL), aux_immediate=3000, data=table)
        for table in tables
    ]
    rows = np.column_stack(columns).astype(np.int32)
    entries = rows[rng.integers(3000, size=rng.choice([3, 1500]))]
    node = graph.make_lookup(keys, entries, np.arange(1, len(entries) + 1, dtype=np.int32))
    sentence = make_random_sentence(random.Random(seed), 1)
    sentence[0].tokens = [Token("a")] * 2999
    [actual] = grammar.build_engine({"p": ProgramRequest(TOKEN_LEVEL, [node])}).evaluate_program(
        build_toy_batch([sentence]), "p"
    )
    expected = {tuple(row): row_number for row_number, row in reversed(list(enumerate(entries.tolist(), 1)))}
    assert actual.tolist() == [expected.get(tuple(row), 0) for row in rows[1:].tolist()]
    assert actual.any()


@pytest.mark.parametrize("seed", range(6))
def test_lower_reduction_finds_rare_distant_member(seed):
    rng = random.Random(seed)
    grammar = compile_toy_grammar("")
    sentences = [make_random_sentence(rng, 1) for _ in range(3)]
    for [bunsetsu] in sentences:
        bunsetsu.tokens = [
            Token(f"t{index}", "V" if rng.random() < 0.03 else "N") for index in range(rng.randint(1, 99))
        ]
    templates = [
        "count({}: is([V]))",
        "any({}: is([V]))",
        "first({}: is([V])).surface",
        "last({}: is([V])).surface",
    ]
    cases = [template.format(side) for side in ("before", "after") for template in templates]
    engine = grammar.build_engine(
        {"p": make_probe_request(grammar, grammar.lowerer.make_token_scope(), cases)}
    )
    actual = engine.evaluate_program(build_toy_batch(sentences), "p").T.tolist()
    for tokens in map(list_tokens, sentences):
        for token_index in range(len(tokens)):
            values = actual.pop(0)
            for side, side_values in (
                (tokens[:token_index], values[:4]),
                (tokens[token_index + 1 :], values[4:]),
            ):
                verbs = [token.surface for token in side if token.pos == "V"]
                ends = [verbs[0], verbs[-1]] if verbs else ["", ""]
                assert [
                    *side_values[:2],
                    *(engine.context.string_table[string_id] for string_id in side_values[2:]),
                ] == [
                    len(verbs),
                    bool(verbs),
                    *ends,
                ]


@pytest.mark.parametrize("seed", range(4))
def test_lower_reduction_over_head_chain_is_independent_of_other_pairs(seed):
    rng = random.Random(seed)
    grammar = compile_toy_grammar("")
    sentence = make_random_sentence(rng, 12)
    cases = ["rank", "sum(nearer: it.position)", "min(nearer: it.position)"]
    request = make_probe_request(grammar, grammar.lowerer.make_pair_scope(), cases)
    dependents = sorted(rng.randrange(11) for _ in range(600))
    pairs = [(dependent, rng.randint(dependent + 1, 11)) for dependent in dependents]
    actual = grammar.build_engine({"p": request}).evaluate_pairs(
        build_toy_batch([sentence]), "p", *np.array(pairs, np.int32).T
    )
    for (dependent, head), values in zip(pairs, actual.T.tolist(), strict=True):
        nearer = []
        member = dependent + 1
        while member < head:
            nearer.append(member + 1)
            member = sentence[member].head
        assert values == [len(nearer) + 1, sum(nearer), min(nearer, default=0)]
