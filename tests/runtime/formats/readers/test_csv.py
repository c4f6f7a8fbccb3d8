"""The header, the text column and the quotes of a table."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kakari import KakariError
from kakari.runtime.formats.input_stream import read_line_blocks
from kakari.runtime.formats.readers.csv_rows import read_csv
from kakari.runtime.formats.readers.tabular import read_jsonl


def read_texts(table, text_column=None, block_size=1 << 16):
    blocks = read_line_blocks(io.BytesIO(table.encode()), block_bytes=block_size)
    return [
        (line, text)
        for rows in read_csv(blocks, text_column)
        for line, text in zip(rows.line_numbers, rows.texts, strict=True)
        if text
    ]


@pytest.mark.parametrize("block_size", [8, 1 << 16])
@pytest.mark.parametrize(
    ("table", "text_column", "expected"),
    [
        ("感想,,\n番号,年齢,感想\n1,20,雨だ。\n", "感想", [(3, "雨だ。")]),
        ("本文\n\n番号;本文\n1;雨だ。\n", None, [(4, "雨だ。")]),
        ("本文,,\n番号,年齢,text\n1,20,雨だ。\n", None, [(3, "雨だ。")]),
        ("対象,本文\n番号,年齢,本文\n1,20,雨だ。\n", None, [(3, "雨だ。")]),
        ("作成日,2024/4/1\nid,text\n1,雨だ。\n", None, [(3, "雨だ。")]),
        ("作成者,総務課\n,\nid,text\n1,雨だ。\n", None, [(4, "雨だ。")]),
        ("調査の結果です。\ntext\n雨だ。\n", None, [(3, "雨だ。")]),
        ("```csv\ntext,id\n雨だ。,1\n```\n", None, [(3, "雨だ。")]),
        (",text\n0,雨だ\n1,text\n", None, [(2, "雨だ"), (3, "text")]),
        ("text,\n雨だ。,メモ\n", None, [(2, "雨だ。")]),
        ("text\n雨;雪|晴れ\n", None, [(2, "雨;雪|晴れ")]),
        ('id,"問1\n感想",text\n1,a,雨だ。\n', None, [(3, "雨だ。")]),
        ('id,"問1\n（感想）"\n1,雨だ。\n', "問1 (感想)", [(3, "雨だ。")]),
        ('id,"text\nの訳",text\n1,a,雨だ。\n', None, [(3, "雨だ。")]),
        ("id,Text,text\n1,a,雨だ。\n", "text", [(2, "雨だ。")]),
        ('id\ttext\n1\t"雨\n2\t雪\n3\t幅は9"\n', None, [(2, '"雨'), (3, "雪"), (4, '幅は9"')]),
        ('id\ttext\n1\t"雨\n2\t"雪"だ\n3\t"風\n', None, [(2, '"雨'), (3, '"雪"だ'), (4, '"風')]),
        ('text\tid\n"雨\t1\n雪"\t2\n', None, [(2, '"雨'), (3, '雪"')]),
        ('text\tid\n"雨\n雪"\t1\n', None, [(2, "雨\n雪")]),
        ('id\ttext\n1\t"雨\n\t雪"\n', None, [(2, "雨\n\t雪")]),
    ],
)
def test_read_csv_finds_text_column(table, text_column, expected, block_size):
    assert read_texts(table, text_column, block_size) == expected


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (
            "番号,科目,感想\n1,数,雨だ。\n2,文,雪だ。\n3,理,風だ。\n",
            ":1: .* among: 番号, 科目, 感想. Name it",
        ),
        ("name,type,body\na,text,雨だ\nb,image,雪だ\n", ":1: .* among: name, type, body. Name it"),
        ("感想\n雨だ。\n本文\n雪だ。\n", ":1: .* among: 感想. Name it"),
        ("本文,,\n番号,年齢,感想\n1,20,雨だ。\n", ":2: .* among: 番号, 年齢, 感想. Name it"),
        ('id,"問1\n（感想）"\n1,雨だ。\n', ":1: .* among: id, 問1 （感想）. Name it"),
        ("id,本文,Text\n1,雨だ。,Rain\n", ":1: several columns may hold the text: 本文, Text.*--text-column"),
        ('id,text\n1,"雨\n2,雪\n3,幅は9"\n', ":2: a quote in this row joins 3 lines"),
        ('id\ttext\n1\t"雨\n2\t雪\n幅は9"\n', ":2: a quote in this row joins 3 lines"),
        ('id\ttext\n1\t"雨\n雪\n', ":2: a quoted cell in this row is not closed"),
    ],
)
def test_read_csv_rejects_ambiguous_table(table, message):
    with pytest.raises(KakariError, match=message):
        read_texts(table)


def test_read_jsonl_rejects_two_text_keys():
    data = '{"text":"雨","sentence":1}\n{"text":"雨","本文":"雪","id":2}\n'
    with pytest.raises(KakariError, match=":2: several columns may hold the text: text, 本文"):
        read_jsonl(next(read_line_blocks(io.StringIO(data))), None)


@given(st.lists(st.text('雨,;|"\n', min_size=1, max_size=8), max_size=6), st.sampled_from(",\t;|"))
def test_read_csv_round_trips_with_csv_writer(texts, separator):
    table = io.StringIO()
    csv.writer(table, delimiter=separator).writerows([("id", "text"), *enumerate(texts)])
    assert [text for _, text in read_texts(table.getvalue(), block_size=16)] == texts
