"""Notes and decisions with their authors, the case grid, and case history."""

import re
from pathlib import Path

import pytest

from groundboard import Groundboard
from groundboard.model.errors import InputError
from groundboard.workflows.case_history import (
    FILTER_ALWAYS_FAILS,
    FILTER_MIXED_RESULTS,
    load_case_history,
    load_grid_rows,
    select_grid_cases,
)
from groundboard.workflows.comments import CommentThread, add_decision, add_note
from tests.support.suites import (
    REFUSAL,
    build_cases,
    build_scripted_answers,
    write_scripted_suite,
    write_suite,
)

pytestmark = pytest.mark.usefixtures("fake_judge", "empty_store")
DECISION_TEXT = "Shipped despite the trade, because <b>legal</b> asked."


def get_decision_texts(project):
    return [
        comment.text for comment in CommentThread.from_comparison(project, project.compare("a", "b")).comments
    ]


@pytest.mark.slow
def test_decision_is_merged_reported_and_tied_to_the_compared_answers():
    project = Groundboard(author="first")
    project.score(write_scripted_suite("suite", a=[5] * 12, b=[2] * 10 + [5] * 2))
    project.backup("other.duckdb")
    other_project = Groundboard("other.duckdb", author="second")
    add_decision(other_project, "a", "b", DECISION_TEXT)
    add_note(other_project, "b", "c000", "Seen in production.")
    add_note(project, "a", "c000", "The context is thin.")
    gate_before_merge = project.gate("a", "b")
    project.merge("other.duckdb")
    assert project.gate("a", "b").decision == gate_before_merge.decision == "fail"

    project.report("a", "b", "report.md")
    report = Path("report.md").read_text()
    assert "Shipped despite the trade" in report and "<b>" not in report
    assert re.search(r"Seen in production.*second.*\n+.*The context is thin.*first", report)

    thread = CommentThread.from_comparison(project, project.compare("a", "b"))
    with pytest.raises(InputError, match="Only second"):
        thread.withdraw_comment(thread.comments[0].id, author="first")
    assert get_decision_texts(project) == [DECISION_TEXT]
    project.score(write_scripted_suite("suite", b=[2] * 12))
    assert get_decision_texts(project) == []


def test_note_is_saved_once_and_its_author_can_withdraw_it():
    project = Groundboard(author="first")
    project.score(write_scripted_suite("suite", a=[[5, 2], [5, 5]]))
    note = add_note(project, "a", "c000#2", "Made up.")
    assert add_note(project, "a", "c000#2", " Made up. ") == note and note.about == "a@1, sample 2"
    with pytest.raises(InputError, match="text is empty"):
        add_note(project, "a", "c000", " ")
    thread = CommentThread.from_row(project, project.select_suite().load_variant("a"), 0)
    thread.withdraw_comment(note.id, author="first")
    assert thread.comments == []


@pytest.mark.slow
def test_grid_finds_cases_that_always_fail_and_those_that_flip():
    project = Groundboard()
    project.score(write_scripted_suite("suite", a=[5, 2, 2, [5, 2], 2], b=[5, REFUSAL, 5, [5, 5], 5]))
    project.score(
        write_suite("suite", build_cases(6), b=build_scripted_answers([5, REFUSAL, 5, [5, 5], 5, 2])), ["b"]
    )
    suite = project.select_suite()

    def get_case_ids(**filters):
        return [grid_row.id for grid_row in load_grid_rows(suite, select_grid_cases(suite, **filters))]

    assert get_case_ids(case_filter=FILTER_ALWAYS_FAILS) == ["c001"]
    assert get_case_ids(case_filter=FILTER_MIXED_RESULTS) == ["c002", "c004", "c003"]
    assert get_case_ids(sort="-id") == [f"c00{index}" for index in range(5, -1, -1)]
    assert get_case_ids(sort="variant:b")[:2] == ["c005", "c001"]
    assert (
        get_case_ids(case_filter=FILTER_MIXED_RESULTS, category="returns")
        == get_case_ids(phrase="model 3")
        == ["c003"]
    )
    (grid_row,) = load_grid_rows(suite, select_grid_cases(suite, phrase="c005"))
    assert [cell.bucket for cell in grid_row.cells] == [None, "ungrounded"]


@pytest.mark.slow
def test_case_history_covers_variants_revisions_and_samples():
    project, cases = Groundboard(), build_cases(2)
    project.score(
        write_suite("suite", cases, a=build_scripted_answers([2, 5]), b=build_scripted_answers([[5, 2], 5]))
    )
    project.triage("a").set_pattern(0, "Gap filling", author="first")
    cases[0]["ground_truth"] = "Half a year."
    project.score(write_suite("suite", cases, a=build_scripted_answers([5, 5])), ["a"])
    history = load_case_history(project.select_suite(), "c000#2")
    assert history.build_table()[["variant", "sample", "bucket", "labels"]].to_numpy().tolist() == [
        ["a", "", "grounded", []],
        ["a@1", "", "ungrounded", ["Gap filling"]],
        ["b", "1", "grounded", []],
        ["b", "2", "ungrounded", ["Gap filling"]],
    ]
    assert [answer.edited_fields for answer in history.answers] == [(), ("reference",), (), ()]
    with pytest.raises(InputError, match="has a case 'c9'"):
        load_case_history(project.select_suite(), "c9")
