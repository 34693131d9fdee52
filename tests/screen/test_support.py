from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from groundboard.screen import unsupported_figures, unsupported_spans


def get_unsupported_texts(response, context, query=""):
    return [response[start:end] for start, end in unsupported_spans(response, context, query)]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("$1,200.00", "1200 dollars"),
        ("USD 40", "$ 40"),
        ("€15", "15 €"),
        ("$1.5M", "1.5 million dollars"),
        ("5%", "five per cent"),
        ("5 %", "5 percent"),
        ("3 March 2026", "March 3, 2026"),
        ("2026-03-03", "3rd of March, 2026"),
        ("25/12/2026", "Dec. 25, 2026"),
        ("two", "2"),
        ("twenty-five days", "a 25-day wait"),
        ("two hundred and fifty", "250"),
        ("a thousand", "1,000"),
        ("one year", "1 year"),
        ("5 pm", "17:00"),
        ("9:00 a.m.", "9am"),
        ("0.50", ".5"),
        ("10GB", "10\xa0GB"),
    ],
)
def test_equivalent_number_formats_are_equal(first, second):
    assert unsupported_figures(f"It is {first}.", f"We say {second} here.") == []
    assert unsupported_figures(f"It is {second}.", f"We say {first} here.") == []
    assert len(unsupported_figures(f"It is {first}.", "We say nothing.")) == 1


@pytest.mark.parametrize(
    ("answer", "context", "expected"),
    [
        ("It is $5 and $10, or $5.", "It is $10.", ["$5"]),
        ("It is $30.", "You have 30 days.", ["$30"]),
        ("It is €30.", "It is $30.", ["€30"]),
        ("It is 15%.", "It is $15.", ["15%"]),
        ("It is 20.", "It is 120 or 20.5.", ["20"]),
        ("From March 4, 2026.", "From March 3, 2026, 4 times.", ["March 4, 2026"]),
        ("In March 2026, on March 3.", "From 2026-03-03.", []),
        ("On 3 March 2026.", "In March 2026.", ["3 March 2026"]),
        ("At 5 am.", "At 5 pm.", ["5 am"]),
        ("Install 4.2.1.", "Install 4.2.10.", ["4.2.1"]),
        ("From 5% to 10%.", "From 5-10%.", []),
        ("It is $12.", "| Price (USD) | 12 |", []),
        ("It lasts 1 year.", "It lasts a year.", []),
        ("It is -5 °C.", "It is 5 °C.", ["-5"]),
        ("It is −5 °C.", "It is -5 °C.", []),
        ("1. Pay [1].\n2) Wait [doc2][a_1.pdf#page=4].\n**Step 3:** Ride [2, 3].", "Pay.", []),
        ("No one may 3D print one. There are two ways.", "3D", []),
    ],
)
def test_unsupported_numbers_are_listed(answer, context, expected):
    assert unsupported_figures(answer, context) == expected


def test_spans_cover_new_words_and_numbers_but_not_inflections():
    context = "We ship batteries and charge a fee. The café stopped."
    answer = "Sure! The battery is shipped by drone, charging $9 in fees [1]. The CAFE stops."
    assert get_unsupported_texts(answer, context) == ["drone", "$9"]


def test_words_from_the_query_are_supported():
    assert get_unsupported_texts("Helmets ship by drone.", "We ship.", "Do you sell helmets?") == ["drone"]


def test_statements_of_missing_information_are_not_flagged():
    assert get_unsupported_texts(
        "We ship. The documents do not say which courier. It flies.", "We ship."
    ) == ["flies"]
    assert get_unsupported_texts("I don't know. Please contact support.", "We ship.") == []


TOKENS = st.sampled_from(
    [*"$%[]().,:-/\n 019İſ٣", "May ", "two ", "hundred ", "pm", "bike", "I don't know. "]
)
TEXTS = st.one_of(st.text(), st.lists(TOKENS, max_size=40).map("".join))


@given(TEXTS, TEXTS)
def test_spans_are_ordered_and_disjoint(response, context):
    spans = unsupported_spans(response, context)
    assert all(0 <= start < end <= len(response) for start, end in spans)
    assert all(first[1] <= second[0] for first, second in pairwise(spans))


@given(
    st.lists(st.sampled_from(["bikes", "$5", "3 March 2026", "two", "9 am", "Ünï", "4.5%"])).map("; ".join)
)
def test_text_supports_itself(text):
    assert unsupported_spans(text, text) == []
