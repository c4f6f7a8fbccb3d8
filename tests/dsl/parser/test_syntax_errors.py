"""Malformed rule files. ▸ precedes the position that the error must report."""

import pytest

from kakari.dsl import limits
from kakari.dsl.diagnostics import render_diagnostic
from kakari.dsl.parser.entry_points import parse_rule_file

RULE = "attach 規則\n  "
CLASS = "class 種類\n  match "
YAML_RULE = "attach 規則:\n  "
YAML_CLASS = "class 種類:\n  match: "

KKR_CASES = [
    ("▸atach 規則\n  prefer 1", "did you mean `attach`?"),
    ("▸ｓｅｔ 格 = が", "did you mean `set`?"),
    ("▸set格 = が", "put a space after `set`"),
    ("▸prefer 2 when a", "indent this line"),
    ("▸  set 格 = が", "no declaration above it"),
    ("▸override", "a declaration is missing"),
    ("attac▸h", "a name is missing after `attach`"),
    ("set 格 ▸が を", "expected `=` or `from`"),
    ("include ▸ja", 'a file name in "quotes"'),
    ("include ▸「ja」", "LEFT CORNER BRACKET"),
    ('include ▸"ja”', "RIGHT DOUBLE QUOTATION MARK"),
    ('include ▸""', "nothing between these quotes"),
    ("set 格 = ▸[が, を]", "put spaces between the words"),
    ("set 格 = ▸「が」「を」", "LEFT CORNER BRACKET"),
    ("set 数 = 1▸,200", "cannot be part of a bare word"),
    ("set 言語 = C▸# Java", "a comment needs a space"),
    ("set 格 = が ▸＃説明", "half-width #"),
    ("set 格 = が▸\u200b を", "ZERO WIDTH SPACE"),
    ("scale 段 = A ▸B", "`<`"),
    (RULE + "▸prefr 2", "did you mean `prefer`?"),
    (RULE + "▸match が", "it can begin with prefer, avoid"),
    (RULE + "▸attribute a = b", "start it at the margin"),
    (RULE + "when a\n  ▸and b", "indent this one further"),
    (RULE + "prefer ▸when a", "expected a number"),
    (RULE + "prefer ▸ー2", "is not the minus sign"),
    (RULE + "prefer 2 ▸wehn a", "did you mean `when`?"),
    (RULE + "prefer ▸99999999999", "at most 1,000,000,000"),
    (RULE + "forbid ▸dep.last", "`when`"),
    (RULE + "when a an▸d", "a condition or a value is missing after `and`"),
    (RULE + "when a and ▸or b", "missing before `or`"),
    (RULE + "when a ▸== b", "write a single ="),
    (RULE + "when 1 < a ▸< 3", "comparisons cannot follow one another"),
    (RULE + "when a ▸&& b", "join conditions with `and`"),
    (RULE + "when lemma = が▸|を", "lemma in (が, を)"),
    (RULE + "when ▸!a", "`not`"),
    (RULE + "when dep▸。lemma", "IDEOGRAPHIC FULL STOP"),
    (RULE + "when lemma = ▸'が'", "double quotes"),
    (RULE + "when lemma in (が ▸を)", "put a comma between values"),
    (RULE + "when a in ▸1.5..3", "must be integers"),
    (RULE + "when dep.has▸(が\n  barrier a", "this `(` is never closed"),
    (RULE + "when dep.has(▸)", "a word or a [tag] is missing"),
    (RULE + "when a▸)", "never opened"),
    (RULE + "when if a ▸b", "`then`"),
    (RULE + "▸example", "the sentence is missing"),
    (CLASS + "(▸[動詞)", "this `[` is never closed"),
    (CLASS + "は ▸、", 'write "、" in quotes'),
    (CLASS + "▸「動詞」", "[square brackets]"),
    (CLASS + "か▸？", "FULLWIDTH QUESTION MARK"),
    (CLASS + "か ▸?", 'write "?" in quotes'),
    (CLASS + "はい ▸！ $", "FULLWIDTH EXCLAMATION MARK"),
    (CLASS + "あ▸{3,2}", "write {2,3}"),
    (CLASS + "あ▸{999}", "at most 100"),
    (CLASS + "あ▸{x}", "write it like {2}"),
    ("chunk 数\n  join ▸２ / 人", "FULLWIDTH DIGIT TWO"),
    ("▸attribute a = " + "not " * 5000 + "b", "more than 100 levels"),
    ("▸attribute a = b" + ".head" * 5000, "more than 100 levels"),
    ("attribute a = " + "b or " * 1000 + "▸b", "at most 1,000 conditions"),
]

YAML_CASES = [
    ("助詞: [が]\n名詞: [本]\n▸助詞: [を]", "on line 1 and line 3"),
    (YAML_RULE + "when: a\n  ▸when: b", "on line 2 and line 3"),
    ("規則:\n▸　品詞: 助詞", "U+3000"),
    ("attach 規則:\n▸\twhen: a", "U+0009"),
    ("格▸： [が]", "FULLWIDTH COLON"),
    ("attach 規則▸：\n  when: a", "FULLWIDTH COLON"),
    (YAML_RULE + "when▸： a", "FULLWIDTH COLON"),
    (YAML_RULE + "when: a\n  barrier▸： b", "FULLWIDTH COLON"),
    (YAML_RULE + "when▸:a", "a space is missing after `:`"),
    ("格: ▸［が、を］", "FULLWIDTH LEFT SQUARE BRACKET"),
    ("格: [が▸\x85]", "U+0085"),
    ("格: ▸[が, を", "each bracket and quote is closed"),
    ("格: [▸[が]]", "as a list"),
    ("▸規則:\n  品詞: 助詞", "does not say what it declares"),
    (YAML_RULE + "when: a\n▸example: 猫が => 鳴く", "indent this line"),
    ("features 基本:\n  -▸", "a condition or a value is missing"),
    ("▸inclde: ja", "did you mean `include`?"),
    ("▸atach 規則:\n  when: a", "did you mean `attach`?"),
    ("▸- attach 規則", "a mapping of declarations"),
    ("table 類語: ▸a.tsv", "from: FILE"),
    ("a: ▸&x [が]", "`&` at the start of a value"),
    ("a: ▸!!python/name:os.system []", "`!` at the start of a value"),
    ("a: [[[[▸[" + "[" * 300, "nested more deeply"),
    (YAML_RULE + "example: ▸*猫が / 鳴く", "'single quotes'"),
    (YAML_RULE + "▸prefr: 2", "did you mean `prefer`?"),
    (YAML_RULE + "when: any(between▸: it.は)", "'single quotes'"),
    (YAML_RULE + "when: ▸“a and b”", "LEFT DOUBLE QUOTATION MARK"),
    (YAML_RULE + 'when: ▸"a ~ \\d"', "as an escape"),
    (YAML_CLASS + "▸[動詞] ながら", "'single quotes'"),
    (YAML_CLASS + "▸[動詞, 名詞] ながら", "'single quotes'"),
    # Positions inside each kind of string.
    (YAML_RULE + "when: 読点 and ▸or b", "missing before `or`"),
    (YAML_RULE + "when: 読点\n    and   a ▸== b", "write a single ="),
    (YAML_RULE + "when: 'a = \"it''s\" ▸&& b'", "join conditions"),
    (YAML_RULE + 'when: "a = \\"\\u304c\\" ▸&& b"', "join conditions"),
    (YAML_RULE + "when: >-\n    読点 and\n\n      a ▸== b", "write a single ="),
    (YAML_RULE + "when:\n    - a\n    - b ▸c", "is not allowed here"),
]


@pytest.mark.parametrize(
    ("path", "marked", "expected_message"),
    [("a.kkr", *case) for case in KKR_CASES] + [("a.yaml", *case) for case in YAML_CASES],
    ids=lambda text: text[-30:],
)
def test_parse_rule_file_reports_location_and_cause(path, marked, expected_message):
    preceding_lines = marked.partition("▸")[0].split("\n")
    text = marked.replace("▸", "")
    _, errors = parse_rule_file(path, text)
    assert [(error.span.line, error.span.column) for error in errors] == [
        (len(preceding_lines), len(preceding_lines[-1]) + 1)
    ]
    assert expected_message in render_diagnostic(errors[0], {path: text})


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("a.kkr", "attach 甲\n  when (a\n  prefer 1\n  avoid x\nset = が\nset 乙 = を\n"),
        ("a.yaml", "attach 甲:\n  when: (a\n  prefer: 1\n  avoid: x\n丙: [が] を\n乙: [を]\n"),
    ],
)
def test_parse_rule_file_reports_every_error_and_keeps_valid_lines(path, text):
    rule_file, errors = parse_rule_file(path, text)
    assert [error.span.line for error in errors] == [2, 4, 5]
    assert [(declaration.name.text, len(declaration.clauses)) for declaration in rule_file.declarations] == [
        ("甲", 1),
        ("乙", 0),
    ]
    assert rule_file.malformed_names == {"甲"}


@pytest.mark.parametrize("encoding", ["cp932", "utf-16", "utf-16-le"])
def test_parse_rule_file_rejects_other_encodings(tmp_path, encoding):
    (tmp_path / "a.kkr").write_bytes("set 格 = が\n".encode(encoding))
    (error,) = parse_rule_file(str(tmp_path / "a.kkr"))[1]
    assert "not UTF-8" in error.message


def test_parse_rule_file_enforces_limits():
    assert "at most" in parse_rule_file("a.kkr", "#" * (limits.MAX_FILE_CHARACTERS + 1))[1][0].message
    assert len(parse_rule_file("a.kkr", "猫が鳴く。\n" * 5000)[1]) == limits.MAX_ERRORS + 1
    assert "cannot be read" in parse_rule_file("no such file.kkr")[1][0].message
