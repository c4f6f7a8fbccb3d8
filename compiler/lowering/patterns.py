"""Lowers token tests, word tests, token patterns and regular expressions."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence

from kakari.compiler.ir import automata
from kakari.compiler.ir.automata import END_ANCHOR, START_ANCHOR, AutomatonTooLargeError, PatternTerm
from kakari.compiler.ir.graph import Graph
from kakari.compiler.ir.node import Node, PseudoOpcode
from kakari.compiler.lowering.context import LoweringContext
from kakari.compiler.lowering.value_types import (
    TypedValue,
    ValueKind,
    convert_to_predicate,
    mask_none,
    require_non_constant,
)
from kakari.dsl import ast_nodes
from kakari.dsl.ast_traversal import walk_ast
from kakari.dsl.diagnostics import format_suggestion, make_grammar_error
from kakari.dsl.parser.entry_points import parse_regex
from kakari.dsl.parser.regex_parser import CharacterClass
from kakari.runtime.vm.bytecode import BUNSETSU_LEVEL, REGISTER_BITS, TOKEN_LEVEL, InputRegister, Opcode

type _Word = ast_nodes.Name | ast_nodes.Text
type _CodePointRanges = tuple[tuple[int, int], ...]  # inclusive

BOUNDARY_ANCHOR = ast_nodes.Anchor("/")
MAX_ALTERNATIVES = 2000
_MAX_VALUES_IN_HINT = 16
_WORD_FIELDS = ("surface", "lemma")


# Tests of one token


def lower_token_test(context: LoweringContext, pattern: ast_nodes.Pattern) -> Node | None:
    """Return whether each token matches `pattern`, or None if `pattern` is not of exactly one token."""
    graph = context.graph
    match pattern:
        case ast_nodes.Name() | ast_nodes.Text():
            return _lower_word_test(context, pattern)
        case ast_nodes.TokenTest(constraints):
            return graph.make_and([_lower_constraint(context, constraint) for constraint in constraints])
        case ast_nodes.Negation(item):
            test = lower_token_test(context, item)
            if test is None:
                hint = "for more, write `not has(…)` in a condition"
                raise make_grammar_error(pattern.span, "`!` applies to one token", hint)
            return graph.make_not(test)
        case ast_nodes.Alternation(alternatives):
            tests = [lower_token_test(context, alternative) for alternative in alternatives]
            return None if None in tests else graph.make_or(test for test in tests if test)
        case ast_nodes.Concatenation((item,)):
            return lower_token_test(context, item)
    return None


def _lower_attribute_test(context: LoweringContext, word: _Word) -> Node | None:
    """Return the `token` declaration that `word` names as a predicate, or None if there is none."""
    if isinstance(word, ast_nodes.Name) and context.resolved.find(word.text, ast_nodes.TokenDeclaration):
        return convert_to_predicate(context.graph, context.resolve_token_attribute(word), word.span)
    return None


def _lower_word_test(context: LoweringContext, word: _Word) -> Node:
    """Test each token against `word`: a token attribute, or a word or set to match as surface or lemma."""
    if test := _lower_attribute_test(context, word):
        return test
    words = context.expand_words(word)
    if not context.lexicon.is_set(word):
        if context.symbol_table.is_tag(word):
            hint = f'write [{word.text}] for the tag, or "{word.text}" for the word'
            context.diagnostics.report_error(
                word.span, f"{word.text} is a tag, but stands here as a word", hint
            )
        context.symbol_table.record_word_reference(word)
    string_ids = context.lexicon.intern_variants(words)
    return context.graph.make_or(
        context.graph.make_membership_test(context.lower_token_field(field).node, string_ids)
        for field in _WORD_FIELDS
    )


def _lower_constraint(context: LoweringContext, constraint: ast_nodes.Constraint) -> Node:
    """Lower one item of a bracketed token test."""
    graph = context.graph
    if constraint.field is None:
        test = _lower_bare_values(context, constraint.values)
    else:
        value = context.resolve_token_attribute(constraint.field)
        if constraint.is_regex:
            test = graph.make_or(lower_regex_test(context, value, regex) for regex in constraint.values)
        else:
            test = lower_word_membership(context, value, constraint.values)
    return graph.make_not(test) if constraint.is_negated else test


def _lower_bare_values(context: LoweringContext, values: Sequence[_Word]) -> Node:
    """Test whether a token matches any of `values`: tags, sets, token attributes and quoted words."""
    graph = context.graph
    tests = []
    tags = []
    for value in values:
        if context.symbol_table.is_tag(value):
            tags.append(value.text)
        else:
            tests.append(_lower_non_tag_value(context, value))
    for column, column_tags in context.tagset.tags_by_column.items():
        field = context.lower_token_field(column).node
        tag_ids = [graph.intern_string(tag) for tag in tags if tag in column_tags]
        tests.append(graph.make_membership_test(field, tag_ids))
    return graph.make_or(tests)


def _lower_non_tag_value(context: LoweringContext, value: _Word) -> Node:
    """Lower a bracketed `value` that is not a tag. An unknown name is reported and never matches."""
    if isinstance(value, ast_nodes.Text) or context.lexicon.is_set(value):
        return _lower_word_test(context, value)
    if test := _lower_attribute_test(context, value):
        return test
    if not context.diagnostics.may_be_malformed(value.text):
        symbol_table = context.symbol_table
        candidates = [
            *symbol_table.column_by_tag,
            *symbol_table.list_enabled_names(ast_nodes.TokenDeclaration, ast_nodes.SetDeclaration),
        ]
        hint = format_suggestion(value.text, candidates, f'if it is a word, write "{value.text}" in quotes')
        context.diagnostics.report_error(
            value.span, f"{value.text} is not a tag, a set or a token attribute", hint
        )
    return context.graph.false


def lower_word_membership(context: LoweringContext, value: TypedValue, words: Sequence[_Word]) -> Node:
    """Test whether the text or ordinal `value` is one of `words`, each a literal or the name of a set.

    A literal that `value` can never equal is reported as an error.
    """
    if value.kind not in (ValueKind.TEXT, ValueKind.ORDINAL):
        raise make_grammar_error(words[0].span, f"{value.kind.value} cannot be the word {words[0].text}")
    domain = value.scale_values if value.kind == ValueKind.ORDINAL else value.possible_texts
    texts: list[str] = []
    for word in words:
        if context.lexicon.is_set(word) and word.text not in (domain or ()):
            texts += context.expand_words(word)
            continue
        texts.append(word.text)
        if domain is None:
            if value.column:
                context.symbol_table.record_word_reference(word, value.column)
        elif word.text not in domain:
            listing = f"it can be {', '.join(sorted(domain))}" if len(domain) <= _MAX_VALUES_IN_HINT else ""
            expected = f"a tag of {value.column}" if value.column else "among the values of the left side"
            hint = format_suggestion(word.text, domain, listing)
            context.diagnostics.report_error(word.span, f"{word.text} is not {expected}", hint)
    if value.kind == ValueKind.ORDINAL:
        ordinals = [ordinal for ordinal, text in enumerate(value.scale_values, 1) if text in texts]
        return context.graph.make_membership_test(value.node, ordinals)
    return context.graph.make_membership_test(value.node, context.lexicon.intern_variants(texts))


# Patterns of several tokens


def _build_token_term(
    context: LoweringContext, pattern: ast_nodes.Pattern, trailing: Node | None
) -> PatternTerm:
    """Convert `pattern` to a term over token tests. `$` first skips tokens that pass the test `trailing`."""
    if (test := lower_token_test(context, pattern)) is not None:
        return PatternTerm(test)
    match pattern:
        case ast_nodes.Concatenation(items):
            _check_anchor_positions(items)
            return PatternTerm(parts=tuple(_build_token_term(context, item, trailing) for item in items))
        case ast_nodes.Alternation(alternatives):
            parts = tuple(_build_token_term(context, alternative, trailing) for alternative in alternatives)
            return PatternTerm(parts=parts, is_choice=True)
        case ast_nodes.Repeat(item, min_count, max_count):
            repeated = _build_token_term(context, item, trailing)
            return PatternTerm(parts=(repeated,), min_count=min_count, max_count=max_count)
        case ast_nodes.Capture():
            raise make_grammar_error(pattern.span, "only a `repair` can name a part of its pattern")
        case ast_nodes.Anchor("/"):
            hint = "it stands in `class` and `chunk` patterns, outside brackets; elsewhere use prev and next"
            raise make_grammar_error(pattern.span, "`/` cannot stand here", hint)
    assert isinstance(pattern, ast_nodes.Anchor)
    if pattern.character == END_ANCHOR and trailing:
        return PatternTerm(
            parts=(PatternTerm(trailing, min_count=0, max_count=None), PatternTerm(END_ANCHOR))
        )
    return PatternTerm(pattern.character)


def _check_anchor_positions(items: Sequence[ast_nodes.Pattern]) -> None:
    """Raise GrammarError unless `^` is only the first of `items`, and `$` only the last."""
    for index, item in enumerate(items):
        if item == ast_nodes.Anchor(START_ANCHOR) and index > 0:
            raise make_grammar_error(item.span, f"nothing can stand before `{START_ANCHOR}`")
        if item == ast_nodes.Anchor(END_ANCHOR) and index < len(items) - 1:
            raise make_grammar_error(item.span, f"nothing can stand after `{END_ANCHOR}`")


def _split_to_register_size(term: PatternTerm) -> Iterator[PatternTerm]:
    """Yield alternatives of `term` whose automata each have at most REGISTER_BITS positions."""
    worklist = [term]
    for visited_count, candidate in enumerate(worklist):
        if candidate.count_positions() <= REGISTER_BITS:
            yield candidate
            continue
        alternatives = candidate.split_alternatives()
        if len(alternatives) == 1 or visited_count > MAX_ALTERNATIVES:
            raise AutomatonTooLargeError
        worklist += alternatives


def _lower_term_match(
    graph: Graph,
    term: PatternTerm,
    span: ast_nodes.SourceSpan,
    token: Node,
    restart: Node,
    is_backward: bool = False,
) -> Node:
    """Test whether a scan over the tokens has matched `term` on reaching `token`.

    Args:
        span: Where to report a `term` that is too large.
        restart: True for the tokens at which the scan starts anew.
        is_backward: Scan from right to left.
    """
    matches = []
    try:
        for alternative in _split_to_register_size(term):
            automaton, tests = automata.build_automaton(alternative)
            if automaton.empty_matches - {(True, True)}:  # it matches no tokens, without needing both anchors
                return graph.true
            if not tests:
                continue
            columns = [graph.broadcast_to(test, TOKEN_LEVEL) for test in tests if isinstance(test, Node)]
            operands = (token, restart, *columns)
            matches.append(
                graph.make_node(
                    PseudoOpcode.MATCH, token.level, *operands, aux_immediate=is_backward, data=automaton
                )
            )
    except AutomatonTooLargeError:
        message = f"a pattern can test at most {REGISTER_BITS} tokens in a row, in {MAX_ALTERNATIVES} ways"
        hint = "use a set for a choice of words, and `+` for a long run"
        raise make_grammar_error(span, message, hint) from None
    return graph.make_or(matches)


def _lower_builtin_attribute(context: LoweringContext, name: str) -> Node:
    attribute = context.resolve_bunsetsu_attribute(ast_nodes.Name(name))
    assert isinstance(attribute, TypedValue)
    return attribute.node


def lower_bunsetsu_pattern(
    context: LoweringContext,
    pattern: ast_nodes.Pattern,
    anchor_start: bool = False,
    anchor_end: bool = False,
) -> Node:
    """Test whether each bunsetsu contains `pattern`. `anchor_start` adds a `^`, and `anchor_end` a `$`."""
    graph = context.graph
    trailing = _lower_attribute_test(context, ast_nodes.Name("trailing"))
    parts = [_build_token_term(context, pattern, trailing)]
    if anchor_start:
        parts.insert(0, PatternTerm(START_ANCHOR))
    if anchor_end:
        parts.append(_build_token_term(context, ast_nodes.Anchor(END_ANCHOR), trailing))
    last_token = _lower_builtin_attribute(context, "last_token")
    restart = graph.make_input(InputRegister.STARTS_BUNSETSU)
    matches = _lower_term_match(graph, PatternTerm(parts=tuple(parts)), pattern.span, last_token, restart)
    return mask_none(graph, matches, BUNSETSU_LEVEL, ValueKind.BOOLEAN)


def split_at_boundaries(pattern: ast_nodes.Pattern) -> list[ast_nodes.Concatenation]:
    """Return the subpatterns of `pattern` that its top-level `/` anchors separate."""
    groups: list[list[ast_nodes.Pattern]] = [[]]
    for item in pattern.items if isinstance(pattern, ast_nodes.Concatenation) else (pattern,):
        if item == BOUNDARY_ANCHOR:
            groups.append([])
        else:
            groups[-1].append(item)
    return [ast_nodes.Concatenation(tuple(items), span=pattern.span) for items in groups]


def lower_class_pattern(context: LoweringContext, pattern: ast_nodes.Pattern) -> Node:
    """Test whether a match of `pattern`, which may span several bunsetsu, ends in each bunsetsu."""
    graph = context.graph
    subpatterns = split_at_boundaries(pattern)
    previous = _lower_builtin_attribute(context, "prev")
    matches = graph.true
    for index, subpattern in enumerate(subpatterns):
        is_last = index == len(subpatterns) - 1
        matches_here = lower_bunsetsu_pattern(
            context, subpattern, anchor_start=index > 0, anchor_end=not is_last
        )
        matches = graph.make_and([graph.gather(matches, previous), matches_here])
    return matches


def lower_boundary_pattern(context: LoweringContext, pattern: ast_nodes.Pattern) -> Node:
    """Test whether the chunk rule's `pattern` matches with its `/` just before each token."""
    graph = context.graph
    subpatterns = split_at_boundaries(pattern)
    if len(subpatterns) != 2:
        raise make_grammar_error(pattern.span, "a chunk pattern needs one `/`, at the gap that it is about")
    previous_token = graph.make_input(InputRegister.TOKEN_PREVIOUS)
    next_token = graph.make_input(InputRegister.TOKEN_NEXT)
    left_matches = _lower_boundary_side(context, subpatterns[0], previous_token, is_backward=False)
    right_matches = _lower_boundary_side(context, subpatterns[1], next_token, is_backward=True)
    return graph.make_and([graph.gather(left_matches, previous_token), right_matches])


def _lower_boundary_side(
    context: LoweringContext, subpattern: ast_nodes.Pattern, neighbor: Node, is_backward: bool
) -> Node:
    """Test whether `subpattern` ends at each token or, if `is_backward`, starts there.

    `neighbor` is the token that the scan visits just before each token.
    """
    graph = context.graph
    misplaced_anchor = ast_nodes.Anchor(START_ANCHOR if is_backward else END_ANCHOR)
    for node in walk_ast(subpattern):
        if node == misplaced_anchor:
            raise make_grammar_error(node.span, "a sentence cannot start or end on this side of the gap")
    if (test := lower_token_test(context, subpattern)) is not None:
        return test
    term = _build_token_term(context, subpattern, trailing=None)
    term = PatternTerm(parts=(term.to_reversed() if is_backward else term, PatternTerm(END_ANCHOR)))
    token = graph.make_row_index(TOKEN_LEVEL)
    return _lower_term_match(graph, term, subpattern.span, token, graph.make_not(neighbor), is_backward)


# Regular expressions


def lower_regex_test(context: LoweringContext, value: TypedValue, expression: ast_nodes.Expression) -> Node:
    """Test whether the text `value` contains a match of the quoted regular expression `expression`."""
    if not isinstance(expression, ast_nodes.Text):
        raise make_grammar_error(
            expression.span, "a regular expression stands in quotes", 'such as surface ~ "^お"'
        )
    if value.kind != ValueKind.TEXT:
        raise make_grammar_error(expression.span, f"`~` searches a text, but this is {value.kind.value}")
    try:
        term = _build_character_term(parse_regex(expression), context.lexicon.normalized_code_points)
        dfa = automata.compile_regex_dfa(term)
    except AutomatonTooLargeError:
        message = "this regular expression is too large"
        raise make_grammar_error(expression.span, message, "split it, and use `or`") from None
    return context.graph.apply_op(Opcode.REGEX, require_non_constant(value, expression.span), data=dfa)


def _build_character_term(regex: ast_nodes.AstNode, normalized_code_points: Mapping[int, int]) -> PatternTerm:
    """Convert the parsed `regex` to a term over character ranges, which also matches normalized text."""

    def build_parts(*items: ast_nodes.AstNode) -> tuple[PatternTerm, ...]:
        return tuple(_build_character_term(item, normalized_code_points) for item in items)

    match regex:
        case CharacterClass():
            return PatternTerm(_extend_to_normalized(regex.ranges, normalized_code_points))
        case ast_nodes.Concatenation(items):
            return PatternTerm(parts=build_parts(*items))
        case ast_nodes.Alternation(alternatives):
            return PatternTerm(parts=build_parts(*alternatives), is_choice=True)
        case ast_nodes.Repeat(item, min_count, max_count):
            return PatternTerm(parts=build_parts(item), min_count=min_count, max_count=max_count)
    assert isinstance(regex, ast_nodes.Anchor)
    return PatternTerm(regex.character)


def _extend_to_normalized(
    ranges: _CodePointRanges, normalized_code_points: Mapping[int, int]
) -> _CodePointRanges:
    """Make `ranges` treat a normalized character like its original: [0-9] gains ０, and [^0-9] loses it."""
    original_bounds = _compute_range_bounds(ranges)

    def contains(code_point: int) -> bool:
        return bisect_right(original_bounds, code_point) % 2 == 1

    is_negated = contains(automata.MAX_CODE_POINT)
    toggled_code_points = {
        normalized
        for original, normalized in normalized_code_points.items()
        if contains(original) != is_negated and contains(normalized) == is_negated
    }
    bounds = set(original_bounds)
    for code_point in toggled_code_points:
        bounds ^= {code_point, code_point + 1}
    sorted_bounds = sorted(bounds)
    return tuple((start, end - 1) for start, end in zip(sorted_bounds[::2], sorted_bounds[1::2], strict=True))


def _compute_range_bounds(ranges: _CodePointRanges) -> list[int]:
    """Merge adjacent and overlapping `ranges`, and return their half-open bounds in ascending order."""
    bounds: list[int] = []
    for low, high in sorted(ranges):
        if bounds and low <= bounds[-1]:
            bounds[-1] = max(bounds[-1], high + 1)
        else:
            bounds += [low, high + 1]
    return bounds
