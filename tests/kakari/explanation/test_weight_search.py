"""The smallest weights that `explain` reports, against parses with a real rule of that weight."""

import pytest

from kakari.explanation.explainer import MAX_SEARCHED_BUNSETSU, Explainer, explain
from kakari.explanation.results import Question
from kakari.runtime.data.batch import LABELS, SCORE_SCALE
from kakari.runtime.tokenization.tokenizer import Tokenizer
from tests.kakari.small_grammar import MODEL_DECLARATIONS, generate_sentences

TEXT = "弱火で切った大根を煮る。"
TREE_RULE = "attach 孫\n  prefer 0.3 when head.head.last\n"
NARROW_MARGIN_MODELS = MODEL_DECLARATIONS.replace("margin: 6", "margin: 1.5, share: 0.75")


def parse_with_weight(project, rules, text, dependent, head, weight, label=None):
    """Return the head and label of `dependent` under `rules` and a rule of `weight` for one pair."""
    label_clause = f" as {label}" if label else ""
    project.write_rules(
        f"{rules}attach 試し\n  prefer {weight / SCORE_SCALE:.3f}{label_clause}"
        f" when dep.position = {dependent + 1} and head.position = {head + 1}\n"
    )
    grammar = project.compile_grammar()
    trees = grammar.build_engine().parse(Tokenizer(grammar.config).tokenize([text])).trees
    return trees.heads[dependent], LABELS[trees.labels[dependent]]


@pytest.mark.parametrize(
    ("models", "settings"),
    [
        ("", TREE_RULE + "pipeline 狭い\n  beam 1\n"),
        ("", TREE_RULE + "pipeline 広い\n  beam 4\n"),
        (NARROW_MARGIN_MODELS, "  beam 1\n"),
        (NARROW_MARGIN_MODELS, "  beam 4\n" + TREE_RULE),
    ],
    ids=["rules", "rules-beam", "two-passes", "two-passes-beam"],
)
def test_threshold_is_smallest_weight_that_changes_head(project, models, settings):
    if models:
        project.train_models(attach_to_last=True, models=models)
    rules = models + settings
    project.write_rules(rules)
    grammar = project.compile_grammar()
    explainer = Explainer(grammar, Question())
    checked_count = 0
    for text in map("".join, generate_sentences(3, seed=1)):
        bunsetsu = explainer.explain_sentence(Tokenizer(grammar.config).tokenize([text])).bunsetsu
        for dependent, item in enumerate(bunsetsu[:-2]):
            if threshold := item.threshold:
                head, _ = parse_with_weight(project, rules, text, dependent, threshold.head, threshold.weight)
                assert head == threshold.head != item.head
                checked_count += 1
            insufficient_weight = threshold.weight - 1 if threshold else 10_000 * SCORE_SCALE
            for other_head in set(range(dependent + 1, len(bunsetsu))) - {item.head}:
                head, _ = parse_with_weight(project, rules, text, dependent, other_head, insufficient_weight)
                assert head != other_head
    assert checked_count >= 4


def test_counterfactual_weight_selects_requested_label(project):
    project.write_rules("")
    (counterfactual,) = explain(project.compile_grammar(), TEXT, Question(0, 3, "P")).contests
    assert parse_with_weight(project, "", TEXT, 0, 3, counterfactual.weight, "P") == (3, "P")
    assert parse_with_weight(project, "", TEXT, 0, 3, counterfactual.weight - 1, "P") == (1, "D")


def test_explain_reports_that_no_weight_overcomes_hard_rule(project):
    project.write_rules("attach 壁\n  require when dep.first and distance = 1\n")
    output = project.cli("explain", TEXT, "--dep", "1", "--head", "4").stdout
    assert "No weight changes the head: a hard rule stands in the way." in output
    assert "No weight can overcome a hard rule." in output


def test_explain_reports_that_crossing_arc_needs_another_change(project):
    project.write_rules("pipeline 狭い\n  beam 1\n")
    output = project.cli("explain", "猫が大根を弱火で煮る。", "--dep", "1", "--head", "3").stdout
    assert "No weight on this arc alone would select it" in output


def test_long_sentence_has_threshold_only_for_question(project):
    project.write_rules("")
    grammar = project.compile_grammar()
    text = "大根を切った" * MAX_SEARCHED_BUNSETSU
    assert not any(item.threshold_searched for item in explain(grammar, text).bunsetsu)
    assert explain(grammar, text, Question(0)).bunsetsu[0].threshold.head > 1
