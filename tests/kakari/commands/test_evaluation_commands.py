"""End-to-end tests of eval, rules, growth, query, doubt and experiment."""

import csv
import io
import json

import pytest

GRAMMAR = """\
include "ja-rules/tagset.kkr"
include "ja-rules/text.kkr"

attribute 語尾 = last_token.surface
attribute lemma = first_token.lemma

chunk 助詞の後
  split 1 [助詞] /
attach 動詞へ
  prefer 1 when dep.ends(が|を) and head.has([動詞])

features 語
  dep.語尾, distance, dep.lemma
"""
MODELS = """\
include "grammar.kkr"
model 木 = decision_tree(features: 語, min_leaf: 2, min_count: 1, replaces: rules)
model 森 = gradient_trees(features: 語, min_leaf: 2, rounds: 8, rate: 0.5, replaces: rules)
pipeline 標準
  attach 森
"""
SUITE = """\
猫が => / 魚を / *食べる。
猫の => / 庭の / *花
known: 犬が => / 猫を / *追う。
答えのない文。
"""


@pytest.fixture
def run_json(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nouns = ["猫", "犬", "鳥", "馬", "牛", "虫"]
    arcs = (
        [(a + particle, head), (b + "を", 2), ("見る。", -1)]
        for a in nouns
        for b in nouns
        # Uneven, since a tree finds no first split in a perfect exclusive or.
        for particle, head in (("が", 2), ("の", 1), ("の", 1))
    )
    trees = ([{"text": text, "head": head, "label": "D"} for text, head in tree] for tree in arcs)
    lines = (
        json.dumps({"text": "".join(b["text"] for b in tree), "bunsetsu": tree}) + "\n" for tree in trees
    )
    files = {"grammar.kkr": GRAMMAR, "models.kkr": MODELS, "例 文.txt": SUITE, "many.json": "".join(lines)}
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="utf-8")

    def run_command(*arguments, **options):
        result = cli(*arguments, "--to", "json", **options)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return run_command


def test_eval_reads_suite_and_treebank(run_json, cli):
    report = run_json("eval", "例 文.txt")
    assert (report["sentences"], report["arcs"], report["dep_f1"]) == (3, 3, 66.67)
    assert "猫の => / !庭の / *花  (例 文.txt:2)" in cli("eval", "例 文.txt").stdout
    for format in ("knp", "cabocha", "conllu", "json"):
        assert (
            cli(
                "parse", "-g", "ja-rules", "--to", format, "-o", f"t.{format}", input="猫が魚を食べる。"
            ).returncode
            == 0
        )
        for raw in ([], ["--raw"]):
            assert run_json("eval", f"t.{format}", *raw)["labelled_f1"] == 100


def test_eval_accepts_any_alternative_annotation(run_json, tmp_path):
    text = "猫の => / 庭の / *花\nor: 猫の => / 庭の / 花\n犬の =P|D>[3|2] / 家の / 屋根\n"
    text += "鳥の巣 / です\nor: 鳥の / 巣です\n"
    (tmp_path / "choices.txt").write_text(text, encoding="utf-8")
    assert run_json("eval", "例 文.txt", "choices.txt")["labelled_f1"] == 80
    assert run_json("eval", "choices.txt", "--raw")["sentence"] == 100


def test_eval_raw_groups_boundary_errors(run_json, tmp_path):
    (tmp_path / "cuts.txt").write_text("赤い / 花\n白い / 雲\n猫と犬 / です\n", encoding="utf-8")
    groups = run_json("eval", "cuts.txt", "--raw")["boundary_errors"]
    assert [(group["kind"], group["count"]) for group in groups] == [
        ("missed boundary", 2),
        ("false boundary", 1),
        ("missed boundary", 1),
    ]
    assert groups[1]["examples"][0]["gap"] == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["eval", "missing.knp"], "missing.knp"),
        (["eval", "raw.txt"], "raw.txt: holds no sentence whose bunsetsu are marked"),
        (["eval", "empty.knp"], "empty.knp: holds no sentence"),
        (["eval", "lattice.txt"], "lattice.txt: looks like MeCab output"),
        (["eval", "-"], "--from"),
        (["eval", "many.json", "--by", "dep.語"], "a bunsetsu has no 語"),
        (["eval", "many.json", "-o", "many.json"], "is also an input"),
        (["rules", "many.json", "-o", "grammar.kkr"], "is also an input"),
        (["rules", "many.json", "--rule", "動詞"], "no rule or class 動詞"),
        (["growth", "many.json", "--plot", "a.gif"], ".svg"),
        (["query", "dep.語尾 =", "raw.txt"], "<query>:1"),
        (["query", "true", "raw.txt", "--show", "genre"], "genre"),
        (["doubt", "raw.txt"], "no trained model"),
        (["experiment", "curve", "many.json"], "no model"),
        (["experiment", "curve", "many.json", "-g", "models.kkr", "--at", "999"], "only 98 sentences"),
        (
            ["experiment", "curve", "many.json", "-g", "models.kkr", "--test", "many.json"],
            "cannot be the test",
        ),
        (["experiment", "rounds", "many.json", "-g", "models.kkr", "--model", "木"], "has no rounds"),
        (
            ["experiment", "features", "many.json", "-g", "models.kkr", "--feature", "dep.語"],
            "no feature dep.語",
        ),
    ],
)
def test_evaluation_commands_reject_unusable_input_with_cause(run_json, cli, tmp_path, arguments, cause):
    for name, text in {"raw.txt": "猫が鳴く。\n", "empty.knp": "", "lattice.txt": "猫\t名詞\nEOS\n"}.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    result = cli(*arguments)
    assert result.returncode == 2
    assert cause in result.stderr


def test_rules_reports_counts_gain_and_examples(run_json, cli):
    record = run_json("rules", "例 文.txt")["rules"][1]
    assert (record["name"], record["line"], record["right"], record["ablation"]["gain"]) == (
        "動詞へ",
        9,
        2,
        2,
    )
    assert "fixed   猫が => / !魚を / *食べる。" in cli("rules", "例 文.txt", "--rule", "動詞へ").stdout
    rows = list(csv.DictReader(io.StringIO(cli("rules", "例 文.txt", "--to", "csv").stdout[1:])))
    assert [(row["rule"], row["gain"]) for row in rows] == [("助詞の後", "6"), ("動詞へ", "2")]


def test_growth_writes_plot(run_json, tmp_path):
    assert run_json("growth", "例 文.txt", "--plot", "成長.png")["stages"][-1]["rules"] == 2
    assert (tmp_path / "成長.png").read_bytes().startswith(b"\x89PNG")


def test_query_counts_by_input_column(run_json, cli, tmp_path):
    table = "genre,text\n=news,猫が魚を食べる。犬が走る。\nblog,鳥が飛ぶ。\n"
    (tmp_path / "t.csv").write_text(table, encoding="utf-8")
    counts = run_json("query", "語尾 = が", "t.csv", "--count-by", "genre")["counts"]
    assert [(count["values"]["genre"], count["predicted"]) for count in counts] == [("=news", 2), ("blog", 1)]
    rows = cli("query", "猫", "t.csv", "--show", "genre", "--to", "csv").stdout.splitlines()
    assert rows[1] == ",猫が,魚を食べる。,食べる。,D,predicted,動詞へ,'=news,t.csv,2,"


def test_query_warns_about_unmatchable_word(run_json, cli):
    result = cli("query", "について", input="猫について話す。")
    assert (
        result.stdout.startswith("0 hits") and "<query>:1" in result.stderr and "に ついて" in result.stderr
    )


def test_doubt_lists_least_certain_sentences_once(run_json, cli):
    assert cli("train", "-g", "models.kkr", "many.json", "-o", "p.kkp").returncode == 0
    text = "猫が犬を見る。\n猫と犬を見る。\n猫。\n猫と犬を見る。\n鳥の馬の牛を見る。\n"
    parses = map(json.loads, cli("parse", "-g", "p.kkp", "--to", "json", input=text).stdout.splitlines())
    weakest = {
        p["text"]: min(b["confidence"] for b in p["bunsetsu"][:-1]) for p in parses if p["bunsetsu"][1:]
    }
    doubts = run_json("doubt", "-g", "p.kkp", input=text)["doubts"]
    assert [doubt["confidence"] for doubt in doubts] == pytest.approx(sorted(weakest.values()), abs=1e-3)
    assert {doubt["text"] for doubt in doubts} == set(weakest)
    assert run_json("doubt", "-g", "p.kkp", "--limit", "1", input=text)["doubts"] == doubts[:1]
    plain = cli("doubt", "-g", "p.kkp", "--plain", input=text).stdout
    assert plain.splitlines() == [doubt["text"] for doubt in doubts]
    assert cli("add", "-g", "p.kkp", "--suite", "new.txt", input=plain).stdout.count("=>") >= 3
    assert [r["taken_over"] for r in run_json("rules", "-g", "p.kkp", "many.json")["rules"]] == [False, True]
    assert run_json("query", "first", "-g", "p.kkp", input=text)["hits"][0]["decided_by"] == "森, with 動詞へ"


def test_experiment_reports_accuracy_of_variants(run_json):
    def measure_accuracy(*arguments):
        trials = run_json("experiment", *arguments, "many.json", "-g", "models.kkr", "--test", "test.txt")[
            "trials"
        ]
        return {trial["variant"]: trial["scores"]["dep_f1"] for trial in trials}

    with open("test.txt", "w", encoding="utf-8") as test:
        test.write("羊が => / 草を / *見る。\n羊の => / 草を / 見る。\n")
    assert measure_accuracy("features") == {
        "all": 100,
        "without dep.語尾": 50,
        "without distance": 50,
        "without dep.lemma": 100,
    }
    assert measure_accuracy("curve", "--at", "1", "--at", "108") == {"1 sentence": 50, "108 sentences": 100}
    assert list(measure_accuracy("rounds")) == ["rounds: 1", "rounds: 2", "rounds: 4", "rounds: 8"]
    assert measure_accuracy("lexical", "--feature", "dep.語尾", "--at", "3", "--instead", "語") == {
        "no words": 50,
        "the 3 commonest words": 100,
        "all words": 100,
        "語": 100,
    }
