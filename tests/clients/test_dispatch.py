import asyncio
from collections import Counter
from threading import Event

import pytest

from groundboard.clients import dispatch
from groundboard.clients.retry import CallError, ErrorKind
from groundboard.model.errors import JudgeUnavailableError, SettingsError, StoreError
from groundboard.model.outcomes import Failure, Score
from tests.support.fake_judge import CONTENT_FILTER, CONTEXT_TOO_LONG, DROP, HANG, QUOTA_EXHAUSTED, Fault
from tests.support.judging import build_call, build_chat_judge, build_numbered_calls, run_judge


@pytest.mark.sdk
def test_each_row_is_scored_with_one_call(fake_judge):
    fake_judge.cached_tokens = 1024
    outcomes = run_judge(fake_judge, build_numbered_calls(100))
    assert {index: score.value for index, score in outcomes.items()} == {
        index: index % 5 + 1 for index in range(100)
    }
    assert len(fake_judge.requests) == 100
    assert outcomes[0].reason.startswith("Stand-in reason")
    assert (outcomes[0].served_model, outcomes[0].usage.cached_tokens) == (fake_judge.served_model, 1024)


@pytest.mark.parametrize(
    ("server_attributes", "settings", "expected_hint"),
    [
        ({}, {"api_key": "a-wrong-key"}, "refused the key.*AZURE_OPENAI_API_KEY"),
        ({}, {"kind": "openai", "api_key": None}, "requires a key.* OPENAI_API_KEY"),
        ({"deployments": ["other"]}, {}, "no deployment or model 'judge'.*--deployment"),
        ({"reasoning_only": ["judge"]}, {}, "Add --reasoning"),
        ({"script": QUOTA_EXHAUSTED}, {}, "quota is exhausted"),
        ({"script": Fault(404, "404", "Resource not found")}, {"kind": "openai"}, "OPENAI_BASE_URL.*/v1"),
        ({"script": Fault(400, message="Enabled only for api versions 2030 and later")}, {}, "--api-version"),
        ({"script": Fault(400, message="Unknown: max_completion_tokens")}, {"reasoning": True}, "Leave out"),
        ({"script": Fault(403, message="Public access is disabled")}, {}, "Public access.*your network"),
        ({"script": Fault(403, message="Out of call volume quota.")}, {}, "gateway's quota is exhausted"),
        ({"script": Fault(200, body=b"<html>Welcome</html>")}, {}, "not a chat completion.*--endpoint"),
    ],
)
def test_invalid_setting_stops_at_the_first_call(fake_judge, server_attributes, settings, expected_hint):
    for name, value in server_attributes.items():
        setattr(fake_judge, name, (lambda _, fault=value: fault) if name == "script" else value)
    with pytest.raises(SettingsError, match=expected_hint):
        run_judge(fake_judge, build_numbered_calls(20), **settings)
    assert len(fake_judge.requests) == 1


def test_unreachable_endpoint_raises_a_settings_error(fake_judge):
    fake_judge.close()
    with pytest.raises(SettingsError, match=r"cannot be reached.*AZURE_OPENAI_ENDPOINT"):
        run_judge(fake_judge, build_numbered_calls(20))


@pytest.mark.parametrize("row_index", [0, 7, 19])
@pytest.mark.parametrize(
    ("fault", "cause", "is_permanent", "attempt_count"),
    [
        (CONTENT_FILTER, "content filter", True, 1),
        (CONTEXT_TOO_LONG, "too long", True, 1),
        (Fault(422), "request rejected", False, 1),
        (Fault(500), "server error", False, 10),
        (Fault(499), "time-out", False, 10),
        (Fault(400, message="It exceeds the available context size"), "too long", False, 1),
        ("Prose.", "invalid reply", False, 1),
    ],
)
def test_one_failed_row_does_not_affect_the_others(
    fake_judge, row_index, fault, cause, is_permanent, attempt_count
):
    fake_judge.script = lambda judge_call: (
        fault if judge_call.response.startswith(f"Answer {row_index} ") else None
    )
    outcomes = run_judge(fake_judge, build_numbered_calls(20))
    failure = outcomes.pop(row_index)
    assert (failure.cause, failure.permanent) == (cause, is_permanent)
    assert [type(outcome) for outcome in outcomes.values()] == [Score] * 19
    assert len(fake_judge.requests) == 19 + attempt_count


@pytest.mark.slow
@pytest.mark.parametrize("row_count", [30, 150])
def test_twenty_percent_transient_failures_change_no_result(fake_judge, row_count):
    expected_outcomes = run_judge(fake_judge, build_numbered_calls(row_count))
    fake_judge.reset()
    fake_judge.fault_rate = 0.2
    fake_judge.faults = [Fault(429), Fault(500), Fault(503, headers={}), Fault(408), HANG, DROP]
    assert run_judge(fake_judge, build_numbered_calls(row_count), timeout=0.4) == expected_outcomes
    assert len(fake_judge.requests) > row_count * 17 // 15


@pytest.mark.slow
def test_every_row_is_scored_under_a_rate_limit(fake_judge):
    fake_judge.quota = 10
    outcomes = run_judge(fake_judge, build_numbered_calls(17))
    assert [type(outcome) for outcome in outcomes.values()] == [Score] * 17
    assert fake_judge.stats["refused"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("fault", [Fault(503), DROP, QUOTA_EXHAUSTED, Fault(401)])
def test_judge_outage_stops_the_run_and_keeps_completed_scores(fake_judge, fault):
    fake_judge.latency = 0.01
    fake_judge.script = lambda _: fault if fake_judge.stats["requests"] > 10 else None
    outcomes = {}
    with pytest.raises(JudgeUnavailableError, match="Completed scores are saved"):
        run_judge(fake_judge, build_numbered_calls(5000), outcomes=outcomes, timeout=0.5)
    assert sum(isinstance(outcome, Score) for outcome in outcomes.values()) == len(fake_judge.calls) > 0
    assert len(fake_judge.requests) < 600


@pytest.mark.parametrize("fault", [Fault(500), Fault(429)])
def test_persistent_errors_stop_the_run(fake_judge, fault):
    fake_judge.script = lambda _: fault
    with pytest.raises(JudgeUnavailableError, match=f"HTTP {fault.status}"):
        run_judge(fake_judge, build_numbered_calls(100))


@pytest.mark.slow
def test_hanging_judge_stops_the_run_before_retries_are_exhausted(fake_judge):
    fake_judge.script = lambda _: HANG if fake_judge.calls else None
    with pytest.raises(JudgeUnavailableError, match="--timeout"):
        run_judge(fake_judge, build_numbered_calls(100), timeout=0.2)
    assert len(fake_judge.requests) < 30


@pytest.mark.parametrize(
    ("fault", "expected_status", "expected_error", "max_requests"),
    [
        (HANG, "no reply for", "No reply in 0.4 s", 2),
        (Fault(429, headers={"retry-after": "3600"}), "asked to wait 3,600 s", "wait of 3,600 s", 8),
    ],
)
def test_two_pending_calls_report_the_cause_and_stop_after_one_timeout(
    fake_judge, fault, expected_status, expected_error, max_requests
):
    fake_judge.script = lambda _: fault
    reports = []
    with pytest.raises(JudgeUnavailableError, match=expected_error):
        run_judge(fake_judge, build_numbered_calls(2), timeout=0.4, report=reports.append)
    assert expected_status in reports[0]
    assert len(fake_judge.requests) <= max_requests


@pytest.mark.slow
def test_hanging_first_row_does_not_block_the_rest(fake_judge):
    fake_judge.script = lambda judge_call: HANG if judge_call.response.startswith("Answer 0 ") else None
    outcomes = run_judge(fake_judge, build_numbered_calls(10), timeout=0.2)
    assert outcomes.pop(0).cause == "time-out"
    assert [type(outcome) for outcome in outcomes.values()] == [Score] * 9


def test_status_is_cleared_after_calls_succeed_again(fake_judge):
    overload_fault = Fault(503, headers={"retry-after-ms": "200"})
    fake_judge.script = lambda _: overload_fault if len(fake_judge.requests) == 1 else None
    reports = []
    run_judge(fake_judge, [build_call()], report=reports.append)
    assert reports == ["server error", ""]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("latency", "row_count"),
    [
        (0.05, 20),
        (0.05, 40),
        (0.4, 5),
    ],
)
def test_single_slot_server_receives_one_request_per_row(fake_judge, latency, row_count):
    """Simulate the default timeout, and calls of 10 s and 80 s, at 200 times real speed."""
    fake_judge.is_serial, fake_judge.latency = True, latency
    outcomes = run_judge(fake_judge, build_numbered_calls(row_count), timeout=0.6)
    assert [type(outcome) for outcome in outcomes.values()] == [Score] * row_count
    assert len(fake_judge.requests) == row_count


def test_stop_grace_period_scales_with_judge_latency(fake_judge, monkeypatch):
    monkeypatch.setattr(dispatch, "_GRACE_SECONDS", 0.05)
    stop = Event()
    fake_judge.latency = 0.4
    fake_judge.script = lambda _: stop.set() if fake_judge.stats["requests"] == 8 else None
    outcomes = run_judge(fake_judge, build_numbered_calls(100), stop=stop)
    assert 8 <= len(outcomes) == len(fake_judge.requests)


def test_dispatcher_is_generic_over_request_and_result_types():
    attempt_counts, results = Counter(), {}

    async def send_word(word):
        attempt_counts[word] += 1
        if word == "busy" and attempt_counts[word] == 1:
            return CallError(ErrorKind.TRANSIENT, "server error", "", retry_after=0.001)
        return CallError(ErrorKind.REJECTED, "refused", "") if word == "bad" else word.upper()

    dispatcher = dispatch.Dispatcher(
        "The app",
        send=send_word,
        parse_reply=lambda _, reply: [reply],
        deliver=results.__setitem__,
        timeout=5,
        stop=Event(),
    )
    asyncio.run(dispatcher.run(["good", "busy", "bad"]))
    assert results == {"good": ["GOOD"], "busy": ["BUSY"], "bad": Failure(cause="refused")}


def test_concurrency_is_capped_and_calls_are_consumed_lazily(fake_judge):
    fake_judge.latency = 0.01
    outcomes = {}

    def generate_calls():
        for consumed_count, next_call in enumerate(build_numbered_calls(30)):
            assert consumed_count - len(outcomes) <= 4
            yield next_call

    run_judge(fake_judge, generate_calls(), outcomes=outcomes, concurrency=4)
    assert (len(outcomes), fake_judge.stats["max_in_flight"]) == (30, 4)


def test_stopping_starts_no_call_and_delivers_those_in_flight(fake_judge):
    stop = Event()
    fake_judge.latency = 0.1
    fake_judge.script = lambda _: stop.set() if fake_judge.stats["requests"] == 5 else None
    outcomes = run_judge(fake_judge, build_numbered_calls(1000), stop=stop)
    assert 5 <= len(outcomes) == len(fake_judge.requests) < 20


@pytest.mark.parametrize("fault", [HANG, Fault(429, headers={"retry-after": "86400"})])
def test_stopping_does_not_wait_for_a_hung_call_or_a_retry(fake_judge, monkeypatch, fault):
    monkeypatch.setattr(dispatch, "_GRACE_SECONDS", 0.1)
    stop = Event()
    fake_judge.script = lambda _: stop.set() or fault
    assert run_judge(fake_judge, [build_call()], stop=stop) == {}


def test_error_in_delivery_ends_the_run(fake_judge):
    def raise_store_error(*_):
        raise StoreError("The disk is full.")

    with pytest.raises(StoreError):
        build_chat_judge(fake_judge).run(build_numbered_calls(100), raise_store_error, Event())
    assert len(fake_judge.requests) == 1
