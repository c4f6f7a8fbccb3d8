"""Checks a grammar for compile errors, warnings and failing examples."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from kakari.compiler.driver import Grammar, compile_grammar
from kakari.compiler.models.linker import get_learned_weights
from kakari.dsl.ast_nodes import Declaration
from kakari.dsl.diagnostics import Diagnostic, GrammarError
from kakari.loading import GrammarName, load_grammar
from kakari.runtime.storage.grammar_paths import locate_grammar
from kakari.validation.example_cases import OverruledExample
from kakari.validation.example_runner import run_examples
from kakari.validation.lints import is_built_in, lint_declarations


@dataclass(frozen=True)
class CheckResult:
    """The diagnostics of one check."""

    errors: list[Diagnostic] = field(default_factory=list)  # compile errors; if any, nothing else was run
    failures: list[Diagnostic] = field(default_factory=list)  # one for each failing example
    warnings: list[Diagnostic] = field(default_factory=list)
    examples: int = 0  # the number of examples
    sources: Mapping[str, str] = field(default_factory=dict)  # for `render_diagnostic`

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """All diagnostics, the most severe last."""
        return [*self.warnings, *self.failures, *self.errors]

    @property
    def overruled_count(self) -> int:
        """The number of examples that a model parses differently; each has one of the `warnings`."""
        return sum(isinstance(warning, OverruledExample) for warning in self.warnings)

    def passed(self, strict: bool = False) -> bool:
        """Return whether there is no error or failure and, if `strict`, no warning."""
        return not (self.errors or self.failures or (strict and self.warnings))

    def as_json(self, strict: bool = False) -> dict[str, Any]:
        """Return the object that `check --to json` prints; `strict` is as for `passed`."""
        return {
            "passed": self.passed(strict),
            "examples": self.examples,
            "errors": [error.to_dict() for error in self.errors],
            "failures": [failure.to_dict() for failure in self.failures],
            "warnings": [warning.to_dict() for warning in self.warnings],
        }


def check(
    grammar: GrammarName, overlay: Mapping[str, bytes] | None = None, examples: bool = True
) -> CheckResult:
    """Compile and check a grammar.

    Args:
        grammar: What `-g` accepts.
        overlay: Content, by path, that is used instead of the files on disk.
        examples: Whether to run the `example` and `counter` clauses.
    """
    try:
        compiled = compile_grammar(locate_grammar(grammar), overlay) if overlay else load_grammar(grammar)
        return check_grammar(compiled, examples)
    except GrammarError as error:
        return CheckResult(errors=error.diagnostics, sources=error.sources)


def check_grammar(grammar: Grammar, examples: bool = True) -> CheckResult:
    """Lint the compiled `grammar` and, if `examples` is true, run its examples."""
    declarations = get_user_declarations(grammar)
    warnings = [*grammar.warnings, *lint_declarations(grammar, declarations)]
    failures = []
    example_count = 0
    if examples:
        example_count, diagnostics = run_examples(grammar, declarations, _find_overruling_models(grammar))
        failures = [diagnostic for diagnostic in diagnostics if diagnostic.severity == "error"]
        warnings += [diagnostic for diagnostic in diagnostics if diagnostic.severity != "error"]
    return CheckResult(
        failures=_sort_diagnostics(failures, grammar),
        warnings=_sort_diagnostics(warnings, grammar),
        examples=example_count,
        sources=grammar.loader.get_overlay_texts(),
    )


def _find_overruling_models(grammar: Grammar) -> dict[str, list[str]]:
    """Return, by rule name, the models that replace each soft rule of the built-in `grammar`.

    The result is empty for a user's grammar, where every example must hold.
    """
    if not is_built_in(grammar.root_path):
        return {}
    return {
        rule_name: [linked_model.spec.name for linked_model in grammar.models[task]]
        for task in ("chunk", "attach")
        for rule_name in get_learned_weights(grammar.lowerer, task, grammar.models[task])
    }


def _sort_diagnostics(diagnostics: list[Diagnostic], grammar: Grammar) -> list[Diagnostic]:
    """Return the distinct `diagnostics` in the source order of `grammar`."""
    index_by_path = {path: index for index, path in enumerate(grammar.sources)}

    def get_position(diagnostic: Diagnostic) -> tuple[int, int, int]:
        span = diagnostic.span
        return index_by_path.get(span.file, 0), span.line, span.column

    return sorted(dict.fromkeys(diagnostics), key=get_position)


def get_user_declarations(grammar: Grammar) -> list[Declaration]:
    """Return the enabled declarations of `grammar`, without built-in ones unless it is built in."""
    paths = set(grammar.sources)
    if not is_built_in(grammar.root_path):
        paths = {path for path in paths if not is_built_in(path)}
    declarations = grammar.resolved.iterate_enabled(Declaration)
    return [declaration for declaration in declarations if declaration.span.file in paths]
