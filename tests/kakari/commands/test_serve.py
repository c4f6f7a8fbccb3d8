"""Tests of the `kakari serve` command."""

import http.client
import json
import re
import socket

import pytest

from kakari.workbench import server
from kakari.workbench.security import KEY_HEADER


def test_serve_prints_working_url(spawn):
    process = spawn("serve", "-g", "ja-rules", "--port", 0, "--no-browser")
    port, key = re.fullmatch(
        r"http://127\.0\.0\.1:(\d+)/#key=(\S+)\s+", process.stdout.readline().decode()
    ).groups()
    connection = http.client.HTTPConnection("127.0.0.1", int(port), timeout=60)
    connection.request("POST", "/api/overview", "{}", {"Content-Type": "application/json", KEY_HEADER: key})
    assert json.load(connection.getresponse())["grammar"] == "<built-in>/ja-rules/grammar.kkr"
    connection.close()


def test_serve_rejects_suite_option_without_project(cli, tmp_path):
    result = cli("serve", "-g", "ja-rules", "--suite", tmp_path, "--no-browser")
    assert result.returncode == 2 and "kakari new" in result.stderr


@pytest.fixture
def occupied_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


def test_serve_rejects_explicit_port_in_use(cli, occupied_port):
    result = cli("serve", "-g", "ja-rules", "--port", occupied_port, "--no-browser")
    assert result.returncode == 2 and "--port" in result.stderr


def test_bind_server_uses_loopback_and_falls_back_from_default_port(monkeypatch, occupied_port):
    monkeypatch.setattr(server, "DEFAULT_PORT", occupied_port)
    http_server = server.bind_server(lambda *request: [], None)
    host, port = http_server.socket.getsockname()
    http_server.task_dispatcher.shutdown()
    http_server.close()
    assert host == "127.0.0.1" and port != occupied_port
