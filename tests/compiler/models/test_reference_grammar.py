"""With a model, an edit changes each score by as much as it does with the rules alone."""

from dataclasses import replace

import numpy as np
import pytest

from kakari.compiler.backend.codegen import ProgramRequest
from kakari.compiler.driver import compile_grammar
from kakari.compiler.frontend.source_loader import SourceLoader
from kakari.compiler.incremental import IncrementalCompiler
from kakari.compiler.models.linker import find_rule_edits, get_effective_rules
from kakari.compiler.models.serialization import read_model
from kakari.compiler.rule_toggles import RuleToggles
from kakari.compiler.training.trainer import fine_tune_models, fit_models
from kakari.dsl.diagnostics import GrammarError
from kakari.runtime.engine import Engine
from kakari.runtime.vm.bytecode import TOKEN_LEVEL
from tests.compiler.training.test_trainer import generate_sentences, make_corpus
from tests.toy import TAGSET, build_toy_batch

RULES = """
set inner = a
set outer = inner c
set listed from "words.txt"
table sizes from "sizes.tsv"
scale strength = weak < strong
class verbal sets strength = weak
  match [V] $
class marked sets strength = strong
  when has([s1])
attribute tag = last_token.pos
token is_listed = surface in listed
define is_near(a, b) = b.position - a.position < 3
attach far
  prefer 1 when dep.tag = R and head.last
attach stronger
  avoid 0.7 when dep.strength > head.strength
attach to_verb
  prefer 0.4 when head.verbal and is_near(dep, head)
attach by_word
  prefer 0.3 when dep.has(outer) or head.has(bca)
attach by_size
  prefer 0.2 per sizes(dep.last_token.surface).size
attach dormant
  prefer 2 when distance = 2
disable dormant
coordinate alike
  score 0.9 when dep.tag = head.tag
coordinate unlike
  score -0.6 when dep.marked
chunk before_listed
  split 1.5 when right.is_listed
chunk after_outer
  join 0.8 when left.surface in outer and sizes(right.surface)
weight far = 1.5
"""
MODELS = """
attribute initial = first_token.surface
features pair
  dep.initial, dep.tag * head.last, dep.strength, head.verbal, is_near(dep, head), min(rule_score, 3)
features gap
  left.pos, right.is_listed, left.surface in outer
model cuts = linear(features: gap, replaces: rules) from "cuts.kkm"
model heads = network(features: (pair, rules), width: 32) from "heads.kkm"
model prefixes = linear(features: pair, replaces: rules) from "prefixes.kkm"
pipeline toy
  chunk cuts
  attach heads
  stream prefixes
"""
DATA_FILES = {"words.txt": b"w1\nw2\nd\n", "sizes.tsv": b"word\tsize\na\t1\nc\t2\n"}
BATCH = build_toy_batch(generate_sentences(60, 4))
VERBAL = "class verbal sets strength = weak\n  match [V] $\n"
MARKED = "class marked sets strength = strong\n  when has([s1])\n"


def make_overlay(text, files):
    return {"grammar.kkr": (TAGSET + text).encode(), **DATA_FILES, **files}


def compile_text(text, files, allow_untrained=False):
    return compile_grammar("grammar.kkr", make_overlay(text, files), allow_untrained)


def serialize_models(models):
    return {
        f"{linked_model.spec.name}.kkm": linked_model.model.to_bytes()
        for task_models in models.values()
        for linked_model in task_models
    }


@pytest.fixture(scope="module")
def model_files():
    grammar = compile_text(RULES + MODELS, {}, allow_untrained=True)
    return serialize_models(fit_models(grammar, make_corpus(generate_sentences(80, 1))))


def compute_scores(grammar):
    """Return by task the scores of all boundaries, or of all candidate arcs, in BATCH."""
    chunk_score = grammar.lower_chunk_score(grammar.models["chunk"])
    engine = grammar.build_engine({"score": ProgramRequest(TOKEN_LEVEL, [chunk_score])})
    return {
        "chunk": engine.evaluate_program(BATCH, "score"),
        "attach": engine.collect_candidates(BATCH).label_totals,
        "stream": Engine(grammar.compiled_parser.streaming_parser).collect_candidates(BATCH).label_totals,
    }


@pytest.fixture(scope="module")
def unedited_scores(model_files):
    return compute_scores(compile_text(RULES, {})), compute_scores(compile_text(RULES + MODELS, model_files))


def assert_same_change(unedited_scores, rules, with_models, expected_tasks):
    """Assert that both edited grammars differ equally from the unedited ones, in `expected_tasks` only."""
    rule_scores = compute_scores(rules)
    model_scores = compute_scores(with_models)
    for task in rule_scores:
        expected_change = rule_scores[task] - unedited_scores[0][task]
        assert expected_change.any() == (task in expected_tasks), task
        assert np.array_equal(model_scores[task] - unedited_scores[1][task], expected_change), task


ARCS = ("attach", "stream")
ALL_TASKS = ("chunk", *ARCS)


@pytest.mark.parametrize(
    ("edit", "expected_tasks"),
    [
        ("disable far", ARCS),
        ("weight stronger = 2\nweight before_listed = 0", ALL_TASKS),
        ("override attach far\n  prefer 1.5 when dep.tag = R and head.last and distance > 1", ARCS),
        ("override attach far\n  prefer 1.5 when not (dep.tag != R or not head.last)", ()),
        ("override attach far\n  prefer 1.5 as P when dep.tag = R and head.last", ARCS),
        ("override attach dormant\n  prefer 2 when distance = 2", ARCS),
        ("attach added\n  prefer 3 when distance = 1", ARCS),
        ("coordinate added\n  score 0.5 when distance = 1", ARCS),
        ("disable alike", ARCS),
        ("disable unlike", ARCS),
        ("disable verbal", ARCS),
        ("override class marked sets strength = weak\n  when has([s2])", ARCS),
        ("class added sets strength = strong\n  when has([R])", ARCS),
        ("override scale strength = strong < weak", ARCS),
        ("override attribute tag = first_token.next.pos", ARCS),
        ("override define is_near(a, b) = b.position - a.position < 2", ARCS),
        ("override set inner = d ab", ALL_TASKS),
        ("set bca = ab", ARCS),
        ("override token is_listed = [X]", ("chunk",)),
        ("override token trailing = [X|R]", ARCS),
    ],
)
def test_appended_edit_changes_scores_as_with_rules_alone(model_files, unedited_scores, edit, expected_tasks):
    with_models = compile_text(f"{RULES}{MODELS}{edit}\n", model_files)
    assert_same_change(unedited_scores, compile_text(f"{RULES}{edit}\n", {}), with_models, expected_tasks)


@pytest.mark.parametrize(
    ("old", "new", "files", "expected_tasks"),
    [
        ("attach stronger\n  avoid 0.7 when dep.strength > head.strength\n", "", {}, ARCS),
        ("to_verb", "renamed", {}, ()),
        ("inner", "renamed", {}, ()),
        (VERBAL + MARKED, MARKED + VERBAL, {}, ARCS),
        ("disable dormant\n", "", {}, ARCS),
        ("", "", {"words.txt": b"w1\nw3\n"}, ("chunk",)),
        ("", "", {"sizes.tsv": b"word\tsize\na\t4\nd\t2\n"}, ALL_TASKS),
        ("sizes.tsv", "other.csv", {"other.csv": b"word,size\r\na,1\r\nc,2\r\n"}, ()),
    ],
)
def test_edit_in_place_changes_scores_as_with_rules_alone(
    model_files, unedited_scores, old, new, files, expected_tasks
):
    text = RULES.replace(old, new)
    with_models = compile_text(text + MODELS, model_files | files)
    assert_same_change(unedited_scores, compile_text(text, files), with_models, expected_tasks)


def test_edit_of_name_that_no_rule_reads_reaches_the_model(model_files, unedited_scores):
    edit = "override attribute initial = last_token.surface\n"
    for rule_edit in ("", "override define is_near(a, b) = 3 > b.position - a.position\n"):
        scores = compute_scores(compile_text(RULES + MODELS + edit + rule_edit, model_files))
        assert not np.array_equal(scores["attach"], unedited_scores[1]["attach"])


def test_unedited_grammar_has_no_second_lowerer_and_no_rule_terms(model_files):
    grammar = compile_text(f"# a comment\n{RULES}{MODELS}set unrelated = a\n", model_files)
    for task, [linked_model] in grammar.models.items():
        assert linked_model.reference.lowerer is grammar.lowerer
        assert not any(rule.weight for rule in get_effective_rules(grammar.lowerer, task, [linked_model]))


def test_only_rules_that_an_edit_changes_are_compensated(model_files):
    files = model_files | {"sizes.tsv": b"word\tsize\na\t1\nc\t3\n"}
    grammar = compile_text(f"{RULES}{MODELS}disable far\ndisable verbal\n", files)
    models = grammar.models["attach"]
    terms = [
        rule.display_name for rule in get_effective_rules(grammar.lowerer, "attach", models) if rule.weight
    ]
    changed_names = ["stronger", "to_verb", "by_size"]
    assert terms == [*changed_names, "disable far", *(f"{name} (as trained)" for name in changed_names)]
    last_line = (TAGSET + RULES + MODELS).count("\n") + 2
    assert [
        (edit.name, edit.change, edit.span.file, edit.span.line)
        for name in ("stronger", "by_size", "by_word")
        for edit in find_rule_edits(models, name)
    ] == [("verbal", "disabled", "grammar.kkr", last_line), ("sizes", "changed", "sizes.tsv", 3)]


@pytest.mark.parametrize("name", ["verbal", "far"])
def test_toggle_equals_disable(model_files, unedited_scores, name):
    grammar = compile_text(RULES + MODELS, model_files)
    toggles = RuleToggles(grammar.root_path, grammar.parsed_sources, grammar.loader)
    assert np.array_equal(toggles.engine.collect_candidates(BATCH).label_totals, unedited_scores[1]["attach"])
    expected = compute_scores(compile_text(f"{RULES}{MODELS}disable {name}\n", model_files))["attach"]
    with toggles.disable_rules(name) as engine:
        assert np.array_equal(engine.collect_candidates(BATCH).label_totals, expected)


def test_incremental_compiler_agrees_with_full_compilation(model_files):
    compiler = IncrementalCompiler()
    text = RULES + MODELS.replace(", min(rule_score, 3)", "")
    new_rule = "attach added\n  prefer 1 when head.marked\n"
    for edited in (
        text,
        text + new_rule,
        f"{text}disable marked\n{new_rule}",
        text.replace("0.3 when", "2 when"),
    ):
        grammar = compiler.compile_files("grammar.kkr", SourceLoader(make_overlay(edited, model_files)))
        expected = compute_scores(compile_text(edited, model_files))
        for task, scores in compute_scores(grammar).items():
            assert np.array_equal(scores, expected[task])


def test_fine_tuning_keeps_the_definitions_and_fits_on_top_of_edits(model_files):
    corpus = make_corpus(generate_sentences(40, 2))
    tuned_files = [
        serialize_models(fine_tune_models(compile_text(RULES + MODELS + edit, model_files), corpus))
        for edit in ("", "weight far = -9\ndisable verbal\n")
    ]
    original, unedited, edited = (
        read_model("m", files["heads.kkm"]) for files in (model_files, *tuned_files)
    )
    assert original.definitions == edited.definitions
    assert not np.array_equal(unedited.embeddings, edited.embeddings)


@pytest.mark.parametrize(
    "text",
    ["attach far\n  prefer 0 when (", "attach far\n  prefer 0 when dep.missing", 'include "other.kkr"'],
)
def test_invalid_stored_definition_is_reported_with_the_model_file(model_files, text):
    model = read_model("m", model_files["heads.kkm"])
    definitions = tuple(
        replace(definition, text=text) if definition.name == "far" else definition
        for definition in model.definitions.definitions
    )
    damaged = replace(model, definitions=replace(model.definitions, definitions=definitions))
    files = model_files | {"heads.kkm": damaged.to_bytes()}
    with pytest.raises(GrammarError, match=r"heads\.kkm: the definitions that this model was trained beside"):
        compile_text(RULES + MODELS, files)
    assert compile_text(RULES + MODELS, files, allow_untrained=True).models["attach"] == []


@pytest.mark.parametrize(
    ("edit", "expected_change"),
    [
        ("disable far", lambda far, adjacent: -1500 * far),
        ("weight far = 2", lambda far, adjacent: 500 * far),
        ("override attach far\n  prefer 1 when distance = 1", lambda far, adjacent: 1000 * adjacent),
        ("disable verbal", lambda far, adjacent: 0 * far),
    ],
)
def test_version_1_model_keeps_its_behavior(edit, expected_change):
    text = RULES + 'model heads = linear(features: distance < 2, replaces: rules) from "heads.kkm"\n'
    text += "pipeline toy\n  attach heads\n"
    grammar = compile_text(text, {}, allow_untrained=True)
    [linked_model] = fit_models(grammar, make_corpus(generate_sentences(20, 1)))["attach"]
    digests = {
        rule.name: rule.digest for rule in grammar.rules if rule.name in linked_model.model.rule_weights
    }
    files = {"heads.kkm": replace(linked_model.model, definitions=None, rule_digests=digests).to_bytes()}

    def collect_candidates(rules, files):
        return compile_text(rules, files).build_engine().collect_candidates(BATCH)

    before = collect_candidates(text, files)
    far = (
        collect_candidates(RULES, {}).label_totals
        != collect_candidates(f"{RULES}disable far\n", {}).label_totals
    )
    adjacent = (before.heads - before.dependents == 1)[:, None]
    change = collect_candidates(f"{text}{edit}\n", files).label_totals - before.label_totals
    assert (change == expected_change(far, adjacent)).all()
