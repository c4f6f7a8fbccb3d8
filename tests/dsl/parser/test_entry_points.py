"""Parsing of expressions, patterns and rule files, including input-method and editor variants."""

import re
from pathlib import Path

import pytest

from kakari.dsl import limits
from kakari.dsl.ast_nodes import (
    Alternation,
    Argument,
    AttributeAccess,
    Binary,
    Call,
    Concatenation,
    ItemList,
    Name,
    Number,
    Text,
    Unary,
)
from kakari.dsl.ast_traversal import flatten_operands, iterate_children
from kakari.dsl.diagnostics import GrammarError
from kakari.dsl.formatter.kkr_printer import format_node
from kakari.dsl.parser.entry_points import parse_expression, parse_pattern, parse_rule_file

NAME_A = Name("a")
NAME_B = Name("b")
NAME_C = Name("c")


def to_canonical_text(path, text):
    rule_file, errors = parse_rule_file(path, text)
    assert not errors, GrammarError(errors, {path: text})
    return "\n".join(map(format_node, rule_file.declarations))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a or b and not c", Binary("or", NAME_A, Binary("and", NAME_B, Unary("not", NAME_C)))),
        ("not a = b", Unary("not", Binary("=", NAME_A, NAME_B))),
        ("a - b - c", Binary("-", Binary("-", NAME_A, NAME_B), NAME_C)),
        ("a + b * -2", Binary("+", NAME_A, Binary("*", NAME_B, Number(-2)))),
        ("a not in (b)", Binary("not in", NAME_A, ItemList((NAME_B,)))),
        ("any(a in b: c)", Call(None, Name("any"), (Argument(NAME_C, NAME_B, NAME_A),))),
        ("order.is_last", AttributeAccess(Name("order"), Name("is_last"))),
        ("2級 = ２", Binary("=", Name("2級"), Number(2))),
        (r'"\d\"\\"', Text('\\d"\\')),
    ],
)
def test_parse_expression_builds_expected_ast(text, expected):
    assert parse_expression(text) == expected


def test_parse_pattern_binds_alternation_tighter_than_concatenation():
    assert (
        parse_pattern("a b|c")
        == parse_pattern("a (b|c)")
        == Concatenation((NAME_A, Alternation((NAME_B, NAME_C))))
    )


def test_parse_pattern_reads_digits_and_symbols_as_words():
    words = ["１", "10", "Ａ", "・", "ー", "々", "〜", "％"]
    assert parse_pattern(" ".join(words)) == Concatenation(tuple(map(Name, words)))


def test_parse_expression_shows_query_text_in_error():
    with pytest.raises(GrammarError, match=r"(?s)<query>:1:3: .* a b"):
        parse_expression("a b")


def test_parse_expression_balances_longest_chain_in_order():
    names = [Name(f"n{index}") for index in range(limits.MAX_CHAIN_OPERANDS)]
    chain = parse_expression(" or ".join(name.text for name in names))
    assert flatten_operands(chain, "or") == names
    level = [chain]
    depth = 0
    while level:
        level = [child for node in level for child in iterate_children(node)]
        depth += 1
    assert depth < 20


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("\ufeffattach 甲\r\n　prefer　－２．５　＃説明\r\n\tavoid 1", "attach 甲\n  prefer -2.5\n  avoid 1"),
        ("attach 甲\r  when a\r", "attach 甲\n  when a"),
        ("define 甲（a、b）＝a．格　！＝　“が”　and　b ≧ ３", 'define 甲(a, b) = a.格 != "が" and b >= 3'),
        ("token 甲 = surface〜”^お”", 'token 甲 = surface ~ "^お"'),
        (
            "class 甲\n  match ＾［動詞　！語幹］＋ （て｜で）？ ／ ！が ＄",
            "class 甲\n  match ^ [動詞 !語幹]+ (て|で)? / !が $",
        ),
        ('set 格 = が、を，に, "へ"、"と" 、', 'set 格 = が を に "へ" "と" 、'),
        ("set 格 =\n  が\n\n  # 説明\n  を", "set 格 = が を"),
        ("text 甲\n  enders （ 。\n  quotation “ ”", "text 甲\n  enders （ 。\n  quotation “ ”"),
        ("attach 甲\n  when any(\n  before:\nb\n)\n  label P", "attach 甲\n  when any(before: b)\n  label P"),
        ("chunk 甲\n  join a /\n    when b", "chunk 甲\n  join a / when b"),
        ("class 甲\n  match a\n   match b\n    when c", "class 甲\n  match a\n  match b\n  when c"),
        ('class 甲\n  example *C#の / "（本 # 説明\n  when a', 'class 甲\n  example *C#の / "（本\n  when a'),
    ],
)
def test_parse_rule_file_normalizes_kkr_input(source, expected):
    assert to_canonical_text("a.kkr", source) == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("on: [no, off, 010, 1:30, null]\n", "set on = no off 010 1:30 null"),
        ("格: [が、を，に]\n品詞: 名詞　\n", "set 格 = が を に\nset 品詞 = 名詞"),
        ("\ufeff---\r\n＃説明\r\n格:　[“が”, 'を', \"に\", 'a b']\r\n", 'set 格 = "が" を "に" "a b"'),
        ("格:\n-　が　# 説明\n- を\n", "set 格 = が を"),
        ("include: [ja, “私の.kkr”]\ndisable: 甲", 'include "ja"\ninclude "私の.kkr"\ndisable 甲'),
        ("scale 段: [A、B, C]", "scale 段 = A < B < C"),
        ("token 甲: [動詞 !語幹]", "token 甲 = [動詞 !語幹]"),
        ('class 甲:\n  match:\n  - [動詞 語幹]\n  - "、"', 'class 甲\n  match [動詞 語幹]\n  match "、"'),
        ("text 甲:\n  enders:\n  - 。\n  - ！", "text 甲\n  enders 。 ！"),
        (
            "text 甲:\n  replace:\n  - あゝ ああ\n  - いゝ いい",
            "text 甲\n  replace あゝ ああ\n  replace いゝ いい",
        ),
        ("tagset 甲:\n  values: [pos = a b, sub = c]", "tagset 甲\n  values pos = a b\n  values sub = c"),
        ("{attach 甲: {forbid: , when: [a, b]}}", "attach 甲\n  forbid\n  when a\n  when b"),
        ("attach 甲:\n  when: >\n    a and\n    b\n", "attach 甲\n  when a and b"),
        ("# 説明だけ", ""),
    ],
)
def test_parse_rule_file_normalizes_yaml_input(source, expected):
    assert to_canonical_text("a.yaml", source) == expected


def test_parse_rule_file_ignores_line_endings_of_comments():
    crlf_result = parse_rule_file("a.kkr", "# 説明\r\n\r\n# 最終行")
    assert crlf_result == parse_rule_file("a.kkr", "# 説明\n\n# 最終行\n")
    assert crlf_result[0].closing_comments == ("# 説明", "", "# 最終行")


def test_parse_rule_file_accepts_manual_samples():
    manual = (Path(__file__).parents[3] / "docs" / "rule-files.md").read_text("utf-8")
    blocks = re.findall(r"(?ms)^```(\w*)\n(.*?)^```", manual)
    assert len(blocks) >= 2
    for syntax, text in blocks:
        assert syntax == "text" or to_canonical_text(f"a.{syntax or 'kkr'}", text)
