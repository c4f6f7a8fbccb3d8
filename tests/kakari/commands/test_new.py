"""`kakari new`."""

from pathlib import Path

import pytest


def test_new_creates_passing_project_with_effective_sample_rule(project, monkeypatch):
    assert project.cli("new", "deep/料理").returncode == 0
    monkeypatch.chdir("deep/料理")
    assert project.cli("check").returncode == 0
    assert project.cli("fmt", "--check").returncode == 0
    assert project.get_statuses() == (True, {"passed": 4})
    project.write_file(
        "grammar.kkr", Path("grammar.kkr").read_text("utf-8").replace("prefer 10", "avoid 100")
    )
    assert project.get_statuses() == (False, {"broken": 1, "passed": 3})


@pytest.mark.parametrize("existing_path", ["grammar.kkr", "grammar.yaml", "suites/main.txt", "baselines"])
def test_new_never_overwrites_and_rolls_back(project, existing_path):
    project.write_file(f"p/{existing_path}", "mine")
    before = sorted(Path("p").rglob("*"))
    assert project.cli("new", "p").returncode == 2
    assert sorted(Path("p").rglob("*")) == before
    assert Path("p", existing_path).read_text() == "mine"
