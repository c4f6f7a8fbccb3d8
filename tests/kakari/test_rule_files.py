"""Rule files through the whole product: each syntax parses alike, and no edit gives a traceback."""

import random
import re

import pytest

from kakari.checking import check
from kakari.runtime.storage.grammar_paths import BUILT_IN_DIRECTORY

TEXT = """\
姉は京都(昔の都で、寺が多い)に住んでいる。
弱火で切った大根を煮ながら、母は「今日は早く帰る」と言った。
赤い花と白い花、それに青い空の写真を3枚撮ったので、友人に送りました。
"""

GRAMMAR = """\
kakari 1
include "ja-rules/tagset.kkr"
text 記号
  enders 。
  quotation 「 」
  parenthesis （ ）
  replace つゝ つつ
  letters "01" "０１"
word 猫吸い = [名詞 普通名詞]
  example 猫吸いを / する
repair 敬称
  before [名詞]+
  match 語:[surface=殿] さま?
  after !"、"
  set subpos = 普通名詞
  counter 猫が / 鳴く
set 調理 = 煮る 焼く
set 慣用句 from "words.txt"
table 類語 from "table.tsv"
scale 段 = A < B
token 自立語 = [名詞|動詞|形容詞 !形式名詞]
token trailing = is([特殊]) or surface ~ "^[、。]+$"
attribute 主辞 = either(last(tokens: 自立語), first_token)
attribute 語 = each(tokens: if 自立語 then lemma)
attribute 頻度 = 類語(主辞.lemma).頻度 + length(主辞.surface)
  example *大根を / 煮る
define 同義(a, b) = 類語(a.主辞.lemma).分類 = 類語(b.主辞.lemma).分類
chunk 切る
  split 2 [助詞]+ / [自立語] when not right.continues(慣用句)
  example 猫が / 鳴く。
class 同時 sets 段 = A
  match を / [動詞] ながら|つつ{1,2} $
  when not last and count(before: it.has(調理)) in 0..2
  counter *猫が / 鳴く
attach 近く
  avoid 0.5 per distance - 1
  barrier it.段 > A
attach 火加減
  require when dep.starts(弱火) and head.has(調理) and head.head = none
  example 弱火で => / 大根を / *煮る
coordinate 同類
  score 4 when 同義(dep, head) or shares(dep.語, head.語) > 0 or any(c in head.children: c.label = P)
  example 大根と =P> 人参
features 基本
  dep.頻度 * head.段, bucket(distance, 1, 2..5, 6..), 近く, suffix(dep.主辞.lemma, 1)
model 係り先 = boosted_trees(features: 基本, rounds: 5)
pipeline 標準
  beam 4
output head_token = 主辞
output deprel = if dep.label in (P, I) then "conj" else "dep"
"""
LEXEME = re.compile(r'"[^"\n]*"|\w+|\s+|.')
REPLACEMENT_VALUES = [
    "none",
    "0",
    "-1",
    "0.5",
    "999999999",
    '""',
    "[]",
    "()",
    "it",
    "self",
    "left",
    "tokens",
    "^",
    "/",
    "1..",
]


def test_parse_output_is_equal_for_kkr_yaml_and_compiled_parser(cli, tmp_path):
    source = BUILT_IN_DIRECTORY / "ja-rules"
    converted = tmp_path / "文法 yaml"
    compiled = tmp_path / "文法.kkp"
    assert cli("fmt", "--to", "yaml", "-g", "ja-rules", "-o", converted).returncode == 0
    assert not list(converted.rglob("*.kkr"))
    assert cli("compile", "-g", converted, "-o", compiled).returncode == 0
    for output_format in ("json", "knp", "conllu"):
        outputs = {
            cli("parse", "-g", grammar, "--to", output_format, input=TEXT).stdout
            for grammar in (source, converted, compiled)
        }
        assert len(outputs) == 1
        assert "大根" in outputs.pop()
    assert check(compiled).examples == check(source).examples


@pytest.fixture
def grammar_directory(tmp_path):
    (tmp_path / "words.txt").write_text("気が付く\n", "utf-8")
    (tmp_path / "table.tsv").write_text("語\t分類\t頻度\n大根\t野菜\t3\n人参\t野菜\t1\n", "utf-8")
    (tmp_path / "grammar.kkr").write_text(GRAMMAR, "utf-8")
    return tmp_path


def mutate_grammar(rng):
    """Return GRAMMAR with random edits; most replace one word or value, so that the syntax stays valid."""
    lexemes = LEXEME.findall(GRAMMAR)
    code_indices = [index for index, lexeme in enumerate(lexemes) if not lexeme.isspace()]
    word_indices = [
        index for index in code_indices if lexemes[index][-1].isalnum() or lexemes[index][0] == '"'
    ]
    lines = GRAMMAR.splitlines(keepends=True)
    for _ in range(rng.randint(1, 2)):
        index = rng.choice(word_indices)
        line_index = rng.randrange(len(lines))
        match rng.randrange(8):
            case 0:
                lexemes[rng.choice(code_indices)] = rng.choice(["", lexemes[rng.choice(code_indices)]])
            case 1:
                return "".join(
                    [*lines[:line_index], rng.choice(["", *lines]), *lines[line_index + rng.randrange(2) :]]
                )
            case 2 | 3:
                lexemes[index] = rng.choice(REPLACEMENT_VALUES)
            case 4:
                lexemes[index] += (
                    rng.choice([".", "(", ", ", " * ", " = ", "|"]) + lexemes[rng.choice(word_indices)]
                )
                if "(" in lexemes[index]:
                    lexemes[index] += ")"
            case _:
                lexemes[index] = lexemes[rng.choice(word_indices)]
    return "".join(lexemes)


def check_mutation(grammar_directory, seed):
    path = grammar_directory / "grammar.kkr"
    result = check(path, {str(path): mutate_grammar(random.Random(seed)).encode()})
    assert all(diagnostic.span.file for diagnostic in result.diagnostics), result.diagnostics
    if result.errors:
        return "errors"
    return "failures" if result.failures else "passed"


def test_check_returns_result_for_any_mutation(grammar_directory):
    original = check(grammar_directory)
    assert original.passed(), original.diagnostics
    assert {check_mutation(grammar_directory, seed) for seed in range(250)} == {
        "errors",
        "failures",
        "passed",
    }
