"""Measures text in terminal columns."""

from functools import lru_cache


@lru_cache(maxsize=1 << 12)
def measure_display_width(text: str) -> int:
    """Return the number of terminal columns that `text` occupies; a full-width character takes two.

    The result is 0 if `text` contains a control character, whose width is undefined.
    """
    if text.isascii() and text.isprintable():
        return len(text)
    from wcwidth import wcswidth  # imported lazily: its tables take a tenth of the start-up time

    return max(int(wcswidth(text)), 0)
