import pytest

from groundboard import Groundboard
from groundboard.decision import secondary_metrics
from groundboard.decision.row_details import EMPTY_ANSWER_REASON
from groundboard.decision.row_selection import find_score_changes
from tests.support.suites import build_answer, build_cases, write_scripted_suite, write_suite


def test_row_details_give_the_reason_for_a_score_or_its_absence(fake_judge):
    write_suite(
        "suite",
        build_cases(4, team="sales"),
        a=[build_answer(0, 2), "", None, build_answer(3, text="100% ODD")],
    )
    fake_judge.script = lambda call: "Who knows?" if "ODD" in call.response else None
    project = Groundboard()
    project.score("suite", allow_missing=True)
    suite = project.select_suite()
    judged, empty, missing, unreadable = suite.load_row_details(suite.load_variant("a"), range(4))

    assert (judged.bucket, judged.response, judged.extra) == (
        "ungrounded",
        build_answer(0, 2),
        {"team": "sales"},
    )
    assert "groundedness 2" in judged.metric_details["groundedness"].reason
    assert (empty.metric_details["groundedness"].reason, empty.metric_details["completeness"].score) == (
        EMPTY_ANSWER_REASON,
        1,
    )
    assert (missing.response, missing.metric_details["groundedness"].reason) == (
        None,
        "Unscored: no response.",
    )
    judgement = unreadable.metric_details["groundedness"]
    assert (judgement.score, judgement.raw_reply) == (None, "Who knows?")


@pytest.mark.slow
def test_secondary_metrics_report_disagreements_and_moved_rows(fake_judge):
    write_scripted_suite(
        "suite",
        a=[{"relevance": 4}] * 3,
        b=[{"relevance": 1}, {"groundedness": 1, "relevance": 5}, {"relevance": 4}],
    )
    fake_judge.script = lambda call: 1 if call.metric == "retrieval" else None
    project = Groundboard()
    project.score("suite", metrics="rag")
    comparison = project.compare("a", "b")
    rows_by_name = {
        name: disagreement.rows.tolist()
        for name, disagreement in secondary_metrics.find_metric_disagreements(comparison.candidate).items()
    }
    assert rows_by_name == {
        "grounded-irrelevant": [True, False, False],
        "relevant-ungrounded": [False, True, False],
        "poor-retrieval": [False, True, False],
    }
    assert find_score_changes(comparison, "relevance")["id"].tolist() == ["c000", "c001"]
    assert secondary_metrics.summarize_metric(comparison.candidate, "relevance").distribution == {
        "1": 1,
        "2": 0,
        "3": 0,
        "4": 1,
        "5": 1,
    }
