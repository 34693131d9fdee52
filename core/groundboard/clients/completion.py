"""Parse chat completions, tolerating the deviations of OpenAI-compatible servers."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import orjson

from groundboard.clients.causes import CONTENT_FILTER, INVALID_REPLY, PROMPT_TRUNCATED
from groundboard.model.outcomes import NO_USAGE, Failure, Outcome, Usage

MAX_TOKEN_COUNT = 2**31 - 1

_COMPLETE_FINISH_REASONS = ("stop", "eos", "eos_token", "end_turn", "stop_sequence", "")
_TOKEN_LIMIT_FINISH_REASONS = ("length", "max_tokens")

_THINKING_START = re.compile(r"\s*<think(?:ing)?>")
_THINKING_END = re.compile(r"</think(?:ing)?>")
_MAX_THINKING_END_TAGS = 20
_FENCE = "```"
_POSSIBLE_VERDICT = re.compile(r"[\d{]|\b(true|false)\b", re.I)

# Tokenizers rarely merge two matches into one token, so the match count is a lower bound on tokens.
_TOKEN_LOWER_BOUND = re.compile(
    r"[!-@]?[A-Za-z_\x80-\u2fff]{1,16}|[\u3000-\U0010ffff]{1,3}|\d{1,3}|[!-/:-@\[-^`{-~]+"
)
# Ollama truncates a long prompt to half its context. This is half of its smallest default context.
_MIN_TRUNCATED_TOKENS = 1020
_CONTEXT_SIZES = frozenset(2**power + offset for power in range(8, 19) for offset in range(-8, 9))


def parse_completion(
    completion: Mapping[str, Any],
    parse_verdict: Callable[[str], Outcome],
    request: bytes | None = None,
    *,
    may_end_at_limit: bool = False,
) -> Outcome:
    """Return `parse_verdict` of the reply's text, or a failure if it is filtered, empty or truncated.

    With the `request` body, a truncated prompt is detected too. `may_end_at_limit` accepts a reply that
    reached its token limit.
    """
    text, finish_reason = get_completion_text(completion), _get_finish_reason(completion)
    usage = parse_usage(completion.get("usage"))
    outcome: Outcome
    if usage is None:
        outcome = Failure(cause=INVALID_REPLY, detail="The reply's token counts are impossible.")
        usage = NO_USAGE
    elif finish_reason == "content_filter":
        detail = "The service withheld the judge's reply."
        outcome = Failure(cause=CONTENT_FILTER, detail=detail, permanent=True)
    elif request and (truncation_failure := detect_prompt_truncation(request, usage)):
        outcome = truncation_failure
    elif finish_reason not in _COMPLETE_FINISH_REASONS and not (
        may_end_at_limit and finish_reason in _TOKEN_LIMIT_FINISH_REASONS
    ):
        outcome = Failure(
            cause=INVALID_REPLY, detail=f"The reply was cut short (finish_reason {finish_reason:.40})."
        )
    elif not text:
        outcome = Failure(cause=INVALID_REPLY, detail="The reply was empty.")
    else:
        outcome = parse_verdict(text)
    return replace(
        outcome, raw_reply=text, served_model=get_string_or_none(completion.get("model")), usage=usage
    )


def has_reached_token_limit(completion: Mapping[str, Any]) -> bool:
    return _get_finish_reason(completion) in _TOKEN_LIMIT_FINISH_REASONS


def extract_json(text: str) -> Any:
    """Parse `text` as JSON, ignoring a leading thinking block and a code fence. Return None if invalid."""
    for candidate in _iter_json_candidates(text):
        try:
            return orjson.loads(candidate)
        except orjson.JSONDecodeError:
            continue
    return None


def extract_reply_text(text: str) -> str:
    """Return `text` without its thinking block and its code fence."""
    before, *after = _THINKING_END.split(text, maxsplit=1)
    # Some chat templates supply the opening tag. A closing tag after a rubric's <S> tag is a quotation.
    if _THINKING_START.match(text) or (after and "<S" not in before):
        text = after[0] if after else ""
    return _strip_code_fence(text)


def _iter_json_candidates(text: str) -> Iterator[str]:
    if not _THINKING_START.match(text):
        yield text
    # The judged answer may itself contain a closing tag, which the judge may quote.
    end_offsets = [match.end() for match in islice(_THINKING_END.finditer(text), _MAX_THINKING_END_TAGS)]
    for end in end_offsets:
        yield text[end:]
        yield _strip_code_fence(text[end:])
    if not _THINKING_START.match(text):
        yield _strip_code_fence(text)


def _strip_code_fence(text: str) -> str:
    before, _, rest = text.partition(_FENCE)
    inside, closing_fence, after = rest.rpartition(_FENCE)
    is_quoted = before.strip() and after.strip()
    # A fence within a sentence, or next to another possible verdict, may be a quotation or a draft.
    if (
        not closing_fence
        or is_quoted
        or _POSSIBLE_VERDICT.search(f"{before} {after}")
        or _THINKING_END.search(after)
    ):
        return text
    return re.sub(r"^[A-Za-z]+(?=[\s{])", "", inside)


def detect_prompt_truncation(request: bytes, usage: Usage) -> Failure | None:
    """Return a failure if `usage` counts too few prompt tokens for `request`, else None.

    Ollama silently truncates a prompt that exceeds its context, and only the token count shows it.
    """
    reported_tokens = usage.prompt_tokens
    if usage.cached_tokens > reported_tokens:
        # This server excludes cached tokens from `prompt_tokens`.
        reported_tokens += usage.cached_tokens
    is_context_size = reported_tokens in _CONTEXT_SIZES
    if not is_context_size and reported_tokens < _MIN_TRUNCATED_TOKENS:
        return None
    # Comparing byte length rules out nearly every reply, and is much faster than counting tokens.
    if len(request) < reported_tokens * (4.2 if is_context_size else 5):
        return None
    min_sent_tokens = sum(
        len(_TOKEN_LOWER_BOUND.findall(str(message["content"])))
        for message in orjson.loads(request)["messages"]
    )
    if reported_tokens >= (0.97 if is_context_size else 0.8) * min_sent_tokens:
        return None
    return Failure(
        cause=PROMPT_TRUNCATED,
        detail=f"The server read {reported_tokens:,} tokens of a prompt of about {min_sent_tokens:,} or "
        "more. Raise its context length: OLLAMA_CONTEXT_LENGTH for Ollama, --ctx-size for llama.cpp.",
    )


def parse_usage(usage: Any) -> Usage | None:
    """Parse a `usage` object of the Chat Completions or the Responses API. A missing count is 0.

    Return None if a count is negative or exceeds the 32 bits of its stored column.
    """
    details = get_path(usage, "prompt_tokens_details") or get_path(usage, "input_tokens_details")
    values = (
        get_path(usage, "prompt_tokens") or get_path(usage, "input_tokens"),
        get_path(usage, "completion_tokens") or get_path(usage, "output_tokens"),
        get_path(details, "cached_tokens"),
        get_path(details, "cache_write_tokens"),
    )
    counts = [value if type(value) is int else 0 for value in values]
    return Usage(*counts) if min(counts) >= 0 and max(counts) <= MAX_TOKEN_COUNT else None


def _get_finish_reason(completion: Mapping[str, Any]) -> str:
    return str(get_path(completion, "choices", 0, "finish_reason") or "").lower()


def get_completion_text(completion: Mapping[str, Any]) -> str | None:
    content = get_path(completion, "choices", 0, "message", "content")
    if isinstance(content, list):
        return "".join(
            get_string_or_none(get_path(part, "text")) or ""
            for part in content
            if get_path(part, "type") == "text"
        )
    return get_string_or_none(content)


def get_path(value: Any, *path: str | int) -> Any:
    """Return the value at `path`, or None. Compatible servers may omit any field, or set it to null."""
    try:
        for step in path:
            value = value.get(step) if type(value) is dict else value[step]
    except LookupError, TypeError:
        return None
    return value


def get_string_or_none(value: object) -> str | None:
    return value if isinstance(value, str) else None
