"""Stop a run early if the first calls of a task all fail."""

from collections.abc import Iterable
from functools import cache, partial

from groundboard.clients.causes import REQUEST_REJECTED
from groundboard.clients.initial_failures import InitialFailureCounter
from groundboard.clients.retry import FAILING_ROW_THRESHOLD
from groundboard.model.outcomes import Failure
from groundboard.runner.task import AnyTask
from groundboard.scorers.stop_errors import build_all_failed_error, build_initial_failures_error

MAX_INITIAL_FAILURES = 20
_MAX_INITIAL_REJECTIONS = 10


class InitialFailureMonitor:
    """Monitors each task that calls a service, until its first success."""

    def __init__(self, tasks: Iterable[AnyTask]) -> None:
        # An assistant's task, which does not write to the store, has its own counter with a lower limit.
        self._monitors = {
            task.name: _TaskMonitor(task) for task in tasks if task.calls_per_row and task.writes_store
        }

    def record_outcome(self, task_name: str, input_hash: int, outcome: object) -> None:
        if not isinstance(outcome, Failure):
            self._monitors.pop(task_name, None)
        elif monitor := self._monitors.get(task_name):
            monitor.record_failure(input_hash, outcome)

    def check_limits(self) -> None:
        """Raise if a task has reached its limit of failures."""
        for monitor in self._monitors.values():
            monitor.failure_counter.raise_if_limit_reached()

    def check_all_failed(self) -> None:
        """After the last call, raise if all of a variant's calls have failed permanently."""
        for monitor in self._monitors.values():
            monitor.check_all_failed()


class _TaskMonitor:
    """The failures of a task that has had no success."""

    def __init__(self, task: AnyTask) -> None:
        self._task = task
        self._get_retried_hashes = cache(task.get_retried_hashes)
        self._latest_failure: Failure | None = None
        self._are_all_permanent = True
        self.failure_counter = InitialFailureCounter(
            partial(build_initial_failures_error, task.name, task.setup),
            get_limit=lambda failure: (
                _MAX_INITIAL_REJECTIONS if failure.cause == REQUEST_REJECTED else MAX_INITIAL_FAILURES
            ),
            # Permanent failures count together, whatever their cause.
            get_group=lambda failure: None if failure.permanent else failure.cause,
        )

    def record_failure(self, input_hash: int, failure: Failure) -> None:
        self._latest_failure = failure
        self._are_all_permanent &= failure.permanent
        if failure.permanent and self._task.previous_failures.total() >= MAX_INITIAL_FAILURES:
            return  # A previous run stopped at this limit, and the user has repeated the command.
        self.failure_counter.record_failure(
            failure, has_failed_before=input_hash in self._get_retried_hashes(failure.cause)
        )

    def check_all_failed(self) -> None:
        task = self._task
        failure = (self._latest_failure if task.has_unscored_variant else None) or task.example_failure
        call_count = task.previous_failures.total() + len(task.pending)
        if failure and self._are_all_permanent and call_count >= FAILING_ROW_THRESHOLD:
            raise build_all_failed_error(task.name, failure, call_count)
