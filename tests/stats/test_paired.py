import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.weightstats import DescrStatsW

from groundboard.stats.paired import MeanChange, RateChange


def build_rate_change(*, size, increased, decreased):
    differences = np.repeat([1.0, -1.0, 0.0], [increased, decreased, size - increased - decreased])
    return RateChange(
        case_count=size, increase_count=increased, decrease_count=decreased, differences=differences
    )


def build_mean_change(differences, max_difference):
    return MeanChange(
        case_count=len(differences),
        mean=differences.mean(),
        differences=differences,
        max_difference=max_difference,
    )


COUNTS = st.integers(0, 300)


@given(COUNTS, COUNTS, COUNTS)
def test_p_value_is_statsmodels_exact_mcnemar(increased, decreased, unchanged):
    change = build_rate_change(
        size=increased + decreased + unchanged, increased=increased, decreased=decreased
    )
    assert change.p_value == pytest.approx(
        mcnemar([[unchanged, increased], [decreased, 0]], exact=True).pvalue
    )


def test_tango_interval_matches_a_published_table():
    """Use the data of Cavo et al. (2012), with the interval from the tests of R's contingencytables."""
    # The published upper limit is -0.0054. The exact test gives p = 0.052, so `estimate` extends it to 0.
    assert build_rate_change(size=161, increased=6, decreased=16).estimate == pytest.approx(
        (-0.0621, -0.1240, 0), abs=5e-5
    )


@given(COUNTS, COUNTS, COUNTS)
def test_swapping_the_variants_mirrors_the_interval(increased, decreased, unchanged):
    forward = build_rate_change(
        size=increased + decreased + unchanged, increased=increased, decreased=decreased
    ).estimate
    reverse = build_rate_change(
        size=increased + decreased + unchanged, increased=decreased, decreased=increased
    ).estimate
    assert -1 <= forward.low <= forward.value <= forward.high <= 1
    assert forward == pytest.approx((-reverse.value, -reverse.high, -reverse.low), abs=1e-6)


@given(COUNTS, COUNTS, st.integers(1, 300))
def test_interval_excludes_zero_when_the_exact_test_does(increased, decreased, unchanged):
    change = build_rate_change(
        size=increased + decreased + unchanged, increased=increased, decreased=decreased
    )
    assert (change.estimate.low > 0 or change.estimate.high < 0) == (change.p_value < 0.05)


@pytest.mark.parametrize("size", [30, 100, 500])
@pytest.mark.parametrize(("increase_rate", "decrease_rate"), [(0.02, 0.02), (0.03, 0.09), (0.06, 0.01)])
def test_tango_interval_has_nominal_coverage(size, increase_rate, decrease_rate):
    tables = np.random.default_rng(size).multinomial(
        size, [increase_rate, decrease_rate, 1 - increase_rate - decrease_rate], 4000
    )
    unique_tables, table_counts = np.unique(tables, axis=0, return_counts=True)
    intervals = [
        build_rate_change(size=size, increased=increased, decreased=decreased).estimate
        for increased, decreased, _ in unique_tables.tolist()
    ]
    assert (
        np.average(
            [low <= increase_rate - decrease_rate <= high for _, low, high in intervals], weights=table_counts
        )
        >= 0.94
    )


def test_unbounded_mean_change_uses_the_student_t_interval():
    differences = np.random.default_rng(0).normal(size=40)
    assert build_mean_change(differences, 0).estimate[1:] == pytest.approx(
        DescrStatsW(differences).tconfint_mean()
    )


@given(st.lists(st.integers(-4, 4), min_size=1, max_size=9))
def test_sign_flip_test_is_exact(differences):
    signs = np.array(list(itertools.product([-1, 1], repeat=len(differences))))
    expected = np.mean(signs @ np.abs(differences) >= sum(differences))
    assert build_mean_change(np.array(differences, float), 4).increase_p_value == pytest.approx(expected)


@given(st.lists(st.integers(-3, 4), min_size=2, max_size=20))
def test_worse_score_never_raises_the_lower_limit(differences):
    differences = np.array(differences, float)
    worse = differences - (np.arange(len(differences)) == differences.argmax())
    assert build_mean_change(worse, 4).estimate.low <= build_mean_change(differences, 4).estimate.low + 1e-9


@pytest.mark.parametrize(("turn_count", "failure_rate"), [(3, 0.1), (10, 0.03)])
def test_interval_coverage_holds_for_partly_or_fully_changed_clusters(turn_count, failure_rate):
    rng, true_change = np.random.default_rng(turn_count), 0.97 * 0.02 + 0.03 * (1 - failure_rate)
    covered = []
    for _ in range(400):
        candidate_failures = np.where(
            rng.random(80) < 0.03, turn_count, rng.binomial(turn_count, failure_rate + 0.02, 80)
        )
        differences = (candidate_failures - rng.binomial(turn_count, failure_rate, 80)) / turn_count
        _, low, high = RateChange(
            case_count=80 * turn_count, increase_count=0, decrease_count=0, differences=differences
        ).estimate
        covered.append(low <= true_change <= high)
    assert np.mean(covered) >= 0.93


@pytest.mark.parametrize("size", [pytest.param(30, marks=pytest.mark.slow), 200])
def test_mean_change_interval_has_nominal_coverage(size):
    steps, probabilities = np.array([-4.0, -1, 0, 1, 4]), [0.03, 0.15, 0.7, 0.1, 0.02]
    samples = np.random.default_rng(size).choice(steps, (2000, size), p=probabilities)
    intervals = [build_mean_change(row, 4).estimate for row in samples]
    assert np.mean([low <= steps @ probabilities <= high for _, low, high in intervals]) >= 0.94
