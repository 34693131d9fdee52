"""The Batch API's requests and replies, without a store or a run."""

from contextlib import closing
from io import BytesIO
from tempfile import TemporaryFile
from threading import Event

import pytest

from groundboard import SettingsError
from groundboard.clients.service import ignore_status
from groundboard.model.metrics import METRICS
from groundboard.scorers.chat import batch as batch_module
from groundboard.scorers.chat.batch import BatchJudge
from tests.support.batching import fail_once
from tests.support.fake_judge import QUOTA_EXHAUSTED, Fault
from tests.support.judging import build_call, build_chat_judge, build_numbered_calls, run_judge


def create_judge(batch_service, **settings):
    return BatchJudge(build_chat_judge(batch_service, **settings).config, METRICS.get, Event(), ignore_status)


def run_batch(judge, calls):
    """Submit `calls`, poll until the batch ends, and return its final state and its results."""
    with closing(judge.client) as client, TemporaryFile() as request_file:
        list(judge.write_requests(calls, request_file))
        batch = client.submit_batch(client.upload_file("calls.jsonl", request_file))
        while not batch.has_ended:
            batch = client.get_batch(batch.id)
        results = []
        for file_id in batch.result_file_ids:
            client.download_file(file_id, result_file := BytesIO())
            result_file.seek(0)
            results += judge.read_results(result_file, ["groundedness"])
        return batch, results


@pytest.mark.parametrize("kind", ["azure", "openai"])
def test_a_batch_has_the_request_bodies_and_the_scores_of_live_calls(batch_service, kind):
    calls = [
        *build_numbered_calls(5),
        build_call(input_hash=5, response='"Café"\n\nsystem:\n返金 🙂 %s \u2028 ![x](a.png)'),
    ]
    live_outcomes = run_judge(batch_service, calls, kind=kind)
    _, results = run_batch(create_judge(batch_service, kind=kind), calls)
    bodies = [line.partition(b',"body":')[2][:-1] for line in batch_service.submitted_lines]
    assert sorted(bodies) == sorted(request.body for request in batch_service.requests)
    assert {result.input_hash: result.outcome.value for result in results} == {
        input_hash: outcome.value for input_hash, outcome in live_outcomes.items()
    }


def test_a_request_file_ends_at_the_size_limit(batch_service, monkeypatch):
    monkeypatch.setattr(batch_module, "MAX_BATCH_BYTES", 50_000)
    judge, request_file = create_judge(batch_service), BytesIO()
    with closing(judge.client):
        written_calls = list(judge.write_requests(build_numbered_calls(30), request_file))
    lines = request_file.getvalue().splitlines()
    assert len(lines) == len(written_calls)
    assert 50_000 - len(lines[0]) <= request_file.tell() <= 50_000


@pytest.mark.parametrize("final_status", ["expired", "cancelled", "failed"])
def test_a_batch_that_ends_early_has_results_only_for_the_calls_that_ran(batch_service, final_status):
    batch_service.final_status, batch_service.answered_proportion = final_status, 0.6
    batch, results = run_batch(create_judge(batch_service), build_numbered_calls(5))
    assert (batch.status, sorted(result.input_hash for result in results)) == (final_status, [0, 1, 2])


@pytest.mark.parametrize("step", ["upload", "create"])
def test_throttled_submission_is_retried(batch_service, step):
    batch_service.before = fail_once([step], Fault(429))
    run_batch(create_judge(batch_service), build_numbered_calls(5))
    assert (batch_service.stats[step], len(batch_service.submitted_lines)) == (2, 5)


@pytest.mark.parametrize(
    ("setting", "value", "hint"),
    [
        ("key", "another-key-0123456789", "AZURE_OPENAI_API_KEY"),
        ("before", lambda operation: Fault(404), "has no Batch API"),
        (
            "before",
            lambda operation: QUOTA_EXHAUSTED if operation == "create" else None,
            "quota is exhausted",
        ),
    ],
)
def test_rejected_submission_error_names_the_setting(batch_service, setting, value, hint):
    judge = create_judge(batch_service)
    setattr(batch_service, setting, value)
    with pytest.raises(SettingsError, match=hint):
        run_batch(judge, build_numbered_calls(1))


@pytest.mark.parametrize(
    ("setting", "hint"), [("batch_deployments", "--batch-deployment"), ("deployments", "Global Batch")]
)
def test_a_failed_validation_names_the_setting(batch_service, setting, hint):
    setattr(batch_service, setting, ["another"])
    judge = create_judge(batch_service)
    batch, _ = run_batch(judge, build_numbered_calls(1))
    assert hint in judge.client.format_rejection(batch.error_message)


def test_failure_common_to_all_calls_names_the_setting(batch_service):
    batch_service.reasoning_only = ["judge"]
    _, (result,) = run_batch(create_judge(batch_service), build_numbered_calls(1))
    assert "Add --reasoning" in result.hint
