"""ARPA files of any order against a brute-force scorer, and fuzzing of both model formats."""

import io
import json
import math
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from kakari.runtime.errors import KakariError
from kakari.runtime.lm.collocation_estimation import Collocations
from kakari.runtime.lm.model import LanguageModel
from kakari.runtime.lm.storage import LM_FILE_KIND, LM_FORMAT_VERSION
from kakari.runtime.storage.archive import read_archive, write_archive

WORDS = ["</s>", "<s>", "<unk>", "a", "b", "c"]
LINES = ["a b c", "c a b c x a", "", "b b b b"]


def generate_ngrams(generator, order, words=WORDS):
    """Prefixes and suffixes of n-grams may be missing, as after pruning."""
    keys = [(word,) for word in words]
    for length in range(2, order + 1):
        keys += [tuple(generator.choices(words, k=length)) for _ in range(3**length)]
    return {
        key: (-generator.uniform(0, 3), generator.choice([0, generator.uniform(-1, 0.3)])) for key in keys
    }


def format_arpa(ngrams, order):
    sections = {n: [key for key in ngrams if len(key) == n] for n in range(1, order + 1)}
    lines = ["\\data\\", *(f"ngram {n}={len(keys)}" for n, keys in sections.items())]
    for n, keys in sections.items():
        lines.append(f"\\{n}-grams:")
        lines += [f"{ngrams[key][0]}\t{' '.join(key)}\t{ngrams[key][1] or ''}" for key in keys]
    return "\n".join([*lines, "\\end\\"]).encode()


def score_tokens(ngrams, order, line):
    def score_ngram(key):
        if key in ngrams or len(key) == 1:
            return ngrams.get(key, [-100])[0]
        return ngrams.get(key[:-1], (0, 0))[1] + score_ngram(key[1:])

    words = ("<s>", *(word if (word,) in ngrams else "<unk>" for word in line.split()), "</s>")
    return [score_ngram(words[max(end - order, 0) : end]) for end in range(2, len(words) + 1)]


def export_arpa(model, collocations=True):
    stream = io.BytesIO()
    model.write_arpa(stream, collocations)
    return stream.getvalue()


def build_model(order):
    """Return a model with two collocations."""
    arpa = format_arpa(generate_ngrams(random.Random(0), order), order)
    bigram = LanguageModel.read_arpa(io.BytesIO(arpa)).bigram
    collocations = Collocations(
        np.int32([3, 4, 5, 4, 4, 4]), np.int32([0, 3, 6]), np.array([0.5, 0.25]), bigram
    )
    return LanguageModel(bigram, collocations)


def assert_finite_results(model):
    json.dumps(
        [model.evaluate_perplexity([LINES]).to_dict(), model.analyze_sentences(LINES)], allow_nan=False
    )
    assert export_arpa(model, collocations=model.bigram.order == 2).endswith(b"\\end\\\n")


@pytest.mark.parametrize("order", range(1, 8))
def test_score_sentences_backs_off_at_any_order(order, tmp_path):
    generator = random.Random(order)
    ngrams = generate_ngrams(generator, order)
    lines = [" ".join(generator.choices("abcx", k=generator.randrange(12))) for _ in range(300)]
    expected = pytest.approx([sum(score_tokens(ngrams, order, line)) for line in lines], abs=1e-4)
    model = LanguageModel.read_arpa(io.BytesIO(format_arpa(ngrams, order)))
    assert model.score_sentences(lines) == expected
    assert LanguageModel.read_arpa(io.BytesIO(export_arpa(model))).score_sentences(lines) == expected
    model.save(tmp_path / "model.kkl")
    assert LanguageModel.load(tmp_path / "model.kkl").score_sentences(lines) == expected


def test_score_sentences_gives_collocation_its_share_in_trigram_context():
    model = build_model(3)
    a, b, c, end = (10**logprob for logprob in score_tokens(generate_ngrams(random.Random(0), 3), 3, "a b c"))
    assert model.score_sentences(["a b c"])[0] == pytest.approx(
        math.log10(a * (0.5 + 0.5 * b * 0.75 * c) * end), 1e-5
    )
    with pytest.raises(KakariError, match="--words-only"):
        export_arpa(model)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_evaluate_perplexity_excludes_unknown_words_without_unk(order):
    ngrams = generate_ngrams(random.Random(0), order, [word for word in WORDS if word != "<unk>"])
    model = LanguageModel.read_arpa(io.BytesIO(format_arpa(ngrams, order)))
    first, unknown, *remaining_logprobs = score_tokens(ngrams, order, "a x b")
    expected = pytest.approx(10 ** (-(first + sum(remaining_logprobs)) / 3), 1e-5)
    result = model.evaluate_perplexity([["a x b"]]).to_dict()
    assert result["perplexity"] == result["known_perplexity"] == expected
    assert (result["tokens"], result["excluded_tokens"]) == (4, 1)
    (reading,) = model.analyze_sentences(["a x b"])
    assert reading.perplexity == expected
    assert reading.logprob == pytest.approx(first + unknown + sum(remaining_logprobs))


def test_load_reads_version_1_with_collocations():
    model = LanguageModel.load(Path(__file__).with_name("model-1.kkl"))
    (reading,) = model.analyze_sentences(["母 は 腹 を 立てた 。"])
    assert reading.collocations == [["腹", "を", "立てた"]]
    assert reading.logprob == pytest.approx(-2.14400157)


def mutate_array(generator, array):
    if generator.random() < 0.3:
        return generator.choice([array[:-1], array[:0], array[::-1], array[None], array[0], array + 0j])
    values = [-1, 0, 1, 2, 6, 127, 2**31 - 1, -(2**31)]
    if array.dtype.kind == "f":
        values += [math.nan, math.inf, -math.inf, 3e38, -3e38, 999, -999, 1e-40]
    array = array.copy()
    array[generator.randrange(len(array))] = np.array(generator.choice(values)).astype(array.dtype)
    return array


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("order", [2, 3])
def test_load_rejects_mutated_archive_or_returns_usable_model(order, tmp_path):
    path = tmp_path / "model.kkl"
    replace(build_model(order), tokenizer="test").save(path)
    manifest, arrays = read_archive(path, LM_FILE_KIND, LM_FORMAT_VERSION)
    generator = random.Random(order)
    rejected_count = 0
    for _ in range(250):
        name = generator.choice(list(arrays))
        altered = arrays | {name: np.asarray(mutate_array(generator, arrays[name]))}
        if generator.random() < 0.05:
            del altered[name]
        header = {generator.choice(["order", "tokenizer"]): generator.choice([None, 0, 4, 10**30, []])}
        stream = io.BytesIO()
        write_archive(
            stream,
            LM_FILE_KIND,
            LM_FORMAT_VERSION,
            manifest | (header if generator.random() < 0.1 else {}),
            altered,
        )
        path.write_bytes(stream.getvalue())
        try:
            model = LanguageModel.load(path)
        except KakariError:
            rejected_count += 1
        else:
            assert_finite_results(model)
    assert 0 < rejected_count < 250


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("order", [2, 3])
def test_read_arpa_rejects_mutated_file_or_returns_usable_model(order):
    lines = export_arpa(build_model(order), collocations=order == 2).split(b"\n")
    fields = b"-inf inf nan 1e999 -1e999 0 99 -99 \xff <s> </s> a a_b_c #kakari unit backoff \\end\\".split()
    generator = random.Random(order)
    rejected_count = 0
    for _ in range(600):
        altered = list(lines)
        index = generator.randrange(generator.choice([3, len(lines)]))
        row = lines[index].split() or [b""]
        row[generator.randrange(len(row))] = generator.choice([*fields, b""])
        altered[index] = generator.choice([b" ".join(row)] * 3 + [generator.choice(lines)])
        try:
            model = LanguageModel.read_arpa(io.BytesIO(b"\n".join(altered)))
        except KakariError:
            rejected_count += 1
        else:
            assert_finite_results(model)
    assert 0 < rejected_count < 600
