"""`kakari compile --dump`: a disassembly in which each instruction names the declarations that it serves."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from kakari.compiler.backend.disassembler import disassemble_parser
from kakari.compiler.backend.provenance import EmissionTrace, find_instruction_origins
from kakari.compiler.driver import Grammar
from kakari.compiler.ir.node import Node
from kakari.compiler.lowering import rules
from kakari.compiler.lowering.value_types import TypedList, TypedRange, TypedValue, ValueKind
from kakari.compiler.streaming.parser_builder import lower_stream_model_scores
from kakari.dsl import ast_nodes
from kakari.runtime.vm.compiled_parser import REPAIR_PROGRAM, CompiledParser, get_output_program_name

MAX_LISTED_ORIGINS = 4  # a total score serves every rule


def dump_bytecode(grammar: Grammar, traces: Sequence[EmissionTrace]) -> Iterator[str]:
    """Yield the disassembly of the parsers of `grammar`; `traces` were recorded while they were emitted."""
    parser = grammar.compiled_parser
    roots_by_origin = _lower_declarations(grammar) | _find_output_roots(grammar, _find_trace(parser, traces))
    yield from _dump_parser("sentence parser", parser, traces, roots_by_origin)
    if parser.streaming_parser:
        yield from _dump_parser("streaming parser", parser.streaming_parser, traces, roots_by_origin)
    for repair_parser in parser.repair_parsers:
        title = f"repairs for {repair_parser.config.tagsets[0].name}"
        repair_roots = _find_repair_roots(grammar, repair_parser, _find_trace(repair_parser, traces))
        yield from _dump_parser(title, repair_parser, traces, repair_roots)


def _find_trace(parser: CompiledParser, traces: Sequence[EmissionTrace]) -> EmissionTrace:
    return next(trace for trace in traces if trace.instructions is parser.bytecode.instructions)


def _dump_parser(
    title: str,
    parser: CompiledParser,
    traces: Sequence[EmissionTrace],
    roots_by_origin: dict[str, list[Node]],
) -> Iterator[str]:
    trace = _find_trace(parser, traces)
    comments = [_format_origins(origins) for origins in find_instruction_origins(trace, roots_by_origin)]
    yield f"== {title}: {len(comments):,} instructions, {len(parser.register_levels):,} registers"
    yield from disassemble_parser(parser, trace, comments)
    yield ""


def _format_origins(origins: Sequence[str]) -> str:
    text = ", ".join(origins[:MAX_LISTED_ORIGINS])
    omitted_count = len(origins) - MAX_LISTED_ORIGINS
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text


def _describe_declaration(grammar: Grammar, declaration: ast_nodes.Declaration) -> str:
    """Return `KIND NAME (FILE:LINE)`, omitting the directory of the root file of `grammar`."""
    file_name = declaration.span.file.removeprefix(f"{Path(grammar.root_path).parent.as_posix()}/")
    return f"{declaration.kind} {declaration.name.text} ({file_name}:{declaration.span.line})"


def _lower_declarations(grammar: Grammar) -> dict[str, list[Node]]:
    """Return the nodes of each attribute, class, rule and model of `grammar`, by description.

    The graph is hash-consed, so lowering a declaration again yields the nodes that were compiled.
    """
    lowerer = grammar.lowerer
    roots_by_origin: dict[str, list[Node]] = {}
    for declaration in grammar.declarations:
        if isinstance(declaration, ast_nodes.TokenDeclaration):
            lowered = lowerer.resolve_attribute(ValueKind.TOKEN, declaration.name)
        elif isinstance(
            declaration,
            ast_nodes.AttributeDeclaration | ast_nodes.ClassDeclaration | ast_nodes.ScaleDeclaration,
        ):
            lowered = lowerer.resolve_attribute(ValueKind.BUNSETSU, declaration.name)
        else:
            continue
        roots_by_origin[_describe_declaration(grammar, declaration)] = _get_nodes(lowered)
    for rule in grammar.rules:
        is_chunk_rule = isinstance(rule.declaration, ast_nodes.ChunkDeclaration)
        scope = lowerer.make_boundary_scope() if is_chunk_rule else lowerer.make_pair_scope()
        nodes = [rules.lower_firing_count(lowerer, rule, scope)]
        if rule.weight is None and not is_chunk_rule:
            nodes.append(rules.lower_rule_forbidden_mask(lowerer, rule))
        roots_by_origin[_describe_declaration(grammar, rule.declaration)] = nodes
    for task, models in grammar.models.items():
        for linked_model in models:
            nodes = linked_model.lower_outputs(grammar.graph)
            if task == "stream":
                nodes += lower_stream_model_scores(lowerer, linked_model)
            elif task == "chunk":
                nodes += linked_model.lower_scores(grammar.graph)
            roots_by_origin[_describe_declaration(grammar, linked_model.spec.declaration)] = nodes
    return roots_by_origin


def _get_nodes(lowered: TypedValue | TypedRange | TypedList | None) -> list[Node]:
    match lowered:
        case TypedValue():
            return [lowered.node]
        case TypedRange():
            return [lowered.start, lowered.end]
        case TypedList():
            return [lowered.values.node, lowered.start, lowered.end]
    return []


def _find_output_roots(grammar: Grammar, trace: EmissionTrace) -> dict[str, list[Node]]:
    """Return the results of the program of each `output` declaration in `trace`, by description."""
    return {
        _describe_declaration(grammar, declaration): list(
            trace.results_by_program.get(get_output_program_name(declaration.name.text), ())
        )
        for declaration in grammar.resolved.iterate_enabled(ast_nodes.OutputDeclaration)
    }


def _find_repair_roots(
    grammar: Grammar, parser: CompiledParser, trace: EmissionTrace
) -> dict[str, list[Node]]:
    """Divide the results of the repair program in `trace` among the repairs of `parser`, by description."""
    results = iter(trace.results_by_program[REPAIR_PROGRAM])
    declarations = {
        declaration.name.text: declaration
        for declaration in grammar.resolved.iterate_enabled(ast_nodes.RepairDeclaration)
    }
    return {
        _describe_declaration(grammar, declarations[repair.name]): list(islice(results, repair.result_count))
        for repair in parser.repairs
    }
