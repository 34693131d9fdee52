import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.stats.inter_rater import cohens_kappa

from groundboard.stats.agreement import Stratum, estimate_agreement, estimate_corrected_rate


@st.composite
def draw_stratum(draw):
    size = draw(st.integers(1, 100_000))
    reviewed_count = draw(st.integers(1, min(size, 300)))
    return Stratum(size=size, read=reviewed_count, failed=draw(st.integers(0, reviewed_count)))


@given(draw_stratum(), draw_stratum())
def test_estimates_lie_in_their_intervals_and_kappa_matches_statsmodels(flagged, passed):
    result = estimate_agreement(flagged, passed)
    for estimate in filter(
        None, (result.false_pass, result.false_fail, estimate_corrected_rate([flagged, passed], 3))
    ):
        assert 0 <= estimate.low <= estimate.value <= estimate.high <= 1
    table = [
        np.array([stratum.failed, stratum.read - stratum.failed]) * stratum.size / stratum.read
        for stratum in (flagged, passed)
    ]
    with np.errstate(all="ignore"):
        assert result.kappa.value == pytest.approx(cohens_kappa(table, return_results=False), abs=1e-9)


@pytest.mark.parametrize("reviewed_count", [5, 20, 100])
@pytest.mark.parametrize(("precision", "false_omission_rate"), [(0.8, 0.002), (0.95, 0.02), (0.5, 0.1)])
def test_corrected_rate_interval_covers_the_true_rate(reviewed_count, precision, false_omission_rate):
    rng, true_rate, covered_count = np.random.default_rng(1), 0.15 * precision + 0.85 * false_omission_rate, 0
    for flagged_count in rng.binomial(1000, 0.15, 1000):
        rate = estimate_corrected_rate(
            [
                Stratum(size=size, read=reviewed_count, failed=rng.binomial(reviewed_count, failure_rate))
                for size, failure_rate in (
                    (flagged_count, precision),
                    (1000 - flagged_count, false_omission_rate),
                )
            ]
        )
        covered_count += rate.low <= true_rate <= rate.high
    assert covered_count >= 930
