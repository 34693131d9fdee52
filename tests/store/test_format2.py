"""The migration of the store and sync directory that release 0.2.0 wrote. tests/golden checks the output."""

import shutil
import tarfile
from contextlib import closing
from pathlib import Path

import duckdb
import pytest

from groundboard import Groundboard
from groundboard.model.catalog import Scoring
from groundboard.model.hashing import hash_values
from groundboard.store import judge_links, migrations
from groundboard.store.comments import read_comments
from groundboard.store.database import Store
from groundboard.store.engine import connect_in_memory
from groundboard.store.queries import insert_arrow, list_tables, select_arrow
from groundboard.store.runs import read_runs
from groundboard.store.sign_outs import read_sign_out_time
from tests.golden.inputs import CASE_NOTE, SIGNED_OUT_USER
from tests.store.contents import run_query
from tests.support.stores import add_label, dump_tables, read_label_notes

ARCHIVE = Path(__file__).parents[1] / "fixtures" / "format2.tar.xz"
STORE = Path("groundboard.duckdb")
CLAIMS_JSON = '[{"claim":"A.","verdict":"supported","chunk":1,"quote":"A."}]'


@pytest.fixture(autouse=True)
def store(isolated_environment):
    """Return the store, which stays in format 2 until its first read."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(filter="data")
    return Store(STORE)


def execute_without_migrating(statement, *parameters):
    with duckdb.connect(str(STORE)) as connection:
        connection.execute(statement, parameters)


def list_segments():
    return sorted(Path("remote/pieces").iterdir())


def test_overloaded_columns_move_to_dedicated_tables_or_columns(store):
    ((claims,),) = run_query(STORE, "SELECT reason FROM judgements WHERE reason LIKE '[%'")

    assert read_sign_out_time(store, SIGNED_OUT_USER) == 1799531101.5161712
    assert [note.text for note in read_comments(store, "comment", hash_values("support", "c00"))] == [
        CASE_NOTE
    ]
    assert [link.metric for link in judge_links.read_explainers(store)] == ["claim check"]
    trial_links = judge_links.read_trial_judges(store, "support")
    assert sorted(link.setup.deployment for link in trial_links) == ["judge"] * 2 + ["small-judge"] * 2
    assert judge_links.read_trial_judges(store, "chats") == ()
    assert {(run.command, run.is_batch) for run in read_runs(store, "batched")} == {("score", True)}
    assistant_calls = {run.command: run.assistant_calls for run in read_runs(store, "assistants")}
    assert assistant_calls == {"ask": 20, "settle": None}
    assert run_query(STORE, "SELECT claims, reason FROM judgements WHERE claims IS NOT NULL") == [
        (claims, "")
    ]
    assert not run_query(STORE, "FROM notes WHERE field = 'signed out'")
    assert not run_query(STORE, "FROM labels WHERE kind IN ('comment', 'decision')")
    assert not run_query(STORE, "FROM rechecks WHERE metric = 'claim check'")


def test_a_withdrawn_note_stays_withdrawn(store):
    execute_without_migrating(
        "INSERT INTO labels SELECT * REPLACE (1 AS id, id AS undoes) FROM labels WHERE kind = 'comment'"
    )
    assert read_comments(store, "comment", hash_values("support", "c00")) == []


def test_only_claims_are_moved_out_of_a_reason(store):
    rows = {
        (CLAIMS_JSON, 1, '{"claims": [{}]}'): CLAIMS_JSON,
        ("[]", 0, '{"claims": []}'): "[]",
        ("[]", 0, None): None,
        ("[]", 0, '{"score": 0, "reason": "[]"}'): None,
        (CLAIMS_JSON, 5, "Its claims are supported."): None,
        (CLAIMS_JSON.replace(":1,", ":not JSON,"), 1, "claims"): None,
    }
    for index, row in enumerate(rows, 1):
        execute_without_migrating(
            """INSERT INTO judgements SELECT * REPLACE (? AS id, ? AS reason, ? AS score, ? AS raw_reply)
               FROM judgements LIMIT 1""",
            index,
            *row,
        )
    with store.read_transaction() as connection:
        migrated = connection.execute(
            "SELECT claims, reason FROM judgements WHERE id < 9 AND id > 0"
        ).fetchall()
    assert migrated == [(claims, "" if claims else reason) for (reason, *_), claims in rows.items()]


def test_linking_a_migrated_judge_again_adds_no_row(store):
    def build_scoring(link):
        return Scoring(**link._asdict(), rubric=None)

    before = dump_tables(STORE)
    with store.transaction():
        judge_links.add_explainer(store, build_scoring(judge_links.read_explainers(store)[0]))
        for link in judge_links.read_trial_judges(store, "support"):
            judge_links.add_trial_judge(store, "support", build_scoring(link))
    assert dump_tables(STORE) == before


def test_judge_link_without_its_setup_is_hidden(store):
    execute_without_migrating("DELETE FROM setups WHERE deployment = 'small-judge'")
    assert {link.setup.deployment for link in judge_links.read_trial_judges(store, "support")} == {"judge"}


def migrate_rows(tables):
    """Return the rows that `tables` of format 2 become in an otherwise empty database, as a segment's do."""
    with closing(connect_in_memory()) as connection:
        connection.execute("".join(migrations.MIGRATIONS[:2]))
        for table, rows in tables.items():
            insert_arrow(connection, table, rows)
        migrations.apply_migrations(connection, 2)
        return {
            (table, repr(row))
            for table in set(list_tables(connection)) - set(migrations.LOCAL_TABLES)
            for row in connection.execute(f"FROM {table}").fetchall()
        }


def test_rows_migrate_to_the_same_values_without_the_other_tables():
    with duckdb.connect(str(STORE), read_only=True) as connection:
        names = ("notes", "labels", "rechecks", "runs", "judgements")
        tables = {name: select_arrow(connection, f"FROM {name}") for name in names}
    parts = [migrate_rows({name: rows}) for name, rows in tables.items()]
    expected = {(table, repr(row)) for table, rows in dump_tables(STORE).items() for row in rows}
    migrated_tables = {table for part in parts for table, _ in part}
    assert set().union(*parts) == {entry for entry in expected if entry[0] in migrated_tables}


def test_rowids_have_no_gaps_and_sync_records_of_renumbered_rows_are_deleted(store):
    execute_without_migrating("INSERT INTO synced_rows VALUES ('only judgements', 'judgements', 0, 204)")
    queries = [f"SELECT rowid, id FROM {table} ORDER BY rowid" for table in ("judgements", "runs")]
    queries.append("SELECT rowid, content, position FROM answers ORDER BY rowid")
    before = [run_query(STORE, statement) for statement in queries]

    for table, rows in dump_tables(STORE).items():
        assert run_query(STORE, f"SELECT coalesce(max(rowid) + 1, 0) FROM {table}") == [(len(rows),)]
    assert [run_query(STORE, statement) for statement in queries] == before
    assert run_query(STORE, "SELECT piece FROM synced_rows") == [("only judgements",)]


def test_a_migrated_store_exchanges_nothing_with_its_old_remote_and_then_only_new_rows():
    before, segments = dump_tables(STORE), list_segments()
    Groundboard().sync("remote")
    assert (dump_tables(STORE), list_segments()) == (before, segments)

    add_label(STORE, "after the migration")
    assert Groundboard().sync("remote").sent == {"labels": 1}
    Groundboard("other.duckdb").sync("remote")
    assert dump_tables("other.duckdb") == dump_tables(STORE)


def test_a_format_2_segment_is_read_after_format_3_segments():
    late_segment = list_segments()[-1]
    shutil.move(late_segment, "late")
    add_label("other.duckdb", "in format 3")
    Groundboard("other.duckdb").sync("remote")
    shutil.move("late", late_segment)

    for path in ("other.duckdb", STORE):
        Groundboard(path).sync("remote")
    assert dump_tables("other.duckdb") == dump_tables(STORE)
    assert "in format 3" in read_label_notes(STORE)


def test_merging_an_unmigrated_copy_adds_nothing():
    shutil.copy(STORE, "copy.duckdb")
    before = dump_tables(STORE)
    Groundboard().merge("copy.duckdb")
    assert dump_tables(STORE) == before
