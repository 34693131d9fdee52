"""Infer which groundedness rubric scored a file, from its content and the user's declarations."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from groundboard.model.buckets import Bucket, RubricLevels
from groundboard.model.errors import InputError, OptionReference
from groundboard.readers.rubrics.sdk_releases import (
    ENTAILMENT_DIGEST,
    LEGACY_VERSION,
    LEVELS_BY_DIGEST,
    RubricMode,
    SdkRelease,
    hash_level_definitions,
    load_definition_digests,
    load_releases,
    normalize_version,
)

MARKER_KEYS = {
    "gpt": "gpt_groundedness",
    "reason": "groundedness_reason",
    "result": "groundedness_result",
    "tokens": "groundedness_prompt_tokens",
    "status": "groundedness_status",
}
"""The result keys that only some SDK releases write, by marker name."""

SDK_VERSION_OPTION, MODE_OPTION = OptionReference("--sdk-version"), OptionReference("--mode")
_MODE_DESCRIPTIONS: dict[RubricMode, str] = {"query": "with the query", "no-query": "without the query"}


@dataclass(frozen=True, kw_only=True)
class RubricEvidence:
    """What a result file shows about its rubric. The field names are keys of stored JSON."""

    marks: tuple[str, ...] = ()
    """The names of the `MARKER_KEYS` that the file has."""
    modes: tuple[RubricMode, ...] = ()
    """The modes that the rows show. Both, if the SDK switched rubric during the run."""
    from_evaluate: bool = False
    """Whether `evaluate()` wrote the file. It keeps every key of a result.

    This does not determine the mode: `evaluate()` sends the query only if the evaluator is wrapped, or
    has been called directly with one.
    """

    from_foundry: bool = False
    """Whether Foundry's cloud evaluation wrote the file. It uses different prompts from the SDK."""


@dataclass(frozen=True)
class InferredRubric:
    id: str | None
    """The hash of the SDK's prompt file. None if more than one rubric could have produced the scores."""
    levels: RubricLevels
    summary: str
    missing_options: tuple[OptionReference, ...] = ()
    """The options that the user could declare to identify the rubric."""

    @property
    def description(self) -> str:
        return self.format_for_form({})

    def format_for_form(self, names: Mapping[str, str]) -> str:
        """Return the description, with each option called by its form field label in `names`."""
        options = " and ".join(option.format_for_form(names) for option in self.missing_options)
        return f"{self.summary} State {options} to identify the rubric." if options else self.summary


def infer_rubric(
    evidence: RubricEvidence, *, sdk_version: str | None = None, mode: RubricMode | None = None
) -> InferredRubric:
    """Return the rubric that fits `evidence` and the declared `sdk_version` and `mode`.

    Raise InputError for an unknown version, or a declaration that the file contradicts.
    """
    version = normalize_version(sdk_version) if sdk_version else None
    candidate_releases = _find_declared_releases(version, evidence) if version else _infer_releases(evidence)
    modes = _resolve_modes(evidence, mode)
    matches = [
        (release.version, candidate_mode, release.groundedness[candidate_mode])
        for release in candidate_releases
        for candidate_mode in modes
        if candidate_mode in release.groundedness
    ]
    if not matches:
        raise InputError(
            f"SDK {version} had no groundedness rubric with the query. Check ",
            SDK_VERSION_OPTION,
            " and ",
            MODE_OPTION,
            ".",
        )
    rubric_hashes = {rubric_hash for _, _, rubric_hash in matches}
    levels = _intersect_levels(
        LEVELS_BY_DIGEST[load_definition_digests()[rubric_hash]] for rubric_hash in rubric_hashes
    )
    if version == LEGACY_VERSION:
        return InferredRubric(
            ENTAILMENT_DIGEST, levels, f"The rubric from before SDK 1.0.0b5: {_format_levels(levels)}."
        )

    if evidence.from_foundry:
        # The service versions its prompts separately from the SDK, and its results do not name the version.
        summary = f"Foundry's cloud rubric, which is not the SDK's, read as: {_format_levels(levels)}."
        return InferredRubric(None, levels, f"{summary} Rescore to compare it with scores made here.")

    versions = list(dict.fromkeys(release_version for release_version, _, _ in matches))
    modes = list(dict.fromkeys(matched_mode for _, matched_mode, _ in matches))
    version_text = versions[0] if len(versions) == 1 else f"{versions[0]} to {versions[-1]}"
    mode_text = _MODE_DESCRIPTIONS[modes[0]] if len(modes) == 1 else "with or without the query"
    summary = f"SDK {version_text}, {mode_text}: {_format_levels(levels)}."
    missing_options = []
    if len(evidence.modes) > 1:
        summary += " The SDK changed rubric part-way through the run, so only rescoring can resolve it."
    elif len(rubric_hashes) > 1:
        missing_options = [] if version else [SDK_VERSION_OPTION]
        if len(modes) > 1:
            missing_options.append(MODE_OPTION)
    rubric_id = rubric_hashes.pop() if len(rubric_hashes) == 1 else None
    return InferredRubric(rubric_id, levels, summary, tuple(missing_options))


def get_rubric_levels(rubric_hash: str, text: str) -> RubricLevels:
    """Return the levels of the installed SDK's with-query rubric `text`, even if table.json predates it."""
    levels = LEVELS_BY_DIGEST.get(load_definition_digests().get(rubric_hash) or hash_level_definitions(text))
    # Without a match, keep only the levels that have meant the same in every rubric since 1.0.
    return levels or _intersect_levels(
        levels for digest, levels in LEVELS_BY_DIGEST.items() if digest != ENTAILMENT_DIGEST
    )


def _intersect_levels(candidates: Iterable[RubricLevels]) -> RubricLevels:
    """Return the bucket of each score on which all `candidates` agree, and AMBIGUOUS for the others."""
    buckets_by_score = zip(*candidates, strict=True)
    return tuple(buckets[0] if len(set(buckets)) == 1 else Bucket.AMBIGUOUS for buckets in buckets_by_score)


def _find_declared_releases(version: str, evidence: RubricEvidence) -> list[SdkRelease]:
    releases_by_version = load_releases()
    if version == LEGACY_VERSION:
        declared_releases = [
            release for release in releases_by_version.values() if "query" not in release.groundedness
        ]
    elif version in releases_by_version:
        declared_releases = [releases_by_version[version]]
    else:
        raise InputError(
            f"SDK version {version!r} is not a known release. Give one of azure-ai-evaluation up to "
            f"{list(releases_by_version)[-1]}, as `pip show azure-ai-evaluation` prints it, "
            f"or `{LEGACY_VERSION}` for results from before November 2024. For a later release, leave ",
            SDK_VERSION_OPTION,
            " out and rescore.",
        )
    if matching := _filter_releases_by_markers(evidence.marks, declared_releases):
        return matching
    keys = ", ".join(
        MARKER_KEYS[marker]
        for marker in evidence.marks
        if not _filter_releases_by_markers([marker], declared_releases)
    )
    matching = _filter_releases_by_markers(evidence.marks, releases_by_version.values())
    range_text = f" Its keys fit {matching[0].version} to {matching[-1].version}." if matching else ""
    raise InputError(
        f"The file has {keys}, which SDK {version} does not write.{range_text} Check ",
        SDK_VERSION_OPTION,
        ".",
    )


def _infer_releases(evidence: RubricEvidence) -> list[SdkRelease]:
    all_releases = list(load_releases().values())
    matching = _filter_releases_by_markers(evidence.marks, all_releases) or all_releases
    # Other tools drop keys freely, but `evaluate()` keeps all, so a missing key is evidence too.
    if evidence.from_evaluate and {"gpt", "reason"} <= set(evidence.marks):
        return [release for release in matching if set(release.marks) == set(evidence.marks)] or matching
    return matching


def _filter_releases_by_markers(
    markers: Collection[str], candidates: Iterable[SdkRelease]
) -> list[SdkRelease]:
    return [release for release in candidates if set(markers) <= set(release.marks)]


def _resolve_modes(evidence: RubricEvidence, declared_mode: RubricMode | None) -> list[RubricMode]:
    if declared_mode is None:
        return list(evidence.modes) or list(_MODE_DESCRIPTIONS)
    if declared_mode not in _MODE_DESCRIPTIONS:
        raise InputError(f"There is no mode {declared_mode!r}. Use query or no-query.")
    if conflicting_modes := [mode for mode in evidence.modes if mode != declared_mode]:
        raise InputError(
            f"The file shows rows that were judged {_MODE_DESCRIPTIONS[conflicting_modes[0]]}. Leave ",
            MODE_OPTION,
            " out.",
        )
    return [declared_mode]


def _format_levels(levels: RubricLevels) -> str:
    scores_by_bucket: dict[Bucket, list[str]] = {}
    for score, bucket in enumerate(levels, 1):
        scores_by_bucket.setdefault(bucket, []).append(str(score))
    return "; ".join(f"{', '.join(numbers)} {bucket.label}" for bucket, numbers in scores_by_bucket.items())
