"""The full details of one row, for display."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
import orjson
import pandas as pd

from groundboard.decision.classification import BUCKETS
from groundboard.decision.comparison import Comparison
from groundboard.decision.scored_variant import Recheck, ScoredVariant
from groundboard.decision.secondary_metrics import find_short_rows, list_metrics
from groundboard.model.arrays import Ids
from groundboard.model.buckets import Bucket
from groundboard.model.chunks import Chunk, parse_declared_chunks
from groundboard.model.metrics import DECLINES, GROUNDEDNESS, HEADLINE_METRICS

EMPTY_ANSWER_REASON = "The answer is empty, so it was scored by rule, without a call."


class StoredJudgement(Protocol):
    """The parts of a stored judgement that are not in a variant's arrays."""

    @property
    def failure(self) -> str | None: ...
    @property
    def reason(self) -> str: ...
    @property
    def parts(self) -> dict[str, float]: ...
    @property
    def raw_reply(self) -> str | None: ...


@dataclass(frozen=True, kw_only=True)
class MetricDetail:
    """One metric's score and reason for one answer."""

    metric: str
    score: float | None
    reason: str
    parts: dict[str, float]
    raw_reply: str | None
    """Set only if the reply could not be parsed as a score."""
    is_too_short: bool
    """Whether this is a style metric and the answer is too short to rate reliably."""


@dataclass(frozen=True, kw_only=True)
class AttemptDetail:
    """A judge's score and reason on one recheck attempt."""

    number: int
    """The attempt number: 2 or 3."""
    other_judge: str | None
    """The judge's label if it is not the original judge. The attempt then does not affect the verdict."""
    metric: str
    score: float
    reason: str


@dataclass(frozen=True, kw_only=True)
class RowDetail:
    variant: str
    row: int
    id: str
    sample: str
    """Empty if the variant has one answer per case."""
    category: str
    answerable: bool
    query: str
    context: str
    chunks: tuple[Chunk, ...] = ()
    """Empty if the context is plain text."""
    response: str | None
    ground_truth: str
    extra: dict[str, Any]
    """The case's additional fields."""
    details: dict[str, Any]
    """The answer's additional fields, such as its latency."""
    bucket: Bucket
    disputed: bool
    by_screen: bool
    metric_details: dict[str, MetricDetail]
    attempts: tuple[AttemptDetail, ...]


@dataclass(frozen=True, kw_only=True)
class MovedRow:
    """One case in both variants, with the buckets that the comparison assigns to it."""

    rows: tuple[RowDetail, RowDetail]
    """The baseline's row and the candidate's. With samples, the pair that best represents the move."""
    samples: tuple[tuple[RowDetail, ...], ...]
    """All samples of each variant. Empty if each case has one sample."""
    sample_change: str
    recheck: str | None
    """`confirmed` or `unstable`."""
    final_buckets: tuple[Bucket, Bucket]
    """The buckets that the verdict uses, after any recheck."""

    @classmethod
    def from_comparison(
        cls, comparison: Comparison, case: int, baseline: Sequence[RowDetail], candidate: Sequence[RowDetail]
    ) -> Self:
        """Build the row from all samples of `case` in `baseline` and in `candidate`."""
        index, final = comparison.representative_rows[case], comparison.final_classifications
        before, after = (
            replace(
                next(detail for detail in details if detail.row == rows[index]),
                bucket=BUCKETS[codes[case]],
                disputed=bool(comparison.disputed[case])
                and int(classification.possible_classes[index]).bit_count() > 1,
            )
            for details, rows, codes, classification in zip(
                (baseline, candidate),
                comparison.row_indexes,
                (comparison.before, comparison.after),
                final,
                strict=True,
            )
        )
        recheck = (
            ("confirmed" if comparison.upheld_rows[index] else "unstable")
            if comparison.rechecked[index]
            else None
        )
        return cls(
            rows=(before, after),
            samples=(tuple(baseline), tuple(candidate)) if comparison.sample_changes else (),
            sample_change=comparison.format_sample_change(case),
            recheck=recheck,
            final_buckets=(BUCKETS[final[0].buckets[index]], BUCKETS[final[1].buckets[index]]),
        )


def find_recheck_judgements(
    variant: ScoredVariant, row: int
) -> Iterator[tuple[Recheck, str, int, pd.DataFrame]]:
    """Yield the recheck, metric, attempt number and table of each recheck score of `row`."""
    for recheck in variant.rechecks:
        for (metric, attempt_number), table in sorted(
            recheck.judgements.items(), key=lambda entry: entry[0][1]
        ):
            if row in table.index:
                yield recheck, metric, attempt_number, table


def build_row_detail(
    variant: ScoredVariant,
    row: int,
    answer: pd.Series[int],
    texts: Mapping[int, str],
    judgements: Mapping[int, StoredJudgement],
) -> RowDetail:
    """Build the details of `row`.

    `answer` is that row of `variant.answers`. `texts` and `judgements` map its ids to their values.
    """
    metric_details = (
        _build_metric_detail(
            variant, row, metric, judgements.get(variant.get_judgements(metric)["judgement"].iat[row])
        )
        for metric in dict.fromkeys([GROUNDEDNESS, DECLINES, *list_metrics([variant])])
    )
    return RowDetail(
        variant=variant.name,
        row=row,
        id=str(answer["case_id"]),
        sample=str(answer["sample"]) if variant.is_sampled else "",
        details=orjson.loads(texts[answer["details"]] or "{}"),
        category=str(answer["category"]),
        answerable=bool(answer["answerable"]),
        query=texts[answer["query"]],
        context=texts[answer["context"]],
        chunks=parse_declared_chunks(texts[answer["context"]], texts[answer["chunks"]]),
        response=None if answer["missing"] else texts[answer["response"]],
        ground_truth=texts[answer["ground_truth"]],
        extra=orjson.loads(texts[answer["extra"]] or "{}"),
        bucket=BUCKETS[variant.buckets[row]],
        disputed=bool(variant.disputed[row]),
        by_screen=variant.setup.is_screen,
        metric_details={
            detail.metric: detail for detail in metric_details if detail.score is not None or detail.reason
        },
        attempts=tuple(
            AttemptDetail(
                number=attempt_number,
                other_judge=None if recheck.is_same_judge else recheck.label,
                metric=metric,
                score=float(table["score"][row]),
                reason=judgements[table["judgement"][row]].reason,
            )
            for recheck, metric, attempt_number, table in find_recheck_judgements(variant, row)
        ),
    )


def _build_metric_detail(
    variant: ScoredVariant, row: int, metric: str, judgement: StoredJudgement | None
) -> MetricDetail:
    value = float(variant.get_values(metric)[row])
    reason = _format_reason(judgement)
    if judgement is None and metric == GROUNDEDNESS:
        reason = (
            f"Unscored: {variant.unscored_causes[row]}."
            if row in variant.unscored_causes.index
            else EMPTY_ANSWER_REASON
        )
    return MetricDetail(
        metric=metric,
        score=None if np.isnan(value) else value,
        reason=reason,
        parts=judgement.parts if judgement else {},
        raw_reply=judgement.raw_reply if judgement and judgement.failure else None,
        is_too_short=variant.get_metric(metric).is_style and bool(find_short_rows(variant)[row]),
    )


def _format_reason(judgement: StoredJudgement | None) -> str:
    if judgement is None:
        return ""
    return (
        f"Unscored: {judgement.failure}. {judgement.reason}".strip()
        if judgement.failure
        else judgement.reason
    )


def format_reasons(
    variant: ScoredVariant, rows: Ids, metric: str, judgements: Mapping[int, StoredJudgement]
) -> list[str | None]:
    """Return the reason for each row's score or failure, or None if the row has neither."""
    ids = variant.get_judgements(metric)["judgement"].to_numpy()[rows]
    is_scored_by_rule = variant.empty[rows] & (metric in HEADLINE_METRICS)
    return [
        _format_reason(judgements.get(key)) or (EMPTY_ANSWER_REASON if empty else None)
        for key, empty in zip(ids.tolist(), is_scored_by_rule, strict=True)
    ]
