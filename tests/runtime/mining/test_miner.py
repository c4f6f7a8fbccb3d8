"""Mining against its definitions, written out by brute force."""

import io
import math
import random
import re
from collections import Counter, defaultdict
from itertools import accumulate, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kakari.corpus_reader import LazyGrammar
from kakari.lm import format_token_lines
from kakari.mining import mine_text
from kakari.runtime.errors import KakariError
from kakari.runtime.mining import repeats

motifs = st.tuples(st.text("あい𠮷 \0\n\u2028", min_size=1, max_size=4), st.sampled_from([1, 1, 1, 2, 3, 25]))
texts = st.lists(motifs, max_size=12).map(
    lambda parts: "".join(motif * times for motif, times in parts)[:150]
)


def count_substrings(lines):
    return Counter(
        line[start:end]
        for line in lines
        for start in range(len(line))
        for end in range(start + 1, len(line) + 1)
    )


def iterate_uncontained(lines):
    """Yield the line index, start and string of each occurrence that Ikehara's method counts."""
    frequency = count_substrings(lines)
    for line_index, line in enumerate(lines):
        previous_length = 0
        for offset in range(len(line)):
            longest = max(
                length
                for length in range(len(line) - offset + 1)
                if length == 0 or frequency[line[offset : offset + length]] > 1
            )
            if longest and longest >= previous_length:
                yield line_index, offset, line[offset : offset + longest]
            previous_length = longest


def count_uncontained(lines, min_count=2, accept=lambda line_index, start, end: True):
    """Count the accepted occurrences of repeats that lie inside no other accepted occurrence of a repeat."""
    spans = [
        (line_index, start, end, line[start:end])
        for line_index, line in enumerate(lines)
        for start in range(len(line))
        for end in range(len(line), start, -1)
        if accept(line_index, start, end)
    ]
    frequencies = Counter(string for *_, string in spans)
    counts = Counter()
    covered_ends = defaultdict(int)
    for line_index, _, end, string in spans:
        if frequencies[string] >= min_count and end > covered_ends[line_index]:
            covered_ends[line_index] = end
            counts[string] += 1
    return counts


def rank_counts(counts, min_length=1, min_count=2):
    selected = [
        (string, count)
        for string, count in counts.items()
        if count >= min_count and len(string) >= min_length
    ]
    return sorted(selected, key=lambda row: (-len(row[0]), -row[1], row[0]))


def mine_counts(text, **settings):
    return [(row["string"], row["count"]) for row in mine_text(text, **settings)]


@settings(max_examples=150)
@given(texts, st.integers(1, 3), st.integers(2, 3))
def test_mine_matches_brute_force_for_both_methods(text, min_length, min_count):
    lines = text.split("\n")
    limits = {"min_length": min_length, "min_count": min_count}
    assert count_uncontained(lines) == Counter(string for _, _, string in iterate_uncontained(lines))
    assert mine_counts(text, **limits) == rank_counts(count_uncontained(lines, min_count), **limits)
    assert mine_counts(text, method="nagao", **limits) == rank_counts(count_substrings(lines), **limits)


@given(texts, st.integers(1, 6), st.integers(2, 4))
def test_mine_ignores_containment_in_repeat_past_max_length(text, max_length, min_count):
    counts = count_uncontained(text.split("\n"), min_count, lambda _, start, end: end - start <= max_length)
    assert mine_counts(text, max_length=max_length, min_count=min_count) == rank_counts(
        counts, min_count=min_count
    )


@settings(max_examples=40)
@given(texts, texts)
def test_mine_ignores_containment_in_repeat_rejected_by_reference(text, reference):
    lines = (text + "うう").split("\n")
    reference_lines = (reference + "え").split("\n")
    frequencies = count_substrings(lines)
    reference_frequencies = count_substrings(reference_lines)

    def is_typical(line_index, start, end):
        string = lines[line_index][start:end]
        reference_rate = reference_frequencies[string] / len("".join(reference_lines))
        return frequencies[string] / len("".join(lines)) >= 2 * reference_rate

    actual = mine_counts(
        "\n".join(lines), rank="length", reference=io.BytesIO("\n".join(reference_lines).encode())
    )
    assert actual == rank_counts(count_uncontained(lines, accept=is_typical))


@pytest.mark.parametrize("unit", ["character", "token"])
@pytest.mark.parametrize(
    ("options", "regex"),
    [
        ({"boundary": "token"}, ".+"),
        ({"boundary": "token", "max_length": 3, "min_count": 3}, ".+"),
        ({"pattern": "猫|庭 が|の"}, "(猫|庭) (が|の)"),
        ({"pattern": "の []+ が"}, "の .+ が"),
        ({"pattern": "の? (猫 の)* 猫 !の?"}, "(の )?(猫 の )*猫( (?!の)\\S+)?"),
    ],
)
def test_mine_ignores_containment_in_repeat_rejected_by_token_filter(unit, options, regex):
    generator = random.Random(0)
    phrases = ["庭の", "裏庭の", "猫が", "子猫が", "猫の", "鳴く"]
    lines = ["".join(generator.choices(phrases, k=generator.randint(1, 6))) for _ in range(40)]
    batch = LazyGrammar("ja-rules").tokenize(lines)
    tokens = [tuple(line.split()) for line in format_token_lines(batch)]
    min_count = options.get("min_count", 2)

    def accept(line_index, start, end):
        if end - start > options.get("max_length", math.inf):
            return False
        if unit == "character":
            offsets = list(accumulate(map(len, tokens[line_index]), initial=0))
            if start not in offsets or end not in offsets:
                return False
            start, end = map(offsets.index, (start, end))
        return re.fullmatch(regex, " ".join(tokens[line_index][start:end]))

    counts = count_uncontained(lines if unit == "character" else tokens, min_count, accept)
    expected = [("".join(string), count) for string, count in rank_counts(counts, min_count=min_count)]
    assert mine_counts("\n".join(lines), unit=unit, grammar="ja-rules", **options) == expected != []


@given(st.lists(st.lists(st.sampled_from(["a", "b", "ab", "𠮷", "<s>"]), max_size=9), max_size=6))
def test_mine_matches_brute_force_on_tokens(sentences):
    text = "".join(" \u3000".join(words) + " \n" for words in sentences)
    actual = [(tuple(row["units"]), row["count"]) for row in mine_text(text, format="tokens")]
    assert actual == rank_counts(
        Counter(string for _, _, string in iterate_uncontained(list(map(tuple, sentences))))
    )


def test_mine_counts_overlapping_but_not_contained_repeats():
    assert mine_counts("abcd\nabcd\ncdx\nbcy\nbcz\nabcdx") == [("abcd", 3), ("cdx", 2), ("bc", 2)]


@settings(max_examples=40)
@given(texts)
def test_mine_examples_are_counted_occurrences(text):
    lines = text.split("\n")
    expected = defaultdict(list)
    for line_index, offset, string in iterate_uncontained(lines):
        line = lines[line_index]
        expected[string].append(
            (line_index + 1, line[:offset][-20:], string, line[offset + len(string) :][:20])
        )
    for row in mine_text(text, examples=3):
        actual_examples = [
            (example["line"], example["before"], example["match"], example["after"])
            for example in row["examples"]
        ]
        assert actual_examples == expected[row["string"]][:3]


@settings(max_examples=40)
@given(texts)
def test_mine_association_matches_formula(text):
    frequency = count_substrings(text.split("\n"))
    size = len(text.replace("\n", ""))
    actual = list(mine_text(text, method="nagao", min_length=2, rank="association"))
    for row in actual:
        string = row["string"]
        expected_frequency = (
            max(frequency[string[:split]] * frequency[string[split:]] for split in range(1, len(string)))
            / size
        )
        expected = math.log2(frequency[string] / expected_frequency) * math.log2(frequency[string])
        assert row["association"] == pytest.approx(expected, abs=1e-3)
    scores = [row["association"] for row in actual]
    assert scores == sorted(scores, reverse=True)


@settings(max_examples=40)
@given(texts, texts)
def test_mine_counts_reference_frequencies(text, reference):
    text = text + "うう"
    reference = reference + "え"
    frequencies = count_substrings(text.split("\n"))
    reference_frequencies = count_substrings(reference.split("\n"))
    size = len(text.replace("\n", ""))
    reference_size = len(reference.replace("\n", ""))
    expected = {
        string: reference_frequencies[string]
        for string, count in frequencies.items()
        if count > 1 and count / size >= 2 * reference_frequencies[string] / reference_size
    }
    actual = mine_text(text, method="nagao", reference=io.BytesIO(reference.encode()))
    assert {row["string"]: row["reference"] for row in actual} == expected


def test_mine_keyness_is_log_likelihood_ratio():
    (row,) = mine_text("aaaaaabcde", method="nagao", max_length=1, reference=io.BytesIO(b"a" + b"x" * 29))
    assert row["keyness"] == pytest.approx(2 * (6 * math.log(6 / 1.75) + math.log(1 / 5.25)), abs=1e-3)


def iterate_pair_occurrences(lines, first, second, gap):
    """Each first part takes the nearest second part that no earlier one took."""
    for line in lines:
        last_used = -1
        for start in (offset for offset in range(len(line)) if line.startswith(first, offset)):
            end = start + len(first)
            candidates = [
                offset
                for offset in range(end + 1, end + gap + 1)
                if line.startswith(second, offset) and offset > last_used
            ]
            if candidates:
                last_used = candidates[0]
                yield line, start, end, last_used, last_used + len(second)


def is_fragment(first, second, occurrences, share):
    neighbors = [
        (line[:first_start][-1:], line[first_end], line[second_start - 1], line[second_end : second_end + 1])
        for line, first_start, first_end, second_start, second_end in occurrences
    ]
    before, gap_start, gap_end, after = (
        any(character and count >= share * len(occurrences) for character, count in Counter(column).items())
        for column in zip(*neighbors, strict=True)
    )
    can_extend = (len(first) < 2 and (before or gap_start)) or (len(second) < 2 and (gap_end or after))
    return can_extend or (gap_start and gap_end)


@settings(max_examples=60)
@given(st.text("aabbc\n", max_size=60), st.integers(1, 4))
def test_mine_pairs_match_brute_force(text, gap):
    lines = text.split("\n")
    parts = [string for string, count in count_substrings(lines).items() if count > 1 and len(string) <= 2]
    actual = list(mine_text(text, gap=gap, min_length=1, max_length=2, examples=100))
    actual_examples = {
        (row["first"], row["second"]): [example["match"] for example in row["examples"]] for row in actual
    }
    for first, second in product(parts, repeat=2):
        occurrences = list(iterate_pair_occurrences(lines, first, second, gap))
        if (first, second) in actual_examples:
            assert actual_examples.pop((first, second)) == [
                line[start:end] for line, start, _, _, end in occurrences
            ]
            assert len(occurrences) > 1
            assert not is_fragment(first, second, occurrences, 0.85)
        else:
            assert len(occurrences) < 2 or is_fragment(first, second, occurrences, 0.7)
    assert not actual_examples
    assert all(row["count"] == len(row["examples"]) for row in actual)
    best = mine_text(text, gap=gap, min_length=1, max_length=2, top=2)
    assert [row["association"] for row in best] == [row["association"] for row in actual[:2]]


def test_mine_omits_fragments_of_pair():
    text = "たとえ雨が降っても行く。\n母はたとえ高くても買うと言った。\nたとえ負けても悔いはない。\n"
    assert mine_counts(text, gap=10) == [("たとえ…ても", 3)]


def test_mine_counts_are_independent_of_block_size(monkeypatch):
    text = "猫が庭で鳴く。\n犬が庭で鳴く。\n猫が寝る。\n" * 3
    expected = mine_counts(text, method="nagao", boundary="token", grammar="ja-rules")
    monkeypatch.setattr(repeats, "_OCCURRENCES_PER_BLOCK", 5)
    assert mine_counts(text, method="nagao", boundary="token", grammar="ja-rules") == expected
    assert ("が庭で", 6) in expected


def test_mine_tests_few_spans_for_duplicated_line(monkeypatch):
    monkeypatch.setattr(repeats, "MAX_OCCURRENCES", 2000)
    text = "".join(f"{count}匹の猫が鳴く。" for count in range(100)) + "\n"
    assert mine_counts(text * 2, pattern="猫+ が", grammar="ja-rules") == [("猫が", 200)]
    assert mine_counts(text * 2, reference=io.BytesIO(text.encode())) == []


def test_mine_handles_long_run_of_one_character():
    assert mine_counts("あ" * 200_000) == [("あ" * 199_999, 2)]
    assert mine_counts("あ" * 200_000, method="nagao", rank="count", top=1) == [("あ", 200_000)]
    with pytest.raises(KakariError, match="--max-length"):
        mine_text("あ" * 200_000, method="nagao")
