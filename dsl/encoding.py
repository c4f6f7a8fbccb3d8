"""Reads and decodes rule files, tables and word lists, which are UTF-8."""

from kakari.dsl.diagnostics import make_file_span, make_grammar_error

_ENCODING_HINT = 'it may be Shift_JIS or UTF-16: save it again as UTF-8 (in Excel, as "CSV UTF-8")'


def read_file_prefix(path: str, max_bytes: int) -> bytes:
    """Return at most the first `max_bytes` of the file at `path`. Raises GrammarError."""
    try:
        with open(path, "rb") as stream:
            return stream.read(max_bytes)
    except OSError as error:
        message = f"the file cannot be read: {error.strerror}"
        raise make_grammar_error(make_file_span(path), message) from error


def decode_source(path: str, data: bytes) -> str:
    """Return `data`, the content of the file at `path`, as text without a BOM.

    Raises:
        GrammarError: `data` is not UTF-8, or contains U+0000 as UTF-16 text does.
    """
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        span = make_file_span(path, error.object.count(b"\n", 0, error.start) + 1)
        raise make_grammar_error(span, "the file is not UTF-8 text", _ENCODING_HINT) from None
    if "\0" in text:
        span = make_file_span(path, text.count("\n", 0, text.index("\0")) + 1)
        raise make_grammar_error(span, "the file is not UTF-8 text: it holds U+0000", _ENCODING_HINT)
    return text
