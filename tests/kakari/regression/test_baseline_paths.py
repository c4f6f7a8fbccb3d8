"""The pairing of suites with baselines, where an error would hide a regression."""

import os
import re
import shutil
from pathlib import Path

import pytest

from tests.kakari.small_grammar import (
    FAR_CASE,
    FINAL_HEAD_RULE,
    HEAT_RULE,
    NEAR_CASE,
    SIMPLE_CASE,
)


@pytest.fixture
def external_suites(project, monkeypatch):
    project.write_file("x/dev/s.txt", FAR_CASE)
    project.write_file("y/dev/s.txt", NEAR_CASE)
    project.write_file("project/grammar.kkr", 'include "../base.kkr"')
    monkeypatch.chdir("project")
    return [os.path.abspath(f"../{name}/dev/s.txt") for name in "xy"]


@pytest.mark.skipif(os.name == "nt", reason="symbolic links need a privilege")
def test_find_suites_pairs_symlinked_suites_with_their_baselines(project):
    project.write_suite(NEAR_CASE)
    project.write_file("shared/more.txt", NEAR_CASE)
    os.symlink("../shared", "suites/linked")
    os.symlink("../suites", "shared/cycle")
    project.accept_parses()
    os.symlink("main.txt", "suites/alias.txt")
    os.symlink("main.txt", "suites/second_alias.txt")
    project.write_rules(FINAL_HEAD_RULE)
    assert project.get_statuses() == (False, {"broken": 2})
    shutil.rmtree("shared")
    assert project.cli("test").returncode == 2


@pytest.mark.parametrize("directory", ["suites", "data", "../external"])
def test_require_baseline_suites_rejects_missing_suite(project, monkeypatch, directory):
    project.write_file("project/grammar.kkr", 'include "../base.kkr"')
    monkeypatch.chdir("project")
    arguments = [] if directory == "suites" else [directory]
    project.write_file(f"{directory}/first.txt", SIMPLE_CASE)
    project.write_file(f"{directory}/nested/second.txt", NEAR_CASE)
    project.accept_parses(*arguments)
    shutil.rmtree(f"{directory}/nested")
    for options in ([], ["--accept"]):
        result = project.cli("test", *arguments, *options)
        assert result.returncode == 2 and "second.txt: this suite is missing" in result.stderr
    assert project.get_statuses(f"{directory}/first.txt") == (True, {"passed": 1})
    next(Path("baselines").rglob("second.*")).unlink()
    assert project.get_statuses(*arguments) == (True, {"passed": 1})


def test_get_baseline_path_separates_external_suites_with_equal_names(project, external_suites):
    for path in external_suites:
        project.accept_parses(path)
    project.write_file("grammar.kkr", f'include "../base.kkr"\n{HEAT_RULE}{FINAL_HEAD_RULE}')
    assert project.get_statuses(*external_suites) == (False, {"broken": 1, "fixed": 1})


def test_fallback_finds_released_baseline_only_for_its_suite(project, external_suites):
    project.accept_parses(external_suites[0])
    (path,) = Path("baselines").rglob("*.baseline")
    project.write_file(path.with_name("s.txt.baseline"), re.sub("# suite: .*\n", "", path.read_text("utf-8")))
    path.unlink()
    assert [suite["has_baseline"] for suite in project.run_tests(*external_suites)["suites"]] == [True, False]
    project.accept_parses(external_suites[1])
    assert project.get_statuses(*external_suites) == (True, {"known": 1, "passed": 1})


def test_fallback_finds_baseline_of_moved_external_suite(project, external_suites):
    project.accept_parses(*external_suites)
    os.renames("../x", "../moved/x")
    assert project.get_statuses("../moved/x/dev/s.txt") == (True, {"known": 1})
