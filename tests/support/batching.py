"""Shared helpers for the tests of `--batch`."""

from groundboard.clients import batch as batch_client
from groundboard.runner.batches import queue, submitter
from groundboard.scorers.chat import batch as batch_judge
from tests.support.cli import run_cli


def shorten_batch_delays(
    set_attribute=setattr,
    max_calls=batch_judge.MAX_BATCH_CALLS,
    submission_timeout_seconds=0.1,
    poll_interval_seconds=0.005,
):
    """Shorten every batch delay, and limit a batch to `max_calls`.

    Tests pass `monkeypatch.setattr` as `set_attribute`. A forked process uses the default.
    """
    set_attribute(queue, "INITIAL_POLL_INTERVAL_SECONDS", poll_interval_seconds)
    set_attribute(batch_client, "INITIAL_DELAY_SECONDS", 0.001)
    set_attribute(submitter, "SUBMISSION_TIMEOUT_SECONDS", submission_timeout_seconds)
    set_attribute(batch_judge, "MAX_BATCH_CALLS", max_calls)


def run_score(*args, expect=0):
    return run_cli("score", "suite", *args, "--json", expect=expect).json


def run_board(*args):
    return run_cli("board", *args, "--json", expect=0).json


def verify_billed_once(service, call_count):
    """Assert that `service` answered `call_count` distinct calls once each, and has no file left."""
    assert (len(service.calls), len(set(service.calls)), service.files) == (call_count, call_count, {})
    return True


def fail_once(operations, fault):
    """Return a `before` or `after` hook that answers the first request of each operation with `fault`."""
    pending_faults = dict.fromkeys(operations, fault)
    return lambda operation: pending_faults.pop(operation, None)
