"""Fixtures for a small project, its workbench server, and a page in Chromium."""

import shutil
import threading

import pytest
from playwright.sync_api import expect, sync_playwright
from waitress import wasyncore

from kakari.workbench.security import KEY_HEADER
from kakari.workbench.server import bind_server, create_app, get_origin
from kakari.workbench.workspace import Workspace

ACCESS_KEY = "the-key"
TIMEOUT_MILLISECONDS = 20_000  # the first request may compile kernels

# The weights are so large that these rules outweigh all built-in ones.
GRAMMAR_TEXT = """\
include "ja-rules"

set 火加減 = 弱火 強火

attach 火加減は隣へ
  prefer 100 when dep.has(火加減) and distance = 1

attach 主題は文末へ固定
  prefer 100 when dep.has(私) and head.last
"""
SUITE_TEXT = """\
猫が => 鳴く。
私は =>[読んだ] / 赤い / 本を / 読んだ。
私は =>[見た] / 赤い / 花を / 見た。
"""


@pytest.fixture
def project_directory(tmp_path):
    """A project directory. Its parent contains secret.kkr, which the page must not read."""
    (tmp_path / "secret.kkr").write_text("機密 機密\n", "utf-8")
    project_directory = tmp_path / "project"
    (project_directory / "suites").mkdir(parents=True)
    (project_directory / "grammar.kkr").write_text(GRAMMAR_TEXT, "utf-8")
    (project_directory / "suites" / "main.txt").write_text(SUITE_TEXT, "utf-8")
    return project_directory


@pytest.fixture
def create_symlink():
    """A function that creates a symbolic link, or skips the test if that is not permitted."""

    def create_link(path, target):
        try:
            path.symlink_to(target)
        except OSError:
            pytest.skip("this user cannot make symbolic links")

    return create_link


@pytest.fixture
def create_api_client():
    """A factory of functions that POST to an endpoint, assert the status code and return the JSON."""

    def create_client(grammar_path, **options):
        client = create_app(Workspace(grammar_path, **options), ACCESS_KEY).test_client()

        def call_api(endpoint, expected_status=200, **body):
            response = client.post(f"/api/{endpoint}", json=body, headers={KEY_HEADER: ACCESS_KEY})
            assert response.status_code == expected_status, response.text
            return response.json

        return call_api

    return create_client


@pytest.fixture
def call_api(create_api_client, project_directory):
    """An API client for the project."""
    return create_api_client(project_directory / "grammar.kkr")


@pytest.fixture(scope="session")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no Chromium on PATH")
    disabled_features = ("gpu", "quic", "background-networking", "component-update", "sync")
    expect.set_options(timeout=TIMEOUT_MILLISECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=[f"--disable-{feature}" for feature in disabled_features]
        )


@pytest.fixture
def server_url(project_directory):
    """The origin of a running server, whose suites have baselines."""
    app = create_app(Workspace(project_directory / "grammar.kkr"), ACCESS_KEY)
    response = app.test_client().post("/api/accept", json={"chosen": None}, headers={KEY_HEADER: ACCESS_KEY})
    assert response.status_code == 200, response.text
    server = bind_server(app, 0)
    server_thread = threading.Thread(target=server.run, daemon=True)
    server_thread.start()
    yield get_origin(server)
    server.task_dispatcher.shutdown()
    server.trigger.pull_trigger(lambda: wasyncore.close_all(server._map))
    server_thread.join()


@pytest.fixture
def page(browser, server_url):
    """A loaded page. Fails the test on a script error, a CSP violation or a request to another origin."""
    context = browser.new_context(locale="en-US", viewport={"width": 1360, "height": 860})
    context.set_default_timeout(TIMEOUT_MILLISECONDS)
    page = context.new_page()
    page_errors = []

    def check_console_message(message):
        if not message.text.startswith("Failed to load resource"):
            page_errors.append(message.text)

    def check_request(request):
        if not request.url.startswith((server_url, "data:")):
            page_errors.append(request.url)

    def check_response(response):
        if response.status in (404, 500):
            page_errors.append(response.url)

    page.on("pageerror", page_errors.append)
    page.on("console", check_console_message)
    page.on("request", check_request)
    page.on("response", check_response)
    page.goto(f"{server_url}/#key={ACCESS_KEY}")
    expect(page.locator(".cm-content")).to_contain_text("火加減は隣へ")
    yield page
    context.close()
    assert not page_errors
