"""The result of parsing a grammar's files, before overrides are resolved."""

from dataclasses import dataclass, field

from kakari.dsl.ast_nodes import Declaration
from kakari.dsl.diagnostics import Diagnostic

ANY_NAME = ""  # in `malformed_names`: a file could not be read, so any name may be missing


@dataclass
class ParsedSources:
    """The declarations of a file and of those that it includes, in order."""

    declarations: list[Declaration] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    malformed_names: set[str] = field(default_factory=set)  # of declarations with a syntax error

    def is_possibly_malformed(self, name: str) -> bool:
        """Return whether a declaration called `name` may have been lost to an earlier error."""
        return name in self.malformed_names or ANY_NAME in self.malformed_names
