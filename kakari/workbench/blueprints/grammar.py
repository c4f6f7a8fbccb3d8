"""Endpoints that compile and check the grammar, and supply the editor's completions."""

import gc
from collections.abc import Sequence
from typing import Any

from flask import Blueprint, Response
from pydantic import Field

from kakari.checking import check_grammar
from kakari.dsl.ast_nodes import SourceSpan
from kakari.dsl.diagnostics import Diagnostic, GrammarError
from kakari.dsl.parser.entry_points import parse_rule_file
from kakari.runtime.errors import KakariError
from kakari.suites.case_files import read_cases
from kakari.workbench import completions
from kakari.workbench.blueprints.messages import (
    DraftsRequest,
    RequestBody,
    get_workspace,
    make_json_response,
    make_response_with_file_names,
    parse_request,
)
from kakari.workbench.workspace import Workspace

blueprint = Blueprint("grammar", __name__)


class CheckRequest(DraftsRequest):
    open_file_names: list[str] = Field(alias="opened")


@blueprint.post("/api/language")
def get_language() -> Response:
    """Return the keywords and built-in names of the rule language."""
    parse_request(RequestBody)
    return make_json_response(completions.describe_language())


@blueprint.post("/api/compile")
def compile_drafts() -> Response:
    """Return the compile errors, without the slower lints, and the names of the last valid grammar."""
    body = parse_request(DraftsRequest)
    workspace = get_workspace()
    workspace.suites.interrupt_blame()
    with workspace.lock_editor_compiler() as compiler:
        compiler.apply_drafts(body.drafts)
        names = compiler.last_valid.completion_names if compiler.last_valid else None
        return _make_diagnostics_response(compiler.errors, names=names)


@blueprint.post("/api/check")
def check_drafts() -> Response:
    """Return the diagnostics of `kakari check`, and those of open files that the grammar does not read."""
    body = parse_request(CheckRequest)
    workspace = get_workspace()
    project = workspace.project
    with workspace.lock_editor_compiler() as compiler:
        compiler.apply_drafts(body.drafts)
        if compiler.errors or project.directory is None:  # a read-only grammar gets no lints
            return _make_diagnostics_response(compiler.errors)
        grammar = compiler.compile_drafts(body.drafts).grammar
        diagnostics = check_grammar(grammar).diagnostics
    included_names = {project.get_name(path) for path in grammar.sources}
    for file_name in body.open_file_names:
        if file_name not in included_names and project.get_location(file_name) == "project":
            diagnostics += _check_standalone_file(workspace, file_name, body.drafts.get(file_name))
    gc.collect()  # replaced grammars contain reference cycles, and this is the last request after an edit
    return _make_diagnostics_response(diagnostics)


def _check_standalone_file(workspace: Workspace, file_name: str, draft: str | None) -> list[Diagnostic]:
    """Return the diagnostics of a file that the grammar does not include. `draft` is its unsaved text."""
    kind = workspace.get_file_kind(file_name)
    try:
        text = workspace.project.read_document(file_name).text if draft is None else draft
        if kind == "suite":
            read_cases(file_name, text)
    except GrammarError as error:
        return error.diagnostics
    except KakariError:
        return []
    if kind != "rules":
        return []
    hint = f'write include "{file_name}" in {workspace.project.grammar_path.name}'
    span = SourceSpan(file_name, 0, 0, 0)
    warning = Diagnostic(span, "the grammar does not include this file", hint, "warning")
    _, syntax_errors = parse_rule_file(file_name, text)
    return [warning, *syntax_errors]


def _make_diagnostics_response(diagnostics: Sequence[Diagnostic], **other_keys: Any) -> Response:
    json_objects = [diagnostic.to_dict() for diagnostic in diagnostics]
    return make_response_with_file_names({"diagnostics": json_objects, **other_keys})
