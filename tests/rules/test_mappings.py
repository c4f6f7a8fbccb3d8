"""UniDic and IPADIC tokens under ja-rules."""

import csv
import json

import pytest

from kakari.runtime.data.word_encoding import parse_word_columns
from kakari.runtime.errors import KakariError
from kakari.runtime.storage.grammar_paths import BUILT_IN_DIRECTORY
from kakari.runtime.tokenization.tokenizer import Tokenizer

TAGSETS = ["unidic", "ipadic"]
TEXTS = [
    "静かな部屋で分厚い本を読んでいた。",
    "値段が高かったので、何も買わなかった。",
    "兄は医者であり、妹は教師だった。",
    "雨が降れば試合は中止でしょう。",
    "三百人の学生がその講演を聞きました。",
]


def analyze_text(engine, tagset, text):
    batch = engine.apply_repairs(Tokenizer(engine.config, tagset).tokenize([text]))
    lines = (batch.analyzed_vocabulary.words[index] for index in batch.analyzed_word if index)
    return {line.partition("\t")[0]: parse_word_columns(line, engine.config.tagsets[0]) for line in lines}


@pytest.mark.parametrize("tagset", TAGSETS)
@pytest.mark.parametrize(
    ("text", "word", "tags"),
    [
        ("パンを食べた。", "食べた", "動詞 タ形 食べる"),
        ("本を読んでいる。", "読んで", "動詞 タ系連用テ形 読む"),
        ("本を読んでいる。", "いる", "接尾辞 基本形 いる"),
        ("走れば間に合う。", "走れば", "動詞 基本条件形 走る"),
        ("山へ行こう。", "行こう", "動詞 意志形 行く"),
        ("とても高かった。", "高かった", "形容詞 タ形 高い"),
        ("海は静かだ。", "静かだ", "形容詞 基本形 静かだ"),
        ("静かに歩く。", "静かに", "形容詞 ダ列基本連用形 静かだ"),
        ("彼は学生であった。", "であった", "判定詞 デアル列タ形 だ"),
        ("彼は学生でした。", "でした", "判定詞 デス列タ形 だ"),
        ("もう書きました。", "ました", "接尾辞 タ形 ます"),
    ],
)
def test_inflected_words_are_those_of_juman(engine, tagset, text, word, tags):
    columns = analyze_text(engine, tagset, text)[word]
    assert [columns[name] for name in ("pos", "conjform", "lemma")] == tags.split()


@pytest.mark.parametrize("tagset", TAGSETS)
def test_meanings_come_from_the_juman_dictionary(engine, tagset):
    assert "カテゴリ:動物" in analyze_text(engine, tagset, "猫が鳴く。")["猫"]["semantics"]


def get_arcs(sentence):
    return [(b.text, b.head and b.head.index, b.label) for b in sentence.bunsetsu]


@pytest.mark.parametrize("tagset", TAGSETS)
@pytest.mark.parametrize("format", ["cabocha", "conllu", "json", "knp"])
def test_tagged_formats_are_detected_and_parsed_identically(parser, tagset, format):
    for text in TEXTS:
        [sentence] = parser.parse(text, tagset=tagset)
        [again] = parser.parse(sentence.to(format), format)
        assert get_arcs(again) == get_arcs(sentence)
        assert format == "knp" or [t.lemma for t in again.tokens] == [t.lemma for t in sentence.tokens]


@pytest.mark.parametrize(("tagset", "package"), [("unidic", "unidic_lite"), ("ipadic", "ipadic")])
def test_mecab_output_comes_back_line_for_line(cli, tagset, package):
    import fugashi

    directory = __import__(package).DICDIR
    tagger = fugashi.GenericTagger(f'-r "{directory}/dicrc" -d "{directory}"')
    lines = [
        line for text in TEXTS for line in (*(f"{w.surface}\t{w.feature_raw}" for w in tagger(text)), "EOS")
    ]
    run = cli("parse", "-g", "ja-rules", "--from", "mecab", "--to", "cabocha", input="\n".join(lines))
    assert [line for line in run.stdout.splitlines() if not line.startswith("* ")] == lines


def test_joined_tokens_keep_separate_upos_and_relation(parser):
    [sentence] = parser.parse("静かな本を読んで寝た。", tagset="unidic")
    rows = [line.split("\t") for line in sentence.to("conllu").splitlines() if line[:1].isdigit()]
    actual = {row[1]: (row[3], rows[int(row[6]) - 1][1], row[7]) for row in rows}
    assert actual["な"][:2] == ("AUX", "静か")
    assert actual["で"] == ("SCONJ", "読ん", "mark")
    assert actual["た"] == ("AUX", "寝", "aux")


def test_knp_output_has_the_juman_words(parser):
    [sentence] = parser.parse("パンを食べた。", tagset="unidic")
    assert "食べた 食べた 食べる 動詞 2 * 0 母音動詞 1 タ形 10" in sentence.to("knp")


def test_unidic_info_gives_the_written_base_form(parser):
    row = "1\tいっ\t言う\tVERB\t動詞-一般-五段-ワア行\t_\t0\troot\t_\tUnidicInfo=イウ,言う,いっ,いう,イッ"
    [sentence] = parser.parse(row, "conllu")
    [token] = json.loads(sentence.to("json"))["tokens"]
    assert (token["lemma"], token["orthBase"], token["cType"]) == ("言う", "いう", "五段-ワア行")


@pytest.mark.parametrize(
    ("format", "row"),
    [
        ("cabocha", "* 0 -1D 0/1 0.000000\n走れ\t動詞,一般,*,*,五段-ラ行,命令形,走る,ハシレ,*\tO"),
        ("conllu", "1\t走れ\t走る\tVERB\t動詞-一般\t_\t0\troot\t_\tInf=五段-ラ行,命令形|Reading=ハシレ"),
    ],
)
def test_ginza_output_keeps_lemma_and_inflection(parser, format, row):
    [sentence] = parser.parse(row, format)
    assert sentence.tokens[0].lemma == "走る"
    assert " 走る 動詞 2 * 0 子音動詞ラ行 10 命令形 " in sentence.to("knp")


def test_tags_that_fit_no_tagset_are_an_error_but_a_rare_form_is_not(parser):
    with pytest.raises(KakariError, match="NOUN is not a pos"):
        parser.parse("猫\tNOUN,common,*,*,猫", "mecab")
    [sentence] = parser.parse("なれ\t助動詞,*,助動詞なり型,古語已然形,なり,なれ,*", "mecab")
    assert sentence.tokens[0].lemma == "なり"


def test_mapping_tables_contain_only_juman_tags(config):
    tags = config.tagsets[0].tags_by_column
    columns = {"品詞": "pos", "元の品詞": "pos", "細分類": "subpos", "活用形": "conjform"}
    paths = [
        p
        for name in ("mapping", *TAGSETS)
        for p in (BUILT_IN_DIRECTORY / "ja-rules/tables").glob(f"{name}-*")
    ]
    assert paths
    for path in paths:
        for row in csv.DictReader(path.read_text(encoding="utf-8").splitlines(), delimiter="\t"):
            for name in columns.keys() & row.keys():
                assert row[name] in (*tags[columns[name]], "*", "", None), (path.name, row)
