"""Rate limiting and the concurrency window, against a simulated service and clock."""

import random
from collections import deque

import pytest

from groundboard.clients.concurrency import ConcurrencyWindow
from tests.support.fake_judge import Quota
from tests.support.rate_limit_simulation import simulate_calls

QUOTAS = {
    "steady": {},
    "ten seconds of credit": {"seconds": 10},
    "ten-second window": {"seconds": 10, "fixed_window": True},
}


@pytest.mark.parametrize(
    ("rate", "kind"),
    [
        (5, "steady"),
        (5, "ten-second window"),
        *((50, kind) for kind in QUOTAS),
        *(pytest.param(300, kind, marks=pytest.mark.slow) for kind in QUOTAS),
    ],
)
def test_throughput_approaches_the_quota_with_few_rejections(rate, kind):
    for seed in range(3 if rate < 100 else 1):
        counts = simulate_calls(Quota(rate, **QUOTAS[kind]), latency=1, seed=seed)
        assert counts["taken"] >= 0.9 * rate * 60
        assert counts["refused"] < 0.1 * counts["sent"]


@pytest.mark.parametrize("rate", [3, 4, 7, 12, 15, 18, 33])
@pytest.mark.parametrize("latency", [1, 3])
def test_throughput_holds_for_intermediate_quotas_and_high_latency(rate, latency):
    """The 60 s measurement starts at the first reply."""
    runs = [
        simulate_calls(Quota(rate), latency=latency, seconds=60 + latency, seed=seed) for seed in range(4)
    ]
    assert sum(counts["taken"] for counts in runs) >= 0.9 * rate * 60 * len(runs)


@pytest.mark.parametrize(
    "service_options",
    [
        {"latency": 0},
        {"latency": 1, "cost": lambda rng: rng.uniform(0.4, 1.6)},
        {"latency": 1, "hint": lambda wait: None},
        {"latency": 1, "max_concurrency": 64},
    ],
    ids=["no latency", "token quota", "no retry-after", "max concurrency just above the quota"],
)
def test_throughput_holds_for_other_service_behaviors(service_options):
    counts = simulate_calls(Quota(50), **service_options)
    assert counts["taken"] >= 0.9 * 50 * 60
    assert counts["refused"] < 0.1 * counts["sent"]


@pytest.fixture(scope="module")
def noiseless_count():
    return simulate_calls(Quota(1e6), latency=1, seconds=20)["taken"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, 2])
@pytest.mark.parametrize(
    ("noise", "min_throughput_ratio"), [(0.01, 0.9), (0.05, 0.9), (0.1, 0.85), (0.2, 0.6)]
)
def test_random_rejections_do_not_collapse_the_rate(noiseless_count, noise, min_throughput_ratio, seed):
    counts = simulate_calls(Quota(1e6), latency=1, seconds=20, noise=noise, seed=seed)
    assert counts["taken"] > min_throughput_ratio * noiseless_count


@pytest.mark.parametrize(("initial_rate", "final_rate"), [(20, 100), (100, 20)])
def test_rate_adapts_to_a_changed_quota(initial_rate, final_rate):
    initial_quota, final_quota = Quota(initial_rate), Quota(final_rate)
    counts = simulate_calls(lambda now: initial_quota if now < 30 else final_quota, latency=1, seconds=120)
    assert counts["taken"] >= 0.85 * (30 * initial_rate + 90 * final_rate)
    assert counts["refused"] < 0.1 * counts["sent"]


def simulate_single_slot_queue(durations):
    """Return each call's queue time in seconds at a server that handles one call at a time."""
    window, queue, now, waits = ConcurrencyWindow(None, 120), deque([(0, 1)]), 0, []
    for seconds in durations:
        sent_at, in_flight = queue.popleft()
        waits.append(now - sent_at)
        now += seconds
        window.record_reply(now - sent_at, in_flight)
        while len(queue) < window.size:
            queue.append((now, len(queue) + 1))
    return waits


@pytest.mark.parametrize("seconds", [2, 10, 30, 60, 100])
def test_queue_time_is_bounded_at_a_single_slot_server(seconds):
    waits = simulate_single_slot_queue([seconds] * 200)
    assert max(waits) <= max(60, seconds)
    assert sum(waits) / len(waits) < 45


def test_queue_time_is_bounded_with_variable_call_durations():
    rng = random.Random(0)
    waits = simulate_single_slot_queue([rng.uniform(10, 100) for _ in range(200)])
    assert sum(waits) / len(waits) < 30


@pytest.mark.parametrize("seconds", [13, 70, 100])
def test_slow_judge_with_many_slots_gets_high_concurrency(seconds):
    assert simulate_calls(Quota(1e6), latency=seconds, seconds=20 * seconds)["taken"] > 1000


def test_window_respects_its_maximum_and_halves_on_timeout():
    window = ConcurrencyWindow(20, 120)
    for _ in range(100):
        window.record_reply(1, window.size)
    assert window.size == 20
    window.record_timeout(20)
    window.record_timeout(20)
    window.record_reply(1, 10)
    assert window.size == 10
