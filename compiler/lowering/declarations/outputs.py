"""Lowers `output` declarations, and the class memberships that JSON output shows."""

from typing import Literal, NamedTuple

import numpy as np

from kakari.compiler.backend.partitioning import ProgramRequest
from kakari.compiler.lowering.context import LoweringContext
from kakari.compiler.lowering.value_types import Scope, TypedValue, ValueKind
from kakari.dsl import ast_nodes
from kakari.dsl.diagnostics import make_grammar_error
from kakari.runtime.data.grammar_config import OutputSpec
from kakari.runtime.vm.bytecode import BUNSETSU_LEVEL, TOKEN_LEVEL
from kakari.runtime.vm.output_names import BUILT_IN_OUTPUTS

_JSON_KEYS = ("text", "head", "label", "tokens", "classes", "score", "confidence", "mark", "start", "end")
# The names are stored in compiled parsers.
_TYPE_NAME_BY_KIND: dict[ValueKind, Literal["text", "number", "truth", "token"]] = {
    ValueKind.TEXT: "text",
    ValueKind.NUMBER: "number",
    ValueKind.BOOLEAN: "truth",
    ValueKind.TOKEN: "token",
}
_KIND_BY_TYPE_NAME: dict[str, ValueKind] = {name: kind for kind, name in _TYPE_NAME_BY_KIND.items()}


class LoweredOutputs(NamedTuple):
    specs: dict[str, OutputSpec]  # by output name
    requests: dict[str, ProgramRequest]  # by output name
    class_names: list[str]  # in the order of the bits of the outputs "classes.0", "classes.1", …


def lower_outputs(context: LoweringContext) -> LoweredOutputs:
    """Lower all enabled outputs and classes. Errors are recorded in `context.diagnostics`."""
    outputs = LoweredOutputs(specs={}, requests={}, class_names=[])
    for output in context.resolved.iterate_enabled(ast_nodes.OutputDeclaration):
        with context.collect_errors(output.span):
            spec, request = _lower_output(context, output)
            outputs.specs[output.name.text] = spec
            outputs.requests[output.name.text] = request
    memberships = []
    for declaration in context.resolved.iterate_enabled(ast_nodes.ClassDeclaration):
        with context.collect_errors(declaration.span):
            is_member = context.resolve_bunsetsu_attribute(declaration.name)
            if isinstance(is_member, TypedValue):
                outputs.class_names.append(declaration.name.text)
                memberships.append(is_member.node)
    for index, mask in enumerate(context.graph.pack_bits(memberships)):
        name = f"classes.{index}"
        outputs.specs[name] = OutputSpec("bunsetsu", "number")
        outputs.requests[name] = ProgramRequest(BUNSETSU_LEVEL, [mask], shares_subexpressions=True)
    return outputs


def _make_scope(context: LoweringContext, level: int) -> Scope:
    if level == TOKEN_LEVEL:
        return context.make_token_scope()
    return context.make_bunsetsu_scope() if level == BUNSETSU_LEVEL else context.make_pair_scope()


def _lower_output(
    context: LoweringContext, declaration: ast_nodes.OutputDeclaration
) -> tuple[OutputSpec, ProgramRequest]:
    """Lower `declaration`. An output that a built-in format reads has a fixed level and type."""
    name = declaration.name
    if name.text in _JSON_KEYS:
        raise make_grammar_error(
            name.span, f"JSON already gives each bunsetsu a {name.text}", "choose another name"
        )
    level, type_name = BUILT_IN_OUTPUTS.get(name.text, (BUNSETSU_LEVEL, ""))
    expected_kind = _KIND_BY_TYPE_NAME.get(type_name)
    value = context.lower_value(declaration.value, _make_scope(context, level))
    if value.kind == ValueKind.ORDINAL:
        string_ids = context.lexicon.intern_strings(["", *value.scale_values])
        ordinals = np.arange(len(string_ids), dtype=np.int32)
        value = TypedValue(context.graph.make_lookup([value.node], ordinals, string_ids), ValueKind.TEXT)
    elif value.kind == ValueKind.NONE:
        value = TypedValue(value.node, expected_kind or ValueKind.TEXT)
    if value.kind not in _TYPE_NAME_BY_KIND or expected_kind not in (None, value.kind):
        expected = expected_kind.value if expected_kind else "a text, a number, a condition or a token"
        message = f"the output {name.text} must be {expected}, but this is {value.kind.value}"
        raise make_grammar_error(declaration.value.span, message)
    spec = OutputSpec("token" if level == TOKEN_LEVEL else "bunsetsu", _TYPE_NAME_BY_KIND[value.kind])
    return spec, ProgramRequest(level, [value.node], shares_subexpressions=True)
