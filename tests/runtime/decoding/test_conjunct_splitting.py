"""Conjunct splitting, compared with a reference implementation on lists."""

import json
import random

import pytest

import kakari
from kakari.runtime.engine import Engine
from kakari.runtime.errors import KakariError
from tests.toy import (
    build_toy_batch,
    compile_toy_grammar,
    list_candidate_heads,
    make_random_sentence,
    make_toy_sentence,
    split_column_by_tree,
)

OUTPUTS = """
output head_token = either(last(tokens: not trailing), first_token)
output conjunct_end = first(head.tokens: pos = dep.first_token.pos)
output size = count(tokens)
"""


def split_by_reference(sentence):
    """Return the token count, head and label of each part of `sentence` after splitting."""
    target_parts = {}
    part_ends = [{len(bunsetsu.tokens)} for bunsetsu in sentence]
    max_ends = [len(bunsetsu.tokens) for bunsetsu in sentence]
    for dependent in sentence[:-1]:
        tags = [token.pos for token in sentence[dependent.head].tokens]
        if dependent.label == 1 and dependent.tokens[0].pos in tags:
            end = tags.index(dependent.tokens[0].pos) + 1
            if set(tags[end:]) - {"X"}:
                max_ends[dependent.head] = min(max_ends[dependent.head], end)
        target_parts[dependent.index] = dependent.head, max_ends[dependent.head]
        part_ends[dependent.head].add(max_ends[dependent.head])
    parts = [(index, end) for index, ends in enumerate(part_ends) for end in sorted(ends)]
    rows = []
    for part_index, (index, end) in enumerate(parts):
        size = end - (parts[part_index - 1][1] if part_index and parts[part_index - 1][0] == index else 0)
        if end < len(sentence[index].tokens):
            rows.append((size, part_index + 1, 0))
        else:
            rows.append(
                (
                    size,
                    parts.index(target_parts[index]) if index in target_parts else -1,
                    sentence[index].label,
                )
            )
    return rows


@pytest.mark.parametrize("seed", range(3))
def test_split_conjuncts_matches_reference_and_is_projective(seed):
    rng = random.Random(seed)
    sentences = [make_random_sentence(rng, max_token_count=5) for _ in range(200)]
    engine = Engine(compile_toy_grammar(OUTPUTS).compiled_parser, cut_conjuncts=True)
    parsed = engine.parse(build_toy_batch(sentences), ["size"], keep_arcs=True)
    assert len(parsed.trees.heads) > sum(map(len, sentences))
    heads = [head for tree in split_column_by_tree(parsed, "heads") for head in tree]
    actual = list(zip(parsed.outputs["size"].tolist(), heads, parsed.trees.labels.tolist(), strict=True))
    assert actual == [row for sentence in sentences for row in split_by_reference(sentence)]
    for tree in split_column_by_tree(parsed, "heads"):
        assert all(
            tree[dependent] in list_candidate_heads(tree, dependent) for dependent in range(len(tree) - 1)
        )


def test_split_conjuncts_preserves_parentheses_and_scores():
    rules = OUTPUTS + "coordinate pair\n  score 2 when dep.first\nattach bare\n  forbid when dep.is(b)\n"
    engine = Engine(compile_toy_grammar(rules).compiled_parser, cut_conjuncts=True)
    parsed = engine.parse(build_toy_batch([make_toy_sentence("a / b ( d ) ( d ) c:V")]), nbest=2)
    assert split_column_by_tree(parsed, "first_token")[0] == [0, 1, 8]
    assert split_column_by_tree(parsed, "scores")[0] == [2000, 0, 0]
    assert not parsed.trees.marks.any()


def test_engine_requires_conjunct_end_output_for_splitting():
    with pytest.raises(KakariError, match="no `output conjunct_end`"):
        Engine(compile_toy_grammar("").compiled_parser, cut_conjuncts=True)


def test_cut_conjuncts_option_is_off_by_default(cli):
    text = "日本、米国市場を調べた。"

    def parse_arcs(*options):
        parsed = json.loads(cli("parse", "-g", "ja-rules", "--to", "json", *options, input=text).stdout)
        return [(item["text"], item["head"], item["label"]) for item in parsed["bunsetsu"][:-1]]

    assert parse_arcs() == [("日本、", 1, "P"), ("米国市場を", 2, "D")]
    assert parse_arcs("--cut-conjuncts") == [("日本、", 1, "P"), ("米国", 2, "D"), ("市場を", 3, "D")]
    [sentence] = kakari.load("ja-rules", cut_conjuncts=True).parse(text)
    assert [bunsetsu.text for bunsetsu in sentence.bunsetsu] == ["日本、", "米国", "市場を", "調べた。"]
