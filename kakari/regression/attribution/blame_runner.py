"""Runs blame trials: compiles the grammar with some edits reverted, and reparses changed sentences."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, cast

from kakari.compiler.driver import Grammar
from kakari.compiler.incremental import IncrementalCompiler
from kakari.compiler.rule_toggles import RuleToggles
from kakari.regression.attribution.delta_debugging import EditSet, find_causes
from kakari.regression.grammar_diff import GrammarDiff
from kakari.regression.parse_diff import ArcMove
from kakari.regression.results import Edit
from kakari.regression.suite_state import SuiteState
from kakari.runtime.engine import Engine
from kakari.runtime.errors import KakariError
from kakari.suites.span_arcs import PackedParse, unpack_arcs

_ENGINE_CACHE_SIZE = 8
_DEFINITION_KINDS = ("set", "table", "scale", "token", "attribute", "define")  # values of `Edit.kind`


class MovedArcKey(NamedTuple):
    """Identifies the arc move `state.moves[case_index][move_index]`."""

    state: SuiteState
    case_index: int
    move_index: int

    @property
    def move(self) -> ArcMove:
        return self.state.moves[self.case_index][self.move_index]


class BlameResult(NamedTuple):
    """The edits whose joint reversion restores an arc."""

    edits: list[Edit]
    is_minimal: bool


class BlameRunner:
    """Attributes moved arcs to edits, and calls `report_trials(1)` before each trial.

    Recent engines are cached, because reverting the latest edit gives the grammar of the previous run.
    """

    def __init__(self, report_trials: Callable[[int], None]) -> None:
        self._report_trials = report_trials
        self._engine_cache: OrderedDict[Hashable, Engine | RuleToggles | None] = OrderedDict()
        self._compiler = IncrementalCompiler()

    def get_engine(self, fingerprint: Hashable, grammar: Grammar) -> Engine:
        """Return an engine for `grammar`, cached under `fingerprint`."""
        # A failed trial can have cached None; building again then gives an engine or the actual error.
        return self._get_or_build(fingerprint, grammar.build_engine) or grammar.build_engine()

    def parse_with_reverted_edits(
        self, diff: GrammarDiff, reverted: EditSet, state: SuiteState, case_indices: Sequence[int]
    ) -> dict[int, PackedParse]:
        """Parse the cases of `state` at `case_indices` with the edits `reverted` of `diff` reverted.

        The result is empty if that grammar is invalid, as when a rule refers to a reverted set.
        """
        with self._open_reverted_engine(diff, reverted) as engine:
            if engine is None:
                return {}
            try:
                parses = state.suite.parse(engine, case_indices)
            except KakariError:  # such as a missing dictionary that only the old grammar used
                return {}
        return dict(zip(case_indices, parses, strict=True))

    def blame_arcs(self, diff: GrammarDiff, arcs: Iterable[MovedArcKey]) -> dict[MovedArcKey, BlameResult]:
        """Return the edits of `diff` that moved each of `arcs`."""
        edits = diff.edits
        # The name of a reverted set is read as a word, which also disables a new rule that uses it.
        # The rule is the more informative cause, and the search prefers earlier edits.
        search_order = sorted(range(len(edits)), key=lambda index: _is_added_definition(edits[index]))

        def to_edit_indices(ranks: EditSet) -> EditSet:
            return frozenset(search_order[rank] for rank in ranks)

        def run_trial(ranks: EditSet, tested_arcs: list[MovedArcKey]) -> dict[MovedArcKey, bool]:
            self._report_trials(1)
            return self._run_trial(diff, to_edit_indices(ranks), tested_arcs)

        results = {}
        for arc, (ranks, is_minimal) in find_causes(list(arcs), len(edits), run_trial).items():
            if ranks is None:
                # If neither the grammar nor a tool differs, the tokens or bunsetsu of the suite changed.
                input_edit = Edit(kind="input", name="", change="changed", file=arc.state.suite.name)
                causes = diff.irreversible_edits or [input_edit]
                results[arc] = BlameResult(causes, is_minimal=len(causes) == 1)
            else:
                causes = [edits[index] for index in sorted(to_edit_indices(ranks))]
                results[arc] = BlameResult(causes, is_minimal)
        return results

    def find_restored_arcs(
        self, diff: GrammarDiff, reverted: EditSet, arcs: list[MovedArcKey]
    ) -> list[MovedArcKey]:
        """Return those of `arcs` that reverting the edits `reverted` of `diff` restores."""
        self._report_trials(1)
        return [arc for arc, is_restored in self._run_trial(diff, reverted, arcs).items() if is_restored]

    def _run_trial(
        self, diff: GrammarDiff, reverted: EditSet, arcs: list[MovedArcKey]
    ) -> dict[MovedArcKey, bool]:
        """Return for each of `arcs` whether reverting the edits `reverted` restores it."""
        arcs_by_state: dict[SuiteState, list[MovedArcKey]] = defaultdict(list)
        for arc in arcs:
            arcs_by_state[arc.state].append(arc)
        is_restored = dict.fromkeys(arcs, False)
        for state, state_arcs in arcs_by_state.items():
            case_indices = sorted({arc.case_index for arc in state_arcs})
            parses = self.parse_with_reverted_edits(diff, reverted, state, case_indices)
            if not parses:
                continue
            arcs_by_case = {case_index: set(unpack_arcs(parse)) for case_index, parse in parses.items()}
            for arc in state_arcs:
                move = arc.move
                is_present = move.arc in arcs_by_case[arc.case_index]
                is_restored[arc] = is_present if move.is_removed else not is_present
        return is_restored

    def _open_reverted_engine(
        self, diff: GrammarDiff, reverted: EditSet
    ) -> AbstractContextManager[Engine | None]:
        """Return a context with the engine that lacks the edits `reverted`, or with None if it is invalid.

        If several rules were added, one compilation with toggles serves every subset of them.
        """
        rule_name_by_edit = diff.toggleable_edits
        fingerprint = diff.compute_fingerprint(reverted)
        is_partial = len(reverted) < len(diff.edits)
        if len(rule_name_by_edit) > 1 and is_partial and fingerprint not in self._engine_cache:
            compiled_edits = reverted.difference(rule_name_by_edit)
            rule_names = frozenset(rule_name_by_edit.values())
            cache_key = (diff.compute_fingerprint(compiled_edits), rule_names)
            toggles = self._get_or_build(cache_key, lambda: _build_toggles(diff, compiled_edits, rule_names))
            if toggles:
                return toggles.disable_rules(*(rule_name_by_edit[edit] for edit in reverted - compiled_edits))
        return nullcontext(self._get_or_build(fingerprint, lambda: self._build_engine(diff, reverted)))

    def _build_engine(self, diff: GrammarDiff, reverted: EditSet) -> Engine | None:
        try:
            return self._compiler.compile_parsed(*diff.get_reverted_sources(reverted)).build_engine()
        except KakariError:
            return None

    def _get_or_build[Value: Engine | RuleToggles | None](
        self, key: Hashable, build: Callable[[], Value]
    ) -> Value:
        """Return the value of `key` in the LRU cache, calling `build` on a miss."""
        if key not in self._engine_cache:
            self._engine_cache[key] = build()
            if len(self._engine_cache) > _ENGINE_CACHE_SIZE:
                self._engine_cache.popitem(last=False)
        self._engine_cache.move_to_end(key)
        return cast(Value, self._engine_cache[key])


def _is_added_definition(edit: Edit) -> bool:
    return edit.change == "added" and edit.kind in _DEFINITION_KINDS


def _build_toggles(diff: GrammarDiff, reverted: EditSet, rule_names: Collection[str]) -> RuleToggles | None:
    try:
        return RuleToggles(*diff.get_reverted_sources(reverted), only=rule_names)
    except KakariError:
        return None
