"""`kakari test`: reports, output files and watch mode."""

import csv
import gzip
import io
import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.kakari.small_grammar import (
    BASELINE_PATH,
    FAR_CASE,
    FINAL_HEAD_RULE,
    HEAT_RULE,
    NEAR_CASE,
    SIMPLE_CASE,
)


def test_command_reports_fixed_broken_and_changed_sentences(project):
    project.write_suite(f"known: {FAR_CASE}", NEAR_CASE, SIMPLE_CASE, "写真を / 見た / 猫が => 鳴く。")
    project.accept_parses()
    assert project.get_statuses() == (True, {"known": 1, "passed": 3})
    project.write_rules(HEAT_RULE + FINAL_HEAD_RULE)
    report = project.run_tests()
    assert [
        (sentence["line"], sentence["status"], sentence["fails"]) for sentence in report["sentences"]
    ] == [
        (2, "broken", True),
        (1, "fixed", False),
        (4, "changed", False),
    ]
    assert [
        (row["edit"]["name"], row["fixed"], row["broken"], row["changed"]) for row in report["edits"]
    ] == [
        ("文末へ", 0, 1, 1),
        ("火加減", 1, 0, 0),
    ]
    assert report["suites"][0]["outdated_marks"] == [1]
    assert (
        "BROKEN  suites/main.txt:2  大根を切った猫が鳴く。\n"
        "  before          after\n"
        "  大根を-D        大根を-----D\n"
        "    切った-D        切った-D |\n"
        "        猫が-D          猫が-D\n"
        "        鳴く。          鳴く。\n"
        "  broken   大根を => 切った  became  大根を => 鳴く。\n"
        "           by attach 文末へ added (grammar.kkr:4)\n"
        "  wrong    大根を should attach to 切った\n"
    ) in project.cli("test").stdout


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.txt", ""), ("a.txt", "suite: 1\n# none\n"), ("a.yaml", "sentences:\n"), ("a.knp", "\n")],
)
def test_command_rejects_empty_or_missing_suite(project, name, text):
    assert project.cli("test").returncode == 2
    assert project.cli("test", name).returncode == 2
    Path("suites").mkdir()
    assert project.cli("test").returncode == 2
    project.write_suite(SIMPLE_CASE)
    project.write_file(f"suites/{name}", text)
    for arguments in ([], ["--accept"], ["--watch"]):
        result = project.cli("test", *arguments)
        assert result.returncode == 2 and f"{name}: this suite has no sentences" in result.stderr


def test_command_writes_junit_and_csv_reports(project):
    project.write_suite(
        NEAR_CASE, f"known: {FAR_CASE}", "<b>&\x01猫が => 鳴く。", "=1+1を => 切った / 猫が / 鳴く。"
    )
    project.accept_parses()
    project.write_rules(FINAL_HEAD_RULE)
    result = project.cli("test", "--junit", "out.xml", "--to", "csv", "--show", "all")
    root = ElementTree.parse("out.xml").getroot()
    cases = root.findall("testsuite/testcase")
    assert (root.get("tests"), root.get("skipped")) == ("4", "1")
    assert int(root.get("failures")) == project.run_tests()["suites"][0]["failures"]
    assert cases[0].find("failure").get("message") == "大根を should attach to 切った"
    assert "文末へ added (grammar.kkr:2)" in cases[0].find("failure").text
    assert cases[2].get("name").startswith("<b>&")
    assert result.returncode == 1 and result.stdout.startswith("\ufeff")
    rows = list(csv.DictReader(io.StringIO(result.stdout[1:])))
    assert (rows[0]["status"], rows[0]["after"]) == ("broken", "大根を => 鳴く。")
    assert rows[-1]["sentence"].startswith("'=1+1")


@pytest.mark.parametrize("target", ["suites/main.txt", "base.kkr", str(BASELINE_PATH)])
def test_command_never_overwrites_input_with_report(project, target):
    project.write_suite(SIMPLE_CASE)
    project.accept_parses()
    before = Path(target).read_bytes()
    assert project.cli("test", "--junit", target).returncode == 2
    assert project.cli("test", "-o", target).returncode == 2
    assert Path(target).read_bytes() == before


@pytest.mark.parametrize("options", [["--junit", "out.xml"], ["-o", "out.xml"], ["--junit", "out.xml.gz"]])
@pytest.mark.parametrize("path", ["grammar.kkr", "suites/main.txt"])
def test_command_replaces_previous_junit_report_on_error(project, options, path):
    project.write_suite(SIMPLE_CASE)
    assert project.cli("test", *options).returncode == 0
    project.write_file(path, "attach / / x\n")
    assert project.cli("test", *options).returncode == 2
    with (gzip.open if options[1].endswith(".gz") else open)(options[1], "rb") as stream:
        root = ElementTree.parse(stream).getroot()
    assert (root.get("tests"), root.get("errors")) == ("1", "1")
    assert f"{path}:1" in root.find("testsuite/testcase/error").text


def test_watch_runs_on_each_save_and_survives_error(project, spawn):
    project.write_suite(FAR_CASE)
    project.accept_parses()
    process = spawn("test", "--watch", "--to", "json")

    def read_statuses():
        return {status for status, count in json.loads(process.stdout.readline())["counts"].items() if count}

    assert read_statuses() == {"known"}
    project.write_rules('include "more.kkr"')
    while b"there is no file more.kkr" not in (line := process.stderr.readline()):
        assert line
    # The watcher has recorded the missing file by the time it prints the error.
    project.write_file("more.kkr", HEAT_RULE)
    assert read_statuses() == {"fixed"}
    project.accept_parses()
    assert read_statuses() == {"passed"}
    project.write_file("suites/other.yaml", "sentences:\n- 猫が => 鳴く。")
    assert read_statuses() == {"passed", "new"}


def test_watch_shows_diff_before_blame_on_terminal(project, monkeypatch):
    project.write_suite(FAR_CASE)
    project.accept_parses()
    project.write_rules(HEAT_RULE + FINAL_HEAD_RULE)
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setattr("kakari.regression.file_watcher.FileWatcher.wait_for_change", lambda self: sys.exit())
    _, first, second = project.cli("test", "--watch").stdout.split("FIXED")
    assert "by attach 火加減" not in first and "by attach 火加減" in second
