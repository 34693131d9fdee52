import json
import shlex
import sys
from pathlib import Path

import pytest

from groundboard import Groundboard
from tests.store.contents import dump_as_text
from tests.support.batching import run_board, run_score
from tests.support.cli import run_cli
from tests.support.fake_judge import CONTENT_FILTER, CONTEXT_TOO_LONG, Fault
from tests.support.forked import ForkedCommand, use_ascii_stdout
from tests.support.parametrization import mark_slow
from tests.support.suites import (
    build_answer,
    build_cases,
    build_scripted_answers,
    write_scripted_suite,
    write_suite,
)

STORE = Path("groundboard.duckdb")

pytestmark = pytest.mark.usefixtures("empty_store")


def score_baseline():
    write_scripted_suite("suite", baseline=[5] * 3)
    assert run_score()["calls"] == 9


@pytest.fixture
def scored_baseline(load_seed):
    load_seed(score_baseline)


def fail_matching_responses(text, reply):
    return lambda call: reply if call.metric == "groundedness" and text in call.response else None


def fail_rows(replies_by_row):
    return lambda call: (
        replies_by_row.get(int(call.response.split()[1])) if call.metric == "groundedness" else None
    )


def get_only_variant():
    (variant,) = run_board()["variants"]
    return variant


def test_second_run_is_cached_and_an_edited_answer_makes_three_calls(scored_baseline, fake_judge):
    second_run = run_score()
    assert (second_run["calls"], second_run["cached"], fake_judge.requests) == (0, 9, [])

    write_suite("suite", baseline=build_scripted_answers([2, 5, 5]))
    assert run_score()["calls"] == 3
    assert sorted(call.metric for call in fake_judge.calls) == ["completeness", "declines", "groundedness"]
    assert get_only_variant()["ungrounded"] == 1


@pytest.mark.parametrize(
    ("field", "metrics"),
    [
        ("query", ["declines", "groundedness"]),
        ("context", ["groundedness"]),
        ("ground_truth", ["completeness"]),
        ("category", []),
    ],
)
def test_edited_case_rescores_only_the_metrics_that_read_the_field(
    scored_baseline, fake_judge, field, metrics
):
    cases = build_cases(3)
    cases[1][field] += " changed"
    write_suite("suite", cases)
    run_score()
    assert sorted(call.metric for call in fake_judge.calls) == metrics


@pytest.mark.slow
def test_answer_shared_by_variants_or_suites_is_judged_once(fake_judge):
    write_scripted_suite("suite", baseline=[2, 5, 5], fixed=[5, 5, 5])
    assert run_score()["calls"] == len(fake_judge.calls) == 12
    assert run_score("--suite", "copy")["calls"] == 0
    assert run_board()["suite"] == "copy"
    assert run_board("--suite", "suite")["suite"] == "suite"


def test_a_dry_run_calls_and_writes_nothing_and_predicts_the_run(fake_judge):
    STORE.unlink()
    write_scripted_suite("suite", baseline=[5] * 10)
    estimate = run_score("--dry-run")
    assert (list(Path().iterdir()), fake_judge.requests) == ([Path("suite")], [])

    run = run_score()
    assert estimate["calls"] == run["calls"] == len(fake_judge.calls) == 30
    assert run["prompt_tokens"] == fake_judge.stats["prompt_tokens"]
    assert estimate["prompt_tokens"] == pytest.approx(run["prompt_tokens"], rel=0.1)


def test_a_dry_run_leaves_an_existing_store_unchanged(scored_baseline):
    snapshot = STORE.read_bytes()
    write_suite("suite", baseline=build_scripted_answers([2, 5, 5]))
    assert "Would make 3 calls" in run_cli("score", "suite", "--dry-run").stdout
    assert STORE.read_bytes() == snapshot


def test_a_missing_answer_stops_the_run_before_any_call_unless_allowed(fake_judge):
    STORE.unlink()
    write_scripted_suite("suite", baseline=[5, 5, 5], short=[5, None, 5])
    assert "--allow-missing" in run_cli("score", "suite", expect=2).stderr
    assert not fake_judge.requests and not STORE.exists()

    run_score("--allow-missing")
    incomplete_variant = run_board()["variants"][1]
    assert (
        incomplete_variant["cases"],
        incomplete_variant["unscored"],
        incomplete_variant["non_answers"],
    ) == (3, 1, 0)
    assert incomplete_variant["unscored_causes"] == {"no response": 1}


def test_refresh_repeats_the_calls_and_the_latest_score_is_used(scored_baseline, fake_judge):
    fake_judge.script = lambda call: 2
    assert run_score("--refresh")["calls"] == 9
    assert get_only_variant()["ungrounded"] == 3


def test_failed_refresh_keeps_the_previous_score(scored_baseline, fake_judge):
    fake_judge.script = lambda call: Fault(400) if "Model 1 " in call.response else None
    result = run_cli("score", "suite", "--refresh", expect=3)
    assert "Earlier scores stand" in result.stdout
    assert get_only_variant()["scores"]["5"] == 3


@pytest.mark.slow
def test_permanent_failure_exits_0_and_is_retried_only_with_retry_failed(fake_judge):
    write_scripted_suite("suite", references=False, baseline=[5] * 4)
    fake_judge.script = fail_rows({1: CONTENT_FILTER, 2: CONTEXT_TOO_LONG})
    causes = {"content filter": 1, "too long": 1}
    assert run_score()["failed_permanently"] == causes
    scoreboard = run_board()
    assert scoreboard["variants"][0]["unscored_causes"] == causes
    assert [(warning["kind"], warning["command"]) for warning in scoreboard["warnings"]] == [
        ("unscored", None)
    ]

    fake_judge.script = None
    second_run = run_score()
    assert (second_run["calls"], second_run["cached"], second_run["failed_earlier"]) == (0, 6, causes)
    assert "2 failed in an earlier run" in run_cli("score", "suite", "--dry-run").stdout
    assert run_score("--retry-failed")["calls"] == 2
    assert get_only_variant()["unscored"] == 0


@pytest.mark.slow
def test_transient_failure_exits_3_and_the_next_run_retries_only_that_call(fake_judge):
    write_scripted_suite("suite", references=False, baseline=[5] * 5)
    fake_judge.script = fail_rows({2: Fault(500), 3: "I would rather not say."})
    run = run_score(expect=3)
    assert (run["scored"], run["failed"]) == (8, {"server error": 1, "invalid reply": 1})
    variant = get_only_variant()
    assert (variant["unscored"], variant["ungrounded"], sum(variant["scores"].values())) == (2, 0, 3)

    fake_judge.script = None
    assert run_score()["calls"] == 2
    assert run_board()["warnings"] == []


def test_judge_outage_exits_3_and_keeps_completed_scores(fake_judge):
    write_scripted_suite("suite", references=False, baseline=[5] * 12)
    fake_judge.script = lambda call: Fault(503) if len(fake_judge.calls) >= 5 else None
    assert "run the same command again" in run_score(expect=3)["error"]
    assert get_only_variant()["unscored"] == 7
    fake_judge.script = None
    assert run_score()["calls"] == 7 + 12


@pytest.mark.parametrize(
    ("flags", "key", "hint"),
    [
        mark_slow(["--refresh"], "a-wrong-key-0123456789", "AZURE_OPENAI_API_KEY"),
        (["--deployment", "misspelt"], None, "--deployment"),
        mark_slow(["--deployment", "thinker"], None, "--reasoning"),
    ],
)
def test_invalid_setting_stops_at_the_first_call_and_leaves_the_board_unchanged(
    scored_baseline, fake_judge, monkeypatch, flags, key, hint
):
    snapshot = run_board()
    write_suite("suite", baseline=build_scripted_answers([2] * 3), newcomer=build_scripted_answers([4] * 3))
    fake_judge.deployments, fake_judge.reasoning_only = ["judge", "thinker"], ["thinker"]
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", key or fake_judge.key)
    assert hint in run_cli("score", "suite", *flags, expect=2).stderr
    assert len(fake_judge.requests) == 1
    assert run_board() == snapshot


def test_endpoint_that_rejects_every_call_leaves_the_board_unchanged(scored_baseline, fake_judge):
    snapshot = run_board()
    write_scripted_suite("suite", baseline=[5] * 20)
    fake_judge.script = lambda call: Fault(400)
    run_cli("score", "suite", "--deployment", "embeddings", expect=2)
    assert len(fake_judge.requests) < 20
    assert run_board() == snapshot


def test_no_secret_reaches_the_store_or_the_output(fake_judge, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", f"{fake_judge.url}/?code=gateway-secret")
    write_scripted_suite("suite", baseline=[5] * 3, other=[4] * 3)
    key_echo_fault = Fault(400, message=f"Bad request from {fake_judge.key}")
    fake_judge.script = lambda call: key_echo_fault if "Model 1 " in call.response else None
    output = run_cli("score", "suite", expect=3).output
    for command in (["board"], ["board", "--json"], ["compare", "baseline", "other", "--json"]):
        output += run_cli(*command, expect=0).output
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "mistyped-secret-0123")
    output += run_cli("score", "suite", "--json", expect=2).output

    contents = dump_as_text(STORE)
    for secret in (fake_judge.key, "gateway-secret", "mistyped-secret"):
        assert secret not in output
        assert secret not in contents
    assert "Bad request from" in contents


@pytest.mark.slow
@pytest.mark.parametrize("fault", [CONTENT_FILTER, CONTEXT_TOO_LONG])
@pytest.mark.parametrize("case_count", [5, 100])
def test_run_with_only_permanent_failures_stops_with_the_service_message(fake_judge, fault, case_count):
    write_scripted_suite("suite", baseline=[5] * case_count, twin=[5] * case_count)
    fake_judge.script = fail_matching_responses("", fault)
    error = run_score(expect=2)["error"]
    assert fault.message in error and "--retry-failed" in error
    assert len(fake_judge.requests) < 50
    for _ in range(2 if case_count > 20 else 1):  # Above 20 cases, the first run leaves calls for the second.
        assert fault.message in run_score(expect=2)["error"]

    fake_judge.script = None
    fake_judge.reset()
    assert run_score("--retry-failed")["calls"] == case_count
    assert {call.metric for call in fake_judge.calls} == {"groundedness"}


@pytest.mark.slow
def test_second_run_continues_past_leading_filtered_rows(fake_judge):
    write_scripted_suite("suite", references=False, baseline=[1] * 50 + [5] * 5, twin=[1] * 50 + [5] * 5)
    fake_judge.script = fail_matching_responses("groundedness=1", CONTENT_FILTER)
    run_score(expect=2)
    run = run_score()
    assert run["failed_earlier"]["content filter"] + run["failed_permanently"]["content filter"] == 50
    assert run["cached"] == 5 + 55  # The rows of `twin`, minus those whose shared call failed.


def test_cause_of_a_delay_is_logged_immediately(fake_judge):
    write_scripted_suite("suite", references=False, baseline=[5])
    throttled = Fault(429, headers={"retry-after-ms": "200"})

    def throttle_until_logged(call):
        """Throttle at most 10 requests, so that a late log line fails the test."""
        is_logged = b"delayed" in sys.stderr.buffer.getvalue()  # The command's captured stderr.
        return None if is_logged or len(fake_judge.requests) > 10 else throttled

    fake_judge.script = throttle_until_logged
    assert "0/2 delayed: rate limit" in run_cli("score", "suite", expect=0).stderr


def score_variant(variant):
    Groundboard().score(write_scripted_suite("suite", baseline=[2] * 6, candidate=[5] * 6), [variant])


@pytest.fixture
def two_served_models(load_seed, fake_judge):
    """`baseline` was judged by the served model "old", and `candidate` by "new"."""
    for fake_judge.served_model, variant in (("old", "baseline"), ("new", "candidate")):
        load_seed(score_variant, variant)


@pytest.mark.slow
@pytest.mark.parametrize(("served_model", "rescored_variant"), [("old", "candidate"), ("new", "baseline")])
def test_outdated_rescores_judgements_from_other_served_models(
    two_served_models, fake_judge, served_model, rescored_variant
):
    (warning,) = run_board()["warnings"]
    fake_judge.served_model = served_model
    run = run_cli(*shlex.split(warning["command"])[1:], "--json", expect=0).json
    assert run_board()["warnings"] == []
    # After a rollback, one extra call detects the served model.
    assert (run["calls"], run["cached"]) == ((19, 17) if rescored_variant == "candidate" else (18, 18))
    assert Groundboard().history()["calls"].tolist() == [run["calls"], 18, 18]


@pytest.mark.slow
def test_outdated_takes_the_served_model_from_the_reply_despite_clock_skew(two_served_models, fake_judge):
    with Groundboard().store.write_transaction() as connection:
        connection.execute(
            "UPDATE judgements SET created_at = created_at + INTERVAL 1 DAY WHERE served_model = 'new'"
        )
    fake_judge.served_model = "old"
    assert run_cli("rescore", "baseline", "--outdated", "--json", expect=0).json["calls"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_score_reports_the_column_mapping(flags):
    Path("suite").mkdir()
    Path("suite/cases.csv").write_text("id,question,context\n1,When?,On Monday.\n")
    for name in ("a", "b"):
        Path(f"suite/{name}_responses.csv").write_text("id,answer\n1,On Monday.\n")
    output = run_cli("score", "suite", "--judge", "offline", *flags, expect=0).stdout
    assert (output.count("query ← question"), output.count("response ← answer")) == (1, 2)
    columns = run_score("--judge", "offline", *flags)["columns"]
    assert (columns["cases.csv"]["query"], columns["b_responses.csv"]["response"]) == ("question", "answer")


def test_offline_screen_is_suggested_but_not_selected_without_a_judge():
    write_scripted_suite("suite", baseline=[5])
    assert "--judge offline" in run_cli("score", "suite", expect=2).stderr
    result = run_cli("score", "suite", "--judge", "offline", expect=0)
    assert "It is not a judge" in result.stdout


def test_openai_judge_uses_the_chat_completions_endpoint(fake_judge, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{fake_judge.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", fake_judge.key)
    write_scripted_suite("suite", baseline=[2, 5])
    run_score("--judge", "openai", "--deployment", "llama")
    assert {request.path for request in fake_judge.requests} == {"/v1/chat/completions"}
    variant = get_only_variant()
    assert (variant["deployment"], variant["ungrounded"]) == ("llama", 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["score", "nowhere"], "no such file or directory"),
        (["score", "suite", "nobody"], "no variant 'nobody'"),
        (["score", "suite", "--metrics", "truth"], "no metric truth"),
        (["score", "suite", "--metrics", "fluency"], "screen cannot score fluency"),
        (["score", "suite", "--map", "query"], "FIELD=PATH"),
        (["score", "suite", "--timeout", "0"], "timeout"),
        (["score", "suite", "--db", "suite"], "suite"),
        (["score", "suite", "--db", "suite/cases.jsonl"], "not a store"),
        (["score", "suite", "--db", "suite/cases.jsonl/store"], "Cannot use the store"),
        (["score", "suite", "--config", "absent.toml"], "absent.toml"),
        (["rescore"], "no results yet"),
    ],
)
def test_bad_arguments_exit_2_with_the_cause(arguments, message):
    write_scripted_suite("suite", baseline=[5])
    result = run_cli(*arguments, "--judge", "offline", "--json", expect=2)
    assert message in result.stderr
    assert message in result.json["error"]


def test_unusual_but_unambiguous_arguments_are_accepted():
    write_scripted_suite("suite", baseline=[5])
    Path("empty").touch()
    assert (
        run_score("--judge", "offline", "--metrics", ",", "--sample", 10**12, "--db", "empty")["scored"] == 2
    )


def test_a_variant_of_empty_answers_needs_no_call(fake_judge):
    write_scripted_suite("suite", mute=["", " \n"])
    assert run_score()["calls"] == 0
    assert run_cli("rescore", "--deployment", "other", "--json", expect=0).json["calls"] == 0
    variant = get_only_variant()
    assert (variant["non_answers"], variant["mean_completeness"]) == (2, 1)


@pytest.mark.slow
def test_unencodable_text_does_not_crash_an_ascii_console():
    write_suite("suite", build_cases(1), 基準=[build_answer(0)])
    result = ForkedCommand("score", "suite", "--judge", "offline", prepare=use_ascii_stdout).wait_for_exit()
    assert (result.exit_code, result.stderr) == (0, "")
    assert "Suite suite: ??" in result.stdout


@pytest.mark.slow
@pytest.mark.parametrize("name", ["clapnq", "mtrag"])
@pytest.mark.parametrize("judge", ["azure", "offline"])
def test_public_suites_score_from_end_to_end(fake_judge, shared_data, name, judge):
    directory = shared_data / name
    run = run_cli("score", directory, "--judge", judge, "--json", expect=0).json
    assert run["calls"] == len(fake_judge.calls) == len(set(fake_judge.calls))
    assert bool(run["calls"]) == (judge == "azure")

    cases = [
        json.loads(line) for line in (directory / "cases.jsonl").read_text(encoding="utf-8").splitlines()
    ]
    variants = run_board()["variants"]
    assert len(variants) == len(list(directory.glob("*_responses.jsonl")))
    assert {(variant["cases"], variant["unscored"]) for variant in variants} == {(len(cases), 0)}
    moved = run_cli("compare", "reference", variants[0]["variant"], "--json", expect=0).json["moved"]
    assert moved and all(row["baseline_reason"] and row["candidate_reason"] for row in moved)
