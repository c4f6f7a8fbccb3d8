"""The manual's links, its index of the rule language, and the rules in its how-to guides."""

import re
from pathlib import Path

import pytest

from kakari.checking import check
from kakari.compiler.lowering import builtin_attributes
from kakari.compiler.models.declarations import HYPERPARAMETERS_BY_LEARNER
from kakari.dsl import keywords

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/*.md")])


def read_prose(path):
    return re.sub(r"(?ms)^```.*?^```", "", path.read_text("utf-8"))


def find_anchors(path):
    headings = re.findall(r"(?m)^#+ (.*)", read_prose(path))
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_relative_links_resolve(page):
    for file_name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_prose(page)):
        target = page.parent / file_name if file_name else page
        assert target.exists(), file_name
        assert not anchor or anchor in find_anchors(target), f"{file_name}#{anchor}"


def test_language_index_lists_every_keyword_and_builtin():
    index_text = (ROOT / "docs" / "language.md").read_text("utf-8").partition("## Index")[2]
    expected_names = {
        *keywords.DECLARATION_SAMPLES,
        *keywords.CLAUSE_SAMPLES,
        *keywords.RESERVED_WORDS,
        *builtin_attributes.TOKEN_ATTRIBUTES,
        *builtin_attributes.BUNSETSU_ATTRIBUTES,
        *builtin_attributes.TREE_ATTRIBUTES,
        *builtin_attributes.PAIR_ATTRIBUTES,
        *HYPERPARAMETERS_BY_LEARNER,
        *(name for settings in HYPERPARAMETERS_BY_LEARNER.values() for name in settings),
    }
    assert expected_names - set(re.findall(r"`(\w+)`", index_text)) == set()


def test_how_to_rules_pass_check(tmp_path):
    blocks = re.findall(r"(?ms)^```kkr\n(.*?)^```", (ROOT / "docs" / "how-to.md").read_text("utf-8"))
    (tmp_path / "grammar.kkr").write_text("\n".join(['include "ja"', *blocks]), "utf-8")
    result = check(tmp_path)
    assert (result.examples, result.diagnostics) == (4, [])
