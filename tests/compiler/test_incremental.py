"""Incremental compilation equals a full compilation, whatever was compiled before."""

import json

import pytest

from kakari.api import Parser
from kakari.checking import check_grammar
from kakari.compiler.driver import compile_grammar
from kakari.compiler.frontend.source_loader import SourceLoader
from kakari.compiler.incremental import IncrementalCompiler
from kakari.dsl.diagnostics import GrammarError

CORE = """\
include "ja-rules/tagset.kkr"
set 野菜 from "野菜.txt"
token trailing = [特殊]
chunk 切る
  split 1 [助詞|動詞] / [名詞|動詞]
attribute 食材 = has(野菜) or has(肉)
"""
TEXT = "私は弱火で切った大根と鶏を煮る。"
HEAT = "set 火 = 弱火 強火\nattach 火加減\n  prefer 5 when dep.has(火) and head.has(煮る)\n"
FOOD = "attach 食材へ\n  prefer 2 when head.食材\n"
COORDINATION = "coordinate 並べる\n  score 9 when dep.ends(と)\n  example 私は =P> 煮る。\n"
SUM = "attach 和\n  prefer 1 per rule_score as P\nweight 和 = 2\n"
LABELED_SUM = "attach 和\n  prefer 1 per coordination_score\nweight 和 = 2\n"
MODEL = """\
features 規則
  rules, distance
model 重み = linear(features: 規則, min_count: 1) from "重み.kkm"
pipeline 学習
  attach 重み
"""
# Successive versions of the file, each with whether the core is reused; None if it has errors.
EDITS = [
    (HEAT, False),
    (HEAT + FOOD, True),
    (FOOD + HEAT.replace("5", "0.5"), True),
    (FOOD + HEAT.replace("弱火", "中火"), True),
    (FOOD + "set 使わない = 猫\nattach 禁止\n  forbid when dep.has(切った) and head.食材\n", True),
    (FOOD + COORDINATION, True),
    (FOOD + "attach 誤り\n  prefer 1 when dep.has([動司])\n", None),
    (FOOD + "attach 途中\n  prefer 1 when (\n", None),
    (FOOD + FOOD, None),
    (FOOD, True),
    (FOOD + "set 肉 = 鶏\n", False),
    (FOOD + "set 肉 = 豚\n", False),
    ("\n" + FOOD + "set 肉 = 豚\n", False),
    (HEAT + "weight 火加減 = -3\n", False),
    (HEAT.replace("弱火", "中火") + "weight 火加減 = -3\n", False),
    (HEAT + "disable 火加減\n", False),
    (HEAT + "attribute 誤り = 無い\n" + "attach 空\n", None),
    (SUM + HEAT, False),
    (SUM + HEAT + FOOD, False),
    (SUM + HEAT + FOOD + COORDINATION, True),
    (LABELED_SUM + COORDINATION, False),
    (LABELED_SUM + COORDINATION + FOOD, True),
    (LABELED_SUM + COORDINATION.replace("9", "4"), False),
]


@pytest.fixture
def root(tmp_path):
    (tmp_path / "野菜.txt").write_text("大根\n", "utf-8")
    return tmp_path / "grammar.kkr"


def observe_compilation(compile_function):
    """Return the grammar that `compile_function` returns (None on errors), and its observable behavior."""
    try:
        grammar = compile_function()
    except GrammarError as error:
        return None, error.diagnostics
    trees = Parser(grammar.compiled_parser).parse(TEXT, nbest=5)
    arcs = [
        [
            (bunsetsu.text, bunsetsu.head and bunsetsu.head.index, bunsetsu.label, bunsetsu.score)
            for bunsetsu in tree.bunsetsu
        ]
        for tree in trees
    ]
    return grammar, (
        arcs,
        check_grammar(grammar).diagnostics,
        grammar.sources,
        grammar.compiled_parser.sources,
    )


def compile_and_compare(compiler, root, text):
    """Compile CORE + `text` with `compiler`, and assert that a full compilation behaves the same."""
    root.write_text(CORE + text, "utf-8")
    grammar, behavior = observe_compilation(lambda: compiler.compile_files(root.as_posix(), SourceLoader()))
    assert behavior == observe_compilation(lambda: compile_grammar(root))[1], text
    return grammar, behavior


def test_compile_files_matches_full_compilation_over_edits(root):
    compiler = IncrementalCompiler()
    pipeline = None
    for text, is_core_reused in EDITS:
        grammar, _ = compile_and_compare(compiler, root, text)
        assert (grammar and grammar.pipeline is pipeline) == is_core_reused, text
        pipeline = grammar.pipeline if grammar else pipeline


def test_compile_files_detects_changed_or_missing_word_list(root):
    compiler = IncrementalCompiler()
    _, before = compile_and_compare(compiler, root, FOOD)
    root.with_name("野菜.txt").write_text("鶏\n", "utf-8")
    assert compile_and_compare(compiler, root, FOOD)[1][0] != before[0]
    root.with_name("野菜.txt").unlink()
    assert compile_and_compare(compiler, root, FOOD)[0] is None


def test_compile_files_recompiles_rule_that_model_reads(root, cli):
    texts = ["弱火で", "切った", "大根を", "煮る。"]
    heads = [3, 2, 3, -1]
    bunsetsu = [{"text": text, "head": head, "label": "D"} for text, head in zip(texts, heads, strict=True)]
    gold = root.with_name("gold.json")
    gold.write_text((json.dumps({"text": "".join(texts), "bunsetsu": bunsetsu}) + "\n") * 50, "utf-8")
    root.write_text(CORE + MODEL + HEAT, "utf-8")
    assert cli("train", "-g", root, gold, "--save").returncode == 0
    compiler = IncrementalCompiler()
    for text in (HEAT, HEAT.replace("煮る", "切る"), FOOD, FOOD.replace("2", "7")):
        compile_and_compare(compiler, root, MODEL + text)
