"""Compares the vectorized metrics with set-based ones, and the permutation test with enumeration."""

import itertools
import random
from collections import Counter
from dataclasses import asdict, replace

import numpy as np
import pytest

from kakari.evaluation.alignment import Alignment
from kakari.evaluation.metrics import compute_dependency_f1, score_parses
from kakari.evaluation.permutation_test import compute_paired_p_value
from kakari.runtime.data.batch import UNANNOTATED
from kakari.runtime.errors import KakariError
from kakari.suites.mismatches import find_mismatches
from kakari.suites.span_arcs import pack_parses, to_annotation, unpack_arcs
from tests.kakari.toy_treebanks import assign_heads
from tests.toy import Bunsetsu, Token, build_toy_batch, make_toy_sentence


def make_random_analysis(rng, characters):
    """Return random bunsetsu and heads for `characters`, including invalid heads and whitespace."""
    sentence = []
    for character in characters:
        if not sentence or rng.random() < 0.7:
            sentence.append(Bunsetsu([]))
        sentence[-1].tokens.append(Token(character + rng.choice(["", "", " ", "\u3000"])))
    for index, bunsetsu in enumerate(sentence):
        adjacent_head = index + 1 if index + 1 < len(sentence) else -1
        bunsetsu.head = adjacent_head if rng.random() < 0.7 else rng.randint(-1, len(sentence))
        bunsetsu.label = rng.choice([0, 0, 0, 1, 2, 3])
    return sentence


def extract_spans_and_arcs(sentence):
    spans = list(itertools.pairwise(itertools.accumulate((len(b.tokens) for b in sentence), initial=0)))
    return spans, {
        (spans[index], spans[item.head], item.label)
        for index, item in enumerate(sentence)
        if 0 <= item.head < len(spans)
    }


def compute_reference_scores(golds, parses):
    correct_counts = Counter()
    totals = Counter()
    for (gold_spans, gold), (spans, arcs) in zip(
        map(extract_spans_and_arcs, golds), map(extract_spans_and_arcs, parses), strict=True
    ):
        views = {
            "chunk_f1": (set(gold_spans), set(spans)),
            "dep_f1": ({a[:2] for a in gold}, {a[:2] for a in arcs}),
            "labelled_f1": (gold, arcs),
            "coord_f1": ({a for a in gold if a[2] in (1, 2)}, {a for a in arcs if a[2] in (1, 2)}),
        }
        for name, (expected, actual) in views.items():
            correct_counts[name] += 2 * len(expected & actual)
            totals[name] += len(expected) + len(actual)
        correct_counts["sentence"] += gold_spans == spans and views["dep_f1"][0] == views["dep_f1"][1]
        totals["sentence"] += 1
        for dependent, head, _ in gold:
            [containing_span] = [span for span in spans if span[0] < dependent[1] <= span[1]]
            reached = [containing_span, *(arc[1] for arc in arcs if arc[0] == containing_span)]
            correct_counts["lenient"] += any(set(range(*span)) & set(range(*head)) for span in reached)
            totals["lenient"] += 1
    percentages = {name: round(100 * correct_counts[name] / totals[name], 2) for name in totals}
    return {**percentages, "sentences": len(golds), "arcs": totals["lenient"]}


@pytest.mark.parametrize("seed", range(5))
def test_score_parses_matches_set_based_reference(seed):
    rng = random.Random(seed)
    texts = [rng.choices("aé猫𠮷", k=rng.randint(1, 7)) for _ in range(200)]
    golds = [make_random_analysis(rng, text) for text in texts]
    parses = [make_random_analysis(rng, text) for text in texts]
    assert asdict(score_parses(build_toy_batch(golds), build_toy_batch(parses))) == compute_reference_scores(
        golds, parses
    )


def test_dependency_f1_selects_sentences_by_gold_length():
    gold = [
        assign_heads(make_toy_sentence("a / b"), [1]),
        assign_heads(make_toy_sentence("a / b / c"), [2, 2]),
    ]
    parsed = [
        assign_heads(make_toy_sentence("a / b"), [1]),
        assign_heads(make_toy_sentence("a / b / c"), [1, 2]),
    ]
    alignment = Alignment(build_toy_batch(gold), build_toy_batch(parsed))
    assert compute_dependency_f1(alignment) == 66.67
    assert compute_dependency_f1(alignment, min_bunsetsu_count=3) == 50


def test_alignment_agrees_with_suite_mismatches():
    rng = random.Random(0)

    def make_random_batch():
        sentences = []
        for _ in range(200):
            sentence = make_toy_sentence(
                "a" + "".join(rng.choice([" ", " / ", " / "]) + word for word in "bcde")
            )
            heads = [rng.choice([index + 1, len(sentence) - 1]) for index in range(len(sentence) - 1)]
            sentences.append(assign_heads(sentence, heads, "".join(rng.choices("DDDP", k=len(heads)))))
        return build_toy_batch(sentences)

    gold = make_random_batch()
    parsed = make_random_batch()
    alignment = Alignment(gold, parsed)
    span_error_counts = alignment.gold.count_per_sentence(~alignment.is_aligned)
    arc_error_counts = alignment.gold.count_per_sentence(alignment.gold.has_arc & ~alignment.has_correct_head)
    for index, (gold_parse, parse) in enumerate(zip(pack_parses(gold), pack_parses(parsed), strict=True)):
        annotation = to_annotation(gold_parse)
        unlabeled_arcs = {dependent: arc._replace(labels="") for dependent, arc in annotation.arcs.items()}
        mismatches = find_mismatches(replace(annotation, arcs=unlabeled_arcs), unpack_arcs(parse))
        counts = Counter(mismatch.kind for mismatch in mismatches)
        assert (counts["bunsetsu"], counts["arc"]) == (span_error_counts[index], arc_error_counts[index])


def test_score_parses_ignores_unannotated_heads_and_labels():
    gold = assign_heads(make_toy_sentence("a / b / c / d"), [UNANNOTATED, 3, UNANNOTATED])
    gold[1].label = UNANNOTATED
    scores = score_parses(
        build_toy_batch([gold]),
        build_toy_batch([assign_heads(make_toy_sentence("a / b / c / d"), [1, 3, 3], "PPD")]),
    )
    assert (scores.arcs, scores.dep_f1, scores.labelled_f1, scores.sentence) == (1, 100, 100, 100)


def test_score_parses_rejects_different_sentence_counts():
    with pytest.raises(KakariError, match="expected 1 parsed sentences, as in the gold, got 2"):
        score_parses(
            build_toy_batch([make_toy_sentence("a")]),
            build_toy_batch([make_toy_sentence("a"), make_toy_sentence("b")]),
        )


@pytest.mark.parametrize("seed", range(20))
def test_paired_p_value_matches_enumeration_of_signs(seed):
    differences = np.random.default_rng(seed).integers(-2, 5, seed % 11)
    sums = [abs(np.dot(signs, differences)) for signs in itertools.product((1, -1), repeat=len(differences))]
    assert compute_paired_p_value(differences) == pytest.approx(
        np.mean(np.array(sums) >= abs(differences.sum())), abs=1e-8
    )


def test_paired_p_value_of_unit_differences_matches_sign_test():
    from scipy.stats import binomtest

    assert compute_paired_p_value([1] * 2100 + [-1] * 2000) == pytest.approx(
        binomtest(2100, 4100).pvalue, abs=1e-8
    )
