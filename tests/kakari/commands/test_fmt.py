import os
from pathlib import Path

import pytest
from click.testing import CliRunner

from kakari.commands.fmt import command
from kakari.runtime.errors import KakariError

UNFORMATTED = "\ufeffset　格＝が、を # 説明\r\nattach 甲\r\n\tprefer 2.0 when(dep.格 in 格)"
FORMATTED = "set 格 = が を  # 説明\n\nattach 甲\n  prefer 2 when dep.格 in 格\n"
FORMATTED_YAML = "set 格: [が, を]  # 説明\n\nattach 甲:\n  prefer: 2 when dep.格 in 格\n"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_files(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text.encode())


def read_files(directory="."):
    files = (path for path in Path(directory).rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes().decode() for path in files}


def run_fmt(*arguments, stdin_text=""):
    return CliRunner().invoke(command, arguments, input=stdin_text.encode(), catch_exceptions=False)


def test_fmt_rewrites_in_place_unless_checking():
    write_files({"私の 規則.kkr": UNFORMATTED})
    assert run_fmt("--check", "私の 規則.kkr").exit_code == 1
    assert read_files() == {"私の 規則.kkr": UNFORMATTED}
    assert run_fmt("私の 規則.kkr").exit_code == 0
    assert read_files() == {"私の 規則.kkr": FORMATTED}
    assert run_fmt("--check", "私の 規則.kkr").exit_code == 0


def test_fmt_conversion_keeps_source_file():
    write_files({"a.kkr": UNFORMATTED})
    assert run_fmt("--to", "yaml", "a.kkr").stdout == FORMATTED_YAML
    run_fmt("a.kkr", "-o", "b.yaml")
    assert read_files() == {"a.kkr": UNFORMATTED, "b.yaml": FORMATTED_YAML}
    assert run_fmt("--to", "yaml", "a.kkr", "-o", "a.kkr").exit_code == 2


def test_fmt_reads_standard_input():
    assert run_fmt(stdin_text=UNFORMATTED).stdout == FORMATTED
    assert run_fmt("--from", "yaml", "--to", "kkr", "-", stdin_text=FORMATTED_YAML).stdout == FORMATTED
    assert [run_fmt("--check", stdin_text=text).exit_code for text in (UNFORMATTED, FORMATTED)] == [1, 0]


def test_fmt_changes_no_file_after_error():
    files = {"a.kkr": UNFORMATTED, "b.kkr": "attach 甲\n  prefer when\n"}
    write_files(files)
    with pytest.raises(KakariError, match=r"b\.kkr:2:10"):
        run_fmt("a.kkr", "b.kkr")
    assert read_files() == files


def test_fmt_keeps_old_file_when_interrupted(monkeypatch):
    def raise_interrupt(descriptor):
        raise KeyboardInterrupt

    write_files({"a.kkr": UNFORMATTED})
    monkeypatch.setattr(os, "fsync", raise_interrupt)
    assert run_fmt("a.kkr").exit_code != 0
    assert read_files() == {"a.kkr": UNFORMATTED}


def test_fmt_rejects_what_yaml_cannot_express():
    write_files({"a.kkr": "weight 甲 = 1\nweight 甲 = 2\n"})
    with pytest.raises(KakariError, match=r"a\.kkr:2:1: .*cannot be written in the yaml"):
        run_fmt("a.kkr", "-o", "a.yaml")
    assert list(read_files()) == ["a.kkr"]


PROJECT = {
    "g/grammar.kkr": 'include "ja"\ninclude "parts/a.kkr"\ninclude "../shared.kkr"\n',
    "g/parts/a.kkr": 'include "../grammar.kkr"\ntable  表 from "t.tsv"\n',
    "g/parts/t.tsv": "語\n",
    "g/suite.yaml": "a:   [b]",
    "shared.kkr": UNFORMATTED,
}


def test_fmt_formats_only_included_files_inside_directory():
    write_files(PROJECT)
    run_fmt("g")
    assert read_files() == {**PROJECT, "g/parts/a.kkr": PROJECT["g/parts/a.kkr"].replace("  ", " ")}


def test_fmt_converts_directory_with_its_data_files():
    write_files({**PROJECT, "out/keep.txt": ""})
    run_fmt("--to", "yaml", "g", "-o", "out/twin")
    assert read_files("out") == {
        "keep.txt": "",
        "twin/grammar.yaml": "include:\n  - ja\n  - parts/a.yaml\n  - ../../shared.kkr\n",
        "twin/parts/a.yaml": "include: ../grammar.yaml\ntable 表:\n  from: t.tsv\n",
        "twin/parts/t.tsv": "語\n",
    }
    with pytest.raises(KakariError, match="already exists"):
        run_fmt("--to", "yaml", "g", "-o", "out")


def test_fmt_rewrites_includes_of_relocated_file():
    write_files(PROJECT)
    run_fmt("g/grammar.kkr", "-o", "twin.yaml")
    assert read_files()["twin.yaml"] == "include:\n  - ja\n  - g/parts/a.kkr\n  - shared.kkr\n"
