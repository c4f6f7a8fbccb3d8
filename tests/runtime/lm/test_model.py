"""The model against an ARPA scorer, and Kneser-Ney and the paper's formulas, all written out here."""

import io
import itertools
import math
import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from kakari import lm
from kakari.runtime.errors import KakariError
from kakari.runtime.lm.arpa import write_arpa
from kakari.runtime.lm.arpa_collocations import annotate_collocations
from kakari.runtime.lm.bigram import train_bigram
from kakari.runtime.lm.bigram_expansion import expand_to_bigram
from kakari.runtime.lm.collocation_estimation import CollocationCandidates, estimate_priors, fit_collocations
from kakari.runtime.lm.model import LanguageModel
from kakari.runtime.lm.word_index import WordIndex

WORDS = ["</s>", "<s>", "<unk>", "a", "b", "c", "d"]
corpora = st.lists(st.lists(st.sampled_from("abcd"), min_size=1, max_size=8), min_size=1, max_size=12)


class ArpaScorer:
    def __init__(self, bigram):
        stream = io.BytesIO()
        write_arpa(bigram, stream)
        rows = [line.split("\t") for line in stream.getvalue().decode().split("\n") if "\t" in line]
        self.logprobs = {tuple(row[1].split(" ")): float(row[0]) for row in rows}
        self.backoffs = {row[1]: float(row[2]) for row in rows if len(row) == 3}

    def get_probability(self, context, word):
        context, word = (token if token in self.backoffs else "<unk>" for token in (context, word))
        return 10 ** self.logprobs.get((context, word), self.backoffs[context] + self.logprobs[word,])

    def score_sentence(self, words):
        return math.prod(self.get_probability(*pair) for pair in itertools.pairwise(["<s>", *words, "</s>"]))

    def assert_sums_to_one(self):
        assert max(self.logprobs.values()) <= 0
        for context in self.backoffs.keys() - {"</s>"}:
            assert sum(self.get_probability(context, word) for word in self.backoffs) == pytest.approx(
                1, abs=1e-5
            )


def train_model(corpus, collocations=(), use_counts=True):
    word_ids = WordIndex(WORDS).encode_lines([" ".join(words) for words in corpus])
    bigram = train_bigram(WORDS, word_ids)
    sequences = sorted({tuple(map(WORDS.index, collocation)) for collocation in collocations})
    candidates = CollocationCandidates.from_sequences(
        sequences, [hash(sequence[:-1]) for sequence in sequences]
    )
    return LanguageModel(
        bigram,
        fit_collocations(bigram, candidates, word_ids if use_counts else word_ids[:0], -9.0, use_counts),
    )


def iterate_segmentations(words, units):
    if not words:
        yield []
    for length in range(1, len(words) + 1):
        if length == 1 or "_".join(words[:length]) in units:
            for suffix in iterate_segmentations(words[length:], units):
                yield ["_".join(words[:length]), *suffix]


@given(corpora, st.lists(st.sampled_from("abcdx"), max_size=9))
def test_train_bigram_is_normalized_and_matches_arpa_scorer(corpus, words):
    model = train_model(corpus)
    arpa = ArpaScorer(model.bigram)
    arpa.assert_sums_to_one()
    assert model.score_sentences([" ".join(words)])[0] == pytest.approx(
        math.log10(arpa.score_sentence(words)), abs=1e-4
    )


def test_train_matches_modified_kneser_ney_formula():
    generator = random.Random(1)
    corpus = [[f"w{int(generator.paretovariate(0.4))}" for _ in range(8)] for _ in range(900)]
    model = lm.train(io.BytesIO("\n".join(map(" ".join, corpus)).encode()), format="tokens")
    pairs = Counter(pair for words in corpus for pair in itertools.pairwise(["<s>", *words, "</s>"]))
    continuations = Counter(word for _, word in pairs)

    def smooth_probability(counts, all_counts, word, lower_order_probability):
        count_of_counts = Counter(all_counts.values())
        discounts = [
            0,
            *(
                level
                - (level + 1)
                * count_of_counts[1]
                / (count_of_counts[1] + 2 * count_of_counts[2])
                * count_of_counts[level + 1]
                / count_of_counts[level]
                for level in (1, 2, 3)
            ),
        ]
        discounted_mass = sum(discounts[min(count, 3)] for count in counts.values())
        return (
            counts[word] - discounts[min(counts[word], 3)] + discounted_mass * lower_order_probability
        ) / counts.total()

    arpa = ArpaScorer(model.core.bigram)
    for context, word in [("w1", "w1"), ("<s>", "w9"), ("w30", "</s>"), ("w2", "never"), ("w40", "w41")]:
        unigram = smooth_probability(continuations, continuations, word, 1 / (len(continuations) + 1))
        follower_counts = Counter({b: count for (a, b), count in pairs.items() if a == context})
        assert arpa.get_probability(context, word) == pytest.approx(
            smooth_probability(follower_counts, pairs, word, unigram), 1e-5
        )


def test_estimate_priors_matches_paper_formula():
    bigram = train_model(["abc", "abcd", "abd", "cc"]).bigram
    arpa = ArpaScorer(bigram)
    unigrams = {word: 10 ** arpa.logprobs[word,] for word in "bcd"}
    rate = (
        sum(-math.log((1 - arpa.get_probability(a, b)) / (1 - unigrams[b])) for a, b in ("ab", "bc", "cd"))
        / 3
    )
    share = math.prod(
        unigrams[word] + (1 - unigrams[word]) * (1 - math.exp(-rate * position))
        for position, word in enumerate("bcd", 1)
    )
    estimate = estimate_priors(bigram, np.array([3, 4, 5, 6], np.int32), np.array([0, 4], np.int32))
    assert (estimate.rates[0], estimate.shares[0]) == pytest.approx((rate, share), 1e-5)


collocations = st.lists(st.text("abc", min_size=3, max_size=4), min_size=1, max_size=12)


@settings(max_examples=120)
@given(corpora, collocations, st.booleans(), st.data())
def test_analyze_sentences_sums_over_segmentations_of_normalized_model(
    corpus, collocations, use_counts, data
):
    model = train_model(corpus + collocations[::2], collocations, use_counts)
    assume(model.collocations)
    expanded, is_exact = expand_to_bigram(model.collocations)
    arpa = ArpaScorer(expanded)
    assert is_exact
    arpa.assert_sums_to_one()
    words = list("".join(data.draw(st.lists(st.sampled_from([*collocations, "a", "x"]), max_size=4))))
    probabilities = {
        tuple(reading): arpa.score_sentence(reading)
        for reading in iterate_segmentations(words, arpa.backoffs)
    }
    _, result = model.analyze_sentences(["a b c a", " ".join(words)])
    assert result.logprob == pytest.approx(math.log10(sum(probabilities.values())), abs=1e-4)
    assert probabilities[tuple(map("_".join, result.units))] == pytest.approx(
        max(probabilities.values()), 1e-4
    )
    assert result.unknown == ["x"] * words.count("x")


@given(corpora, collocations)
def test_fit_collocations_without_counts_caps_share_at_first_pair(corpus, collocations):
    model = train_model(corpus + collocations, collocations, use_counts=False)
    assume(model.collocations)
    arpa = ArpaScorer(model.bigram)
    for collocation_id, share in enumerate(model.collocations.shares):
        assert share < arpa.get_probability(*model.collocations.get_words(collocation_id)[:2])


def test_expand_to_bigram_stays_normalized_when_pruned():
    generator = random.Random(2)
    entries = ["".join(characters) for characters in itertools.product("abcd", repeat=3)][::3]
    model = train_model([generator.choice(entries[:9]) * 2 for _ in range(200)], entries)
    unpruned = expand_to_bigram(model.collocations)[0]
    pruned, is_exact = expand_to_bigram(model.collocations, max_added_pairs=15)
    assert not is_exact
    assert len(model.bigram.logprobs) < len(pruned.logprobs) < len(unpruned.logprobs) / 2
    ArpaScorer(pruned).assert_sums_to_one()


@given(corpora, collocations, st.booleans(), st.sampled_from([0, 5, 10_000]))
def test_read_arpa_restores_exported_collocations(corpus, collocations, use_counts, max_added_pairs):
    model = train_model(corpus + collocations, collocations, use_counts)
    assume(model.collocations)
    expanded = expand_to_bigram(model.collocations, max_added_pairs)[0]
    stream = io.BytesIO()
    write_arpa(expanded, stream, annotate_collocations(model.collocations, expanded))
    reloaded = LanguageModel.read_arpa(io.BytesIO(stream.getvalue()))
    lines = [" ".join(words) for words in [*corpus, *collocations, "x".join(collocations)]]
    assert reloaded.bigram.words == WORDS
    assert reloaded.collocations.word_ids.tolist() == model.collocations.word_ids.tolist()
    assert reloaded.score_sentences(lines) == pytest.approx(model.score_sentences(lines), abs=1e-4)


def test_score_sentences_does_not_underflow():
    model = train_model(["abc", "abcd"], ["abc"])
    once, twice, many = model.score_sentences(["a b c " * times for times in (1, 2, 20_000)])
    assert many == pytest.approx(once + 19_999 * (twice - once))


unusual_words = st.text("ab𠮷\0\u200b\\<>", min_size=1, max_size=9) | st.sampled_from(
    ["<s>", "</s>", "<U+0041>", "<UNK>"]
)


@given(
    st.lists(unusual_words, unique=True),
    st.lists(st.lists(unusual_words)),
    st.sampled_from(" \t\n\x0b\u3000\xa0"),
)
def test_word_index_matches_dictionary_lookup(words, lines, space):
    id_by_word = {word: word_id for word_id, word in enumerate(words, 3)}
    expected = [word_id for line in lines for word_id in [*(id_by_word.get(word, 2) for word in line), 0]]
    assert (
        WordIndex(WORDS[:3] + words).encode_lines([space.join(line) for line in lines]).tolist() == expected
    )


@settings(max_examples=40)
@given(st.lists(st.lists(unusual_words, min_size=1), min_size=1))
def test_write_arpa_round_trips_unusual_words(corpus):
    lines = list(map(" ".join, corpus))
    model = lm.train(io.BytesIO("\n".join(lines).encode()), format="tokens")
    stream = io.BytesIO()
    model.write_arpa(stream)
    assert stream.getvalue().decode().replace("\t", "").replace("\n", "").isprintable()
    reloaded = LanguageModel.read_arpa(io.BytesIO(stream.getvalue()))
    assert reloaded.bigram.words == model.core.bigram.words
    assert reloaded.score_sentences(lines).tolist() == model.score(lines, tokenized=True).tolist()


THIRD_PARTY_ARPA = """Written by another toolkit

\\data\\
ngram  1=     4
ngram 2=2
ngram 3=1

\\1-grams:
-99 <s> -0.5
-0.6 </s>
-0.4 猫 -0.25
-1 <UNK>

\\2-grams:
-0.1 <s> 猫 -0.3
-0.2 猫 </s>

\\3-grams:
-0.01 <s> 猫 </s>
\\end\\
"""


def test_read_arpa_reads_third_party_file():
    model = LanguageModel.read_arpa(
        io.BytesIO(THIRD_PARTY_ARPA.replace("\n", "\r\n").encode("euc-jp")), "euc-jp"
    )
    assert model.score_sentences(["猫", "猫 犬"]) == pytest.approx([-0.11, -0.1 - 0.3 - 1.25 - 0.6])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\\data\\", "", "has no .data."),
        ("\\end\\", "", "truncated"),
        ("2=2", "2=3", ":18: there are 2 2-grams, but .data. says 3"),
        ("-0.4 猫", "0.4 猫", ":11: 0.4 is not a log probability"),
        ("-0.4 猫", "nan 猫", ":11: nan is not a log probability"),
        ("猫 -0.25", "猫 犬", ":11: expected a log probability"),
        ("-0.2 猫 </s>", "-0.2 猫", ":16: expected a log probability"),
        ("-0.2 猫", "-0.2 犬", ":16: the word 犬 is not among"),
        ("-0.2 猫 </s>", "-0.2 <s> 猫", ":16: this 2-gram is listed twice"),
        ("<s> 猫 </s>", "<s> 犬 </s>", ":19: the word 犬 is not among"),
        ("ngram 3=1", "ngram 101=1", ":6: the order 101 exceeds the limit of 100"),
        ("ngram 3=1", "", ":18: expected a line ngram 3=COUNT"),
        ("<UNK>", "猫", ":12: the word 猫 is listed twice"),
        ("</s>", "。", "has no </s>"),
        ("\\2-grams:", "\\3-grams:", ":14: expected .2-grams:"),
    ],
)
def test_read_arpa_reports_malformed_file(old, new, message):
    with pytest.raises(KakariError, match=message):
        LanguageModel.read_arpa(io.BytesIO(THIRD_PARTY_ARPA.replace(old, new).encode()))


def test_load_round_trips_and_verifies_word_ids(tmp_path):
    model = train_model(["abc", "abcd"], ["abc"])
    model.save(tmp_path / "good")
    assert LanguageModel.load(tmp_path / "good").analyze_sentences(["d a b c"]) == model.analyze_sentences(
        ["d a b c"]
    )
    model.collocations.word_ids[0] = 99
    model.save(tmp_path / "bad")
    with pytest.raises(KakariError, match="damaged"):
        LanguageModel.load(tmp_path / "bad")
