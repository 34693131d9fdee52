"""Adjudication: a person's verdict on the rows that the judge left unscored or disputed."""

from collections.abc import Iterable

import numpy as np

from groundboard.decision.classification import (
    CLASS_BY_CODE,
    CODE_BY_BUCKET,
    IS_DECLINED,
    IS_SUPPORTED,
    IS_UNGROUNDED,
)
from groundboard.labels.labeling import LabelQueue
from groundboard.labels.patterns import normalize_name
from groundboard.model.arrays import Ids
from groundboard.model.buckets import Bucket
from groundboard.model.errors import InputError
from groundboard.readers.files.errors import quote_value
from groundboard.store.labels import Label, LabelRepository

ADJUDICATION_BUCKETS = (Bucket.UNGROUNDED, Bucket.NON_ANSWER, Bucket.GROUNDED)
# An audit's "grounded" means only that nothing is unsupported, which is also true of a refusal.
_CLASSES_BY_AUDIT_VERDICT = {"ungrounded": IS_UNGROUNDED, "grounded": IS_DECLINED | IS_SUPPORTED}


def get_human_verdict_classes(repository: LabelRepository) -> dict[int, int]:
    """Return, by answer key, the bit mask of the classes that human verdicts allow."""
    classes_from_audit = {
        key: _CLASSES_BY_AUDIT_VERDICT[label.value]
        for key, label in repository.get_current_labels("verdict").items()
        if label.value in _CLASSES_BY_AUDIT_VERDICT
    }
    return classes_from_audit | {
        key: int(CLASS_BY_CODE[CODE_BY_BUCKET[Bucket(label.value)]])
        for key, label in repository.get_current_labels("bucket").items()
    }


class Adjudication(LabelQueue):
    kind = "bucket"

    def build_queue(self, extra_rows: Iterable[int] = ()) -> Ids:
        """Return the rows to adjudicate. `extra_rows` adds those that are doubtful only in a comparison."""
        variant = self.variant
        doubtful = variant.classification.doubtful | variant.completeness_unscored
        doubtful[list(extra_rows)] = True
        return np.flatnonzero(doubtful & ~variant.missing)

    def adjudicate_row(self, row: int, bucket: str, *, author: str, note: str = "") -> Label:
        """Record `bucket` for `row`. It applies only to a doubtful row, and never overrides a clear score."""
        selected_bucket = next(
            (choice for choice in ADJUDICATION_BUCKETS if normalize_name(choice) == normalize_name(bucket)),
            None,
        )
        if selected_bucket is None:
            raise InputError(
                f"A row is adjudicated as ungrounded, non-answer or grounded, not {quote_value(bucket)}."
            )
        if self.variant.missing[row]:
            raise InputError(
                f"{self.variant.name} has no answer to {self.variant.get_case_id(row)}. Add one."
            )
        return self._save_label(row, author, selected_bucket.value, note)
