"""Endpoints that test the suites, accept results into baselines and add sentences."""

from flask import Blueprint, Response
from pydantic import Field

from kakari.workbench.blueprints.messages import (
    DraftsRequest,
    RequestBody,
    get_workspace,
    make_json_response,
    make_response_with_file_names,
    parse_request,
)

blueprint = Blueprint("suite", __name__)


class AddRequest(RequestBody):
    suite_name: str = Field(alias="suite")
    chunks: list[str] = Field(alias="chunks")
    heads: list[int | None] = Field(alias="heads")
    labels: list[str | None] = Field(alias="labels")
    resolution: str | None = Field(default=None, alias="resolution")


class AcceptRequest(RequestBody):
    selectors: list[str] | None = Field(alias="chosen")
    accept_broken: bool = Field(default=False, alias="accept_broken")
    expected_text: str | None = Field(default=None, alias="expected_text")


@blueprint.post("/api/add")
def add_sentence() -> Response:
    """Add an annotated sentence to a suite, and return its file and line."""
    body = parse_request(AddRequest)
    line_number = get_workspace().suites.add_sentence(
        body.suite_name, body.chunks, body.heads, body.labels, body.resolution
    )
    return make_json_response({"file": body.suite_name, "line": line_number})


@blueprint.post("/api/test")
def run_suites() -> Response:
    """Return the regression report, without blame."""
    body = parse_request(DraftsRequest)
    workspace = get_workspace()
    grammar = workspace.compile_grammar(body.drafts)
    return make_response_with_file_names(workspace.suites.run_suites(grammar, body.drafts))


@blueprint.post("/api/blame")
def run_blame() -> Response:
    """Return the regression report with the edits that changed each arc, or null if interrupted."""
    body = parse_request(DraftsRequest)
    workspace = get_workspace()
    grammar = workspace.compile_grammar(body.drafts)
    return make_response_with_file_names(workspace.suites.run_blame(grammar, body.drafts))


@blueprint.post("/api/accept")
def accept_results() -> Response:
    """Write the selected results to the baselines, and return their count."""
    body = parse_request(AcceptRequest)
    workspace = get_workspace()
    saved_grammar = workspace.compile_grammar({})  # a baseline must never record unsaved rules
    accepted_count = workspace.suites.accept_results(
        saved_grammar, body.selectors, body.accept_broken, body.expected_text
    )
    return make_json_response({"accepted": accepted_count})
