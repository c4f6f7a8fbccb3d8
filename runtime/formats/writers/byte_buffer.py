"""Kernels that write text and numbers into a byte buffer.

Each `put_` function writes to `out` at `offset` and returns the offset after the written bytes. None checks
the capacity of `out`.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kakari.runtime.jit.array_types import Int32Array, UInt8Array
from kakari.runtime.jit.decorators import inline_kernel, kernel
from kakari.runtime.jit.intrinsics import copy_bytes, emit_element_pointer, to_int64
from kakari.runtime.structures.string_table import pack_strings

_STYLE_COUNT = 5
# Escape styles. All of them write control characters and line separators as \uXXXX.
PLAIN_STYLE, KNP_FIELD_STYLE, KNP_SEMANTICS_STYLE, CONLLU_MISC_STYLE, JSON_STYLE = map(
    to_int64, range(_STYLE_COUNT)
)
MAX_ESCAPE_BYTES = 6  # the maximum length of the escape sequence for one byte
MAX_INTEGER_BYTES = 12
BUFFER_PADDING = 128  # strings are copied with at least this length, so buffers need this much padding

# What to do with a byte. The _IF_ actions depend on the bytes that follow.
_COPY, _HEX_ESCAPE, _BACKSLASH_FIRST, _IF_CONTROL, _IF_SEPARATOR, _IF_AMBIGUOUS = range(6)
_QUOTE, _BACKSLASH, _U, _T = b'"\\ut'
_MINUS, _PERIOD, _DIGIT_ZERO = b"-.0"
_HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)


def _build_escape_actions() -> UInt8Array:
    """Return the action for each escape style (row) and byte value (column)."""
    actions = np.full((_STYLE_COUNT, 256), _COPY, np.uint8)
    actions[:, [*range(0x20), 0x7F]] = _HEX_ESCAPE
    actions[:, [0xC2, 0xE2, _BACKSLASH]] = _IF_CONTROL, _IF_SEPARATOR, _IF_AMBIGUOUS
    actions[KNP_FIELD_STYLE, ord(" ")] = actions[KNP_SEMANTICS_STYLE, _QUOTE] = _HEX_ESCAPE
    actions[CONLLU_MISC_STYLE, list(b" |=")] = _HEX_ESCAPE
    actions[JSON_STYLE, [_QUOTE, _BACKSLASH]] = _BACKSLASH_FIRST
    return actions


_ESCAPE_ACTIONS = _build_escape_actions()


def _type_put_literal(_: Any, out: Any, offset: Any, text: Any) -> Any:
    """Type and emit the intrinsic that copies the string literal `text` to out[offset]."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = text.literal_value.encode()
        byte_count = context.get_constant(types.int64, len(data))
        target = emit_element_pointer(context, builder, signature.args[0], args[0], args[1], cgutils.int8_t)
        cgutils.raw_memcpy(builder, target, context.insert_const_bytes(builder.module, data), byte_count, 1)
        return builder.add(args[1], byte_count)

    return (types.int64(out, types.int64, text), emit) if isinstance(text, types.StringLiteral) else None


# put_literal(out, offset, "a string literal")
put_literal: Callable[[UInt8Array, int, str], int] = intrinsic(prefer_literal=True)(_type_put_literal)


class PaddedStrings(NamedTuple):
    """Packed strings, followed by BUFFER_PADDING bytes. String i is data[offsets[i]:offsets[i + 1]]."""

    data: UInt8Array
    offsets: Int32Array


def pack_padded_strings(items: Sequence[str]) -> PaddedStrings:
    """Encode `items` as UTF-8 and pack them with padding."""
    data, offsets = pack_strings([*items, " " * BUFFER_PADDING])
    return PaddedStrings(data, offsets[:-1])


@inline_kernel
def put_string(out: UInt8Array, offset: int, strings: PaddedStrings, index: int) -> int:
    """Write the string at `index` of `strings`. A copy of constant length avoids a call to memcpy."""
    start = strings.offsets[index]
    length: int = strings.offsets[index + 1] - start
    copy_bytes(out, offset, strings.data, start, BUFFER_PADDING)
    if length > BUFFER_PADDING:
        copy_bytes(out, offset, strings.data, start, length)
    return offset + length


@kernel
def _put_long_integer(out: UInt8Array, offset: int, value: int) -> int:
    """Write any integer `value` in decimal."""
    out[offset] = _MINUS
    offset += value < 0
    value = abs(value)
    quotient = value
    while quotient >= 10:
        offset += 1
        quotient //= 10
    end = offset + 1
    while value >= 10:
        out[offset] = _DIGIT_ZERO + value % 10
        offset -= 1
        value //= 10
    out[offset] = _DIGIT_ZERO + value
    return end


@inline_kernel
def put_integer(out: UInt8Array, offset: int, value: int) -> int:
    """Write `value` in decimal, without branching on the digit count if it is from 0 to 99."""
    if not 0 <= value < 100:
        return _put_long_integer(out, offset, value)
    tens = value * 103 >> 10  # equals value // 10 in this range
    out[offset] = _DIGIT_ZERO + tens
    offset += tens > 0
    out[offset] = _DIGIT_ZERO + value - 10 * tens
    return offset + 1


@inline_kernel
def put_fixed_point(out: UInt8Array, offset: int, thousandths: int) -> int:
    """Write `thousandths` / 1000 with three decimal places."""
    out[offset] = _MINUS
    magnitude = abs(thousandths)
    offset = put_integer(out, offset + (thousandths < 0), magnitude // 1000)
    out[offset] = _PERIOD
    out[offset + 1] = _DIGIT_ZERO + magnitude // 100 % 10
    out[offset + 2] = _DIGIT_ZERO + magnitude // 10 % 10
    out[offset + 3] = _DIGIT_ZERO + magnitude % 10
    return offset + 4


@kernel
def _put_escaped_bytewise(
    out: UInt8Array, offset: int, data: UInt8Array, start: int, end: int, style: int
) -> int:
    """Write data[start:end] one byte at a time, escaping it in `style`."""
    while start < end:
        byte = to_int64(data[start])
        code_point = byte
        action = to_int64(_ESCAPE_ACTIONS[style, byte])
        byte_count = 1
        next_byte = to_int64(data[start + 1]) if start + 1 < end else 0
        if action == _IF_CONTROL and next_byte < 0xA0:  # U+0080 to U+009F
            action = _HEX_ESCAPE
            code_point = next_byte
            byte_count = 2
        elif action == _IF_SEPARATOR and next_byte == 0x80 and data[start + 2] | 1 == 0xA9:  # U+2028/9
            action = _HEX_ESCAPE
            code_point = 0x2028 | data[start + 2] & 1
            byte_count = 3
        elif action == _IF_AMBIGUOUS and (
            next_byte == _U or (style == KNP_FIELD_STYLE and (next_byte == _T or next_byte == 0xE2))
        ):
            action = _HEX_ESCAPE  # Juman++ writes a tab as \t and a space as \␣
        out[offset] = _BACKSLASH
        if action == _HEX_ESCAPE:
            out[offset + 1] = _U
            for digit in range(4):
                out[offset + 2 + digit] = _HEX_DIGITS[(code_point >> (12 - 4 * digit)) & 0xF]
            offset += MAX_ESCAPE_BYTES
        else:
            offset += action == _BACKSLASH_FIRST
            out[offset] = byte
            offset += 1
        start += byte_count
    return offset


@inline_kernel
def is_escape_free(data: UInt8Array, start: int, end: int, style: int) -> bool:
    """Return whether no byte of data[start:end] can need escaping in `style`."""
    action_union = 0
    # Unsigned indices avoid numba's wraparound check for negative ones.
    for offset in range(np.uint64(start), np.uint64(end)):
        action_union |= _ESCAPE_ACTIONS[style, data[offset]]
    return action_union == 0


@inline_kernel
def put_escaped(out: UInt8Array, offset: int, data: UInt8Array, start: int, end: int, style: int) -> int:
    """Write data[start:end], escaped in `style`."""
    if not is_escape_free(data, start, end, style):
        return _put_escaped_bytewise(out, offset, data, start, end, style)
    copy_bytes(out, offset, data, start, end - start)
    return offset + end - start
