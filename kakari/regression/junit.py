"""Formats a test run as JUnit XML: a test suite for each file, and a test case for each sentence."""

import gzip
import lzma
import os
import re
from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree

from kakari.regression.results import Report, SentenceResult
from kakari.regression.suite_state import Outcome, SuiteState
from kakari.regression.text_report import format_edit_section, format_sentence_lines
from kakari.reporting.tables import escape_control_characters

_INVALID_XML_CHARACTERS = re.compile("[\ud800-\udfff\ufffe\uffff]")
_FAILURE_MESSAGES = {
    "changed": "the parse is not the accepted one",
    "new": "this raw sentence has no accepted parse yet",
}
_SKIP_MESSAGES = {"known": "a known failure", "draft": "an unreviewed draft"}
_REPORT_START_PATTERN = re.compile(rb'<\?xml [^>]*>\s*<testsuites name="kakari"')
_REPORT_START_BYTES = 200


def format_junit_xml(report: Report, states: Iterable[SuiteState], has_blame: bool = True) -> bytes:
    """Return the XML for every case in `states`, with the details in `report`, which must have no limit."""
    result_by_case = {(result.file, result.line, result.text): result for result in report.sentences}
    root = ElementTree.Element("testsuites", name="kakari", errors="0")
    for state in states:
        suite_name = escape_control_characters(state.suite.name)
        suite_element = ElementTree.SubElement(root, "testsuite", name=suite_name, errors="0")
        for case, outcome in zip(state.suite.cases, state.outcomes, strict=True):
            case_element = ElementTree.SubElement(
                suite_element,
                "testcase",
                classname=suite_name,
                file=suite_name,
                line=str(case.line),
                name=escape_control_characters(case.text),
            )
            _append_outcome(
                case_element, outcome, result_by_case.get((state.suite.name, case.line, case.text))
            )
    if report.edits:  # they concern all suites, but the schema allows output only inside one
        edit_lines = format_edit_section(report, has_blame)
        ElementTree.SubElement(root[0], "system-out").text = "".join(line + "\n" for line in edit_lines)
    return _serialize_report(root)


def _append_outcome(
    case_element: ElementTree.Element, outcome: Outcome, result: SentenceResult | None
) -> None:
    """Append the child for `outcome` to `case_element`. A known failure or a draft counts as skipped."""
    details = "\n".join(format_sentence_lines(result)) if result else ""
    if outcome.is_failure:
        if result and result.faults:
            message = escape_control_characters("; ".join(result.faults))
        else:
            message = _FAILURE_MESSAGES.get(outcome.status, "")
        ElementTree.SubElement(case_element, "failure", type=outcome.status, message=message).text = details
    elif outcome.status in _SKIP_MESSAGES:
        ElementTree.SubElement(case_element, "skipped", message=_SKIP_MESSAGES[outcome.status])
    elif details:
        ElementTree.SubElement(case_element, "system-out").text = details


def build_error_report(message: str) -> bytes:
    """Return the XML for a run that produced no results, with `message` as its only error."""
    root = ElementTree.Element("testsuites", name="kakari")
    suite_element = ElementTree.SubElement(root, "testsuite", name="kakari")
    case_element = ElementTree.SubElement(suite_element, "testcase", classname="kakari", name="kakari test")
    lines = [escape_control_characters(line) for line in message.split("\n")]
    ElementTree.SubElement(case_element, "error", message=lines[0]).text = "\n".join(lines)
    return _serialize_report(root)


def is_junit_report(path: str) -> bool:
    """Return whether `path` is a regular file that contains a report of `kakari test`."""
    if not os.path.isfile(path):
        return False
    opener = {".gz": gzip.open, ".xz": lzma.open}.get(Path(path).suffix.lower(), open)
    try:
        with opener(path, "rb") as stream:  # type: ignore[operator]
            return bool(_REPORT_START_PATTERN.match(stream.read(_REPORT_START_BYTES)))
    except OSError, EOFError, lzma.LZMAError:
        return False


def _serialize_report(root: ElementTree.Element) -> bytes:
    """Set the count attributes of `root` and of its suites, and return the document in UTF-8."""
    counted_tags = {"errors": "error", "tests": "testcase", "failures": "failure", "skipped": "skipped"}
    for group in (root, *root):
        for attribute, tag in counted_tags.items():
            group.set(attribute, str(sum(1 for _ in group.iter(tag))))
    ElementTree.indent(root)
    text = _INVALID_XML_CHARACTERS.sub("\ufffd", ElementTree.tostring(root, "unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'.encode()
