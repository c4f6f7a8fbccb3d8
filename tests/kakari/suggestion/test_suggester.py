"""Tests that a missing rule is recovered, and that its reported effects are those of including it."""

import random
import re

import numpy as np
import pytest

from kakari.evaluation.alignment import Alignment
from kakari.evaluation.gold_corpus import GoldCorpus
from kakari.suggestion.alpha_investing import AlphaInvestor
from kakari.suggestion.conditions import build_condition_table
from kakari.suggestion.decisions import Decisions
from kakari.suggestion.sentence_fixes import suggest_sentence_fixes
from kakari.suggestion.suggester import split_sentences, suggest_rules
from tests.kakari.toy_treebanks import assign_heads, make_gold_corpus, make_random_sentences
from tests.toy import build_toy_batch, compile_toy_grammar, make_probe_request, make_toy_sentence

BASE_RULES = """
set marker = d
attribute verbal = last_token.is([V])
attribute marked = has(marker)
attribute ending = last_token.surface
attribute lemmas = each(tokens: lemma)
define at_gap = left.is([N])
define is_likely = rule_score > 0
attach near
  avoid 0.3 per distance
"""
MISSING_RULES = """
attach marked_to_last
  prefer 2 when dep.marked and head.last
attach between_verbs
  avoid 2 when dep.verbal and head.verbal
"""
SENTENCES = make_random_sentences(900)


def parse_as_gold(rules):
    parsed = compile_toy_grammar(rules).build_engine().parse(build_toy_batch(SENTENCES))
    return GoldCorpus(parsed, ["toy"] * len(SENTENCES))


def find_correct_heads(rules, batch):
    return Alignment(batch, compile_toy_grammar(rules).build_engine().parse(batch)).has_correct_head


def count_changes(before, after):
    return (after & ~before).sum(), (before & ~after).sum()


@pytest.fixture(scope="module")
def grammar():
    return compile_toy_grammar(BASE_RULES)


@pytest.fixture(scope="module")
def gold():
    return parse_as_gold(BASE_RULES + MISSING_RULES)


@pytest.fixture(scope="module")
def report(grammar, gold):
    return suggest_rules(grammar, gold, 3)


def test_missing_rules_are_recovered(report):
    actual = {(rule.weight > 0, *rule.conditions) for rule in report.suggestions[:2]}
    assert actual == {(True, "dep.marked", "head.last"), (False, "dep.verbal", "head.verbal")}


def test_counts_are_of_held_out_heads_given_earlier_suggestions(report, gold):
    held_out = split_sentences(gold.batch)[1]
    rules = BASE_RULES
    for suggestion in report.suggestions:
        before = find_correct_heads(rules, held_out)
        rules += suggestion.format_declaration()
        after = find_correct_heads(rules, held_out)
        assert (suggestion.fixed_count, suggestion.broken_count) == count_changes(before, after)


def test_limit_keeps_the_first_suggestions(grammar, gold, report):
    assert suggest_rules(grammar, gold, 1).suggestions == report.suggestions[:1]


def test_random_errors_give_no_suggestion(grammar):
    noisy = parse_as_gold(BASE_RULES)
    trees = noisy.batch.trees
    rng = random.Random(0)
    for start, end in zip(trees.offsets[:-1], trees.offsets[1:], strict=True):
        for dependent in range(end - start - 1):
            if rng.random() < 0.1:
                trees.heads[start + dependent] = rng.randrange(dependent + 1, end - start)
    report = suggest_rules(grammar, noisy, 3)
    assert report.suggestions == [] and "no rule has a significant gain" in report.summary


@pytest.mark.parametrize("sentence_count", [1, 12])
def test_too_little_data_gives_no_suggestion(grammar, gold, sentence_count):
    report = suggest_rules(grammar, gold.select_sentences(np.arange(sentence_count)), 3)
    assert report.suggestions == [] and "too little data" in report.summary


def test_repeated_sentences_count_once():
    parts = split_sentences(build_toy_batch(SENTENCES[:50]))
    repeated_parts = split_sentences(build_toy_batch(SENTENCES[:50] * 3))
    assert [part.text.tobytes() for part in repeated_parts] == [part.text.tobytes() for part in parts]


def test_condition_texts_hold_on_their_arcs(grammar, gold):
    decisions = Decisions(grammar.build_engine(), gold.batch)
    arcs = (decisions.dependents, decisions.heads)
    table = build_condition_table(grammar, decisions.spans.batch, *arcs, 1)
    assert {"dep.marked", 'head.ending = "ab"', "any(between: it.verbal)"} <= set(table.texts)
    assert not any(re.search("is_likely|at_gap|lemmas", text) for text in table.texts)
    request = make_probe_request(grammar, grammar.lowerer.make_pair_scope(), table.texts)
    expected = grammar.build_engine({"texts": request}).evaluate_pairs(decisions.spans.batch, "texts", *arcs)
    assert np.array_equal(table.firings.toarray(), expected != 0)


def test_alpha_investing_bounds_any_false_acceptance():
    def accepts_any(p_values):
        return any(map(AlphaInvestor().test_p_value, p_values))

    rate = np.mean([accepts_any(row) for row in np.random.default_rng(0).random((4000, 30)).tolist()])
    assert 0.035 < rate < 0.06  # 0.05, within three standard errors


def test_sentence_fixes_correct_the_head_with_the_reported_effects(grammar, gold):
    sentence = make_gold_corpus([assign_heads(make_toy_sentence("a d:R / b / a / c:V"), [3, 2, 3])])
    fixes = suggest_sentence_fixes(grammar, sentence, gold).suggestions
    assert len({fix.name for fix in fixes}) == len(fixes) >= 2
    before = find_correct_heads(BASE_RULES, gold.batch)
    for fix in fixes:
        rules = BASE_RULES + fix.format_declaration()
        assert find_correct_heads(rules, sentence.batch)[0]
        after = find_correct_heads(rules, gold.batch)
        assert (fix.fixed_count, fix.broken_count) == count_changes(before, after)
    assert fixes[0].fixed_count < fixes[-1].fixed_count


@pytest.mark.parametrize(
    ("rules", "heads", "expected"),
    [("", [1, 2], "already has"), ("attach only_next\n  require when distance = 1\n", [2, 2], "hard rule")],
)
def test_sentence_fixes_say_why_there_is_none(gold, rules, heads, expected):
    sentence = make_gold_corpus([assign_heads(make_toy_sentence("a / b / c"), heads)])
    fixes = suggest_sentence_fixes(compile_toy_grammar(BASE_RULES + rules), sentence, gold)
    assert fixes.suggestions == [] and expected in fixes.summary
