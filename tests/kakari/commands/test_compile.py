import re
from pathlib import Path

import pytest

from kakari.loading import load_grammar

GRAMMAR = """include "ja-rules/tagset.kkr"
class 主題
  match は
chunk 助詞の後
  split [助詞] /
attach 遠くへ
  prefer 1 when dep.主題 and distance > 77
output 位置 = position * 55
features 対
  min(distance, 2)
model 係る = linear(features: 対, min_count: 1) from "attach.kkm"
pipeline 試し
  attach 係る
"""


@pytest.fixture(autouse=True)
def trained_project(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("grammar.kkr").write_text(GRAMMAR, "utf-8")
    Path("suite.txt").write_text("猫は =>[見た。] / 犬の => 尾を => 見た。\n", "utf-8")
    assert cli("train", "suite.txt", "--save", "--force").returncode == 0


def test_compile_dump_names_the_source_of_each_kind_of_instruction(cli):
    result = cli("compile", "--dump")
    assert result.returncode == 0, result.stderr
    for pattern in (
        r"r\d+:word += IN_RANGE \w+:word .*; class 主題 \(grammar.kkr:2\), attach 遠くへ \(grammar.kkr:6\)",
        r"r\d+:token += .*; chunk 助詞の後 \(grammar.kkr:4\)",
        r"r\d+:pair += IN_RANGE r\d+:pair min=78 max=\d+ +; attach 遠くへ \(grammar.kkr:6\)\n",
        r"= MULTIPLY_ADD r\d+:bunsetsu scale=55 offset=0 +; output 位置 \(grammar.kkr:8\)\n",
        r"= NETWORK r\d+:pair, r\d+:pair table=@\d+ +; model 係る \(grammar.kkr:11\)\n",
    ):
        assert re.search(pattern, result.stdout), pattern


def test_compile_dump_lists_every_instruction_once_and_writes_no_file(cli):
    sentence_parser_dump = cli("compile", "--dump").stdout.partition("== streaming parser")[0]
    indices = [int(index) for index in re.findall(r"^ +(\d+)  ", sentence_parser_dump, re.MULTILINE)]
    assert indices == list(range(len(load_grammar("grammar.kkr").compiled_parser.bytecode.instructions)))
    assert {path.name for path in Path().iterdir()} == {"grammar.kkr", "suite.txt", "attach.kkm"}


def test_compile_dump_does_not_change_the_parser_file(cli):
    cli("compile", "-o", "plain.kkp")
    assert cli("compile", "--dump", "-o", "dumped.kkp").stdout.startswith("== sentence parser")
    assert Path("dumped.kkp").read_bytes() == Path("plain.kkp").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give -o P.kkp, --dump, or both"),
        (["--dump", "-o", "-"], "-o needs a file name"),
        (["--dump", "-o", "grammar.kkr"], "would be overwritten"),
    ],
)
def test_compile_rejects_unusable_output(cli, arguments, message):
    result = cli("compile", *arguments)
    assert result.returncode == 2
    assert message in result.stderr
    assert Path("grammar.kkr").read_text("utf-8") == GRAMMAR
