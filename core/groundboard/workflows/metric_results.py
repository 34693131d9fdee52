"""Summarize each metric by variant, with its paired change from the baseline."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from groundboard.decision.comparison import Comparison
from groundboard.decision.evidence import UNGROUNDED_ALPHA
from groundboard.decision.scored_variant import ScoredVariant
from groundboard.decision.secondary_metrics import (
    MetricSummary,
    compute_metric_change,
    list_metrics,
    summarize_metric,
)
from groundboard.model.estimates import Estimate
from groundboard.model.metrics import HEADLINE_METRICS
from groundboard.workflows.selection import Selection


class MetricResult(NamedTuple):
    variant: ScoredVariant
    summary: MetricSummary
    change: Estimate | None = None
    """The paired change from the baseline. None unless the same scorer scored both."""
    tone: Literal["good", "bad", "plain"] = "plain"
    """The direction of `change`, if it is significant."""


type ResultsByMetric = Mapping[str, Sequence[MetricResult]]


def load_metric_results(
    selection: Selection, metric: str, baseline: ScoredVariant, comparisons: Sequence[Comparison]
) -> list[MetricResult]:
    """Return the cached results of `metric`: the baseline's, then each candidate's."""
    variants = [(baseline, None), *((comparison.candidate, comparison) for comparison in comparisons)]
    return selection.reader.cache.get_or_compute(
        ("metric results", metric, baseline, *comparisons),
        lambda: [_compute_result(metric, variant, comparison) for variant, comparison in variants],
    )


def compute_secondary_results(baseline: ScoredVariant, comparisons: Sequence[Comparison]) -> ResultsByMetric:
    """Return the results of each secondary metric, for the variants that were scored on it."""
    variants = {baseline: None} | {comparison.candidate: comparison for comparison in comparisons}
    return {
        metric: [
            _compute_result(metric, variant, comparison)
            for variant, comparison in variants.items()
            if metric in variant.scorings
        ]
        for metric in list_metrics(list(variants))
        if metric not in HEADLINE_METRICS
    }


def _compute_result(metric: str, variant: ScoredVariant, comparison: Comparison | None) -> MetricResult:
    """Summarize `metric` for `variant`, the candidate of `comparison`, which is None for the baseline."""
    summary = summarize_metric(variant, metric)
    if comparison is None or (change := compute_metric_change(comparison, metric)) is None:
        return MetricResult(variant, summary)
    # A metric without a threshold, such as latency, has no known direction.
    is_significant = change.p_value < UNGROUNDED_ALPHA and summary.metric.threshold is not None
    if not is_significant or (metric in HEADLINE_METRICS and not comparison.is_comparable):
        return MetricResult(variant, summary, change.estimate)
    is_better = (change.mean > 0) == summary.metric.higher_is_better
    return MetricResult(variant, summary, change.estimate, "good" if is_better else "bad")
