"""The fake judge's HTTP server."""

import asyncio
import math
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from ssl import SSLContext
from typing import NamedTuple

import orjson
from aiohttp import web

from tests.support.fake_judge.prompts import JudgeCall, parse_judge_call
from tests.support.fake_judge.quota import Quota
from tests.support.fake_judge.replies import DROP, HANG, Fault, Reply, format_score_reply


class Request(NamedTuple):
    path: str
    """The path with its query string."""
    headers: Mapping[str, str]
    body: bytes


@dataclass(kw_only=True)
class FakeJudge:
    """A fake chat completions server. Only `port`, `tls` and `chat_paths` are fixed once it starts."""

    key: str | None = "stand-in-key-0123456789"
    """The accepted API key. None disables authentication."""
    tokens: Collection[str] = ()
    """The accepted Entra ID tokens."""
    deployment: str = "judge"
    """The deployment in `environment`. Any other is served too, unless `deployments` is set."""
    deployments: Collection[str] | None = None
    reasoning_only: Collection[str] = ()
    """Deployments that reject `max_tokens`."""
    served_model: str = "stand-in-1"
    script: Callable[[JudgeCall], object] | None = None
    """Returns a score, a string, a `Reply`, a `Fault`, or None for the default."""
    latency: float = 0
    quota: float | Quota | None = None
    """Requests per second."""
    token_quota: float | Quota | None = None
    """Prompt tokens per second."""
    flip_rate: float = 0
    """The probability, per attempt, that a default score flips between grounded and ungrounded."""
    fault_rate: float = 0
    faults: Collection[Fault] = (Fault(429), Fault(500), DROP)
    """The faults to choose from at `fault_rate`. Add `HANG` only together with a short timeout."""
    seed: int = 0
    cached_tokens: int = 0
    usage: Mapping[str, object] = field(default_factory=dict)
    """Overrides for the `usage` object of every completion."""
    context_tokens: int | None = None
    """The context length. A longer prompt is silently truncated, as in Ollama."""
    json_mode: bool = True
    """False rejects `response_format`, as LM Studio does."""
    is_serial: bool = False
    """Whether calls are processed one at a time, each taking `latency`."""
    chat_paths: Collection[str] = (
        "/openai/deployments/{deployment}/chat/completions",
        "/openai/v1/chat/completions",
        "/v1/chat/completions",
    )
    records_requests: bool = True
    port: int = 0
    reuse_port: bool = False
    """Set it when another socket has reserved `port`."""
    tls: SSLContext | None = None

    requests: list[Request] = field(default_factory=list, init=False, repr=False)
    """Every request received."""
    calls: list[JudgeCall] = field(default_factory=list, init=False, repr=False)
    """The requests that got a completion, and so would be billed."""
    stats: Counter = field(default_factory=Counter, init=False)
    """Counts of requests, answered, refused, prompt_tokens, in_flight and max_in_flight."""

    @property
    def url(self):
        return f"{'https' if self.tls else 'http'}://127.0.0.1:{self.port}"

    @property
    def environment(self):
        return {
            "AZURE_OPENAI_ENDPOINT": self.url,
            "AZURE_OPENAI_DEPLOYMENT": self.deployment,
            "AZURE_OPENAI_API_KEY": self.key or "unused",
        }

    def reset(self):
        """Clear the recorded requests, calls and counts."""
        self.requests.clear()
        self.calls.clear()
        self.stats = Counter(in_flight=self.stats["in_flight"])

    def __enter__(self):
        self._attempt_counts = Counter()
        self._serial_lock = asyncio.Lock()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        # Run in the server's thread, because the caller's may have a running event loop (Playwright's).
        asyncio.run_coroutine_threadsafe(self._start_server(), self._loop).result()
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        """Stop the server permanently."""
        if not self._loop.is_closed():
            asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def stop_listening(self):
        """Refuse new connections from now on. Call it from a `script`."""
        for site in self._runner.sites:
            site._server.close()

    def get_routes(self):
        return [
            *(web.post(path, self._handle_chat) for path in self.chat_paths),
            web.get("/stats", self._handle_stats),
        ]

    async def _start_server(self):
        app = web.Application(client_max_size=2**28)
        app.add_routes(self.get_routes())
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)
        await self._runner.setup()
        options = {"ssl_context": self.tls, "backlog": 2048, "reuse_port": self.reuse_port}
        await web.TCPSite(self._runner, "127.0.0.1", self.port, **options).start()
        self.port = self._runner.addresses[0][1]

    async def _handle_stats(self, request):
        response = web.json_response(self.stats)
        if "reset" in request.query:
            self.reset()
        return response

    async def _handle_chat(self, request):
        raw_body = await request.read()
        self.stats.update(("requests", "in_flight"))
        self.stats["max_in_flight"] = max(self.stats["max_in_flight"], self.stats["in_flight"])
        if self.records_requests:
            self.requests.append(Request(request.path_qs, request.headers, raw_body))
        try:
            body = orjson.loads(raw_body)
            call = parse_judge_call(body, request.match_info.get("deployment") or body["model"])
            reply = self._find_rejection(
                request.headers, body, call, len(raw_body) // 4
            ) or self._select_reply(call)
            if isinstance(reply, Fault):
                return await self._send_fault(request, reply)
            if self.is_serial:
                async with self._serial_lock:
                    await asyncio.sleep(self.latency)
            elif self.latency:
                await asyncio.sleep(self.latency)
            completion = self.record_completion(call, body, reply, len(raw_body) // 4)
            return web.Response(body=orjson.dumps(completion), content_type="application/json")
        finally:
            self.stats["in_flight"] -= 1

    def _find_rejection(self, headers, body, call, prompt_tokens):
        return (
            self._check_key(headers) or self._check_request(body, call) or self._check_quotas(prompt_tokens)
        )

    def _check_key(self, headers):
        provided_key = headers.get("api-key") or headers.get("Authorization", "").removeprefix("Bearer ")
        if self.key is not None and provided_key != self.key and provided_key not in self.tokens:
            return Fault(401, "invalid_api_key", f"The stand-in does not know the key {provided_key}.")
        return None

    def _check_request(self, body, call):
        if self.deployments is not None and call.deployment not in self.deployments:
            return Fault(404, "DeploymentNotFound", "The stand-in has no such deployment.")
        if call.deployment in self.reasoning_only and "max_tokens" in body:
            return Fault(400, "unsupported_parameter", "Send 'max_completion_tokens', not 'max_tokens'.")
        if not self.json_mode and "response_format" in body:
            return Fault(400, message="'response_format.type' must be 'json_schema' or 'text'")
        return None

    def _check_quotas(self, prompt_tokens):
        if wait_seconds := self._consume_quota("quota", 1) or self._consume_quota(
            "token_quota", prompt_tokens
        ):
            headers = {
                "retry-after": str(math.ceil(wait_seconds)),
                "retry-after-ms": str(math.ceil(wait_seconds * 1000)),
            }
            return Fault(429, "429", "Above the stand-in's rate limit.", headers)
        return None

    def _consume_quota(self, attribute_name, amount):
        if not (quota := getattr(self, attribute_name)):
            return 0
        if not isinstance(quota, Quota):
            setattr(self, attribute_name, quota := Quota(quota))
        return quota.consume(time.monotonic(), amount)

    def _select_reply(self, call):
        if self.fault_rate and (rng := self._create_rng("fault", call)).random() < self.fault_rate:
            return rng.choice(list(self.faults))
        reply = self.script(call) if self.script else None
        if reply is None:
            reply = call.compute_default_score()
            if (
                self.flip_rate
                and call.metric != "declines"
                and self._create_rng("flip", call).random() < self.flip_rate
            ):
                reply = 2 if reply > 2 else 5
        if isinstance(reply, str):
            return Reply(reply)
        return reply if isinstance(reply, Reply | Fault) else format_score_reply(call, reply)

    def _create_rng(self, purpose, call):
        """Return a generator seeded by `call` and its attempt number, whatever the order of arrival."""
        self._attempt_counts[purpose, call] += 1
        return random.Random(f"{self.seed} {purpose} {self._attempt_counts[purpose, call]} {call}")

    async def _send_fault(self, request, fault):
        if fault is HANG:
            await asyncio.Event().wait()
        if fault is DROP:
            request.transport.abort()
            return web.Response()
        self.stats["refused"] += fault.status == 429
        error = orjson.dumps({"error": {"code": fault.code, "message": fault.message}})
        body = error if fault.body is None else fault.body
        return web.Response(
            status=fault.status, headers=fault.headers, body=body, content_type="application/json"
        )

    def record_completion(self, call, body, reply, prompt_tokens):
        self.stats.update(answered=1, prompt_tokens=prompt_tokens)
        if self.records_requests:
            self.calls.append(call)
        prompt_tokens = min(prompt_tokens, self.context_tokens or prompt_tokens)
        is_truncated = body.get("max_tokens") == 1 and reply.finish_reason == "stop"
        reply_tokens = len(reply.content or "") // 4 + 1
        return {
            "id": "chatcmpl-stand-in",
            "object": "chat.completion",
            "created": 0,
            "model": self.served_model,
            "choices": [
                {
                    "index": 0,
                    "finish_reason": "length" if is_truncated else reply.finish_reason,
                    "message": {"role": "assistant", "content": reply.content},
                }
            ],
            "usage": {
                "prompt_tokens": prompt_tokens,
                "completion_tokens": reply_tokens,
                "total_tokens": prompt_tokens + reply_tokens,
                "prompt_tokens_details": {"cached_tokens": self.cached_tokens},
                **self.usage,
            },
        }
