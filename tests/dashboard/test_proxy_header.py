"""Access behind an authenticating proxy, which names the user in a request header."""

import pytest
from streamlit.runtime.context import ContextProxy, StreamlitHeaders

from groundboard.model.access import PROXY_HEADER_VARIABLE
from tests.support.dashboard_seeds import VIEWER, build_team_store
from tests.support.tabs import Tab
from tests.support.team_pages import read_label_authors

EDITOR = "editor@team.test"


@pytest.fixture
def open_tab_as(load_seed, monkeypatch):
    """`open_tab_as(emails, relative_url)` opens a tab with one X-Email header for each item of `emails`."""
    load_seed(build_team_store)
    monkeypatch.setenv(PROXY_HEADER_VARIABLE, "X-Email")

    def open_tab(emails, relative_url):
        monkeypatch.setattr(ContextProxy, "headers", StreamlitHeaders(("X-Email", email) for email in emails))
        return Tab(relative_url)

    return open_tab


@pytest.mark.parametrize(
    ("emails", "expected"),
    [
        ([], "You are not signed in"),
        ([EDITOR, VIEWER], "You are not signed in"),
        (["stranger@elsewhere.test"], "You are not on the allow-list"),
    ],
)
def test_unauthorized_request_gets_no_data(open_tab_as, emails, expected):
    text = open_tab_as(emails, "rows").text
    assert expected in text and "warranty" not in text


def test_viewer_cannot_label(open_tab_as):
    tab = open_tab_as([VIEWER], "triage")
    assert f"Signed in as {VIEWER} (viewer)" in tab.text
    assert tab.get_widget("button", "Gap filling").disabled


def test_label_is_attributed_to_the_user_in_the_header(open_tab_as):
    open_tab_as([EDITOR], "triage").click("Gap filling")
    assert read_label_authors("groundboard.duckdb") == [EDITOR]
