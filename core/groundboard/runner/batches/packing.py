"""Select the calls for the next batch."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from groundboard.runner.batches.task import BatchableTask
from groundboard.runner.failure_monitor import MAX_INITIAL_FAILURES
from groundboard.runner.task import count_pending_calls
from groundboard.store.batches import has_scores
from groundboard.store.database import Store

TRIAL_CALL_COUNT = MAX_INITIAL_FAILURES
# A trial adds a second wait, which is not worthwhile for this many calls or fewer.
_MAX_CALLS_WITHOUT_TRIAL = 100


class TrialBatchTracker:
    """Tracks the small first batch of a judge that has never scored, since a batch cannot be stopped
    early.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self.reply_counts: Counter[str] = Counter()
        """By metric. An inconclusive trial, for example with content-filtered rows, is repeated once."""

    def select_untried_tasks(self, tasks: Iterable[BatchableTask]) -> list[BatchableTask]:
        """Return the tasks that need a trial batch before their other calls are submitted."""
        untried = [
            task
            for task in tasks
            if len(task.pending)
            and self.reply_counts[task.name] < 2 * TRIAL_CALL_COUNT
            and not has_scores(self._store, task.scorer_hash)
        ]
        call_count = count_pending_calls(untried) + sum(self.reply_counts[task.name] for task in untried)
        return untried if call_count > _MAX_CALLS_WITHOUT_TRIAL else []


def select_first_calls(tasks: Sequence[BatchableTask], limit: int) -> list[BatchableTask]:
    """Select `limit` calls in case order, so that an early stop leaves cases complete for all variants."""
    positions = np.concatenate([task.pending["position"].to_numpy() for task in tasks])
    is_selected = np.zeros(len(positions), bool)
    is_selected[np.argsort(positions, kind="stable")[:limit]] = True
    masks = np.split(is_selected, np.cumsum([len(task.pending) for task in tasks])[:-1])
    return [task.select_calls(mask) for task, mask in zip(tasks, masks, strict=True)]


def select_trial_calls(task: BatchableTask) -> BatchableTask:
    """Select `TRIAL_CALL_COUNT` calls of `task`, preferring those that have not failed before."""
    is_selected = np.zeros(len(task.pending), bool)
    is_selected[np.argsort(task.pending["failure"].notna().to_numpy(), kind="stable")[:TRIAL_CALL_COUNT]] = (
        True
    )
    return task.select_calls(is_selected)
