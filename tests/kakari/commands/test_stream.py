"""`stream`, `frames` and `explain --step`."""

import json

import pytest

from kakari.commands.stream import open_live_tree

GRAMMAR_OPTIONS = ("-g", "ja-rules")


def parse_json_lines(result):
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_stream_writes_json_line_per_bunsetsu(cli):
    steps = parse_json_lines(cli("stream", *GRAMMAR_OPTIONS, input="\ufeff猫が池の魚を食べた。\r\nはい"))
    assert [(step["sentence"], step["heads"], step["newest"]) for step in steps] == [
        (0, [], "A"),
        (0, ["A"], "A"),
        (0, ["A", 2], "A"),
        (0, [3, 2, 3], None),
        (1, [], None),
    ]
    assert steps[3]["bunsetsu"] == ["猫が", "池の", "魚を", "食べた。"]
    assert (steps[3]["final"], steps[3]["labels"]) == (True, ["D"] * 3)


def test_stream_writes_step_before_input_ends(spawn):
    process = spawn("stream", *GRAMMAR_OPTIONS)
    process.stdin.write("猫が白い魚を食べ".encode() + "た".encode()[:2])
    process.stdin.flush()
    assert json.loads(process.stdout.readline())["bunsetsu"] == ["猫が"]
    remainder, _ = process.communicate("た".encode()[2:])
    assert json.loads(remainder.splitlines()[-1])["bunsetsu"][-1] == "食べた"


def test_stream_tree_shows_pending_heads_and_escapes_controls(cli):
    output = cli("stream", *GRAMMAR_OPTIONS, "--to", "tree", input="猫が\x1b[2J魚を食べた。").stdout
    assert "(A)" in output
    assert "\x1b" not in output


def test_open_live_tree_keeps_only_finished_tree(parser, capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    with open_live_tree() as write:
        for step in parser.stream().feed("猫が魚を食べた。"):
            write(step)
    output = capsys.readouterr().out
    erase_line = "\x1b[2K"
    last_pending_offset = output.rindex("(A)")
    assert erase_line in output[last_pending_offset : output.index("食べた。")]


def test_stream_reads_other_encoding(cli):
    steps = parse_json_lines(
        cli("stream", *GRAMMAR_OPTIONS, "--encoding", "cp932", input="猫が鳴く。".encode("cp932"))
    )
    assert steps[-1]["bunsetsu"] == ["猫が", "鳴く。"]


@pytest.mark.parametrize(
    ("arguments", "data", "message"),
    [
        ([], "猫。\n".encode() + "猫が".encode("cp932"), "<stdin>:2: this is not UTF-8"),
        ([], "猫".encode()[:2], "<stdin>:1: this is not UTF-8"),
        (["--from", "knp"], "* 1D\n猫\nEOS\n", "<stdin>:2:"),
        (["--from", "json"], "{\n", "<stdin>:1:"),
        (["missing.txt"], "", "no such file"),
        (["--limit", "1"], "", "--limit"),
    ],
)
def test_stream_reports_bad_input(cli, arguments, data, message):
    result = cli("stream", *GRAMMAR_OPTIONS, *arguments, input=data)
    assert result.returncode == 2
    assert message in result.stderr


def test_frames_counts_case_elements_by_predicate(cli):
    text = "猫が魚を食べた。\n犬が魚を食べる。\n猫が魚を見た。\n"
    rows = [
        line.split("\t")
        for line in cli("frames", *GRAMMAR_OPTIONS, "--min-count", 2, input=text).stdout.splitlines()
    ]
    assert rows == [
        ["case", "noun", "predicate", "count"],
        ["が", "*", "食べる", "2"],
        ["を", "*", "食べる", "2"],
        ["を", "魚", "食べる", "2"],
    ]


def test_frames_uses_treebank_arcs(cli, parser):
    knp = parser.parse("魚を食べて寝た。")[0].to("knp")
    last_rows = (
        cli(
            "frames", *GRAMMAR_OPTIONS, "--from", "knp", "--min-count", 1, input=treebank
        ).stdout.splitlines()[-1]
        for treebank in (knp, knp.replace("* 1D", "* 2D", 1))
    )
    assert list(last_rows) == ["を\t魚\t食べる\t1", "を\t魚\t寝る\t1"]


def test_frames_output_overrides_builtin_table(cli, tmp_path):
    cli("frames", *GRAMMAR_OPTIONS, "--min-count", 1, "-o", tmp_path / "mine.tsv", input="石を煮る。")
    (tmp_path / "grammar.kkr").write_text(
        'include "ja-rules"\ninclude "ja/frames.kkr"\noverride table 格フレーム from "mine.tsv"\n'
        "attach 枠\n  forbid when dep.ヲ格 and not 枠の頻度(dep, head.frame_predicate)\n",
        encoding="utf-8",
    )
    steps = parse_json_lines(cli("stream", "-g", tmp_path, input="石を洗って煮て食べた。"))
    assert [step["heads"][0] for step in steps[1:]] == ["A", 2, 2]


@pytest.mark.parametrize("grammar", ["ja-rules", "ja"])
def test_explain_step_matches_stream_and_sums_to_score(cli, grammar):
    text = "昨日友人が東京の書店で買った本を読んだ。"
    step = parse_json_lines(cli("stream", "-g", grammar, input=text))[3]
    [explanation] = parse_json_lines(cli("explain", "-g", grammar, text, "--step", 4, "--to", "json"))
    assert (explanation["step"]["bunsetsu"], explanation["step"]["heads"]) == (
        step["bunsetsu"],
        step["heads"],
    )
    for head, decision in zip(step["heads"], explanation["decisions"], strict=True):
        [selected] = [choice for choice in decision["choices"] if choice["chosen"]]
        assert selected["head"] == head or (selected["head"] is None and isinstance(head, str))
        for choice in decision["choices"]:
            assert sum(part["score"] for part in choice["parts"]) == choice["score"]


def test_explain_step_names_applied_and_deferred_hard_rules(cli, tmp_path):
    (tmp_path / "grammar.kkr").write_text(
        'include "ja-rules"\nattach 煮るだけ\n  forbid when dep.ヲ格 and head.lemma != 煮る\n',
        encoding="utf-8",
    )
    output = cli("explain", "-g", tmp_path, "石を / 洗って / 煮る。", "--step", 2).stdout
    lines = [line.split() for line in output.splitlines()]
    assert ["attaches", "to", "2:洗って", "forbidden"] in [line[:4] for line in lines]
    assert [line[3] for line in lines if line[:3] == ["hard", "rule", "煮るだけ"]] == [
        "removes",
        "waits",
        "waits",
    ]


def test_explain_step_uses_batch_parser_for_last_step(cli):
    last = cli("explain", *GRAMMAR_OPTIONS, "猫が鳴く。", "--step", 2)
    assert last.stdout == cli("explain", *GRAMMAR_OPTIONS, "猫が鳴く。").stdout
    assert "ends the sentence" in last.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["猫が鳴く。", "--step", 3], "there is no step 3"),
        (["猫が鳴く。犬も鳴く。", "--step", 1], "--step needs one sentence"),
        (["猫が鳴く。", "--step", 1, "--dep", 1], "does not go with"),
    ],
)
def test_explain_step_rejects_invalid_step(cli, arguments, message):
    result = cli("explain", *GRAMMAR_OPTIONS, *arguments)
    assert result.returncode == 2
    assert message in result.stderr
