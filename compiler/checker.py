"""The compiler's front end: resolves overrides, checks and lowers each declaration, and links the models."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from kakari.compiler.frontend.override_resolver import get_declaration_key, resolve_overrides
from kakari.compiler.frontend.parsed_sources import ParsedSources
from kakari.compiler.frontend.source_loader import SourceLoader
from kakari.compiler.frontend.text_declarations import TextDeclarations, read_tagsets, read_user_word
from kakari.compiler.ir.graph import Graph
from kakari.compiler.lowering import builtin_attributes, rules
from kakari.compiler.lowering.context import RuleGate
from kakari.compiler.lowering.declarations.jobs import read_job
from kakari.compiler.lowering.declarations.outputs import LoweredOutputs, lower_outputs
from kakari.compiler.lowering.declarations.repairs import RepairCompiler, compile_repairs
from kakari.compiler.lowering.diagnostic_collector import DiagnosticCollector
from kakari.compiler.lowering.lexicon import Lexicon
from kakari.compiler.lowering.lowerer import Lowerer
from kakari.compiler.lowering.symbol_table import SymbolTable
from kakari.compiler.lowering.value_types import ValueKind
from kakari.compiler.models.declarations import (
    TASKS,
    ModelSpec,
    Pipeline,
    lower_feature_set,
    read_model_spec,
    read_pipeline,
)
from kakari.compiler.models.linker import LinkedModel
from kakari.compiler.models.reference_grammar import STORED_FILE_NAME
from kakari.compiler.models.reference_linker import ReferenceLinker
from kakari.compiler.models.serialization import TrainedModel, read_model
from kakari.compiler.streaming.parser_builder import check_stream_attributes
from kakari.dsl import ast_nodes
from kakari.dsl.ast_traversal import walk_ast
from kakari.dsl.diagnostics import Diagnostic, GrammarError, format_location, make_grammar_error
from kakari.runtime.data.grammar_config import Tagset, UserWord
from kakari.runtime.errors import KakariError

_RESERVED_NAMES = ("none", "true", "false", "self", "it", "dep", "left", "right", "rules")


@dataclass(frozen=True, kw_only=True)
class CheckedGrammar:
    """The result of the front end for a grammar without errors."""

    lowerer: Lowerer
    tagsets: list[Tagset]  # rules are written in the first
    text_declarations: TextDeclarations
    user_words: list[UserWord]
    repair_sets: dict[str, RepairCompiler]  # by tagset name
    outputs: LoweredOutputs
    pipeline: Pipeline
    models: dict[str, list[LinkedModel]]  # by task, in pipeline order
    warnings: list[Diagnostic]


def check_grammar(
    root_path: str,
    parsed_sources: ParsedSources,
    loader: SourceLoader,
    allow_untrained: bool = False,
    gate: RuleGate | None = None,
) -> CheckedGrammar:
    """Check and lower all of `parsed_sources`, which `loader` read starting from `root_path`.

    Args:
        allow_untrained: A missing model file is a warning, not an error.
        gate: Wraps the predicate of each rule and class; see `compiler.rule_toggles`.

    Raises:
        GrammarError: With all errors, in source order.
    """
    lowerer, tagsets, text_declarations = create_lowerer(Graph(), root_path, parsed_sources, loader, gate)
    user_words = []
    for declaration in lowerer.resolved.declarations.values():
        with lowerer.collect_errors(declaration.span):
            _check_declaration(lowerer, declaration)
            if isinstance(declaration, ast_nodes.WordDeclaration) and not lowerer.resolved.is_disabled(
                declaration
            ):
                user_words.append(read_user_word(declaration, lowerer.tagset))
    repair_sets = compile_repairs(lowerer, tagsets)
    pipeline = read_pipeline(lowerer)
    outputs = lower_outputs(lowerer)
    models = _link_models(lowerer, loader, parsed_sources, pipeline, allow_untrained)
    _check_unused_models(lowerer)
    check_stream_attributes(lowerer)
    return CheckedGrammar(
        lowerer=lowerer,
        tagsets=tagsets,
        text_declarations=text_declarations,
        user_words=user_words,
        repair_sets=repair_sets,
        outputs=outputs,
        pipeline=pipeline,
        models=models,
        warnings=lowerer.diagnostics.raise_errors(loader),
    )


def create_lowerer(
    graph: Graph,
    root_path: str,
    parsed_sources: ParsedSources,
    loader: SourceLoader,
    gate: RuleGate | None = None,
) -> tuple[Lowerer, list[Tagset], TextDeclarations]:
    """Return a lowerer for `parsed_sources`, with their tagsets and `text` declarations.

    Nothing is lowered until it is requested. Several lowerers can share `graph`; each has its own symbol
    table, lexicon and diagnostics.

    Raises:
        GrammarError: There is no usable tagset. Other errors are pending in the lowerer's diagnostics.
    """
    sources = replace(parsed_sources, diagnostics=list(parsed_sources.diagnostics))  # the passes append to it
    resolved = resolve_overrides(sources)
    try:
        tagsets = read_tagsets(resolved, root_path, sources.diagnostics)
    except GrammarError as error:
        raise GrammarError(sources.diagnostics or error.diagnostics, loader.get_overlay_texts()) from None
    text_declarations = TextDeclarations(resolved, sources.diagnostics)
    lexicon = Lexicon(graph, resolved, loader, text_declarations.replacements)
    lowerer = Lowerer(graph, SymbolTable(resolved, tagsets[0]), lexicon, DiagnosticCollector(sources), gate)
    return lowerer, tagsets, text_declarations


def check_extension(
    base: CheckedGrammar,
    parsed_sources: ParsedSources,
    loader: SourceLoader,
    added_declarations: Sequence[ast_nodes.Declaration],
) -> CheckedGrammar:
    """Check `parsed_sources`, which consist of `base` and `added_declarations`, leaving `base` unchanged.

    The added declarations must be sets and arc rules on which nothing in `base` depends.
    """
    sources = replace(parsed_sources, diagnostics=[*parsed_sources.diagnostics, *base.warnings])
    resolved = resolve_overrides(sources)
    lowerer = base.lowerer.copy_for_extension(resolved, loader, DiagnosticCollector(sources))
    for declaration in added_declarations:
        with lowerer.collect_errors(declaration.span):
            _check_declaration(lowerer, resolved.declarations[get_declaration_key(declaration)])
    warnings = lowerer.diagnostics.raise_errors(loader)
    extend_reference = cache(lambda reference: reference and reference.copy_for_extension(lowerer))
    models = {
        task: [replace(model, reference=extend_reference(model.reference)) for model in task_models]
        for task, task_models in base.models.items()
    }
    return replace(base, lowerer=lowerer, models=models, warnings=warnings)


# Declarations


def _check_declaration(lowerer: Lowerer, declaration: ast_nodes.Declaration) -> None:
    """Lower `declaration` for its errors, even if nothing uses it. Other passes check the remaining types."""
    match declaration:
        case ast_nodes.TokenDeclaration():
            _check_attribute(lowerer, declaration, ValueKind.TOKEN)
        case ast_nodes.AttributeDeclaration() | ast_nodes.ClassDeclaration() | ast_nodes.ScaleDeclaration():
            _check_attribute(lowerer, declaration, ValueKind.BUNSETSU)
            lowerer.read_scale_assignment(declaration)
        case ast_nodes.DefineDeclaration():
            _check_name(lowerer, declaration.name, ValueKind.BUNSETSU)
        case ast_nodes.RuleDeclaration():
            rule = rules.get_rule(lowerer, declaration)
            is_chunk_rule = isinstance(declaration, ast_nodes.ChunkDeclaration)
            scope = lowerer.make_boundary_scope() if is_chunk_rule else lowerer.make_pair_scope()
            rules.lower_firing_count(lowerer, rule, scope)
            if isinstance(rule.effect, ast_nodes.RequireClause):
                rules.lower_rule_forbidden_mask(lowerer, rule)
        case ast_nodes.SetDeclaration():
            lowerer.lexicon.expand_words(declaration.name)
            for word in declaration.words:
                if lowerer.lexicon.is_set(word):
                    lowerer.symbol_table.mark_used(word.text)
        case ast_nodes.TableDeclaration():
            lowerer.lexicon.load_table(declaration.name.text)
        case ast_nodes.JobDeclaration():
            read_job(lowerer, declaration)


def _check_attribute(lowerer: Lowerer, declaration: ast_nodes.Declaration, kind: ValueKind) -> None:
    """Lower `declaration`, an attribute of `kind`, without counting that as a use of it."""
    _check_name(lowerer, declaration.name, kind)
    was_used = lowerer.symbol_table.is_used(declaration)
    lowerer.resolve_attribute(kind, declaration.name)
    if not was_used:
        lowerer.symbol_table.used_keys.discard(get_declaration_key(declaration))


def _check_name(lowerer: Lowerer, name: ast_nodes.Name, kind: ValueKind) -> None:
    """Raise GrammarError if `name` is reserved, or is a built-in attribute in a scope of `kind`."""
    builtin_names = lowerer.symbol_table.list_builtin_names(kind)
    if kind == ValueKind.BUNSETSU:
        builtin_names += builtin_attributes.PAIR_ATTRIBUTES
    if name.text in builtin_names or name.text in _RESERVED_NAMES:
        raise make_grammar_error(name.span, f"{name.text} is built in", "choose another name")


# Models


def _link_models(
    lowerer: Lowerer,
    loader: SourceLoader,
    parsed_sources: ParsedSources,
    pipeline: Pipeline,
    allow_untrained: bool,
) -> dict[str, list[LinkedModel]]:
    """Load and link the models of `pipeline`, by task. An untrained model is left out with a warning."""
    models: dict[str, list[LinkedModel]] = {task: [] for task in TASKS}
    has_errors = any(diagnostic.severity == "error" for diagnostic in lowerer.diagnostics.pending)
    reference_linker = ReferenceLinker(lowerer, loader, parsed_sources.declarations)
    for model_specs in pipeline.model_specs.values():
        for spec in model_specs:
            with lowerer.collect_errors(spec.declaration.span):
                path = _find_model_file(loader, spec, allow_untrained)
                if path is None:
                    message = f"the model {spec.name} is not trained, so it is left out"
                    lowerer.diagnostics.report_warning(
                        spec.declaration.name.span, message, "run `kakari train`"
                    )
                    continue
                model = _load_model(loader, spec, path)
                if has_errors:  # an invalid grammar cannot be compared with the model's definitions
                    continue
                try:
                    models[spec.task].append(reference_linker.link_model(spec, model, models[spec.task]))
                except GrammarError as error:
                    _report_unusable_definitions(lowerer, spec, path, error, allow_untrained)
    return models


def _report_unusable_definitions(
    lowerer: Lowerer, spec: ModelSpec, path: str, error: GrammarError, allow_untrained: bool
) -> None:
    """Report `error`, caused by the definitions in the model file `path`, at the declaration of `spec`."""
    cause = error.diagnostics[0]
    location = "" if cause.span.file in (STORED_FILE_NAME, "") else f" ({format_location(cause.span)})"
    report = lowerer.diagnostics.report_warning if allow_untrained else lowerer.diagnostics.report_error
    report(
        (spec.declaration.source or spec.declaration.name).span,
        f"{path}: the definitions that this model was trained beside do not compile with this grammar: "
        f"{cause.message}{location}",
        "undo the edit, or train the model again",
    )


def _find_model_file(loader: SourceLoader, spec: ModelSpec, allow_untrained: bool) -> str | None:
    """Return the path of the model of `spec`: one embedded by training, or else its `from` file."""
    path = loader.find_trained_model(spec.name)
    if path is not None or spec.declaration.source is None:
        return path
    try:
        return loader.locate_data_file(spec.declaration)
    except GrammarError as error:
        if allow_untrained:
            return None
        raise GrammarError([replace(error.diagnostics[0], hint="`kakari train --save` writes it")]) from None


def _load_model(loader: SourceLoader, spec: ModelSpec, path: str) -> TrainedModel:
    """Read the model file at `path`. Errors are reported at the declaration of `spec`."""
    span = (spec.declaration.source or spec.declaration.name).span
    try:
        model = read_model(path, loader.read_file(path))
    except GrammarError:
        raise
    except KakariError as error:
        raise make_grammar_error(span, str(error)) from None
    if model.task != spec.task:
        raise make_grammar_error(span, f"this model was trained for `{model.task}`, not for `{spec.task}`")
    return model


def _check_unused_models(lowerer: Lowerer) -> None:
    """Check the models and feature sets that the pipeline does not use, inferring the task of each."""
    for declaration in lowerer.resolved.iterate_enabled(
        ast_nodes.ModelDeclaration, ast_nodes.FeaturesDeclaration
    ):
        if lowerer.symbol_table.is_used(declaration):
            continue
        with lowerer.collect_errors(declaration.span):
            task = infer_task(lowerer, declaration)
            if isinstance(declaration, ast_nodes.ModelDeclaration):
                read_model_spec(lowerer, declaration, task)
            elif isinstance(declaration, ast_nodes.FeaturesDeclaration):
                lower_feature_set(lowerer, declaration, task)


def infer_task(lowerer: Lowerer, declaration: ast_nodes.Declaration) -> str:
    """Return "chunk" or "attach": the task of the model or feature set `declaration`, from its features."""
    return "chunk" if _refers_to_boundary(lowerer, declaration, set()) else "attach"


def _refers_to_boundary(
    lowerer: Lowerer, declaration: ast_nodes.Declaration, visited_names: set[str]
) -> bool:
    """Whether `declaration` or a feature set that it uses refers to `left`, `right` or a chunk rule."""
    names = {node.text for node in walk_ast(declaration) if isinstance(node, ast_nodes.Name)} - visited_names
    boundary_names = ["left", "right", *lowerer.symbol_table.list_enabled_names(ast_nodes.ChunkDeclaration)]
    if not names.isdisjoint(boundary_names):
        return True
    for name in names:
        feature_set = lowerer.resolved.find(name, ast_nodes.FeaturesDeclaration)
        if feature_set and _refers_to_boundary(lowerer, feature_set, visited_names | names):
            return True
    return False
