"""Time the sync of one new variant through a directory, for a small store and a large one.

To run it alone: python -m benchmarks.speed.syncing [CASES]. The stores have CASES / 10 and CASES cases,
with ten variants each.
"""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.speed.harness import GROUNDBOARD, BenchmarkResult, time_process
from benchmarks.speed.stores import LARGE_CASE_COUNT, VARIANT_COUNT, get_scored_store
from benchmarks.speed.suites import write_suite
from groundboard import Groundboard
from groundboard.workflows.sync import sync_store

RUN_COUNT = 3


def measure_sync(work_directory: Path, case_count: int = LARGE_CASE_COUNT):
    small_results, large_results = (
        _measure_store_sync(work_directory, size, case_count // 10) for size in (case_count // 10, case_count)
    )
    sizes = f"{case_count // 10 * VARIANT_COUNT:,} answers, then {case_count * VARIANT_COUNT:,}"
    for name, (small_value, unit) in small_results.items():
        large_value = large_results[name][0]
        measured = (
            f"{small_value:.2f} {unit}, then {large_value:.2f} {unit}: {large_value / small_value:.1f} times"
        )
        max_ratio = 12 if name.startswith("everything") else 2
        is_met = large_value <= max_ratio * small_value
        yield BenchmarkResult(f"Sync at {sizes}: {name}", measured, f"{max_ratio} times", is_met)


def _measure_store_sync(
    work_directory: Path, case_count: int, new_case_count: int
) -> dict[str, tuple[float, str]]:
    """Return each measurement and its unit. Times are in-process CPU seconds, to exclude Python's startup."""
    with tempfile.TemporaryDirectory(dir=work_directory) as temporary_directory:
        directory = Path(temporary_directory)
        writer, reader = directory / "writer.duckdb", directory / "reader.duckdb"
        shutil.copy(get_scored_store(work_directory, case_count)[0], writer)

        def time_sync(db):
            started = time.process_time()
            report = sync_store(Groundboard(db), directory / "remote")
            assert not report.problems
            return time.process_time() - started, report

        sync_store(Groundboard(directory / "warm.duckdb"), directory / "remote")
        (full_send_seconds, _), (full_receive_seconds, _) = time_sync(writer), time_sync(reader)
        measurements = []
        for iteration in range(RUN_COUNT):
            # Use new cases, so that both stores lack exactly the same rows.
            suite = write_suite(directory / f"new-{iteration}", new_case_count, seed=iteration + 1)
            time_process(*GROUNDBOARD, "score", suite, "--judge", "offline", "--db", writer, cwd=directory)
            (send_seconds, send_report), (receive_seconds, receive_report), (idle_seconds, _) = (
                time_sync(writer),
                time_sync(reader),
                time_sync(reader),
            )
            assert send_report.sent["answers"] == receive_report.received["answers"] == new_case_count
            measurements.append((send_report.bytes_sent / 1e6, send_seconds, receive_seconds, idle_seconds))
    megabytes, send_seconds, receive_seconds, idle_seconds = map(
        statistics.median, zip(*measurements, strict=True)
    )
    variant = f"a new variant of {new_case_count:,} answers"
    return {
        "everything, sent": (full_send_seconds, "s"),
        "everything, received": (full_receive_seconds, "s"),
        f"{variant}, size": (megabytes, "MB"),
        f"{variant}, sent": (send_seconds, "s"),
        f"{variant}, received": (receive_seconds, "s"),
        "nothing new": (idle_seconds, "s"),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        for result in measure_sync(Path(temporary_directory), *map(int, sys.argv[1:])):
            print(*result, sep=" | ", flush=True)
