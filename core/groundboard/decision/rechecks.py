"""Classify rechecked rows by the majority of the same judge's attempts."""

from typing import NamedTuple

import numpy as np

from groundboard.decision.classification import (
    CLASS_BY_CODE,
    Classification,
    Codes,
    classify_answers,
    is_bucketed,
)
from groundboard.decision.scored_variant import RecheckAttempt, ScoredVariant
from groundboard.model.arrays import Ids, Mask
from groundboard.model.buckets import RubricLevels


class MajorityVote(NamedTuple):
    classification: Classification
    has_second_attempt: Mask
    needs_third_attempt: Mask
    """The rows whose first two attempts disagree, and that have no third attempt yet."""


def classify_attempt(
    variant: ScoredVariant,
    rows: Ids,
    attempt: RecheckAttempt,
    rechecks_declines: Mask,
    by_judge: bool,
    levels: RubricLevels | None = None,
) -> Codes:
    """Return the buckets of `rows` on one recheck attempt, or UNSCORED where the attempt is incomplete.

    `rechecks_declines` marks the rows whose attempt includes the `declines` metric. `levels` is the
    rubric of the rechecking judge, and defaults to the variant's.
    """
    scores, declines = np.asarray(attempt.scores.reindex(rows), np.float64), np.full(len(rows), np.nan)
    if by_judge and variant.declines is not None:
        declines = np.where(
            rechecks_declines, attempt.declines.reindex(rows).to_numpy(), variant.declines[rows]
        )
        scores = np.where(np.isnan(declines), np.nan, scores)
    return classify_answers(
        scores,
        levels or variant.setup.levels,
        declines=declines,
        refusal=variant.refusal[rows],
        empty=variant.empty[rows],
        answerable=variant.answerable[rows],
    )


def compute_majority_vote(
    variant: ScoredVariant, rows: Ids, first: Classification, rechecks_declines: Mask, by_judge: bool
) -> MajorityVote:
    """Return the majority vote on `rows`, whose first classification is `first`.

    Attempts are compared by class, so scores of 4 and 5 agree.
    """
    recheck = next((recheck for recheck in variant.rechecks if recheck.is_same_judge), None)
    if recheck is None:
        return MajorityVote(first, variant.empty[rows], np.zeros(len(rows), bool))
    second, third = (
        classify_attempt(variant, rows, recheck.get_attempt(attempt), rechecks_declines, by_judge)
        for attempt in (2, 3)
    )
    differs = is_bucketed(second) & (CLASS_BY_CODE[second] != CLASS_BY_CODE[first.buckets])
    overruled = differs & (CLASS_BY_CODE[third] == CLASS_BY_CODE[second])
    has_no_majority = differs & ~overruled & (CLASS_BY_CODE[third] != CLASS_BY_CODE[first.buckets])
    possible = np.where(overruled, CLASS_BY_CODE[second], first.possible_classes)
    possible[has_no_majority] |= (CLASS_BY_CODE[second] | CLASS_BY_CODE[third] * is_bucketed(third))[
        has_no_majority
    ]
    classification = Classification(np.where(overruled, second, first.buckets), possible)
    return MajorityVote(classification, is_bucketed(second), differs & ~is_bucketed(third))
