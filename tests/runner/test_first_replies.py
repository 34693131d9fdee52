"""When a run stops because a metric's first replies are all failures."""

from collections import Counter

import pytest

from groundboard import SettingsError
from groundboard.clients import causes
from groundboard.model.outcomes import Failure, Score
from groundboard.runner.failure_monitor import InitialFailureMonitor
from tests.support.fake_judge import CONTENT_FILTER, CONTEXT_TOO_LONG, Fault, Reply
from tests.support.judging import build_call, run_judge
from tests.support.metric_tasks import build_task

FILTERED = Failure(cause=causes.CONTENT_FILTER, detail="The prompt was filtered.", permanent=True)


def record_outcomes(monitor, outcome, count, metric="groundedness"):
    for input_hash in range(count):
        monitor.record_outcome(metric, input_hash, outcome)


@pytest.mark.parametrize(
    ("reply", "threshold", "phrases"),
    [
        ("Looks \x1b[31mfine\nto me.", 20, ["first 20 groundedness replies", "fine to me.", "--deployment"]),
        (Reply("Let me think" * 999, "length"), 20, ["cut short", "--reasoning"]),
        (Fault(400, message="Something new"), 10, ["first 10 groundedness calls", "Something new"]),
        (CONTENT_FILTER, 20, [CONTENT_FILTER.message, "--retry-failed"]),
        (CONTEXT_TOO_LONG, 20, [CONTEXT_TOO_LONG.message, "--retry-failed"]),
    ],
    ids=["prose", "truncated", "rejected", "filtered", "too long"],
)
def test_the_run_stops_at_the_threshold_with_the_cause(fake_judge, reply, threshold, phrases):
    fake_judge.script = lambda _: reply
    failure = run_judge(fake_judge, [build_call()])[0]
    monitor = InitialFailureMonitor([build_task(300)])
    record_outcomes(monitor, failure, threshold - 1)
    monitor.check_limits()
    monitor.record_outcome("groundedness", threshold, failure)
    with pytest.raises(SettingsError) as error:
        monitor.check_limits()
    message = str(error.value)
    assert all(phrase in message for phrase in phrases) and len(message) < 700 and message.isprintable()


def test_failures_of_one_metric_stop_the_run_despite_scores_of_another():
    monitor = InitialFailureMonitor([build_task(300), build_task(300, "completeness")])
    record_outcomes(monitor, Score(value=5), 20)
    record_outcomes(monitor, Failure(cause=causes.INVALID_REPLY), 20, "completeness")
    with pytest.raises(SettingsError, match="completeness replies"):
        monitor.check_limits()


@pytest.mark.parametrize("cause", [causes.INVALID_REPLY, causes.REQUEST_REJECTED])
def test_rows_that_failed_before_with_the_same_cause_do_not_stop_the_run(cause):
    monitor = InitialFailureMonitor([build_task(30, previous_cause=cause)])
    record_outcomes(monitor, Failure(cause=cause), 30)
    monitor.check_limits()
    monitor.check_all_failed()


def test_permanent_failures_that_stopped_one_run_do_not_stop_the_next():
    monitor = InitialFailureMonitor([build_task(35, previous_failures=Counter({FILTERED.cause: 20}))])
    record_outcomes(monitor, FILTERED, 30)
    monitor.check_limits()
    monitor.record_outcome("groundedness", 30, Score(value=5))
    monitor.check_all_failed()
