"""Send one request, without retries, to a chat-completions API."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import orjson
from yarl import URL

from groundboard.clients.auth import create_judge_authenticator, decode_body
from groundboard.clients.causes import CONNECTION_LOST, INVALID_REPLY
from groundboard.clients.errors import (
    classify_chat_error,
    format_connection_hint,
    format_error_body,
    is_json_mode_rejected,
    is_route_missing,
)
from groundboard.clients.http import HttpClient, build_json_payload, find_proxy
from groundboard.clients.judge_config import JudgeConfig
from groundboard.clients.retry import CallError, ErrorKind

# Several times the longest reply that a model can write.
_MAX_REPLY_BYTES = 2_000_000


class _DecodedResponse(NamedTuple):
    status: int
    body: Any
    headers: Mapping[str, str]


class ChatTransport:
    """The HTTP session of a chat model. Everything that it returns is redacted."""

    def __init__(self, config: JudgeConfig) -> None:
        self._config = config
        self._urls = [URL(url) for url in config.chat_urls]
        self._proxy = find_proxy(config.base_url)
        self._authenticator = create_judge_authenticator(config, self._proxy)
        self._has_succeeded = False
        self._supports_json_mode = True
        self._client = HttpClient(
            self._authenticator,
            scheme=config.url.scheme,
            proxy=self._proxy,
            max_response_bytes=_MAX_REPLY_BYTES,
            build_unreachable_error=self._build_unreachable_error,
        )

    async def aclose(self) -> None:
        await self._client.aclose()

    async def sign_in(self) -> None:
        """Fetch the token now, so that it does not count towards the first call's latency."""
        await self._authenticator.get_headers()

    async def request_completion(self, body: bytes) -> dict[str, Any] | CallError:
        """Send `body`, and return the decoded chat completion or the error."""
        response = await self._post_to_any_route(body)
        if isinstance(response, CallError):
            return response
        if response.status != 200:
            return self._classify_error(response)
        if isinstance(response.body, dict) and "choices" in response.body:
            return response.body
        if isinstance(response.body, str) and re.match(r'\s*\{.*"choices"', response.body, re.S):
            detail = "The reply is not valid JSON. It may hold half of a surrogate pair."
            return CallError(ErrorKind.REJECTED, INVALID_REPLY, detail)
        return self._build_unreachable_error(
            f"its answer is not a chat completion ({self._format_error(response.body)})"
        )

    async def _post_to_any_route(self, body: bytes) -> _DecodedResponse | CallError:
        """Try each candidate URL, and remember the one that succeeds. Rejected requests are not billed."""
        for url in self._urls:
            response = await self._post_with_json_fallback(url, body)
            if isinstance(response, CallError):
                break
            if response.status == 200:
                self._urls = [url]
            if response.status == 200 or not is_route_missing(
                response.status, self._format_error(response.body)
            ):
                break
        return response

    async def _post_with_json_fallback(self, url: URL, body: bytes) -> _DecodedResponse | CallError:
        """Post `body`, and repeat without `response_format` if the server has no JSON mode."""
        if self._supports_json_mode:
            response = await self._send_request(url, body)
            if isinstance(response, CallError) or response.status == 200:
                return response
            if not is_json_mode_rejected(response.status, self._format_error(response.body)):
                return response
        plain_request = {key: value for key, value in orjson.loads(body).items() if key != "response_format"}
        response = await self._send_request(url, orjson.dumps(plain_request))
        if isinstance(response, _DecodedResponse) and response.status == 200:
            self._supports_json_mode = False
        return response

    async def _send_request(self, url: URL, body: bytes) -> _DecodedResponse | CallError:
        response = await self._client.send_request(
            "POST", url, lambda: build_json_payload(body), may_renew_token=self._has_succeeded
        )
        if isinstance(response, CallError):
            return response
        self._has_succeeded |= response.status == 200
        return _DecodedResponse(
            response.status, decode_body(response.content, self._authenticator.secrets), response.headers
        )

    def _classify_error(self, response: _DecodedResponse) -> CallError:
        return classify_chat_error(
            response.status,
            self._format_error(response.body),
            response.headers,
            self._config,
            uses_entra=self._authenticator.uses_entra,
        )

    def _build_unreachable_error(self, reason: str, hint: str = "") -> CallError:
        config = self._config
        hint = hint or format_connection_hint(config, self._proxy)
        detail = f"No {config.error_terms.subject} answers at {config.base_url}: {reason}. {hint}"
        return CallError(ErrorKind.UNREACHABLE, CONNECTION_LOST, detail)

    def _format_error(self, body: object) -> str:
        return format_error_body(body, self._authenticator.secrets)
