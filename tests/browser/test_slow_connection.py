import time

import pytest
from playwright.sync_api import expect

from groundboard import Groundboard
from groundboard_dashboard.auto_refresh import POLL_INTERVAL_SECONDS
from tests.support.row_pages import get_combobox, get_query_parameters, locate_row_id, read_row_id
from tests.support.suites import write_scripted_suite
from tests.support.team_pages import run_score


class DelayedWebSocket:
    """A proxy for the page's WebSocket that can buffer the server's messages."""

    def __init__(self, page):
        self._buffer = None
        page.route_web_socket("**/stream", self._connect)

    def _connect(self, browser):
        self._browser = browser
        browser.connect_to_server().on_message(self._forward_message)

    def _forward_message(self, message):
        if self._buffer is None:
            self._browser.send(message)
        else:
            self._buffer.append(message)

    def pause(self):
        self._buffer = []

    def resume(self):
        while self._buffer:
            self._browser.send(self._buffer.pop(0))
        self._buffer = None


@pytest.mark.slow
def test_delayed_refresh_does_not_return_to_the_labeled_row(site, open_isolated_page):
    write_scripted_suite(site.suite, references=False, base=[2] * 5, later=[5] * 5)
    run_score(site.suite, "base")
    page = open_isolated_page("about:blank")
    connection = DelayedWebSocket(page)
    page.goto(site.get_url("triage"))
    labeled_id = read_row_id(page, "Triage")

    connection.pause()
    page.keyboard.press("1")
    deadline = time.monotonic() + 60
    while not Groundboard(suite=site.suite).triage("base").pattern_counts.labeled_count:
        assert time.monotonic() < deadline
        page.wait_for_timeout(100)
    run_score(site.suite, "later")
    # Meanwhile the page polls for new results, with the URL that it had before the label.
    page.wait_for_timeout(1.5 * POLL_INTERVAL_SECONDS * 1000)
    connection.resume()

    get_combobox(page, "Variant").click()
    expect(page.get_by_role("option", name="later")).to_be_visible()
    assert locate_row_id(page).inner_text() == get_query_parameters(page)["row"] != labeled_id
