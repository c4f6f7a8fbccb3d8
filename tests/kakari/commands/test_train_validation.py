"""`train` refuses a result that is clearly worse than the parser that it replaces."""

import random
from pathlib import Path

import pytest

from kakari.compiler.training import trainer
from kakari.tools import training_validation
from kakari.tools.parser_comparison import Comparison

NOUNS = ("猫", "犬", "鳥", "馬", "牛", "熊", "山", "川", "海", "空", "花", "星")
PLAIN_GRAMMAR = """include "ja-rules/tagset.kkr"
features 切れ目
  left.pos, right.pos
features 対
  dep.last_token.surface * head.last, min(distance, 2)
features 途中
  dep.last_token.surface
model 切る = linear(features: 切れ目, rate: 1, min_count: 1) from "chunk.kkm"
model 係る = linear(features: 対, rate: 1, min_count: 1) from "attach.kkm"
model 流す = linear(features: 途中, rate: 1, min_count: 1) from "stream.kkm"
pipeline 試し
  chunk 切る
  attach 係る
  stream 流す
"""
MODEL_NAMES = {"bunsetsu": "切る", "stated arcs": "係る", "arcs of unfinished sentences": "流す"}


def write_suite(name, sentence_count, seed=0):
    """A bunsetsu that ends in が attaches to the last one, and one that ends in の to the next."""
    rng = random.Random(seed)
    lines = []
    for _ in range(sentence_count):
        particles = [*rng.choices("がの", k=3), "の", "が"]
        arrows = {"が": "=>[見た。] /", "の": "=>"}
        parts = (f"{rng.choice(NOUNS)}{particle} {arrows[particle]} " for particle in particles)
        lines.append("".join(parts) + "見た。\n")
    Path(name).write_text("".join(lines), "utf-8")


def read_files():
    return {path: path.read_bytes() for path in Path().iterdir()}


def disable_features():
    """Make the next training useless, without a change to the features of the saved models."""
    grammar = PLAIN_GRAMMAR.replace("min_count: 1", "min_count: 100000")
    Path("grammar.kkr").write_text(grammar, "utf-8")


@pytest.fixture(autouse=True)
def trained_project(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("grammar.kkr").write_text(PLAIN_GRAMMAR, "utf-8")
    write_suite("large.txt", 120)
    result = cli("train", "large.txt", "--save", "--force")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("sentence_count", "target"), [(1, ["--save"]), (2, ["-o", "p.kkp"]), (9, ["--save"])]
)
def test_train_on_few_sentences_replaces_model_only_with_force(cli, sentence_count, target):
    write_suite("few.txt", sentence_count, seed=1)
    Path("few.txt").write_text(Path("few.txt").read_text("utf-8") * 2, "utf-8")
    original_files = read_files()
    result = cli("train", "few.txt", *target)
    assert result.returncode == 1 and read_files() == original_files
    assert all(text in result.stderr for text in (f"count of {sentence_count} ", "--continue", "--force"))
    assert cli("train", "few.txt", *target, "--force").returncode == 0
    assert read_files() != original_files


def test_train_continue_accepts_one_sentence(cli):
    write_suite("few.txt", 1, seed=1)
    result = cli("train", "few.txt", "--continue", "--save")
    assert result.returncode == 0 and "Not cross-validated" in result.stdout


@pytest.mark.parametrize("unit", MODEL_NAMES)
def test_train_rejects_worse_model_for_each_task(cli, unit):
    disable_features()
    original_files = read_files()
    result = cli("train", "large.txt", "--save", "--only", MODEL_NAMES[unit])
    assert result.returncode == 1 and read_files() == original_files
    assert f"{unit}: 100.0% right before" in result.stderr


def test_train_compares_with_existing_output(cli):
    assert cli("compile", "-o", "p.kkp").returncode == 0
    for path in Path().glob("*.kkm"):
        path.unlink()
    write_suite("few.txt", 1)
    result = cli("train", "few.txt", "-o", "p.kkp")
    assert result.returncode == 1 and "the existing p.kkp" in result.stderr
    assert cli("train", "few.txt", "-o", "new.kkp").returncode == 0


def test_train_accepts_retraining_when_baseline_memorized_held_out_sentences(cli):
    rng = random.Random(0)
    lines = (
        f"{1000 + index}が {rng.choice(['=>[見た。] /', '=>'])} 走った => 犬を => 見た。\n"
        for index in range(60)
    )
    Path("random.txt").write_text("".join(lines), "utf-8")
    grammar = PLAIN_GRAMMAR.replace(
        "dep.last_token.surface * head.last", "dep.first_token.surface * head.last"
    )
    Path("grammar.kkr").write_text(grammar, "utf-8")
    arguments = ("train", "random.txt", "--save", "--only", "係る")
    assert cli(*arguments, "--force").returncode == 0
    original_files = read_files()
    result = cli(*arguments)
    assert result.returncode == 0 and "may have seen them" in result.stdout
    assert read_files() == original_files  # so the saved model learned from every sentence


@pytest.mark.parametrize("calibration_size", [0, 60])
def test_train_fits_large_corpus_once_and_validates_it(cli, monkeypatch, calibration_size):
    fit_models = trainer.fit_models
    calls = []
    monkeypatch.setattr(training_validation, "LARGE_CORPUS_SIZE", 100)
    monkeypatch.setattr(trainer, "_HELD_OUT_FRACTION", calibration_size / 120)
    monkeypatch.setattr(trainer, "fit_models", lambda *arguments: calls.append(1) or fit_models(*arguments))
    disable_features()
    result = cli("train", "large.txt", "--save", "--only", "係る")
    assert (result.returncode, len(calls)) == (1, 1)
    assert f"Validated on {5 * (calibration_size or 24)} stated arcs" in result.stderr


def test_train_rejects_weights_that_fail_rule_examples(cli):
    examples = "".join(f"  example {noun}が => / 走った / 犬を / *見た。\n" for noun in NOUNS)
    rules = f'include "ja-rules/tagset.kkr"\nattach 文末へ\n  prefer 1 when head.last\n{examples}'
    Path("rules.kkr").write_text(rules, "utf-8")
    Path("near.txt").write_text("魚が => 走った => 犬を => 見た。\n", "utf-8")
    arguments = ("train", "-g", "rules.kkr", "near.txt", "--weight", "near.txt=100", "-o", "weights.kkr")
    result = cli(*arguments)
    assert result.returncode == 1, result.stderr
    assert "examples, 12 stated arcs: 100.0% right before, 0.0% after" in result.stderr
    assert not Path("weights.kkr").exists()


def test_train_checks_targets_before_reading_corpus(cli):
    Path("attach.kkm").chmod(0o444)
    Path("p.weights.kkr").write_text("set 語 = 猫\n", "utf-8")
    for arguments, cause in ((["--save"], "attach.kkm"), (["--weights", "-o", "p.kkp"], "p.weights.kkr")):
        result = cli("train", "large.txt", *arguments)
        assert result.returncode == 2 and cause in result.stderr and "Learning" not in result.stderr


def test_is_regression_requires_large_and_significant_loss():
    def is_regression(total_count, differences):
        return Comparison("attach", total_count, total_count, differences).is_regression(0.02)

    assert is_regression(200, [-1] * 6)
    assert is_regression(10, [-4])
    assert not is_regression(10, [-3])
    assert not is_regression(1000, [-1] * 20)
    assert not is_regression(200, [-1] * 20 + [1] * 14)
