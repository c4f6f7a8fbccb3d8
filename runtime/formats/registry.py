"""Format names and file suffixes. This module does not import numba, so that --help starts quickly."""

from pathlib import PurePath

INPUT_FORMATS = ("text", "lines", "csv", "jsonl", "mecab", "knp", "cabocha", "conllu", "json")
OUTPUT_FORMATS = ("tree", "cabocha", "knp", "conllu", "json", "dot", "svg")


_FORMAT_BY_SUFFIX = {name: name for name in INPUT_FORMATS} | {"tsv": "csv", "ndjson": "jsonl"}


def get_format_suffix(file_name: str) -> str:
    """Return the suffix of `file_name` in lower case and without its dot, ignoring .gz and .xz."""
    return PurePath(file_name.lower().removesuffix(".gz").removesuffix(".xz")).suffix[1:]


def infer_format(file_name: str) -> str:
    """Return the input format that the suffix of `file_name` implies, or "text" if it implies none."""
    return _FORMAT_BY_SUFFIX.get(get_format_suffix(file_name), "text")
