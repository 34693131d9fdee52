import os
import shutil
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from types import SimpleNamespace

import duckdb
import pytest

from groundboard import Groundboard
from groundboard.model import atomic_write
from groundboard.store import output_files
from groundboard.store.database import Store
from tests.support.cli import run_cli
from tests.support.forked import ForkedCommand
from tests.support.stores import add_label, corrupt_table, dump_tables, hash_file, read_label_notes
from tests.support.suites import write_scripted_suite

STORE = Path("groundboard.duckdb")
BACKUP = Path("backup.duckdb")


def score_and_back_up():
    run_cli("score", write_scripted_suite("suite", baseline=[2, 5, 5]), "--judge", "offline", expect=0)
    add_label(STORE, "kept")
    run_cli("backup", BACKUP, expect=0)


@pytest.fixture(autouse=True)
def seeded_store(load_seed):
    load_seed(score_and_back_up)


def test_backup_is_a_single_file_with_the_rows_and_permissions_of_the_store():
    STORE.chmod(0o600)
    Path("backups").mkdir()
    record = run_cli("backup", "backups/monday.duckdb", "--json", expect=0).json
    (file,) = Path("backups").iterdir()
    assert (record["file"], record["bytes"]) == (str(file), file.stat().st_size)
    assert file.stat().st_mode & 0o777 == 0o600
    assert dump_tables(file, local=True) == dump_tables(STORE, local=True)


def test_backup_overwrites_an_existing_file_only_with_force():
    Path("copy.duckdb").write_text("precious")
    assert "--force" in run_cli("backup", "copy.duckdb", expect=2).stderr
    assert Path("copy.duckdb").read_text() == "precious"
    run_cli("backup", "copy.duckdb", "--force", expect=0)
    assert dump_tables("copy.duckdb") == dump_tables(STORE)


def test_wal_of_an_overwritten_backup_is_not_replayed():
    with duckdb.connect(BACKUP) as connection:
        connection.execute("PRAGMA disable_checkpoint_on_shutdown; DELETE FROM labels")
    run_cli("backup", BACKUP, "--force", expect=0)
    assert read_label_notes(BACKUP) == ["kept"]


@pytest.mark.parametrize(
    "output_path", [STORE, f"suite/../{STORE}", f"{STORE}.wal", f"{STORE}.lock", "soft", "hard"]
)
def test_backup_refuses_to_overwrite_the_store(output_path):
    Path("soft").symlink_to(STORE)
    os.link(STORE, "hard")
    snapshot = hash_file(STORE)
    assert "the store itself" in run_cli("backup", output_path, "--force", expect=2).stderr
    assert hash_file(STORE) == snapshot


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["suite", "--force"], "suite is not a file"),
        (["nowhere/copy.duckdb"], "Check that its directory exists"),
        (["copy.duckdb", "--db", "typo.duckdb"], "no store at typo.duckdb"),
    ],
)
def test_invalid_path_exits_2_and_writes_nothing(args, message):
    snapshot = set(Path().iterdir())
    assert message in run_cli("backup", *args, expect=2).stderr
    assert set(Path().iterdir()) == snapshot


def test_a_damaged_store_does_not_replace_a_good_backup():
    snapshot = hash_file(BACKUP)
    corrupt_table(STORE, "texts")
    assert f"{STORE} is damaged" in run_cli("backup", BACKUP, "--force", expect=2).stderr
    assert hash_file(BACKUP) == snapshot


def test_a_backup_started_during_a_write_transaction_includes_its_commit():
    with ThreadPoolExecutor(1) as executor:
        with Store(STORE).write_transaction() as connection:
            connection.execute("UPDATE labels SET note = 'committed'")
            backup = executor.submit(Groundboard().backup, "copy.duckdb")
            wait([backup], timeout=0.1)  # A backup that ignored the lock would copy the file here.
        backup.result()
    assert read_label_notes("copy.duckdb") == ["committed"]


@pytest.mark.slow
def test_backups_during_scoring_are_consistent_snapshots(fake_judge):
    fake_judge.latency = 0.04
    score_process = ForkedCommand("score", write_scripted_suite("large", live=[4] * 150), "--concurrency", 4)
    backups = []
    while score_process.is_running:
        run_cli("backup", "copy.duckdb", "--force", expect=0)
        backups.append(dump_tables("copy.duckdb"))
    score_process.wait_for_exit(0)
    final_tables = dump_tables(STORE)
    assert len({len(backup["judgements"]) for backup in backups}) > 1
    for backup in backups:
        assert all(row in final_tables[table] for table, rows in backup.items() for row in rows)
        assert {row[2] for row in backup["judgements"]} == {row[0] for row in backup["runs"]}


@pytest.mark.parametrize("later_write_count", [1, 2])
def test_restored_backup_with_a_stale_wal_reports_the_wal_file(later_write_count):
    for _ in range(later_write_count):
        add_label(STORE, "later")
    with duckdb.connect(STORE) as connection:
        connection.execute("PRAGMA disable_checkpoint_on_shutdown; DELETE FROM labels")
    shutil.copy(BACKUP, STORE)
    assert f"{STORE}.wal is the log of another copy" in run_cli("board", expect=2).stderr
    Path(f"{STORE}.wal").unlink()
    assert read_label_notes(STORE) == ["kept"]


@pytest.mark.parametrize(("platform", "is_private"), [("linux", True), ("win32", False)])
def test_temporary_directory_is_private_except_on_windows(monkeypatch, platform, is_private):
    monkeypatch.setattr(atomic_write, "sys", SimpleNamespace(platform=platform))
    Path("ordinary").mkdir()
    with output_files.stage_output_file(Path("out.csv"), Store(STORE), overwrite=False) as draft:
        draft.touch()
        assert draft.parent.stat().st_mode == (0o40700 if is_private else Path("ordinary").stat().st_mode)
