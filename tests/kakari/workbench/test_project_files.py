"""Tests of the file access policy and of saving."""

import os

import pytest

from kakari.workbench.project_files import MAX_EDITABLE_BYTES


def test_resolve_path_rejects_names_outside_project(call_api, project_directory):
    (project_directory / ".git").mkdir()
    (project_directory / ".git" / "notes.txt").write_text("hidden")
    (project_directory / "script.py").write_text("code")
    secret_path = project_directory.parent / "secret.kkr"
    names = [
        *("../secret.kkr", "suites/../../secret.kkr", "..\\secret.kkr", str(secret_path), "../new.kkr"),
        *("<built-in>/../../README.md", f"<built-in>/{secret_path}", ".git/notes.txt", "script.py"),
        *("", "suites", "a\0.kkr", "./grammar.kkr", "grammar.kkr:stream.txt"),
    ]
    for name in names:
        call_api("read", 403, name=name)
        call_api("save", 403, name=name, text="x", version=None)
        call_api("compile", 403, drafts={name: "x"})
        call_api("errors", 403, drafts={}, files=[name], raw=False)
        call_api("add", 403, suite=name, chunks=["猫"], heads=[None], labels=[None])
    assert sorted(path.name for path in project_directory.parent.iterdir()) == ["project", "secret.kkr"]
    project_file_names = [
        file["name"] for file in call_api("overview")["files"] if file["place"] == "project"
    ]
    assert project_file_names == ["grammar.kkr", "suites/main.txt"]


def test_resolve_path_rejects_symlinks_out_of_project(create_api_client, project_directory, create_symlink):
    create_symlink(project_directory / "linked.kkr", project_directory.parent / "secret.kkr")
    create_symlink(project_directory / "dangling.kkr", project_directory.parent / "made.kkr")
    create_symlink(project_directory / "up", project_directory.parent)
    call_api = create_api_client(project_directory / "grammar.kkr")
    for name in ("linked.kkr", "dangling.kkr", "up/secret.kkr", "up/made.kkr"):
        call_api("read", 403, name=name)
        call_api("save", 403, name=name, text="x", version=None)
    assert not any(
        "secret" in file["name"] or "linked" in file["name"] for file in call_api("overview")["files"]
    )
    create_symlink(project_directory / "baselines", project_directory.parent)
    assert "outside the project" in call_api("accept", 403, chosen=None)["error"]
    create_symlink(project_directory / "suites" / "linked.txt", project_directory.parent / "secret.kkr")
    assert "--suite" in call_api("test", 403, drafts={})["error"]
    assert sorted(path.name for path in project_directory.parent.iterdir()) == ["project", "secret.kkr"]


def test_built_in_files_and_data_paths_are_read_only(create_api_client, project_directory):
    data = project_directory.parent / "text.txt"
    data.write_text("猫が鳴く。\n", "utf-8")
    call_api = create_api_client(project_directory / "grammar.kkr", data_paths=[str(data)])
    for name in ("<built-in>/ja-rules/tagset.kkr", data.resolve().as_posix()):
        document = call_api("read", name=name)
        assert document["text"] and not document["writable"]
        call_api("save", 403, name=name, text=document["text"], version=document["version"])


def test_save_file_rejects_stale_version(call_api, project_directory):
    grammar_path = project_directory / "grammar.kkr"
    version = call_api("read", name="grammar.kkr")["version"]
    new_version = call_api("save", name="grammar.kkr", text="# one\n", version=version)["version"]
    call_api("save", 409, name="grammar.kkr", text="# stale\n", version=version)
    call_api("save", 409, name="grammar.kkr", text="# as new\n", version=None)
    original_stat = grammar_path.stat()
    grammar_path.write_bytes(b"# two\n")
    os.utime(grammar_path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    call_api("save", 409, name="grammar.kkr", text="# three\n", version=new_version)
    assert grammar_path.read_bytes() == b"# two\n"
    assert sorted(path.name for path in project_directory.iterdir()) == ["grammar.kkr", "suites"]


def test_save_file_preserves_file_on_write_error_and_concurrent_change(
    call_api, project_directory, monkeypatch
):
    grammar_path = project_directory / "grammar.kkr"
    version = call_api("read", name="grammar.kkr")["version"]
    original_bytes = grammar_path.read_bytes()

    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    assert "No space" in call_api("save", 422, name="grammar.kkr", text="# mine\n", version=version)["error"]
    assert grammar_path.read_bytes() == original_bytes
    monkeypatch.setattr(os, "fsync", lambda descriptor: grammar_path.write_bytes(b"# theirs\n"))
    call_api("save", 409, name="grammar.kkr", text="# mine\n", version=version)
    assert grammar_path.read_bytes() == b"# theirs\n"


@pytest.mark.parametrize("name", ["語彙　一覧.tsv", "rules/deep/more.KKR"])
def test_save_file_preserves_bom_and_crlf(call_api, project_directory, name):
    call_api("save", name=name, text="", version=None)
    (project_directory / name).write_bytes("\ufeff語\r\n猫\r\n".encode())
    document = call_api("read", name=name)
    assert document["text"] == "語\n猫\n"
    call_api("save", name=name, text="語\n犬\n", version=document["version"])
    assert (project_directory / name).read_bytes() == "\ufeff語\r\n犬\r\n".encode()


def test_read_and_save_reject_invalid_or_oversized_files(call_api, project_directory):
    (project_directory / "old.txt").write_bytes("猫\n".encode("cp932"))
    assert "old.txt:1" in call_api("read", 422, name="old.txt")["error"]
    (project_directory / "large.txt").write_bytes(b"a" * (MAX_EDITABLE_BYTES + 1))
    assert "4 MB" in call_api("read", 422, name="large.txt")["error"]
    assert "no such file" in call_api("read", 422, name="absent.txt")["error"]
    for text in ("a" * (MAX_EDITABLE_BYTES + 1), "\ud800", "a\0"):
        call_api("save", 422, name="new.txt", text=text, version=None)
    assert not (project_directory / "new.txt").exists()
