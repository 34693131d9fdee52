"""Authentication headers, and the redaction of secrets that a server echoes."""

import asyncio
import re
from base64 import b64encode
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import unquote, unquote_plus, urlsplit

import orjson

from groundboard.clients.judge_config import JudgeConfig
from groundboard.clients.tokens import TokenCache
from groundboard.model.errors import SettingsError

# A local server's placeholder key, such as "none", is not secret and may occur as a word in a reply.
_MIN_SECRET_LENGTH = 8


class Secrets:
    """A set of strings to redact, whether they occur literally or percent-, JSON- or HTML-encoded."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._secrets: set[str] = set()
        self._pattern: re.Pattern[str] | None = None
        self.add(set(secrets))

    def add(self, secrets: set[str]) -> None:
        if secrets <= self._secrets:
            return
        self._secrets |= secrets
        longest_first = sorted(self._secrets, key=len, reverse=True)
        patterns = [
            "".join(map(_build_character_pattern, secret))
            for secret in longest_first
            if len(secret) >= _MIN_SECRET_LENGTH
        ]
        self._pattern = re.compile("|".join(patterns)) if patterns else None

    def redact(self, text: str) -> str:
        return self._pattern.sub("[hidden]", text) if self._pattern else text

    def redact_json(self, value: Any) -> Any:
        """Redact every string in the JSON value `value`, including keys."""
        if isinstance(value, list) and self._pattern:
            return list(map(self.redact_json, value))
        if isinstance(value, dict) and self._pattern:
            return {self.redact(key): self.redact_json(item) for key, item in value.items()}
        return self.redact(value) if isinstance(value, str) else value


def decode_body(content: bytes, secrets: Secrets) -> object:
    """Return `content` with `secrets` redacted: as a JSON value, or else as text."""
    text = secrets.redact(content.decode(errors="replace"))
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return text


class Authenticator:
    """A source of fixed `headers` and, with `token_cache`, an Entra ID token. Use it in one event loop."""

    def __init__(
        self,
        headers: Mapping[str, str],
        token_cache: TokenCache | None,
        secrets: Secrets,
        error_secrets: Secrets | None = None,
    ) -> None:
        """Each token is added to `secrets`, for replies, and to `error_secrets`, for error messages."""
        self._headers = dict(headers)
        self._token_cache = token_cache
        self._renewal_lock = asyncio.Lock()
        self.secrets = secrets
        self._error_secrets = error_secrets or secrets

    @property
    def uses_entra(self) -> bool:
        return self._token_cache is not None

    async def get_headers(self) -> dict[str, str]:
        if self._token_cache is None:
            return self._headers
        if (token := self._token_cache.current_token) is None:
            async with self._renewal_lock:
                token = (
                    self._token_cache.current_token
                    or (await asyncio.to_thread(self._token_cache.get_token)).token
                )
        self.secrets.add({token})
        self._error_secrets.add({token})
        return self._headers | _build_bearer_header(token)

    def discard_token(self, headers: Mapping[str, str]) -> None:
        """Expire the token in `headers`, which the server has rejected."""
        if self._token_cache:
            self._token_cache.discard_token(headers["Authorization"].removeprefix("Bearer "))


def create_judge_authenticator(config: JudgeConfig, proxy: str | None = None) -> Authenticator:
    """Authenticate with the API key, else Entra ID, else nothing. Raise if `config.is_from_store`."""
    config.require_chat_model()
    if config.is_from_store:
        raise SettingsError(
            f"{config.base_url} is not the endpoint in your settings. Specify one with --endpoint."
        )
    endpoint, api_key = config.endpoint or "", (config.api_key or "").strip()
    if not (api_key.isascii() and api_key.isprintable()):
        raise SettingsError(
            f"{config.key_variable} contains a line break or another invalid character. Copy the key again."
        )
    if not all(value.isprintable() for _, value in config.headers):
        raise SettingsError("OPENAI_ORG_ID or OPENAI_PROJECT_ID contains a line break. Copy it again.")

    headers, token_cache = dict(config.headers) | build_basic_auth_header(endpoint), None
    if api_key:
        headers |= {"api-key": api_key} if config.kind == "azure" else _build_bearer_header(api_key)
    elif config.kind == "azure" or config.address.is_azure or config.credential is not None:
        hint = f"Run `az login`, or set {config.key_variable}."
        token_cache = TokenCache(config.credential, config.base_url, hint=hint)
    path_tokens = map(unquote, config.address.find_secret_segments(api_key))
    secrets = Secrets({api_key, *path_tokens, *find_url_secrets(endpoint), *find_url_secrets(proxy or "")})
    return Authenticator(headers, token_cache, secrets)


def _build_character_pattern(character: str) -> str:
    """Return a regex for `character`: literal, percent-encoded once or twice, or JSON- or HTML-escaped."""
    literal, code_point = re.escape(character), ord(character)
    percent_encoded = "".join(f"%(?:25)?{byte:02x}" for byte in character.encode(errors="replace"))
    if character.isascii() and character.isalnum():
        return f"(?:{literal}|(?i:{percent_encoded}))"
    # JSON within JSON has up to three backslashes.
    escaped = rf"\\{{1,3}}u{code_point:04x}|&#x{code_point:x};|&#{code_point};"
    return rf"(?:\\{{0,3}}{literal}|(?i:{percent_encoded}|{escaped}))"


def _build_bearer_header(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}


def build_basic_auth_header(url: str) -> dict[str, str]:
    """Return the header for the user and password in `url`, or no header if it has none."""
    credentials = _encode_basic_credentials(url)
    return {"Authorization": f"Basic {credentials}"} if credentials else {}


def _encode_basic_credentials(url: str) -> str:
    parts = urlsplit(url.strip())
    if not parts.username:
        return ""
    return b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()


def find_url_secrets(url: str) -> set[str]:
    """Return the password, Basic credentials and query values of `url`, except `api-version`."""
    parts = urlsplit(url.strip())
    pairs = (pair.partition("=") for pair in parts.query.split("&"))
    values = [value for name, _, value in pairs if name != "api-version"]
    # Without a password, the user name is the token.
    password = unquote(parts.password or parts.username or "")
    return {password, _encode_basic_credentials(url), *map(unquote, values), *map(unquote_plus, values)}
