"""The rules in docs/tokens.md do what the page says."""

import re
from pathlib import Path

import pytest

import kakari
from kakari.checking import check

PAGE = Path(__file__).parents[2] / "docs" / "tokens.md"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    blocks = re.findall(r"(?ms)^```(\w*)\n(.*?)^```", PAGE.read_text("utf-8"))
    directory = tmp_path_factory.mktemp("tokens")
    (directory / "grammar.kkr").write_text("\n".join(text for kind, text in blocks if not kind), "utf-8")
    return directory


def test_documented_examples_hold(project):
    findings = check(project)
    assert (findings.examples, findings.diagnostics) == (5, [])


def test_documented_rules_give_expected_tokens(project):
    parser = kakari.load(project)
    (sentence,) = parser.parse("學校のXQ12とガバガドッグとゆる体操")
    assert " ".join(token.lemma for token in sentence.tokens) == "学校 の XQ12 と ガバガ ドッグ と ゆる体操"
    (sentence,) = parser.parse("猫\tN,猫\nが\tP,が\n鳴く\tV,鳴く\n", "mecab")
    assert [token.pos for token in sentence.tokens] == ["N", "P", "V"]
    assert "が が が 助詞 9 格助詞 1" in sentence.to("knp")
