from dataclasses import dataclass

import pytest

from kakari.dsl.diagnostics import GrammarError
from kakari.query.parsed_corpus import CorpusFile
from kakari.query.treebank_search import search_corpus
from kakari.runtime.data.batch import UNANNOTATED
from tests.kakari.toy_treebanks import RULES, assign_heads, make_random_sentences
from tests.toy import build_toy_batch, compile_toy_grammar, make_toy_sentence


@dataclass(frozen=True)
class InMemoryCorpus(CorpusFile):
    """A corpus that yields `sentences` in batches of `batch_size` instead of reading a file."""

    sentences: tuple = ()
    batch_size: int = 1000
    chunked: bool = True

    def read_batches(self, config):
        for start in range(0, len(self.sentences), self.batch_size):
            yield build_toy_batch(self.sentences[start : start + self.batch_size], self.chunked)


def run_search(pattern, sentences, rules=RULES, batch_size=1000, chunked=True, **options):
    source = InMemoryCorpus("toy", sentences=sentences, batch_size=batch_size, chunked=chunked)
    return search_corpus(compile_toy_grammar(rules), pattern, [source], **options)


def describe_hits(hits):
    return [("/".join(hit.bunsetsu), hit.dependent) for hit in hits]


def test_search_corpus_follows_heads_and_children_of_full_tree():
    sentences = make_random_sentences(200)
    result = run_search("head.head.last and count(dep.children: true) = 1", sentences, batch_size=64)
    expected = [
        ("/".join("".join(t.surface for t in b.tokens) for b in s), dep.index)
        for s in sentences
        for dep in s[:-1]
        if s[dep.head].head == len(s) - 1 and sum(b.head == dep.index for b in s) == 1
    ]
    assert describe_hits(result.hits) == expected != []
    assert (result.hit_count, result.gold_count, result.predicted_count) == (len(expected), len(expected), 0)
    assert {(hit.arc_source, hit.decided_by) for hit in result.hits} == {("gold", None)}


@pytest.mark.parametrize(
    ("pattern", "read_as", "hits"),
    [
        ("verbal", "condition", [1]),
        ("[R]", "token pattern", [0]),
        ("q", "token pattern", [0]),
        ("q / [V]", "token pattern", [1]),
        ("head = none", "condition", [2]),
    ],
)
def test_search_corpus_accepts_condition_or_token_pattern(pattern, read_as, hits):
    result = run_search(pattern, [assign_heads(make_toy_sentence("a q:R / b:V / c"), [1, 2])])
    assert (result.read_as, [hit.dependent for hit in result.hits]) == (read_as, hits)


def test_search_corpus_shows_error_under_query_text():
    with pytest.raises(GrammarError, match=r"(?s)<query>:1:5.*dep\.verbl.*verbal"):
        run_search("dep.verbl", [])


def test_search_corpus_computes_columns_and_counts():
    sentences = [
        assign_heads(make_toy_sentence("a q:R / b:V / c"), [1, 2]),
        assign_heads(make_toy_sentence("a / c:V"), [UNANNOTATED]),
    ]
    show = ["last_token", "head", "head.level", "distance", "verbal", "head.head", "file"]
    first = run_search("first", sentences, show=show).hits[0]
    assert list(first.columns.values()) == ["q", "b", "high", 1, False, "c", "toy"]
    counts = run_search("head != none", sentences, count_by=["head.verbal"], limit=0).counts
    assert [(count.values, count.hit_count, count.gold_count, count.predicted_count) for count in counts] == [
        ({"head.verbal": True}, 2, 1, 1),
        ({"head.verbal": False}, 1, 1, 0),
    ]


def test_search_corpus_sample_depends_only_on_seed():
    sentences = make_random_sentences(100)
    all_hits = describe_hits(run_search("true", sentences).hits)
    sample = describe_hits(run_search("true", sentences, batch_size=100, limit=10, seed=1).hits)
    same_seed_sample = describe_hits(run_search("true", sentences, batch_size=7, limit=10, seed=1).hits)
    other_seed_sample = describe_hits(run_search("true", sentences, batch_size=100, limit=10, seed=2).hits)
    assert sample == same_seed_sample != other_seed_sample
    assert len(sample) == 10 and set(sample) < set(all_hits) and sample != all_hits[:10]
    assert describe_hits(run_search("true", sentences, batch_size=7, limit=40).hits) == all_hits[:40]


def test_search_corpus_attributes_predicted_arcs():
    rules = """
attach weak
  prefer 1 when dep.has(a) and head.last
attach strong
  prefer 2 when dep.has(a) and head.last
attach everywhere
  prefer 9 when true
attach ban
  forbid when dep.has(b) and distance = 1
"""
    sentences = [make_toy_sentence(f"{word} / m / n") for word in "abc"]
    hits = run_search("true", sentences, rules, reparse=True).hits
    assert [hit.decided_by for hit in hits[::3]] == ["strong", "ban", "(a tie)"]
    assert [hit.decided_by for hit in hits[1:3]] == ["(no other candidate)", None]
    assert {hit.arc_source for hit in hits} == {"predicted"}


def test_search_corpus_includes_parentheses():
    sentences = [make_toy_sentence("a ( q b ( q c ) ) q"), make_toy_sentence("q")]
    hits = run_search("q", sentences, "chunk all\n  split / []\n", chunked=False).hits
    assert sorted(describe_hits(hits[:3])) == [("a(qb(qc))/q", 1), ("q/b(qc)", 0), ("q/c", 0)]
    assert [hit.line_number for hit in hits] == [1, 1, 1, 2]


def test_search_corpus_drops_cyclic_gold_arcs():
    result = run_search(
        "count(dep.ancestors: true) = 1", [assign_heads(make_toy_sentence("a / b / c"), [1, 0])]
    )
    assert [hit.dependent for hit in result.hits] == [0]
