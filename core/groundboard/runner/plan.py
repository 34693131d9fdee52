"""The calls that a job must make, with their estimated tokens and cost."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

from groundboard.model.outcomes import Usage
from groundboard.runner.task import AnyTask, count_pending_calls


@dataclass(frozen=True, kw_only=True)
class BatchOptions:
    """Options for sending judge calls through the Batch API."""

    wait: bool = True
    deployment: str | None = None
    """The deployment that receives the batch. Scores are still stored under the judge's deployment."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A job's tasks. `batch_options` is None unless judge calls are sent through the Batch API."""

    tasks: tuple[AnyTask, ...]
    batch_options: BatchOptions | None = None

    @property
    def request_count(self) -> int:
        """The number of pending requests. Each makes its task's `calls_per_row` calls."""
        return count_pending_calls(self.tasks)

    @property
    def calls(self) -> int:
        return sum(len(task.pending) * task.calls_per_row for task in self.tasks)

    @property
    def saved(self) -> int:
        """The number of rows that have a stored result, or share a call with another row."""
        return sum(task.cached_count for task in self.tasks)

    @property
    def previous_failures(self) -> Counter[str]:
        """The count by cause of calls that failed permanently in previous runs and are not retried."""
        return sum((task.previous_failures for task in self.tasks), Counter())

    @property
    def usage(self) -> Usage:
        return Usage(*map(sum, zip(*(task.usage for task in self.tasks), strict=True)))

    @property
    def cost(self) -> float | None:
        costs = [task.price.compute_cost(task.usage) for task in self.tasks if task.price]
        return sum(costs) if costs else None

    def exclude_submitted_calls(self) -> Self:
        """Return a copy without the calls that are already in a batch, and so already paid for."""
        return replace(
            self, tasks=tuple(task.select_calls(~task.find_submitted_calls()) for task in self.tasks)
        )
