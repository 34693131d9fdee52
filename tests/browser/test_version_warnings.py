"""A version mismatch is shown at the top of each page that it affects, until its command is run."""

import shlex

import pytest
from playwright.sync_api import expect

from tests.support.cli import run_cli_process
from tests.support.row_pages import navigate_to, run_cli_in_thread, wait_for_page
from tests.support.suites import write_scripted_suite

PAGE_TITLES = ["Moved rows", "Quality", "Versions", "Scoreboard"]


@pytest.fixture(autouse=True)
def unique_suite(site):
    """The answers are unique, so that none of their scores is cached in the shared store."""
    before, after = (
        [{"groundedness": score, "text": site.suite} for score in scores] for scores in ([2, 2, 5], [4, 4, 4])
    )
    write_scripted_suite(site.suite, before=before, after=after)


def assert_warning_on_pages(page, kind, expected_texts, titles):
    warning = page.locator(f"[data-warning={kind}]")
    for text in expected_texts:
        expect(warning).to_contain_text(text)
    for title in titles:
        navigate_to(page, title)
        expect(page.locator(".gb-page:not(.st-key-notices *)").first.locator(warning)).to_be_in_viewport()


def assert_command_clears_warning(page, kind):
    page.evaluate("window.neverReloaded = true")
    callout = page.locator(".gb-callout", has=page.locator(f"[data-warning={kind}]"))
    run_cli_in_thread(*shlex.split(callout.locator(".gb-command").inner_text())[1:])
    expect(page.locator("[data-warning]")).to_have_count(0)
    wait_for_page(page, "Scoreboard")
    expect(page.get_by_role("region", name="after")).to_contain_text("inconclusive")
    assert page.evaluate("window.neverReloaded")


@pytest.mark.slow
def test_changed_served_model_is_reported_until_rescored(site, page):
    run_cli_in_thread("score", site.suite, "before")
    site.judge.served_model = "stand-in-2"
    run_cli_in_thread("score", site.suite, "after")
    page.goto(site.get_url())
    assert_warning_on_pages(page, "served_model", ["stand-in-1", "stand-in-2"], ["Judge", *PAGE_TITLES])
    assert_command_clears_warning(page, "served_model")


@pytest.mark.slow
def test_another_sdk_is_reported_until_rescored(site, other_sdk_environment, page):
    before = run_cli_process(
        "score", site.suite, "before", "--json", env=other_sdk_environment, expect=0
    ).json
    after = run_cli_in_thread("score", site.suite, "after", "--json").json
    page.goto(site.get_url())
    # The Judge page shows the variants of one setup, so this mismatch does not affect it.
    assert_warning_on_pages(page, "sdk_version", [before["sdk_version"], after["sdk_version"]], PAGE_TITLES)
    assert_command_clears_warning(page, "sdk_version")
