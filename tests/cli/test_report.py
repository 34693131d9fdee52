import csv
from pathlib import Path

import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt

from groundboard import Groundboard
from tests.support.cli import run_cli
from tests.support.gate_seeds import seed_verdicts
from tests.support.injection_suite import FORMULA, IMAGE, NAME, SCRIPT, score_injection_suite
from tests.support.suites import build_cases, write_suite

TEXT_TAGS = {"h1", "h2", "h3", "p", "strong", "br", "pre", "code"}
TRUNCATED_HEADING = "205 moved rows, worsened first: the first 200"
TABLE_TAGS = {"table", "thead", "tbody", "tr", "th", "td"}


def test_markdown_report_renders_hostile_text_literally(load_seed):
    load_seed(score_injection_suite)
    run_cli("report", "before", NAME, "--out", "report.md", expect=0)
    rendered = MarkdownIt("commonmark").enable("table").render(Path("report.md").read_text(encoding="utf-8"))
    page = BeautifulSoup(rendered, "html.parser")
    assert {element.name for element in page.find_all()} <= TEXT_TAGS | TABLE_TAGS
    page_text = page.get_text().replace("\u2060", "")
    assert [
        text for text in (SCRIPT, IMAGE, FORMULA, NAME, "Warning (unscored)") if text not in page_text
    ] == []
    assert len(page.find_all("h3")) == 3


def test_no_cell_of_an_export_is_a_formula(load_seed):
    load_seed(score_injection_suite)
    run_cli("export", "--out", "rows.csv", expect=0)
    with Path("rows.csv").open(encoding="utf-8-sig", newline="") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert f"'{FORMULA}" in cells
    assert [cell for cell in cells if cell.startswith("=")] == []


def test_report_overwrites_an_existing_file_only_with_force(load_seed):
    load_seed(seed_verdicts)
    Path("report.md").write_text("mine")
    command = "report", "baseline", "fixed", "--out"
    assert "--force" in run_cli(*command, "report.md", expect=2).stderr
    assert ".html or .md" in run_cli(*command, "report.pdf", expect=2).stderr
    assert Path("report.md").read_text() == "mine"
    assert run_cli(*command, "report.md", "--force", "--json", expect=0).json["verdict"] == "fix"
    assert "**Fix.** 8 fewer ungrounded" in Path("report.md").read_text(encoding="utf-8")


def seed_many_moved_rows():
    """Score 205 cases with the offline screen, which needs no HTTP calls."""
    cases = build_cases(205, references=False)
    unsupported = ["Every repair is free for 999 years."] * 205
    write_suite(
        "suite", cases, before=unsupported, same=unsupported, fixed=[case["context"] for case in cases]
    )
    Groundboard().score("suite", judge="offline")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("extension", "candidate", "heading"),
    [
        ("md", "same", "0 moved rows"),
        ("html", "fixed", TRUNCATED_HEADING),
        ("html", "same", "0 moved rows"),
        ("md", "fixed", TRUNCATED_HEADING),
    ],
)
def test_report_heading_has_the_moved_row_count(load_seed, extension, candidate, heading):
    load_seed(seed_many_moved_rows)
    run_cli("report", "before", candidate, "--out", f"report.{extension}", expect=0)
    assert heading in Path(f"report.{extension}").read_text(encoding="utf-8")
