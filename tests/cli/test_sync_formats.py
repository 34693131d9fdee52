"""Sync with the format 2 store and remote that release 0.2.0 wrote."""

import tarfile
from pathlib import Path

import pytest

from groundboard import Groundboard
from groundboard.store.database import Store
from groundboard.store.union import list_shared_tables
from tests.support.stores import add_label, dump_tables

ARCHIVE = Path(__file__).parents[1] / "fixtures" / "format2.tar.xz"
RELEASED_STORE = "groundboard.duckdb"


@pytest.fixture
def released_segments():
    """Extract the store and its remote, and return the paths of the segments, oldest first."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(
            members=[item for item in archive if item.name.startswith((RELEASED_STORE, "remote"))]
        )
    return sorted(Path("remote/pieces").iterdir())


def sync_store(db):
    report = Groundboard(db).sync("remote")
    assert not report.problems
    return report


def assert_sync_transfers_nothing(db):
    report = sync_store(db)
    assert (report.bytes_received, report.bytes_sent) == (0, 0)


def test_migrated_store_does_not_transfer_its_existing_rows_again(released_segments):
    tables = dump_tables(RELEASED_STORE)
    report = sync_store(RELEASED_STORE)
    assert not report.received and not report.sent
    assert dump_tables(RELEASED_STORE) == tables
    assert_sync_transfers_nothing(RELEASED_STORE)

    add_label(RELEASED_STORE, "after the migration")
    assert sync_store(RELEASED_STORE).sent == {"labels": 1}
    sync_store("new")
    assert dump_tables("new") == dump_tables(RELEASED_STORE)


def test_delayed_old_format_segment_is_migrated_like_a_store(released_segments):
    delayed_segment = released_segments[-1].rename("delayed")
    assert not sync_store("new").sent
    add_label("new", "in the current format")
    assert sync_store("new").sent == {"labels": 1}

    delayed_segment.rename(released_segments[-1])
    report = sync_store("new")
    assert report.received and not report.sent
    assert_sync_transfers_nothing("new")
    assert sync_store(RELEASED_STORE).received == {"labels": 1}
    assert dump_tables("new") == dump_tables(RELEASED_STORE)


def test_migrations_leave_no_gap_in_the_rowids_that_sync_records(released_segments):
    with Store(Path(RELEASED_STORE)).read_transaction() as connection:
        for table in list_shared_tables(connection):
            row_ids = connection.sql(f"SELECT rowid FROM {table} ORDER BY rowid").fetchnumpy()["rowid"]
            assert row_ids.tolist() == list(range(len(row_ids))), table
