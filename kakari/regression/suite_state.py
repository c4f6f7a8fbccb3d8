"""One suite with its baseline, and the outcome of each case under the most recently tested grammar."""

import os
from collections import Counter
from collections.abc import Collection, Hashable, Mapping
from pathlib import Path
from typing import NamedTuple

from kakari.regression import parse_diff
from kakari.regression.baseline_file import (
    LATEST_GRAMMAR,
    Baseline,
    BaselineEntry,
    make_occurrence_keys,
    read_baseline,
    write_baseline,
)
from kakari.regression.baseline_paths import find_fallback_baselines, get_external_path
from kakari.regression.grammar_snapshot import GrammarSnapshot
from kakari.regression.parse_diff import ArcMove
from kakari.regression.results import STATUSES, MovedArc, SentenceResult, SuiteResult
from kakari.runtime.data.grammar_config import GrammarConfig
from kakari.suites.loader import Suite, SuiteFile
from kakari.suites.span_arcs import PackedParse

_NOT_PARSED: PackedParse = b""  # differs from every parse, so that the outcome is recomputed


class Outcome(NamedTuple):
    """The result of one test case."""

    status: str  # one of STATUSES
    is_failure: bool  # the case fails the run


def get_file_signature(path: str | os.PathLike[str]) -> Hashable:
    """Return a value that changes when the file at `path` does, or None if it is inaccessible."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino


class SuiteState:
    """The suite `file`, tokenized with `config`, and its baseline at `baseline_path`.

    Attributes:
        entries: The baseline entry of each case, or None.
        outcomes: The outcome of each case after `compare_parses`.
        moves: By case index, the arc moves of each case whose parse differs from its baseline entry.
        grammar_fingerprint: Identifies the grammar that `outcomes` belong to; None if they are stale.
    """

    def __init__(
        self, file: SuiteFile, baseline_path: Path, project_directory: Path, config: GrammarConfig
    ) -> None:
        self._project_directory = project_directory
        self.baseline_path = baseline_path
        self.suite_signature = get_file_signature(file.path)
        self.suite = Suite(file, config)
        self._sentence_keys = make_occurrence_keys(case.text for case in self.suite.cases)
        self.load_baseline()

    def load_baseline(self) -> None:
        """Read the baseline from disk, and reset all outcomes."""
        signature = get_file_signature(self.baseline_path)  # first, so that a concurrent write is detected
        self._set_baseline(read_baseline(self.baseline_path) or self._read_fallback_baseline())
        self.baseline_signature = signature

    def _read_fallback_baseline(self) -> Baseline | None:
        """Return a fallback baseline that shares most sentences with the suite; its name is no proof."""
        for path in find_fallback_baselines(self.suite.file, self._project_directory, self.baseline_path):
            if baseline := read_baseline(path):
                shared_count = len(baseline.entries.keys() & self._sentence_keys)
                if 2 * shared_count > min(len(baseline.entries), len(self._sentence_keys)):
                    return baseline
        return None

    def _set_baseline(self, baseline: Baseline | None) -> None:
        case_count = len(self.suite.cases)
        stored_entries = baseline.entries if baseline else {}
        self.baseline = baseline
        self.entries = [stored_entries.get(key) for key in self._sentence_keys]
        self.outcomes = [Outcome("new", is_failure=False)] * case_count
        self.moves: dict[int, list[ArcMove]] = {}
        self.grammar_fingerprint: Hashable = None
        self._unrecorded_indices = {index for index, entry in enumerate(self.entries) if entry is None}
        self._parses = [_NOT_PARSED] * case_count
        self._mismatch_counts = [0] * case_count

    def find_unrecorded_cases(self) -> list[int]:
        """Return the indices of the annotated or draft cases that were added since the baseline."""
        if self.baseline is None:
            return []
        cases = self.suite.cases
        return [
            index
            for index in sorted(self._unrecorded_indices)
            if self.entries[index] is None and (cases[index].annotations or cases[index].draft)
        ]

    def set_baseline_parses(self, parses: Mapping[int, PackedParse]) -> None:
        """Use `parses`, produced by the baseline's grammar, as the entries of unrecorded cases."""
        for case_index, parse in parses.items():
            if not parse_diff.has_draft_mismatch(self.suite.cases[case_index], parse):
                self.entries[case_index] = BaselineEntry(parse, mismatch_count=0)
                self._parses[case_index] = _NOT_PARSED

    def compare_parses(self, parses: list[PackedParse]) -> None:
        """Update `outcomes` and `moves` for those of `parses` that differ from the previous call."""
        for case_index, (parse, previous_parse) in enumerate(zip(parses, self._parses, strict=True)):
            if parse != previous_parse:
                self.outcomes[case_index] = self._evaluate_case(case_index, parse)
        self._parses = parses

    def _evaluate_case(self, case_index: int, parse: PackedParse) -> Outcome:
        """Record the mismatch count and the arc moves of `parse`, and return the outcome of its case."""
        case = self.suite.cases[case_index]
        entry = self.entries[case_index]
        comparison = parse_diff.compare_with_annotations(case, parse)
        mismatches = comparison.mismatches
        self._mismatch_counts[case_index] = len(mismatches)
        accepted_mismatch_count = entry.mismatch_count if entry else 0
        has_excess_mismatches = not case.is_known_failure and len(mismatches) > accepted_mismatch_count
        is_raw = not case.annotations  # the baseline is its only reference
        if entry and entry.parse != parse:
            old_mismatches = parse_diff.find_baseline_mismatches(case, entry.parse, comparison)
            self.moves[case_index] = parse_diff.find_arc_moves(entry.parse, parse, old_mismatches, mismatches)
            verdict = parse_diff.classify_change(old_mismatches, mismatches)
            return Outcome(verdict, is_failure=verdict == "broken" or has_excess_mismatches or is_raw)
        self.moves.pop(case_index, None)
        if case.draft:
            is_changed = entry is None and parse_diff.has_draft_mismatch(case, parse)
            return Outcome("changed" if is_changed else "draft", is_failure=is_changed)
        if mismatches:
            return Outcome("failing" if has_excess_mismatches else "known", is_failure=has_excess_mismatches)
        if case_index in self._unrecorded_indices:
            return Outcome("new", is_failure=is_raw)
        return Outcome("passed", is_failure=False)

    def make_suite_result(self) -> SuiteResult:
        """Summarize `outcomes`."""
        cases = self.suite.cases
        status_counts = dict.fromkeys(STATUSES, 0)
        failure_count = 0
        for outcome, count in Counter(self.outcomes).items():
            status_counts[outcome.status] += count
            if outcome.is_failure:
                failure_count += count
        return SuiteResult(
            file=self.suite.name,
            baseline=self.baseline_path.as_posix(),
            has_baseline=self.baseline is not None,
            sentences=len(cases),
            counts=status_counts,
            failures=failure_count,
            outdated_marks=[
                case.line
                for case, mismatch_count in zip(cases, self._mismatch_counts, strict=True)
                if case.is_known_failure and mismatch_count == 0
            ],
            draft_lines=[case.line for case in cases if case.draft],
        )

    def make_sentence_result(self, case_index: int, moved_arcs: list[MovedArc]) -> SentenceResult:
        """Return the report record of the case at `case_index`, with `moved_arcs`."""
        case = self.suite.cases[case_index]
        entry = self.entries[case_index]
        parse = self._parses[case_index]
        outcome = self.outcomes[case_index]
        annotation, mismatches = parse_diff.compare_with_annotations(case, parse)
        return SentenceResult(
            file=self.suite.name,
            line=case.line,
            text=case.text,
            status=outcome.status,
            fails=outcome.is_failure,
            marked_known=case.is_known_failure,
            before=parse_diff.describe_parsed_bunsetsu(case.text, entry.parse) if entry else None,
            after=parse_diff.describe_parsed_bunsetsu(case.text, parse),
            gold=parse_diff.describe_gold_bunsetsu(case.text, annotation, parse) if annotation else None,
            faults=parse_diff.describe_mismatches(case.text, annotation, mismatches) if annotation else [],
            arcs=moved_arcs,
        )

    def write_accepted_baseline(self, snapshot: GrammarSnapshot, accepted_indices: Collection[int]) -> int:
        """Write the baseline with the current parses of the cases at `accepted_indices`.

        Any other entry keeps its parse, and also its grammar unless `snapshot`, the current grammar,
        produces the same parse.

        Returns:
            The number of new or changed entries.
        """
        suite_path = get_external_path(self.suite.file.path, self._project_directory)
        baseline = Baseline(grammars={LATEST_GRAMMAR: snapshot}, suite_path=suite_path)
        old_grammars = self.baseline.grammars if self.baseline else {}
        renumbered_grammars: dict[int, int] = {}
        changed_count = 0
        for case_index, key in enumerate(self._sentence_keys):
            parse = self._parses[case_index]
            old_entry = self.entries[case_index]
            is_recorded = case_index not in self._unrecorded_indices
            if case_index in accepted_indices:
                entry = BaselineEntry(parse, self._mismatch_counts[case_index])
                baseline.entries[key] = entry
                is_same = (
                    old_entry
                    and old_entry.parse == parse
                    and old_entry.mismatch_count == entry.mismatch_count
                )
                if not (is_recorded and is_same):
                    changed_count += 1
            elif old_entry and old_entry.parse != parse:
                old_index = old_entry.grammar_index
                new_index = renumbered_grammars.setdefault(old_index, len(renumbered_grammars) + 1)
                baseline.entries[key] = old_entry._replace(grammar_index=new_index)
                baseline.grammars[new_index] = old_grammars[old_index]
            elif old_entry and is_recorded:
                baseline.entries[key] = old_entry._replace(grammar_index=LATEST_GRAMMAR)
        write_baseline(self.baseline_path, baseline)
        self.baseline_signature = get_file_signature(self.baseline_path)
        self._set_baseline(baseline)
        return changed_count
