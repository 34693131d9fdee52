"""Measure scoring throughput against the other tools, in the same run."""

import json
from pathlib import Path

from benchmarks.speed import peers
from benchmarks.speed.harness import (
    GROUNDBOARD,
    BenchmarkResult,
    FakeServer,
    TimedRun,
    run_fake_judge,
    time_process,
)
from benchmarks.speed.suites import write_suite

CONCURRENCY_CANDIDATES = (16, 64, 256)
TRIAL_CALL_COUNT = 600
QUOTA_SECONDS = 60
CALLS_PER_CASE = 2
"""Groundedness, and whether the answer declines. The peers send the same two."""


def run_score(suite: Path, judge: FakeServer, store: str) -> TimedRun:
    flags = ("--metrics", "groundedness", "--db", store, "--json")
    return time_process(*GROUNDBOARD, "score", suite, *flags, cwd=suite.parent, env=judge.environment)


def _compute_rate(judge: FakeServer, run: TimedRun, call_count: int) -> float:
    judge.check_call_count(call_count, run)
    return call_count / run.seconds


def _measure_rates(
    work_directory: Path, call_count: int, judge: FakeServer, concurrencies: dict[str, int | None]
):
    """Return Groundboard's calls per second, each peer's, and the suite's directory."""
    suite = write_suite(work_directory / f"suite-{call_count}", call_count // CALLS_PER_CASE)
    peer_directory = peers.write_inputs(suite, work_directory / f"peers-{call_count}")
    rate = _compute_rate(judge, run_score(suite, judge, f"{call_count}.duckdb"), call_count)
    runners = peers.find_available_runners()
    peer_rates = {
        name: _compute_rate(judge, runners[name](peer_directory, judge, concurrency), call_count)
        for name, concurrency in concurrencies.items()
    }
    return rate, peer_rates, suite


def _format_rates(
    groundboard_rate: float, peer_rates: dict[str, float], concurrencies: dict[str, int | None]
) -> str:
    descriptions = (
        f"{name} {rate:,.1f} ({concurrencies[name]} at once)"
        if concurrencies[name]
        else f"{name} {rate:,.1f}"
        for name, rate in peer_rates.items()
    )
    return f"{groundboard_rate:,.0f} calls/s; {', '.join(descriptions)}"


def _compare_rates(title: str, rate: float, peer_rate: float, target: float) -> BenchmarkResult:
    return BenchmarkResult(
        title, f"{rate / peer_rate:.1f} times", f"{target:g} times", rate >= target * peer_rate
    )


def _find_best_concurrencies(work_directory: Path, judge: FakeServer) -> dict[str, int | None]:
    peer_directory = peers.write_inputs(
        write_suite(work_directory / "trial", TRIAL_CALL_COUNT // CALLS_PER_CASE),
        work_directory / "peers-trial",
    )
    concurrencies = {
        name: min(
            CONCURRENCY_CANDIDATES,
            key=lambda concurrency, run=run: run(peer_directory, judge, concurrency).seconds,
        )
        for name, run in peers.find_available_runners().items()
    }
    judge.pop_counts()
    return concurrencies


def measure_short_run(work_directory: Path):
    with run_fake_judge() as judge:
        concurrencies = {"evaluate()": 64}
        rate, peer_rates, _ = _measure_rates(work_directory, 2_000, judge, concurrencies)
    yield BenchmarkResult("2,000 calls, no latency", _format_rates(rate, peer_rates, concurrencies))
    yield _compare_rates("  against evaluate()", rate, peer_rates["evaluate()"], 7)


def measure_max_throughput(work_directory: Path):
    call_count = 10_000
    with run_fake_judge() as judge:
        concurrencies = _find_best_concurrencies(work_directory, judge)
        rate, peer_rates, suite = _measure_rates(work_directory, call_count, judge, concurrencies)
        rerun = run_score(suite, judge, f"{call_count}.duckdb")
        repeated_count = judge.pop_counts()["requests"]
    yield BenchmarkResult("10,000 calls, no latency", _format_rates(rate, peer_rates, concurrencies))
    yield _compare_rates("  against the fastest peer", rate, max(peer_rates.values()), 8)
    yield _compare_rates("  against evaluate()", rate, peer_rates["evaluate()"], 10)
    speedup = call_count / peer_rates["evaluate()"] / rerun.seconds
    measured = f"{repeated_count} calls, {rerun.seconds:.2f} s, 1/{speedup:.0f} of evaluate()"
    yield BenchmarkResult(
        "Rerun of 10,000 cached calls", measured, "no call, 1/100", not repeated_count and speedup > 100
    )


def measure_with_latency(work_directory: Path):
    concurrencies = dict.fromkeys(peers.find_available_runners())
    with run_fake_judge("--latency", 1) as judge:
        rate, peer_rates, _ = _measure_rates(work_directory, 2_000, judge, concurrencies)
    yield BenchmarkResult(
        "2,000 calls at 1 s latency, on defaults", _format_rates(rate, peer_rates, concurrencies)
    )
    yield _compare_rates("  against the fastest peer", rate, max(peer_rates.values()), 2)


def measure_quota_use(work_directory: Path):
    """Measure the use of each quota over a minute of calls. The time includes the process's startup."""
    quotas = [("--quota", rate, rate) for rate in (5, 50, 300)] + [("--token-quota", 100_000, 76)]
    for flag, limit, calls_per_second in quotas:
        call_count, unit = QUOTA_SECONDS * calls_per_second, "tokens" if "token" in flag else "requests"
        suite = write_suite(work_directory / f"quota-{limit}", call_count // CALLS_PER_CASE)
        with run_fake_judge("--latency", 1, flag, limit) as judge:
            run = run_score(suite, judge, f"quota-{limit}.duckdb")
            counts = judge.pop_counts()
        utilization = counts["prompt_tokens" if unit == "tokens" else "answered"] / run.seconds / limit
        rejection_rate, lost_count = (
            counts["refused"] / call_count,
            call_count - json.loads(run.output)["scored"],
        )
        yield BenchmarkResult(
            f"A quota of {limit:,} {unit} a second",
            f"{utilization:.0%} used, {rejection_rate:.1%} refused, {lost_count} rows lost",
            "90%, 10%, 0",
            utilization >= 0.9 and rejection_rate < 0.1 and not lost_count,
        )
