"""The counters and status of a run."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from groundboard.model.outcomes import NO_USAGE, Usage

type StopReason = Literal["interrupted", "cancelled", "budget"]


@dataclass(kw_only=True)
class Progress:
    """The progress of a run, summed over all its jobs."""

    total_count: int = 0
    saved: int = 0
    """The number of cache hits. It excludes rows whose call failed, in this run or a previous one."""
    done_count: int = 0
    calls: int = 0
    """The number of calls made to a judge or another service."""
    local_count: int = 0
    """How many of `done_count` were computed locally."""
    transient_failures: Counter[str] = field(default_factory=Counter)
    """The count by cause of failures that the next run retries."""
    permanent_failures: Counter[str] = field(default_factory=Counter)
    previous_failures: Counter[str] = field(default_factory=Counter)
    """The count by cause of permanent failures from previous runs, which this run did not retry."""
    usage: Usage = NO_USAGE
    cost: float | None = None
    delay_reason: str = ""
    """Why calls are delayed, such as a rate limit. Empty if they are not."""
    is_waiting_for_locks: bool = False
    """Whether another command holds the locks on the remaining calls."""
    batched_count: int = 0
    """How many of `remaining_count` are in a submitted batch, which a later run can collect."""
    batch_answered_count: int = 0
    batch_ids: list[str] = field(default_factory=list)
    """The service's ids of those batches."""
    is_waiting_for_batches: bool = False
    is_trial_pending: bool = False
    """Whether calls are waiting for a trial batch to show that the judge's replies can be parsed."""
    warnings: list[str] = field(default_factory=list)
    stop_reason: StopReason | None = None

    @property
    def remaining_count(self) -> int:
        return self.total_count - self.done_count

    @property
    def complete(self) -> bool:
        return not self.remaining_count and not self.transient_failures

    def add_warning(self, warning: str) -> None:
        if warning and warning not in self.warnings:
            self.warnings.append(warning)

    def add_cache_hits(self, row_count: int) -> None:
        """Move `row_count` rows that no longer need a call from `total_count` to `saved`."""
        self.total_count -= row_count
        self.saved += row_count
