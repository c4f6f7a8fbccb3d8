"""The settings of `mine` and `lm` declarations, and their errors."""

import pytest

from kakari.compiler.driver import compile_grammar
from kakari.dsl.diagnostics import GrammarError
from tests.toy import compile_toy_grammar


def compile_job(line):
    return compile_grammar("project/g.kkr", {"project/g.kkr": f'include "ja-rules"\n{line}\n'.encode()})


def test_read_job_settings_returns_keyword_arguments():
    grammar = compile_job(
        'mine m = nagao(corpus: ("a.txt", "b.txt"), gap: 5, second_pattern: "[動詞]", unit: token)'
    )
    settings = grammar.read_job_settings("mine", "m")
    assert [path.replace("\\", "/") for path in settings.pop("corpus")] == ["project/a.txt", "project/b.txt"]
    assert settings == {"method": "nagao", "gap": 5, "second_pattern": "[動詞]", "unit": "token"}


@pytest.mark.parametrize(
    ("line", "error_position", "expected_text"),
    [
        ("mine m = ikehra()", "ikehra", "did you mean ikehara?"),
        ("mine m = nagao(min_lenght: 2)", "min_lenght", "did you mean min_length?"),
        ("mine m = nagao(min_count: 1)", "1", "from 2 to"),
        ("mine m = nagao(top: 2.5)", "2.5", "expected an integer"),
        ("mine m = nagao(unit: word)", "word", "character, token, lemma"),
        ("mine m = nagao(top: 1, top: 2)", "top: 2", "set twice"),
        ("mine m = nagao(3)", "3", "NAME: VALUE"),
        ("mine m = nagao(corpus: text)", "text", "in quotes"),
        ("mine m = nagao(min_length: 3, max_length: 2)", "m =", "exceeds max_length"),
        ("lm m = kneser_ney(prefixes: 1)", "1", "expected a word"),
    ],
)
def test_read_job_reports_invalid_setting(line, error_position, expected_text):
    with pytest.raises(GrammarError) as raised:
        compile_toy_grammar(line + "\n")
    [error] = raised.value.diagnostics
    assert line[error.span.column - 1 :].startswith(error_position)
    assert expected_text in error.message + error.hint


@pytest.mark.parametrize(
    ("line", "expected_text"),
    [
        ('mine m = nagao(pattern: "[形容司]")', "did you mean 形容詞?"),
        ('mine m = nagao(pattern: "[名詞")', "g.kkr:2:25"),
        ("lm m = kneser_ney(collocations: ない名前)", "not a set or a mining job"),
    ],
)
def test_read_job_checks_patterns_and_names_against_grammar(line, expected_text):
    with pytest.raises(GrammarError) as raised:
        compile_job(line).read_job_settings(line.split()[0], "m")
    assert expected_text in str(raised.value)
