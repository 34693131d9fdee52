"""A faulty judge yields either the board of a fault-free run, or an early stop that reports the cause."""

import time

import pytest
from azure.core.credentials import AccessToken
from azure.core.exceptions import ClientAuthenticationError

from groundboard.clients.retry import RetryPolicy
from groundboard.model.errors import GroundboardError
from groundboard.model.outcomes import Score
from tests.support import judging
from tests.support.batching import run_board, run_score
from tests.support.fake_judge import DROP, HANG, QUOTA_EXHAUSTED, Fault, Reply
from tests.support.parametrization import mark_slow
from tests.support.suites import write_scripted_suite

pytestmark = pytest.mark.usefixtures("empty_store")


def count_unscored():
    return run_board()["variants"][0]["unscored"]


def build_failure_script(row_indexes, reply):
    """Return a judge script that sends `reply` to the groundedness calls of `row_indexes`."""
    return lambda call: (
        reply if call.metric == "groundedness" and int(call.response.split()[1]) in row_indexes else None
    )


def run_judge(fake_judge, call_count, **settings):
    """Return the exit code, the error message and the number of scores of a run without a store."""
    outcomes, exit_code, message = {}, 0, ""
    try:
        judging.run_judge(fake_judge, judging.build_numbered_calls(call_count), outcomes=outcomes, **settings)
    except GroundboardError as error:
        exit_code, message = error.exit_code, str(error)
    return exit_code, message, sum(isinstance(outcome, Score) for outcome in outcomes.values())


@pytest.mark.slow
def test_20_percent_fault_rate_gives_the_same_board_as_a_clean_run(fake_judge):
    write_scripted_suite("suite", baseline=[1, 2, 3, 4, 5] * 10, fixed=[5, 4, 3, 5, 2] * 10)
    call_count = run_score("--db", "clean.duckdb")["calls"]
    fake_judge.reset()
    fake_judge.fault_rate, fake_judge.faults = 0.2, (Fault(429), Fault(500), HANG, DROP)
    run_score("--timeout", "2")
    assert run_board() == run_board("--db", "clean.duckdb")
    assert len(fake_judge.calls) == call_count < 0.9 * len(fake_judge.requests)


def schedule_shutdown(fake_judge, monkeypatch):
    """Close the listener after 10 calls, and shorten each retry backoff to 1 ms."""
    get_backoff = RetryPolicy.compute_retry_delay
    monkeypatch.setattr(
        RetryPolicy, "compute_retry_delay", lambda *arguments: get_backoff(*arguments) and 0.001
    )

    def script(call):
        if len(fake_judge.calls) >= 10:
            fake_judge.stop_listening()
            return DROP
        return None

    fake_judge.script = script


def test_a_judge_that_stops_listening_ends_the_run_with_the_cause(fake_judge, monkeypatch):
    schedule_shutdown(fake_judge, monkeypatch)
    exit_code, message, score_count = run_judge(fake_judge, 200)
    assert (exit_code, score_count) == (3, 10) and "cannot be reached" in message


@pytest.mark.slow
def test_the_command_keeps_the_scores_of_a_judge_that_stops_listening(fake_judge, monkeypatch):
    write_scripted_suite("suite", references=False, baseline=[5] * 200)
    schedule_shutdown(fake_judge, monkeypatch)
    assert "cannot be reached" in run_score("--timeout", "2", expect=3)["error"]
    assert count_unscored() == 190


@pytest.mark.parametrize(("answered_count", "expected_exit_code"), [(0, 2), (10, 3)])
def test_exhausted_quota_is_not_retried(fake_judge, answered_count, expected_exit_code):
    fake_judge.script = lambda call: QUOTA_EXHAUSTED if len(fake_judge.calls) >= answered_count else None
    exit_code, message, score_count = run_judge(fake_judge, 200, concurrency=4)
    assert (exit_code, score_count) == (
        expected_exit_code,
        answered_count,
    ) and "quota is exhausted" in message
    assert len(fake_judge.requests) <= answered_count + 4


@pytest.mark.slow
@pytest.mark.parametrize(("answered_count", "exit_code"), [(0, 2), (10, 3)])
def test_run_after_an_exhausted_quota_makes_only_the_remaining_calls(fake_judge, answered_count, exit_code):
    write_scripted_suite("suite", references=False, baseline=[5] * 30)
    fake_judge.script = lambda call: QUOTA_EXHAUSTED if len(fake_judge.calls) >= answered_count else None
    assert "quota is exhausted" in run_score("--concurrency", "4", expect=exit_code)["error"]
    assert len(fake_judge.requests) <= answered_count + 4
    fake_judge.script = None
    fake_judge.reset()
    assert run_score()["calls"] == len(fake_judge.calls) == 2 * 30 - answered_count


class FakeCredential:
    """A credential that issues `tokens` in order, with no network access."""

    def __init__(self, tokens):
        self._tokens = list(tokens)

    def get_token(self, *scopes):
        if not self._tokens:
            raise ClientAuthenticationError("The refresh token has expired.")
        return AccessToken(self._tokens.pop(0), time.time() + 3600)


def expire_token(fake_judge, monkeypatch, later_tokens):
    """Expire the first token after 10 calls. The credential then issues `later_tokens`."""
    monkeypatch.delenv("AZURE_OPENAI_API_KEY")
    monkeypatch.setattr(
        "azure.identity.DefaultAzureCredential", lambda: FakeCredential(["first-token", *later_tokens])
    )
    fake_judge.tokens = ["first-token"]

    def rotate_token(call):
        if len(fake_judge.calls) == 9:
            fake_judge.tokens = ["second-token"]

    fake_judge.script = rotate_token


@pytest.mark.parametrize(
    ("later_tokens", "expected_exit_code", "cause"),
    [
        (["second-token"], 0, ""),
        (["stale-token"] * 9, 3, "refused your Entra ID sign-in"),
        ([], 2, "az login"),
    ],
)
def test_an_expired_token_is_renewed_or_ends_the_run(
    fake_judge, monkeypatch, later_tokens, expected_exit_code, cause
):
    expire_token(fake_judge, monkeypatch, later_tokens)
    exit_code, message, score_count = run_judge(fake_judge, 50, api_key=None, concurrency=4)
    assert (exit_code, score_count) == (
        expected_exit_code,
        10 if expected_exit_code else 50,
    ) and cause in message
    assert len(fake_judge.requests) - len(fake_judge.calls) <= 8


@pytest.mark.slow
@pytest.mark.parametrize(
    ("later_tokens", "exit_code", "cause"),
    [(["second-token"], 0, ""), (["stale-token"] * 9, 3, "refused your Entra ID sign-in")],
)
def test_the_command_keeps_the_scores_when_a_token_expires(
    fake_judge, monkeypatch, later_tokens, exit_code, cause
):
    write_scripted_suite("suite", references=False, baseline=[5] * 50)
    expire_token(fake_judge, monkeypatch, later_tokens)
    assert cause in run_score("--concurrency", "4", expect=exit_code).get("error", "")
    assert count_unscored() == (40 if exit_code else 0)
    assert len(fake_judge.requests) - len(fake_judge.calls) <= 8


def test_a_settings_error_during_a_run_keeps_the_scores(fake_judge, monkeypatch):
    write_scripted_suite("suite", references=False, baseline=[5] * 20)
    expire_token(fake_judge, monkeypatch, [])
    assert "az login" in run_score("--concurrency", "4", expect=2)["error"]
    assert count_unscored() == 10


@pytest.mark.parametrize(
    ("reply", "phrases", "max_requests"),
    [
        ("Looks \x1b[31mfine\nto me.", ["first 20 groundedness replies", "fine to me.", "--deployment"], 28),
        mark_slow(Reply("Let me think" * 999, "length"), ["cut short", "--reasoning"], 28),
        mark_slow(Fault(400, message="Something new"), ["first 10 groundedness calls", "Something new"], 10),
    ],
)
def test_run_stops_early_when_the_judge_returns_no_scores(fake_judge, reply, phrases, max_requests):
    write_scripted_suite("suite", baseline=[5] * 300)
    fake_judge.script = lambda call: reply
    error = run_score(expect=2)["error"]
    assert all(phrase in error for phrase in phrases) and len(error) < 700 and error.isprintable()
    assert len(fake_judge.requests) <= max_requests


@pytest.mark.slow
def test_run_stops_early_when_one_metric_has_only_invalid_replies(fake_judge):
    write_scripted_suite("suite", baseline=[5] * 300)
    fake_judge.script = lambda call: "Prose." if call.metric == "completeness" else None
    assert "completeness replies" in run_score("--concurrency", "8", expect=2)["error"]
    assert len(fake_judge.calls) <= 128


@pytest.mark.slow
@pytest.mark.parametrize("reply", ["Prose.", Fault(400)])
def test_rows_that_failed_before_do_not_block_a_rerun(fake_judge, reply):
    write_scripted_suite("suite", references=False, baseline=[5] * 40)
    fake_judge.script = build_failure_script(range(1, 31), reply)
    assert sum(run_score(expect=3)["failed"].values()) == 30
    write_scripted_suite("suite", references=False, baseline=[5] * 50)
    run = run_score(expect=3)
    assert (run["scored"], sum(run["failed"].values())) == (2 * 10, 30)


@pytest.mark.slow
def test_rerun_continues_past_the_rows_that_stopped_the_previous_run(fake_judge):
    write_scripted_suite("suite", references=False, baseline=[5] * 35)
    fake_judge.script = build_failure_script(range(30), "Prose.")
    run_score("--concurrency", "1", expect=2)
    run_score("--concurrency", "1", expect=3)
    assert count_unscored() == 30
