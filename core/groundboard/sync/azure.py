"""A remote in Azure Blob Storage. It authenticates with Entra ID unless a secret is configured."""

import logging
import os
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, override
from urllib.parse import SplitResult, unquote, urlsplit

from azure.core.credentials import TokenCredential
from azure.core.exceptions import (
    HttpResponseError,
    ResourceExistsError,
    ResourceNotFoundError,
    ServiceRequestError,
    ServiceResponseError,
)
from azure.storage.blob import BlobServiceClient, LinearRetry
from requests import Session
from requests.adapters import HTTPAdapter

from groundboard.clients.tokens import TokenCache
from groundboard.model.errors import SettingsError
from groundboard.model.network import is_loopback
from groundboard.sync.remotes import SEGMENT_DIRECTORY, Remote

RETRY_SECONDS = 1
_TOKEN_SCOPE = "https://storage.azure.com/.default"
_STORAGE_DOMAINS = (".core.windows.net", ".core.usgovcloudapi.net", ".core.chinacloudapi.cn")
_CLOUD_ENDPOINTS = {".usgovcloudapi.net": "https://storage.azure.us", ".cn": "https://storage.azure.cn"}
"""By the suffix of a storage host, an endpoint from which TokenCache infers the same sovereign cloud."""
_SIGN_IN_HINT = "Run `az login`, or set AZURE_STORAGE_CONNECTION_STRING or AZURE_STORAGE_SAS_TOKEN."


class ContainerRemote(Remote):
    def __init__(self, service: BlobServiceClient, account_url: str, path: str) -> None:
        """`path` starts with the container's name."""
        super().__init__(f"{account_url}/{path}")
        container_name, _, self._prefix = f"{path}/{SEGMENT_DIRECTORY}/".partition("/")
        self._container = service.get_container_client(container_name)

    @override
    def _list_files(self) -> dict[str, int]:
        with _translate_not_found():
            blobs = self._container.list_blobs(name_starts_with=self._prefix)
            return {blob.name.removeprefix(self._prefix): blob.size for blob in blobs}

    @override
    def _read_file(self, name: str) -> bytes:
        with _translate_not_found():
            return self._container.download_blob(self._prefix + name, max_concurrency=2).readall()

    @override
    def _write_file(self, name: str, content: bytes) -> None:
        blob = self._container.get_blob_client(self._prefix + name)
        try:
            blob.upload_blob(content, overwrite=True, max_concurrency=2)
        except ResourceNotFoundError:
            with suppress(ResourceExistsError):  # Another writer has created it meanwhile.
                self._container.create_container()
            blob.upload_blob(content, overwrite=True, max_concurrency=2)

    @override
    def _delete_file(self, name: str) -> None:
        with _translate_not_found():
            self._container.delete_blob(self._prefix + name)

    @override
    def _describe_error(self, error: Exception) -> str:
        if isinstance(error, ServiceRequestError | ServiceResponseError):
            return "there is no connection. Check the account's name, the network and its certificates."
        if not isinstance(error, HttpResponseError):
            return super()._describe_error(error)
        code = getattr(error, "error_code", None)
        status = f"HTTP {error.status_code} ({getattr(code, 'value', code) or error.reason})"
        if error.status_code in (401, 403):
            return (
                f"access was refused with {status}. With Entra ID you need the role Storage Blob Data "
                "Contributor. A SAS token must be current, and allow read, write and list."
            )
        return f"the service answered {status}. Check the sync URL, or try again later."


def open_container(url: SplitResult, credential: TokenCredential | None) -> Remote:
    """Use the SAS token in `url`, else the environment's secret for the account, else Entra ID."""
    account_url, path = _split_url(url)
    if not path:
        raise SettingsError("The sync URL names no container. Add one, as in az://CONTAINER.")
    logging.getLogger("urllib3.connectionpool").addFilter(_redact_signature)
    session = Session()
    # Without an `auth`, requests replaces the Authorization header with a password from .netrc.
    session.auth = lambda request: request
    session.mount("https://", _SystemTrustAdapter())
    options: dict[str, Any] = {
        "session": session,
        # With the SDK's defaults, an unreachable host fails only after a minute.
        "retry_policy": LinearRetry(backoff=RETRY_SECONDS, retry_total=2, random_jitter_range=0),
        "connection_timeout": 5,
        "read_timeout": 30,
    }
    if url.query:
        service = BlobServiceClient(account_url, url.query, **options)
    elif _get_connection_string_url() == account_url:
        service = BlobServiceClient.from_connection_string(_get_connection_string(), **options)
    else:
        service = BlobServiceClient(account_url, _select_credential(account_url, credential), **options)
    return ContainerRemote(service, account_url, path)


class _SystemTrustAdapter(HTTPAdapter):
    """Also trust the system's CAs, SSL_CERT_FILE and SSL_CERT_DIR, all of which `requests` ignores."""

    def __init__(self) -> None:
        super().__init__()
        self._ssl_context = ssl.create_default_context()

    @override
    def build_connection_pool_key_attributes(self, *args: Any, **kwargs: Any) -> Any:
        host_parameters, pool_options = super().build_connection_pool_key_attributes(*args, **kwargs)
        return host_parameters, {**pool_options, "ssl_context": self._ssl_context}


def _redact_signature(record: logging.LogRecord) -> bool:
    """Remove the SAS signature from the request URL that urllib3 logs at the level DEBUG."""
    record.msg, record.args = re.sub(r"\bsig=[^&\s]+", "sig=REDACTED", record.getMessage()), ()
    return True


@contextmanager
def _translate_not_found() -> Iterator[None]:
    try:
        yield
    except ResourceNotFoundError:
        raise FileNotFoundError from None


def _split_url(url: SplitResult) -> tuple[str, str]:
    """Return the account's URL, and the path within the account, which starts with the container."""
    host, path = url.hostname or "", unquote(url.path).strip("/")
    if url.scheme not in ("http", "https"):
        if url.username:  # abfs://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH
            return f"https://{host.replace('.dfs.', '.blob.', 1)}", f"{url.username}/{path}".strip("/")
        return _get_default_account_url(), f"{host}/{path}".strip("/")
    origin = f"{url.scheme}://{url.netloc.rpartition('@')[2].lower()}"
    if is_loopback(host):  # An emulator has the account's name in the path.
        account, _, path = path.partition("/")
        return f"{origin}/{account}", path
    if url.scheme == "http":
        raise SettingsError(f"{origin} is not encrypted. Start the sync URL with https://.")
    return origin.replace(".dfs.", ".blob.", 1), path


def _get_default_account_url() -> str:
    if account_url := _get_connection_string_url():
        return account_url
    if account := os.environ.get("AZURE_STORAGE_ACCOUNT_NAME"):
        return f"https://{account}.blob.core.windows.net"
    raise SettingsError(
        "The sync URL names no storage account. Write it as "
        "https://ACCOUNT.blob.core.windows.net/CONTAINER, or set AZURE_STORAGE_ACCOUNT_NAME."
    )


def _get_connection_string() -> str:
    return os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "").strip()


def _get_connection_string_url() -> str | None:
    if not _get_connection_string():
        return None
    try:
        url = BlobServiceClient.from_connection_string(_get_connection_string()).url
    except ValueError:
        raise SettingsError(
            "AZURE_STORAGE_CONNECTION_STRING is not a connection string. Copy it again, or unset it."
        ) from None
    return str(url).partition("?")[0].rstrip("/")


def _select_credential(
    account_url: str, credential: TokenCredential | None
) -> str | dict[str, str] | TokenCredential:
    parts = urlsplit(account_url)
    host = parts.hostname or ""
    if not is_loopback(host) and not host.endswith(_STORAGE_DOMAINS):
        raise SettingsError(
            f"{host} is not Azure Storage, so no sign-in or key is sent to it. Use the account's own "
            "URL, or put a SAS token in the URL."
        )
    account = parts.path.strip("/") or host.partition(".")[0]
    if (os.environ.get("AZURE_STORAGE_ACCOUNT_NAME") or account) == account:
        if token := os.environ.get("AZURE_STORAGE_SAS_TOKEN", "").strip():
            return token
        if key := os.environ.get("AZURE_STORAGE_ACCOUNT_KEY", "").strip():
            return {"account_name": account, "account_key": key}
    if parts.scheme == "http":
        raise SettingsError(f"Entra ID needs https. For {account_url}, set AZURE_STORAGE_CONNECTION_STRING.")
    endpoint = next((url for suffix, url in _CLOUD_ENDPOINTS.items() if host.endswith(suffix)), account_url)
    return TokenCache(credential, endpoint, hint=_SIGN_IN_HINT, scope=_TOKEN_SCOPE)
