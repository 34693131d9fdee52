"""What `BatchClient` guarantees on top of the `openai` package."""

import logging
import ssl
import time
from contextlib import closing
from io import BytesIO
from itertools import count

import pytest
import trustme
from azure.core.credentials import AccessToken

from groundboard.clients.batch import BatchClient, BatchRejectedError
from groundboard.model.errors import JudgeUnavailableError
from tests.support.batching import fail_once, shorten_batch_delays
from tests.support.fake_judge import DROP, HANG, FakeBatchJudge, Fault
from tests.support.fake_judge.batches import BatchJob
from tests.support.judging import build_chat_judge


class FakeCredential:
    def __init__(self):
        self._token_numbers = count(1)

    def get_token(self, *scopes):
        return AccessToken(f"entra-token-{next(self._token_numbers)}", time.time() + 3600)


@pytest.fixture
def service(monkeypatch):
    shorten_batch_delays(monkeypatch.setattr)
    with FakeBatchJudge() as server:
        yield server


def open_client(service, **settings):
    return closing(BatchClient(build_chat_judge(service, **settings).config))


def upload_empty_file(client):
    return client.upload_file("calls.jsonl", BytesIO())


@pytest.mark.parametrize("fault", [DROP, HANG, Fault(500), Fault(408)], ids=["drop", "hang", "500", "408"])
def test_possibly_executed_submission_is_not_retried(service, fault):
    service.after = fail_once(["create"], fault)
    with open_client(service) as client:
        file_id = upload_empty_file(client)
    with open_client(service, timeout=0.5 if fault is HANG else None) as client:
        with pytest.raises(JudgeUnavailableError):
            client.submit_batch(file_id)
        assert len(service.jobs) == 1


def test_batch_is_found_on_a_later_page_despite_a_transient_error(service):
    service.jobs |= {
        f"batch-{index}": BatchJob(f"batch-{index}", f"file-{index}", [], True) for index in range(5)
    }
    service.before = lambda operation: Fault(503) if service.stats["list"] == 2 else None
    with open_client(service) as client:
        assert client.find_batch_by_input_file("file-4").id == "batch-4"
        assert client.find_batch_by_input_file("file-5") is None


@pytest.mark.parametrize("body", [b"{}", b"<html>Sign in</html>"])
def test_non_list_response_raises_instead_of_reporting_no_batch(service, body):
    service.before = lambda operation: Fault(200, body=body)
    with (
        open_client(service) as client,
        pytest.raises(JudgeUnavailableError, match="did not return a Batch API response"),
    ):
        client.find_batch_by_input_file("file-0")


def test_redirect_is_not_followed(service):
    service.before = lambda operation: Fault(307, headers={"Location": f"{service.url}/v1/files"})
    with open_client(service) as client, pytest.raises(BatchRejectedError, match="redirects elsewhere"):
        upload_empty_file(client)
    assert len(service.api_requests) == 1


def test_sdks_environment_variables_are_ignored(service, monkeypatch):
    for variable in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(variable, "from-environment")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Key: from-environment")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{service.url}/from-environment")
    with open_client(service) as client:
        assert client.find_file_ids("calls.jsonl") == []
    (request,) = service.api_requests
    assert "from-environment" not in str(request.headers) and "Authorization" not in request.headers


def test_gateway_query_is_sent_but_redacted_from_errors_and_logs(service, caplog):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.WARNING, "aiohttp.access")
    caplog.handler.setLevel(logging.DEBUG)
    secret = "gateway-secret-0123"
    service.before = lambda operation: Fault(400, message=f"Bad {secret} or {service.key}")
    endpoint = f"{service.url}?code={secret}"
    with open_client(service, endpoint=endpoint) as client, pytest.raises(BatchRejectedError) as error:
        client.find_file_ids("calls.jsonl")
    assert dict(service.api_requests[0].query) == {"code": secret, "purpose": "batch"}
    assert "Bad [hidden] or [hidden]" in str(error.value)
    assert "HTTP Request" in caplog.text and secret not in caplog.text


def test_rejected_entra_token_is_renewed_once(service):
    service.tokens = ["entra-token-1"]
    with open_client(service, api_key=None, credential=FakeCredential()) as client:
        upload_empty_file(client)
        service.tokens = ["entra-token-2"]
        assert service.files[client.upload_file("calls.jsonl", BytesIO(b"{}"))].content == b"{}"
        service.tokens = []
        with pytest.raises(BatchRejectedError, match="OpenAI Contributor") as error:
            upload_empty_file(client)
    assert "entra-token" not in str(error.value)


def test_private_ca_is_trusted_only_once_configured(monkeypatch, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with FakeBatchJudge(tls=context) as service:
        with open_client(service) as client, pytest.raises(BatchRejectedError, match="SSL_CERT_FILE"):
            client.get_batch("batch-0")
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
        with open_client(service) as client:
            assert client.get_batch("batch-0") is None


def test_requests_go_through_the_configured_proxy(service, monkeypatch):
    with FakeBatchJudge() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "other.example")
        with open_client(service) as client:
            assert client.find_file_ids("calls.jsonl") == []
    assert (len(proxy.api_requests), len(service.api_requests)) == (1, 0)
