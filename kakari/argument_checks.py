"""Type checks for the arguments of the Python API."""

import operator
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from kakari.runtime.errors import KakariError


def require_text(value: object, name: str = "a text") -> str:
    """Return `value`. Raises TypeError, which names the parameter `name`, if it is not a str."""
    if isinstance(value, str):
        return value
    hint = ""
    if isinstance(value, float | None):
        hint = '; for the empty cells of a data frame, use fillna("")'
    elif isinstance(value, bytes | bytearray | memoryview):
        hint = "; decode it first"
    raise TypeError(f"{name} must be a str, not {reprlib.repr(value)}{hint}")


def encode_text(text: object) -> bytes:
    try:
        return require_text(text).encode()
    except UnicodeEncodeError as error:
        raise KakariError(f"a text holds half of a surrogate pair: {error.object[error.start]!r}") from None


def require_optional_strings(**arguments: object) -> None:
    for name, value in arguments.items():
        if not isinstance(value, str | None):
            raise TypeError(f"{name} must be a str, not {reprlib.repr(value)}")


def require_integer(value: Any, name: str, minimum: int, maximum: int) -> int:
    try:
        integer = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an int, not {reprlib.repr(value)}") from None
    if not minimum <= integer <= maximum:
        raise KakariError(f"{name} must be from {minimum} to {maximum}, not {integer}")
    return integer


def iterate_texts(texts: object, name: str = "texts") -> Iterator[str]:
    """Check `texts` now and its items lazily. A mapping or data frame is rejected: it yields its keys."""
    if isinstance(texts, str | bytes | bytearray | Mapping) or hasattr(texts, "columns"):
        raise TypeError(f"{name} must be an iterable of str, such as a list, not {type(texts).__name__}")
    if not isinstance(texts, Iterable):
        raise TypeError(f"{name} must be an iterable of str, not {reprlib.repr(texts)}")
    return map(require_text, texts)
