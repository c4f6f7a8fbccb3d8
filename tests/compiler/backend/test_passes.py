"""Each optimization pass performs its rewrite, and leaves the values that the VM computes unchanged."""

import random

import numpy as np
import pytest

from kakari.compiler.backend import codegen
from kakari.compiler.backend.bit_packing import pack_word_columns
from kakari.compiler.backend.bit_parallelization import parallelize_bits
from kakari.compiler.backend.common_subexpressions import find_common_subexpressions
from kakari.compiler.backend.gather_fusion import fuse_gathers
from kakari.compiler.backend.partitioning import ProgramRequest
from kakari.compiler.backend.prefix_scans import rewrite_to_prefix_scans
from kakari.compiler.ir.graph import Graph
from kakari.compiler.ir.node import PseudoOpcode, find_reachable
from kakari.runtime.vm.bytecode import BUNSETSU_LEVEL, PAIR_LEVEL, TOKEN_LEVEL, InputRegister, Opcode
from tests import toy

SENTENCES = [toy.make_random_sentence(random.Random(seed)) for seed in range(40)]
BUNSETSU = [bunsetsu for sentence in SENTENCES for bunsetsu in sentence]
TOKENS = [token for bunsetsu in BUNSETSU for token in bunsetsu.tokens]


def lower_expressions(grammar, expressions):
    return toy.make_probe_request(grammar, grammar.lowerer.make_bunsetsu_scope(), expressions).results


def evaluate_nodes(grammar, nodes, level=BUNSETSU_LEVEL):
    engine = grammar.build_engine({"test": ProgramRequest(level, nodes)})
    return engine.evaluate_program(toy.build_toy_batch(SENTENCES), "test").tolist()


def apply_pass(rewrite, graph, roots):
    replacements = rewrite(graph, roots)
    return [replacements[root] for root in roots]


def count_nodes(roots, op):
    return sum(node.op == op for node in find_reachable(roots))


def disable_pass(monkeypatch, rewrite):
    monkeypatch.setattr(codegen, rewrite.__name__, lambda graph, roots: {root: root for root in roots})


def test_parallelize_bits_packs_32_any_tests_into_each_reduction():
    grammar = toy.compile_toy_grammar("")
    graph = grammar.graph
    bounds = [graph.make_input(InputRegister.FIRST_TOKEN), graph.make_input(InputRegister.END_TOKEN)]
    surface = graph.make_word_field(0)
    surfaces = [f"absent{index}" for index in range(30)] + [word[0] for word in toy.WORDS]
    string_ids = map(graph.intern_string, surfaces)
    tests = [graph.make_range_test(surface, string_id, string_id) for string_id in string_ids]
    roots = [graph.make_node(PseudoOpcode.ANY, BUNSETSU_LEVEL, test, *bounds) for test in tests]

    optimized = apply_pass(parallelize_bits, graph, roots)
    assert count_nodes(optimized, PseudoOpcode.ANY) == 0
    assert count_nodes(optimized, Opcode.REDUCE) == 2
    expected = [
        [any(token.surface == text for token in bunsetsu.tokens) for bunsetsu in BUNSETSU]
        for text in surfaces
    ]
    assert evaluate_nodes(grammar, optimized) == expected


def test_parallelize_bits_runs_several_patterns_in_one_automaton():
    patterns = ["NV", "VR", "RN", "NNV"]
    classes = [
        f"class has_{tags}\n  match {' '.join(f'[{tag}]' for tag in tags)} [] *\n" for tags in patterns
    ]
    grammar = toy.compile_toy_grammar("".join(classes).replace("[] *", "[]*"))
    roots = lower_expressions(grammar, [f"has_{tags}" for tags in patterns])
    assert count_nodes(roots, PseudoOpcode.MATCH) == len(patterns)

    optimized = apply_pass(parallelize_bits, grammar.graph, roots)
    assert count_nodes(optimized, PseudoOpcode.MATCH) == 0
    assert count_nodes(optimized, Opcode.RUN_AUTOMATON) == 1
    tag_strings = ["".join(token.pos for token in bunsetsu.tokens) for bunsetsu in BUNSETSU]
    expected = [[tags in tag_string for tag_string in tag_strings] for tags in patterns]
    assert evaluate_nodes(grammar, optimized) == expected


@pytest.mark.parametrize(
    "expression",
    [
        "count(tokens: it.pos = N)",
        "first(tokens: it.pos = V).surface",
        "last(tokens: it.pos = V).surface",
        "any(tokens: it.pos = R)",
        "any(before: it.has(d))",
        "any(after: it.has(d))",
    ],
)
def test_rewrite_to_prefix_scans_replaces_reduction_and_keeps_values(monkeypatch, expression):
    disable_pass(monkeypatch, rewrite_to_prefix_scans)
    grammar = toy.compile_toy_grammar("")
    roots = apply_pass(parallelize_bits, grammar.graph, lower_expressions(grammar, [expression]))
    assert count_nodes(roots, Opcode.REDUCE) > 0

    optimized = apply_pass(rewrite_to_prefix_scans, grammar.graph, roots)
    assert count_nodes(optimized, Opcode.REDUCE) == 0
    assert count_nodes(optimized, Opcode.PREFIX_SCAN) > 0
    expected, actual = evaluate_nodes(grammar, roots + optimized)
    assert actual == expected
    assert len(set(expected)) > 1


def test_pack_word_columns_loads_predicates_and_small_integers_from_two_columns(monkeypatch):
    disable_pass(monkeypatch, pack_word_columns)
    grammar = toy.compile_toy_grammar("")
    graph = grammar.graph
    surface = graph.make_word_field(0)
    string_ids = np.array([graph.intern_string(text) for text in ("a", "b", "c")], np.int32)
    tables = [[1, 0, 0], [0, 1, 1], [5, 2, 7], [300, 0, 9], [65_535, 1, 2]]
    roots = [graph.make_lookup([surface], string_ids, np.array(table, np.int32)) for table in tables]
    assert count_nodes(roots, Opcode.LOAD_WORD) == len(tables)

    optimized = apply_pass(pack_word_columns, graph, roots)
    assert count_nodes(optimized, Opcode.LOAD_WORD) == 2
    values_by_surface = [dict(zip("abc", table, strict=True)) for table in tables]
    expected = [[values.get(token.surface, 0) for token in TOKENS] for values in values_by_surface]
    assert evaluate_nodes(grammar, optimized, TOKEN_LEVEL) == expected


def test_fuse_gathers_gives_model_a_column_and_row_index_with_the_same_values():
    grammar = toy.compile_toy_grammar("")
    graph = grammar.graph
    direct = graph.make_word_field(0)
    next_token = graph.make_input(InputRegister.TOKEN_NEXT)
    gathered = graph.make_node(Opcode.GATHER, TOKEN_LEVEL, direct, next_token)
    gathered_twice = graph.make_node(Opcode.GATHER, TOKEN_LEVEL, gathered, next_token)
    operands = [direct, gathered, gathered_twice]

    [model] = apply_pass(fuse_gathers, graph, [graph.make_node(Opcode.NETWORK, TOKEN_LEVEL, *operands)])
    assert model.operands[::2] == (direct, direct, direct)
    reads = [graph.make_node(Opcode.GATHER, TOKEN_LEVEL, direct, index) for index in model.operands[1::2]]
    values = evaluate_nodes(grammar, operands + reads, TOKEN_LEVEL)
    assert values[3:] == values[:3]
    assert values[0] != values[1] != values[2]


def test_find_common_subexpressions_groups_nodes_by_their_programs():
    graph = Graph()
    in_all = graph.make_row_index(BUNSETSU_LEVEL)
    internal = graph.make_node(Opcode.MULTIPLY_ADD, BUNSETSU_LEVEL, in_all, immediate=2)
    in_two = graph.make_node(Opcode.DIVIDE, BUNSETSU_LEVEL, internal, immediate=3)
    per_pair = graph.make_node(Opcode.GATHER, PAIR_LEVEL, in_two, graph.make_input(InputRegister.HEAD))
    in_one = graph.make_not(in_all)
    results = {"a": per_pair, "b": per_pair, "c": in_one}

    nodes_by_program = {name: find_reachable([result]) for name, result in results.items()}
    common = find_common_subexpressions(nodes_by_program, results.values(), lambda node: node.operands)
    assert list(common.nodes_by_group.items()) == [
        (("a", "b", "c"), [in_all]),
        (("a", "b"), [internal, in_two]),
    ]
    assert common.live_out == {in_all, in_two}


def test_shared_subexpressions_shorten_bytecode_and_keep_values():
    grammar = toy.compile_toy_grammar("")
    nodes = lower_expressions(grammar, [f"count(tokens: it.pos = N) + {offset}" for offset in (1, 2)])
    instruction_counts = []
    for shares_subexpressions in (False, True):
        requests = {
            f"test {index}": ProgramRequest(
                BUNSETSU_LEVEL, [node], shares_subexpressions=shares_subexpressions
            )
            for index, node in enumerate(nodes)
        }
        engine = grammar.build_engine(requests)
        instruction_counts.append(len(engine.compiled_parser.bytecode.instructions))
        for offset, name in enumerate(requests, 1):
            expected = [sum(token.pos == "N" for token in bunsetsu.tokens) + offset for bunsetsu in BUNSETSU]
            assert engine.evaluate_program(toy.build_toy_batch(SENTENCES), name).tolist() == [expected]
    assert instruction_counts[1] < instruction_counts[0]
