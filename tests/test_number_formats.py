from hypothesis import given
from hypothesis import strategies as st

from groundboard.model.estimates import format_percent, format_score


@given(st.floats(0, 1))
def test_only_rates_0_and_1_format_as_0_and_100_percent(rate):
    assert (float(format_percent(rate)[:-1]) in (0, 100)) == (rate in (0, 1))


def test_scores_are_formatted_without_an_exponent():
    assert [format_score(score) for score in (0.000025, 4.567, 12345.6, None)] == ["0", "4.57", "12,346", "–"]
