"""The rubrics of every SDK release, and what each groundedness rubric's scores mean.

scripts/rubric_table.py generates table.json. A rubric's hash covers its whole text, and its digest only
its level definitions.
"""

import hashlib
import json
import re
from functools import cache
from importlib.resources import files
from typing import Any, Literal, NamedTuple

from groundboard.model.buckets import CURRENT_LEVELS, Bucket, RubricLevels
from groundboard.model.metrics import GROUNDEDNESS

LEGACY_VERSION = "legacy"
"""The version name for any tool before SDK 1.0.0b5. They share one scale; users seldom know the release."""

RubricMode = Literal["query", "no-query"]

_LEVEL_DEFINITION = re.compile(
    r"^(?:#+ \[Groundedness: \d\].*\s+.*|[1-3]\. (?:[15]:|an integer score).*)", re.M
)

_UNGROUNDED, _NON_ANSWER = Bucket.UNGROUNDED, Bucket.NON_ANSWER
_PARTIAL, _GROUNDED = Bucket.PARTIAL, Bucket.GROUNDED

ENTAILMENT_DIGEST = "b27984790582"

LEVELS_BY_DIGEST: dict[str, RubricLevels] = {
    # Before 1.0.0b5. 5 follows from the context, 1 contradicts it, and 2 to 4 are undetermined by it.
    ENTAILMENT_DIGEST: (_UNGROUNDED, _UNGROUNDED, _UNGROUNDED, _UNGROUNDED, _GROUNDED),
    # To 1.12, with the query. 2 stays on topic without answering, and 3 has wrong content.
    "3764a959c08a": (_UNGROUNDED, _NON_ANSWER, _UNGROUNDED, _PARTIAL, _GROUNDED),
    # To 1.12, without the query. 2 contradicts the context, and 3 adds to it.
    "01cdda923f06": (_UNGROUNDED, _UNGROUNDED, _UNGROUNDED, _PARTIAL, _GROUNDED),
    # 1.11.2 and from 1.13, with the query.
    "866ac3959098": CURRENT_LEVELS,
    # From 1.13, without the query. 3 is right but vague.
    "d826b7247c66": (_UNGROUNDED, _UNGROUNDED, _PARTIAL, _PARTIAL, _GROUNDED),
}
"""The bucket of each score, keyed by `hash_level_definitions`."""


class SdkRelease(NamedTuple):
    """An entry of table.json: rubric hashes by mode, marker names, and the other metrics' rubric hashes."""

    version: str
    groundedness: dict[RubricMode, str]
    marks: list[str]
    others: dict[str, str]


@cache
def _load_table() -> Any:
    return json.loads(files("groundboard.readers.rubrics").joinpath("table.json").read_bytes())


@cache
def load_releases() -> dict[str, SdkRelease]:
    """Return the SDK releases by version, oldest first."""
    return {version: SdkRelease(version, **entry) for version, entry in _load_table()["releases"].items()}


def load_definition_digests() -> dict[str, str]:
    """Return the digest of each groundedness rubric's level definitions, by rubric hash."""
    return dict(_load_table()["definitions"])


def normalize_version(version: str) -> str:
    """Return `version` as table.json spells it: `v1.8` and `azure-ai-evaluation==1.8.0` become `1.8.0`."""
    name = re.sub(r"[\s=_-]+", "-", version.strip().lower())
    name = name.removeprefix("azure-ai-evaluation-").removeprefix("v")
    return f"{name}.0" if re.fullmatch(r"\d+\.\d+", name) else name


def get_rubric_hash(metric_name: str, sdk_version: str | None) -> str | None:
    """Return the hash of a judged metric's rubric in `sdk_version`; for groundedness, the with-query one."""
    release = load_releases().get(normalize_version(sdk_version or ""))
    if release is None:
        return None
    return (
        release.groundedness.get("query") if metric_name == GROUNDEDNESS else release.others.get(metric_name)
    )


def hash_rubric_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def hash_level_definitions(text: str) -> str:
    """Hash only the level definitions, so that a change of examples or reply format has no effect."""
    return hash_rubric_text(" ".join(" ".join(_LEVEL_DEFINITION.findall(text)).split()))
