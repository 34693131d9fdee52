import os
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit
from uuid import uuid4

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.browser import (
    LOW_CPU_FLAGS,
    find_chromium,
    find_free_port,
    launch_chromium,
    wait_for_server,
)
from tests.support.cli import start_cli_process
from tests.support.fake_judge import FakeJudge

TIMEOUT_MS = 60_000
VIEWPORT = {"width": 1440, "height": 1000}

expect.set_options(timeout=TIMEOUT_MS)


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.browser)


@pytest.fixture(scope="package")
def chromium():
    if not find_chromium():
        (pytest.fail if os.environ.get("REQUIRE_BROWSER") else pytest.skip)("Chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = launch_chromium(playwright, *LOW_CPU_FLAGS)
        yield browser
        browser.close()


def create_context(chromium, **options):
    context = chromium.new_context(**{"viewport": VIEWPORT} | options)
    context.set_default_timeout(TIMEOUT_MS)
    return context


@contextmanager
def monitor_context(context):
    """Assert on exit that no page in `context` requested a non-loopback URL or threw an exception."""
    external_urls, errors = [], []

    def record_request(request):
        url = urlsplit(request.url)
        if url.scheme.startswith("http") and url.hostname not in ("127.0.0.1", "localhost"):
            external_urls.append(request.url)

    def record_error(error):
        errors.append(error.error.message)

    context.on("request", record_request)
    context.on("weberror", record_error)
    yield
    context.remove_listener("request", record_request)
    context.remove_listener("weberror", record_error)
    assert (external_urls, errors) == ([], [])


@pytest.fixture(scope="package")
def shared_page(chromium):
    return create_context(chromium).new_page()


@pytest.fixture
def page(shared_page):
    """A blank page that tests reuse, since its warm caches halve the cost of loading Streamlit.

    Use `open_isolated_page` for cookies, headers, routes, a fake clock or a second page.
    """
    with monitor_context(shared_page.context):
        yield shared_page
        shared_page.goto("about:blank")
        shared_page.set_viewport_size(VIEWPORT)
        shared_page.emulate_media(color_scheme="light")


@pytest.fixture
def open_isolated_page(chromium):
    """`open_isolated_page(url, **options)` opens `url` in a new browser context, and returns the page."""
    with ExitStack() as stack:

        def open_page(url, **options):
            context = create_context(chromium, **options)
            stack.enter_context(monitor_context(context))
            stack.callback(context.close)
            page = context.new_page()
            page.goto(url)
            return page

        yield open_page


class Server:
    """A `groundboard serve` or `demo` process on a free port. Its log must contain no traceback."""

    def __init__(self, directory, *args, env=None, port=None):
        self.port = port or find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.log = directory / f"server-{self.port}.log"
        headless_env = {"STREAMLIT_SERVER_HEADLESS": "true", "HOME": str(directory)}
        with self.log.open("a") as log:
            self._process = start_cli_process(
                *args,
                "--port",
                self.port,
                env=headless_env | (env or {}),
                cwd=directory,
                stdout=log,
                stderr=log,
            )

    def wait_until_ready(self):
        try:
            wait_for_server(self._process, self.port)
        except RuntimeError as error:
            error.add_note(self.log.read_text())
            raise
        return self

    def stop(self):
        self._process.kill()
        self._process.wait(TIMEOUT_MS / 1000)


@pytest.fixture
def start_server(tmp_path, chromium):
    """`start_server()` or `start_server("demo")` starts a server in the test's directory, and returns it."""
    servers = []

    def start_and_wait(*args, **options):
        servers.append(Server(tmp_path, *(args or ["serve"]), **options))
        return servers[-1].wait_until_ready()

    yield start_and_wait
    for server in servers:
        server.stop()
    for server in servers:
        assert "Traceback" not in server.log.read_text(), server.log.read_text()


class Site:
    """The shared server, scoped to a suite that only one test uses."""

    def __init__(self, server, judge):
        self.judge, self.suite, self._url = judge, f"suite-{uuid4().hex[:8]}", server.url
        self.settings_file = server.log.with_name("groundboard.toml")

    def get_url(self, relative_url=""):
        page, _, query = relative_url.partition("?")
        return f"{self._url}/{page}?suite={self.suite}&{query}".rstrip("&")


@pytest.fixture(scope="package")
def shared_server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("server")
    (directory / "groundboard.toml").touch()
    with FakeJudge() as judge:
        env = judge.environment | {"GROUNDBOARD_DB": str(directory / "groundboard.duckdb")}
        server = Server(directory, "serve", env=env)
        try:
            yield server.wait_until_ready(), judge, env
        finally:
            server.stop()


@pytest.fixture
def site(isolated_environment, chromium, shared_server, monkeypatch):
    """A `Site` whose store and judge the test's commands also use. Name the suite directory `site.suite`."""
    server, judge, env = shared_server
    site, script, model, log_offset = (
        Site(server, judge),
        judge.script,
        judge.served_model,
        len(server.log.read_text()),
    )
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    judge.reset()
    yield site
    judge.script, judge.served_model, judge.latency = script, model, 0
    if site.settings_file.read_text():
        site.settings_file.write_text("")
    assert "Traceback" not in server.log.read_text()[log_offset:], server.log.read_text()[log_offset:]
