"""Endpoints that list, read and save the files of the project."""

from flask import Blueprint, Response
from pydantic import Field

from kakari.runtime.data.json_schema import to_json_object
from kakari.workbench.blueprints.messages import RequestBody, get_workspace, make_json_response, parse_request
from kakari.workbench.project_files import EDITABLE_SUFFIXES, classify_file

blueprint = Blueprint("files", __name__)


class ReadRequest(RequestBody):
    file_name: str = Field(alias="name")


class SaveRequest(RequestBody):
    file_name: str = Field(alias="name")
    text: str = Field(alias="text")
    expected_version: str | None = Field(alias="version")  # None creates the file


@blueprint.post("/api/overview")
def get_overview() -> Response:
    """Return the files and suites of the project, with the fingerprints that the page polls for changes."""
    parse_request(RequestBody)
    workspace = get_workspace()
    project = workspace.project
    suite_names = workspace.suites.list_names()
    files = [
        {
            "name": file_name,
            "stamp": fingerprint,
            "kind": classify_file(file_name, suite_names),
            "place": project.get_location(file_name),
            "editable": file_name.lower().endswith(EDITABLE_SUFFIXES),
        }
        for file_name, fingerprint in project.compute_fingerprints().items()
    ]
    if project.embedded_sources:
        project_name = project.grammar_path.name
        grammar_name = next(iter(project.embedded_sources))
    else:
        project_name = project.grammar_path.parent.name
        grammar_name = project.get_name(project.grammar_path)
    overview = {
        "name": project_name,
        "grammar": grammar_name,
        "writable": project.directory is not None,
        "files": files,
        "suites": suite_names,
        "typed_suites": workspace.suites.list_writable_names(),
        "baselines": workspace.suites.compute_baseline_fingerprints(),
    }
    return make_json_response(overview)


@blueprint.post("/api/read")
def read_file() -> Response:
    """Return the text, version and kind of one file."""
    body = parse_request(ReadRequest)
    workspace = get_workspace()
    document = workspace.project.read_document(body.file_name)
    return make_json_response({**to_json_object(document), "kind": workspace.get_file_kind(body.file_name)})


@blueprint.post("/api/save")
def save_file() -> Response:
    """Save one file unless it has changed on disk, and return its new version."""
    body = parse_request(SaveRequest)
    version = get_workspace().project.save_file(body.file_name, body.text, body.expected_version)
    return make_json_response({"version": version})
