"""The benchmark scripts import without their optional peers, and parse their arguments."""

import runpy
import sys
from pathlib import Path

import pytest

BENCHMARK_DIRECTORY = Path(__file__).parents[2] / "benchmarks"
HELPER_MODULES = {"data_files", "processes"}
MODULE_NAMES = {path.stem for path in BENCHMARK_DIRECTORY.glob("*.py")}


@pytest.fixture
def benchmark_imports(monkeypatch):
    """Make the scripts importable from each other, and the optional peers not importable."""
    monkeypatch.syspath_prepend(BENCHMARK_DIRECTORY)
    for peer_name in ("jdepp", "pydivsufsort"):
        monkeypatch.setitem(sys.modules, peer_name, None)
    yield
    for module_name in MODULE_NAMES:
        sys.modules.pop(module_name, None)


@pytest.mark.parametrize("script_name", sorted(MODULE_NAMES - HELPER_MODULES))
def test_script_prints_help(script_name, benchmark_imports, monkeypatch, capsys):
    script_path = str(BENCHMARK_DIRECTORY / f"{script_name}.py")
    monkeypatch.setattr(sys, "argv", [script_path, "--help"])
    with pytest.raises(SystemExit) as exit_info:
        runpy.run_path(script_path, run_name="__main__")
    assert exit_info.value.code == 0
    assert "usage:" in capsys.readouterr().out
