"""Errors for input that is not in the declared encoding. The encoding is never guessed."""

import codecs
import re

from kakari.runtime.errors import KakariError

_SAMPLE_BYTES = 1 << 12
_ESCAPE_BYTE = 0x1B
_ISO_2022_JP = re.compile(rb"\x1b(?:\$[@B(]|\(I)")
# In either byte order: a line feed, two ASCII characters, or a kana before U+3001 or U+3002.
_UTF_16 = re.compile(rb"\r\0\n|[\0 -~]\n\0|[ -~]\0\n|[ -~]\0[ -~]\0|0[\x01\x02]0|0[A-~]0[\x01\x02]|0\0\n")
_UTF_8_JAPANESE = re.compile(rb"(?:[\xe3-\xe9][\x80-\xbf]{2}){3}")
_SUGGESTIONS = {
    "utf-8": "utf-8",
    "cp932": "cp932 (Shift_JIS)",
    "euc_jp": "euc-jp",
    "utf-16": "utf-16",
    "utf-16-le": "utf-16-le (no byte order mark)",
    "utf-16-be": "utf-16-be",
}


def make_encoding_error(file_name: str, line_number: int, encoding: str = "UTF-8") -> KakariError:
    """Return the error for a line of `file_name` that is not valid in `encoding`."""
    failed_codec = codecs.lookup(encoding).name
    suggestions = ", ".join(name for codec, name in _SUGGESTIONS.items() if codec != failed_codec)
    return KakariError(
        f"{file_name}:{line_number}: this is not {encoding} text. "
        f"Name the file's encoding, as in --encoding {suggestions}"
    )


def check_first_bytes(file_name: str, data: bytearray, encoding: str) -> None:
    """Raise KakariError if `data` is UTF-8 or UTF-16 that `encoding` would silently decode to mojibake."""
    codec = codecs.lookup(encoding).name
    sample = data[:_SAMPLE_BYTES]
    is_utf8 = codec.startswith("utf-8")
    if (
        not is_utf8
        and _UTF_8_JAPANESE.search(sample)
        and "\ufffd" not in sample.decode(errors="replace")[:-1]
    ):
        raise KakariError(
            f"{file_name}:1: this is UTF-8, not {encoding} text. Omit --encoding, or pass utf-8"
        )
    if (
        not codec.startswith(("utf-16", "utf-32"))
        and (sample.isascii() or not is_utf8)
        and _UTF_16.search(sample)
    ):
        raise make_encoding_error(file_name, 1, "UTF-8" if is_utf8 else encoding)


def check_escapes(file_name: str, first_line_number: int, data: bytes | bytearray) -> None:
    """Raise KakariError if `data` is ISO-2022-JP, whose bytes are valid in UTF-8, CP932 and EUC-JP."""
    if _ESCAPE_BYTE in data and (escape := _ISO_2022_JP.search(data)):
        line_number = first_line_number + data.count(b"\n", 0, escape.start())
        codec = "iso-2022-jp" if b"\x1b(I" not in data and b"\x1b$(" not in data else "iso-2022-jp-ext"
        raise KakariError(
            f"{file_name}:{line_number}: this is ISO-2022-JP (JIS) text. Read it with --encoding {codec}"
        )
