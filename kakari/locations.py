"""Recognizes an argument that names a sentence as FILE:LINE."""

import os

_MAX_LINE_NUMBER_DIGITS = 9


def split_location(text: str) -> tuple[str, int] | None:
    """Return the file name and line number in `text`; None unless it is FILE:LINE of an existing file."""
    file_name, _, line_text = text.rpartition(":")
    is_line_number = line_text.isdecimal() and len(line_text) <= _MAX_LINE_NUMBER_DIGITS
    return (file_name, int(line_text)) if is_line_number and os.path.isfile(file_name) else None
