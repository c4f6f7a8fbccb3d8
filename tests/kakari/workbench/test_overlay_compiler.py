"""Tests of compiling unsaved text over the files on disk."""

import json

import pytest

from kakari.loading import load_grammar
from kakari.runtime.parser_file import write_parser
from kakari.runtime.storage.grammar_paths import locate_grammar

PARSE_REQUEST = {"text": "弱火で切った大根を煮る。", "number": 0, "chunks": None, "view": "tree"}
LAST_HEAD_GRAMMAR = 'include "ja-rules"\nattach 遠くへ固定\n  require when dep.first and head.last\n'


def parse_first_head(call_api, drafts):
    result = call_api("parse", drafts=drafts, **PARSE_REQUEST)
    return result["parses"][0]["bunsetsu"][0]["head"], result["outdated"]


def test_overlay_compiler_prefers_drafts_and_keeps_last_valid_grammar(call_api, project_directory):
    assert parse_first_head(call_api, {}) == (1, False)
    assert parse_first_head(call_api, {"grammar.kkr": LAST_HEAD_GRAMMAR}) == (3, False)
    assert parse_first_head(call_api, {"grammar.kkr": LAST_HEAD_GRAMMAR + "attach"}) == (3, True)
    assert (
        "grammar.kkr:4"
        in call_api("test", 422, drafts={"grammar.kkr": LAST_HEAD_GRAMMAR + "attach"})["error"]
    )
    assert parse_first_head(call_api, {}) == (1, False)
    (project_directory / "grammar.kkr").write_text('include "more.kkr"\n', "utf-8")
    assert parse_first_head(call_api, {}) == (1, True)
    (project_directory / "more.kkr").write_text(LAST_HEAD_GRAMMAR, "utf-8")
    assert parse_first_head(call_api, {}) == (3, False)


@pytest.mark.parametrize(
    "line",
    [
        'include "../secret.kkr"',
        'include "ja-rules/../../secret.kkr"',
        'include "ja-rules/../../secre.kkr"',
        'include "../secre.kkr"',
        'set 語 from "../secret.kkr"',
        'table 表 from "..\\\\secret.kkr"',
    ],
)
def test_restricted_loader_rejects_paths_outside_project(call_api, line):
    diagnostics = call_api("check", drafts={"grammar.kkr": f'include "ja-rules"\n{line}\n'}, opened=[])[
        "diagnostics"
    ]
    assert [
        (diagnostic["line"], "outside the project" in diagnostic["message"]) for diagnostic in diagnostics
    ] == [(2, True)]
    assert "機密" not in json.dumps(diagnostics, ensure_ascii=False)


def test_allow_included_files_grants_read_only_access(create_api_client, project_directory):
    (project_directory.parent / "shared").mkdir()
    shared_grammar_path = project_directory.parent / "shared" / "grammar.kkr"
    shared_grammar_path.write_text(LAST_HEAD_GRAMMAR, "utf-8")
    (project_directory / "grammar.kkr").write_text('include "../shared"\n', "utf-8")
    call_api = create_api_client(project_directory / "grammar.kkr")
    assert parse_first_head(call_api, {}) == (3, False)
    assert not call_api("read", name=shared_grammar_path.resolve().as_posix())["writable"]


def test_built_in_grammar_and_compiled_parser_are_read_only(create_api_client, project_directory):
    write_parser(load_grammar(project_directory).compiled_parser, project_directory / "parser.kkp")
    for grammar in (locate_grammar("ja-rules"), project_directory / "parser.kkp"):
        call_api = create_api_client(grammar)
        overview = call_api("overview")
        assert not overview["writable"] and overview["suites"] == []
        assert "include" in call_api("read", name=overview["grammar"])["text"]
        call_api("save", 403, name="more.kkr", text="", version=None)
        assert "kakari new" in call_api("accept", 422, chosen=None)["error"]
        assert call_api("check", drafts={}, opened=[overview["grammar"]]).keys() == {"diagnostics"}
    assert parse_first_head(call_api, {}) == (1, False)
