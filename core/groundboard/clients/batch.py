"""A stateless client for the judge's Batch API, built on the `openai` package."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from threading import Event
from typing import IO, override

import httpx2
import openai
from openai.pagination import SyncCursorPage
from openai.types import Batch

from groundboard.clients.auth import Authenticator, create_judge_authenticator, decode_body
from groundboard.clients.causes import CONNECTION_LOST
from groundboard.clients.errors import classify_chat_error, format_connection_hint, format_error_body
from groundboard.clients.http import CONNECT_TIMEOUT_SECONDS, create_ssl_context, find_proxy
from groundboard.clients.judge_config import JudgeConfig
from groundboard.clients.retry import (
    CallError,
    ErrorKind,
    RetryPolicy,
    build_timeout_error,
    call_with_retries,
)
from groundboard.clients.service import StatusCallback, ignore_status
from groundboard.model.errors import JudgeUnavailableError, SettingsError

QUEUE_FULL_CODE = "token_limit_exceeded"
INITIAL_DELAY_SECONDS = 1.0
_MAX_ATTEMPTS = 5
_MAX_FILE_POLLS = 120
# The maximum that both services allow. It applies to files that are never collected and deleted.
_FILE_EXPIRY_SECONDS = 30 * 24 * 3600
_TERMINAL_STATUSES = ("completed", "failed", "expired", "cancelled", "canceled")
_FORWARDED_HEADERS = ("host", "accept", "accept-encoding", "content-type", "content-length")


class BatchRejectedError(SettingsError):
    """The service rejected the request, so it had no effect."""

    def __init__(self, message: str, service_message: str = "") -> None:
        super().__init__(message)
        self.service_message = service_message


@dataclass(frozen=True, kw_only=True)
class RemoteBatch:
    """A batch as the service reports it."""

    id: str
    status: str
    finished_count: int
    result_file_ids: tuple[str, ...]
    """The ids of the output file and the error file."""
    error_message: str
    """The first error that the service reports for the whole batch, or an empty string."""

    @property
    def has_ended(self) -> bool:
        return self.status in _TERMINAL_STATUSES


class _AuthenticatingTransport(httpx2.HTTPTransport):
    """Applies the configured URL and credentials below the SDK, so its errors and logs contain no secret.

    It also drops the headers that the SDK reads from the environment, such as OPENAI_CUSTOM_HEADERS.
    """

    def __init__(self, config: JudgeConfig, authenticator: Authenticator, proxy: str | None) -> None:
        super().__init__(verify=create_ssl_context() if config.url.scheme == "https" else True, proxy=proxy)
        self._config, self._authenticator = config, authenticator
        self._has_succeeded = False
        self.has_connected = False

    @override
    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        auth_headers = asyncio.run(self._authenticator.get_headers())
        response = self._send_request(request, auth_headers)
        if response.status_code == 401 and self._authenticator.uses_entra and self._has_succeeded:
            response.close()
            self._authenticator.discard_token(auth_headers)
            response = self._send_request(request, asyncio.run(self._authenticator.get_headers()))
        self.has_connected = True
        self._has_succeeded |= response.is_success
        return response

    def _send_request(self, request: httpx2.Request, auth_headers: dict[str, str]) -> httpx2.Response:
        path = request.url.raw_path.decode().partition("?")[0].removeprefix("/")
        url = httpx2.URL(self._config.build_batch_url(path))
        if request.url.params:
            url = url.copy_merge_params(request.url.params)
        headers = {name: value for name, value in request.headers.items() if name in _FORWARDED_HEADERS}
        headers |= {"User-Agent": "groundboard"} | auth_headers
        return super().handle_request(
            httpx2.Request(
                request.method, url, headers=headers, stream=request.stream, extensions=request.extensions
            )
        )


class BatchClient:
    """A blocking client. After `JudgeUnavailableError`, it is unknown whether the request had an effect."""

    def __init__(
        self, config: JudgeConfig, stop: Event | None = None, report_status: StatusCallback = ignore_status
    ) -> None:
        self._config, self._stop, self._report_status = config, stop or Event(), report_status
        self._proxy = find_proxy(config.base_url)
        self._authenticator = create_judge_authenticator(config, self._proxy)
        self._transport = _AuthenticatingTransport(config, self._authenticator, self._proxy)
        self._sdk = openai.OpenAI(
            base_url=config.address.origin,
            api_key="set by the transport",
            organization="",
            project="",
            timeout=httpx2.Timeout(config.timeout_seconds, connect=CONNECT_TIMEOUT_SECONDS),
            # The SDK would repeat a POST after a timeout or HTTP 5xx, and its backoff ignores `stop`.
            max_retries=0,
            http_client=httpx2.Client(
                transport=self._transport,
                trust_env=False,
                follow_redirects=False,
                event_hooks={"response": [self._validate_response]},
            ),
        )

    def close(self) -> None:
        self._sdk.close()

    def upload_file(self, name: str, content: IO[bytes]) -> str:
        """Upload `content`, wait until the service has processed it, and return the file's id."""
        content.flush()
        file = self._call_api(
            lambda: self._sdk.files.create(
                file=(name, content, "application/json"),
                purpose="batch",
                expires_after={"anchor": "created_at", "seconds": _FILE_EXPIRY_SECONDS},
            ),
            is_idempotent=False,
        )
        file_id = file.id
        for _ in range(_MAX_FILE_POLLS):
            if str(file.status).lower() not in ("pending", "running"):
                break
            if self._stop.wait(5 * INITIAL_DELAY_SECONDS):
                raise JudgeUnavailableError("The run was stopped while the service processed an input file.")
            file = self._call_api(lambda: self._sdk.files.retrieve(file_id))
        return file_id

    def submit_batch(self, file_id: str) -> RemoteBatch:
        batch = self._call_api(
            lambda: self._sdk.batches.create(
                input_file_id=file_id,
                endpoint="/v1/chat/completions",
                completion_window="24h",
                output_expires_after={"anchor": "created_at", "seconds": _FILE_EXPIRY_SECONDS},
                # Azure's spelling of `endpoint` is not among the SDK's literals.
                extra_body={"endpoint": "/chat/completions"} if self._config.kind == "azure" else None,
            ),
            is_idempotent=False,
        )
        return self._convert_batch(batch)

    def get_batch(self, batch_id: str) -> RemoteBatch | None:
        batch = self._call_if_exists(lambda: self._sdk.batches.retrieve(batch_id))
        return self._convert_batch(batch) if batch else None

    def cancel_batch(self, batch_id: str) -> None:
        """Cancel a batch. Its completed calls are billed, and can be collected once it has ended."""
        try:
            self._call_with_retries(lambda: self._sdk.batches.cancel(batch_id), is_idempotent=False)
        except openai.APIStatusError as error:
            detail = self._classify_status_error(error).detail
            raise BatchRejectedError(f"The batch {batch_id} was not cancelled. {detail}") from None

    def find_batch_by_input_file(self, file_id: str) -> RemoteBatch | None:
        batches = self._list_items(lambda: self._sdk.batches.list(limit=100))
        return next((self._convert_batch(batch) for batch in batches if batch.input_file_id == file_id), None)

    def find_file_ids(self, name: str) -> list[str]:
        files = self._list_items(lambda: self._sdk.files.list(purpose="batch"))
        return [file.id for file in files if file.filename == name]

    def download_file(self, file_id: str, output_file: IO[bytes]) -> bool:
        """Write a file's content to `output_file`. Return False if the file does not exist."""

        def stream_content() -> bool:
            output_file.seek(0)
            output_file.truncate()
            with self._sdk.files.with_streaming_response.content(file_id) as response:
                output_file.writelines(response.iter_bytes())
            return True

        return bool(self._call_if_exists(stream_content))

    def delete_file(self, file_id: str) -> None:
        self._call_if_exists(lambda: self._sdk.files.with_raw_response.delete(file_id))

    def decode_body(self, content: bytes) -> object:
        """Return `content` with secrets redacted: as a JSON value, or else as text."""
        return decode_body(content, self._authenticator.secrets)

    def classify_error(self, status: int, body: object, headers: Mapping[str, str]) -> CallError:
        """Classify an error response, or an error line of a result file, as for a live call."""
        return classify_chat_error(
            status, self._format_error(body), headers, self._config, uses_entra=self._authenticator.uses_entra
        )

    def format_rejection(self, error_message: str) -> str:
        """Return why the service rejected a batch with `error_message`, and how to fix it."""
        config = self._config
        summary = f"{config.base_url} rejected the batch ({error_message})."
        if config.kind == "azure" and any(
            word in error_message.lower() for word in ("sku", "model", "deployment")
        ):
            return (
                f"{summary} '{config.deployment}' must be a deployment of the type Global Batch or "
                "Data Zone Batch. Specify one with --batch-deployment, or leave out --batch."
            )
        error = self.classify_error(400, error_message, {})
        return error.detail if error.kind is ErrorKind.FATAL else f"{summary} Fix that, or leave out --batch."

    def _list_items[T](self, get_first_page: Callable[[], SyncCursorPage[T]]) -> Iterator[T]:
        page = self._call_api(get_first_page)
        yield from page.data
        while page.has_more and page.has_next_page():
            page = self._call_api(page.get_next_page)
            yield from page.data

    def _call_api[T](self, request: Callable[[], T], *, is_idempotent: bool = True) -> T:
        try:
            return self._call_with_retries(request, is_idempotent=is_idempotent)
        except openai.APIStatusError as error:
            raise self._build_rejected_error(error) from None

    def _call_if_exists[T](self, request: Callable[[], T]) -> T | None:
        try:
            return self._call_with_retries(request, is_idempotent=True)
        except openai.NotFoundError:
            return None
        except openai.APIStatusError as error:
            raise self._build_rejected_error(error) from None

    def _call_with_retries[T](self, request: Callable[[], T], *, is_idempotent: bool) -> T:
        """Return the result of `request`. An `APIStatusError` that is not transient propagates."""

        def attempt_request() -> T | CallError:
            try:
                return request()
            except openai.APIStatusError as status_error:
                error = self._classify_status_error(status_error)
                if not error.is_retryable or QUEUE_FULL_CODE in error.detail:
                    raise
            except openai.APIConnectionError as connection_error:
                error = self._classify_network_error(connection_error.__cause__)
            except httpx2.RequestError as stream_error:
                error = self._classify_network_error(stream_error)
            if error.kind is ErrorKind.UNREACHABLE and not self._transport.has_connected:
                raise BatchRejectedError(error.detail)
            # A failed POST may have been executed, and a duplicate batch would be billed.
            is_repeatable = is_idempotent or error.kind is ErrorKind.THROTTLED
            return error if is_repeatable else replace(error, kind=ErrorKind.REJECTED)

        policy = RetryPolicy(max_attempts=_MAX_ATTEMPTS, initial_delay=INITIAL_DELAY_SECONDS)
        result = call_with_retries(attempt_request, policy, self._stop, self._report_status)
        if isinstance(result, CallError):
            raise JudgeUnavailableError(
                f"The Batch API at {self._config.base_url} is not answering. {result.detail.rstrip('.')}. "
                "Submitted batches continue: run the same command again to resume."
            )
        return result

    def _validate_response(self, response: httpx2.Response) -> None:
        """Reject a body of the wrong shape. The SDK would read it as an empty list, hiding a billed batch."""
        method, path = response.request.method, response.request.url.path
        if not response.is_success or method == "DELETE" or path.endswith(("/content", "/cancel")):
            return
        required_key = "data" if method == "GET" and path in ("/files", "/batches") else "id"
        body = self.decode_body(response.read())
        if not isinstance(body, dict) or body.get(required_key) is None:
            raise JudgeUnavailableError(
                f"{self._config.base_url} did not return a Batch API response "
                f"({self._format_error(body)}). Check {self._config.endpoint_setting}."
            )

    def _classify_status_error(self, error: openai.APIStatusError) -> CallError:
        return self.classify_error(error.status_code, error.body or "", error.response.headers)

    def _classify_network_error(self, error: BaseException | None) -> CallError:
        if isinstance(error, httpx2.ReadTimeout | httpx2.WriteTimeout):
            return build_timeout_error(self._config.timeout_seconds)
        if not isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
            detail = f"The connection broke: {type(error).__name__}"
            return CallError(ErrorKind.TRANSIENT, CONNECTION_LOST, detail)
        reason = f"{type(error).__name__}: {self._format_error(error)}"
        if "CERTIFICATE_VERIFY_FAILED" in reason:
            hint = "If a private CA signed its certificate, set SSL_CERT_FILE to that CA's PEM file."
        else:
            hint = format_connection_hint(self._config, self._proxy)
        detail = f"No judge answers at {self._config.base_url} ({reason}). {hint}"
        return CallError(ErrorKind.UNREACHABLE, CONNECTION_LOST, detail)

    def _build_rejected_error(self, error: openai.APIStatusError) -> BatchRejectedError:
        status, message = error.status_code, self._format_error(error.body or "")
        if status in (404, 405) and "deployment" not in message.lower():
            return BatchRejectedError(
                f"{self._config.base_url} has no Batch API (HTTP {status}: {message}). "
                f"Leave out --batch, or check {self._config.endpoint_setting}."
            )
        if status in (401, 403) or status < 400:
            detail = self._classify_status_error(error).detail
            if status >= 400 and self._authenticator.uses_entra:
                detail += " To upload files you may need Cognitive Services OpenAI Contributor."
            return BatchRejectedError(detail)
        return BatchRejectedError(self.format_rejection(message), message)

    def _convert_batch(self, batch: Batch) -> RemoteBatch:
        # Azure capitalizes some statuses, and sends null counts and empty file ids.
        counts, errors = batch.request_counts, batch.errors.data if batch.errors else None
        return RemoteBatch(
            id=batch.id,
            status=str(batch.status).lower(),
            finished_count=(counts.completed or 0) + (counts.failed or 0) if counts else 0,
            result_file_ids=tuple(filter(None, (batch.output_file_id, batch.error_file_id))),
            error_message=self._format_error(errors[0].to_dict(warnings=False)) if errors else "",
        )

    def _format_error(self, body: object) -> str:
        return format_error_body(body, self._authenticator.secrets)
