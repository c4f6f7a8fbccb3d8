import csv
import gzip
import io
import json

import pytest

import kakari

TEXT = "父は腹を立てた。\n姉も腹を立てて帰る。\nそれで腹を立てるな。\n庭の猫が鳴く。\n裏庭の猫が寝る。\n"


@pytest.fixture
def run_mine(cli):
    def run_command(*options, text=TEXT):
        result = cli("mine", "--to", "json", "-g", "ja-rules", *options, input=text)
        assert result.returncode == 0, result.stderr
        return [(row["string"], row["count"]) for row in map(json.loads, result.stdout.splitlines())]

    return run_command


def test_mine_writes_table_by_default(cli):
    assert cli("mine", input="abc\x1b\nxabc\x1b").stdout.splitlines() == [
        "   count    length  string",
        "       2         4  abc\\x1b",
    ]


def test_mine_does_not_normalize_text(run_mine):
    assert run_mine(text=' Ａ"\u2028\\\n Ａ"\u2028\\\n A') == [(' Ａ"\u2028\\', 2)]


def test_mine_reads_compressed_encoded_and_csv_files(run_mine, tmp_path):
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(("\ufeff" + TEXT.replace("\n", "\r\n")).encode()))
    (tmp_path / "b.txt").write_text(TEXT.rstrip(), encoding="cp932")
    (tmp_path / "c.csv").write_text("text\n" + TEXT, encoding="utf-8")
    assert run_mine(tmp_path / "a.txt.gz") == run_mine() != []
    assert run_mine(tmp_path / "b.txt", "--encoding", "cp932") == run_mine(tmp_path / "c.csv") == run_mine()


def test_mine_keeps_repeats_within_one_file(cli, tmp_path):
    for name, text in {"a": "xy\nab", "b": "cd\nabcd"}.items():
        (tmp_path / name).write_text(text)
    result = cli("mine", tmp_path / "a", tmp_path / "b", "--to", "json", "--examples", 1)
    rows = [(row["string"], row["examples"][0]) for row in map(json.loads, result.stdout.splitlines())]
    locations = [(string, example["file"][-1], example["line"]) for string, example in rows]
    assert locations == [("ab", "a", 2), ("cd", "b", 1)]


def test_mine_pools_inflected_forms_by_lemma(run_mine):
    assert ("腹を立てる", 3) in run_mine("--unit", "lemma")
    assert ("腹を", 3) in run_mine("--unit", "token")


def test_mine_filters_by_boundary(run_mine):
    options = "--method", "nagao", "--min-length", 3
    assert ("腹を立", 3) in run_mine(*options)
    assert run_mine(*options, "--boundary", "token") == [("の猫が", 2)]
    assert run_mine("--min-length", 3, "--boundary", "token") == [("の猫が", 2)]
    assert run_mine("--method", "nagao", "--boundary", "bunsetsu") == [("腹を", 3), ("猫が", 2)]


def test_mine_filters_by_pattern(run_mine):
    assert run_mine("--unit", "lemma", "--method", "nagao", "--pattern", "[名詞] を [動詞]") == [
        ("腹を立てる", 3)
    ]
    assert run_mine("--method", "nagao", "--pattern", "[名詞] が") == [("猫が", 2)]
    text = "たとえ雨でも、行く。\nたとえ高くても、買う。\n"
    assert run_mine(
        "--gap", 4, "--unit", "token", "--pattern", "たとえ", "--second-pattern", '"、"', text=text
    ) == [("たとえ…、", 2)]


def test_mine_csv_escapes_formulas(cli):
    result = cli("mine", "--to", "csv", input='=1+"2",\n=1+"2",')
    assert list(csv.reader(io.StringIO(result.stdout))) == [
        ["\ufeffstring", "count", "length"],
        ['\'=1+"2",', "2", "7"],
    ]


@pytest.mark.parametrize("text", ["TRUE", "#N/A", "3月4日", "1-2", "007"])
def test_mine_csv_keeps_text_as_text(cli, text):
    result = cli("mine", "--to", "csv", "--from", "tokens", input=f"{text}\n{text}\n")
    assert list(csv.reader(io.StringIO(result.stdout)))[1] == [f"'{text}", "2", "1", f"'{text}"]


@pytest.mark.parametrize(
    ("to", "file", "use"),
    [("set", "mined.kkr", 'include "mined.kkr"'), ("list", "mined.txt", 'set mined from "mined.txt"')],
)
def test_mine_writes_word_set_that_grammar_includes(cli, tmp_path, to, file, use):
    unusual_text = 'x"#\\\n\t\n\0\nset\n（＃“ ”\n\ufeff\x1b\u2028\x0b。\n'
    options = "--unit", "lemma", "--min-length", 3, "-g", "ja-rules"
    for settings, text, expected in [
        (options, TEXT, "腹を立てた。"),
        (("--method", "nagao"), unusual_text * 2, "姉も"),
    ]:
        (tmp_path / file).unlink(missing_ok=True)
        assert cli("mine", "--to", to, "-o", tmp_path / file, *settings, input=text).returncode == 0
        rule = "chunk whole\n  join when right.continues(mined)\n"
        (tmp_path / "grammar.kkr").write_text(f'include "ja-rules"\n{use}\n{rule}', encoding="utf-8")
        (sentence,) = kakari.load(tmp_path).parse("姉も腹を立てた。")
        assert expected in [bunsetsu.text for bunsetsu in sentence.bunsetsu]


def test_mine_runs_declared_job(cli, tmp_path):
    (tmp_path / "corpus.txt").write_text(TEXT, encoding="utf-8")
    job = 'mine phrases = nagao(corpus: "corpus.txt", unit: lemma, min_length: 3, rank: count, top: 1)'
    (tmp_path / "grammar.kkr").write_text(f'include "ja-rules"\n{job}\n', encoding="utf-8")
    assert cli("mine", "-g", tmp_path, "--job", "phrases", "--to", "list").stdout == "腹を立てる\n"
    assert cli("mine", "-g", tmp_path, "--job", "phrases", "--to", "list", "--top", 2).stdout.count("\n") == 2
    assert "It has: phrases" in cli("mine", "-g", tmp_path, "--job", "語").stderr
    assert (
        "also an input"
        in cli("mine", "-g", tmp_path, "--job", "phrases", "-o", tmp_path / "corpus.txt").stderr
    )


@pytest.mark.parametrize(
    "options", [(), ("--unit", "lemma"), ("--gap", 3), ("--from", "tokens"), ("--pattern", "[]")]
)
@pytest.mark.parametrize("text", ["", "\n\n", "あ"])
def test_mine_returns_no_rows_without_repeats(run_mine, options, text):
    assert run_mine(*options, text=text) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["missing.txt"], "missing.txt: cannot be read"),
        (["--min-length", 5, "--max-length", 2], "min_length 5 exceeds max_length 2"),
        (["--rank", "keyness"], "needs a reference corpus"),
        (["--pattern", "[形容司]"], "did you mean 形容詞?"),
        (["--pattern", "[名詞"], "<pattern>:1"),
        (["--from", "tokens", "--unit", "lemma"], "need tags"),
        (["--gap", 3, "--to", "set"], "cannot hold pairs"),
        (["--to", "set", "--name", "a b"], "cannot be the name"),
    ],
)
def test_mine_rejects_unusable_arguments(cli, options, message):
    result = cli("mine", "-g", "ja-rules", *options, input=TEXT)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
