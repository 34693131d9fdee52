"""Estimates with confidence intervals, and the number formats that all front ends share."""

import math
from typing import NamedTuple

MISSING_VALUE_TEXT = "–"
SCREEN_WARNING = (
    "Scored by the offline screen, which compares words. It is not a judge, and misses contradictions."
)


class Estimate(NamedTuple):
    """A value with its 95% interval."""

    value: float
    low: float
    high: float


def format_percent(rate: float) -> str:
    """Format `rate` as a percentage. Only exactly 0 and 1 appear as 0% and 100%."""
    digits = 0 if rate in (0, 1) or 0.095 <= rate <= 0.99 else 1 if 0.001 <= rate <= 0.999 else 3
    return f"{rate if rate in (0, 1) else min(max(rate, 0.00001), 0.99999):.{digits}%}"


def format_rate_interval(rate: Estimate) -> str:
    return f"{format_percent(rate.low)[:-1]}–{format_percent(rate.high)}"


def format_mean_interval(mean: Estimate) -> str:
    return f"{mean.low:.2f}–{mean.high:.2f}"


def format_count_with_rate(count: int | None, rate: Estimate | None) -> str:
    return (
        MISSING_VALUE_TEXT
        if count is None or rate is None
        else f"{count:,} = {format_percent(rate.value)} ({format_rate_interval(rate)})"
    )


def format_mean_with_interval(mean: Estimate | None) -> str:
    return f"{mean.value:.2f} ({format_mean_interval(mean)})" if mean else MISSING_VALUE_TEXT


def format_mean_change(change: Estimate) -> str:
    return f"{change.value:+.2f} ({change.low:+.2f} to {change.high:+.2f})"


def format_score(score: float | None) -> str:
    if score is None or math.isnan(score):
        return MISSING_VALUE_TEXT
    return f"{round(score, 4):.3g}" if abs(score) < 100 else f"{score:,.0f}"
