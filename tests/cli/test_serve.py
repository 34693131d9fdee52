"""The `serve` command. No test starts a server: each inspects the command that would be executed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cli import run_cli

ACCESS_SETTINGS = '[access]\neditors = ["editor@team.test"]\n'
AUTH_SETTINGS = {
    "redirect_uri": "https://board.team.test/oauth2callback",
    "cookie_secret": "cookie-secret-value",
    "client_id": "dashboard",
    "client_secret": "client-secret-value",
    "server_metadata_url": "https://login.microsoftonline.com/a-tenant/v2.0/.well-known/openid-configuration",
}


@pytest.fixture(autouse=True)
def server_command(isolated_environment, monkeypatch, tmp_path):
    """Intercept the server's launch, and return the list that receives its arguments."""
    command = []
    monkeypatch.setattr(os, "environ", os.environ | {"HOME": str(tmp_path)})
    monkeypatch.setattr(os, "execv", lambda _, arguments: command.extend(arguments))
    monkeypatch.setattr(subprocess, "call", command.extend)
    return command


def write_auth(**overrides):
    Path(".streamlit").mkdir()
    lines = (f'{key} = "{value}"' for key, value in (AUTH_SETTINGS | overrides).items() if value)
    Path(".streamlit/secrets.toml").write_text("\n".join(["[auth]", *lines]))


def test_default_host_is_loopback_and_only_loopback_names_are_allowed(server_command):
    run_cli("serve", expect=0)
    assert {"--server.address=127.0.0.1", "--browser.gatherUsageStats=False"} <= set(server_command)
    hosts = [flag.partition("=")[2] for flag in server_command if "allowedHosts" in flag]
    assert hosts == ["127.0.0.1", "localhost"]


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "board.team.test"])
def test_non_loopback_host_is_rejected_without_sign_in(server_command, host):
    assert "--proxy-header" in run_cli("serve", "--host", host, expect=2).stderr
    run_cli("serve", "--host", host, "--proxy-header", " ", expect=2)
    assert server_command == []


def test_sign_in_needs_an_allow_list(server_command):
    assert "[access]" in run_cli("serve", "--proxy-header", "X-Email", expect=2).stderr
    assert server_command == []


@pytest.mark.parametrize("uses_proxy", [True, False])
def test_non_loopback_host_is_accepted_with_sign_in(server_command, uses_proxy):
    Path("groundboard.toml").write_text(ACCESS_SETTINGS)
    if not uses_proxy:
        write_auth()
    run_cli("serve", "--host", "0.0.0.0", *["--proxy-header", "X-Email"] * uses_proxy, expect=0)
    assert "--server.address=0.0.0.0" in server_command
    assert "secret-value" not in " ".join(server_command)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"client_id": None}, "lacks client_id"),
        (
            {"server_metadata_url": AUTH_SETTINGS["server_metadata_url"].replace("a-tenant", "common")},
            "every Entra ID",
        ),
    ],
)
def test_invalid_sign_in_settings_are_rejected(server_command, overrides, message):
    Path("groundboard.toml").write_text(ACCESS_SETTINGS)
    write_auth(**overrides)
    result = run_cli("serve", "--host", "0.0.0.0", expect=2)
    assert message in result.stderr and "secret-value" not in result.output
    assert server_command == []


@pytest.mark.slow
def test_the_server_never_looks_up_its_own_address(server_command):
    run_cli("serve", expect=0)
    # The hook ends the process before any socket is used.
    program = f"""
import os, sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and os._exit(9))
import {server_command[2]}.__main__
from streamlit.web.server.server_util import is_url_from_allowed_origins
print(is_url_from_allowed_origins("https://elsewhere.test"))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
