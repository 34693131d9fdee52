"""The `where` and `by` query parameters."""

import pytest

from groundboard import Groundboard
from tests.support.suites import build_cases, build_scripted_answers, write_suite
from tests.support.tabs import Tab

MARKUP = "<b>de=1&x</b>"


def build_languages_store():
    """Score a candidate that regresses 16 of the 20 cases in one language, and none in the other."""
    cases = [
        case | {"language": MARKUP if index < 20 else "en"} for index, case in enumerate(build_cases(40))
    ]
    variants = {
        "baseline": build_scripted_answers([5] * 40),
        "later": build_scripted_answers([2] * 16 + [5] * 24),
    }
    Groundboard().score(write_suite("suite", cases, **variants))


@pytest.fixture
def languages_store(load_seed):
    load_seed(build_languages_store)


@pytest.mark.slow
def test_outlier_slice_link_filters_pages_until_cleared(languages_store):
    tab = Tab("?by=language")
    assert "+80.0 points, against +0.0 elsewhere" in tab.text and "80% ungrounded" in tab.text
    assert "<b>" not in tab.html
    assert tab.follow_link("Its moved rows →").query_parameters["where"] == f"language={MARKUP}"
    assert f"Only language = {MARKUP}" in tab.text and "Row 1 of 16" in tab.text
    assert "Record it" not in [button.label for button in tab.app.button]
    assert "Row 1 of 20" in tab.follow_page_link("Rows").text
    assert "does not apply to this page" in tab.follow_page_link("Judge").text
    assert "Row 1 of 40" in tab.follow_page_link("Rows").click("Clear the slice").text


@pytest.mark.slow
def test_every_results_page_and_the_report_apply_the_slice(languages_store):
    assert "40 cases" in Tab().text and "40 cases" not in Tab("?where=category=returns&by=language").text
    assert "Cases 1 to 20 of 20" in Tab("rows?of=cases&where=language=en").text
    assert "cannot be shown" not in Tab("quality?where=language=en").text
    triage = Tab("triage?variant=later&where=category=returns")
    assert "Row 1 of 8" in triage.text
    case_id = triage.row
    triage.click("Bad case")
    suite = Groundboard().select_suite()
    labels = suite.load_triage(suite.load_variant("later")).to_frame().query("pattern == 'Bad case'")
    assert [suite.load_variant("later").get_case_id(row) for row in labels.index] == [case_id]
    sliced_suite = Groundboard().select_suite(where={"language": "en"})
    for report_format in ("html", "md"):
        assert b"Only the cases where language is en" in sliced_suite.render_report(
            sliced_suite.load_comparison("baseline", "later"), report_format
        )


def test_unknown_slice_is_an_error_and_shows_no_results(languages_store):
    for relative_url, expected_text in {
        "?where=language=fr": "no case where language is fr",
        "moved?where=colour=red": "The fields are",
        "rows?where=language": "Write it as FIELD=VALUE",
        "rows?of=cases&where=language=fr": "no case where",
        "quality?where=language=": "Write it as FIELD=VALUE",
        "triage?where=language=fr": "no case where",
    }.items():
        tab = Tab(relative_url)
        assert (
            "This page cannot be shown" in tab.text and expected_text in tab.text and "c000" not in tab.text
        )
    assert "no field 'colour'" in Tab("?by=colour").text


@pytest.mark.slow
def test_group_by_is_hidden_when_cases_have_no_fields(fake_judge):
    cases = [case | {"category": "all"} for case in build_cases(4)]
    Groundboard().score(
        write_suite(
            "suite", cases, baseline=build_scripted_answers([5] * 4), later=build_scripted_answers([2] * 4)
        )
    )
    assert "Group by" not in [selectbox.label for selectbox in Tab().app.selectbox]
