"""The attribution of moved arcs to edits."""

import random
import shutil
from pathlib import Path

import pytest

from kakari.compiler.driver import compile_grammar
from kakari.regression.grammar_diff import GrammarDiff
from kakari.regression.session import Session
from kakari.suites.span_arcs import unpack_arcs
from tests.kakari.regression.subsets import list_subsets
from tests.kakari.small_grammar import (
    BASE_GRAMMAR,
    FAR_CASE,
    HEAT_RULE,
    generate_sentences,
)


def make_random_rule(rng, name):
    dependent = rng.choice(["dep.格 = が", "dep.格 = を", "dep.動詞句", "dep.格"])
    head = rng.choice(["head.last", "distance = 2", "head.動詞句", "head.head.last", "not head.格"])
    effect = rng.choice(["prefer 0.7", "prefer 1.5", "avoid 0.7", "avoid 1.5", "forbid", "prefer 1 as P"])
    return f"attach {name}\n  {effect} when {dependent} and {head}\n"


@pytest.mark.parametrize("initial_rule_names", ["abcd", "a"])
def test_blame_is_minimal_for_random_rule_edits(project, initial_rule_names):
    project.write_suite(*("".join(bunsetsu) for bunsetsu in generate_sentences(60)))
    session = Session(".")
    blame_sizes = set()

    def compile_rules(rules):
        return compile_grammar(
            "grammar.kkr", {"grammar.kkr": (BASE_GRAMMAR + "".join(rules.values())).encode()}
        )

    for seed in range(25):
        rng = random.Random(seed)
        old = {name: make_random_rule(rng, name) if name in initial_rule_names else "" for name in "abcde"}
        edited = rng.sample(sorted(old), rng.randint(1, 3))
        new = old | {name: rng.choice(["", *[make_random_rule(rng, name)] * 2]) for name in edited}
        session.accept(compile_rules(old))
        report = session.run(compile_rules(new))
        (state,) = session.states.values()
        parses = {}
        for reverted in list_subsets(edited):
            engine = compile_rules(new | {name: old[name] for name in reverted}).build_engine()
            parses[reverted] = state.suite.parse(engine)
        parse_pairs = zip(parses[frozenset()], parses[frozenset(edited)], strict=True)
        changed_lines = [line for line, (after, before) in enumerate(parse_pairs, 1) if after != before]
        assert [sentence.line for sentence in report.sentences] == changed_lines
        for sentence in report.sentences:
            for arc in sentence.arcs:
                before = arc.before
                removed_arc = (before.start, before.end), (before.head_start, before.head_end), before.label
                blamed_names = frozenset(edit.name for edit in arc.blame)
                restoring_subsets = [
                    subset
                    for subset in list_subsets(blamed_names)
                    if removed_arc in unpack_arcs(parses[subset][sentence.line - 1])
                ]
                assert restoring_subsets == [blamed_names]
                blame_sizes.add(len(blamed_names))
    assert {1, 2} <= blame_sizes


def test_blame_compiles_added_rules_once(project, monkeypatch):
    project.write_suite(*("".join(bunsetsu) for bunsetsu in generate_sentences(60)))
    project.accept_parses()
    project.write_rules("".join(make_random_rule(random.Random(seed), f"r{seed}") for seed in range(6)))
    get_reverted_sources = GrammarDiff.get_reverted_sources
    compilations = []

    def record_compilation(diff, reverted):
        compilations.append(reverted)
        return get_reverted_sources(diff, reverted)

    monkeypatch.setattr(GrammarDiff, "get_reverted_sources", record_compilation)
    monkeypatch.setattr("kakari.regression.session.measure_edits", lambda *arguments: [])
    assert len(project.get_blamed_edits()) > 3
    assert len(compilations) == 2  # the baseline's grammar, and the current one with toggles


def test_blame_names_retrained_model_with_or_without_cached_file(project):
    project.write_suite(FAR_CASE)
    project.train_models(attach_to_last=False)
    project.accept_parses()
    project.train_models(attach_to_last=True)
    blamed_edits = project.get_blamed_edits()
    assert blamed_edits and all(
        kind == "model" and name != "区切り" for edits in blamed_edits for kind, name, *_ in edits
    )
    shutil.rmtree("cache")
    (edits,) = project.get_blamed_edits()
    assert ("model", "粗い", "changed", "粗い.kkm", 0) in edits


def test_blame_names_source_edits_of_compiled_parser(project):
    project.write_suite(FAR_CASE)
    project.accept_parses()
    project.write_rules(HEAT_RULE)
    project.cli("compile", "-o", "p.kkp")
    assert project.get_blamed_edits("-g", "p.kkp") == {(("attach", "火加減", "added", "grammar.kkr", 2),)}


def test_blame_falls_back_to_tokenizer_or_input(project):
    project.write_suite(FAR_CASE)
    project.accept_parses()
    project.write_rules("attach 無関係\n  prefer 1 when dep.has(犬)")
    path = Path("baselines/main.txt.baseline")
    project.write_file(path, path.read_text("utf-8").replace("0-3>3-6 ", "0-3>6-9 "))
    assert project.get_blamed_edits() == {(("input", "", "changed", "suites/main.txt", 0),)}
    project.write_file(path, path.read_text("utf-8").replace(", jumandic ", ", older "))
    assert project.get_blamed_edits() == {(("tokenizer", "", "changed", "", 0),)}
