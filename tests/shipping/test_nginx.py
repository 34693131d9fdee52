"""The dashboard behind examples/nginx.conf, through a real nginx and a real browser."""

import base64
import os
import subprocess
import time
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.shipping.programs import ROOT, require_program
from tests.support.browser import find_chromium, find_free_port, launch_chromium
from tests.support.cli import run_cli, start_cli_process
from tests.support.suites import write_scripted_suite

pytestmark = [pytest.mark.browser, pytest.mark.slow]

EDITOR, VIEWER, UNLISTED_USER = "lead@example.com", "reader@example.com", "stranger@example.org"
PASSWORD, HEADER = "test-password", "X-Forwarded-User"
TIMEOUT_SECONDS = 120
NGINX_CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    uwsgi_temp_path temp; scgi_temp_path temp;
    server {{ listen 127.0.0.1:{port}; {location} }}
}}
"""


def get_status(port, path, headers):
    with closing(HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_SECONDS)) as connection:
        connection.request("GET", f"/groundboard/{path}", headers=headers)
        return connection.getresponse().status


def build_auth_header(name):
    return {"Authorization": "Basic " + base64.b64encode(f"{name}:{PASSWORD}".encode()).decode()}


def wait_until_healthy(port, processes):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while time.monotonic() < deadline and all(process.poll() is None for process in processes):
        with suppress(ConnectionError):
            if get_status(port, "_stcore/health", build_auth_header(EDITOR)) == 200:
                return
        time.sleep(0.5)
    pytest.fail("nginx or the dashboard did not start")


@pytest.fixture
def proxy_port(fake_judge, tmp_path):
    """Start nginx in front of the dashboard, and yield nginx's port."""
    nginx, port, upstream_port = require_program("nginx"), find_free_port(), find_free_port()
    if not find_chromium():
        (pytest.fail if os.environ.get("REQUIRE_BROWSER") else pytest.skip)("Chromium is not on PATH")
    Path("groundboard.toml").write_text(f'[access]\neditors = ["{EDITOR}"]\nviewers = ["{VIEWER}"]\n')
    Path("passwords").write_text(
        "".join(f"{user}:{{PLAIN}}{PASSWORD}\n" for user in (EDITOR, VIEWER, UNLISTED_USER))
    )
    location = (ROOT / "examples/nginx.conf").read_text().replace("8501", str(upstream_port))
    location = location.replace("/etc/nginx/groundboard.htpasswd", str(tmp_path / "passwords"))
    Path("nginx.conf").write_text(NGINX_CONFIG.format(port=port, location=location))
    run_cli("score", write_scripted_suite("evals", baseline=[2, 5, 5], candidate=[5, 2, 5]), expect=0)
    env = {"STREAMLIT_SERVER_BASE_URL_PATH": "groundboard", "STREAMLIT_SERVER_HEADLESS": "true"}
    serve_command = ("serve", "--port", upstream_port, "--proxy-header", HEADER)
    with ExitStack() as stack:
        processes = [
            start_cli_process(*serve_command, env=env | {"HOME": str(tmp_path)}, stdout=None, stderr=None),
            subprocess.Popen([nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]),
        ]
        for process in processes:
            stack.enter_context(process)
            stack.callback(process.kill)
        wait_until_healthy(port, processes)
        yield port


def test_user_header_comes_from_the_proxy_and_cannot_be_forged(proxy_port):
    origin, forged_header = f"http://127.0.0.1:{proxy_port}", {HEADER: EDITOR}
    upgrade_headers = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": base64.b64encode(bytes(16)).decode(),
        "Origin": origin,
    }
    assert get_status(proxy_port, "_stcore/stream", upgrade_headers | build_auth_header(EDITOR)) == 101
    assert get_status(proxy_port, "_stcore/stream", upgrade_headers | forged_header) == 401
    # A cross-origin request from a signed-in user's browser.
    assert (
        get_status(
            proxy_port,
            "_stcore/stream",
            upgrade_headers | build_auth_header(EDITOR) | {"Origin": "https://a.example"},
        )
        == 403
    )

    with sync_playwright() as playwright:
        page, requested_urls = launch_chromium(playwright).new_page(), []
        page.set_default_timeout(TIMEOUT_SECONDS * 1000)
        page.on("request", lambda request: requested_urls.append(request.url))

        def expect_text(text):
            expect(page.locator("body")).to_contain_text(text, timeout=TIMEOUT_SECONDS * 1000)

        # A link from the action's comment.
        query = "suite=evals&baseline=baseline&candidate=candidate&from=grounded&to=ungrounded"
        link = f"{origin}/groundboard/moved?{query}"
        page.set_extra_http_headers(build_auth_header(UNLISTED_USER) | forged_header)
        page.goto(link)
        expect_text(f"{UNLISTED_USER} is not listed")
        assert "warranty" not in page.content()

        page.set_extra_http_headers(build_auth_header(VIEWER) | forged_header)
        page.goto(link)
        expect_text(f"Signed in as {VIEWER} (viewer)")
        expect_text("warranty on model 1")
        assert "warranty on model 0" not in page.content()

        page.get_by_role("link", name="Scoreboard").first.click()
        page.locator('a[href*="bucket="]').first.click()
        page.wait_for_url(f"{origin}/groundboard/rows?*")
        expect_text("warranty on model")
    assert [url for url in requested_urls if url.startswith("http") and "/groundboard/" not in url] == []
