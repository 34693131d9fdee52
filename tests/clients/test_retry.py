import time
from email.utils import formatdate

import pytest

from groundboard.clients.retry import parse_retry_after


@pytest.mark.parametrize(
    ("headers", "expected_seconds"),
    [
        ({"retry-after": "3"}, 3),
        ({"retry-after": "1", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": "2", "retry-after-ms": "-1"}, 2),
        ({"retry-after": "86400"}, 86400),
        *(({"retry-after": value}, None) for value in ("0", "-1", "nan", "soon", formatdate(0))),
        ({}, None),
    ],
)
def test_retry_after_headers_are_parsed_as_seconds(headers, expected_seconds):
    assert parse_retry_after(headers) == expected_seconds


def test_retry_after_accepts_an_http_date():
    assert parse_retry_after({"retry-after": formatdate(time.time() + 30, usegmt=True)}) == pytest.approx(
        30, abs=5
    )
