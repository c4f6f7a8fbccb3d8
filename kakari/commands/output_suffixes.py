"""Which output format a file's suffix names."""

from collections.abc import Collection

import click

from kakari.runtime.errors import KakariError
from kakari.runtime.formats.registry import get_format_suffix

# The first suffix of each format is the one that an error message suggests.
_SUFFIXES_BY_FORMAT = {
    "tree": ("tree",),
    "cabocha": ("cabocha",),
    "knp": ("knp",),
    "conllu": ("conllu", "conll"),
    "json": ("json", "jsonl", "ndjson"),
    "dot": ("dot", "gv"),
    "svg": ("svg",),
    "png": ("png",),
    "pdf": ("pdf",),
    "csv": ("csv",),
    "frames": ("tsv",),
    "junit": ("xml",),
    "arpa": ("arpa",),
    "kkr": ("kkr",),
    "set": ("kkr",),
    "weights": ("kkr",),
    "yaml": ("yaml", "yml"),
    "kkp": ("kkp",),
    "kkm": ("kkm",),
    "kkl": ("kkl",),
}
_BINARY_FORMATS = ("kkp", "kkm", "kkl", "png", "pdf")
_UNCOMPRESSED_FORMATS = (*_BINARY_FORMATS, "kkr", "set", "weights", "yaml")
_TEXT_SUFFIXES = ("txt", "text", "log")
_IMAGE_SUFFIXES = ("png", "pdf", "jpg", "jpeg", "gif", "webp", "bmp", "tif", "tiff", "eps", "ps", "svgz")
_SPREADSHEET_SUFFIXES = ("xlsx", "xlsm", "xls", "ods", "numbers", "parquet")
_DOCUMENT_SUFFIXES = ("tex", "html", "htm", "md", "rtf", "docx", "doc", "odt", "pptx", "ppt")
_ARCHIVE_SUFFIXES = ("zip", "bz2", "zst", "7z", "tar", "tgz", "lz4")
_KNOWN_SUFFIXES = {
    *(suffix for suffixes in _SUFFIXES_BY_FORMAT.values() for suffix in suffixes),
    *_IMAGE_SUFFIXES,
    *_SPREADSHEET_SUFFIXES,
    *_DOCUMENT_SUFFIXES,
    *_ARCHIVE_SUFFIXES,
    *("mecab", "suite", "baseline", "py", "toml", "sqlite"),
}


def infer_output_format(path: str | None, formats: Collection[str]) -> str | None:
    """The one of `formats` that the suffix of `path` names."""
    suffix = get_format_suffix(path or "")
    return next((format for format in formats if suffix in _SUFFIXES_BY_FORMAT.get(format, ())), None)


def check_suffix(path: str, format: str) -> None:
    """Raise if the suffix of `path` names a format other than `format`. An unknown suffix names none."""
    suffix = get_format_suffix(path)
    format_suffixes = _SUFFIXES_BY_FORMAT.get(format, ("txt",))
    if format in _UNCOMPRESSED_FORMATS and path.lower().endswith((".gz", ".xz")):
        raise KakariError(f"{path}: this output cannot be compressed. End the name in .{format_suffixes[0]}")
    is_known = suffix in _KNOWN_SUFFIXES or (format in _BINARY_FORMATS and suffix in _TEXT_SUFFIXES)
    if is_known and suffix not in format_suffixes:
        raise KakariError(f"{path}: {_describe_mismatch(path, format, format_suffixes[0])}")


def _describe_mismatch(path: str, format: str, format_suffix: str) -> str:
    suffix = get_format_suffix(path)
    formats = _get_format_choices()
    if named_format := infer_output_format(path, formats):
        return (
            f"the suffix .{suffix} names the format {named_format}, but the output's format is {format}. "
            f"Give --to {named_format}, or end the name in .{format_suffix}"
        )
    suffixes = dict.fromkeys(_SUFFIXES_BY_FORMAT.get(name, ("txt",))[0] for name in (format, *formats))
    message = f"this output cannot be a .{suffix} file. End the name in .{' or .'.join(suffixes)}"
    if suffix in (*_IMAGE_SUFFIXES, "tex") and "dot" in formats:
        return f"{message}. A browser prints .svg as PDF, and Graphviz converts .dot: dot -Tpdf -O FILE.dot"
    if suffix in (*_SPREADSHEET_SUFFIXES, "csv", "tsv") and "dot" in formats:
        return f"{message}. For a table of dependencies, use `kakari query`"
    if suffix in _ARCHIVE_SUFFIXES and format not in _UNCOMPRESSED_FORMATS:
        return f"{message}, and add .gz or .xz to compress it"
    if suffix == "arpa" and format == "kkl":
        return f"{message}; `kakari lm export MODEL -o {path}` then converts the model"
    return message


def _get_format_choices() -> list[str]:
    """The values that the running command's --to accepts."""
    context = click.get_current_context(silent=True)
    for parameter in context.command.params if context else ():
        if "--to" in parameter.opts and isinstance(parameter.type, click.Choice):
            return [str(choice) for choice in parameter.type.choices]
    return []
