import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pytest

from groundboard import StoreError
from groundboard.store import database, engine, migrations
from groundboard.store.database import Store
from tests.store.contents import run_query
from tests.support.cli import run_cli
from tests.support.forked import ForkedCommand
from tests.support.suites import write_scripted_suite

STORE_PATH = Path("it's here.duckdb")


def add_text(store):
    with store.write_transaction() as connection:
        connection.execute("INSERT INTO texts SELECT count(*), 'text' FROM texts")


def count_texts(store):
    with store.read_transaction() as connection:
        return connection.execute("SELECT count(DISTINCT id) FROM texts").fetchall()[0][0]


def execute_sql(sql):
    with duckdb.connect(str(STORE_PATH)) as connection:
        connection.execute(sql)


def create_store():
    add_text(Store(STORE_PATH))


@pytest.fixture
def store(load_seed):
    load_seed(create_store)
    return Store(STORE_PATH)


def append_migration(monkeypatch, statements):
    extended_migrations = (*migrations.MIGRATIONS, statements)
    for module in (database, migrations):
        monkeypatch.setattr(module, "MIGRATIONS", extended_migrations)
    return len(extended_migrations)


@pytest.mark.parametrize(
    ("corrupt_store", "message"),
    [
        (lambda: execute_sql("INSERT INTO migrations VALUES (99, now())"), "Upgrade Groundboard"),
        (lambda: execute_sql("DROP TABLE migrations"), "not a Groundboard store"),
        (lambda: STORE_PATH.write_bytes(STORE_PATH.read_bytes()[:5000]), "damaged"),
    ],
)
def test_unreadable_store_is_rejected_and_left_unchanged(store, corrupt_store, message):
    corrupt_store()
    original_bytes = STORE_PATH.read_bytes()
    write_scripted_suite("suite", a=[5])
    for command in (["board"], ["score", "suite", "--judge", "offline"]):
        assert message in run_cli(*command, "--db", STORE_PATH, expect=2).stderr
    assert STORE_PATH.read_bytes() == original_bytes


def test_a_store_upgraded_under_a_running_process_is_not_written(store):
    count_texts(store)  # The first use checks the format, and later ones do not.
    execute_sql("INSERT INTO migrations VALUES (99, now())")
    with pytest.raises(StoreError, match="newer Groundboard"):
        add_text(store)
    assert run_query(STORE_PATH, "SELECT count(*) FROM texts") == [(1,)]


def test_an_older_store_is_migrated_once_and_keeps_its_rows(store, monkeypatch):
    version = append_migration(monkeypatch, "CREATE TABLE added (id BIGINT)")
    assert count_texts(Store(STORE_PATH)) == count_texts(Store(STORE_PATH)) == 1
    assert run_query(STORE_PATH, "SELECT count(*), max(version) FROM migrations") == [(version, version)]


def test_a_migration_that_fails_changes_nothing(store, monkeypatch):
    version = append_migration(monkeypatch, "DELETE FROM texts; SELECT error('halfway')")
    with pytest.raises(duckdb.Error, match="halfway"):
        count_texts(Store(STORE_PATH))
    assert run_query(STORE_PATH, "SELECT (SELECT count(*) FROM texts), max(version) FROM migrations") == [
        (1, version - 1)
    ]


def test_new_store_has_the_pinned_storage_version_regardless_of_duckdb_default(monkeypatch):
    monkeypatch.setitem(engine._ENGINE_CONFIG, "storage_compatibility_version", "v1.4.0")
    add_text(Store(STORE_PATH))
    tags = run_query(STORE_PATH, "SELECT tags['storage_version'] FROM duckdb_databases() WHERE NOT internal")
    assert tags == [("v2.0.0+",)]


def test_failed_write_rolls_back_and_releases_the_lock(store):
    with pytest.raises(KeyboardInterrupt), store.write_transaction() as connection:
        connection.execute("DELETE FROM texts")
        raise KeyboardInterrupt
    assert count_texts(store) == 1


def test_a_cached_read_is_repeated_only_after_a_write(store):
    read_results = []

    def record_count(store):
        read_results.append(count_texts(store))
        return read_results[-1]

    assert store.read_cached(record_count) == store.read_cached(record_count) == 1
    add_text(Store(STORE_PATH))
    assert store.read_cached(record_count) == store.read_cached(record_count) == 2
    assert read_results == [1, 2]


def test_cached_read_in_a_transaction_sees_its_writes_and_is_not_cached(store):
    assert store.read_cached(count_texts) == 1
    with pytest.raises(KeyboardInterrupt), store.write_transaction() as connection:
        connection.execute("DELETE FROM texts")
        assert store.read_cached(count_texts) == 0
        raise KeyboardInterrupt
    assert store.read_cached(count_texts) == 1


def test_partially_fetched_result_does_not_lock_the_file(store):
    with store.read_transaction() as connection:
        result = connection.execute("FROM texts, range(1000000)")
        result.fetchone()
    add_text(Store(STORE_PATH))
    assert count_texts(store) == 2


def add_texts_when_ready(path, barrier, text_count):
    store = Store(path)
    barrier.wait(timeout=120)
    for _ in range(text_count):
        add_text(store)


@pytest.mark.slow
def test_writes_from_threads_and_processes_are_serialized(store):
    def add_and_count_texts(_):
        for _ in range(3):
            previous_count = count_texts(store)
            add_text(store)
            assert count_texts(store) > previous_count

    context = multiprocessing.get_context("forkserver")  # The server that `ForkedCommand` uses.
    barrier = context.Barrier(2)
    process = context.Process(
        target=add_texts_when_ready, args=(STORE_PATH.resolve(), barrier, 9), daemon=True
    )
    process.start()
    barrier.wait(timeout=120)
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(add_and_count_texts, range(3)))
    process.join(120)
    assert (process.exitcode, count_texts(store)) == (0, 19)


@pytest.mark.slow
def test_store_locked_by_another_program_is_reported(store):
    with duckdb.connect(str(STORE_PATH)):
        assert (
            "held open by another program"
            in ForkedCommand("board", "--db", STORE_PATH).wait_for_exit(2).stderr
        )


def test_lock_timeout_raises_store_error(store, monkeypatch):
    monkeypatch.setattr(database, "LOCK_TIMEOUT_SECONDS", 0.01)
    with Store(STORE_PATH).acquire_lock(), pytest.raises(StoreError, match="Another Groundboard process"):
        count_texts(store)
