"""The cache of compiled grammars."""

import os
import random
import shutil

import pytest

import kakari.compiler
import kakari.dsl
import kakari.grammars
import kakari.runtime
from kakari import loading
from kakari.compiler.frontend import source_loader
from kakari.dsl.diagnostics import GrammarError
from kakari.runtime.engine import Engine
from tests.toy import TAGSET, build_toy_batch, make_toy_sentence


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "get_cache_directory", lambda: tmp_path / "cache")
    directory = tmp_path / "文 法"
    directory.mkdir()
    (directory / "grammar.kkr").write_text(TAGSET + 'include "more.kkr"\n', encoding="utf-8")
    (directory / "more.kkr").write_text('set s from "s.txt"\nattach r\n  prefer 1 when head.has(s)\n')
    (directory / "s.txt").write_text("b\n")
    return directory


def compute_score(directory):
    return (
        Engine(loading.load_compiled_parser(directory))
        .parse(build_toy_batch([make_toy_sentence("a / b")]))
        .trees.scores[0]
    )


def edit_file(path, old, new):
    """Keep the size and the times, so that only the content can tell."""
    before = path.stat()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_cache_skips_compiling_unchanged_grammar(project, monkeypatch):
    assert compute_score(project) == 1000
    monkeypatch.setattr(loading, "load_grammar", None)
    assert compute_score(project) == 1000


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"), [("more.kkr", "1", "2", 2000), ("s.txt", "b", "c", 0)]
)
def test_cache_detects_edit_to_any_file(project, file, old, new, expected):
    assert compute_score(project) == 1000
    edit_file(project / file, old, new)
    assert compute_score(project) == expected
    edit_file(project / file, new, old)
    assert compute_score(project) == 1000


def test_cache_detects_deleted_file(project):
    compute_score(project)
    (project / "s.txt").unlink()
    with pytest.raises(GrammarError, match=r"there is no file s\.txt"):
        compute_score(project)


def test_cache_detects_file_that_shadows_built_in(project):
    edit_file(project / "more.kkr", "set s", 'include "ja-rules/text.kkr"\nset s')
    assert compute_score(project) == 1000
    (project / "ja-rules").mkdir()
    (project / "ja-rules" / "text.kkr").write_text("attach own\n  prefer 4\n")
    assert compute_score(project) == 5000


@pytest.mark.parametrize("suffix", ["kkp", "json"])
def test_damaged_cache_file_is_rebuilt(project, tmp_path, capsys, suffix):
    compute_score(project)
    [entry] = (tmp_path / "cache").rglob(f"*.{suffix}")
    original = entry.read_bytes()
    rng = random.Random(0)
    variants = [b"", b"[1]", b"{}", original[:50], bytes(len(original))]
    for _ in range(20):
        variants.append(flipped := bytearray(original))
        flipped[rng.randrange(len(original))] ^= 1 << rng.randrange(8)
    for damaged in variants:
        entry.write_bytes(damaged)
        assert compute_score(project) == 1000
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("shared_file", ["grammar.kkr", "more.kkr"])
def test_cache_separates_projects_that_link_one_rule_file(project, tmp_path, shared_file):
    other = shutil.copytree(project, tmp_path / "other")
    (other / shared_file).unlink()
    (other / shared_file).symlink_to(project / shared_file)
    (other / "s.txt").write_text("c\n")
    assert [compute_score(project), compute_score(other), compute_score(project), compute_score(other)] == [
        1000,
        0,
        1000,
        0,
    ]


def test_retargeted_link_to_an_included_file_is_noticed(project):
    edit_file(project / "grammar.kkr", 'include "more.kkr"', 'include "more.kkr"\ninclude "link.kkr"')
    (project / "link.kkr").symlink_to("more.kkr")
    assert compute_score(project) == 1000
    (project / "extra.kkr").write_text("attach extra\n  prefer 4\n")
    (project / "link.kkr").unlink()
    (project / "link.kkr").symlink_to("extra.kkr")
    assert compute_score(project) == 5000


def test_new_dictionary_directory_is_noticed(project):
    edit_file(project / "grammar.kkr", "  columns", "  dictionary local\n  columns")
    assert loading.load_compiled_parser(project).config.tagsets[0].dictionary == "local"
    (project / "local").mkdir()
    assert loading.load_compiled_parser(project).config.tagsets[0].dictionary == str(project / "local")


def test_installs_with_different_built_in_rules_share_no_entry(project, tmp_path, monkeypatch):
    edit_file(project / "more.kkr", "set s", 'include "ja-rules/extra.kkr"\nset s')
    for weight in (2, 3):
        directory = tmp_path / f"install {weight}"
        (directory / "ja-rules").mkdir(parents=True)
        (directory / "ja-rules" / "extra.kkr").write_text(f"attach extra\n  prefer {weight}\n")
        for module in (loading, source_loader):
            monkeypatch.setattr(module, "BUILT_IN_DIRECTORY", directory)
        assert compute_score(project) == 1000 * (1 + weight)


@pytest.mark.parametrize("package", [kakari.compiler, kakari.dsl, kakari.grammars, kakari.runtime])
@pytest.mark.parametrize("file", ["top.py", "sub/deep/module.py", "sub/syntax.lark"])
def test_cache_key_covers_each_compiler_source(tmp_path, monkeypatch, package, file):
    monkeypatch.setattr(package, "__path__", [str(tmp_path)])
    (path := tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    path.write_text("1")
    before = loading._compute_cache_key(tmp_path)
    path.write_text("2")
    assert loading._compute_cache_key(tmp_path) != before


def test_unwritable_cache_is_ignored(project, tmp_path):
    (tmp_path / "cache").write_text("a file where the directory should be")
    assert compute_score(project) == 1000
