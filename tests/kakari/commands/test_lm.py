import itertools
import json

import pytest

from kakari import lm
from kakari.runtime.errors import KakariError

SUBJECTS = ["父", "母", "兄", "友人"]
PREDICATES = [
    "腹を立てた",
    "本を読んだ",
    "旗を立てて待った",
    "水を飲む",
    "腹を立てた",
    "棒を立てる",
    "手を洗った",
]
TEXT = "".join(
    f"{subject}は{predicate}。\n" for subject, predicate in itertools.product(SUBJECTS, PREDICATES)
)


@pytest.fixture
def run_lm(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "corpus.txt").write_text(TEXT, encoding="utf-8")
    (tmp_path / "idioms.txt").write_text("\ufeff腹を立てる\r\n\r\n猫の手も借りたい\r\n", encoding="utf-8")
    (tmp_path / "grammar.kkr").write_text('include "ja-rules"\n', encoding="utf-8")

    def run_lm(*arguments, input=""):
        result = cli("lm", *arguments, input=input)
        assert result.returncode == 0, result.stderr
        return (
            [json.loads(line) for line in result.stdout.splitlines()]
            if "json" in arguments
            else result.stdout
        )

    return run_lm


def load_collocations(path="model"):
    collocations = lm.load(path).core.collocations
    return {
        " ".join(collocations.get_words(collocation_id)) for collocation_id in range(len(collocations or ()))
    }


FORMS = {"腹 を 立てる", "腹 を 立てた", "腹 を 立てて"}


def test_lm_train_adds_inflected_forms_of_idiom(run_lm):
    run_lm("train", "corpus.txt", "-o", "model", "--collocations", "idioms.txt")
    assert load_collocations() == FORMS
    rows = run_lm(
        "score", "model", "--to", "json", input="腹は母を立てて待った。\n\n母は腹を立てて待った。\n"
    )
    assert [(row["sentence"], row["collocations"]) for row in rows] == [
        (1, [["腹", "を", "立てて"]]),
        (0, []),
    ]
    assert "母 は [腹 を 立てた] 。" in run_lm("score", "model", input="母は腹を立てた。")


def test_lm_train_gives_same_model_from_tokenized_text(run_lm):
    run_lm("train", "corpus.txt", "-o", "raw", "--collocations", "idioms.txt")
    rows = run_lm("score", "raw", "corpus.txt", "--to", "json", "--keep-order")
    token_lines = "\n".join(" ".join(itertools.chain(*row["units"])) for row in rows)
    run_lm("train", "--from", "tokens", "-o", "model", "--collocations", "idioms.txt", input=token_lines)
    assert load_collocations() == FORMS
    scores = lm.load("model").score(token_lines.split("\n"), tokenized=True)
    assert scores == pytest.approx([row["logprob"] for row in rows])


def test_lm_eval_reports_sentence_groups_and_unknown_words(run_lm):
    run_lm("train", "corpus.txt", "-o", "model", "--collocations", "idioms.txt")
    run_lm("train", "corpus.txt", "-o", "plain")
    sentences = ["兄は腹を立てた。", "猫は水を飲む。", "母は本を読んだ。"]
    (result,), (plain,) = (
        run_lm("eval", model_path, "--to", "json", input="\n".join(sentences))
        for model_path in ("model", "plain")
    )
    assert (result["tokens"], result["unknown_tokens"]) == (21, 1)
    assert result["perplexity"] == pytest.approx(10 ** (-lm.load("model").score(sentences).sum() / 21))
    assert result["bigram_perplexity"] == pytest.approx(plain["perplexity"])
    idiom = result["with_collocation"]
    others = result["without_collocation"]
    assert (idiom["sentences"], others["sentences"]) == (1, 2)
    assert idiom["perplexity"] < idiom["bigram_perplexity"]
    assert "unknown words: 1 " in run_lm("eval", "plain", input="\n".join(sentences))


def test_lm_train_applies_threshold_prefixes_and_mining(run_lm, tmp_path):
    run_lm("train", "corpus.txt", "-o", "model", "--collocations", "idioms.txt", "--threshold", 5)
    assert load_collocations() == set()
    (tmp_path / "long.txt").write_text("旗 を 立てて 待った 。\n", encoding="utf-8")
    run_lm("train", "corpus.txt", "-o", "model", "--collocations", "long.txt", "--prefixes")
    assert load_collocations() == {"旗 を 立てて", "旗 を 立てて 待った", "旗 を 立てて 待った 。"}
    run_lm("train", "corpus.txt", "-o", "model", "--mine")
    assert "水 を 飲む 。" in load_collocations()


def test_lm_train_accepts_exported_bigram_as_base(run_lm):
    run_lm("train", "corpus.txt", "-o", "model", "--collocations", "idioms.txt")
    assert "\t腹_を_立てた 。\n" in run_lm("export", "model")
    run_lm("export", "model", "--words-only", "-o", "base.arpa.gz")
    run_lm("train", "corpus.txt", "--base", "base.arpa.gz", "--collocations", "idioms.txt", "-o", "again")
    (original,), (rebased,) = (
        run_lm("eval", model, "corpus.txt", "--to", "json") for model in ("model", "again")
    )
    assert rebased["perplexity"] < rebased["bigram_perplexity"] == original["bigram_perplexity"]
    run_lm("train", "--base", "base.arpa.gz", "--collocations", "idioms.txt", "-o", "paper")
    assert load_collocations("paper") == FORMS


@pytest.mark.parametrize(
    "text", ["猫\n", "鳥 が 飛ぶ\n" * 2, "魚 \u3000 も \x0b 泳ぐ\n</s> や <s> や <unk>\n"]
)
def test_lm_export_round_trips_tiny_and_unusual_corpora(run_lm, text):
    run_lm("train", "--from", "tokens", "-o", "model", "--collocations", "idioms.txt", input=text)
    run_lm("export", "model", "-o", "model.arpa")
    original, exported = (
        run_lm("score", model_path, "--from", "tokens", "--to", "json", input=text)
        for model_path in ("model", "model.arpa")
    )
    assert original == exported != []


@pytest.mark.parametrize("source", ['"idioms.txt"', "idioms", "腹の句"])
def test_lm_train_runs_declared_job(run_lm, tmp_path, source):
    grammar = f"""include "ja-rules"
set idioms = 腹を立てる
mine 腹の句 = nagao(unit: lemma, pattern: "腹 を [動詞]")
lm small = kneser_ney(corpus: "corpus.txt", collocations: {source}, threshold: -0.5)
"""
    (tmp_path / "grammar.kkr").write_text(grammar, encoding="utf-8")
    run_lm("train", "--job", "small", "-o", "model")
    assert load_collocations() == FORMS


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "-o", "new"], "<stdin>: there is no sentence"),
        (["train", "corpus.txt", "-o", "corpus.txt"], "is also an input"),
        (["train", "corpus.txt", "-o", "new", "--collocations", "none.txt"], "none.txt: cannot be read"),
        (["eval", "corpus.txt", "corpus.txt"], "corpus.txt: is neither"),
        (["export", "none"], "none: cannot be read"),
        (["train", "corpus.txt", "-o", "new.arpa"], "lm export"),
    ],
)
def test_lm_rejects_unusable_input(run_lm, cli, tmp_path, arguments, message):
    result = cli("lm", *arguments)
    assert result.returncode == 2
    assert message in result.stderr
    assert not (tmp_path / "new").exists()


TRIGRAM_ARPA = """\\data\\
ngram 1=4
ngram 2=2
ngram 3=1

\\1-grams:
-0.5 </s>
-99 <s> -0.25
-0.5 風 -0.25
-0.5 吹く

\\2-grams:
-0.5 <s> 風 -0.125
-0.25 吹く </s>

\\3-grams:
-0.125 <s> 風 吹く
\\end\\
"""


@pytest.mark.parametrize("encoding", ["utf-8", "euc-jp", "cp932", "utf-16"])
def test_lm_encoding_applies_to_arpa_file(run_lm, tmp_path, encoding):
    (tmp_path / "model.arpa").write_text(TRIGRAM_ARPA, encoding=encoding)
    (tmp_path / "text.txt").write_text("風 吹く\n", encoding=encoding)
    run_lm("export", "model.arpa", "--encoding", encoding, "-o", "utf8.arpa")
    run_lm("train", "--base", "model.arpa", "--encoding", encoding, "-o", "model.kkl")
    options = "text.txt", "--from", "tokens", "--to", "json", "--encoding", encoding
    for model in (["model.arpa"], ["model.kkl"], ["utf8.arpa", "--model-encoding", "utf-8"]):
        for command in ("score", "eval"):
            assert run_lm(command, *model, *options)[0]["logprob"] == -0.875


def test_lm_eval_suggests_model_encoding_option(run_lm, cli, tmp_path):
    (tmp_path / "model.arpa").write_text(TRIGRAM_ARPA, encoding="utf-8")
    for encoding in ("euc-jp", "cp932"):
        result = cli("lm", "eval", "model.arpa", "--from", "tokens", "--encoding", encoding, input="a")
        assert result.returncode == 2
        assert "--model-encoding" in result.stderr


def test_lm_handles_model_without_unk(run_lm, tmp_path):
    (tmp_path / "model.arpa").write_text(TRIGRAM_ARPA, encoding="utf-8")
    table = run_lm("eval", "model.arpa", "--from", "tokens", input="雪 吹く\n")
    assert table.splitlines()[1].split() == ["all", "1", "3", "2.37", "2.37", "+0.00%"]
    assert "has no <unk>" in table
    rows = run_lm("score", "model.arpa", "--from", "tokens", "--to", "json", input="雪\n風 風 風\n")
    assert [row["text"] for row in rows] == ["風 風 風", "雪"]


def test_lm_export_preserves_collocations(run_lm):
    run_lm("train", "corpus.txt", "-o", "model", "--collocations", "idioms.txt")
    run_lm("export", "model", "-o", "model.arpa")
    assert load_collocations("model.arpa") == FORMS
    (expected,), (result,) = (
        run_lm("eval", model_path, "corpus.txt", "--to", "json") for model_path in ("model", "model.arpa")
    )
    assert result["perplexity"] == pytest.approx(expected["perplexity"])
    assert result["with_collocation"]["sentences"] == 8


def test_lm_eval_rejects_tokenizer_of_other_grammar(run_lm, cli, tmp_path):
    (tmp_path / "other.kkr").write_text(
        'include "ja-rules"\nword 腹を立て = [名詞 普通名詞]\n', encoding="utf-8"
    )
    run_lm("train", "corpus.txt", "-o", "model")
    result = cli("lm", "eval", "model", "corpus.txt", "-g", "other.kkr")
    assert result.returncode == 2
    assert "another tokenization" in result.stderr
    assert "all" in run_lm("eval", "model", "corpus.txt", "-g", "other.kkr", "--ignore-tokenization")


@pytest.mark.parametrize("model", ["model", "model.arpa"])
def test_lm_rejects_raw_text_for_model_of_shorter_tokens(run_lm, cli, model):
    run_lm(
        "train", "--from", "tokens", "-o", "model", input="母 は 本 を 読ん だ 。\n父 は 水 を 飲ん だ 。\n"
    )
    run_lm("export", "model", "-o", "model.arpa")
    for arguments in (["score", model], ["eval", model], ["train", "-", "--base", model, "-o", "new"]):
        result = cli("lm", *arguments, input="父は本を読んだ。")
        assert result.returncode == 2
        assert "「読んだ」 where the model has 「読ん だ」" in result.stderr
    with pytest.raises(KakariError, match="tokenization"):
        lm.load(model).score(["父は本を読んだ。"])


@pytest.mark.parametrize(
    "text", ["母は本を読んだ。\n", "本は母を読んだ水。\n", "母 は 本 を 読ん だ 。\n" * 3]
)
def test_lm_eval_rejects_mismatched_tokenization(run_lm, cli, text):
    run_lm("train", "corpus.txt", "-o", "model")
    result = cli("lm", "eval", "model", "--from", "tokens", input=text)
    assert result.returncode == 2
    assert "tokenization differs" in result.stderr


@pytest.mark.parametrize("command", [["lm", "train", "-o", "new"], ["mine"], ["mine", "--unit", "token"]])
def test_corpus_commands_reject_treebank_as_prose(run_lm, cli, tmp_path, command):
    treebank = "1\t猫\t猫\tNOUN\t_\t_\t2\tnsubj\t_\t_\n2\t鳴く\t鳴く\tVERB\t_\t_\t0\troot\t_\t_\n\n"
    (tmp_path / "treebank.txt").write_text(treebank, encoding="utf-8")
    for source in ("-", "treebank.txt"):
        result = cli(*command, source, input=treebank)
        assert result.returncode == 2
        assert "--from conllu" in result.stderr
