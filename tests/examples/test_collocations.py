"""Runs the commands of the worked example's README, and checks what it says of them."""

import json
import re
import shlex
import shutil
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "collocations"


def test_collocation_example_matches_readme(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(EXAMPLE, tmp_path / "example"))
    idioms = Path("idioms.kkr")
    expected_output = {}
    shipped = idioms.read_text(encoding="utf-8")
    idioms.write_text("set 町の慣用句 =\n", encoding="utf-8")
    for command in re.findall(r"^kakari (.*)", Path("README.md").read_text(encoding="utf-8"), re.MULTILINE):
        result = cli(*shlex.split(command))
        assert result.returncode == 0, result.stdout + result.stderr
        expected_output[command] = result.stdout

    assert idioms.read_text(encoding="utf-8") == shipped
    assert "耳を傾けた。" in expected_output["parse unseen.txt"]
    assert expected_output["lm score town.kkl candidates.txt"].splitlines()[1].endswith("[足 を 運んだ] 。")
    result = json.loads(cli("lm", "eval", "town.kkl", "unseen.txt", "--to", "json").stdout)[
        "with_collocation"
    ]
    assert 0.75 < result["perplexity"] / result["bigram_perplexity"] < 0.85

    idioms.write_text(shipped.replace('  "足を運ぶ"\n', ""), encoding="utf-8")
    broken = cli("test")
    assert broken.returncode == 1
    assert "美術館" in broken.stdout
