"""What a groundedness score means, which depends on the SDK release and on whether the query was sent."""

from groundboard.readers.rubrics.inference import (
    MARKER_KEYS,
    MODE_OPTION,
    SDK_VERSION_OPTION,
    InferredRubric,
    RubricEvidence,
    get_rubric_levels,
    infer_rubric,
)
from groundboard.readers.rubrics.sdk_releases import RubricMode, get_rubric_hash, normalize_version

__all__ = [
    "MARKER_KEYS",
    "MODE_OPTION",
    "SDK_VERSION_OPTION",
    "InferredRubric",
    "RubricEvidence",
    "RubricMode",
    "get_rubric_hash",
    "get_rubric_levels",
    "infer_rubric",
    "normalize_version",
]
