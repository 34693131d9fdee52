"""Commands on variants with several sampled answers per case."""

from functools import partial
from pathlib import Path

import pandas as pd
import pytest

from groundboard import Groundboard
from groundboard.decision.next_step import describe_next_step
from groundboard.workflows.rescoring_hints import format_judging_cost
from tests.labels.helpers import read_sheet, score_variants, write_settings, write_sheet
from tests.support.built_variants import (
    add_recheck,
    build_variant,
    compare_files,
    compare_variants,
    evaluate_gate,
    get_exit_code,
)
from tests.support.cli import run_cli
from tests.support.gate_seeds import widen_margins
from tests.support.suites import build_cases, build_scripted_answers, write_scripted_suite, write_suite

pytestmark = pytest.mark.usefixtures("fake_judge")


def build_samples(*scores):
    return [{"groundedness": score, "text": f"Sample {index}."} for index, score in enumerate(scores)]


def seed_samples():
    grounded_samples = build_samples(5, 4, 5, 5, 5)
    score_variants(
        references=True,
        a=[
            grounded_samples,
            grounded_samples,
            build_samples(2, 2, 2, 2, 5),
            grounded_samples,
            build_samples(2, 5),
        ],
        b=[
            build_samples(2, 5, 2, 5, 2),
            build_samples(5, 3, 5, 5, 5),
            grounded_samples,
            build_samples(4, 4, 4, 5, 5),
            build_samples(2, 5, 5, 2),
        ],
    )


@pytest.fixture
def project(load_seed):
    load_seed(seed_samples)
    return Groundboard(author="ana")


@pytest.mark.slow
def test_board_counts_cases_and_rates_are_mean_proportions(project):
    baseline_record, candidate_record = run_cli("board", "--json", expect=0).json["variants"]
    assert (baseline_record["cases"], candidate_record["cases"]) == (5, 5)
    assert (baseline_record["ungrounded_rate"], candidate_record["ungrounded_rate"]) == pytest.approx(
        (1.3 / 5, 1.1 / 5)
    )
    assert (
        project.compare("a", "b").verdict.summary
        == "Ungrounded answers down 4.0 points, but non-answers up 4.0 points."
    )


def test_moved_rows_are_cases_sorted_by_difference_in_proportion(project):
    assert project.moved("a", "b")[["id", "from", "to", "shares"]].to_numpy().tolist() == [
        ["c002", "ungrounded", "grounded", "ungrounded 4/5 → 0/5"],
        ["c000", "grounded", "ungrounded", "ungrounded 0/5 → 3/5"],
        ["c001", "partial", "non_answer", "non-answer 0/5 → 1/5"],
    ]
    suite = project.select_suite()
    comparison = suite.load_comparison("a", "b")
    (row,) = suite.load_moved_rows(comparison, comparison.sort_regressions_first(comparison.rows).iloc[:1])
    assert [sample.bucket for sample in row.samples[1]] == ["ungrounded", "grounded"] * 2 + ["ungrounded"]
    assert "groundedness 2" in row.samples[1][2].metric_details["groundedness"].reason


def test_a_recheck_takes_the_majority_on_each_sample(project, fake_judge):
    fake_judge.script = lambda call: 5 if "model 0?" in call.query and "Sample 0." in call.response else None
    result = project.recheck("a", "b", noise_sample=20)
    assert (
        result.pending_count,
        result.moved_count - result.confirmed_count,
        result.unstable_rows["id"].tolist(),
    ) == (
        0,
        1,
        ["c000"],
    )
    comparison = project.compare("a", "b")
    assert comparison.verdict.summary.startswith("Ungrounded answers down 8.0 points")
    assert "the judge's and" in project.select_suite().suggest_next_step(comparison)


def test_triage_audit_and_export_operate_on_samples(project):
    run_cli("triage", "b", expect=0)
    rows = read_sheet("b_triage.csv")
    assert len(rows) == 6
    write_sheet("b_triage.csv", [rows[0] | {"pattern": "Gap filling"}, *rows[1:]])
    assert run_cli("labels", "import", "b_triage.csv", "--json", expect=0).json["outdated"] == []
    assert project.triage("b").pattern_counts.labeled_count == 1
    assert len(set(project.audit("b").audit_order)) == 24
    write_sheet("verdicts.csv", [{"id": "c000", "verdict": "grounded"}])
    assert "several samples" in run_cli("labels", "import", "verdicts.csv", "--variant", "b", expect=2).stderr
    project.export("rows.parquet", ["b"])
    assert pd.read_parquet("rows.parquet").groupby("id")["sample"].nunique().tolist() == [5, 5, 5, 5, 4]


def test_next_step_is_the_cheapest_option_with_its_cost():
    noisy_entries = [
        build_samples(*[2 if (case + shift) % 7 == sample_index else 5 for sample_index in range(3)])
        for shift in (0, 1)
        for case in range(40)
    ]
    write_settings("[prices.judge]\ninput = 2\noutput = 8\n")
    write_scripted_suite("suite", references=False, a=noisy_entries[:40], b=noisy_entries[40:])
    setup = Groundboard().resolve_scorer_factory().setup
    comparison = compare_variants(*(add_recheck(build_variant(name, setup=setup)) for name in "ab"))
    next_step = describe_next_step(comparison, 0, partial(format_judging_cost, comparison.candidate))
    assert "100% is the assistant's" in next_step and "samples a case (" in next_step and " USD)" in next_step


def build_responses(response_count=100, **columns):
    return [{"response": response} | columns for response in build_scripted_answers([5] * response_count)]


@pytest.mark.parametrize(("latency", "exit_code"), [({"latency": 30}, 1), ({"latency": 1.5}, 0), ({}, 3)])
def test_gate_can_guard_a_numeric_response_column(latency, exit_code):
    write_suite("suite", build_cases(100), a=build_responses(latency=1), b=build_responses(**latency))
    assert get_exit_code(compare_files()) == 0
    write_settings("[gate.metrics.latency]\nmargin = 1.0\n")
    assert get_exit_code(compare_files()) == exit_code


def test_store_keeps_numeric_columns_for_the_gate():
    widen_margins("[gate.metrics.latency]\nmargin = 1.0\n")
    cases = build_cases(8, references=False)
    write_suite("suite", cases, a=build_responses(8, latency=1, cost=0.002), b=build_responses(8, latency=30))
    project = Groundboard()
    project.score("suite")
    assert project.select_suite().load_variant("a").performance == (1, 1, pytest.approx(0.002))
    gate = project.gate("a", "b")
    assert (gate.decision, gate.comparison.verdict.kind) == ("fail", "holds")


def test_numeric_guard_is_undecided_until_higher_is_better_is_set():
    write_suite("suite", build_cases(100), a=build_responses(stars=4), b=build_responses(stars=2))
    write_settings("[gate.metrics.stars]\nmargin = 0.5\n")
    gate = evaluate_gate(compare_files())
    assert gate.decision == "undecided" and "set higher_is_better" in gate.reason_lines[0]
    write_settings("[gate.metrics.stars]\nmargin = 0.5\nhigher_is_better = true\n")
    assert get_exit_code(compare_files()) == 1


@pytest.mark.slow
def test_declared_retrieval_change_raises_no_warning():
    write_suite(
        "suite",
        build_cases(2),
        a=build_scripted_answers([5, 5]),
        b=build_responses(2, context="From another index."),
    )
    project = Groundboard()
    project.score("suite")
    assert project.warnings()["kind"].tolist() == ["context_changed"]
    Path("suite/variants.toml").write_text('[b]\nretrieval = "A hybrid index"\n')
    project.score("suite")
    assert project.warnings().empty
