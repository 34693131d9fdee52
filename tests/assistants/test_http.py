"""URLs to which an Entra ID token may be sent. No test here opens a connection."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from groundboard.assistants.http import AssistantEndpoint, EndpointHints
from groundboard.model.errors import SettingsError

SOURCE = SimpleNamespace(location="variants.toml", variables={}, body={})


@pytest.mark.parametrize(
    ("url", "proxy", "is_allowed"),
    [
        ("https://app.invalid", "http://proxy.invalid", True),
        ("http://localhost", "", True),
        ("http://127.0.0.2", "http://127.0.0.1", True),
        ("http://127.0.0.2", "http://proxy.invalid", False),
        ("http://127.0.0.1.invalid", "", False),
    ],
)
def test_token_requires_https_unless_url_and_proxy_are_loopback(monkeypatch, url, proxy, is_allowed):
    monkeypatch.setenv("http_proxy", proxy)
    monkeypatch.setenv("no_proxy", "other.invalid")
    with nullcontext() if is_allowed else pytest.raises(SettingsError, match="only over https"):
        AssistantEndpoint(SOURCE, url, {}, EndpointHints("", ""), scope="api://app/.default")
