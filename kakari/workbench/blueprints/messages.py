"""Request validation and response encoding, shared by the blueprints."""

import json
import os
from collections.abc import Callable
from functools import cache
from typing import Any

from flask import Response, abort, current_app, request
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from kakari.reporting.tables import encode_json_line
from kakari.runtime.errors import KakariError
from kakari.workbench.overlay_compiler import Drafts
from kakari.workbench.workspace import Workspace

WORKSPACE_EXTENSION = "kakari.workspace"  # the key of the Workspace in `Flask.extensions`


class RequestBody(BaseModel):
    """The base class of request bodies. Each field declares its JSON key as an alias."""

    model_config = ConfigDict(strict=True, extra="forbid", frozen=True)

    @field_validator("*")
    @classmethod
    def _reject_surrogates(cls, value: object) -> object:
        """Reject unpaired surrogates, which JSON can escape but UTF-8 cannot encode."""
        try:
            json.dumps(value, ensure_ascii=False).encode()
        except UnicodeEncodeError:
            raise ValueError("the text contains an unpaired surrogate") from None
        return value


class DraftsRequest(RequestBody):
    """A request that is evaluated with the unsaved text of the editor."""

    drafts: Drafts = Field(alias="drafts")


def get_workspace() -> Workspace:
    """Return the workspace of the application that handles the current request."""
    workspace: Workspace = current_app.extensions[WORKSPACE_EXTENSION]
    return workspace


def parse_request[Body: RequestBody](body_type: type[Body]) -> Body:
    """Return the JSON body of the current request as a `body_type`.

    Raises:
        KakariError: A key is missing or unknown, or a value has the wrong type.
    """
    try:
        payload = request.get_json()
    except RecursionError:
        abort(400, "the request is nested too deeply")
    if not isinstance(payload, dict):
        raise KakariError("the request body must be one JSON object")
    try:
        return body_type.model_validate(payload)
    except ValidationError as error:
        first_error = error.errors()[0]
        key_path = ".".join(str(key) for key in first_error["loc"])
        raise KakariError(f"invalid request key '{key_path}': {first_error['msg']}") from None


def make_json_response(value: Any, status: int = 200) -> Response:
    """Return a response with `value` as its JSON body."""
    return Response(encode_json_line(value), status, mimetype="application/json")


def make_response_with_file_names(value: Any) -> Response:
    """Return `value` as JSON, with each absolute path under a "file" key replaced by its project name."""
    get_name: Callable[[str], str] = cache(get_workspace().project.get_name)

    def replace_path(json_object: dict[str, Any]) -> dict[str, Any]:
        path = json_object.get("file")
        if isinstance(path, str) and os.path.isabs(path):
            json_object["file"] = get_name(path)
        return json_object

    return make_json_response(json.loads(encode_json_line(value), object_hook=replace_path))
