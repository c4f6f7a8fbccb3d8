"""Formats an explanation as terminal text, with 1-based bunsetsu positions."""

import os
from collections.abc import Iterable, Iterator, Sequence

from kakari.compiler.frontend.source_loader import EMBEDDED_BUILT_IN_PREFIX
from kakari.explanation.results import (
    ConditionTrace,
    Counterfactual,
    ExplainedBoundary,
    ExplainedBunsetsu,
    Explanation,
    PreferredArc,
    RuleTrace,
)
from kakari.probes.rule_summary import is_built_in_edit
from kakari.probes.score_terms import ExplainedCandidate, FeatureWeight, ScoreTerm
from kakari.reporting.tables import Cell, Table, escape_control_characters, format_table
from kakari.runtime.data.batch import LABELS, ROOT_HEAD, SCORE_SCALE
from kakari.runtime.storage.grammar_paths import BUILT_IN_DIRECTORY

type Row = Sequence[Cell]

_FEATURE_DISPLAY_THRESHOLD = 0.95  # a boundary with a lower confidence always shows its features
_MAX_DISPLAYED_CONFIDENCE = 0.999  # so that none is rounded to 100%
_CONDITION_INDENT = 4
_DECODER_TERM_DESCRIPTIONS = {
    "levelling": "keeps a later pass's best score as it was",
    "normalising": "makes the scores log probabilities",
    "relabelling": "an edit changes the label that the rules favor",
}
_OUTCOME_TEMPLATES = {
    "forbidden": "A hard rule stands in the way.",
    "margin": "The best tree with this arc loses by {margin:.3f}.",
    "tie": "The best tree with this arc scores the same. In a tie the nearer head wins, and then D.",
    "beam": "A tree with this arc scores {margin:.3f} more, but the beam dropped it; raise `beam`.",
    "unreachable": "The sentence is so long that it is parsed in parts, and this arc would join two.",
}


def format_explanation(
    explanation: Explanation, show_all: bool = False, show_model_scores: bool = False
) -> str:
    """Return `explanation` as text. If it answers a question, only the relevant sections appear.

    Args:
        show_all: Include every section, attribute and feature; implies `show_model_scores`.
        show_model_scores: Add the terms of the parser's scores and the features to the rules and edits.
    """
    sections = [[explanation.text], *_iterate_sections(explanation, show_all, show_all or show_model_scores)]
    return "\n".join(
        "".join(escape_control_characters(line) + "\n" for line in section) for section in sections
    )


def format_display_location(file_name: str, line_number: int = 0) -> str:
    """Return FILE:LINE, with a built-in file named as in `include` and others relative to the directory."""
    display_name = file_name.removeprefix(f"{BUILT_IN_DIRECTORY.as_posix()}/").removeprefix(
        f"{EMBEDDED_BUILT_IN_PREFIX}/"
    )
    display_name = display_name.removeprefix(f"{os.getcwd()}/")
    return f"{display_name}:{line_number}" if line_number else display_name


def _iterate_sections(
    explanation: Explanation, show_all: bool, show_model_scores: bool
) -> Iterator[Iterable[str]]:
    """Yield the lines of each section of `explanation`, followed by those of its parentheses."""
    counterfactuals = explanation.contests
    traces = explanation.checks
    dependents = {counterfactual.dependent for counterfactual in counterfactuals}
    if explanation.focus is not None:
        dependents.add(explanation.focus)
    is_filtered = not show_all and bool(dependents or traces)
    disputed_boundaries = [boundary for boundary in explanation.gaps if boundary.cut != boundary.boundary]

    if not is_filtered or disputed_boundaries or any(trace.head is None for trace in traces):
        yield format_table(_build_token_table(explanation)).splitlines()
        if repairs := explanation.repairs:
            rows = [(repair.name, format_display_location(repair.file, repair.line)) for repair in repairs]
            yield ["Repairs", *_format_rows(rows, indent=2)]
    if not is_filtered and explanation.gaps:
        yield [
            "Gaps (/ is a boundary, + is not)",
            *_format_boundaries(explanation, explanation.gaps, show_model_scores, show_all),
        ]
    if disputed_boundaries:
        yield [
            "The bunsetsu are as given. The grammar itself decides these gaps otherwise:",
            *_format_boundaries(explanation, disputed_boundaries, show_model_scores, show_features=True),
        ]
    yield format_table(_build_bunsetsu_table(explanation, show_model_scores)).splitlines()

    heads = {explanation.bunsetsu[dependent].head for dependent in dependents} - {ROOT_HEAD}
    heads.update(counterfactual.head for counterfactual in counterfactuals)
    described_indices = range(len(explanation.bunsetsu)) if show_all else sorted(dependents | heads)
    if described_indices:
        yield ["Attributes", *(_format_attributes(explanation, index) for index in described_indices)]
    for index, bunsetsu in enumerate(explanation.bunsetsu):
        if bunsetsu.candidates and (not is_filtered or index in dependents):
            yield _format_candidates(explanation, index, show_model_scores)
    for counterfactual in counterfactuals:
        yield _format_counterfactual(explanation, counterfactual, show_model_scores)
    if traces:
        trace_lines = (line for trace in traces for line in _format_rule_trace(explanation, trace))
        yield [f"About {traces[0].name}", *trace_lines]
    if not is_filtered:
        for parenthesis in explanation.parentheses:
            yield [f"In parentheses: {parenthesis.text}"]
            yield from _iterate_sections(parenthesis, show_all, show_model_scores)


def _format_score(score: int) -> str:
    return f"{score / SCORE_SCALE:+.3f}"


def _format_bunsetsu(explanation: Explanation, index: int | None) -> str:
    return "" if index is None else f"{index + 1}:{explanation.bunsetsu[index].text}"


def _format_arrow(explanation: Explanation, head: int, label: str) -> str:
    """Return the arrow to `head`, in which the default label is omitted."""
    return f"={label.strip('D')}> {_format_bunsetsu(explanation, head)}"


def _format_arc(explanation: Explanation, dependent: int, head: int, label: str) -> str:
    return f"{_format_bunsetsu(explanation, dependent)} {_format_arrow(explanation, head, label)}"


def _format_boundary(explanation: Explanation, boundary: ExplainedBoundary) -> str:
    separator = "/" if boundary.cut else "+"
    tokens = explanation.tokens
    return f"{tokens[boundary.previous].surface} {separator} {tokens[boundary.token].surface}"


def _format_rows(rows: Sequence[Row], indent: int) -> list[str]:
    """Return `rows` as aligned lines without a header, indented by `indent` spaces."""
    if not rows:
        return []
    _, *lines = format_table(Table("", [""] * len(rows[0]), rows)).splitlines()
    return [" " * indent + line for line in lines]


def format_term_name(term: ScoreTerm) -> str:
    """Return the name of `term`, with its kind, label and firing count where they matter."""
    if term.kind == "model":
        return f"model {term.name}"
    if term.kind in _DECODER_TERM_DESCRIPTIONS:
        return f"({term.name})"
    name = f"{term.name} as {term.label}" if term.label else term.name
    if term.kind == "edit":
        return f"{'edits since training' if any(map(is_built_in_edit, term.causes)) else 'your edit'}: {name}"
    return f"{name} ×{abs(term.times)}" if abs(term.times) > 1 else name


def format_term_source(term: ScoreTerm) -> str:
    """Return the edits that cause `term`, or else where it is declared or what it is for."""
    causes = "; ".join(
        f"{edit.kind} {edit.name} {edit.change} ({format_display_location(edit.file, edit.line)})"
        for edit in term.causes
    )
    return (
        causes or _DECODER_TERM_DESCRIPTIONS.get(term.kind) or format_display_location(term.file, term.line)
    )


def _make_term_rows(terms: Iterable[ScoreTerm]) -> list[Row]:
    return [(_format_score(term.score), format_term_name(term), format_term_source(term)) for term in terms]


def _format_probability(probability: float) -> str:
    return f"{min(probability, _MAX_DISPLAYED_CONFIDENCE):.1%}"


def _make_decision_rows(name: str, total: str, term_rows: Sequence[Row]) -> list[Row]:
    """Return `term_rows` with two more columns, which hold `name` and `total` in the first row only."""
    first_row, *other_rows = term_rows or [("", "no rule fires", "")]
    return [(name, total, *first_row), *(("", "", *row) for row in other_rows)]


def _format_features(heading: str, weights: list[FeatureWeight], indent: int) -> list[str]:
    if not weights:
        return []
    rows = [(_format_score(weight.score), weight.feature, weight.value) for weight in weights]
    return [" " * indent + heading, *_format_rows(rows, indent + 2)]


def _build_token_table(explanation: Explanation) -> Table:
    """Return the tokens, with the tagset columns in which any token has a value."""
    tokens = explanation.tokens
    columns = [name for name in tokens[0].columns if any(token.columns[name] for token in tokens)]
    position_by_first_token = {
        bunsetsu.first_token: position for position, bunsetsu in enumerate(explanation.bunsetsu, 1)
    }
    rows: list[Row] = []
    for token_index, token in enumerate(tokens):
        surface = f"+ {token.surface}" if token.joined else token.surface
        rows.append(
            (position_by_first_token.get(token_index), surface, *(token.columns[name] for name in columns))
        )
    return Table("Tokens", ["bunsetsu", "surface", *columns], rows)


def _format_boundaries(
    explanation: Explanation,
    boundaries: Iterable[ExplainedBoundary],
    show_model_scores: bool,
    show_features: bool,
) -> list[str]:
    """Return the rules and edits at `boundaries`; `show_features` applies only with `show_model_scores`."""
    rows = []
    for boundary in boundaries:
        term_rows: list[Row] = [
            (effect.effect, effect.name, format_display_location(effect.file, effect.line))
            for effect in reversed(boundary.rulings)
        ]
        term_rows += _make_term_rows(boundary.grammar.terms + boundary.grammar.edits)
        name = _format_boundary(explanation, boundary)
        total = "hard" if boundary.rulings else _format_score(boundary.grammar.score)
        if boundary.confidence:
            total += f"  {_format_probability(boundary.confidence)} sure"
        if boundary.model_agrees is False:
            total += ", model disagrees"
        rows += _make_decision_rows(name, total, term_rows)
        if show_model_scores and any(term.kind == "model" for term in boundary.parts):
            term_rows = _make_term_rows(boundary.parts)
            if show_features or (boundary.confidence or 1) < _FEATURE_DISPLAY_THRESHOLD:
                for weight in boundary.features:
                    term_rows.append((f"({_format_score(weight.score)})", weight.feature, weight.value))
            rows += _make_decision_rows("", f"{_format_score(boundary.score)}  in the parser", term_rows)
    return _format_rows(rows, indent=2)


def _format_classes(bunsetsu: ExplainedBunsetsu) -> str:
    scales = [f"{name}={value}" for name, value in bunsetsu.scales.items()]
    classes = [f"({name})" if name in bunsetsu.overridden_classes else name for name in bunsetsu.classes]
    return " ".join(classes + scales)


def _build_bunsetsu_table(explanation: Explanation, show_model_scores: bool) -> Table:
    has_confidence = explanation.bunsetsu[0].confidence is not None
    has_score = show_model_scores or not has_confidence
    rows = []
    for index, bunsetsu in enumerate(explanation.bunsetsu):
        has_head = bunsetsu.head >= 0
        row: list[Cell] = [
            _format_bunsetsu(explanation, index),
            _format_arrow(explanation, bunsetsu.head, bunsetsu.label) if has_head else "",
        ]
        if has_score:
            row.append(_format_score(bunsetsu.score) if has_head else "")
        if has_confidence:
            row.append(bunsetsu.confidence if has_head else None)
        properties = _format_classes(bunsetsu)
        row.append(f"{properties} [{bunsetsu.mark}]" if bunsetsu.mark else properties)
        rows.append(row)
    score_columns = ["score"] if has_score else []
    confidence_columns = ["confidence"] if has_confidence else []
    return Table("Bunsetsu", ["bunsetsu", "head", *score_columns, *confidence_columns, "classes"], rows)


def _format_attributes(explanation: Explanation, index: int) -> str:
    attributes = explanation.bunsetsu[index].attributes
    entries = (name if value is True else f"{name}={value}" for name, value in attributes.items())
    return f"  {_format_bunsetsu(explanation, index)}  {' '.join(entries)}"


def _has_model(bunsetsu: ExplainedBunsetsu) -> bool:
    return any(candidate.model_score is not None for candidate in bunsetsu.candidates)


def _format_candidate_name(explanation: Explanation, candidate: ExplainedCandidate) -> str:
    marker = "*" if candidate.chosen else " "
    return f"{marker} {_format_bunsetsu(explanation, candidate.head)} {candidate.label}"


def _format_candidates(explanation: Explanation, dependent: int, show_model_scores: bool) -> Iterator[str]:
    """Yield the classes, rules and edits of each candidate of `dependent`, and what decides among them."""
    bunsetsu = explanation.bunsetsu[dependent]
    yield f"Candidates of {_format_bunsetsu(explanation, dependent)}"
    if classes := _format_classes(bunsetsu):
        yield f"  classes: {classes}"
    for candidate in bunsetsu.candidates:
        summary = candidate.grammar
        notes = ["forbidden" if candidate.forbidden else f"rules {_format_score(summary.score)}"]
        if summary.label != candidate.label and not candidate.forbidden:
            notes[0] += f" as {summary.label}"
        if candidate.probability is not None:
            notes.append(f"probability {_format_probability(candidate.probability)}")
        if classes := _format_classes(explanation.bunsetsu[candidate.head]):
            notes.append(f"classes: {classes}")
        yield f"  {_format_candidate_name(explanation, candidate)}  {'  '.join(notes)}"
        term_rows: list[Row] = []
        for effect in candidate.rulings:
            action = "forbid" if effect.effect == LABELS else f"not {effect.effect}"
            term_rows.append((action, effect.name, format_display_location(effect.file, effect.line)))
        term_rows += _make_term_rows(summary.terms + summary.edits)
        yield from _format_rows(term_rows or [("no rule fires",)], indent=8)
    yield from ("  " + line for line in _format_agreement(explanation, bunsetsu))
    if bunsetsu.threshold_searched:
        yield "  " + _format_threshold(explanation, bunsetsu)
    if show_model_scores and _has_model(bunsetsu):
        rows = []
        for candidate in bunsetsu.candidates:
            total = "forbidden" if candidate.forbidden else _format_score(candidate.score)
            name = _format_candidate_name(explanation, candidate)
            rows += _make_decision_rows(name, total, _make_term_rows(candidate.parts))
        yield "  The parser's scores:"
        yield from _format_rows(rows, indent=2)
        feature_heading = f"features that weigh most against {_format_bunsetsu(explanation, bunsetsu.rival)}"
        yield from _format_features(feature_heading, bunsetsu.features, indent=4)


def _format_agreement(explanation: Explanation, bunsetsu: ExplainedBunsetsu) -> Iterator[str]:
    """Yield whether the model and the rules prefer the same arc for `bunsetsu`, unless there is no choice."""

    def format_choice(arc: PreferredArc) -> str:
        name = _format_bunsetsu(explanation, arc.head)
        return name if arc.label == LABELS[0] else f"{name} as {arc.label}"

    if bunsetsu.rules_choice is None or bunsetsu.model_choice is None:
        return
    rules_choice = format_choice(bunsetsu.rules_choice)
    if bunsetsu.rules_choice != bunsetsu.model_choice:
        model_choice = format_choice(bunsetsu.model_choice)
        yield f"The model disagrees: it prefers {model_choice} and the rules prefer {rules_choice}"
    elif bunsetsu.rival is not None:
        yield f"The model agrees with the rules: both prefer {rules_choice}"


def _format_threshold(explanation: Explanation, bunsetsu: ExplainedBunsetsu) -> str:
    if threshold := bunsetsu.threshold:
        weight = f"`prefer {threshold.weight / SCORE_SCALE:.3f}`"
        head = _format_bunsetsu(explanation, threshold.head)
        return f"Smallest weight that changes the head: {weight} for {head}"
    if any(candidate.forbidden and not candidate.chosen for candidate in bunsetsu.candidates):
        return "No weight changes the head: a hard rule stands in the way."
    if len(bunsetsu.candidates) == 1:
        return "No weight changes the head: there is no other candidate."
    return "No weight on one arc changes the head."


def _format_conditions(
    conditions: Iterable[ConditionTrace], depth: int = 1, parent: ConditionTrace | None = None
) -> Iterator[str]:
    """Yield a line for each of `conditions` and their causes, located if `parent` is elsewhere."""
    for condition in conditions:
        notes = [condition.detail] if condition.detail else []
        if parent and condition.file and (condition.file, condition.line) != (parent.file, parent.line):
            notes.append(format_display_location(condition.file, condition.line))
        line = f"{' ' * _CONDITION_INDENT * depth}{'yes' if condition.holds else 'NO '} {condition.text}"
        yield f"{line}   ({'; '.join(notes)})" if notes else line
        yield from _format_conditions(condition.causes, depth + 1, condition)


def _format_trace_site(explanation: Explanation, trace: RuleTrace) -> str:
    if trace.gap is not None:
        boundary = next(boundary for boundary in explanation.gaps if boundary.token == trace.gap)
        return f"at {_format_boundary(explanation, boundary)}"
    if trace.dependent is None:
        return "in this sentence"
    if trace.head is None:
        return f"for {_format_bunsetsu(explanation, trace.dependent)}"
    return f"on {_format_arc(explanation, trace.dependent, trace.head, '')}"


def _format_rule_trace(explanation: Explanation, trace: RuleTrace) -> Iterator[str]:
    notes = []
    if trace.kind in ("class", "attribute"):
        verb = "holds" if trace.fired else "does not hold"
    else:
        verb = "fires" if trace.fired else "does not fire"
        if trace.effect:
            notes.append(trace.effect)
    if trace.taken_over:
        notes.append("a model has learned it, and edits to it count")
    notes.append(format_display_location(trace.file, trace.line))
    reason = "" if trace.enabled else ", since it is disabled"
    yield f"  {trace.name} ({'; '.join(notes)}) {verb} {_format_trace_site(explanation, trace)}{reason}"
    yield from _format_conditions(trace.conditions)


def _format_counterfactual(
    explanation: Explanation, counterfactual: Counterfactual, show_model_scores: bool
) -> Iterator[str]:
    arc = _format_arc(explanation, counterfactual.dependent, counterfactual.head, counterfactual.label)
    if counterfactual.outcome == "chosen":
        yield f"{arc} is what the grammar chose."
        return
    yield f"Why not {arc}"
    has_model = _has_model(explanation.bunsetsu[counterfactual.dependent])
    show_scores = show_model_scores or not has_model
    if counterfactual.outcome == "margin" and not show_scores:
        yield "  The best tree with this arc scores less."
    else:
        margin = abs(counterfactual.margin) / SCORE_SCALE
        yield "  " + _OUTCOME_TEMPLATES[counterfactual.outcome].format(margin=margin)
    for dependent in counterfactual.crosses:
        bunsetsu = explanation.bunsetsu[dependent]
        crossed_arc = _format_arc(explanation, dependent, bunsetsu.head, bunsetsu.label)
        yield f"  It would cross {crossed_arc}, so that arc has to move too."
    for trace in counterfactual.obstacles:
        yield from _format_rule_trace(explanation, trace)
    if counterfactual.weight is not None:
        yield f"  A rule for this arc alone would need `prefer {counterfactual.weight / SCORE_SCALE:.3f}`."
    elif counterfactual.obstacles:
        yield "  No weight can overcome a hard rule."
    elif counterfactual.outcome != "unreachable":
        yield "  No weight on this arc alone would select it: another arc has to change first."
    if counterfactual.changes and not counterfactual.obstacles:
        change_rows: list[Row] = [
            (
                _format_arc(explanation, change.dependent, change.old_head, change.old_label),
                _format_score(change.old_score),
                "becomes",
                _format_arc(explanation, change.dependent, change.head, change.label),
                _format_score(change.score),
            )
            for change in counterfactual.changes
        ]
        if not show_scores:
            change_rows = [(old, word, new) for old, _, word, new, _ in change_rows if old != new]
        yield "  What would change:"
        yield from _format_rows(change_rows, indent=4)
        if term_rows := _make_term_rows(counterfactual.rules + counterfactual.edits):
            yield "  What that gains and loses by the rules:" if has_model else "  What that gains and loses:"
            yield from _format_rows(term_rows, indent=4)
        if has_model and show_model_scores:
            yield "  What that gains and loses in the parser's score:"
            yield from _format_rows(_make_term_rows(counterfactual.parts), indent=4)
            feature_heading = "Features that weigh most, for this arc against the present one:"
            yield from _format_features(feature_heading, counterfactual.features, indent=2)
    if counterfactual.near_misses:
        yield "  Rules that one condition keeps from helping:"
        for trace in counterfactual.near_misses:
            yield from ("  " + line for line in _format_rule_trace(explanation, trace))
