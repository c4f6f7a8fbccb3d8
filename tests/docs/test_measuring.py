"""The commands in docs/measuring.md that use the built-in grammar's names run."""

import re
import shlex
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs" / "measuring.md").read_text("utf-8")
TEXT = "猫について話したので、彼は魚が餌を食べたと思う。\n"


@pytest.mark.parametrize("line", re.findall(r"^kakari .*[ぁ-鿿].*", PAGE, re.MULTILINE))
def test_documented_command_runs(cli, tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    Path("news.txt").write_text(TEXT, "utf-8")
    Path("articles.csv").write_text(f"genre,text\nblog,{TEXT}", "utf-8")
    assert cli("parse", "-g", "ja-rules", "news.txt", "--to", "knp", "-o", "gold.knp").returncode == 0
    result = cli(*shlex.split(line, comments=True)[1:], "-g", "ja-rules")
    assert result.returncode == 0 and "warning" not in result.stderr, result.stderr
    assert result.stdout or Path(shlex.split(line)[-1]).stat().st_size
