from dataclasses import astuple

from kakari.evaluation.evaluator import evaluate_grammar
from kakari.evaluation.expression_columns import ExpressionColumns
from tests.kakari.toy_treebanks import RULES, assign_heads, make_gold_corpus, make_random_sentences
from tests.toy import compile_toy_grammar, make_toy_sentence

OUTPUTS = "output head_token = first_token\noutput function_token = last_token\n"
NEAREST = OUTPUTS + "class verbal\n  match [V]\nattach near\n  avoid 1 per distance\n"


def make_treebank():
    return make_gold_corpus(
        [
            assign_heads(make_toy_sentence("aa ga:R / b / c:V"), [2, 2]),
            assign_heads(make_toy_sentence("a ga:R / b / c:V"), [2, 2]),
            assign_heads(make_toy_sentence("a:V / b"), [1], "P"),
            assign_heads(make_toy_sentence("a / b:V"), [1]),
        ]
    )


def test_evaluate_grammar_sorts_error_groups_and_selects_shortest_example():
    result = evaluate_grammar(
        compile_toy_grammar(NEAREST).build_engine(), make_treebank(), max_example_count=1
    )
    assert [astuple(group)[:6] for group in result.arc_errors] == [
        ("too near", "〜ga", "[V]", "[N]", 2, 66.67),
        ("label", "[V]", "P", "D", 1, 33.33),
    ]
    [example] = result.arc_errors[0].examples
    assert (str(example), example.location) == ("aga => / !b / *c", "toy:2")


def test_evaluate_grammar_groups_errors_by_expressions():
    grammar = compile_toy_grammar(NEAREST)
    group_by = ExpressionColumns(grammar, "--by", ["head.verbal", "last_token", "distance"])
    group = evaluate_grammar(group_by.engine, make_treebank(), group_by=group_by).arc_errors[0]
    assert (group.pattern, group.gold, group.predicted) == ("ga", "true 2", "false 1")


def test_evaluate_grammar_computes_breakdowns():
    result = evaluate_grammar(compile_toy_grammar(NEAREST).build_engine(), make_treebank())
    assert [astuple(row)[:4] for row in result.by_label] == [("D", 5, 6, 3), ("P", 1, 0, 0)]
    assert [astuple(row)[:4] for row in result.by_distance] == [("1", 4, 6, 4), ("2", 2, 0, 0)]
    assert [astuple(row)[:4] for row in result.by_length] == [("1..3", 6, 6, 4)]
    assert [astuple(row)[:4] for row in result.by_class] == [("verbal", 1, 1, 1)]


def test_evaluate_grammar_ranks_gold_tree_among_nbest():
    grammar = compile_toy_grammar("attach verbs\n  prefer 1 when head.has([V])\n")
    cases = [("a / b:V / c", 1), ("a / b / c", 2), ("a / b:V / c", 2), ("a / b / c:V", 2)]
    gold = make_gold_corpus([assign_heads(make_toy_sentence(text), [head, 2]) for text, head in cases])
    assert astuple(evaluate_grammar(grammar.build_engine(), gold, nbest=2).rankings[-1]) == (
        "all",
        4,
        50,
        75,
        100,
        1.25,
    )


def test_evaluate_grammar_compares_two_grammars_by_arc():
    other = compile_toy_grammar(NEAREST + "attach far\n  prefer 5 when head.last\n").build_engine()
    result = evaluate_grammar(
        compile_toy_grammar(NEAREST).build_engine(), make_treebank(), other_engine=other
    ).comparison
    assert (result.fixed_count, result.broken_count, result.p_value, result.other_scores.dep_f1) == (
        0,
        2,
        0.5,
        100,
    )
    assert str(result.broken_examples[0]) == "aga => / !b / *c"


def test_evaluate_grammar_assigns_every_error_to_group():
    result = evaluate_grammar(
        compile_toy_grammar(RULES).build_engine(),
        make_gold_corpus(make_random_sentences(300)),
        max_group_count=10**6,
    )
    assert sum(group.count for group in result.arc_errors) == result.arcs - sum(
        row.correct_count for row in result.by_label
    )
