"""The decoder, compared with exhaustive search under random rules."""

import random

import numpy as np
import pytest

from kakari.runtime.data.batch import LABELS, ArcMark
from kakari.runtime.vm.segments import MAX_DECODED_BUNSETSU
from tests.toy import (
    build_toy_batch,
    compile_toy_grammar,
    list_candidate_heads,
    make_random_sentence,
    make_toy_sentence,
    split_column_by_tree,
)


def get_last_pos(bunsetsu):
    return bunsetsu.tokens[-1].pos


# Each takes the sentence (s), the dependent (d), the head (h), and the arcs to the dependent's right.
TREE_INDEPENDENT_CONDITIONS = {
    **{f"dep.last_token.is([{p}])": lambda s, d, h, arcs, p=p: get_last_pos(s[d]) == p for p in "NVR"},
    **{f"head.last_token.is([{p}])": lambda s, d, h, arcs, p=p: get_last_pos(s[h]) == p for p in "NVRX"},
    "distance = 1": lambda s, d, h, arcs: h - d == 1,
    "distance > 2": lambda s, d, h, arcs: h - d > 2,
    "not head.last": lambda s, d, h, arcs: h < len(s) - 1,
    "any(between: it.last_token.is([V]))": lambda s, d, h, arcs: "V" in map(get_last_pos, s[d + 1 : h]),
}
TREE_DEPENDENT_CONDITIONS = {
    "head.head.last": lambda s, d, h, arcs: arcs[h][0] == len(s) - 1,
    "head.label = P": lambda s, d, h, arcs: arcs[h][0] >= 0 and arcs[h][1] == 1,
    "any(head.children: it.last_token.is([N]))": lambda s, d, h, arcs: any(
        arcs[c][0] == h and get_last_pos(s[c]) == "N" for c in range(d + 1, h)
    ),
    "any(b in between: b.head = head and b.next = head.prev)": lambda s, d, h, arcs: (
        h - 2 > d and arcs[h - 2][0] == h
    ),
}
CONDITIONS = TREE_INDEPENDENT_CONDITIONS | TREE_DEPENDENT_CONDITIONS


def make_random_rules(rng, hard_rule_count, tree_in_hard_rules):
    """Return random rules as tuples of effect, weight, label and conditions."""
    rules = []
    for _ in range(14):
        label = rng.choice([None, None, None, "P", "A"])
        rules.append(("prefer", rng.randint(-4000, 4000), label, rng.sample(list(CONDITIONS), 2)))
    for _ in range(hard_rule_count):
        effect = rng.choice(["forbid", "forbid", "require", "label"])
        label = rng.choice(LABELS) if effect == "label" or rng.random() < 0.3 else None
        rules.append(
            (
                effect,
                None,
                label,
                rng.sample(list(CONDITIONS if tree_in_hard_rules else TREE_INDEPENDENT_CONDITIONS), 2),
            )
        )
    return rules


def build_engine(rules, beam):
    text = f"pipeline search\n  beam {beam}\n"
    for index, (effect, weight, label, conditions) in enumerate(rules):
        amount = "" if weight is None else weight / 1000
        label_clause = label if effect == "label" else f"as {label}" if label else ""
        text += f"attach r{index}\n  {effect} {amount} {label_clause} when {' and '.join(conditions)}\n"
    return compile_toy_grammar(text).build_engine()


def score_arc(rules, sentence, dependent, head, arcs):
    """Return the label and score of an arc under `rules`, and whether it violates a hard rule."""
    scores = dict.fromkeys(LABELS, 0)
    forbidden_labels = set()
    forced_label = None
    for effect, weight, label, conditions in rules:
        heads = range(dependent + 1, len(sentence)) if effect == "require" else [head]
        firing = [h for h in heads if all(CONDITIONS[c](sentence, dependent, h, arcs) for c in conditions)]
        labels = set(label or LABELS)
        if effect == "require" and firing:
            forbidden_labels |= set(LABELS) - (labels if head in firing else set())
        elif firing and effect == "forbid":
            forbidden_labels |= labels
        elif firing and effect == "label":
            forced_label = label
        elif firing:
            scores.update({name: scores[name] + weight for name in labels})
    allowed = [name for name in LABELS if name not in forbidden_labels and forced_label in (None, name)]
    best = max(allowed or LABELS, key=scores.get)
    return LABELS.index(best), scores[best], not allowed


def enumerate_trees(rules, sentence):
    """Map the heads of each tree of `sentence` to its violation count, negated score, labels and marks."""
    trees = [{len(sentence) - 1: (-1, 0, 0, False)}]
    for dependent in reversed(range(len(sentence) - 1)):
        trees = [
            {**arcs, dependent: (head, *score_arc(rules, sentence, dependent, head, arcs))}
            for arcs in trees
            for head in list_candidate_heads({row: arc[0] for row, arc in arcs.items()}, dependent)
        ]
    columns = (zip(*(arcs[row] for row in range(len(sentence))), strict=True) for arcs in trees)
    return {heads: (sum(marks), -sum(scores), labels, marks) for heads, labels, scores, marks in columns}


def describe_trees(parsed):
    columns = (split_column_by_tree(parsed, name) for name in ("heads", "labels", "scores", "marks"))
    return [
        (tuple(heads), (sum(marks), -sum(scores), tuple(labels), tuple(marks)))
        for heads, labels, scores, marks in zip(*columns, strict=True)
    ]


@pytest.mark.parametrize("seed", range(8))
def test_decoder_with_wide_beam_matches_exhaustive_search(seed):
    rng = random.Random(seed)
    rules = make_random_rules(rng, hard_rule_count=seed % 4 * 2, tree_in_hard_rules=True)
    sentences = [make_random_sentence(rng, rng.randint(1, 7), max_token_count=1) for _ in range(25)]
    engine = build_engine(rules, beam=132)
    batch = build_toy_batch(sentences)
    best = describe_trees(engine.parse(batch))
    ranked = engine.parse(batch, nbest=5)
    alternatives = describe_trees(ranked)
    for index, sentence in enumerate(sentences):
        trees = enumerate_trees(rules, sentence)
        costs = sorted(tree[:2] for tree in trees.values())
        sentence_trees = [
            alternatives[row] for row in np.flatnonzero(ranked.origin.line_numbers == index + 1)
        ]
        assert sentence_trees[0] == best[index]
        assert all(trees[heads] == actual for heads, actual in sentence_trees)
        assert len(dict(sentence_trees)) == len(sentence_trees)
        assert [actual[:2] for _, actual in sentence_trees] == [
            cost for cost in costs[:5] if cost[0] == costs[0][0]
        ]


@pytest.mark.parametrize("tree_in_hard_rules", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_decoder_with_beam_of_one_minimizes_violations(seed, tree_in_hard_rules):
    rng = random.Random(seed)
    rules = make_random_rules(rng, 5, tree_in_hard_rules)
    sentences = [make_random_sentence(rng, rng.randint(3, 7), max_token_count=1) for _ in range(25)]
    parsed = build_engine(rules, beam=1).parse(build_toy_batch(sentences))
    for sentence, (heads, actual) in zip(sentences, describe_trees(parsed), strict=True):
        trees = enumerate_trees(rules, sentence)
        assert trees[heads] == actual
        assert actual[0] == min(tree[0] for tree in trees.values())


@pytest.mark.parametrize("length", [4, 30, 120])
def test_decoder_recovers_required_arc_from_dead_end(length):
    rules = """
pipeline search
  beam 1
attach far
  prefer 5 when head.last
attach needed
  require when dep.has(a) and head.has(b)
"""
    sentence = make_toy_sentence(" / ".join(["a", *"c" * (length - 3), "b", "c"]))
    parsed = compile_toy_grammar(rules).build_engine().parse(build_toy_batch([sentence]))
    assert parsed.trees.heads[0] == length - 2
    assert not parsed.trees.marks.any()


def test_decoder_finds_required_head_beyond_candidate_limit():
    rules = "attach near\n  require when not dep.has(a) and distance = 1\n"
    rules += "attach needed\n  require when dep.has(a) and head.has(b)\n"
    parsed = (
        compile_toy_grammar(rules)
        .build_engine()
        .parse(build_toy_batch([make_toy_sentence(" / ".join(["a", *"c" * 60, "b", "c", "c"]))]))
    )
    assert parsed.trees.heads.tolist() == [61, *range(2, 64), -1]
    assert not parsed.trees.marks.any()


def test_decoder_marks_unavoidable_violation():
    engine = compile_toy_grammar("attach never\n  forbid when dep.has(a)\n").build_engine()
    parsed = engine.parse(build_toy_batch([make_toy_sentence("c / a / c / c")]))
    assert parsed.trees.marks.tolist() == [ArcMark.NONE, ArcMark.FORBIDDEN, ArcMark.NONE, ArcMark.NONE]


@pytest.mark.parametrize(
    "length", [MAX_DECODED_BUNSETSU, MAX_DECODED_BUNSETSU + 1, 9 * MAX_DECODED_BUNSETSU + 7]
)
@pytest.mark.parametrize("nbest", [1, 2])
def test_decoder_joins_and_marks_ranges_of_long_sentence(length, nbest):
    rng = random.Random(length)
    engine = build_engine(make_random_rules(rng, 0, False), beam=2)
    parsed = engine.parse(
        build_toy_batch([make_toy_sentence(" / ".join(rng.choices(["a", "c:V"], k=length)))]), nbest=nbest
    )
    assert 1 <= len(parsed) <= nbest
    for heads, marks in zip(
        split_column_by_tree(parsed, "heads"), split_column_by_tree(parsed, "marks"), strict=True
    ):
        assert heads[-1] == -1
        assert all(
            heads[dependent] in list_candidate_heads(heads, dependent) for dependent in range(length - 1)
        )
        assert marks.count(ArcMark.TOO_LONG) == (length - 1) // MAX_DECODED_BUNSETSU


def test_decoder_preserves_annotated_arcs():
    rng = random.Random(1)
    sentences = [make_random_sentence(rng) for _ in range(50)]
    batch = build_toy_batch(sentences)
    parsed = build_engine(make_random_rules(rng, 4, True), beam=1).parse(batch, keep_arcs=True)
    assert parsed.trees.heads.tolist() == batch.trees.heads.tolist()
    assert parsed.trees.labels.tolist() == batch.trees.labels.tolist()
