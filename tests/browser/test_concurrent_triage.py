"""Two concurrent users on the Triage page."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

from groundboard import Groundboard
from tests.support.row_pages import expect_text, locate_row_id, read_row_id, wait_for_page
from tests.support.suites import write_scripted_suite
from tests.support.team_pages import download_file, get_button, run_score

FIRST_USER, SECOND_USER = "first@team.test", "second@team.test"


@pytest.mark.slow
def test_concurrent_editors_see_updates_and_cannot_overwrite_unseen_labels(
    fake_judge, start_server, open_isolated_page
):
    Path("groundboard.toml").write_text('[access]\neditors = ["*@team.test"]\n')
    run_score(write_scripted_suite("suite", baseline=[2] * 3))
    url, triage = start_server("serve", "--proxy-header", "X-Email").url, Groundboard().triage("baseline")
    first_page = open_isolated_page(f"{url}/triage?row=c000", extra_http_headers={"X-Email": FIRST_USER})
    second_page = open_isolated_page("about:blank", extra_http_headers={"X-Email": SECOND_USER})
    second_page.clock.install()
    second_page.goto(f"{url}/triage?row=c000")
    assert read_row_id(first_page, "Triage") == read_row_id(second_page, "Triage") == "c000"

    # With its timers paused, `second_page` cannot poll for the first label before the click.
    second_page.clock.pause_at(second_page.evaluate("Date.now() / 1000 + 1"))
    first_page.keyboard.press("1")
    expect(locate_row_id(first_page)).not_to_have_text("c000")
    second_page.get_by_role("button", name="Derived claim").dispatch_event("click")
    second_page.clock.resume()
    expect_text(second_page, f"{FIRST_USER} has just labelled this row Gap filling")
    assert triage.get_label(0).value == "Gap filling"

    wait_for_page(second_page, "Triage")
    second_page.get_by_role("textbox", name="Note").fill("The term is made up")
    second_page.keyboard.press("Enter")
    expect_text(second_page, f"Labelled Gap filling by {FIRST_USER}")
    expect_text(second_page, f"The note is by {SECOND_USER}")
    second_page.get_by_role("button", name="Wrong reference").click()
    second_page.get_by_role("textbox", name="Corrected reference").fill("Half a year.")
    get_button(second_page, "Save the reference").click()

    # `first_page` shows the correction without user input.
    expect_text(first_page, "Changes to the cases file (1)")
    change = json.loads(download_file(first_page, "Changes to the cases file (1)")[1])
    assert (change["id"], change["text"], change["author"]) == ("c000", "Half a year.", SECOND_USER)
    first_page.get_by_role("link", name="Import a filled sheet").click()
    wait_for_page(first_page, "Add data")
    expect(first_page.get_by_test_id("stFileUploaderDropzone")).to_be_visible()
    assert "kind=labels" in first_page.evaluate("location.search")
