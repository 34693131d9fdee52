"""The runner's unit of work, independent of metrics and scores."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from groundboard.clients.service import Service, ServiceCall, ServiceResult
from groundboard.model.arrays import Mask
from groundboard.model.judge_setup import NO_JUDGE, JudgeSetup
from groundboard.model.outcomes import NO_USAGE, Failure, Usage
from groundboard.model.settings import Price
from groundboard.store.database import Store


@dataclass(frozen=True, kw_only=True, eq=False)
class Task[CallT: ServiceCall, ResultT: ServiceResult](ABC):
    """Calls of one kind to one service, such as a metric's judge calls or a variant's questions.

    A subclass builds the calls and stores their outcomes. The runner handles locks, the budget,
    cancellation, progress and when to save.
    """

    name: str
    """Unique within a plan."""
    service: Service[CallT, ResultT]
    scorer_hash: int
    """A hash of everything but the input that determines an outcome. With an input hash, it is a lock key."""
    pending: pd.DataFrame
    """One row per call, with its `input_hash` and its `size` in characters."""
    row_count: int
    """The number of rows that the task covers in all variants, whether or not they need a call."""
    cached_count: int = 0
    """The number of rows that have a stored result, or share a pending call with another row."""
    duplicate_counts: Mapping[int, int] = field(default_factory=dict)
    """How many rows of `cached_count` share each pending call, by input hash."""
    previous_failures: Counter[str] = field(default_factory=Counter)
    """The count by cause of calls that failed permanently in previous runs and are not retried."""
    has_unscored_variant: bool = False
    """Whether some variant has no result yet, and so has none if every call fails."""
    example_failure: Failure | None = None
    """One of the previous permanent failures, if no row has a result."""
    price: Price | None = None
    calls_per_row: int = 1
    """0 for a metric that is computed locally."""
    uses_tokens: bool = False
    """Whether calls are billed by the token, in which case a budget requires `price`."""
    setup: JudgeSetup = NO_JUDGE
    priority: int = 0
    """Services are called sequentially, in ascending priority."""
    warnings: tuple[str, ...] = ()
    """Warnings from planning, to show to the user."""

    writes_store: ClassVar[bool] = True
    """False if outcomes are saved outside the store."""

    @classmethod
    @abstractmethod
    def build_calls(cls, tasks: Sequence[Self]) -> Iterator[CallT]:
        """Lazily build the pending calls of `tasks`, which share a service, in the order to send them."""

    @abstractmethod
    def find_finished_calls(self) -> Mask:
        """Return a mask of the pending calls that another command has completed since planning."""

    @abstractmethod
    def save_outcomes(
        self,
        store: Store,
        outcomes: Sequence[tuple[int, ResultT | Failure, datetime]],
        run_id: int,
    ) -> None:
        """Save `outcomes`, each with its input hash and timestamp, inside the run's open transaction."""

    def open_context(self) -> AbstractContextManager[None]:
        """Return a context manager that wraps the whole job. It is entered even if no call is pending."""
        return nullcontext()

    def finalize_outcomes(self) -> None:
        """Finish the task inside that context, after every outcome of the job is saved."""

    def split_stages(self) -> Sequence[Self]:
        """Split the task into stages of ascending `priority`, if some calls depend on others' outcomes."""
        return [self]

    @property
    def missing_price_hint(self) -> str:
        """The text that completes "A budget needs ..." if the task has no price."""
        return 'the judge\'s price: add [prices."DEPLOYMENT"] to groundboard.toml'

    def find_submitted_calls(self) -> Mask:
        """Return a mask of the pending calls that are already in a submitted batch."""
        return np.zeros(len(self.pending), bool)

    def check_prerequisites(self) -> None:
        """Raise `SettingsError` for a missing prerequisite, before any call is made."""

    def preload_modules(self) -> None:
        """Import the modules that the calls need. It runs in a background thread, ignoring errors."""

    def estimate_usage(self, call_count: int, character_count: int) -> Usage:
        """Estimate the tokens of `call_count` calls whose inputs total `character_count` characters."""
        return NO_USAGE

    def fill_missing_usage(self, call: CallT, outcome: ResultT | Failure) -> ResultT | Failure:
        """Return `outcome` with estimated token counts in place of any that the reply lacks."""
        return outcome

    def get_retried_hashes(self, cause: str) -> set[int]:
        """Return the input hashes of the pending calls that previously failed with `cause`."""
        return set()

    def select_calls(self, mask: Mask) -> Self:
        return self if mask.all() else replace(self, pending=self.pending[mask])

    def exclude_calls(self, input_hashes: Iterable[int]) -> Self:
        return self.select_calls(~self.pending["input_hash"].isin(input_hashes).to_numpy())

    @cached_property
    def usage(self) -> Usage:
        return self.estimate_usage(
            len(self.pending), int(self.pending["size"].to_numpy().sum(dtype=np.int64))
        )


type AnyTask = Task[Any, Any]


def count_pending_calls(tasks: Iterable[AnyTask]) -> int:
    return sum(len(task.pending) for task in tasks)
