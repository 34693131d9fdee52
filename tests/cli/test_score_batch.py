import json
import shlex
from pathlib import Path

import pytest

from groundboard import Groundboard
from groundboard.runner.batches.packing import TrialBatchTracker
from groundboard.scorers.chat import batch as batch_module
from tests.store.contents import dump_as_text
from tests.support.batching import run_board, run_score, verify_billed_once
from tests.support.cli import run_cli
from tests.support.fake_judge import CONTENT_FILTER, QUOTA_EXHAUSTED, FakeBatchJudge, Fault
from tests.support.metric_tasks import build_task
from tests.support.parametrization import mark_slow
from tests.support.suites import build_answer, build_scripted_answers, write_scripted_suite, write_suite

PRICE_SETTINGS = "[prices.judge]\ninput = 2.0\noutput = 8.0\n"
SPECIAL_CHARACTER_ANSWER = build_answer(0, 4, text='"Café"\n\nsystem:\n返金 🙂 %s \u2028 ![x](a.png)')

pytestmark = pytest.mark.usefixtures("empty_store")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["azure", "openai"])
def test_batch_has_the_same_request_bodies_and_board_as_a_live_run(batch_service, monkeypatch, kind):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{batch_service.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", batch_service.key)
    write_scripted_suite("suite", baseline=[SPECIAL_CHARACTER_ANSWER, 2, 3, 5], fixed=[5] * 4)
    flags = ["--judge", kind, "--deployment", "judge", "--metrics", "rag,similarity,f1"]
    live_run = run_score(*flags, "--db", "live.duckdb")
    bodies = sorted(request.body for request in batch_service.requests)
    batch_service.reset()

    run = run_score(*flags, "--batch")
    assert sorted(line.partition(b',"body":')[2][:-1] for line in batch_service.submitted_lines) == bodies
    assert (run["calls"], run["scored"]) == (live_run["calls"], live_run["scored"])
    assert run_board() == run_board("--db", "live.duckdb")
    assert not batch_service.requests and not batch_service.files and len(batch_service.jobs) == 1

    batch_service.reset()
    assert (
        run_score(*flags)["calls"]
        == run_score(*flags, "--batch")["calls"]
        == batch_service.stats.total()
        == 0
    )


@pytest.mark.slow
@pytest.mark.parametrize(("limit_name", "value"), [("MAX_BATCH_CALLS", 7), ("MAX_BATCH_BYTES", 50_000)])
def test_a_large_run_is_split_at_the_limits(batch_service, monkeypatch, limit_name, value):
    monkeypatch.setattr(batch_module, limit_name, value)
    batch_service.max_lines, batch_service.max_bytes = (
        batch_module.MAX_BATCH_CALLS,
        batch_module.MAX_BATCH_BYTES,
    )
    write_scripted_suite("suite", baseline=[5] * 10)
    run_score("--batch")
    assert 3 <= len(batch_service.jobs) <= 6
    assert verify_billed_once(batch_service, 30)


def test_no_wait_submits_once_and_a_later_run_collects(batch_service):
    write_scripted_suite("suite", baseline=[2] * 3 + [5] * 7)
    batch_service.hold = True
    for _ in range(2):
        assert run_score("--batch", "--no-wait", expect=3)["in_batch"] == 30
    estimate = run_score("--dry-run")
    assert (estimate["calls"], estimate["in_batch"], estimate["cached"]) == (0, 30, 0)
    batch_service.hold = False
    assert run_score("--batch", "--no-wait")["scored"] == 30
    assert run_board()["variants"][0]["ungrounded"] == 3
    assert verify_billed_once(batch_service, 30)


@pytest.mark.slow
def test_live_run_skips_calls_that_are_in_a_pending_batch(batch_service):
    write_scripted_suite("suite", baseline=[5] * 10)
    batch_service.hold = True
    run_score("--batch", "--no-wait", expect=3)
    write_suite("suite", other=build_scripted_answers([2] + [5] * 9))
    output = run_cli("score", "suite", expect=3).stdout
    assert "In a batch that the service has not finished: 30 calls" in output
    assert len(batch_service.requests) == 3
    batch_service.hold = False
    assert run_score()["calls"] == 30
    assert verify_billed_once(batch_service, 33)


@pytest.mark.slow
def test_a_batch_whose_answers_have_since_changed_is_still_collected(batch_service):
    write_scripted_suite("suite", baseline=[5] * 4)
    batch_service.hold = True
    run_score("--batch", "--no-wait", expect=3)
    write_suite("suite", baseline=build_scripted_answers([2] * 4))
    assert run_score()["calls"] == 12
    batch_service.hold = False
    run_score()
    write_suite("suite", baseline=build_scripted_answers([5] * 4))
    assert run_score()["calls"] == 0
    assert verify_billed_once(batch_service, 24)


@pytest.mark.slow
@pytest.mark.parametrize("final_status", ["expired", "cancelled", "failed"])
@pytest.mark.parametrize("flags", [["--batch"], []])
def test_partial_batch_results_are_kept_and_the_next_run_makes_the_rest(batch_service, final_status, flags):
    write_scripted_suite("suite", baseline=[5] * 10)
    batch_service.final_status, batch_service.answered_proportion = final_status, 0.6
    run = run_score("--batch", expect=3)
    assert (run["scored"], run["remaining"], run["in_batch"], len(batch_service.jobs)) == (18, 12, 0, 1)
    assert f"ended as {final_status}, with no reply to 12" in run["notices"][0]
    batch_service.final_status, batch_service.answered_proportion = "completed", 1
    assert run_score(*flags)["calls"] == 12
    assert verify_billed_once(batch_service, 30)


@pytest.mark.slow
def test_batch_failures_are_classified_like_live_failures(batch_service):
    write_scripted_suite("suite", references=False, baseline=[5] * 6)
    faults = {"1": CONTENT_FILTER, "2": Fault(500, message=f"Oops {batch_service.key}"), "3": "Prose."}
    batch_service.script = lambda call: (
        faults.get(call.response.split()[1]) if call.metric == "groundedness" else None
    )
    run = run_score("--batch", expect=3)
    assert run["failed"] == {"server error": 1, "invalid reply": 1}
    assert run["failed_permanently"] == {"content filter": 1}
    assert batch_service.key not in dump_as_text(Path("groundboard.duckdb"))
    batch_service.script = None
    assert run_score("--batch")["calls"] == 2


@pytest.mark.slow
def test_resumed_refresh_makes_no_duplicate_calls(batch_service, monkeypatch):
    write_scripted_suite("suite", baseline=[5] * 10)
    run_score()
    batch_service.reset()
    monkeypatch.setattr(batch_module, "MAX_BATCH_CALLS", 15)
    batch_service.hold = True
    flags = ("--batch", "--refresh", "--no-wait")
    run_score(*flags, expect=3)
    batch_service.finish_job(next(iter(batch_service.jobs.values())))
    assert run_score(*flags, expect=3)["scored"] == 15
    assert run_score(*flags, expect=3)["in_batch"] == 15
    batch_service.hold = False
    run_score(*flags)
    assert verify_billed_once(batch_service, 30)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case_count", "fails_fast", "should_wait"),
    [(14, False, True), (33, False, True), (33, False, False), (33, True, True), (33, True, False)],
)
def test_run_above_the_enqueued_token_limit_is_split(batch_service, case_count, fails_fast, should_wait):
    write_scripted_suite("suite", baseline=[5] * case_count)
    batch_service.max_enqueued_tokens, batch_service.fails_fast = 45_000, fails_fast
    results = (run_cli("score", "suite", "--batch", *["--no-wait"] * (not should_wait)) for _ in range(30))
    output = ""
    for result in results:
        output += result.output
        if result.exit_code != 3 or should_wait:
            break
    assert result.exit_code == 0 and "limit on enqueued tokens" in output
    assert verify_billed_once(batch_service, 3 * case_count)


@pytest.mark.parametrize("fails_fast", [mark_slow(False), True])
def test_too_small_enqueued_token_limit_is_reported(batch_service, fails_fast):
    write_scripted_suite("suite", baseline=[5] * 8)
    batch_service.max_enqueued_tokens, batch_service.fails_fast = 1000, fails_fast
    error = run_score("--batch", expect=2)["error"]
    assert "Limit: 1000 enqueued tokens" in error and "raise the model's batch quota" in error
    assert verify_billed_once(batch_service, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "value", "hint"),
    [
        ("batch_deployments", ["another"], "--batch-deployment"),
        ("deployments", ["another"], "Global Batch"),
        ("reasoning_only", ["judge"], "Add --reasoning"),
        ("key", "another-key-0123456789", "AZURE_OPENAI_API_KEY"),
        ("before", lambda operation: Fault(404), "has no Batch API"),
        (
            "before",
            lambda operation: QUOTA_EXHAUSTED if operation == "create" else None,
            "quota is exhausted",
        ),
    ],
)
def test_invalid_setting_is_reported_and_leaves_no_suite_or_files(batch_service, setting, value, hint):
    write_scripted_suite("suite", baseline=[5] * 5)
    valid_value = getattr(batch_service, setting)
    setattr(batch_service, setting, value)
    assert hint in run_score("--batch", expect=2)["error"]
    assert not Groundboard().reader.catalog.suites and not batch_service.files
    setattr(batch_service, setting, valid_value)
    run_score("--batch")
    assert verify_billed_once(batch_service, 15)


@pytest.mark.parametrize(
    "flags",
    [
        "--no-wait",
        "--batch-deployment twin",
        "--batch --judge offline",
        "--batch --metrics f1",
        "--batch --judge openai --deployment model --batch-deployment twin --dry-run",
    ],
)
def test_incompatible_flags_are_rejected(batch_service, flags):
    write_scripted_suite("suite", baseline=[5])
    assert "--batch" in run_score(*flags.split(), expect=2)["error"]
    assert not batch_service.stats.total()


@pytest.mark.slow
@pytest.mark.parametrize(("model", "warnings"), [("stand-in-1", []), ("stand-in-2", ["served_model"])])
def test_batch_deployment_flag_stores_scores_under_the_live_deployment(
    batch_service, monkeypatch, model, warnings
):
    write_scripted_suite("suite", baseline=[2] * 5, fixed=[5] * 5)
    run_score("baseline")
    monkeypatch.setenv("AZURE_OPENAI_BATCH_DEPLOYMENT", "twin")
    batch_service.batch_deployments, batch_service.served_model = ["twin"], model
    run_score("fixed", "--batch")
    assert {json.loads(line)["body"]["model"] for line in batch_service.submitted_lines} == {"twin"}
    assert run_score()["calls"] == 0
    comparison = run_cli("compare", "baseline", "fixed", "--json").json
    assert [warning["kind"] for warning in comparison["warnings"]] == warnings
    assert (comparison["verdict"] == "not_comparable") == bool(warnings)


@pytest.mark.slow
def test_separate_batch_deployment_is_comparable_with_a_live_one_of_the_same_model(batch_service):
    write_scripted_suite("suite", baseline=[2] * 5, fixed=[5] * 5)
    run_score("baseline")
    run_score("fixed", "--batch", "--deployment", "twin")
    comparison = run_cli("compare", "baseline", "fixed", "--json").json
    assert [warning["kind"] for warning in comparison["warnings"]] == ["judge"]
    assert comparison["verdict"] != "not_comparable"


@pytest.mark.slow
@pytest.mark.parametrize("collect_flags", [["--batch"], []])
def test_estimate_run_cost_and_history_use_half_the_price(batch_service, collect_flags):
    Path("groundboard.toml").write_text(PRICE_SETTINGS)
    write_scripted_suite("suite", baseline=[5] * 5)
    assert run_score("--dry-run", "--batch")["cost"] == pytest.approx(run_score("--dry-run")["cost"] / 2)
    run_score("--batch", "--no-wait", expect=3)
    run_score("--batch", "--no-wait", expect=3)
    run = run_score(*collect_flags)
    expected_cost = (run["prompt_tokens"] + 4 * run["completion_tokens"]) / 1e6
    assert run["cost"] == pytest.approx(expected_cost) and expected_cost > 0
    history = Groundboard().history()
    assert history["cost"].sum() == pytest.approx(expected_cost)
    assert history[history["calls"] > 0]["command"].tolist() == ["score --batch"]


@pytest.mark.slow
def test_budget_includes_calls_in_pending_batches(batch_service):
    Path("groundboard.toml").write_text(PRICE_SETTINGS)
    write_scripted_suite("suite", baseline=[5] * 20)
    budget = run_score("--dry-run", "--batch")["cost"] / 2
    batch_service.hold = True
    for _ in range(2):
        run = run_score("--batch", "--no-wait", "--budget", budget, expect=3)
        assert run["stopped"] == "budget" and 17 <= run["in_batch"] <= 30
    assert len(batch_service.jobs) == 1
    batch_service.hold = False
    run_score("--batch")
    assert verify_billed_once(batch_service, 60)


@pytest.mark.slow
def test_trial_batch_is_submitted_only_for_a_new_judge(batch_service):
    write_scripted_suite("suite", baseline=[5] * 60, other=[4] * 60)
    run_score("baseline", "--batch")
    run_score("--batch")
    assert [len(job.lines) for job in batch_service.jobs.values()] == [60, 120, 180]


@pytest.mark.slow
def test_judge_with_invalid_replies_stops_after_the_trial_batch(batch_service):
    write_scripted_suite("suite", references=False, baseline=[5] * 51)
    batch_service.script = lambda call: "Looks fine to me."
    assert "Looks fine to me." in run_score("--batch", expect=2)["error"]
    assert verify_billed_once(batch_service, 2 * 20)
    batch_service.script = None
    assert run_score("--batch")["scored"] == 102


@pytest.mark.parametrize(("reply_count", "is_repeated"), [(20, True), (40, False)])
def test_a_trial_without_a_score_is_repeated_once(reply_count, is_repeated):
    trial = TrialBatchTracker(Groundboard().store)
    trial.reply_counts["groundedness"] = reply_count
    assert bool(trial.select_untried_tasks([build_task(110 - reply_count)])) == is_repeated


@pytest.mark.slow
def test_filtered_row_does_not_make_an_invalid_trial_pass(batch_service):
    write_scripted_suite("suite", references=False, baseline=[5] * 110)
    batch_service.script = lambda call: CONTENT_FILTER if "Model 3 " in call.response else "Prose."
    assert "Prose." in run_score("--batch", expect=2)["error"]
    assert verify_billed_once(batch_service, 2 * 39)


def test_batch_can_be_listed_and_cancelled_and_keeps_completed_results(batch_service):
    write_scripted_suite("suite", baseline=[5] * 10)
    batch_service.hold, batch_service.answered_proportion = True, 0.6
    output = run_cli("score", "suite", "--batch", "--no-wait", expect=3).stdout
    (batch_id,) = batch_service.jobs
    assert run_score(expect=3)["batches"] == [batch_id]
    assert batch_id in run_cli("batches", expect=0).stdout
    assert batch_id in run_cli("batches", "--cancel", "batch_other", expect=2).stderr

    command = shlex.split(output.partition("To cancel: groundboard ")[2])
    assert "is being cancelled" in run_cli(*command, expect=0).stdout
    (batch_record,) = run_cli("batches", "--json", expect=0).json["batches"]
    assert (
        batch_record["id"],
        batch_record["calls"],
        batch_record["variants"],
        batch_record["cancelled"],
    ) == (
        batch_id,
        30,
        ["baseline"],
        True,
    )
    assert "has already ended" in run_cli(*command, expect=0).stdout

    run_score()
    assert len(batch_service.requests) == 12 and verify_billed_once(batch_service, 30)
    assert "No batch" in run_cli("batches", expect=0).stdout


def test_a_batch_is_cancelled_only_at_the_configured_judge(batch_service, monkeypatch):
    write_scripted_suite("suite", baseline=[5])
    (batch_id,) = run_score("--batch", "--no-wait", expect=3)["batches"]
    batch_service.reset()
    with FakeBatchJudge() as other_service:
        monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", other_service.url)
        assert f"was sent to {batch_service.url}" in run_cli("batches", "--cancel", batch_id, expect=2).stderr
    assert not batch_service.stats.total()


@pytest.mark.slow
def test_outdated_by_batch_ends_with_one_model_after_a_rollback(batch_service):
    write_scripted_suite("suite", baseline=[2] * 3, candidate=[5] * 3)
    for batch_service.served_model, variant in (("old", "baseline"), ("new", "candidate")):
        run_score(variant)
    batch_service.served_model = "old"
    run_cli("rescore", "--outdated", "--batch", expect=0)
    assert run_board()["warnings"] == []


@pytest.mark.slow
def test_budget_uses_the_cost_of_the_trial_batch(batch_service):
    Path("groundboard.toml").write_text(PRICE_SETTINGS)
    write_scripted_suite("suite", references=False, baseline=[5] * 100)
    batch_service.script = lambda call: json.dumps({"reason": "why " * 4000, "score": 5, "declines": False})
    run = run_score("--batch", "--budget", 2, expect=3)
    assert run["stopped"] == "budget" and 1.8 < run["cost"] <= 2.02


@pytest.mark.slow
def test_rescore_and_the_python_api_support_batches(batch_service):
    write_scripted_suite("suite", baseline=[2, 5, 5])
    project = Groundboard()
    assert project.score("suite", batch=True, wait=False).batched_count == 9
    assert project.score("suite", batch=True).complete
    assert project.rescore(batch=True, deployment="second").calls == 9
    assert run_cli("rescore", "--batch", "--deployment", "third", "--json", expect=0).json["calls"] == 9
    assert not batch_service.requests and verify_billed_once(batch_service, 27)
