"""A run's batch queue: collect the batches that have ended and, with `--batch`, submit the other calls."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from threading import Event

import numpy as np

from groundboard.clients.retry import CallError, ErrorKind, RetryPolicy, RetryState
from groundboard.clients.service import StatusCallback
from groundboard.model.clock import get_utc_now
from groundboard.model.errors import JudgeUnavailableError, SettingsError
from groundboard.model.formatting import format_count
from groundboard.model.hashing import generate_random_id
from groundboard.runner.batches import read_open_batches_for_tasks
from groundboard.runner.batches.packing import (
    TRIAL_CALL_COUNT,
    TrialBatchTracker,
    select_first_calls,
    select_trial_calls,
)
from groundboard.runner.batches.submitter import BatchStatus, BatchSubmitter, open_temporary_file
from groundboard.runner.batches.task import BatchableTask
from groundboard.runner.plan import BatchOptions
from groundboard.runner.recorder import RunRecorder
from groundboard.runner.task import count_pending_calls
from groundboard.scorers.base import ScoringCall
from groundboard.scorers.chat import batch as batch_module  # MAX_BATCH_CALLS is read at call time.
from groundboard.scorers.chat.batch import BatchResult
from groundboard.store.batches import StoredBatch, read_final_judgement_ids, read_open_batches
from groundboard.store.call_locks import lock_calls

INITIAL_POLL_INTERVAL_SECONDS = 1.0
# This limits the interval to 60 seconds, which Azure recommends.
_MAX_POLL_BACKOFF_FACTOR = 60
_OUTAGE_ERROR = CallError(ErrorKind.TRANSIENT, "the Batch API is not answering", "")


class BatchQueue:
    """Schedules calls into batches. The `RunRecorder` handles call locks, the budget and writes."""

    def __init__(
        self,
        recorder: RunRecorder,
        tasks: Sequence[BatchableTask],
        batch_options: BatchOptions | None,
        stop_event: Event,
        report_delay: StatusCallback,
    ) -> None:
        """If `batch_options` is None, the queue collects existing batches and submits none."""
        self._recorder, self._batch_options = recorder, batch_options
        self._stop_event, self._report_delay = stop_event, report_delay
        self._store, self._progress = recorder.store, recorder.progress
        self._should_wait = bool(batch_options and batch_options.wait)
        self._pending = {task.name: task for task in tasks}
        """The calls with no outcome yet, including those in a batch, by task name."""
        self._running: dict[StoredBatch, BatchStatus] = {}
        self._trial_tracker = TrialBatchTracker(self._store)
        self._started_at = get_utc_now()
        self._max_batch_size: int | None = None
        self._is_queue_full = self._is_halted = self._has_lock_conflict = False
        self._poll_interval = INITIAL_POLL_INTERVAL_SECONDS
        # Polling can take hours, so it has no timeout and survives an outage of minutes.
        self._retry_policy = RetryPolicy(initial_delay=2 * INITIAL_POLL_INTERVAL_SECONDS, timeout=math.inf)
        self._outage_retry_state = RetryState()
        self._resume_batches()
        self._judge = tasks[0].open_batch_judge(
            batch_options.deployment if batch_options else None, stop_event, report_delay
        )
        self._submitter = BatchSubmitter(recorder, self._judge, self._count_results)
        self._progress.is_waiting_for_batches = bool(batch_options)

    def close(self) -> None:
        self._progress.is_waiting_for_locks = self._progress.is_waiting_for_batches = False
        self._judge.client.close()

    def process_batches(self) -> float | None:
        """Collect and submit batches. Return the seconds until the next poll, or None when done."""
        try:
            self._poll_batches()
            while self._batch_options and self._submit_next_batch():
                self._update_progress()
        except JudgeUnavailableError:
            if self._stop_event.is_set():
                return None
            retry_delay = self._retry_policy.compute_retry_delay(_OUTAGE_ERROR, self._outage_retry_state)
            if retry_delay is None or not (self._should_wait and count_pending_calls(self._tasks)):
                raise
            self._report_delay(_OUTAGE_ERROR.summary)
            return retry_delay
        self._report_delay("")
        self._update_progress()
        if self._has_lock_conflict:
            return INITIAL_POLL_INTERVAL_SECONDS
        can_send_more = (
            self._running
            and count_pending_calls(self._tasks)
            and not (self._is_halted or self._progress.stop_reason)
        )
        if not (self._should_wait and (self._progress.batched_count or can_send_more)):
            return None
        interval = self._poll_interval
        self._poll_interval = min(2 * interval, _MAX_POLL_BACKOFF_FACTOR * INITIAL_POLL_INTERVAL_SECONDS)
        return interval

    def list_unsent_tasks(self) -> list[BatchableTask]:
        """Return the calls that have no outcome and are in no batch."""
        return [task.select_calls(~task.find_calls_in_batches(list(self._running))) for task in self._tasks]

    @property
    def _tasks(self) -> list[BatchableTask]:
        return list(self._pending.values())

    def _count_pending_calls(self, batch: StoredBatch) -> int:
        """Return how many of this run's pending calls are in `batch`."""
        return sum(int(task.find_calls_in_batches([batch]).sum()) for task in self._tasks)

    def _resume_batches(self) -> None:
        """Resume from the batches of a previous command, so that even `--refresh` pays only once per call."""
        previous_batches = list(filter(self._count_pending_calls, read_open_batches_for_tasks(self._tasks)))
        if not previous_batches:
            return
        self._started_at = min(batch.started_at for batch in previous_batches)
        self._max_batch_size = min(
            (batch.max_calls for batch in previous_batches if batch.max_calls), default=None
        )
        for task in self._tasks:
            is_finished = task.pending["judgement"].isin(
                read_final_judgement_ids(self._store, task.scorer_hash, self._started_at)
            )
            self._mark_cached(task.select_calls(is_finished.to_numpy()))

    def _mark_cached(self, finished: BatchableTask) -> None:
        self._progress.add_cache_hits(len(finished.pending))
        self._remove_pending(finished)

    def _remove_pending(self, finished: BatchableTask) -> None:
        self._pending[finished.name] = self._pending[finished.name].exclude_calls(
            finished.pending["input_hash"]
        )

    def _poll_batches(self) -> None:
        previously_running = self._running
        statuses = {batch: self._poll_batch(batch) for batch in read_open_batches_for_tasks(self._tasks)}
        self._running = {batch: status for batch, status in statuses.items() if status.is_active}
        if ended_ids := {batch.id for batch in previously_running} - {batch.id for batch in self._running}:
            for task in self._tasks:  # Another command may have collected them.
                self._mark_cached(task.select_calls(task.find_finished_calls()))
        rejected = {batch: status for batch, status in statuses.items() if status.state == "queue_full"}
        has_freed_capacity = bool(ended_ids - {batch.id for batch in rejected}) or any(
            status.state == "collected" for status in statuses.values()
        )
        self._is_queue_full &= not has_freed_capacity
        if any("submitted" in batch.steps for batch in self._running):
            self._outage_retry_state = RetryState()
        if not self._batch_options:  # A live run makes the calls that a batch left unanswered.
            for status in statuses.values():
                self._progress.add_warning(status.error)
            return
        for status in statuses.values():
            if status.state == "incomplete":
                self._is_halted = True
                if status.error:
                    raise SettingsError(status.error)
        self._recorder.failure_monitor.check_limits()
        if rejected and not has_freed_capacity:
            self._handle_full_queue(*min(rejected.items(), key=lambda entry: entry[0].call_count))

    def _poll_batch(self, batch: StoredBatch) -> BatchStatus:
        with lock_calls(self._store, np.array([batch.id])) as (is_locked,):
            if not is_locked:
                return BatchStatus("validating")
            # Reload it, because another command may have recorded further steps.
            current = read_open_batches(self._store, batch.scorer_hashes.values(), batch.id)
            if not current:
                return BatchStatus("running")  # The next poll counts the results that were collected.
            batch.steps.update(current[0].steps)
            if self._count_pending_calls(batch):
                return self._submitter.poll_batch(batch)
            try:
                status = self._submitter.poll_batch(batch)
            except (SettingsError, JudgeUnavailableError) as error:
                status = BatchStatus("dropped", error=str(error))
            # The batch has none of this run's calls, so its errors are only warnings here.
            self._progress.add_warning(status.error)
            return status if status.is_active or status.state == "collected" else BatchStatus("dropped")

    def _count_results(self, results: list[BatchResult]) -> None:
        for task in self._tasks:
            outcomes = {result.input_hash: result.outcome for result in results if result.metric == task.name}
            finished = task.select_calls(task.pending["input_hash"].isin(list(outcomes)).to_numpy())
            priced_task = task if self._batch_options else task.apply_batch_price()
            for input_hash, size in finished.pending[["input_hash", "size"]].to_numpy().tolist():
                self._recorder.count_outcome(
                    priced_task, input_hash, outcomes[input_hash], character_count=size
                )
            self._trial_tracker.reply_counts[task.name] += len(finished.pending)
            self._remove_pending(finished)

    def _update_progress(self) -> None:
        progress = self._progress
        progress.batched_count = count_pending_calls(self._tasks) - count_pending_calls(
            self.list_unsent_tasks()
        )
        answered_count = sum(status.answered_count for status in self._running.values())
        progress.batch_answered_count = min(answered_count, progress.batched_count)
        progress.batch_ids = [
            remote_id
            for batch in self._running
            if self._count_pending_calls(batch) and (remote_id := batch.remote_id)
        ]
        progress.is_waiting_for_locks = self._has_lock_conflict

    def _handle_full_queue(self, rejected_batch: StoredBatch, status: BatchStatus) -> None:
        if self._progress.stop_reason == "budget":
            self._progress.stop_reason = None
        if self._running:
            self._is_queue_full = True
        elif rejected_batch.call_count > TRIAL_CALL_COUNT:
            self._max_batch_size = rejected_batch.call_count // 2
        else:
            raise SettingsError(
                "The limit on enqueued tokens leaves no room even for "
                f"{format_count(rejected_batch.call_count, 'call')} ({status.error}). "
                "Let other batches finish, "
                "raise the model's batch quota, or leave out --batch."
            )
        self._progress.add_warning(
            "The run is above the limit on enqueued tokens, so its batches run in sequence."
        )

    def _submit_next_batch(self) -> bool:
        """Submit one batch if possible. Return whether to try another."""
        self._has_lock_conflict = False
        if self._is_halted or self._is_queue_full or self._progress.stop_reason or self._stop_event.is_set():
            return False
        # Only validation shows whether a batch fits the token limit, so wait for it before the next.
        if self._should_wait and any(status.state == "validating" for status in self._running.values()):
            return False
        if not (next_calls := self._select_next_calls()):
            return False
        batch_id = generate_random_id()
        with (
            lock_calls(self._store, np.array([batch_id])),
            self._recorder.lock_pending_calls(next_calls) as locks,
        ):
            for task in locks.finished:
                self._remove_pending(task)
            self._has_lock_conflict = bool(
                count_pending_calls(locks.locked_elsewhere) or count_pending_calls(locks.submitted)
            )
            if count_pending_calls(locks.granted):
                self._submit_batch(batch_id, locks.granted)
        return not self._has_lock_conflict

    def _select_next_calls(self) -> list[BatchableTask]:
        untried = self._trial_tracker.select_untried_tasks(self._tasks)
        self._progress.is_trial_pending = bool(untried)
        if untried:
            names_in_trial = {name for batch in self._running for name in batch.input_hashes}
            tasks = [select_trial_calls(task) for task in untried if task.name not in names_in_trial]
        else:
            tasks = self.list_unsent_tasks()
        tasks = [task for task in tasks if len(task.pending)]
        return tasks and select_first_calls(tasks, self._max_batch_size or batch_module.MAX_BATCH_CALLS)

    def _submit_batch(self, batch_id: int, tasks: list[BatchableTask]) -> None:
        budget, input_hashes, cost = self._recorder.budget, defaultdict(list), 0.0
        # A call in a batch counts at its estimate, until its usage is known.
        committed_cost = sum(
            batch.estimated_cost for batch in self._running if self._count_pending_calls(batch)
        )

        def iterate_admitted_calls() -> Iterator[ScoringCall]:
            for call in tasks[0].build_calls(tasks):
                if not budget.admit_batch_call(self._pending[call.task_name], call, committed_cost + cost):
                    return
                yield call

        with open_temporary_file() as file:
            for call in self._judge.write_requests(iterate_admitted_calls(), file):
                input_hashes[call.task_name].append(call.input_hash)
                cost += budget.estimate_cost(self._pending[call.task_name], call)
            if not input_hashes or self._stop_event.is_set():
                return
            batch = StoredBatch(
                id=batch_id,
                run_id=self._recorder.run_id,
                scorer_hashes={name: self._pending[name].scorer_hash for name in input_hashes},
                input_hashes={name: np.array(hashes, np.int64) for name, hashes in input_hashes.items()},
                estimated_cost=cost,
                started_at=self._started_at,
                max_calls=self._max_batch_size,
            )
            status = self._submitter.submit_batch(batch, file)
        if status.is_active:
            self._running[batch] = status
        else:
            self._handle_full_queue(batch, status)
