"""Compare the offline screen with human verdicts, and measure the corrected rate's interval coverage.

    python -m benchmarks.judge_agreement [DIRECTORY...]

Each directory is a suite with a `human_labels.csv` (id, variant, verdict).
"""

import argparse
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from groundboard import Groundboard
from groundboard.labels.audit import MIN_FLAGGED_PROPORTION
from groundboard.labels.judge_check import MIN_STRATUM_SAMPLE_SIZE
from groundboard.model.estimates import Estimate, format_percent, format_rate_interval
from groundboard.stats.agreement import Stratum, estimate_agreement, estimate_corrected_rate

CASE_COUNTS = (300, 5_000)
AUDIT_SIZES = (15, 50, 200)
UNGROUNDED_RATES = (0.02, 0.1, 0.3)
JUDGE_ERROR_RATES = ((0.01, 0.01), (0.05, 0.1), (0.2, 0.02), (0.4, 0.15))
"""Pairs of false negative and false positive rates."""
TRIAL_COUNT = 2_000
ERROR_RATE_TRIAL_COUNT = 100


def format_estimate(rate: Estimate | None) -> str:
    return f"{format_percent(rate.value)} ({format_rate_interval(rate)})" if rate else "unknown"


def print_screen_agreement(suite_directory: Path) -> None:
    with TemporaryDirectory() as temporary_directory:
        project = Groundboard(Path(temporary_directory) / "store.duckdb")
        project.score(suite_directory, judge="offline", metrics=["groundedness"])
        project.import_labels(suite_directory / "human_labels.csv")
        check = project.agreement()
        kappa, false_negative_rate, false_positive_rate = check.agreement
    assert kappa
    print(f"{suite_directory.name}: {check.confusion}")
    print(f"  kappa {kappa.value:.2f} ({kappa.low:.2f}–{kappa.high:.2f})")
    print(f"  false negatives {format_estimate(false_negative_rate)}")
    print(f"  false positives {format_estimate(false_positive_rate)}")
    for rate in check.rates:
        print(
            f"  {rate.variant}: raw {format_estimate(rate.raw)}, corrected {format_estimate(rate.corrected)}"
        )


def simulate_audit(
    rng: np.random.Generator,
    case_count: int,
    audit_size: int,
    rate: float,
    judge_error_rates: tuple[float, float],
) -> list[Stratum]:
    """Simulate a judged suite, and audit `audit_size` rows, or more if a stratum needs its minimum."""
    false_negative_rate, false_positive_rate = judge_error_rates
    probabilities = [
        rate * (1 - false_negative_rate),
        (1 - rate) * false_positive_rate,
        rate * false_negative_rate,
        (1 - rate) * (1 - false_positive_rate),
    ]
    flagged, passed = rng.multinomial(case_count, probabilities).reshape(2, 2)
    flagged_sample_size = min(
        flagged.sum(), rng.binomial(audit_size, max(MIN_FLAGGED_PROPORTION, flagged.sum() / case_count))
    )
    strata = []
    for (ungrounded_count, grounded_count), requested_size in (
        (flagged, flagged_sample_size),
        (passed, audit_size - flagged_sample_size),
    ):
        sample_size = min(ungrounded_count + grounded_count, max(requested_size, MIN_STRATUM_SAMPLE_SIZE))
        strata.append(
            Stratum(
                size=ungrounded_count + grounded_count,
                read=sample_size,
                failed=rng.hypergeometric(ungrounded_count, grounded_count, sample_size),
            )
        )
    return strata


def print_coverage() -> None:
    rng = np.random.default_rng(0)
    print("audited  lowest coverage  mean coverage  mean width  mean bias  false neg.  false pos.")
    for audit_size in AUDIT_SIZES:
        coverages, widths, biases, error_rate_coverages = [], [], [], []
        for case_count, true_rate, judge_error_rates in product(
            CASE_COUNTS, UNGROUNDED_RATES, JUDGE_ERROR_RATES
        ):
            audits = [
                simulate_audit(rng, case_count, audit_size, true_rate, judge_error_rates)
                for _ in range(TRIAL_COUNT)
            ]
            value, low, high = np.array([estimate_corrected_rate(strata) for strata in audits]).T
            coverages.append(np.mean((low <= true_rate) & (true_rate <= high)))
            widths.append(np.mean(high - low))
            biases.append(np.mean(value - true_rate))
            for strata in audits[:ERROR_RATE_TRIAL_COUNT]:
                pairs = zip(estimate_agreement(*strata)[1:], judge_error_rates, strict=True)
                error_rate_coverages.append(
                    [
                        estimate.low <= actual <= estimate.high if estimate else np.nan
                        for estimate, actual in pairs
                    ]
                )
        false_negative_coverage, false_positive_coverage = np.nanmean(
            np.array(error_rate_coverages, float), axis=0
        )
        print(
            f"{audit_size:7}  {min(coverages):15.1%}  {np.mean(coverages):13.1%}  {np.mean(widths):10.1%}"
            f"  {np.mean(biases):+9.2%}  {false_negative_coverage:10.1%}  {false_positive_coverage:10.1%}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="*", type=Path)
    for directory in parser.parse_args().directories:
        print_screen_agreement(directory)
    print_coverage()
