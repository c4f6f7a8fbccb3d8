"""The comparison of a parse with annotations."""

from kakari.suites.annotation_syntax import parse_annotated_line
from kakari.suites.mismatches import Mismatch, find_mismatches, find_nearest_annotation, resolve_alternatives
from kakari.suites.span_arcs import NO_HEAD, SpanArc

# The parse 甲 =A>[丙] / 乙 => 丙
ARCS = [SpanArc((0, 1), (2, 3), "A"), SpanArc((1, 2), (2, 3), "D"), SpanArc((2, 3), NO_HEAD, "D")]


def parse_annotation(line):
    return parse_annotated_line(line).annotation


def test_find_mismatches_reports_bunsetsu_arcs_and_conjuncts():
    assert find_mismatches(parse_annotation("甲 =>[乙|丙] / 乙 / 丙"), ARCS) == set()
    assert find_mismatches(parse_annotation("甲 / 乙 =P> 丙"), ARCS) == {Mismatch((1, 2), "arc")}
    assert find_mismatches(parse_annotation("{甲} => 乙丙"), ARCS) == {
        Mismatch((1, 3), "bunsetsu"),
        Mismatch((0, 1), "arc"),
        Mismatch((0, 1), "conjunct"),
    }


def test_find_nearest_annotation_returns_first_with_fewest_mismatches():
    annotations = [parse_annotation(line) for line in ("甲 => 乙丙", "甲 => 乙 / 丙", "甲 / 乙 =P> 丙")]
    nearest = find_nearest_annotation((annotation, ARCS) for annotation in annotations)
    assert nearest.annotation is annotations[1]
    assert nearest.mismatches == {Mismatch((0, 1), "arc")}


def test_resolve_alternatives_prefers_parsed_choice_then_first():
    annotation = parse_annotation("甲 =P|A>[乙|丙] / 乙 =P|I> 丙")
    assert resolve_alternatives(annotation, ARCS) == parse_annotation("甲 =A>[丙] / 乙 =P> 丙")
