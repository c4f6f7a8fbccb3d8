"""Lowers a repair's pattern to columns that describe, for each token, the match that starts there.

A pattern is lowered from right to left: each subpattern maps the state of its continuation to its own
state. As in a regular expression, repetition is greedy and the first alternative that matches wins.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from kakari.compiler.ir.node import CONSTANT_LEVEL, Node
from kakari.compiler.lowering import patterns
from kakari.compiler.lowering.builtin_attributes import add_constant
from kakari.compiler.lowering.context import LoweringContext
from kakari.compiler.lowering.value_types import (
    LoweredExpression,
    TypedRange,
    TypedValue,
    ValueKind,
    mask_none,
)
from kakari.dsl import ast_nodes
from kakari.dsl.diagnostics import make_grammar_error
from kakari.runtime.vm.bytecode import TOKEN_LEVEL, InputRegister, Opcode, Reduction

MAX_GROUP_REPEATS = 16  # `+` and `*` on a group are unrolled this often; a single token repeats without limit
MAX_PATTERN_NODES = 1000


class CaptureEdge(NamedTuple):
    name: str
    is_end: bool


# Two reserved keys of `MatchState.remaining_lengths`.
MATCH_LENGTH = CaptureEdge("", is_end=False)  # the start of the whole match
OVERFLOW = CaptureEdge("", is_end=True)  # nonzero if a group would repeat more than MAX_GROUP_REPEATS times


@dataclass(frozen=True)
class MatchState:
    """How a suffix of the pattern matches from each token on. Row 0 stands for the end of the sentence."""

    matches: Node
    matches_empty: Node  # without consuming a token, as is required at an annotated bunsetsu boundary
    # The number of tokens that the match consumes after each edge; 0 for a capture that is not matched.
    remaining_lengths: Mapping[CaptureEdge, Node]

    def add_edge(self, edge: CaptureEdge) -> MatchState:
        """Return this state with `edge` placed at the start of the suffix."""
        lengths = self.remaining_lengths
        return replace(self, remaining_lengths={**lengths, edge: lengths[MATCH_LENGTH]})


class RepairPatternLowerer:
    """Lowers the pattern of one repair into the graph of `context`."""

    def __init__(self, context: LoweringContext) -> None:
        self._context = context
        self._graph = context.graph
        self._token = self._graph.make_row_index(TOKEN_LEVEL)
        self._next_token = self._graph.make_input(InputRegister.TOKEN_NEXT)
        self._node_count = 0
        self._is_in_lookahead = False
        self._is_single_token_by_capture: dict[str, bool] = {}

    def lower_pattern(self, pattern: ast_nodes.Pattern, lookahead: ast_nodes.Pattern | None) -> MatchState:
        """Return the state of `pattern`, which `lookahead` must follow without being consumed."""
        continuation = self._make_accepting_state()
        if lookahead:
            self._is_in_lookahead = True
            state = self._prepend_pattern(lookahead, continuation)
            self._is_in_lookahead = False
            lengths = {MATCH_LENGTH: self._graph.false}
            if OVERFLOW in state.remaining_lengths:
                lengths[OVERFLOW] = state.remaining_lengths[OVERFLOW]
            continuation = MatchState(state.matches, state.matches, lengths)
        return self._prepend_pattern(pattern, continuation)

    def lower_captures(self, state: MatchState) -> dict[str, LoweredExpression]:
        """Return the captures of `state` by name: a token if it is at most one token long, else a range."""
        return {name: self._lower_capture_value(name, state) for name in self._is_single_token_by_capture}

    def _lower_capture_value(self, name: str, state: MatchState) -> LoweredExpression:
        graph = self._graph
        lengths = state.remaining_lengths
        length_after_start = lengths.get(CaptureEdge(name, is_end=False), graph.false)
        length_after_end = lengths.get(CaptureEdge(name, is_end=True), graph.false)
        is_nonempty = graph.make_and(
            [state.matches, graph.apply_op(Opcode.LESS, length_after_end, length_after_start)]
        )
        start_offset = graph.apply_op(Opcode.SUBTRACT, lengths[MATCH_LENGTH], length_after_start)
        end_offset = graph.apply_op(Opcode.SUBTRACT, lengths[MATCH_LENGTH], length_after_end)

        def make_token_index(offset: Node) -> Node:
            return graph.apply_op(
                Opcode.SELECT_OR_ZERO, is_nonempty, graph.apply_op(Opcode.ADD, self._token, offset)
            )

        start = make_token_index(start_offset)
        if not self._is_single_token_by_capture[name]:
            return TypedRange(ValueKind.TOKEN, start, make_token_index(end_offset))
        if start_offset.level == end_offset.level == CONSTANT_LEVEL and start_offset is not end_offset:
            start = self._token  # the same node in every repair, so that they share their tests
            for _ in range(start_offset.immediate):
                start = graph.gather(self._next_token, start)
        return TypedValue(start, ValueKind.TOKEN)

    def _make_accepting_state(self) -> MatchState:
        return MatchState(self._graph.true, self._graph.true, {MATCH_LENGTH: self._graph.false})

    def _lower_token_test(self, pattern: ast_nodes.Pattern) -> Node | None:
        """Return the test of a one-token `pattern`, false at the end of the sentence; None for any other."""
        test = patterns.lower_token_test(self._context, pattern)
        return None if test is None else mask_none(self._graph, test, TOKEN_LEVEL, ValueKind.BOOLEAN)

    def _make_boundary_test(self) -> Node:
        """Test for an annotated bunsetsu boundary, which only a lookahead may cross."""
        graph = self._graph
        return graph.false if self._is_in_lookahead else graph.make_input(InputRegister.STARTS_BUNSETSU)

    def _prepend_pattern(self, pattern: ast_nodes.Pattern, continuation: MatchState) -> MatchState:
        """Return the state of `pattern` followed by `continuation`."""
        self._node_count += 1
        if self._node_count > MAX_PATTERN_NODES:
            message = (
                f"with its repetitions written out, this pattern has more than {MAX_PATTERN_NODES:,} parts"
            )
            raise make_grammar_error(pattern.span, message, "give a repetition a limit, as in {1,3}")
        if (test := self._lower_token_test(pattern)) is not None:
            return self._prepend_token(test, continuation)
        match pattern:
            case ast_nodes.Concatenation(items):
                state = continuation
                for item in reversed(items):
                    state = self._prepend_pattern(item, state)
                return state
            case ast_nodes.Alternation(alternatives):
                state = self._prepend_pattern(alternatives[-1], continuation)
                for alternative in reversed(alternatives[:-1]):
                    state = self._merge_alternatives(self._prepend_pattern(alternative, continuation), state)
                return state
            case ast_nodes.Repeat():
                return self._prepend_repeat(pattern, continuation)
            case ast_nodes.Capture():
                return self._prepend_capture(pattern, continuation)
        assert isinstance(pattern, ast_nodes.Anchor)
        return self._prepend_anchor(pattern, continuation)

    def _prepend_token(self, test: Node, continuation: MatchState) -> MatchState:
        graph = self._graph
        next_state = self._shift_state(continuation)
        lengths = dict(next_state.remaining_lengths)
        lengths[MATCH_LENGTH] = add_constant(graph, lengths[MATCH_LENGTH], 1)
        return MatchState(graph.make_and([test, next_state.matches]), graph.false, lengths)

    def _prepend_anchor(self, anchor: ast_nodes.Anchor, continuation: MatchState) -> MatchState:
        graph = self._graph
        if anchor == patterns.BOUNDARY_ANCHOR:
            hint = "repairs come before bunsetsu, and never join across a boundary that the input states"
            raise make_grammar_error(anchor.span, "`/` cannot stand in a repair", hint)
        is_at_anchor = graph.make_not(self._token)
        if anchor.character == "^":
            is_at_anchor = self._context.resolve_token_attribute(ast_nodes.Name("first")).node
        return MatchState(
            graph.make_and([is_at_anchor, continuation.matches]),
            graph.make_and([is_at_anchor, continuation.matches_empty]),
            continuation.remaining_lengths,
        )

    def _shift_state(self, continuation: MatchState) -> MatchState:
        """Return, for each token that the match consumes, the state of `continuation` at the next token."""
        graph = self._graph
        is_boundary = self._make_boundary_test()
        matches = continuation.matches
        lengths = continuation.remaining_lengths
        if continuation.matches_empty is graph.false:
            matches = graph.make_and([matches, graph.make_not(is_boundary)])
        elif lengths[MATCH_LENGTH] is not graph.false:
            matches = graph.apply_op(Opcode.SELECT, is_boundary, continuation.matches_empty, matches)
            is_inside = graph.make_not(is_boundary)
            lengths = {
                edge: graph.apply_op(Opcode.SELECT_OR_ZERO, is_inside, length)
                for edge, length in lengths.items()
            }
        next_lengths = {edge: graph.gather(length, self._next_token) for edge, length in lengths.items()}
        return MatchState(graph.gather(matches, self._next_token), graph.false, next_lengths)

    def _merge_alternatives(self, preferred: MatchState, fallback: MatchState) -> MatchState:
        """Return the state that is `preferred` where that matches, and `fallback` elsewhere."""
        graph = self._graph
        lengths = {}
        for edge in {**preferred.remaining_lengths, **fallback.remaining_lengths}:
            lengths[edge] = graph.apply_op(
                Opcode.SELECT,
                preferred.matches,
                preferred.remaining_lengths.get(edge, graph.false),
                fallback.remaining_lengths.get(edge, graph.false),
            )
        return MatchState(
            graph.make_or([preferred.matches, fallback.matches]),
            graph.make_or([preferred.matches_empty, fallback.matches_empty]),
            lengths,
        )

    def _prepend_repeat(self, repeat: ast_nodes.Repeat, continuation: MatchState) -> MatchState:
        """Prepend the optional repetitions of `repeat`, and then the required ones."""
        state = continuation
        required_count = repeat.min_count
        max_count = repeat.max_count
        if max_count is None and (test := self._lower_token_test(repeat.item)) is not None:
            state = self._prepend_token_run(test, continuation)
            if required_count == 0:
                state = self._merge_alternatives(state, continuation)
            else:
                required_count -= 1
        else:
            if max_count is None:
                state = self._merge_alternatives(self._make_overflow_state(repeat.item), continuation)
                max_count = max(MAX_GROUP_REPEATS, required_count)
            for _ in range(max_count - required_count):
                state = self._merge_alternatives(self._prepend_pattern(repeat.item, state), continuation)
        for _ in range(required_count):
            state = self._prepend_pattern(repeat.item, state)
        return state

    def _make_overflow_state(self, item: ast_nodes.Pattern) -> MatchState:
        """Return the state of one repetition past the limit; it matches where `item` consumes a token."""
        graph = self._graph
        saved_node_count = self._node_count
        self._node_count = 0  # this extra repetition does not count against MAX_PATTERN_NODES
        state = self._prepend_pattern(item, self._make_accepting_state())
        self._node_count = saved_node_count
        matches = graph.make_and([state.matches, graph.make_nonzero(state.remaining_lengths[MATCH_LENGTH])])
        return MatchState(matches, graph.false, {MATCH_LENGTH: graph.false, OVERFLOW: graph.true})

    def _prepend_token_run(self, test: Node, continuation: MatchState) -> MatchState:
        """Prepend the longest nonempty run of tokens passing `test` after which `continuation` matches."""
        graph = self._graph
        next_state = self._shift_state(continuation)

        def find_token(reduction: Reduction, predicate: Node, start: Node, end: Node) -> Node:
            end = graph.apply_op(Opcode.SELECT_OR_ZERO, test, end)  # no search where no run starts
            operands = [graph.broadcast_to(node, TOKEN_LEVEL) for node in (predicate, start, end)]
            return graph.make_node(Opcode.REDUCE, TOKEN_LEVEL, *operands, immediate=reduction)

        segment_end = graph.make_input(InputRegister.SEGMENT_TOKEN_END)
        ends_run = graph.make_or([graph.make_not(test), self._make_boundary_test()])
        run_end = find_token(Reduction.FIRST, ends_run, add_constant(graph, self._token, 1), segment_end)
        run_end = graph.apply_op(Opcode.SELECT, run_end, run_end, segment_end)
        last_token = find_token(Reduction.LAST, next_state.matches, self._token, run_end)
        lengths = {
            edge: graph.gather(length, last_token) for edge, length in next_state.remaining_lengths.items()
        }
        run_length = add_constant(graph, graph.apply_op(Opcode.SUBTRACT, last_token, self._token), 1)
        matches = graph.make_nonzero(last_token)
        lengths[MATCH_LENGTH] = graph.apply_op(Opcode.ADD, lengths[MATCH_LENGTH], run_length)
        return MatchState(matches, graph.false, lengths)

    def _prepend_capture(self, capture: ast_nodes.Capture, continuation: MatchState) -> MatchState:
        name = capture.name.text
        end_edge = CaptureEdge(name, is_end=True)
        if self._is_in_lookahead:
            hint = "a condition reaches the context by prev and next"
            raise make_grammar_error(
                capture.span, "only the `match` line can name a part of its pattern", hint
            )
        if end_edge in continuation.remaining_lengths:
            hint = "use two names, or put the repetition inside, as in NAME:[TAG]+"
            raise make_grammar_error(capture.name.span, f"{name} would name two parts of one match", hint)
        item = capture.item
        required_item = item.item if isinstance(item, ast_nodes.Repeat) and item.max_count == 1 else item
        if self._is_single_token_by_capture.get(name, True):  # alternatives may capture the same name
            self._is_single_token_by_capture[name] = self._lower_token_test(required_item) is not None
        state = self._prepend_pattern(item, continuation.add_edge(end_edge))
        return state.add_edge(CaptureEdge(name, is_end=False))
