"""Compares the parse of a test case with its annotations and with its baseline parse."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kakari.regression.results import ArcResult, BunsetsuResult, MovedArc, Verdict
from kakari.suites.annotation_syntax import Annotation, CharacterSpan
from kakari.suites.case_files import SuiteCase
from kakari.suites.mismatches import Mismatch, find_mismatches, find_nearest_annotation, resolve_alternatives
from kakari.suites.span_arcs import CONJUNCT_LABEL, NO_HEAD, PackedParse, SpanArc, get_outer_arcs, unpack_arcs

ROOT_INDEX = -1  # the `BunsetsuResult.head` of a root


class CaseComparison(NamedTuple):
    """The annotation of a test case that is nearest to a parse, and the mismatches between them."""

    annotation: Annotation | None  # None for a raw sentence
    mismatches: set[Mismatch]


class ArcMove(NamedTuple):
    """A baseline arc that was removed, or a new arc that replaces none."""

    arc: SpanArc
    is_removed: bool
    successors: list[SpanArc]  # the new arcs of the same dependent
    verdict: Verdict

    def to_result(self, text: str) -> MovedArc:
        """Return the report record of this move in the sentence `text`, without blame."""
        before = _describe_arc(text, self.arc) if self.is_removed else None
        after = [_describe_arc(text, arc) for arc in self.successors]
        return MovedArc(before, after, self.verdict)


def compare_with_annotations(case: SuiteCase, parse: PackedParse) -> CaseComparison:
    """Compare `parse` with the nearest annotation of `case`."""
    if not case.annotations:
        return CaseComparison(None, set())
    arcs = unpack_arcs(parse)
    nearest = find_nearest_annotation((annotation, arcs) for annotation in case.annotations)
    return CaseComparison(nearest.annotation, nearest.mismatches)


def has_draft_mismatch(case: SuiteCase, parse: PackedParse) -> bool:
    """Return whether `case` has a draft from which `parse` differs."""
    return case.draft is not None and bool(find_mismatches(case.draft, unpack_arcs(parse)))


def find_baseline_mismatches(
    case: SuiteCase, baseline_parse: PackedParse, current: CaseComparison
) -> set[Mismatch]:
    """Return the mismatches of `baseline_parse`, in a form that is comparable with those of `current`.

    Mismatches against different annotations of `case` are comparable only by count. The result is then
    a superset of `current.mismatches` unless the baseline has fewer, so that no mismatch appears new.
    """
    baseline = compare_with_annotations(case, baseline_parse)
    if baseline.annotation is current.annotation or len(baseline.mismatches) < len(current.mismatches):
        return baseline.mismatches
    if len(baseline.mismatches) == len(current.mismatches):
        return current.mismatches
    return baseline.mismatches | current.mismatches


def classify_change(old_mismatches: set[Mismatch], new_mismatches: set[Mismatch]) -> Verdict:
    """Return "broken" if any of `new_mismatches` is new, even if some of `old_mismatches` are fixed."""
    if new_mismatches - old_mismatches:
        return "broken"
    return "fixed" if old_mismatches - new_mismatches else "changed"


def find_arc_moves(
    old_parse: PackedParse,
    new_parse: PackedParse,
    old_mismatches: set[Mismatch],
    new_mismatches: set[Mismatch],
) -> list[ArcMove]:
    """Return the moves from `old_parse` to `new_parse`, each classified by the mismatches that it affects."""
    old_arcs = set(unpack_arcs(old_parse))
    new_arcs = set(unpack_arcs(new_parse))
    removed_arcs = sorted(old_arcs - new_arcs)
    added_arcs = sorted(new_arcs - old_arcs)
    changed_mismatches = old_mismatches ^ new_mismatches
    # Conjuncts follow from the arcs, so they are reported only if they are annotated or no arc moved.
    has_conjunct_mismatch = any(mismatch.kind == "conjunct" for mismatch in changed_mismatches)
    if not has_conjunct_mismatch and not all(map(_is_conjunct_link, removed_arcs)):
        removed_arcs = [arc for arc in removed_arcs if not _is_conjunct_link(arc)]
        added_arcs = [arc for arc in added_arcs if not _is_conjunct_link(arc)]

    def classify_arc(arc: SpanArc) -> Verdict:
        affected = _select_affected_mismatches(arc, changed_mismatches)
        return classify_change(affected & old_mismatches, affected & new_mismatches)

    moves = []
    replacing_arcs = set()
    added_by_dependent = {(arc.dependent, _is_conjunct_link(arc)): arc for arc in added_arcs}
    for arc in removed_arcs:
        successor = added_by_dependent.get((arc.dependent, _is_conjunct_link(arc)))
        successors = [successor] if successor else _find_overlapping_arcs(arc, added_arcs)
        replacing_arcs.update(successors)
        moves.append(ArcMove(arc, is_removed=True, successors=successors, verdict=classify_arc(arc)))
    for arc in added_arcs:
        if arc not in replacing_arcs:
            moves.append(ArcMove(arc, is_removed=False, successors=[arc], verdict=classify_arc(arc)))
    return moves


def _is_conjunct_link(arc: SpanArc) -> bool:
    return arc.label == CONJUNCT_LABEL


def _has_overlap(first: CharacterSpan, second: CharacterSpan) -> bool:
    return first[0] < second[1] and second[0] < first[1]


def _find_overlapping_arcs(arc: SpanArc, candidates: Iterable[SpanArc]) -> list[SpanArc]:
    """Return the `candidates` of the same kind as `arc` whose dependents overlap its dependent."""
    return [
        candidate
        for candidate in candidates
        if _is_conjunct_link(candidate) == _is_conjunct_link(arc)
        and _has_overlap(candidate.dependent, arc.dependent)
    ]


def _select_affected_mismatches(arc: SpanArc, mismatches: Iterable[Mismatch]) -> set[Mismatch]:
    """Return the `mismatches` at the dependent of `arc`, or at either end if it is a conjunct link."""
    is_link = _is_conjunct_link(arc)
    spans = (arc.dependent, arc.head) if is_link else (arc.dependent,)
    return {
        mismatch
        for mismatch in mismatches
        if (mismatch.kind == "conjunct") == is_link
        and any(_has_overlap(mismatch.span, span) for span in spans)
    }


def describe_parsed_bunsetsu(text: str, parse: PackedParse) -> list[BunsetsuResult]:
    """Return a report record for each bunsetsu of `parse`, a parse of `text`."""
    arcs = get_outer_arcs(unpack_arcs(parse))
    index_by_span = {arc.dependent: index for index, arc in enumerate(arcs)}
    return [
        _describe_bunsetsu(text, arc.dependent, index_by_span.get(arc.head, ROOT_INDEX), arc.label)
        for arc in arcs
    ]


def describe_gold_bunsetsu(text: str, annotation: Annotation, parse: PackedParse) -> list[BunsetsuResult]:
    """Return a report record for each bunsetsu of `annotation`, with the alternatives nearest to `parse`."""
    expected_arcs = resolve_alternatives(annotation, get_outer_arcs(unpack_arcs(parse))).arcs
    results = []
    for index, span in enumerate(annotation.spans):
        if arc := expected_arcs.get(index):
            results.append(_describe_bunsetsu(text, span, arc.heads[0], arc.labels or None))
        else:
            is_root = index == len(annotation.spans) - 1
            results.append(_describe_bunsetsu(text, span, ROOT_INDEX if is_root else None, None))
    return results


def describe_mismatches(text: str, annotation: Annotation, mismatches: set[Mismatch]) -> list[str]:
    """Return a message for each of `mismatches` with `annotation`, omitting arcs of missing bunsetsu."""
    messages = []
    index_by_span = {span: index for index, span in enumerate(annotation.spans)}
    for span, kind in sorted(mismatches):
        if kind != "arc":
            messages.append(f"{_get_span_text(text, span)} should be one {kind}")
        elif Mismatch(span, "bunsetsu") not in mismatches:
            heads, labels = annotation.arcs[index_by_span[span]]
            head_texts = [_get_span_text(text, annotation.spans[head]) for head in heads]
            message = f"{_get_span_text(text, span)} should attach to {_join_alternatives(head_texts)}"
            messages.append(f"{message} as {_join_alternatives(labels)}" if labels else message)
    return messages


def _join_alternatives(alternatives: Sequence[str]) -> str:
    return " or ".join(alternatives)


def _get_span_text(text: str, span: CharacterSpan) -> str:
    start, end = span
    return text[start:end]


def _describe_bunsetsu(text: str, span: CharacterSpan, head: int | None, label: str | None) -> BunsetsuResult:
    start, end = span
    return BunsetsuResult(text=text[start:end], start=start, end=end, head=head, label=label)


def _describe_arc(text: str, arc: SpanArc) -> ArcResult:
    start, end = arc.dependent
    head_start, head_end = arc.head
    has_head = arc.head != NO_HEAD
    return ArcResult(
        dependent=text[start:end],
        start=start,
        end=end,
        head=text[head_start:head_end] if has_head else None,
        head_start=head_start if has_head else None,
        head_end=head_end if has_head else None,
        label=arc.label,
    )
