"""Glushkov automata: one position for each test in a pattern, and which positions may follow which."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from kakari.compiler.ir.node import to_signed_int32
from kakari.runtime.vm import range_ops, string_ops
from kakari.runtime.vm.bytecode import REGISTER_BITS

MAX_AUTOMATON_POSITIONS = 5000
MAX_DFA_STATES = 5000
START_ANCHOR = "^"
END_ANCHOR = "$"
MAX_CODE_POINT = 0x10FFFF
_OPPOSITE_ANCHORS: dict[Hashable, str] = {START_ANCHOR: END_ANCHOR, END_ANCHOR: START_ANCHOR}
_INITIAL_STATE = -1  # of a DFA; every other state is the mask of the active positions


class AutomatonTooLargeError(Exception):
    """The pattern needs more than MAX_AUTOMATON_POSITIONS positions or MAX_DFA_STATES states."""


@dataclass(frozen=True)
class PatternTerm:
    """A regular expression over any kind of test: one test, a sequence or a choice, possibly repeated."""

    test: Hashable = None
    parts: tuple[PatternTerm, ...] = ()
    is_choice: bool = False
    min_count: int = 1
    max_count: int | None = 1

    def to_reversed(self) -> PatternTerm:
        """Return the term that matches the reverse of each sequence that this one matches."""
        test = _OPPOSITE_ANCHORS.get(self.test, self.test)
        parts = tuple(part.to_reversed() for part in reversed(self.parts))
        return PatternTerm(test, parts, self.is_choice, self.min_count, self.max_count)

    def split_alternatives(self) -> list[PatternTerm]:
        """Return smaller terms whose union equals this one, or only this one if it cannot be split."""
        if self.max_count != 1:
            return [self]
        if self.min_count == 0:
            return [PatternTerm(self.test, self.parts, self.is_choice), PatternTerm()]
        if self.is_choice:
            middle = len(self.parts) // 2
            halves = (self.parts[:middle], self.parts[middle:])
            return [
                parts[0] if len(parts) == 1 else PatternTerm(parts=parts, is_choice=True) for parts in halves
            ]
        for index, part in sorted(enumerate(self.parts), key=lambda item: -item[1].count_positions()):
            if len(alternatives := part.split_alternatives()) > 1:
                return [
                    PatternTerm(parts=(*self.parts[:index], alternative, *self.parts[index + 1 :]))
                    for alternative in alternatives
                ]
        return [self]

    def count_positions(self) -> int:
        """Return the number of tests in the term after its repetitions are unrolled."""
        position_count = sum(part.count_positions() for part in self.parts)
        if self.test not in (None, START_ANCHOR, END_ANCHOR):
            position_count += 1
        return position_count * max(self.max_count or self.min_count, 1)


def iterate_set_bits(mask: int) -> Iterator[int]:
    """Yield the indices of the bits set in `mask`, in ascending order."""
    while mask:
        yield (mask & -mask).bit_length() - 1
        mask &= mask - 1


@dataclass(frozen=True)
class Automaton:
    """A Glushkov automaton. Each set of positions is a bit mask."""

    follow_sets: tuple[int, ...]
    starts: int
    anchored_starts: int  # only at the start of the text
    accepts: int
    anchored_accepts: int  # only at its end
    # For each way to match the empty sequence: whether it needs the start anchor, and the end anchor.
    empty_matches: frozenset[tuple[bool, bool]]


class _Fragment(NamedTuple):
    """The positions at which a match of a subterm can start and end, and whether it can be empty."""

    first_mask: int
    last_mask: int
    is_nullable: bool


class _GlushkovBuilder:
    """Numbers the tests of a term, anchors included, and computes their follow sets."""

    def __init__(self) -> None:
        self.tests: list[Hashable] = []
        self.follow_sets: list[int] = []

    def add_term(self, term: PatternTerm) -> _Fragment:
        """Add one copy of `term` for each repetition; an unbounded one ends in a copy that loops."""
        copy_count = max(term.min_count, 1) if term.max_count is None else term.max_count
        if not term.count_positions():
            copy_count = min(copy_count, 1)
        copies = [self._add_single_copy(term) for _ in range(copy_count)]
        if term.max_count is None:
            self._add_transitions(copies[-1].last_mask, copies[-1].first_mask)
        optional_copies = [copy._replace(is_nullable=True) for copy in copies[term.min_count :]]
        return self._concatenate_fragments([*copies[: term.min_count], *optional_copies])

    def _add_single_copy(self, term: PatternTerm) -> _Fragment:
        if term.test is not None:
            if len(self.tests) >= MAX_AUTOMATON_POSITIONS:
                raise AutomatonTooLargeError
            position_mask = 1 << len(self.tests)
            self.tests.append(term.test)
            self.follow_sets.append(0)
            return _Fragment(position_mask, position_mask, is_nullable=False)
        fragments = [self.add_term(part) for part in term.parts]
        if not term.is_choice:
            return self._concatenate_fragments(fragments)
        first_masks, last_masks, nullable_flags = zip(*fragments, strict=True)
        return _Fragment(sum(first_masks), sum(last_masks), any(nullable_flags))

    def _concatenate_fragments(self, fragments: Sequence[_Fragment]) -> _Fragment:
        first_mask = 0
        last_mask = 0
        is_nullable = True
        for fragment in fragments:
            self._add_transitions(last_mask, fragment.first_mask)
            if is_nullable:
                first_mask |= fragment.first_mask
            last_mask = last_mask | fragment.last_mask if fragment.is_nullable else fragment.last_mask
            is_nullable = is_nullable and fragment.is_nullable
        return _Fragment(first_mask, last_mask, is_nullable)

    def _add_transitions(self, source_mask: int, target_mask: int) -> None:
        for position in iterate_set_bits(source_mask):
            self.follow_sets[position] |= target_mask

    def skip_anchors(self, position_mask: int, anchor: str) -> int:
        """Return the positions reached from `position_mask` through one or more `anchor` positions."""
        anchor_mask = sum(1 << position for position, test in enumerate(self.tests) if test == anchor)
        reached_mask = 0
        visited_mask = 0
        while frontier := (position_mask | reached_mask) & anchor_mask & ~visited_mask:
            visited_mask |= frontier
            for position in iterate_set_bits(frontier):
                reached_mask |= self.follow_sets[position]
        return reached_mask


def build_automaton(term: PatternTerm) -> tuple[Automaton, list[Hashable]]:
    """Return the automaton of `term`, with its anchors eliminated, and the test of each position.

    Raises:
        AutomatonTooLargeError: `term` has more than MAX_AUTOMATON_POSITIONS positions.
    """
    if term.count_positions() > MAX_AUTOMATON_POSITIONS:
        raise AutomatonTooLargeError
    builder = _GlushkovBuilder()
    # Two sentinel positions represent the states before and after the match.
    builder.add_term(PatternTerm(parts=(PatternTerm(False), term, PatternTerm(True))))
    final_mask = 1 << (len(builder.tests) - 1)
    test_positions = [
        position for position, test in enumerate(builder.tests[:-1]) if position and not isinstance(test, str)
    ]
    new_positions = {position: new_position for new_position, position in enumerate(test_positions)}

    def renumber_positions(mask: int) -> int:
        return sum(
            1 << new_positions[position] for position in iterate_set_bits(mask) if position in new_positions
        )

    start_mask = builder.follow_sets[0]
    anchored_start_mask = builder.skip_anchors(builder.follow_sets[0], START_ANCHOR)
    masks_by_anchors = {
        (False, False): start_mask,
        (True, False): anchored_start_mask,
        (False, True): builder.skip_anchors(start_mask, END_ANCHOR),
        (True, True): builder.skip_anchors(anchored_start_mask, END_ANCHOR),
    }
    has_end_anchor = END_ANCHOR in builder.tests
    automaton = Automaton(
        follow_sets=tuple(renumber_positions(builder.follow_sets[position]) for position in test_positions),
        starts=renumber_positions(start_mask),
        anchored_starts=renumber_positions(anchored_start_mask),
        accepts=sum(
            1 << new_positions[position]
            for position in test_positions
            if builder.follow_sets[position] & final_mask
        ),
        anchored_accepts=sum(
            1 << new_positions[position]
            for position in test_positions
            if has_end_anchor and builder.skip_anchors(builder.follow_sets[position], END_ANCHOR) & final_mask
        ),
        empty_matches=frozenset(anchors for anchors, mask in masks_by_anchors.items() if mask & final_mask),
    )
    return automaton, [builder.tests[position] for position in test_positions]


def pack_automata(automata: Sequence[Automaton], backward: bool) -> tuple[bytes, list[int]]:
    """Return one RUN_AUTOMATON table for all `automata`, and the accepting state mask of each.

    Together they have at most REGISTER_BITS positions. With `backward`, tokens are read right to left.
    """
    table = [0] * (range_ops.AUTOMATON_FOLLOW_SETS + REGISTER_BITS)
    table[range_ops.AUTOMATON_IS_BACKWARD] = backward
    accepting_masks = []
    shift = 0
    for automaton in automata:
        table[range_ops.AUTOMATON_STARTS] |= automaton.starts << shift
        table[range_ops.AUTOMATON_ANCHORED_STARTS] |= automaton.anchored_starts << shift
        table[range_ops.AUTOMATON_STICKY] |= automaton.accepts << shift
        accepting_masks.append(to_signed_int32((automaton.accepts | automaton.anchored_accepts) << shift))
        for position, follow_set in enumerate(automaton.follow_sets, shift):
            follow_mask = follow_set << shift
            table[range_ops.AUTOMATON_FOLLOW_SETS + position] = follow_mask
            table[range_ops.AUTOMATON_SHIFTS] |= follow_mask & (2 << position)
            table[range_ops.AUTOMATON_SELF_LOOPS] |= follow_mask & (1 << position)
            table[range_ops.AUTOMATON_JUMPS] |= bool(follow_mask & ~(3 << position)) << position
        shift += len(automaton.follow_sets)
    return np.array([to_signed_int32(entry) for entry in table], np.int32).tobytes(), accepting_masks


@lru_cache(maxsize=1024)
def compile_regex_dfa(term: PatternTerm) -> bytes:
    """Return the REGEX table of the DFA that searches for `term`, whose tests are code point ranges.

    Raises:
        AutomatonTooLargeError: The DFA has more than MAX_DFA_STATES states.
    """
    automaton, tests = build_automaton(term)
    ranges = [
        (position, low, high)
        for position, test in enumerate(tests)
        for low, high in test  # type: ignore[attr-defined]
    ]
    interval_starts, interval_classes, class_masks = _partition_code_points(ranges)
    state_ids, transitions = _determinize_automaton(automaton, class_masks)
    idle_state_id = state_ids.get(0, len(state_ids))
    header = [len(class_masks), len(interval_starts), idle_state_id, *_build_start_filter(automaton, ranges)]
    return np.array([*header, *interval_starts, *interval_classes, *transitions], np.int32).tobytes()


def _partition_code_points(ranges: Sequence[tuple[int, int, int]]) -> tuple[list[int], list[int], list[int]]:
    """Group the code points into classes that pass the same `ranges`, each (position, low, high).

    Returns:
        The first code point of each interval, the class of each interval, and each class's position mask.
    """
    toggled_masks = {0: 0}
    for position, low, high in ranges:
        for boundary in (low, high + 1):
            toggled_masks[boundary] = toggled_masks.get(boundary, 0) ^ (1 << position)
    interval_starts = sorted(toggled_masks)
    class_by_mask: dict[int, int] = {}
    interval_classes = []
    position_mask = 0
    for start in interval_starts:
        position_mask ^= toggled_masks[start]
        interval_classes.append(class_by_mask.setdefault(position_mask, len(class_by_mask)))
    return interval_starts, interval_classes, list(class_by_mask)


def _determinize_automaton(
    automaton: Automaton, class_masks: Sequence[int]
) -> tuple[dict[int, int], list[int]]:
    """Run the subset construction on `automaton`, over the character classes in `class_masks`.

    Returns:
        The id of each state, and for each state its acceptance flag followed by its transitions.
    """
    matches_any_text = bool(automaton.empty_matches - {(True, True)})
    states = [_INITIAL_STATE]
    state_ids = {_INITIAL_STATE: 0}
    transitions = []
    for state in states:
        active_mask = 0 if state == _INITIAL_STATE else state
        if matches_any_text or active_mask & automaton.accepts:
            transitions += [string_ops.ACCEPTS_NOW] + [0] * len(class_masks)
            continue
        transitions.append(string_ops.ACCEPTS_AT_END if active_mask & automaton.anchored_accepts else 0)
        reachable_mask = automaton.starts
        if state == _INITIAL_STATE:
            reachable_mask |= automaton.anchored_starts
        for position in iterate_set_bits(active_mask):
            reachable_mask |= automaton.follow_sets[position]
        for class_mask in class_masks:
            next_state = reachable_mask & class_mask
            if next_state not in state_ids:
                state_ids[next_state] = len(states)
                states.append(next_state)
            transitions.append(state_ids[next_state])
        if len(states) > MAX_DFA_STATES:
            raise AutomatonTooLargeError
    return state_ids, transitions


def _build_start_filter(automaton: Automaton, ranges: Sequence[tuple[int, int, int]]) -> list[int]:
    """Flag each byte that can be the last UTF-8 byte of a character at which `automaton` starts a match."""
    flags = [0] * 256
    for position, low, high in ranges:
        if (automaton.starts >> position) & 1:
            # 64 consecutive non-ASCII code points cover every continuation byte.
            for code_point in range(low, min(high, max(low, 0x80) + 0x3F) + 1):
                flags[code_point if code_point < 0x80 else 0x80 | (code_point & 0x3F)] = 1
    return flags
