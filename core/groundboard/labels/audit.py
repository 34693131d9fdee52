"""A blind random audit of the judge, which includes the rows that it passed.

Each stratum (flagged and passed) has a fixed random order, and its sample is the longest prefix in
which every row has a verdict. The sample is therefore random whenever people stop, whoever gave the
verdicts, and however many hand-picked rows also have one.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import override

import numpy as np
import pandas as pd

from groundboard.decision.classification import UNGROUNDED, is_bucketed
from groundboard.decision.scored_variant import ScoredVariant
from groundboard.labels.labeling import LabelQueue
from groundboard.labels.patterns import normalize_name
from groundboard.model.arrays import Ids
from groundboard.model.errors import InputError
from groundboard.model.formatting import format_count
from groundboard.model.hashing import combine_hashes, hash_values
from groundboard.model.input_hashes import compute_row_keys
from groundboard.readers.files.errors import quote_value
from groundboard.store.labels import Label, LabelRepository

MIN_FLAGGED_PROPORTION = 0.4
"""The minimum proportion of flagged rows in the queue.

It reaches `MIN_FAILURE_COUNT` quickly, and leaves most of the queue for finding false negatives.
"""


class AuditVerdict(StrEnum):
    """A person's verdict on an answer."""

    GROUNDED = "grounded"
    UNGROUNDED = "ungrounded"
    UNSURE = "unsure"


_VERDICTS_BY_NAME = {
    # As on the scoreboard, a partial answer or a non-answer is not ungrounded.
    **dict.fromkeys(
        ("grounded", "supported", "faithful", "pass", "partial", "non answer"), AuditVerdict.GROUNDED
    ),
    **dict.fromkeys(
        ("ungrounded", "not grounded", "unsupported", "unfaithful", "fail"), AuditVerdict.UNGROUNDED
    ),
    **dict.fromkeys(("unsure", "cannot tell"), AuditVerdict.UNSURE),
}


def parse_audit_verdict(name: str) -> AuditVerdict:
    if normalize_name(name) not in _VERDICTS_BY_NAME:
        raise InputError(f"There is no verdict {quote_value(name)}. Write grounded, ungrounded or unsure.")
    return _VERDICTS_BY_NAME[normalize_name(name)]


class Audit(LabelQueue):
    kind = "verdict"

    def __init__(self, variant: ScoredVariant, repository: LabelRepository) -> None:
        super().__init__(variant, repository)
        answers, has_bucket = variant.answers, is_bucketed(variant.buckets)
        # People rate refusals inconsistently. A refusal has no claims, so it cannot be ungrounded.
        has_claims = has_bucket & ~variant.refusal & ~variant.empty
        self.refusal_count = int(np.count_nonzero(has_bucket & ~has_claims))
        salt = np.full(len(answers), hash_values("audit"), np.int64)
        random_keys = combine_hashes([compute_row_keys(answers), salt]).view(np.uint64) / 2.0**64
        rows = np.flatnonzero(has_claims)
        rows = rows[np.argsort(random_keys[rows], kind="stable")]
        is_flagged = variant.buckets[rows] == UNGROUNDED
        self.flagged_rows: Ids = rows[is_flagged]
        self.passed_rows: Ids = rows[~is_flagged]
        """Both strata are in sampling order."""
        # The strata are interleaved at random, so a row's position does not reveal the judge's verdict.
        flagged_proportion = max(MIN_FLAGGED_PROPORTION, len(self.flagged_rows) / max(len(rows), 1))
        stratum_scale = np.where(
            is_flagged,
            len(self.flagged_rows) / flagged_proportion,
            len(self.passed_rows) / max(1 - flagged_proportion, 1e-9),
        )
        self.audit_order: Ids = rows[np.argsort(random_keys[rows] * stratum_scale, kind="stable")]

    def reserve_next_row(self, author: str | None) -> int | None:
        """Return the next row, and reserve it for `author` until it has a verdict. None reserves nothing.

        Rows cannot be skipped, which would bias the sample: record the verdict `unsure` instead.
        """
        labels = self.labels
        unlabeled_rows = (int(row) for row in self.audit_order if self.answer_keys[row] not in labels)
        if author is None:
            return next(unlabeled_rows, None)
        reserved_row = self._get_reserved_row(author)
        return self._reserve_row(unlabeled_rows if reserved_row is None else [reserved_row], author)

    @override
    def undo_last_label(self, author: str) -> int | None:
        """Undo the author's last verdict, and make its row the author's next."""
        row = super().undo_last_label(author)
        return row if row is None else self._reserve_row([row], author)

    @property
    def progress_text(self) -> str:
        """The count of all verdicts. The size of the random sample would reveal a row's stratum."""
        audited_count = np.count_nonzero(pd.Index(self.answer_keys[self.audit_order]).isin(list(self.labels)))
        return f"{audited_count:,} of {format_count(len(self.audit_order), 'row')} audited"

    def record_verdict(self, row: int, verdict: str, *, author: str, note: str = "") -> Label:
        return self._save_label(row, author, parse_audit_verdict(verdict).value, note)

    def get_random_sample(self, stratum: Ids, labels: Mapping[int, Label]) -> Ids:
        """Return the rows of `stratum` before the first one without a verdict."""
        unlabeled_indexes = (
            index for index, row in enumerate(stratum) if self.answer_keys[row] not in labels
        )
        return stratum[: next(unlabeled_indexes, None)]
