"""Denies access to other web sites and to other users of this machine."""

import hmac
import secrets

from flask import Flask, Response, abort, g, request

LOOPBACK_ADDRESS = "127.0.0.1"
KEY_HEADER = "X-Kakari-Key"
MAX_REQUEST_BYTES = 32_000_000

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'nonce-{nonce}'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
_SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def install_security_checks(app: Flask, access_key: str) -> None:
    """Make `app` check the Host and Origin of each request, and set security headers on each response.

    GET serves only static files, which contain no project data. All other methods require `access_key`.
    """
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES

    @app.before_request
    def authorize_request() -> None:
        g.nonce = secrets.token_urlsafe()  # for the style sheet that the editor generates
        host = request.headers.get("Host", "").lower()
        host_name, _, port = host.partition(":")
        # Any port is valid, because an SSH tunnel may change it.
        if host_name not in (LOOPBACK_ADDRESS, "localhost") or (port and not port.isdigit()):
            abort(403, "the Host header must be 127.0.0.1 or localhost")
        if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            abort(403, "the workbench does not accept cross-origin requests")
        provided_key = request.headers.get(KEY_HEADER, "")
        is_key_valid = hmac.compare_digest(provided_key.encode(), access_key.encode())
        if request.method not in ("GET", "HEAD") and not is_key_valid:
            abort(401, "open the whole address that `kakari serve` printed")

    @app.after_request
    def add_security_headers(response: Response) -> Response:
        response.headers.update(_SECURITY_HEADERS)
        response.headers["Content-Security-Policy"] = _CONTENT_SECURITY_POLICY.format(nonce=g.nonce)
        return response
