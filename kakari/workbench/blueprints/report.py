"""Endpoints that compute reports over corpus files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flask import Blueprint, Response
from pydantic import Field

from kakari.query.parsed_corpus import CorpusFile
from kakari.runtime.errors import KakariError
from kakari.suites.loader import SUITE_FORMAT
from kakari.workbench import report_service
from kakari.workbench.blueprints.messages import (
    DraftsRequest,
    get_workspace,
    make_json_response,
    make_response_with_file_names,
    parse_request,
)
from kakari.workbench.overlay_compiler import CompiledGrammar

blueprint = Blueprint("report", __name__)


class ReportRequest(DraftsRequest):
    file_names: list[str] = Field(alias="files")


class RuleStatisticsRequest(ReportRequest):
    ablate: bool = Field(alias="ablate")


class ErrorsRequest(ReportRequest):
    from_raw_text: bool = Field(alias="raw")


class CollocationsRequest(ReportRequest):
    method: str = Field(alias="method")
    unit: str = Field(alias="unit")
    rank: str = Field(alias="rank")
    min_length: int = Field(alias="min_length")
    min_count: int = Field(alias="min_count")


class GrowthRequest(ReportRequest):
    by_kind: bool = Field(alias="by_kind")


class SearchRequest(ReportRequest):
    pattern: str = Field(alias="pattern")
    count_by: str = Field(alias="count_by")
    reparse: bool = Field(alias="reparse")


@contextmanager
def _prepare_report(body: ReportRequest) -> Iterator[tuple[CompiledGrammar, list[Path]]]:
    """Yield the grammar and the input paths of `body`, holding the lock of the report compiler."""
    if not body.file_names:
        raise KakariError("a report needs at least one input file")
    workspace = get_workspace()
    paths = [workspace.project.resolve_existing_path(file_name) for file_name in body.file_names]
    with workspace.lock_report_compiler() as compiler:
        yield compiler.compile_drafts(body.drafts), paths


def _is_suite(path: Path) -> bool:
    workspace = get_workspace()
    return workspace.get_file_kind(workspace.project.get_name(path)) == "suite"


@blueprint.post("/api/records")
def report_rule_statistics() -> Response:
    """Return the report of `kakari rules`."""
    body = parse_request(RuleStatisticsRequest)
    with _prepare_report(body) as (compiled, paths):
        report = report_service.build_rule_statistics(compiled, paths, body.ablate)
        return make_response_with_file_names(report)


@blueprint.post("/api/errors")
def report_errors() -> Response:
    """Return the report of `kakari eval`."""
    body = parse_request(ErrorsRequest)
    with _prepare_report(body) as (compiled, paths):
        report = report_service.build_error_report(compiled, paths, body.from_raw_text)
        return make_response_with_file_names(report)


@blueprint.post("/api/collocations")
def report_collocations() -> Response:
    """Return the report of `kakari mine`."""
    body = parse_request(CollocationsRequest)
    with _prepare_report(body) as (compiled, paths):
        sources = [report_service.extract_suite_text(path) if _is_suite(path) else path for path in paths]
        report = report_service.mine_collocations(
            compiled,
            sources,
            method=body.method,
            unit=body.unit,
            rank=body.rank,
            min_length=body.min_length,
            min_count=body.min_count,
        )
        return make_response_with_file_names(report)


@blueprint.post("/api/growth")
def report_growth() -> Response:
    """Return the report of `kakari growth`."""
    body = parse_request(GrowthRequest)
    with _prepare_report(body) as (compiled, paths):
        return make_json_response(report_service.build_growth_report(compiled, paths, body.by_kind))


@blueprint.post("/api/search")
def search_files() -> Response:
    """Return the report of `kakari query`."""
    body = parse_request(SearchRequest)
    with _prepare_report(body) as (compiled, paths):
        corpus_files = [CorpusFile(str(path), SUITE_FORMAT if _is_suite(path) else None) for path in paths]
        report = report_service.search_files(
            compiled, corpus_files, body.pattern, body.count_by, body.reparse
        )
        return make_response_with_file_names(report)
