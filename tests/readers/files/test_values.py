import pytest

from groundboard.readers.files import parse_bool, parse_id, parse_number


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("007", "007"),
        (7, "7"),
        (7.0, "7"),
        (" 7 ", "7"),
        ("7.0", "7"),
        ("1.10", "1.10"),
        (0, "0"),
        (None, ""),
    ],
)
def test_ids_are_normalized(value, expected):
    assert parse_id(value) == expected


@pytest.mark.parametrize("value", ["1.23457E+18", 1.2345678901234567e18, float(2**53 + 2), [7]])
def test_lossy_or_non_scalar_id_is_rejected(value):
    with pytest.raises(ValueError, match="text"):
        parse_id(value)


@pytest.mark.parametrize("text", ["1234.5", "1234,5", "1,234.5", "1.234,5", "1\u202f234,5", "１２３４.５"])
def test_localized_numbers_are_parsed(text):
    assert parse_number(text) == 1234.5


@pytest.mark.parametrize("value", ["nan", "inf", "1e999", "1_0", "score 4", True, 10**400])
def test_non_numeric_values_parse_as_none(value):
    assert parse_number(value) is None


def test_booleans_are_parsed():
    assert [parse_bool(value) for value in ("TRUE", " no", 1, 0.0, "Yes.")] == [
        True,
        False,
        True,
        False,
        True,
    ]
    with pytest.raises(ValueError, match="neither"):
        parse_bool("maybe")
