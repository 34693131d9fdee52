"""Stored answers are classified by the current refusal check, whichever version wrote the store."""

from pathlib import Path
from unittest.mock import Mock

import pytest

from groundboard import Groundboard, StoreError, screen
from groundboard.store import answers
from groundboard.store.database import Store
from tests.support.cli import run_cli
from tests.support.stores import hash_file
from tests.support.suites import REFUSAL, write_scripted_suite

STORE = Path("groundboard.duckdb")


def score_suite():
    suite = write_scripted_suite("suite", a=[REFUSAL, "No comment.", 5])
    run_cli("score", suite, "--judge", "offline", expect=0)


@pytest.fixture(autouse=True)
def store(load_seed):
    load_seed(score_suite)


def upgrade_refusal_check(monkeypatch):
    """Replace the refusal check with a new version, and return the list that records its arguments."""
    checked_texts = []
    monkeypatch.setattr(answers, "compute_refusal_check_version", lambda: 2)
    monkeypatch.setattr(
        screen, "is_refusal", lambda text: checked_texts.append(text) or text == "No comment."
    )
    return checked_texts


def read_refusals(db=STORE):
    project = Groundboard(db)
    return answers.read_answers(project.store, project.select_suite().entry.get_revision("a").content_hash)[
        "refusal"
    ].tolist()


@pytest.mark.slow
def test_checked_answers_are_not_checked_again_after_a_merge(monkeypatch):
    run_cli("merge", STORE, "--db", "merged.duckdb", expect=0)
    monkeypatch.setattr(screen, "is_refusal", pytest.fail)
    assert read_refusals() == read_refusals("merged.duckdb") == [True, False, False]


def test_upgraded_check_applies_to_stored_answers_without_a_write(monkeypatch):
    original_hash = hash_file(STORE)
    upgrade_refusal_check(monkeypatch)
    assert read_refusals() == [False, True, False]
    assert hash_file(STORE) == original_hash


def test_many_answers_are_checked_once_and_the_result_is_saved_in_the_store(monkeypatch):
    monkeypatch.setattr(answers, "MAX_UNSAVED_RESPONSES", 2)
    checked_texts = upgrade_refusal_check(monkeypatch)
    assert read_refusals() == read_refusals() == [False, True, False]
    assert checked_texts.count("No comment.") == 1


def test_many_answers_are_read_from_a_store_that_cannot_be_written(monkeypatch):
    monkeypatch.setattr(answers, "MAX_UNSAVED_RESPONSES", 2)
    monkeypatch.setattr(Store, "write_transaction", Mock(side_effect=StoreError("read-only")))
    upgrade_refusal_check(monkeypatch)
    assert read_refusals() == [False, True, False]


def test_many_answers_are_read_inside_a_snapshot_without_a_write(monkeypatch):
    project, original_hash = Groundboard(), hash_file(STORE)
    content_hash = project.select_suite().entry.get_revision("a").content_hash
    monkeypatch.setattr(answers, "MAX_UNSAVED_RESPONSES", 2)
    upgrade_refusal_check(monkeypatch)
    with project.store.snapshot():
        assert answers.read_answers(project.store, content_hash)["refusal"].tolist() == [False, True, False]
    assert hash_file(STORE) == original_hash
