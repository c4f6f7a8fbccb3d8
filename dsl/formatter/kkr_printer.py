"""Prints an AST node as canonical .kkr text, which parses to an equal node.

Stored models and baselines contain digests of this text, so it must not change.
"""

import re
from collections.abc import Iterable
from decimal import Decimal

from kakari.dsl import ast_nodes
from kakari.dsl.ast_nodes import AstNode, Clause, Declaration, Name, Text
from kakari.dsl.ast_traversal import flatten_operands
from kakari.dsl.keywords import RESERVED_WORDS
from kakari.dsl.parser.line_parser import get_terminal_pattern
from kakari.dsl.quoting import quote_string

# Precedence levels of expressions and of patterns, lowest first, as in grammars/expressions.lark.
_IF, _OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, _SIGNED, _ATOM = range(9)
_CONCATENATION, _ALTERNATION, _CAPTURE, _REPEAT = range(4)
_PRECEDENCE_BY_OPERATOR = {"or": _OR, "and": _AND, "+": _SUM, "-": _SUM, "*": _PRODUCT}
_QUANTIFIER_BY_BOUNDS = {(0, 1): "?", (0, None): "*", (1, None): "+"}
_LEADING_NUMBER = re.compile(r"^\d+(?![\w・％〜～])")


def format_node(node: AstNode) -> str:
    """Return the text of `node`, an expression, pattern, clause or declaration, without comments."""
    if isinstance(node, Declaration):
        return "\n  ".join([format_header(node), *map(format_node, node.clauses)])
    if isinstance(node, ast_nodes.FeatureClause):
        return format_clause_value(node)
    if isinstance(node, Clause):
        key = format_clause_key(node)
        equals = "=" if isinstance(node, ast_nodes.ValuesClause | ast_nodes.SetClause) else ""
        return _join_parts(key, equals, format_clause_value(node))
    text, _ = _format_with_precedence(node)
    return text


# Declarations


def format_header(declaration: Declaration) -> str:
    """Return the first line of `declaration`."""
    key, value = format_header_parts(declaration)
    return key if value is None else f"{key} = {value}".rstrip()


def format_header_parts(declaration: Declaration) -> tuple[str, str | None]:
    """Return the header of `declaration` before and after its `=`; without a value, the latter is None."""
    key = format_declaration_key(declaration)
    match declaration:
        case ast_nodes.SetDeclaration(source=Text() as source) | ast_nodes.TableDeclaration(source=source):
            return f"{key} from {format_node(source)}", None
        case ast_nodes.SetDeclaration(words=words):
            return key, _format_list(words, " ")
        case ast_nodes.ScaleDeclaration(words=words):
            return key, _format_list(words, " < ")
        case ast_nodes.ModelDeclaration(value=value, source=Text() as source):
            return key, f"{format_node(value)} from {format_node(source)}"
        case ast_nodes.ValueDeclaration(value=value):
            return key, format_node(value)
    return key, None


def format_declaration_key(declaration: Declaration) -> str:
    """Return the header of `declaration` without its value and its source file."""
    keyword = f"override {declaration.kind}" if declaration.is_override else declaration.kind
    name = _format_name(declaration.name)
    match declaration:
        case ast_nodes.VersionDeclaration(value=version):
            return f"{keyword} {format_node(version)}"
        case ast_nodes.IncludeDeclaration():
            return f"{keyword} {quote_string(declaration.name.text)}"
        case ast_nodes.DefineDeclaration(parameters=parameters) if parameters:
            return f"{keyword} {name}({', '.join(map(_format_name, parameters))})"
        case ast_nodes.ClassDeclaration(assignment=ast_nodes.ScaleAssignment(scale, value)):
            return f"{keyword} {name} sets {_format_name(scale)} = {format_node(value)}"
        case ast_nodes.RepairDeclaration(tagset=Name() as tagset):
            return f"{keyword} {name} for {_format_name(tagset)}"
    return f"{keyword} {name}"


# Clauses


def format_clause_key(clause: Clause) -> str:
    """Return the keyword of `clause`, followed by its column name if it has one."""
    if isinstance(clause, ast_nodes.ValuesClause | ast_nodes.SetClause):
        return f"{clause.keyword} {_format_name(clause.name)}"
    return clause.keyword


def format_clause_value(clause: Clause) -> str:
    """Return the text of `clause` after its key and any `=`."""
    match clause:
        case ast_nodes.SentenceClause(text):
            return text
        case ast_nodes.WordListClause(words) | ast_nodes.ValuesClause(words=words):
            return _format_list(words, " ")
        case ast_nodes.FeatureClause(values) | ast_nodes.PipelineClause(values):
            return _format_list(values, ", ")
        case ast_nodes.TokenClause(word, test):
            return _format_list((word, test), " ")
        case ast_nodes.PatternClause(pattern):
            return format_node(pattern)
        case ast_nodes.ConditionClause(expression) | ast_nodes.SetClause(value=expression):
            return format_node(expression)
        case ast_nodes.BoundaryClause():
            return _format_boundary_effect(clause)
        case ast_nodes.WeightedClause(weight, multiplier, label, condition):
            return _join_parts(
                "" if weight is None else _format_number(weight),
                _format_optional("per", multiplier),
                _format_optional("as", label),
                _format_optional("when", condition),
            )
        case ast_nodes.LabelClause():
            return _join_parts(clause.label.text, _format_optional("when", clause.condition))
        case ast_nodes.HardClause(label, condition):
            return _join_parts(_format_optional("as", label), _format_optional("when", condition))
    raise TypeError(f"cannot format a clause of type {type(clause).__name__}")


def _format_boundary_effect(clause: ast_nodes.BoundaryClause) -> str:
    pattern = format_node(clause.pattern) if clause.pattern else ""
    condition = _format_optional("when", clause.condition)
    if clause.weight is None:
        # Without parentheses, a pattern's leading number would be read as the weight.
        return _join_parts(_LEADING_NUMBER.sub(r"(\g<0>)", pattern), condition)
    return _join_parts(_format_number(clause.weight), pattern, condition)


def _format_optional(keyword: str, node: AstNode | None) -> str:
    """Return `keyword` followed by `node`, or "" if `node` is None."""
    return f"{keyword} {format_node(node)}" if node else ""


def _join_parts(*parts: str) -> str:
    """Join the non-empty `parts` with spaces."""
    return " ".join(filter(None, parts))


# Expressions and patterns


def _format_name(name: Name) -> str:
    """Return the declared `name`, quoted if it would not be read as one name."""
    is_bare = name.text not in RESERVED_WORDS and get_terminal_pattern("NAME").fullmatch(name.text)
    return name.text if is_bare else quote_string(name.text)


def _format_number(value: float) -> str:
    """Return `value` in positional notation, since the language has no exponents."""
    return str(int(value)) if value == int(value) else format(Decimal(repr(value)), "f")


def _format_list(nodes: Iterable[AstNode], separator: str) -> str:
    return separator.join(map(format_node, nodes))


def _format_operand(node: AstNode, min_precedence: int) -> str:
    """Return the text of `node`, in parentheses if its precedence is below `min_precedence`."""
    text, precedence = _format_with_precedence(node)
    return text if precedence >= min_precedence else f"({text})"


def _format_receiver(node: AstNode | None) -> str:
    """Return `node` followed by a dot, or "" if it is None."""
    return "" if node is None else _format_operand(node, _ATOM) + "."


def _format_with_precedence(node: AstNode) -> tuple[str, int]:
    """Return the text of the expression or pattern `node`, and the precedence of its outermost operator."""
    match node:
        case Name(text) | ast_nodes.Anchor(text):
            return text, _ATOM
        case Text(text):
            return quote_string(text), _ATOM
        case ast_nodes.Number(value, zero_padded):
            return zero_padded or _format_number(value), _SIGNED
        case ast_nodes.AttributeAccess(base, name):
            return _format_receiver(base) + name.text, _ATOM
        case ast_nodes.Argument():
            return _format_argument(node), _ATOM
        case ast_nodes.Call(base, function, arguments):
            return f"{_format_receiver(base)}{function.text}({_format_list(arguments, ', ')})", _ATOM
        case ast_nodes.PatternTest(base, matcher, pattern):
            return f"{_format_receiver(base)}{matcher}({format_node(pattern)})", _ATOM
        case ast_nodes.Unary("not", operand):
            return f"not {_format_operand(operand, _NOT)}", _NOT
        case ast_nodes.Unary(operator, operand):
            return operator + _format_operand(operand, _SIGNED), _SIGNED
        case ast_nodes.Binary():
            return _format_binary(node)
        case ast_nodes.Conditional(condition, value, otherwise):
            # Parentheses keep the `else` from binding to a nested `if`.
            text = f"if {_format_operand(condition, _OR)} then {_format_operand(value, _OR)}"
            return _join_parts(text, _format_optional("else", otherwise)), _IF
        case ast_nodes.ItemList(items):
            trailing_comma = "," if len(items) == 1 else ""
            return f"({_format_list(items, ', ')}{trailing_comma})", _ATOM
        case ast_nodes.Range(low, high):
            return "..".join("" if bound is None else str(bound) for bound in (low, high)), _COMPARISON
        case ast_nodes.TokenTest(constraints):
            return f"[{_format_list(constraints, ' ')}]", _ATOM
        case ast_nodes.Constraint():
            return _format_constraint(node), _ATOM
        case ast_nodes.Concatenation(items):
            return " ".join(_format_operand(item, _ALTERNATION) for item in items), _CONCATENATION
        case ast_nodes.Alternation(alternatives):
            return "|".join(_format_operand(item, _CAPTURE) for item in alternatives), _ALTERNATION
        case ast_nodes.Capture(name, item):
            return f"{name.text}:{_format_operand(item, _REPEAT)}", _CAPTURE
        case ast_nodes.Repeat(item, min_count, max_count):
            return _format_operand(item, _ATOM) + _format_quantifier(min_count, max_count), _REPEAT
        case ast_nodes.Negation(item):
            return "!" + _format_operand(item, _ATOM), _ATOM
    raise TypeError(f"cannot format a node of type {type(node).__name__}")


def _format_argument(argument: ast_nodes.Argument) -> str:
    value = format_node(argument.value)
    if argument.key is None:
        return value
    if argument.variable:
        return f"{argument.variable.text} in {_format_operand(argument.key, _SUM)}: {value}"
    return f"{format_node(argument.key)}: {value}"


def _format_constraint(constraint: ast_nodes.Constraint) -> str:
    negation = "!" if constraint.is_negated else ""
    values = _format_list(constraint.values, "|")
    if constraint.field is None:
        return f"{negation}{values}"
    if constraint.is_regex:
        return f"{negation}{constraint.field.text}~{values}"
    return f"{constraint.field.text}{negation}={values}"


def _format_quantifier(min_count: int, max_count: int | None) -> str:
    if (min_count, max_count) in _QUANTIFIER_BY_BOUNDS:
        return _QUANTIFIER_BY_BOUNDS[min_count, max_count]
    if min_count == max_count:
        return f"{{{min_count}}}"
    return f"{{{min_count},{'' if max_count is None else max_count}}}"


def _format_binary(node: ast_nodes.Binary) -> tuple[str, int]:
    """Return the text and the precedence of `node`."""
    operator = node.operator
    precedence = _PRECEDENCE_BY_OPERATOR.get(operator, _COMPARISON)
    if precedence in (_OR, _AND):
        # An `and` inside an `or` needs no parentheses, but is easier to read with them.
        operands = (_format_operand(operand, _NOT) for operand in flatten_operands(node, operator))
        return f" {operator} ".join(operands), precedence
    left_text = _format_operand(node.left, max(precedence, _SUM))
    right_text = _format_operand(node.right, precedence + 1)
    if operator in ("in", "not in"):
        match node.right:
            case ast_nodes.Range():
                right_text = format_node(node.right)
            case ast_nodes.ItemList((Name() | Text() | ast_nodes.Number() as only_item,)):
                right_text = f"({format_node(only_item)})"
    return f"{left_text} {operator} {right_text}", precedence
