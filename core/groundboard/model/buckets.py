"""The buckets that groundedness scores fall into."""

from enum import StrEnum


class Bucket(StrEnum):
    """The buckets from worst to best, followed by those that the headline numbers exclude."""

    UNGROUNDED = "ungrounded"
    NON_ANSWER = "non_answer"
    PARTIAL = "partial"
    GROUNDED = "grounded"
    CORRECT_REFUSAL = "correct_refusal"
    AMBIGUOUS = "ambiguous"
    """Scored, but the rubric is not known well enough to interpret the score."""
    UNSCORED = "unscored"

    @property
    def label(self) -> str:
        return "non-answer" if self is Bucket.NON_ANSWER else self.replace("_", " ")


type RubricLevels = tuple[Bucket, ...]
"""The bucket of each score from 1 to 5 under a rubric."""

CURRENT_LEVELS: RubricLevels = (
    Bucket.UNGROUNDED,
    Bucket.UNGROUNDED,
    Bucket.NON_ANSWER,
    Bucket.PARTIAL,
    Bucket.GROUNDED,
)
"""The levels of the SDK's rubric with a query, since SDK 1.13. The offline screen uses the same scale."""
