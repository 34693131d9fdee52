"""Build a metric's request body, and parse its reply. This module does no I/O."""

import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, override

import orjson

from groundboard.clients.causes import INVALID_REPLY
from groundboard.clients.completion import (
    extract_json,
    extract_reply_text,
    get_path,
    get_string_or_none,
    parse_completion,
)
from groundboard.model.errors import InputError
from groundboard.model.metrics import Metric
from groundboard.model.outcomes import Failure, Outcome, Score
from groundboard.readers.files.errors import replace_lone_surrogates
from groundboard.scorers.chat.json_prompts import JsonPromptSpec, get_prompt_spec
from groundboard.scorers.chat.sdk import SdkEvaluatorAdapter
from groundboard.scorers.installed_sdk import build_sdk_changed_error, get_sdk_version

_SCORE_TAG = re.compile(r"<S2>([^<]*)</S2>")
_INTEGER_SCORE = re.compile(r"[\s*]*(?:score[\s*:]*)?([1-5])(?:\.0*)?[\s*]*", re.I)
_SDK_REASONING_REPLY_TOKENS = 60_000
_TOKEN_LIMIT_MULTIPLIER = 4


class JudgePrompt(ABC):
    """A metric's request builder and reply parser, for one chat model."""

    retries_truncated_reply = False
    """Whether a truncated reply is requested once more, with a higher token limit."""
    _may_end_at_limit = False

    @abstractmethod
    def build_request(self, inputs: Mapping[str, str]) -> bytes:
        """Return the request body, which contains `inputs` verbatim."""

    @abstractmethod
    def _parse_verdict(self, text: str) -> Outcome: ...

    def parse_reply(self, completion: Mapping[str, Any], request: bytes | None = None) -> Outcome:
        """Return the outcome in `completion`. With the `request` body, a truncated prompt is detected."""
        return parse_completion(
            completion, self._parse_verdict, request, may_end_at_limit=self._may_end_at_limit
        )


def create_prompt(
    metric: Metric, *, model: str, reasoning: bool, reply_tokens: int | None = None
) -> JudgePrompt:
    """Return the prompt. Omit `reply_tokens` for the SDK's limit, as a batch must: it cannot retry."""
    if spec := get_prompt_spec(metric):
        return JsonPrompt(spec, model=model, reasoning=reasoning, reply_tokens=reply_tokens)
    return SdkPrompt(metric, model=model, reasoning=reasoning, reply_tokens=reply_tokens)


def increase_token_limit(request: bytes) -> bytes:
    body = orjson.loads(request)
    body[_get_token_limit_key(body)] *= _TOKEN_LIMIT_MULTIPLIER
    return orjson.dumps(body)


def _get_token_limit_key(parameters: Mapping[str, object]) -> str:
    return "max_completion_tokens" if "max_completion_tokens" in parameters else "max_tokens"


class JsonPrompt(JudgePrompt):
    """A prompt that does not come from the SDK."""

    retries_truncated_reply = True

    def __init__(
        self, spec: JsonPromptSpec, *, model: str, reasoning: bool, reply_tokens: int | None
    ) -> None:
        self._spec = spec
        self._parameters: dict[str, object] = {"model": model, "response_format": {"type": "json_object"}}
        if reasoning:
            self._parameters["max_completion_tokens"] = reply_tokens or _SDK_REASONING_REPLY_TOKENS
        else:
            self._parameters |= {"max_tokens": reply_tokens or spec.max_reply_tokens, "temperature": 0.0}

    @override
    def build_request(self, inputs: Mapping[str, str]) -> bytes:
        return orjson.dumps({"messages": self._spec.build_messages(inputs), **self._parameters})

    @override
    def _parse_verdict(self, text: str) -> Outcome:
        if (reply := extract_json(text)) is None:
            return Failure(cause=INVALID_REPLY, detail="The reply is not JSON.")
        return self._spec.parse_verdict(reply)


class SdkPrompt(JudgePrompt):
    """The prompt of an SDK evaluator, rendered once as a template."""

    def __init__(self, metric: Metric, *, model: str, reasoning: bool, reply_tokens: int | None) -> None:
        # The SDK interprets role lines and Markdown images in whatever it renders. So it renders markers,
        # which `build_request` replaces with the inputs.
        marker = secrets.token_hex(16)
        markers: dict[str, str] = {name: f"{marker}{name}{marker}" for name in metric.inputs}
        self._metric = metric
        self._evaluator = SdkEvaluatorAdapter(metric, reasoning=reasoning, inputs=markers)

        # The keys are in the order that the openai client sends them.
        parameters = dict(sorted(self._evaluator.parameters.items()))
        if reply_tokens:
            parameters[_get_token_limit_key(parameters)] = reply_tokens
            self.retries_truncated_reply = True
        body = orjson.dumps({"model": model, "messages": self._evaluator.messages, **parameters})
        self._body_parts = body.split(marker.encode())
        self._input_names = [name.decode() for name in self._body_parts[1::2]]
        if set(self._input_names) != set(metric.inputs):
            raise build_sdk_changed_error(f"the inputs of {metric.name}", get_sdk_version())

        self._expects_json = parameters.get("response_format") == {"type": "json_object"}
        self._expects_tags = not self._expects_json and b"<S2>" in body
        # A reply that is limited to one token always ends at that limit.
        self._may_end_at_limit = parameters.get("max_tokens") == 1
        self._validate_parsing()

    @override
    def build_request(self, inputs: Mapping[str, str]) -> bytes:
        """Return the body that the SDK's public call would send, with `inputs` verbatim."""
        body_parts = self._body_parts.copy()
        body_parts[1::2] = [self._encode_input(name, inputs.get(name, "")) for name in self._input_names]
        return b"".join(body_parts)

    @override
    def _parse_verdict(self, text: str) -> Outcome:
        reply = extract_json(text) if self._expects_json else extract_reply_text(text)
        if reply is None:
            return Failure(cause=INVALID_REPLY, detail="The reply is not JSON.")
        if get_path(reply, "status") == "skipped":
            return Failure(cause=INVALID_REPLY, detail="The judge skipped this row.")
        # The SDK's parser alone would read 10 as 1, -3 as 3 and true as 1.
        score = self._parse_score(reply)
        if score is None:
            return Failure(cause=INVALID_REPLY, detail="The reply has no whole score from 1 to 5.")
        try:
            sdk_score, reason = self._evaluator.parse_reply(reply)
        except Exception as error:  # The SDK raises many types for a reply of the wrong shape.
            return Failure(cause=INVALID_REPLY, detail=f"The SDK could not read the reply: {error}")
        if sdk_score != score:
            return Failure(cause=INVALID_REPLY, detail=f"The SDK read the score {score} as {sdk_score}.")
        return Score(value=float(score), reason=get_string_or_none(reason) or "")

    def _parse_score(self, reply: Any) -> int | None:
        if self._expects_json:
            candidates = [str(get_path(reply, "score"))]
        elif any(map(_SCORE_TAG.search, reply.split("```")[1::2])):
            return None  # A code fence within other text only quotes a score.
        else:
            candidates = _SCORE_TAG.findall(reply) if self._expects_tags else [reply]
        scores = {int(match[1]) if (match := _INTEGER_SCORE.fullmatch(text)) else None for text in candidates}
        return scores.pop() if len(scores) == 1 else None

    def _validate_parsing(self) -> None:
        """Raise `SettingsError`, before any call is billed, if the SDK's parsing has changed."""
        sample_reply = '{"score": 4}' if self._expects_json else "<S2>4</S2>" if self._expects_tags else "4"
        if isinstance(verdict := self._parse_verdict(sample_reply), Failure):
            raise build_sdk_changed_error(
                f"the parsing of {self._metric.name} ({verdict.detail})", get_sdk_version()
            )

    def _encode_input(self, name: str, text: str) -> bytes:
        if not text or text.isspace():
            raise InputError(f"{self._metric.name} cannot be judged with an empty {name}.")
        try:
            return orjson.dumps(text)[1:-1]
        except orjson.JSONEncodeError:
            # A lone surrogate has no UTF-8 encoding.
            return orjson.dumps(replace_lone_surrogates(text))[1:-1]
