"""Classify answers from their scores. Buckets are int8 codes, so that a million rows are fast to process."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from groundboard.model.arrays import Mask, Values
from groundboard.model.buckets import Bucket, RubricLevels

type Codes = NDArray[np.int8]

BUCKETS = tuple(Bucket)
CODE_BY_BUCKET = {bucket: code for code, bucket in enumerate(BUCKETS)}
UNGROUNDED, NON_ANSWER, PARTIAL, GROUNDED, CORRECT_REFUSAL, AMBIGUOUS, UNSCORED = map(
    CODE_BY_BUCKET.__getitem__, Bucket
)
RANK_BY_CODE = np.array([0, 1, 2, 3, 3, 0, 0])
"""The rank of each bucket, by code. Higher is better."""

# The verdict distinguishes three classes of answer. They are bit flags, so that a mask can list the possible
# classes of a doubtful row.
IS_UNGROUNDED, IS_DECLINED, IS_SUPPORTED = 1, 2, 4
ANY_CLASS = IS_UNGROUNDED | IS_DECLINED | IS_SUPPORTED
CLASS_BY_CODE = np.array(
    [IS_UNGROUNDED, IS_DECLINED, IS_SUPPORTED, IS_SUPPORTED, IS_DECLINED, ANY_CLASS, ANY_CLASS], np.int8
)
"""The class mask of each bucket, by code."""


class Classification(NamedTuple):
    """Each row's bucket code, and the mask of its possible classes."""

    buckets: Codes
    possible_classes: Codes

    @property
    def doubtful(self) -> Mask:
        has_several_classes: Mask = self.possible_classes & (self.possible_classes - 1) != 0
        return has_several_classes


def is_bucketed(codes: Codes) -> Mask:
    return codes < AMBIGUOUS


def get_rubric_buckets(scores: Values, levels: RubricLevels) -> Codes:
    """Return the bucket code of each score under the rubric's `levels` alone."""
    by_score = np.array([UNSCORED, *(CODE_BY_BUCKET[level] for level in levels)], np.int8)
    return by_score[np.nan_to_num(scores).astype(np.intp)]


def classify_answers(
    scores: Values,
    levels: RubricLevels,
    *,
    declines: Values | float = np.nan,
    refusal: Mask | bool = False,
    empty: Mask | bool = False,
    answerable: Mask | bool = True,
) -> Codes:
    """Return the bucket of each answer from its groundedness score. This is the only bucket rule.

    `declines` is 1 where the judge found that the answer declines, and 0 where it did not. Where it is NaN,
    `refusal`, the result of the text check, applies instead.
    """
    codes = get_rubric_buckets(scores, levels)
    is_non_answer = np.where(
        np.isnan(declines),
        # The text check never clears an answer that the judge found ungrounded.
        refusal & (codes != UNGROUNDED),
        # A judge may give a refusal any score. Only a 2 means that something unsupported was asserted.
        (declines == 1) & (scores != 2),
    )
    codes[(is_non_answer & is_bucketed(codes)) | empty] = NON_ANSWER
    return mark_correct_refusals(codes, answerable)


def find_classes_by_judge(scores: Values, levels: RubricLevels, declines: Values) -> Codes:
    """Return each row's possible classes. Where `declines` is NaN, both of its values are possible."""
    if_answered, if_declined = (
        CLASS_BY_CODE[classify_answers(scores, levels, declines=np.nan_to_num(declines, nan=value))]
        for value in (0, 1)
    )
    return if_answered | if_declined


def find_classes_by_text(
    scores: Values, levels: RubricLevels, refusal: Mask, declines: Values | None
) -> Codes:
    """Return each row's possible classes: those that the score, `refusal` or `declines` indicates."""
    possible = CLASS_BY_CODE[classify_answers(scores, levels, refusal=refusal)]
    if Bucket.NON_ANSWER in levels:
        by_score = get_rubric_buckets(scores, levels)
        possible |= CLASS_BY_CODE[by_score]
        possible[refusal] |= IS_DECLINED
        possible[~refusal & (by_score == NON_ANSWER)] |= IS_SUPPORTED
    if declines is not None:
        possible |= CLASS_BY_CODE[classify_answers(scores, levels, declines=np.nan_to_num(declines))]
    return possible


def mark_correct_refusals(codes: Codes, answerable: Mask | bool) -> Codes:
    """Return `codes` with each non-answer to an unanswerable case changed to CORRECT_REFUSAL."""
    return np.where((codes == NON_ANSWER) & np.logical_not(answerable), np.int8(CORRECT_REFUSAL), codes)


def decode_buckets(codes: Codes) -> pd.Categorical[str]:
    return pd.Categorical.from_codes(codes, pd.Index([bucket.value for bucket in BUCKETS]))
