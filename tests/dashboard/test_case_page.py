"""The Case page, and decisions recorded on a comparison."""

import pytest

from groundboard import Groundboard
from groundboard.workflows.comments import CommentThread
from tests.support.dashboard_seeds import build_comparison_store
from tests.support.suites import build_cases, write_scripted_suite, write_suite
from tests.support.tabs import Tab


@pytest.mark.slow
def test_grid_links_to_every_answer_of_a_case_including_retired_cases(fake_judge):
    project = Groundboard()
    project.score(write_scripted_suite("suite", baseline=[2, 5], later=[[5, 2], 5]))
    tab = Tab("rows?of=cases").follow_link("How long is the warranty on model 0?")
    assert "It fails in 2 of 2 variants" in tab.text
    assert tab.follow_link("later sample 2").query_parameters == {
        "suite": "suite",
        "row": "c000",
        "answer": "later",
        "sample": "2",
    }
    cases = build_cases(2)
    cases[0]["retired"] = "out of scope"
    project.score(write_suite("suite", cases))
    assert "This case is retired: out of scope" in tab.rerun().text and "baseline@1" in tab.text


@pytest.mark.slow
def test_decision_is_recorded_on_the_comparison(load_seed):
    load_seed(build_comparison_store)
    tab = Tab("moved?baseline=before")
    tab.get_widget("text_input", "Decision").set_value("Shipped, since it is faster")
    assert "Shipped, since it is faster" in tab.click("Record it").text
    assert "Shipped, since it is faster" in Tab("moved?baseline=before").text
    project = Groundboard()
    (decision,) = CommentThread.from_comparison(project, project.compare("before", "after")).comments
    assert decision.author == project.author
