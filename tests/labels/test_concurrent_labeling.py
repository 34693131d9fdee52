"""Two users labeling the same rows, through the API that the dashboard calls and through spreadsheets."""

import pytest

from groundboard import Groundboard
from groundboard.labels.labeling import UnseenLabelError
from tests.labels.helpers import get_patterns_by_case_id, read_sheet, score_variants, write_sheet
from tests.support.cli import run_cli

pytestmark = pytest.mark.usefixtures("fake_judge", "empty_store")


def get_label_fields(label):
    return label.value, label.author, label.note, label.note_author


def test_unseen_label_or_note_is_replaced_only_after_confirmation(load_project):
    triage = load_project([2]).triage("v")
    triage.set_pattern(0, "Gap filling", author="ana", note="odd", seen_label_id=0)
    with pytest.raises(UnseenLabelError, match="ana has just noted"):
        triage.set_note(0, "fine", author="ben", seen_label_id=0)
    with pytest.raises(UnseenLabelError, match="ana has just labelled this row Gap filling") as conflict:
        triage.set_pattern(0, "Judge error", author="ben", seen_label_id=0)
    label = triage.set_pattern(0, "Judge error", author="ben", seen_label_id=conflict.value.current.id)
    assert get_label_fields(label) == ("Judge error", "ben", "odd", "ana")


def test_note_by_another_user_does_not_change_who_can_undo_the_label(load_project):
    triage = load_project([2]).triage("v")
    triage.set_pattern(0, "Gap filling", author="ana")
    assert get_label_fields(triage.set_note(0, "agreed", author="ben")) == (
        "Gap filling",
        "ana",
        "agreed",
        "ben",
    )
    assert triage.undo_last_label("ana") == 0
    label = Groundboard().triage("v").get_label(0)
    assert (label.value, label.note, label.note_author) == ("", "agreed", "ben")
    triage.undo_last_label("ben")
    assert triage.get_label(0) is None


def test_label_and_a_note_from_two_stores_both_survive_a_merge(load_project):
    project = load_project([2])
    project.backup("other.duckdb")
    project.triage("v").set_pattern(0, "Gap filling", author="ana")
    Groundboard("other.duckdb").triage("v").set_note(0, "odd", author="ben")
    project.merge("other.duckdb")
    assert get_label_fields(project.triage("v").get_label(0)) == ("Gap filling", "ana", "odd", "ben")


@pytest.mark.slow
def test_reverted_cell_is_imported(load_project):
    load_project([2])
    run_cli("triage", "v", expect=0)
    (row,) = read_sheet("v_triage.csv")
    assert row["patterns_to_choose_from"].startswith("Gap filling | Dropped qualifier")
    for pattern in ("Gap filling", "Judge error", "Gap filling"):
        run_cli("labels", "import", write_sheet("v_triage.csv", [row | {"pattern": pattern}]), expect=0)
        assert get_patterns_by_case_id("v") == {"c000": pattern}


def test_note_corrupted_by_a_code_page_does_not_overwrite_the_original(load_project):
    triage = load_project([2]).triage("v")
    triage.set_note(0, "根拠がない, sadly 🙂", author="ana")
    run_cli("triage", "v", expect=0)
    (row,) = read_sheet("v_triage.csv")
    corrupted_row = row | {"pattern": "Gap filling", "note": "?????, sadly ??"}
    run_cli("labels", "import", write_sheet("v_triage.csv", [corrupted_row], encoding="cp1252"), expect=0)
    label = triage.get_label(0)
    assert (label.value, label.note, label.note_author) == ("Gap filling", "根拠がない, sadly 🙂", "ana")


@pytest.mark.slow
def test_audit_keeps_each_users_row_and_progress_does_not_reveal_strata():
    audit = score_variants(v=[2] * 10 + [5] * 10).audit("v")
    first_row = audit.reserve_next_row(None)
    assert audit.reserve_next_row("ana") == first_row
    for audited_count in range(1, 9):
        row = audit.reserve_next_row("ben")
        assert audit.reserve_next_row("ben") == row != first_row
        audit.record_verdict(row, "grounded", author="ben")
        assert audit.progress_text == f"{audited_count} of 20 rows audited"
    assert audit.reserve_next_row("ana") == first_row
    assert audit.undo_last_label("ben") == row == audit.reserve_next_row("ben")


@pytest.mark.slow
def test_answer_shared_by_variants_counts_once():
    baseline = [2] * 30 + [5] * 70
    project = score_variants(a=baseline, b=[*baseline[:-1], 4], c=[*baseline[:-2], 4, 4])
    audit = project.audit("a")
    for index in range(40):
        audit.record_verdict(
            audit.reserve_next_row("ana"), "ungrounded" if index % 4 == 0 else "grounded", author="ana"
        )
    single_report, pooled_report = project.agreement(["a"]), project.agreement()
    assert pooled_report.is_random and pooled_report.confusion == single_report.confusion
    interval_widths = [
        report.agreement.kappa.high - report.agreement.kappa.low for report in (pooled_report, single_report)
    ]
    assert interval_widths[0] >= 0.95 * interval_widths[1]
    disagreements = pooled_report.disagreements
    assert (
        disagreements["counted"] & (disagreements["error"] == "false pass")
    ).sum() == pooled_report.confusion.false_passes
