"""Navigation from the scoreboard to a claim's quote and its case, on real answers."""

import shutil

import pytest
from playwright.sync_api import expect

from tests.support.row_pages import (
    expect_text,
    get_query_parameters,
    locate_row_id,
    select_option,
    wait_for_page,
)
from tests.support.team_pages import run_score


@pytest.mark.slow
def test_every_step_from_slice_to_quote_has_a_shareable_url(site, open_isolated_page, shared_data, tmp_path):
    run_score(shutil.copytree(shared_data / "mtrag", site.suite), "--judge", "offline")
    page, new_tab = open_isolated_page(site.get_url("?baseline=reference")), open_isolated_page("about:blank")

    def check_step(name, title, assert_view):
        """Run `assert_view` on `page`, and on a second tab opened at the same URL."""
        assert_view(page)
        wait_for_page(page, title)
        page.screenshot(path=tmp_path / f"{name}.png")
        new_tab.goto(page.evaluate("location.href"))
        assert_view(new_tab)

    def get_slice_link(tab):
        table_row = tab.get_by_role("table", name="Verdicts by category").get_by_role("row", name="govt")
        return table_row.get_by_role("link").nth(1)

    wait_for_page(page, "Scoreboard")
    select_option(page, "Group by", "category")
    check_step("slices", "Scoreboard", lambda tab: expect(get_slice_link(tab)).to_be_visible())

    get_slice_link(page).click()
    check_step("slice", "Moved rows", lambda tab: expect_text(tab, "Only category = govt"))

    page.get_by_role("navigation", name="Rows").get_by_role("link").nth(1).click()
    expect_text(page, "Row 2 of")
    wait_for_page(page, "Moved rows")
    case_id = get_query_parameters(page)["row"]
    check_step("row", "Moved rows", lambda tab: expect(locate_row_id(tab)).to_have_text(case_id))
    expect(page.locator(".gb-row")).to_contain_text("govt")

    assert site.judge.requests == []
    page.keyboard.press("e")
    check_step("claims", "Moved rows", lambda tab: expect(tab.locator(".gb-claim").first).to_be_visible())

    expect(page.locator(".gb-evidence").first).to_be_in_viewport()

    page.locator(".gb-claim.gb-good").last.click()
    quote_selector = ".gb-quote[aria-current]"
    check_step(
        "quote", "Moved rows", lambda tab: expect(tab.locator(quote_selector).first).to_be_in_viewport()
    )
    assert new_tab.locator(quote_selector).all_inner_texts() == page.locator(quote_selector).all_inner_texts()
    assert len(site.judge.calls) == 2

    page.get_by_role("link", name="This case in every variant").click()
    check_step("case", "Case", lambda tab: expect_text(tab, "The answer in full"))
    for tab in (page, new_tab):
        expect(locate_row_id(tab)).to_have_text(case_id)
        expect_text(tab, "llama-3.1-405b")
