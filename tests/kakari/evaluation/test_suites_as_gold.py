"""Every command that reads gold data takes a suite with parentheses and partial annotation."""

from pathlib import Path

import pytest

from tests.kakari.small_grammar import HEAT_RULE, MODEL_DECLARATIONS, generate_sentences

IRREGULAR_LINES = [
    "祖母は =>[広げた。] / 地図（昭和三十年のもの）を => 広げた。",
    "猫（赤い猫が見た（昨日の）猫）が / 大根（切った大根）を => 煮る。",
    "弱火で =P>[煮る|切った] / 切った（猫が / 見た） / 大根を / 煮る。",
    "or: 弱火で => 切った（猫が見た） / 大根を / 煮る。",
    "*（猫が鳴く）",
    "*猫",
    "known: （昨日） / {猫と} / {犬が} / 鳴く。",
    "雨（強い雨）が降る。",
    "draft: 犬（赤い犬）が => 走る。",
]


@pytest.mark.parametrize(
    "arguments",
    [
        ["growth"],
        ["eval"],
        ["eval", "--raw"],
        ["rules", "--examples", "2"],
        ["query", "dep.has(を)", "--from", "suite"],
    ],
    ids=" ".join,
)
def test_reports_read_irregular_suite(project, arguments):
    project.write_rules(HEAT_RULE)
    project.write_suite(*IRREGULAR_LINES)
    result = project.cli(*arguments, "suites/main.txt")
    assert result.returncode == 0, result.stderr
    assert result.stdout


def test_doubt_reads_irregular_suite(project):
    project.train_models(attach_to_last=True)
    project.write_suite(*IRREGULAR_LINES)
    result = project.cli("doubt", "--from", "suite", "--plain", "suites/main.txt")
    assert "祖母は地図（昭和三十年のもの）を広げた。" in result.stdout.splitlines(), result.stderr


@pytest.mark.parametrize(
    ("rules", "arguments"),
    [
        (MODEL_DECLARATIONS, ["train", "--force", "-o", "out.kkp"]),
        (HEAT_RULE, ["train", "--force", "--weights", "-o", "out.kkp"]),
        (MODEL_DECLARATIONS, ["experiment", "curve", "--at", "20", "-o", "out.csv"]),
    ],
    ids=["models", "weights", "experiment"],
)
def test_training_reads_irregular_suite(project, rules, arguments):
    project.write_rules(rules)
    project.write_suite(*IRREGULAR_LINES * 3, *(" => ".join(parts) for parts in generate_sentences(40)))
    result = project.cli(*arguments, "suites/main.txt")
    assert result.returncode == 0, result.stderr
    assert Path(arguments[-1]).stat().st_size > 0


@pytest.mark.parametrize("arguments", [["eval"], ["rules"], ["train", "--weights", "-o", "out.kkp"]])
def test_gold_reader_rejects_suite_of_drafts(project, arguments):
    project.write_suite(*(f"draft: {' => '.join(parts)}" for parts in generate_sentences(5)))
    result = project.cli(*arguments, "suites/main.txt")
    assert result.returncode == 2 and "main.txt" in result.stderr
