import pytest

from groundboard.model.errors import InputError
from tests.labels.helpers import score_variants, write_sheet
from tests.support.suites import REFUSAL, write_scripted_suite

pytestmark = pytest.mark.usefixtures("fake_judge", "empty_store")

SCORES = [2] * 20 + [5] * 180


def get_true_verdict(row):
    """Return the label of `row`. The judge is wrong on 25% of flagged rows and 10% of passed rows."""
    return "ungrounded" if (row % 4 if row < 20 else row % 10 == 0) else "grounded"


def import_verdicts(project, rows, variant="v", get_verdict=get_true_verdict):
    sheet_rows = [{"id": f"c{row:03}", "variant": variant, "verdict": get_verdict(row)} for row in rows]
    project.import_labels(write_sheet("verdicts.csv", sheet_rows))


@pytest.mark.slow
def test_audit_stopped_early_is_weighted_by_stratum(load_project):
    project = load_project(SCORES)
    audit, audited_rows = project.audit("v"), []
    for _ in range(25):
        row = audit.reserve_next_row("ana")
        audit.record_verdict(row, get_true_verdict(row), author="ana")
        audited_rows.append(row)
    flagged = [get_true_verdict(row) == "ungrounded" for row in audited_rows if row < 20]
    passed = [get_true_verdict(row) == "ungrounded" for row in audited_rows if row >= 20]
    true_positives, false_negatives = 20 * sum(flagged) / len(flagged), 180 * sum(passed) / len(passed)
    report = project.agreement()
    assert report.rates[0].corrected.value == pytest.approx((true_positives + false_negatives) / 200)
    assert report.agreement.false_pass.value == pytest.approx(
        false_negatives / (true_positives + false_negatives)
    )
    assert sum(report.confusion) == 25
    assert report.objections[0].startswith("Too few labels to gate on")


@pytest.mark.slow
def test_non_random_labels_do_not_change_audit_estimates(load_project):
    project = load_project(SCORES)
    order = project.audit("v").audit_order.tolist()
    import_verdicts(project, order[:50])
    before = project.agreement()
    import_verdicts(
        project, [row for row in order[70:] if row >= 20 and get_true_verdict(row) == "ungrounded"]
    )
    after = project.agreement()
    assert (after.rates, after.agreement) == (before.rates, before.agreement)
    assert len(after.disagreements) > len(before.disagreements)
    assert "outside the random sample" in after.exclusion_notes[0]


@pytest.mark.slow
def test_non_random_labels_alone_give_no_corrected_rate(load_project):
    project = load_project(SCORES)
    import_verdicts(project, range(30))
    report = project.agreement()
    assert (report.confusion, report.rates[0].corrected) == ((15, 5, 1, 9), None)
    assert any("not known to be a random sample" in objection for objection in report.objections)


@pytest.mark.slow
def test_labels_shared_from_another_variant_are_not_a_random_sample():
    project = score_variants(v=[2] * 20 + [5] * 20, w=[2] * 20 + [5, 4] * 10)
    import_verdicts(project, range(40))
    assert [rate.corrected is None for rate in project.agreement().rates] == [False, True]


def test_unfinished_row_is_offered_again_to_the_same_user(load_project):
    project = load_project(SCORES)
    audit = project.audit("v")
    ana_row, ben_row = audit.reserve_next_row("ana"), audit.reserve_next_row("ben")
    audit.record_verdict(ben_row, "grounded", author="ben")
    assert audit.reserve_next_row("ana") == ana_row != ben_row
    assert audit.undo_last_label("ben") == ben_row


def test_judge_errors_from_triage_are_listed_but_not_counted(load_project):
    project = load_project(SCORES)
    project.triage("v").set_pattern(3, "Judge error", author="ana")
    report = project.agreement()
    assert sum(report.confusion) == 0
    assert report.disagreements[["id", "error", "source"]].to_numpy().tolist() == [
        ["c003", "false fail", "triage"]
    ]
    assert project.audit("v").get_label(3) is None


def test_unsure_verdicts_widen_the_interval_and_refusals_are_never_ungrounded():
    project = score_variants(v=[2] * 10 + [5] * 20 + [REFUSAL] * 10)
    import_verdicts(
        project, range(40), get_verdict=lambda row: "grounded" if 10 <= row < 30 else "ungrounded"
    )
    certain_rate = project.agreement().rates[0].corrected
    import_verdicts(project, range(10, 15), get_verdict=lambda _: "unsure")
    uncertain_rate = project.agreement().rates[0].corrected
    assert certain_rate.value == uncertain_rate.value == 0.25
    assert uncertain_rate.high > certain_rate.high


def test_accurate_judge_with_30_failures_has_no_objections():
    project = score_variants(v=[2] * 30 + [5] * 30)
    import_verdicts(project, range(60), get_verdict=lambda row: "ungrounded" if row < 30 else "grounded")
    assert project.agreement().objections == []


@pytest.mark.slow
def test_two_judges_are_not_pooled(load_project):
    project = load_project([2, 2])
    project.score(write_scripted_suite("suite", references=False, w=[5, 5]), ["w"], deployment="other")
    with pytest.raises(InputError, match="different judges"):
        project.agreement(["v", "w"])
