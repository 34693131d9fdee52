"""The outcomes of the rows that a variant's change targeted with `aims_at`."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import pandas as pd

from groundboard.decision.classification import NON_ANSWER, UNGROUNDED
from groundboard.decision.comparison import Comparison
from groundboard.model.arrays import Ids
from groundboard.model.formatting import format_count, format_list

AimOutcome = Literal["fixed", "stayed", "became_non_answer", "became_ungrounded", "not_compared"]
_OUTCOME_PHRASES: dict[AimOutcome, tuple[str, str]] = {
    "fixed": ("was fixed", "were fixed"),
    "stayed": ("stayed", "stayed"),
    "became_non_answer": ("became a non-answer", "became non-answers"),
    "became_ungrounded": ("became ungrounded", "became ungrounded"),
    "not_compared": ("could not be compared", "could not be compared"),
}


@dataclass(frozen=True, kw_only=True)
class AimResult:
    pattern: str
    change: str
    counts: dict[AimOutcome, int]
    rows: pd.DataFrame
    """`id` and `fate`, indexed like `Comparison.rows`. Rows that could not be compared are only counted."""
    summary: str


def classify_aim_outcomes(
    comparison: Comparison, pattern_name: str, labeled_rows: Ids, *, is_pattern: bool
) -> AimResult:
    """Classify the outcome of `labeled_rows`, the baseline's rows that are labeled with `pattern_name`.

    `is_pattern` is whether `pattern_name` is a defined pattern.
    """
    candidate = comparison.candidate
    # Count each labeled answer once, although it may be aligned with several of the candidate's samples.
    indexes = np.flatnonzero(np.isin(comparison.row_indexes[0], labeled_rows) & comparison.is_compared)
    indexes = np.sort(indexes[np.unique(comparison.row_indexes[0][indexes], return_index=True)[1]])
    before, after = (classification.buckets[indexes] for classification in comparison.final_classifications)
    # A refusal is not a fix, even if the judge scored it as ungrounded.
    rows = comparison.row_indexes[1][indexes]
    is_refusal = candidate.disputed[rows] & candidate.refusal[rows] & candidate.answerable[rows]
    after = np.where(is_refusal, NON_ANSWER, after)
    outcomes = np.select(
        [after == before, after == NON_ANSWER, after == UNGROUNDED],
        ["stayed", "became_non_answer", "became_ungrounded"],
        "fixed",
    )
    counts = {outcome: int(np.count_nonzero(outcomes == outcome)) for outcome in get_args(AimOutcome)}
    counts["not_compared"] = len(labeled_rows) - len(indexes)
    ids = comparison.baseline.answers["case_id"].array.take(comparison.row_indexes[0][indexes])
    return AimResult(
        pattern=pattern_name,
        change=comparison.candidate.revision.change,
        counts=counts,
        rows=pd.DataFrame({"id": ids, "fate": outcomes}, index=comparison.case_indexes[indexes]),
        summary=_format_summary(comparison, pattern_name, counts, is_pattern),
    )


def _format_summary(
    comparison: Comparison, pattern_name: str, counts: dict[AimOutcome, int], is_pattern: bool
) -> str:
    baseline_name, prefix = comparison.baseline.name, f"{comparison.candidate.name} aims at {pattern_name}"
    if total := sum(counts.values()):
        outcomes = format_list(
            f"{count:,} {_OUTCOME_PHRASES[outcome][count > 1]}" for outcome, count in counts.items() if count
        )
        return f"{prefix}. Of {format_count(total, 'such row')} in {baseline_name}, {outcomes}."
    if is_pattern:
        return (
            f"{prefix}, but no row of {baseline_name} has that label. "
            f"Triage {baseline_name} to see what became of them."
        )
    return f"{prefix}, which is not a pattern. Fix `aims_at`, or add the pattern to groundboard.toml."
