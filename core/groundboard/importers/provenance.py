"""The provenance of imported scores: evidence from the result file, and the user's declarations."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property, reduce
from typing import Self

from groundboard.model.catalog import Revision, Scoring
from groundboard.model.errors import InputError, OptionReference
from groundboard.model.formatting import format_list
from groundboard.model.judge_setup import JudgeSetup
from groundboard.model.metrics import GROUNDEDNESS
from groundboard.readers.rubrics import (
    MARKER_KEYS,
    MODE_OPTION,
    SDK_VERSION_OPTION,
    InferredRubric,
    RubricEvidence,
    RubricMode,
    get_rubric_hash,
    infer_rubric,
    normalize_version,
)
from groundboard.store.catalog import add_scorings
from groundboard.store.database import Store
from groundboard.store.imports import ImportedScoring, list_imported_variants, read_import_target
from groundboard.store.notes import get_timestamp_after


@dataclass(frozen=True, kw_only=True)
class ProvenanceDeclaration:
    """What a user declares about a result file. None means not declared, and "" means withdrawn."""

    sdk_version: str | None = None
    deployment: str | None = None
    mode: RubricMode | None = None

    @classmethod
    def from_options(
        cls, sdk_version: str | None = None, deployment: str | None = None, mode: RubricMode | None = None
    ) -> Self:
        """Build a declaration from flags or form fields. A blank value counts as not declared."""
        return cls(
            sdk_version=normalize_version(sdk_version or "") or None,
            deployment=(deployment or "").strip() or None,
            mode=mode or None,
        )

    def merge_with(self, later: ProvenanceDeclaration) -> Self:
        return replace(self, **{key: value for key, value in asdict(later).items() if value is not None})

    def apply_form(self, form: ProvenanceDeclaration) -> ProvenanceDeclaration:
        """Return the declaration of a submitted `form` that was prefilled with this one.

        A field that the user emptied is withdrawn.
        """
        return replace(
            form,
            sdk_version=form.sdk_version or ("" if self.sdk_version else None),
            deployment=form.deployment or ("" if self.deployment else None),
        )


@dataclass(frozen=True, kw_only=True)
class Provenance:
    file_hash: int
    """Shared by the metrics that were imported from one file."""
    file_evidence: RubricEvidence
    declared: ProvenanceDeclaration

    @cached_property
    def rubric(self) -> InferredRubric:
        """The inferred rubric. Raises InputError if the file contradicts the declaration."""
        return infer_rubric(
            self.file_evidence, sdk_version=self.declared.sdk_version or None, mode=self.declared.mode
        )

    @property
    def setup(self) -> JudgeSetup:
        return JudgeSetup(
            judge="imported",
            sdk_version=self.declared.sdk_version or None,
            deployment=self.declared.deployment or None,
            rubric=self.rubric.id,
            levels=self.rubric.levels,
        )

    @property
    def rubric_reasons(self) -> list[str]:
        """The reasons from which the rubric was inferred."""
        file_evidence, declared = self.file_evidence, self.declared
        reasons = [f"the SDK version was stated as {declared.sdk_version}"] if declared.sdk_version else []
        if file_evidence.marks and not declared.sdk_version:
            keys = format_list(MARKER_KEYS[marker] for marker in file_evidence.marks)
            reasons.append(f"only some releases write {keys}")
        if declared.mode:
            reasons.append(f"the mode was stated as {declared.mode}")
        elif file_evidence.modes:
            reasons.append(f"its rows show the mode {format_list(file_evidence.modes)}")
        return reasons or ["the file shows nothing of its SDK version or mode"]

    @property
    def undeclared_fields(self) -> list[str]:
        """The `ProvenanceDeclaration` fields that would still add information."""
        values_by_field = {
            "sdk_version": self.declared.sdk_version,
            "deployment": self.declared.deployment,
            "mode": self.rubric.id or self.declared.mode or self.file_evidence.modes,
        }
        return [field for field, value in values_by_field.items() if not value]

    def build_scorings(self, scorer_hashes: Mapping[str, int], created_at: datetime) -> list[Scoring]:
        sdk_version = None if self.file_evidence.from_foundry else self.setup.sdk_version
        return [
            Scoring(
                metric=metric,
                setup=self.setup,
                scorer_hash=scorer_hash,
                rubric=self.rubric.id if metric == GROUNDEDNESS else get_rubric_hash(metric, sdk_version),
                provenance=self.to_json(),
                created_at=created_at,
            )
            for metric, scorer_hash in scorer_hashes.items()
        ]

    def to_json(self) -> str:
        # These keys are persisted in stores, so they must not change.
        record = {
            "file": self.file_hash,
            "clues": asdict(self.file_evidence),
            "stated": asdict(self.declared),
        }
        return json.dumps(record, sort_keys=True)

    @classmethod
    def from_json(cls, text: str) -> Self:
        record = json.loads(text)
        evidence = record["clues"]
        file_evidence = RubricEvidence(**evidence | {key: tuple(evidence[key]) for key in ("marks", "modes")})
        return cls(
            file_hash=record["file"],
            file_evidence=file_evidence,
            declared=ProvenanceDeclaration(**record["stated"]),
        )


def get_provenance(revision: Revision) -> Provenance | None:
    """Return the provenance of the file last imported as `revision`, or None if it was not imported."""
    provenance_records = [scoring.provenance for scoring in revision.scorings if scoring.provenance]
    return Provenance.from_json(provenance_records[-1]) if provenance_records else None


def merge_declarations(scorings: Iterable[ImportedScoring], file_hash: int) -> ProvenanceDeclaration:
    """Return all declarations about the file `file_hash` as one. Later values override earlier ones."""
    declarations = (
        Provenance.from_json(scoring.provenance).declared for scoring in _filter_by_file(scorings, file_hash)
    )
    return reduce(ProvenanceDeclaration.merge_with, declarations, ProvenanceDeclaration())


def is_recorded(scorings: Iterable[ImportedScoring], content_hash: int, expected: Iterable[Scoring]) -> bool:
    """Return whether the latest stored scoring of each metric already matches `expected`."""
    latest_by_metric = {
        scoring.metric: (scoring.scorer_hash, scoring.setup_id, scoring.provenance)
        for scoring in scorings
        if scoring.content_hash == content_hash
    }
    return all(
        latest_by_metric.get(scoring.metric) == (scoring.scorer_hash, scoring.setup.id, scoring.provenance)
        for scoring in expected
    )


def declare_provenance(
    store: Store, revisions: Sequence[Revision], declaration: ProvenanceDeclaration
) -> dict[str, Provenance]:
    """Record `declaration` for all `revisions`, or for none if the file of one contradicts it."""
    if declaration == ProvenanceDeclaration():
        options = SDK_VERSION_OPTION, ", ", OptionReference("--deployment"), " or ", MODE_OPTION
        raise InputError("There is nothing to state. Give ", *options, ".")
    with store.transaction():
        return {revision.name: _declare_for_revision(store, revision, declaration) for revision in revisions}


def _declare_for_revision(store: Store, revision: Revision, declaration: ProvenanceDeclaration) -> Provenance:
    previous = get_provenance(revision)
    if previous is None:
        raise InputError(f"{revision.name} was not imported, so its judge is already known. Leave it out.")
    stored_scorings = read_import_target(store, revision.suite, revision.variant).scorings
    updated = replace(
        previous, declared=merge_declarations(stored_scorings, previous.file_hash).merge_with(declaration)
    )
    try:
        scorings = updated.build_scorings(
            _get_scorer_hashes(stored_scorings, previous.file_hash),
            get_timestamp_after(stored_scorings[-1].created_at),
        )
    except InputError as error:
        raise InputError(f"{revision.name}: ", *error.parts) from None
    if not is_recorded(stored_scorings, revision.content_hash, scorings):
        add_scorings(store, revision.suite, revision.variant, revision.content_hash, scorings)
    return updated


def reconcile_declarations(store: Store) -> None:
    """Combine each file's declarations after a merge of two stores.

    Otherwise one store's later import of a file would hide what the other had declared about it.
    """
    with store.transaction():
        for suite, variant in list_imported_variants(store):
            stored_scorings = read_import_target(store, suite, variant).scorings
            last_scoring_by_file = {
                Provenance.from_json(scoring.provenance).file_hash: scoring for scoring in stored_scorings
            }
            for file_hash, last_scoring in last_scoring_by_file.items():
                latest = Provenance.from_json(last_scoring.provenance)
                merged = replace(latest, declared=merge_declarations(stored_scorings, file_hash))
                if merged != latest:
                    with suppress(InputError):  # Of two conflicting declarations, the later wins.
                        created_at = last_scoring.created_at + timedelta(microseconds=1)
                        scorings = merged.build_scorings(
                            _get_scorer_hashes(stored_scorings, file_hash), created_at
                        )
                        add_scorings(store, suite, last_scoring.variant, last_scoring.content_hash, scorings)


def _filter_by_file(scorings: Iterable[ImportedScoring], file_hash: int) -> list[ImportedScoring]:
    return [
        scoring for scoring in scorings if Provenance.from_json(scoring.provenance).file_hash == file_hash
    ]


def _get_scorer_hashes(scorings: Iterable[ImportedScoring], file_hash: int) -> dict[str, int]:
    return {scoring.metric: scoring.scorer_hash for scoring in _filter_by_file(scorings, file_hash)}
