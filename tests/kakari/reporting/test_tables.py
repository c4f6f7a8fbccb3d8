import csv
import io
import json
from dataclasses import dataclass

import pytest

from kakari.reporting.tables import Table, encode_csv, encode_json_line, format_table, make_p_value_cell
from kakari.runtime.data.json_schema import declare_json_keys


def test_columns_line_up_under_wide_characters():
    table = Table(
        "rules", ["rule", "fired", "share", "note"], [["連体", 120, 3.14159, "a"], ["x", 7, None, ""]]
    )
    assert format_table(table) == "rules\nrule  fired  share  note\n連体    120   3.14  a\nx         7\n"


def test_format_table_escapes_control_characters():
    assert format_table(Table("", ["text"], [["a\x1b[2J\nb"]])) == "text\na\\x1b[2J\\nb\n"


def read_back(*tables):
    data = encode_csv(tables)
    assert data.startswith(b"\xef\xbb\xbf")
    return list(csv.reader(io.StringIO(data.decode("utf-8-sig"), newline="")))


@pytest.mark.parametrize(
    "text", ["=1+1", "+x", "-x", "@x", " =x", "＝x", "\tx", "007", "1-2", "3月4日", "1e5", "１２", "9" * 16]
)
def test_text_that_a_spreadsheet_would_change_is_marked_as_text(text):
    assert read_back(Table("", ["a"], [[text]])) == [["a"], ["'" + text]]


@pytest.mark.parametrize(
    "text",
    [
        *("TRUE", "false", " True ", "ＴＲＵＥ", "#N/A", "#DIV/0!", "#NAME?", "#REF!", "#VALUE!", "#SPILL!"),
        *("Jan-5", "5-Jan", "MARCH1", "Sept 2", "Dec 25, 2020", "2020-01-05T10:00:00Z", "10:30 PM", "9 a"),
        *("令和5年", "令和元年", "平成３１年４月１日", "R5.1.2", "H31/4/1", "1月5日(火)", "午後3時", "1 1/2"),
        *(".5", "1E+5", "1,000", "(12)", "50%", "$5", "€5", "￥500", "−3"),
    ],
)
def test_literals_dates_times_and_numbers_stay_text(text):
    assert read_back(Table("", ["a"], [[text]]))[1] == ["'" + text]


@pytest.mark.parametrize(
    "text", ["May", "true love", "#猫", "A1", "R5", "令和", "5匹", "3月に", "e", "年月日"]
)
def test_text_that_only_resembles_a_value_is_unchanged(text):
    assert read_back(Table("", ["a"], [[text]]))[1] == [text]


def test_non_finite_numbers_are_null_in_json_and_text_in_csv():
    values = [float("-inf"), float("inf"), float("nan"), 0.5, "NaN -Infinity"]
    assert encode_json_line({"a": values}) == b'{"a": [null, null, null, 0.5, "NaN -Infinity"]}\n'
    assert read_back(Table("", list("abc"), [values[:3]]))[1] == ["'-inf", "'inf", "'nan"]


def test_json_writes_overflowing_number_as_null(cli, parser):
    record = '{"text": "雨だ。", "a": -1e999, "b": [NaN, 1e999]}'
    result = cli("parse", "-g", "ja-rules", "--from", "jsonl", "--to", "json", input=record)
    for output in (result.stdout, parser.parse(record, "jsonl")[0].to("json")):
        assert "Infinity" not in output and '"a":null,"b":[null,null]' in output


def test_other_text_and_numbers_stay_as_they_are():
    row = ['猫, "犬"\n鳥', "12", -3, 0.125, None]
    assert read_back(Table("t", list("abcde"), [row]))[1] == ['猫, "犬"\n鳥', "12", "-3", "0.125", ""]


def test_several_tables_stand_under_their_titles():
    actual = read_back(Table("one", ["a"], [[1]]), Table("two", ["b"], [[2]]))
    assert actual == [["one"], ["a"], ["1"], [], ["two"], ["b"], ["2"]]


def test_json_uses_declared_keys_of_nested_dataclasses():
    @declare_json_keys("name parts")
    @dataclass
    class Node:
        renamed_name: str
        parts: list

    assert json.loads(encode_json_line(Node("猫", [Node("犬", [])]))) == {
        "name": "猫",
        "parts": [{"name": "犬", "parts": []}],
    }


def test_csv_writes_p_value_as_number():
    table = Table("", ["p"], [[make_p_value_cell(0.0004)], [make_p_value_cell(0.5)]])
    assert format_table(table) == "     p\n<0.001\n 0.500\n"
    assert encode_csv([table]).decode("utf-8-sig").split() == ["p", "0.0004", "0.5"]
