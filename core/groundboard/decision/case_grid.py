"""A matrix of each variant's results on each case."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from groundboard.decision.classification import BUCKETS, NON_ANSWER, UNGROUNDED, Codes, is_bucketed
from groundboard.decision.scored_variant import ScoredVariant
from groundboard.model.arrays import Ids, Mask
from groundboard.model.buckets import Bucket

_ABSENT = len(BUCKETS)


class CaseGridCell(NamedTuple):
    """One variant's answers to one case."""

    bucket: Bucket | None
    """The worst answer's bucket, or None if the variant lacks the case."""
    failed_count: int
    scored_count: int


@dataclass(frozen=True, kw_only=True, eq=False)
class CaseGrid:
    """Matrices with one row per variant, and one column per case that any variant has."""

    variants: tuple[ScoredVariant, ...]
    case_indexes: tuple[Ids, ...]
    worst_buckets: Codes
    failed_counts: NDArray[np.int32]
    """The number of answers that are ungrounded or non-answers."""
    scored_counts: NDArray[np.int32]
    first_variant: Ids
    first_row: Ids
    """With `first_variant`, locates a row that has each case's id and question."""

    @classmethod
    def from_variants(cls, variants: Sequence[ScoredVariant]) -> Self:
        case_indexes, keys = pd.factorize(np.concatenate([variant.case_key for variant in variants]))
        ends = np.cumsum([len(variant.answers) for variant in variants])
        case_of_row, shape = np.split(case_indexes, ends[:-1]), (len(variants), len(keys))
        worst_buckets = np.full(shape, _ABSENT, np.int8)
        failed_counts, scored_counts = np.zeros(shape, np.int32), np.zeros(shape, np.int32)
        first_variant, first_row = np.zeros((2, len(keys)), np.int64)
        for index in reversed(range(len(variants))):
            cases, codes = case_of_row[index], variants[index].buckets
            np.minimum.at(worst_buckets[index], cases, codes)
            failed_counts[index] = np.bincount(
                cases[(codes == UNGROUNDED) | (codes == NON_ANSWER)], minlength=len(keys)
            )
            scored_counts[index] = np.bincount(cases[is_bucketed(codes)], minlength=len(keys))
            first_variant[cases], first_row[cases] = index, np.arange(len(cases))
        return cls(
            variants=tuple(variants),
            case_indexes=tuple(case_of_row),
            worst_buckets=worst_buckets,
            failed_counts=failed_counts,
            scored_counts=scored_counts,
            first_variant=first_variant,
            first_row=first_row,
        )

    @property
    def case_count(self) -> int:
        return len(self.first_row)

    @cached_property
    def always_fails(self) -> Mask:
        """The cases on which every variant has a scored answer, and every scored answer fails."""
        always_fails: Mask = np.logical_and.reduce(
            (self.failed_counts == self.scored_counts) & (self.scored_counts > 0)
        )
        return always_fails

    @cached_property
    def has_mixed_results(self) -> Mask:
        """The cases with both failing and passing answers, across variants or samples."""
        is_mixed: Mask = np.logical_or.reduce(self.failed_counts > 0) & np.logical_or.reduce(
            self.failed_counts < self.scored_counts
        )
        return is_mixed

    @cached_property
    def failure_rates(self) -> NDArray[np.float32]:
        rates: NDArray[np.float32] = (self.failed_counts / np.maximum(self.scored_counts, 1)).astype(
            np.float32
        )
        return rates

    def find_cases_with_rows(self, rows: Sequence[Mask]) -> Mask:
        """Return the cases that have a selected row in any variant. `rows` has one mask per variant."""
        has_row = np.zeros(self.case_count, bool)
        for cases, selected in zip(self.case_indexes, rows, strict=True):
            has_row[cases[selected]] = True
        return has_row

    def sort_by_failures(self) -> Ids:
        """Return the case indexes by descending failure rate."""
        return np.argsort(-self.failure_rates.sum(axis=0), kind="stable")

    def sort_by_variant(self, variant_index: int) -> Ids:
        """Return the case indexes, ordered from worst to best for one variant."""
        return np.asarray(np.lexsort((self.worst_buckets[variant_index], -self.failure_rates[variant_index])))

    def sort_by_id(self) -> Ids:
        parts = []
        for index, variant in enumerate(self.variants):
            cases = np.flatnonzero(self.first_variant == index)
            parts.append(variant.answers["case_id"].iloc[self.first_row[cases]].set_axis(cases))
        return np.asarray(pd.concat(parts).sort_values(kind="stable").index, np.int64)

    def get_cells(self, case: int) -> list[CaseGridCell]:
        columns = (
            matrix[:, case].tolist()
            for matrix in (self.worst_buckets, self.failed_counts, self.scored_counts)
        )
        return [
            CaseGridCell(None if code == _ABSENT else BUCKETS[code], failed, scored)
            for code, failed, scored in zip(*columns, strict=True)
        ]
