r"""The \uXXXX escape sequence of the CaboCha, KNP and CoNLL-U formats, and JSON encoding."""

import json
import re

_ESCAPE_SEQUENCE = re.compile(r"\\u(?![dD][89a-fA-F])([0-9a-fA-F]{4})")
_UNSAFE_IN_FIELD = re.compile(r"[\0-\x1f\x7f-\x9f\s\ufeff]|\\(?=u)")
_INVISIBLE = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
_SPACED_JSON = json.JSONEncoder(ensure_ascii=False)
_COMPACT_JSON = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


def _format_escape_sequence(match: re.Match[str]) -> str:
    return f"\\u{ord(match[0]):04x}"


def escape_invisible(text: str) -> str:
    """Escape the control characters, line separators and characters invalid in XML in `text`."""
    return _INVISIBLE.sub(_format_escape_sequence, text)


def encode_json(value: object, encoder: json.JSONEncoder = _SPACED_JSON) -> str:
    """Encode `value` with `encoder` as standard JSON: NaN and infinity become null."""
    text = encoder.encode(value)
    if "NaN" in text or "Infinity" in text:
        return encoder.encode(json.loads(text, parse_constant=lambda _: None))
    return text


def to_json_line(value: object) -> str:
    """Encode `value` as compact JSON that contains no line separator or control character."""
    return escape_invisible(encode_json(value, _COMPACT_JSON))


def unescape_field(text: str) -> str:
    """Replace each escape sequence in `text` with its character. Escaped surrogates are left unchanged."""
    return _ESCAPE_SEQUENCE.sub(lambda match: chr(int(match[1], 16)), text) if "\\" in text else text


def escape_field(text: str) -> str:
    """Escape `text`, including its whitespace, for use as one field of a comment line."""
    return _UNSAFE_IN_FIELD.sub(_format_escape_sequence, text)
