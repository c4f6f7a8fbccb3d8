"""Tests of the Host, Origin and key checks. All requests use Flask's in-process test client."""

import pytest

from kakari.workbench.security import KEY_HEADER, MAX_REQUEST_BYTES
from kakari.workbench.server import create_app
from kakari.workbench.workspace import Workspace

VALID_HEADERS = {"Host": "127.0.0.1:8640", "Origin": "http://127.0.0.1:8640", KEY_HEADER: "valid-key"}


@pytest.fixture
def client(project_directory):
    return create_app(Workspace(project_directory / "grammar.kkr"), "valid-key").test_client()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Host": "other.test:8640", "Origin": "http://other.test:8640"}, 403),
        ({"Host": "127.0.0.1.other.test", "Origin": "http://127.0.0.1.other.test"}, 403),
        ({"Origin": "http://other.test"}, 403),
        ({"Origin": "http://127.0.0.1:8641"}, 403),
        ({"Origin": "null"}, 403),
        ({KEY_HEADER: ""}, 401),
        ({KEY_HEADER: "wröng"}, 401),
    ],
)
def test_security_checks_reject_other_hosts_origins_and_keys(client, headers, status):
    response = client.post("/api/read", json={"name": "grammar.kkr"}, headers=VALID_HEADERS | headers)
    assert response.status_code == status
    assert ("火加減" in response.text) == (status == 200)
    assert "Access-Control-Allow-Origin" not in response.headers
    with client.get("/static/main.js", headers=VALID_HEADERS | headers) as script:
        assert script.status_code == (403 if status == 403 else 200)


def test_api_accepts_only_json_post_within_size_limit(client):
    assert client.get("/api/overview", headers=VALID_HEADERS).status_code == 405
    assert client.post("/api/overview", data="{}", headers=VALID_HEADERS).status_code == 415
    for data, status in (("{", 400), ("[]", 422), ("[" * 100_000, 400), (" " * (MAX_REQUEST_BYTES + 1), 413)):
        response = client.post(
            "/api/overview", data=data, content_type="application/json", headers=VALID_HEADERS
        )
        assert response.status_code == status
    assert client.get("/static/../server.py", headers=VALID_HEADERS).status_code == 404


def test_content_security_policy_forbids_external_resources_and_framing(client):
    policy = client.get("/", headers=VALID_HEADERS).headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
