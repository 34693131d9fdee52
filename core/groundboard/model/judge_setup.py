"""The judge setup: every property of a judge that determines what its scores mean."""

from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Literal

from groundboard.model.buckets import CURRENT_LEVELS, Bucket, RubricLevels
from groundboard.model.hashing import hash_values


@dataclass(frozen=True, kw_only=True)
class JudgeSetup:
    judge: Literal["azure", "openai", "offline", "imported", "none"]
    sdk_version: str | None = None
    rubric: str | None = None
    """The id of the groundedness rubric."""
    levels: RubricLevels = CURRENT_LEVELS
    endpoint: str | None = None
    deployment: str | None = None
    reasoning: bool = False

    @cached_property
    def id(self) -> int:
        return hash_values(*astuple(self))

    @property
    def short_id(self) -> str:
        """The abbreviated id that users pass to `--setup`."""
        return f"{self.id & 0xFFFFFFFF:08x}"

    @property
    def is_screen(self) -> bool:
        return self.judge == "offline"

    @property
    def is_imported(self) -> bool:
        return self.judge == "imported"

    @property
    def is_hosted(self) -> bool:
        return self.judge in ("azure", "openai")

    @property
    def judge_identity(self) -> tuple[object, ...]:
        """The fields that identify the judge, regardless of the SDK version."""
        return self.judge, self.endpoint, self.deployment, self.reasoning

    def is_same_judge(self, other: JudgeSetup) -> bool:
        """Return whether `other` uses the same hosted judge and the same rubric."""
        return self.is_hosted and (self.judge_identity, self.rubric) == (other.judge_identity, other.rubric)

    @property
    def screen_setting(self) -> str:
        return (self.rubric or "").rpartition("-")[2]

    @property
    def detects_non_answers(self) -> bool:
        return Bucket.NON_ANSWER in self.levels

    @property
    def label(self) -> str:
        if self.is_screen:
            return f"offline screen ({self.screen_setting})"
        if self.judge == "none":
            return "no judge"
        parts = [self.deployment or "unknown deployment", f"SDK {self.sdk_version or 'unknown'}"]
        if self.reasoning:
            parts.append("reasoning")
        if self.is_imported:
            parts.append("imported")
        return ", ".join(parts)


NO_JUDGE = JudgeSetup(judge="none")
"""The setup of metrics that are scored without the judge."""
