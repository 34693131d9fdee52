"""The replies, other than a score, that the fake judge's `script` can return."""

from dataclasses import dataclass, field

import orjson


@dataclass(frozen=True)
class Reply:
    """A completion with exactly this content. A script may also return the content as a string."""

    content: str | None
    finish_reason: str = "stop"


@dataclass(frozen=True)
class Fault:
    """An HTTP error. The default `headers` request a retry after 1 ms, which keeps tests fast."""

    status: int
    code: str = "stand_in"
    message: str = "A fault from the stand-in."
    headers: dict = field(default_factory=lambda: {"retry-after-ms": "1"})
    body: bytes | None = None
    """A body that replaces the default error object."""


DROP = Fault(0, "drop")
"""Closes the connection without a reply."""
HANG = Fault(0, "hang")
"""Never replies."""
CONTENT_FILTER = Fault(400, "content_filter", "The stand-in filtered this prompt.")
CONTEXT_TOO_LONG = Fault(400, "context_length_exceeded", "This prompt is above the stand-in's limit.")
QUOTA_EXHAUSTED = Fault(429, "insufficient_quota", "The stand-in's credit is used up.")


def format_score_reply(call, score):
    """Return a reply with `score`, which may be invalid, in the format that the rubric of `call` requests."""
    reason = f"Stand-in reason: {call.metric} {score}, from a test server and not from a judge."
    if call.format == "claims":
        # A script may return the list of claims in place of a score.
        return Reply(
            orjson.dumps({"claims": score if isinstance(score, list) else call.extract_claims()}).decode()
        )
    if call.format == "declines":
        return Reply(orjson.dumps({"reason": reason, "declines": score == 1}).decode())
    if call.format == "digit":
        return Reply(str(score))
    if call.format == "tags":
        return Reply(f"<S0>No thought.</S0>\n<S1>{reason}</S1>\n<S2>{score}</S2>")
    if call.format == "explanation":
        return Reply(orjson.dumps({"explanation": reason, "score": score}).decode())
    return Reply(orjson.dumps({"reason": reason, "score": score, "status": "completed"}).decode())
