"""Helpers that time whole processes, and run the fake judge in a separate process."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

CHECKOUT = Path(__file__).resolve().parents[2]
GROUNDBOARD = (sys.executable, "-m", "groundboard")


class TimedRun(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    output: str


class BenchmarkResult(NamedTuple):
    title: str
    measured: str
    target: str = ""
    is_met: bool | None = None


def build_isolated_environment() -> dict[str, str]:
    """Return the environment without the developer's judge, store or proxy, so traffic stays on loopback.

    Bytecode caching is enabled, as in an installation. Otherwise every start would compile the
    checkout.
    """
    ignored_prefixes = ("AZURE_", "OPENAI_", "GROUNDBOARD_", "PYTHONDONTWRITEBYTECODE")
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(ignored_prefixes) and not name.lower().endswith("_proxy")
    }


def time_process(*command, cwd, env=None, exit_codes=(0,)) -> TimedRun:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=cwd,
            env=build_isolated_environment() | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode not in exit_codes:
            raise RuntimeError(f"{command} failed:\n{output.read()[-2000:]}{errors.read()[-2000:]}")
        return TimedRun(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output.read())


def compute_medians(timings) -> tuple[float, ...]:
    """Return the median of each column of `timings`. Runs alternate, because a machine's speed drifts."""
    return tuple(map(statistics.median, zip(*timings, strict=True)))


class FakeServer(NamedTuple):
    url: str

    @property
    def environment(self):
        names = ("AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_DEPLOYMENT", "AZURE_OPENAI_API_KEY")
        return dict(zip(names, (self.url, "judge", "unused-key"), strict=True))

    def pop_counts(self):
        """Return the server's counts since the previous call, and reset them."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{self.url}/stats?reset") as reply:
            return {"requests": 0, "answered": 0, "refused": 0, "prompt_tokens": 0} | json.load(reply)

    def check_call_count(self, expected_count: int, run: TimedRun) -> None:
        """Raise unless `expected_count` calls were answered since the previous `pop_counts`."""
        if (call_count := self.pop_counts()["answered"]) != expected_count:
            raise RuntimeError(f"Expected {expected_count} calls, got {call_count}:\n{run.output[-2000:]}")


@contextmanager
def run_in_background(*command, **popen_options):
    process = subprocess.Popen(list(map(str, command)), **popen_options)
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


@contextmanager
def run_fake_judge(*flags):
    command = (sys.executable, "-m", "tests.support.fake_judge", *flags)
    with run_in_background(*command, cwd=CHECKOUT, stdout=subprocess.PIPE, text=True) as process:
        yield FakeServer(process.stdout.readline().strip())
