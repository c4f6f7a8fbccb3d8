"""What docs/grammar.md promises of the built-in rules."""

from pathlib import Path

import pytest

import kakari
from kakari.checking import check, get_user_declarations
from kakari.compiler.driver import compile_grammar
from kakari.compiler.models.linker import get_effective_rules

RULES_DIRECTORY = Path(__file__).parents[2] / "rules"
ROOT = RULES_DIRECTORY / "ja-rules" / "grammar.kkr"


@pytest.fixture(scope="module")
def parser():
    return kakari.load("ja-rules")


def load_extended_grammar(tmp_path, text):
    (tmp_path / "grammar.kkr").write_text(f'include "ja-rules"\n{text}\n', encoding="utf-8")
    return kakari.load(tmp_path)


def test_check_finds_nothing():
    findings = check("ja-rules")
    assert [item.message for item in findings.diagnostics] == []


def test_there_are_at_most_500_rules_and_each_has_an_example():
    kinds = ("chunk", "class", "attach", "coordinate", "repair")
    rules = [item for item in get_user_declarations(compile_grammar(ROOT)) if item.kind in kinds]
    assert 400 < len(rules) <= 500
    assert [rule.name.text for rule in rules if all(c.keyword != "example" for c in rule.clauses)] == []


@pytest.mark.parametrize(
    ("text", "start", "kind", "rank"),
    [
        ("歌いながら歩く。", "歌い", "A", "A"),
        ("歌いながら、歩く。", "歌い", "A読点", "A読点"),
        ("雨が降って道がぬれた。", "降って", "B", "B"),
        ("雨が降って、道がぬれた。", "降って", "B読点", "B読点"),
        ("雨が降っており道は暗い。", "降って", "B強中止", "B"),
        ("雨が降っており、道は暗い。", "降って", "B強中止読点", "B読点"),
        ("雨は降ったが道は乾いた。", "降った", "C", "C"),
        ("雨は降ったが、道は乾いた。", "降った", "C読点", "C読点"),
        ("早く帰るように頼んだ。", "帰る", "引用相当", "B"),
        ("明日は休むと言った。", "休む", "引用", "C読点"),
        ("母が焼いたパンを食べる。", "焼いた", "限定修飾", "B"),
        ("彼が来たことを知った。", "来た", "捉え直し", "B読点"),
        ("猫が鳴く。", "鳴く", "主節", "C読点"),
    ],
)
def test_clause_type_covers_thirteen_types(parser, text, start, kind, rank):
    (item,) = (b.outputs for b in parser.parse(text)[0].bunsetsu if b.text.startswith(start))
    assert (item["clause_type"], item["clause_rank"]) == (kind, rank)


@pytest.mark.parametrize(
    ("text", "activity"),
    [
        ("兄は医者だ。", "名詞性"),
        ("海が青い。", "形容詞性"),
        ("花が咲く。", "自動詞性"),
        ("本が読まれる。", "自動詞性"),
        ("本を読む。", "他動詞性"),
        ("子供を歩かせる。", "他動詞性"),
    ],
)
def test_clause_activity_covers_four_degrees(parser, text, activity):
    assert parser.parse(text)[0].root.outputs["clause_activity"] == activity


def test_partial_coordination_ends_inside_bunsetsu(parser):
    (sentence,) = parser.parse("日本、米国市場を調べる。")
    assert [*map(str, sentence.coordinations[0].conjuncts)] == ["日本", "米国"]
    assert sentence.bunsetsu[1].text == "米国市場を"


def test_user_thesaurus_selects_conjunct(parser, tmp_path):
    def find_conjunct(parser):
        return parser.parse("時計や祖父の指輪を売る。")[0].bunsetsu[0].head.text

    (tmp_path / "thesaurus.tsv").write_text("語\t分類\n時計\t装身具\n指輪\t装身具\n", encoding="utf-8")
    customized = load_extended_grammar(
        tmp_path, 'override table 類語 from "thesaurus.tsv"\nweight 類語表で同じ分類 = 2'
    )
    assert (find_conjunct(parser), find_conjunct(customized)) == ("祖父の", "指輪を")


def test_only_rules_added_after_training_count_under_ja():
    """Any other soft rule that counted would have been edited since, and would cost parsing time."""
    grammar = compile_grammar(RULES_DIRECTORY / "ja" / "grammar.kkr")
    for task in ("chunk", "attach"):
        counted = get_effective_rules(grammar.lowerer, task, grammar.models[task])
        file_names = {Path(rule.declaration.span.file).name for rule in counted if rule.weight}
        assert len(counted) > 100
        assert file_names == ({"constructions.kkr", "corrections.kkr"} if task == "attach" else set())


@pytest.mark.parametrize("grammar_name", ["ja", "ja-rules"])
def test_constructions_of_papers_hold(cli, grammar_name):
    suite_paths = sorted((RULES_DIRECTORY / "ja" / "suites").glob("*.txt"))
    result = cli("test", "-g", grammar_name, *suite_paths)
    assert result.returncode == 0, result.stdout
    assert "127 sentences" in result.stdout


def test_check_runs_examples_against_ja_and_reports_overruled_ones(cli):
    result = check("ja")
    assert result.passed()
    assert result.examples > check("ja-rules").examples
    assert result.overruled_count == len(result.warnings) == 18
    message = (
        "the model 下切り + 区切り overrules 一語の名前をつなぐ: this example is chunked differently: "
        "丸の / 内で / 働く。"
    )
    assert message in [warning.message for warning in result.warnings]
    summary = f"{result.examples - 18} of {result.examples} examples passed, 18 overruled by a model"
    assert summary in cli("check", "-g", "ja").stdout


def test_project_on_ja_has_only_its_own_examples_and_they_must_hold(tmp_path):
    grammar_path = tmp_path / "grammar.kkr"
    grammar_path.write_text(
        'include "ja"\noverride chunk 一語の名前をつなぐ\n  join 0.1 の / 内\n  example 丸の内で / 働く。\n',
        encoding="utf-8",
    )
    result = check(grammar_path)
    assert (result.examples, len(result.failures), result.overruled_count) == (1, 1, 0)
