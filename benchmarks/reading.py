"""Measure the time and memory to read and validate a JSONL suite, at two sizes.

python benchmarks/reading.py
"""

import random
import subprocess
import sys
import tempfile
from pathlib import Path

import orjson

CASE_COUNTS = (10_000, 100_000)
VARIANT_COUNT = 10
RUN_COUNT = 3

# Run in a subprocess, so that the peak memory is the reader's alone. ru_maxrss is in KiB on Linux.
READER_SCRIPT = """
import resource, sys, time
from groundboard.model.metrics import METRICS
from groundboard.readers.suite import validate_metric_inputs, read_suite
get_peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
initial_peak, start = get_peak(), time.process_time()
for variant in read_suite(sys.argv[1]):
    validate_metric_inputs(variant, [METRICS["groundedness"], METRICS["completeness"]])
print(time.process_time() - start, get_peak() - initial_peak)
"""


def write_suite(directory: Path, case_count: int) -> None:
    rng = random.Random(0)
    prose = "".join(rng.choices("abcdefghijklmnopqrstuvwxyz     é", k=100_000))
    files = {"cases": {"query": 80, "context": 1500, "ground_truth": 200}}
    files |= {f"v{number}_responses": {"response": 300} for number in range(VARIANT_COUNT)}
    for name, lengths in files.items():
        with (directory / f"{name}.jsonl").open("wb") as file:
            for index in range(case_count):
                start = rng.randrange(90_000)
                texts = {field: prose[start : start + length] for field, length in lengths.items()}
                file.write(orjson.dumps({"id": f"c{index}", **texts}) + b"\n")


def main() -> None:
    for case_count in CASE_COUNTS:
        with tempfile.TemporaryDirectory() as directory:
            write_suite(Path(directory), case_count)
            runs = [
                subprocess.check_output([sys.executable, "-c", READER_SCRIPT, directory])
                for _ in range(RUN_COUNT)
            ]
        seconds, memory = sorted(tuple(map(float, run.split())) for run in runs)[RUN_COUNT // 2]
        print(f"{case_count:>7,} cases x {VARIANT_COUNT} variants: {seconds:.2f} s of CPU, {memory:.0f} MiB")


if __name__ == "__main__":
    main()
