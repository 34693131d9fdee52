"""`cases add`, `fix` and `update` on the command line."""

from pathlib import Path

from groundboard import Groundboard
from tests.support.cli import run_cli
from tests.support.suites import write_scripted_suite


def test_cases_commands_add_a_case_and_apply_a_corrected_reference(fake_judge):
    run_cli("score", write_scripted_suite("suite", a=[2, 5], b=[5, 5]), expect=0)
    Groundboard().triage("a").correct_reference(0, "Half a year.", author="first")
    Path("log.csv").write_text("question,trace_id\nIs it waterproof?,t1\nIs it loud?,t2\n")
    add_output = run_cli("cases", "add", "log.csv", "suite", "--limit", 1, expect=0).stdout
    assert "Wrote 1 new case" in add_output and "although other cases have one: 1" in add_output
    assert "Would write 1 change" in run_cli("cases", "fix", "suite", "--dry-run", expect=0).stdout
    assert run_cli("cases", "fix", "suite", "--json", expect=0).json["changed"][0]["id"] == "c000"

    (planned_step,) = run_cli("cases", "update", "suite", "--dry-run", "--json", expect=0).json["steps"]
    assert planned_step["calls"] == 2
    update_output = run_cli("cases", "update", "suite", expect=0).stdout
    assert "Scored a and b: 2 calls" in update_output and "a has no answer to 1 case" in update_output
