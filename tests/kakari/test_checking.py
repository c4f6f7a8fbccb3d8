import json

import pytest

from kakari.checking import check
from kakari.dsl.diagnostics import render_diagnostic

# A separate small grammar, so that these tests do not depend on the built-in rules.
BASE = """\
include "ja-rules/tagset.kkr"
include "ja-rules/spelling.kkr"
chunk 助詞の後
  split 1 [助詞] / [!助詞 !特殊]
attach 近く
  avoid 1 per distance
"""
FAR_ATTACH_RULE = "attach 遠く\n  prefer {} when dep.ends(で) and head.has(煮る)\n  "
FAR_ARC_EXAMPLE = "弱火で => / 切った / 大根を / *煮る"
CLASS_RULE = "class 主格\n  match が $\n  "
JOIN_RULE = "chunk 連語\n  join に / ついて\n  "


@pytest.fixture
def check_rules(tmp_path):
    def run_check(text, base=BASE):
        (tmp_path / "grammar.kkr").write_text(f"{base}{text}\n", "utf-8")
        result = check(tmp_path)
        assert not result.errors, [render_diagnostic(error) for error in result.errors]
        return result

    return run_check


@pytest.mark.parametrize(
    "text",
    [
        FAR_ATTACH_RULE.format(9) + f"example {FAR_ARC_EXAMPLE}",
        FAR_ATTACH_RULE.format(9) + "example 弱火で＝Ｄ＞大根を／＊煮る",
        FAR_ATTACH_RULE.format(9) + "counter 弱火で => 切った / 大根を / 煮る",
        "attach 禁止\n  forbid when head.ends(を)\n  example 弱火で => / 大根を / *煮る",
        "attach 回避\n  avoid 5 when head.ends(を)\n  example 弱火で => / 大根を / *煮る",
        "coordinate 並列\n  score 2 when dep.ends(と)\n  example 猫と =P> 犬",
        "attach 孫\n  prefer 1 when head.head.has(煮る)\n  example 冬の => 大根を / 煮る",
        CLASS_RULE + "example *猫が / 鳴く",
        CLASS_RULE + r"counter *１\/２を / 猫が / 食べる",
        "attribute 助詞列 = each(tokens: if is([助詞]) then lemma)\n  example *猫が / 鳴く",
        JOIN_RULE + "example 猫についての / 話",
        JOIN_RULE + "counter 猫に / 話す",
        "word 猫吸い = [名詞 普通名詞]\n  example 猫吸いを / する",
    ],
)
def test_check_passes_valid_example(check_rules, text):
    result = check_rules(text)
    assert (result.examples, result.failures) == (1, [])


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (FAR_ATTACH_RULE.format(1) + f"example {FAR_ARC_EXAMPLE}", "弱火で attaches to 切った, not to 煮る"),
        (
            FAR_ATTACH_RULE.format(9) + "example 弱火で => 焼く",
            "`head.has(煮る)` is false for 弱火[名詞 普通名詞] で[",
        ),
        (FAR_ATTACH_RULE.format(9) + "example 弱火で =P> 煮る", "has the label D, not P"),
        (FAR_ATTACH_RULE.format(9) + f"counter {FAR_ARC_EXAMPLE}", "遠く fires on 弱火で => 煮る"),
        ("attach 禁止\n  forbid when head.ends(へ)\n  example 弱火で => 煮る", "fires on no arc from 弱火で"),
        (CLASS_RULE + "example *猫が / *鳴いた", "does not hold for 鳴いた\n"),
        (CLASS_RULE + "example *鳴いた", "鳴いた[動詞 タ形 lemma=鳴く]"),
        (CLASS_RULE + "counter *猫が / 鳴く", "主格 holds for 猫が"),
        (JOIN_RULE + "example 猫に / 話す", "does not apply"),
        (JOIN_RULE + "example 猫についての話", "chunked differently: 猫についての / 話"),
        (JOIN_RULE + "counter 猫について / 話す", "applies before ついて"),
        ("word 猫吸い = [名詞 普通名詞]\n  example 犬を / 洗う", "does not apply"),
        # Examples that test nothing must not pass.
        (CLASS_RULE + "example 猫が / 鳴く", "marks no bunsetsu"),
        (CLASS_RULE + "example 猫が*鳴く", "marks no bunsetsu"),
        (CLASS_RULE + "example / /", "there is no bunsetsu"),
        (CLASS_RULE + "example *猫が => 鳴く", "has no arrow"),
        (JOIN_RULE + "example *猫について", "has no `*`"),
        (FAR_ATTACH_RULE.format(9) + "example 弱火で / 煮る", "states one arc"),
        (FAR_ATTACH_RULE.format(9) + "example *弱火で => 煮る", "to the right of the arrow"),
        (FAR_ATTACH_RULE.format(9) + "example 弱火で =>", "no bunsetsu after"),
        (FAR_ATTACH_RULE.format(9) + "example 冬に => 弱火で => 煮る", "states one arc"),
        (FAR_ATTACH_RULE.format(9) + "example 弱火で =X> 煮る", "X is not a label"),
    ],
)
def test_check_reports_cause_of_failing_example(check_rules, text, expected_message):
    (failure,) = check_rules(text).failures
    assert expected_message in render_diagnostic(failure)
    assert failure.span.line == (BASE + text).count("\n") + 1


def test_check_matches_examples_to_their_rules_across_groups(check_rules):
    text = "".join(
        f"class 数{index}\n  match {index}\n  example *{index + (index % 50 == 7)}を / 足す\n"
        for index in range(150)
    )
    result = check_rules(text)
    assert result.examples == 150
    assert [failure.message.split()[0] for failure in result.failures] == ["数7", "数57", "数107"]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("class 甲\n  when last_token.lemma = ので", "ので is not a lemma: it has the lemma のだ"),
        ("class 甲\n  match [lemma=走った]", "it has the lemma 走る"),
        ("class 甲\n  match 猫について", "splits it as 猫 に ついて"),
        ("class 甲\n  match について", "splits it as に ついて"),
        ("set 内 = 猫 黒い猫\nset 外 = 内 犬\nclass 甲\n  match 外", "黒い猫 is not one token"),
        ("set 乙 = ので\nclass 甲\n  when first_token.lemma in 乙", "ので is not a lemma"),
        ('class 甲\n  match " "', "white space is never a token"),
        ("set 乙 = 猫", "nothing uses the set 乙"),
        ("set 乙 =\nclass 甲\n  match 乙|猫", "has no words"),
        ("set 乙 = 猫 犬 猫\nclass 甲\n  match 乙", "猫 occurs twice"),
        ("attach 甲\n  avoid 1 per distance", "says the same as 近く"),
        ("class 乙\n  match 猫\ndisable 乙\nattach 甲\n  prefer 1 when dep.乙", "can never fire"),
        (
            "class 甲\n  match 猫\n  example 黒い / *猫が / 鳴く",
            "in running text this is chunked differently",
        ),
    ],
)
def test_check_warns_once_of_likely_mistake(check_rules, text, expected_message):
    (warning,) = check_rules(text).warnings
    assert expected_message in warning.message + warning.hint


@pytest.mark.parametrize(
    "text",
    [
        "class 甲\n  match ので|走った|ズバッグル|ABC|10",
        "class 甲\n  match させる|させて\n  example *食べさせて",
        "class 甲\n  when last_token.lemma in (のだ, 走る)",
        "set 乙 = 気が付く\nclass 甲\n  when within(乙)",
        "word 猫吸い = [名詞 普通名詞]\nclass 甲\n  match 猫吸い",
    ],
)
def test_check_accepts_matchable_words(check_rules, text):
    assert check_rules(text).warnings == []


def test_check_warns_of_lookup_in_id_column(check_rules, tmp_path):
    (tmp_path / "table.csv").write_text("型,食材\nF1,猫\nF2,犬\n", "utf-8")
    (warning,) = check_rules('table 表 from "table.csv"\nclass 甲\n  when 表(first_token.lemma)').warnings
    assert "a word in the column 型, which holds numbers" in warning.message


def test_check_limits_word_list_warnings(check_rules, tmp_path):
    (tmp_path / "words.txt").write_text("猫\n" + "".join(f"猫が{index}匹\n" for index in range(8)), "utf-8")
    warnings = check_rules('set 乙 from "words.txt"\nclass 甲\n  match 乙').warnings
    assert [warning.span.line for warning in warnings] == [0, 2, 3, 4, 5, 6]
    assert "3 more entries" in warnings[0].message


def test_check_skips_examples_of_included_built_in_grammar(check_rules):
    result = check_rules("chunk 切らない\n  join / []\n  example 猫が鳴く。", base='include "ja-rules"\n')
    assert (result.examples, result.diagnostics) == (1, [])


def test_check_skips_examples_of_disabled_rule(check_rules):
    assert check_rules(CLASS_RULE + "example *猫が\ndisable 主格").examples == 0


def test_check_reads_overlay_instead_of_disk(check_rules, tmp_path):
    check_rules("")
    result = check(tmp_path, {str(tmp_path / "grammar.kkr"): f"{BASE}class 甲\n  match [動司]".encode()})
    assert "match [動司]" in render_diagnostic(result.errors[0], result.sources)


@pytest.mark.parametrize("name", ["ja", "ja-rules"])
def test_check_passes_built_in_examples(name):
    result = check(name)
    assert result.examples > 20
    assert [render_diagnostic(diagnostic) for diagnostic in result.errors + result.failures] == []


@pytest.mark.parametrize(
    ("text", "options", "status", "last_line"),
    [
        (CLASS_RULE + "example *猫が", [], 0, "1 of 1 example passed, 0 warnings"),
        (CLASS_RULE + "example *猫を", [], 1, "0 of 1 example passed, 0 warnings"),
        ("set 乙 = 猫", [], 0, "0 of 0 examples passed, 1 warning"),
        ("set 乙 = 猫", ["--strict"], 1, "0 of 0 examples passed, 1 warning"),
        ("class 甲\n  match [動司]\nattach 乙\n  prefer", [], 2, "2 errors"),
    ],
)
def test_check_command_reports_status_and_summary(cli, tmp_path, text, options, status, last_line):
    (tmp_path / "grammar.kkr").write_text(BASE + text, "utf-8")
    process = cli("check", "-g", tmp_path, *options)
    assert (process.returncode, (process.stdout or process.stderr).splitlines()[-1]) == (status, last_line)
    process = cli("check", tmp_path, "--to", "json", *options)
    assert (process.returncode, json.loads(process.stdout)["passed"]) == (status, status == 0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("attach 甲\n  prefer 1 when dep.has([名詞 動詞])", "甲 can never fire"),
        ("attach 甲\n  prefer 1 when dep.has([動詞 格助詞])", "甲 can never fire"),
        ("attach 甲\n  prefer 1 when head.ends([名詞 基本形])", "甲 can never fire"),
        ("attach 甲\n  prefer 1 per count(dep.children)", "甲 can never fire"),
        ("chunk 甲\n  split 1 [助詞] / when left.pos = 名詞", "甲 can never fire"),
        ("class 甲\n  when first and position > 1", "甲 can never fire"),
        ("repair 甲\n  match [名詞 助詞] [名詞]\n  set lemma = 猫", "甲 can never fire"),
        ("class 甲\n  match [reading=タベル]", "spells the reading タベル as たべる"),
        ("class 甲\n  match [reading=ダイコン]", "as だいこん"),
        ("class 甲\n  match [conjtype=一段]", "has the conjtype 一段"),
    ],
)
def test_check_fails_strictly_on_unsatisfiable_rule(check_rules, text, message):
    result = check_rules(text)
    assert [message in warning.message for warning in result.warnings] == [True]
    assert not result.passed(strict=True)


@pytest.mark.parametrize(
    "text",
    [
        "class 甲\n  match [助詞 格助詞] [動詞 基本形]\n"
        "  match [未定義語 カタカナ] [reading=たべる conjtype=母音動詞]",
        "class 甲\n  match [名詞 動詞]? [助詞]",
        "word 猫る = [動詞 普通名詞 reading=ネコル]\nclass 甲\n  match [動詞 普通名詞 reading=ネコル]",
        "repair 乙\n  match 猫\n  set subpos = 格助詞\nclass 甲\n  match [名詞 格助詞]",
    ],
)
def test_check_accepts_possible_tags(check_rules, text):
    assert check_rules(text).warnings == []


def test_check_warns_of_repeated_key_with_equal_values(check_rules, tmp_path):
    (tmp_path / "table.csv").write_text("語,可\n猫,1\n犬,0\n猫,1\n", "utf-8")
    (warning,) = check_rules('table 表 from "table.csv"\nclass 甲\n  when 表(first_token.lemma).可').warnings
    assert (warning.span.line, warning.message) == (4, "this row repeats the key of line 2")


def test_check_covers_every_word_list_entry(check_rules, tmp_path):
    (tmp_path / "words.txt").write_text("猫\n" * 5_001 + "黒い猫\n", "utf-8")
    (warning,) = check_rules('set 乙 from "words.txt"\nclass 甲\n  match 乙').warnings
    assert warning.span.line == 5_002


@pytest.mark.parametrize("name", ["ja", "ja-rules"])
def test_check_has_no_warning_for_built_in_grammars(name):
    assert [render_diagnostic(warning) for warning in check(name, examples=False).warnings] == []
