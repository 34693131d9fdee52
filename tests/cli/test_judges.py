"""The `judges` command, which compares fake judges of known error rates with human verdicts."""

import csv
import random
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import permutation_test
from statsmodels.stats.inter_rater import cohens_kappa
from statsmodels.stats.proportion import proportion_confint

from groundboard import Groundboard
from groundboard.decision.judge_comparison import JudgePredictions, compare_judge_predictions
from groundboard.screen import is_refusal
from groundboard.stats.agreement import HumanVerdicts
from groundboard.workflows.judge_trial import compare_judges
from tests.support.cli import run_cli
from tests.support.suites import write_scripted_suite

ERROR_RATES = {"large": 0.04, "medium": 0.05, "small": 0.3}
PRICES = {"large": 10, "medium": 2, "small": 0.1}

pytestmark = pytest.mark.usefixtures("empty_store")


def write_prices():
    lines = (f"[prices.{name}]\ninput = {price}\noutput = 0\n" for name, price in PRICES.items())
    Path("groundboard.toml").write_text("".join(lines))


def compute_kappa(flagged, failed, weights=1):
    """Return Cohen's kappa along the last axis, by the textbook formula."""
    weights = np.broadcast_to(weights, np.shape(failed)) / np.sum(np.broadcast_to(weights, np.shape(failed)))
    flagged_rate, failed_rate = (flagged * weights).sum(-1), (failed * weights).sum(-1)
    chance_agreement = flagged_rate * failed_rate + (1 - flagged_rate) * (1 - failed_rate)
    return (((flagged == failed) * weights).sum(-1) - chance_agreement) / (1 - chance_agreement)


def assert_agreement(kappa, false_pass, false_fail, *, flagged, failed):
    """Compare three (value, low, high) estimates with those of statsmodels."""
    expected = cohens_kappa(np.bincount(2 * flagged + failed).reshape(2, 2))
    assert kappa[0] == pytest.approx(expected.kappa)
    assert kappa[1:] == pytest.approx((expected.kappa_low, expected.kappa_upp), abs=0.025)
    for rate, errors in ((false_pass, ~flagged[failed]), (false_fail, flagged[~failed])):
        limits = proportion_confint(errors.sum(), len(errors), method="wilson")
        assert rate == pytest.approx((errors.mean(), *limits))


def assert_p_value(p_value, best_flagged, other_flagged, failed):
    expected = permutation_test(
        (best_flagged, other_flagged),
        lambda first_flagged, second_flagged, axis: abs(
            compute_kappa(first_flagged, failed) - compute_kappa(second_flagged, failed)
        ),
        permutation_type="samples",
        alternative="greater",
        n_resamples=2000,
        rng=0,
    )
    assert p_value == pytest.approx(expected.pvalue, abs=0.04)


def test_three_judges_match_an_independent_calculation():
    rng, row_count = np.random.default_rng(0), 300
    failed = rng.random(row_count) < 0.3
    errors = {"large": range(12), "medium": range(12, 27), "small": range(90)}
    flagged = {name: failed != np.isin(range(row_count), rows) for name, rows in errors.items()}
    predictions = {
        name: JudgePredictions(flagged[name], np.ones(row_count, bool), PRICES[name]) for name in PRICES
    }
    verdicts = HumanVerdicts(failed, np.ones(row_count), flagged["large"])
    comparison = compare_judge_predictions(verdicts, predictions, is_random=True)
    for candidate in comparison.candidates:
        estimates = ((estimate.value, estimate.low, estimate.high) for estimate in candidate.agreement)
        assert_agreement(*estimates, flagged=flagged[candidate.deployment], failed=failed)
    for candidate in comparison.candidates[1:]:
        assert_p_value(candidate.p_value, flagged["large"], flagged[candidate.deployment], failed)
    assert (comparison.best.deployment, comparison.cheapest.deployment) == ("large", "medium")
    assert [candidate.is_worse for candidate in comparison.candidates] == [False, False, True]


@pytest.mark.slow
def test_three_judges_on_clapnq_match_an_independent_calculation(shared_data, fake_judge):
    directory = shared_data / "clapnq"
    write_prices()
    run_cli("score", directory, "--judge", "offline", "--metrics", "groundedness", expect=0)
    run_cli("labels", "import", directory / "human_labels.csv", expect=0)
    with (directory / "human_labels.csv").open(encoding="utf-8") as file:
        human_verdicts = {(row["variant"], row["id"]): row["verdict"] for row in csv.DictReader(file)}
    project = Groundboard()
    human_failed = {
        (row.query, row.response): human_verdicts[variant, row.id] == "ungrounded"
        for variant in project.variants()["variant"]
        for row in project.rows(variant).itertuples()
        if row.response.strip() and not is_refusal(row.response)
    }

    def is_flagged(name, answer):
        return human_failed[answer] != (random.Random(f"{name} {answer}").random() < ERROR_RATES[name])

    def select_score(call):
        if call.metric == "declines":
            return 0
        return 2 if is_flagged(call.deployment, (call.query, call.response)) else 5

    fake_judge.script = select_score
    board = run_cli("board", "--json").json
    estimate = run_cli("judges", *PRICES, "--dry-run", "--json", expect=0).json
    assert fake_judge.requests == []
    record = run_cli("judges", *PRICES, "--json", expect=0).json
    assert estimate["calls"] == record["calls"] == len(fake_judge.calls) == 3 * 2 * len(human_failed)
    assert (record["verdicts"], record["failures"]) == (len(human_failed), sum(human_failed.values()))

    failed = np.array(list(human_failed.values()))
    flagged = {name: np.array([is_flagged(name, answer) for answer in human_failed]) for name in PRICES}
    best_name = max(PRICES, key=lambda name: compute_kappa(flagged[name], failed))
    for judge in record["judges"]:
        name = judge["deployment"]
        judge_flagged = flagged[name]
        estimates = (tuple(judge[key].values()) for key in ("kappa", "false_pass", "false_fail"))
        assert_agreement(*estimates, flagged=judge_flagged, failed=failed)
        token_count = sum(
            len(request.body) // 4 for request in fake_judge.requests if f"/{name}/" in request.path
        )
        assert judge["cost_per_thousand"] == pytest.approx(
            token_count * PRICES[name] / 1e3 / len(human_failed)
        )
        if name != best_name:
            assert_p_value(judge["p_value"], flagged[best_name], judge_flagged, failed)
    assert (record["best"], record["cheapest"]) == (best_name, "medium")
    assert [judge["worse_than_best"] for judge in record["judges"]] == [False, False, True]
    assert run_cli("board", "--json").json == board


def build_audit():
    """Score 20 flagged and 60 passed answers, and record human verdicts for 10 of each."""
    write_prices()
    project = Groundboard()
    project.score(
        write_scripted_suite("suite", app=[2] * 20 + [5] * 60), metrics=["groundedness"], deployment="large"
    )
    audit = project.audit("app")
    for stratum, failure_count in ((audit.flagged_rows, 9), (audit.passed_rows, 1)):
        for index, row in enumerate(stratum[:10]):
            audit.record_verdict(
                int(row), "ungrounded" if index < failure_count else "grounded", author="test"
            )


@pytest.fixture
def audited_store(load_seed):
    load_seed(build_audit)


@pytest.mark.slow
def test_audit_strata_are_weighted_and_cached_calls_are_reused(audited_store, fake_judge):
    fake_judge.script = lambda call: 5 if call.deployment == "small" and call.metric != "declines" else None
    large, small = compare_judges(Groundboard(), ["large", "small"]).candidates
    assert large.agreement == Groundboard().agreement().agreement
    assert large.agreement.false_pass.value == pytest.approx(6 / (6 + 18))
    assert (small.agreement.false_pass.value, small.is_worse) == (1, True)
    output = run_cli("judges", "large", "small", expect=0).stdout
    assert "large agrees best with people" in output
    assert "People found 10 failures" in output
    assert [call.deployment for call in fake_judge.calls] == ["small"] * 40
    assert Groundboard().plan_rescore(deployment="small", metrics=["groundedness"]).plan.calls == 2 * 60


def test_trial_is_estimated_and_priced_without_changing_the_board(audited_store, fake_judge):
    board = run_cli("board", "--json").json
    estimate = run_cli("judges", "medium", "--dry-run", "--json", expect=0).json
    assert fake_judge.requests == []
    result = run_cli("judges", "medium", "--json", expect=0).json
    assert estimate["calls"] == result["calls"] == len(fake_judge.calls) == 2 * 20
    assert (result["verdicts"], result["failures"]) == (20, 10)
    expected_cost = fake_judge.stats["prompt_tokens"] * PRICES["medium"] / 1e3 / 20
    assert result["judges"][0]["cost_per_thousand"] == pytest.approx(expected_cost)
    assert run_cli("board", "--json").json == board


@pytest.mark.slow
def test_budget_is_shared_by_all_judges_and_an_incomplete_judge_is_unranked(audited_store, fake_judge):
    assert '[prices."other"]' in run_cli("judges", "small", "other", "--budget", 1, expect=2).stderr
    assert fake_judge.requests == []
    record = run_cli("judges", "small", "medium", "--budget", 0.03, "--json", expect=3).json
    assert 0.01 < sum(run["cost"] for run in record["runs"]) <= 0.03
    assert [judge["ranked"] for judge in record["judges"]] == [True, False]


def test_judges_command_requires_human_verdicts(fake_judge):
    Groundboard().score(write_scripted_suite("suite", app=[5]), judge="offline")
    assert "No answer has a person's verdict" in run_cli("judges", "a", "b", expect=2).stderr


@pytest.mark.slow
def test_intervals_cover_the_true_values_for_a_judge_other_than_the_audited_one():
    rng, covered = np.random.default_rng(0), []
    for _ in range(40):
        failed = rng.random(3000) < 0.15
        audit_flagged, other_flagged = (failed != (rng.random(3000) < 0.1) for _ in range(2))
        rows = np.concatenate([np.flatnonzero(audit_flagged)[:50], np.flatnonzero(~audit_flagged)[:70]])
        weights = np.where(audit_flagged[rows], audit_flagged.sum() / 50, (~audit_flagged).sum() / 70)
        agreement = HumanVerdicts(failed[rows], weights, audit_flagged[rows]).estimate_judge_agreement(
            other_flagged[rows]
        )
        assert agreement.kappa.value == pytest.approx(
            compute_kappa(other_flagged[rows], failed[rows], weights)
        )
        true_values = compute_kappa(other_flagged, failed), 0.1, 0.1
        covered.append(
            [
                estimate.low <= true_value <= estimate.high
                for estimate, true_value in zip(agreement, true_values, strict=True)
            ]
        )
    assert np.mean(covered, axis=0).min() >= 0.85
