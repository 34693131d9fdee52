"""Uploads, the runs that they start, and downloads."""

import csv
from io import StringIO

import pytest
from playwright.sync_api import expect

from groundboard import Groundboard
from tests.support.row_pages import expect_text, navigate_to
from tests.support.suites import write_scripted_suite
from tests.support.team_pages import download_file, get_button, run_score, upload_files

FORMULA = '=HYPERLINK("http://127.0.0.1","返金")'


@pytest.mark.slow
def test_run_starts_once_survives_tab_close_and_can_be_canceled(site, open_isolated_page):
    files = write_scripted_suite(site.suite, references=False, before=[{"text": site.suite}] * 2000).iterdir()
    site.judge.latency = 3
    page = open_isolated_page(site.get_url("add"))
    upload_files(page, *files)
    get_button(page, "Start scoring").dblclick()
    expect_text(page, "Running: score of before")
    expect(get_button(page, "Start scoring")).to_be_disabled()
    page.close()

    page = open_isolated_page(site.get_url("add"))
    expect(page.get_by_role("status").filter(has_text="Running")).not_to_contain_text(". 0 of")
    get_button(page, "Cancel").click()
    expect_text(page, "Completed scores are saved")
    get_button(page, "Dismiss").click()
    expect(get_button(page, "Dismiss")).to_have_count(0)
    assert len(Groundboard(suite=site.suite).history()) == 1
    assert len(set(site.judge.calls)) == len(site.judge.calls) < 4000


@pytest.mark.slow
def test_exports_and_reports_download(site, page):
    run_score(write_scripted_suite(site.suite, a=[2, FORMULA], 引用=[5, 2]))
    page.goto(site.get_url("manage"))
    name, content = download_file(page, "CSV")
    answers = [row["response"] for row in csv.DictReader(StringIO(content.decode("utf-8-sig")))]
    assert name == f"{site.suite}.csv" and f"'{FORMULA}" in answers

    navigate_to(page, "Moved rows")
    page.get_by_role("button", name="Report").filter(visible=True).click()
    name, content = download_file(page, "HTML")
    assert name == "引用-against-a.html" and content.startswith(b"<!doctype html>")
