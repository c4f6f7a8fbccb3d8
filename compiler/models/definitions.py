"""The definitions that a model is trained beside: the soft rules of its task, and all that they read."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from kakari.compiler.frontend.override_resolver import (
    DeclarationKey,
    ResolvedDeclarations,
    get_declaration_key,
    make_declaration_key,
)
from kakari.compiler.frontend.source_loader import SourceLoader
from kakari.dsl import ast_nodes
from kakari.dsl.ast_nodes import Declaration
from kakari.dsl.ast_traversal import walk_ast
from kakari.dsl.formatter.kkr_printer import format_node

DEFINITION_TYPES = (
    ast_nodes.RuleDeclaration,
    ast_nodes.TokenDeclaration,
    ast_nodes.AttributeDeclaration,
    ast_nodes.ClassDeclaration,
    ast_nodes.ScaleDeclaration,
    ast_nodes.DefineDeclaration,
    ast_nodes.SetDeclaration,
    ast_nodes.TableDeclaration,
)
DEFINITION_KINDS = frozenset(
    kind for kind, subclass in ast_nodes.DECLARATION_TYPES.items() if issubclass(subclass, DEFINITION_TYPES)
)
RULE_SCORE_NAMES = ("rule_score", "coordination_score")
_PATTERN_TYPES = (ast_nodes.PatternTest, ast_nodes.TokenTest, ast_nodes.PatternClause)


@dataclass(frozen=True)
class Definition:
    """One declaration in a canonical form, which does not depend on its file, layout or examples."""

    kind: str
    name: str
    text: str  # a soft rule has the weight 0 here
    weight: float | None  # of a soft rule, after any `weight` line
    is_disabled: bool
    data: bytes  # the content of the file of a set or table

    @property
    def key(self) -> DeclarationKey:
        return make_declaration_key(self.name, ast_nodes.DECLARATION_TYPES[self.kind])


@dataclass(frozen=True)
class ReferenceDefinitions:
    """What a model file stores of the grammar that it was trained beside.

    Attributes:
        definitions: In declaration order.
        mentioned_names: All bare words in `definitions`. A later declaration of one could change its meaning.
        unread_declarations: The kind and name of each declaration that was mentioned but not read.
    """

    definitions: tuple[Definition, ...]
    mentioned_names: frozenset[str]
    unread_declarations: frozenset[tuple[str, str]]


def get_assigned_scale(declaration: Declaration) -> str | None:
    """Return the name of the scale that `declaration` sets, if it is a class that sets one."""
    if isinstance(declaration, ast_nodes.ClassDeclaration) and declaration.assignment:
        return declaration.assignment.scale.text
    return None


def get_written_weight(declaration: Declaration) -> float | None:
    """Return the weight in the effect clause of `declaration`, or None if it is not a soft rule."""
    effects: list[ast_nodes.WeightedClause | ast_nodes.BoundaryClause] = declaration.get_clauses(
        ast_nodes.WeightedClause, ast_nodes.BoundaryClause
    )
    return effects[0].weight if effects else None


def make_definition(
    declaration: Declaration,
    resolved: ResolvedDeclarations,
    loader: SourceLoader,
    scale_names: Collection[str],
) -> Definition:
    """Return the canonical form of `declaration`. A class keeps its `sets` only for one of `scale_names`."""
    name = declaration.name.text
    weight = get_written_weight(declaration)
    if weight is not None and (weight_override := resolved.weight_overrides.get(name)):
        assert isinstance(weight_override.value, ast_nodes.Number)
        weight = weight_override.value.value
    clauses = tuple(
        replace(clause, weight=0)
        if weight is not None and isinstance(clause, ast_nodes.WeightedClause | ast_nodes.BoundaryClause)
        else clause
        for clause in declaration.clauses
        if not isinstance(clause, ast_nodes.SentenceClause)
    )
    canonical = replace(declaration, clauses=clauses, is_override=False)
    data = b""
    if isinstance(canonical, ast_nodes.SetDeclaration | ast_nodes.TableDeclaration) and canonical.source:
        data = loader.read_file(loader.locate_data_file(declaration))
        suffix = PurePosixPath(canonical.source.text).suffix  # it can decide the separator
        canonical = replace(canonical, source=ast_nodes.Text(f"data{suffix}"))
    if isinstance(canonical, ast_nodes.ClassDeclaration) and get_assigned_scale(canonical) not in scale_names:
        canonical = replace(canonical, assignment=None)
    weight = None if weight is None else float(weight)
    return Definition(
        declaration.kind, name, format_node(canonical), weight, resolved.is_disabled(declaration), data
    )


def list_mentioned_names(declaration: Declaration) -> set[str]:
    """Return the names that lowering `declaration` may look up, including the implicit `trailing`."""
    names = set()
    if isinstance(declaration, ast_nodes.ClassDeclaration):  # its scale depends on it, not the reverse
        declaration = replace(declaration, assignment=None)
    for node in walk_ast(declaration):
        if isinstance(node, ast_nodes.Name) and node is not declaration.name:
            names.add(node.text)
        elif isinstance(node, _PATTERN_TYPES):
            names.add("trailing")
    return names


class DependencyGraph:
    """Which names may depend on which, in `declarations`. It ignores scopes, so it over-approximates."""

    def __init__(self, declarations: Iterable[Declaration]) -> None:
        self._dependents_by_name: dict[str, set[str]] = defaultdict(set)
        for declaration in declarations:
            name = declaration.name.text
            for mentioned_name in list_mentioned_names(declaration):
                self._dependents_by_name[mentioned_name].add(name)
            if scale_name := get_assigned_scale(declaration):
                self._dependents_by_name[name].add(scale_name)
            if get_written_weight(declaration) is not None:
                self._dependents_by_name[name].update(RULE_SCORE_NAMES)

    def find_dependents(self, names: Iterable[str]) -> set[str]:
        """Return `names` and every name that depends on one of them, directly or not."""
        found = set(names)
        stack = list(found)
        while stack:
            new_names = self._dependents_by_name.get(stack.pop(), set()) - found
            found |= new_names
            stack += new_names
        return found


def collect_definitions(
    resolved: ResolvedDeclarations, loader: SourceLoader, read_keys: Collection[DeclarationKey]
) -> ReferenceDefinitions:
    """Return the definitions of the declarations of `resolved` that have `read_keys`."""
    candidates = list(resolved.iterate_all(*DEFINITION_TYPES))
    declarations = [candidate for candidate in candidates if get_declaration_key(candidate) in read_keys]
    scale_names = {scale.name.text for scale in declarations if isinstance(scale, ast_nodes.ScaleDeclaration)}
    mentioned_names = frozenset(
        name for declaration in declarations for name in list_mentioned_names(declaration)
    )
    return ReferenceDefinitions(
        tuple(make_definition(declaration, resolved, loader, scale_names) for declaration in declarations),
        mentioned_names,
        frozenset(
            (candidate.kind, candidate.name.text)
            for candidate in candidates
            if candidate.name.text in mentioned_names and get_declaration_key(candidate) not in read_keys
        ),
    )
