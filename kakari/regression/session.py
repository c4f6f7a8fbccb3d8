"""Runs suites against their baselines and accepts new parses, caching its work between runs."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from kakari.compiler.driver import Grammar
from kakari.locking import lock_directory
from kakari.regression.attribution.blame_runner import BlameResult, BlameRunner, MovedArcKey
from kakari.regression.attribution.edit_impact import measure_edits
from kakari.regression.baseline_file import LATEST_GRAMMAR
from kakari.regression.baseline_paths import BASELINE_DIRECTORY, get_baseline_path, require_baseline_suites
from kakari.regression.grammar_diff import GrammarDiff
from kakari.regression.grammar_snapshot import GrammarSnapshot, take_snapshot
from kakari.regression.results import STATUSES, Edit, EditStatistics, Report, SentenceResult
from kakari.regression.suite_state import SuiteState, get_file_signature
from kakari.runtime.engine import Engine
from kakari.runtime.errors import KakariError
from kakari.runtime.storage.grammar_paths import BUILT_IN_DIRECTORY
from kakari.suites.annotation_syntax import MAX_NUMBER_DIGITS
from kakari.suites.loader import SuiteFile
from kakari.suites.paths import find_suites

_UNLISTED_STATUSES = ("passed", "known", "draft")


class _CaseKey(NamedTuple):
    """Identifies the test case `state.suite.cases[case_index]`."""

    state: SuiteState
    case_index: int

    @property
    def status(self) -> str:
        return self.state.outcomes[self.case_index].status


class Session:
    """Tests the suites of one project. Each call reloads the suites and baselines that changed on disk.

    A session is not thread-safe.

    Args:
        project: The project directory.
        suites: Suite files or directories. Default: the suite directory of the project.
        baselines: The baseline directory. Default: that of the project.
        read_options: How to read each suite; its `path` is ignored.
        progress: Called with the number of further blame trials, before they run.
    """

    def __init__(
        self,
        project: str | os.PathLike[str],
        suites: Iterable[str] = (),
        baselines: str | os.PathLike[str] | None = None,
        read_options: SuiteFile | None = None,
        report_trials: Callable[[int], None] = lambda trial_count: None,
    ) -> None:
        self.project_directory = Path(project)
        self.states: dict[str, SuiteState] = {}  # by suite path
        self.unsaved_suites: Mapping[str, bytes] = {}  # by real path; tested instead of the files
        self._search_paths = list(suites)
        self._baseline_directory = (
            self.project_directory / BASELINE_DIRECTORY if baselines is None else Path(baselines)
        )
        self._read_options = read_options or SuiteFile("")
        self._report_trials = report_trials
        self._blame_runner = BlameRunner(report_trials)
        self._diffs: dict[tuple[SuiteState, int], GrammarDiff] = {}  # by suite and grammar index

    def find_baseline_paths(self) -> dict[str, Path]:
        """Return the baseline path of each suite, by suite path."""
        suite_paths = find_suites(
            self._search_paths, self.project_directory, lambda path: self._get_baseline_path(path).exists()
        )
        suite_by_baseline: dict[Path, str] = {}
        for suite_path in suite_paths:
            if suite_path == "-":
                raise KakariError("a suite must be a file, since its baseline is named after it")
            first_path = suite_by_baseline.setdefault(self._get_baseline_path(suite_path), suite_path)
            if first_path != suite_path:
                raise KakariError(
                    f"{suite_path}: would share the baseline of {first_path}; rename one of them"
                )
        return {suite_path: baseline_path for baseline_path, suite_path in suite_by_baseline.items()}

    def list_input_paths(self) -> list[str]:
        """Return the paths of all suites and of their baselines, which need not exist."""
        return [str(path) for pair in self.find_baseline_paths().items() for path in pair]

    def run(
        self, grammar: Grammar, limit: int | None = None, blame: Literal["all", "listed", "none"] = "all"
    ) -> Report:
        """Test `grammar`, and return a report that lists at most `limit` sentences.

        `blame` selects the sentences whose moved arcs are attributed to edits. With "all", the report also
        has the changed firings of each edit, and the nearest miss of each that moved no arc.
        """
        snapshot = self._update_outcomes(grammar)
        reportable_cases = self._find_reportable_cases()
        listed_cases = _select_round_robin(reportable_cases, lambda case: case.status, limit)
        if blame == "all":
            blamed_cases = [_CaseKey(state, index) for state in self.states.values() for index in state.moves]
        else:
            blamed_cases = listed_cases if blame == "listed" else []
        blame_by_arc = self._blame_cases(blamed_cases)
        edit_statistics = self._compute_edit_statistics(blame_by_arc)
        if blame == "all" and edit_statistics:
            engine = self._blame_runner.get_engine(snapshot.compute_fingerprint(), grammar)
            self._measure_edits(engine, edit_statistics, blame_by_arc)
        suite_results = [state.make_suite_result() for state in self.states.values()]
        return Report(
            passed=not any(suite.failures for suite in suite_results),
            counts={status: sum(suite.counts[status] for suite in suite_results) for status in STATUSES},
            suites=suite_results,
            edits=edit_statistics,
            sentences=[_make_sentence_result(case, blame_by_arc) for case in listed_cases],
            omitted=len(reportable_cases) - len(listed_cases),
        )

    def accept(
        self,
        grammar: Grammar,
        selectors: Iterable[str] | None = None,
        accept_broken: bool = False,
        expected_text: str | None = None,
    ) -> int:
        """Write the parses by `grammar` to the baselines, and return the number of changed entries.

        Args:
            grammar: The grammar to accept.
            selectors: Each is FILE:LINE, a line of the only suite, a status such as fixed, or a sentence.
                None selects every sentence.
            accept_broken: Whether to accept broken sentences; otherwise they keep their baseline parses.
            expected_text: Accept only a sentence with this text, which guards against stale line numbers.
        """
        selector_list = None if selectors is None else list(selectors)
        self._update_outcomes(grammar)
        self._select_cases(selector_list, expected_text)  # invalid input must not create the directory
        with lock_directory(self._baseline_directory):
            snapshot = self._update_outcomes(grammar)  # another process may have accepted since
            selection = self._select_cases(selector_list, expected_text)
            snapshot.cache_data_files()
            changed_count = 0
            for state, case_indices in selection.items():
                accepted_indices = {
                    index
                    for index in case_indices
                    if accept_broken or state.outcomes[index].status != "broken"
                }
                if accepted_indices:
                    changed_count += state.write_accepted_baseline(snapshot, accepted_indices)
            return changed_count

    def _get_baseline_path(self, suite_path: str) -> Path:
        file = replace(self._read_options, path=suite_path)
        return get_baseline_path(file, self.project_directory, self._baseline_directory)

    def _update_outcomes(self, grammar: Grammar) -> GrammarSnapshot:
        """Bring `states` up to date with the files and with `grammar`, and return its snapshot."""
        self._reload_changed_files(grammar)
        snapshot = take_snapshot(grammar)
        self._compute_diffs(snapshot, grammar.root_path)
        fingerprint = snapshot.compute_fingerprint()
        engine = self._blame_runner.get_engine(fingerprint, grammar)
        for state in self.states.values():
            if state.grammar_fingerprint != fingerprint:
                self._parse_unrecorded_cases(state)
                state.compare_parses(state.suite.parse(engine))
                state.grammar_fingerprint = fingerprint
        return snapshot

    def _reload_changed_files(self, grammar: Grammar) -> None:
        baseline_paths = self.find_baseline_paths()
        require_baseline_suites(self._search_paths, self.project_directory, self._baseline_directory)
        for suite_path, baseline_path in baseline_paths.items():
            state = self.states.get(suite_path)
            unsaved_data = self.unsaved_suites.get(os.path.realpath(suite_path))
            file = replace(self._read_options, path=suite_path, unsaved_data=unsaved_data)
            if (
                state is None
                or state.suite_signature != get_file_signature(suite_path)
                or state.suite.file != file
            ):
                self.states[suite_path] = SuiteState(
                    file, baseline_path, self.project_directory, grammar.config
                )
            elif state.baseline_signature != get_file_signature(baseline_path):
                state.load_baseline()
        self.states = {suite_path: self.states[suite_path] for suite_path in baseline_paths}

    def _compute_diffs(self, snapshot: GrammarSnapshot, root_path: str) -> None:
        """Compare each baseline grammar with `snapshot`. Equal grammars share a diff, and so its trials."""
        distinct_diffs: list[tuple[GrammarSnapshot, GrammarDiff]] = []  # snapshots are not hashable
        self._diffs = {}
        for state in self.states.values():
            if state.baseline is None:
                continue
            for grammar_index, old_snapshot in state.baseline.grammars.items():
                diff = next((cached for base, cached in distinct_diffs if base == old_snapshot), None)
                if diff is None:
                    diff = GrammarDiff(old_snapshot, snapshot, root_path)
                    distinct_diffs.append((old_snapshot, diff))
                self._diffs[state, grammar_index] = diff

    def _parse_unrecorded_cases(self, state: SuiteState) -> None:
        """Parse the cases that were added to `state` since its baseline with the baseline's grammar."""
        case_indices = state.find_unrecorded_cases()
        if not case_indices:
            return
        diff = self._diffs[state, LATEST_GRAMMAR]
        if diff.edits:
            all_edits = frozenset(range(len(diff.edits)))
            parses = self._blame_runner.parse_with_reverted_edits(diff, all_edits, state, case_indices)
            state.set_baseline_parses(parses)

    def _find_reportable_cases(self) -> list[_CaseKey]:
        """Return the cases that a report can list: by status, then failures first, then in file order."""
        cases = [
            _CaseKey(state, case_index)
            for state in self.states.values()
            for case_index, outcome in enumerate(state.outcomes)
            if outcome.status not in _UNLISTED_STATUSES
        ]

        def get_sort_key(case: _CaseKey) -> tuple[int, bool]:
            outcome = case.state.outcomes[case.case_index]
            return STATUSES.index(outcome.status), not outcome.is_failure

        return sorted(cases, key=get_sort_key)

    def _blame_cases(self, cases: Iterable[_CaseKey]) -> dict[MovedArcKey, BlameResult]:
        """Attribute each moved arc of `cases` to edits since the grammar of its baseline entry."""
        arcs_by_diff: dict[GrammarDiff, list[MovedArcKey]] = defaultdict(list)
        for state, case_index in cases:
            if entry := state.entries[case_index]:
                move_count = len(state.moves.get(case_index, ()))
                arcs = (MovedArcKey(state, case_index, move_index) for move_index in range(move_count))
                arcs_by_diff[self._diffs[state, entry.grammar_index]].extend(arcs)
        blame_by_arc: dict[MovedArcKey, BlameResult] = {}
        for diff, diff_arcs in arcs_by_diff.items():
            blame_by_arc |= self._blame_runner.blame_arcs(diff, diff_arcs)
        return blame_by_arc

    def _compute_edit_statistics(
        self, blame_by_arc: Mapping[MovedArcKey, BlameResult]
    ) -> list[EditStatistics]:
        """Count the arcs of `blame_by_arc` for every edit, and sort the edits by descending count."""
        statistics_by_edit: dict[Edit, EditStatistics] = {
            edit: EditStatistics(edit)
            for diff in self._diffs.values()
            for edit in diff.edits + diff.irreversible_edits
        }
        for arc, blame in blame_by_arc.items():
            for edit in blame.edits:
                if edit not in statistics_by_edit:  # a change of the input is in no diff
                    statistics_by_edit[edit] = EditStatistics(edit)
                statistics_by_edit[edit].count_arc(arc.move.verdict)
        return sorted(statistics_by_edit.values(), key=_get_edit_rank)

    def _measure_edits(
        self,
        engine: Engine,
        edit_statistics: list[EditStatistics],
        blame_by_arc: Mapping[MovedArcKey, BlameResult],
    ) -> None:
        """Add to `edit_statistics` the changed firings, and the arcs that need an edit but do not name it.

        Blame names one minimal set of edits, although reverting another edit can restore the arc as well.
        """
        suites = [state.suite for state in self.states.values()]
        for statistics, diff, reverted, _ in measure_edits(
            engine, suites, self._diffs.values(), edit_statistics, self._report_trials
        ):
            other_arcs = [arc for arc, blame in blame_by_arc.items() if statistics.edit not in blame.edits]
            if other_arcs:
                for arc in self._blame_runner.find_restored_arcs(diff, reverted, other_arcs):
                    statistics.count_arc(arc.move.verdict)
                    statistics.nearest = None
        edit_statistics.sort(key=_get_edit_rank)

    def _select_cases(
        self, selectors: list[str] | None, expected_text: str | None
    ) -> dict[SuiteState, set[int]]:
        """Return the indices of the cases of each suite that `selectors` and `expected_text` select."""
        if selectors is None:
            return {state: set(range(len(state.suite.cases))) for state in self.states.values()}
        selection: dict[SuiteState, set[int]] = defaultdict(set)
        for selector in selectors:
            for state, case_index in self._resolve_selector(selector):
                if expected_text is None or expected_text == state.suite.cases[case_index].text:
                    selection[state].add(case_index)
        if expected_text is not None and not selection:
            raise KakariError(
                f"{', '.join(selectors)}: the suite has changed, and {expected_text} is no longer on this "
                "line. Nothing was accepted"
            )
        return selection

    def _resolve_selector(self, selector: str) -> list[_CaseKey]:
        """Return the cases that have `selector` as their status, or else location, or else text."""
        if selector in STATUSES:
            return [case for case in self._iterate_cases() if case.status == selector]
        matches = self._find_cases_at_location(selector) or [
            case
            for case in self._iterate_cases()
            if case.state.suite.cases[case.case_index].text.strip() == selector.strip()
        ]
        if not matches:
            raise KakariError(
                f"{selector}: matches no sentence of these suites. "
                f"Give FILE:LINE, the sentence itself, or one of {', '.join(STATUSES[:-1])}"
            )
        return matches

    def _find_cases_at_location(self, selector: str) -> list[_CaseKey]:
        """Return the cases at `selector` if it has the form FILE:LINE or LINE."""
        file_name, _, line_digits = selector.rpartition(":")
        if not line_digits.isdecimal() or len(line_digits) > MAX_NUMBER_DIGITS:
            return []
        if not file_name and len(self.states) > 1:
            raise KakariError(f"there are several suites, so write FILE:{line_digits}")
        return [
            _CaseKey(state, case_index)
            for state in self.states.values()
            if not file_name or os.path.realpath(file_name) == os.path.realpath(state.suite.name)
            for case_index in state.suite.find_cases_on_line(int(line_digits))
        ]

    def _iterate_cases(self) -> Iterator[_CaseKey]:
        for state in self.states.values():
            for case_index in range(len(state.suite.cases)):
                yield _CaseKey(state, case_index)


def _get_edit_rank(statistics: EditStatistics) -> tuple[int, bool]:
    """Return the sort key of `statistics`. The edits of an upgrade must not hide the project's own."""
    return -statistics.moved_arc_count, Path(statistics.edit.file).is_relative_to(BUILT_IN_DIRECTORY)


def _make_sentence_result(case: _CaseKey, blame_by_arc: Mapping[MovedArcKey, BlameResult]) -> SentenceResult:
    state, case_index = case
    moved_arcs = []
    for move_index, move in enumerate(state.moves.get(case_index, ())):
        moved_arc = move.to_result(state.suite.cases[case_index].text)
        if blame := blame_by_arc.get(MovedArcKey(state, case_index, move_index)):
            moved_arc.blame = blame.edits
            moved_arc.minimal = blame.is_minimal
        moved_arcs.append(moved_arc)
    return state.make_sentence_result(case_index, moved_arcs)


def truncate_report(report: Report, limit: int | None) -> Report:
    """Return `report` as `Session.run` would have produced it with `limit`."""
    sentences = _select_round_robin(report.sentences, lambda sentence: sentence.status, limit)
    omitted_count = report.omitted + len(report.sentences) - len(sentences)
    return replace(report, sentences=sentences, omitted=omitted_count)


def _select_round_robin[Item](
    items: list[Item], get_status: Callable[[Item], str], limit: int | None
) -> list[Item]:
    """Select at most `limit` of `items`, in order, from each status in turn, so that none hides another."""
    if limit is None or len(items) <= limit:
        return items
    status_counts: Counter[str] = Counter()
    ranked_indices = []
    for index, item in enumerate(items):
        status = get_status(item)
        status_counts[status] += 1
        if status_counts[status] <= limit:
            ranked_indices.append((status_counts[status], index))
    selected_indices = [index for _, index in sorted(ranked_indices)[:limit]]
    return [items[index] for index in sorted(selected_indices)]
