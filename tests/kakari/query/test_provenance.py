"""What `query` reports as gold, and as the end of a sentence."""

import json
import re

import pytest

TEXT = "猫が魚を食べた。犬も来た。\n"
CAT = "猫 ねこ 猫 名詞 6 普通名詞 1 * 0 * 0 NIL\n"
TOKEN = "猫\t名詞,普通名詞,*,*,猫,ねこ,*\n"
WORD = "1\t猫\t猫\tNOUN\t名詞-普通名詞\t_\t0\troot\t_\tBunsetuBILabel=B|BunsetuPositionType=ROOT"


@pytest.fixture
def run_query(cli):
    def run_command(pattern, data, *options):
        result = cli("query", "-g", "ja-rules", pattern, "--to", "json", *options, input=data)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return run_command


@pytest.mark.parametrize("format", ["knp", "cabocha", "conllu", "json"])
def test_query_treats_saved_output_as_predicted(parser, run_query, format):
    sentences = parser.parse(TEXT) + parser.parse('{"id":"a","text":"鳥が鳴く。"}', "jsonl")
    saved = "".join(sentence.to(format) for sentence in sentences)
    saved_by_0_2_0 = re.sub(" PARSER:Kakari|# parser = Kakari\n", "", saved)
    report = run_query("last", saved + saved_by_0_2_0, "--from", format)
    assert (report["gold"], report["predicted"]) == (0, 6)


@pytest.mark.parametrize(
    ("format", "data", "expected_arcs"),
    [
        (
            "knp",
            f"# S-ID:1\n* -1D\n+ -1D\n{CAT}EOS\n# S-ID:2 PARSER:Kakari\n* -1D\n+ -1D\n{CAT}EOS\n",
            ["gold", "predicted"],
        ),
        ("knp", f"# S-ID:1 KNP:5.0 DATE:2024/01/01 SCORE:-7.1\n* -1D <文頭>\n{CAT}EOS\n", ["predicted"]),
        ("knp", f"# S-ID:1 KNP:5.0 SCORE:-7.1 MOD:2024/01/02\n* -1D <文頭>\n{CAT}EOS\n", ["gold"]),
        ("cabocha", f"* 0 1D 0/0 1.250000\n{TOKEN}* 1 -1D 0/0 0.000000\n{TOKEN}EOS\n", ["predicted"]),
        ("cabocha", f"#! DOC\t0\n* 0 1D 0/0 1.250000\n{TOKEN}* 1 -1D 0/0 0.000000\n{TOKEN}EOS\n", ["gold"]),
        ("cabocha", f"* 0 -1D 0/0 0.000000\n{TOKEN}EOS\n", ["gold"]),
        ("conllu", f"{WORD}|LUWBILabel=B\n\n{WORD}|NP_B\n\n", ["gold", "predicted"]),
    ],
)
def test_query_distinguishes_treebanks_from_parser_output(run_query, format, data, expected_arcs):
    assert [hit["arc"] for hit in run_query("last", data, "--from", format)["hits"]] == expected_arcs


PARENTHESES = "姉は京都(昔の都で、寺(禅寺)が多い)に住む。\n"


@pytest.mark.parametrize(
    ("pattern", "expected_hits"),
    [
        ("主節", ["住む。"]),
        ("head = none", ["住む。"]),
        ("head.主節 and ends(が)", []),
        ("lemma = 多い", ["多い"]),
        ("head.lemma = 多い and ends(が)", ["寺(禅寺)が"]),
    ],
)
def test_query_searches_parenthesis_without_treating_it_as_main_clause(run_query, pattern, expected_hits):
    hits = run_query(pattern, PARENTHESES)["hits"]
    assert [hit["bunsetsu"][hit["dependent"]] for hit in hits] == expected_hits


def test_query_counts_parentheses_separately_from_main_clauses(run_query):
    counts = run_query("true", PARENTHESES, "--count-by", "節")["counts"]
    hit_counts = {count["values"]["節"]: count["hits"] for count in counts}
    assert (hit_counts["主節"], hit_counts["(parenthesis)"]) == (1, 2)


def test_arcs_option_marks_corrected_output_as_gold(parser, run_query):
    report = run_query("last", parser.parse(TEXT)[0].to("knp"), "--from", "knp", "--arcs", "gold")
    assert (report["gold"], report["predicted"]) == (1, 0)


def test_query_detects_suite_in_txt_file(run_query, tmp_path):
    (tmp_path / "main.txt").write_text("猫が => / *鳴く。\n", encoding="utf-8")
    [hit] = run_query("first", "", tmp_path / "main.txt")["hits"]
    assert (hit["bunsetsu"], hit["arc"]) == (["猫が", "鳴く。"], "gold")
