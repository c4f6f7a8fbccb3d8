"""Compares a parse with annotations. `test` and `eval` select the nearest annotation with these functions."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from kakari.suites.annotation_syntax import Annotation, CharacterSpan, ExpectedArc
from kakari.suites.span_arcs import CONJUNCT_LABEL, SpanArc


class Mismatch(NamedTuple):
    """An annotated bunsetsu, arc or conjunct that a parse lacks."""

    span: CharacterSpan  # for an arc, its dependent
    kind: Literal["bunsetsu", "arc", "conjunct"]


class NearestAnnotation(NamedTuple):
    """An annotation, the parse that it was compared with, and the mismatches between them."""

    annotation: Annotation
    arcs: Sequence[SpanArc]
    mismatches: set[Mismatch]


def find_mismatches(annotation: Annotation, arcs: Sequence[SpanArc]) -> set[Mismatch]:
    """Return the bunsetsu, arcs and conjuncts of `annotation` that the parse `arcs` lacks."""
    arc_by_dependent = _index_by_dependent(arcs)
    spans = annotation.spans
    mismatches = {Mismatch(span, "bunsetsu") for span in spans if span not in arc_by_dependent}
    for dependent, (heads, labels) in annotation.arcs.items():
        arc = arc_by_dependent.get(spans[dependent])
        if not arc or arc.head not in [spans[head] for head in heads] or (labels and arc.label not in labels):
            mismatches.add(Mismatch(spans[dependent], "arc"))
    if annotation.conjuncts:
        links = [arc for arc in arcs if arc.label == CONJUNCT_LABEL]
        conjuncts = {link.dependent for link in links} | {link.head for link in links}
        mismatches.update(Mismatch(span, "conjunct") for span in set(annotation.conjuncts) - conjuncts)
    return mismatches


def find_nearest_annotation(pairs: Iterable[tuple[Annotation, Sequence[SpanArc]]]) -> NearestAnnotation:
    """Return the first of the (annotation, parse) `pairs` that has the fewest mismatches.

    Each annotation has its own parse, because `eval` gives the parser the annotated bunsetsu.
    """
    candidates = [
        NearestAnnotation(annotation, arcs, find_mismatches(annotation, arcs)) for annotation, arcs in pairs
    ]
    return min(candidates, key=lambda candidate: len(candidate.mismatches))


def resolve_alternatives(annotation: Annotation, arcs: Sequence[SpanArc]) -> Annotation:
    """Return `annotation` with one head and at most one label for each arc.

    The head or label in the parse `arcs` is selected if it is an alternative, otherwise the first one.
    """
    arc_by_dependent = _index_by_dependent(arcs)
    resolved_arcs = {}
    for dependent, (heads, labels) in annotation.arcs.items():
        head = heads[0]
        label = labels[:1]
        if actual := arc_by_dependent.get(annotation.spans[dependent]):
            head = next((index for index in heads if annotation.spans[index] == actual.head), head)
            if actual.label in labels:
                label = actual.label
        resolved_arcs[dependent] = ExpectedArc((head,), label)
    return replace(annotation, arcs=resolved_arcs)


def _index_by_dependent(arcs: Sequence[SpanArc]) -> dict[CharacterSpan, SpanArc]:
    return {arc.dependent: arc for arc in arcs if arc.label != CONJUNCT_LABEL}
