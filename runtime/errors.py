"""Errors that are shown to users as a message instead of a traceback."""


class KakariError(Exception):
    """Unusable input or arguments. The message names the file, the line and the cause."""


class MissingDictionaryError(KakariError):
    """A tagset's MeCab dictionary is not installed."""
