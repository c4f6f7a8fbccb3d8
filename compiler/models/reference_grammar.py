"""Compares a grammar with the definitions that a model was trained beside, and lowers the latter."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from typing import override

from kakari.compiler.frontend.override_resolver import (
    DeclarationKey,
    ResolvedDeclarations,
    get_declaration_key,
    make_declaration_key,
)
from kakari.compiler.frontend.parsed_sources import ParsedSources
from kakari.compiler.frontend.source_loader import SourceLoader
from kakari.compiler.frontend.text_declarations import TextDeclarations
from kakari.compiler.ir.graph import Graph
from kakari.compiler.lowering import rules
from kakari.compiler.lowering.diagnostic_collector import DiagnosticCollector
from kakari.compiler.lowering.lexicon import Lexicon
from kakari.compiler.lowering.lowerer import Lowerer
from kakari.compiler.lowering.symbol_table import SymbolTable
from kakari.compiler.models.declarations import get_rule_type, get_soft_rules, make_rule_scope
from kakari.compiler.models.definitions import (
    DEFINITION_TYPES,
    RULE_SCORE_NAMES,
    Definition,
    DependencyGraph,
    ReferenceDefinitions,
    collect_definitions,
    get_assigned_scale,
    get_written_weight,
    make_definition,
)
from kakari.dsl import ast_nodes
from kakari.dsl.ast_nodes import Declaration, SourceSpan
from kakari.dsl.diagnostics import GrammarError, make_grammar_error
from kakari.dsl.parser.entry_points import parse_rule_file

STORED_FILE_NAME = "<as trained>"  # in the spans of stored text


@dataclass(frozen=True)
class Edit:
    """A declaration that differs from the one that a model was trained beside."""

    kind: str
    name: str
    change: str  # added, changed, removed, disabled, enabled or reweighted
    span: (
        SourceSpan  # of the declaration, its `disable` or `weight` line, or the first changed row of its file
    )


def capture_definitions(lowerer: Lowerer, loader: SourceLoader, task: str) -> ReferenceDefinitions:
    """Return the soft rules of `lowerer` for `task` and the declarations that lowering them reads."""
    resolved = lowerer.resolved
    tracer = _create_lowerer(Graph(), resolved, lowerer, loader)
    read_keys = tracer.symbol_table.used_keys
    for rule in get_soft_rules(tracer, task):
        tracer.reset_budget()
        rules.lower_firing_count(tracer, rule, make_rule_scope(tracer, task))
        read_keys.add(get_declaration_key(rule.declaration))
    sets = [
        member
        for member in resolved.iterate_all(ast_nodes.SetDeclaration)
        if tracer.symbol_table.is_used(member)
    ]
    while sets:  # the lexicon expands nested sets without recording their use
        for word in sets.pop().words:
            if tracer.lexicon.is_set(word) and make_declaration_key(word.text) not in read_keys:
                sets += filter(
                    None, [tracer.symbol_table.find_declaration(word.text, ast_nodes.SetDeclaration)]
                )
    return collect_definitions(resolved, loader, read_keys)


def _create_lowerer(
    graph: Graph, resolved: ResolvedDeclarations, current: Lowerer, loader: SourceLoader
) -> Lowerer:
    """Return a lowerer for `resolved` with no gate, and with the tagset and normalization of `current`."""
    lexicon = Lexicon(graph, resolved, loader, TextDeclarations(current.resolved, []).replacements)
    return Lowerer(
        graph, SymbolTable(resolved, current.tagset), lexicon, DiagnosticCollector(ParsedSources())
    )


class _StoredFileLoader(SourceLoader):
    """Reads the files of stored sets and tables from `definitions`, and all others through `fallback`."""

    def __init__(self, definitions: Iterable[Definition], fallback: SourceLoader) -> None:
        super().__init__(embedded_only=True)
        self._data_by_name = {
            definition.name: definition.data for definition in definitions if definition.data
        }
        self._fallback = fallback

    @override
    def locate_data_file(self, declaration: Declaration) -> str:
        assert isinstance(declaration, ast_nodes.SetDeclaration | ast_nodes.TableDeclaration)
        assert declaration.source is not None
        if declaration.source.span.file == STORED_FILE_NAME:
            path = f"{STORED_FILE_NAME} {declaration.name.text}/{declaration.source.text}"
            self.loaded_files[path] = self._data_by_name.get(declaration.name.text, b"")
        else:
            path = self._fallback.locate_data_file(declaration)
            self.loaded_files[path] = self._fallback.read_file(path)
        return path


class ReferenceGrammar:
    """The grammar that a model for `task` was trained beside, on the graph of the `current` grammar.

    It consists of the `stored` definitions, and of the current declarations that cannot change their meaning.

    Args:
        current: Has lowered all its declarations, without errors.
        source_declarations: Those of the current rule files, which locate the `disable` lines.
        model_span: The location of a declaration that only `stored` has.

    Attributes:
        edits: The differences that can change a soft rule of `task`.
        lowerer: Lowers the reference grammar. It is `current` if no stored rule or feature can differ.

    Raises:
        GrammarError: A stored definition does not parse.
    """

    def __init__(
        self,
        stored: ReferenceDefinitions,
        task: str,
        current: Lowerer,
        loader: SourceLoader,
        source_declarations: Sequence[Declaration],
        model_span: SourceSpan,
    ) -> None:
        self.stored = stored
        self._task = task
        self._current = current
        self._loader = loader
        self._model_span = model_span
        self._definition_by_key = {definition.key: definition for definition in stored.definitions}
        self._scale_names = {
            definition.name for definition in stored.definitions if definition.kind == "scale"
        }
        self._disable_spans = {
            line.name.text: line.span
            for line in source_declarations
            if isinstance(line, ast_nodes.DisableDeclaration)
        }
        self._rewritten_keys: set[DeclarationKey] = set()  # their stored text or data must be parsed
        edits = [*self._compare_definitions(), *self._find_reordered_scales()]
        added = [
            declaration
            for declaration in current.resolved.iterate_all(*DEFINITION_TYPES)
            if get_declaration_key(declaration) not in self._definition_by_key
        ]
        edits += [
            self._make_added_edit(declaration) for declaration in added if self._affects_stored(declaration)
        ]
        new_rules = [declaration for declaration in added if self._is_soft_rule(declaration)]
        # A new rule adds its own weight, and matters to the model only if some expression reads it.
        is_new_rule_read = any(
            make_declaration_key(name) in current.symbol_table.used_keys
            for rule in new_rules
            for name in (rule.name.text, *RULE_SCORE_NAMES)
        )
        self.lowerer = current
        if edits or is_new_rule_read or current.gate:
            stored_loader = _StoredFileLoader(stored.definitions, loader)
            self.lowerer = _create_lowerer(current.graph, self._resolve_reference(), current, stored_loader)
        self.edits = list(dict.fromkeys([*edits, *map(self._make_added_edit, new_rules)]))

    def copy_for_extension(self, extension: Lowerer) -> ReferenceGrammar:
        """Return a copy for `extension`, which adds rules and sets that no stored definition mentions."""
        duplicate = copy(self)
        vars(duplicate).pop("_dependencies", None)
        duplicate._current = extension
        is_unedited = self.lowerer is self._current
        duplicate.lowerer = extension if is_unedited else self.lowerer.copy_for_graph(extension.graph)
        duplicate.edits = self.edits + [
            self._make_added_edit(declaration)
            for key, declaration in extension.resolved.declarations.items()
            if key not in self._current.resolved.declarations and self._is_soft_rule(declaration)
        ]
        return duplicate

    # Comparison

    def _is_soft_rule(self, declaration: Declaration) -> bool:
        return (
            isinstance(declaration, get_rule_type(self._task)) and get_written_weight(declaration) is not None
        )

    def _captures_word(self, declaration: Declaration) -> bool:
        """Whether `declaration`, which is not stored, changes the meaning of a word in a stored one."""
        name = declaration.name.text
        return (
            name in self.stored.mentioned_names
            and (declaration.kind, name) not in self.stored.unread_declarations
        )

    def _affects_stored(self, declaration: Declaration) -> bool:
        """Whether `declaration`, which is not stored, can change the value of a stored definition."""
        is_enabled = not self._current.resolved.is_disabled(declaration)
        return self._captures_word(declaration) or (
            is_enabled and get_assigned_scale(declaration) in self._scale_names
        )

    def _make_added_edit(self, declaration: Declaration) -> Edit:
        return Edit(declaration.kind, declaration.name.text, "added", declaration.span)

    def _compare_definitions(self) -> Iterable[Edit]:
        """Yield an edit for each stored definition that differs from the current one."""
        resolved = self._current.resolved
        for key, old in self._definition_by_key.items():
            declaration = resolved.declarations.get(key)
            if not isinstance(declaration, DEFINITION_TYPES):
                self._rewritten_keys.add(key)
                yield Edit(old.kind, old.name, "removed", self._model_span)
                continue
            new = make_definition(declaration, resolved, self._loader, self._scale_names)
            if new == old:
                continue
            if (new.text, new.data) != (old.text, old.data) or (new.weight is None) != (old.weight is None):
                self._rewritten_keys.add(key)
            span = declaration.span
            if new.is_disabled and not old.is_disabled:
                yield Edit(new.kind, new.name, "disabled", self._disable_spans.get(new.name, span))
            elif key in self._rewritten_keys:
                if new.text == old.text and new.data != old.data:
                    line = _find_first_difference(old.data, new.data)
                    span = SourceSpan(self._loader.locate_data_file(declaration), line, 0, 0)
                yield Edit(new.kind, new.name, "changed", span)
            elif new.is_disabled != old.is_disabled:
                yield Edit(new.kind, new.name, "enabled", span)
            else:
                yield Edit(
                    new.kind,
                    new.name,
                    "reweighted",
                    resolved.weight_overrides.get(new.name, declaration).span,
                )

    def _find_reordered_scales(self) -> Iterable[Edit]:
        """Yield an edit for each class of a stored scale that is out of order; the last match wins."""
        index_by_key = {key: index for index, key in enumerate(self._definition_by_key)}
        last_index_by_scale: dict[str, int] = {}
        for key, declaration in self._current.resolved.declarations.items():
            scale_name = get_assigned_scale(declaration)
            if scale_name in self._scale_names and key in index_by_key:
                if index_by_key[key] < last_index_by_scale.get(scale_name, -1):
                    yield Edit(declaration.kind, declaration.name.text, "changed", declaration.span)
                last_index_by_scale[scale_name] = index_by_key[key]

    # The reference declarations

    def _parse_rewritten(self) -> dict[DeclarationKey, Declaration]:
        """Parse the stored definitions that the current grammar does not have in the same form."""
        definitions = [self._definition_by_key[key] for key in sorted(self._rewritten_keys)]
        if not definitions:
            return {}
        text = "".join(f"{definition.text}\n" for definition in definitions)
        rule_file, diagnostics = parse_rule_file(STORED_FILE_NAME, text, "kkr")
        if diagnostics:
            raise GrammarError(diagnostics)
        parsed = [(declaration.kind, declaration.name.text) for declaration in rule_file.declarations]
        if parsed != [(definition.kind, definition.name) for definition in definitions]:
            raise make_grammar_error(self._model_span, "the stored text does not declare the stored names")
        declarations = {}
        for declaration in rule_file.declarations:
            key = get_declaration_key(declaration)
            current = self._current.resolved.declarations.get(key)
            declarations[key] = replace(declaration, span=current.span if current else self._model_span)
        return declarations

    def _resolve_reference(self) -> ResolvedDeclarations:
        """Return the stored declarations, and the current ones without their effect on the stored ones."""
        current = self._current.resolved
        reference = ResolvedDeclarations({}, set(current.disabled_keys), dict(current.weight_overrides))
        for key, declaration in current.declarations.items():
            if key not in self._definition_by_key and isinstance(declaration, DEFINITION_TYPES):
                if self._captures_word(declaration):
                    continue
                if self._is_soft_rule(declaration):
                    reference.disabled_keys.add(key)
                if isinstance(declaration, ast_nodes.ClassDeclaration) and self._affects_stored(declaration):
                    declaration = replace(declaration, assignment=None)
            reference.declarations[key] = declaration
        parsed = self._parse_rewritten()
        for key, definition in self._definition_by_key.items():
            edited = current.declarations.get(key)
            stored = parsed.get(key) or current.declarations[key]
            if get_assigned_scale(stored) in self._scale_names:
                reference.declarations.pop(key, None)  # restores the stored order
            elif isinstance(stored, ast_nodes.ClassDeclaration) and isinstance(
                edited, ast_nodes.ClassDeclaration
            ):
                # Only models read any other scale, so they see the current assignment to it.
                sets_stored_scale = get_assigned_scale(edited) in self._scale_names
                stored = replace(stored, assignment=None if sets_stored_scale else edited.assignment)
            reference.declarations[key] = stored
            reference.disabled_keys.discard(key)
            if definition.is_disabled:
                reference.disabled_keys.add(key)
            if isinstance(stored, ast_nodes.RuleDeclaration):
                reference.weight_overrides.pop(definition.name, None)
                if definition.weight is not None:
                    weight = ast_nodes.Number(definition.weight)
                    reference.weight_overrides[definition.name] = ast_nodes.WeightDeclaration(
                        stored.name, weight
                    )
        return reference

    # Rules

    @cached_property
    def _dependencies(self) -> DependencyGraph:
        """The dependencies among the stored definitions and among the current ones that can replace them."""
        declarations = {
            id(declaration): declaration
            for lowerer in (self.lowerer, self._current)
            for declaration in lowerer.resolved.iterate_all(*DEFINITION_TYPES)
        }
        return DependencyGraph(declarations.values())

    @cached_property
    def reached_names(self) -> set[str]:
        """The stored names whose current value may differ. Any rule or class may have a gate."""
        if self.lowerer is self._current:
            return set()
        if self._current.gate:
            return {definition.name for definition in self.stored.definitions}
        return self._dependencies.find_dependents(edit.name for edit in self.edits)

    def find_edits(self, rule_name: str) -> list[Edit]:
        """Return the `edits` of the rule `rule_name` and of the declarations that it may read."""
        return [edit for edit in self.edits if rule_name in self._dependencies.find_dependents([edit.name])]

    def get_soft_rules(self) -> dict[str, rules.Rule]:
        """Return the stored soft rules by name, each with the lowerer that lowers it as it was trained."""
        soft_rules = {}
        for definition in self.stored.definitions:
            lowerer = self.lowerer if definition.name in self.reached_names else self._current
            declaration = lowerer.resolved.declarations[definition.key]
            if definition.weight is not None and self._is_soft_rule(declaration):
                rule = rules.get_rule(lowerer, declaration)
                soft_rules[rule.name] = rule if lowerer is self._current else replace(rule, lowerer=lowerer)
        return soft_rules


def _find_first_difference(old_data: bytes, new_data: bytes) -> int:
    """Return the 1-based number of the first line of `new_data` that differs from `old_data`."""
    new_lines = new_data.splitlines()
    line_pairs = enumerate(zip_longest(old_data.splitlines(), new_lines), 1)
    line = next((line for line, (old_line, new_line) in line_pairs if old_line != new_line), 1)
    return max(1, min(line, len(new_lines)))
