"""Labeling by keyboard and mouse."""

import pytest
from playwright.sync_api import expect

from groundboard import Groundboard
from tests.support.fake_judge import CONTENT_FILTER
from tests.support.row_pages import expect_text, locate_row_id, navigate_to, read_row_id, wait_for_page
from tests.support.suites import build_cases, build_scripted_answers, write_suite
from tests.support.team_pages import run_score

# Presses `key` as soon as the next row is rendered.
PRESS_ON_NEXT_ROW_SCRIPT = """key => {
    const id = () => document.querySelector(".gb-id")?.textContent, first = id();
    new MutationObserver((_, observer) => {
        if (!id() || id() === first) return;
        observer.disconnect();
        const press = {key, keyCode: key.toUpperCase().charCodeAt(0), bubbles: true};
        for (const type of ["keydown", "keyup"]) document.body.dispatchEvent(new KeyboardEvent(type, press));
    }).observe(document.body, {childList: true, subtree: true});
}"""


def score_unique_answers(site, scores):
    """Score answers unique to this test, because a label applies to its answer in every suite."""
    cases = build_cases(len(scores), context=f"{site.suite}\n" * 30)
    entries = [{"groundedness": groundedness, "text": site.suite} for groundedness in scores]
    run_score(write_suite(site.suite, cases, baseline=build_scripted_answers(entries)))
    return Groundboard(suite=site.suite)


def press_and_wait_for_next_row(page, title, key):
    """Press `key`, wait for another row, and return the id of the row that received the key."""
    visible_id = read_row_id(page, title)
    page.keyboard.press(key)
    expect(locate_row_id(page)).not_to_have_text(visible_id)
    return visible_id


@pytest.mark.slow
def test_keys_label_only_the_visible_row(site, page):
    project = score_unique_answers(site, [2] * 6)
    page.goto(site.get_url("triage"))
    first_id = press_and_wait_for_next_row(page, "Triage", "8")
    press_and_wait_for_next_row(page, "Triage", "u")
    assert read_row_id(page, "Triage") == first_id
    page.keyboard.press("n")
    page.keyboard.type("1 made-up pack")
    page.keyboard.press("Enter")
    page.keyboard.press("1")
    expect(locate_row_id(page)).not_to_have_text(first_id)

    read_row_id(page, "Triage")
    page.evaluate(PRESS_ON_NEXT_ROW_SCRIPT, "2")
    second_id = press_and_wait_for_next_row(page, "Triage", "2")
    third_id = read_row_id(page, "Triage")
    page.get_by_role("button", name="Derived claim").dblclick(delay=100)
    expect_text(page, "3 of 6 failing rows labelled")
    read_row_id(page, "Triage")
    table = project.triage("baseline").to_frame().set_index("id")
    expected_patterns = {first_id: "Gap filling", second_id: "Dropped qualifier", third_id: "Derived claim"}
    assert table["pattern"][table["pattern"] != ""].to_dict() == expected_patterns
    assert table.loc[first_id, "note"] == "1 made-up pack"


@pytest.mark.slow
def test_next_row_is_scrolled_to_the_top(site, page):
    score_unique_answers(site, [2] * 4)
    page.set_viewport_size({"width": 1280, "height": 500})
    page.goto(site.get_url("triage"))
    for title, key in [("Triage", "1"), ("Rows", "j")]:
        navigate_to(page, title)
        page.wait_for_function("document.querySelector('.gb-detail')?.getAnimations().length === 0")
        visible_id = locate_row_id(page).inner_text()
        page.locator(".gb-passage").last.evaluate("passage => passage.scrollIntoView()")
        expect(locate_row_id(page)).not_to_be_in_viewport()
        page.keyboard.press(key)
        expect(locate_row_id(page)).not_to_have_text(visible_id)
        expect(locate_row_id(page)).to_be_in_viewport(ratio=1)


@pytest.mark.slow
def test_adjudication_and_audit_have_keyboard_shortcuts(site, page):
    site.judge.script = lambda call: CONTENT_FILTER if "groundedness=4" in call.response else None
    score_unique_answers(site, [4, 4, 2, 5])
    page.goto(site.get_url("triage"))
    page.get_by_text("In doubt (2)").click()
    expect_text(page, "0 of 2 rows adjudicated")
    press_and_wait_for_next_row(page, "Triage", "3")
    press_and_wait_for_next_row(page, "Triage", "k")
    expect_text(page, "Adjudicated as grounded by")

    page.goto(site.get_url("audit"))
    press_and_wait_for_next_row(page, "Blind audit", "n")
    read_row_id(page, "Blind audit")
    page.keyboard.press("n")
    expect_text(page, "Every row of this variant is audited")
    navigate_to(page, "Judge")
    page.get_by_role("link", name="1 false negatives").click()
    wait_for_page(page, "Judge")
    expect(locate_row_id(page)).to_have_text("c003")
