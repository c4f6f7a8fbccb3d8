"""Writes text as a string literal of the rule language."""

import re

# A backslash is escaped only where it would be ambiguous, so that regular expressions stay readable.
_NEEDS_ESCAPE = re.compile(r'"|\\(?=["\\]|\Z)')


def quote_string(text: str) -> str:
    """Return the double-quoted literal whose value is `text`."""
    return '"' + _NEEDS_ESCAPE.sub(r"\\\g<0>", text) + '"'
