"""The read-only pages."""

import json
from pathlib import Path

import pytest

from groundboard import Groundboard
from groundboard.model.metrics import METRICS
from tests.support.dashboard_seeds import build_comparison_store
from tests.support.fake_foundry import foundry  # noqa: F401
from tests.support.fake_judge import CONTENT_FILTER
from tests.support.injection_suite import SCRIPT, score_injection_suite
from tests.support.nltk_data import nltk_data  # noqa: F401
from tests.support.suites import (
    build_answer,
    build_cases,
    build_scripted_answers,
    write_scripted_suite,
    write_suite,
)
from tests.support.tabs import Tab

PAGES = ["", "moved", "rows", "triage", "judge", "audit", "quality", "versions", "add", "manage"]
VARIANT_URL_PREFIXES = ["triage?variant", "rows?variant", "moved?candidate", "?baseline", "manage?variant"]


@pytest.fixture
def project(load_seed):
    load_seed(build_comparison_store)
    return Groundboard()


@pytest.mark.slow
def test_every_page_escapes_hostile_text_and_leaves_the_url_unchanged(fake_judge):
    score_injection_suite()
    for page in PAGES:
        tab = Tab(page)
        assert "cannot be shown" not in tab.text and tab.app.title[0].value != "Groundboard"
        assert "<script" not in tab.html and "<img" not in tab.html
        assert tab.query_parameters == {}
    assert SCRIPT in Tab("rows?variant=before&row=c000").text


def test_counts_and_cells_open_their_rows(project):
    assert "Row 1 of 12" in Tab("?baseline=before").follow_link("12").text
    tab = Tab("?baseline=before").follow_link("13 moved rows")
    assert (tab.row, "Row 1 of 13" in tab.text) == ("c012", True)
    assert "Row 1 of 10" in tab.follow_link("10 rows from ungrounded to grounded").text
    assert "Row 2 of 5" in tab.select_option("Category", "returns").click("Next").text
    assert tab.query_parameters == {
        **{"suite": "suite", "baseline": "before", "candidate": "after"},
        **{"from": "ungrounded", "to": "grounded", "category": "returns", "row": "c003"},
    }
    assert tab.enter_text("Search", "MODEL 7?").row == "c007"
    assert "No row in this view" in tab.enter_text("Search", "no such words").text
    assert tab.enter_text("Search", "").select_option("Show", "by:completeness").row == "c013"
    assert tab.follow_page_link("Rows").query_parameters == {
        "suite": "suite",
        "baseline": "before",
        "candidate": "after",
    }


def test_next_button_follows_the_sort_order(project):
    tab = Tab("rows?variant=after").select_option("Sort", "-id")
    assert [tab.row, tab.click("Next").row] == ["c019", "c018"]
    assert tab.select_option("Sort", "completeness").row == "c013"
    assert Tab("moved?baseline=before&sort=id").row == "c000"
    tab.app.session_state["table"] = True
    table = tab.rerun().app.dataframe[0].value
    assert (len(table), table["completeness"].iloc[0]) == (20, 2)


@pytest.mark.parametrize("url_prefix", VARIANT_URL_PREFIXES)
def test_unknown_variant_is_an_error(project, url_prefix):
    tab = Tab(f"{url_prefix}=gone")
    assert "has no variant gone" in tab.text and "data-row" not in tab.html


@pytest.mark.slow
def test_link_to_a_previous_name_opens_the_renamed_variant(project):
    project.set_baseline("before")
    project.rename("after", "renamed")
    for url_prefix in VARIANT_URL_PREFIXES:
        assert "renamed" in [selectbox.value for selectbox in Tab(f"{url_prefix}=after").app.selectbox], (
            url_prefix
        )


def test_unknown_query_parameters_are_reported(project):
    assert "There is no suite x" in Tab("rows?suite=x").text
    text = Tab("moved?setup=x&show=by:x&category=y&row=z").text
    for expected_text in (
        "This suite has no such judge setup",
        "no show “by:x” or category “y” here",
        "The link's row, z,",
    ):
        assert expected_text in text


@pytest.mark.slow
def test_moved_case_navigates_between_its_samples(fake_judge):
    directory = write_suite("suite", build_cases(2))
    for name, scores in {"baseline": [5, 5, 5], "sampled": [5, 2, 1]}.items():
        rows = [
            {
                "id": f"c00{case_index}",
                "sample": sample_index,
                "response": build_answer(case_index, 5 if case_index else score, text=f"Try {sample_index}."),
            }
            for case_index in range(2)
            for sample_index, score in enumerate(scores)
        ]
        (directory / f"{name}_responses.jsonl").write_text("\n".join(map(json.dumps, rows)))
    Groundboard().score(directory)
    tab = Tab("moved")
    assert "ungrounded 0/3 → 2/3" in tab.text and "Row 1 of 1" in tab.text
    assert "Try 0." in tab.click("Next sample").text and tab.query_parameters["sample"] == "0"
    assert "groundedness 1" in tab.follow_link("Sample 2").text
    assert tab.follow_page_link("Label the failure of sampled").row == "c000#2"


@pytest.mark.slow
def test_empty_incomplete_and_corrupt_stores_show_a_message(fake_judge):
    assert "Nothing has been scored yet" in Tab().text
    fake_judge.script = lambda call: CONTENT_FILTER
    Groundboard().score(write_scripted_suite("suite", references=False, only=[2, 5]))
    for page, expected_text in {
        "": "One variant so far",
        "moved": "There is only one variant",
        "rows": "content filter",
        "triage?show=doubtful": "0 of 2 rows adjudicated",
        "quality": "No other metrics yet",
        "versions": "Every variant has the same judge",
        "judge": "Nobody has checked this judge yet",
        "audit": "There is nothing to audit",
    }.items():
        assert expected_text in Tab(page).text
    Path("junk").write_bytes(b"not a store" * 1000)
    Path("junk").replace("groundboard.duckdb")
    assert "This page cannot be shown" in Tab().text


@pytest.mark.slow
def test_warning_appears_only_for_affected_variants(fake_judge):
    write_scripted_suite("suite", baseline=[2, 2, 5], good=[5, 5, 5], stray=[4, 4, 4])
    Groundboard().score("suite", ["baseline", "good"])
    fake_judge.served_model = "another-model"
    Groundboard().score("suite", ["stray"], deployment="second")
    for page in ("moved?candidate=good", "rows", "triage", "judge", "manage"):
        assert "data-warning" not in Tab(page).html
    for page in ("moved?candidate=stray", "rows?variant=stray", "triage?variant=stray", "versions"):
        assert 'data-warning="judge"' in Tab(page).html
    default_html, stray_baseline_html = Tab().html, Tab("?baseline=stray").html
    assert default_html.index("gb-cards") < default_html.index("data-warning")
    assert stray_baseline_html.index("data-warning") < stray_baseline_html.index("gb-headline")


@pytest.mark.slow
def test_metric_disagreement_link_and_reason_search_filter_rows(fake_judge):
    entries = [{"groundedness": 2, "fluency": 5}, {"groundedness": 1, "fluency": 1}, {"fluency": 5}]
    Groundboard().score(write_scripted_suite("suite", baseline=entries), metrics=["groundedness", "fluency"])
    tab = Tab("quality")
    assert "Fluent but ungrounded" in tab.text
    assert tab.follow_link("1 row").row == "c000"
    assert tab.open("rows?show=all").enter_text("Search", "reason: fluency 1,").row == "c001"


@pytest.mark.slow
def test_imported_results_have_no_verdict_until_provenance_is_declared(shared_data):
    for model in ("gpt4omini", "gpt5"):
        Groundboard().import_results(shared_data / f"results/searchdemo_{model}.jsonl", model)
    tab = Tab("?baseline=gpt4omini")
    assert "No verdict yet" in tab.text
    for _ in range(2):
        tab.follow_link("State it here")
        tab.get_widget("text_input", "SDK version").set_value("1.8.0")
        tab.get_widget("text_input", "Judge's deployment").set_value("gpt-4o")
        tab.click("State how it was scored").open("./?baseline=gpt4omini")
    assert "unknown_provenance" not in tab.html
    assert "Context of gpt5" in tab.open("moved?baseline=gpt4omini&from=ungrounded&to=grounded").text


@pytest.mark.slow
@pytest.mark.usefixtures("fake_judge", "nltk_data", "foundry")
def test_quality_shows_every_metric_and_opens_the_rows_that_fail_one():
    cases = build_cases(
        4,
        retrieval_ground_truth=[{"document_id": "terms", "query_relevance_label": 4}],
        retrieved_documents=[{"document_id": "terms", "relevance_score": 0.9}],
    )
    before, after = (
        build_scripted_answers([{"fluency": 3}] * 3 + [{"fluency": 5}]),
        build_scripted_answers([{"fluency": 5}] * 4),
    )
    Groundboard().score(write_suite("suite", cases, before=before, after=after), metrics=list(METRICS))
    tab = Tab("quality?baseline=before")
    for metric in set(METRICS) - {"declines"}:
        assert tab.follow_link(metric.replace("_", " ")).text.count("4 scored") == 2
    Path("groundboard.toml").write_text("[metrics.fluency]\nthreshold = 4\n")
    assert "Row 1 of 3" in tab.follow_link("fluency").follow_link("3 failing").text
