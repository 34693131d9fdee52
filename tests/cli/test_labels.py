from pathlib import Path

import openpyxl
import pytest

from groundboard.api import Groundboard
from groundboard.labels.patterns import BUILT_IN_PATTERNS
from groundboard.views.records import build_label_import_record
from tests.labels.helpers import read_sheet, write_sheet
from tests.support.cli import run_cli
from tests.support.suites import build_answer, build_cases, write_scripted_suite, write_suite

TRIAGE_FILE = "v_triage.csv"
GAP_FILLING = {"pattern": "Gap filling"}
FAILURES = [{"groundedness": 2, "text": 'Un café; "très"\nbon'}] * 16 + [3] * 8


def score_failures():
    Groundboard().score(write_scripted_suite("suite", references=False, v=FAILURES))
    run_cli("triage", "v", expect=0)


def score_second_revision():
    """Change the answer to c000 only. TRIAGE_FILE keeps the rows of the first revision."""
    Groundboard().score(write_scripted_suite("suite", references=False, v=[1, *FAILURES[1:]]))


def score_case_ids(*case_ids):
    cases = build_cases(len(case_ids), references=False)
    cases = [case | {"id": case_id} for case, case_id in zip(cases, case_ids, strict=True)]
    Groundboard().score(
        write_suite("suite", cases, v=[build_answer(index, 2) for index in range(len(cases))])
    )


@pytest.fixture
def project(load_seed):
    load_seed(score_failures)
    return Groundboard(author="ana")


@pytest.fixture
def revised_project(project, load_seed):
    load_seed(score_second_revision)
    return project


def get_patterns(project, variant="v"):
    table = project.triage(variant).to_frame()
    return {row.id: row.pattern for row in table.itertuples() if row.pattern}


def import_rows(rows, *flags, path=TRIAGE_FILE, expect=0):
    """Write `rows` to `path` and import it. Return the JSON report, or its error message."""
    result = run_cli("labels", "import", write_sheet(path, rows), *flags, "--json", expect=expect)
    return result.json.get("error", result.json)


@pytest.mark.parametrize(("delimiter", "encoding"), [(";", "utf-8-sig"), (";", "cp1252"), ("\t", "utf-16")])
def test_labels_import_from_any_delimiter_and_encoding(project, delimiter, encoding):
    expected = {f"c{row:03}": BUILT_IN_PATTERNS[row % 8].name for row in range(24)}
    rows = [
        {
            name: cell.upper()
            for name, cell in (row | {"pattern": expected[row["id"]], "note": "déjà"}).items()
        }
        for row in read_sheet(TRIAGE_FILE)
    ]
    write_sheet(TRIAGE_FILE, rows, delimiter=delimiter, encoding=encoding, format_header=str.title)
    assert build_label_import_record(project.import_labels(TRIAGE_FILE))["imported"] == 24
    assert get_patterns(project) == expected
    assert project.triage("v").get_label(0).note == "DÉJÀ"
    assert (
        build_label_import_record(project.import_labels(TRIAGE_FILE)).items()
        >= {"imported": 0, "unchanged": 24}.items()
    )


def test_variant_is_inferred_from_the_file_name(project):
    assert "Pass --variant" in import_rows([{"id": "c000"} | GAP_FILLING], path="mine.csv", expect=2)
    import_rows([{"id": "c000"} | GAP_FILLING], path="V_Triage (1).csv")
    assert get_patterns(project) == {"c000": "Gap filling"}


def test_invalid_file_reports_each_line_and_imports_nothing(project):
    # Without the multi-line responses, each row is one line.
    rows = [row | GAP_FILLING | {"response": ""} for row in read_sheet(TRIAGE_FILE)[:5]]
    rows[1]["pattern"], rows[2]["id"], rows[3]["id"] = "Gap", "nope", "c004"
    error = import_rows([*rows, rows[0] | {"pattern": "Judge error"}], expect=2)
    assert "line 3: There is no pattern 'Gap'" in error
    assert "line 4: v has no answer with the id 'nope'" in error
    assert "line 5: v never gave this row's answer to 'c004'" in error
    assert "line 7: 'c000' has another pattern on line 2" in error
    assert get_patterns(project) == {}


EXCEL_IDS = {
    "007": "7",
    "1e5": "1.00E+05",
    "1.10": "1,1",
    "123456789012345678": "1.23457E+17",
    "987654321098765432": "987654321098765000",
    "=x": "'=x",
}
COLLIDING_EXCEL_IDS = {
    "007": "7",
    "7": "7",
    "1-2": "02-Jan",
    "1234567890123": "1.23457E+12",
    "1234567890124": "1.23457E+12",
}


def test_ids_reformatted_by_excel_are_matched(load_seed):
    load_seed(score_case_ids, *EXCEL_IDS)
    import_rows([{"id": excel_id} | GAP_FILLING for excel_id in EXCEL_IDS.values()])
    assert set(get_patterns(Groundboard())) == set(EXCEL_IDS)


@pytest.mark.slow
def test_colliding_reformatted_ids_require_answer_keys(load_seed):
    load_seed(score_case_ids, *COLLIDING_EXCEL_IDS)
    run_cli("triage", "v", expect=0)
    rows = [
        row | {"id": COLLIDING_EXCEL_IDS[row["id"]], "pattern": BUILT_IN_PATTERNS[index].name}
        for index, row in enumerate(read_sheet(TRIAGE_FILE))
    ]
    error = import_rows([{"id": row["id"]} | GAP_FILLING for row in rows], expect=2)
    assert "line 2: The id '7' is ambiguous: it may be '007', '7'" in error
    assert "line 5: The id '1.23457E+12' is ambiguous" in error
    import_rows(rows)
    assert get_patterns(Groundboard()) == {
        name: BUILT_IN_PATTERNS[index].name for index, name in enumerate(COLLIDING_EXCEL_IDS)
    }


def test_ids_match_exactly_when_the_file_keeps_leading_zeros(load_seed):
    load_seed(score_case_ids, *COLLIDING_EXCEL_IDS)
    import_rows([{"id": "007", "pattern": ""}, {"id": "7"} | GAP_FILLING])
    assert list(get_patterns(Groundboard())) == ["7"]


def test_numeric_ids_in_a_workbook_are_matched(load_seed):
    load_seed(score_case_ids, *EXCEL_IDS)
    workbook = openpyxl.Workbook()
    for row in (["ID", "Pattern"], [7, "gap filling"], [1.23456789012345e17, "gap filling"]):
        workbook.active.append(row)
    workbook.save("v_triage.xlsx")
    run_cli("labels", "import", "v_triage.xlsx", expect=0)
    assert set(get_patterns(Groundboard())) == {"007", "123456789012345678"}


@pytest.mark.slow
@pytest.mark.parametrize("dropped_columns", [(), ("answer_key",)])
def test_label_is_not_applied_to_a_changed_answer(revised_project, dropped_columns):
    rows = [
        {name: cell for name, cell in (row | GAP_FILLING).items() if name not in dropped_columns}
        for row in read_sheet(TRIAGE_FILE)[:2]
    ]
    assert import_rows(rows)["outdated"] == ["c000"]
    assert list(get_patterns(revised_project)) == ["c001"]
    assert len(get_patterns(revised_project, "v@1")) == 2


def test_file_without_answers_requires_an_explicit_revision(revised_project):
    assert "from v@1 to v@2" in import_rows([{"id": "c000"} | GAP_FILLING], expect=2)
    import_rows([{"id": "c000"} | GAP_FILLING], "--variant", "v@1")
    assert (get_patterns(revised_project), len(get_patterns(revised_project, "v@1"))) == ({}, 1)


def test_stale_file_does_not_overwrite_newer_labels(project):
    triage = project.triage("v")
    for row in (0, 1):
        triage.set_pattern(row, "Gap filling", author="ana")
    rows = read_sheet(project.select_suite().create_sheets().write_file(triage))[:3]
    for row in (0, 1):
        triage.set_pattern(row, "Judge error", author="ben")
    rows[1]["note"], rows[2]["pattern"] = "odd", "Derived claim"
    import_rows(rows)
    triage.set_pattern(2, "Judge error", author="ben")
    assert import_rows(rows).items() >= {"imported": 0, "superseded": ["c000", "c001", "c002"]}.items()
    assert (set(get_patterns(project).values()), triage.get_label(1).note) == ({"Judge error"}, "odd")
    import_rows(rows, "--replace")
    assert "Judge error" not in get_patterns(project).values()


def test_variant_flag_selects_verdicts_from_a_multi_variant_file(project):
    rows = [{"id": "c000", "variant": name, "verdict": "Ungrounded", "author": "ben"} for name in ("V", "w")]
    assert "line 3: The suite suite has no variant w" in import_rows(rows, expect=2)
    import_rows(rows, "--variant", "v")
    label = project.audit("v").get_label(0)
    assert (label.value, label.author) == ("ungrounded", "ben")


def test_file_without_a_pattern_or_verdict_column_is_rejected(project):
    Path("x.csv").write_text("id,response\nc000,hello\n")
    assert "pattern or verdict" in run_cli("labels", "import", "x.csv", expect=2).stderr
