"""The Explain panel, rendered alone on a test page."""

import re

import pytest
from streamlit.testing.v1 import AppTest

from groundboard import Groundboard
from tests.support.fake_judge import Fault
from tests.support.suites import write_scripted_suite
from tests.support.tabs import TIMEOUT_SECONDS, Tab


def render_explain_page():
    from groundboard_dashboard import view
    from groundboard_dashboard.explain import render_explain_panel
    from groundboard_dashboard.workspace import get_project

    view.load_from_url("row")
    suite = get_project().select_suite()
    render_explain_panel(suite, [suite.load_row_details(variant, [0])[0] for variant in suite.variants])


class RowTab(Tab):
    def __init__(self, address="?"):
        self.app = AppTest.from_function(render_explain_page, default_timeout=TIMEOUT_SECONDS)
        self.open(address)


def build_offline_store():
    old_answer, new_answer = "Model 0 has a warranty of 6 months.", "Model 0 has a warranty of 9 months."
    Groundboard().score(write_scripted_suite("suite", a=[old_answer], b=[new_answer]), judge="offline")


@pytest.fixture(autouse=True)
def offline_store(load_seed):
    load_seed(build_offline_store)


@pytest.mark.slow
def test_only_a_click_calls_the_judge_and_a_link_restores_the_claim(fake_judge):
    tab = RowTab("?explain=c000")
    assert "By word overlap" in tab.text
    assert fake_judge.requests == []
    tab.click("Explain").follow_link("Claim 1: contradicted")
    assert tab.query_parameters == {"explain": "c000", "claim": "2.1"}
    restored = RowTab("?explain=c000&claim=2.1")
    assert re.search(
        r'gb-quote gb-bad" aria-current="true">Model 0 has a warranty of 6 months', restored.html
    )
    assert "gb-claim" not in restored.click("Hide claims").html
    assert "1 contradicted" in restored.click("Explain").text
    assert len(fake_judge.calls) == 2


def test_viewer_gets_word_overlap_without_judge_calls(fake_judge, monkeypatch):
    monkeypatch.setattr("groundboard_dashboard.auth.can_edit", lambda: False)
    assert "By word overlap" in RowTab().click("Explain").text
    assert fake_judge.requests == []


def test_judge_error_is_shown_with_the_word_overlap_fallback(fake_judge):
    fake_judge.script = lambda call: Fault(404, "DeploymentNotFound")
    text = RowTab().click("Explain").text
    assert "The judge gave no claims" in text
    assert "By word overlap" in text
