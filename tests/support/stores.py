"""Helpers that inspect, modify and corrupt stores."""

import hashlib
from pathlib import Path

from groundboard import Groundboard
from groundboard.model.clock import get_utc_now
from groundboard.model.hashing import generate_random_id
from groundboard.store.database import Store
from groundboard.store.migrations import LOCAL_TABLES
from groundboard.store.queries import insert_rows, list_tables


def dump_tables(db, *, local=False):
    """Return each table's sorted rows. Tables that a merge does not copy are included only with `local`."""
    with Store(Path(db)).read_transaction() as connection:
        return {
            table: connection.execute(f"FROM {table} ORDER BY ALL").fetchall()
            for table in list_tables(connection)
            if local or table not in LOCAL_TABLES
        }


def read_visible_results(db, suite=None):
    """Return what a user sees: the scoreboard as JSON, and the CSV export with every score and reason."""
    project = Groundboard(db, suite=suite)
    return project.board().to_json(), project.select_suite().export_rows("csv")


def hash_file(file):
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()


def add_label(db, note):
    row = {
        "id": generate_random_id(),
        "created_at": get_utc_now(),
        "author": "test",
        "answer": 1,
        "kind": "pattern",
    }
    row |= {
        "value": "invented",
        "note": note,
        "imported": False,
        "suite": "s",
        "variant": "v",
        "case_id": "c",
    }
    with Store(Path(db)).write_transaction() as connection:
        insert_rows(connection, "labels", [row])


def read_label_notes(db):
    with Store(Path(db)).read_transaction() as connection:
        return sorted(note for (note,) in connection.execute("SELECT note FROM labels").fetchall())


def corrupt_table(db, table):
    """Overwrite a data block of `table`, which opening the store does not read."""
    with Store(Path(db)).read_transaction() as connection:
        query = "SELECT max(block_id) FROM pragma_storage_info(?) WHERE segment_type = 'VARCHAR'"
        ((block,),) = connection.execute(query, [table]).fetchall()
    with Path(db).open("r+b") as file:
        file.seek(3 * 4096 + block * 256 * 1024 + 100)  # Three headers, then blocks of 256 KiB.
        file.write(b"damage" * 100)
