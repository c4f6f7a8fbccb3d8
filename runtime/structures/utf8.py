"""UTF-8 decoding and encoding in kernels."""

from kakari.runtime.jit.array_types import UInt8Array
from kakari.runtime.jit.decorators import inline_kernel
from kakari.runtime.jit.intrinsics import to_int64


@inline_kernel
def is_continuation_byte(byte: int) -> bool:
    """Return whether `byte` continues a multi-byte character."""
    return byte & 0xC0 == 0x80


@inline_kernel
def decode_code_point(data: UInt8Array, offset: int) -> tuple[int, int]:
    """Return the code point at `offset` in the valid UTF-8 `data`, and the offset of the next one."""
    lead = to_int64(data[offset])
    if lead < 0x80:
        return lead, offset + 1
    if lead < 0xE0:
        return (lead & 0x1F) << 6 | data[offset + 1] & 0x3F, offset + 2
    tail = (data[offset + 1] & 0x3F) << 6 | data[offset + 2] & 0x3F
    if lead < 0xF0:
        return (lead & 0x0F) << 12 | tail, offset + 3
    return (lead & 0x07) << 18 | tail << 6 | data[offset + 3] & 0x3F, offset + 4


@inline_kernel
def encode_code_point(data: UInt8Array, offset: int, code_point: int) -> int:
    """Write `code_point` to `data` at `offset`, and return the offset after it."""
    if code_point < 0x80:
        data[offset] = code_point
        return offset + 1
    continuation_count = 1 + (code_point >= 0x800) + (code_point >= 0x10000)
    data[offset] = (0xFF80 >> continuation_count) & 0xFF | code_point >> 6 * continuation_count
    for index in range(1, continuation_count + 1):
        data[offset + index] = 0x80 | (code_point >> 6 * (continuation_count - index)) & 0x3F
    return offset + continuation_count + 1


@inline_kernel
def is_space(code_point: int) -> bool:
    """Return whether `code_point` is whitespace, as `str.isspace` defines it."""
    if code_point > 0x205F:
        return code_point == 0x3000
    if code_point <= 0x20:
        return code_point >= 0x1C or 0x09 <= code_point <= 0x0D
    if code_point < 0x2000:
        return (code_point == 0x85) | (code_point == 0xA0) | (code_point == 0x1680)
    return (
        (code_point <= 0x200A)
        | (code_point == 0x2028)
        | (code_point == 0x2029)
        | (code_point == 0x202F)
        | (code_point == 0x205F)
    )
