import json
import re

import pytest

NOUNS = ("猫", "犬", "鳥", "馬", "牛", "熊")
# The rules attach each of these to the next verb. The suite says that 昨日 and 今日 differ.
SUITE = "".join(
    f"昨日 =>[見た。] / 走った => {noun}を => 見た。\n今日 => 走った => {noun}を => 見た。\n"
    for noun in NOUNS
)
GRAMMAR = """include "ja-rules"
features 語
  dep.lemma * head.last, min(distance, 3)
model 係り先 = linear(features: 語, rate: 1, epochs: 30, min_count: 1) from "係り 先.kkm"
pipeline 試し
  attach 係り先
"""


@pytest.fixture
def project_directory(tmp_path, monkeypatch):
    (tmp_path / "grammar.kkr").write_text(GRAMMAR, encoding="utf-8")
    (tmp_path / "例文.txt").write_text(SUITE, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def parse_first_heads(cli, grammar):
    result = cli("parse", "-g", grammar, "--to", "json", input="昨日走った羊を見た。\n今日走った羊を見た。\n")
    return [json.loads(line)["bunsetsu"][0]["head"] for line in result.stdout.splitlines()]


def test_train_writes_equivalent_parser_and_model_file(cli, project_directory):
    result = cli("train", "例文.txt", "-o", "p.kkp", "--save")
    assert result.returncode == 0 and "12 gold and 0 silver" in result.stderr
    assert parse_first_heads(cli, "p.kkp") == parse_first_heads(cli, "grammar.kkr") == [3, 1]
    saved = (project_directory / "係り 先.kkm").read_bytes()
    assert cli("train", "例文.txt", "--save", "--only", "係り先").returncode == 0
    assert (project_directory / "係り 先.kkm").read_bytes() == saved


def test_train_save_never_overwrites_built_in_model(cli, project_directory):
    extended = GRAMMAR.replace('"ja-rules"', '"ja"').replace("attach 係り先", "attach 見当, 係り先")
    (project_directory / "grammar.kkr").write_text(extended, encoding="utf-8")
    for only in ([], ["--only", "見当"]):
        assert re.search("model 見当.*built-in", cli("train", "例文.txt", "--save", *only).stderr)
    result = cli("train", "例文.txt", "--save", "--only", "係り先")
    assert result.returncode == 0 and result.stderr.count("Wrote") == 1
    assert parse_first_heads(cli, "grammar.kkr") == [3, 1]


def test_train_continue_reports_cross_validated_accuracy(cli, project_directory):
    cli("train", "例文.txt", "-o", "p.kkp")
    result = cli("train", "-g", "p.kkp", "--continue", "例文.txt", "-o", "q.kkp")
    assert "Cross-validated on 36 stated arcs: 100.0% right before, 100.0% after" in result.stdout
    assert parse_first_heads(cli, "q.kkp") == [3, 1]


def test_train_reports_and_skips_invalid_tree(cli, project_directory):
    parsed = cli("parse", "-g", "ja-rules", "--to", "cabocha", input="猫が魚を食べた。\n" * 2).stdout
    (project_directory / "bank.cabocha").write_text(parsed.replace("* 1 2D", "* 1 0D", 1), encoding="utf-8")
    result = cli("train", "bank.cabocha", "例文.txt", "-o", "p.kkp")
    assert result.returncode == 0
    assert "bank.cabocha:1: not used: the sentence has a head to the left" in result.stderr
    assert "13 gold and 0 silver sentences; 1 not used" in result.stderr


def test_train_weight_option_decides_between_conflicting_files(cli, project_directory):
    opposite_suite = SUITE.replace("昨日", "明日").replace("今日", "昨日").replace("明日", "今日")
    (project_directory / "逆.txt").write_text(opposite_suite, encoding="utf-8")
    for heavier, heads in (("例文.txt", [3, 1]), ("逆.txt", [1, 3])):
        cli("train", "例文.txt", "逆.txt", "--weight", f"{heavier}=20", "-o", "p.kkp", "--force")
        assert parse_first_heads(cli, "p.kkp") == heads


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["例文.txt"], "say where the result goes"),
        (["例文.txt", "-o", "例文.txt"], "例文.txt"),
        (["例文.txt", "-o", "none/p.kkp"], "none/p.kkp: cannot be written"),
        (["例文.txt", "-o", "p.kkp", "--only", "他"], "no model 他"),
        (["例文.txt", "-o", "p.kkp", "--weight", "他=2"], "not among the files"),
        (["例文.txt", "-o", "p.kkp", "--weight", "例文.txt=nan"], "a weight above 0"),
        (["例文.txt", "-g", "ja-rules", "--continue", "-o", "p.kkp"], "no trained"),
        (["例文.txt", "-g", "ja-rules", "-o", "grammar.kkr"], "is also an input (the grammar)"),
    ],
)
def test_train_rejects_invalid_arguments_and_changes_no_file(cli, project_directory, arguments, cause):
    before = {path: path.read_bytes() for path in project_directory.iterdir()}
    result = cli("train", *arguments)
    assert result.returncode == 2 and cause in result.stderr
    assert {path: path.read_bytes() for path in project_directory.iterdir()} == before
