import logging
import socket
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from urllib.parse import parse_qs

import pytest
from azure.core.exceptions import ClientAuthenticationError
from azure.storage.blob import ContainerClient, generate_container_sas

from groundboard import Groundboard
from groundboard.sync import azure as sync_azure
from groundboard.sync.remotes import SyncError
from groundboard.sync.urls import open_remote
from groundboard.workflows.sync import sync_store
from tests.support.azurite import ACCOUNT, KEY, FakeCredential, run_azurite
from tests.support.cli import run_cli
from tests.support.forked import ForkedCommand
from tests.support.stores import add_label, dump_tables, read_label_notes
from tests.support.suites import write_scripted_suite
from tests.support.syncing import register_work_command


@pytest.fixture(scope="module")
def storage(tmp_path_factory):
    with run_azurite(tmp_path_factory.mktemp("azurite")) as server:
        yield server


def generate_sas_token(container, permission):
    expiry = datetime.now(UTC) + timedelta(hours=1)
    return generate_container_sas(ACCOUNT, container, account_key=KEY, permission=permission, expiry=expiry)


@pytest.mark.slow
def test_three_killed_processes_converge_and_a_fourth_store_makes_no_calls(storage, fake_judge, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", storage.connection_string)
    monkeypatch.setenv("GROUNDBOARD_SYNC", "az://team/evals")
    variants = {"one": [2, 5, 5, 5], "two": [5, 2, 5, 5], "three": [5, 5, 3, 5]}
    write_scripted_suite("suite", baseline=[2, 2, 2, 5], **variants)
    for steps, exit_code in (((1, 2, 4), -9), ((None,) * 3, 0)):
        processes = [
            ForkedCommand("work", name, name, row, prepare=partial(register_work_command, step))
            for row, (name, step) in enumerate(zip(variants, steps, strict=True))
        ]
        for process in processes:
            process.wait_for_exit(exit_code)
    for name in variants:
        assert not sync_store(Groundboard(name)).problems
    assert dump_tables("one") == dump_tables("two") == dump_tables("three")
    assert {"by one", "by two", "by three"} <= set(read_label_notes("one"))
    fake_judge.reset()
    run_cli("sync", "--db", "fourth", expect=0)
    assert dump_tables("fourth") == dump_tables("one")
    run_cli("score", "suite", "--db", "fourth", expect=0)
    assert not fake_judge.calls


@pytest.mark.slow
def test_keys_and_tokens_authenticate_and_are_never_logged_or_stored(storage, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    url, token, read_only_token = (
        f"{storage.url}/secrets",
        generate_sas_token("secrets", "rwl"),
        generate_sas_token("secrets", "rl"),
    )
    outputs = []
    for db, address, variable, value in (
        ("key", url, "AZURE_STORAGE_ACCOUNT_KEY", KEY),
        ("token", url, "AZURE_STORAGE_SAS_TOKEN", token),
        ("signed", f"{url}?{token}", "AZURE_STORAGE_ACCOUNT_KEY", "d3Jvbmc="),
    ):
        add_label(db, db)
        with monkeypatch.context() as patch:
            patch.setenv(variable, value)
            outputs.append(run_cli("sync", address, "--db", db, "--json", expect=0).output)
    add_label("reader", "unsent")
    outputs.append(run_cli("sync", f"{url}?{read_only_token}", "--db", "reader", expect=3).output)
    assert "Cannot write to" in outputs[-1] and "403" in outputs[-1]
    assert read_label_notes("reader") == ["key", "signed", "token", "unsent"]
    outputs.append(
        run_cli("sync", f"{url}?{generate_sas_token('other', 'rwl')}", "--db", "reader", expect=3).output
    )
    assert "access was refused" in outputs[-1]
    all_text = "".join(
        [*outputs, caplog.text, *(repr(dump_tables(db, local=True)) for db in ("key", "signed"))]
    )
    signatures = [sas_token.rpartition("sig=")[2] for sas_token in (token, read_only_token)] + parse_qs(
        token
    )["sig"]
    assert not [secret for secret in (KEY, *signatures) if secret in all_text]


@pytest.mark.slow
def test_small_segments_are_compacted_in_a_container(storage, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", storage.connection_string)
    monkeypatch.setattr("groundboard.sync.exchange.MAX_SMALL_SEGMENTS", 2)
    for note in "123":
        add_label("a", note)
        sync_store(Groundboard("a"), f"{storage.url}/compacted")
    sync_store(Groundboard("b"), "az://compacted")
    assert read_label_notes("b") == list("123")
    with ContainerClient.from_connection_string(storage.connection_string, "compacted") as container:
        assert len(list(container.list_blob_names())) == 1


@pytest.mark.slow
def test_entra_id_is_used_when_no_secret_is_provided(tmp_path, monkeypatch):
    monkeypatch.setattr(sync_azure, "RETRY_SECONDS", 0)
    add_label("a", "signed in")
    with run_azurite(tmp_path, entra_id=True) as tls_storage:
        url = f"{tls_storage.url}/entra"
        with pytest.raises(SyncError, match="its certificates"):
            sync_store(Groundboard("a", credential=FakeCredential()), url)
        for db, variable in (("a", "SSL_CERT_FILE"), ("b", "REQUESTS_CA_BUNDLE")):
            with monkeypatch.context() as patch:
                patch.setenv(variable, tls_storage.ca_path)
                sync_store(Groundboard(db, credential=FakeCredential()), url)
    assert read_label_notes("b") == ["signed in"]


@pytest.fixture
def closed_address(monkeypatch):
    monkeypatch.setattr(sync_azure, "RETRY_SECONDS", 0)
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound_socket.getsockname()[1]}"


def test_unreachable_host_is_reported_without_secrets(closed_address):
    output = run_cli("sync", f"http://{closed_address}/{ACCOUNT}/team?sig=SECRET", expect=3).output
    assert "there is no connection" in output and "SECRET" not in output


@pytest.mark.slow
def test_netrc_does_not_replace_the_credential(storage, monkeypatch):
    Path("netrc").write_text("default login me password secret")
    monkeypatch.setenv("NETRC", "netrc")
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", KEY)
    add_label("a", "a")
    assert run_cli("sync", f"{storage.url}/netrc", "--db", "a", "--json", expect=0).json["sent"]


def test_failed_sign_in_suggests_az_login(closed_address):
    class SignedOutCredential:
        def get_token(self, *scopes, **options):
            raise ClientAuthenticationError("Nobody is signed in.")

    with pytest.raises(SyncError, match=r"Nobody is signed in\. Run `az login`"):
        sync_store(Groundboard(credential=SignedOutCredential()), f"https://{closed_address}/{ACCOUNT}/team")


@pytest.mark.parametrize(
    "url",
    [
        "https://acme.blob.core.windows.net/team/evals/?sig=SECRET",
        "abfss://team@acme.dfs.core.windows.net/evals?sig=SECRET",
        "az://team/evals?sig=SECRET",
    ],
)
def test_all_url_forms_resolve_to_the_same_remote(monkeypatch, url):
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "acme")
    assert str(open_remote(url, Path())) == "https://acme.blob.core.windows.net/team/evals"  # Sends nothing.


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("https://storage.invalid/team", "no sign-in or key is sent"),
        ("http://storage.invalid/team?sig=SECRET", "not encrypted"),
        ("https://storage.invalid/?sig=SECRET", "names no container"),
        ("az://team", "names no storage account"),
    ],
)
def test_unsafe_or_incomplete_url_is_rejected(url, message):
    with pytest.raises(sync_azure.SettingsError, match=message):
        open_remote(url, Path())
