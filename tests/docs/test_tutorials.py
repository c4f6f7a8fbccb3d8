"""Runs the tutorials. A `console` block holds commands and their output; a `kkr FILE` block is appended."""

import re
import shlex
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def read_code_blocks(name):
    return re.findall(r"^```(.*)\n((?s:.*?))^```$", (DOCS / name).read_text("utf-8"), re.MULTILINE)


def to_pattern(expected_output):
    """`…` is any lines, and a score any score."""
    lines = (re.sub(r"\d+\\\.\d{3}", r"[\\d.]+", re.escape(line)) for line in expected_output.splitlines())
    return "".join(r"(?:.*\n)*?" if line == "…" else line + r"\n" for line in lines)


def test_both_tutorials_have_the_same_commands_and_output():
    assert read_code_blocks("tutorial.ja.md") == read_code_blocks("tutorial.md")


def test_tutorial_output_matches_documentation(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("kakari.regression.grammar_snapshot.get_cache_directory", lambda: tmp_path / "cache")
    executed_commands = []
    for kind, body in read_code_blocks("tutorial.md"):
        if kind != "console":
            with open(kind.removeprefix("kkr "), "a", encoding="utf-8") as stream:
                stream.write(body)
            continue
        for line, expected_output in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", body, re.MULTILINE):
            piped, _, line = line.rpartition(" | ")
            program, *arguments = shlex.split(line)
            if program == "cd":
                monkeypatch.chdir(*arguments)
                continue
            result = cli(*arguments, input=piped.removeprefix("echo "))
            assert re.fullmatch(to_pattern(expected_output), result.stdout), (
                f"{line}\n{result.stdout}{result.stderr}"
            )
            assert result.returncode == expected_output.endswith("Failed.\n")
            executed_commands.append(arguments[0])
    assert set(executed_commands) == {"new", "parse", "add", "test", "explain"}
