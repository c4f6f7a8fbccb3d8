"""The `project` fixture: a temporary project with the small grammar."""

import json
from pathlib import Path

import pytest

from kakari.compiler.driver import compile_grammar
from tests.kakari.small_grammar import BASE_GRAMMAR, MODEL_DECLARATIONS, generate_sentences


class Project:
    """A project in the working directory, whose grammar includes BASE_GRAMMAR."""

    def __init__(self, cli):
        self.cli = cli
        self.write_file("base.kkr", BASE_GRAMMAR)
        self.write_rules("")

    def write_file(self, name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text.encode() if isinstance(text, str) else text)

    def write_rules(self, text):
        """Write grammar.kkr, with `text` starting on line 2."""
        self.write_file("grammar.kkr", f'include "base.kkr"\n{text}')

    def write_suite(self, *lines):
        self.write_file("suites/main.txt", "".join(line + "\n" for line in lines))

    def compile_grammar(self):
        return compile_grammar("grammar.kkr")

    def accept_parses(self, *arguments):
        result = self.cli("test", "--accept", *arguments)
        assert result.returncode == 0, result.stderr
        return result

    def run_tests(self, *arguments):
        """Return the JSON report of `kakari test` with `arguments`, after checking the exit code."""
        result = self.cli("test", "--to", "json", *arguments)
        assert result.stdout, result.stderr
        report = json.loads(result.stdout)
        assert result.returncode == (0 if report["passed"] else 1)
        return report

    def get_statuses(self, *arguments):
        """Return whether `kakari test` passes, and its nonzero counts by status."""
        report = self.run_tests(*arguments)
        return report["passed"], {status: count for status, count in report["counts"].items() if count}

    def get_blamed_edits(self, *arguments):
        """Return the distinct tuples of edits to which moved arcs are attributed."""
        return {
            tuple(
                (edit["kind"], edit["name"], edit["change"], edit["file"], edit["line"])
                for edit in arc["blame"]
            )
            for sentence in self.run_tests(*arguments)["sentences"]
            for arc in sentence["arcs"]
        }

    def train_models(self, attach_to_last, models=MODEL_DECLARATIONS):
        """Fit `models` on trees in which every bunsetsu attaches to the last, or to the next."""
        lines = []
        for bunsetsu in generate_sentences(150, seed=9):
            root = len(bunsetsu) - 1
            heads = [root if attach_to_last else dependent + 1 for dependent in range(root)] + [-1]
            records = [
                {"text": text, "head": head, "label": "D"} for text, head in zip(bunsetsu, heads, strict=True)
            ]
            lines.append(json.dumps({"text": "".join(bunsetsu), "bunsetsu": records}) + "\n")
        self.write_file("gold.json", "".join(lines))
        self.write_rules(models)
        result = self.cli("train", "gold.json", "--save", "--force")
        assert result.returncode == 0, result.stderr


@pytest.fixture
def project(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("kakari.regression.grammar_snapshot.get_cache_directory", lambda: tmp_path / "cache")
    return Project(cli)
