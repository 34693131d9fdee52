"""The outcome of judging one answer. Scores and failures are separate types, so a failure is never a NaN."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple


class Usage(NamedTuple):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    """The prompt tokens that were read from the service's cache."""
    cache_write_tokens: int = 0
    """The prompt tokens that were written to the service's cache."""


NO_USAGE = Usage()
NO_JUDGEMENT_ID = 0
"""The judgement id of a row that has no judgement."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Score:
    value: float
    reason: str = ""
    parts: Mapping[str, float] | None = None
    """Sub-scores, such as ROUGE's precision and recall."""
    claims: str | None = None
    """For `CLAIM_CHECK_METRIC`, the claims as a JSON list."""
    raw_reply: str | None = None
    served_model: str | None = None
    usage: Usage = NO_USAGE


@dataclass(frozen=True, slots=True, kw_only=True)
class Failure:
    cause: str
    """A value from a fixed set, such as "content filter", so that failures can be counted by cause."""
    detail: str = ""
    permanent: bool = False
    """Whether the same request would fail again. If so, only `--retry-failed` or `--refresh` resends it."""
    raw_reply: str | None = None
    served_model: str | None = None
    usage: Usage = NO_USAGE


type Outcome = Score | Failure


def estimate_tokens(character_count: int) -> int:
    """Estimate the token count of a text at 4 characters per token, which is typical of English."""
    return character_count // 4
