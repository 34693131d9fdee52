"""Score calls with real-time requests to a chat model, as opposed to a batch."""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import aclosing
from dataclasses import replace
from functools import cache, partial
from threading import Event
from typing import Any, NamedTuple

from groundboard.clients.causes import INVALID_REPLY
from groundboard.clients.completion import MAX_TOKEN_COUNT, has_reached_token_limit
from groundboard.clients.dispatch import Dispatcher, FollowUp
from groundboard.clients.judge_config import JudgeConfig
from groundboard.clients.service import StatusCallback
from groundboard.clients.transport import ChatTransport
from groundboard.model.metrics import Metric
from groundboard.model.outcomes import Failure, Outcome, Usage
from groundboard.scorers.base import OutcomeCallback, ScoringCall
from groundboard.scorers.chat.prompt import JudgePrompt, create_prompt, increase_token_limit


class _JudgeRequest(NamedTuple):
    call: ScoringCall
    prompt: JudgePrompt
    body: bytes
    previous_usage: Usage | None = None
    """The usage of the first reply, if that was truncated and this request repeats it."""


def score_live(
    config: JudgeConfig,
    calls: Iterable[ScoringCall],
    deliver: OutcomeCallback,
    stop: Event,
    report_status: StatusCallback,
) -> None:
    @cache
    def get_prompt(metric: Metric) -> JudgePrompt:
        return create_prompt(
            metric,
            model=config.deployment,
            reasoning=config.reasoning,
            reply_tokens=config.max_reply_tokens,
        )

    def build_request(call: ScoringCall) -> _JudgeRequest:
        prompt = get_prompt(call.metric)
        return _JudgeRequest(call, prompt, prompt.build_request(call.inputs))

    async def dispatch_calls() -> None:
        async with aclosing(ChatTransport(config)) as transport:
            dispatcher: Dispatcher[_JudgeRequest, dict[str, Any], Outcome] = Dispatcher(
                f"The judge at {config.base_url}",
                send=lambda request: transport.request_completion(request.body),
                parse_reply=partial(_parse_reply, reasoning=config.reasoning),
                deliver=lambda request, outcome: deliver(request.call, outcome),
                timeout=config.timeout_seconds,
                concurrency=config.concurrency,
                stop=stop,
                report_status=report_status,
            )
            await dispatcher.run(map(build_request, calls))

    asyncio.run(dispatch_calls())


def _parse_reply(
    request: _JudgeRequest, completion: Mapping[str, Any], *, reasoning: bool
) -> Outcome | FollowUp[_JudgeRequest]:
    outcome = request.prompt.parse_reply(completion, request.body)
    if (
        isinstance(outcome, Failure)
        and outcome.cause == INVALID_REPLY
        and has_reached_token_limit(completion)
    ):
        hint = "--reply-tokens sets the limit."
        if not reasoning:
            hint += " If the model thinks before it answers, add --reasoning."
        outcome = replace(outcome, detail=f"{outcome.detail} {hint}")
        if request.prompt.retries_truncated_reply and request.previous_usage is None:
            retry_request = request._replace(
                body=increase_token_limit(request.body), previous_usage=outcome.usage
            )
            return FollowUp(retry_request, fallback_failure=outcome)
    if request.previous_usage is None:
        return outcome
    total_counts = (
        min(previous_count + count, MAX_TOKEN_COUNT)
        for previous_count, count in zip(request.previous_usage, outcome.usage, strict=True)
    )
    return replace(outcome, usage=Usage(*total_counts))
