"""An unusable store gives a clear error message and exit code 2, and keeps its data."""

import json
import os
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import pytest

from tests.support.cli import run_cli
from tests.support.forked import ForkedCommand, drop_privileges, limit_file_size
from tests.support.stores import (
    add_label,
    corrupt_table,
    dump_tables,
    hash_file,
    read_label_notes,
    read_visible_results,
)
from tests.support.suites import build_cases, write_scripted_suite

STORE = Path("team/store.duckdb")
DB_FLAGS = ("--db", STORE)
WRITE_COMMANDS = {
    "score": ("score", "later", "--judge", "offline"),
    "import": ("import", "results.jsonl", "--variant", "old"),
    "merge": ("merge", "other.duckdb"),
    "describe": ("variant", "describe", "v", "A description"),
}
COMMANDS = WRITE_COMMANDS | {"board": ("board",), "export": ("export", "--out", "rows.csv")}


CORRUPTIONS = {
    "truncated to a quarter": lambda: os.truncate(STORE, STORE.stat().st_size // 4),
    "truncated to 100 bytes": lambda: os.truncate(STORE, 100),
    "header": lambda: STORE.write_bytes(bytes(8192) + STORE.read_bytes()[8192:]),
}


def build_stores():
    STORE.parent.mkdir()
    run_cli("score", write_scripted_suite("earlier", v=[2, 5]), "--judge", "offline", *DB_FLAGS, expect=0)
    add_label(STORE, "earlier")
    write_scripted_suite("later", v=[4] * 40)
    rows = (case | {"response": "So.", "groundedness": 4} for case in build_cases(40))
    Path("results.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    run_cli(*WRITE_COMMANDS["import"], "--db", "other.duckdb", expect=0)


@pytest.fixture(autouse=True)
def seeded_stores(load_seed, monkeypatch):
    """Seed the stores in a directory that other users can access, unlike pytest's `tmp_path`."""
    with TemporaryDirectory() as directory:
        Path(directory).chmod(0o777)
        monkeypatch.chdir(directory)
        load_seed(build_stores)
        yield
        STORE.parent.chmod(0o755)


def make_read_only(*, include_directory):
    for file in STORE.parent.iterdir():
        file.chmod(0o444 if include_directory or file == STORE else 0o666)
    STORE.parent.chmod(0o555 if include_directory else 0o777)


@pytest.mark.slow
@pytest.mark.parametrize("command_name", WRITE_COMMANDS)
@pytest.mark.parametrize("max_file_bytes", [500, 100_000])
def test_full_disk_exits_2_and_preserves_the_store(command_name, max_file_bytes):
    snapshot = read_visible_results(STORE, "earlier")
    stderr = (
        ForkedCommand(
            *WRITE_COMMANDS[command_name], *DB_FLAGS, prepare=partial(limit_file_size, max_file_bytes)
        )
        .wait_for_exit(2)
        .stderr
    )
    assert "disk is full" in stderr or "disk has room" in stderr
    assert (read_visible_results(STORE, "earlier"), read_label_notes(STORE)) == (snapshot, ["earlier"])
    run_cli(*WRITE_COMMANDS[command_name], *DB_FLAGS, expect=0)


@pytest.mark.slow
@pytest.mark.parametrize("command", [("backup", "rows.csv"), ("export", "--out", "rows.csv")])
def test_full_disk_preserves_the_existing_output_file(command):
    Path("rows.csv").write_text("original")
    snapshot = set(Path().iterdir())
    result = ForkedCommand(
        *command, "--force", *DB_FLAGS, prepare=partial(limit_file_size, 500)
    ).wait_for_exit(2)
    assert "has room" in result.stderr
    assert set(Path().iterdir()) == snapshot and Path("rows.csv").read_text() == "original"


@pytest.mark.slow
@pytest.mark.parametrize("command_name", WRITE_COMMANDS)
@pytest.mark.parametrize("include_directory", [False, True])
def test_read_only_store_exits_2_and_is_unchanged(command_name, include_directory):
    Path("other.duckdb.lock").chmod(0o666)
    snapshot = hash_file(STORE)
    make_read_only(include_directory=include_directory)
    assert (
        "read-only"
        in ForkedCommand(*WRITE_COMMANDS[command_name], *DB_FLAGS, prepare=drop_privileges)
        .wait_for_exit(2)
        .stderr
    )
    assert hash_file(STORE) == snapshot


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", [("merge", STORE, "--db", "copy.duckdb"), ("backup", "copy.duckdb", *DB_FLAGS)]
)
def test_a_read_only_store_can_be_merged_and_backed_up(command):
    expected = dump_tables(STORE)
    make_read_only(include_directory=True)
    ForkedCommand(*command, prepare=drop_privileges).wait_for_exit(0)
    assert dump_tables("copy.duckdb") == expected


@pytest.mark.parametrize("command_name", COMMANDS)
@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_store_exits_2_and_is_unchanged(command_name, corruption):
    CORRUPTIONS[corruption]()
    snapshot = hash_file(STORE)
    assert f"{STORE} is damaged" in run_cli(*COMMANDS[command_name], *DB_FLAGS, expect=2).stderr
    assert hash_file(STORE) == snapshot


@pytest.mark.slow
@pytest.mark.parametrize("command_name", COMMANDS)
def test_corrupt_block_leaves_other_tables_readable(command_name):
    corrupt_table(STORE, "scorings")
    assert f"{STORE} is damaged" in run_cli(*COMMANDS[command_name], *DB_FLAGS, expect=2).stderr
    assert read_label_notes(STORE) == ["earlier"]


@pytest.mark.slow
@pytest.mark.parametrize("command_name", COMMANDS)
def test_store_locked_by_another_program_exits_2_and_is_unchanged(command_name):
    snapshot = dump_tables(STORE)
    with duckdb.connect(STORE):
        assert (
            "held open by another program"
            in ForkedCommand(*COMMANDS[command_name], *DB_FLAGS).wait_for_exit(2).stderr
        )
    assert dump_tables(STORE) == snapshot
    run_cli(*COMMANDS[command_name], *DB_FLAGS, expect=0)
