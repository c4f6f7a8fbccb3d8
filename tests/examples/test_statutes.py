from pathlib import Path

import kakari

EXAMPLE = Path(__file__).parents[2] / "examples" / "statutes"


def test_statute_grammar_passes_examples_and_suite(cli, monkeypatch):
    monkeypatch.chdir(EXAMPLE)
    for command in (["check", "--strict"], ["test"]):
        result = cli(*command)
        assert result.returncode == 0, result.stdout + result.stderr


def test_statute_suite_fails_without_domain_rules(cli, tmp_path):
    result = cli("test", "-g", "ja-rules", "--baselines", tmp_path, EXAMPLE / "suites" / "nesting.txt")
    assert result.returncode == 1
    assert "19 sentences: 14 still wrong" in result.stdout


def test_statute_grammar_nests_conjunctions():
    def format_nesting(coordination):
        return [*map(str, coordination.conjuncts)], [format_nesting(inner) for inner in coordination.children]

    sentences = kakari.load(EXAMPLE).parse_file(EXAMPLE / "provisions.txt")
    assert [format_nesting(c) for sentence in sentences for c in sentence.coordinations if not c.parent] == [
        (["氏名及び住所", "電話番号"], [(["氏名", "住所"], [])]),
        (["土地若しくは建物", "車両若しくは船舶"], [(["土地", "建物"], []), (["車両", "船舶"], [])]),
    ]
