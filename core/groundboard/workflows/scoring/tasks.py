"""Plan the calls for one metric: the rows whose result is not in the store."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache, partial
from threading import Event
from typing import TYPE_CHECKING, Self, override

import numpy as np
import pandas as pd

from groundboard.clients.service import StatusCallback
from groundboard.model.arrays import Mask
from groundboard.model.catalog import Scoring
from groundboard.model.hashing import hash_values
from groundboard.model.input_hashes import (
    compute_input_hashes,
    get_input_fields,
    has_inputs,
    select_sample_rows,
)
from groundboard.model.metrics import CONVERSATION, DECLINES, GROUNDEDNESS, Metric
from groundboard.model.outcomes import Failure, Outcome, Usage, estimate_tokens
from groundboard.model.settings import MetricSection
from groundboard.runner.batches.task import BatchableTask
from groundboard.scorers.base import HasPrerequisites, Preloadable, Scorer, ScoringCall
from groundboard.scorers.factory import ScorerFactory
from groundboard.store.database import Store
from groundboard.store.judgements import (
    JudgementPurpose,
    NewJudgement,
    add_judgements,
    find_judgements,
    read_judgements,
)
from groundboard.store.runs import read_mean_reply_tokens
from groundboard.workflows.scoring.calls import add_conversation_columns, build_metric_calls

if TYPE_CHECKING:
    from groundboard.scorers.chat.batch import BatchJudge

_MAX_SAMPLE_SIZE = 2**31 - 1  # The maximum of the store's INTEGER column.
_KINDS_BY_PRIORITY = ("judged", "service", "computed", "code")


@dataclass(frozen=True, kw_only=True, eq=False)
class MetricTask(BatchableTask):
    """The calls for one metric. Their outcomes are stored as judgements.

    `pending` also has each call's `variant_index`, `position` and text ids, and the previous
    `judgement`
    and its `failure` cause.
    """

    service: Scorer
    scorer_factory: ScorerFactory
    metric: Metric
    scoring: Scoring
    purpose: JudgementPurpose
    get_mean_reply_tokens: Callable[[], float | None]
    """Returns the mean token count of this judge's previous replies. It is read lazily."""

    @classmethod
    @override
    def build_calls(cls, tasks: Sequence[Self]) -> Iterator[ScoringCall]:
        return build_metric_calls(tasks[0].store, [(task.metric, task.pending) for task in tasks])

    @override
    def find_finished_calls(self) -> Mask:
        stored = find_judgements(
            self.store, self.scorer_hash, self.pending["input_hash"].to_numpy(), self.purpose
        )
        is_newer: Mask = stored["judgement"].to_numpy() != self.pending["judgement"].to_numpy()
        return find_final_judgements(stored) & is_newer

    @override
    def save_outcomes(
        self, store: Store, outcomes: Sequence[tuple[int, Outcome, datetime]], run_id: int
    ) -> None:
        judgements = [NewJudgement(self.scorer_hash, *outcome) for outcome in outcomes]
        add_judgements(store, judgements, run_id=run_id, purpose=self.purpose)

    @override
    def check_prerequisites(self) -> None:
        if isinstance(self.service, HasPrerequisites):
            self.service.check_prerequisites(self.metric)

    @override
    def preload_modules(self) -> None:
        if isinstance(self.service, Preloadable):
            self.service.preload_modules()

    @override
    def estimate_usage(self, calls: int, characters: int) -> Usage:
        usage = self.service.estimate_usage(self.metric, calls, characters)
        if calls and self.uses_tokens and (mean_tokens := self.get_mean_reply_tokens()):
            return usage._replace(completion_tokens=round(calls * mean_tokens))
        return usage

    @override
    def fill_missing_usage(self, call: ScoringCall, outcome: Outcome) -> Outcome:
        if isinstance(outcome, Failure) and outcome.raw_reply is None:
            return outcome  # There was no reply, so no tokens were billed.
        if outcome.usage.prompt_tokens and not outcome.raw_reply:
            return outcome  # The reply is empty, so zero completion tokens is correct.
        reported, estimated = outcome.usage, self.service.estimate_usage(self.metric, 1, call.character_count)
        completion_tokens = estimate_tokens(len(outcome.raw_reply or "")) + 1
        if self.setup.reasoning or not outcome.raw_reply:  # Reasoning tokens are billed but not returned.
            completion_tokens = max(completion_tokens, estimated.completion_tokens)
        usage = reported._replace(
            prompt_tokens=reported.prompt_tokens or estimated.prompt_tokens,
            completion_tokens=reported.completion_tokens or completion_tokens,
        )
        return replace(outcome, usage=usage)

    @override
    def get_retried_hashes(self, cause: str) -> set[int]:
        return set(self.pending["input_hash"][self.pending["failure"] == cause].tolist())

    @property
    @override
    def can_batch(self) -> bool:
        return self.setup.is_hosted and self.purpose == "score"

    @override
    def open_batch_judge(
        self, deployment: str | None, stop_event: Event, report_delay: StatusCallback
    ) -> BatchJudge:
        from groundboard.scorers.chat.batch import BatchJudge, get_batch_config  # Slow to import.

        return BatchJudge(
            get_batch_config(self.service, deployment),
            self.scorer_factory.settings.get_metric,
            stop_event,
            report_delay,
        )


def build_scoring(metric: Metric, scorer_factory: ScorerFactory, sample: int | None = None) -> Scoring:
    method = scorer_factory.get_scorer(metric).get_method(metric)
    size = sample or scorer_factory.settings.metrics.get(metric.name, MetricSection()).sample
    return Scoring(
        metric=metric.name,
        setup=scorer_factory.get_metric_setup(metric),
        scorer_hash=hash_values(metric.name, method.rubric, *method.scorer),
        rubric=method.rubric,
        sample_size=min(size, _MAX_SAMPLE_SIZE)
        if size and metric.name not in (GROUNDEDNESS, DECLINES)
        else None,
    )


def plan_task(
    store: Store,
    scorer_factory: ScorerFactory,
    metric: Metric,
    answer_tables: Sequence[pd.DataFrame],
    *,
    sample: int | None = None,
    refresh: bool = False,
    retry_failed: bool = False,
    served_model: str | None = None,
    purpose: JudgementPurpose = "score",
) -> MetricTask:
    """Plan the calls for rows that have no result, or only a transient failure.

    `refresh` repeats every call. `retry_failed` also repeats permanent failures. `served_model` also
    repeats the calls that any other model served.
    """
    scoring = build_scoring(metric, scorer_factory, sample)
    rows = pd.concat(
        [
            _select_scorable_rows(answers, metric, scoring.sample_size).assign(variant_index=np.int16(index))
            for index, answers in enumerate(answer_tables)
        ]
    )
    call_indexes, input_hashes = pd.factorize(rows["input_hash"].to_numpy())
    # Calls are numbered in order of appearance, so the running maximum increases at each call's first row.
    unique_rows = rows[np.diff(np.maximum.accumulate(call_indexes), prepend=-1) > 0]
    stored = find_judgements(store, scoring.scorer_hash, input_hashes, purpose)
    is_scored = stored["score"].notna().to_numpy()
    is_pending = (
        np.ones(len(stored), bool)
        if refresh
        else ~(is_scored if retry_failed else find_final_judgements(stored))
    )
    if served_model and metric.kind == "judged":
        models = stored["served_model"]
        is_pending |= is_scored & (models.notna() & (models != served_model)).to_numpy()

    is_failed = ~is_scored & ~is_pending
    row_counts = np.bincount(call_indexes, minlength=len(input_hashes))
    is_shared = is_pending & (row_counts > 1)
    variant_indexes = rows["variant_index"].to_numpy()
    scored_counts = np.bincount(variant_indexes, is_scored[call_indexes])
    has_unscored_variant = bool(np.any((np.bincount(variant_indexes) > 0) & (scored_counts == 0)))
    is_hosted, is_service = scoring.setup.is_hosted, metric.kind == "service"
    all_failed = purpose == "score" and is_failed.any() and not is_scored.any()
    return MetricTask(
        name=metric.name,
        service=scorer_factory.get_scorer(metric),
        scorer_hash=scoring.scorer_hash,
        pending=unique_rows.assign(judgement=stored["judgement"].to_numpy(), failure=stored["failure"].array)[
            is_pending
        ],
        row_count=len(rows),
        cached_count=int(row_counts[~is_failed].sum() - is_pending.sum()),
        duplicate_counts=dict(
            zip(input_hashes[is_shared].tolist(), (row_counts[is_shared] - 1).tolist(), strict=True)
        ),
        previous_failures=Counter(stored["failure"][is_failed]),
        has_unscored_variant=has_unscored_variant and purpose == "score",
        example_failure=_read_first_failure(store, stored[is_failed]) if all_failed else None,
        price=scorer_factory.settings.prices.get(scoring.setup.deployment or ""),
        # The service needs one call per component of a metric, such as each harm category.
        calls_per_row=(len(metric.parts) or 1) if is_service else int(is_hosted),
        uses_tokens=is_hosted,
        setup=scoring.setup,
        priority=_KINDS_BY_PRIORITY.index(metric.kind),
        store=store,
        scorer_factory=scorer_factory,
        metric=metric,
        scoring=scoring,
        purpose=purpose,
        get_mean_reply_tokens=cache(partial(read_mean_reply_tokens, store, scoring.scorer_hash)),
    )


def find_final_judgements(stored: pd.DataFrame) -> Mask:
    """Return a mask of the `stored` rows that have a score or a permanent failure, so need no call."""
    return (stored["score"].notna() | stored["permanent"]).to_numpy()


def _read_first_failure(store: Store, failed: pd.DataFrame) -> Failure:
    (judgement,) = read_judgements(store, failed["position"].to_numpy()[:1].tolist()).values()
    return Failure(cause=judgement.failure or "", detail=judgement.reason, permanent=True)


def _select_scorable_rows(answers: pd.DataFrame, metric: Metric, sample: int | None) -> pd.DataFrame:
    fields = list(get_input_fields(metric))
    rows = answers[["position", *fields]].assign(
        input_hash=compute_input_hashes(answers, metric),
        size=sum(answers[f"{field}_size"].to_numpy() for field in fields),
    )
    if metric.level == CONVERSATION and len(rows):
        rows = add_conversation_columns(rows, answers, metric)
    return rows[has_inputs(answers, metric) & select_sample_rows(answers, sample)]
