"""Adds sentences to a suite, for `kakari add` and the workbench."""

import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from kakari.compiler.driver import Grammar
from kakari.dsl.encoding import decode_source
from kakari.runtime.data.grammar_config import GrammarConfig
from kakari.runtime.errors import KakariError
from kakari.runtime.formats.input_stream import InputSource
from kakari.runtime.formats.readers.batch_reader import read_batches
from kakari.runtime.formats.readers.format_detection import read_prose_blocks
from kakari.runtime.storage.filesystem import write_atomically
from kakari.runtime.structures.string_table import unpack_strings
from kakari.runtime.tokenization.tokenizer import Tokenizer
from kakari.suites.annotation_merge import merge_cases
from kakari.suites.annotation_syntax import make_annotation
from kakari.suites.case_files import SuiteCase, has_suite_syntax, read_cases
from kakari.suites.case_writer import index_cases_by_sentence, insert_cases
from kakari.suites.loader import SUITE_FORMAT, SuiteFile, is_suite_file
from kakari.suites.span_arcs import parse_in_threads, to_annotation
from kakari.suites.text_entries import BYTE_ORDER_MARK, is_blank

_UNEDITABLE_SUFFIXES = (".gz", ".xz", ".kkr", ".baseline")


def insert_sentence(
    path: str,
    text: str,
    bunsetsu_texts: Sequence[str],
    heads: Sequence[int | None],
    labels: Sequence[str | None] = (),
    resolution: str | None = None,
) -> str:
    """Return `text`, the suite at `path`, with one sentence appended or merged into an equal one.

    `bunsetsu_texts`, `heads` and `labels` are as for `make_annotation`; `resolution` as for `merge_cases`.
    """
    _require_typed_format(path)
    sentence, annotation = make_annotation(bunsetsu_texts, heads, labels)
    case = SuiteCase(sentence, line=0, annotations=(annotation,))
    return insert_cases(path, text, _merge_into_suite(path, text, [case], {sentence.strip(): resolution}))


def add_cases(
    path: str, cases: Sequence[SuiteCase], resolutions: Mapping[str, str | None]
) -> list[SuiteCase]:
    """Merge `cases` into the suite file `path`, and return those that changed it, with their line numbers.

    `resolutions` maps a sentence to its conflict resolution. The caller holds the lock of the directory.
    """
    old_text = _read_suite_text(path)
    changed_cases = _merge_into_suite(path, old_text, cases, resolutions)
    if not changed_cases:
        return []
    new_text = insert_cases(path, old_text, changed_cases)
    with write_atomically(path) as stream:
        stream.write(new_text.encode())
    changed_sentences = {case.text.strip() for case in changed_cases}
    return [case for case in read_cases(path, new_text) if case.text.strip() in changed_sentences]


def require_suite(path: str, is_tested: bool) -> None:
    """Raise KakariError unless `path` is a typed suite or a valid name for a new one.

    With `is_tested` (the file is under suites/, or has a baseline), unannotated text is a suite too.
    """
    _require_typed_format(path)
    if Path(path).exists() and not Path(path).is_file():
        raise KakariError(f"{path}: is not a regular file; give --suite a .txt or .yaml file")
    text = _read_suite_text(path)
    if is_blank(text):
        if not is_suite_file(path):
            raise KakariError(f"{path}: is not a suite; the name of a new suite ends in .txt or .yaml")
    elif not has_suite_syntax(path, text) and not (is_tested and is_suite_file(path)):
        raise KakariError(
            f"{path}: is not a suite, and was not changed. A suite is a .txt or .yaml file under suites/, "
            "or a file whose first line is `suite: 1`"
        )


def make_drafts(grammar: Grammar, cases: Sequence[SuiteCase]) -> list[SuiteCase]:
    """Return `cases`, each with its parse by `grammar` as the draft."""
    if not cases:
        return []
    batch = Tokenizer(grammar.config).tokenize([case.text for case in cases])
    parses = parse_in_threads(grammar.build_engine(), [batch])
    return [replace(case, draft=to_annotation(parse)) for case, parse in zip(cases, parses, strict=True)]


def read_text_cases(source: InputSource, config: GrammarConfig, encoding: str = "utf-8") -> list[SuiteCase]:
    """Read the lines of `source` as test cases. `config` splits each unannotated line into sentences."""
    text = "".join(block.decode_text() for block in read_prose_blocks(source, encoding))
    line_cases = read_cases("<text>", text)
    # An annotated case becomes an empty line, so that line n of the splitter's input is line_cases[n - 1].
    raw_text = "".join("\n" if case.annotations else f"{case.text}\n" for case in line_cases)
    sentences_by_line: dict[int, list[str]] = defaultdict(list)
    for batch in read_batches(io.BytesIO(raw_text.encode()), "text", config):
        sentences = unpack_strings(batch.text, batch.text_offsets)
        for sentence, line_number in zip(sentences, batch.origin.line_numbers.tolist(), strict=True):
            sentences_by_line[line_number].append(sentence)
    return [
        replace(case, text=sentence)
        for line_number, case in enumerate(line_cases, 1)
        for sentence in sentences_by_line.get(line_number, [case.text])
    ]


def _merge_into_suite(
    path: str, text: str, cases: Sequence[SuiteCase], resolutions: Mapping[str, str | None]
) -> list[SuiteCase]:
    """Return the cases to write into the suite `text`: those of `cases` that are new or change it."""
    existing_cases = index_cases_by_sentence(read_cases(path, text))
    merged_cases: dict[str, SuiteCase] = {}
    for case in cases:
        sentence = case.text.strip()
        new_case = replace(case, line=0)
        if previous := merged_cases.get(sentence) or existing_cases.get(sentence):
            new_case = merge_cases(path, previous, new_case, resolutions.get(sentence))
        merged_cases[sentence] = new_case
    return [case for sentence, case in merged_cases.items() if case != existing_cases.get(sentence)]


def _require_typed_format(path: str) -> None:
    if SuiteFile(path).resolved_format != SUITE_FORMAT or path.lower().endswith(_UNEDITABLE_SUFFIXES):
        raise KakariError(
            f"{path}: sentences can be added only to a typed suite, such as a .txt or .yaml file"
        )


def _read_suite_text(path: str) -> str:
    """Return the text of `path` with its byte order mark, or an empty string if there is no such file."""
    data = Path(path).read_bytes() if Path(path).exists() else b""
    text = decode_source(path, data)
    return BYTE_ORDER_MARK + text if data.startswith(BYTE_ORDER_MARK.encode()) else text
