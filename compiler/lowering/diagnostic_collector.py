"""Collects the errors and warnings of one compilation, so that all are reported together."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from kakari.compiler.frontend.parsed_sources import ParsedSources
from kakari.compiler.frontend.source_loader import SourceLoader
from kakari.dsl import ast_nodes, limits
from kakari.dsl.diagnostics import Diagnostic, GrammarError, format_suggestion, make_grammar_error


class AlreadyReportedError(Exception):
    """Aborts the lowering of a declaration because a dependency has an error that is already recorded."""


class DiagnosticCollector:
    """The diagnostics recorded since the last call of `raise_errors`.

    They start with those of `parsed_sources`. Errors that follow from a syntax error in it are suppressed.
    """

    def __init__(self, parsed_sources: ParsedSources) -> None:
        self.pending = list(parsed_sources.diagnostics)
        self._parsed_sources = parsed_sources

    def report_error(self, span: ast_nodes.SourceSpan, message: str, hint: str = "") -> None:
        """Record an error at `span` without aborting the current expression."""
        self.pending.append(Diagnostic(span, message, hint))

    def report_warning(self, span: ast_nodes.SourceSpan, message: str, hint: str = "") -> None:
        """Record a warning at `span`."""
        self.pending.append(Diagnostic(span, message, hint, "warning"))

    @contextmanager
    def collect_errors(self, span: ast_nodes.SourceSpan) -> Iterator[None]:
        """Record and suppress the errors that the block raises. A stack overflow is reported at `span`."""
        try:
            yield
        except GrammarError as error:
            self.pending += error.diagnostics
        except RecursionError:
            self.report_error(
                span, "this builds on too long a chain of other declarations", "declare its parts first"
            )
        except AlreadyReportedError:
            pass

    def may_be_malformed(self, name: str) -> bool:
        """Whether a declaration of `name` may have been lost to a syntax error or a missing file."""
        return self._parsed_sources.is_possibly_malformed(name)

    def is_malformed(self, name: str) -> bool:
        """Whether the declaration of `name` lost a line to a syntax error."""
        return name in self._parsed_sources.malformed_names

    def make_unknown_name_error(
        self, name: ast_nodes.Name, message: str, candidates: Iterable[str], hint: str = ""
    ) -> Exception:
        """Return the error for the unresolved `name`. The closest of `candidates` replaces `hint`."""
        if self.may_be_malformed(name.text):
            return AlreadyReportedError()
        if len(self.pending) < limits.MAX_ERRORS:  # each suggestion is a search of all names
            hint = format_suggestion(name.text, candidates, hint)
        return make_grammar_error(name.span, message, hint)

    def raise_errors(self, loader: SourceLoader) -> list[Diagnostic]:
        """Clear the pending diagnostics and return the warnings, in the order that `loader` read the files.

        Raises:
            GrammarError: At least one of the diagnostics is an error.
        """
        index_by_path = {path: index for index, path in enumerate(loader.loaded_files)}

        def get_sort_key(diagnostic: Diagnostic) -> tuple[int, int, int]:
            span = diagnostic.span
            return index_by_path.get(span.file, len(index_by_path)), span.line, span.column

        diagnostics = sorted(dict.fromkeys(self.pending), key=get_sort_key)
        self.pending = []
        errors = [diagnostic for diagnostic in diagnostics if diagnostic.severity == "error"]
        if errors:
            raise GrammarError(errors, loader.get_overlay_texts())
        return diagnostics
