"""Files that earlier releases wrote. They must never be written anew."""

import json
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from kakari import loading
from kakari.compiler.models.serialization import read_model
from kakari.runtime import parser_file
from kakari.runtime.engine import Engine
from kakari.runtime.errors import KakariError
from kakari.runtime.parser_file import write_parser
from tests.toy import build_toy_batch, make_toy_sentence

# A toy grammar with chunk and attachment models: linear, networks with and without a hidden layer, and trees.
RELEASED = Path(__file__).with_name("released")
PARSER = RELEASED / "parser-1.kkp"
# The same grammar with repairs, classes, outputs, loops and a second tagset, compiled by 0.2.0.
PARSER_2 = RELEASED / "parser-2.kkp"
SENTENCES = ["w1:X d:R w2:X a w3:X b:V w4:X a", "w5:X a w6:X b:V w7:X d:R w8:X a w9:X c:V w1:X a"]


@pytest.fixture(autouse=True)
def isolated_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "get_cache_directory", lambda: tmp_path / "cache")


@pytest.mark.parametrize(
    "load", [loading.load_compiled_parser, lambda path: loading.load_grammar(path).compiled_parser]
)
def test_parser_version_1_gives_recorded_parse(load):
    trees = (
        Engine(load(PARSER))
        .parse(build_toy_batch([make_toy_sentence(text) for text in SENTENCES], chunked=False))
        .trees
    )
    assert trees.first_token.tolist() == list(range(0, 20, 2))
    assert trees.heads.tolist() == [3, 2, 3, -1, 1, 2, 5, 4, 5, -1]
    assert trees.labels.tolist() == [0, 0, 1, 0, 0, 1, 0, 0, 1, 0]
    assert trees.scores.tolist() == pytest.approx([-51, -79, -2, 0, -160, -28, -41, -38, -3, 0], abs=5)
    confidence = [0.95, 0.925, 1, 1, 0.853, 0.974, 0.96, 0.963, 1, 1]
    assert trees.confidence.tolist() == pytest.approx(confidence, abs=0.005)


def test_parser_version_1_is_recompiled_once_and_not_modified(tmp_path, monkeypatch):
    path = shutil.copy(PARSER, tmp_path / "old.kkp")
    first = loading.load_compiled_parser(path)
    monkeypatch.setattr(loading, "load_grammar", None)
    assert loading.load_compiled_parser(path).programs == first.programs
    assert path.read_bytes() == PARSER.read_bytes()


def test_parser_version_1_without_sources_is_rejected(tmp_path, monkeypatch):
    bare = replace(loading.load_compiled_parser(PARSER), sources={})
    with monkeypatch.context() as earlier:
        earlier.setattr(parser_file, "PARSER_FORMAT_VERSION", 1)
        write_parser(bare, tmp_path / "bare.kkp")
    with pytest.raises(KakariError, match=r"bare\.kkp: does not carry its rule files"):
        loading.load_compiled_parser(tmp_path / "bare.kkp")


def read_members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.parametrize(
    "load", [loading.load_compiled_parser, lambda path: loading.load_grammar(path).compiled_parser]
)
def test_parser_version_2_gives_recorded_parse(load):
    batch = build_toy_batch([make_toy_sentence(text) for text in SENTENCES], chunked=False)
    parsed = Engine(load(PARSER_2)).parse(batch, ["head_token", "deprel", "classes.0"])
    assert parsed.trees.heads.tolist() == [3, 2, 3, -1, 1, 2, 5, 4, 5, -1]
    assert parsed.trees.labels.tolist() == [0, 0, 1, 0, 0, 1, 0, 0, 1, 0]
    assert parsed.trees.scores.tolist() == pytest.approx([-43, -46, -2, 0, -115, -28, -35, -30, -3, 0], abs=5)
    assert parsed.outputs["head_token"].tolist() == list(range(1, 20, 2))
    assert parsed.outputs["classes.0"].tolist() == [0, 0, 2, 0, 0, 2, 0, 0, 2, 1]
    assert [parsed.string_table[symbol] for symbol in parsed.outputs["deprel"][:4]] == ["a", "b", "a", ""]


def test_parser_version_2_is_saved_with_the_same_keys_and_arrays(tmp_path):
    write_parser(loading.load_compiled_parser(PARSER_2), tmp_path / "saved.kkp")
    assert read_members(tmp_path / "saved.kkp") == read_members(PARSER_2)


def test_compiler_emits_the_stored_program_ids():
    assert (
        loading.load_grammar(PARSER_2).compiled_parser.programs.keys()
        == loading.load_compiled_parser(PARSER_2).programs.keys()
    )


@pytest.mark.parametrize(
    ("name", "rule_digests"), [("model-1-kakari-0.1.kkm", {}), ("model-1-kakari-0.2.kkm", {"far": 597023167})]
)
def test_model_is_saved_with_the_same_keys_and_arrays(tmp_path, name, rule_digests):
    model = read_model(name, (RELEASED / name).read_bytes())
    (tmp_path / name).write_bytes(model.to_bytes())
    saved = read_members(tmp_path / name)
    expected = read_members(RELEASED / name)
    expected_manifest = json.loads(expected.pop("manifest.json")) | {"rule_digests": rule_digests}
    assert json.loads(saved.pop("manifest.json")) == expected_manifest
    assert saved == expected


def test_rule_digests_equal_those_that_released_models_store():
    assert {rule.name: rule.digest for rule in loading.load_grammar(PARSER_2).rules} == {
        "far": 597023167,
        "far_ranks": 980434193,
        "before_mark": 3252456790,
        "letters": 773053416,
        "crowded": 2055496421,
        "alike": 4138342021,
        "never": 1877559816,
        "similar": 119599494,
    }


def test_suite_and_baseline_version_1_detect_a_change(cli, tmp_path, monkeypatch):
    project = shutil.copytree(RELEASED / "project-kakari-0.2", tmp_path / "project")
    monkeypatch.chdir(project)
    result = cli("test")
    assert result.returncode == 0
    assert "4 sentences: 1 known to fail, 3 passed" in result.stdout + result.stderr
    with (project / "grammar.kkr").open("a", encoding="utf-8") as stream:
        stream.write("disable to_last\n")
    result = cli("test")
    assert result.returncode == 1
    assert "1 broken" in result.stdout + result.stderr
    assert "to_last" in result.stdout
