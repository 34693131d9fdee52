"""SIGKILL at random times: 50 kills, of which `make test` runs 1. KILL_ROUNDS multiplies the count."""

import json
import os
import random
import shutil
import time
from functools import partial
from pathlib import Path

import pytest

from tests.support.cli import run_cli
from tests.support.forked import ForkedCommand, add_future_migration
from tests.support.parametrization import mark_slow
from tests.support.stores import add_label, dump_tables, read_label_notes, read_visible_results
from tests.support.suites import build_cases, write_scripted_suite

KILL_ROUNDS = int(os.environ.get("KILL_ROUNDS", 1))
STORE, INITIAL_STORE = Path("work/store.duckdb"), Path("start.duckdb")
DB_FLAGS = ("--db", STORE)
# With seed 0 the kill comes at 84% of a clean run's duration, when the command is writing.
KILL_PLANS = pytest.mark.parametrize(("kill_count", "seed"), [(1, 0), mark_slow(12, 13)])


def build_store():
    run_cli(
        "score",
        write_scripted_suite("earlier", v=[2, 5]),
        "--judge",
        "offline",
        "--db",
        INITIAL_STORE,
        expect=0,
    )
    add_label(INITIAL_STORE, "earlier")


@pytest.fixture(autouse=True)
def seeded_store(load_seed):
    load_seed(build_store)


def reset_store():
    shutil.rmtree(STORE.parent, ignore_errors=True)
    STORE.parent.mkdir()
    shutil.copy(INITIAL_STORE, STORE)


def run_with_kills(kill_count, seed, *args, prepare=None, before_run=lambda: None):
    """Run the command `args`. Yield after a clean run, and after each kill that hit a running process."""
    rng = random.Random(seed)
    reset_store()
    before_run()
    clean_process = ForkedCommand(*args, *DB_FLAGS, prepare=prepare)
    start_time = time.monotonic()
    clean_process.wait_for_exit(0)
    duration = time.monotonic() - start_time
    yield
    remaining_kills = kill_count * KILL_ROUNDS
    while remaining_kills:
        reset_store()
        before_run()
        delay = rng.uniform(0, duration)
        if ForkedCommand(*args, *DB_FLAGS, prepare=prepare).kill_after(delay):
            remaining_kills -= 1
            assert "earlier" in read_label_notes(STORE)
            yield
        else:
            duration = delay  # The command finished first, so shorten the next delays.


def write_results(row_count):
    """Write a results file of `row_count` rows, and return the arguments that import it."""
    rows = (
        case | {"response": f"Answer {index}.", "groundedness": index % 5 + 1, "relevance": 4}
        for index, case in enumerate(build_cases(row_count))
    )
    Path("results.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return "import", "results.jsonl", "--variant", "old"


def read_suite_names():
    return {row[2] for row in dump_tables(STORE)["scorings"]}


def count_table_rows():
    return {table: len(rows) for table, rows in dump_tables(STORE).items()}


@pytest.mark.slow
def test_killed_score_repeats_at_most_one_second_of_calls(fake_judge):
    concurrency, latency = 4, 0.05
    calls_per_second = concurrency / latency
    suite = write_scripted_suite("suite", live=[2, 5] * 30)

    def reset_judge():
        fake_judge.reset()
        fake_judge.latency = latency

    kills = run_with_kills(11, 11, "score", suite, "--concurrency", concurrency, before_run=reset_judge)
    next(kills)
    expected, required_calls = read_visible_results(STORE), len(fake_judge.calls)
    assert required_calls > 2 * calls_per_second
    for _ in kills:
        fake_judge.latency = 0
        run_cli("score", suite, *DB_FLAGS, expect=0)
        assert required_calls <= len(fake_judge.requests) <= required_calls + concurrency + calls_per_second
        assert read_visible_results(STORE) == expected


@KILL_PLANS
def test_killed_import_is_atomic(kill_count, seed):
    command = write_results(300)
    kills = run_with_kills(kill_count, seed, *command)
    next(kills)
    expected = read_visible_results(STORE), count_table_rows()
    for _ in kills:
        if "imported" not in read_suite_names():
            run_cli(*command, *DB_FLAGS, expect=0)
        assert (read_visible_results(STORE), count_table_rows()) == expected


@pytest.mark.slow
@KILL_PLANS
def test_killed_merge_is_atomic(kill_count, seed):
    run_cli(*write_results(300), "--db", "other.duckdb", expect=0)
    add_label("other.duckdb", "merged")
    kills = run_with_kills(kill_count, seed, "merge", "other.duckdb")
    next(kills)
    expected = dump_tables(STORE)
    for _ in kills:
        assert read_suite_names() == {"earlier"} or dump_tables(STORE) == expected
        run_cli("merge", "other.duckdb", *DB_FLAGS, expect=0)
        assert dump_tables(STORE) == expected
        assert not Path(f"{STORE}.merging").exists()


@pytest.mark.slow
@KILL_PLANS
def test_killed_migration_is_applied_exactly_once(monkeypatch, kill_count, seed):
    add_future_migration(monkeypatch.setattr)
    kills = run_with_kills(
        kill_count, seed, "history", prepare=partial(add_future_migration, padding_row_count=100_000)
    )
    next(kills)
    expected = dump_tables(STORE)
    assert expected["extras"] and len(expected.pop("padding")) == 100_000
    for _ in kills:
        tables = dump_tables(STORE)
        assert len(tables.pop("padding")) in (0, 100_000)
        assert tables == expected
