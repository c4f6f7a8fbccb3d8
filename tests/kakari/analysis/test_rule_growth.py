from xml.etree import ElementTree

from kakari.analysis.rule_growth import measure_growth
from kakari.analysis.rule_growth_report import build_growth_tables, render_plot
from kakari.evaluation.metrics import score_parses
from kakari.runtime.data.batch_operations import select_sentences
from tests.kakari.toy_treebanks import RULES, assign_heads, make_gold_corpus, make_random_sentences
from tests.toy import compile_toy_grammar, make_toy_sentence


def test_measure_growth_counts_rule_from_first_sentence_that_needs_it():
    files = {
        "verbs.kkr": "attach to_verb\n  prefer 1 when head.has([V])\n"
        "attach duplicate\n  prefer 1 when head.has([V])\n",
        "$x$.kkr": "attach from_r\n  prefer 1 when dep.has([R]) and head.last\n",
    }
    grammar = compile_toy_grammar('include "verbs.kkr"\ninclude "$x$.kkr"\n', files)
    cases = [("a / b / c", 1), ("a / b / c:V", 2), ("a / b / c", 2), ("a:R / b / c", 2), ("a / b / c:V", 2)]
    report = measure_growth(
        grammar, make_gold_corpus([assign_heads(make_toy_sentence(text), [head, 2]) for text, head in cases])
    )
    assert [(rule.name, rule.group, rule.sentence_number) for rule in report.needed_rules] == [
        ("to_verb", "verbs", 2),
        ("from_r", "$x$", 4),
    ]
    assert report.unneeded_rule_names == ["duplicate"]
    assert [
        (checkpoint.seen_count, checkpoint.rule_count, checkpoint.dep_f1, checkpoint.full_dep_f1)
        for checkpoint in report.checkpoints
    ] == [
        (0, 0, 60, 90),
        (1, 0, 50, 87.5),
        (2, 1, 66.67, 83.33),
        (5, 2, None, None),
    ]
    assert build_growth_tables(report)[0].rows[-1] == ["all", 0, 0, 1, 2]
    assert ElementTree.fromstring(render_plot(report)).tag.endswith("svg")


def test_measure_growth_accuracy_matches_grammar_with_disabled_rules():
    gold = make_gold_corpus(make_random_sentences(120))
    report = measure_growth(compile_toy_grammar(RULES), gold, group_by_kind=True)
    assert set(report.checkpoints[0].rule_counts_by_group) == {"class", "chunk", "attach", "coordinate"}
    for checkpoint in report.checkpoints[:-1]:
        disabled_names = [
            *report.unneeded_rule_names,
            *(rule.name for rule in report.needed_rules if rule.sentence_number > checkpoint.seen_count),
        ]
        engine = compile_toy_grammar(
            RULES + "".join(f"disable {name}\n" for name in disabled_names)
        ).build_engine()
        unseen = select_sentences(gold.batch, slice(checkpoint.seen_count, None))
        assert checkpoint.dep_f1 == score_parses(unseen, engine.parse(unseen)).dep_f1
        assert checkpoint.chunk_f1 == score_parses(unseen, engine.parse(unseen.without_trees())).chunk_f1
