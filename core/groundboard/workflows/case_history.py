"""Load the grid of cases by variants, and the history of one case."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from groundboard.decision.case_grid import CaseGrid, CaseGridCell
from groundboard.decision.classification import BUCKETS
from groundboard.decision.scored_variant import ScoredVariant, compute_answer_keys
from groundboard.model.arrays import Ids
from groundboard.model.buckets import Bucket
from groundboard.model.errors import InputError
from groundboard.model.formatting import format_count, format_list
from groundboard.model.hashing import hash_bytes
from groundboard.model.metrics import COMPLETENESS, GROUNDEDNESS
from groundboard.model.variant_ref import VariantRef
from groundboard.readers.files.errors import quote_value
from groundboard.store.answers import read_texts
from groundboard.store.cases import read_retirement_reasons
from groundboard.store.labels import Label
from groundboard.workflows.rows import search_rows
from groundboard.workflows.selection import Selection

FILTER_ALWAYS_FAILS, FILTER_MIXED_RESULTS = "failing", "flipping"
SORT_BY_FAILURES, SORT_BY_ID, SORT_BY_VARIANT = "failures", "id", "variant:"
MAX_EAGER_ROWS = 200_000
"""Earlier revisions are loaded by default if they total about this many rows or fewer."""


class GridRow(NamedTuple):
    id: str
    query: str
    cells: list[CaseGridCell]


def load_case_grid(selection: Selection) -> CaseGrid:
    variants = selection.variants
    return selection.reader.cache.get_or_compute(
        ("grid", *variants), lambda: CaseGrid.from_variants(variants), count_rows=lambda grid: grid.case_count
    )


def select_grid_cases(
    selection: Selection,
    *,
    case_filter: str | None = None,
    sort: str = SORT_BY_FAILURES,
    category: str | None = None,
    phrase: str = "",
) -> Ids:
    """Return the grid's case indexes, filtered and sorted.

    `sort` is `SORT_BY_FAILURES`, `SORT_BY_ID`, or `SORT_BY_VARIANT` followed by a name.
    A leading "-" reverses it.
    """
    grid = load_case_grid(selection)

    def filter_and_sort() -> Ids:
        key, variant_keys = (
            sort.removeprefix("-"),
            [SORT_BY_VARIANT + variant.name for variant in grid.variants],
        )
        if key in variant_keys:
            order = grid.sort_by_variant(variant_keys.index(key))
        else:
            order = grid.sort_by_id() if key == SORT_BY_ID else grid.sort_by_failures()
        if sort.startswith("-"):
            order = order[::-1]
        if case_filter in (FILTER_ALWAYS_FAILS, FILTER_MIXED_RESULTS):
            order = order[
                (grid.has_mixed_results if case_filter == FILTER_MIXED_RESULTS else grid.always_fails)[order]
            ]
        if category is not None or phrase.strip():
            order = order[
                grid.find_cases_with_rows(search_rows(selection, grid.variants, category, phrase))[order]
            ]
        return order

    return selection.reader.cache.get_or_compute(
        ("grid view", grid, case_filter, sort, category, phrase), filter_and_sort, count_rows=len
    )


def load_grid_rows(selection: Selection, cases: Ids) -> list[GridRow]:
    """Load the id, query and cells of the case indexes `cases`. This reads texts, so pass only one page."""
    grid = load_case_grid(selection)

    def read_rows() -> list[GridRow]:
        locations = [(grid.variants[grid.first_variant[case]], int(grid.first_row[case])) for case in cases]
        texts = read_texts(selection.reader.store, {variant.query[row] for variant, row in locations})
        return [
            GridRow(variant.get_case_id(row), texts[variant.query[row]], grid.get_cells(case))
            for case, (variant, row) in zip(cases, locations, strict=True)
        ]

    return selection.reader.cache.get_or_compute(("grid rows", grid, cases.tobytes()), read_rows)


@dataclass(frozen=True, kw_only=True)
class CaseAnswer:
    """One sample of one revision's answers to a case."""

    variant: ScoredVariant
    row: int
    sample: str
    response: str | None
    bucket: Bucket
    groundedness: float | None
    completeness: float | None
    labels: tuple[Label, ...]
    """Its pattern, blind verdict and adjudication, if it has them."""
    edited_fields: tuple[str, ...]
    """The fields that differ from those in the variant's next revision that has the case."""


@dataclass(frozen=True, kw_only=True)
class CaseHistory:
    id: str
    answers: tuple[CaseAnswer, ...]
    """Grouped by variant, with each variant's latest revision first."""
    absent_variants: tuple[str, ...]
    """The variants whose latest revision lacks the case."""
    retirement_reason: str
    """The reason for retiring the case, or an empty string."""
    omitted_revision_count: int

    @property
    def summary(self) -> str:
        if self.retirement_reason:
            return f"This case is retired: {self.retirement_reason}"
        current = [answer for answer in self.answers if not VariantRef.parse(answer.variant.name).is_pinned]
        scored_names = {
            answer.variant.name
            for answer in current
            if answer.bucket not in (Bucket.UNSCORED, Bucket.AMBIGUOUS)
        }
        failing_names = {
            answer.variant.name
            for answer in current
            if answer.bucket in (Bucket.UNGROUNDED, Bucket.NON_ANSWER)
        }
        summary = (
            f"It fails in {len(failing_names)} of {format_count(len(scored_names), 'variant')}."
            if scored_names
            else ""
        )
        return (
            f"{summary} It is absent from {format_list(self.absent_variants)}.".strip()
            if self.absent_variants
            else summary
        )

    def build_table(self) -> pd.DataFrame:
        fields = ("sample", "response", "bucket", "groundedness", "completeness")
        return pd.DataFrame(
            {"variant": answer.variant.name}
            | {field: getattr(answer, field) for field in fields}
            | {"labels": [label.value for label in answer.labels if label.value]}
            for answer in self.answers
        )


def load_case_history(selection: Selection, name: str, *, include_all_revisions: bool = True) -> CaseHistory:
    """Load the answers to the case `name`, which is an id or `id#sample`.

    If `include_all_revisions` is False, a large suite loads only the revisions on the scoreboard.
    """
    board_variants = selection.variants
    all_revisions = [
        revision for history in selection.entry.variants for revision in reversed(history.revisions)
    ]
    is_small = (len(all_revisions) - len(board_variants)) * len(board_variants[0].answers) <= MAX_EAGER_ROWS
    case_id = _find_case_id(board_variants, name)
    loaded_variants = (
        list(map(selection.load_revision, all_revisions))
        if include_all_revisions or is_small or case_id is None
        else board_variants
    )
    if (case_id := case_id or _find_case_id(loaded_variants, name)) is None:
        raise InputError(f"No variant of the suite {selection.name} has a case {quote_value(name)}.")
    case_key = hash_bytes(case_id.encode())
    rows_by_variant = {
        variant: rows
        for variant in loaded_variants
        if len(rows := np.flatnonzero(variant.case_key == case_key))
    }
    texts = selection.reader.cache.get_or_compute(
        ("case", case_key, *rows_by_variant),
        lambda: read_texts(
            selection.reader.store,
            np.concatenate([variant.response[rows_by_variant[variant]] for variant in rows_by_variant]),
        ),
    )
    reasons = (
        read_retirement_reasons(selection.reader, variant.revision).get(case_id, "")
        for variant in board_variants
        if variant not in rows_by_variant
    )
    return CaseHistory(
        id=case_id,
        answers=tuple(_build_case_answers(selection, rows_by_variant, texts)),
        absent_variants=tuple(variant.name for variant in board_variants if variant not in rows_by_variant),
        retirement_reason=next(filter(None, reasons), ""),
        omitted_revision_count=len(all_revisions) - len(loaded_variants),
    )


def _find_case_id(variants: Sequence[ScoredVariant], name: str) -> str | None:
    return next((variant.get_case_id(row) for variant in variants for row in variant.find_rows(name)), None)


def _build_case_answers(
    selection: Selection, rows_by_variant: dict[ScoredVariant, Ids], texts: dict[int, str]
) -> Iterator[CaseAnswer]:
    repository = selection.workspace.label_repository
    repository.refresh()
    labels_by_kind = [
        repository.get_current_labels("pattern"),
        repository.get_current_labels("verdict"),
        repository.get_current_labels("bucket"),
    ]
    next_revision_fields: dict[str, dict[str, int]] = {}
    for variant, rows in rows_by_variant.items():
        variant_name = VariantRef.parse(variant.name).variant
        fields = {
            "question": variant.user_messages[rows[0]] or variant.query[rows[0]],
            "reference": variant.reference[rows[0]],
        }
        edited_fields = tuple(
            name
            for name, text_id in next_revision_fields.get(variant_name, fields).items()
            if text_id != fields[name]
        )
        next_revision_fields[variant_name] = fields
        for row, key in zip(
            rows.tolist(), compute_answer_keys(variant.answers.iloc[rows]).tolist(), strict=True
        ):
            scores = [float(variant.get_values(metric)[row]) for metric in (GROUNDEDNESS, COMPLETENESS)]
            groundedness, completeness = (None if np.isnan(score) else score for score in scores)
            yield CaseAnswer(
                variant=variant,
                row=row,
                sample=str(variant.answers["sample"].iat[row]) if variant.is_sampled else "",
                response=None if variant.missing[row] else texts[variant.response[row]],
                bucket=BUCKETS[variant.buckets[row]],
                groundedness=groundedness,
                completeness=completeness,
                labels=tuple(labels[key] for labels in labels_by_kind if key in labels),
                edited_fields=edited_fields,
            )
