"""Detects a tagged file that ends in the middle of a sentence."""

import re

from kakari.runtime.errors import KakariError
from kakari.runtime.formats.input_stream import LineBlock
from kakari.runtime.formats.readers.format_detection import detect_format

_CONLLU_FIELD_COUNT = 10
_ID_FIELD = 0
_FORM_FIELD = 1
_HEAD_FIELD = 6
_MISC_FIELD = 9
_SENTENCE_COMMENTS = ("# S-ID", "#! DOC\t", "# sent_id", "# text")
_ROOT_BUNSETSU = re.compile(rb"^\* (?:\d+ )?-1[A-Z].*\n(?:\+ .*\n)?[^+\n]", re.MULTILINE)
_CONLLU_TEXT = re.compile(r"#\s*text\s*=(.*)")


def create_truncation_error(file_name: str, line_number: int, evidence: str) -> KakariError:
    """Return the error for the truncated sentence at `line_number` of `file_name`, citing `evidence`."""
    return KakariError(
        f"{file_name}:{line_number}: this sentence is cut off: {evidence}. Complete it or delete it"
    )


def is_bare_sentence(data: bytes, format: str) -> bool:
    """Return whether `data` is one sentence in `format` without an EOS line: tokens or a rooted tree."""
    return b"EOS" not in data and (format == "mecab" or bool(_ROOT_BUNSETSU.search(data)))


def _find_last_eos_end(data: bytearray) -> int:
    """Return the end offset of the last EOS line in `data`, or 0 if there is none."""
    end = len(data)
    while (start := data.rfind(b"EOS", 0, end)) >= 0:
        line_start = data.rfind(b"\n", 0, start) + 1
        line_end = data.find(b"\n", start) % (len(data) + 1)
        if data[line_start:line_end].decode(errors="replace").strip() == "EOS":
            return line_end
        end = line_start
    return 0


def _has_sentence_comment(lines: list[str]) -> bool:
    """Return whether one of `lines` is, or is a prefix of, a comment that only precedes a sentence."""
    return any(prefix.startswith(line[: len(prefix)]) for line in lines for prefix in _SENTENCE_COMMENTS)


def _describe_token_line_truncation(lines: list[str]) -> str | None:
    """Return the evidence that `lines`, which follow the last EOS line, are a truncated sentence, or None."""
    is_open = _has_sentence_comment(lines) or not all(line.startswith(("# ", "#!", ";;")) for line in lines)
    return "the input ends before its EOS line" if is_open else None


def _describe_conllu_truncation(lines: list[str]) -> str | None:
    """Return the evidence that the CoNLL-U sentence in `lines` is truncated, or None.

    Many complete files lack the final blank line, so only the content of the sentence is checked.
    """
    rows = [line.rstrip().split("\t") for line in lines if not line.startswith("#")]
    if not rows:
        return "it has no words" if _has_sentence_comment(lines) else None
    if len(rows[-1]) < _CONLLU_FIELD_COUNT:
        return f"its last line has {len(rows[-1])} of {_CONLLU_FIELD_COUNT} fields"
    words = [row for row in rows if len(row) == _CONLLU_FIELD_COUNT and row[_ID_FIELD].isdecimal()]
    if not words:
        return "it has no words"
    word_ids = {"0", *(word[_ID_FIELD] for word in words)}
    heads = [word[_HEAD_FIELD] for word in words]
    if missing_heads := [head for head in heads if head.isdecimal() and head not in word_ids]:
        return f"HEAD {missing_heads[0]} is past its last word"
    text_comments = [match[1] for match in map(_CONLLU_TEXT.match, lines) if match]
    text = "".join("".join(text_comments).split())
    forms = "".join("".join(word[_FORM_FIELD] for word in words).split())
    if text != forms and text.startswith(forms):
        return "its words cover only a part of its # text"
    if "BunsetuBILabel=" in words[0][_MISC_FIELD] and not re.search(
        "BunsetuBILabel=[BI]", words[-1][_MISC_FIELD]
    ):
        return "its last word has no BunsetuBILabel"
    return None


def find_truncation(block: LineBlock, format: str) -> tuple[KakariError, bool] | None:
    """Return None if the last sentence of `block` is complete in `format`.

    Otherwise return the error, and whether the sentence looks like tagged input. If it does not, the
    reader's own error describes the cause better.
    """
    data = block.data
    if format == "conllu":
        if data.endswith(b"\n\n"):
            return None
        start = max((blank.end() for blank in re.finditer(rb"\n[ \t]*\n", data)), default=0)
    else:
        start = _find_last_eos_end(data)
    tail = data[start:].lstrip()
    lines = [line for line in tail.decode(errors="replace").split("\n") if line.strip()]
    describe_truncation = (
        _describe_conllu_truncation if format == "conllu" else _describe_token_line_truncation
    )
    evidence = describe_truncation(lines)
    if not evidence:
        return None
    line_number = block.first_line_number + data.count(b"\n", 0, len(data) - len(tail))
    is_tagged = detect_format(tail) is not None or tail.startswith((b"#", b"* "))
    return create_truncation_error(block.file_name, line_number, evidence), is_tagged
