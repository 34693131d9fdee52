"""An authenticated HTTP client with pooled connections, shared by judges and assistants."""

import os
import ssl
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import certifi
from yarl import URL

from groundboard.clients.auth import Authenticator
from groundboard.clients.causes import CONNECTION_LOST, INVALID_REPLY
from groundboard.clients.retry import CallError, ErrorKind
from groundboard.model.errors import SettingsError

CONNECT_TIMEOUT_SECONDS = 20


class UnreachableErrorBuilder(Protocol):
    """Builds the error for a server that cannot be reached. `hint` replaces the service's default hint."""

    def __call__(self, reason: str, hint: str = "") -> CallError: ...


class HttpResponse(NamedTuple):
    status: int
    headers: Mapping[str, str]
    content_type: str
    content: bytes
    """Not yet redacted."""


class HttpClient:
    """A session that authenticates each request, limits the response size, and never follows a redirect."""

    def __init__(
        self,
        authenticator: Authenticator,
        *,
        scheme: str,
        proxy: str | None,
        max_response_bytes: int,
        build_unreachable_error: UnreachableErrorBuilder,
    ) -> None:
        """Only connecting has a timeout. The caller sets one for the response."""
        self._authenticator = authenticator
        self._proxy = proxy
        self._max_response_bytes = max_response_bytes
        self._build_unreachable_error = build_unreachable_error
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=create_ssl_context() if scheme == "https" else True),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_TIMEOUT_SECONDS),
            headers={"User-Agent": "groundboard"},
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def aclose(self) -> None:
        await self._session.close()

    async def send_request(
        self,
        method: str,
        url: URL,
        create_payload: Callable[[], object],
        *,
        may_renew_token: bool,
    ) -> HttpResponse | CallError:
        """Return the response, whatever its status, or the error that prevented one.

        With `may_renew_token`, HTTP 401 is retried once with a new Entra ID token.
        """
        headers = await self._authenticator.get_headers()
        try:
            async with self._session.request(
                method, url, data=create_payload(), headers=headers, proxy=self._proxy, allow_redirects=False
            ) as response:
                content = await _read_body(response, self._max_response_bytes)
        except (aiohttp.ClientError, OSError) as error:
            return _classify_network_error(error, self._build_unreachable_error)
        if content is None and response.status < 300:
            detail = f"The reply is over {self._max_response_bytes // 1_000_000} MB, so it was not read."
            return CallError(ErrorKind.REJECTED, INVALID_REPLY, detail)
        if response.status == 401 and may_renew_token and self._authenticator.uses_entra:
            self._authenticator.discard_token(headers)
            return await self.send_request(method, url, create_payload, may_renew_token=False)
        return HttpResponse(response.status, response.headers, response.content_type, content or b"")


def _classify_network_error(error: Exception, build_unreachable_error: UnreachableErrorBuilder) -> CallError:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return build_unreachable_error(
            f"its certificate is not trusted ({error.certificate_error})",
            "If a private CA signed it, set SSL_CERT_FILE to that CA's PEM file.",
        )
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return build_unreachable_error(f"the proxy answered HTTP {error.status}")
    if isinstance(error, aiohttp.ClientConnectorError):
        return build_unreachable_error(f"{error.host}:{error.port} cannot be reached ({error.os_error})")
    if isinstance(error, aiohttp.ConnectionTimeoutError | aiohttp.InvalidURL):
        return build_unreachable_error("no connection could be made")
    # The error's text is omitted, because aiohttp may include the URL's query and the headers.
    return CallError(ErrorKind.TRANSIENT, CONNECTION_LOST, f"The connection broke: {type(error).__name__}")


async def _read_body(response: aiohttp.ClientResponse, max_bytes: int) -> bytes | None:
    """Return the body, or None as soon as it exceeds `max_bytes`."""
    if response.content_length is not None and "Content-Encoding" not in response.headers:
        return await response.read() if response.content_length <= max_bytes else None
    content = bytearray()
    async for chunk in response.content.iter_any():
        content += chunk
        if len(content) > max_bytes:
            return None
    return bytes(content)


def build_json_payload(body: bytes) -> aiohttp.BytesPayload:
    return aiohttp.BytesPayload(body, content_type="application/json")


def find_proxy(url: str) -> str | None:
    """Return the proxy for `url`. aiohttp's `trust_env` would do so per request, and read `.netrc`."""
    parts = urlsplit(url)
    proxies = getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(parts.netloc):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    try:
        if URL(proxy).scheme in ("http", "https"):
            return proxy
    except ValueError:
        pass
    raise SettingsError(
        f"The proxy is not an http or https URL. Set {parts.scheme.upper()}_PROXY like http://proxy:8080, "
        f"or add {parts.hostname} to NO_PROXY."
    )


def create_ssl_context() -> ssl.SSLContext:
    context = ssl.create_default_context()
    # Python on macOS ships without root certificates.
    context.load_verify_locations(certifi.where())
    # OpenSSL has already read SSL_CERT_DIR and SSL_CERT_FILE, but ignores an invalid file silently.
    for variable in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        if path := os.environ.get(variable):
            try:
                context.load_verify_locations(**{"capath" if Path(path).is_dir() else "cafile": path})
            except OSError as error:
                raise SettingsError(
                    f"{variable} names {path}, which cannot be read as certificates ({error.strerror}). "
                    "Point it at a PEM file, or unset it."
                ) from None
    return context
