import json
from dataclasses import replace

import pytest

from kakari.dsl.ast_nodes import ClassDeclaration, RuleDeclaration
from kakari.explanation.condition_trace import DEFAULT_TRACE_DEPTH, ConditionTracer
from kakari.explanation.explainer import Explainer, explain
from kakari.explanation.results import Question
from kakari.explanation.text_report import format_explanation
from kakari.loading import load_grammar
from kakari.probes.sentence_probes import ProbedSentence, ProbeSet
from kakari.runtime.data.batch import LABELS
from kakari.runtime.tokenization.tokenizer import Tokenizer
from kakari.runtime.vm.bytecode import PAIR_LEVEL
from kakari.suites.case_files import SuiteCase
from kakari.suites.span_arcs import pack_parses, to_annotation
from tests.kakari.small_grammar import HEAT_RULE, MODEL_DECLARATIONS, generate_sentences

TEXT = "弱火で切った大根を煮る。"
FAR_HEAD_LINE = "弱火で => / 切った / 大根を / *煮る。"
LONG_SENTENCE = (
    "雨が降ったので、私は東京と大阪（西の都）の古い寺を訪ねず、「休もう」と言った友人と本を読んだ。"
)


def check_term_sums(grammar, texts):
    """Compare the explanations of `texts` with a parse without probes, and return the kinds of terms."""
    explainer = Explainer(grammar, Question())
    engine = grammar.build_engine()
    kinds = set()
    for text in texts:
        batch = Tokenizer(grammar.config).tokenize([text])
        explanation = explainer.explain_sentence(batch)
        trees = engine.parse(batch).trees
        explained = [item for tree in (explanation, *explanation.parentheses) for item in tree.bunsetsu]
        assert [item.head for item in explained] == trees.heads.tolist()
        for item, score in zip(explained, trees.scores.tolist(), strict=True):
            assert sum(part.score for arc in item.candidates if arc.chosen for part in arc.parts) == score
            for candidate in item.candidates:
                assert sum(part.score for part in candidate.parts) == candidate.score
                kinds.update(part.kind for part in candidate.parts)
        for boundary in explanation.gaps:
            assert sum(part.score for part in boundary.parts) == boundary.score
            assert (
                boundary.cut
                == boundary.boundary
                == (boundary.rulings[-1].effect == "split" if boundary.rulings else boundary.score > 0)
            )
        assert format_explanation(explanation, show_all=True).startswith(text)
    return kinds


@pytest.mark.parametrize("name", ["ja-rules", "ja"])
def test_explain_terms_sum_to_score_for_built_in_grammars(name):
    assert check_term_sums(load_grammar(name), [LONG_SENTENCE, "猫", *map("".join, generate_sentences(15))])


def test_explain_terms_sum_to_score_with_multiple_passes(project):
    project.train_models(attach_to_last=True)
    project.write_rules(MODEL_DECLARATIONS + HEAT_RULE + "weight 格は動詞へ = 1.25\n")
    grammar = project.compile_grammar()
    kinds = check_term_sums(grammar, [TEXT, *map("".join, generate_sentences(30))])
    assert kinds == {"model", "rule", "levelling", "normalising"}
    first = explain(grammar, FAR_HEAD_LINE).bunsetsu[0]
    selected = next(candidate for candidate in first.candidates if candidate.chosen)
    assert {term.name: term.score for term in selected.parts if term.name == "格は動詞へ"} == {
        "格は動詞へ": 250
    }
    assert 0.5 < first.confidence <= 1
    assert first.features and all(feature.model.startswith("粗い") for feature in first.features)
    model_words = ("model 粗い", "model 区切り", "features that weigh most", "normalising")
    output = project.cli("explain", TEXT, "--model-scores").stdout
    assert all(word in output for word in model_words)
    output = project.cli("explain", TEXT).stdout
    assert "confidence" in output and not any(word in output for word in model_words)


def test_near_misses_include_rule_replaced_by_model(project):
    def find_near_misses():
        (counterfactual,) = explain(project.compile_grammar(), "猫が大根を煮る。", Question(0, 1)).contests
        return [trace.name for trace in counterfactual.near_misses]

    assert find_near_misses() == ["格は動詞へ"]
    project.train_models(attach_to_last=True)
    assert find_near_misses() == ["格は動詞へ"]
    assert "a model has learned it" in project.cli("explain", TEXT, "--rule", "格は動詞へ").stdout


CASCADE = """
features 対
  dep.格, head.動詞句, bucket(distance, 1, 2, 3..), head.last, 格は動詞へ
features 隙間
  left.pos, right.pos, right.surface
model 一 = linear(features: 隙間, epochs: 1) from "1.kkm"
model 二 = LEARNER(features: 隙間, margin: MARGIN, share: 0.7) from "2.kkm"
model 三 = linear(features: 対, epochs: 1) from "3.kkm"
model 四 = LEARNER(features: 対, margin: MARGIN, share: 0.6) from "4.kkm"
model 五 = linear(features: 対, margin: MARGIN, share: 0.3) from "5.kkm"
pipeline 学習
  chunk 一, 二
  attach 三, 四, 五
"""
LEARNERS = ["network", "decision_tree", "boosted_trees", "gradient_trees"]


def make_cascade_rules(learner, margin):
    rounds = {"gradient_trees": "rounds: 5, "}.get(learner, "")
    return CASCADE.replace("LEARNER(", f"{learner}({rounds}").replace("MARGIN", str(margin))


@pytest.mark.parametrize("learner", LEARNERS)
def test_explain_terms_sum_to_score_with_interpolation_and_margins(project, learner):
    project.train_models(attach_to_last=True, models=make_cascade_rules(learner, 50))
    project.write_rules(make_cascade_rules(learner, 4) + HEAT_RULE)
    grammar = project.compile_grammar()
    texts = [TEXT, *map("".join, generate_sentences(15))]
    assert check_term_sums(grammar, texts) >= {"model", "rule", "levelling", "normalising"}
    explainer = Explainer(grammar, Question())
    boundaries = [
        boundary for text in texts for boundary in explainer.explain_case(SuiteCase(text, 1, ())).gaps
    ]
    for boundary in boundaries:
        scores = {part.name: part.score for part in boundary.parts}
        assert ("二" in scores) == (abs(scores["一"]) <= 4000)
        assert 0.5 <= boundary.confidence <= 1
    assert {len(boundary.features) > 0 for boundary in boundaries} == {True}


@pytest.mark.parametrize("learner", LEARNERS)
def test_feature_weight_equals_score_change_without_feature(project, learner):
    models = make_cascade_rules(learner, 500)
    project.train_models(attach_to_last=True, models=models)

    def explain_with_rules(rules):
        project.write_rules(rules)
        explanation = explain(project.compile_grammar(), "猫が / 切った / 大根を / 煮る。")
        return explanation, {
            candidate.head: candidate.score for candidate in explanation.bunsetsu[0].candidates
        }

    explanation, scores = explain_with_rules(models)
    first = explanation.bunsetsu[0]
    boundary = explanation.gaps[1]
    assert first.features and boundary.features
    for feature in first.features[:2]:
        _, after = explain_with_rules(models.replace(feature.feature, "true", 1))
        margin_change = (scores[first.head] - scores[first.rival]) - (after[first.head] - after[first.rival])
        assert feature.score == pytest.approx(
            margin_change, abs=4
        )  # each share is rounded down to a thousandth
    after, _ = explain_with_rules(models.replace(boundary.features[0].feature, "true", 1))
    assert boundary.features[0].score == pytest.approx(boundary.score - after.gaps[1].score, abs=2)
    output = project.cli("explain", TEXT, "--to", "csv").stdout
    assert all(f"{title}\r\nsentence," in output for title in ("Candidates", "Gaps", "Features", "Rules"))


def test_counterfactual_margin_equals_nbest_score_difference(project):
    project.write_rules(
        "attach 孫\n  prefer 0.3 when head.head.last\n"
        "coordinate 並\n  score 0.2 when dep.格 = head.格\npipeline 広い\n  beam 500"
    )
    grammar = project.compile_grammar()
    checked_count = 0
    explainer = Explainer(grammar, Question(), has_annotated_arcs=True)
    engine = grammar.build_engine()
    for parts in generate_sentences(8):
        batch = Tokenizer(grammar.config).tokenize(["".join(parts)])
        nbest_trees = engine.parse(batch, nbest=200).trees
        annotation = to_annotation(pack_parses(engine.parse(batch))[0])
        bunsetsu_count = len(annotation.spans)
        heads = nbest_trees.heads.reshape(-1, bunsetsu_count)
        totals = nbest_trees.scores.reshape(-1, bunsetsu_count).sum(axis=1)
        for dependent, expected_arc in annotation.arcs.items():
            for head in range(dependent + 1, bunsetsu_count):
                question_annotation = replace(
                    annotation, arcs={dependent: expected_arc._replace(heads=(head,), labels="")}
                )
                (counterfactual,) = explainer.explain_sentence(batch, question_annotation).contests
                assert counterfactual.margin == totals[0] - totals[heads[:, dependent] == head].max()
                assert sum(part.score for part in counterfactual.parts) == -counterfactual.margin
                checked_count += 1
    assert checked_count > 40


def test_explain_reports_margin_terms_and_near_miss(project):
    project.write_rules(HEAT_RULE.replace("煮る", "焼く"))
    output = project.cli("explain", FAR_HEAD_LINE).stdout
    assert output == project.cli("explain", TEXT, "--dep", "弱火", "--head", "4").stdout
    assert output.endswith(
        "Why not 1:弱火で => 4:煮る。\n"
        "  The best tree with this arc loses by 0.200.\n"
        "  A rule for this arc alone would need `prefer 0.201`.\n"
        "  What would change:\n"
        "    1:弱火で => 2:切った  +0.900  becomes  1:弱火で => 4:煮る。  +0.700\n"
        "  What that gains and loses:\n"
        "    -0.200  近くへ ×2  base.kkr:15\n"
        "  Rules that one condition keeps from helping:\n"
        "    火加減 (prefer 5; grammar.kkr:2) does not fire on 1:弱火で => 4:煮る。\n"
        "      yes dep.has(弱火)\n"
        "      NO  head.has(焼く)\n"
    )


@pytest.mark.parametrize(
    ("rule", "label", "site"),
    [
        ("forbid when distance > 2", None, (0, 3)),
        ("require when dep.first and distance = 1", None, (0, 1)),
        ("forbid as P when dep.first", "P", (0, 3)),
        ("label A when dep.first", "P", (0, 3)),
    ],
)
def test_counterfactual_traces_hard_rule_where_it_fires(project, rule, label, site):
    project.write_rules(f"attach 他\n  forbid as I when true\nattach 壁\n  {rule}")
    (counterfactual,) = explain(project.compile_grammar(), TEXT, Question(0, 3, label)).contests
    assert counterfactual.outcome == "forbidden"
    assert [
        (trace.name, trace.line, trace.fired, (trace.dependent, trace.head))
        for trace in counterfactual.obstacles
    ] == [("壁", 4, True, site)]


def test_counterfactual_lists_crossed_arcs(project):
    (counterfactual,) = explain(project.compile_grammar(), "猫が大根を弱火で煮る。", Question(0, 2)).contests
    assert (counterfactual.outcome, counterfactual.crosses) == ("margin", [1])
    assert [(change.dependent, change.head) for change in counterfactual.changes] == [(0, 2), (1, 2)]


def test_counterfactual_reports_tie_and_beam_pruning(project):
    project.write_rules("disable 近くへ")
    assert explain(project.compile_grammar(), FAR_HEAD_LINE).contests[0].outcome == "tie"
    project.write_rules("attach 遠い\n  prefer 9 when dep.first and distance = 2\npipeline 狭い\n  beam 1")
    assert (
        explain(project.compile_grammar(), "猫が大根を弱火で煮る。", Question(0, 2)).contests[0].outcome
        == "beam"
    )


TRACED_RULES = """\
define 述語で(b) = b.動詞句 and not b.last
class 煮炊き
  match 焼く
  match 蒸す
chunk 割る
  split 弱火 / [動詞]
attach 壁あり
  prefer 1 when dep.格 = で and head.last
  barrier it.動詞句
attach 値
  prefer 1 when dep.格 = を and distance < 3
attach 深い
  prefer 1 when 述語で(head) or head.煮炊き
attach 止めた
  prefer 1 when head.last
disable 止めた
repair 直す
  match 犬
  set pos = 形容詞
"""


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (
            [FAR_HEAD_LINE, "--rule", "壁あり"],
            ["yes head.last", "NO  barrier it.動詞句   (2:切った stands between)"],
        ),
        (
            [FAR_HEAD_LINE, "--rule", "値"],
            ["NO  dep.格 = を   (dep.格 is で)", "NO  distance < 3   (distance is 3)"],
        ),
        (
            [FAR_HEAD_LINE, "--rule", "深い"],
            ["NO  述語で(head)", "NO  not b.last   (grammar.kkr:2)", "NO  match 蒸す"],
        ),
        (
            [FAR_HEAD_LINE, "--rule", "止めた"],
            ["does not fire on 1:弱火で => 4:煮る。, since it is disabled"],
        ),
        ([TEXT, "--rule", "値"], ["fires on 3:大根を => 4:煮る。"]),
        ([TEXT, "--rule", "煮炊き", "--dep", "煮る"], ["does not hold for 4:煮る。", "NO  match 焼く"]),
        ([TEXT, "--rule", "動詞句"], ["holds for 2:切った", "holds for 4:煮る。"]),
        ([TEXT, "--rule", "割る"], ["does not fire at 弱火 + で", "yes 弱火 /", "NO  / [動詞]"]),
        (["犬が走る。", "--rule", "直す"], ["Repairs\n  直す  grammar.kkr:18", "fires in this sentence"]),
        (["弱火 / で切った"], ["decides these gaps otherwise", "弱火 + で", "で / 切った"]),
    ],
)
def test_explain_quotes_failed_condition(project, arguments, expected):
    project.write_rules(TRACED_RULES)
    result = project.cli("explain", *arguments)
    assert all(part in result.stdout for part in expected), result.stdout + result.stderr


def test_condition_tracer_agrees_with_firing_of_built_in_rules():
    """A rule fires exactly where all the traced conditions hold."""
    grammar = load_grammar("ja-rules")
    probes = ProbeSet(grammar)
    tracers = [
        ConditionTracer(probes, declaration, DEFAULT_TRACE_DEPTH if index % 20 == 0 else 0)
        for index, declaration in enumerate(
            grammar.resolved.iterate_enabled(RuleDeclaration, ClassDeclaration)
        )
    ]
    engine = probes.build_engine()
    sentence = ProbedSentence(
        probes,
        engine,
        engine.parse(Tokenizer(grammar.config).tokenize([LONG_SENTENCE.replace("（西の都）", "")])),
    )
    pairs = sentence.evaluate_pairs(
        [
            (dependent, head)
            for dependent in range(4)
            for head in range(dependent + 1, len(sentence.bunsetsu_texts))
        ]
    )
    sites_by_level = {
        level: pairs if level == PAIR_LEVEL else sentence.evaluate_level(level)
        for level in probes.result_indices
    }
    for tracer in tracers:
        for trace in map(tracer.trace_conditions, sites_by_level[tracer.level][::6]):
            assert trace.fired == all(condition.holds for condition in trace.conditions), trace


def test_explain_reads_suite_line_and_writes_json_and_csv(project):
    project.write_suite("猫が => 鳴く。", FAR_HEAD_LINE)
    explanation = json.loads(project.cli("explain", "suites/main.txt:2", "--to", "json").stdout)
    assert [(item["dependent"], item["head"], item["margin"]) for item in explanation["contests"]] == [
        (0, 3, 200)
    ]
    assert explanation["bunsetsu"][0]["attributes"] == {"lemma": "弱火", "格": "で"}
    assert explanation["bunsetsu"][0]["label"] in LABELS
    assert len(project.cli("explain", "--to", "json", input="猫が鳴く。犬が走る。").stdout.splitlines()) == 2
    assert (
        "弱火で,2,切った,D,True,False,,0.9,rule,格は動詞へ,1.0"
        in project.cli("explain", TEXT, "--to", "csv").stdout
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([" "], "no sentence"),
        ([TEXT, "--head", "2"], "--dep"),
        ([TEXT, "--dep", "犬"], "there are 弱火で / 切った"),
        ([TEXT, "--dep", "3", "--head", "1"], "no bunsetsu number 1 after 大根を"),
        ([TEXT, "--dep", "4", "--label", "P"], "the last bunsetsu"),
        ([TEXT, "--rule", "格は動詞"], "did you mean 格は動詞へ"),
        (["猫が" * 1500], "at most 2,000 tokens"),
        (["base.kkr:2"], "no sentence on this line"),
    ],
)
def test_explain_rejects_invalid_question(project, arguments, message):
    result = project.cli("explain", *arguments)
    assert result.returncode == 2 and message in result.stderr


def test_explain_brackets_class_whose_scale_a_later_class_sets(project):
    project.write_rules(
        "scale 強さ = 弱 < 強\nclass 節 sets 強さ = 弱\n  when 動詞句\n"
        "class 主節 sets 強さ = 強\n  when last\n"
    )
    output = project.cli("explain", TEXT, "--dep", "1").stdout
    assert "classes: 節 強さ=弱" in output and "classes: (節) 主節 強さ=強" in output
