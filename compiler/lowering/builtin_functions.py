"""Lowers calls: built-in functions, `define` with parameters, and table lookups."""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

from kakari.compiler.ir.graph import Graph
from kakari.compiler.ir.node import CONSTANT_LEVEL, Node, PseudoOpcode
from kakari.compiler.lowering import comparisons, ranges
from kakari.compiler.lowering.builtin_attributes import add_constant
from kakari.compiler.lowering.context import LoweringContext
from kakari.compiler.lowering.table_lookups import lower_lookup
from kakari.compiler.lowering.value_types import (
    LEVEL_BY_KIND,
    LoweredExpression,
    Scope,
    TypedList,
    TypedRange,
    TypedValue,
    ValueKind,
    describe_type,
    parse_integer_literal,
    require_non_constant,
)
from kakari.dsl import ast_nodes
from kakari.dsl.diagnostics import make_grammar_error
from kakari.runtime.structures.hash_table import SLOT_WIDTH
from kakari.runtime.vm.bytecode import BUNSETSU_LEVEL, TOKEN_LEVEL, WORD_LEVEL, InputRegister, Opcode
from kakari.runtime.vm.string_ops import CONTINUES_ENTRY, WITHIN_ENTRY

type _Arguments = list[ast_nodes.Expression]

_TRIE_FLAG_BY_METHOD = {"within": WITHIN_ENTRY, "continues": CONTINUES_ENTRY}
_METHOD_NAMES = ("has", "starts", "ends", "is", *_TRIE_FLAG_BY_METHOD)
_TRIE_SLOT_BYTES = 4 * SLOT_WIDTH


def lower_call(context: LoweringContext, call: ast_nodes.Call, scope: Scope) -> LoweredExpression:
    """Lower `call` in `scope`. A `define` or a table shadows a built-in function of the same name."""
    symbol_table = context.symbol_table
    name = call.function
    if name.text in _TRIE_FLAG_BY_METHOD:
        return _lower_trie_test(context, call, scope)
    if call.base is not None:
        raise context.diagnostics.make_unknown_name_error(
            name, f"`.{name.text}(…)` is not a test", _METHOD_NAMES
        )
    if name.text in ranges.RANGE_FUNCTIONS and len(call.arguments) == 1:
        return ranges.lower_range_function(context, name.text, call.arguments[0], scope)
    if define := symbol_table.find_declaration(name.text, ast_nodes.DefineDeclaration):
        arguments = _get_arguments(call, len(define.parameters), len(define.parameters))
        bindings = {
            parameter.text: context.lower_expression(argument, scope)
            for parameter, argument in zip(define.parameters, arguments, strict=True)
        }
        return context.expand_define(define, name, scope.bind_variables(**bindings))
    if symbol_table.find_declaration(name.text, ast_nodes.TableDeclaration):
        return lower_table_lookup(context, call, None, scope)
    if function := _FUNCTIONS.get(name.text):
        arguments = _get_arguments(call, function.min_argument_count, function.max_argument_count)
        return function.lower_call(context, name.text, arguments, scope)
    if name.text in ranges.RANGE_FUNCTIONS:
        raise make_grammar_error(call.span, f"write {name.text}(RANGE: …)", f"such as {name.text}(tokens: …)")
    declared_names = symbol_table.list_enabled_names(ast_nodes.DefineDeclaration, ast_nodes.TableDeclaration)
    candidates = [*_FUNCTIONS, *ranges.RANGE_FUNCTIONS, *declared_names]
    raise context.diagnostics.make_unknown_name_error(
        name, f"there is no function or table {name.text}", candidates
    )


def _get_arguments(call: ast_nodes.Call, min_count: int, max_count: int | None) -> _Arguments:
    """Return the positional arguments of `call`, of which there must be `min_count` to `max_count`."""
    name = call.function.text
    for argument in call.arguments:
        if argument.key is not None:
            raise make_grammar_error(argument.span, f"{name} takes plain values, with no `:`")
    count = len(call.arguments)
    if count < min_count or (max_count is not None and count > max_count):
        if max_count is None:
            expected = f"at least {min_count}"
        elif min_count == max_count:
            expected = str(min_count)
        else:
            expected = f"{min_count} to {max_count}"
        noun = "argument" if max_count == 1 else "arguments"
        raise make_grammar_error(call.span, f"{name} takes {expected} {noun}, got {count}")
    return [argument.value for argument in call.arguments]


def lower_table_lookup(
    context: LoweringContext, call: ast_nodes.Call, column: ast_nodes.Name | None, scope: Scope
) -> TypedValue:
    """Lower `call.column`, where `call` is `TABLE(keys)`; without `column`, whether a row has the keys."""
    table = context.lexicon.load_table(call.function.text)
    assert table is not None
    arguments = _get_arguments(call, 1, len(table.header))
    keys = tuple(context.lower_value(argument, scope) for argument in arguments)
    for argument, key in zip(arguments, keys, strict=True):
        if key.kind in LEVEL_BY_KIND:
            message = f"a table cannot be searched for {key.kind.value}"
            raise make_grammar_error(argument.span, message, "give its lemma")
    return lower_lookup(context, call.function, table, keys, column)


# Multi-token entries


def _lower_trie_test(context: LoweringContext, call: ast_nodes.Call, scope: Scope) -> TypedValue:
    """Lower `within(ENTRIES)` or `continues(ENTRIES)`, on a token or a bunsetsu."""
    graph = context.graph
    method = call.function.text
    receiver = context.lower_receiver(call.base, call.span, scope, ValueKind.TOKEN, ValueKind.BUNSETSU)
    [entries] = _get_arguments(call, 1, 1)
    if isinstance(entries, ast_nodes.Name) and not context.lexicon.is_set(entries):
        set_names = context.symbol_table.list_enabled_names(ast_nodes.SetDeclaration)
        raise context.diagnostics.make_unknown_name_error(entries, f"{entries.text} is not a set", set_names)
    if not isinstance(entries, ast_nodes.Name | ast_nodes.Text):
        raise make_grammar_error(entries.span, f"{method} takes a set, or one entry in quotes")
    trie = context.memo.compute_once(
        ("trie", entries),
        call.function,
        lambda: context.lexicon.build_entry_trie(context.expand_words(entries)).tobytes(),
    )
    slot_count = len(trie) // _TRIE_SLOT_BYTES
    surface = context.lower_token_field("surface").node
    lemma = context.lower_token_field("lemma").node
    starts_entry = graph.apply_op(Opcode.TRIE_PREFIX, surface, lemma, aux_immediate=slot_count, data=trie)
    operands = (surface, lemma, graph.make_input(InputRegister.TOKEN_NEXT), starts_entry)
    flags = graph.make_node(Opcode.TRIE_MATCH, TOKEN_LEVEL, *operands, aux_immediate=slot_count, data=trie)
    test = graph.apply_op(Opcode.HAS_BITS, flags, immediate=_TRIE_FLAG_BY_METHOD[method])
    if receiver.kind == ValueKind.BUNSETSU:
        first_token = graph.make_input(InputRegister.FIRST_TOKEN)
        end_token = graph.make_input(InputRegister.END_TOKEN)
        any_token = graph.make_node(PseudoOpcode.ANY, BUNSETSU_LEVEL, test, first_token, end_token)
        test = any_token if method == "within" else graph.gather(test, first_token)
    return TypedValue(graph.gather(graph.mark_null_preserving(test), receiver.node), ValueKind.BOOLEAN)


# Ranges and lists


def _lower_span(context: LoweringContext, _name: str, arguments: _Arguments, scope: Scope) -> TypedRange:
    """Lower `span(first, last)`: an inclusive range, which is empty if either end is `none`."""
    graph = context.graph
    first = context.lower_receiver(
        arguments[0], arguments[0].span, scope, ValueKind.TOKEN, ValueKind.BUNSETSU
    )
    last = context.lower_receiver(arguments[1], arguments[1].span, scope, first.kind)
    end = graph.apply_op(Opcode.SELECT_OR_ZERO, last.node, add_constant(graph, last.node, 1))
    return TypedRange(first.kind, first.node, graph.apply_op(Opcode.SELECT_OR_ZERO, first.node, end))


def _lower_list_comparison(
    context: LoweringContext, name: str, arguments: _Arguments, scope: Scope
) -> TypedValue:
    """Lower `shares` (the number of common elements) or `aligned` (the longest common subsequence)."""
    graph = context.graph

    def lower_list(argument: ast_nodes.Expression) -> TypedList:
        lowered = context.lower_expression(argument, scope)
        if not isinstance(lowered, TypedList):
            message = f"{name} compares lists, but this is {describe_type(lowered)}"
            raise make_grammar_error(argument.span, message, "make one with each(RANGE: VALUE)")
        return lowered

    left = lower_list(arguments[0])
    right = lower_list(arguments[1])
    # Called for its type check only.
    comparisons.lower_equality(
        context,
        left.values.replace_node(graph.true),
        right.values.replace_node(graph.true),
        arguments[1].span,
    )
    bounds = [left.start, left.end, right.start, right.end]
    level = max(bound.level for bound in bounds)
    if level == CONSTANT_LEVEL:
        return TypedValue(graph.false, ValueKind.NUMBER)
    opcode = Opcode.COUNT_SHARED if name == "shares" else Opcode.LCS_LENGTH

    def compare_lists(*hoisted_bounds: Node) -> Node:
        operands = (left.values.node, *hoisted_bounds[:2], right.values.node, *hoisted_bounds[2:])
        return graph.make_node(opcode, hoisted_bounds[0].level, *operands)

    count = graph.hoist_op(compare_lists, [graph.broadcast_to(bound, level) for bound in bounds])
    return TypedValue(count, ValueKind.NUMBER)


# Numbers and defaults


def _lower_bucket(context: LoweringContext, _name: str, arguments: _Arguments, scope: Scope) -> TypedValue:
    """Lower `bucket(number, ranges…)`: the 1-based position of the first range that contains it, or 0."""
    graph = context.graph
    number = context.lower_number(arguments[0], scope)
    bucket = graph.false
    for position in reversed(range(1, len(arguments))):
        is_in_range = comparisons.lower_range_test(graph, number, arguments[position])
        bucket = graph.apply_op(Opcode.SELECT, is_in_range, graph.make_constant(position), bucket)
    return TypedValue(bucket, ValueKind.NUMBER)


def _lower_extremum(context: LoweringContext, name: str, arguments: _Arguments, scope: Scope) -> TypedValue:
    """Lower `min`, `max`, or `abs(x)` as `max(x, -x)`."""
    graph = context.graph
    numbers = [context.lower_number(argument, scope) for argument in arguments]
    if name == "abs":
        numbers.append(graph.apply_op(Opcode.SUBTRACT, graph.false, numbers[0]))
    opcode = Opcode.MINIMUM if name == "min" else Opcode.MAXIMUM
    return TypedValue(reduce(partial(graph.apply_op, opcode), numbers), ValueKind.NUMBER)


def _lower_either(context: LoweringContext, _name: str, arguments: _Arguments, scope: Scope) -> TypedValue:
    """Lower `either(values…)`: the first value that is not `none`."""
    value = context.lower_value(arguments[0], scope)
    for argument in arguments[1:]:
        value = comparisons.lower_conditional(context, value.node, value, argument, scope)
    return value


# Strings


def _lower_text(
    context: LoweringContext, name: str, argument: ast_nodes.Expression, scope: Scope
) -> TypedValue:
    """Lower the `argument` of the function `name`, which must be a text."""
    text = context.lower_value(argument, scope)
    if text.kind != ValueKind.TEXT:
        raise make_grammar_error(argument.span, f"{name} takes a text, but this is {text.kind.value}")
    return text


def _map_word_text(
    graph: Graph, text: Node, transform: Callable[[Node], Node], span: ast_nodes.SourceSpan
) -> Node:
    """Push `transform` down to the word-level operands of `text`, so that it runs once for each word.

    Raises:
        GrammarError: `text`, written at `span`, is not derived from a token field.
    """
    if text.op in (Opcode.GATHER, Opcode.LOAD_WORD):
        return graph.gather_like(text, _map_word_text(graph, text.operands[0], transform, span))
    if text.level == WORD_LEVEL:
        return transform(text)
    if text is graph.false or (text.op == Opcode.FILL and not text.immediate):
        return graph.false
    if text.op in (Opcode.SELECT, Opcode.SELECT_OR_ZERO):
        branches = [_map_word_text(graph, branch, transform, span) for branch in text.operands[1:]]
        return graph.apply_op(text.op, text.operands[0], *branches)
    raise make_grammar_error(span, "only the text of a token has substrings", "such as its surface or lemma")


def _lower_length(context: LoweringContext, name: str, arguments: _Arguments, scope: Scope) -> TypedValue:
    """Lower `length(text)`, in characters."""
    text = require_non_constant(_lower_text(context, name, arguments[0], scope), arguments[0].span)
    return TypedValue(context.graph.apply_op(Opcode.LENGTH, text), ValueKind.NUMBER)


def _lower_affix(context: LoweringContext, name: str, arguments: _Arguments, scope: Scope) -> TypedValue:
    """Lower `prefix(text, character_count)` or `suffix(text, character_count)`."""
    graph = context.graph
    text = _lower_text(context, name, arguments[0], scope)
    character_count = parse_integer_literal(arguments[1])
    if character_count < 1:
        message = f"the number of characters must be 1 or more, got {character_count}"
        raise make_grammar_error(arguments[1].span, message)
    signed_count = character_count if name == "prefix" else -character_count
    make_affix = partial(graph.apply_op, Opcode.AFFIX, immediate=signed_count)
    return TypedValue(_map_word_text(graph, text.node, make_affix, arguments[0].span), ValueKind.TEXT)


def _lower_part(context: LoweringContext, name: str, arguments: _Arguments, scope: Scope) -> TypedValue:
    """Lower `part(text, opening, closing)`: the substring between two delimiters."""
    graph = context.graph
    text = _lower_text(context, name, arguments[0], scope)
    delimiters = []
    for delimiter in arguments[1:]:
        if not isinstance(delimiter, ast_nodes.Text):
            raise make_grammar_error(delimiter.span, "expected a delimiter in quotes")
        delimiters.append(graph.make_constant(graph.intern_string(delimiter.text)))

    def make_substring(word_text: Node) -> Node:
        return graph.apply_op(Opcode.SUBSTRING, word_text, *delimiters)

    return TypedValue(_map_word_text(graph, text.node, make_substring, arguments[0].span), ValueKind.TEXT)


class _Function(NamedTuple):
    min_argument_count: int
    max_argument_count: int | None  # None: no limit
    lower_call: Callable[[LoweringContext, str, _Arguments, Scope], LoweredExpression]


_FUNCTIONS = {
    "either": _Function(2, None, _lower_either),
    "bucket": _Function(2, None, _lower_bucket),
    "min": _Function(2, None, _lower_extremum),
    "max": _Function(2, None, _lower_extremum),
    "abs": _Function(1, 1, _lower_extremum),
    "length": _Function(1, 1, _lower_length),
    "prefix": _Function(2, 2, _lower_affix),
    "suffix": _Function(2, 2, _lower_affix),
    "part": _Function(3, 3, _lower_part),
    "span": _Function(2, 2, _lower_span),
    "shares": _Function(2, 2, _lower_list_comparison),
    "aligned": _Function(2, 2, _lower_list_comparison),
}
FUNCTION_NAMES = frozenset([*_FUNCTIONS, *ranges.RANGE_FUNCTIONS])
