"""Judge calls through the Batch API. A batch is submitted once, and any later command can collect it."""

from collections.abc import Sequence

from groundboard.runner.batches.task import BatchableTask
from groundboard.runner.plan import Plan
from groundboard.runner.task import count_pending_calls
from groundboard.store.batches import StoredBatch, read_open_batches


def select_batchable_tasks(plan: Plan) -> list[BatchableTask]:
    return [task for task in plan.tasks if isinstance(task, BatchableTask) and task.can_batch]


def read_open_batches_for_tasks(tasks: Sequence[BatchableTask]) -> list[StoredBatch]:
    """Return the unfinished batches for the scorers of `tasks`, whichever rows they contain."""
    return read_open_batches(tasks[0].store, {task.scorer_hash for task in tasks}) if tasks else []


def needs_batch_queue(plan: Plan, tasks: Sequence[BatchableTask]) -> bool:
    """Return whether there is a batch to submit or to collect."""
    return bool((plan.batch_options and count_pending_calls(tasks)) or read_open_batches_for_tasks(tasks))
