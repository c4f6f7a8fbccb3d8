import pytest

from kakari.dsl.diagnostics import GrammarError
from kakari.dsl.table_reader import read_table, read_word_list


@pytest.mark.parametrize("path", ["a.tsv", "a.csv", "a.txt"])
@pytest.mark.parametrize(
    "text",
    [
        "語\t分類\n猫\t獣, 愛玩\n机\n",
        '\ufeff語,分類\r\n猫,"獣, 愛玩"\r\n机,\r\n',
        "語;分類\r猫;獣, 愛玩\r机;",
        'sep=;\n"語";"分類"\n"猫";"獣, 愛玩"\n"机";""\n',
        '\n,,,\n,語, 分類,\n,猫　, "獣, 愛玩",\n,,,\n,語,分類,\n,机,,\n\n',
        "類語の表\n2024年版\n\n語\t分類\n猫\t獣, 愛玩\n机\t\n",
        "語，分類\n猫，獣, 愛玩\n机，\n",
    ],
)
def test_read_table_accepts_spreadsheet_variants(path, text):
    header, rows = read_table(path, text.encode())
    assert header == ("語", "分類")
    assert [cells for _, cells in rows] == [("猫", "獣, 愛玩"), ("机", "")]


def test_read_table_composes_decomposed_kana():
    assert read_table("a.csv", "語,分類\n米,ハ\u309aン\n".encode()).rows == [(2, ("米", "パン"))]


def test_read_table_records_line_numbers():
    rows = read_table("a.csv", '語,注\n\n猫,"一\n二"\n机,\n'.encode()).rows
    assert rows == [(3, ("猫", "一\n二")), (5, ("机", ""))]


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        (b"\n\n", "a.tsv: error: the table is empty"),
        ("語\t語\n".encode(), "a.tsv:1: .*both named"),
        ("類語の表\n語;分類\n猫;獣\n".encode(), "(?s)a.tsv:2: .*no title above it"),
        ("語\t分類\n猫\t獣\t余分\n".encode(), "a.tsv:2: .*does not name"),
        ('語\t分類\n"\t記号\n猫\t獣\n'.encode(), "a.tsv:2: .*cannot be read"),
        ('語\t分類\n"\t記号\n猫\t獣\n寸"\t単位\n'.encode(), "a.tsv:2: .*later row"),
        ("語\t分類\n".encode("cp932"), "a.tsv:1: .*not UTF-8"),
    ],
)
def test_read_table_reports_cause_of_error(data, expected_message):
    with pytest.raises(GrammarError, match=expected_message):
        read_table("a.tsv", data)


def test_read_word_list_returns_entries_with_line_numbers():
    text = '\ufeff気が付く　\r\n\r\n"a,b"\t\r\n"\r\n1,200'
    assert read_word_list("a.txt", text.encode()) == [(1, "気が付く"), (3, "a,b"), (4, '"'), (5, "1,200")]
    assert read_word_list("a.csv", "が,,\n,,\nを,,\n".encode()) == [(1, "が"), (3, "を")]
    with pytest.raises(GrammarError, match=r"a\.txt:2: .*2 columns"):
        read_word_list("a.txt", "が\nを\t12\n".encode())
