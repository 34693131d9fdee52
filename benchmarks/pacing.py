"""Simulate the rate limiter against several kinds of quota."""

import math
from collections import Counter

from tests.support.fake_judge import Quota
from tests.support.rate_limit_simulation import simulate_calls

RATES = (2, 5, 50, 300)
SEEDS = range(100, 110)
# By table row: the options of `Quota`, and those of the simulation.
SCENARIOS = {
    "Refills steadily": ({}, {}),
    "Holds 10 s of credit": ({"seconds": 10}, {}),
    "Resets each second": ({"fixed_window": True}, {}),
    "Resets every 10 s": ({"seconds": 10, "fixed_window": True}, {}),
    "Counts tokens": ({}, {"cost": lambda rng: rng.uniform(0.4, 1.6)}),
    "Gives its wait in whole seconds": ({}, {"hint": math.ceil}),
    "Gives no wait": ({}, {"hint": lambda wait: None}),
    "Gives no wait, and resets every 10 s": (
        {"seconds": 10, "fixed_window": True},
        {"hint": lambda wait: None},
    ),
    "Refills steadily, with a judge that takes 3 s": ({}, {"latency": 3}),
    "Gives no wait, with a judge that takes 3 s": ({}, {"latency": 3, "hint": lambda wait: None}),
    "Also refuses 5% of calls at random": ({}, {"noise": 0.05}),
    "Also refuses 20% of calls at random": ({}, {"noise": 0.2}),
}


def format_cell(rate: int, quota_options: dict, simulation_options: dict) -> str:
    runs = (
        simulate_calls(Quota(rate, **quota_options), **({"latency": 1} | simulation_options), seed=seed)
        for seed in SEEDS
    )
    counts = sum(runs, Counter())
    return f"{counts['taken'] / (rate * 60 * len(SEEDS)):.0%}, {counts['refused'] / counts['sent']:.0%}"


if __name__ == "__main__":
    print(f"| The quota | {' | '.join(f'{rate} a second' for rate in RATES)} |\n|---{'|--:' * len(RATES)}|")
    for title, options in SCENARIOS.items():
        print(f"| {title} | {' | '.join(format_cell(rate, *options) for rate in RATES)} |")
