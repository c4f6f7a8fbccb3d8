"""Input in another format or encoding than the assumed one, and truncated input."""

import io

import pytest

from kakari import KakariError
from kakari.runtime.formats.input_stream import LineBlock
from kakari.runtime.formats.readers.format_detection import check_blocks
from tests.runtime.formats.readers.samples import KNP, SAMPLES

STRUCTURED_FORMATS = ["mecab", "cabocha", "knp", "conllu", "json", "jsonl", "csv"]
RULES = ("-g", "ja-rules")


@pytest.mark.parametrize("format", STRUCTURED_FORMATS)
def test_check_format_rejects_structured_file_as_prose(parser, format):
    data = SAMPLES[format]
    for read in (
        lambda: parser.parse(data),
        lambda: list(parser.parse_many(["雨だ。", data])),
        lambda: list(parser.parse_file(io.StringIO(data))),
        lambda: list(parser.stream().read(io.StringIO(data))),
    ):
        with pytest.raises(KakariError, match=f"Read it with --from {format},"):
            read()
    assert parser.parse(data, "lines")[0].text == data.partition("\n")[0]


@pytest.mark.parametrize("format", ["cabocha", "knp", "conllu", "json"])
def test_detect_format_recognizes_kakari_output(parser, format):
    with pytest.raises(KakariError, match=f"--from {format},"):
        parser.parse(parser.parse("ズバッグルが来た。")[0].to(format))


@pytest.mark.parametrize("command", [["parse"], ["stream"], ["frames"], ["query", "last"]])
def test_commands_name_the_format_of_standard_input(cli, command):
    result = cli(*command, *RULES, input=KNP)
    assert (result.returncode, result.stdout) == (2, "")
    assert "<stdin>: looks like KNP or Juman++ output. Read it with --from knp" in result.stderr


def test_check_format_rejects_misleading_suffix(parser, tmp_path):
    (tmp_path / "a.tsv").write_text(SAMPLES["conllu"], encoding="utf-8")
    with pytest.raises(KakariError, match="--from conllu"):
        list(parser.parse_file(tmp_path / "a.tsv"))


@pytest.mark.parametrize(
    "text",
    [
        "* 0 1D と書く。\n+ 2D も書く。\nEOS\n",
        "# S-ID:1 とある。\n雨だ。\n",
        "1\t赤,青,黄,緑が好きだ。\n2\t雨だ。\n",
        '{"a": 1} と書く。\n',
        "得点は 1 回 2 点 3 回 4 点 5 だった。\n",
        "出力の例を示す。\n猫\t名詞,普通名詞,*,*,猫,ねこ,*\nEOS\n以上である。\n",
    ],
)
def test_check_format_accepts_unusual_prose(parser, text):
    sentences = parser.parse_file(io.StringIO(text))
    assert [sentence.text for sentence in sentences] == text.splitlines()


def test_check_blocks_does_not_read_ahead():
    blocks = iter([LineBlock("f", line, bytearray(b"# a\n")) for line in (1, 2)])
    assert (next(check_blocks(blocks)).first_line_number, next(blocks).first_line_number) == (1, 2)


@pytest.mark.parametrize(
    ("text", "actual_encoding", "declared_encoding", "message"),
    [
        ("a\n猫が鳴く。\n", "iso-2022-jp", "utf-8", ":2: .*--encoding iso-2022-jp$"),
        ("猫が鳴く。", "iso-2022-jp", "cp932", ":1: .*--encoding iso-2022-jp$"),
        ("あめだ。", "utf-16-le", "utf-8", "--encoding .*utf-16-le"),
        ("あめだ\n", "utf-16-le", "utf-8", "--encoding .*utf-16-le"),
        ("あめだ\n", "utf-16-be", "utf-8", "--encoding .*utf-16-be"),
        ("あめだ。", "utf-16-be", "utf-8", "--encoding .*utf-16-be"),
        ("猫が鳴く。\n", "utf-16-le", "utf-16", "--encoding .*utf-16-le"),
        ("猫が鳴く。\n", "utf-8", "cp932", "this is UTF-8, not cp932 text. Omit --encoding"),
        (
            "猫が鳴く。\n",
            "cp932",
            "euc-jp",
            r"not euc-jp text.*--encoding utf-8, cp932 \(Shift_JIS\), utf-16",
        ),
    ],
)
def test_encoding_checks_suggest_actual_encoding(parser, text, actual_encoding, declared_encoding, message):
    data = text.encode(actual_encoding)
    with pytest.raises(KakariError, match=message):
        list(parser.parse_file(io.BytesIO(data), encoding=declared_encoding))
    sentences = parser.parse_file(io.BytesIO(data), encoding=actual_encoding)
    assert [sentence.text for sentence in sentences] == text.split()


@pytest.mark.parametrize("format", ["knp", "cabocha", "conllu", "json"])
def test_parse_file_never_accepts_partial_sentence(parser, format):
    first, second = (sentence.to(format).encode() for sentence in parser.parse("雨だ。猫が鳴く。"))
    accepted_count = 0
    for length in range(1, len(second) + 1):
        try:
            sentences = list(parser.parse_file(io.BytesIO(first + second[:length]), format))
        except KakariError:
            continue
        accepted_count += 1
        assert [sentence.text for sentence in sentences] == ["雨だ。", "猫が鳴く。"], second[:length]
    assert accepted_count > 0


@pytest.mark.parametrize("format", ["mecab", "knp", "cabocha", "conllu"])
def test_readers_report_truncated_last_sentence(parser, cli, format):
    complete = SAMPLES[format]
    data = complete + complete[: complete.rindex("\n", 0, complete.rindex("鳴く")) + 1]
    message = f":{complete.count('\n') + 1}: this sentence is cut off"
    with pytest.raises(KakariError, match=message):
        parser.parse(data, format)
    with pytest.raises(KakariError, match="this sentence is cut off"):
        list(parser.stream().read(io.StringIO(data), format))
    for command in [["parse"], ["query", "last"], ["eval"]][: 2 if format == "mecab" else 3]:
        result = cli(*command, *RULES, "--from", format, input=data)
        assert (result.returncode, message in result.stderr) == (2, True)


def test_knp_reader_rejects_truncated_inner_sentence(parser):
    with pytest.raises(KakariError, match=":1: this sentence is cut off: line 8 starts another"):
        parser.parse(KNP[: KNP.index("* 1 7D")] + KNP, "knp")
