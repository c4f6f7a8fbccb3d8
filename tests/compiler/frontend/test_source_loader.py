"""Loading of includes and tables, and resolution of `override`, `disable` and `weight`."""

import pytest

from kakari.compiler.driver import compile_embedded_sources
from kakari.dsl.diagnostics import GrammarError
from tests.toy import build_toy_batch, compile_toy_grammar, make_toy_sentence

BASE = """
set favoured = b
class liked
  match favoured
attach pull
  prefer 2 when head.liked
attach echo
  prefer 0.25 when pull
attach push
  avoid 0.5 when head.has(c)
chunk first_word
  split a /
chunk last_word
  join a /
"""


def compute_scores(rules, files=None):
    """Return the scores of the arcs from a to b, c and d, with `rules` added to BASE."""
    grammar = compile_toy_grammar(
        'include "parts/base.kkr"\n' + rules, {"parts/base.kkr": BASE, **(files or {})}
    )
    sentence = make_toy_sentence("a / b / c / d")
    for bunsetsu, head in zip(sentence, [1, 2, 3, -1], strict=True):
        bunsetsu.head = head
    candidates = [
        variant.build_engine().collect_candidates(build_toy_batch([sentence]))
        for variant in (grammar, compile_embedded_sources(grammar.compiled_parser.sources))
    ]
    assert candidates[0].scores.tolist() == candidates[1].scores.tolist()
    return candidates[0].scores[candidates[0].dependents == 0].tolist()


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ("", [2250, -500, 0]),
        ('include "parts/base.kkr"\ninclude "parts/../parts/base.kkr"', [2250, -500, 0]),
        ("weight pull = 1", [1250, -500, 0]),
        ("weight push = 3", [2250, -3000, 0]),
        ("weight push = -3", [2250, 3000, 0]),
        ("weight pull = 0", [250, -500, 0]),
        ("weight pull = 1\nweight pull = 4", [4250, -500, 0]),
        ("disable pull", [0, -500, 0]),
        ("disable liked", [0, -500, 0]),
        ("override set favoured = d", [0, -500, 2250]),
        ("override class liked\n  match c", [0, 1750, 0]),
        ("disable pull\noverride attach pull\n  prefer 1 when head.last", [0, -500, 1250]),
        ("weight pull = 9\noverride attach pull\n  prefer 1 when head.last", [0, -500, 1250]),
    ],
)
def test_resolve_overrides_applies_later_lines_to_earlier_ones(rules, expected):
    assert compute_scores(rules + "\n") == expected


def test_source_loader_resolves_path_from_referring_file():
    files = {"parts/more.kkr": 'override set favoured from "語 彙.txt"\n', "parts/語 彙.txt": "c\nd\n"}
    assert compute_scores('include "parts\\\\more.kkr"\n', files) == [0, 1750, 2250]


def test_resolve_overrides_keeps_position_of_replaced_declaration():
    grammar = compile_toy_grammar(BASE + "override chunk first_word\n  split [] /\n")
    parsed = grammar.build_engine().parse(build_toy_batch([make_toy_sentence("a b c")], chunked=False))
    assert parsed.trees.first_token.tolist() == [0, 2]


def test_table_column_accepts_spreadsheet_numbers():
    files = {"sizes.tsv": "word\tsize\nb\t1,200\nc\t12.0\nd\t－３\n"}
    rules = 'table sizes from "sizes.tsv"\n'
    rules += "override attach pull\n  prefer 0.001 per sizes(head.first_token.lemma).size\n"
    assert compute_scores(rules + "disable echo\ndisable push\n", files) == [1200, 12, -3]


def test_table_column_accepts_integer_with_exponent():
    files = {"sizes.tsv": "word\tsize\nb\t1.200E+03\nc\t3E+00\n"}
    rules = 'table sizes from "sizes.tsv"\n'
    rules += "override attach pull\n  prefer 0.001 per sizes(head.first_token.lemma).size\n"
    assert compute_scores(rules + "disable echo\ndisable push\n", files) == [1200, 3, 0]


@pytest.mark.parametrize("condition", ["own > 1", "own + 1 = 2"])
@pytest.mark.parametrize(("rows", "cause"), [("b\t1\nc\tn/a\n", "n/a, at .*sizes.tsv:3,"), ("", "is empty")])
def test_table_column_reports_why_it_is_not_numeric(condition, rows, cause):
    rules = 'table sizes from "sizes.tsv"\n'
    rules += f"attribute own = sizes(first_token.lemma).size\nclass large\n  when {condition}\n"
    with pytest.raises(GrammarError, match=cause):
        compute_scores(rules, {"sizes.tsv": "word\tsize\n" + rows})
