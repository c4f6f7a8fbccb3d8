"""The rules, edits and model agreement that `explain` and `query` report under a model."""

import json
from collections import Counter

import pytest

from kakari.explanation.explainer import Explainer, explain
from kakari.explanation.results import PreferredArc, Question
from kakari.runtime.tokenization.tokenizer import Tokenizer
from tests.kakari.small_grammar import HEAT_RULE, generate_sentences

TEXT = "弱火で切った大根を煮る。"
MODELS = """\
features 対
  dep.格, head.動詞句, bucket(distance, 1, 2, 3..), head.last
features 隙間
  left.pos, right.pos
model 区切り = linear(features: 隙間, min_count: 1, replaces: rules) from "区切り.kkm"
model 係り = linear(features: 対, min_count: 1, replaces: rules) from "係り.kkm"
pipeline 学習
  chunk 区切り
  attach 係り
"""
EDIT_LINE = MODELS.count("\n") + 2
NARROW_ATTRIBUTE = "override attribute 動詞句 = has([動詞]) and not last\n"
EDITS = [
    HEAT_RULE,
    "weight 格は動詞へ = 2.5\n",
    "disable 近くへ\n",
    NARROW_ATTRIBUTE,
    "override attach 格は動詞へ\n  prefer 1 as P when dep.格 = を and head.動詞句\n",
    "override chunk 切る\n  split 0.5 [助詞] / [名詞|動詞]\n",
]


def sum_terms(terms, label):
    return sum(term.score for term in terms if term.label in (None, label))


def test_edit_terms_equal_change_in_parser_score(project):
    """Each sentence keeps its bunsetsu and tree, so that both grammars score the same candidates."""
    project.train_models(attach_to_last=True, models=MODELS)
    grammar = project.compile_grammar()
    texts = [TEXT, *map("".join, generate_sentences(10))]
    batches = [Tokenizer(grammar.config).tokenize([text]) for text in texts]
    engine = grammar.build_engine()
    unedited = Explainer(grammar, Question())
    for edit in ["", *EDITS]:
        project.write_rules(MODELS + edit)
        edited_grammar = project.compile_grammar()
        explainer = Explainer(edited_grammar, Question())
        edited_engine = edited_grammar.build_engine()
        edit_term_count = 0
        for batch in batches:
            explanation = explainer.explain_sentence(batch)
            parsed = edited_engine.parse(batch)
            before = engine.collect_candidates(parsed)
            after = edited_engine.collect_candidates(parsed)
            candidates = [candidate for item in explanation.bunsetsu for candidate in item.candidates]
            assert [sum(term.score for term in item.parts) for item in candidates] == after.scores.tolist()
            changes = (after.label_totals - before.label_totals).tolist()
            assert [
                [sum_terms(item.grammar.edits, label) for label in "DPIA"] for item in candidates
            ] == changes
            for old, new in zip(unedited.explain_sentence(batch).gaps, explanation.gaps, strict=True):
                assert sum(term.score for term in new.parts) == new.score
                assert sum_terms(new.grammar.edits, "D") == new.score - old.score
            edit_term_count += sum(len(item.grammar.edits) for item in candidates + explanation.gaps)
        assert (edit_term_count > 0) == bool(edit)


def test_rules_under_model_equal_rules_without_model(project):
    def list_rules():
        last = explain(project.compile_grammar(), TEXT).bunsetsu[0].candidates[-1]
        return last.head, last.grammar.score, Counter({term.name: term.score for term in last.grammar.terms})

    expected = (3, 700, {"格は動詞へ": 1000, "近くへ": -300})
    project.write_rules("")
    assert list_rules() == expected
    project.train_models(attach_to_last=True, models=MODELS)
    assert list_rules() == expected


def test_explain_names_edited_attribute_and_model_disagreement(project):
    project.train_models(attach_to_last=False, models=MODELS)
    output = project.cli("explain", TEXT, "--dep", "1").stdout
    assert "The model agrees with the rules: both prefer 2:切った" in output
    assert "your edit" not in output

    project.write_rules(MODELS + NARROW_ATTRIBUTE)
    rows = [line.split() for line in project.cli("explain", TEXT, "--dep", "1").stdout.splitlines()]
    expected_row = f"-1.000 your edit: 格は動詞へ attribute 動詞句 changed (grammar.kkr:{EDIT_LINE})"
    assert rows.count(expected_row.split()) == 1

    project.write_rules(MODELS + HEAT_RULE.replace("5", "50"))
    first = explain(project.compile_grammar(), TEXT).bunsetsu[0]
    assert (first.head, first.rules_choice, first.model_choice) == (
        3,
        PreferredArc(3, "D"),
        PreferredArc(1, "D"),
    )
    selected = next(candidate for candidate in first.candidates if candidate.chosen)
    assert selected.probability == pytest.approx(first.confidence, abs=1e-3)
    assert "The model disagrees: it prefers 2:切った" in project.cli("explain", TEXT).stdout


def test_query_attributes_arc_to_edit_only_where_firing_changes(project):
    def find_cause(edit):
        project.write_rules(MODELS + edit)
        result = project.cli("query", "first", "--to", "json", input=TEXT)
        return json.loads(result.stdout)["hits"][0]["decided_by"]

    heavy_rule = "attach 隣へ\n  prefer 50 when distance = 1"
    project.train_models(attach_to_last=False, models=f"{MODELS}{heavy_rule}\n")
    assert find_cause(f"{heavy_rule} and dep.lemma != 猫\n") == "係り, with 隣へ"
    assert find_cause(f"{heavy_rule}\n{HEAT_RULE.replace('5', '500')}") == "火加減"


def test_explain_step_lists_replaced_rules_and_edits(cli, tmp_path):
    (tmp_path / "grammar.kkr").write_text('include "ja"\nweight 隣へ = 3\n', encoding="utf-8")
    result = cli("explain", "-g", tmp_path, "石を / 洗って / 煮る。", "--step", 2, "--to", "json")
    choice = json.loads(result.stdout)["decisions"][0]["choices"][0]
    assert sum(part["score"] for part in choice["parts"]) == choice["score"]
    assert {term["name"]: term["score"] for term in choice["grammar"]["rules"]}["隣へ"] == 3000
    [edit] = choice["grammar"]["edits"]
    assert [(cause["name"], cause["change"], cause["line"]) for cause in edit["causes"]] == [
        ("隣へ", "reweighted", 2)
    ]


def test_explain_step_terms_sum_to_score_after_edit_of_labeled_rule(cli, tmp_path):
    (tmp_path / "grammar.kkr").write_text('include "ja"\nweight 並列は例外 = 20\n', encoding="utf-8")
    result = cli("explain", "-g", tmp_path, "石と / 砂を / 洗って / 煮る。", "--step", 3, "--to", "json")
    choices = [choice for item in json.loads(result.stdout)["decisions"] for choice in item["choices"]]
    assert all(sum(part["score"] for part in choice["parts"]) == choice["score"] for choice in choices)
    for item in json.loads(result.stdout)["decisions"]:
        assert sum(choice["probability"] or 0 for choice in item["choices"]) == pytest.approx(1, abs=1e-4)
    assert "relabelling" in {part["kind"] for choice in choices for part in choice["parts"]}


def test_ablation_under_model_matches_disabling_edited_rule(project):
    def parse_heads(rules):
        project.write_rules(rules)
        lines = project.cli("parse", "gold.json", "--to", "json").stdout.splitlines()
        return [item["head"] for line in lines for item in json.loads(line)["bunsetsu"]]

    heavy_rule = "attach 文末へ\n  prefer 50 when head.last"
    project.train_models(attach_to_last=True, models=f"{MODELS}{heavy_rule}\n")
    with open("gold.json", encoding="utf-8") as gold_file:
        gold_heads = [item["head"] for line in gold_file for item in json.loads(line)["bunsetsu"]]
    rules = f"{MODELS}{heavy_rule} and dep.格 != を\n"
    heads = zip(gold_heads, parse_heads(rules + "disable 文末へ\n"), parse_heads(rules), strict=True)
    gain = sum((with_rule == gold) - (without_rule == gold) for gold, without_rule, with_rule in heads)
    report = json.loads(project.cli("rules", "gold.json", "--ablate", "--to", "json").stdout)
    assert [rule["ablation"]["gain"] for rule in report["rules"] if rule["name"] == "文末へ"] == [gain]
    assert gain > 0
