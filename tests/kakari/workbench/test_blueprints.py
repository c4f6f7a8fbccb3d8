"""Tests of the HTTP API, partly against the output of the corresponding commands."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kakari.regression.attribution import blame_runner
from kakari.workbench.parse_service import MAX_TEXT_LENGTH

TEXT = "私は弱火で、切った大根と人参（赤いもの）を煮る。"
SENTENCE_SELECTION = {"drafts": {}, "number": 0, "chunks": None}


def test_parse_and_explain_match_cli(call_api, project_directory, cli):
    lines = cli(
        "parse", "-g", project_directory, "--to", "json", "--nbest", 10, input=TEXT
    ).stdout.splitlines()
    parses = call_api("parse", text=TEXT, view="best", **SENTENCE_SELECTION)["parses"]
    assert len(parses) > 1
    for key in ("tokens", "bunsetsu", "coordinations", "parentheses", "score"):
        assert [parse[key] for parse in parses] == [json.loads(line)[key] for line in lines]
    result = call_api(
        "explain", text=TEXT, dependent=1, head=None, label=None, rule=None, **SENTENCE_SELECTION
    )
    cli_output = json.loads(cli("explain", "-g", project_directory, "--to", "json", TEXT).stdout)
    assert result["score"] == cli_output["score"]
    parts = result["bunsetsu"][1]["candidates"][0]["parts"]
    assert {"name": "火加減は隣へ", "file": "grammar.kkr", "line": 5}.items() <= max(
        parts, key=lambda part: part["score"]
    ).items()
    for part in parts:
        call_api("read", name=part["file"])


def test_parse_steps_and_explain_step_match_cli(call_api, project_directory, cli):
    lines = cli("stream", "-g", project_directory, "--to", "json", input=TEXT).stdout.splitlines()
    cli_steps = [json.loads(line) for line in lines]
    for chunks in (None, cli_steps[-1]["bunsetsu"]):
        steps = call_api("parse", text=TEXT, view="steps", **SENTENCE_SELECTION | {"chunks": chunks})["steps"]
        assert len(steps) == len(cli_steps) > 3
        for step, cli_output in zip(steps, cli_steps, strict=True):
            nodes = step["bunsetsu"]
            received_count = step["heard"]
            heads = [box["head"] for box in nodes[: received_count - 1]]
            assert [
                head if head < received_count else nodes[head]["text"].strip("()") for head in heads
            ] == cli_output["heads"]
        selection = {"drafts": {}, "sentence": TEXT, "chunks": chunks}
        result = call_api("explain_step", step=3, **selection)
        assert result["step"]["heads"] == cli_steps[2]["heads"] and len(result["decisions"]) == 2
        for step in (0, len(steps), 99):
            call_api("explain_step", 422, step=step, **selection)


def test_blame_is_separate_from_test_and_interrupted_by_compile(call_api, project_directory, monkeypatch):
    call_api("accept", chosen=None)
    text = (project_directory / "grammar.kkr").read_text("utf-8")
    drafts = {"grammar.kkr": text + "attach 私は隣へ\n  require when dep.has(私) and distance = 1\n"}

    def collect_blamed_names(endpoint):
        arcs = (
            arc for sentence in call_api(endpoint, drafts=drafts)["sentences"] for arc in sentence["arcs"]
        )
        return {tuple(edit["name"] for edit in arc["blame"]) for arc in arcs}

    assert collect_blamed_names("test") == {()}
    with monkeypatch.context() as patch:
        find_causes = blame_runner.find_causes
        patch.setattr(
            blame_runner,
            "find_causes",
            lambda *arguments: call_api("compile", drafts=drafts) and find_causes(*arguments),
        )
        assert call_api("blame", drafts=drafts) is None
    assert collect_blamed_names("blame") == {("私は隣へ",)}


def test_check_covers_open_suites_and_files_not_included(call_api):
    drafts = {"suites/main.txt": "猫が => 鳴く。\n犬が / / 走る。\n", "more.kkr": "attach\n"}
    result = call_api("check", drafts=drafts, opened=["grammar.kkr", *drafts])["diagnostics"]
    assert [(item["file"], item["line"], item["severity"]) for item in result] == [
        ("suites/main.txt", 2, "error"),
        ("more.kkr", 0, "warning"),
        ("more.kkr", 1, "error"),
    ]


def test_add_creates_suite_and_replaces_conflicting_sentence(call_api, project_directory):
    (project_directory / "suites" / "main.txt").unlink()
    (project_directory / "suites").rmdir()
    sentence = {
        "suite": "suites/main.txt",
        "chunks": ["弱火で", "切った", "大根を", "煮る。"],
        "labels": [None] * 4,
    }
    first_location = call_api("add", heads=[1, None, None, None], **sentence)
    assert call_api("add", 409, heads=[3, None, None, None], **sentence)["kind"] == "merge_conflict"
    assert call_api("add", heads=[3, None, None, None], resolution="replace", **sentence) == first_location
    assert call_api("test", drafts={})["counts"]["failing"] == 1
    call_api("add", 422, heads=[0, None, None, None], **sentence)


def test_add_merges_with_existing_annotation(call_api, project_directory):
    suite_path = project_directory / "suites" / "main.txt"
    suite_path.write_text("suite: 1\nknown: {猫と} =P> {犬が} / 鳴く。\nor: 猫と犬が => 鳴く。\n", "utf-8")
    chunks = ["猫と", "犬が", "鳴く。"]
    call_api("add", suite="suites/main.txt", chunks=chunks, heads=[None, 2, None], labels=[None] * 3)
    expected = "suite: 1\nknown: {猫と} =P> {犬が} => 鳴く。\nor: 猫と犬が => 鳴く。\n"
    assert suite_path.read_text("utf-8") == expected


def test_suite_run_uses_unsaved_suite_text(call_api, project_directory):
    call_api("accept", chosen=None)
    saved_text = (project_directory / "suites" / "main.txt").read_text("utf-8")
    report = call_api("test", drafts={"suites/main.txt": "私は => 本を / 読んだ。\n" + saved_text})
    assert [(sentence["line"], sentence["status"]) for sentence in report["sentences"]] == [(1, "failing")]
    call_api("test", 422, drafts={"suites/main.txt": "猫が / / 鳴く。\n"})
    assert call_api("test", drafts={})["counts"]["passed"] == 3
    (project_directory / "suites" / "raw.tsv").write_text("text\tid\n猫が鳴く。\t1\n", "utf-8")
    report = call_api("test", drafts={"suites/raw.tsv": "text\tid\n犬が走る。\t1\n"})
    assert [sentence["text"] for sentence in report["sentences"]] == ["犬が走る。"]


def test_accept_of_broken_sentence_requires_flag_and_current_line_number(call_api, project_directory):
    call_api("accept", chosen=None)
    with (project_directory / "grammar.kkr").open("a", encoding="utf-8") as stream:
        stream.write("attach 私は隣へ\n  require when dep.has(私) and distance = 1\n")
    assert (
        call_api("accept", chosen=None) == call_api("accept", chosen=["suites/main.txt:2"]) == {"accepted": 0}
    )
    request = {"accept_broken": True, "expected_text": "私は赤い花を見た。"}
    assert (
        "no longer on this line" in call_api("accept", 422, chosen=["suites/main.txt:2"], **request)["error"]
    )
    assert call_api("test", drafts={})["counts"]["broken"] == 2
    assert call_api("accept", chosen=["suites/main.txt:3"], **request) == {"accepted": 1}


def test_suite_run_reports_dangling_symlink(call_api, project_directory, create_symlink):
    create_symlink(project_directory / "suites" / "more", project_directory / "missing")
    assert call_api("overview")["suites"] == ["suites/main.txt"]
    assert "symbolic link" in call_api("test", 422, drafts={})["error"]


def test_suite_paths_replace_project_suites(create_api_client, project_directory):
    external_suite = project_directory.parent / "other.txt"
    external_suite.write_text("犬が => 走る。\n", "utf-8")
    call_api = create_api_client(project_directory / "grammar.kkr", suite_paths=[str(external_suite)])
    (sentence,) = call_api("test", drafts={})["sentences"]
    assert call_api("accept", chosen=[f"{sentence['file']}:{sentence['line']}"]) == {"accepted": 1}
    assert call_api("test", drafts={})["counts"]["passed"] == 1


def test_sentence_endpoints_accept_arbitrary_text(call_api):
    characters = st.characters(codec="utf-8", exclude_characters="\0\n\r") | st.sampled_from(
        "猫がを。（）「」 /*=>#"
    )

    @settings(max_examples=15)
    @given(st.text(characters, max_size=12))
    def check_round_trip(suffix):
        text = "猫" + suffix
        parse = call_api("parse", text=text, view="tree", **SENTENCE_SELECTION)["parses"][0]
        result = call_api(
            "explain", text=text, dependent=0, head=None, label=None, rule=None, **SENTENCE_SELECTION
        )
        assert [item["head"] for item in result["bunsetsu"]] == [item["head"] for item in parse["bunsetsu"]]
        single_bunsetsu = {"chunks": [parse["text"]], "heads": [None], "labels": [None]}
        assert call_api("complete", drafts={}, **single_bunsetsu)["text"] == parse["text"]
        assert call_api("add", suite="suites/main.txt", **single_bunsetsu)["line"] > 3

    check_round_trip()


def test_endpoints_reject_invalid_values(call_api):
    assert (
        "5,000"
        in call_api("parse", 422, text="猫" * (MAX_TEXT_LENGTH + 1), view="tree", **SENTENCE_SELECTION)[
            "error"
        ]
    )
    call_api("parse", 422, text=" \n", view="tree", **SENTENCE_SELECTION)
    call_api("parse", 422, text=5, view="tree", **SENTENCE_SELECTION)
    call_api("parse", 422, text="猫")
    for dependent in (-5, 99):
        call_api(
            "explain",
            422,
            text=TEXT,
            dependent=dependent,
            head=None,
            label=None,
            rule=None,
            **SENTENCE_SELECTION,
        )
    for chunks, heads, labels in (([], [], []), (["猫"], [], []), (["猫", " "], [1, None], ["D", "X"])):
        call_api("complete", 422, drafts={}, chunks=chunks, heads=heads, labels=labels)
    call_api("records", 422, drafts={}, files=[], ablate=False)
    call_api("unknown_endpoint", 404)


@pytest.mark.parametrize(
    ("changes", "invalid_key"),
    [
        ({"number": "0"}, "number"),
        ({"number": True}, "number"),
        ({"sentence_index": 0}, "sentence_index"),
        ({"unknown": 0}, "unknown"),
        ({"\ud800": 0}, ""),
        ({"text": "\ud800"}, "text"),
        ({"chunks": ["猫", "\udc00"]}, "chunks"),
        ({"drafts": {"grammar.kkr": "\ud800"}}, "drafts"),
        ({"drafts": {"\ud800.kkr": ""}}, "drafts"),
    ],
)
def test_parse_request_names_invalid_key(call_api, changes, invalid_key):
    body = SENTENCE_SELECTION | {"text": "猫", "view": "tree"} | changes
    assert f"invalid request key '{invalid_key}" in call_api("parse", 422, **body)["error"]


def test_suite_paths_allow_symlinked_external_directory(create_api_client, project_directory, create_symlink):
    (project_directory.parent / "shared").mkdir()
    (project_directory.parent / "shared" / "more.txt").write_text("犬が => 走る。\n", "utf-8")
    create_symlink(project_directory / "suites" / "shared", project_directory.parent / "shared")
    call_api = create_api_client(
        project_directory / "grammar.kkr", suite_paths=[str(project_directory / "suites")]
    )
    assert call_api("accept", chosen=None) == {"accepted": 4}
