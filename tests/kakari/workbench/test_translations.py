"""Tests of the Japanese translations of the page."""

import re
from pathlib import Path

import kakari.workbench

STATIC_DIRECTORY = Path(kakari.workbench.__file__).parent / "static"


def test_translations_cover_all_messages_with_same_placeholders():
    translations = dict(
        re.findall(r'^  "(.+)":\s+"(.+)",$', (STATIC_DIRECTORY / "japanese.js").read_text("utf-8"), re.M)
    )
    scripts = [
        path.read_text("utf-8") for path in STATIC_DIRECTORY.rglob("*.js") if path.parent.name != "vendor"
    ]
    used_messages = {
        english for script in scripts for english in re.findall(r'\bcreateMessage\(\s*"([^"]+)"', script)
    }
    assert len(used_messages) > 100
    assert used_messages - translations.keys() == set()
    for english, translation in translations.items():
        assert set(re.findall(r"{\w+}", english)) == set(re.findall(r"{\w+}", translation)), english
