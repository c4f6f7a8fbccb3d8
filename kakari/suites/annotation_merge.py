"""Merges a new annotation of a sentence with the annotation that a suite already has."""

from collections.abc import Sequence
from dataclasses import replace

from kakari.runtime.errors import KakariError
from kakari.suites.annotation_syntax import (
    Annotation,
    CharacterSpan,
    ExpectedArc,
    format_annotated_line,
    parse_annotated_line,
)
from kakari.suites.case_files import MAX_ANNOTATIONS, SuiteCase

# `replace` overrides only the conflicting parts; `or` appends the new annotation as an alternative.
RESOLUTIONS = ("replace", "or")


class MergeConflictError(KakariError):
    """The new annotation of `sentence` contradicts every existing annotation."""

    def __init__(self, message: str, sentence: str) -> None:
        super().__init__(message)
        self.sentence = sentence


def merge_cases(path: str, existing: SuiteCase, added: SuiteCase, resolution: str | None) -> SuiteCase:
    """Merge the annotations of `added` into `existing`, a case of the suite at `path`.

    Raises:
        MergeConflictError: the annotations conflict, and `resolution` (one of RESOLUTIONS) is None.
    """
    if not added.annotations:
        return existing
    if not existing.annotations:
        return added
    sentence = existing.text.strip()
    annotations = _normalize_annotations(existing)
    for index, annotation in enumerate(_normalize_annotations(added)):
        merges = [_merge_annotations(sentence, candidate, annotation) for candidate in annotations]
        if annotation in annotations:
            nearest_index = annotations.index(annotation)
        else:
            conflict_counts = [len(conflicts) for _, conflicts in merges]
            nearest_index = conflict_counts.index(min(conflict_counts))
        merged, conflicts = merges[nearest_index]
        is_alternative = index > 0  # it was given on an `or:` line
        if not conflicts or (resolution == "replace" and not is_alternative):
            annotations[nearest_index] = merged
        elif resolution == "or" or is_alternative:
            annotations.append(annotation)
        else:
            location = f"{path}:{existing.line}" if existing.line else path
            raise MergeConflictError(
                f"{location}: the new annotation conflicts with the existing one in {', '.join(conflicts)}\n"
                f"  existing: {format_annotated_line(sentence, annotations[nearest_index])}\n"
                f"  new:      {format_annotated_line(sentence, annotation)}",
                sentence,
            )
    if len(annotations) > MAX_ANNOTATIONS:
        raise KakariError(f"{path}:{existing.line}: a sentence can have at most {MAX_ANNOTATIONS} answers")
    return replace(
        existing,
        text=sentence,
        annotations=tuple(annotations),
        is_known_failure=existing.is_known_failure or added.is_known_failure,
    )


def _normalize_annotations(case: SuiteCase) -> list[Annotation]:
    """Return the annotations of `case` with offsets into its stripped text."""
    if case.text == case.text.strip():
        return list(case.annotations)
    return [
        parse_annotated_line(format_annotated_line(case.text, annotation)).annotation or annotation
        for annotation in case.annotations
    ]


def _merge_annotations(
    sentence: str, existing: Annotation, added: Annotation
) -> tuple[Annotation, list[str]]:
    """Return `added` extended by the compatible parts of `existing`, and a description of each conflict."""
    conflicts = [] if existing.spans == added.spans else ["the bunsetsu boundaries"]
    index_by_span = {span: index for index, span in enumerate(added.spans)}
    arcs = dict(added.arcs)
    for existing_index, arc in existing.arcs.items():
        span = existing.spans[existing_index]
        dependent = index_by_span.get(span)
        head_spans = [existing.spans[head] for head in arc.heads]
        heads = tuple(index_by_span[head_span] for head_span in head_spans if head_span in index_by_span)
        if dependent is None or not heads:
            continue  # the boundary conflict covers this arc
        dependent_text = sentence[slice(*span)]
        if (added_arc := added.arcs.get(dependent)) is None:
            if _has_crossing_arc(dependent, heads, added):
                conflicts.append(f"the arc of {dependent_text}, which a new arc crosses")
            else:
                arcs[dependent] = ExpectedArc(heads, arc.labels)
        elif (merged_heads := _merge_alternatives(heads, added_arc.heads)) is None:
            conflicts.append(f"the head of {dependent_text}")
        elif (merged_labels := _merge_alternatives(arc.labels, added_arc.labels)) is None:
            conflicts.append(f"the label of {dependent_text}")
            arcs[dependent] = ExpectedArc(merged_heads, added_arc.labels)
        else:
            arcs[dependent] = ExpectedArc(merged_heads, merged_labels)
    conjuncts = list(added.conjuncts)
    for span in existing.conjuncts:
        if any(_is_crossing(span, other) for other in added.conjuncts):
            conflicts.append(f"the conjunct {sentence[slice(*span)]}")
        elif span not in added.conjuncts:
            conjuncts.append(span)
    return Annotation(added.spans, arcs, tuple(sorted(conjuncts))), conflicts


def _merge_alternatives[Alternatives: (str, tuple[int, ...])](
    existing: Alternatives, added: Alternatives
) -> Alternatives | None:
    """Return whichever of `existing` and `added` includes the other, or None if neither does."""
    if set(added) <= set(existing):
        return existing
    return added if set(existing) <= set(added) else None


def _has_crossing_arc(dependent: int, heads: Sequence[int], annotation: Annotation) -> bool:
    """Return whether an arc of `annotation` crosses the arc of `dependent` for every choice of `heads`."""
    return any(
        all(
            _is_crossing((dependent, head), (other, other_head)) for head in heads for other_head in arc.heads
        )
        for other, arc in annotation.arcs.items()
    )


def _is_crossing(first: CharacterSpan, second: CharacterSpan) -> bool:
    return first[0] < second[0] < first[1] < second[1] or second[0] < first[0] < second[1] < first[1]
