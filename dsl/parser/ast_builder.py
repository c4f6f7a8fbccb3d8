"""Builds an AST node for each alternative of the Lark grammars, as the parser reduces it."""

import re
import unicodedata
from dataclasses import replace
from typing import Any, NamedTuple

from lark import Token, Transformer, v_args

from kakari.dsl import ast_nodes, limits
from kakari.dsl.ast_nodes import AstNode, Clause, Declaration, Expression, Name, Pattern, SourceSpan, Text
from kakari.dsl.ast_traversal import flatten_operands
from kakari.dsl.diagnostics import GrammarError, describe_character, make_grammar_error
from kakari.dsl.keywords import RESERVED_WORDS
from kakari.dsl.parser.source_map import SourceMap, merge_spans

type WordNode = Name | Text

# The operators that NFKC normalization does not convert to ASCII.
_ASCII_OPERATORS = {"≠": "!=", "≤": "<=", "≦": "<=", "≥": ">=", "≧": ">=", "−": "-", "〜": "~"}
_BOUNDS_BY_QUANTIFIER = {"?": (0, 1), "*": (0, None), "+": (1, None)}
_BETWEEN_COMMAS = re.compile("[^,，、､]+")
_NEEDS_QUOTES = re.compile(r"[][(){}|;=<>'（）［］｛｝｜；＝＜＞＇「」『』‘’“”＂]|(?<=\d)[,，](?=\d)")
_OPENING_PARENTHESIS = re.compile(r"\s*[(（]")
_MAX_LEFT_DEEP_OPERANDS = 8


class _Weight(NamedTuple):
    value: float
    digits: Token  # as typed, without the sign


def _to_ascii(text: str) -> str:
    """Return the ASCII form of the operator or number `text`."""
    return _ASCII_OPERATORS.get(text) or unicodedata.normalize("NFKC", text)


def _join_operands(operator: str, operands: list[Expression]) -> Expression:
    """Join `operands` with `operator`. A long list gives a balanced tree, to keep recursion shallow."""
    if len(operands) == 1:
        return operands[0]
    split_index = len(operands) // 2 if len(operands) > _MAX_LEFT_DEEP_OPERANDS else len(operands) - 1
    left = _join_operands(operator, operands[:split_index])
    right = _join_operands(operator, operands[split_index:])
    return ast_nodes.Binary(operator, left, right, span=merge_spans(left.span, right.span))


def _build_chain(operator: str, children: tuple[Expression, ...]) -> Expression:
    """Join `children` with `and` or `or`, in a shape that does not depend on their parentheses."""
    operands = [operand for child in children for operand in flatten_operands(child, operator)]
    if len(operands) > limits.MAX_CHAIN_OPERANDS:
        raise make_grammar_error(
            operands[limits.MAX_CHAIN_OPERANDS].span,
            f"`{operator}` can join at most {limits.MAX_CHAIN_OPERANDS:,} conditions",
            "put the words in a set, and test `lemma in SET`",
        )
    return _join_operands(operator, operands)


def _read_range_bound(bound: Expression | None) -> int | None:
    """Return the value of the integer literal `bound`, or None if it is omitted."""
    if bound is None:
        return None
    if not isinstance(bound, ast_nodes.Number) or bound.value != int(bound.value):
        raise make_grammar_error(
            bound.span, "the bounds of a range must be integers", "write it like 2..5, 6.. or ..0"
        )
    return int(bound.value)


def parse_quantifier(quantifier: str, span: SourceSpan) -> tuple[int, int | None]:
    """Return the minimum and maximum count of `?`, `*`, `+`, `{n}` or `{m,n}`; None is unbounded.

    Raises:
        GrammarError: A count exceeds MAX_REPEAT_COUNT, or the minimum exceeds the maximum.
    """
    if quantifier in _BOUNDS_BY_QUANTIFIER:
        return _BOUNDS_BY_QUANTIFIER[quantifier]
    min_text, comma, max_text = quantifier[1:-1].partition(",")
    if not comma:
        max_text = min_text
    # Unlike int(), float() accepts any number of digits.
    min_count = float(min_text.strip() or 0)
    max_count = float(max_text) if max_text.strip() else None
    if max(min_count, max_count or 0) > limits.MAX_REPEAT_COUNT:
        raise make_grammar_error(
            span,
            f"a repetition count can be at most {limits.MAX_REPEAT_COUNT}",
            "use + or * for any number",
        )
    if max_count is None:
        return int(min_count), None
    if max_count < min_count:
        raise make_grammar_error(
            span,
            f"the minimum repetition count, {min_count:g}, exceeds the maximum, {max_count:g}",
            f"write {{{max_count:g},{min_count:g}}}",
        )
    return int(min_count), int(max_count)


@v_args(inline=True)
class AstBuilder(Transformer[Token, Any]):
    """The parser's callbacks. The grammars name each `build_` method after a `->`.

    A method receives the children of its alternative in order, with None for an omitted `[optional]`.
    """

    source_map: SourceMap  # of the text being parsed; set before each parse

    def _get_span(self, first: Token, last: Token | None = None) -> SourceSpan:
        return self.source_map.get_span(first.start_pos or 0, (last or first).end_pos or 0)

    def _get_previous_character(self, token: Token) -> str:
        start = token.start_pos or 0
        return self.source_map.text[start - 1 : start]

    def _get_next_character(self, token: Token) -> str:
        end = token.end_pos or 0
        return self.source_map.text[end : end + 1]

    def _make_ambiguity_error(self, token: Token, meaning: str, hint_suffix: str = "") -> GrammarError:
        """Return the error for a `token` that is either a word or the syntax described by `meaning`."""
        return make_grammar_error(
            self._get_span(token),
            f"{describe_character(token[0])} could be a word here, or {meaning}",
            f'write "{token}" in quotes for the word, '
            f"or a half-width {_to_ascii(token)} for {meaning}{hint_suffix}",
        )

    # Words

    def build_tuple(self, *children: AstNode | Token | None) -> tuple[AstNode, ...]:
        """Return the nodes among `children`, without punctuation."""
        return tuple(child for child in children if isinstance(child, AstNode))

    def build_word(self, token: Token) -> Name:
        """Return `token` as a Name, in a position where reserved words are allowed."""
        return Name(token.value, span=self._get_span(token))

    def build_name(self, token: Token) -> Name:
        """Return `token` as a Name, rejecting reserved words."""
        if token.value in RESERVED_WORDS:
            raise make_grammar_error(
                self._get_span(token),
                f"a name or a value is missing before `{token}`",
                f'`{token}` is a keyword; if you mean the word, write "{token}" in quotes',
            )
        return self.build_word(token)

    def build_text(self, token: Token) -> Text:
        return Text(re.sub(r'\\(["\\])', r"\1", token[1:-1]), span=self._get_span(token))

    def build_quoted_name(self, token: Token) -> Name:
        literal = self.build_text(token)
        if not literal.text.strip():
            raise make_grammar_error(literal.span, "there is nothing between these quotes")
        return Name(literal.text, span=literal.span)

    def build_number(self, token: Token) -> ast_nodes.Number:
        digits = _to_ascii(token)
        value = float(digits)
        span = self._get_span(token)
        if value > limits.MAX_NUMBER:
            raise make_grammar_error(span, f"a number can be at most {limits.MAX_NUMBER:,}")
        zero_padded = digits if re.fullmatch(r"0\d+", digits) else ""
        return ast_nodes.Number(int(value) if value.is_integer() else value, zero_padded, span=span)

    def build_word_list(self, *tokens: Token) -> tuple[WordNode, ...]:
        """Return the words of a list, which spaces or commas separate. A lone comma is a word."""
        words: list[WordNode] = []
        for token in tokens:
            if token.type == "STRING":
                words.append(self.build_text(token))
            elif any(character.isalnum() for character in token):
                words += self._split_at_commas(token)
            else:
                # A comma directly after a quoted word is a separator.
                is_only_commas = not _BETWEEN_COMMAS.search(token)
                if not (is_only_commas and self._get_previous_character(token) in '"“”＂'):
                    words.append(self.build_word(token))
        return tuple(words)

    def _split_at_commas(self, token: Token) -> list[Name]:
        """Return the comma-separated words of `token`, rejecting punctuation that needs quotes."""
        start = token.start_pos or 0
        if punctuation := _NEEDS_QUOTES.search(token):
            raise make_grammar_error(
                self.source_map.get_span(start + punctuation.start(), start + punctuation.end()),
                f"{describe_character(punctuation[0])} cannot be part of a bare word",
                'put spaces between the words of a list, and "quotes" around a word with punctuation',
            )
        return [
            Name(match[0], span=self.source_map.get_span(start + match.start(), start + match.end()))
            for match in _BETWEEN_COMMAS.finditer(token)
        ]

    # Expressions

    def build_conditional(
        self, keyword: Token, condition: Expression, value: Expression, otherwise: Expression | None
    ) -> Expression:
        span = merge_spans(self._get_span(keyword), (otherwise or value).span)
        return ast_nodes.Conditional(condition, value, otherwise, span=span)

    def build_disjunction(self, *operands: Expression) -> Expression:
        return _build_chain("or", operands)

    def build_conjunction(self, *operands: Expression) -> Expression:
        return _build_chain("and", operands)

    def build_unary(self, operator: Token, operand: Expression) -> Expression:
        span = merge_spans(self._get_span(operator), operand.span)
        if operator.type == "MINUS" and isinstance(operand, ast_nodes.Number):
            return ast_nodes.Number(-operand.value, span=span)
        return ast_nodes.Unary(_to_ascii(operator), operand, span=span)

    def build_binary(self, left: Expression, operator: Token, right: Expression) -> Expression:
        return ast_nodes.Binary(_to_ascii(operator), left, right, span=merge_spans(left.span, right.span))

    def build_membership(
        self, left: Expression, negation: Token | None, keyword: Token, right: Expression
    ) -> Expression:
        # In `a in (b)`, the parentheses make a list of one item.
        is_parenthesized = _OPENING_PARENTHESIS.match(self.source_map.text, keyword.end_pos or 0)
        if is_parenthesized and isinstance(right, Name | Text | ast_nodes.Number):
            right = ast_nodes.ItemList((right,), span=right.span)
        operator = "not in" if negation else "in"
        return ast_nodes.Binary(operator, left, right, span=merge_spans(left.span, right.span))

    def build_range_from(self, low: Expression, dots: Token, high: Expression | None) -> Expression:
        span = merge_spans(low.span, high.span if high else self._get_span(dots))
        return ast_nodes.Range(_read_range_bound(low), _read_range_bound(high), span=span)

    def build_range_to(self, dots: Token, high: Expression) -> Expression:
        span = merge_spans(self._get_span(dots), high.span)
        return ast_nodes.Range(None, _read_range_bound(high), span=span)

    def build_group(self, inner: AstNode, _close: Token) -> AstNode:
        return inner

    def build_item_list(
        self, first: Expression, remainder: tuple[Expression, ...] | None, _close: Token
    ) -> Expression:
        items = (first, *(remainder or ()))
        return ast_nodes.ItemList(items, span=merge_spans(first.span, items[-1].span))

    def build_attribute_access(self, base: Expression, name: Token) -> Expression:
        attribute = self.build_name(name)
        return ast_nodes.AttributeAccess(base, attribute, span=merge_spans(base.span, attribute.span))

    def build_call(
        self,
        base: Expression | None,
        name: Token,
        arguments: tuple[ast_nodes.Argument, ...] | None,
        close: Token,
    ) -> Expression:
        function = self.build_name(name)
        span = merge_spans((base or function).span, self._get_span(close))
        return ast_nodes.Call(base, function, arguments or (), span=span)

    def build_pattern_test(
        self, base: Expression | None, function: Token, pattern: Pattern, close: Token
    ) -> Expression:
        span = merge_spans(base.span if base else self._get_span(function), self._get_span(close))
        return ast_nodes.PatternTest(base, function.value, pattern, span=span)

    def build_argument(self, first: Expression, value: Expression | None) -> ast_nodes.Argument:
        """Return `first`, or `first: value`, where `first` is a key or `variable in key`."""
        if value is None:
            return ast_nodes.Argument(first, span=first.span)
        span = merge_spans(first.span, value.span)
        match first:
            case ast_nodes.Binary("in", Name() as variable, key):
                return ast_nodes.Argument(value, key=key, variable=variable, span=span)
        return ast_nodes.Argument(value, key=first, span=span)

    # Patterns

    def build_token_test(self, opening: Token, *children: Any) -> ast_nodes.TokenTest:
        *constraints, closing = children
        return ast_nodes.TokenTest(tuple(constraints), span=self._get_span(opening, closing))

    def build_constraint(
        self,
        negation: Token | None,
        field: Token | None,
        operator: Token | None,
        values: tuple[WordNode, ...],
    ) -> ast_nodes.Constraint:
        operator_type = operator.type if operator else ""
        first_token = negation or field
        first_span = self._get_span(first_token) if first_token else values[0].span
        return ast_nodes.Constraint(
            self.build_word(field) if field else None,
            values,
            is_negated=bool(negation) != (operator_type == "DIFFERS"),
            is_regex=operator_type == "TILDE",
            span=merge_spans(first_span, values[-1].span),
        )

    def build_concatenation(self, *items: Pattern) -> Pattern:
        if len(items) == 1:
            return items[0]
        return ast_nodes.Concatenation(items, span=merge_spans(items[0].span, items[-1].span))

    def build_alternation(self, *alternatives: Pattern) -> Pattern:
        span = merge_spans(alternatives[0].span, alternatives[-1].span)
        return ast_nodes.Alternation(alternatives, span=span)

    def build_capture(self, name: Token, item: Pattern) -> Pattern:
        span = merge_spans(self._get_span(name), item.span)
        return ast_nodes.Capture(self.build_name(name), item, span=span)

    def build_anchor(self, anchor: Token) -> Pattern:
        return ast_nodes.Anchor(_to_ascii(anchor), span=self._get_span(anchor))

    def build_negation(self, operator: Token, item: Pattern) -> Pattern:
        if self._get_next_character(operator).isspace():
            raise self._make_ambiguity_error(operator, "a negation", ", with no space after it")
        return ast_nodes.Negation(item, span=merge_spans(self._get_span(operator), item.span))

    def build_repeat(self, item: Pattern, quantifier: Token) -> Pattern:
        previous = self._get_previous_character(quantifier)
        could_be_word = previous.isspace() or (quantifier == "？" and previous.isalnum())
        if could_be_word and quantifier.type != "TIMES":
            raise self._make_ambiguity_error(quantifier, "a repetition", ", with no space before it")
        span = self._get_span(quantifier)
        min_count, max_count = parse_quantifier(_to_ascii(quantifier.replace("、", ",")), span)
        return ast_nodes.Repeat(item, min_count, max_count, span=merge_spans(item.span, span))

    # Declarations

    def _make_header(self, keyword: Token, name: Name, **fields: Any) -> Declaration:
        """Return a declaration of the class for `keyword`, with `fields` and no clauses."""
        span = merge_spans(self._get_span(keyword), name.span)
        return ast_nodes.DECLARATION_TYPES[keyword.value](name, span=span, **fields)

    def build_declaration(self, override: Token | None, header: Declaration) -> Declaration:
        return replace(header, is_override=True) if override else header

    def build_version_header(self, keyword: Token, number: Token) -> Declaration:
        version = self.build_number(number)
        return self._make_header(keyword, Name("", span=version.span), value=version)

    def build_plain_header(self, keyword: Token, name: Name) -> Declaration:
        return self._make_header(keyword, name)

    def build_word_list_header(
        self, keyword: Token, name: Name, _equals: Token, words: tuple[WordNode, ...]
    ) -> Declaration:
        return self._make_header(keyword, name, words=words)

    def build_source_header(self, keyword: Token, name: Name, source: Token) -> Declaration:
        return self._make_header(keyword, name, source=self.build_text(source))

    def build_value_header(
        self, keyword: Token, name: Name, _equals: Token, value: Expression, source: Token | None = None
    ) -> Declaration:
        if source:
            return self._make_header(keyword, name, value=value, source=self.build_text(source))
        return self._make_header(keyword, name, value=value)

    def build_define_header(
        self,
        keyword: Token,
        name: Name,
        parameters: tuple[Name, ...] | None,
        _equals: Token,
        value: Expression,
    ) -> Declaration:
        return self._make_header(keyword, name, parameters=parameters or (), value=value)

    def build_class_header(
        self, keyword: Token, name: Name, scale: Name | None, _equals: Token | None, value: WordNode | None
    ) -> Declaration:
        assignment = None
        if scale and value:
            assignment = ast_nodes.ScaleAssignment(scale, value, span=merge_spans(scale.span, value.span))
        return self._make_header(keyword, name, assignment=assignment)

    def build_repair_header(self, keyword: Token, name: Name, tagset: Name | None) -> Declaration:
        return self._make_header(keyword, name, tagset=tagset)

    # Clauses

    def _make_clause(self, keyword: Token, **fields: Any) -> Clause:
        """Return a clause of the class for `keyword`, with `fields`."""
        return ast_nodes.CLAUSE_TYPES[keyword.value](span=self.source_map.get_full_span(), **fields)

    def build_weight(self, sign: Token | None, digits: Token) -> _Weight:
        magnitude = float(self.build_number(digits).value)
        return _Weight(-magnitude if sign and sign.type == "MINUS" else magnitude, digits)

    def build_pattern_clause(self, keyword: Token, pattern: Pattern) -> Clause:
        return self._make_clause(keyword, pattern=pattern)

    def build_boundary_clause(
        self, keyword: Token, weight: _Weight | None, pattern: Pattern | None, condition: Expression | None
    ) -> Clause:
        # `join ２ / 人` may mean the word ２, since treebanks write digits in full width.
        if weight and pattern and weight.digits.isdigit() and not weight.digits.isascii():
            raise self._make_ambiguity_error(weight.digits, "the rule's weight")
        return self._make_clause(
            keyword, weight=weight.value if weight else None, pattern=pattern, condition=condition
        )

    def build_weighted_clause(
        self,
        keyword: Token,
        weight: _Weight,
        multiplier: Expression | None,
        label: Name | None,
        condition: Expression | None,
    ) -> Clause:
        return self._make_clause(
            keyword, weight=weight.value, multiplier=multiplier, label=label, condition=condition
        )

    def build_hard_clause(self, keyword: Token, label: Name | None, condition: Expression | None) -> Clause:
        return self._make_clause(keyword, label=label, condition=condition)

    def build_condition_clause(self, keyword: Token, condition: Expression) -> Clause:
        return self._make_clause(keyword, condition=condition)

    def build_word_list_clause(self, keyword: Token, words: tuple[WordNode, ...]) -> Clause:
        return self._make_clause(keyword, words=words)

    def build_values_clause(
        self, keyword: Token, name: Name, _equals: Token, words: tuple[WordNode, ...]
    ) -> Clause:
        return self._make_clause(keyword, name=name, words=words)

    def build_set_clause(self, keyword: Token, name: Name, _equals: Token, value: Expression) -> Clause:
        return self._make_clause(keyword, name=name, value=value)

    def build_token_clause(self, keyword: Token, word: WordNode, test: ast_nodes.TokenTest | None) -> Clause:
        return self._make_clause(keyword, word=word, test=test or ast_nodes.TokenTest((), span=word.span))

    def build_pipeline_clause(self, keyword: Token, values: tuple[Expression, ...]) -> Clause:
        return self._make_clause(keyword, values=values)

    def build_feature_clause(self, values: tuple[Expression, ...]) -> Clause:
        return ast_nodes.FeatureClause(values, span=self.source_map.get_full_span())
