"""The Flask application of the workbench, and the HTTP server that runs it."""

import logging
import mimetypes
import os
import socket
from pathlib import Path

from flask import Flask, Response, current_app, g, request
from waitress.server import BaseWSGIServer, create_server
from werkzeug.exceptions import HTTPException

from kakari.dsl.diagnostics import GrammarError
from kakari.runtime.errors import KakariError
from kakari.suites.annotation_merge import MergeConflictError
from kakari.workbench.blueprints import files, grammar, report, sentence, suite
from kakari.workbench.blueprints.messages import WORKSPACE_EXTENSION, get_workspace, make_json_response
from kakari.workbench.project_files import AccessDeniedError, VersionConflictError
from kakari.workbench.security import LOOPBACK_ADDRESS, MAX_REQUEST_BYTES, install_security_checks
from kakari.workbench.workspace import Workspace

DEFAULT_PORT = 8640
_THREAD_COUNT = 8  # more than the connections that a browser opens, so that a save never waits for a report
_STATIC_DIRECTORY = Path(__file__).parent / "static"


def create_app(workspace: Workspace, access_key: str) -> Flask:
    """Return the application that serves `workspace` to requests that carry `access_key`."""
    # Windows reads MIME types from its registry, which may map scripts to text/plain.
    mimetypes.add_type("text/javascript", ".js")
    mimetypes.add_type("text/css", ".css")
    app = Flask(__name__, static_folder=_STATIC_DIRECTORY)
    app.extensions[WORKSPACE_EXTENSION] = workspace
    install_security_checks(app, access_key)
    app.add_url_rule("/", view_func=_render_page)
    for module in (files, grammar, sentence, suite, report):
        app.register_blueprint(module.blueprint)
    app.register_error_handler(KakariError, _handle_kakari_error)
    app.register_error_handler(Exception, _handle_other_error)
    return app


def _render_page() -> str:
    return (_STATIC_DIRECTORY / "index.html").read_text("utf-8").replace("{nonce}", g.nonce)


def _handle_kakari_error(error: KakariError) -> Response:
    """Return the response for `error`, with the paths in its message relative to the project."""
    body = {"error": get_workspace().project.shorten_paths(str(error))}
    match error:
        case GrammarError():
            return make_json_response({**body, "kind": "grammar"}, 422)
        case MergeConflictError():
            return make_json_response({**body, "kind": "merge_conflict"}, 409)
        case VersionConflictError():
            return make_json_response(body, 409)
        case AccessDeniedError():
            return make_json_response(body, 403)
        case _:
            return make_json_response(body, 422)


def _handle_other_error(error: Exception) -> Response:
    """Return the response for an HTTP error, an I/O error or a bug. Only a bug is logged."""
    if isinstance(error, HTTPException):
        return make_json_response({"error": error.description}, error.code or 400)
    if isinstance(error, OSError):
        return make_json_response({"error": f"{error.filename or 'kakari'}: {error.strerror or error}"}, 422)
    current_app.logger.error("%s failed", request.path, exc_info=error)
    return make_json_response({"error": "Internal error in Kakari. Its terminal has the details."}, 500)


def bind_server(app: Flask, port: int | None) -> BaseWSGIServer:
    """Return a server for `app` on the loopback address.

    If `port` is None, the server uses DEFAULT_PORT, or any free port if that one is in use.
    """
    try:
        listener = socket.create_server((LOOPBACK_ADDRESS, DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return bind_server(app, 0)
        reason = os.strerror(error.errno or 0)
        raise KakariError(f"port {port}: {reason}. Choose another with --port, or leave it out") from None
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # requests are queued by design
    server = create_server(
        app, sockets=[listener], threads=_THREAD_COUNT, max_request_body_size=MAX_REQUEST_BYTES
    )
    assert isinstance(server, BaseWSGIServer)
    return server


def get_origin(server: BaseWSGIServer) -> str:
    """Return the scheme, host and port of `server` as a URL."""
    assert server.socket is not None
    _, port = server.socket.getsockname()
    return f"http://{LOOPBACK_ADDRESS}:{port}"
