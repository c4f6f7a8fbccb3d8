"""Distinguishes parser output from annotated treebanks by the traces that parsers leave in their files."""

import re
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from kakari.runtime.formats.input_stream import LineBlock
from kakari.runtime.jit.array_types import Int32Array

# Each pattern is searched in the lines of one sentence.
_CERTAIN_TRACES = {
    "cabocha": [],
    "knp": [
        rb"^# S-ID:\S* (?:PARSER|RANK|RECORD):",
        # 0.2.0 wrote no PARSER: a bare id, then an arc without features, written twice.
        rb"^# S-ID:(?:f\d+-)?[1-9]\d*-0\n\* (\S+)\n\+ \1\n",
        rb'^# S-ID:\S+\n\* (\S+)\n\+ \1\n(?:[^E\n].*\n)*?.*"$',
        rb" <mark:\w+>$",
    ],
    "conllu": [
        rb"\tBunsetuBILabel=B(?:\|BunsetuLabel=\w)?(?:\|BunsetuMark=\w+)?\|BunsetuPositionType=\w+\|Reading=",
        rb"^# sent_id = (?:f\d+-)?[1-9]\d*-0\n# text = .*\n.*\|BunsetuPositionType=\w+(?:\|SpaceAfter=No)?$",
        rb"^# (?:parser|generator|rank) = ",
    ],
}
_OTHER_TRACES = {  # these count only in a file without _ANNOTATION_TRACES
    "cabocha": [
        rb"^\* \d+ -?\d+[DPIA] \d+/\d+ -?\d+\.\d{3}$",  # Kakari
        rb"^\* \d+ \d+D \d+/\d+ (?!0\.0{6})-?\d+\.\d{6}$",  # CaboCha
        rb"^\* \d+ -?\d+D@\d",  # J.DepP
        rb"^[^\t\n]+\t[^\t\n]+\t(?:O|[BI]-\w+)$",  # GiNZA, and CaboCha with named entities
    ],
    "knp": [rb"^# S-ID:.* KNP:.* SCORE:.*\n\* \S+ <", rb"^# S-ID:.* (?:kwja:|J\.DepP)"],
    "conllu": [
        rb"^# udpipe_model = ",
        rb"\|BunsetuPositionType=\w+\|(?:NP_[BI]|Reading=|Inf=|ClauseHead=)",  # GiNZA
        rb"[\t|]start_char=\d+\|end_char=",  # Stanza
    ],
}
# Treebanks are corrected parser output, and keep its scores. These are the traces of annotation.
_ANNOTATION_TRACES = {"cabocha": [b"#! "], "knp": [b" MOD:", b" MEMO:"], "conllu": []}
# A sentence with no score or no semantics has no trace of its own, so it follows the rest of its file.
_UNMARKED_SENTENCES = {
    "cabocha": re.compile(rb"^\* 0 -1D \d+/\d+ 0\.0{6}$", re.MULTILINE),
    "knp": re.compile(rb"^# S-ID:\S+\n\* (\S+)\n\+ \1\n", re.MULTILINE),
}


def find_predicted_sentences(
    block: LineBlock, format: str, first_line_numbers: Int32Array
) -> NDArray[np.bool_]:
    """Return whether a parser predicted the arcs of each sentence of `block`, which is in `format`.

    `first_line_numbers` has the number of the first line of each sentence.
    """
    if format not in _CERTAIN_TRACES:
        return np.full(len(first_line_numbers), format == "json")
    is_annotated = any(trace in block.data for trace in _ANNOTATION_TRACES[format])
    traces = _CERTAIN_TRACES[format] + ([] if is_annotated else _OTHER_TRACES[format])
    patterns = [re.compile(trace, re.MULTILINE) for trace in traces]
    patterns = [pattern for pattern in patterns if pattern.search(block.data)]
    if not patterns:
        return np.zeros(len(first_line_numbers), bool)
    line_starts = np.append(0, np.flatnonzero(np.frombuffer(block.data, np.uint8) == ord("\n")) + 1)
    offsets = [*line_starts[first_line_numbers - block.first_line_number].tolist(), len(block.data)]
    if format in _UNMARKED_SENTENCES and not is_annotated and b" PARSER:" not in block.data:
        patterns.append(_UNMARKED_SENTENCES[format])
    return np.array(
        [
            any(pattern.search(block.data, start, end) for pattern in patterns)
            for start, end in pairwise(offsets)
        ]
    )
