"""Compares rule statistics with brute-force count_outcomes, and ablation with the `disable` declaration."""

import random

import numpy as np
import pytest

from kakari.analysis import rule_precision
from kakari.analysis.rule_statistics import compute_rule_statistics
from kakari.analysis.rule_statistics_report import format_remark
from kakari.evaluation.alignment import Alignment
from kakari.runtime.errors import KakariError
from tests.kakari.toy_treebanks import RULES, assign_heads, make_gold_corpus, make_random_sentences
from tests.toy import (
    build_toy_batch,
    compile_toy_grammar,
    list_candidate_heads,
    list_tokens,
    make_random_sentence,
    make_toy_sentence,
)

SENTENCES = make_random_sentences(300)


def compute_statistics(rules, sentences, **options):
    return {
        rule.name: rule
        for rule in compute_rule_statistics(
            compile_toy_grammar(rules), make_gold_corpus(sentences), **options
        ).rules
    }


@pytest.fixture(scope="module")
def statistics():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rule_precision, "_BATCH_SIZE", 70)
        return compute_statistics(RULES, SENTENCES, ablate=True)


def has_word(bunsetsu, word):
    return any(word in (token.surface, token.lemma, token.pos) for token in bunsetsu.tokens)


def iterate_candidates():
    for sentence in SENTENCES:
        for dep in sentence[:-1]:
            for head in list_candidate_heads([bunsetsu.head for bunsetsu in sentence], dep.index):
                yield dep, sentence[head], dep.head == head


def count_outcomes(outcomes):
    return len(outcomes), sum(outcomes), len(outcomes) - sum(outcomes)


def test_firing_counts_match_enumeration_of_candidates(statistics):
    def is_single_word(bunsetsu, word):
        first, *remainder = bunsetsu.tokens
        return word in (first.surface, first.lemma) and all(token.pos == "X" for token in remainder)

    def is_last(bunsetsu):
        return bunsetsu is bunsetsu.sentence[-1]

    expected = {
        "to_verb": [
            gold for dep, head, gold in iterate_candidates() if has_word(head, "V") and not has_word(dep, "V")
        ],
        "near": [not gold for _, _, gold in iterate_candidates()],
        "no_x": [
            not gold
            for dep, head, gold in iterate_candidates()
            if has_word(dep, "x") and has_word(head, "x") and not is_last(head)
        ],
        "alike": [
            gold and dep.label == 1
            for dep, head, gold in iterate_candidates()
            if has_word(dep, "a") and has_word(head, "a")
        ],
        "to_last": [
            is_last(head) for dep, head, gold in iterate_candidates() if gold and is_single_word(dep, "d")
        ],
        "apposed": [
            dep.label == 3
            for dep, head, gold in iterate_candidates()
            if gold and is_single_word(dep, "c") and is_single_word(head, "c")
        ],
        "before_noun": [
            token is token.bunsetsu.tokens[0]
            for s in SENTENCES
            for token in list_tokens(s)[1:]
            if token.pos == "N"
        ],
    }
    for name, outcomes in expected.items():
        assert (
            statistics[name].firing_count,
            statistics[name].correct_count,
            statistics[name].incorrect_count,
        ) == count_outcomes(outcomes), name
        assert statistics[name].firing_count
    for name in ("no_x", "to_last", "apposed"):
        assert statistics[name].forbidden_gold_count == statistics[name].incorrect_count > 0
    assert statistics["verbal"].firing_count == sum(
        has_word(b, "V") for sentence in SENTENCES for b in sentence
    )


def parse_batch(rules, batch):
    return compile_toy_grammar(rules).build_engine().parse(batch)


def test_ablation_matches_grammar_with_disabled_rule(statistics):
    gold = build_toy_batch(SENTENCES)
    for name, record in statistics.items():
        parser_input = gold.without_trees() if record.kind == "chunk" else gold
        with_rule = Alignment(gold, parse_batch(RULES, parser_input))
        without_rule = Alignment(gold, parse_batch(RULES + f"disable {name}\n", parser_input))
        if record.kind == "chunk":
            errors = set(with_rule.gold.ends) ^ set(with_rule.predicted.ends)
            errors_without_rule = set(without_rule.gold.ends) ^ set(without_rule.predicted.ends)
            expected = len(errors_without_rule - errors), len(errors - errors_without_rule), None
        else:
            labeled = with_rule.has_correct_label.sum() - without_rule.has_correct_label.sum()
            expected = (
                np.sum(with_rule.has_correct_head & ~without_rule.has_correct_head),
                np.sum(~with_rule.has_correct_head & without_rule.has_correct_head),
                labeled,
            )
        ablation = record.ablation
        assert (ablation.fixed_count, ablation.broken_count, ablation.labeled_gain) == expected, name
    assert sum(bool(record.ablation.fixed_count) for record in statistics.values()) >= 10


def test_ablation_reparses_sentence_too_long_to_screen():
    sentence = make_random_sentence(random.Random(0), 80)
    assign_heads(sentence, [79] * 79)
    ablation = compute_statistics("attach far\n  prefer 1 when head.last\n", [sentence], ablate=True)[
        "far"
    ].ablation
    assert (ablation.fixed_count, ablation.broken_count) == (78, 0)


def test_rule_statistics_report_unfired_and_shadowed_rules():
    rules = """
scale level = low < high
class early sets level = low
  match [V]
class late sets level = high
  match [V|R]
chunk soft
  split 1 / x
chunk overruled
  split / x
chunk firm
  join / [X]
attach dead
  prefer 1 when dep.has(zzz)
attach wide
  forbid when head.has([R]) and not head.last
attach narrow
  forbid when head.has(d) and not head.last
attach futile
  prefer 1 when head.has(bca) and not head.last
attach first_label
  label P when dep.has(c)
attach second_label
  label A when dep.has([V])
"""
    statistics = compute_statistics(rules, SENTENCES)
    assert {name: record.shadowed_by for name, record in statistics.items() if record.shadowed_by} == {
        "early": ["late"],
        "soft": ["firm"],
        "overruled": ["firm"],
        "narrow": ["wide"],
        "futile": ["wide"],
        "first_label": ["wide", "second_label"],
    }
    assert format_remark(statistics["dead"]) == "never fires"


def test_rule_statistics_quote_forbidden_gold_arc():
    sentence = assign_heads(make_toy_sentence("a / b:V / c"), [1, 2])
    record = compute_statistics("attach no\n  forbid when head.has([V])\n", [sentence], ablate=True)["no"]
    assert [str(example) for example in record.forbidden_examples] == ["a => / *b / c"]
    assert [str(example) for example in record.ablation.broken_examples] == ["a => / *b / !c"]


def test_rule_statistics_skip_invalid_gold_arcs():
    sentences = [assign_heads(make_toy_sentence("a / b / c / d"), heads) for heads in ([2, 3, 3], [0, 0, 9])]
    assert (
        compute_statistics("attach any\n  prefer 1 when true\n", sentences, ablate=True)["any"].correct_count
        == 2
    )


def test_rule_statistics_accept_sentences_without_arcs():
    assert (
        compute_statistics(RULES, [assign_heads(make_toy_sentence("a"), [])], ablate=True)[
            "near"
        ].firing_count
        == 0
    )


def test_rule_statistics_reject_unknown_rule_name():
    with pytest.raises(KakariError, match=r"no rule or class to_verbs.*to_verb"):
        compute_statistics(RULES, SENTENCES, rule_names=["to_verbs"])
