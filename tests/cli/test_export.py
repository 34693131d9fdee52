import json
from io import BytesIO
from pathlib import Path

import pandas as pd
import pytest

from groundboard import Groundboard
from groundboard.workflows import export
from tests.support.cli import run_cli
from tests.support.suites import build_answer, build_cases, write_suite

FORMULA = '=HYPERLINK("http://127.0.0.1","返金")'


def score_suite():
    baseline_responses = [
        build_answer(0, 2),
        build_answer(1, 5),
        build_answer(2, 4),
        FORMULA,
        build_answer(4, 5),
    ]
    candidate_responses = [build_answer(0, 5), build_answer(1, 5), "", None, build_answer(4, 3)]
    write_suite("suite", build_cases(5, region="north"), before=baseline_responses, after=candidate_responses)
    run_cli("score", "suite", "before", "--metrics", "groundedness,completeness,relevance", expect=0)
    run_cli("score", "suite", "after", "--allow-missing", expect=0)


@pytest.fixture(autouse=True)
def seeded_store(load_seed):
    load_seed(score_suite)


def test_parquet_has_texts_scores_reasons_and_the_judge():
    assert run_cli("export", "--out", "rows.parquet", "--json", expect=0).json["rows"] == 10
    rows = pd.read_parquet("rows.parquet").set_index(["variant", "id"])
    first_row = rows.loc["before", "c000"]
    assert (first_row["bucket"], first_row["groundedness"], first_row["completeness"]) == ("ungrounded", 2, 5)
    assert (first_row["query"], first_row["response"]) == (build_cases(1)[0]["query"], build_answer(0, 2))
    assert first_row["groundedness_reason"] == Groundboard().rows("before")["groundedness_reason"][0] != ""
    assert (first_row["judge"], first_row["deployment"], first_row["served_model"]) == (
        "azure",
        "judge",
        "stand-in-1",
    )
    assert first_row["setup"] == run_cli("board", "--json").json["variants"][0]["setup"]
    assert json.loads(first_row["extra"]) == {"region": "north"}
    assert rows.loc[("before", "c003"), "response"] == FORMULA
    candidate_rows = rows.loc["after"]
    assert candidate_rows["bucket"].tolist() == [
        "grounded",
        "grounded",
        "non_answer",
        "unscored",
        "non_answer",
    ]
    assert candidate_rows.loc["c003", "unscored_cause"] == "no response"
    assert candidate_rows["relevance"].isna().all() and rows.loc["before", "relevance"].notna().all()


@pytest.mark.slow
def test_csv_matches_parquet_and_escapes_formulas():
    run_cli("export", "--out", "rows.CSV", expect=0)
    suite = Groundboard().select_suite()
    rows, parquet_rows = pd.read_csv("rows.CSV"), pd.read_parquet(BytesIO(suite.export_rows("parquet")))
    assert list(rows.columns) == list(parquet_rows.columns)
    pd.testing.assert_frame_equal(
        *(frame[["id", "bucket", "groundedness"]] for frame in (rows, parquet_rows))
    )
    assert rows["response"][3] == f"'{FORMULA}"
    assert Path("rows.CSV").read_bytes() == suite.export_rows("csv")


@pytest.mark.slow
@pytest.mark.parametrize(("file_format", "read_table"), [("csv", pd.read_csv), ("parquet", pd.read_parquet)])
def test_export_does_not_depend_on_the_part_size(file_format, read_table, monkeypatch):
    suite = Groundboard().select_suite()
    expected_rows = read_table(BytesIO(suite.export_rows(file_format)))
    monkeypatch.setattr(export, "ROWS_PER_CHUNK", 2)
    pd.testing.assert_frame_equal(read_table(BytesIO(suite.export_rows(file_format))), expected_rows)


def test_an_archived_variant_is_exported_only_by_name():
    run_cli("variant", "archive", "after", expect=0)
    run_cli("export", "--out", "shown.csv", expect=0)
    run_cli("export", "after", "--out", "named.csv", expect=0)
    assert [set(pd.read_csv(file)["variant"]) for file in ("shown.csv", "named.csv")] == [
        {"before"},
        {"after"},
    ]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--out", "rows.xlsx"], ".csv or .parquet"),
        (["--out", "mine.csv"], "--force"),
        (["--out", "nowhere/rows.csv"], "directory exists"),
        (["later", "--out", "mine.csv", "--force"], "no variant later"),
    ],
)
def test_rejected_export_writes_nothing(args, message):
    Path("mine.csv").write_text("precious")
    initial_paths = set(Path().iterdir())
    assert message in run_cli("export", *args, expect=2).stderr
    assert set(Path().iterdir()) == initial_paths and Path("mine.csv").read_text() == "precious"
