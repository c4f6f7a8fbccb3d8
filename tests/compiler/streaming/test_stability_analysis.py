"""A value that the analysis reports as stable must equal the value in the complete sentence."""

import numpy as np
import pytest

from kakari.compiler.backend.partitioning import ProgramRequest
from kakari.compiler.streaming.stability_analysis import StabilityAnalysis
from kakari.runtime.streaming.prefix_batches import extract_bunsetsu_ranges
from kakari.runtime.vm.bytecode import PAIR_LEVEL
from tests.compiler.lowering.test_expressions import DECLARATIONS, FILES, make_random_cases
from tests.toy import (
    build_toy_batch,
    compile_toy_grammar,
    list_candidate_heads,
    make_probe_request,
    make_random_sentence,
    make_toy_sentence,
)


def build_probe_engine(grammar, expressions):
    """Return an engine whose program yields the values of `expressions`, then their instability."""
    nodes = make_probe_request(grammar, grammar.lowerer.make_pair_scope(), expressions).results
    stability = StabilityAnalysis(grammar.graph)
    return grammar.build_engine(
        {"p": ProgramRequest(PAIR_LEVEL, [*nodes, *map(stability.make_instability_test, nodes)])}
    )


def evaluate_prefix(engine, sentence, received_count, pairs):
    """Return values and instabilities after `received_count` bunsetsu; any later head is the pending one."""
    batch = extract_bunsetsu_ranges(
        build_toy_batch([sentence]),
        np.zeros(1, np.int32),
        np.full(1, received_count, np.int32),
        add_pending=True,
    )
    batch.trees.heads[:] = [
        *(min(bunsetsu.head, received_count) for bunsetsu in sentence[:received_count]),
        -1,
    ]
    batch.trees.labels[:] = 0
    dependents, heads = np.minimum(np.array(pairs, np.int32), received_count).T.copy()
    return np.split(engine.evaluate_pairs(batch, "p", dependents, heads), 2)


@pytest.mark.parametrize("seed", range(6))
def test_stable_value_equals_value_in_complete_sentence(seed):
    rng, grammar, cases = make_random_cases(seed, {"dep": "bunsetsu", "head": "bunsetsu"})
    engine = build_probe_engine(grammar, [text for _, text, _ in cases])
    stable_count = 0
    unstable_count = 0
    for _ in range(25):
        sentence = make_random_sentence(rng, rng.randint(2, 7))
        received_count = rng.randrange(1, len(sentence))
        tree = [bunsetsu.head for bunsetsu in sentence]
        pairs = [(dep, head) for dep in range(received_count) for head in list_candidate_heads(tree, dep)]
        values, instabilities = evaluate_prefix(engine, sentence, received_count, pairs)
        for case, column in np.argwhere(instabilities == 0).tolist():
            (kind, text, reference) = cases[case]
            (dep, head) = pairs[column]
            value = values[case, column]
            expected = reference({"dep": sentence[dep], "head": sentence[head], "horizon": dep})
            actual = engine.context.string_table[value] if kind == "text" else value
            assert actual == (expected or ("" if kind == "text" else 0)), text
        stable_count = stable_count + np.sum(instabilities == 0)
        unstable_count = unstable_count + np.sum(instabilities != 0)
    assert min(stable_count, unstable_count) > 500


# Three bunsetsu are received, and the first is the dependent. W: unstable for head 1, 2 or the pending one.
EXPECTED_INSTABILITY = {
    "dep.has(a)": "...",
    "head.has(c)": "..W",
    "head.next.has(c)": ".WW",
    "head.last": "..W",
    "distance > 1": "...",
    "distance > 3": "..W",
    "dep.has(c) and head.next.has(c)": "...",
    "dep.has(a) or head.next.has(c)": "...",
    "any(dep.after: it.has(d))": "...",
    "any(dep.after: it.has(x))": "WWW",
    "any(between: it.has(x))": "..W",
    "head.head.has(d)": ".WW",
    "dep.remaining > 2": "...",
    "dep.remaining > 3": "WWW",
}


def test_instability_test_holds_only_for_values_that_depend_on_further_input():
    sentence = make_toy_sentence("a / c / d / a")
    for bunsetsu, head in zip(sentence, [3, 2, 3, -1], strict=True):
        bunsetsu.head = head
    engine = build_probe_engine(compile_toy_grammar(DECLARATIONS, FILES), list(EXPECTED_INSTABILITY))
    _, instabilities = evaluate_prefix(engine, sentence, 3, [(0, 1), (0, 2), (0, 3)])
    actual = ["".join("W" if is_unstable else "." for is_unstable in row) for row in instabilities]
    assert dict(zip(EXPECTED_INSTABILITY, actual, strict=True)) == EXPECTED_INSTABILITY
