"""Confidence intervals for one rate or one mean."""

import math

import numpy as np
from scipy.special import ndtri, stdtrit

from groundboard.model.arrays import Ids, Mask, Values
from groundboard.model.estimates import Estimate
from groundboard.stats.clusters import Clusters

Z_95 = float(ndtri(0.975))


def compute_wilson_interval(count: float, total: float) -> Estimate | None:
    """Return the rate with the score interval of Wilson (1927), JASA 22:209, or None if `total` is 0."""
    if not total:
        return None
    rate = count / total
    center = (count + Z_95**2 / 2) / (total + Z_95**2)
    half_width = Z_95 * math.sqrt(count * (1 - rate) + Z_95**2 / 4) / (total + Z_95**2)
    return Estimate(rate, min(rate, max(0.0, center - half_width)), max(rate, min(1.0, center + half_width)))


def compute_standard_error(sum_of_squares: float, size: float, step: float) -> float:
    """Return the standard error of a mean, with two pseudo-observations at `step` above and below it.

    Thirty equal scores do not prove zero variance. The pseudo-observations make their interval about as
    wide as the rule of three does, and have little effect on varied data.
    """
    return math.sqrt((sum_of_squares + 2 * step**2) / (size - 1) / size)


def compute_t_half_width(standard_error: float, size: float, alpha: float = 0.05) -> float:
    """Return the half-width of Student's t interval at the significance level `alpha`."""
    return float(stdtrit(size - 1, 1 - alpha / 2)) * standard_error


def get_scale_width(scale: tuple[float, float] | None) -> float:
    return scale[1] - scale[0] if scale else 0.0


def _compute_case_weights(case_indexes: Ids | None, row_count: int) -> Values:
    """Return row weights that sum to 1 for each case, regardless of its sample count."""
    return np.ones(row_count) if case_indexes is None else 1 / np.bincount(case_indexes)[case_indexes]


def estimate_rate(flags: Mask, clusters: Clusters, case_indexes: Ids | None = None) -> Estimate | None:
    """Return the proportion of `flags`, with a Wilson interval on the effective sample size.

    See Kish (1965), Survey Sampling. With `case_indexes`, the rate is the mean of the cases' rates.
    """
    if clusters.are_single_rows:
        return compute_wilson_interval(int(np.count_nonzero(flags)), len(flags))
    weights = _compute_case_weights(case_indexes, len(flags))
    rate = round(float(np.average(flags, weights=weights)), 12)
    variance = float(
        np.square(np.bincount(clusters.cluster_indexes, (flags - rate) * weights)).sum() / weights.sum() ** 2
    )
    effective_size = min(rate * (1 - rate) / variance, len(flags)) if variance > 1e-15 else clusters.count
    interval = compute_wilson_interval(rate * effective_size, effective_size)
    return interval and interval._replace(value=rate)


def estimate_mean(
    values: Values,
    scale: tuple[float, float] | None,
    clusters: Clusters | None = None,
    case_indexes: Ids | None = None,
) -> Estimate | None:
    """Return the mean of `values`, with Student's t interval on their clusters. NaN values are ignored."""
    has_value = ~np.isnan(values)
    if not has_value.any():
        return None
    mean = float(
        np.average(
            values[has_value],
            weights=_compute_case_weights(
                case_indexes if case_indexes is None else case_indexes[has_value], int(has_value.sum())
            ),
        )
    )
    means = clusters.take(has_value).compute_means(values[has_value]) if clusters else values[has_value]
    low, high = scale or (-math.inf, math.inf)
    if len(means) == 1:
        return Estimate(mean, low, high)
    standard_error = compute_standard_error(
        float(np.square(means - mean).sum()), len(means), get_scale_width(scale) / 4
    )
    half_width = compute_t_half_width(standard_error, len(means))
    return Estimate(mean, max(low, mean - half_width), min(high, mean + half_width))
