from pathlib import Path

import pytest

from groundboard.api import Groundboard
from tests.labels.helpers import get_patterns_by_case_id, read_sheet, write_sheet
from tests.support.cli import run_cli
from tests.support.triage_seed import score_triage_suite

TRIAGE_FILE = "v_triage.csv"


@pytest.fixture(autouse=True)
def seeded_store(load_seed):
    load_seed(score_triage_suite)


def test_triage_file_has_standard_columns_first_a_bom_and_escaped_formulas():
    assert run_cli("triage", "formula", "--json", expect=0).json["failures"] == 2
    first_row, second_row = read_sheet("formula_triage.csv")
    assert list(first_row)[:6] == ["id", "category", "score", "bucket", "judge_reason", "pattern"]
    assert [(row["score"], row["bucket"]) for row in (first_row, second_row)] == [
        ("2", "ungrounded"),
        ("3", "non-answer"),
    ]
    assert first_row["response"].startswith("'=cmd|' /c calc'!A1 café")
    assert Path("formula_triage.csv").read_bytes().startswith(b"\xef\xbb\xbf")


def test_a_variant_without_failures_gets_only_the_header():
    for command in (["triage", "passing"], ["triage", "passing"], ["labels", "import", "passing_triage.csv"]):
        run_cli(*command, expect=0)
    assert read_sheet("passing_triage.csv") == []


@pytest.mark.slow
@pytest.mark.parametrize("edit", [{"pattern": "Gap filling"}, {"note": "=odd"}])
def test_labels_not_yet_imported_are_not_overwritten(edit):
    run_cli("triage", "v", expect=0)
    first_row, second_row = read_sheet(TRIAGE_FILE)
    saved_bytes = Path(write_sheet(TRIAGE_FILE, [first_row | edit, second_row])).read_bytes()
    for command in (["v"], ["w", "--out", TRIAGE_FILE]):
        assert "1 label not yet imported" in run_cli("triage", *command, expect=2).stderr
    assert Path(TRIAGE_FILE).read_bytes() == saved_bytes
    run_cli("labels", "import", TRIAGE_FILE, expect=0)
    for _ in range(2):
        run_cli("triage", "v", expect=0)
    assert all(read_sheet(TRIAGE_FILE)[0][column].endswith(text) for column, text in edit.items())


@pytest.mark.parametrize("content", ["id,pattern\nc000,Gap fillin\n", "name,price\nbell,3\n"])
def test_a_file_that_cannot_be_read_is_not_overwritten(content):
    Path(TRIAGE_FILE).write_text(content)
    run_cli("triage", "v", expect=2)
    assert Path(TRIAGE_FILE).read_text() == content


def test_label_counts_and_exports_reflect_the_labels():
    triage = Groundboard().triage("failing")
    for row, pattern in enumerate(["Passage missing", "Conflicting context", "Passage missing"]):
        triage.set_pattern(row, pattern, author="ana")
    counts = run_cli("labels", "count", "failing", "--json", expect=0).json
    assert counts["by_category"][1] == {
        "pattern": "Passage missing",
        "goes_to": "retrieval",
        "category": "billing",
        "rows": 2,
    }
    assert "Most failures are retrieval" in run_cli("labels", "count", "failing", expect=0).stdout
    run_cli("labels", "export", "failing", "--out", "routed", expect=0)
    files = {path.name: [row["id"] for row in read_sheet(path)] for path in Path("routed").iterdir()}
    assert files == {"failing_retrieval.csv": ["c000", "c002"], "failing_index-owner.csv": ["c001"]}
    assert "Choose from generation" in run_cli("labels", "export", "failing", "--to", "x", expect=2).stderr
    assert len(get_patterns_by_case_id("failing")) == 3
