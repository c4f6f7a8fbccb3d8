"""The one-line annotation syntax."""

import pytest

from kakari.suites.annotation_syntax import (
    Annotation,
    ExpectedArc,
    NotationError,
    format_annotated_line,
    parse_annotated_line,
)

SPANS = ((0, 3), (3, 6), (6, 9), (9, 12))


@pytest.mark.parametrize(
    "line",
    [
        "弱火で => / 切った / 大根を / *煮る。",
        "弱火で=>切った/大根を/*煮る。",
        "弱火で　＝＞　／　切った／大根を／＊煮る。",
        "弱火で ⇒ / 切った / 大根を / *煮る。",
        "弱火で =>[煮る] / 切った / 大根を / 煮る。  # far",
        "弱火で ＝＞［４］ 切った / 大根を / 煮る。",
    ],
)
def test_parse_annotated_line_accepts_equivalent_notations(line):
    assert parse_annotated_line(line)[:2] == (
        "弱火で切った大根を煮る。",
        Annotation(SPANS, {0: ExpectedArc((3,))}),
    )


def test_parse_annotated_line_reads_alternatives_and_conjuncts():
    annotation = parse_annotated_line("弱火で =>[切|4] / {切った =P|A> 大根}を =D> 煮る。").annotation
    assert annotation == Annotation(
        SPANS, {0: ExpectedArc((1, 3)), 1: ExpectedArc((2,), "PA"), 2: ExpectedArc((3,), "D")}, ((3, 8),)
    )


def test_parse_annotated_line_keeps_slash_between_ascii_characters():
    assert parse_annotated_line("1/2をhttp://a.jp/bで見た")[:2] == ("1/2をhttp://a.jp/bで見た", None)


@pytest.mark.parametrize(
    ("line", "column", "message"),
    [
        ("猫が / / 鳴く", 5, "no bunsetsu before"),
        ("猫が / 鳴く =>", 8, "no bunsetsu after"),
        ("猫が =X> 鳴く", 3, "X is not a label"),
        ("猫が =>[犬] / 鳴く", 6, "starts with `犬`"),
        ("猫が / 犬と =>[1] / 鳴く", 11, "no bunsetsu number 1"),
        ("猫が =>[鳴] / 鳴き / 鳴く", 6, "more than one"),
        ("猫が =>[鳴く / 鳴く", 5, "has no ]"),
        ("{猫と / 犬", 0, "has no }"),
    ],
)
def test_parse_annotated_line_reports_error_column(line, column, message):
    with pytest.raises(NotationError, match=message) as error_info:
        parse_annotated_line(line)
    assert error_info.value.column == column


def test_format_annotated_line_round_trips_conjuncts():
    line = "東京の{地上七階}、 =P> {地下一階}の / 建物"
    assert format_annotated_line(*parse_annotated_line(line)[:2]) == line
