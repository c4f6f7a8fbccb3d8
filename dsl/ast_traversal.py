"""Traverses and copies ASTs."""

from collections.abc import Iterator

from kakari.dsl import limits
from kakari.dsl.ast_nodes import AstNode, Binary, Expression, SourceSpan
from kakari.dsl.diagnostics import make_grammar_error


def iterate_children(node: AstNode) -> Iterator[AstNode]:
    """Yield the direct children of `node`, in the order of its fields."""
    for value in vars(node).values():
        if isinstance(value, AstNode):
            yield value
        elif isinstance(value, tuple):
            yield from (item for item in value if isinstance(item, AstNode))


def walk_ast(root: AstNode) -> Iterator[AstNode]:
    """Yield `root` and its descendants in preorder."""
    stack = [root]
    while stack:
        node = stack.pop()
        yield node
        stack.extend(reversed(list(iterate_children(node))))


def shift_spans(node: AstNode, line_offset: int) -> AstNode:
    """Return a copy of `node` moved down by `line_offset` lines. `node` must have passed check_nesting."""
    fields = dict(vars(node))
    span = node.span
    fields["span"] = SourceSpan(span.file, span.line + line_offset, span.column, span.length)
    for name, value in vars(node).items():
        if isinstance(value, AstNode):
            fields[name] = shift_spans(value, line_offset)
        elif value and isinstance(value, tuple):
            fields[name] = tuple(
                shift_spans(item, line_offset) if isinstance(item, AstNode) else item for item in value
            )
    shifted = object.__new__(type(node))  # several times faster than a frozen dataclass's __init__
    vars(shifted).update(fields)
    return shifted


def flatten_operands(root: Expression, operator: str) -> list[Expression]:
    """Return the operands that `operator`, `and` or `or`, joins in `root`, regardless of parentheses."""
    operands = []
    stack = [root]
    while stack:
        node = stack.pop()
        if isinstance(node, Binary) and node.operator == operator:
            stack += [node.right, node.left]
        else:
            operands.append(node)
    return operands


def check_nesting(root: AstNode) -> None:
    """Raise GrammarError if `root` is more than MAX_NESTING_DEPTH levels deep."""
    level = [root]
    for _ in range(limits.MAX_NESTING_DEPTH):
        level = [child for node in level for child in iterate_children(node)]
        if not level:
            return
    raise make_grammar_error(
        root.span,
        f"this is nested more than {limits.MAX_NESTING_DEPTH} levels deep",
        "give a part of it a name of its own, with `define` or `attribute`",
    )
