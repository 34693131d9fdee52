"""Measure the offline screen's agreement with human labels, and its speed.

    python -m benchmarks.screen_accuracy DIRECTORY...

Each directory is a suite with a `human_labels.csv` (id, variant, verdict).
"""

import argparse
import csv
import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import mean
from time import perf_counter
from typing import NamedTuple

import numpy as np
from scipy.stats import mannwhitneyu, spearmanr

from groundboard.model.metrics import EMPTY_CONTEXT_TEXT
from groundboard.model.outcomes import Score
from groundboard.model.settings import ScreenSetting
from groundboard.screen import grading, is_refusal
from groundboard.screen.support import check_claims


class LabeledRow(NamedTuple):
    response: str
    context: str
    query: str
    reference: str
    label: dict[str, str]

    @property
    def is_ungrounded(self) -> bool:
        return self.label["verdict"] == "ungrounded"


def read_jsonl(path: Path) -> dict[str, dict[str, str]]:
    with path.open(encoding="utf-8") as lines:
        return {row["id"]: row for row in map(json.loads, lines)}


def read_labeled_rows(directory: Path) -> list[LabeledRow]:
    """Return the rows whose label is about groundedness.

    Annotators rated most refusals unfaithful, whereas Groundboard has a separate bucket for them.
    Refusals are therefore excluded, by `is_refusal` and by ClapNQ's answerability label where there is
    one.
    """
    cases = read_jsonl(directory / "cases.jsonl")
    with (directory / "human_labels.csv").open(encoding="utf-8", newline="") as file:
        labels = list(csv.DictReader(file))
    variants = {label["variant"] for label in labels}
    answers = {variant: read_jsonl(directory / f"{variant}_responses.jsonl") for variant in variants}
    rows = []
    for label in labels:
        case, response = cases[label["id"]], answers[label["variant"]][label["id"]]["response"]
        is_declined = is_refusal(response) or label.get("machine_answerability", "").endswith("Negative")
        if response.strip() and not is_declined:
            context = case["context"] if case["context"].strip() else EMPTY_CONTEXT_TEXT
            rows.append(LabeledRow(response, context, case["query"], case.get("ground_truth", ""), label))
    return rows


def compute_unmatched_proportion(row: LabeledRow) -> float:
    """Return the proportion of the answer's words, stop words included, that are not in the context."""
    context_words = set(re.findall(r"\w+", row.context.lower()))
    return mean(word not in context_words for word in re.findall(r"\w+", row.response.lower()) or [""])


def compute_risk(row: LabeledRow) -> float:
    return grading.compute_risk(check_claims(row.response, row.context, row.query))


def compute_score(row: LabeledRow, setting: ScreenSetting = "standard") -> float:
    return grading.score_groundedness(row.response, row.context, row.query, setting).value


def format_auroc(rows: Sequence[LabeledRow], predict: Callable[[LabeledRow], float]) -> str:
    """Return the AUROC of `predict` for ungrounded rows, with a 95% bootstrap interval over answers."""
    positives = [predict(row) for row in rows if row.is_ungrounded]
    negatives = [predict(row) for row in rows if not row.is_ungrounded]
    rng, pair_count = np.random.default_rng(0), len(positives) * len(negatives)
    resampled_positives, resampled_negatives = (
        rng.choice(group, (1000, len(group))) for group in (positives, negatives)
    )
    low, high = np.quantile(
        mannwhitneyu(resampled_positives, resampled_negatives, axis=1).statistic / pair_count, [0.025, 0.975]
    )
    return f"{mannwhitneyu(positives, negatives).statistic / pair_count:.2f} ({low:.2f}–{high:.2f})"


def format_flag_counts(rows: Sequence[LabeledRow], setting: ScreenSetting) -> str:
    ungrounded_flags = [compute_score(row, setting) <= 2 for row in rows if row.is_ungrounded]
    grounded_flags = [compute_score(row, setting) <= 2 for row in rows if not row.is_ungrounded]
    return (
        f"flags {sum(ungrounded_flags)} of {len(ungrounded_flags)} ungrounded, "
        f"{sum(grounded_flags)} of {len(grounded_flags)} grounded"
    )


def format_completeness_agreement(rows: Sequence[LabeledRow]) -> str:
    pairs = [
        (outcome.value, float(row.label["completeness_median"]))
        for row in rows
        if "completeness_median" in row.label
        and row.response != row.reference
        and isinstance(outcome := grading.score_completeness(row.response, row.reference), Score)
    ]
    return f"{spearmanr(pairs).statistic:.2f} on {len(pairs)} answers" if pairs else "no labels"


def measure_time_per_row(rows: Sequence[LabeledRow], check: Callable[[LabeledRow], object]) -> str:
    start = perf_counter()
    for row in rows:
        check(row)
    return f"{(perf_counter() - start) / len(rows) * 1e6:.0f} µs an answer"


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the offline screen against human labels.")
    parser.add_argument("directories", nargs="+", type=Path)
    for directory in parser.parse_args().directories:
        rows = read_labeled_rows(directory)
        results = {
            # First, while no context is cached.
            "groundedness takes": measure_time_per_row(rows, compute_score),
            "is_refusal takes": measure_time_per_row(rows, lambda row: is_refusal(row.response)),
            "AUROC, risk": format_auroc(rows, compute_risk),
            "AUROC, 1-5 score": format_auroc(rows, lambda row: -compute_score(row)),
            "AUROC, plain overlap": format_auroc(rows, compute_unmatched_proportion),
            "standard": format_flag_counts(rows, "standard"),
            "strict": format_flag_counts(rows, "strict"),
            "completeness, Spearman": format_completeness_agreement(rows),
        }
        print(f"{directory.name}: {len(rows)} answers")
        for name, result in results.items():
            print(f"  {name:24}{result}")


if __name__ == "__main__":
    main()
