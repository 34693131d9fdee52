"""A cache of Entra ID tokens, used by every service."""

import logging
import time
from threading import Lock
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from groundboard.model.errors import SettingsError

if TYPE_CHECKING:
    from azure.core.credentials import AccessToken, TokenCredential

_RENEWAL_MARGIN_SECONDS = 300


class AzureCloud(NamedTuple):
    scope: str
    authority: str | None = None
    """The sign-in host, or None for azure-identity's default."""


_PUBLIC_CLOUD = AzureCloud("https://ai.azure.com/.default")
_SOVEREIGN_CLOUDS = {
    (".azure.us", ".microsoft.us", ".azure-api.us"): AzureCloud(
        "https://cognitiveservices.azure.us/.default", "login.microsoftonline.us"
    ),
    (".azure.cn", ".azure-api.cn"): AzureCloud(
        "https://cognitiveservices.azure.cn/.default", "login.chinacloudapi.cn"
    ),
}


def get_cloud(endpoint: str) -> AzureCloud:
    host = urlsplit(endpoint).hostname or ""
    return next(
        (cloud for suffixes, cloud in _SOVEREIGN_CLOUDS.items() if host.endswith(suffixes)), _PUBLIC_CLOUD
    )


class TokenCache:
    """One token for all calls to a service. It is thread-safe, and implements `TokenCredential`."""

    def __init__(
        self, credential: TokenCredential | None, endpoint: str, *, hint: str, scope: str | None = None
    ) -> None:
        """`credential` defaults to `DefaultAzureCredential`, and `scope` to that of `endpoint`'s cloud.

        `hint` ends the message of the `SettingsError` that a failed sign-in raises.
        """
        self._credential = credential
        self._cloud = get_cloud(endpoint)
        self._scope = scope or self._cloud.scope
        self._hint = hint
        self._lock = Lock()
        self._token: AccessToken | None = None
        self._renew_at = 0.0

    @property
    def current_token(self) -> str | None:
        """The token, unless it is due for renewal. Never blocks."""
        return self._token.token if self._token and time.time() < self._renew_at else None

    def get_token(self, *scopes: str, **options: Any) -> AccessToken:
        """Return the token, and block if it must be renewed. SDK clients pass their `scopes`."""
        with self._lock:
            if self._token is None or self.current_token is None or options.get("claims"):
                self._token = self._fetch_token(scopes or (self._scope,), options)
                expiry = self._token.expires_on
                # A credential may return a token that expires soon. Avoid requesting one for every call.
                self._renew_at = max(expiry - _RENEWAL_MARGIN_SECONDS, (time.time() + expiry) / 2)
            return self._token

    def discard_token(self, token: str) -> None:
        """Mark the rejected `token` for renewal, unless another call has already renewed it."""
        if token == self.current_token:
            self._renew_at = 0.0

    def redact(self, text: str) -> str:
        return text.replace(self._token.token, "[hidden]") if self._token else text

    def _fetch_token(self, scopes: tuple[str, ...], options: dict[str, Any]) -> AccessToken:
        from azure.core.exceptions import AzureError

        try:
            if self._credential is None:
                from azure.identity import DefaultAzureCredential

                # It logs the same long message that it raises.
                logging.getLogger("azure.identity").setLevel(logging.ERROR)
                authority = self._cloud.authority
                self._credential = DefaultAzureCredential(**{"authority": authority} if authority else {})
            return self._credential.get_token(*scopes, **options)
        except (AzureError, ValueError) as error:
            summary = str(error).partition("\n")[0]
            raise SettingsError(f"Could not sign in with Entra ID: {summary} {self._hint}") from error
