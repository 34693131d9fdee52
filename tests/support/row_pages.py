"""Playwright helpers for the pages that show and label rows."""

from urllib.parse import parse_qsl, urlsplit

from playwright.sync_api import expect

from tests.support.cli import run_cli
from tests.support.team_pages import call_in_thread, get_main_area, wait_until_idle


def run_cli_in_thread(*args):
    """Run a command that must succeed, in a thread without Playwright's event loop."""
    return call_in_thread(run_cli, *args, expect=0)


def wait_for_page(page, title):
    """Wait until the page with `title` is fully rendered, without an exception."""
    expect(page.get_by_role("heading", name=title, exact=True, level=1)).to_be_visible()
    wait_until_idle(page)
    expect(page.locator("[data-stale=true], [data-testid=stSkeleton], .stException")).to_have_count(0)


def navigate_to(page, title):
    page.locator(".st-key-bar").get_by_role("link", name=title, exact=True).click()
    wait_for_page(page, title)


def get_combobox(page, label):
    return page.get_by_role("combobox", name=label)


def select_option(page, label, option):
    get_combobox(page, label).click()
    page.get_by_role("option", name=option, exact=True).click()
    expect(get_combobox(page, label)).to_have_value(option)


def get_query_parameters(page):
    return dict(parse_qsl(urlsplit(page.evaluate("location.href")).query))


def locate_row_id(page):
    return page.locator(".gb-row .gb-id")


def expect_text(page, text):
    expect(get_main_area(page)).to_contain_text(text)


def locate_statistic(page, variant, title):
    return page.get_by_role("region", name=variant, exact=True).locator(".gb-stat", has_text=title)


def read_row_id(page, title):
    """Return the id of the row to label, after its fade-in has ended and its shortcuts are enabled."""
    wait_for_page(page, title)
    page.wait_for_function("document.querySelector('.gb-for-labeling')?.getAnimations().length === 0")
    return locate_row_id(page).inner_text()


def press_when_idle(page, key):
    """Press `key` once the page is idle. A busy Streamlit page can send one press twice, with a due poll."""
    wait_until_idle(page)
    page.evaluate("new Promise(resolve => requestIdleCallback(() => resolve(), {timeout: 5000}))")
    page.keyboard.press(key)
