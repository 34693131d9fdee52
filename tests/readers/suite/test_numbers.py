import json
from math import nan

import numpy as np
import pytest

from groundboard.readers.suite import read_suite
from groundboard.readers.suite.numbers import parse_numeric_columns
from groundboard.store.answers import read_answers, read_numeric_columns
from groundboard.store.database import Store
from groundboard.store.merge import merge_stores
from groundboard.store.staging import StagingArea


def read_variant(tmp_path, rows):
    (tmp_path / "a.jsonl").write_text("".join(json.dumps({"response": "r"} | row) + "\n" for row in rows))
    (variant,) = read_suite(tmp_path / "a.jsonl")
    return variant


def parse_numbers(tmp_path, rows):
    return parse_numeric_columns([answer.details for answer in read_variant(tmp_path, rows).answers])


def store_rows(tmp_path, rows, name="store"):
    store = Store(tmp_path / f"{name}.duckdb")
    staging = StagingArea(store)
    staged = staging.add_variant(read_variant(tmp_path, rows))
    staging.close()
    staging.commit()
    return store, staged.content_hash


@pytest.mark.parametrize(
    ("column", "cells", "expected"),
    [
        ("latency", [1.5, None, -1], {"latency": [1.5, nan, nan]}),
        ("Latency (ms)", ["1500", "timeout"], {"latency": [1.5, nan]}),
        ("durationMs", [250], {"latency": [0.25]}),
        ("duration", [250], {"duration": [250]}),
        ("latency", ["350 ms", "1,5s"], {"latency": [0.35, 1.5]}),
        ("cost_usd", ["$0.002", 1e-05], {"cost": [0.002, 1e-05]}),
        ("latency_s", ["1,234", "0,5"], {"latency": [1.234, 0.5]}),
        ("tokens", ["1,234", "1,234,567", "N/A"], {"tokens": [1234, 1234567, nan]}),
        ("tokens", ["1.234", "2,5"], {"tokens": [1234, 2.5]}),
        ("usage", [{"total_tokens": 9, "unit": "x"}], {"usage.total_tokens": [9]}),
        ("note", ["fine", "good", "3"], {}),
        ("cached", [True, False], {}),
    ],
)
def test_numeric_columns_are_parsed_and_normalized(tmp_path, column, cells, expected):
    rows = [{"query": f"q{index}", column: cell} for index, cell in enumerate(cells)]
    numbers = parse_numbers(tmp_path, rows)
    np.testing.assert_equal({name: values.tolist() for name, values in numbers.items()}, expected)


def test_store_keeps_numbers_and_missing_values(tmp_path):
    rows = [{"query": "a", "latency": 1.5, "cost": 1e-05}, {"query": "b", "usage": {"total_tokens": 9}}]
    numbers = read_numeric_columns(*store_rows(tmp_path, rows))
    expected = {"latency": [1.5, nan], "cost": [1e-05, nan], "usage.total_tokens": [nan, 9]}
    np.testing.assert_equal({name: values.tolist() for name, values in numbers.items()}, expected)


def test_ambiguous_comma_is_not_guessed(tmp_path, caplog):
    assert read_numeric_columns(*store_rows(tmp_path, [{"query": "q", "latency": "1,234"}])) == {}
    assert "'1,234' may have a decimal comma" in caplog.text


def test_numbers_stay_with_their_rows_through_merges(tmp_path):
    rows = [{"id": index, "query": "q", "tokens": index} for index in range(300)]
    (local_store, content_hash), (other_store, other_hash) = (
        store_rows(tmp_path, rows),
        store_rows(tmp_path, rows[::-1], "other"),
    )
    assert content_hash == other_hash
    for store in (local_store, Store(tmp_path / "new.duckdb")):
        merge_stores(store, other_store)
        ids = read_answers(store, content_hash)["case_id"].astype(float).tolist()
        assert read_numeric_columns(store, content_hash)["tokens"].tolist() == ids


@pytest.mark.parametrize(("cost", "tokens"), [("0,25", "1.201"), ("0.25", "1,201")])
def test_cost_column_determines_the_thousands_separator(tmp_path, cost, tokens):
    numbers = parse_numbers(tmp_path, [{"query": "q", "cost": cost, "tokens": tokens}])
    assert (numbers["cost"][0], numbers["tokens"][0]) == (0.25, 1201)
