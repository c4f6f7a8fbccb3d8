"""Tables as spreadsheets save them give the right value, or an error with the file and line."""

import pytest

from kakari.compiler.driver import compile_embedded_sources
from kakari.dsl import limits
from kakari.dsl.diagnostics import GrammarError
from kakari.dsl.formatter.kkr_printer import format_node
from kakari.dsl.parser.entry_points import parse_expression
from kakari.dsl.table_reader import read_word_list
from tests.toy import TAGSET, build_toy_batch, compile_toy_grammar, make_probe_request, make_toy_sentence

DECLARATION = 'table t from "t.csv"\n'


def evaluate_expression(table, expression, rules="", words="a b c"):
    grammar = compile_toy_grammar(DECLARATION + rules, {"t.csv": table})
    engine = grammar.build_engine(
        {"p": make_probe_request(grammar, grammar.lowerer.make_token_scope(), [expression])}
    )
    return engine.evaluate_program(build_toy_batch([make_toy_sentence(words)]), "p")[0].tolist()


@pytest.mark.parametrize(
    ("true", "false"),
    [
        pair.split()
        for pair in [
            "TRUE FALSE",
            "1 -",
            "1 0",
            "○ ×",
            "yes No",
            "Y N",
            "T F",
            "ＴＲＵＥ ｆａｌｓｅ",
            "１ －",
            "有 無",
            "あり なし",
            "可 不可",
            "fish 0",
            "fish ―",
            "fish #N/A",
            "0.5 0.0",
            "01 00",
            "✔ ✖",
        ]
    ],
)
def test_convert_to_predicate_reads_false_cell_as_false(true, false):
    table = f"word,flag\na,{true}\nb,{false}\nc,\n"
    assert evaluate_expression(table, "if t(lemma).flag then 1 else 0") == [1, 0, 0]


@pytest.mark.parametrize("expression", ["not flag", "flag = false", "flag != true", "not is([flag])"])
def test_convert_to_predicate_reads_false_cell_through_attribute(expression):
    rules = "token flag = if first then t(lemma).flag else t(surface).flag\n"
    assert evaluate_expression("word,flag\na,FALSE\nb,TRUE\nc,-\n", expression, rules) == [1, 0, 1]


def test_false_texts_include_ambiguous_letter_only_in_flag_column():
    assert evaluate_expression("word,tag\na,N\nb,V\nc,-\n", "not t(lemma).tag") == [0, 0, 1]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("t(lemma).code = 001", [1, 0, 0]),
        ('t(lemma).code = "01"', [0, 1, 0]),
        ("t(lemma).code = 1", [0, 0, 1]),
        ("t(lemma).code in (01, 1)", [0, 1, 1]),
        ("t(lemma).code = t(next.lemma).code", [0, 0, 0]),
        ("t(lemma).month = 2", [0, 1, 0]),
        ("t(lemma).month + 1", [2, 3, 13]),
        ("t(lemma).month > t(prev.lemma).month", [1, 1, 1]),
        ("t(lemma).month in 2..12", [0, 1, 1]),
        ("t(lemma).month = count(before) + 1", [1, 1, 0]),
        ("if first then 7 else t(lemma).month", [7, 2, 12]),
    ],
)
def test_lower_lookup_compares_codes_as_text_and_as_numbers(expression, expected):
    assert evaluate_expression("word,code,month\na,001,01\nb,01,02\nc,1,12\n", expression) == expected


def test_format_node_keeps_leading_zeros():
    assert format_node(parse_expression("code = 001")) == "code = 001"


INVALID_TABLES = [
    ("word,kind\na,x\nb,y\na,z\n", "t.csv:4: .*key a is repeated.*z here, but x on line 2"),
    ("word,kind\na,\na,z\n", "t.csv:3: .*repeated"),
    ("ID,name,kind\nF01,a,x\nF02,b,y\n", "t.csv:1: .*seem to be in the column name"),
    ("よみ,語,kind\nえー,a,x\n", "t.csv:1: .*seem to be in the column 語"),
    ("kind,food\nx,a\ny,b\n", "t.csv:1: .*reads the column that it searches"),
    ("word\tkind\na\tx\nb y\n", "t.csv:3: .*SPACE where a tab"),
    ("word,kind\na,x\nb　y,\n", "t.csv:3: .*IDEOGRAPHIC SPACE"),
    ("word,kind\na,x\nb、y\n", "t.csv:3: .*lacks a cell"),
    ("word\tkind\tsize\na\tx 3\n", "t.csv:2: .*lacks a cell"),
]
LOOKUP = DECLARATION + "token kind = t(lemma).kind\n"


@pytest.mark.parametrize(("table", "message"), INVALID_TABLES)
def test_lower_lookup_rejects_invalid_table_unless_embedded(table, message):
    with pytest.raises(GrammarError, match=message):
        compile_toy_grammar(LOOKUP, {"t.csv": table})
    assert (
        compile_embedded_sources(
            {"grammar.kkr": (TAGSET + LOOKUP).encode(), "t.csv": table.encode()}
        ).warnings
        == []
    )


@pytest.mark.parametrize(
    ("table", "expression", "rules"),
    [
        ("word,size\na,1\na,1.0\n", "t(lemma).size", ""),
        ("word,size\na,1\na,2\n", "t(lemma)", ""),
        ("word,size,note\na,1,x\na,1,y\n", "t(lemma).size", ""),
        ("word,size\na,1\na,2\n", "t(lemma).size", "token exact = t(lemma, 2)\n"),
        ("short,word\na,x\n", 't(lemma).word = "x"', "token long = t(lemma).word\n"),
        ("word,size\na,1\nnew york,2\n、\n", "t(lemma).size", ""),
    ],
)
def test_lower_lookup_accepts_unambiguous_table(table, expression, rules):
    assert evaluate_expression(table, expression, rules) == [1, 0, 0]


@pytest.mark.parametrize(
    ("limit", "size", "unit"),
    [("MAX_TABLE_ROWS", 3, "rows"), ("MAX_TABLE_CELLS", 6, "cells"), ("MAX_TABLE_BYTES", 22, "bytes")],
)
def test_load_table_enforces_size_limits(monkeypatch, limit, size, unit):
    monkeypatch.setattr(limits, limit, size)
    table = "word,kind\na,x\nb,y\nc,z\n"
    assert evaluate_expression(table, "t(lemma)") == [1, 1, 1]
    with pytest.raises(GrammarError, match=f"t.csv: .*at most {size} {unit}"):
        compile_toy_grammar(DECLARATION, {"t.csv": table + "d,w\n"})


def test_read_word_list_enforces_row_limit():
    with pytest.raises(GrammarError, match="at most 2,000,000 rows"):
        read_word_list("words.txt", b"a\n" * (limits.MAX_TABLE_ROWS + 2))
