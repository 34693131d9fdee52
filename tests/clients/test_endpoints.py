"""Which endpoint receives the key, how its URL is stored, and which equivalent URLs share a cache."""

import shlex
from pathlib import Path
from threading import Event
from urllib.parse import quote

import pytest

from groundboard.api import Groundboard
from groundboard.clients import address
from groundboard.clients.judge_config import JudgeConfig
from groundboard.model.errors import SettingsError
from groundboard.model.judge_setup import JudgeSetup
from groundboard.model.metrics import METRICS
from groundboard.model.settings import Settings
from groundboard.scorers.factory import ScorerFactory
from groundboard.scorers.stored_judge import build_judge_flags, resolve_recheck_judge, resolve_stored_judge
from tests.support.batching import run_board, run_score
from tests.support.cli import run_cli
from tests.support.fake_judge import FakeJudge, Fault
from tests.support.judging import build_call, run_judge
from tests.support.suites import write_scripted_suite

pytestmark = pytest.mark.usefixtures("empty_store")

HOSTS = [f"https://team.{name}.azure.com" for name in ("openai", "cognitiveservices", "services.ai")]
TOKEN = "a1B2c3D4e5F6g7H8i9"
OTHER_TOKENS = ["0f8fad5b-d9cb-469f-a165-70867728950e", "path-secret-token"]


@pytest.fixture
def unscored_suite():
    write_scripted_suite("suite", references=False, before=[2, 2, 5], after=[5, 5, 5])


@pytest.fixture
def redirected_endpoints(fake_judge, monkeypatch):
    """Route calls to the fake judge, regardless of the configured endpoint."""
    monkeypatch.setattr(JudgeConfig, "chat_urls", [f"{fake_judge.url}/openai/v1/chat/completions"])


def count_planned_calls(endpoint):
    return Groundboard().plan("suite", endpoint=endpoint).plan.calls


def call_judge(**flags):
    """Make one groundedness call with the judge that `flags` and the environment select."""
    scorer = Groundboard().resolve_scorer_factory(**flags).get_scorer(METRICS["groundedness"])
    scorer.run([build_call()], lambda *_: None, Event())


@pytest.mark.slow
@pytest.mark.parametrize("first_host", HOSTS)
def test_three_hosts_of_a_resource_share_the_cache_of_the_first_used(
    unscored_suite, redirected_endpoints, monkeypatch, first_host
):
    run_score("before", "--endpoint", first_host)
    call_count = run_score("--endpoint", HOSTS[-1])["calls"]
    assert call_count > 0 and [count_planned_calls(host) for host in HOSTS[:-1]] == [0, 0]
    comparison = Groundboard().compare("before", "after")
    assert comparison.baseline.setup == comparison.candidate.setup
    assert comparison.candidate.setup.endpoint == first_host
    for other_endpoint in ("https://other.openai.azure.com", "https://team.openai.azure.us"):
        assert count_planned_calls(other_endpoint) > call_count


@pytest.mark.slow
def test_endpoint_stored_with_its_token_by_an_older_release_keeps_its_cache(
    unscored_suite, redirected_endpoints, monkeypatch
):
    endpoint = f"https://gateway.example/{TOKEN}"
    with monkeypatch.context() as patch:
        patch.setattr(address, "_looks_like_token", lambda _: False)
        assert run_score("--endpoint", endpoint)["calls"]
    assert count_planned_calls(endpoint) == 0


@pytest.mark.slow
def test_recheck_calls_the_configured_host_as_the_same_judge(
    unscored_suite, redirected_endpoints, monkeypatch
):

    run_score("--endpoint", HOSTS[0])
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", HOSTS[1])

    setup = Groundboard().resolve_scorer_factory().setup
    scorer_factory = ScorerFactory(Settings(), resolve_recheck_judge(Settings(), setup, {}))
    assert (setup.endpoint, scorer_factory.setup, scorer_factory.config.endpoint) == (
        HOSTS[0],
        setup,
        HOSTS[1],
    )


def test_recheck_sends_no_key_to_a_loopback_endpoint_from_the_store(unscored_suite, fake_judge):
    with FakeJudge() as other_judge:
        run_score("--endpoint", other_judge.url)
        other_judge.reset()
        error = run_cli("recheck", "before", "after", "--json", expect=2).json["error"]
        assert "not the endpoint in your settings" in error
        assert not other_judge.requests


def test_stored_endpoint_can_be_planned_but_is_not_suggested_or_called(fake_judge):
    with FakeJudge() as other_judge:
        setup = JudgeSetup(judge="azure", endpoint=other_judge.url, deployment="judge")
        assert "--endpoint YOUR_ENDPOINT" in shlex.join(build_judge_flags(setup))
        scorer_factory = ScorerFactory(Settings(), resolve_stored_judge(Settings(), setup))
        assert scorer_factory.setup.endpoint == other_judge.url
        with pytest.raises(SettingsError, match="not the endpoint in your settings"):
            scorer_factory.get_scorer(METRICS["groundedness"]).run([build_call()], print, Event())
        assert not other_judge.requests
    assert "--endpoint" not in build_judge_flags(
        JudgeSetup(judge="azure", endpoint=fake_judge.url, deployment="judge")
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"judge": None, "deployment": None, "reasoning": None}, ("azure", "stored", True)),
        ({"reasoning": False}, ("azure", "stored", False)),
        ({"deployment": "other"}, ("azure", "other", False)),
        ({"judge": "openai"}, ("openai", "", False)),
    ],
)
def test_recheck_defaults_to_the_stored_judge(fake_judge, options, expected):
    setup = JudgeSetup(judge="azure", endpoint=fake_judge.url, deployment="stored", reasoning=True)
    config = resolve_recheck_judge(Settings(), setup, options)
    assert (config.kind, config.deployment, config.reasoning) == expected


def test_local_server_is_suggested_only_without_an_api_key(monkeypatch):
    setup = JudgeSetup(judge="openai", endpoint="http://localhost:11434/v1", deployment="judge")
    assert setup.endpoint in build_judge_flags(setup)
    monkeypatch.setenv("OPENAI_API_KEY", "my-own-key")
    assert setup.endpoint not in build_judge_flags(setup)


@pytest.mark.parametrize("token", [TOKEN, *OTHER_TOKENS])
def test_path_token_is_redacted_from_the_setup_and_failures(token):
    with FakeJudge(chat_paths=[f"/{token}/openai/v1/chat/completions"]) as gateway:
        gateway.script = lambda _: Fault(400, message=f"Rejected /{token}/")
        endpoint = f"{gateway.url}/{token}/openai/v1"
        failure = run_judge(gateway, [build_call()], endpoint=endpoint)[0]
    assert "Rejected" in failure.detail and token not in failure.detail
    assert (
        token
        not in Groundboard().resolve_scorer_factory(endpoint=endpoint, deployment="judge").setup.endpoint
    )


@pytest.mark.slow
@pytest.mark.parametrize("token", [TOKEN, *OTHER_TOKENS])
def test_path_token_is_sent_but_never_stored_or_printed(unscored_suite, fake_judge, monkeypatch, token):
    with FakeJudge(chat_paths=[f"/{token}/openai/v1/chat/completions"]) as gateway:
        gateway.script = lambda judge_call: (
            Fault(400, message=f"/{token}/") if len(gateway.calls) == 1 else None
        )
        monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", f"{gateway.url}/{token}/openai/v1")
        outputs = [run_score("--concurrency", "1", expect=3)]
        gateway.script = None
        outputs += [run_score(), run_board(), run_cli("recheck", "before", "after", "--json", expect=0).json]
    assert token not in str(outputs)
    assert not any(token.encode() in file.read_bytes() for file in Path().glob("*.duckdb*") if file.is_file())


@pytest.mark.parametrize(
    "path",
    [
        "/v1",
        "/my-company-gateway/v1beta/openai",
        "/Meta-Llama-3.1-70B-Instruct/v1",
        "/deployments/gpt4o20240806",
    ],
)
def test_path_without_a_token_is_stored_unchanged(path):
    endpoint = f"https://gateway.example{path}"
    assert JudgeConfig(kind="openai", endpoint=endpoint, deployment="judge").base_url == endpoint


@pytest.mark.parametrize(
    "encode_key",
    [
        lambda key: quote(key, safe=""),
        lambda key: quote(key),
        lambda key: quote(quote(key, safe=""), safe=""),
        lambda key: key.replace("+", "%2b").replace("/", "\\/"),
        lambda key: key.replace("+", "\\u002B"),
    ],
)
@pytest.mark.parametrize("status", [400, None])
def test_encoded_key_is_redacted(fake_judge, encode_key, status):
    fake_judge.key = "first+second/third=="
    echo = f"Got {encode_key(fake_judge.key)}."
    fake_judge.script = lambda _: Fault(status, message=echo) if status else echo
    assert "Got [hidden]." in repr(run_judge(fake_judge, [build_call()]))


def test_deployment_in_the_endpoint_url_is_the_default(fake_judge, monkeypatch):
    monkeypatch.delenv("AZURE_OPENAI_DEPLOYMENT")
    full_url = f"{fake_judge.url}/openai/deployments/pasted/chat/completions?api-version=2025-01-01-preview"
    call_judge(endpoint=full_url)
    assert {fake_judge.url + request.path for request in fake_judge.requests} == {full_url}
    call_judge(endpoint=full_url, deployment="named")
    assert fake_judge.calls[-1].deployment == "named"


@pytest.mark.parametrize(
    ("judge", "expected_headers"), [("openai", ("org-1", "proj_1")), ("azure", (None, None))]
)
def test_organization_and_project_headers_are_sent_only_to_openai(
    fake_judge, monkeypatch, judge, expected_headers
):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{fake_judge.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", fake_judge.key)
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "proj_1")
    call_judge(judge=judge, deployment="judge")
    headers = fake_judge.requests[0].headers
    assert (headers.get("OpenAI-Organization"), headers.get("OpenAI-Project")) == expected_headers


@pytest.mark.slow
def test_reply_tokens_come_from_the_file_or_a_flag_and_keep_the_cache(unscored_suite, fake_judge):
    Path("groundboard.toml").write_text("[judge]\nreasoning = true\nreply_tokens = 1234")
    run_score("before")
    assert b'"max_completion_tokens":1234' in fake_judge.requests[-1].body
    assert run_score("before", "--reply-tokens", "99")["calls"] == 0
    run_score("after", "--reply-tokens", "99")
    assert b'"max_completion_tokens":99' in fake_judge.requests[-1].body
