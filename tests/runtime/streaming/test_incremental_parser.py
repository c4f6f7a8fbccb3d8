"""Steps of chunked sentences, under random rules that look ahead and read the tree."""

import random
from itertools import combinations

import pytest

from kakari.runtime.data.batch import LABELS
from kakari.runtime.engine import Engine
from kakari.runtime.streaming.incremental_parser import IncrementalParser, make_pending_head_name
from kakari.runtime.streaming.limits import DEFAULT_CHUNKED_LIMIT
from kakari.runtime.streaming.sentence_tracker import SentenceTracker, should_end_sentence
from tests.compiler.lowering.test_expressions import DECLARATIONS, FILES, ExpressionGenerator
from tests.toy import (
    build_toy_batch,
    compile_toy_grammar,
    link_toy_sentence,
    make_random_sentence,
    make_toy_sentence,
    split_column_by_tree,
)


def build_random_engine(rng):
    generator = ExpressionGenerator(rng)
    pair = {"dep": "bunsetsu", "head": "bunsetsu"}
    generator.declare_attributes(5)
    effects = [*(f"prefer {rng.randint(-9, 9) or 1}" for _ in range(25)), "forbid", "require", "label P"]
    rules = (
        f"attach r{index}\n  {effect} when {generator.generate_expression('boolean', 2, pair)[0]}\n"
        for index, effect in enumerate(effects)
    )
    return Engine(
        compile_toy_grammar(DECLARATIONS + generator.declarations + "".join(rules), FILES).compiled_parser
    )


def parse_steps(engine, sentences, limit=DEFAULT_CHUNKED_LIMIT):
    return list(SentenceTracker(IncrementalParser(engine)).generate_steps(build_toy_batch(sentences), limit))


def parse_step_heads(rules, text):
    return [
        step.heads
        for step in parse_steps(Engine(compile_toy_grammar(rules).compiled_parser), [make_toy_sentence(text)])
    ]


@pytest.mark.parametrize("seed", range(5))
def test_incremental_parser_steps_do_not_depend_on_later_input(seed):
    rng = random.Random(seed)
    engine = build_random_engine(rng)
    for _ in range(30):
        start = make_random_sentence(rng)
        first_steps, second_steps = (
            parse_steps(engine, [link_toy_sentence(start + make_random_sentence(rng))]) for _ in range(2)
        )
        assert first_steps[: len(start)] == second_steps[: len(start)]


@pytest.mark.parametrize("seed", range(5))
def test_incremental_parser_steps_are_projective_and_end_in_batch_parse(seed):
    rng = random.Random(seed)
    engine = build_random_engine(rng)
    sentences = [make_random_sentence(rng) for _ in range(40)]
    steps = parse_steps(engine, sentences)
    parsed = engine.parse(build_toy_batch(sentences))
    expected = [
        (index, bunsetsu_index)
        for index, sentence in enumerate(sentences)
        for bunsetsu_index in range(len(sentence))
    ]
    assert [(step.sentence, len(step.heads)) for step in steps] == expected
    trees = zip(split_column_by_tree(parsed, "heads"), split_column_by_tree(parsed, "labels"), strict=True)
    assert [(step.heads, step.labels) for step in steps if step.final] == [
        (heads[:-1], "".join(LABELS[label] for label in labels[:-1])) for heads, labels in trees
    ]
    for step in (step for step in steps if not step.final):
        arcs = [*step.heads, step.newest]
        names = [head for head in dict.fromkeys(arcs) if isinstance(head, str)]
        assert names == [make_pending_head_name(index) for index in range(len(names))]
        head_indices = [len(arcs) + names[::-1].index(head) if head in names else head for head in arcs]
        assert all(bunsetsu_index < head for bunsetsu_index, head in enumerate(head_indices))
        assert not any(
            right < head_indices[left] < head_indices[right]
            for left, right in combinations(range(len(arcs)), 2)
        )


PREFER_ADJACENT = "attach near\n  prefer 5 when distance = 1\n"


def test_incremental_parser_exposes_unheard_head_to_rules():
    rules = PREFER_ADJACENT + "attach later\n  prefer 9 when dep.has(a) and head.unheard\n"
    assert parse_step_heads(rules, "a / b / c / d") == [[], ["A"], ["A", 2], [1, 2, 3]]


def test_incremental_parser_applies_hard_rule_in_every_step():
    rules = PREFER_ADJACENT + "attach verbs\n  forbid when dep.has(a) and not head.has([V])\n"
    assert parse_step_heads(rules, "a / b / c:V / d / e") == [[], ["A"], [2, 2], [2, 2, 3], [2, 2, 3, 4]]


def test_incremental_parser_defers_hard_rule_that_looks_ahead():
    rules = (
        PREFER_ADJACENT + "attach ahead\n  forbid when dep.has(a) and head.has(b) and not head.next.has(x)\n"
    )
    assert parse_step_heads(rules, "a / b / c / d") == [[], [1], [2, 2], [2, 2, 3]]
    assert parse_step_heads(rules, "a / b / x / d") == [[], [1], [1, 2], [1, 2, 3]]


def test_incremental_parser_hides_later_context_from_repair():
    rules = PREFER_ADJACENT + "repair verb\n  match b\n  after x\n  set pos = V\n"
    rules += "attach verbs\n  forbid when dep.has(a) and head.has([V])\n"
    assert parse_step_heads(rules, "a / b / x / d") == [[], [1], [2, 2], [2, 2, 3]]


def test_incremental_parser_takes_required_head_once_received():
    rules = PREFER_ADJACENT + "attach wanted\n  require when dep.has(a) and head.has(c)\n"
    assert parse_step_heads(rules, "a / b / c / d") == [[], [1], [2, 2], [2, 2, 3]]


def test_incremental_parser_marks_forbidden_arc():
    engine = Engine(compile_toy_grammar("attach never\n  forbid when dep.has(b)\n").compiled_parser)
    assert [step.forbidden for step in parse_steps(engine, [make_toy_sentence("a / b / c / d")])] == [
        [],
        [1],
        [1],
        [1],
    ]


def test_make_pending_head_name_continues_past_z():
    assert [make_pending_head_name(index) for index in (0, 25, 26, 27, 52)] == ["A", "Z", "AA", "AB", "BA"]


def test_sentence_tracker_ends_long_sentence_at_best_closure():
    engine = Engine(compile_toy_grammar("attribute closure = has([V])\n").compiled_parser)
    steps = parse_steps(engine, [make_toy_sentence("a / b:V / c / d / e / f:V / g / h")], limit=5)
    assert [("".join(step.bunsetsu), step.cut) for step in steps if step.final] == [
        ("abcdef", True),
        ("gh", False),
    ]


@pytest.mark.parametrize("limit", [2, 7, 40])
def test_should_end_sentence_by_twice_the_limit(limit):
    descending_scores = list(range(0, -2 * limit, -1))
    assert not should_end_sentence(descending_scores[:-1], limit)
    assert should_end_sentence(descending_scores, limit)
