"""Triage, adjudication, the audit, and the Judge page."""

from pathlib import Path

import pytest

from groundboard import Groundboard
from groundboard.workflows.case_edits import load_case_changes
from tests.support.dashboard_seeds import VIEWER, build_comparison_store, build_team_store
from tests.support.fake_judge import CONTENT_FILTER
from tests.support.suites import build_answer, write_scripted_suite
from tests.support.tabs import Tab

ANNE, BEN = "anne@team.test", "ben@team.test"


@pytest.fixture
def project(load_seed):
    load_seed(build_team_store)
    return Groundboard()


def get_patterns_by_case_id(project):
    table = project.triage("baseline").to_frame()
    return table[table["pattern"] != ""].set_index("id")["pattern"].to_dict()


def test_labeling_advances_updates_counts_and_can_be_undone(project):
    tab = Tab("triage")
    first_id = tab.row
    assert tab.click("Judge error").row != first_id
    assert tab.click("Undo my last label").row == first_id
    second_id = tab.enter_text("Note", "made up").click("Gap filling").row
    assert "2 of 4 failing rows labelled" in tab.click("Gap filling").text
    assert get_patterns_by_case_id(project) == {first_id: "Gap filling", second_id: "Gap filling"}
    assert "noted “made up”" in Tab(f"triage?row={first_id}").text
    assert "Row 1 of 2" in tab.follow_link("2 rows").text


def test_overwriting_an_unseen_label_requires_a_second_click(project):
    assert Tab("triage", user=ANNE).row != Tab("triage", user=BEN).row
    anne_tab, ben_tab = Tab("triage?row=c000", user=ANNE), Tab("triage?row=c000", user=BEN)
    anne_tab.click("Gap filling")
    assert f"{ANNE} has just labelled this row Gap filling" in ben_tab.click("Derived claim").text
    assert get_patterns_by_case_id(project) == {"c000": "Gap filling"}
    ben_tab.click("Derived claim")
    assert get_patterns_by_case_id(project) == {"c000": "Derived claim"}


def test_corrected_reference_is_listed_as_a_change_to_the_cases(load_seed):
    load_seed(build_comparison_store)
    tab = Tab("triage?variant=before&row=c000").click("Wrong reference")
    tab.get_widget("text_area", "Corrected reference").set_value("Half a year.")
    tab.click("Save the reference")
    (change,) = load_case_changes(Groundboard().select_suite())
    assert change[:3] == ("c000", "ground_truth", "Half a year.")


@pytest.mark.slow
def test_adjudicating_doubtful_rows_changes_the_verdict(fake_judge):
    write_scripted_suite("suite", references=False, baseline=[2] * 14 + [5] * 86, new=[5] * 94 + [4] * 6)
    fake_judge.script = lambda call: CONTENT_FILTER if "groundedness=4" in call.response else None
    project = Groundboard()
    project.score("suite")
    assert project.compare("baseline", "new").verdict.kind == "inconclusive"
    tab = Tab("moved?show=doubtful").follow_page_link("Adjudicate the answer of new")
    first_id = tab.row
    assert tab.click("Ungrounded").click("Undo my last label").row == first_id
    for _ in range(6):
        tab.click("Grounded")
    assert (
        "6 of 6 rows adjudicated" in tab.text and f"Adjudicated as grounded by {project.author}" in tab.text
    )
    assert project.compare("baseline", "new").verdict.kind == "fix"
    assert "fix" in tab.follow_page_link("Moved rows").text


@pytest.mark.slow
def test_row_doubtful_only_in_a_comparison_can_be_adjudicated(fake_judge):
    Groundboard().score(write_scripted_suite("suite", references=False, baseline=[2, 5], new=[5, 5]))
    attempt_scores = iter([2, 3])
    fake_judge.script = lambda call: (
        next(attempt_scores) if (call.metric, call.response) == ("groundedness", build_answer(0, 5)) else None
    )
    tab = Tab("moved").click("Recheck moved rows").click("Start").wait_for_text("Finished: recheck")
    assert "attempt 2" in tab.text and "attempt 3" in tab.text
    assert "No row is in doubt" in Tab("triage?variant=new&show=doubtful").text
    tab.follow_page_link("Adjudicate the answer of new").click("Grounded")
    assert "1 of 1 row adjudicated" in tab.rerun().text
    assert not Groundboard().compare("baseline", "new").doubtful.any()


@pytest.mark.slow
def test_audit_hides_judge_output_and_keeps_each_users_row(project):
    anne_tab, ben_tab = Tab("audit", user=ANNE), Tab("audit", user=BEN)
    assert "data-row" not in Tab("audit", user=VIEWER).html
    ben_case_id = ben_tab.row
    for audited_count in range(1, 7):
        assert not any(marker in anne_tab.html for marker in ("gb-score", "gb-bucket", "<mark", "Stand-in"))
        assert f"{audited_count} of 8 rows audited" in anne_tab.click("No, it is ungrounded").text
        assert ben_tab.rerun().row == ben_case_id
    assert ben_tab.click("I cannot tell").click("Undo my last label").row == ben_case_id


def test_judge_page_shows_agreement_and_links_to_disagreements(project):
    verdicts = ["ungrounded"] * 2 + ["grounded"] * 5 + ["ungrounded"]
    lines = [f"c{index:03},baseline,{verdict}\n" for index, verdict in enumerate(verdicts)]
    Path("verdicts.csv").write_text("id,variant,verdict\n" + "".join(lines))
    project.import_labels("verdicts.csv")
    tab = Tab("judge")
    assert "Kappa 0.25" in tab.text
    assert "Row 2 of 2" in tab.follow_link("2 false positives").click("Next").text
    assert Tab("judge").follow_link("1 false negatives").row == "baseline@c007"


@pytest.mark.slow
def test_judge_page_shows_agreement_for_a_public_data_set(shared_data):
    project = Groundboard()
    project.score(shared_data / "mtrag", judge="offline")
    project.import_labels(shared_data / "mtrag/human_labels.csv")
    agreement_report, tab = project.agreement(), Tab("judge")
    assert f"Kappa {agreement_report.agreement.kappa.value:.2f}" in tab.text
    false_positive_count = agreement_report.confusion.false_fails
    assert (
        f"Row 2 of {false_positive_count}"
        in tab.follow_link(f"{false_positive_count} false positives").click("Next").text
    )


def test_viewer_cannot_write_even_through_a_button_that_was_enabled(project):
    assert Tab("triage", user=VIEWER).get_widget("button", "Gap filling").disabled
    assert Tab("manage", user=VIEWER).get_widget("button", "Save").disabled
    assert not Tab("add", user=VIEWER).app.file_uploader
    tab = Tab("triage", user=ANNE)
    Path("groundboard.toml").write_text(f'[access]\nviewers = ["{ANNE}"]\n')
    assert "The action failed" in tab.click("Gap filling").text
    assert get_patterns_by_case_id(project) == {}


def test_user_removed_from_the_allow_list_cannot_navigate(project):
    tab = Tab("rows", user=VIEWER)
    Path("groundboard.toml").write_text(f'[access]\neditors = ["{ANNE}"]\n')
    assert "You are not on the allow-list" in tab.click("Next").text
    assert "warranty" not in tab.text
