"""Measure the speeds in docs/evidence.md. Linux only. All parts take about 45 minutes."""

import argparse
import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.speed import dashboard, generation, peers, scoring, stores, syncing

PARTS = {
    "short": scoring.measure_short_run,
    "throughput": scoring.measure_max_throughput,
    "latency": scoring.measure_with_latency,
    "quota": scoring.measure_quota_use,
    "generation": generation.measure_generation,
    "startup": stores.measure_startup,
    "scale": stores.measure_scaling,
    "sync": syncing.measure_sync,
    "samples": dashboard.measure_sampled_dashboard,
    "dashboard": dashboard.measure_dashboard,
}
_LOOPBACK_ONLY_PREFIX = (
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "sh",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; default: all")
    parser.add_argument("--work", type=Path, help="keep the large stores in this directory, for the next run")
    parser.add_argument(
        "--cases", type=int, default=generation.CASE_COUNT, help="case count for the part `generation`"
    )
    arguments = parser.parse_args()
    if unknown_parts := set(arguments.parts) - set(PARTS):
        parser.error(f"unknown part {', '.join(unknown_parts)}; choose from {', '.join(PARTS)}")
    if any(map(shutil.which, peers.EXTERNAL_RUNNERS)) and not peers.is_network_isolated():
        os.execvp("unshare", [*_LOOPBACK_ONLY_PREFIX, sys.executable, "-m", "benchmarks", *sys.argv[1:]])
    print(f"Peers found: {', '.join(peers.find_available_runners())}\n")
    print("| Work | Measured | Target | Met |\n|---|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        store_directory = (arguments.work or Path(temporary_directory)).resolve()
        store_directory.mkdir(exist_ok=True)
        parts = PARTS | {"generation": partial(generation.measure_generation, case_count=arguments.cases)}
        for name in arguments.parts or parts:
            for title, measured, target, is_met in parts[name](
                store_directory if name in ("scale", "sync", "dashboard") else Path(temporary_directory)
            ):
                verdict = {True: "yes", False: "**no**", None: ""}[is_met]
                print(f"| {title} | {measured} | {target} | {verdict} |", flush=True)


main()
