"""The changed firings and the nearest miss of each edit, against brute force."""

import random

import numpy as np
import pytest

from kakari.compiler.backend.partitioning import ProgramRequest
from kakari.compiler.driver import compile_grammar
from kakari.compiler.lowering.rules import lower_firing_count
from kakari.regression.session import Session
from kakari.runtime.vm.bytecode import PAIR_LEVEL
from kakari.suites.span_arcs import unpack_arcs
from tests.kakari.small_grammar import BASE_GRAMMAR, FAR_CASE, SIMPLE_CASE, generate_sentences

# By the name of the edit, the versions of one declaration.
DECLARATION_VERSIONS = {
    "食材": ["set 食材 = 大根", "set 食材 = 大根 猫", "set 食材 = 写真"],
    "順位": ["scale 順位 = 低 < 高", "scale 順位 = 高 < 低"],
    "主格": [f"class 主格 sets 順位 = 高\n  when 格 = {particle}" for particle in "がをに"],
    "副詞句": ["", "class 副詞句 sets 順位 = 高\n  when 格 = で"],
    "述語": ["class 述語 sets 順位 = 低\n  when 動詞句"],
    "材料": ["attribute 材料 = has(食材)", "attribute 材料 = has(食材) and 格 = を"],
    "遠い": ["define 遠い = distance > 1", "define 遠い = distance > 2"],
    "甲": [f"attach 甲\n  {effect} when dep.材料 and 遠い" for effect in ("prefer 0.5", "avoid 1", "forbid")],
    "乙": ["", "attach 乙\n  prefer 0.2 per distance when dep.順位 > head.順位"],
    "格は動詞へ": ["", "disable 格は動詞へ"],
    "近くへ": ["", "weight 近くへ = 0.3"],
}


def compile_rules(text):
    return compile_grammar("grammar.kkr", {"grammar.kkr": f"{BASE_GRAMMAR}{text}\n".encode()})


def write_random_suite(project, sentence_count=40):
    project.write_suite(*("".join(bunsetsu) for bunsetsu in generate_sentences(sentence_count)))


def list_firings(grammar, batch, candidates):
    """Return (rule, candidate index) -> (effect, weight, count), from a separate compilation of `grammar`."""
    arc_rules = [rule for rule in grammar.rules if rule.declaration.kind != "chunk"]
    nodes = [
        lower_firing_count(grammar.lowerer, rule, grammar.lowerer.make_pair_scope()) for rule in arc_rules
    ]
    engine = grammar.build_engine({"counts": ProgramRequest(PAIR_LEVEL, nodes)})
    counts = engine.evaluate_pairs(batch, "counts", candidates.dependents, candidates.heads)
    return {
        (rule.name, index): (type(rule.effect), rule.weight, rule_counts[index])
        for rule, rule_counts in zip(arc_rules, counts, strict=True)
        for index in np.flatnonzero(rule_counts).tolist()
    }


def test_counts_equal_those_from_reverting_each_edit_alone(project):
    write_random_suite(project)
    session = Session(".")
    effective_names = set()
    for seed in range(30):
        rng = random.Random(seed)
        old = {name: rng.choice(versions) for name, versions in DECLARATION_VERSIONS.items()}
        edited_names = rng.sample(sorted(old), rng.randint(1, 4))
        new = old | {name: rng.choice(DECLARATION_VERSIONS[name]) for name in edited_names}
        session.accept(compile_rules("\n".join(old.values())))
        grammar = compile_rules("\n".join(new.values()))
        report = session.run(grammar)
        (state,) = session.states.values()
        engine = grammar.build_engine()
        batch = engine.parse(state.suite.get_batch(grammar.config, range(len(state.suite.cases))))
        candidates = engine.collect_candidates(batch)
        new_firings = list_firings(grammar, batch, candidates)
        assert {item.edit.name for item in report.edits} == {name for name in old if old[name] != new[name]}
        for item in report.edits:
            name = item.edit.name
            reverted = compile_rules("\n".join((new | {name: old[name]}).values()))
            old_firings = list_firings(reverted, batch, candidates)
            changed_keys = {key for key, _ in old_firings.items() ^ new_firings.items()}
            assert item.firings == len(changed_keys), (seed, name)
            if item.firings:
                effective_names.add(name)
            reverted_parses = state.suite.parse(reverted.build_engine())
            expected_count = 0
            for sentence in report.sentences:
                reverted_arcs = unpack_arcs(reverted_parses[sentence.line - 1])
                for moved in sentence.arcs:
                    old_arc = moved.before
                    span_arc = (
                        (old_arc.start, old_arc.end),
                        (old_arc.head_start, old_arc.head_end),
                        old_arc.label,
                    )
                    expected_count += item.edit in moved.blame or span_arc in reverted_arcs
            assert item.moved_arc_count == expected_count, (seed, name)
    assert effective_names == DECLARATION_VERSIONS.keys() - {"述語"}


@pytest.mark.parametrize("pipeline", ["", "pipeline 貪欲\n  beam 1\n"])
@pytest.mark.parametrize(
    "rule",
    [
        "attach 試み\n  prefer {} when dep.has(弱火) and head.last",
        "attach 試み\n  avoid {} when dep.格 = を and distance = 1 and head.動詞句",
        "chunk 試み\n  join {} を / [動詞]",
    ],
)
def test_margin_is_the_additional_weight_that_moves_an_arc(project, pipeline, rule):
    write_random_suite(project)
    session = Session(".")
    session.accept(compile_rules(pipeline))

    def run_with_weight(thousandths):
        return session.run(compile_rules(pipeline + rule.format(thousandths / 1000)))

    (item,) = run_with_weight(20).edits
    assert item.firings > 0 and item.moved_arc_count == 0
    assert not run_with_weight(20 + item.nearest.margin - 1).sentences
    moved_lines = [sentence.line for sentence in run_with_weight(20 + item.nearest.margin + 1).sentences]
    assert item.nearest.line in moved_lines


def get_edit_records(project):
    return {record["edit"]["name"]: record for record in project.run_tests()["edits"]}


def test_report_explains_each_edit_that_moved_no_arc(project):
    project.write_suite(SIMPLE_CASE, "known: " + FAR_CASE)
    project.accept_parses()
    project.write_rules(
        "attach 弱い\n  prefer 0.05 when dep.has(弱火) and head.has(煮る)\n"
        "attach 不発\n  prefer 9 when dep.has(犬)\n"
        "attach 同調\n  prefer 9 when dep.has(大根) and head.last\n"
        "chunk 結ぶ\n  join 0.25 が / 鳴く\n"
    )
    expected = """\
Edits that moved no arc
  attach 弱い added (grammar.kkr:2)
    changed 1 firing; nearest: 弱火で => 煮る。 loses to 弱火で => 切った by 0.150
    suites/main.txt:2  弱火で切った大根を煮る。
  attach 不発 added (grammar.kkr:4)
    changed no firing in these suites
  attach 同調 added (grammar.kkr:6)
    changed 1 firing, but favours no alternative that the hard rules allow
  chunk 結ぶ added (grammar.kkr:8)
    changed 1 firing; nearest: 猫が / 鳴く。 stays split by 0.750
    suites/main.txt:1  猫が鳴く。
"""
    assert expected in project.cli("test").stdout
    assert expected in project.cli("test", "--to", "junit").stdout.replace("&gt;", ">")
    assert {record["firings"] for record in project.run_tests("--no-blame")["edits"]} == {None}


def test_label_is_a_near_miss(project):
    project.write_rules("attach 並列でない\n  avoid 1 as P\n")
    project.write_suite(SIMPLE_CASE)
    project.accept_parses()
    project.write_rules("attach 並列でない\n  avoid 0.25 as P\n")
    nearest = get_edit_records(project)["並列でない"]["nearest"]
    assert (nearest["selected"]["label"], nearest["rival"]["label"], nearest["margin"]) == ("D", "P", 250)


def test_removed_hard_rule_reports_the_arc_that_it_forbade(project):
    project.write_rules("attach 禁止\n  forbid when dep.has(弱火) and head.last\n")
    project.write_suite("known: " + FAR_CASE)
    project.accept_parses()
    project.write_rules("")
    record = get_edit_records(project)["禁止"]
    nearest = record["nearest"]
    assert (record["firings"], nearest["rival"]["head"], nearest["margin"]) == (1, "煮る。", 200)


def test_new_class_is_reverted_with_the_rule_that_uses_it(project):
    project.write_suite("known: " + FAR_CASE)
    project.accept_parses()
    project.write_rules(
        "class 火力\n  when has(弱火)\nattach 火加減\n  prefer 5 when dep.火力 and head.last\n"
    )
    records = get_edit_records(project)
    assert {name: (record["firings"], record["fixed"]) for name, record in records.items()} == {
        "火力": (1, 1),
        "火加減": (1, 1),
    }
    assert "moved no arc" not in project.cli("test").stdout


def test_each_table_row_is_blamed_and_counted(project):
    project.write_rules(
        'table 相性 from "相性.tsv"\nattach 共起\n  prefer 5 when 相性(dep.lemma).動詞 = head.lemma\n'
    )
    project.write_file("相性.tsv", "名詞\t動詞\n学校\t見る\n")
    project.write_suite(SIMPLE_CASE, "known: " + FAR_CASE)
    project.accept_parses()
    project.write_file("相性.tsv", "名詞\t動詞\n学校\t見る\n犬\t鳴く\n弱火\t煮る\n")
    records = project.run_tests()["edits"]
    assert [(record["edit"]["line"], record["firings"], record["fixed"]) for record in records] == [
        (4, 1, 1),
        (3, 0, 0),
    ]
    assert project.get_blamed_edits() == {(("row", "相性", "added", "相性.tsv", 4),)}


def test_firings_inside_nested_parentheses_count(project):
    project.write_suite("猫が鳴く。", "猫が（学校の（弱火で切った大根を煮る）写真）鳴く（赤い猫）。")
    project.accept_parses()
    project.write_rules("attach 弱い\n  prefer 0.05 when dep.has(弱火) and head.has(煮る)\n")
    record = get_edit_records(project)["弱い"]
    nearest = record["nearest"]
    assert (record["firings"], nearest["line"], nearest["margin"]) == (1, 2, 150)
    assert (nearest["rival"]["dependent"], nearest["rival"]["head"]) == ("弱火で", "煮る")


def test_chunk_rule_has_no_firings_in_given_bunsetsu(project):
    project.write_suite(SIMPLE_CASE)
    project.write_file("suites/gold.json", project.cli("parse", "--to", "json", input="猫が鳴く。\n").stdout)
    project.accept_parses()
    project.write_rules("chunk 結ぶ\n  join 0.25 が / 鳴く\n")
    assert get_edit_records(project)["結ぶ"]["firings"] == 1


def test_firings_are_counted_for_a_limited_number_of_edits(project, monkeypatch):
    monkeypatch.setattr("kakari.regression.attribution.edit_impact.MAX_MEASURED_EDITS", 2)
    project.write_suite(SIMPLE_CASE)
    project.accept_parses()
    project.write_rules("".join(f"attach r{index}\n  prefer 1 when dep.has(猫)\n" for index in range(3)))
    assert [record["firings"] for record in project.run_tests()["edits"]] == [1, 1, None]


def test_override_and_disable_are_blamed_at_their_own_lines(project):
    project.write_suite("猫が =>[鳴く] / 学校で / 鳴く。")
    project.accept_parses()
    project.write_rules("\noverride attribute 動詞句 = has([形容詞])\n")
    assert "by override attribute 動詞句 added (grammar.kkr:3)" in project.cli("test").stdout
    project.write_rules("disable 格は動詞へ\n")
    assert "by disable 格は動詞へ added (grammar.kkr:2)" in project.cli("test").stdout
