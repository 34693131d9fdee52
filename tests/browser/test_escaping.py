"""Text from users and judges is rendered literally and triggers no request."""

import json
import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from groundboard import Groundboard
from tests.support.row_pages import (
    expect_text,
    locate_row_id,
    navigate_to,
    read_row_id,
    run_cli_in_thread,
    wait_for_page,
)
from tests.support.suites import build_cases, write_suite

# The image URL is relative, so a request for it would go to the test's server.
LINE = "$5 and $10 <b>b</b> <script>ran=1</script> <img src=bait.png> ![a](bait.png) **c** :red[d] =1+1 &amp;"
TEXT = f"{LINE}\n    indented\n\n\t# tabbed $$x^2$$"
VARIANT = "$5 $10 <b>b</b> ![a](bait.png) **c**"


@pytest.fixture
def requested_paths(page):
    paths = []

    def record_request(request):
        paths.append(urlsplit(request.url).path)

    page.on("request", record_request)
    yield paths
    page.remove_listener("request", record_request)


def assert_inert(page, title):
    wait_for_page(page, title)
    assert page.evaluate("window.ran") is None
    expect(page.locator("img[src*=bait], a[href^=bait], .katex, [data-testid=stMain] b")).to_have_count(0)


def test_every_page_renders_text_literally(site, page, requested_paths):
    cases = [
        case | {"id": f"{LINE} {index}", "category": f"{LINE} {index % 2}", "query": f"{TEXT} {index}"}
        for index, case in enumerate(build_cases(4, context=TEXT, ground_truth=TEXT, remark=LINE))
    ]
    write_suite(site.suite, cases, before=[f"{TEXT} old"] * 4, after=[f"{TEXT} new"] * 4)

    def build_judge_reply(call):
        score = 2 if call.response.endswith("old") else 5
        return json.dumps({"reason": TEXT, "score": score, "status": "completed", "declines": False})

    site.judge.script = build_judge_reply
    run_cli_in_thread("score", site.suite, "--metrics", "groundedness,completeness,f1")
    project = Groundboard(suite=site.suite)
    project.rename("before", VARIANT)
    project.set_baseline(VARIANT)
    site.settings_file.write_text(f'[patterns."{LINE}"]\nlooks_like = "{VARIANT}"\nfirst_fix = "{LINE}"\n')
    page.goto(site.get_url())

    expect(page.locator(".gb-card-title strong").first).to_have_text(VARIANT)
    expect(page.locator(".stVegaLiteChart svg.marks")).to_have_count(3)
    assert_inert(page, "Scoreboard")
    navigate_to(page, "Moved rows")
    expect(locate_row_id(page)).to_contain_text(LINE)
    expect(page.locator(".gb-row-head .gb-badge")).to_contain_text(LINE)
    assert page.locator(".gb-answer > .gb-text").all_inner_texts() == [f"{TEXT} old", f"{TEXT} new"]
    assert page.locator(".gb-answer .gb-reason").all_inner_texts() == [TEXT] * 4
    assert page.locator(".gb-passage .gb-text").all_inner_texts()[1:] == [TEXT] * 2
    page.get_by_role("combobox", name="Category").click()
    expect(page.get_by_role("option")).to_have_text([f"{LINE} 0", f"{LINE} 1"])
    page.keyboard.press("Escape")
    assert_inert(page, "Moved rows")
    page.get_by_role("link", name="This case in every variant").click()
    assert_inert(page, "Case")

    navigate_to(page, "Triage")
    labeled_id = read_row_id(page, "Triage")
    page.get_by_label("Note", exact=True).fill(LINE)
    page.keyboard.press("Enter")
    expect_text(page, f"noted “{LINE}”")
    button = page.get_by_role("button", name=re.compile(r"^\$5 and")).filter(visible=True)
    assert LINE in button.inner_text().replace("\u2060", "")
    assert_inert(page, "Triage")
    button.click()
    expect_text(page, f"The largest generation pattern is {LINE} (1 of 1")
    expect(locate_row_id(page)).not_to_have_text(labeled_id)
    expect(page.locator(".gb-counts tbody th")).to_have_text(LINE)
    assert_inert(page, "Triage")

    navigate_to(page, "Manage")
    expect_text(page, VARIANT)
    assert_inert(page, "Manage")
    for title in ("Rows", "Quality", "Versions", "Add data", "Judge"):
        navigate_to(page, title)
        assert_inert(page, title)
    page.goto(site.get_url("audit"))
    assert_inert(page, "Blind audit")
    assert [path for path in requested_paths if "bait" in path] == []
