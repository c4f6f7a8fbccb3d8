"""Parses `example` and `counter` clauses into test cases."""

from collections.abc import Sequence
from dataclasses import dataclass

from kakari.dsl import ast_nodes
from kakari.dsl.ast_nodes import Declaration, SentenceClause
from kakari.dsl.diagnostics import Diagnostic, make_grammar_error
from kakari.runtime.vm.bytecode import BUNSETSU_LEVEL, PAIR_LEVEL, TOKEN_LEVEL
from kakari.suites.annotation_syntax import Annotation, NotationError, parse_annotated_line

MAX_EXAMPLE_LENGTH = 1000


class OverruledExample(Diagnostic):
    """The warning for an example whose rule fires, but whose parse a model decides differently."""


@dataclass(frozen=True, kw_only=True)
class ExampleCase:
    """One `example` or `counter` clause of `declaration`."""

    declaration: Declaration
    clause: SentenceClause
    # The models that may overrule this rule, so that a different parse is a warning, not a failure.
    overruling_models: Sequence[str]
    text: str
    bunsetsu_texts: tuple[str, ...]
    marked_indices: tuple[int, ...]  # the bunsetsu with a `*`, or an arc's dependent and head
    allowed_labels: str = ""  # of the arc; empty if any is allowed

    @property
    def name(self) -> str:
        return self.declaration.name.text

    @property
    def level(self) -> int | None:
        return _get_level(self.declaration)

    @property
    def tagset_name(self) -> str | None:
        """The tagset after the `for` of a repair."""
        if isinstance(self.declaration, ast_nodes.RepairDeclaration) and self.declaration.tagset:
            return self.declaration.tagset.text
        return None

    @property
    def is_counter(self) -> bool:
        return isinstance(self.clause, ast_nodes.CounterClause)

    def make_failure(self, message: str, hint: str = "") -> Diagnostic:
        """Return the error `message` at the clause."""
        return Diagnostic(self.clause.span, message, hint)

    def make_parse_mismatch(self, message: str, hint: str) -> Diagnostic:
        """Return the diagnostic for a parse that differs from the clause, although the rule fires."""
        if not self.overruling_models:
            return self.make_failure(message, hint)
        message = f"the model {' + '.join(self.overruling_models)} overrules {self.name}: {message}"
        return OverruledExample(self.clause.span, message, hint, "warning")


def _get_level(declaration: Declaration) -> int | None:
    """Return the level at which `declaration` is evaluated; None for a word or a repair."""
    match declaration:
        case ast_nodes.ChunkDeclaration():
            return TOKEN_LEVEL
        case ast_nodes.ClassDeclaration() | ast_nodes.AttributeDeclaration():
            return BUNSETSU_LEVEL
        case ast_nodes.ArcRuleDeclaration():
            return PAIR_LEVEL
    return None


def parse_example(
    declaration: Declaration, clause: SentenceClause, overruling_models: Sequence[str]
) -> ExampleCase:
    """Return the case that `clause` of `declaration` states; see ExampleCase for `overruling_models`.

    Raises:
        GrammarError: The annotation is malformed, or tests nothing about this kind of declaration.
    """
    kind = declaration.kind
    level = _get_level(declaration)
    span = clause.span
    if len(clause.text) > MAX_EXAMPLE_LENGTH:
        raise make_grammar_error(span, f"an example can be at most {MAX_EXAMPLE_LENGTH:,} characters long")
    try:
        line = parse_annotated_line(clause.text)
    except NotationError as error:
        raise make_grammar_error(span, error.message, error.hint) from None
    annotation = line.annotation or Annotation(((0, len(line.text)),))
    if annotation.conjuncts:
        raise make_grammar_error(span, "only a suite can state conjuncts", "write \\{ and \\} for the signs")
    marked_indices = line.starred
    allowed_labels = ""
    if level == PAIR_LEVEL:
        hint = "write it like `DEPENDENT => / OTHER / *HEAD`"
        if len(annotation.arcs) != 1:
            raise make_grammar_error(span, f"an example of `{kind}` states one arc", hint)
        [(dependent, expected_arc)] = annotation.arcs.items()
        if len({*expected_arc.heads, *line.starred}) > 1:
            raise make_grammar_error(span, "this example needs one head, to the right of the arrow", hint)
        marked_indices = (dependent, expected_arc.heads[0])
        allowed_labels = expected_arc.labels
    elif annotation.arcs:
        raise make_grammar_error(span, f"an example of `{kind}` has no arrow", "write / for a boundary")
    elif level == BUNSETSU_LEVEL and not line.starred:
        hint = "put a * before the one that it is about"
        raise make_grammar_error(span, "this example marks no bunsetsu", hint)
    elif level != BUNSETSU_LEVEL and line.starred:
        raise make_grammar_error(span, f"an example of `{kind}` has no `*`", "write \\* for the sign")
    return ExampleCase(
        declaration=declaration,
        clause=clause,
        overruling_models=overruling_models,
        text=line.text,
        bunsetsu_texts=tuple(line.text[start:end] for start, end in annotation.spans),
        marked_indices=marked_indices,
        allowed_labels=allowed_labels,
    )
