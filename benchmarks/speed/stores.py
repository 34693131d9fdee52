"""Benchmarks on large stores scored by the offline screen. They take minutes to build, and are cached."""

import json
import sys
from pathlib import Path

from benchmarks.speed.harness import GROUNDBOARD, BenchmarkResult, TimedRun, compute_medians, time_process
from benchmarks.speed.suites import write_suite

VARIANT_COUNT = 10
STARTUP_RUN_COUNT = 11
SMALL_CASE_COUNT, LARGE_CASE_COUNT = 10_000, 100_000


def get_scored_store(work_directory: Path, case_count: int) -> tuple[Path, TimedRun]:
    """Return the store's path and the timing of the run that scored it. Build the store if it is missing."""
    store, timing_path = (
        work_directory / f"screened-{case_count}.duckdb",
        work_directory / f"screened-{case_count}.json",
    )
    if not timing_path.exists():
        store.unlink(missing_ok=True)
        suite = write_suite(work_directory / f"screened-{case_count}", case_count, VARIANT_COUNT)
        run = time_process(
            *GROUNDBOARD, "score", suite, "--judge", "offline", "--db", store, cwd=work_directory
        )
        timing_path.write_text(json.dumps(run))
    return store, TimedRun(*json.loads(timing_path.read_text()))


def measure_startup(work_directory: Path):
    time_process(*GROUNDBOARD, "demo", "--no-serve", "--db", "demo.duckdb", cwd=work_directory)
    reference_command, store_flags = (sys.executable, "-c", "import pandas, duckdb"), ("--db", "demo.duckdb")
    for command in (("--help",), ("board", *store_flags), ("compare", "baseline", "fluent", *store_flags)):
        seconds, reference_seconds = compute_medians(
            (
                time_process(*GROUNDBOARD, *command, cwd=work_directory).seconds,
                time_process(*reference_command, cwd=work_directory).seconds,
            )
            for _ in range(STARTUP_RUN_COUNT)
        )
        measured = (
            f"{seconds:.2f} s against {reference_seconds:.2f} s: {seconds / reference_seconds:.1f} times"
        )
        yield BenchmarkResult(
            f"`{command[0]}` on the sample", measured, "2 times", seconds <= 2 * reference_seconds
        )


def measure_scaling(work_directory: Path):
    small_runs, large_runs = (
        _time_commands(work_directory, case_count) for case_count in (SMALL_CASE_COUNT, LARGE_CASE_COUNT)
    )
    for name in small_runs:
        small_seconds, large_seconds = small_runs[name].cpu_seconds, large_runs[name].cpu_seconds
        ratio = large_seconds / small_seconds
        measured = f"{small_seconds:.1f} s, then {large_seconds:.1f} s: {ratio:.1f} times"
        yield BenchmarkResult(f"Ten times the rows: {name}", measured, "12 times", ratio <= 12)
    peak = max(run.megabytes for name, run in large_runs.items() if name.startswith("`score"))
    yield BenchmarkResult(
        "Memory to score 100,000 cases by 10 variants", f"{peak:,.0f} MB", "1,000 MB", peak < 1000
    )


def _time_commands(work_directory: Path, case_count: int) -> dict[str, TimedRun]:
    store, score_run = get_scored_store(work_directory, case_count)
    suite, output_directory = work_directory / f"screened-{case_count}", work_directory / "out"
    output_directory.mkdir(exist_ok=True)
    dry_run_flags = (
        "--judge",
        "azure",
        "--endpoint",
        "http://127.0.0.1:9",
        "--deployment",
        "judge",
        "--dry-run",
    )
    commands = {
        "`score`, all cached": ("score", suite, "--judge", "offline"),
        "`rescore --dry-run`": ("rescore", *dry_run_flags),
        "`board`": ("board", "--json"),
        "`compare`": ("compare", "v0", "v9", "--json"),
        "`recheck --dry-run`": ("recheck", "v0", "v9", *dry_run_flags),
        "`gate`": ("gate", "v0", "v9"),
        "`report`": ("report", "v0", "v9", "--out", output_directory / "report.html"),
        "`triage`": ("triage", "v0", "--out", output_directory / "v0_triage.csv"),
        "`labels import`": ("labels", "import", output_directory / "v0_triage.csv"),
        "`agreement`": ("agreement",),
        "`history`": ("history",),
        "`export`, one variant": ("export", "v0", "--out", output_directory / "v0.parquet"),
        "`backup`": ("backup", output_directory / "backup.duckdb"),
    }
    runs = {"`score`, by the screen": score_run}
    runs |= {
        name: time_process(*GROUNDBOARD, *arguments, "--db", store, cwd=work_directory, exit_codes=(0, 3))
        for name, arguments in commands.items()
    }
    runs["`merge`"] = time_process(
        *GROUNDBOARD, "merge", store, "--db", output_directory / "merged.duckdb", cwd=work_directory
    )
    import_arguments = (
        "import",
        output_directory / "v0.parquet",
        "--variant",
        "v0",
        "--db",
        output_directory / "imported.duckdb",
    )
    runs["`import`"] = time_process(*GROUNDBOARD, *import_arguments, cwd=work_directory)
    for file in output_directory.iterdir():
        file.unlink()
    return runs
