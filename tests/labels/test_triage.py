from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from groundboard.api import Groundboard
from groundboard.model.errors import InputError
from groundboard.store.database import Store
from groundboard.store.merge import merge_stores
from tests.labels.helpers import get_patterns_by_case_id, score_variants, write_settings
from tests.support.suites import REFUSAL, write_scripted_suite

pytestmark = pytest.mark.usefixtures("fake_judge", "empty_store")


def label_cases(triage, **patterns):
    for case_id, pattern in patterns.items():
        triage.set_pattern(triage.find_row(case_id), pattern, author="ana")


def test_queue_holds_failures_and_wraps_around_to_unlabeled_rows():
    triage = score_variants(v=[1, 2, 3, 4, 5]).triage("v")
    first, second, third = triage.queue
    assert sorted(triage.queue) == [0, 1, 2]
    assert triage.reserve_next_row("ana") == first
    triage.set_pattern(second, "gap-FILLING", author="ana")
    assert triage.reserve_next_row("ana", after=first) == third
    triage.set_pattern(third, "Judge error", author="ana")
    assert triage.reserve_next_row("ana", after=third) == first
    triage.set_pattern(first, "Judge error", author="ana")
    assert triage.reserve_next_row("ana") is None
    assert triage.get_label(second).value == "Gap filling"
    assert triage.pattern_counts.progress_text == "3 of 3 failing rows labelled"


def test_two_users_get_different_rows_until_one_remains(load_project):
    triage = load_project([2, 2]).triage("v")
    ana_row, ben_row = triage.reserve_next_row("ana"), triage.reserve_next_row("ben")
    assert ana_row != ben_row
    triage.set_pattern(ana_row, "Gap filling", author="ana")
    assert triage.reserve_next_row("ana") == ben_row


@pytest.mark.slow
def test_label_is_tied_to_the_answer_across_rescores_and_variants():
    project = score_variants(a=[2, 2], b=[2, 1])
    label_cases(project.triage("a"), c000="Gap filling", c001="Derived claim")
    project.rescore(deployment="other")
    assert get_patterns_by_case_id("a") == {"c000": "Gap filling", "c001": "Derived claim"}
    assert get_patterns_by_case_id("b") == {"c000": "Gap filling"}
    project.score(write_scripted_suite("suite", references=False, a=[1, 2]), ["a"])
    assert get_patterns_by_case_id("a") == {"c001": "Derived claim"}
    assert len(get_patterns_by_case_id("a@1")) == 2


def test_undo_reverts_only_the_authors_last_label_and_keeps_history(load_project):
    triage = load_project([2, 2]).triage("v")
    triage.set_pattern(0, "Gap filling", author="ana")
    triage.set_pattern(0, "Derived claim", author="ana")
    triage.set_pattern(1, "Judge error", author="ben")
    assert triage.undo_last_label("ana") == 0
    assert get_patterns_by_case_id("v") == {"c000": "Gap filling", "c001": "Judge error"}
    assert [triage.undo_last_label("ana"), triage.undo_last_label("ana")] == [0, None]
    assert get_patterns_by_case_id("v") == {"c001": "Judge error"}
    assert [entry.undoes is not None for entry in triage.get_history(0)] == [False, False, True, True]


def test_note_is_not_a_label_and_survives_labeling(load_project):
    triage = load_project([2]).triage("v")
    triage.set_note(0, "ask legal", author="ana")
    assert (triage.pattern_counts.labeled_count, triage.reserve_next_row("ana")) == (0, 0)
    assert triage.set_pattern(0, "Gap filling", author="ben").note == "ask legal"
    with pytest.raises(InputError, match="longer than the limit"):
        triage.set_note(0, "x" * 10_001, author="ana")


@pytest.mark.slow
def test_concurrent_labeling_loses_no_labels():
    shared_triage = score_variants(v=[2] * 4).triage("v")

    def label_all_rows(worker_index):
        triage = shared_triage if worker_index % 2 else Groundboard().triage("v")
        for row in range(4):
            triage.set_pattern(row, "Gap filling", author=f"person {worker_index}")
            assert triage.pattern_counts.labeled_count > row

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(label_all_rows, range(4)))
    assert [len({entry.author for entry in shared_triage.get_history(row)}) for row in range(4)] == [4] * 4


def test_merged_label_with_a_future_timestamp_does_not_override_later_labels(
    load_project, monkeypatch, tmp_path
):
    project = load_project([2, 2])
    (tmp_path / "other.duckdb").write_bytes(project.store.path.read_bytes())
    with monkeypatch.context() as patch:
        patch.setattr("groundboard.store.labels.get_utc_now", lambda: datetime(2100, 1, 1))
        label_cases(Groundboard("other.duckdb").triage("v"), c000="Derived claim")
    triage = project.triage("v")
    label_cases(triage, c001="Gap filling")
    merge_stores(project.store, Store(tmp_path / "other.duckdb"))
    assert triage.pattern_counts.labeled_count == 2
    label_cases(triage, c000="Judge error")
    assert get_patterns_by_case_id("v")["c000"] == "Judge error"


def test_open_queue_reflects_a_restored_store(load_project):
    project = load_project([2])
    backup, triage = project.store.path.read_bytes(), project.triage("v")
    label_cases(triage, c000="Gap filling")
    assert triage.pattern_counts.labeled_count == 1
    project.store.path.write_bytes(backup)
    assert triage.pattern_counts.labeled_count == 0


def test_custom_patterns_are_offered_and_labels_survive_their_removal(load_project):
    load_project([2, 2])
    write_settings(
        '[patterns."Wrong currency"]\ngoes_to = "Finance"\n[patterns."gap filling"]\nfirst_fix = "ask"'
    )
    triage = Groundboard().triage("v")
    label_cases(triage, c000="wrong currency", c001="Gap filling")
    assert triage.pattern_counts.by_destination == {"finance": 1, "generation": 1}
    assert triage.pattern_counts.next_step.headline.endswith(
        "Gap filling (1 of 2 labelled rows). First fix: ask."
    )
    with pytest.raises(InputError, match=r"no pattern 'Typo'.*Wrong currency"):
        label_cases(triage, c000="Typo")
    write_settings("")
    assert Groundboard().triage("v").pattern_counts.by_destination == {"unrouted": 1, "generation": 1}


@pytest.mark.slow
def test_targeted_pattern_rows_are_tracked_in_the_candidate(fake_judge):
    fake_judge.script = lambda call: 5 if call.response == REFUSAL and call.metric == "groundedness" else None
    directory = write_scripted_suite("suite", references=False, a=[2] * 7, b=[5, 4, 1, 3, REFUSAL, None, 5])
    (directory / "variants.toml").write_text('[b]\naims_at = "gap filling"\n')
    project = Groundboard()
    project.score(directory, allow_missing=True)
    assert "no row of a has that label" in project.aim(project.compare("a", "b")).summary
    label_cases(project.triage("a"), **{f"c00{index}": "Gap filling" for index in range(6)})
    assert project.aim(project.compare("a", "b")).summary == (
        "b aims at Gap filling. Of 6 such rows in a, 2 were fixed, 1 stayed, 2 became non-answers "
        "and 1 could not be compared."
    )
    assert project.aim(project.compare("b", "a")) is None


def test_duplicate_label_is_stored_once(load_project):
    triage = load_project([2, 2]).triage("v")
    first, duplicate = (triage.set_pattern(0, "Gap filling", author="ana") for _ in range(2))
    assert first == duplicate
    triage.undo_last_label("ana")
    assert triage.get_label(0) is None
