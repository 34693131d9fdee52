import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.stats.proportion import proportion_confint
from statsmodels.stats.weightstats import DescrStatsW

from groundboard.stats.intervals import compute_wilson_interval, estimate_mean

SCALE = (1, 5)


@given(st.integers(0, 100_000), st.integers(0, 100_000))
def test_wilson_equals_statsmodels_and_contains_the_rate(success_count, failure_count):
    rate = compute_wilson_interval(success_count, success_count + failure_count)
    if not success_count + failure_count:
        assert rate is None
        return
    assert rate[1:] == pytest.approx(
        proportion_confint(success_count, success_count + failure_count, method="wilson"), abs=1e-12
    )
    assert 0 <= rate.low <= rate.value <= rate.high <= 1


def test_unbounded_mean_uses_the_student_t_interval():
    values = np.random.default_rng(0).normal(size=12)
    assert estimate_mean(np.append(values, np.nan), None)[1:] == pytest.approx(
        DescrStatsW(values).tconfint_mean()
    )


@given(st.lists(st.integers(*SCALE), min_size=1))
def test_bounded_mean_interval_stays_on_the_scale_and_has_positive_width(scores):
    mean = estimate_mean(np.array(scores, float), SCALE)
    assert 1 <= mean.low <= mean.value <= mean.high <= 5
    assert mean.low < mean.high


def test_no_scores_have_no_mean():
    assert estimate_mean(np.array([np.nan]), SCALE) is None


@pytest.mark.parametrize(("size", "min_coverage"), [(30, 0.92), (200, 0.94)])
def test_interval_of_a_mean_covers_skewed_scores(size, min_coverage):
    """With 30 cases, skew lowers the coverage of the t interval by about two percentage points."""
    probabilities = [0.05, 0.05, 0.1, 0.2, 0.6]
    true_mean = np.dot(probabilities, range(1, 6))
    samples = np.random.default_rng(size).choice(np.arange(1.0, 6), (2000, size), p=probabilities)
    covered = [mean.low <= true_mean <= mean.high for mean in (estimate_mean(row, SCALE) for row in samples)]
    assert min_coverage <= np.mean(covered) <= 0.97
