"""A sentence's parse depends on that sentence alone: not on parentheses, its batch, or the thread."""

import copy
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from kakari.runtime.data.batch import Vocabulary
from kakari.runtime.data.batch_operations import select_sentences
from tests.toy import (
    WORDS,
    Bunsetsu,
    Token,
    build_toy_batch,
    compile_toy_grammar,
    list_tokens,
    make_random_sentence,
    make_toy_sentence,
    split_column_by_tree,
)

RULES = """
attribute lemmas = each(tokens: lemma)
chunk after_particle
  split 2 [R] / when not right.last
chunk before_verb
  split 1 (^|[N]) [N] / [V]
chunk far_context
  split 1 / a when count(left.before: is([V])) = 1
class closing
  match [N] / [] [R] $
attach to_verb
  prefer 2 when head.ends([V]) and not any(between: it.closing)
attach long
  prefer 0.3 per count(head.tokens) - distance + dep.quote_depth
attach crowded
  avoid 1 per count(head.children)
attach never
  forbid when dep.has(a) and dep.next = head and not head.last
coordinate alike
  score 1.1 per shares(dep.lemmas, head.lemmas)
output head_token = last(tokens: not trailing)
output upos = either(next.pos, prefix(surface, 1))
output deprel = head.last_token.lemma
"""


@pytest.fixture(scope="module")
def engine():
    return compile_toy_grammar(RULES).build_engine()


def get_arcs(parsed):
    columns = (split_column_by_tree(parsed, name) for name in ("heads", "labels", "scores", "marks"))
    return list(zip(*columns, strict=True))


def make_parenthesis(rng, depth=2):
    opener, closer = rng.choice(["()", "<>"])
    inner = [Token(*rng.choice(WORDS)) for _ in range(rng.randint(0, 5))]
    if depth and rng.random() < 0.4:
        index = rng.randint(0, len(inner))
        inner[index:index] = make_parenthesis(rng, depth - 1)
    return [Token(opener, "X"), *inner, Token(closer, "X")]


def insert_parentheses(rng, sentence):
    changed = [Bunsetsu(list(bunsetsu.tokens)) for bunsetsu in sentence]
    for bunsetsu in rng.sample(changed, min(2, len(changed))):
        index = rng.randint(0, len(bunsetsu.tokens))
        bunsetsu.tokens[index:index] = make_parenthesis(rng) + (
            make_parenthesis(rng) if rng.random() < 0.2 else []
        )
    return changed


@pytest.mark.parametrize("chunked", [True, False])
def test_parse_arcs_are_unchanged_by_parentheses(engine, chunked):
    rng = random.Random(chunked)
    plain = [make_random_sentence(rng) for _ in range(400)]
    changed = [insert_parentheses(rng, sentence) for sentence in plain]
    before = engine.parse(build_toy_batch(plain, chunked), ["upos"])
    after = engine.parse(build_toy_batch(changed, chunked), ["upos"])
    assert get_arcs(after)[: len(plain)] == get_arcs(before)
    outside = [token for sentence in plain for token in list_tokens(sentence)]
    token_indices = {
        token: index
        for index, token in enumerate(token for sentence in changed for token in list_tokens(sentence))
    }
    positions = [token_indices[token] for token in outside]
    trees = after.trees
    count = len(before.trees.heads)
    assert trees.first_token[1:count].tolist() == trees.end_token[: count - 1].tolist()
    bunsetsu_indices = trees.end_token[:count].searchsorted(positions, "right")
    assert (
        bunsetsu_indices.tolist()
        == before.trees.end_token.searchsorted(range(len(outside)), "right").tolist()
    )
    assert [after.string_table[string_id] for string_id in after.outputs["upos"][positions]] == [
        before.string_table[string_id] for string_id in before.outputs["upos"]
    ]
    assert after.outputs["upos"].all()


def test_parse_treats_parenthesis_as_separate_sentence(engine):
    rng = random.Random(2)
    inner_sentences = [make_random_sentence(rng) for _ in range(100)]
    hosts = [
        [Bunsetsu([Token("a"), Token("("), *list_tokens(inner), Token(")")])] for inner in inner_sentences
    ]
    parsed = engine.parse(build_toy_batch(hosts, chunked=False))
    assert get_arcs(parsed)[len(hosts) :] == get_arcs(
        engine.parse(build_toy_batch(inner_sentences, chunked=False))
    )


@pytest.mark.parametrize(
    ("text", "inner_trees"),
    [
        ("( a )", 0),
        ("( )", 0),
        ("a ( b", 0),
        ("a ) b (", 0),
        ("a ( b > c", 0),
        ("a ( b / c ) d", 0),
        ("a { b } c", 0),
        ("a ( ( b ) )", 1),
        ("a " + "( b " * 3000 + ") " * 3000, 3000),
    ],
    ids=lambda value: str(value)[:20],
)
def test_parse_covers_all_tokens_with_unbalanced_brackets(engine, text, inner_trees):
    batch = build_toy_batch([make_toy_sentence(text)], chunked="/" in text)
    parsed = engine.parse(batch, ["upos", "head_token"])
    starts = split_column_by_tree(parsed, "first_token")[0]
    ends = split_column_by_tree(parsed, "end_token")[0]
    assert [*starts, len(batch.token_word)] == [0, *ends]
    assert len(parsed.trees.parentheses) == inner_trees


@pytest.mark.parametrize("text", ["新しい本を読んだ人に会った。", "東京大学で政治と経済を学ぶ。"])
def test_parse_accepts_parenthesis_at_any_offset(parser, text):
    def describe_tree(input_text):
        [sentence] = parser.parse(input_text)
        return [
            (
                bunsetsu.text.replace("（私の（古い）注）", ""),
                bunsetsu.head and bunsetsu.head.index,
                bunsetsu.label,
            )
            for bunsetsu in sentence.bunsetsu
        ]

    for index in range(len(text)):
        assert describe_tree(text[:index] + "（私の（古い）注）" + text[index:]) == describe_tree(text), index


def describe_parse(parsed):
    """Return the arcs and outputs of each sentence of `parsed`."""
    rows = []
    for index in range(len(parsed)):
        tokens = slice(*parsed.token_offsets[index : index + 2])
        bunsetsu = slice(*parsed.trees.offsets[index : index + 2])
        string_ids = [*parsed.outputs["upos"][tokens], *parsed.outputs["deprel"][bunsetsu]]
        head_tokens = [
            token - tokens.start if token >= 0 else None for token in parsed.outputs["head_token"][bunsetsu]
        ]
        rows.append(([parsed.string_table[string_id] for string_id in string_ids], head_tokens))
    return list(zip(get_arcs(parsed), rows, strict=False))


OUTPUTS = ["upos", "deprel", "head_token"]


@pytest.fixture(scope="module")
def corpus():
    rng = random.Random(3)
    sentences = [
        insert_parentheses(rng, make_random_sentence(rng, rng.choice([1, 3, 8, 40]))) for _ in range(300)
    ]
    for index, token in enumerate(token for sentence in sentences for token in list_tokens(sentence)):
        if token.pos == "N" and index % 2:  # more words than the engine loads in one block
            token.note = str(index)
            token.surface = chr(0x4E00 + index)
    return sentences


@pytest.mark.parametrize("size", [1, 7, 120])
def test_parse_is_independent_of_batch_size(engine, corpus, size):
    expected = describe_parse(engine.parse(build_toy_batch(corpus, chunked=False), OUTPUTS))
    vocabulary = Vocabulary("toy")
    batches = (
        build_toy_batch(corpus[index : index + size], False, vocabulary)
        for index in range(0, len(corpus), size)
    )
    assert [row for batch in batches for row in describe_parse(engine.parse(batch, OUTPUTS))] == expected


def test_engine_is_thread_safe(corpus):
    engine = compile_toy_grammar(RULES + "repair pair\n  match [V] [V]\n  set pos = R\n").build_engine()
    batches = [build_toy_batch(corpus[index : index + 100], chunked=False) for index in range(0, 200, 25)]
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(lambda batch: describe_parse(engine.parse(batch, OUTPUTS)), batches))
    assert actual == [describe_parse(engine.parse(batch, OUTPUTS)) for batch in batches]


def test_parse_does_not_modify_input_batch(engine, corpus):
    batch = build_toy_batch(corpus[:20])
    heads = copy.copy(batch.trees.heads)
    words = copy.copy(batch.token_word)
    engine.parse(batch, OUTPUTS, nbest=3)
    assert (batch.trees.heads == heads).all() and (batch.token_word == words).all() and not batch.outputs


@pytest.mark.parametrize("nbest", [1, 2])
def test_parse_accepts_empty_batch(engine, nbest):
    assert (
        len(
            engine.parse(
                select_sentences(build_toy_batch([make_toy_sentence("a")]), slice(0)), OUTPUTS, nbest
            )
        )
        == 0
    )
