from pathlib import Path

import pytest
from playwright.sync_api import expect

from groundboard.model.buckets import Bucket
from groundboard.views.html import read_stylesheet
from groundboard.views.matrix import render_matrix
from tests.support.cli import run_cli
from tests.support.injection_suite import FORMULA, IMAGE, NAME, SCRIPT, score_injection_suite
from tests.support.team_pages import call_in_thread


@pytest.mark.slow
def test_report_opens_offline_and_escapes_its_text(fake_judge, open_isolated_page):
    call_in_thread(score_injection_suite)
    result = run_cli("report", "before", NAME, "--out", "report.html", "--json", expect=0)
    report_url, requested_urls = Path("report.html").resolve().as_uri(), []
    # Bypass the Content Security Policy, so that only the escaping is tested.
    page = open_isolated_page(
        "about:blank", offline=True, bypass_csp=True, viewport={"width": 400, "height": 800}
    )
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto(report_url)
    expect(page.locator(".gb-sentence")).to_contain_text(result.json["summary"])
    expect(page.locator("[data-warning=unscored]")).to_be_visible()
    expect(page.locator("figure svg")).to_have_count(3)
    expect(page.locator(".gb-row")).to_have_count(3)
    for text in (SCRIPT, IMAGE, FORMULA):
        expect(page.locator(".gb-row", has_text=text)).to_have_count(1)
    expect(page.locator("script, img, image, a, link, iframe")).to_have_count(0)
    assert (page.title(), requested_urls) == (f"{NAME} against before", [report_url])
    assert page.evaluate("document.documentElement.scrollWidth") == 400


def test_matrix_fits_a_third_of_a_900_pixel_page(page):
    matrix = render_matrix({(before, after): 12 for before in Bucket for after in Bucket}, lambda cell: None)
    page.set_viewport_size({"width": 900, "height": 600})
    page.set_content(
        f'<style>{read_stylesheet()}</style><div class="gb-page" style="width:270px">{matrix}</div>'
    )
    assert page.locator(".gb-scroll").evaluate("box => box.scrollWidth") == 270
