"""Converts the integers that a probe returns to Python values and to text."""

from kakari.compiler.lowering.lowerer import Lowerer
from kakari.compiler.lowering.value_types import TypedValue, ValueKind
from kakari.runtime.structures.string_table import StringTable

type ProbeValue = str | int | bool | None


def lower_printable_value(lowerer: Lowerer, value: TypedValue) -> TypedValue:
    """Return the surface of `value` if it is a token, and otherwise `value` itself."""
    if value.kind != ValueKind.TOKEN:
        return value
    surface = lowerer.lower_token_field("surface")
    return TypedValue(lowerer.graph.gather(surface.node, value.node), ValueKind.TEXT)


def decode_value(value: TypedValue, raw_value: int, string_table: StringTable) -> ProbeValue:
    """Return the Python value of `raw_value`, the result of evaluating `value`.

    The rule language's `none` becomes None, and a bunsetsu becomes its 1-based position.
    """
    if value.kind == ValueKind.NUMBER:
        return raw_value
    if value.kind == ValueKind.BOOLEAN:
        return bool(raw_value)
    if raw_value == 0:
        return None
    if value.kind == ValueKind.BUNSETSU:
        return raw_value
    if value.kind == ValueKind.ORDINAL:
        return value.scale_values[raw_value - 1]
    return string_table[raw_value]


def format_literal(value: ProbeValue | float) -> str:
    """Return `value` in the syntax of the rule language, in which none, true and false are lowercase."""
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return str(value)
