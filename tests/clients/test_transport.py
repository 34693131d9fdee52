import select
import shutil
import socket
import socketserver
import ssl
import subprocess
import threading
from base64 import b64encode

import pytest
import trustme

from groundboard.model.errors import SettingsError
from groundboard.model.outcomes import Score
from tests.support.fake_judge import FakeJudge, Fault
from tests.support.judging import build_call, build_numbered_calls, run_judge


@pytest.fixture
def tls_judge(tmp_path, monkeypatch):
    """A fake judge whose certificate is signed by the private CA in ca.pem."""
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with FakeJudge(tls=context) as judge:
        yield judge


@pytest.fixture
def proxy():
    """A proxy that relays each connection to `target_port`, and appends its first bytes to `first_chunks`."""

    class RelayHandler(socketserver.BaseRequestHandler):
        def handle(self):
            server.first_chunks.append(first_chunk := self.request.recv(65536))
            with socket.create_connection(("127.0.0.1", server.target_port)) as upstream:
                if first_chunk.startswith(b"CONNECT"):
                    self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                else:
                    upstream.sendall(first_chunk)
                peers = {upstream: self.request, self.request: upstream}
                while data := (source := select.select(list(peers), [], [])[0][0]).recv(65536):
                    peers[source].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), RelayHandler) as server:
        server.daemon_threads = True
        server.first_chunks = []
        server.address = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def can_score(judge, **settings):
    return isinstance(run_judge(judge, [build_call()], **settings)[0], Score)


def test_unknown_ca_is_rejected(tls_judge):
    with pytest.raises(SettingsError, match=r"not trusted.*SSL_CERT_FILE"):
        can_score(tls_judge)
    assert not tls_judge.requests


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_private_ca_file_is_trusted(tls_judge, monkeypatch, variable):
    monkeypatch.setenv(variable, "missing.pem")
    with pytest.raises(SettingsError, match=f"{variable} names missing.pem"):
        can_score(tls_judge)
    monkeypatch.setenv(variable, "ca.pem")
    assert can_score(tls_judge)


def test_private_ca_directory_is_trusted(tls_judge, monkeypatch, tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("openssl is needed to index a directory of certificates")
    subprocess.run(["openssl", "rehash", tmp_path], check=True)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    assert can_score(tls_judge)


def test_https_is_tunneled_through_the_proxy_over_one_pooled_connection(tls_judge, proxy, monkeypatch):
    proxy.target_port = tls_judge.port
    monkeypatch.setenv("SSL_CERT_FILE", "ca.pem")
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:password@{proxy.address}")
    assert len(run_judge(tls_judge, build_numbered_calls(5), concurrency=1)) == len(tls_judge.calls) == 5
    (first_chunk,) = proxy.first_chunks
    assert b64encode(b"me:password") in first_chunk
    assert tls_judge.key.encode() not in first_chunk


@pytest.mark.parametrize(
    ("no_proxy", "expected_connection_count"), [("other.example", 1), ("other.example, 127.0.0.1", 0)]
)
def test_http_proxy_is_used_unless_no_proxy_matches(
    fake_judge, proxy, monkeypatch, no_proxy, expected_connection_count
):
    proxy.target_port = fake_judge.port
    monkeypatch.setenv("http_proxy", proxy.address)
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert can_score(fake_judge)
    assert len(proxy.first_chunks) == expected_connection_count


def test_socks_proxy_is_rejected(fake_judge, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks5://127.0.0.1:1")
    with pytest.raises(SettingsError, match="NO_PROXY"):
        can_score(fake_judge)


def test_netrc_is_not_read(fake_judge, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login me password secret")
    monkeypatch.setenv("NETRC", "netrc")
    assert can_score(fake_judge)
    assert "Authorization" not in fake_judge.requests[0].headers


def test_endpoint_credentials_and_query_are_sent(fake_judge):
    assert can_score(fake_judge, endpoint=fake_judge.url.replace("//", "//me:p%40ss@") + "?code=abc")
    assert "code=abc" in fake_judge.requests[0].path
    assert fake_judge.requests[0].headers["Authorization"] == f"Basic {b64encode(b'me:p@ss').decode()}"


def test_redirect_is_not_followed(fake_judge):
    with FakeJudge() as redirect_target:
        fake_judge.script = lambda _: Fault(
            307, headers={"Location": f"{redirect_target.url}/v1/chat/completions"}
        )
        with pytest.raises(SettingsError, match="redirects"):
            can_score(fake_judge)
        assert not redirect_target.requests


@pytest.mark.parametrize("status", [200, 400, 401, 403, 404, 500, None])
def test_echoed_secret_is_redacted(fake_judge, status):
    echo = f"\x1b[31m{'x' * 370} {fake_judge.key} gateway-secret"
    fake_judge.script = lambda _: Fault(status, message=echo) if status else echo
    try:
        output = repr(run_judge(fake_judge, [build_call()], endpoint=f"{fake_judge.url}?code=gateway-secret"))
    except SettingsError as error:
        output = str(error)
    assert not any(text in output for text in (fake_judge.key[:12], "gateway-secret", "\x1b"))
