"""Applies `override`, `disable` and `weight` to the declarations of a grammar."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import overload

from kakari.compiler.frontend.parsed_sources import ParsedSources
from kakari.dsl import ast_nodes
from kakari.dsl.ast_nodes import Declaration, DisableDeclaration, RuleDeclaration, WeightDeclaration
from kakari.dsl.diagnostics import GrammarError, format_location, format_suggestion, make_grammar_error

type DeclarationKey = tuple[str, str]  # namespace, name

# Each of these types has a namespace of its own, named by its keyword. All others share one.
SHARED_NAMESPACE = ""
_TYPES_WITH_OWN_NAMESPACE = (
    ast_nodes.TokenDeclaration,
    ast_nodes.OutputDeclaration,
    ast_nodes.WordDeclaration,
    ast_nodes.TagsetDeclaration,
    ast_nodes.TextDeclaration,
    ast_nodes.PipelineDeclaration,
)
_TYPES_THAT_CAN_BE_DISABLED = (
    RuleDeclaration,
    ast_nodes.ClassDeclaration,
    ast_nodes.RepairDeclaration,
    ast_nodes.WordDeclaration,
    ast_nodes.OutputDeclaration,
    ast_nodes.TextDeclaration,
    ast_nodes.PipelineDeclaration,
)


def make_declaration_key(name: str, declaration_type: type[Declaration] = Declaration) -> DeclarationKey:
    """Return the key of `name` in the namespace of `declaration_type`, by default the shared one."""
    if declaration_type in _TYPES_WITH_OWN_NAMESPACE:
        return declaration_type.kind, name
    return SHARED_NAMESPACE, name


def get_declaration_key(declaration: Declaration) -> DeclarationKey:
    """Return the key under which `declaration` is stored."""
    return make_declaration_key(declaration.name.text, type(declaration))


@dataclass
class ResolvedDeclarations:
    """The effective declarations of a grammar. An override has the position of the one it replaces."""

    declarations: dict[DeclarationKey, Declaration] = field(default_factory=dict)
    disabled_keys: set[DeclarationKey] = field(default_factory=set)
    weight_overrides: dict[str, WeightDeclaration] = field(default_factory=dict)  # by rule name

    @overload
    def find(self, name: str) -> Declaration | None: ...
    @overload
    def find[T: Declaration](self, name: str, declaration_type: type[T]) -> T | None: ...
    def find(self, name: str, declaration_type: type[Declaration] = Declaration) -> Declaration | None:
        """Return the declaration of `declaration_type` called `name`, enabled or not, if there is one.

        Without `declaration_type`, return any declaration of that name in the shared namespace.
        """
        declaration = self.declarations.get(make_declaration_key(name, declaration_type))
        return declaration if isinstance(declaration, declaration_type) else None

    def is_disabled(self, declaration: Declaration) -> bool:
        """Return whether a `disable` line applies to `declaration`."""
        return get_declaration_key(declaration) in self.disabled_keys

    def iterate_all[T: Declaration](self, *declaration_types: type[T]) -> Iterator[T]:
        """Yield the declarations of `declaration_types` in order, including the disabled ones."""
        for declaration in self.declarations.values():
            if isinstance(declaration, declaration_types):
                yield declaration

    def iterate_enabled[T: Declaration](self, *declaration_types: type[T]) -> Iterator[T]:
        """Yield the enabled declarations of `declaration_types` in order."""
        for key, declaration in self.declarations.items():
            if isinstance(declaration, declaration_types) and key not in self.disabled_keys:
                yield declaration


def resolve_overrides(parsed_sources: ParsedSources) -> ResolvedDeclarations:
    """Return the effective declarations of `parsed_sources`, appending errors to its diagnostics."""
    resolved = ResolvedDeclarations()
    for declaration in parsed_sources.declarations:
        try:
            if isinstance(declaration, DisableDeclaration | WeightDeclaration):
                _apply_modifier(resolved, declaration, parsed_sources)
            else:
                _add_declaration(resolved, declaration, parsed_sources)
        except GrammarError as error:
            parsed_sources.diagnostics += error.diagnostics
    return resolved


def _add_declaration(
    resolved: ResolvedDeclarations, declaration: Declaration, parsed_sources: ParsedSources
) -> None:
    """Store `declaration`. An override also cancels earlier `disable` and `weight` lines of its name."""
    key = get_declaration_key(declaration)
    namespace, name = key
    previous = resolved.declarations.get(key)
    if previous and not declaration.is_override:
        raise make_grammar_error(
            declaration.name.span,
            f"{name} is already the name of the {previous.kind} at {format_location(previous.span)}",
            f"choose another name, or write `override {declaration.kind}`",
        )
    resolved.declarations[key] = declaration
    resolved.disabled_keys.discard(key)
    if namespace == SHARED_NAMESPACE:
        resolved.weight_overrides.pop(name, None)
    if declaration.is_override and not previous and not parsed_sources.is_possibly_malformed(name):
        candidates = (
            other for other_namespace, other in resolved.declarations if other_namespace == namespace
        )
        raise _make_missing_target_error(declaration, "to override", candidates)


def _apply_modifier(
    resolved: ResolvedDeclarations,
    modifier: DisableDeclaration | WeightDeclaration,
    parsed_sources: ParsedSources,
) -> None:
    """Apply `modifier` to the first declaration of its name, in any namespace, that it can modify."""
    name = modifier.name.text
    target_types = (
        _TYPES_THAT_CAN_BE_DISABLED if isinstance(modifier, DisableDeclaration) else (RuleDeclaration,)
    )
    lookups = (
        resolved.find(name, namespace_type) for namespace_type in (Declaration, *_TYPES_WITH_OWN_NAMESPACE)
    )
    matches = [declaration for declaration in lookups if declaration]
    for target in matches:
        if isinstance(target, target_types):
            if isinstance(modifier, DisableDeclaration):
                resolved.disabled_keys.add(get_declaration_key(target))
            else:
                resolved.weight_overrides[name] = modifier
            return
    if matches:
        kind = matches[0].kind
        raise make_grammar_error(
            modifier.name.span,
            f"`{modifier.kind}` does not apply to {name}, which is declared with `{kind}`",
            f"to change it, write `override {kind} {name}`",
        )
    if not parsed_sources.is_possibly_malformed(name):
        candidates = (declaration.name.text for declaration in resolved.iterate_enabled(*target_types))
        raise _make_missing_target_error(modifier, "of that name", candidates)


def _make_missing_target_error(
    declaration: Declaration, description: str, candidates: Iterable[str]
) -> GrammarError:
    """Return the error for a `declaration` that refers to no earlier one; `candidates` are valid names."""
    name = declaration.name
    hint = format_suggestion(name.text, candidates, "its `include` must stand above this line")
    return make_grammar_error(
        name.span, f"{name.text}: there is nothing {description} before this line", hint
    )
